"""The series of a file or a folder: which axis is time, and what is done about gaps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted
from seqfactor.core.labels import Labels, strip
from seqfactor.core.ordering import TIME_NAME, as_dates, coordinates, likeness
from seqfactor.core.sequences import UnevenError, timeline
from seqfactor.io.containers import ARRAY_READERS, SPREADSHEETS
from seqfactor.io.options import Options
from seqfactor.numerics.gaps import bridge_gaps
from seqfactor.numerics.products import Array, unfold
from seqfactor.numerics.ragged import Ragged
from seqfactor.workflows.choices import choose_order

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".tab", ".gz", *SPREADSHEETS, *ARRAY_READERS}


@dataclass(frozen=True)
class Traces:
    """Series x steps x channels on an even grid. NaN is left only before and after a series."""

    values: Array
    names: pd.Index
    step: float
    unit: str
    notes: list[str]

    def trimmed(self) -> tuple[Array, Array, Ragged]:
        """The series that have a shape, the step at which each begins, and their values."""
        seen: Any = ~np.isnan(self.values).any(axis=2)
        kept = np.flatnonzero(seen.any(axis=1))
        series = Ragged(np.ascontiguousarray(self.values[seen]), seen.sum(axis=1)[kept])
        varied = np.flatnonzero(~series.constant().all(axis=1))
        return kept[varied], seen.argmax(axis=1)[kept[varied]], series.take(varied)


def recordings_in(folder: Path, outputs: list[Path | None]) -> list[Path]:
    """The data files, without hidden ones, spreadsheets' lock files, or our own results."""
    ours = {path.resolve() for path in outputs if path is not None}
    files = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and path.suffix.lower() in _SUFFIXES and path.resolve() not in ours
        if not path.name.lower().startswith((".", "~$", "readme", "license"))
    ]
    if not files:
        raise InputError(f"{folder} holds no data files. Give it one table for each recording.")
    return files


def likely_time(data: xr.DataArray, usual: int) -> int:
    """An axis of dates or called time; else the one whose neighbours are alike; else the usual."""
    values, labels = strip(data)
    axes = [axis for axis in range(data.ndim) if data.shape[axis] > 2] or [usual]
    timely = [
        axis
        for axis in axes
        if as_dates(labels.index(axis)) is not None or TIME_NAME.fullmatch(str(labels.names[axis]))
    ]
    if len(timely) == 1 and not any(_has_times(labels, axis) for axis in set(axes) - {*timely}):
        return timely[0]
    # The usual axis, and those named for time, need not win outright: sorted series are alike too.
    scores = [
        _smoothness(values, labels, a) + 0.2 * (a == usual) + 0.3 * (a in timely) for a in axes
    ]
    return axes[int(np.argmax(scores))]


def _has_times(labels: Labels, axis: int) -> bool:
    return coordinates(labels.indexes[axis], labels.names[axis]) is not None


def _smoothness(values: Array, labels: Labels, axis: int) -> float:
    rows, found = unfold(values, axis), coordinates(labels.indexes[axis], None)
    return likeness(rows if found is None else rows[np.argsort(found.values, kind="stable")])[0]


def traces_of(data: xr.DataArray, order: Any) -> Traces:
    if data.ndim > 3:
        raise InputError(f"Series have at most 3 axes (series, time, channel), not {data.ndim}.")
    data, ordered, _ = choose_order(data, order, Options())
    if ordered is None:
        raise InputError("Series need an axis of time. Name it with --order.")
    data = data.transpose(data.dims[ordered.axis], ...)
    values, notes = np.atleast_3d(data.values.astype(np.float64)), []
    labels = Labels("xarray", values.shape, (ordered.name, "", ""), (ordered.positions, None, None))
    try:
        line = timeline(values, labels, None if ordered.is_listed else 0)
    except UnevenError:
        line = timeline(values, labels, None)
        notes.append(f"{ordered.name} is unevenly spaced, so shifts count its positions.")
    values = np.ascontiguousarray(line.placed(values))
    seen = ~np.isnan(values)
    inside = np.maximum.accumulate(seen) & np.maximum.accumulate(seen[::-1])[::-1]
    if (gaps := int(np.sum(inside & ~seen))) > 0:
        rows = bridge_gaps(np.arange(len(values)), values.reshape(len(values), -1))
        values = np.where(inside, rows.reshape(values.shape), np.nan)
        notes.append(f"{counted(gaps, 'gap')} inside series: filled by straight lines.")
    unit = (
        line.unit if line.unit not in ("", "row", "column") else ["units", "steps"][line.step == 1]
    )
    return Traces(values.swapaxes(0, 1), data[data.dims[1]].to_index(), line.step, unit, notes)


def without_classes(data: xr.DataArray) -> tuple[xr.DataArray, list[str]]:
    """Rows of measurements, less a first or last column that holds a few whole numbers."""
    if data.ndim == 2 and data.shape[1] > 10:
        steps = np.abs(np.diff(data.values.astype(float))).mean(axis=0)
        fractions = np.mean(data.values % 1 > 0) > 0.5
        for place, word in ((0, "first"), (-1, "last")):
            column = data.values[:, place]
            few = not (column % 1).any() and 1 < len(np.unique(column)) <= len(column) / 2
            if few and (fractions or steps[place] > 3 * np.fmax.reduce(steps[1:-1])):
                kept = data[:, 1:] if place == 0 else data[:, :-1]
                return kept, [f"The {word} column holds classes, not measurements: left out."]
    return data, []
