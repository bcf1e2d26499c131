"""Piecewise linear warps of time, and the template that best fits trials through them.

A warp is a row of ``knots``, rising from 0 to T - 1, and a ``delay`` at each, both in steps.
Step t of a trial reads the template at ``t - delay(t)``, by linear interpolation, and reads its
first or last row beyond the ends. Call that operator W.

Trials are C-contiguous trials x time x units, with 0 in the gaps. ``seen`` is 1 at the observed
cells and 0 in the gaps; for complete data it is a single row of ones.
"""

import numpy as np
from numba import njit

from seqfactor.numerics.products import Array

FAST = {"reassoc", "contract", "nsz", "arcp"}


@njit(cache=True, nogil=True, fastmath=FAST, inline="always")
def small_exp(x: float) -> float:
    """``exp`` in a form that vectorises. Good to 1e-12 within 5 of 0, and to 1e-6 within 25."""
    x *= 1 / 64
    y = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320)))
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * y))))
    for _ in range(6):
        y *= y
    return y


@njit(cache=True, nogil=True)
def carry(sources: Array, targets: Array, trials: Array, times: Array) -> Array:
    """Each time through its trial's line of knots, whose end pieces run on without limit."""
    moved = np.empty(len(times))
    for e in range(len(times)):
        k, j = trials[e], 0
        while j < sources.shape[1] - 2 and times[e] > sources[k, j + 1]:
            j += 1
        slope = (targets[k, j + 1] - targets[k, j]) / (sources[k, j + 1] - sources[k, j])
        moved[e] = targets[k, j] + slope * (times[e] - sources[k, j])
    return moved


def carry_grid(sources: Array, targets: Array, length: int) -> Array:
    """`carry` for every step of every trial."""
    trials, steps = np.indices((len(sources), length)).reshape(2, -1)
    return carry(sources, targets, trials, steps.astype(np.float64)).reshape(-1, length)


@njit(cache=True, nogil=True)
def resample(values: Array, places: Array) -> Array:
    """Each trial (or a single template) read at its row of places. NaN spreads to no whole step."""
    length, width = values.shape[1:]
    out = np.empty((len(places), places.shape[1], width))
    for k in range(len(places)):
        source = k if len(values) > 1 else 0
        for t in range(places.shape[1]):
            z = min(max(places[k, t], 0.0), length - 1.0)
            i = int(z + 1e-9)
            f = z - i
            for n in range(width):
                out[k, t, n] = values[source, i, n]
            if f > 1e-9:
                for n in range(width):
                    out[k, t, n] += f * (values[source, i + 1, n] - values[source, i, n])
    return out


@njit(cache=True, nogil=True)
def area(knots: Array, delays: Array) -> float:
    """The area between one warp and the identity, in steps squared."""
    total = 0.0
    for j in range(len(knots) - 1):
        a, b = abs(delays[j]), abs(delays[j + 1])
        height = (a * a + b * b) / (a + b) if delays[j] * delays[j + 1] < 0 else a + b
        total += height * (knots[j + 1] - knots[j]) / 2
    return total


@njit(cache=True, nogil=True)
def total_area(knots: Array, delays: Array) -> float:
    total = 0.0
    for k in range(len(knots)):
        total += area(knots[k], delays[k])
    return total


@njit(cache=True, nogil=True)
def _locate(knots: Array, delays: Array, rows: Array, fractions: Array) -> None:
    """The template's row at or before each step's place, and the way on to the next."""
    j, last = 0, len(rows) - 1
    slope = (delays[1] - delays[0]) / (knots[1] - knots[0])
    for t in range(len(rows)):
        while j < len(knots) - 2 and t > knots[j + 1]:
            j += 1
            slope = (delays[j + 1] - delays[j]) / (knots[j + 1] - knots[j])
        z = min(max(t - delays[j] - slope * (t - knots[j]), 0.0), float(last))
        rows[t] = int(z)
        fractions[t] = z - int(z)


@njit(cache=True, nogil=True, fastmath=FAST)
def _add_shifted(trial: Array, shift: int, sign: float, sums: Array) -> None:
    length, width = trial.shape
    first, stop = max(shift, 0), length + min(shift, 0)
    source, target = trial[first:stop].ravel(), sums[first - shift : stop - shift].ravel()
    for n in range(len(source)):
        target[n] += sign * source[n]
    end = sums[0 if shift > 0 else length - 1]
    for t in range(0 if shift > 0 else stop, first if shift > 0 else length):
        for n in range(width):
            end[n] += sign * trial[t, n]


@njit(cache=True, nogil=True)
def reshift(values: Array, seen: Array, old: Array, new: Array, sums: Array, counts: Array) -> None:
    """Change the sums and the diagonal of `normal_equations` from old whole shifts to new ones."""
    ones = np.ones((values.shape[1], 1))
    for k in range(len(values)):
        if old[k] != new[k]:
            for shift, sign in ((int(old[k]), -1.0), (int(new[k]), 1.0)):
                _add_shifted(values[k], shift, sign, sums)
                _add_shifted(seen[k] if seen.shape[1] > 1 else ones, shift, sign, counts)


@njit(cache=True, nogil=True, fastmath=FAST)
def normal_equations(
    values: Array, seen: Array, knots: Array, delays: Array
) -> tuple[Array, Array, Array]:
    """The sum of W'X, and the diagonal and the next band of the sum of W'W.

    The bands have a column for each unit if there are gaps, and else one for all.
    """
    count, length, width = values.shape
    gappy = seen.shape[1] > 1
    sums = np.zeros((length, width))
    diagonal = np.zeros((length, width if gappy else 1))
    beside, ones = np.zeros((length, width if gappy else 1)), np.ones((length, 1))
    rows, fractions = np.empty(length, np.uintp), np.empty(length)
    for k in range(count):
        shift = int(delays[k, 0])
        if knots.shape[1] == 2 and delays[k, 0] == delays[k, 1] == shift and abs(shift) < length:
            _add_shifted(values[k], shift, 1.0, sums)
            _add_shifted(seen[k] if gappy else ones, shift, 1.0, diagonal)
            continue
        _locate(knots[k], delays[k], rows, fractions)
        for t in range(length):
            i, f = rows[t], fractions[t]
            after = i + np.uintp(f > 0)
            for n in range(width):
                sums[i, n] += (1 - f) * values[k, t, n]
            if f > 0:
                for n in range(width):
                    sums[after, n] += f * values[k, t, n]
            if gappy:
                for n in range(width):
                    diagonal[i, n] += (1 - f) * (1 - f) * seen[k, t, n]
                    beside[i, n] += (1 - f) * f * seen[k, t, n]
                for n in range(width if f > 0 else 0):
                    diagonal[after, n] += f * f * seen[k, t, n]
            else:
                diagonal[i, 0] += (1 - f) * (1 - f)
                beside[i, 0] += (1 - f) * f
                diagonal[after, 0] += f * f
    return sums, diagonal, beside


@njit(cache=True, nogil=True, fastmath=FAST)
def rate_bands(
    seen: Array, knots: Array, delays: Array, rates: Array, rises: Array
) -> tuple[Array, Array]:
    """The two bands of the sum of W' diag(exp(W M)) W, from exp(M) and M's forward differences."""
    length, width = rates.shape
    gappy = int(seen.shape[1] > 1)
    first, second = np.zeros((length + 1, width)), np.zeros((length + 1, width))
    diagonal = np.zeros((length, width))
    rows, fractions = np.empty(length, np.uintp), np.empty(length)
    for k in range(len(knots)):
        _locate(knots[k], delays[k], rows, fractions)
        for t in range(length):
            i, f, weights = rows[t], fractions[t], seen[k * gappy, t * gappy]
            for n in range(width):
                rate = weights[n] * rates[i, n] * small_exp(f * rises[i, n])
                diagonal[i, n] += (1 - f) * (1 - f) * rate
                first[i, n] += (1 - f) * f * rate
                second[i, n] += f * f * rate
    for t in range(1, length):
        for n in range(width):
            diagonal[t, n] += second[t - 1, n]
    return diagonal, first[:length]


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def solve_smooth(right: Array, diagonal: Array, beside: Array, stiff: float, ridge: float) -> Array:
    """Solve ``(A + stiff D'D + ridge I) M = right``: A has these bands, D takes second differences.

    This is the LDL' factorisation of five diagonals, for all units side by side. Two rows of
    zeros at each end stand for the boundary.
    """
    length, width = right.shape
    kinds = diagonal.shape[1]
    pivots, near = np.zeros((length + 4, kinds)), np.zeros((length + 4, kinds))
    far, out = np.zeros((length + 4, kinds)), np.zeros((length + 4, width))
    for t in range(length):
        opens, centres, closes = t + 2 < length, 0 < t < length - 1, t >= 2
        own = stiff * (opens + 4.0 * centres + closes) + ridge
        next_, r = -2 * stiff * (1.0 * opens + centres), t + 2
        for n in range(kinds):
            back = near[r - 1, n] * pivots[r - 1, n]
            pivot = diagonal[t, n] + own - near[r - 1, n] * back
            pivot = max(pivot - far[r - 2, n] ** 2 * pivots[r - 2, n], ridge)
            pivots[r, n] = pivot
            near[r, n] = (beside[t, n] + next_ - far[r - 1, n] * back) / pivot
            far[r, n] = stiff * opens / pivot
    each = int(kinds > 1)
    for r in range(2, length + 2):
        for n in range(width):
            earlier = near[r - 1, n * each] * out[r - 1, n] + far[r - 2, n * each] * out[r - 2, n]
            out[r, n] = right[r - 2, n] - earlier
    for r in range(length + 1, 1, -1):
        for n in range(width):
            later = near[r, n * each] * out[r + 1, n] + far[r, n * each] * out[r + 2, n]
            out[r, n] = out[r, n] / pivots[r, n * each] - later
    return out[2 : length + 2]


@njit(cache=True, nogil=True)
def hold_ends(template: Array, diagonal: Array, least: float) -> Array:
    """Repeat the outermost rows whose weight is above ``least`` over those beyond, in place.

    A penalty on second differences would run on along the noisy slope of the last rows.
    """
    length, width = template.shape
    for n in range(width):
        weights, first, last = diagonal[:, n if diagonal.shape[1] > 1 else 0], 0, length - 1
        while first < last and weights[first] <= least:
            first += 1
        while first < last and weights[last] <= least:
            last -= 1
        for t in range(first):
            template[t, n] = template[first, n]
        for t in range(last + 1, length):
            template[t, n] = template[last, n]
    return template


@njit(cache=True, nogil=True, fastmath=FAST)
def quadratic_forms(template: Array, diagonal: Array, beside: Array) -> tuple[float, float]:
    """M'AM for the bands of A, and the squared second differences, summed over the units."""
    length, width = template.shape
    each, form, roughness = int(diagonal.shape[1] > 1), 0.0, 0.0
    for t in range(length):
        after = min(t + 1, length - 1)
        for n in range(width):
            near = 2 * beside[t, n * each] * template[after, n]
            form += template[t, n] * (diagonal[t, n * each] * template[t, n] + near)
        for n in range(width if 0 < t < length - 1 else 0):
            roughness += (template[t - 1, n] - 2 * template[t, n] + template[after, n]) ** 2
    return form, roughness


@njit(cache=True, nogil=True)
def unit_summaries(values: Array) -> Array:
    """Rows of each unit's number of observed cells, first value, mean, and farthest move from
    that first value. Here gaps are NaN.
    """
    width = values.shape[2]
    rows, found = values.reshape(-1, width), np.zeros((4, width))
    counts, firsts, means, spreads = found[0], found[1], found[2], found[3]
    for n in range(width):
        for t in range(len(rows)):
            if not np.isnan(rows[t, n]):
                firsts[n] = rows[t, n]
                break
    for t in range(len(rows)):
        for n in range(width):
            move = rows[t, n] - firsts[n]
            known = move == move
            move = move if known else 0.0
            counts[n] += 1.0 if known else 0.0
            means[n] += move
            spreads[n] = abs(move) if abs(move) > spreads[n] else spreads[n]
    for n in range(width):
        means[n] = firsts[n] + means[n] / max(counts[n], 1)
    return found


@njit(cache=True, nogil=True, fastmath=FAST)
def signatures(values: Array, baseline: Array, factor: float) -> Array:
    """Two sums with uneven weights that tell trials apart: of the squares of `rescale`, and of its
    values.
    """
    count, length, width = values.shape
    found, row = np.zeros((count, 2)), np.empty((1, length, width))
    weights = np.empty((2, length, width))
    across = 2 + np.sin(1.0 + np.arange(width) ** 2)
    for t in range(length):
        along = 2 + np.sin(2.0 + t * t)
        for n in range(width):
            weights[0, t, n], weights[1, t, n] = along, along * across[n]
    flat, first, second, one = row.ravel(), weights[0].ravel(), weights[1].ravel(), np.arange(1)
    for k in range(count):
        one[0], squares, mixed = k, 0.0, 0.0
        rescale(values, one, baseline, factor, row)
        for n in range(len(flat)):
            squares += first[n] * flat[n] * flat[n]
            mixed += second[n] * flat[n]
        found[k, 0], found[k, 1] = squares, mixed
    return found


@njit(cache=True, nogil=True, fastmath=False)
def rescale(values: Array, chosen: Array, baseline: Array, factor: float, out: Array) -> None:
    """``factor * (values - baseline)`` of the chosen trials, with 0 for NaN.

    ``baseline`` has an entry for each cell of a trial.
    """
    for k in range(len(chosen)):
        source, target = values[chosen[k]].ravel(), out[k].ravel()
        for n in range(len(source)):
            value = (source[n] - baseline[n]) * factor
            target[n] = value if value == value else 0.0
