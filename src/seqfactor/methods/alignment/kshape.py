"""k-Shape: clusters of series that have one shape, at any lag and size."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy import fft
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.collections import Collection, collection, is_listed
from seqfactor.core.driver import Descent, Driver, State, record
from seqfactor.core.errors import InputError, counted, require_memory, warn
from seqfactor.core.parameters import (
    COUNT,
    Axis,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    optional,
)
from seqfactor.methods.alignment.clusters import Clusterer, by_size, require_items
from seqfactor.numerics.correlation import advanced, padded_size
from seqfactor.numerics.products import Array
from seqfactor.numerics.ragged import Ragged
from seqfactor.numerics.sbd import best_matches
from seqfactor.numerics.seeds import spread_choices

_INIT = Rule(
    "'random', or a series for each cluster",
    lambda v: v == "random" if isinstance(v, str) else hasattr(v, "__len__"),
)


class _Shapes(Descent):
    """Series of unit length. A state is the centres, and each series's distance and lag to each."""

    def __init__(self, series: Ragged, width: int, max_shift: int | None, dtype: Any) -> None:
        self.rows = series.padded().astype(dtype)
        short, long = sorted([self.rows.shape[2], width])
        reach = long if max_shift is None else max_shift
        self.size = padded_size(long, min(short - 1, reach))
        self.spectra = fft.rfft(self.rows, self.size)
        self.earliest, self.latest = -min(width - 1, reach), np.minimum(series.lengths - 1, reach)

    def state(self, centres: Array) -> State:
        spectra = fft.rfft(centres.astype(self.rows.dtype), self.size)
        earliest = np.full(len(centres), self.earliest)
        lags, values = best_matches(self.spectra, spectra, self.size, earliest, self.latest)
        return [centres, (1 - values).clip(0), lags]

    def start(self, count: int, rng: np.random.Generator) -> State:
        """Centres around series that lie far apart, each in the middle of its members' lags."""

        def squares_from(tried: Array) -> Array:
            return self.state(self.rows[tried])[1].T

        state = self.state(self.rows[spread_choices(squares_from, len(self.rows), count, rng)])
        labels = state[1].argmin(axis=1)
        for k in np.unique(labels):
            state[2][:, k] -= int(np.median(state[2][labels == k, k]))
        return state

    def step(self, state: State, objective: float) -> tuple[State, float]:
        centres, distances, lags = state[0].astype(np.float64), *state[1:]
        labels, misfits = distances.argmin(axis=1), distances.min(axis=1)
        for k in range(len(centres)):
            if len(members := np.flatnonzero(labels == k)):
                centres[k] = _shape(advanced(self.rows[members], lags[members, k]), centres[k])
            else:
                centres[k], misfits[misfits.argmax()] = self.rows[misfits.argmax()], -1.0
        state = self.state(centres)
        return state, float(np.mean(state[1].min(axis=1) ** 2))


def _shape(members: Array, old: Array) -> Array:
    """The unit series of mean 0 with the largest summed squared correlation with the members."""
    members -= members.mean(axis=2, keepdims=True)
    rows = members.reshape(len(members), -1)
    vector = total = rows.sum(axis=0)
    if not (size := np.linalg.norm(total)):
        return old
    vector = vector / size
    for _ in range(100):
        image = rows @ vector @ rows
        previous, vector = vector, image / np.linalg.norm(image)
        if np.linalg.norm(vector - previous) < 1e-5:
            break
    return (vector if vector @ total > 0 else -vector).reshape(old.shape)


@estimator
class KShape(TransformerMixin, Clusterer):
    """Cluster series by their shape, whatever their lag, size and baseline.

    k-Shape [1]_ standardises each series, and gives it to the centre at the least `sbd`. A centre
    is the leading eigenvector of its members, each moved to its best lag. The two steps serve
    different criteria, so a run ends at its best state. Our starts are series that lie far apart,
    where the paper draws a random partition.

    It takes a series in each row, series x steps x channels, or a list of series of any lengths.
    NaN is refused. A constant series has no shape, and gets the cluster -1.

    Parameters
    ----------
    n_clusters : int, default=3
    max_shift : int, optional
        The largest lag to try, in steps.
    init : "random" or series, default="random"
        The first centres. Given ones are one start.
    order : int or str, default="auto"
        The axis of time: by default one that is named so, else the second.
    n_init : int, default=10
        The number of starts. With thousands of series they compete on a sample.
    max_iter : int, default=100
    tol : float, default=1e-6
        Stop when the inertia falls by less than this share of itself in a step.
    random_state : int, Generator or None

    Attributes
    ----------
    labels_ : array or Series of shape (n_series,)
        Clusters are numbered from the largest, or as in ``init``.
    cluster_centers_ : array of shape (n_clusters, n_steps) or (n_clusters, n_steps, n_channels)
        With mean 0 and variance 1, and as long as the longest series.
    shifts_, distances_ : array or Series of shape (n_series,)
        The steps by which each series comes later than its centre, and its distance to it.
    inertia_ : float
        The mean squared distance.
    n_iter_, converged_, history_

    Examples
    --------
    >>> import seqfactor as sf
    >>> X = [[0, 1, 0, 0, 0, 0], [0, 0, 0, 5, 0, 0], [0, 1, -1, 0, 0, 0], [0, 0, 0, 2, -2, 0]]
    >>> sf.KShape(2, random_state=0).fit_predict(X).tolist()
    [0, 0, 1, 1]

    References
    ----------
    .. [1] Paparrizos and Gravano (2015), SIGMOD, 1855.
    """

    n_clusters: PositiveInt = 3
    _: KW_ONLY
    max_shift: Annotated[int | None, optional(COUNT)] = None
    init: Annotated[Any, _INIT] = "random"
    order: Axis = "auto"
    n_init: PositiveInt = 10
    max_iter: PositiveInt = 100
    tol: NonNegative = 1e-6
    random_state: Seed = None

    def fit(self, X: Any, y: object = None) -> Self:
        """Cluster the series. ``y`` is ignored."""
        with self._fitting() as fitted:
            fitted._fit(collection(X, self.order, "KShape"))
        return self

    def _fit(self, given: Collection) -> None:
        varied, lengths = ~given.series.constant().all(axis=1), given.series.lengths
        nouns = "series that vary" + " (n_features = 1)" * int(lengths.max() == 1)
        require_items(int(varied.sum()), self.n_clusters, nouns)
        self.channels_, width = given.channels, int(lengths[varied].max())
        self.n_features_in_ = int(lengths.max()) * given.series.values.shape[1]
        require_memory(56.0 * len(given.series) * self.n_features_in_, "KShape", "Cut long series.")
        every, rng = _unit_shapes(given.series), generator(self.random_state)
        series = every if varied.all() else every.take(np.flatnonzero(varied))
        # Single precision finds the same peaks in half the time.
        shapes = _Shapes(series, width, self.max_shift, np.float32)
        driver = Driver(self.max_iter, self.tol, floor=1e-12, accelerate=False)
        if isinstance(self.init, str):
            rivals, most = shapes, 1000 + 100 * self.n_clusters
            if len(series) > 2 * most:
                chosen = np.r_[series.lengths.argmax(), rng.choice(len(series), most, False)]
                rivals = _Shapes(series.take(chosen), width, self.max_shift, np.float32)
            starts = (rivals.start(self.n_clusters, rng) for _ in range(self.n_init))
            run = driver.best_of(rivals, starts)
            run = run if rivals is shapes else driver.run(shapes, shapes.state(run.state[0]))
            ranking = by_size(run.state[1].argmin(axis=1))
            centres = run.state[0][np.r_[ranking, np.setdiff1d(range(self.n_clusters), ranking)]]
        else:
            run = driver.run(shapes, shapes.state(self._first_centres(shapes.rows.shape[1], width)))
            centres = run.state[0]
        record(self, run.history, run.converged, "Raise max_iter.")
        centres = centres - centres.mean(axis=2, keepdims=True)
        centres = (centres / centres.std(axis=(1, 2), keepdims=True)).swapaxes(1, 2)
        self.cluster_centers_ = np.ascontiguousarray(centres[..., 0] if given.flat else centres)
        labels, distances, lags = self._nearest(every)
        if not varied.all():
            warn(f"Series {given.which(~varied)} never varied, and got the cluster -1.")
        if (count := len(np.unique(labels[varied]))) < self.n_clusters:
            warn(f"The series have only {counted(count, 'distinct shape')}. Lower n_clusters.")
        self.inertia_ = float(np.mean(distances[varied] ** 2))
        self.labels_, self.distances_, self.shifts_ = map(given.named, (labels, distances, lags))

    def _first_centres(self, channels: int, width: int) -> Array:
        given = collection(self.init, "auto", "init")
        if len(given.series) != self.n_clusters or (given.series.lengths > width).any():
            raise InputError(
                f"init holds {len(given.series)} series of up to {given.series.lengths.max():,} "
                f"steps. Give n_clusters={self.n_clusters} of them, of at most {width:,} steps."
            )
        if (constant := given.series.constant().all(axis=1)).any():
            raise InputError(f"Series {given.which(constant)} of init is constant. Give a shape.")
        centres = _unit_shapes(given.like(channels, self.channels_)).padded()
        return np.pad(centres, [(0, 0), (0, 0), (0, width - centres.shape[2])])

    def _matches(self, series: Ragged) -> State:
        centres = np.atleast_3d(self.cluster_centers_).swapaxes(1, 2)
        shapes = _Shapes(series, centres.shape[2], self.max_shift, np.float64)
        return shapes.state(centres / centres[0].size ** 0.5)[1:]

    def _nearest(self, series: Ragged) -> tuple[Array, Array, Array]:
        distances, lags = self._matches(series)
        labels = distances.round(12).argmin(axis=1)
        chosen = np.arange(len(labels)), labels
        labels = np.where(series.constant().all(axis=1), -1, labels)
        return labels, distances[chosen], lags[chosen].astype(int)

    def _new(self, X: Any) -> tuple[Collection, Ragged]:
        self._check_fitted()
        given = collection(X, self.order, "KShape")
        channels = np.atleast_3d(self.cluster_centers_).shape[2]
        if not is_listed(X) and (found := given.series.series(0).size) != self.n_features_in_:
            raise InputError(
                f"X has {found} features, but KShape is expecting {self.n_features_in_} features "
                "as input. Pass series of another length as a list."
            )
        return given, _unit_shapes(given.like(channels, self.channels_))

    def predict(self, X: Any) -> Any:
        """The cluster of each new series. Those in a list may be of any length."""
        given, series = self._new(X)
        return given.named(self._nearest(series)[0])

    def transform(self, X: Any) -> Any:
        """The distance from each series to each centre."""
        given, series = self._new(X)
        names = None if given.names is None else pd.Index(self.get_feature_names_out())
        return given.named(self._matches(series)[0], names)

    def align(self, X: Any) -> Any:
        """The standardised series, each laid over its centre, with NaN where it does not reach."""
        given, series = self._new(X)
        lags, (width, *channels) = self._nearest(series)[2], self.cluster_centers_.shape[1:]
        steps = np.arange(width) + lags[:, None]
        inside = (steps >= 0) & (steps < series.lengths[:, None])
        moved = np.full((len(series), width, series.values.shape[1]), np.nan)
        moved[inside] = series.standardized().values[(series.starts[:, None] + steps)[inside]]
        return moved if channels else given.named(moved[..., 0])

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean squared distance from the series to their centres."""
        labels, distances, _ = self._nearest(self._new(X)[1])
        return -float(np.sum(distances[labels >= 0] ** 2) / max(np.sum(labels >= 0), 1))

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` returns."""
        self._check_fitted()
        return np.array([f"cluster_{k}" for k in range(self.n_clusters)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags


def _unit_shapes(series: Ragged) -> Ragged:
    return series.standardized().normalised()
