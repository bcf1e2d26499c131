"""The search for a start in which every motif is whole, and has a component to itself.

It works under the squared error, which is the cheapest, and with sparse activations, which leave
a motif no way to be but complete. Activations may precede the recording, so that a motif can be
moved in its window at no cost.
"""

from dataclasses import replace
from math import sqrt

import numpy as np

from seqfactor.core.driver import Driver, Run, State
from seqfactor.methods.alignment.convolutive.canvas import (
    ACTIVATIONS,
    GAINS,
    MOTIFS,
    Canvas,
    levelled,
    likeness,
    normalised,
)
from seqfactor.methods.alignment.convolutive.placing import aligned, centring, moved
from seqfactor.methods.alignment.convolutive.steps import CoordinateSweep
from seqfactor.numerics.multiplicative import lengths
from seqfactor.numerics.products import Array

_BRIEF = Driver(30, 2e-3, 1e-6, explore=False)
_PROBE = replace(_BRIEF, max_iter=4)
_CLEAR = 2e-3  # the share of the objective that a change must gain
_FIND = 2e-2  # and the share that is more than further descent would have gained
_BUSY = 0.6  # the share of steps with an activation from which motifs are not separate events
_ROUNDS, _TRIES = 8, 3


def random_start(canvas: Canvas, rank: int, rng: np.random.Generator) -> State:
    """Uniform entries, at the level of the data."""
    state = [
        rng.random((canvas.features, canvas.lags, rank)),
        rng.random((canvas.shifts, canvas.steps, rank)),
        0.5 + rng.random((len(canvas.values), 1, rank)),
    ]
    return levelled(state, canvas)


class Search:
    """From a random start, give motifs room, and replace weak or repeated ones while that pays."""

    def __init__(self, canvas: Canvas, rng: np.random.Generator) -> None:
        self.canvas, self.rng = canvas, rng
        self.size = sqrt(canvas.sum_squares / canvas.n_observed)
        self.sweep = CoordinateSweep(canvas, canvas.visible, 0.5 * self.size, 0.01)

    def start(self, rank: int) -> State:
        best, failures = self._first(rank), 0
        for _ in range(3 * rank + _TRIES):
            if failures == min(_TRIES, rank) or self._error(best) < 1e-4:
                break
            state = normalised(best.state)
            run = _PROBE.run(self.sweep, self._reseeded(state, self._dispensable(state)[failures]))
            if _beats(run, best, 0.0):
                run = self._settled(run.state)
            failures = 0 if _beats(run, best, _FIND) else failures + 1
            best = run if _beats(run, best) else best
        state = normalised(best.state)
        for k in np.flatnonzero(lengths(state[ACTIVATIONS]) == 0):
            state = self._reseeded(state, int(k))
        return self._placed(state, self._error(best))

    def _dispensable(self, state: State) -> list[int]:
        """The components from the weakest up, after one that repeats another's motif or times."""
        ranking = np.argsort(lengths(state[ACTIVATIONS])).tolist()
        alike = np.maximum(
            *(likeness(state[which], self.canvas) for which in (MOTIFS, ACTIVATIONS))
        )
        if alike.max() > 0.5:
            twin = min(np.unravel_index(alike.argmax(), alike.shape), key=ranking.index)
            ranking.sort(key=lambda k: k != twin)
        return ranking

    def _placed(self, state: State, error: float) -> State:
        """Motifs at the start of their windows; a faint rim goes if it costs an early event."""
        gentle, bold = aligned(state, error), aligned(state, 1.0)
        activations = gentle[ACTIVATIONS]
        early = activations[:, ~self.canvas.onsets].max(axis=(0, 1), initial=0.0)
        if (early <= 0.1 * activations.max(axis=(0, 1))).all():
            return gentle
        self.sweep.free = self.canvas.onsets
        return bold if _beats(self._descent(bold), self._descent(gentle)) else gentle

    def _first(self, rank: int) -> Run:
        """A fit from a random start. It leaves the threshold at the size of the noise."""
        start = random_start(self.canvas, rank, self.rng)
        runs = [self._settled(start)]
        errors = [self._error(runs[0])]
        if runs[0].state[ACTIVATIONS].any(axis=(0, 2)).mean() > _BUSY:
            # Components that are always on would lean on the steps before the recording, which
            # the model lacks; and if they are alike, so high a threshold would merge them.
            self.sweep.free = self.canvas.onsets
            runs = [self._descent(aligned(runs[0].state, errors[0]))]
            errors, self.sweep.threshold = [self._error(runs[0])], 0.0
            plain = self._descent(start)
            if self._error(plain) < 0.7 * errors[0]:
                runs, errors = [*runs, plain], [*errors, self._error(plain)]
        self.sweep.threshold = self.size * sqrt(min(errors))
        return min((self._settled(run.state) for run in runs), key=lambda run: run.history[-1])

    def _error(self, run: Run) -> float:
        return max(run.history[-1] - self.sweep.charge(run.state) / self.canvas.sum_squares, 0.0)

    def _settled(self, state: State) -> Run:
        """A brief descent, and more for as long as motifs grow into the room that they get."""
        best = self._descent(state)
        for _ in range(_ROUNDS):
            moves, before = centring(best.state), best
            if not moves.any():
                break
            run = self._descent(moved(best.state, moves))
            if not _beats(best, run):
                best = run
            elif np.count_nonzero(moves) > 1:  # one move cut a faint tail; the others may be good
                for k, axis in np.argwhere(moves):
                    one = np.zeros_like(moves)
                    one[k, axis] = moves[k, axis]
                    run = self._descent(moved(best.state, one))
                    best = run if _beats(run, best) else best
            if not _beats(best, before):
                break
        return best

    def _descent(self, state: State) -> Run:
        return _BRIEF.run(self.sweep, self.sweep.admit(state))

    def _reseeded(self, state: State, k: int) -> State:
        """Component k replaced by a window of what the model leaves unexplained."""
        canvas, (motifs, activations, gains) = self.canvas, (factor.copy() for factor in state)
        left = canvas.model(state)
        left = np.maximum(np.subtract(canvas.values, left, out=left), 0, out=left)
        start = self._draw(np.einsum("ctf,ctf->t", left, left))
        patch = left[:, start : start + canvas.lags, : canvas.features].astype(np.float64)
        motifs[..., k], gains[:, 0, k] = patch.sum(axis=0).T, patch.sum(axis=(1, 2))
        for factor in (motifs, gains):
            factor[..., k] /= np.linalg.norm(factor[..., k]) or 1.0
        activations[..., k] = 0.0
        scan = replace(self.sweep, held=(MOTIFS, GAINS))
        return scan.step([motifs, activations, gains], np.inf)[0]

    def _draw(self, energies: Array) -> int:
        """The first row of a window, with odds that favour those that stand out."""
        sums = np.append(0.0, np.cumsum(energies, dtype=np.float64))
        windows = sums[self.canvas.lags :] - sums[: -self.canvas.lags]
        usual = np.partition(windows, len(windows) // 2)[len(windows) // 2]
        odds = np.cumsum(np.maximum(windows - 0.999 * usual, 0.0) ** 2)
        return int(np.searchsorted(odds, self.rng.random() * odds[-1]))


def _beats(run: Run, other: Run, margin: float = _CLEAR) -> bool:
    return run.history[-1] < other.history[-1] * (1 - margin)
