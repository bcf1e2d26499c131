"""Steps for smooth factors that are held at unit length."""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array
from seqfactor.numerics.proximal import total_variation


@compiled
def variations(rows: Array, absolute: bool) -> Array:
    """Each row's sum of absolute, or of squared, differences."""
    sums = np.zeros(len(rows))
    for r in range(len(rows)):
        for i in range(1, rows.shape[1]):
            move = rows[r, i] - rows[r, i - 1]
            sums[r] += abs(move) if absolute else move * move
    return sums


@compiled
def _solve_chain(stiffness: float, shift: float, y: Array) -> Array:
    """Solve ``(stiffness D'D + shift I) x = y`` for first differences D."""
    n = len(y)
    x, ratios, ratio, last = np.empty(n), np.empty(n), 0.0, 0.0
    for i in range(n):
        pivot = shift + stiffness * (int(i > 0) + int(i < n - 1) - ratio)
        x[i] = last = (y[i] + stiffness * last) / pivot
        ratios[i] = ratio = stiffness / pivot
    for i in range(n - 2, -1, -1):
        x[i] += ratios[i] * x[i + 1]
    return x


@compiled
def _on_sphere(stiffness: float, y: Array) -> Array:
    """The unit u that minimises ``stiffness |D u|^2 - 2 u'y``, by Newton's method."""
    size = np.sqrt(np.sum(y * y))
    shift, least = size, max(abs(y.sum()) / np.sqrt(len(y)), 1e-9 * max(size, stiffness))
    for _ in range(30):
        u = _solve_chain(stiffness, shift, y)
        square = np.sum(u * u)
        move = (np.sqrt(square) - 1) * square / np.sum(u * _solve_chain(stiffness, shift, u))
        before, shift = shift, max(shift + move, least)
        if abs(shift - before) < 1e-6 * before:
            break
    return u


@compiled
def improve_units(
    gram: Array,
    rhs: Array,
    units: Array,
    weights: Array,
    others: Array,
    strength: float,
    absolute: bool,
) -> None:
    """Improve each component's unit factor and weight in turn, in place.

    The cost of component r is ``weights[r]^2 (others[r] - 1 + strength * variation)``.
    """
    rank, n = units.shape
    pair = np.empty((2, n))
    for r in range(rank):
        y = rhs[r].copy()
        for s in range(rank):
            share = gram[r, s] * weights[s] * (s != r)
            for i in range(n):
                y[i] -= share * units[s, i]
        stiffness = weights[r] * strength
        if absolute:
            trial = total_variation(y.reshape(1, n), stiffness / 2)[0]
        else:
            trial = _on_sphere(stiffness, y) if stiffness > 0 and np.any(y) else y
        norm = np.sqrt(np.sum(trial * trial))
        for i in range(n):
            pair[0, i], pair[1, i] = units[r, i], trial[i] / norm if norm > 0 else units[r, i]
        costs = others[r] + strength * variations(pair, absolute)
        old, new = np.sum(pair[0] * y), np.sum(pair[1] * y)
        k = int(new * new / costs[1] >= old * old / costs[0])
        overlap = new if k else old
        weights[r] = abs(overlap) / costs[k]
        for i in range(n):
            units[r, i] = pair[k, i] if overlap >= 0 else -pair[k, i]
