"""Finding a good minimum: starts, jumps of the shifts, and components begun anew."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil, floor
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from seqfactor.core.driver import Driver
from seqfactor.methods.alignment.shifted.descent import FLOOR, Parts, Sweep
from seqfactor.numerics.components import normalise
from seqfactor.numerics.products import Array, contract_others, khatri_rao, row_squares


class Found(NamedTuple):
    objective: float
    parts: Parts


def lower(one: Found, other: Found) -> Found:
    return other if other.objective < one.objective else one


def descend(sweep: Sweep, parts: Parts, steps: int, tol: float = 1e-4) -> Found:
    run = Driver(steps, tol, FLOOR, explore=False).run(sweep, parts.state)
    return Found(run.history[-1], Parts.of(run.state))


def strong(loads: Array, share: float = 0.1) -> Array:
    """The slices that hold enough of a component for their shifts to be worth heeding."""
    return loads**2 > share * np.mean(loads**2, axis=-1, keepdims=True)


def moved(sweep: Sweep, parts: Parts, axis: int, r: int, step: float) -> Parts:
    """The same model with ``step`` taken from one component's shifts and given to its waveform."""
    parts = parts.copy()
    loads, shifts = parts.side(axis)
    shifts[r] -= step * (loads[r] != 0)
    parts.waveforms[r] = sweep.circle.turned(parts.waveforms[r], step)
    return Parts.of(sweep.constrain(parts.state, parts.state))


def _recentred(sweep: Sweep, parts: Parts, by_mean: bool) -> Parts:
    """Make room for the shifts on both sides, by whole steps."""
    for axis, r in np.argwhere(sweep.limits):
        loads, shifts = parts.side(axis)
        if len(heeded := shifts[r, strong(loads[r])]):
            middle = heeded.mean() if by_mean else (heeded.min() + heeded.max()) / 2
            parts = moved(sweep, parts, axis, r, round(middle))
    return parts


def tidied(sweep: Sweep, parts: Parts) -> Parts:
    """Carry each waveform on smoothly where no slice sees it, for slices that may move there."""
    circle, waveforms = sweep.circle, parts.waveforms.copy()
    for r in range(len(waveforms) - sweep.flat if circle.margin else 0):
        shifts, offsets = parts.shifts[r, parts.loads[r] != 0], parts.offsets[r]
        if len(shifts):
            start = circle.margin - ceil(shifts.max() + offsets.max() - 0.5)
            stop = circle.margin + circle.length - floor(shifts.min() + offsets.min() + 0.5)
            waveforms[r] = circle.extended(waveforms[r, start:stop], start)
    return parts._replace(waveforms=waveforms)


def jumped(sweep: Sweep, parts: Parts, pairs: bool) -> Parts:
    """Every shift moved to its best place."""
    slices = sweep.slices(parts)
    placed = slices.search(slices.refine(parts.loads, parts.shifts, 0), pairs)
    parts = parts._replace(loads=placed.loads, shifts=placed.shifts)
    if sweep.limits[1].any():
        fibres = sweep.fibres(parts)
        placed = fibres.search(fibres.refine(parts.others[0], parts.offsets, 0), pairs)
        parts = parts._replace(others=(placed.loads,), offsets=placed.shifts)
    return parts


def settle(
    sweep: Sweep, parts: Parts, rounds: int, steps: int, tol: float, fresh: bool = True
) -> Found:
    """Jump and descend by turns, until a round gains less than ``tol`` of the objective."""
    best = Found(np.inf, parts)
    for turn in range(rounds):
        parts = tidied(sweep, _recentred(sweep, best.parts, fresh and turn < 3))
        found = descend(sweep, jumped(sweep, parts, not fresh or turn > 0), steps, tol / 10)
        before, best = best, lower(best, found)
        if best.objective <= FLOOR or best.objective > before.objective * (1 - tol):
            break
    return best


def _are_few(sweep: Sweep) -> bool:
    """Whether each slice has a large say in the waveforms."""
    (fibres, count, _), rank = sweep.values.shape, sweep.limits.shape[1] - sweep.flat
    return count * min(fibres, rank) <= 8 * rank


def agree(sweep: Sweep, one: Parts, other: Parts) -> bool:
    """Whether two fits have the same shifts, up to order and a constant, where they matter."""
    rank = len(one.loads) - sweep.flat
    for axis in np.flatnonzero(sweep.limits.any(axis=1)).tolist():
        (first, early), (second, late) = one.side(axis), other.side(axis)
        first, second = (normalise([loads[:rank]])[1][0] ** 2 for loads in (first, second))
        weights, gaps = first[:, None] + second, early[:rank, None] - late[:rank]
        near = np.abs(gaps - np.median(gaps, axis=2, keepdims=True)) < 1
        shares = np.sum(weights * near, axis=2) / 2
        if shares[linear_sum_assignment(shares, maximize=True)].min() < 0.9:
            return False
    return True


def reseated(sweep: Sweep, best: Found) -> Found:
    """Fit a few slices at a time to the waveforms of the others.

    With few slices the waveforms bend to each, and hold it at whatever shifts it has.
    """
    count = best.parts.loads.shape[1]
    if not _are_few(sweep) or count <= len(best.parts.loads) - sweep.flat or sweep.limits[1].any():
        return best
    folds = min(count, 8)
    for fold in range(folds):
        if best.objective < 2 * FLOOR:
            break
        out, parts = np.arange(count) % folds == fold, best.parts.copy()
        rest = sweep.only(~out)
        without = descend(
            rest, parts._replace(loads=parts.loads[:, ~out], shifts=parts.shifts[:, ~out]).copy(), 3
        ).parts
        without = tidied(rest, without)
        alone = sweep.only(out).slices(without).solve()
        moves = np.abs(alone.shifts - parts.shifts[:, out]) * strong(parts.loads, 0.01)[:, out]
        if moves.max() > 0.7:
            parts.loads[:, ~out], parts.shifts[:, ~out] = without.loads, without.shifts
            parts.loads[:, out], parts.shifts[:, out] = alone.loads, alone.shifts
            found = descend(sweep, without._replace(loads=parts.loads, shifts=parts.shifts), 8)
            best = lower(best, found)
    return best


def deepened(sweep: Sweep, parts: Parts) -> Found:
    """As far as this start leads."""
    for _ in range(4):
        found = settle(sweep, parts, 20, 15, 1e-3, False)
        other = reseated(sweep, found)
        if other.objective > 0.98 * found.objective:
            break
        parts = other.parts
    return other


@dataclass
class Search:
    """The search of one fit. ``sweep`` has the limits of the whole model."""

    sweep: Sweep
    rng: np.random.Generator

    def _for(self, parts: Parts) -> Sweep:
        return self.sweep.within(np.ascontiguousarray(self.sweep.limits[:, -len(parts.loads) :]))

    def _seed(self, rest: Array) -> Parts:
        """One component, begun from a slice of what is left to explain."""
        sweep, signs = self.sweep, self.sweep.signs
        rest = rest.clip(0) if signs.waveforms and signs.loads and all(signs.others) else rest
        energies = np.einsum("jkt,jkt->k", rest, rest) + 1e-200
        record = rest[:, self.rng.choice(len(energies), p=energies / energies.sum())]
        weights = row_squares(record) + 1e-200
        waveform = record[self.rng.choice(len(record), p=weights / weights.sum())]
        others = [np.ones(size) for size in sweep.sizes]
        for _ in range(3 if others else 0):  # power steps towards the slice's best outer product
            gains = (record @ waveform).reshape(1, *sweep.sizes)
            for axis, bound in enumerate(signs.others):
                factor = contract_others(gains, [other[None] for other in others], axis)[0]
                factor = np.abs(factor) if bound else factor
                others[axis] = factor / (np.linalg.norm(factor) + 1e-200)
            waveform = khatri_rao([other[None] for other in others])[0] @ record
        if signs.waveforms:
            waveform = np.maximum(waveform * (1 if waveform @ np.abs(waveform) >= 0 else -1), 0)
        waveform = sweep.circle.extended(waveform / (np.linalg.norm(waveform) + 1e-200))
        blank, offsets = np.zeros((1, len(energies))), np.zeros((1, len(record)))
        return Parts(waveform[None], blank, blank.copy(), offsets, tuple(f[None] for f in others))

    def grown(self, parts: Parts, alone: bool) -> Parts:
        """The model with one more component, which is first fitted ``alone`` or not at all."""
        sweep = self.sweep
        rest = sweep.residual(parts) if len(parts.loads) else sweep.values
        seed = self._seed(rest)
        if alone:
            single = replace(
                sweep, values=rest, limits=sweep.limits[:, :1].copy(), flat=0, cache={}
            )
            seed = settle(single, seed, 2, 2, 1e-3).parts
        return seed.beside(parts)

    def built(self, base: Parts, rank: int, in_turn: bool) -> Parts:
        """A start, whose components are fitted ``in_turn`` or are simply slices of the data."""
        for done in range(rank):
            base = self.grown(base, in_turn)
            if in_turn and 0 < done < rank - 1:
                base = settle(self._for(base), base, 1, 3, 1e-3).parts
        return base

    def _whitened(self, base: Parts, rank: int) -> Parts:
        """A start found on the changes from step to step, where slow signals have sharp peaks.

        A filter commutes with delays, so it leaves the loadings and shifts as they are.
        """
        sweep, values, mask = self.sweep, self.sweep.values, self.sweep.mask
        before = np.roll(values, 1, axis=2)
        mask = None if mask is None else mask * np.roll(mask, 1, axis=2)
        seen = 1.0 if mask is None else mask
        memory = np.vdot(values * seen, before) / (np.vdot(before * seen, before) + 1e-200)
        changes = (values - memory * before) * seen
        changes[..., 0] = changes[..., 1]
        signs = replace(sweep.signs, waveforms=False)
        sharp = replace(sweep, values=changes, mask=mask, signs=signs, restraint=0.0, cache={})
        base = base._replace(loads=base.loads * (1 - memory))
        parts = settle(sharp, Search(sharp, self.rng).built(base, rank, True), 4, 4, 3e-3).parts
        parts.waveforms[:rank] = 0
        parts.loads[rank:] = 0
        for _ in range(3):
            parts = sweep.reshaped(parts, sweep.stack(parts).compressed(sweep.sketch), 0.0)[0]
        return parts

    def starts(self, plain: Parts, count: int) -> Iterator[Parts]:
        """``count`` random starts of three kinds, and after the first, the fit without shifts."""
        rank = len(plain.loads) - self.sweep.flat
        base = plain.take(np.arange(rank, len(plain.loads)))
        for start in range(count):
            if start % 3 == 1:
                yield self._whitened(base, rank)
            else:
                yield self.built(base, rank, start % 3 == 0)
            if start == 0:
                yield plain

    def best(self, starts: Iterable[Parts]) -> Found:
        """Run the starts briefly until two agree on the best fit, and continue that one.

        With few slices, starts often share a poor minimum. All are then run, and two rivals of
        the best are continued too.
        """
        sweep, few, tried = self.sweep, _are_few(self.sweep), list[Found]()
        for parts in starts:
            found = settle(sweep, parts, 4, 3, 3e-3)
            agreed = tried and not few and agree(sweep, tried[0].parts, found.parts)
            tried = sorted([*tried, found], key=lambda one: one.objective)
            if agreed or found.objective < 2 * FLOOR:
                return deepened(sweep, tried[0].parts)
        best, rivals = deepened(sweep, tried[0].parts), 2 * few
        for found in tried[1:]:
            if not rivals or agree(sweep, best.parts, found.parts):
                break
            best, rivals = lower(best, deepened(sweep, found.parts)), rivals - 1
        return self._renewed(best)

    def _renewed(self, best: Found) -> Found:
        """Begin each component anew, the weakest first, for as long as that helps."""
        sweep, rank = self.sweep, len(best.parts.loads) - self.sweep.flat
        failures = 0
        for _ in range(4 * rank):
            if failures >= min(rank, 3) or best.objective < 2 * FLOOR:
                break
            parts = best.parts
            sizes = np.prod([row_squares(p) for p in (*parts[:2], parts.gains)], axis=0)[:rank]
            kept = np.delete(np.arange(len(parts.loads)), np.argsort(sizes)[failures])
            found = settle(sweep, self.grown(parts.take(kept), True), 4, 4, 3e-3)
            if found.objective < best.objective * (1 - 1e-3):
                best, failures = deepened(sweep, found.parts), 0
            else:
                failures += 1
        return best
