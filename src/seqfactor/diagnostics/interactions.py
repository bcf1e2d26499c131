"""Which interactions between axes matter, and how much."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc
from sklearn.base import clone

from seqfactor.core.labels import Labels
from seqfactor.core.progress import Progress
from seqfactor.methods.manybody.interactions import Interactions, names_of, title
from seqfactor.methods.manybody.manybody import ManyBody
from seqfactor.methods.manybody.selection import dispersion
from seqfactor.methods.manybody.solver import Solver
from seqfactor.methods.manybody.target import Target

_COLUMNS = ["interaction", "axes", "divergence", "share", "parameters", "deviance", "p_value"]


def explained(model: Interactions, target: Target, labels: Labels, counted: bool) -> pd.DataFrame:
    """`interaction_table`. The rows of ``counted`` data are known to be independent draws."""
    solver, divergences = Solver(thorough=False, tol=1e-7), dict[Interactions, float]()
    whole = solver.fit(model, target)

    def divergence(other: Interactions) -> float:
        if other not in divergences:
            divergences[other] = solver.fit(other, target, whole).divergence(target)
        return divergences[other]

    dependence = divergence(Interactions.of_size(1, model.shape))
    ratio, freedom, rows = 1.0, 0, []
    if target.is_counts and not counted and target.n_stored:
        ratio, freedom = dispersion(whole, target)
    overdispersed = freedom >= 10 and chdtrc(freedom, ratio * freedom) < 0.01
    terms = [term for term in model.closure if len(term) > 1]
    with Progress("Weighing interactions", len(terms)) as progress:
        for term in terms:
            holding = Interactions.of(
                (t for t in model.closure if not set(term) < set(t)), model.shape
            )
            without = holding.without(term)
            gain = max(divergence(without) - divergence(holding), 0.0)
            count = holding.n_parameters - without.n_parameters
            deviance, p_value = 2 * target.total * gain, np.nan
            if count and target.is_counts:
                quasi = fdtrc(count, freedom, deviance / count / ratio) if overdispersed else None
                p_value = chdtrc(count, deviance) if quasi is None else quasi
            share = gain / dependence if dependence > 1e-13 else 0.0
            rows.append(
                (title(term, labels), names_of(term, labels), gain, share, count, deviance, p_value)
            )
            progress.advance()
    table = pd.DataFrame(rows, columns=_COLUMNS).set_index("interaction")
    table = table.sort_values("divergence", ascending=False, kind="stable")
    table.attrs = {"dependence": dependence, "left": divergence(model)}
    return table


def interaction_table(X: Any, interactions: Any = 2, **given: Any) -> pd.DataFrame:
    """Measure the divergence that each interaction between axes explains.

    Each term of two axes or more is dropped in turn from the `ManyBody` model, which is refitted.
    So it is credited only with what the others cannot explain, and the shares need not add up.
    A term inside a larger one is judged without the larger one.

    Parameters
    ----------
    X : non-negative tensor, or categorical rows
    interactions : as for `ManyBody`, or a `ManyBody`, default=2
    **given
        ``sample_weight`` or ``cell_weights``.

    Returns
    -------
    DataFrame
        For each interaction, largest first: its ``axes``; the ``divergence`` that it explains; that
        as a ``share`` of the divergence from independence; its ``parameters``; the ``deviance``;
        and for counts a ``p_value``, by the chi-squared test, or by the F test if they vary more
        than Poisson's. ``attrs`` has the divergence from independence, and what the model leaves.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> survey = np.reshape([911, 538, 44, 456, 3, 43, 2, 279], (2, 2, 2))
    >>> sf.interaction_table(survey).deviance.round(1).tolist()
    [497.0, 187.4, 91.6]
    """
    given_model = isinstance(interactions, ManyBody)
    model = clone(interactions) if given_model else ManyBody(interactions)
    if given_model and hasattr(interactions, "labels_"):
        model.interactions = interactions.interactions_
    with model._fitting() as blank:
        target, labels = blank._target(X, **given)
        return explained(blank._chosen(target, labels), target, labels, blank.input_ == "rows")
