"""Rules for one axis of an alternating fit: given its normal equations, find its factor."""

import numpy as np

from seqfactor.numerics import kernels
from seqfactor.numerics.data import Equations
from seqfactor.numerics.products import Array


class Free:
    """Plain least squares."""

    def solve(self, equations: Equations, current: Array) -> Array:
        """The best factor. ``current`` is a warm start, and is left as it is."""
        gram, rhs = equations
        factor = np.zeros(rhs.shape)
        if gram.ndim == 2:
            kernels.solve_shared(gram, rhs, factor)
        else:
            kernels.solve_each(gram, rhs, factor, False)
        return factor

    def improve(self, equations: Equations, current: Array) -> Array:
        """A factor at least as good as ``current``, for as much work as one sweep deserves."""
        return self.solve(equations, current)

    def times(self, equations: Equations, factor: Array) -> Array:
        """The matrix of the system that this rule solves, applied to a factor."""
        return equations.times(factor)

    def above(self, equations: Equations, current: Array, floor: Array, exact: bool) -> Array:
        """`solve` or `improve` for a non-negative rule, with ``floor`` in the place of zero."""
        shifted = Equations(equations.gram, equations.rhs - self.times(equations, floor))
        start = np.maximum(current - floor, 0.0)
        return floor + (self.solve if exact else self.improve)(shifted, start)

    def constrain(self, factor: Array) -> Array:
        """The nearest allowed factor; may work in place."""
        return factor


class NonNegative(Free):
    """Least squares over non-negative factors."""

    def solve(self, equations: Equations, current: Array) -> Array:
        gram, rhs = equations
        factor = current.copy()
        if gram.ndim == 2:
            # Coordinate descent finds nearly every zero, so the exact method takes one step.
            kernels.hals(gram, rhs, factor, 10)
            gram = gram[None]
        kernels.solve_each(gram, rhs, factor, True)
        return factor

    def improve(self, equations: Equations, current: Array) -> Array:
        if equations.gram.ndim == 3:
            return self.solve(equations, current)
        factor = current.copy()
        kernels.hals(equations.gram, equations.rhs, factor, 10)
        return factor

    def constrain(self, factor: Array) -> Array:
        return np.maximum(factor, 0.0, out=factor)


class WithIntercept(Free):
    """Another rule with the last component held, as the ones that carry a table's mean."""

    def __init__(self, rule: Free) -> None:
        self.rule = rule

    def solve(self, equations: Equations, current: Array) -> Array:
        rest = equations.given(np.arange(len(current)) < len(current) - 1, current)
        return np.vstack([self.rule.improve(rest, current[:-1]), current[-1:]])


def with_ridge(equations: Equations, ridge: Array) -> Equations:
    """Add ``ridge`` to the diagonals: one value per component, or a row of them per position."""
    gram, rank = equations.gram.copy(), len(equations.rhs)
    gram.reshape(-1, rank * rank)[:, :: rank + 1] += ridge
    return Equations(gram, equations.rhs)
