"""Moving dynamic PCA."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import Projection, as_tables
from seqfactor.core.errors import require_memory
from seqfactor.core.parameters import Count, OptionalPositiveInt, Rule, is_integer
from seqfactor.numerics.autoregression import filtered
from seqfactor.numerics.moments import moving_covariance, stacked
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigh

WINDOW = Rule("a whole number of at least 2", lambda v: is_integer(v) and v >= 2)


@estimator
class MDPCA(Projection):
    """Find principal components of the rows and their lags, undisturbed by a drifting mean.

    Moving dynamic PCA [1]_ averages, over all sliding windows, the covariance of the stacked lags
    about each window's own mean. The scores are those of the data as they stand, so they keep any
    trend along the loadings. Large series count for more.

    Parameters
    ----------
    n_components : int or None, default=2
        None keeps every direction in which the data vary.
    window : int, default=101
        Shorter windows resist stronger drift, and lose more of the slow signal. A stretch that is
        shorter is one window.
    n_lags : int, default=1
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    components_ : array of shape (n_components, (n_lags + 1) * n_features)
        Orthonormal. The present comes first.
    explained_variance_, explained_variance_ratio_ : arrays of shape (n_components,)
    covariance_ : array
        The moving covariance, with the window as its divisor.
    mean_

    References
    ----------
    .. [1] Alshammri and Pan (2021), Computational Statistics 36.

    Examples
    --------
    >>> import seqfactor as sf
    >>> macro = sf.datasets.load_macro()
    >>> sf.MDPCA(2, window=21).fit_transform(macro / macro.std()).shape
    (203, 2)
    """

    n_components: OptionalPositiveInt = 2
    _: KW_ONLY
    window: Annotated[int, WINDOW] = 101
    n_lags: Count = 1

    def _fit(self, sequences: list[Array]) -> None:
        lags, size = self.n_lags + 1, self.n_features_in_
        pieces = self._pieces(as_tables(sequences), lags, f"n_lags={self.n_lags}")
        self._room(lags * size)
        require_memory(24.0 * lags * max(x.size for x in pieces), "The lags", "Use fewer.")
        covariance, sums, count = np.zeros((lags * size,) * 2), np.zeros(lags * size), 0
        for rows in (stacked(piece, self.n_lags) for piece in pieces if len(piece) > lags):
            covariance += len(rows) * moving_covariance(rows, rows, self.window)
            sums, count = sums + np.ones(len(rows)) @ rows, count + len(rows)
        self.covariance_, mean = covariance / count, sums / count
        values, vectors = leading_eigh(self.covariance_, len(covariance))
        rounding = np.square(vectors * mean * float(np.finfo(self.dtype_).eps)).sum(axis=1)
        live = values > np.maximum(rounding / 3, 1e-14 * values[0])
        kept = np.flatnonzero(live)[: self._capped(self.n_components, int(live.sum()))]
        self._keep(mean, vectors[kept].T, vectors[kept].T)
        self.explained_variance_ = values[kept]
        self.explained_variance_ratio_ = values[kept] / values.sum()

    def _scores(self, table: Array) -> Array:
        weights = self.components_.reshape(self.n_components_, self.n_lags + 1, -1).swapaxes(0, 1)
        return filtered(table, weights, 0) - self.components_ @ self.mean_
