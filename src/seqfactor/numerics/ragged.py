"""Series of any lengths, stored end to end."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqfactor.numerics.products import Array


@dataclass(frozen=True, eq=False)
class Ragged:
    """``values`` is float64 and C-contiguous: every series's steps in turn, by channels."""

    values: Array
    lengths: Array

    @classmethod
    def of_rows(cls, rows: Array) -> Ragged:
        """From series x steps, or series x steps x channels."""
        values = np.ascontiguousarray(rows, np.float64).reshape(len(rows) * rows.shape[1], -1)
        return cls(values, np.full(len(rows), rows.shape[1]))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    def series(self, number: int) -> Array:
        return self.values[self.starts[number] :][: self.lengths[number]]

    def take(self, numbers: Array) -> Ragged:
        lengths = self.lengths[numbers]
        moves = np.repeat(self.starts[numbers] - lengths.cumsum() + lengths, lengths)
        return Ragged(self.values[moves + np.arange(len(moves))], lengths)

    def padded(self) -> Array:
        """Series x channels x steps, with zeros after the short ones."""
        inside = np.arange(self.lengths.max()) < self.lengths[:, None]
        if inside.all():
            return self.values.reshape(*inside.shape, -1).swapaxes(1, 2)
        block = np.zeros((*inside.shape, self.values.shape[1]))
        block[inside] = self.values
        return block.swapaxes(1, 2)

    def reduced(self, function: Any, values: Array) -> Array:
        """A ufunc's result over each series's rows of ``values``."""
        return function.reduceat(values, self.starts)

    def spread(self, values: Array) -> Array:
        """One row per series, repeated for each of its steps."""
        return np.repeat(values, self.lengths, axis=0)

    def constant(self) -> Array:
        """Series x channels: whether it varies by no more than rounding."""
        high, low = (self.reduced(f, self.values) for f in (np.maximum, np.minimum))
        return high / 2 - low / 2 <= 2 * np.spacing(np.abs(high))

    def standardized(self) -> Ragged:
        """Each channel of each series with mean 0 and variance 1; or zeros, if it is constant."""
        values = self.values - self.spread(self.values[self.starts])
        sizes = self.reduced(np.maximum, np.abs(values))
        values /= self.spread(np.where(self.constant(), np.inf, sizes))
        values -= self.spread(self.reduced(np.add, values) / self.lengths[:, None])
        spreads = np.sqrt(self.reduced(np.add, values**2) / self.lengths[:, None])
        values /= self.spread(np.where(spreads > 0, spreads, 1.0))
        return Ragged(values, self.lengths)

    def normalised(self) -> Ragged:
        """Each series with a sum of squares of 1 over all its channels, unless it is zero."""
        sizes = self.reduced(np.maximum, np.abs(self.values)).max(axis=1, keepdims=True)
        values = self.values / self.spread(np.where(sizes > 0, sizes, 1.0))
        squares = self.reduced(np.add, values**2).sum(axis=1, keepdims=True)
        values /= self.spread(np.sqrt(squares.clip(1)))
        return Ragged(values, self.lengths)
