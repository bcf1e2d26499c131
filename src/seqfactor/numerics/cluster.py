"""Chunks that lie with Dask's workers. Work runs on whichever client, or scheduler, is active."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import batched, pairwise
from math import prod
from typing import Any, Self

import dask
import dask.array
import numpy as np
import scipy.sparse
from dask.sizeof import sizeof

from seqfactor.numerics.chunks import Chunks, Ledger, Where, added, read, stacked, worked
from seqfactor.numerics.products import Array

_WORTH = 2**22  # cells in a chunk
_FAN = 8  # results that one task joins. The tree is fixed, so the sum is the same on any cluster


def _client() -> Any:
    try:
        from distributed import default_client

        return default_client()
    except ImportError, ValueError:
        return None


def _threads() -> int:
    return max(sum(client.nthreads().values()), 1) if (client := _client()) else os.cpu_count() or 1


def _constant(value: Any) -> Any:
    """Part of the graph, which the scheduler keeps. What is scattered would die with its worker."""
    return dask.delayed(value, traverse=False)


def _task(pieces: list[Any], axis: int, where: Where, steps: Any, job: Any, *own: Any) -> Any:
    block = stacked([read(piece, (slice(None),) * piece.ndim) for piece in pieces], axis)
    return worked(block, where, steps, job[0], *own, *job[1])


def _cut(block: Any, axis: int, start: int, stop: int) -> Any:
    return block[(slice(None),) * axis + (slice(start, stop),)]


def _as_it_is(block: Any) -> Any:
    return block


def _joined(join: Any, *results: Any) -> Any:
    return reduce(join, results)


class _Source:
    """Anything that takes slices, with what Dask asks of an array."""

    def __init__(self, source: Any) -> None:
        self.source, self.shape, self.dtype = source, tuple(source.shape), source.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, where: Where) -> Any:
        block = read(self.source, where)
        return block.copy() if isinstance(block, np.ndarray) else block  # not a view of a file


@dataclass(frozen=True, eq=False)
class DaskChunks(Chunks):
    """The source is a Dask array. ``placed`` holds its blocks for each axis of cutting."""

    placed: dict[int, tuple[Array, list[Any], Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, array: Any, ledger: Ledger) -> Self:
        axis = int(np.argmax(array.numblocks))
        sparse = scipy.sparse.issparse(array._meta)
        return cls(array, ledger, axis, 0.1 if sparse else None)

    @classmethod
    def like(cls, chunks: Chunks) -> Self:
        """Chunks that the workers read for themselves, or are sent if they are in memory."""
        source, axis, density = chunks.source, chunks.stored_axis, chunks.density
        height = min(chunks.spans[0].stop, -(-source.shape[axis] // _threads()))
        sizes = tuple(height if d == axis else -1 for d in range(len(source.shape)))
        meta = np.empty((0,) * len(sizes), source.dtype)
        meta = meta if density is None else scipy.sparse.csr_array(meta)
        array = dask.array.from_array(_Source(source), sizes, name=False, meta=meta, asarray=False)
        return cls(array, chunks.ledger, axis, density, chunks.steps, pinned=chunks.pinned)

    def _as_source(self) -> Any:
        blocks, shape = [], list(self.shape)
        for span, task in zip(self.spans, self.tasks(_as_it_is)):
            shape[self.axis] = span.stop - span.start
            blocks.append(dask.array.from_delayed(task, tuple(shape), float))
        return dask.array.concatenate(blocks, self.axis)

    def _blocks(self) -> tuple[Array, list[Any]]:
        """The edges of the chunks, and their tasks. They stay on the workers if they fit."""
        if (axis := self.stored_axis) not in self.placed:
            array = self.source
            length, cells = array.shape[axis], max(array.size // array.shape[axis], 1)
            own = max(prod(array.chunksize) // cells, 1)
            # A task costs milliseconds, so small chunks are joined while all threads keep busy.
            least = min(_WORTH // cells, length // (2 * _threads()))
            if (
                self.ledger.height
                or prod(array.numblocks) > array.numblocks[axis]
                or 2 * own <= least
            ):
                height = self.ledger.height or max(least // own, 1) * own
                array = array.rechunk(dict.fromkeys(range(array.ndim), -1) | {axis: height})
            if (client := _client()) is not None:
                workers = client.scheduler_info(-1)["workers"].values()
                room = sum(worker["memory_limit"] or np.inf for worker in workers)
                if array.nbytes * (self.density or 1) * (1 + len(self.placed)) < 0.5 * room:
                    array = array.persist()
            edges = np.cumsum([0, *array.chunks[axis]])
            # The workers hold the blocks only for as long as the array is held here.
            self.placed[axis] = edges, list(array.to_delayed().ravel()), array
        return self.placed[axis][:2]

    def _all_spans(self) -> tuple[slice, ...]:
        return tuple(slice(a, b) for a, b in pairwise(self._blocks()[0].tolist()) if b > a)

    def _pieces(self, span: slice) -> list[Any]:
        """The blocks that make up a run. Each is cut where it lies."""
        edges, blocks = self._blocks()
        first, last = np.searchsorted(edges, [span.start, span.stop - 1], "right") - 1
        found = []
        for k in range(first, last + 1):
            start, stop = max(span.start, edges[k]), min(span.stop, edges[k + 1])
            if stop - start == edges[k + 1] - edges[k]:
                found.append(blocks[k])
            else:
                cut = self.stored_axis, int(start - edges[k]), int(stop - edges[k])
                found.append(dask.delayed(_cut)(blocks[k], *cut))
        return found

    def fold(
        self,
        work: Callable[..., Any],
        *shared: Any,
        sliced: Sequence[Array] = (),
        before: int = 0,
        join: Callable[[Any, Any], Any] = added,
    ) -> Any:
        self._count_pass()
        steps, job, tasks = _constant(self.steps), _constant((work, shared)), []
        for span in self.spans:
            where = self._where(span, before)
            own = (np.ascontiguousarray(part[..., span]) for part in sliced)
            pieces = self._pieces(where[self.stored_axis])
            tasks.append(dask.delayed(_task)(pieces, self.stored_axis, where, steps, job, *own))
        while len(tasks) > 1:
            groups = batched(tasks, _FAN, strict=False)
            tasks = [dask.delayed(_joined)(join, *group) for group in groups]
        with self.ledger.watch(1) as progress, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            result = tasks[0].compute(optimize_graph=False)
            if progress is not None:
                progress.advance()
        self.ledger.sent += sizeof([*shared, *sliced, result])
        return result

    def tasks(self, work: Callable[..., Any], *shared: Any) -> list[Any]:
        """`each`, but delayed, so that the results can stay with the workers."""
        self._count_pass()
        steps, job, axis = _constant(self.steps), _constant((work, shared)), self.stored_axis
        task = dask.delayed(_task)
        return [task(self._pieces(s), axis, self._where(s), steps, job) for s in self.spans]

    def fetch(self, span: slice) -> Any:
        return replace(self, chosen=(span,)).each(_as_it_is)[0]
