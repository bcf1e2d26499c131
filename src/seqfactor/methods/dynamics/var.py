"""Vector autoregression: plain, with a ridge, or of reduced rank."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import as_tables, mean_of_rows
from seqfactor.core.errors import InputError, counted, warn
from seqfactor.core.parameters import (
    COUNT,
    Flag,
    NonNegative,
    OptionalPositiveInt,
    Rule,
    one_of,
)
from seqfactor.methods.dynamics.recursion import Recursion
from seqfactor.methods.dynamics.resumable import Resumable, Summary, check_size, size_of
from seqfactor.numerics.autoregression import Design, by_lag, reduced_rank, residual_products
from seqfactor.numerics.eigen import whitening
from seqfactor.numerics.moments import Moments, flat
from seqfactor.numerics.products import Array
from seqfactor.numerics.scatter import Scatter, each_lag, packed, unpacked
from seqfactor.numerics.stacks import Lags, Stacks, in_turn, mapped, root_of, stretch_lengths
from seqfactor.numerics.tracks import Track, beside, merged

_ORDER = Rule(
    f"{COUNT.words}, 'aic' or 'bic'",
    lambda v: v in ("aic", "bic") if isinstance(v, str) else COUNT.accepts(v),
)
_WIDEST = 3000  # series times lags, in a search of orders that the user did not bound


def _root(stacks: Stacks, white: Array) -> Array:
    return stacks.factored(white).root


def _whitened_misses(weights: Array, shift: Array, stacks: Any) -> Any:
    return stacks @ beside(stacks, weights) - beside(stacks, shift)


@estimator
class VAR(Recursion, Resumable):
    """Predict each series from the past of them all.

    The vector autoregression [1]_ is ``x[t] = c + sum_l A[l] x[t - l] + e[t]``, fitted by least
    squares. With ``n_components`` the past acts through that many combinations only [2]_. No lag
    spans two sequences or a row with a gap.

    Parameters
    ----------
    n_lags : int, "aic" or "bic", default=1
        The order, or the criterion that chooses it from 0 to ``max_lags`` on the same rows.
        Only `fit` can choose, and `partial_fit` then keeps its choice.
    n_components : int, optional
        The rank of ``[A[1], ..., A[n_lags]]``. The fitted values are truncated, which is optimal.
    ridge : float, default=0
        The weight of ``|A|^2`` beside the sum of squared errors. The intercept is free.
    weighting : {"identity", "ml"}, default="identity"
        For a reduced rank, lower the sum of squared errors, or raise the Gaussian likelihood.
    max_lags : int, optional
        By default ``12 (n / 100)^(1/4)``, or fewer if the rows or the sequences are short.
    fit_intercept : bool, default=True
    forgetting : float, default=1
        Each step multiplies the weight of all earlier rows by this, in `fit` and `partial_fit`.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    coefficients_ : array of shape (n_lags, n_features, n_features)
        ``[l - 1, i, j]`` is the effect of series j on series i, l steps later.
    intercept_, noise_covariance_
        c, and the unbiased covariance of e. With a ridge it is that of the errors on new rows, by
        generalised cross-validation.
    n_lags_ : int
    aic_, bic_ : float
        The log determinant of the residuals' covariance, plus the penalty per row.
    criteria_ : DataFrame or None
        Both for each order that was tried, less their least.
    spectral_radius_ : float
        At 1 or more, forecasts do not settle.

    References
    ----------
    .. [1] Lütkepohl (2005), New Introduction to Multiple Time Series Analysis.
    .. [2] Velu, Reinsel and Wichern (1986), Biometrika 73, 105.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> growth = np.log(sf.datasets.load_macro()[["realgdp", "realcons", "realinv"]]).diff()
    >>> model = sf.VAR(2).fit(growth)
    >>> model.coefficients_[0, 0].round(3)
    array([-0.279,  0.675,  0.033])
    >>> lower, upper = model.forecast_interval(8)
    """

    n_lags: Annotated[Any, _ORDER] = 1
    _: KW_ONLY
    n_components: OptionalPositiveInt = None
    ridge: NonNegative = 0.0
    weighting: Annotated[str, one_of("identity", "ml")] = "identity"
    max_lags: OptionalPositiveInt = None
    fit_intercept: Flag = True

    def _lags(self) -> Lags:
        if not isinstance(self.n_lags, str):
            return tuple(range(self.n_lags + 1))
        if "stream_" not in vars(self):
            raise InputError(
                f"n_lags={self.n_lags!r} needs all rows at once. Give a number, or let fit choose "
                "the order from a first part, which partial_fit then continues."
            )
        return self.stream_["lags"]

    def _design(self, moments: Moments, factored: Callable[[Array], Array]) -> Design:
        least = 1e-13 if self.dtype_ == "float64" else 1e-11
        return Design(moments, factored, self.fit_intercept, self._grain(moments), least)

    def _read(self, stacks: Stacks, what: str) -> Moments:
        tables: list[Any] = [part.table for part in stacks.parts]
        if self.forgetting == 1 and not any(isinstance(x, Track) for x in tables):
            return self._moments(self._pieces(tables, stacks.lags[-1], what), stacks.lags[-1])
        self._room(stacks.width)
        return self._checked(stacks.moments(), stacks, what)

    def _fit(self, sequences: list[Array]) -> None:
        tables, self.criteria_ = as_tables(sequences), None
        n_lags = self._choose(tables) if isinstance(self.n_lags, str) else int(self.n_lags)
        self._require(tables, max(n_lags + 1, 2), what := f"n_lags={n_lags}")
        stacks = self._stacks_of(tables, tuple(range(n_lags + 1)))
        moments = self._read(stacks, what)
        kept = self._estimate(moments, partial(_root, stacks), tables, sum(map(len, tables)))
        self._remember(packed(kept), tables, stacks.lags)

    def _absorb(self, old: Summary | None, fade: float, stacks: Stacks) -> Summary | None:
        self._room(stacks.width)
        if new := stacks.scatter():
            check_size(max(size_of(new), 1.0))
        found = merged(old and unpacked(old).faded(fade), new)
        return found and packed(found)

    def _solve(self, summary: Summary, tables: list[Any]) -> None:
        scatter, self.criteria_ = unpacked(summary), None
        check_size(size_of(scatter))
        self._estimate(
            scatter.moments, partial(each_lag, scatter.root), tables, self.stream_["now"]
        )

    def _estimate(
        self, moments: Moments, factored: Callable[[Array], Array], tables: list[Array], n_rows: int
    ) -> Moments | Scatter:
        """Solve, and give the moments, or their root if the solve needed that for its accuracy."""
        n_lags, size = len(moments.mean) - 1, self.n_features_in_
        summary: Moments | Scatter = moments
        count, centre = moments.count, moments.mean * self.fit_intercept
        gram = flat(moments.about(centre))
        cross, rank = gram[size:, :size], size
        if self.ridge:
            past, grain = gram[size:, size:], np.tile(self._grain(moments), n_lags)
            white = whitening(past + self.ridge / count * np.eye(len(past)), grain, 1e-13)
            found, used = white @ (white.T @ cross), float(np.vdot(white, past @ white))
            residual = residual_products(gram, found)
        else:
            design = self._design(moments, factored)
            rank, used = design.rank, design.rank * n_lags
            if count <= used + self.fit_intercept or count <= min(size, rank + 1) * n_lags:
                raise InputError(
                    f"{counted(round(count), 'usable row')} cannot determine n_lags={n_lags} of "
                    f"{size:,} series (n_samples = {n_rows}). Give ridge a value "
                    "above 0, or use fewer lags or series."
                    + " Forgetting leaves so few: raise it."
                    * (self.forgetting < 1)
                )
            found, residual = design.fit(n_lags)
            if not design.sound:
                root = each_lag(design.centred, design.back)
                summary = Scatter(count, moments.mean, root_of(root))
        if n_lags and (kept := self.n_components or rank) < rank:
            white = back = np.eye(size)
            if self.weighting == "ml":
                white = whitening(gram[:size, :size], self._grain(moments))
                back = white.T @ gram[:size, :size]
            found = reduced_rank(found, cross, kept, white, back)
            residual, used = residual_products(gram, found), kept * (used + rank - kept) / rank
        used += self.fit_intercept
        values = np.linalg.svd(residual, compute_uv=False, hermitian=True)[:rank]
        with np.errstate(divide="ignore"):
            fit = np.linalg.slogdet(residual)[1] if rank == size else np.log(values).sum()
        self.aic_, self.bic_ = (float(fit + c * rank * used / count) for c in (2, np.log(count)))
        # Each coefficient takes up the sum of the squared weights over that of the weights.
        used *= max(2 - count * (1 - self.forgetting), 1) / (1 + self.forgetting)
        # A ridge can fit few rows almost exactly, so its errors are those of cross-validation.
        inflation = (count / max(count - used, 1e-6)) ** (2 if self.ridge else 1)
        self._store(tables, by_lag(found, size), centre, residual * inflation)
        return summary

    def _state(self, table: Array) -> tuple[Array, Array]:
        apart = isinstance(table, Track)
        return super()._state(self._ending(table, self.n_lags_, len(table)) if apart else table)

    @property
    def _weights(self) -> Array:
        """The matrix that the stacked past multiplies."""
        return self.coefficients_.swapaxes(1, 2).reshape(-1, self.n_features_in_)

    def _predicted(self, table: Array) -> Array:
        if not isinstance(table, Track):
            return super()._predicted(table)
        table.before_load(len(table))  # for the result
        if not self.n_lags_:
            return np.tile(self.intercept_, (len(table), 1))
        return mapped(table, tuple(range(1, self.n_lags_ + 1)), self._weights) + self.intercept_

    def _mean_squares(self, tables: list[Array], white: Array) -> float:
        weights = np.vstack([white, -self._weights @ white])
        stacks = Stacks(in_turn(tables), tuple(range(self.n_lags_ + 1)))
        found = stacks.mean_squares(partial(_whitened_misses, weights, self.intercept_ @ white))
        return mean_of_rows(found, self.n_lags_)

    def _choose(self, tables: list[Array]) -> int:
        """The order with the least criterion. With a ridge or a rank, that of the plain fit."""
        size, most = self.n_features_in_, self.max_lags
        self._require(
            tables, max((most or 0) + 1, 2), what := f"max_lags={most}" if most else "VAR"
        )
        lengths = np.concatenate([stretch_lengths(table) for table in tables])
        if not (lengths > (most or 0)).any():
            self._check_gaps(0, 1, most or 0, what)
        wanted = most or int(min(12 * (lengths.sum() / 100) ** 0.25, max(_WIDEST // size, 1)))
        # Near as many coefficients as rows, every criterion plunges.
        for limit in range(min(wanted, lengths.max() - 1), -1, -1):
            rows = (lengths - limit).clip(0).sum()
            if rows >= (2 * limit + 1) * size + 2 and (most or 1.5 * rows >= lengths.sum()):
                break
        if limit < (most or 1):
            warn(f"There are too few rows to compare orders above {limit}.")
        stacks = self._stacks_of(tables, tuple(range(limit + 1)))
        design = self._design(self._read(stacks, what), partial(_root, stacks))
        orders, count = np.arange(limit + 1), design.count
        fits = np.array([design.log_determinant(order) for order in range(limit + 1)])
        cost = design.rank**2 * orders / count
        found = {"aic": fits + 2 * cost, "bic": fits + np.log(count) * cost}
        found = {name: values - values.min() for name, values in found.items()}
        self.criteria_ = pd.DataFrame(found, pd.RangeIndex(limit + 1, name="n_lags"))
        return int(found[self.n_lags].argmin())
