"""`plot`: the picture that suits a model or a result."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from seqfactor.core.errors import InputError
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.ordering import coordinates
from seqfactor.core.space import points_for
from seqfactor.diagnostics.gradients.horseshoe import Horseshoe
from seqfactor.methods.alignment.convolutive.model import ConvolutiveNMF
from seqfactor.methods.alignment.shifted.base import ShiftedModel
from seqfactor.methods.hankel.spectrum import Spectrum
from seqfactor.methods.online.dynamic_nmf import DynamicNMF
from seqfactor.methods.online.stream import Stream
from seqfactor.methods.online.vae.model import ContinualVAE
from seqfactor.methods.separation.base import Separator
from seqfactor.methods.separation.unmixing import Unmixing
from seqfactor.report.clusters import plot_batches, plot_consensus, plot_shapes
from seqfactor.report.continual import plot_filter, plot_memory
from seqfactor.report.dynamics import plot_dynamics
from seqfactor.report.gradient import draw_gradient
from seqfactor.report.motifs import plot_motifs
from seqfactor.report.outlook import Forecast
from seqfactor.report.panels import NotebookFigure, Scene, count_panels, draw_component, style
from seqfactor.report.result import Order, Result
from seqfactor.report.separators import plot_separator
from seqfactor.report.series import plot_centres, plot_parts
from seqfactor.report.shifted import plot_shifted
from seqfactor.report.streams import plot_stream
from seqfactor.report.unmixing import plot_unmixing
from seqfactor.report.warping import plot_warping


def _scene(model: Any) -> Scene:
    if not isinstance(model, FactorModel):
        raise InputError(
            f"plot takes a fitted seqfactor model with factors, not {type(model).__name__}."
        )
    model._check_fitted()
    labels, order, places = model.labels_, None, None
    if (axis := model.order_) is not None:
        index = labels.index(axis)
        # order=0 is only a default: names along that axis are still names.
        if axis != 0 or model.order != 0 or coordinates(index, None) is not None:
            order = Order(axis, labels.names[axis], index)
    found = {model.sample_axis_: getattr(model, "points_", None)}
    for axis, penalties in getattr(model, "penalties_", {}).items():
        for given in (getattr(penalty, "coordinates", None) for penalty in penalties):
            found |= {} if given is None else {axis: points_for(given, labels, axis)}
    for axis, points in found.items():
        if points is not None and points.shape[1] > 1:
            places = pd.DataFrame(points).rename_axis(labels.names[axis])
    return Scene(model, order, places=places)


def plot(model: Any, n_components: int = 10, *, X: Any = None) -> Figure:
    """Draw a fitted model: a row for each component, and a panel for each axis.

    The ordered axis, and any other along which the factors run smoothly, is a curve. An axis with
    coordinates is a map. Others show their largest loadings by label. A `ManyBody` model is a
    diagram of its axes and interactions, followed by their effects. `SSA` shows its trend, cycles
    and rest, `SubsequenceClustering` its centres, and a `horseshoe` its arch and how it unfolds.
    A dynamic model shows its patterns, modes or matrices, and a `forecast` its intervals.
    `KShape` shows its clusters, a clustering of views their consensus and weights, and
    `CCAAlignment` its batches before and after.
    `ConvolutiveNMF` shows each motif beside its activation, and a separator where each source is.
    A streaming model shows the sizes of its components above their factors.
    `DynamicNMF` shows its parts and dynamics, and `ContinualVAE` the cells in its memory.

    Parameters
    ----------
    model : fitted model, or the result of `analyze`, `forecast` or `horseshoe`
    n_components : int, default=10
        The most components, or effects, to draw.
    X : series, optional
        For `KShape`, the series to draw over their centres. For `SOBI`, `CoroICA`,
        `ConvolutiveICA` and `CICAAR`, a recording whose sources to draw beside their patterns.
        For `DynamicNMF`, rows whose states to draw.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(model, Forecast):
        return model.plot(n_components)
    if hasattr(fitted := getattr(model, "model", model), "_finite_effects"):
        from seqfactor.report.diagram import plot_interactions

        return plot_interactions(fitted, n_components)
    if isinstance(fitted, Spectrum):
        return plot_parts(fitted, n_components)
    if isinstance(model, ConvolutiveNMF):
        return plot_motifs(model, n_components)
    if isinstance(model, Separator):
        return plot_separator(model, n_components)
    if isinstance(model, Unmixing):
        return plot_unmixing(model, n_components, X)
    if isinstance(model, Stream):
        return plot_stream(model, n_components)
    if isinstance(model, ShiftedModel):
        return plot_shifted(model, n_components)
    if type(model).__module__.startswith("seqfactor.methods.dynamics"):
        return plot_dynamics(model, n_components)
    if isinstance(model, DynamicNMF):
        return plot_filter(model, n_components, X)
    if isinstance(model, ContinualVAE):
        return plot_memory(model)
    if hasattr(model, "view_weights_"):
        return plot_consensus(model)
    if hasattr(model, "unaligned_"):
        return plot_batches(model)
    if hasattr(model, "cluster_centers_") and hasattr(model, "align"):
        return plot_shapes(model, X)
    if hasattr(model, "align_spikes"):
        return plot_warping(model, n_components)
    if hasattr(model, "cluster_centers_"):
        return plot_centres(model)
    if isinstance(model, Horseshoe):
        with style():
            return draw_gradient(NotebookFigure(figsize=(10, 3.1), layout="constrained"), model)
    scene = model if isinstance(model, Result) else _scene(model)
    widest = max(factor.shape[1] for factor in scene.model.factors_)
    rows, columns = min(n_components, widest), count_panels(scene.model)
    with style():
        figure = NotebookFigure(figsize=(3.2 * columns + 0.5, 2.2 * rows), layout="constrained")
        for k, axes in enumerate(figure.subplots(rows, columns, squeeze=False)):
            draw_component(axes, scene, k)
            axes[0].set_ylabel(f"Component {k + 1}", fontweight="bold")
    return figure
