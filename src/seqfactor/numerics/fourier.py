"""Real Fourier transforms for convolution, where only products of spectra matter."""

from math import isqrt

import numpy as np
from scipy import fft

from seqfactor.numerics.products import Array

_LONG = 300_000  # samples that no longer fit in cache


class Fourier:
    """Transforms over the last axes, padded with zeros to at least ``sizes``.

    A long series is folded into a matrix and transformed along each side in turn (Bailey 1990).
    The short transforms stay in cache and share vector instructions.
    """

    def __init__(self, sizes: tuple[int, ...]) -> None:
        *leading, last = sizes
        self.sizes = (*map(fft.next_fast_len, leading), fft.next_fast_len(last, real=True))
        self.axes, self.turns = tuple(range(-len(sizes), 0)), None
        if not leading and last > _LONG:
            size = self.sizes[0]
            self.rows = next(k for k in range(isqrt(size) // 3, size) if size % k == 0)
            steps = np.outer(np.arange(self.rows // 2 + 1), np.arange(size // self.rows))
            self.turns = np.exp(steps * (-2j * np.pi / size))
            self.returns = self.turns.conj()

    def forward(self, array: Array) -> Array:
        if len(self.sizes) > 1:
            return fft.rfftn(array, self.sizes, self.axes)
        padded = np.empty((*array.shape[:-1], self.sizes[0]))
        padded[..., : array.shape[-1]], padded[..., array.shape[-1] :] = array, 0.0
        if self.turns is None:
            return fft.rfft(padded)
        folded = padded.reshape(*array.shape[:-1], self.rows, -1)
        half = fft.rfft(folded, axis=-2)
        half *= self.turns
        return fft.fft(half, overwrite_x=True).reshape(*array.shape[:-1], -1)

    def backward(self, spectrum: Array, corner: tuple[int, ...]) -> Array:
        """The first cells of the inverse, along each axis. The spectrum is overwritten."""
        if self.turns is not None:
            folded = spectrum.reshape(*spectrum.shape[:-1], *self.turns.shape)
            half = fft.ifft(folded, overwrite_x=True)
            half *= self.returns
            whole = fft.irfft(half, self.rows, axis=-2)
            return whole.reshape(*spectrum.shape[:-1], -1)[..., : corner[0]]
        for axis, length in zip(self.axes[:-1], corner):  # later axes need only the part kept
            spectrum = fft.ifft(spectrum, axis=axis, overwrite_x=True)
            spectrum = spectrum.swapaxes(0, axis)[:length].swapaxes(0, axis)
        return fft.irfft(spectrum, self.sizes[-1])[..., : corner[-1]]
