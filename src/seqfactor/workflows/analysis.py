"""`analyze`: from data to components that have been checked."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.labels import described, strip
from seqfactor.core.parameters import POSITIVE_INT, Seed, generator
from seqfactor.core.preparation import prepare
from seqfactor.core.progress import Progress
from seqfactor.core.rows import are_rows
from seqfactor.core.storage import Placed
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.diagnostics.bootstrap import RESAMPLES, factor_intervals
from seqfactor.diagnostics.stability import count_starts, refit
from seqfactor.io.options import Options
from seqfactor.io.reading import read
from seqfactor.numerics.gaps import bridge_gaps, empty_slices
from seqfactor.numerics.products import Array, unfold
from seqfactor.report.result import Order
from seqfactor.workflows import choices as choose
from seqfactor.workflows import large, modelling
from seqfactor.workflows.fitting import choose_and_fit, fit_in_space
from seqfactor.workflows.gradients import infer_order
from seqfactor.workflows.metadata import attributes, join, most_telling
from seqfactor.workflows.output import Analysis, check_output
from seqfactor.workflows.places import locate
from seqfactor.workflows.placing import Site
from seqfactor.workflows.series import analyze_series
from seqfactor.workflows.spectrogram import analyze_spectrogram


def analyze(
    X: Any,
    order: int | str | None = "auto",
    rank: int | None = None,
    *,
    model: str = "auto",
    interactions: Any = None,
    spectrogram: bool = False,
    window: int | None = None,
    loss: str = "auto",
    smooth: bool | float | str | None = None,
    coordinates: Any = None,
    bootstrap: int | None = None,
    log: bool = False,
    clr: bool | int | str | None = None,
    center: bool | int | str | None = None,
    scale: bool | int | str | None = None,
    metadata: Any = None,
    color: str | None = None,
    memory: float | str | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    random_state: Seed = 0,
    out: str | PathLike[str] | None = None,
    force: bool = False,
    **reading: Any,
) -> Any:
    """Choose a model and a rank, fit it, fill the gaps, and test every component.

    Parameters
    ----------
    X : path, series, table or tensor
        A path is given to `read`, with any further keywords.
    order : "auto", "infer", axis, metadata column or None, default="auto"
        The ordered axis. "auto" takes an axis of dates or times, else the numeric axis whose
        neighbours are most alike, else none. "infer" orders the samples by `horseshoe`.
    rank : int, optional
        The number of components. By default `select_rank` chooses it.
    model : {"auto", "ssa", "pca", "nmf", "cp", "shifted", "spatialpca", "spatialnmf", "manybody"}
        "auto" is SSA for one series, PCA or NMF for a table and CP for a tensor, non-negative when
        the data are. "shifted" lets each component come at its own time in each channel or trial.
        "manybody" finds interactions between axes in place of components, and also takes rows.
    interactions : optional
        For "manybody", as `ManyBody` takes them. By default, those that the data support.
    spectrogram : bool, default=False
        For audio or a table of channels: fit non-negative CP to the magnitudes of their `STFT`.
        Of the other choices, only ``order``, ``rank`` and ``scale`` then apply.
    window : int, optional
        The samples in a frame of the spectrogram. By default it is chosen from the length.
    loss : {"auto", "frobenius", "kl", "is"}, default="auto"
        "auto" is "kl" for counts, which are whole numbers with zeros, and else the squared error.
    smooth : True or float, optional
        Smooth the factors along the ordered axis and in space. True chooses the strength.
    coordinates : names, table or path, optional
        Where the samples lie, for maps and smoothing. By default, metadata called x and y.
    bootstrap : int, optional
        The resamples behind the factors' 90% intervals; 0 for none. By default 30, or none for
        over two million cells.
    log : bool, default=False
        Take logarithms, after adding a pseudocount if there are zeros.
    clr, center, scale : axis or True, optional
        Take centred log-ratios across an axis, subtract the mean across an axis, and scale each
        slice along an axis to unit standard deviation. For a table, True means the usual axis.
    metadata : path or DataFrame, optional
        A table with a row for each label of one axis.
    color : str, optional
        The metadata column to colour by. By default, the one that best separates a component.
    memory : number of bytes or text such as "4GB", default 1 GB
        A larger array on disk is read a chunk at a time, as a Dask array always is. The rank is
        then chosen on a sample, and the model is fitted and tested on all.
    scheduler, device : str, optional
        The address of a Dask scheduler, or a PyTorch device such as "cuda", for that fit.
    random_state : int, Generator or None, default=0
    out : path, optional
        A folder to write the results to. Results already there are replaced only with ``force``.

    Returns
    -------
    Analysis
        With the fitted ``model``, a table of ``components``, the ``findings`` and ``choices`` in
        words, the ``completed`` data if there were gaps, and the ``summary``. For "manybody", a
        table of ``interactions`` takes the place of the components.

    Examples
    --------
    >>> import seqfactor as sf
    >>> result = sf.analyze(sf.datasets.load_co2())
    >>> result.components.name.tolist()[:2], result.components.verdict.tolist()[:2]
    (['trend', 'cycle 365 days'], ['aperiodic', 'oscillation'])
    """
    settings: dict[str, Any] = {
        "order": order,
        "rank": rank,
        "model": model,
        "log": log,
        "clr": clr,
    }
    settings |= {"center": center, "scale": scale, "metadata": metadata, "color": color}
    settings |= {"loss": loss, "smooth": smooth, "coordinates": coordinates, "bootstrap": bootstrap}
    settings |= {"interactions": interactions, "spectrogram": spectrogram, "window": window}
    command = _python_call(
        X,
        settings
        | {"random_state": random_state, "memory": memory, "scheduler": scheduler, "device": device}
        | reading,
    )
    if out is not None:
        check_output(out, force, [X, metadata, coordinates, reading.get("mask")], model)
    if rank is not None:
        POSITIVE_INT.check("rank", rank)
    if bootstrap:
        RESAMPLES.check("bootstrap", bootstrap)
    kind = modelling.model_name(model)
    if reading and not isinstance(X, str | PathLike):
        raise InputError(f"{listing(reading)} is not an option of analyze, unless it reads a file.")
    rng = generator(random_state)
    title = Path(X).name if isinstance(X, str | PathLike) else None
    if kind == "manybody":
        return _written(_interactions(X, settings, reading, rng, title, command), out, force)
    if interactions is not None:
        raise InputError("--interactions is an option of --model manybody.")
    if spectrogram:
        usable = ("spectrogram", "window", "order", "rank", "scale")
        _refuse_others(settings, usable, {"model": "cp", "loss": "frobenius"}, "--spectrogram")
    elif window is not None:
        raise InputError("--window is an option of --spectrogram.")
    spelling = Options(**{key: reading[key] for key in ("dates", "encoding") if key in reading})
    site = Site(memory, scheduler, device)
    if large.takes(settings):
        with site.connected():
            if isinstance(X := site.place(X, reading), Placed):
                named = {"title": title or str(X.described.name or "Data"), "command": command}
                found = large.analyze_large(X, settings, site, spelling, rng=rng, **named)
                return _written(found, out, force)
    elif site != Site():
        raise InputError(
            "--memory, --scheduler and --device go with pca, nmf and cp, and not with smoothing, "
            "places, intervals, spectrograms or --order infer."
        )
    data = _labelled(read(X, **reading) if isinstance(X, str | PathLike) else X)
    title = title or str(data.name or "Data")
    if spectrogram:
        return _written(analyze_spectrogram(data, settings, rng, title, command), out, force)
    choices = {"Reading": data.attrs["reading"]} if "reading" in data.attrs else {}
    if metadata is not None:
        data, choices["Metadata"] = join(data, metadata, spelling)
    data, places = locate(data, coordinates, spelling)
    if kind in modelling.SPATIAL and (places is None or data.ndim > 2 or smooth):
        raise InputError(
            f"--model {model} takes a table with --coordinates, and smooths by itself."
        )
    choose.check_colour(data, color, choices)
    gradient = None
    if order == "infer" and order not in (*data.dims, *attributes(data)):
        asked = choose.choose_steps(strip(data)[1], 0, log, clr, center, scale)
        data, ordered, gradient, choices["Ordered axis"] = infer_order(data, asked, rng)
    else:
        data, ordered, choices["Ordered axis"] = choose.choose_order(data, order, spelling)

    as_listed = False
    if kind == "shifted":
        if ordered is None or smooth or min(data.shape) == 1:
            raise InputError(
                "--model shifted takes several series along an ordered axis, unsmoothed. "
                "Name the axis with --order, and leave out --smooth."
            )
        # Where other labels than the axis's own set the order, shifts count its positions.
        if as_listed := not ordered.positions.equals(strip(data)[1].index(ordered.axis)):
            data, ordered = data.transpose(data.dims[ordered.axis], ...), replace(ordered, axis=0)

    raw, labels = strip(data)
    axis = None if ordered is None else ordered.axis
    samples = axis if axis is not None and raw.ndim == 2 else 0
    if places is not None:
        spatial = labels.axis(places.index.name)
        places = (
            places
            if places.index.equals(labels.index(spatial))
            else places.loc[labels.index(spatial)]
        )
        samples = (
            spatial if raw.ndim == 2 and (axis is None or kind in modelling.SPATIAL) else samples
        )
        choices["Places"] = f"Each {places.index.name} is mapped by {listing(places.columns)}."
    steps = choose.choose_steps(labels, samples, log, clr, center, scale)
    values, steps, restore = prepare(raw, labels, steps, samples)
    choices["Preparation"] = choose.describe_steps(steps, labels, choose.asked(clr))
    _refuse_constant(values, samples)
    prepared = labels.attach(values)
    loss, why = modelling.choose_loss(values, loss, kind)
    known: dict[str, Any] = {"title": title, "command": command, "data": data}
    known |= {"prepared": prepared, "order": ordered, "choices": choices, "gradient": gradient}
    alone = values.shape[1:] == (1,) and ordered is not None and not smooth and places is None
    if kind == "ssa" and not alone:
        raise InputError(
            "--model ssa takes one ordered series, unsmoothed. Else use `seqfactor fit SSA`."
        )
    if (
        alone
        and kind in ("auto", "ssa")
        and (result := analyze_series(known, rank, steps, restore, kind == "ssa"))
    ):
        return _written(result, out, force)
    estimator, choices["Model"] = modelling.choose_model(
        values, kind, loss, order=axis, sample_axis=samples
    )
    choices["Loss"], intervals = why, None
    if as_listed:
        estimator.set_params(order=None)

    with Progress("Analysing"):
        if smooth:
            plan = modelling.smoothing(smooth, labels, ordered, places)
            size = rank or min(3, values.size // max(values.shape))
            pilot = refit(estimator, prepared, rng, penalties=plan, n_components=size, max_iter=20)
            estimator.set_params(penalties=pilot.penalties_)
            choices["Smoothing"] = modelling.describe_smoothing(
                pilot.penalties_, labels, pilot.cv_table_ is not None
            )
        fit, curves, choices["Rank"] = choose_and_fit(estimator, prepared, ordered, rank, rng)
        if kind in modelling.SPATIAL:
            fit = fit_in_space(fit.model, prepared, ordered, places, rng)
        elif kind == "shifted":
            shifted = labels.names[fit.model.sample_axis_]
            choices["Shifts"] = f"For each {shifted}, up to {fit.model.max_shift_:g} steps."
        elif resamples := (
            30 * (values.size <= 2e6 and min(values.shape) > 1) if bootstrap is None else bootstrap
        ):
            intervals = factor_intervals(fit.model, prepared, 0.9, resamples, rng)
            choices["Intervals"] = (
                f"Bands and whiskers are 90% intervals, from {resamples} resamples."
            )
    choices["Stability"] = (
        f"The best of {count_starts(fit.model)} starts was kept. Stability is a component's match "
        "in the others."
        if fit.model.identifiable
        else "PCA has one answer. Stability is each component's match in fits to half of the table."
    )
    if kind in modelling.SPATIAL:
        choices["Stability"] = "Stability is each component's match in fits to half of the places."
        choices["Rank"] += " The plain model, without the places, made this choice." * (
            rank is None
        )
    fitted = np.asarray(fit.model.reconstruct())
    completed = None
    if np.isnan(raw).any():
        filled, choices["Gaps"] = _complete(
            raw, restore(fitted), ordered, fit.model._bridged_axes()
        )
        completed = data.copy(data=filled)
    if steps:
        fit.model.preparation_ = steps
    colours = attributes(data)[color] if color else most_telling(data, fit.model)
    if colours is not None:
        choices["Colour"] = choose.describe_colour(colours, color)

    result = Analysis(
        **known,
        residuals=labels.attach(values - fitted),
        completed=completed,
        model=fit.model,
        components=fit.components(),
        oscillations=fit.oscillations,
        rank_table=curves,
        colours=colours,
        places=places,
        intervals=intervals,
    )
    return _written(result, out, force)


def _written(result: Any, out: str | PathLike[str] | None, force: bool) -> Any:
    if out is not None:
        result.write(out, force)
    return result


def _refuse_others(
    settings: dict[str, Any], usable: tuple[str, ...], implied: dict[str, str], mode: str
) -> None:
    for name, value in settings.items():
        unset = value in ("auto", implied[name]) if name in implied else not choose.asked(value)
        if name not in usable and not unset:
            raise InputError(f"--{name} does not apply to {mode}. Leave it out.")


def _interactions(
    X: Any,
    settings: dict[str, Any],
    reading: Any,
    rng: np.random.Generator,
    title: str | None,
    command: str,
) -> Any:
    from seqfactor.io.categorical import read_categorical
    from seqfactor.workflows.interactions import analyze_interactions

    _refuse_others(settings, ("model", "interactions", "order"), {"loss": "kl"}, "--model manybody")
    data = read_categorical(X, "auto", **reading) if title else X
    if are_rows(data, "auto"):
        data = data if isinstance(data, pd.Series | pd.DataFrame) else pd.DataFrame(data)
    else:
        data = _labelled(data)
    title = title or str(data.name if isinstance(data, xr.DataArray) and data.name else "Data")
    given = "auto" if settings["interactions"] is None else settings["interactions"]
    return analyze_interactions(data, given, settings["order"], rng, title, command)


def _python_call(X: Any, settings: dict[str, Any]) -> str:
    def shown(value: Any, name: str) -> str:
        value = str(value) if isinstance(value, PathLike) else value
        return repr(value) if isinstance(value, str | int | float | list | tuple | None) else name

    defaults = {
        "order": "auto",
        "model": "auto",
        "loss": "auto",
        "log": False,
        "spectrogram": False,
    }
    given = [
        f"{k}={shown(v, k)}" for k, v in settings.items() if shown(v, k) != repr(defaults.get(k))
    ]
    return f"seqfactor.analyze({', '.join([shown(X, 'X'), *given])})"


def _labelled(X: Any) -> xr.DataArray:
    """Any input as an array with named axes: at least two, and no needless ones."""
    values, labels = numeric(X)
    check_finite(values, labels)
    data = described(X, labels, values)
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


def _complete(
    raw: Array, fitted: Array, order: Order | None, bridged: list[int]
) -> tuple[Array, str]:
    """The data with the model's values in their gaps, except where it has nothing to go on."""
    gaps = np.isnan(raw)
    filled = np.where(gaps, fitted, raw)
    note = f"{counted(gaps.sum(), 'missing cell')} ({gaps.mean():.1%}) took no part in the fit."
    note += " completed.csv has the model's values for them."
    for axis in sorted(range(raw.ndim), key=lambda axis: order is None or axis != order.axis):
        empty = empty_slices(gaps, axis)
        if not empty.any() or axis in bridged:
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
