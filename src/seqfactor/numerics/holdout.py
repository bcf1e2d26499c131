"""Which cells to hide when validating a model of ordered data.

A hidden cell's neighbours along the ordered axis share its noise. Scattered cells therefore
reward a model for fitting that noise, and cells are hidden in long pieces instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from seqfactor.numerics.products import Array


@dataclass(frozen=True)
class Folds:
    """Arrays that broadcast to the data: each cell's fold, and the piece that it is hidden with."""

    fold: Array
    piece: Array


def make_folds(
    shape: tuple[int, ...], order: int, runs: Array, n_folds: int, rng: np.random.Generator
) -> Folds:
    """Cut each fibre along the ordered axis into runs, and deal the pieces out among the folds.

    ``runs`` numbers the run that each position along that axis belongs to: all zero for whole
    fibres, all different for single cells.
    """
    run = np.expand_dims(runs, tuple(axis for axis in range(len(shape)) if axis != order))
    pieces = tuple(int(runs.max()) + 1 if axis == order else n for axis, n in enumerate(shape))
    piece = np.arange(prod(pieces)).reshape(pieces)
    if n_folds == 2:  # alternate diagonals would cut the array into two unlinked blocks
        fold = rng.permutation(piece.size).reshape(pieces)
    else:  # shuffled diagonals hide the same share of every slice, so that none is left empty
        fold = np.asarray(sum(np.ix_(*(rng.permutation(length) for length in pieces))))
    if pieces[order] > 1:
        fold, piece = (np.take_along_axis(array, run, order) for array in (fold, piece))
    return Folds(fold % n_folds, piece)


def like_the_gaps(gaps: Array, n_folds: int, rng: np.random.Generator) -> Iterator[Array]:
    """For each fold, observed cells to hide. A modest share of gaps is copied, moved elsewhere."""
    folds = make_folds(gaps.shape, 0, np.arange(len(gaps)), n_folds, rng).fold
    for k in range(n_folds):
        cells = folds == k
        if 0.02 < gaps.mean() < 0.3:
            moved = np.roll(gaps, [rng.integers(n) for n in gaps.shape], range(gaps.ndim))
            cells = moved | (cells & (rng.random(gaps.shape) < 0.5))
        yield cells & ~gaps
