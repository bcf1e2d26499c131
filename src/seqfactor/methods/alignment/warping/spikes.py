"""Spike times: checked, and counted in bins."""

from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, require_memory
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import POSITIVE, is_number, optional
from seqfactor.numerics.products import Array

_BINS = 200


def column(given: Any, name: str, count: int | None = None) -> Array:
    """One entry for each spike."""
    try:
        values = np.asarray(given)
    except ValueError:
        values = np.empty((0, 0))
    if values.ndim != 1 or count not in (None, len(values)):
        size = "" if count is None else f" ({count:,})"
        raise InputError(
            f"{name} must be a flat list with one entry for each spike{size}, and has the shape "
            f"{values.shape}. Join the trials' spikes, as by numpy.concatenate."
        )
    return values


def spike_times(given: Any) -> Array:
    times = column(given, "times")
    if times.dtype.kind not in "iuf":
        raise InputError(f"times must be numbers, not {times.dtype}. Give seconds, for instance.")
    if np.isinf(times).any():
        raise InputError(f"times[{np.isinf(times).argmax()}] is infinite. Drop that spike.")
    return times.astype(np.float64)


def checked_span(span: Any) -> tuple[float, float]:
    ends: list[Any] = [np.asarray(end)[()] for end in span] if np.iterable(span) else []
    if len(ends) != 2 or not all(map(is_number, ends)) or ends[0] >= ends[1]:
        raise InputError(f"span={span!r} is not valid: give a trial's start and its later end.")
    return float(ends[0]), float(ends[1])


def _codes(given: Any, name: str, count: int) -> tuple[Array, pd.Index]:
    """Sorted labels and each spike's place among them. A categorical keeps its empty labels."""
    values = column(given, name, count)
    if isinstance(getattr(given, "dtype", None), pd.CategoricalDtype):
        codes, index = pd.Categorical(given).codes, given.dtype.categories
    else:
        codes, index = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise InputError(f"{name}[{(codes < 0).argmax()}] is missing. Drop that spike.")
    return codes.astype(np.intp), pd.Index(index)


def _tick(times: Array) -> float:
    """The period of the clock that took the times, or 0 if they lie on no grid."""
    distinct = np.unique(times[:200_000])
    moves = np.diff(distinct)
    moves = moves[moves > 1e-6 * (distinct[-1] - distinct[0])]
    if len(moves) < 10:
        return 0.0
    ticks = np.rint(moves / moves.min())
    tick = moves.sum() / ticks.sum()
    return float(tick) if np.abs(moves / tick - ticks).max() < 0.05 else 0.0


def bin_spikes(
    trials: Any,
    times: Any,
    units: Any = None,
    *,
    span: tuple[float, float] | None = None,
    bin_width: float | None = None,
) -> Any:
    """Count spikes in bins of time, for each trial and unit.

    Parameters
    ----------
    trials, times, units : arrays with one entry for each spike
        Its trial's label, its time within that trial, and its unit's label (by default all spikes
        are one unit's). A trial or unit without spikes appears only if it is among the categories
        of a pandas categorical.
    span : (start, stop), optional
        The part of a trial to count, in whole bins; by default from the first spike to the last.
    bin_width : float, optional
        By default about 1/200 of the span. If the times are ticks of a clock, it is a whole number
        of them: bins that hold unequal numbers of ticks would draw a comb on every trial.

    Returns
    -------
    xarray.DataArray of trial x time x unit
        The counts, labelled by each bin's middle.

    Examples
    --------
    >>> import seqfactor as sf
    >>> counts = sf.bin_spikes([0, 0, 1], [0.1, 0.7, 0.8], span=(0, 1), bin_width=0.5)
    >>> counts.time.values, counts.values[..., 0].tolist()
    (array([0.25, 0.75]), [[1, 1], [0, 1]])
    """
    times = spike_times(times)
    optional(POSITIVE).check("bin_width", bin_width)
    if not len(times):
        raise InputError("There are no spikes: times is empty. Give one entry for each spike.")
    if (gaps := np.isnan(times)).any():
        found = counted(int(gaps.sum()), "NaN")
        raise InputError(f"times holds {found}, the first at {gaps.argmax()}. Drop those spikes.")
    rows, trial_index = _codes(trials, "trials", len(times))
    columns, unit_index = _codes(
        np.zeros(len(times), int) if units is None else units, "units", len(times)
    )
    tick = _tick(times)
    start, stop = (times.min(), times.max() + tick) if span is None else checked_span(span)
    if start == stop:
        raise InputError(f"Every spike is at {start:g}. Give span=(start, stop).")
    width = bin_width or (stop - start) / _BINS
    if tick and bin_width is None:
        width = tick * max(1, round(width / tick))
    count = int(min((stop - start) / width + 1e-6, 1e18))
    if count < 1:
        raise InputError(f"bin_width={width:g} exceeds the span, {stop - start:g}. Lower it.")
    shape = (len(trial_index), count, len(unit_index))
    require_memory(8.0 * shape[0] * count * shape[2], "The counts", "Raise bin_width.")
    places = (times - start) / width + max(1e-9, 0.01 * min(tick / width, 1))
    if span is None and not tick:
        places[(places >= count) & (places < count + 1e-6)] = count - 1  # the very last spike
    kept = (places >= 0) & (places < count)
    if not kept.any():
        raise InputError(
            f"No spike lies in span={span!r}: the times run from {times.min():g} to "
            f"{times.max():g}. Give both in the same unit, counted from each trial's start."
        )
    cells = np.ravel_multi_index((rows[kept], places[kept].astype(np.intp), columns[kept]), shape)
    counts = np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)
    middles = pd.Index(start + width * (np.arange(count) + 0.5))
    labels = Labels("xarray", shape, ("trial", "time", "unit"), (trial_index, middles, unit_index))
    return labels.attach(counts)
