"""WormTensor: modules of cells that work together in many animals."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from seqfactor.core.catalogue import estimator
from seqfactor.core.collections import complete, in_time
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.ordering import time_axis
from seqfactor.core.parameters import COUNT, Axis, Flag, NonNegative, PositiveInt, optional
from seqfactor.core.progress import Progress
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.methods.alignment.clusters import ward
from seqfactor.methods.alignment.distances import METRIC, distances_within
from seqfactor.methods.alignment.multiview import Consensus, tables, union
from seqfactor.numerics.products import Array
from seqfactor.numerics.ragged import Ragged


@estimator
class WormTensor(Consensus):
    """Find the modules of cells that are common to several recordings.

    Each recording's cells are clustered by Ward's method on a distance that forgives lags and
    signs. Which cells share a cluster is one view for `MultiViewClustering` [1]_, so a poor
    recording gets little weight, and one with more of the cells gets more.

    It takes a list or dict of tables, time x cells, whose lengths and named cells may differ; or
    recordings x time x cells. A cell that is all NaN or constant is absent from that recording.
    Other NaN is refused.

    Parameters
    ----------
    n_clusters : int, default=3
    metric : {"msbd", "sbd", "dtw", "euclidean"}, default="msbd"
        As in `pairwise_distances`.
    max_shift : int, optional
        The largest lag in steps, or the radius of DTW's band.
    standardize : bool, default=True
        Give each trace mean 0 and variance 1, since a baseline would pass for a shared shape.
        The R package does not.
    order : int or str, default="auto"
        The axis of time in each recording: by default one that is named so, else the first.
    max_iter : int, default=300
    tol : float, default=1e-13

    Attributes
    ----------
    labels_ : Series or array of shape (n_cells,)
        For every cell of any recording. Clusters are numbered from the largest.
    memberships_ : DataFrame or array of shape (n_cells, n_recordings)
        Each recording's own clusters, and -1 for an absent cell.
    agreement_ : Series or array of shape (n_cells,)
        The weighted share of a cell's meetings with the rest of its module in which the recording
        clustered the two together. NaN if it met none.
    view_weights_, embedding_, similarity_, n_iter_, converged_, history_
        As in `MultiViewClustering`.

    Examples
    --------
    >>> import numpy as np, pandas as pd, seqfactor as sf
    >>> a, b = np.random.default_rng(0).normal(size=(2, 200))
    >>> first = pd.DataFrame({"AVA": a, "AVB": -np.roll(a, 5), "RIS": b})
    >>> second = pd.DataFrame({"AVB": b, "RIS": a, "RME": np.roll(a, 3)})
    >>> sf.WormTensor(2).fit([first, second]).labels_.to_dict()
    {'AVA': 0, 'AVB': 0, 'RIS': 1, 'RME': 1}

    References
    ----------
    .. [1] Tsuyuzaki et al. (2023), BMC Bioinformatics 24, 254.
    """

    metric: Annotated[str, METRIC] = "msbd"
    _: KW_ONLY
    max_shift: Annotated[int | None, optional(COUNT)] = None
    standardize: Flag = True
    order: Axis = "auto"
    max_iter: PositiveInt = 300
    tol: NonNegative = 1e-13

    def fit(self, X: Any, y: object = None) -> Self:
        """Cluster the cells. ``y`` is ignored."""
        with self._fitting() as fitted:
            fitted._fit(*tables(X, "recordings x time x cells"))
        return self

    def _fit(self, recordings: list[Any], names: pd.Index | None) -> None:
        found = []
        with Progress("Clustering", len(recordings)) as progress:
            for number, recording in enumerate(recordings):
                try:
                    found.append(self._own_clusters(recording))
                except InputError as error:
                    name = number if names is None else repr(names[number])
                    raise InputError(f"Recording {name}: {error}") from None
                progress.advance()
        cells, places = union([index for _, index in found], [len(f[0]) for f in found], "cells")
        own = np.full((len(found), len(places[0] if cells is None else cells)), -1)
        for row, (labels, _), at in zip(own, found, places):
            row[at] = labels
        if cells is not None and not (seen := (own >= 0).any(axis=0)).all():
            warn(f"{counted(int(np.sum(~seen)), 'cell')} never varied, and got no cluster.")
            own, cells = own[:, seen], cells[seen]
        present = own >= 0
        lone = ~(present & (present.sum(axis=0) > 1)).any(axis=1)
        if len(own) > 1 and lone.any():
            which = listing(np.flatnonzero(lone) if names is None else names[lone])
            raise InputError(
                f"Recording {which} shares no cell with the others. Give the same cell the same "
                "name, or leave it out."
            )
        require_memory(10.0 * own.size * own.shape[1], "The views", "Cluster fewer cells.")
        views = 1.0 * ((own[:, :, None] == own[:, None]) & present[:, None])
        self._agree(views, cells, names, "cell")

        labels, weights = np.asarray(self.labels_), np.abs(np.asarray(self.view_weights_))
        fellows = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool)
        met, joined = (present.T * weights) @ present, np.tensordot(weights, views, 1)
        with np.errstate(invalid="ignore"):
            shares = np.sum(joined * fellows, axis=1) / np.sum(met * fellows, axis=1)
        self.agreement_ = shares if cells is None else pd.Series(shares, cells, name="agreement")
        self.memberships_ = own.T if cells is None else pd.DataFrame(own.T, cells, names)

    def _own_clusters(self, recording: Any) -> tuple[Array, pd.Index | None]:
        series, present, cells = self._traces(recording)
        apart = distances_within(series, self.metric, self.max_shift)
        labels = np.full(len(present), -1)
        labels[present] = ward(squareform(apart / (apart.max() or 1.0)), self.n_clusters)
        return labels, cells

    def _traces(self, recording: Any) -> tuple[Ragged, Array, pd.Index | None]:
        """The traces of the cells that are present, which those are, and the names of all."""
        values, labels = numeric(recording)
        if values.ndim != 2:
            raise InputError(f"It must be time x cells, not {values.shape}. Reshape your data.")
        time = time_axis(labels, self.order, 0)
        check_finite(values, labels)
        gaps = np.isnan(values)
        values = complete(np.where(gaps.all(time, keepdims=True), 0, values), labels, "WormTensor")
        series = Ragged.of_rows(np.moveaxis(in_time(values, labels, time), time, 1))
        if (present := ~series.constant()[:, 0]).sum() < 2:
            raise InputError("Fewer than two of its cells vary, so it has no clusters. Drop it.")
        series = series.take(np.flatnonzero(present))
        return (
            series.standardized() if self.standardize else series,
            present,
            labels.indexes[1 - time],
        )
