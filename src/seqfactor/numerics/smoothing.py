"""Compiled moving averages down the columns of a table. NaN counts for nothing."""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array

_CHUNK = 256  # rows that stay in the cache while the columns take their turns


def moving_mean(table: Array, window: int, ahead: int = 0, least: int = 1) -> Array:
    """The mean of the ``window`` rows that end ``ahead`` rows after each, if ``least`` are seen."""
    means = np.empty_like(table)
    _moving_mean(table, min(window, len(table) + ahead), ahead, least, means)
    return means


@compiled
def _moving_mean(table: Array, window: int, ahead: int, least: int, means: Array) -> None:
    """A window is the end of one block of rows and the start of the next.

    Nothing is ever subtracted, so neither a spike nor a long series costs later means a digit.
    """
    length, height = len(table), window * (1 + _CHUNK // window)
    behind, seen_behind = np.zeros(window), np.zeros(window)
    for top in range(0, length + ahead, height):
        for j in range(table.shape[1]):
            for start in range(top, min(top + height, length + ahead), window):
                total = seen = 0.0
                for k in range(1, window):
                    value = table[np.uint64(start - k), j] if 0 <= start - k < length else np.nan
                    total += value if value == value else 0.0
                    seen += 1.0 if value == value else 0.0
                    behind[window - 1 - k], seen_behind[window - 1 - k] = total, seen
                total = seen = 0.0
                for k in range(min(window, length + ahead - start)):
                    value = table[np.uint64(start + k), j] if start + k < length else np.nan
                    total += value if value == value else 0.0
                    seen += 1.0 if value == value else 0.0
                    if start + k >= ahead:
                        count = seen + seen_behind[k]
                        mean = (total + behind[k]) / count if count >= least else np.nan
                        means[np.uint64(start + k - ahead), j] = mean


@compiled
def exponential_mean(table: Array, alpha: float, adjust: bool, memory: Array, means: Array) -> None:
    """Carry the ``memory``, each column's level and the weight behind it, on through the rows."""
    new, behind, share = 1.0 if adjust else alpha, 0.0, 1.0
    for top in range(0, len(table), _CHUNK):
        for j in range(table.shape[1]):
            level, weight = memory[0, j], memory[1, j]
            for t in range(top, min(top + _CHUNK, len(table))):
                value, weight = table[np.uint64(t), j], weight * (1 - alpha)
                if value == value:
                    if weight != behind:  # it soon settles, which spares the division
                        behind, share = weight, new / (weight + new)
                    level = level + (value - level) * share if weight else value
                    weight = weight + new if adjust else 1.0
                means[np.uint64(t), j] = level
            memory[0, j], memory[1, j] = level, weight
