"""Vector autoregressions: ``x[t] = sum_l coefficients[l - 1] @ x[t - l] + input[t]``."""

from collections.abc import Callable

import numpy as np

from seqfactor.numerics.eigen import spreads_of, whitening
from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.moments import Moments, flat, last_stretch, projected
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import triangle


class Design:
    """The least-squares fits of the rows to their past, for every order up to the moments' own.

    It holds a triangle with the Gram matrix of the whitened ``[past, present]``. That comes from
    the moments if they are well conditioned, and else from a QR decomposition of the rows,
    which ``factored(white)`` gives for the whitened stacks about their mean.
    """

    def __init__(
        self,
        moments: Moments,
        factored: Callable[[Array], Array],
        intercept: bool,
        grain: Array,
        least: float,
    ) -> None:
        self.count, lags = moments.count, len(moments.mean)
        covariance = np.einsum("lilj->ij", moments.products) / (self.count * lags)
        centre, spreads = moments.mean * intercept, spreads_of(covariance, grain)
        if not intercept:  # the mean is a direction too, and must not drown the others
            level = moments.mean[0] / max(np.abs(moments.mean[0] / spreads).max(), 1.0)
            covariance, grain = covariance + np.outer(level, level), 0 * grain
        self.white = white = whitening(covariance, grain, least)
        self.back, self.rank = white.T @ covariance, white.shape[1]
        order = np.roll(np.arange(lags * self.rank), -self.rank)
        gram = flat(projected(moments.about(centre), white))[order][:, order]
        weakest = row_squares(white.T * np.sqrt(covariance.diagonal())).max(initial=1.0)
        try:
            self.root = np.linalg.cholesky(gram).T
            pivots = self.root.diagonal() ** 2
            self.sound = bool((pivots > 1e-7 * weakest * gram.diagonal()).all())
        except np.linalg.LinAlgError:
            self.sound = False
        if not self.sound:
            self.centred = factored(white)
            level = ((moments.mean - centre) @ white).ravel()
            self.root = triangle(np.vstack([self.centred / np.sqrt(self.count), level])[:, order])

    def _solved(self, n_lags: int) -> tuple[Array, Array]:
        """The whitened coefficients, and rows with the Gram matrix of the residuals."""
        size, present = n_lags * self.rank, self.root[:, self.root.shape[1] - self.rank :]
        if self.sound:
            return np.linalg.solve(self.root[:size, :size], present[:size]), present[size:]
        found = np.linalg.lstsq(self.root[:, :size], present, 1e-11)[0]
        return found, present - self.root[:, :size] @ found

    def fit(self, n_lags: int) -> tuple[Array, Array]:
        """The matrix that the stacked past multiplies, and the mean products of the residuals."""
        found, rest = self._solved(n_lags)
        found = self.white @ found.reshape(n_lags, self.rank, self.rank) @ self.back
        rest = rest @ self.back
        return found.reshape(-1, len(self.white)), rest.T @ rest

    def log_determinant(self, n_lags: int) -> float:
        """That of the residuals' covariance, up to a constant. Exact fits tie at any order."""
        present = self.root[n_lags * self.rank :, self.root.shape[1] - self.rank :]
        rest = present if self.sound else self._solved(n_lags)[1]
        return float(np.log(np.linalg.svd(rest, compute_uv=False) ** 2 + 1e-18).sum())


def reduced_rank(found: Array, cross: Array, rank: int, white: Array, back: Array) -> Array:
    """Keep the leading directions of the fitted values, as ``white`` weighs the series."""
    fitted = (found @ white).T @ (cross @ white)
    vectors = np.linalg.eigh(fitted + fitted.T)[1][:, -rank:]
    return found @ (white @ vectors) @ (vectors.T @ back)


def residual_products(gram: Array, found: Array) -> Array:
    """Those that ``found`` leaves, from the Gram matrix of ``[present, past]``."""
    weights = np.vstack([np.eye(found.shape[1]), -found])
    return weights.T @ gram @ weights


def by_lag(found: Array, size: int) -> Array:
    """From the matrix that the stacked past multiplies to ``[lag, effect on, effect of]``."""
    return np.ascontiguousarray(found.reshape(-1, size, found.shape[1]).swapaxes(1, 2))


def filtered(table: Array, coefficients: Array, first: int = 1) -> Array:
    """``sum_l coefficients[l] @ table[t - first - l]``, and NaN for rows without that past."""
    reach = first + len(coefficients) - 1 if len(coefficients) else 0
    sums = np.zeros((len(table), coefficients.shape[1]))
    sums[:reach], later = np.nan, sums[reach:]
    for lag, matrix in enumerate(coefficients, first):
        later += table[reach - lag :][: len(later)] @ matrix.T
    return sums


def each_autoregression(grams: Array) -> tuple[Array, Array]:
    """From each series' products between its own lags, its coefficients and residual variance."""
    inverse = np.linalg.pinv(grams[:, 1:, 1:], 1e-13, hermitian=True)
    found = np.vecdot(inverse, grams[:, None, 0, 1:])
    return found, grams[:, 0, 0] - np.vecdot(found, grams[:, 0, 1:])


def each_residual(table: Array, coefficients: Array) -> Array:
    """What each column's own autoregression leaves, and NaN for rows without its past."""
    reach, misses = coefficients.shape[1], table.copy()
    misses[:reach], later = np.nan, misses[reach:]
    for lag, weights in enumerate(coefficients.T, 1):
        later -= weights * table[reach - lag :][: len(later)]
    return misses


def filter_bands(gram: Array, valid: Array) -> Array:
    """The lower bands of the sum of ``gram[i, j] u[t - i] u[t - j]`` over the ``valid`` t.

    ``valid`` starts at the first t that has all its lags.
    """
    reach = len(gram) - 1
    bands = np.zeros((reach + 1, len(valid) + reach))
    for gap in range(reach + 1):
        bands[gap, : bands.shape[1] - gap] = np.convolve(valid, gram.diagonal(gap)[::-1])
    return bands


def _recur(weights: Array, rows: Array, n_lags: int) -> None:
    for t in range(n_lags, len(rows)):
        rows[t] += weights @ rows[t - n_lags : t].reshape(weights.shape[1], rows.shape[2])


_compiled_recur = compiled(_recur)


def run(coefficients: Array, inputs: Array, past: Array | None = None) -> Array:
    """The rows that follow ``past``, or zeros. A third axis holds independent cases."""
    n_lags, size, _ = coefficients.shape
    if not n_lags or not inputs.size:
        return inputs.copy()
    rows = np.zeros((n_lags + len(inputs), *inputs.shape[1:]))
    rows[:n_lags], rows[n_lags:] = 0.0 if past is None else past, inputs
    weights = np.hstack(list(coefficients[::-1]))
    with np.errstate(over="ignore", invalid="ignore"):
        recur = _compiled_recur if len(inputs) > 5000 else _recur
        recur(np.ascontiguousarray(weights), rows.reshape(len(rows), size, -1), n_lags)
    return rows[n_lags:]


def _companion(coefficients: Array) -> Array:
    n_lags, size, _ = coefficients.shape
    matrix = np.eye(n_lags * size, k=-size)
    matrix[:size] = coefficients.swapaxes(0, 1).reshape(size, -1)[: len(matrix)]
    return matrix


def spectral_radius(coefficients: Array) -> float:
    return float(np.abs(np.linalg.eigvals(_companion(coefficients))).max(initial=0.0))


def is_stable(coefficients: Array) -> bool:
    """Whether the spectral radius is under 1, which a small power of the matrix proves sooner."""
    power = _companion(coefficients)
    for _ in range(32):
        size = np.vdot(power, power)
        if not 1 <= size < 1e200:
            return bool(size < 1)
        power = power @ power
    return False


def latest_state(
    table: Array, coefficients: Array, intercept: Array, noise: Array, mean: Array
) -> tuple[Array, Array]:
    """The last rows, with their gaps at their expected values, and a factor of their covariance.

    Kalman's filter runs from the last complete stretch. ``noise`` is a factor of its covariance.
    """
    n_lags, size, _ = coefficients.shape
    start = last_stretch(table, n_lags)
    state = np.vstack([np.tile(mean, (n_lags, 1)), table[max(start - n_lags, 0) : start]])
    state, doubt = state[len(state) - n_lags :], np.zeros((n_lags, size, 0))
    units = np.sqrt(row_squares(noise))
    for row in table[start:]:
        state = np.vstack([state[1:], run(coefficients, intercept[None], state)])
        doubt = np.concatenate([doubt, np.zeros((n_lags, *noise.shape))], axis=2)
        shocks = np.hstack([np.zeros((size, doubt.shape[2] - noise.shape[1])), noise])
        doubt = np.concatenate([doubt[1:], run(coefficients, shocks[None], doubt)])
        seen = ~np.isnan(row) & (units > 0)
        effects = doubt[-1, seen] / units[seen, None]
        gain = doubt @ np.linalg.pinv(effects, 1e-7)
        state += gain @ ((row - state[-1])[seen] / units[seen])
        state[-1] = np.where(np.isnan(row), state[-1], row)
        doubt = triangle((doubt - gain @ effects).reshape(n_lags * size, -1).T).T
        doubt = doubt.reshape(n_lags, size, -1)
    return state, doubt
