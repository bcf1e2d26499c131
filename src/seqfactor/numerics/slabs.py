"""Sequences with more series than steps, read a slab of series at a time.

Their rows span few directions. In orthonormal coordinates for those, they fit in memory.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from seqfactor.numerics.chunks import Chunks, added, dense, runs
from seqfactor.numerics.products import Array
from seqfactor.numerics.scatter import sound_root, stacked_root
from seqfactor.numerics.stacks import root_of
from seqfactor.numerics.tracks import (
    Table,
    Track,
    as_table,
    beside,
    cells_of,
    cut,
    fetched,
    namespace,
    refuse_infinite,
)


def _from_first(slab: Any) -> tuple[Any, Array]:
    """The first row, and the others less that one, with 0 for a gap; and the rows that have one."""
    rows = as_table(slab, 0)
    refuse_infinite(rows)
    xp = namespace(rows)
    gaps = xp.isnan(rows)
    if (gappy := fetched(xp.any(gaps, axis=1))).any():
        rows = xp.where(gaps, 0.0, rows)
    moves = rows - rows[0, :]  # a baseline then costs the Gram matrix no digits
    moves[0, :] = rows[0, :]
    return moves, gappy


def _gram(slab: Any) -> tuple[Array, Array]:
    rows, gappy = _from_first(slab)
    with np.errstate(over="ignore", invalid="ignore"):
        return fetched(rows @ rows.T), gappy


def _root(slab: Any) -> Array:
    return root_of(_from_first(slab)[0].T)


def _combined(slab: Any, weights: Array) -> list[Array]:
    rows = _from_first(slab)[0]
    return [fetched(beside(rows, weights) @ rows).reshape(len(weights), *slab.shape[1:])]


def _listed(block: Any, axis: int, span: slice) -> list[Any]:
    return [dense(cut(block, axis, span)).copy()]


def _slab(table: Table, shape: list[int], axis: int, span: slice) -> Any:
    """All stored rows, time first, for a ``span`` along this axis of the series' ``shape``."""
    if not isinstance(table, Track):
        return cut(table.reshape(-1, *shape), axis + 1, span)
    values, own = table.values, axis + (axis >= table.axis)
    if not isinstance(values, Chunks):
        found = cut(values, own, span)
    elif values.pinned or values.density:  # these need whole rows, so each slab costs a pass
        found = np.concatenate(values.fold(_listed, own, span), table.axis)
    else:
        found = np.concatenate(values.along(own).only([span]).fold(_listed, own, slice(None)), own)
    return namespace(found).moveaxis(found, table.axis, 0)


class RowSpace:
    """``tables`` holds the sequences' coordinates, which `lifted` turns back into series."""

    def __init__(self, tables: list[Table]) -> None:
        self.sources, self.tracks = tables, [x for x in tables if isinstance(x, Track)]
        first = self.tracks[0]
        self.shape = np.delete(first.values.shape, first.axis).tolist()
        self.axis = int(np.argmax(self.shape))
        self.lengths = [x.values.shape[x.axis] if isinstance(x, Track) else len(x) for x in tables]
        self.joined = self._with_dask()
        gram, gappy = self._fold(_gram)
        self.size = float(np.sqrt(gram.diagonal().max() / prod(self.shape)))
        self.used = ~gappy
        self.used[0] = True
        root = sound_root(gram[self.used][:, self.used]) if 0 < self.size < np.inf else None
        self.moves = (
            self._fold(_root, join=stacked_root)[:, self.used] if root is None else root
        ).T
        rows = np.full((len(gappy), self.moves.shape[1]), np.nan)
        rows[self.used] = self.moves
        rows[1:] += rows[0]
        rows[gappy] = np.nan
        self.tables = list(map(self._on_grid, np.split(rows, np.cumsum(self.lengths)[:-1]), tables))

    @staticmethod
    def _on_grid(rows: Array, table: Table) -> Array:
        if not isinstance(table, Track) or table.places is None:
            return rows
        grid = np.full((len(table), rows.shape[1]), np.nan)
        grid[table.places] = rows
        return grid

    def _with_dask(self) -> Chunks | None:
        """All of the sequences as one array, if Dask can cut that into slabs where it lies."""
        views = [x.values for x in self.tracks]
        lazy = [view for view in views if isinstance(view, Chunks) and type(view) is not Chunks]
        if len(lazy) < len(self.sources) or any(view.steps or view.density for view in lazy):
            return None
        whole = np.concatenate([np.moveaxis(x.values.source, x.axis, 0) for x in self.tracks])
        fresh: Any = {"source": whole, "stored_axis": self.axis + 1, "placed": {}}
        return replace(lazy[0], **fresh)

    def _slabs(self) -> Iterator[Any]:
        length = self.shape[self.axis]
        cells = min(map(cells_of, self.tracks)) * length // (sum(self.lengths) * prod(self.shape))
        for span in runs(length, max(cells, 1)):
            parts = [_slab(x, self.shape, self.axis, span) for x in self.sources]
            if len({type(part) for part in parts}) > 1:
                parts = list(map(fetched, parts))
            yield parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)

    def _fold(self, work: Any, *shared: Any, join: Any = added) -> Any:
        try:
            if self.joined is not None:
                return self.joined.fold(work, *shared, join=join)
            return reduce(join, (work(slab, *shared) for slab in self._slabs()))
        except FloatingPointError:
            for track in self.tracks:
                track.refuse()
            raise

    def lifted(self, *arrays: Array) -> list[Array]:
        """Arrays whose last axis holds coordinates, once or for each lag, in one pass."""
        size = self.moves.shape[1]
        parts = [p.reshape(-1, size) for x in arrays for p in (x.real, x.imag)[: 1 + _complex(x)]]
        weights = np.zeros((sum(map(len, parts)), len(self.used)))
        weights[:, self.used] = np.linalg.lstsq(self.moves.T, np.vstack(parts).T, 1e-15)[0].T
        rows = np.concatenate(self._fold(_combined, weights), self.axis + 1)
        found = iter(np.split(rows, np.cumsum(list(map(len, parts)))[:-1]))
        return [
            (next(found) + 1j * next(found) if _complex(x) else next(found).copy()).reshape(
                *x.shape[:-1], x.shape[-1] // size * prod(self.shape)
            )
            for x in arrays
        ]


def _complex(array: Array) -> bool:
    return array.dtype.kind == "c"
