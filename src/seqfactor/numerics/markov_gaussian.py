"""Compiled densities and moments of Gaussian states.

``columns`` has a series in each row, with NaN for gaps. Loops run along tiles of time, which the
compiler vectorises. Every sum is of deviations from a state's mean, so a baseline costs no digits.
"""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array

_TILE = 256
_PEAK = -0.5 * np.log(2 * np.pi)  # log density of a standard normal at 0


@compiled
def diagonal_logs(columns: Array, means: Array, variances: Array, logs: Array) -> None:
    """Each step's log density in each state, over its observed cells."""
    peaks, sums = _PEAK - 0.5 * np.log(variances), np.empty(_TILE)
    for begin in range(0, len(logs), _TILE):
        size = min(_TILE, len(logs) - begin)
        tile = logs[begin : begin + size]
        for state in range(len(means)):
            sums[:] = 0.0
            for j in range(len(columns)):
                x, mean = columns[j, begin : begin + size], means[state, j]
                peak, weight = peaks[state, j], 0.5 / variances[state, j]
                for t in range(size):
                    r = x[t] - mean
                    sums[t] += peak - weight * r * r if r == r else 0.0
            for t in range(size):
                tile[t, state] = sums[t]


@compiled
def diagonal_moments(columns: Array, means: Array, posteriors: Array) -> Array:
    """Weighted sums of the deviations' powers 0, 1 and 2, each states x columns."""
    sums, weights = np.zeros((3, *means.shape)), np.empty(_TILE)
    for begin in range(0, len(posteriors), _TILE):
        size = min(_TILE, len(posteriors) - begin)
        tile = posteriors[begin : begin + size]
        for state in range(len(means)):
            for t in range(size):
                weights[t] = tile[t, state]
            for j in range(len(columns)):
                x, mean = columns[j, begin : begin + size], means[state, j]
                count, first, second = 0.0, 0.0, 0.0
                for t in range(size):
                    r, weight = x[t] - mean, weights[t]
                    r, weight = (r, weight) if r == r else (0.0, 0.0)
                    count += weight
                    first += weight * r
                    second += weight * r * r
                sums[0, state, j] += count
                sums[1, state, j] += first
                sums[2, state, j] += second
    return sums


@compiled
def _deviations(columns: Array, begin: int, size: int, mean: Array, out: Array) -> None:
    for j in range(len(columns)):
        x, row, centre = columns[j, begin : begin + size], out[j], mean[j]
        for t in range(size):
            row[t] = x[t] - centre


@compiled
def _fill(
    deviations: Array, t: int, precision: Array, lost: Array, spread: Array
) -> tuple[int, float]:
    """Put the conditional means in the gaps of step ``t``, unless it is all gaps.

    Their places go to ``lost`` and their covariance to ``spread``. Returns their number, and
    their log density at those means.
    """
    count, peak = 0, 0.0
    for j in range(len(deviations)):
        if deviations[j, t] != deviations[j, t]:
            deviations[j, t], lost[count] = 0.0, j
            count += 1
    if count == len(deviations):
        return count, peak
    for a in range(count):
        pull = 0.0
        for j in range(len(deviations)):
            pull -= precision[lost[a], j] * deviations[j, t]
        for b in range(count):
            spread[a, b] = precision[lost[a], lost[b]]
        spread[a, count] = pull
    for a in range(count):  # Gauss-Jordan in place inverts the block, and solves for the pulls
        peak += _PEAK + 0.5 * np.log(spread[a, a])
        inverse, spread[a, a] = 1 / spread[a, a], 1.0
        for b in range(count + 1):
            spread[a, b] *= inverse
        for other in range(count):
            if other != a:
                factor, spread[other, a] = spread[other, a], 0.0
                for b in range(count + 1):
                    spread[other, b] -= factor * spread[a, b]
    for a in range(count):
        deviations[lost[a], t] = spread[a, count]
    return count, peak


@compiled
def full_logs(
    columns: Array, gappy: Array, means: Array, whiteners: Array, precisions: Array, logs: Array
) -> None:
    """The same for full covariances. ``gappy`` lists the steps with gaps, in order.

    ``whiteners`` are the inverses of the covariances' lower Cholesky factors.
    """
    p = len(columns)
    deviations, sums, white = np.empty((p, _TILE)), np.empty(_TILE), np.empty(_TILE)
    lost, spread, peaks = np.empty(p, np.int64), np.empty((p, p)), np.zeros(len(means))
    for state in range(len(means)):
        for j in range(p):
            peaks[state] += _PEAK + np.log(whiteners[state, j, j])
    for begin in range(0, len(logs), _TILE):
        size = min(_TILE, len(logs) - begin)
        tile = logs[begin : begin + size]
        gaps = gappy[np.searchsorted(gappy, begin) : np.searchsorted(gappy, begin + size)]
        for state in range(len(means)):
            _deviations(columns, begin, size, means[state], deviations)
            sums[:], precision = peaks[state], precisions[state]
            for step in gaps:
                count, peak = _fill(deviations, step - begin, precision, lost, spread)
                sums[step - begin] -= peak if count < p else peaks[state]
            for i in range(p):
                white[:] = 0.0
                for j in range(i + 1):
                    weight, row = whiteners[state, i, j], deviations[j]
                    for t in range(size):
                        white[t] += weight * row[t]
                for t in range(size):
                    sums[t] -= 0.5 * white[t] * white[t]
            for t in range(size):
                tile[t, state] = sums[t]


@compiled
def full_moments(
    columns: Array, gappy: Array, means: Array, precisions: Array, posteriors: Array
) -> tuple[Array, Array, Array]:
    """Each state's weight, and its expected sums of deviations and of their outer products."""
    p = len(columns)
    counts, firsts, seconds = np.zeros(len(means)), np.zeros(means.shape), np.zeros_like(precisions)
    deviations, weights, weighted = np.empty((p, _TILE)), np.empty(_TILE), np.empty(_TILE)
    lost, spread = np.empty(p, np.int64), np.empty((p, p))
    for begin in range(0, len(posteriors), _TILE):
        size = min(_TILE, len(posteriors) - begin)
        tile = posteriors[begin : begin + size]
        gaps = gappy[np.searchsorted(gappy, begin) : np.searchsorted(gappy, begin + size)]
        for state in range(len(means)):
            _deviations(columns, begin, size, means[state], deviations)
            second, precision = seconds[state], precisions[state]
            for t in range(size):
                weights[t] = tile[t, state]
            for step in gaps:
                count = _fill(deviations, step - begin, precision, lost, spread)[0]
                if count == p:
                    weights[step - begin], count = 0.0, 0
                for a in range(count):
                    for b in range(a + 1):
                        second[lost[a], lost[b]] += weights[step - begin] * spread[a, b]
            counts[state] += weights[:size].sum()
            for i in range(p):
                row, total = deviations[i], 0.0
                for t in range(size):
                    weighted[t] = weights[t] * row[t]
                    total += weighted[t]
                firsts[state, i] += total
                for j in range(i + 1):
                    row, total = deviations[j], 0.0
                    for t in range(size):
                        total += weighted[t] * row[t]
                    second[i, j] += total
                    second[j, i] = second[i, j]
    return counts, firsts, seconds
