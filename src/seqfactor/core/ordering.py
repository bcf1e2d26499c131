"""What the labels of an axis say about order and distance."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.labels import Labels
from seqfactor.numerics.products import Array

_UNIT = re.compile(r"(?:.*[ _(\[])?(h|hr|min|s|sec|ms|d|nm|[cmkuµ]?m|[nuµm]M|Hz)[)\]]?")
_SPAN = re.compile(r"(?:.*[ _(])?(year|month|week|day|hour|minute|second|step)s?\)?", re.IGNORECASE)
NUMBERED = r"^(\D*?)(-?\d+(?:\.\d+)?)(\D*)$"


@dataclass(frozen=True)
class Coordinates:
    """Where each position of an axis lies. The unit is "days" for dates, else the axis's name."""

    values: Array
    unit: str


TIME_NAME = re.compile(
    r"((pseudo|date)?(time|date|year|month|week|day|hour|minute|second)s?(stamp|[ _]?point)?"
    r"|zt|hpi|dpi)([ _.][a-z]{1,5}|\s*[(\[].*)?",
    re.IGNORECASE,
)
# Axes whose labels may be numbers, and still only name things.
IDENTIFIER_NAME = re.compile(
    r"(sample|site|subject|patient|mouse|animal|donor|rep|replicate|gene|probe|cell|name|obs|var)s?"
    r"([ _.]?(id|name|symbol))?|(.*[ _.])?id|symbol",
    re.IGNORECASE,
)
TRIAL_NAME = re.compile(
    r"(trial|epoch|sweep|rep|repeat|replicate|repetition|run)s?([ _.]?(id|number))?", re.IGNORECASE
)


def time_axis(labels: Labels, order: Any, usual: int) -> int:
    """The axis that ``order`` names. "auto" is the usual one, unless another is plainly time.

    That is an axis called time; or one of dates or days, if the usual axis holds only names.
    """
    if order != "auto" or order in labels.names:
        return usual if order is None else labels.axis(order, "order")
    timely = [
        axis
        for axis, (name, index) in enumerate(zip(labels.names, labels.indexes))
        if TIME_NAME.fullmatch(str(name)) or (index is not None and index.dtype.kind in "mM")
    ]
    if usual in timely:
        return usual
    own = coordinates(labels.indexes[usual], labels.names[usual])
    named = only_names(str(labels.names[usual])) or TRIAL_NAME.fullmatch(str(labels.names[usual]))
    called = [axis for axis in timely if "time" in str(labels.names[axis]).lower()]
    return [*called, *timely * bool(own is None or named or only_names(own.unit)), usual][0]


def only_names(word: str) -> bool:
    """Whether an axis's name, or the stem of labels such as S1, S2, marks them as identifiers."""
    return word == "S" or bool(IDENTIFIER_NAME.fullmatch(word))


def is_geometric(values: Array) -> bool:
    """Whether values are evenly spaced in their logarithm and far from it otherwise, like doses."""
    values = np.unique(values)
    if len(values) < 4 or values[0] <= 0 or values[-1] < 30 * values[0]:
        return False
    steps = np.diff(np.log(values))
    return bool(steps.max() < 2 * steps.min())


def usual_step(positions: Array) -> float:
    """The median distance between rising positions that differ."""
    moves = np.diff(positions)
    return float(np.quantile(moves[moves > 0], 0.5, method="lower")) if moves.any() else 1.0


def quantity(value: float, unit: str) -> str:
    """A length along the axis called ``unit``, in words: ``365 days``, or ``23.8 h`` for time_h."""
    if span := _SPAN.fullmatch(unit):
        unit = span[1].lower() + "s"
    elif unit:
        unit = short[1] if (short := _UNIT.fullmatch(unit)) else f"{unit} units"
    return f"{float(f'{value:.3g}'):,g} {unit}".strip()


def sample_times(count: int, rate: int) -> pd.Index:
    """The seconds at which a recording's samples lie."""
    require_memory(8 * count, "The times of the samples", "Cut the recording into parts.")
    times = np.arange(count, dtype=float)
    times /= rate
    return pd.Index(times, name="time_s", copy=False)


def sampling_rate(step: float, unit: str) -> tuple[float, str]:
    """The rate of rows that lie ``step`` apart along the axis called ``unit``, and its own unit."""
    word = quantity(1, unit).removeprefix("1").strip() or "units"
    seconds = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "days": 86400 * (step < 1.5 / 86400)}
    if seconds.get(word):
        return float(f"{1 / (step * seconds[word]):.12g}"), "Hz"
    return float(f"{1 / step:.12g}"), f"cycles per {word.removesuffix('s')}"


def as_dates(index: pd.Index) -> pd.DatetimeIndex | None:
    """The labels as dates, if they are dates, ISO date text, or numbers like 19580329 or 195803."""
    if isinstance(index, pd.DatetimeIndex):
        return index
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    kind = index.inferred_type
    if kind in ("date", "datetime"):
        dates = pd.to_datetime(index, errors="coerce")
    elif kind == "string" and re.match(r"\d{4}-\d\d", str(index[0])):
        dates = pd.to_datetime(index, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
    elif kind == "integer" and index.min() >= 17000101 and index.max() <= 22001231:
        dates = pd.to_datetime(index.astype(str), format="%Y%m%d", errors="coerce")
    elif kind == "integer" and len(index) > 12 and index.min() >= 180001 and index.max() <= 220012:
        dates = pd.to_datetime(index.astype(str), format="%Y%m", errors="coerce")
    else:
        return None
    return None if dates.hasnans else dates


def coordinates(index: pd.Index | None, name: object) -> Coordinates | None:
    """The values that labels stand for: numbers, dates, or one pattern such as CT18, CT19."""
    if index is None or isinstance(index, pd.MultiIndex) or index.hasnans:
        return None
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.to_numpy())
    if (dates := as_dates(index)) is not None:
        index = dates - dates.min()
    if isinstance(index, pd.TimedeltaIndex):
        return Coordinates((index / pd.Timedelta(days=1)).to_numpy(float), "days")
    unit = "" if re.fullmatch(r"row|column|obs|var|(axis|dim)_\d+", str(name)) else str(name)
    if index.inferred_type in ("integer", "floating", "mixed-integer-float"):
        values = index.to_numpy(float)
        return Coordinates(values, unit) if np.isfinite(values).all() else None
    if index.inferred_type != "string" or not re.match(NUMBERED, index[0]):
        return None
    parts = index.str.extract(NUMBERED)
    if parts[1].hasnans or parts[0].nunique() > 1 or parts[2].nunique() > 1:
        return None
    values = parts[1].to_numpy(float)
    if parts[0].iloc[0] and parts[1].str.startswith("-").all():  # a hyphen, as in day-1, day-2
        values = -values
    return Coordinates(
        values, parts[2].iloc[0].strip(" _") or unit or parts[0].iloc[0].strip(" _-")
    )


def are_working_days(dates: pd.DatetimeIndex) -> bool:
    """Whether rising dates come daily, but never at a weekend."""
    if len(dates) <= 10 or dates.day_of_week.max() > 4:
        return False
    days = np.diff(dates.tz_localize(None).to_numpy("M8[D]")).astype(int)
    return bool(days.min() == 1 and np.median(days) == 1)


def following(index: pd.Index | None, horizon: int) -> pd.Index | None:
    """The labels of the next steps after an even axis's last; else their count from 1."""
    try:
        return None if index is None else _following(index, horizon)
    except pd.errors.OutOfBoundsDatetime, OverflowError:
        raise InputError(
            f"horizon={horizon} runs past the last date that these labels can hold. Ask for fewer."
        ) from None


def _following(index: pd.Index, horizon: int) -> pd.Index:
    steps, name = np.arange(1, horizon + 1), index.name
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index.max() + 1, periods=horizon, name=name)
    if (dates := as_dates(index)) is not None:
        dates = dates.sort_values()
        if are_working_days(dates):
            return pd.bdate_range(dates[-1], periods=horizon + 1, name=name, normalize=False)[1:]
        months = np.diff(12 * dates.year + dates.month)
        if len(months) and months.all() and (dates.is_month_end.all() or dates.day.nunique() == 1):
            move = (
                pd.offsets.MonthEnd
                if dates.is_month_end.all()
                else lambda n: pd.DateOffset(months=n)
            )
            return pd.DatetimeIndex(
                [dates[-1] + move(int(k * months.min())) for k in steps], name=name
            )
        with pd.option_context("future.infer_freq_returns_offset", True):
            rules = [dates.freq] + [pd.infer_freq(d) for d in (dates, dates[-3:]) if len(d) > 2]
        for rule in filter(None, rules):
            found = pd.date_range(dates[-1], periods=horizon + 1, freq=rule, name=name)
            # A rule must keep the step: business hours skip the night, and models do not.
            moves = np.diff(found.values) / np.median(
                np.diff((dates if len(dates) > 1 else found).values)
            )
            if moves.max() < 1.5 and found[0] == dates[-1]:
                return found[1:]
        index = dates
    if index.dtype.kind in "iufmM" and len(index) > 1 and not index.hasnans:
        index = index.sort_values()
        moves = (index[1:] - index[:-1]).sort_values()
        step = moves[(len(index) - 2) // 2]
        if index.dtype.kind == "f" and step > 0:  # labels may be rounded
            step = np.mean(moves[abs(moves - step) < 0.5 * step])
        return pd.Index([index[-1] + k * step for k in steps], name=name)
    return pd.Index([f"+{k}" for k in steps], name=name)


def likeness(rows: Array) -> tuple[float, float]:
    """The mean correlation between neighbouring rows, and its standard error if shuffled."""
    rows = rows[:, :: max(1, rows.size // 2_000_000)].astype(np.float64)
    seen = ~np.isnan(rows)
    rows = np.where(seen, rows, 0.0)
    rows /= np.abs(rows).max() or 1.0
    rows -= seen * (rows.sum(axis=0) / seen.sum(axis=0).clip(1))
    norms = np.linalg.norm(rows, axis=0)
    rows = rows[:, norms > 1e-12] / norms[norms > 1e-12]
    n, p = rows.shape
    if n < 3 or p == 0:
        return 0.0, 1.0
    sample = rows[:: max(1, n // 500)]
    gram = sample @ sample.T / p
    spread = gram[~np.eye(len(gram), dtype=bool)].std()
    # Centring alone makes neighbours correlate at -1/n.
    return float(np.sum(rows[1:] * rows[:-1]) / p + 1 / n), float(spread * np.sqrt(n - 1)) or 1.0


def arrangement(get_rows: Callable[[], Array], labels: Labels, axis: int) -> Coordinates:
    """The coordinates of the ordered axis, else plain steps. The rows are its slices.

    Unsorted whole numbers may be times in a shuffled table, or the names of samples that the
    user has put in order. Neighbours are alike in only one of the two arrangements.
    """
    steps = Coordinates(np.arange(labels.shape[axis], dtype=float), "steps")
    index: Any = labels.indexes[axis]
    found = coordinates(index, labels.names[axis])
    if found is None or (isinstance(index, pd.RangeIndex) and index.name is None):
        return steps
    moves = np.diff(found.values)
    shuffled = (moves > 0).any() and (moves < 0).any()
    if shuffled and found.unit != "days" and len(np.unique(found.values)) == len(index):
        rows = get_rows()
        (given, error), (by_value, _) = likeness(rows), likeness(rows[np.argsort(found.values)])
        if given > max(by_value + 2 * error, 2 * by_value) and not (found.values % 1).any():
            if IDENTIFIER_NAME.fullmatch(str(labels.names[axis])):
                return steps
            warn(
                f"The labels along {labels.names[axis]!r} are out of order, and neighbours are "
                "more alike as given. They were taken as names, and the rows as evenly spaced."
            )
            return steps
    return found
