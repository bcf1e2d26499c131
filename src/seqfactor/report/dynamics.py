"""Pictures of dynamic models: their patterns, their eigenvalues, or their matrices."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seqfactor.numerics.products import Array
from seqfactor.report.panels import (
    BLUE,
    GREY,
    NotebookFigure,
    draw_bars,
    draw_curve,
    is_curve,
    short,
    style,
)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 4)
    rows = -(-count // columns)
    figure = NotebookFigure(figsize=(3.2 * columns + 0.3, 2.7 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def _draw_column(ax: Axes, table: pd.DataFrame, k: int, title: str) -> None:
    draw = draw_curve if len(table) > 30 and is_curve(table) else draw_bars
    labels = table.index
    if labels.names[0] == "lag":
        labels = pd.Index([f"{name}, lag {lag}" for lag, name in labels])
    draw(ax, labels, table.iloc[:, k].to_numpy())
    ax.set_title(title)


def _draw_matrix(ax: Axes, matrix: Array, names: Any, title: str, low: float, high: float) -> None:
    image = ax.imshow(matrix, cmap="RdBu" if low else "Blues", vmin=low, vmax=high)
    if len(names) <= 15:
        ax.set_xticks(range(len(names)), list(map(short, names)), rotation=90)
        ax.set_yticks(range(len(names)), list(map(short, names)))
    ax.set_title(title)
    ax.figure.colorbar(image, ax=ax, shrink=0.7)


def _modes(model: Any, count: int) -> Figure:
    values, spectrum = model.eigenvalues_, model.spectrum()
    shown = np.flatnonzero((values.imag >= 0) | (not model.real_))[:count]
    figure, (circle, *axes) = _panels(len(shown) + 1)
    turn = np.exp(2j * np.pi * np.linspace(0, 1, 200))
    circle.plot(turn.real, turn.imag, color=GREY, lw=0.7)
    circle.plot(values.real, values.imag, "o", color=BLUE, ms=4)
    circle.set(title="Eigenvalues; inside the circle they decay", aspect="equal")
    table = model.factor_tables()["modes"].apply(np.real)
    for ax, k in zip(axes, shown):
        period, growth = spectrum.iloc[k][["period", "growth_rate"]]
        words = f"period {period:.3g} {model.unit_}, " * bool(np.isfinite(period))
        growth = round(growth * model.step_, 9) / model.step_ + 0.0
        _draw_column(ax, table, k, f"Mode {k + 1}: {words}growth {growth:.2g}")
    return figure


def plot_dynamics(model: Any, count: int) -> Figure:
    model._check_fitted()
    with style():
        if hasattr(model, "modes_"):
            return _modes(model, count)
        if hasattr(model, "transmat_"):
            figure, (ax,) = _panels(1)
            _draw_matrix(
                ax, model.transmat_, range(len(model.transmat_)), "From row to column", 0, 1
            )
        elif hasattr(model, "factor_tables"):
            table = model.factor_tables()["patterns"].iloc[:, :count]
            figure, axes = _panels(table.shape[1])
            for k, ax in enumerate(axes):
                _draw_column(ax, table, k, f"Component {k + 1}")
        elif hasattr(model, "cores_"):
            line = model.timelines_[0]
            figure, axes = _panels(min(count, model.n_components_))
            for k, (ax, core) in enumerate(zip(axes, model.cores_[0].reshape(line.length, -1).T)):
                draw_curve(ax, line.labels.index(line.axis), line.rows(core))
                ax.set_title(f"Core entry {k + 1}")
        else:
            effects = model.coefficients_[:count]
            effects = effects if len(effects) else np.zeros((1, *effects.shape[1:]))
            figure, axes = _panels(len(effects))
            for lag, (ax, matrix) in enumerate(zip(axes, effects), 1):
                title, limit = f"Lag {lag}: column on row", np.abs(effects).max() or 1.0
                _draw_matrix(ax, matrix, model.timelines_[0].channels(), title, -limit, limit)
    return figure
