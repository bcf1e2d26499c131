"""The seam between the test and the data: a matrix of times, or wave numbers, by variables.

All that the test asks of it is a sum over variables, so it may lie in slabs of whole columns.
Here it is one slab in memory. `disk` and `workers` hold many.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqfactor.numerics.chunks import Chunks, added
from seqfactor.numerics.products import Array

type Work = Callable[..., Any]
LAGS = 6


def lag_products(rows: Array) -> Array:
    """Each row's product with itself, and with each of the `LAGS` rows before it."""
    products = np.zeros((LAGS + 1, len(rows)))
    for lag in range(min(LAGS + 1, len(rows))):
        np.einsum("kv,kv->k", rows[lag:], rows[: len(rows) - lag], out=products[lag, lag:])
    return products


def _less(rows: Array, shapes: Array, probes: Array) -> Array:
    fitted = np.dot(shapes.T, probes @ rows)
    return np.subtract(rows, fitted, out=fitted)


def _gram(rows: Array, probes: Array | None) -> Array:
    seen = rows if probes is None else probes @ rows
    return seen @ seen.T


def root_of(gram: Array) -> Array:
    """Rows with these inner products. Weak ones keep their digits beside strong ones."""
    norms = np.sqrt(gram.diagonal()).clip(1e-150)[:, None]
    values, vectors = np.linalg.eigh(gram / norms / norms.T)
    return norms * vectors * np.sqrt(values.clip(0))


class Slabs:
    def __init__(self, rows: Array) -> None:
        self._rows, self.shape = rows, rows.shape

    def pooled(self, work: Work, *shared: Any, join: Work = added) -> Any:
        """``work(slab, *shared)``, joined over the slabs."""
        return work(self._rows, *shared)

    def mapped(self, work: Work, height: int, *shared: Any, spend: bool = False) -> Slabs:
        """The matrix of each ``work(slab, *shared)``. With ``spend`` it may overwrite this one."""
        return Slabs(work(self._rows, *shared))

    def run(self, span: slice) -> Slabs:
        """Some consecutive rows."""
        return Slabs(self._rows[span])

    def at_hand(self) -> Array | None:
        """The matrix itself, unless it lies elsewhere and is larger than its Gram matrix."""
        return self._rows

    def lag_products(self) -> Array:
        return self.pooled(lag_products)

    def gram(self, probes: Array | None = None) -> Array:
        """The inner products between the rows, or between those of ``probes @ rows``."""
        return self.pooled(_gram, probes)

    def less(self, shapes: Array, probes: Array) -> Slabs:
        """``rows - shapes.T @ probes @ rows``."""
        return self.mapped(_less, self.shape[0], shapes, probes)


class Apart(Slabs):
    """Slabs that are not in this process's memory."""

    def __init__(self, chunks: Chunks, height: int) -> None:
        self.chunks, self.shape = chunks, (height, chunks.shape[1])

    def pooled(self, work: Work, *shared: Any, join: Work = added) -> Any:
        return self.chunks.fold(work, *shared, join=join)

    def at_hand(self) -> Array | None:
        return self.chunks.load() if self.shape[1] <= self.shape[0] else None

    def for_products(self) -> Chunks:
        """The cut of a tall matrix that multiplies fastest."""
        return self.chunks
