"""Do the same components come back from another start, or from other data?"""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from seqfactor.core.errors import SeqfactorWarning
from seqfactor.diagnostics.scores import best_matches
from seqfactor.numerics.components import congruence
from seqfactor.numerics.products import Array

STABLE = 0.9


def refit(estimator: Any, X: Any, rng: np.random.Generator, **changes: Any) -> Any:
    """Fit a copy with a new seed and with those of ``changes`` that it has, without warnings."""
    own = estimator.get_params(deep=False)
    changes = {"random_state": int(rng.integers(2**31)), **changes}
    copy = clone(estimator).set_params(**{k: v for k, v in changes.items() if k in own})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeqfactorWarning)
        return copy.fit(X)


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


def restart_stability(fits: list[Any]) -> tuple[Any, Array]:
    """The best of several independent fits, and how well its rivals reproduce each component.

    A fit that is far worse has only lost its way, which says nothing about the components: the
    rivals are the runner-up, and any other fit that is nearly as good as the best.
    """
    best, second, *rest = sorted(fits, key=lambda fit: fit.error_)
    rivals = [second, *(fit for fit in rest if fit.error_ <= 1.01 * best.error_ + 1e-8)]
    return best, np.mean([agreement(best, rival) for rival in rivals], axis=0)
