"""The picture of a `TimeWarping`: the warps, the template, and what aligning does to a mean."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from seqfactor.numerics.warps import carry_grid, resample
from seqfactor.report.panels import BLUE, GREY, NotebookFigure, short, style

_TRIALS, _UNITS = 300, 6  # the most to draw


def _unit_names(model: Any) -> list[str]:
    labels, skipped = model.labels_, (model.sample_axis_, model.order_)
    axes = [axis for axis in range(len(labels.shape)) if axis not in skipped]
    names = ["unit" if labels.kind == "array" else labels.names[axis] for axis in axes]
    return [
        ", ".join(f"{name} {labels.index(axis)[i]}" for name, axis, i in zip(names, axes, cell))
        or "Template"
        for cell in np.ndindex(model.template_.shape[1:])
    ]


def plot_warping(model: Any, count: int) -> Figure:
    """The warps and the shifts; and the template of the ``count`` units that vary most, at most 6.

    Beside each template is the mean of the model's trials before they are aligned.
    """
    model._check_fitted()
    times, unit, shifts = model.times_, short(model.unit_ or "time"), model.shifts_
    template = model.template_.reshape(len(times), -1)
    template_size = np.abs(template).max() or 1.0
    shown = np.argsort(-(template / template_size).var(axis=0), kind="stable")[: min(count, _UNITS)]
    drawn = np.unique(np.linspace(0, len(shifts) - 1, _TRIALS).astype(int))
    knots, delays = (part[drawn] for part in model.warps_)
    places = carry_grid(knots, knots - delays, len(times))
    blurred = resample(np.ascontiguousarray(template[None, :, shown]), places).mean(axis=0)
    columns = min(len(shown), 3)
    rows, names = -(-len(shown) // columns), _unit_names(model)
    with style():
        figure = NotebookFigure(figsize=(9, 3 + 1.9 * rows), layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=[3, 1.9 * rows])
        top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        warps, series = top.subplots(1, 2, width_ratios=[1, 2])
        warps.add_collection(LineCollection(model.knots_[drawn], color=BLUE, lw=0.6, alpha=0.4))
        warps.plot(times[[0, -1]], times[[0, -1]], color="#333333", lw=0.9, ls="--")
        warps.set(title="Warps", xlabel=f"in the trial ({unit})", ylabel="in the template")
        series.axhline(0, color=GREY, lw=0.7)
        series.plot(shifts, "o", color=BLUE, ms=3, rasterized=len(shifts) > 2000)
        series.xaxis.get_major_locator().set_params(integer=True)
        series.set(title="Shifts", xlabel="trial, as listed", ylabel=f"delay ({unit})")
        for k, column in enumerate(shown):
            ax = bottom.add_subplot(rows, columns, k + 1)
            ax.plot(times, blurred[:, k], color=GREY, lw=1, label="its mean before aligning")
            ax.plot(times, template[:, column], color=BLUE, lw=1.3, label="template")
            ax.set(title=short(names[column]), xlabel=unit if k >= len(shown) - columns else "")
        bottom.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure
