"""Choose the number of components by held-out error and stability."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.ordering import arrangement
from seqfactor.core.parameters import POSITIVE_INT, Seed, generator
from seqfactor.core.progress import Progress
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.diagnostics.scores import core_consistency, degeneracy_score
from seqfactor.diagnostics.stability import (
    STABLE,
    refit_without,
    restart_stability,
    split_half_stability,
)
from seqfactor.numerics.holdout import make_folds
from seqfactor.numerics.products import Array, unfold

_N_FOLDS = 5
_FAINT = 1e-3  # of the variance


@dataclass(frozen=True)
class RankChoice:
    """The chosen ``rank``, the ``reason`` in words, and the evidence for each rank in ``table``."""

    rank: int
    reason: str
    table: pd.DataFrame = field(repr=False)


def select_rank(
    estimator: Any,
    X: Any,
    ranks: Iterable[int] = range(1, 11),
    order: int | str | None = 0,
    random_state: Seed = None,
    patience: int | None = None,
) -> RankChoice:
    """Choose the number of components that the data support.

    The choice is the smallest stable rank whose held-out error is within one standard error of
    the best stable rank's. Cells are held out in whole fibres along the ordered axis (in long
    runs for a table), because scattered cells share noise with their neighbours and so favour
    too high a rank.

    Parameters
    ----------
    estimator : factor model
        Such as ``CP(nonnegative=True)``. It is copied, not changed.
    X : table or tensor
    ranks : iterable of int, default=range(1, 11)
        The ranks to try. Those that a table is too small for are left out.
    order : int, str or None, default=0
        The ordered axis. None holds out scattered cells.
    random_state : int, Generator or None, default=None
    patience : int, optional
        Stop after this many ranks in a row that are no better. By default all are tried.

    Returns
    -------
    RankChoice
        With ``rank``, ``reason`` and ``table``. The table has a row per rank: ``heldout_error``
        and its ``standard_error``; ``error`` on all the data; the worst component's
        ``stability`` across starts and its ``split_half`` match with fits to either half of the cells;
        ``core_consistency``; ``degeneracy``; and whether the rank is ``stable``.

    Examples
    --------
    >>> import seqfactor as sf
    >>> X, _ = sf.datasets.planted_tensor(rank=3, memory=0.9, random_state=0)
    >>> sf.select_rank(sf.CP(), X, ranks=range(1, 6), random_state=0).rank
    3
    """
    if not isinstance(estimator, FactorModel):
        raise InputError(f"select_rank needs a factor model such as CP(), and got {estimator!r}.")
    if getattr(estimator, "fixed", None):
        raise InputError("Fixed axes have a fixed rank. Give select_rank a model without fixed=.")
    values, labels = numeric(X)
    check_finite(values, labels)
    candidates = _candidates(ranks, values.shape)
    if patience is not None:
        POSITIVE_INT.check("patience", patience)
    rng = generator(random_state)
    axis = None if order is None else labels.axis(order, "order")
    trial = _Trial(estimator, values, labels, axis, rng)

    rows: dict[int, dict[str, Any]] = {}
    losses: dict[int, Array] = {}
    with Progress("Choosing the rank", len(candidates)) as progress:
        for rank in candidates:
            rows[rank], losses[rank] = trial.evaluate(rank)
            table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("rank")
            choice = _choose(table, losses, trial.folds.kind)
            progress.advance()
            if patience and sum(tried > choice.rank for tried in rows) >= patience:
                break
    return choice


def _candidates(ranks: Iterable[int], shape: tuple[int, ...]) -> list[int]:
    wanted = sorted(set(ranks)) if isinstance(ranks, Iterable) else []
    if not wanted or not all(map(POSITIVE_INT.accepts, wanted)):
        raise InputError(f"ranks={ranks!r} is not valid: give whole numbers such as range(1, 6).")
    if sum(length > 1 for length in shape) < 2:
        raise InputError(f"Data of shape {shape} are one series, which has only one component.")
    limit = int(np.prod(shape)) // max(shape) - 1
    if wanted[0] > limit:
        raise InputError(f"Data of shape {shape} can support a rank of at most {limit}.")
    return [int(rank) for rank in wanted if rank <= limit]


class _Trial:
    """The fits that judge each rank in turn. Held-out fits also try the last rank's as a start."""

    def __init__(
        self,
        estimator: Any,
        values: Array,
        labels: Labels,
        order: int | None,
        rng: np.random.Generator,
    ) -> None:
        if order is not None:
            times = arrangement(unfold(values, order), labels, order).values
            if (np.diff(times) < 0).any():
                ranking = np.argsort(times, kind="stable")
                values = values.take(ranking, order)
                labels = labels.along(order, len(times), labels.index(order)[ranking])
        self.estimator, self.labels, self.order, self.rng = estimator, labels, order, rng
        self.values = values / np.float64(np.nanmax(np.abs(values)) or 1)
        self.last_loss, self.variation = 1.0, np.nanvar(self.values) / np.nanmean(self.values**2)
        self.folds = make_folds(values.shape, order, _N_FOLDS, rng)
        # One fold of a large array already holds out plenty.
        self.fits: list[Any] = [None] * int(np.clip(round(6e5 / values.size), 1, _N_FOLDS))

    def _held_out(self, fold: int, X: Any, rank: int) -> Any:
        previous, hidden = self.fits[fold], self.folds.fold == fold
        starts = ["svd", previous] if previous and self.estimator.identifiable else ["svd"]
        ridge = 2.0 if self.folds.kind == "fibres" else 1.0
        fits = [
            refit_without(
                self.estimator, X, hidden, self.rng, ridge, n_components=rank, init=init, n_init=1
            )
            for init in starts
        ]
        self.fits[fold] = min(fits, key=lambda fit: fit.error_)
        return self.fits[fold].reconstruct()

    def evaluate(self, rank: int) -> tuple[dict[str, Any], Array]:
        """The table's row, and each held-out piece's share of the relative squared error."""
        X = self.labels.attach(self.values)
        best, stability = restart_stability(
            self.estimator, X, self.rng, n_components=rank, max_iter=500
        )
        residuals = np.full(self.values.shape, np.nan)
        for fold in range(len(self.fits)):
            predicted = np.asarray(self._held_out(fold, X, rank))
            np.copyto(residuals, self.values - predicted, where=self.folds.fold == fold)
        held = ~np.isnan(residuals)
        total = np.sum(self.values**2, where=held) or 1.0
        pieces = np.broadcast_to(self.folds.piece, held.shape)
        losses = np.bincount(pieces[held], residuals[held] ** 2) / total
        losses = losses[np.bincount(pieces[held]) > 0]

        error, degeneracy = np.sqrt(losses.sum()), degeneracy_score(best)
        tensor = self.values.ndim > 2
        row = {
            "heldout_error": error,
            "standard_error": _standard_error(losses) / (2 * error or 1.0),
            "error": best.error_,
            "stability": stability.min(),
            "split_half": split_half_stability(best, X, self.order, self.rng).min(),
            "core_consistency": core_consistency(best, self.values) if tensor else np.nan,
            "degeneracy": degeneracy,
        }
        # Scatter and other faint artefacts are reproducible, but do not have CP's structure.
        before, self.last_loss = self.last_loss, best.error_**2
        faint = before - self.last_loss < min(_FAINT * self.variation, before / 2)
        spurious = tensor and (degeneracy < -0.85 or (faint and not row["core_consistency"] >= 90))
        row["stable"] = bool(stability.min() >= STABLE and not spurious)
        return row, losses


def _standard_error(losses: Array) -> float:
    """The standard error of the sum of independent pieces."""
    return float(losses.std() * np.sqrt(len(losses)))


def _choose(table: pd.DataFrame, losses: dict[int, Array], held_out: str) -> RankChoice:
    stable = table[table["stable"]]
    if stable.empty:
        rank = int(table.index[0])
        return RankChoice(rank, f"No rank is stable; {rank} is the smallest tried.", table)
    best = int(stable["heldout_error"].idxmin())
    # The same pieces are held out at every rank, so the difference has its own, smaller error.
    rank = next(
        int(rank)
        for rank in stable.index
        if (loss := losses[rank] - losses[best]).sum() <= _standard_error(loss) + 1e-12
    )
    reason = f"Rank {rank} predicts held-out {held_out} best"
    if rank != best:
        reason = f"Rank {rank} predicts held-out {held_out} as well as the best, rank {best}"
    reason += f" (relative error {table.at[rank, 'heldout_error']:.3g})."
    better = table.index[table["heldout_error"] < table.at[best, "heldout_error"]]
    if len(better):
        reason += (
            f" {counted(len(better), 'other rank')} had a lower error, with components that change"
            " from start to start, cancel each other, or are faint and do not fit the model."
        )
    elif rank == table.index[-1] and len(table) > 1:
        reason += " It is the largest rank tried, so the data may hold more."
    return RankChoice(rank, reason, table)
