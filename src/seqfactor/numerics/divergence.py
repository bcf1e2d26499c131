"""The Kullback-Leibler and Itakura-Saito losses, as data for the alternating solver.

An axis's equations are those of a Newton step, so every rule and penalty of least squares applies.
The step needs no line search: while no entry of a factor falls below ``keep`` times its value, no
cell of the model does, the true curvature stays under twice the assumed, and the loss falls.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from math import prod
from typing import Any

import numpy as np

from seqfactor.numerics.chunked import (
    ChunkedData,
    ChunkedGaps,
    by_factors,
    by_positions,
    held,
    with_gaps,
)
from seqfactor.numerics.chunks import dense
from seqfactor.numerics.data import BLOCK_CELLS, CompleteData, DenseData, Equations
from seqfactor.numerics.kernels import compiled, pair_products, unpack_pairs
from seqfactor.numerics.masked import MaskedData, StoredData, weights_of, zero_filled
from seqfactor.numerics.products import Array, Factors, contract_others, khatri_rao
from seqfactor.numerics.sparse import SparseData, stacked
from seqfactor.numerics.threads import in_parts

BETAS = {"frobenius": 2, "kl": 1, "is": 0}
SURPRISE = 0.01  # of the mean: the least that a model is taken to predict for a held-out cell
_CHUNK = 128


class Divergence(ABC):
    """A beta-divergence from a non-negative model, for beta 1 or 0.

    The loss is ``scale`` times the divergence. For a model near the data's mean that is about the
    squared error, so penalties have the same strength under every loss.
    """

    quadratic = False

    def __init__(self, data: CompleteData | MaskedData, beta: int, mean: float) -> None:
        self.shape, self.n_observed, self.beta = data.shape, data.n_observed, beta
        self.sum_squares, self.scale = data.sum_squares, 2 * mean ** (2 - beta)
        self.plain, self.mean = data, mean
        self.keep = 0.35 if beta else 0.55
        self.tiny = mean * (1e-13 if beta else 1e-40)  # added to the model, which may be zero

    @abstractmethod
    def derivatives(self, factors: Factors, axis: int) -> tuple[Array, Array]:
        """Sums over each slice of ``x m^(beta-3) z z'`` and of ``m^(beta-1) z``.

        Here x is a cell, m the model there, and z the product of the other axes' factors.
        """

    @abstractmethod
    def divergence(self, factors: Factors) -> float: ...

    def equations(self, factors: Factors, axes: Sequence[int]) -> Iterator[Equations]:
        for axis in axes:
            gram, down = self.derivatives(factors, axis)
            current = factors[axis]
            rhs = np.empty(current.shape)
            down = np.ascontiguousarray(np.broadcast_to(down, current.shape))
            _newton(gram, down, np.ascontiguousarray(current), self.beta, self.scale / 2, rhs)
            yield Equations(gram, rhs)

    @cached_property
    def margins(self) -> list[Array]:
        """For each axis, each slice's mean over the overall one; 1 where it has none."""
        counts = getattr(self.plain, "counts", [self.n_observed / n for n in self.shape])
        means = [total / np.maximum(n, 1) for total, n in zip(self.plain.sums(), counts)]
        return [np.where(mean > 0, mean / self.mean, 1.0) for mean in means]

    def precisions(self, axis: int) -> Array:
        """How precise each slice's cells are, against a cell at the overall mean."""
        return self.margins[axis].clip(1e-8) ** (self.beta - 2)

    def flat_start(self, factors: Factors, axis: int) -> Array:
        """A factor that shares each slice's total equally among the components."""
        totals, sums = _totals(factors, axis), self.plain.sums()[axis]
        if isinstance(self.plain, MaskedData):
            sums = sums * prod(self.shape) / self.shape[axis] / self.plain.counts[axis].clip(1)
        return (sums + 1e-6 * self.mean) / len(totals) / np.where(totals > 0, totals, np.inf)

    def multiplied(self, factors: Factors, axis: int) -> Array:
        """The factor after a multiplicative step (Fevotte and Idier 2011)."""
        gram, down = self.derivatives(factors, axis)
        up = Equations(gram, down).times(factors[axis])
        return factors[axis] * (up / np.where(down > 0, down, 1.0)) ** (1 / (2 - self.beta))

    def residual(self, factors: Factors) -> float:
        return max(self.scale * self.divergence(factors), 0.0)


def divergence_of(
    data: CompleteData | MaskedData, beta: int, mean: float, precise: bool = True
) -> Divergence:
    """The loss on these data. Counts that are mostly zero are visited only where they are not.

    Unless ``precise``, large arrays of counts are worked on in single precision.
    """
    if isinstance(data, ChunkedData | ChunkedGaps):
        return _ChunkedDivergence(data, beta, mean, precise)
    if isinstance(data, DenseData) and beta:
        sample = data.values.ravel(order="K")[:: 1 + data.n_stored // 100_003]
        data = SparseData.from_dense(data.values) if np.mean(sample != 0) < 0.05 else data
    if isinstance(data, SparseData):
        return _SparseCounts(data, mean)
    single = not precise and beta == 1 and data.n_observed > 3e4 and 1e-3 < mean < 1e6
    return _DenseDivergence(data, beta, mean, single)


def _totals(factors: Factors, axis: int) -> Array:
    return np.prod([f.sum(axis=1, keepdims=True) for d, f in enumerate(factors) if d != axis], 0)


class _DenseDivergence(Divergence):
    def __init__(self, data: StoredData, beta: int, mean: float, single: bool) -> None:
        super().__init__(data, beta, mean)
        self.split = zero_filled(data).split
        self._load(np.float32 if single else np.float64)

    def _load(self, dtype: Any) -> None:
        """Hold the values times their weights, and the weights, as matrices of this type."""

        def matrix(array: Array) -> Array:
            return np.require(array, dtype, ["C", "W"]).reshape(prod(self.shape[: self.split]), -1)

        self.values, self.dtype = matrix(zero_filled(self.plain).to_array()), dtype
        self.weights = (
            matrix(weights_of(self.plain)) if isinstance(self.plain, MaskedData) else None
        )
        self.__dict__.pop("constant", None)

    @cached_property
    def constant(self) -> float:
        total = -self.beta * self.values.sum(dtype=float)
        for _, x, weights in self._blocks():
            plain = x if self.weights is None else x / np.where(weights > 0, weights, 1)
            logs = np.log(np.maximum(plain, np.finfo(self.dtype).tiny))
            total += inner(x, logs) if self.beta else -np.sum(weights * (logs + 1))
        return float(total)

    def _blocks(self) -> Iterator[tuple[slice, Array, Any]]:
        height = max(1, 8 * BLOCK_CELLS // self.values[0].nbytes)
        for start in range(0, len(self.values), height):
            span = slice(start, start + height)
            yield span, self.values[span], 1.0 if self.weights is None else self.weights[span]

    def _rounded(self, factors: Factors) -> Factors:
        """The factors, kept clear of the subnormal numbers that their products could reach."""
        if self.dtype == np.float64:
            return [np.ascontiguousarray(factor) for factor in factors]
        return [np.maximum(f, 1e-8 * f.max(axis=1, keepdims=True), order="C") for f in factors]

    def _models(self, factors: Factors) -> Iterator[tuple[slice, Array, Any, Array]]:
        sides = (factors[: self.split], factors[self.split :])
        rows, columns = (khatri_rao(side).astype(self.dtype, copy=False) for side in sides)
        for span, x, weights in self._blocks():
            yield span, x, weights, rows[:, span].T @ columns

    def derivatives(self, factors: Factors, axis: int) -> tuple[Array, Array]:
        factors, tiny = self._rounded(factors), self.dtype(self.tiny)
        curvature = _Contraction(list(map(pair_products, factors)), axis, self.split, self.dtype)
        simple = self.beta and self.weights is None
        slope = None if simple else _Contraction(factors, axis, self.split, self.dtype)
        for span, x, weights, model in self._models(factors):
            if slope is not None:
                slope.add(span, weights if self.beta else weights / (model + tiny))
            _curvatures(x.ravel(), model.ravel(), tiny, self.beta)
            curvature.add(span, model)
        down = _totals(factors, axis) if slope is None else slope.result()
        return unpack_pairs(curvature.result(), len(factors[0])), down

    def divergence(self, factors: Factors) -> float:
        total, rounded = self.constant, self._rounded(factors)
        if self.beta and self.weights is None:
            total += np.sum(_totals(rounded, -1))
        for _, x, weights, model in self._models(rounded):
            model += self.dtype(self.tiny)
            if not self.beta:
                total += np.sum(x / model + weights * np.log(model))
                continue
            if self.weights is not None:
                total += inner(weights, model)
            total -= inner(x, np.log(model, out=model))
        if self.dtype == np.float32 and not total > 2e-3 * self.mean * self.n_observed:
            self._load(np.float64)  # so close a fit is lost in the rounding
            return self.divergence(factors)
        return float(total)


class _Contraction:
    """The MTTKRP of an array that is made, and forgotten, a run of rows at a time."""

    def __init__(self, factors: Factors, axis: int, split: int, dtype: Any) -> None:
        self.leading = axis < split
        self.own = factors[:split] if self.leading else factors[split:]
        other = khatri_rao(factors[split:] if self.leading else factors[:split])
        self.other, self.keep = other.astype(dtype, copy=False), axis - split * (not self.leading)
        self.partial = np.zeros((len(other), prod(f.shape[1] for f in self.own)), dtype)

    def add(self, span: slice, block: Array) -> None:
        if self.leading:
            self.partial[:, span] = self.other @ block.T
        else:
            self.partial += self.other[:, span] @ block

    def result(self) -> Array:
        return contract_others(self.partial.astype(np.float64, copy=False), self.own, self.keep)


def _sorted_along(data: SparseData, axis: int) -> tuple[Array, Array, Array]:
    """Where each slice's cells begin, their places on the other axes, and their values."""
    length = data.shape[axis]
    order = np.argsort(data.coords[axis].astype(np.min_scalar_type(length)), kind="stable")
    others = np.delete(data.coords + data.offsets[:-1, None].astype(np.int32), axis, 0)
    bounds = np.r_[0, np.cumsum(np.bincount(data.coords[axis], minlength=length))]
    return bounds, others.take(order, 1), data.values[order]


class _SparseCounts(Divergence):
    def __init__(self, data: SparseData, mean: float) -> None:
        super().__init__(data, 1, mean)
        self.data = data
        self.by_axis = cache(partial(_sorted_along, data))

    @cached_property
    def constant(self) -> float:
        values = self.data.values
        return float(values @ (np.log(values + (values == 0)) - 1))

    def derivatives(self, factors: Factors, axis: int) -> tuple[Array, Array]:
        rows, first = stacked(factors), self.data.offsets[axis]
        (bounds, others, counts), rank = self.by_axis(axis), len(factors[0])
        gram = np.zeros((self.shape[axis], rank, rank))

        def work(start: int, stop: int) -> None:
            low, high = np.searchsorted(bounds[:-1], [start, stop])
            _sparse_curvatures(
                bounds[low : high + 1], others, counts, rows, first + low, self.tiny, gram[low:high]
            )

        in_parts(work, self.data.n_stored)
        return gram, _totals(factors, axis)

    def divergence(self, factors: Factors) -> float:
        logs = np.log(self.data.model_values(factors) + self.tiny)
        fit = inner(self.data.values, logs)  # BLAS's threads would spin on, in the way of ours
        return float(self.constant + np.sum(_totals(factors, -1)) - fit)


class _ChunkedDivergence(Divergence):
    """Each chunk is its own small problem, with the whole's mean."""

    def __init__(
        self, data: ChunkedData | ChunkedGaps, beta: int, mean: float, precise: bool
    ) -> None:
        super().__init__(data, beta, mean)
        self.chunks = data.chunks
        self.of = partial(_of_chunk, isinstance(data, MaskedData), beta, mean, precise)

    def derivatives(self, factors: Factors, axis: int) -> tuple[Array, Array]:
        return by_positions(self.chunks, partial(_chunk_derivatives, self.of), factors, axis)

    def divergence(self, factors: Factors) -> float:
        return float(by_factors(self.chunks, _chunk_divergence, factors, self.of))


def _of_chunk(gaps: bool, beta: int, mean: float, precise: bool, block: Any) -> Divergence:
    data = with_gaps(block) if gaps else held(block if beta else dense(block))
    return divergence_of(data, beta, mean, precise)


def _chunk_derivatives(of: Any, block: Any, factors: Factors, axis: int) -> tuple[Array, Array]:
    gram, down = of(block).derivatives(factors, axis)
    return gram, np.broadcast_to(down, factors[axis].shape)


def _chunk_divergence(block: Any, factors: Factors, of: Any) -> float:
    return float(of(block).divergence(factors))


@compiled
def _curvatures(x: Array, model: Array, tiny: float, beta: int) -> None:
    """Overwrite the model with ``x / model^(3 - beta)``."""
    for i in range(len(x)):
        value = model[i] + tiny
        model[i] = x[i] / (value * value if beta else value * value * value)


@compiled
def inner(first: Array, second: Array) -> float:
    """The inner product of two arrays, added up in double precision."""
    a, b, total = first.ravel(), second.ravel(), 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * np.float64(b[i])
    return total


@compiled
def _sparse_curvatures(
    bounds: Array, others: Array, counts: Array, rows: Array, first: int, tiny: float, grams: Array
) -> None:
    """A slice's cells are gathered a chunk at a time, so that the sums run along memory."""
    rank = rows.shape[1]
    z, weights = np.zeros((rank + 3, _CHUNK)), np.empty(_CHUNK)
    for i in range(len(grams)):
        for start in range(bounds[i], bounds[i + 1], _CHUNK):
            width = min(_CHUNK, bounds[i + 1] - start)
            for j in range(width):
                at = others[0, start + j]
                for r in range(rank):
                    z[r, j] = rows[at, r]
                for axis in range(1, len(others)):
                    at = others[axis, start + j]
                    for r in range(rank):
                        z[r, j] *= rows[at, r]
                weights[j] = tiny
            for r in range(rank):
                own, row = rows[first + i, r], z[r]
                for j in range(width):
                    weights[j] += own * row[j]
            given = counts[start : start + width]
            for j in range(width):
                weights[j] = given[j] / (weights[j] * weights[j])
            for r in range(rank):
                row = z[r]
                for s in range(0, r + 1, 4):
                    za, zb, zc, zd = z[s], z[s + 1], z[s + 2], z[s + 3]
                    a = b = c = d = 0.0
                    for j in range(width):
                        value = row[j] * weights[j]
                        a, b = a + value * za[j], b + value * zb[j]
                        c, d = c + value * zc[j], d + value * zd[j]
                    for k, total in enumerate((a, b, c, d)):
                        if s + k <= r:
                            grams[i, r, s + k] += total
        for r in range(rank):
            for s in range(r):
                grams[i, s, r] = grams[i, r, s]


@compiled
def _newton(grams: Array, down: Array, current: Array, beta: int, scale: float, rhs: Array) -> None:
    """Turn `Divergence.derivatives` into equations, in place.

    A slice with fewer counts than components has flat directions, which a faint damping closes.
    """
    rank, length = current.shape
    for i in range(length):
        total = 1e-300
        for r in range(rank):
            total += down[r, i] * current[r, i]
        for r in range(rank):
            up = 0.0
            for s in range(rank):
                up += grams[i, r, s] * current[s, i]
                grams[i, r, s] *= (2 - beta) * scale
            damping = min(1e-4 * down[r, i] * (down[r, i] / total), 1e100)
            grams[i, r, r] += damping * scale
            rhs[r, i] = ((3 - beta) * up - down[r, i] + damping * current[r, i]) * scale
