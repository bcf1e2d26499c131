"""How much pooled power scatters about its background when there is no rhythm."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc, gammaln

from seqfactor.diagnostics.oscillation.background import ceiling
from seqfactor.diagnostics.oscillation.grid import fourier
from seqfactor.numerics.products import Array, row_squares

_NORMAL = np.linspace(-7, 7, 113)
_NORMAL_WEIGHTS = np.exp(-(_NORMAL**2) / 2) / np.exp(-(_NORMAL**2) / 2).sum()


@dataclass(frozen=True)
class Scatter:
    """tr(S^2) and tr(S^3) for the variables' spectral covariance S at unit trace.

    They are the variance and half the third cumulant of pooled power over its mean. One
    variable gives (1, 1), and d independent ones (1 / d, 1 / d^2).
    """

    second: float
    third: float

    def inflated(self, factor: float) -> Scatter:
        second = min(self.second * factor, 1.0)
        return Scatter(second, min(self.third * (second / self.second) ** 2, second**1.5))

    def tail(self, log_ratio: Array, spread: Array) -> tuple[Array, Array]:
        """The chance of so high a ratio at one frequency, and its crossings per cycle searched.

        A shifted gamma matches the three moments, and Rice's formula gives the crossings. The log
        of the background is normal with standard deviation ``spread``, and is integrated out.
        """
        ratios = np.exp((log_ratio[:, None] - spread[:, None] * _NORMAL).clip(-50, 50))
        shape = self.second**3 / self.third**2
        z = ((ratios - 1) * self.second / self.third + shape).clip(1e-12)
        high = np.maximum(z, shape)
        crossings = np.sqrt(np.pi / 3) * np.exp(
            (shape - 0.5) * np.log(high) - high - gammaln(shape)
        )
        return gammaincc(shape, z) @ _NORMAL_WEIGHTS, crossings @ _NORMAL_WEIGHTS


def from_correlation(rows: Array, limit: int) -> Scatter:
    """The scatter that the variables' correlation implies, from products of different rows."""
    gram = rows @ rows.T
    own = gram.diagonal().copy()
    np.fill_diagonal(gram, 0)
    one, two, three = (np.sum(own**power) for power in (1, 2, 3))
    second = np.sum(gram**2) / max(one**2 - two, 1e-300)
    third = np.sum((gram @ gram) * gram) / max(one**3 - 3 * one * two + 2 * three, 1e-300)
    second = float(np.clip(second, 1 / limit, 1.0))
    return Scatter(second, float(np.clip(third, second**2, second**1.5)))


def from_coherence(white: Array, waves: Array, wave: float) -> Scatter:
    """The scatter implied by the coherence between adjacent frequencies near ``wave``.

    Delayed copies of one signal are uncorrelated at most frequencies, yet their power rises and
    falls as one. Their pattern of phases changes only slowly with frequency, which shows here.
    """
    clear = (np.abs(waves - wave) >= 2) & (np.abs(waves + 2 - wave) >= 2) & (waves > 1)
    targets = waves[clear & (waves + 2 <= waves[-1])]
    targets = targets[np.argsort(np.abs(targets + 1 - wave))[:20]]
    here, beside = (fourier(targets + shift, waves) @ white for shift in (0, 2))
    products = row_squares(np.abs(here)) * row_squares(np.abs(beside)) + 1e-300
    coherence = np.abs(np.sum(here * beside.conj(), axis=1)) ** 2 / products
    # Pairs far under the background are leakage; all others count alike.
    second = max(np.average(coherence, weights=products.clip(0, 0.3 * products.max())), 1e-12)
    return Scatter(second, second**1.5)


def excess(power: Array, level: Array, left: Array, freedom: Array, ranking: Array) -> float:
    """How many times more the spectrum scatters than ``freedom`` allows, and at least 1.

    This catches what no model here does, such as a boxcar's lobes. It is measured about the
    background, and between neighbours too, because a rough background can follow the scatter.
    ``left`` weights the coefficients, and ``ranking`` lists them nearest first.
    """
    nearest = ranking[:24]
    about = (np.minimum(power / level, ceiling(freedom)) - 1) ** 2 * freedom / 2
    estimates = [np.average(about[nearest], weights=left[nearest])]
    roots = np.cbrt(power / level)  # nearly normal, with variance 2 / (9 freedom)
    trio = np.stack([roots[:-4], roots[2:-2], roots[4:]])
    between = np.pad(([-1, 2, -1] @ trio / trio.mean(axis=0)) ** 2 / 6, 2) * freedom * 4.5
    weights = np.pad(left[:-4] * left[2:-2] * left[4:], 2)
    estimates += [np.average(between[k], weights=weights[k]) for k in (nearest, ranking[:60])]
    # The estimate is noisy: a small excess is forgiven, and a clear one is overstated.
    ratio = max(estimates) / 1.2
    return max(1.0, ratio * min(ratio**0.5, 1.5))
