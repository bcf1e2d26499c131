"""A subspace of windows as a rule for the next value (Golyandina, Nekrutkin and Zhigljavsky 2001).

A basis has orthonormal rows and the shape (rank, blocks, length). Its blocks are series that go
on together; shorter ones have zeros in front. A history is (independent cases, blocks, length).
"""

import numpy as np

from seqfactor.numerics.products import Array


def slack(basis: Array) -> float:
    """Near zero, the subspace says nothing of the next value: any would fit."""
    return float(1 - np.linalg.norm(basis[..., -1], 2) ** 2)


def _unmixed(basis: Array, rows: Array) -> Array:
    """Divide by the Gram matrix of the basis without its last entries."""
    last = basis[..., -1]
    return np.linalg.solve(np.eye(len(basis)) - last @ last.T, rows)


def recurrent(basis: Array, history: Array, horizon: int) -> Array:
    """Each next value is the one that keeps the latest window nearest to the subspace."""
    length = basis.shape[-1] - 1
    reading, rule = basis[..., :-1].reshape(len(basis), -1).T, _unmixed(basis, basis[..., -1])
    if rule.shape[1] == 1:
        reading, rule = reading @ rule, np.ones((1, 1))
    values = np.empty((*history.shape[:2], length + horizon))
    values[..., :length] = history[..., -length:]
    for step in range(horizon):
        latest = values[..., step : step + length].reshape(len(values), -1)
        values[..., length + step] = latest @ reading @ rule
    return values[..., length:]


def by_vectors(basis: Array, history: Array, lengths: Array, horizon: int) -> Array:
    """Carry the latest window on inside the subspace, and average all copies of each new value.

    That mean is linear in the first window to hold the value, by a polynomial in the shift.
    """
    rank, _, length = basis.shape
    shift = _unmixed(basis, np.tensordot(basis[..., :-1], basis[..., 1:], ([1, 2], [1, 2])))
    terms, power = basis.transpose(1, 2, 0), shift
    while terms.shape[1] > 1:
        terms = np.pad(terms, [(0, 0), (terms.shape[1] % 2, 0), (0, 0)])
        terms, power = terms[:, ::2] @ power + terms[:, 1::2], power @ power
    state = history[..., -length:].reshape(len(history), -1) @ basis.reshape(rank, -1).T
    values, reading = np.empty((*history.shape[:2], horizon)), terms[:, 0].T / lengths
    for step in range(horizon):
        state = state @ shift.T
        values[..., step] = state @ reading
    return values


def shift_matrices(vectors: Array, window: tuple[int, ...]) -> list[Array]:
    """For each axis, the matrix that moves a window's coordinates one step along it (ESPRIT)."""
    found, patches = [], vectors.T.reshape(*window, -1)
    for axis in range(len(window)):
        rows = np.moveaxis(patches, axis, 0)
        before, after = (part.reshape(-1, len(vectors)) for part in (rows[:-1], rows[1:]))
        found.append(np.linalg.lstsq(before.T @ before, before.T @ after)[0])
    return found
