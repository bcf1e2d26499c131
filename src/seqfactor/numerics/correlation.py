"""Cross-correlation, ``c[k] = sum_t x[t + k] y[t]``, and its peaks.

A positive lag means that x is a delayed y. Time is the last axis. Correlations lie as the inverse
FFT leaves them: lag k is at position k, counted from the end if it is negative.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from seqfactor.numerics.products import Array


def padded_size(length: int, reach: int) -> int:
    """A fast FFT length at which no lag up to ``reach`` wraps round series of this length."""
    return fft.next_fast_len(length + reach, real=True)


def correlate(x: Array, y: Array, size: int, channels: bool = False) -> Array:
    """The circular correlations of series with the spectra ``rfft(series, size)``.

    With ``channels`` they are summed over the last axis but one.
    """
    products = x * y.conj()
    if channels:
        products = products.sum(axis=-2) if products.shape[-2] > 1 else products[..., 0, :]
    return fft.irfft(products, size)


def advanced(series: Array, lags: Array) -> Array:
    """Each series (series x channels x steps) moved earlier by its lag, with zeros let in."""
    margin, length = int(np.abs(lags).max(initial=0)), series.shape[-1]
    padded = np.zeros((*series.shape[:-1], length + 2 * margin), series.dtype)
    padded[..., margin : margin + length] = series
    return sliding_window_view(padded, length, -1)[np.arange(len(series)), :, margin + lags]


def peaks(
    correlations: Array, earliest: Any, latest: Any, absolute: bool = False
) -> tuple[Array, Array]:
    """The lag of each largest value from ``earliest <= 0`` to ``latest >= 0``, and that value.

    With ``absolute`` the largest in magnitude wins, and keeps its sign. Of lags that tie but for
    rounding, the nearest to 0 wins. The limits may differ from one correlation to the next.
    """
    rows = np.ascontiguousarray(correlations, np.float64).reshape(-1, correlations.shape[-1])
    limits = np.empty((2, *correlations.shape[:-1]), np.int64)
    limits[0], limits[1] = earliest, latest
    lags, values = _peaks(rows, limits.reshape(2, -1), bool(absolute))
    return lags.reshape(limits.shape[1:]), values.reshape(limits.shape[1:])


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz", "reassoc"})
def _extremes(values: Array, low: float, high: float) -> tuple[float, float]:
    for k in range(len(values)):
        low, high = np.minimum(low, values[k]), np.maximum(high, values[k])
    return low, high


@njit(cache=True, nogil=True)
def _peaks(rows: Array, limits: Array, absolute: bool) -> tuple[Array, Array]:
    lags, values = np.zeros(len(rows), np.int64), np.zeros(len(rows))
    for n, row in enumerate(rows):
        earliest, latest = limits[0, n], limits[1, n]
        low, high = _extremes(row[: latest + 1], row[0], row[0])
        low, high = _extremes(row[len(row) + earliest :], low, high)
        largest = max(high, -low)
        goal = (largest if absolute else high) - 1e-13 * largest
        floor = -goal if absolute else -np.inf
        for lag in range(max(latest, -earliest) + 1):
            if lag <= latest and not floor < row[lag] < goal:
                lags[n] = lag
                break
            if lag <= -earliest and not floor < row[-lag] < goal:
                lags[n] = -lag
                break
        values[n] = row[lags[n]]
    return lags, values
