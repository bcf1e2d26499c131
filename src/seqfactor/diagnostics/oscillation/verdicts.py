"""Say of one component whether it carries a rhythm of the data, or only looks as if it did."""

from dataclasses import dataclass
from functools import cache
from itertools import batched
from math import nan

import numpy as np

from seqfactor.core.errors import percent
from seqfactor.core.ordering import quantity
from seqfactor.diagnostics.oscillation.grid import Grid
from seqfactor.diagnostics.oscillation.slabs import Slabs
from seqfactor.diagnostics.oscillation.spectrum import Peak
from seqfactor.numerics.products import Array

ENOUGH_CYCLES = 1.9


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reason: str
    p_value: float = 1.0
    period: float = nan
    period_low: float = nan
    period_high: float = nan


def _reach(peak: Peak) -> float:
    """Half a peak's width, in wave numbers."""
    return 1.5 if peak.steady else 0.2 * peak.wave


def _band(peak: Peak, size: int) -> Array:
    return np.abs(np.arange(size) - peak.wave) <= _reach(peak)


def _basis(grid: Grid, peak: Peak) -> Array:
    return np.linalg.qr(grid.sinusoids(np.array([peak.wave]))[0])[0]


def rhythm_energies(grid: Grid, data: Slabs, power: Array, peaks: list[Peak]) -> dict[Peak, float]:
    """Each rhythm's sum of squares in the coefficients ``data``, over and above the background."""
    sums = {peak: power[_band(peak, grid.size)].sum() for peak in peaks if not peak.steady}
    for some in batched((peak for peak in peaks if peak.steady), 12, strict=False):
        gram = data.gram(np.vstack([_basis(grid, peak).T for peak in some]))
        sums |= zip(some, gram.diagonal().reshape(-1, 2).sum(axis=1))
    return {peak: float(sums[peak] * (1 - 1 / max(peak.ratio, 1.1))) for peak in peaks}


class Courses:
    """The components' courses along the ordered axis, as cosine coefficients of unit norm."""

    def __init__(self, grid: Grid, courses: Array, unit: str) -> None:
        """``courses`` are at their full size in the data."""
        self.grid, self.unit = grid, unit
        rows = grid.transform(courses)
        rows[0] = 0.0
        norms = np.linalg.norm(rows, axis=0)
        self.flat = norms <= 1e-9 * np.linalg.norm(courses, axis=0)
        self.rows = rows / np.where(self.flat, np.inf, norms)
        self.power, self.energies = self.rows**2, norms**2
        fits = [self._closest_sinusoid(k) for k in range(courses.shape[1])]
        self.waves, self.likeness = np.array(fits).T

    def _sinusoid_shares(self, waves: Array, k: int) -> Array:
        bases = (np.linalg.qr(sinusoids)[0] for _, sinusoids in self.grid.in_batches(waves))
        return np.concatenate([np.sum((self.rows[:, k] @ basis) ** 2, axis=1) for basis in bases])

    def _closest_sinusoid(self, k: int) -> tuple[float, float]:
        near = np.argmax(np.convolve(self.power[:, k], [0.7, 1, 0.7], "same"))
        waves = np.linspace(max(near - 1.5, 0.5), min(near + 1.5, self.grid.size - 0.5), 13)
        shares = self._sinusoid_shares(waves, k)
        return waves[np.argmax(shares)], shares.max()

    def _inside(self, peak: Peak) -> Array:
        """Each course's sum of squares at a peak."""
        if not peak.steady:
            return np.sum(self.power[_band(peak, self.grid.size)], axis=0)
        return np.sum((_basis(self.grid, peak).T @ self.rows) ** 2, axis=0)

    def shares(self, peak: Peak, energy: float) -> Array:
        """The share of each course's variance that a rhythm holds, or 0 if it does not carry it.

        A course carries a rhythm that makes up a third of it. Under a trend that share can be
        small, so a course that holds much of the data's rhythm carries it too, if it stands out.
        """
        waves, reach = np.arange(len(self.power)), _reach(peak)
        distance, inside = np.abs(waves - peak.wave), self._inside(peak)
        # A sinusoid overlaps a trend a little, through coefficients far from its own.
        inside = np.minimum(inside, 2 * self.power[distance <= reach + 1.5].sum(axis=0))
        flanks = self.power[(distance > reach) & (distance <= 2 * reach + 6) & (waves > 0)]
        stands_out = inside > np.median(flanks, axis=0) * (10 if peak.steady else 6 * reach)
        held = inside * self.energies * (stands_out | (inside > 0.1)) * (inside > 1e-4)
        much = held > max(0.15 * energy, held.max() / 2)
        beside = inside * self.energies < 0.002 * energy  # noise at the same frequency
        return inside * ((inside >= 1 / 3) & ~beside | much)

    def repeat(self, peak: Peak) -> Array:
        """Which courses come back after one period, as spikes do that no sinusoid fits."""
        turns = np.concatenate([np.linspace(0.25, 0.75, 21), np.linspace(0.95, 1.05, 41)])
        angles = 2 * np.pi / peak.wave * np.arange(len(self.power))
        alike = np.array([np.cos(turn * angles) @ self.power for turn in turns])
        return (peak.wave >= 8) & (alike[21:].max(axis=0) > 0.35 + alike[:21].max(axis=0).clip(0))

    def period_text(self, wave: float) -> str:
        return quantity(self.grid.period(wave), self.unit)


def _fundamental(peak: Peak, rhythms: list[Peak]) -> tuple[Peak, int]:
    """The slowest rhythm of which ``peak`` is a whole multiple, and that multiple."""
    for other in sorted(rhythms, key=lambda p: (-round(peak.wave / p.wave), -p.ratio)):
        multiple = round(peak.wave / other.wave)
        margin = np.hypot(multiple * (other.high - other.low), peak.high - peak.low) / 2
        off = abs(peak.wave - multiple * other.wave)
        if 2 <= multiple <= 24 and off <= min(max(margin, 0.3), 0.1 * other.wave):
            return other, multiple
    return peak, 1


def significant(peaks: list[Peak], alpha: float) -> list[Peak]:
    """The peaks that count as rhythms."""
    return [peak for peak in peaks if peak.chance <= alpha and peak.wave >= 2 * ENOUGH_CYCLES]


def judge(courses: Courses, energies: dict[Peak, float], alpha: float) -> list[Verdict]:
    """One verdict per course, given every peak with its energy."""
    peaks = list(energies)
    shares = np.array([courses.shares(*pair) for pair in energies.items()])
    shares = shares.reshape(-1, len(courses.waves))
    rhythms, repeat = significant(peaks, alpha), cache(courses.repeat)
    verdicts = []
    for k in range(len(courses.waves)):
        carried = {peak: share for peak, share in zip(peaks, shares[:, k]) if share > 0}
        real = {peak: share for peak, share in carried.items() if peak in rhythms}
        chance = min((p.chance for p in carried if p.wave >= 2 * ENOUGH_CYCLES), default=1.0)
        size = courses.grid.size
        alternation = courses.power[size - max(2, round(0.03 * size)) :, k].sum()
        if alternation >= max(0.35, 0, *real.values()):
            reason = "it alternates from each row to the next, which is usually a batch effect"
            verdicts.append(Verdict("aperiodic", reason))
        elif real:
            verdicts.append(_oscillation(courses, real, rhythms))
        elif repeated := [peak for peak in rhythms if repeat(peak)[k]]:
            peak = min(repeated, key=lambda p: p.wave)
            reason = f"its shape repeats with a period of {courses.period_text(peak.wave)}"
            verdicts.append(_with_period(courses, "oscillation", reason, peak.chance, peak))
        else:
            verdicts.append(_no_oscillation(courses, k, carried, chance, alpha))
    return verdicts


def _with_period(courses: Courses, verdict: str, reason: str, chance: float, peak: Peak) -> Verdict:
    period = courses.grid.period
    return Verdict(verdict, reason, chance, period(peak.wave), period(peak.high), period(peak.low))


def _oscillation(courses: Courses, real: dict[Peak, float], rhythms: list[Peak]) -> Verdict:
    strongest = max(real, key=lambda peak: real[peak])
    peak, multiple = _fundamental(strongest, rhythms)
    what = f"a rhythm with a period of {courses.period_text(peak.wave)}"
    if multiple > 1:
        what = f"harmonic {multiple} of {what}"
    reason = (
        f"{percent(real[strongest])} of its variance is {what} ({peak.wave / 2:.1f} cycles), "
        f"at {strongest.ratio:,.1f} times the power that smoothness explains"
    )
    return _with_period(courses, "oscillation", reason, min(p.chance for p in real), peak)


def _no_oscillation(
    courses: Courses, k: int, carried: dict[Peak, float], chance: float, alpha: float
) -> Verdict:
    if courses.flat[k]:
        return Verdict("aperiodic", "it is constant along the ordered axis")
    cycles, likeness, size = courses.waves[k] / 2, courses.likeness[k], courses.grid.size
    for peak in sorted(carried, key=lambda p: p.local_chance):
        few = peak.wave < 6 and peak.local_chance <= 0.2 and carried[peak] >= 0.3
        few &= cycles > 1.4 or (peak.wave > 3.5 and peak.local_chance <= alpha)
        if few or (peak.chance <= 3 * alpha and carried[peak] >= 0.15 and peak.wave > 3.5):
            slow = peak.wave < 6
            why = f"{peak.wave / 2:.1f} cycles are too few" if slow else "the evidence is too weak"
            reason = f"it leans to a period of {courses.period_text(peak.wave)}, but {why} to tell"
            return _with_period(courses, "undetermined", reason, chance, peak)

    # Smoothness gives one cosine per frequency. A sine beside it means that the data come round.
    twins = (np.abs(courses.waves - courses.waves[k]) < 0.3) & (courses.likeness > 0.85)
    sizes = np.sort(courses.energies[twins])
    paired = twins[k] and len(sizes) > 1 and sizes[-2] > 0.3 * courses.energies.max()
    if paired and 0.85 < cycles < ENOUGH_CYCLES:
        wave = float(courses.waves[twins].mean())
        reason = f"it leans to a period of {courses.period_text(wave)}, which is seen under twice"
        peak = Peak(wave, wave - 0.5, wave + 0.5, 1.0, 1.0, 1.0)
        return _with_period(courses, "undetermined", reason, chance, peak)

    # One cycle is only a bump, unless it is a rung in a ladder of cosines.
    ladder = np.any((courses.waves > 2.5) & (courses.likeness >= 0.5))
    if (cycles > 1.25 and likeness >= 0.5) or (cycles > 0.8 and likeness >= 0.8 and ladder):
        reason = (
            f"it looks like a wave of {cycles:.1f} cycles, but the data have no more power at that "
            "frequency than smoothness or shifting explains"
        )
        return Verdict("phantom", reason, chance)
    smooth = courses.power[: max(4, size // 8), k].sum()
    if likeness >= 0.5:
        shape = "a trend" if cycles <= 0.8 else "one rise and fall"
    else:
        shape = "smooth or local change" if smooth >= 0.5 else "irregular"
    return Verdict("aperiodic", f"it is {shape}, with no evidence that anything recurs", chance)
