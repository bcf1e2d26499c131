"""What a candidate may know at an origin: the rows so far, filled, with their season apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter

from seqfactor.numerics.gaps import bridge_gaps, carried, memory
from seqfactor.numerics.products import Array
from seqfactor.numerics.seasons import season_of
from seqfactor.numerics.smoothing import moving_mean
from seqfactor.numerics.svd import leading_rows

_FACTORS = 8
_WILD = 7.5  # median deviations, which are five standard ones


def filled(table: Array, window: int = 1) -> Array:
    """Gaps get the local mean over a ``window``, and what their neighbours' residuals predict.

    Where a window is empty that mean runs straight across. An empty series is zero.
    """
    gaps, times = np.isnan(table), np.arange(len(table))
    if not gaps.any():
        return table
    found, some = table.copy(), gaps.any(axis=0)
    rows = np.where(gaps.all(axis=0), 0.0, table)[:, some]
    level = bridge_gaps(times, moving_mean(rows, window, window // 2))
    if window > 1:
        rest = rows - level
        level += carried(rest, 0, times, max(memory(rest, 0), 0.0))[0]
    found[:, some] = np.where(gaps[:, some], level, rows)
    return found


def split_season(table: Array, periods: list[float], horizon: int) -> tuple[Array, Array]:
    """The rows less their season, without gaps; and that season, which runs on past them."""
    gaps, count, window = np.isnan(table), len(table), 2 * round(max(periods, default=0)) + 1
    seasons = np.zeros((len(periods), count + horizon, table.shape[1]))
    rest = filled(table, window)
    # Gaps that are filled without the season weaken it, so the two are found in turns.
    for _ in range(
        1 + (len(periods) > 1) + min(int(np.ceil(30 * gaps.mean())), 3) if periods else 0
    ):
        for season, period in zip(seasons, periods):
            rest = rest + season[:count]
            season[:] = season_of(rest, period, horizon, gaps)
            rest -= season[:count]
        rest = filled(table - seasons.sum(axis=0)[:count], window)
    return rest, seasons.sum(axis=0)


def without_outliers(table: Array, periods: list[float]) -> Array:
    """Gaps in place of the values that lie far from the season and the local median.

    Those that reach the end may be the start of a change, and stay.
    """
    window = 2 * max(round(max(periods, default=0)), 7) + 1
    if len(table) < 2 * window:
        return table
    cleaned = table
    for _ in range(1 + bool(periods)):  # the first season is bent by the outliers
        adjusted, season = split_season(cleaned, periods, 0)
        level = [median_filter(column, window, mode="mirror") for column in adjusted.T]
        rest = np.abs(table - season - np.transpose(level))
        gaps = np.isnan(rest)
        usual = np.ma.median(np.ma.array(rest, mask=gaps), axis=0).filled(0.0)
        wild = (rest > _WILD * usual) & (usual > 1e-3)
        wild &= ~np.logical_and.accumulate((wild | gaps)[::-1])[::-1]
        cleaned = np.where(wild & (wild.mean(axis=0) < 0.15), np.nan, table)
        if not wild.any():
            break
    return cleaned


@dataclass(frozen=True)
class History:
    """Standardised sequences, each as a table. ``shape`` is that of a row before it was flat."""

    given: list[Array]
    adjusted: list[Array]
    seasons: list[Array]
    periods: list[float]
    horizon: int
    shape: tuple[int, ...]
    seed: int

    @cached_property
    def whole(self) -> list[Array]:
        return [x + season[: len(x)] for x, season in zip(self.adjusted, self.seasons)]

    @cached_property
    def count(self) -> int:
        return sum(map(len, self.adjusted))

    @property
    def shortest(self) -> int:
        return min(map(len, self.adjusted))

    def with_season(self, futures: list[Array]) -> Array:
        """Forecasts of the adjusted rows as those of the whole ones: (sequences, steps, series)."""
        ahead = [season[-self.horizon :] for season in self.seasons]
        return np.reshape(futures, np.shape(ahead)) + ahead

    @cached_property
    def factors(self) -> Array:
        """Orthonormal rows that hold most of the recent variation; all of it for a few series."""
        size = self.adjusted[0].shape[1]
        if size <= _FACTORS:
            return np.eye(size)
        rows = np.vstack([x[-1000:] for x in self.whole])
        return leading_rows((rows - rows.mean(axis=0)).T, min(_FACTORS, max(len(rows) // 8, 1)))
