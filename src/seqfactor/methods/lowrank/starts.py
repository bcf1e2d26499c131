"""Where an alternating fit starts."""

from collections.abc import Sequence

import numpy as np

from seqfactor.numerics.components import normalise
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.svd import leading_rows


def random_start(
    shape: Sequence[int], rank: int, nonnegative: Sequence[int], rng: np.random.Generator
) -> Factors:
    return [
        rng.random((rank, length)) if axis in nonnegative else rng.standard_normal((rank, length))
        for axis, length in enumerate(shape)
    ]


def singular_start(core: Array, rank: int, rng: np.random.Generator) -> Factors:
    """Each axis's leading singular vectors, in the core's coordinates, padded at random."""
    if core.ndim == 2:
        left, values, right = np.linalg.svd(core, full_matrices=False)
        found = [(left * values).T[:rank], right[:rank]]
    else:
        found = [np.eye(min(rank, length), length) for length in core.shape]
        found[0] = found[0] * np.linalg.norm(core) / rank
    spare = [rng.standard_normal((rank - len(f), f.shape[1])) * np.abs(f).mean() for f in found]
    return [np.vstack(pair) for pair in zip(found, spare)]


def pencil_start(core: Array, rank: int) -> Factors | None:
    """The algebraic solution, in the core's coordinates; exact for noise-free data.

    Two mixtures of slices are ``A' D1 B`` and ``A' D2 B`` with diagonal D, so the eigenvectors
    of their ratio are A's rows (Sanchez and Kowalski 1990). It needs two axes as long as the
    rank, and gives None without them.
    """
    axes = sorted(range(core.ndim), key=lambda axis: -core.shape[axis])
    block = core.transpose(axes)[:rank, :rank]
    if core.ndim < 3 or block.shape[1] < rank or block.shape[2] < 2 or not block.any():
        return None
    slices = block.reshape(rank * rank, -1)
    if core.ndim > 3:
        slices = slices @ leading_rows(slices.T, 2).T
    one, two = slices.T[[0, min(1, slices.shape[1] - 1)]].reshape(2, rank, rank)
    try:
        values, vectors = np.linalg.eig(two @ np.linalg.inv(one))
        # Noise can turn two close eigenvalues into a conjugate pair, which spans their plane.
        first = np.where(values.imag < 0, vectors.imag, vectors.real).T
        rest = np.linalg.solve(first.T, block.reshape(rank, -1)).reshape(block.shape)
    except np.linalg.LinAlgError:
        return None
    if not np.abs(rest).max() < 1e4 * np.abs(block).max():  # nearly parallel eigenvectors
        return None
    found = [first, *_rank_one(rest)]
    factors = [np.zeros((rank, length)) for length in core.shape]
    for axis, factor in zip(axes, found):
        factors[axis][:, : factor.shape[1]] = factor
    return factors


def _rank_one(arrays: Array) -> Factors:
    """Approximate each of a stack of arrays by one outer product, by a power step per axis."""
    factors, rank = [], len(arrays)
    for length in arrays.shape[1:-1]:
        arrays = arrays.reshape(rank, length, -1)
        gram = arrays @ arrays.swapaxes(1, 2)
        strongest = gram[np.arange(rank), np.einsum("rii->ri", gram).argmax(axis=1)]
        factors.append(normalise([(gram @ strongest[:, :, None])[:, :, 0]])[1][0])
        arrays = factors[-1][:, None, :] @ arrays
    return [*factors, arrays.reshape(rank, -1)]


def make_nonnegative(factors: Factors, nonnegative: Sequence[int]) -> Factors:
    """Turn each component so that most of it is positive where it must be, and drop the rest.

    For a singular start this is close to the NNDSVD of Boutsidis and Gallopoulos (2008).
    """
    factors = list(factors)
    free = [axis for axis in range(len(factors)) if axis not in nonnegative]
    for axis in nonnegative:
        factor = factors[axis]
        signs = np.where(np.einsum("ri,ri->r", factor, np.abs(factor)) < 0, -1.0, 1.0)[:, None]
        factors[axis] = factor * signs
        carrier = free[0] if free else nonnegative[-1]
        if carrier != axis:
            factors[carrier] = factors[carrier] * signs
        elif len(factors) == 2:
            factors[axis] = factor
    for axis in nonnegative:
        factors[axis] = np.maximum(factors[axis], 0.01 * np.abs(factors[axis]))
    return factors


def lifted(factor: Array, share: float) -> Array:
    """A non-negative factor with no entry under ``share`` of its component's mean."""
    means = factor.mean(axis=1, keepdims=True)
    return np.maximum(factor, share * np.where(means > 0, means, means.max() or 1.0))


def without_spikes(factors: Factors, spare: Factors, density: float) -> Factors:
    """Swap for ``spare`` ones the components that rest on a handful of observed cells.

    With zeros in the gaps, a few large cells can pass for a pattern, and a fit stays with them.
    """
    spread = [1 / np.sum(unit**4, axis=1).clip(1 / unit.shape[1]) for unit in normalise(factors)[1]]
    support = density * np.prod(spread, axis=0)
    spikes = (support < 0.1 * support.max()) & (support < 30)
    return [np.where(spikes[:, None], other, factor) for factor, other in zip(factors, spare)]
