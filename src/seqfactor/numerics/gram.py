"""Kernels between points, and features whose inner products approximate a kernel."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from seqfactor.numerics.products import Array

Kernel = Callable[[Array, Array, float], Array]


def gaussian(first: Array, second: Array, bandwidth: float) -> Array:
    """``exp(-distance^2 / bandwidth)``, kept above the slow, subnormal numbers."""
    exponents = cdist(first, second, "sqeuclidean")
    exponents *= -1 / bandwidth
    return np.exp(np.maximum(exponents, -100, out=exponents), out=exponents)


def matern(first: Array, second: Array, length: float) -> Array:
    """The Matern kernel of smoothness 3/2."""
    scaled = np.minimum(cdist(first, second) * (np.sqrt(3) / length), 100)
    return (1 + scaled) * np.exp(-scaled)


def landmarks(points: Array, count: int) -> Array:
    """At most ``count`` of the points, each as far as can be from those before it."""
    points = np.unique(points, axis=0)
    if len(points) <= count:
        return points
    chosen, nearest, columns = [0], np.full(len(points), np.inf), points.T.copy()
    for _ in range(count - 1):
        np.minimum(nearest, np.sum((columns - columns[:, chosen[-1:]]) ** 2, axis=0), out=nearest)
        chosen.append(int(nearest.argmax()))
    return points[chosen]
