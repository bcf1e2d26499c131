"""Sparse matrices D whose ``|D u|^2`` says how rough a factor u is, in time or in space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sparse

from seqfactor.numerics.products import Array

# Positions closer than this many steps, such as replicates, are all but tied together.
_CLOSEST = 0.02


def differences(positions: Array, degree: int, period: float | None = None) -> Any:
    """First or second divided differences at rising ``positions``, which are counted in steps.

    Rows are weighted so that ``|D u|^2`` approximates the integral of the squared derivative. With
    a ``period``, the last position is followed by the first.
    """
    n = len(positions)
    if n <= degree:
        return sparse.csr_array((0, n))
    gaps = np.diff(positions if period is None else np.r_[positions, positions[0] + period])
    gaps = gaps.clip(_CLOSEST)

    def forward(size: int) -> Any:
        matrix = sparse.eye_array(size, k=1) - sparse.eye_array(size)
        return (
            matrix.tocsr()[:-1] if period is None else matrix + sparse.eye_array(size, k=1 - size)
        )

    slopes = sparse.diags_array(1 / gaps) @ forward(n)
    if degree == 1:
        return (sparse.diags_array(np.sqrt(gaps)) @ slopes).tocsr()
    spans = ((gaps + np.roll(gaps, -1)) / 2)[: len(gaps) - (period is None)]
    return (sparse.diags_array(1 / np.sqrt(spans)) @ forward(len(gaps)) @ slopes).tocsr()


def nearest(points: Array, count: int) -> tuple[Array, Array, Array]:
    """Each point's ``count`` nearest others, as (point, neighbour, distance), one pair per entry.

    Others as near as the last are included, so that a regular grid has no favoured direction.
    """
    from scipy.spatial import KDTree

    n = len(points)
    distances, others = KDTree(points).query(points, range(1, min(2 * count + 1, n) + 1))
    keep = (distances <= distances[:, [min(count, n - 1)]] * (1 + 1e-6)) & (
        others != np.arange(n)[:, None]
    )
    return np.nonzero(keep)[0], others[keep], distances[keep]


def neighbour_graph(points: Array, count: int) -> Any:
    """The symmetric 0/1 adjacency that joins each point to its nearest."""
    rows, columns, _ = nearest(points, count)
    joined = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(points),) * 2)
    return joined.maximum(joined.T)


def incidence(adjacency: Any) -> Any:
    """A row for each edge, such that ``D'D`` is the graph's Laplacian."""
    adjacency = sparse.csr_array(adjacency)
    edges = sparse.triu((adjacency + adjacency.T) / 2, 1, "coo")
    roots, rows = np.sqrt(edges.data), np.arange(edges.nnz)
    cells = (np.r_[rows, rows], np.r_[edges.row, edges.col])
    return sparse.csr_array((np.r_[roots, -roots], cells), (edges.nnz, adjacency.shape[0]))


def lag_pickers(steps: Array, lags: Sequence[int]) -> list[Any]:
    """Matrices that pick each value whose lags all exist, and then the value at each lag.

    ``steps`` are rising whole numbers; those that are skipped have no value.
    """
    wanted = steps - np.array([0, *lags])[:, None]
    found = np.searchsorted(steps, wanted)
    found = found[:, (steps[found] == wanted).all(axis=0)]
    return [sparse.eye_array(len(steps), format="csr")[row] for row in found]


def sector_means(points: Array, count: int, n_sectors: int) -> list[Any]:
    """The identity, then for each direction the weighted mean of the neighbours that lie in it.

    Sectors are centred on east and follow anticlockwise. Weights are inverse distances.
    """
    n = len(points)
    rows, columns, distances = nearest(points, count)
    moves = points[columns] - points[rows]
    turns = np.arctan2(moves[:, 1] if points.shape[1] > 1 else 0.0, moves[:, 0]) / (2 * np.pi)
    # A neighbour on a border between sectors, as a grid's diagonals are, belongs to neither.
    place = turns * n_sectors + 0.5
    inside = (np.abs(place - np.round(place)) > 1e-9) | (n_sectors <= 2)
    sectors = np.floor(place + 1e-9).astype(int) % n_sectors
    weights = 1 / distances.clip(1e-3 * distances.mean() or 1.0)
    matrices = [sparse.eye_array(n, format="csr")]
    for sector in range(n_sectors):
        own = inside & (sectors == sector)
        shares = weights[own] / np.bincount(rows[own], weights[own], n)[rows[own]]
        matrices.append(sparse.csr_array((shares, (rows[own], columns[own])), (n, n)))
    return matrices
