"""Forecasts of each column alone, with their variances. Several tables share their parameters."""

from itertools import product

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.penalties import extend
from seqfactor.numerics.products import Array

# A trend's gain over the level's, its damping, its share of the mean slope at the start, and the
# parameters that it costs.
_TRENDS = [
    (0, 1, 0, 0),
    (0, 1, 1, 1.5),
    (0.02, 1, 1, 2),
    (0.08, 0.98, 0, 2),
    (0.3, 0.9, 0, 2),
    (0.8, 0.9, 0, 2),
]
_GAINS = [0.01, 0.04, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0]
_GRID = np.array([(a, a * b, *rest) for a, (b, *rest) in product(_GAINS, _TRENDS)]).T.copy()


@compiled
def _smooth(x: Array, grid: Array, levels: Array, trends: Array, squares: Array) -> None:
    for t in range(1, len(x)):
        for g in range(len(levels)):
            trend = trends[g] * grid[2, g]
            miss = x[t] - levels[g] - trend
            levels[g] += trend + grid[0, g] * miss
            trends[g] = trend + grid[1, g] * miss
            squares[g] += miss * miss


def exponential_smoothing(tables: list[Array], horizon: int) -> tuple[list[Array], Array]:
    """A level and a damped trend, averaged over a grid of gains by their Akaike weights."""
    gain, trend_gain, damping, sloped, cost = _GRID
    size, count = tables[0].shape[1], sum(len(x) - 1 for x in tables)
    squares, states = np.zeros((size, len(gain))), []
    for x in tables:
        times = np.arange(len(x)) - (len(x) - 1) / 2
        slopes = times @ x / max(times @ times, 1)
        # A walk's slope is best seen between its ends, and a noisy line's in all its rows.
        ends = (x[-1] - x[0]) / max(len(x) - 1, 1)
        trends = (np.outer(slopes, 1 - gain) + np.outer(ends, gain)) * sloped
        first = (1 - gain[:, None]) ** np.arange(min(len(x), 200))
        first /= first.sum(axis=1, keepdims=True)
        levels = (first @ x[:200]).T - trends * (first @ np.arange(first.shape[1]))
        levels = np.ascontiguousarray(levels)
        for j, column in enumerate(np.ascontiguousarray(x.T)):
            _smooth(column, _GRID, levels[j], trends[j], squares[j])
        states.append((levels, trends))
    fits = -count / 2 * np.log(squares + 1e-24) - cost
    weights = np.exp(fits - fits.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    reach = np.cumsum(damping ** np.arange(1, horizon + 1)[:, None], axis=0)
    effects = np.vstack([np.ones(len(gain)), gain + trend_gain * reach[:-1]])
    doubts = np.cumsum(effects**2, axis=0) + sloped * (gain * reach) ** 2 / count
    found = [
        np.sum(weights * level, axis=1) + reach @ (weights * trend).T for level, trend in states
    ]
    return found, doubts @ (weights * squares).T / count


@compiled
def _reflections(rows: Array, starts: Array, found: Array, variances: Array) -> None:
    """Burg's recursion for each row, which holds sequences that begin at ``starts``."""
    for j in range(len(rows)):
        ahead, behind = rows[j].copy(), rows[j].copy()
        variances[j, 0] = np.mean(ahead * ahead)
        for order in range(1, found.shape[1] + 1):
            cross, total = 0.0, 1e-300
            for k in range(len(starts) - 1):
                f, b = ahead[starts[k] : starts[k + 1]][order:], behind[starts[k] : starts[k + 1]]
                for t in range(len(f)):
                    cross, total = cross + f[t] * b[t], total + f[t] * f[t] + b[t] * b[t]
            found[j, order - 1] = share = 2 * cross / total
            variances[j, order] = variances[j, order - 1] * (1 - share * share)
            for k in range(len(starts) - 1):
                f, b = ahead[starts[k] : starts[k + 1]][order:], behind[starts[k] : starts[k + 1]]
                for t in range(len(f)):
                    f[t], b[t] = f[t] - share * b[t], b[t] - share * f[t]


def burg(tables: list[Array], most: int) -> tuple[Array, Array]:
    """Each column's stable autoregression about zero, and its noise variance.

    The orders up to ``most`` are averaged, by a criterion between Akaike's and Schwarz's.
    """
    rows, starts = np.hstack([x.T for x in tables]), np.cumsum([0, *map(len, tables)])
    shares, variances = np.empty((len(rows), most)), np.empty((len(rows), most + 1))
    _reflections(np.ascontiguousarray(rows), starts, shares, variances)
    orders, count = np.arange(most + 1), starts[-1]
    variances = variances.clip(1e-24) * count / (count - orders).clip(1)
    fits = -count / 2 * np.log(variances) - orders
    weights = np.exp(fits - fits.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    shares *= weights[:, :0:-1].cumsum(axis=1)[:, ::-1]
    found = np.zeros(shares.shape)
    for k, share in enumerate(shares.T):
        found[:, :k] -= share[:, None] * found[:, :k][:, ::-1]
        found[:, k] = share
    return found, np.sum(weights * variances, axis=1)


def seasonal_smoothing(tables: list[Array], horizon: int, period: int, most: int) -> list[Array]:
    """Smooth each point of the season on its own, and let an autoregression predict the misses.

    That is the seasonal ARIMA (p, 0, 0)(0, 1, 1). Each table holds two seasons or more.
    """
    size, gains = tables[0].shape[1], np.array([0.15, 0.3, 0.5, 0.7, 0.9])

    def smoothed(x: Array, gain: Array) -> tuple[Array, Array]:
        """The last level of each point, and the misses. A ``gain`` has a column for each series."""
        first = len(x) % period
        level, misses = x[first : first + period] + 0 * gain, []
        for k, start in enumerate(range(first + period, len(x), period)):
            misses.append(x[start : start + period] - level)
            level = level + np.maximum(gain, 1 / (k + 2)) * misses[-1]
        return level, np.concatenate(misses, axis=-2)

    tables = [x[-60 * period :] for x in tables]
    trials = np.concatenate([smoothed(x, gains[:, None, None])[1] for x in tables], axis=1)
    losses = np.log(np.abs(trials - trials.mean(axis=1, keepdims=True)).mean(axis=1) + 1e-30)
    gain = gains[np.argmin(losses + losses.mean(axis=1, keepdims=True), axis=0)]
    levels, misses = zip(*(smoothed(x, gain) for x in tables))
    cycles, found = -(-horizon // period), []
    most = max(min(most, min(map(len, misses)) // 2), 1)
    for level, ahead in zip(levels, autoregression(list(misses), cycles * period, most, "mean")[0]):
        ahead = ahead.reshape(cycles, period, size)
        found.append((level + ahead + gain * (ahead.cumsum(axis=0) - ahead)).reshape(-1, size))
    return [path[:horizon] for path in found]


def autoregression(
    tables: list[Array], horizon: int, most: int, kind: str
) -> tuple[list[Array], Array]:
    """About the ``"mean"``, about each table's ``"line"``, or of the ``"steps"``.

    The steps keep as much of their mean as stands above its own error.
    """
    steps = kind == "steps"
    rows = [np.diff(x, axis=0) for x in tables] if steps else tables
    count = sum(map(len, rows))
    mean = np.sum([x.sum(axis=0) for x in rows], axis=0) / count
    levels = [np.broadcast_to(mean, (len(x) + horizon, len(mean))) for x in rows]
    if kind == "line":
        times = [np.arange(len(x) + horizon) - (len(x) - 1) / 2 for x in rows]
        slopes = [t[: len(x)] @ x / max(np.sum(t[: len(x)] ** 2), 1) for t, x in zip(times, rows)]
        levels = [x.mean(axis=0) + np.outer(t, b) for x, t, b in zip(rows, times, slopes)]
    found, noise = burg([x - level[: len(x)] for x, level in zip(rows, levels)], most)
    doubt = noise / count / (1 - found.sum(axis=1)).clip(count**-0.5) ** 2
    if steps:
        levels = [level * (1 - doubt / (mean**2 + 1e-300)).clip(0) for level in levels]
    lags, paths = range(1, most + 1), []
    for table, x, level in zip(tables, rows, levels):
        past = np.vstack([np.zeros((most, len(mean))), (x - level[: len(x)])[-most:]])
        path = extend(past.T, lags, found, horizon).T + level[len(x) :]
        paths.append(table[-1] + path.cumsum(axis=0) if steps else path)
    pulse = np.eye(1, most, most - 1).repeat(len(mean), axis=0)
    effects = np.hstack([pulse[:, -1:], extend(pulse, lags, found, horizon - 1)]).T
    # The mean's error comes in as the last rows lose their hold.
    loose = (1 - found.sum(axis=1)) * effects.cumsum(axis=0)
    if steps:
        effects, loose = effects.cumsum(axis=0), loose.cumsum(axis=0)
    return paths, noise * np.cumsum(effects**2, axis=0) + doubt * loose**2
