"""The models that compete to fill the gaps. To add one, give it a place in `candidates`.

A candidate yields completions of rising complexity, and is stopped once they predict no better.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from seqfactor.methods.hankel import layout
from seqfactor.methods.hankel.completion import increments, usual_window
from seqfactor.methods.hankel.record import Record
from seqfactor.methods.lowrank.cp import CP
from seqfactor.methods.lowrank.penalties import Smooth
from seqfactor.methods.manybody.interactions import Interactions
from seqfactor.methods.manybody.solver import Solver
from seqfactor.methods.manybody.target import Target
from seqfactor.methods.smooth.trmf import TRMF
from seqfactor.numerics import kriging, nuclear
from seqfactor.numerics.folds import Folded
from seqfactor.numerics.gaps import carried, mean_over, neighbours
from seqfactor.numerics.products import Array, unfold

_LONGEST_LEARNT = 600  # positions of an axis whose whole covariance is learnt


def others(values: Array, axis: int) -> tuple[int, ...]:
    return tuple(d for d in range(values.ndim) if d != axis)


def autocorrelation(values: Array, axis: int) -> Array:
    """For each lag, the correlation along ``axis``, pooled over the fibres less their means."""
    rows = unfold(values - mean_over(values, axis), axis)
    n, size = len(rows), next_fast_len(2 * len(rows))

    def products(array: Array) -> Array:
        return irfft(np.sum(np.abs(rfft(array, size, 0)) ** 2, axis=1), size)[:n]

    pairs = products(1.0 * ~np.isnan(rows))
    # Regular gaps leave some lags with no pairs, or too few to trust.
    known = np.flatnonzero(
        pairs > np.maximum(0.5, 0.1 * pairs[0] ** 2 / rows.size * (1 - np.arange(n) / n))
    )
    covariances = np.interp(
        np.arange(n), known, products(np.nan_to_num(rows))[known] / pairs[known]
    )
    return covariances / (covariances[0] or 1.0)


def season(correlations: Array) -> int | None:
    """The lag at which the correlation comes back furthest from a dip, if it clearly does."""
    early = correlations[: len(correlations) // 3 + 1]
    rises = (early - np.minimum.accumulate(early)) * (early > 0)
    if rises.max() < max(0.15, 3 / np.sqrt(len(correlations))):
        return None
    first = int(np.argmax(rises >= 0.85 * rises.max()))
    return first + int(early[first : first + first // 2 + 1].argmax())


@dataclass
class Layout:
    """What is known of the axes, which are sorted. ``serial`` ones have a useful order."""

    positions: list[Array]
    serial: list[int]
    seasons: dict[int, int | None]
    variables: int | None  # the axis whose slices each have their own unit
    rng: np.random.Generator


@dataclass
class Problem:
    """Scaled data with gaps."""

    values: Array
    layout: Layout

    @cached_property
    def gaps(self) -> Array:
        return np.isnan(self.values)

    @cached_property
    def centre(self) -> Array:
        axis, overall = self.layout.variables, np.asarray(np.nanmean(self.values))
        return (
            overall if axis is None else mean_over(self.values, others(self.values, axis), overall)
        )

    @cached_property
    def profile(self) -> Array:
        """The sum of the mean effects of each axis's positions, and of each fibre."""
        values = self.values
        fitted = self.centre + np.zeros(values.shape)
        groups = [others(values, d) for d in range(values.ndim)] if values.ndim > 1 else []
        longest = sorted(range(values.ndim), key=lambda d: -values.shape[d])[:3]
        for axes in groups + ([(d,) for d in longest] if values.ndim > 2 else []):
            counts = np.sum(~self.gaps, axis=axes, keepdims=True)
            fitted = fitted + np.nansum(values - fitted, axis=axes, keepdims=True) / (counts + 2)
        return fitted

    @cached_property
    def start(self) -> Array:
        """The gaps filled by the profile, and by what their neighbours add to it."""
        return np.where(self.gaps, self.corrected(self.profile), self.values)

    def interpolated(self, axis: int) -> Array:
        left, right, back, ahead = neighbours(self.values, axis, self.layout.positions[axis])
        near, far = 1 / (back + 1e-9), 1 / (ahead + 1e-9)
        return np.where(
            near + far > 0, (near * left + far * right) / (near + far + 1e-300), self.profile
        )

    def corrected(self, fitted: Array) -> Array:
        """Add what neighbouring residuals predict, as an autoregression along the best axis."""
        residuals = self.values - fitted
        memories = {d: autocorrelation(residuals, d)[1] for d in self.layout.serial}
        if not memories or max(memories.values()) < 0.05:
            return fitted
        axis = max(memories, key=memories.__getitem__)
        return fitted + carried(residuals, axis, self.layout.positions[axis], memories[axis])[0]

    def is_empty_along(self, axis: int) -> bool:
        return bool(self.gaps.all(axis=others(self.values, axis)).any())


Candidate = Callable[[Problem], Iterator[Array]]


def _cp(problem: Problem) -> Iterator[Array]:
    """Masked CP of rising rank, as far as the data and the time allow."""
    values, known = problem.values, problem.layout
    bridged = {d: Smooth(0.1, differences=1) for d in known.serial if problem.is_empty_along(d)}
    most = min(0.5 * np.sum(~problem.gaps) / sum(values.shape), values.size // max(values.shape))
    work = values.size + 60 * sum(values.shape)
    ranks = [
        r
        for r in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
        if r == 1 or (r <= most and r * r * work < 3e8)
    ]
    model: Any = "svd"
    for rank in ranks:
        model = CP(
            rank,
            smooth=bridged,
            init=model,
            n_init=1,
            tol=1e-4,
            max_iter=40,
            shrinkage=1.0,
            random_state=known.rng,
        ).fit(values)
        yield problem.corrected(model.reconstruct())
        if model.error_ < 1e-7:
            return


def _lags(problem: Problem, axis: int) -> list[int]:
    period = problem.layout.seasons[axis]
    lags = {1, 2} | ({period, period + 1} if period else set())
    return sorted(lag for lag in lags if 3 * lag <= problem.values.shape[axis] + 3)


def _nuclear(problem: Problem, share: float) -> Iterator[Array]:
    axis = next(iter(problem.layout.serial), None)
    lags = [] if axis is None else [lag for lag in _lags(problem, axis) if lag <= 50]
    return nuclear.completions(problem.start, problem.gaps, share, axis, lags)


def _trmf(problem: Problem, axis: int) -> Iterator[Array]:
    rows = unfold(problem.values, axis)
    rank = int(np.clip(min(rows.shape) // 3, 1, np.clip(1e5 // len(rows), 2, 12)))
    model = TRMF(
        rank,
        lags=_lags(problem, axis),
        strength=5,
        tol=1e-4,
        max_iter=15,
        random_state=problem.layout.rng,
    )
    fitted = model.fit(rows).reconstruct().reshape(np.moveaxis(problem.values, axis, 0).shape)
    yield problem.corrected(np.moveaxis(fitted, 0, axis))


def _kriged(problem: Problem, waves: list[int], learnt: list[int]) -> Iterator[Array]:
    fits = kriging.completions(problem.start - problem.centre, problem.gaps, waves, learnt)
    return (problem.centre + fit for fit in islice(fits, 1, None, 2))


def _many_body(problem: Problem, folded: int | None) -> Iterator[Array]:
    """Interactions of two axes, then of three. A ``folded`` axis becomes cycles and phases."""
    values = problem.values
    # The gaps' first filling gets a little weight, which determines every cell.
    arrays = [problem.start.clip(0), np.where(problem.gaps, 0.02, 1.0)]
    if folded is not None:
        period = problem.layout.seasons[folded] or 1
        rows = [np.moveaxis(array, folded, 0) for array in arrays]
        ends = [(0, -len(rows[0]) % period)] + [(0, 0)] * (values.ndim - 1)
        rows = [np.pad(rows[0], ends), np.pad(rows[1], ends)]
        arrays = [array.reshape(-1, period, *array.shape[1:]) for array in rows]
    target = Target(*map(np.ascontiguousarray, arrays))
    for size in range(2, min(len(target.shape), 4)) if target.total > 0 else ():
        model = Interactions.of_size(size, target.shape)
        fitted = Solver("ipf", 15, 1e-4, thorough=False).fit(model, target).dense() * target.total
        if folded is not None:
            fitted = fitted.reshape(-1, *fitted.shape[2:])[: values.shape[folded]]
            fitted = np.moveaxis(fitted, 0, folded)
        yield problem.corrected(fitted)


def _ssa(problem: Problem, axis: int, top: int) -> Iterator[Array]:
    """The fibres along an axis, as the channels of one SSA."""
    level = problem.start.mean(axis, keepdims=True) * (problem.values.ndim > 1)
    values = np.where(problem.gaps.all(axis, keepdims=True), problem.start, problem.values) - level
    rows, length = np.moveaxis(values, axis, -1), values.shape[axis]
    span = int(np.ptp(np.flatnonzero(~np.isnan(rows).reshape(-1, length).all(axis=0)))) + 1
    window = max(min(span // 2, max(10 * (problem.layout.seasons[axis] or 0), 1500)), 2)
    record = Record(
        rows.reshape(-1, length).copy(),
        layout.Layout([length], (rows.size // length,), (window, 1)),
    )
    for filled in record.rungs(max(min(top, window // 2), 1), 10, 1e-4):
        yield np.moveaxis(filled.reshape(rows.shape), -1, axis) + level


def _hankel_tucker(problem: Problem, window: tuple[int, ...]) -> Iterator[Array]:
    folded = Folded(problem.values.shape, window, exact=False)
    rungs = increments(problem.values - problem.centre, problem.gaps, folded, 10)
    return (problem.centre + fitted for _, fitted, _ in islice(rungs, 1, None))


def _interpolated(problem: Problem, axis: int) -> Iterator[Array]:
    yield problem.interpolated(axis)


def _is_lattice(gaps: Array, axis: int) -> bool:
    """Whether many cells are missing, in a pattern that repeats within a few steps."""
    if gaps.shape[axis] < 12 or gaps.mean() < 0.2:
        return False
    repeats = autocorrelation(1.0 * gaps, axis)[: min(25, gaps.shape[axis] // 3)]
    return bool(repeats.min() < 0 and repeats[repeats.argmin() :].max() > 0.8)


def candidates(problem: Problem, names: tuple[Any, ...]) -> Iterator[tuple[str, Candidate]]:
    """The name and the function of each candidate that suits these data."""
    shape, size, serial = problem.values.shape, problem.values.size, problem.layout.serial
    yield "means", lambda given: iter([given.profile])
    for axis in serial[:3]:
        yield f"interpolation along {names[axis]}", partial(_interpolated, axis=axis)
    if len(shape) > 1:
        yield "CP", _cp
    if np.nanmin(problem.values) >= 0 and len(shape) <= 8:
        cyclic = [d for d in serial if problem.layout.seasons[d] and len(shape) == 2]
        if cyclic or len(shape) > 2:
            yield "many-body", partial(_many_body, folded=cyclic[0] if cyclic else None)
    # Between regular samples a wave and its alias look alike, and no hidden cell can tell them.
    if any(_is_lattice(problem.gaps, axis) for axis in serial):
        return
    if serial and shape[serial[0]] >= 24 and (top := min(27, 600_000 // size)) >= 5:
        yield "SSA", partial(_ssa, axis=serial[0], top=top)
    if len(shape) > 1 and size <= 250_000 and any(map(problem.is_empty_along, serial)):
        window = usual_window(problem.values, serial)
        yield "Hankel Tucker", partial(_hankel_tucker, window=window)
    if len(shape) > 1:
        if sum(min(n, size // n) for n in shape) < 3 * _LONGEST_LEARNT:
            yield "nuclear norm, half truncated", partial(_nuclear, share=1 / 2)
            yield "nuclear norm, lightly truncated", partial(_nuclear, share=1 / 8)
        if seasonal := [d for d in serial if problem.layout.seasons[d] and shape[d] >= 20]:
            yield "TRMF", partial(_trmf, axis=seasonal[0])
    # An axis can be learnt from the fibres along it, unless it is the longer one of a table.
    learnable = [d for d, n in enumerate(shape) if n <= min(_LONGEST_LEARNT, 2 * size // n)]
    learnable = [d for d in learnable if len(shape) > 2 or d != np.argmax(shape)]
    plans: dict[str, list[int]] = {}
    for name, waves in [
        ("stationary kriging", serial),
        ("learnt kriging", [d for d in serial if d not in learnable or problem.is_empty_along(d)]),
    ]:
        learnt = [d for d in learnable if d not in waves]
        if (waves or learnt) and waves not in plans.values():
            plans[name] = waves
            yield name, partial(_kriged, waves=waves, learnt=learnt)
