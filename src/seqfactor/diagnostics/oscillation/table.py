"""`oscillation_test`: from the user's data and model to the table of verdicts."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, warn
from seqfactor.core.factor_model import factors_like
from seqfactor.core.labels import Labels, as_array, component_names
from seqfactor.core.ordering import Coordinates, arrangement, is_geometric, quantity
from seqfactor.core.parameters import POSITIVE_INT, PROBABILITY, Seed, generator
from seqfactor.core.sequences import are_several
from seqfactor.core.tensors import numeric
from seqfactor.diagnostics.oscillation.grid import Grid, Timing, dense_stretch
from seqfactor.diagnostics.oscillation.record import Record, record_of
from seqfactor.diagnostics.oscillation.search import search
from seqfactor.diagnostics.oscillation.verdicts import (
    Courses,
    Verdict,
    judge,
    rhythm_energies,
    significant,
)
from seqfactor.diagnostics.scores import component_shares
from seqfactor.numerics.components import normalise
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_rows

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
        Gaps, uneven times and repeated times are allowed. A Dask array stays with its workers. A
        large array on disk, or a large sparse one, goes by chunks through a temporary file.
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
    values, labels = numeric(X, keep_storage=True, by_chunks=True)
    if hasattr(model, "w_correlation"):  # an SSA's components are each as large as the data
        if hasattr(values, "chunks"):
            values.chunks.ledger.before_load(8.0 * prod(values.shape) * (1 + model.n_components_))
        values = as_array(values)
    if len(values.shape) == 1:
        shape = (*values.shape, 1)
        labels = Labels(labels.kind, shape, (*labels.names, ""), (*labels.indexes, None))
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
    with ExitStack() as files:
        record = record_of(values, labels, axis, files)
        return _examined(X, record, labels, axis, n_components, alpha, model, rng)


def _examined(
    X: Any,
    record: Record,
    labels: Labels,
    axis: int,
    n_components: int,
    alpha: float,
    model: Any,
    rng: np.random.Generator,
) -> Oscillations:
    place = arrangement(record.sample, labels, axis)
    if is_geometric(place.values):
        place = Coordinates(np.log10(place.values), f"log10 {place.unit}".strip())
    observed = record.observed()
    distinct = np.unique(place.values[observed])
    stretch = distinct[dense_stretch(distinct)]
    observed &= (place.values >= stretch[0]) & (place.values <= stretch[-1])
    notes = []
    if len(stretch) < len(distinct) and len(distinct) >= FEWEST_POINTS:
        notes.append(
            f"Long holes part the record, so only its densest stretch was tested for rhythms: "
            f"{len(stretch):,} of {len(distinct):,} points."
        )
    timing = Timing(place.values, observed)
    times = timing.times
    grid = Grid(times) if len(times) >= FEWEST_POINTS else None
    coefficients = record.prepare(timing, grid)

    if model is None:
        courses, weights, shares = record.principal(n_components, rng)
    elif hasattr(model, "w_correlation"):
        courses, shares = _series_courses(model, X, len(observed), record.unit)
        courses, weights = timing.merged(courses), np.ones(len(shares))
    else:
        weights, factors = factors_like(model, labels)
        if (factor := factors[axis]) is None:
            raise InputError(
                f"The model was not fitted to these positions along {labels.names[axis]!r}. "
                "Pass the data that it was fitted to."
            )
        courses = timing.merged(factor.T)
        others = [f for d, f in enumerate(factors) if d != axis and f is not None]
        weights = weights * (normalise(others)[0] if others else 1) / record.unit
        shares = component_shares(model)

    if grid is None:
        reason = f"{len(times)} points are too few; the test needs {FEWEST_POINTS}"
        verdicts = [Verdict("undetermined", reason)] * len(weights)
        return Oscillations(_table(verdicts, shares, place.unit), place.unit, notes)

    shapes = Courses(grid, courses * weights, place.unit)
    hints = shapes.waves[shapes.likeness > 0.15].tolist()[:12]
    found = search(grid, coefficients, record.count, hints, alpha)
    energies = rhythm_energies(grid, coefficients, found.power, found.peaks)
    periods = pd.Index(2 * grid.duration / np.arange(1, len(times)), name="period")
    spectrum = np.column_stack([found.power, found.level])[1 : len(times)] / found.power.sum()
    real = significant(found.peaks, alpha)
    sizeable = [peak for peak in real if energies[peak] > 0.02 * found.power.sum()]
    missed = [peak for peak in sizeable if not shapes.shares(peak, energies[peak]).any()]
    table = _table(judge(shapes, energies, alpha), shares, place.unit)
    if missed and model is None and n_components > 2:
        # Phantoms can outweigh a rhythm, and push it down the list.
        courses, weights, shares = record.principal(n_components + 30, rng)
        shapes = Courses(grid, courses * weights, place.unit)
        carriers = {k for peak in missed for k in _carriers(shapes.shares(peak, energies[peak]))}
        carriers |= set(np.flatnonzero(table["verdict"] == "oscillation"))
        listed = sorted(sorted(range(len(weights)), key=lambda k: k not in carriers)[:n_components])
        table = _table(judge(shapes, energies, alpha), shares, place.unit).iloc[listed]
        missed = [peak for peak in missed if not shapes.shares(peak, energies[peak])[listed].any()]
    return Oscillations(
        table,
        place.unit,
        notes,
        pd.DataFrame(spectrum, periods, ["power", "background"]),
        tuple(grid.period(peak.wave) for peak in real),
        tuple(grid.period(peak.wave) for peak in missed),
    )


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


def _table(verdicts: list[Verdict], shares: Array, unit: str) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, verdicts), component_names(len(verdicts)))
    table = table.assign(share=shares)[_COLUMNS]
    table.attrs["unit"] = unit
    return table
