"""Data of any unit and baseline, brought to the size that the solvers expect."""

from math import frexp, ldexp
from typing import NamedTuple, Self

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.methods.alignment.warping.trials import Trials
from seqfactor.numerics.products import Array
from seqfactor.numerics.warps import rescale, signatures, unit_summaries


class Scaling(NamedTuple):
    """The solvers see ``(X - baseline) / size``. Counts keep their zero, and have a mean of 1."""

    baseline: Array
    size: float
    counts: bool

    @classmethod
    def of(cls, values: Array, counts: bool) -> Self:
        _, _, means, spreads = unit_summaries(values)
        if not spreads.any():
            raise InputError(
                "Every observed value is zero, or each unit is constant, so there is no timing "
                "to find. Check the data, and the axis that order names."
            )
        if counts:
            return cls(np.zeros_like(means), float(means.mean()), True)
        # A power of two scales without rounding. Its exact size does not matter.
        return cls(means, ldexp(1.0, min(max(frexp(spreads.max())[1], -1000), 1000)), False)

    @property
    def loss_unit(self) -> float:
        """A loss of the solvers, in the data's units. It is infinite if squares overflow."""
        return self.size if self.counts else self.size * self.size

    @property
    def stiffness_unit(self) -> float:
        """Squares scale alike in the loss and the template; a deviance and a log rate do not."""
        return self.size if self.counts else 1.0

    def _rule(self, values: Array) -> tuple[Array, float]:
        cells = np.empty(values.shape[1:])
        cells[:] = self.baseline
        return cells.ravel(), 1 / self.size

    def signatures(self, values: Array) -> Array:
        return signatures(values, *self._rule(values))

    def trials(self, values: Array, gappy: bool, reach: int, order: Array | None = None) -> Trials:
        """The trials for the solvers, in this ``order`` or as they are."""
        order = np.arange(len(values)) if order is None else order
        scaled = np.empty((len(order), *values.shape[1:]))
        rescale(values, order, *self._rule(values), scaled)
        seen = 1.0 - np.isnan(values)[order] if gappy else np.ones((1, 1, values.shape[2]))
        origin = -np.log(self.size) if self.counts else -self.baseline / self.size
        return Trials(scaled, seen, reach, self.counts, origin)

    def restored(self, template: Array) -> Array:
        return (np.exp(template) if self.counts else template) * self.size + self.baseline

    def reduced(self, template: Array) -> Array:
        template = (template - self.baseline) / self.size
        return np.log(template) if self.counts else template
