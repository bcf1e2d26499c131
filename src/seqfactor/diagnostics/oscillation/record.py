"""The data on their way to the test, wherever they lie: sorted, bridged, centred, transformed."""

from contextlib import ExitStack
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.storage import MEMORY, chunks_of, ledger_for
from seqfactor.core.tensors import check_finite
from seqfactor.diagnostics.oscillation.disk import OnDisk
from seqfactor.diagnostics.oscillation.grid import Grid, Timing
from seqfactor.diagnostics.oscillation.principal import Unfolding, principal
from seqfactor.diagnostics.oscillation.slabs import Apart, Slabs
from seqfactor.numerics.chunked import surveyed
from seqfactor.numerics.chunks import Chunks, runs
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.gaps import bridge_gaps
from seqfactor.numerics.products import Array, unfold

_CONSTANT = "Every variable is constant along the ordered axis: nothing to test."


def _observed(rows: Array) -> Array:
    return ~np.isnan(rows).all(axis=1)


def _flagged(rows: Array, flags: Array) -> Array:
    return rows[:, flags]


def _squares(rows: Array) -> Array:
    return np.einsum("tv,tv->v", rows, rows)


def _varying(rows: Array, timing: Timing, unit: float, drop: bool = False) -> Array:
    """The variables centred, with their gaps bridged. Constant ones are dropped, or else zero."""
    rows = timing.merged(rows, unit)
    high, low = np.fmax.reduce(rows), np.fmin.reduce(rows)
    varying = high - low > 1e-13 * np.maximum(np.abs(high), np.abs(low))
    if drop and not varying.all():
        rows = rows[:, varying]
    else:
        rows[:, ~varying] = 0.0
    rows = bridge_gaps(timing.times, rows)
    rows -= rows.mean(axis=0)
    return rows


def _coefficients(rows: Array, grid: Grid, *preparation: Any) -> Array:
    coefficients = grid.transform(_varying(rows, *preparation) if preparation else rows)
    coefficients[0] = 0.0
    return coefficients


class Record:
    """An array in memory, with a row for each position along ``axis``."""

    count: int  # of the variables that vary

    def __init__(self, values: Array, axis: int, largest: float) -> None:
        self._raw, self.unit = unfold(values, axis), largest or 1.0

    def sample(self) -> Array:
        """Enough variables to tell which rows are alike."""
        return self._raw

    def observed(self) -> Array:
        return _observed(self._raw)

    def prepare(self, timing: Timing, grid: Grid | None) -> Slabs:
        """Make ready for `principal`. Returns the cosine coefficients, given a grid."""
        self._rows = _varying(np.ascontiguousarray(self._raw), timing, self.unit, drop=True)
        self.count = self._rows.shape[1]
        if not self.count:
            raise InputError(_CONSTANT)
        return Slabs(self._rows if grid is None else _coefficients(self._rows, grid))

    def principal(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        return principal(DenseData(self._rows), count, rng)


class StoredRecord(Record):
    """An array on disk or with Dask. It is read once, into slabs that live as long as ``files``."""

    def __init__(self, data: Any, axis: int, files: ExitStack) -> None:
        census = getattr(data, "raw", data).census
        self.unit, self._has_gaps = max(-census.lowest, census.highest) or 1.0, census.gaps > 0
        self._chunks, self._axis, self._files = data.chunks, axis, files

    @cached_property
    def _slabs(self) -> Apart:
        chunks, memory = self._chunks, self._chunks.ledger.memory
        if chunks.density is not None:  # a chunk is about to be made dense
            length = chunks.shape[chunks.axis]
            height = int(min(memory / 12, 2**25) / (8 * prod(chunks.shape) / length))
            chunks = chunks.only(runs(length, max(height, 1)))
        if type(chunks) is not Chunks:
            from seqfactor.diagnostics.oscillation.workers import OnWorkers, can_hold

            if can_hold(chunks):
                return OnWorkers.copy(chunks, self._axis)
        return OnDisk.copy(chunks, self._axis, self._files)

    @cached_property
    def _columns(self) -> Array:
        """For each variable, in the order that it has in memory, its column of the slabs."""
        others = [d for d in range(len(self._chunks.shape)) if d != self._axis]
        stored = sorted(others, key=lambda d: d != self._chunks.axis)
        lengths = [self._chunks.shape[d] for d in stored]
        return np.arange(prod(lengths)).reshape(lengths).transpose(np.argsort(stored)).ravel()

    def sample(self) -> Array:
        slabs = self._slabs
        cells = min(2_000_000, slabs.chunks.ledger.memory // 100)
        flags = np.zeros(slabs.shape[1], bool)
        flags[self._columns[:: max(1, prod(slabs.shape) // cells)]] = True
        return np.hstack(slabs.chunks.each(_flagged, sliced=[flags]))

    def observed(self) -> Array:
        if self._has_gaps:
            return self._slabs.pooled(_observed, join=np.logical_or)
        return np.ones(self._chunks.shape[self._axis], bool)

    def prepare(self, timing: Timing, grid: Grid | None) -> Slabs:
        # On an even grid the transform is a rotation, so the coefficients serve the SVD as well.
        rotated = grid is not None and grid.even
        work: Any = (_coefficients, grid) if rotated else (_varying,)
        rows: Any = self._slabs.mapped(
            work[0], len(timing.times), *work[1:], timing, self.unit, spend=True
        )
        del self._slabs
        squares = np.concatenate(rows.chunks.each(_squares))
        columns = self._columns[squares[self._columns] > 0]
        self.count = len(columns)
        if not self.count:
            raise InputError(_CONSTANT)
        self._unfolding = Unfolding(rows, columns, float(squares.sum()), rotated)
        return rows if grid is None or rotated else rows.mapped(_coefficients, grid.size, grid)

    def principal(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        return self._unfolding.principal(count, rng)


def record_of(values: Any, labels: Labels, axis: int, files: ExitStack) -> Record:
    """The record of what `numeric` gave. Sparse data too large to make dense go by chunks."""
    if hasattr(values, "as_scipy") and 8 * prod(values.shape) > MEMORY / 4:
        if len(values.shape) > 2:
            axes = np.argsort(np.arange(len(values.shape)) != axis, kind="stable")
            shape = tuple(values.shape[d] for d in axes)
            values, axis = type(values)(values.coords[axes], values.values, shape), 0
        values = surveyed(chunks_of(values.as_scipy(), ledger_for()))
    if hasattr(values, "chunks"):
        return StoredRecord(values, axis, files)
    values = as_array(values).reshape(labels.shape)
    return Record(values, axis, check_finite(values, labels))
