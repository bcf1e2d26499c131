"""Kinds of data without a rhythm that differ from those in seqfactor.datasets."""

import numpy as np
from scipy import ndimage, signal

from seqfactor import datasets


def _t(n):
    return np.linspace(0, 1, n)[:, None]


def _noisy(X, rng):
    return X + 10 ** rng.uniform(-2.5, -0.5) * X.std() * rng.standard_normal(X.shape)


def boxcar_noise(n, p, rng):
    width = int(rng.integers(3, n // 4))
    return ndimage.uniform_filter1d(rng.standard_normal((2 * n, p)), width, axis=0)[n // 2 :][:n]


def butterworth_noise(n, p, rng):
    sections = signal.butter(rng.integers(2, 7), rng.uniform(0.04, 0.4), output="sos")
    return signal.sosfiltfilt(sections, rng.standard_normal((3 * n, p)), axis=0)[n:-n]


def integrated_walks(n, p, rng):
    return rng.standard_normal((n, p)).cumsum(0).cumsum(0)


def heavy_tailed_walks(n, p, rng):
    return rng.standard_t(1.5, (n, p)).cumsum(0) * rng.lognormal(0, 1.5, p)


def lognormal_abundances(n, p, rng):
    return np.exp(1.5 * datasets.autoregressive_noise(n, p, rng) + rng.normal(0, 1.5, p))


def regime_switches(n, p, rng):
    regime = np.cumsum(rng.random(n) < rng.uniform(0.01, 0.06))
    return _noisy(rng.standard_normal((regime[-1] + 1, p))[regime], rng)


def delayed_copies(n, p, rng):
    source = datasets.autoregressive_noise(2 * n, 1, rng)[:, 0]
    return _noisy(source[np.arange(n)[:, None] + rng.integers(0, n // 4, p)], rng)


def biphasic_responses(n, p, rng):
    x = (_t(n) - rng.normal(0.5, rng.uniform(0.01, 0.2), p)) / rng.uniform(0.02, 0.1)
    return _noisy(x * np.exp(-(x**2) / 2), rng)


def decaying_spikes(n, p, rng):
    spikes = rng.poisson(rng.uniform(0.01, 0.1), (n, p))
    return _noisy(signal.lfilter([1], [1, -rng.uniform(0.7, 0.95)], spikes, axis=0) + 0.01, rng)


def bursts_of_variance(n, p, rng):
    envelope = np.exp(1.5 * datasets.autoregressive_noise(n, 1, rng, 0.97))
    return envelope * datasets.autoregressive_noise(n, p, rng, rng.uniform(0, 0.9))


def polynomial_trends(n, p, rng):
    basis = np.polynomial.legendre.legvander(2 * _t(n)[:, 0] - 1, int(rng.integers(1, 4)))
    return _noisy(basis @ rng.standard_normal((basis.shape[1], p)), rng)


def one_shared_factor(n, p, rng):
    shared = datasets.autoregressive_noise(n, 1, rng) * rng.uniform(0.3, 2)
    return shared * rng.standard_normal(p) + datasets.autoregressive_noise(n, p, rng)


def noise_free_curves(n, p, rng):
    return np.exp(-(((_t(n) - rng.random(p)) / rng.uniform(0.03, 0.3, p)) ** 2))


def walks_with_gaps(n, p, rng):
    X = _noisy(datasets.random_walks(n, p, rng), rng)
    X[rng.random(X.shape) < rng.uniform(0, 0.4)] = np.nan
    start = rng.integers(n // 2)
    X[start : start + n // 5] = np.nan
    return X


def weekdays_only(n, p, rng):
    X = datasets.autoregressive_noise(n, p, rng, rng.uniform(0, 0.9))
    X[np.arange(n) % 7 >= 5] = np.nan
    return X


HARD_KINDS = {
    kind.__name__: kind
    for kind in (
        boxcar_noise,
        butterworth_noise,
        integrated_walks,
        heavy_tailed_walks,
        lognormal_abundances,
        regime_switches,
        delayed_copies,
        biphasic_responses,
        decaying_spikes,
        bursts_of_variance,
        polynomial_trends,
        one_shared_factor,
        noise_free_curves,
        walks_with_gaps,
        weekdays_only,
    )
}
