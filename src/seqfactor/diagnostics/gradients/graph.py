"""The graph of neighbouring samples, and where it is weak."""

from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.linalg import eigh
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import one_thread


def neighbour_weights(points: Array) -> Any:
    """Links to the nearest others, weaker with distance, and a spanning tree that joins all."""
    count, apart = len(points), cdist(points, points)
    k = int(np.clip(0.8 * np.sqrt(count), 4, 20))
    nearest = np.argpartition(apart, k, axis=1)[:, : k + 1]
    rows, reach = (
        np.arange(count)[:, None],
        np.take_along_axis(apart, nearest[:, k:], 1) + 1e-9 * apart.max(),
    )
    weights = np.zeros((count, count))
    weights[rows, nearest] = np.exp(-(apart[rows, nearest] ** 2) / (reach * reach[nearest, 0]))
    tree = minimum_spanning_tree(apart + 1e-6 * apart.max()).nonzero()
    weights[tree] = np.maximum(weights[tree], 0.3)
    np.fill_diagonal(weights, 0.0)
    return sparse.coo_array(weights + weights.T)


def slowest_modes(weights: Any, count: int) -> Array:
    """The Laplacian's eigenvectors after the constant, as rows. On a path they are cosines."""
    dense = weights.toarray()
    with one_thread():
        return eigh(np.diag(dense.sum(axis=1)) - dense, subset_by_index=[1, count])[1].T


def flows_across(weights: Any, order: Array, closed: bool) -> Array:
    """The weight of the links across the cut before each place, over the usual weight."""
    count = len(order)
    place = np.argsort(np.argsort(order))
    first, span = place[weights.row], place[weights.col] - place[weights.row]
    span = span % count if closed else span
    own = (span > 0) & (span < (count / 3 if closed else count))
    changes = np.bincount(first[own] + 1, weights.data[own], 2 * count)
    changes -= np.bincount((first + span)[own] + 1, weights.data[own], 2 * count)
    flows = np.cumsum(changes).reshape(2, count).sum(axis=0)
    return flows / max(np.median(flows), 1e-9)


def _split(order: Array, weakness: Array) -> list[Array]:
    """The points between the cuts whose weakness is above zero, the weakest first."""
    cuts, least = [0, len(order)], max(4, len(order) // 25)
    for cut in np.argsort(-weakness)[: np.sum(weakness > 0)]:
        if np.abs(np.array(cuts) - cut).min() >= least:
            cuts.append(int(cut))
    return np.split(np.argsort(order), sorted(cuts)[1:-1])


def pieces_of(points: Array, weights: Any, order: Array) -> list[Array]:
    """The points between those cuts in the order that hardly any link crosses.

    Clusters of a few points are linked all the same. They show as many cuts between strangers.
    """
    squares = cdist(chain := points[np.argsort(order)], chain, "sqeuclidean")
    jumps = _across(squares, max(2, len(order) // 30))
    usual, plateau = np.median(jumps), np.median(squares)
    pieces = _split(order, 0.1 - flows_across(weights, order, False))
    small = _split(order, (jumps - 0.3 * usual - 0.7 * plateau) * (plateau > 1.5 * usual))
    return [points[own] for own in (small if len(small) > max(4, len(pieces)) else pieces)]


def _across(matrix: Array, group: int) -> Array:
    """For the cut before each place on a ring, the mean between the groups on its two sides."""
    at = np.arange(len(matrix))[:, None] + np.arange(group)
    return matrix[(at - group)[:, :, None] % len(at), at[:, None] % len(at)].mean(axis=(1, 2))


def _kinship(points: Array) -> Array:
    """Cosines between samples, about the origin that makes those far apart on the ring unrelated.

    Near the ends of a gradient fewer variables are present, so the two ends lie close together with
    nothing in common. Unrelated samples have squared distances that are a sum of two own terms.
    """
    squares, places = cdist(points, points, "sqeuclidean"), np.arange(len(points)) / len(points)
    far = np.abs((places - places[:, None]) % 1 - 0.5) < 0.25
    own = np.linalg.solve(np.diag(far.sum(axis=1)) + far, np.sum(squares * far, axis=1))
    own = own.clip(0.1 * np.median(np.abs(own)) + 1e-100)
    return (own + own[:, None] - squares) / np.sqrt(4 * own * own[:, None])


def is_opening(points: Array, angles: Array, cut: int, flow: float) -> bool:
    """Whether the ring's weakest place is a true opening, and no mere chance of sampling."""
    count, ring = len(points), np.roll(points[np.argsort(angles)], -cut, axis=0)
    near = np.abs((np.arange(count) + count / 2) % count - count / 2) <= 2 + count / 30
    alike = _across(_kinship(ring), 1 + count // 50)
    if alike[near].min() < 0.3 * np.median(alike):
        return True
    # The widest jumps, as the number of samples over which the ring usually moves so far.
    squares = cdist(ring, ring, "sqeuclidean")
    usual = np.maximum.accumulate([squares.diagonal(lag).mean() for lag in range(1, count // 2)])
    jumps = _across(squares, 1 + count // 100 * (flow > 0.05))
    steps, others = np.interp(
        [jumps[near].max(), jumps[~near].max()], usual, np.arange(1, count // 2)
    )
    if flow < 0.05 and steps > 7 + count / 12:
        return True
    return flow < 0.15 and steps > np.clip(
        np.log(count) + 6 + count / 40, 1.5 * others, 2.8 * others
    )
