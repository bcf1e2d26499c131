"""The report: one HTML page with no scripts, that loads nothing from anywhere."""

import io
from importlib import import_module
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from seqfactor.core.errors import percent
from seqfactor.core.ordering import coordinates, quantity
from seqfactor.diagnostics.stability import STABLE
from seqfactor.report import evidence, panels
from seqfactor.report.findings import label_text
from seqfactor.report.result import Result

_MOST_DRAWN = 20


def _svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text inside, so the drawing is safe to embed as it is."""
    blank = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(text := io.StringIO(), format="svg", metadata=blank, dpi=150)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def _highlights(result: Result, k: int) -> list[tuple[Any, str]]:
    """For each axis, where a component peaks or which labels lead it."""
    found = []
    for axis, (name, table) in enumerate(result.model.factor_tables().items()):
        labels, values = table.index, np.abs(table.iloc[:, k].to_numpy())
        ordered = result.order is not None and axis == result.order.axis
        if result.order is not None and ordered and result.order.name != name:
            name, labels = result.order.name, result.order.positions
        top = np.argsort(-values, kind="stable")[:3]
        if (ordered and coordinates(labels, None) is not None) or panels.is_curve(table):
            found.append((name, f"strongest at {label_text(labels[top[0]])}"))
        elif len(table) > 1 and (result.places is None or result.places.index.name != name):
            leading = [label_text(labels[i]) for i in top if values[i] >= 0.3 * values[top[0]]]
            found.append((name, "led by " + ", ".join(leading)))
    return found


def _component(result: Result, k: int) -> dict[str, Any]:
    row = result.components.iloc[k].to_dict()
    row["period_text"] = ""
    if result.oscillations is not None and not np.isnan(row["period"]):
        low, high = (quantity(row[end], "") for end in ("period_low", "period_high"))
        row["period_text"] = f"{quantity(row['period'], result.oscillations.unit)}; {low} to {high}"
    if k < _MOST_DRAWN:
        count = panels.count_panels(result.model)
        columns = count if count <= 4 else 3
        rows = -(-count // columns)
        figure = Figure(figsize=(evidence.WIDTH, 2.3 * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        panels.draw_component(axes, result, k)
        row |= {"figure": _svg(figure), "highlights": _highlights(result, k)}
    return row


def render(result: Result) -> str:
    environment = Environment(
        loader=PackageLoader("seqfactor.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = percent
    tested = result.oscillations
    with panels.style():
        return environment.get_template("report.html").render(
            result=result,
            components=[_component(result, k) for k in range(result.rank)],
            spectrum=tested
            and tested.spectrum is not None
            and _svg(evidence.spectrum_figure(tested)),
            ranks=result.rank_table is not None and _svg(evidence.rank_figure(result)),
            residuals=result.model.error_ > 1e-9 and _svg(evidence.residual_figure(result)),
            stable=STABLE,
            version=import_module("seqfactor").__version__,
        )
