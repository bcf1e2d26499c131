"""From the user's tables, one for each modality, to `Cells`: features and cells go by name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from seqfactor.core.batch_names import batch_of_each, row_notes
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.labels import Labels, as_array, positions_of
from seqfactor.core.tensors import check_finite, numeric, refuse_negative
from seqfactor.methods.online.vae.cells import Cells
from seqfactor.numerics.products import Array

ONLY = "counts"  # the modality of a table that is given without a name
_LARGEST = 1e9


@dataclass(frozen=True)
class Table:
    values: sparse.csr_array
    labels: Labels

    def names(self, axis: int) -> pd.Index | None:
        """The labels of an axis, unless they are only its positions."""
        index = self.labels.indexes[axis]
        plain = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
        return None if plain else index


def _table(X: Any) -> Table:
    values, labels = numeric(X, keep_storage=True)
    if len(values.shape) != 2:
        raise InputError(f"Give cells x features, not {values.shape}. Reshape your data.")
    if hasattr(values, "as_scipy"):
        table = values.as_scipy()
    else:
        check_finite(table := (values := as_array(values)), labels)
    refuse_negative(values, labels, "ContinualVAE", "Give raw counts, neither scaled nor centred.")
    cells = table.data if sparse.issparse(table) else table
    require_memory(36.0 * np.count_nonzero(cells), "The table", "Select the variable features.")
    if (largest := np.fmax.reduce(cells, axis=None, initial=0)) > _LARGEST:
        raise InputError(f"The data reach {largest:.3g}, which is no count. Give raw counts.")
    return Table(sparse.csr_array(table.astype(np.float32)), labels)


def _parted(table: Table, features: dict[str, pd.Index]) -> dict[str, Table]:
    """One table for a model of several modalities, each column going to the one that knows it."""
    names = table.names(1)
    owners = {} if names is None else {m: names.isin(own) for m, own in features.items()}
    if names is None or (np.sum(list(owners.values()), axis=0) != 1).any():
        raise InputError(
            f"The model has the modalities {listing(features)}, and the columns' names do not "
            "tell which this table holds. Give a dict of modality and table."
        )
    return {
        name: Table(table.values[:, own], table.labels.along(1, int(own.sum()), names[own]))
        for name, own in owners.items()
        if own.any()
    }


def read_tables(X: Any, features: dict[str, pd.Index]) -> dict[str, Table]:
    if not isinstance(X, Mapping):
        table = _table(X)
        return _parted(table, features) if len(features) > 1 else {[*features, ONLY][0]: table}
    if not X or not all(isinstance(name, str) for name in X):
        found = f"has the keys {list(X)}" if X else "is empty"
        raise InputError(f"The dict {found}. Give each modality's name, as text, and its table.")
    tables = {}
    for name, given in X.items():
        try:
            tables[name] = _table(given)
        except InputError as error:
            error.args = (f"Modality {name!r}: {error}",)
            raise
    return tables


def _columns(name: str, table: Table, known: pd.Index | None) -> tuple[pd.Index, Array]:
    """A modality's features with any new ones at the end, and each column's place among them."""
    given, width = table.names(1), table.labels.shape[1]
    if known is None:
        known = pd.RangeIndex(width) if given is None else given[:0]
    numbered = isinstance(known, pd.RangeIndex) and len(known) and known[0] == 0
    if given is None or (numbered and not given.isin(known).all()):
        if width != len(known):
            raise InputError(
                f"X has {width} features, but ContinualVAE is expecting {len(known)} features as "
                f"input for {name!r}. To measure other features, name the columns in every table."
            )
        return known, np.arange(width)
    new = given[~given.isin(known)]
    if len(new) == width and len(known):
        warn(
            f"None of the features of {name!r} ({listing(given, 3)}) is among the model's "
            f"({listing(known, 3)}). If they are the same, give them the same names."
        )
    if len(new):
        known = known.append(new) if len(known) else new
    return known, positions_of(given, known, name)


def _rows(tables: dict[str, Table]) -> tuple[Labels, list[Array]]:
    """All the cells, and each table's among them. A cell with a name may lack a modality."""
    first, names = next(iter(tables.values())), [table.names(0) for table in tables.values()]
    # Beside a table that has been shuffled or filtered, pandas' default labels are names too.
    given = [table.labels.indexes[0] for table in tables.values()]
    for own in [index for index in names if index is not None and index.dtype.kind in "iu"]:
        names = [i if i is not None and own.isin(i).all() else n for i, n in zip(given, names)]
    named = [index for index in names if index is not None]
    if len(named) == len(names) and not all(map(named[0].equals, named)):
        cells = named[0].append(named[1:]).unique()
        if len(cells) == sum(map(len, named)):
            warn(
                f"The tables of {listing(tables)} share no cell's name, so they are taken as "
                "different cells. If they are the same, give them the same names."
            )
        labels = first.labels.along(0, len(cells), cells)
        return labels, [positions_of(index, cells, "cells") for index in named]
    lengths = [table.labels.shape[0] for table in tables.values()]
    if len(set(lengths)) > 1 or not all(index.equals(named[0]) for index in named):
        raise InputError(
            f"The tables of {listing(tables)} have {listing(lengths)} rows, and their cells cannot "
            "be matched. Name the rows in every table, or give the same cells in the same order."
        )
    best = max(tables.values(), key=lambda t: (t.names(0) is not None, t.labels.kind != "array"))
    return best.labels, [np.arange(lengths[0])] * len(tables)


def gathered(
    tables: dict[str, Table], features: dict[str, pd.Index], columns: dict[str, Array]
) -> tuple[Cells, Labels, dict[str, pd.Index], dict[str, Array]]:
    """The cells and their labels; and each modality's features and columns, with the new ones."""
    (labels, rows), features, columns = _rows(tables), dict(features), dict(columns)
    parts, places = [], []
    for (name, table), own in zip(tables.items(), rows):
        features[name], found = _columns(name, table, features.get(name))
        old, width = columns.get(name, np.empty(0, int)), sum(map(len, columns.values()))
        columns[name] = np.r_[old, width + np.arange(len(features[name]) - len(old))]
        places.append(columns[name][found])
        part = table.values.tocoo()
        parts.append((part.data, own[part.row], places[-1][part.col]))
    shape = labels.shape[0], sum(map(len, columns.values()))
    data, *coordinates = map(np.concatenate, zip(*parts))
    held = np.array([np.isin(np.arange(shape[0]), own) for own in rows]).T
    kinds, source = np.unique(held, axis=0, return_inverse=True)
    panels = kinds @ np.array([np.isin(np.arange(shape[1]), own) for own in places])
    gaps = np.bincount(coordinates[0][np.isnan(data)], minlength=shape[0])
    if (empty := gaps == panels.sum(axis=1)[source]).any():
        raise InputError(
            f"Nothing is measured of {counted(int(empty.sum()), 'cell')}: "
            f"{listing(labels.index(0)[empty])}. Drop those."
        )
    values = sparse.csr_array((data, tuple(coordinates)), shape)
    cells = Cells(values, source, panels, np.zeros(len(kinds), int), np.bincount(source))
    return cells, labels, features, columns


def in_batches(
    cells: Cells, X: Any, batch: Any, labels: Labels, known: list[Any]
) -> tuple[Cells, list[Any]]:
    """The cells with their batches, and the batches' names with any new ones at the end."""
    if batch is None:
        batch = next(k for k in range(len(known), 2 * len(known) + 1) if k not in known)
    if pd.api.types.is_scalar(batch) and batch not in (notes := row_notes(X)):
        if near := get_close_matches(str(batch), list(map(str, notes)), 1, 0.75):
            warn(
                f"batch={batch!r} is taken as a batch's name. Did you mean the column {near[0]!r}?"
            )
        batch = np.full(labels.shape[0], batch, object)
    codes, names = pd.factorize(batch_of_each(X, batch, labels))
    known = [*known, *(name for name in names if name not in known)]
    codes = np.array(list(map(known.index, names)))[codes]
    pairs, source = np.unique(np.c_[cells.source, codes], axis=0, return_inverse=True)
    sources = {"panels": cells.panels[pairs[:, 0]], "batches": pairs[:, 1]}
    return replace(cells, source=source, sizes=np.bincount(source), **sources), known
