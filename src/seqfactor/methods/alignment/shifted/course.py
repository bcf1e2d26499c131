"""The course of a fit: without shifts, with them, with a baseline, and what of that to keep."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from seqfactor.core.driver import Driver, Run
from seqfactor.core.errors import SeqfactorWarning
from seqfactor.methods.alignment.shifted.descent import FLOOR, Parts, Sweep
from seqfactor.methods.alignment.shifted.evidence import centred, needs_baseline, pruned
from seqfactor.methods.alignment.shifted.search import Found, Search, descend
from seqfactor.methods.lowrank.cp import CP
from seqfactor.numerics.gaps import mean_over
from seqfactor.numerics.products import Array


def with_baseline(sweep: Sweep) -> Sweep:
    return replace(sweep, limits=np.pad(sweep.limits, [(0, 0), (0, 1)]), flat=1)


@dataclass
class Course:
    """The settings of one fit. With ``optional`` a baseline is added if the data call for one."""

    rank: int
    n_init: int
    shrinkage: float
    optional: bool
    driver: Driver
    rng: np.random.Generator

    def run(self, sweep: Sweep) -> tuple[Sweep, Run]:
        """The fit, and the sweep that holds still the components without shifts."""
        parts = plain = self.plain(sweep)
        if sweep.limits.any():
            search = Search(sweep, self.rng)
            found = search.best(search.starts(plain, self.n_init))
            if self.optional and (raised := self._raised(sweep, found, plain)):
                sweep, found, plain = raised
            sweep, parts = pruned(sweep, found, plain)
            parts = centred(sweep, parts, True)
        run = self.driver.run(sweep, parts.state)
        run.state = centred(sweep, Parts.of(run.state), False).state
        return sweep, run

    def _raised(
        self, sweep: Sweep, found: Found, plain: Parts
    ) -> tuple[Sweep, Found, Parts] | None:
        """The search again with a baseline, if a short trial shows that one is needed."""
        found = min(found, Found(sweep.objective(plain), plain), key=lambda one: one.objective)
        if found.objective < 2 * FLOOR:
            return None
        search = Search(wider := with_baseline(sweep), self.rng)
        level = self._level(wider)
        added = found.parts.beside(level._replace(loads=0 * level.loads))
        tried = descend(wider, added, 6, 1e-3)
        other = search.glance([search.built(level, self.rank, True)])
        tried = min(tried, other, key=lambda one: one.objective)
        if not needs_baseline(sweep, found, tried):
            return None
        plain = self.plain(wider)
        return wider, search.best([tried.parts, *search.starts(plain, self.n_init)]), plain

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
        means = mean_over(values if sweep.mask is None else np.where(sweep.mask, values, np.nan), 2)
        parts = self._cp(sweep, means, 1, True)
        loads = parts.loads * parts.waveforms[0, 0]
        if sweep.signs.waveforms:
            weights = parts.gains.T * loads
            shown = np.ones(values.shape) if sweep.mask is None else sweep.mask
            sums, sizes = np.tensordot(weights, values, 2), np.tensordot(weights**2, shown, 2)
            course = sums[sizes > 0] / sizes[sizes > 0]
            loads *= max(np.quantile(course, 0.1), 0) if len(course) else 0
        return parts._replace(waveforms=np.ones_like(parts.waveforms), loads=loads)

    def plain(self, sweep: Sweep) -> Parts:
        """The fit without shifts."""
        brief = bool(sweep.limits.any())
        if not sweep.flat:
            return self._cp(sweep, sweep.values, self.rank, brief)
        level = self._level(sweep)
        parts = self._cp(sweep, sweep.residual(level), self.rank, brief).beside(level)
        return descend(sweep.within(0 * sweep.limits), parts, 50).parts
