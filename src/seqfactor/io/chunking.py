"""`chunked`: how an array is to be read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import described, split_labels, strip
from seqfactor.core.parameters import POSITIVE_INT, optional
from seqfactor.core.storage import Placed, chunks_of, ledger_for
from seqfactor.io.reading import read_or_leave
from seqfactor.numerics.chunks import Chunks, Where

_ARRAY = ("shape", "dtype", "__getitem__")


def _transformed(transform: Callable[[Any], Any], block: Any, where: Where) -> Any:
    found = transform(block.astype(np.float64))
    if getattr(found, "shape", None) != block.shape:
        raise InputError(
            f"transform must keep a chunk's shape, and made {getattr(found, 'shape', found)} of "
            f"{block.shape}."
        )
    return scipy.sparse.csr_array(found) if scipy.sparse.issparse(found) else np.asarray(found)


def chunked(
    X: Any,
    memory: float | str | None = None,
    *,
    chunk_size: int | None = None,
    transform: Callable[[Any], Any] | None = None,
    **reading: Any,
) -> Placed:
    """Have an array read a chunk at a time, within a memory budget.

    Estimators do this by themselves, with a budget of 1 GB, for a large memory map, HDF5 or Zarr
    array or backed AnnData, and for any Dask array. Call it to set the budget, or to transform the
    values on the way. Nothing is read until a model asks.

    Parameters
    ----------
    X : array or path
        Any input of an estimator; a file of npy, HDF5, netCDF, h5ad or Zarr; or anything
        with ``shape`` and ``dtype`` that takes slices.
    memory : number of bytes or text such as "2GB", optional
        For the chunks and the work on them; the factors come on top. Once it is given, a model or
        option that would hold more of the data than this is refused.
    chunk_size : int, optional
        The positions in a chunk, which else follow from the budget, or from Dask's own chunks.
    transform : function, optional
        It gets a float64 copy of some whole rows, as an array or a SciPy sparse array, and returns
        one of the same shape. Each row's result may depend on that row alone. Where a model reads
        by columns, each chunk then costs a pass, unless this is a NumPy ufunc.
    **reading
        For a file, the options of `read`.

    Returns
    -------
    An input for any estimator. Its ``n_passes`` counts how often the data have been read.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> counts = np.random.default_rng(0).poisson(2, (5000, 40))
    >>> data = sf.chunked(counts, "1MB", transform=np.log1p)
    >>> sf.PCA(3).fit_transform(data).shape, data.n_passes
    ((5000, 3), 3.0)
    """
    optional(POSITIVE_INT).check("chunk_size", chunk_size)
    if isinstance(X, str | PathLike):
        X = read_or_leave(X, 0, reading)
    elif reading:
        raise InputError(f"{listing(reading)} is not an option of chunked, unless it reads a file.")
    source, labels = split_labels(X)
    if scipy.sparse.issparse(source):
        if source.ndim != 2:
            raise InputError("chunked takes a sparse array of two axes. Pass this one as it is.")
        source = source if source.format == "csc" else source.tocsr()
    elif hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        source = strip(source)[0]
    if not isinstance(source, Chunks) and not all(hasattr(source, name) for name in _ARRAY):
        raise InputError(
            f"chunked takes an array that can be read again, and got {type(X).__name__}. For "
            "batches that come only once, use a streaming model such as OnlinePCA."
        )
    ledger = ledger_for(memory, chunk_size)
    chunks = chunks_of(source.source if isinstance(source, Chunks) else source, ledger)
    if isinstance(source, Chunks):
        chunks = chunks.along(source.stored_axis) if source.pinned else chunks
        chunks = replace(chunks, steps=source.steps, density=source.density, pinned=source.pinned)
    if transform is not None:
        by_rows = not isinstance(transform, np.ufunc)
        chunks = chunks.along(0) if by_rows else chunks
        chunks = chunks.through(partial(_transformed, transform), pins=by_rows)
    if labels.kind == "array" and not isinstance(X, Placed):
        labels = replace(labels, shape=chunks.shape)  # Dask may not have known it
    return Placed(chunks, labels, X.described if isinstance(X, Placed) else described(X, labels))
