"""Binary files: spreadsheets, and those that hold arrays (npy, npz, mat, HDF5, netCDF, h5ad)."""

import csv
import io
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from seqfactor.core.errors import InputError, listing, require_memory
from seqfactor.core.labels import descriptions, strip
from seqfactor.io.options import Options


def extra(module: str, name: str = "formats") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This format needs {module}. Install seqfactor with its `{name}` extra."
        ) from error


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


def _choose(arrays: Mapping[str, Any], options: Options) -> Any:
    """The array that --value names, or the only one that could be the data."""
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
    require_memory(8.0 * arrays[name].size, f"The array {name!r}", "Save a part of it.")
    return arrays[name]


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
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    require_memory(mapped.nbytes, "The array", "Save a part of it.")
    return _labelled(np.array(mapped), options, {})


def _npz(path: Path, options: Options) -> xr.DataArray:
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    if {"format", "shape", "data"} <= set(arrays):
        return _labelled(import_module("scipy.sparse").load_npz(path), options, {})
    return _labelled(_choose(arrays, options), options, arrays)


def _mat(path: Path, options: Options) -> xr.DataArray:
    from scipy.io import loadmat, matlab

    if matlab.matfile_version(path)[0] == 2:  # version 7.3 is HDF5, with the axes reversed
        return _hdf5(path, options, np.transpose)
    arrays = {name: array for name, array in loadmat(path).items() if not name.startswith("__")}
    array = _labelled(_choose(arrays, options), options, arrays)
    return array.T if array.ndim == 2 and array.shape[0] == 1 else array  # a row vector is a series


def _hdf5(path: Path, options: Options, arrange: Callable[[Any], Any] = np.asarray) -> xr.DataArray:
    h5py = extra("h5py")
    with h5py.File(path, "r") as file:
        paths: list[str] = []
        file.visit(paths.append)
        arrays = {name: file[name] for name in paths if isinstance(file[name], h5py.Dataset)}
        return _labelled(arrange(_choose(arrays, options)[()]), options, arrays)


def _netcdf(path: Path, options: Options) -> xr.DataArray:
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    engine = "scipy" if classic else extra("h5netcdf").__name__
    with xr.open_dataset(path, engine=engine) as dataset:
        array = _choose({str(name): v for name, v in dataset.data_vars.items()}, options).load()
    if options.axes and set(options.axes) != set(array.dims):
        raise InputError(f"The file names its own axes: {listing(array.dims, 10)}. Drop --axes.")
    return array.transpose(*options.axes) if options.axes else array


def _h5ad(path: Path, options: Options) -> xr.DataArray:
    data = extra("anndata").read_h5ad(path)
    if options.value is not None:
        data.X = _choose(data.layers, options)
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
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], _hdf5),
    **dict.fromkeys([".nc", ".nc4", ".netcdf"], _netcdf),
}
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
