"""Dynamic-inner PCA and CCA: the components that their own past predicts."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import State
from seqfactor.core.dynamic import as_tables, mean_of_rows, warn_if_short
from seqfactor.core.parameters import Count, Flag, PositiveInt
from seqfactor.methods.dynamics.deflation import Deflation, Step, rank_one_step
from seqfactor.methods.dynamics.monitor import Standard, Statistic, statistics_of
from seqfactor.numerics.autoregression import by_lag, filtered, latest_state, residual_products, run
from seqfactor.numerics.eigen import solve_gram, square_root, top_eigenvector, whitener, whitening
from seqfactor.numerics.moments import flat, projected
from seqfactor.numerics.products import Array

_PARAMETERS = """
    Parameters
    ----------
    n_components : int or None, default=2
        The dynamic components. None takes every direction in which the data vary.
    n_lags : int, default=1
    n_static : int, default=0
        Principal components of the errors of prediction, which get a statistic of their own.
    scale : bool, default=False
        Standardise the series first, so that large ones do not decide the components.
    lag_basis : None, "polynomial" or array of shape (n_lags, n_functions), default=None
        Tie beta, and the scores' autoregression, to a few functions of the lag. Many lags then
        cost few parameters, but weights that alternate quickly are out of reach.
    degree : int, default=2
        That of the polynomials.
    confidence : float, default=0.99
        The share of normal rows that each limit lies above, and that raise no alarm.
    max_iter : int, default=500
    tol : float, default=1e-10
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    components_, patterns_ : arrays of shape (n_components, n_features)
        The weights that make each score from the undeflated data, and its loadings.
    lag_weights_ : array of shape (n_components, n_lags)
        beta.
    coefficients_ : array of shape (n_lags, n_components, n_components)
        The scores' vector autoregression, which `predict` and `forecast` use.
    predictability_ : array of shape (n_components,)
        The share of each score's variance that it explains.
    limits_, alarm_limits_ : Series
        For the statistics of `monitor`. Hotelling's are "t2" of the scores, "innovation" of their
        errors of prediction, "residual_t2" of the series' errors, and "static_t2" of the static
        components. "q" is the sum of squared errors outside those, each over its usual size.
    mean_, scale_, n_iter_, converged_, history_
        The last three are those of the slowest component.
"""


@dataclass(eq=False, repr=False)
class Inner(Deflation):
    """Dynamic components, an autoregression of their scores, and a PCA of what that misses."""

    _: KW_ONLY
    n_lags: PositiveInt = 1
    n_static: Count = 0
    scale: Flag = False

    whitens: ClassVar[bool] = False

    @abstractmethod
    def _step(self, blocks: Array, free: Array, functions: Array) -> Step: ...

    def _fit(self, sequences: list[Array]) -> None:
        tables = as_tables(sequences)
        self._train(tables, self.n_lags, self.scale)
        self.states_ = list(map(self._state, tables))

    def _learn(self, moments: Standard, refit: bool) -> None:
        functions, blocks = self._lag_functions(self.n_lags), moments.lagged
        starts = [sign * row for row in functions for sign in (1, -1)]
        maps, loadings, runs = self._deflate(
            moments,
            blocks[0, :, 0] if self.whitens else moments.static,
            lambda free, warm: self._best(self._step(blocks, free, functions), starts, warm),
            refit,
            self.whitens,
        )
        signs = self._keep_standard(maps, loadings).T
        maps, loadings, count = maps * signs, loadings * signs, len(runs)
        self.lag_weights_ = np.array([functions @ found.state[0] for found in runs])

        scores, tie = flat(projected(blocks, maps)), np.kron(functions, np.eye(count))
        past, cross = scores[count:, count:], scores[count:, :count]
        found = tie @ solve_gram(tie.T @ past @ tie, tie.T @ cross)
        self.coefficients_, self.noise_ = by_lag(found, count), residual_products(scores, found)
        self.predictability_ = 1 - self.noise_.diagonal() / scores.diagonal()[:count]
        exact = 1e-12 * np.diag(scores.diagonal()[:count])
        self.maps_ = {
            "t2": maps @ whitening(maps.T @ moments.static @ maps),
            "innovation": maps @ whitening(self.noise_ + exact),
        }
        whole = (maps @ found.reshape(-1, count, count) @ loadings.T).reshape(-1, len(maps))
        errors = residual_products(flat(blocks), whole)
        # Each series' error counts by its own usual size, if it has one.
        rounding = np.maximum(moments.grain, 1e-6 * np.sqrt(moments.static.diagonal().clip(0)))
        sizes = np.sqrt(np.maximum(errors.diagonal(), 100 * rounding**2))
        sizes, rest = np.where(sizes > 0, sizes, 1.0)[:, None], np.eye(len(maps))
        white = whitener(errors / sizes / sizes.T, 1e-10)[:, ::-1]
        self.maps_["residual_t2"], white = white / sizes, white[:, : self.n_static]
        self.maps_["static_t2"] = white / sizes
        rest -= white / np.sum(white**2, axis=0) @ white.T
        if rest.trace() > 0.5:
            self.maps_["q"] = rest / sizes

    def _predicted(self, table: Array) -> Array:
        return filtered(self._scores(table), self.coefficients_) @ self.patterns_ + self.mean_

    def _statistics(self, table: Array) -> dict[str, Statistic]:
        (name, maps), *others = self.maps_.items()
        errors = (table - self._predicted(table)) / self.scale_
        found = statistics_of(self._standardised(table), {name: maps})
        return found | statistics_of(errors, dict(others))

    def predict(self, X: Any) -> Any:
        """Each row as the scores before it predict it; NaN where they are missing."""
        return self._each(X, self._predicted)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean squared error of `predict`, per row and in the units of ``scale_``."""
        misses = [(x - self._predicted(x)) / self.scale_ for x in self._new_tables(X)[0]]
        return -mean_of_rows(np.square(np.vstack(misses)).sum(axis=1), self.n_lags)

    def _state(self, table: Array) -> Array:
        zeros, noise = np.zeros(self.n_components_), square_root(self.noise_)
        return latest_state(self._scores(table), self.coefficients_, zeros, noise, zeros)[0]

    def forecast(self, horizon: int, X: Any = None) -> Any:
        """The ``horizon`` rows that follow the training data, or ``X``, with future labels."""
        self._check_horizon(horizon)
        states, lines, several = self._origins(X)
        quiet = np.zeros((horizon, self.n_components_))
        found = (run(self.coefficients_, quiet, past) @ self.patterns_ for past in states)
        return self._ahead((rows + self.mean_ for rows in found), lines, several)


@estimator
class DiPCA(Inner):
    __doc__ = f"""Find the components that covary most with their own past, and monitor a process.

    Dynamic-inner PCA [1]_ maximises ``sum_i beta[i] cov(t, t lagged by i)`` for the score ``t = X
    w``, over unit vectors w and beta, and deflates X by it. Large series count for more. w comes
    from an eigendecomposition, where the paper's power step can oscillate, and every lag is tried
    as a start.
{_PARAMETERS}
    References
    ----------
    .. [1] Dong and Qin (2018), J. Process Control 67, 1.

    Examples
    --------
    >>> import seqfactor as sf
    >>> changes = sf.datasets.load_macro().diff()
    >>> model = sf.DiPCA(3, n_lags=2, scale=True).fit(changes[:2000.0])
    >>> float(model.monitor(changes)["q"].idxmax())
    2008.75
    """

    def _step(self, blocks: Array, free: Array, functions: Array) -> Step:
        slices = free.T @ np.tensordot(functions, blocks[0, :, 1:], (0, 1)) @ free
        return rank_one_step(slices + slices.swapaxes(1, 2), lambda m: (w := top_eigenvector(m), w))


@estimator
class DiCCA(Inner):
    __doc__ = f"""Find the components that their own past predicts best, whatever their size.

    Dynamic-inner CCA [1]_ maximises the correlation of the score ``t = X w`` with ``sum_i beta[i]
    (t lagged by i)``, and deflates X by it. The scores have unit variance, and no invertible
    mixing of the series changes them. Every lag is tried as a start. With a ``lag_basis`` it is
    dynamic weighted CCA [2]_, as we read it: one w serves the past and the present.
{_PARAMETERS}
    References
    ----------
    .. [1] Dong and Qin (2018), IFAC-PapersOnLine 51(18), 476.
    .. [2] Zhu, Liu and Qin (2020), Ind. Eng. Chem. Res. 59.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.DiCCA(2, n_lags=2).fit(sf.datasets.load_macro().diff()).predictability_.round(2)
    array([0.59, 0.56])
    """

    whitens: ClassVar[bool] = True

    def _fit(self, sequences: list[Array]) -> None:
        super()._fit(sequences)
        warn_if_short("DiCCA", sum(map(len, sequences)), self.n_features_in_)

    def _step(self, blocks: Array, free: Array, functions: Array) -> Step:
        lags, size = blocks.shape[:2]

        def step(state: State) -> tuple[State, float]:
            taps = np.r_[1.0, -functions @ state[0]]
            misses = taps @ (taps @ blocks.reshape(lags, -1)).reshape(size, lags, size)
            w = top_eigenvector(-free.T @ misses @ free)
            own = flat(projected(blocks, (free @ w)[:, None]))
            cross = functions.T @ own[1:, :1]
            gamma = solve_gram(functions.T @ own[1:, 1:] @ functions, cross)[:, 0]
            return [gamma, w], max(float(own[0, 0] - gamma @ cross[:, 0]), 0.0)

        return step
