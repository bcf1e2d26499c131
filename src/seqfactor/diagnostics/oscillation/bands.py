"""The test for a rhythm whose period drifts: a band of power above both of its flanks."""

import numpy as np
from scipy.fft import fft
from scipy.special import fdtrc

from seqfactor.diagnostics.oscillation.slabs import Slabs
from seqfactor.diagnostics.oscillation.spectrum import Peak, Spectrum
from seqfactor.numerics.chunks import runs
from seqfactor.numerics.products import Array

_LOWEST_WAVE = 12
# One swing up and down makes a hump in the spectrum too, but never this far above its flanks.
_HUMP = 1.8


def _envelope(rows: Array) -> Array:
    """The power of a band at each time. The transform is sixteen times the size of its part."""
    envelope = np.zeros(4 * len(rows))
    for part in runs(rows.shape[1], max(rows.shape[1] // 16, 1)):
        envelope += np.sum(np.abs(fft(rows[:, part], len(envelope), axis=0)) ** 2, axis=1)
    return envelope


def _occupancy(rows: Slabs, freedom: float) -> float:
    """The share of the record over which a band's power is spread; 1 for steady noise."""
    envelope = rows.pooled(_envelope)
    return min(1.0, envelope.mean() ** 2 / np.mean(envelope**2) * (1 + 1.5 / freedom))


def best_band(spectrum: Spectrum) -> Peak | None:
    """The most significant band, if the record is long enough to have one."""
    top = int(spectrum.highest_wave)
    if top < 2 * _LOWEST_WAVE:
        return None
    power, spare, freedom = spectrum.power, spectrum.spare, spectrum.freedom
    centres = np.geomspace(_LOWEST_WAVE, top / 1.3, int(np.log(top / _LOWEST_WAVE) / 0.04))

    def pooled(low: float, high: float) -> tuple[float, float]:
        """The mean power between two wave numbers, and its degrees of freedom."""
        span = slice(round(low), min(round(high), top) + 1)
        worth = spare[span].sum()
        return power[span].sum() / worth, worth / np.mean(1 / freedom[span])

    def chance(centre: float, occupancy: float = 1.0) -> tuple[float, float]:
        inside, own = pooled(centre / 1.12, centre * 1.12)
        below, other = pooled(centre / 2.1, centre / 1.25)
        above = pooled(centre * 1.25, centre * 1.8)[0]
        ratio = inside / max(below, above)
        return fdtrc(own * occupancy, other * occupancy, ratio / _HUMP), ratio

    best = None
    for centre in centres:
        waves = np.arange(round(centre / 2), min(round(centre * 1.5), top) + 1)
        # A rhythm comes back twice; an echo, or a pair of bumps, only once.
        recurrence = power[waves] @ np.cos(4 * np.pi * waves / centre) / power[waves].sum()
        if recurrence > 0.15 and (best is None or chance(centre) < chance(best)):
            best = centre
    if best is None:
        return None
    around = spectrum.rows.run(slice(round(best / 1.6), round(best * 1.6)))
    occupancy = _occupancy(
        around, 1 / np.mean(1 / freedom[round(best / 1.12) : round(best * 1.12)])
    )
    local, ratio = chance(best, occupancy)
    if occupancy * best / 2 < 3:  # a burst of fewer than three cycles
        return None
    waves = np.arange(round(best / 1.2), min(round(best * 1.2), top) + 1)
    wave = float(np.average(waves, weights=power[waves] ** 2))
    return Peak(wave, wave / 1.12, wave * 1.12, local * len(centres) / 5, local, ratio, False)
