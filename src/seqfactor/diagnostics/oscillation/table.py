"""`oscillation_test`: from the user's data and model to the table of verdicts."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, warn
from seqfactor.core.factor_model import factors_like
from seqfactor.core.labels import Labels, component_names
from seqfactor.core.ordering import Coordinates, arrangement, is_geometric, quantity
from seqfactor.core.parameters import POSITIVE_INT, PROBABILITY, Seed, generator
from seqfactor.core.sequences import are_several
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.diagnostics.oscillation.grid import Grid, dense_stretch, merge_ties
from seqfactor.diagnostics.oscillation.search import search
from seqfactor.diagnostics.oscillation.verdicts import Courses, Verdict, judge, significant
from seqfactor.diagnostics.scores import component_shares
from seqfactor.numerics.components import normalise
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.gaps import bridge_gaps
from seqfactor.numerics.products import Array, unfold
from seqfactor.numerics.svd import leading_rows, truncated_svd

FEWEST_POINTS = 12
_COLUMNS = ["verdict", "p_value", "period", "period_low", "period_high", "share", "reason"]


@dataclass(frozen=True)
class Oscillations:
    """The verdicts, with the evidence that a report draws."""

    table: pd.DataFrame
    unit: str
    notes: list[str]
    spectrum: pd.DataFrame | None = None  # pooled power and its background, by period
    periods: tuple[float, ...] = ()  # every rhythm of the data
    missed: tuple[float, ...] = ()  # those of some size that no component carries


def oscillation_test(
    X: Any,
    n_components: int = 6,
    order: int | str = "auto",
    alpha: float = 0.05,
    model: Any = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Tell which components are real rhythms, and which are waves made by smoothness.

    Smooth or shifted data give sinusoidal components whether or not anything oscillates, so a
    test on the scores nearly always fires. This test asks the data instead: does power, pooled
    over all variables, stand above the smooth spectrum around it? A component is an oscillation
    if it carries such a rhythm.

    Parameters
    ----------
    X : series, table or tensor
        Gaps, uneven times and repeated times are allowed.
    n_components : int, default=6
        How many principal components to list; ignored with ``model``. They are the leading ones,
        except that the last give way to later components if only those carry a rhythm.
    order : int or str, default="auto"
        The ordered axis: by default the model's, else the first.
        Its labels give the periods' unit: days for dates, steps without labels.
    alpha : float, default=0.05
        Bounds the chance of any false "oscillation" in the whole table.
    model : fitted factor model or `SSA`, optional
        Judge this model's components, not those of PCA.
    random_state : int, Generator or None, default=None
        Starts the SVD of a very large table. The test itself draws nothing at random.

    Returns
    -------
    DataFrame
        One row per component. ``verdict`` is "oscillation", "phantom" (it looks like a wave, and
        smoothness is enough to explain it), "aperiodic" or "undetermined". ``p_value`` allows
        for the search over frequencies. ``period``, ``period_low`` and ``period_high`` are given
        for rhythms and near misses. ``share`` is the component's share of the variance, and
        ``reason`` the verdict in words. ``attrs["unit"]`` is the unit of the periods. For an `SSA`,
        ``group`` names the part that each component belongs to.

    Examples
    --------
    >>> import seqfactor as sf
    >>> walks = sf.datasets.random_walks(200, 50, random_state=0)
    >>> sorted(set(sf.oscillation_test(walks).verdict))
    ['aperiodic', 'phantom']
    """
    found = examine(X, n_components, order, alpha, model, random_state)
    for note in found.notes:
        warn(note)
    for period in found.missed:
        warn(f"No component listed carries the data's rhythm of {quantity(period, found.unit)}.")
    if hasattr(model, "decompose"):
        names = {k: name for name, group in model.groups_.items() for k in group}
        found.table["group"] = [names[k] for k in range(len(names))]
    return found.table


def examine(
    X: Any, n_components: int, order: int | str, alpha: float, model: Any, random_state: Seed
) -> Oscillations:
    POSITIVE_INT.check("n_components", n_components)
    PROBABILITY.check("alpha", alpha)
    rng = generator(0 if random_state is None else random_state)
    if are_several(X) and hasattr(model, "timelines_"):
        raise InputError("The oscillation test takes one sequence at a time, not a list.")
    values, labels = numeric(X)
    if values.ndim == 1:
        values = values[:, None]
        labels = Labels(labels.kind, values.shape, (*labels.names, ""), (*labels.indexes, None))
    if order is None:
        raise InputError("The oscillation test needs an ordered axis. Name it with order=.")
    if order == "auto" and order not in labels.names:
        order = (
            model.timelines_[0].axis
            if hasattr(model, "timelines_")
            else getattr(model, "order_", None) or 0
        )
        if hasattr(model, "labels_") and set(model.labels_.names) == set(labels.names):
            order = labels.names.index(model.labels_.names[order])
    axis = labels.axis(order, "order")
    largest = check_finite(values, labels)
    rows = unfold(values, axis)
    place = arrangement(lambda: rows, labels, axis)
    if is_geometric(place.values):
        place = Coordinates(np.log10(place.values), f"log10 {place.unit}".strip())
    observed = ~np.isnan(rows).all(axis=1)
    distinct = np.unique(place.values[observed])
    stretch = distinct[dense_stretch(distinct)]
    observed &= (place.values >= stretch[0]) & (place.values <= stretch[-1])
    notes = []
    if len(stretch) < len(distinct) and len(distinct) >= FEWEST_POINTS:
        notes.append(
            f"Long holes part the record, so only its densest stretch was tested for rhythms: "
            f"{len(stretch):,} of {len(distinct):,} points."
        )
    times, rows = merge_ties(place.values[observed], rows[observed] / np.float64(largest or 1))
    rows = _varying(times, rows)

    if model is None:
        courses, weights, shares = _principal(rows, n_components, rng)
    elif hasattr(model, "w_correlation"):
        courses, shares = _series_courses(model, X, len(observed), largest)
        courses, weights = (
            merge_ties(place.values[observed], courses[observed])[1],
            np.ones(len(shares)),
        )
    else:
        weights, factors = factors_like(model, labels)
        if (factor := factors[axis]) is None:
            raise InputError(
                f"The model was not fitted to these positions along {labels.names[axis]!r}. "
                "Pass the data that it was fitted to."
            )
        courses = merge_ties(place.values[observed], factor.T[observed])[1]
        others = [f for d, f in enumerate(factors) if d != axis and f is not None]
        weights = weights * (normalise(others)[0] if others else 1) / largest
        shares = component_shares(model)

    if len(times) < FEWEST_POINTS:
        reason = f"{len(times)} points are too few; the test needs {FEWEST_POINTS}"
        verdicts = [Verdict("undetermined", reason)] * len(weights)
        return Oscillations(_table(verdicts, shares, place.unit), place.unit, notes)

    grid = Grid(times)
    coefficients = grid.transform(rows)
    coefficients[0] = 0.0
    shapes = Courses(grid, courses * weights, coefficients, place.unit)
    found = search(grid, coefficients, shapes.waves[shapes.likeness > 0.15].tolist()[:12], alpha)
    periods = pd.Index(2 * grid.duration / np.arange(1, len(times)), name="period")
    spectrum = np.column_stack([found.power, found.level])[1 : len(times)] / found.power.sum()
    real = significant(found.peaks, alpha)
    sizeable = [peak for peak in real if shapes.energy(peak) > 0.02 * found.power.sum()]
    missed = [peak for peak in sizeable if not shapes.shares(peak).any()]
    table = _table(judge(shapes, found.peaks, alpha), shares, place.unit)
    if missed and model is None and n_components > 2:
        # Phantoms can outweigh a rhythm, and push it down the list.
        courses, weights, shares = _principal(rows, n_components + 30, rng)
        shapes = Courses(grid, courses * weights, coefficients, place.unit)
        carriers = {k for peak in missed for k in _carriers(shapes.shares(peak))}
        carriers |= set(np.flatnonzero(table["verdict"] == "oscillation"))
        listed = sorted(sorted(range(len(weights)), key=lambda k: k not in carriers)[:n_components])
        table = _table(judge(shapes, found.peaks, alpha), shares, place.unit).iloc[listed]
        missed = [peak for peak in missed if not shapes.shares(peak)[listed].any()]
    return Oscillations(
        table,
        place.unit,
        notes,
        pd.DataFrame(spectrum, periods, ["power", "background"]),
        tuple(grid.period(peak.wave) for peak in real),
        tuple(grid.period(peak.wave) for peak in missed),
    )


def _principal(rows: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The scores, singular values and shares of the leading components that are not zero."""
    data = DenseData(rows)
    left, weights, _ = truncated_svd(data, min(count, *rows.shape), rng)
    kept = weights > 1e-9 * weights[0]
    return left[kept].T, weights[kept], weights[kept] ** 2 / data.sum_squares


def _series_courses(model: Any, X: Any, length: int, unit: float) -> tuple[Array, Array]:
    """For each component of an SSA, its channels' main course and its share of the variance."""
    series = np.nan_to_num(np.asarray(model.transform(X), float) / unit)
    series = series.reshape(length, -1, model.n_components_).transpose(2, 0, 1)
    series = series - series.mean(axis=1, keepdims=True)
    courses = [own @ leading_rows(own.T, 1)[0] for own in series]
    values = np.moveaxis(numeric(X)[0] / unit, model.timelines_[0].axis, 0)
    return np.column_stack(courses), series.var(axis=1).sum(axis=1) / np.nanvar(
        values, axis=0
    ).sum()


def _carriers(shares: Array) -> list[int]:
    """The two components, a sine and its cosine, that carry a rhythm best."""
    return [k for k in np.argsort(-shares)[:2] if shares[k] > 0]


def _varying(times: Array, rows: Array) -> Array:
    """The variables that vary, centred, with their gaps bridged."""
    high, low = np.fmax.reduce(rows), np.fmin.reduce(rows)
    varying = high - low > 1e-13 * np.maximum(np.abs(high), np.abs(low))
    if not varying.any():
        raise InputError("Every variable is constant along the ordered axis: nothing to test.")
    rows = bridge_gaps(times, rows if varying.all() else rows[:, varying])
    rows -= rows.mean(axis=0)
    return rows


def _table(verdicts: list[Verdict], shares: Array, unit: str) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, verdicts), component_names(len(verdicts)))
    table = table.assign(share=shares)[_COLUMNS]
    table.attrs["unit"] = unit
    return table
