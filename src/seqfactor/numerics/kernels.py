"""Compiled steps, mostly on normal equations ``gram @ x = rhs`` with a problem per column.

Arrays are C-contiguous float64, so that each kernel compiles once.
"""

from typing import Any

import numpy as np
from numba import njit

from seqfactor.numerics.products import Array

# Added to the diagonal, relative to it. Dependent components then share their part equally
# where an exact solve would divide by zero.
JITTER = 1e-14
_TILE = 256
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
compiled = njit(cache=True, nogil=True, **_OPTIONS)
# For a step of other kernels that makes no array. It counts no references to those that it views.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
inner = njit(**_INNER, **_OPTIONS)


@inner
def dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def split_gaps(values: Array, filled: Array, mask: Array) -> None:
    """Write ``values`` with zeros for NaN, and the 0/1 mask, in one pass without branches."""
    for i in range(len(values)):
        observed = values[i] == values[i]
        filled[i] = values[i] if observed else 0.0
        mask[i] = 1.0 if observed else 0.0


@compiled
def pair_products(factor: Array) -> Array:
    """The product of every two rows, in the order of a lower triangle read row by row."""
    rank, length = factor.shape
    pairs = np.empty((rank * (rank + 1) // 2, length))
    for r in range(rank):
        for s in range(r + 1):
            pair = pairs[r * (r + 1) // 2 + s]
            for i in range(length):
                pair[i] = factor[r, i] * factor[s, i]
    return pairs


@compiled
def unpack_pairs(packed: Array, rank: int) -> Array:
    """A symmetric matrix from each column of values in the order of `pair_products`."""
    grams = np.empty((packed.shape[1], rank, rank))
    for i in range(len(grams)):
        for r in range(rank):
            for s in range(r + 1):
                grams[i, r, s] = grams[i, s, r] = packed[r * (r + 1) // 2 + s, i]
    return grams


@compiled
def _factorise(lower: Array, size: int) -> None:
    """Cholesky in place, with reciprocal pivots; a direction with no information gets zero."""
    for j in range(size):
        pivot = lower[j, j] * (1.0 + JITTER)
        for k in range(j):
            pivot -= lower[j, k] * lower[j, k]
        scale = 1.0 / np.sqrt(pivot) if pivot > 0.1 * JITTER * lower[j, j] else 0.0
        lower[j, j] = scale
        for i in range(j + 1, size):
            value = lower[i, j]
            for k in range(j):
                value -= lower[i, k] * lower[j, k]
            lower[i, j] = value * scale


@compiled
def solve_shared(gram: Array, rhs: Array, out: Array) -> None:
    """Solve for every column with one matrix."""
    rank, length = rhs.shape
    lower = gram.copy()
    _factorise(lower, rank)
    for start in range(0, length, _TILE):
        stop = min(start + _TILE, length)
        for r in range(rank):
            row, given = out[r, start:stop], rhs[r, start:stop]
            for i in range(len(row)):
                row[i] = given[i]
            for k in range(r):
                _subtract(row, lower[r, k], out[k, start:stop])
            for i in range(len(row)):
                row[i] *= lower[r, r]
        for r in range(rank - 1, -1, -1):
            row = out[r, start:stop]
            for k in range(r + 1, rank):
                _subtract(row, lower[k, r], out[k, start:stop])
            for i in range(len(row)):
                row[i] *= lower[r, r]


@compiled
def _subtract(row: Array, weight: float, other: Array) -> None:
    for i in range(len(row)):
        row[i] -= weight * other[i]


@compiled
def hals(gram: Array, rhs: Array, x: Array, max_passes: int) -> None:
    """Improve non-negative ``x`` in place by coordinate descent over the components.

    Each tile of columns stays in cache through its passes, which end once a pass moves it by
    less than a tenth of what the first did (Gillis and Glineur 2012).
    """
    rank, length = rhs.shape
    scratch = np.empty(_TILE)
    for start in range(0, length, _TILE):
        stop = min(start + _TILE, length)
        width = stop - start
        slope = scratch[:width]
        first = 0.0
        for done in range(max_passes):
            moved = 0.0
            for r in range(rank):
                if gram[r, r] <= 0.0:
                    continue
                given = rhs[r, start:stop]
                for i in range(width):
                    slope[i] = given[i]
                blocked = rank - rank % 4
                for k in range(0, blocked, 4):
                    a, b = x[k, start:stop], x[k + 1, start:stop]
                    c, d = x[k + 2, start:stop], x[k + 3, start:stop]
                    ga, gb, gc, gd = gram[r, k], gram[r, k + 1], gram[r, k + 2], gram[r, k + 3]
                    for i in range(width):
                        slope[i] -= ga * a[i] + gb * b[i] + gc * c[i] + gd * d[i]
                for k in range(blocked, rank):
                    _subtract(slope, gram[r, k], x[k, start:stop])
                row, inverse, change = x[r, start:stop], 1.0 / gram[r, r], 0.0
                for i in range(width):
                    value = row[i] + slope[i] * inverse
                    value = value if value > 0.0 else 0.0
                    change += (value - row[i]) * (value - row[i])
                    row[i] = value
                moved += change * gram[r, r]
            if done == 0:
                first = moved
            if moved <= 0.01 * first:
                break


@compiled
def solve_each(grams: Array, rhs: Array, x: Array, nonnegative: bool) -> None:
    """Solve each column exactly with its own matrix, or all with ``grams[0]`` if that is all.

    With ``nonnegative`` this is an active-set method started from ``x``, which it overwrites.
    """
    rank, length = rhs.shape
    lower, trial = np.empty((rank, rank)), np.empty(rank)
    free = np.empty(rank, np.int64)
    for i in range(length):
        gram = grams[i if len(grams) > 1 else 0]
        size = 0
        for r in range(rank):
            if not nonnegative or x[r, i] > 0.0:
                free[size] = r
                size += 1
        for _ in range(10 * rank):
            for a in range(size):
                for b in range(a + 1):
                    lower[a, b] = gram[free[a], free[b]]
            _factorise(lower, size)
            for a in range(size):
                value = rhs[free[a], i]
                for b in range(a):
                    value -= lower[a, b] * trial[b]
                trial[a] = value * lower[a, a]
            for a in range(size - 1, -1, -1):
                value = trial[a]
                for b in range(a + 1, size):
                    value -= lower[b, a] * trial[b]
                trial[a] = value * lower[a, a]
            # Walk towards the trial point until a coordinate reaches zero.
            reach, blocking = 1.0, -1
            for a in range(size if nonnegative else 0):
                now = x[free[a], i]
                if trial[a] < 0.0 and now <= reach * (now - trial[a]):
                    reach, blocking = now / (now - trial[a]), a
            if blocking >= 0:
                for a in range(size):
                    value = x[free[a], i] + reach * (trial[a] - x[free[a], i])
                    x[free[a], i] = value if value > 0.0 and a != blocking else 0.0
                size -= 1
                free[blocking] = free[size]
                continue
            for a in range(size):
                x[free[a], i] = trial[a]
            if size == rank:
                break
            entering = _steepest_held(gram, rhs, x, i, free, size)
            if entering < 0:
                break
            free[size] = entering
            size += 1


@compiled
def _steepest_held(gram: Array, rhs: Array, x: Array, i: int, free: Array, size: int) -> int:
    """The coordinate held at zero whose release gains most, or -1 at the optimum."""
    best, entering = 0.0, -1
    for r in range(len(gram)):
        if x[r, i] > 0.0:
            continue
        slope, held = rhs[r, i], True
        for a in range(size):
            slope -= gram[r, free[a]] * x[free[a], i]
            held = held and free[a] != r
        if held and slope > 1e-11 * abs(rhs[r, i]) and slope * slope > best * gram[r, r]:
            best, entering = slope * slope / gram[r, r], r
    return entering
