"""The spectrum under examination, and a peak found in it."""

from dataclasses import dataclass

import numpy as np

from seqfactor.diagnostics.oscillation.background import local_freedom, overall_level
from seqfactor.diagnostics.oscillation.grid import Grid
from seqfactor.numerics.products import Array, row_squares

LOWEST_WAVE = 3.0  # a cycle and a half
# Under this share of the power at a candidate, a spectrum is only leakage from the record's ends.
# It is raised to that floor, so that it cannot dominate a fit weighted by inverse power.
DEPTH = 0.02


@dataclass(frozen=True)
class Peak:
    """A candidate rhythm, with an interval for its wave number and its ratio to the background.

    ``chance`` allows for the search over all frequencies; ``local_chance`` does not.
    """

    wave: float
    low: float
    high: float
    chance: float
    local_chance: float
    ratio: float
    steady: bool = True


class Spectrum:
    """Cosine coefficients (wave numbers x variables), less the rhythms found so far.

    ``spare`` is the share of each coefficient that those fits have not used up, and ``level``
    the background of the power pooled over variables.
    """

    def __init__(self, grid: Grid, rows: Array) -> None:
        self.grid, self.rows, self.spare = grid, rows.copy(), np.ones(len(rows))
        self.total = float(np.vdot(rows, rows))
        # An alternation between rows is no rhythm, and would leak into the fastest ones.
        zigzag = grid.transform((-1.0) ** np.arange(len(grid.times))[:, None])
        self.rows -= zigzag @ (zigzag.T @ rows) / np.sum(zigzag**2) * grid.even
        self.floor = 1e-14 * self.total / len(rows)  # rounding error
        # Short of one cycle per two rows, where a rhythm is only an alternation.
        self.highest_wave = len(grid.times) - max(2.5, 0.03 * len(grid.times))
        self._refresh()

    def _refresh(self) -> None:
        self.power, self.freedom = row_squares(self.rows) + self.floor, local_freedom(self.rows)
        level = overall_level((self.power / self.spare)[1:], self.freedom[1:])
        self.level = np.concatenate([level[:1], level])

    def subtract(self, wave: float) -> None:
        """Take a rhythm out, so that it hides no other and its leakage is not found as another."""
        whole, level = slice(1, None), self.level[1:] + DEPTH * self.level[round(wave)]
        rows, root = self.rows[whole], np.sqrt(level)[:, None]
        for reach in (0.25, 0.05, 0.003):
            trials = wave + reach * np.arange(-2.0, 3.0)
            wave, basis = fit_sinusoid(self.grid, rows, whole, level, trials)
        rows -= root * basis @ (basis.T @ (rows / root))
        self.spare[whole] = (self.spare[whole] - row_squares(basis)).clip(0.02)
        self._refresh()


def fit_sinusoid(
    grid: Grid, rows: Array, span: slice, level: Array, waves: Array
) -> tuple[float, Array]:
    """Generalised least squares at the best of the evenly spaced ``waves``, refined between them.

    ``rows`` are the coefficients in ``span``, and ``level`` their background. Returns the wave
    number, and an orthonormal basis for its sinusoids among the whitened coefficients.
    """
    root = np.sqrt(level)[:, None]
    bases = np.linalg.qr(grid.sinusoids(waves)[:, span] / root)[0]
    energy = np.sum((bases.swapaxes(1, 2) @ (rows / root)) ** 2, axis=(1, 2))
    best = int(np.argmax(energy))
    if not 0 < best < len(waves) - 1:
        return waves[best], bases[best]
    left, middle, right = energy[best - 1 : best + 2]
    wave = waves[best] + (waves[1] - waves[0]) * (right - left) / (4 * middle - 2 * (left + right))
    return wave, np.linalg.qr(grid.sinusoids(np.array([wave]))[0, span] / root)[0]
