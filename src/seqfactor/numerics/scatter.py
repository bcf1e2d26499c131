"""Moments held as a square root, which keeps the small directions that squaring would lose."""

from contextlib import nullcontext
from dataclasses import dataclass
from math import sqrt
from threading import current_thread, main_thread
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from seqfactor.numerics.moments import Moments, flat
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_rows
from seqfactor.numerics.threads import one_thread
from seqfactor.numerics.tracks import namespace


def sound_root(gram: Array) -> Array | None:
    """The upper Cholesky factor, unless the squaring has cost it more than seven digits."""
    try:
        root = np.linalg.cholesky(gram, upper=True)
    except np.linalg.LinAlgError:
        return None
    return root if (root.diagonal().real ** 2 > 1e-7 * gram.diagonal().real).all() else None


def stacked_root(root: Array, rows: Array) -> Array:
    """At most as many rows as columns, with the Gram matrix of both. If square, a triangle."""
    size = root.shape[1]
    if len(root) + len(rows) < size or not size:
        return np.vstack([root, rows])[:size]
    if len(root) < size:
        root, rows = np.zeros((size, size), root.dtype), np.vstack([root, rows])
    update, height = get_lapack_funcs("tpqrt", (root, rows)), max(2**16 // size, 256)
    # The limit on threads is the whole process's, so Dask's threads must leave it alone.
    alone = current_thread() is main_thread() and len(rows) * size**2 > 10**6
    with one_thread() if alone else nullcontext():
        for start in range(0, len(rows), height):
            root = update(0, min(size, 16), root, rows[start : start + height])[0]
    return root


def each_lag(rows: Any, maps: Any) -> Any:
    """Stacks with each of their lags multiplied by ``maps``."""
    reshape, size = namespace(rows).reshape, maps.shape[0]
    width = rows.shape[1] // size * maps.shape[1]
    return reshape(reshape(rows, (-1, size)) @ maps, (rows.shape[0], width))


@dataclass(frozen=True)
class Scatter:
    """`Moments` whose products are those of the rows of ``root``, a triangle if it is square."""

    count: float
    mean: Array
    root: Array

    @classmethod
    def of(cls, moments: Moments) -> Scatter | None:
        """None if the moments have lost too many digits."""
        root = sound_root(flat(moments.products))
        return None if root is None else cls(moments.count, moments.mean, root)

    def __add__(self, other: Scatter) -> Scatter:
        count, move = self.count + other.count, other.mean - self.mean
        rows = np.vstack([other.root, move.ravel() * sqrt(self.count * (other.count / count))])
        mean = self.mean + move * (other.count / count)
        return Scatter(count, mean, stacked_root(self.root, rows))

    def faded(self, factor: float) -> Scatter:
        return Scatter(self.count * factor, self.mean, self.root * sqrt(factor))

    def truncated(self, rank: int) -> Scatter:
        """Its leading directions only."""
        if len(self.root) <= rank:
            return self
        return Scatter(self.count, self.mean, leading_rows(self.root, rank).conj() @ self.root)

    def about(self, centre: Any) -> Array:
        """Rows whose products are the sums of those about another centre."""
        return np.vstack([self.root, sqrt(self.count) * (self.mean - centre).ravel()])

    @property
    def moments(self) -> Moments:
        products = self.root.conj().T @ self.root
        return Moments(self.count, self.mean, products.reshape(self.mean.shape * 2))


def packed(summary: Moments | Scatter) -> dict[str, Any]:
    """Plain values, which can be saved. Of symmetric products, only half are kept."""
    if isinstance(summary, Scatter):
        return dict(vars(summary))
    half = flat(summary.products)[np.tri(summary.mean.size, dtype=bool)]
    return {"count": summary.count, "mean": summary.mean, "half": half}


def unpacked(saved: dict[str, Any]) -> Scatter:
    count, mean = saved["count"], saved["mean"]
    if "root" in saved:
        return Scatter(count, mean, saved["root"])
    gram = np.zeros((mean.size, mean.size), saved["half"].dtype)
    gram[np.tri(mean.size, dtype=bool)] = saved["half"]
    sizes = np.sqrt(gram.diagonal().real.clip(0))
    inverse = 1 / np.where(sizes, sizes, np.inf)
    values, vectors = np.linalg.eigh(inverse[:, None] * gram * inverse)
    keep = values > 1e-14 * values[-1]
    root = np.sqrt(values[keep, None]) * vectors[:, keep].conj().T * sizes
    return Scatter(count, mean, stacked_root(root[:0], root))
