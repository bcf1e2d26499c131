"""Steps towards the V that makes ``V C V'`` nearly diagonal for each of some symmetric matrices."""

import numpy as np

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array


@compiled
def jacobi_sweep(stack: Array, rows: Array, push: float, least: float) -> float:
    """Rotate each pair of ``rows`` in turn, and ``stack[p, q, matrix]`` with them, in place.

    Each angle is Cardoso and Souloumiac's (1996) times ``push``. The gain is a sinusoid in the
    angle, so any push under 2 gains. Angles under ``least`` are skipped. Returns the largest.
    """
    size, _, count = stack.shape
    flat, largest = stack.reshape(size, size * count), 0.0
    for p in range(size):
        for q in range(p + 1, size):
            along = across = 0.0
            for k in range(count):
                gap, off = stack[p, p, k] - stack[q, q, k], 2 * stack[p, q, k]
                along += gap * gap - off * off
                across += 2 * gap * off
            if abs(along) + abs(across) < 1e-20:  # a tie, which rounding would turn for ever
                continue
            angle = np.arctan2(across, along) / 4
            largest = max(largest, abs(angle))
            if abs(angle) < least:
                continue
            cos, sin = np.cos(push * angle), np.sin(push * angle)
            for j in range(size * count):
                a, b = flat[p, j], flat[q, j]
                flat[p, j], flat[q, j] = cos * a + sin * b, cos * b - sin * a
            for j in range(size):
                a, b = rows[p, j], rows[q, j]
                rows[p, j], rows[q, j] = cos * a + sin * b, cos * b - sin * a
                for k in range(count):
                    a, b = stack[j, p, k], stack[j, q, k]
                    stack[j, p, k], stack[j, q, k] = cos * a + sin * b, cos * b - sin * a
    return largest


def wedge_errors(matrices: Array, rows: Array) -> Array:
    """How much of each other output is left in each, by U-WEDGE (Tichavsky and Yeredor 2009).

    That is the E, with a zero diagonal, for which the ``(I + E) diag (I + E)'`` best explain what
    ``rows`` leave of the matrices, to first order.
    """
    size = len(rows)
    halves = (matrices.reshape(-1, size) @ rows.T).reshape(-1, size, size)
    diagonals = np.einsum("kjq,jq->kq", halves, np.ascontiguousarray(rows.T))
    overlaps, pulls = diagonals.T @ diagonals, rows @ np.einsum("kjq,kq->jq", halves, diagonals)
    # The loading keeps the step finite where two diagonals are in proportion, or zero.
    own = overlaps.diagonal() * (1 + 1e-9) + 1e-30
    errors = (own[:, None] * pulls - overlaps * pulls.T) / (np.outer(own, own) - overlaps**2)
    np.fill_diagonal(errors, 0.0)
    return errors
