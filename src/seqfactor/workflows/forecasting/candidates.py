"""The candidates of `forecast`. Each gives an array of (sequences, steps, series)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqfactor.methods.dynamics.dmd import DMD
from seqfactor.methods.dynamics.moar import MOAR
from seqfactor.methods.dynamics.var import VAR
from seqfactor.methods.hankel.arima import BHTARIMA
from seqfactor.methods.hankel.ssa import SSA
from seqfactor.methods.smooth.trmf import TRMF
from seqfactor.numerics.products import Array
from seqfactor.numerics.univariate import autoregression, exponential_smoothing, seasonal_smoothing
from seqfactor.workflows.forecasting.history import History

NAIVE, SEASONAL = "naive", "seasonal naive"


def baselines(past: History) -> dict[str, Array]:
    steps = np.arange(past.horizon)
    found = {NAIVE: np.array([x[-1 + 0 * steps] for x in past.whole])}
    means = np.vstack(past.adjusted).mean(axis=0)
    found["mean"] = past.with_season([np.tile(means, (past.horizon, 1))] * len(past.whole))
    if past.periods:
        period = round(max(past.periods))
        latest = [np.tile(x[-period:].mean(axis=0), (past.horizon, 1)) for x in past.adjusted]
        found["seasonal level"] = past.with_season(latest)
        cycles = [_last_cycle(x, whole, period) for x, whole in zip(past.given, past.whole)]
        found[SEASONAL] = np.array(cycles)[:, steps % period]
    return found


def _last_cycle(given: Array, whole: Array, period: int) -> Array:
    """The latest observed value at each point of the season."""
    found = whole[np.arange(-period, 0).clip(-len(whole))]
    for back in range(min(len(given) // period, 4), 0, -1):
        cycle = given[len(given) - back * period :][:period]
        found = np.where(np.isnan(cycle), found, cycle)
    return found


def _most_lags(past: History) -> int:
    return int(np.clip(min(past.count // 6, past.shortest // 2), 1, 10 * np.log10(past.count)))


def each_alone(past: History) -> dict[str, tuple[Array, Array]]:
    """The forecasts that know their own variances, for each step and series."""
    # A season that was fitted to few cycles has taken some of the noise with it.
    cycles = past.count / len(past.adjusted) / max(past.periods, default=1e-9)
    flattery = np.sqrt((cycles + 1) / max(cycles - 1, 0.25))
    found = {"exponential smoothing": exponential_smoothing(past.adjusted, past.horizon)}
    for name, kind in {"AR": "mean", "AR with trend": "line", "differenced AR": "steps"}.items():
        found[name] = autoregression(past.adjusted, past.horizon, _most_lags(past), kind)
    return {
        name: (past.with_season(paths), variances * flattery)
        for name, (paths, variances) in found.items()
    }


def _seasonal(past: History, usual: Array) -> Array:
    if not (able := [round(p) for p in past.periods if 2 * round(p) <= past.shortest]):
        return usual
    return np.array(seasonal_smoothing(past.whole, past.horizon, max(able), _most_lags(past)))


def _recent(tables: list[Array], rows: int) -> list[Array]:
    return [x[-rows:] for x in tables]


def _span(past: History, least: int, cycles: int) -> int:
    """Enough rows for some cycles, within what a model can be refitted to at every origin."""
    return int(max(least, cycles * min(max(past.periods, default=0), 400)))


def _on_factors(model: Any, tables: list[Array], past: History, rest: Array) -> Array:
    """The model's forecast of the factors, and what ``rest`` says of the other directions."""
    mean, factors = np.vstack(tables).mean(axis=0), past.factors
    found = np.array(model.fit([(x - mean) @ factors.T for x in tables]).forecast(past.horizon))
    return rest + (found - (rest - mean) @ factors.T) @ factors


def _var(past: History, usual: Array) -> Array:
    size, season = past.adjusted[0].shape[1], past.with_season([0 * usual[0]] * len(usual))
    wide = past.count < 12 * size
    series = len(past.factors) if wide else size
    most = int(np.clip(min(past.count // (5 * series), past.shortest // 3, 600 // series), 1, 16))
    model = VAR("aic" if series < 5 else "bic", max_lags=most)
    if wide:
        return _on_factors(model, past.adjusted, past, usual - season) + season
    return past.with_season(model.fit(past.adjusted).forecast(past.horizon))


def _dmd(past: History, usual: Array) -> Array:
    lags = int(np.clip(min(past.shortest // 3, 240 // len(past.factors)), 1, 120))
    model = DMD(n_lags=lags, total_least_squares=True, center=True)
    return _on_factors(model, _recent(past.whole, _span(past, 1500, 6)), past, usual)


def _ssa(past: History, usual: Array) -> Array:
    tables = _recent(past.whole, _span(past, 1000, 6))
    return _on_factors(
        SSA(
            window=min(past.shortest // 2, _span(past, 100, 3)), method="vector", direction="column"
        ),
        tables,
        past,
        usual,
    )


def _trmf(past: History, usual: Array) -> Array:
    found = []
    for x in _recent(past.whole, _span(past, 200, 4)):
        lags = {1, 2, *(round(p) + k for p in past.periods for k in (0, 1) if 2 * p < len(x))}
        rank = min(len(past.factors), 5)
        settings: Any = {"strength": 5.0, "max_iter": 25, "tol": 3e-3, "random_state": past.seed}
        found.append(TRMF(rank, lags=sorted(lags), **settings).fit(x).forecast(past.horizon))
    return np.array(found)


def _tensors(past: History) -> list[Array]:
    return [x.reshape(len(x), *past.shape) for x in _recent(past.adjusted, 1000)]


def _arima(past: History, usual: Array) -> Array:
    model = BHTARIMA(8, window=3, n_lags=min(max(past.shortest // 10, 1), 6), max_iter=5)
    return past.with_season(model.fit(_tensors(past)).forecast(past.horizon))


def _moar(past: History, usual: Array) -> Array:
    model = MOAR(8, n_lags=min(max(past.shortest // 10, 1), 6), strength=0.1, max_iter=5)
    return past.with_season(model.fit(_tensors(past)).forecast(past.horizon))


# Each also gets the usual forecast, which is the mean of those of `each_alone`.
MODELS: dict[str, Callable[[History, Array], Array]] = {
    "seasonal ARIMA": _seasonal,
    "VAR": _var,
    "DMD": _dmd,
    "SSA": _ssa,
    "TRMF": _trmf,
    "BHT-ARIMA": _arima,
    "MOAR": _moar,
}


def models_for(periods: list[float], n_sequences: int) -> list[str]:
    """TRMF takes one sequence at a time, and so sits out when there are many."""
    idle = [_seasonal] * (not periods) + [_trmf] * (n_sequences > 4)
    return [name for name, model in MODELS.items() if model not in idle]
