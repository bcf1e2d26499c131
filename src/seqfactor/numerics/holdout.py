"""Which cells to hide when validating a model of ordered data.

A hidden cell's neighbours along the ordered axis share its noise. Scattered cells therefore
reward a model for fitting that noise, and cells are hidden in long pieces instead.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from seqfactor.numerics.products import Array

_ENOUGH_FIBRES = 30


@dataclass(frozen=True)
class Folds:
    """Arrays that broadcast to the data: each cell's fold, and the piece that it is hidden with."""

    kind: str  # "cells", "fibres" or "runs"
    fold: Array
    piece: Array


def make_folds(
    shape: tuple[int, ...], order: int | None, n_folds: int, rng: np.random.Generator
) -> Folds:
    """Deal out whole fibres along the ordered axis or, if there are few, long runs of them."""
    across = tuple(1 if axis == order else length for axis, length in enumerate(shape))
    piece = np.arange(prod(across)).reshape(across)
    # Shuffled diagonals hide the same share of every slice, so that none is left empty.
    fold = sum(np.ix_(*(rng.permutation(length) for length in across)))
    if n_folds == 2:  # alternate diagonals would cut the array into two unlinked blocks
        fold = rng.permutation(piece.size).reshape(across)
    if order is None or (sum(length > 1 for length in across) > 1 and piece.size >= _ENOUGH_FIBRES):
        return Folds("cells" if order is None else "fibres", np.asarray(fold % n_folds), piece)
    n_runs = 4 if n_folds == 2 else n_folds
    steps = np.expand_dims(np.arange(shape[order]), [a for a in range(len(shape)) if a != order])
    run = steps * n_runs // shape[order]
    if n_folds == 2:  # fibres pair up differently in the second half, which links them all
        fold = fold // (1 + run // 2)
    return Folds("runs", (fold + run) % n_folds, piece * n_runs + run)
