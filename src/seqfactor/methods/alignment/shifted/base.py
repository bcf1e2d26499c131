"""What the shifted models share: their parameters, their axes, and the form of a fit."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from math import sqrt
from re import IGNORECASE, fullmatch
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from seqfactor.core.driver import Driver, Run, record
from seqfactor.core.errors import InputError, listing, require_memory, warn
from seqfactor.core.labels import (
    Labels,
)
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
from seqfactor.methods.alignment.shifted.search import strong
from seqfactor.methods.lowrank.alternating import restraint
from seqfactor.numerics.components import congruence, degeneracy, fix_signs, normalise, peak_signs
from seqfactor.numerics.delays import Circle
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import row_squares

Baseline = Annotated[bool | str, one_of(True, False, "auto")]
_TRIALS = r"(trial|epoch|sweep|rep|repeat|replicate|repetition|run)s?([ _.]?(id|number))?"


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
    sample_axis: OptionalAxis = None  # type: ignore[assignment]
    random_state: Seed = None

    usual_reach: ClassVar[int] = 10  # the default max_shift is the length of a record over this

    @abstractmethod
    def _nonnegative_axes(self, labels: Labels) -> list[int]: ...

    def _time_axis(self, labels: Labels) -> int:
        return 0 if self.order is None else labels.axis(self.order, "order")

    def _default_axis(self, candidates: list[int], time: int) -> int:
        return candidates[0]

    def _sample_axis(self, labels: Labels) -> int:
        time = self._time_axis(labels)
        others = [axis for axis in range(len(labels.shape)) if axis != time]
        if self.sample_axis is None:
            named = [d for d in others if fullmatch(_TRIALS, str(labels.names[d]), IGNORECASE)]
            return named[0] if named else self._default_axis(others, time)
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
        return super()._fit_array(X, cell_weights, **extras)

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
        self.timeline_, self.n_components_ = timeline(array, labels, self.order), rank
        axes, length = self._axes(), self.timeline_.length
        slices = data.shape[self.sample_axis_]
        need = 64.0 * array.size + 8.0 * rank * (rank * 50 + length * (8 * slices + 40))
        require_memory(need, f"n_components={rank}", "Ask for fewer, or fit a part of the data.")
        reaches = self._reaches(length)
        self.max_shift_, self.nonnegative_axes_ = reaches[0], self._nonnegative_axes(labels)
        *others, loads, waveforms = (axis in self.nonnegative_axes_ for axis in axes)
        values, mask, scale = self._stacked(data)
        sweep = Sweep(
            values,
            mask,
            tuple(data.shape[axis] for axis in axes[:-2]),
            Circle.around(length, sum(reaches) * (self.boundary == "pad"), self.fourier),
            Signs(waveforms, loads, tuple(others)),
            np.outer(reaches, np.ones(rank)),
            restraint(data, rank, self.shrinkage) * scale**2 * isinstance(data, MaskedData),
        )
        driver = Driver(self.max_iter, self.tol, FLOOR, explore=False)
        course = Course(
            rank, self.n_init, self.shrinkage, self.baseline == "auto", self.prune, driver, rng
        )
        forced = self.baseline != "auto" and self.baseline
        sweep, run = self._solve(course, with_baseline(sweep) if forced else sweep)
        record(self, np.sqrt(np.maximum(np.array(run.history) - CUSHION, 0)), run.converged)
        self._finish(sweep, Parts.of(run.state), scale * unit)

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
            levels = [*(f[rank] for f in parts.others), parts.loads[rank] * unit]
            levels.append(np.ones(len(self.factors_[axes[-1]])))
            self.baseline_ = [levels[k] for k in np.argsort(axes)]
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
        if np.linalg.eigvalsh(congruence(terms, terms))[0] < 1e-9 or (
            self.weights_[-1] <= 1e-7 * self.weights_[0]
        ):
            warn(f"At least one of the {rank} components is redundant. Lower n_components.")
        elif self.degeneracy_ < -0.85:
            warn(
                f"The fit is degenerate: two components nearly cancel (cosine "
                f"{self.degeneracy_:.2f}), so neither can be read alone. Lower n_components."
            )
        heeded = strong(parts.loads[:rank]) & self.shifted_[:, None]
        pinned = np.sum(heeded & (np.abs(self.shifts_.T) > 0.999 * self.max_shift_), axis=1)
        if (many := pinned > np.maximum(0.2 * heeded.sum(axis=1), 1)).any():
            warn(
                f"{pinned[many][0]} shifts of component {many.argmax() + 1} have stopped at "
                f"max_shift={self.max_shift_:g}, and may be larger. Raise max_shift."
            )
