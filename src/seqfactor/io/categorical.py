"""`read_rows`: a file of categorical rows, and how to tell one from a file of amounts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing, percent
from seqfactor.core.ordering import IDENTIFIER_NAME
from seqfactor.core.rows import is_measured, seldom_repeats
from seqfactor.io import cells
from seqfactor.io.containers import ARRAY_READERS
from seqfactor.io.delimited import Table
from seqfactor.io.layout import grid
from seqfactor.io.options import Options
from seqfactor.io.reading import FilePath, announced, blamed_on, options_for, read, read_table

# Among words, "-" and "none" are levels like any other.
_GAPS = {"na", "n/a", "n.a.", "nan", "null", "<na>", "?", "#n/a"}
COUNT = re.compile(r"counts?|freq(uency)?|n", re.IGNORECASE)


def _levels(table: Table, k: int, options: Options) -> pd.Series:
    column = table.frame[k]
    if not table.is_numeric(k):
        gaps = [t for t in column.dropna().unique() if t.lower() in _GAPS or t in options.missing]
        return column.mask(column.isin(gaps))
    column = column.mask(column.isin([cells.to_number(code, ".") for code in options.missing]))
    whole = np.abs(column.dropna()).max() < 2**53 and not (column.dropna() % 1).any()
    return column.astype("Int64") if whole else column


def _frame(table: Table, options: Options) -> pd.DataFrame:
    """A column that only names the rows becomes the index."""
    frame = pd.DataFrame({k: _levels(table, k, options) for k in table.frame})
    frame.columns = [name or f"column_{k + 1}" for k, name in enumerate(table.names)]
    for k, name in enumerate(table.names if frame.shape[1] > 1 else ()):
        column = frame.iloc[:, k]
        if not column.is_unique or column.hasnans or COUNT.fullmatch(name):
            continue
        marked = table.named and (IDENTIFIER_NAME.fullmatch(name) or not (name or k))
        counting = column.dtype == "Int64" and (k == 0 or np.ptp(column) == len(column) - 1)
        if marked or (len(frame) > 20 and (counting or not table.is_numeric(k))):
            options.notes.append(f"rows named by {frame.columns[k]!r}")
            others = np.arange(frame.shape[1]) != k
            return frame.iloc[:, others].set_axis(pd.Index(column, name=name or "row"))
    return frame.set_axis(pd.RangeIndex(len(frame), name="row"))


def _rows(frame: pd.DataFrame, path: Path, options: Options, quiet: bool) -> pd.DataFrame:
    gaps = float(frame.isna().to_numpy().mean())
    options.notes.append(f"{percent(gaps)} missing" if gaps else "no gaps")
    what = f"{counted(len(frame), 'row')} of {counted(frame.shape[1], 'categorical variable')}"
    return announced(frame, path, what, options, quiet)


def read_rows(
    path: FilePath,
    *,
    ignore: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    quiet: bool = False,
) -> pd.DataFrame:
    """Read a text file or spreadsheet with a row for each sample and a category in each cell.

    An empty cell, NA, NaN, null and ? are gaps. A column of identifiers names the rows.
    The options are those of `read`.
    """
    given = {"header": header, "decimal": decimal, "sheet": sheet, "encoding": encoding}
    return read_categorical(
        path, "rows", quiet, ignore=ignore, missing=missing, separator=separator, **given
    )


def _value_column(frame: pd.DataFrame) -> Any:
    """The column of values, if the others give each line a cell of its own."""
    numbers = [name for name, column in frame.items() if column.dtype.kind in "if"]
    for name in sorted(numbers, key=lambda n: (not COUNT.fullmatch(n), -frame[n].nunique()))[:1]:
        keys = frame.drop(columns=name)
        filled = prod(keys.nunique().tolist()) <= 3 * len(frame) and frame[name].nunique() > 2
        crossed = keys.shape[1] > 1 and keys.nunique().min() < len(frame)
        if crossed and (filled or COUNT.fullmatch(name)) and not keys.duplicated().any():
            return name
    return None


def _tally(frame: pd.DataFrame, value: Any, axes: list[Any]) -> pd.Series | None:
    """A list of the combinations that occur, with their counts. Those left out are zeros."""
    counts = frame[value]
    if not COUNT.fullmatch(value) or counts.dtype != "Int64" or counts.hasnans or len(axes) < 2:
        return None
    whole = len(frame) >= prod(frame[axes].nunique().tolist())
    if whole or not 1 <= counts.min() <= 3 or frame.duplicated(axes).any():
        return None
    return frame.set_index(axes)[value].astype(float)


def _holds_amounts(table: Table, frame: pd.DataFrame) -> bool:
    """Whether half of the columns are amounts, or one holds replicates of a measurement."""
    columns = [column for _, column in frame.items()]
    if 2 * sum(map(seldom_repeats, columns)) >= len(columns):
        return True
    keys = [k for k in table.frame if not is_measured(table.frame[k])]
    return len(keys) < table.frame.shape[1] and bool(grid(table, keys))


def read_categorical(path: FilePath, kind: str, quiet: bool = False, **reading: Any) -> Any:
    """Rows as a DataFrame, a tally as a Series, or a tensor; ``kind`` may insist on one."""
    path, shaped = Path(path), reading.get("transpose") or reading.get("mask")
    if kind == "tensor" or shaped or path.suffix.lower() in ARRAY_READERS:
        array = read(path, **reading, quiet=quiet)
        return array.to_pandas() if kind == "rows" and array.ndim == 2 else array
    options = replace(options_for(**reading), categories=True)
    with blamed_on(path):
        table = read_table(path, options)
        frame = _frame(table, options)
        if (repeated := frame.columns.duplicated()).any() and not _holds_amounts(table, frame):
            names = listing(frame.columns[repeated])
            raise InputError(f"The column names {names} are repeated. Make them unique.")
    if repeated.any() or not {*options.axes, options.value} <= {*frame, None}:
        return read(path, **reading, quiet=quiet)

    axes, value = list(options.axes), options.value
    if not axes and value is None and kind == "auto":
        value = _value_column(frame)
    elif (
        len(others := [name for name in frame if name not in axes]) == 1 and axes and value is None
    ):
        value = others[0] if COUNT.fullmatch(others[0]) else None
    if value is not None:
        axes = axes or [name for name in frame if name != value]
        if (tally := _tally(frame, value, axes)) is None:
            # A column that another determines is left for `read` to make metadata of.
            return read(path, **dict[str, Any](reading, value=value), quiet=quiet)
        options.notes.append("combinations that are not listed count 0")
        return announced(tally, path, f"counts over {listing(axes, 8)}", options, quiet)
    if axes and (kind == "rows" or (len(axes) > 1 and frame.duplicated(axes).any())):
        return _rows(frame[axes], path, options, quiet)
    if axes or (kind == "auto" and _holds_amounts(table, frame)):
        return read(path, **reading, quiet=quiet)
    return _rows(frame, path, options, quiet)
