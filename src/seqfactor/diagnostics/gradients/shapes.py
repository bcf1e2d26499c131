"""Whether points form an open chain, a closed one or neither.

The thresholds were set by simulation on the kinds of data in the benchmark, with other seeds.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.stats import rankdata

from seqfactor.diagnostics.gradients.curves import ranks, smoothed
from seqfactor.diagnostics.gradients.graph import (
    flows_across,
    is_opening,
    neighbour_weights,
    pieces_of,
    slowest_modes,
)
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import leading_eigh


@dataclass(frozen=True)
class Shape:
    name: str
    reason: str
    order: Array
    ordered: bool = True  # whether the order means something


def _explained(residuals: Array, values: Array) -> float:
    """The share of variance explained, with neither sum left to a few outliers."""
    left, whole = (np.minimum(s, np.quantile(s, 0.95)).sum() for s in (residuals**2, values**2))
    return float(1 - left / (whole + 1e-300))


def _along(points: Array, order: Array, closed: bool) -> Array:
    return smoothed(points, ranks(order), None, 0.025 + 1.5 / len(points), closed)


def bend(points: Array, order: Array) -> float:
    """How much the order explains of the direction into which the points' course turns."""
    if points.shape[1] < 2:
        return 0.0
    curve = _along(points := points - points.mean(axis=0), order, False)
    sizes, axes = leading_eigh(curve.T @ curve, 2)
    if sizes[1] < 1e-3 * sizes[0]:
        return 0.0
    return _explained((points - curve) @ axes[1], points @ axes[1])


def hollow(points: Array, order: Array) -> float:
    """The radius of a closed course, over the points' scatter along that radius."""
    curve = _along(points, order, True)
    radii = curve - (centre := curve.mean(axis=0))
    shares = np.vecdot(points - centre, radii) / (row_squares(radii) + 1e-300)
    low, middle, high = np.quantile(shares, [0.08, 0.5, 0.92])
    return float(middle / ((high - low) / 2.8 + 1e-12))


def _curved(points: Array) -> bool:
    """Whether a later principal axis is a parabola in the first. In a Gaussian cloud none is."""
    points = points - points.mean(axis=0)
    scores = points @ leading_eigh(points.T @ points, 4)[1].T
    scores = np.clip(scores, *np.quantile(scores, [0.02, 0.98], axis=0))
    terms = np.linalg.qr(np.vander(scores[:, 0], 3, increasing=True))[0]
    shares = (terms[:, 2] @ scores[:, 1:]) ** 2 / (len(scores) * scores[:, 1:].var(axis=0) + 1e-300)
    return bool(shares.max(initial=0) > max(0.04, 14 / len(scores)))


def _in_a_row(centres: Array) -> bool:
    """Whether each centre is clearly nearer to the next than to the one after."""
    near, far = (np.linalg.norm(centres[k:] - centres[:-k], axis=1) for k in (1, 2))
    return len(centres) > 4 and bool(np.mean(far > 1.2 * np.maximum(near[1:], near[:-1])) > 0.8)


def _unbranched(first: Array, second: Array) -> float:
    """Along one chain the second mode is a parabola in the first. A side branch has its own."""
    terms = np.linalg.qr(np.vander(first / np.abs(first).max(), 4))[0]
    return float(np.sum((second @ terms) ** 2) / (second @ second))


def _stretches(pieces: list[Array]) -> bool:
    """Whether the pieces are thin stretches of one chain, parted by chance, and not clusters."""
    thin = [
        np.corrcoef(rankdata(pdist(own)), pdist(np.arange(len(own))[:, None]))[0, 1] > 0.68
        or (len(own) >= 20 and bend(own, np.arange(len(own))) > 0.85)  # its distances saturate
        for own in pieces
    ]
    gaps = sum(cdist(*pair).min() for pair in pairwise(pieces))
    lengths = sum(cdist(own, own).max() for own in pieces)
    return bool(np.average(thin, weights=list(map(len, pieces))) > 0.72 and gaps < 0.7 * lengths)


def _are_clusters(pieces: list[Array], fewest: int) -> bool:
    centres = np.array([own.mean(axis=0) for own in pieces])
    return len(pieces) >= fewest and not (_stretches(pieces) or _in_a_row(centres))


def classify(points: Array) -> Shape:
    count, weights = len(points), neighbour_weights(points)
    first, second = slowest_modes(weights, 2)
    angles = np.arctan2(second, first)
    flows = flows_across(weights, angles, True)
    cut = int(flows.argmin())
    broken = flows[cut] < 0.5 and is_opening(points, angles, cut, flows[cut])
    if (
        not broken
        and not _are_clusters(pieces_of(points, weights, angles), 3)
        and hollow(points, angles) > 3.5 + 35 / count
    ):
        reason = "The samples form a closed ring: neighbours follow each other all the way round."
        return Shape("loop", reason, angles)

    orders = [first, points[:, 0]] + [(ranks(angles) - cut / count) % 1] * bool(broken)
    order = min(orders, key=lambda own: np.sum((points - _along(points, own, False)) ** 2))
    pieces, turned = pieces_of(points, weights, order), bend(points, order)
    if _are_clusters(pieces, 2):
        curved = sum(len(own) for own in pieces if _curved(own))
        if len(pieces) == 2 and curved > 0.4 * count:
            reason = (
                f"The samples form {len(pieces)} separate arms, which bend as parts of a chain do."
            )
            return Shape("arch", reason, order)
        return Shape(
            "none", f"The samples form {len(pieces)} clusters, and no gradient.", order, False
        )
    # Noise can join the ends of a chain in the graph, whose modes are then those of a ring.
    joined = flows[cut] > 0.1 and hollow(points, angles) > 3.6
    single = len(pieces) > 1 or joined or _unbranched(first, second) > 0.75
    if single and turned > min(0.6 + 5 / count, 0.8):
        reason = "The samples form an open chain. Its ends are unrelated, however close they look."
        return Shape("arch", reason, order)
    variances = np.r_[points.var(axis=0), 0]
    if variances[0] > 3 * variances[1]:
        return Shape(
            "none", "The samples spread along a straight line, with no bend.", points[:, 0]
        )
    return Shape("none", "The samples form a cloud, and no single gradient.", points[:, 0], False)
