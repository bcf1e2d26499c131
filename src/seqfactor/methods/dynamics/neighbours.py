"""The pairs of neighbouring snapshots, in their leading directions: all that `DMD` solves with."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seqfactor.numerics.eigen import whitener
from seqfactor.numerics.moments import pieces_of
from seqfactor.numerics.products import Array, centre
from seqfactor.numerics.scatter import Scatter
from seqfactor.numerics.stacks import Stacks
from seqfactor.numerics.svd import leading_eigenpairs, leading_rows, rows_across_gap
from seqfactor.numerics.tracks import beside, fetched


class Leading(NamedTuple):
    """Orthonormal combinations of the pairs, whose weights have these ``sums``; and the means."""

    before: Array
    after: Array
    sums: Array
    start: Array
    end: Array

    def about_mean(self, count: float) -> tuple[Array, Array]:
        """The mean of ``[after, before]``, and the pairs about it, within these combinations."""
        mean, sums = np.r_[self.end, self.start], self.sums
        white = whitener(np.eye(len(sums)) - np.outer(sums, sums.conj() / count), 0.0)
        white = white[:, np.abs(white).max(axis=0) < 1e5]  # a constant is no direction
        return mean, white.conj().T @ (np.hstack([self.after, self.before]) - np.outer(sums, mean))


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Pairs:
    """The ``before`` and ``after`` of ``count`` pairs, or fewer rows with the same products."""

    def __init__(self, before: Array, after: Array, count: float) -> None:
        self.before, self.after, self.count = before, after, count

    @classmethod
    def among(cls, tables: list[Array]) -> Pairs:
        pieces = [piece for table in tables for piece in pieces_of(table)]
        before, after = _joined([x[:-1] for x in pieces]), _joined([x[1:] for x in pieces])
        return cls(before, after, len(before))

    @classmethod
    def within(cls, scatter: Scatter, earlier: Array, later: Array) -> Pairs:
        """From stacks that hold both rows of a pair, at these of their lags."""
        rows = scatter.about(0.0).reshape(-1, *scatter.mean.shape)
        before, after = (rows[:, lags].reshape(len(rows), -1) for lags in (earlier, later))
        pairs, means = cls(before, after, scatter.count), scatter.mean
        pairs.centred = before[:-1], after[:-1], means[earlier].ravel(), means[later].ravel()
        return pairs

    @cached_property
    def centred(self) -> tuple[Array, Array, Array, Array]:
        """Both about their means, and those."""
        before, after = self.before.copy("K"), self.after.copy("K")
        return before, after, centre(before), centre(after)

    def leading(self, rank: int, centred: bool, total: bool) -> Leading:
        """By the singular vectors of the earlier rows, or with ``total`` of both."""
        before, after = self.centred[:2] if centred else (self.before, self.after)
        source, rank = np.hstack([before, after]) if total else before, min(rank, *before.shape)
        if (times := rows_across_gap(source, rank)) is None:
            times = leading_rows(source, rank)
        weights = times.conj()
        if centred:
            return Leading(weights @ before, weights @ after, np.zeros(rank), *self.centred[2:])
        weights = np.vstack([weights, np.full(len(before), 1 / len(before))])
        before, after = weights @ before, weights @ after
        return Leading(before[:-1], after[:-1], weights[:-1].sum(axis=1), before[-1], after[-1])


class TooFaintError(ArithmeticError):
    """A wanted direction is lost in the rounding of squared products."""


def _there_and_back(rows: Any, times: Array, vectors: Array, level: Array) -> Array:
    """The rows weighed by their scores, with the sums of those as a last column."""
    scores = beside(rows, vectors) @ rows.T - beside(rows, level[:, None])
    return np.c_[fetched(scores @ rows), fetched(scores @ beside(rows, np.ones(len(times))))]


@dataclass(frozen=True, eq=False)
class PairsApart:
    """Pairs in ``stacks`` too long and too wide for a square matrix. Each product is a pass."""

    stacks: Stacks
    count: float
    mean: Array
    earlier: Array
    later: Array

    def leading(self, rank: int, centred: bool, total: bool) -> Leading:
        sides, size = [self.earlier, self.later], self.mean.shape[1]
        source, level = np.concatenate(sides[: 1 + total]), self.mean * centred

        def products(vectors: Array) -> tuple[Array, Array]:
            full = np.zeros((len(vectors), *level.shape))
            np.add.at(full.swapaxes(0, 1), source, np.split(vectors, len(source), axis=1))
            full = full.reshape(len(vectors), -1)
            found = self.stacks.fold(_there_and_back, full, full @ level.ravel())
            rows, sums = found[:, :-1].reshape(-1, *level.shape), found[:, -1]
            return rows - sums[:, None, None] * level, sums

        def times(vectors: Array) -> Array:
            return products(vectors)[0][:, source].reshape(vectors.shape)

        rng = np.random.default_rng(0)
        values, vectors = leading_eigenpairs(times, len(source) * size, rank, rng)
        if not values[-1] > 1e-9 * values[0]:
            raise TooFaintError
        rows, sums = products(vectors / np.sqrt(values[:, None]))
        before, after = (rows[:, side].reshape(len(rows), -1) for side in sides)
        return Leading(before, after, sums, *(self.mean[side].ravel() for side in sides))
