"""One ARMA recursion for many series: ``x[t] = a @ x[t-1::-1] + e[t] + b @ e[t-1::-1]``.

The data are a list of sequences, time first, with zeros before each. Sums pool all their entries.
"""

import numpy as np
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from seqfactor.numerics.products import Array

_MOST_AR, _MOST_MA = 1 - 1e-9, 0.98  # the largest roots allowed


def _polynomials(a: Array, b: Array) -> tuple[Array, Array]:
    """Of one length, and at least 2: lfilter takes a slow route for a constant denominator."""
    ar, ma = np.eye(1, max(len(a), len(b), 1) + 1).repeat(2, axis=0)
    ar[1 : len(a) + 1], ma[1 : len(b) + 1] = -a, b
    return ar, ma


def _shocks(sequences: list[Array], a: Array, b: Array) -> list[Array]:
    return [lfilter(*_polynomials(a, b), x, axis=0) for x in sequences]


def sum_squares(sequences: list[Array]) -> float:
    return float(sum(np.vdot(x, x) for x in sequences))


def _yule_walker(sums: Array) -> Array:
    """From the plain sums of products at lags 0 to p, which always give a stationary recursion."""
    return np.linalg.lstsq(toeplitz(sums[:-1]), sums[1:])[0]


def _inside(coefficients: Array, most: float) -> Array:
    """The polynomial ``[1, *coefficients]`` with its roots mirrored into the unit circle."""
    roots = np.roots([1.0, *coefficients])
    sizes = np.abs(roots).clip(1e-100)
    if (sizes <= most).all():
        return coefficients
    return np.poly(roots / sizes * np.minimum(sizes, 1 / sizes).clip(max=most)).real[1:]


def fit_arma(sequences: list[Array], p: int, q: int) -> tuple[Array, Array, list[Array]]:
    """A stationary a, an invertible b, and the shocks that they leave.

    Hannan and Rissanen's regression takes the shocks of a long autoregression for the true ones.
    On few or noiseless rows it may be far off, so it must beat the plain autoregression.
    """
    longest = max(map(len, sequences))
    long = max(p + q, min(int(np.log(longest) ** 1.5), longest // 3)) if q else p
    lags = range(long + 1)
    sums = np.sum([[np.vdot(x[k:], x[: -k or None]) for k in lags] for x in sequences], axis=0)
    a, b = _yule_walker(sums[: p + 1]), np.zeros(q)
    plain = a, b, _shocks(sequences, a, b)
    if not q:
        return plain
    gram = np.zeros((1 + p + q, 1 + p + q))
    for x, e in zip(sequences, _shocks(sequences, _yule_walker(sums), b)):
        if len(x) > long:
            terms = [x[long - k : len(x) - k] for k in range(p + 1)]
            terms += [e[long - k : -k] for k in range(1, q + 1)]
            gram += [[np.vdot(u, v) for v in terms] for u in terms]
    found = np.linalg.lstsq(gram[1:, 1:], gram[0, 1:], 1e-10)[0]
    a, b = -_inside(-found[:p], _MOST_AR), _inside(found[p:], _MOST_MA)
    return min(plain, (a, b, _shocks(sequences, a, b)), key=lambda fit: sum_squares(fit[2]))


def memory(shocks: Array, a: Array, b: Array) -> Array:
    """All that the future of a sequence owes to its shocks so far, in about ``max(p, q)`` rows."""
    ar, ma = _polynomials(a, b)
    return lfilter(ma, ar, shocks, axis=0, zi=np.zeros((len(ar) - 1, *shocks.shape[1:])))[1]


def run_on(state: Array, a: Array, b: Array, horizon: int) -> Array:
    """The rows that follow a sequence's `memory`, if there are no more shocks."""
    ar, ma = _polynomials(a, b)
    return lfilter(ma, ar, np.zeros((horizon, *state.shape[1:])), axis=0, zi=state)[0]
