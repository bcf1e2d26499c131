"""`analyze` with the many-body model: which axes interact, and how."""

from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, percent
from seqfactor.core.rows import are_rows
from seqfactor.diagnostics.interactions import interaction_table
from seqfactor.methods.manybody.manybody import ManyBody
from seqfactor.workflows.output import InteractionAnalysis

_CRITERIA = {
    "bic": "BIC, because the data are counts",
    "heldout": "the error on hidden cells, because the values are not counts with Poisson's noise",
}


def _with_gaps_as_levels(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy()
    for name in frame.columns[frame.isna().any()]:
        column = frame[name].astype("category")
        frame[name] = column.cat.add_categories("(missing)").fillna("(missing)")
    return frame


def analyze_interactions(
    data: Any, interactions: Any, order: Any, rng: np.random.Generator, title: str, command: str
) -> InteractionAnalysis:
    """``data`` are categorical rows, a tally of them, or a labelled tensor."""
    choices = {"Reading": data.attrs["reading"]} if "reading" in data.attrs else {}
    choices["Model"] = (
        "Many-body approximation, as asked: a table for each interaction, multiplied."
    )
    missing, rows = float(np.mean(pd.isna(data.to_numpy()))), are_rows(data, "auto")
    if rows and missing:
        data = _with_gaps_as_levels(data)
        choices["Gaps"] = f"A missing entry ({percent(missing)} are) is a level of its own."
    model = ManyBody(interactions, random_state=rng).fit(data)
    if model.criterion_ == "heldout" and len(model.labels_.shape) < 3:
        raise InputError(
            "--model manybody needs three axes or more, or counts: in a table of measurements the "
            "only interaction is the table itself. Split time into axes such as day and hour, or "
            "use --model nmf. If the table holds categorical rows, name its columns with --axes."
        )
    choices["Interactions"] = (
        "As asked."
        if model.criterion_ is None
        else f"Added and dropped one at a time by {_CRITERIA[model.criterion_]}. The p-values do "
        "not allow for this choice."
    )
    completed = None
    if missing and not rows:
        completed, count = model.impute(data), int(data.isnull().sum())
        completed = data.copy(data=completed.values)
        choices["Gaps"] = (
            f"{counted(count, 'missing cell')} ({percent(missing)}) took no part in the fit. "
            "completed.csv has the model's values for them."
        )
    if order not in ("auto", "none", None):
        order = model.labels_.names[model.labels_.axis(order, "order")]
        choices["Ordered axis"] = f"{order}. This model treats an axis's labels alike in any order."
    order = None if order in ("auto", "none") else order
    table = interaction_table(data, model)
    return InteractionAnalysis(title, command, model, table, order, missing, completed, choices)
