"""`forecast`: the user's data in, and their future in the same kind of container."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.ordering import quantity
from seqfactor.core.parameters import POSITIVE_INT, PROBABILITY, Seed, check_fields, generator
from seqfactor.core.sequences import SequenceReader, are_several, one_or_all
from seqfactor.numerics.gaps import empty_slices
from seqfactor.numerics.periods import find_periods
from seqfactor.numerics.products import Array
from seqfactor.report.outlook import Forecast
from seqfactor.workflows.forecasting.average import Average
from seqfactor.workflows.forecasting.backtest import LEAST, Backtest, Problem, votes
from seqfactor.workflows.forecasting.calendar import Calendar
from seqfactor.workflows.forecasting.candidates import NAIVE, SEASONAL
from seqfactor.workflows.forecasting.history import filled
from seqfactor.workflows.forecasting.scale import Scale

AVERAGE = "average"
_REMEMBERED = 20_000  # rows, unless the horizon or a season needs more


def forecast(
    X: Any,
    horizon: int,
    order: int | str | None = 0,
    random_state: Seed = None,
    *,
    level: float = 0.9,
    periods: Any = None,
) -> Forecast:
    """Forecast a series, table or tensor by the models that would have done best so far.

    Seasonal periods are found first. VAR, DMD, SSA, TRMF, BHT-ARIMA, MOAR, exponential smoothing,
    autoregressions and the naive baselines then forecast from up to 24 earlier origins. Their
    errors there set the weights of their average, and the width of the intervals.

    Parameters
    ----------
    X : array, Series, DataFrame or DataArray; or a list of them, as several sequences
        NaN is missing, and so is a step that the labels skip.
    horizon : int
        The steps to forecast, after the last row.
    order : int, str or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes the first axis as it stands.
    random_state : int, Generator or None, default=None
    level : float, default=0.9
        The share of the coming values that the intervals should hold.
    periods : number or list of numbers, optional
        The seasons' lengths in steps, in place of those found. An empty list means none.

    Returns
    -------
    Forecast
        ``mean``, ``lower`` and ``upper`` are like ``X``, with future labels. ``method`` names the
        winner, and ``backtest`` has every candidate's error. Print it, or call its ``plot``.

    Examples
    --------
    >>> import seqfactor as sf
    >>> result = sf.forecast(sf.datasets.load_co2(), 52)
    >>> str(result.mean.index[-1].date()), round(result.periods[0], 1)
    ('2002-12-28', 52.2)
    """
    POSITIVE_INT.check("horizon", horizon)
    PROBABILITY.check("level", level)
    check_fields(reader := SequenceReader(order=order))
    sequences, lines, dtype = reader._convert(X, None)
    calendars = [Calendar.of(line) for line in lines]
    given = [calendar.rows(x.reshape(len(x), -1)) for x, calendar in zip(sequences, calendars)]
    # Empty rows at the start say nothing, and those at the end are forecast too.
    spans = [np.flatnonzero(~empty_slices(np.isnan(x), 0))[[0, -1]] for x in given]
    tables = [x[first : last + 1] for x, (first, last) in zip(given, spans)]
    late = [len(x) - 1 - int(last) for x, (_, last) in zip(given, spans)]
    steps, longest = int(horizon) + max(late), max(tables, key=len)
    _check_size(tables, steps)
    futures = [calendar.future(int(horizon)) for calendar in calendars]

    if periods is None:
        rows = filled(Scale(tables, 1).forward(longest[-_REMEMBERED:]))
        periods = find_periods(rows, calendars[0].hints())
    periods = _checked(periods, len(longest))
    tables = [x[-int(max(_REMEMBERED, 10 * steps, *(10 * p for p in periods))) :] for x in tables]
    scale, shape = Scale(tables, round(max(periods, default=1))), sequences[0].shape[1:] or (1,)
    seed = int(generator(random_state).integers(2**31))
    trial = Backtest(Problem(list(map(scale.forward, tables)), periods, shape, seed), steps)
    average = Average(trial)
    variance, freedom, typical = average.spread()
    widths = stdtrit(freedom, (1 + level) / 2)

    if (empty := np.isnan(scale.lowest)).any():
        warn(
            f"Nothing is observed of {listing(lines[0].channels()[empty])}. The mean of the other "
            "series stands there, with no bounds."
        )
    found = []
    for path, table, skip, line, index in zip(average.paths(), tables, late, lines, futures):
        path, own = path[skip:][:horizon], _delayed(variance, table)[skip:][:horizon]
        half = widths[skip:][:horizon] * np.sqrt(own)
        lift = np.minimum(own * typical, half**2 / 4)
        bounds = [scale.back(path, lift), scale.back(path - half), scale.back(path + half)]
        defaults: Any = bounds[0][:, ~empty].mean(axis=1, keepdims=True), -np.inf, np.inf
        parts = (np.where(empty, default, rows) for default, rows in zip(defaults, bounds))
        found.append([line.beside(part.astype(dtype), index) for part in parts])
    mean, lower, upper = (one_or_all(list(part), are_several(X)) for part in zip(*found))
    table = _table(average)
    method = str(table["weight"].idxmax()) if table["weight"].max() > 0.9 else AVERAGE
    findings = _findings(table, method, periods, calendars[0], trial, steps)
    past = sequences[0].reshape(len(sequences[0]), -1), lines[0], futures[0]
    return Forecast(mean, lower, upper, method, table, periods, level, findings, *past)


def _check_size(tables: list[Array], steps: int) -> None:
    if (shortest := min(map(len, tables))) < 3:
        raise InputError(f"A forecast needs 3 rows or more in a sequence, and one has {shortest}.")
    size, cells = tables[0].shape[1], sum(x.size for x in tables)
    ahead = steps * size * len(tables)
    needed = (
        200 * cells + 10_000 * min(ahead, cells // 3) + 500 * ahead + 5000 * steps + 10**5 * size
    )
    require_memory(needed, "This forecast", "Ask for fewer steps or series, or fit VAR or DMD.")


def _delayed(variance: Array, table: Array) -> Array:
    """A series that stopped early is that many steps further ahead."""
    last = len(variance) - 1
    ahead = np.arange(last + 1)[:, None] + np.argmax(~np.isnan(table[::-1]), axis=0)
    growth = (variance[-1] - variance[0]).clip(0) / max(last, 1)
    return np.take_along_axis(variance, ahead.clip(max=last), 0) + (ahead - last).clip(0) * growth


def _checked(periods: Any, length: int) -> list[float]:
    try:
        found = sorted(set(map(float, np.atleast_1d(periods))))
    except TypeError, ValueError:
        found = [np.nan]
    if not all(2 <= period <= length / 2 for period in found):
        raise InputError(
            f"periods={periods!r} is not valid: give numbers of steps from 2 to {length // 2}, "
            "as a season needs two cycles."
        )
    return found


def _table(average: Average) -> pd.DataFrame:
    """Each candidate's error over the naive forecast's, on the same cells."""
    names, misses = average.trial.names, [*average.trial.misses, average.misses]
    rows, counts = (
        [],
        votes(np.nansum(average.trial.misses[average.trial.complete] ** 2, (1, 2, 3))),
    )
    for own in misses:
        naive = np.where(np.isnan(own), np.nan, misses[names.index(NAIVE)])
        squares = [np.nansum(m**2, axis=(0, 1, 2)) + LEAST for m in (own, naive)]
        origins = (~np.isnan(own)).any(axis=(1, 2, 3)).sum()
        rows.append((np.exp(np.log(squares[0] / squares[1]) @ counts / 2), origins))
    table = pd.DataFrame(rows, pd.Index([*names, AVERAGE], name="candidate"), ["error", "origins"])
    weights = pd.Series(average.weights.mean(axis=1).round(4), average.names)
    table.insert(1, "weight", weights.reindex(names, fill_value=0.0))
    return table.sort_values("error", kind="stable")


def _findings(
    table: pd.DataFrame,
    method: str,
    periods: list[float],
    calendar: Calendar,
    trial: Backtest,
    steps: int,
) -> list[str]:
    step, unit = calendar.step, calendar.line.unit
    timed = step != 1 and calendar.open.all()
    seasons = [f"{p:.4g} steps" + f" ({quantity(p * step, unit)})" * bool(timed) for p in periods]
    shares = table["weight"].nlargest(3)
    parts = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items() if share > 0.005)
    parts += " and others" if shares.sum() < 0.99 else ""
    rival = SEASONAL if periods else NAIVE
    found = [
        f"Season: {' and '.join(seasons) or 'none'}.",
        f"Method: {method}{f' of {parts}' if method == AVERAGE else ''}.",
        f"From {counted(len(trial.ends), 'earlier origin')}, its error was "
        f"{table['error'][method] / table['error'][rival]:.2f} times the {rival} forecast's.",
    ]
    if trial.steps < steps:
        found.append(f"The data are too short to test beyond {counted(trial.steps, 'step')}.")
    return found
