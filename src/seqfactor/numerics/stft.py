"""The short-time Fourier transform and its exact inverse, whole or a run of frames at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from seqfactor.numerics.products import Array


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

    def forward(self, wave: Array, start: int = 0, stop: int | None = None) -> Array:
        """The spectra of frames ``start`` to ``stop``. Those off either end are zero."""
        stop = self.count(len(wave)) if stop is None else stop
        first = start * self.step - self.lead
        piece = np.zeros((wave.shape[1], (stop - start - 1) * self.step + self.window))
        inside = wave[max(first, 0) : max(first + piece.shape[1], 0)]
        piece[:, max(-first, 0) :][:, : len(inside)] = inside.T
        windows = sliding_window_view(piece, self.window, axis=1)[:, :: self.step]
        spectra = np.empty((len(piece), stop - start, self.window // 2 + 1), complex)
        height = 1 + 2**16 // (self.window * len(piece))  # so that the tapered copy stays in cache
        for top in range(0, stop - start, height):
            part = slice(top, top + height)
            spectra[:, part] = fft.rfft(windows[:, part] * self.taper)
        return spectra.transpose(1, 2, 0)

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
        self.add_back(spectra, wave)
        return wave
