"""Convolutive independent component analysis, by a two-sided filter."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy import fft

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run, State, record
from seqfactor.core.errors import warn
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import Count, Flag, NonNegative, PositiveInt
from seqfactor.methods.separation.infomax import (
    Deconvolution,
    descend,
    innovations,
    instantaneous,
    log_cosh,
)
from seqfactor.numerics.filters import (
    end_to_end,
    filtered_both_ways,
    frames_of,
    grid_for,
    response,
    taps_of,
)
from seqfactor.numerics.moments import flat
from seqfactor.numerics.products import Array, row_squares

_FLOOR = 1e-8  # white noise imagined on the channels, lest an empty band be raised without limit
_FURTHEST = 512  # lags over which the inverse of a short filter is followed


def _inverse(taps: Array, reach: int) -> Array:
    """The inverse of a filter, on enough frequencies for taps of this reach."""
    return np.linalg.inv(response(taps, 4 * reach + 2))


def _mixing(taps: Array) -> Array:
    """The taps of the inverse, as far as they matter. The sources' resonances can ring for long."""
    reach = 2 * (len(taps) - 1)
    while True:
        found = taps_of(_inverse(taps, reach), reach)
        powers = np.sum(found**2, axis=1)
        far = np.abs(np.arange(-reach, reach + 1)) > reach / 2
        left = np.max(powers[far].sum(axis=0) / powers.sum(axis=0))
        if left < 1e-3 or 2 * reach > _FURTHEST:
            if left > 0.05:
                warn(
                    f"A source drifts or rings for more than {reach:,} samples, so it may come out "
                    "distorted, and so may the images. High-pass the data, or downsample them."
                )
            return found
        reach *= 2


class _Likelihood:
    """Minus the log likelihood per sample of the filters, on rows that have all their lags."""

    def __init__(self, rows: Array, inner: Array, reach: int) -> None:
        self.reach, self.size, self.count = reach, grid_for(reach), int(inner.sum())
        self.spectra = [fft.rfft(x, axis=0) for x in frames_of(rows, reach, self.size)]
        flags = np.broadcast_to(inner[:, None], rows.shape)
        self.masks = [x[:, :1].copy() for x in frames_of(flags, reach, self.size)]
        for mask in self.masks:
            mask[:reach] = mask[self.size - reach :] = 0
        self.shares = np.r_[1, np.full(self.size // 2 - 1, 2), 1] / self.size

    def __call__(self, taps: Array) -> tuple[float, Array]:
        gains = response(taps, self.size)
        total, pulls = 0.0, np.zeros_like(gains)
        for spectra, mask in zip(self.spectra, self.masks):
            slopes = np.multiply(fft.irfft(gains @ spectra, axis=0), mask, order="C")
            total += log_cosh(slopes)
            slopes = fft.rfft(slopes, axis=0)
            pulls += np.conjugate(slopes, out=slopes) @ spectra.mT
        volume = self.shares @ np.linalg.slogdet(gains)[1]
        gradient = taps_of((pulls / self.count - np.linalg.inv(gains).mT).conj(), self.reach)
        value = total / self.count - volume + _FLOOR / 2 * np.vdot(taps, taps)
        return value, gradient + _FLOOR * taps


@estimator
class ConvolutiveICA(Deconvolution):
    """Separate sources that reach the channels with short delays and echoes.

    The model is ``x[t] = sum_l A[l] s[t - l]``, with independent sources that have heavy tails once
    whitened in time. A two-sided filter ``y[t] = sum_k W[k] x[t - k]`` maximises the likelihood
    ``-mean_t sum_n log cosh y + mean_f log|det W(f)|`` [1]_. We use L-BFGS in coordinates that
    whiten the lagged channels, in place of the paper's natural gradient, so there is no learning
    rate. Each source is known only up to a filter of its own, which the principle of minimal
    distortion [2]_ settles. For the long echoes of a room, use a time-frequency method.

    Parameters
    ----------
    n_components : int, optional
        Reduce the standardised channels to this many principal components first.
    n_lags : int, default=16
        W reaches this far each way. It inverts A, so give several times the longest delay.
    whiten_sources : bool, default=False
        False gives each source as its own channel hears it, in that channel's units. True gives y,
        which is white in time, with unit variance.
    max_iter : int, default=1000
    tol : float, default=1e-6
        Stop when a step gains less than this in log likelihood, per sample and source.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    filters_, lags_, mean_ : arrays; the first of shape (n_taps, n_components, n_features)
        The sources are ``sum_k filters_[k] @ (x[t - lags_[k]] - mean_)``, with zeros beyond the
        ends of a sequence and at its gaps. Unless whitened, they are as long as ``mixing_``.
    demixing_ : array of shape (2 n_lags + 1, n_components, n_features)
        W, from lag ``-n_lags``.
    mixing_ : array of shape (n_terms, n_features, n_components)
        Its inverse, centred on lag 0, until it has died away. The strongest source in standard
        units comes first.
    channels_ : array of shape (n_components,)
        The position of each source's own channel: that of which it makes up the largest share.
    basis_ : array of shape (n_components, n_features)
        The principal components in which the sources were sought.
    resolved_ : array of shape (n_components,)
        Whether each source clearly has heavy tails, and is independent of the others.
    n_components_, n_iter_, converged_, history_
        The history is minus the log likelihood per sample, less a constant.

    References
    ----------
    .. [1] Amari, Douglas, Cichocki and Yang (1997), Proc. IEEE SPAWC.
    .. [2] Matsuoka and Nakashima (2001), Proc. ICA.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> sources = np.random.default_rng(0).laplace(size=(8000, 2)) * [2, 1]
    >>> X = sources + 0.4 * np.roll(sources[:, ::-1], 2, axis=0)  # each hears the other, later
    >>> found = sf.ConvolutiveICA().fit_transform(X)
    >>> bool(np.corrcoef(found.T, sources.T).diagonal(2).min() > 0.99)
    True
    """

    _: KW_ONLY
    n_lags: Count = 16
    whiten_sources: Flag = False
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-6

    two_sided = True

    def _fit(self, sequences: list[Array]) -> None:
        reach = self.n_lags
        pieces = self._recordings(sequences, 2 * reach, f"n_lags={reach}")
        self.mean_, white, self.basis_ = self._whitening(pieces)
        self.n_components_ = size = len(self.basis_)
        pieces = [(x - self.mean_) @ white for x in pieces if len(x) > 2 * reach]
        rows, _, inner = end_to_end(pieces, 0, reach, reach)
        run = self._maximised(pieces, _Likelihood(rows, inner, reach))
        record(self, run.history, run.converged, "Raise max_iter, or give fewer lags.")

        shocks = filtered_both_ways(rows, run.state[0])[inner]
        taps = run.state[0] / np.sqrt(row_squares(shocks.T) / len(shocks) + 1e-20)[:, None]
        mixing = self.basis_.T @ _mixing(taps)
        ranking, signs, self.channels_ = self._arranged(self.basis_, mixing)
        self.mixing_ = mixing[..., ranking] * signs
        self.demixing_ = taps[:, ranking] * signs[:, None] @ white.T
        self.filters_ = self.demixing_
        if not self.whiten_sources:
            demixing, inverse = self._responses()
            own = inverse[:, self.channels_, np.arange(size), None]
            self.filters_ = taps_of(own * demixing, len(mixing) // 2)
        self.lags_ = np.arange(len(self.filters_)) - len(self.filters_) // 2
        remedy = "Raise n_lags, or use a time-frequency method such as AuxIVA."
        self._judge(shocks[:, ranking], size * len(taps), reach, remedy)

    def _maximised(self, pieces: list[Array], likelihood: _Likelihood) -> Run:
        """The state is the taps of the white channels."""
        reach, size = self.n_lags, pieces[0].shape[1]
        moments = self._moments(pieces, 2 * reach)
        gram = flat(moments.about(0.0))
        root = np.linalg.cholesky(gram + _FLOOR * np.eye(len(gram)))
        white = np.linalg.inv(root)

        def taps(point: Array) -> Array:
            return (point @ white).reshape(size, -1, size).swapaxes(0, 1)

        def loss(state: State) -> tuple[float, State]:
            value, gradient = likelihood(taps(state[0]))
            return value, [gradient.swapaxes(0, 1).reshape(size, -1) @ white.T]

        causal, rows = innovations(self._moments(pieces, reach), pieces)
        start = instantaneous(rows) @ causal @ root[reach * size :]
        run = descend(loss, [start], self.max_iter, self.tol)
        return Run([taps(run.state[0])], run.history, run.converged)

    def _responses(self) -> tuple[Array, Array]:
        """The demixing filter and its inverse, by frequency."""
        reach = len(self.mixing_) // 2
        inverse = self.basis_.T @ _inverse(self.demixing_ @ self.basis_.T, reach)
        return response(self.demixing_, 2 * len(inverse) - 2), inverse

    def _through(self, table: Array, taps: Array) -> Array:
        return self._by_stretches(table, len(taps) // 2, lambda x, _: filtered_both_ways(x, taps))

    def _images(self, table: Array) -> Array:
        # These filters add up to the identity at every frequency, and so do their central taps.
        demixing, inverse = self._responses()
        found = np.empty((len(table), self.n_components_, table.shape[1]))
        for n in range(self.n_components_):
            gains = inverse[:, :, n, None] * demixing[:, None, n]
            found[:, n] = self._through(table, taps_of(gains, len(self.mixing_) // 2))
        return found

    def transform(self, X: Any) -> Any:
        """The sources, as samples x sources; NaN where a row has a gap."""
        return self._each(X, lambda x: self._through(x, self.filters_), component_names)
