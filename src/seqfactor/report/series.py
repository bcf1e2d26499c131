"""Pictures of a series's parts, and of its motifs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seqfactor.core.ordering import as_dates
from seqfactor.methods.hankel.spectrum import Spectrum
from seqfactor.numerics.products import unfold
from seqfactor.report.outlook import Forecast
from seqfactor.report.panels import BLUE, GREY, NotebookFigure, draw_curve, short, style
from seqfactor.report.result import Result


def draw_part(figure: Figure, result: Result, k: int) -> None:
    """A part of an analysed series: the trend among the data, and a long cycle also close up."""
    assert result.parts is not None and result.order is not None
    name, values, order = result.parts.columns[k], result.parts.iloc[:, k].to_numpy(), result.order
    labels = result.parts.index if order.is_listed else order.positions
    turns = np.sum(np.diff(np.sign(values)) > 0) if name.startswith("cycle") else 0
    whole, *close = (
        figure.subplots(1, 2, width_ratios=[3, 1]) if turns > 15 else [figure.subplots()]
    )
    if name == "trend":
        draw_curve(whole, labels, result.prepared.values[:, 0], as_listed=order.is_listed)
        whole.lines[0].set(color="#c9ccd1", lw=0.7)
    draw_curve(whole, labels, values, as_listed=order.is_listed)
    whole.lines[-1].set_linewidth(1.3 if name == "trend" or len(values) < 400 else 0.7)
    whole.set_title(short(order.name))
    for ax in close:
        last = slice(-4 * len(values) // turns, None)
        draw_curve(ax, labels[last], values[last], as_listed=order.is_listed)
        ax.set_title("its last cycles")
        ax.tick_params(axis="x", labelrotation=30)


def plot_parts(model: Spectrum, count: int) -> Figure:
    """A row for each part of the first sequence, with a few of its series; or an image of each."""
    layout, line = model._layout(), model.timelines_[0]
    if hasattr(model, "decompose"):
        parts = model.decompose()
    else:
        parts = model.reconstruct({f"component {k + 1}": k for k in range(model.n_components_)})
    parts = {
        name: np.asarray(p[0] if model.several_ else p) for name, p in list(parts.items())[:count]
    }
    with style():
        if len(layout.window) > 1:
            figure = NotebookFigure(figsize=(3.2 * len(parts), 3), layout="constrained")
            for ax, (name, part) in zip(np.ravel(figure.subplots(1, len(parts))), parts.items()):
                figure.colorbar(ax.imshow(part.reshape(*part.shape[:2], -1)[..., 0]), shrink=0.8)
                ax.set_title(name)
            return figure
        figure = NotebookFigure(figsize=(9, 1.7 * len(parts)), layout="constrained")
        for ax, (name, part) in zip(np.ravel(figure.subplots(len(parts))), parts.items()):
            rows = np.moveaxis(part, line.axis, 0).reshape(part.shape[line.axis], -1)
            for k, column in enumerate(rows.T[:8]):
                draw_curve(ax, line.labels.index(line.axis), column)
                ax.lines[-1].set(color=f"C{k}" if k else BLUE, lw=0.9)
            ax.set_title(name)
        if rows.shape[1] > 1:
            figure.legend(
                ax.lines, list(map(short, line.channels()[:8])), loc="outside right upper"
            )
    return figure


def plot_forecast(result: Forecast, count: int) -> Figure:
    line, names = result._line, result._line.channels()[:count]
    parts = [v[0] if isinstance(v, list) else v for v in (result.mean, result.lower, result.upper)]
    mean, lower, upper = (unfold(np.asarray(part), line.axis) for part in parts)
    shown = int(max(4 * len(mean), 3 * max(result.periods, default=0), 40))
    rows = line.sources[-shown:]
    past, labels = result._past[-shown:][rows >= 0], line.labels.index(line.axis)[rows[rows >= 0]]
    future = pd.RangeIndex(len(mean)) + line.length if result._future is None else result._future
    before, after = (
        index if (dates := as_dates(index)) is None else dates for index in (labels, future)
    )
    if after.dtype.kind not in "iufM":
        before, after = np.flatnonzero(rows >= 0) - len(rows) + 1, np.arange(len(mean)) + 1
    with style():
        figure = NotebookFigure(figsize=(9, 0.6 + 1.7 * len(names)), layout="constrained")
        axes = np.ravel(figure.subplots(len(names), sharex=True))
        for k, (ax, name) in enumerate(zip(axes, names)):
            ax.plot(before, past[:, k], color="#333333", lw=0.9, label="observed")
            ax.plot(after, mean[:, k], "o-"[len(mean) > 12 :], color=BLUE, ms=3, label="forecast")
            look: Any = {"color": BLUE, "alpha": 0.2, "label": f"{result.level:.0%} interval"}
            ax.fill_between(after, lower[:, k], upper[:, k], lw=6 * (len(mean) == 1), **look)
            ax.set_title(short(name))
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def plot_centres(model: Any) -> Figure:
    centres = model.cluster_centers_
    with style():
        figure = NotebookFigure(
            figsize=(3 * min(len(centres), 4), 2.2 * -(-len(centres) // 4)), layout="constrained"
        )
        for k, centre in enumerate(centres):
            ax = figure.add_subplot(-(-len(centres) // 4), min(len(centres), 4), k + 1)
            ax.plot(
                centre.reshape(len(centre), -1)[:, :8],
                color=BLUE if centre.size == len(centre) else GREY,
            )
            ax.set(title=f"Cluster {k}", xlabel="step in the window")
    return figure
