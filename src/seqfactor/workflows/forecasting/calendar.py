"""What dates say about a forecast: the hours that data never cover, and the likely seasons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from seqfactor.core.ordering import following
from seqfactor.core.sequences import Timeline
from seqfactor.numerics.products import Array

_YEAR = 365.2425


@dataclass(frozen=True)
class Calendar:
    """A sequence's grid, and which steps of each day or week are ``open``: those that have rows."""

    line: Timeline
    open: Array

    @classmethod
    def of(cls, line: Timeline) -> Self:
        if line.unit == "days" and line.places is not None:
            for cycle in (7 / line.step, 1 / line.step):
                if abs(cycle - round(cycle)) < 0.01 and 6 <= 3 * round(cycle) <= line.length:
                    seen = np.bincount(line.places % round(cycle), minlength=round(cycle)) > 0
                    # Scattered gaps would not all fall on the same steps.
                    if seen.mean() < 0.9 and len(line.places) > 0.6 * seen.mean() * line.length:
                        return cls(line, seen)
        return cls(line, np.ones(1, bool))

    @property
    def step(self) -> float:
        """The mean time from one open step to the next."""
        return float(self.line.step / self.open.mean())

    def rows(self, table: Array) -> Array:
        return table if self.open.all() else table[np.resize(self.open, len(table))]

    def future(self, horizon: int) -> pd.Index | None:
        """The labels of the next open steps."""
        steps = np.arange(int(horizon / self.open.mean()) + len(self.open))
        steps = steps[self.open[(steps + self.line.length) % len(self.open)]][:horizon]
        index = following(self.line.labels.indexes[self.line.axis], int(steps[-1]) + 1)
        return None if index is None else index[steps]

    def hints(self) -> list[float]:
        """The day, the week and the year in open steps, if the labels are dates."""
        if self.line.unit != "days":
            return []
        if self.step > 27:  # months differ in length
            return [float(round(_YEAR / self.step))] * (self.step < 200)
        found = [days / self.step for days in (1, 7, _YEAR)]
        if not self.open.all() and self.line.step < 1:  # a day that is open at all
            days = self.open.reshape(round(len(self.open) * self.line.step), -1)
            found[0] = float(days.sum(axis=1).max())
        return [round(period, 4) for period in found if period >= 2]
