"""The fits of `analyze`: the rank, each component's stability, and its verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.labels import component_names
from seqfactor.core.storage import Placed
from seqfactor.diagnostics.oscillation.table import Oscillations, examine
from seqfactor.diagnostics.rank import select_rank
from seqfactor.diagnostics.scores import component_shares
from seqfactor.diagnostics.stability import (
    STABLE,
    refit,
    restart_stability,
    spatial_stability,
    split_half_stability,
)
from seqfactor.methods.smooth.spatial_nmf import SpatialNMF
from seqfactor.methods.smooth.spatial_pca import SpatialPCA
from seqfactor.numerics.products import Array
from seqfactor.report.result import Order
from seqfactor.workflows.choices import order_labels

HIGHEST_RANK = 10


@dataclass(frozen=True)
class Fit:
    model: Any
    stability: Array
    oscillations: Oscillations | None

    def components(self) -> pd.DataFrame:
        shares = {"share": component_shares(self.model), "stability": self.stability}
        shares["weight"] = self.model.weights_
        table = pd.DataFrame(shares, component_names(self.model.n_components_))
        if self.oscillations is None:
            return table.assign(verdict=None, p_value=np.nan, period=np.nan)
        return table.join(self.oscillations.table.drop(columns="share"))


def _fit(
    estimator: Any, data: xr.DataArray, order: Order | None, rank: int, rng: np.random.Generator
) -> Fit:
    return _checked(*restart_stability(estimator, data, rng, n_components=rank), data, order, rng)


def _checked(
    model: Any, stability: Array, data: xr.DataArray, order: Order | None, rng: np.random.Generator
) -> Fit:
    if not model.converged_:  # rank selection cuts slow fits short
        model = refit(model, data, rng, init=model, max_iter=5000)
    if not model.identifiable and min(data.shape) > 1:
        stability = split_half_stability(model, data, rng)
    return _tested(model, stability, data, order)


def fit_in_space(
    plain: Any, data: xr.DataArray, order: Order | None, places: Any, rng: np.random.Generator
) -> Fit:
    """The spatial counterpart of a fitted PCA or NMF, at its rank."""
    axes = {"order": plain.order, "sample_axis": plain.sample_axis}
    estimator = (SpatialNMF if plain.identifiable else SpatialPCA)(plain.n_components_, **axes)
    model = refit(estimator, data, rng, {"coordinates": places})
    return _tested(model, spatial_stability(model, data, places, rng), data, order)


def _tested(model: Any, stability: Array, data: xr.DataArray, order: Order | None) -> Fit:
    found = None if order is None else tested((model.weights_, model.factors_), data, order)
    return Fit(model, stability, found)


def tested(components: Any, data: Any, order: Order) -> Oscillations:
    """``data`` is a DataArray, or `Placed`."""
    given = Placed(data.values, order_labels(data.shape, order))
    return examine(given, 1, order.axis, 0.05, components, 0)


def choose_and_fit(
    estimator: Any,
    data: xr.DataArray,
    order: Order | None,
    rank: int | None,
    rng: np.random.Generator,
) -> tuple[Fit, pd.DataFrame | None, str]:
    if rank is not None:
        return _fit(estimator, data, order, rank, rng), None, f"{rank}, as asked."
    highest = min(HIGHEST_RANK, data.size // max(data.shape))
    if highest < 3:
        fit = _fit(estimator, data, order, 1, rng)
        curves, reason = None, "1, because so few variables cannot support more."
    else:
        choice = select_rank(
            estimator,
            data,
            range(1, highest + 1),
            order.axis if order else None,
            rng,
            patience=3,
        )
        fit = _checked(choice.model, choice.stability, data, order, rng)
        curves, reason = choice.table, choice.reason

    # Smooth noise can outweigh a rhythm and yet predict nothing, which stops the rank short.
    if fit.oscillations is not None and fit.oscillations.missed:
        for higher in range(fit.model.n_components_ + 1, highest + 1):
            wider = _fit(estimator, data, order, higher, rng)
            assert wider.oscillations is not None
            carriers = (wider.oscillations.table["verdict"] == "oscillation").to_numpy()
            sound = not estimator.identifiable or wider.stability[carriers].min(initial=1) >= STABLE
            if sound and not wider.oscillations.missed:
                return (
                    wider,
                    curves,
                    f"{reason} It was raised to {higher} to take in a rhythm of the data.",
                )
    return fit, curves, reason
