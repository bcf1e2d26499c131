"""Dynamic weighted PCA, and with its options off the classical PCA monitor."""

from dataclasses import KW_ONLY

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import as_tables
from seqfactor.core.errors import InputError
from seqfactor.core.parameters import Count, Flag, OptionalPositiveInt
from seqfactor.methods.dynamics.monitor import Monitor, Standard, Statistic, statistics_of
from seqfactor.numerics.autoregression import each_autoregression, each_residual
from seqfactor.numerics.eigen import generalised_eigh, whitening
from seqfactor.numerics.moments import projected
from seqfactor.numerics.products import Array


@estimator
class DWPCA(Monitor):
    """Monitor a process by PCA, weighting the scores that their past suddenly predicts badly.

    Dynamic weighted PCA [1]_ gives every principal score, kept or not, an autoregression of its
    own. With z a score's error of prediction over its usual size, its term of Hotelling's statistic
    is weighted by ``z^2 / mean(z^2)``, within the kept scores and within the rest. That formula is
    ours: we could not read the paper's.

    ``DWPCA(k, n_lags=0, weighting=False)`` is the classical monitor with T² and Q.

    Parameters
    ----------
    n_components : int or None, default=2
        The scores to keep. None keeps every direction in which the data vary.
    n_lags : int, default=2
    weighting : bool, default=True
    scale : bool, default=True
        Standardise the series.
    confidence : float, default=0.99
        The share of normal rows that each limit lies above, and that raise no alarm.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    components_, patterns_ : arrays of shape (n_components, n_features)
        The weights that make each score, and its loadings, in the data's units.
    explained_variance_ : array of shape (n_components,)
    coefficients_ : array of shape (n_scores, n_lags)
    limits_, alarm_limits_ : Series
        For the statistics of `monitor`: "t2" of the kept scores, "residual_t2" of the others (with
        weighting), their plain sum of squares "q", and "innovation", the sum of all z² (with lags).
    mean_, scale_

    References
    ----------
    .. [1] Fei and Liu (2016), Chinese J. Chem. Eng. 24, 775.

    Examples
    --------
    >>> import seqfactor as sf
    >>> changes = sf.datasets.load_macro().diff()
    >>> list(sf.DWPCA(3).fit(changes).monitor(changes))
    ['t2', 'residual_t2', 'q', 'innovation', 'alarm']
    """

    n_components: OptionalPositiveInt = 2
    _: KW_ONLY
    n_lags: Count = 2
    weighting: Flag = True
    scale: Flag = True

    def _fit(self, sequences: list[Array]) -> None:
        if self.weighting and not self.n_lags:
            raise InputError("The weights need n_lags of at least 1. Or give weighting=False.")
        self._train(as_tables(sequences), self.n_lags, self.scale)

    def _learn(self, moments: Standard, refit: bool) -> None:
        covariance = moments.static
        span = np.linalg.qr(covariance @ whitening(covariance, moments.grain))[0]
        values, vectors = generalised_eigh(covariance, span)
        values, vectors = values[values > 0], vectors[:, values > 0]
        rank = len(values)
        count = min(self.n_components_, rank) if refit else self._capped(self.n_components, rank)
        self._keep_standard(vectors[:, :count], vectors[:, :count])
        self.explained_variance_, self.white_ = values[:count], vectors / np.sqrt(values)
        own = np.einsum("ikjk->kij", projected(moments.lagged, self.white_))
        self.coefficients_, variances = each_autoregression(own)
        self.deviations_ = np.sqrt(variances.clip(1e-12))

    def _statistics(self, table: Array) -> dict[str, Statistic]:
        rows, count, size = self._standardised(table), self.n_components_, self.n_features_in_
        scores, found = rows @ self.white_, {}
        errors = each_residual(scores, self.coefficients_) / self.deviations_
        for name, group in {"t2": slice(count), "residual_t2": slice(count, None)}.items():
            parts, surprise = scores[:, group], errors[:, group] ** 2 + 1e-100
            if self.weighting and parts.shape[1]:
                weights = surprise / surprise.mean(axis=1, keepdims=True)
                found[name] = Statistic(parts * np.sqrt(weights), self.white_[:, group])
            elif name == "t2":
                found[name] = Statistic(parts, self.white_[:, group])
        if count < size:
            kept = self.components_ * self.scale_
            found |= statistics_of(rows, {"q": np.eye(size) - kept.T @ kept})
        return found | ({"innovation": Statistic(errors, self.white_)} if self.n_lags else {})
