"""Stochastic alternating least squares: each axis's factor moves part of the way to its solution.

A step fits a weighted mean of consecutive samples. Several starts take the same steps, so a factor
has the shape ``(starts, rank, length)``. A step's gain is how far a start brought the squared error
below that of zeros, before it saw that step's data.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from seqfactor.numerics.components import normalise
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.kernels import JITTER, compiled, inner
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.sparse import SparseData

_SMALL = 5000  # the cells of a dense sample below which calls to BLAS cost more than they save


def grouped(rates: Array, size: int) -> tuple[Array, Array, Array]:
    """The edges and sizes of steps of ``size`` samples, and each sample's share in its step.

    A step leaves of the past what its samples would leave one by one.
    """
    count, size = len(rates), min(size, len(rates))
    table = np.zeros((-(-count // size), size))
    table.flat[:count] = rates
    table[:, :-1] *= np.cumprod(1 - table[:, :0:-1], axis=1)[:, ::-1]
    steps = table.sum(axis=1)
    edges = np.minimum(size * np.arange(len(table) + 1), count)
    return edges, steps, (table / steps[:, None]).ravel()[:count]


def parted(factors: Factors) -> tuple[Array, Factors]:
    """Each start's weights, and its factors with rows of unit length."""
    weights, units = normalise([f.reshape(-1, f.shape[2]) for f in factors])
    units = [np.ascontiguousarray(unit.reshape(f.shape)) for unit, f in zip(units, factors)]
    return weights.reshape(factors[0].shape[:2]), units


def stepped(
    weights: Array,
    units: Factors,
    samples: Array | SparseData,
    rates: Array,
    size: int,
    ridge: float | None,
) -> tuple[Array, Factors, Array, Array]:
    """The model after a step for every ``size`` samples; the steps; and each start's gains."""
    edges, steps, shares = grouped(rates, size)
    steps = np.minimum(steps, 1 - 1e-13)  # a sample of zeros must leave the directions
    # The noise of large steps drives components into pairs that cancel, and then stay.
    ridges = np.minimum(steps / 2, 0.02) if ridge is None else np.full(len(steps), ridge + JITTER)
    advance, gains = _route(samples, edges, shares), np.zeros((len(weights), len(steps)))
    # Scale drifts from axis to axis and fades in a silence, so it is reset every few e-folds.
    ends = np.flatnonzero(np.diff(np.log1p(-steps[:-1]).cumsum() // -7, prepend=0)) + 1
    for part in map(slice, [0, *ends], [*ends, len(steps)]):
        root = np.maximum(weights, 1e-70)[..., None] ** (1 / len(units))
        factors = [unit * root for unit in units]
        factors, gains[:, part] = advance(factors, part, steps[part], ridges[part])
        weights, units = parted(factors)
    return weights, units, steps, gains


def _route(samples: Array | SparseData, edges: Array, shares: Array) -> Callable[..., Any]:
    if isinstance(samples, SparseData):
        owners, *fibres = _sparse_fibres(samples)
        return partial(_by_fibres, [*fibres, shares[owners]], np.searchsorted(owners, edges))
    if len(edges) <= len(samples):
        samples = np.array([np.tensordot(shares[a:b], samples[a:b], 1) for a, b in pairwise(edges)])
    if samples[0].size > _SMALL:
        return partial(_by_blas, samples)
    count = prod(samples.shape[1:-1])
    fibres = [*_dense_fibres(samples), np.ones(count * len(samples))]
    return partial(_by_fibres, fibres, count * np.arange(len(edges)))


def _by_blas(
    means: Array, factors: Factors, part: slice, steps: Array, ridges: Array
) -> tuple[Factors, Array]:
    """The starts pose as one model of many components, and so share each pass over a sample."""
    (count, rank), axes = factors[0].shape[:2], range(len(factors))
    flat, gains = [f.reshape(count * rank, -1) for f in factors], np.empty((count, len(steps)))
    own, eye = np.kron(np.eye(count), np.ones((rank, rank))), np.eye(count * rank)
    for t, (mean, step) in enumerate(zip(means[part], steps)):
        damped = own + ridges[t] * eye
        for axis, (gram, rhs) in enumerate(DenseData(mean, 1.0).equations(flat, axes)):
            if axis == 0:
                terms = (2 * rhs - (gram * own) @ flat[0]) * flat[0]
                gains[:, t] = terms.reshape(count, -1).sum(axis=1)
            flat[axis] = (1 - step) * flat[axis] + step * np.linalg.inv(gram * damped) @ rhs
    return [f.reshape(count, rank, -1) for f in flat], gains


def _by_fibres(
    fibres: list[Array], edges: Array, factors: Factors, part: slice, steps: Array, ridges: Array
) -> tuple[Factors, Array]:
    offsets = np.cumsum([0, *(f.shape[2] for f in factors)])
    rows = np.concatenate(factors, axis=2).swapaxes(1, 2).copy()
    grams = np.stack([f @ f.swapaxes(1, 2) for f in factors], axis=1)
    scales, gains = np.ones(grams.shape[:2]), np.zeros((len(rows), len(steps)))
    edges = edges[part.start : part.stop + 1]
    along = np.empty((np.diff(edges).max(), rows.shape[2]))
    for state in zip(rows, grams, scales, gains):
        _steps(*fibres, edges, steps, ridges, offsets, along, *state)
    parts = np.split(rows.swapaxes(1, 2), offsets[1:-1], axis=2)
    return [f * scale[:, None, None] for f, scale in zip(parts, scales.T)], gains


def _sparse_fibres(samples: SparseData) -> list[Array]:
    """A fibre is a run of cells that differ only along the last axis.

    These are each fibre's sample, other positions and first cell; each cell's position and value.
    """
    coords, values = samples.coords, samples.values
    if (np.diff(coords[0]) < 0).any():
        order = np.argsort(coords[0], kind="stable")
        coords, values = coords.take(order, 1), values[order]
    firsts = np.flatnonzero(np.diff(coords[:-1], prepend=-1).any(axis=0))
    places, last = coords[1:-1].take(firsts, 1).view(np.uint32), coords[-1].view(np.uint32)
    return [coords[0, firsts], places, np.append(firsts, len(values)), last, _frozen(values)]


def _dense_fibres(samples: Array) -> list[Array]:
    count, *shape, length = samples.shape
    places = np.tile(np.indices(shape, np.uint32).reshape(len(shape), -1), count)
    last = np.tile(np.arange(length, dtype=np.uint32), places.shape[1])
    return [places, np.arange(0, samples.size + 1, length), last, _frozen(samples.ravel())]


def _frozen(values: Array) -> Array:
    """A read-only view, so that the kernel is compiled once whichever the user's array is."""
    view = values.view()
    view.flags.writeable = False
    return view


@inner
def _invert(matrix: Array) -> None:
    """Gauss-Jordan in place, which needs no pivoting on a positive definite matrix."""
    size = len(matrix)
    for k in range(size):
        pivot = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                multiple, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= multiple * matrix[k, j]


@compiled
def _steps(
    places: Array,
    firsts: Array,
    last: Array,
    values: Array,
    shares: Array,
    edges: Array,
    steps: Array,
    ridges: Array,
    offsets: Array,
    along: Array,
    rows: Array,
    grams: Array,
    scales: Array,
    gains: Array,
) -> None:
    """A factor is its ``rows`` times its scale, so shrinking all of it changes one number.

    A step then costs in proportion to its stored cells, whatever the lengths of the axes.
    """
    n_axes, rank = len(scales), rows.shape[1]
    sums, gamma, move = np.zeros(rows.shape), np.zeros((rank, rank)), np.zeros((1, rank))
    seen, touched = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    final = np.uint64(offsets[n_axes - 1])  # unsigned, which spares each index a test of its sign
    for t in range(len(steps)):
        for axis in range(n_axes):
            others, count = 1.0, 0
            for other in range(n_axes):
                others *= 1.0 if other == axis else scales[other]
            for fibre in range(edges[t], edges[t + 1]):
                start, stop = np.uint64(firsts[fibre]), np.uint64(firsts[fibre + 1])
                own = np.uint64(fibre - edges[t])
                for r in range(rank):
                    if axis == 0:  # the product along the last axis serves all the others
                        term = 0.0
                        for cell in range(start, stop):
                            term += values[cell] * rows[final + last[cell], r]
                        along[own, r] = term
                    term = others * shares[fibre]
                    for other in range(n_axes - 1):
                        if other != axis:
                            term *= rows[offsets[other] + places[other, fibre], r]
                    if axis < n_axes - 1:
                        sums[offsets[axis] + places[axis, fibre], r] += term * along[own, r]
                    else:
                        for cell in range(start, stop):
                            sums[final + last[cell], r] += term * values[cell]
                if count < offsets[axis + 1] - offsets[axis]:
                    for cell in range(start, stop):
                        at = offsets[axis] + (
                            places[axis, fibre] if axis < n_axes - 1 else last[cell]
                        )
                        if seen[at] <= t:
                            seen[at], touched[count] = t + 1, at
                            count += 1
            for r in range(rank):
                for s in range(rank):
                    term = others * others
                    for other in range(n_axes):
                        term *= 1.0 if other == axis else grams[other, r, s]
                    gamma[r, s] = term
                    if axis == 0:
                        gains[t] -= term * grams[0, r, s] * scales[0] * scales[0]
                gamma[r, r] += ridges[t] * gamma[r, r]
                for k in range(count if axis == 0 else 0):
                    gains[t] += 2 * scales[0] * sums[touched[k], r] * rows[touched[k], r]
            _invert(gamma)
            scales[axis] *= 1 - steps[t]
            for k in range(count):
                at = touched[k]
                for r in range(rank):
                    term = 0.0
                    for s in range(rank):
                        term += gamma[r, s] * sums[at, s]
                    move[0, r] = term * steps[t] / scales[axis]
                for r in range(rank):
                    for s in range(rank):
                        grams[axis, r, s] += (
                            move[0, r] * (rows[at, s] + move[0, s]) + rows[at, r] * move[0, s]
                        )
                for r in range(rank):
                    rows[at, r] += move[0, r]
                    sums[at, r] = 0.0
