"""What the models that cluster series share."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin

from seqfactor.core.errors import InputError
from seqfactor.core.estimator import Estimator
from seqfactor.numerics.products import Array


class Clusterer(ClusterMixin, Estimator):
    """Here ``labels_`` is scikit-learn's: the cluster of each item."""

    labels_: Any


def require_items(count: int, n_clusters: int, nouns: str) -> None:
    if count < n_clusters:
        raise InputError(
            f"n_clusters={n_clusters} is more than the {count:,} {nouns} (n_samples = {count}). "
            "Ask for fewer."
        )


def by_size(labels: Array) -> Array:
    """The clusters that occur, the largest first; of equals, the one that appears first."""
    found = pd.unique(labels)
    return np.asarray(found[np.argsort(-np.bincount(labels)[found], kind="stable")])


def ward(points: Array, count: int, resolution: float = 0.0) -> Array:
    """Ward's clusters of rows, or of condensed distances, numbered from the largest.

    Items that lie within ``resolution`` stay together, even if that leaves fewer clusters.
    """
    merges = linkage(points, "ward")
    n = len(merges) + 1
    made = max(n - count, int(np.sum(merges[:, 2] <= resolution)))
    edges = merges[:made, :2].astype(int).ravel(), np.repeat(n + np.arange(made), 2)
    graph = coo_array((np.ones(2 * made), edges), (2 * n, 2 * n))
    labels = connected_components(graph, directed=False)[1][:n]
    return np.asarray(pd.Index(by_size(labels)).get_indexer(labels))
