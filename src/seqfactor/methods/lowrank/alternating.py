"""The alternating least-squares solver behind CP, NMF, and PCA with gaps."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from seqfactor.numerics.blocks import Free, with_ridge
from seqfactor.numerics.data import Data, Equations, MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors, row_squares

# Under this relative squared error, the Gram-matrix formula has cancelled to a few digits.
_CANCELLATION = 1e-10
EXACT = 1e-19


def restraint(data: Data, rank: int, shrinkage: float) -> float:
    """The ``c`` of the objective ``error^2 / (1 - c * energy)``.

    With gaps, plain least squares lets components grow without limit in the cells that nobody
    sees. The energy (the sum of the squared weights) is therefore charged like a weak Gaussian
    prior: a ridge in proportion to the noise variance and to the parameters per observed cell.
    It vanishes with the error, so exact data are fitted exactly.
    """
    parameters_per_cell = min(rank * sum(data.shape) / data.n_observed, 1.0)
    return shrinkage * parameters_per_cell * data.n_observed / prod(data.shape) / data.sum_squares


class Alternation:
    """One sweep over the axes, each solved by its own rule with the others held.

    The objective is the relative squared error, divided by ``1 - restraint * energy``. An axis
    whose rule is None is held.
    """

    def __init__(
        self,
        data: Data,
        rules: Sequence[Free | None],
        axes: Sequence[int],
        rng: np.random.Generator,
        restraint: float = 0.0,
    ) -> None:
        self.data, self.rules, self.rng, self.restraint = data, rules, rng, restraint
        self.updates = [(axis, rule) for axis in axes if (rule := rules[axis]) is not None]
        self.axes = [axis for axis, _ in self.updates]

    def step(self, state: Factors, objective: float) -> tuple[Factors, float]:
        factors, total = list(state), self.data.sum_squares
        if self.restraint:
            squares = np.array([row_squares(factor) for factor in factors])
            # Minimising error^2 + ridge * energy lowers the ratio (Dinkelbach's iteration).
            ridge = self.restraint * total * min(objective, 1.0)

        for (axis, rule), equations in zip(self.updates, self.data.equations(factors, self.axes)):
            if self.restraint:
                squares[axis] = 1.0
                penalised = with_ridge(equations, ridge * squares.prod(axis=0))
                factors[axis] = rule.improve(penalised, factors[axis])
                squares[axis] = row_squares(factors[axis])
            else:
                factors[axis] = rule.improve(equations, factors[axis])

        error = _error(self.data, equations, factors, axis)
        self.last_gram = equations.gram
        self._revive(factors, equations.gram)
        return factors, self._objective(error, squares) if self.restraint else error / total

    def _objective(self, error: float, squares: Array) -> float:
        room = 1 - self.restraint * squares.prod(axis=0).sum()
        return error / self.data.sum_squares / room if room > 0 else inf

    def _revive(self, factors: Factors, gram: Array) -> None:
        """Point a component that has fallen to zero in a new direction; it is still zero."""
        diagonal = gram.diagonal() if gram.ndim == 2 else np.einsum("irr->r", gram)
        alive = factors[self.axes[-1]].any(axis=1)
        if diagonal.all() and alive.all():
            return
        dead = (diagonal == 0) | ~alive
        for axis in self.axes:
            drawn = self.rng.random((int(dead.sum()), factors[axis].shape[1])) ** 4
            factors[axis][dead] = 0.0 if axis == self.axes[0] else drawn

    def shake(self, state: Factors, objective: float, failures: int) -> Factors | None:
        """Start afresh a component that is spent on nothing.

        In CP's poor local minima a pattern is missed, while a component duplicates another,
        cancels another, or is a spike that lies mostly in the gaps.
        """
        if len(state) < 3 or len(self.axes) < len(state) or len(state[0]) < 2:
            return None
        gram, last = self.last_gram, state[self.axes[-1]]
        overlap = (
            gram * (last @ last.T)
            if gram.ndim == 2
            else np.einsum("irs,ri,si->rs", gram, last, last)
        )
        overlap += np.diag(1e-12 * overlap.diagonal() + 1e-300)
        worth = 1 / np.linalg.inv(overlap).diagonal()  # the error that dropping each would add
        sizes = np.sqrt(overlap.diagonal())
        energy = np.prod([row_squares(factor) for factor in state], axis=0) + 1e-300
        seen = overlap.diagonal() / energy * prod(self.data.shape) / self.data.n_observed
        cosines = overlap / sizes / sizes[:, None]
        left = objective * self.data.sum_squares
        if seen.min() < 0.4:
            worst = np.argmin(seen)
        elif cosines.min() < -0.6:
            worst = np.argmin(cosines.min(axis=0))
        elif worth.min() < left * (0.01 if failures else 0.1):
            worst = np.argmin(worth)
        else:
            return None
        factors = [factor.copy() for factor in state]
        for axis, rule in self.updates:
            drawn = self.rng.standard_normal(factors[axis].shape[1:])
            factors[axis][worst] = rule.constrain(drawn) * (axis != self.axes[0])
        return factors

    def constrain(self, state: Factors) -> Factors:
        for axis, rule in self.updates:
            state[axis] = rule.constrain(state[axis])
        return state


def project(
    data: StoredData, factors: Factors, axis: int, rule: Free, ridge: float
) -> tuple[Array, float]:
    """The best factor along ``axis`` with the others held, and the relative squared error.

    Each slice gets ``ridge`` in proportion to the share of it that is missing. A complete slice
    is thus solved by plain least squares, whatever else is in its batch.
    """
    equations = penalised = next(data.equations(factors, [axis]))
    if isinstance(data, MaskedData):
        missing = 1 - data.counts[axis] * data.shape[axis] / prod(data.shape)
        others = np.prod([row_squares(f) for d, f in enumerate(factors) if d != axis], axis=0)
        penalised = with_ridge(equations, ridge * missing[:, None] * others)
    factor = rule.solve(penalised, factors[axis])
    solved = [*factors[:axis], factor, *factors[axis + 1 :]]
    return factor, _error(data, equations, solved, axis) / (data.sum_squares or 1.0)


def _error(data: Data, equations: Equations, factors: Factors, axis: int) -> float:
    """The squared error: free from the equations, unless it is so small that they cancel."""
    error = data.sum_squares - equations.gain(factors[axis])
    return error if error > _CANCELLATION * data.sum_squares else data.residual(factors)
