"""The one demixing update, which lowers ``sum(weight |y|^2) - 2 T log|det Q|`` in every bin.

``planes[bin]`` holds a row of frames for each channel's real part and one for its imaginary part.
A frame is stacked on those ``lags`` before it, of which the first is 0. The outputs are
``y = filters[bin] @ stack``, and Q is the square first block of the filters.

Every channel is taken to carry a trace of white ``noise[bin]``, by which ``|y|^2`` gains
``noise |filter|^2``. That bounds the cost in silent and rank-deficient bins, where a floor or a
loaded diagonal would let it rise.
"""

import numpy as np

from seqfactor.numerics.kernels import compiled, inner
from seqfactor.numerics.lanes import LANES, load, repeated, store, summed
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import combine


@compiled
def _stack(rows: Array, lags: Array, stack: Array) -> Array:
    """The rows at each lag. The start of a delayed row is never written, and stays zero."""
    if len(lags) == 1:
        return rows
    for k in range(len(lags)):
        for r in range(len(rows)):
            source, target = rows[r], stack[k * len(rows) + r, lags[k] :]
            for t in range(len(target)):
                target[t] = source[t]
    return stack


@inner
def _filtered(filters: Array, stack: Array, real: Array, outputs: Array) -> None:
    """The outputs as planes, by way of the filters as a ``real`` matrix."""
    for m in range(filters.shape[0]):
        for d in range(filters.shape[1]):
            real[2 * m, 2 * d] = real[2 * m + 1, 2 * d + 1] = filters[m, d].real
            real[2 * m + 1, 2 * d], real[2 * m, 2 * d + 1] = filters[m, d].imag, -filters[m, d].imag
    combine(outputs, real, stack, np.bool_(False))


@inner
def _covariances(stack: Array, weights: Array, out: Array) -> None:
    """The lower triangles of ``sum(weight x x^H)``. Three weights share each product."""
    length, last = stack.shape[1], len(weights) - 1
    for k in range(0, len(weights), 3):
        m, n = min(k + 1, last), min(k + 2, last)
        for i in range(len(stack) // 2):
            for j in range(i + 1):
                a = b = c = d = e = f = repeated(0.0)
                for t in range(0, length, LANES):
                    p, q = load(stack, 2 * i * length + t), load(stack, (2 * i + 1) * length + t)
                    r, s = load(stack, 2 * j * length + t), load(stack, (2 * j + 1) * length + t)
                    real, imag = p * r + q * s, q * r - p * s
                    u, v = load(weights, k * length + t), load(weights, m * length + t)
                    w = load(weights, n * length + t)
                    a, b, c = a + u * real, b + u * imag, c + v * real
                    d, e, f = d + v * imag, e + w * real, f + w * imag
                out[k, i, j] = complex(summed(a), summed(b))
                out[m, i, j] = complex(summed(c), summed(d))
                out[n, i, j] = complex(summed(e), summed(f))


@compiled
def covariances(planes: Array, mask: Array) -> Array:
    """Each bin's sum of ``x x^H`` over the frames of the mask."""
    size, weights = planes.shape[1] // 2, mask.reshape(1, -1)
    out = np.zeros((len(planes), size, size), np.complex128)
    for f in range(len(planes)):
        _covariances(planes[f], weights, out[f : f + 1])
        for i in range(size):
            for j in range(i):
                out[f, j, i] = out[f, i, j].conjugate()
    return out


@inner
def _square(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@inner
def _invert(filters: Array, out: Array, pivots: Array) -> float:
    """Write the inverse of Q, by Gauss and Jordan. Returns ``log|det Q|^2``."""
    size, logs = len(out), 0.0
    for i in range(size):
        for j in range(size):
            out[i, j] = filters[i, j]
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            best = i if _square(out[i, k]) > _square(out[best, k]) else best
        pivots[k], power = best, _square(out[best, k])
        scale, out[best, k] = out[best, k].conjugate() * (1 / power), 1
        logs += np.log(power)
        for j in range(size):
            out[best, j], out[k, j] = out[k, j], out[best, j] * scale
        for i in range(size):
            if i != k:
                share, out[i, k] = out[i, k], 0
                for j in range(size):
                    out[i, j] -= share * out[k, j]
    for k in range(size - 1, -1, -1):
        for i in range(size):
            out[i, k], out[i, pivots[k]] = out[i, pivots[k]], out[i, k]
    return logs


@inner
def _solve(matrix: Array, ridge: float, vector: Array) -> float:
    """Replace u by ``inv(matrix + ridge I) u``, by Cholesky. Returns its product with the old u."""
    total = 0.0
    for i in range(len(vector)):
        pivot, rest = matrix[i, i].real + ridge, vector[i]
        least = 1e-15 * pivot
        for j in range(i):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k].conjugate()
            matrix[i, j] = value = value * matrix[j, j].real
            pivot -= _square(value)
            rest -= value * vector[j]
        matrix[i, i] = inverse = 1 / np.sqrt(max(pivot, least))
        vector[i] = rest * inverse
        total += _square(vector[i])
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = value = vector[i] * matrix[i, i].real
        for j in range(i):
            vector[j] -= matrix[i, j].conjugate() * value
    return total


@inner
def _total(row: Array) -> float:
    total = 0.0
    for t in range(len(row)):
        total += row[t]
    return total


@inner
def _powers(filters: Array, stack: Array, noise: float, weights: Array, powers: Array) -> float:
    """Write ``|y|^2``, over the weights if they are the same array. Returns its weighted sum."""
    length, total = stack.shape[1], repeated(0.0)
    for m in range(len(filters)):
        floor = 0.0
        for d in range(filters.shape[1]):
            floor += noise * _square(filters[m, d])
        for t in range(0, length, 2 * LANES):
            a = b = c = e = repeated(0.0)
            for d in range(filters.shape[1]):
                u, v = repeated(filters[m, d].real), repeated(filters[m, d].imag)
                at = 2 * d * length + t
                p, q = load(stack, at), load(stack, at + length)
                r, s = load(stack, at + LANES), load(stack, at + length + LANES)
                a, b = a + u * p - v * q, b + u * q + v * p
                c, e = c + u * r - v * s, e + u * s + v * r
            a, c, at = repeated(floor) + a * a + b * b, repeated(floor) + c * c + e * e, m * length + t
            total = total + (a * load(weights, at) + c * load(weights, at + LANES))
            store(powers, at, a)
            store(powers, at + LANES, c)
    return summed(total)


@compiled
def project(
    planes: Array,
    lags: Array,
    noise: Array,
    filters: Array,
    weights: Array,
    powers: Array,
    frames: float,
) -> float:
    """Update each row of the filters by iterative projection (Ono 2011), and then the powers.

    ``weights`` has a block for each bin, or one for all. Returns the new cost. With no
    ``frames``, the filters stay as they are.
    """
    size, width, length = filters.shape[1], filters.shape[2], planes.shape[2]
    room, row = np.zeros((2 * width, length)), np.empty(width, np.complex128)
    moments = np.empty((size, width, width), np.complex128)
    mixing = np.empty((size, size), np.complex128)
    pivots, cost = np.empty(size, np.intp), 0.0
    for f in range(len(planes)):
        stack, own = _stack(planes[f], lags, room), weights[min(f, len(weights) - 1)]
        rows = filters[f]
        if frames:
            _covariances(stack, own, moments)
            logs, growth = _invert(rows, mixing, pivots), 1.0
            for m in range(size):
                for d in range(width):
                    row[d] = mixing[d, m] if d < size else 0
                square = _solve(moments[m], noise[f] * _total(own[m]), row)
                gain = np.sqrt(frames * square)  # of the determinant
                growth *= gain
                for d in range(width):
                    rows[m, d] = row[d].conjugate() * (gain / square)
                for k in range(m + 1, size):  # the columns of the inverse that are still needed
                    leak = 0j
                    for d in range(size):
                        leak += rows[m, d] * mixing[d, k]
                    for d in range(size):
                        mixing[d, k] -= mixing[d, m] * leak * (1 / gain)
            cost -= frames * (logs + 2 * np.log(growth))
        cost += _powers(rows, stack, noise[f], own, powers[f])
    return cost


@compiled
def steer(
    planes: Array,
    lags: Array,
    noise: Array,
    filters: Array,
    weights: Array,
    powers: Array,
    frames: float,
) -> float:
    """`project` by iterative source steering (Scheibler and Ono 2020), which forms no covariance.

    Each output in turn, and then each delayed row, is subtracted from the outputs as far as pays.
    """
    size, width, length = filters.shape[1], filters.shape[2], planes.shape[2]
    room, outputs = np.zeros((2 * width, length)), np.empty((2 * size, length))
    mixing, real = np.empty((size, size), np.complex128), np.empty((2 * size, 2 * width))
    pivots, cost = np.empty(size, np.intp), 0.0
    p, q, row = np.empty(length), np.empty(length), np.empty(width, np.complex128)
    for f in range(len(planes)):
        stack, own = _stack(planes[f], lags, room), weights[min(f, len(weights) - 1)]
        rows = filters[f]
        _filtered(rows, stack, real, outputs)
        for k in range(width):
            source = outputs if k < size else stack
            for t in range(length):
                p[t], q[t] = source[2 * k, t], source[2 * k + 1, t]
            for d in range(width):
                row[d] = rows[k, d] if k < size else 1.0 * (d == k)
            for m in range(size):
                y, z, weight = outputs[2 * m], outputs[2 * m + 1], own[m]
                a = b = power = total = 0.0
                for t in range(length):
                    u, v = weight[t] * p[t], weight[t] * q[t]
                    a, b = a + y[t] * u + z[t] * v, b + z[t] * u - y[t] * v
                    power, total = power + p[t] * u + q[t] * v, total + weight[t]
                cross = complex(a, b)
                for d in range(width):
                    cross += noise[f] * total * rows[m, d] * row[d].conjugate()
                    power += noise[f] * total * _square(row[d])
                share = complex(1 - np.sqrt(frames / power)) if m == k else cross * (1 / power)
                a, b = share.real, share.imag
                for t in range(length):
                    y[t] -= a * p[t] - b * q[t]
                    z[t] -= a * q[t] + b * p[t]
                for d in range(width):
                    rows[m, d] -= share * row[d]
        cost += _powers(rows, stack, noise[f], own, powers[f])
        cost -= frames * _invert(rows, mixing, pivots)
    return cost
