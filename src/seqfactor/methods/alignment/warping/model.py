"""The estimator: parameters, checks and labels around the fit."""

from dataclasses import KW_ONLY
from math import prod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import record
from seqfactor.core.errors import InputError, warn
from seqfactor.core.factor_model import _result_type
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    Axis,
    NonNegative,
    OptionalAxis,
    PositiveInt,
    Rule,
    is_integer,
    is_number,
    one_of,
    or_auto,
)
from seqfactor.core.tensors import numeric, warn_of_empty
from seqfactor.methods.alignment.warping.descent import fit_warps
from seqfactor.methods.alignment.warping.fitted import FittedWarps, checked
from seqfactor.methods.alignment.warping.layout import Layout, find_axes
from seqfactor.methods.alignment.warping.levels import Levels, with_levels
from seqfactor.methods.alignment.warping.scaling import Scaling
from seqfactor.methods.alignment.warping.spikes import bin_spikes

_LIMIT = Rule(
    "a fraction of the trial from 0 to 0.5, or a whole number of steps",
    lambda v: is_number(v) and v >= 0 and (v <= 0.5 or is_integer(v)),
)


@estimator
class TimeWarping(TransformerMixin, FittedWarps):
    """Align trials in time to a template that they share.

    Trial k is the template M read through its own monotone warp W_k, which all its units share
    [1]_. For K trials of T steps and N units, the fit minimises::

        sum_k (|X_k - W_k M|^2 + warp_reg T N area_k) + K (smoothness |D2 M|^2 + l2 |M|^2)

    D2 takes second differences, and area_k lies between the warp and the identity on the unit
    square. W_k interpolates linearly, and repeats the template's ends. NaN is missing. Unlike the
    paper's, the search is deterministic, and the penalties are chosen from the data.

    Warping can draw a pattern from noise: judge it by `score_units` and `align` on units that
    took no part in the fit.

    Parameters
    ----------
    warp : {"shift", "linear", "piecewise"}, default="shift"
        A delay of whole steps; a delay and a stretch; or straight pieces between moving knots.
    n_knots : int, default=1
        The knots inside a piecewise warp.
    max_shift : float or int, default=0.5
        The farthest that any moment may move: a fraction of the trial, or a whole number of steps.
    loss : {"squared", "poisson"}, default="squared"
        For "poisson" the loss is the deviance of counts, and M is the logarithm of their rate.
    smoothness, warp_reg : float or "auto", default="auto"
        "auto" sets them by the noise, and by how far the trials prove to differ in timing.
    l2 : float, default=0
    rescale : bool or "auto", default="auto"
        Give each trial a gain, and each of its units a baseline. "auto" does if that removes over
        a twentieth of the squared error beyond chance; never for "poisson".
    edge : {"repeat", "nan"}, default="repeat"
        What an aligned trial holds where it was not recorded: its first or last value, or NaN.
    max_iter : int, default=200
    tol : float, default=1e-4
        Stop when an iteration lowers the objective by less than this share.
    order, sample_axis : axis, default="auto"
        The axes of time and of the trials; any others are units. "auto" goes by their names
        ("time", "trial"), and else takes trials first and time second. ``order=None`` also
        ignores the labels of time.

    Attributes
    ----------
    template_ : array of shape (n_steps, n_units), or (n_steps,) for a table
        In the data's units; a rate, not its logarithm, for "poisson".
    times_ : array of shape (n_steps,)
        The template's times in ``unit_``: that of the labels, or "steps".
    shifts_ : array of shape (n_trials,)
        Each trial's mean delay in ``unit_``. Positive is later than the template.
    gains_, baselines_ : arrays with a row for each trial, or None
        If the trials were rescaled, each is its gain times the warped template, plus its baselines.
    stretches_ : array of shape (n_trials,)
        How many times longer than the template each trial takes.
    knots_ : array of shape (n_trials, 2 + interior knots, 2)
        At each knot, the time in the trial and the time in the template.
    smoothness_, warp_reg_ : float
        The penalties that were used.
    explained_ : float
        The share of the loss about each unit's mean that the model removes: R^2, for "squared".
    n_iter_, converged_, history_
        ``history_`` is the objective, as a share of the loss about each unit's mean.

    References
    ----------
    .. [1] Williams et al. (2020), Neuron 105, 246.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.exp(-((np.arange(60) - 30 - np.c_[[-6, 0, 9]]) ** 2) / 20)
    >>> model = sf.TimeWarping().fit(X)
    >>> model.shifts_, model.transform(X).argmax(axis=1)
    (array([-6.,  0.,  9.]), array([30, 30, 30]))
    """

    warp: Annotated[str, one_of("shift", "linear", "piecewise")] = "shift"
    _: KW_ONLY
    n_knots: PositiveInt = 1
    max_shift: Annotated[float, _LIMIT] = 0.5
    loss: Annotated[str, one_of("squared", "poisson")] = "squared"
    smoothness: Annotated[Any, or_auto(NON_NEGATIVE)] = "auto"
    warp_reg: Annotated[Any, or_auto(NON_NEGATIVE)] = "auto"
    l2: NonNegative = 0.0
    rescale: Annotated[bool | str, one_of(True, False, "auto")] = "auto"
    edge: Annotated[str, one_of("repeat", "nan")] = "repeat"
    max_iter: PositiveInt = 200
    tol: NonNegative = 1e-4
    order: OptionalAxis = "auto"
    sample_axis: Axis = "auto"

    takes_gaps: ClassVar[bool] = True

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the template and the warps to trials x time (x units). ``y`` is ignored."""
        values, labels = numeric(X)
        with self._fitting() as fitted:
            fitted._fit(values, labels)
        return self

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """Fit the model, and return the trials aligned."""
        return self.fit(X).align(X)

    def fit_spikes(
        self,
        trials: Any,
        times: Any,
        units: Any = None,
        *,
        span: tuple[float, float] | None = None,
        bin_width: float | None = None,
    ) -> Self:
        """Fit the model to spike times, as `bin_spikes` counts them."""
        return self.fit(bin_spikes(trials, times, units, span=span, bin_width=bin_width))

    def _limits(self, count: int, length: int) -> tuple[int, int]:
        """The farthest delay in steps, and the number of knots; 0 for whole shifts."""
        if count < 2 or length < 2:
            raise InputError(
                f"TimeWarping needs 2 trials of 2 steps, and has {count} sample(s) of {length} "
                "feature(s). Give trials x time (x units), or set sample_axis and order."
            )
        whole = is_integer(self.max_shift)
        reach = int(self.max_shift if whole else self.max_shift * length + 1e-9)
        if reach > length // 2:
            raise InputError(
                f"max_shift={reach} is more than half of the {length} steps. Give at most "
                f"{length // 2}: it counts steps, whatever their labels."
            )
        if self.max_shift and not reach:
            raise InputError(
                f"max_shift={self.max_shift} of {length} steps is less than one. Give a larger "
                "fraction, or 0 for no warping."
            )
        size = {"shift": 0, "linear": 2, "piecewise": 2 + int(self.n_knots)}[self.warp]
        if size > length:
            raise InputError(
                f"n_knots={self.n_knots} needs {size} steps, and the trials have {length}. Ask for "
                "fewer, or for warp='linear'."
            )
        return reach, size

    def _fit(self, given: Any, labels: Labels) -> None:
        sample, time = find_axes(labels, self.sample_axis, self.order)
        layout = Layout.of(given, labels, sample, time, self.order is None)
        counts = self.loss == "poisson"
        rescale = self.rescale if isinstance(self.rescale, str) else bool(self.rescale)
        if counts and rescale is True:
            raise InputError("rescale=True adds baselines, so it needs loss='squared'.")
        values, gappy = checked(given, layout, counts)
        count, length, width = values.shape
        self.reach_, self.size_ = self._limits(count, length)
        scaling = Scaling.of(values, counts)
        marks = scaling.signatures(values)
        # Alternate trials by size make two like halves, in whatever order the trials were given.
        ranked = np.argsort(marks[:, 0], kind="stable")
        dealt = np.concatenate([ranked[1::2], ranked[::2]])
        trials = scaling.trials(values, gappy, self.reach_, dealt)

        per_trial = count / scaling.stiffness_unit
        per_area = length * width / (length - 1) ** 2
        stiffness = None if isinstance(self.smoothness, str) else float(self.smoothness * per_trial)
        price = None
        if not isinstance(self.warp_reg, str):
            price = float(self.warp_reg) * per_area / scaling.size
            price = min(price if counts else price / scaling.size, 1e20)
        ridge = float(self.l2 * per_trial)
        settings = self.size_, stiffness, price, ridge, self.max_iter, self.tol
        fit, levels = with_levels(trials, lambda own: fit_warps(own, *settings), rescale)

        self.timeline_, self.sample_axis_, self.order_ = layout.line, sample, time
        self.labels_, self.n_features_in_ = labels, prod(labels.shape) // count
        self.dtype_ = _result_type(given).name
        self.scaling_, self.penalties_ = tuple(scaling), tuple(map(float, fit.penalties))
        self.template_ = scaling.restored(fit.template).reshape(length, *layout.units)
        self.times_ = layout.start + layout.line.step * np.arange(length)
        self.unit_ = layout.line.unit
        self.smoothness_ = fit.penalties.stiffness / per_trial
        self.warp_reg_ = float(fit.penalties.price) / per_area * scaling.loss_unit
        self.explained_, self.trial_loss_ = 1 - fit.loss / trials.total, fit.loss / count
        back = np.argsort(dealt)
        levels = levels and Levels(levels.gains[back], levels.baselines[back], levels.trust)
        self._keep(fit.warps.take(back), marks, levels)
        record(self, fit.history, fit.converged, "Raise max_iter, or ask for a simpler warp.")
        self._warn_of_limit()
        for axis in range(given.ndim) if gappy else ():
            if axis not in (sample, time):
                others = tuple(other for other in range(given.ndim) if other != axis)
                warn_of_empty(np.isnan(given).all(axis=others), labels, axis)

    def _warn_of_limit(self) -> None:
        delays = self.warps_[1]
        pressed = int(np.sum((np.abs(delays) >= self.reach_).all(axis=1)))
        if self.reach_ > 2 and pressed > max(2, (0.05 + 2 / self.reach_) * len(delays)):
            warn(
                f"{pressed} of {len(delays)} trials have the largest shift that max_shift="
                f"{self.max_shift} allows, and may need more. Raise it, or cut longer trials."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.positive_only = self.loss == "poisson"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
