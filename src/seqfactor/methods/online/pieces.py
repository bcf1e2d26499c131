"""A sequence that arrives in pieces: where the next one lies, and the few labels that tell."""

from dataclasses import replace

import numpy as np
import pandas as pd

from seqfactor.core.labels import Labels
from seqfactor.core.ordering import as_dates
from seqfactor.core.sequences import Timeline, UnevenError, timeline

_WORKING_DAYS = 1.4, "days"  # the step that `timeline` gives them
_KEPT = 16  # enough to tell working days, and the usual step from a skipped one


def _is_positions(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.name is None


def tail(line: Timeline, known: Timeline, before: Timeline | None) -> Timeline:
    """The ``known`` series and step, with the last few labels of a piece and those ``before``."""
    index = line.labels.indexes[line.axis]
    if index is not None:
        index = index if line.places is None else index[np.argsort(line.places)]
        earlier = None if before is None else before.labels.indexes[before.axis]
        if earlier is not None and earlier.dtype == index.dtype:
            joined = earlier.append(index[-_KEPT:])
            index = joined if _is_positions(joined) == _is_positions(index) else index
        index = index[-_KEPT:].copy(deep=True)
    labels = known.labels.along(known.axis, 1 if index is None else len(index), index)
    return replace(known, labels=labels, places=None)


def after(before: Timeline, line: Timeline) -> Timeline | None:
    """A piece on the grid that follows a `tail`, or None if its labels begin another sequence."""
    earlier, index = before.labels.indexes[before.axis], line.labels.indexes[line.axis]
    if earlier is None or index is None or _is_positions(index):
        return line
    if (earlier.dtype.kind in "iuf") != (index.dtype.kind in "iuf"):
        return None
    joined, name = earlier.append(index), line.labels.names[line.axis]
    dates = as_dates(joined) if (before.step, before.unit) == _WORKING_DAYS else None
    if dates is not None and dates.day_of_week.max() < 5:  # too few, perhaps, to tell by themselves
        days = dates.tz_localize(None).to_numpy("M8[D]")
        joined = pd.Index(np.busday_count(days[0], days), name="day")
    labels = Labels("frame", (len(joined), 1), (name, None), (joined, None))
    try:
        whole = timeline(np.zeros(labels.shape), labels, 0)
    except UnevenError:
        return None
    places = whole.rows(np.arange(whole.length))
    places = places[len(earlier) :] - places[: len(earlier)].max() - 1
    if places.min() < 0:
        return None
    return replace(line, places=places)
