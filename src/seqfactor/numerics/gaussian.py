"""Rows that are Gaussian given hidden scores: their posterior and their likelihood."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from seqfactor.numerics.masked import MaskedData, StoredData, zero_filled
from seqfactor.numerics.products import Array


class Posterior(NamedTuple):
    """The scores' means, one column per row, and their covariance: one, or one for each row."""

    means: Array
    covariances: Array
    log_likelihoods: Array


def posterior(data: StoredData, loadings: Array, noise: float) -> Posterior:
    """For centred rows ``x = z @ loadings + e``, with standard normal z and this noise variance."""
    rank, (n, p) = len(loadings), data.shape
    gram, rhs = next(data.equations([np.zeros((rank, n)), loadings], [0]))
    precision = np.eye(rank) + gram / noise
    covariances = np.linalg.inv(precision)
    means = (covariances @ rhs.T[:, :, None])[:, :, 0].T / noise
    squares = np.concatenate([np.vecdot(rows, rows) for _, rows in zero_filled(data).blocks(n)])
    counts = data.counts[0] if isinstance(data, MaskedData) else p
    distances = (squares - np.sum(means * rhs, axis=0)) / noise
    volumes = np.linalg.slogdet(precision)[1] + counts * np.log(2 * np.pi * noise)
    return Posterior(means, covariances, -0.5 * (distances + volumes))


def bounds(mean: Array, variance: Array, level: float) -> tuple[Array, Array]:
    """The central interval that holds this share of a normal distribution."""
    width = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variance)
    return mean - width, mean + width
