"""Data of any unit and baseline, brought to the size that the solvers expect."""

from typing import NamedTuple, Self

import numpy as np

from seqfactor.methods.alignment.warping.trials import Trials
from seqfactor.numerics.products import Array


class Scaling(NamedTuple):
    """The solvers see ``(X - baseline) / size``. Counts keep their zero, and have a mean of 1."""

    baseline: Array
    size: float
    counts: bool

    @classmethod
    def of(cls, values: Array, gappy: bool, counts: bool) -> Self:
        if gappy:
            seen = ~np.isnan(values)
            totals = np.sum(values, axis=(0, 1), dtype=np.float64, where=seen)
            means = totals / seen.sum(axis=(0, 1)).clip(1)
        else:
            means = values.mean(axis=0, dtype=np.float64).mean(axis=0)
        if counts:
            return cls(np.zeros_like(means), float(means.mean()) or 1.0, True)
        # A power of two scales without rounding. Its exact size does not matter.
        spread = np.fmax(np.fmax.reduce(values) - means, means - np.fmin.reduce(values))
        return cls(means, 2.0 ** int(np.frexp(np.fmax.reduce(spread, axis=None))[1]), False)

    @property
    def loss_unit(self) -> float:
        """A loss of the solvers, in the data's units. It is infinite if squares overflow."""
        return self.size if self.counts else self.size * self.size

    @property
    def stiffness_unit(self) -> float:
        """Squares scale alike in the loss and the template; a deviance and a log rate do not."""
        return self.size if self.counts else 1.0

    def trials(self, values: Array, gappy: bool, reach: int) -> Trials:
        scaled = np.subtract(values, self.baseline, dtype=np.float64, order="C")
        scaled /= self.size
        seen = np.ones((1, 1, values.shape[2]))
        if gappy:
            gaps = np.isnan(scaled)
            scaled[gaps], seen = 0.0, 1.0 - gaps
        origin = -np.log(self.size) if self.counts else -self.baseline / self.size
        return Trials(scaled, seen, reach, self.counts, origin)

    def restored(self, template: Array) -> Array:
        return (np.exp(template) if self.counts else template) * self.size + self.baseline

    def reduced(self, template: Array) -> Array:
        template = (template - self.baseline) / self.size
        return np.log(template) if self.counts else template
