"""A table standardised by column and then by row, without making a sparse one dense."""

from typing import Any

import numpy as np
import scipy.sparse

from seqfactor.numerics.products import Array, centre, row_squares


def column_scales(table: Any) -> Array:
    """Two rows: each column's mean, and 1 over its standard deviation, or 0 if it is constant."""
    (n, width), sparse = table.shape, scipy.sparse.issparse(table)
    high, low = (1.0 * np.ravel(v.toarray() if sparse else v) for v in (table.max(0), table.min(0)))
    sizes = np.where(high > low, np.maximum(high, -low), np.inf).astype(np.float64)
    if sparse:
        values, columns = table.data / sizes[table.indices], table.indices
        means, zeros = (
            np.bincount(columns, values, width) / n,
            n - np.bincount(columns, None, width),
        )
        squares = np.bincount(columns, (values - means[columns]) ** 2, width) + zeros * means**2
    else:
        means = centre(values := table / sizes)
        squares = np.einsum("ij,ij->j", values, values)
    inverses = 1 / sizes / np.sqrt(np.where(squares > 0, squares / n, 1.0))
    return np.array([means * np.where(high > low, sizes, 0.0), inverses])


class Standardised:
    """``S`` is a dense or CSR table under `column_scales`; ``Z`` is ``S`` with standardised rows.

    ``S = scaled - offsets``, and products take and give columns. A constant row of ``Z`` is 0.
    """

    def __init__(self, table: Any, scales: Array) -> None:
        (means, inverses), width = scales, table.shape[1]
        self.shape, self.sparse = table.shape, scipy.sparse.issparse(table)
        if self.sparse:
            self.scaled, self.offsets = table.astype(np.float64), means * inverses
            self.scaled.data *= inverses[table.indices]
            sums = self.scaled.power(2).sum(axis=1) - 2 * (self.scaled @ self.offsets)
        else:
            self.scaled, self.offsets = table - means, np.zeros(width)
            self.scaled *= inverses
            sums = row_squares(self.scaled)
        self.row_means = self.times(np.full((width, 1), 1 / width))
        variances = (sums[:, None] + self.offsets @ self.offsets) / width - self.row_means**2
        self.row_scales = (variances > 1e-12) / np.sqrt(variances.clip(1e-12))

    def times(self, block: Array) -> Array:
        """``S @ block``."""
        return self.scaled @ block - self.offsets @ block

    def back(self, block: Array) -> Array:
        """``S' @ block``."""
        return self.scaled.T @ block - np.outer(self.offsets, block.sum(axis=0))

    def z_times(self, block: Array) -> Array:
        return self.row_scales * self.times(block - block.mean(axis=0))

    def z_back(self, block: Array) -> Array:
        product = self.back(self.row_scales * block)
        return product - product.mean(axis=0)

    def _dense(self, part: Any) -> Array:
        return part.toarray("C") if self.sparse else np.ascontiguousarray(part)

    def z_gram(self) -> Array:
        """``Z' Z``, from a few rows at a time."""
        gram = np.zeros((self.shape[1],) * 2)
        for start in range(0, self.shape[0], 2048):
            span = slice(start, start + 2048)
            rows = self._dense(self.scaled[span]) - self.offsets
            rows -= self.row_means[span]
            rows *= self.row_scales[span]
            gram += rows.T @ rows
        return gram

    def columns(self, numbers: Array) -> Array:
        """These columns of ``S``, as rows."""
        return self._dense(self.scaled[:, numbers].T) - self.offsets[numbers, None]

    def mostly_alike(self) -> Array:
        """Columns in which over half of the values are one, as zeros are in counts."""
        if self.sparse:
            return 2 * np.bincount(self.scaled.indices, None, self.shape[1]) < self.shape[0]
        return 2 * np.sum(self.scaled == self.scaled.min(axis=0), axis=0) > self.shape[0]
