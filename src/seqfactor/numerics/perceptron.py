"""Small tanh networks with their gradients, for arrays that hold one example per column."""

from collections.abc import Sequence

import numpy as np

from seqfactor.numerics.products import Array


def forward(layers: Sequence[Array], codes: Array) -> list[Array]:
    """The input and each layer's output. A layer's last column is its bias."""
    outputs = [codes]
    for layer in layers:
        outputs.append(np.tanh(layer[:, :-1] @ outputs[-1] + layer[:, -1:]))
    return outputs


def backward(layers: Sequence[Array], outputs: Sequence[Array], slope: Array) -> list[Array]:
    """From the gradient at the last output, those at the input and at each layer."""
    gradients: list[Array] = []
    for layer, before, after in zip(layers[::-1], outputs[-2::-1], outputs[::-1]):
        slope = slope * (1 - after * after)
        gradients.insert(0, np.hstack([slope @ before.T, slope.sum(axis=1, keepdims=True)]))
        slope = layer[:, :-1].T @ slope
    return [slope, *gradients]
