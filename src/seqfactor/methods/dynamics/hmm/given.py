"""Parameters that the user gives as ``init``: a fitted model's, or a dict of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqfactor.core.driver import State
from seqfactor.core.errors import InputError, listing
from seqfactor.core.sequences import Timeline
from seqfactor.methods.dynamics.hmm.gaussian import Measurements
from seqfactor.numerics.products import Array

_NAMES = ("startprob", "transmat", "emissionprob", "symbols", "means", "covars")


def given_parameters(init: Any, line: Timeline) -> dict[str, Any]:
    """By name, without the last underscore. Empty if ``init`` only names a kind of start.

    A model's columns are put in the order of the data's, if they have the same labels.
    """
    if isinstance(init, str):
        return {}
    if not isinstance(init, Mapping):
        found = {name: getattr(init, f"{name}_") for name in _NAMES if hasattr(init, f"{name}_")}
        if "means" in found and hasattr(init, "timelines_"):
            own, wanted = init.timelines_[0].channels(), line.channels()
            if own.is_unique and len(own) == len(wanted) and set(own) == set(wanted):
                at = own.get_indexer(wanted)
                found |= {"means": init.means_[:, at], "covars": init.covars_[:, at][:, :, at]}
        return found
    found = {str(name).rstrip("_"): value for name, value in init.items()}
    if strangers := [name for name in found if name not in _NAMES]:
        raise InputError(f"init has {listing(strangers)}. Its keys are {listing(_NAMES, 6)}.")
    return found


def _array(given: dict[str, Any], name: str, *shapes: tuple[int, ...]) -> Array:
    """A copy, in the first of the shapes that has its size."""
    try:
        values = np.array(given[name], np.float64, order="C")
    except KeyError, TypeError, ValueError:
        raise InputError(f"init needs {name!r}, as numbers of the shape {shapes[0]}.") from None
    for shape in shapes:
        if values.squeeze().shape == tuple(size for size in shape if size != 1):
            if not np.isfinite(values).all():
                raise InputError(f"init's {name} holds NaN or infinity. Give finite numbers.")
            return values.reshape(shape)
    raise InputError(
        f"init's {name} has the shape {values.shape}, where n_states and the data call for "
        f"{shapes[0]}. Change one of them."
    )


def _distributions(given: dict[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    rows = np.atleast_2d(_array(given, name, shape))
    sums = rows.sum(axis=1, keepdims=True)
    if rows.min() < 0 or np.abs(sums - 1).max() > 1e-3:
        raise InputError(f"init's {name} must hold probabilities that sum to 1 in each row.")
    return rows / sums


def given_symbols(given: dict[str, Any], found: list[Any]) -> list[Any]:
    """The symbols of the emissions' columns: as given, or else from 0, or else the data's."""
    if "symbols" in given:
        return list(given["symbols"])
    numbers = list(range(np.shape(np.atleast_1d(given.get("emissionprob", ())))[-1]))
    return numbers if set(found) <= set(numbers) else found


def _gaussians(given: dict[str, Any], count: int, record: Measurements) -> State:
    p = len(record.columns)
    means = _array(given, "means", (count, p))
    spreads = _array(given, "covars", (count, p, p), (count, p))
    spreads = spreads if spreads.ndim == 3 else spreads[:, :, None] * np.eye(p)
    variances = spreads.diagonal(axis1=1, axis2=2).copy()
    if valid := variances.min() > 0:
        correlations = spreads / np.sqrt(variances)[:, None] / np.sqrt(variances)[:, :, None]
        valid = np.allclose(correlations, correlations.mT)
    if not valid or np.linalg.eigvalsh(correlations).min() < -1e-8:
        raise InputError("init's covars must be symmetric and positive definite.")
    return [means, record.floored(spreads if record.full else variances)]


def given_chain(given: dict[str, Any], count: int, record: Any) -> State:
    """Checked parameters. Without start probabilities or transitions, these are even."""
    even = np.full((count, count), 1 / count)
    given = {"startprob": even[0], "transmat": even} | given
    chain = [
        _distributions(given, "startprob", (count,)),
        _distributions(given, "transmat", (count, count)),
    ]
    if isinstance(record, Measurements):
        return chain + _gaussians(given, count, record)
    return [*chain, _distributions(given, "emissionprob", (count, record.n_symbols))]
