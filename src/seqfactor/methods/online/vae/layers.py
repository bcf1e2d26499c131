"""The weights of the networks as NumPy arrays: their first values, and their widening.

A network called ``name`` has ``name/k/weight`` and ``name/k/bias`` for each layer k, and
``name/k/gain`` and ``name/k/shift`` for each layer that is normalised.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from seqfactor.numerics.products import Array

type Weights = dict[str, Array]
_BATCH_HIDDEN = (16, 16)
_FIRST_LOG_PRECISION = 3.0  # or the decoder would see only noise, and learn to ignore it


def _drawn(inputs: int, outputs: int, rng: np.random.Generator) -> Array:
    return (rng.uniform(-1, 1, (inputs, outputs)) / np.sqrt(inputs)).astype(np.float32)


def perceptron(
    name: str, sizes: Sequence[int], rng: np.random.Generator, open_end: bool = True
) -> Weights:
    """Layers between these sizes. With an ``open_end`` the last is linear."""
    found = {}
    for k, (inputs, outputs) in enumerate(pairwise(sizes)):
        found[f"{name}/{k}/weight"] = _drawn(inputs, outputs, rng)
        found[f"{name}/{k}/bias"] = 0.1 * _drawn(1, outputs, rng)[0]
        if k < len(sizes) - 2 or not open_end:
            found[f"{name}/{k}/gain"] = np.ones(outputs, np.float32)
            found[f"{name}/{k}/shift"] = np.zeros(outputs, np.float32)
    return found


def trunk(hidden: Sequence[int], latent: int, own: int, rng: np.random.Generator) -> Weights:
    """The networks that all modalities share, for one batch. ``own`` of the latent are its."""
    return (
        perceptron("decoder", [latent, *hidden[::-1]], rng, open_end=False)
        | perceptron("batch encoder", [1, *_BATCH_HIDDEN, 2 * own], rng)
        | perceptron("batch decoder", [own, *_BATCH_HIDDEN], rng, open_end=False)
        | perceptron("batch output", [_BATCH_HIDDEN[-1], 1], rng)
    )


def _more_inputs(weights: Weights, name: str, count: int) -> Weights:
    """New inputs have no weight, so that the network gives what it gave."""
    old = weights[f"{name}/0/weight"]
    return {f"{name}/0/weight": np.pad(old, [(0, count - len(old)), (0, 0)])}


def _more_outputs(weights: Weights, name: str, biases: Array, rng: np.random.Generator) -> Weights:
    """``biases`` has an entry for every output, of which those of the new ones are used."""
    old, new = weights[f"{name}/0/weight"], biases[len(weights[f"{name}/0/bias"]) :]
    return {
        f"{name}/0/weight": np.hstack([old, 0.3 * _drawn(len(old), len(new), rng)]),
        f"{name}/0/bias": np.r_[weights[f"{name}/0/bias"], new].astype(np.float32),
    }


def widened(
    weights: Weights,
    biases: dict[str, Array],
    n_batches: int,
    hidden: Sequence[int],
    rng: np.random.Generator,
) -> Weights:
    """Weights for all the batches, and for each modality's features, which begin at ``biases``."""
    found, latent = dict(weights), len(weights["decoder/0/weight"])
    found |= _more_inputs(found, "batch encoder", n_batches)
    found |= _more_outputs(found, "batch output", np.zeros(n_batches), rng)
    for name, own in biases.items():
        if f"encoder {name}/0/weight" not in found:
            found |= perceptron(f"encoder {name}", [len(own), *hidden, 2 * latent], rng)
            found[f"encoder {name}/{len(hidden)}/bias"][latent:] += _FIRST_LOG_PRECISION
            found |= perceptron(f"output {name}", [hidden[0], 0], rng)
        found |= _more_inputs(found, f"encoder {name}", len(own))
        found |= _more_outputs(found, f"output {name}", own, rng)
    return found
