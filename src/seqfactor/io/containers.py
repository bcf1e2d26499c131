"""Binary files: spreadsheets, and those that hold arrays (npy, npz, mat, HDF5, netCDF, h5ad)."""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from seqfactor.core.errors import InputError, listing, require_memory
from seqfactor.core.labels import descriptions, strip
from seqfactor.core.storage import chunks_of, ledger_for, size_of
from seqfactor.io.handles import (
    Handle,
    dataset_of,
    extra,
    open_group,
    open_member,
    open_npy,
    open_variable,
)
from seqfactor.io.options import Options


def sheet_as_text(path: Path, options: Options) -> str:
    """One sheet of a workbook as tab-separated text, so that it is read like any other table."""
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise InputError(f"There is no sheet {options.sheet!r}, only {listing(names)}.")
        wanted = names if options.sheet is None else [options.sheet]
        opened = {n: book.get_sheet_by_name(n, load_merged_cells=False) for n in wanted}
        sheets = {n: sheet.to_python(skip_empty_area=False) for n, sheet in opened.items()}
    filled = [
        n for n, rows in sheets.items() if any(isinstance(c, float | int) for r in rows for c in r)
    ]
    if len(filled) > 1:
        raise InputError(f"The sheets {listing(filled)} all hold numbers. Pick one with --sheet.")
    name = filled[0] if filled else wanted[0]
    options.notes.append(f"sheet {name!r}")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [int(c) if isinstance(c, float) and c.is_integer() else c for c in row]
        for row in sheets[name]
    )
    return text.getvalue()


def _name(arrays: Mapping[str, Any], options: Options) -> str:
    """That of the array which --value names, or the only one that could be the data."""
    if options.value is not None:
        if (name := options.value.strip("/")) not in arrays:
            raise InputError(f"There is no array {name!r}. The file holds {listing(arrays, 12)}.")
    else:
        numeric = {
            n: a for n, a in arrays.items() if getattr(a, "dtype", np.dtype("O")).kind in "biuf"
        }
        names = [n for n, a in numeric.items() if sum(length > 1 for length in a.shape) > 1]
        names = names or [n for n, a in numeric.items() if a.size > 1]
        if not names:
            raise InputError("The file holds no array of numbers.")
        if len(names) > 1:
            shapes = (f"{name} {numeric[name].shape}" for name in names)
            raise InputError(f"The file holds {listing(shapes, 12)}. Pick one with --value.")
        name = names[0]
    options.notes.append(f"array {name!r}")
    return name


def _choose(arrays: Mapping[str, Any], options: Options) -> Any:
    name = _name(arrays, options)
    require_memory(8.0 * arrays[name].size, f"The array {name!r}", "Save a part of it.")
    return arrays[name]


def _values(handle: Handle, options: Options) -> Any:
    """The array; or a stand-in without values, if it is to be left on disk."""
    size = size_of(chunks_of(handle, ledger_for()))
    if (
        options.over is not None
        and 8 * prod(handle.shape) > options.over  # reading makes a sparse one dense
        and len(handle.shape) > 1
        and handle.dtype.kind in "biuf"
    ):
        options.left.append(handle)
        return np.broadcast_to(np.float32(0), handle.shape)
    require_memory(size, "The array", "Use seqfactor.chunked, or save a part of it.")
    values = handle[(slice(None),) * len(handle.shape)]
    return np.array(values) if isinstance(values, np.memmap) else values


def _labelled(values: Any, options: Options, siblings: Mapping[str, Any]) -> xr.DataArray:
    """Name the axes from --axes; a vector of the same name in the file gives an axis's labels."""
    values, labels = strip(values)
    names = list(options.axes) or list(labels.names)
    if len(names) != values.ndim:
        raise InputError(f"--axes gives {len(names)} names for an array of shape {values.shape}.")
    coords = {
        name: np.ravel(siblings[name])
        for name, length in zip(options.axes, values.shape)
        if name in siblings and siblings[name].size == length
    }
    return xr.DataArray(values, coords, names)


def _npy(path: Path, options: Options) -> xr.DataArray:
    return _labelled(_values(Handle(open_npy, path), options), options, {})


def _npz(path: Path, options: Options) -> xr.DataArray:
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    if {"format", "shape", "data"} <= set(arrays):
        return _labelled(import_module("scipy.sparse").load_npz(path), options, {})
    return _labelled(_choose(arrays, options), options, arrays)


def _mat(path: Path, options: Options) -> xr.DataArray:
    from scipy.io import loadmat, matlab

    if matlab.matfile_version(path)[0] == 2:  # version 7.3 is HDF5, with the axes reversed
        return _hdf5(path, replace(options, over=None), np.transpose)
    arrays = {name: array for name, array in loadmat(path).items() if not name.startswith("__")}
    array = _labelled(_choose(arrays, options), options, arrays)
    return array.T if array.ndim == 2 and array.shape[0] == 1 else array  # a row vector is a series


def _hdf5(path: Path, options: Options, arrange: Callable[[Any], Any] = np.asarray) -> xr.DataArray:
    h5py = extra("h5py")
    with h5py.File(path, "r") as file:
        paths: list[str] = []
        file.visit(paths.append)
        arrays = {name: file[name] for name in paths if isinstance(file[name], h5py.Dataset)}
        return _labelled(
            arrange(_values(Handle(open_member, path, _name(arrays, options)), options)),
            options,
            arrays,
        )


def _netcdf(path: Path, options: Options) -> xr.DataArray:
    with dataset_of(path) as dataset:
        name = _name({str(name): v for name, v in dataset.data_vars.items()}, options)
        values = _values(Handle(open_variable, path, name), options)
        array = dataset[name].copy(data=np.asarray(values)).load()
    if options.axes and set(options.axes) != set(array.dims):
        raise InputError(f"The file names its own axes: {listing(array.dims, 10)}. Drop --axes.")
    if options.left and options.axes and tuple(options.axes) != array.dims:
        raise InputError(
            f"A file that stays on disk keeps its order of axes, {listing(array.dims, 10)}. Drop "
            "--axes; --transpose reverses them."
        )
    return array.transpose(*options.axes) if options.axes else array


def _zarr(path: Path, options: Options) -> xr.DataArray:
    store, arrays = open_group(path), {}
    if store.attrs.get("encoding-type") == "anndata":
        return _h5ad(path, options)
    if not hasattr(store, "shape"):
        arrays = {name: a for name, a in store.members(None) if hasattr(a, "shape")}
    handle = Handle(open_member, path, _name(arrays, options) if arrays else "")
    own = handle.array.attrs.get("_ARRAY_DIMENSIONS") or getattr(
        handle.array.metadata, "dimension_names", None
    )
    if own and all(own) and arrays and "/" not in handle.way[2]:  # as xarray writes it
        return _netcdf(path, replace(options, value=handle.way[2], notes=[]))
    return _labelled(_values(handle, options), options, arrays)


def _h5ad(path: Path, options: Options) -> xr.DataArray:
    anndata, file = extra("anndata"), open_group(path)
    key = "X"
    if options.value is not None:
        key = "layers/" + _name(
            dict(file["layers"].members() if path.is_dir() else file["layers"])
            if "layers" in file
            else {},
            options,
        )
    if key not in file:
        raise InputError("The file has no X. Name one of its layers with --value.")
    parts = {name: anndata.io.read_elem(file[name]) for name in ("obs", "var")}
    if "obsm" in file and "spatial" in file["obsm"]:
        parts["obsm"] = {"spatial": anndata.io.read_elem(file["obsm/spatial"])}
    data = anndata.AnnData(_values(Handle(open_member, path, key), options), **parts)
    values, labels = strip(data)
    array = labels.to_xarray(values)
    for axis, frame in zip(labels.names, descriptions(data)):
        array = array.assign_coords(
            {
                name: (axis, column.to_numpy())
                for name, column in frame.items()
                if name not in array.coords
            }
        )
    return array


ARRAY_READERS: dict[str, Callable[[Path, Options], xr.DataArray]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _mat,
    ".h5ad": _h5ad,
    ".zarr": _zarr,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], _hdf5),
    **dict.fromkeys([".nc", ".nc4", ".netcdf"], _netcdf),
}
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
