"""The seam between data and solvers.

Solvers never index the data. They ask a `Data` object for products with thin blocks and work on
the small results, so another kind of storage needs only to supply the same products.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from seqfactor.numerics.products import (
    Array,
    Factors,
    balanced_split,
    dimension_tree,
    khatri_rao,
    mode_product,
)

BLOCK_CELLS = 1 << 17  # one megabyte of float64: a block stays in cache between two operations


class Equations(NamedTuple):
    """Normal equations for one axis's factor: ``gram @ factor[:, i] = rhs[:, i]``.

    ``gram`` is one matrix for complete data, and a stack with one per position under gaps.
    """

    gram: Array
    rhs: Array

    def plus(self, extra: Array | None) -> Equations:
        return self if extra is None else Equations(self.gram + extra, self.rhs)

    def given(self, free: Array, factor: Array) -> Equations:
        """The equations of the components flagged ``free``, with the others as in ``factor``."""
        rest = self.rhs - self.times(factor * ~free[:, None])
        return Equations(np.ascontiguousarray(self.gram[..., free, :][..., free]), rest[free])

    def times(self, factor: Array) -> Array:
        """The left-hand sides at ``factor``."""
        if self.gram.ndim == 2:
            return self.gram @ factor
        return (self.gram @ factor.T[:, :, None])[:, :, 0].T

    def gain(self, factor: Array) -> float:
        """How far ``factor`` brings the squared error below that of a model of zeros."""
        return float(2 * np.vdot(self.rhs, factor) - np.vdot(self.times(factor), factor))


class Data(Protocol):
    """What the alternating solver needs of the data."""

    @property
    def quadratic(self) -> bool:
        """Whether the equations are the loss itself, and not an approximation to it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def n_observed(self) -> int: ...

    @property
    def sum_squares(self) -> float: ...

    def equations(self, factors: Factors, axes: Sequence[int]) -> Iterator[Equations]:
        """Yield each axis's equations in turn, from the factors as they then stand.

        Between two yields the caller may replace the factor of the axis just served.
        """

    def residual(self, factors: Factors) -> float:
        """The loss on observed cells, summed cell by cell."""


class CompleteData(ABC):
    """Data without gaps. A kind of storage supplies the abstract products; the rest follows."""

    shape: tuple[int, ...]
    sum_squares: float
    quadratic = True
    lies_apart = False  # on disk or with workers, so that a copy of it may not fit

    @abstractmethod
    def contract_leading(self, block: Array) -> Array:
        """``block @ X``, where X's rows run over as many leading axes as match the block."""

    @abstractmethod
    def contract_trailing(self, block: Array) -> Array:
        """``block @ X.T``, where X's columns run over the trailing axes that match the block."""

    @abstractmethod
    def mode_product(self, matrix: Array, axis: int) -> Array:
        """The data with ``axis`` replaced by its product with the rows of ``matrix``."""

    @abstractmethod
    def gram(self, axis: int) -> Array:
        """For a matrix, the inner products between the positions along ``axis``."""

    @abstractmethod
    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        """Runs of rows, as float64, of the data seen as a matrix of ``n_rows`` rows."""

    def to_array(self) -> Array:
        """The data as one float64 array, which may be the user's own."""
        return np.vstack([block for _, block in self.blocks(self.shape[0])]).reshape(self.shape)

    def transposed(self) -> CompleteData:
        return DenseData(self.to_array().T, self.sum_squares)

    def as_matrix(self, n_rows: int) -> CompleteData:
        return DenseData(self.to_array().reshape(n_rows, -1), self.sum_squares)

    def minus(self, row: Array) -> CompleteData:
        """A copy of a matrix with ``row`` taken from every row."""
        return DenseData(self.to_array() - row)

    def scaled(self, scales: Sequence[Array]) -> CompleteData:
        """A copy with each slice along each axis multiplied by its scale."""
        first, *others = np.ix_(*scales)
        result = self.to_array() * first
        result *= prod(others)
        return DenseData(result)

    def reduced(self, matrices: dict[int, Array]) -> Array:
        """`mode_product` along each of these axes, from the one that shrinks the array most."""
        first, *others = sorted(matrices, key=lambda d: len(matrices[d]) / self.shape[d])
        array = self.mode_product(matrices[first], first)
        for axis in others:
            array = mode_product(array, matrices[axis], axis)
        return array

    def has_room(self, cells: float) -> bool:
        """Whether a product with a result of this size is worth having whole."""
        return True

    def gram_times(self, block: Array, shift: Array | None = None) -> Array:
        """``block @ X.T @ X`` for a matrix, with any ``shift`` taken from each of its rows."""
        scores = self.contract_trailing(block)
        if shift is None:
            return self.contract_leading(scores)
        scores -= (block @ shift)[:, None]
        return self.contract_leading(scores) - np.outer(scores.sum(axis=1), shift)

    def column_sums(self) -> Array:
        return self.contract_leading(np.ones((1, self.shape[0])))[0]

    def rows(self, spans: Sequence[slice]) -> CompleteData:
        """Some runs of a matrix's rows, for `gram_times`."""
        raise NotImplementedError

    def sums(self) -> list[Array]:
        """For each axis, the sum of the slice at each position."""
        ones = [np.ones((1, length)) for length in self.shape]
        return [total[0] for total in self.mttkrps(ones, range(len(ones)))]

    @property
    def n_observed(self) -> int:
        return prod(self.shape)

    @property
    def n_stored(self) -> int:
        return prod(self.shape)

    @cached_property
    def split(self) -> int:
        return balanced_split(self.shape)

    def mttkrps(self, factors: Factors, axes: Sequence[int]) -> Iterator[Array]:
        """Each axis's unfolding times the Khatri-Rao product of the other factors."""
        return dimension_tree(
            self.contract_leading, self.contract_trailing, factors, axes, self.split
        )

    def equations(self, factors: Factors, axes: Sequence[int]) -> Iterator[Equations]:
        return map(Equations, shared_grams(factors, axes), self.mttkrps(factors, axes))

    def residual(self, factors: Factors, weights: CompleteData | None = None) -> float:
        """The sum of the squared differences, each times its weight in an array stored alike."""
        rows, columns = khatri_rao(factors[: self.split]), khatri_rao(factors[self.split :])
        scales, total = weights and weights.blocks(rows.shape[1]), 0.0
        for span, block in self.blocks(rows.shape[1]):
            difference = rows[:, span].T @ columns
            difference -= block
            total += np.vdot(difference, difference * next(scales)[1] if scales else difference)
        return float(total)


def shared_grams(factors: Factors, axes: Sequence[int]) -> Iterator[Array]:
    """For each axis, the elementwise product of the other factors' Gram matrices."""
    known: dict[int, Array] = {}
    for axis in axes:
        known.pop(axis, None)
        product = None
        for other, factor in enumerate(factors):
            if other != axis:
                if other not in known:
                    known[other] = factor @ factor.T
                product = known[other] if product is None else product * known[other]
        assert product is not None
        yield product


class DenseData(CompleteData):
    """A NumPy array, used where it lies.

    Arithmetic is in double precision. A large array of another type is converted a block at a
    time, so that it never needs a copy.
    """

    def __init__(self, values: Array, sum_squares: float | None = None) -> None:
        if values.size <= 8 * BLOCK_CELLS or values.dtype.kind == "c":
            values = _double(values)
        if not (values.flags.c_contiguous or (values.ndim == 2 and values.flags.f_contiguous)):
            values = np.ascontiguousarray(values)
        self.values, self.shape = values, values.shape
        self._native = values.dtype in (np.float64, np.complex128)
        self.sum_squares = _total_squares(values) if sum_squares is None else sum_squares

    def contract_leading(self, block: Array) -> Array:
        return self._times(block, self.values.reshape(block.shape[1], -1))

    def contract_trailing(self, block: Array) -> Array:
        return self._times(block, self.values.reshape(-1, block.shape[1]).T)

    def _times(self, block: Array, matrix: Array) -> Array:
        if self._native:
            return block @ matrix
        if matrix.shape[0] < matrix.shape[1]:
            return np.hstack([block @ part.T for _, part in _row_blocks(matrix.T)])
        result = np.zeros((len(block), matrix.shape[1]))
        for span, part in _row_blocks(matrix):
            result += block[:, span] @ part
        return result

    def mode_product(self, matrix: Array, axis: int) -> Array:
        if axis == 0:
            return self.contract_leading(matrix).reshape(len(matrix), *self.shape[1:])
        if axis == len(self.shape) - 1:
            result = self.contract_trailing(matrix).reshape(len(matrix), *self.shape[:-1])
            return np.moveaxis(result, 0, -1)
        if self._native:
            return mode_product(self.values, matrix, axis)
        parts = [mode_product(part, matrix, axis) for _, part in _row_blocks(self.values)]
        return np.concatenate(parts)

    def gram(self, axis: int) -> Array:
        matrix = self.values if axis == 1 else self.values.T
        if self._native:
            return matrix.T @ matrix
        result = np.zeros((matrix.shape[1], matrix.shape[1]))
        for _, part in _row_blocks(matrix, max(BLOCK_CELLS, 2 * result.size)):
            result += part.T @ part
        return result

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        return _row_blocks(self.values.reshape(n_rows, -1))

    def to_array(self) -> Array:
        return _double(self.values)

    def rows(self, spans: Sequence[slice]) -> DenseData:
        return DenseData(np.vstack([self.values[span] for span in spans]), 1.0)

    def transposed(self) -> DenseData:
        return DenseData(self.values.T, self.sum_squares)


def _double(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def _row_blocks(array: Array, cells: int = BLOCK_CELLS) -> Iterator[tuple[slice, Array]]:
    height = max(1, cells // prod(array.shape[1:]))
    for start in range(0, len(array), height):
        span = slice(start, start + height)
        yield span, _double(array[span])


def _total_squares(values: Array) -> float:
    """The sum of squares in float64; not finite if any value is not."""
    flat = values.ravel(order="K")
    if flat.dtype in (np.float64, np.complex128):
        return float(np.vdot(flat, flat).real)
    return float(sum(np.vdot(part, part) for _, part in _row_blocks(flat)))


class CentredData(CompleteData):
    """A matrix less the mean of each column, subtracted inside each product."""

    def __init__(self, data: CompleteData) -> None:
        self.raw, self.shape, self.lies_apart = data, data.shape, data.lies_apart
        n_rows = data.shape[0]
        self.mean = data.column_sums() / n_rows
        self.sum_squares = data.sum_squares - n_rows * float(self.mean @ self.mean)

    def contract_leading(self, block: Array) -> Array:
        return self.raw.contract_leading(block - block.mean(axis=1, keepdims=True))

    def contract_trailing(self, block: Array) -> Array:
        result = self.raw.contract_trailing(block)
        result -= (block @ self.mean)[:, None]
        return result

    def mode_product(self, matrix: Array, axis: int) -> Array:
        return self.contract_trailing(matrix).T if axis else self.contract_leading(matrix)

    def gram_times(self, block: Array, shift: Array | None = None) -> Array:
        return self.raw.gram_times(block, self.mean if shift is None else self.mean + shift)

    def rows(self, spans: Sequence[slice]) -> CentredData:
        part = copy(self)
        part.raw = self.raw.rows(spans)
        return part

    def gram(self, axis: int) -> Array:
        gram = self.raw.gram(axis)
        if axis == 1:
            gram -= self.shape[0] * np.outer(self.mean, self.mean)
        else:
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
        return gram

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        return ((span, block - self.mean) for span, block in self.raw.blocks(n_rows))
