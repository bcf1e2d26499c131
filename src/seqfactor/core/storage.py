"""Arrays that are not in this process's memory: on disk, or with Dask."""

import re
import sys
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.progress import Progress
from seqfactor.numerics.chunks import Chunks, Ledger

MEMORY = 10**9  # the budget, unless the user sets one


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance`` that does not import a library which the user never touched."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def in_bytes(memory: Any) -> int:
    """A size such as 2e9, "2GB" or "512 MiB"."""
    found = re.fullmatch(
        r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i)?)?b?", str(memory).strip().lower()
    )
    if found:
        unit = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
        if 1e5 <= (size := float(found[1]) * unit) < 1e18:
            return int(size)
    raise InputError(
        f"memory={memory!r} is not valid: give a size of 100kB or more, such as '2GB'."
    )


def _before_load(memory: int, strict: bool, size: float) -> None:
    what = "This model or option holds all of the data at once, which"
    if strict and size > memory:
        raise InputError(
            f"{what} takes {size / 1e6:,.1f} MB, and the budget is {memory / 1e6:,.1f} MB. Raise "
            "memory, or choose one that `seqfactor methods` marks as out of core."
        )
    require_memory(size, what, "Choose one that `seqfactor methods` marks as out of core.")


def ledger_for(memory: Any = None, height: int | None = None) -> Ledger:
    budget = MEMORY if memory is None else in_bytes(memory)
    check = partial(_before_load, budget, memory is not None)
    return Ledger(budget, height, partial(Progress, "Reading"), check)


def is_stored(X: Any) -> bool:
    """Whether ``X`` is an array on disk or with Dask, or only acts like one."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap)
    if is_instance(X, "xarray", "Variable"):
        return X.chunks is None
    kinds = [("dask.array", "Array"), ("h5py", "Dataset"), ("zarr", "Array")]
    kinds += [("anndata.abc", "CSRDataset"), ("anndata.abc", "CSCDataset")]
    return isinstance(X, Chunks) or any(is_instance(X, *kind) for kind in kinds)


def _density(source: Any) -> float | None:
    """The share of the cells that a sparse source stores."""
    if getattr(source, "format", None) not in ("csr", "csc"):
        return None
    stored = source.nnz if hasattr(source, "nnz") else source.group["data"].shape[0]
    return max(stored, 1) / max(prod(source.shape), 1)


def chunks_of(source: Any, ledger: Ledger) -> Chunks:
    """Cut along the axis whose slices lie together in storage, unless each would be too large."""
    if is_instance(source, "dask.array", "Array"):
        from seqfactor.numerics.cluster import DaskChunks

        known = source.compute_chunk_sizes() if np.isnan(source.shape).any() else source
        return DaskChunks.of(known, ledger)
    shape, density = source.shape, _density(source)
    reverse = getattr(source, "format", None) == "csc"
    if hasattr(source, "strides") and len(shape) > 1:
        reverse = abs(source.strides[0]) < abs(source.strides[-1])
    axis = len(shape) - 1 if reverse else 0
    if shape and density is None and 8 * prod(shape) > shape[axis] * ledger.memory / 12:
        axis = int(np.argmax(shape))
    return Chunks(source, ledger, axis, density)


def size_of(chunks: Chunks) -> float:
    """The bytes that the solvers would need to hold all of it."""
    return prod(chunks.shape) * (8.0 if chunks.density is None else 24.0 * chunks.density)


def opened(source: Any, by_chunks: bool) -> Any:
    """Chunks of a stored array, if they are wanted and worth it; else all of it in memory."""
    chunks = source if isinstance(source, Chunks) else chunks_of(source, ledger_for())
    if not chunks.shape or 0 in chunks.shape:
        return np.zeros(chunks.shape, chunks.dtype)
    large = chunks is source or type(chunks) is not Chunks or size_of(chunks) > MEMORY / 4
    if by_chunks and large and chunks.dtype.kind in "biuf":
        return chunks
    if not isinstance(source, np.ndarray):
        chunks.ledger.before_load(size_of(chunks))
    return chunks.load()


@dataclass(frozen=True, eq=False)
class Placed:
    """Data as they are stored, with their labels. Estimators take it as they take an array."""

    values: Any
    labels: Any
    described: Any = None  # a DataArray of this shape with further coordinates, and no values

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.labels.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def n_passes(self) -> float:
        """How often the data have been read so far."""
        return round(self.values.ledger.passes, 6)
