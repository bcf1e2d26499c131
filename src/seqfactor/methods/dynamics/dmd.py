"""Dynamic mode decomposition."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import Scores, mean_of_rows, refuse_zeros
from seqfactor.core.errors import InputError, percent, warn
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import (
    Count,
    Flag,
    OptionalPositive,
    OptionalPositiveInt,
    PositiveInt,
    Rule,
    one_of,
    or_auto,
)
from seqfactor.methods.dynamics.snapshot_model import SnapshotModel
from seqfactor.methods.dynamics.snapshots import Fit, Snapshots, courses, rebuilt
from seqfactor.numerics.moments import complete_rows
from seqfactor.numerics.products import Array, all_finite
from seqfactor.numerics.stacks import Stacks, in_turn, mapped, product
from seqfactor.numerics.tracks import Track, beside

_CENTER = or_auto(Rule("True or False", lambda v: isinstance(v, bool | np.bool_)))


def _misses(reading: Array, level: Array, modes: Array, mean: Array, stacks: Any) -> Any:
    """Each row less its prediction from the stack before it, which stands beside it."""
    rows, weights = stacks[:, : len(mean)], product(stacks[:, len(mean) :], reading) - level
    return rows - beside(rows, mean) - rebuilt(weights, modes, rows)


@estimator
class DMD(Scores, SnapshotModel):
    """Split data into spatial modes, each with one frequency and one rate of growth or decay.

    Dynamic mode decomposition [1]_ fits ``x[t + 1] = A x[t]`` within the leading singular vectors
    of the data, and never forms A. Its eigenvalues give ``x[t] = mean_ + sum_k amplitudes_[k]
    eigenvalues_[k]^t modes_[k]``. A real oscillation takes two components. Rows are time, the data
    may be complex, and no pair of rows spans two sequences or a gap.

    Parameters
    ----------
    n_components : int, optional
        By default all directions of up to ten series. Of more, those above the noise (Gavish and
        Donoho's threshold), and any others that one step links to the rest.
    n_lags : int, default=0
        Join each row to this many earlier ones. A standing wave needs 1, and a single series at
        least two for each frequency, or many more if it is noisy.
    delay : int, default=1
        The spacing of those rows.
    total_least_squares : bool, default=False
        Allow for noise in both rows of a pair [2]_. Without it, noise makes modes seem to decay.
    exact : bool, default=True
        False projects the modes on the singular vectors.
    amplitudes : {"all", "first"}, default="all"
        Fit them to all rows of a sequence, or to its first.
    center : bool or "auto", default="auto"
        Fit ``x[t + 1] = A x[t] + c``, so that a baseline takes no component. "auto" does so only if
        that at least halves the error. Unlike plain centring, it keeps frequencies exact.
    dt : float, optional
        The length of a step, if the labels do not give it.
    forgetting : float, default=1
        Each step multiplies the weight of all earlier rows by this, in `fit` and `partial_fit`.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    eigenvalues_ : complex array of shape (n_components,)
        Per step. The strongest mode comes first, and a positive frequency before its twin.
    frequencies_, growth_rates_, timescales_ : arrays of shape (n_components,)
        Signed cycles per ``unit_``, the log of the factor per ``unit_``, and the time in which the
        size changes by a factor e. The unit is that of the labels, "dt", or "steps".
    modes_ : complex array of shape (n_components, n_features)
        Of unit length; with lags, their newest row.
    amplitudes_ : complex array of shape (n_components,)
        At the first row. For a list of sequences there is a row for each.
    error_ : float
        That of `reconstruct`, relative to the data's distance from their mean.
    mean_, centered_

    Notes
    -----
    After `partial_fit`, or with ``forgetting``, the amplitudes, ``error_``, the order of the modes
    and the choice of ``center="auto"`` rest on a sample of the rows, and there is no `reconstruct`.

    References
    ----------
    .. [1] Schmid (2010), J. Fluid Mech. 656; Tu et al. (2014), J. Comput. Dyn. 1.
    .. [2] Hemati, Rowley, Deem and Cattafesta (2017), Theor. Comput. Fluid Dyn. 31.

    Examples
    --------
    >>> import numpy as np, pandas as pd, seqfactor as sf
    >>> t = pd.Index(np.arange(40) / 10, name="seconds")
    >>> wave = pd.Series(np.cos(2 * np.pi * t), t)
    >>> model = sf.DMD(n_lags=1).fit(wave)
    >>> model.frequencies_, model.unit_
    (array([ 1., -1.]), 'seconds')
    """

    n_components: OptionalPositiveInt = None
    _: KW_ONLY
    n_lags: Count = 0
    delay: PositiveInt = 1
    total_least_squares: Flag = False
    exact: Flag = True
    amplitudes: Annotated[str, one_of("all", "first")] = "all"
    center: Annotated[Any, _CENTER] = "auto"
    dt: OptionalPositive = None

    takes_complex: ClassVar[bool] = True

    def _best(self, data: Snapshots, rank: int | None = None) -> Fit:
        refuse_zeros(data.total)
        self._capped(None, int(data.variation > 0))
        ways = self.total_least_squares, self.exact, self.amplitudes == "first"
        rank, spare = self.n_components or rank, not (self.n_components or rank)
        rank = rank or data.usual_rank(not self.n_lags)
        with np.errstate(over="ignore", invalid="ignore"):
            fit = data.fit(rank, self.center != "auto" and self.center, *ways, spare)
            if self.center == "auto" and data.may_need_centring(fit.error):
                other = data.fit(rank, True, *ways, False)
                fit = other if other.error < min(fit.error / 2, 0.5) else fit
        self._capped(self.n_components, len(fit.values))
        if fit.error > 0.5:
            warn(
                f"The modes fit the data poorly, with an error of {percent(fit.error)}. Standing "
                "waves, or more waves than series, need delays: give n_lags. For noisy data try "
                "total_least_squares=True; data driven by random shocks suit VAR."
            )
        return fit

    def _store(self, fit: Fit, tables: list[Array]) -> None:
        size, values = self.n_features_in_, fit.values
        peaks = fit.modes[np.arange(len(values)), np.abs(fit.modes[:, :size]).argmax(axis=1)]
        sizes = np.sqrt(np.vecdot(fit.modes[:, :size], fit.modes[:, :size]).real)
        newest = np.where(sizes > 0, sizes, 1.0) * np.exp(1j * np.angle(peaks))
        self.basis_, self.levels_ = fit.modes / newest[:, None], fit.mean
        self.eigenvalues_, self.n_components_, self.error_ = values, len(values), fit.error
        self.centered_, self.real_ = fit.centred, not np.iscomplexobj(fit.leading.before)
        self.peaks_, self.anchors_ = fit.peaks * newest, fit.anchors
        self.step_, self.unit_ = self._clock(self.dt)
        self.states_ = list(map(self._state, tables))

    @property
    def frequencies_(self) -> Array:
        return np.angle(self.eigenvalues_) / (2 * np.pi * self.step_)

    @property
    def growth_rates_(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(np.abs(self.eigenvalues_)) / self.step_

    @property
    def timescales_(self) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / np.abs(self.growth_rates_)

    @property
    def modes_(self) -> Array:
        return self.basis_[:, : self.n_features_in_]

    @property
    def mean_(self) -> Array:
        return self.levels_[: self.n_features_in_]

    @property
    def amplitudes_(self) -> Array:
        start = np.array([-self.n_lags * self.delay])
        found = self.peaks_ * np.vstack(
            [courses(self.eigenvalues_, start, a) for a in self.anchors_]
        )
        return found if self.several_ else found[0]

    def _rows(self, weights: Array, modes: Array | None = None) -> Array:
        modes = self.modes_ if modes is None else modes
        return rebuilt(weights, modes, np.empty(0, float if self.real_ else complex)) + self.mean_

    def _scores(self, table: Array) -> Array:
        reading = np.linalg.pinv(self.basis_)
        return mapped(table, self._row_lags(), reading) - self.levels_ @ reading

    def transform(self, X: Any) -> Any:
        """Each row's complex weight on each mode; NaN where it has a gap, or lacks its lags."""
        return self._each(X, self._scores, component_names)

    def _training(self) -> Iterator[Array]:
        size, reach = self.n_features_in_, self.n_lags * self.delay
        for line, peaks, anchors in zip(self.timelines_, self.peaks_, self.anchors_):
            times = np.arange(max(line.length - reach, reach))
            weights = courses(self.eigenvalues_, times, anchors) * peaks
            # The first rows are the oldest lag of the first stacks.
            first = self._rows(weights[:reach], self.basis_[:, -size:])
            yield np.vstack([first, self._rows(weights)])[: line.length]

    def reconstruct(self) -> Any:
        """The model's version of the training data, gaps included."""
        self._check_fitted()
        stream = vars(self).get("stream_", {})
        if stream.get("due") or stream.get("sampled"):
            raise InputError(
                "After partial_fit, or with forgetting, DMD keeps too little of the rows to "
                "rebuild them. For rows X, take transform(X) @ modes_ + mean_."
            )
        return self._like_training(self._training())

    def _state(self, table: Array) -> tuple[Array, int]:
        """The last complete stack, if there is one, and the steps since."""
        if isinstance(table, Track):
            table = self._ending(table, self._lags()[-1], len(table))
        rows = self._stacks(table[-1 - self.n_lags * self.delay :])
        if len(rows) and all_finite(rows):
            return rows - self.levels_, 0
        seen = np.flatnonzero(complete_rows(rows := self._stacks(table)))[-1:]
        return rows[seen] - self.levels_, int(np.sum(len(rows) - 1 - seen))

    def forecast(self, horizon: int, X: Any = None) -> Any:
        """The ``horizon`` rows that follow the last row of the training data, or of ``X``."""
        self._check_horizon(horizon, 2)
        states, lines, several = self._origins(X)
        if not all(len(row) for row, _ in states):
            raise InputError("A sequence has no complete row, with its lags, to forecast from.")
        reading, steps = np.linalg.pinv(self.basis_), np.arange(1, horizon + 1)
        with np.errstate(over="ignore", invalid="ignore"):
            weights = (courses(self.eigenvalues_, steps, -n) * (row @ reading) for row, n in states)
            return self._ahead(map(self._rows, weights), lines, several)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean squared error per row of a prediction one step ahead."""
        tables = self._new_tables(X)[0]
        reading = np.linalg.pinv(self.basis_) * self.eigenvalues_
        misses = partial(_misses, reading, self.levels_ @ reading, self.modes_, self.mean_)
        found = Stacks(in_turn(tables), (0, *self._row_lags(1))).mean_squares(misses)
        return -mean_of_rows(found, self.n_lags + 1)

    def spectrum(self) -> pd.DataFrame:
        """A row for each mode: its frequency, period and growth rate in ``unit_``, and its size."""
        self._check_fitted()
        found = {"eigenvalue": self.eigenvalues_, "frequency": self.frequencies_}
        with np.errstate(divide="ignore"):
            found |= {"period": 1 / np.abs(self.frequencies_), "growth_rate": self.growth_rates_}
        found["amplitude"] = np.abs(np.atleast_2d(self.amplitudes_)).mean(axis=0)
        return pd.DataFrame(found, component_names(self.n_components_)).assign(unit=self.unit_)

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The complex ``modes``, with a row for each series."""
        self._check_fitted()
        return {"modes": self._by_series(self.modes_)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
