"""Symmetric lagged products at many lags, by whichever of three routes is fastest.

Unlike a stack in `moments`, a pair of rows needs only a piece longer than its own lag, and memory
grows with the number of lags and not with its square.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array

_NARROW, _TILE = 8, 512  # columns too few for BLAS to pay; and steps that stay in cache


@compiled
def _add_narrow(series: Array, count: int, lags: Array, sums: Array) -> None:
    """Add the products of the first ``count`` steps with later ones, four lags at a time."""
    last = len(lags) - 1
    for start in range(0, count, _TILE):
        steps = np.uint64(start), np.uint64(min(start + _TILE, count))  # unsigned, to vectorise
        for k in range(0, len(lags), 4):
            i, j = np.uint64(lags[k]), np.uint64(lags[min(k + 1, last)])
            m, n = np.uint64(lags[min(k + 2, last)]), np.uint64(lags[min(k + 3, last)])
            for p in range(len(series)):
                for q in range(len(series)):
                    a = b = c = d = 0.0
                    for t in range(steps[0], steps[1]):
                        now = series[q, t]
                        a += now * series[p, t + i]
                        b += now * series[p, t + j]
                        c += now * series[p, t + m]
                        d += now * series[p, t + n]
                    for more, total in enumerate((a, b, c, d)):
                        if k + more <= last:
                            sums[k + more, p, q] += total


def _sums_by_spectra(rows: Array, mean: Array, lags: Array, hop: int, size: int) -> Array:
    """The symmetric lagged products of all but the last ``reach`` rows, which are whole hops.

    Frames overlap by the reach, so each pair lies in one, and twice if it lies in an overlap. The
    real part of their cross-spectra costs about what one lag would, and holds all of them.
    """
    reach, width = int(lags.max()), rows.shape[1]
    frames = sliding_window_view(rows, (hop + reach, width))[::hop, 0]
    sums, many = np.zeros((len(lags), width, width)), max(32, 2**15 // (size * width))
    for part, length, sign in [(frames, size, 1), (frames[:, hop:], 2 * reach, -1)]:
        bins, means = np.arange(length // 2 + 1), np.tile(mean, (part.shape[1], 1))
        room = np.zeros((min(many, len(part)), length, width))
        powers = np.zeros((len(bins), width, width))
        for start in range(0, len(part), many):
            some = part[start : start + many]
            np.subtract(some, means, out=room[: len(some), : len(means)])
            spectra = fft.rfft(room[: len(some)], axis=1).transpose(1, 2, 0).copy().view(float)
            powers += spectra @ spectra.mT
        shares = np.where(2 * bins % length, 2, 1) * sign / length
        sums += np.tensordot(shares * np.cos(2 * np.pi / length * np.outer(lags, bins)), powers, 1)
    return sums


def pair_sums(pieces: list[Array], mean: Array, maps: Array, lags: Array, span: Any) -> Array:
    """For each lag, the symmetric part of the sum of ``z[t + lag] z[t]'`` within the pieces.

    Here ``z = (x - mean) @ maps``, and t lies in the ``span`` of the rows, counted through all
    pieces.
    """
    (width, rank), reach, (first, last) = maps.shape, int(lags.max()), span
    raw, sums = np.zeros((len(lags), width, width)), np.zeros((len(lags), rank, rank))
    size, narrow = 1 << (8 * reach + 64).bit_length(), width <= _NARROW and len(lags) > 2
    hop, height = size - 2 * reach, max(1024, 2**15 // width, 4 * reach)
    many = len(lags) * rank**2 > 4 * width**2 and reach < 20 * len(lags) and width * len(lags) > 80
    for piece in pieces:
        low, high = max(first, 0), min(last, len(piece))
        whole = (min(high, len(piece) - reach) - low) // hop * hop
        if many and whole > max(3 * hop, (2**17 if narrow else 2**15) // width):
            raw += _sums_by_spectra(piece[low : low + whole + reach], mean, lags, hop, size)
            low += whole
        for start in range(low, high, height):
            count = min(height, high - start)
            rows = piece[start : start + count + reach]
            if narrow:
                series = np.zeros((width, count + reach))
                np.subtract(rows.T, mean[:, None], out=series[:, : len(rows)])
                _add_narrow(series, count, lags, raw)
                continue
            rows = (rows - mean) @ maps
            for total, lag in zip(sums, lags.tolist()):
                later = rows[lag : lag + count]
                total += later.T @ rows[: len(later)]
        first, last = first - len(piece), last - len(piece)
    if raw.any():
        sums += maps.T @ raw @ maps
    return (sums + sums.mT) / 2


def pair_counts(pieces: list[Array], lags: Array) -> Array:
    """The number of pairs at each lag."""
    return np.subtract.outer([len(piece) for piece in pieces], lags).clip(0).sum(axis=0)
