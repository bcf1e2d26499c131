"""Join a table that describes samples to the data, by label."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.ordering import IDENTIFIER_NAME
from seqfactor.io.options import Options
from seqfactor.io.reading import read_metadata


def _keys(labels: Any) -> pd.Index:
    """Labels as text, so that 7, 7.0 and "7" are one label."""
    if getattr(labels, "dtype", np.dtype("O")).kind == "M":
        labels = pd.DatetimeIndex(labels).astype(str)
    return pd.Index([f"{x:.0f}" if isinstance(x, float) and x % 1 == 0 else str(x) for x in labels])


def _shared_labels(data: xr.DataArray, table: pd.DataFrame) -> tuple[Any, int]:
    """The axis, and the column of the metadata that holds its labels."""
    merits = {}
    for k, (name, column) in enumerate(table.items()):
        keys = _keys(column.dropna().unique())
        for axis in data.dims:
            share = _keys(data[axis].to_index()).isin(keys).mean()
            namesake = str(name).casefold() == str(axis).casefold()
            # Small numbers match by chance, and an unnamed column of them only counts the rows.
            plain = column.dtype.kind == "O" or column.is_unique
            named = name != "" and column.dtype.kind != "O"
            if share >= 0.5 and (namesake or plain or k < 2):
                identifier = bool(IDENTIFIER_NAME.fullmatch(str(name)))
                merits[axis, k] = (namesake, column.dtype.kind == "O", identifier, share, named)
    if not merits:
        raise InputError(
            "No column of the metadata holds most of the labels of any axis. The labels along "
            f"{data.dims[0]!r} are {listing(data[data.dims[0]].values)}."
        )
    (axis, key), *ties = (pair for pair in merits if merits[pair] == max(merits.values()))
    for _, other in ties:
        if not table.iloc[:, other].equals(table.iloc[:, key]):
            raise InputError(
                f"The metadata columns {listing(table.columns[[key, other]])} both match the "
                f"labels along {axis!r}. Rename the right one to {axis!r}."
            )
    return axis, key


def join(data: xr.DataArray, metadata: Any, options: Options) -> tuple[xr.DataArray, str]:
    """The data with the metadata's columns as coordinates, and a sentence on how they matched."""
    table = read_metadata(metadata, options) if isinstance(metadata, str | PathLike) else metadata
    if isinstance(metadata, pd.DataFrame | pd.Series):
        table = metadata.rename_axis([name or "" for name in metadata.index.names])
        table = table.reset_index(allow_duplicates=True)
    if not isinstance(table, pd.DataFrame):
        raise InputError("metadata is a file or a DataFrame with a column of the data's labels.")

    axis, key = _shared_labels(data, table)
    keys, wanted = _keys(table.iloc[:, key]), _keys(data[axis].to_index())
    rest = table.iloc[:, [k for k in range(table.shape[1]) if k != key]].set_axis(keys)
    rest = rest.loc[:, ~rest.columns.duplicated() & ~rest.columns.isin(data.dims)]
    rest = rest[keys.isin(wanted)].drop(columns="", errors="ignore")
    consistent = rest.groupby(level=0).nunique().max() <= 1
    if not consistent.any():
        raise InputError(
            f"The metadata have no column with one value for each label along {axis!r}. Check "
            f"for repeated labels: {listing(keys[keys.duplicated()].unique())}."
        )
    rest = rest.loc[:, consistent].groupby(level=0).first().reindex(wanted)
    data = data.assign_coords(
        {str(name): (axis, column.to_numpy()) for name, column in rest.items()}
    )

    note = f"Matched to {axis} by the labels in column {table.columns[key]!r}."
    for absent, words in [
        (wanted[~wanted.isin(keys)], "had no metadata"),
        (keys[~keys.isin(wanted)], "in the metadata matched no data"),
    ]:
        if len(absent):
            note += f" {counted(len(absent), 'label')} {words}: {listing(absent, 3)}."
    if not consistent.all():
        note += (
            f" Left out, as they vary within a label: {listing(consistent.index[~consistent], 3)}."
        )
    return data, note


def attributes(data: xr.DataArray) -> dict[str, pd.Series]:
    """The coordinates that describe an axis's labels, each indexed by those labels."""
    return {
        str(name): pd.Series(coordinate.values, data[coordinate.dims[0]].to_index(), name=name)
        for name, coordinate in data.coords.items()
        if coordinate.ndim == 1 and name not in data.dims
    }


def most_telling(data: xr.DataArray, model: Any) -> pd.Series | None:
    """Of the attributes with a few groups, the one that best separates some component."""
    tables, best, chosen = model.factor_tables(), -np.inf, None
    for attribute in attributes(data).values():
        n_groups, n = attribute.nunique(), attribute.count()
        if 2 <= n_groups <= min(8, n / 2):
            factor = tables[attribute.index.name][attribute.notna().to_numpy()]
            within = factor - factor.groupby(attribute.dropna().to_numpy()).transform("mean")
            separation = -((within**2).sum() / (n - n_groups) / factor.var()).min()
            if separation > best:
                best, chosen = separation, attribute
    return chosen
