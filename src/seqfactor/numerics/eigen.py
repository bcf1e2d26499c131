"""Whitening, and through it the generalised eigenproblem and least squares on a Gram matrix.

None of them inverts anything, so collinear variables need no care. Vectors are columns.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from seqfactor.numerics.products import Array

LEAST = 1e-10  # the smallest eigenvalue of a correlation matrix that counts, over its largest


def whitener(gram: Array, least: float) -> Array:
    """The M with ``M' gram M = I``, less the directions under ``least`` of the largest one."""
    values, vectors = np.linalg.eigh(gram)
    keep = values > least * values.max(initial=0.0)
    return vectors[:, keep] / np.sqrt(values[keep])


def spreads_of(covariance: Array, grain: Any = 0.0) -> Array:
    """Each variable's standard deviation, or infinity if it varies by no more than rounding."""
    variances = covariance.diagonal()
    return np.sqrt(np.where(3 * variances > grain**2, variances, np.inf))


def whitening(covariance: Array, grain: Any = 0.0, least: float = LEAST) -> Array:
    """A `whitener` that keeps the same directions whatever the variables' units.

    ``grain`` is the spacing of the floating-point numbers that held each variable. A direction
    that varies only by that much is dropped too, as float32 data on a large baseline need.
    """
    inverse = 1 / spreads_of(covariance, grain)[:, None]
    white = inverse * whitener(inverse * covariance * inverse.T, least)
    return white[:, np.square(white.T * grain).sum(axis=1) < 3]


def generalised_eigh(matrix: Array, white: Array) -> tuple[Array, Array]:
    """Solve ``matrix v = value B v`` for the B that ``white`` whitens; the largest value first."""
    values, vectors = np.linalg.eigh(white.T @ matrix @ white)
    return values[::-1], white @ vectors[:, ::-1]


def top_eigenvector(matrix: Array) -> Array:
    """That of the largest eigenvalue, by SciPy's LAPACK: call it in ``one_thread()``."""
    return lapack.dsyevr(matrix, range="I", il=len(matrix), iu=len(matrix))[1][:, 0]


def solve_gram(gram: Array, cross: Array) -> Array:
    """Least squares from its normal equations; the shortest answer in standard units."""
    white = whitening(gram, least=1e-13)
    return white @ (white.T @ cross)


def square_root(covariance: Array) -> Array:
    """The F with ``F F' = covariance``, as accurate for small variables as for large ones."""
    return covariance @ whitening(covariance, least=1e-14)
