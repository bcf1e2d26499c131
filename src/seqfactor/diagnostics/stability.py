"""Do the same components come back from another start, or from other data?"""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from seqfactor.core.errors import SeqfactorWarning
from seqfactor.core.labels import strip
from seqfactor.diagnostics.scores import best_matches
from seqfactor.numerics.components import congruence
from seqfactor.numerics.holdout import make_folds
from seqfactor.numerics.products import Array

STABLE = 0.9
N_STARTS = 5


def refit(estimator: Any, X: Any, rng: np.random.Generator, **changes: Any) -> Any:
    """Fit a copy with a new seed and with those of ``changes`` that it has, without warnings."""
    own = estimator.get_params(deep=False)
    changes = {"random_state": int(rng.integers(2**31)), **changes}
    copy = clone(estimator).set_params(**{k: v for k, v in changes.items() if k in own})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeqfactorWarning)
        return copy.fit(X)


def refit_without(
    estimator: Any,
    X: Any,
    hidden: Array,
    rng: np.random.Generator,
    shrinkage: float,
    **changes: Any,
) -> Any:
    """Fit a copy with some cells hidden.

    The ridge is firm, because a spare component would run away inside long hidden pieces.
    """
    values, labels = strip(X)
    rest = labels.attach(np.where(hidden, np.nan, values))
    return refit(estimator, rest, rng, tol=1e-4, max_iter=500, shrinkage=shrinkage, **changes)


def split_half_stability(model: Any, X: Any, order: int | None, rng: np.random.Generator) -> Array:
    """How well each component of a fitted model comes back from either half of the cells."""
    halves = make_folds(model.labels_.shape, order, 2, rng).fold
    fits = [refit_without(model, X, halves == half, rng, 1.0, init=model) for half in (0, 1)]
    return np.minimum(*(agreement(model, fit) for fit in fits))


def restart_stability(
    estimator: Any, X: Any, rng: np.random.Generator, **changes: Any
) -> tuple[Any, Array]:
    """The best of several independent fits, and how well its rivals reproduce each component."""
    starts = ["svd"] + ["random"] * (N_STARTS - 1) * estimator.identifiable
    fits = [refit(estimator, X, rng, init=init, n_init=1, **changes) for init in starts]
    if len(fits) == 1:
        return fits[0], np.ones(fits[0].n_components_)
    # The first start depends least on the seed, so it wins ties.
    best, second, *rest = sorted(fits, key=lambda fit: fit.error_ * (1 - 1e-5 * (fit is fits[0])))
    # A fit that is far worse has only lost its way, which says nothing about the components.
    rivals = [second, *(fit for fit in rest if fit.error_ <= 1.01 * best.error_ + 1e-8)]
    return best, np.mean([agreement(best, rival) for rival in rivals], axis=0)


def agreement(model: Any, other: Any) -> Array:
    """For each component of ``model``, how well ``other`` reproduces it, from 0 to 1.

    Where only the components' span is determined, as in PCA, this is the cosine between the
    component's loadings and the other model's span.
    """
    if not model.identifiable:
        axis = 1 - model.sample_axis_
        return np.linalg.norm(other.factors_[axis].T @ model.factors_[axis], axis=0).clip(0, 1)
    ours, theirs = ([factor.T for factor in m.factors_] for m in (model, other))
    return best_matches(np.abs(congruence(ours, theirs)))
