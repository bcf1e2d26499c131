"""The short-time Fourier transform and its exact inverse, whole or a run of frames at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts

_PER_THREAD = 2**18  # the fewest tapered samples that repay a thread


def hann(window: int) -> Array:
    """The periodic Hann taper."""
    return np.sin(np.pi * np.arange(window) / window) ** 2


@dataclass(frozen=True, eq=False)
class Frames:
    """Tapered windows, ``step`` apart. Waveforms are (samples, channels), and spectra (frames,
    bins, channels).

    Frame k starts at sample ``k * step - lead``, and the last is the last to touch the waveform.
    So the first and last samples lie under as many frames as any other.
    """

    taper: Array
    step: int
    centred: bool = False  # whether each frame loses its mean, which the inverse cannot restore

    @property
    def window(self) -> int:
        return len(self.taper)

    @property
    def lead(self) -> int:
        """The zeros before the waveform: whole steps, as many as leave the first frame on it."""
        return (self.window - 1) // self.step * self.step

    @cached_property
    def cover(self) -> Array:
        """The sum of the squared tapers over each sample of a step."""
        padded = np.r_[self.taper, np.zeros(-self.window % self.step)]
        return np.square(padded).reshape(-1, self.step).sum(axis=0)

    def count(self, samples: int) -> int:
        return (self.lead + samples - 1) // self.step + 1

    def _blocks(self, wave: Array, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Runs of tapered frames that stay in cache, as (channels, frames, window).

        Each comes with the number of its first frame, and is overwritten by the next.
        """
        height = max(1, min(stop - start, 2**16 // (self.window * wave.shape[1])))
        piece = np.empty((wave.shape[1], (height - 1) * self.step + self.window))
        windows = sliding_window_view(piece, self.window, axis=1)[:, :: self.step]
        tapered = np.empty(windows.shape)
        for top in range(start, stop, height):
            first = top * self.step - self.lead
            inside = wave[max(first, 0) : max(first + piece.shape[1], 0)]
            if len(inside) < piece.shape[1]:
                piece[:] = 0.0
            piece[:, max(-first, 0) :][:, : len(inside)] = inside.T
            np.multiply(windows, self.taper, out=tapered)
            if self.centred:  # the plain mean would leak every tone into the lowest bins
                tapered -= tapered.sum(axis=2, keepdims=True) * (self.taper / self.taper.sum())
            yield top, tapered[:, : stop - top]

    def forward(
        self, wave: Array, start: int = 0, stop: int | None = None, dtype: Any = complex
    ) -> Array:
        """The spectra of frames ``start`` to ``stop``. Those off either end are zero."""
        stop = self.count(len(wave)) if stop is None else stop
        spectra = np.empty((wave.shape[1], stop - start, self.window // 2 + 1), dtype)

        def fill(low: int, high: int) -> None:
            for top, block in self._blocks(wave, start + low, start + high):
                np.fft.rfft(block, out=spectra[:, top - start :][:, : block.shape[1]])

        in_parts(fill, stop - start, 1 + _PER_THREAD // (self.window * len(spectra)))
        return spectra.transpose(1, 2, 0)

    def sizes(self, wave: Array, frames: range, average: int, squared: bool, dtype: Any) -> Array:
        """The mean power of ``average`` frames at a time, or its root. Gaps take no part."""
        count, channels = -(-len(frames) // average), wave.shape[1]
        found = np.empty((channels, count, self.window // 2 + 1), dtype)

        def single(low: int, high: int) -> None:
            for top, block in self._blocks(wave, frames.start + low, frames.start + high):
                sizes = np.abs(fft.rfft(block))
                target = found[:, top - frames.start :][:, : block.shape[1]]
                target[:] = np.square(sizes, out=sizes) if squared else sizes

        def averaged(low: int, high: int) -> None:
            for k in range(low, high):
                run, total, seen = frames[k * average : (k + 1) * average], 0.0, 0
                for _, block in self._blocks(wave, run.start, run.stop):
                    power = np.abs(fft.rfft(block)) ** 2
                    power[gaps := np.isnan(power[:, :, 0])] = 0.0
                    total, seen = total + power.sum(axis=1), seen + np.sum(~gaps, 1, keepdims=True)
                found[:, k] = (total / np.where(seen, seen, np.nan)) ** (1.0 if squared else 0.5)

        least = 1 + _PER_THREAD // (self.window * channels * average)
        in_parts(single if average == 1 else averaged, count, least)
        return found.transpose(1, 2, 0)

    def add_back(self, spectra: Array, wave: Array, start: int = 0) -> None:
        """Add to ``wave`` what the frames from ``start`` on contribute to the inverse."""
        step, pieces = self.step, self.lead // self.step + 1
        dual = self.taper / np.tile(self.cover, pieces)[: self.window]
        height = pieces + 2**16 // (self.window * wave.shape[1])
        for top in range(0, len(spectra), height):
            windows = fft.irfft(spectra[top : top + height].transpose(2, 0, 1), self.window) * dual
            count = windows.shape[1]
            sums = np.zeros((len(windows), count + pieces - 1, step))
            for k in range(pieces):
                part = windows[:, :, k * step : (k + 1) * step]
                sums[:, k : k + count, : part.shape[2]] += part
            first = (start + top) * step - self.lead
            added = sums.reshape(len(windows), -1)[:, max(-first, 0) :]
            target = wave[max(first, 0) :][: added.shape[1]]
            target += added[:, : len(target)].T

    def inverse(self, spectra: Array, samples: int) -> Array:
        """The waveform whose spectra are nearest to these."""
        wave = np.zeros((samples, spectra.shape[2]))
        step, reach = self.step, self.lead // self.step

        def fill(low: int, high: int) -> None:
            self.add_back(spectra[low : high + reach], wave[low * step : high * step])

        in_parts(fill, -(-samples // step), 1 + _PER_THREAD // (self.window * wave.shape[1]))
        return wave
