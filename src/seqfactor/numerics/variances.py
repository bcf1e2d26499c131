"""The one variance update: multiplicative steps for ``variance[n] = bases[:, n] @ activations[n]``.

A model supplies ``slopes[source, 0 or 1, bin, frame]`` for a group of bins: the parts of the cost's
slope in each variance that ask it to rise and to fall. A factor is multiplied by the root of their
ratio, which never raises the cost (Févotte and Idier 2011). Frames outside the mask do not count.
"""

from typing import Any

import numpy as np

from seqfactor.numerics.kernels import compiled, inner
from seqfactor.numerics.lanes import LANES, load, repeated, store, summed
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import combine, dots, log_sum

BASES, ACTIVATIONS, GAINS, WEIGHTS, COST = range(5)  # what a visit to a bin is for
LEAST = 1e-60  # of any factor, which keeps their products clear of the slow subnormal numbers


@inner
def _stepped(old: float, rise: float, fall: float) -> float:
    return max(old * np.sqrt(rise / fall), LEAST) if fall > 0 else old


@compiled
def step_activations(activations: Array, sums: Array) -> None:
    for n in range(len(activations)):
        for k in range(activations.shape[1]):
            row, rises, falls = activations[n, k], sums[n, 0, k], sums[n, 1, k]
            for t in range(len(row)):
                row[t] = _stepped(row[t], rises[t], falls[t])


@inner
def source_variances(bases: Array, activations: Array, n: int, out: Array, room: Array) -> None:
    """Those of source n in a group of bins. ``room`` has a row for each, and a column per basis."""
    for g in range(len(bases)):
        for k in range(bases.shape[2]):
            room[g, k] = bases[g, n, k]
    combine(out, room[: len(bases)], activations[n], np.bool_(False))


@inner
def use_slopes(
    purpose: int, slopes: Array, bases: Array, activations: Array, n: int, sums: Array, room: Any
) -> None:
    """Update source n's bases in a group, or add to the ``sums`` that will update its activations.

    ``slopes`` has its rises and then its falls as rows. ``room`` is a (rows, bases) array and a
    (bases, group) one.
    """
    count, group = bases.shape[2], len(slopes) // 2
    if purpose == BASES:
        dots(room[0], slopes, activations[n])
        for g in range(len(bases)):
            for k in range(count):
                bases[g, n, k] = _stepped(bases[g, n, k], room[0][g, k], room[0][group + g, k])
    else:
        for k in range(count):
            for g in range(group):
                room[1][k, g] = bases[g, n, k] if g < len(bases) else 0.0
        combine(sums[n, 0], room[1], slopes[:group], np.bool_(True))
        combine(sums[n, 1], room[1], slopes[group:], np.bool_(True))


@inner
def _compare(
    purpose: int, powers: Array, m: int, variances: Array, mask: Array, out: Array
) -> float:
    """Write the slopes of output m in a group of bins, or its weights. Returns any cost."""
    length, total, group = len(mask), repeated(0.0), len(out) // 2
    for g in range(len(powers)):
        row, at = powers[g, m], g * length
        if purpose == WEIGHTS:
            for t in range(0, length, LANES):
                store(row, t, load(mask, t) / load(variances, at + t))
            continue
        for t in range(0, length, LANES):
            inverse = load(mask, t) / load(variances, at + t)
            quotient = load(row, t) * inverse
            store(out, at + t, quotient * inverse)
            store(out, group * length + at + t, inverse)
            total = total + quotient
    for g in range(len(powers), group):
        for t in range(length):
            out[g, t] = out[group + g, t] = 0.0
    return log_sum(variances[: len(powers)], mask) + summed(total) if purpose >= WEIGHTS else 0.0


@inner
def _shift(target: Array, source: Array, lag: int) -> None:
    """Delay the rows; or for a negative lag, advance them and add."""
    for g in range(len(target)):
        late, early = (target[g, lag:], source[g]) if lag > 0 else (source[g, -lag:], target[g])
        for t in range(len(late)):
            if lag > 0:
                late[t] = early[t]
            else:
                early[t] += late[t]


@compiled
def visit_alone(
    purposes: Array, group: int, powers: Array, mask: Array, bases: Array, activations: Array
) -> tuple[Array, float]:
    """Visit the bins of a model in which each output is one source, a ``group`` at a time.

    Returns the sums for the activations, and any ``COST``. For ``WEIGHTS``, the powers are replaced
    by the inverse variances, and the cost is only that of the logarithms.
    """
    (sources, count, length), cost = activations.shape, 0.0
    variances, slopes = np.zeros((group, length)), np.zeros((2 * group, length))
    sums = np.zeros((sources, 2, count, length))
    room = np.zeros((2 * group, count)), np.zeros((count, group))
    for n in range(sources):
        for f in range(0, len(powers), group):
            own, power, fresh = bases[f : f + group], powers[f : f + group], False
            for purpose in purposes:
                if not fresh:
                    source_variances(own, activations, n, variances, room[0])
                    cost += _compare(purpose, power, n, variances, mask, slopes)
                fresh = purpose == COST
                if purpose < GAINS:
                    use_slopes(purpose, slopes, own, activations, n, sums, room)
    return sums, cost


@compiled
def visit_mixed(
    purposes: Array,
    group: int,
    powers: Array,
    mask: Array,
    bases: Array,
    activations: Array,
    gains: Array,
    gain_sums: Array,
) -> tuple[Array, float]:
    """`visit_alone` where the outputs have the variances ``gains @ delayed variances``.

    ``gains`` is (1 or bins, outputs, lags x sources); with a block for each bin, the group is 1.
    ``gain_sums`` gets each group's rises and falls.
    """
    (sources, count, length), (size, wide), cost = activations.shape, gains.shape[1:], 0.0
    delayed, variances = np.zeros((wide, group, length)), np.zeros((size, group, length))
    ratios, slopes = np.zeros((size, 2 * group, length)), np.zeros((wide, 2 * group, length))
    sums, turned = np.zeros((sources, 2, count, length)), np.zeros((wide, size))
    room = np.zeros((2 * group, count)), np.zeros((count, group))
    rows, pairs = delayed.reshape(wide, -1), ratios.reshape(size, -1)
    totals, halves = variances.reshape(size, -1), ratios.reshape(2 * size, -1)
    sides = slopes.reshape(wide, -1)
    for f in range(0, len(powers), group):
        own, power, gain = (
            bases[f : f + group],
            powers[f : f + group],
            gains[min(f, len(gains) - 1)],
        )
        for purpose in purposes:
            for r in range(wide):
                if r < sources:
                    source_variances(own, activations, r, delayed[r], room[0])
                else:
                    _shift(delayed[r], delayed[r % sources], r // sources)
                for m in range(size):
                    turned[r, m] = gain[m, r]
            combine(totals, gain, rows, np.bool_(False))
            for m in range(size):
                cost += _compare(purpose, power, m, variances[m], mask, ratios[m])
            if purpose == GAINS:
                dots(gain_sums[f], halves, rows)
            elif purpose < GAINS:
                combine(sides, turned, pairs, np.bool_(False))
                for r in range(wide - 1, -1, -1):
                    if r < sources:
                        use_slopes(purpose, slopes[r], own, activations, r, sums, room)
                    else:  # an echo's slopes belong to the frame that caused it
                        _shift(slopes[r % sources], slopes[r], -(r // sources))
    return sums, cost
