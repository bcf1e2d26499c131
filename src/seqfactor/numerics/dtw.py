"""Dynamic time warping of one pair of series, each steps x channels.

``D[i, j] = c(i, j) + min(D[i-1, j-1], D[i-1, j], D[i, j-1])``. The cells of an anti-diagonal,
``i + j = k``, do not depend on each other, so the compiler can compute them side by side.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from numba import njit

from seqfactor.numerics.products import Array

_STRETCH = 1024  # anti-diagonals between the checkpoints from which a path is traced


class Rules(NamedTuple):
    """``weighted`` is the symmetric2 step. A total above ``limit`` counts as infinite."""

    radius: int
    weighted: bool
    open_begin: bool
    open_end: bool
    limit: float


@njit(cache=True, nogil=True)
def band(n: int, m: int, rules: Rules) -> tuple[int, int]:
    """How far ``i`` may run ahead of ``j``, and ``j`` ahead of ``i``."""
    slack = 0 if rules.open_end else max(m - n, 0)
    return min(rules.radius + max(n - m, 0), n), min(rules.radius + slack, m)


@njit(cache=True, nogil=True)
def cost(x: Array, y: Array, weighted: bool) -> float:
    total = 0.0
    for channel in range(len(x)):
        total += (x[channel] - y[channel]) ** 2
    return sqrt(total) if weighted else total


@njit(cache=True, nogil=True)
def ending(last: Array, n: int, first: float, rules: Rules) -> tuple[int, float]:
    """Where the path ends in the last row, and its total.

    The weighted recurrence counts the ``first`` cell twice. Its totals grow with ``n + j``, so
    open ends compete per unit of that.
    """
    end, excess = len(last) - 1, first if rules.weighted else 0.0
    if rules.open_end:
        lowest = inf
        for j in range(len(last)):
            score = (last[j] - excess) / (n + j + 1) if rules.weighted else last[j]
            if score < lowest:
                end, lowest = j, score
    return end, last[end] - excess if last[end] - excess <= rules.limit else inf


@njit(cache=True, nogil=True, fastmath={"contract"})
def _advance(
    x: Array,
    backwards: Array,
    rules: Rules,
    table: Array,
    first: int,
    stop: int,
    top: int,
    last: Array,
) -> tuple[int, int]:
    """Fill anti-diagonals ``first`` to ``stop``, and return the last one's range of rows.

    The series are channels x steps. Cell ``(i, k - i)`` is ``table[k % len(table), i - top + 1]``.
    """
    n, m, depth = x.shape[1], backwards.shape[1], len(table)
    below, above = band(n, m, rules)
    costs, low, high = np.empty(min(table.shape[1], below + above + 1)), 0, 0
    for k in range(first, stop):
        low = max(top, k - m + 1, (k - above + 1) // 2)
        high = min(top + table.shape[1] - 3, n - 1, k, (k + below) // 2)
        count, at = max(high - low + 1, 0), low - top
        for channel in range(len(x)):
            a, b = x[channel, low:], backwards[channel, m - 1 - k + low :]
            if channel:
                for i in range(count):
                    costs[i] += (a[i] - b[i]) ** 2
            elif rules.weighted and len(x) == 1:  # which spares the root
                for i in range(count):
                    costs[i] = abs(a[i] - b[i])
            else:
                for i in range(count):
                    costs[i] = (a[i] - b[i]) ** 2
        for i in range(count if rules.weighted and len(x) > 1 else 0):
            costs[i] = sqrt(costs[i])
        corner, side = table[(k - 2) % depth, at:], table[(k - 1) % depth, at:]
        cells = table[k % depth, at:]
        if rules.weighted:
            for i in range(count):
                c = costs[i]
                cells[i + 1] = c + min(corner[i] + c, min(side[i], side[i + 1]))
        else:
            for i in range(count):
                cells[i + 1] = costs[i] + min(corner[i], min(side[i], side[i + 1]))
        cells[0], cells[count + 1] = 0.0 if rules.open_begin and low == 0 else inf, inf
        if high == n - 1 and count:
            last[k - high] = cells[count]
    return low, high


@njit(cache=True, nogil=True)
def _trace(
    x: Array, y: Array, rules: Rules, table: Array, first: int, top: int, path: Array, at: int
) -> int:
    """Extend the path backwards from ``path[at]`` until it begins, or passes diagonal ``first``."""
    i, j, depth = path[at, 0], path[at, 1], len(table)
    while i + j >= first and (i > 0 or (j > 0 and not rules.open_begin)):
        side, row = table[(i + j - 1) % depth], i - top
        corner = table[(i + j - 2) % depth, row]
        corner += cost(x[i], y[j], True) if rules.weighted else 0.0
        if corner <= min(side[row], side[row + 1]):
            i, j = i - 1, j - 1
        elif side[row] <= side[row + 1]:
            i -= 1
        else:
            j -= 1
        at -= 1
        path[at, 0], path[at, 1] = i, j
    return at


def path_bytes(n: int, m: int, rules: Rules) -> float:
    return 16.0 * (n + m) / _STRETCH * min(n, m, sum(band(n, m, rules)))


def warp(
    x: Array, y: Array, rules: Rules, trace: bool = False, tick: Callable[[], None] = lambda: None
) -> tuple[float, Array]:
    """The least total cost, and with ``trace`` its path as rows of ``(i, j)``.

    The total takes three anti-diagonals of memory. A path is traced back through one stretch at a
    time, which is computed again from its checkpoint, and only near the path.
    """
    n, m = len(x), len(y)
    given = np.ascontiguousarray(x.T), np.ascontiguousarray(y.T[:, ::-1]), rules
    diagonals = n + m - 1 if not rules.open_end else min(n + m - 1, 2 * n + rules.radius - 1)
    whole = trace and diagonals <= _STRETCH  # then one pass keeps every cell
    table, last = np.empty((diagonals + 2 if whole else 3, n + 2)), np.full(m, inf)
    table[-2:, :2], table[-2, 0], table[-1, 0] = inf, 0.0, 0.0 if rules.open_begin else inf
    first_cost, low, high, checkpoints = cost(x[0], y[0], rules.weighted), 0, 0, []
    for first in range(0, diagonals, _STRETCH):
        if trace or rules.limit < inf:
            start = max(low - 1, 0)
            edge = table[[(first - 2) % len(table), (first - 1) % len(table)], start : high + 3]
            checkpoints.append((first, start, edge if trace else edge[:, :0].copy()))
            reached = min(edge.min(), last.min()) - first_cost * rules.weighted
            if first and reached > rules.limit and not rules.open_begin:
                return inf, np.empty((0, 2), np.int64)
        low, high = _advance(*given, table, first, min(first + _STRETCH, diagonals), 0, last)
        tick()
    end, total = ending(last, n, first_cost, rules)
    if not trace or total == inf:
        return total, np.empty((0, 2), np.int64)

    path, at, top = np.empty((n + m, 2), np.int64), n + m - 1, 0
    path[at] = n - 1, end
    table = table if whole else np.empty((_STRETCH + 2, min(_STRETCH + 1, n) + 2))
    for first, start, edge in reversed(checkpoints):
        i, j = path[at]
        if i == 0 and rules.open_begin:
            break
        if not whole and i + j >= first:
            top = max(i - _STRETCH, 0)
            shared = edge[:, max(top - start, 0) : top + table.shape[1] - start]
            rows, left = [(first - 2) % len(table), (first - 1) % len(table)], max(start - top, 0)
            table[rows, left : left + shared.shape[1]] = shared
            _advance(*given, table, first, i + j + 1, top, last)
        at = _trace(x, y, rules, table, first, top, path, at)
    return total, path[at:].copy()
