"""An array that is read a chunk at a time, as often as needed.

Work goes to the chunks, and only its small results come back. `cluster` sends it to Dask workers.
"""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from typing import Any, Self

import numpy as np
import scipy.sparse

from seqfactor.numerics.products import Array

type Where = tuple[slice, ...]
type Step = Callable[[Any, Where], Any]
_CHUNK = 2**25  # bytes, beyond which a larger chunk gains nothing


@dataclass
class Ledger:
    """What all views of one array share: its memory budget, and a count of what they have cost.

    ``watch(total)`` gives a context whose value can ``advance``. ``before_load(bytes)`` may refuse.
    """

    memory: int = 2**30
    height: int | None = None  # of a chunk, if the user has set it
    watch: Callable[[int], AbstractContextManager[Any]] = lambda total: nullcontext()
    before_load: Callable[[float], None] = lambda size: None
    passes: float = 0.0
    sent: int = 0  # bytes to and from workers


def added(first: Any, second: Any) -> Any:
    """The sum of two results, or of each pair of their parts."""
    return tuple(map(added, first, second)) if type(first) is tuple else first + second


def dense(block: Any) -> Array:
    return block.toarray() if scipy.sparse.issparse(block) else block


def stacked(blocks: Sequence[Any], axis: int) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if scipy.sparse.issparse(blocks[0]):
        return (scipy.sparse.hstack if axis else scipy.sparse.vstack)(blocks, "csr")
    return np.concatenate(blocks, axis)


def unmasked(block: Any) -> Any:
    """A masked array with NaN under its mask, or anything else as it is."""
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
    return block


def read(source: Any, where: Where) -> Any:
    block = unmasked(source[where])
    if not scipy.sparse.issparse(block):
        return np.asarray(block)
    block = scipy.sparse.csr_array(block)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def _turned(block: Any, where: Where) -> Any:
    return block.T


def worked(block: Any, where: Where, steps: Sequence[Step], work: Any, *arguments: Any) -> Any:
    """``work`` on a chunk as it is stored, once the ``steps`` have made it that of a view."""
    for step in steps:
        block, where = step(block, where), where[::-1] if step is _turned else where
    return work(block, *arguments)


def _forget(source: Any) -> None:
    """Give back the pages of a memory map, which would else count as the process's own."""
    source = getattr(source, "array", source)
    if isinstance(source, np.memmap) and source.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(source, np.ndarray):
            source = source.base
        if isinstance(source, mmap.mmap):  # a copy of a map keeps its class
            source.madvise(mmap.MADV_DONTNEED)


def runs(length: int, height: int) -> tuple[slice, ...]:
    return tuple(slice(start, min(start + height, length)) for start in range(0, length, height))


@dataclass(frozen=True, eq=False)
class Chunks:
    """A view of ``source``, which is anything with a shape that takes slices.

    A chunk is a run of positions along ``axis``, with all of the other axes: a NumPy array of the
    stored type, or a SciPy sparse array. Treat it as read-only.
    """

    source: Any
    ledger: Ledger = field(default_factory=Ledger)
    stored_axis: int = 0
    density: float | None = None  # the share of the cells that are stored, if the source is sparse
    steps: tuple[Step, ...] = ()
    chosen: tuple[slice, ...] | None = None
    pinned: bool = False  # whether a step is right only for chunks along this axis

    @property
    def _is_turned(self) -> bool:
        return self.steps.count(_turned) % 2 == 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.source.shape))[:: -1 if self._is_turned else 1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.source.dtype)

    @property
    def axis(self) -> int:
        return len(self.shape) - 1 - self.stored_axis if self._is_turned else self.stored_axis

    @property
    def spans(self) -> tuple[slice, ...]:
        return self._all_spans() if self.chosen is None else self.chosen

    def _all_spans(self) -> tuple[slice, ...]:
        length = self.shape[self.axis]
        size = (
            prod(self.shape) // length * (8 if self.density is None else 16 * self.density + 0.01)
        )
        height = max(int(min(self.ledger.memory / 12, _CHUNK) / size), 1)
        if isinstance(self.source, _Across):  # each costs a pass, so they are as large as can be
            height = max(int(self.ledger.memory / 4 / size), 1)
        own = getattr(self.source, "chunks", None)  # HDF5 and Zarr unpack these whole
        if isinstance(own, tuple) and own[self.stored_axis] * size < self.ledger.memory / 4:
            height = max(height // own[self.stored_axis], 1) * own[self.stored_axis]
        return runs(length, self.ledger.height or height)

    def through(self, step: Step, fills: bool = False, pins: bool = False) -> Self:
        """A view whose chunks are ``step(chunk, its slices)``, of the same shape.

        A step that ``fills`` a sparse chunk needs as small a one as dense data do. One that
        needs all of the other axes ``pins`` the cut.
        """
        density, pinned = None if fills else self.density, self.pinned or pins
        return replace(self, steps=(*self.steps, step), density=density, pinned=pinned)

    @property
    def T(self) -> Self:
        return self.through(_turned)

    def along(self, axis: int) -> Self:
        """The same array, cut along another axis. If sparse or pinned, a chunk costs a pass."""
        if axis == self.axis:
            return self
        # AnnData would load a whole sparse matrix to slice it across its compressed axis.
        if self.pinned or (hasattr(self.source, "group") and hasattr(self.source, "format")):
            return type(self)(self._as_source(), self.ledger, axis, self.density)
        stored = len(self.shape) - 1 - axis if self._is_turned else axis
        return replace(self, stored_axis=stored, chosen=None)

    def _as_source(self) -> Any:
        return _Across(self, self.shape, self.dtype)

    def only(self, spans: Sequence[slice]) -> Self:
        """A view that visits only these runs along the axis."""
        edges = np.array([span.start for span in self._all_spans()])
        parts: list[slice] = []
        for span in spans:
            cuts = [
                span.start,
                *edges[(edges > span.start) & (edges < span.stop)].tolist(),
                span.stop,
            ]
            parts += map(slice, cuts[:-1], cuts[1:])
        return replace(self, chosen=tuple(parts))

    def _where(self, span: slice, before: int = 0) -> Where:
        where = [slice(0, int(length)) for length in self.source.shape]
        where[self.stored_axis] = slice(max(span.start - before, 0), span.stop)
        return tuple(where)

    def _count_pass(self) -> None:
        self.ledger.passes += (
            sum(span.stop - span.start for span in self.spans) / self.shape[self.axis]
        )

    def _results(self, work: Any, shared: tuple, sliced: Sequence[Array], before: int) -> Iterator:
        self._count_pass()
        for span in self.spans:
            where, own = self._where(span, before), (part[..., span] for part in sliced)
            yield worked(read(self.source, where), where, self.steps, work, *own, *shared)
            if self.source.dtype.itemsize * prod(self.shape) > self.ledger.memory:
                _forget(self.source)

    def fold(
        self,
        work: Callable[..., Any],
        *shared: Any,
        sliced: Sequence[Array] = (),
        before: int = 0,
        join: Callable[[Any, Any], Any] = added,
    ) -> Any:
        """``work(chunk, *sliced parts, *shared)`` for each chunk, joined in their order.

        The last axis of each ``sliced`` array runs along the chunks. A chunk comes after up to
        ``before`` positions of the one before it. Workers must be able to import both functions.
        """
        with self.ledger.watch(len(self.spans)) as progress:

            def watched(result: Any) -> Any:
                if progress is not None:
                    progress.advance()
                return result

            return reduce(join, map(watched, self._results(work, shared, sliced, before)))

    def each(self, work: Callable[..., Any], *shared: Any, **options: Any) -> list[Any]:
        """`fold`, but with every chunk's result."""
        return self.fold(_Listed(work), *shared, **options)

    def fetch(self, span: slice) -> Any:
        """These positions along the axis, in this process."""
        where = self._where(span)
        return worked(read(self.source, where), where, self.steps, lambda block: block)

    def load(self) -> Any:
        """The whole array in memory, sparse if it is stored so."""
        return self.fetch(slice(0, self.shape[self.axis]))


@dataclass(frozen=True)
class _Across:
    """A view as a source. Any slice of it is pieced together from the view's own chunks."""

    view: Chunks
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, where: Where) -> Any:
        axis = self.view.axis
        rest = (*where[:axis], slice(None), *where[axis + 1 :])
        return stacked(self.view.only([where[axis]]).each(lambda b: b[rest].copy()), axis)


@dataclass(frozen=True)
class _Listed:
    work: Callable[..., Any]

    def __call__(self, *arguments: Any) -> list[Any]:
        return [self.work(*arguments)]
