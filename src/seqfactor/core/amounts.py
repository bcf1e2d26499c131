"""The converter for tensors of counts and other amounts, which are not negative."""

from math import prod
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError, listing, require_memory
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.rows import is_tally
from seqfactor.core.tensors import check_finite, numeric, refuse_negative
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows
from seqfactor.numerics.sparse import SparseData


def unstacked(X: Any) -> Any:
    """A Series with several levels of labels as a tensor, with gaps where it lists nothing."""
    if not is_tally(X):
        return X
    require_memory(24.0 * prod(map(len, X.index.levels)), "This tensor", "Pass input='rows'.")
    if not X.index.is_unique:
        raise InputError(f"The cells {listing(X.index[X.index.duplicated()])} are listed twice.")
    return X.astype(float).to_xarray()


def cells_of(values: Array | Rows) -> tuple[Rows, Rows | None]:
    """A tensor's positive cells, and its gaps if it has any."""
    if isinstance(values, Rows):
        return values, None

    def cells(flagged: Array) -> Rows:
        require_memory(16.0 * (values.ndim + 2) * flagged.sum(), "The list of cells", "Fit a part.")
        codes = np.array(np.nonzero(flagged), np.int32)
        return Rows(codes, values[flagged].astype(np.float64), values.shape)

    gaps = np.isnan(values)
    return cells(values > 0), cells(gaps) if gaps.any() else None


def amounts(X: Any, name: str) -> tuple[Array | Rows, Labels, bool]:
    """A non-negative tensor (its cells, if it is sparse), its labels, and whether it has gaps."""
    values, labels = numeric(unstacked(X), keep_storage=True)
    values = values if isinstance(values, SparseData) else as_array(values)
    stored = values.values if isinstance(values, SparseData) else values
    lowest = stored.min() if stored.size else 0.0
    if not lowest >= 0:
        check_finite(stored, labels)
        remedy = "It models counts and other amounts. Use CP or Tucker for signed data."
        refuse_negative(values, labels, name, remedy)
    if isinstance(values, SparseData):
        return Rows(values.coords, stored, values.shape).recounted(stored), labels, False
    return values, labels, bool(np.isnan(lowest))


def check_total(total: float, values: Array | Rows, labels: Labels) -> None:
    """Refuse a tensor whose sum shows it to be of no use."""
    if total == 0:
        raise InputError("Every observed value is zero, so there is nothing to fit.")
    if not np.isfinite(total):
        check_finite(values.counts if isinstance(values, Rows) else values, labels)
        raise InputError("The values are too large to add up. Divide them by a constant.")
