"""The course of a fit: without shifts, with them, with a baseline, and what of that to keep."""

import warnings
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from seqfactor.core.driver import Driver, Run
from seqfactor.core.errors import SeqfactorWarning, warn
from seqfactor.methods.alignment.shifted.descent import FLOOR, Parts, Sweep
from seqfactor.methods.alignment.shifted.evidence import (
    centred,
    has_room,
    needs_baseline,
    pinned,
    pruned,
)
from seqfactor.methods.alignment.shifted.search import (
    Found,
    Search,
    deepened,
    descend,
    lower,
    settle,
)
from seqfactor.methods.lowrank.cp import CP
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.products import Array


def with_baseline(sweep: Sweep) -> Sweep:
    return replace(sweep, limits=np.pad(sweep.limits, [(0, 0), (0, 1)]), flat=1)


@dataclass
class Course:
    """The settings of one fit."""

    rank: int
    n_init: int
    shrinkage: float
    optional: bool  # whether a baseline is added if the data call for one
    prune: bool
    driver: Driver
    rng: np.random.Generator
    pinned: float = 0.0  # the share of shifts that the last search left at their limit

    def run(self, sweep: Sweep, plain: Parts | None = None) -> tuple[Sweep, Run]:
        """The fit, and the sweep that holds still the components without shifts."""
        if self.prune and sweep.limits.any() and not has_room(sweep):
            warn(
                f"With shifts, n_components={self.rank} would fit almost any "
                f"{sweep.n_observed:,.0f} values, so no shifts were fitted. Lower n_components, or "
                "check that order= names the time axis."
            )
            sweep, plain = sweep.within(0 * sweep.limits), None
        sweep = sweep.sketched() if sweep.limits.any() else sweep
        parts = plain or self.plain(sweep)
        if sweep.limits.any():
            sweep, parts = self._shifted(sweep, parts)
        sweep = replace(sweep, basis=None)
        run = self.driver.run(sweep, parts.state)
        run.state = centred(sweep, Parts.of(run.state), False).state
        return sweep, run

    def _shifted(self, given: Sweep, simple: Parts) -> tuple[Sweep, Parts]:
        """Search from the fit without shifts, and keep what the data bear out."""
        sweep, plain, search = given, simple, Search(given, self.rng)
        found = search.best(search.starts(plain, self.n_init))
        if self.optional and (raised := self._raised(sweep, found, plain)):
            sweep, (found, plain) = with_baseline(sweep), raised
        self.pinned = pinned(sweep, found.parts)
        sweep, parts = pruned(sweep, found, plain) if self.prune else (sweep, found.parts)
        if sweep.limits.any():
            return sweep, centred(sweep, parts, True)
        # Data without shifts get the plain model, unless a baseline is most of what it lacks.
        still = replace(given, limits=0 * given.limits, basis=None)
        if given.sizes:
            simple = min(simple, self.plain(still), key=still.objective)
        gain = 2 if sweep.flat > given.flat else 1 + 1e-4
        if still.objective(simple) < gain * replace(sweep, basis=None).objective(parts):
            return still, simple
        return sweep, parts

    def _raised(self, sweep: Sweep, found: Found, plain: Parts) -> tuple[Found, Parts] | None:
        """The fits with and without shifts on a baseline, if a short trial shows that it pays."""
        found = lower(found, Found(sweep.objective(plain), plain))
        search = Search(wider := with_baseline(sweep), self.rng)
        if found.objective < 2 * FLOOR or not has_room(wider):
            return None
        level = self._level(wider)
        added = descend(wider, found.parts.beside(level._replace(loads=0 * level.loads)), 8)
        # A baseline that is large beside the signal has led the first search astray.
        large = np.sum(level.loads**2) * sweep.circle.length > 0.2 * sweep.total
        fresh = settle(wider, search.built(level, self.rank, True), 4, 3, 3e-3) if large else added
        if not needs_baseline(wider, found, best := lower(added, fresh)):
            return None
        plain = self.plain(wider, level)
        if best.objective > 0.9 * found.objective and best is added:
            return deepened(wider, added.parts), plain
        return search.best(chain([best.parts], search.starts(plain, self.n_init))), plain

    def _cp(self, sweep: Sweep, values: Array, rank: int, brief: bool) -> Parts:
        signs = sweep.signs
        if sweep.mask is not None and values.shape == sweep.mask.shape:
            values = np.where(sweep.mask, values, np.nan)
        if not np.nanmax(np.abs(values)):
            values = values + 1e-20
        model = CP(
            rank,
            nonnegative=[*signs.others, signs.loads, signs.waveforms],
            n_init=1 if brief else self.n_init,
            max_iter=200 if brief else 5000,
            tol=1e-4 if brief else 1e-6,
            shrinkage=self.shrinkage,
            random_state=self.rng,
        )
        with warnings.catch_warnings(action="ignore", category=SeqfactorWarning):
            model.fit(values.reshape(*sweep.sizes, *values.shape[1:]))
        *others, loads, waveforms = (factor.T for factor in model.factors_)
        waveforms = np.array([sweep.circle.extended(waveform) for waveform in waveforms])
        loads, offsets = loads * model.weights_[:, None], np.zeros((rank, len(values)))
        return Parts(waveforms, loads, np.zeros(loads.shape), offsets, tuple(others)).copy()

    def _level(self, sweep: Sweep) -> Parts:
        """A baseline: the mean over time, or if waveforms can only add to it, a low quantile."""
        values = sweep.values
        counts = values.shape[2] if sweep.mask is None else sweep.mask.sum(axis=2, keepdims=True)
        with np.errstate(invalid="ignore"):
            means = values.sum(axis=2, keepdims=True) / counts
        parts = self._cp(sweep, means, 1, True)
        loads = parts.loads * parts.waveforms[0, 0]
        if sweep.signs.waveforms:
            weights = parts.gains.T * loads
            sums, sizes = (
                np.tensordot(weights, values, 2),
                np.full(values.shape[2], np.sum(weights**2)),
            )
            if sweep.mask is not None:
                sizes = np.tensordot(weights**2, sweep.mask, 2)
            course = sums[sizes > 0] / sizes[sizes > 0]
            loads *= max(np.quantile(course, 0.1), 0) if len(course) else 0
        return parts._replace(waveforms=np.ones_like(parts.waveforms), loads=loads)

    def _rough(self, sweep: Sweep, values: Array) -> Parts:
        """`_cp` of a sketch, with the fibres' factor brought back to its axis and its bounds."""
        if sweep.basis is None or len(sweep.sizes) > 1:
            return self._cp(sweep, values, self.rank, bool(sweep.limits.any()))
        small = replace(
            sweep, sizes=(len(sweep.basis),), signs=replace(sweep.signs, others=(False,))
        )
        parts = self._cp(small, np.tensordot(sweep.basis, values, 1), self.rank, True)
        gains, offsets = parts.gains @ sweep.basis, np.zeros((self.rank, len(values)))
        if sweep.signs.others[0]:
            signs = peak_signs(gains)
            gains = np.maximum(gains * signs, 0)
            parts = parts if sweep.signs.loads else parts._replace(loads=parts.loads * signs)
        return parts._replace(offsets=offsets, others=(gains,))

    def plain(self, sweep: Sweep, level: Parts | None = None) -> Parts:
        """The fit without shifts."""
        if sweep.flat:
            level = level or self._level(sweep)
            parts = self._rough(sweep, sweep.residual(level)).beside(level)
        else:
            parts = self._rough(sweep, sweep.values)
        if sweep.flat or (sweep.limits.any() and sweep.sizes):
            parts = descend(sweep.within(0 * sweep.limits), parts, 50).parts
        return parts
