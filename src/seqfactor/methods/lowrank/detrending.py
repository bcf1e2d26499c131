"""The axes of detrended correspondence analysis (Hill and Gauch 1980).

The constants are those of the original method, so that results can be compared with published ones.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse

from seqfactor.numerics.contingency import Residuals, reciprocal, squared
from seqfactor.numerics.data import CompleteData
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigenpairs

Filter = Callable[[Array], Array]
DISCONNECTED = 1e-8  # an axis with less of its variance within rows only tells blocks apart
_RESCALINGS = 4


def rarity_weights(table: CompleteData) -> Array:
    """1 for each column, or less in proportion if it is under a fifth as frequent as the commonest.

    A column's frequency is its effective number of rows: its squared sum over its sum of squares.
    """
    frequency = table.sums()[1] ** 2 * reciprocal(squared(table).sums()[1])
    return np.minimum(5 * frequency / frequency.max(), 1.0)


def _segments(scores: Array, count: int) -> Array:
    """Which of ``count`` equal parts of their range each score lies in."""
    return np.minimum(((scores - scores.min()) * (count / np.ptp(scores))).astype(int), count - 1)


def trend_filter(scores: Array, roots: Array, n_segments: int) -> Filter:
    """What takes from rows of values their running mean along the axis that has these ``scores``.

    Three windows of three segments cover each position, and it loses the mean of their means.
    Values come and go multiplied by ``roots``, the roots of the masses, which makes this symmetric.
    """
    at, size = _segments(scores, n_segments), len(scores)
    members = scipy.sparse.csc_array((roots, at, np.arange(size + 1)), (n_segments, size))
    windows = sum(np.eye(n_segments, n_segments + 2, shift) for shift in range(3))
    smoother = (windows * reciprocal(members @ roots @ windows) / 3) @ np.transpose(windows)
    return lambda values: values - ((members @ values.T).T @ smoother)[:, at] * roots


def detrended_axis(
    residuals: Residuals, filters: Sequence[Filter], rng: np.random.Generator
) -> tuple[float, Array]:
    """The eigenvalue and column scores at which reciprocal averaging with detrending settles."""

    def cycle(vectors: Array) -> Array:
        rows = residuals.contract_trailing(vectors)
        # The filters do not commute. Going out and back keeps the whole cycle symmetric.
        for remove in [*filters, *filters[-2::-1]]:
            rows = remove(rows)
        return residuals.contract_leading(rows)

    values, vectors = leading_eigenpairs(cycle, residuals.shape[1], 1, rng)
    return float(values[0]), vectors[0] * residuals.inverse_roots[1]


def in_turnover_units(residuals: Residuals, columns: Array, even: bool) -> Array:
    """Standard column scores, changed so that their variance within a row is 1: on average, or if
    ``even``, all along the axis. Scores that vary only between blocks are left as they are.
    """
    rows, variances = _moments(residuals, columns)
    within = variances @ residuals.roots[0] ** 2
    if within < DISCONNECTED:
        return columns
    if not even:
        return columns / np.sqrt(within)
    for remaining in range(_RESCALINGS, -1, -1):
        unit = np.sqrt(_local_variances(residuals, rows, variances, 20).mean())
        if remaining:
            length = np.ptp(rows) / unit
            count = int(np.clip(5 * length + 1, 10, 45))
            local = _local_variances(residuals, rows, variances, count) / unit**2
            widths = (local + 0.2 / length) ** -0.5
            columns = _stretched((columns - rows.min()) / np.ptp(rows), widths)
            columns = residuals.centred(columns)[0]
            rows, variances = _moments(residuals, columns)
    return columns / unit


def _moments(residuals: Residuals, columns: Array) -> tuple[Array, Array]:
    """The mean and the variance of the column scores within each row."""
    means, squares = residuals.averages(np.array([columns, columns**2]))
    return means, (squares - means**2).clip(0)


def _local_variances(residuals: Residuals, rows: Array, variances: Array, count: int) -> Array:
    """The variance within rows, pooled in each of ``count`` segments and smoothed.

    A row's variance is biased low by the factor of its diversity, so that is its weight.
    """
    at = _segments(rows, count)
    sums = np.array([np.bincount(at, part, count) for part in (variances, residuals.diversity)])
    blur = (2 * np.eye(count) + np.eye(count, k=1) + np.eye(count, k=-1)) / 4
    blur[0, 0] = blur[-1, -1] = 0.75
    while not sums[1].all():
        sums = sums @ blur
    pooled, weights = sums @ blur @ blur @ blur
    return pooled / weights


def _stretched(positions: Array, widths: Array) -> Array:
    """Give equal parts of [0, 1] these ``widths``. The outer parts go on beyond it."""
    steps = positions * len(widths)
    at = steps.clip(0, len(widths) - 1).astype(int)
    return np.cumsum(widths)[at] + widths[at] * (steps - at - 1)
