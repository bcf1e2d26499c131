"""Running means with forgetting, and the rows whose products extend the sums about them.

After each row, all that came before is weighted by ``forgetting``. A centre has two rows, the mean
and what rounding took from it, so that a large baseline costs no digits.
"""

import numpy as np

from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.products import Array


def fading(count: int, forgetting: float) -> Array:
    """The weights that the rows of a batch have at its end."""
    return float(forgetting) ** np.arange(count - 1, -1, -1)


def centre_at(row: Array) -> Array:
    return np.stack([row, np.zeros_like(row)])


def moved(centre: Array, rest: Array) -> Array:
    """The centre that lies ``rest`` from the first row of this one."""
    mean = centre[0] + rest
    return np.array([mean, rest - (mean - centre[0])])


def deviations(table: Array, centre: Array, past: float, weights: Array) -> tuple[Array, Array]:
    """Rows whose products are what a batch adds to the scatter, and the new centre.

    ``past`` is the weight of the earlier rows at the batch's end. Centring short of the batch's own
    mean puts in the term for the distance between the two means.
    """
    rows, total = table - centre[0], weights.sum()
    shift = weights @ rows / total - centre[1]
    share = total / (past + total)
    rows -= centre[1] + (1 - np.sqrt(past / (past + total))) * shift
    if weights[0] != 1:
        rows *= np.sqrt(weights)[:, None]
    return rows, moved(centre, centre[1] + share * shift)


def steady_signs(rows: Array, before: Array | None) -> Array:
    """A column of signs that turn unit rows towards the earlier ones, or else their peaks up."""
    if before is None:
        return peak_signs(rows)
    cosines, shared = np.zeros((len(rows), 1)), min(len(rows), len(before))
    cosines[:shared, 0] = np.vecdot(rows[:shared], before[:shared])
    clear = np.abs(cosines) > 1e-6
    return np.sign(cosines) if clear.all() else np.where(clear, np.sign(cosines), peak_signs(rows))
