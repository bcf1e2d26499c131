"""Scores of one fitted model, or of the match between two."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from seqfactor.core.errors import InputError
from seqfactor.core.factor_model import factors_like, factors_of
from seqfactor.core.labels import Labels
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.numerics.components import congruence, degeneracy, normalise
from seqfactor.numerics.products import Array, Factors, compose, mode_product


def best_matches(similarity: Array) -> Array:
    """For each row, its similarity under the best one-to-one assignment; 0 if it gets none."""
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    matches = np.zeros(len(similarity))
    matches[rows] = similarity[rows, columns]
    return matches.clip(0, 1)


def _arranged(model: Any, labels: Labels, other: str) -> tuple[Array, Factors]:
    weights, factors = factors_like(model, labels)
    for name, factor in zip(labels.names, factors):
        if factor is None:
            raise InputError(f"The model and {other} differ in length or labels along {name!r}.")
    return weights, [factor for factor in factors if factor is not None]


def factor_match_score(first: Any, second: Any, consider_weights: bool = False) -> float:
    """Score how alike two models' components are, from 0 to 1, whatever their order and scale.

    Two components match by the product, over the axes, of the absolute cosines between their
    factors. The score is the mean under the best one-to-one assignment. A component that is zero
    matches nothing.

    Parameters
    ----------
    first, second : fitted models, lists of factors, or ``(weights, factors)``
        Labelled models are matched by label. With unequal ranks the mean is over the smaller.
    consider_weights : bool, default=False
        Multiply each match by ``1 - |w1 - w2| / max(w1, w2)``.
    """
    weights, factors = factors_of(first)
    labels = getattr(first, "labels_", None) or Labels.bare(tuple(f.shape[1] for f in factors))
    other_weights, others = _arranged(second, labels, "the other")
    ours = np.abs(weights * normalise(factors)[0])[:, None]
    theirs = np.abs(other_weights * normalise(others)[0])
    similarity = np.abs(congruence(factors, others)) * (ours > 0) * (theirs > 0)
    if consider_weights:
        similarity *= np.minimum(ours, theirs) / np.maximum(ours, theirs).clip(1e-300)
    return float(best_matches(similarity).sum() / min(similarity.shape))


def core_consistency(model: Any, X: Any) -> float:
    """Score how well a CP model's components do without interacting, up to 100.

    The least-squares Tucker core for the model's factors is compared with the diagonal one that
    CP assumes (Bro and Kiers 2003). Near 100 supports the rank; under 50 or negative speaks
    against it. Weights go into the first axis, and gaps are filled from the model. The score is
    NaN when an axis's factors are not independent, as when the rank exceeds its length.

    Parameters
    ----------
    model : fitted model, list of factors, or ``(weights, factors)``
    X : the data that it was fitted to. The two may be given in either order.
    """
    if hasattr(model, "shape") and not hasattr(X, "shape"):
        model, X = X, model
    core, labels = numeric(X)
    check_finite(core, labels)
    weights, factors = _arranged(model, labels, "the data")
    rank = len(weights)
    if any(np.linalg.matrix_rank(factor) < rank for factor in factors) or not weights.all():
        return float("nan")
    if getattr(model, "mean_", None) is not None:
        core = core - np.expand_dims(model.mean_, model.sample_axis_)
    factors[0] = factors[0] * weights[:, None]
    if np.isnan(core).any():
        core = np.where(np.isnan(core), compose(factors), core)
    for axis in np.argsort(core.shape)[::-1]:
        core = mode_product(core, np.linalg.pinv(factors[axis].T), axis)
    core[np.diag_indices(rank, core.ndim)] -= 1
    return float(100 * (1 - np.sum(core**2) / rank))


def degeneracy_score(model: Any) -> float:
    """The lowest cosine between two components. Under -0.85 they cancel, and mean nothing alone.

    ``model`` is a fitted model, a list of factors, or ``(weights, factors)``.
    """
    weights, factors = factors_of(model)
    return degeneracy([factors[0] * np.sign(weights)[:, None], *factors[1:]])


def component_shares(model: Any) -> Array:
    """Split the share of the data that a model explains among its components.

    For PCA these are shares of the variance. Components that overlap have no shares of their
    own, so the explained sum of squares is divided in proportion to their squared weights.
    """
    if hasattr(model, "explained_variance_ratio_"):
        return model.explained_variance_ratio_
    weights, factors = (model.weights_, None) if hasattr(model, "shifts_") else factors_of(model)
    sizes = np.abs(weights * normalise(factors)[0]) if factors else weights
    energy = (sizes / sizes.max()) ** 2
    return energy / energy.sum() * (1 - getattr(model, "error_", 0.0) ** 2)
