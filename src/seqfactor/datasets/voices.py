"""Voice-like sources, and what some microphones make of them."""

import numpy as np
from scipy import signal

from seqfactor.core.parameters import POSITIVE_INT, Seed, generator
from seqfactor.numerics.products import Array


def mixed_voices(
    n_sources: int = 2,
    n_samples: int = 16_000,
    *,
    n_channels: int | None = None,
    echo: int = 8,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """A mixture (samples x channels), and its sources as the first channel hears them.

    Each source is coloured noise in bursts of 400 samples. It reaches each channel through a random
    filter of ``echo`` samples, and the channels have their own noise, 60 dB down.
    """
    shape = (n_sources, n_channels or n_sources, echo)
    for name, value in zip(("n_sources", "n_channels", "echo", "n_samples"), (*shape, n_samples)):
        POSITIVE_INT.check(name, value)
    rng, times = generator(random_state), np.arange(n_samples) / 400
    knots = np.arange(times[-1] + 2)
    voices = [
        np.interp(times, knots, rng.gamma(0.4, size=len(knots)) + 0.01)
        * signal.lfilter([1], [1, -rng.uniform(0.3, 0.8)], rng.normal(size=n_samples))
        for _ in range(n_sources)
    ]
    filters = rng.normal(size=shape) * np.exp(-3 * np.arange(echo) / echo)
    images = signal.fftconvolve(np.array(voices)[:, None], filters, axes=2)[..., :n_samples]
    images /= images.std(axis=(1, 2), keepdims=True).clip(1e-300)
    mixture = images.sum(axis=0).T
    return mixture + 1e-3 * rng.normal(size=mixture.shape), images[:, 0].T
