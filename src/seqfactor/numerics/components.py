"""What a sum of rank-one components leaves free (sign, scale, order), and comparing two sums."""

from collections.abc import Sequence

import numpy as np

from seqfactor.numerics.products import Array, Factors, row_squares


def normalise(factors: Sequence[Array]) -> tuple[Array, Factors]:
    """Split each component into a weight and unit-length factors. A zero factor stays zero."""
    weights, units = np.ones(len(factors[0])), []
    for factor in factors:
        norms = np.sqrt(row_squares(factor))
        weights = weights * norms
        units.append(factor / np.where(norms > 0, norms, 1.0)[:, None])
    return weights, units


def peak_signs(rows: Array) -> Array:
    """The sign, or phase, of each row's largest entry, as a column; never zero."""
    if np.iscomplexobj(rows):
        peaks = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), 1)
        return np.exp(1j * np.angle(peaks))
    high, low = rows.max(axis=1, keepdims=True), rows.min(axis=1, keepdims=True)
    return np.where(high >= -low * (1 - 1e-9), 1.0, -1.0)


def fix_signs(factors: Factors, axes: Sequence[int]) -> Factors:
    """Make the largest entry positive along ``axes``, but for the last, which takes the sign."""
    factors = list(factors)
    for axis in axes[:-1]:
        signs = peak_signs(factors[axis])
        factors[axis], factors[axes[-1]] = factors[axis] * signs, factors[axes[-1]] * signs
    return factors


def congruence(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """The cosine between every component of one model and every component of another."""
    pairs = zip(normalise(first)[1], normalise(second)[1])
    return np.prod([a @ b.T for a, b in pairs], axis=0)


def degeneracy(factors: Sequence[Array]) -> float:
    """The most negative cosine between two components; near -1 they cancel each other."""
    return float(congruence(factors, factors).min())


def is_redundant(weights: Array, units: Factors) -> bool:
    """Whether fewer components give the same array: one is zero, or a mixture of the others."""
    if weights.min() <= 1e-7 * weights.max():
        return True
    grams = [unit @ unit.T for unit in units]
    without = [np.prod(grams[:axis] + grams[axis + 1 :], axis=0) for axis in range(len(grams))]
    return bool(np.linalg.eigvalsh(np.array(without)).min() < 1e-9)
