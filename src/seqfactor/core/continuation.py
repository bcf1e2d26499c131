"""Where the rows of a batch lie on the grid of the sequence that it continues."""

from dataclasses import replace

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.ordering import coordinates, only_names
from seqfactor.core.sequences import WORKING_DAY, Timeline, count_steps
from seqfactor.numerics.products import Array

_KEPT = 32  # labels, which is enough to tell months and working days


def _ending_with(line: Timeline, index: pd.Index | None) -> Timeline:
    if index is not None:
        index = index[-_KEPT:].copy(deep=True)
    labels = line.labels.along(line.axis, 1 if index is None else len(index), index)
    return replace(line, labels=labels, places=None)


def ending(lines: list[Timeline]) -> Timeline:
    """The series and the step of the first line, with the latest labels of the last."""
    index, places = lines[-1].labels.indexes[lines[-1].axis], lines[-1].places
    if index is not None and places is not None:
        index = index[np.argsort(places)]
    return _ending_with(lines[0], index)


def continued(
    last: Timeline, n_steps: int, labels: Labels, ordered: bool
) -> tuple[Array | None, Timeline]:
    """Each new row's place, where 0 comes right after the ``last``; and the new `ending`.

    The places are None if the rows simply follow. ``n_steps`` have gone into the step so far.
    """
    axis = last.axis
    old, new = last.labels.indexes[axis], labels.indexes[axis]
    if new is None or not ordered:
        return None, _ending_with(last, new)
    counting = isinstance(new, pd.RangeIndex) and new.name is None
    if counting and (old is None or old.dtype.kind != "i" or new.step != 1 or new[0] <= old[-1]):
        return None, _ending_with(last, new)
    old = new[:0] if old is None else old
    index = old.append(new)
    if counting and new[0] == old[-1] + 1:
        return None, _ending_with(last, index)
    found = coordinates(index, labels.names[axis])
    if found is None and coordinates(old if len(old) else None, None) and last.unit != "steps":
        raise InputError(
            f"The labels along {labels.names[axis]!r} are missing, or not of the kind that came "
            "before, so the batch's place is unknown. Mend them, or give new_sequence=True."
        )
    if found is None or only_names(found.unit) or len(index) < 2:
        return None, _ending_with(last, index)
    times, unit = found.values, found.unit
    if last.unit.startswith("log10") and times.min() > 0:
        times, unit = np.log10(times), last.unit
    if (np.diff(times[: len(old)]) <= 0).any():  # they were taken as names
        return None, _ending_with(last, index)
    ranking = np.argsort(times, kind="stable")
    if len(old) and times[len(old) :].min() <= times[len(old) - 1]:
        raise InputError(
            f"The batch holds {new[int(times[len(old) :].argmin())]} along {labels.names[axis]!r}, "
            f"and the model has reached {old[-1]}. Give later rows, or new_sequence=True."
        )
    times, index = times[ranking], index[ranking]
    known = last.step if counting or last.unit != "steps" else None
    counts, step = count_steps(times, labels.along(axis, len(index), index), axis, known)
    counts = counts[-len(new) :]
    if len(counts) > 4 and counts[1:].min() > 1:
        raise InputError(
            f"The batch's rows lie {counts[1:].min()} or more steps apart, and a step is "
            f"{last.step:.4g} {last.unit}. Resample it."
        )
    if known and step != WORKING_DAY:
        step = float(known * n_steps + times[-1] - times[-1 - len(counts)])
        step /= n_steps + int(counts.sum())
    places = np.empty(len(new), int)
    places[ranking[len(old) :] - len(old)] = np.cumsum(counts if len(old) else np.r_[1, counts]) - 1
    line = replace(_ending_with(last, index), step=step, unit=last.unit if known else unit)
    return None if np.array_equal(places, np.arange(len(new))) else places, line
