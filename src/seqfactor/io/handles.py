"""Arrays in files, opened where they are first read: here, or on a worker that sees the file."""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from seqfactor.core.errors import InputError


def extra(module: str, name: str = "formats") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}. Install seqfactor with its `{name}` extra."
        ) from error


def open_npy(path: Path, key: str) -> Any:
    return np.load(path, mmap_mode="r", allow_pickle=False)


def open_group(path: Path) -> Any:
    if path.is_dir():
        return extra("zarr").open(path, mode="r")
    return extra("h5py").File(path, "r")


def open_member(path: Path, key: str) -> Any:
    """An array of an HDF5 file or Zarr store, or a sparse one as AnnData writes it."""
    found = open_group(path)[key] if key else open_group(path)
    return found if hasattr(found, "shape") else import_module("anndata.io").sparse_dataset(found)


def dataset_of(path: Path) -> Any:
    """A netCDF file, or a Zarr store as xarray writes it."""
    if path.is_dir():
        return xr.open_dataset(path, engine="zarr", cache=False, consolidated=False)
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    return xr.open_dataset(
        path, engine="scipy" if classic else extra("h5netcdf").__name__, cache=False
    )


def open_variable(path: Path, key: str) -> Any:
    """One of a dataset, with its scale and its codes for gaps applied."""
    return dataset_of(path)[key].variable


class Handle:
    """It takes slices like the array, and is pickled as the way to open it."""

    def __init__(self, opener: Callable[[Path, str], Any], path: Path, key: str = "") -> None:
        self.way = opener, path.resolve(), key

    @cached_property
    def array(self) -> Any:
        opener, path, key = self.way
        return opener(path, key)

    def __getattr__(self, name: str) -> Any:
        if name == "chunks" and isinstance(self.array, xr.Variable):  # its own are only Dask's
            return self.array.encoding.get("chunksizes") or self.array.encoding.get("chunks")
        if name in ("shape", "dtype", "chunks", "strides", "format", "group"):
            return getattr(self.array, name)
        raise AttributeError(name)

    def __getitem__(self, where: Any) -> Any:
        try:
            found = self.array[where]
            return found.values if isinstance(found, xr.Variable) else found
        except InputError, MemoryError:
            raise
        except Exception as error:  # each decoder has its own kinds
            raise InputError(
                f"{self.way[1]} cannot be read, and may be damaged or cut short ({error})."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.way
