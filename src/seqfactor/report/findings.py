"""An analysis in plain sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import counted
from seqfactor.core.ordering import quantity
from seqfactor.diagnostics.oscillation.table import FEWEST_POINTS
from seqfactor.diagnostics.stability import STABLE
from seqfactor.numerics.components import is_redundant
from seqfactor.numerics.products import Array, unfold

if TYPE_CHECKING:
    from seqfactor.report.result import Result


def percent(share: float) -> str:
    """A share that is never rounded to all or nothing."""
    return (
        f"{share:.2%}"
        if share < 0.001 or share > 0.995
        else f"{share:.1%}"
        if share < 0.1
        else f"{share:.0%}"
    )


def label_text(label: Any) -> str:
    if isinstance(label, pd.Timestamp):
        return str(label).removesuffix(" 00:00:00")
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def _and(items: Any) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def _subject(chosen: Any, one: str, many: str) -> str:
    numbers = np.flatnonzero(chosen) + 1
    return (
        f"Component {numbers[0]} {one}"
        if len(numbers) == 1
        else f"Components {_and(numbers)} {many}"
    )


def findings(result: "Result") -> list[str]:
    whole = (
        "the data's sum of squares" if result.model.identifiable else "the variation in the data"
    )
    verb = "explains" if result.rank == 1 else "explain"
    opening = f"{counted(result.rank, 'component')} {verb} {percent(result.explained)} of {whole}."
    if min(result.data.shape) == 1:
        opening = "The data are one series, which was tested as it is."
    return [opening, *_verdicts(result), *_cautions(result)]


def _verdicts(result: "Result") -> Iterator[str]:
    if result.order is None or result.oscillations is None:
        yield "The data have no ordered axis, so the components were not tested for rhythms."
        return
    table, unit, along = result.components, result.oscillations.unit, result.order.name
    if result.oscillations.spectrum is None:
        yield f"There are too few points along {along} to test for rhythms, which takes {FEWEST_POINTS}."
        return
    for verdict in ("oscillation", "undetermined"):
        chosen = table["verdict"] == verdict
        for period in table.loc[chosen, "period"].unique():
            same, length = chosen & (table["period"] == period), quantity(period, unit)
            if verdict == "oscillation":
                chance = table.loc[same, "p_value"].min()
                evidence = "p < 0.001" if chance < 0.001 else f"p = {chance:.2g}"
                subject = _subject(same, "carries", "carry")
                yield f"{subject} a real rhythm along {along}, with a period of {length} ({evidence})."
            else:
                subject = _subject(same, "leans", "lean")
                yield f"{subject} to a rhythm with a period of {length}, but it takes more cycles to be sure."
    if (phantom := table["verdict"] == "phantom").any():
        yield (
            f"{_subject(phantom, 'looks like a wave', 'look like waves')}, but smooth data make such "
            "waves even when nothing recurs. This is no evidence of a rhythm."
        )
    for period in result.oscillations.missed:
        yield f"The data hold a rhythm with a period of {quantity(period, unit)} that no component carries."
    if not table["period"].notna().any() and not result.oscillations.missed:
        yield f"No component shows a rhythm along {along}."
    if (batch := table["reason"].str.contains("batch effect")).any():
        yield f"{_subject(batch, 'alternates', 'alternate')} from each step to the next, which is usually a batch effect."


def slice_errors(residuals: Array, axis: int) -> Array:
    """The root mean square residual of each slice along an axis; NaN where nothing is observed."""
    rows = unfold(residuals, axis)
    counts = np.sum(~np.isnan(rows), axis=1)
    return np.sqrt(np.nansum(rows**2, axis=1) / np.where(counts, counts, np.nan))


def _cautions(result: "Result") -> Iterator[str]:
    model, table = result.model, result.components
    if (shaky := table["stability"] < STABLE).any():
        when = (
            "from one start to another"
            if model.identifiable
            else "when half of the data are left out"
        )
        yield f"{_subject(shaky, 'changes', 'change')} {when}: read with care."
    elif result.rank > 1:
        yield "Every component is stable: it comes back when the fit is repeated."
    if is_redundant(model.weights_, [factor.T for factor in model.factors_]):
        yield "At least one component is redundant: the data hold fewer. Lower the rank."
    elif result.data.ndim > 2 and model.degeneracy_ < -0.85:
        yield "Two components nearly cancel each other, so neither can be read alone. Lower the rank."
    if not model.converged_:
        yield "The fit was still improving when it was stopped. A lower rank may settle."

    values = result.prepared.values.astype(float)
    values /= np.nanmax(np.abs(values))
    if not model.identifiable:
        values -= np.expand_dims(
            model.mean_ / np.nanmax(np.abs(result.prepared.values)), model.sample_axis_
        )
    for axis, name in enumerate(result.data.dims):
        labels, energy = model.labels_.index(axis), np.nansum(unfold(values, axis) ** 2, axis=1)
        if (empty := np.isnan(unfold(values, axis)).all(axis=1)).any() and axis != model.order_:
            yield f"Nothing is observed for {name} {_and(map(label_text, labels[empty][:5]))}: its loadings mean nothing."
        top = np.argsort(-energy)[: max(1, min(3, len(energy) // 10))]
        if len(energy) >= 6 and energy[top].sum() > 0.6 * energy.sum():
            yield (
                f"{_and(map(label_text, labels[top]))} alone {'holds' if len(top) == 1 else 'hold'} "
                f"{percent(energy[top].sum() / energy.sum())} of the data's sum of squares. To give "
                f"every {name} a say, try --log or --scale {name}."
            )
