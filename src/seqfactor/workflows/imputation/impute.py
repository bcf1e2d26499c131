"""`impute` and `imputation`: the user's data in, and the same kind of container out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import counted, listing, require_memory, warn
from seqfactor.core.labels import Labels, replaced
from seqfactor.core.ordering import arrangement, is_geometric, usual_step
from seqfactor.core.parameters import PROBABILITY, Seed, generator
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.numerics.gaps import ENDS, RUNS, SCATTERED, SLICES
from seqfactor.numerics.products import Array, unfold
from seqfactor.workflows.imputation.contest import AVERAGE, fill


@dataclass(frozen=True)
class Imputation:
    """Filled data, how they were filled, and how well. Print it for a summary in words.

    ``filled`` is of the input's type. ``method`` names the winner for the commonest kind of gap,
    and ``expected_error`` is the root mean square error on hidden cells, in the data's units.
    ``table`` has every candidate's error and weight for each kind of gap. ``undetermined`` flags
    the cells that nothing determines, which hold a mean.
    """

    filled: Any
    method: str
    expected_error: float
    table: pd.DataFrame
    undetermined: Any
    findings: list[str]
    _values: Array
    _labels: Labels
    _kinds: Array
    _scales: Array
    _misses: dict[int, Array]

    def _bounds(self, level: float) -> list[Array]:
        PROBABILITY.check("level", level)
        widths = np.zeros(self._values.shape)
        for kind, misses in self._misses.items():
            place = int(np.ceil(level * (len(misses) + 1)))
            widths[self._kinds == kind] = (
                np.sort(misses)[place - 1] if place <= len(misses) else np.inf
            )
        widths = np.where(np.asarray(self.undetermined), np.inf, widths * self._scales)
        lowest = 0.0 if self._values.min() >= 0 else -np.inf
        return [np.maximum(self._values - widths, lowest), self._values + widths]

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """Lower and upper bounds that held this share of the hidden cells of each kind of gap.

        An observed cell's bounds are its value, and an undetermined cell has none.
        """
        lower, upper = map(self._labels.attach, self._bounds(level))
        return lower, upper

    def cells(self, level: float = 0.9) -> pd.DataFrame:
        """A row for each filled cell: its labels, value, interval, and whether it is determined."""
        where, labels = np.nonzero(self._kinds >= 0), self._labels
        parts = [
            labels.index(axis).to_flat_index()[at].rename(labels.names[axis])
            for axis, at in enumerate(where)
        ]
        columns = [self._values, *self._bounds(level), ~np.asarray(self.undetermined)]
        found = {
            name: part[where]
            for name, part in zip(("value", "lower", "upper", "determined"), columns)
        }
        return pd.DataFrame(found, pd.MultiIndex.from_arrays(parts))

    def __repr__(self) -> str:
        return "\n".join(self.findings)


def impute(X: Any, order: int | str | None = 0, random_state: Seed = None) -> Any:
    """Fill the gaps of a series, table or tensor by the model that best predicts such gaps.

    Observed cells are hidden in the shape of the real gaps. Interpolation, CP, TRMF, SSA, Hankel
    Tucker, a truncated nuclear norm, and kriging with a learnt covariance compete on them. Each
    kind of gap is filled by its winner, or by a weighted average if that does better.

    Parameters
    ----------
    X : array, Series, DataFrame, DataArray or AnnData
        NaN is missing.
    order : int, str or None, default=0
        The ordered axis. Other axes are used as ordered if their neighbours are clearly alike.
    random_state : int, Generator or None, default=None

    Returns
    -------
    The type of ``X``, with its observed values untouched. A cell that nothing determines gets a
    mean, with a warning. pandas and xarray objects say in ``attrs["imputation"]`` which model won
    and what error to expect; `imputation` returns all of that, and intervals.

    Examples
    --------
    >>> import seqfactor as sf
    >>> filled = sf.impute(sf.datasets.load_co2(), random_state=0)
    >>> int(filled.isna().sum().sum())
    0
    """
    result = imputation(X, order, random_state)
    if hasattr(result.filled, "attrs"):
        result.filled.attrs = {**result.filled.attrs, "imputation": " ".join(result.findings)}
    return result.filled


def imputation(X: Any, order: int | str | None = 0, random_state: Seed = None) -> Imputation:
    """Fill gaps as `impute` does, and return the winner, its expected error and intervals too.

    Examples
    --------
    >>> import seqfactor as sf
    >>> result = sf.imputation(sf.datasets.load_co2(), random_state=0)
    >>> lower, upper = result.interval(0.9)
    >>> bool(result.expected_error < 1)
    True
    """
    given, labels = numeric(X)
    unit, rng = check_finite(given, labels) or 1.0, generator(random_state)
    axis = None if order is None else labels.axis(order, "order")
    values, missing = given / np.float64(unit), np.isnan(given)
    table = pd.DataFrame(columns=["gaps", "candidate", "rmse", "weight"])
    kinds, scales, undetermined, misses = (
        np.full(given.shape, -1),
        np.zeros(given.shape),
        missing.copy(),
        {},
    )
    kept = [d for d, length in enumerate(given.shape) if length > 1]

    if missing.any():
        require_memory(
            400.0 * given.size, "Filling the gaps", "Fill a part of the data, or fit CP."
        )
        found = [_positions(values, labels, d) for d in range(values.ndim)]
        cells = np.ix_(*(np.argsort(at, kind="stable") for at in found))
        outcome = fill(
            values[cells].reshape([given.shape[d] for d in kept]),
            [np.sort(found[d]) for d in kept],
            tuple(labels.names[d] for d in kept),
            kept.index(axis)
            if axis in kept
            else 0
            if len(kept) == 1 and axis is not None
            else None,
            rng,
        )
        parts = (outcome.filled, outcome.kinds, outcome.scales, outcome.undetermined)
        for target, part in zip((values, kinds, scales, undetermined), parts):
            target[cells] = part.reshape(given.shape)
        table, misses = outcome.table.assign(rmse=outcome.table.rmse * unit), outcome.misses

    values = np.where(missing, values * unit, given)
    words = {SCATTERED: "Scattered gaps", RUNS: "Long runs", ENDS: "Gaps at the ends"}
    words |= {SLICES + k: f"Whole slices along {labels.names[d]}" for k, d in enumerate(kept)}
    findings, winners = [] if missing.any() else ["Nothing is missing."], []
    for kind, rows in table.groupby("gaps"):
        count, error = int(np.sum(kinds == kind)), rows.rmse.iloc[-1]
        if undetermined[kinds == kind].all():
            what = "the gaps at the ends"
            if kind >= SLICES:
                along = kept[kind - SLICES]
                empty = labels.index(along)[unfold(kinds == kind, along).any(axis=1)]
                what = f"{listing(empty)} along {labels.names[along]!r}"
            findings.append(
                f"Nothing determines {what} ({counted(count, 'cell')}), so means stand there."
            )
            warn(findings[-1])
            continue
        winners.append((count, _method(rows), error))
        findings.append(
            f"{words[kind]} ({counted(count, 'cell')}): "
            f"{winners[-1][1]}; expected RMSE {error:.3g}."
        )
    counts, errors = (np.array([row[k] for row in winners], float) for k in (0, 2))
    expected = unit * np.sqrt(counts @ (errors / unit) ** 2 / counts.sum()) if winners else np.nan
    return Imputation(
        replaced(X, values, missing),
        max(winners)[1] if winners else "none",
        float(expected) if missing.any() else 0.0,
        table.assign(gaps=table.gaps.map(words)).set_index(["gaps", "candidate"]),
        labels.attach(undetermined),
        findings,
        values,
        labels,
        kinds,
        scales * unit,
        misses,
    )


def _positions(values: Array, labels: Labels, axis: int) -> Array:
    """Where an axis's positions lie, in steps; doses and the like by their logarithm."""
    found = arrangement(lambda: unfold(values, axis), labels, axis).values
    found = np.log(found) if is_geometric(found) else found
    return found / usual_step(np.sort(found))


def _method(rows: pd.DataFrame) -> str:
    used = rows[rows.weight > 0].sort_values("weight", ascending=False)
    if len(used) == 1:
        return used.candidate.iloc[0]
    return f"the {AVERAGE} of " + ", ".join(
        f"{row.candidate} ({row.weight:.0%})" for row in used.itertuples()
    )
