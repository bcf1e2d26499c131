"""Compiled steps that learn directions from one row at a time, and change their state in place.

Each moves a running mean by a row's ``gain``, so none depends on the data's units.
"""

from math import sqrt

import numpy as np

from seqfactor.numerics.kernels import compiled, dot, inner
from seqfactor.numerics.products import Array


@inner
def _blend(keep: float, target: Array, add: float, other: Array) -> None:
    for i in range(len(target)):
        target[i] = keep * target[i] + add * other[i]


@compiled
def centre_in_turn(rows: Array, mean: Array, totals: Array) -> None:
    """Welford's deviations, whose squares add up to the scatter. ``totals`` weigh each past."""
    for t in range(len(rows)):
        share = 1 / totals[t]
        _blend(1.0, rows[t], -1.0, mean)
        _blend(1.0, mean, share, rows[t])
        _blend(sqrt(1 - share), rows[t], 0.0, mean)


@inner
def _pull(
    basis: Array, sizes: Array, row: Array, pulls: Array, gain: float, old: Array, turn: Array
) -> None:
    """Move each direction towards the row, and orthonormalise. ``turn`` maps old to new scores."""
    for j in range(len(basis)):
        _blend(0.0, old[j], 1.0, basis[j])
    for j in range(len(basis)):
        # The old length never counts for nothing, or a row could leave two directions alike.
        keep = max((1 - gain) * sizes[j], 1e-3 * abs(gain * pulls[j]) * sqrt(dot(row, row)), 1e-150)
        _blend(1.0, basis[j], gain * pulls[j] / keep, row)
        for i in range(j):
            _blend(1.0, basis[j], -dot(basis[i], basis[j]), basis[i])
        length = sqrt(dot(basis[j], basis[j]))
        _blend(1 / length, basis[j], 0.0, row)
        sizes[j] = keep * length
        for i in range(len(basis)):
            turn[j, i] = dot(basis[j], old[i])
        _blend(1 / max(sqrt(dot(turn[j], turn[j])), 1e-9), turn[j], 0.0, pulls)


@compiled
def power_steps(
    xs: Array,
    ys: Array,
    gains: Array,
    left: Array,
    right: Array,
    sizes: Array,
    core: Array,
    two: bool,
) -> None:
    """``U <- orth(U + eta x y'V)`` and the same for V; with one side, this is Oja's rule.

    A direction's eta is the gain over the running length of its image, in ``sizes``. ``core`` is
    the running mean of ``U x y'V``, which turns with the bases.
    """
    rank = len(left)
    scores, turns, half = np.zeros((2, rank)), np.zeros((2, rank, rank)), np.zeros((rank, rank))
    old_left, old_right = np.zeros(left.shape), np.zeros(right.shape)
    for t in range(len(xs)):
        for j in range(rank):
            scores[0, j], scores[1, j] = dot(left[j], xs[t]), dot(right[j], ys[t])
        _pull(left, sizes[0], xs[t], scores[1], gains[t], old_left, turns[0])
        if two:
            _pull(right, sizes[1], ys[t], scores[0], gains[t], old_right, turns[1])
        for i in range(rank):
            _blend(1 - gains[t], core[i], gains[t] * scores[0, i], scores[1])
            for j in range(rank):
                half[j, i] = dot(core[i], turns[1 if two else 0, j])
        for i in range(rank):
            for j in range(rank):
                core[i, j] = dot(turns[0, i], half[j])


@compiled
def ccipca_steps(rows: Array, gains: Array, basis: Array, sizes: Array) -> None:
    """Weng's rule on the vectors ``sizes * basis``. It leaves each row's residual in its place."""
    for t in range(len(rows)):
        for j in range(len(basis)):
            keep = max((1 - gains[t]) * sizes[j], 1e-150)
            _blend(keep, basis[j], gains[t] * dot(rows[t], basis[j]), rows[t])
            sizes[j] = sqrt(dot(basis[j], basis[j]))
            _blend(1 / sizes[j], basis[j], 0.0, rows[t])
            _blend(1.0, rows[t], -dot(rows[t], basis[j]), basis[j])
