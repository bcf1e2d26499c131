"""Products of tensor rings. A train is a ring whose first and last rank are 1.

A core has the shape ``(rank before, length, rank after)``.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from seqfactor.numerics.data import CompleteData, Equations
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, balanced_split
from seqfactor.numerics.svd import leading_rows

Cores = list[Array]


def flat(core: Array) -> Array:
    """A core as a factor, with a row for each pair of ranks."""
    return core.swapaxes(1, 2).reshape(-1, core.shape[1])


def as_core(factor: Array, before: int) -> Array:
    return np.ascontiguousarray(factor.reshape(before, -1, factor.shape[1]).swapaxes(1, 2))


def _join(left: Array, right: Array) -> Array:
    joined = left.reshape(-1, len(right)) @ right.reshape(len(right), -1)
    return joined.reshape(len(left), -1, right.shape[2])


def chain(cores: Sequence[Array]) -> Array:
    """Several cores as one."""
    return reduce(_join, cores)


def facing(cores: Sequence[Array]) -> Array:
    """The factor that closes the ring with the `flat` chain of all the other cores."""
    return flat(chain(cores).swapaxes(0, 2))


def to_array(cores: Cores) -> Array:
    shape = [core.shape[1] for core in cores]
    split = balanced_split(shape)
    return (flat(chain(cores[:split])).T @ facing(cores[split:])).reshape(shape)


def values_at(cores: Cores, cells: Array) -> Array:
    """The values at ``cells``, which holds a row of positions for each axis."""
    slices = (core.swapaxes(0, 1)[at] for core, at in zip(cores, cells))
    return np.einsum("naa->n", reduce(np.matmul, slices))


def _transfer(first: Array, second: Array) -> Array:
    """The sum over positions of the Kronecker product of two cores' slices."""
    pairs = (flat(first) @ flat(second).T).reshape(len(first), -1, len(second), second.shape[2])
    return pairs.swapaxes(1, 2).reshape(len(first) * len(second), -1)


def inner(first: Cores, second: Cores) -> float:
    return float(np.trace(reduce(np.matmul, map(_transfer, first, second))))


def _ordered(doubled: Array, before: int, after: int) -> Array:
    """Matrices indexed by (a, a'), (b, b'), rearranged as (a, b), (a', b')."""
    split = doubled.reshape(-1, before, before, after, after).swapaxes(2, 3)
    return np.ascontiguousarray(split.reshape(-1, before * after, before * after))


def grams(cores: Cores) -> Iterator[Array]:
    """For each core in turn, the Gram matrix of its design, from the cores as they then stand."""
    transfers = [_transfer(core, core) for core in cores]
    for axis in range(len(cores)):
        around = reduce(np.matmul, transfers[axis + 1 :] + transfers[:axis])
        yield _ordered(around.T, len(cores[axis]), cores[axis].shape[2])[0]
        transfers[axis] = _transfer(cores[axis], cores[axis])


def _contractions(data: CompleteData, cores: Cores) -> Iterator[Array]:
    """For each core in turn, the data contracted with all the others: two passes in all."""
    split = data.split
    for axis in range(len(cores)):
        if axis == 0:
            start, stop, partial = 0, split, data.contract_trailing(facing(cores[split:]))
        elif axis == split:
            start, stop, partial = split, len(cores), data.contract_leading(facing(cores[:split]))
        first, last = len(cores[start]), cores[stop - 1].shape[2]
        block = partial.reshape(first, last, -1).swapaxes(1, 2)
        if axis > start:
            before = chain(cores[start:axis]).reshape(-1, len(cores[axis]))
            block = before.T @ block.reshape(len(before), -1)
        if axis < stop - 1:
            after = chain(cores[axis + 1 : stop]).reshape(cores[axis].shape[2], -1)
            block = block.reshape(-1, after.shape[1]) @ after.T
        yield np.ascontiguousarray(flat(block.reshape(cores[axis].shape)))


def _doubled(core: Array) -> Array:
    pairs = core[:, None, :, :, None] * core[None, :, :, None, :]
    return pairs.reshape(len(core) ** 2, core.shape[1], -1)


def equations(data: StoredData, cores: Cores) -> Iterator[tuple[Equations, Array]]:
    """Each core's normal equations in turn, and the Gram matrix that complete data would give."""
    if not isinstance(data, MaskedData):
        for gram, rhs in zip(grams(cores), _contractions(data, cores)):
            yield Equations(gram, rhs), gram
        return
    doubled = list(map(_doubled, cores))
    products = zip(
        grams(cores), _contractions(data.mask, doubled), _contractions(data.filled, cores)
    )
    for axis, (whole, each, rhs) in enumerate(products):
        yield Equations(_ordered(each.T, len(cores[axis]), cores[axis].shape[2]), rhs), whole
        doubled[axis] = _doubled(cores[axis])


def split_off(rest: Array, lengths: Sequence[int], ranks: Sequence[int], tail: float) -> Cores:
    """Cut one long core into a core for each length, by successive SVDs (Oseledets 2011).

    Each cut keeps at most its rank, and fewer if it then discards a sum of squares under ``tail``.
    """
    cores, last = [], rest.shape[2]
    for length, rank in zip(lengths[:-1], ranks):
        matrix = rest.reshape(len(rest) * length, -1)
        basis = leading_rows(matrix, rank, tail)
        cores.append(basis.T.reshape(len(rest), length, -1))
        rest = basis @ matrix
    return [*cores, rest.reshape(len(rest), lengths[-1], last)]


def rounded(cores: Cores, rtol: float) -> Cores:
    """A train with orthonormal cores, but for the last, and the least ranks within ``rtol``."""
    cores = list(cores)
    for axis in range(len(cores) - 1, 0, -1):
        basis, triangle = np.linalg.qr(cores[axis].reshape(len(cores[axis]), -1).T)
        cores[axis] = basis.T.reshape(-1, *cores[axis].shape[1:])
        cores[axis - 1] = cores[axis - 1] @ triangle.T
    tail = rtol**2 * np.sum(cores[0] ** 2) / (len(cores) - 1)
    for axis in range(len(cores) - 1):
        matrix = cores[axis].reshape(-1, cores[axis].shape[2])
        basis = leading_rows(matrix, matrix.shape[1], tail)
        cores[axis] = basis.T.reshape(*cores[axis].shape[:2], -1)
        cores[axis + 1] = np.tensordot(basis @ matrix, cores[axis + 1], 1)
    return cores


def added(first: Cores, second: Cores) -> Cores:
    """The train of a sum, whose ranks are the sums of the ranks."""
    cores = []
    for a, b in zip(first, second):
        both = np.zeros((len(a) + len(b), a.shape[1], a.shape[2] + b.shape[2]))
        both[: len(a), :, : a.shape[2]], both[len(a) :, :, a.shape[2] :] = a, b
        cores.append(both)
    cores[0], cores[-1] = cores[0].sum(axis=0, keepdims=True), cores[-1].sum(axis=2, keepdims=True)
    return cores
