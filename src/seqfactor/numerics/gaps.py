"""The kinds of gap in data, cells to hide that are shaped like them, and their neighbours."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqfactor.numerics.products import Array

SCATTERED, RUNS, ENDS, SLICES = range(4)  # a wholly missing slice is of the kind SLICES + its axis
_LONG = 8  # cells in a row
_SHARE = 0.12  # of the observed cells are hidden at once


def mean_over(values: Array, axes: Any, default: Any = 0.0) -> Array:
    counts = np.sum(~np.isnan(values), axis=axes, keepdims=True)
    return np.where(
        counts > 0, np.nansum(values, axis=axes, keepdims=True) / counts.clip(1), default
    )


def empty_slices(gaps: Array, axis: int) -> Array:
    """Which steps along ``axis`` have no observed cell."""
    return np.asarray(gaps.all(axis=tuple(d for d in range(gaps.ndim) if d != axis)))


def bridge_gaps(times: Array, rows: Array) -> Array:
    """Fill each column's gaps by straight lines, in place. That can add no rhythm of its own."""
    for column in rows.T if np.isnan(rows).any() else ():
        gaps = np.isnan(column)
        if gaps.any() and not gaps.all():
            column[gaps] = np.interp(times[gaps], times[~gaps], column[~gaps])
    return rows


def _runs(gaps: Array, axis: int) -> tuple[Array, Array]:
    """For each missing cell, a number for its run along ``axis``, and that run's length."""
    rows = np.moveaxis(gaps, axis, -1)
    starts = rows.copy()
    starts[..., 1:] &= ~rows[..., :-1]
    numbers = starts.cumsum().reshape(rows.shape) * rows
    lengths = np.bincount(numbers.ravel())[numbers] * rows
    return np.moveaxis(numbers, -1, axis), np.moveaxis(lengths, -1, axis)


def _ends(gaps: Array, axis: int, least: int) -> Iterator[tuple[Array, Array]]:
    """For each end of ``axis``, the cells' distances from it and each fibre's missing run there."""
    length = gaps.shape[axis]
    steps = np.arange(length).reshape([-1 if d == axis else 1 for d in range(gaps.ndim)])
    for distances in (steps, length - 1 - steps):
        run = np.where(gaps, length, distances).min(axis=axis, keepdims=True)
        yield distances, np.where((run >= least) & (run < length), run, 0)


def classify(gaps: Array, long: dict[int, int], ends: dict[int, int]) -> tuple[Array, Array]:
    """Each cell's kind of gap (-1 if it is observed), and a number for the piece that it is in."""
    kinds = np.where(gaps, SCATTERED, -1)
    pieces, longest = np.arange(gaps.size).reshape(gaps.shape), np.ones(gaps.shape, int)
    for axis, least in long.items():
        numbers, lengths = _runs(gaps, axis)
        kinds[lengths >= least] = RUNS
        pieces = np.where(lengths > longest, numbers + (1 + axis) * gaps.size, pieces)
        longest = np.maximum(longest, lengths)
    for axis in range(gaps.ndim) if gaps.ndim > 1 else ():
        empty = empty_slices(gaps, axis)
        spread = [-1 if d == axis else 1 for d in range(gaps.ndim)]
        numbers = _runs(empty, 0)[0] + (1 + gaps.ndim + axis) * gaps.size
        kinds = np.where(empty.reshape(spread), SLICES + axis, kinds)
        pieces = np.where(empty.reshape(spread), numbers.reshape(spread), pieces)
    for axis, least in ends.items():
        for distances, run in _ends(gaps, axis, least):
            kinds[(distances < run) & ((kinds < SLICES) | (kinds == SLICES + axis))] = ENDS
    return kinds, pieces


def telling_ends(gaps: Array, serial: list[int]) -> dict[int, int]:
    """For each long, ordered axis, the missing run at an end that chance would not give."""
    least = max(2, int(np.ceil(np.log(1e-3) / np.log(gaps.mean()))))
    return {axis: min(least, 2 * _LONG) for axis in serial if gaps.shape[axis] >= _LONG}


def further_ends(gaps: Array, ends: dict[int, int], trial: int) -> tuple[Array, Array]:
    """The cells to hide next to gaps at the ends, and those of them to predict.

    To fill an end is to extrapolate, which no gap in the middle can stand for. Each trial starts
    further in.
    """
    hidden, scored = np.zeros((2, *gaps.shape), bool)
    for axis, least in ends.items():
        room = np.sum(~gaps, axis=axis, keepdims=True) // 3
        for distances, run in _ends(gaps, axis, least):
            reach = run + np.minimum(run + trial * run // 2, room)
            hidden |= distances < reach
            scored |= (distances < reach) & (distances >= reach - run)
    return hidden & ~gaps, scored & ~gaps


def telling_lengths(gaps: Array) -> dict[int, int]:
    """For each axis along which gaps come in runs, the length that chance would not give."""
    found, share = {}, gaps.mean()
    for axis, length in enumerate(gaps.shape):
        rows = np.moveaxis(gaps, axis, 0)
        followed = np.sum(rows[1:] & rows[:-1]) / max(rows[:-1].sum(), 1)
        if followed > share + 0.03 * (1 - share):
            found[axis] = min(length, max(_LONG, int(np.log(1e-3) / np.log(share))))
    return found


def look_alikes(kinds: Array, pieces: Array, rng: np.random.Generator) -> Array:
    """Observed cells to hide: some pieces of each kind of gap, moved to other places."""
    observed, hidden = kinds < 0, np.zeros(kinds.shape, bool)
    present = np.unique(kinds[~observed & (kinds != ENDS)])
    quota = max(1.0, _SHARE * observed.sum() / max(len(present), 1))
    for kind in present:
        cells = np.nonzero(kinds == kind)
        numbers = np.unique(pieces[cells], return_inverse=True)[1]
        sizes = np.bincount(numbers)
        drawn = rng.integers(len(sizes), size=int(quota / sizes.mean() / observed.mean()) + 1)
        # Each drawn piece moves by its own step, wrapping round the array's edges.
        by_piece, firsts = np.argsort(numbers, kind="stable"), np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(drawn)), sizes[drawn])
        within = np.arange(len(owner)) - (np.cumsum(sizes[drawn]) - sizes[drawn])[owner]
        members = by_piece[firsts[drawn][owner] + within]
        for _ in range(10):
            steps = [rng.integers(n, size=len(drawn))[owner] for n in kinds.shape]
            moved = np.zeros(kinds.shape, bool)
            moved[
                tuple((at[members] + step) % n for at, step, n in zip(cells, steps, kinds.shape))
            ] = True
            if (
                np.sum(moved & observed) > 0
                and np.sum((moved | hidden) & observed) < 0.6 * observed.sum()
            ):
                hidden |= moved & observed
                break
    return hidden


def neighbours(values: Array, axis: int, at: Array) -> tuple[Array, ...]:
    """Each cell's nearest observed value on either side, and the distances to them."""
    rows = np.moveaxis(values, axis, -1)
    steps, seen = np.arange(len(at)), ~np.isnan(rows)
    before = np.maximum.accumulate(np.where(seen, steps, -1), axis=-1)
    after = np.minimum.accumulate(np.where(seen, steps, len(at))[..., ::-1], axis=-1)[..., ::-1]
    padded = np.concatenate([rows, np.zeros((*rows.shape[:-1], 1))], axis=-1)
    found = [np.take_along_axis(padded, side, -1) for side in (before, after)]
    found += [at - np.r_[at, -np.inf][before], np.r_[at, np.inf][after] - at]
    return tuple(np.moveaxis(part, -1, axis) for part in found)


def carried(residuals: Array, axis: int, at: Array, memory: float) -> tuple[Array, Array]:
    """What the neighbours predict of each cell, and the share of its variance that they leave, if
    one step leaves the correlation ``memory``.
    """
    left, right, back, ahead = neighbours(residuals, axis, at)
    a, b = (min(memory, 0.9999) ** (distance + 1e-3) for distance in (back, ahead))
    whole = 1 - (a * b) ** 2
    mean = (a * (1 - b * b) * left + b * (1 - a * a) * right) / whole
    return mean, (1 - a * a) * (1 - b * b) / whole


def memory(residuals: Array, axis: int) -> float:
    """The correlation between observed neighbours."""
    rows = np.moveaxis(residuals, axis, 0)
    both = ~np.isnan(rows[1:] + rows[:-1])
    first, second = rows[1:][both], rows[:-1][both]
    return float(2 * first @ second / (first @ first + second @ second + 1e-300))


def widest(gaps: Array) -> int:
    """The longest run in a series."""
    return int(_runs(gaps, 0)[1].max())
