"""Join a table that describes samples to the data, by label."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.io.reading import read_metadata


def _keys(labels: Any) -> pd.Index:
    """Labels as text, so that 7, 7.0 and "7" are one label."""
    if getattr(labels, "dtype", np.dtype("O")).kind == "M":
        labels = pd.DatetimeIndex(labels).astype(str)
    return pd.Index([f"{x:.0f}" if isinstance(x, float) and x % 1 == 0 else str(x) for x in labels])


def join(data: xr.DataArray, metadata: Any) -> tuple[xr.DataArray, str]:
    """The data with the metadata's columns as coordinates, and a sentence on how they matched."""
    table = read_metadata(metadata) if isinstance(metadata, str | PathLike) else metadata
    if isinstance(metadata, pd.DataFrame | pd.Series):
        table = metadata.reset_index(allow_duplicates=True)
    if not isinstance(table, pd.DataFrame):
        raise InputError("metadata is a file or a DataFrame with a column of the data's labels.")

    def merit(pair: tuple[Any, int]) -> tuple[bool, bool, float]:
        """Namesakes first, then text, since small numbers match by chance; then the coverage."""
        axis, column = data[pair[0]].to_index(), table.iloc[:, pair[1]]
        share = _keys(axis).isin(_keys(column.dropna().unique())).mean()
        namesake = str(column.name).casefold() == str(axis.name).casefold()
        return namesake and share > 0, column.dtype.kind == "O" and share >= 0.5, share

    columns = [
        k
        for k in range(table.shape[1])
        if k < 2 or table.iloc[:, k].dtype.kind == "O" or table.columns[k] in data.dims
    ]
    axis, key = max(((axis, k) for axis in data.dims for k in columns), key=merit)
    if merit((axis, key))[2] < 0.5:
        raise InputError(
            "No column of the metadata holds most of the labels of any axis. The labels along "
            f"{data.dims[0]!r} are {listing(data[data.dims[0]].values)}."
        )
    keys, wanted = _keys(table.iloc[:, key]), _keys(data[axis].to_index())
    rest = table.iloc[:, [k for k in range(table.shape[1]) if k != key]].set_axis(keys)
    rest = rest.loc[:, ~rest.columns.duplicated() & ~rest.columns.isin(data.dims)]
    rest = rest[keys.isin(wanted)].drop(columns="index", errors="ignore")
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
