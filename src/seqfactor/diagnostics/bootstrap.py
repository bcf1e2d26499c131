"""How far the factors would move if the noise were drawn again."""

from math import isqrt, prod, sqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import t as student

from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.factor_model import FactorModel, factors_of
from seqfactor.core.labels import as_array
from seqfactor.core.ordering import arrangement
from seqfactor.core.parameters import PROBABILITY, Rule, Seed, generator, is_integer
from seqfactor.core.progress import Progress
from seqfactor.diagnostics.stability import refit
from seqfactor.numerics.components import congruence
from seqfactor.numerics.holdout import make_folds
from seqfactor.numerics.products import Array, Factors, unfold

RESAMPLES = Rule("a whole number of at least 5", lambda v: is_integer(v) and v >= 5)


def factor_intervals(
    model: Any, X: Any, level: float = 0.9, n_resamples: int = 30, random_state: Seed = None
) -> dict[Any, pd.DataFrame]:
    """Give each entry of a model's factors a bootstrap interval.

    The data are cut into runs along the ordered axis, so that noise which lingers stays together.
    For CP and NMF each run gets a random weight, and for PCA its residuals a random sign. The
    intervals are the estimate plus and minus a multiple of the refits' standard deviation. They
    show noise alone: not a wrong rank, a penalty's bias, or factors that are not unique.

    Parameters
    ----------
    model : fitted CP, NMF or PCA
    X : the data that it was fitted to
    level : float, default=0.9
    n_resamples : int, default=30
    random_state : int, Generator or None, default=None

    Returns
    -------
    dict
        For each axis by name, a table like that of ``factor_tables``, whose columns are under
        "lower" and "upper".
    """
    if not isinstance(model, FactorModel) or not hasattr(model, "penalties"):
        raise InputError(
            f"factor_intervals takes a fitted CP, NMF or PCA, not {type(model).__name__}."
        )
    PROBABILITY.check("level", level)
    RESAMPLES.check("n_resamples", n_resamples)
    rng, labels, ours = generator(random_state), model.labels_, factors_of(model)[1]
    values, given = model._new_values(X)
    index, known = given.indexes[model.sample_axis_], labels.indexes[model.sample_axis_]
    if given.shape != labels.shape or not (index is None or known is None or index.equals(known)):
        raise InputError("X must be the data that the model was fitted to, with the same samples.")
    require_memory(100.0 * prod(labels.shape), "Resampling", "Use fewer rows or columns.")
    values, axis = as_array(values), model.order_

    runs = np.arange(labels.shape[axis or 0])
    if axis is not None:
        steps = arrangement(lambda: unfold(values, axis), labels, axis).values.argsort().argsort()
        runs = steps // max(1, isqrt(len(steps)))
    pieces = make_folds(values.shape, axis or 0, runs, 2, rng).piece
    same = {"smooth": None, "penalties": model.penalties_, "n_components": model.n_components_}
    fitted, draws = np.asarray(model.reconstruct()), []
    with Progress("Resampling", n_resamples) as progress:
        for _ in range(n_resamples):
            if model.identifiable:
                weights = rng.exponential(size=pieces.max() + 1)[pieces]
                fit = refit(
                    model,
                    labels.attach(values),
                    rng,
                    {"cell_weights": weights},
                    init=model,
                    max_iter=200,
                    **same,
                )
            else:
                signs = rng.choice([-1.0, 1.0], pieces.max() + 1)[pieces]
                fit = refit(model, labels.attach(fitted + signs * (values - fitted)), rng, **same)
            draws.append(_aligned(factors_of(fit)[1], ours))
            progress.advance()

    # Residuals are smaller than the noise, by the share of it that the fit took up.
    used = model.n_components_ * sum(values.shape) / np.sum(~np.isnan(values))
    multiple = student.ppf((1 + level) / 2, n_resamples - 1) / sqrt(max(1 - used, 0.1))
    intervals = {}
    for d, (name, table) in enumerate(model.factor_tables().items()):
        width = multiple * np.std([draw[d].T for draw in draws], axis=0, ddof=1)
        lowest = 0.0 if d in getattr(model, "nonnegative_axes_", ()) else -1.0
        ends = {"lower": (table - width).clip(lowest), "upper": (table + width).clip(upper=1.0)}
        intervals[name] = pd.concat(ends, axis=1)
    return intervals


def _aligned(factors: Factors, target: Factors) -> list[Array]:
    ranking = linear_sum_assignment(np.abs(congruence(target, factors)), maximize=True)[1]
    return [
        f[ranking] * np.copysign(1, np.vecdot(f[ranking], t))[:, None]
        for f, t in zip(factors, target)
    ]
