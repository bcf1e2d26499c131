"""The converter for tables and tensors: from what the user gave to checked, bare data."""

from collections.abc import Iterator
from functools import partial
from math import isnan, prod
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.labels import Labels, as_array, match, strip, unwrap
from seqfactor.numerics.chunk_cells import first_cell
from seqfactor.numerics.chunked import ChunkedData, ChunkedGaps, surveyed
from seqfactor.numerics.chunks import Chunks
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.masked import MaskedData, StoredData, weighted, zero_filled
from seqfactor.numerics.products import Array


def numeric(
    X: Any, keep_storage: bool = False, allow_complex: bool = False, by_chunks: bool = False
) -> tuple[Any, Labels]:
    """The values of ``X`` as a non-empty array of real numbers, and its labels.

    With ``keep_storage``, large sparse data and GPU arrays come back as data for the solvers; and
    with ``by_chunks``, so do Dask arrays and large ones on disk.
    """
    values, labels = unwrap(X, by_chunks) if keep_storage else strip(X)
    if isinstance(values, Chunks):
        return _surveyed(values, labels), labels
    if not isinstance(values, np.ndarray):
        return values, labels
    if values.dtype.kind == "c":
        if not allow_complex:
            raise InputError("Complex data not supported. Pass the real part or the magnitude.")
        if (bad := ~np.isfinite(values)).any():
            found = describe_cells(bad, labels, "missing or infinite value")
            raise InputError(f"Complex data must be complete, and these hold {found}.")
    if values.ndim == 0:
        hint = " To analyse a file, pass seqfactor.read(path)." if isinstance(X, str) else ""
        if isinstance(X, Iterator):
            hint = " It can be read only once: use a streaming model, such as OnlinePCA."
        raise InputError(f"Expected an array or a table, and got {type(X).__name__}.{hint}")
    if values.dtype.kind not in "biufc":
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


def _surveyed(chunks: Chunks, labels: Labels) -> ChunkedData | ChunkedGaps:
    """Read the chunks once, to refuse what no model can take."""
    data = surveyed(chunks)
    census = zero_filled(data).census  # type: ignore[attr-defined]
    if np.isnan(census.lowest):
        raise InputError("Every value is missing (NaN), so there is nothing to analyse.")
    if np.isinf([census.lowest, census.highest]).any():
        raise InputError(
            f"The data hold {describe_chunks(chunks, np.isinf, labels, 'infinite value')}. "
            "Replace infinity with NaN to treat it as missing."
        )
    return data


def describe_chunks(chunks: Chunks, flag: Any, labels: Labels, noun: str) -> str:
    """`describe_cells` for the cells that ``flag(values)`` marks."""
    count, first = first_cell(chunks, flag)
    return f"{counted(count, noun)}, the first at {labels.cell(first)}"


def describe_cells(flagged: Array, labels: Labels, noun: str) -> str:
    """``3 infinite values, the first at (0, 2)``."""
    first = np.unravel_index(np.argmax(flagged), flagged.shape)
    return f"{counted(int(flagged.sum()), noun)}, the first at {labels.cell(first)}"


def refuse_negative(values: Any, labels: Labels, name: str, remedy: str) -> None:
    if isinstance(values, np.ndarray):
        lowest = np.fmin.reduce(values, axis=None)
    else:
        lowest = getattr(values, "filled", values).lowest()
    if -np.inf < lowest < 0:
        if hasattr(values, "chunks"):
            found: Any = describe_chunks(
                values.chunks, partial(np.greater, 0), labels, "negative value"
            )
        elif isinstance(values, np.ndarray) or prod(values.shape) < 1e8:
            found = describe_cells(as_array(values) < 0, labels, "negative value")
        else:
            found = lowest
        raise InputError(f"Negative values in data passed to {name}: {found}. {remedy}")


def refuse_gaps(values: Array, labels: Labels, name: str) -> None:
    if (gaps := np.isnan(values)).any():
        raise InputError(
            f"{name} cannot take NaN, and there {'is' if gaps.sum() == 1 else 'are'} "
            f"{describe_cells(gaps, labels, 'missing value')}. Fill the gaps with seqfactor.impute."
        )


def warn_of_empty(empty: Array, labels: Labels, axis: int) -> None:
    if empty.any():
        warn(
            f"Nothing is observed at {listing(labels.index(axis)[empty])} along "
            f"{labels.names[axis]!r}. The factor there is undetermined, and means nothing."
        )


def cell_weights_for(cell_weights: Any, values: Array, labels: Labels) -> Array:
    """A weight for each cell, and 0 for a gap. Only their ratios matter: their mean becomes 1."""
    weights, own = numeric(cell_weights)
    if own.kind != "array" and weights.ndim == values.ndim:
        weights = match(weights, own, labels, None)[0]
    elif own.kind == "xarray" and set(own.names) < set(labels.names):
        full = cell_weights.broadcast_like(labels.to_xarray(np.broadcast_to(0.0, values.shape)))
        return cell_weights_for(full, values, labels)
    try:
        weights = np.broadcast_to(weights.astype(np.float64), values.shape)
    except ValueError:
        raise InputError(
            f"cell_weights has the shape {weights.shape}, and the data {values.shape}. Give a "
            "weight for each cell, or an array that broadcasts to them."
        ) from None
    weights = np.where(np.isnan(values), 0.0, weights)
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        found = describe_cells(bad, labels, "negative or missing value")
        raise InputError(f"cell_weights holds {found}. Use 0 to leave a cell out.")
    if not weights.any():
        raise InputError(
            "cell_weights is zero at every observed cell, which leaves nothing to fit."
        )
    weights /= weights.max()
    return weights / weights[weights > 0].mean()


def with_weights(data: StoredData, labels: Labels, cell_weights: Any) -> StoredData:
    require_memory(48.0 * prod(data.shape), "A fit with weights", "Fit a part of the data.")
    values = data.to_array()
    weights = cell_weights_for(cell_weights, values, labels)
    return data if (weights == 1).all() else weighted(values, weights)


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


def to_data(values: Array | StoredData, labels: Labels) -> tuple[StoredData, float]:
    """Data for the solvers, and the unit that they are in: 1, unless squares would overflow."""
    if not isinstance(values, np.ndarray):
        if 1e-60 < values.sum_squares < 1e60:
            return values, 1.0
        if hasattr(values, "chunks"):
            census = zero_filled(values).census  # type: ignore[attr-defined]
            largest = max(abs(census.lowest), abs(census.highest)) or 1.0
            scales = [np.full(n, 1.0 if d else 1 / largest) for d, n in enumerate(values.shape)]
            return values.scaled(scales), float(largest)
        values = as_array(values)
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
    largest = check_finite(np.abs(values), labels) or 1.0
    values = values / np.float64(largest)
    return MaskedData.from_nan(values) if isnan(squares) else DenseData(values), largest
