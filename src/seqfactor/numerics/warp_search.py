"""The search for each trial's knots against a template: a global one on a grid, and a local one.

Warps and trials are laid out as in `warps`.
"""

import numpy as np
from numba import njit

from seqfactor.numerics.products import Array
from seqfactor.numerics.warps import FAST, area, small_exp

STEEPEST = 10.0  # no piece runs faster than this, or slower than its inverse
_CUSP = 0.3  # steps of delay within which the area's |delay| counts as a parabola for Newton
_LANES = 32  # trials that go through the grid side by side


@njit(cache=True, nogil=True)
def _confine(knots: Array, delays: Array, reach: float) -> None:
    count, end = len(knots), knots[-1]
    gap = min(1.0, end / (2 * count))
    delays[0] = min(max(delays[0], -reach), reach)
    for j in range(1, count):
        if j < count - 1:
            knots[j] = min(max(knots[j], knots[j - 1] + gap), end - gap * (count - 1 - j))
        span = knots[j] - knots[j - 1]
        low = max(delays[j - 1] - (STEEPEST - 1) * span, -reach)
        high = min(delays[j - 1] + (1 - 1 / STEEPEST) * span, reach)
        delays[j] = min(max(delays[j], low), high)


@njit(cache=True, nogil=True)
def confine(knots: Array, delays: Array, reach: float) -> None:
    """Put the knots in order, and bring the slopes and the delays within their limits, in place."""
    for k in range(len(knots)):
        _confine(knots[k], delays[k], reach)


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def _assess(
    values: Array,
    seen: Array,
    knots: Array,
    delays: Array,
    tables: Array,
    price: float,
    moments: Array,
) -> float:
    """One trial's cost. ``moments`` gets half the gradient and curvature at each piece's ends."""
    length, width = values.shape
    gappy, counts, total, t = int(len(seen) > 1), len(tables) > 2, 0.0, 0
    for j in range(len(knots) - 1):
        inverse = 1 / (knots[j + 1] - knots[j])
        stop = length if j == len(knots) - 2 else int(knots[j + 1]) + 1
        g0 = g1 = h0 = h1 = h2 = 0.0
        while t < stop:
            u = (t - knots[j]) * inverse
            delay = delays[j] + u * (delays[j + 1] - delays[j])
            z = min(max(t - delay, 0.0), length - 1.0)
            i, own, row = np.uintp(z), np.uintp(t), np.uintp(t * gappy)
            f, cost, g, h = z - i, 0.0, 0.0, 0.0
            if counts:
                for n in range(width):
                    rise = tables[1, i, n]
                    rate = seen[row, n] * tables[2, i, n] * small_exp(f * rise)
                    cost += 2 * (rate - values[own, n] * (tables[0, i, n] + f * rise))
                    g += (values[own, n] - rate) * rise
                    h += rate * rise * rise
            else:
                for n in range(width):
                    rise = seen[row, n] * tables[1, i, n]
                    miss = values[own, n] - seen[row, n] * tables[0, i, n] - f * rise
                    cost += miss * miss
                    g += miss * rise
                    h += rise * rise
            if t < delay:
                g = h = 0.0
            pull = price / (2 * max(abs(delay), _CUSP))
            g, h = g + pull * delay, h + pull
            total += cost
            g0, g1 = g0 + g * (1 - u), g1 + g * u
            h0, h1, h2 = h0 + h * (1 - u) ** 2, h1 + h * u * (1 - u), h2 + h * u * u
            t += 1
        moments[j, 0], moments[j, 1], moments[j, 2], moments[j, 3] = g0, g1, h0, h1
        moments[j, 4] = h2
    return total + price * area(knots, delays)


@njit(cache=True, nogil=True, error_model="numpy")
def _newton(
    knots: Array, delays: Array, moments: Array, damping: float, reach: float, system: Array
) -> float:
    """Make ``system`` a damped step's triangular equations, in each (delay, knot); its gain."""
    size = 2 * len(knots)
    system.fill(0.0)
    for j in range(len(knots) - 1):
        # To move a knot along its piece changes the delays there as the opposite slope does.
        slide = (delays[j] - delays[j + 1]) / (knots[j + 1] - knots[j])
        for a in range(4):
            first = slide if a % 2 else 1.0
            system[2 * j + a, size] -= first * moments[j, a // 2]
            for b in range(4):
                second = slide if b % 2 else 1.0
                system[2 * j + a, 2 * j + b] += first * second * moments[j, 2 + a // 2 + b // 2]
    typical = 1e-300
    for a in range(0, size, 2):
        typical += system[a, a] / size
    for a in range(size):
        system[a, a] += damping * (system[a, a] + 0.01 * typical)
        blocked = a % 2 == 0 and abs(delays[a // 2]) >= reach
        if a == 1 or a == size - 1 or (blocked and delays[a // 2] * system[a, size] > 0):
            system[a, a] = np.inf
    gain = 0.0
    for a in range(size):
        gain += system[a, size] ** 2 / system[a, a]
        for b in range(a + 1, min(a + 4, size)):
            ratio = system[a, b] / system[a, a]
            system[b, size] -= ratio * system[a, size]
            for c in range(b, min(a + 4, size)):
                system[b, c] -= ratio * system[a, c]
    return gain


@njit(cache=True, nogil=True, error_model="numpy")
def _advance(knots: Array, delays: Array, system: Array, reach: float) -> None:
    """Solve the triangular ``system``, and move the warp by the result."""
    size = len(system)
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, min(a + 4, size)):
            system[a, size] -= system[a, b] * system[b, size]
        system[a, size] /= system[a, a]
    for j in range(len(knots)):
        delays[j] += system[2 * j, size]
        knots[j] += system[2 * j + 1, size]
    _confine(knots, delays, reach)


@njit(cache=True, nogil=True)
def refine(
    values: Array,
    seen: Array,
    knots: Array,
    delays: Array,
    tables: Array,
    price: float,
    reach: float,
    rounds: int,
    small: float,
) -> Array:
    """Improve each warp in place by Levenberg-Marquardt steps, and return its cost.

    ``tables`` holds the template and its forward differences; and its exponential, for a Poisson
    loss. The cost includes ``price`` times the area. A gain under ``small`` ends the search.
    """
    count, size = knots.shape
    costs, system = np.empty(count), np.empty((2 * size, 2 * size + 1))
    moments, trying = np.empty((size - 1, 5)), np.empty((size - 1, 5))
    moved, changed = np.empty(size), np.empty(size)
    for k in range(count):
        trial, mask, damping = values[k], seen[k if seen.shape[1] > 1 else 0], 1e-3
        costs[k] = _assess(trial, mask, knots[k], delays[k], tables, price, moments)
        for _ in range(rounds):
            if not _newton(knots[k], delays[k], moments, damping, reach, system) > small:
                break
            for j in range(size):
                moved[j], changed[j] = knots[k, j], delays[k, j]
            _advance(moved, changed, system, reach)
            cost = _assess(trial, mask, moved, changed, tables, price, trying)
            if cost < costs[k]:
                costs[k], damping, moments, trying = cost, max(damping / 5, 1e-6), trying, moments
                for j in range(size):
                    knots[k, j], delays[k, j] = moved[j], changed[j]
            else:
                damping = max(10 * damping, 0.1)
    return costs


@njit(cache=True, nogil=True)
def scatter(
    values: Array,
    seen: Array,
    knots: Array,
    delays: Array,
    tables: Array,
    price: float,
    reach: float,
    noise: Array,
) -> None:
    """Replace each best warp by a draw from the Gaussian that its cost's curvature implies.

    ``noise`` has two normal numbers for each knot, with the standard deviation of the data's noise.
    """
    size = 2 * knots.shape[1]
    system, moments = np.empty((size, size + 1)), np.empty((size // 2 - 1, 5))
    for k in range(len(knots)):
        mask = seen[k if seen.shape[1] > 1 else 0]
        _assess(values[k], mask, knots[k], delays[k], tables, price, moments)
        _newton(knots[k], delays[k], moments, 0.03, reach, system)
        for a in range(size):
            system[a, size] = noise[k, a] * np.sqrt(system[a, a]) if system[a, a] < np.inf else 0.0
        _advance(knots[k], delays[k], system, reach)


@njit(cache=True, nogil=True, fastmath=FAST)
def best_paths(costs: Array, nodes: Array, pieces: int, pitch: float) -> tuple[Array, Array]:
    """Each trial's cheapest line of straight pieces through costs of blocks x delays x trials.

    Pieces meet at ``nodes``, which are edges of blocks, and run at a third to three times the
    template's pace. A block lasts ``pitch`` delays of the grid. This is dynamic programming over
    (pieces so far, node, delay). Returns the numbers of the nodes and of the delays on each path.
    """
    blocks, levels, count = costs.shape
    last = len(nodes) - 1
    places, chosen = np.empty((count, pieces + 1), np.intp), np.empty((count, pieces + 1), np.intp)
    local, line = np.zeros((blocks, levels, _LANES), np.float32), np.empty(_LANES, np.float32)
    best = np.empty((pieces + 1, len(nodes), levels, _LANES), np.float32)
    origins = np.zeros((pieces + 1, len(nodes), levels, _LANES), np.int32)
    for start in range(0, count, _LANES):
        used = min(_LANES, count - start)
        for g in range(blocks):
            for d in range(levels):
                for k in range(used):
                    local[g, d, k] = costs[g, d, start + k]
        best.fill(1e30)
        best[0, 0].fill(0.0)
        for a in range(last):
            for b in range(a + 1, last + 1):
                # The numbers of pieces after which this one can come.
                fewest = max(min(a, 1), pieces - 1 - (last - b))
                most = min(a, pieces - 1 - (b < last))
                span = nodes[b] - nodes[a]
                for d in range(levels if fewest <= most else 0):
                    low, high = d - int(2 * span * pitch), d + int(2 * span * pitch / 3)
                    for e in range(max(low, 0), min(high + 1, levels)):
                        for k in range(len(line)):
                            line[k] = 0
                        slope = (e - d) / span
                        for g in range(span):
                            block = np.uintp(nodes[a] + g)
                            level = np.uintp(d + slope * (g + 0.5) + 0.5)
                            for k in range(_LANES):
                                line[k] += local[block, level, k]
                        for p in range(fewest, most + 1):
                            for k in range(_LANES):
                                total, old = best[p, a, d, k] + line[k], best[p + 1, b, e, k]
                                if total < old:
                                    best[p + 1, b, e, k] = total
                                    origins[p + 1, b, e, k] = a * levels + d
        for k in range(used):
            b, e = last, levels // 2
            for d in range(levels):
                if best[pieces, b, d, k] < best[pieces, b, e, k]:
                    e = d
            for p in range(pieces, -1, -1):
                places[start + k, p], chosen[start + k, p] = b, e
                b, e = origins[p, b, e, k] // levels, origins[p, b, e, k] % levels
    return places, chosen
