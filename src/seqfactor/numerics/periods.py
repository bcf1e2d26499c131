"""The periods of the seasons in a table whose rows are time."""

from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.optimize import minimize_scalar
from scipy.signal import find_peaks

from seqfactor.numerics.products import Array
from seqfactor.numerics.seasons import harmonics
from seqfactor.numerics.svd import leading_eigh

_USUAL = (4.0, 7.0, 12.0, 24.0, 52.0)
_LAGS = 3


def _without(rows: Array, terms: Array) -> Array:
    return rows - terms @ np.linalg.lstsq(terms.T @ terms, terms.T @ rows, 1e-10)[0]


class _Search:
    """Whether harmonics improve a short autoregression of each series, which are uncorrelated."""

    def __init__(self, rows: Array, spent: int) -> None:
        self.count, self.free = len(rows) - _LAGS, len(rows) - 2 * _LAGS - spent
        self.lags = np.stack([rows[k : k + self.count] for k in range(_LAGS + 1)], axis=2)
        self.grams = np.einsum("tji,tjk->jik", self.lags, self.lags)
        self.grams += 1e-9 * (self.grams[:, :1, :1] + 1e-6 * self.count) * np.eye(_LAGS + 1)
        self.plain = np.linalg.cholesky(self.grams)[:, -1, -1]

    def peaks(self) -> list[float]:
        """The periods at which the autoregressions' residuals, and the steps, have most power."""
        taps = np.linalg.inv(np.linalg.cholesky(self.grams))[:, -1]
        steps = self.lags[..., -1] - self.lags[..., -2]
        size, found = fft.next_fast_len(8 * self.count, True), []
        for rows in (np.vecdot(self.lags, taps), steps, self.lags[..., -1]):
            power = np.abs(fft.rfft(rows, size, axis=0)) ** 2
            power = np.square(power / (power.mean(axis=0) + 1e-300)).sum(axis=1)
            at = find_peaks(np.r_[power, 0], distance=8)[0]
            found += at[np.argsort(-power[at])[:2]].tolist()
        return [size / at for at in set(found)]

    def evidence(self, period: float) -> float:
        return self.test(period)[0]

    def test(self, period: float) -> tuple[float, int]:
        """The log likelihood ratio less the cost of the harmonics that help, and their number."""
        most = min(24, (self.free - 4) * 2 // 5)
        if most < 1 or not 2 <= period <= (self.count + _LAGS) / 2:
            return -np.inf, 0
        waves = harmonics(self.count, period, most)
        root = np.linalg.cholesky(waves.T @ waves + 1e-4 * self.count * np.eye(waves.shape[1]))
        parts = np.linalg.solve(root, waves.T @ self.lags.reshape(self.count, -1))
        parts = parts.reshape(-1, 2, *self.lags.shape[1:])
        rest = self.grams - np.einsum("hwji,hwjk->hjik", parts, parts).cumsum(axis=0)
        used = np.minimum(2 * np.arange(1, len(rest) + 1), period - 1)[:, None]
        ratios = np.log(self.plain / np.linalg.cholesky(rest)[..., -1, -1])
        gains = (self.free - used / 2 - 1) * ratios - 1.1 * used
        totals = (np.maximum.accumulate(gains).clip(0) - 0.5).sum(axis=1)
        return float(totals[-1]), 1 + int(np.argmax(totals > totals[-1] - 3))

    def polished(self, period: float) -> float:
        """The best period within a third of a cycle over all the rows."""
        bounds = np.clip(self.count / period + np.array([-0.3, 0.3]), 2, self.count / 2)
        found = minimize_scalar(
            lambda cycles: -max(self.evidence(self.count / cycles), -1e6),
            bounds=bounds,
            options={"xatol": 1e-3},
        )
        return float(self.count / found.x)


def find_periods(table: Array, hints: Sequence[float] = ()) -> list[float]:
    """Up to three periods, in steps. A hint needs least evidence, and then a whole number.

    They are found one at a time. Each is taken out of the rows, with any steady change in its size.
    """
    steps, count = np.diff(table, axis=0), len(table)
    spreads = steps.std(axis=0)
    if count < 14 or not (live := spreads > 1e-9).any():
        return []
    steps = (steps - steps.mean(axis=0))[:, live] / spreads[live]
    values, vectors = leading_eigh(steps.T @ steps, max(min(16, count // 10), 1))
    rows = table[:, live] / spreads[live] @ vectors[values > 1e-6 * values[0]].T
    times, periods = np.linspace(-1, 1, count)[:, None], list[float]()
    rows, spent, doubtful = _without(rows, times ** [0, 1]), 2, []

    def cost(period: float) -> float:
        known = 0 if period in hints else 3 if period in _USUAL else np.log(count) + 2
        known *= 1 + (rows.shape[1] - 1) / 12  # chance adds up over the series
        return 2 + known + 2 * (period % 1 > 0 and known > 0) + 12 * period / count * (known > 0)

    while len(periods) < 4:
        search = _Search(rows, spent)
        guesses = {k * period for period in search.peaks() for k in range(1, 7)}
        guesses |= {float(round(period)) for period in guesses}
        guesses |= {*hints, *_USUAL, *(k * period for period in periods for k in range(2, 8))}
        fresh = [p for p in guesses if not any(_harmonic(known, p, count, 2) for known in periods)]
        scores = {p: search.evidence(p) - cost(p) for p in fresh}
        if (top := max(scores.values(), default=0)) <= 0:
            break
        # A multiple of a period has its harmonics too, so the shortest that comes near wins.
        near = min(p for p, score in scores.items() if score >= 0.5 * top)
        best = max((p for p in scores if abs(count / p - count / near) < 1), key=scores.__getitem__)
        exact = search.polished(best)
        plain = [p for p in (*hints, float(round(exact))) if abs(count / p - count / exact) < 0.5]
        worth = {p: search.evidence(p) - cost(p) for p in [best, *plain]}
        worth[exact] = 0.97 * search.evidence(exact) - cost(exact)
        periods.append(max(worth, key=lambda p: worth[p] * (1 if p in plain else 0.97)))
        if periods[-1] not in hints and not _holds_coarsely(rows, periods[-1], cost(periods[-1])):
            doubtful.append(periods[-1])
        waves = harmonics(count, periods[-1], search.test(periods[-1])[1])
        waves = np.hstack([waves, times * waves]) if count > 8 * waves.shape[1] else waves
        rows, spent = _without(rows, np.hstack([times ** [0, 1], waves])), spent + waves.shape[1]
    return _merged([period for period in periods if period not in doubtful], count)[:3]


def _holds_coarsely(rows: Array, period: float, cost: float) -> bool:
    """Slow noise is beyond a short autoregression, so long periods must show in block means."""
    if (block := int(period // 24)) < 3:
        return True
    means = rows[: len(rows) // block * block].reshape(-1, block, rows.shape[1]).mean(axis=1)
    return _Search(means, 2).evidence(min(period / block, len(means) / 2)) > cost / 2


def _harmonic(longer: float, period: float, count: int, cycles: float = 0.3) -> int:
    """Which harmonic of the longer period this is, to some ``cycles`` over all rows; else 0."""
    k = round(longer / period)
    return k * (abs(count / period - k * count / longer) < cycles)


def _merged(periods: list[float], count: int) -> list[float]:
    """Harmonics give way to their whole season. A day in a week is a season of its own."""
    for whole in sorted({round(k * period) for period in periods for k in range(2, 8)}):
        held = [p for p in periods if 0 < _harmonic(whole, p, count) < 8]
        known = any(all(_harmonic(p, q, count) for q in held) for p in periods)
        if len(held) > 1 and whole <= min(count / 2, 4 * max(held)) and not known:
            periods = [*periods, float(whole)]

    def minor(period: float) -> bool:
        ks = [_harmonic(longer, period, count) for longer in periods]
        return any(k > 1 and (k < 6 or period < 7 or period % 1 > 0) for k in ks)

    # A season that changes shows again, at nearly the same period.
    again = [
        any(_harmonic(p, period, count, 2) == 1 for p in periods[:k])
        for k, period in enumerate(periods)
    ]
    return sorted(
        period for period, twice in zip(periods, again) if not twice and not minor(period)
    )
