"""Recovery of missing slices by a Tucker model of an array's windows."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from itertools import islice
from math import prod
from typing import Annotated, Any

import numpy as np
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run, record
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    POSITIVE_INT,
    NonNegative,
    PositiveInt,
    Rule,
    one_of,
    one_or_many,
    optional,
)
from seqfactor.core.sequences import SequenceModel, are_several
from seqfactor.core.tensors import warn_of_empty
from seqfactor.methods.hankel.filling import (
    Rung,
    best_rung,
    corrected,
    first_guess,
    is_aliased,
    settle,
)
from seqfactor.methods.hankel.layout import Window, time_first, window_for
from seqfactor.methods.hankel.spectrum import unit_of
from seqfactor.methods.lowrank.multilinear import capped, listed_ranks
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.folds import Folded, Ranks, Ring
from seqfactor.numerics.gaps import empty_slices, mean_over, memory, widest
from seqfactor.numerics.hankel import Shape
from seqfactor.numerics.products import Array

_GIVEN = one_or_many(optional(POSITIVE_INT))
_RANKS = Rule(
    f"'increment', or {_GIVEN.words}",
    lambda v: v == "increment" if isinstance(v, str) else _GIVEN.accepts(v),
)


@estimator
class HankelTucker(TransformerMixin, SequenceModel):
    """Fill gaps, even whole missing rows, frames or time steps, from the patterns of windows.

    A plain low-rank model knows nothing about a slice with no data. Missing slice recovery [1]_
    embeds each ordered axis in lags and positions, where no slice is empty, and fits a Tucker model
    there. Each sweep improves every basis, and refills the gaps from the model.

    The paper keeps a value for each copy of a missing cell. We keep their mean, so the embedded
    tensor is never formed and memory stays near the size of the data. A fill also gets what the
    residuals beside it predict.

    Parameters
    ----------
    window : int or tuple, optional
        A size for each axis, where 1 does not embed it; one number is for the ordered axis. It must
        exceed the widest gap. By default an axis is embedded if it has empty slices or its
        neighbours are alike.
    ranks : "increment", int or list, default="increment"
        For each axis in turn, the ordered one first: the ranks of its lags and of its positions, or
        one rank if it is not embedded. None keeps a mode whole. "increment" starts from 1 and
        raises the ranks of the modes that leave out most.
    noise_level : float, optional
        Stop raising the ranks once the mean squared error on observed cells is under this. By
        default they are those that best predict hidden cells, shaped like the gaps.
    solver : {"exact", "fft"}, default="exact"
        "fft" wraps the windows around the edges and has no ranks for positions [2]_. It is quicker,
        and another model.
    max_iter, tol : default=1000 and 1e-6
        At the last ranks.
    order : axis or None, default=0
        As for `SSA`.

    Attributes
    ----------
    factors_ : list of arrays of shape (mode length, rank)
        In the order of ``ranks``; None for a mode that is whole.
    window_, ranks_, error_, n_iter_, converged_, history_

    References
    ----------
    .. [1] Yokota, Erem, Guler, Warfield and Hontani (2018), CVPR.
    .. [2] Yamamoto, Hontani, Imakura and Yokota (2022), CVPR.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> image = np.cos(np.arange(32)[:, None] / 2 + np.arange(32) / 3)
    >>> holed = np.where(np.arange(32)[:, None] // 3 == 5, np.nan, image)
    >>> bool(np.abs(sf.HankelTucker().fit_transform(holed) - image).max() < 1e-3)
    True
    """

    window: Window = None
    ranks: Annotated[Any, _RANKS] = "increment"
    _: KW_ONLY
    noise_level: Annotated[float | None, optional(NON_NEGATIVE)] = None
    solver: Annotated[str, one_of("exact", "fft")] = "exact"
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-6

    def _one(self, sequences: list[Array]) -> Array:
        if len(sequences) > 1:
            raise InputError(
                "HankelTucker takes one array. Stack the sequences along a new last axis."
            )
        require_memory(300.0 * sequences[0].size, "HankelTucker", "Fill a part of the data.")
        return sequences[0]

    def _folded(self, shape: Shape) -> Folded:
        return Folded(shape, self.window_, Ring if self.solver == "fft" else None, exact=False)

    def _fit(self, sequences: list[Array]) -> None:
        self.unit_ = unit = unit_of(given := self._one(sequences))
        # A level so high would leave the Gram matrices no digits for the rest.
        mean = np.nanmean(given / unit)
        self.level_ = level = mean * (abs(mean) > 1e3 * np.nanstd(given / unit))
        values, gaps, line = given / unit - level, np.isnan(given), self.timelines_[0]
        self.window_ = usual_window(values, ordered_axes(values) + [0] * (self.order is not None))
        if self.window is not None:
            self.window_ = window_for(
                time_first(self.window, line.axis), values.shape, self.window_
            )
        axes = [line.axis, *(d for d in range(values.ndim) if d != line.axis)]
        for held, axis in enumerate(axes):
            if self.window_[held] == 1 and (held or line.places is None):
                warn_of_empty(empty_slices(gaps, held), line.labels, axis)

        folded = self._folded(values.shape)
        if isinstance(self.ranks, str):
            ranks, start = self._incremented(values, gaps)
        else:
            what = f"one for each of the modes, whose lengths are {tuple(folded.modes)}"
            asked = listed_ranks(self.ranks, len(folded.modes), what)
            ranks = possible(capped(asked, folded.modes, not np.ndim(self.ranks)))
            start = first_fill(values, gaps, self.window_)
        folded.start(start, free := whole_as_none(ranks, folded.modes))
        fitted, run = refilled(folded, free, start, gaps, self.max_iter, self.tol)
        record(
            self, np.sqrt(np.clip(run.history, 0, None)), run.converged, "Raise max_iter or tol."
        )
        bases = [basis for fold in folded.folds for basis in fold.bases]
        self.factors_ = [None if b is None else (b * peak_signs(b)).T for b in bases]
        self.ranks_, self.fitted_ = tuple(ranks), fitted.ravel() + level
        self.error_ = float(
            np.sqrt(np.nansum((values - fitted) ** 2) / np.nansum((values + level) ** 2))
        )

    def _incremented(self, values: Array, gaps: Array) -> tuple[list[int], Array]:
        """The ranks, and the data as filled on the way to them."""

        def climb(hidden: Array) -> Iterator[Rung]:
            return (rung[1:] for rung in increments(values, hidden, self._folded(values.shape)))

        rungs = increments(values, gaps, self._folded(values.shape))
        if self.noise_level is None:
            rungs = islice(rungs, 1 + best_rung(climb, values, gaps, ~gaps))
        for ranks, fitted, _ in rungs:  # noqa: B007 - the last are wanted
            if np.sqrt(np.nanmean((values - fitted) ** 2)) * self.unit_ <= np.sqrt(
                self.noise_level or 0
            ):
                break
        return ranks, np.where(gaps, fitted, values)

    def reconstruct(self) -> Any:
        """The model's version of the training data, gaps included."""
        self._check_fitted()
        line = self.timelines_[0]
        return line.attach((self.fitted_ * self.unit_).astype(self.dtype_).reshape(line.length, -1))

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """Fit the model, and return ``X`` with its gaps filled and its other cells untouched."""
        (given,), (line,) = self._fit_converted(X), self.timelines_
        filled = np.where(np.isnan(given), self.fitted_.reshape(given.shape) * self.unit_, given)
        return line.attach(filled.astype(self.dtype_))

    def transform(self, X: Any) -> Any:
        """New data with their gaps filled. Only the positions' bases are found anew."""
        sequences, (line, *_), dtype = self._new_sequences(X)
        given = self._one(sequences)
        if (gaps := np.isnan(given)).any():
            window_for(self.window_, given.shape, self.window_)
            folded, free, known = self._folded(given.shape), [], iter(self.factors_)
            values = first_fill(given / self.unit_ - self.level_, gaps, self.window_)
            for fold in folded.folds:
                first, *positions = (next(known) for _ in fold.modes)
                fold.hold(None if first is None else first.T)
                free += [
                    None,
                    *(p if p is None else min(p.shape[1], fold.modes[1]) for p in positions),
                ]
            fitted = refilled(folded, free, values, gaps, self.max_iter, self.tol)[0]
            given = np.where(gaps, (fitted + self.level_) * self.unit_, given)
        filled = line.attach(given.astype(dtype))
        return [filled] if are_several(X) else filled

    complete = transform


def ordered_axes(values: Array) -> list[int]:
    """The axes that have empty slices, or whose neighbours are alike."""
    gaps, least = np.isnan(values), 0.2 + 3 / np.sqrt(values.size)
    return [
        axis
        for axis, length in enumerate(values.shape)
        if empty_slices(gaps, axis).any()
        or (length >= 8 and abs(memory(values - mean_over(values, axis), axis)) > least)
    ]


def usual_window(values: Array, axes: list[int]) -> Shape:
    """A quarter of the length, but short in an image, and twice the widest gap if it can be."""
    sizes = [1] * values.ndim
    for axis in (axis for axis in axes if values.shape[axis] >= 4):
        length, empty = values.shape[axis], empty_slices(np.isnan(values), axis)
        usual = min(length // 4, 32 if length**2 < 4 * values.size else 256)
        sizes[axis] = min(max(usual, 2 * widest(empty) + 2), (length + 1) // 2)
    return tuple(sizes)


def possible(ranks: list[int]) -> list[int]:
    """A rank above the product of the others would add nothing."""
    return [min(rank, prod(ranks) // rank) for rank in ranks] if len(ranks) > 1 else ranks


def whole_as_none(ranks: list[int], modes: list[int]) -> Ranks:
    """None for each mode that loses nothing: it is whole, or holds all that the others let by."""
    free: Ranks = [None if rank == size else rank for rank, size in zip(ranks, modes)]
    if len(ranks) > 1 and (roomy := [k for k, r in enumerate(ranks) if r * r >= prod(ranks)]):
        free[max(roomy, key=lambda k: (modes[k], k))] = None
    return free


def first_fill(values: Array, gaps: Array, window: Shape) -> Array:
    """Straight lines along the embedded axes, or the mean if no axis is embedded."""
    if axes := [axis for axis, size in enumerate(window) if size > 1]:
        return first_guess(values, gaps, axes)
    return np.where(gaps, values[~gaps].mean(), values)


def refilled(
    folded: Folded, ranks: Ranks, start: Array, gaps: Array, max_iter: int, tol: float
) -> Rung:
    """Sweep until the gaps of ``start`` settle. The model, with its best guess in the gaps."""
    total = np.vdot(start, start * folded.weights) or 1.0

    def smoother(values: Array) -> tuple[Array, float]:
        fitted = folded.averaged(folded.sweep(values, ranks))
        return fitted, float(np.vdot(values * folded.weights, values - fitted) / total)

    axes = [axis for axis, fold in enumerate(folded.folds) if fold.window > 1]
    if is_aliased(gaps, axes):  # the straight lines stay
        fitted, run = settle(smoother, start, np.zeros_like(gaps), max_iter, tol)
        return np.where(gaps, start, fitted), run
    fitted, run = settle(smoother, start, gaps, max_iter, tol)
    return np.where(gaps, corrected(fitted, start, gaps, axes), fitted), run


def increments(
    values: Array, gaps: Array, folded: Folded, sweeps: int = 25
) -> Iterator[tuple[list[int], Array, Run]]:
    """Fits of rising ranks. Each time, the modes that leave out most grow by half."""
    values = first_fill(values, gaps, tuple(fold.window for fold in folded.folds))
    modes, ranks = np.array(folded.modes), [1] * len(folded.modes)
    most = np.array([min(size, 64) if size > 400 else size for size in modes])
    while True:
        lost = folded.start(values, free := whole_as_none(ranks, folded.modes))
        fitted, run = refilled(folded, free, values, gaps, sweeps, 3e-6)
        yield ranks, fitted, run
        if run.history[-1] * np.mean(values**2) <= 1e-8 * values.var():
            return
        lost = np.where([rank is None for rank in free], lost.max(), lost) * (ranks < most)
        lost /= np.sqrt((modes - ranks).clip(1))  # a long mode leaves out much, if only noise
        for share in (0.25, 0.0):
            raised = np.where(
                lost > share * lost.max(), np.add(ranks, np.add(ranks, 1) // 2), ranks
            )
            if (higher := possible(np.minimum(raised, most).tolist())) != ranks:
                break
        else:
            return
        ranks = higher
