"""Choose the strengths of penalties by blocked cross-validation."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np
import pandas as pd

from seqfactor.core.errors import require_memory
from seqfactor.core.progress import Progress
from seqfactor.methods.lowrank.penalties import Place, Sparse
from seqfactor.methods.lowrank.planning import Plan
from seqfactor.numerics.holdout import make_folds
from seqfactor.numerics.masked import StoredData, weighted, weights_of
from seqfactor.numerics.products import Factors
from seqfactor.numerics.sparse import SparseData

_N_FOLDS = 5
# Given a part of the data, penalties and perhaps a start: the factors, and their held-out loss.
Trial = Callable[[StoredData, StoredData, Plan, Factors | None], tuple[Factors, float]]


def _splits(
    place: Place, in_runs: bool, counts: bool, rng: np.random.Generator
) -> Iterator[tuple[StoredData, ...]]:
    """The cells to fit and the cells to predict. Hiding runs keeps neighbours from telling."""
    data, size = place.data, prod(place.data.shape)
    if counts and isinstance(data, SparseData) and not (data.values % 1).any():
        # The two halves of a Poisson count are independent, and both stay sparse.
        half = rng.binomial(data.values.astype(np.int64), 0.5)
        parts = (half, data.values - half)
        yield tuple(SparseData(data.coords[:, p > 0], p[p > 0], data.shape) for p in parts)
        return
    require_memory(120.0 * size, "Cross-validating a strength", "Give the strength as a number.")
    values, weights = place.data.to_array(), weights_of(place.data)
    runs = np.arange(place.length)
    if in_runs:
        runs = np.argsort(place.order) // int(np.clip(place.length // 20, 1, 10))
    folds = make_folds(values.shape, place.axis, runs, _N_FOLDS, rng).fold
    for fold in range(int(np.clip(round(1e5 / size), 1, _N_FOLDS))):
        kept, held = (weighted(values, weights * part) for part in (folds != fold, folds == fold))
        if kept.sum_squares and held.n_observed:
            yield kept, held


def tune(
    chosen: Plan, places: list[Place], trial: Trial, rng: np.random.Generator, counts: bool = False
) -> tuple[Plan, pd.DataFrame | None]:
    """Replace each "auto" strength in turn by the one that best predicts hidden cells.

    Returns the penalties, and a table of what was tried.
    """
    open_ = [(d, k) for d, ps in chosen.items() for k, p in enumerate(ps) if p.strength == "auto"]
    if not open_:
        return chosen, None
    chosen, rows = {axis: list(penalties) for axis, penalties in chosen.items()}, []
    for axis, k in open_:
        chosen[axis][k] = chosen[axis][k].with_(
            strength=chosen[axis][k].candidates(places[axis])[0]
        )
    with Progress("Choosing the penalties"):
        for axis, k in open_:
            penalty, place = chosen[axis][k], places[axis]
            splits = list(
                _splits(place, not (penalty.spatial or isinstance(penalty, Sparse)), counts, rng)
            )
            starts: list[Factors | None] = [None] * len(splits)
            losses: dict[float, float] = {}
            for strength in penalty.candidates(place):
                chosen[axis][k] = penalty.with_(strength=strength)
                fits = [trial(kept, held, chosen, s) for (kept, held), s in zip(splits, starts)]
                starts, losses[strength] = [fit[0] for fit in fits], sum(fit[1] for fit in fits)
                if len(losses) > 3 and min(list(losses.values())[-2:]) > 1.03 * min(
                    losses.values()
                ):
                    break
            chosen[axis][k] = penalty.with_(strength=min(losses, key=losses.__getitem__))
            name, total = (
                place.labels.names[axis],
                sum(held.sum_squares for _, held in splits) or 1.0,
            )
            rows += [
                (name, type(penalty).__name__, s, (v / total) ** 0.5) for s, v in losses.items()
            ]
    return chosen, pd.DataFrame(rows, columns=["axis", "penalty", "strength", "heldout_error"])
