"""The best normalised cross-correlation of every series with every other."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import fft

from seqfactor.numerics.correlation import correlate, padded_size, peaks
from seqfactor.numerics.products import Array
from seqfactor.numerics.ragged import Ragged
from seqfactor.numerics.threads import in_parts

_TILE = 1 << 16  # correlations that stay in cache
_ROUND = 4096  # tiles after which Python can be interrupted


def best_matches(
    x: Array,
    y: Array,
    size: int,
    earliest: Array,
    latest: Array,
    absolute: bool = False,
    triangle: bool = False,
    tick: Callable[[], None] = lambda: None,
) -> tuple[Array, Array]:
    """The `peaks` of every pair, from spectra that are series x channels x bins.

    Each y has its ``earliest`` lag and each x its ``latest``. With ``triangle`` only pairs above
    the diagonal are sure to be filled.
    """
    lags, values = np.zeros((len(x), len(y)), np.int32), np.zeros((len(x), len(y)))
    width = int(np.clip(_TILE // size, 1, min(len(y), 32)))
    height = max(_TILE // size // width, 1)
    tiles = np.mgrid[: len(x) : height, : len(y) : width].reshape(2, -1).T
    tiles = tiles[tiles[:, 0] < tiles[:, 1] + width] if triangle else tiles
    for done in range(0, len(tiles), _ROUND):

        def work(start: int, stop: int, done: int = done) -> None:
            for i, j in tiles[done + start : done + stop]:
                down, across = slice(i, i + height), slice(j, j + width)
                found = correlate(x[down, None], y[across], size, channels=True)
                lags[down, across], values[down, across] = peaks(
                    found, earliest[across], latest[down, None], absolute
                )

        in_parts(work, min(_ROUND, len(tiles) - done), least=4)
        tick()
    return lags, values


def _classes(series: Ragged) -> list[tuple[Array, Array]]:
    """The numbers and padded values of series of like length, which can share an FFT's size."""
    kinds = np.floor(2 * np.log2(series.lengths.max() / series.lengths.clip(32)))
    groups = (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
    return [(group, series.take(group).padded()) for group in groups]


def all_matches(
    xs: Ragged, ys: Ragged | None, max_shift: int, absolute: bool, tick: Callable[[], None]
) -> tuple[Array, Array]:
    """The best lag and correlation of each x with each y. Without ``ys``, those of each pair of
    xs fill one of the pair's two places, and the other is 0.
    """
    alone, ys = ys is None, xs if ys is None else ys
    lags, values = np.zeros((len(xs), len(ys)), np.int32), np.zeros((len(xs), len(ys)))
    first = _classes(xs.normalised())
    for (down, x), (across, y) in product(first, first if alone else _classes(ys.normalised())):
        if alone and down[0] > across[0]:
            continue
        short, long = sorted([x.shape[2], y.shape[2]])
        size, same = padded_size(long, min(short - 1, max_shift)), down is across
        limits = [np.minimum(s.lengths[k] - 1, max_shift) for s, k in ((ys, across), (xs, down))]
        spectra = fft.rfft(x, size)
        others = spectra if same else fft.rfft(y, size)
        found = best_matches(spectra, others, size, -limits[0], limits[1], absolute, same, tick)
        at = np.ix_(down, across)
        lags[at], values[at] = (np.triu(part, 1) if same else part for part in found)
    return lags, values
