"""The truncated low-rank update: the leading part of ``U' diag(s) V + A' B``.

Everything comes as a list with an entry for each side, or with one if the matrix is symmetric.
Vectors are rows. The answer is the best within bases that start as the old ones, and then take in
either all of the batch or, if that is large, only what block Krylov steps find in it.
"""

import numpy as np

from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import leading_eigh, orthonormal_rows, polar, triangle

_PROBES = 4  # random mixtures of the batch, for what is orthogonal to the old bases


def beyond(basis: Array, rows: Array) -> Array:
    """Orthonormal rows that are orthogonal to a basis, and with it span the given ones."""
    if len(basis) + len(rows) >= basis.shape[1]:
        return np.linalg.qr(basis.T, mode="complete")[0].T[len(basis) :]
    block = rows
    for _ in range(2):  # Cholesky is several times quicker than Householder, where it is safe
        inside = block @ basis.T
        block = block - inside @ basis
        gram = block @ block.T
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(gram))
        except np.linalg.LinAlgError:
            break
        growth = np.abs(inverse * np.sqrt(gram.diagonal() + row_squares(inside))).max()
        if not growth < 1e5:
            break
        block = inverse @ block
        if growth < 30:
            return block
    return orthonormal_rows(np.vstack([basis, rows]))[len(basis) :]


class _Side:
    """One factor of the matrix, as old and new rows, and its ``scores`` on a growing basis."""

    def __init__(self, values: Array, basis: Array, rows: Array) -> None:
        roots = np.sqrt(values)
        self.old, self.rows, self.basis = roots[:, None] * basis, rows, basis
        self.scores = np.hstack([np.diag(roots), basis @ rows.T])

    def mix(self, weights: Array) -> Array:
        return weights[:, : len(self.old)] @ self.old + weights[:, len(self.old) :] @ self.rows

    def extend(self, rows: Array) -> None:
        block = beyond(self.basis, rows)
        self.basis = np.vstack([self.basis, block])
        self.scores = np.vstack([self.scores, np.hstack([block @ self.old.T, block @ self.rows.T])])

    def turn(self, rotation: Array) -> None:
        self.basis, self.scores = rotation @ self.basis, rotation @ self.scores


def decomposed(core: Array, symmetric: bool) -> tuple[Array, list[Array]]:
    """The singular values of a small matrix, and the vectors of each side."""
    if symmetric:
        values, vectors = leading_eigh(core, len(core))
        return np.maximum(values, 0), [vectors]
    left, values, right = np.linalg.svd(core, full_matrices=False)
    return values, [left.T, right]


def _ritz(sides: list[_Side], wanted: int) -> tuple[Array, list[Array]]:
    values, turns = decomposed(sides[0].scores @ sides[-1].scores.T, len(sides) == 1)
    if len(sides) == 1 and values[wanted - 1] < 1e-7 * values[0]:  # squaring has cost it digits
        _, singular, turn = np.linalg.svd(triangle(sides[0].scores.T), full_matrices=False)
        return singular**2, [turn]
    return values, turns


def _search(sides: list[_Side], wanted: int, floor: float, tol: float) -> tuple[Array, list[Array]]:
    """Extend the bases by the images of those singular vectors whose values are still rising."""
    width, count = sides[0].scores.shape
    probes = np.zeros((width + _PROBES, count))
    probes[:, width:] = np.random.default_rng(0).standard_normal((len(probes), count - width))
    # A direction that the batch does not reach gives its place to another probe.
    weights = [np.vstack([side.scores, probes[width:]]) for side in sides]
    for block in weights:
        idle = ~block[:, width:].any(axis=1)
        block[idle] = probes[idle]
    before = np.full(width + 1, floor)
    before[:width] += _ritz(sides, wanted)[0]
    while True:
        for side, block in zip(sides, weights[::-1]):
            side.extend(side.mix(block))
        values, turns = _ritz(sides, wanted)
        now = np.pad(values, (0, 1))[: width + 1] + floor
        rise, least = now - before, now[wanted - 1]
        # A value below the wanted ones counts while it is climbing fast enough to join them.
        rising = (rise > tol * np.maximum(now, least) + 1e-14 * now[0]) & (now + 8 * rise >= least)
        if not rising.any():
            return values, turns
        before, active = now, np.flatnonzero(rising)
        weights = [turn[active] @ side.scores for side, turn in zip(sides, turns)]
        for side, turn in zip(sides, turns):
            side.turn(turn[: width + max(len(active) // 2, 12)])


def updated(
    values: Array, bases: list[Array], batch: list[Array], wanted: int, trace: float = 0.0
) -> tuple[Array, list[Array]]:
    """Add the product of a batch's sides, and cut back to as many directions as there were.

    The first ``wanted`` matter, and the others are a reserve. Without one the step is exact.
    With one, what the old values lack of a symmetric matrix's ``trace`` is taken to lie evenly in
    all other directions. Were it taken for zero, the bases would turn too little with each batch.
    """
    width, length = bases[0].shape
    lacking = trace - values.sum()
    floor = (
        lacking / (length - width)
        if wanted < width < length and lacking > 1e-11 * trace > 0
        else 0.0
    )
    sides = [_Side(np.maximum(values - floor, 0), basis, rows) for basis, rows in zip(bases, batch)]
    size = max(min(width + len(rows), rows.shape[1]) for rows in batch)
    first = not values.any()  # if so, nothing has been cut yet to hide a rough answer behind
    cuttable = width < min(rows.shape[1] for rows in batch)
    if (wanted == width and cuttable) or size <= max(3 * width, 300 if first else 64):
        for side in sides:
            side.extend(side.rows)
        values, turns = _ritz(sides, wanted)
    else:
        tol = 1e-3 if first else 0.05 if len(sides) == 1 else 0.01
        values, turns = _search(sides, wanted, floor, tol)
    kept = values[:width] + floor
    # A direction that comes a little at a time would be cut off every time. So the last of the
    # reserve pay for what is cut (Ghashami, Desai and Phillips 2014), until it displaces one.
    kept[width - (width - wanted + 1) // 3 :] -= values[width:].max(initial=0.0)
    return kept, [_mended(turn[:width] @ side.basis) for side, turn in zip(sides, turns)]


def _mended(basis: Array) -> Array:
    """Rounding errors would add up over millions of updates."""
    return polar(basis) if np.abs(basis @ basis.sum(axis=0) - 1).max() > 1e-11 else basis


def leading_from(matrix: Array, start: Array) -> tuple[Array, Array]:
    """`leading_eigh` of a positive semidefinite matrix, by power steps if ``start`` is near."""
    (count, size), basis, before = start.shape, start, np.inf
    while size >= 4 * count + 32:
        images = basis @ matrix
        values, turn = leading_eigh(images @ basis.T, count)
        basis, images = turn @ basis, turn @ images
        # Noise lifts all other eigenvalues about equally, and the steps are far quicker without it.
        floor = (matrix.trace() - values.sum()) / (size - count)
        excess = values - floor
        if not excess[-1] > 1e-4 * abs(values[0]):
            break
        miss = np.sqrt(row_squares((images - values[:, None] * basis) / excess[:, None]).max())
        if miss < 1e-10:
            # The spread of the other eigenvalues about their mean proves that none is larger.
            others = np.vdot(matrix, matrix) - values @ values - (size - count) * floor**2
            if others < excess[-1] ** 2 / 2:
                return values, basis
        if miss < 1e-10 or miss > before / 100:
            break
        # Rounding lets a stronger direction in, which then grows by this ratio at each step.
        for _ in range(min(int(6 / np.log10(4 * excess[0] / excess[-1])), 5)):
            basis = (images - floor * basis) / excess[:, None]
            images = basis @ matrix
        basis, before = orthonormal_rows(images - floor * basis), miss
    return leading_eigh(matrix, count)
