"""Compiled fits of each slice's loadings and delays to given waveforms. See `delays` for terms."""

import numpy as np

from seqfactor.numerics.delays import read, weigh
from seqfactor.numerics.kernels import compiled, dot, solve_each
from seqfactor.numerics.products import Array


@compiled
def _moments(
    table: Array,
    places: Array,
    stack: Array,
    mask: Array,
    k: int,
    gains: Array,
    offsets: Array,
    basis: Array,
    gram: Array,
    rhs: Array,
) -> None:
    """Normal equations of slice k on the delayed waveforms and, if there is room, their slopes."""
    rank, width, fibres = len(table), len(rhs), len(stack)
    taps, nodes, dots = np.empty((2, 6)), np.empty((2, 6), np.int64), np.empty((width, width))
    seen = basis[-1]
    gram[:], rhs[:] = 0.0, 0.0
    for j in range(fibres):
        moved = False
        for r in range(rank):
            if j == 0 or offsets[r, j] != offsets[r, j - 1]:
                moved = True
                weigh(table[r], places[r] - offsets[r, j], taps, nodes)
                for a in range(r, width, rank):
                    read(table[r], taps[a // rank], nodes, basis[a])
        for a in range(width):
            gain, row = gains[a % rank, j], basis[a]
            if len(mask):
                shown = mask[j, k]
                for t in range(len(row)):
                    seen[t] = row[t] * shown[t]
                row = seen
            for b in range(a + 1 if moved or len(mask) else 0):
                dots[a, b] = dot(row, basis[b])
            if gain:
                rhs[a] += gain * dot(row, stack[j, k])
                for b in range(a + 1):
                    gram[a, b] += gain * gains[b % rank, j] * dots[a, b]
    for a in range(width):
        for b in range(a):
            gram[b, a] = gram[a, b]


@compiled
def _best_loads(gram: Array, rhs: Array, ridge: Array, nonnegative: bool, loads: Array) -> float:
    """Solve for the loadings, a column, in place. Returns the fall in the sum of squares."""
    rank = len(loads)
    system, right = np.empty((1, rank, rank)), np.empty((rank, 1))
    for r in range(rank):
        right[r, 0] = rhs[r]
        for s in range(rank):
            system[0, r, s] = gram[r, s] + (ridge[r] if r == s else 0.0)
    solve_each(system, right, loads, nonnegative)
    fall = 0.0
    for r in range(rank):
        fall += 2 * loads[r, 0] * rhs[r]
        for s in range(rank):
            fall -= loads[r, 0] * system[0, r, s] * loads[s, 0]
    return fall


@compiled
def _newton(
    gram: Array, rhs: Array, loads: Array, shifts: Array, limits: Array, bound: bool, move: Array
) -> float:
    """The Gauss-Newton move of the delays, with the loadings free to follow, and its promise."""
    rank = len(shifts)
    system, slope = np.zeros((1, 2 * rank, 2 * rank)), np.zeros((2 * rank, 1))
    free, step = np.empty(2 * rank, np.bool_), np.zeros((2 * rank, 1))
    for r in range(rank):
        pull = rhs[rank + r]
        for s in range(rank):
            pull -= gram[rank + r, s] * loads[s, 0]
        pinned = abs(shifts[r]) >= limits[r] and pull * loads[r, 0] * shifts[r] >= 0
        free[r] = loads[r, 0] > 0 or not bound
        free[rank + r] = loads[r, 0] != 0 and not pinned
        slope[rank + r, 0] = pull if free[rank + r] else 0.0
    for a in range(2 * rank):
        for b in range(2 * rank):
            if free[a] and free[b]:
                system[0, a, b] = gram[a, b] * (1 + 1e-6 * (a == b))
    solve_each(system, slope, step, False)
    promise = 0.0
    for r in range(rank):
        move[r] = step[rank + r, 0] / loads[r, 0] if free[rank + r] else 0.0
        move[r] = min(max(move[r], -limits[r]), limits[r])
        promise += step[rank + r, 0] * slope[rank + r, 0]
    return promise


@compiled
def refine(
    table: Array,
    margin: int,
    stack: Array,
    mask: Array,
    loads: Array,
    shifts: Array,
    gains: Array,
    offsets: Array,
    ridge: Array,
    limits: Array,
    nonnegative: bool,
    steps: int,
    slices: Array,
    falls: Array,
) -> None:
    """Improve these slices in place: exact loadings, and Gauss-Newton steps on the delays.

    ``falls`` gets what each fit takes off its slice's sum of squares. An empty mask shows all.
    """
    rank = len(table)
    basis = np.empty((2 * rank + 1, stack.shape[2]))
    gram, rhs = np.empty((2 * rank, 2 * rank)), np.empty(2 * rank)
    now, tried, move, places = np.empty(rank), np.empty(rank), np.zeros(rank), np.empty(rank)
    best, trial = np.empty((rank, 1)), np.empty((rank, 1))
    for k in slices:
        for r in range(rank):
            now[r], best[r, 0], move[r] = shifts[r, k], loads[r, k], 0.0
        fall, left, scale = -np.inf, steps + 1, 1.0
        while left and scale > (0.05 if steps == 1 else 1e-3):
            for r in range(rank):
                tried[r] = min(max(now[r] + scale * move[r], -limits[r]), limits[r])
                places[r], trial[r, 0] = margin - tried[r], best[r, 0]
            used = rhs[: 2 * rank if left > 1 else rank]
            _moments(table, places, stack, mask, k, gains, offsets, basis, gram, used)
            found = _best_loads(gram, rhs, ridge, nonnegative, trial)
            if not found > fall:
                scale *= 0.3
                continue
            for r in range(rank):
                now[r], best[r, 0] = tried[r], trial[r, 0]
            fall, left, scale = found, left - 1, min(1.0, 2 * scale)
            if left and _newton(gram, rhs, best, now, limits, nonnegative, move) <= 1e-14 * fall:
                break
        for r in range(rank):
            shifts[r, k], loads[r, k] = now[r], best[r, 0]
        falls[k] = fall


@compiled
def best_pairs(first: Array, second: Array, gram: Array, nonnegative: bool) -> tuple[Array, Array]:
    """For each slice, the two candidates that together explain most, and how much.

    ``first`` and ``second`` hold its products with two sets of unit vectors, and ``gram`` the
    cosines between the sets.
    """
    count, width = second.shape
    chosen, falls, row = np.zeros((2, count), np.int64), np.zeros(count), np.empty(width)
    scales = 1 / np.maximum(1 - gram * gram, 1e-6)
    for k in range(count):
        ys = second[k]
        for a in range(first.shape[1]):
            x, cosines, scale, better = first[k, a], gram[a], scales[a], 0
            best = falls[k]
            for b in range(width):
                u, v = x - cosines[b] * ys[b], ys[b] - cosines[b] * x
                allowed = (not nonnegative) | ((u >= 0) & (v >= 0))
                row[b] = (u * x + v * ys[b]) * scale[b] if allowed else 0.0
                better += row[b] > best
            for b in range(width if better else 0):
                if row[b] > falls[k]:
                    falls[k], chosen[0, k], chosen[1, k] = row[b], a, b
    return chosen, falls
