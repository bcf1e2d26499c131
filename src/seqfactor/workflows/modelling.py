"""The model, the loss and the smoothing that `analyze` fits, each with its reason."""

from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import Labels
from seqfactor.methods.lowrank.cp import CP
from seqfactor.methods.lowrank.nmf import NMF
from seqfactor.methods.lowrank.pca import PCA
from seqfactor.methods.lowrank.penalties import STRENGTH, Graph, Smooth
from seqfactor.methods.lowrank.planning import Plan
from seqfactor.numerics.products import Array
from seqfactor.report.result import Order

SPATIAL = {"spatialpca": "pca", "spatialnmf": "nmf"}  # each with the model that chooses its rank
_LOSSES = {
    "frobenius": "frobenius",
    "squared": "frobenius",
    "kl": "kl",
    "counts": "kl",
    "poisson": "kl",
    "is": "is",
}


def model_name(model: Any) -> str:
    name, known = (
        str(model).lower().replace("-", "").replace("_", ""),
        ["auto", "pca", "nmf", "cp", "ssa", "shifted", *SPATIAL, "manybody"],
    )
    if name not in known:
        raise InputError(
            f"model={model!r} is not valid: give one of {listing(known, 10)}. Other models have "
            "no components to test one by one; use `seqfactor fit` for those."
        )
    return name


def choose_loss(values: Array, loss: Any, kind: str) -> tuple[str, str]:
    """The loss, and the reason for it."""
    squared_only = SPATIAL.get(kind, kind) in ("pca", "shifted") or min(values.shape) == 1
    if loss != "auto":
        if (name := _LOSSES.get(str(loss).lower())) is None:
            raise InputError(f"loss={loss!r} is not valid: give auto, frobenius, kl or is.")
        if (squared_only and name != "frobenius") or (kind == "spatialnmf" and name != "kl"):
            raise InputError(f"loss={loss!r} does not suit --model {kind}. Use nmf or cp.")
        return name, f"{loss}, as asked."
    seen = values[~np.isnan(values)]
    counts = (
        seen.min() == 0 and seen.max() > 1 and np.mean(seen == 0) > 0.01 and not (seen % 1).any()
    )
    if kind == "spatialnmf" or (counts and not squared_only):
        return "kl", "Kullback-Leibler, because the data are counts: whole numbers, with zeros."
    return "frobenius", "The squared error."


def choose_model(values: Array, kind: str, loss: str, **axes: Any) -> tuple[Any, str]:
    """An unfitted estimator, and the reason for it."""
    negative = np.nansum(np.minimum(values, 0.0) ** 2) / np.nansum(values.astype(float) ** 2)
    if kind == "shifted":
        return _shifted(values, negative, axes["order"])
    if kind == "cp" or (kind == "auto" and values.ndim > 2):
        why = f"the data have {values.ndim} axes" if kind == "auto" else "it was asked for"
        if negative > 1e-3:
            reason = f"CP, because {why}; with free signs, as some values are negative."
            return CP(loss=loss, **axes), reason
        signs = (
            "no value is negative" if negative == 0 else "the negative values are only faint noise"
        )
        return CP(
            nonnegative=True, loss=loss, **axes
        ), f"Non-negative CP, because {why} and {signs}."
    if kind not in ("auto", "ssa"):
        name = kind.replace("spatial", "Spatial").replace("pca", "PCA").replace("nmf", "NMF")
        return NMF(loss=loss, **axes) if "nmf" in kind else PCA(**axes), f"{name}, as asked."
    if min(values.shape) == 1:
        return PCA(**axes), "PCA of one series: its only component is the series, less its mean."
    if negative == 0 or loss != "frobenius":
        return NMF(loss=loss, **axes), "NMF, because the data are a table and no value is negative."
    return PCA(**axes), "PCA, because the data are a table with negative values."


def _shifted(values: Array, negative: float, order: int) -> tuple[Any, str]:
    from seqfactor.methods.alignment.shifted import cp, ica, nmf

    if values.ndim > 2:
        model = cp.ShiftedCP(nonnegative=bool(negative <= 1e-3), order=order)
        return model, f"{'Non-negative s' if model.nonnegative else 'S'}hifted CP, as asked."
    if negative == 0:
        return nmf.ShiftedNMF(order=order), "Shifted NMF, because no value is negative."
    return ica.ShiftedICA(order=order), "Shifted ICA, because the table has negative values."


def smoothing(
    smooth: Any, labels: Labels, order: Order | None, places: pd.DataFrame | None
) -> Plan:
    """A penalty along the ordered axis, and one between neighbours in space."""
    strength = "auto" if smooth is True else smooth
    STRENGTH.check("smooth", strength)
    plan: Plan = {}
    if order is not None:
        own = order.positions.equals(labels.index(order.axis))
        positions = None if own else pd.Series(order.coordinates, labels.index(order.axis))
        plan[order.axis] = [Smooth(strength, positions=positions)]
    if places is not None:
        plan.setdefault(labels.axis(places.index.name), []).append(
            Graph(strength, coordinates=places)
        )
    if not plan:
        raise InputError("--smooth needs an ordered axis or places. Give --order or --coordinates.")
    return plan


def describe_smoothing(plan: Plan, labels: Labels, chosen: bool) -> str:
    parts = [
        f"{'between neighbouring' if isinstance(penalty, Graph) else 'along'} "
        f"{labels.names[axis]} with strength {penalty.strength:.3g}"
        for axis, penalties in plan.items()
        for penalty in penalties
    ]
    how = "chosen to predict hidden cells" if chosen else "as asked"
    return f"Factors are smoothed {' and '.join(parts)}, {how}. Verdicts rest on the plain data."
