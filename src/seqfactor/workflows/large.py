"""`analyze` for data that stay on disk, with Dask or on a GPU.

The choices that take many fits are made on a sample. The model is fitted and tested on all.
"""

from copy import copy
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, percent
from seqfactor.core.labels import Labels, strip
from seqfactor.core.preparation import prepare_chunks
from seqfactor.core.progress import Progress
from seqfactor.core.storage import Placed
from seqfactor.core.tensors import numeric
from seqfactor.diagnostics.stability import count_starts, part_stability, refit
from seqfactor.io.options import Options
from seqfactor.numerics.chunk_cells import sample_of
from seqfactor.numerics.masked import zero_filled
from seqfactor.numerics.products import Array
from seqfactor.report.result import Order, Result
from seqfactor.workflows import choices as choose
from seqfactor.workflows import modelling
from seqfactor.workflows.fitting import Fit, choose_and_fit, tested
from seqfactor.workflows.metadata import attributes, join, most_telling
from seqfactor.workflows.output import Analysis
from seqfactor.workflows.placing import Site

USABLE = ("order", "rank", "model", "loss", "log", "clr", "center", "scale", "metadata", "color")
_CELLS = 10**6  # of the sample
_RUNS = 32  # along each axis that is cut down, so that neighbours stay together


def takes(settings: dict[str, Any]) -> bool:
    """Whether these settings can do without the data in memory."""
    given = settings | {"bootstrap": settings["bootstrap"] or None}
    others = (value for name, value in given.items() if name not in USABLE)
    plain = modelling.model_name(settings["model"]) in ("auto", "pca", "nmf", "cp")
    return plain and settings["order"] != "infer" and not any(map(choose.asked, others))


def _positions(shape: tuple[int, ...]) -> list[Array]:
    """Evenly spread runs along the longest axes, and all of the others."""
    most = max(shape)
    while prod(min(length, most) for length in shape) > _CELLS:
        most = int(most * 0.95)
    count = max(min(_RUNS, most // 8), 1)
    width = most // count
    return [
        np.arange(length)
        if length <= most
        else np.add.outer(np.linspace(0, length - width, count, dtype=int), range(width)).ravel()
        for length in shape
    ]


def _ordered(whole: xr.DataArray, sample: xr.DataArray, order: Any, options: Options) -> tuple:
    """The sample shows which axis is ordered. The data are not sorted along it."""
    _, found, reason = choose.choose_order(sample, order, options)
    if found is None:
        return None, reason
    if found.name not in whole.dims:
        positions = choose.positions_from(attributes(whole)[found.name], options)
        if len(positions) < whole.shape[found.axis]:
            raise InputError(
                f"{found.name!r} lacks some values, so it cannot order so large a file."
            )
        return Order(found.axis, found.name, positions), reason
    index = strip(whole)[1].index(found.axis)
    listed = found.is_listed or whole.dims[found.axis] not in whole.indexes
    return Order(found.axis, found.name, pd.RangeIndex(len(index)) if listed else index), reason


def _restricted(model: Any, positions: list[Array], labels: Labels) -> Any:
    """The model of the whole, at these positions."""
    part = copy(model)
    part.factors_, part.labels_ = [f[kept] for f, kept in zip(model.factors_, positions)], labels
    if hasattr(model, "mean_"):
        part.mean_ = model.mean_[positions[1 - model.sample_axis_]]
    return part


def analyze_large(
    placed: Placed, settings: dict[str, Any], site: Site, spelling: Options, **known: Any
) -> Analysis:
    rng, whole = known.pop("rng"), placed.described
    choices = {"Reading": whole.attrs["reading"]} if "reading" in whole.attrs else {}
    if settings["metadata"] is not None:
        whole, choices["Metadata"] = join(whole, settings["metadata"], spelling)
    choose.check_colour(whole, settings["color"], choices)
    labels, positions = strip(whole)[1], _positions(whole.shape)
    if whole.ndim < 2 or min(whole.shape) < 2:
        raise InputError(
            "One series, or an array with an axis of length 1, is analysed in memory. Raise "
            "--memory, or drop that axis."
        )
    whole = whole.assign_coords({name: labels.index(d) for d, name in enumerate(whole.dims)})
    frame = whole.isel(dict(zip(whole.dims, positions)))
    raw = frame.copy(data=sample_of(placed.values, positions))
    unlabelled = [name for name, index in zip(labels.names, labels.indexes) if index is None]
    order, choices["Ordered axis"] = _ordered(
        whole.drop_vars(unlabelled), raw.drop_vars(unlabelled), settings["order"], spelling
    )
    axis = None if order is None else order.axis
    samples = axis if axis is not None and whole.ndim == 2 else 0
    asked = [settings[name] for name in ("log", "clr", "center", "scale")]
    steps = choose.choose_steps(labels, samples, *asked)
    chunks, steps = prepare_chunks(placed.values, labels, steps, samples)
    choices["Preparation"] = choose.describe_steps(steps, labels, choose.asked(settings["clr"]))
    data = numeric(Placed(chunks, labels), keep_storage=True, by_chunks=True)[0]
    sample = frame.copy(data=sample_of(chunks, positions)) if steps else raw

    kind, telling = modelling.model_name(settings["model"]), sample.values.copy()
    telling.flat[0] = getattr(
        data, "raw", data
    ).lowest()  # one negative value anywhere rules out NMF
    loss, choices["Loss"] = modelling.choose_loss(telling, settings["loss"], kind)
    if loss != "frobenius" and settings["loss"] == "auto" and sample.size < whole.size:
        loss = "frobenius"
        choices["Loss"] = (
            "The squared error. These are counts, but --loss kl would read them some 100 times."
        )
    estimator, choices["Model"] = modelling.choose_model(
        telling, kind, loss, order=axis, sample_axis=samples
    )
    choices["Size"] = _describe(placed, site, sample)
    with Progress("Analysing"):
        listed = order and Order(order.axis, order.name, pd.RangeIndex(sample.shape[order.axis]))
        bare = sample.drop_vars(list(sample.coords))
        pilot, curves, choices["Rank"] = choose_and_fit(
            estimator, bare, listed, settings["rank"], rng
        )
        starts = count_starts(estimator) if data is zero_filled(data) and loss == "frobenius" else 1
        given = site.sent(Placed(data, labels))
        model = refit(estimator, given, rng, n_components=pilot.model.n_components_, n_init=starts)
        found = order and tested((model.weights_, model.factors_), Placed(chunks, labels), order)
    part = _restricted(model, positions, strip(sample)[1])
    fit = Fit(model, part_stability(part, pilot.model, pilot.stability), found)
    choices["Stability"] = "Stability is each component's match in fits to the sample alone."
    if gaps := prod(data.shape) - data.n_observed:
        choices["Gaps"] = (
            f"{counted(gaps, 'missing cell')} ({percent(gaps / prod(data.shape))}) took no part in "
            "the fit. No filled copy is written; the model's reconstruct gives any slice."
        )
    if steps:
        model.preparation_ = steps
    colours = (
        attributes(whole)[settings["color"]] if settings["color"] else most_telling(whole, model)
    )
    if colours is not None:
        choices["Colour"] = choose.describe_colour(colours, settings["color"])
    known |= {"data": raw, "prepared": sample, "components": fit.components(), "choices": choices}
    known |= {"residuals": sample - np.asarray(part.reconstruct()), "oscillations": found}
    known |= dict.fromkeys(["completed", "places", "intervals"]) | {"rank_table": curves}
    near = order and replace(order, positions=order.positions[positions[order.axis]])
    shown = Result(**known, order=near, model=part, colours=None)
    missing = gaps / prod(data.shape)
    return Analysis(**known, order=order, model=model, colours=colours, sample=shown, gaps=missing)


def _describe(placed: Placed, site: Site, sample: xr.DataArray) -> str:
    size, chunks = prod(placed.shape), placed.values
    where = f"read in {counted(len(chunks.spans), 'chunk')}"
    if site.device or hasattr(chunks, "placed"):
        where = f"fitted on {site.device}" if site.device else f"{where} by Dask's workers"
    part = " x ".join(f"{length:,}" for length in sample.shape)
    words = (
        f" The rank, stability and residuals rest on a sample of {part}; give --rank to see "
        "fainter components."
    )
    return f"{size:,} cells, {where}." + words * (sample.size < size)
