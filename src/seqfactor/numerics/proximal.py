"""Exact projections and proximal maps of one vector."""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array


def soft_threshold(values: Array, level: float | Array) -> Array:
    return values - np.clip(values, -level, level)


def envelope(rows: Array) -> Array:
    """The lowest rows with one peak that are nowhere under the given ones."""
    falling = np.maximum.accumulate(rows[..., ::-1], axis=-1)[..., ::-1]
    return np.minimum(np.maximum.accumulate(rows, axis=-1), falling)


@compiled
def _rising(values: Array, weights: Array, out: Array) -> Array:
    """Write the nearest rising non-negative vector, by pooling adjacent violators.

    Returns, for each length, how far the fit to that many first values lowers their error.
    """
    n = len(values)
    means, masses, ends = np.empty(n), np.empty(n), np.zeros(n + 1, np.int64)
    gains, top = np.zeros(n + 1), 0
    for i in range(n):
        mean, mass = values[i], weights[i]
        while top > 0 and means[top - 1] >= mean:
            top -= 1
            mean = (mean * mass + means[top] * masses[top]) / (mass + masses[top])
            mass += masses[top]
        means[top], masses[top], ends[top + 1] = mean, mass, i + 1
        gains[i + 1] = gains[ends[top]] + mass * max(mean, 0.0) ** 2
        top += 1
    for block in range(top):
        out[ends[block] : ends[block + 1]] = max(means[block], 0.0)
    return gains


@compiled
def unimodal(values: Array, weights: Array) -> Array:
    """The nearest non-negative vector that rises and then falls (Stout 2008)."""
    n = len(values)
    back, back_weights = values[::-1].copy(), weights[::-1].copy()
    left, right = np.empty(n), np.empty(n)
    gains, back_gains = _rising(values, weights, left), _rising(back, back_weights, right)
    peak = 0
    for cut in range(n + 1):
        if gains[cut] + back_gains[n - cut] > gains[peak] + back_gains[n - peak]:
            peak = cut
    _rising(values[:peak], weights[:peak], left)
    _rising(back[: n - peak], back_weights[: n - peak], right)
    for i in range(peak, n):
        left[i] = right[n - 1 - i]
    return left


@compiled
def total_variation(rows: Array, level: float) -> Array:
    """For each row y, the x that minimises ``|x - y|^2 / 2 + level * sum |x[i+1] - x[i]|``.

    Dynamic programming over the knots of the running derivative (Johnson 2013), in linear time.
    """
    n = rows.shape[1]
    result = rows.copy()
    knots, slopes, shifts = np.empty(2 * n), np.empty(2 * n), np.empty(2 * n)
    lows, highs = np.empty(n), np.empty(n)
    for row in range(len(rows) if level > 0 else 0):
        y, x = rows[row], result[row]
        first, last = n, n - 1
        for i in range(n):
            outer, final = level if i else 0.0, i == n - 1
            target = 0.0 if final else -level
            slope, shift = 1.0, -y[i] - outer
            while first <= last and slope * knots[first] + shift < target:
                slope, shift = slope + float(slopes[first]), shift + float(shifts[first])
                first += 1
            lows[i] = (target - shift) / slope
            if final:
                break
            top_slope, top_shift = 1.0, -y[i] + outer
            while first <= last and top_slope * knots[last] + top_shift > level:
                top_slope, top_shift = top_slope - slopes[last], top_shift - shifts[last]
                last -= 1
            highs[i] = (level - top_shift) / top_slope
            first, last = first - 1, last + 1
            knots[first], slopes[first], shifts[first] = lows[i], slope, shift + level
            knots[last], slopes[last], shifts[last] = highs[i], -top_slope, level - top_shift
        x[n - 1] = lows[n - 1]
        for i in range(n - 2, -1, -1):
            x[i] = min(max(x[i + 1], lows[i]), highs[i])
    return result
