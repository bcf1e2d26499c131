"""One sweep over motifs, gains and activations: by coordinate descent, or multiplicative.

The objective is the loss on observed cells, as a share of their sum of squares, and two charges:

- ``threshold`` times twice the sum of the activations that unit motifs and gains would have;
- ``shrinkage`` times the loss that the hidden cells would have if they were zeros. Without it,
  an activation that shows only the faint rim of its motif could grow without bound.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqfactor.core.driver import Descent, State
from seqfactor.methods.alignment.convolutive.canvas import (
    ACTIVATIONS,
    GAINS,
    MOTIFS,
    Canvas,
    adjoint,
    lengths,
    totals,
)
from seqfactor.numerics.convolution import deconvolve, inner, overlaps
from seqfactor.numerics.products import Array

_LIFT = 0.05  # of a component's mean: what a multiplicative start adds to every entry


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

    @abstractmethod
    def admit(self, state: State) -> State:
        """A state from which this method can move in every direction."""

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

    def admit(self, state: State) -> State:
        return [state[MOTIFS], state[ACTIVATIONS] * self.free[:, None], state[GAINS]]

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

    Unless ``textbook``, an entry that any datum bears on stays above a floor, and so can return.
    """

    beta: int = 1
    textbook: bool = False

    @cached_property
    def _work(self) -> Array:
        return np.empty_like(self.canvas.values)

    @cached_property
    def _constant(self) -> float:
        values = self.canvas.values[self.canvas.values > 0]
        if self.beta:
            return inner(values, np.log(values)) - float(values.sum(dtype=float))
        return -float(np.log(values).sum()) - len(values)

    def _model(self, state: State) -> Array:
        model = self.canvas.model(state, out=self._work)
        if self.beta < 2:
            model += 1e-13 if self.beta else 1e-40
        return model

    def admit(self, state: State) -> State:
        state = list(state)
        for which in () if self.textbook else self.turns:
            state[which] = state[which] + _LIFT * state[which].mean(axis=(0, 1))
        return [state[MOTIFS], state[ACTIVATIONS] * self.free[:, None], state[GAINS]]

    def constrain(self, state: State, origin: State) -> State:
        """An entry falls by a ratio and not by a difference, so that it never reaches zero."""
        for which in self.turns:
            pushed, now = state[which], origin[which]
            fallen = now * now / (now + np.abs(now - pushed) + 1e-300)
            np.maximum(pushed, fallen * (pushed < now), out=pushed)
        return state

    def _sides(self, state: State, which: int) -> tuple[Array, Array]:
        """The negative and the positive part of the gradient."""
        values, hidden, model = self.canvas.values, self.canvas.hidden, self._model(state)
        if self.beta == 1:
            ratio = np.divide(values, model, out=model)
            ratio.ravel()[hidden] = 1 - self.shrinkage
            first, second = (totals(f) for n, f in enumerate(state) if n != which)
            return adjoint(ratio, state, which), first * second
        if self.beta == 2:
            model.ravel()[hidden] *= self.shrinkage
            return adjoint(values, state, which), adjoint(model, state, which)
        np.reciprocal(model, out=model).ravel()[hidden] = 0.0
        return adjoint(values * model * model, state, which), adjoint(model, state, which)

    def loss(self, state: State) -> float:
        """Twice the divergence, which is the squared error for a model near 1."""
        values, hidden, model = self.canvas.values, self.canvas.hidden, self._model(state)
        unseen = model.ravel()[hidden]
        if self.beta == 2:
            model.ravel()[hidden] = 0.0
            model -= values
            return inner(model, model) + self.shrinkage * inner(unseen, unseen)
        if self.beta == 1:
            total = np.prod([totals(factor) for factor in state], axis=0).sum()
            total -= (1 - self.shrinkage) * unseen.sum(dtype=float)
            return 2 * float(self._constant + total - inner(values, np.log(model, out=model)))
        model.ravel()[hidden] = 1.0
        return 2 * float(self._constant + np.sum(values / model) + np.log(model, out=model).sum())

    def step(self, state: State, objective: float) -> tuple[State, float]:
        state = list(state)
        for which in self.turns:
            (up, down), factor = self._sides(state, which), state[which]
            root = max(2 - self.beta, 1)
            if self.threshold and which == ACTIVATIONS:
                down = down + self.pull(state, which)
            elif self.threshold:  # a ridge is steeper than the loss, and needs a shorter step
                down, root = down + self.pull(state, which) * factor, 3 - self.beta
            up /= np.where(down > 0, down, np.inf)
            state[which] = new = factor * (up if root == 1 else up ** (1 / root))
            if not self.textbook:
                floor = (1e-8 if self.beta else 1e-30) * totals(new) / new[..., 0].size
                np.maximum(new, floor * (new > 0), out=new)
        return state, max(self.loss(state) + self.charge(state), 0.0) / self.canvas.sum_squares


def misfit(canvas: Canvas, state: State, beta: int) -> float:
    """Twice the divergence on observed cells: for beta = 2, the squared error."""
    return max(MultiplicativeSweep(canvas, canvas.onsets, beta=beta).loss(state), 0.0)
