"""A hidden chain from its pairs of neighbours alone, by a non-negative tri-factorisation.

The pairs' shares are ``E.T @ J @ E``, for emissions E and the joint law J of successive states.
"""

import numpy as np
import scipy.linalg

from seqfactor.core.driver import Descent, Driver, Run, State
from seqfactor.methods.dynamics.hmm.categorical import pushed_rows
from seqfactor.numerics.kernels import solve_each
from seqfactor.numerics.markov_counts import pair_slopes, stochastic
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigh

_LIFT = 1e-3  # added to the divergence, so that gains far below sampling noise count as none
_CONTEXTS = 200  # symbols by which another's neighbours are told apart; the rest are pooled
_RARE = 0.2  # of the mean frequency. A rarer symbol's neighbours are too noisy for an anchor
_SPREAD = 1e-4  # of a start's mass is spread evenly, since an update cannot move a zero


class TriFactor(Descent):
    """Multiplicative updates of ``[E, J]`` under the Kullback-Leibler divergence.

    Only the pairs that occur are visited. J is held as one row.
    """

    def __init__(self, firsts: Array, seconds: Array, counts: Array, n_symbols: int) -> None:
        self.firsts, self.seconds, self.shares = firsts, seconds, counts / counts.sum()
        self.mass = np.mean([np.bincount(s, self.shares, n_symbols) for s in (firsts, seconds)], 0)

    def step(self, state: State, objective: float) -> tuple[State, float]:
        table, joint = state[0], state[1].reshape(len(state[0]), -1)
        right = table.T.copy()
        by_left, by_right = np.zeros((2, *right.shape))
        ratios = np.empty(len(self.shares))
        cells = self.firsts, self.seconds, self.shares
        pair_slopes(*cells, right @ joint, right, by_left, by_right, ratios)
        return [
            stochastic(table * (joint @ by_left.T + by_right.T), table),
            stochastic((joint * (table @ by_left)).reshape(1, -1), state[1]),
        ], _LIFT + float(self.shares @ np.log(ratios))

    def constrain(self, state: State, origin: State) -> State:
        return [pushed_rows(rows, old) for rows, old in zip(state, origin)]

    def _profiles(self) -> Array:
        """The law of each symbol's successor and predecessor, with columns of equal noise."""
        size = min(len(self.mass), _CONTEXTS)
        context = np.argsort(np.argsort(-self.mass, kind="stable")) % size
        profiles = np.zeros((len(self.mass), 2 * size))
        np.add.at(profiles, (self.firsts, context[self.seconds]), self.shares)
        np.add.at(profiles, (self.seconds, size + context[self.firsts]), self.shares)
        return profiles / np.sqrt(profiles.sum(axis=0) + 1e-300) / (self.mass[:, None] + 1e-300)

    def anchored(self, count: int) -> State:
        """A start in which each state has a symbol of its own, and the others are mixtures."""
        profiles = self._profiles()
        profiles = profiles @ leading_eigh((profiles.T * self.mass) @ profiles, count)[1].T
        least = min(_RARE / np.count_nonzero(self.mass), np.sort(self.mass)[-count])
        common = profiles[self.mass >= least]
        anchors = common[scipy.linalg.qr(common.T, mode="r", pivoting=True)[1][:count]]
        weights = np.zeros((count, len(profiles)))
        solve_each((anchors @ anchors.T)[None], anchors @ profiles.T, weights, True)
        table = _loosened(weights * self.mass, self.mass)
        inverse = np.linalg.pinv(table)
        joint = (inverse[self.firsts].T * self.shares) @ inverse[self.seconds]
        return [table, _loosened(joint.clip(0).reshape(1, -1), np.full(count**2, count**-2.0))]

    def fit(self, start: State, max_iter: int, tol: float) -> Run:
        """A run that ends in a chain's parameters, and whose history is of divergences."""
        run = Driver(max_iter, tol, accelerate=tol > 0, explore=False).run(self, start)
        table, joint = run.state[0], run.state[1].reshape(len(start[0]), -1)
        shares = joint.sum(axis=1, keepdims=True)
        chain = [shares.T.copy(), stochastic(joint, joint), table]
        return Run(chain, [loss - _LIFT for loss in run.history], run.converged)


def _loosened(counts: Array, even: Array) -> Array:
    rows = counts / (counts.sum(axis=1, keepdims=True) + 1e-300) + _SPREAD * even + 1e-30
    return rows / rows.sum(axis=1, keepdims=True)


def factors_of(chain: State) -> State:
    """The factors of a chain whose states are in the long run's proportions, or near them."""
    _, moves, table = chain
    shares = np.linalg.matrix_power((moves + np.eye(len(moves))) / 2, 64).mean(axis=0)
    return [table + 1e-30, (shares[:, None] * moves).reshape(1, -1) + 1e-30 * (moves > 0).ravel()]
