"""Products of small arrays.

Inside the solvers a factor is stored one component per row, shape ``(rank, length)``. BLAS is
fastest with the thin side first, and the compiled steps then run along contiguous memory.
"""

import cmath
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqfactor.numerics.threads import in_parts

type Array = NDArray[Any]
type Factors = list[Array]


def row_squares(rows: Array) -> Array:
    """Each row's sum of squares."""
    return np.vecdot(rows, rows)


def all_finite(values: Array) -> bool:
    """A quick test, which also fails for values so large that their sum overflows.

    It keeps clear of BLAS, whose threads would go on spinning beside whatever runs next.
    """
    flat = values.ravel(order="K")

    def finite(start: int, stop: int) -> bool:
        return cmath.isfinite(np.einsum("i->", flat[start:stop]))

    return all(in_parts(finite, len(flat), 2**20))


def centre(rows: Array) -> Array:
    """Subtract the mean in place, and return it. A large baseline costs it no digits."""
    first = rows[0].copy()
    rows -= first
    rows -= (rest := rows.mean(axis=0))
    return first + rest


def mixed_product(rows: Array, matrix: Array) -> Array:
    """``rows @ matrix`` for a complex matrix, without a complex copy of real rows."""
    if np.iscomplexobj(rows):
        return rows @ matrix
    return (rows @ np.ascontiguousarray(matrix).view(float)).view(complex)


def khatri_rao(factors: Sequence[Array], xp: Any = np) -> Array:
    """Each component's outer product over ``factors``, flattened in C order."""
    result, reshape = factors[-1], _reshape(xp)
    for factor in factors[-2::-1]:
        result = reshape(factor[:, :, None] * result[:, None, :], (factor.shape[0], -1))
    return result


def _reshape(xp: Any) -> Any:
    """Products that take ``xp`` work in any array-API library. NumPy's method is the quicker."""
    return np.ndarray.reshape if xp is np else xp.reshape


def contract_others(partial: Array, factors: Sequence[Array], keep: int, xp: Any = np) -> Array:
    """Contract each component's row of ``partial`` with every factor but ``factors[keep]``."""
    rank, reshape = partial.shape[0], _reshape(xp)
    if keep > 0:
        before = khatri_rao(factors[:keep], xp)
        partial = before[:, None, :] @ reshape(partial, (rank, before.shape[1], -1))
    if keep < len(factors) - 1:
        after = khatri_rao(factors[keep + 1 :], xp)
        partial = reshape(partial, (rank, -1, after.shape[1])) @ after[:, :, None]
    return reshape(partial, (rank, -1))


def dimension_tree(
    leading: Callable[[Array], Array],
    trailing: Callable[[Array], Array],
    factors: Factors,
    axes: Sequence[int],
    split: int,
    xp: Any = np,
) -> Iterator[Array]:
    """Each axis's MTTKRP. One pass over the data serves every axis on one side of the split."""
    side = None
    for axis in axes:
        if axis < split:
            if side != "leading":
                side, partial = "leading", trailing(khatri_rao(factors[split:], xp))
            yield contract_others(partial, factors[:split], axis, xp)
        else:
            if side != "trailing":
                side, partial = "trailing", leading(khatri_rao(factors[:split], xp))
            yield contract_others(partial, factors[split:], axis - split, xp)


def balanced_split(shape: Sequence[int]) -> int:
    """The number of leading axes that makes the array the squarest matrix."""
    return min(range(1, len(shape)), key=lambda k: prod(shape[:k]) + prod(shape[k:]))


def compose(factors: Sequence[Array]) -> Array:
    """The sum over components of the outer product of their factors."""
    shape = [factor.shape[1] for factor in factors]
    split = balanced_split(shape)
    return (khatri_rao(factors[:split]).T @ khatri_rao(factors[split:])).reshape(shape)


def expand(core: Array, bases: Sequence[Array]) -> Array:
    """A core with each axis replaced by the positions of its basis; the least growth first."""
    for axis in sorted(range(core.ndim), key=lambda d: bases[d].shape[1] / len(bases[d])):
        core = mode_product(core, bases[axis].T, axis)
    return core


def through(rows: Array, matrices: Sequence[Array], skip: int = -1) -> Array:
    """The rows with a matrix applied to each of their axes, but for one."""
    for axis, matrix in enumerate(matrices):
        if axis != skip:
            rows = mode_product(rows, matrix, axis + 1)
    return rows


def unfold(array: Array, axis: int) -> Array:
    """The matrix with one row per position along ``axis``; a view for the first and last axis."""
    length = array.shape[axis]
    if axis == array.ndim - 1:
        return array.reshape(-1, length).T
    return array.reshape(prod(array.shape[:axis]), length, -1).swapaxes(0, 1).reshape(length, -1)


def mode_product(array: Array, matrix: Array, axis: int, xp: Any = np) -> Array:
    """Replace ``axis`` of ``array`` by its product with the rows of ``matrix``."""
    shape, reshape = array.shape, _reshape(xp)
    if axis == array.ndim - 1:
        result = reshape(array, (-1, shape[axis])) @ matrix.T
    else:
        result = matrix @ reshape(array, (prod(shape[:axis]), shape[axis], -1))
    return reshape(result, (*shape[:axis], matrix.shape[0], *shape[axis + 1 :]))
