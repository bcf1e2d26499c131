"""`analyze`: from data to components that have been checked."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.labels import Labels, component_names, strip
from seqfactor.core.parameters import POSITIVE_INT, Seed, generator
from seqfactor.core.preparation import prepare
from seqfactor.core.progress import Progress
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.diagnostics.oscillation.grid import bridge_gaps
from seqfactor.diagnostics.oscillation.table import Oscillations, examine
from seqfactor.diagnostics.rank import select_rank
from seqfactor.diagnostics.scores import component_shares
from seqfactor.diagnostics.stability import (
    N_STARTS,
    STABLE,
    refit,
    restart_stability,
    split_half_stability,
)
from seqfactor.io.options import Options
from seqfactor.io.reading import read
from seqfactor.numerics.products import Array, unfold
from seqfactor.report.result import Order
from seqfactor.workflows import choices as choose
from seqfactor.workflows.metadata import attributes, join, most_telling
from seqfactor.workflows.output import Analysis, check_output

_HIGHEST_RANK = 10


def analyze(
    X: Any,
    order: int | str | None = "auto",
    rank: int | None = None,
    *,
    model: str = "auto",
    log: bool = False,
    clr: bool | int | str | None = None,
    center: bool | int | str | None = None,
    scale: bool | int | str | None = None,
    metadata: Any = None,
    color: str | None = None,
    random_state: Seed = 0,
    out: str | PathLike[str] | None = None,
    force: bool = False,
    **reading: Any,
) -> Analysis:
    """Choose a model and a rank, fit it, fill the gaps, and test every component.

    Parameters
    ----------
    X : path, series, table or tensor
        A path is given to `read`, with any further keywords.
    order : "auto", axis, metadata column or None, default="auto"
        The ordered axis. "auto" takes an axis of dates or times, else the numeric axis whose
        neighbours are most alike, else none.
    rank : int, optional
        The number of components. By default `select_rank` chooses it.
    model : {"auto", "pca", "nmf", "cp"}, default="auto"
        "auto" is PCA or NMF for a table and CP for a tensor, non-negative when the data are.
    log : bool, default=False
        Take logarithms, after adding a pseudocount if there are zeros.
    clr, center, scale : axis or True, optional
        Take centred log-ratios across an axis, subtract the mean across an axis, and scale each
        slice along an axis to unit standard deviation. For a table, True means the usual axis.
    metadata : path or DataFrame, optional
        A table with a row for each label of one axis.
    color : str, optional
        The metadata column to colour by. By default, the one that best separates a component.
    random_state : int, Generator or None, default=0
    out : path, optional
        A folder to write the results to. Results already there are replaced only with ``force``.

    Returns
    -------
    Analysis
        With the fitted ``model``, a table of ``components``, the ``findings`` and ``choices`` in
        words, the ``completed`` data if there were gaps, and the ``summary``.

    Examples
    --------
    >>> import seqfactor as sf
    >>> result = sf.analyze(sf.datasets.load_co2())
    >>> result.components.verdict.tolist(), round(result.components.period.iloc[0])
    (['oscillation'], 365)
    """
    settings = {"order": order, "rank": rank, "model": model, "log": log, "clr": clr}
    settings |= {"center": center, "scale": scale, "metadata": metadata, "color": color}
    command = _python_call(X, settings | {"random_state": random_state} | reading)
    if out is not None:
        check_output(out, force, [X, metadata, reading.get("mask")])
    if rank is not None:
        POSITIVE_INT.check("rank", rank)
    if reading and not isinstance(X, str | PathLike):
        raise InputError(f"{listing(reading)} is not an option of analyze, unless it reads a file.")
    rng = generator(random_state)
    data = _labelled(read(X, **reading) if isinstance(X, str | PathLike) else X)
    choices = {"Reading": data.attrs["reading"]} if "reading" in data.attrs else {}
    spelling = Options(**{key: reading[key] for key in ("dates", "encoding") if key in reading})
    if metadata is not None:
        data, choices["Metadata"] = join(data, metadata, spelling)
    if color is not None and color not in attributes(data):
        raise InputError(
            f"There is no metadata column {color!r}, only {listing(attributes(data), 15)}. "
            + choices.get("Metadata", "")
        )
    data, ordered, choices["Ordered axis"] = choose.choose_order(data, order, spelling)

    raw, labels = strip(data)
    axis = None if ordered is None else ordered.axis
    samples = axis if axis is not None and raw.ndim == 2 else 0
    steps = choose.choose_steps(labels, samples, log, clr, center, scale)
    values, steps, restore = prepare(raw, labels, steps, samples)
    choices["Preparation"] = choose.describe_steps(steps, labels, choose.asked(clr))
    _refuse_constant(values, samples)
    prepared = labels.attach(values)
    estimator, choices["Model"] = choose.choose_model(
        values, model, order=axis, sample_axis=samples
    )

    with Progress("Analysing"):
        fit, curves, choices["Rank"] = _choose_and_fit(estimator, prepared, ordered, rank, rng)
    choices["Stability"] = (
        f"The best of {N_STARTS} starts was kept. Stability is a component's match in the others."
        if fit.model.identifiable
        else "PCA has one answer. Stability is each component's match in fits to half of the table."
    )
    fitted = np.asarray(fit.model.reconstruct())
    completed = None
    if np.isnan(raw).any():
        filled, choices["Gaps"] = _complete(raw, restore(fitted), ordered)
        completed = data.copy(data=filled)
    if steps:
        fit.model.preparation_ = steps
    colours = attributes(data)[color] if color else most_telling(data, fit.model)
    if colours is not None:
        why = "as asked" if color else "which separates a component best; --color picks another"
        choices["Colour"] = f"{colours.name}, {why}."

    result = Analysis(
        title=Path(X).name if isinstance(X, str | PathLike) else str(data.name or "Data"),
        command=command,
        data=data,
        prepared=prepared,
        residuals=labels.attach(values - fitted),
        completed=completed,
        order=ordered,
        model=fit.model,
        components=fit.components(),
        oscillations=fit.oscillations,
        rank_table=curves,
        colours=colours,
        choices=choices,
    )
    if out is not None:
        result.write(out, force)
    return result


def _python_call(X: Any, settings: dict[str, Any]) -> str:
    def shown(value: Any, name: str) -> str:
        value = str(value) if isinstance(value, PathLike) else value
        return repr(value) if isinstance(value, str | int | float | list | tuple | None) else name

    defaults = {"order": "auto", "model": "auto", "log": False}
    given = [
        f"{k}={shown(v, k)}" for k, v in settings.items() if shown(v, k) != repr(defaults.get(k))
    ]
    return f"seqfactor.analyze({', '.join([shown(X, 'X'), *given])})"


def _labelled(X: Any) -> xr.DataArray:
    """Any input as an array with named axes: at least two, and no needless ones."""
    values, labels = numeric(X)
    check_finite(values, labels)
    names = tuple(map(str, labels.names))
    data = replace(labels, names=names).to_xarray(values)
    described = dict(zip(names, (getattr(X, "obs", None), getattr(X, "var", None))))  # AnnData
    for axis, index in zip(names, labels.indexes):
        frame = index.to_frame() if isinstance(index, pd.MultiIndex) else described.get(axis)
        for key, column in frame.items() if isinstance(frame, pd.DataFrame) else ():
            if str(key) not in names:
                data.coords[str(key)] = (axis, column.to_numpy())
    if isinstance(X, xr.DataArray):
        data.name, data.attrs = X.name, X.attrs
        for key, coordinate in X.coords.items():
            if coordinate.ndim == 1 and str(key) not in (*names, *data.coords):
                data.coords[str(key)] = (str(coordinate.dims[0]), coordinate.values)
    data = data.squeeze(drop=True) if data.ndim > 2 else data
    if data.size < 3:
        raise InputError(f"The data have only {data.size} values, which is too few to analyse.")
    if data.ndim == 1:
        data = data.expand_dims("column" if "column" not in data.dims else "variable", 1)
    return data.T if data.shape[0] == 1 else data


def _refuse_constant(values: Array, samples: int) -> None:
    rows = unfold(values, samples) if values.ndim == 2 else values.reshape(-1, 1)
    if not (np.fmax.reduce(rows) > np.fmin.reduce(rows)).any():
        raise InputError("Every variable is constant, so there is no pattern to find.")


@dataclass(frozen=True)
class _Fit:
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
) -> _Fit:
    return _checked(*restart_stability(estimator, data, rng, n_components=rank), data, order, rng)


def _checked(
    model: Any, stability: Array, data: xr.DataArray, order: Order | None, rng: np.random.Generator
) -> _Fit:
    if not model.converged_:  # rank selection cuts slow fits short
        model = refit(model, data, rng, init=model, max_iter=5000)
    if not model.identifiable and min(data.shape) > 1:
        stability = split_half_stability(model, data, rng)
    if order is None:
        return _Fit(model, stability, None)
    # The test sees the positions that order the axis, which need not be its labels.
    labels = Labels.bare(data.shape).along(order.axis, len(order.positions), order.positions)
    names = tuple(order.name if axis == order.axis else f"_{axis}" for axis in range(data.ndim))
    placed = replace(labels, names=names).to_xarray(data.values)
    if isinstance(order.positions, pd.RangeIndex) and order.positions.name is None:
        placed = data.values
    return _Fit(
        model,
        stability,
        examine(placed, 1, order.axis, 0.05, (model.weights_, model.factors_), 0),
    )


def _choose_and_fit(
    estimator: Any,
    data: xr.DataArray,
    order: Order | None,
    rank: int | None,
    rng: np.random.Generator,
) -> tuple[_Fit, pd.DataFrame | None, str]:
    if rank is not None:
        return _fit(estimator, data, order, rank, rng), None, f"{rank}, as asked."
    highest = min(_HIGHEST_RANK, data.size // max(data.shape))
    if highest < 3:
        fit = _fit(estimator, data, order, 1, rng)
        curves, reason = None, "1, because so few variables cannot support more."
    else:
        choice = select_rank(
            estimator, data, range(1, highest + 1), estimator.order, rng, patience=3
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


def _complete(raw: Array, fitted: Array, order: Order | None) -> tuple[Array, str]:
    """The data with the model's values in their gaps, except where it has nothing to go on."""
    gaps = np.isnan(raw)
    filled = np.where(gaps, fitted, raw)
    note = f"{counted(gaps.sum(), 'missing cell')} ({gaps.mean():.1%}) took no part in the fit."
    note += " completed.csv has the model's values for them."
    for axis in sorted(range(raw.ndim), key=lambda axis: order is None or axis != order.axis):
        empty = unfold(gaps, axis).all(axis=1)
        if not empty.any():
            continue
        slices = np.moveaxis(filled, axis, 0)
        slices[empty] = np.nan
        if order is not None and axis == order.axis:
            rows = bridge_gaps(order.coordinates, slices.reshape(len(slices), -1).copy())
            slices[...] = rows.reshape(slices.shape)
            note += (
                f" {empty.sum():,} wholly missing steps were interpolated from their neighbours."
            )
        else:
            note += f" {empty.sum():,} slices with nothing observed stay empty."
    return filled, note
