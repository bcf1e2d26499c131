"""Trials as the solvers see them, their warps, and the template that those warps imply."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from seqfactor.numerics.correlation import padded_size
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.warp_shifts import spectra_of
from seqfactor.numerics.warps import (
    carry_grid,
    normal_equations,
    quadratic_forms,
    rate_bands,
    resample,
    reshift,
    solve_smooth,
    total_area,
)

_PART = 1_000_000  # cell visits that are worth a thread
# A trace of ridge towards each unit's mean settles the rows that no trial reaches, and keeps the
# logarithm of a rate finite where nothing was counted.
_ANCHOR, _RATE_ANCHOR = 1e-10, 1e-7


class Warps(NamedTuple):
    """A row for each trial of knots, and of the delays at them, in steps."""

    knots: Array
    delays: Array

    @classmethod
    def shifts(cls, shifts: Array, length: int) -> Self:
        knots, delays = np.empty((2, len(shifts), 2))
        knots[:], delays[:] = (0, length - 1), shifts[:, None]
        return cls(knots, delays)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts)))

    def take(self, trials: Array | slice) -> Warps:
        return Warps(self.knots[trials], self.delays[trials])

    @property
    def length(self) -> int:
        return int(self.knots[0, -1]) + 1

    @property
    def area(self) -> float:
        return total_area(self.knots, self.delays)

    def places(self) -> Array:
        """Where each step of each trial lies in the template."""
        return carry_grid(self.knots, self.knots - self.delays, self.length)

    def sources(self) -> Array:
        """Where each step of the template lies in each trial."""
        return carry_grid(self.knots - self.delays, self.knots, self.length)

    def applied(self, template: Array) -> Array:
        return resample(template[None], self.places())

    def with_knots(self, count: int) -> Warps:
        """The same warps with ``count`` knots, got by halving each one's longest piece."""
        warps, trials = self, np.arange(len(self.knots))[:, None]
        while (size := warps.knots.shape[1]) < count:
            longest, columns = np.diff(warps.knots).argmax(axis=1)[:, None], np.arange(size + 1)
            left, right = columns - (columns > longest), columns - (columns > longest + 1)
            warps = Warps(*((part[trials, left] + part[trials, right]) / 2 for part in warps))
        return warps


class Sums(NamedTuple):
    """W'X and the two bands of W'W, summed over some trials."""

    totals: Array
    diagonal: Array
    beside: Array

    def plus(self, other: Sums) -> Sums:
        return Sums(*map(np.add, self, other))

    def minus(self, other: Sums) -> Sums:
        return Sums(*map(np.subtract, self, other))

    @property
    def exposure(self) -> Array:
        """How many trials' worth of observed cells fall on each row of the template."""
        return _row_sums(self.diagonal, self.beside)


def _row_sums(diagonal: Array, beside: Array) -> Array:
    found = diagonal + beside
    found[1:] += beside[:-1]
    return found


@lru_cache(maxsize=8)
def _window(length: int, size: int) -> Array:
    return spectra_of(np.ones((1, length, 1)), size)


class Penalties(NamedTuple):
    """Weights of the template's squared second differences and size, and of the warps' area."""

    stiffness: float
    price: float
    ridge: float = 0.0


@dataclass(eq=False)
class Trials:
    """Trials x time x units with 0 in the gaps, and the farthest that a warp may move a step.

    For least squares each unit's mean has been taken off, and ``origin`` is where zero then lies.
    For ``counts`` the template is a log rate, and ``origin`` is where the log of one count lies.
    ``floating`` trials have a free baseline for each unit, which the search for shifts allows for.
    """

    values: Array
    seen: Array
    reach: int
    counts: bool = False
    origin: Array | float = 0.0
    floating: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def length(self) -> int:
        return int(self.values.shape[1])

    @property
    def gappy(self) -> bool:
        return bool(self.seen.shape[1] > 1)

    def mask(self, trials: Array | slice) -> Array:
        return self.seen[trials] if self.gappy else self.seen

    def take(self, trials: Array | slice, spectra: bool = True) -> Trials:
        part = replace(self, values=self.values[trials], seen=self.mask(trials))
        if spectra and "spectra" in vars(self):
            part.spectra = self.spectra[trials]
        if spectra and "mask_spectra" in vars(self) and self.gappy:
            part.mask_spectra = self.mask_spectra[trials]
        return part

    def own_means(self, values: Array) -> Array:
        """Trials x 1 x units: the means of values like these trials', over their observed cells."""
        if not self.gappy:
            return values.mean(axis=1, keepdims=True)
        return np.sum(values * self.seen, 1, keepdims=True) / self.seen.sum(1, keepdims=True).clip(
            1
        )

    def least(self, visits: int) -> int:
        """The fewest trials to give a thread that goes through each of them so many times."""
        return 1 + _PART // (visits * self.length * (self.values.shape[2] + 20))

    @cached_property
    def size(self) -> int:
        return padded_size(self.length, self.reach)

    @cached_property
    def spectra(self) -> Array:
        return spectra_of(self.values, self.size)

    @cached_property
    def mask_spectra(self) -> Array:
        """With one column for all units if their gaps are the same."""
        if not self.gappy:
            return _window(self.length, self.size)
        alike = (self.seen == self.seen[..., :1]).all()
        return spectra_of(self.seen[..., :1] if alike else self.seen, self.size)

    @cached_property
    def cells(self) -> float:
        return float(self.seen.sum()) if self.gappy else self.values.size

    @cached_property
    def means(self) -> Array:
        observed = self.seen.sum(axis=(0, 1)) if self.gappy else len(self) * self.length
        return np.einsum("ktn->n", self.values) / np.maximum(observed, 1)

    @cached_property
    def constant(self) -> float:
        """The part of the loss that does not depend on the model."""
        if not self.counts:
            return float(np.vdot(self.values, self.values))
        return float(self.constants.sum())

    @cached_property
    def constants(self) -> Array:
        """What each trial's cost in the search lacks of its loss."""
        if not self.counts:
            return np.zeros(len(self))
        logs = np.log(self.values, out=np.ones_like(self.values), where=self.values > 0)
        return 2 * np.einsum("ktn,ktn->k", self.values, logs - 1)

    @cached_property
    def flat(self) -> Array:
        """The best template that is constant in time."""
        level = np.log(self.means.clip(1e-9)) if self.counts else np.zeros(self.values.shape[2])
        return np.tile(level, (self.length, 1))

    @cached_property
    def bounds(self) -> tuple[Array, float]:
        """Log rates beyond which only a row that hardly any cell reads would go."""
        return self.flat - 25, float(np.log(self.values.max() + 1)) + 3

    @cached_property
    def total(self) -> float:
        """The loss of the flat template."""
        if not self.counts:
            return self.constant
        sums = np.einsum("ktn->n", self.values)
        return self.constant + 2 * float(sums @ (1 - self.flat[0]))

    def level(self, template: Array) -> Array:
        """A cell x costs ``level - 2 x template``, and a constant."""
        return 2 * np.exp(template) if self.counts else template * template

    def sums(self, warps: Warps) -> Sums:
        if len(self) < 2 * self.least(1):
            return Sums(*normal_equations(self.values, self.seen, *warps))

        def work(start: int, stop: int) -> Sums:
            part = slice(start, stop)
            return Sums(*normal_equations(self.values[part], self.mask(part), *warps.take(part)))

        first, *others = in_parts(work, len(self), self.least(1))
        for other in others:
            first = first.plus(other)
        return first

    def reshifted(self, sums: Sums, old: Array, new: Array) -> Sums:
        """The sums for other whole shifts, at a cost that follows the number that differ."""
        if 2 * np.count_nonzero(old != new) > len(self):
            return self.sums(Warps.shifts(new, self.length))
        sums = Sums(sums.totals.copy(), sums.diagonal.copy(), sums.beside)
        reshift(self.values, self.seen, old, new, sums.totals, sums.diagonal)
        return sums

    def solve(self, sums: Sums, stiffness: float, ridge: float = 0.0) -> Array:
        """The least-squares template."""
        right = sums.totals + ridge * self.origin if ridge else sums.totals
        return solve_smooth(right, *sums[1:], stiffness, ridge + _ANCHOR * len(self))

    def template(
        self, warps: Warps, penalties: Penalties, sums: Sums, start: Array | None = None
    ) -> tuple[Array, float, float]:
        """The best template for these warps and their sums, its loss, and the whole objective."""
        stiffness, price, ridge = penalties
        if self.counts:
            template, form = self.log_rates(sums, warps, penalties, start)
        else:
            template = self.solve(sums, stiffness, ridge)
        squares, roughness = quadratic_forms(template, sums.diagonal, sums.beside)
        form = form if self.counts else squares
        loss = max(self.constant + form - 2 * float(np.vdot(sums.totals, template)), 0.0)
        size = float(np.sum((template - self.origin) ** 2)) if ridge else 0.0
        return template, loss, loss + stiffness * roughness + ridge * size + price * warps.area

    def _rate_bands(self, sums: Sums, warps: Warps | None, template: Array) -> Array:
        rates = np.exp(template)
        if warps is None or not sums.beside.any():
            return np.stack([sums.exposure * rates, np.zeros_like(rates)])
        rises = np.diff(template, axis=0, append=template[-1:])

        def work(start: int, stop: int) -> tuple[Array, Array]:
            part = slice(start, stop)
            return rate_bands(self.mask(part), *warps.take(part), rates, rises)

        return np.sum(in_parts(work, len(self), self.least(3)), axis=0)

    def log_rates(
        self, sums: Sums, warps: Warps | None, penalties: Penalties, start: Array | None = None
    ) -> tuple[Array, float]:
        """The Poisson template by Newton's method, and twice the counts that it expects in all.

        Without ``warps``, every cell counts as lying on a whole step of the template.
        """
        (stiffness, _, ridge), anchor = penalties, _RATE_ANCHOR * len(self)

        def assess(template: Array) -> tuple[Array, Array, Array]:
            bands = self._rate_bands(sums, warps, template)
            expected = _row_sums(*bands)
            cells = 2 * (expected - sums.totals * template) + anchor * (template - self.flat) ** 2
            cells[2:] += stiffness * np.diff(template, 2, axis=0) ** 2
            cells += ridge * (template - self.origin) ** 2
            return bands, expected, cells.sum(axis=0)

        if start is None:
            start = self.flat if warps is None else self.log_rates(sums, None, penalties)[0]
        template, lengths = start, np.ones(start.shape[1])
        bands, expected, costs = assess(template)
        for _ in range(60):
            slope = sums.totals - expected - anchor * (template - self.flat)
            slope -= ridge * (template - self.origin)
            bends = stiffness * np.diff(template, 2, axis=0)
            slope[:-2] -= bends
            slope[1:-1] += 2 * bends
            slope[2:] -= bends
            step = solve_smooth(slope, bands[0], bands[1], stiffness, ridge + anchor)
            if np.einsum("tn,tn,n->", step, slope, lengths) < 1e-10 * self.total:
                break
            rise = step.max(axis=0).clip(3)  # an exponential outruns its parabola
            moved = (template + step * (3 * lengths / rise)).clip(*self.bounds)
            found = assess(moved)
            better = found[2] <= costs
            lengths = np.where(better, np.minimum(2 * lengths, 1), lengths / 4)
            template, bands, expected, costs = (
                np.where(better, new, old)
                for new, old in zip((moved, *found), (template, bands, expected, costs))
            )
        return template, 2 * float(expected.sum())
