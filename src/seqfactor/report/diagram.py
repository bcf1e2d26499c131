"""The pictures of a many-body model: its axes and interactions, and each interaction's effect."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seqfactor.core.labels import Labels
from seqfactor.methods.manybody.interactions import title
from seqfactor.methods.manybody.manybody import ManyBody
from seqfactor.numerics.elimination import Scope
from seqfactor.numerics.products import Array
from seqfactor.report.panels import BLUE, ORANGE, NotebookFigure, short, style


def draw_diagram(ax: Axes, model: ManyBody, strengths: Mapping[Scope, float]) -> None:
    """Axes are circles. A line joins a pair, and a square joins more; thicker is stronger."""
    names, count = model.labels_.names, len(model.labels_.names)
    angles = 2 * np.pi * (np.arange(count) - 0.5 * (count % 2 == 0)) / count
    points = np.column_stack([np.sin(angles), np.cos(angles)])
    largest = max(strengths.values(), default=0.0) or 1.0
    for number, scope in enumerate(s for s in model.generators_ if len(s) > 1):
        ends, width = points[list(scope)], 0.6 + 5 * strengths.get(scope, 0.0) / largest
        if len(scope) == 2:
            ax.plot(*ends.T, color=BLUE, lw=width, alpha=0.8, solid_capstyle="butt")
            continue
        hub = ends.mean(axis=0) + 0.2 * np.array([np.cos(2 + number), np.sin(2 + number)])
        for end in ends:
            ax.plot(*np.transpose([hub, end]), color=ORANGE, lw=width, alpha=0.8)
        ax.scatter(hub[0], hub[1], marker="s", s=110, color=ORANGE, zorder=3)
    ax.scatter(
        points[:, 0],
        points[:, 1],
        s=min(260, 5000 / count),
        c="white",
        ec="black",
        lw=1.3,
        zorder=4,
    )
    for name, (x, y) in list(zip(names, points))[:: count // 60 + 1]:
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        offset = 13 * x, 13 * y + 5 * np.sign(y) * (side == "center")
        size = 9 if count < 13 else 7
        ax.annotate(
            short(name), (x, y), offset, textcoords="offset points", ha=side, va="center", size=size
        )
    ax.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    ax.set_axis_off()


def draw_effect(ax: Axes, labels: Labels, scope: Scope, effect: Array) -> None:
    """The longest axis runs across, and the others down."""
    across = max(scope, key=lambda axis: (labels.shape[axis], axis))
    down = [axis for axis in scope if axis != across]
    image = np.moveaxis(effect, scope.index(across), -1).reshape(-1, labels.shape[across]) / np.log(
        2
    )
    reach = float(np.quantile(np.abs(image), 0.99)) or 1.0
    thinned = image[:: len(image) // 1000 + 1, :: image.shape[1] // 1000 + 1]
    extent = (-0.5, image.shape[1] - 0.5, len(image) - 0.5, -0.5)
    shown = ax.imshow(
        thinned,
        "RdBu_r",
        aspect="auto",
        vmin=-reach,
        vmax=reach,
        extent=extent,
        interpolation="nearest",
    )
    ax.figure.colorbar(shown, format=lambda value, _: f"×{2**value:.3g}", aspect=25)
    for ruler, axes, length in ((ax.xaxis, [across], image.shape[1]), (ax.yaxis, down, len(image))):
        ticks = np.arange(0, length, (length - 1) // (14 if length < 15 else 9) + 1)
        places = np.unravel_index(ticks, [labels.shape[axis] for axis in axes])
        parts = [
            [short(label) for label in labels.index(axis)[at]] for axis, at in zip(axes, places)
        ]
        ruler.set_ticks(ticks, [short(", ".join(cell)) for cell in zip(*parts)], size=7.5)
        ruler.set_label_text(short(", ".join(str(labels.names[axis]) for axis in axes)))
    if max(len(text.get_text()) for text in ax.get_xticklabels()) > 3:
        for text in ax.get_xticklabels():
            text.set(rotation=35, ha="right", rotation_mode="anchor")
    ax.set_title(" ".join(title(scope, labels).split())[:50])


def plot_interactions(model: ManyBody, most: int) -> Figure:
    """The diagram, then the strongest effects. Strength is an effect's root mean square."""
    effects = {s: e for s, e in model._finite_effects().items() if len(s) > 1}
    strengths = {scope: float(np.sqrt(np.mean(effect**2))) for scope, effect in effects.items()}
    drawn = sorted(strengths, key=lambda scope: -strengths[scope])[:most]
    columns = min(3, len(drawn) + 1)
    rows = len(drawn) // columns + 1
    with style():
        figure = NotebookFigure(figsize=(3.9 * columns, 3.0 * rows), layout="constrained")
        draw_diagram(figure.add_subplot(rows, columns, 1), model, strengths)
        for place, scope in enumerate(drawn, 2):
            draw_effect(
                figure.add_subplot(rows, columns, place), model.labels_, scope, effects[scope]
            )
    return figure
