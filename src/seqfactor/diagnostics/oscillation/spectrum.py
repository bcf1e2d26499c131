"""The spectrum under examination, and a peak found in it."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from seqfactor.diagnostics.oscillation.background import local_freedom, overall_level
from seqfactor.diagnostics.oscillation.grid import Grid
from seqfactor.diagnostics.oscillation.sinusoids import Nearby, refit_sinusoid
from seqfactor.diagnostics.oscillation.slabs import Slabs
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
    the background of the power pooled over variables, of which ``count`` vary.
    """

    def __init__(self, grid: Grid, rows: Slabs, count: int) -> None:
        self.grid, self.rows, self.count, self.spare = grid, rows, count, np.ones(grid.size)
        products = rows.lag_products()
        self.total = float(products[0].sum())
        self.floor = 1e-14 * self.total / grid.size  # rounding error
        self.whole_power = products[0] + self.floor
        # The same candidates come up in each view, and again after each subtraction.
        self.nearby = lru_cache(16)(partial(Nearby, grid))
        if grid.even:
            # An alternation between rows is no rhythm, and would leak into the fastest ones.
            zigzag = grid.transform((-1.0) ** np.arange(grid.size))[None]
            self.rows = rows.less(zigzag, zigzag / np.sum(zigzag**2))
            products = self.rows.lag_products()
        # Short of one cycle per two rows, where a rhythm is only an alternation.
        self.highest_wave = len(grid.times) - max(2.5, 0.03 * len(grid.times))
        self._refresh(products)

    def _refresh(self, products: Array) -> None:
        self.squares, self.freedom = products[0].copy(), local_freedom(products, self.count)
        self.power = self.squares + self.floor
        level = overall_level((self.power / self.spare)[1:], self.freedom[1:])
        self.level = np.concatenate([level[:1], level])

    def subtract(self, wave: float) -> None:
        """Take a rhythm out, so that it hides no other and its leakage is not found as another."""
        root = np.sqrt(self.level + DEPTH * self.level[round(wave)])
        basis = refit_sinusoid(self.grid, self.rows, root, wave)
        self.rows = self.rows.less(basis.T * root, basis.T / root)
        self.spare = (self.spare - row_squares(basis)).clip(0.02)
        self._refresh(self.rows.lag_products())
