"""The truncated singular value decomposition, by whichever route is cheapest and accurate.

Only NumPy's LAPACK is used: SciPy's has its own threads, and alternating the two stalls both.
"""

from collections.abc import Callable

import numpy as np

from seqfactor.numerics.data import CompleteData, DenseData
from seqfactor.numerics.products import Array

# Squaring the matrix leaves an eigenvalue about nine good digits at this share of the total.
_SQUARING_LIMIT = 1e-7


def orthonormal_rows(block: Array) -> Array:
    return np.linalg.qr(block.T)[0].T


def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal rows or columns."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def triangle(matrix: Array) -> Array:
    """A matrix of at most as many rows as columns, with the same Gram matrix."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def leading_eigh(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues of a symmetric matrix, and their eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], np.ascontiguousarray(vectors.T[::-1][:count])


def rank_for_tail(squares: Array, rank: int, tail: float) -> int:
    """The fewest of these falling squares, up to ``rank``, that leave out a sum under ``tail``."""
    left = np.cumsum(squares[::-1])[::-1]
    return int(np.clip(np.sum(left > tail), 1, rank)) if tail else rank


def squared_spectrum(data: CompleteData) -> Array:
    """The squares of all of a matrix's singular values, falling. It needs no vectors."""
    return np.linalg.eigvalsh(data.gram(int(data.shape[1] <= data.shape[0])))[::-1].clip(0)


def leading_rows(matrix: Array, rank: int, tail: float = 0.0) -> Array:
    """The leading left singular vectors, as rows: ``rank`` of them, or the fewest that leave out
    a sum of squares under ``tail``. The matrix may be complex.
    """
    rank, wide = min(rank, *matrix.shape), matrix.shape[0] <= matrix.shape[1]
    real = not np.iscomplexobj(matrix)
    if real and not tail and min(matrix.shape) >= 8 * rank + 300:
        rows = truncated_svd(DenseData(matrix), rank, np.random.default_rng(0), 1e-9)[0]
        return rows if wide else orthonormal_rows(rows)

    conjugate = matrix if real else matrix.conj()
    gram = matrix @ conjugate.T if wide else conjugate.T @ matrix
    quick = real and not tail and _across_gap(gram, rank, 0)
    squares, vectors = quick or leading_eigh(gram, len(gram))
    count = rank_for_tail(squares, rank, tail)
    if squares[count - 1] > _SQUARING_LIMIT * squares[0] and not 0 < tail < 1e-11 * squares[0]:
        if wide:
            return vectors[:count]
        rows = vectors[:count] @ matrix.T
        if squares[count - 1] > 1e-2 * squares[0] and not quick:  # then only their length is off
            return rows / np.sqrt(squares[:count, None])
        return orthonormal_rows(rows)
    square = triangle(matrix.T).T if wide else matrix
    left, singular, _ = np.linalg.svd(square, full_matrices=False)
    return left.T[: rank_for_tail(singular**2, rank, tail)]


def rough_basis(matrix: Array, width: int, rng: np.random.Generator) -> Array:
    """Orthonormal rows near the leading left singular vectors: good enough to start a fit."""
    n_rows, n_columns = matrix.shape
    if n_rows <= 2 * width + 4:
        return leading_eigh(matrix @ matrix.T, min(width, n_columns))[1]
    if n_columns <= 2 * width + 4:
        return orthonormal_rows(leading_eigh(matrix.T @ matrix, width)[1] @ matrix.T)
    basis = orthonormal_rows(rng.standard_normal((width, n_rows)) @ matrix @ matrix.T)
    basis = orthonormal_rows(basis @ matrix @ matrix.T)
    projected = basis @ matrix
    return leading_eigh(projected @ projected.T, width)[1] @ basis


def truncated_svd(
    data: CompleteData,
    rank: int,
    rng: np.random.Generator,
    tol: float = 1e-6,
    scale: float | None = None,
    pairs: Callable[[], tuple[Array, Array]] | None = None,
) -> tuple[Array, Array, Array]:
    """The leading singular triplets of a matrix: left vectors, values and right vectors.

    Vectors are rows. ``tol`` stops the iteration that large matrices need; 0 runs it to
    rounding error. ``scale`` is the sum of squares that sets the products' rounding error, if
    that is more than the data's own, as it is when they are centred implicitly. ``pairs`` is
    another way to the leading eigenpairs of the Gram matrix of the columns.
    """
    short = min(data.shape)
    side = 1 if data.shape[1] == short or pairs else 0
    across, back = data.contract_trailing, data.contract_leading
    if side == 0:
        across, back = back, across

    few = 8 * (rank + 8) <= short
    if pairs:
        values, vectors = pairs()
    elif few and short > 50 * (rank + 8):
        times = data.gram_times if side else lambda block: back(across(block))
        values, vectors = _lanczos(times, short, rank, tol, rng, data.sum_squares)
    elif few and short > 200:
        gram = data.gram(side)
        values, vectors = _lanczos(lambda v: v @ gram, short, rank, 1e-6 * tol, rng)
    else:
        gram = data.gram(side)
        values, vectors = _across_gap(gram, rank, rng) or leading_eigh(gram, rank)

    if values[-1] > _SQUARING_LIMIT * (scale or data.sum_squares):
        singular = np.sqrt(values)
        others = across(vectors / singular[:, None])
    elif few or data.lies_apart:
        others, singular, vectors = _refine(across, back, vectors, rng)
    else:
        matrix = np.vstack([block for _, block in data.blocks(data.shape[0])])
        left, singular, right = np.linalg.svd(matrix if side else matrix.T, full_matrices=False)
        others, singular, vectors = left.T[:rank], singular[:rank], right[:rank]
    return (others, singular, vectors) if side else (vectors, singular, others)


def leading_eigenpairs(
    times: Callable[[Array], Array],
    size: int,
    rank: int,
    rng: np.random.Generator,
    tol: float = 1e-13,
) -> tuple[Array, Array]:
    """`leading_eigh` for a positive semidefinite operator, which is applied to rows."""
    if size > 12 * (rank + 8):
        return _lanczos(times, size, rank, tol, rng)
    matrix = times(np.eye(size))
    return leading_eigh((matrix + matrix.T) / 2, rank)


def _across_gap(
    gram: Array, rank: int, seed: np.random.Generator | int
) -> tuple[Array, Array] | None:
    """Leading eigenpairs by a few power steps, if a wide gap below them makes that exact."""
    if len(gram) < 5 * rank + 30 or np.trace(gram) ** 2 > rank * np.vdot(gram, gram):
        return None
    basis = np.random.default_rng(seed).standard_normal((rank + 2, len(gram)))
    for _ in range(2):
        basis = orthonormal_rows(basis @ gram @ gram)
    values, rotation = leading_eigh(basis @ gram @ basis.T, rank)
    vectors = rotation @ basis
    miss = np.abs(vectors @ gram - values[:, None] * vectors).max(axis=1)
    return (values, vectors) if (miss < 1e-10 * values).all() else None


def rows_across_gap(matrix: Array, rank: int) -> Array | None:
    """`leading_rows` of a large matrix by a few power steps, if a wide gap makes that exact."""
    if min(matrix.shape) < 8 * rank + 300:
        return None
    sample = np.ascontiguousarray(matrix[:, :: matrix.shape[1] // (4 * rank + 60)])
    basis, before = np.linalg.svd(sample, full_matrices=False)[0].T[: rank + 2], 1.0
    while True:
        images = (basis.conj() @ matrix).conj() @ matrix.T
        values, rotation = leading_eigh(basis.conj() @ images.T, rank + 2)
        vectors, images = rotation @ basis, rotation @ images
        if not values[rank - 1] > max(20 * values[rank], _SQUARING_LIMIT * values[0]):
            return None
        misses = np.linalg.norm(images - values[:, None] * vectors, axis=1)[:rank] / values[:rank]
        basis = orthonormal_rows(images)
        if (miss := misses.max()) * min(miss / before, 1.0) < 1e-11:
            return basis[:rank]
        if miss > before / 3:
            return None
        before = miss


def _lanczos(
    times: Callable[[Array], Array],
    size: int,
    rank: int,
    tol: float,
    rng: np.random.Generator,
    trace: float = 0.0,
) -> tuple[Array, Array]:
    """Leading eigenpairs of a positive semidefinite operator, by restarted block Lanczos.

    It stops when no wanted eigenvalue rises by more than ``tol`` of itself in a step. Values in
    a flat stretch of the spectrum, such as noise, take ten times as long and have arbitrary
    vectors. Given the ``trace``, these need only stop changing the error of the approximation.
    """
    width = rank + 2
    basis, images = np.empty((0, size)), np.empty((0, size))
    block = orthonormal_rows(rng.standard_normal((width, size)))
    previous = np.zeros(rank)
    while True:
        basis, images = np.vstack([basis, block]), np.vstack([images, times(block)])
        values, rotation = leading_eigh(basis @ images.T, 3 * width)
        vectors, products = rotation @ basis, rotation @ images
        wanted = values[:rank]
        rise = wanted - previous
        settled = rise <= tol * wanted + 1e-14 * values[0]
        if rise.sum() <= 300 * tol * (trace - wanted.sum()):
            settled |= (wanted < 1.2 * values[width - 1]) & (rise < 0.05 * wanted)
        if settled.all():
            return wanted, vectors[:rank]
        previous = wanted
        if len(basis) >= 5 * width:
            basis, images = vectors, products
        block = products[:width] - values[:width, None] * vectors[:width]
        for _ in range(2):
            block = orthonormal_rows(block - (block @ basis.T) @ basis)


def _refine(
    across: Callable[[Array], Array],
    back: Callable[[Array], Array],
    vectors: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Subspace iteration that never squares the matrix, so tiny singular values survive."""
    rank = len(vectors)
    vectors = orthonormal_rows(np.vstack([vectors, rng.standard_normal((8, vectors.shape[1]))]))
    previous = np.zeros(rank)
    while True:
        others = orthonormal_rows(across(vectors))
        rotation, singular, vectors = np.linalg.svd(back(others), full_matrices=False)
        wanted = singular[:rank]
        if np.all(wanted - previous <= 1e-5 * wanted + 1e-14 * singular[0]):
            return rotation.T[:rank] @ others, wanted, vectors[:rank]
        previous = wanted


def noise_rank(singular: Array, shape: tuple[int, ...]) -> int:
    """How many of a full set of singular values stand above white noise (Gavish and Donoho)."""
    aspect = min(shape) / max(shape)
    factor = 0.56 * aspect**3 - 0.95 * aspect**2 + 1.82 * aspect + 1.43
    return int(np.sum(singular > max(factor * np.median(singular), 1e-12 * singular[0])))
