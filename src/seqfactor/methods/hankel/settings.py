"""The window and the offset that `SST` takes by default. Series are rows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import median_filter

from seqfactor.numerics.products import Array, row_squares


def sizes_of(rows: Array) -> Array:
    sizes = np.fmax.reduce(np.abs(rows), axis=1)
    return np.where(sizes > 0, sizes, 1.0)


def usual_window(rows: Array, length: int) -> int:
    """Two periods of the slowest strong and narrow peak, if there is one."""
    moves = np.nan_to_num(np.diff(rows[:, :50_000] / sizes_of(rows)[:, None], axis=1))
    moves /= np.sqrt(row_squares(moves))[:, None] + 1e-300
    most, period = max(length // 8, 2), 0.0
    if moves.shape[1] > 200:
        power = np.sum(np.abs(fft.rfft(moves * np.hanning(moves.shape[1]))) ** 2, axis=0)[1:]
        waves = np.arange(1, len(power) + 1) / moves.shape[1]
        peaks = (power > 25 * median_filter(power, 61, mode="reflect")) & (waves > 1 / most)
        sizes = peaks * power / np.sin(np.pi * waves) ** 2
        period = 1 / waves[np.argmax(sizes > 0.1 * sizes.max())] if peaks.any() else 0.0
    return int(min(max(30, round(2 * period)) if period else np.clip(length // 60, 10, 30), most))


def usual_offset(row: Array, span: int) -> float:
    """What to add to a series, so that every stretch has a telling leading pattern."""
    seen = row[~np.isnan(row)]
    if len(seen) < span or (spread := seen.std()) == 0:
        return 0.0
    mean, lags = seen.mean(), span // 4 + 1
    parts = sliding_window_view(seen, span)[:: max(span // 4, len(seen) // 500, 1)] - mean
    products = fft.irfft(np.abs(fft.rfft(parts, 2 * span)) ** 2)[:, : lags + 1]
    # Ljung and Box's sum of squared correlations is about 1 per lag for noise.
    waving = span * row_squares(products[:, 1:]) > 2.5 * lags * products[:, 0] ** 2
    waving &= span * parts.mean(axis=1) ** 2 < 0.25 * products[:, 0]
    if waving.mean() > 0.95:
        return -mean if abs(mean) > 0.25 * spread else 0.0
    return 0.0 if 8 * spread <= abs(mean) <= 30 * spread else 10 * spread - mean
