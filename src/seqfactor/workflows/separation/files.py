"""`seqfactor separate`, and `apply` with a separator: from a recording to files of its sources."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.parameters import POSITIVE_INT
from seqfactor.io.audio import AUDIO, WRITTEN, is_audio, safe_gain, write_audio
from seqfactor.io.models import save
from seqfactor.io.reading import read
from seqfactor.io.writing import (
    as_table,
    check_free,
    check_inputs_kept,
    check_outputs,
    staged,
    write_table,
    write_to,
)
from seqfactor.methods.separation.unmixing import Instantaneous, Unmixing
from seqfactor.workflows.choices import time_first
from seqfactor.workflows.separation.choice import choose_separator

_MODEL, _PICTURE, _TABLE = "model.sqf", "separation.png", "sources.csv"
_PART = 2**18  # samples
_SOURCE = re.compile(r"source_\d+\.(wav|flac)|sources\.csv")


@dataclass(frozen=True)
class Request:
    """``settings`` gives the chosen model's parameters, and the further inputs of its fit."""

    sources: int | None
    method: str | None
    dereverberate: bool
    settings: Callable[[Any], tuple[dict[str, Any], dict[str, Any]]]
    order: str
    seed: int
    reading: dict[str, Any]


def separate_file(
    source: Path, others: Iterable[Any], out: Path, force: bool, request: Request
) -> str:
    """Write the sources, the model and a picture. ``others`` may name further input files."""
    from seqfactor.report.recordings import plot_separation  # Matplotlib is slow to import

    taken = _claim(out, force, [source, *others], _MODEL, _PICTURE)
    if request.sources is not None:
        POSITIVE_INT.check("sources", request.sources)
    data, order, _ = time_first(read(source, **request.reading), request.order)
    if data.ndim > 2:
        raise InputError(f"separate takes samples x channels, and the data have {data.ndim} axes.")
    if len(empty := data.get_index(data.dims[1])[np.isnan(data.values).all(axis=0)]):
        raise InputError(f"Nothing is observed in {listing(empty)}. Leave it out with --ignore.")
    model, why = choose_separator(data, request.method, request.sources, request.dereverberate)
    given, inputs = request.settings(model)
    usual = {"random_state": request.seed, "order": 0 if is_audio(data) else order}
    model.set_params(**{k: v for k, v in usual.items() if k in model.get_params()} | given)
    print(f"Method: {why}", file=sys.stderr)
    sources = _sources(model.fit(data, **inputs), data)
    figure = plot_separation(data, sources, f"{source.name}, separated by {type(model).__name__}")
    more = {_MODEL: partial(save, model), _PICTURE: partial(figure.savefig, dpi=110)}
    words = _write_folder(sources, source, out, taken, more)
    return f"{words}\nPicture: {out / _PICTURE}\nModel: {out / _MODEL}"


def apply_separator(
    model: Any, source: Path, out: Path | None, force: bool, reading: dict[str, Any]
) -> str:
    """Write a new recording's sources: those of audio to a folder, unless ``out`` names a file."""
    suffix = out.suffix.lower() if out else ".csv"
    if suffix in AUDIO and (suffix not in WRITTEN or source.suffix.lower() not in AUDIO):
        raise InputError(f"--out {out} cannot be written: audio goes from audio to WAV or FLAC.")
    folder = out is not None and (
        out.is_dir() or (source.suffix.lower() in AUDIO and suffix not in (".csv", *WRITTEN))
    )
    if out is not None and folder:
        taken = _claim(out, force, [source, reading.get("mask")])
    else:
        check_outputs(source, {"--out": out}, force)
    sources = _sources(model, _suited(read(source, **reading), model))
    if out is not None and folder:
        return _write_folder(sources, source, out, taken, {})
    if out is not None and suffix in WRITTEN:
        with staged(out.parent, [out.name]) as scratch:
            write_audio(sources, _gain(sources), scratch / out.name)
    else:
        write_to(out, sources)
    return f"{counted(sources.shape[1], 'source')}: {out}"


def _suited(data: xr.DataArray, model: Any) -> xr.DataArray:
    """A new recording with its samples first. Audio must be like that which the model knows."""
    line = model.timelines_[0]
    names = line.labels.names
    data = time_first(data, names[line.axis] if set(names) == set(data.dims) else "auto")[0]
    if is_audio(data) and line.unit == "time_s":
        known = f"{counted(model.n_features_in_, 'channel')} at {1 / line.step:,.0f} Hz"
        given = f"{counted(data.shape[1], 'channel')} at {data.attrs['sample_rate']:,} Hz"
        if given != known:
            raise InputError(f"The model takes {known}, and this is {given}. Separate it afresh.")
    return data


def _claim(out: Path, force: bool, inputs: Iterable[Any], *names: str) -> list[str]:
    """The files in ``out`` that a run replaces or removes, if it may: any earlier sources too."""
    earlier = [path.name for path in out.glob("source*") if _SOURCE.fullmatch(path.name)]
    check_free(out, taken := [*sorted(earlier), *names], force)
    check_inputs_kept(out, taken, inputs)
    return taken


def _sources(model: Any, data: xr.DataArray) -> xr.DataArray:
    """Samples x sources. Those of audio are as loud as in the recording, not of unit variance."""
    if not is_audio(data) or not isinstance(model, Unmixing):
        values = np.asarray(model.transform(data))
    else:
        first = np.argmax(np.ptp(data.values, axis=0) > 0)
        if isinstance(model, Instantaneous):  # it has no memory, so a part at a time will do
            parts = (data[start : start + _PART] for start in range(0, len(data), _PART))
            values = np.concatenate([model.images(part)[:, :, first].copy() for part in parts])
        else:
            values = model.images(data)[:, :, first]
    time, names = data.dims[0], [f"source_{k + 1}" for k in range(values.shape[1])]
    coords = {time: data.get_index(time), "sources" if time == "source" else "source": names}
    return xr.DataArray(values, dims=list(coords), attrs=data.attrs).assign_coords(coords)


def _gain(sources: xr.DataArray) -> float:
    if (gain := safe_gain(sources.values)) < 1:
        print(
            f"Gain: Every source was multiplied by {gain:.4g} ({20 * np.log10(gain):.1f} dB), so "
            "that none is clipped.",
            file=sys.stderr,
        )
    return gain


def _write_folder(
    sources: xr.DataArray, source: Path, out: Path, taken: list[str], more: dict[str, Any]
) -> str:
    """Write the sources and ``more``, each a function of its path, in place of what is taken."""
    files: dict[str, Any] = {_TABLE: lambda path: write_table(as_table(sources), path)}
    if is_audio(sources):
        suffix, gain = ".flac" if source.suffix.lower() == ".flac" else ".wav", _gain(sources)
        files = {
            f"source_{k + 1}{suffix}": partial(write_audio, sources[:, k : k + 1], gain)
            for k in range(sources.shape[1])
        }
    with staged(out, sorted({*taken, *files})) as folder:
        for name, write in (files | more).items():
            write(folder / name)
    first, *rest = files
    return f"{counted(sources.shape[1], 'source')}: {out / first}" + "".join(
        f" to {name}" for name in rest[-1:]
    )
