"""Tables that are smooth or shifted but hold no rhythm, and a way to plant one.

Each generator takes ``(n_rows, n_variables, random_state)``, draws its own shape parameters
unless they are given, and returns rows x variables.
"""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from seqfactor.core.parameters import Seed, generator
from seqfactor.numerics.products import Array


def _times(n_rows: int) -> Array:
    return np.linspace(0, 1, n_rows)[:, None]


def _with_noise(signal: Array, rng: np.random.Generator) -> Array:
    """Add white noise of 5% to 30% of the signal's spread."""
    spread = np.sqrt(signal.var(axis=0).mean())
    return signal + rng.uniform(0.05, 0.3) * spread * rng.standard_normal(signal.shape)


def white_noise(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """Independent standard normal values."""
    return generator(random_state).standard_normal((n_rows, n_variables))


def random_walks(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """Independent random walks, whose principal components are cosines."""
    return white_noise(n_rows, n_variables, random_state).cumsum(axis=0)


def autoregressive_noise(
    n_rows: int = 200, n_variables: int = 50, random_state: Seed = None, memory: float | None = None
) -> Array:
    """Stationary AR(1) noise of unit variance, with a lag-one correlation of 0.8 to 0.99."""
    rng = generator(random_state)
    memory = rng.uniform(0.8, 0.99) if memory is None else memory
    shocks = rng.standard_normal((n_rows, n_variables))
    shocks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1.0], [1.0, -memory], shocks, axis=0)


def smoothed_noise(
    n_rows: int = 200, n_variables: int = 50, random_state: Seed = None, width: float | None = None
) -> Array:
    """White noise smoothed by a Gaussian whose standard deviation is 1% to 8% of the length."""
    rng = generator(random_state)
    width = n_rows * rng.uniform(0.01, 0.08) if width is None else width
    noise = rng.standard_normal((3 * n_rows, n_variables))
    return gaussian_filter1d(noise, width, axis=0)[n_rows:-n_rows]


def gaussian_bumps(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """One noisy bump per variable, all of one width, at random positions."""
    rng = generator(random_state)
    distance = (_times(n_rows) - rng.random(n_variables)) / rng.uniform(0.02, 0.15)
    return _with_noise(np.exp(-(distance**2) / 2), rng)


def banded_counts(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """Poisson counts of species that each live on one stretch of a gradient."""
    rng = generator(random_state)
    centres = (np.arange(n_variables) + 0.5) / n_variables
    inside = np.abs(_times(n_rows) - centres) < rng.uniform(0.05, 0.25)
    return rng.poisson(0.1 + rng.uniform(5, 30) * inside).astype(float)


def sigmoid_switches(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """Noisy variables that each switch on or off once."""
    rng = generator(random_state)
    distance = _times(n_rows) - rng.uniform(0.1, 0.9, n_variables)
    curves = np.tanh(distance / rng.uniform(0.02, 0.2)) * rng.choice([-1, 1], n_variables)
    return _with_noise(curves, rng)


def mixed_walks(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """Five random walks, mixed into noisy variables."""
    rng = generator(random_state)
    return _with_noise(random_walks(n_rows, 5, rng) @ rng.standard_normal((5, n_variables)), rng)


def power_law_noise(
    n_rows: int = 200,
    n_variables: int = 50,
    random_state: Seed = None,
    exponent: float | None = None,
) -> Array:
    """Noise whose power falls as 1 / f^a, with a between 0.5 and 2.5."""
    rng = generator(random_state)
    exponent = rng.uniform(0.5, 2.5) if exponent is None else exponent
    spectrum = np.fft.rfft(rng.standard_normal((4 * n_rows, n_variables)), axis=0)
    spectrum *= np.arange(len(spectrum)).clip(1)[:, None] ** (-exponent / 2)
    return np.fft.irfft(spectrum, axis=0)[:n_rows]


def rise_and_fall(n_rows: int = 200, n_variables: int = 50, random_state: Seed = None) -> Array:
    """Noisy responses that rise, peak and decay, each on a linear trend."""
    rng = generator(random_state)
    scaled = _times(n_rows) / rng.uniform(0.1, 0.6, n_variables)
    curves = (scaled * np.exp(1 - scaled)) ** rng.uniform(1, 4, n_variables)
    trends = _times(n_rows) * rng.normal(0, 0.5, n_variables)
    return _with_noise(curves * rng.uniform(0.5, 2, n_variables) + trends, rng)


NULL_KINDS: dict[str, Callable[..., Array]] = {
    kind.__name__: kind
    for kind in (
        random_walks,
        autoregressive_noise,
        smoothed_noise,
        gaussian_bumps,
        banded_counts,
        sigmoid_switches,
        mixed_walks,
        power_law_noise,
        rise_and_fall,
        white_noise,
    )
}


def plant_rhythm(
    X: Array, share: float = 0.1, cycles: float | None = None, random_state: Seed = None
) -> tuple[Array, float]:
    """Give half of the variables a sinusoid, with random phases and amplitudes.

    The sinusoid makes ``cycles`` cycles (by default 4 to 20) and holds ``share`` of the result's
    variance. Returns the new table and the period in rows.
    """
    rng = generator(random_state)
    n_rows, n_variables = X.shape
    period = n_rows / (rng.uniform(4, 20) if cycles is None else cycles)
    chosen = rng.permutation(n_variables) < (n_variables + 1) // 2
    angles = 2 * np.pi * (np.arange(n_rows)[:, None] / period + rng.random(n_variables))
    rhythm = np.sin(angles) * rng.uniform(0.5, 1.5, n_variables) * chosen
    scale = np.sqrt(share / (1 - share) * X.var(axis=0).sum() / rhythm.var(axis=0).sum())
    return X + scale * rhythm, period
