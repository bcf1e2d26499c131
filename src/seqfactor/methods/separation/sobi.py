"""Second-order blind identification."""

from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run, record
from seqfactor.core.errors import warn
from seqfactor.core.parameters import POSITIVE_INT, NonNegative, PositiveInt, one_or_many, optional
from seqfactor.core.progress import Progress
from seqfactor.methods.separation.unmixing import Instantaneous, sources_named
from seqfactor.numerics.diagonalise import jacobi_sweep
from seqfactor.numerics.pairs import pair_counts, pair_sums
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.threads import in_parts

_BATCHES = 12  # stretches of the data, whose spread measures chance


def _are_alike(sums: Array, counts: Array, correlations: Array) -> Array:
    """Which sources have another whose autocorrelations differ by no more than chance.

    ``sums[batch, lag]`` are the sources' lagged products, from lag 0. For twins, half the
    difference varies as their cross-correlation does, and the batches show how much that is.
    """
    gaps = (correlations[:, :, None] - correlations[:, None]) / 2
    errors = sums[:, 1:] / counts[1:, None, None]
    errors -= sums[:, :1] / counts[0] * (correlations[:, None] + gaps)
    errors -= errors.mean(axis=0)
    sizes, total = np.sum(gaps**2, axis=0), np.einsum("blpq,blpq->pq", errors, errors)
    along = np.sum(np.einsum("blpq,lpq->bpq", errors, gaps) ** 2, axis=0) / (sizes + 1e-300)
    excess = (sizes - 2 * total) / (along + 1e-20)
    np.fill_diagonal(excess, np.inf)
    # The more sources are alike, the larger the differences that the rotation can find among them.
    return np.asarray((np.sort(excess) < 10 + 4 * np.arange(len(excess))).any(axis=1))


@estimator
class SOBI(Instantaneous):
    """Separate sources that differ in their spectra.

    Second-order blind identification [1]_ takes ``x[t] = A s[t]`` with uncorrelated sources. It
    whitens the channels, and finds the rotation that makes their symmetrised lagged covariances
    most nearly diagonal. The sources may be Gaussian, where ICA fails. Those whose autocorrelations
    agree at all of the lags stay mixed, and a warning names them. Sensor noise biases the result.

    Parameters
    ----------
    n_components : int, optional
        Reduce the standardised channels to this many principal components first.
    n_lags : int, default=12
        Use the lags from 1 to this. No pair of rows spans two sequences, or a gap.
    lags : list of int, optional
        Use these lags instead, such as ``range(5, 200, 5)`` for slow sources.
    max_iter : int, default=2000
        The most sweeps over all pairs of sources.
    tol : float, default=1e-7
        Stop when no pair turns by more than this, in radians.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    components_, mean_ : arrays of shape (n_components, n_features) and (n_features,)
        The sources are ``(X - mean_) @ components_.T``, with unit variance.
    patterns_ : array of shape (n_components, n_features)
        The columns of A, each with its largest entry positive.
    lags_, autocorrelations_ : arrays of shape (n_lags,) and (n_components, n_lags)
        Sources are ordered by the sum of the squares of these, the most predictable first.
    resolved_ : array of shape (n_components,)
        Whether each source differs from all the others by more than chance.
    n_components_, n_iter_, converged_, history_
        The history is the sum of the squares off the diagonals.

    References
    ----------
    .. [1] Belouchrani, Abed-Meraim, Cardoso and Moulines (1997), IEEE Trans. Signal Process. 45.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> sources = np.sin(np.outer(np.arange(2000), [0.05, 0.7]))
    >>> found = sf.SOBI().fit_transform(sources @ [[1, 0.6], [0.8, 1]])
    >>> np.corrcoef(found.T, sources.T).diagonal(2).round(3)
    array([1., 1.])
    """

    _: KW_ONLY
    n_lags: PositiveInt = 12
    lags: Annotated[Any, optional(one_or_many(POSITIVE_INT))] = None
    max_iter: PositiveInt = 2000
    tol: NonNegative = 1e-7

    def _fit(self, sequences: list[Array]) -> None:
        reach = self.n_lags if self.lags is None else int(np.max(self.lags))
        what = f"n_lags={reach}" if self.lags is None else f"The lag {reach}"
        pieces = self._recordings(sequences, reach, what)
        self.lags_ = np.arange(1, reach + 1) if self.lags is None else np.unique(self.lags)
        mean, white, back = self._whitening(pieces)
        self._room(len(back), 4 * _BATCHES * len(self.lags_))
        sums, counts = self._batches(pieces, mean, white)
        lagged = sums[:, 1:].sum(axis=0) / counts[1:, None, None]
        run = self._rotation(lagged)
        record(self, run.history, run.converged)

        turn, correlations = run.state
        ranking = np.argsort(-row_squares(correlations), kind="stable")
        turn, self.autocorrelations_ = turn[ranking], correlations[ranking]
        self._keep(mean, white @ turn.T, (turn @ back).T)
        self.resolved_ = ~_are_alike(turn @ sums @ turn.T, counts, self.autocorrelations_.T)
        if not self.resolved_.all():
            warn(
                f"SOBI cannot tell {sources_named(~self.resolved_)} apart, as their "
                "autocorrelations agree to within chance; resolved_ marks the others. Give more "
                "samples or other lags, or use ICA or CoroICA."
            )

    def _batches(self, pieces: list[Array], mean: Array, white: Array) -> tuple[Array, Array]:
        """The lagged products of each stretch of the data from lag 0, and all their pairs."""
        lags = np.r_[0, self.lags_]
        counts = pair_counts(pieces, lags)
        spans = list(pairwise(np.linspace(0, counts[0], _BATCHES + 1).astype(int)))

        def work(start: int, stop: int) -> list[Array]:
            return [pair_sums(pieces, mean, white, lags, span) for span in spans[start:stop]]

        least = 1 if counts.sum() * white.size > 10**8 else _BATCHES
        return np.concatenate(in_parts(work, _BATCHES, least, blas=True)), counts

    def _rotation(self, lagged: Array) -> Run:
        """The state is the rotation, and each source's autocorrelations."""
        turn = np.ascontiguousarray(np.linalg.eigh(lagged.sum(axis=0))[1].T)
        stack = np.ascontiguousarray((turn @ lagged @ turn.T).transpose(1, 2, 0))
        total, history = np.vdot(stack, stack), list[float]()
        angle, push = np.inf, 1.0
        with Progress("Fitting") as progress:
            while len(history) < self.max_iter and not angle < self.tol:
                before, angle = angle, jacobi_sweep(stack, turn, push, self.tol / 10)
                history.append(max(total - np.sum(stack.diagonal() ** 2), 0.0))
                # Sources that are nearly alike settle slowly, and overshooting hastens them.
                if len(history) > 4 and angle > max(0.5, push - 0.9) * before:
                    push += (1.85 - push) / 6
                progress.advance()
        return Run([turn, stack.diagonal().T], history, angle < self.tol)
