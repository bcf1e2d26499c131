"""Logarithms, log-ratios, centring and scaling, in a form that a saved model can repeat.

A step is ``(name, axis, constant)``. Its constant is learnt when it is None. A model that has
steps as ``preparation_`` applies them to new data before ``transform``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.tensors import describe_cells
from seqfactor.numerics.gaps import mean_over
from seqfactor.numerics.products import Array

Step = tuple[str, int | None, Any]


def _pseudocount(values: Array) -> float:
    """What to add to zeros: 1 for counts and other large values, else half the least value."""
    positive = values[values > 0]
    if not (values == 0).any() or positive.size == 0:
        return float(positive.size == 0)
    return 1.0 if positive.max() >= 100 or not (positive % 1).any() else float(positive.min() / 2)


def prepare(
    values: Array, labels: Labels, steps: list[Step], sample_axis: int
) -> tuple[Array, list[Step], Callable[[Array], Array]]:
    """The prepared values, the steps with what they learnt, and the way back to the originals.

    "log" takes logarithms, "center" subtracts the mean across an axis, and "scale" divides each
    slice along an axis by its spread. Constants that belong to single samples are not kept.
    """
    learnt: list[Step] = []
    done: list[tuple[str, Any]] = []
    for name, axis, constant in steps:
        values = values.astype(np.float64, copy=False)
        if name == "log":
            constant = _pseudocount(values) if constant is None else constant
            if (bad := (values < 0) | (values + constant <= 0)).any():
                raise InputError(
                    f"A logarithm cannot be taken of {describe_cells(bad, labels, 'value')}. "
                    "Leave out --log and --clr, or shift the data."
                )
            values, keep = np.log(values + constant), True
        elif name == "center":
            constant = mean_over(values, axis) if constant is None else constant
            values, keep = values - constant, axis == sample_axis
        else:
            if constant is None:
                others = tuple(other for other in range(values.ndim) if other != axis)
                spread = np.sqrt(mean_over((values - mean_over(values, others)) ** 2, others))
                size = np.sqrt(mean_over(values**2, others))
                constant = np.where(spread > 1e-12 * size, spread, np.where(size > 0, size, 1.0))
            values, keep = values / constant, axis != sample_axis
        learnt.append((name, axis, constant if keep else None))
        done.append((name, constant))

    def restore(fitted: Array) -> Array:
        for name, constant in reversed(done):
            if name == "log":
                fitted = (np.exp(fitted) - constant).clip(0)
            else:
                fitted = fitted + constant if name == "center" else fitted * constant
        return fitted

    return values, learnt, restore
