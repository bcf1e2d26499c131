"""Compiled steps of EM on categorical rows.

A probability is kept as ``value * exp(shift)``. The shift is 0 unless the value would underflow,
so that most rows cost no logarithm or exponential here. Tables are padded to whole lanes.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.lanes import LANES, each, load, repeated, store, summed, where_above
from seqfactor.numerics.products import Array

_LEAST = 1e-60  # of a parameter that is not zero: less would slow the arithmetic, and stay as idle
_SMALL = 1e-100


@compiled
def class_tables(
    factors: Array, rank: int, shape: Array, sizes: Array, firsts: Array, tables: Array
) -> None:
    """For each run of axes, the product of their factors at every combination of levels.

    ``sizes`` exceeds ``shape`` where an axis has a last level for gaps, whose factor is 1.
    """
    at, top = 0, 0
    for group in range(len(firsts) - 1):
        count = 1
        for r in range(rank):
            tables[top, r] = factors[r - rank] if group == 0 else 1.0
        for axis in range(firsts[group], firsts[group + 1]):
            for level in range(sizes[axis] - 1, -1, -1):
                for k in range(count):
                    source, made = tables[top + k], tables[top + level * count + k]
                    for r in range(rank):
                        made[r] = source[r] * (
                            factors[at + level * rank + r] if level < shape[axis] else 1.0
                        )
            at, count = at + shape[axis] * rank, count * sizes[axis]
        top += count


@compiled
def _rescaled(tables: Array, entries: Array, joint: Array) -> tuple[float, float]:
    total, shift = 1.0, 0.0
    joint[:] = 1.0
    for entry in entries:
        scale, total = 1.0 / total if 0 < total < _SMALL else 1.0, 0.0
        shift -= np.log(scale) if scale > 1 else 0.0
        for r in range(len(joint)):
            joint[r] = (joint[r] * scale) * tables[entry, r]
            total += joint[r]
    return total, shift


@compiled
def class_forward(tables: Array, codes: Array, joint: Array, value: Array, shift: Array) -> None:
    """Each row's probability together with each class, and their sum."""
    width = tables.shape[1]
    for n in range(len(codes)):
        sums = repeated(0.0)
        for r in range(0, width, LANES):
            product = load(tables, codes[n, 0] * width + r)
            for group in range(1, codes.shape[1]):
                product = product * load(tables, codes[n, group] * width + r)
            store(joint, n * width + r, product)
            sums = sums + product
        total = summed(sums)
        value[n], shift[n] = total, 0.0
        if total < _SMALL * _SMALL:
            value[n], shift[n] = _rescaled(tables, codes[n], joint[n])


@compiled
def class_backward(codes: Array, joint: Array, weights: Array, counts: Array) -> None:
    width = counts.shape[1]
    for n in range(len(codes)):
        for r in range(0, width, LANES):
            count = repeated(weights[n]) * load(joint, n * width + r)
            for group in range(codes.shape[1]):
                at = codes[n, group] * width + r
                store(counts, at, load(counts, at) + count)


@compiled
def class_counts(
    counts: Array, factors: Array, rank: int, shape: Array, sizes: Array, firsts: Array, out: Array
) -> None:
    """From counts by combination to counts by level. A gap's is spread by the present factor."""
    at, top = len(factors) - rank, len(counts)
    out[:] = 0.0
    for group in range(len(firsts) - 2, -1, -1):
        count = sizes[firsts[group] : firsts[group + 1]].prod()
        top -= count
        for axis in range(firsts[group + 1] - 1, firsts[group] - 1, -1):
            at, count = at - shape[axis] * rank, count // sizes[axis]
            for level in range(sizes[axis]):
                for r in range(rank):
                    total = 0.0
                    for k in range(count):
                        total += counts[top + level * count + k, r]
                        if level:
                            counts[top + k, r] += counts[top + level * count + k, r]
                    if level < shape[axis]:
                        out[at + level * rank + r] += total
                        continue
                    for place in range(at + r, at + shape[axis] * rank, rank):
                        out[place] += total * factors[place]
    for r in range(rank):
        out[r - rank] = counts[0, r]


def padded(rank: Any) -> Any:
    return (rank + LANES - 1) // LANES * LANES


@compiled
def train_forward(
    tables: Array, codes: Array, start: int, modes: Array, shape: Array, ranks: Array,
    messages: Array, scales: Array, value: Array, shift: Array,
) -> None:  # fmt: skip
    """``messages[d, n]`` is the product of the cores before ``d``, times the ``scales`` so far.

    ``tables`` has each core's matrices, after their sum, which stands for a gap.
    """
    top, (_, count, step) = 0, messages.shape
    for n in range(count):
        store(messages, n * step, repeated(0.0))
        messages[0, n, 0], shift[n] = 1.0, 0.0
    for d in range(len(shape)):
        left, right, levels = ranks[d], ranks[d + 1], codes[modes[d], start:]
        for n in range(count):
            at, sums = top + (levels[n] + 1) * left * right, repeated(0.0)
            before, after = (d * count + n) * step, ((d + 1) * count + n) * step
            for b in range(0, right, LANES):
                found = repeated(0.0)
                for a in range(0, left, LANES):
                    found = found + _times(messages, before + a, tables, at + a * right + b, right)
                store(messages, after + b, found)
                sums = sums + found
            scales[d, n], total = 1.0, summed(sums)
            if 0 < total < _SMALL:
                scales[d, n], shift[n] = 1 / total, shift[n] + np.log(total)
                for b in range(0, right, LANES):
                    store(messages, after + b, load(messages, after + b) * repeated(1 / total))
        top += (shape[d] + 1) * left * right
    for n in range(count):
        value[n] = messages[len(shape), n, 0]


@register_jitable(inline="always")
def _times(vector: Array, at: int, matrix: Array, corner: int, width: int) -> Any:
    """Four entries of a vector, times a block of four rows and columns."""
    return (
        each(vector, at) * load(matrix, corner)
        + each(vector, at + 1) * load(matrix, corner + width)
    ) + (
        each(vector, at + 2) * load(matrix, corner + 2 * width)
        + each(vector, at + 3) * load(matrix, corner + 3 * width)
    )


@compiled
def train_backward(
    turned: Array, codes: Array, start: int, modes: Array, shape: Array, ranks: Array,
    messages: Array, scales: Array, weights: Array, slopes: Array,
) -> None:  # fmt: skip
    """Add the weighted derivatives by each matrix. The messages give way to those coming back.

    ``turned`` has the transposed matrices.
    """
    top, (_, count, step) = len(turned), messages.shape
    for n in range(count):
        messages[len(shape), n, 0] = weights[n]
    for d in range(len(shape) - 1, -1, -1):
        left, right, levels = ranks[d], ranks[d + 1], codes[modes[d], start:]
        top -= (shape[d] + 1) * left * right
        for n in range(count):
            at, scale = top + (levels[n] + 1) * left * right, repeated(scales[d, n])
            before, after = (d * count + n) * step, ((d + 1) * count + n) * step
            for a in range(0, left, LANES):
                back = repeated(0.0)
                for b in range(0, right, LANES):
                    back = back + _times(messages, after + b, turned, at + b * left + a, left)
                    behind = load(messages, after + b) * scale
                    for k in range(LANES):
                        place = at + (a + k) * right + b
                        store(
                            slopes,
                            place,
                            load(slopes, place) + each(messages, before + a + k) * behind,
                        )
                # An impossible state's message would only overflow.
                store(
                    messages,
                    before + a,
                    where_above(load(messages, before + a), 1e-200, back * scale),
                )


@compiled
def mix(
    values: Array,
    shifts: Array,
    shares: Array,
    weights: Array,
    total: Array,
    top: Array,
    counts: Array,
) -> None:
    """Add up the terms of a mixture, a row for each. Their expected counts go to ``counts``.

    ``shifts`` then holds what each term's value must be multiplied by to give a row's count.
    """
    top[:], total[:] = 0.0, 0.0
    if shifts.any():
        for n in range(len(total)):
            top[n] = -1e300
            for k in range(len(shares)):
                if shares[k] * values[k, n] > 0:
                    top[n] = max(top[n], shifts[k, n] + np.log(values[k, n]))
            for k in range(len(shares)):
                live = shares[k] * values[k, n] > 0
                shifts[k, n] = shares[k] * np.exp(shifts[k, n] - top[n]) if live else 0.0
    else:
        for k in range(len(shares)):
            shifts[k] = shares[k]
    for k in range(len(shares)):
        for n in range(len(total)):
            total[n] += shifts[k, n] * values[k, n]
    ratios = np.empty(len(total))
    for n in range(len(total)):
        ratios[n] = weights[n] / (total[n] + 1e-300)
    for k in range(len(shares)):
        count = 0.0
        for n in range(len(total)):
            shifts[k, n] *= ratios[n]
            count += shifts[k, n] * values[k, n]
        counts[k] += count


@compiled
def normalise(counts: Array, old: Array, ends: Array, widths: Array) -> None:
    """Scale each column of each table to sum to 1, in place. One with no count keeps ``old``."""
    begin = 0
    for end, width in zip(ends, widths):
        for column in range(begin, begin + width):
            total = 0.0
            for k in range(column, end, width):
                total += counts[k]
            for k in range(column, end, width):
                share = counts[k] / total if total > 1e-290 else old[k]
                counts[k] = max(share, _LEAST) if share > 0 else 0.0
        begin = end


@compiled
def keep_positive(pushed: Array, origin: Array) -> None:
    """Bend an extrapolation that falls, so that it nears zero and never crosses it."""
    for k in range(len(pushed)):
        if pushed[k] < origin[k]:
            pushed[k] = origin[k] * origin[k] / (2 * origin[k] - pushed[k])
