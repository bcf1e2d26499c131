"""Pictures of `DynamicNMF` and `ContinualVAE`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqfactor.core.sequences import are_several
from seqfactor.report.dynamics import _draw_column, _draw_matrix, _panels
from seqfactor.report.panels import BLUE, NotebookFigure, short, style

_MOST_LAGS, _MOST_CELLS = 3, 10_000


def plot_filter(model: Any, count: int, X: Any = None) -> Figure:
    """The parts, their effects on each other, and the states of ``X``."""
    table = model.factor_tables()["patterns"].iloc[:, :count]
    shown, effects = table.shape[1], model.dynamics_[:_MOST_LAGS]
    with style():
        figure, axes = _panels(shown + len(effects) + (X is not None))
        for k, share in enumerate(model.counts_[:shown] / (model.counts_.sum() or 1.0)):
            _draw_column(axes[k], table, k, f"Component {k + 1}: {share:.0%} of the counts")
        names = range(1, model.n_components_ + 1)
        for lag, (ax, matrix) in enumerate(zip(axes[shown:], effects), 1):
            _draw_matrix(ax, matrix, names, f"Lag {lag}: column on row", 0, effects.max())
        if X is not None:
            states = np.asarray(model.transform(X[0] if are_several(X) else X))
            extent = (-0.5, len(states) - 0.5, len(names) + 0.5, 0.5)
            axes[-1].imshow(states.T, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=extent)
            axes[-1].set(title="States", xlabel="row", ylabel="component")
            axes[-1].locator_params(integer=True)
    return figure


def plot_memory(model: Any) -> Figure:
    """The remembered cells by batch, in both latents; and the last training."""
    model._check_fitted()
    memory, rank = model.memory_, model.n_components_
    rows = np.random.default_rng(0).permutation(len(memory["source"]))[:_MOST_CELLS]
    batches = memory["batches"][memory["source"][rows]]
    titles = "States: batches should mix", "Batch effects: batches should part"
    with style():
        figure = NotebookFigure(figsize=(10.5, 3.4), layout="constrained")
        *maps, curve = figure.subplots(1, 3 if len(rows) else 1, squeeze=False)[0]
        for ax, points, title in zip(maps, np.hsplit(memory["latent"][rows], [rank]), titles):
            points = np.pad(points - points.mean(axis=0), [(0, 0), (0, 1)])
            plane = points @ np.linalg.eigh(points.T @ points)[1][:, [-1, -2]]
            ax.scatter(*plane.T, c=[f"C{k}" for k in batches], s=6, lw=0, rasterized=True)
            ax.set(title=title, xlabel="principal axis 1", ylabel="principal axis 2")
        if maps:
            kept = np.unique(batches)[:10]
            dots = [maps[0].scatter([], [], color=f"C{k}") for k in kept]
            names = [short(model.batches_[k]) for k in kept]
            figure.legend(dots, names, title="batch", loc="outside left upper")
        curve.plot(np.arange(model.n_iter_) + 1, model.history_, color=BLUE, marker="o", ms=3)
        curve.set(title="Held-out loss in the last training", xlabel="round")
        curve.locator_params(axis="x", integer=True)
    return figure
