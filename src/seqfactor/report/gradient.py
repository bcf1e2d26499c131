"""The picture of a hidden gradient: the arch, why it bends, and the same axes unfolded."""

import numpy as np
from matplotlib.figure import Figure

from seqfactor.diagnostics.gradients.horseshoe import Horseshoe
from seqfactor.report.panels import BLUE, GREY, ORANGE


def draw_gradient(figure: Figure, found: Horseshoe) -> Figure:
    plane, curve, unfolded = figure.subplots(1, 3)
    few = slice(None, None, 1 + len(found.ordination) // 20_000)
    points, position = found.ordination[few], np.asarray(found.position)[few]
    look = {"s": np.clip(2500 / len(points), 1, 16), "lw": 0, "rasterized": len(points) > 2000}
    along = "position" if found.ordered else "position on axis 1"
    if found.ordered:
        colours = "twilight" if found.shape == "loop" else "viridis"
        dots = plane.scatter(*points.T, c=position, cmap=colours, **look)
        figure.colorbar(dots, label=along, aspect=30)
    else:
        plane.scatter(*points.T, color=GREY, **look)
    name = {"arch": "an arch", "loop": "a loop", "none": "no arch"}[found.shape]
    plane.set(title=f"Ordination: {name}", xlabel="axis 1", ylabel="axis 2", xticks=[], yticks=[])

    table = found.saturation
    curve.fill_between(table.index, table["lower"], table["upper"], color=BLUE, alpha=0.18, lw=0)
    curve.plot(table["distance"], color=BLUE)
    curve.set(title="Distance between samples", xlabel=f"difference in {along}", ylim=(0, None))

    for axis, colour in enumerate([BLUE, ORANGE]):
        unfolded.scatter(position, points[:, axis], color=colour, label=f"axis {axis + 1}", **look)
    unfolded.set(title="The same axes, unfolded", xlabel=along, yticks=[])
    unfolded.legend(
        loc="upper left",
        bbox_to_anchor=(0.95, 1),
        handletextpad=0,
        markerscale=4 / look["s"] ** 0.5,
    )
    return figure
