"""The report's figures of evidence: the spectrum, the rank curves and the residuals."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqfactor.diagnostics.oscillation.table import Oscillations
from seqfactor.diagnostics.stability import STABLE
from seqfactor.numerics.products import Array, unfold
from seqfactor.report.panels import (
    BLUE,
    GREY,
    ORANGE,
    draw_bars,
    draw_curve,
    draw_map,
    is_frequency,
    log_scale,
    short,
)
from seqfactor.report.result import Result

WIDTH = 10.0  # inches


def spectrum_figure(oscillations: Oscillations) -> Figure:
    spectrum = oscillations.spectrum
    assert spectrum is not None
    figure = Figure(figsize=(WIDTH, 2.8), layout="constrained")
    ax = figure.subplots()
    ax.plot(spectrum["power"], color=BLUE, lw=1, label="all variables together")
    ax.plot(
        spectrum["background"], color="black", ls="--", lw=1.2, label="expected without a rhythm"
    )
    for k, period in enumerate(oscillations.periods):
        ax.axvline(period, color=ORANGE, lw=5, alpha=0.3, label="" if k else "significant rhythm")
    ax.set_ylim(spectrum["background"].min() / 30, spectrum["power"].max() * 3)
    log_scale(ax, "x")
    log_scale(ax, "y")
    ax.set_xlabel(f"period ({short(oscillations.unit)})" if oscillations.unit else "period")
    ax.set_ylabel("share of the variance")
    ax.legend(loc="upper left")
    return figure


def rank_figure(result: Result) -> Figure:
    table = result.rank_table
    assert table is not None
    figure = Figure(figsize=(WIDTH, 2.6), layout="constrained")
    errors, matches = figure.subplots(1, 2)
    judged = table.get("heldout_error", table["error"])
    if "heldout_error" in table:
        look: Any = {"color": BLUE, "marker": "o", "ms": 4, "label": "held-out data"}
        errors.errorbar(table.index, judged, table["standard_error"], **look)
    errors.plot(table["error"], color=GREY, marker="o", ms=3, label="fitted data")
    errors.set_ylim(0, min(1.1 * judged.max(), 2 * judged.iloc[0]) or 1)
    errors.set_title("Relative error (lower is better)")
    if result.model.identifiable:
        matches.plot(table["stability"], color=BLUE, marker="o", ms=4, label="between starts")
    if "split_half" in table and table["split_half"].notna().any():
        matches.plot(table["split_half"], color=GREY, marker="o", ms=3, label="on half of the data")
    matches.axhline(STABLE, color="black", ls=":", lw=0.8)
    matches.set_ylim(0, 1.05)
    matches.set_title("Match of the least stable component (higher is better)")
    for ax in (errors, matches):
        ax.axvline(result.rank, color=ORANGE, lw=8, alpha=0.25, label="chosen")
        ax.set_xticks(range(1, max(table.index[-1], result.rank) + 1))
        ax.set_xlabel("number of components")
        ax.legend()
    return figure


def _slice_errors(residuals: Array, axis: int) -> Array:
    """The root mean square residual of each slice along an axis; NaN where nothing is observed."""
    rows = unfold(residuals, axis)
    counts = np.sum(~np.isnan(rows), axis=1)
    return np.sqrt(np.nansum(rows**2, axis=1) / np.where(counts, counts, np.nan))


def residual_figure(result: Result) -> Figure:
    residuals, order = result.residuals.values, result.order
    columns = min(residuals.ndim + 1, 3)
    rows = -(-(residuals.ndim + 1) // columns)
    figure = Figure(figsize=(WIDTH, 2.3 * rows), layout="constrained")
    first, *others = (figure.add_subplot(rows, columns, k + 1) for k in range(residuals.ndim + 1))
    first.hist(
        residuals[~np.isnan(residuals)], bins=50, color=GREY, histtype="stepfilled", log=True
    )
    log_scale(first, "y")
    first.set_title("Data minus model: number of cells")
    for axis, ax in enumerate(others):
        errors, labels = _slice_errors(residuals, axis), result.model.labels_.index(axis)
        if result.places is not None and result.places.index.name == labels.name:
            draw_map(ax, result.places.to_numpy(), np.nan_to_num(errors))
            ax.set_title(f"Typical residual by {short(labels.name)}")
        elif order is not None and axis == order.axis:
            draw_curve(ax, order.positions, errors)
            ax.set_ylim(bottom=0)
            ax.set_title(f"Typical residual along {short(order.name)}")
        else:
            draw = draw_curve if is_frequency(labels) else draw_bars
            draw(ax, labels, np.nan_to_num(errors))
            ax.set_title(f"Typical residual by {short(labels.name)}")
    return figure
