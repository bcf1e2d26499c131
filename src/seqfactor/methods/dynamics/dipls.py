"""Dynamic-inner partial least squares."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run
from seqfactor.core.dynamic import as_tables, check_range
from seqfactor.core.errors import InputError
from seqfactor.core.parameters import Count, Flag, one_of
from seqfactor.core.responses import responses_for, responses_like
from seqfactor.core.sequences import Timeline, are_several, one_or_all
from seqfactor.methods.dynamics.deflation import Deflation, rank_one_step
from seqfactor.methods.dynamics.monitor import Standard, Statistic, statistics_of
from seqfactor.numerics.autoregression import by_lag, filtered, run
from seqfactor.numerics.eigen import solve_gram, whitening
from seqfactor.numerics.moments import complete_rows, flat
from seqfactor.numerics.products import Array
from seqfactor.numerics.windows import runs as runs_of


def _leading_pair(matrix: Array) -> tuple[Array, Array]:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, 0], right[0]


@estimator
class DiPLS(RegressorMixin, Deflation):
    """Predict outputs from the present and past of a few combinations of the inputs.

    Dynamic-inner PLS [1]_ maximises ``sum_i beta[i] cov(X w lagged by i, Y q)`` for i from 0 to
    ``n_lags``, over unit vectors w, q and beta. It regresses ``Y q`` on the lags of the score ``X
    w``, and deflates X by the score and Y by that prediction. With a ``lag_basis`` it is dynamic
    weighted PLS [2]_, whose basis is our choice.

    Parameters
    ----------
    n_components : int or None, default=2
        None takes every direction in which the inputs vary.
    n_lags : int, default=1
        At 0 it is ordinary PLS.
    inner : {"fir", "arx"}, default="fir"
        Regress on the score's lags alone, or also on those of the undeflated ``Y q``.
    scale : bool, default=True
        Standardise the inputs and the outputs.
    lag_basis : None, "polynomial" or array of shape (n_lags + 1, n_functions), default=None
        Tie beta and the score's filter to a few functions of the lag. Many lags then cost few
        parameters, but a sharp delay is out of reach.
    degree : int, default=2
        That of the polynomials.
    confidence : float, default=0.99
        The share of normal rows that each limit lies above, and that raise no alarm.
    max_iter : int, default=500
    tol : float, default=1e-10
    order : axis or None, default=0
        The ordered axis of X. Rows are sorted by its labels, and those of y are matched to them.

    Attributes
    ----------
    coefficients_ : array of shape (n_lags + 1, n_outputs, n_features)
        The effect of each input, from lag 0, on each output, in the data's units.
    feedback_ : array of shape (n_lags or 0, n_outputs, n_outputs)
        That of the outputs, from lag 1.
    components_, patterns_ : arrays of shape (n_components, n_features)
        The weights that make each score from the undeflated inputs, and its loadings.
    lag_weights_, output_weights_ : arrays with a row for each component
        beta and q.
    limits_, alarm_limits_ : Series
        For the statistics of `monitor`: Hotelling's "t2" of the scores, "q" of the inputs outside
        them, and, if it is given y, the squared error of prediction "output_q".
    mean_, scale_ : arrays of shape (n_features + n_outputs,)
    n_iter_, converged_, history_
        Those of the slowest component.

    References
    ----------
    .. [1] Dong and Qin (2018), J. Process Control 68, 64.
    .. [2] Xu and Zhu (2020), Ind. Eng. Chem. Res. 59.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.random.default_rng(0).normal(size=(2000, 4))
    >>> y = np.roll(X[:, 0], 2)
    >>> int(sf.DiPLS(1, n_lags=3).fit(X, y).lag_weights_.argmax())
    2
    """

    _: KW_ONLY
    n_lags: Count = 1
    inner: Annotated[str, one_of("fir", "arx")] = "fir"
    scale: Flag = True

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Fit to inputs and outputs with the same rows, or to two lists of such."""
        return self._fit_sequences(X, y=y)

    def _fit(self, sequences: list[Array], y: Any = None) -> None:
        outputs, self.outputs_ = responses_for(y, self.timelines_, None)
        tables = [np.hstack(pair) for pair in zip(as_tables(sequences), outputs)]
        for side in np.hsplit(max(tables, key=len), [self.n_features_in_]):
            check_range(side)
        self._train(tables, self.n_lags, self.scale)

    def _learn(self, moments: Standard, refit: bool) -> None:
        size, (lags, width) = self.n_features_in_, moments.lagged.shape[:2]
        functions, gram = self._lag_functions(lags), flat(moments.lagged)
        # The deflated outputs are a map of the stacked lags of inputs and outputs.
        rest = np.eye(len(gram), width - size, -size)
        feeds = self.inner == "arx"

        def find(free: Array, warm: Array | None) -> Run:
            cross = (gram @ rest).reshape(lags, width, -1)[:, :size]
            slices = free.T @ np.tensordot(functions, cross, (0, 0))
            found = self._best(rank_one_step(slices, _leading_pair), functions, warm)
            _, w, q = found.state
            terms = np.kron(functions, np.r_[free @ w, 0 * q][:, None])
            if feeds:
                own = np.kron(np.eye(lags)[:, 1:], np.r_[np.zeros(size), q][:, None])
                terms = np.hstack([terms, own])
            moved = terms.T @ gram
            rest[:] -= np.outer(terms @ solve_gram(moved @ terms, moved @ rest @ q), q)
            return found

        covariance = moments.static[:size, :size]
        maps, loadings, found = self._deflate(moments, covariance, find, refit)
        signs = self._keep_standard(maps, loadings)
        beta = np.array([functions @ each.state[0] for each in found]).reshape(-1, lags)
        turns = np.sign(np.take_along_axis(beta, np.abs(beta).argmax(axis=1)[:, None], 1))
        self.lag_weights_ = beta * turns
        self.output_weights_ = np.array([each.state[2] for each in found]) * signs * turns
        effects = by_lag(np.eye(*rest.shape, -size) - rest, width)
        effects *= self.scale_[size:, None] / self.scale_
        self.coefficients_ = effects[..., :size].copy()
        self.feedback_ = effects[1 : lags * feeds, :, size:].copy()
        self.maps_ = {"t2": maps @ whitening(maps.T @ covariance @ maps)}
        if len(found) < size:
            self.maps_["q"] = np.eye(size) - maps @ loadings.T

    def _scores(self, table: Array) -> Array:
        return (table - self.mean_[: self.n_features_in_]) @ self.components_.T

    def _predicted(self, table: Array) -> Array:
        """From the inputs, and the outputs if they stand beside them."""
        size, rows = self.n_features_in_, table - self.mean_[: table.shape[1]]
        found = filtered(rows[:, :size], self.coefficients_, 0)
        if table.shape[1] > size:
            found += filtered(rows[:, size:], self.feedback_)
        elif len(self.feedback_):
            for start, stop in runs_of(complete_rows(found)):
                found[start:stop] = run(self.feedback_, found[start:stop])
        return found + self.mean_[size:]

    def _statistics(self, table: Array) -> dict[str, Statistic]:
        size = self.n_features_in_
        found = statistics_of(self._standardised(table[:, :size]), self.maps_)
        if table.shape[1] > size:
            errors = (table[:, size:] - self._predicted(table)) / self.scale_[size:]
            found["output_q"] = Statistic(errors, np.eye(errors.shape[1]))
        return found

    def _watched(self, X: Any, y: Any) -> tuple[list[Array], list[Timeline]]:
        tables, lines, _ = self._new_tables(X)
        if y is not None:
            outputs = responses_for(y, lines, self.outputs_)[0]
            tables = [np.hstack(pair) for pair in zip(tables, outputs)]
        return tables, lines

    def predict(self, X: Any, y: Any = None) -> Any:
        """The outputs; NaN for the first ``n_lags`` rows, and for as many after a gap.

        An "arx" model feeds back the measured ``y`` if it is given, and so looks one step ahead.
        Otherwise it feeds back its own predictions, from the mean.
        """
        pairs = zip(*self._watched(X, y if len(getattr(self, "feedback_", ())) else None))
        found = [responses_like(self._predicted(x), line, self.outputs_) for x, line in pairs]
        return one_or_all(found, are_several(X))

    def score(self, X: Any, y: Any, sample_weight: None = None) -> float:
        """The R² of ``predict(X)``, over the rows that it reaches."""
        tables, size = self._watched(X, y)[0], self.n_features_in_
        rows = np.vstack([np.hstack([x[:, size:], self._predicted(x[:, :size])]) for x in tables])
        if not (seen := complete_rows(rows)).any():
            raise InputError(f"No row of X has {self.n_lags} complete rows before it to score by.")
        return float(r2_score(*np.hsplit(rows[seen], 2)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
