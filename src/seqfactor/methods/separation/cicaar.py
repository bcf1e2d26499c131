"""Convolutive independent component analysis with an autoregressive inverse."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run, State, record
from seqfactor.core.errors import warn
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import COUNT, Count, NonNegative, PositiveInt, Rule
from seqfactor.methods.separation.infomax import (
    USUAL,
    Deconvolution,
    descend,
    innovations,
    instantaneous,
    log_cosh,
)
from seqfactor.numerics.autoregression import (
    each_autoregression,
    filtered,
    is_stable,
    spectral_radius,
)
from seqfactor.numerics.filters import each_correlated, each_filtered, end_to_end, feed_back
from seqfactor.numerics.moments import projected
from seqfactor.numerics.products import Array

_ORDER = Rule(f"{COUNT.words}, or 'bic'", lambda v: COUNT.accepts(v) or str(v) == "bic")
_EDGE = 0.999  # the largest spectral radius that a recursion may have
_ROUND = 15  # steps under the first preconditioner
_GRID, _LOADING = 128, 0.02  # frequencies, and the least curvature, of the preconditioner
_PATIENCE = 3  # further lags that may fail to improve the criterion


def _recurred(inputs: Array, feedback: Array, live: Array, way: int = 1) -> Array:
    """``s[t] = inputs[t] - sum_l feedback[l - 1] @ s[t - way l]`` in the live rows, in place."""
    weights = -feedback[::-way].swapaxes(0, 1).reshape(inputs.shape[1], -1)
    feed_back(inputs, np.ascontiguousarray(weights), live, way)
    return inputs


@dataclass(frozen=True)
class Cost:
    """Minus the log likelihood per ``counted`` row, of sequences parted by rows of zeros."""

    rows: Array
    live: Array
    counted: Array

    def shocks(self, mixing: Array, memory: Array) -> tuple[Array, Array, Array, Array]:
        """The whitened sources; the sources; the inverse of A[0]; and the whitening filters."""
        inverse = np.linalg.inv(mixing[0])
        sources = _recurred(self.rows @ inverse.T.copy(), inverse @ mixing[1:], self.live)
        taps = np.vstack([np.ones(len(inverse)), -memory])
        return each_filtered(sources, taps), sources, inverse, taps

    def __call__(self, mixing: Array, memory: Array) -> tuple[float, Array, Array]:
        """The cost, and its gradients by one pass backwards in time."""
        count = np.count_nonzero(self.counted)
        slopes, sources, inverse, taps = self.shocks(mixing, memory)
        slopes[np.flatnonzero(~self.counted)] = 0
        value = log_cosh(slopes) / count + np.linalg.slogdet(mixing[0])[1]
        pulls = each_filtered(slopes, taps, -1) @ inverse
        pulls = _recurred(pulls, (mixing[1:] @ inverse).mT, self.live, -1)
        end = len(sources)
        by_mixing = np.array([pulls[k:].T @ sources[: end - k] for k in range(len(mixing))])
        by_mixing[0] -= count * inverse.T
        by_memory = each_correlated(slopes, sources, len(taps))[1:] if len(memory) else memory
        return value, -by_mixing / count, -by_memory / count


def _whiteners(mixing: Array, memory: Array) -> Array:
    """For each source, the moves of its column of A and its memory that change the shocks alike.

    The sources are independent, so Gauss and Newton's matrix has a block for each, which is a sum
    over frequencies. Without this, sources of different colours take many times the steps.
    """
    (terms, size, _), own = mixing.shape, len(memory)
    reach = max(terms - 1, own)
    steps = np.outer(np.arange(0.5, _GRID) / _GRID, np.arange(-reach, reach + 1))
    phases = np.exp(-1j * np.pi * steps)
    colours = 1 - phases[:, reach + 1 :][:, :own] @ memory
    gains = colours[..., None] * np.linalg.inv(
        np.tensordot(phases[:, reach:][:, :terms], mixing, 1)
    )
    weights = phases[:, None] / (_GRID * np.abs(colours[..., None]) ** 2 + 1e-12)
    # By source, difference of lags, and two of the channels or, last, the source's own memory.
    sums = np.empty((size, 2 * reach + 1, size + 1, size + 1))
    sums[..., :-1, :-1] = np.tensordot(weights, gains.conj().mT @ gains, (0, 0)).real
    sums[..., -1, :-1] = (weights.transpose(1, 2, 0) @ gains.swapaxes(0, 1)).real
    sums[..., :-1, -1], sums[..., -1, -1] = sums[:, ::-1, -1, :-1], weights.sum(axis=0).real
    lags = np.r_[np.arange(terms).repeat(size), 1 : own + 1]
    places = np.r_[np.tile(np.arange(size), terms), np.full(own, size)]
    grams = sums[:, reach + lags - lags[:, None], places[:, None], places]
    # A zero of A's column can cancel a pole of the source, which leaves directions that are flat.
    grams += np.eye(len(lags)) * (_LOADING + 1e-12 * grams.max(axis=(1, 2), keepdims=True))
    return np.linalg.inv(np.linalg.cholesky(grams))


def _minimised(cost: Cost, start: State, max_iter: int, tol: float) -> Run:
    """The state is the mixing filters and the sources' memories."""
    (mixing, memory), whiteners, ceiling = start, _whiteners(*start), None
    cut, margins = mixing.shape[0] * mixing.shape[1], _EDGE ** -np.c_[1 : len(mixing)][..., None]

    def moved(point: Array) -> State:
        moves = np.vecmat(point, whiteners).T
        return [mixing + moves[:cut].reshape(mixing.shape), memory + moves[cut:]]

    def loss(state: State) -> tuple[float, State]:
        nonlocal ceiling
        paths, own = moved(state[0])
        # Beyond the stable recursions, a modest cost lets the line search back off.
        if ceiling is not None and not is_stable(-np.linalg.solve(paths[0], paths[1:] * margins)):
            return ceiling, [np.zeros_like(state[0])]
        value, by_mixing, by_memory = cost(paths, own)
        ceiling = value + 1 if ceiling is None else ceiling
        return value, [np.matvec(whiteners, np.vstack([*by_mixing, by_memory]).T)]

    run = descend(loss, [np.zeros(whiteners.shape[:2])], max_iter, tol)
    return Run(moved(run.state[0]), run.history, run.converged)


@estimator
class CICAAR(Deconvolution):
    """Find independent sources, and the short filters by which they reach the channels.

    The model is ``x[t] = sum_l A[l] s[t - l]`` [1]_, inverted by the recursion ``s[t] = inv(A[0])
    (x[t] - sum_{l>0} A[l] s[t - l])`` from zeros. Each source is an autoregression of its own
    independent shocks e, so that its colour does not cost lags of A [2]_. L-BFGS minimises
    ``log|det A[0]| + mean_t sum_n log cosh e``, which suits heavy tails. The recursion is stable
    only for minimum-phase mixing, in which the direct paths outweigh the echoes; otherwise a
    warning points to `ConvolutiveICA`. It suits up to about ten sources.

    Parameters
    ----------
    n_components : int, optional
        Reduce the standardised channels to this many principal components first.
    n_lags : int or "bic", default="bic"
        The last lag of A. With 0, and no ``n_source_lags``, this is Infomax.
    max_lags : int, default=12
        The most lags that "bic" tries. It stops sooner if three in a row do not help.
    n_source_lags : int, default=4
        The lags of each source's autoregression. Give 0 for sources that are white.
    max_iter : int, default=1000
    tol : float, default=1e-6
        Stop when a step gains less than this in log likelihood, per sample and source.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    mixing_ : array of shape (n_lags_ + 1, n_features, n_components)
        A. The strongest source in standard units comes first.
    components_, feedback_, mean_ : arrays
        ``s[t] = components_ @ (x[t] - mean_) - sum_l feedback_[l - 1] @ s[t - l]``.
    memory_ : array of shape (n_source_lags, n_components)
        ``e[t] = s[t] - sum_l memory_[l - 1] * s[t - l]``. These shocks have unit variance, and are
        what `transform` gives: the data cannot say whether a colour is the source's or its paths'.
        `images` has the colours.
    n_lags_, criteria_ : int, and Series or None
        The lags used, and under "bic" the criterion at each number that was tried.
    spectral_radius_ : float
        That of the recursion. The fit keeps it under 1, and warns if it comes near.
    resolved_ : array of shape (n_components,)
        Whether each source clearly has heavy tails, and is independent of the others.
    n_components_, n_iter_, converged_, history_
        The history is minus the log likelihood per sample, less a constant, at ``n_lags_``.

    References
    ----------
    .. [1] Dyrholm and Hansen (2004), Proc. ICA.
    .. [2] Dyrholm, Makeig and Hansen (2007), Neural Comput. 19.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> sources = np.random.default_rng(0).laplace(size=(5000, 2))
    >>> X = sources + 0.5 * np.roll(sources[:, ::-1], 2, axis=0)  # each hears the other, later
    >>> model = sf.CICAAR().fit(X)
    >>> model.n_lags_, model.images(X).shape
    (2, (5000, 2, 2))
    """

    _: KW_ONLY
    n_lags: Annotated[Any, _ORDER] = "bic"
    max_lags: Count = 12
    n_source_lags: Count = 4
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-6

    def _fit(self, sequences: list[Array]) -> None:
        chosen, own = isinstance(self.n_lags, str), self.n_source_lags
        orders = range(self.max_lags + 1) if chosen else range(self.n_lags, self.n_lags + 1)
        what = f"n_lags={self.n_lags!r} and n_source_lags={own}"
        pieces = self._recordings(sequences, own + orders[0], what)
        self.mean_, white, back = self._whitening(pieces)
        pieces = [(x - self.mean_) @ white for x in pieces if len(x) > own]
        turn, memory = self._start(pieces)
        self.n_components_ = size = len(turn)
        orders = orders[: max(map(len, pieces)) // (4 * size) + 1]
        rows, live, counted = end_to_end(pieces, max(orders[-1], own), own, 0)
        cost = Cost(rows @ turn.T, live, counted)

        start = [np.pad(np.eye(size)[None], [(0, orders[0]), (0, 0), (0, 0)]), memory]
        self._room(size * (orders[-1] + 1) + own, 4 * size)
        self.criteria_: pd.Series | None = None
        if chosen:
            start, self.criteria_ = self._search(cost, start, orders)
        run, self.n_lags_ = Run(start, [], False), len(start[0]) - 1
        while not run.converged and (left := self.max_iter - len(run.history)):
            # Each round measures the curvature afresh.
            more = _minimised(cost, run.state, min(left, _ROUND + len(run.history)), self.tol)
            run = Run(more.state, run.history + more.history, more.converged)
        record(self, run.history, run.converged, "Raise max_iter, or give fewer lags.")
        if chosen and self.n_lags_ == self.max_lags > 0:
            warn(f"The criterion was still falling at max_lags={self.max_lags}. Raise it.")

        mixing, memory = run.state
        shocks = cost.shocks(mixing, memory)[0][counted]
        mixing = mixing * np.sqrt(np.mean(shocks**2, axis=0) + 1e-300)
        seen = np.linalg.solve(turn.T, back).T @ mixing
        ranking, signs, _ = self._arranged(back, seen)
        self.mixing_, self.memory_ = seen[..., ranking] * signs, memory[:, ranking]
        inverse = np.linalg.inv(mixing[0][:, ranking] * signs)
        self.components_ = inverse @ turn @ white.T
        self.feedback_ = inverse @ mixing[1:, :, ranking] * signs
        remedy = "An echo may outweigh a direct path, or come too late. Use ConvolutiveICA."
        self.spectral_radius_ = spectral_radius(-self.feedback_) if self.n_lags_ else 0.0
        if self.spectral_radius_ > 0.99:
            warn(
                "CICAAR's inverse is nearly unstable, which may have held the fit back (spectral "
                f"radius {self.spectral_radius_:.3f}). The data may lack a band, or the mixing may "
                "not be minimum-phase. Downsample filtered data, or use ConvolutiveICA."
            )
        self._judge(shocks[:, ranking], size * len(mixing) + own, self.n_lags_, remedy)

    def _search(self, cost: Cost, state: State, orders: range) -> tuple[State, pd.Series]:
        """A rough fit at the best number of lags, and the criterion at each that was tried."""
        size, count = cost.rows.shape[1], np.count_nonzero(cost.counted)
        price = size * np.log(count) / (2 * count)  # of a lag, for each sample and source
        best, criteria = state, list[float]()
        for n_lags in orders:
            run = _minimised(cost, state, 2 * _ROUND, price / 20)
            criteria.append(2 * count * (run.history[-1] + size * price * (n_lags + 1)))
            if (lowest := np.argmin(criteria)) == n_lags:
                best = run.state
            elif n_lags >= lowest + _PATIENCE:
                break
            state = [np.pad(run.state[0], [(0, 1), (0, 0), (0, 0)]), run.state[1]]
        return best, pd.Series(criteria, name="bic").rename_axis("n_lags")

    def _start(self, pieces: list[Array]) -> tuple[Array, Array]:
        """Instantaneous ICA, and the autoregression of each of its sources."""
        moments = self._moments(pieces, self.n_source_lags)
        taps, rows = innovations(moments, pieces)
        turn = instantaneous(rows) @ taps[:, : len(taps)]
        grams = np.einsum("injn->nij", projected(moments.about(0.0), turn.T))
        memory, variances = each_autoregression(grams * (1 + 1e-8 * np.eye(grams.shape[1])))
        return turn * USUAL / np.sqrt(variances.clip(1e-8))[:, None], memory.T

    def _sources(self, rows: Array, live: Array) -> Array:
        return _recurred(rows @ self.components_.T, self.feedback_, live)

    def _images(self, table: Array) -> Array:
        def spread(rows: Array, live: Array) -> Array:
            sources = self._sources(rows, live)
            found = np.empty((len(rows), *self.components_.shape))
            for n in range(self.n_components_):
                found[:, n] = filtered(sources[:, n, None], self.mixing_[:, :, n, None], 0)
            return found

        return self._by_stretches(table, self.n_lags_, spread)

    def transform(self, X: Any) -> Any:
        """The sources' shocks, as samples x sources; NaN where a row has a gap."""
        self._check_fitted()
        taps = np.vstack([np.ones(self.n_components_), -self.memory_])

        def shocks(rows: Array, live: Array) -> Array:
            return each_filtered(self._sources(rows, live), taps)

        reach = max(self.n_lags_, len(self.memory_))
        return self._each(X, lambda x: self._by_stretches(x, reach, shocks), component_names)
