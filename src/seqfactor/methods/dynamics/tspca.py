"""Time series PCA: a rotation into groups of series that are uncorrelated at every lag."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import Projection, as_tables, warn_if_short
from seqfactor.core.errors import InputError
from seqfactor.core.parameters import FRACTION, Count, Flag, PositiveInt, optional
from seqfactor.methods.dynamics.moving import WINDOW
from seqfactor.numerics.autoregression import each_autoregression, each_residual
from seqfactor.numerics.eigen import whitening
from seqfactor.numerics.moments import moving_covariance
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigh, polar

_LONGEST = 5  # lags of the autoregressions that whiten the new series


@estimator
class TSPCA(Projection):
    """Turn the series into groups that are uncorrelated with each other at every lag.

    Time series PCA [1]_ whitens the data, and rotates them by the eigenvectors of ``sum_l S[l]
    S[l]'``, where S are the autocovariances. It keeps every direction; each group can then be
    modelled alone. Groups that share an eigenvalue stay mixed.

    Two new series are linked if their largest cross-correlation lies above the widest gap in the
    sorted values of all pairs. That rule always links some pair, so we also ask that a link be
    significant at 1% over all pairs and lags.

    Parameters
    ----------
    n_lags : int, default=5
    window : int, optional
        For data whose mean drifts: take every covariance about the means of sliding windows of
        this length, as generalised TS-PCA does [2]_. It must be far longer than the lags; try 101.
    max_cross_lag : int, default=10
        The lags on either side at which links are sought.
    prewhiten : bool, default=True
        Seek them between the residuals of each series' own autoregression, of up to five lags.
    threshold : float, optional
        Link the pairs whose cross-correlation exceeds this instead.
    sparse : bool, default=False
        For many series: zero the entries of S that are under ``2 sqrt(log(p) / n)`` in size.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    groups_ : list of lists of int
        The components of each group, numbered from 0.
    components_, patterns_ : arrays of shape (n_components, n_features)
        The weights that make each new series, and the pattern that it leaves in the data.
    eigenvalues_ : array of shape (n_components,)
        Those of ``I + sum_l S[l] S[l]'``, in descending order.
    cross_correlations_ : array of shape (n_components, n_components)
    mean_

    References
    ----------
    .. [1] Chang, Guo and Yao (2018), Ann. Statist. 46, 2094.
    .. [2] Alshammri and Pan (2021).

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> rng = np.random.default_rng(0)
    >>> a, b = np.convolve(rng.normal(size=999), [1, 2, 1], "same"), rng.normal(size=998)
    >>> sf.TSPCA().fit(np.c_[a[1:], a[:-1], b] @ rng.normal(size=(3, 3))).groups_
    [[0, 1], [2]]
    """

    n_lags: PositiveInt = 5
    _: KW_ONLY
    window: Annotated[int | None, optional(WINDOW)] = None
    max_cross_lag: Count = 10
    prewhiten: Flag = True
    threshold: Annotated[float | None, optional(FRACTION)] = None
    sparse: Flag = False

    def _covariances(self, pieces: list[Array], n_lags: int) -> Array:
        """``[l, i, j]`` pairs series i with series j, l steps before. The pieces are centred."""
        found = np.zeros((n_lags + 1, *(pieces[0].shape[1],) * 2))
        for piece in pieces:
            for lag in range(min(n_lags + 1, len(piece))):
                later, earlier = (piece[lag:], piece[:-lag]) if lag else (piece, piece)
                if self.window:
                    found[lag] += len(later) * moving_covariance(later, earlier, self.window)
                else:
                    found[lag] += later.T @ earlier
        return found / sum(map(len, pieces))

    def _fit(self, sequences: list[Array]) -> None:
        if self.window and self.window <= 2 * (longest := max(self.n_lags, self.max_cross_lag)):
            raise InputError(f"window={self.window} must be over twice the longest lag, {longest}.")
        self._require(sequences, self.n_lags + 1, f"n_lags={self.n_lags}")
        pieces = self._pieces(as_tables(sequences), 1, "TSPCA")
        moments = self._moments(pieces, 0)
        count, pieces = moments.count, [piece - moments.mean for piece in pieces]
        lagged = self._covariances(pieces, max(self.n_lags, _LONGEST))
        covariance = lagged[0] * count / (count - 1)
        white = whitening(covariance, self._grain(moments))
        warn_if_short("TSPCA", count, rank := self._capped(None, white.shape[1]))
        if self.sparse:  # entries are small only in the coordinates nearest to the data's own
            white = white @ polar(white).T
        turned = white.T @ lagged[1 : self.n_lags + 1] @ white
        turned *= np.abs(turned) >= self.sparse * 2 * np.sqrt(np.log(rank) / count)
        span = np.eye(white.shape[1]) if not self.sparse else white.T @ covariance @ white
        values, vectors = leading_eigh(span + np.sum(turned @ turned.swapaxes(1, 2), axis=0), rank)
        maps, self.eigenvalues_ = white @ vectors.T, values
        self._keep(moments.mean[0], maps, covariance @ maps)

        scores = [piece @ maps for piece in pieces]
        if self.prewhiten and max(map(len, scores)) > 2 * _LONGEST:
            weights = _by_aic(np.sum(maps * (lagged[: _LONGEST + 1] @ maps), axis=1).T, count)
            scores = [each_residual(x, weights)[_LONGEST:] for x in scores if len(x) > _LONGEST]
        self._group(self._covariances(scores, self.max_cross_lag), count)

    def _group(self, lagged: Array, count: float) -> None:
        spreads = np.sqrt(lagged[0].diagonal().clip(1e-300))
        peaks = np.abs(lagged).max(axis=0) / spreads / spreads[:, None]
        self.cross_correlations_ = peaks = np.maximum(peaks, peaks.T)
        ranked, cut = np.sort(peaks[np.triu_indices(len(peaks), 1)])[::-1], self.threshold
        if cut is None:
            tries = max(len(ranked), 1) * (2 * self.max_cross_lag + 1)
            cut, head = -ndtri(0.005 / tries) / np.sqrt(count), ranked[: 3 * len(ranked) // 4 + 1]
            if len(head) > 1:
                cut = max(cut, head[1 + np.argmax(head[:-1] / head[1:].clip(1e-12))])
        total, numbers = connected_components(peaks > cut)
        self.groups_ = [np.flatnonzero(numbers == k).tolist() for k in range(total)]


def _by_aic(autocovariances: Array, count: float) -> Array:
    """Each series' Yule-Walker coefficients at the order that AIC picks, with zeros after them."""
    lags = np.arange(_LONGEST + 1)
    grams = autocovariances[:, np.abs(lags[:, None] - lags)]
    weights, best = np.zeros((len(grams), _LONGEST)), np.full(len(grams), np.inf)
    for order in lags:
        found, variances = each_autoregression(grams[:, : order + 1, : order + 1])
        criterion = count * np.log(variances.clip(1e-300)) + 2 * order
        weights[criterion < best, :order], best = (
            found[criterion < best],
            np.minimum(criterion, best),
        )
    return weights
