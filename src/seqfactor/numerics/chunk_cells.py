"""Work on the single cells of chunks: finding, picking, averaging and changing them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from seqfactor.numerics.chunks import Chunks, Where, dense
from seqfactor.numerics.products import Array


def _changed(function: Any, operand: Array, keeps_zeros: bool, block: Any, where: Where) -> Any:
    own = operand[*(span if n > 1 else slice(None) for span, n in zip(where, operand.shape))]
    if not (keeps_zeros and scipy.sparse.issparse(block)):
        return function(np.asarray(dense(block), float), own)
    cells = scipy.sparse.coo_array(block)
    values = function(cells.data.astype(float), np.broadcast_to(own, block.shape)[cells.coords])
    return scipy.sparse.csr_array((values, cells.coords), block.shape)


def elementwise(chunks: Chunks, function: Any, operand: Any, keeps_zeros: bool = False) -> Chunks:
    """A view of ``function(values, operand)``, which broadcasts. It may keep sparse chunks so."""
    operand = np.array(operand, float, ndmin=len(chunks.shape))
    return chunks.through(partial(_changed, function, operand, keeps_zeros), fills=not keeps_zeros)


def _sums(block: Any, axes: tuple[int, ...], power: int) -> Array:
    values = np.asarray(dense(block), float) ** power
    seen = ~np.isnan(values)
    return np.array([values.sum(axes, where=seen, keepdims=True), seen.sum(axes, keepdims=True)])


def chunk_means(chunks: Chunks, axes: tuple[int, ...], power: int = 1) -> Array:
    """The mean of a power of the observed cells over these axes, or 0 where there are none."""
    chunks = elementwise(chunks, np.add, 0.0) if chunks.density else chunks
    if chunks.axis in axes:
        sums, counts = chunks.fold(_sums, axes, power)
    else:
        sums, counts = np.concatenate(chunks.each(_sums, axes, power), chunks.axis + 1)
    return sums / counts.clip(1)


def _telling(block: Any) -> Array:
    sparse = scipy.sparse.issparse(block)
    values = np.asarray(block.data if sparse else block, float).ravel()
    values = np.r_[values, 0.0] if sparse and block.nnz < np.prod(block.shape) else values
    positive = values[values > 0]
    found = [values[values == 0][:1], positive[positive % 1 > 0][:1], values[values < 0][:1]]
    return np.concatenate([*found, [positive.min(), positive.max()] if len(positive) else []])


def telling_values(chunks: Chunks) -> Array:
    """The extreme positive values; and a zero, a fraction and a negative one, if there are such."""
    return np.concatenate(chunks.each(_telling))


def _flagged(block: Any, places: Array, flag: Any, axis: int) -> tuple[int, tuple[int, ...]]:
    flags = flag(dense(block))
    first = list(np.unravel_index(flags.argmax(), flags.shape))
    first[axis] = places[first[axis]]
    return int(flags.sum()), tuple(map(int, first))


def first_cell(chunks: Chunks, flag: Any) -> tuple[int, tuple[int, ...]]:
    """The number of cells that ``flag(values)`` marks, of which there are some, and the first."""
    found = chunks.each(_flagged, flag, chunks.axis, sliced=[np.arange(chunks.shape[chunks.axis])])
    return sum(count for count, _ in found), min(cell for count, cell in found if count)


def _picked(block: Any, positions: Sequence[Array | None]) -> Array:
    for axis, kept in enumerate(positions):
        block = block if kept is None else block[(slice(None),) * axis + (kept,)]
    return np.asarray(dense(block), float)


def sample_of(chunks: Chunks, positions: Sequence[Array]) -> Array:
    """The cells at these rising positions of each axis. Only the runs that hold them are read."""
    own = positions[chunks.axis]
    groups = np.split(own, np.flatnonzero(np.diff(own) > 1) + 1)
    view = chunks.only([slice(int(group[0]), int(group[-1]) + 1) for group in groups])
    others = [None if axis == chunks.axis else kept for axis, kept in enumerate(positions)]
    return np.concatenate(view.each(_picked, others), chunks.axis)
