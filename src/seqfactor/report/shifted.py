"""The picture of a shifted model: waveforms, loadings and shifts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from seqfactor.methods.alignment.shifted.base import ShiftedModel
from seqfactor.methods.alignment.shifted.warped import TimeWarpedCP
from seqfactor.numerics.products import Array
from seqfactor.report.panels import (
    BLUE,
    GREY,
    ORANGE,
    NotebookFigure,
    draw_bars,
    draw_curve,
    is_curve,
    short,
    style,
)

_BARS = 13


def _draw_dots(ax: Axes, labels: pd.Index, values: Array, loadings: Array | None = None) -> None:
    """A dot for each slice. One that holds little of a component is faint: its shift is unsure."""
    sizes: Any = np.ones(len(values)) if loadings is None else np.abs(loadings)
    sizes = np.clip(sizes / (np.quantile(sizes, 0.75) or 1.0), 0.1, 1)
    ax.axhline(0, color=GREY, lw=0.6)
    ax.scatter(
        np.arange(len(values)),
        values,
        s=np.clip(1200 / len(values), 4, 22),
        color=BLUE if loadings is None else ORANGE,
        alpha=sizes,
        lw=0,
        rasterized=len(values) > 2000,
    )
    names = dict(enumerate(labels))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda at, _: short(names.get(at, ""))))
    ax.tick_params(axis="x", labelrotation=0 if labels.dtype.kind in "iuf" else 30)


def draw_delays(ax: Axes, model: ShiftedModel, table: pd.DataFrame, axis: int, k: int) -> None:
    values, unit = table.iloc[:, k].to_numpy(), table.attrs["unit"]
    _draw_dots(ax, table.index, values, model.factors_[axis][:, k])
    note = f" ({short(unit)})" * bool(unit) if values.any() else ": none found"
    ax.set_title(f"delay by {short(model.labels_.names[axis])}{note}")


def plot_shifted(model: ShiftedModel, count: int) -> Figure:
    """A row for each component: its waveform, its loadings on each other axis, and its shifts."""
    model._check_fitted()
    tables, names = list(model.factor_tables().values()), model.labels_.names
    time, sample = model.timeline_.axis, model.sample_axis_
    others = [axis for axis in range(len(tables)) if axis not in (time, sample)]
    shifts = {sample: model.shift_table()}
    if isinstance(model, TimeWarpedCP) and model.unit_shifts_.any():
        shifts[others[0]] = model.unit_shift_table()
    rows, columns = min(count, model.n_components_), len(tables) + len(shifts)
    with style():
        figure = NotebookFigure(figsize=(3 * columns + 0.5, 2.2 * rows), layout="constrained")
        for k, axes in enumerate(figure.subplots(rows, columns, squeeze=False)):
            for ax, axis in zip(axes, [time, *others, sample]):
                labels, values = tables[axis].index, tables[axis].iloc[:, k].to_numpy()
                if axis == time or (axis not in shifts and is_curve(tables[axis])):
                    draw_curve(ax, labels, values, as_listed=axis == time and model.order is None)
                elif len(values) <= _BARS and axis not in shifts:
                    draw_bars(ax, labels, values)
                else:
                    _draw_dots(ax, labels, values)
                ax.set_title(f"{'waveform' if axis == time else 'loading'} by {short(names[axis])}")
            for ax, (axis, table) in zip(axes[len(tables) :], shifts.items()):
                draw_delays(ax, model, table, axis, k)
            axes[0].set_ylabel(f"Component {k + 1}", fontweight="bold")
    return figure
