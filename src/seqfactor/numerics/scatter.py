"""Moments held as a square root, which keeps the small directions that squaring would lose."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from seqfactor.numerics.moments import Moments, flat
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_rows, triangle
from seqfactor.numerics.threads import one_thread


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
    if len(root) + len(rows) < size:
        return np.vstack([root, rows])
    if len(root) < size or size < 64:
        return triangle(np.vstack([root, rows]))
    with one_thread():  # the cost is then the square of the size for a row, and not its cube
        return get_lapack_funcs("tpqrt", (root, rows))(0, 32, root, rows)[0]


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
