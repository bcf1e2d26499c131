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
from seqfactor.report import diagram, evidence, gradient, panels, recordings, series, shifted
from seqfactor.report.findings import label_text, p_text
from seqfactor.report.interactions import InteractionResult
from seqfactor.report.result import Result

_MOST_DRAWN = 20
_MOST_EFFECTS = 8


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
    if result.parts is not None:
        figure = Figure(figsize=(evidence.WIDTH, 2.0), layout="constrained")
        series.draw_part(figure, result, k)
        row |= {"figure": _svg(figure), "highlights": []}
    elif k < _MOST_DRAWN:
        count = panels.count_panels(result.model) + (result.shifts is not None)
        columns = count if count <= 4 else 3
        rows = -(-count // columns)
        figure = Figure(figsize=(evidence.WIDTH, 2.3 * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        panels.draw_component(axes, result, k)
        if result.shifts is not None:
            shifted.draw_delays(axes[-1], result.model, result.shifts, result.model.sample_axis_, k)
        row |= {"figure": _svg(figure), "highlights": _highlights(result, k)}
    return row


def _page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("seqfactor.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = percent
    version = import_module("seqfactor").__version__
    return environment.get_template(template).render(version=version, **values)


def render(result: Result) -> str:
    tested = result.oscillations
    with panels.style():
        return _page(
            "report.html",
            result=result,
            components=[_component(result, k) for k in range(result.rank)],
            spectrum=tested
            and tested.spectrum is not None
            and _svg(evidence.spectrum_figure(tested)),
            spectrogram=hasattr(result.model, "stft_")
            and _svg(recordings.spectrogram_figure(result)),
            ranks=result.rank_table is not None and _svg(evidence.rank_figure(result)),
            arch=result.gradient
            and _svg(
                gradient.draw_gradient(
                    Figure(figsize=(evidence.WIDTH, 3.1), layout="constrained"), result.gradient
                )
            ),
            residuals=result.parts is None
            and result.model.error_ > 1e-9
            and _svg(evidence.residual_figure(result.sample or result)),
            stable=STABLE,
        )


def render_interactions(result: InteractionResult) -> str:
    table, model, drawn = result.interactions, result.model, list(result.effects)[:_MOST_EFFECTS]
    with panels.style():
        overview = Figure(
            figsize=(evidence.WIDTH, 3.2 if len(result.sizes) < 9 else 5), layout="constrained"
        )
        diagram.draw_diagram(
            overview.subplots(), model, dict(zip(result.effects, table["share"] ** 0.5))
        )
        rows = max(1, (len(drawn) + 1) // 2)
        effects = Figure(figsize=(evidence.WIDTH, 2.9 * rows), layout="constrained")
        for place, scope in enumerate(drawn, 1):
            diagram.draw_effect(
                effects.add_subplot(rows, 2, place), model.labels_, scope, result.effects[scope]
            )
        return _page(
            "interactions.html",
            result=result,
            rows=table.assign(test=table["p_value"].map(p_text)).reset_index().to_dict("records"),
            tested=table["p_value"].notna().any(),
            diagram=_svg(overview),
            effects=_svg(effects),
        )
