"""Stacks of short shapes (shapes x rows x channels), in noise of unit variance."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from seqfactor.numerics.products import Array


def energy(shapes: Array) -> Array:
    return np.sum(shapes**2, axis=(1, 2))


def units(shapes: Array) -> Array:
    return shapes / np.sqrt(energy(shapes)).clip(1e-100)[:, None, None]


def shifted_products(shapes: Array) -> Array:
    """``[a, b, d]`` is the product of shape ``a`` with shape ``b`` placed ``d`` rows later."""
    spectra = fft.rfft(shapes, 2 * shapes.shape[1], axis=1)
    products = fft.irfft(np.einsum("afc,bfc->abf", spectra, spectra.conj()))
    return products[..., : shapes.shape[1]].copy()


def denoised(shapes: Array, variance: float) -> Array:
    """Wiener-filtered shapes. Noise left in a centre would draw matches to where it recurs."""
    terms = fft.dct(shapes, axis=-2, norm="ortho")
    power = uniform_filter1d(terms**2, 9, axis=-2) / variance
    return fft.idct(terms * (1 - (2 / power.clip(2.001)) ** 2), axis=-2, norm="ortho")


def main_variation(residuals: Array, rng: np.random.Generator) -> Array:
    """Roughly the first principal component of a cluster's residuals, at its usual size."""
    flat = residuals.reshape(len(residuals), -1)
    direction = rng.standard_normal(flat.shape[1])
    for _ in range(8):
        direction = flat @ direction @ flat
        direction /= np.linalg.norm(direction) or 1.0
    return (direction * np.mean(np.abs(flat @ direction))).reshape(residuals.shape[1:])


def soft_sum(around: Array, shape: Array, sizes: Array, weights: Array) -> Array:
    """A weighted sum of the matches, each spread over nearby shifts by their likelihood.

    At its best shift alone, a smooth motif would line up its noise into a ripple.
    """
    margin = (around.shape[1] - len(shape)) // 2
    shifts = np.arange(-(reach := min(margin // 3, 12)), reach + 1)
    padded, flat = np.pad(shape, ((margin, margin), (0, 0))), around.reshape(len(around), -1)
    rows = np.arange(len(padded)) - shifts[:, None]
    moved = padded.take(rows, axis=0, mode="wrap").reshape(len(shifts), -1)
    chances = softmax(moved @ flat.T * sizes, axis=0)
    sums = ((chances * weights) @ flat).reshape(len(shifts), *padded.shape)
    rows = (rows + 2 * shifts[:, None]).clip(0, len(padded) - 1)
    return np.take_along_axis(sums, rows[..., None], axis=1).sum(axis=0)
