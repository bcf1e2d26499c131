"""Slabs in a temporary file. Cutting the user's own file that way could read it many times over."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from seqfactor.diagnostics.oscillation.scratch import Scratch
from seqfactor.diagnostics.oscillation.slabs import LAGS, Apart, Work, lag_products
from seqfactor.numerics.chunks import Chunks, Ledger, Where, dense, runs
from seqfactor.numerics.products import Array


def slab_width(height: int, memory: int) -> int:
    """The columns that can be prepared at once, which takes several copies of them."""
    return max(int(min(memory / 24, 2**25) / (8 * height)), 1)


def unfolded(block: Any, axis: int, cut: int) -> Array:
    """A chunk with a row per time. The variables of successive chunks follow one another."""
    first = [axis] if cut == axis else [axis, cut]
    return np.moveaxis(dense(block), first, range(len(first))).reshape(block.shape[axis], -1)


def _new_file(shape: tuple[int, int], memory: int, files: ExitStack) -> Scratch:
    """Slabs of a few long columns are stored column by column, as NumPy is slow on short rows."""
    width = slab_width(shape[0], memory)
    long = min(width, shape[1]) < 32 and slab_width(shape[1], memory) >= 128
    return Scratch.create(shape, 1 if long else width, files)


def _regrouped(blocks: Iterable[Array], width: int) -> Iterator[Array]:
    """The same columns, in blocks of a multiple of ``width``, and then any rest."""
    waiting, count = [], 0
    for block in blocks:
        waiting.append(block)
        if (count := count + block.shape[1]) >= width:
            block, ready = np.hstack(waiting), count - count % width
            waiting, count = [block[:, ready:].copy()], count - ready
            yield block[:, :ready]
    if count:
        yield np.hstack(waiting)


def _visited(chunks: Chunks, work: Work, *shared: Any) -> Iterator[Array]:
    """`Chunks.each`, one result at a time."""
    with chunks.ledger.watch(len(chunks.spans)) as progress:
        for span in chunks.spans:
            yield replace(chunks, chosen=(span,)).fold(work, *shared)
            if progress is not None:
                progress.advance()


def _filled(scratch: Scratch, blocks: Iterable[Array], axis: int) -> Scratch:
    where, start = [slice(0, length) for length in scratch.shape], 0
    for block in blocks:
        where[axis] = slice(start, start := start + block.shape[axis])
        scratch[tuple(where)] = block
    return scratch


def _less_fits(fits: tuple[Array, Array], block: Array, where: Where) -> Array:
    """In place, and in parts that stay in the cache."""
    left, right, lying = fits[0][:, where[0]], fits[1][:, where[1]], block
    if not block.flags.c_contiguous:
        left, right, lying = right, left, block.T
    for part in runs(len(lying), max(2**15 // lying.shape[1], 1)):
        lying[part] -= np.dot(left[:, part].T, right)
    return block


def _own_lag_products(block: Array, places: Array) -> Array:
    return lag_products(block)[:, -len(places) :]


def _times(block: Array, probes: Array) -> Array:
    return probes @ block


class OnDisk(Apart):
    """What `less` takes away is kept as factors, the ``fits``, and subtracted on each reading."""

    def __init__(
        self,
        scratch: Scratch,
        ledger: Ledger,
        files: ExitStack,
        fits: tuple[Array, Array] | None = None,
    ) -> None:
        steps = (partial(_less_fits, fits),) if fits else ()
        super().__init__(Chunks(scratch, ledger, 1, steps=steps), scratch.shape[0])
        self.scratch, self.ledger, self.files, self.fits = scratch, ledger, files, fits
        # A slab of a few columns is smaller than what its products read and write.
        self.by_rows = scratch.width == 1 and self.shape[0] > self.shape[1]

    @classmethod
    def copy(cls, chunks: Chunks, axis: int, files: ExitStack) -> OnDisk:
        """The data unfolded along ``axis``, from one pass in the order that they are stored in."""
        ledger = replace(chunks.ledger, height=None)
        shape = chunks.shape[axis], prod(chunks.shape) // chunks.shape[axis]
        scratch = _new_file(shape, ledger.memory, files)
        blocks = _visited(chunks, unfolded, axis, chunks.axis)
        if across := chunks.axis != axis:
            blocks = _regrouped(blocks, scratch.width)
        return cls(_filled(scratch, blocks, int(across)), ledger, files)

    def mapped(self, work: Work, height: int, *shared: Any, spend: bool = False) -> OnDisk:
        if spend and height <= self.shape[0]:
            target = self.scratch.run(slice(0, height))
        else:
            target = _new_file((height, self.shape[1]), self.ledger.memory, self.files)
        width = slab_width(max(height, self.shape[0]), self.ledger.memory)
        spans = runs(self.shape[1], max(width // target.width, 1) * target.width)
        blocks = _visited(replace(self.chunks, chosen=spans), work, *shared)
        return OnDisk(_filled(target, blocks, 1), self.ledger, self.files)

    def run(self, span: slice) -> OnDisk:
        fits = self.fits and (self.fits[0][:, span], self.fits[1])
        return OnDisk(self.scratch.run(span), self.ledger, self.files, fits)

    def for_products(self) -> Chunks:
        piece = slab_width(self.shape[1], self.ledger.memory) * self.scratch.width  # per reading
        return self.chunks.along(0) if self.by_rows or piece >= 1024 else self.chunks

    def _seen_by(self, probes: Array) -> Array:
        if self.by_rows:
            return self.chunks.along(0).fold(_times, sliced=[probes])
        return np.hstack(self.chunks.each(_times, probes))

    def lag_products(self) -> Array:
        if not self.by_rows:
            return super().lag_products()
        places = np.arange(self.shape[0])
        return np.hstack(self.chunks.along(0).each(_own_lag_products, sliced=[places], before=LAGS))

    def gram(self, probes: Array | None = None) -> Array:
        if probes is None or not self.by_rows:
            return super().gram(probes)
        return (seen := self._seen_by(probes)) @ seen.T

    def less(self, shapes: Array, probes: Array) -> OnDisk:
        sizes = self._seen_by(probes)
        if self.fits:
            shapes, sizes = np.vstack([self.fits[0], shapes]), np.vstack([self.fits[1], sizes])
        return OnDisk(self.scratch, self.ledger, self.files, (shapes, sizes))
