"""Matrix filters of long recordings: two-sided ones by FFT, and recursive ones by compiled loops.

A two-sided filter is ``taps[lag, output, input]``, with lags from -reach to reach.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array


def end_to_end(pieces: list[Array], space: int, before: int, after: int) -> tuple[Array, ...]:
    """Pieces in one table, with ``space`` rows of zeros around each.

    Also flags for the pieces' rows, and for those with so many rows ``before`` and ``after`` them.
    """
    rows = np.zeros((space + sum(len(piece) + space for piece in pieces), pieces[0].shape[1]))
    (live, inner), start = np.zeros((2, len(rows)), bool), space
    for piece in pieces:
        stop = start + len(piece)
        rows[start:stop], live[start:stop] = piece, True
        inner[start + before : stop - after] = True
        start = stop + space
    return rows, live, inner


def grid_for(reach: int) -> int:
    """A number of frequencies that resolves such a filter, and wastes little of a frame."""
    return 1 << (12 * reach + 5).bit_length()


def response(taps: Array, size: int) -> Array:
    """The filter at each of the non-negative frequencies among ``size``."""
    reach, ring = len(taps) // 2, np.zeros((size, *taps.shape[1:]))
    ring[np.arange(-reach, reach + 1)] = taps
    return fft.rfft(ring, axis=0)


def taps_of(spectrum: Array, reach: int) -> Array:
    """The central taps of the filter with this `response`."""
    return fft.irfft(spectrum, axis=0)[np.arange(-reach, reach + 1)]


def frames_of(rows: Array, reach: int, size: int) -> Iterator[Array]:
    """Overlapping frames as (step, column, frame), as many at a time as stay in cache.

    Without ``reach`` steps at either end, the frames follow each other and cover the rows.
    """
    hop = size - 2 * reach
    height = hop * max(16, 2**15 // (size * rows.shape[1]))
    for start in range(0, len(rows), height):
        part = rows[max(start - reach, 0) : start + height + reach]
        length = -(-min(height, len(rows) - start) // hop) * hop + 2 * reach
        padded = np.zeros((length, rows.shape[1]))
        padded[max(reach - start, 0) :][: len(part)] = part
        yield sliding_window_view(padded, size, axis=0)[::hop].T


def filtered_both_ways(rows: Array, taps: Array) -> Array:
    """``sum_k taps[k] @ rows[t - k]``, with zeros beyond the ends."""
    reach = len(taps) // 2
    size = grid_for(reach) // 2
    gains, parts = response(taps, size), []
    for frames in frames_of(rows, reach, size):
        steps = fft.irfft(gains @ fft.rfft(frames, axis=0), axis=0)[reach : size - reach]
        parts.append(steps.transpose(2, 0, 1).reshape(-1, taps.shape[1]))
    return np.concatenate(parts)[: len(rows)]


@compiled
def feed_back(rows: Array, weights: Array, live: Array, way: int) -> None:
    """In place and in order, add to each ``live`` row the weights times the rows just before it.

    Other rows become zero. ``weights`` has a column for each entry of those rows, as they are
    stored. A ``way`` of -1 runs backwards, from the rows just after.
    """
    size, width = weights.shape
    flat = rows.reshape(-1)
    for step in range(width // size, len(rows)):
        t = step if way > 0 else len(rows) - 1 - step
        past = flat[t * size - width :] if way > 0 else flat[(t + 1) * size :]
        for i in range(size):
            total = rows[t, i]
            for j in range(width):
                total += weights[i, j] * past[j]
            rows[t, i] = total if live[t] else 0.0


@compiled
def _each_lag(given: Array, other: Array, tiled: Array, stride: int, learn: bool) -> None:
    """Add ``tiled[k] * given[t - k stride]`` to ``other[t]``, or ``learn`` the taps' gradient.

    The taps repeat over several rows, so that even two columns fill a vector register.
    """
    reach, width = (len(tiled) - 1) * abs(stride), tiled.shape[1]
    first = reach if stride > 0 else 0
    last = first + len(given) - reach
    for start in range(first, last, width):
        now = other[start : min(start + width, last)]
        for k in range(len(tiled)):
            then, taps = given[start - k * stride :], tiled[k]
            if learn:
                for j in range(len(now)):
                    taps[j] += now[j] * then[j]
            else:
                for j in range(len(now)):
                    now[j] += taps[j] * then[j]


def each_filtered(rows: Array, taps: Array, way: int = 1) -> Array:
    """``sum_k taps[k] * rows[t - way k]``, a filter for each column; 0 where rows are lacking."""
    if len(taps) == 1 and (taps == 1).all():
        return rows.copy()
    found, size = np.zeros(rows.shape), rows.shape[1]
    tiled = np.ascontiguousarray(np.tile(taps, 1 + 256 // size))
    _each_lag(rows.ravel(), found.ravel(), tiled, way * size, False)
    return found


def each_correlated(later: Array, rows: Array, count: int) -> Array:
    """``sum_t later[t] * rows[t - k]`` for so many k, over the t that have all of them."""
    size = rows.shape[1]
    sums = np.zeros((count, size * (1 + 256 // size)))
    _each_lag(rows.ravel(), later.ravel(), sums, size, True)
    return sums.reshape(count, -1, size).sum(axis=1)
