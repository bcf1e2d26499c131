"""`forecast` on simulated and public data: its errors, its intervals and its time."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.io
from scipy.signal import lfilter
from speed import timed

import seqfactor as sf


def _red(memory, shape, rng):
    return lfilter([1], np.r_[1, -np.array(memory, ndmin=1)], rng.normal(size=shape), axis=0)


def _season(t, period, columns, rng):
    angles = 2 * np.pi * t * np.arange(1, 4) / period
    return np.hstack([np.cos(angles), np.sin(angles)]) @ rng.normal(size=(6, columns))


def _coupled(rows, columns, rng):
    effects = 0.9 * np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    X = rng.normal(size=(rows, columns))
    for t in range(1, rows):
        X[t] += effects @ X[t - 1]
    return X


def simulated(rows, columns, rng):
    """Each kind of data, with the period of its season."""
    t, shape = np.arange(rows)[:, None], (rows, columns)

    def noise():
        return rng.normal(size=shape)

    yield "White noise", 1, 5 + noise()
    yield "AR(1) at 0.8", 1, _red(0.8, shape, rng)
    yield "Noisy cycle, AR(2)", 1, _red([1.5, -0.8], shape, rng)
    yield "Random walk", 1, noise().cumsum(axis=0)
    yield "Drifting walk with noise", 1, (0.2 + 0.5 * noise()).cumsum(axis=0) + noise()
    yield "Trend, season and noise", 12, 0.03 * t + _season(t, 12, columns, rng) + noise()
    yield "Walk and season", 7, _season(t, 7, columns, rng) + 0.5 * noise().cumsum(axis=0)
    growing = 0.004 * t + 0.15 * _season(t, 12, columns, rng) + 0.05 * _red(0.6, shape, rng)
    yield "Growth times season", 12, 100 * np.exp(growing)
    cycles = np.sin(2 * np.pi * t / 17.3 + noise()[0]) + np.sin(2 * np.pi * t / 7.9 + noise()[0])
    yield "Two uneven cycles", 17, cycles + 0.3 * noise()
    yield "Heavy tails", 1, lfilter([1], [1, -0.6], rng.standard_t(4, shape), axis=0)
    yield "Coupled, VAR(1)", 1, _coupled(rows, columns, rng)
    factors = _red(0.95, (rows, 2), rng) @ rng.normal(size=(2, columns))
    yield "Two slow factors", 1, factors + 2 * noise()


def seasonal_naive(past, period, horizon):
    """The latest value that was observed at the same point of the season."""
    rows = pd.DataFrame(past.reshape(len(past), -1))
    rows = rows.groupby(np.arange(len(rows)) % period).ffill().ffill().to_numpy()
    return rows[np.arange(horizon) % period - period].reshape(horizon, *past.shape[1:])


def _trial(X, period, horizon, order=0):
    """The squared errors of forecast and the seasonal naive one, the coverage, and the result."""
    with warnings.catch_warnings(action="ignore"):
        result = sf.forecast(X[:-horizon], horizon, order, 0)
    past, truth = np.split(np.asarray(X), [-horizon])
    misses = [np.asarray(result.mean) - truth, seasonal_naive(past, period, horizon) - truth]
    seen = ~np.isnan(misses).any(axis=0)
    inside = (np.asarray(result.lower) <= truth) & (truth <= np.asarray(result.upper))
    return *(np.mean(miss[seen] ** 2) for miss in misses), inside[seen].mean(), result


SIZES = [(60, 1, 6, 40), (300, 1, 24, 40), (200, 6, 12, 10), (1000, 20, 30, 3)]


def coverage(seed, sizes=SIZES):
    heads = [f"{rows:,} x {columns}, {horizon} steps" for rows, columns, horizon, _ in sizes]
    yield f"| Data | {' | '.join(heads)} |"
    yield "|---|" + "--:|" * len(sizes)
    rng, found = np.random.default_rng(seed), {}
    for k, (rows, columns, horizon, draws) in enumerate(sizes):
        for _ in range(draws):
            for name, period, X in simulated(rows + horizon, columns, rng):
                trials = found.setdefault(name, [[] for _ in sizes])[k]
                trials.append(_trial(X, period, horizon)[:3])
    means = {name: [np.mean(trials, axis=0) for trials in row] for name, row in found.items()}
    cells = {name: [(c, np.sqrt(a / b)) for a, b, c in row] for name, row in means.items()}
    cells["**All**"] = np.mean(list(cells.values()), axis=0)
    for name, row in cells.items():
        yield f"| {name} | {' | '.join(f'{share:.0%}, {ratio:.2f}' for share, ratio in row)} |"


def public(folder, seed):
    yield "| Data | Steps | Seasons found | RMSE | Seasonal naive | Ratio | Coverage | Seconds |"
    yield "|---|--:|---|--:|--:|--:|--:|--:|"
    wine = pd.read_csv(folder / "oscillation/australian_wine.csv", index_col=0, parse_dates=True)
    parking = scipy.io.loadmat(folder / "tensors/birmingham_parking.mat")["tensor"]
    parking = np.where(parking == 0, np.nan, parking).transpose(1, 2, 0)
    for name, X, period, horizons in [
        ("CO2, weekly", sf.datasets.load_co2(), 52, (26, 104)),
        ("Wine, 7 monthly series", wine, 12, (12, 24)),
        ("Birmingham, days x times x car parks", parking, 7, (7, 14)),
        ("Birmingham, half-hours x car parks", parking.reshape(-1, 30), 126, (18, 126)),
    ]:
        for horizon in horizons:
            seconds, (ours, theirs, share, result) = timed(
                lambda a=(X, period, horizon): _trial(*a)
            )
            yield (
                f"| {name} | {horizon} | {', '.join(f'{p:.4g}' for p in result.periods)} | "
                f"{ours**0.5:.4g} | {theirs**0.5:.4g} | {(ours / theirs) ** 0.5:.2f} | "
                f"{share:.0%} | {seconds:.1f} |"
            )


def sizes(seed):
    yield "| Rows x series | Steps | Seconds |"
    yield "|---|--:|--:|"
    rng = np.random.default_rng(seed)
    for rows, columns, horizon in [
        (200, 1, 12),
        (3000, 100, 24),
        (30_000, 100, 24),
        (3000, 1000, 24),
    ]:
        t = np.arange(rows)[:, None]
        X = _season(t, 24, columns, rng) + _red(0.8, (rows, columns), rng)
        X += _red(0.95, (rows, 3), rng) @ rng.normal(size=(3, columns))
        seconds = timed(partial(sf.forecast, X, horizon), 12.0)[0]
        yield f"| {rows:,} x {columns:,} | {horizon} | {seconds:.1f} |"
