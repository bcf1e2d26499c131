"""States that emit symbols. Their one parameter is a table of states x symbols."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import entr

from seqfactor.core.driver import State
from seqfactor.methods.dynamics.hmm.chain import Record, log
from seqfactor.numerics.latent import keep_positive
from seqfactor.numerics.markov_counts import add_by_code, stochastic
from seqfactor.numerics.products import Array

_MOST_FEATURES = 64


def pushed_rows(rows: Array, origin: Array) -> Array:
    """Extrapolated distributions, made positive and normalised."""
    keep_positive(rows.reshape(-1), origin.reshape(-1))
    return stochastic(rows, origin)


class Symbols(Record):
    """Codes from 0, with ``n_symbols`` for a gap. ``pseudocount`` is added to every count."""

    def __init__(self, codes: Array, tallies: Array, bounds: Array, pseudocount: float) -> None:
        self.codes, self.tallies, self.bounds = codes, tallies, bounds
        self.n_table_rows, self.n_symbols = len(tallies), len(tallies) - 1
        self.n_values = self.n_observed = int(tallies[:-1].sum())
        self.pseudocount = pseudocount

    def write_logs(self, emission: State, logs: Array) -> None:
        logs[:-1, : len(emission[0])], logs[-1] = log(emission[0].T), 0.0

    def total(self, values: Array) -> float:
        return float(self.tallies @ np.where(self.tallies, values, 0.0))

    def update(self, emission: State, posteriors: Array) -> State:
        counts = np.full((self.n_table_rows, posteriors.shape[1]), float(self.pseudocount))
        add_by_code(posteriors, self.codes, counts)
        return [stochastic(counts.T.copy(), emission[0])]

    def constrain(self, emission: State, origin: State) -> State:
        return [pushed_rows(emission[0], origin[0])]

    def excerpt(self, steps: Array, bounds: Array) -> Self:
        codes = self.codes[steps]
        tallies = np.bincount(codes, minlength=self.n_table_rows)
        return type(self)(codes, tallies, bounds, self.pseudocount + min(0.1, 5 / self.n_symbols))

    def broad(self, count: int) -> State:
        return [np.tile((self.tallies[:-1] + 1) / (self.n_values + self.n_symbols), (count, 1))]

    @cached_property
    def views(self) -> list[Array]:
        common = np.argsort(-self.tallies[:-1], kind="stable")
        features = np.zeros((self.n_table_rows, min(self.n_symbols, _MOST_FEATURES)))
        features[common, np.arange(self.n_symbols) % _MOST_FEATURES] = 1.0
        return [(features / np.sqrt(self.tallies @ features + 1))[self.codes]]

    def pooled(self, first: State, second: State, shares: Array) -> State:
        return [second[0] + shares[:, None] * (first[0] - second[0])]

    def entropies(self, emission: State) -> Array:
        return entr(emission[0]).sum(axis=1)

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """The two symbols and the count of each pair of neighbours that occurs."""
        size = self.n_table_rows
        cells = self.codes[:-1] * np.int64(size) + self.codes[1:]
        cells[self.bounds[1:-1] - 1] = size * size - 1  # as if it were two gaps
        if size * size < 10 * len(cells):
            counts = np.bincount(cells)
            cells, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            cells, counts = np.unique(cells, return_counts=True)
        firsts, seconds = np.divmod(cells, size)
        seen = np.maximum(firsts, seconds) < self.n_symbols
        return firsts[seen], seconds[seen], counts[seen]
