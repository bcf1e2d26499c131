"""Signal and noise in two halves of some aligned trials, and what they say of the shifts."""

import numpy as np
from numba import njit

from seqfactor.numerics.products import Array
from seqfactor.numerics.warps import FAST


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
def wiener(cosines: Array, exposure: float, residual: float) -> tuple[float, float]:
    """From the cosine transform of `half_means`: the best stiffness, and the noise's variance.

    The stiffness has the least estimated error of the smoothed mean. The noise may be coloured
    and differ between units, so it is averaged where the template's slope has its power. Halves
    that were aligned to each other differ too little, so it is never taken below ``residual``.
    """
    length, width = cosines.shape[1:]
    power, noise, joint, bends = np.zeros((4, length))
    for f in range(1, length):
        bends[f] = (2 * np.sin(np.pi * f / (2 * length))) ** 4
        for n in range(width):
            mean, spread = cosines[0, f, n] ** 2, cosines[1, f, n] ** 2
            power[f] += mean
            noise[f] += spread
            joint[f] += mean * spread
        noise[f] = max(noise[f], width * residual)
    best, lowest, smoothness = 0.0, np.inf, min(1e9, float(length) ** 4)
    while smoothness > 1e-4:
        risk = 0.0
        for f in range(1, length):
            kept = 1 / (1 + smoothness * bends[f])
            risk += (1 - kept) ** 2 * power[f] + 2 * kept * noise[f] / exposure
        if risk < lowest:
            best, lowest = smoothness, risk
        smoothness /= 2
    weighted, weights = 0.0, 1e-300
    for f in range(1, length):
        slope = np.sqrt(bends[f]) / (1 + best * bends[f]) ** 2
        weighted, weights = weighted + slope * joint[f], weights + slope * power[f]
    return best * exposure, max(weighted / weights, residual)


@njit(cache=True, nogil=True)
def posterior_quantiles(likelihoods: Array, prior: Array, levels: Array) -> Array:
    """The median of each row's posterior and its quantile at a level, from the middle column."""
    found = np.empty((2, len(likelihoods)))
    for k in range(len(likelihoods)):
        total = 0.0
        for j in range(len(prior)):
            total += likelihoods[k, j] * prior[j]
        for kind in range(2):
            rest, lag = total * (levels[k] if kind else 0.5), 0
            while lag < len(prior) - 1 and rest > likelihoods[k, lag] * prior[lag]:
                rest -= likelihoods[k, lag] * prior[lag]
                lag += 1
            found[kind, k] = lag - len(prior) // 2
    return found
