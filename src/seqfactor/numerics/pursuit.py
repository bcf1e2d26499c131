"""Fitting shapes to a series: which of them lies where, and the baseline under them."""

import numpy as np
from scipy.linalg import solveh_banded

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array


@compiled
def candidates(scores: Array, least: Array, costs: Array, stride: int) -> tuple[Array, ...]:
    """The start, shape, size and net gain of the matches that are worth their cost.

    ``scores`` are the products of unit shapes with the windows, and no size is below ``least``.
    A neighbour can hide a smooth shape's peak, so every ``stride``-th start counts as one.
    """
    count, length = scores.shape
    found = []
    for start in range(length):
        for shape in range(count):
            score = scores[shape, start]
            size = max(score, least[shape])
            gain = size * (2 * score - size) - costs[shape]
            if gain > 0 and (
                start % stride == 0
                or scores[shape, start - 1] < score >= scores[shape, min(start + 1, length - 1)]
            ):
                found.append((start, shape, size, gain))
    return (
        np.array([match[0] for match in found]),
        np.array([match[1] for match in found]),
        np.array([match[2] for match in found]),
        np.array([match[3] for match in found]),
    )


@compiled
def best_chain(
    starts: Array, shapes: Array, sizes: Array, gains: Array, overlaps: Array
) -> tuple[Array, float]:
    """The candidates, over half a window apart, that together gain most; and that gain.

    Only neighbours in the chain can overlap, so dynamic programming charges for it exactly.
    ``overlaps`` are the shapes' `shifted_products`.
    """
    count, window = len(starts), overlaps.shape[2]
    totals, before = np.zeros(count + 1), np.full(count, -1)  # the last total is the empty chain's
    clear, leader, last = 0, -1, -1
    for now in range(count):
        while starts[now] - starts[clear] >= window:
            leader = clear if totals[clear] > totals[leader] else leader
            clear += 1
        best, before[now] = totals[leader], leader
        for other in range(clear, now):
            apart = starts[now] - starts[other]
            if 2 * apart <= window:
                break
            shared = sizes[other] * sizes[now] * overlaps[shapes[other], shapes[now], apart]
            if totals[other] - 2 * shared > best:
                best, before[now] = totals[other] - 2 * shared, other
        totals[now] = best + gains[now]
        last = now if totals[now] > totals[last] else last
    chosen, total = np.zeros(count, np.bool_), totals[last]
    while last >= 0:
        chosen[last], last = True, before[last]
    return chosen, total


@compiled
def _equations(knots: Array, values: Array, weights: Array, bands: Array) -> Array:
    """Add the normal matrix of a broken line to ``bands``, and return the right-hand side."""
    right = np.zeros((len(knots), values.shape[1]))
    for k in range(len(knots) - 1):
        for row in range(knots[k], knots[k + 1]):
            far = (row - knots[k]) / (knots[k + 1] - knots[k])
            own, other = weights[row] * (1 - far), weights[row] * far
            bands[0, k] += own * (1 - far)
            bands[1, k] += own * far
            bands[0, k + 1] += other * far
            for channel in range(values.shape[1]):
                right[k, channel] += own * values[row, channel]
                right[k + 1, channel] += other * values[row, channel]
    return right


class Baseline:
    """A broken line through each span of rows, which is level in one of under three windows.

    It follows waves longer than about ``2 pi stiffness ** (1 / 4)`` windows.
    """

    def __init__(self, spans: Array, window: int, stiffness: float) -> None:
        knots, slopes, bends = [], [], []
        for start, stop in spans:
            pieces = (stop - start) // window if stop - start >= 3 * window else 1
            knots.append(np.linspace(start, stop, pieces + 1).astype(int))
            slopes.append(np.r_[np.full(pieces, 1e-6 if pieces > 1 else 1e6), 0])
            bends.append(np.r_[np.full(pieces - 1, stiffness), 0, 0])
        self.knots = np.concatenate(knots)
        slope, bend = window * np.concatenate(slopes), window * np.concatenate(bends)
        own = slope + np.roll(slope, 1) + bend + 4 * np.roll(bend, 1) + np.roll(bend, 2)
        self.bands = np.array([own + 1e-8, -slope - 2 * (bend + np.roll(bend, 1)), bend])

    def fit(self, values: Array, weights: Array) -> Array:
        """The line at every row, by weighted least squares."""
        bands, rows = (
            self.bands * (weights.sum() / np.count_nonzero(weights)),
            np.arange(len(values)),
        )
        right = _equations(self.knots, values, weights, bands)
        heights = solveh_banded(bands[: len(right)], right, lower=True, check_finite=False)
        return np.column_stack([np.interp(rows, self.knots, line) for line in heights.T])


@compiled
def closest(scores: Array, offsets: Array) -> tuple[Array, Array]:
    """For each column, the row where ``scores - offsets`` is highest, and its value there."""
    rows, best = np.zeros(scores.shape[1], np.intp), scores[0] - offsets[0]
    for row in range(1, len(scores)):
        for column in range(len(best)):
            value = scores[row, column] - offsets[row]
            rows[column] = row if value > best[column] else rows[column]
            best[column] = max(value, best[column])
    return rows, best
