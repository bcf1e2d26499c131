"""The test for a steady rhythm: a sinusoid that stands above the pooled spectrum around it.

The allowances here were set by simulation. `benchmarks/rhythms.py` measures what they give.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import fdtrc

from seqfactor.diagnostics.oscillation import scatter as scatters
from seqfactor.diagnostics.oscillation.background import (
    Background,
    fit_background,
    local_freedom,
)
from seqfactor.diagnostics.oscillation.grid import fourier
from seqfactor.diagnostics.oscillation.sinusoids import fit_sinusoid
from seqfactor.diagnostics.oscillation.slabs import Slabs, lag_products, root_of
from seqfactor.diagnostics.oscillation.spectrum import DEPTH, LOWEST_WAVE, Peak, Spectrum
from seqfactor.numerics.products import Array, row_squares

_REACH = 150  # coefficients on either side that inform the background
_STEPS = (1.5, 0.6, 0.2)  # how far each refit may move the wave number
_MISFIT = 0.04  # the least error of the log background, however many variables there are


@dataclass(frozen=True)
class _Line:
    """A fitted sinusoid, and the spectrum that is left around it."""

    wave: float
    log_power: float
    footprint: Array  # the share of its power in each coefficient
    waves: Array
    power: Array
    left: Array  # the share of each coefficient that no fit has used
    background: Background
    scatter: scatters.Scatter


def _largest(rows: Array, lengths: Array) -> float:
    return float(np.sqrt(np.max(lengths[:, 0] ** -2 @ rows**2)))


def _evened(rows: Array, lengths: Array, largest: float = 0.0) -> Array:
    white = rows / lengths
    sizes = np.sqrt(np.einsum("kv,kv->v", white, white))
    white /= np.maximum(sizes, 1e-6 * (largest or sizes.max()))
    return white


def _evened_gram(rows: Array, lengths: Array, largest: float) -> Array:
    return (white := _evened(rows, lengths, largest)) @ white.T


def _balance(window: Slabs, squares: Array, level: Array) -> Array:
    """Scale every variable alike, then shrink the directions that many frequencies share.

    The candidate's own coefficients are treated like all the others, so none is favoured.
    """
    lengths = np.sqrt(np.maximum(level, squares / 3))[:, None]
    if (rows := window.at_hand()) is None:
        gram = window.pooled(_evened_gram, lengths, window.pooled(_largest, lengths, join=max))
    elif rows.shape[1] > len(rows):
        gram = _evened_gram(rows, lengths, 0.0)
    else:
        white = _evened(rows, lengths)
        values, vectors = np.linalg.eigh(white.T @ white)
        ridge = 2 * row_squares(white).mean()
        return lengths * (white @ (vectors / np.sqrt(values.clip(0) + ridge)))
    values, vectors = np.linalg.eigh(gram)
    ridge = 2 * gram.diagonal().mean()
    return lengths * vectors * np.sqrt(values.clip(0) / (values.clip(0) + ridge))


def _plain(window: Slabs) -> Array:
    """The rows, or shorter ones with the same inner products, which is all that a fit sees."""
    return root_of(window.gram()) if (rows := window.at_hand()) is None else rows


def _fit_line(spectrum: Spectrum, near: float, balanced: bool) -> _Line:
    """Alternate between the sinusoid and the background of what it leaves."""
    top, centre = spectrum.highest_wave, round(near)
    first, last = max(1, centre - _REACH), min(int(top) + 1, centre + _REACH, 8 * centre + 8)
    span, waves = slice(first, last + 1), np.arange(first, last + 1.0)
    window, level, count = spectrum.rows.run(span), spectrum.level[span], spectrum.count
    depth = max(DEPTH, spectrum.floor / spectrum.level[centre])
    if balanced:
        floor = depth * spectrum.level[centre]
        rows, count = (
            _balance(window, spectrum.squares[span], level + floor),
            min(count, len(waves)),
        )
        shrunk = (row_squares(rows) + 1e-100) / (spectrum.power[span] + floor)
        level = (level + floor) * median_filter(shrunk, 9, mode="nearest")
    else:
        rows = _plain(window)
    floor = depth * level[centre - first]

    wave, level, inflation = near, level + floor, 1.0
    nearby = spectrum.nearby(near, sum(_STEPS), span)
    for reach in _STEPS:
        trials = np.linspace(max(wave - reach, LOWEST_WAVE), min(wave + reach, top), 7)
        wave, basis = fit_sinusoid(nearby, rows, level, trials)
        root = np.sqrt(level)[:, None]
        white = rows / root - basis @ (basis.T @ (rows / root))
        left = (spectrum.spare[span] - row_squares(basis)).clip(0.02)
        power = row_squares(white * root) / left + floor
        freedom = local_freedom(lag_products(white), count)
        background = fit_background(waves, power, np.maximum(freedom / inflation, 1) * left, wave)
        level, ranking = background.level, np.argsort(np.abs(waves - wave))

        white *= root / np.sqrt(np.maximum(level, power / 4))[:, None]
        scatter = scatters.from_correlation(white[ranking[:24]][left[ranking[:24]] > 0.5], count)
        assumed = scatter.second
        scatter = scatter.inflated(scatters.excess(power, level, left, freedom, ranking))
        if assumed < 1:
            coherent = scatters.from_coherence(white, waves, wave)
            if coherent.second > 1.5 * assumed:
                scatter = max(scatter, coherent.inflated(1.5), key=lambda s: s.second)
        inflation = scatter.second / assumed

    # The power is measured with an unbroken sinusoid, as the background is: one that paused in
    # the gaps would see only the noisy stretches.
    wavelet = fourier(np.array([wave]), waves)[0]
    probe = np.linalg.qr(np.column_stack([wavelet.real, wavelet.imag]) / root)[0]
    footprint = row_squares(probe) / 2
    strength = np.sum((probe.T @ (rows / root)) ** 2) / 2 + 1e-300
    log_power = float(np.log(strength) + 2 * np.log(root[:, 0]) @ footprint)
    return _Line(wave, log_power, footprint, waves, power, left, background, scatter)


def _allowance(spectrum: Spectrum, centre: int, uncertainty: Array) -> Array:
    """What to add to the log background for shapes that a smooth curve underestimates."""
    level = spectrum.level
    # Ahead of a cliff, such as a filter leaves, a curve through scant data cuts the corner.
    drop = level[centre * 2 // 3] / level[min(3 * centre, int(spectrum.highest_wave))]
    knee = np.interp(np.log10(drop), [1.3, 2.1], [0.4, 1.5]) * uncertainty
    # A faint peak on a falling spectrum may be a side lobe, which is twice its surroundings.
    share = spectrum.power[centre - 2 : centre + 3].sum() / spectrum.total
    falling = level[centre // 3] > 3 * level[centre]
    return knee + falling * np.interp(share, [0.05, 0.09], [np.log(2), 0.0])


def line_near(spectrum: Spectrum, near: float, balanced: bool) -> Peak:
    """Test the best sinusoid within a wave number or so of ``near``.

    Power is pooled over the variables as they are, or, if ``balanced``, after evening them out.
    """
    line = _fit_line(spectrum, near, balanced)
    wave, weights, second = line.wave, line.background.weights, line.scatter.second
    means, variances = line.background.log_level(line.footprint)
    heights = line.log_power - means - _allowance(spectrum, round(near), np.sqrt(variances))
    # Alpha is spread evenly over log frequency, since slow rhythms are the hard ones to find.
    cycles_searched = (wave / 2 + 2) * np.log((spectrum.highest_wave + 4) / (LOWEST_WAVE + 4))

    def chances(factor: float) -> tuple[float, float]:
        """Against ``factor`` times the background: at this frequency, and at any."""
        here, crossings = line.scatter.tail(
            heights - np.log(factor), np.sqrt(variances + _MISFIT**2)
        )
        return float(weights @ here), float(weights @ (here + cycles_searched * crossings))

    # Under the null, power never rises with frequency. A peak must rise above what lies just
    # below it, unless it is so tall that no misjudged knee could be the cause.
    below = np.flatnonzero(line.waves < wave)[::-1][: max(3, int(min(wave / 2, 12 * second)))]
    worth = line.left[below].sum()
    rise = np.exp(line.log_power) * worth / (line.left[below] @ line.power[below])
    no_rise = float(fdtrc(2 / second, worth / second, rise))
    local, chance = chances(1.0)
    chance = max(chance, min(0.2 * no_rise, chances(2.5)[1]))

    # In a short record of few variables, taking out the best sinusoid also lowers the background.
    chance *= 1 + min(3, (34 / len(spectrum.grid.times)) ** 2) * min(1, 2 * second)

    # The Cramer-Rao bound for a sinusoid's frequency, widened for the background's error.
    ratio = float(np.exp(line.log_power - weights @ means))
    signal = max(2 * (ratio - 1) / second, 1.0)
    margin = 4.5 * np.sqrt(3 / np.pi**2 / signal * (1 + 2 / second / signal))
    return Peak(
        wave, max(wave - margin, wave / 2), wave + margin, chance, max(local, no_rise), ratio
    )
