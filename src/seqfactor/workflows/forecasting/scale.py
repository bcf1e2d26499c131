"""The units in which series are forecast."""

from typing import Any

import numpy as np

from seqfactor.numerics.gaps import mean_over
from seqfactor.numerics.products import Array


class Scale:
    """Each series in standard units; after a logarithm, if its changes grow with its level.

    That is judged by the likelihood of the changes over ``period`` steps.
    """

    def __init__(self, tables: list[Array], period: int) -> None:
        rows = np.vstack(tables)
        self.lowest, highest = np.fmin.reduce(rows, axis=0), np.fmax.reduce(rows, axis=0)
        self.varies = highest > self.lowest
        self.units = np.where((sizes := np.fmax(highest, -self.lowest)) > 0, sizes, 1.0)
        able, misfits = (self.lowest > 1e-9 * self.units) & self.varies, []
        for self.logged in (able & False, able):
            changes = np.vstack([x[period:] - x[:-period] for x in map(self._raw, tables)])
            sizes = np.abs(changes - mean_over(changes, 0))
            # One jump should not decide.
            largest = np.sort(np.nan_to_num(sizes), axis=0)[int(0.95 * (len(sizes) - 1))]
            misfits.append(np.log(mean_over(np.minimum(sizes, largest), 0)[0] + 1e-14))
        gains = misfits[0] - misfits[1] - mean_over(self._raw(rows), 0)[0]
        able &= (np.sum(~np.isnan(changes), axis=0) * gains > 2) & (gains > 0.01)
        self.logged = able & (misfits[0] > -25)
        # Zeros that recur, with nothing below them, are a floor.
        self.floor = np.where((self.lowest == 0) & ((rows == 0).sum(axis=0) > 1), 0.0, -np.inf)
        rows = self._raw(rows)
        self.mean = mean_over(rows, 0)[0]
        self.spread = np.sqrt(mean_over((rows - self.mean) ** 2, 0)[0]) * self.varies

    def _raw(self, table: Array) -> Array:
        table = table / self.units
        return np.log(table, out=table, where=self.logged)

    def forward(self, table: Array) -> Array:
        return (self._raw(table) - self.mean) / np.where(self.spread > 0, self.spread, np.inf)

    def back(self, rows: Array, variance: Any = 0.0) -> Array:
        """With a variance, a logarithmic series gets its mean in place of its median."""
        rows = rows * self.spread + self.mean
        lift = np.minimum(variance * self.spread**2 / 2, 0.5)
        rows = np.where(self.logged, np.exp(np.minimum(rows + lift, 50)), rows)
        return np.maximum(rows * self.units, self.floor)
