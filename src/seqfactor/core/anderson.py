"""Anderson's mixing, for convex problems that must be solved to many digits."""

from collections.abc import Callable
from math import inf

import numpy as np

from seqfactor.core.driver import Run
from seqfactor.core.progress import Progress
from seqfactor.numerics.products import Array

_MEMORY = 20
_MOST_KEPT = 2**23  # numbers in the memory


def fixed_point(
    step: Callable[[Array], tuple[Array, float, float]],
    point: Array,
    weights: Array,
    max_iter: int,
    tol: float,
) -> Run:
    """Repeat ``step``, which gives a new point, its objective and an error, until that is small.

    Each step starts from the mixture of recent points whose weighted moves best cancel. If the
    objective then rises, the plain step is taken instead.
    """
    depth = int(np.clip(_MOST_KEPT // (2 * len(point) + 1), 2, _MEMORY))
    changes, shifts = np.empty((2, depth, len(point)))
    gram, history = np.zeros((depth, depth)), list[float]()
    start, best, error, known, move = point, inf, inf, 0, None
    with Progress("Fitting") as progress, np.errstate(all="ignore"):
        while len(history) < max_iter and not error < tol:
            found, objective, now = step(start)
            progress.advance()
            if start is not point and not objective <= best + 1e-14 * (1 + abs(best)):
                start = point
                history.append(best)
                continue
            latest, brisk = (found - start) * weights, now < 0.03 * error
            if move is not None:
                slot, known = known % depth, known + 1
                changes[slot], shifts[slot] = latest - move, found - point
                gram[slot, :known] = gram[:known, slot] = changes[:known] @ changes[slot]
            start = point = found
            best, error, move = objective, now, latest if history else None
            history.append(best)
            if known and not brisk:
                used = gram[:known, :known]
                steadied = used + np.diag(1e-12 * used.diagonal() + 1e-300)
                mixture = np.linalg.solve(steadied, changes[:known] @ latest)
                start = point - mixture @ shifts[:known]
    return Run([point], history, error < tol)
