"""`read_rows`: a file of categorical rows, and how to tell one from a file of amounts."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing, percent
from seqfactor.core.ordering import IDENTIFIER_NAME
from seqfactor.core.rows import is_measured
from seqfactor.io import cells
from seqfactor.io.containers import ARRAY_READERS
from seqfactor.io.delimited import Table
from seqfactor.io.layout import grid
from seqfactor.io.options import Options
from seqfactor.io.reading import FilePath, blamed_on, options_for, read, read_table

# Among words, "-" and "none" are levels like any other.
_GAPS = {"na", "n/a", "n.a.", "nan", "null", "<na>", "?", "#n/a"}
_COUNT = re.compile(r"counts?|freq(uency)?|n", re.IGNORECASE)
_MOST_LEVELS = 30  # of a column of numbers that is taken for categories unasked


def _levels(table: Table, k: int, options: Options) -> pd.Series:
    column = table.frame[k]
    if not table.is_numeric(k):
        gaps = [t for t in column.dropna().unique() if t.lower() in _GAPS or t in options.missing]
        return column.mask(column.isin(gaps))
    column = column.mask(column.isin([cells.to_number(code, ".") for code in options.missing]))
    whole = np.abs(column.dropna()).max() < 2**53 and not (column.dropna() % 1).any()
    return column.astype("Int64") if whole else column


def _frame(table: Table, options: Options) -> pd.DataFrame:
    """A first column that only names the rows becomes the index."""
    frame = pd.DataFrame({k: _levels(table, k, options) for k in table.frame})
    frame = frame.set_axis(
        [name or f"column_{k + 1}" for k, name in enumerate(table.names)], axis=1
    )
    first, name = frame.iloc[:, 0], table.names[0]
    marked = table.named and (not name or IDENTIFIER_NAME.fullmatch(name))
    if frame.shape[1] > 1 and (
        (first.is_unique and len(frame) > 20) or (marked and (first.is_unique or not name))
    ):
        options.notes.append(f"rows named by {frame.columns[0]!r}")
        return frame.iloc[:, 1:].set_axis(pd.Index(first, name=name or "row"))
    return frame.set_axis(pd.RangeIndex(len(frame), name="row"))


def _announced(data: Any, path: Path, what: str, options: Options, quiet: bool) -> Any:
    data.attrs["reading"] = f"Read {path.name} as {what} ({'; '.join(options.notes)})."
    if not quiet:
        print(data.attrs["reading"], file=sys.stderr)
    return data


def _rows(frame: pd.DataFrame, path: Path, options: Options, quiet: bool) -> pd.DataFrame:
    gaps = float(frame.isna().to_numpy().mean())
    options.notes.append(f"{percent(gaps)} missing" if gaps else "no gaps")
    what = f"{counted(len(frame), 'row')} of {counted(frame.shape[1], 'categorical variable')}"
    return _announced(frame, path, what, options, quiet)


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

    An empty cell, NA, NaN, null and ? are gaps. A first column that differs on every row names the
    rows. The options are those of `read`.
    """
    given = {"header": header, "decimal": decimal, "sheet": sheet, "encoding": encoding}
    return read_categorical(
        path, "rows", quiet, ignore=ignore, missing=missing, separator=separator, **given
    )


def _tally(frame: pd.DataFrame, options: Options, value: Any, axes: list[Any]) -> pd.Series | None:
    """A list of the combinations that occur, with their counts. Those left out are zeros."""
    counts = frame[value]
    if not _COUNT.fullmatch(value) or counts.dtype != "Int64" or counts.hasnans or len(axes) < 2:
        return None
    whole = len(frame) >= prod(int(frame[axis].nunique()) for axis in axes)
    if whole or not 1 <= counts.min() <= 3 or frame.duplicated(axes).any():
        return None
    options.notes.append("combinations that are not listed count 0")
    return frame.set_index(axes)[value].astype(float)


def _holds_amounts(table: Table, frame: pd.DataFrame) -> bool:
    numbers = [column for _, column in frame.items() if column.dtype.kind in "if"]
    if any(is_measured(column) or column.nunique() > _MOST_LEVELS for column in numbers):
        return True
    *keys, last = table.frame
    listed = table.is_numeric(last) and table.frame[last].nunique() > 2
    return listed and bool(grid(table, keys, False)) and not table.frame.duplicated(keys).any()


def read_categorical(path: FilePath, kind: str, quiet: bool = False, **reading: Any) -> Any:
    """Rows as a DataFrame, a tally as a Series, or a tensor; ``kind`` may insist on one."""
    path, declared = (
        Path(path),
        [k for k in ("axes", "value", "transpose", "mask") if reading.get(k)],
    )
    if (
        kind == "tensor"
        or path.suffix.lower() in ARRAY_READERS
        or {"transpose", "mask"} & {*declared}
    ):
        array = read(path, **reading, quiet=quiet)
        return array.to_pandas() if kind == "rows" and array.ndim == 2 else array
    options = replace(options_for(**reading), categories=True)
    with blamed_on(path):
        table = read_table(path, options)
        frame = _frame(table, options)
        if not frame.columns.is_unique:
            repeated = listing(frame.columns[frame.columns.duplicated()])
            if kind == "rows" or not _holds_amounts(table, frame):
                raise InputError(f"The column names {repeated} are repeated. Make them unique.")
            return read(path, **reading, quiet=quiet)
    value = options.value or frame.columns[-1]
    axes = list(options.axes) or [name for name in frame if name != value]
    known = {value, *axes} <= set(frame)
    if (
        known
        and (kind == "auto" or declared)
        and (tally := _tally(frame, options, value, axes)) is not None
    ):
        return _announced(tally, path, f"counts over {listing(axes, 8)}", options, quiet)
    if (
        options.axes
        and not options.value
        and set(axes) <= set(frame)
        and (kind == "rows" or (len(axes) > 1 and frame.duplicated(axes).any()))
    ):
        return _rows(frame[axes], path, options, quiet)
    if declared or (kind == "auto" and _holds_amounts(table, frame)):
        return read(path, **reading, quiet=quiet)
    return _rows(frame, path, options, quiet)
