"""The separator that suits a recording, with the reason."""

from typing import Any

import xarray as xr

from seqfactor.core.catalogue import catalogue, find_estimator
from seqfactor.core.errors import InputError, counted, listing
from seqfactor.io.audio import is_audio

_TAPS = 4


def is_separator(model: Any) -> bool:
    return model.__module__.startswith("seqfactor.methods.separation.")


def choose_separator(
    data: xr.DataArray, method: str | None, sources: int | None, dereverberate: bool
) -> tuple[Any, str]:
    name, why = (method, "as asked") if method else _usual(data, sources)
    if not is_separator(kind := find_estimator(name)):
        names = [
            entry.name for entry in catalogue() if entry.is_estimator and is_separator(entry.target)
        ]
        raise InputError(f"{kind.__name__} is not a separator. Give one of {listing(names, 20)}.")
    model, name = kind(), kind.__name__
    own = model.get_params()
    if sources is not None:
        model.set_params(**{"n_sources" if "n_sources" in own else "n_components": sources})
    if dereverberate:
        if "ar_taps" not in own:
            raise InputError(
                f"{name} cannot remove reverberation. That takes two channels or more, and "
                "--method ILRMA or FastMNMF."
            )
        model.set_params(ar_taps=_TAPS)
    words = f"{name}, {why}."
    if name == "NMFSeparator":
        words += " Its parts are spectral components, and not surely speakers or instruments."
    return model, words


def _usual(data: xr.DataArray, sources: int | None) -> tuple[str, str]:
    channels = data.shape[1]
    if channels == 1:
        if sources is None:
            raise InputError(
                "Separation compares channels, and there is only one. To split it into N spectral "
                "components instead, give --sources N."
            )
        return "NMFSeparator", "because there is only one channel"
    if not is_audio(data):
        return "SOBI", "because the channels of a table usually mix without delays"
    if sources in (None, channels):
        return "ILRMA", f"because this is audio with as many sources as channels ({channels})"
    return (
        "FastMNMF",
        f"because this is audio with {counted(sources, 'source')} in {channels} channels",
    )
