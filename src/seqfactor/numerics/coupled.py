"""The solve for a factor whose positions a penalty ties together.

With x a factor, x_i its column at a position and x_r the row of a component, `descend` lowers

    sum_i x_i' G_i x_i - 2 <b, x> + <C x F', x F'> + sum_r |A_r x_r|^2 + 2 sum_r level_r |x_r|_1,

optionally over x >= 0. F is shared by the components, and each has its own A. It takes Newton
steps inside an orthant, by conjugate gradients. The preconditioner is exact along the axis for
differences, and across the components when nothing is held at zero.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse

from seqfactor.numerics.kernels import compiled, solve_shared
from seqfactor.numerics.products import Array


class Stencil(NamedTuple):
    """A sparse matrix by rows, whose entries are scaled for each component by their group."""

    bounds: Array
    columns: Array
    values: Array
    groups: Array


def stencil(blocks: Sequence[Sequence[Any]]) -> Stencil:
    """The blocks one above the other. A block is a sum of matrices, each of them a group."""
    rows, columns, values, groups = ([np.zeros(0, int)] for _ in range(4))
    height = 0
    for block in blocks:
        for matrix in map(sparse.coo_array, block):
            rows.append(matrix.row + height)
            columns.append(matrix.col)
            values.append(matrix.data)
            groups.append(np.full(matrix.nnz, len(groups) - 1))
        height += block[0].shape[0]
    row, column, value, group = map(np.concatenate, (rows, columns, values, groups))
    order = np.lexsort((column, row))
    bounds = np.searchsorted(row[order], np.arange(height + 1))
    return Stencil(bounds, column[order], value[order].astype(float), group[order])


def split_taps(operators: Sequence[Any], length: int) -> tuple[Array, Stencil]:
    """Rows i that touch columns i to i + 2 alone, as three taps each; and the other rows.

    Differences have this form, which runs along memory several times as fast as a stencil.
    """
    taps, rest = [], []
    for matrix in map(sparse.csr_array, operators):
        cells = matrix.tocoo()
        offsets = cells.col - cells.row
        wide = np.isin(np.arange(matrix.shape[0]), cells.row[(offsets < 0) | (offsets > 2)])
        wide |= wide.mean() > 0.5 if len(wide) else False
        if not wide.all():
            taps.append(np.zeros((3, length)))
            narrow = ~wide[cells.row]
            taps[-1][offsets[narrow], cells.row[narrow]] = cells.data[narrow]
        rest.append(matrix[np.flatnonzero(wide)])
    return np.reshape(taps, (-1, 3, length)), stencil([[sparse.vstack(rest)]] if rest else [])


class Quadratic(NamedTuple):
    """The terms of second order. ``grams`` holds one matrix, or one for each position."""

    grams: Array
    taps: Array
    shared: Stencil
    shared_bands: Array
    coupling: Array
    own: Stencil
    scales: Array


@compiled
def _filter(taps: Array, row: Array, image: Array) -> None:
    n = len(row)
    a, b, c, second, third = taps[0], taps[1], taps[2], row[1:], row[2:]
    for i in range(n - 2):
        image[i] = a[i] * row[i] + b[i] * second[i] + c[i] * third[i]
    image[n - 2] = a[n - 2] * row[n - 2] + b[n - 2] * row[n - 1]
    image[n - 1] = a[n - 1] * row[n - 1]


@compiled
def tap_roughness(taps: Array, factor: Array) -> Array:
    """The Gram matrix of ``F u`` over the rows u of ``factor``."""
    rank = len(factor)
    images, gram = np.empty(factor.shape), np.zeros((rank, rank))
    for k in range(len(taps)):
        for r in range(rank):
            _filter(taps[k], factor[r], images[r])
            for s in range(r + 1):
                gram[r, s] = gram[s, r] = gram[r, s] + _dot(images[r], images[s])
    return gram


@compiled
def _add_normal(d: Stencil, scales: Array, x: Array, out: Array) -> None:
    """Add ``D'D`` times each row of x, with each component's own scales."""
    if len(d.bounds) == 1:
        return
    rank, n = x.shape
    image, columns, sums = np.empty(rank), x.T.copy(), np.zeros((n, rank))
    for row in range(len(d.bounds) - 1):
        for r in range(rank):
            image[r] = 0.0
        for j in range(d.bounds[row], d.bounds[row + 1]):
            at, value, group = d.columns[j], d.values[j], d.groups[j]
            for r in range(rank):
                image[r] += value * scales[group, r] * columns[at, r]
        for j in range(d.bounds[row], d.bounds[row + 1]):
            at, value, group = d.columns[j], d.values[j], d.groups[j]
            for r in range(rank):
                sums[at, r] += value * scales[group, r] * image[r]
    for r in range(rank):
        for i in range(n):
            out[r, i] += sums[i, r]


@compiled
def roughness(d: Stencil, factor: Array) -> Array:
    """`tap_roughness` for a stencil."""
    rank = len(factor)
    normal, gram = np.zeros(factor.shape), np.empty((rank, rank))
    _add_normal(d, np.ones((1, rank)), factor, normal)
    for r in range(rank):
        for s in range(r + 1):
            gram[r, s] = gram[s, r] = _dot(normal[r], factor[s])
    return gram


@compiled
def bands_of(d: Stencil, scales: Array, length: int) -> Array:
    """Three diagonals of ``D'D`` for each component. Wider rows add to the main one alone."""
    rank = scales.shape[1]
    bands = np.zeros((3, rank, length))
    for row in range(len(d.bounds) - 1):
        start, stop = d.bounds[row], d.bounds[row + 1]
        narrow = stop > start and d.columns[stop - 1] - d.columns[start] <= 2
        for j in range(start, stop):
            for k in range(start if narrow else j, j + 1):
                at, value = d.columns[j], d.values[j] * d.values[k]
                for r in range(rank):
                    term = value * scales[d.groups[j], r] * scales[d.groups[k], r]
                    bands[at - d.columns[k], r, at] += term
    return bands


@compiled
def _add_product(matrix: Array, x: Array, out: Array) -> None:
    for r in range(len(matrix)):
        for s in range(len(x)):
            if matrix[r, s] != 0:
                _add(out[r], matrix[r, s], x[s])


@compiled
def _add(out: Array, weight: float, other: Array) -> None:
    a, b = out.ravel(), other.ravel()
    for i in range(len(a)):
        a[i] += weight * b[i]


@compiled
def _dot(a: Array, b: Array) -> float:
    first, second, total = a.ravel(), b.ravel(), 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def times(q: Quadratic, x: Array) -> Array:
    """Half the Hessian, applied to x."""
    rank, n = x.shape
    out, rough, image = np.zeros((rank, n)), np.zeros((rank, n)), np.empty(n)
    for k in range(len(q.taps)):
        for r in range(rank):
            _filter(q.taps[k], x[r], image)
            for shift in range(3):
                tap, target = q.taps[k, shift], rough[r, shift:]
                for i in range(len(target)):
                    target[i] += tap[i] * image[i]
    _add_normal(q.shared, np.ones((1, rank)), x, rough)
    _add_product(q.coupling, rough, out)
    _add_normal(q.own, q.scales, x, out)
    if len(q.grams) == 1:
        _add_product(q.grams[0], x, out)
        return out
    for i in range(n):
        for r in range(rank):
            total = 0.0
            for s in range(rank):
                total += q.grams[i, r, s] * x[s, i]
            out[r, i] += total
    return out


@compiled
def component_bands(q: Quadratic, n: int) -> Array:
    """Three diagonals of each component's own block of the Hessian."""
    bands = bands_of(q.own, q.scales, n)
    each = int(len(q.grams) > 1)
    for r in range(len(q.coupling)):
        for k in range(3):
            _add(bands[k, r], q.coupling[r, r], q.shared_bands[k, 0])
        for i in range(n):
            bands[0, r, i] += q.grams[i * each, r, r]
    return bands


@compiled
def factorise_bands(bands: Array, free: Array) -> Array:
    """``L D L'`` on the free entries: the reciprocal of D, then two subdiagonals of L."""
    _, rank, n = bands.shape
    out = np.zeros((n + 4, rank, 3))  # two positions of padding at each end
    for i in range(n):
        for r in range(rank):
            if free[r, i]:
                far = bands[2, r, i]
                near = bands[1, r, i] - far * out[i + 1, r, 1]
                one, two = near * out[i + 1, r, 0], far * out[i, r, 0]
                pivot = max(bands[0, r, i] - one * near - two * far, 1e-14 * bands[0, r, i])
                out[i + 2, r, 0] = 1 / pivot if pivot > 0 else 0.0
                out[i + 2, r, 1], out[i + 2, r, 2] = one, two
    return out


@compiled
def _solve_bands(lower: Array, x: Array) -> None:
    """Solve in place, with each row's own bands or with one for all.

    Two rows go in step, because each alone would wait on its last value.
    """
    rank, n = x.shape
    each = int(lower.shape[1] > 1)
    for r in range(0, rank, 2):
        s = min(r + 1, rank - 1)
        u, v, p, q = x[r], x[s], r * each, s * each
        u1 = u2 = v1 = v2 = 0.0
        for i in range(n):
            u1, u2 = u[i] - lower[i + 2, p, 2] * u2 - lower[i + 2, p, 1] * u1, u1
            v1, v2 = v[i] - lower[i + 2, q, 2] * v2 - lower[i + 2, q, 1] * v1, v1
            u[i], v[i] = u1 * lower[i + 2, p, 0], v1 * lower[i + 2, q, 0]
        u1 = u2 = v1 = v2 = 0.0
        for back in range(n):
            j = np.uint64(n - 1 - back)  # unsigned, which spares the test for a negative index
            near, far = j + np.uint64(3), j + np.uint64(4)
            u1, u2 = u[j] - lower[far, p, 2] * u2 - lower[near, p, 1] * u1, u1
            v1, v2 = v[j] - lower[far, q, 2] * v2 - lower[near, q, 1] * v1, v1
            u[j], v[j] = u1, v1


@compiled
def solve_separable(gram: Array, coupling: Array, lower: Array, rhs: Array, out: Array) -> bool:
    """With C equal to the one G, smooth the plain solution. ``lower`` factorises ``I + F'F``."""
    for r in range(len(gram)):
        for s in range(r + 1):
            if abs(gram[r, s] - coupling[r, s]) > 1e-13 * np.sqrt(gram[r, r] * gram[s, s]):
                return False
    solve_shared(gram, rhs, out)
    _solve_bands(lower, out)
    return True


@compiled
def _precondition(lower: Array, mix: Array, residual: Array) -> Array:
    """Solve each component's bands, between two changes of basis if ``mix`` has any rows."""
    if len(mix) == 0:
        work = residual.copy()
        _solve_bands(lower, work)
        return work
    work, out = np.zeros(residual.shape), np.zeros(residual.shape)
    _add_product(mix, residual, work)
    _solve_bands(lower, work)
    _add_product(mix.T.copy(), work, out)
    return out


@compiled
def _decorrelation(grams: Array) -> Array:
    """The lower triangular M for which ``M G M'`` is the diagonal of G, the sum of ``grams``."""
    rank = grams.shape[1]
    gram, mix = np.zeros((rank, rank)), np.zeros((rank, rank))
    for i in range(len(grams)):
        for r in range(rank):
            for s in range(rank):
                gram[r, s] += grams[i, r, s]
    diagonal = np.empty(rank)
    for r in range(rank):
        mix[r, r], diagonal[r] = 1.0, gram[r, r]
    for r in range(rank):
        if not gram[r, r] > 1e-10 * diagonal[r]:
            continue
        for s in range(r + 1, rank):
            ratio = gram[s, r] / gram[r, r]
            _add(gram[s], -ratio, gram[r])
            _add(mix[s], -ratio, mix[r])
        for k in range(rank):
            mix[r, k] *= np.sqrt(diagonal[r] / gram[r, r])
    return mix


@compiled
def _conjugate(
    q: Quadratic, lower: Array, mix: Array, slope: Array, limit: int, tol: float
) -> tuple[Array, Array]:
    """An approximate Newton step on the free entries, and the Hessian times it."""
    step, image, residual = np.zeros(slope.shape), np.zeros(slope.shape), slope.copy()
    direction, before, first = step, 1.0, 0.0
    for done in range(limit):
        solved = _precondition(lower, mix, residual)
        size = _dot(solved, residual)
        first = first if done else size
        if not size > tol * first:
            break
        _add(solved, size / before, direction)
        direction, bent = solved, times(q, solved)
        curvature = _dot(bent, direction)
        if not curvature > 0:
            break
        length, before = size / curvature, size
        _add(step, length, direction)
        _add(image, length, bent)
        _add(residual, -length, bent)
    return step, image


@compiled
def descend(
    q: Quadratic, rhs: Array, x: Array, levels: Array, nonnegative: bool, limit: int, exact: bool
) -> None:
    """Lower the objective from x, in place.

    Each Newton step gets at most ``limit`` iterations. Steps go on while they gain anything if
    ``exact``, and otherwise only while they are cut short.
    """
    rank, n = x.shape
    bands, product = component_bands(q, n), times(q, x)
    bounded, tol = nonnegative or levels.max() > 0, 1e-22 if exact else 0.02
    slope, signs, move = np.empty((rank, n)), np.empty((rank, n)), np.empty((rank, n))
    free, gained = np.empty((rank, n), np.bool_), 0.0
    for _ in range(limit if exact else 5):
        n_free = 0
        for r in range(rank):
            for i in range(n):
                pull = rhs[r, i] - product[r, i]
                sign = 1.0 if nonnegative | ((x[r, i] if x[r, i] != 0 else pull) > 0) else -1.0
                pull -= sign * levels[r]
                # An entry that its own coordinate step would take to zero goes straight there.
                is_free = (not bounded) | (sign * (x[r, i] * bands[0, r, i] + pull) > 0)
                slope[r, i], signs[r, i], free[r, i] = pull, sign * bounded, is_free
                n_free += is_free
        mix = _decorrelation(q.grams) if n_free == x.size else np.empty((0, rank))
        step, image = _conjugate(q, factorise_bands(bands, free), mix, slope, limit, tol)
        length, gain = 1.0, -1.0
        while gain < 0 and length > 1e-9:
            n_bent = 0
            for r in range(rank):
                for i in range(n):
                    value = length * (step[r, i] if free[r, i] else -x[r, i])
                    move[r, i] = -x[r, i] if signs[r, i] * (x[r, i] + value) < 0 else value
                    n_bent += move[r, i] != step[r, i]
            change = times(q, move) if n_bent else image
            gain, length = 2 * _dot(slope, move) - _dot(change, move), length / 3
        if not gain > 0:
            return
        _add(x, 1.0, move)
        _add(product, 1.0, change)
        gained += gain
        if not bounded or gain <= tol * gained or (length > 0.3 and not exact):
            return
