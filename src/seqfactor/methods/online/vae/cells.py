"""Cells measured in different ways, in one sparse table; and the replay memory cut from them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.neighbors import BallTree

from seqfactor.numerics.products import Array


@dataclass(frozen=True)
class Cells:
    """A source is the cells that came together, in one batch and with the same modalities."""

    values: sparse.csr_array  # cells x every feature; a stored NaN was not measured
    source: Array  # of each cell
    panels: Array  # sources x features: whether it was measured
    batches: Array  # of each source
    sizes: Array  # the cells that each source had at first

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: Array) -> Cells:
        used, source = np.unique(self.source[rows], return_inverse=True)
        return Cells(
            self.values[rows], source, self.panels[used], self.batches[used], self.sizes[used]
        )

    def widened(self, width: int) -> Cells:
        old = self.values
        values = sparse.csr_array((old.data, old.indices, old.indptr), (len(self), width))
        panels = np.pad(self.panels, [(0, 0), (0, width - old.shape[1])])
        return replace(self, values=values, panels=panels)

    def __add__(self, other: Cells) -> Cells:
        return Cells(
            sparse.vstack([self.values, other.values], format="csr"),
            np.r_[self.source, other.source + len(self.sizes)],
            np.vstack([self.panels, other.panels]),
            np.r_[self.batches, other.batches],
            np.r_[self.sizes, other.sizes],
        )

    def dense(self, rows: Array) -> tuple[Array, Array]:
        """These cells' values, with zero where they were not measured; and where they were."""
        values = self.values[rows].toarray()
        mask = self.panels[self.source[rows]] & ~np.isnan(values)
        return np.where(mask, values, np.float32(0)), mask

    def blocks(self) -> list[Array]:
        """All the rows, in parts that are small when dense."""
        size = max(min(2**22 // self.values.shape[1], 4096), 1)
        return np.split(np.arange(len(self)), range(size, len(self), size))

    def means(self) -> tuple[Array, Array]:
        """Each feature's mean, which is above zero, and mean ``log1p``, where it was measured."""
        sums, logs, counts = np.zeros((3, self.values.shape[1]))
        for values, mask in map(self.dense, self.blocks()):
            sums += values.sum(axis=0, dtype=float)
            logs += np.log1p(values).sum(axis=0, dtype=float)
            counts += mask.sum(axis=0)
        return (sums + 0.5) / (counts + 1), logs / counts.clip(1)

    def weights(self) -> Array:
        """How many of the original cells each of these stands for."""
        return (self.sizes / np.bincount(self.source))[self.source]


def even_sample(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Rows of which every node of a ball tree holds its share, to within one.

    The tree lists the points of each node together, so even strides through that list draw
    evenly from the nodes of all levels at once.
    """
    listed = BallTree(points, leaf_size=1).get_arrays()[1]
    return listed[((np.arange(count) + rng.random()) * len(points) / count).astype(int)]


def remembered(cells: Cells, latent: Array, capacity: int, rng: np.random.Generator) -> Array:
    """The rows to keep: one of each source if there is room, and then by the sources' sizes."""
    if len(cells) <= capacity:
        return np.arange(len(cells))
    held = np.bincount(cells.source)
    # Each further cell goes to the source with most original cells per kept one.
    places = np.concatenate([np.arange(count) for count in held])
    claims = np.repeat(cells.sizes, held) / (places + 1e-12)
    winners = np.repeat(np.arange(len(held)), held)[np.argsort(-claims, kind="stable")[:capacity]]
    kept = [np.empty(0, int)]
    for source, quota in zip(*np.unique(winners, return_counts=True)):
        rows = np.flatnonzero(cells.source == source)
        kept.append(rows[even_sample(latent[rows], quota, rng)])
    return np.sort(np.concatenate(kept))
