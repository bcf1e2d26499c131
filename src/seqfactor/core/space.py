"""The converters for spatial coordinates and graphs, which are matched to the data by label."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sparse

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import Labels, positions_of
from seqfactor.core.tensors import numeric
from seqfactor.numerics.products import Array


def rows_for(given: pd.Index | None, length: int, labels: Labels, axis: int, what: str) -> Array:
    """For each position along ``axis``, its row in a table: by label if both have labels."""
    wanted, name = labels.indexes[axis], labels.names[axis]
    unnamed = isinstance(given, pd.RangeIndex) and wanted is not None and wanted.dtype.kind != "i"
    if given is None or wanted is None or unnamed or given.equals(wanted):
        if length != labels.shape[axis]:
            raise InputError(
                f"{what} has {length:,} rows, and the data have {labels.shape[axis]:,} along "
                f"{name!r}. Give one row for each."
            )
        return np.arange(length)
    rows = positions_of(wanted, given, name)
    if (rows < 0).any():
        raise InputError(f"{what} has no row for {listing(wanted[rows < 0])} along {name!r}.")
    return rows


def points_for(coordinates: Any, labels: Labels, axis: int, what: str = "coordinates") -> Array:
    """The coordinates of each position along ``axis``, one row each."""
    if coordinates is None:
        raise InputError(f"Give coordinates=, with a row for each of {labels.names[axis]!r}.")
    values, own = numeric(coordinates)
    rows = rows_for(own.indexes[0], len(values), labels, axis, what)
    points = values.reshape(len(values), -1)[rows].astype(np.float64)
    if (bad := ~np.isfinite(points).all(axis=1)).any():
        raise InputError(f"The {what} of {listing(labels.index(axis)[bad])} are missing.")
    return points


def own_coordinates(X: Any, axis: int | str = 0) -> pd.DataFrame | None:
    """The coordinates that data carry: AnnData's ``obsm["spatial"]``, or xarray's x, y and z."""
    if "spatial" in getattr(X, "obsm", ()):
        return pd.DataFrame(np.asarray(X.obsm["spatial"]), X.obs_names)
    if hasattr(X, "dims") and hasattr(X, "coords"):
        dim = axis if isinstance(axis, str) else X.dims[axis]
        found = {k: X[k].values for k in "xyz" if k in X.coords and X[k].dims == (dim,)}
        return pd.DataFrame(found, X.indexes.get(dim)) if found else None
    return None


def adjacency_for(adjacency: Any, labels: Labels, axis: int) -> Any:
    """The weights between the positions along ``axis``, as a sparse array."""
    indexes: Any = (None, None)
    if not sparse.issparse(adjacency):
        adjacency, own = numeric(adjacency)
        indexes = own.indexes
    if adjacency.ndim != 2:
        raise InputError("adjacency must be a square matrix, with a row and a column per position.")
    rows, columns = (
        rows_for(index, length, labels, axis, "adjacency")
        for index, length in zip(indexes, adjacency.shape)
    )
    matrix = sparse.csr_array(adjacency, dtype=np.float64)[rows][:, columns]
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise InputError("adjacency holds negative or missing weights. Use 0 for no edge.")
    return matrix
