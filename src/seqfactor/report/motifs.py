"""The picture of a convolutive model: each motif beside its activation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from seqfactor.core.ordering import coordinates, only_names
from seqfactor.methods.alignment.convolutive.model import ConvolutiveNMF
from seqfactor.numerics.products import Array
from seqfactor.report.panels import NotebookFigure, draw_bars, draw_curve, short, style


def _draw_motif(ax: Axes, motif: Array, features: pd.Index) -> None:
    if len(features) == 1:
        draw_curve(ax, pd.RangeIndex(len(motif)), motif[:, 0])
    else:
        ax.imshow(motif.T, aspect="auto", origin="lower", cmap="magma_r", vmin=0)
        names = dict(enumerate(features))
        ax.yaxis.set_major_locator(MaxNLocator(6 if len(features) > 12 else 12, integer=True))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda at, _: short(names.get(at, ""))))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _draw_activation(ax: Axes, times: pd.Index, activation: Array) -> None:
    """A curve; or, for a motif that shifts along the features, a dot wherever it occurs."""
    found = coordinates(times, times.name)
    as_listed = found is None or only_names(found.unit)
    if activation.ndim == 1:
        draw_curve(ax, times, activation, as_listed=as_listed)
        ax.lines[-1].set_linewidth(0.8)
        return
    draw_curve(ax, times, np.zeros(len(times)), as_listed=as_listed)  # for its axis of time
    ranking = slice(None) if found is None or as_listed else np.argsort(found.values, kind="stable")
    share = activation[ranking] / (activation.max() or 1.0)
    steps, shifts = np.nonzero(share > 0.02)
    ax.lines[-1].set_visible(False)
    places = np.asarray(ax.lines[-1].get_xdata())[steps]
    ax.scatter(places, shifts, 30 * share[steps, shifts], ax.lines[-1].get_color(), lw=0)
    ax.set(ylim=(-0.5, activation.shape[1] - 0.5), ylabel="shift")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def plot_motifs(model: ConvolutiveNMF, count: int) -> Figure:
    """A row for each motif: its picture, its activation in the first recording, and its gains."""
    model._check_fitted()
    labels, line, channel = model.labels_, model.timelines_[0], model.channel_axis_
    activations, times = line.rows(model._each_activation()[0]), line.labels.index(line.axis)
    rows, widths = min(count, model.n_components_), [1, 2.6, 0.9][: len(labels.shape)]
    with style():
        figure = NotebookFigure(figsize=(2.6 * sum(widths), 0.3 + 1.9 * rows), layout="constrained")
        grid = figure.subplots(rows, len(widths), squeeze=False, width_ratios=widths)
        for k, axes in enumerate(grid):
            _draw_motif(axes[0], model.motifs_[k], labels.index(model.feature_axis_))
            _draw_activation(axes[1], times, activations[:, k])
            axes[0].set_ylabel(f"Component {k + 1}", fontweight="bold")
            if channel is not None:
                draw_bars(axes[2], labels.index(channel), model.gains_[:, k])
        first = " in the first recording" * (len(model.timelines_) > 1)
        for ax, title in zip(grid[0], ("Motif", f"Activation{first}", "Gains")):
            ax.set_title(title)
        grid[-1, 0].set_xlabel("lag (steps)")
        grid[-1, 1].set_xlabel("step" if labels.kind == "array" else short(times.name))
    return figure
