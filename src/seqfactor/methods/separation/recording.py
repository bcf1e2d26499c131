"""A recording as frames of spectra, and the excerpt that a model is fitted to."""

from dataclasses import dataclass
from math import log2

import numpy as np

from seqfactor.core.errors import require_memory
from seqfactor.core.ordering import sampling_rate
from seqfactor.core.sequences import Timeline
from seqfactor.numerics.products import Array
from seqfactor.numerics.stft import Frames
from seqfactor.numerics.strips import aligned_zeros, padded

USUAL_RATE = 16_000
_SHORTEST = 16  # samples in a window
_CELLS = 2**25  # in an excerpt, unless the user says otherwise


def rate_of(line: Timeline) -> float | None:
    """Samples per second, if the labels tell."""
    # An axis called only time, with so fine a step, can only be in seconds.
    rate, unit = sampling_rate(
        line.step, "s" if line.unit == "time" and line.step < 1e-3 else line.unit
    )
    return rate if unit == "Hz" else None


def window_for(rate: float | None, samples: int, channels: int = 2, taps: int = 0) -> int:
    """A window that is long beside a room's echoes, and leaves enough frames to fit each bin."""
    longest = (0.2 if taps else 0.28) * (rate or USUAL_RATE)
    longest = max(min(longest, 4 * samples / max(48, 8 * channels * (taps + 1))), _SHORTEST)
    power = 2 ** int(log2(longest))
    return power * 3 // 2 if 1.5 * power <= longest else power


def means_of(waves: list[Array]) -> Array:
    first = waves[0][0].astype(float)  # so that a constant channel comes out as exact zeros
    return first + sum((wave - first).sum(axis=0) for wave in waves) / sum(map(len, waves))


def offsets_of(waves: list[Array]) -> Array:
    """Each channel's mean, where that is large enough to be an offset, and else 0."""
    some = np.concatenate([wave[:: len(wave) // 30_011 | 1] for wave in waves], dtype=float)
    some /= np.abs(some).max(axis=0).clip(1e-300)
    large = np.abs(some.mean(axis=0)) > 0.25 * some.std(axis=0)
    return np.where(large, means_of(waves), 0.0) if large.any() else np.zeros(len(large))


@dataclass
class Recording:
    """A waveform and the ``frames`` that cut it; or spectra, with no ``frames``."""

    values: Array
    frames: Frames | None

    def __len__(self) -> int:
        return self.frames.count(len(self.values)) if self.frames else len(self.values)

    @property
    def bins(self) -> int:
        return self.frames.window // 2 + 1 if self.frames else self.values.shape[1]

    def spectra(self, start: int, stop: int) -> Array:
        return (
            self.frames.forward(self.values, start, stop)
            if self.frames
            else self.values[start:stop]
        )


def write_planes(spectra: Array, planes: Array) -> None:
    """From (frames, bins, channels) into the first frames of the kernels' rows."""
    for top in range(0, len(spectra), 64):
        part = spectra[top : top + 64].transpose(1, 2, 0)
        frames = slice(top, top + part.shape[2])
        planes[:, ::2, frames], planes[:, 1::2, frames] = part.real, part.imag


def _stretches(lengths: list[int], most: int, reach: int) -> list[tuple[int, int, int]]:
    """Up to about ``most`` frames, evenly spread, as (recording, start, stop)."""
    if sum(lengths) <= most:
        whole = [(k, range(0, length, 256), length) for k, length in enumerate(lengths)]
        return [(k, start, min(start + 256, end)) for k, starts, end in whole for start in starts]
    size, found = 1 + 4 * reach, []
    for k, length in enumerate(lengths):
        count = max(most * length // (sum(lengths) * (size + reach)), 1)
        starts = np.linspace(0, max(length - size, 0), count).astype(int).tolist()
        found += [(k, start, min(start + size, length)) for start in starts]
    return found


def excerpt_of(recordings: list[Recording], most: int | str, reach: int) -> tuple[Array, Array]:
    """Planes of the frames to fit, and the mask of those that count.

    Each stretch comes after the ``reach`` frames before it, which do not count. So no lag crosses
    from one stretch or recording to the next.
    """
    bins, channels = recordings[0].bins, recordings[0].values.shape[-1]
    if isinstance(most, str):
        most = max(_CELLS // (bins * channels), 32 * channels * (reach + 1))
    placed, end, last = [], 0, (0, 0)
    for k, start, stop in _stretches(list(map(len, recordings)), most, reach):
        before = 0 if (k, start) == last else reach
        placed.append((k, start, stop, end + before, min(before, start)))
        end, last = end + before + stop - start, (k, stop)
    size = 32.0 * bins * channels * end
    require_memory(size, f"A fit to {end:,} frames", "Lower max_frames, or use fewer channels.")
    planes, mask = aligned_zeros(bins, 2 * channels, padded(end)), aligned_zeros(padded(end))
    for k, start, stop, place, before in placed:
        write_planes(recordings[k].spectra(start - before, stop), planes[:, :, place - before :])
        mask[place : place + stop - start] = 1.0
    return planes, mask
