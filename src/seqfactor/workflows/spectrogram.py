"""`analyze` for a recording: non-negative CP of its time x frequency x channel tensor."""

from math import log2, prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, counted, percent
from seqfactor.core.labels import strip
from seqfactor.core.preparation import Step, prepare
from seqfactor.core.progress import Progress
from seqfactor.diagnostics.stability import STABLE, count_starts, refit, restart_stability
from seqfactor.methods.embedding.stft import STFT, WINDOW
from seqfactor.methods.lowrank.cp import CP
from seqfactor.numerics.gaps import empty_slices
from seqfactor.report.result import Order
from seqfactor.report.spectrogram import backgrounds, peak_frequencies
from seqfactor.workflows import choices as choose
from seqfactor.workflows.fitting import HIGHEST_RANK, Fit
from seqfactor.workflows.output import SpectrogramAnalysis

_CELLS = 1_000_000  # of the tensor, unless that leaves under `_FRAMES` frames
_FRAMES = 200
_WORTH = 0.01  # the least share of the sum of squares that a further component must explain


def analyze_spectrogram(
    data: xr.DataArray, settings: dict[str, Any], rng: np.random.Generator, title: str, command: str
) -> SpectrogramAnalysis:
    choices = {"Reading": data.attrs["reading"]} if "reading" in data.attrs else {}
    data, order, choices["Ordered axis"] = choose.time_first(data, settings["order"])
    data, steps, choices["Preparation"] = _prepared(data, settings["scale"])
    stft, choices["Spectrogram"] = _transform(data, settings["window"], order)
    tensor = stft.fit_transform(data)
    stft.preparation_ = steps
    gaps = np.isnan(tensor.values)
    if gaps.mean() > 0.5:
        raise InputError(
            f"{percent(gaps.mean())} of the frames touch a gap. Fill the gaps with `seqfactor "
            "impute`, or give a shorter --window."
        )
    if gaps.any():
        choices["Gaps"] = f"Frames that touch a gap were left out ({percent(gaps.mean())})."
    choices["Model"] = "Non-negative CP of the magnitudes, with the squared error."
    with Progress("Analysing"):
        fit, curves, choices["Rank"] = _choose_and_fit(tensor, settings["rank"], rng)
    model = fit.model
    model.stft_ = stft
    choices["Stability"] = (
        f"The best of {count_starts(model)} starts was kept. Stability is a component's match in "
        "the others."
    )
    return SpectrogramAnalysis(
        title=title,
        command=command,
        data=tensor,
        prepared=tensor,
        residuals=tensor - model.reconstruct().values,
        completed=None,
        order=Order(0, tensor.dims[0], tensor.indexes[tensor.dims[0]], empty_slices(gaps, 0)),
        model=model,
        components=fit.components().assign(frequency=peak_frequencies(model)),
        oscillations=None,
        rank_table=curves,
        colours=None,
        places=None,
        intervals=None,
        choices=choices,
    )


def _prepared(data: xr.DataArray, scale: Any) -> tuple[xr.DataArray, list[Step], str]:
    values, labels = strip(data)
    if not (np.fmax.reduce(values) > np.fmin.reduce(values)).any():
        raise InputError("Every channel is silent or constant, so there is no pattern to find.")
    steps = choose.choose_steps(labels, 0, False, None, None, scale)
    values, steps, _ = prepare(values, labels, steps, 0)
    return data.copy(deep=False, data=values), steps, choose.describe_steps(steps, labels, False)


def _transform(data: xr.DataArray, window: int | None, order: int | None) -> tuple[STFT, str]:
    why = "as asked"
    if window is None:
        window = int(np.clip(2 ** round(log2(2 * len(data) ** 0.5)), 16, 1024))
        why = "chosen from the length; a longer --window tells closer frequencies apart"
    WINDOW.check("window", window)
    if len(data) < 3 * window:
        raise InputError(
            f"A spectrogram with a window of {window:,} takes {3 * window:,} samples, and there "
            f"are {len(data):,}. Give a shorter --window, or leave out --spectrogram."
        )
    step = window // 2
    most = max(_FRAMES, _CELLS // ((step + 1) * prod(data.shape[1:])))
    average = -(-((len(data) - window) // step + 1) // most)
    words = f"Half-overlapping Hann windows of {window:,} samples, each less its mean: {why}."
    if average > 1:
        words += f" To bound the tensor, the power of {average:,} frames at a time is averaged."
    settings: Any = {"output": "magnitude", "average": average, "edge": "drop", "order": order}
    return STFT(window, step=step, detrend=True, **settings), words


def _fit(tensor: xr.DataArray, rank: int, rng: np.random.Generator) -> Fit:
    estimator = CP(rank, nonnegative=True, tol=1e-5)
    return Fit(*restart_stability(estimator, tensor, rng, max_iter=200), None)


def _choose_and_fit(
    tensor: xr.DataArray, rank: int | None, rng: np.random.Generator
) -> tuple[Fit, pd.DataFrame | None, str]:
    """Held-out cells would reward every further component: they share their noise with the frames
    that overlap them, the next frequencies and the other channels. So the rank goes by the gain.
    """
    # The share of noise that one component can fit, doubled because neighbouring cells are alike.
    chance = 2 * sum(length**0.5 for length in tensor.shape) ** 2 / tensor.size
    fits, curves, reason = [_fit(tensor, rank or 1, rng)], None, f"{rank}, as asked."
    chosen = fits[0]
    if rank is None:
        for higher in range(2, min(HIGHEST_RANK, *tensor.shape[:2]) + 1):
            if fits[-1].model.error_ ** 2 < _WORTH:
                break
            last = fits[-1].model
            fits.append(fit := _fit(tensor, higher, rng))
            if last.error_**2 - fit.model.error_**2 < max(_WORTH, chance * fit.model.error_**2):
                break
            noise = backgrounds(fit.model).sum() > backgrounds(last).sum()
            if fit.stability.min() >= STABLE and not noise:
                chosen = fit
        curves = pd.DataFrame(
            [{"error": fit.model.error_, "stability": fit.stability.min()} for fit in fits],
            pd.RangeIndex(1, len(fits) + 1, name="rank"),
        )
        reason = (
            f"{counted(chosen.model.n_components_, 'component')}: the most that are stable while "
            f"each explains a further {_WORTH:.0%} of the spectrogram, more than chance would, and "
            "the last is not background noise. Give --rank to see fainter ones."
        )
    if not chosen.model.converged_:
        model = refit(chosen.model, tensor, rng, init=chosen.model, max_iter=5000)
        chosen = Fit(model, chosen.stability, None)
    return chosen, curves, reason
