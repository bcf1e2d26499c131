"""The converter for tables and tensors: from what the user gave to checked, bare data."""

from math import isnan
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError, counted, require_memory
from seqfactor.core.labels import Labels, strip
from seqfactor.numerics.data import DenseData, MaskedData, StoredData
from seqfactor.numerics.products import Array


def numeric(X: Any) -> tuple[Array, Labels]:
    """The values of ``X`` as a non-empty array of real numbers, and its labels."""
    values, labels = strip(X)
    if values.dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real part or the magnitude.")
    if values.ndim == 0:
        hint = " To analyse a file, pass seqfactor.read(path)." if isinstance(X, str) else ""
        raise InputError(f"Expected an array or a table, and got {type(X).__name__}.{hint}")
    if values.dtype.kind not in "biuf":
        try:
            if values.dtype.kind in "mM":
                raise ValueError("they are dates")
            values = values.astype(np.float64)
        except ValueError as error:
            raise InputError(f"The data must be numbers ({error}). Drop the text.") from error
    if values.size == 0:
        what = "sample" if values.shape[0] == 0 else "feature"
        raise InputError(
            f"The data are empty: 0 {what}(s) (shape={values.shape}) while a minimum of 1 is "
            "required."
        )
    return values, labels


def describe_cells(flagged: Array, labels: Labels, noun: str) -> str:
    """``3 infinite values, the first at (0, 2)``."""
    first = np.unravel_index(np.argmax(flagged), flagged.shape)
    return f"{counted(int(flagged.sum()), noun)}, the first at {labels.cell(first)}"


def check_finite(values: Array, labels: Labels) -> float:
    """Refuse infinity and data with nothing observed. Returns the largest magnitude."""
    high, low = np.fmax.reduce(values, axis=None), np.fmin.reduce(values, axis=None)
    if np.isnan(high):
        raise InputError("Every value is missing (NaN), so there is nothing to analyse.")
    if np.isinf(high) or np.isinf(low):
        raise InputError(
            f"The data hold {describe_cells(np.isinf(values), labels, 'infinite value')}. "
            "Replace infinity with NaN to treat it as missing."
        )
    return max(abs(float(high)), abs(float(low)))


def to_data(values: Array, labels: Labels) -> tuple[StoredData, float]:
    """Data for the solvers, and the unit that they are in: 1, unless squares would overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        dense = DenseData(values)
    values, squares = dense.values, dense.sum_squares
    if 1e-60 < squares < 1e60:
        return dense, 1.0
    if isnan(squares):
        require_memory(18 * values.size, "A fit with gaps", "Fit a part of the data.")
        with np.errstate(over="ignore", invalid="ignore"):
            masked = MaskedData.from_nan(values)
        if 1e-60 < masked.sum_squares < 1e60:
            return masked, 1.0
    largest = check_finite(values, labels) or 1.0
    values = values / np.float64(largest)
    return MaskedData.from_nan(values) if isnan(squares) else DenseData(values), largest
