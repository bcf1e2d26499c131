"""The singular spectrum transform: a score for how much a series has changed, at each row."""

from dataclasses import KW_ONLY, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    OptionalPositiveInt,
    PositiveInt,
    Rule,
    is_number,
    one_of,
    or_auto,
)
from seqfactor.core.sequences import SequenceModel, are_several, one_or_all
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.methods.hankel import filling
from seqfactor.methods.hankel.layout import Layout
from seqfactor.methods.hankel.settings import sizes_of, usual_offset, usual_window
from seqfactor.numerics import stretches
from seqfactor.numerics.gaps import neighbours
from seqfactor.numerics.hankel import Hankel, clear_of
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.windows import moving_sums

_BATCH = 80_000  # cells of the stretches that are scored together


@estimator
class SST(TransformerMixin, SequenceModel):
    """Score each row by how unlike the patterns there are to those just before.

    The singular spectrum transform [1]_ takes the matrix of ``n_windows`` neighbouring windows,
    and the same matrix ``lag`` rows earlier. With U the leading left singular vectors of the
    earlier one and m the first of the later, the score is ``1 - |U'm|^2``, from 0 to 1. It sees a
    change of rhythm or shape that leaves the mean and the variance as they were.

    A table gets the mean of its series' scores. Short gaps are filled by SSA. The score is 0 where
    it would rest on a longer gap, and at the ends, which have no stretch to compare.

    Parameters
    ----------
    window : int, optional
        It should span the patterns of interest. By default it is two of the series's main periods
        and at least 30 rows, or 10 to 30 rows if it has none; and at most an eighth of the length.
    n_components : int, default=5
        The vectors in U. A cycle needs two.
    n_windows, lag : int, optional
        By default ``window``, and a third of ``n_windows``.
    statistic : {"vector", "angle", "residual"}, default="vector"
        The score above; 1 less the cosine of the least angle between the two leading subspaces;
        or the share of the later matrix that U misses.
    reference : {"sliding", "fixed"}, default="sliding"
        "fixed" takes U from the whole of the training data, which should be normal.
    solver : {"auto", "krylov", "exact"}, default="auto"
        "krylov" approximates the "vector" score without finding U [2]_, and is the default for it.
    align : {"center", "causal"}, default="center"
        Put a score at the change that it speaks of, or at the last row that it has seen.
    step : int, default=1
        Compute every so many rows, and repeat the score in between.
    offset : float or "auto", default="auto"
        Added to the data. "auto" centres a series that oscillates throughout, unless it nearly is.
        Any other would score high wherever it is near zero, and is put ten standard deviations
        above zero, unless it is 8 to 30 away. With less, rises would outscore falls.
    order : axis or None, default=0
        As for `SSA`.

    Attributes
    ----------
    window_, n_windows_, lag_, offset_
    latency_ : int
        The rows by which a causal score follows a centred one.

    References
    ----------
    .. [1] Ide and Inoue (2005), SIAM International Conference on Data Mining.
    .. [2] Ide and Tsuda (2007), SIAM International Conference on Data Mining.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> x = np.sin(np.r_[np.arange(200) / 3, np.arange(200)])
    >>> bool(abs(sf.SST(40).fit_transform(x).argmax() - 200) < 20)
    True
    """

    window: OptionalPositiveInt = None
    n_components: PositiveInt = 5
    _: KW_ONLY
    n_windows: OptionalPositiveInt = None
    lag: OptionalPositiveInt = None
    statistic: Annotated[str, one_of("vector", "angle", "residual")] = "vector"
    reference: Annotated[str, one_of("sliding", "fixed")] = "sliding"
    solver: Annotated[str, one_of("auto", "krylov", "exact")] = "auto"
    align: Annotated[str, one_of("center", "causal")] = "center"
    step: PositiveInt = 1
    offset: Annotated[Any, or_auto(Rule("a number", is_number))] = "auto"

    def _fit(self, sequences: list[Array], streaming: bool = False) -> None:
        if self.solver == "krylov" and self.statistic != "vector":
            raise InputError(f"solver='krylov' has no statistic={self.statistic!r}. Use 'exact'.")
        rows = np.concatenate(sequences).reshape(-1, self.n_features_in_).T
        self.window_ = window = self.window or usual_window(rows, max(map(len, sequences)))
        self.n_windows_ = count = self.n_windows or window
        self.lag_ = 0 if self.reference == "fixed" else self.lag or max(count // 3, 1)
        self.latency_ = count // 2 + max(self.lag_ - 1, 0)
        self.n_components_ = max(1, min(self.n_components, window // 2, count))
        if self.n_components_ < self.n_components != SST.n_components:
            warn(f"So short a window leaves room for {self.n_components_} components only.")
        self.recent_, self.n_seen_ = np.empty((len(rows), 0)), 0
        if streaming:
            return
        self._require(sequences, self._need, f"window={window}")
        self._adapt(rows)
        self._remember(rows[:, -len(sequences[-1]) :], len(sequences[-1]))
        line = self.timelines_[-1]
        self._follow(line.labels.index(line.axis)[line.sources[-1:]])
        if self.reference == "fixed":
            layout = Layout([len(sequence) for sequence in sequences], (), (window,))
            self.components_ = np.array([self._normal(row, layout) for row in self._lifted(rows)])

    @property
    def _span(self) -> int:
        return self.window_ + self.n_windows_ - 1

    @property
    def _need(self) -> int:
        """The rows behind one score."""
        return self._span + self.lag_

    @property
    def _quick(self) -> bool:
        return self.statistic == "vector" and self.solver != "exact"

    def _remember(self, rows: Array, count: int) -> None:
        self.recent_, self.n_seen_ = rows[:, -self._need - self.step :].copy(), self.n_seen_ + count

    def _adapt(self, rows: Array) -> None:
        self.scale_ = sizes_of(rows)
        if self.offset == "auto":
            lifts = [usual_offset(row, self._span) for row in rows / self.scale_[:, None]]
            self.offset_ = np.array(lifts) * self.scale_
        else:
            self.offset_ = np.full(len(rows), float(self.offset))

    def _lifted(self, rows: Array) -> Array:
        return rows / self.scale_[:, None] + (self.offset_ / self.scale_)[:, None]

    def _normal(self, row: Array, layout: Layout) -> Array:
        row, unbroken = self._bridged(row)[None], layout.unbroken()
        valid = clear_of(np.isnan(row), layout.window) & (True if unbroken is None else unbroken)
        sizes, vectors = Hankel(np.nan_to_num(row), layout.window, valid).leading(
            self.n_components_
        )
        return vectors * (sizes > 1e-7 * sizes[0])[:, None]

    def _bridged(self, row: Array) -> Array:
        """The series with its short gaps filled."""
        if not (gaps := np.isnan(row)).any() or gaps.all() or len(row) < self._span:
            return row
        back, ahead = neighbours(row, 0, np.arange(len(row)))[2:]
        operator = Hankel(np.nan_to_num(row)[None], (self.window_,))
        *_, (filled, _) = filling.ladder(operator, gaps[None], max(self.window_ // 4, 1))
        return np.where(gaps & (back + ahead <= max(self.window_ // 4, 2)), filled[0], row)

    def _compared(self, row: Array, ends: Array, channel: int) -> Array:
        """The scores of the stretches that stop before each of ``ends``."""
        windows, rank = sliding_window_view(row, self._span), self.n_components_

        def before(stops: Array) -> Hankel:
            return Hankel(windows[stops - self._span], (self.window_,))

        now = before(ends)
        if self._quick and self.lag_:
            return stretches.outside(
                before(ends - self.lag_), stretches.top_patterns(now)[:, 0], rank
            )
        if self.lag_:
            both, where = np.unique(np.r_[ends - self.lag_, ends], return_inverse=True)
            old, new = np.split(stretches.exact_patterns(before(both), rank)[where], 2)
        else:
            old = np.broadcast_to(self.components_[channel], (len(ends), rank, self.window_))
            quick = self._quick or self.statistic == "residual"
            new = stretches.top_patterns(now) if quick else stretches.exact_patterns(now, rank)
        if self.statistic == "residual":
            kept = sum(np.vecdot(now.times_each(old[:, k]), old[:, k]) for k in range(rank))
            return ((total := stretches.energies(now)) - kept) / (total + 1e-300)
        cosines = old @ new.swapaxes(1, 2)
        if self.statistic == "angle":
            return row_squares(new[:, 0]) - np.linalg.norm(cosines, 2, axis=(1, 2))
        return row_squares(new[:, 0]) - row_squares(cosines[..., 0])

    def _causal(self, row: Array, channel: int, skipped: int = 0) -> Array:
        """Each row's score, of a series whose first ``skipped`` rows are gone; NaN for none."""
        ends = np.arange(self._need + -skipped % self.step, len(row) + 1, self.step)
        ends = ends[moving_sums(np.isnan(row), self._need)[ends - self._need] == 0]
        scores = np.full(len(row) + self.step, np.nan)
        batch = max(8, _BATCH // self._span if self._quick else 4_000_000 // self._span**2)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, batch):
                part = ends[first : min(first + batch, stop)]
                found = self._compared(row, part, channel).clip(0, 1)
                scores[part + np.arange(self.step)[:, None] - 1] = found

        in_parts(work, len(ends), batch // 2 if self._quick else len(ends) + 1)
        return scores[: len(row)]

    def _each(self, sequence: Array) -> Array:
        """A column of aligned scores for each series; NaN where there is none."""
        rows = self._lifted(sequence.reshape(len(sequence), -1).T)
        scores = np.column_stack(
            [self._causal(self._bridged(row), k) for k, row in enumerate(rows)]
        )
        shift = (self.latency_ + self.step // 2) * (self.align == "center")
        return np.vstack([scores, np.full((shift, len(rows)), np.nan)])[shift:]

    def transform(self, X: Any) -> Any:
        """One change score for each row."""
        sequences, lines, dtype = self._new_sequences(X)
        if not hasattr(self, "scale_"):
            raise InputError(f"This model has seen fewer than {self._need} rows. Call fit first.")
        self._require(sequences, self._need, f"window={self.window_}")
        scores = (mean_score(self._each(sequence)).astype(dtype) for sequence in sequences)
        return one_or_all([_named(t.table(own)) for t, own in zip(lines, scores)], are_several(X))

    def update(self, X: Any) -> Any:
        """The causal scores of rows that follow those seen so far, in ``fit`` or here.

        Only the latest rows are kept. They are taken as they stand, and a short gap is filled once
        rows follow it. Without ``fit``, give a ``window``, and several series as a table, even of
        one row; the offset then follows from the first rows.
        """
        if not self.__sklearn_is_fitted__():
            if self.window is None or self.reference == "fixed":
                raise InputError("Call fit first, or give a window and a sliding reference.")
            if isinstance(X, pd.Series) and X.index.inferred_type == "string":
                X = X.to_frame().T
            first = X.fillna(0) if hasattr(X, "fillna") else np.nan_to_num(np.atleast_1d(X))
            self._fit_sequences(first, streaming=True)
        if not np.size(X):
            return np.empty(0)
        values, labels = self._latest(X)
        rows = np.hstack([self.recent_, values.reshape(len(values), -1).T])
        if not hasattr(self, "scale_") and rows.shape[1] >= self._need:
            self._adapt(rows[:, : self._need])
        scores = np.zeros(len(values))
        if hasattr(self, "scale_"):
            skipped = self.n_seen_ - self.recent_.shape[1]
            lifted = np.array([self._bridged(row) for row in self._lifted(rows)])
            rows = np.where(
                np.isnan(rows), lifted * self.scale_[:, None] - self.offset_[:, None], rows
            )
            each = [self._causal(row, k, skipped) for k, row in enumerate(lifted)]
            scores = mean_score(np.column_stack(each))[-len(values) :]
        self._remember(rows, len(values))
        return _named(replace(self.timelines_[0], labels=labels, places=None).table(scores))

    def _latest(self, X: Any) -> tuple[Array, Labels]:
        if np.ndim(X) == 0 or (np.ndim(X) == 1 and self.n_features_in_ > 1):  # one row
            X = X.to_frame().T if isinstance(X, pd.Series) else np.reshape(X, (1, -1))
        values, labels = self._like(*numeric(X), known := self.timelines_[0])
        self._follow(labels.index(known.axis))
        if not np.isnan(values).all():
            check_finite(values, labels)
        return np.moveaxis(values, known.axis, 0).astype(np.float64), labels

    def _follow(self, index: pd.Index) -> None:
        """Refuse dates that do not go on from those seen."""
        if isinstance(index, pd.DatetimeIndex):
            last = getattr(self, "last_date_", None)
            if not index.is_monotonic_increasing or (last is not None and index[0] <= last):
                raise InputError(f"Rows must come in order of time, and after {last}. Sort them.")
            self.last_date_ = index[-1]


def _named(scores: Any) -> Any:
    return scores if isinstance(scores, np.ndarray) else scores.rename("score")


def mean_score(scores: Array) -> Array:
    """The mean over the series that have a score, or 0."""
    return np.nansum(scores, axis=1) / np.sum(~np.isnan(scores), axis=1).clip(1)
