"""Products of a matrix in compressed sparse rows, shared among threads by rows."""

from functools import reduce
from typing import Any

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.lanes import LANES, load, repeated, store
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import aligned_zeros
from seqfactor.numerics.threads import in_parts

_PANEL = 3 * LANES  # rows of a block that one sweep over the cells serves
_TILE = 2**16  # cells that stay in cache while their pairs are formed


@compiled
def _sweep(
    bounds: Array, columns: Array, values: Array, right: Array, rows: Array, left: Array
) -> None:
    """Add the matrix times ``right`` to ``rows``; then its transpose times those to ``left``.

    An empty ``right`` or ``left`` skips its half.
    """
    for i in range(len(rows)):
        at = i * _PANEL
        a, b, c = load(rows, at), load(rows, at + LANES), load(rows, at + 2 * LANES)
        cells = range(np.uint64(bounds[i]), np.uint64(bounds[i + 1]))
        if len(right):
            for cell in cells:
                value, j = repeated(values[cell]), np.intp(columns[cell]) * _PANEL
                a = a + value * load(right, j)
                b = b + value * load(right, j + LANES)
                c = c + value * load(right, j + 2 * LANES)
            store(rows, at, a)
            store(rows, at + LANES, b)
            store(rows, at + 2 * LANES, c)
        if len(left):
            for cell in cells:
                value, j = repeated(values[cell]), np.intp(columns[cell]) * _PANEL
                store(left, j, load(left, j) + value * a)
                store(left, j + LANES, load(left, j + LANES) + value * b)
                store(left, j + 2 * LANES, load(left, j + 2 * LANES) + value * c)


@compiled
def _add_pairs(bounds: Array, columns: Array, values: Array, gram: Array) -> None:
    """Add the upper triangle of the Gram matrix of these rows, whose columns rise.

    They are visited column by column, so that one row of the result at a time is in cache.
    """
    first, ends = bounds[0], np.zeros(len(gram) + 1, np.int64)
    for cell in range(first, bounds[-1]):
        ends[columns[cell] + 1] += 1
    for j in range(len(gram)):
        ends[j + 1] += ends[j]
    starts = np.empty(bounds[-1] - first, np.uint64)
    stops = np.empty(bounds[-1] - first, np.uint64)
    for i in range(len(bounds) - 1):
        for cell in range(bounds[i], bounds[i + 1]):
            place = ends[columns[cell]]
            starts[place], stops[place] = cell, bounds[i + 1]
            ends[columns[cell]] = place + 1
    for j in range(len(gram)):
        row = gram[j]
        for place in range(ends[j - 1] if j else 0, ends[j]):
            value = values[starts[place]]
            for later in range(starts[place], stops[place]):
                row[columns[later]] += value * values[later]


class SparseRows:
    """A canonical SciPy matrix of float64, in the types that the kernels take."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self.values = matrix.shape, np.require(matrix.data, requirements=["C", "W"])
        self.bounds = matrix.indptr.astype(np.int64)
        self.columns = np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32)
        if self.columns.max(initial=0) >= self.shape[1]:
            raise ValueError("The sparse matrix has a cell outside its shape.")

    def _shared(self, work: Any, least: int = 100_000) -> list[Any]:
        """``work(first row, last row)`` for parts with about as many cells each."""

        def part(start: int, stop: int) -> Any:
            low, high = np.searchsorted(self.bounds[:-1], [start, stop])
            return work(int(low), int(high))

        return in_parts(part, len(self.values) + 1, least)

    def sweep(self, right: Array | None, rows: Array, back: bool) -> Array:
        """Add ``right @ X.T`` to ``rows``, in place. With ``back``, also return ``rows @ X``."""
        found, none = np.zeros((len(rows), self.shape[1] * back)), np.empty((0, _PANEL))
        for top in range(0, len(rows), _PANEL):
            panel, given = slice(top, top + _PANEL), none
            width = len(rows[panel])
            if right is not None:
                given = aligned_zeros(self.shape[1], _PANEL)
                given[:, :width] = right[panel].T

            def work(low: int, high: int) -> Array:
                left = aligned_zeros(self.shape[1], _PANEL) if back else none
                for start in range(low, high, 2**14):
                    span = slice(start, min(start + 2**14, high))
                    own = aligned_zeros(span.stop - start, _PANEL)
                    own[:, :width] = rows[panel, span].T  # noqa: B023
                    cells = self.bounds[start : span.stop + 1], self.columns, self.values
                    _sweep(*cells, given, own, left)  # noqa: B023
                    if right is not None:
                        rows[panel, span] = own[:, :width].T  # noqa: B023
                return left

            found[panel] = reduce(np.add, self._shared(work))[:, :width].T
        return found

    def gram(self) -> Array:
        size = self.shape[1]

        def work(low: int, high: int) -> Array:
            gram, cells = np.zeros((size, size)), max(_TILE, size * size // 32)
            while low < high:
                stop = np.searchsorted(self.bounds, self.bounds[low] + cells, "right")
                stop = int(min(max(stop - 1, low + 1), high))
                _add_pairs(self.bounds[low : stop + 1], self.columns, self.values, gram)
                low = stop
            return gram

        upper = reduce(np.add, self._shared(work, max(100_000, size * size // 8)))
        return upper + np.triu(upper, 1).T
