"""The coefficients of ``x[t] = c + sum_l A[l] x[t - l] + e[t] + sum_j M[j] e[t - j]``."""

import numpy as np

from seqfactor.core.driver import State
from seqfactor.core.gradient import minimise
from seqfactor.numerics.autoregression import by_lag, filtered, run, spectral_radius
from seqfactor.numerics.eigen import solve_gram, whitening
from seqfactor.numerics.moments import complete_rows, flat, lagged_moments, stacked
from seqfactor.numerics.products import Array
from seqfactor.numerics.windows import runs

_MOST = 0.995  # the largest root of the M


def shocks_of(misses: Array, memory: Array) -> Array:
    """The e behind what c and the A leave. They start from zero after each gap."""
    found = np.full(misses.shape, np.nan)
    for start, stop in runs(complete_rows(misses)):
        found[start:stop] = run(-memory, misses[start:stop])
    return found


def _invertible(memory: Array) -> Array:
    shrink = min(0.98 / max(spectral_radius(-memory), 1e-9), 1.0)
    return memory * (shrink ** np.arange(1, len(memory) + 1))[:, None, None]


def _long_residuals(pieces: list[Array], least: int) -> list[Array]:
    """Those of a long autoregression, with zeros before each piece. The pieces are centred."""
    size, lengths = pieces[0].shape[1], np.array([len(piece) for piece in pieces])
    long = max(20, 2 * least)
    while long > least and (lengths - long).clip(0).sum() < max(5 * size * long, lengths.sum() / 2):
        long -= 1
    gram = flat(lagged_moments(pieces, long).about(0.0))
    found = by_lag(solve_gram(gram[size:, size:], gram[size:, :size]), size)
    return [x - filtered(np.pad(x, [(long, 0), (0, 0)]), found)[long:] for x in pieces]


def fit_varma(pieces: list[Array], p: int, q: int, refine: bool) -> tuple[Array, Array, Array]:
    """The matrix that ``[past, 1]`` multiplies, the M by lag, and the shocks.

    Hannan and Rissanen's regression takes a long autoregression's residuals for the shocks. The
    refinement lowers the determinant of the shocks' covariance; its gradient is the same
    recursion run backwards.
    """
    size = pieces[0].shape[1]
    present = [x[p:] for x in pieces]
    known = [np.hstack([stacked(x, p)[:, size:], np.ones((len(x) - p, 1))]) for x in pieces]

    def terms(shocks: list[Array]) -> Array:
        earlier = [stacked(np.pad(e, [(q, 0), (0, 0)]), q)[:, size:] for e in shocks]
        return np.hstack([np.vstack(known), np.vstack(earlier)])

    def shocks_for(found: Array, memory: Array) -> list[Array]:
        return [run(-memory, x - z @ found) for x, z in zip(present, known)]

    rows = terms([e[p:] for e in _long_residuals(pieces, p + q)])
    found = solve_gram(rows.T @ rows, rows.T @ np.vstack(present))
    found, memory = found[: -q * size], _invertible(by_lag(found[-q * size :], size))
    shocks = np.vstack(shocks_for(found, memory))
    right = whitening(shocks.T @ shocks / len(shocks), least=1e-14)
    if not refine or right.shape[1] < size:
        return found, memory, shocks

    # Steps are taken in coordinates where the terms and the shocks are white.
    start = np.vstack([found, *memory.swapaxes(1, 2)])
    left, back = whitening(rows.T @ rows / len(rows)), np.linalg.inv(right)

    def split(move: Array) -> tuple[Array, Array]:
        both = start + left @ move @ back
        return both[: -q * size], by_lag(both[-q * size :], size)

    def objective(state: State) -> tuple[float, State]:
        found, memory = split(state[0])
        if (radius := spectral_radius(-memory)) > _MOST:
            return 2 + radius, [state[0]]
        shocks = shocks_for(found, memory)
        joined = np.vstack(shocks)
        covariance = joined.T @ joined / len(joined)
        value = np.exp(np.linalg.slogdet(right.T @ covariance @ right)[1] / size)
        pull = np.linalg.inv(covariance) * (2 * value / size / len(joined))
        adjoint = np.vstack([run(-memory.swapaxes(1, 2), e[::-1] @ pull)[::-1] for e in shocks])
        return float(value), [-left.T @ (terms(shocks).T @ adjoint) @ back.T]

    still = [np.zeros((left.shape[1], size))]
    found, memory = split(minimise(objective, still, 100, 1e-3 / shocks.size, [0.1], 3).state[0])
    return found, memory, np.vstack(shocks_for(found, memory))
