"""Dynamic mode decomposition."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import KW_ONLY
from functools import partial, reduce
from math import sqrt
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import Scores, as_tables, mean_of_rows, refuse_zeros
from seqfactor.core.errors import InputError, percent, require_memory, warn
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
from seqfactor.methods.dynamics.neighbours import Pairs, PairsApart, TooFaintError
from seqfactor.methods.dynamics.resumable import Resumable, Summary, check_size, size_of
from seqfactor.methods.dynamics.snapshots import Fit, Snapshots, courses, rebuilt
from seqfactor.methods.dynamics.surveys import Rows, Survey, Surveyor, held
from seqfactor.numerics.moments import complete_rows, stacked
from seqfactor.numerics.products import Array, all_finite
from seqfactor.numerics.scatter import Scatter, packed, unpacked
from seqfactor.numerics.slabs import RowSpace
from seqfactor.numerics.stacks import Lags, Stacks, in_turn, mapped, product, root_of, squares
from seqfactor.numerics.tracks import Track, beside, cells_of, merged

# The widest stacks, holding both rows of a pair, whose products are all kept: by fit; by a stream.
_NARROW, _WIDE = 128, 2048
_LARGE = 1500  # the side of a square matrix, beyond which passes over the data may replace it
_CENTER = or_auto(Rule("True or False", lambda v: isinstance(v, bool | np.bool_)))


def _misses(reading: Array, level: Array, modes: Array, mean: Array, stacks: Any) -> Any:
    """Each row less its prediction from the stack before it, which stands beside it."""
    rows, weights = stacks[:, : len(mean)], product(stacks[:, len(mean) :], reading) - level
    return rows - beside(rows, mean) - rebuilt(weights, modes, rows)


@estimator
class DMD(Scores, Resumable):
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

    def _stacks(self, table: Array) -> Array:
        size = 32.0 * table.size * self.n_lags
        require_memory(size, f"n_lags={self.n_lags}", "Use fewer, with a longer delay.")
        return stacked(table, self.n_lags, self.delay)

    def _row_lags(self, first: int = 0) -> Lags:
        return tuple(range(first, first + self.n_lags * self.delay + 1, self.delay))

    def _lags(self) -> Lags:
        return tuple(sorted({*self._row_lags(), *self._row_lags(1)}))

    @property
    def _width(self) -> int:
        return len(self._lags()) * self.n_features_in_

    def _surveyor(self, stacks: Stacks) -> Surveyor:
        return Surveyor(32 if self._width <= _NARROW else 4, stacks.fading)

    def _sides(self) -> list[Array]:
        """Where the earlier and the later row of a pair lie among the lags of their stack."""
        return [np.searchsorted(self._lags(), self._row_lags(first)) for first in (1, 0)]

    def _snapshots(
        self, sequences: list[Rows], pairs: Pairs | PairsApart | Scatter, survey: Survey
    ) -> Snapshots:
        if isinstance(pairs, Scatter):
            pairs = Pairs.within(pairs, *self._sides())
        width = (self.n_lags + 1) * self.n_features_in_
        return Snapshots(sequences, pairs, survey, float(np.finfo(self.dtype_).eps), width)

    def _fit(self, sequences: list[Array]) -> None:
        tables: list[Any] = as_tables(sequences)
        what = f"n_lags={self.n_lags}" if self.n_lags else "DMD"
        self._require(tables, self.n_lags * self.delay + 2, what)
        stacks = self._stacks_of(tables)
        if self.forgetting < 1:
            found = self._absorb(None, 1.0, stacks)
            self._checked(unpacked(found) if found and found["count"] else None, stacks, what)
            assert found is not None
            self._remember(found, tables, stacks.lags)
            self._solve(found, tables)
            return
        apart = any(isinstance(table, Track) for table in tables)
        fit, pairs, survey = (self._fit_apart if apart else self._fit_in_memory)(tables, what)
        self._store(fit, tables)
        summary = pairs | {"survey": tuple(survey), "rank": pairs.get("rank")}
        self._remember(summary, tables, stacks.lags)

    def _in_memory(self, tables: list[Array], pairs: Scatter | None) -> tuple[Snapshots, Survey]:
        rows, stacks = list(map(self._stacks, tables)), self._stacks_of(tables, self._row_lags())
        sequences, survey = self._surveyor(stacks).in_memory(stacks, rows)
        return self._snapshots(sequences, pairs or Pairs.among(rows), survey), survey

    def _leading(self, data: Snapshots, fit: Fit) -> Summary:
        """The pairs as far as they lie in the fit's directions, which costs next to nothing."""
        own = np.unique([*self._row_lags(), *self._row_lags(1)], return_index=True)[1]
        mean, rows = fit.leading.about_mean(data.pairs.count)
        mean = mean.reshape(2 * self.n_lags + 2, -1)
        rows = rows.reshape(-1, *mean.shape)[:, own].reshape(len(rows), mean[own].size)
        return packed(Scatter(data.pairs.count, mean[own], root_of(rows))) | {
            "rank": len(fit.values)
        }

    def _fit_in_memory(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        self._pieces(tables, self._lags()[-1], what)
        moments = self._stacks_of(tables).moments() if self._width <= _NARROW else None
        long = moments is not None and moments.count > 8 * self._width
        data, survey = self._in_memory(tables, Scatter.of(moments) if moments and long else None)
        fit = self._best(data)
        return fit, packed(moments) if moments else self._leading(data, fit), survey

    def _fit_apart(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        """Through a square matrix of the shorter side, unless that is large and can be avoided."""
        length, size = sum(map(len, tables)), self.n_features_in_
        side = length if length < size else min(length, self._width)
        if self.n_components and side > max(_LARGE, sqrt(2 * min(map(cells_of, tables)))):
            with suppress(TooFaintError):
                return self._fit_by_passes(tables, what)
        self._room(side)
        if 2 * side * max(side, self._width * (length >= size)) > length * size:
            for table in tables:  # that matrix is then as large as the data
                if isinstance(table, Track):
                    table.before_load(length)
        return (self._fit_by_series if length < size else self._fit_by_rows)(tables, what)

    def _fit_by_passes(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        stacks, rows = self._stacks_of(tables), self._stacks_of(tables, self._row_lags())
        both = Surveyor(0, stacks.fading).apart(stacks)[1]
        self._check_count(both.weight if both else 0, stacks, what)
        check_size(np.abs(both.mean).max() + sqrt(both.variation / both.weight / self._width))
        mean = both.mean.reshape(len(stacks.lags), -1)
        sequences, survey = self._surveyor(rows).apart(rows)
        pairs = PairsApart(stacks, both.weight, mean, *self._sides())
        fit = self._best(data := self._snapshots(sequences, pairs, survey))
        return fit, self._leading(data, fit), survey

    def _fit_by_rows(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        stacks, rows = self._stacks_of(tables), self._stacks_of(tables, self._row_lags())
        pairs = self._checked(stacks.scatter(), stacks, what)
        sequences, survey = self._surveyor(rows).apart(rows)
        fit = self._best(self._snapshots(sequences, pairs, survey))
        if self._width <= _WIDE:
            return fit, packed(pairs), survey
        return (
            fit,
            packed(pairs.truncated(rank := len(fit.values) + 1)) | {"rank": rank - 1},
            survey,
        )

    def _fit_by_series(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        """The fit in memory, in coordinates for the span of the rows."""
        space = RowSpace(tables)
        check_size(space.size)
        self._pieces(space.tables, self._lags()[-1], what)
        data, survey = self._in_memory(space.tables, None)
        fit = self._best(data)
        pairs = self._leading(data, fit)
        if self._width <= _NARROW and (whole := self._stacks_of(space.tables).factored()):
            pairs = packed(whole)
        modes, mean, root, means, rows, level = space.lifted(
            fit.modes, fit.mean, pairs["root"], pairs["mean"], survey.rows, survey.mean
        )
        pairs |= {"root": root_of(root), "mean": means}
        return fit._replace(modes=modes, mean=mean), pairs, survey._replace(rows=rows, mean=level)

    def _absorb(self, old: Summary | None, fade: float, stacks: Stacks) -> Summary | None:
        rank = self.n_components or (old and old["rank"])
        if self._width > _WIDE and not rank:
            raise InputError(
                f"With {self._width // 2:,} series and lags, partial_fit and forgetting keep only "
                "the leading directions. Give n_components."
            )
        most = 2 * rank + 20 if rank and self._width > _WIDE else None
        if new := stacks.factored(rank=most) if most else stacks.scatter():
            check_size(max(size_of(new), 1.0))
        pairs = merged(unpacked(old).faded(fade) if old and "mean" in old else None, new)
        rows = Stacks(stacks.parts, self._row_lags(), self.forgetting)
        surveyor, known = self._surveyor(rows), Survey(*old["survey"]).faded(fade) if old else None
        survey: Any = reduce(surveyor.join, surveyor.each(rows, known.last if known else -1), known)
        found = packed(pairs.truncated(most) if most else pairs) if pairs else {"count": 0}
        return survey and found | {"survey": tuple(survey), "rank": old and old["rank"]}

    def _solve(self, summary: Summary, tables: list[Any]) -> None:
        pairs, survey = unpacked(summary), Survey(*summary["survey"])
        check_size(size_of(pairs))
        sequences = []
        for start in sorted({*survey.starts.tolist(), self.stream_["start"]}):
            own = survey.starts == start
            times = survey.times[own] - start - self.n_lags * self.delay
            sequences.append(
                held(survey.rows[own], times - times[:1].sum() * (self.forgetting < 1))
            )
        data = self._snapshots(sequences, pairs, survey)
        data.scale = squares(survey.rows - survey.mean) or data.scale
        fit = self._best(data, summary["rank"])
        self._store(fit._replace(peaks=fit.peaks[-1:], anchors=fit.anchors[-1:]), tables)
        self.stream_ |= {"sampled": True}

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
