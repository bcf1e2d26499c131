"""The choice among the many-body solvers, and what they do at zeros."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import scipy.sparse

from seqfactor.core.driver import Run
from seqfactor.methods.manybody import proportional
from seqfactor.methods.manybody.effects import carried_over, fit_with_ridge
from seqfactor.methods.manybody.interactions import Interactions
from seqfactor.methods.manybody.natural import natural_gradient
from seqfactor.methods.manybody.problem import Fit, Problem
from seqfactor.methods.manybody.target import Target
from seqfactor.numerics.products import Array

_METHODS = {"ipf": proportional.sweeps, "em": proportional.em, "natural_gradient": natural_gradient}
_STALLED = 150  # sweeps
_SMALL = 20_000  # cells that a linear programme can take


def limit_support(problem: Problem, possible: Array) -> Array | None:
    """The cells that stay positive in the limit, if some of the ``possible`` ones do not.

    An observed zero stays positive if mass can be moved onto it, from cells that are not zero,
    with no change to a marginal (Fienberg and Rinaldo 2012).
    """
    from scipy.optimize import linprog

    cells, shape = np.nonzero(possible), problem.shape
    zero, places, offset = problem.target.dense()[possible] == 0, [], 0
    for scope, table in zip(problem.scopes, problem.wanted):
        places.append(offset + np.ravel_multi_index([cells[d] for d in scope], table.shape))
        offset += table.size
    columns = np.tile(np.arange(len(zero)), len(places))
    sums = scipy.sparse.csc_array((np.ones(len(columns)), (np.concatenate(places), columns)))
    # The mass moved onto a zero is split into a part up to 1, which is counted, and the rest.
    count = int(zero.sum())
    bounds = [(0.0, 1.0)] * count + [(0.0 if empty else -np.inf, np.inf) for empty in zero]
    found = linprog(
        np.r_[-np.ones(count), np.zeros(len(zero))],
        A_eq=scipy.sparse.hstack([sums[:, zero], sums]),
        b_eq=np.zeros(sums.shape[0]),
        bounds=bounds,
    )
    if not found.success or (stays := found.x[:count] > 0.5).all():
        return None
    support = np.ones(shape)
    support[tuple(axis[zero][~stays] for axis in cells)] = 0
    return support


@dataclass(frozen=True)
class Solver:
    name: str = "auto"
    max_iter: int = 1000
    tol: float = 1e-9
    smoothing: float = 0.0
    ridge: float = 0.0
    thorough: bool = True  # whether to look for cells that vanish or are undetermined unobviously

    def fit(self, model: Interactions, target: Target, near: Fit | None = None) -> Fit:
        """``near`` is a fit of a similar model to start from."""
        problem = Problem(model, target, self.smoothing)
        if self.ridge > 1e-15 * target.total and max(map(len, model.generators)) > 1:
            return fit_with_ridge(problem, self.ridge, self.max_iter, self.tol)
        if self.name == "auto" and target.weights is None and (tree := model.separators()):
            return Fit(model, proportional.closed_form(problem, tree), [], True, "closed form")

        name, size = "ipf" if self.name == "auto" else self.name, prod(model.shape)
        start = problem.start() if near is None else carried_over(near, problem)
        run, finishes = Run([start], [], False), self.name == "auto" and self.tol > 0
        finishes = finishes and size <= 2**26 and model.n_parameters <= 3000
        # With many short axes, a sweep costs about as much as a step of Newton's method.
        crowded = len(model.generators) > 3 * len(model.shape) and model.n_parameters < 600
        if not (finishes and crowded):
            run = self._continued(name, problem, run, _STALLED if self.tol else self.max_iter)
        if finishes and not run.converged:
            run = self._continued(name := "natural_gradient", problem, run, _STALLED // 3)
        if self.thorough and self.tol and (support := self._support(problem, run)) is not None:
            problem = replace(problem, support=support)
            run = self._continued(name, problem, Run([problem.start()], [], False), _STALLED)
        name = "ipf" if self.name == "auto" and not run.converged else name
        run = self._continued(name, problem, run, self.max_iter)
        arrays = problem.arrays(run.state[0])
        return Fit(model, arrays, run.history, run.converged, name, problem.support)

    def _continued(self, name: str, problem: Problem, run: Run, most: int) -> Run:
        if run.converged or (room := min(most, self.max_iter - len(run.history))) <= 0:
            return run
        rest = _METHODS[name](problem, run.state[0], room, self.tol)
        return Run(rest.state, run.history + rest.history, rest.converged)

    def _support(self, problem: Problem, run: Run) -> Array | None:
        target = problem.target
        if self.smoothing or prod(problem.shape) > _SMALL or problem.model.separators():
            return None
        observed = True if target.weights is None else target.weights > 0
        if not (zeros := (target.dense() == 0) & observed).any():
            return None
        fitted = problem.dense(run.state[0])
        possible = (fitted > 0) & observed
        lowest = fitted[zeros & possible].min(initial=np.inf)
        suspect = lowest < (100 * self.tol if run.converged else np.inf)
        return limit_support(problem, possible) if suspect else None
