"""The iteration driver: extrapolation, the stopping rule, history, restarts and progress."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from sklearn import exceptions

from seqfactor.core.errors import SeqfactorWarning, warn
from seqfactor.core.progress import Progress
from seqfactor.numerics.products import Array

State = list[Array]
_PROBE = 6  # steps in which a way out of a local minimum must pay off
_TRIES = 3
_FEWER = "Raise max_iter, or ask for fewer components."


class ConvergenceWarning(SeqfactorWarning, exceptions.ConvergenceWarning):
    """A fit reached ``max_iter`` while it was still improving."""


class Descent(ABC):
    """One iteration of a method that lowers a non-negative objective."""

    @abstractmethod
    def step(self, state: State, objective: float) -> tuple[State, float]:
        """A new state and its objective, given the best objective so far. Leaves ``state`` be."""

    def constrain(self, state: State, origin: State) -> State:
        """Bring a state extrapolated from ``origin`` back among the allowed ones, in place."""
        return state

    def shake(self, state: State, objective: float, failures: int) -> State | None:
        """Another state worth a brief try, if this one looks like a poor local minimum."""
        return None


@dataclass
class Iteration(Descent):
    """A method that is only a function from a state to the next and its objective."""

    function: Callable[[State], tuple[State, float]]

    def step(self, state: State, objective: float) -> tuple[State, float]:
        return self.function(state)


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
    objective never rises. With ``explore`` a converged run tries the method's ways out.
    """

    max_iter: int
    tol: float
    floor: float = 0.0
    accelerate: bool = True
    explore: bool = True

    def run(self, method: Descent, state: State, objective: float = inf) -> Run:
        """Descend, then leave a local minimum for as long as the method offers a way out.

        The start's ``objective``, if it is known, counts as the first step.
        """
        run, patience = self._descend(method, state, objective), _TRIES
        while self.explore and run.converged and patience and run.history[-1] > self.floor:
            room, reached = self.max_iter - len(run.history), run.history[-1]
            if (
                room <= _PROBE
                or (shaken := method.shake(run.state, reached, _TRIES - patience)) is None
            ):
                break
            probe = replace(self, max_iter=_PROBE)._descend(method, shaken)
            if probe.history[-1] > reached * (1 - 100 * self.tol):
                patience -= 1
                continue
            rest = replace(self, max_iter=room - 1)._descend(method, probe.state)
            run = Run(rest.state, [*run.history, *rest.history], rest.converged)
        return run

    def _descend(self, method: Descent, state: State, best: float = inf) -> Run:
        history = [best] if best < inf else []
        previous, streak, converged = state, len(history), False
        with Progress("Fitting") as progress:
            while len(history) < self.max_iter and not converged:
                slow = streak > 2 or (len(history) > 2 and not _is_brisk(history))
                pushed = self.accelerate and streak > 1 and slow
                start = state
                if pushed:
                    push = (streak - 1) / (streak + 1)
                    start = [a + push * (a - b) for a, b in zip(state, previous)]
                    start = method.constrain(start, state)
                candidate, objective = method.step(start, best)
                if not history or objective <= best * (1 + 1e-10 * (not pushed)):
                    previous, state, best = state, candidate, objective
                    streak = streak + 1 if pushed else min(streak + 1, 2)
                    history.append(best)
                    converged = self.tol > 0 and self._settled(history)
                else:  # only rounding can make a plain step worse, and then nothing is left to gain
                    streak, converged = 1, self.tol > 0 and not pushed
                    history.append(best)
                progress.advance()
        return Run(state, history, converged)

    def _settled(self, history: list[float]) -> bool:
        window, now = min(1 + len(history) // 8, 20), history[-1]
        if now <= self.floor:
            return True
        if _is_brisk(history) and 0 < history[-2] - now <= 5 * self.tol * now:
            return True  # all later steps together would gain under a fifth of this one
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


def _is_brisk(history: list[float]) -> bool:
    """Whether the gains shrink so fast that momentum would only overshoot."""
    return len(history) > 2 and 6 * (history[-2] - history[-1]) < history[-3] - history[-2]


def record(model: Any, history: Array | list[float], converged: bool, remedy: str = _FEWER) -> None:
    """Give an iterative model its ``n_iter_``, ``history_`` and ``converged_``, or warn."""
    model.history_, model.n_iter_, model.converged_ = np.asarray(history), len(history), converged
    if not converged and model.tol > 0:
        warn(
            f"{type(model).__name__} was still improving after max_iter={model.max_iter} "
            f"iterations. {remedy}",
            ConvergenceWarning,
        )
