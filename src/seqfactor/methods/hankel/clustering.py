"""Clusters among the sliding windows of a series."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClusterMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, record
from seqfactor.core.errors import InputError, counted, warn
from seqfactor.core.parameters import (
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    is_integer,
    one_of,
)
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.methods.hankel.lloyd import eigenvector_centres, kmeans, nearest
from seqfactor.methods.hankel.motifs import (
    Pursuit,
    noise_levels,
    without_dropouts,
    without_glitches,
)
from seqfactor.numerics.products import Array
from seqfactor.numerics.windows import Windows, level_and_scale

WINDOW = Rule("a whole number of at least 2", lambda v: is_integer(v) and v >= 2)


def require_windows(windows: Windows, count: int, what: str) -> None:
    if (found := int(windows.valid.sum())) < count:
        raise InputError(
            f"{what} needs {counted(count, 'window')} without a gap, and window={windows.window} "
            f"leaves {found:,}. Shorten the window, or fill the gaps with seqfactor.impute."
        )


@estimator
class SubsequenceClustering(ClusterMixin, SequenceModel):
    """Find the shapes that recur in a series, and where they lie.

    k-means on all sliding windows returns sinusoids, whatever the series holds [1]_, because it
    averages every shift of every shape [2]_. The default method fits instead::

        x[t] = baseline[t] + sum over matches of size * centre[t - start] + noise

    Matches lie over half a window apart, rows that two of them share are explained once, and
    a window that holds only noise is in no cluster. Each centre is moved until its motif is in
    the middle. The baseline follows a drift that is slower than about five windows, and each
    channel is weighed by its noise. Windows that hold a gap or join two sequences are left out.

    Parameters
    ----------
    n_clusters : int, default=3
        Number of centres. If "aligned" finds fewer motifs, it warns and leaves the last ones flat.
    window : int, default=32
        Rows in a centre. For "aligned", give 1 to 1.5 times the length of the motifs.
    method : {"aligned", "kmeans", "spectral"}, default="aligned"
        The last two close each sequence into a ring, cluster every window and show the sinusoid
        effect. The centres of "spectral" are the leading eigenvectors of the windows' covariance.
    n_init : int, default=1
        Number of searches or starts. The best is kept.
    max_iter : int, default=300
        Most steps of the last descent.
    tol : float, default=1e-5
        Stop when a step improves the fit by less than this share.
    random_state : int, generator or None
        Seeds the starts.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, window) or (n_clusters, window, n_channels)
        In the data's units. Those of "aligned" have the median size of their matches, stand on
        the mean baseline, and are sorted by their number of matches.
    labels_ : array or Series of shape (n_rows,), or a list of them
        What `predict` gives for the training data.
    matches_ : DataFrame
        What `matches` gives for the training data.
    inertia_ : float
        For "kmeans" and "spectral", the sum of the windows' squared distances to their centres.
    n_iter_, converged_, history_
        Of the last descent, which for "aligned" follows the search. The history is the inertia's
        share of the total sum of squares, or the penalised error per cell in units of the noise.

    See Also
    --------
    sinusoid_effect : What "kmeans" will return, without clustering.

    References
    ----------
    .. [1] Keogh, Lin and Truppel (2003), ICDM.
    .. [2] Ide (2006), PKDD.

    Examples
    --------
    >>> import seqfactor as sf
    >>> x, starts, kinds = sf.datasets.planted_motifs(counts=[30, 20, 10], random_state=0)
    >>> model = sf.SubsequenceClustering(3, window=70, random_state=0).fit(x)
    >>> model.matches_["cluster"].value_counts().tolist()
    [30, 20, 10]
    """

    n_clusters: PositiveInt = 3
    window: Annotated[int, WINDOW] = 32
    method: Annotated[str, one_of("aligned", "kmeans", "spectral")] = "aligned"
    _: KW_ONLY
    n_init: PositiveInt = 1
    max_iter: PositiveInt = 300
    tol: NonNegative = 1e-5
    random_state: Seed = None

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the model to a series, to rows of several, or to a list of such. ``y`` is ignored."""
        self._fit_sequences(X)
        # Other models keep the axes' labels under this name; here they are in `timelines_`.
        self.labels_ = self.__dict__.pop("_clusters")
        return self

    def _fit(self, sequences: list[Array]) -> None:
        self._require(sequences, self.window, f"window={self.window}")
        self.level_, scale = level_and_scale(sequences)
        self.scale_ = np.full(len(self.level_), scale)
        windows = self._windows(sequences)
        require_windows(windows, self.n_clusters, f"n_clusters={self.n_clusters}")
        if self.method == "aligned":
            self.scale_ *= noise_levels(windows)
            windows = self._windows(sequences)
            centres = self._fit_motifs(windows)
        else:
            centres = self._fit_rings(windows)
        shape = (self.n_clusters, self.window, *sequences[0].shape[1:])
        self.cluster_centers_ = (centres * self.scale_ + self.level_).reshape(shape)
        self.cluster_centers_ = self.cluster_centers_.astype(self.dtype_)
        self._clusters, self.matches_ = self._assign(windows, self.timelines_, self.several_)

    @property
    def inertia_(self) -> float:
        if "distance" not in self.matches_:
            raise AttributeError("method='aligned' has no inertia_. See matches_ and history_.")
        with np.errstate(over="ignore"):
            return float(np.sum(self.matches_["distance"] ** 2))

    def _windows(self, sequences: list[Array]) -> Windows:
        scaled = [(s.reshape(len(s), -1) - self.level_) / self.scale_ for s in sequences]
        if self.method == "aligned":
            scaled = [without_dropouts(without_glitches(values), self.window) for values in scaled]
        return Windows(scaled, self.window, ring=self.method != "aligned")

    def _fit_motifs(self, windows: Windows) -> Array:
        pursuit, driver = Pursuit(windows), Driver(self.max_iter, self.tol, accelerate=False)
        run = pursuit.fit(self.n_clusters, self.n_init, driver, generator(self.random_state))
        self.shapes_, counts, _, baseline = run.state
        self.costs_ = pursuit.costs(run.state)
        record(self, run.history, run.converged, "Raise max_iter.")
        if not counts.all():
            warn(
                f"n_clusters={self.n_clusters}, and {counted(int(np.sum(counts > 0)), 'motif')} "
                f"stood out from the noise at window={self.window}. The other centres are flat "
                "and match nothing. Ask for fewer clusters, or try another window."
            )
        return self.shapes_ + baseline[windows.seen].mean(axis=0)

    def _fit_rings(self, windows: Windows) -> Array:
        if self.method == "kmeans":
            rng, driver = generator(self.random_state), Driver(self.max_iter, self.tol)
            run = kmeans(windows, self.n_clusters, self.n_init, driver, rng)
        elif self.n_clusters <= (size := windows.hankel.window[0]):
            run = eigenvector_centres(windows, self.n_clusters)
        else:
            raise InputError(
                f"n_clusters={self.n_clusters} is more than the {size} eigenvectors that "
                f"window={self.window} has. Ask for fewer clusters, or lengthen the window."
            )
        self.shapes_ = run.state[0].reshape(self.n_clusters, self.window, -1)
        record(self, run.history, run.converged, "Raise max_iter.")
        return self.shapes_

    def _assign(
        self, windows: Windows, lines: list[Timeline], several: bool
    ) -> tuple[Any, pd.DataFrame]:
        """The cluster of each row, and the table of matches."""
        rows, starts = np.full(len(windows.values), -1), np.flatnonzero(windows.valid)
        if not len(starts):
            names = ["correlation", "size"] if self.method == "aligned" else ["distance"]
            clusters, columns = starts, dict.fromkeys(names, np.empty(0))
        elif self.method == "aligned":
            (starts, clusters, sizes, _), fits = Pursuit(windows).locate(self.shapes_, self.costs_)
            lengths = np.linalg.norm(self.shapes_, axis=(1, 2))
            columns = {"correlation": fits, "size": sizes / lengths[clusters]}
            halfway = (np.r_[-self.window, starts[:-1]] + starts + self.window) // 2
            for first, start, cluster in zip(np.maximum(starts, halfway), starts, clusters):
                rows[first : start + self.window] = cluster
        else:
            clusters, squares = (a[starts] for a in nearest(windows, self.shapes_))
            rows[starts], columns = clusters, {"distance": np.sqrt(squares) * self.scale_[0]}
        found, firsts = [], []
        cuts = np.searchsorted(starts, windows.spans)
        for line, (first, stop), (a, b) in zip(lines, windows.spans, cuts):
            found.append(line.table(rows[first:stop]))
            firsts.append(line.labels.index(line.axis)[line.sources[starts[a:b] - first]])
        table = {"start": firsts[0].append(firsts[1:]).to_flat_index(), "cluster": clusters}
        if several:
            table = {"sequence": np.repeat(np.arange(len(lines)), np.diff(cuts)[:, 0])} | table
        return one_or_all(found, several), pd.DataFrame(table | columns)

    def _apply(self, X: Any) -> tuple[Any, pd.DataFrame]:
        sequences, lines, _ = self._new_sequences(X)
        return self._assign(self._windows(sequences), lines, are_several(X))

    def predict(self, X: Any) -> Any:
        """The cluster of each row, or -1; a list of sequences gives a list.

        For "aligned" it is that of the nearest match whose window holds the row. Otherwise it is
        that of the window which starts at the row.
        """
        return self._apply(X)[0]

    def matches(self, X: Any) -> pd.DataFrame:
        """A table of matches: the label of each one's first row (``start``) and its ``cluster``.

        "aligned" adds the ``correlation`` with the centre, both measured from the baseline, and
        the ``size`` as a multiple of the centre. The other methods list every window, with its
        Euclidean ``distance``. A list of sequences adds the number of the ``sequence``.
        """
        return self._apply(X)[1]
