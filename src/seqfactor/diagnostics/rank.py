"""Choose the number of components by held-out error and stability."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import kl_div

from seqfactor.core.errors import InputError
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.ordering import arrangement, likeness
from seqfactor.core.parameters import POSITIVE_INT, Seed, generator
from seqfactor.core.progress import Progress
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.diagnostics.scores import core_consistency, degeneracy_score
from seqfactor.diagnostics.stability import (
    STABLE,
    misfit,
    refit_without,
    restart_stability,
    split_half_stability,
)
from seqfactor.numerics.divergence import BETAS, SURPRISE
from seqfactor.numerics.holdout import Folds, make_folds
from seqfactor.numerics.products import Array, unfold
from seqfactor.numerics.svd import rough_basis

_N_FOLDS = 5
_UNPREDICTED = 0.97  # a relative error that is no better than predicting zero
_FAINT = 1e-3  # of the variance


@dataclass(frozen=True)
class RankChoice:
    """The chosen ``rank``, the ``reason`` in words, and the evidence for each rank in ``table``.

    ``model`` is the best fit of that rank, and ``stability`` its components' match across starts.
    """

    rank: int
    reason: str
    table: pd.DataFrame = field(repr=False)
    model: Any = field(repr=False)
    stability: Array = field(repr=False)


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
    too high a rank. If neighbours are hardly alike, short runs are enough. A shifted
    model always gets those.

    Parameters
    ----------
    estimator : factor model
        Such as ``CP(nonnegative=True)`` or ``ShiftedNMF()``. It is copied, not changed.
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
        With ``rank``, ``reason``, the fitted ``model`` and ``table``. The table has a row per
        rank: ``heldout_error`` and its ``standard_error``; ``error`` on all the data; the worst
        component's ``stability`` across starts, and its ``split_half`` match with fits to half
        of the data; ``core_consistency``; ``degeneracy``; and whether the rank is ``stable``.

    Examples
    --------
    >>> import seqfactor as sf
    >>> X, _ = sf.datasets.planted_tensor(rank=3, memory=0.9, random_state=0)
    >>> sf.select_rank(sf.CP(), X, ranks=range(1, 6), random_state=0).rank
    3
    """
    summed = isinstance(estimator, FactorModel) and (
        estimator.additive or hasattr(estimator, "shift_table")
    )
    if not summed or "n_components" not in estimator.get_params():
        raise InputError(
            f"select_rank needs a factor model that adds up n_components, such as CP(), and got "
            f"{estimator!r}."
        )
    if getattr(estimator, "fixed", None):
        raise InputError("Fixed axes have a fixed rank. Give select_rank a model without fixed=.")
    if not estimator.takes_gaps:
        raise InputError(
            f"{type(estimator).__name__} cannot hold cells out. Choose with PCA or NMF."
        )
    values, labels = numeric(X)
    unit = check_finite(values, labels) or 1.0
    candidates = _candidates(ranks, values.shape)
    if patience is not None:
        POSITIVE_INT.check("patience", patience)
    rng = generator(random_state)
    axis = None if order is None else labels.axis(order, "order")
    trial = _Trial(estimator, values, labels, unit, rng)

    for held_out, runs in _holdouts(
        values / np.float64(unit), labels, axis, rng, not estimator.additive
    ):
        folds = make_folds(values.shape, axis or 0, runs, _N_FOLDS, rng)
        choice = trial.run(candidates, folds, held_out, patience)
        if choice.table.at[choice.rank, "heldout_error"] < _UNPREDICTED:
            break
    return choice


def _holdouts(
    values: Array, labels: Labels, order: int | None, rng: np.random.Generator, shifted: bool
) -> list[tuple[str, Array]]:
    """What to hold out, as each position's run. A second choice serves if the first fails."""
    if order is None:
        return [("cells", np.arange(len(values)))]
    rows = unfold(values, order)
    ranking = np.argsort(arrangement(lambda: rows, labels, order).values, kind="stable")
    steps, rows = np.argsort(ranking), rows[ranking]
    if shifted:  # a long run could hide all that tells a slice's shift
        return [("short runs", steps // 3)]
    # A rough signal can hide smooth noise, so look under the leading components too.
    seen = ~np.isnan(rows)
    centred = np.where(seen, rows - np.nansum(rows, axis=0) / seen.sum(axis=0).clip(1), 0.0)
    basis = rough_basis(centred, max(1, min(8, min(rows.shape) // 4)), rng)
    under = np.where(seen, centred - basis.T @ (basis @ centred), np.nan)
    if len(steps) >= 4 * _N_FOLDS and max(likeness(rows)[0], likeness(under)[0]) < 0.25:
        return [("short runs", steps // 3)]
    runs = ("long runs", steps * min(_N_FOLDS, len(steps)) // len(steps))
    spare_fibres = sum(length > 1 for length in values.shape) > 2 and rows.shape[1] >= 30
    return [("fibres", 0 * steps), runs] if spare_fibres else [runs]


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


@dataclass
class _Trial:
    """The fits that judge each rank in turn."""

    estimator: Any
    values: Array
    labels: Labels
    unit: float
    rng: np.random.Generator
    fits: dict[int, tuple[Any, Array]] = field(default_factory=dict)
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.X, scaled = self.labels.attach(self.values), self.values / np.float64(self.unit)
        self.beta, self.mean = (
            BETAS[getattr(self.estimator, "loss", "frobenius")],
            np.nanmean(scaled),
        )
        self.variation = np.nanvar(scaled) / (np.nanmean(scaled**2) or 1.0)

    def run(
        self, ranks: list[int], folds: Folds, held_out: str, patience: int | None
    ) -> RankChoice:
        # One fold of a large array already holds out plenty.
        dear = not self.estimator.additive
        most = 2 if dear else _N_FOLDS
        previous: list[Any] = [None] * int(np.clip(round(6e5 / self.values.size), 1, most))
        rows, losses = {}, {}
        with Progress("Choosing the rank", len(ranks)) as progress:
            for rank in ranks:
                whole = self._whole(rank)
                losses[rank] = self._losses(
                    rank, folds, previous, 2.0 if held_out == "fibres" else 1.0
                )
                error = np.sqrt(losses[rank].sum())
                spread = _standard_error(losses[rank]) / (2 * error or 1.0)
                rows[rank] = {"heldout_error": error, "standard_error": spread, **whole}
                table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("rank")
                chosen, reason = _choose(table, losses, held_out)
                progress.advance()
                # Spare shifted components are slow to fit: one that gains little ends the search.
                spent = dear and rank > chosen and whole["error"] > 0.85 * table["error"].iloc[-2]
                if patience and (spent or sum(tried > chosen for tried in rows) >= patience):
                    break
        return RankChoice(chosen, reason, table, *self.fits[chosen])

    def _whole(self, rank: int) -> dict[str, Any]:
        """The evidence from fits to all of the data."""
        if rank in self.rows:
            return self.rows[rank]
        before = min((row["error"] ** 2 for row in self.rows.values()), default=1.0)
        best, stability = self.fits[rank] = restart_stability(
            self.estimator, self.X, self.rng, n_components=rank, max_iter=500
        )
        tensor = self.values.ndim > 2
        degeneracy = degeneracy_score(best) if best.additive else best.degeneracy_
        consistency = core_consistency(best, self.X) if tensor and best.additive else np.nan
        # Scatter and other faint artefacts are reproducible, but do not have CP's structure.
        faint = before - best.error_**2 < min(_FAINT * self.variation, before / 2)
        faint &= self.beta == 2
        spurious = tensor and (degeneracy < -0.85 or (faint and not consistency >= 90))
        self.rows[rank] = {
            "error": best.error_ if self.beta == 2 else self._relative_loss(best),
            "stability": stability.min(),
            "split_half": split_half_stability(best, self.X, self.rng).min()
            if best.additive
            else np.nan,
            "core_consistency": consistency,
            "degeneracy": degeneracy,
            "stable": bool(stability.min() >= STABLE and not spurious),
        }
        return self.rows[rank]

    def _losses(self, rank: int, folds: Folds, previous: list[Any], shrinkage: float) -> Array:
        """Each held-out piece's share of the relative loss.

        A fold is fitted afresh and from its ``previous`` rank's fit, which is then replaced.
        """
        losses = np.full(self.values.shape, np.nan)
        for fold, last in enumerate(previous):
            hidden, changes = folds.fold == fold, {"n_components": rank, "shrinkage": shrinkage}
            resumes = last and self.estimator.identifiable and hasattr(self.estimator, "init")
            starts = ["svd", last] if resumes else ["svd"]
            fits = [
                refit_without(self.estimator, self.X, hidden, self.rng, init=init, **changes)
                for init in starts
            ]
            previous[fold] = best = min(filter(None, fits), key=misfit, default=None)
            predicted = np.asarray(best.reconstruct()) if best else 0.0
            np.copyto(losses, self._cell_losses(predicted / np.float64(self.unit)), where=hidden)
        held = ~np.isnan(losses)
        pieces = np.broadcast_to(folds.piece, held.shape)[held]
        total = self._cell_losses(0.0 if self.beta == 2 else self.mean)[held].sum() or 1.0
        return np.bincount(pieces, losses[held], 1)[np.bincount(pieces, minlength=1) > 0] / total

    def _relative_loss(self, model: Any) -> float:
        fitted = np.asarray(model.reconstruct()) / np.float64(self.unit)
        return float(
            np.sqrt(np.nansum(self._cell_losses(fitted)) / np.nansum(self._cell_losses(self.mean)))
        )

    def _cell_losses(self, predicted: Any) -> Array:
        values = self.values / np.float64(self.unit)
        if self.beta == 2:
            return (values - predicted) ** 2
        predicted = predicted + SURPRISE * self.mean
        return kl_div(values, predicted) if self.beta else kl_div(1.0, values / predicted)


def _standard_error(losses: Array) -> float:
    """The standard error of the sum of independent pieces."""
    return float(np.linalg.norm(losses - losses.sum() / max(len(losses), 1)))


def _choose(table: pd.DataFrame, losses: dict[int, Array], held_out: str) -> tuple[int, str]:
    stable, errors = table[table["stable"]], table["heldout_error"]
    if stable.empty:
        return int(table.index[0]), f"No rank is stable; {table.index[0]} is the smallest tried."
    best = int(stable["heldout_error"].idxmin())
    # The same pieces are held out at every rank, so the difference has its own, smaller error.
    rank = next(
        int(rank)
        for rank in stable.index
        if (loss := losses[rank] - losses[best]).sum() <= _standard_error(loss) + 1e-12
    )
    if errors[rank] >= _UNPREDICTED:
        return rank, (
            f"No rank clearly predicts held-out {held_out}, so the components of rank {rank} "
            "describe these data, and may not hold for others."
        )
    how = "best" if rank == best else f"as well as rank {best}, the best"
    reason = f"Rank {rank} predicts held-out {held_out} {how} (relative error {errors[rank]:.3g})."
    if (errors < errors[best]).any():
        reason += (
            " The ranks with a lower error have components that change from start to start, "
            "cancel each other, or are faint and do not fit the model."
        )
    elif rank == table.index[-1] and len(table) > 1:
        reason += " It is the largest rank tried, so the data may hold more."
    return rank, reason
