"""Where the descent starts, and under which penalties.

A trial's own noise is in the mean of all trials, and holds it where it is. So the trials are cut
into two halves, and each is aligned to the template of the other. What the halves' means share
is signal, and where they differ is noise. That sets the template's stiffness and, with the spread
of the warps, the price of warping: a price of ``2 noise / b`` per step of delay is a Laplace
prior of scale b.
"""

from copy import copy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from seqfactor.methods.alignment.warping.search import best_of, from_grid, scattered, shift_gains
from seqfactor.methods.alignment.warping.trials import Penalties, Sums, Trials, Warps
from seqfactor.numerics.correlation import peaks
from seqfactor.numerics.products import Array
from seqfactor.numerics.warp_evidence import half_means, posterior_quantiles, wiener
from seqfactor.numerics.warps import quadratic_forms

_ROUNDS = 15
_STILL = 0.1  # the shifts have settled once a round moves them by this share of their size
_CLEAR = 4.0  # log evidence that chance seldom gives
_TIGHTEST = 1 / 200  # of the length: the least scale of the prior, so that a clear shift can win


@lru_cache(maxsize=8)
def _priors(length: int, reach: int) -> tuple[Array, Array]:
    """Scales, and a Laplace distribution over the shifts for each."""
    scales = length * _TIGHTEST * 1.5 ** np.arange(14)
    weights = np.exp(-np.abs(np.arange(-reach, reach + 1)) / scales[:, None])
    return scales, weights / weights.sum(axis=1, keepdims=True)


def _likelihoods(gains: Array, noise: float) -> tuple[Array, float]:
    """Each shift's likelihood beside its trial's best, and the sum of the logs of those best."""
    best = gains.max(axis=1, keepdims=True)
    return np.exp(np.maximum((gains - best) / (2 * noise), -200)), best.sum() / (2 * noise)


def _compare(trials: Trials, first: Sums, second: Sums) -> tuple[float, float]:
    """The best stiffness, and the variance of the noise that bears on timing."""
    both = first.plus(second)
    rough = trials.solve(both, 1e-4 * len(trials))
    loss = trials.constant + quadratic_forms(rough, *both[1:])[0] - 2 * np.vdot(both.totals, rough)
    residual = max(loss, 1e-12 * trials.total) / max(trials.cells - rough.size, trials.cells / 4)
    pair, exposure = half_means(*first, *second)
    return wiener(fft.dct(pair, axis=1, norm="ortho"), exposure, residual)


@dataclass(eq=False)
class Opening:
    """Two halves of the trials and their warps. A penalty that is None is chosen."""

    trials: Trials
    given_stiffness: float | None
    given_price: float | None

    def __post_init__(self) -> None:
        trials, middle = self.trials, len(self.trials) // 2
        if trials.reach:
            trials.spectra  # noqa: B018 - the halves share them
        self.halves = [trials.take(slice(middle)), trials.take(slice(middle, None))]
        self.scale, self.rng = float(trials.length), np.random.default_rng(0)
        self._restart([np.zeros(len(half)) for half in self.halves])

    def _restart(self, shifts: list[Array]) -> None:
        self.warps = [Warps.shifts(part, self.trials.length) for part in shifts]
        self.sums = [half.sums(warps) for half, warps in zip(self.halves, self.warps)]
        self._measure()

    def _measure(self) -> None:
        self.own_stiffness, self.noise = _compare(self.trials, *self.sums)

    def _other(self, side: int) -> Array:
        # Too little smoothing would only mislead the opening, whatever the descent is to use.
        stiffness = max(self.own_stiffness, self.given_stiffness or 0.0)
        return self.trials.solve(self.sums[1 - side], stiffness)

    @property
    def penalties(self) -> Penalties:
        price = 2 * self.noise / (self.scale * (self.trials.length - 1))
        return Penalties(
            self.own_stiffness if self.given_stiffness is None else self.given_stiffness,
            price if self.given_price is None else self.given_price,
        )

    def _gains(self, side: int, shifts: Array) -> tuple[Array, float]:
        """The half's gains from the earliest shift to the latest, and a cautious noise variance.

        That is how much the trials, at these shifts, scatter along the template itself. It rests
        on every trial, where the halves' difference may have only a few slow terms.
        """
        template, reach = self._other(side), self.trials.reach
        gains = shift_gains(self.halves[side], template)
        own = gains[np.arange(len(gains)), shifts.astype(int)]
        own -= own.sum() / len(own)
        scatter = own @ own / (4 * np.vdot(template, template) * max(len(own) - 1, 1) + 1e-300)
        gains = np.concatenate([gains[:, -reach:], gains[:, : reach + 1]], axis=1)
        return gains, max(float(scatter), self.noise)

    def _evidence(self, gains: Array, noise: float) -> Array:
        """For each prior, the log of how much likelier the template makes the half than none."""
        priors = _priors(self.trials.length, self.trials.reach)[1]
        likelihoods, best = _likelihoods(gains, noise)
        return np.log(likelihoods @ priors.T).sum(axis=0) + best

    def _offset(self, shifts: Array) -> float:
        """The common shift to take off: the median, as far as the limits leave room."""
        ranked, reach = np.sort(shifts), self.trials.reach
        low, high = ranked[-1] - reach, ranked[0] + reach
        if low == 0 or high == 0:  # trials that press on one limit may lie beyond it
            return float(np.trunc((low + high) / 2))
        middle = (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2
        return float(min(max(np.trunc(middle), low + 1), high - 1))

    def _settle_shifts(self) -> tuple[Array, float]:
        """Move each trial to the median of its shift's posterior until few move. The last gains."""
        length = self.trials.length
        scales, priors = _priors(length, self.trials.reach)
        evidence, medians = np.zeros((2, len(scales))), [warps.delays[:, 0] for warps in self.warps]
        draws = medians.copy()
        for _ in range(_ROUNDS):
            before = np.concatenate(medians)
            for side, half in enumerate(self.halves):
                gains, caution = self._gains(side, medians[side])
                evidence[side] = self._evidence(gains, caution)
                total = evidence[0] + evidence[1]
                self.shared = bool(total.max() > _CLEAR)
                spread = self.shared and total.max() > total[0] + _CLEAR
                choice = int(np.argmax(total >= total.max() - 1)) if spread else 0
                medians[side], draws[side] = posterior_quantiles(
                    _likelihoods(gains, self.noise)[0], priors[choice], self.rng.random(len(half))
                )
                self.sums[side] = half.sums(Warps.shifts(draws[side], length))
            self.scale, after = scales[choice], np.concatenate(medians)
            if offset := self._offset(after):
                medians = [part - offset for part in medians]
                self._restart([np.clip(part - offset, 1 - length, length - 1) for part in draws])
            else:
                self._measure()
            if np.abs(after - before).sum() <= _STILL * np.abs(after).sum():
                break
        self.warps = [Warps.shifts(part, length) for part in medians]
        return gains, caution

    def find_shifts(self) -> None:
        """Start from the trial mean; and from one trial, in case the mean has lost the signal."""
        (gains, caution), rival, reach = self._settle_shifts(), copy(self), self.trials.reach
        typical = self.halves[0].spectra[:, len(self.halves[0]) // 2, :, None].conj()
        overlaps = [fft.irfft((h.spectra @ typical)[:, :, 0].T, h.size) for h in self.halves]
        shifts = [peaks(found, -reach, reach)[0] for found in overlaps]
        offset = self._offset(np.concatenate(shifts))
        rival._restart([part - offset for part in shifts])
        others, other_caution = rival._gains(1, shifts[1] - offset)
        noise = min(caution, other_caution)
        own, found = (self._evidence(part, noise).max() for part in (gains, others))
        if found > max(own, 0) + _CLEAR:
            rival._settle_shifts()
            vars(self).update(vars(rival))

    def find_knots(self, size: int, rounds: int) -> None:
        """Give the warps ``size`` knots, and fit them."""
        length = self.trials.length
        self.warps = [warps.with_knots(size) for warps in self.warps]
        if not self.shared:
            return
        self.scale = max(self.scale, length / 20)  # trials may stretch without any shift
        for number in range(rounds):
            price, small, area = self.penalties.price, 0.1 * self.noise, 0.0
            for side, half in enumerate(self.halves):
                template, starts = self._other(side), [self.warps[side]]
                if number % 2:
                    starts.append(from_grid(half, template, price, size))
                self.warps[side] = warps = best_of(half, template, starts, price, 3, small)
                noise = self.rng.normal(0, np.sqrt(self.noise), (len(half), 2 * size))
                drawn = scattered(half, template, warps, price, noise)
                self.sums[side], area = half.sums(drawn), area + drawn.area
            self._measure()
            # exp(-area / b) over p free numbers has the mean area p b.
            mean = area / (len(self.trials) * (length - 1))
            self.scale = max(mean / size, length * _TIGHTEST / size)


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
