"""From a table and its layout to a labelled array."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, listing, require_memory
from seqfactor.core.ordering import IDENTIFIER_NAME
from seqfactor.io import cells
from seqfactor.io.delimited import Table
from seqfactor.io.layout import Layout
from seqfactor.io.options import Options
from seqfactor.numerics.products import Array


def _encode(
    column: pd.Series, options: Options, sort_text: bool
) -> tuple[Array, pd.Index, pd.Index | None]:
    """Each row's position along an axis, its labels, and their order in the file if other."""
    codes, distinct = pd.factorize(column)
    merged, labels = pd.factorize(cells.to_labels(pd.Index(distinct, name=column.name), options))
    ranking = cells.value_order(labels)
    if ranking is None and sort_text:
        ranking = cells.natural_order(labels)
    elif ranking is None or (not sort_text and _are_names(labels, column.name)):
        ranking = np.arange(len(labels))
    return (
        np.argsort(ranking)[merged][codes],
        labels[ranking],
        labels if (np.diff(ranking) < 0).any() else None,
    )


def _are_names(labels: pd.Index, name: Any) -> bool:
    """Whether numbered labels only identify samples, whose order in the file may be deliberate."""
    return labels.dtype.kind not in "mM" and bool(IDENTIFIER_NAME.fullmatch(str(name)))


def assemble(table: Table, layout: Layout, options: Options, mark_gaps: Any) -> xr.DataArray:
    """Place the values in their cells. ``mark_gaps`` blanks declared gaps, before any averaging."""
    coords: dict[str, Any] = {}
    codes, file_order = [], {}
    for name, column in layout.keys.items():
        bad = column.isna() | (np.isinf(column) if column.dtype.kind == "f" else False)
        if bad.any():
            raise InputError(
                f"Line {column.index[np.argmax(bad)]} has no usable label in column {name!r}. "
                "Fill it in, or remove the line."
            )
        code, coords[name], seen = _encode(column.rename(name), options, len(layout.keys) > 1)
        codes.append(code)
        clock = coords[name].dtype.kind == "m" and len(layout.keys) == 1 and not options.axes
        if clock and len(code) > len(coords[name]) and (np.diff(code) < 0).any():
            raise InputError(
                f"The times of day in column {name!r} come round again. If they run over several "
                f"days, add the dates or use hours since the start. If they are replicates to be "
                f"averaged, pass --axes {name}."
            )
        if seen is not None:
            file_order[name] = seen.tolist()
    places = np.zeros(1, int)
    if layout.across is not None:
        names = [table.names[k] or f"column_{k + 1}" for k in layout.values]
        numbers = pd.Series([cells.to_number(name, table.decimal) for name in names], dtype=float)
        across = (
            numbers
            if numbers.count() == len(names) and numbers.nunique() == len(set(names))
            else pd.Series(names)
        )
        places, coords[layout.across], _ = _encode(across.rename(layout.across), options, False)

    shape = tuple(len(labels) for labels in coords.values())
    require_memory(
        40.0 * prod(shape),
        f"The axes {listing(coords, 10)} multiply to {' x '.join(map(str, shape))} cells, which",
        "Leave out of --axes any column that is an identifier or a measurement.",
    )
    rows = np.ravel_multi_index(codes, shape[: len(codes)]) * (int(places.max()) + 1)
    block = mark_gaps(table.frame[layout.values].to_numpy(float, copy=True))
    observed = ~np.isnan(block)
    flat = (rows[:, None] + places)[observed]
    counts = np.bincount(flat, minlength=prod(shape))
    values = np.bincount(flat, block[observed], prod(shape)) / np.where(counts, counts, np.nan)
    repeated = int(np.sum(counts > 1))
    if repeated:
        options.notes.append(f"{counted(repeated, 'repeated cell')} averaged")

    array = xr.DataArray(values.reshape(shape), coords, list(coords))
    array.name = table.names[layout.values[0]] if layout.across is None else "value"
    array.attrs.update(repeated=repeated, file_order=file_order)
    return _with_metadata(array, table, layout, codes, options)


def _with_metadata(
    array: xr.DataArray, table: Table, layout: Layout, codes: list[Array], options: Options
) -> xr.DataArray:
    """Keep each other column that is constant along an axis as a coordinate of that axis."""
    kept, ignored = [], []
    for k in sorted(set(table.frame) - set(layout.used) - set(layout.values)):
        name, column = table.names[k] or f"column_{k + 1}", table.frame[k].to_numpy()
        identity = pd.factorize(column)[0]
        for axis, code in zip(layout.keys, codes):
            first = np.unique(code, return_index=True)[1]
            if name not in array.coords and (identity[first][code] == identity).all():
                array.coords[name] = (axis, column[first])
                kept.append(name)
                break
        else:
            ignored.append(name)
    if kept:
        options.notes.append(f"{listing(kept)} kept as metadata")
    if ignored:
        options.notes.append(f"{listing(ignored)} ignored")
    return array
