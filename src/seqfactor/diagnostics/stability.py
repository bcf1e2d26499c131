"""Do the same components come back from another start, or from other data?"""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from seqfactor.core.errors import InputError, SeqfactorWarning
from seqfactor.core.labels import strip
from seqfactor.diagnostics.scores import best_matches, component_shares
from seqfactor.numerics.components import congruence
from seqfactor.numerics.holdout import make_folds
from seqfactor.numerics.matching import match_waveforms
from seqfactor.numerics.products import Array

STABLE = 0.9


def count_starts(estimator: Any) -> int:
    """A shifted model searches within each start, which makes one dear and seldom unlucky."""
    return 1 if not estimator.identifiable else 6 if estimator.additive else 3


def refit(
    estimator: Any, X: Any, rng: np.random.Generator, given: Any = None, **changes: Any
) -> Any:
    """Fit a copy with a new seed and with those of ``changes`` that it has, without warnings.

    ``given`` holds further arguments of ``fit``.
    """
    own = estimator.get_params(deep=False)
    changes = {"random_state": int(rng.integers(2**31)), "n_init": 1, **changes}
    copy = clone(estimator).set_params(**{k: v for k, v in changes.items() if k in own})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeqfactorWarning)
        return copy.fit(X, **given or {})


def refit_without(
    estimator: Any, X: Any, hidden: Array, rng: np.random.Generator, **changes: Any
) -> Any | None:
    """Fit a copy with some cells hidden; None if what is left is constant or empty.

    The ridge is firm, because a spare component would run away inside long hidden pieces.
    """
    values, labels = strip(X)
    rest = labels.attach(np.where(hidden, np.nan, values))
    try:
        return refit(estimator, rest, rng, tol=1e-4, max_iter=300, **{"shrinkage": 1.0} | changes)
    except InputError:
        return None


def misfit(model: Any) -> float:
    """The relative error, or what stands for it in a fit that lowers something else."""
    plain = getattr(model, "loss", "frobenius") == "frobenius" and not getattr(
        model, "penalties_", 0
    )
    return model.error_ if plain else model.history_[-1]


def restart_stability(
    estimator: Any, X: Any, rng: np.random.Generator, **changes: Any
) -> tuple[Any, Array]:
    """The best of several independent fits, and how well its rivals reproduce each component."""
    starts = ["svd"] + ["random"] * (count_starts(estimator) - 1)
    fits = [refit(estimator, X, rng, init=init, **changes) for init in starts]
    if len(fits) == 1:
        return fits[0], np.ones(fits[0].n_components_)
    # The first start depends least on the seed, so it wins ties.
    best, second, *rest = sorted(fits, key=lambda fit: misfit(fit) * (1 - 1e-5 * (fit is fits[0])))
    # A fit that is a whole component worse has lost its way, and is no rival.
    limit = misfit(best) ** 2 + component_shares(best).min() / 2
    rivals = [second, *(fit for fit in rest if misfit(fit) ** 2 <= limit)]
    return best, np.median([_matches(best, rival) for rival in rivals], axis=0)


def _matches(model: Any, other: Any) -> Array:
    ours, theirs = ([factor.T for factor in fit.factors_] for fit in (model, other))
    if model.additive:
        return best_matches(np.abs(congruence(ours, theirs)))
    # A shifted waveform may stand at another time, with its shifts making up for it.
    waveforms = [factors.pop(model.timeline_.axis) for factors in (ours, theirs)]
    return match_waveforms(waveforms[0], waveforms[1], agreement=congruence(ours, theirs)).scores


def part_stability(model: Any, pilot: Any, stability: Array) -> Array:
    """How well a ``pilot`` fit to a part of the data, of that ``stability``, finds each component.

    ``model`` is that of the whole, at the part's positions.
    """
    ours, theirs = ([factor.T for factor in fit.factors_] for fit in (model, pilot))
    if model.identifiable:
        cosines = np.abs(congruence(ours, theirs))
        return np.minimum(best_matches(cosines), stability[cosines.argmax(axis=1)])
    variables = 1 - model.sample_axis_
    cosines = congruence(ours[variables : variables + 1], theirs[variables : variables + 1])
    return np.minimum(np.linalg.norm(cosines, axis=1), stability[np.abs(cosines).argmax(axis=1)])


def spatial_stability(model: Any, X: Any, places: Any, rng: np.random.Generator) -> Array:
    """How well each component's loadings come back from the worse half of the places."""
    axis, ours, scores = model.sample_axis_, model.components_, []
    for half in np.array_split(rng.permutation(len(places)), 2):
        part, rank = X.isel({X.dims[axis]: half}), min(len(ours), len(half))
        fit = refit(model, part, rng, {"coordinates": places.iloc[half]}, n_components=rank)
        cosines = np.abs(ours @ fit.components_.T)
        scores.append(
            best_matches(cosines) if model.identifiable else np.linalg.norm(cosines, axis=1)
        )
    return np.minimum(*scores).clip(0, 1)


def split_half_stability(model: Any, X: Any, rng: np.random.Generator) -> Array:
    """How well each component of a fitted model comes back from the worse half of the data.

    The halves are cells at random. Where only the components' span is determined, as in PCA,
    they are alternate quarters of the table's longer axis, and the score is the cosine between
    a component and the half's span along the other axis.
    """
    values = strip(X)[0]
    scores = []
    if model.identifiable:
        halves = make_folds(values.shape, 0, np.arange(len(values)), 2, rng).fold
        for half in (0, 1):
            fit = refit_without(model, X, halves == half, rng, init=model)
            scores.append(_matches(model, fit) if fit else np.zeros(model.n_components_))
        return np.minimum(*scores)
    long = int(np.argmax(values.shape))
    halves = np.arange(values.shape[long]) * 4 // values.shape[long] % 2
    for half in (0, 1):
        part = values.compress(halves == half, long)
        # One more component, if there is room, lets the last swap places with a near equal.
        spare = 2 * model.n_components_ + 2 < min(part.shape)
        rank = min(model.n_components_ + spare, *part.shape)
        axes = {"order": None, "sample_axis": model.sample_axis_, "smooth": None, "penalties": None}
        fit = refit_without(model, part, np.array(False), rng, n_components=rank, **axes)
        span = fit.factors_[1 - long] if fit else np.zeros((values.shape[1 - long], 1))
        scores.append(np.linalg.norm(span.T @ model.factors_[1 - long], axis=0).clip(0, 1))
    return np.minimum(*scores)
