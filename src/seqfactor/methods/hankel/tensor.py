"""Singular spectrum analysis with the channels, or the segments of a series, as a third axis."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, Run, State, record
from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.parameters import NonNegative, OptionalPositiveInt, PositiveInt, one_of
from seqfactor.methods.hankel.completion import possible, whole_as_none
from seqfactor.methods.hankel.layout import Layout, window_for
from seqfactor.methods.hankel.record import Record
from seqfactor.methods.hankel.spectrum import Spectrum, unit_of
from seqfactor.methods.lowrank.multilinear import Ranks, capped, listed_ranks
from seqfactor.numerics.components import degeneracy, fix_signs, normalise, peak_signs
from seqfactor.numerics.folds import Folded, Long
from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.svd import leading_eigh, leading_rows

_EXACT = 1e-15


@estimator
class TensorSSA(Spectrum):
    """Split channels into components that are low in rank across the channels too.

    Tensor SSA fits a Tucker [1]_ or CP [2]_ model to ``Z[lag, position, channel] =
    X[position + lag, channel]``, which is never formed. `SSA` gives each channel its own course of
    a component; here they share a few, which removes more noise. [2]_ groups the components by
    empirical mode decomposition; ``group_by_period`` stands in for that. Gaps are first filled
    by `SSA`.

    Parameters
    ----------
    ranks : int or list of three, default=4
        Of the lags, the positions and the channels; None keeps a mode whole. The first is the
        number of components. CP takes one number. A cycle whose phase differs between channels
        needs the ranks (2, 2, 2), or three terms of CP.
    window : int, optional
        By default half of the length, or of a segment.
    decomposition : {"tucker", "cp"}, default="tucker"
    segment_length : int, optional
        Cut each series into segments, and take those as the channels. The last one ends at the last
        row, so it may overlap the one before. The result can jump at the joins.
    max_iter, tol : default=500 and 1e-8
    order : axis or None, default=0
        As for `SSA`.

    Attributes
    ----------
    components_, channel_factors_ : arrays of shape (rank, window) and (rank, channels)
        Rows of unit length. The positions' factor follows from them and the data.
    ranks_, window_, error_, n_iter_, converged_
    history_ : array
        The relative error of the model of Z.

    References
    ----------
    .. [1] Papy, De Lathauwer and Van Huffel (2005), Numer. Linear Algebra Appl. 12.
    .. [2] Kouchaki, Sanei, Arbon and Dijk (2015), IEEE Trans. Neural Syst. Rehabil. Eng. 23.
    """

    ranks: Ranks = 4
    window: OptionalPositiveInt = None
    _: KW_ONLY
    decomposition: Annotated[str, one_of("tucker", "cp")] = "tucker"
    segment_length: OptionalPositiveInt = None
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-8

    def _fit(self, sequences: list[Array]) -> None:
        self._require(sequences, self.segment_length or 2, "TensorSSA")
        length = self.segment_length or len(sequences[0])
        (window,) = window_for(self.window, (length,), (max(2, (length + 1) // 2),))
        if window < 2:
            raise InputError("window=1 embeds nothing. Give at least 2.")
        self.window_, self.valid_ = (window, *(1,) * (sequences[0].ndim - 1)), None
        self.scale_ = np.full((1, 1), unit_of(sequences[0]))
        data = self._record(sequences, self._layout())
        self.series_, self.gaps_ = data.values, data.gaps
        operator = self._cut(data.values)
        modes = [window, length - window + 1, len(operator.values)]
        first = min(int(np.ravel(self.ranks)[0] or window), window)
        require_memory(48.0 * first * operator.values.size, "TensorSSA", "Lower the ranks.")
        driver = Driver(self.max_iter, self.tol, _EXACT, self.decomposition == "cp", explore=False)
        run = (self._cp if self.decomposition == "cp" else self._tucker)(operator, modes, driver)
        self.n_components_ = len(self.components_)
        record(self, np.sqrt(run.history), run.converged)

    def _record(self, sequences: list[Array], layout: Layout) -> Record:
        if len(sequences) > 1:
            raise InputError(
                "TensorSSA takes one table. Put the sequences side by side as columns."
            )
        window_for(layout.window[0], (layout.lengths[0],), layout.window)
        data = Record(layout.pack(sequences) / self.scale_, layout, None, self.timelines_[0])
        if data.gaps is not None:
            top = min(data.operator.shape) // 2 + 1
            rank = data.best_rank(min(top, 20)) if data.holes.any() else min(top, 4)
            if data.holes.any():
                data.fill("iterative", rank, 200, 1e-6)
            if data.ends is not None:
                data.extend(data.operator.leading(rank)[1])
        return data

    def _embedded(self, sequences: list[Array], layout: Layout) -> Hankel:
        if self.segment_length and layout.lengths != [self.series_.shape[1]]:
            raise InputError("With segments, new data must have the length of the training data.")
        return Hankel(self._record(sequences, layout).values, layout.window)

    def _starts(self, length: int) -> Array:
        size = self.segment_length or length
        return np.minimum(np.arange(0, length, size), length - size)

    def _cut(self, values: Array) -> Hankel:
        size = self.segment_length or values.shape[1]
        segments = values[:, self._starts(values.shape[1])[:, None] + np.arange(size)]
        return Hankel(segments.reshape(-1, size), self.window_[:1])

    def _tucker(self, operator: Hankel, modes: list[int], driver: Driver) -> Run:
        asked = listed_ranks(self.ranks, 3, "those of the lags, the positions and the channels")
        ranks = possible(capped(asked, modes, not np.ndim(self.ranks)))
        free, values = whole_as_none(ranks, modes), operator.values.T
        free[0], free[2] = ranks[0], None if ranks[2] == modes[2] else ranks[2]
        folded = Folded(values.shape, (modes[0], 1), Long)
        folded.start(values, free)

        def sweep(state: State) -> tuple[State, float]:
            core = folded.sweep(values, free)
            return [], max(1 - float(np.vdot(core, core)) / operator.sum_squares, 0.0)

        run = driver.run(Iteration(sweep), [])
        lags, channels = folded.folds[0].bases[0], folded.folds[1].bases[0]
        assert lags is not None
        self.ranks_, self.components_ = (len(lags), free[1], ranks[2]), lags
        self.channel_factors_ = None if channels is None else channels * peak_signs(channels)
        scores = self._scores(operator).reshape(len(lags), -1)
        lags = leading_eigh(scores @ scores.T, len(lags))[1] @ lags
        self.components_ = lags * peak_signs(lags)
        return run

    def _cp(self, operator: Hankel, modes: list[int], driver: Driver) -> Run:
        if np.ndim(self.ranks) or self.ranks is None:
            raise InputError(f"ranks={self.ranks!r} is not valid for CP: give one number.")
        run = driver.run(
            Iteration(lambda state: cp_sweep(operator, state)), cp_start(operator, self.ranks)
        )
        weights, factors = normalise(run.state)
        lags, _, channels = (f[np.argsort(-weights)] for f in fix_signs(factors, [0, 2, 1]))
        if degeneracy(factors) < -0.85:
            warn(
                "Some CP terms nearly cancel, so only their sum can be read. Use the Tucker model."
            )
        self.ranks_, self.components_, self.channel_factors_ = (self.ranks,) * 3, lags, channels
        return run

    def _scores(self, operator: Hankel) -> Array:
        """For each component and channel, the model's course over the positions."""
        lags, channels = self.components_, self.channel_factors_
        scores = operator.project(lags)
        if self.decomposition == "cp" and channels is not None:
            return channels[..., None] * _positions(scores, lags, channels)[:, None]
        scores = scores if channels is None else channels @ scores
        if self.ranks_[1] is not None:
            basis = leading_rows(scores.reshape(-1, scores.shape[-1]).T, self.ranks_[1])
            scores = scores @ basis.T @ basis
        return scores if channels is None else channels.T @ scores

    def _parts(self, operator: Hankel, groups: list[Any]) -> list[Array]:
        cut, found = self._cut(operator.values), []
        scores, starts = self._scores(cut), self._starts(operator.sizes[0])
        for group in groups:
            whole, counts = np.zeros((2, *operator.values.shape))
            if len(group):
                pieces = cut.average(self.components_[group], scores[group])
                for start, piece in zip(
                    starts, pieces.reshape(len(whole), len(starts), -1).swapaxes(0, 1)
                ):
                    whole[:, start : start + piece.shape[1]] += piece
                    counts[:, start : start + piece.shape[1]] += 1
            found.append(whole / counts.clip(1))
        return found


def _solved(first: Array, second: Array, right: Array) -> Array:
    return np.linalg.pinv((first @ first.T) * (second @ second.T), 1e-14, hermitian=True) @ right


def _positions(scores: Array, lags: Array, channels: Array) -> Array:
    return _solved(lags, channels, (channels[:, None] @ scores)[:, 0])


def cp_start(operator: Hankel, rank: int) -> Factors:
    """The leading lag vectors, each with the best single course and channel weights."""
    rng, count = np.random.default_rng(0), min(rank, *operator.shape)
    lags = operator.leading(count, 1e-3)[1]
    lags = np.vstack([lags, rng.standard_normal((rank - count, lags.shape[1]))])
    lags += 0.1 * rng.standard_normal((rank, rank)) @ lags / np.sqrt(rank)
    scores = operator.project(lags)
    channels = np.vstack([leading_rows(own, 1) for own in scores])
    return [lags, _positions(scores, lags, channels), channels]


def cp_sweep(operator: Hankel, factors: Factors) -> tuple[Factors, float]:
    """Alternating least squares. Each term meets the data as one mixture of the channels."""
    _, positions, channels = factors
    mixed = Hankel(channels @ operator.values, operator.window)
    lags = _solved(positions, channels, mixed.slide_each(positions))
    positions = _solved(lags, channels, mixed.slide_each(lags))
    both = mixed.fourier.forward(lags) * mixed.fourier.forward(positions)
    right = mixed.fourier.backward(both, operator.sizes) @ operator.values.T
    channels = _solved(lags, positions, right)
    error = 1 - float(np.vdot(right, channels)) / operator.sum_squares
    return [lags, positions, channels], max(error, 0.0)
