"""The ``init`` of `DynamicNMF`: a known basis, dynamics and start, checked against the data."""

from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import positions_of
from seqfactor.core.sequences import Timeline
from seqfactor.core.tensors import numeric
from seqfactor.numerics.products import Array

KEYS = ("components", "dynamics", "start")


def _checked(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    values = numeric(value)[0].astype(float)
    if name == "start" and values.ndim == 1:
        values = np.tile(values, (shape[0], 1))
    values = values[None] if name == "dynamics" and values.ndim == 2 else values
    if values.shape != shape:
        raise InputError(
            f"init has {name!r} of the shape {values.shape}, where n_components, n_lags and the "
            f"data call for {shape}. Make them agree."
        )
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"init has a negative or missing value in {name!r}. Give none below 0.")
    if name != "dynamics" and not values.any(axis=1).all():
        raise InputError(f"init has a row of zeros in {name!r}. Give each a value above 0.")
    return values


def given_parameters(init: Any, rank: int, n_lags: int, line: Timeline) -> dict[str, Array]:
    """What ``init`` gives, with the basis in the order of the data's series."""
    if init is None:
        return {}
    if not isinstance(init, dict):
        basis = init.factor_tables()["patterns"].T
        basis = basis if init.labels_.kind != "array" else basis.to_numpy()
        init = dict(zip(KEYS, (basis, init.dynamics_, init.start_)))
    if "components" not in init or set(init) - set(KEYS):
        raise InputError(
            f"init has the keys {listing(init) or 'none'}. Give 'components', and 'dynamics' and "
            "'start' if they are known."
        )
    basis, series = init["components"], line.channels()
    if isinstance(basis, pd.DataFrame) and (
        set(series) <= set(basis.columns)
        or not any(isinstance(names, pd.RangeIndex) for names in (series, basis.columns))
    ):
        if ((found := positions_of(series, basis.columns, "series")) < 0).any():
            raise InputError(f"init lacks the series {listing(series[found < 0])}. Drop them.")
        init = init | {"components": basis.iloc[:, found]}
    shapes = dict(zip(KEYS, [(rank, len(series)), (n_lags, rank, rank), (n_lags, rank)]))
    return {name: _checked(name, value, shapes[name]) for name, value in init.items()}
