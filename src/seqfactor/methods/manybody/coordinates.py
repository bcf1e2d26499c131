"""The two coordinate systems of information geometry on a grid of cells.

With cells ordered componentwise, ``log P[x]`` is the sum of theta over the cells up to ``x``, and
``eta[x]`` is the sum of P over the cells from ``x`` on (Sugiyama, Nakahara and Tsuda, ICML 2017).
"""

from typing import Any

import numpy as np

from seqfactor.core.amounts import check_total
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.tensors import (
    check_finite,
    describe_cells,
    numeric,
    refuse_gaps,
    refuse_negative,
)
from seqfactor.numerics.products import Array


def accumulate(array: Array) -> Array:
    """Running sums along every axis, in place."""
    for axis, length in enumerate(array.shape):
        if length > 4:
            np.cumsum(array, axis, out=array)
            continue
        slices = np.moveaxis(array, axis, 0)  # cumsum is slow along a short axis
        for k in range(1, length):
            slices[k] += slices[k - 1]
    return array


def differences(array: Array) -> Array:
    """What `accumulate` undoes."""
    for axis in range(array.ndim):
        array = np.diff(array, axis=axis, prepend=0.0)
    return array


def tails(array: Array) -> Array:
    """The sum of the cells from each one on."""
    return np.flip(accumulate(np.flip(array).copy()))


def _checked(X: Any, name: str, distribution: bool = False) -> tuple[Array, Labels]:
    values, labels = numeric(X)
    refuse_gaps(values, labels, name)
    check_finite(values, labels)
    values = values.astype(np.float64)
    if distribution:
        refuse_negative(values, labels, name, "It takes counts or probabilities.")
        check_total(values.sum(), values, labels)
        values /= values.sum()
    return values, labels


def to_theta(X: Any) -> Any:
    """The natural parameters of a positive tensor, after scaling it to sum to 1.

    ``theta[x]`` belongs to the interaction of the axes on which ``x`` is not 0, and the first cell
    is the normaliser. Unlike a fitted tensor, theta depends on the order of each axis's levels.
    """
    values, labels = _checked(X, "to_theta", distribution=True)
    if (zeros := values == 0).any():
        raise InputError(
            f"theta is infinite where the tensor is zero, and it has "
            f"{describe_cells(zeros, labels, 'zero')}. Add a small amount to every cell."
        )
    return labels.attach(differences(np.log(values)))


def from_theta(theta: Any) -> Any:
    """The tensor of probabilities that has these natural parameters.

    It sums to 1 whatever the first cell of ``theta``, which is the normaliser.
    """
    values, labels = _checked(theta, "from_theta")
    values = np.exp(accumulate(values) - values.max())
    return labels.attach(values / values.sum())


def to_eta(X: Any) -> Any:
    """The expectation parameters of a non-negative tensor, after scaling it to sum to 1.

    ``eta[x]`` is the probability of the cells that are at or beyond ``x`` on every axis.
    """
    values, labels = _checked(X, "to_eta", distribution=True)
    return labels.attach(np.ascontiguousarray(tails(values)))


def from_eta(eta: Any) -> Any:
    """The tensor of probabilities that has these expectation parameters.

    Cells below about 1e-16 are lost to rounding.
    """
    values, labels = _checked(eta, "from_eta")
    values = np.flip(differences(np.flip(values)))
    if (bad := values < -1e-9).any():
        found = describe_cells(bad, labels, "negative cell")
        raise InputError(f"No distribution has this eta: it would have {found}.")
    return labels.attach(values.clip(0))
