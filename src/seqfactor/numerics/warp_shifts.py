"""Every whole shift of a template whose ends repeat, against each trial, by one correlation.

From one shift to the next a trial's loss changes by its correlation with the template's
differences. Those are 0 beyond the ends, so zero padding is exact; and they are small, so single
precision will do. Trials are laid out as in `warps`.
"""

import numpy as np
from numba import njit
from scipy import fft

from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.warps import FAST

_CACHED = 30_000  # cells to transform at once


def spectra_of(values: Array, size: int) -> Array:
    """Trials x units x frequencies, in single precision."""
    count, length, width = values.shape
    spectra = np.empty((count, width, size // 2 + 1), np.complex64)
    batch = 1 + _CACHED // (length * width)

    def work(start: int, stop: int) -> None:
        padded = np.zeros((min(batch, stop - start), size, width), np.float32)
        for k in range(start, stop, batch):
            used = min(batch, stop - k)
            padded[:used, :length] = values[k : k + used]
            spectra[k : k + used] = fft.rfft(padded[:used].transpose(0, 2, 1))

    in_parts(work, count, 8 * batch)
    return spectra


@njit(cache=True, nogil=True, fastmath=FAST)
def differences(template: Array, level: Array, size: int, kinds: int) -> Array:
    """A row of padded backward differences for each unit of twice the template. Then those of
    minus ``level``, in as many rows as there are ``kinds`` of gaps: one, or one for each unit.
    """
    length, width = template.shape
    found = np.zeros((width + kinds, size), np.float32)
    for t in range(1, length):
        total = 0.0
        for n in range(width):
            found[n, t] = 2 * (template[t, n] - template[t - 1, n])
            total += level[t - 1, n] - level[t, n]
        for n in range(kinds):
            found[width + n, t] = total if kinds == 1 else level[t - 1, n] - level[t, n]
    return found


@njit(cache=True, nogil=True, fastmath=FAST)
def _cross(spectra: Array, masks: Array, other: Array) -> Array:
    """Complex numbers are pairs here. The products with each part are summed apart, as vectors."""
    count, width, size = spectra.shape
    real, imaginary = np.empty_like(other), np.empty_like(other)
    for n in range(len(other)):
        for j in range(0, size, 2):
            real[n, j] = real[n, j + 1] = other[n, j]
            imaginary[n, j] = imaginary[n, j + 1] = other[n, j + 1]
    out = np.empty((count, size // 2), np.complex64)
    first, second = np.empty(size, np.float32), np.empty(size, np.float32)
    for k in range(count):
        first.fill(0)
        second.fill(0)
        for n in range(width):
            for j in range(size):
                first[j] += spectra[k, n, j] * real[n, j]
                second[j] += spectra[k, n, j] * imaginary[n, j]
        own = k if len(masks) > 1 else 0
        for n in range(len(other) - width):
            for j in range(size):
                first[j] += masks[own, n, j] * real[width + n, j]
                second[j] += masks[own, n, j] * imaginary[width + n, j]
        for f in range(size // 2):
            out[k, f] = complex(first[2 * f] + second[2 * f + 1], first[2 * f + 1] - second[2 * f])
    return out


def summed_correlations(spectra: Array, masks: Array, other: Array, size: int) -> Array:
    """Each trial's correlation with ``other``, summed over the units and laid out for `peaks`.

    All three are spectra. Any rows of ``other`` beyond the units meet those of ``masks``, which
    are each trial's own or the same for all.
    """
    crossed = _cross(spectra.view(np.float32), masks.view(np.float32), other.view(np.float32))
    return fft.irfft(crossed, size)


@njit(cache=True, nogil=True)
def integrate(changes: Array, reach: int) -> Array:
    """Gains at the shifts from ``-reach`` to ``reach``, beside no shift, from their changes."""
    gains = np.zeros((len(changes), 2 * reach + 1))
    for k in range(len(changes)):
        later = earlier = 0.0
        for s in range(reach):
            later, earlier = later - changes[k, s], earlier + changes[k, -s - 1]
            gains[k, reach + s + 1], gains[k, reach - s - 1] = later, earlier
    return gains


@njit(cache=True, nogil=True, fastmath=FAST)
def add_unshifted(gains: Array, values: Array, seen: Array, template: Array, level: Array) -> None:
    """Add to each trial's gains its ``2 X . M - seen . level``."""
    flat, levels, gappy, whole = template.ravel(), level.ravel(), seen.shape[1] > 1, 0.0
    for n in range(len(levels)):
        whole += levels[n]
    for k in range(len(values)):
        trial, mask, own, size = values[k].ravel(), seen[k * gappy].ravel(), 0.0, 0.0
        for n in range(len(flat)):
            own += trial[n] * flat[n]
        for n in range(len(flat) * gappy):
            size += mask[n] * levels[n]
        for s in range(gains.shape[1]):
            gains[k, s] += 2 * own - (size if gappy else whole)
