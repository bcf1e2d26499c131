"""One clustering from several similarity matrices, each weighed by how well it agrees."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.collections import is_listed, members
from seqfactor.core.driver import Driver, Iteration, State, record
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.labels import component_names, positions_of
from seqfactor.core.parameters import NonNegative, PositiveInt
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.methods.alignment.clusters import Clusterer, require_items, ward
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigenpairs, leading_eigh


def union(names: list[pd.Index | None], sizes: list[int], noun: str) -> tuple[Any, list[Array]]:
    """Every name that occurs, sorted if it can be, and where each list's names stand in those."""
    named = [index for index in names if index is not None]
    if not named and len(set(sizes)) == 1:
        return None, [np.arange(sizes[0])] * len(sizes)
    if len(named) < len(names):
        raise InputError(
            f"The {noun} can be matched only by name, or by position if all have the same number; "
            f"there are {listing(sizes)}. Pass DataFrames that name them."
        )
    every = named[0].append(named[1:]).unique()
    if every.inferred_type in ("string", "integer") and not all(map(named[0].equals, named)):
        every = every.sort_values()
    return every, [positions_of(index, every, noun) for index in named]


class _Fitted(Clusterer):
    view_weights_: Any


@dataclass(eq=False, repr=False)
class Consensus(_Fitted):
    """MC-MI-HOOI on a stack of symmetric matrices."""

    n_clusters: PositiveInt = 3

    def _agree(self: Any, views: Array, items: Any, names: Any, noun: str) -> None:
        count, n = self.n_clusters, views.shape[1]
        require_items(n, max(count, 2), f"{noun}s")
        if (unseen := ~views.any(axis=(0, 1))).any():
            where = np.flatnonzero(unseen) if items is None else items[unseen]
            raise InputError(f"No view says anything of {noun} {listing(where)}. Drop it.")
        stack, rng = views.reshape(-1, n), np.random.default_rng(0)
        total = np.vdot(stack, stack)

        def step(state: State) -> tuple[State, float]:
            cores = (state[0] @ views @ state[0].T).reshape(len(views), -1)
            weights = leading_eigh(cores @ cores.T, 1)[1][0]
            mixed = np.tensordot(weights, views, 1)
            squares, basis = leading_eigenpairs(lambda v: v @ mixed @ mixed, n, count, rng)
            return [basis, weights, squares], max(1 - squares.sum() / total, 0.0)

        start = leading_eigenpairs(lambda v: v @ stack.T @ stack, n, count, rng)[1]
        run = Driver(self.max_iter, self.tol, 1e-14, accelerate=False).run(Iteration(step), [start])
        record(self, run.history, run.converged, "Raise max_iter.")
        basis, weights, squares = run.state
        # Directions that the views leave empty are arbitrary, and would split equal items.
        basis = basis * peak_signs(basis) * (squares > 1e-12 * squares[0])[:, None]
        labels = ward(basis.T, count, resolution=1e-9)
        if labels.max() + 1 < count:
            warn(f"The views hold only {counted(labels.max() + 1, 'cluster')}. Lower n_clusters.")
        weights = weights if weights.sum() > 0 else -weights
        self.view_weights_ = weights if names is None else pd.Series(weights, names)
        self.labels_, self.embedding_ = labels, basis.T
        if items is not None:
            self.labels_ = pd.Series(labels, items, name="cluster")
            self.embedding_ = pd.DataFrame(basis.T, items, component_names(count))
        self.similarity_ = np.tensordot(weights / np.abs(weights).sum(), views, 1)


def _view(given: Any, name: object) -> tuple[Array, pd.Index | None]:
    try:
        values, labels = numeric(given)
        if values.ndim != 2 or len(values) != values.shape[1]:
            raise InputError(f"It must be items x items, not {values.shape}. Reshape your data.")
        largest, (rows, columns) = check_finite(values, labels), labels.indexes
        if rows is not None and columns is not None and set(rows) == set(columns):
            values = values[:, positions_of(rows, columns, "items")]
        values = np.nan_to_num(np.where(np.isnan(values), values.T, values).astype(np.float64))
        if np.abs(values - values.T).max() > 1e-5 * largest:
            raise InputError("It is not symmetric. Pass similarities, such as (S + S.T) / 2.")
    except InputError as error:
        raise InputError(f"View {name}: {error}") from None
    return values / 2 + values.T / 2, rows


@estimator
class MultiViewClustering(Consensus):
    """Cluster items from several similarity matrices, and learn how much to trust each.

    MC-MI-HOOI [1]_ maximises ``|U' (sum_m w_m S_m) U|`` over orthonormal ``U`` and unit ``w``: a
    Tucker model of ranks ``(k, k, 1)``. The rows of ``U`` are then clustered by Ward's method.

    It takes views x items x items, or a list or dict of symmetric matrices. DataFrames are matched
    by name, and may hold different items. NaN takes the value across the diagonal; without one it
    is 0, as for an absent item. Pass similarities, not distances, and on one scale: a view with
    larger values gets more weight.

    Parameters
    ----------
    n_clusters : int, default=3
    max_iter : int, default=300
    tol : float, default=1e-13
        Stop when the Tucker model's squared error falls by less than this share of itself.

    Attributes
    ----------
    labels_ : array or Series of shape (n_items,)
        Clusters are numbered from the largest.
    embedding_ : array or DataFrame of shape (n_items, n_clusters)
    view_weights_ : array or Series of shape (n_views,)
    similarity_ : array of shape (n_items, n_items)
        The weighted mean of the views.
    n_iter_, converged_, history_

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> same = np.equal.outer([0, 0, 0, 1, 1], [0, 0, 0, 1, 1])
    >>> model = sf.MultiViewClustering(2).fit([same, same, np.eye(5)])
    >>> model.labels_.tolist(), model.view_weights_.round(2).tolist()
    ([0, 0, 0, 1, 1], [0.68, 0.68, 0.26])

    References
    ----------
    .. [1] Liu, Ji, Glänzel and De Moor (2013), IEEE Trans. Knowl. Data Eng. 25, 1056.
    """

    _: KW_ONLY
    max_iter: PositiveInt = 300
    tol: NonNegative = 1e-13

    takes_gaps: ClassVar[bool] = True

    def fit(self, X: Any, y: object = None) -> Self:
        """Cluster the items. ``y`` is ignored."""
        with self._fitting() as fitted:
            given, names = tables(X, "views x items x items")
            keys = range(len(given)) if names is None else map(repr, names)
            matrices, indexes = zip(*map(_view, given, keys))
            items, places = union(list(indexes), list(map(len, matrices)), "items")
            n = len(matrices[0] if items is None else items)
            require_memory(8.0 * (len(given) + 3) * n * n, "The views", "Cluster fewer items.")
            views = np.zeros((len(given), n, n))
            unit = max(np.abs(matrix).max() for matrix in matrices) or 1.0
            for view, matrix, at in zip(views, matrices, places):
                view[np.ix_(at, at)] = matrix / unit
            fitted._agree(views, items, names, "item")
            fitted.similarity_ *= unit
        return self


def tables(X: Any, layout: str) -> tuple[list[Any], pd.Index | None]:
    """The tables of a list, a mapping or an array of three axes, and their names."""
    if is_listed(X):
        return members(X)
    values, labels = numeric(X)
    if values.ndim != 3:
        raise InputError(
            f"Give {layout}, or a list of tables, not the shape {values.shape}. Reshape your data."
        )
    return list(values if labels.kind == "array" else X), labels.indexes[0]
