"""The iteration driver: extrapolation, the stopping rule, history, restarts and progress."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any, Protocol

import numpy as np
from sklearn import exceptions

from seqfactor.core.errors import SeqfactorWarning, warn
from seqfactor.core.progress import Progress
from seqfactor.numerics.products import Array

State = list[Array]


class ConvergenceWarning(SeqfactorWarning, exceptions.ConvergenceWarning):
    """A fit reached ``max_iter`` while it was still improving."""


class Descent(Protocol):
    """One iteration of a method that lowers a non-negative objective."""

    def step(self, state: State, objective: float) -> tuple[State, float]:
        """A new state and its objective, given the best objective so far. Leaves ``state`` be."""

    def constrain(self, state: State) -> State:
        """Bring an extrapolated state back among the allowed ones; may work in place."""


@dataclass
class Run:
    """Where an iteration ended, and the objective after each step."""

    state: State
    history: list[float]
    converged: bool


@dataclass(frozen=True)
class Driver:
    """Repeat a method's step until further work would change nothing that matters.

    A run has converged when its objective falls by less than ``tol`` of itself per step, or is
    under ``floor``. The fall is averaged over a window that grows with the run, because a
    slow run improves in bursts. ``tol=0`` runs all ``max_iter`` steps.

    With ``accelerate`` each step starts from a point pushed on along the last move (Nesterov's
    momentum). A step that comes out worse is discarded and the momentum starts again, so the
    objective never rises.
    """

    max_iter: int
    tol: float
    floor: float = 0.0
    accelerate: bool = True

    def run(self, method: Descent, state: State) -> Run:
        history: list[float] = []
        best, previous, streak, converged = inf, state, 0, False
        with Progress("Fitting") as progress:
            while len(history) < self.max_iter and not converged:
                pushed = self.accelerate and streak > 1
                start = state
                if pushed:
                    push = (streak - 1) / (streak + 1)
                    start = method.constrain([a + push * (a - b) for a, b in zip(state, previous)])
                candidate, objective = method.step(start, best)
                if pushed and not objective <= best:
                    streak = 1
                else:
                    previous, state, best, streak = state, candidate, objective, streak + 1
                history.append(best)
                converged = self.tol > 0 and state is candidate and self._settled(history)
                progress.advance()
        return Run(state, history, converged)

    def _settled(self, history: list[float]) -> bool:
        window, now = min(1 + len(history) // 8, 20), history[-1]
        if now <= self.floor:
            return True
        return len(history) > window and history[-1 - window] - now <= window * self.tol * now

    def best_of(self, method: Descent, starts: Iterable[State]) -> Run:
        """The best run. A later start must win clearly, so that ties never depend on the seed."""
        best = None
        for start in starts:
            run = self.run(method, start)
            if best is None or run.history[-1] < best.history[-1] * (1 - 10 * self.tol):
                best = run
            if best.history[-1] <= self.floor:
                break
        assert best is not None
        return best


def record(model: Any, history: Array | list[float], converged: bool) -> None:
    """Give an iterative model its ``n_iter_``, ``history_`` and ``converged_``, or warn."""
    model.history_, model.n_iter_, model.converged_ = np.asarray(history), len(history), converged
    if not converged and model.tol > 0:
        warn(
            f"{type(model).__name__} was still improving after max_iter={model.max_iter} "
            "iterations. Raise max_iter, or ask for fewer components.",
            ConvergenceWarning,
        )
