"""Leading eigenpairs of a matrix's Gram matrix, by passes over its rows."""

from dataclasses import dataclass

import numpy as np

from seqfactor.numerics.chunks import runs
from seqfactor.numerics.data import CompleteData
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigh, orthonormal_rows, polar

_WINDOWS, _STRIDES = 64, 8


@dataclass
class Found:
    """``residuals`` are the lengths of ``C v - value v``, over the largest value."""

    values: Array
    vectors: Array
    residuals: Array


def _ritz(basis: Array, images: Array, rank: int, count: int) -> tuple[Found, Array]:
    """The best pairs in the span of the basis, and the images of ``count`` of them."""
    square = basis @ images.T
    values, rotation = leading_eigh((square + square.T) / 2, count)
    vectors, images = rotation @ basis, rotation @ images
    misses = np.linalg.norm(images - values[:, None] * vectors, axis=1) / (values[0] or 1.0)
    return Found(values[:rank], vectors[:rank], misses[:rank]), images


def power_passes(data: CompleteData, basis: Array, rank: int, tol: float, passes: int) -> Found:
    """Randomised subspace iteration (Halko, Martinsson and Tropp 2011)."""
    for _ in range(passes):
        found, images = _ritz(basis, data.gram_times(basis), rank, len(basis))
        if found.residuals.max() <= tol:
            break
        basis = orthonormal_rows(images)
    return found


def krylov_passes(data: CompleteData, block: Array, rank: int, tol: float, passes: int) -> Found:
    """Block Lanczos, which keeps every block and is restarted from its best vectors when full."""
    width, size = block.shape
    basis, images = np.empty((0, size)), np.empty((0, size))
    for _ in range(passes):
        basis, images = np.vstack([basis, block]), np.vstack([images, data.gram_times(block)])
        whole, products = _ritz(basis, images, 3 * width, 3 * width)
        found = Found(whole.values[:rank], whole.vectors[:rank], whole.residuals[:rank])
        if found.residuals.max() <= tol or len(basis) == size:
            break
        if len(basis) >= 8 * width:
            basis, images = whole.vectors, products
        block = (products[:width] - whole.values[:width, None] * whole.vectors[:width])[
            : size - len(basis)
        ]
        block = np.linalg.qr(np.vstack([basis, block]).T)[0].T[len(basis) :]
    return found


def windowed_passes(data: CompleteData, basis: Array, rank: int, tol: float, passes: int) -> Found:
    """`power_passes` after the early passes of PCAone (Li, Meisner and Albrechtsen 2023).

    Those renew the basis within a pass, from a sliding window of blocks that doubles with each.
    A block takes runs from all over the rows, so that sorted rows do not bias it.
    """
    n_rows = data.shape[0]
    spans = runs(n_rows, -(-n_rows // (_WINDOWS * _STRIDES)))
    # Reversing the bits of a block's number spreads every window evenly too.
    order = [int(f"{k:06b}"[::-1], 2) for k in range(_WINDOWS)]
    older, done = np.zeros_like(basis), 0
    while done < passes - 1 and (half := 2**done) < _WINDOWS // 2:
        for first in range(0, _WINDOWS, half):
            chosen = sorted(
                span for k in order[first : first + half] for span in range(k, len(spans), _WINDOWS)
            )
            if chosen:
                newer = data.rows([spans[k] for k in chosen]).gram_times(basis)
                turned = orthonormal_rows(older + newer)
                basis, older = polar(basis @ turned.T) @ turned, newer
        done += 1
    return power_passes(data, basis, rank, tol, passes - done)


BY_PASSES = {"lanczos": krylov_passes, "randomized": power_passes, "windowed": windowed_passes}
