"""Planted time-frequency scenes, and slow, plain versions of the separators' mathematics."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def normal(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def low_rank(rng, sources=2, bins=24, frames=300):
    """Bases (sources, bins, 2), activations (sources, 2, frames), and their variances."""
    bases, activations = (
        rng.gamma(1, size=(sources, bins, 2)),
        rng.gamma(0.3, size=(sources, 2, frames)),
    )
    return bases, activations, bases @ activations + 1e-3


def scene(seed, sources=2, channels=2, **size):
    """A mixture (frames, bins, channels), and its images (frames, bins, sources, channels)."""
    rng = np.random.default_rng(seed)
    variances = low_rank(rng, sources, **size)[2]
    paths = normal(rng, variances.shape[1], channels, sources)
    images = np.einsum("fmn,nft->tfnm", paths, np.sqrt(variances) * normal(rng, *variances.shape))
    return images.sum(axis=2), images


def reverberant(seed):
    """`scene` through two autoregressive taps, at the lags 2 and 3; its dry images; the taps."""
    dry, images = scene(seed)
    taps = normal(np.random.default_rng(seed + 100), dry.shape[1], 2, 2, 2)
    taps *= 0.4 / np.linalg.norm(taps, 2, axis=(2, 3), keepdims=True)
    wet = np.concatenate([0 * dry[:3], dry])
    for t in range(3, len(wet)):
        wet[t] += np.einsum("flmk,lfk->fm", taps, wet[[t - 2, t - 3]])
    return wet[3:], images, taps


def sdr(truth, found):
    """The mean over the sources, which are the last axis, in their best order."""
    truth, found = (np.reshape(x, (-1, np.shape(x)[-1])) for x in (truth, found))
    errors = np.sum(np.abs(truth[:, :, None] - found[:, None]) ** 2, axis=0)
    scores = 10 * np.log10(np.sum(np.abs(truth) ** 2, axis=0)[:, None] / errors)
    return scores[linear_sum_assignment(scores, maximize=True)].mean()


def stacked(spectra, lags):
    """Each frame beside those ``lags`` before it."""
    padded = np.concatenate([0 * spectra[: max(lags)], spectra])
    return np.concatenate([padded[max(lags) - lag :][: len(spectra)] for lag in lags], axis=2)


def full_rank_cost(spectra, covariances):
    """``sum(x^H inv(R) x + log det R)``, for R of the shape (frames, bins, channels, channels)."""
    solved = np.linalg.solve(covariances, spectra[..., None])[..., 0]
    return np.vdot(spectra, solved).real + np.linalg.slogdet(covariances)[1].sum()


def wiener(spectra, variances, spatial):
    """The sources at channel 0, given (sources, bins, frames) and (bins, sources, M, M)."""
    parts = np.einsum("nft,fnij->tfnij", variances, spatial)
    solved = np.linalg.solve(parts.sum(axis=2), spectra[..., None])[..., 0]
    return np.einsum("tfnj,tfj->tfn", parts[..., 0, :], solved)
