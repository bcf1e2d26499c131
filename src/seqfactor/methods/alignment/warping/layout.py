"""The converter for trials: from the user's axes to trials x time x units, and back."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.ordering import TIME_NAME, TRIAL_NAME, coordinates
from seqfactor.core.sequences import Timeline, timeline
from seqfactor.numerics.products import Array


def find_axes(labels: Labels, sample_axis: Any, order: Any) -> tuple[int, int]:
    """The axis of the trials and that of time: as given, else by name, else the first free."""
    if len(labels.shape) < 2:
        raise InputError(
            "TimeWarping needs several trials. Reshape your data to trials x time, or to "
            "trials x time x units."
        )
    sample = None if sample_axis == "auto" else labels.axis(sample_axis, "sample_axis")
    time = None if order in ("auto", None) else labels.axis(order, "order")
    if sample is not None and sample == time:
        raise InputError(
            f"order={order!r} and sample_axis={sample_axis!r} are the same axis. Give the axis of "
            "time as order, and that of the trials as sample_axis."
        )

    def free(pattern: re.Pattern[str] | None = None) -> int | None:
        for axis, name in enumerate(labels.names):
            if axis not in (sample, time) and (pattern is None or pattern.fullmatch(str(name))):
                return axis
        return None

    sample = free(TRIAL_NAME) if sample is None else sample
    time = free(TIME_NAME) if time is None else time
    sample = free() if sample is None else sample
    time = free() if time is None else time
    assert sample is not None and time is not None
    return sample, time


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the trials are among the user's axes, and where the steps of time lie on their grid."""

    line: Timeline
    sample: int

    @classmethod
    def of(cls, values: Array, labels: Labels, sample: int, time: int, listed: bool) -> Layout:
        if listed:
            return cls(Timeline(labels, time, None, 1.0, "steps", False), sample)
        return cls(timeline(values, labels, time), sample)

    def relabelled(self, labels: Labels) -> Layout:
        line = self.line
        return Layout(
            Timeline(labels, line.axis, line.places, line.step, line.unit, False), self.sample
        )

    @property
    def units(self) -> tuple[int, ...]:
        """The shape of the axes beside trials and time."""
        skipped = (self.sample, self.line.axis)
        return tuple(n for axis, n in enumerate(self.line.labels.shape) if axis not in skipped)

    @property
    def start(self) -> float:
        """The time of the first step."""
        line = self.line
        if line.unit == "steps":
            return 0.0
        found = coordinates(line.labels.indexes[line.axis], line.labels.names[line.axis])
        first = 0.0 if found is None else float(found.values.min())
        return float(np.log10(first)) if line.unit.startswith("log10") else first

    def _axes(self) -> list[int]:
        first = [self.sample, self.line.axis]
        return first + [axis for axis in range(len(self.line.labels.shape)) if axis not in first]

    def bare(self, values: Array) -> Array:
        """Trials x time x units. A step that the labels skip is NaN."""
        values = values.transpose(self._axes())
        values = values.reshape(*values.shape[:2], -1)
        return self.line.placed(values.swapaxes(0, 1)).swapaxes(0, 1)

    def attach(self, values: Array, dtype: Any) -> Any:
        values = self.line.rows(values.swapaxes(0, 1)).swapaxes(0, 1)
        values = values.reshape(*values.shape[:2], *self.units).astype(dtype, copy=False)
        return self.line.labels.attach(values.transpose(np.argsort(self._axes())))
