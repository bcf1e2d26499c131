"""A fitted shifted model: its reconstruction, and what it makes of new slices."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod, sqrt
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.factor_model import FactorModel, _cast, _result_type
from seqfactor.core.labels import (
    Labels,
    as_array,
    component_names,
    in_component_order,
    in_order_of,
    sliced,
)
from seqfactor.core.sequences import Timeline
from seqfactor.core.tensors import numeric, to_data
from seqfactor.methods.alignment.shifted.descent import Parts
from seqfactor.methods.alignment.shifted.slices import Placed, Slices, Stack
from seqfactor.numerics.delays import Circle
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.products import Array


class Fitted(FactorModel):
    """The public methods of a shifted model.

    Inside, the data are a stack of (fibres, slices, time): the slices lie along the sample axis,
    and a fibre is one position on all remaining axes.
    """

    additive: ClassVar[bool] = False
    fourier: ClassVar[bool] = True  # whether delays are Fourier's, or by linear interpolation

    timeline_: Timeline
    waveforms_: Array
    shifts_: Array
    shifted_: Array
    ridge_: Array
    baseline_: list[Array] | None
    max_shift_: float
    nonnegative_axes_: list[int]

    def _axes(self) -> list[int]:
        """The user's axes in the order of a stack."""
        last = [self.sample_axis_, self.timeline_.axis]
        return [*(d for d in range(len(self.timeline_.labels.shape)) if d not in last), *last]

    def _stacked(self, data: StoredData) -> tuple[Array, Array | None, float]:
        """The stack with zeros in its gaps and a mean square of 1, its mask, and its scale."""
        line, axes = self.timeline_, self._axes()
        values = np.moveaxis(data.to_array().transpose(axes), -1, 0)
        values = np.moveaxis(line.placed(values), 0, -1)
        scale = sqrt(data.sum_squares / data.n_observed) or 1.0
        values = np.divide(values, scale, order="C", dtype=float).reshape(-1, *values.shape[-2:])
        if not (gaps := np.isnan(values)).any():
            return values, None, scale
        values[gaps] = 0
        return values, 1.0 - gaps, scale

    def _circle(self) -> Circle:
        length, size = self.timeline_.length, len(self.waveforms_)
        return Circle(length, size, (size - length) // 2, self.fourier)

    def _parts(self, unit: float = 1.0) -> Parts:
        """The fitted model, for data in this unit."""
        others = tuple(self.factors_[axis].T for axis in self._axes()[:-2])
        loads = (self.factors_[self.sample_axis_] * (self.weights_ / unit)).T
        still = np.zeros((1, prod(factor.shape[1] for factor in others)))
        parts = Parts(self.waveforms_.T, loads, self.shifts_.T, self._offsets(still), others)
        if self.baseline_ is not None:
            *gains, level, _ = (self.baseline_[axis][None] for axis in self._axes())
            flat = np.ones((1, len(self.waveforms_)))
            parts = parts.beside(Parts(flat, level / unit, 0 * level, still, tuple(gains)))
        return parts.copy()

    def _offsets(self, still: Array) -> Array:
        return still.repeat(self.n_components_, axis=0)

    def _model(self, parts: Parts) -> Array:
        stack = self._circle().mix(parts.waveforms, parts.mixing)
        # A delay by a fraction of a step rings a little below zero.
        return np.maximum(stack, 0, out=stack) if self.nonnegative_input else stack

    def _placed(self, slices: Slices, stack: Stack, known: tuple[Array, Array]) -> Placed:
        """Fit slices from nothing. One that calls for it beyond doubt may shift every component."""
        placed, rank = slices.solve(known), self.n_components_
        if slices.limits[:rank].all() or not self.max_shift_:
            return placed
        freed = replace(slices, limits=self.max_shift_ * (np.arange(len(slices.limits)) < rank))
        other = freed.solve(known)
        total = np.einsum("jkt,jkt->k", stack.values, stack.values)
        seen = stack.values[:, 0].size if stack.mask is None else stack.mask.sum(axis=(0, 2))
        spare = np.maximum(seen - rank - len(slices.limits), 0)
        ratio = (total - other.falls + 1e-6 * total) / (
            total - placed.falls + 1e-6 * total + 1e-200
        )
        return placed.or_else(other, (ratio < 0.25) & (ratio ** (spare / 2) < 1e-12) & (total > 0))

    def _new_parts(self, data: StoredData, unit: float) -> Parts:
        """The model of new slices, in the user's units."""
        parts, (values, mask, scale) = self._parts(), self._stacked(data)
        stack, extra = (
            Stack(values, mask, parts.gains, parts.offsets),
            (0, int(self.baseline_ is not None)),
        )
        slices = Slices(
            stack.compressed(),
            self._circle(),
            parts.waveforms,
            np.pad(self.max_shift_ * self.shifted_, extra),
            self.sample_axis_ in self.nonnegative_axes_,
            np.pad(self.ridge_, extra),
        )
        loads, shifts, _ = self._placed(slices, stack, (parts.loads, parts.shifts))
        return parts._replace(loads=loads * scale * unit, shifts=shifts * (loads != 0))

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        return self._new_parts(data, unit).loads[: self.n_components_]

    def _array(self, parts: Parts) -> Array:
        """The model's values, with the user's axes."""
        shape = (*(factor.shape[1] for factor in parts.others), parts.loads.shape[1], -1)
        size = 16.0 * prod(shape[:-1]) * self.timeline_.length
        require_memory(size, "The reconstruction", "Ask for a slice of it.")
        array = np.moveaxis(self._model(parts).reshape(shape), -1, 0)
        return np.moveaxis(self.timeline_.rows(array), 0, -1).transpose(np.argsort(self._axes()))

    def reconstruct(self, where: Mapping[int | str, Any] | None = None) -> Any:
        """The model's version of the training data, gaps included.

        ``where`` picks a slice: it maps axes to a label or a list of labels, or to a ``slice``
        of positions. On an axis without labels, positions are the labels.
        """
        self._check_fitted()
        parts, (chosen, labels) = self._parts(), sliced(self.labels_, where or {})
        *fibres, rows, steps = (chosen.get(axis, slice(None)) for axis in self._axes())
        offsets = parts.offsets.reshape(-1, *(factor.shape[1] for factor in parts.others))
        for axis, wanted in enumerate(fibres):
            offsets = offsets[(slice(None),) * (axis + 1) + (wanted,)]
        others = tuple(factor[:, wanted] for factor, wanted in zip(parts.others, fibres))
        loads, shifts = parts.loads[:, rows], parts.shifts[:, rows]
        parts = Parts(parts.waveforms, loads, shifts, offsets.reshape(len(loads), -1), others)
        array = self._array(parts.copy())[(slice(None),) * self.timeline_.axis + (steps,)]
        return labels.attach(_cast(array, self.dtype_))

    def inverse_transform(self, scores: Any, shifts: Any = None) -> Any:
        """The slices that these scores and shifts stand for.

        ``shifts`` are in steps, as from `find_shifts`, and 0 gives the slices without delays.
        The scores of the training data need none.
        """
        self._check_fitted()
        (loads, given), parts, rank = self._by_component(scores), self._parts(), self.n_components_
        fitted = parts.loads[:rank]
        own = loads.shape == fitted.shape and np.allclose(
            loads, fitted, rtol=0, atol=1e-4 * np.abs(fitted).max()
        )
        if not own:
            if shifts is None and parts.shifts.any():
                raise InputError(
                    "These are not the scores of the training data, so their shifts are unknown. "
                    "Give shifts=model.find_shifts(X), or shifts=0 for slices without delays."
                )
            blank = np.zeros((len(parts.loads), loads.shape[1]))
            parts = parts._replace(loads=blank, shifts=blank.copy())
        parts.loads[:rank] = loads
        if shifts is not None:
            steps = self._by_component(
                np.full(loads.T.shape, shifts) if np.isscalar(shifts) else shifts
            )[0]
            if steps.shape != loads.shape or np.abs(steps).max() > self.max_shift_ * (1 + 1e-6):
                raise InputError(
                    f"shifts has {steps.shape[1]} rows and reaches {np.abs(steps).max():g} steps. "
                    f"Give {loads.shape[1]} rows, within max_shift={self.max_shift_:g}."
                )
            parts.shifts[:rank] = steps
        labels = self.labels_.along(self.sample_axis_, loads.shape[1], given.indexes[0])
        return labels.attach(_cast(self._array(parts), self.dtype_))

    def _by_component(self, table: Any) -> tuple[Array, Labels]:
        values, given = numeric(table)
        if values.ndim != 2 or values.shape[1] != self.n_components_:
            raise InputError(
                f"Scores and shifts need one column for each of the {self.n_components_} "
                f"components, and these have the shape {values.shape}."
            )
        if not np.isfinite(values).all():
            raise InputError("The scores or shifts hold NaN or infinity. Give finite numbers.")
        return in_component_order(values, given).T.astype(float), given

    def _refitted(self, X: Any) -> tuple[Any, Labels, Parts]:
        values, labels = self._new_values(X)
        return values, labels, self._new_parts(*to_data(values, labels))

    def find_shifts(self, X: Any) -> Any:
        """The shifts of new slices in steps, laid out like the scores of ``transform``."""
        _, labels, parts = self._refitted(X)
        return self._label_scores(parts.shifts[: self.n_components_].T, labels)

    def complete(self, X: Any) -> Any:
        """``X`` with its gaps filled from its slices' fits, and its other cells untouched."""
        if getattr(self, "preparation_", None):
            raise InputError("This model is of prepared data. Fill gaps with seqfactor.impute.")
        values, labels, parts = self._refitted(X)
        filled = np.where(np.isnan(given := as_array(values)), self._array(parts), given)
        return in_order_of(labels.attach(_cast(filled, _result_type(values))), X)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean, over new slices, of the squared error on their observed cells."""
        values, _, parts = self._refitted(X)
        return (
            -float(np.nansum((as_array(values) - self._array(parts)) ** 2)) / parts.loads.shape[1]
        )

    def _table(self, shifts: Array, index: pd.Index) -> pd.DataFrame:
        line, names = self.timeline_, component_names(self.n_components_)
        table = pd.DataFrame(shifts * line.step, index, names)
        table.attrs["unit"] = line.unit
        return table

    def shift_table(self, X: Any = None) -> pd.DataFrame:
        """``shifts_``, or the shifts of new slices, with labels and in the time axis's units.

        ``attrs["unit"]`` names the unit.
        """
        self._check_fitted()
        if X is None:
            return self._table(self.shifts_, self.labels_.index(self.sample_axis_))
        _, labels, parts = self._refitted(X)
        return self._table(parts.shifts[: self.n_components_].T, labels.index(self.sample_axis_))
