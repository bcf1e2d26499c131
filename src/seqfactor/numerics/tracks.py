"""Sequences that are not in this process's memory, seen as tables whose rows are time.

Work gets them a block of rows at a time, where they lie: in a NumPy array for data on disk or with
Dask, and in the data's own library for those on a device.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import scipy.sparse
from array_api_compat import array_namespace, device

from seqfactor.numerics.chunks import Chunks, Where, dense
from seqfactor.numerics.device import DeviceData
from seqfactor.numerics.products import Array, all_finite

_CELLS = 2**22  # in a block, unless a budget allows fewer


def namespace(block: Any) -> Any:
    return np if isinstance(block, np.ndarray) else array_namespace(block)


def beside(block: Any, array: Array) -> Any:
    """``array``, where the block lies."""
    if isinstance(block, np.ndarray):
        return array
    return namespace(block).asarray(np.require(array, None, ["C", "W"]), device=device(block))


def fetched(block: Any) -> Array:
    return block if isinstance(block, np.ndarray) else DeviceData._fetch(block)


def merged(first: Any, second: Any) -> Any:
    """The sum of two results, of which either may be None."""
    return second if first is None else first if second is None else first + second


def as_table(block: Any, axis: int) -> Any:
    """A row of float64 for each position along ``axis``."""
    xp = namespace(block := dense(block))
    block = xp.astype(xp.moveaxis(block, axis, 0), xp.float64, copy=False)
    return xp.reshape(block, (block.shape[0], prod(block.shape[1:])))


def cut(block: Any, axis: int, span: slice) -> Any:
    return block[tuple(span if d == axis else slice(None) for d in range(block.ndim))]


def refuse_infinite(block: Any) -> None:
    xp = namespace(block)
    if not (xp is np and all_finite(block)) and xp.any(xp.isinf(block)):
        raise FloatingPointError


def _with_place(block: Any, where: Where) -> tuple[Any, Where]:
    return block, where


@dataclass(frozen=True, eq=False)
class _Visit:
    """Work on a chunk, in blocks that are small enough to make dense and to copy."""

    axis: int
    places: Array | None
    reach: int
    height: int
    join: Callable[[Any, Any], Any]
    work: Callable[..., Any]
    within: range

    def _rows(self, chunk: Any, first: int, steps: range) -> Any:
        """These steps of the grid, from a chunk that begins at the stored row ``first``."""
        if self.places is None:
            span = slice(steps.start - first, steps.stop - first)
            return as_table(cut(chunk, self.axis, span), self.axis)
        places = self.places[first : first + chunk.shape[self.axis]]
        start, stop = np.searchsorted(places, [steps.start, steps.stop]).tolist()
        rows = as_table(cut(chunk, self.axis, slice(start, stop)), self.axis)
        sources = np.full(len(steps), stop - start)
        sources[places[start:stop] - steps.start] = np.arange(stop - start)
        xp, gap = namespace(rows), beside(rows, np.full((1, rows.shape[1]), np.nan))
        return xp.take(xp.concat([rows, gap]), beside(rows, sources), axis=0)

    def _results(self, chunk: Any, first: int, start: int, stop: int, shared: Any) -> Iterator:
        if self.places is not None:
            start, stop = start and int(self.places[start - 1]) + 1, int(self.places[stop - 1]) + 1
        start, stop = max(start, self.within.start), min(stop, self.within.stop)
        for step in range(start, stop, self.height):
            rows = self._rows(chunk, first, range(step - self.reach, min(step + self.height, stop)))
            refuse_infinite(rows)
            yield self.work(rows, step, *shared)

    def __call__(self, found: tuple[Any, Where], own: Array, *shared: Any) -> Any:
        chunk, span = found[0], found[1][self.axis]
        if scipy.sparse.issparse(chunk) and self.axis:
            chunk = chunk.tocsc()
        results = self._results(chunk, span.start, span.stop - own.shape[1], span.stop, shared)
        return reduce(self.join, results, None)


@dataclass(frozen=True, eq=False)
class Track:
    """``values`` are `Chunks`, cut along the ``axis`` of time, or an array on a device.

    The rows lie at rising ``places`` of an even grid, whose other steps are NaN. ``refuse`` is
    called, to say where, if a value is infinite.
    """

    values: Any
    axis: int
    places: Array | None
    refuse: Callable[[], Any]

    def __len__(self) -> int:
        return self.values.shape[self.axis] if self.places is None else int(self.places[-1]) + 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), prod(self.values.shape) // self.values.shape[self.axis]

    def before_load(self, n_rows: int) -> None:
        if isinstance(self.values, Chunks):
            self.values.ledger.before_load(8.0 * n_rows * self.shape[1])

    def visit(self, visit: _Visit, shared: tuple) -> Any:
        values, length = self.values, self.values.shape[self.axis]
        lengths = np.empty((0, length))  # a slice of it tells a chunk's own rows from its halo
        try:
            if not isinstance(values, Chunks):
                return visit((values, (slice(0, length),) * values.ndim), lengths, *shared)
            if len(visit.within) < len(self) - visit.reach:
                start, stop = visit.within.start, visit.within.stop
                if self.places is not None:
                    start, last = np.searchsorted(self.places, [start, stop - 1]).tolist()
                    stop = last + 1
                values = values.only([slice(start, stop)])
            options: Any = {"sliced": [lengths], "before": visit.reach, "join": visit.join}
            return values.through(_with_place).fold(visit, *shared, **options)
        except FloatingPointError:
            self.refuse()
            raise


type Table = Array | Track


def cells_of(table: Table) -> int:
    """The most that a block of it, or anything made of one, should have."""
    if isinstance(table, Track) and isinstance(table.values, Chunks):
        return min(table.values.ledger.memory // 96, _CELLS)
    return _CELLS


def fold(
    table: Table,
    work: Callable[..., Any],
    *shared: Any,
    reach: int = 0,
    join: Callable[[Any, Any], Any] = merged,
    within: range | None = None,
) -> Any:
    """``work(block, step, *shared)`` for the rows from ``reach`` on, joined in order; or None.

    A block starts ``reach`` rows before its ``step``. An array in memory is one block.
    """
    if not (steps := range(reach, len(table)) if within is None else within):
        return None
    if not isinstance(table, Track):
        return work(table[steps.start - reach : steps.stop], steps.start, *shared)
    height = max(cells_of(table) // table.shape[1], reach, 1)
    return table.visit(_Visit(table.axis, table.places, reach, height, join, work, steps), shared)


def _copied(block: Any, step: int) -> list[Array]:
    return [fetched(block).copy()]


def rows_of(table: Table, start: int, stop: int | None = None) -> Array:
    """A slice of the rows, in this process."""
    if not isinstance(table, Track):
        return table[start:stop]
    steps = range(len(table))[start:stop]
    return np.concatenate(fold(table, _copied, within=steps) or [np.empty((0, table.shape[1]))])
