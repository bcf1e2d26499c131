"""The principal components that are judged when no model is given."""

from functools import cached_property
from math import prod

import numpy as np
from scipy.fft import dct, idct

from seqfactor.diagnostics.oscillation.slabs import Apart
from seqfactor.numerics.chunked import Census, ChunkedData
from seqfactor.numerics.data import CompleteData
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import truncated_svd

_GRAM_SIDE = 2000  # up to which the Gram matrix takes less time than the passes that it saves


def principal(
    data: CompleteData, count: int, rng: np.random.Generator, side: int = 0
) -> tuple[Array, Array, Array]:
    """The scores, singular values and shares of the leading components that are not zero.

    ``side`` is the axis of the times.
    """
    left, weights, right = truncated_svd(data, min(count, *data.shape), rng)
    kept = weights > 1e-9 * weights[0]
    scores = (right if side else left)[kept].T
    return scores, weights[kept], weights[kept] ** 2 / data.sum_squares


def _gram_of(block: Array, columns: Array) -> Array:
    return (own := block[:, columns]).T @ own


class Unfolding(ChunkedData):
    """Slabs as the SVD wants them, with their longer side first.

    Components of noise are not iterated to the end, so they depend on the random start. To get
    those that it gets in memory, the SVD sees the shorter side as it is there: the variables in
    the order of ``columns``, or times, although ``rotated`` slabs hold cosine coefficients.
    """

    def __init__(self, slabs: Apart, columns: Array, squares: float, rotated: bool) -> None:
        self.columns, self.rotated, self.is_wide = columns, rotated, len(columns) > slabs.shape[0]
        chunks = slabs.chunks.T if self.is_wide else slabs.for_products()
        super().__init__(chunks, Census(squares, -np.inf, np.inf, prod(slabs.shape), 0, 0.0))
        self.shape = chunks.shape[0], min(slabs.shape[0], len(columns))
        self._plain = ChunkedData(chunks, self.census)

    def _stored(self, block: Array) -> Array:
        if self.is_wide:
            return dct(block, norm="ortho") if self.rotated else block
        spread = np.zeros((len(block), self._plain.shape[1]))
        spread[:, self.columns] = block
        return spread

    def _seen(self, block: Array) -> Array:
        if self.is_wide:
            return idct(block, norm="ortho") if self.rotated else block
        return block[:, self.columns]

    def contract_leading(self, block: Array) -> Array:
        return self._seen(self._plain.contract_leading(block))

    def contract_trailing(self, block: Array) -> Array:
        return self._plain.contract_trailing(self._stored(block))

    @cached_property
    def _gram(self) -> Array:
        if self.is_wide:
            return self._seen(self._seen(self._plain.gram(1)).T)
        return self.chunks.along(0).fold(_gram_of, self.columns)

    def gram(self, axis: int) -> Array:
        assert axis == 1
        return self._gram

    def gram_times(self, block: Array, shift: Array | None = None) -> Array:
        assert shift is None
        if self.shape[1] <= _GRAM_SIDE and 64 * self.shape[1] ** 2 < self.chunks.ledger.memory:
            return block @ self._gram
        return self._seen(self._plain.gram_times(self._stored(block)))

    def principal(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        scores, weights, shares = principal(self, count, rng, int(self.is_wide))
        if self.rotated and not self.is_wide:
            scores = idct(scores, axis=0, norm="ortho", overwrite_x=True)
        return scores, weights, shares
