"""Categorical rows: the cells of a tensor that is too large to store, each with a count."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from seqfactor.numerics.products import Array

MISSING = -1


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
        return bool((self.counts == np.round(self.counts)).all())

    @property
    def n_samples(self) -> float:
        """Whole numbers count observations. Other weights say nothing of their number."""
        return self.total if self.is_counts else float(np.count_nonzero(self.counts))

    @cached_property
    def incomplete(self) -> Array:
        """For each axis, whether an entry is missing."""
        return self.codes.min(axis=1, initial=0) == MISSING

    def take(self, chosen: Array | slice) -> "Rows":
        return Rows(np.ascontiguousarray(self.codes[:, chosen]), self.counts[chosen], self.shape)

    def recounted(self, counts: Array) -> "Rows":
        """The rows with other counts, less those that have none."""
        rows = Rows(self.codes, counts.astype(np.float64), self.shape)
        return rows if counts.all() else rows.take(counts > 0)

    def distinct(self) -> "Rows":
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

    def marginal(self, scope: tuple[int, ...]) -> Array:
        """The counts over some axes, of the rows that are observed on all of them."""
        sizes = [self.shape[axis] + int(self.incomplete[axis]) for axis in scope]
        cells = np.zeros(len(self), np.int64)
        for axis, size in zip(scope, sizes):
            cells *= size
            cells += self.codes[axis] % size if self.incomplete[axis] else self.codes[axis]
        table = np.bincount(cells, self.counts, prod(sizes)).reshape(sizes)
        return table[(*(slice(self.shape[axis]) for axis in scope), ...)]
