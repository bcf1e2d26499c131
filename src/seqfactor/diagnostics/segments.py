"""Whether a series is better told as two stretches than as one, and where to cut it."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from seqfactor.numerics.products import Array

_REACH = 15  # windows on either side of a change that bear on it
_FREEDOM = 5  # of the Student noise, so that an outlier is no change


class _Fit(NamedTuple):
    criterion: float
    coefficients: Array
    variance: float
    origin: int
    scatter: float = 0.0  # of the rows' losses, summed


class Segments:
    """Autoregressions with a level and a slope, on any stretch of a series."""

    def __init__(self, x: Array, window: int, n_series: int) -> None:
        x = x / (np.nanmax(np.abs(x)) or 1.0)
        self.x = x = (x - np.nanmean(x)) / (np.nanstd(x) or 1.0)
        self.window, self.price, self.search = window, np.log(len(x)), np.log(len(x) * n_series)
        self.held = pd.Series(x).interpolate(limit_direction="both").to_numpy()
        self.lags = self._lags()
        self.periodic = bool((np.diff(self.lags) != 1).any())
        self.seen = ~np.isnan(x) & (np.arange(len(x)) >= self.lags.max())
        # Counts and rounded values are not known better than their step.
        steps = np.diff(np.unique(x[~np.isnan(x)]))
        self.floor = max(1e-3, steps.min() / 2 if len(steps) else 1.0) ** 2
        self.fit = cache(self._fit)

    def _lags(self) -> Array:
        """The nearest rows, and those a period back if the series comes round."""
        near, x = np.arange(1, np.clip(self.window // 4, 1, 12) + 1), self.held[:20_000]
        tried = np.arange(1, min(3 * self.window, len(x) // 5) + 2)
        apart = np.array([np.std(x[lag:] - x[:-lag]) for lag in tried])
        dips = apart / (np.maximum.accumulate(apart) + 1e-300)
        if dips.min() > 0.5:
            return near
        first = int(np.argmax(dips <= dips.min() + 0.05))
        period = tried[first + dips[first : first + first // 3 + 1].argmin()]
        return pd.unique(np.r_[near[:2], period, max(period - 1, 1), period + 1, near[2:]])

    def _design(self, start: int, stop: int, origin: int) -> Array:
        """The terms of each row, and then its value."""
        at = np.arange(start, stop)
        earlier = self.held.take(at[:, None] - np.r_[self.lags, 0], mode="clip")
        return np.column_stack([np.ones(len(at)), (at - origin) / 100, earlier])

    def _losses(self, start: int, stop: int, fit: _Fit) -> Array:
        squares = (self._design(start, stop, fit.origin) @ fit.coefficients) ** 2
        losses = np.log(fit.variance) + (_FREEDOM + 1) * np.log1p(squares / fit.variance / _FREEDOM)
        return losses * self.seen[start:stop]

    def _fit(self, start: int, stop: int) -> _Fit:
        """By reweighted least squares, with the number of terms that the criterion prefers."""
        rows = self._design(start, stop, start)[self.seen[start:stop]]
        (count, width), weights = rows.shape, np.ones(len(rows))
        coefficients, variance = -np.eye(width)[-1], 1.0
        if count < 4:
            return _Fit(np.inf, coefficients, variance, start)
        terms = rows[:, np.r_[: min(width - 1, 1 + count // 5), -1]]
        for turn in range(5):
            gram = terms.T @ (terms * weights[:, None]) + 1e-9 * count * np.eye(terms.shape[1])
            left = np.cumsum(np.linalg.cholesky(gram)[-1, ::-1] ** 2)[-2::-1] / count
            best = 1 + np.argmin(
                count * np.log(left + self.floor) + self.price * np.arange(len(left))
            )
            coefficients[:best] = np.linalg.solve(gram[:best, :best], gram[:best, -1])
            coefficients[best:-1] = 0.0
            squares = (rows @ coefficients) ** 2
            variance = max(
                weights @ squares / weights.sum() if turn else 2 * np.median(squares), self.floor
            )
            weights = (_FREEDOM + 1) / (_FREEDOM + squares / variance)
        losses = np.log(variance) - (_FREEDOM + 1) * np.log(weights * _FREEDOM / (_FREEDOM + 1))
        return _Fit(
            losses.sum() + self.price * (best + 1),
            coefficients,
            variance,
            start,
            losses.var() * count,
        )

    def _criterion(self, cuts: list[int]) -> float:
        return sum(self.fit(*span).criterion for span in pairwise(cuts))

    def _evidence(self, start: int, at: int, stop: int) -> float:
        first, second = self.fit(start, at), self.fit(at, stop)
        if np.isinf(first.criterion + second.criterion):
            return -np.inf
        # Noise that is wilder than Student's makes the likelihood ratio wilder too.
        wildness = max(1.0, (first.scatter + second.scatter) / (stop - start) / 4)
        gain = self.fit(start, stop).criterion - first.criterion - second.criterion
        return gain - 2 * self.search * wildness

    def confirmed(self, places: list[int]) -> dict[int, float]:
        """The changes and their evidence. Plain jumps of level are tried too, and go first."""
        if self.periodic:  # the jumps of a series that comes round are its shape
            return self._pruned(places)
        medians = pd.Series(self.held).rolling(7).median().to_numpy()
        means = pd.Series(self.held).diff(3).rolling(3).mean().to_numpy()
        rises = np.abs(medians[13:] - medians[6:-7])
        found = find_peaks(rises + np.abs(means[9:-4]) / 3, distance=7)[0]
        jumps = found[rises[found] > 5 * np.median(rises)] + 7 if len(rises) else found
        near = np.convolve(np.isin(np.arange(len(self.x)), jumps), np.ones(29))[14:] > 0
        return self._pruned(sorted([*jumps.tolist(), *(at for at in places if not near[at])]))

    def _pruned(self, places: list[int]) -> dict[int, float]:
        """Move each place and drop the weakest, in turn, until all that are left hold."""
        shortest, reach = max(self.window // 4, 7, int(self.lags.max())), _REACH * self.window
        gains, settled = np.empty(0), False

        def around(k: int) -> tuple[int, int, int]:
            before, (at, after, *_) = places[k - 1] if k else 0, [*places[k : k + 2], len(self.x)]
            return max(before, at - reach), at, min(after, at + reach)

        while places:
            for k in range(len(places)):
                start, at, stop = around(k)
                if stop - start > 2 * shortest:
                    fits = self.fit(start, at), self.fit(at, stop)
                    lead = np.cumsum(np.subtract(*(self._losses(start, stop, fit) for fit in fits)))
                    places[k] = start + shortest + int(lead[shortest - 1 : -shortest].argmin())
            gains = np.array([self._evidence(*around(k)) for k in range(len(places))])
            # Two places may crowd one change.
            for k in np.flatnonzero(np.diff(places) <= shortest + 1).tolist():
                cuts = [*around(k), around(k + 1)[2]]
                middles = np.linspace(cuts[1], cuts[2], 8).astype(int)
                one = min(self._criterion([cuts[0], at, cuts[3]]) for at in middles)
                if self.periodic or one < self._criterion(cuts) + 2 * self.search:
                    gains[k + (gains[k + 1] < gains[k])] = min(*gains[k : k + 2], -1.0)
            beside = np.r_[np.inf, gains, np.inf]
            weakest = (gains < 0) & (gains <= beside[:-2]) & (gains <= beside[2:])
            if settled and not weakest.any():
                break
            places, settled = [at for at, out in zip(places, weakest) if not out], not weakest.any()
        return dict(zip(places, gains))

    def add_steps(self, found: dict[int, float], places: list[int]) -> None:
        """Add the places where the windows' spread or mean steps between two steady values.

        An autoregression takes such a step of a clean rhythm, or level, for a single outlier.
        """
        window, rolling = self.window, pd.Series(self.x).rolling(self.window, self.window // 2 + 1)
        spreads, means = np.log(rolling.std().to_numpy() + 1e-3), rolling.mean().to_numpy()
        for at in places:
            start = max([at - 7 * window, 0, *(other for other in found if other <= at)])
            stop = min([at + 7 * window, len(self.x), *(other for other in found if other > at)])
            before = np.arange(at - window, start + window, -window)
            after = np.arange(at + 2 * window, stop, window)
            if min(len(before), len(after)) < 2:
                continue
            both, own = np.r_[before, after], self.held[start:stop] - self.held[start:stop].mean()
            for values, least, price, rows in [(spreads, 1e-3, 4, abs(own)), (means, 1e-6, 8, own)]:
                ratio = values[both].var() / (
                    max(values[before].var(), values[after].var()) + least
                )
                if (evidence := len(both) * np.log(ratio + 1e-9) - price * self.search) > 0:
                    found[start + 1 + int(np.abs(np.cumsum(rows - rows.mean()))[:-1].argmax())] = (
                        evidence
                    )
                    break
