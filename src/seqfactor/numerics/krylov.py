"""Leading eigenvectors to many digits, of an operator whose products are dear.

`numerics.svd` iterates on wide blocks, which suits BLAS and stops early in noise. Here a product
costs the same alone as in a block, so the block is only as wide as eigenvalues are repeated.
"""

from collections.abc import Callable

import numpy as np

from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import leading_eigh

Product = Callable[[Array], Array]
_RANGE = 1e6  # eigenvalues this far above those still wanted are set aside, with their rounding


def narrow_lanczos(
    times: Product, start: Array, rank: int, tol: float, trace: float, floor: float = 1e-26
) -> tuple[Array, Array]:
    """The largest eigenvalues of a positive semidefinite operator, and their vectors as rows.

    Each residual is under ``tol`` of its own eigenvalue, or ``floor`` of the largest.
    """
    rng = np.random.default_rng(0)
    while True:
        values, vectors = _restarted(times, start, rank, tol, floor, rng)
        width, left = len(start), trace - values.sum()
        # A block finds as many copies of an eigenvalue as it has rows. Only data without noise
        # have more, and then there is room for another copy in what is left.
        high, low = values[: max(rank - width, 0)], values[width - 1 : -1]
        full = (high - low < 1e-12 * high) & (low > 1.001 * values[-1]) & (high > 1e-20 * trace)
        if not (full & (left > 0.99 * high) & (left < 1000 * high)).any():
            return values, vectors
        start = rng.standard_normal((2 * width, start.shape[1]))


def _remove(block: Array, basis: Array) -> Array:
    """Subtract the block's parts along the basis, and return them. Short stretches suit BLAS."""
    step = max(4096, 400_000 // len(basis))
    parts = [
        (block[:, k : k + step], basis[:, k : k + step]) for k in range(0, block.shape[1], step)
    ]
    along = np.sum([part @ rows.T for part, rows in parts], axis=0)
    for part, rows in reversed(parts):
        part -= along @ rows
    return along


def _extend(basis: Array, count: int, block: Array, sizes: Array, rng: np.random.Generator) -> int:
    """Append rows that are orthogonal to the basis and had these ``sizes`` before they were."""
    known = count
    for row, before in zip(block[: len(basis) - count], sizes):
        others = basis[known:count]
        for attempt in range(8):
            if len(others):
                row = row - (others @ row) @ others
            size = np.sqrt(row @ row)
            if size > 0.5 * before:
                break
            if attempt == 3 or size == 0:  # the space is closed: go on in any new direction
                row = rng.standard_normal(len(row))
            others, before = basis[:count], np.sqrt(row @ row)
        np.divide(row, size, out=basis[count])
        count += 1
    return count


def _restarted(
    times: Product, start: Array, rank: int, tol: float, floor: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Block Lanczos with thick restarts. The first rows of the basis are those set aside."""
    width, size = start.shape
    most = 4 * rank + 12 * width
    basis = np.empty((min(most + width, size), size))
    projected = np.zeros((len(basis), len(basis)))
    aside, done, near, check = np.empty(0), 0, 0, 3 * width
    missing, since = 0.0, 0
    count = _extend(basis, 0, start, np.sqrt(row_squares(start)), rng)
    while True:
        block, first = times(basis[done:count]), len(aside)
        projected[done:count, near:count] = _remove(block, basis[near:count])
        sizes = np.sqrt(row_squares(block))
        _remove(block, basis[:count])
        near, done, since = done, count, since + 1
        if count >= min(check, size) or count + width > most:
            values, turn = leading_eigh(projected[first:count, first:count], count)
            last, wanted = turn[:, near - first :], rank - first
            misses = np.sqrt(np.abs(np.vecdot(last @ (block @ block.T), last))) * (count < size)
            nothing = floor * (aside[0] if first else values[0])
            excess = (misses / (tol * np.abs(values) + nothing + 1e-300))[:wanted].max()
            graded = values > _RANGE * max(values[:wanted][-1], nothing, 1e-14 * values[0])
            if large := np.cumprod(graded & ((misses < 1e-13 * values) | (excess <= 1))).sum():
                vectors = turn[: max(wanted, large + width)] @ basis[first:count]
                basis[first : first + large], aside = vectors[:large], np.r_[aside, values[:large]]
                near = done = len(aside)
                block = rng.standard_normal((width, len(vectors) - large)) @ vectors[large:]
                block += 1e-3 / np.sqrt(size) * rng.standard_normal(block.shape)
                _remove(block, basis[:done])
                count = _extend(basis, done, block, np.sqrt(row_squares(block)), rng)
                projected[:], check = 0.0, done + 3 * width
                continue
            if len(values) >= wanted and excess <= 1:
                basis[first:rank] = turn[:wanted] @ basis[first:count]
                return np.r_[aside, values[:wanted]], basis[:rank].copy()
            # Look again about when the digits still missing should be in, at the pace of late.
            digits = np.log10(excess + 1)
            pace = max(0.4, 1.5 * (missing - digits) / since, 20 / count * (since < 2))
            check, missing, since = (
                count + width * int(np.clip(digits / pace, 1, 1 + count / 6)),
                digits,
                0,
            )
            if count + width > most:
                kept = wanted + (most - rank) // 3
                basis[first : first + kept] = turn[:kept] @ basis[first:count]
                near, done, count, check = first, first + kept, first + kept, check - count + kept
                projected[:] = 0.0
                projected[first:done, first:done] = np.diag(values[:kept])
        count = _extend(basis, count, block, sizes, rng)
