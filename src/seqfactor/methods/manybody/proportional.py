"""Proportional fitting: the closed form, the accelerated sweeps, and the em algorithm."""

import numpy as np

from seqfactor.core.anderson import fixed_point
from seqfactor.core.driver import Run
from seqfactor.methods.manybody.problem import Problem
from seqfactor.methods.manybody.target import Target
from seqfactor.numerics.elimination import Scope, lengths, outside
from seqfactor.numerics.products import Array


def conditional(table: Array, scope: Scope, given: Scope) -> Array:
    """A marginal table over that of some of its axes, with 0 for 0 / 0."""
    sums = table.sum(axis=outside(scope, given), keepdims=True)
    return np.asarray(table / np.where(sums > 0, sums, 1.0))


def closed_form(problem: Problem, separators: dict[Scope, Scope]) -> list[Array]:
    """For a decomposable model of complete data: the marginals over those of the separators."""
    arrays = [conditional(t, s, separators[s]) for s, t in zip(problem.scopes, problem.wanted)]
    arrays[0] /= np.prod(lengths(problem.model.idle, problem.shape), dtype=float)
    return arrays


def sweeps(problem: Problem, point: Array, max_iter: int, tol: float) -> Run:
    """Scale each table in turn until its marginal is right, which is an exact block minimum."""
    plan, fixed = problem.plan, [array for _, array in problem.fixed]
    flat = problem.scattered(np.ones(len(point)))
    arrays, wanted, whole = problem.views(flat), problem.wanted, isinstance(problem.live, slice)

    def scale(k: int, rest: Array) -> None:
        np.divide(wanted[k], rest if whole else rest + (wanted[k] == 0), out=arrays[k])

    def step(start: Array) -> tuple[Array, float, float]:
        flat[problem.live] = before = np.exp(start)
        plan.run(arrays + fixed, scale)
        after = flat[problem.live]
        found = np.log(after)
        # Each scaling moves Q by its marginal's error, so their sum bounds every error left.
        error = float(problem.shares @ np.abs(before / after - 1))
        return found, problem.divergence(found) if np.isfinite(error) else np.inf, error

    return fixed_point(step, point, np.sqrt(problem.shares), max_iter, tol)


def em(problem: Problem, point: Array, max_iter: int, tol: float) -> Run:
    """Copy the model into the gaps (the e-step), and fit it to the filled tensor (the m-step)."""
    target, model, separators = problem.target, problem.model, problem.model.separators()
    weights = np.ones(()) if target.weights is None else target.weights / target.weights.max()
    heaviest = 1.0 if target.weights is None else target.weights.max()
    level = problem.smoothing / (heaviest * np.broadcast_to(weights, model.shape).sum())
    known = weights * (target.dense() * ((1 - problem.smoothing) / target.total) + level)

    def step(start: Array) -> tuple[Array, float, float]:
        filled = Target(known + (1 - weights) * problem.dense(start))
        if not np.isfinite(filled.total):
            return start, np.inf, np.inf
        inner, shift = Problem(model, filled, support=problem.support), np.log(filled.total)
        if separators is None or problem.support is not None:
            warm = inner.gathered(problem.views(problem.scattered(start)))
            arrays = inner.arrays(sweeps(inner, warm, 3, tol).state[0])
        else:
            arrays = closed_form(inner, separators)
        found = np.log(problem.gathered(arrays)) + shift / len(arrays)
        marginals = problem.marginals(problem.arrays(found))
        objective = target.negentropy - problem.shares @ found + marginals[0].sum() - 1
        return found, float(objective), problem.error(marginals)

    return fixed_point(step, point, np.sqrt(problem.shares), max_iter, tol)
