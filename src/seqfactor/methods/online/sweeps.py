"""The training of `DynamicNMF`: sweeps over a batch, beside what earlier batches left."""

from dataclasses import dataclass, replace

import numpy as np

from seqfactor.core.progress import Progress
from seqfactor.numerics.products import Array
from seqfactor.numerics.simplex import LEAST_MEAN, LEAST_SHARE, update_states

_BLOCK_CELLS = 2**15  # rows are read in blocks that stay in the cache
_DYNAMIC_STEPS = 3  # for each sweep, since they do not touch the data


@dataclass(frozen=True)
class Knowledge:
    """The parameters, and the weight of the rows behind them. Together they are sufficient."""

    basis: Array  # components x features
    effects: Array  # as in `numerics.simplex`
    counts: Array  # that fell to each component
    exposures: Array  # the sum of each lagged state over each predicted one

    def faded(self, factor: float) -> Knowledge:
        return replace(self, counts=factor * self.counts, exposures=factor * self.exposures)


def as_shares(rows: Array) -> Array:
    """Rows that sum to one and hold no zero, which a multiplicative step could never leave."""
    sums = rows.sum(axis=-1, keepdims=True)
    rows = np.maximum(rows / np.where(sums > 0, sums, 1.0), LEAST_SHARE)
    return rows / rows.sum(axis=-1, keepdims=True)


class Batch:
    """Sequences end to end, with a weight for each row and the states that sweeps improve.

    Each of the ``states`` begins with its sequence's past, which is real only if it ``continues``.
    """

    def __init__(
        self, tables: list[Array], states: list[Array], forgetting: float, continues: bool
    ) -> None:
        self.states, self.n_lags = states, len(states[0]) - len(tables[0])
        self.table = np.concatenate(tables)
        self.gaps = np.isnan(self.table)
        self.table[self.gaps] = 0.0
        self.totals = self.table.sum(axis=1)
        self.weights = forgetting ** np.arange(len(self.table) - 1.0, -1, -1)
        self.edges = np.cumsum([len(table) for table in tables])[:-1]
        # An empty row's state is the prediction itself, and can teach the dynamics nothing.
        self.paired = self.weights * (self.totals > 0)
        for part in np.split(self.paired, self.edges):
            part[: 0 if continues else self.n_lags] = 0.0

    def present(self) -> Array:
        return np.concatenate([states[self.n_lags :] for states in self.states])

    def past(self) -> Array:
        lags = range(self.n_lags)
        return np.block([[s[j : j - self.n_lags] for j in lags] for s in self.states])

    def expect(self, basis: Array) -> tuple[Array, Array, float]:
        """The counts by row and component, and by component and feature; and the divergence."""
        states, by_feature, divergence = self.present(), np.zeros(basis.shape), 0.0
        by_row, size = np.empty(states.shape), max(_BLOCK_CELLS // basis.shape[1], 32)
        for start in range(0, len(states), size):
            rows = slice(start, start + size)
            table, gaps, weights = self.table[rows], self.gaps[rows], self.weights[rows]
            expected, scales = states[rows] @ basis, self.totals[rows]
            ratios = table / expected
            if gaps.any():
                scales = scales / np.sum(expected, axis=1, where=~gaps).clip(LEAST_SHARE)
                ratios += gaps * scales[:, None]
            by_row[rows] = states[rows] * (ratios @ basis.T)
            by_feature += (states[rows].T * weights) @ ratios
            ratios /= np.where(scales > 0, scales, 1.0)[:, None]
            divergence += weights @ np.vecdot(table, np.log(ratios + 1e-300))
        return by_row, basis * by_feature, divergence / self.weights.sum()

    def dynamics(self, effects: Array, old: Knowledge, steps: int) -> tuple[Array, Array, float]:
        """Itakura-Saito steps. Returns the effects, their exposures, and the loss per share.

        Each row's loss is bounded by ``u / effects + v * effects``. Earlier batches stay as the
        sums of those bounds (Lefevre, Bach and Fevotte 2011), whose minimum is a square root.
        """
        states, past = self.present(), self.past()
        weighted = past * self.paired[:, None]
        for step in range(max(steps, 1)):
            inverse = 1 / (past @ effects.T + LEAST_MEAN)
            exposures, ratios = old.exposures + inverse.T @ weighted, states * inverse
            if step < steps:
                up = old.effects**2 * old.exposures + effects**2 * ((ratios * inverse).T @ weighted)
                squares = np.divide(up, exposures, out=effects**2, where=exposures > 0)
                effects = np.sqrt(squares).clip(0.01 * LEAST_MEAN)
        loss = self.paired @ (ratios - np.log(inverse)).mean(axis=1)
        return effects, exposures, loss / (self.paired.sum() or 1.0)

    def learn(
        self, old: Knowledge, power: float, max_iter: int, tol: float
    ) -> tuple[Knowledge, list[float], bool]:
        """Sweep until neither loss moves. No sweep need lower them, so they may move either way."""
        basis, effects, history, loss = old.basis, old.effects, list[float](), np.inf
        if max_iter and not old.exposures.any():  # or the prior would be that of a mere guess
            effects = self.dynamics(effects, old, 30)[0]
        kept, converged = old.counts[:, None] * old.basis, not max_iter
        floor = 1e-4 * np.average(self.totals, weights=self.weights)
        with Progress("Fitting") as progress:
            for sweep in range(max(max_iter, 1)):
                by_row, by_feature, divergence = self.expect(basis)
                if not max_iter:
                    exposures = self.dynamics(effects, old, 0)[1]
                    break
                basis, before = as_shares(kept + by_feature + 1e-200 * basis), loss
                for counts, states in zip(np.split(by_row, self.edges), self.states):
                    update_states(counts, effects, power, states)
                effects, exposures, loss = self.dynamics(effects, old, _DYNAMIC_STEPS)
                history.append(divergence)
                progress.advance()
                if sweep and tol > 0 and abs(loss - before) <= tol:
                    converged = abs(history[-2] - divergence) <= tol * max(divergence, floor)
                    if converged:
                        break
        counts = old.counts + by_feature.sum(axis=1)
        return Knowledge(basis, effects, counts, exposures), history, converged
