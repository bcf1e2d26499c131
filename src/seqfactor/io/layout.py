"""Which columns of a table are labels and which are values."""

import re
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.core.ordering import IDENTIFIER_NAME, NUMBERED, TIME_NAME
from seqfactor.io.cells import to_labels
from seqfactor.io.delimited import Table
from seqfactor.io.options import Options

_LABEL = re.compile(
    r"|t|index|row|frame|step|unnamed: 0|(.*[ _])?time([ _(].*)?"
    r"|(depth|dose|conc|concentration|position|wavelength)([ _(].*)?",
    re.IGNORECASE,
)
_ANNOTATIONS = ("start", "end", "length", "width")  # of a gene, beside its chromosome
_CALENDAR_PARTS = [("year", "month", "day"), ("year", "month"), ("year", "quarter")]


@dataclass(frozen=True)
class Layout:
    """The label columns by axis name, and the value columns. Several form one more axis."""

    keys: dict[str, pd.Series]
    used: list[int]
    values: list[int]
    across: str | None  # the name of that axis; None in a long table


def find_layout(table: Table, options: Options) -> Layout:
    if not any(table.is_numeric(k) for k in table.frame):
        hint = "The table holds only text, and no column of numbers. Check --separator."
        raise InputError(next(iter(table.strays.values()), hint))
    if options.axes:
        return _declared(table, options)
    if options.value is not None:
        value = table.column(options.value, "--value")
        rest = [k for k in table.frame if k != value]
        keys = grid(table, rest) or grid(table, [k for k in rest if _repeats(table, k)])
        if keys:
            return _layout(table, keys, [value], None)
        return _wide(table, options, [value])
    return _calendar(table) or _long(table) or _wide(table, options, _numbers(table, []))


def _layout(table: Table, keys: list[int], values: list[int], across: str | None) -> Layout:
    for k in [*keys, *values]:
        # Labels may mix numbers and words, as chromosomes do, unless the words hold numbers.
        if k in table.strays and (k in values or _is_mistyped(table.frame[k])):
            raise InputError(table.strays[k])
    if not values or not all(map(table.is_numeric, values)):
        what = f"Column {table.names[values[0]]!r} holds text" if values else "No column is left"
        raise InputError(f"{what} where the values should be. Name the numbers with --value.")
    named = {(table.named and table.names[k]) or "row": table.frame[k] for k in keys}
    if across in named:
        across = f"{across}_2"
    return Layout(named or {"row": pd.Series(range(len(table.frame)))}, keys, values, across)


def _is_mistyped(column: pd.Series) -> bool:
    distinct = pd.Series(column.dropna().unique())
    words = distinct[pd.to_numeric(distinct.str.replace(",", "."), errors="coerce").isna()]
    return 0 < len(words) < len(distinct) and column.isin(words).mean() < 0.02


def _numbers(table: Table, taken: list[int]) -> list[int]:
    """The columns that hold numbers, or are meant to."""
    return [k for k in table.frame if k not in taken and (table.is_numeric(k) or k in table.strays)]


def _declared(table: Table, options: Options) -> Layout:
    names, across = list(options.axes), None
    if options.value is None and len(names) > 1 and table.find(names[-1]) is None:
        across = names.pop()
    unlabelled = names == ["row"] and table.find("row") is None
    keys = [] if unlabelled else [table.column(name, "--axes") for name in names]
    if options.value is not None:
        value = table.column(options.value, "--value")
        if value in keys:
            raise InputError(f"{options.value!r} is named by both --axes and --value.")
        return _layout(table, keys, [value], None if len(keys) > 1 else "column")
    values = _numbers(table, keys)
    if len(values) == 1 and across is not None:
        table.column(across, "--axes")  # one value column forms no axis, so this is a slip
    if len(values) == 1 and len(keys) > 1:
        return _layout(table, keys, values, None)
    values = _series_of_columns(table, values) if keys else values
    return _layout(table, keys, values, across or _across(table, values))


def _stem(name: str) -> tuple[str, str] | None:
    match = re.match(NUMBERED, name)
    return (match[1], match[3]) if match else None


def _series_of_columns(table: Table, values: list[int]) -> list[int]:
    """Columns such as t0, t1, ..., without a few others before them, such as a trial number."""
    stem = _stem(table.names[values[-1]]) if values else None
    alike = [k for k in values if stem and _stem(table.names[k]) == stem]
    others = values[: len(values) - len(alike)]
    numbering = all(
        _repeats(table, k) and not (table.frame[k] % 1).any() for k in others if table.is_numeric(k)
    )
    series = len(alike) >= 0.7 * len(values) and alike == values[len(others) :]
    return alike if series and numbering else values


def _across(table: Table, values: list[int]) -> str:
    stems = {_stem(table.names[k]) for k in values}
    stem = stems.pop() if len(stems) == 1 and len(values) > 2 else None
    words = {part.strip(" _-").lower() for part in stem or ()}
    return "time" if words & {"t", "time", "ct", "zt", "day", "week", "h", "min"} else "column"


def _repeats(table: Table, column: int) -> bool:
    return 2 * table.frame[column].nunique() <= len(table.frame)


def grid(table: Table, columns: list[int], replicated: bool = True) -> list[int] | None:
    """The axes among ``columns``, if each row is nearly alone in its cell of a well-filled grid.

    If ``replicated``, cells may repeat, provided that the columns are plainly labels. A column
    that another one determines, such as a subject's group, is no axis.
    """
    if not 2 <= len(columns) <= 12:
        return None
    codes = {k: pd.factorize(table.frame[k], use_na_sentinel=False)[0] for k in columns}
    levels = {k: int(code.max()) + 1 for k, code in codes.items()}
    axes: list[int] = []
    for k in sorted(columns, key=lambda k: -levels[k]):
        joint = (len(pd.unique(codes[a] * levels[k] + codes[k])) == levels[a] for a in axes)
        if levels[k] > 1 and not any(joint):
            axes.append(k)
    n_rows, axes = len(table.frame), sorted(axes)
    size = prod(levels[k] for k in axes)
    # In a small table, amounts that tie by chance would pass for an axis with many gaps.
    amounts = any(table.is_numeric(k) and 4 * levels[k] > 3 * n_rows for k in axes)
    if len(axes) < 2 or size > (2 if amounts else 3) * n_rows:
        return None
    filled = len(
        pd.unique(np.ravel_multi_index([codes[k] for k in axes], [levels[k] for k in axes]))
    )
    labels = all(not table.is_numeric(k) or _is_key_name(table, k) for k in columns)
    return (
        axes if filled >= 0.8 * n_rows or (replicated and labels and filled >= 0.8 * size) else None
    )


def _calendar(table: Table) -> Layout | None:
    """Rows dated by separate columns for the year and the month or quarter."""
    for parts in _CALENDAR_PARTS:
        keys = [k for part in parts if (k := table.find(part)) is not None and table.is_numeric(k)]
        if len(keys) < len(parts) or table.frame.duplicated(keys).any():
            continue
        year, within, *day = (table.frame[k] for k in keys)
        month = 3 * within - 2 if parts[1] == "quarter" else within
        fields = pd.DataFrame({"year": year, "month": month, "day": day[0] if day else 1})
        if not (dates := pd.to_datetime(fields, errors="coerce")).hasnans:
            values = _layout(table, [], _numbers(table, keys), None).values
            return Layout({"date": dates}, keys, values, "column")
    return None


def _long(table: Table) -> Layout | None:
    """One value column with the rest as axes; or leading axes, with the rest as one more."""
    columns, numbers = list(table.frame), _numbers(table, [])
    if len(columns) <= 13:
        richest = max(numbers, key=lambda k: table.frame[k].nunique())
        for value in dict.fromkeys([richest, numbers[-1]]):
            # Notes and row numbers differ on every row, and say nothing about the grid.
            rest = [k for k in columns if k != value and not _is_remark(table, k)]
            if keys := grid(table, rest):
                return _layout(table, keys, [value], None)
    for count in range(2, min(len(columns) - 1, 7)):
        labelled = any(not table.is_numeric(k) or _is_key_name(table, k) for k in columns[:count])
        if labelled and (keys := grid(table, columns[:count], replicated=False)):
            values = _numbers(table, columns[:count])
            return _layout(table, keys, values, _across(table, values))
    return None


def _is_remark(table: Table, k: int) -> bool:
    column = table.frame[k]
    numbering = table.names[k] == "" and column.is_unique
    return numbering or (not table.is_numeric(k) and (column.is_unique or column.hasnans))


def _is_key_name(table: Table, k: int) -> bool:
    """Whether a column's name marks it as labels, and it is not one of a series like dose_1."""
    name, stem = table.names[k], _stem(table.names[k])
    known = any(pattern.fullmatch(name) for pattern in (TIME_NAME, IDENTIFIER_NAME, _LABEL))
    return table.named and known and stem is None


def _holds_dates(column: pd.Series, options: Options) -> bool:
    distinct = pd.Index(column.dropna().unique())
    return len(distinct) > 0 and to_labels(distinct, options).dtype.kind in "mM"


def _wide(table: Table, options: Options, values: list[int]) -> Layout:
    """Rows labelled by one column, or by none."""
    frame, several = table.frame, table.frame.shape[1] > 1
    texts = [k for k in frame if not table.is_numeric(k) and (k == 0 or k not in table.strays)]
    times = [k for k in frame if table.named and TIME_NAME.fullmatch(table.names[k])]
    if len(times) > 3:  # a series of measurements, such as time_a, time_b, ...
        times = []
    dated = [k for k in dict.fromkeys([*texts, 0]) if several and _holds_dates(frame[k], options)]
    steps = np.diff(np.sort(frame[0].to_numpy())) if table.is_numeric(0) else np.zeros(0)
    counting = len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3)
    leading = [0] if several and (0 in texts or counting or _is_key_name(table, 0)) else []

    keys = [k for k in [*dated, *leading, *times, *texts] if not _repeats(table, k)][:1]
    # A column that only numbers the rows gives way to one that dates them.
    if times and keys == [0] and table.is_numeric(0) and frame[times[0]].is_unique:
        keys = times[:1]
    labels = list(dict.fromkeys([*dated, *leading, *times, *texts]))
    if not keys and len(labels) == 1 and (dated or not texts):  # replicates, to be averaged
        keys = labels
    if table.find("chr") is not None or table.find("chromosome") is not None:
        labels += [k for k in values if table.names[k].lower() in _ANNOTATIONS]
    values = [k for k in values if k not in labels] or [k for k in values if k not in keys]
    if not keys and labels and several and (len(labels) > 1 or len(values) < 4):
        raise InputError(
            f"The labels in {listing(table.names[k] for k in labels)} repeat, and the layout is "
            "not clear. For a long table give --axes A,B,C --value V; if the remaining columns "
            "form one more axis, --axes alone; for one sample per row, --axes row. The columns are "
            f"{listing(table.names, 8)}."
        )
    return _layout(table, keys, values, _across(table, values) if table.named else "column")
