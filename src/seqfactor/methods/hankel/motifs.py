"""The search for motifs: series = baseline + a scaled centre at each match + noise.

Values are in units of the white noise, so that a fall in the sum of squares is twice a log
likelihood ratio. A match must gain what it costs to say where it lies.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.stats import rankdata

from seqfactor.core.driver import Descent, Driver, Run, State
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.pursuit import Baseline, best_chain, candidates
from seqfactor.numerics.shapes import (
    denoised,
    energy,
    main_variation,
    shifted_products,
    soft_sum,
    units,
)
from seqfactor.numerics.windows import Windows, moving_sums, runs

_LEAST = 0.6  # of a centre: a weaker match is charged for the difference
_EXCERPTS = 60  # for each cluster, where the series is too long to search as a whole
_TRIES = 3


class Matches(NamedTuple):
    starts: Array
    clusters: Array
    sizes: Array  # multiples of a centre of unit length
    gains: Array

    def where(self, chosen: Array) -> Matches:
        return Matches(*(column[chosen] for column in self))


def without_glitches(sequence: Array) -> Array:
    """The sequence without a few single values far beyond all others, which would take a centre."""
    before, after = (np.roll(sequence, way, axis=0) for way in (1, -1))
    sizes = np.nan_to_num(np.minimum(np.abs(sequence - before), np.abs(sequence - after)))
    low, high = np.quantile(np.nan_to_num(sequence), [0.005, 0.995], axis=0)
    wild = sizes > 3 * (high - low)
    return np.where(wild & (wild.sum(axis=0) < 10) & (high > low), (before + after) / 2, sequence)


def without_dropouts(sequence: Array, window: int) -> Array:
    """A copy with gaps where a series jumps out of its range and sticks for a window."""
    values = sequence.copy()
    for series in values.T:
        flat = runs(series[1:] == series[:-1])
        for start, last in flat[flat[:, 1] - flat[:, 0] >= window]:
            sides = series[max(start - 2 * window, 0) : start], series[last + 1 :][: 2 * window]
            ranges = [(np.fmin.reduce(s), np.fmax.reduce(s)) for s in sides if len(s) > window]
            if any(0 < 1.5 * (b - a) < abs(series[start] - (a + b) / 2) for a, b in ranges):
                series[start : last + 1] = np.nan
    return values


def noise_levels(windows: Windows) -> Array:
    """Each channel's white noise, from the median of its spectrum where it is not flat."""
    starts, levels = np.flatnonzero(windows.valid)[:: windows.window], []
    taper = np.hanning(windows.window + 2)[1:-1]
    for series in windows.values.T:
        blocks = series[windows.rows(starts)]
        blocks = blocks[np.ptp(blocks, axis=1) > 0]
        if not len(blocks):
            levels.append(1.0)
            continue
        spectra = np.abs(fft.rfft((blocks - blocks.mean(axis=1, keepdims=True)) * taper))[:, 1:]
        noise = np.median(spectra) / np.sqrt(np.log(2) * (taper @ taper))
        levels.append(max(noise, 0.02 * np.quantile(blocks.std(axis=1), 0.9)))
    return np.array(levels)


def _drifts(windows: Windows) -> bool:
    """Whether the level of a window says something about that of the next but one."""
    line = Baseline(windows.spans, windows.window, 1e4).fit(windows.values, 1.0 * windows.seen)
    apart = 2 * windows.window
    pairs = np.flatnonzero(windows.valid[:-apart] & windows.valid[apart:])[:: apart // 8 + 1]
    if len(pairs) < 20:
        return False
    levels = np.array([moving_sums(series, windows.window) for series in (windows.values - line).T])
    now, later = (rankdata(levels[:, at], axis=1) / len(at) - 0.5 for at in (pairs, pairs + apart))
    return bool(12 * np.mean(now * later, axis=1).max() > 0.2)


def _middle_of_top(values: Array, slack: float) -> int:
    plateaus = runs(values >= values.max() - slack)
    return int(plateaus[np.searchsorted(plateaus[:, 1], values.argmax(), "right")].sum() - 1) // 2


class Pursuit(Descent):
    """Match, average and re-centre.

    A state is the centres (clusters x window x channels), their numbers of matches, the variance
    of the noise along each, and the baseline.
    """

    def __init__(self, windows: Windows) -> None:
        self.windows, self.window, self.size = windows, windows.window, windows.hankel.window[0]
        self.n_rows = int(windows.seen.sum())
        self.baseline = Baseline(windows.spans, self.window, 0.1 if _drifts(windows) else 30.0)
        # Before any motif is known, the baseline is drawn to the level where the series rests.
        weights = 1.0 * windows.seen
        for _ in range(6):
            self.rest = self.baseline.fit(windows.values, weights)
            away = self._smoothed(self._above(self.rest)) / windows.values.shape[1]
            weights = windows.seen / (1 + away / max(np.median(away[windows.seen]), 1))
        # A window with more energy than this is an outlier, unless a centre explains it.
        energies = self._energies(self._above(self.rest))[windows.valid]
        self.large = 4 * max(float(np.quantile(energies, 0.9)), self.size)
        changes = row_squares(np.diff(windows.values, axis=0)) > 0
        moving = np.flatnonzero(windows.valid & (moving_sums(changes, self.window - 1) > 0))
        self.probes = moving[:: max(self.window // 4, len(moving) // 500, 1)]

    def _above(self, baseline: Array) -> Array:
        return (self.windows.values - baseline) * self.windows.seen[:, None]

    def _energies(self, values: Array) -> Array:
        return moving_sums(row_squares(values), self.window).clip(0)

    def _smoothed(self, values: Array) -> Array:
        return uniform_filter1d(row_squares(values), self.window // 4 + 1).clip(0)

    def costs(self, state: State) -> Array:
        """What a match of each centre must gain."""
        return state[2] * 2 * np.log(3 * self.n_rows / max(state[1].sum(), 1))

    def _candidates(self, centres: Array, costs: Array, above: Array) -> tuple[Matches, Array]:
        shapes, least = units(centres), _LEAST * np.sqrt(energy(centres))
        scores = np.ascontiguousarray(self.windows.project(shapes, above))
        found = Matches(*candidates(scores, least, costs, self.window // 16 + 1))
        energies = self._energies(above)[found.starts]
        return found.where(energies < self.large + 4 * found.gains), shifted_products(shapes)

    def _match(self, centres: Array, costs: Array, baseline: Array) -> tuple[Matches, Array]:
        """The best matches, and what they leave of the series."""
        residual = self._above(baseline)
        found, overlaps = self._candidates(centres, costs, residual)
        matches = found.where(best_chain(*found, overlaps)[0])
        self._subtract(residual, matches.starts, matches.sizes, units(centres)[matches.clusters])
        return matches, residual

    def _explain(self, state: State) -> tuple[Matches, Array]:
        return self._match(state[0], self.costs(state), state[3])

    def _subtract(self, residual: Array, starts: Array, sizes: Array, shapes: Array) -> None:
        rows = self.windows.rows(starts)
        parts = (sizes[:, None] * self.windows.seen[rows])[..., None] * shapes
        for half in (slice(0, None, 2), slice(1, None, 2)):  # only neighbours share rows
            residual[rows[half]] -= parts[half]

    def _rebase(self, baseline: Array, residual: Array) -> Array:
        """Refit the baseline, mostly to the rows where the matches put little."""
        fitted = self._smoothed(self._above(baseline) - residual)
        weights = self.windows.seen * (0.2 + 0.8 / (1 + 4 * fitted))
        weights /= np.maximum(row_squares(residual) / self.large, 1)
        return self.baseline.fit(baseline + residual, weights)

    def _average(self, residual: Array, own: Matches, shape: Array) -> Array:
        """A cluster's new centre, moved onto the most of its motif. Updates the residual."""
        margin = self.window // 2
        rows = self.windows.rows(own.starts, margin)
        around = residual[rows]
        misfits = energy(around)
        weights = own.sizes / np.maximum(misfits / (3 * np.median(misfits) + self.size), 1)
        totals = (weights * own.sizes) @ self.windows.seen[rows]
        around[:, margin : margin + self.window] += own.sizes[:, None, None] * shape
        wide = soft_sum(around, shape, own.sizes, weights)
        wide /= totals.clip(totals.max() / 2)[:, None]
        wide = denoised(wide, 1 / totals.max())
        room = self.windows.valid.take(rows[:, : 2 * margin + 1], mode="clip").mean(axis=0)
        held = self._energies(wide) * (room > 0.5)
        first = _middle_of_top(held, 0.003 * held.max() + np.sqrt(wide.size) / totals.max())
        first = margin if abs(first - margin) <= 1 and held[margin] >= held[first] else first
        moved = wide[first : first + self.window]
        self._subtract(residual, own.starts + first - margin, own.sizes, moved)
        self._subtract(residual, own.starts, -own.sizes, shape)
        return np.median(own.sizes) * moved

    def _noises(self, centres: Array, residual: Array) -> Array:
        """The variance of the residual along each centre, which is above 1 if it is smooth."""
        if not len(self.probes):
            return np.ones(len(centres))
        probes = residual[self.windows.rows(self.probes)]
        scores = np.tensordot(units(centres), probes, ((1, 2), (1, 2)))
        return np.maximum(np.median(np.abs(scores), axis=1) / 0.6745, 1) ** 2

    def step(self, state: State, objective: float) -> tuple[State, float]:
        (matches, residual), baseline = self._explain(state), state[3]
        centres, counts = state[0].copy(), np.zeros(len(state[0]))
        for cluster, shape in enumerate(units(state[0])):
            own = matches.where(matches.clusters == cluster)
            if len(own.starts) > 1:
                centres[cluster] = self._average(residual, own, shape)
                counts[cluster] = len(own.starts)
            else:  # what happens once is no motif, but its twin's centre may yet be pruned
                self._subtract(residual, own.starts, -own.sizes, shape)
        line = self._rebase(baseline, residual)
        residual += (baseline - line) * self.windows.seen[:, None]
        state = [centres, counts, self._noises(centres, residual), line]
        energies = self._energies(residual) / self.large
        loss = np.sum(energies.clip(max=1) + np.log(energies.clip(1))) * self.large / self.window
        return state, float(loss + counts @ self.costs(state)) / (self.n_rows * line.shape[1])

    def _steps(self, state: State, count: int) -> tuple[State, float]:
        for _ in range(count):
            state, objective = self.step(state, np.inf)
        return state, objective

    def _draw(self, values: Array, count: int, rng: np.random.Generator) -> Array:
        """The starts of windows that are far apart, and likelier the more they exceed the noise."""
        energies = (self._energies(values) + 1) * self.windows.valid
        highest = energies == maximum_filter1d(energies, self.window | 1)
        peaks = np.flatnonzero(self.windows.valid & highest)
        peaks = peaks[np.diff(peaks, prepend=-self.window) > self.window // 2]
        excess = (energies[peaks].clip(max=self.large) - self.size) / np.sqrt(2 * self.size)
        odds = np.log(np.logaddexp(0, 2 * (excess - 3)) + 1e-12)
        return peaks[np.argsort(-odds - rng.gumbel(size=len(peaks)))[:count]]

    def _grown(self, state: State, extra: int, rng: np.random.Generator) -> State:
        """With more centres: halves of clusters, and windows that are poorly explained."""
        (centres, counts, noises, baseline), (matches, residual) = state, self._explain(state)
        live, seeds = counts > 0, []
        for cluster in rng.permutation(np.flatnonzero(live))[: extra // 2]:
            left = residual[self.windows.rows(matches.starts[matches.clusters == cluster])]
            if len(left) > 3:
                seeds.append(centres[cluster] + denoised(main_variation(left, rng), 4 / len(left)))
        starts = self._draw(residual, extra + int(np.sum(~live)) - len(seeds), rng)
        above = self._above(baseline)
        starts = np.r_[starts, self._draw(above, 2, rng)]  # a motif may be explained in halves
        seeds += list(denoised(above[self.windows.rows(starts)], 0.7))
        seeds += [0 * centres[0]] * (np.sum(~live) - len(seeds))  # if windows are too few
        expected = np.full(len(seeds), self.n_rows / (8 * self.window * len(seeds)))
        return [
            np.concatenate([centres[live], seeds]),
            np.r_[counts[live], expected],
            np.r_[noises[live], np.ones(len(seeds))],
            baseline,
        ]

    def _are_real(self, state: State, matches: Matches) -> Array:
        """Whether each cluster gains more than the best-placed windows of pure noise would.

        The bound is that of a chi-squared tail (Laurent and Massart 2000), over all placements.
        """
        counts = np.bincount(matches.clusters, minlength=len(state[0]))
        choices = counts * (np.log(self.n_rows / counts.clip(1)) + 1)
        chance = self.size + 2 * np.sqrt(self.size * choices) + 2 * choices * state[2]
        return (counts > 1) & (
            np.bincount(matches.clusters, matches.sizes**2, len(counts)) > chance
        )

    def _pruned(self, state: State) -> State:
        """Without the centre whose matches the others take over best. Lone matches go first."""
        found, overlaps = self._candidates(state[0], self.costs(state), self._above(state[3]))
        chosen, total = best_chain(*found, overlaps)
        recurs = np.bincount(found.clusters[chosen], minlength=len(state[0])) > 1
        losses = [
            (total - best_chain(*found.where(found.clusters != cluster), overlaps)[1])
            / max(held / self.large, 1)
            for cluster, held in enumerate(energy(state[0]))
        ]
        worst = np.lexsort(np.array([losses, recurs]))[0]
        return [*(np.delete(part, worst, axis=0) for part in state[:3]), state[3]]

    def _search(self, state: State, count: int, rng: np.random.Generator) -> tuple[State, float]:
        """Add centres and prune back to ``count``, for as long as that pays (Fritzke 2020)."""
        best, failures = np.inf, 0
        while failures < _TRIES:
            trial = self._steps(self._grown(state, count + 2, rng), 4)[0]
            while len(trial[0]) > count:
                trial = self._pruned(trial)
                trial = self._steps(trial, 1)[0] if len(trial[0]) < count + 3 else trial
            trial, objective = self._steps(trial, 3)
            failures = 0 if objective < 0.997 * best else failures + 1
            if objective < best:
                state, best = trial, objective
        return state, best

    def _excerpts(self, state: State, count: int, rng: np.random.Generator) -> Pursuit:
        """The stretches around some matches of each cluster, and around what they leave."""
        (matches, values), kept = self._explain(state), np.zeros(len(state[3]), bool)
        share = count // (2 * len(state[0]))
        starts = np.concatenate(
            [
                rng.permutation(matches.starts[matches.clusters == k])[:share]
                for k in range(len(state[0]))
            ]
        )
        kept[np.r_[starts, self._draw(values, count - len(starts), rng)] + self.window // 2] = True
        kept = maximum_filter1d(kept, 3 * self.window) & self.windows.seen
        # Only whole matches go back in: the stumps of the others would pass for rare motifs.
        whole = matches.where(kept[self.windows.rows(matches.starts)].all(axis=1))
        self._subtract(values, whole.starts, -whole.sizes, units(state[0])[whole.clusters])
        return Pursuit(Windows([values[a:b] for a, b in runs(kept)], self.window, ring=False))

    def _start(self, count: int, rng: np.random.Generator) -> tuple[State, float]:
        centres, size = (
            np.zeros((count, self.window, self.rest.shape[1])),
            _EXCERPTS * max(count, 3),
        )
        state = [centres, np.zeros(count), np.ones(count), self.rest]
        if self.n_rows < 4 * size * self.window:
            return self._search(state, count, rng)
        for _ in range(2):  # the second excerpts hold what is rare
            part = self._excerpts(state, size, rng)
            state[1] = state[1] * part.n_rows / self.n_rows
            found = part._search([*state[:3], part.rest], count, rng)[0]
            state, objective = self._steps([*found[:3], state[3]], 2)
        return state, objective

    def fit(self, count: int, n_init: int, driver: Driver, rng: np.random.Generator) -> Run:
        """The best of some searches. Clusters of noise come last, with no centre or matches."""
        state = min((self._start(count, rng) for _ in range(n_init)), key=lambda s: s[1])[0]
        run = driver.run(self, state)
        centres, counts, noises, baseline = run.state
        real = self._are_real(run.state, self._explain(run.state)[0])
        parts = centres * real[:, None, None], counts * real, noises
        ranking = np.argsort(-parts[1], kind="stable")
        return replace(run, state=[*(part[ranking] for part in parts), baseline])

    def locate(self, centres: Array, costs: Array) -> tuple[Matches, Array]:
        """The matches of fixed centres, and the correlation of each with its window."""
        baseline = self.rest
        for _ in range(5):
            baseline = self._rebase(baseline, self._match(centres, costs, baseline)[1])
        matches, residual = self._match(centres, costs, baseline)
        shapes = units(centres)[matches.clusters]
        own = residual[self.windows.rows(matches.starts)] + matches.sizes[:, None, None] * shapes
        return matches, np.sum(units(own) * shapes, axis=(1, 2)).clip(-1, 1)
