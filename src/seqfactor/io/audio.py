"""Audio files, through soundfile."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from seqfactor.core.errors import InputError, listing, require_memory, warn
from seqfactor.core.ordering import sample_times
from seqfactor.io.handles import extra
from seqfactor.io.options import Options
from seqfactor.numerics.products import Array

AUDIO = (".wav", ".flac", ".aif", ".aiff", ".ogg", ".mp3")
WRITTEN = AUDIO[:2]
_CEILING = 0.99  # of full scale


def read_audio(path: Path, options: Options) -> xr.DataArray:
    """Samples x channels, with full scale at 1: as float32, unless that would round them."""
    if options.axes or options.value:
        raise InputError("Audio has the axes time_s and channel. Drop --axes and --value.")
    with extra("soundfile", "audio").SoundFile(path) as file:
        dtype = np.dtype("float64" if file.subtype in ("PCM_32", "DOUBLE") else "float32")
        size = file.frames * (file.channels * dtype.itemsize + 8)
        require_memory(size, "The recording", "Cut it into parts.")
        values = file.read(dtype=dtype.name, always_2d=True)
        attrs = {"sample_rate": file.samplerate, "sample_format": file.subtype}
        options.notes.append(f"{file.samplerate:,} Hz; {file.subtype_info.lower()}")
        # libsndfile reads what there is of a WAV file, and only logs that it expected more.
        cut = re.search(r"(data|SSND) : \d+ \(should be", file.extra_info)
    if not len(values):
        raise InputError("The recording has no samples.")
    if cut:
        warn(
            f"{path.name} is shorter than its header says: only {len(values):,} samples are there."
        )
    channels = [f"channel_{k + 1}" for k in range(values.shape[1])]
    if not set(options.ignore) < set(channels):
        raise InputError(f"--ignore takes some of {listing(channels)}, and not all.")
    coords = {"time_s": sample_times(len(values), attrs["sample_rate"]), "channel": channels}
    # The constructor would copy the times.
    array = xr.DataArray(values, dims=list(coords), attrs=attrs).assign_coords(coords)
    return array.drop_sel(channel=list(options.ignore)) if options.ignore else array


def is_audio(data: xr.DataArray) -> bool:
    return "sample_format" in data.attrs


def grain_of(audio: xr.DataArray) -> float:
    """The step to which the file rounded its samples, or 0 if there is no one step."""
    bits = re.fullmatch(r"PCM_[SU]?(\d+)", audio.attrs["sample_format"])
    return 2.0 ** (1 - int(bits[1])) if bits else 0.0


def safe_gain(waves: Array) -> float:
    """1, or the factor that keeps these samples from clipping."""
    peak = max(float(waves.max()), -float(waves.min()))
    return 1.0 if peak <= 1 else _CEILING / peak


def write_audio(waves: xr.DataArray, gain: float, path: Path) -> None:
    """Write samples x channels that have the attributes of a recording that was read.

    They get 24 bits, so that rounding adds nothing to the noise of a 16-bit recording; or floating
    point in a WAV file, if the recording had more.
    """
    wide = waves.attrs["sample_format"] in ("PCM_32", "FLOAT", "DOUBLE")
    subtype = "FLOAT" if wide and path.suffix.lower() == ".wav" else "PCM_24"
    soundfile, rate = extra("soundfile", "audio"), waves.attrs["sample_rate"]
    try:
        with soundfile.SoundFile(path, "w", rate, waves.shape[1], subtype) as file:
            for start in range(0, len(waves), 2**20):
                file.write(waves.values[start : start + 2**20] * gain)
    except soundfile.SoundFileError as error:
        raise InputError(f"{path.name} cannot be written ({error}).") from error
