"""Process monitoring: statistics of new rows, their limits, and each series' part in them."""

from abc import abstractmethod
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import fdtri

from seqfactor.core.dynamic import Projection
from seqfactor.core.errors import InputError, listing
from seqfactor.core.parameters import PROBABILITY
from seqfactor.core.sequences import Timeline, are_several, one_or_all
from seqfactor.numerics.eigen import spreads_of
from seqfactor.numerics.moments import Moments, lagged_moments
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import polar

_FOLDS = 5


class Statistic(NamedTuple):
    """The sum of squares of ``parts``, which the columns of ``maps`` take from the series."""

    parts: Array
    maps: Array


class Standard(NamedTuple):
    """Mean products in the model's units: between lags, and of all rows; and the rounding."""

    lagged: Array
    static: Array
    grain: Array


@dataclass(eq=False, repr=False)
class Monitor(Projection):
    """A projection with control limits, which come from stretches that a refit has not seen."""

    _: KW_ONLY
    confidence: Annotated[float, PROBABILITY] = 0.99

    @abstractmethod
    def _learn(self, moments: Standard, refit: bool) -> None:
        """Fit the model. A ``refit`` starts from this fit, keeps its size, and says nothing."""

    @abstractmethod
    def _statistics(self, table: Array) -> dict[str, Statistic]: ...

    def _train(self, tables: list[Array], n_lags: int, scale: bool) -> None:
        pieces = self._pieces(tables, n_lags, f"n_lags={n_lags}")
        self._room((n_lags + 1) * tables[0].shape[1], 12)
        folds = _folds(pieces, n_lags)
        parts = [lagged_moments(fold, n_lags) for fold in folds]
        whole = reduce(add, parts)
        static = whole.present
        if n_lags:
            static += lagged_moments([piece[:n_lags] for piece in pieces], 0)
        self._learn(self._standard(whole, static, scale), False)
        held = []
        for k, fold in enumerate(folds):
            model = self
            if len(parts) > 1:
                model, rest = copy(self), reduce(add, parts[:k] + parts[k + 1 :])
                model._learn(model._standard(rest, rest.present, scale), True)
            held += [model._values(piece) for piece in fold]
        self.levels_ = self._levels(held, list(self._values(tables[0][: n_lags + 1])))

    def _standard(self, lagged: Moments, static: Moments, scale: bool) -> Standard:
        self.mean_, grain = static.mean[0], self._grain(static)
        covariance = static.products[0, :, 0] / max(static.count - 1, 1)
        spreads = spreads_of(covariance, grain)
        self.scale_ = np.where(scale & np.isfinite(spreads), spreads, 1.0)
        units = np.outer(self.scale_, self.scale_)
        covariance = covariance / units
        # A residual that is only rounding must raise no alarm.
        self.floor_ = float(1e-18 * covariance.trace() + np.sum((grain / self.scale_) ** 2))
        blocks = lagged.about(self.mean_) / units[:, None]
        return Standard(blocks, covariance, grain / self.scale_)

    def _keep_standard(self, maps: Array, patterns: Array) -> Array:
        """Store components that were found in the model's units, for the first series."""
        scale = self.scale_[: len(maps), None]
        return self._keep(self.mean_, maps / scale, patterns * scale)

    def _standardised(self, table: Array) -> Array:
        return (table - self.mean_[: table.shape[1]]) / self.scale_[: table.shape[1]]

    def _values(self, table: Array) -> dict[str, Array]:
        return {name: row_squares(found.parts) for name, found in self._statistics(table).items()}

    def _levels(self, values: list[dict[str, Array]], names: list[str]) -> pd.DataFrame:
        """Each statistic's own limit, and the higher one at which all together keep it."""
        shares, found = self.confidence ** (1 / np.array([1, len(names)])), []
        for name in names:
            seen = np.concatenate([[], *(part[name] for part in values if name in part)])
            found.append(
                _limit(seen[~np.isnan(seen)], shares).clip(self.floor_ * name.endswith("q"))
            )
        return pd.DataFrame(found, names, ["limit", "alarm"])

    @property
    def limits_(self) -> pd.Series:
        return self.levels_["limit"]

    @property
    def alarm_limits_(self) -> pd.Series:
        return self.levels_["alarm"]

    def _watched(self, X: Any, y: Any) -> tuple[list[Array], list[Timeline]]:
        return self._new_tables(X)[:2]

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Set the limits anew, on normal data that the model was not fitted to."""
        values = list(map(self._values, self._watched(X, y)[0]))
        levels = self._levels(values, list(values[0]))
        if levels["limit"].hasnans:
            raise InputError("X has no row with a complete past, so it cannot set the limits.")
        self.levels_ = levels.reindex(self.levels_.index).fillna(self.levels_)
        return self

    def monitor(self, X: Any, y: Any = None) -> Any:
        """A table of each row's statistics, and an ``alarm`` that normal rows seldom raise.

        A share ``1 - confidence`` of normal rows is above each of the ``limits_``. An alarm needs a
        statistic above its ``alarm_limits_``, so that it is no more frequent than that.

        A statistic is NaN where the row has a gap, or lacks the past that it needs.
        """
        found = []
        for table, line in zip(*self._watched(X, y)):
            values = {name: line.rows(rows) for name, rows in self._values(table).items()}
            above = [rows > self.alarm_limits_[name] for name, rows in values.items()]
            values["alarm"] = np.any(above, axis=0)
            found.append(pd.DataFrame(values, line.labels.index(line.axis)))
        return one_or_all(found, are_several(X))

    def contributions(self, X: Any, statistic: str = "q") -> Any:
        """Each series' part in a statistic of each row. They are not negative, and add up to it."""

        def shares(table: Array) -> Array:
            found = self._statistics(table)
            if statistic not in found:
                raise InputError(f"statistic={statistic!r} is not one of {listing(found)}.")
            return (found[statistic].parts @ polar(found[statistic].maps).T) ** 2

        return self._each(X, shares)


def _limit(values: Array, shares: Array) -> Array:
    """The quantiles, or if higher those of a scaled chi-square with the same two moments.

    Its scale is uncertain where the values change slowly, which makes it an F distribution.
    """
    if len(values) < 2 or not (mean := values.mean()) > 0 or not np.ptp(values):
        return np.full(len(shares), values[0] if len(values) else np.nan)
    spread, blocks = np.var(values / mean), min(len(values), 10)
    drift = np.var([part.mean() / mean for part in np.array_split(values, blocks)], ddof=1) / blocks
    fitted = mean * fdtri(2 / spread, max(2 / max(drift, 1e-9), 2), shares)
    return np.maximum(np.quantile(values, shares), fitted)


def _folds(pieces: list[Array], reach: int) -> list[list[Array]]:
    """Equal stretches of the rows that have a past. Each comes with that past."""
    ends = np.cumsum([max(len(piece) - reach, 0) for piece in pieces])
    count = _FOLDS if ends[-1] >= 4 * _FOLDS else 1
    edges, folds = np.arange(count + 1) * ends[-1] // count, []
    for low, high in pairwise(edges):
        spans = zip(pieces, np.r_[0, ends], ends)
        folds.append(
            [
                piece[max(low - start, 0) : high - start + reach]
                for piece, start, stop in spans
                if max(low, start) < min(high, stop)
            ]
        )
    return folds


def statistics_of(rows: Array, maps: dict[str, Array]) -> dict[str, Statistic]:
    """Those that have any direction to watch."""
    return {name: Statistic(rows @ matrix, matrix) for name, matrix in maps.items() if matrix.size}
