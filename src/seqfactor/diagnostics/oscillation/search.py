"""Find the rhythms of the data as a whole, without reference to any component."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from seqfactor.diagnostics.oscillation.bands import best_band
from seqfactor.diagnostics.oscillation.grid import Grid
from seqfactor.diagnostics.oscillation.lines import line_near
from seqfactor.diagnostics.oscillation.slabs import Slabs
from seqfactor.diagnostics.oscillation.spectrum import LOWEST_WAVE, Peak, Spectrum
from seqfactor.numerics.products import Array

_BAND_SHARE = 0.15  # of alpha; steady rhythms get the rest
_MOST_LINES = 24


@dataclass(frozen=True)
class Search:
    """Every candidate that was tested, and the pooled spectrum with its background."""

    peaks: list[Peak]
    power: Array
    level: Array


def _summits(spectrum: Spectrum, count: int) -> list[float]:
    """The wave numbers that stand out most from the background."""
    ratio = np.convolve(spectrum.power / spectrum.level, [0.3, 0.4, 0.3], "same")
    salience = (np.cbrt(ratio) - 1) * np.sqrt(np.minimum(spectrum.freedom, 20))
    salience[: int(LOWEST_WAVE)] = salience[int(spectrum.highest_wave) + 1 :] = -np.inf
    summits = np.flatnonzero((salience == maximum_filter1d(salience, 5)) & np.isfinite(salience))
    ranking = np.argsort(0.1 * np.log(summits + 4) - salience[summits])
    return summits[ranking[:count]].astype(float).tolist()


def search(grid: Grid, rows: Slabs, count: int, hints: list[float], alpha: float) -> Search:
    """Test the peaks of the spectrum, and the wave numbers in ``hints``, for ``count`` variables.

    Each chance allows for a search of every frequency in every view, so it is valid however the
    candidate was picked. The strongest rhythm is subtracted and the search goes on, until
    nothing more is significant.
    """
    spectrum = Spectrum(grid, rows, count)
    views = [False, True] if count > 1 else [False]
    top, found = spectrum.highest_wave, list[Peak]()
    hints = [hint for hint in hints if LOWEST_WAVE - 0.4 <= hint <= top]

    def tested(near: float) -> Peak:
        peak = min((line_near(spectrum, near, view) for view in views), key=lambda p: p.chance)
        return replace(peak, chance=min(1.0, peak.chance * len(views) / (1 - _BAND_SHARE)))

    while True:
        candidates: list[float] = []
        for near in _summits(spectrum, 3) + hints:
            if all(abs(near - other) > 1.2 for other in candidates + [p.wave for p in found]):
                candidates.append(near)
        peaks = [tested(near) for near in candidates]
        # Of two significant peaks the stronger goes first: the weaker may be its leakage.
        significant = [peak for peak in peaks if peak.chance <= alpha]
        if not significant or len(found) == _MOST_LINES:
            break
        found.append(max(significant, key=lambda p: p.ratio * spectrum.level[round(p.wave)]))
        spectrum.subtract(found[-1].wave)
        if spectrum.power.sum() < 1e-5 * spectrum.total:
            peaks = []
            break

    band = best_band(spectrum) if len(found) < _MOST_LINES else None
    if band is not None and not any(band.low < line.wave < band.high for line in found):
        peaks.append(replace(band, chance=min(1.0, band.chance / _BAND_SHARE)))
    return Search(found + peaks, spectrum.whole_power, spectrum.level)
