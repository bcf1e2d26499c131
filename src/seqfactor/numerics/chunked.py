"""Chunks as data for the solvers. A product of the whole is the chunks' own, added or joined."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from seqfactor.numerics.chunk_cells import elementwise
from seqfactor.numerics.chunks import Chunks, Where, dense
from seqfactor.numerics.data import CompleteData, DenseData, Equations, _row_blocks
from seqfactor.numerics.masked import MaskedData
from seqfactor.numerics.products import Array, Factors, unfold
from seqfactor.numerics.sparse import SparseData


class Census(NamedTuple):
    """What one pass learns of an array. Gaps take no part in the sums."""

    squares: float
    lowest: float
    highest: float
    stored: int
    gaps: int
    sums: Array | float  # for a matrix, over the axis of the chunks

    def __add__(self, other: Any) -> Census:
        bounds = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        counts = self.stored + other.stored, self.gaps + other.gaps
        return Census(self.squares + other.squares, *bounds, *counts, self.sums + other.sums)


def _census(block: Any, axis: int) -> Census:
    if scipy.sparse.issparse(block):
        zero = np.zeros(int(block.nnz < prod(block.shape)), block.dtype)
        found = _census(np.concatenate([block.data, zero]), 0)
        return found._replace(stored=block.nnz, sums=block.sum(axis=axis, dtype=float))
    total = None
    with np.errstate(over="ignore", invalid="ignore"):
        for _, part in _row_blocks(np.moveaxis(block, axis, 0)):
            flat, gaps = part.ravel(order="K"), 0
            if np.isnan(squares := float(flat @ flat)):
                gaps = int(np.count_nonzero(missing := np.isnan(part)))
                part = np.where(missing, 0.0, part)
                squares = float(np.vdot(part, part))
            bounds = np.fmin.reduce(flat), np.fmax.reduce(flat)
            sums = np.ones(len(part)) @ part if part.ndim == 2 else 0.0
            found = Census(squares, *bounds, part.size, gaps, sums)
            total = found if total is None else total + found
    assert total is not None
    return total


def held(block: Any) -> CompleteData:
    """A chunk without gaps, as data. Its sum of squares is not worked out."""
    return SparseData.from_scipy(block) if scipy.sparse.issparse(block) else DenseData(block, 1.0)


def with_gaps(block: Any) -> MaskedData:
    return MaskedData.from_nan(block)


def _on_factors(block: Any, own: Array, work: Any, axis: int, others: Factors, *more: Any) -> Any:
    return work(block, [*others[:axis], np.ascontiguousarray(own), *others[axis:]], *more)


def by_factors(
    chunks: Chunks, work: Any, factors: Factors, *more: Any, joined: bool = False
) -> Any:
    """``work(chunk, its factors, *more)``: added up, or else as a list to be ``joined``."""
    others = [factor for axis, factor in enumerate(factors) if axis != chunks.axis]
    run = chunks.each if joined else chunks.fold
    return run(_on_factors, work, chunks.axis, others, *more, sliced=[factors[chunks.axis]])


def by_positions(chunks: Chunks, work: Any, factors: Factors, axis: int) -> tuple[Array, Array]:
    """``work(chunk, its factors, axis)`` gives a matrix and a column for each position."""
    found = by_factors(chunks, work, factors, axis, joined=axis == chunks.axis)
    if axis != chunks.axis:
        return found
    return np.concatenate([grams for grams, _ in found]), np.hstack([rhs for _, rhs in found])


def _mttkrp(block: Any, factors: Factors, axis: int) -> Array:
    return next(held(block).mttkrps(factors, [axis]))


def _equations(block: Any, factors: Factors, axis: int) -> tuple[Array, Array]:
    gram, rhs = next(with_gaps(block).equations(factors, [axis]))
    return gram, rhs


def _residual(block: Any, factors: Factors, make: Callable[[Any], Any]) -> float:
    return make(block).residual(factors)


def _reduced(block: Any, own: Array | None, axis: int, others: dict[int, Array]) -> Array:
    return held(block).reduced(others if own is None else {**others, axis: own})


def _gram(block: Any, axis: int) -> Array:
    return (
        held(block).gram(axis) if block.ndim == 2 else DenseData(unfold(block, axis), 1.0).gram(0)
    )


def _gram_times(block: Any, rows: Array, shift: Array | None) -> Array:
    return held(block).gram_times(rows, shift)


def _times(scales: Sequence[Array], block: Any, where: Where) -> Any:
    own = [scale[span] for scale, span in zip(scales, where)]
    if scipy.sparse.issparse(block):
        return (scipy.sparse.diags_array(own[0]) @ block @ scipy.sparse.diags_array(own[1])).tocsr()
    first, *others = np.ix_(*own)
    return block * first * prod(others)


def _taken(positions: Array, axis: int, block: Any, where: Where) -> Any:
    return block[(slice(None),) * axis + (positions,)]


def _filled_in(block: Any, where: Where) -> Array:
    return dense(block)


def _zero_filled(block: Any, where: Where) -> Array:
    return np.where(np.isnan(block), 0, block)


def _observed(block: Any, where: Where) -> Array:
    return ~np.isnan(block)


class ChunkedData(CompleteData):
    """An array on disk or on a cluster. Each product is one pass over it."""

    lies_apart = True

    def __init__(self, chunks: Chunks, census: Census | None = None) -> None:
        self.chunks, self.shape, self.dtype = chunks, chunks.shape, chunks.dtype
        self._grams: dict[int, Array] = {}
        if census is not None:
            self.census = census

    @cached_property
    def census(self) -> Census:
        return self.chunks.fold(_census, self.chunks.axis)

    @property
    def sum_squares(self) -> float:  # type: ignore[override]
        return self.census.squares

    @property
    def n_stored(self) -> int:
        return self.census.stored

    def lowest(self) -> float:
        return self.census.lowest

    def column_sums(self) -> Array:
        return np.asarray(self.census.sums) if self.chunks.axis == 0 else super().column_sums()

    def reduced(self, matrices: dict[int, Array]) -> Array:
        axis = self.chunks.axis
        others = {d: matrix for d, matrix in matrices.items() if d != axis}
        if axis in matrices:
            return self.chunks.fold(_reduced, axis, others, sliced=[matrices[axis]])
        return np.concatenate(self.chunks.each(_reduced, None, axis, others), axis)

    def mode_product(self, matrix: Array, axis: int) -> Array:
        return self.reduced({axis: matrix})

    def contract_leading(self, block: Array) -> Array:
        return self.mode_product(block, 0)

    def contract_trailing(self, block: Array) -> Array:
        return np.ascontiguousarray(self.mode_product(block, 1).T)

    def has_room(self, cells: float) -> bool:
        return type(self.chunks) is Chunks and 32 * cells < self.chunks.ledger.memory

    def gram(self, axis: int) -> Array:
        chunks = self.chunks
        if axis == chunks.axis:
            others = [d for d in range(len(self.shape)) if d != axis]
            chunks = chunks.along(max(others, key=self.shape.__getitem__))
        if axis not in self._grams:
            self._grams = {axis: chunks.fold(_gram, axis)}
        return self._grams[axis].copy()

    def gram_times(self, block: Array, shift: Array | None = None) -> Array:
        if self.chunks.axis:
            return super().gram_times(block, shift)
        return self.chunks.fold(_gram_times, block, shift)

    def mttkrps(self, factors: Factors, axes: Sequence[int]) -> Iterator[Array]:
        for axis in axes:
            found = by_factors(self.chunks, _mttkrp, factors, axis, joined=axis == self.chunks.axis)
            yield np.hstack(found) if axis == self.chunks.axis else found

    def residual(self, factors: Factors, weights: CompleteData | None = None) -> float:
        assert weights is None
        return float(by_factors(self.chunks, _residual, factors, held))

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        chunks, each = self.chunks.along(0), n_rows // self.shape[0]
        for span in chunks.spans:
            rows = held(chunks.fetch(span)).blocks((span.stop - span.start) * each)
            for own, block in rows:
                yield slice(start := span.start * each + own.start, start + len(block)), block

    def to_array(self) -> Array:
        self.chunks.ledger.before_load(8.0 * prod(self.shape))
        return np.asarray(dense(self.chunks.load()), np.float64)

    def transposed(self) -> ChunkedData:
        return ChunkedData(self.chunks.T, self.census)

    def minus(self, row: Array) -> ChunkedData:
        return ChunkedData(elementwise(self.chunks, np.subtract, row))

    def scaled(self, scales: Sequence[Array]) -> ChunkedData:
        return ChunkedData(self.chunks.through(partial(_times, scales)))

    def rows(self, spans: Sequence[slice]) -> ChunkedData:
        return ChunkedData(self.chunks.along(0).only(spans), self.census)

    def take(self, positions: Array, axis: int) -> ChunkedData:
        """The same slices along ``axis``, in another order."""
        chunks = self.chunks if axis != self.chunks.axis else self.chunks.along(int(axis == 0))
        return ChunkedData(chunks.through(partial(_taken, positions, axis), pins=True))


def _of_unfolding(block: Any, *arguments: Any) -> Array:
    *given, name, axis = arguments
    return getattr(held(unfold(dense(block), axis)), name)(*given)


class Unfolding(CompleteData):
    """Chunked data as the matrix with a row for each position along an axis."""

    lies_apart = True

    def __init__(self, data: ChunkedData, axis: int) -> None:
        self.data, self.axis, self.sum_squares = data, axis, data.sum_squares
        self.shape = data.shape[axis], prod(data.shape) // data.shape[axis]
        self.chunks = data.chunks.along(axis)

    def contract_leading(self, block: Array) -> Array:
        return unfold(self.data.mode_product(block, self.axis), self.axis)

    def contract_trailing(self, block: Array) -> Array:
        return np.hstack(self.chunks.each(_of_unfolding, block, "contract_trailing", self.axis))

    def mode_product(self, matrix: Array, axis: int) -> Array:
        return self.contract_trailing(matrix).T if axis else self.contract_leading(matrix)

    def gram(self, axis: int) -> Array:
        if axis:
            return self.chunks.fold(_of_unfolding, 1, "gram", self.axis)
        return self.data.gram(self.axis)

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        for span in self.chunks.spans:
            yield span, unfold(np.asarray(dense(self.chunks.fetch(span)), float), self.axis)


class ChunkedGaps(MaskedData):
    """Chunks that hold NaN."""

    def __init__(self, raw: ChunkedData) -> None:
        raw = ChunkedData(raw.chunks.through(_filled_in, fills=True), raw.census)
        census, size = raw.census, prod(raw.shape)
        zeroed = census._replace(stored=size, gaps=0)
        super().__init__(
            ChunkedData(raw.chunks.through(_zero_filled), zeroed),
            ChunkedData(raw.chunks.through(_observed), zeroed._replace(squares=size - census.gaps)),
        )
        self.raw, self.chunks, self.dtype = raw, raw.chunks, raw.dtype

    def equations(self, factors: Factors, axes: Sequence[int]) -> Iterator[Equations]:
        return (Equations(*by_positions(self.chunks, _equations, factors, axis)) for axis in axes)

    def residual(self, factors: Factors) -> float:
        return float(by_factors(self.chunks, _residual, factors, with_gaps))

    def to_array(self) -> Array:
        return self.raw.to_array()

    def transposed(self) -> ChunkedGaps:
        return ChunkedGaps(self.raw.transposed())

    def minus(self, row: Array) -> ChunkedGaps:
        return ChunkedGaps(self.raw.minus(row))

    def scaled(self, scales: Sequence[Array]) -> ChunkedGaps:
        return ChunkedGaps(self.raw.scaled(scales))

    def take(self, positions: Array, axis: int) -> ChunkedGaps:
        return ChunkedGaps(self.raw.take(positions, axis))


def surveyed(chunks: Chunks) -> ChunkedData | ChunkedGaps:
    data = ChunkedData(chunks)
    return ChunkedGaps(data) if data.census.gaps else data
