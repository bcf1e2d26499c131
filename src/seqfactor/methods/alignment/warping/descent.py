"""The fit itself: the opening, then warps and template in turn under fixed penalties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqfactor.core.driver import Descent, Driver, State
from seqfactor.methods.alignment.warping.opening import Opening, free_stiffness
from seqfactor.methods.alignment.warping.search import best_of, best_shifts, from_grid
from seqfactor.methods.alignment.warping.trials import Penalties, Trials, Warps
from seqfactor.numerics.products import Array
from seqfactor.numerics.warp_search import confine

# The driver judges a gain against the objective. Data without noise would take that to 0, and
# never be done, so it is told of this much more, as a share of the flat template's loss.
_CUSHION = 0.01


@dataclass(eq=False)
class Alternation(Descent):
    """A state is the knots, the delays, the template and its loss."""

    trials: Trials
    penalties: Penalties
    size: int
    tol: float
    steps: int = 0

    def _around(self, warps: Warps, start: Array | None) -> tuple[State, float]:
        template, loss, objective = self.trials.template(warps, self.penalties, start)
        return [*warps, template, np.array(loss)], objective / self.trials.total + _CUSHION

    def step(self, state: State, objective: float) -> tuple[State, float]:
        trials, price = self.trials, self.penalties.price
        warps, template = Warps(*state[:2]), state[2]
        self.steps += 1
        if trials.reach and not self.size:
            before, warps = warps, best_shifts(trials, template, price)
            if objective < np.inf and np.array_equal(before.delays, warps.delays):
                return state, objective
        elif trials.reach:
            starts = [warps]
            if self.steps in (2, 8, 32):
                starts.append(from_grid(trials, template, price, self.size))
            small = 0.1 * self.tol * min(objective, state[3] / trials.total + _CUSHION)
            warps = best_of(trials, template, starts, price, 3, small * trials.total / len(trials))
        return self._around(warps, template)

    def constrain(self, state: State, origin: State) -> State:
        confine(state[0], state[1], float(self.trials.reach))
        template = state[2].clip(origin[2] - 1, origin[2] + 1) if self.trials.counts else state[2]
        return [state[0], state[1], template, origin[3]]


class Fit(NamedTuple):
    warps: Warps
    template: Array
    penalties: Penalties
    loss: float
    history: Array
    converged: bool


def _levelled(trials: Trials) -> Trials:
    """Counts, scaled so that their squared error is close to the Poisson deviance."""
    values = (trials.values - trials.means) / np.sqrt(trials.means.clip(1e-9))
    return Trials(values * trials.seen if trials.gappy else values, trials.seen, trials.reach)


def fit_warps(
    trials: Trials,
    size: int,
    stiffness: float | None,
    price: float | None,
    ridge: float,
    max_iter: int,
    tol: float,
) -> Fit:
    """Fit warps of ``size`` knots, or whole shifts for 0. A penalty that is None is chosen."""
    warps = Warps.shifts(np.zeros(len(trials)), trials.length).with_knots(size)
    if trials.reach:
        plain = (_levelled(trials), None) if trials.counts else (trials, stiffness)
        opening = Opening(*plain, price)
        warps = opening.find_shifts()
        if size:
            warps = opening.find_knots(warps, 2, 4 if size == 2 else 2)
        if size > 2:
            warps = opening.find_knots(warps, size, 4)
        chosen, price, _ = opening.penalties
        if stiffness is None:
            stiffness = free_stiffness(trials, warps) if trials.counts else chosen
    penalties = Penalties(stiffness or 0.0, price or 0.0, ridge)
    method = Alternation(trials, penalties, size, tol)
    driver = Driver(max_iter, tol, accelerate=bool(size), explore=False)
    run = driver.run(method, *method._around(warps, None))
    knots, delays, template, loss = run.state
    history = np.maximum(np.array(run.history) - _CUSHION, 0)
    return Fit(Warps(knots, delays), template, penalties, float(loss), history, run.converged)
