"""The choices that `analyze` makes before it fits, each with its reason."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import Labels, strip
from seqfactor.core.ordering import (
    IDENTIFIER_NAME,
    TIME_NAME,
    as_dates,
    coordinates,
    likeness,
    only_names,
    time_axis,
)
from seqfactor.core.preparation import Step
from seqfactor.io.cells import to_labels, value_order
from seqfactor.io.options import Options
from seqfactor.numerics.gaps import empty_slices
from seqfactor.numerics.products import Array, unfold
from seqfactor.report.result import Order
from seqfactor.workflows.metadata import attributes


def choose_order(
    data: xr.DataArray, order: Any, options: Options
) -> tuple[xr.DataArray, Order | None, str]:
    """The data sorted along their ordered axis, that axis if there is one, and the reason."""
    values, labels = strip(data)
    known = attributes(data)
    if order not in labels.names:
        if order is None or order == "none":
            return data, None, "None, as asked. Components are not tested for oscillation."
        if order in known:
            return order_by_attribute(data, known[order], options)
        if isinstance(order, str) and order != "auto":
            folded = {str(name).casefold(): name for name in labels.names}
            order = int(order) if order.isdigit() else folded.get(order.casefold(), order)
        if isinstance(order, str) and order not in ("auto", *labels.names):
            raise InputError(
                f"There is no axis or metadata column {order!r} to order by. The choices are "
                f"{listing([*labels.names, *known], 15)}."
            )
    axis, reason = (
        _infer_order(values, labels)
        if order == "auto"
        else (labels.axis(order, "order"), "as asked")
    )
    alone = values.shape[1:] == (1,) and labels.index(0).dtype.kind in "iuf"
    if axis is None and alone and not only_names(str(labels.names[0])):
        axis, reason = 0, "because the data are one series"
    if axis is None:
        return (
            data,
            None,
            (
                "None: no axis holds dates, or numbers whose neighbours are alike. Name one with "
                "--order to test the components for oscillation."
            ),
        )
    name, index = labels.names[axis], labels.index(axis)
    if (ranking := value_order(index)) is None or IDENTIFIER_NAME.fullmatch(str(name)):
        seen = data.attrs.get("file_order", {}).get(name, [])
        listed = set(seen) == set(index)
        ranking = index.get_indexer(seen) if listed else np.arange(len(index))
        reason += ", in the order that its labels were given"
        positions = pd.RangeIndex(len(index))
    else:
        positions = pd.RangeIndex(len(index)) if labels.indexes[axis] is None else index[ranking]
    if (np.diff(ranking) != 1).any():
        data = data.isel({name: ranking})
    return data, _order(data, axis, name, positions), f"{name}, {reason}."


def time_first(data: xr.DataArray, order: Any) -> tuple[xr.DataArray, int | None, str]:
    """A recording with its samples first, the ``order`` for its models, and the reason.

    Unlike other data it surely has an ordered axis, however unlike its neighbours are.
    """
    labels = strip(data)[1]
    if order not in labels.names and isinstance(order, str):
        order = None if order == "none" else int(order) if order.isdigit() else order
    axis = time_axis(labels, "auto" if order is None else order, int(np.argmax(data.shape)))
    name = data.dims[axis]
    kind = "the longest axis"
    if TIME_NAME.fullmatch(str(name)) or len(data[name]) < max(data.shape):
        kind = "a time axis"
    why = {None: "as its labels stand", "auto": f"because it is {kind}"}
    return (
        data.transpose(name, ...),
        None if order is None else 0,
        f"{name}, {why.get(order, 'as asked')}.",
    )


def _order(data: xr.DataArray, axis: int, name: Any, positions: pd.Index) -> Order:
    return Order(axis, name, positions, empty_slices(np.isnan(data.values), axis))


def positions_from(attribute: pd.Series, options: Options) -> pd.Index:
    """The values that a column of metadata has, as numbers or dates."""
    positions = to_labels(pd.Index(attribute.dropna().to_numpy()), options).rename(attribute.name)
    if len(positions) < 2 or coordinates(positions, None) is None:
        raise InputError(
            f"The metadata column {attribute.name!r} must hold numbers or dates to order by, and "
            f"holds {listing(attribute.unique())}."
        )
    return positions


def order_labels(shape: tuple[int, ...], order: Order) -> Labels:
    """Labels that hold only the positions which order the axis. Those need not be its own."""
    labels = Labels.bare(shape)
    if order.is_listed:
        return labels
    names = tuple(order.name if axis == order.axis else f"_{axis}" for axis in range(len(shape)))
    labels = labels.along(order.axis, len(order.positions), order.positions)
    return replace(labels, kind="xarray", names=names)


def check_colour(data: xr.DataArray, color: Any, choices: dict[str, str]) -> None:
    if color is not None and color not in attributes(data):
        raise InputError(
            f"There is no metadata column {color!r}, only {listing(attributes(data), 15)}. "
            + choices.get("Metadata", "")
        )


def describe_colour(colours: pd.Series, color: Any) -> str:
    why = "as asked" if color else "which separates a component best; --color picks another"
    return f"{colours.name}, {why}."


def order_by_attribute(
    data: xr.DataArray, attribute: pd.Series, options: Options
) -> tuple[xr.DataArray, Order, str]:
    name, present = attribute.index.name, np.flatnonzero(attribute.notna())
    positions = positions_from(attribute, options)
    ranking = value_order(positions)
    reason = f"{name}, sorted by {attribute.name}, as asked."
    if len(present) < len(attribute):
        reason += f" Left out for lack of a value: {listing(attribute.index[attribute.isna()])}."
    data = data.isel({name: present[ranking]})
    return (
        data,
        _order(data, data.dims.index(name), str(attribute.name), positions[ranking]),
        reason,
    )


def _infer_order(values: Array, labels: Labels) -> tuple[int | None, str]:
    numeric = {}
    for axis, name in enumerate(labels.names):
        if as_dates(labels.index(axis)) is not None and labels.shape[axis] > 2:
            return axis, "because it holds dates"
        found = coordinates(labels.index(axis), name)
        if (
            found is not None
            and labels.shape[axis] > 2
            and not any(only_names(str(word)) for word in (name, found.unit))
        ):
            numeric[axis] = likeness(unfold(values, axis)[np.argsort(found.values)])
    times = [axis for axis in numeric if TIME_NAME.fullmatch(str(labels.names[axis]))]
    alike = [axis for axis, (mean, error) in numeric.items() if mean > max(0.2, 3 * error)]
    if not times and not alike:
        return None, ""
    axis = max(times or alike, key=lambda axis: numeric[axis][0] / numeric[axis][1])
    evidence = f"neighbours along it correlate at {min(numeric[axis][0], 1):.2f}"
    return axis, f"because it is a time axis ({evidence})" if times else f"because {evidence}"


def asked(option: Any) -> bool:
    """Whether an option that may be axis 0 was given."""
    return option is not None and option is not False


def choose_steps(
    labels: Labels, sample_axis: int, log: bool, clr: Any, center: Any, scale: Any
) -> list[Step]:
    """The preparation that was asked for. For a table, True means the usual axis."""

    def axis(given: Any, name: str, usual: int) -> int:
        if given is True and len(labels.shape) > 2:
            raise InputError(f"For a tensor, {name} needs an axis: one of {listing(labels.names)}.")
        if isinstance(given, str) and given.isdigit() and given not in labels.names:
            given = int(given)
        return usual if given is True else labels.axis(given, name)

    steps: list[Step] = [("log", None, None)] if log or asked(clr) else []
    variables = 1 - sample_axis
    for step, name, given, usual in [
        ("center", "clr", clr, variables),
        ("center", "center", center, sample_axis),
        ("scale", "scale", scale, variables),
    ]:
        if asked(given):
            steps.append((step, axis(given, name, usual), None))
    return steps


def describe_steps(steps: list[Step], labels: Labels, clr: bool) -> str:
    words = []
    for name, axis, constant in steps:
        if axis is None:
            words.append(
                f"logarithm of the value plus {constant:g}, as there are zeros"
                if constant
                else "logarithm"
            )
        elif name == "center":
            ratio = " (a centred log-ratio)" if clr and len(words) == 1 else ""
            words.append(f"centred across {labels.names[axis]}{ratio}")
        else:
            words.append(f"each {labels.names[axis]} scaled to unit standard deviation")
    if not words:
        return "None was asked for: the values are used as they are."
    return f"As asked: {'; '.join(words)}."
