"""From ``smooth=`` and ``penalties=`` to what is asked of each axis."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    Rule,
    check_fields,
)
from seqfactor.methods.lowrank.penalties import (
    STRENGTH,
    Autoregressive,
    Penalty,
    Place,
    Smooth,
    Sparse,
    Unimodal,
)
from seqfactor.numerics.penalties import Prior

_NAMED = {
    "smooth": Smooth,
    "autoregressive": Autoregressive,
    "sparse": Sparse,
    "unimodal": Unimodal,
}


Plan = dict[int, list[Penalty]]


def _is_smooth(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_smooth, value.values()))
    return value is None or isinstance(value, bool | np.bool_ | Smooth) or STRENGTH.accepts(value)


Smoothness = Annotated[
    Any, Rule("a strength of at least 0, True or 'auto', or a dict of these by axis", _is_smooth)
]


def plan(smooth: Any, penalties: Any, order: int | None, places: list[Place]) -> Plan:
    """The settled penalties of each axis that has any, from ``smooth=`` and ``penalties=``."""
    labels, asked = places[0].labels, list[tuple[Any, Any]]()
    for key, value in smooth.items() if isinstance(smooth, Mapping) else [(order, smooth)]:
        if isinstance(value, bool | np.bool_):
            value = "auto" if value else None
        if value:
            asked.append((key, value if isinstance(value, Smooth) else Smooth(value)))
    for key, value in penalties.items() if isinstance(penalties, Mapping) else [(order, penalties)]:
        asked += [(key, item) for item in (value if isinstance(value, list | tuple) else [value])]
    found: Plan = {}
    for key, penalty in asked:
        if penalty is None:
            continue
        if key is None:
            raise InputError("With order=None, give penalties by axis, such as smooth={0: True}.")
        if isinstance(penalty, str) and penalty.lower() in _NAMED:
            penalty = _NAMED[penalty.lower()]()
        if not isinstance(penalty, Penalty):
            raise InputError(
                f"{penalty!r} is not valid in penalties=: give one such as Smooth(10), or one "
                f"of {listing(_NAMED)}."
            )
        check_fields(penalty)
        axis = labels.axis(key, "a penalty's axis")
        if (penalty := penalty.settle(places[axis])).strength:
            found.setdefault(axis, []).append(penalty)
    return dict(sorted(found.items()))


def priors_of(chosen: Plan, places: list[Place]) -> list[Prior | None]:
    priors: list[Prior | None] = [None] * len(places)
    for axis, penalties in chosen.items():
        place = places[axis]
        ordered = any(not (p.spatial or isinstance(p, Sparse)) for p in penalties)
        shuffled = ordered and (np.diff(place.order) < 0).any()
        order = place.order if shuffled else None
        if not ordered and (given := [p for p in penalties if isinstance(p, Smooth)]):
            order = np.argsort(given[0]._positions(place), kind="stable")
        priors[axis] = prior = Prior(place.length, order)
        for penalty in penalties:
            penalty.add_to(prior, place)
    return priors


def for_new_positions(chosen: Plan, known: Labels, new: Labels, axis: int) -> Plan:
    """The penalties that hold for new data along ``axis``: a graph knows its own positions only."""
    old, index = known.indexes[axis], new.indexes[axis]
    same = known.shape[axis] == new.shape[axis]
    if old is not None and index is not None:
        same = same and bool(pd.Index(index).isin(old).all())
    return {**chosen, axis: [p for p in chosen.get(axis, []) if same or not p.spatial]}
