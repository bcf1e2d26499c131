"""What k-means will make of the sliding windows of a series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft

from seqfactor.core.errors import InputError, percent
from seqfactor.core.ordering import quantity
from seqfactor.core.parameters import POSITIVE_INT
from seqfactor.core.sequences import SequenceReader
from seqfactor.methods.hankel.clustering import WINDOW, require_windows
from seqfactor.numerics.products import Array
from seqfactor.numerics.windows import Windows, level_and_scale

_DOMINANT = 0.25  # of the strongest wave's power
_MOST = 5
_PURE = 0.9  # of the first eigenvector's power, at one wave number


@dataclass(frozen=True, eq=False, repr=False)
class SinusoidEffect:
    """The waves that k-means finds in windows. Wave number ``q`` makes ``q`` cycles in a window.

    Attributes
    ----------
    wave_numbers : array of int
        Up to five, strongest first, each with at least a quarter of the first one's power.
    periods : array
        Theirs, in ``unit``. Wave number 0 is a window's level, and has an infinite period.
    unit : str
        That of the ordered axis's labels, or "steps".
    power : Series
        The share of the windows' variance at each wave number, sine and cosine together.
    off_diagonal : float
        The share of rho's sum of squares that is off its diagonal in the Fourier basis. At 0 the
        eigenvectors are exact sinusoids.
    eigenvectors : array of shape (n_components, window) or (n_components, window, n_channels)
        Those of rho, leading first.
    eigenvalues : array of shape (n_components,)
        Their shares of the windows' variance.
    """

    wave_numbers: Array
    periods: Array
    unit: str
    power: pd.Series
    off_diagonal: float
    eigenvectors: Array
    eigenvalues: Array

    def __repr__(self) -> str:
        first, window = self.eigenvectors[0], self.eigenvectors.shape[1]
        spectrum = np.sum(np.abs(fft.rfft(first.reshape(window, -1), axis=0)) ** 2, axis=1)
        spectrum *= _multiplicities(window)
        number, period = self.wave_numbers[0], quantity(self.periods[0], self.unit)
        if number == 0:
            shape = "nearly flat lines at different levels, or slow arcs"
        elif spectrum[number] > _PURE * spectrum.sum():
            shape = f"sinusoids with a period of about {period} (wave number {number})"
        elif len(self.wave_numbers) > 1:
            numbers = ", ".join(map(str, self.wave_numbers))
            shape = f"waves that mix or beat, near a period of {period} (wave numbers {numbers})"
        else:
            shape = f"waves near a period of {period} (wave number {number})"
        return (
            f"k-means on windows of {window:,} rows will return {shape}, whatever shapes the "
            f"series holds. Wave number {number} has {percent(self.power[number])} of the power, "
            f"and {percent(self.off_diagonal)} of rho is off the diagonal in the Fourier basis."
        )


def _multiplicities(window: int) -> Array:
    """Every wave number has a cosine, and all but 0 and half the window have a sine too."""
    return np.where(2 * np.arange(window // 2 + 1) % window, 2, 1)


def _autocovariance(windows: Windows) -> Array:
    """Around each ring, at each lag in a window, over the pairs of rows that are observed."""
    sums = np.zeros((2, windows.window))
    for start, stop in windows.spans[np.diff(windows.spans)[:, 0] >= windows.window]:
        for total, rows in zip(sums, (windows.values, windows.seen[:, None])):
            power = np.sum(np.abs(fft.rfft(rows[start:stop], axis=0)) ** 2, axis=1)
            total += fft.irfft(power, stop - start)[: windows.window]
    return sums[0] / sums[1]


def sinusoid_effect(
    x: Any, window: int, n_components: int = 3, order: int | str | None = 0
) -> SinusoidEffect:
    """Predict the sinusoids that k-means returns for the sliding windows of a series.

    With the windows of a ring as the columns of ``H``, k-means relaxes to the eigenproblem of
    ``rho = H H'`` [1]_. Rho is nearly diagonal in the Fourier basis, with the windows' mean power
    spectrum on its diagonal, so the strongest waves become the centres. It is never stored.

    Each channel's mean is removed first, since adding a constant changes no cluster. Wave number
    0 is then the variation in level from window to window, which k-means does see.

    Parameters
    ----------
    x : series, rows of several, or a list of such
        The power of channels is added up. With gaps, the eigenvectors come from the windows
        that have none, and the power from all pairs of observed rows.
    window : int
        Rows in a window.
    n_components : int, default=3
        Number of eigenvectors, at most the size of a window.
    order : axis or None, default=0
        The ordered axis, whose labels give the unit of the periods.

    Returns
    -------
    SinusoidEffect
        With ``wave_numbers``, ``periods``, ``unit``, ``power``, ``off_diagonal``,
        ``eigenvectors`` and ``eigenvalues``. It prints as a sentence.

    References
    ----------
    .. [1] Ide (2006), PKDD.

    Examples
    --------
    >>> import seqfactor as sf
    >>> rows, _ = sf.datasets.cylinder_bell_funnel(random_state=0)
    >>> float(sf.sinusoid_effect(rows.ravel(), 128).periods[0])
    128.0
    """
    WINDOW.check("window", window)
    POSITIVE_INT.check("n_components", n_components)
    reader = SequenceReader(order=order)
    sequences, (line, *_), _ = reader._convert(x, None)
    reader._require(sequences, window, f"window={window}")
    level, scale = level_and_scale(sequences)
    windows = Windows([(s.reshape(len(s), -1) - level) / scale for s in sequences], window, True)
    require_windows(windows, 1, "sinusoid_effect")
    if not np.ptp(windows.values[windows.seen], axis=0).any() or not windows.squares.any():
        raise InputError("The series is constant, so it holds no waves. Give one that varies.")
    # On a ring rho[i, j] is the autocovariance at lag |i - j|, which stands in `cells` cells.
    covariance, lags = _autocovariance(windows), np.arange(window)
    cells, copies = (window - lags) * np.where(lags, 2, 1), _multiplicities(window)
    diagonal = (fft.rfft(cells * covariance).real / window).clip(0)
    off_diagonal = max(0.0, 1 - (copies @ diagonal**2) / (cells @ covariance**2))
    numbers = np.argsort(-diagonal, kind="stable")[:_MOST]
    numbers = numbers[diagonal[numbers] >= _DOMINANT * diagonal.max()]
    values, vectors = windows.hankel.leading(min(n_components, windows.hankel.window[0]))
    return SinusoidEffect(
        numbers,
        np.where(numbers, window * line.step / numbers.clip(1), np.inf),
        line.unit,
        pd.Series(copies * diagonal / (copies @ diagonal), name="power").rename_axis("wave_number"),
        float(off_diagonal),
        vectors.reshape(len(vectors), window, *sequences[0].shape[1:]),
        values**2 / windows.squares.sum(),
    )
