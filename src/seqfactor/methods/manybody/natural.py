"""The natural gradient in theta coordinates, which is Newton's method."""

from math import prod

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from seqfactor.core.driver import Run
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.progress import Progress
from seqfactor.methods.manybody.coordinates import accumulate, tails
from seqfactor.methods.manybody.problem import Problem
from seqfactor.methods.manybody.target import Sums
from seqfactor.numerics import elimination
from seqfactor.numerics.products import Array

MOST_PARAMETERS = 10_000
_OTHER = "Use solver='ipf'."


def free_cells(problem: Problem) -> tuple[Array, Array]:
    """Each free theta's position in the tensor (a row per axis), and among the tables' entries."""
    blocks = []
    for scope, table in zip(problem.scopes, problem.wanted):
        blocks.append(np.zeros((len(problem.shape), table.size), np.int64))
        blocks[-1][list(scope)] = np.indices(table.shape).reshape(len(scope), table.size)
    cells = np.hstack(blocks)
    entries = np.unique(np.ravel_multi_index(cells, problem.shape), return_index=True)[1][1:]
    return cells[:, entries], entries


def joins(cells: Array, shape: tuple[int, ...]) -> Array:
    """The flat position of the componentwise maximum of every two cells."""
    flat = np.zeros((cells.shape[1],) * 2, np.int64)
    for places, length in zip(cells, shape):
        flat *= length
        flat += np.maximum.outer(places, places)
    return flat


def fisher(eta: Array, joined: Array) -> Array:
    matrix = eta.ravel()[joined]
    means = matrix.diagonal().copy()
    matrix -= np.outer(means, means)
    return matrix


def _solve(matrix: Array, gradient: Array) -> Array:
    """Cumulative coordinates are ill-conditioned, and zeros or gaps make the matrix singular."""
    diagonal = matrix.diagonal()
    scales = np.where(diagonal > 1e-15, diagonal.clip(1e-15) ** -0.5, 0.0)
    matrix *= scales
    matrix *= scales[:, None]
    for jitter in 10.0 ** np.arange(-12, 2):
        np.fill_diagonal(matrix, 1 + jitter)
        try:
            factor = cho_factor(matrix, check_finite=False)
        except LinAlgError:
            continue
        return scales * cho_solve(factor, scales * gradient, check_finite=False)
    return scales**2 * gradient


def natural_gradient(problem: Problem, point: Array, max_iter: int, tol: float) -> Run:
    """Steps of ``-G^-1 (eta(Q) - eta(P))``, halved until the divergence falls enough."""
    shape, count = problem.shape, problem.model.n_parameters
    if count > MOST_PARAMETERS:
        raise InputError(
            f"The natural gradient takes up to {MOST_PARAMETERS:,} parameters, and this model has "
            f"{count:,}. {_OTHER}"
        )
    need = 32 * prod(shape) + 32 * count**2
    require_memory(need, "The natural gradient", _OTHER)
    cells, entries = free_cells(problem)
    joined = joins(cells, shape)
    wanted = np.concatenate([tails(table).ravel() for table in problem.wanted])
    n_entries, wanted = len(wanted), wanted[entries]

    def evaluate(point: Array) -> tuple[Array, Array, float]:
        tables = [*zip(problem.scopes, problem.arrays(point)), *problem.fixed]
        weighted = elimination.marginal(tables, shape, problem.target.axes)
        total = weighted.sum()
        weighted /= total
        point = point - np.log(total) / len(problem.scopes)
        return point, weighted, -float(problem.shares @ point)

    history: list[float] = []
    with Progress("Fitting") as progress, np.errstate(all="ignore"):
        point, weighted, objective = evaluate(point)
        while True:
            eta = tails(weighted)
            gradient, move = eta[tuple(cells)] - wanted, np.zeros(n_entries)
            if (error := np.abs(gradient).max(initial=0.0)) < tol:  # no marginal's error is less
                error = problem.error(list(map(Sums(weighted).marginal, problem.scopes)))
            if error < tol or len(history) == max_iter:
                return Run([point], history, bool(error < tol))
            move[entries] = _solve(fisher(eta, joined), gradient)
            slope = gradient @ move[entries]
            direction = problem.gathered([accumulate(view) for view in problem.views(move)])
            for size in 0.5 ** np.arange(50) / max(1.0, np.abs(direction).max() / 10):
                trial = evaluate(point - size * direction)
                if trial[2] <= objective - 1e-4 * size * slope + 1e-14 * abs(objective):
                    point, weighted, objective = trial
                    break
            history.append(problem.divergence(point))
            progress.advance()
