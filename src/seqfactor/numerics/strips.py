"""Products of a few long rows, for loops that make thousands of them: too thin to suit BLAS.

Arrays are float64 and C-contiguous, and the length of a row is a multiple of ``BLOCK``.
"""

from math import prod
from typing import Any

import numpy as np

from seqfactor.numerics.kernels import inner
from seqfactor.numerics.lanes import LANES, entry, load, repeated, store, summed
from seqfactor.numerics.products import Array

BLOCK = 4 * LANES


def padded(length: int) -> int:
    return -(-length // BLOCK) * BLOCK


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no load of lanes straddles two."""
    room = np.zeros(prod(shape) + 8)
    return room[-room.ctypes.data // 8 % 8 :][: prod(shape)].reshape(shape)


@inner
def _block(rows: Array, at: int) -> tuple[Any, ...]:
    first, second = load(rows, at), load(rows, at + LANES)
    return first, second, load(rows, at + 2 * LANES), load(rows, at + 3 * LANES)


@inner
def _store_block(rows: Array, at: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(rows, at, a)
    store(rows, at + LANES, b)
    store(rows, at + 2 * LANES, c)
    store(rows, at + 3 * LANES, d)


@inner
def combine(out: Array, weights: Array, rows: Array, add: np.bool_) -> None:
    """``out = weights @ rows``, or ``+=``, for as many rows as the weights have, two at a time."""
    length = rows.shape[1]
    for t in range(0, length, BLOCK):
        for i in range(0, len(weights), 2):
            j = min(i + 1, len(weights) - 1)
            first, second = i * length + t, j * length + t
            a = b = c = d = e = f = g = h = repeated(0.0)
            if add:
                a, b, c, d = _block(out, first)
                e, f, g, h = _block(out, second)
            for s in range(weights.shape[1]):
                p, q = repeated(weights[i, s]), repeated(weights[j, s])
                u, v, w, x = _block(rows, s * length + t)
                a, b, c, d = a + p * u, b + p * v, c + p * w, d + p * x
                e, f, g, h = e + q * u, f + q * v, g + q * w, h + q * x
            _store_block(out, first, a, b, c, d)
            _store_block(out, second, e, f, g, h)


@inner
def dots(out: Array, left: Array, right: Array) -> None:
    """``out = left @ right.T``, for two rows of the left and four of the right at a time."""
    length, last = left.shape[1], len(right) - 1
    for i in range(0, len(left), 2):
        j = min(i + 1, len(left) - 1)
        for k in range(0, len(right), 4):
            m, n, o = min(k + 1, last), min(k + 2, last), min(k + 3, last)
            a = b = c = d = e = f = g = h = repeated(0.0)
            for t in range(0, length, LANES):
                p, q = load(left, i * length + t), load(left, j * length + t)
                u, v = load(right, k * length + t), load(right, m * length + t)
                w, x = load(right, n * length + t), load(right, o * length + t)
                a, b, c, d = a + p * u, b + p * v, c + p * w, d + p * x
                e, f, g, h = e + q * u, f + q * v, g + q * w, h + q * x
            out[i, k], out[i, m], out[i, n], out[i, o] = summed(a), summed(b), summed(c), summed(d)
            out[j, k], out[j, m], out[j, n], out[j, o] = summed(e), summed(f), summed(g), summed(h)


@inner
def log_sum(rows: Array, mask: Array) -> float:
    """The sum of the logarithms where ``mask`` is 1. It takes few, since they are dear."""
    total, one, length = 0.0, repeated(1.0), len(mask)
    for r in range(len(rows)):
        for start in range(0, length, 4 * BLOCK):
            stop, product = min(start + 4 * BLOCK, length), one
            for t in range(start, stop, LANES):
                counts = load(mask, t)
                product = product * (load(rows, r * length + t) * counts + (one - counts))
            for lane in range(LANES):
                value = entry(product, lane)
                if 1e-250 < value < 1e250:
                    total += np.log(value)
                else:
                    for t in range(start + lane, stop, LANES):
                        total += np.log(rows[r, t]) if mask[t] else 0.0
    return total
