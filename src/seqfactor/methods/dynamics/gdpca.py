"""Generalised dynamic principal components."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solveh_banded

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, Run, State, record
from seqfactor.core.dynamic import Dynamic, Scores, as_tables, refuse_zeros
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import COUNT, Count, NonNegative, PositiveInt, or_auto
from seqfactor.numerics.arma import sum_squares
from seqfactor.numerics.autoregression import filter_bands
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.eigen import whitening
from seqfactor.numerics.products import Array, centre, row_squares
from seqfactor.numerics.svd import leading_rows
from seqfactor.numerics.threads import one_thread


@estimator
class GDPCA(Scores, Dynamic):
    """Compress many series into a few, each of which acts through its present and its lags.

    A generalised dynamic principal component [1]_ is the series f that minimises the squared
    error of ``x[t] = a + sum_h b[h] f[t - h]``, for h from 0 to ``n_lags``. Further components are
    fitted to what it leaves. Nothing need be stationary. f draws on later rows too, so it is no
    feature for forecasting, and its ends are less certain than the rest.

    Parameters
    ----------
    n_components : int, default=1
    n_lags : int or "auto", default=1
        "auto" gives each component the number, up to ``max_lags``, with the least leave-one-out
        error. Each row of f is charged as a parameter too, or lags would always seem to help.
    max_lags : int, default=10
    max_iter : int, default=1000
    tol : float, default=1e-6
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    components_ : array of shape (n_components, most lags + 1, n_features)
        b, for f of unit variance. It is zero beyond a component's own lags.
    intercepts_ : array of shape (n_components, n_features)
    n_lags_ : tuple of int
    explained_variance_ratio_ : array of shape (n_components,)
    error_, n_iter_, converged_, history_
        The last three are those of the slowest component.

    References
    ----------
    .. [1] Peña and Yohai (2016), J. Am. Stat. Assoc. 111, 1121.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> f = np.random.default_rng(0).normal(size=101)
    >>> X = np.outer(f[1:], [1, 0, 2]) + np.outer(f[:-1], [0, 1, 1])
    >>> sf.GDPCA().fit(X).explained_variance_ratio_.round(4)
    array([1.])
    """

    n_components: PositiveInt = 1
    _: KW_ONLY
    n_lags: Annotated[Any, or_auto(COUNT)] = 1
    max_lags: Count = 10
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-6

    takes_gaps: ClassVar[bool] = False

    def _fit(self, sequences: list[Array]) -> None:
        tables, auto = as_tables(sequences), isinstance(self.n_lags, str)
        self._pieces(tables, 2 + (0 if auto else self.n_lags), f"n_lags={self.n_lags!r}")
        rest, lengths = np.concatenate(tables), [len(table) for table in tables]
        refuse_zeros(whole := sum_squares([rest]))
        self.mean_ = centre(rest)
        left = [sum_squares([rest])]
        self._capped(None, int(left[0] > whole * float(np.finfo(self.dtype_).eps) ** 2))
        orders = range(min(self.max_lags, len(rest) // 4) + 1) if auto else [self.n_lags]
        terms, runs = list[_Term](), []
        with one_thread():
            while len(terms) < self.n_components and left[-1] > 1e-20 * left[0]:
                sweep, run = self._component(rest, lengths, orders)
                terms.append(term := sweep.term(run.state[0]))
                rest -= sweep.lags(term.series) @ term.loadings + term.intercept
                left.append(sum_squares([rest]))
                runs.append(run)
        self.n_components_ = self._capped(self.n_components, len(terms))
        slowest = max(runs, key=lambda run: (not run.converged, len(run.history)))
        record(self, np.sqrt(slowest.history), slowest.converged, "Raise max_iter or tol.")
        self.n_lags_ = tuple(len(term.loadings) - 1 for term in terms)
        self.components_ = np.zeros((len(terms), max(self.n_lags_) + 1, rest.shape[1]))
        for padded, term in zip(self.components_, terms):
            padded[: len(term.loadings)] = term.loadings
        self.intercepts_ = np.array([term.intercept for term in terms])
        self.series_ = [term.series for term in terms]
        self.explained_variance_ratio_ = -np.diff(left) / left[0]
        self.error_ = float(np.sqrt(left[-1] / whole))

    def _component(self, rest: Array, lengths: list[int], orders: Any) -> tuple[_Sweep, Run]:
        """The first principal component starts it, as the present or as any one of the lags."""
        first, tried = leading_rows(rest, 1)[0], []
        for n_lags in orders:
            sweep, brief = (
                _Sweep(rest, lengths, n_lags),
                Driver(min(self.max_iter, 15), 1e-4, 1e-15),
            )
            starts = ([sweep.shifted(first, lag)] for lag in sorted({0, n_lags // 2, n_lags}))
            run = brief.best_of(sweep, starts)
            tried.append((sweep.held_out(run.state[0]) if len(orders) > 1 else 0.0, sweep, run))
            if len(tried) > 3 + np.argmin([error for error, *_ in tried]):
                break
        _, sweep, run = min(tried, key=lambda found: found[0])
        return sweep, Driver(self.max_iter, self.tol, 1e-15).run(sweep, run.state)

    def _terms(self) -> list[tuple[Array, Array]]:
        return [
            (b[: n + 1], a) for b, a, n in zip(self.components_, self.intercepts_, self.n_lags_)
        ]

    def _scores(self, table: Array) -> Array:
        rest, found = table - self.mean_, []
        for loadings, intercept in self._terms():
            sweep = _Sweep(rest, [len(rest)], len(loadings) - 1)
            lags = sweep.lags(sweep.series(loadings, intercept))
            rest = rest - lags @ loadings - intercept
            found.append(lags[:, 0])
        return np.column_stack(found)

    def transform(self, X: Any) -> Any:
        """Each component's f, solved anew for these rows."""
        return self._each(X, self._scores, component_names)

    def reconstruct(self) -> Any:
        """The model's version of the training data."""
        self._check_fitted()
        lengths, rows = [line.length for line in self.timelines_], self.mean_
        for series, (loadings, intercept) in zip(self.series_, self._terms()):
            rows = rows + series[_places(lengths, len(loadings) - 1)] @ loadings + intercept
        return self._like_training(np.split(rows, np.cumsum(lengths)[:-1]))

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The ``patterns`` b, with a row for each lag of each series."""
        self._check_fitted()
        return {"patterns": self._by_series(self.components_.reshape(self.n_components_, -1))}


class _Term(NamedTuple):
    series: Array
    loadings: Array
    intercept: Array


def _places(lengths: list[int], n_lags: int) -> Array:
    """Where each row's lags lie in f, which has ``n_lags`` more values before each sequence."""
    now = np.arange(sum(lengths)) + n_lags * np.repeat(np.arange(len(lengths)) + 1, lengths)
    return now[:, None] - np.arange(n_lags + 1)


class _Sweep(Descent):
    """Regress the rows on f's lags, then solve the banded equations of f. The state is f."""

    def __init__(self, rows: Array, lengths: list[int], n_lags: int) -> None:
        self.rows, self.places, self.total = rows, _places(lengths, n_lags), sum_squares([rows])
        self.size = len(rows) + n_lags * len(lengths)
        self.valid = np.bincount(self.places[:, 0], minlength=self.size)[n_lags:]

    def lags(self, series: Array) -> Array:
        return series[self.places]

    def shifted(self, values: Array, lag: int) -> Array:
        return np.interp(np.arange(self.size), self.places[:, lag], values)

    def _regression(self, series: Array) -> tuple[Array, Array, Array]:
        """Orthonormal regressors, the loadings and the intercept. The rows are centred."""
        lags = self.lags(series)
        lags -= (means := lags.mean(axis=0))
        white = whitening(lags.T @ lags, least=1e-13)
        loadings = white @ ((basis := lags @ white).T @ self.rows)
        return basis, loadings, -means @ loadings

    def _solved(self, loadings: Array, intercept: Array) -> tuple[Array, float]:
        pulls = (loadings @ self.rows.T).T - loadings @ intercept
        right = np.bincount(self.places.ravel(), pulls.ravel(), self.size)
        bands = filter_bands(gram := loadings @ loadings.T, self.valid)
        bands[0] += 1e-12 * gram.trace() + 1e-300  # for the ends, which few rows speak of
        series = solveh_banded(bands, right, lower=True, check_finite=False)
        ridge = 1e-12 * gram.trace() * (series @ series)
        return series, self.total + len(pulls) * (intercept @ intercept) - series @ right - ridge

    def series(self, loadings: Array, intercept: Array) -> Array:
        return self._solved(loadings, intercept)[0]

    def step(self, state: State, objective: float) -> tuple[State, float]:
        series, error = self._solved(*self._regression(state[0])[1:])
        return [(series - series.mean()) / (series.std() or 1.0)], max(error / self.total, 0.0)

    def term(self, series: Array) -> _Term:
        _, loadings, intercept = self._regression(series)
        loadings *= peak_signs(loadings.reshape(1, -1))
        return _Term(self.series(loadings, intercept), loadings, intercept)

    def held_out(self, series: Array) -> float:
        basis = self._regression(series)[0]
        misses = row_squares(self.rows - basis @ (basis.T @ self.rows)) + 1e-9 * self.total / len(
            basis
        )
        free = max(1 - self.size / self.rows.size, 1e-3)
        leverages = row_squares(basis) + 1 / len(basis)
        return float(np.mean(misses / (1 - leverages).clip(1e-6) ** 2)) / free**2
