"""Independent components of the shocks of an autoregression."""

import warnings
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
import pandas as pd
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, Run, State, record
from seqfactor.core.dynamic import Scores, as_tables
from seqfactor.core.errors import InputError, counted, require_memory, warn
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import (
    Count,
    Flag,
    NonNegative,
    OptionalPositiveInt,
    Positive,
    PositiveInt,
    Seed,
    generator,
    one_of,
)
from seqfactor.methods.dynamics.recursion import Recursion
from seqfactor.methods.dynamics.varma import fit_varma, shocks_of
from seqfactor.numerics.autoregression import by_lag, filtered
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.eigen import solve_gram, whitener, whitening
from seqfactor.numerics.moments import stacked
from seqfactor.numerics.products import Array, row_squares

_GAUSSIAN = 0.6057055  # the mean slope of tanh at a standard normal value


@estimator
class ARICA(Scores, Recursion):
    """Find the independent shocks that drive an autoregression, and how they are mixed.

    The model is ``x[t] = c + sum_l A[l] x[t - l] + e[t] + sum_j M[j] e[t - j]`` with ``e = B s``,
    where the sources s are independent, white and not Gaussian. Plain ICA fails on such data, as
    the dynamics mix the sources anew. This is the real-valued form of AR-ICA [1]_; with
    ``n_shocks`` it is VARMA-ICA [2]_, fitted by Hannan and Rissanen's regression.

    Parameters
    ----------
    n_components : int, optional
        Reduce the standardised series to this many principal components first.
    n_lags, n_shocks : int, default=1 and 0
        The numbers of terms A and M. The M are kept invertible.
    lag : int, default=1
        The nearest past row that A uses. A lag of 2 or 3 spares the sources' own correlation.
    solver : {"auto", "joint", "two_step"}, default="auto"
        "two_step" is least squares, then FastICA of the residuals. "joint" goes on to minimise
        ``mean sum_k sqrt(s[k]^2 + eps) + log|det B|`` over A and B together, which is more accurate
        but suits only heavy tails, and no M. "auto" is "joint" wherever it suits.
    refine : bool, default=True
        Take A and M from the regression on to the Gaussian likelihood's maximum.
    eps : float, default=1e-4
    max_iter : int, default=500
    tol : float, default=1e-6
    random_state : int, Generator or None, default=None
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    mixing_ : array of shape (n_features, n_components)
        B, for sources of unit variance; the strongest first.
    components_ : array of shape (n_components, n_features)
        Its inverse, which takes e to s.
    coefficients_, shock_coefficients_ : arrays of shape (n_terms, n_features, n_features)
        A and M, from lag 1. Terms that cancel leave them undetermined, but not `impulse_response`.
    intercept_, noise_covariance_, spectral_radius_
        As for `VAR`.
    solver_, n_iter_, converged_, history_
        The history is the joint objective, or minus the sources' distance from Gaussian ones.

    References
    ----------
    .. [1] Yoshioka, Nakatani, Miyoshi and Okuno (2011), IEEE Trans. Audio Speech Lang. Process. 19.
    .. [2] Nitta and Sugimoto (2007); Kawahara, Shimizu and Washio (2011), Neurocomputing 74.

    Examples
    --------
    >>> import numpy as np, scipy.signal, seqfactor as sf
    >>> sources = np.random.default_rng(0).laplace(size=(5000, 2))
    >>> X = scipy.signal.lfilter([1], [1, -0.9], sources @ [[2, 1], [-0.5, 1]], axis=0)
    >>> found = sf.ARICA(random_state=0).fit_transform(X)
    >>> bool(np.corrcoef(found[1:, 0], sources[1:, 0])[0, 1] > 0.99)
    True
    """

    n_components: OptionalPositiveInt = None
    _: KW_ONLY
    n_lags: Count = 1
    n_shocks: Count = 0
    lag: PositiveInt = 1
    solver: Annotated[str, one_of("auto", "joint", "two_step")] = "auto"
    refine: Flag = True
    eps: Positive = 1e-4
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-6
    random_state: Seed = None

    def _fit(self, sequences: list[Array]) -> None:
        if self.n_shocks and (self.solver == "joint" or self.lag > 1):
            raise InputError("With n_shocks, lag must be 1 and the solver cannot be 'joint'.")
        tables, reach = as_tables(sequences), self.n_lags and self.n_lags + self.lag - 1
        what = f"n_lags={self.n_lags} and n_shocks={self.n_shocks}"
        pieces = self._pieces(tables, reach + self.n_shocks, what)
        mean, maps, back = self._reduction(pieces)
        pieces, rank = [(x - mean) @ maps for x in pieces if len(x) > reach], len(back)
        count, terms = sum(len(x) - reach for x in pieces), rank * (self.n_lags + self.n_shocks)
        if count <= terms + rank + 1:
            raise InputError(
                f"{counted(count, 'usable row')} cannot determine {what} of {rank:,} series "
                f"(n_samples = {sum(map(len, tables))}). Lower n_components."
            )
        require_memory(32.0 * count * rank * (reach + 1), "ARICA", "Use fewer lags or components.")
        rows = np.vstack([stacked(x, reach) for x in pieces])
        rows = np.delete(rows, slice(rank, rank * self.lag), axis=1)
        rows = np.hstack([rows, np.ones((count, 1))])
        if self.n_shocks:
            found, memory, errors = fit_varma(pieces, self.n_lags, self.n_shocks, self.refine)
        else:
            gram, memory = rows.T @ rows, np.zeros((0, rank, rank))
            found = solve_gram(gram[rank:, rank:], gram[rank:, :rank])
            errors = rows[:, :rank] - rows[:, rank:] @ found

        run = self._independent(errors)
        sources = (errors - errors.mean(axis=0)) @ run.state[0].T
        squares = sources * sources
        skew, kurtosis = np.mean(squares * sources, 0), np.mean(squares * squares, 0) - 3
        # Jarque and Bera's statistic, which ICA's search for odd directions inflates.
        gaussian = int(np.sum(count * (skew**2 / 6 + kurtosis**2 / 24) < 20 + 3 * rank))
        if gaussian > 1:
            warn(f"{gaussian} of the sources look Gaussian, so how they are mixed is undetermined.")
        heavy = not self.n_shocks and (kurtosis > 2 * np.sqrt(24 / count)).all()
        self.solver_ = self.solver if self.solver != "auto" else "joint" if heavy else "two_step"
        if self.solver_ == "joint":
            run = self._joint(rows, run.state[0] @ np.hstack([np.eye(rank), -found.T]))
            sources = rows @ run.state[0].T
            found = -np.linalg.solve(run.state[0][:, :rank], run.state[0][:, rank:]).T
        record(self, run.history, run.converged)

        unmixing = run.state[0][:, :rank] / sources.std(axis=0)[:, None]
        mixing = np.linalg.solve(unmixing.T, back)
        ranking = np.argsort(-row_squares(mixing), kind="stable")
        signs = peak_signs(mixing[ranking])
        self.mixing_, self.n_components_ = (mixing[ranking] * signs).T, rank
        self.components_ = unmixing[ranking] * signs @ maps.T
        self.shock_coefficients_ = back.T @ memory @ maps.T
        effects = np.zeros((reach, len(maps), len(maps)))
        effects[self.lag - 1 :] = back.T @ by_lag(found[:-1], rank) @ maps.T
        means = np.vstack([mean + found[-1] @ back, np.tile(mean, (reach, 1))])
        self._store(tables, effects, means, self.mixing_ @ self.mixing_.T)

    def _reduction(self, pieces: list[Array]) -> tuple[Array, Array, Array]:
        """The mean, and the maps to white principal components and back."""
        moments = self._moments(pieces, 0)
        covariance, grain = moments.products[0, :, 0] / moments.count, self._grain(moments)
        white = whitening(covariance, grain)
        white = white[:, -self._capped(self.n_components, white.shape[1]) :]
        return moments.mean[0], white, white.T @ covariance

    def _independent(self, errors: Array) -> Run:
        """The state is the matrix that turns the errors into sources of unit variance."""
        errors = errors - errors.mean(axis=0)
        white = whitener(errors.T @ errors / len(errors), 1e-14)
        if white.shape[1] < len(white) or np.abs(white).max() > 1e10:
            raise InputError(
                "The past predicts some of the series exactly, so no shock drives them. Drop "
                "those that are times or delayed copies, or lower n_components."
            )
        start = generator(self.random_state).normal(size=white.shape)
        history: list[float] = []

        def contrast(sources: Array) -> tuple[Array, Array]:
            """FastICA's default, which also notes how near to Gaussian the sources are."""
            bent = np.tanh(sources, out=sources)
            slopes = 1 - row_squares(bent) / bent.shape[1]
            history.append(-float(row_squares(slopes - _GAUSSIAN)))
            return bent, slopes

        limits: Any = {"max_iter": self.max_iter, "tol": self.tol / 100}
        ica = FastICA(whiten=False, fun=contrast, w_init=start, **limits)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            turn = ica.fit(errors @ white).components_
        return Run([turn @ white.T], history, ica.n_iter_ < self.max_iter)

    def _joint(self, rows: Array, filters: Array) -> Run:
        """Each source's filter of ``[present, past, 1]`` in turn minimises a quadratic bound."""
        rank, columns = len(filters), np.ascontiguousarray(rows.T)

        def step(state: State) -> tuple[State, float]:
            filters = state[0].copy()
            for k, source in enumerate(filters @ columns):
                weighted = columns * (source * source + self.eps) ** -0.25
                gram = weighted @ weighted.T / len(rows)
                past = solve_gram(gram[rank:, rank:], gram[rank:, :rank])
                rest = gram[:rank, :rank] - gram[:rank, rank:] @ past
                w = np.linalg.solve(filters[:, :rank] @ rest, np.eye(rank)[k])
                w /= np.sqrt(w @ rest @ w)
                filters[k] = np.r_[w, -past @ w]
            contrast = np.sqrt(np.square(filters @ columns) + self.eps).sum() / len(rows)
            volume = np.linalg.slogdet(filters[:, :rank])[1]
            return [filters], float(np.exp((contrast - volume) / rank))

        return Driver(self.max_iter, self.tol).run(Iteration(step), [filters])

    def _errors(self, table: Array) -> Array:
        misses = table - self.intercept_ - filtered(table, self.coefficients_)
        return shocks_of(misses, self.shock_coefficients_)

    def _predicted(self, table: Array) -> Array:
        found = super()._predicted(table)
        if self.n_shocks:
            errors = np.nan_to_num(self._errors(table))
            padded = np.vstack([np.zeros((self.n_shocks, table.shape[1])), errors])
            found += filtered(padded, self.shock_coefficients_)[self.n_shocks :]
        return found

    def _system(self) -> tuple[Array, Array, Array, Array]:
        """With shocks, an autoregression of the series and their errors side by side."""
        if not self.n_shocks:
            return self.coefficients_, self.intercept_, self.mixing_, self.mean_
        size = self.n_features_in_
        both = np.zeros((max(self.n_lags, self.n_shocks), 2 * size, 2 * size))
        both[: self.n_lags, :size, :size] = self.coefficients_
        both[: self.n_shocks, :size, size:] = self.shock_coefficients_
        intercept, mean = (np.r_[v, np.zeros(size)] for v in (self.intercept_, self.mean_))
        return both, intercept, np.vstack([self.mixing_] * 2), mean

    def _state(self, table: Array) -> tuple[Array, Array]:
        return super()._state(np.hstack([table, self._errors(table)]) if self.n_shocks else table)

    def _shocks(self) -> Array:
        return self._system()[2]

    def transform(self, X: Any) -> Any:
        """The sources; NaN where a row has a gap, or lacks the past that it needs."""
        return self._each(X, lambda x: self._errors(x) @ self.components_.T, component_names)

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The ``patterns`` that each source leaves, and the ``weights`` that make it from e."""
        self._check_fitted()
        rows = {"patterns": self.mixing_.T, "weights": self.components_}
        return {name: self._by_series(values) for name, values in rows.items()}
