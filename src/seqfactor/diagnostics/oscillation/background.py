"""The smooth spectrum that a rhythm must stand above, and how well it is known."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from seqfactor.numerics.products import Array

# How far the slope of log power against log frequency may wander over a factor e in frequency:
# from nearly a power law, through the knee of an autoregression, to the cliff of a filter.
_ROUGHNESS = np.array([0.3, 0.8, 2.0, 5.0, 15.0, 50.0])
_PRIOR = np.log([0.15, 0.25, 0.25, 0.2, 0.1, 0.05])
_KNOTS = 24


def local_freedom(products: Array, count: int) -> Array:
    """For each coefficient, how many independent variables its pooled power is worth.

    It takes the `lag_products` of ``count`` variables. Vectors in d independent dimensions have a
    mean squared cosine of 1 / d.
    """
    norms = np.sqrt(products[0]).clip(1e-150)
    overlap, pairs = np.zeros(len(norms)), np.zeros(len(norms))
    for lag in range(1, min(products.shape)):
        squared = (products[lag, lag:] / norms[lag:] / norms[:-lag]) ** 2
        for side in (slice(lag, None), slice(None, -lag)):
            overlap[side] += squared
            pairs[side] += 1
    overlap = uniform_filter1d(overlap, 9) / uniform_filter1d(pairs, 9)
    return 1 / overlap.clip(1 / count, 1.0)


@dataclass(frozen=True)
class Background:
    """Log power as a broken line in log frequency, fitted at several degrees of roughness."""

    basis: Array  # coefficients x knots
    heights: Array  # roughness x knots
    precisions: Array  # roughness x knots x knots
    weights: Array  # the posterior probability of each roughness

    @property
    def level(self) -> Array:
        return np.exp(self.basis @ (self.weights @ self.heights))

    def log_level(self, shares: Array) -> tuple[Array, Array]:
        """At each roughness, the mean and variance of a weighted average of the log level."""
        row = shares @ self.basis
        spread = np.linalg.solve(self.precisions, row[None, :, None])[:, :, 0] @ row
        return self.heights @ row, spread


def ceiling(freedom: Array) -> Array:
    """The ratio to the background past which power is another rhythm's, and is clipped."""
    return np.maximum(3.0, 1 + 3 * np.sqrt(2 / freedom) + 8 / freedom)


def fit_background(waves: Array, power: Array, freedom: Array, focus: float) -> Background:
    """Penalised Whittle likelihood: ``power`` is the level times chi-square over ``freedom``.

    Knots are densest around the wave number ``focus``.
    """
    x = np.log(waves / focus)
    knots = 0.4 * np.sinh(np.linspace(np.arcsinh(x[0] / 0.4), np.arcsinh(x[-1] / 0.4), _KNOTS))
    basis = (1 - np.abs(np.interp(x, knots, np.arange(_KNOTS))[:, None] - np.arange(_KNOTS))).clip(
        0
    )
    gaps = np.diff(knots)
    bends = np.diff(np.diff(np.eye(_KNOTS), axis=0) / gaps[:, None], axis=0)
    bends /= np.sqrt((gaps[1:] + gaps[:-1]) / 2)[:, None]
    penalty = bends.T @ bends / _ROUGHNESS[:, None, None] ** 2

    weight, top = freedom / 2, ceiling(freedom.clip(1))
    precisions = (basis.T * weight) @ basis + penalty
    start = basis.T @ (weight * np.log(uniform_filter1d(power, 3).clip(power / 3)))
    heights = np.linalg.solve(precisions, start[None, :, None])[:, :, 0]
    for _ in range(12):
        ratio = np.minimum(power * np.exp(-heights @ basis.T), top)
        slope = (weight * (ratio - 1)) @ basis - (penalty @ heights[:, :, None])[:, :, 0]
        curvature = (basis.T * (weight * (ratio + 0.3) / 1.3)[:, None, :]) @ basis + penalty
        move = np.linalg.solve(curvature, slope[:, :, None])[:, :, 0]
        largest = np.abs(move).max(axis=1, keepdims=True)
        heights += move / np.maximum(1, largest / 2)
        if largest.max() < 0.03:
            break

    fitted = heights @ basis.T
    ratio = power * np.exp(-fitted)
    loss = fitted + np.minimum(ratio, top) + top * np.log(np.maximum(ratio / top, 1))
    evidence = (
        _PRIOR
        - loss @ weight
        - np.einsum("ri,rij,rj->r", heights, penalty, heights) / 2
        - np.linalg.slogdet(precisions)[1] / 2
        - (_KNOTS - 2) * np.log(_ROUGHNESS)
    )
    weights = np.exp(evidence - evidence.max())
    return Background(basis, heights, precisions, weights / weights.sum())


def overall_level(power: Array, freedom: Array) -> Array:
    """The background of a whole spectrum that starts at wave number 1."""
    waves = np.arange(1.0, len(power) + 1)
    first = np.unique(np.geomspace(1, len(power) + 1, 400).astype(int)[:-1]) - 1
    counts = np.diff(first, append=len(power))
    centres, mean, worth = (np.add.reduceat(a, first) / counts for a in (waves, power, freedom))
    # Few degrees of freedom keep the curve stiff, so that it passes under the peaks.
    fit = fit_background(centres, mean, np.minimum(worth * counts, 2.0), np.sqrt(len(power)) * 2)
    return np.exp(np.interp(np.log(waves), np.log(centres), np.log(fit.level)))
