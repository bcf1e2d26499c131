"""Data with gaps or cell weights, held as two complete arrays."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np

from seqfactor.numerics.data import (
    CompleteData,
    DenseData,
    Equations,
    _row_blocks,
)
from seqfactor.numerics.kernels import pair_products, split_gaps, unpack_pairs
from seqfactor.numerics.products import (
    Array,
    Factors,
)


class MaskedData:
    """Data with gaps, held as two complete arrays: zeros in the gaps, and a 0/1 mask."""

    quadratic = True

    def __init__(self, filled: CompleteData, mask: CompleteData) -> None:
        self.filled, self.mask, self.n_observed = filled, mask, round(mask.sum_squares)
        self.shape, self.sum_squares = filled.shape, filled.sum_squares

    @classmethod
    def from_nan(cls, values: Array) -> MaskedData:
        flat = np.ascontiguousarray(values).reshape(-1)
        filled, mask = np.empty(flat.size), np.empty(flat.size)
        for span, part in _row_blocks(flat):
            split_gaps(np.require(part, requirements="W"), filled[span], mask[span])
        return cls(DenseData(filled.reshape(values.shape)), DenseData(mask.reshape(values.shape)))

    def to_array(self) -> Array:
        """The data with NaN in their gaps."""
        with np.errstate(invalid="ignore"):
            return self.filled.to_array() / self.mask.to_array()

    def transposed(self) -> MaskedData:
        return MaskedData(self.filled.transposed(), self.mask.transposed())

    def as_matrix(self, n_rows: int) -> MaskedData:
        return MaskedData(self.filled.as_matrix(n_rows), self.mask.as_matrix(n_rows))

    def minus(self, row: Array) -> MaskedData:
        """A matrix with ``row`` taken from the observed cells of every row."""
        return MaskedData(DenseData(self.filled.to_array() - row * self.mask.to_array()), self.mask)

    def scaled(self, scales: Sequence[Array]) -> MaskedData:
        return weighted(self.to_array() * prod(np.ix_(*scales)), self.mask.to_array())

    def sums(self) -> list[Array]:
        return self.filled.sums()

    @cached_property
    def counts(self) -> list[Array]:
        """For each axis, the number of observed cells at each position."""
        return self.mask.sums()

    def equations(self, factors: Factors, axes: Sequence[int]) -> Iterator[Equations]:
        # Position i's Gram matrix is the mask's MTTKRP with the components' pairwise products.
        pairs = [pair_products(np.ascontiguousarray(factor)) for factor in factors]
        products = zip(axes, self.mask.mttkrps(pairs, axes), self.filled.mttkrps(factors, axes))
        for axis, packed, rhs in products:
            yield Equations(unpack_pairs(packed, len(rhs)), rhs)
            pairs[axis] = pair_products(factors[axis])

    def _cells(self) -> CompleteData:
        return self.filled

    def residual(self, factors: Factors) -> float:
        return self._cells().residual(factors, self.mask)


class WeightedData(MaskedData):
    """Data whose cells count unequally. The mask holds the weights, and scales the values."""

    def __init__(self, values: Array, weights: Array) -> None:
        super().__init__(DenseData(values * weights), DenseData(weights))
        self.values, self.n_observed = DenseData(values), int(np.count_nonzero(weights))
        self.sum_squares = float(np.vdot(self.filled.to_array(), values))

    @cached_property
    def counts(self) -> list[Array]:
        return DenseData(self.mask.to_array() > 0).sums()

    def _cells(self) -> CompleteData:
        return self.values


StoredData = CompleteData | MaskedData


def weighted(values: Array, weights: Array) -> MaskedData:
    """Data in which each cell counts by its weight. NaN, or a weight of zero, is a gap."""
    weights = np.where(np.isnan(values), 0.0, weights)
    values = np.where(weights > 0, values, 0.0)
    if ((weights == 0) | (weights == 1)).all():
        return MaskedData(DenseData(values), DenseData(weights))
    return WeightedData(values, weights)


def from_array(values: Array) -> StoredData:
    """Data for the solvers, from finite values and NaN."""
    return MaskedData.from_nan(values) if np.isnan(values).any() else DenseData(values)


def weights_of(data: StoredData) -> Array:
    """Each cell's weight, as an array that broadcasts to the data."""
    return data.mask.to_array() if isinstance(data, MaskedData) else np.ones((1,) * len(data.shape))


def zero_filled(data: StoredData) -> CompleteData:
    return data.filled if isinstance(data, MaskedData) else data
