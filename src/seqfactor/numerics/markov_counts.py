"""Compiled counting for Markov chains over symbols."""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.lanes import LANES, load, store
from seqfactor.numerics.products import Array

_LEAST = 1e-30  # of a probability that was not zero, so that a fitted chain rules nothing out


@compiled
def stochastic(counts: Array, old: Array) -> Array:
    """Rows that sum to 1. One with no count is that of ``old``, whose zeros alone are zero."""
    found = np.empty(old.shape)
    for i in range(len(old)):
        total = 0.0
        for j in range(old.shape[1]):
            total += counts[i, j] if old[i, j] > 0 else 0.0
        for j in range(old.shape[1]):
            share = counts[i, j] / total if total > _LEAST else old[i, j]
            found[i, j] = max(share, _LEAST) if old[i, j] > 0 else 0.0
    return found


@compiled
def whole_codes(values: Array, low: float, codes: Array, tallies: Array) -> bool:
    """Code each value by its distance from ``low``, and NaN last. False if one is not whole."""
    for t in range(len(values)):
        value = values[t] - low if values[t] == values[t] else len(tallies) - 1.0
        codes[t] = code = int(value)
        if code != value:
            return False
        tallies[code] += 1
    return True


@compiled
def add_by_code(rows: Array, codes: Array, sums: Array) -> None:
    width = rows.shape[1]
    for t in range(len(codes)):
        for j in range(0, width, LANES):
            at = codes[t] * width + j
            store(sums, at, load(sums, at) + load(rows, t * width + j))


@compiled
def pair_slopes(
    firsts: Array, seconds: Array, shares: Array, left: Array, right: Array,
    by_left: Array, by_right: Array, ratios: Array,
) -> None:  # fmt: skip
    """At some cells, ``shares / (left @ right.T)``, and that table's products with each factor."""
    for cell in range(len(shares)):
        a, b, model = firsts[cell], seconds[cell], 0.0
        for r in range(left.shape[1]):
            model += left[a, r] * right[b, r]
        ratios[cell] = ratio = shares[cell] / model
        for r in range(left.shape[1]):
            by_left[a, r] += ratio * right[b, r]
            by_right[b, r] += ratio * left[a, r]
