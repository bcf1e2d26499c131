"""Pictures of clusters of series, of a consensus of views, and of aligned batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, FigureBase

from seqfactor.numerics.products import Array
from seqfactor.report.panels import BLUE, GREY, NotebookFigure, short, style

MOST_DRAWN = 60  # members of a cluster


@dataclass(frozen=True)
class Bundle:
    """A cluster's centre, and some members laid over it (members x steps); one channel of each."""

    title: str
    centre: Array
    members: Array


def draw_bundles(
    figure: FigureBase, bundles: list[Bundle], columns: int, step: float, unit: str
) -> None:
    for k, bundle in enumerate(bundles):
        ax = figure.add_subplot(-(-len(bundles) // columns), columns, k + 1)
        times = np.arange(len(bundle.centre)) * step
        if bundle.members.size:
            faint = max(0.15, len(bundle.members) ** -0.5)
            ax.plot(times, bundle.members.T, color=GREY, lw=0.6, alpha=faint, rasterized=True)
        ax.plot(times, bundle.centre, color=BLUE, lw=1.5 if len(times) < 500 else 0.9)
        ax.set(title=bundle.title, xlabel=short(unit), ylabel="standard units" * (k % columns == 0))


def plot_bundles(bundles: list[Bundle], step: float = 1.0, unit: str = "steps") -> Figure:
    columns = min(len(bundles), 3)
    with style():
        size = (3.4 * columns, 2.4 * -(-len(bundles) // columns))
        figure = NotebookFigure(figsize=size, layout="constrained")
        draw_bundles(figure, bundles, columns, step, unit)
    return figure


def shape_bundles(model: Any, X: Any) -> list[Bundle]:
    centres = np.atleast_3d(model.cluster_centers_)[..., 0]
    labels = np.asarray(model.labels_ if X is None else model.predict(X))
    moved = None if X is None else np.atleast_3d(model.align(X))[..., 0]
    return [
        Bundle(
            f"Cluster {k}: {np.sum(labels == k):,} series",
            centre,
            np.empty(0) if moved is None else moved[labels == k][:MOST_DRAWN],
        )
        for k, centre in enumerate(centres)
    ]


def plot_shapes(model: Any, X: Any) -> Figure:
    return plot_bundles(shape_bundles(model, X))


def plot_consensus(
    model: Any, bundles: list[Bundle] | None = None, step: float = 1.0, unit: str = "steps"
) -> Figure:
    """The mean similarity by cluster, each view's weight, and below them any aligned traces."""
    labels, weights = pd.Series(model.labels_), pd.Series(model.view_weights_)
    ranking, rows = np.argsort(labels.to_numpy(), kind="stable"), -(-len(bundles or ()) // 2)
    with style():
        figure = NotebookFigure(figsize=(10, 4.8 + 1.9 * rows), layout="constrained")
        parts: Any = figure.subfigures(2, height_ratios=[4.8, 1.9 * rows]) if rows else [figure]
        top, *rest = parts
        grid, bars = top.subplots(1, 2, width_ratios=[3, 2])
        image = grid.imshow(model.similarity_[np.ix_(ranking, ranking)], cmap="Blues")
        top.colorbar(image, shrink=0.6)
        ends = np.cumsum(sizes := np.bincount(labels)) - 0.5
        for end in ends[:-1]:
            grid.axhline(end, color="#333333", lw=0.6)
            grid.axvline(end, color="#333333", lw=0.6)
        grid.set_xticks(ends - sizes / 2, range(len(sizes)))
        named = range(len(labels) * (len(labels) <= 50))
        grid.set_yticks(named, [short(labels.index[ranking[k]]) for k in named], fontsize=6.5)
        grid.set(title="Weighted mean similarity", xlabel="cluster")
        bars.barh(range(len(weights)), weights, color=BLUE)
        named = range(len(weights) * (len(weights) <= 35))
        bars.set_yticks(named, [short(weights.index[k]) for k in named])
        bars.set_title("Weight of each " + ("recording" if hasattr(model, "metric") else "view"))
        bars.invert_yaxis()
        for below in rest:
            draw_bundles(below, bundles or [], 2, step, unit)
    return figure


def plot_batches(model: Any) -> Figure:
    """The cells on the first two dimensions, or on the only one beside their batch."""
    codes = model.batch_codes_
    mixed = np.random.default_rng(0).permutation(len(codes))[:20_000]
    with style():
        figure = NotebookFigure(figsize=(9, 4), layout="constrained")
        for ax, name in zip(figure.subplots(1, 2), ("unaligned_", "embedding_")):
            points = np.column_stack([getattr(model, name), codes])[mixed]
            ax.scatter(*points.T[:2], c=[f"C{k}" for k in codes[mixed]], s=5, lw=0, rasterized=True)
            ax.set(title="Before" if name == "unaligned_" else "Aligned", xlabel="component 1")
            ax.set_ylabel("component 2" if model.n_components_ > 1 else "batch")
        dots = [ax.scatter([], [], color=f"C{k}") for k in range(len(model.batches_))]
        figure.legend(dots, list(map(short, model.batches_)), loc="outside right upper")
    return figure
