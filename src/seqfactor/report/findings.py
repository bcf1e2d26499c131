"""An analysis in plain sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import counted, percent
from seqfactor.core.ordering import quantity
from seqfactor.diagnostics.derivatives import find_derivatives
from seqfactor.diagnostics.oscillation.table import FEWEST_POINTS
from seqfactor.diagnostics.stability import STABLE
from seqfactor.numerics.components import is_redundant
from seqfactor.numerics.products import unfold

if TYPE_CHECKING:
    from seqfactor.report.result import Result


def label_text(label: Any) -> str:
    if isinstance(label, pd.Timestamp):
        return str(label).removesuffix(" 00:00:00")
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def p_text(p_value: float) -> str:
    return "" if np.isnan(p_value) else "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _and(labels: Any) -> str:
    *most, last = map(label_text, labels)
    return f"{', '.join(most)} and {last}" if most else last


def _subject(chosen: Any, one: str, many: str) -> str:
    numbers = np.flatnonzero(chosen) + 1
    return (
        f"Components {_and(numbers)} {many}"
        if len(numbers) > 1
        else f"Component {numbers[0]} {one}"
    )


def findings(result: Result) -> list[str]:
    if result.parts is not None:
        return [_parts(result), *_verdicts(result), *_shaky(result, "with the window")]
    whole = "the data's sum of squares" if result.model.identifiable else "the data's variance"
    subject = counted(result.rank, "component explains", "components explain")
    opening = f"{subject} {percent(result.explained)} of {whole}."
    if min(result.data.shape) == 1:
        opening = "The data are one series, which was tested as it is."
    return [
        *_gradient(result),
        opening,
        *_verdicts(result),
        *_shifts(result),
        *fit_cautions(result),
        *_data_cautions(result.sample or result, result.sample is None),
    ]


def _parts(result: Result) -> str:
    table = result.components
    if len(table) == 1:
        return "The data are one series, which was tested as it is."
    words = [
        f"{name.replace('cycle', 'a cycle of') if 'cycle' in name else 'the ' + name} "
        f"(component {k}, {percent(share)})"
        for k, (name, share) in enumerate(zip(table["name"], table["share"]), 1)
    ]
    return f"The series's variance splits into {_and(words)}."


def _gradient(result: Result) -> Iterator[str]:
    if (found := result.gradient) is None:
        return
    yield found.reason
    if found.shape == "arch":
        yield "An ordination bends this gradient into an arch, which is no second pattern."
    if found.ordered:
        axis, name = result.data.dims[0], result.order and result.order.name
        known = result.data[axis].to_dataframe("_").drop(columns="_").select_dtypes("number")
        known = known.loc[:, (known.count() >= 0.8 * len(known)) & (known.nunique() > 2)]
        alike = known.corr("spearman")[name].drop(name).abs()
        if alike.max() > max(0.5, 4 / len(known) ** 0.5):
            yield f"The order follows {alike.idxmax()} (rank correlation {alike.max():.2f})."


def _shaky(result: Result, when: str) -> Iterator[str]:
    if (shaky := result.components["stability"] < STABLE).any():
        yield f"{_subject(shaky, 'changes', 'change')} {when}: read with care."
    elif result.rank > 1:
        yield "Every component is stable: it comes back when the fit is repeated."


def _verdicts(result: Result) -> Iterator[str]:
    if result.order is None or result.oscillations is None:
        yield "The data have no ordered axis, so the components were not tested for rhythms."
        return
    table, unit, along = result.components, result.oscillations.unit, result.order.name
    yield from result.oscillations.notes
    if result.oscillations.spectrum is None:
        yield f"A test for rhythms takes {FEWEST_POINTS} points; fewer lie along {along}."
        return
    for (verdict, period), group in table.groupby(["verdict", "period"]):
        same, length = table.index.isin(group.index), quantity(period, unit)
        if verdict == "oscillation":
            evidence = p_text(group["p_value"].min())
            subject = _subject(same, "carries", "carry")
            yield f"{subject} a real rhythm, with a period of {length} ({evidence})."
        else:
            subject = _subject(same, "leans", "lean")
            yield f"{subject} to a period of {length}, but it takes more cycles to be sure."
    if (phantom := table["verdict"] == "phantom").any():
        yield (
            f"{_subject(phantom, 'looks like a wave', 'look like waves')}, but smooth data make "
            "such waves even when nothing recurs. This is no evidence of a rhythm."
        )
    for period in result.oscillations.missed:
        yield f"No component carries the data's rhythm of period {quantity(period, unit)}."
    if table["period"].isna().all() and not result.oscillations.missed:
        yield f"No component shows a rhythm along {along}."
    if (batch := table["reason"].str.contains("batch effect")).any():
        subject = _subject(batch, "alternates", "alternate")
        yield f"{subject} from each step to the next, which is usually a batch effect."


def _shifts(result: Result) -> Iterator[str]:
    model = result.model
    if (table := result.shifts) is not None:
        for k, (_, column) in enumerate(table.items()):
            if not column.any():
                yield f"Component {k + 1} shows no shifts."
                continue
            sizes = np.abs(model.factors_[model.sample_axis_][:, k])
            sure = column[sizes >= 0.3 * np.quantile(sizes, 0.9)]  # a faint slice's shift is noise
            span = quantity(np.ptp(sure), table.attrs["unit"])
            first, last = label_text(sure.idxmin()), label_text(sure.idxmax())
            yield (
                f"Component {k + 1} comes first in {table.index.name} {first}, and {span} later "
                f"in {last}."
            )
    elif result.order is not None and result.sample is None:
        for found in find_derivatives(model, result.order.axis, result.residuals.values)[:3]:
            one = found.first + 1
            if found.second is None:
                what = f"The residuals hold the derivative of component {one}"
            elif found.copies:
                pair = f"components {one} and {found.second + 1}"
                what = f"The difference of {pair} is the derivative of their sum"
            else:
                what = f"Component {found.second + 1} is the derivative of component {one}"
            yield (
                f"{what} (cosine {found.cosine:.2f}). The likely cause is one pattern that is "
                f"shifted along {result.order.name} from one {result.data.dims[found.axis]} to "
                "the next. --model shifted fits such shifts."
            )


def fit_cautions(result: Result) -> Iterator[str]:
    model = result.model
    when = "from start to start" if model.identifiable else "when half of the data are left out"
    yield from _shaky(result, when)
    if model.additive and is_redundant(model.weights_, [factor.T for factor in model.factors_]):
        yield "At least one component is redundant: the data hold fewer. Lower the rank."
    elif result.data.ndim > 2 and model.degeneracy_ < -0.85:
        yield "Two components nearly cancel, so neither can be read alone. Lower the rank."
    if not model.converged_:
        yield "The fit was still improving when it was stopped. A lower rank may settle."


def _data_cautions(result: Result, whole: bool) -> Iterator[str]:
    model, values = result.model, result.prepared.values.astype(float)
    if not model.identifiable:
        values -= np.expand_dims(model.mean_, model.sample_axis_)
    values /= np.nanmax(np.abs(values))
    dominant = []
    for axis, name in enumerate(result.data.dims):
        rows, labels = unfold(values, axis), model.labels_.index(axis)
        if axis == model.order_ or axis in model._bridged_axes():
            continue
        if whole and (empty := np.isnan(rows).all(axis=1)).any():
            yield f"Nothing is observed for {name} {_and(labels[empty][:5])}: ignore the loadings."
        energy = np.nansum(rows**2, axis=1)
        top = np.argsort(-energy)[: max(1, min(3, len(energy) // 10))]
        if len(energy) >= 6:
            dominant.append((energy[top].sum() / energy.sum(), str(name), _and(labels[top])))
    if result.loss != "frobenius":  # large values do not dominate these
        return
    if dominant and max(dominant)[0] > 0.6:
        share, name, leaders = max(dominant)
        yield (
            f"{percent(share)} of the data's sum of squares comes from {name} {leaders}. To give "
            f"the others a say, try --log or --scale {name}."
        )
    elif np.nanmin(values) >= 0 and values.size >= 1000:
        squares = np.nan_to_num(values).ravel() ** 2
        largest = np.partition(squares, cut := -values.size // 100)[cut:].sum() / squares.sum()
        if largest > 0.6:
            yield f"1% of the values hold {percent(largest)} of the sum of squares. Try --log."
