"""Lagged moments: all that a linear model needs to know of sequences, whatever their length.

A piece is a table of consecutive rows without a gap. Its rows are stacked with their past, as
``[x[t], x[t - delay], ..., x[t - n_lags delay]]``, and no stack crosses from one piece to another.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from seqfactor.numerics.hankel import copies
from seqfactor.numerics.products import Array, all_finite
from seqfactor.numerics.smoothing import moving_mean
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.windows import runs


@dataclass(frozen=True)
class Moments:
    """The ``mean[lag, variable]`` of ``count`` stacks, and the sums of products about it.

    ``products[i, :, j, :]`` pairs lag i with lag j. Adding two gives those of all their stacks.
    """

    count: float  # their total weight, if older ones count for less
    mean: Array
    products: Array

    def __add__(self, other: Moments) -> Moments:
        count, move = self.count + other.count, other.mean - self.mean
        products = np.multiply.outer(move.conj(), move * (self.count * other.count / count))
        products += self.products
        products += other.products
        return Moments(count, self.mean + move * (other.count / count), products)

    def about(self, centre: Any) -> Array:
        """The mean products about another centre."""
        move = self.mean - centre
        return self.products / self.count + np.multiply.outer(move, move)

    @property
    def present(self) -> Moments:
        """Those of the rows without their past."""
        return Moments(self.count, self.mean[:1], self.products[:1, :, :1])


def flat(blocks: Array) -> Array:
    """Products between lags as one matrix."""
    return blocks.reshape(blocks.shape[0] * blocks.shape[1], blocks.shape[2] * blocks.shape[3])


def projected(blocks: Array, maps: Array) -> Array:
    """The products between the lags of ``x @ maps``."""
    lags, size = blocks.shape[:2]
    right = (blocks.reshape(-1, size) @ maps).reshape(lags, size, -1)
    return (maps.T @ right).reshape(lags, maps.shape[1], lags, maps.shape[1])


def complete_rows(table: Array) -> Array:
    if all_finite(table):
        return np.ones(len(table), bool)
    return np.asarray(~np.isnan(table).any(axis=1))


def pieces_of(table: Array) -> list[Array]:
    """The stretches between the rows that have a gap."""
    if all_finite(table):
        return [table]
    return [table[start:stop] for start, stop in runs(complete_rows(table))]


def last_stretch(table: Array, length: int) -> int:
    """The end of the last ``length`` rows without a gap, or of fewer if they are the first."""
    stop = len(table)
    while (gaps := ~complete_rows(table[max(stop - length, 0) : stop])).any():
        stop -= len(gaps) - int(gaps.argmax())
    return stop


def stacked(table: Array, n_lags: int, delay: int = 1) -> Array:
    """A row for each stack."""
    count = max(len(table) - n_lags * delay, 0)
    shifts = [table[lag * delay :][:count] for lag in range(n_lags, -1, -1)]
    return np.hstack(shifts) if n_lags else table


def blocks_of(pieces: list[Array], reach: int, height: int) -> list[Array]:
    """Up to ``height`` rows at a time, each block with the ``reach`` rows before it."""
    return [
        piece[start : start + reach + height]
        for piece in pieces
        for start in range(0, len(piece) - reach, height)
    ]


def lagged_moments(
    pieces: list[Array], n_lags: int, delay: int = 1, symmetric: bool = False
) -> Moments:
    """The moments of the stacks of all pieces, of which some must be long enough to hold one.

    Only the products with the present take a pass over the data. Each other block is its
    neighbour on the diagonal, plus the rows that enter at the start, less those that leave.

    With one lag, ``symmetric`` asks only for the symmetric part of the products between the two.
    The squares of their sum give that in half the operations.
    """
    reach, size = n_lags * delay, pieces[0].shape[1]
    pieces = [piece for piece in pieces if len(piece) > reach]
    longest, height = max(pieces, key=len), max(2048, 2**16 // size, 4 * reach)
    origin = longest[:: len(longest) // 64 + 1].mean(axis=0)  # so that no baseline costs digits
    blocks = blocks_of(pieces, reach, height)

    def with_present(start: int, stop: int) -> tuple[Array, Array]:
        sums, products = np.zeros(size), np.zeros((n_lags + 1, size, size))
        room, ones = np.empty_like(longest[: reach + height]), np.ones(min(height, len(longest)))
        spare = np.empty_like(room) if symmetric else room
        # NumPy is slow to broadcast over short rows.
        origins = np.full_like(room, origin) if size <= 16 and len(blocks) > 4 else origin[None]
        for block in blocks[start:stop]:
            rows = np.subtract(block, origins[: len(block)], out=room[: len(block)])
            now = rows[reach:]
            sums += ones[: len(now)] @ now
            for lag in range(n_lags + 1):
                first, second = now, rows[reach - lag * delay :][: len(now)]
                if lag and symmetric:
                    first = second = np.add(now, second, out=spare[: len(now)])
                products[lag] += first.T @ second
        return sums, products

    count = sum(map(len, pieces)) - reach * len(pieces)
    work = count * size**2 * (n_lags + 1) // len(blocks)
    least = 1 + 10**8 // work if work > 10**6 else len(blocks)
    parts = in_parts(with_present, len(blocks), least, blas=True)
    sums, products = np.empty((n_lags + 1, size)), np.empty((n_lags + 1, size) * 2)
    sums[0], first = (reduce(np.add, each) for each in zip(*parts))
    products[0], products[:, :, 0] = first.swapaxes(0, 1), first.swapaxes(1, 2)
    if n_lags:
        heads, tails = (
            np.concatenate([stacked(piece[end], n_lags - 1, delay) for piece in pieces])
            - np.tile(origin, n_lags)
            for end in (slice(reach), slice(-reach, None))
        )
        changes = (heads.T @ heads - tails.T @ tails).reshape((n_lags, size) * 2)
        sums[1:] = sums[0] + (heads - tails).sum(axis=0).reshape(n_lags, size).cumsum(axis=0)
        for lag in range(n_lags):
            products[lag + 1, :, 1:] = products[lag, :, :-1] + changes[lag]
    if symmetric:
        both = products[0, :, 1] - products[0, :, 0] - products[1, :, 1]
        products[0, :, 1] = products[1, :, 0] = both / 2
    products -= np.multiply.outer(sums, sums / count)
    return Moments(count, origin + sums / count, products)


def moving_covariance(first: Array, second: Array, window: int) -> Array:
    """The mean over sliding windows of the cross-covariance about each window's own means.

    The tables have the same number of rows. If that is under ``window``, they are one window.
    """
    window, same = min(window, len(first)), first is second
    first = first - first.mean(axis=0)
    second = first if same else second - second.mean(axis=0)
    means = moving_mean(first, window)[window - 1 :]
    others = means if same else moving_mean(second, window)[window - 1 :]
    # All but the rows near the ends lie in as many windows as a window has rows.
    short = 1 - copies(len(first), window) / window
    ends = np.flatnonzero(short)
    products = first.T @ second - (first[ends].T * short[ends]) @ second[ends]
    return (products - means.T @ others) / len(means)
