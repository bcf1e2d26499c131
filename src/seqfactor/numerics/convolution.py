"""Sums of two-dimensional convolutions, their adjoints, and non-negative deconvolution.

Motifs have the shape (features, lags, components), and activations (shifts, steps, components).
Their full convolution is an array of (steps + lags - 1) rows and (features + shifts - 1) columns::

    Y[t, f] = sum over k, l, p of motifs[f - p, l, k] * activations[p, t - l, k]

With components last, the activations that reach a row lie together in memory. A block of rows is
then one matrix product, and a coordinate's neighbours are one run of numbers.
"""

from collections.abc import Iterator

import numpy as np

from seqfactor.numerics.divergence import inner
from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.lanes import LANES, load, repeated, store
from seqfactor.numerics.products import Array

_BLOCK = 2**17  # lagged activations held at a time


def _spans(length: int, width: int) -> Iterator[slice]:
    height = max(_BLOCK // width, 256)
    return (slice(start, min(start + height, length)) for start in range(0, length, height))


def dictionary(motifs: Array, shifts: int, dtype: np.dtype) -> Array:
    """A row for each column of Y: the motifs at every shift, with their lags reversed."""
    atoms = np.zeros((len(motifs) + shifts - 1, shifts, *motifs.shape[1:]), dtype)
    for p in range(shifts):
        atoms[p : p + len(motifs), p] = motifs[:, ::-1]
    return atoms.reshape(len(atoms), -1)


def from_dictionary(atoms: Array, features: int) -> Array:
    """The adjoint of `dictionary`, from the shape (columns, shifts, lags, components)."""
    motifs = atoms[:features, 0, ::-1].copy()
    for p in range(1, atoms.shape[1]):
        motifs += atoms[p : p + features, p, ::-1]
    return motifs


def _are_few(activations: Array) -> bool:
    """Whether visiting only those that are not zero beats a matrix product."""
    return bool(np.count_nonzero(activations != 0) < 0.2 * activations.size)


def convolve(motifs: Array, activations: Array, out: Array, rows: Array | None = None) -> Array:
    """Write Y, or these rows of it, into ``out``, and in its precision."""
    activations = np.ascontiguousarray(activations, out.dtype)
    if rows is None and _are_few(activations):
        stamps = np.zeros((*motifs.shape[:0:-1], out.shape[1]), out.dtype)
        stamps[..., : len(motifs)], out[:] = motifs.T, 0.0
        _stamp(activations, stamps, out, False)
        return out
    atoms = dictionary(motifs, len(activations), out.dtype)
    rows = np.arange(len(out)) if rows is None else rows
    for span in _spans(len(rows), atoms.shape[1]):
        np.matmul(_lagged(activations, rows[span], motifs.shape[1]), atoms.T, out=out[span])
    return out


def motif_adjoint(Y: Array, activations: Array) -> Array:
    """The adjoint of the map from motifs to Y."""
    shifts, steps, rank = activations.shape
    lags, features = len(Y) - steps + 1, Y.shape[1] - shifts + 1
    activations, rows = np.ascontiguousarray(activations, Y.dtype), np.arange(len(Y))
    if _are_few(activations):
        stamps = np.zeros((rank, lags, Y.shape[1]), Y.dtype)
        _stamp(activations, stamps, np.ascontiguousarray(Y), True)
        return np.ascontiguousarray(stamps[..., :features].T, np.float64)
    atoms = np.zeros((Y.shape[1], shifts * lags * rank))
    for span in _spans(len(Y), atoms.shape[1]):
        atoms += Y[span].T @ _lagged(activations, rows[span], lags)
    return from_dictionary(atoms.reshape(-1, shifts, lags, rank), features)


def activation_adjoint(Y: Array, motifs: Array) -> Array:
    """The adjoint of the map from activations to Y."""
    features, lags, rank = motifs.shape
    shifts = Y.shape[1] - features + 1
    atoms = dictionary(motifs, shifts, Y.dtype)
    activations = np.zeros((shifts, len(Y) - lags + 1, rank), Y.dtype)
    for span in _spans(len(Y), atoms.shape[1]):
        _fold(Y[span] @ atoms, span.start, lags, activations)
    return activations.astype(np.float64, copy=False)


@compiled
def _stamp(activations: Array, stamps: Array, Y: Array, back: bool) -> None:
    """Add each motif to Y where it is active; or, going ``back``, that part of Y to the motif."""
    shifts, steps, rank = activations.shape
    cells, flat = Y.reshape(-1), stamps.reshape(rank, -1)
    for p in range(shifts):
        for t in range(steps):
            for k in range(rank):
                value, first = activations[p, t, k], t * Y.shape[1] + p
                if value != 0:
                    target = cells[first : first + flat.shape[1] - shifts + 1]
                    source = flat[k, : len(target)]
                    if back:
                        source, target = target, source
                    for n in range(len(target)):
                        target[n] += value * source[n]


@compiled
def _lagged(activations: Array, rows: Array, lags: int) -> Array:
    shifts, steps, rank = activations.shape
    flat, width = activations.reshape(shifts, -1), lags * rank
    lagged = np.empty((len(rows), shifts * width), activations.dtype)
    for n, t in enumerate(rows):
        first = (t - lags + 1) * rank
        low, high = max(first, 0), min(t + 1, steps) * rank
        if high - low < width:
            lagged[n] = 0
        for p in range(shifts):
            source, target = flat[p, low:high], lagged[n, p * width + low - first :]
            for j in range(len(source)):
                target[j] = source[j]
    return lagged


@compiled
def _fold(lagged: Array, start: int, lags: int, activations: Array) -> None:
    """The adjoint of `_lagged`, for the rows from ``start`` on."""
    shifts, steps, rank = activations.shape
    flat, width = activations.reshape(shifts, -1), lags * rank
    # Rows that are neighbours write to nearly the same place, and would wait for each other.
    for phase in range(16):
        for n in range(phase, len(lagged), 16):
            first = (start + n - lags + 1) * rank
            low, high = max(first, 0), min(start + n + 1, steps) * rank
            for p in range(shifts):
                source, target = lagged[n, p * width + low - first :], flat[p, low:high]
                for j in range(len(target)):
                    target[j] += source[j]


@compiled
def aligned_rows(count: int, width: int) -> Array:
    """Zeros in which every row starts at a whole vector, and has one to spare at its end."""
    width = (width // LANES + 2) * LANES
    cells = np.zeros(count * width + LANES)
    start = -(np.int64(cells.ctypes.data) // 8) % LANES
    return cells[start : start + count * width].reshape(count, width)


@compiled
def overlaps(factor: Array, shifts: int, lags: int) -> Array:
    """The correlations among the components of motifs or of activations.

    Entry ``[k, shifts - 1 + p, lags - 1 + l, m]`` is the sum of ``factor[i, j, k] * factor[i - p,
    j - l, m]``. These are all the distinct entries of the other factor's Gram matrix.
    """
    height, steps, rank = factor.shape
    rows, bands = aligned_rows(height, steps * rank), 2 * shifts - 1
    rows[:, : steps * rank] = factor.reshape(height, -1)
    later = aligned_rows(rank * bands, lags * rank)  # the other half follows by symmetry
    for i in range(height):
        for j in range(steps):
            for k in range(rank):
                if factor[i, j, k] == 0:
                    continue
                value = repeated(factor[i, j, k])
                for p in range(max(i - shifts + 1, 0), min(i + shifts, height)):
                    source = p * rows.shape[1] + j * rank
                    target = (k * bands + p - i + shifts - 1) * later.shape[1]
                    for n in range(0, min(lags, steps - j) * rank, LANES):
                        more = value * load(rows, source + n)
                        store(later, target + n, load(later, target + n) + more)
    gram = np.empty((rank, bands, 2 * lags - 1, rank))
    for k, p, lag, m in np.ndindex(rank, bands, lags, rank):
        total = later[k * bands + p, lag * rank + m]
        gram[k, bands - 1 - p, lags - 1 - lag, m] = gram[m, p, lags - 1 + lag, k] = total
    return gram


@compiled
def deconvolve(factor: Array, gram: Array, rhs: Array, free: Array, sweeps: int) -> float:
    """Lower ``x'Gx - 2 rhs'x`` over ``x >= 0`` by coordinate descent, and return its value.

    ``factor`` is x, and changes in place at the steps that are ``free``. G is given as by
    `overlaps`. An entry that stays at zero costs one comparison.
    """
    height, steps, rank = factor.shape
    shifts, lags = (gram.shape[1] + 1) // 2, (gram.shape[2] + 1) // 2
    count, width = 2 * shifts - 1, (2 * lags - 1) * rank
    slope = aligned_rows(height, steps * rank)
    slope[:, : steps * rank] = rhs.reshape(height, -1)
    # The slope is always written in whole vectors, or each move would wait for the last to land.
    bands = aligned_rows(rank * count, LANES + width)
    bands[:, LANES : LANES + width] = gram.reshape(rank * count, width)
    curvature = np.array([gram[k, shifts - 1, lags - 1, k] for k in range(rank)])
    reach = np.where(curvature > 0, 1 / curvature, 0.0)
    for sweep in range(sweeps + 1):  # the first only works out the slope at the start
        for i in range(height):
            for j in range(steps):
                first = (j - lags + 1) * rank
                low, high = max(first, 0) // LANES * LANES, min(j + lags, steps) * rank
                for k in range(rank):
                    move = factor[i, j, k]
                    if sweep:
                        move = max(slope[i, j * rank + k] * reach[k], -move) if free[j] else 0.0
                    if move == 0:
                        continue
                    factor[i, j, k] += move if sweep else 0.0
                    fall = repeated(-move)
                    for p in range(max(i - shifts + 1, 0), min(i + shifts, height)):
                        source = (k * count + p - i + shifts - 1) * bands.shape[1] + LANES - first
                        target = p * slope.shape[1]
                        for n in range(low, high, LANES):
                            more = fall * load(bands, source + n)
                            store(slope, target + n, load(slope, target + n) + more)
    value, flat = -inner(factor, rhs), factor.reshape(height, -1)
    for i in range(height):
        value -= inner(flat[i], slope[i, : steps * rank])
    return value
