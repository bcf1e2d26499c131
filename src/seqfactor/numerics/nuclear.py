"""Completion by a truncated nuclear norm on each unfolding, with an autoregressive penalty.

This follows LATC (Chen, Lei, Saunier and Sun 2022), with one autoregression for all fibres.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import splu

from seqfactor.numerics.operators import lag_pickers
from seqfactor.numerics.products import Array, mode_product, unfold
from seqfactor.numerics.threads import one_thread

_LEVELS = np.geomspace(0.2, 5e-5, 64)  # of the norm of the data


def _shrunk(array: Array, axis: int, spared: int, level: float) -> Array:
    """Lower the unfolding's singular values by ``level``, but for the ``spared`` largest."""
    rows = unfold(array, axis)
    wide = len(rows) <= rows.shape[1]
    squares, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    values = np.sqrt(squares.clip(1e-300))
    shares = np.where(np.arange(len(values))[::-1] < spared, values > level, 1 - level / values)
    filter_ = (vectors * shares.clip(0)) @ vectors.T
    if wide:
        return mode_product(array, filter_, axis)
    return np.moveaxis((rows @ filter_).reshape(np.moveaxis(array, axis, 0).shape), 0, axis)


def _misfit(array: Array, axis: int, lags: Sequence[int]) -> sparse.csr_array:
    """The residual operator of the autoregression that best fits the fibres along ``axis``."""
    now, *pasts = lag_pickers(np.arange(array.shape[axis]), lags)
    rows = unfold(array, axis)
    design = np.array([(past @ rows).ravel() for past in pasts])
    found = np.linalg.lstsq(design @ design.T, design @ (now @ rows).ravel())[0]
    return now - sum(c * past for c, past in zip(found, pasts))


def completions(
    start: Array, gaps: Array, share: float, axis: int | None, lags: Sequence[int]
) -> Iterator[Array]:
    """Refill the ``gaps`` of ``start`` by ADMM, and yield them as the threshold falls.

    A ``share`` of each unfolding's singular values, and at most 30, are not shrunk. The
    autoregression along ``axis`` and the low rank each count by how well they fit.
    """
    axes = range(start.ndim if start.ndim > 2 else 1)
    array, duals = start.copy(), [np.zeros(start.shape) for _ in axes]
    sides = [min(start.shape[d], start.size // start.shape[d]) for d in axes]
    levels, solver = np.linalg.norm(start) * _LEVELS, None
    for step, level in enumerate(levels):
        copies = [
            _shrunk(array - dual, d, min(1 + int(share * sides[d]), 30), level)
            for d, dual in zip(axes, duals)
        ]
        wanted = np.mean([copy + dual for copy, dual in zip(copies, duals)], axis=0)
        if axis is not None and lags:
            if step % 4 == 0:
                misfit = _misfit(array, axis, lags)
                strays = np.mean((np.mean(copies, axis=0) - start)[~gaps] ** 2)
                weight = min(
                    3 * strays / (np.mean((misfit @ unfold(array, axis)) ** 2) + 1e-300), 1.0
                )
                with one_thread():
                    solver = splu(
                        (sparse.eye_array(misfit.shape[1]) + weight * misfit.T @ misfit).tocsc()
                    )
            assert solver is not None
            with one_thread():
                rows = solver.solve(unfold(np.where(gaps, wanted, start), axis))
            wanted = np.moveaxis(rows.reshape(np.moveaxis(start, axis, 0).shape), 0, axis)
        np.copyto(array, wanted, where=gaps)
        for copy, dual in zip(copies, duals):
            dual += copy - array
            dual *= _LEVELS[1] / _LEVELS[0]
        if step % 4 == 3 and step > 12:
            yield array.copy()
