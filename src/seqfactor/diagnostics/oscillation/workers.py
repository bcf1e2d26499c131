"""Slabs that stay with Dask's workers, who exchange the data once to make them."""

import warnings
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from seqfactor.diagnostics.oscillation.disk import slab_width, unfolded
from seqfactor.diagnostics.oscillation.slabs import Apart, Work
from seqfactor.numerics.chunks import Ledger, Where
from seqfactor.numerics.cluster import _WORTH, DaskChunks, _client, _constant
from seqfactor.numerics.products import Array

_META = np.empty((0, 0))


def can_hold(chunks: DaskChunks) -> bool:
    """Without a cluster the workers are threads, and their few copies count against the budget."""
    return _client() is not None or 6 * 8 * prod(chunks.shape) < chunks.ledger.memory


def _applied(slab: Array, job: tuple[Work, tuple]) -> Array:
    """NumPy is slow on short rows, so a slab of a few columns lies column by column."""
    slab = job[0](slab, *job[1])
    return np.asfortranarray(slab) if slab.shape[1] < 32 else slab


def _run(span: slice, slab: Array, where: Where) -> Array:
    return slab[span]


class OnWorkers(Apart):
    @classmethod
    def _kept(cls, array: Any, ledger: Ledger) -> OnWorkers:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return cls(DaskChunks(array.persist(), ledger, 1), array.shape[0])

    @classmethod
    def copy(cls, chunks: DaskChunks, axis: int) -> OnWorkers:
        """The data unfolded along ``axis``."""
        height, across, blocks = chunks.shape[axis], int(chunks.axis != axis), []
        for span, task in zip(chunks.spans, chunks.tasks(unfolded, axis, chunks.axis)):
            sizes = list(chunks.shape)
            sizes[chunks.axis] = span.stop - span.start
            shape = sizes[axis], prod(sizes) // sizes[axis]
            blocks.append(da.from_delayed(task, shape, meta=_META))
        array = da.concatenate(blocks, across)
        # At least as many slabs as chunks, to keep as many workers busy.
        width = -(-array.shape[1] // len(blocks))
        width = min(width, max(4 * slab_width(height, chunks.ledger.memory), _WORTH // height))
        return cls._kept(array.rechunk((-1, width)), replace(chunks.ledger, height=None))

    def mapped(self, work: Work, height: int, *shared: Any, spend: bool = False) -> OnWorkers:
        array = self.chunks.source
        sizes = (height,), array.chunks[1]
        array = array.map_blocks(_applied, _constant((work, shared)), chunks=sizes, meta=_META)
        return self._kept(array, self.chunks.ledger)

    def run(self, span: slice) -> OnWorkers:
        return OnWorkers(self.chunks.through(partial(_run, span)), len(range(self.shape[0])[span]))
