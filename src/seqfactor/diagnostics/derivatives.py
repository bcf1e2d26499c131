"""Is one component the derivative of another?

``s(t - d)`` is about ``s(t) - d s'(t)``, so a model without shifts spends a second component on the
derivative of a waveform that is early in some slices and late in others. A non-negative model
spends it on a later copy, and then the difference of the two is the derivative of their sum.
"""

from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import rough_basis

_ALIKE = 0.9  # the cosine that counts as a match
_FEWEST_STEPS = 12


@dataclass(frozen=True)
class Derivative:
    """Two components by number, and the ``axis`` whose slices' shifts would explain the second.

    Without a ``second`` the derivative was left in the residuals. ``copies`` says
    that each is mostly the waveform itself, one early and one late.
    """

    first: int
    second: int | None
    axis: int
    cosine: float
    copies: bool


def find_derivatives(model: Any, order: int, residuals: Array) -> list[Derivative]:
    """The pairs of a fitted additive model that shifts would explain; each component once."""
    factors, found = model.factors_, []
    if len(factors[order]) < _FEWEST_STEPS:
        return []
    for pair in combinations(range(min(len(model.weights_), 20)), 2):
        sides = [factor[:, pair] for factor in factors]
        # Across the other axes the two must be one pattern, but for the axis that is shifted.
        cosines = [2.0 if d == order else abs(s[:, 0] @ s[:, 1]) for d, s in enumerate(sides)]
        axis = int(np.argmin(cosines))
        if sorted(cosines)[1] < _ALIKE or len(sides[axis]) < 3:
            continue
        signs = np.prod(
            [np.sign(s[:, 0] @ s) for d, s in enumerate(sides) if d not in (order, axis)], 0
        )
        loadings = sides[axis] * model.weights_[list(pair)] / model.weights_[0] * signs
        cosine = _match(sides[order], loadings, centred=not model.identifiable)
        if cosine >= _ALIKE:
            copies = bool((sides[order] >= 0).all())
            found.append(Derivative(*pair, axis, cosine, copies))
    kept: list[Derivative] = []
    for one in sorted(found, key=lambda one: (one.first, -one.cosine)):
        if not any({one.first, one.second} & {other.first, other.second} for other in kept):
            kept.append(one)
    return kept or _left_over(model, order, np.nan_to_num(residuals / model.weights_[0]))


def _left_over(model: Any, order: int, residuals: Array) -> list[Derivative]:
    """A pair that differs on one axis alone is not unique, so the rank may stop short of it."""
    factors, found = model.factors_, []
    for k, axis in product(range(min(len(model.weights_), 5)), range(len(factors))):
        if axis == order or len(factors[axis]) < 3:
            continue
        rest = np.moveaxis(residuals, (order, axis), (0, 1))
        for d in sorted(set(range(len(factors))) - {order, axis}, reverse=True):
            rest = rest @ factors[d][:, k]
        course = rough_basis(rest, 1, np.random.default_rng(0))[0]
        extras = course @ rest
        if extras @ extras > 0.3 * np.vdot(rest, rest):
            gains = factors[axis][:, k] * model.weights_[k] / model.weights_[0]
            courses = np.column_stack([factors[order][:, k], course])
            cosine = _match(courses, np.column_stack([gains, extras]), not model.identifiable)
            found += [Derivative(k, None, axis, cosine, False)] * (cosine >= _ALIKE)
    return found


def _match(courses: Array, loadings: Array, centred: bool) -> float:
    """The cosine between the pair's second principal course and the derivative of its first."""
    (left, a), (right, b) = np.linalg.qr(courses), np.linalg.qr(loadings)
    u, sizes, vt = np.linalg.svd(a @ b.T)
    if sizes[1] <= 1e-6 * sizes[0]:
        return 0.0
    (main, other), (gains, extras) = (left @ u).T, (right @ vt.T * sizes).T
    best, length = 0.0, len(main)
    for width in np.geomspace(0.5, max(length / 50, 0.5), 4):  # smoothing, for noisy courses
        smooth, target = gaussian_filter1d([main, other], width, mode="nearest")
        slope = np.gradient(smooth)
        slope, target = (v - centred * v.mean() for v in (slope, target))
        slope -= smooth * (slope @ smooth) / (smooth @ smooth)
        if not slope.any() or target @ target < 0.4:
            continue
        # The shifts that this would take must be modest. Random walks and trends also give such
        # pairs, but with shifts as long as the record.
        steps = np.abs(extras) * np.linalg.norm(target) / np.linalg.norm(slope)
        modest = steps < np.abs(gains) * length / 5
        if extras[modest] @ extras[modest] > 0.7 * (extras @ extras):
            best = max(best, abs(slope @ target) / np.linalg.norm(slope) / np.linalg.norm(target))
    return float(best)
