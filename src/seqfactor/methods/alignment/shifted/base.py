"""What the shifted models share: their parameters, their axes, and the form of a fit."""

import warnings
from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from math import prod, sqrt
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from seqfactor.core.driver import Driver, Run, record
from seqfactor.core.errors import (
    InputError,
    SeqfactorWarning,
    listing,
    percent,
    require_memory,
    warn,
)
from seqfactor.core.labels import (
    Labels,
)
from seqfactor.core.ordering import TRIAL_NAME, time_axis
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    Flag,
    NonNegative,
    OptionalAxis,
    PositiveInt,
    Seed,
    generator,
    one_of,
    optional,
)
from seqfactor.core.sequences import timeline
from seqfactor.methods.alignment.shifted.course import Course, with_baseline
from seqfactor.methods.alignment.shifted.descent import CUSHION, FLOOR, Parts, Signs, Sweep
from seqfactor.methods.alignment.shifted.fitted import Fitted
from seqfactor.methods.lowrank.alternating import restraint
from seqfactor.numerics.components import (
    congruence,
    degeneracy,
    fix_signs,
    is_redundant,
    normalise,
    peak_signs,
)
from seqfactor.numerics.delays import Circle
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import row_squares

Baseline = Annotated[bool | str, one_of(True, False, "auto")]


class _Attempt(NamedTuple):
    """A fit with one choice of the shifted axis and of the largest shift."""

    sweep: Sweep
    run: Run
    scale: float
    axis: int
    reach: float
    pinned: float

    def or_else(self, other: _Attempt) -> _Attempt:
        """This one, unless the other has shifts and fits far better."""
        now, then = self.run.history[-1], other.run.history[-1]
        return other if other.sweep.limits.any() and now - then > 0.2 * min(now, 1 - now) else self


@dataclass(eq=False, repr=False)
class ShiftedModel(Fitted):
    """A sum of components whose waveforms reach each slice of the sample axis after a delay."""

    n_components: PositiveInt = 2
    _: KW_ONLY
    max_shift: Annotated[float | None, optional(NON_NEGATIVE)] = None
    boundary: Annotated[str, one_of("pad", "wrap")] = "pad"
    baseline: Baseline = "auto"
    prune: Flag = True
    n_init: PositiveInt = 3
    max_iter: PositiveInt = 2000
    tol: NonNegative = 1e-6
    shrinkage: NonNegative = 0.1
    order: OptionalAxis = "auto"
    sample_axis: OptionalAxis = None  # type: ignore[assignment]
    random_state: Seed = None

    usual_reach: ClassVar[int] = 10  # the default max_shift is the length of a record over this

    @abstractmethod
    def _nonnegative_axes(self, labels: Labels) -> list[int]: ...

    def _order_axis(self, labels: Labels) -> int:
        return time_axis(labels, self.order, 0)

    def _default_axis(self, candidates: list[int], time: int) -> int:
        return candidates[0]

    def _named_trials(self, labels: Labels) -> int | None:
        named = (d for d, name in enumerate(labels.names) if TRIAL_NAME.fullmatch(str(name)))
        return next((axis for axis in named if axis != self._order_axis(labels)), None)

    def _sample_axis(self, labels: Labels) -> int:
        time, named = self._order_axis(labels), self._named_trials(labels)
        others = [axis for axis in range(len(labels.shape)) if axis != time]
        if self.sample_axis is None:
            return self._default_axis(others, time) if named is None else named
        if (axis := labels.axis(self.sample_axis, "sample_axis")) == time:
            raise InputError(
                f"sample_axis={self.sample_axis!r} is the time axis, order={self.order!r}. Name "
                f"the axis whose slices are shifted: {listing(labels.names[d] for d in others)}."
            )
        return axis

    def _fit_array(self, X: Any, cell_weights: Any = None, **extras: Any) -> Self:
        if self.tables_only and (count := len(getattr(X, "shape", ()))) > 2:
            raise InputError(
                f"{type(self).__name__} takes a table, and the data have {count} axes. Use "
                "ShiftedCP or TimeWarpedCP."
            )
        shape = super()._fit_array(X, cell_weights, **extras).labels_.shape
        self.n_features_in_ = prod(shape) // shape[self.sample_axis_]
        return self

    def _reach(self, name: str, value: float, length: int) -> float:
        if value > length / 2:
            raise InputError(
                f"{name}={value!r} is more than half of the {length} steps along "
                f"{self.timeline_.labels.names[self.timeline_.axis]!r}. Give at most "
                f"{length // 2}, or name the time axis with order=."
            )
        return float(value)

    def _reaches(self, length: int) -> tuple[float, float]:
        """The largest shifts of a slice and of a fibre."""
        given = length // self.usual_reach if self.max_shift is None else self.max_shift
        return self._reach("max_shift", given, length), 0.0

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rank, rng, array = self.n_components, generator(self.random_state), data.to_array()
        self.timeline_, self.n_components_ = timeline(array, labels, self.order_), rank
        self.nonnegative_axes_, length = self._nonnegative_axes(labels), self.timeline_.length
        first = self.sample_axis_
        need = 64.0 * array.size + 8.0 * rank * (rank * 50 + length * (8 * data.shape[first] + 40))
        require_memory(need, f"n_components={rank}", "Ask for fewer, or fit a part of the data.")
        reach, across = self._reaches(length)
        best = self._attempt(data, first, (reach, across), rng)

        # What the user left open is tried another way, if the fit suggests it.
        guessed = self.sample_axis is None and self._named_trials(labels) is None
        if guessed and reach and not across and not best.sweep.limits.any():
            for axis in self._axes()[:-2]:
                best = best.or_else(self._attempt(data, axis, (reach, across), rng, True))
        while self.max_shift is None and best.pinned > 0.08 and 2 * best.reach <= 0.4 * length:
            wider = self._attempt(data, best.axis, (2 * best.reach, across), rng, True)
            if (best := best.or_else(wider)) is not wider:
                break
        if best.axis != first:
            warn(
                f"The slices along {labels.names[best.axis]!r} are shifted, and not those along "
                f"{labels.names[first]!r}, so that is the sample axis. Give sample_axis= to choose."
            )
        if best.pinned > 0.2:
            warn(
                f"{percent(best.pinned)} of a component's shifts stopped at max_shift="
                f"{best.reach:g}, so the data may hold larger ones. Raise max_shift."
            )
        self.sample_axis_, self.max_shift_, run = best.axis, best.reach, best.run
        record(
            self,
            np.sqrt(best.sweep.share * (np.array(run.history) - CUSHION).clip(0)),
            run.converged,
        )
        self._finish(best.sweep, Parts.of(run.state), best.scale * unit)

    def _attempt(
        self,
        data: StoredData,
        axis: int,
        reaches: tuple[float, float],
        rng: np.random.Generator,
        quiet: bool = False,
    ) -> _Attempt:
        self.sample_axis_, self.max_shift_, rank = axis, reaches[0], self.n_components
        *others, loads, waveforms = (d in self.nonnegative_axes_ for d in self._axes())
        values, mask, scale = self._stacked(data)
        sweep = Sweep(
            values,
            mask,
            tuple(data.shape[d] for d in self._axes()[:-2]),
            Circle.around(values.shape[2], sum(reaches) * (self.boundary == "pad"), self.fourier),
            Signs(waveforms, loads, tuple(others)),
            np.outer(reaches, np.ones(rank)),
            restraint(data, rank, self.shrinkage) * scale**2 * isinstance(data, MaskedData),
        )
        driver, auto = (
            Driver(self.max_iter, self.tol, FLOOR, explore=False),
            self.baseline == "auto",
        )
        # A signal this small beside its levels would be lost in any fit that had no baseline.
        share = sweep.varying(values) / (0.003 * sweep.total)
        evident = auto and reaches[0] > 0 and share < 1
        open_question = auto and not evident
        course = Course(rank, self.n_init, self.shrinkage, open_question, self.prune, driver, rng)
        if self.baseline and not open_question:
            sweep = replace(with_baseline(sweep), share=min(max(share, 1e-9), 1.0))
        with (
            warnings.catch_warnings(action="ignore", category=SeqfactorWarning)
            if quiet
            else nullcontext()
        ):
            return _Attempt(*self._solve(course, sweep), scale, axis, reaches[0], course.pinned)

    def _solve(self, course: Course, sweep: Sweep) -> tuple[Sweep, Run]:
        return course.run(sweep)

    def _finish(self, sweep: Sweep, parts: Parts, unit: float) -> None:
        """Fix scale, sign and order, and give the slices what ``transform`` would."""
        rank, axes, window = self.n_components, self._axes(), sweep.circle.window
        strength, parts = sweep.strength(parts, sweep.objective(parts)), parts.copy()
        if sweep.flat and not parts.others:  # a constant can pass from any waveform to the baseline
            shown = parts.waveforms[:rank, window]
            levels = shown.min(axis=1) if sweep.signs.waveforms else shown.mean(axis=1)
            parts.waveforms[:rank] -= levels[:, None]
            parts.loads[rank] += levels @ parts.loads[:rank]
        sizes, others = normalise(parts.others) if parts.others else (1.0, [])
        norms = np.sqrt(row_squares(parts.waveforms[:, window]))
        norms[rank:], norms[norms == 0] = 1.0, 1.0
        parts = parts._replace(
            waveforms=parts.waveforms / norms[:, None],
            loads=parts.loads * (sizes * norms)[:, None],
            others=tuple(others),
        )
        # The search of ``transform`` meets the components in their final order, so this one must.
        ranking = np.r_[
            np.argsort(-row_squares(parts.loads[:rank]), kind="stable"), rank : len(norms)
        ]
        sweep, parts = sweep.within(sweep.limits[:, ranking].copy()), parts.take(ranking)
        slices = sweep.slices(parts, strength)
        placed = slices.refine(parts.loads, parts.shifts, 50)
        if self.tol > 0:
            placed = self._placed(slices, sweep.stack(parts), placed[:2]).or_else(placed)
        parts = parts._replace(loads=placed.loads, shifts=placed.shifts * (placed.loads != 0))

        factors = [*parts.others, parts.loads, parts.waveforms[:, window]]
        free = [k for k in (-1, *range(len(axes) - 1)) if axes[k] not in self.nonnegative_axes_]
        signed = fix_signs([factor[:rank] for factor in factors], free)
        if len(free) > 1 and free[0] == -1:
            parts.waveforms[:rank] *= peak_signs(factors[-1][:rank])
        weights, (loads,) = normalise([signed[-2]])
        signed[-2], signed[-1] = loads, self.timeline_.rows(signed[-1].T).T
        ranking = np.argsort(-weights, kind="stable")
        self._store([signed[k][ranking] for k in np.argsort(axes)], weights[ranking] * unit, 0.0)
        self.waveforms_, self.shifts_ = parts.waveforms[ranking].T, parts.shifts[ranking].T
        self.shifted_, self.ridge_ = sweep.limits[0, ranking] > 0, slices.ridge[ranking]
        self.baseline_ = None
        if sweep.flat:
            terms = [*(f[rank] for f in parts.others), parts.loads[rank] * unit]
            terms.append(np.ones(len(self.factors_[axes[-1]])))
            self.baseline_ = [terms[k] for k in np.argsort(axes)]
        self._keep(parts.take(ranking))
        rest = sweep.values - self._model(self._parts(unit))
        rest = rest if sweep.mask is None else rest * sweep.mask
        self.error_ = sqrt(np.vdot(rest, rest) / sweep.total)
        self._warn_of_doubts(sweep.circle)

    def _keep(self, parts: Parts) -> None:
        """Store what only this model has."""

    def _warn_of_doubts(self, circle: Circle) -> None:
        parts, rank = self._parts(self.weights_[0] or 1.0), self.n_components_
        courses = circle.delayed(parts.waveforms, parts.shifts) * parts.loads[..., None]
        terms = [courses[:rank].reshape(rank, -1), parts.gains[:rank]]
        self.degeneracy_ = degeneracy(terms)
        if self.shifts_.any() or parts.offsets.any():
            redundant = np.linalg.eigvalsh(congruence(terms, terms))[0] < 1e-9
        else:
            redundant = is_redundant(self.weights_, [factor.T for factor in self.factors_])
        if redundant or self.weights_[-1] <= 1e-7 * self.weights_[0]:
            warn(f"At least one of the {rank} components is redundant. Lower n_components.")
        elif self.degeneracy_ < -0.85:
            warn(
                f"The fit is degenerate: two components nearly cancel (cosine "
                f"{self.degeneracy_:.2f}), so neither can be read alone. Lower n_components."
            )
