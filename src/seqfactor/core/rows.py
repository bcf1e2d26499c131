"""The converter for categorical rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing, warn
from seqfactor.core.labels import Labels, positions_of, strip
from seqfactor.core.parameters import Rule, one_of
from seqfactor.core.storage import Placed
from seqfactor.core.tensors import numeric
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import MISSING, Rows

INPUT = one_of("auto", "rows", "tensor")
Input = Annotated[str, INPUT]
Categories = Annotated[
    Any,
    Rule(
        "a list of levels for each column, a dict of such lists, or None",
        lambda v: (
            v is None
            or (
                isinstance(v, list | tuple | Mapping)
                and all(map(pd.api.types.is_list_like, v.values() if hasattr(v, "values") else v))
            )
        ),
    ),
]
Unknown = Annotated[str, one_of("rare", "missing", "error")]


def is_measured(column: pd.Series) -> bool:
    """Whether a column holds fractions that seldom repeat, and so are no categories."""
    if column.dtype.kind != "f":
        return False
    values = column.dropna().to_numpy(float)[:5000]
    return bool((values != np.round(values)).any() and 2 * len(pd.unique(values)) > len(values))


def is_tally(X: Any) -> bool:
    return isinstance(X, pd.Series) and isinstance(X.index, pd.MultiIndex)


def seldom_repeats(column: pd.Series) -> bool:
    """Whether a column's numbers are too many and too varied to be taken for categories unasked."""
    values = column[:5000].dropna()
    return column.dtype.kind in "iuf" and values.nunique() > min(max(len(values) / 2, 2), 30)


def are_rows(X: Any, input: str, tables: bool = False) -> bool:
    """A DataFrame holds rows, unless it is a cross-table or holds amounts. So does text.

    With ``tables``, so does any array of two axes.
    """
    if input != "auto":
        return input == "rows"
    if is_tally(X):
        return not X.hasnans
    if isinstance(X, pd.DataFrame):
        if any(dtype.kind not in "iuf" for dtype in X.dtypes):
            return True
        columns = [column for _, column in X.iloc[:, :200].items()]
        if None not in [*X.index.names, *X.columns.names]:  # a cross-table, or pivoted codes
            return len(X) > 30 and all(column[:5000].nunique() <= 10 for column in columns)
        named = X.index.dtype.kind not in "iu" and 2 * sum(map(seldom_repeats, columns)) > len(
            columns
        )
        return not named and not any(map(is_measured, columns))
    if tables and np.ndim(X) < 3:
        return True
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) == 1 and any(isinstance(cell, str) for cell in X[0])
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "USO"


def as_frame(X: Any) -> pd.DataFrame:
    if is_tally(X):
        return X.index.to_frame(index=False)
    if isinstance(X, str):
        raise InputError("Expected rows, and got str. For a file, pass seqfactor.read_rows(path).")
    if isinstance(X, Placed):
        values, labels = strip(X)
        X = labels.attach(values)
    if hasattr(X, "to_pandas") and X.ndim == 2:
        X = X.to_pandas()
    if isinstance(X, list | tuple) and len({np.size(row) for row in X}) > 1:
        raise InputError("The rows differ in length. Pad the short ones with None.")
    if hasattr(X, "toarray"):
        X = X.toarray()
    if np.ndim(X) != 2:
        raise InputError(
            f"Rows need two axes, and the data have {np.ndim(X)}. Reshape your data to samples x "
            "variables."
        )
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False)
    if frame.size == 0:
        raise InputError(f"The data are empty: their shape is {frame.shape}.")
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"The column names {listing(repeated)} are repeated. Make them unique.")
    return frame


def _key(level: Any) -> str:
    """A level's spelling, the same for 1, 1.0, True and "01": files do not keep their types."""
    try:
        number = float(level)
    except TypeError, ValueError:
        return str(level)
    if abs(number) >= 2**53:
        return str(level)
    return str(int(number)) if number.is_integer() else f"{number:.6g}"


def _positions(levels: pd.Index, found: pd.Index) -> Array:
    places = levels.get_indexer(found)
    if (places < 0).any():
        spelled = {_key(level): k for k, level in enumerate(levels)}
        places[places < 0] = [spelled.get(_key(level), -1) for level in found[places < 0]]
    return places


def _factorized(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes, and the levels in order. Whole numbers stay whole beside a NaN."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories
    try:
        codes, found = pd.factorize(column, sort=True)
    except TypeError as error:
        raise InputError(f"Column {column.name!r} cannot be categories: {error}.") from None
    levels = pd.Index(found.tolist(), tupleize_cols=False)
    if levels.dtype.kind == "f" and np.isinf(levels).any():
        raise InputError(f"Column {column.name!r} holds infinity. Use NaN for a missing entry.")
    if levels.dtype.kind == "f" and (np.abs(levels) < 2**53).all() and not any(levels % 1):
        levels = levels.astype(np.int64)
    return codes, levels


def _columns(frame: pd.DataFrame) -> Iterator[tuple[Any, pd.Series]]:
    """A table that is stored by rows is read much faster eight columns at a time."""
    for start in range(0, frame.shape[1], 8):
        yield from frame.iloc[:, start : start + 8].copy().items()


def row_weights(X: Any, frame: pd.DataFrame, sample_weight: Any) -> Array:
    counts = X.to_numpy(float) if is_tally(X) else np.ones(len(frame))
    if sample_weight is not None:
        if isinstance(sample_weight, pd.Series) and isinstance(X, pd.DataFrame):
            sample_weight = aligned(sample_weight, X.index, "sample_weight")
        weights = numeric(sample_weight)[0]
        weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
        if weights.shape != counts.shape:
            raise InputError(
                f"sample_weight has the shape {weights.shape}. Give one number for each of the "
                f"{counted(len(frame), 'row')}."
            )
        counts = counts * weights
    if (bad := ~np.isfinite(counts) | (counts < 0)).any():
        raise InputError(
            f"Row {frame.index[bad.argmax()]!r} has the weight {counts[bad][0]}. Negative values "
            "and gaps cannot be weights; use 0 to leave a row out."
        )
    if not counts.any():
        raise InputError("Every row's weight is zero, which leaves nothing to fit.")
    return counts


def aligned(values: pd.Series, index: pd.Index, name: str) -> pd.Series:
    """A value for each row: by label if these are the same labels, and else by position."""
    if (
        len(values) != len(index)
        or values.index.equals(index)
        or not values.index.isin(index).all()
    ):
        return values
    return values.iloc[positions_of(index, values.index, name)]


def encode(X: Any, categories: Any = None, sample_weight: Any = None) -> tuple[Rows, Labels]:
    """Rows as positions, and the labels of their tensor: an axis for each column."""
    frame = as_frame(X)
    if isinstance(categories, list | tuple):
        if len(categories) != frame.shape[1]:
            raise InputError(
                f"categories has {counted(len(categories), 'list')}, and the data have "
                f"{counted(frame.shape[1], 'column')}. Give one for each, or a dict."
            )
        categories = dict(zip(frame.columns, categories))
    if strangers := [name for name in categories or {} if name not in frame.columns]:
        raise InputError(f"categories names {listing(strangers)}, which is not a column.")
    codes, indexes = np.empty(frame.shape[::-1], np.int32), []
    for axis, (name, column) in enumerate(_columns(frame)):
        codes[axis], levels = _factorized(column)
        if categories and name in categories:
            declared = pd.Index(list(categories[name]), tupleize_cols=False).dropna().unique()
            places = np.append(_positions(declared, levels), MISSING)[codes[axis]]
            if (stray := (places < 0) & (codes[axis] >= 0)).any():
                found = listing(levels[np.unique(codes[axis][stray])])
                raise InputError(f"Column {name!r} holds {found}, which categories does not list.")
            codes[axis], levels = places, declared
        elif len(levels) == 0:
            raise InputError(f"Every value is missing in column {name!r}. Drop it.")
        elif len(levels) > 20 and is_measured(column):
            raise InputError(
                f"Column {name!r} holds measurements, not categories. Cut it into bins, as with "
                "pandas.qcut, or drop it."
            )
        elif len(levels) == len(frame) > 20 and not is_tally(X):
            warn(f"Column {name!r} differs on every row. If it names the rows, make it the index.")
        indexes.append(levels.rename(name))
    shape, bare = tuple(map(len, indexes)), isinstance(X, np.ndarray | list | tuple)
    names = Labels.bare(shape).names if bare else tuple(frame.columns)
    labels = Labels("array" if bare else "xarray", shape, names, tuple(indexes))
    return Rows(codes, row_weights(X, frame, sample_weight), shape), labels


@dataclass(frozen=True)
class NewRows:
    """Rows in a model's codes. ``novel`` entries held unknown levels, and are coded as missing."""

    rows: Rows
    novel: Array
    frame: pd.DataFrame
    columns: list[Any]  # the frame's column for each of the model's axes, or None
    labelled: bool

    def attach(self, values: Array, names: Any) -> Any:
        """A result with a row for each row: named, if they came as a DataFrame."""
        if not self.labelled:
            return values
        if values.ndim == 1:
            return pd.Series(values, self.frame.index, name=names)
        return pd.DataFrame(values, self.frame.index, names)


def recode(
    X: Any,
    known: Labels,
    unknown: str,
    sample_weight: Any = None,
    of_tensor: bool = False,
    unneeded: int | None = None,
) -> NewRows:
    """New rows, matched to a model's columns by name and to its levels by value.

    The column of the ``unneeded`` axis may be absent, and is not read.
    """
    frame, labelled = as_frame(X), not isinstance(X, np.ndarray | list | tuple)
    by_name = labelled and known.kind != "array"
    columns: list[Any] = list(frame.columns)
    hint = " It took its data as a tensor; if they were rows, fit with input='rows'." * of_tensor
    if by_name:
        given = {str(name): name for name in frame.columns}
        columns = [given.pop(str(name), None) for name in known.names]
        if given:
            raise InputError(
                f"The model does not know the columns {listing(given)}. It was fitted with "
                f"{listing(known.names)}. Drop or rename the others.{hint}"
            )
        if lacking := [
            known.names[d] for d, own in enumerate(columns) if own is None and d != unneeded
        ]:
            warn(f"The new rows lack {listing(lacking)}: taken as missing.")
    elif unneeded is not None and len(columns) == len(known.shape) - 1:
        columns.insert(unneeded, None)
    elif len(columns) != len(known.shape):
        raise InputError(
            f"X has {len(columns)} features, but the model is expecting {len(known.shape)} "
            f"features as input: give a column for each of its axes.{hint}"
        )
    codes = np.full((len(columns), len(frame)), MISSING, np.int32)
    novel = np.zeros(codes.shape, bool)
    for axis, name in enumerate(columns):
        if name is None or axis == unneeded:
            continue
        own, levels = _factorized(frame[name])
        codes[axis] = np.append(_positions(known.index(axis), levels), MISSING)[own]
        novel[axis] = (codes[axis] < 0) & (own >= 0)
        if unknown == "error" and novel[axis].any():
            raise InputError(
                f"The model does not know {listing(levels[np.unique(own[novel[axis]])])} in column "
                f"{name!r}. Its levels are {listing(known.index(axis))}; categories= declares more."
            )
    foreign = 2 * novel.sum(axis=1) > np.sum(codes >= 0, axis=1) + novel.sum(axis=1) + 3
    if strange := [columns[axis] for axis in np.flatnonzero(foreign)]:
        warn(f"Most levels of {listing(strange)} are unknown to the model. Check their spelling.")
    rows = Rows(codes, row_weights(X, frame, sample_weight), known.shape)
    return NewRows(rows, novel, frame, columns, labelled)


def decode(codes: Array, labels: Labels) -> Any:
    """Rows of levels: a DataFrame, or an array if the model's data had no names."""
    frame = pd.DataFrame({k: labels.index(k).to_flat_index()[row] for k, row in enumerate(codes)})
    return frame.to_numpy() if labels.kind == "array" else frame.set_axis(labels.names, axis=1)


def with_levels(column: pd.Series, gaps: Array, levels: pd.Index) -> pd.Series:
    """A column with levels in its gaps, of its own type if that can hold them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(levels.unique().difference(column.cat.categories))
    values = column.to_numpy(object, copy=True)
    values[gaps] = levels.to_numpy(object)
    filled = pd.Series(values, column.index)
    keeps = (
        column.dtype.kind not in "fiub"
        or levels.dtype.kind in "iub"
        or levels.dtype.kind == column.dtype.kind
    )
    return filled.astype(column.dtype) if keeps else filled
