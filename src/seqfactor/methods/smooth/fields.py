"""Gaussian posteriors for log rates, given counts and exposures: over space, or spot by spot.

Each lowers ``sum(exposure * exp(mean + variance / 2) - counts * mean) + divergence``, the last
being that of the posterior from its prior.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from seqfactor.numerics.eigen import whitener
from seqfactor.numerics.gram import matern
from seqfactor.numerics.products import Array

_TREND_VARIANCES = (100.0, 1.0)  # the broad priors of the linear mean's level and slopes
RUNGS = range(-4, 8)  # a length scale is the starting one times 1.6 to one of these


@dataclass(frozen=True)
class Field:
    mean: Array
    variance: Array
    divergence: float

    @property
    def rate(self) -> Array:
        return np.exp(np.minimum(self.mean + self.variance / 2, 200))

    def cost(self, counts: Array, exposure: Array) -> float:
        return float(exposure @ self.rate - counts @ self.mean + self.divergence)

    def shifted(self, counts: Array, exposure: Array) -> Field:
        """A cheap step, which may move the mean alone."""
        return self.refitted(counts, exposure, 0)

    def refitted(self, counts: Array, exposure: Array, turn: int) -> Field:
        """A step for the posterior and the prior: here, independent and normal for each spot."""
        level = self.mean.mean()
        spread, mean, variance = (
            np.mean((self.mean - level) ** 2 + self.variance),
            self.mean,
            self.variance,
        )
        for _ in range(3):
            expected = exposure * np.exp(mean + variance / 2)
            variance = np.sqrt(variance / (1 / spread + expected))
            mean = mean + (
                (counts - expected - (mean - level) / spread) / (1 / spread + expected)
            ).clip(-3, 1)
        divergence = np.sum(
            ((mean - level) ** 2 + variance) / spread - 1 - np.log(variance / spread)
        )
        return min(
            self, Field(mean, variance, divergence / 2), key=lambda f: f.cost(counts, exposure)
        )


def features(points: Array, marks: Array, length: float, white: Array) -> tuple[Array, Array]:
    """The linear mean's features and then the kernel's; and the variance that these leave out."""
    own = matern(points, marks, length) @ white
    return np.c_[np.ones(len(points)), points, own], (1 - np.vecdot(own, own)).clip(0)


class Ladder:
    """The features of the same points at each length scale, made when they are first wanted."""

    def __init__(self, points: Array, marks: Array, length: float) -> None:
        self.points, self.marks, self.length, self.n_trend = (
            points,
            marks,
            length,
            1 + points.shape[1],
        )
        self._made: dict[int, tuple[Array, Array, Array]] = {}

    def length_at(self, rung: int) -> float:
        return self.length * 1.6**rung

    def at(self, rung: int) -> tuple[Array, Array, Array]:
        if rung not in self._made:
            length = self.length_at(rung)
            white = whitener(matern(self.marks, self.marks, length), 1e-5)
            self._made[rung] = (*features(self.points, self.marks, length, white), white)
        return self._made[rung]

    def precisions(self, size: int, amplitude: float) -> Array:
        variances = np.full(size, amplitude)
        variances[: self.n_trend], variances[0] = _TREND_VARIANCES[::-1]
        return 1 / variances


@dataclass(frozen=True)
class Process(Field):
    """A Gaussian process, as weights on the features of one rung; ``amplitude`` is its variance."""

    ladder: Ladder
    rung: int
    amplitude: float
    weights: Array
    covariance: Array

    @classmethod
    def near(cls, ladder: Ladder, rung: int, amplitude: float, target: Array, trust: Array) -> Self:
        """The posterior given noisy values ``target`` of the log rate, of precision ``trust``."""
        basis, left_out, _ = ladder.at(rung)
        scaled, k = basis * np.sqrt(trust)[:, None], ladder.n_trend
        gram, rhs = scaled.T @ scaled, (trust * target) @ basis
        for last in (False, True):
            precisions = ladder.precisions(len(gram), amplitude)
            system = gram + np.diag(precisions)
            covariance = np.linalg.inv(system)
            weights = covariance @ rhs
            if not last:  # MacKay's fixed point for the amplitude
                used = (
                    np.sum(1 - covariance.diagonal()[k:] / amplitude) + amplitude * trust @ left_out
                )
                wanted = weights[k:] @ weights[k:] / max(used, 1e-12)
                amplitude = float(
                    np.clip(wanted, max(amplitude / 4, 1e-4), min(amplitude * 4, 100))
                )
        variance = np.vecdot(basis @ covariance, basis) + amplitude * left_out
        volume = 2 * np.log(np.linalg.cholesky(system).diagonal()).sum() - np.log(precisions).sum()
        divergence = (precisions @ (covariance.diagonal() + weights**2) - len(gram) + volume) / 2
        return cls(
            basis @ weights, variance, divergence, ladder, rung, amplitude, weights, covariance
        )

    def slope(self, counts: Array, exposure: Array) -> Array:
        """Minus the gradient of the cost in the weights."""
        precisions = self.ladder.precisions(len(self.weights), self.amplitude)
        return (counts - exposure * self.rate) @ self.ladder.at(self.rung)[
            0
        ] - precisions * self.weights

    def moved(self, step: Array) -> Self:
        precisions = self.ladder.precisions(len(step), self.amplitude)
        return replace(
            self,
            mean=self.mean + self.ladder.at(self.rung)[0] @ step,
            divergence=float(self.divergence + precisions @ (step * (self.weights + step / 2))),
            weights=self.weights + step,
        )

    def shifted(self, counts: Array, exposure: Array) -> Self:
        step, reached = self.covariance @ self.slope(counts, exposure), self.cost(counts, exposure)
        trials = (self.moved(step * 0.3**k) for k in range(6))
        return next((trial for trial in trials if trial.cost(counts, exposure) < reached), self)

    def refitted(self, counts: Array, exposure: Array, turn: int) -> Self:
        """Newton steps at this length scale and, by turns, at the next longer or shorter."""
        trust = exposure * self.rate + 1e-12
        target = self.mean + (counts / trust - 1).clip(None, 3)
        rungs = [r for r in (self.rung, self.rung + (-1) ** turn) if r in RUNGS]
        trials = [self.near(self.ladder, rung, self.amplitude, target, trust) for rung in rungs]
        trials = [trial.shifted(counts, exposure).shifted(counts, exposure) for trial in trials]
        return min(self, *trials, key=lambda field: field.cost(counts, exposure))
