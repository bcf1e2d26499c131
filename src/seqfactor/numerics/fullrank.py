"""Sources with full spatial covariances: in each cell, ``R = sum_n variance[n] spatial[n]``.

A Hermitian matrix is packed into as many reals as it has entries: the real parts on and below the
diagonal, and the imaginary parts of those below it in their mirror places. A row holds one such
number for every frame, so the frames' matrices are inverted side by side.
"""

import numpy as np

from seqfactor.numerics.kernels import compiled, inner
from seqfactor.numerics.lanes import LANES, load, repeated, store
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import combine, dots, log_sum
from seqfactor.numerics.variances import (
    ACTIVATIONS,
    BASES,
    COST,
    GAINS,
    GROUP,
    gather,
    source_variances,
    step_bases,
)


def packed(matrices: Array) -> Array:
    lower = np.tri(matrices.shape[-1], dtype=bool)
    return np.where(lower, matrices.real, -matrices.imag).reshape(*matrices.shape[:-2], -1)


def unpacked(numbers: Array) -> Array:
    size = round(numbers.shape[-1] ** 0.5)
    squares = numbers.reshape(*numbers.shape[:-1], size, size)
    below = np.tril(squares, -1) + 1j * np.tril(squares.mT, -1)
    return below + below.conj().mT + squares * np.eye(size)


@inner
def _sweep(rows: Array, pivots: Array, column: Array) -> None:
    """Replace each matrix by minus its inverse. The pivots multiply to its determinant."""
    size, length = pivots.shape
    for t in range(0, length, LANES):
        for k in range(size):
            pivot = load(rows, (k * size + k) * length + t)
            store(pivots, k * length + t, pivot)
            inverse = repeated(1.0) / pivot
            for i in range(size):
                low, high, sign = min(i, k), max(i, k), repeated(1.0 if i > k else -1.0)
                real, imag = (high * size + low) * length + t, (low * size + high) * length + t
                p, q = load(rows, real), load(rows, imag)
                store(column, 2 * i * LANES, p)
                store(column, (2 * i + 1) * LANES, sign * q)
                store(rows, real, p * inverse)
                store(rows, imag, q * inverse)
            for i in range(size):
                p = load(column, 2 * i * LANES) * inverse
                q = load(column, (2 * i + 1) * LANES) * inverse
                for j in range(i + 1 if i != k else 0):
                    if j != k:
                        r, s = load(column, 2 * j * LANES), load(column, (2 * j + 1) * LANES)
                        real, imag = (i * size + j) * length + t, (j * size + i) * length + t
                        store(rows, real, load(rows, real) - (p * r + q * s))
                        if j < i:
                            store(rows, imag, load(rows, imag) - (q * r - p * s))
            store(rows, (k * size + k) * length + t, repeated(0.0) - inverse)


@inner
def _products(swept: Array, planes: Array, mask: Array, solved: Array, both: Array) -> None:
    """Write ``z = inv(R) x``; and side by side, ``z z^H`` and ``inv(R)`` where the mask is 1."""
    size, length = len(planes) // 2, len(mask)
    for t in range(0, length, LANES):
        minus = repeated(0.0) - load(mask, t)
        for i in range(size):
            a = b = repeated(0.0)
            for j in range(size):
                low, high = min(i, j), max(i, j)
                p = load(swept, (high * size + low) * length + t)
                q = load(swept, (low * size + high) * length + t) * repeated(1.0 * np.sign(i - j))
                r, s = load(planes, 2 * j * length + t), load(planes, (2 * j + 1) * length + t)
                a, b = a + p * r - q * s, b + p * s + q * r
                at = (i * size + j) * length + t
                store(both, 2 * at - t + length, minus * load(swept, at))
            a, b = minus * a, minus * b
            store(solved, 2 * i * length + t, a)
            store(solved, (2 * i + 1) * length + t, b)
            for j in range(i + 1):
                r, s = load(solved, 2 * j * length + t), load(solved, (2 * j + 1) * length + t)
                store(both, 2 * (j * size + i) * length + t, b * r - a * s)
                store(both, 2 * (i * size + j) * length + t, a * r + b * s)


@compiled
def visit(
    purposes: Array,
    planes: Array,
    noise: Array,
    mask: Array,
    bases: Array,
    activations: Array,
    spatial: Array,
    spatial_sums: Array,
    solutions: Array,
) -> tuple[Array, float]:
    """`variances.visit` for packed ``spatial[bin, source]``. R has a trace of ``noise`` too.

    ``GAINS`` writes the sums of ``variance z z^H`` and ``variance inv(R)``. ``COST`` also
    writes z as planes to ``solutions``, which may have room for all bins or for one.
    """
    size, (sources, count, length), cost = planes.shape[1] // 2, activations.shape, 0.0
    variances, rows = np.zeros((sources + 1, length)), np.zeros((size * size, length))
    pivots, column = np.zeros((size, length)), np.zeros((2 * size, LANES))
    both, shares = np.zeros((size * size, 2 * length)), np.zeros((size * size, sources + 1))
    slopes, sums = np.zeros((sources, GROUP, 2 * length)), np.zeros((sources, count, 2 * length))
    halves, pairs = both.reshape(-1, length), slopes.reshape(sources, GROUP, 2, length)
    totals, columns = np.zeros((2, count)), np.zeros((count, GROUP))
    traces = np.zeros((sources, size * size))
    for f in range(len(planes)):
        solved, place = solutions[min(f, len(solutions) - 1)], f % GROUP
        for r in range(size * size):
            shares[r, sources] = diagonal = 1.0 if r % (size + 1) == 0 else 0.0
            for n in range(sources):
                shares[r, n], traces[n, r] = spatial[f, n, r], (2 - diagonal) * spatial[f, n, r]
        for t in range(length):
            variances[sources, t] = noise[f]
        for purpose in purposes:
            source_variances(bases[f], activations, variances)
            combine(rows, shares, variances, np.bool_(False))
            _sweep(rows, pivots, column)
            _products(rows, planes[f], mask, solved, both)
            if purpose == GAINS:
                dots(spatial_sums[f], halves, variances[:sources])
            elif purpose == COST:
                cost += log_sum(pivots, mask)
                for r in range(2 * size):
                    for t in range(length):
                        cost += planes[f, r, t] * solved[r, t]
            else:
                for n in range(sources):
                    combine(slopes[n, place : place + 1], traces[n : n + 1], both, np.bool_(False))
            if purpose == BASES:
                step_bases(pairs, place, bases[f], activations, totals)
            elif purpose == ACTIVATIONS:
                gather(slopes, f, bases, sums, columns)
    return sums, cost
