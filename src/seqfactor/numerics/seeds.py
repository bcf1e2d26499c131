"""First centres for clusters."""

import numpy as np

from seqfactor.numerics.products import Array, row_squares


def spread_seeds(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    squares, seeds = np.full(len(points), 1e290), np.empty((count, points.shape[1]))
    for k, draws in enumerate(rng.random((count, 4))):
        ladder = squares.cumsum()
        tried = points[np.searchsorted(ladder, draws * ladder[-1])]
        left = np.minimum(squares, row_squares(points - tried[:, None]))
        best = left.sum(axis=1).argmin()
        seeds[k], squares = tried[best], left[best]
    return seeds
