"""Sequences as the one array that a Hankel operator takes: channels first, runs end to end."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Annotated, Any

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.parameters import POSITIVE_INT, one_or_many, optional
from seqfactor.numerics.hankel import Shape
from seqfactor.numerics.products import Array

Window = Annotated[Any, one_or_many(optional(POSITIVE_INT))]
Track = tuple[int, int, int]  # a channel, and where a run of it starts and stops


def window_for(asked: Any, shape: Shape, defaults: Shape) -> Shape:
    """A size for each axis. One number is for the first, and None stands for the default."""
    sizes = list(asked) if np.ndim(asked) else [asked]
    sizes += [1] * (len(shape) - len(sizes))
    if any(size != 1 for size in sizes[len(shape) :]):
        raise InputError(f"window={asked!r} has more entries than the data have axes: {shape}.")
    sizes = [int(size or default) for size, default in zip(sizes, defaults)]
    if any(size > length for size, length in zip(sizes, shape)):
        raise InputError(
            f"window={asked!r} is longer than the data: the shortest sequence has the shape "
            f"{shape} (n_samples = {shape[0]}). Give a smaller window."
        )
    return tuple(sizes)


@dataclass
class Layout:
    """The first axis is always embedded. Another is if its window exceeds 1, or is channels."""

    lengths: list[int]
    others: Shape
    sizes: Shape  # the window along every axis

    @cached_property
    def _axes(self) -> list[int]:
        return sorted(range(len(self.sizes)), key=lambda d: d == 0 or self.sizes[d] > 1)

    @cached_property
    def window(self) -> Shape:
        return (self.sizes[0], *(size for size in self.sizes[1:] if size > 1))

    @cached_property
    def edges(self) -> list[int]:
        return np.cumsum([0, *self.lengths]).tolist()

    def pack(self, sequences: list[Array]) -> Array:
        joined = sequences[0] if len(sequences) == 1 else np.concatenate(sequences)
        moved = joined.reshape(-1, *self.others).transpose(self._axes)
        return np.ascontiguousarray(moved.reshape(-1, *moved.shape[-len(self.window) :]))

    def unpack(self, packed: Array) -> list[Array]:
        """Axes after those that `pack` gives stay at the end."""
        shape, more = (self.edges[-1], *self.others), packed.shape[1 + len(self.window) :]
        moved = packed.reshape(*(shape[d] for d in self._axes), *more)
        return np.split(np.moveaxis(moved, range(len(shape)), self._axes), self.edges[1:-1])

    def unbroken(self) -> Array | None:
        """Whether the window at each position lies in one sequence; None if all do."""
        if len(self.lengths) == 1:
            return None
        runs = np.repeat(np.arange(len(self.lengths)), self.lengths)
        same = runs[self.window[0] - 1 :] == runs[: len(runs) - self.window[0] + 1]
        return same.reshape(1, -1, *(1,) * (len(self.window) - 1))

    def tracks(self, outside: Array | None = None) -> list[Track]:
        """Each sequence's channels in turn, less the cells ``outside`` at their ends."""
        found = []
        for start, stop in zip(self.edges, self.edges[1:]):
            for channel in range(prod(self.others)):
                first = last = 0
                if outside is not None:
                    own = outside[channel, start:stop]
                    first, last = int(own.argmin()), int(own[::-1].argmin())
                found.append((channel, start + first, stop - last))
        return found


def time_first(window: Any, axis: int) -> Any:
    """A window for each of the user's axes, with the ordered one's moved to the front."""
    if np.ndim(window) and axis < len(window):
        return [window[axis], *window[:axis], *window[axis + 1 :]]
    return window
