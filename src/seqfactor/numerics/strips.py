"""Products of a few long rows, for loops that make thousands of them: too thin to suit BLAS.

Arrays are float64 and C-contiguous, and the length of a row is a multiple of ``BLOCK``.
"""

import numpy as np

from seqfactor.numerics.kernels import inner
from seqfactor.numerics.lanes import LANES, entry, load, repeated, store, summed
from seqfactor.numerics.products import Array

BLOCK = 4 * LANES


def padded(length: int) -> int:
    return -(-length // BLOCK) * BLOCK


@inner
def combine(out: Array, weights: Array, rows: Array, add: bool) -> None:
    """``out = weights @ rows``, or ``+=``, for as many rows as the weights have."""
    length = rows.shape[1]
    for t in range(0, length, BLOCK):
        for r in range(weights.shape[0]):
            to = r * length + t
            a = b = c = d = repeated(0.0)
            if add:
                a, b = load(out, to), load(out, to + LANES)
                c, d = load(out, to + 2 * LANES), load(out, to + 3 * LANES)
            for s in range(weights.shape[1]):
                weight, at = repeated(weights[r, s]), s * length + t
                a = a + weight * load(rows, at)
                b = b + weight * load(rows, at + LANES)
                c = c + weight * load(rows, at + 2 * LANES)
                d = d + weight * load(rows, at + 3 * LANES)
            store(out, to, a)
            store(out, to + LANES, b)
            store(out, to + 2 * LANES, c)
            store(out, to + 3 * LANES, d)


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
