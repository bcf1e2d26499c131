"""Signal and noise in two halves of some aligned trials, and what they say of the shifts."""

import numpy as np
from numba import njit

from seqfactor.numerics.products import Array
from seqfactor.numerics.warps import FAST, small_exp


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def half_means(
    totals: Array, diagonal: Array, beside: Array, others: Array, diagonal2: Array, beside2: Array
) -> tuple[Array, float]:
    """From each half's normal equations: the mean of all, and noise as large as one trial's.

    Also the typical number of trials behind a mean. Where a half saw nothing, the rows before
    stand in.
    """
    length, width = totals.shape
    pair, each = np.zeros((2, length, width)), int(diagonal.shape[1] > 1)
    inverses, cells = 0.0, 0
    for t in range(length):
        back = max(t - 1, 0)
        for n in range(width):
            a = diagonal[t, n * each] + beside[t, n * each] + (t > 0) * beside[back, n * each]
            b = diagonal2[t, n * each] + beside2[t, n * each] + (t > 0) * beside2[back, n * each]
            if min(a, b) > 0.1:
                pair[0, t, n] = (totals[t, n] + others[t, n]) / (a + b)
                pair[1, t, n] = (totals[t, n] * b - others[t, n] * a) / np.sqrt(a * b * (a + b))
                inverses, cells = inverses + 1 / (a + b), cells + 1
            else:
                pair[0, t, n] = pair[0, back, n]
    return pair, cells / inverses if cells else 1.0


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def wiener(cosines: Array, exposure: float, residual: float) -> tuple[float, float, float]:
    """From the cosine transform of `half_means`: the best stiffness, and the noise's variance if
    the units are independent, and if they are not.

    The stiffness has the least estimated error of the smoothed mean. The noise may be coloured,
    so it is averaged where the template's slope has its power. Halves that were aligned to each
    other differ too little, so it is never taken below ``residual``.
    """
    length, width = cosines.shape[1:]
    power, noise, joint, aligned, bends = np.zeros((5, length))
    for f in range(1, length):
        bends[f] = (2 * np.sin(np.pi * f / (2 * length))) ** 4
        for n in range(width):
            mean, spread = cosines[0, f, n] ** 2, cosines[1, f, n] ** 2
            power[f] += mean
            noise[f] += spread
            joint[f] += mean * spread
            aligned[f] += cosines[0, f, n] * cosines[1, f, n]
        noise[f] = max(noise[f], width * residual)
    best, lowest, smoothness = 0.0, np.inf, min(1e11, float(length) ** 4)
    while smoothness > 1e-4:
        risk = 0.0
        for f in range(1, length):
            kept = 1 / (1 + smoothness * bends[f])
            risk += (1 - kept) ** 2 * power[f] + 2 * kept * noise[f] / exposure
        if risk < lowest:
            best, lowest = smoothness, risk
        smoothness /= 2
    weighted, together, weights = 0.0, 0.0, 1e-300
    for f in range(1, length):
        slope = np.sqrt(bends[f]) / (1 + best * bends[f]) ** 2
        weighted, weights = weighted + slope * joint[f], weights + slope * power[f]
        together += slope * aligned[f] ** 2
    return best * exposure, max(weighted / weights, residual), together / weights


@njit(cache=True, nogil=True, fastmath=FAST)
def _likelihoods(gains: Array, noise: float, out: Array) -> float:
    """Each shift's likelihood beside the best one's, and the log of that."""
    best = gains[0]
    for j in range(len(gains)):
        best = max(best, gains[j])
    for j in range(len(gains)):
        out[j] = small_exp(max((gains[j] - best) / (2 * noise), -40.0))
    return best / (2 * noise)


@njit(cache=True, nogil=True, fastmath=FAST)
def evidence_of(gains: Array, priors: Array, noise: float) -> Array:
    """For each prior of the shifts, the log of how much likelier a template makes the trials than
    no template does.
    """
    evidence, likelihoods = np.zeros(len(priors)), np.empty(gains.shape[1])
    for k in range(len(gains)):
        best = _likelihoods(gains[k], noise, likelihoods)
        for b in range(len(priors)):
            total = 0.0
            for j in range(len(likelihoods)):
                total += likelihoods[j] * priors[b, j]
            evidence[b] += best + np.log(total)
    return evidence


@njit(cache=True, nogil=True, fastmath=FAST)
def scatter_along(gains: Array, shifts: Array, template: Array) -> float:
    """The variance of the trials at these shifts, along the direction of the template.

    Stray trials are drawn in, or one that is far off would hide its own shift.
    """
    own, size = np.empty(len(gains)), 1e-300
    for k in range(len(gains)):
        own[k] = gains[k, int(shifts[k]) + gains.shape[1] // 2]
    for value in template.ravel():
        size += value * value
    for _ in range(8 * (len(own) >= 10)):
        middle, limit = own.mean(), 2.5 * own.std()
        for k in range(len(own)):
            own[k] = min(max(own[k], middle - limit), middle + limit)
    return own.var() * len(own) / (4 * size * max(len(own) - 1, 1))


@njit(cache=True, nogil=True, fastmath=FAST)
def posterior_quantiles(gains: Array, scale: float, noise: float, levels: Array) -> Array:
    """Under a Laplace prior: the median of each trial's shift, and its quantile at a level."""
    count, lags = gains.shape
    found, charged, weights = np.empty((2, count)), np.empty(lags), np.empty(lags)
    for k in range(count):
        for j in range(lags):
            charged[j] = gains[k, j] - 2 * noise * abs(j - lags // 2) / scale
        _likelihoods(charged, noise, weights)
        total = weights.sum()
        for kind in range(2):
            rest, j = total * (levels[k] if kind else 0.5), 0
            while j < lags - 1 and rest > weights[j]:
                rest, j = rest - weights[j], j + 1
            found[kind, k] = j - lags // 2
    return found


@njit(cache=True, nogil=True)
def margins(gains: Array, apart: int) -> Array:
    """By how much each trial's best shift beats all that lie more than ``apart`` from it."""
    found = np.full(len(gains), np.inf)
    for k in range(len(gains)):
        best = gains[k].argmax()
        for j in range(gains.shape[1]):
            if abs(j - best) > apart:
                found[k] = min(found[k], gains[k, best] - gains[k, j])
    return found
