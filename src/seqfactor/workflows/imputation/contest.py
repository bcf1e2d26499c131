"""Try every candidate on hidden cells, and fill each kind of gap by the best, or by an average."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from seqfactor.core.errors import InputError, SeqfactorWarning
from seqfactor.core.progress import Progress
from seqfactor.numerics import gaps as shapes
from seqfactor.numerics.gaps import mean_over
from seqfactor.numerics.products import Array, row_squares
from seqfactor.workflows.imputation.candidates import (
    Candidate,
    Layout,
    Problem,
    autocorrelation,
    candidates,
    others,
    season,
)

AVERAGE = "average"
_PATIENCE = 3


@dataclass
class Outcome:
    """Arrays in the data's shape, and a row for each kind of gap and candidate."""

    filled: Array
    kinds: Array
    undetermined: Array
    scales: Array
    misses: dict[
        int, Array
    ]  # for each kind, the winner's errors on hidden cells, over their scales
    table: pd.DataFrame


def _spreads(values: Array, axis: int) -> Array:
    """Each slice's standard deviation; the typical one where it has none."""
    axes = others(values, axis)
    sizes = np.sqrt(mean_over(values**2, axes))
    spreads = np.sqrt(mean_over((values - mean_over(values, axes)) ** 2, axes))
    few = np.sum(~np.isnan(values), axis=axes, keepdims=True) < 5
    spreads = np.where((spreads > 1e-14 * sizes) & ~few, spreads, sizes)
    return np.where(spreads > 0, spreads, np.median(spreads[spreads > 0]) if spreads.any() else 1.0)


def _is_curve(values: Array, axis: int) -> bool:
    return values.shape[axis] >= 20 and autocorrelation(values, axis)[1] > 0.9


def _layout(
    values: Array, positions: list[Array], order: int | None, rng: np.random.Generator
) -> tuple[Layout, Array]:
    """The layout, and the scale of each variable."""
    axes = range(values.ndim)
    choices = [d for d in axes if values.ndim > 2 or (values.ndim == 2 and d != (order or 0))]
    # A few cells cannot give a variable its scale, and the points of a smooth curve share theirs.
    choices = [
        d for d in choices if values.size >= 6 * values.shape[d] and not _is_curve(values, d)
    ]
    spreads = {d: _spreads(values, d) for d in choices}
    variables = max(spreads, key=lambda d: np.log(spreads[d]).std(), default=None)
    scales = np.ones(()) if variables is None else spreads[variables]
    evidence, seasons = {}, {}
    for axis in (d for d in axes if values.shape[d] > 2):
        scaled = values / scales
        if axis == variables:  # its levels say nothing of order
            scaled = scaled - mean_over(scaled, others(values, axis))
        correlations = autocorrelation(scaled, axis)
        seasons[axis] = season(correlations)
        memory = max(correlations[1], correlations[seasons[axis] or 1])
        if axis == order or memory > max(0.2, min(0.6, 2.5 / np.sqrt(values.shape[axis]))):
            evidence[axis] = memory
    serial = sorted(evidence, key=lambda d: -evidence[d])
    return Layout(positions, serial, seasons, variables, rng), scales


def _weights(errors: Array) -> Array:
    """The weighted average with the least squared error. Few cells can choose only a single one."""
    single = np.eye(len(errors))[np.sum(errors**2, axis=1).argmin()]
    if errors.shape[1] < 30 or not (single @ errors).any():
        return single
    triangle = np.linalg.qr(errors.T / np.linalg.norm(single @ errors), mode="r")
    weights = nnls(
        np.vstack([triangle, np.full(len(errors), 1e3)]), np.r_[np.zeros(len(triangle)), 1e3]
    )[0]
    weights[weights < 0.03] = 0
    return (
        weights / weights.sum()
        if np.sum((weights @ errors) ** 2)
        < 0.99 * np.sum((single @ errors) ** 2) * weights.sum() ** 2
        else single
    )


def _completions(candidate: Candidate, problem: Problem) -> Iterator[Array]:
    """Never negative if the data are not, and never none."""
    lowest, made = 0.0 if np.nanmin(problem.values) >= 0 else -np.inf, False
    with suppress(InputError):  # too few or constant cells are left for this model
        for fitted in candidate(problem):
            made = True
            yield np.maximum(fitted, lowest)
    if not made:
        yield np.maximum(problem.profile, lowest)


def _tamed(errors: Array, kinds: Array) -> Array:
    """Each row of errors, cut off far above its usual size, so that no spike picks the winner."""
    errors = errors.copy()
    for kind in np.unique(kinds):
        own = errors[..., kinds == kind]
        usual = np.quantile(np.abs(own), 0.9, axis=-1, keepdims=True)
        # Where nine in ten are all but exact, the rest are the signal.
        limit = np.where(usual > 1e-6 * np.abs(own).max(axis=-1, keepdims=True), 8 * usual, np.inf)
        errors[..., kinds == kind] = own.clip(-limit, limit)
    return errors


def _errors(
    candidate: Candidate, whole: Problem, trials: list[tuple[Problem, Array]], kinds: Array
) -> Array:
    """A row of errors on the hidden cells for each completion, until these stop improving."""
    truth = np.concatenate([whole.values[hidden] for _, hidden in trials])
    rows, best, idle = [], np.array(np.inf), 0
    for fits in zip(*(_completions(candidate, problem) for problem, _ in trials)):
        rows.append(np.concatenate([fit[hidden] for fit, (_, hidden) in zip(fits, trials)]) - truth)
        losses = np.bincount(kinds, _tamed(rows[-1], kinds) ** 2)
        best, idle = np.minimum(best, losses), 0 if (losses < 0.995 * best).any() else idle + 1
        if idle == _PATIENCE:
            break
    return np.array(rows)


def _blend(errors: dict[str, Array], kinds: Array) -> tuple[Array, Array, Array]:
    """Each candidate's best completion, its weight, and their errors followed by the average's."""
    steps = np.array([row_squares(_tamed(rows, kinds)).argmin() for rows in errors.values()])
    found = np.array([rows[step] for rows, step in zip(errors.values(), steps)])
    weights = _weights(_tamed(found, kinds))
    return steps, weights, np.vstack([found, weights @ found])


def _trials(
    whole: Problem, rng: np.random.Generator
) -> tuple[Array, list[tuple[Problem, Array]], Array]:
    """The real gaps' kinds, problems with the cells to predict, and those cells' kinds."""
    gaps, trials, own = whole.gaps, [], []
    long, ends = shapes.telling_lengths(gaps), shapes.telling_ends(gaps, whole.layout.serial)
    kinds, pieces = shapes.classify(gaps, long, ends)
    for trial in range(int(np.clip(1e5 // gaps.size, 1, 5))):
        hidden, scored = shapes.further_ends(gaps, ends, trial)
        inside = shapes.look_alikes(kinds, pieces, rng) & ~hidden
        inside &= not (gaps | hidden | inside).all()
        values = np.where(hidden | inside, np.nan, whole.values)
        trials.append((Problem(values, whole.layout), scored | inside))
        own.append(shapes.classify(np.isnan(values), long, ends)[0][scored | inside])
    return kinds, trials, np.concatenate(own)


def fill(
    values: Array,
    positions: list[Array],
    names: tuple[Any, ...],
    order: int | None,
    rng: np.random.Generator,
) -> Outcome:
    """Fill data whose axes are sorted, and longer than 1."""
    layout, scales = _layout(values, positions, order, rng)
    whole = Problem(values / scales, layout)
    kinds, trials, own = _trials(whole, rng)
    entrants, scales = dict(candidates(whole, names)), np.broadcast_to(scales, values.shape)
    cells = np.concatenate([np.flatnonzero(scored) for _, scored in trials])

    filled, undetermined = np.nan_to_num(whole.values), np.zeros(values.shape, bool)
    errors, misses, rows = {}, {}, []
    shares: dict[str, list[tuple[int, float, int]]] = {name: [] for name in entrants}
    with (
        Progress("Filling the gaps", 2 * len(entrants)) as progress,
        warnings.catch_warnings(action="ignore", category=SeqfactorWarning),
    ):
        for name, candidate in entrants.items():
            errors[name] = _errors(candidate, whole, trials, own)
            progress.advance()

        # Each variable counts by its own typical error, whatever its unit or its signal.
        ratios = _ratios(
            _tamed(_blend(errors, own)[2][-1], own), cells, own, layout.variables, values.shape
        )
        errors, scales = (
            {name: e / ratios.take(cells) for name, e in errors.items()},
            scales * ratios,
        )
        for kind in map(int, np.unique(kinds[whole.gaps])):
            tested = own == kind if (own == kind).any() else np.full(len(own), True)
            steps, weights, found = _blend(
                {name: part[:, tested] for name, part in errors.items()}, own[tested]
            )
            best, plain = row_squares(_tamed(found[[-1, 0]], own[tested]))
            unordered = kind >= shapes.SLICES and kind - shapes.SLICES not in layout.serial
            if unordered or (kind >= shapes.ENDS and not best < 0.95 * plain):
                undetermined |= kinds == kind
                weights, found[-1] = np.eye(len(weights))[0], found[0]
            for name, step, weight in zip(entrants, steps, weights):
                shares[name] += [(step, weight, kind)] * bool(weight)
            misses[kind] = np.abs(found[-1])
            squares = np.sum((found * scales.take(cells[tested])) ** 2, axis=1)
            sizes = np.sqrt(squares / (tested.sum() or np.nan))
            rows += [(kind, *row) for row in zip([*entrants, AVERAGE], sizes, [*weights, np.nan])]

        for name, wanted in shares.items():
            fits, done = _completions(entrants[name], whole), -1
            for step, weight, kind in sorted(wanted):
                for fitted in islice(fits, step - done):  # noqa: B007 - the last one is wanted
                    done += 1
                filled[kinds == kind] += weight * fitted[kinds == kind]
            progress.advance()

    table = pd.DataFrame(rows, columns=["gaps", "candidate", "rmse", "weight"])
    return Outcome(filled * scales / ratios, kinds, undetermined, scales, misses, table)


def _ratios(
    errors: Array, cells: Array, kinds: Array, axis: int | None, shape: tuple[int, ...]
) -> Array:
    """How much harder than most each variable is to predict, by its hidden cells."""
    if axis is None:
        return np.ones(shape)
    at, sizes = np.unravel_index(cells, shape)[axis], np.abs(errors) + 1e-300
    sizes *= np.bincount(kinds)[kinds] / np.bincount(kinds, sizes)[kinds]
    ratios = (np.bincount(at, sizes, shape[axis]) + 10) / (
        np.bincount(at, minlength=shape[axis]) + 10
    )
    return np.broadcast_to(
        ratios.reshape([-1 if d == axis else 1 for d in range(len(shape))]), shape
    )
