"""Trials with a gain and baselines of their own, which would otherwise bend or hide the warps."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqfactor.methods.alignment.warping.descent import Fit
from seqfactor.methods.alignment.warping.search import new_warps
from seqfactor.methods.alignment.warping.trials import Trials, Warps
from seqfactor.numerics.products import Array

_ROUNDS = 6
_NOTABLE = 0.05  # of the loss, beyond twice what chance gives
_FEWEST_STEPS = 12
_FAINTEST = 0.2  # the least gain to divide by


class Levels(NamedTuple):
    """A trial is ``gains * warped template + baselines``, each with an axis of length 1 for time.

    ``trust`` is the share of each gain's departure from 1 that is kept.
    """

    gains: Array
    baselines: Array
    trust: float

    @classmethod
    def of(cls, trials: Trials, fitted: Array, trust: float) -> Levels:
        gains = 1 + trust * (_slopes(trials, trials.values, fitted) - 1)
        return cls(gains, trials.own_means(trials.values - gains * fitted), trust)

    @classmethod
    def unaligned(cls, trials: Trials, size: float | None = None) -> Levels:
        """A first guess from each trial's spread, beside the usual ``size`` of that."""
        sizes = _sizes(trials, trials.values)
        gains = sizes / (size or float(np.median(sizes)) or 1.0)
        return cls(gains.clip(_FAINTEST), trials.own_means(trials.values), 1.0)

    def applied(self, fitted: Array) -> Array:
        return self.gains * fitted + self.baselines

    def removed(self, trials: Trials) -> Trials:
        values = (trials.values - self.baselines) * trials.seen / self.gains.clip(_FAINTEST)
        return replace(trials, values=values, floating=True)


def _products(first: Array, second: Array) -> Array:
    return np.einsum("ktn,ktn->k", first, second)[:, None, None]


def _varying(trials: Trials, values: Array) -> Array:
    return (values - trials.own_means(values)) * trials.seen


def _sizes(trials: Trials, values: Array) -> Array:
    """Each trial's standard deviation about its units' own means."""
    varying = _varying(trials, values)
    cells = _products(trials.seen, trials.seen) if trials.gappy else values[0].size
    return np.sqrt(_products(varying, varying) / np.maximum(cells, 1))


def _slopes(trials: Trials, values: Array, fitted: Array) -> Array:
    course = _varying(trials, fitted)
    return _products(values, course) / (_products(course, course) + 1e-100)


def _squares(trials: Trials, values: Array) -> float:
    return float(np.sum(trials.seen * values**2))


def _refitted(trials: Trials, fitted: Array) -> Levels:
    """The levels, with gains that vary only as far as they do beyond chance.

    Chance is how the residuals follow the template at another time, which any slow noise does too.
    """
    free = Levels.of(trials, fitted, 1.0)
    rest = trials.values - free.applied(fitted)
    others = (np.roll(fitted, k * trials.length // 4, axis=1) for k in (1, 2, 3))
    chance = np.mean([_slopes(trials, rest * trials.seen, other) ** 2 for other in others])
    return Levels.of(trials, fitted, max(1 - 2 * float(chance / (free.gains.var() + 1e-100)), 0))


def _slow_noise(trials: Trials, residuals: Array) -> float:
    """What baselines would take off the loss if there were none: as much as any slow cosine."""
    phases = np.outer([1, 2, 3], np.arange(trials.length) + 0.5) * np.pi / trials.length
    squares = np.mean(np.sum((np.cos(phases) @ (residuals * trials.seen)) ** 2, axis=(0, 2)))
    return float(2 * squares / trials.length * trials.values.size / trials.cells)


def _may_differ(trials: Trials, loss: float) -> bool:
    """The data are asked, since warps that make up for the levels hide them from the residual."""
    some = trials.take(slice(None, None, 1 + len(trials) // 24), spectra=False)
    spread = np.mean(some.own_means(some.values) ** 2) + _sizes(some, some.values).var()
    least = (_NOTABLE + 2 / trials.length) * loss / trials.cells
    return bool(spread > least and loss > 1e-9 * trials.total)


def with_levels(
    trials: Trials, fit: Callable[[Trials], Fit], rescale: bool | str
) -> tuple[Fit, Levels | None]:
    """The fit, and the trials' levels if it has them: with "auto", if they gain notably."""
    plain = None
    if rescale is not True:
        plain = fit(trials)
        barred = rescale is False or trials.counts or trials.length < _FEWEST_STEPS
        if barred or not _may_differ(trials, plain.loss):
            return plain, None
    levels, loss = Levels.unaligned(trials), np.inf
    for _ in range(_ROUNDS):
        # The template keeps the common level and size.
        gains = levels.gains / max(levels.gains.mean(), _FAINTEST)
        found = fit(Levels(gains, levels.baselines - levels.baselines.mean(0), 1).removed(trials))
        levels = _refitted(trials, fitted := found.warps.applied(found.template))
        residuals = trials.values - levels.applied(fitted)
        before, loss = loss, _squares(trials, residuals)
        if abs(before - loss) < 0.003 * loss + 1e-9 * trials.total:
            break
    if plain is not None:
        # A poor plain fit is no evidence, unless the levels themselves carry the gain.
        gain = min(plain.loss - loss, _squares(trials, levels.applied(fitted) - fitted))
        if gain <= _NOTABLE * plain.loss + 2 * _slow_noise(trials, residuals):
            return plain, None
    return found._replace(loss=loss), levels


def floating_warps(
    trials: Trials, template: Array, price: float, size: int, small: float, trust: float
) -> Warps:
    """`new_warps` of trials whose levels are unknown."""
    levels = Levels.unaligned(trials, float(np.sqrt(template.var(axis=0).mean())))
    levels = levels._replace(gains=1 + trust * (levels.gains - 1))
    for count in (0, size, size, size) if size else (0, 0):
        warps = new_warps(levels.removed(trials), template, price, count, small)
        levels = Levels.of(trials, warps.applied(template), trust)
    return warps
