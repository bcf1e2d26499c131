"""First centres for clusters."""

from collections.abc import Callable

import numpy as np

from seqfactor.numerics.products import Array, row_squares


def spread_choices(
    squares_from: Callable[[Array], Array], size: int, count: int, rng: np.random.Generator
) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): the numbers of ``count`` points.

    ``squares_from`` gives the squared distances from some of the points to all.
    """
    squares, chosen = np.full(size, 1e290), np.empty(count, int)
    for k, draws in enumerate(rng.random((count, 4))):
        ladder = squares.cumsum()
        tried = np.searchsorted(ladder, draws * ladder[-1])
        left = np.minimum(squares, squares_from(tried))
        best = left.sum(axis=1).argmin()
        chosen[k], squares = tried[best], left[best]
    return chosen


def spread_seeds(points: Array, count: int, rng: np.random.Generator) -> Array:
    chosen = spread_choices(
        lambda k: row_squares(points - points[k, None]), len(points), count, rng
    )
    return np.asarray(points[chosen], np.float64)
