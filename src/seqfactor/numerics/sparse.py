"""Sparse storage: a list of the cells that are not zero. The others are zeros, not gaps."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import scipy.sparse

from seqfactor.numerics.data import BLOCK_CELLS, CompleteData, shared_grams
from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.sparse_rows import SparseRows
from seqfactor.numerics.threads import in_parts


class SparseData(CompleteData):
    """An array of any number of axes, given by the positions and values of distinct cells."""

    def __init__(self, coords: Array | None, values: Array, shape: tuple[int, ...]) -> None:
        if coords is not None:
            self.coords = np.ascontiguousarray(coords, np.int32)
        self.values, self.shape = np.ascontiguousarray(values, np.float64), shape
        with np.errstate(over="ignore"):
            self.sum_squares = float(self.values @ self.values)
        self.dtype = values.dtype
        self._matrices: dict[int, Any] = {}

    @classmethod
    def from_dense(cls, array: Array) -> SparseData:
        where = np.nonzero(array)
        return cls(np.array(where), array[where], array.shape)

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseData:
        """A matrix, whose compressed rows are used where they lie."""
        matrix = scipy.sparse.csr_array(matrix)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        data = cls(None, matrix.data, matrix.shape)
        cells = data.values, matrix.indices, matrix.indptr
        data._matrices[matrix.shape[0]] = scipy.sparse.csr_array(cells, matrix.shape)
        return data

    @cached_property
    def coords(self) -> Array:
        return np.array(self.as_scipy().tocoo(copy=False).coords, np.int32)

    @cached_property
    def _rows(self) -> SparseRows:
        return SparseRows(self.as_scipy())

    def to_array(self) -> Array:
        array = np.zeros(self.shape)
        array[tuple(self.coords)] = self.values
        return array

    def scaled(self, scales: Sequence[Array]) -> SparseData:
        values = self.values * prod(scale[at] for scale, at in zip(scales, self.coords))
        return SparseData(self.coords, values, self.shape)

    @property
    def n_stored(self) -> int:
        return len(self.values)

    def lowest(self) -> float:
        return float(self.values.min(initial=0.0))

    def take(self, positions: Array, axis: int) -> SparseData:
        """The same slices along ``axis``, in another order."""
        coords = self.coords.copy()
        coords[axis] = np.argsort(positions)[coords[axis]]
        return SparseData(coords, self.values, self.shape)

    def transposed(self) -> SparseData:
        return SparseData(self.coords[::-1], self.values, self.shape[::-1])

    def _index(self, axes: Sequence[int]) -> Array:
        if len(axes) == 1:
            return self.coords[axes[0]]
        lengths = [self.shape[axis] for axis in axes]
        return np.asarray(np.ravel_multi_index(self.coords[list(axes)], lengths))

    def _matrix(self, n_rows: int) -> Any:
        if n_rows not in self._matrices:
            axes = range(len(self.shape))
            split = next(k for k in axes[1:] if prod(self.shape[:k]) == n_rows)
            cells = (self._index(axes[:split]), self._index(axes[split:]))
            shape = (n_rows, prod(self.shape[split:]))
            self._matrices[n_rows] = scipy.sparse.csr_array((self.values, cells), shape)
        return self._matrices[n_rows]

    def as_scipy(self) -> Any:
        return self._matrix(self.shape[0])

    def contract_leading(self, block: Array) -> Array:
        if len(self.shape) == 2 and len(block) > 2:
            return self._rows.sweep(None, block, True)
        return np.ascontiguousarray(block @ self._matrix(block.shape[1]))

    def contract_trailing(self, block: Array) -> Array:
        if len(self.shape) == 2 and len(block) > 2:
            self._rows.sweep(block, scores := np.zeros((len(block), self.shape[0])), False)
            return scores
        return np.ascontiguousarray((self._matrix(prod(self.shape) // block.shape[1]) @ block.T).T)

    def gram_times(self, block: Array, shift: Array | None = None) -> Array:
        shift = np.zeros(self.shape[1]) if shift is None else shift
        scores = np.repeat(-(block @ shift)[:, None], self.shape[0], axis=1)
        return self._rows.sweep(block, scores, True) - np.outer(scores.sum(axis=1), shift)

    def rows(self, spans: Sequence[slice]) -> SparseData:
        return SparseData.from_scipy(self.as_scipy()[np.r_[*spans]])

    def mode_product(self, matrix: Array, axis: int) -> Array:
        if len(self.shape) == 2:
            return self.contract_trailing(matrix).T if axis else self.contract_leading(matrix)
        others = [other for other in range(len(self.shape)) if other != axis]
        rest = [self.shape[other] for other in others]
        cells = (self._index(others), self.coords[axis])
        unfolded = scipy.sparse.coo_array((self.values, cells), (prod(rest), self.shape[axis]))
        return np.moveaxis((unfolded @ matrix.T).reshape(*rest, len(matrix)), -1, axis)

    def gram(self, axis: int) -> Array:
        matrix = self._matrix(self.shape[0])
        matrix = matrix if axis == 1 else matrix.T.tocsr()
        if len(self.values) < 0.15 * prod(self.shape):
            return SparseRows(matrix).gram()
        result = np.zeros((matrix.shape[1], matrix.shape[1]))
        for _, part in _dense_rows(matrix, max(BLOCK_CELLS, 2 * result.size)):
            result += part.T @ part
        return result

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        return _dense_rows(self._matrix(n_rows), BLOCK_CELLS)

    @cached_property
    def offsets(self) -> Array:
        """Where each axis's positions begin in `stacked` factors."""
        return np.cumsum([0, *self.shape])

    def mttkrps(self, factors: Factors, axes: Sequence[int]) -> Iterator[Array]:
        for axis in axes:
            if len(self.shape) == 2:
                yield (self.contract_leading if axis else self.contract_trailing)(factors[1 - axis])
                continue
            result = np.zeros((self.shape[axis], len(factors[0])))
            _mttkrp(self.coords, self.values, stacked(factors), self.offsets, axis, result)
            yield np.ascontiguousarray(result.T)

    def model_values(self, factors: Factors) -> Array:
        """The model at the stored cells."""
        fitted = np.empty(self.n_stored)
        in_parts(
            partial(_model_values, self.coords, stacked(factors), self.offsets, fitted), len(fitted)
        )
        return fitted

    def residual(self, factors: Factors, weights: CompleteData | None = None) -> float:
        assert weights is None
        fitted = self.model_values(factors)
        whole = np.vdot(next(shared_grams(factors, [0])), factors[0] @ factors[0].T)
        return float(np.sum((fitted - self.values) ** 2) + max(whole - fitted @ fitted, 0.0))


def _dense_rows(matrix: Any, cells: int) -> Iterator[tuple[slice, Array]]:
    height = max(1, cells // matrix.shape[1])
    for start in range(0, matrix.shape[0], height):
        span = slice(start, start + height)
        yield span, matrix[span].toarray()


def stacked(factors: Factors) -> Array:
    """All factors in one array, with a row for each position of each axis."""
    return np.ascontiguousarray(np.hstack(factors).T)


@compiled
def _mttkrp(
    coords: Array, values: Array, rows: Array, offsets: Array, axis: int, out: Array
) -> None:
    rank = rows.shape[1]
    term = np.empty(rank)
    for cell in range(len(values)):
        for r in range(rank):
            term[r] = values[cell]
        for other in range(len(coords)):
            if other != axis:
                at = offsets[other] + coords[other, cell]
                for r in range(rank):
                    term[r] *= rows[at, r]
        at = coords[axis, cell]
        for r in range(rank):
            out[at, r] += term[r]


@compiled
def _model_values(
    coords: Array, rows: Array, offsets: Array, fitted: Array, start: int, stop: int
) -> None:
    rank, last = rows.shape[1], len(coords) - 1
    term = np.empty(rank)
    for cell in range(start, stop):
        at = coords[0, cell]
        for r in range(rank):
            term[r] = rows[at, r]
        for axis in range(1, last):
            at = offsets[axis] + coords[axis, cell]
            for r in range(rank):
                term[r] *= rows[at, r]
        at, total = offsets[last] + coords[last, cell], 0.0
        for r in range(rank):
            total += term[r] * rows[at, r]
        fitted[cell] = total
