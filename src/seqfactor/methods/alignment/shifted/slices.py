"""The delay update: each slice's loadings and shifts, given the waveforms."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import fft

from seqfactor.numerics import delay_fits
from seqfactor.numerics.correlation import correlate, peaks
from seqfactor.numerics.delays import Circle, Mixing
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts

_NO_MASK = np.empty((0, 0, 0))
_KNOWN = 500  # fitted slices, at most, that a new one is compared with
_GRID = 20  # shifts on each side of zero, at most, in a search over two components at once


class Placed(NamedTuple):
    """Loadings and shifts, (components, slices), and what they take off each sum of squares."""

    loads: Array
    shifts: Array
    falls: Array

    def or_else(self, other: Placed, better: Array | None = None) -> Placed:
        """These, except at the slices where the other fit is ``better``."""
        better = other.falls > self.falls * (1 + 1e-9) if better is None else better
        return Placed(*(np.where(better, new, old) for old, new in zip(self, other)))


class Sketch(NamedTuple):
    """The data in a few orthonormal mixtures of their fibres, which stand in for all of them."""

    basis: Array  # (mixtures, fibres)
    values: Array  # (mixtures, slices x time)


@dataclass(frozen=True)
class Stack:
    """Data as (fibres, slices, time), with zeros in the gaps, and how the fibres take each part."""

    values: Array
    mask: Array | None
    gains: Array
    offsets: Array

    def mixing(self, loads: Array, shifts: Array) -> Mixing:
        return Mixing(loads, shifts, self.gains, self.offsets)

    def shown(self, model: Array) -> Array:
        """A model's stack without its unobserved cells, in place."""
        return model if self.mask is None else np.multiply(model, self.mask, out=model)

    def residual(self, circle: Circle, waveforms: Array, loads: Array, shifts: Array) -> Array:
        model = self.shown(circle.mix(waveforms, self.mixing(loads, shifts)))
        return np.subtract(self.values, model, out=model)

    def compressed(self, sketch: Sketch | None = None) -> Stack:
        """The same problem on as many fibres as components, if nothing tells the fibres apart."""
        rank, (fibres, *shape) = len(self.gains), self.values.shape
        if fibres <= rank or self.mask is not None or self.offsets.any():
            return self
        basis, gains = np.linalg.qr(self.gains.T)
        if sketch:
            values = (sketch.basis @ basis).T @ sketch.values
        else:
            values = basis.T @ self.values.reshape(fibres, -1)
        gains, still = np.ascontiguousarray(gains.T), np.zeros((rank, rank))
        return Stack(values.reshape(rank, *shape), None, gains, still)


@dataclass(frozen=True)
class Slices:
    """Fits slices one by one. No method makes any slice's fit worse."""

    stack: Stack
    circle: Circle
    waveforms: Array
    limits: Array
    nonnegative: bool
    ridge: Array

    @cached_property
    def _table(self) -> Array:
        return self.circle.table(self.waveforms)

    def refine(self, loads: Array, shifts: Array, steps: int, only: Array | None = None) -> Placed:
        """Go to the nearest minimum, by at most ``steps`` steps."""
        stack, count = self.stack, loads.shape[1]
        found = Placed(np.array(loads, order="C"), np.array(shifts, order="C"), np.zeros(count))
        chosen = np.arange(count) if only is None else np.flatnonzero(only)
        data = (self._table, self.circle.margin, stack.values)
        mask = _NO_MASK if stack.mask is None else stack.mask
        terms = (*stack.mixing(found.loads, found.shifts), self.ridge, self.limits)
        steps *= bool(self.limits.any())

        def work(start: int, stop: int) -> None:
            part = chosen[start:stop]
            delay_fits.refine(*data, mask, *terms, self.nonnegative, steps, part, found.falls)

        in_parts(work, len(chosen), 1 + 10**6 // (stack.values[:, 0].size * len(loads)))
        return found

    def search(self, placed: Placed, pairs: bool = False) -> Placed:
        """Look over all shifts, for one component at a time and perhaps for two."""
        if not self.limits.any():
            return placed
        placed = self._tried(placed, *self._peaks(placed))
        if pairs and np.count_nonzero(self.limits) > 1 and not self.stack.offsets.any():
            placed = self._tried(placed, placed.loads, self._pairs(placed))
        return placed

    def solve(self, known: tuple[Array, Array] | None = None) -> Placed:
        """The best fit found for new slices, given the loadings and shifts of ``known`` ones."""
        zeros = np.zeros((len(self.waveforms), self.stack.values.shape[1]))
        best = self.refine(zeros, zeros, 10)
        if not self.limits.any():
            return best
        # Zero shifts suit overlapping waveforms, and one after another suits those far apart.
        starts = [best, self.refine(*self._peaks(Placed(zeros, zeros, zeros[0])), 10)]
        if known:
            starts.append(self.refine(zeros, self._likest(*known), 10))
        for placed in starts:
            for _ in range(2 + len(zeros)):
                placed, before = self.search(placed, True), placed
                if np.array_equal(placed.shifts, before.shifts):
                    break
            best = best.or_else(placed)
        return self.refine(best.loads, best.shifts, 100)

    def _likest(self, loads: Array, shifts: Array) -> Array:
        """For each slice, the shifts of the known one whose model resembles it most."""
        stack, stride = self.stack, -(-loads.shape[1] // _KNOWN)
        loads, shifts = (
            loads[:, ::stride] / (np.abs(loads).max() or 1.0),
            shifts[:, ::stride].copy(),
        )
        models = self.circle.mix(self.waveforms, stack.mixing(loads, shifts))
        products = sum(x @ y.T for x, y in zip(stack.values, models))
        if stack.mask is None:
            squares = np.einsum("jkt,jkt->k", models, models)
        else:
            squares = sum(x @ (y * y).T for x, y in zip(stack.mask, models))
        return shifts[:, np.argmax(products**2 / (squares + 1e-200), axis=1)]

    def _tried(self, placed: Placed, loads: Array, shifts: Array) -> Placed:
        moved = (shifts != placed.shifts).any(axis=0)
        return placed.or_else(self.refine(loads, shifts, 4, moved)) if moved.any() else placed

    def _peaks(self, placed: Placed) -> tuple[Array, Array]:
        """Move each component to the peak of its correlation with what the others leave."""
        circle, stack = self.circle, self.stack
        loads, shifts = placed.loads.copy(), placed.shifts.copy()
        rest = stack.residual(circle, self.waveforms, loads, shifts)
        mask = np.ones_like(rest[:, :1]) if stack.mask is None else stack.mask
        for r, waveform in enumerate(self.waveforms):
            mixing, reach = stack.mixing(loads, shifts).of(r), int(self.limits[r])
            own = stack.shown(circle.mix(waveform[None], mixing))
            fall = np.einsum("jkt,jkt->k", own, own + 2 * rest)
            rest += own
            products = self._correlated(rest, stack.gains[r], stack.offsets[r], waveform)
            # The window sees more or less of a waveform as it moves, and so do gaps.
            squares = self._correlated(mask, stack.gains[r] ** 2, stack.offsets[r], waveform**2)
            norms = np.sqrt(np.maximum(squares, 1e-9 * squares.max(axis=1, keepdims=True) + 1e-200))
            lags, values = peaks(products / norms, -reach, reach, not self.nonnegative)
            values = values.clip(0) if self.nonnegative else values
            jumps = (values**2 > fall) & ((np.abs(lags - shifts[r]) >= 1) | (loads[r] == 0))
            norms = np.broadcast_to(norms, products.shape)[np.arange(len(lags)), lags]
            loads[r, jumps], shifts[r, jumps] = (values / norms)[jumps], lags[jumps]
            rest -= stack.shown(circle.mix(waveform[None], mixing)) if jumps.any() else own
        return loads, shifts

    def _correlated(self, values: Array, gains: Array, offsets: Array, waveform: Array) -> Array:
        """The products of each slice with the waveform at every whole shift."""
        circle, whole = self.circle, np.rint(offsets).astype(int)
        laid = np.zeros((values.shape[1], circle.size))
        for offset in np.unique(whole):
            alike = whole == offset
            summed = np.tensordot(gains[alike], values if alike.all() else values[alike], 1)
            laid[:, (np.arange(circle.length) + circle.margin - offset) % circle.size] += summed
        return correlate(fft.rfft(laid), fft.rfft(waveform), circle.size)

    def _pairs(self, placed: Placed) -> Array:
        """Move the two components of each slice that gain most, as if they had changed places."""
        circle, stack, moving = self.circle, self.stack, np.flatnonzero(self.limits)
        side = min(int(np.ceil(self.limits.max())), _GRID)
        grid = np.outer(self.limits, np.linspace(-1, 1, 2 * side + 1))
        coupling = stack.gains @ stack.gains.T
        atoms = circle.delayed(self.waveforms, grid)
        atoms /= np.sqrt(np.sum(atoms**2, axis=2) * coupling.diagonal()[:, None] + 1e-200)[
            ..., None
        ]
        parts = circle.delayed(self.waveforms, placed.shifts) * placed.loads[..., None]
        rest = stack.residual(circle, self.waveforms, placed.loads, placed.shifts)
        rests = np.tensordot(stack.gains, rest, 1) + coupling.diagonal()[:, None, None] * parts
        alone = rests @ atoms.swapaxes(1, 2)
        shifts, best = placed.shifts.copy(), np.full(parts.shape[1], -np.inf)
        for r, s in combinations(moving, 2):
            cosines = coupling[r, s] * atoms[r] @ atoms[s].T
            if np.abs(cosines).max() < 0.1:
                continue
            first = alone[r] + coupling[r, s] * parts[s] @ atoms[r].T
            second = alone[s] + coupling[r, s] * parts[r] @ atoms[s].T
            chosen, falls = delay_fits.best_pairs(first, second, cosines, self.nonnegative)
            both, lags = [r, s], np.array([grid[r, chosen[0]], grid[s, chosen[1]]])
            falls -= np.einsum(
                "rkt,rs,skt->k", parts[both], coupling[np.ix_(both, both)], parts[both]
            )
            far = np.abs(lags - placed.shifts[both]).max(axis=0) > self.limits.max() / side
            taken = np.flatnonzero(far & (falls > best))
            shifts[:, taken], best[taken] = placed.shifts[:, taken], falls[taken]
            shifts[np.ix_(both, taken)] = lags[:, taken]
        return shifts
