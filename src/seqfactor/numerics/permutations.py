"""Giving each source the same place in every bin, by the likeness of its envelopes.

The bins are matched first to the mean of all, and then to that of ever nearer ones, since speech
is not equally active at all frequencies (after Sawada, Araki and Makino 2007).
"""

from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from seqfactor.numerics.products import Array

_BANDS = (1, 12, 48, 192)
_ROUNDS = 8
_STEADY = 0.17  # between voices it is about 0.1


def assigned(scores: Array) -> Array:
    """For each bin, the output that goes to each place, given ``scores[bin, place, output]``."""
    size = scores.shape[1]
    if size <= 4:  # trying all at once is quicker than a call for each bin
        orders = np.array(list(permutations(range(size))))
        choices = np.eye(size, dtype=scores.dtype)[orders].reshape(len(orders), -1)
        return orders[(scores.reshape(len(scores), -1) @ choices.T).argmax(axis=1)]
    orders = scores.argmax(axis=2)
    for f in np.flatnonzero((np.diff(np.sort(orders)) == 0).any(axis=1)):
        orders[f] = linear_sum_assignment(scores[f], maximize=True)[1]
    return orders


def reordered(rows: Array, orders: Array) -> Array:
    return rows[np.arange(len(rows))[:, None], orders]


def _unit(rows: Array) -> Array:
    rows *= 1 / np.sqrt(np.vecdot(rows, rows) + 1e-6)[..., None]
    return rows


class _Envelopes:
    """Each output's share of its bin's amplitude over time, in the places given so far."""

    def __init__(self, powers: Array) -> None:
        bins, size, frames = powers.shape
        self.padded = np.zeros((bins + _BANDS[-1], size, frames), np.float32)
        self.rows = np.divide(powers, powers.sum(axis=1, keepdims=True), out=self.padded[:bins])
        np.sqrt(self.rows, out=self.rows)
        means = self.rows @ np.full(frames, 1 / frames, np.float32)
        # Where the mean shares differ throughout, they tell a steady source from a fitful one.
        steady = np.median(np.ptp(means, axis=1)) > _STEADY
        self.rows -= (means.mean(axis=1, keepdims=True) if steady else means)[..., None]
        _unit(self.rows)
        self.orders = np.tile(np.arange(size), (bins, 1))

    def _move(self, bins: Array, scores: Array) -> bool:
        """Give these bins their best orders. Returns whether any changed."""
        orders = assigned(scores)
        moved = (orders != np.arange(orders.shape[1])).any(axis=1)
        for array in self.rows, self.orders:
            array[bins[moved]] = array[bins[moved, None], orders[moved]]
        return bool(moved.any())

    def gather(self) -> None:
        """Add the bins to a running sum, from those whose outputs overlap least."""
        sums = self.rows.sum(axis=1)
        overlaps = np.vecdot(sums, sums) - np.vecdot(self.rows, self.rows).sum(axis=1)
        ranking, done = np.argsort(overlaps, kind="stable"), 1
        total = self.rows[ranking[0]].copy()
        while len(bins := ranking[done : done + 1 + done // 2]):
            self._move(bins, (self.rows[bins] @ total.T).mT)
            total += self.rows[bins].sum(axis=0)
            done += len(bins)

    def refine(self, bands: int) -> bool:
        """Match each bin to the mean of its band and the two beside it."""
        count, size, frames = self.rows.shape
        width = -(-count // bands)
        cut = self.padded[: width * bands].reshape(bands, width, -1)
        sums = (np.ones(width, np.float32) @ cut).reshape(bands, size, frames)
        means = sums.copy()
        means[1:] += sums[:-1]
        means[:-1] += sums[1:]
        scores = cut.reshape(bands, -1, frames) @ _unit(means).mT
        return self._move(np.arange(count), scores.reshape(-1, size, size)[:count].mT)


def aligning_orders(powers: Array, afresh: bool) -> Array:
    """The output for each place in each bin, given the ``powers[bin, output, frame]``.

    Unless it starts ``afresh``, most bins are taken to be in order already.
    """
    envelopes = _Envelopes(powers)
    if afresh:
        envelopes.gather()
    for bands in _BANDS:
        for _ in range(_ROUNDS * (bands == 1 or 4 * bands < len(powers))):
            if not envelopes.refine(bands):
                break
    return envelopes.orders
