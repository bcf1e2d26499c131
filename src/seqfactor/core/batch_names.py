"""Which batch each cell belongs to: given beside the data, or as a column that describes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.labels import Labels, positions_of
from seqfactor.core.storage import Placed, is_instance


def row_notes(X: Any) -> dict[Any, pd.Series]:
    """The columns that describe the rows: AnnData's ``obs``, or a DataArray's coordinates."""
    if isinstance(X, Mapping):  # tables whose rows are matched by name
        each = list(map(row_notes, X.values()))
        found = {key: [own[key] for own in each if key in own] for notes in each for key in notes}
        return {
            key: pd.concat(parts).groupby(level=0).first() if parts[1:] else parts[0]
            for key, parts in found.items()
        }
    X = X.described if isinstance(X, Placed) else X
    if is_instance(X, "xarray", "DataArray"):
        along = {key: own for key, own in X.coords.items() if own.dims == X.dims[:1]}
        return {key: own.to_series().astype(object) for key, own in along.items()}
    return dict(X.obs.astype(object).items()) if is_instance(X, "anndata", "AnnData") else {}


def batch_of_each(X: Any, batch: Any, labels: Labels) -> pd.Series:
    """``batch`` has a name for each cell, by label or by position, or is one of the `row_notes`."""
    if isinstance(batch, str):
        batch = row_notes(X).get(batch, batch)
    if isinstance(batch, pd.DataFrame) and batch.shape[1] == 1:
        batch = batch.iloc[:, 0]
    cells: Any = labels.indexes[0]
    named = isinstance(batch, pd.Series) and cells is not None and not cells.equals(batch.index)
    if named and (not isinstance(batch.index, pd.RangeIndex) or set(batch.index) == set(cells)):
        places = positions_of(cells, batch.index, "cells")
        batch = np.where(places >= 0, batch.to_numpy(object)[places], None)
    if np.shape(batch) != labels.shape[:1]:
        raise InputError(
            f"batch must name the batch of each of the {counted(labels.shape[0], 'cell')}: give a "
            "list, a Series with the cells' names, or a column of an AnnData's obs."
        )
    if (missing := pd.isna(names := np.asarray(batch, object))).any():
        raise InputError(f"batch is missing for {listing(labels.index(0)[missing])}. Drop those.")
    return pd.Series(names).infer_objects()
