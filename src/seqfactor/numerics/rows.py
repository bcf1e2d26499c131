"""Categorical rows: the cells of a tensor that is too large to store, each with a count."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.numerics.products import Array

MISSING = -1


def is_whole(values: Array) -> bool:
    """Whether these could be counts. Beyond 2^53, every float is a whole number."""
    parts = () if values.dtype.kind in "biu" else (values.flat[:1000], values)
    return all((part == np.round(part)).all() and part.max(initial=0) < 2**53 for part in parts)


@dataclass(frozen=True, eq=False)
class Rows:
    """``codes`` has a row of positions for each axis, and a column for each of the user's rows."""

    codes: Array
    counts: Array
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def is_counts(self) -> bool:
        return is_whole(self.counts)

    @property
    def n_samples(self) -> float:
        """Counts are repeats of a row. Smaller weights, or vast ones, say only their ratios."""
        listed = float(np.count_nonzero(self.counts))
        return self.total if listed < self.total < 2**53 else listed

    @cached_property
    def incomplete(self) -> Array:
        """For each axis, whether an entry is missing."""
        return self.codes.min(axis=1, initial=0) == MISSING

    @cached_property
    def log_sizes(self) -> Array:
        """For each row, the logarithm of the number of cells that its observed axes span."""
        logs = np.log(self.shape)
        sizes = np.full(len(self), logs.sum())
        for axis in np.flatnonzero(self.incomplete):
            sizes -= logs[axis] * (self.codes[axis] < 0)
        return sizes

    def take(self, chosen: Any) -> Rows:
        places = np.arange(len(self))[chosen]
        return Rows(self.codes.take(places, axis=1), self.counts[places], self.shape)

    def recounted(self, counts: Array) -> Rows:
        """The rows with other counts, less those that have none."""
        rows = Rows(self.codes, counts.astype(np.float64), self.shape)
        return rows if counts.all() else rows.take(counts > 0)

    def distinct(self) -> Rows:
        """Each row once, with the sum of its counts."""
        keys, reach = np.zeros(len(self), np.int64), 1
        for column, length in zip(self.codes, self.shape):
            if reach * (length + 1) >= 2**62:
                keys, kinds = pd.factorize(keys)
                if (reach := len(kinds)) == len(self):
                    return self.recounted(self.counts)
            keys *= length + 1
            keys += column
            reach *= length + 1
        keys, kinds = pd.factorize(keys)
        if len(kinds) == len(self):
            return self.recounted(self.counts)
        members = np.empty(len(kinds), np.int64)
        members[keys] = np.arange(len(self))
        return self.take(members).recounted(np.bincount(keys, self.counts))

    @cached_property
    def packed(self) -> tuple[Array, Array, Array, int]:
        """Runs of axes as one: each row's entry in a list of all runs' combinations of levels.

        Also each axis's levels (with a last one for gaps, if it has any), each run's first axis,
        and the list's length. Longer runs pay for their combinations only with more rows.
        """
        sizes, firsts, reach = np.array(self.shape) + self.incomplete, [0], 1
        for axis, size in enumerate(sizes.tolist()):
            if axis and reach * size > min(len(self) // 24, 1024):
                firsts, reach = [*firsts, axis], 1
            reach *= size
        firsts.append(len(sizes))
        packed, top = np.empty((len(firsts) - 1, len(self)), np.uint32), 0
        for entries, begin, end in zip(packed, firsts, firsts[1:]):
            entries[:] = top + self._cells(range(end - 1, begin - 1, -1), np.int32)
            top += int(sizes[begin:end].prod())
        return np.ascontiguousarray(packed.T), sizes, np.array(firsts), top

    def _cells(self, scope: Iterable[int], dtype: type = np.int64) -> Array:
        """Each row's flat position over some axes."""
        cells: Array = np.zeros(len(self), dtype)
        for axis in scope:
            cells *= (size := self.shape[axis] + int(self.incomplete[axis]))
            cells += self.codes[axis]
            if self.incomplete[axis]:
                cells += (self.codes[axis] < 0) * dtype(size)
        return cells

    def counts_over(self, scope: tuple[int, ...]) -> Array:
        """The entries of a `marginal` in no order, and without its zeros if it would be large."""
        if prod(self.shape[axis] for axis in scope) <= 4 * len(self):
            return self.marginal(scope).ravel()
        own = Rows(self.codes[list(scope)], self.counts, tuple(self.shape[d] for d in scope))
        return own.take((own.codes >= 0).all(axis=0)).distinct().counts

    def marginal(self, scope: tuple[int, ...]) -> Array:
        """The counts over some axes, of the rows that are observed on all of them."""
        sizes = [self.shape[axis] + int(self.incomplete[axis]) for axis in scope]
        table = np.bincount(self._cells(scope), self.counts, prod(sizes)).reshape(sizes)
        return np.asarray(table[tuple(slice(self.shape[axis]) for axis in scope)])
