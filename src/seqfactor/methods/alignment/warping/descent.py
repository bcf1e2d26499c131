"""The fit itself: the opening, then warps and template in turn under fixed penalties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqfactor.core.driver import Descent, Driver, State
from seqfactor.methods.alignment.warping.opening import Opening, free_stiffness
from seqfactor.methods.alignment.warping.search import best_shifts, searched
from seqfactor.methods.alignment.warping.trials import Penalties, Sums, Trials, Warps
from seqfactor.numerics.products import Array
from seqfactor.numerics.warp_search import confine
from seqfactor.numerics.warps import hold_ends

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
    last: tuple[Sums, Array] | None = None  # the sums at some whole shifts
    steps: int = 0

    def around(self, warps: Warps, start: Array | None = None) -> tuple[State, float]:
        """The state with the best template for these warps."""
        shifts = warps.delays[:, 0].copy()
        if self.size or self.last is None:
            sums = self.trials.sums(warps)
        else:
            sums = self.trials.reshifted(*self.last, shifts)
        self.last = sums, shifts
        template, loss, objective = self.trials.template(warps, self.penalties, sums, start)
        return [*warps, template, np.array(loss)], objective / self.trials.total + _CUSHION

    def step(self, state: State, objective: float) -> tuple[State, float]:
        trials, price = self.trials, self.penalties.price
        warps, template = Warps(*state[:2]), state[2]
        self.steps += 1
        if trials.reach and not self.size:
            before, warps = warps, best_shifts(trials, template, price)
            if np.array_equal(before.delays, warps.delays):
                return state, objective
        elif trials.reach:
            small = 0.1 * self.tol * objective * trials.total / len(trials)
            widely = self.steps in ((1, 4, 16, 64) if self.size > 2 else (4, 16, 64))
            warps = searched(trials, template, warps, price, 3, small, widely)
        return self.around(warps, template)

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
    expected = np.sum(trials.seen * trials.means, (1, 2), keepdims=True)
    gains = trials.values.sum((1, 2), keepdims=True) / expected.clip(1e-100)
    gains /= gains.mean()
    # Gains that vary by much beside the counts' own noise would hide the timing.
    uneven = gains.var() * float(np.mean(trials.means**2)) > 0.02 * trials.values.var()
    values = trials.values / gains.clip(0.3) if uneven else trials.values
    values = (values - trials.means) / np.sqrt(trials.means.clip(1e-9))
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
    last = None
    if trials.reach:
        plain = (_levelled(trials), None) if trials.counts else (trials, stiffness)
        opening = Opening(*plain, price)
        warps = opening.find_shifts()
        if not (size or trials.counts):
            last = opening.sums[0].plus(opening.sums[1]), opening.draws
        if size:
            warps = opening.find_knots(warps, 2, 6)
        if size > 2:
            warps = opening.find_knots(warps, size, 6)
        chosen, price, _ = opening.penalties
        if stiffness is None:
            stiffness = free_stiffness(trials, warps) if trials.counts else chosen
    penalties = Penalties(stiffness or 0.0, price or 0.0, ridge)
    method = Alternation(trials, penalties, size, tol, last)
    driver = Driver(max_iter, tol, accelerate=bool(size), explore=False)
    run = driver.run(method, *method.around(warps))
    knots, delays, template, loss = run.state
    if trials.gappy:
        hold_ends(template, trials.sums(Warps(knots, delays)).diagonal, 0.0)
    history = np.maximum(np.array(run.history) - _CUSHION, 0)
    return Fit(Warps(knots, delays), template, penalties, float(loss), history, run.converged)
