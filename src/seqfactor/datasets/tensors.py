"""Tables and tensors of known rank."""

from collections.abc import Sequence
from math import prod

import numpy as np

from seqfactor.core.parameters import Seed, generator
from seqfactor.datasets.series import autoregressive_noise, smoothed_noise
from seqfactor.numerics.products import Array, compose


def planted_tensor(
    shape: Sequence[int] = (80, 20, 12),
    rank: int = 3,
    noise: float = 0.5,
    memory: float = 0.0,
    nonnegative: bool = False,
    missing: float = 0.0,
    random_state: Seed = None,
) -> tuple[Array, list[Array]]:
    """A sum of ``rank`` components that are smooth along the first axis, plus noise.

    ``noise`` is the noise's norm over the signal's, ``memory`` its lag-one correlation along the
    first axis, and ``missing`` the share of cells set to NaN. Returns the array and the true
    factors, one column per component.
    """
    rng = generator(random_state)
    courses = smoothed_noise(shape[0], rank, rng, width=shape[0] / 40)
    factors = [courses / courses.std(axis=0), *(rng.standard_normal((n, rank)) for n in shape[1:])]
    if nonnegative:
        factors = [factor**2 for factor in factors]
    X = compose([np.ascontiguousarray(factor.T) for factor in factors])
    errors = autoregressive_noise(shape[0], prod(shape[1:]), rng, memory).reshape(shape)
    X += noise * np.linalg.norm(X) / np.linalg.norm(errors) * errors
    X[rng.random(X.shape) < missing] = np.nan
    return X, factors
