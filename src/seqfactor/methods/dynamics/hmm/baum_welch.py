"""Baum-Welch: expectation-maximisation for a hidden chain."""

import numpy as np

from seqfactor.core.driver import Descent, Driver, Run, State
from seqfactor.methods.dynamics.hmm.categorical import pushed_rows
from seqfactor.methods.dynamics.hmm.chain import Passes, Record
from seqfactor.numerics.markov_counts import stochastic
from seqfactor.numerics.products import Array

# The driver wants a positive objective and judges gains as shares of it. Beside this much, a
# cell's loss is small, so that a share of the sum is a fixed gain in log likelihood.
_LIFT = 100.0


class BaumWelch(Descent):
    """A step gives the next parameters, and the loss of those from which it started.

    No state's chance to come first falls below ``least``.
    """

    def __init__(
        self, record: Record, count: int, pseudocount: float = 0.0, least: float = 0.0
    ) -> None:
        self.record, self.count, self.passes = record, count, Passes(record, count)
        self.pseudocount, self.least = float(pseudocount), least
        self.cells, self.lift = max(record.n_values, 1), _LIFT - record.log_unit
        self.pairs = np.ones((count, count))  # the expected moves at the latest step

    def step(self, state: State, objective: float) -> tuple[State, float]:
        start, moves, *emission = state
        found, posteriors, self.pairs = self.passes.expect(state)
        firsts = posteriors[self.record.bounds[:-1]].sum(axis=0, keepdims=True)
        extra = self.pseudocount
        chain = [
            self._open(stochastic(firsts + extra, start)),
            stochastic(self.pairs + extra, moves),
        ]
        for weight, tables in ((extra, state[:2]), (self.record.pseudocount, emission)):
            if weight:
                found += weight * sum(np.log(table[table > 0]).sum() for table in tables)
        return chain + self.record.update(emission, posteriors), self.lift - found / self.cells

    def _open(self, start: Array) -> Array:
        if not (low := start < self.least).any():
            return start
        return np.where(low, self.least, start * (1 - self.least * low.sum()) / start[~low].sum())

    def constrain(self, state: State, origin: State) -> State:
        chain = [pushed_rows(state[k], origin[k]) for k in (0, 1)]
        return [self._open(chain[0]), chain[1], *self.record.constrain(state[2:], origin[2:])]

    def climb(self, chain: State, max_iter: int, tol: float) -> Run:
        """A run whose history is of log likelihoods. With ``tol=0`` it has no momentum."""
        chain = [self._open(chain[0]), *chain[1:]]
        run = Driver(max_iter, tol / _LIFT, accelerate=tol > 0, explore=False).run(self, chain)
        history = [(self.lift - loss) * self.cells for loss in run.history]
        return Run(run.state, history, run.converged)
