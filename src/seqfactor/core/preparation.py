"""Logarithms, log-ratios, centring and scaling, in a form that a saved model can repeat.

A step is ``(name, axis, constant)``. Its constant is learnt when it is None. A model that has
steps as ``preparation_`` applies them to new data before ``transform``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.tensors import describe_cells, describe_chunks
from seqfactor.numerics.chunk_cells import chunk_means, elementwise, telling_values
from seqfactor.numerics.chunks import Chunks
from seqfactor.numerics.gaps import mean_over
from seqfactor.numerics.products import Array

Step = tuple[str, int | None, Any]


def _pseudocount(values: Array) -> float:
    """What to add to zeros: 1 for counts and other large values, else half the least value."""
    positive = values[values > 0]
    if not (values == 0).any() or positive.size == 0:
        return float(positive.size == 0)
    return 1.0 if positive.max() >= 100 or not (positive % 1).any() else float(positive.min() / 2)


def _kept(name: str, axis: int | None, sample_axis: int) -> bool:
    """Constants that belong to single samples are not kept."""
    return name == "log" or (axis == sample_axis) == (name == "center")


def _divisor(spread: Array, size: Array) -> Array:
    return np.where(spread > 1e-12 * size, spread, np.where(size > 0, size, 1.0))


def _unlogged(constant: float, values: Array) -> Array:
    return (values < 0) | (values + constant <= 0)


def _refuse_logarithm(cells: str) -> NoReturn:
    raise InputError(
        f"A logarithm cannot be taken of {cells}. Leave out --log and --clr, or shift the data."
    )


def prepare(
    values: Array, labels: Labels, steps: list[Step], sample_axis: int
) -> tuple[Array, list[Step], Callable[[Array], Array]]:
    """The prepared values, the steps with what they learnt, and the way back to the originals.

    "log" takes logarithms, "center" subtracts the mean across an axis, and "scale" divides each
    slice along an axis by its spread.
    """
    learnt: list[Step] = []
    done: list[tuple[str, Any]] = []
    for name, axis, constant in steps:
        values = values.astype(np.float64, copy=False)
        if name == "log":
            constant = _pseudocount(values) if constant is None else constant
            if (bad := _unlogged(constant, values)).any():
                _refuse_logarithm(describe_cells(bad, labels, "value"))
            values = np.log(values + constant)
        elif name == "center":
            constant = mean_over(values, axis) if constant is None else constant
            values = values - constant
        else:
            if constant is None:
                others = tuple(other for other in range(values.ndim) if other != axis)
                spread = np.sqrt(mean_over((values - mean_over(values, others)) ** 2, others))
                constant = _divisor(spread, np.sqrt(mean_over(values**2, others)))
            values = values / constant
        learnt.append((name, axis, constant if _kept(name, axis, sample_axis) else None))
        done.append((name, constant))

    def restore(fitted: Array) -> Array:
        for name, constant in reversed(done):
            if name == "log":
                fitted = (np.exp(fitted) - constant).clip(0)
            else:
                fitted = fitted + constant if name == "center" else fitted * constant
        return fitted

    return values, learnt, restore


def _logarithm(values: Array, constant: float) -> Array:
    return np.log(values + constant)


def prepare_chunks(
    chunks: Chunks, labels: Labels, steps: list[Step], sample_axis: int
) -> tuple[Chunks, list[Step]]:
    """`prepare` as a view, which each pass applies again. Learning a constant takes passes too."""
    learnt: list[Step] = []
    for name, axis, constant in steps:
        if name == "log":
            values = telling_values(chunks)
            constant = _pseudocount(values) if constant is None else constant
            if _unlogged(constant, values).any():
                flag = partial(_unlogged, constant)
                _refuse_logarithm(describe_chunks(chunks, flag, labels, "value"))
            chunks = elementwise(chunks, _logarithm, constant, keeps_zeros=constant == 1)
        elif name == "center":
            constant = chunk_means(chunks, (axis or 0,)) if constant is None else constant
            chunks = elementwise(chunks, np.subtract, constant)
        else:
            if constant is None:
                others = tuple(other for other in range(len(labels.shape)) if other != axis)
                mean = chunk_means(chunks, others)
                variance = chunk_means(elementwise(chunks, np.subtract, mean), others, power=2)
                constant = _divisor(np.sqrt(variance), np.sqrt(variance + mean**2))
            chunks = elementwise(chunks, np.divide, constant, keeps_zeros=True)
        learnt.append((name, axis, constant if _kept(name, axis, sample_axis) else None))
    return chunks, learnt
