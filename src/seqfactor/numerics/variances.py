"""The one variance update: multiplicative steps for ``variance[n] = bases[:, n] @ activations[n]``.

A model supplies two rows for each source and bin, side by side: the parts of the cost's slope in
that variance which ask it to rise and to fall. A factor is multiplied by the root of their ratio,
which never raises the cost (Févotte and Idier 2011). Frames outside the ``mask`` do not count.
"""

import numpy as np

from seqfactor.numerics.kernels import compiled, inner
from seqfactor.numerics.lanes import LANES, load, repeated, store, summed
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import combine, dots, log_sum

BASES, ACTIVATIONS, GAINS, WEIGHTS, COST = range(5)  # what a visit to a bin is for
GROUP = 8  # bins
LEAST = 1e-60  # of any factor, which keeps their products clear of the slow subnormal numbers


@inner
def stepped(old: float, rise: float, fall: float) -> float:
    return max(old * np.sqrt(rise / fall), LEAST) if fall > 0 else old


@compiled
def step_activations(activations: Array, sums: Array) -> None:
    length = activations.shape[2]
    for n in range(len(activations)):
        for k in range(activations.shape[1]):
            row, rises, falls = activations[n, k], sums[n, k, :length], sums[n, k, length:]
            for t in range(length):
                row[t] = stepped(row[t], rises[t], falls[t])


@inner
def source_variances(bases: Array, activations: Array, out: Array) -> None:
    for n in range(len(bases)):
        combine(out[n : n + 1], bases[n : n + 1], activations[n], np.bool_(False))


@inner
def step_bases(slopes: Array, place: int, bases: Array, activations: Array, room: Array) -> None:
    """Update one bin's bases by its ``slopes[source, place]``, which are two rows."""
    for n in range(len(bases)):
        dots(room, slopes[n, place], activations[n])
        for k in range(bases.shape[1]):
            bases[n, k] = stepped(bases[n, k], room[0, k], room[1, k])


@inner
def gather(slopes: Array, f: int, bases: Array, sums: Array, room: Array) -> None:
    """If bin f ends a group, add the group's slopes to the sums that update the activations."""
    place = f % GROUP
    if place == GROUP - 1 or f == len(bases) - 1:
        for n in range(len(sums)):
            for k in range(len(room)):
                for g in range(GROUP):
                    room[k, g] = bases[f - place + g, n, k] if g <= place else 0.0
            combine(sums[n], room, slopes[n], np.bool_(True))


@inner
def _add_earlier(target: Array, source: Array, lag: int) -> None:
    ahead = source[lag:]
    for t in range(len(ahead)):
        target[t] += ahead[t]


@inner
def _weigh(powers: Array, variances: Array, mask: Array) -> None:
    for m in range(len(powers)):
        for t in range(0, len(mask), LANES):
            store(powers, m * len(mask) + t, load(mask, t) / load(variances, m * len(mask) + t))


@inner
def _ratios(out: Array, power: Array, variance: Array, mask: Array) -> float:
    """Write the slopes of one output. Returns the sum of its powers over their variances."""
    total = repeated(0.0)
    for t in range(0, len(mask), LANES):
        inverse = load(mask, t) / load(variance, t)
        quotient = load(power, t) * inverse
        store(out, t, quotient * inverse)
        store(out, len(mask) + t, inverse)
        total = total + quotient
    return summed(total)


@compiled
def visit(
    purposes: Array,
    powers: Array,
    mask: Array,
    bases: Array,
    activations: Array,
    gains: Array,
    gain_sums: Array,
) -> tuple[Array, float]:
    """Visit each bin of a model whose outputs have the variances ``gains @ delayed variances``.

    ``gains`` is (bins or 1, outputs, lags x sources), or empty if each output is one source.
    Returns the sums for the activations, and any ``COST``. For ``WEIGHTS``, the powers are replaced
    by the inverse variances, and the cost is only that of the logarithms.
    """
    size, (sources, count, length), mixed = powers.shape[1], activations.shape, len(gains) > 0
    wide, logs = max(gains.shape[2], sources), 0.0
    delayed, turned = np.zeros((wide, length)), np.zeros((1, size))
    variances = np.zeros((size, length)) if mixed else delayed
    ratios, echo = np.zeros((size, 2 * length)), np.zeros((1, 2 * length))
    slopes, sums = np.zeros((sources, GROUP, 2 * length)), np.zeros((sources, count, 2 * length))
    halves, pairs = ratios.reshape(2 * size, length), slopes.reshape(sources, GROUP, 2, length)
    totals, columns = np.zeros((2, count)), np.zeros((count, GROUP))
    for f in range(len(powers)):
        g, place = min(f, len(gains) - 1), f % GROUP
        for purpose in purposes:
            source_variances(bases[f], activations, delayed)
            if mixed:
                for r in range(sources, wide):
                    source, target = delayed[r % sources], delayed[r, r // sources :]
                    for t in range(len(target)):
                        target[t] = source[t]
                combine(variances, gains[g], delayed, np.bool_(False))
            if purpose == WEIGHTS:
                logs += log_sum(variances, mask)
                _weigh(powers[f], variances, mask)
                continue
            quotients = 0.0
            for m in range(size):
                out = ratios[m] if mixed else slopes[m, place]
                quotients += _ratios(out, powers[f, m], variances[m], mask)
            if purpose == COST:
                logs += log_sum(variances, mask) + quotients
                continue
            if purpose == GAINS:
                dots(gain_sums[f], halves, delayed)
                continue
            for r in range(wide * mixed):
                for m in range(size):
                    turned[0, m] = gains[g, m, r]
                out = slopes[r, place : place + 1] if r < sources else echo
                combine(out, turned, ratios, np.bool_(False))
                if r >= sources:  # an echo's slopes belong to the frame that caused it
                    _add_earlier(pairs[r % sources, place, 0], echo[0, :length], r // sources)
                    _add_earlier(pairs[r % sources, place, 1], echo[0, length:], r // sources)
            if purpose == BASES:
                step_bases(pairs, place, bases[f], activations, totals)
            else:
                gather(slopes, f, bases, sums, columns)
    return sums, logs
