"""Pictures of the time-domain separators: where each source is heard, and what tells it apart."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqfactor.core.sequences import are_several
from seqfactor.report.panels import BLUE, GREY, NotebookFigure, draw_bars, short, style

_TRACE = 2500  # samples that a panel can show
_PATHS = 6


def _draw_paths(ax: Axes, paths: pd.DataFrame) -> None:
    """The filters to the loudest channels, over the lags at which they matter."""
    sizes = paths.abs().max(axis=1)
    shown = sizes.index[sizes >= 0.05 * sizes.max()]
    loudest = paths.pow(2).sum().to_numpy().argsort()[::-1][:_PATHS]
    for n in sorted(loudest):
        path = paths.iloc[:, n].loc[shown.min() - 2 : shown.max() + 2]
        ax.plot(path, ".-", color=f"C{n % 10}", lw=1, label=short(paths.columns[n]))
    ax.legend(fontsize="x-small", ncols=2, frameon=False)


def _draw_source(where: Axes, what: Axes, model: Any, patterns: pd.Series, k: int) -> list[str]:
    """Fill a row's two panels, and return their titles."""
    what.axhline(0, color=GREY, lw=0.6)
    what.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    channels = model.timelines_[0].channels()
    if hasattr(model, "mixing_"):
        values = patterns.to_numpy().reshape(-1, len(channels))
        draw_bars(where, channels, np.linalg.norm(values, axis=0))
        _draw_paths(what, pd.DataFrame(values, patterns.index.unique("lag"), channels))
        return ["Strength in each channel", "Path to each channel, by lag"]
    draw_bars(where, channels, patterns.to_numpy())
    if hasattr(model, "autocorrelations_"):
        what.plot(model.lags_, model.autocorrelations_[k], ".-", color=BLUE)
        what.set_ylim(-1.05, 1.05)
        return ["Pattern", "Autocorrelation, by lag"]
    what.plot(model.changes_[k], color=BLUE, lw=1, drawstyle="steps-mid")
    what.set_ylim(1.05 * model.changes_.min(), 1.05 * model.changes_.max() + 1e-9)
    return ["Pattern", "Change in covariance, by window"]


def plot_unmixing(model: Any, count: int, X: Any = None) -> Figure:
    patterns = model.factor_tables()["patterns"].iloc[:, :count]
    widths, rows = [2.6, 3.6] + [6.0] * (X is not None), patterns.shape[1]
    if X is not None:
        traces = np.asarray(model.transform(X[0] if are_several(X) else X))[:_TRACE]
    with style():
        figure = NotebookFigure(figsize=(sum(widths), 1.7 * rows + 0.4), layout="constrained")
        grid = figure.subplots(rows, len(widths), squeeze=False, width_ratios=widths)
        for k, (where, what, *trace) in enumerate(grid):
            titles = _draw_source(where, what, model, patterns.iloc[:, k], k)
            doubt = "" if model.resolved_[k] else "\n(not resolved)"
            where.set_ylabel(f"Source {k + 1}{doubt}", fontweight="bold")
            for ax in trace:
                ax.plot(traces[:, k], color=BLUE, lw=0.6)
        for ax, title in zip(grid[0], [*titles, "Source, by sample"]):
            ax.set_title(title)
    return figure
