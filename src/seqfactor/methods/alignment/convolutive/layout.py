"""From the user's axes, recordings and starting values to those of a canvas, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels, match
from seqfactor.core.sequences import Timeline, timeline
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.numerics.products import Array


def roles(labels: Labels, time: int, channel_axis: int | str | None) -> tuple[int, int | None]:
    """The axis of features, and that of channels if there is one."""
    count = len(labels.shape)
    if count > 3:
        raise InputError(
            f"ConvolutiveNMF takes time, features and channels, and the data have {count} axes. "
            "Merge the others into the features or the channels."
        )
    if channel_axis is None:
        feature = time + 1 if time + 1 < count else time - 1
        return feature, 3 - time - feature if count == 3 else None
    channel = labels.axis(channel_axis, "channel_axis")
    if channel == time or count == 2:
        raise InputError(
            f"channel_axis={channel_axis!r} must be a third axis, beside time and the features. "
            "Give another, or None."
        )
    return 3 - time - channel, channel


def to_grid(values: Array, line: Timeline, channel: int | None) -> Array:
    """A recording as steps x channels x features, with NaN at the steps that it skips."""
    if channel is None:
        return line.placed(np.moveaxis(values, line.axis, 0))[:, None]
    return line.placed(np.moveaxis(values, (line.axis, channel), (0, 1)))


def from_grid(grid: Array, line: Timeline, channel: int | None) -> Array:
    if channel is None:
        return np.moveaxis(line.rows(grid)[:, 0], 0, line.axis)
    return np.moveaxis(line.rows(grid), (0, 1), (line.axis, channel))


def joined(
    recordings: list[Any],
    find_time: Callable[[Labels], int],
    check: Callable[[Array, Labels], None],
) -> tuple[Any, list[Labels]]:
    """Recordings end to end, arranged as the first is; and each one's labels."""
    arrays: list[Array] = []
    found: list[Labels] = []
    for number, recording in enumerate(recordings):
        try:
            values, labels = numeric(recording)
            if values.ndim < 2:
                raise InputError("It has one axis. Reshape your data to steps x features.")
            if np.isinf(values).any():
                check_finite(values, labels)
            check(values, labels)
            if not found:
                time = find_time(labels)
            else:
                values, labels = match(values, labels, found[0], time)
                expected = found[0].along(time, values.shape[time], None).shape
                if values.shape != expected:
                    raise InputError(
                        f"It has the shape {values.shape}. Recordings may differ only in length: "
                        f"give the shape {expected}."
                    )
        except InputError as error:
            raise InputError(f"Recording {number}: {error}") from None
        arrays.append(values)
        found.append(labels)
    whole = np.concatenate(arrays, time)
    index = pd.Index(np.concatenate([labels.index(time).to_flat_index() for labels in found]))
    return found[0].along(time, len(index), index.rename(found[0].names[time])).attach(whole), found


def split(
    values: Array, parts: list[Labels], time: int, order: Any
) -> tuple[list[Array], list[Timeline]]:
    """Undo `joined`, and find where each recording's rows lie in time."""
    arrays = np.split(values, np.cumsum([part.shape[time] for part in parts[:-1]], dtype=int), time)
    lines = [line_of(array, part, time, order) for array, part in zip(arrays, parts)]
    for line in lines[1:]:
        check_step(line, lines[0])
    return arrays, lines


def line_of(values: Array, labels: Labels, time: int, order: Any) -> Timeline:
    if order is None:
        return Timeline(labels, time, None, 1.0, "steps", False)
    return timeline(values, labels, time)


def check_step(line: Timeline, known: Timeline) -> None:
    if line.unit == known.unit != "steps" and not 0.9 < line.step / known.step < 1.1:
        raise InputError(
            f"The recordings differ in step: {known.step:.4g} and {line.step:.4g} {line.unit}. "
            "Resample them, or give order=None to take the rows as they stand."
        )


def starting_values(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    """A part of ``init``, checked."""
    values = numeric(given)[0].astype(np.float64)
    if values.shape != shape:
        raise InputError(
            f"The {name} in init have the shape {values.shape}. The data and the other parameters "
            f"ask for {shape}."
        )
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise InputError(
            f"The {name} in init are negative, missing or all zero. Give finite numbers of at "
            "least 0, some of them above it."
        )
    return values
