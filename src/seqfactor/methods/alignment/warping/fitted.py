"""What a fitted template and its warps can do: align arrays and spikes, predict, and score."""

from copy import copy
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing, require_memory, warn
from seqfactor.core.estimator import Estimator
from seqfactor.core.factor_model import _result_type
from seqfactor.core.labels import in_order_of, match, positions_of
from seqfactor.core.sequences import Timeline
from seqfactor.core.tensors import check_finite, numeric, refuse_negative
from seqfactor.methods.alignment.warping.layout import Layout, find_axes
from seqfactor.methods.alignment.warping.levels import Levels, floating_warps
from seqfactor.methods.alignment.warping.scaling import Scaling
from seqfactor.methods.alignment.warping.search import new_warps
from seqfactor.methods.alignment.warping.spikes import checked_span, column, spike_times
from seqfactor.methods.alignment.warping.trials import Penalties, Warps
from seqfactor.methods.alignment.warping.validation import held_out_share, loss_of
from seqfactor.numerics.products import Array, all_finite
from seqfactor.numerics.warps import carry, resample


def checked(given: Array, layout: Layout, counts: bool) -> tuple[Array, bool]:
    """Trials x time x units that the model can take, and whether they have gaps."""
    labels = layout.line.labels
    gappy = given.dtype.kind == "f" and not all_finite(given)
    if gappy:
        check_finite(given, labels)
    if counts:
        refuse_negative(given, labels, "TimeWarping(loss='poisson')", "Use loss='squared'.")
    gappy |= layout.line.length > labels.shape[layout.line.axis]
    needed = given.size * (32.0 + 24 * gappy + 24 * counts)
    require_memory(needed, "Warping these trials", "Use wider bins of time, or fewer units.")
    values = np.ascontiguousarray(layout.bare(given), np.float64)
    if gappy and (empty := np.isnan(values).all(axis=(1, 2))).any():
        warn(
            f"Nothing is observed at {listing(labels.index(layout.sample)[empty])} along "
            f"{labels.names[layout.sample]!r}. The warp there is undetermined, and means nothing."
        )
    return values, gappy


class FittedWarps(Estimator):
    """The methods of a fitted `TimeWarping`."""

    edge: str
    timeline_: Timeline
    sample_axis_: int
    order_: int
    n_features_in_: int
    dtype_: str
    reach_: int
    size_: int
    scaling_: tuple[Any, ...]
    penalties_: tuple[float, ...]
    trial_loss_: float
    template_: Array
    times_: Array
    levels_: Any
    gains_: Any
    baselines_: Any

    def _keep(self, warps: Warps, marks: Array, levels: Levels | None) -> None:
        self.levels_ = self.gains_ = self.baselines_ = None
        if levels is not None:
            scaling, shape = Scaling(*self.scaling_), (len(marks), *self.template_.shape[1:])
            raw = scaling.size * levels.baselines + (1 - levels.gains) * scaling.baseline
            self.levels_, self.gains_ = tuple(levels), levels.gains.ravel()
            self.baselines_ = raw.reshape(shape)
        (knots, delays), step = warps, self.timeline_.step
        self.warps_, self.signatures_ = tuple(warps), marks
        self.knots_ = self.times_[0] + step * np.stack([knots, knots - delays], axis=2)
        spans, end = knots[:, 1:] - knots[:, :-1], knots[0, -1]
        self.shifts_ = step * (np.sum(spans * (delays[:, 1:] + delays[:, :-1]), axis=1) / (2 * end))
        self.stretches_ = end / (end - delays[:, -1] + delays[:, 0])

    def _layout(self) -> Layout:
        self._check_fitted()
        return Layout(self.timeline_, self.sample_axis_)

    def _template(self) -> Array:
        """As the solvers see it."""
        return Scaling(*self.scaling_).reduced(self.template_.reshape(len(self.times_), -1))

    def _new_trials(self, X: Any) -> tuple[Array, bool, Layout, Warps, str]:
        layout, known, sample = self._layout(), self.labels_, self.sample_axis_
        given, labels = match(*numeric(X), known, sample)
        expected = known.along(sample, given.shape[sample], None).shape
        if given.shape != expected:
            raise InputError(
                f"X has {prod(given.shape) // given.shape[sample]} features, but TimeWarping is "
                f"expecting {self.n_features_in_} features as input: give the shape {expected}, "
                f"not {given.shape}. For other units of the fitted trials, use align."
            )
        layout = layout.relabelled(labels)
        values, gappy = checked(given, layout, Scaling(*self.scaling_).counts)
        return values, gappy, layout, self._warps_of(values, gappy), _result_type(given).name

    def _warps_of(self, values: Array, gappy: bool) -> Warps:
        """A fitted trial keeps its warp. A search from nothing might end at another, as good."""
        scaling, known = Scaling(*self.scaling_), self.signatures_
        marks, ranked = scaling.signatures(values), np.argsort(known[:, 1])
        slack = 1e-12 * np.sqrt(marks[:, 0] * values[0].size)
        nearest = np.searchsorted(known[ranked, 1], marks[:, 1] - slack)
        twins = ranked[nearest.clip(0, len(known) - 1)]
        new = np.abs(known[twins, 1] - marks[:, 1]) > slack
        new |= np.abs(known[twins, 0] - marks[:, 0]) > 1e-12 * marks[:, 0]
        warps = Warps(*self.warps_).take(twins)
        if new.any():
            price, small = Penalties(*self.penalties_).price, 1e-6 * self.trial_loss_
            trials = scaling.trials(values, gappy, self.reach_, np.flatnonzero(new))
            given = trials, self._template(), price, self.size_, small
            found = floating_warps(*given, self.levels_[2]) if self.levels_ else new_warps(*given)
            warps.knots[new], warps.delays[new] = found
        return warps

    def _aligned(self, values: Array, warps: Warps) -> Array:
        sources = warps.sources()
        aligned = resample(values, sources)
        if self.edge == "nan":
            aligned[(sources < -1e-9) | (sources > warps.length - 1 + 1e-9)] = np.nan
        return aligned

    def _levels(self, values: Array, gappy: bool, warps: Warps) -> Levels | None:
        if self.levels_ is None:
            return None
        trials = Scaling(*self.scaling_).trials(values, gappy, 0)
        return Levels.of(trials, warps.applied(self._template()), self.levels_[2])

    def _fitted(self, warps: Warps, levels: Levels | None) -> Array:
        """As the solvers see it."""
        fitted = warps.applied(self._template())
        return fitted if levels is None else levels.applied(fitted)

    def _modelled(self, warps: Warps, levels: Levels | None) -> Array:
        return Scaling(*self.scaling_).restored(self._fitted(warps, levels))

    def transform(self, X: Any) -> Any:
        """Trials of the fitted units, each aligned to the template by its own best warp."""
        values, _, layout, warps, dtype = self._new_trials(X)
        return _like(layout.attach(self._aligned(values, warps), dtype), X)

    def predict(self, X: Any) -> Any:
        """The model's version of these trials: the template, through each one's best warp."""
        values, gappy, layout, warps, dtype = self._new_trials(X)
        fitted = self._modelled(warps, self._levels(values, gappy, warps))
        return _like(layout.attach(fitted, dtype), X)

    def reconstruct(self) -> Any:
        """The model's version of the fitted trials, gaps included."""
        layout, levels = self._layout(), self.levels_ and Levels(*self.levels_)
        return layout.attach(self._modelled(Warps(*self.warps_), levels), self.dtype_)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean loss of a trial, each at its best warp.

        A freer warp always scores higher here. To compare kinds of warp, use `score_units`.
        """
        values, gappy, _, warps, _ = self._new_trials(X)
        scaling = Scaling(*self.scaling_)
        fitted = self._fitted(warps, self._levels(values, gappy, warps))
        loss = loss_of(scaling.trials(values, gappy, 0), fitted)
        return -loss * scaling.loss_unit / len(values)

    def adapt(self, X: Any) -> Self:
        """A copy with the same template, whose trials and warps are those of ``X``."""
        values, gappy, layout, warps, dtype = self._new_trials(X)
        other, axis, labels = copy(self), self.sample_axis_, layout.line.labels
        if labels.kind == "array":  # the fitted labels still describe time and the units
            labels = self.labels_.along(axis, len(values), None)
        other.labels_, other.dtype_ = labels, dtype
        other.timeline_ = layout.relabelled(labels).line
        marks = Scaling(*self.scaling_).signatures(values)
        other._keep(warps, marks, self._levels(values, gappy, warps))
        return other

    def _other_units(self, X: Any, counts: bool) -> tuple[Array, bool, Layout, Warps, str]:
        """Any units of the fitted trials, and those trials' warps."""
        own, known = self._layout(), self.labels_
        given, labels = numeric(X)
        axes = (self.sample_axis_, self.order_)
        if labels.kind != "array" and all(known.names[axis] in labels.names for axis in axes):
            sample, time = (labels.names.index(known.names[axis]) for axis in axes)
        elif labels.kind == "xarray" and known.kind == "array":
            sample, time = find_axes(labels, "auto", "auto")
        elif given.ndim == 2:
            sample, time = int(axes[0] > axes[1]), int(axes[0] < axes[1])
        else:
            sample, time = axes
        wanted, count = known.indexes[axes[0]], known.shape[axes[0]]
        fits = given.ndim > max(sample, time) and given.shape[time] == known.shape[axes[1]]
        by_label = fits and wanted is not None and labels.indexes[sample] is not None
        if not fits or not (by_label or given.shape[sample] == count):
            raise InputError(
                f"The warps are for {count} trials of {known.shape[axes[1]]} steps, and these data "
                f"have the shape {given.shape}. Give other units of the same trials; for new "
                "trials, use transform."
            )
        warps = Warps(*self.warps_)
        if by_label and not labels.index(sample).equals(wanted):
            warps = warps.take(self._trial_numbers(labels.index(sample)))
        places, steps, found = own.line.places, known.indexes[axes[1]], labels.indexes[time]
        if steps is not None and found is not None and not found.equals(steps):
            rows = positions_of(found, steps, known.names[axes[1]])
            if (rows < 0).any():
                raise InputError(
                    f"The model does not know the times {listing(found[rows < 0])}. It was fitted "
                    f"with {listing(steps)}. Use the same bins, or align_spikes."
                )
            places = rows if places is None else places[rows]
        layout = Layout(Timeline(labels, time, places, own.line.step, own.line.unit, False), sample)
        return *checked(given, layout, counts), layout, warps, _result_type(given).name

    def _trial_numbers(self, trials: pd.Index) -> Array:
        known = self.labels_.index(self.sample_axis_)
        codes, distinct = trials.factorize(use_na_sentinel=False)
        numbers = positions_of(distinct, known, self.labels_.names[self.sample_axis_])
        if (numbers < 0).any():
            raise InputError(
                f"The model has no warp for the trials {listing(distinct[numbers < 0])}. It was "
                f"fitted with {listing(known)}. For new trials, call adapt first."
            )
        return numbers[codes]

    def align(self, X: Any) -> Any:
        """Any units of the fitted trials, aligned by the fitted warps. Nothing is searched for."""
        values, _, layout, warps, dtype = self._other_units(X, False)
        return layout.attach(self._aligned(values, warps), dtype)

    def score_units(self, X: Any) -> float:
        """How well the fitted warps predict other units of the same trials: held-out R^2.

        Each trial is predicted by a template of those units that other trials made. For a Poisson
        loss it is the share of the deviance. Compare with a fit at ``max_shift=0``. A model that
        rescales takes each trial's means off first.
        """
        self._check_fitted()
        counts = Scaling(*self.scaling_).counts
        values, gappy, _, warps, _ = self._other_units(X, counts)
        trials = Scaling.of(values, counts).trials(values, gappy, 0)
        if len(trials) < 2:
            raise InputError("One trial has no others to be predicted from. Give several.")
        if self.levels_ is not None:
            trials = Levels(np.ones(1), trials.own_means(trials.values), 0).removed(trials)
        return held_out_share(trials, warps)

    def align_spikes(
        self, trials: Any, times: Any, *, span: tuple[float, float] | None = None
    ) -> Array:
        """The times of spikes or other events of the fitted trials, on the template's clock.

        ``trials`` holds each event's trial, by label if the fitted trials have labels. Times are in
        ``unit_``; or give the ``span`` (start, stop) that the fitted bins cover, in any unit. NaN
        stays NaN, and beyond the trial's ends the warp runs straight on.
        """
        self._check_fitted()
        times = spike_times(times)
        numbers = self._trial_numbers(pd.Index(column(trials, "trials", len(times))))
        start, step, length = self.times_[0], self.timeline_.step, len(self.times_)
        if span is not None:
            low, high = checked_span(span)
            step = (high - low) / length
            start = low + step / 2
        steps = (times - start) / step
        if np.sum(np.abs(steps - length / 2) > 1.5 * length) > len(steps) / 2:
            warn(
                f"Most of these times lie far outside the fitted trials, which run from {start:g} "
                f"to {start + step * (length - 1):g}. If the unit differs, give span=(start, stop)."
            )
        knots, delays = self.warps_
        return start + step * carry(knots, knots - delays, numbers, steps)

    def warp_table(self) -> pd.DataFrame:
        """A row for each trial: its shift and stretch, and each knot's two times."""
        self._check_fitted()
        columns = {"shift": self.shifts_, "stretch": self.stretches_}
        for j in range(self.size_):
            columns[f"trial_time_{j}"], columns[f"template_time_{j}"] = self.knots_[:, j].T
        return pd.DataFrame(columns, self.labels_.index(self.sample_axis_))


def _like(result: Any, X: Any) -> Any:
    """A result with its axes and labels in the order of the user's."""
    return in_order_of(result, X) if hasattr(result, "loc") else result
