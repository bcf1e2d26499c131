"""Labels come off the user's data, and go back on results, here and nowhere else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.storage import Placed, is_instance, is_stored, opened
from seqfactor.numerics.chunks import Chunks, unmasked
from seqfactor.numerics.data import BLOCK_CELLS, CompleteData
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array


@dataclass(frozen=True, eq=False)
class Labels:
    """The names of an array's axes, the labels along each (or None), and the container's kind."""

    kind: Literal["array", "frame", "xarray"]
    shape: tuple[int, ...]
    names: tuple[Any, ...]
    indexes: tuple[pd.Index | None, ...]

    @classmethod
    def bare(cls, shape: tuple[int, ...]) -> Self:
        names = tuple(f"axis_{axis}" for axis in range(len(shape)))
        return cls("array", shape, names, (None,) * len(shape))

    def axis(self, key: int | str, parameter: str = "axis") -> int:
        """The position of an axis given by name or number."""
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        if isinstance(key, int | np.integer) and -len(self.shape) <= key < len(self.shape):
            return int(key) % len(self.shape)
        raise InputError(
            f"{parameter}={key!r} is not an axis of the data. Give one of "
            f"{listing(self.names, 10)}, or a number from 0 to {len(self.shape) - 1}."
        )

    def axes(self, keys: Any, parameter: str) -> list[int]:
        """The axes meant by True (all), False (none), an axis, a list, or one flag per axis."""
        if keys is None or isinstance(keys, bool | np.bool_):
            return list(range(len(self.shape))) if keys else []
        keys = keys if isinstance(keys, list | tuple | range) else [keys]
        if keys and isinstance(keys[0], bool | np.bool_):
            if len(keys) != len(self.shape):
                raise InputError(
                    f"{parameter} has {counted(len(keys), 'flag')}, and the data have "
                    f"{len(self.shape)} axes. Give one flag per axis, or a list of axes."
                )
            return [axis for axis, flag in enumerate(keys) if flag]
        return sorted({self.axis(key, parameter) for key in keys})

    def index(self, axis: int) -> pd.Index:
        """The labels along an axis, or its positions if it has none."""
        index = self.indexes[axis]
        if index is None:
            index = pd.RangeIndex(self.shape[axis])
        return index if isinstance(index, pd.MultiIndex) else index.rename(self.names[axis])

    def cell(self, position: Sequence[Any]) -> str:
        """A cell's place, for a message."""
        if self.kind == "array":
            return str(tuple(map(int, position)))
        places = (f"{self.names[axis]}={self.index(axis)[i]}" for axis, i in enumerate(position))
        return f"({', '.join(places)})"

    def along(self, axis: int, length: int, index: pd.Index | None) -> Self:
        """These labels with one axis replaced."""
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        indexes = (*self.indexes[:axis], index, *self.indexes[axis + 1 :])
        return replace(self, shape=shape, indexes=indexes)

    def attach(self, values: Array) -> Any:
        """``values`` in the kind of container that the labels came from."""
        if self.kind == "frame":
            return pd.DataFrame(values, self.indexes[0], self.indexes[1], copy=False)
        return self.to_xarray(values) if self.kind == "xarray" else values

    def to_xarray(self, values: Array) -> Any:
        import xarray as xr

        coords, names = {}, list(map(str, self.names))
        for name, index in zip(names, self.indexes):
            if index is not None:
                coords[name] = (name, index.to_flat_index().rename(name))
        return xr.DataArray(values, dims=names, coords=coords)


def component_names(count: int) -> pd.Index:
    return pd.Index([f"component_{k + 1}" for k in range(count)], name="component")


def strip(X: Any) -> tuple[Array, Labels]:
    """The values of any input that we take, as a NumPy array, and its labels."""
    values, labels = unwrap(X)
    return as_array(values), labels


def as_array(values: Array | StoredData) -> Array:
    if isinstance(values, np.ndarray):
        return values
    size = 8.0 * prod(values.shape)
    require_memory(size, "The data, as one dense array,", "Select fewer rows or columns.")
    array = values.to_array()
    return array.astype(np.float32) if getattr(values, "dtype", None) == np.float32 else array


def _sparse(X: Any) -> Array | StoredData:
    """SciPy's or PyData's sparse array. A small one, or one that stores NaN, is made dense."""
    from seqfactor.numerics.sparse import SparseData

    if hasattr(X, "fill_value"):
        X = X.asformat("coo")
        if X.fill_value != 0:
            return X.todense()
    elif X.ndim == 2 and X.dtype.kind != "c":
        return _if_large(SparseData.from_scipy(X))
    else:
        X = X.tocoo(copy=True)
        X.sum_duplicates()
    if X.ndim < 2 or X.dtype.kind == "c":
        return np.asarray(X.todense())
    return _if_large(SparseData(np.array(X.coords), X.data, X.shape))


def _if_large(data: Any) -> Array | StoredData:
    finite = np.isfinite(data.sum_squares) or np.isfinite(data.values).all()
    return data if prod(data.shape) > BLOCK_CELLS and finite else as_array(data)


def split_labels(X: Any) -> tuple[Any, Labels]:
    """What holds the values, untouched, and the labels."""
    if isinstance(X, Placed):
        return X.values, X.labels
    if isinstance(X, pd.Series):
        X = X.to_frame("value" if X.name is None else X.name)
    if isinstance(X, pd.DataFrame):
        return _frame_values(X), _table_labels(X.index, X.columns)
    if is_instance(X, "xarray", "DataArray"):
        indexes = tuple(X.indexes.get(name) for name in X.dims)
        unread = "source" in X.encoding and X.chunks is None and not X.variable._in_memory
        return X.variable if unread else X.data, Labels("xarray", X.shape, X.dims, indexes)
    if is_instance(X, "xarray", "Dataset"):
        raise InputError(f"A Dataset holds several arrays. Pick one of {listing(X.data_vars)}.")
    if is_instance(X, "anndata", "AnnData"):
        if X.X is None:
            raise InputError("The AnnData object has no X. Pass one of its layers instead.")
        return X.X, _table_labels(X.obs_names, X.var_names, ("obs", "var"))
    return X, Labels.bare(tuple(getattr(X, "shape", ())))


def unwrap(X: Any, by_chunks: bool = False) -> tuple[Any, Labels]:
    """`strip`, except that sparse data, and those on a GPU, stay as they are stored.

    With ``by_chunks``, Dask arrays and large ones on disk come as `Chunks`.
    """
    values, labels = split_labels(X)
    if is_stored(values):
        values = opened(values, by_chunks)
    if not isinstance(values, Chunks | CompleteData | MaskedData):
        values = _in_memory(values)
    return values, Labels.bare(tuple(values.shape)) if labels.kind == "array" else labels


def _refuse_reordered(members: Sequence[Any]) -> None:
    """A list is stacked by position, which would mix up labels that differ only in order."""
    axes = (x.axes for x in members if isinstance(x, pd.DataFrame | pd.Series))
    for first, *others in zip(*axes):
        if any(not own.equals(first) and set(own) == set(first) for own in others):
            raise InputError(
                f"The list's members hold {listing(first)} in different orders, and would be "
                "stacked by position. Give them the same order, as reindex_like does."
            )


def _in_memory(X: Any) -> Array | StoredData:
    if isinstance(X, list | tuple) and X and isinstance(X[0], pd.DataFrame | pd.Series):
        _refuse_reordered(X)
    kinds = [("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix"), ("sparse", "SparseArray")]
    if any(is_instance(X, *kind) for kind in kinds):
        return _sparse(X)
    if not isinstance(X, np.ndarray) and hasattr(X, "__dlpack__") and hasattr(X, "device"):
        from seqfactor.numerics.device import on_device

        return on_device(X)
    X = unmasked(X)
    try:
        return np.asarray(X)
    except ValueError as error:
        raise InputError("The rows differ in length. Pad the short ones with NaN.") from error


def descriptions(X: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What AnnData says of its rows and columns, with its spatial coordinates as x and y."""
    rows = X.obs
    if "spatial" in X.obsm and not {"x", "y"} & set(rows):
        rows = rows.assign(**dict(zip("xy", np.asarray(X.obsm["spatial"]).T)))
    return rows, X.var


def described(X: Any, labels: Labels, values: Array | None = None) -> Any:
    """The values with named axes, and all that ``X`` says of them. By default there are none."""
    names = tuple(map(str, labels.names))
    values = np.broadcast_to(np.float32(0), labels.shape) if values is None else values
    data = replace(labels, names=names).to_xarray(values)
    frames = dict(zip(names, descriptions(X) if hasattr(X, "obsm") else ()))
    for axis, index in zip(names, labels.indexes):
        frame = index.to_frame() if isinstance(index, pd.MultiIndex) else frames.get(axis)
        for key, column in frame.items() if isinstance(frame, pd.DataFrame) else ():
            if str(key) not in names:
                data.coords[str(key)] = (axis, column.to_numpy())
    if is_instance(X, "xarray", "DataArray"):
        data.name, data.attrs = X.name, X.attrs
        for key, coordinate in X.coords.items():
            if coordinate.ndim == 1 and str(key) not in (*names, *data.coords):
                data.coords[str(key)] = (str(coordinate.dims[0]), coordinate.values)
    return data


def _table_labels(
    rows: pd.Index, columns: pd.Index, defaults: tuple[str, str] = ("row", "column")
) -> Labels:
    names = tuple(d if i.name is None else i.name for i, d in zip((rows, columns), defaults))
    names = defaults if names[0] == names[1] else names
    return Labels("frame", (len(rows), len(columns)), names, (rows, columns))


def _frame_values(frame: pd.DataFrame) -> Array:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes):
        return frame.to_numpy(np.result_type(*dtypes) if dtypes else float)
    columns = []
    for name, column in frame.items():
        try:
            if column.dtype.kind in "mM":
                raise TypeError
            columns.append(column.to_numpy(float, na_value=np.nan))
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Column {name!r} does not hold numbers. Make it the index, or drop it."
            ) from error
    return np.column_stack(columns)


def replaced(X: Any, values: Array, changed: Array) -> Any:
    """A copy of the user's container in which the ``changed`` cells are those of ``values``."""
    if isinstance(X, pd.Series):
        return replaced(X.to_frame(), values, changed).iloc[:, 0].rename(X.name)
    if isinstance(X, pd.DataFrame):
        X = X.copy()
        for k in np.flatnonzero(changed.any(axis=0)):
            kind = X.dtypes.iloc[k]
            X.isetitem(k, pd.array(values[:, k], kind if kind.kind == "f" else "float64"))
        return X
    if is_instance(X, "xarray", "DataArray"):
        return X.copy(data=replaced(X.data, values, changed))
    if is_instance(X, "anndata", "AnnData"):
        X = X.to_memory(copy=True)
        X.X = replaced(X.X, values, changed)
        return X
    kind = X.dtype if isinstance(getattr(X, "dtype", None), np.dtype) else values.dtype
    values = values.astype(kind if kind.kind == "f" or not changed.any() else values.dtype)
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.array(values)
    return type(X)(values) if hasattr(X, "tocsr") else values


def in_order_of(result: Any, X: Any) -> Any:
    """A labelled result, with its axes and labels arranged as in the user's ``X``."""
    if isinstance(X, pd.DataFrame):
        same = result.index.equals(X.index), result.columns.equals(X.columns)
        if not all(same) and not result.index.intersection(X.index).size:
            return in_order_of(result.T, X)
        return result.loc[
            slice(None) if same[0] else X.index, slice(None) if same[1] else X.columns
        ]
    if is_instance(X, "xarray", "DataArray") and set(X.dims) == set(result.dims):
        return result.transpose(*X.dims).reindex_like(X)
    return result


def positions_of(wanted: pd.Index, given: pd.Index, name: object) -> Array:
    """Where each wanted label stands among those given, or -1."""
    for index in (given, wanted):
        if not index.is_unique:
            raise InputError(
                f"Labels along {name!r} cannot be matched, because some are repeated: "
                f"{listing(index[index.duplicated()].unique())}. Make them unique."
            )
    return given.get_indexer(wanted)


def in_component_order(values: Array, labels: Labels) -> Array:
    """Scores with their components in the model's order, along each axis that names them."""
    for axis, index in enumerate(labels.indexes[1:], 1):
        names = component_names(values.shape[axis])
        if index is not None and index.isin(names).all():
            values = values.take(positions_of(names, index, "component"), axis)
    return values


def sliced(labels: Labels, where: Mapping[Any, Any]) -> tuple[dict[int, Any], Labels]:
    """The positions meant by a label, a list of labels or a slice, and the labels left."""
    chosen = {}
    for key, wanted in where.items():
        axis = labels.axis(key)
        index = labels.index(axis)
        if not isinstance(wanted, slice):
            asked = pd.Index(wanted if pd.api.types.is_list_like(wanted) else [wanted])
            wanted = index.get_indexer_for(asked)
            if (wanted < 0).any():
                raise InputError(
                    f"{listing(asked[~asked.isin(index)])} is not a label along "
                    f"{labels.names[axis]!r}. Its labels are {listing(index)}."
                )
        chosen[axis], labels = wanted, labels.along(axis, len(index[wanted]), index[wanted])
    return chosen, labels


def match(values: Any, labels: Labels, known: Labels, new_axis: int | None) -> tuple[Any, Labels]:
    """Arrange new data like the ``known`` ones on every axis but ``new_axis``.

    Axes are matched by name and positions by label, wherever both sides have them. A known
    label that the new data lack becomes missing cells.
    """
    n_axes = len(known.shape)
    if (
        new_axis is not None
        and len(values.shape) == n_axes - 1
        and (n_axes > 2 or labels.kind == "xarray")
    ):
        values = np.expand_dims(as_array(values), new_axis)
        names, indexes = list(labels.names), list(labels.indexes)
        names.insert(new_axis, known.names[new_axis])
        indexes.insert(new_axis, None)
        labels = Labels(labels.kind, values.shape, tuple(names), tuple(indexes))
    if len(values.shape) != n_axes:
        raise InputError(
            f"The model was fitted to {n_axes} axes, and the new data have {len(values.shape)}. "
            "Reshape your data to match."
        )
    if labels.names == known.names:
        pass
    elif set(labels.names) == set(known.names) and labels.kind != "array":
        source = [labels.names.index(name) for name in known.names]
        values = as_array(values).transpose(source)
        ordered = tuple(labels.indexes[axis] for axis in source)
        labels = Labels(labels.kind, values.shape, known.names, ordered)
    elif labels.kind == known.kind == "xarray" and n_axes > 2:
        shared = [name for axis, name in enumerate(known.names) if axis != new_axis]
        if [name for axis, name in enumerate(labels.names) if axis != new_axis] != shared:
            raise InputError(
                f"The new data have the axes {listing(labels.names, 10)}, and the model has "
                f"{listing(known.names, 10)}. Give them the same names."
            )

    for axis, (given, wanted) in enumerate(zip(labels.indexes, known.indexes)):
        if axis == new_axis or given is None or wanted is None or given.equals(wanted):
            continue
        name = known.names[axis]
        source_positions = positions_of(wanted, given, name)
        absent = source_positions < 0
        if len(given) > np.sum(~absent):
            raise InputError(
                f"The model does not know {listing(given[~given.isin(wanted)])} along {name!r}. "
                f"It was fitted with {listing(wanted)}. Drop or rename the others."
            )
        values = as_array(values) if absent.any() or not hasattr(values, "take") else values
        values = values.take(source_positions, axis)
        if absent.any():
            warn(f"The new data lack {listing(wanted[absent])} along {name!r}: taken as missing.")
            values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
            np.moveaxis(values, axis, 0)[absent] = np.nan
        labels = labels.along(axis, len(wanted), wanted)
    return values, labels
