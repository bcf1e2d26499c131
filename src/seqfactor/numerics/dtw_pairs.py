"""Dynamic time warping of many pairs: one series against several others, in step."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np
from numba import njit

from seqfactor.numerics.dtw import Rules, band, cost, ending, warp
from seqfactor.numerics.lanes import WIDE, each_wide, least, load_wide, repeated_wide, root, store
from seqfactor.numerics.products import Array
from seqfactor.numerics.ragged import Ragged
from seqfactor.numerics.threads import in_parts

_ROUND = 4e9  # cells, about a quarter of a second, after which Python can be interrupted
_LONG = 4000  # steps from which a few pairs are quicker one by one
_GROUP = 8  # series of a task, which fill the lanes once or twice


@njit(cache=True, nogil=True)
def _aligned(count: int) -> Array:
    """Room for ``count`` sets of lanes, none of which straddles two cache lines."""
    room = np.empty((count + 1) * WIDE)
    return room[-(np.int64(room.ctypes.data) // 8) % WIDE :]


@njit(cache=True, nogil=True, inline="always")
def _squared(difference: Any, walls: Array, wall: int, walled: bool) -> Any:
    square = difference * difference
    return square + load_wide(walls, wall) if walled else square


@njit(cache=True, nogil=True, inline="always")
def _four_rows(x: Array, work: Any, i: int, reach: Any, plain: bool, walled: bool) -> None:
    """Move ``row``, whose first entry is column -1, from row ``i - 1`` to ``i + 3`` or the last.

    Four rows at once stay in registers, and fill each other's waits. ``walls`` adds infinity
    outside each lane's band, by ``j - i``. ``plain`` promises four rows, one channel and the usual
    step; given as constants, it and ``walled`` let the compiler drop the rest.
    """
    (ys, row, walls), (below, above, m, weighted) = work, reach
    channels, kept = 1 if plain else x.shape[1], 3 if plain else min(len(x) - 1 - i, 3)
    start, stop = max(i - below, 0), min(i + 4 + above, m)
    p, q = i * channels, (i + min(kept, 1)) * channels
    r, s = (i + min(kept, 2)) * channels, (i + kept) * channels
    x0, x1, x2, x3 = each_wide(x, p), each_wide(x, q), each_wide(x, r), each_wide(x, s)
    corner = load_wide(row, start * WIDE)
    d0 = d1 = d2 = d3 = repeated_wide(inf)
    store(row, start * WIDE, d0)
    for j in range(start, stop):
        y, wall = load_wide(ys, j * channels * WIDE), (j - i + below) * WIDE
        c0 = _squared(x0 - y, walls, wall + 3 * WIDE, walled)
        c1 = _squared(x1 - y, walls, wall + 2 * WIDE, walled)
        c2 = _squared(x2 - y, walls, wall + WIDE, walled)
        c3 = _squared(x3 - y, walls, wall, walled)
        for k in range(1, channels):
            y = load_wide(ys, (j * channels + k) * WIDE)
            e0, e1 = each_wide(x, p + k) - y, each_wide(x, q + k) - y
            e2, e3 = each_wide(x, r + k) - y, each_wide(x, s + k) - y
            c0, c1, c2, c3 = c0 + e0 * e0, c1 + e1 * e1, c2 + e2 * e2, c3 + e3 * e3
        up, e0, e1, e2, e3 = load_wide(row, (j + 1) * WIDE), corner, d0, d1, d2
        if weighted and not plain:
            c0, c1, c2, c3 = root(c0), root(c1), root(c2), root(c3)
            e0, e1, e2, e3 = e0 + c0, e1 + c1, e2 + c2, e3 + c3
        d0 = c0 + least(least(e0, up), d0)
        d1 = c1 + least(least(e1, d0), d1)
        d2 = c2 + least(least(e2, d1), d2)
        d3 = c3 + least(least(e3, d2), d3)
        store(row, (j + 1) * WIDE, d3)
        if kept < 3:
            store(row, (j + 1) * WIDE, d0 if kept == 0 else d1 if kept == 1 else d2)
        corner = up


@njit(cache=True, nogil=True)
def _in_step(xs: Any, ys: Any, rules: Rules, tasks: Array, out: Array) -> None:
    """A task is ``(first y, first x, last x + 1)``. A side is its values, starts and lengths."""
    channels, longest = xs[0].shape[1], ys[2].max()
    lanes, row = _aligned(longest * channels), _aligned(longest + 1)
    walls, last = _aligned(xs[2].max() + longest + 8), np.empty(longest)
    work, usual = (lanes, row, walls), channels == 1 and not rules.weighted
    for turn in range(len(tasks) * _GROUP // WIDE):
        task = tasks[turn * WIDE // _GROUP]
        first = task[0] + turn * WIDE % _GROUP
        lengths = ys[2][first : first + WIDE]
        if len(lengths) == 0:
            continue
        m, walled, below, above = lengths.max(), 0, 0, 0
        lanes[: m * channels * WIDE] = 0.0
        for lane in range(len(lengths)):
            for k, value in enumerate(ys[0][ys[1][first + lane] :][: lengths[lane]].ravel()):
                lanes[k * WIDE + lane] = value
        for number in range(task[1], task[2]):
            x = xs[0][xs[1][number] :][: xs[2][number]]
            n = len(x)
            banded = rules.radius < max(n, m)
            if walled != n:
                walled, below, above = n, band(n, lengths.min(), rules)[0], band(n, m, rules)[1]
                walls[: (below + above + 7) * WIDE * banded] = inf
                for lane in range(len(lengths) * banded):
                    under, over = band(n, lengths[lane], rules)
                    for k in range(below + 3 - under, below + 4 + over):
                        walls[k * WIDE + lane] = 0.0
            row[: (m + 1) * WIDE] = 0.0 if rules.open_begin else inf
            row[:WIDE], hopeless = 0.0, False
            for i in range(0, n, 4):
                reach = below, above, m, rules.weighted
                if not usual or i + 4 > n:
                    _four_rows(x, work, i, reach, False, banded)
                elif banded:
                    _four_rows(x, work, i, reach, True, True)
                else:
                    _four_rows(x, work, i, reach, True, False)
                if rules.limit < inf and i % 32 == 28 and not rules.weighted:
                    cells = row[max(i - below, 0) * WIDE : min(i + 5 + above, m + 1) * WIDE]
                    hopeless = cells.min() > rules.limit
                    if hopeless:
                        break
            for lane, length in enumerate(lengths):
                skipped = 0 if rules.open_end else length - 1
                for j in range(skipped, length):
                    last[j] = row[(j + 1) * WIDE + lane] if j >= n - 1 - below else inf
                corner = cost(x[0], ys[0][ys[1][first + lane]], rules.weighted)
                total = ending(last[skipped:length], n, corner, rules)[1]
                out[number, first + lane] = inf if hopeless else total


def _tasks(xs: Ragged, ys: Ragged, rules: Rules, triangle: bool) -> tuple[Array, Array]:
    """Pieces of work, and the running total of their cells."""
    height = int(np.clip(_ROUND / 64 / _GROUP / xs.lengths[0] / ys.lengths[0], 1, 64))
    first, start = np.mgrid[: len(ys) : _GROUP, : len(xs) : height].reshape(2, -1)
    stop = np.minimum(
        start + height, np.minimum(first + _GROUP - 1, len(xs)) if triangle else len(xs)
    )
    tasks = np.column_stack([first, start, stop])[start < stop]
    n, m = xs.lengths[tasks[:, 1]], ys.lengths[tasks[:, 0]]
    width = np.minimum(m, 2 * rules.radius + 4 + abs(n - m)) * (xs.values.shape[1] + 1) / 2
    return tasks, np.cumsum(_GROUP * (tasks[:, 2] - tasks[:, 1]) * n * width)


def all_totals(xs: Ragged, ys: Ragged | None, rules: Rules, tick: Callable[[], None]) -> Array:
    """The total cost of every x against every y; without ``ys``, against every other x."""
    one_way = rules.open_begin or rules.open_end
    triangle, ys = ys is None and not one_way, xs if ys is None else ys
    if len(ys) < min(len(xs), 4 * _GROUP) and not one_way:
        return np.ascontiguousarray(all_totals(ys, xs, rules, tick).T)
    # Series of like length share their lanes.
    down, across = (np.argsort(-side.lengths, kind="stable") for side in (xs, ys))
    xs, ys, out = xs.take(down), ys.take(across), np.zeros((len(xs), len(ys)))
    if len(ys) < 4 and ys.lengths[0] > _LONG:
        for i, j in np.ndindex(out.shape):
            if i < j or not triangle:
                out[i, j] = warp(xs.series(i), ys.series(j), rules, tick=tick)[0]
    elif len(ys) > triangle:
        tasks, cells = _tasks(xs, ys, rules, triangle)
        sides = [(side.values, side.starts, side.lengths) for side in (xs, ys)]
        for done in np.arange(0, cells[-1], _ROUND):

            def work(start: int, stop: int, done: float = done) -> None:
                low, high = np.searchsorted(cells, [done + start, done + stop], "right")
                _in_step(sides[0], sides[1], rules, tasks[low:high], out)

            in_parts(work, int(min(_ROUND, cells[-1] - done + 1)), least=2_000_000)
            tick()
    if triangle:
        out = np.triu(out, 1)
        out += out.T
    return (
        out
        if (np.diff(down) > 0).all() and (np.diff(across) > 0).all()
        else out[np.ix_(down.argsort(), across.argsort())]
    )
