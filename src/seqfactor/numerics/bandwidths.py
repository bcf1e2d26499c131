"""Rules of thumb for the bandwidth of a Gaussian density estimate."""

from math import pi, sqrt

import numpy as np
from scipy.optimize import brentq

from seqfactor.numerics.products import Array

_BINS = 1000


def _spread(values: Array, quartiles: float) -> float:
    low, high = np.quantile(values, [0.25, 0.75])
    deviation = float(values.std(ddof=1))
    return min(deviation, (high - low) / quartiles) or deviation


def silverman(values: Array) -> float:
    return 0.9 * _spread(values, 1.34) * len(values) ** -0.2


def sheather_jones(values: Array) -> float:
    """The solve-the-equation rule of Sheather and Jones (1991) on binned values, or NaN."""
    n, spread = len(values), _spread(values, 1.349)
    counts, edges = np.histogram(values, _BINS)
    pairs = np.correlate(counts, counts, "full")[_BINS - 1 :] * np.r_[1, np.full(_BINS - 1, 2)]
    distances = (edges - edges[0])[:-1]

    def roughness(width: float, derivative: int) -> float:
        z = (distances / width) ** 2
        hermite = z * z - 6 * z + 3 if derivative == 4 else z**3 - 15 * z * z + 45 * z - 15
        total = pairs @ (hermite * np.exp(-np.minimum(z, 200) / 2))
        return abs(total) / (n * (n - 1) * width ** (derivative + 1) * sqrt(2 * pi))

    ratio = roughness(1.24 * spread * n ** (-1 / 7), 4) / roughness(
        1.23 * spread * n ** (-1 / 9), 6
    )

    def miss(width: float) -> float:
        pilot = 1.357 * ratio ** (1 / 7) * width ** (5 / 7)
        return (2 * sqrt(pi) * n * roughness(pilot, 4)) ** -0.2 - width

    high = 3 * spread * n**-0.2
    return (
        brentq(miss, high / 300, high, rtol=1e-4) if miss(high / 300) * miss(high) < 0 else np.nan
    )
