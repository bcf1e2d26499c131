"""The separator that suits a recording, with the reason."""

from typing import Any

import numpy as np
import xarray as xr

from seqfactor.core.catalogue import catalogue, find_estimator
from seqfactor.core.errors import InputError, counted, listing
from seqfactor.io.audio import grain_of, is_audio
from seqfactor.numerics.eigen import whitening

_TAPS = 4
_LEAST = 2.5e-8  # an eigenvalue's share, for two channels that have all but 1e-7 in common


def is_separator(model: Any) -> bool:
    return model.__module__.startswith("seqfactor.methods.separation.")


def choose_separator(
    data: xr.DataArray, method: str | None, sources: int | None, dereverberate: bool
) -> tuple[Any, str]:
    name, why, sources = (method, "as asked", sources) if method else _usual(data, sources)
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


def _distinct(data: xr.DataArray) -> int:
    """The channels that are neither silent nor copies, as in mono that was saved as stereo."""
    some = np.nan_to_num(data.values[:: len(data) // 200_003 | 1]).astype(float)
    if not is_audio(data) or len(some) < 10 * data.shape[1]:  # the separator will say what is amiss
        return data.shape[1]
    some -= some[0]
    return whitening(np.atleast_2d(np.cov(some.T)), grain_of(data), _LEAST).shape[1]


def _usual(data: xr.DataArray, sources: int | None) -> tuple[str, str, int | None]:
    """The method, the reason, and the number of sources."""
    if not (channels := _distinct(data)):
        raise InputError("Every channel is silent or constant, so there is nothing to separate.")
    held = counted(channels, "channel")
    if channels < data.shape[1]:
        held += f" (of {data.shape[1]}; the rest are silent or copies)"
    if channels == 1:
        if sources is None:
            raise InputError(
                f"Separation compares channels, and there is only {held}. To split it into N "
                "spectral components instead, give --sources N."
            )
        return "NMFSeparator", f"because there is only {held}", sources
    if not is_audio(data):
        return "SOBI", "because the channels of a table usually mix without delays", sources
    if sources in (None, channels):  # the separator may yet find a channel that is only hiss
        return "ILRMA", f"because this is audio with a source for each of {held}", sources
    return "FastMNMF", f"because this is audio with {counted(sources, 'source')} in {held}", sources
