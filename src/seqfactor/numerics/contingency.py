"""A table of counts in the chi-square metric."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from seqfactor.numerics.data import CompleteData, DenseData
from seqfactor.numerics.products import Array
from seqfactor.numerics.sparse import SparseData


def reciprocal(values: Array) -> Array:
    """``1 / values``, and 0 for 0."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def squared(table: CompleteData) -> CompleteData:
    """Each cell's square."""
    if isinstance(table, SparseData):
        return SparseData(table.coords, table.values**2, table.shape)
    return DenseData(table.to_array() ** 2)


class Residuals(CompleteData):
    """The standardised residuals ``(P - r c') / sqrt(r c')``, with ``r c'`` taken off inside each
    product. P is the table, its columns times ``weights``, over its total; r and c are its margins.

    An empty row or column has residuals of 0. The sum of squares is the inertia.
    """

    def __init__(self, table: CompleteData, weights: Array) -> None:
        self.shape, self.totals = table.shape, table.contract_trailing(weights[None])[0]
        columns = table.contract_leading(np.ones((1, table.shape[0])))[0] * weights
        rows, total = np.sqrt(self.totals), np.sqrt(columns.sum())
        self.roots = [rows / total, np.sqrt(columns) / total]
        self.inverse_roots = [reciprocal(root) for root in self.roots]
        self.scaled_table = table.scaled(
            [self.inverse_roots[0] / total, self.inverse_roots[1] * weights / total]
        )
        self.sum_squares = max(self.scaled_table.sum_squares - 1, 0.0)

    def _less_margin(self, block: Array, axis: int) -> Array:
        return block - (block @ self.roots[axis])[:, None] * self.roots[axis]

    def contract_leading(self, block: Array) -> Array:
        return self.scaled_table.contract_leading(self._less_margin(block, 0))

    def contract_trailing(self, block: Array) -> Array:
        return self.scaled_table.contract_trailing(self._less_margin(block, 1))

    def mode_product(self, matrix: Array, axis: int) -> Array:
        return self.contract_trailing(matrix).T if axis else self.contract_leading(matrix)

    def gram(self, axis: int) -> Array:
        return self.scaled_table.gram(axis) - self.roots[axis][:, None] * self.roots[axis]

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        for span, block in self.scaled_table.blocks(n_rows):
            yield span, block - self.roots[0][span, None] * self.roots[1]

    def centred(self, scores: Array) -> Array:
        """Column scores less their mean under c; 0 for an empty column."""
        return self._less_margin(np.atleast_2d(scores) * self.roots[1], 1) * self.inverse_roots[1]

    def averages(self, scores: Array) -> Array:
        """Each row's mean of the columns' ``scores``, weighted by its counts; 0 if it is empty."""
        return self.scaled_table.contract_trailing(scores * self.roots[1]) * self.inverse_roots[0]

    @cached_property
    def diversity(self) -> Array:
        """For each row, the chance that two draws fall in different columns.

        It is 0 for an empty row, and just above for a row with one column.
        """
        same = squared(self.scaled_table).contract_trailing(self.roots[1][None] ** 2)[0]
        return (1 - same * self.inverse_roots[0] ** 2).clip(1e-4) * (self.totals > 0)
