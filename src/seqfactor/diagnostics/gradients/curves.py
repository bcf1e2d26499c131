"""A smooth curve through points in a given order, and each point's place along it."""

import numpy as np
from scipy.stats import rankdata

from seqfactor.numerics.products import Array, row_squares


def ranks(order: Array) -> Array:
    """Places from 0 to 1, evenly spread."""
    return (rankdata(order, "ordinal") - 0.5) / len(order)


def smoothed(points: Array, places: Array, at: Array | None, width: float, closed: bool) -> Array:
    """Local linear regression on the places. Without ``at``, each point from the others."""
    apart = places - (places if at is None else at)[:, None]
    if closed:
        apart -= np.rint(apart)
    weights = np.exp(-0.5 * np.minimum((apart / width) ** 2, 100))
    if at is None:
        np.fill_diagonal(weights, 0.0)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = np.vecdot(weights, apart)[:, None]
    apart -= centre
    weights *= 1 - centre * apart / (np.vecdot(weights, apart**2)[:, None] + 0.05 * width**2)
    return weights @ points


def projected(points: Array, knots: Array, closed: bool) -> Array:
    """The length along the polygon to each point's foot, over the whole."""
    knots = np.vstack([knots, knots[:1]]) if closed else knots
    starts, moves = knots[:-1], np.diff(knots, axis=0)
    squares = row_squares(moves) + 1e-300
    marks = np.r_[0, np.cumsum(np.sqrt(squares))]
    places = []
    for part in np.array_split(points, 1 + len(points) // 2000):
        along = (part @ moves.T - np.vecdot(starts, moves)) / squares
        inside = along.clip(0, 1)
        misses = row_squares(starts) - 2 * part @ starts.T + squares * inside * (inside - 2 * along)
        best, each = misses.argmin(axis=1), np.arange(len(part))
        # Beyond an end the last stretch goes on, so that the samples there do not tie.
        free = (not closed) & (
            ((best == 0) & (along[:, 0] < 0)) | ((best == len(moves) - 1) & (along[:, -1] > 1))
        )
        places.append(
            marks[best]
            + np.where(free, along[each, best], inside[each, best]) * np.sqrt(squares[best])
        )
    return np.concatenate(places) / marks[-1]


def course(points: Array, order: Array, closed: bool) -> Array:
    """Knots of the points' course. Fitting it to its own projections would chase the noise."""
    count, places = len(points), ranks(order)
    widths = [w for w in (0.005, 0.01, 0.02, 0.04, 0.08, 0.16) if w * count >= 1.5] or [1.5 / count]
    errors = [np.sum((points - smoothed(points, places, None, w, closed)) ** 2) for w in widths]
    # The order came from these very points, so a narrow smoother looks better than it is.
    width = max(w for w, error in zip(widths, errors) if error <= 1.3 * min(errors))
    at = np.linspace(0, 1, int(np.clip(3 / width, 20, 300)), endpoint=not closed)
    return smoothed(points, places, at, width, closed)
