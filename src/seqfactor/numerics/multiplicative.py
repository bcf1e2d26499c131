"""The elementwise parts of a multiplicative update, for factors whose last axis is components."""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array


@compiled
def totals(factor: Array) -> Array:
    """The sum of each component of a factor with three axes."""
    sums = np.zeros(factor.shape[2])
    for i in range(factor.shape[0]):
        for k in range(factor.shape[2]):
            total = 0.0
            for j in range(factor.shape[1]):
                total += factor[i, j, k]
            sums[k] += total
    return sums


@compiled
def lengths(factor: Array) -> Array:
    """The norm of each component."""
    return np.sqrt(totals(factor * factor))


@compiled
def multiplied(factor: Array, up: Array, down: Array, root: int, floors: Array) -> Array:
    """``factor * (up / down) ** (1 / root)``, in which what is above zero stays above its floor.

    ``down`` has a column for each component, and one row or a row for each of the factor's.
    """
    rank = factor.shape[2]
    old, rises, new = factor.reshape(-1, rank), up.reshape(-1, rank), np.empty(factor.shape)
    out = new.reshape(-1, rank)
    for n in range(len(old)):
        row = n if len(down) > 1 else 0
        for k in range(rank):
            ratio = rises[n, k] / down[row, k] if down[row, k] > 0 else 0.0
            if root > 1:
                ratio = np.sqrt(ratio) if root == 2 else np.cbrt(ratio)
            value = old[n, k] * ratio
            out[n, k] = max(value, floors[k] if value > 0 else 0.0)
    return new


@compiled
def stay_positive(pushed: Array, origin: Array) -> None:
    """Turn an extrapolated fall from a difference into a ratio, so that it never reaches zero."""
    new, old = pushed.reshape(-1), origin.reshape(-1)
    for n in range(len(new)):
        fallen = old[n] * old[n] / (2 * old[n] - new[n])
        new[n] = fallen if new[n] < old[n] else new[n]
