"""What a many-body fit needs of the data: marginal sums, an entropy, and each cell's weight."""

from functools import cached_property
from math import log, prod

import numpy as np

from seqfactor.core.errors import require_memory
from seqfactor.numerics.elimination import Scope, lengths
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows, is_whole
from seqfactor.numerics.threads import in_parts

_CHUNK = 2**15
TOO_LARGE = "Use fewer or smaller interactions, or TensorMixture."


def _sum_along(array: Array, position: int) -> Array:
    if array.dtype != np.float64 or not array.flags.c_contiguous or array.size < 2000:
        return np.asarray(array.sum(axis=position, dtype=np.float64))
    ones, after = np.ones(array.shape[position]), prod(array.shape[position + 1 :])
    summed = (
        array.reshape(-1, len(ones)) @ ones
        if after == 1
        else ones @ array.reshape(-1, len(ones), after)
    )
    return summed.reshape(array.shape[:position] + array.shape[position + 1 :])


class Sums:
    """The marginal sums of an array. Each comes from the smallest one already known."""

    def __init__(self, array: Array) -> None:
        self.shape, self._whole = array.shape, tuple(range(array.ndim))
        self._known = {self._whole: array}

    def marginal(self, scope: Scope) -> Array:
        if scope not in self._known:
            wider = (known for known in self._known if set(scope) <= set(known))
            source = min(wider, key=lambda known: self._known[known].size)
            array, whole = self._known[source], self._known[self._whole].size
            while source != scope:
                axis = max(set(source) - set(scope), key=lambda d: (self.shape[d], d))
                array = _sum_along(array, source.index(axis))
                source = tuple(d for d in source if d != axis)
                if source == scope or 8 * array.size <= max(whole, 2**23):
                    self._known[source] = array
        return self._known[scope]


def _sum_x_log_x(values: Array) -> float:
    """In pieces that stay in the cache, and with no copy of data that are not float64."""
    flat, parts = values.ravel(order="K") if values.flags.forc else values.flat, {}

    def work(start: int, stop: int) -> None:
        logs, total = np.empty(_CHUNK), 0.0
        for begin in range(start, stop, _CHUNK):
            piece = np.asarray(flat[begin : min(begin + _CHUNK, stop)], np.float64)
            own = np.add(piece, 1e-307, out=logs[: len(piece)])
            total += np.einsum("i,i", piece, np.log(own, out=own))
        parts[start] = total

    if values.size > 2**20 and values.flags.forc:
        in_parts(work, values.size, least=4 * _CHUNK)
    else:
        work(0, values.size)
    return float(sum(parts[start] for start in sorted(parts)))


class Target:
    """Amounts ``X`` with weights ``W``. The marginals are of ``W * X``, scaled to sum to 1.

    ``weights`` is None when every cell counts alike. Gaps have the weight 0, and hold 0.
    """

    def __init__(self, data: Array | Rows, weights: Array | None = None) -> None:
        self.data, self.weights, self.shape = data, weights, data.shape
        self.axes = tuple(range(len(self.shape)))
        self._marginals: dict[Scope, Array] = {}
        self._sums: Rows | Sums
        if isinstance(data, Rows):
            self._sums, self.total = data, data.total
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                self._sums = Sums(data if weights is None else data * weights)
                self.total = float(self._sums.marginal(()))

    def marginal(self, scope: Scope) -> Array:
        if scope not in self._marginals:
            size = 24 * prod(lengths(scope, self.shape))
            require_memory(size, f"An interaction of {len(scope)} axes", TOO_LARGE)
            self._marginals[scope] = np.asarray(self._sums.marginal(scope) / np.float64(self.total))
        return self._marginals[scope]

    @cached_property
    def _exposures(self) -> Sums | None:
        return None if self.weights is None else Sums(self.weights)

    def exposure(self, scope: Scope) -> Array:
        """The share of the weight in each cell of a marginal table."""
        if self._exposures is None:
            return np.full(sizes := lengths(scope, self.shape), 1 / prod(sizes))
        return np.asarray(self._exposures.marginal(scope) / self._exposures.marginal(()))

    @property
    def n_stored(self) -> int:
        """The cells that are held as an array: none, for rows."""
        return 0 if isinstance(self.data, Rows) else self.data.size

    @cached_property
    def n_cells(self) -> int:
        """Those that are observed."""
        return prod(self.shape) if self.weights is None else int(np.count_nonzero(self.weights))

    @cached_property
    def negentropy(self) -> float:
        """The weighted sum of ``P log P``."""
        values = self.data.counts if isinstance(self.data, Rows) else self.data
        if self.weights is not None:
            shares = values / np.float64(self.total)
            return float(np.vdot(shares * self.weights, np.log(shares + 1e-307)))
        if not 1e-30 < self.total < 1e30:
            return _sum_x_log_x(values / np.float64(self.total))
        return _sum_x_log_x(values) / self.total - log(self.total)

    @cached_property
    def is_counts(self) -> bool:
        return is_whole(self.data.counts if isinstance(self.data, Rows) else self.data)

    def dense(self) -> Array:
        """The amounts as an array."""
        if not isinstance(self.data, Rows):
            return self.data
        require_memory(32 * prod(self.shape), "The whole tensor", TOO_LARGE)
        return self.data.marginal(self.axes)

    def hiding(self, cells: Array) -> Target:
        weights = np.where(cells, 0.0, 1.0 if self.weights is None else self.weights)
        return Target(self.dense(), weights)
