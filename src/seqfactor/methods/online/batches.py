"""The converter for streams: input cut into batches, and each batch checked and matched."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import Labels, match, positions_of
from seqfactor.core.tensors import describe_cells, numeric, refuse_gaps
from seqfactor.numerics.data import CompleteData

BATCH_CELLS = (2**19, 2**24)  # the fewest and the most in a batch that we cut


def is_stream(X: Any) -> bool:
    """Whether ``X`` yields batches. A list of rows is one table."""
    if isinstance(X, list | tuple):
        firsts = (x[0] if isinstance(x, tuple) and x else x for x in X)
        return len(X) > 0 and all(len(getattr(x, "shape", ())) > 1 for x in firsts)
    whole = hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | bytes)
    return isinstance(X, Iterable) and not whole


def sliceable(X: Any) -> Any:
    """``X`` in a form that gives runs of rows cheaply, without loading any that lie on disk."""
    if scipy.sparse.issparse(X) and X.ndim == 2:
        return X.tocsr()
    return X if getattr(X, "shape", ()) and hasattr(X, "__getitem__") else numeric(X)[0]


def rows_of(X: Any, chosen: Any) -> Any:
    return getattr(X, "iloc", X)[chosen]


def spans(X: Any, size: int | None = None, multiple: int = 1) -> Iterator[slice]:
    """Runs of ``size`` rows; by default 1,000, or what comes to between 4 and 128 MB."""
    count, cells = X.shape[0], max(prod(X.shape[1:]), 1)
    size = size or max(min(1000, BATCH_CELLS[1] // cells), BATCH_CELLS[0] // cells, 1)
    size += -size % multiple
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))


def _row_labels(X: Any) -> pd.Index | None:
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.index
    return (
        X.indexes.get(X.dims[0])
        if hasattr(X, "coords") and hasattr(X, "dims")
        else getattr(X, "obs_names", None)
    )


def beside(X: Any, y: Any) -> Any:
    """``y`` with a row for each of those of X, matched by label if both have them."""
    if y is None:
        raise InputError("The model requires y to be passed, but the target y is None.")
    y, wanted, given = sliceable(y), _row_labels(X), _row_labels(y)
    if wanted is not None and given is not None and not given.equals(wanted):
        if ((rows := positions_of(wanted, given, wanted.name or "row")) < 0).any():
            raise InputError(f"y lacks the rows {listing(wanted[rows < 0])} of X.")
        return rows_of(y, rows)
    if y.shape[0] != X.shape[0]:
        raise InputError(
            f"y has {y.shape[0]:,} rows, which is inconsistent with the {X.shape[0]:,} of X."
        )
    return y


def _refuse_absent(labels: Labels, known: Labels, who: str) -> None:
    """`match` would take these for gaps."""
    by_name = dict(zip(labels.names, labels.indexes))
    for name, wanted, placed in zip(known.names[:0:-1], known.indexes[::-1], labels.indexes[::-1]):
        given = by_name.get(name, placed)
        if given is None or wanted is None:
            continue
        if len(given) < len(wanted) and given.isin(wanted).all():
            raise InputError(
                f"The batch lacks {listing(wanted[~wanted.isin(given)])} along {name!r}, and "
                f"{who} cannot take gaps. Give every label of the first batch."
            )


def checked(
    values: Any, labels: Labels, known: Labels | None, who: str, what: str = "X"
) -> tuple[Any, Labels]:
    """Finite float64 values in C order, or sparse ones, arranged like the ``known`` batches."""
    if known is not None:
        _refuse_absent(labels, known, who)
        values, labels = match(values, labels, known, 0)
        if values.shape[1:] != known.shape[1:]:
            raise InputError(
                f"{what} has {prod(values.shape[1:])} features, but {who} is expecting "
                f"{prod(known.shape[1:])} features as input: give the shape "
                f"{(values.shape[0], *known.shape[1:])}, not {values.shape}."
            )
    if isinstance(values, CompleteData):
        squares = values.sum_squares
    else:
        values = np.ascontiguousarray(values, np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.vdot(values, values)
    if not (1e-120 if known is None else -1) < squares < 1e120:
        stored = values if isinstance(values, np.ndarray) else values.values
        refuse_gaps(stored, labels, who)
        if (infinite := np.isinf(stored)).any():
            found = describe_cells(infinite, labels, "infinite value")
            raise InputError(f"{what} holds {found}. Drop those samples.")
        if stored.any():
            raise InputError(
                f"The values reach {np.abs(stored).max():.0e}, whose powers leave the range of "
                "floating-point numbers. Rescale them."
            )
    return values, labels
