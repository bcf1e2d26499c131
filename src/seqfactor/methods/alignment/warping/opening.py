"""Where the descent starts, and under which penalties.

A trial's own noise is in the mean of all trials, and holds it where it is. So the trials are cut
into two halves, and each is aligned to the template of the other. What the halves' means share
is signal, and where they differ is noise. That sets the template's stiffness and, with the spread
of the warps, the price of warping: a price of ``2 noise / b`` per step of delay is a Laplace
prior of scale b.

The halves' templates are made from a draw of each warp's posterior, not from its best value.
The best warps line up the noise as well, which would then pass for signal.
"""

from copy import copy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from seqfactor.methods.alignment.warping.search import (
    best_shifts,
    scattered,
    searched,
    shift_gains,
    width_of,
)
from seqfactor.methods.alignment.warping.trials import Penalties, Sums, Trials, Warps
from seqfactor.numerics.correlation import peaks
from seqfactor.numerics.products import Array
from seqfactor.numerics.warp_evidence import (
    evidence_of,
    half_means,
    margins,
    posterior_quantiles,
    scatter_along,
    wiener,
)
from seqfactor.numerics.warp_shifts import summed_correlations
from seqfactor.numerics.warps import hold_ends, quadratic_forms

_ROUNDS = 15
_STILL = 0.05  # the shifts have settled once a round moves them by this share of their size
_CLEAR = 4.0  # log evidence that chance seldom gives
_OVERFIT = 3.0  # log evidence for each trial that aligned noise does not reach
_DECISIVE = 15.0  # a lead in log likelihood that leaves no doubt
_REVIEWED = 24  # the most trials to review
_SHARPER = 3.0  # a review smooths less: the stiffness was chosen while these trials were astray
_PLATEAU = 0.003  # knots have settled once a round takes this share off the residual
_PRECISION = 1e-7  # of the gains, as a share of a trial's sum of squares
_TIGHTEST = 1 / 200  # of the length: the least scale of the prior, so that a clear shift can win


@lru_cache(maxsize=8)
def _priors(length: int, reach: int) -> tuple[Array, Array]:
    """Scales, and a Laplace distribution over the shifts for each."""
    scales = length * _TIGHTEST * 1.5 ** np.arange(14)
    weights = np.exp(-np.abs(np.arange(-reach, reach + 1)) / scales[:, None])
    return scales, weights / weights.sum(axis=1, keepdims=True)


@lru_cache(maxsize=8)
def _levels(count: int) -> Array:
    """Uniform draws for each round and trial. They are fixed, so that a fit needs no seed."""
    return np.random.default_rng(0).random((_ROUNDS, count))


def _compare(trials: Trials, first: Sums, second: Sums) -> tuple[float, float, float, float]:
    """What `wiener` finds, and the variance of the residual."""
    both = first.plus(second)
    rough = trials.solve(both, 1e-4 * len(trials))
    loss = trials.constant + quadratic_forms(rough, *both[1:])[0] - 2 * np.vdot(both.totals, rough)
    residual = max(loss, 1e-12 * trials.total) / max(trials.cells - rough.size, trials.cells / 4)
    pair, exposure = half_means(*first, *second)
    return *wiener(fft.dct(pair, axis=1, norm="ortho"), exposure, residual), residual


def _centred(shifts: Array, trials: Trials) -> tuple[int, bool]:
    """The common shift to take off, and whether it is to make room at a limit.

    It is the median, as far as a tight limit allows. At a wide one only stray trials would press.
    """
    ranked, reach = np.sort(shifts), trials.reach
    middle = int((ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2)
    if 3 * reach > trials.length:
        return middle, False
    low, high = int(ranked[-1]) - reach, int(ranked[0]) + reach
    if low == 0 or high == 0:  # a trial on one limit may lie beyond it
        return (high + 1) // 2 + low // 2, low != high
    return min(max(middle, low + 1), high - 1), False


@dataclass(eq=False)
class Opening:
    """The first and the second half of the trials. A penalty that is None is chosen."""

    trials: Trials
    given_stiffness: float | None
    given_price: float | None

    def __post_init__(self) -> None:
        trials, middle = self.trials, len(self.trials) // 2
        _ = trials.spectra, trials.mask_spectra  # the halves share them
        self.parts = slice(middle), slice(middle, None)
        self.halves = [trials.take(part) for part in self.parts]
        self.scales, self.priors = _priors(trials.length, trials.reach)
        self.shifts = np.zeros(len(trials))
        self._restart(self.shifts)

    def _restart(self, shifts: Array) -> None:
        """Sum the halves at these shifts, which are kept as ``draws``."""
        self.draws = shifts.clip(-self.trials.reach, self.trials.reach)
        warps = Warps.shifts(self.draws, self.trials.length)
        self.sums = [half.sums(warps.take(part)) for half, part in zip(self.halves, self.parts)]
        self._measure()

    def _measure(self) -> None:
        self.own_stiffness, apart, self.common, self.residual = _compare(self.trials, *self.sums)
        self.apart = max(apart, _PRECISION * self.trials.total / len(self.trials))

    @property
    def noise(self) -> float:
        """The variance of the noise that bears on timing.

        Noise that the units have in common counts many times. Both ``common`` and ``caution``
        measure it, and both take misalignment for it. So a small excess is ignored, and once timing
        is known to vary the lower is used.
        """
        common = min(self.common, self.caution) if self.spread else self.caution
        return max(self.apart, common - 2 * self.apart)

    def _template(self, sums: Sums, sharper: float = 1.0) -> Array:
        # Too little smoothing would only mislead the opening, whatever the descent is to use.
        stiffness = max(self.own_stiffness / sharper, self.given_stiffness or 0.0)
        return hold_ends(self.trials.solve(sums, stiffness), sums.diagonal, 0.1)

    @property
    def penalties(self) -> Penalties:
        price = 2 * self.noise / (self.scale * (self.trials.length - 1))
        return Penalties(
            self.own_stiffness if self.given_stiffness is None else self.given_stiffness,
            price if self.given_price is None else self.given_price,
        )

    def _gains(self, side: int) -> tuple[Array, float]:
        """The half's gains at every shift, and a cautious variance of the noise.

        The trials' scatter rests on them all, where the halves may differ in a few slow terms.
        """
        self.template = self._template(self.sums[1 - side])
        gains = shift_gains(self.halves[side], self.template)
        scatter = scatter_along(gains, self.shifts[self.parts[side]], self.template)
        return gains, max(scatter, self.apart)

    def _choose_prior(self, evidence: Array) -> None:
        """The tightest prior that will do. It stays the tightest of all without clear evidence."""
        best = evidence.max()
        self.shared = bool(best > _CLEAR)
        self.spread = self.shared and bool(best > evidence[0] + _CLEAR)
        self.scale = float(self.scales[(evidence >= best - 1).argmax() if self.spread else 0])

    def _settle(self, boldly: bool = False) -> None:
        """Move each trial to the median of its shift's posterior, until few move."""
        shifts, draws = self.shifts, self.draws
        evidence, levels = np.zeros((2, len(self.scales))), _levels(len(shifts))
        self.gains = [np.empty(0)] * 2
        for number in range(_ROUNDS):
            moved = 0.0
            for side, part in enumerate(self.parts):
                gains, caution = self._gains(side)
                self.gains[side], self.caution = gains, self.apart if boldly else caution
                evidence[side] = evidence_of(gains, self.priors, self.caution)
                self._choose_prior(evidence[0] + evidence[1])
                medians, drawn = posterior_quantiles(
                    gains, self.scale, self.noise, levels[number, part]
                )
                moved, shifts[part] = moved / 3 + np.abs(medians - shifts[part]).sum(), medians
                self.sums[side] = self.halves[side].reshifted(self.sums[side], draws[part], drawn)
                draws[part] = drawn
            offset, cramped = _centred(shifts, self.trials)
            if offset:
                shifts[:] = (shifts - offset).clip(-self.trials.reach, self.trials.reach)
                self._restart(draws - offset)
                draws = self.draws
            else:
                self._measure()
            if moved <= _STILL * np.abs(shifts).sum() and not cramped:
                break

    def _try_boldly(self) -> None:
        """Go on as if the units were independent. Keep the result if even caution favours it."""
        rival = copy(self)
        rival.shifts, rival.draws = self.shifts.copy(), self.draws.copy()
        rival.sums = self.sums.copy()
        rival._settle(boldly=True)
        own, found = (
            evidence_of(np.concatenate(fit.gains), self.priors, self.caution).max()
            for fit in (self, rival)
        )
        if found > own + _CLEAR + _OVERFIT * len(self.trials):
            vars(self).update(vars(rival))

    def _try_one_trial(self) -> None:
        """Start again from a single trial, in case the mean of them all had lost the signal."""
        trials, rival, reach = self.trials, copy(self), self.trials.reach
        typical = trials.spectra[len(trials) // 4]
        overlaps = summed_correlations(trials.spectra, trials.mask_spectra, typical, trials.size)
        shifts = peaks(overlaps, -reach, reach)[0].astype(np.float64)
        rival.shifts = (shifts - _centred(shifts, trials)[0]).clip(-reach, reach)
        rival._restart(rival.shifts)
        gains, caution = rival._gains(1)
        noise = min(3 * caution, self.caution)  # the best of many shifts scatters too little
        own, found = (evidence_of(g, self.priors, noise).max() for g in (self.gains[1], gains))
        if found > max(own, 0) + _CLEAR:
            rival._settle()
            vars(self).update(vars(rival))

    def _review(self) -> None:
        """Let all the other trials decide for each one that had two distant shifts to choose."""
        trials, length, apart = self.trials, self.trials.length, int(2 * width_of(self.template))
        leads = np.concatenate([margins(gains, apart) for gains in self.gains]) / (2 * self.noise)
        doubtful = [k for k in np.argsort(leads)[:_REVIEWED] if leads[k] < _DECISIVE]
        if not doubtful:
            return
        sums, price = trials.sums(Warps.shifts(self.shifts, length)), self.penalties.price
        warps = best_shifts(trials, self._template(sums), price)
        sums, self.shifts = trials.sums(warps), warps.delays[:, 0].copy()
        for k in doubtful:
            one = trials.take(own := slice(k, k + 1))
            others = sums.minus(one.sums(Warps.shifts(self.shifts[own], length)))
            warp = best_shifts(one, self._template(others, _SHARPER), price)
            sums, self.shifts[k] = others.plus(one.sums(warp)), warp.delays[0, 0]

    def find_shifts(self) -> Warps:
        self._settle()
        if self.shared and not self.spread and self.caution > 1.5 * self.apart:
            self._try_boldly()
        if not self.spread or self.apart > 2 * self.residual:  # what is left is not white
            self._try_one_trial()
        if self.spread:
            self._review()
        return Warps.shifts(self.shifts, self.trials.length)

    def find_knots(self, warps: Warps, size: int, rounds: int) -> Warps:
        """Give the warps ``size`` knots, and fit them."""
        if not self.shared:
            return warps.with_knots(size)
        length, rng = self.trials.length, np.random.default_rng(size)
        found = [warps.take(part).with_knots(size) for part in self.parts]
        self.scale = max(self.scale, length / 20)  # trials may stretch without any shift
        for number in range(rounds):
            price, small, area = self.penalties.price, 0.5 * self.noise, 0.0
            before = self.residual
            for side, half in enumerate(self.halves):
                template = self._template(self.sums[1 - side])
                found[side] = searched(half, template, found[side], price, 3, small, number % 2 > 0)
                noise = rng.normal(0, np.sqrt(self.noise), (len(half), 2 * size))
                drawn = scattered(half, template, found[side], price, noise)
                self.sums[side], area = half.sums(drawn), area + drawn.area
            self._measure()
            self.caution = min(self.caution, 4 * max(self.common, self.apart))
            # A density exp(-area / b) over p delays has the mean area p b.
            mean = area / (len(self.trials) * (length - 1))
            self.scale = max(mean, length * _TIGHTEST) / size
            if number and self.residual > (1 - _PLATEAU) * before:
                break
        return Warps.joined(found)


def free_stiffness(trials: Trials, warps: Warps) -> float:
    """The stiffness for given warps. For counts, that with which each half predicts the other."""
    parts = slice(len(trials) // 2), slice(len(trials) // 2, None)
    first, second = (trials.take(part).sums(warps.take(part)) for part in parts)
    if not trials.counts:
        return _compare(trials, first, second)[0]
    pairs: list[tuple[Sums, Sums]] = [(first, second), (second, first)]
    starts, stiffness = [trials.flat] * 2, len(trials) * min(1e9, (trials.length / 4) ** 4)
    best, lowest, failures = stiffness, np.inf, 0
    while failures < 4 and stiffness > 1e-4 * len(trials):
        loss = 0.0
        for k, (own, other) in enumerate(pairs):
            starts[k] = trials.log_rates(own, None, Penalties(stiffness, 0.0), starts[k])[0]
            loss += np.sum(other.exposure * np.exp(starts[k]) - other.totals * starts[k])
        if loss < lowest:
            best, lowest, failures = stiffness, loss, 0
        else:
            failures += 1
        stiffness /= 5
    return best
