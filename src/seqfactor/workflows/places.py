"""Where the samples of an analysis lie in space."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import strip
from seqfactor.core.space import points_for
from seqfactor.io.options import Options
from seqfactor.workflows.metadata import attributes, join


def locate(
    data: xr.DataArray, coordinates: Any, options: Options
) -> tuple[xr.DataArray, pd.DataFrame | None]:
    """The data, and the coordinates of one of their axes if it has any.

    ``coordinates`` names two columns of the metadata or of the table, or is a table or file of its
    own. By default, metadata called x and y are taken.
    """
    asked = coordinates is not None
    if isinstance(coordinates, PathLike) or (
        isinstance(coordinates, str) and Path(coordinates).is_file()
    ):
        before = set(attributes(data))
        data = join(data, coordinates, options)[0]
        added = [
            n for n, c in attributes(data).items() if n not in before and c.dtype.kind in "iuf"
        ]
        coordinates = added if len(added) == 2 else None
    elif isinstance(coordinates, str):
        coordinates = [name.strip() for name in coordinates.split(",")]
    elif asked and np.ndim(coordinates) == 2:
        index = getattr(coordinates, "index", None)
        axis = next(
            (
                d
                for d, name in enumerate(data.dims)
                if index is not None and data[name].to_index().isin(index).all()
            ),
            0,
        )
        points = points_for(coordinates, strip(data)[1], axis)
        return data, _checked(pd.DataFrame(points, data[data.dims[axis]].to_index()))

    names = coordinates or [
        next((n for n in attributes(data) if n.lower() == xy), xy) for xy in "xy"
    ]
    for dim, other in (data.dims, data.dims[::-1]) if asked and data.ndim == 2 else ():
        if all(name in data[other].to_index() for name in names):  # they were read as variables
            columns = {name: (dim, data.sel({other: name}).values) for name in names}
            data = data.drop_sel({other: names}).assign_coords(columns)
    known = attributes(data)
    found = [known[name] for name in names if name in known and known[name].dtype.kind in "iuf"]
    if len(found) == len(names) and len({column.index.name for column in found}) == 1:
        table = pd.DataFrame({column.name: column.to_numpy() for column in found}, found[0].index)
        if asked or table.notna().all(axis=None):
            return data, _checked(table)
    if asked:
        raise InputError(
            f"The coordinates {listing(names)} are not columns of numbers for one axis. Give two "
            f"names, such as x,y, from the table or its metadata ({listing(known, 15) or 'none'})."
        )
    return data, None


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    if table.shape[1] not in (2, 3):
        raise InputError(f"Coordinates are two or three columns, and these are {table.shape[1]}.")
    if (lacking := table.isna().any(axis=1)).any():
        raise InputError(f"The coordinates of {listing(table.index[lacking])} are missing.")
    return table
