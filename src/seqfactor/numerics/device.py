"""Data that stay on a GPU, or in any other array-API library. Only thin blocks travel."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, to_device

from seqfactor.numerics.data import CompleteData
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors, dimension_tree, khatri_rao, mode_product

_BLOCK_CELLS = 1 << 25


class DeviceData(CompleteData):
    """A complete float64 array of PyTorch, CuPy or the like. Products come back as NumPy arrays."""

    def __init__(self, values: Any) -> None:
        self.xp, self.device, self.shape = (
            array_namespace(values),
            device(values),
            tuple(values.shape),
        )
        self.flat = self.xp.reshape(values, (-1,))
        self.sum_squares = float(self.flat @ self.flat)

    def _send(self, array: Array) -> Any:
        return self.xp.asarray(np.require(array, np.float64, ["C", "W"]), device=self.device)

    @staticmethod
    def _fetch(array: Any) -> Array:
        if hasattr(array, "cpu") or hasattr(array, "get"):
            array = to_device(array, "cpu")
        return np.ascontiguousarray(array)

    def _matrix(self, n_rows: int) -> Any:
        return self.xp.reshape(self.flat, (n_rows, -1))

    def _leading(self, block: Any) -> Any:
        return block @ self._matrix(block.shape[1])

    def _trailing(self, block: Any) -> Any:
        return block @ self._matrix(prod(self.shape) // block.shape[1]).T

    def contract_leading(self, block: Array) -> Array:
        return self._fetch(self._leading(self._send(block)))

    def contract_trailing(self, block: Array) -> Array:
        return self._fetch(self._trailing(self._send(block)))

    def mode_product(self, matrix: Array, axis: int) -> Array:
        return self.reduced({axis: matrix})

    def gram(self, axis: int) -> Array:
        matrix = self._matrix(self.shape[0])
        return self._fetch(matrix.T @ matrix if axis else matrix @ matrix.T)

    def _spans(self, n_rows: int) -> Iterator[slice]:
        height = max(1, _BLOCK_CELLS * n_rows // prod(self.shape))
        return (slice(start, min(start + height, n_rows)) for start in range(0, n_rows, height))

    def blocks(self, n_rows: int) -> Iterator[tuple[slice, Array]]:
        return ((span, self._fetch(self._matrix(n_rows)[span, :])) for span in self._spans(n_rows))

    def mttkrps(self, factors: Factors, axes: Sequence[int]) -> Iterator[Array]:
        sent = list(map(self._send, factors))
        for axis, product in zip(
            axes, dimension_tree(self._leading, self._trailing, sent, axes, self.split, self.xp)
        ):
            yield self._fetch(product)
            sent[axis] = self._send(factors[axis])

    def residual(self, factors: Factors, weights: Any = None) -> float:
        sent, total = list(map(self._send, factors)), 0.0
        rows, columns = (
            khatri_rao(side, self.xp) for side in (sent[: self.split], sent[self.split :])
        )
        for span in self._spans(n_rows := rows.shape[1]):
            squares = (rows[:, span].T @ columns - self._matrix(n_rows)[span, :]) ** 2
            total += float(
                self.xp.sum(
                    squares if weights is None else squares * weights._matrix(n_rows)[span, :]
                )
            )
        return total

    def lowest(self) -> float:
        return float(self.xp.min(self.flat))

    def transposed(self) -> DeviceData:
        return DeviceData(self._matrix(self.shape[0]).T)

    def rows(self, spans: Sequence[slice]) -> DeviceData:
        return DeviceData(self.xp.concat([self._matrix(self.shape[0])[span, :] for span in spans]))

    def gram_times(self, block: Array, shift: Array | None = None) -> Array:
        scores = self._trailing(self._send(block))
        if shift is None:
            return self._fetch(self._leading(scores))
        scores = scores - self._send(block @ shift)[:, None]
        sums = self._fetch(self.xp.sum(scores, axis=1))
        return self._fetch(self._leading(scores)) - np.outer(sums, shift)

    def reduced(self, matrices: dict[int, Array]) -> Array:
        array = self.xp.reshape(self.flat, self.shape)
        for axis in sorted(matrices, key=lambda d: len(matrices[d]) / self.shape[d]):
            array = mode_product(array, self._send(matrices[axis]), axis, self.xp)
        return self._fetch(array)

    def minus(self, row: Array) -> DeviceData:
        return DeviceData(self._matrix(self.shape[0]) - self._send(row))


class DeviceGaps(MaskedData):
    """Values and their mask, which stay on the device together."""

    filled: DeviceData
    mask: DeviceData

    def transposed(self) -> DeviceGaps:
        return DeviceGaps(self.filled.transposed(), self.mask.transposed())

    def minus(self, row: Array) -> DeviceGaps:
        values, seen = (part._matrix(self.shape[0]) for part in (self.filled, self.mask))
        return DeviceGaps(DeviceData(values - self.filled._send(row) * seen), self.mask)


def on_device(X: Any) -> StoredData | Array:
    """The array as data where it lies. One that is not finite, real numbers comes as NumPy's."""
    xp = array_namespace(X)
    X = X.detach().to_dense() if hasattr(X, "detach") else X
    if X.ndim < 2 or 0 in X.shape or xp.isdtype(X.dtype, "complex floating"):
        return DeviceData._fetch(X)
    data = DeviceData(values := xp.astype(X, xp.float64, copy=False))
    if not np.isnan(data.sum_squares):
        return data
    seen = ~xp.isnan(values)
    filled = DeviceData(xp.where(seen, values, xp.zeros((), dtype=xp.float64, device=data.device)))
    return DeviceGaps(filled, DeviceData(xp.astype(seen, xp.float64)))
