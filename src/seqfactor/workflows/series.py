"""`analyze` for one series: its trend, its cycles and the rest, by SSA."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import counted
from seqfactor.core.labels import component_names
from seqfactor.core.preparation import Step
from seqfactor.core.sequences import UnevenError
from seqfactor.diagnostics.oscillation.table import FEWEST_POINTS
from seqfactor.methods.hankel.ssa import SSA
from seqfactor.numerics.components import congruence
from seqfactor.numerics.products import Array
from seqfactor.report.result import Order
from seqfactor.workflows.fitting import tested
from seqfactor.workflows.output import Analysis

_LONGEST_WINDOW = 5000


def _fitted(series: xr.DataArray, order: Order, share: float) -> tuple[SSA, pd.DataFrame]:
    """The model, and its parts as columns."""
    placed = (
        series
        if order.is_listed
        else series.assign_coords({series.dims[0]: order.positions.rename(None)}).rename(
            {series.dims[0]: order.name}
        )
    )
    window = max(2, round(share * min(len(series), 2 * _LONGEST_WINDOW)))
    model = SSA(
        None if len(series) < 50_000 else 20, window, order=None if order.is_listed else 0
    ).fit(placed)
    parts = {name: part.values[:, 0] for name, part in model.decompose().items()}
    parts = {name: part for name, part in parts.items() if part.any() or name == "rest"}
    return model, pd.DataFrame(parts, series[series.dims[0]].to_index())


def _fewer(parts: pd.DataFrame, rank: int | None) -> pd.DataFrame:
    """At most ``rank`` parts: the smallest join the rest."""
    named = (parts / parts.abs().max(axis=None)).drop(columns="rest").var()
    small = named.sort_values(ascending=False).index[(rank or len(named) + 1) - 1 :]
    return parts.drop(columns=small).assign(rest=parts[[*small, "rest"]].sum(axis=1))


def analyze_series(
    known: dict[str, Any],
    rank: int | None,
    steps: list[Step],
    restore: Callable[[Array], Array],
    asked: bool,
) -> Analysis | None:
    """None, with the reason among the choices, for a series that SSA cannot take."""
    series, order, choices = known["prepared"], known["order"], known["choices"]
    if (count := int(series.count())) < FEWEST_POINTS and not asked:
        return None
    try:
        (model, parts), other = _fitted(series, order, 1 / 2), _fitted(series, order, 1 / 3)[1]
    except UnevenError:
        if asked:
            raise
        choices["SSA"] = "Not used, because the series's positions are uneven or repeated."
        return None
    parts, gaps = _fewer(parts, rank), np.isnan(series.values)
    unit = np.nanmax(np.abs(series.values))
    courses, others = parts.to_numpy() / unit, _fewer(other, rank).to_numpy() / unit
    variances, weights = courses.var(axis=0), np.linalg.norm(courses, axis=0)
    slight = variances < 1e-3 * variances.sum()  # its level then stands for it
    centred = np.where(slight & (parts.columns == "trend"), courses, courses - courses.mean(axis=0))
    matches = np.maximum(
        congruence([centred.T], [(others - others.mean(axis=0)).T]),
        congruence([centred.T], [others.T]),
    )
    oscillations = tested(
        (np.full(len(weights), unit), [courses, np.ones((1, len(weights)))]), series, order
    )
    parts = parts if len(weights) > 1 else parts.set_axis(["series"], axis=1)
    table = {"name": parts.columns, "share": variances / variances.sum(), "weight": weights * unit}
    table["stability"] = np.where(variances < 1e-20, 1.0, matches.max(axis=1).clip(0, 1))
    components = pd.DataFrame(table, component_names(len(weights)))

    choices["Model"] = (
        f"SSA with a window of {model.window_[0]:,} steps, because the data are one series."
    )
    choices["Rank"] = (
        f"At most {rank}, as asked."
        if rank
        else f"{len(weights)}: the trend and each cycle that stands above the noise, and the rest."
    )
    choices["Stability"] = "Stability is each part's correlation with that of a shorter window."
    completed = None
    if gaps.any():
        filled = restore(model.complete().values)
        completed = known["data"].copy(data=np.where(gaps, filled, known["data"].values))
        missing = counted(len(series) - count, "missing value")
        choices["Gaps"] = f"SSA filled {missing} ({gaps.mean():.1%}), which completed.csv has."
    if steps:
        model.preparation_ = steps
    return Analysis(
        **known,
        residuals=series.copy(data=np.where(gaps, np.nan, parts.iloc[:, -1:])),
        completed=completed,
        model=model,
        components=components.join(oscillations.table.drop(columns="share")),
        oscillations=oscillations,
        rank_table=None,
        colours=None,
        places=None,
        intervals=None,
        parts=parts,
    )
