"""One sweep over motifs, gains and activations: by coordinate descent, or multiplicative.

The objective is the loss on observed cells, as a share of their sum of squares, and two charges:

- ``threshold`` times twice the sum of the activations that unit motifs and gains would have;
- ``shrinkage`` times the loss that the hidden cells would have if they were zeros. Without it,
  an activation that shows only the faint rim of its motif could grow without bound.
"""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from seqfactor.core.driver import Descent, State
from seqfactor.methods.alignment.convolutive.canvas import (
    ACTIVATIONS,
    GAINS,
    MOTIFS,
    Canvas,
    adjoint,
)
from seqfactor.numerics.convolution import deconvolve, overlaps
from seqfactor.numerics.convolution_counts import TINY
from seqfactor.numerics.divergence import inner
from seqfactor.numerics.multiplicative import lengths, multiplied, stay_positive, totals
from seqfactor.numerics.products import Array

_LIFT = 0.2  # of a component's mean: what a multiplicative start adds to every entry


@dataclass
class Sweep(Descent):
    """``free`` are the steps at which an activation may be above zero."""

    canvas: Canvas
    free: Array
    threshold: float = 0.0
    shrinkage: float = 0.0
    held: tuple[int, ...] = ()

    @cached_property
    def turns(self) -> list[int]:
        order = [MOTIFS, ACTIVATIONS]
        order = [GAINS, *order] if len(self.canvas.values) > 1 else order
        return [which for which in order if which not in self.held]

    def admit(self, state: State) -> State:
        """A state from which this method can start."""
        motifs, activations, gains = state
        if MOTIFS not in self.held:
            motifs = motifs * self.canvas.heard[:, None, None]
        return [motifs, activations * self.free[:, None], gains]

    def charge(self, state: State) -> float:
        if not self.threshold:
            return 0.0
        sizes = lengths(state[MOTIFS]) * lengths(state[GAINS])
        return 2 * self.threshold * float(sizes @ totals(state[ACTIVATIONS]))

    def pull(self, state: State, which: int) -> Array:
        """The charge as a slope on activations; on the others, as a ridge that lies above it."""
        sizes = lengths(state[MOTIFS]) * lengths(state[GAINS])
        if which == ACTIVATIONS:
            return self.threshold * sizes
        squares = np.maximum(lengths(state[which]) ** 2, 1e-300)
        return self.threshold * sizes * totals(state[ACTIVATIONS]) / squares


class CoordinateSweep(Sweep):
    """The squared error. Hidden cells are filled from the model, so the Gram matrices are Toeplitz.

    The data are read once for each factor, and the descent then works on those small results.
    """

    @cached_property
    def _filled(self) -> Array:
        return self.canvas.values.copy()

    def constrain(self, state: State, origin: State) -> State:
        return [np.maximum(factor, 0.0, out=factor) for factor in state]

    def _gram(self, state: State, which: int) -> Array:
        shifts, lags, gains = self.canvas.shifts, self.canvas.lags, state[GAINS][:, 0]
        if which == GAINS:
            first, second = (overlaps(factor, shifts, lags) for factor in state[:GAINS])
            return np.einsum("kplm,kplm->km", first, second[:, ::-1, ::-1])[:, None, None].copy()
        return overlaps(state[1 - which], shifts, lags) * (gains.T @ gains)[:, None, None]

    def step(self, state: State, objective: float) -> tuple[State, float]:
        canvas, state, kept = self.canvas, list(state), 1 - self.shrinkage
        guess = canvas.at_hidden(state)
        self._filled.ravel()[canvas.hidden] = fill = kept * guess
        for which in self.turns:
            gram, rhs = self._gram(state, which), adjoint(self._filled, state, which)
            pull = self.pull(state, which) if self.threshold else None
            if pull is not None and which == ACTIVATIONS:
                rhs -= pull
            elif pull is not None:
                gram[:, gram.shape[1] // 2, gram.shape[2] // 2] += np.diag(pull)
            state[which] = factor = state[which].copy()
            free = self.free if which == ACTIVATIONS else np.ones(factor.shape[1], bool)
            value = deconvolve(factor, gram, rhs, free, 2 if len(self.turns) > 1 else 8)
        if pull is not None and which != ACTIVATIONS:
            value += self.charge(state) - pull @ lengths(factor) ** 2
        guess = canvas.at_hidden(state)
        value += 2 * inner(fill, guess) - kept * inner(guess, guess)
        return state, max(1 + value / canvas.sum_squares, 0.0)


@dataclass
class MultiplicativeSweep(Sweep):
    """A beta-divergence, by the updates of Fevotte and Idier (2011). The data's mean is about 1.

    Unless ``textbook``, an entry that any datum bears on stays above a floor, and so can return;
    and the objective is that before a sweep's last update, which can only lower it.
    """

    beta: int = 1
    textbook: bool = False

    @cached_property
    def _work(self) -> Array:
        return np.empty((2, *self.canvas.values.shape), self.canvas.values.dtype)

    def admit(self, state: State) -> State:
        state = list(state)
        for which in () if self.textbook else self.turns:
            factor = state[which]
            lift = _LIFT * totals(factor) / factor[..., 0].size
            if which == MOTIFS and not self.beta:  # this loss minds faint features as much as loud
                lift = lift * self.canvas.profile[:, None, None]
            state[which] = factor + lift
        return super().admit(state)

    def constrain(self, state: State, origin: State) -> State:
        for which in self.turns:
            stay_positive(state[which], origin[which])
        return state

    def _model(self, state: State) -> Array:
        if self.beta == 1 and self.canvas.counts is not None:
            return self.canvas.counts.model(state)
        model = self.canvas.model(state, out=self._work[0])
        if self.beta < 2:
            model += TINY if self.beta else 1e-40
        return model

    def _sides(self, state: State, which: int) -> tuple[Array, Array, Array]:
        """The negative and the positive part of the gradient, and the model."""
        values, hidden, spare = self.canvas.values, self.canvas.hidden, self._work[1]
        if self.beta == 1:  # hidden cells are filled from the model, so the second part is a sum
            first, second = (totals(f) for n, f in enumerate(state) if n != which)
            if (counts := self.canvas.counts) is not None:
                up, model = counts.ratio_adjoint(state, which, 1 - self.shrinkage)
            else:
                np.divide(values, model := self._model(state), out=spare)
                spare.ravel()[hidden] = 1 - self.shrinkage
                up = adjoint(spare, state, which)
            return up, first * second, model
        model = self._model(state)
        if self.beta == 2:
            spare[:] = model
            spare.ravel()[hidden] *= self.shrinkage
            return adjoint(values, state, which), adjoint(spare, state, which), model
        np.reciprocal(model, out=spare).ravel()[hidden] = 0.0
        down = adjoint(spare, state, which)
        spare *= spare
        return adjoint(np.multiply(spare, values, out=spare), state, which), down, model

    def loss(self, state: State, model: Array | None = None) -> float:
        """Twice the divergence, which is the squared error near 1. ``model`` is overwritten."""
        canvas, model = self.canvas, self._model(state) if model is None else model
        if self.beta == 1:
            if canvas.counts is not None:
                fit, unseen = canvas.counts.sums(model)
            else:
                unseen = float(model.ravel()[canvas.hidden].sum(dtype=float))
                fit = inner(canvas.values, np.log(model, out=model))
            total = totals(state[MOTIFS]) * totals(state[GAINS]) @ totals(state[ACTIVATIONS])
            return 2 * float(canvas.logarithms[1] + total - (1 - self.shrinkage) * unseen - fit)
        if self.beta == 2:
            model.ravel()[canvas.hidden] *= sqrt(self.shrinkage)
            model -= canvas.values
            return inner(model, model)
        model.ravel()[canvas.hidden] = 1.0
        ratios = np.divide(canvas.values, model, out=self._work[1]).sum()
        return 2 * float(ratios + np.log(model, out=model).sum() - canvas.logarithms[0])

    def step(self, state: State, objective: float) -> tuple[State, float]:
        state = list(state)
        for which in self.turns:
            before, (up, down, model) = list(state), self._sides(state, which)
            factor, root = state[which], max(2 - self.beta, 1)
            if self.threshold and which == ACTIVATIONS:
                down = down + self.pull(state, which)
            elif self.threshold and self.beta == 1:  # the ridge makes the update a quadratic's root
                down = (down + np.sqrt(down**2 + 4 * self.pull(state, which) * factor * up)) / 2
            elif self.threshold:  # a ridge is steeper than the loss, and needs a shorter step
                down, root = down + self.pull(state, which) * factor, 3 - self.beta
            floor = 0.0 if self.textbook else 1e-8 if self.beta else 1e-30
            floors = floor / factor[..., 0].size * totals(factor)
            state[which] = multiplied(factor, up, down.reshape(-1, len(floors)), root, floors)
        if self.textbook:
            before, model = state, self._model(state)
        value = self.loss(before, model) + self.charge(before)
        return state, max(value, 0.0) / self.canvas.sum_squares


def misfit(canvas: Canvas, state: State, beta: int) -> float:
    """Twice the divergence on observed cells: for beta = 2, the squared error."""
    return max(MultiplicativeSweep(canvas, canvas.onsets, beta=beta).loss(state), 0.0)
