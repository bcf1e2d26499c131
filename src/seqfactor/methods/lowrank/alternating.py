"""The alternating solver: data under a loss, a rule for each axis, and penalties."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from seqfactor.core.driver import Descent
from seqfactor.numerics.blocks import Free, with_ridge
from seqfactor.numerics.data import Data, DenseData, Equations
from seqfactor.numerics.divergence import Divergence
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors, compose, row_squares
from seqfactor.numerics.regulariser import Regulariser

# Under this relative squared error, the Gram-matrix formula has cancelled to a few digits.
_CANCELLATION = 1e-10
EXACT = 1e-19
_NEWTON_STEPS = 100
_SETTLED = 1e-3  # the last of the Newton steps moves no slice by more than this share of it


def restraint(data: Data, rank: float, shrinkage: float) -> float:
    """The ``c`` of the objective ``error^2 / (1 - c * energy)``.

    With gaps, plain least squares lets components grow without limit in the cells that nobody
    sees. The energy (the sum of the squared weights) is therefore charged like a weak Gaussian
    prior: a ridge in proportion to the noise variance and to the parameters per observed cell.
    It vanishes with the error, so exact data are fitted exactly.
    """
    parameters_per_cell = min(rank * sum(data.shape) / data.n_observed, 1.0)
    return shrinkage * parameters_per_cell * data.n_observed / prod(data.shape) / data.sum_squares


class Alternation(Descent):
    """One sweep over the axes, each solved by its own rule with the others held.

    The objective is the loss and the penalties, over the data's sum of squares and over
    ``1 - restraint * energy``. An axis whose rule is None is held.
    """

    def __init__(
        self,
        data: Data,
        rules: Sequence[Free | None],
        axes: Sequence[int],
        rng: np.random.Generator,
        restraint: float = 0.0,
        penalty: Regulariser | None = None,
    ) -> None:
        self.penalty = penalty
        self.data, self.rules, self.rng, self.restraint = data, rules, rng, restraint
        self.updates = [(axis, rule) for axis in axes if (rule := rules[axis]) is not None]
        self.axes = [axis for axis, _ in self.updates]

    def step(self, state: Factors, objective: float) -> tuple[Factors, float]:
        factors, total, penalty = list(state), self.data.sum_squares, self.penalty
        if penalty and penalty.ridge and len(self.axes) == len(factors):
            factors = penalty.balance(factors)
        for axis, _ in self.updates if penalty and not self.data.quadratic else ():
            if penalty and (prior := penalty.priors[axis]) and prior.unimodal:
                factors[axis] = prior.peaked(factors[axis])  # a Newton step cannot get there
        if self.restraint:
            squares = np.array([row_squares(factor) for factor in factors])
            # Minimising error^2 + ridge * energy lowers the ratio (Dinkelbach's iteration).
            ridge = self.restraint * total * min(objective, 1.0)

        for (axis, rule), equations in zip(self.updates, self.data.equations(factors, self.axes)):
            if self.restraint:
                squares[axis] = 1.0
                penalised = with_ridge(equations, ridge * squares.prod(axis=0))
                factors[axis] = self._update(penalised, rule, factors, axis)
                squares[axis] = row_squares(factors[axis])
            else:
                factors[axis] = self._update(equations, rule, factors, axis)

        error = _error(self.data, equations, factors, axis)
        self.last_gram = equations.gram
        if not self.data.quadratic and not (penalty and penalty.ridge):
            self._level(factors)
        if penalty:
            error += penalty.value(factors)
        if not (penalty and penalty.ridge):  # under a ridge, a dead component may be the optimum
            self._revive(factors, equations.gram)
        return factors, self._objective(error, squares) if self.restraint else error / total

    def _update(self, equations: Equations, rule: Free, factors: Factors, axis: int) -> Array:
        current = factors[axis]
        if self.penalty:
            equations, rule = self.penalty.prepare(equations, rule, factors, axis)
        if isinstance(self.data, Divergence):
            return rule.above(equations, current, _floor(current, self.data.keep), False)
        return rule.improve(equations, current)

    def _level(self, factors: Factors) -> None:
        """Share each component's size evenly. Momentum against a floor would let it drift."""
        logs = np.log([factors[axis].max(axis=1).clip(1e-300) for axis in self.axes])
        for axis, scale in zip(self.axes, np.exp(logs.mean(axis=0) - logs)):
            factors[axis] = factors[axis] * scale[:, None]

    def multiply(self, state: Factors) -> tuple[Factors, float]:
        """A sweep of the multiplicative updates of Lee and Seung (2001), with no penalties."""
        factors = list(state)
        for axis in self.axes:
            if isinstance(self.data, Divergence):
                factors[axis] = self.data.multiplied(factors, axis)
            else:
                up, down = _sides(self.data, factors, axis)
                factors[axis] = factors[axis] * up.clip(0) / np.where(down > 0, down, 1.0)
            factors[axis] = np.maximum(factors[axis], 1e-50 * factors[axis].max())
        return factors, self.data.residual(factors) / self.data.sum_squares

    def sharpen(self, state: Factors) -> Factors:
        """Give a divergence's fit the exact zeros that its steps only approach."""
        factors = list(state)
        for axis, rule in self.updates if self.penalty and not self.data.quadratic else ():
            assert self.penalty is not None
            if (prior := self.penalty.priors[axis]) and prior.level:
                equations = next(self.data.equations(factors, [axis]))
                equations, rule = self.penalty.prepare(equations, rule, factors, axis)
                factors[axis] = rule.improve(equations, factors[axis])
        return factors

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
        if self.penalty:
            self.penalty.forget()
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
        if not self.data.quadratic:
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

    def constrain(self, state: Factors, origin: Factors) -> Factors:
        for axis, rule in self.updates:
            if isinstance(self.data, Divergence):
                np.maximum(state[axis], self.data.keep * origin[axis], out=state[axis])
            else:
                state[axis] = rule.constrain(state[axis])
        return state


def _sides(data: Data, factors: Factors, axis: int) -> Factors:
    """The two sides of the normal equations, without each position's Gram matrix."""
    if isinstance(data, MaskedData):
        seen = DenseData(compose(factors) * data.mask.to_array(), 1.0)
        return [next(part.mttkrps(factors, [axis])) for part in (data.filled, seen)]
    equations = next(data.equations(factors, [axis]))
    return [equations.rhs, equations.times(factors[axis])]


def _floor(factor: Array, keep: float | Array) -> Array:
    """How low a Newton step may go. It stops far above the slow, subnormal numbers."""
    return np.maximum(keep * factor, 1e-14 * factor.max(axis=1, keepdims=True))


def project(
    data: Data,
    factors: Factors,
    axis: int,
    rule: Free,
    ridge: float = 0.0,
    extra: Array | None = None,
) -> tuple[Array, float]:
    """The best factor along ``axis`` with the others held, and the relative loss.

    Each slice gets ``ridge`` in proportion to the share of it that is missing. A complete slice
    is thus solved without it, whatever else is in its batch. ``extra`` adds to every Gram matrix.
    """
    factors, plain = list(factors), getattr(data, "plain", data)

    def penalised(equations: Equations) -> Equations:
        if isinstance(plain, MaskedData):
            missing = 1 - plain.counts[axis] * data.shape[axis] / prod(data.shape)
            others = np.prod([row_squares(f) for d, f in enumerate(factors) if d != axis], axis=0)
            equations = with_ridge(equations, ridge * missing[:, None] * others)
        return equations.plus(extra)

    if isinstance(data, Divergence):
        if not factors[axis].any():
            factors[axis] = data.flat_start(factors, axis)
        keep = np.full(factors[axis].shape, data.keep)
        for _ in range(_NEWTON_STEPS):
            equations, before = next(data.equations(factors, [axis])), factors[axis]
            floor = _floor(before, keep)
            factors[axis] = after = rule.above(penalised(equations), before, floor, True)
            # An entry that keeps pressing on its floor is bound for zero, so let it fall faster.
            keep = np.where(after <= floor * (1 + 1e-9), (keep * keep).clip(1e-4), data.keep)
            sizes = prod(f.sum(axis=1) for d, f in enumerate(factors) if d != axis)
            masses = sizes @ after
            if (sizes @ np.abs(after - before) <= _SETTLED * (masses + 1e-3 * masses.mean())).all():
                break
    else:
        equations = next(data.equations(factors, [axis]))
        factors[axis] = rule.solve(penalised(equations), factors[axis])
    return factors[axis], _error(data, equations, factors, axis) / (data.sum_squares or 1.0)


def squared_error(data: StoredData, factors: Factors) -> float:
    return _error(data, next(data.equations(factors, [0])), factors, 0)


def _error(data: Data, equations: Equations, factors: Factors, axis: int) -> float:
    """The loss. A squared error is free from the equations, unless their terms cancel."""
    if not data.quadratic:
        return data.residual(factors)
    error = data.sum_squares - equations.gain(factors[axis])
    return error if error > _CANCELLATION * data.sum_squares else data.residual(factors)
