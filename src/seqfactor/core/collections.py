"""The converter for collections: one series per row, or a list of series."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.labels import Labels, positions_of
from seqfactor.core.ordering import arrangement, only_names, time_axis
from seqfactor.core.parameters import is_integer
from seqfactor.core.tensors import check_finite, numeric, refuse_gaps
from seqfactor.numerics.products import Array, all_finite, unfold
from seqfactor.numerics.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Collection:
    """Series, with their ``names`` and those of their ``channels`` where they have any."""

    series: Ragged
    names: pd.Index | None
    channels: pd.Index | None
    flat: bool  # whether the series came without an axis of channels

    def named(self, values: Array, columns: pd.Index | None = None) -> Any:
        """One value, or one row, for each series."""
        if self.names is None and columns is None:
            return values
        if values.ndim == 1:
            return pd.Series(values, self.names)
        return pd.DataFrame(values, self.names, columns, copy=False)

    def which(self, chosen: Any) -> str:
        return listing(np.flatnonzero(chosen) if self.names is None else self.names[chosen])

    def like(self, count: int, channels: pd.Index | None) -> Ragged:
        """The series, with these channels in this order."""
        values = _channels_like(self.series.values, self.channels, count, channels)
        return Ragged(np.ascontiguousarray(values), self.series.lengths)


def _channels_like(values: Array, own: Any, count: int, wanted: Any) -> Array:
    if values.shape[1] != count:
        raise InputError(
            f"One series has {counted(count, 'channel')} and another {values.shape[1]:,}. A series "
            "is steps x channels, and all need the same channels."
        )
    if own is None or wanted is None or count == 1 or own.equals(wanted):
        return values
    if ((source := positions_of(wanted, own, "channels")) < 0).any():
        raise InputError(
            f"A series has {listing(own[~own.isin(wanted)])} in place of the channels "
            f"{listing(wanted[source < 0])}. Give them the same names."
        )
    return values[:, source]


def in_time(values: Array, labels: Labels, axis: int) -> Array:
    """The values sorted along an axis, if its labels stand for times."""
    index = labels.indexes[axis]
    if index is None or (index.dtype.kind in "iufmM" and index.is_monotonic_increasing):
        return values
    found = arrangement(lambda: unfold(values, axis), labels, axis)
    if only_names(found.unit) or (np.diff(found.values) >= 0).all():
        return values
    return values.take(np.argsort(found.values, kind="stable"), axis)


def complete(values: Array, labels: Labels, who: str) -> Array:
    values = values.astype(np.float64, copy=False)
    if not all_finite(values):
        check_finite(values, labels)
        refuse_gaps(values, labels, who)
    return values


def one_series(
    x: Any, name: object, who: str, order: Any = "auto"
) -> tuple[Array, pd.Index | None]:
    """A series as steps x channels, and its channels' names. ``who`` asks for it."""
    try:
        values, labels = numeric(x)
        if values.ndim > 2:
            raise InputError(f"A series is steps, or steps x channels, not {values.shape}.")
        time = (
            time_axis(labels, order, 0) if values.ndim == 2 and not isinstance(x, pd.Series) else 0
        )
        values = np.moveaxis(in_time(complete(values, labels, who), labels, time), time, 0)
    except InputError as error:
        raise InputError(f"Series {name}: {error}") from None
    channels = labels.indexes[1 - time] if values.ndim == 2 else None
    return np.ascontiguousarray(values.reshape(len(values), -1)), channels


def pair(x: Any, y: Any, who: str) -> tuple[Array, Array]:
    (first, channels), (second, own) = one_series(x, "x", who), one_series(y, "y", who)
    return first, np.ascontiguousarray(_channels_like(second, own, first.shape[1], channels))


def members(X: Any) -> tuple[list[Any], pd.Index | None]:
    """The items of a list or a mapping, and their names if they have any."""
    if isinstance(X, Mapping):
        return list(X.values()), pd.Index(list(X))
    if isinstance(X, pd.Series):
        return list(X), X.index
    names = [getattr(item, "name", None) if hasattr(item, "ndim") else None for item in X]
    distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return list(X), pd.Index(names) if distinct else None


def is_listed(X: Any) -> bool:
    if isinstance(X, np.ndarray | pd.Series):
        return X.dtype.kind == "O" and X.ndim == 1 and len(X) > 0 and np.ndim(next(iter(X))) > 0
    return (
        len(X) > 0 and not np.isscalar(X[0])
        if isinstance(X, list | tuple)
        else isinstance(X, Mapping) and len(X) > 0
    )


def collection(X: Any, order: Any, who: str) -> Collection:
    """``order`` is the axis of time in an array, whose first other axis counts the series."""
    if is_listed(X):
        items, names = members(X)
        keys = range(len(items)) if names is None else map(repr, names)
        if order == 0:
            raise InputError("order=0 counts the series of a list. Their own axes are 1 and 2.")
        own = order - 1 if is_integer(order) and order > 0 else order
        found = [one_series(item, key, who, own) for item, key in zip(items, keys)]
        count, channels = found[0][0].shape[1], found[0][1]
        arrays = [_channels_like(*one, count, channels) for one in found]
        series = Ragged(
            np.ascontiguousarray(np.concatenate(arrays)), np.array(list(map(len, arrays)))
        )
        return Collection(series, names, channels, np.ndim(items[0]) == 1)
    values, labels = numeric(X)
    if values.ndim not in (2, 3) or isinstance(X, pd.Series):
        raise InputError(
            f"{who} takes a series in each row, series x steps x channels, or a list of series; "
            f"not the shape {np.shape(X)}. Reshape your data."
        )
    time = time_axis(labels, order, 1)
    first, *rest = (axis for axis in range(values.ndim) if axis != time)
    try:
        values = complete(values, labels, who)
    except InputError as error:
        hint = " Pass series of unequal length as a list, unpadded." * ("NaN," in str(error))
        raise InputError(f"{error}{hint}") from None
    series = Ragged.of_rows(in_time(values, labels, time).transpose(first, time, *rest))
    names = None if labels.kind == "array" else labels.index(first)
    return Collection(series, names, labels.indexes[rest[0]] if rest else None, not rest)
