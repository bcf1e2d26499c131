"""A whole fit on a canvas: the start, the strength of the charges, and the descent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import sqrt

import numpy as np

from seqfactor.core.driver import Driver, Run, State
from seqfactor.methods.alignment.convolutive.canvas import (
    ACTIVATIONS,
    GAINS,
    LARGE,
    MOTIFS,
    Canvas,
    levelled,
)
from seqfactor.methods.alignment.convolutive.placing import aligned
from seqfactor.methods.alignment.convolutive.search import Search, random_start
from seqfactor.methods.alignment.convolutive.steps import (
    CoordinateSweep,
    MultiplicativeSweep,
    Sweep,
    misfit,
)
from seqfactor.numerics.products import Array

_EXACT = 1e-12  # an objective below this is lost in the rounding


@dataclass
class Solver:
    """``threshold`` and ``shrinkage`` are as in `steps`, and ``held`` are places in a state."""

    canvas: Canvas
    beta: int
    textbook: bool = False
    held: tuple[int, ...] = ()
    threshold: float = 0.0
    shrinkage: float = 0.0

    @property
    def floor(self) -> float:
        """The objective of a fit that counts as exact. Multiplicative steps only creep up on 0."""
        each = {2: 0.0, 1: 1e-9, 0: 1e-6}[self.beta]
        return max(each * self.canvas.n_observed / self.canvas.sum_squares, _EXACT)

    def _sweep(self, canvas: Canvas) -> Sweep:
        common = (canvas, canvas.onsets, self.threshold, self.shrinkage, self.held)
        if self.beta == 2 and not self.textbook:
            return CoordinateSweep(*common)
        return MultiplicativeSweep(*common, self.beta, self.textbook)

    def starts(
        self, rank: int, count: int, search: bool, rng: np.random.Generator
    ) -> Iterator[State]:
        canvas = self.canvas
        # The squared error would see only the loudest of the powers that beta = 0 is meant for.
        coarse = canvas.rooted() if search and not self.beta else canvas
        if search and canvas.values.size > LARGE:
            coarse = coarse.in_precision(np.float32)
        for _ in range(count):
            if not search:
                yield random_start(canvas, rank, rng)
                continue
            state = Search(coarse, rng).start(rank)
            if self.beta:
                yield state
                continue
            # Roots only roughly follow the model, and a random start is often as good.
            powers = aligned([factor**4 for factor in state], 0.0)
            for motifs, *rest in (powers, random_start(canvas, rank, rng)):
                yield levelled([motifs * canvas.profile[:, None, None], *rest], canvas)

    def fit(self, starts: Iterator[State], l1: float | None, driver: Driver) -> Run:
        """The best run. It sets the charges, and with ``l1=None`` the threshold is the noise."""
        canvas, first = self.canvas, next(starts)
        size = sqrt(canvas.sum_squares / canvas.n_observed)
        self.threshold = (l1 or 0.0) * size
        if self.textbook:
            first = self._sweep(canvas).admit(first)
        else:
            if self.beta and canvas.values.size > LARGE and driver.tol >= 1e-6:
                canvas = canvas.in_precision(np.float32)
            first, noise = self._gauged(canvas, first)
            if canvas is not self.canvas and noise < 0.05 * (size if self.beta == 2 else 1):
                canvas = self.canvas  # so close a fit would be lost in the rounding
                first, noise = self._gauged(canvas, first)
            self.threshold = noise if l1 is None else self.threshold
            # For an activation this is the variance of the noise over its own.
            crowding = first[MOTIFS].shape[2] / (canvas.features * len(canvas.values))
            self.shrinkage = min((noise / size) ** 2 * crowding, 0.05) * (self.beta > 0)
        sweep = self._sweep(canvas)
        return driver.best_of(sweep, chain([first], map(sweep.admit, starts)))

    def _gauged(self, canvas: Canvas, state: State) -> tuple[State, float]:
        """A rough fit, and the size of the noise that it leaves in a cell."""
        sweep = replace(self, shrinkage=1e-3 * (self.beta > 0))._sweep(canvas)
        state = Driver(60, 5e-3, self.floor, explore=False).run(sweep, sweep.admit(state)).state
        return state, sqrt(misfit(canvas, state, self.beta) / canvas.n_observed)

    def project(self, motifs: Array, gains: Array, start: Array | None = None) -> Run:
        """The best activations for these motifs and gains."""
        canvas, squared = self.canvas, self.beta == 2
        sweep = replace(self, textbook=False, held=(MOTIFS, GAINS))._sweep(canvas)
        if start is None:  # coordinate descent is quickest from zero, which a product cannot leave
            flat = np.full((canvas.shifts, canvas.steps, motifs.shape[2]), 0.0 if squared else 1.0)
            start = sweep.admit(levelled([motifs, flat, gains], canvas))[ACTIVATIONS]
        state = [motifs, start, gains]
        return Driver(2000, 1e-6 if squared else 1e-5, self.floor, explore=False).run(sweep, state)
