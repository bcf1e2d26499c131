"""Pictures of streaming models: the sizes of the components, and then their factors."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from seqfactor.core.errors import counted
from seqfactor.report.panels import NotebookFigure, draw_bars, draw_curve, is_curve, short, style

_SIZES = {
    "explained_variance_ratio_": "Share of the sum of squares",
    "covariances_": "Covariance",
    "weights_": "Weight",
}


def _draw_sizes(ax: Axes, model: Any, names: list[Any]) -> None:
    attribute = next(name for name in _SIZES if hasattr(model, name))
    sizes = getattr(model, attribute)
    series = sizes if isinstance(sizes, list) else [sizes]
    width = 0.8 / len(series)
    for k, (values, name) in enumerate(zip(series, names)):
        ax.bar(np.arange(len(values)) + 0.6 + (k + 0.5) * width, values, width, label=short(name))
    if len(series) > 1:
        ax.legend()
    if attribute == "explained_variance_ratio_":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    most = max(map(len, series))
    ax.set_xticks(range(1, most + 1, most // 20 + 1))
    ax.set_xlim(0.4, max(most, 6) + 0.6)
    seen = counted(model.n_samples_seen_, "sample")
    ax.set(title=f"{_SIZES[attribute]}, after {seen}", xlabel="Component")


def _draw_factor(ax: Axes, name: Any, table: pd.DataFrame, k: int) -> None:
    curve = is_curve(table.iloc[:, [0]]) or is_curve(table)
    (draw_curve if curve else draw_bars)(ax, table.index, table.iloc[:, k].to_numpy())
    some = not curve and len(ax.patches) < len(table)
    ax.set_title(f"Component {k + 1}, {short(name)}" + f": top 10 of {len(table):,}" * some)


def plot_stream(model: Any, count: int) -> Figure:
    tables = model.factor_tables()
    count = min(count, max(table.shape[1] for table in tables.values()))
    panels = [(name, table, k) for k in range(count) for name, table in tables.items()]
    columns = len(tables) if len(tables) > 1 else min(count, 3)
    rows = 1 + -(-len(panels) // columns)
    with style():
        figure = NotebookFigure(figsize=(3.2 * columns + 0.5, 2.1 * rows), layout="constrained")
        grid = figure.add_gridspec(rows, columns)
        _draw_sizes(figure.add_subplot(grid[0, :]), model, list(tables))
        for place, (name, table, k) in enumerate(panels, columns):
            if k < table.shape[1]:  # the axes of a Tucker model differ in rank
                _draw_factor(figure.add_subplot(grid[place]), name, table, k)
    return figure
