"""From rows at any times, with gaps, to cosine coefficients on an even grid."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import dct

from seqfactor.numerics.chunks import runs
from seqfactor.numerics.products import Array


class Timing:
    """The distinct ``times`` of the ``observed`` rows, in rising order."""

    def __init__(self, times: Array, observed: Array) -> None:
        ranking = np.flatnonzero(observed)[np.argsort(times[observed], kind="stable")]
        self.times, first = np.unique(times[ranking], return_index=True)
        self._ranking = None if np.array_equal(ranking, np.arange(len(times))) else ranking
        self._first = first if len(first) < len(ranking) else None

    def merged(self, rows: Array, unit: float = 1.0) -> Array:
        """A new array of a row per time, in ``unit``. Ties are averaged, ignoring NaN."""
        rows = (rows if self._ranking is None else rows[self._ranking]) / np.float64(unit)
        if self._first is None:
            return rows
        counts = np.add.reduceat(~np.isnan(rows), self._first, dtype=int)
        return np.add.reduceat(np.nan_to_num(rows), self._first) / np.where(counts, counts, np.nan)


def dense_stretch(times: Array) -> slice:
    """The part of a record that can be tested: what is left once no long holes fill it.

    A grid over a few long holes would hold more interpolation than data. The record
    is cut at its widest hole, and the side with more points kept, until that is no longer so.
    """
    start, stop = 0, len(times)
    while stop - start > 3:
        gaps = np.diff(times[start:stop])
        covered = np.minimum(gaps, 5 * np.median(gaps)).sum() / gaps.sum()
        if covered >= 0.72 or gaps.max() < 0.12 * gaps.sum():
            break
        cut = start + int(np.argmax(gaps)) + 1
        start, stop = (start, cut) if cut - start >= stop - cut else (cut, stop)
    return slice(start, stop)


def _dirichlet(waves: Array, rows: Array, size: int) -> Array:
    """`Grid.sinusoids` at exactly even times, where each coefficient is a geometric series.

    The cosine lies in the even rows, and the sine in the odd ones.
    """
    whole = np.round(waves)[:, None]
    rest = waves[:, None] - whole + 1e-30  # at a whole wave number, the limit of 0 / 0
    turn = np.array([1, 1j, -1, -1j])[whole.astype(int) % 4] * np.exp(0.5j * np.pi * rest)
    sums = sum(1 / np.sin((whole + k + rest) * (np.pi / 2 / size)) for k in (rows, -rows))
    sums *= (rows > 0) / np.sqrt(2 * size)
    odd = rows % 2 == 1
    return np.stack([sums * ~odd * turn.imag, sums * odd * turn.real], axis=1).swapaxes(1, 2)


class Grid:
    """An even grid over increasing ``times``.

    Frequencies are wave numbers of the cosine transform: wave number k makes k / 2 cycles over
    the record, and is row k of a transform. That transform suits trends, whose power it spreads
    in a steadily falling curve where a Fourier transform would see a sawtooth.
    """

    def __init__(self, times: Array) -> None:
        self.times = times
        gaps, span = np.diff(times), times[-1] - times[0]
        self.even = bool(gaps.max() <= 1.15 * gaps.min())  # months count as even
        steps = len(gaps) if self.even else min(round(span / np.median(gaps)), 3 * len(times))
        self.size = max(steps + 1, len(times))
        self.duration = span * self.size / (self.size - 1)
        self.phases = (times - times[0] - span / 2) * np.pi / self.duration
        points = np.linspace(times[0], times[-1], self.size)
        self._exact = self.even and np.abs(times - points).max() < 1e-8 * gaps.min()
        if not self.even:
            place = np.interp(points, times, np.arange(len(times)))
            self._left = np.minimum(place.astype(int), len(times) - 2)
            self._part = (place - self._left)[:, None]

    def transform(self, rows: Array) -> Array:
        if not self.even:
            rows = rows[self._left] * (1 - self._part) + rows[self._left + 1] * self._part
        return dct(rows, axis=0, norm="ortho")

    def sinusoids(self, waves: Array, span: slice = slice(None)) -> Array:
        """A cosine and a sine at each wave number, sampled and transformed as the data are.

        The shape is (wave numbers, coefficients in ``span``, 2).
        """
        if self._exact:
            return _dirichlet(waves, np.arange(*span.indices(self.size)), self.size)
        angles = self.phases[:, None] * waves
        both = self.transform(np.hstack([np.cos(angles), np.sin(angles)]))
        both[0] = 0.0
        return both.reshape(self.size, 2, -1).transpose(2, 0, 1)[:, span]

    def in_batches(self, waves: Array, span: slice = slice(None)) -> Iterator[tuple[slice, Array]]:
        """`sinusoids` for one run of the ``waves`` at a time, since a record may be very long."""
        for part in runs(len(waves), max(2**15 // self.size, 1)):
            yield part, self.sinusoids(waves[part], span)

    def period(self, wave: float) -> float:
        return 2 * self.duration / wave


def fourier(targets: Array, waves: Array) -> Array:
    """The matrix from cosine coefficients at ``waves`` to Fourier coefficients at ``targets``."""
    turn = 1j ** (waves % 4)
    return (
        turn * np.sinc((waves - targets[:, None]) / 2)
        + np.sinc((waves + targets[:, None]) / 2) / turn
    )
