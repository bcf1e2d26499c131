"""Filling gaps so that the windows of a series or an image lie in a small subspace."""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt, find_objects, label

from seqfactor.core.anderson import fixed_point
from seqfactor.core.driver import Run
from seqfactor.core.errors import InputError
from seqfactor.numerics import gaps as shapes
from seqfactor.numerics.gaps import empty_slices
from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.kernels import pair_products, unpack_pairs
from seqfactor.numerics.products import Array
from seqfactor.numerics.recurrences import recurrent, slack
from seqfactor.numerics.svd import orthonormal_rows

# A model's version of the values, and the share of their windows' squares that it leaves out.
Smoother = Callable[[Array], tuple[Array, float]]
Rung = tuple[Array, Run]
RANKS = (1, 2, 3, 4, 5, 7, 9, 11, 13, 17, 21, 27, 35, 45)
_PATIENCE = 3


def first_guess(values: Array, gaps: Array, axes: Iterable[int]) -> Array:
    """Straight lines along ``axes``; where none reaches a gap, the nearest observed cell."""
    axes, unknown = list(axes), np.where(gaps, np.nan, values)
    sums, weights = np.zeros((2, *values.shape))
    for axis in axes:
        left, right, back, ahead = shapes.neighbours(unknown, axis, np.arange(values.shape[axis]))
        for value, distance in [(left, back + 1e-9), (right, ahead + 1e-9)]:
            sums += value / distance
            weights += 1 / distance
    filled = np.where(gaps, sums / (weights + 1e-300), values)
    if (unreached := weights == 0).any():
        steps = [1.0 if axis in axes else 1e6 for axis in range(values.ndim)]
        return filled[*distance_transform_edt(unreached, steps, False, True)]
    return filled


def is_aliased(gaps: Array, axes: Iterable[int]) -> bool:
    """Whether only every so many steps are observed. A wave and its alias then fit equally well."""
    for axis in axes:
        steps = np.flatnonzero(~empty_slices(gaps, axis))
        stride = int(np.median(np.diff(steps))) if len(steps) > 5 else 1
        if stride > 1 and np.bincount(steps % stride).max() > 0.9 * len(steps):
            return True
    return False


def settle(smoother: Smoother, values: Array, gaps: Array, max_iter: int, tol: float) -> Rung:
    """Refill the gaps in place until they stay put (Kondrashov and Ghil 2006).

    Moves count against the data's spread, or against a large multiple of their noise: no fill is
    worth knowing to many more digits than that. Returns the model's version of all values.
    """
    seen, fitted, level = ~gaps, values, inf
    spread = values[seen].std() + 1e-9 * np.abs(values).max() + 1e-300

    def step(point: Array) -> tuple[Array, float, float]:
        nonlocal fitted, level
        values[gaps], before = point, level
        fitted, level = smoother(values)
        noise, found = np.sqrt(np.mean((fitted - values)[seen] ** 2)), fitted[gaps]
        if not len(found):  # only the model can still move
            return found, level, abs(before - level) / (abs(level) + 1e-9)
        moves = np.abs(found - point)
        return found, level, min(moves.max() / spread, moves.mean() / (2000 * noise + 1e-300))

    run = fixed_point(step, values[gaps], np.ones(1), max_iter, tol)
    values[gaps] = run.state[0]
    return np.where(gaps, values, fitted), run


def subspace(operator: Hankel, vectors: Array, held: bool = False) -> Smoother:
    """Project on the vectors, which follow the values unless they are ``held``."""
    total, seen = operator.sum_squares or 1.0, operator.weights > 0

    plain = not held and (sizes := operator.norms(vectors[[0, -1]]))[1] > 1e-3 * sizes[0]

    def smoother(values: Array) -> tuple[Array, float]:
        nonlocal vectors
        now = operator.like(values)
        if not held:
            vectors = orthonormal_rows((now.quick_times() if plain else now.times)(vectors))
        fitted = np.where(seen, now.smooth(vectors), values)
        return fitted, float(np.vdot(values * now.weights, values - fitted)) / total

    return smoother


def ladder(
    operator: Hankel, gaps: Array, top: int, max_iter: int = 30, tol: float = 1e-5
) -> Iterator[Rung]:
    """Fills of rising rank up to ``top``, each the start of the next; that is what makes a high
    rank fill a gap, where it would otherwise only keep the first guess.
    """
    values = first_guess(operator.values, gaps, range(1, gaps.ndim))
    if is_aliased(gaps, range(1, gaps.ndim)):
        yield values, Run([], [], True)
        return
    for rank in ranks_up_to(top):
        now = operator.like(values)
        precision = (
            (max_iter, tol) if rank == top else (int(10 / (1 - min(gaps.mean(), 0.9)) ** 1.2), 1e-5)
        )
        fitted, run = settle(subspace(now, now.leading(rank, 1e-2)[1]), values, gaps, *precision)
        yield corrected(fitted, values, gaps, range(1, gaps.ndim)), run


def corrected(fitted: Array, values: Array, unknown: Array, axes: Iterable[int]) -> Array:
    """Add what the residuals beside a gap say of it, where noise lingers from step to step."""
    residuals = np.where(unknown, np.nan, values - fitted)
    sums, weights = np.zeros((2, *values.shape))
    for axis in axes:
        if (memory := shapes.memory(residuals, axis)) > 0.1:
            found, doubt = shapes.carried(residuals, axis, np.arange(values.shape[axis]), memory)
            sums += found * (weight := (1 - doubt) / (doubt + 1e-9) + 1e-12)
            weights += weight
    return fitted + sums / np.where(weights, weights, 1.0)


def ranks_up_to(top: int) -> list[int]:
    return [rank for rank in RANKS if rank < top] + [top]


def best_rung(
    climb: Callable[[Array], Iterator[Rung]], values: Array, gaps: Array, seen: Array
) -> int:
    """The place in a ladder of the fill that best predicts hidden cells, shaped like the gaps."""
    rng, trials = np.random.default_rng(0), list[Array]()
    like = gaps if gaps.any() else np.arange(gaps.size).reshape(gaps.shape) == 0
    kinds, pieces = shapes.classify(like, shapes.telling_lengths(like), {})
    while len(trials) < (
        5 if sum(map(np.count_nonzero, trials)) < 60 else np.clip(3000 // gaps.size, 1, 3)
    ):
        hidden = shapes.look_alikes(kinds, pieces, rng) & seen
        if not 0 < hidden.sum() <= 0.3 * seen.sum() + 1:  # gaps too wide to copy are widened
            distances = distance_transform_edt(~like) + rng.random(gaps.shape)
            trials.append(seen & (distances <= np.quantile(distances[seen], 0.15)))
            break
        trials.append(hidden)
    trials = [hidden for hidden in trials if (seen & ~hidden).any()]
    # Few hidden cells tell two fills apart only roughly, and then the plainer one is kept.
    margin = 1.01 + 2 / (sum(map(np.count_nonzero, trials)) + 10)
    errors: list[float] = []
    for rungs in zip(*(climb(gaps | hidden) for hidden in trials)):
        errors.append(sum(np.sum((fit - values)[at] ** 2) for (fit, _), at in zip(rungs, trials)))
        best = int(np.argmax(np.array(errors) <= margin * min(errors)))
        if errors[-1] < 1e-12 * values[seen].var() * trials[0].sum():
            break
        # Nothing is gained until a rank takes in the whole of the leading cycles.
        if len(errors) > max(best + _PATIENCE, 6):
            break
    return best if errors else 0


def _complete_subspace(complete: Hankel, rank: int, method: str) -> Array:
    if (count := complete.shape[1]) < rank:
        raise InputError(
            f"gaps={method!r} needs {rank} windows without a gap, and there are {count}. Use a "
            "shorter window, or gaps='iterative'."
        )
    return complete.leading(rank)[1]


def sequential(complete: Hankel, gaps: Array, rank: int, tracks: Any) -> Array:
    """Forecast into each gap from both sides, and blend (Golyandina and Osipov 2007)."""
    vectors, (window,) = _complete_subspace(complete, rank, "sequential")[:, None], complete.window
    if min(slack(vectors), slack(vectors[..., ::-1])) < 1e-8:
        raise InputError("These components cannot forecast into a gap. Ask for fewer.")
    values, signal = complete.values.copy(), complete.smooth(vectors[:, 0])
    for channel, start, stop in tracks:
        own, bare = signal[channel, start:stop], complete.weights[channel, start:stop] == 0
        for (run,) in find_objects(label(bare)[0]):  # gaps less than a window apart are one
            count, sides = run.stop - run.start, []
            rising = np.arange(1, count + 1) / (count + 1)
            for way, known in [(1, own[: run.start]), (-1, own[run.stop :][::-1])]:
                if len(known) >= window:
                    ahead = recurrent(vectors[..., ::way], known[None, None], count)[0, 0]
                    sides.append((ahead[::way], rising[::-way]))
            if not sides:
                raise InputError("A series has no window without a gap. Use gaps='iterative'.")
            own[run] = sum(fill * share for fill, share in sides) / sum(share for _, share in sides)
    values[gaps] = signal[gaps]
    return values


def simultaneous(complete: Hankel, whole: Hankel, gaps: Array, rank: int) -> Array:
    """Fit each window to its observed cells, and average (Golyandina and Osipov 2007)."""
    vectors = _complete_subspace(complete, rank, "simultaneous")
    scores = whole.like(np.where(gaps, 0.0, whole.values)).project(vectors)
    lost = whole.like(1.0 * gaps).project(pair_products(vectors))
    broken = np.broadcast_to(True if whole.valid is None else whole.valid, scores.shape[1:])
    solved = np.array(complete.valid)
    broken = broken & ~solved
    grams = np.eye(rank) - unpack_pairs(np.ascontiguousarray(lost[:, broken]), rank)
    solved[broken] = sound = np.linalg.eigvalsh(grams)[:, 0] > 1e-4
    right = scores[:, broken & solved].T[..., None]
    scores[:, broken & solved] = np.linalg.solve(grams[sound], right)[..., 0].T
    used = Hankel(whole.values, whole.window, solved)
    if (used.weights[gaps] == 0).any():
        raise InputError(
            "A gap is too long for this window. Use a longer one, or gaps='iterative'."
        )
    return np.where(gaps, used.average(vectors, scores * solved), whole.values)
