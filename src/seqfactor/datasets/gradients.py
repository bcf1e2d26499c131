"""Samples along a hidden gradient, in the forms that are known to bend under PCA."""

import numpy as np

from seqfactor.core.parameters import Seed, generator, one_of
from seqfactor.numerics.products import Array

GRADIENT_KINDS = ("band", "gaussian", "richness", "linear", "shift", "hankel")


def gradient(
    kind: str = "gaussian",
    n_rows: int = 200,
    n_variables: int = 50,
    closed: bool = False,
    noise: float = 0.1,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """Samples at random places along a chain or, if ``closed``, a ring; and those places, 0 to 1.

    Each variable has a place of its own. By ``kind`` it is present near that place ("band"), peaks
    there ("gaussian"), is present from there on ("richness"), falls off from it in straight lines
    ("linear"), or is one irregular pulse moved to it ("shift"). The rows of "hankel" are windows of
    a smooth series. ``noise`` is the noise's standard deviation, over that of the signal.
    """
    one_of(*GRADIENT_KINDS).check("kind", kind)
    rng = generator(random_state)
    places, width = rng.random(n_rows), rng.uniform(0.06, 0.2)
    centres = (np.arange(n_variables) + rng.random(n_variables)) / n_variables
    apart = places[:, None] - centres
    if closed:
        apart -= np.rint(apart)
    match kind:
        case "band":
            X = 1.0 * (np.abs(apart) < width)
        case "gaussian":
            X = np.exp(-((apart / width) ** 2))
        case "richness":
            X = 1.0 * (apart > 0)
        case "linear":
            X = 1 - np.abs(apart)
        case "shift":
            X = np.exp(-((apart / width) ** 2)) * (1 + np.tanh(apart / width * rng.normal(0, 2)))
        case _:
            waves = np.arange(1, 9) * (2 * np.pi if closed else 0.7 * np.pi)
            phases = (places[:, None] + centres)[..., None] * waves + 2 * np.pi * rng.random(8)
            X = np.cos(phases) @ (waves[0] / waves)
    return X + noise * np.sqrt(X.var(axis=0).mean()) * rng.standard_normal(X.shape), places
