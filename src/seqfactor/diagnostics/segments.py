"""Whether a series is better told as two stretches than as one, and where to cut it."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy.signal import find_peaks

from seqfactor.numerics.products import Array

_REACH = 15  # windows on either side of a change that bear on it
_FREEDOM = 5  # of the Student noise, so that an outlier is no change


class _Fit(NamedTuple):
    criterion: float
    coefficients: Array
    variance: float
    losses: Array


def _weakest(gains: Array) -> Array:
    """The losses that are worse than their neighbours, which may hold once these are gone."""
    beside = np.r_[np.inf, gains, np.inf]
    return (gains < 0) & (gains <= beside[:-2]) & (gains <= beside[2:])


class Segments:
    """Autoregressions with a level and a slope, on any stretch of a series without gaps."""

    def __init__(self, x: Array, window: int, n_series: int) -> None:
        x = x / (np.abs(x).max() or 1.0)
        low, middle, high = np.quantile(x, [0.01, 0.5, 0.99])
        self.x = x = ((x - middle) / (high - low or np.ptp(x) or 1.0) * 4).clip(-20, 20)
        self.window, self.price, self.search = window, np.log(len(x)), np.log(len(x) * n_series)
        self.lags = self._lags()
        self.periodic = bool((np.diff(self.lags) != 1).any())
        # Rounded values are not known better than their step, and a run of a common one is chance.
        values, counts = np.unique(x, return_counts=True)
        step = np.diff(values, append=values[-1] + 2).min() * (2 * len(values) < len(x))
        wander = np.std(x - np.linspace(x[0], x[-1], len(x)))
        self.floor = (
            max(1e-5, 1e-3 * wander, step / 2, (counts.max() > 0.2 * len(x)) * x.std()) ** 2
        )
        self.fit = cache(self._autoregression)

    def _lags(self) -> Array:
        """The nearest rows, and those a period back if the series comes round."""
        near, x = np.arange(1, np.clip(self.window // 4, 1, 12) + 1), self.x[:20_000]
        tried = np.arange(1, min(3 * self.window, len(x) // 5) + 2)
        apart = np.array([np.std(x[lag:] - x[:-lag]) for lag in tried])
        dips = (apart + 1e-9) / (np.maximum.accumulate(apart) + 1e-9)
        if dips.min() > 0.5:
            return near
        first = int(np.argmax(dips <= dips.min() + 0.05))
        period = tried[first + dips[first : first + first // 3 + 1].argmin()]
        return pd.unique(np.r_[near[:2], period, max(period - 1, 1), period + 1, near[2:]])

    def _design(self, start: int, stop: int, origin: int) -> Array:
        """The terms of each row, and then its value."""
        at = np.arange(start, stop)
        earlier = self.x.take(at[:, None] - np.r_[self.lags, 0], mode="clip")
        return np.column_stack([np.ones(len(at)), (at - origin) / 100, earlier])

    def _losses(self, squares: Array, variance: float) -> Array:
        return np.log(variance) + (_FREEDOM + 1) * np.log1p(squares / variance / _FREEDOM)

    def _regression(self, rows: Array) -> _Fit:
        """By reweighted least squares, on as many of the first terms as the criterion prefers."""
        (count, width), weights = rows.shape, np.ones(len(rows))
        coefficients, variance = -np.eye(width)[-1], 1.0
        if count < 4:
            return _Fit(np.inf, coefficients, variance, np.zeros(count))
        terms = rows[:, np.r_[: min(width - 1, 1 + count // 5), -1]]
        for turn in range(5):
            gram = terms.T @ (terms * weights[:, None]) + 1e-11 * count * np.eye(terms.shape[1])
            left = np.cumsum(np.linalg.cholesky(gram)[-1, ::-1] ** 2)[-2::-1] / count
            best = 1 + np.argmin(
                count * np.log(left + self.floor) + self.price * np.arange(len(left))
            )
            coefficients[:best] = np.linalg.solve(gram[:best, :best], gram[:best, -1])
            coefficients[best:-1] = 0.0
            squares = (rows @ coefficients) ** 2
            typical = weights @ squares / weights.sum() if turn else 2 * np.median(squares)
            variance = max(typical, self.floor)
            weights = (_FREEDOM + 1) / (_FREEDOM + squares / variance)
        losses = self._losses(squares, variance)
        return _Fit(losses.sum() + self.price * (best + 1), coefficients, variance, losses)

    def _autoregression(self, start: int, stop: int) -> _Fit:
        return self._regression(self._design(start, stop, start))

    def _curve(self, start: int, stop: int) -> float:
        """The criterion of a smooth curve in noise, which has no change however it bends."""
        terms = legvander(np.linspace(-1, 1, stop - start), min(2 + (stop - start) // 30, 14))
        return self._regression(np.column_stack([terms, self.x[start:stop]])).criterion

    def _criterion(self, cuts: list[int]) -> float:
        return sum(self.fit(*span).criterion for span in pairwise(cuts))

    def _evidence(self, start: int, at: int, stop: int) -> float:
        if np.isinf(two := self._criterion([start, at, stop])):
            return -np.inf
        # Noise that is wilder than Student's makes the likelihood ratio wilder too.
        sides = self.fit(start, at).losses, self.fit(at, stop).losses
        wildness = max(1.0, sum(side.var() * len(side) for side in sides) / (stop - start) / 4)
        return self.fit(start, stop).criterion - two - 2 * self.search * wildness

    def confirmed(self, places: list[int]) -> dict[int, float]:
        """The changes and their evidence. Plain jumps of level are tried too, and go first."""
        if (
            self.periodic or len(self.x) < 20
        ):  # the jumps of a series that comes round are its shape
            return self._pruned(places)
        medians = pd.Series(self.x).rolling(7).median().to_numpy()
        means = pd.Series(self.x).diff(3).rolling(3).mean().to_numpy()
        rises = medians[13:] - medians[6:-7]
        rises, slopes = (np.abs(part - np.median(part)) for part in (rises, means[9:-4]))
        found = find_peaks(rises + slopes / 3, distance=7)[0]
        jumps = found[rises[found] > 5 * np.median(rises)] + 7
        near = np.convolve(np.isin(np.arange(len(self.x)), jumps), np.ones(29))[14:] > 0
        return self._pruned(sorted([*jumps.tolist(), *(at for at in places if not near[at])]))

    def _best_cut(self, start: int, at: int, stop: int, shortest: int) -> int:
        lead = np.zeros(stop - start)
        for sign, first, last in [(1, start, at), (-1, at, stop)]:
            fit = self.fit(first, last)
            squares = (self._design(start, stop, first) @ fit.coefficients) ** 2
            lead += sign * self._losses(squares, fit.variance)
        return start + shortest + int(np.cumsum(lead)[shortest - 1 : -shortest].argmin())

    def _pruned(self, places: list[int]) -> dict[int, float]:
        """Move each place and drop the weakest, in turn, until all that are left hold."""
        first, reach = int(self.lags.max()), _REACH * self.window
        places, shortest = [at for at in places if at > first], max(self.window // 4, 7, first)
        crowded, gains, settled = shortest * (1 + self.periodic / 2) + 1, np.empty(0), False

        def around(k: int) -> tuple[int, int, int]:
            before, (at, after, *_) = (
                places[k - 1] if k else first,
                [*places[k : k + 2], len(self.x)],
            )
            return max(before, at - reach), at, min(after, at + reach)

        while places:
            for k in range(len(places)):
                if (span := around(k))[2] - span[0] > 2 * shortest:
                    places[k] = self._best_cut(*span, shortest)
            gains = np.array([self._evidence(*around(k)) for k in range(len(places))])
            for k in np.flatnonzero(np.diff(places) <= crowded).tolist():  # they may be one change
                cuts = [*around(k), around(k + 1)[2]]
                middles = np.linspace(cuts[1], cuts[2], 8).astype(int)
                one = min(self._criterion([cuts[0], at, cuts[3]]) for at in middles)
                if self.periodic or one < self._criterion(cuts) + 2 * self.search:
                    gains[k + (gains[k + 1] < gains[k])] = min(*gains[k : k + 2], -1.0)
            weakest = _weakest(gains)
            if settled and not weakest.any():
                break
            places, settled = [at for at, out in zip(places, weakest) if not out], not weakest.any()
        found = dict(zip(places, gains))
        while places:  # only now, since a step that is lost early takes its neighbours with it
            spans = map(around, range(len(places)))
            gains = np.array([self._curve(a, c) - self._criterion([a, b, c]) for a, b, c in spans])
            if not (weakest := _weakest(gains - self.search / 2)).any():
                break
            places = [at for at, out in zip(places, weakest) if not out]
        return {at: found[at] for at in places}

    def add_steps(self, found: dict[int, float], places: list[int]) -> None:
        """Add the places where the windows' spread or mean steps between two steady values.

        An autoregression takes such a step of a clean rhythm, or level, for a single outlier.
        """
        window, rolling = self.window, pd.Series(self.x).rolling(self.window)
        spreads, means = np.log(rolling.std().to_numpy() + 1e-3), rolling.mean().to_numpy()
        for at in places:
            start = max([at - 7 * window, 0, *(other for other in found if other <= at)])
            stop = min([at + 7 * window, len(self.x), *(other for other in found if other > at)])
            before = np.arange(at - window, start + window, -window)
            after = np.arange(at + 2 * window, stop, window)
            if min(len(before), len(after)) < 2:
                continue
            both, own = np.r_[before, after], self.x[start:stop] - self.x[start:stop].mean()
            for values, least, price, rows in [(spreads, 1e-3, 4, abs(own)), (means, 1e-6, 8, own)]:
                ratio = values[both].var() / (
                    max(values[before].var(), values[after].var()) + least
                )
                if (evidence := len(both) * np.log(ratio + 1e-9) - price * self.search) > 0:
                    cut = start + 1 + int(np.abs(np.cumsum(rows - rows.mean()))[:-1].argmax())
                    found[cut] = evidence
                    break

    def add_breaks(self, found: dict[int, float], places: list[int], score: Array) -> None:
        """Add the places where a rhythm's score towers over the rest, as at a jump of its phase."""
        usual, largest = np.quantile(score, 0.8) + 1e-6, np.quantile(np.abs(self.x), 0.99)
        for at in places if self.periodic else ():
            near = self.x[max(at - 2 * self.window, 0) : at + 2 * self.window]
            alone = all(abs(at - other) > 2 * self.window for other in found)
            if score[at] > 50 * usual and alone and np.abs(near).max() < 1.5 * largest:
                found[at] = 2 * np.log(score[at] / (50 * usual))
