"""The leading patterns of many short stretches of a series, all at once.

Each stretch is a channel of one `Hankel` operator, and has vectors of its own.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.products import Array, row_squares

_NOTHING = 1e-13  # of a stretch's sum of squares


def energies(stretches: Hankel) -> Array:
    return stretches.values**2 @ stretches.weights[0]


def exact_patterns(stretches: Hankel, rank: int) -> Array:
    """Left singular vectors, as (stretches, rank, window); zero where the data have fewer."""
    windows = np.ascontiguousarray(sliding_window_view(stretches.values, stretches.window, 1))
    values, vectors = np.linalg.eigh(windows.swapaxes(1, 2) @ windows)
    real = values > _NOTHING * values.sum(axis=1, keepdims=True)
    return (vectors * real[:, None]).swapaxes(1, 2)[:, ::-1][:, :rank]


def _lanczos(stretches: Hankel, start: Array, steps: int) -> tuple[Array, Array, Array]:
    """The Krylov bases, and the rising eigenvalues and eigenvectors of their projections."""
    count, least = len(stretches.values), _NOTHING * energies(stretches)
    steps = min(steps, stretches.window[0])
    basis, projected = np.empty((count, steps, start.shape[-1])), np.zeros((count, steps, steps))
    basis[:, 0] = start
    for k in range(steps):
        image, known = stretches.times_each(basis[:, k]), basis[:, : k + 1]
        projected[:, k, k] = along = np.vecdot(image, basis[:, k])
        if k + 1 == steps:
            break
        image = image - along[:, None] * basis[:, k]
        image -= (np.vecdot(known, image[:, None])[:, None] @ known)[:, 0]
        size = np.sqrt(row_squares(image))
        projected[:, k + 1, k] = size = size * (size > least)  # zero once the space is closed
        np.divide(image, np.where(size, size, np.inf)[:, None], out=basis[:, k + 1])
    values, vectors = np.linalg.eigh(projected)
    return basis, values > least[:, None], vectors


def top_patterns(stretches: Hankel) -> Array:
    """`exact_patterns` of rank 1, by a few steps from a start that is the same for all."""
    (window,) = stretches.window
    start = np.random.default_rng(0).standard_normal(window) + 1.0
    basis, real, vectors = _lanczos(stretches, start / np.linalg.norm(start), 6)
    return (vectors[:, :, -1] * real[:, -1:])[:, None] @ basis


def outside(stretches: Hankel, vectors: Array, rank: int) -> Array:
    """About what share of each vector the leading patterns miss (Ide and Tsuda 2007)."""
    _, real, turns = _lanczos(stretches, vectors, max(2 * rank - rank % 2, 2))
    real[:, :-rank] = False
    return np.sum(turns[:, 0] ** 2 * ~real, axis=1) * row_squares(vectors)
