"""What a hidden chain makes of a record: its likelihood, its posteriors and its best path.

A chain's parameters are a list: the start probabilities as one row, the transitions, and then
whatever the emissions need, with a state in each row.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from math import isnan
from typing import NamedTuple, Self

import numpy as np

from seqfactor.core.driver import State
from seqfactor.core.errors import InputError, require_memory
from seqfactor.numerics import markov
from seqfactor.numerics.latent import padded
from seqfactor.numerics.products import Array

_IMPOSSIBLE = (
    "No path of states can give these data: the zeros among the given probabilities rule them "
    "out. Put small numbers in their place in init."
)


class Record(ABC):
    """Sequences laid end to end, and the kind of distribution by which states emit them."""

    bounds: Array  # where each sequence starts, and the last one ends
    codes: Array  # each step's row in the table of likelihoods
    n_table_rows: int
    n_observed: int  # steps that are not wholly missing
    n_values: int  # observed cells
    pseudocount = 0.0  # added to the counts from which the emissions are estimated
    log_unit = 0.0  # the part of a cell's log density that is due to the units, negated

    @abstractmethod
    def write_logs(self, emission: State, logs: Array) -> None:
        """Fill the first columns of the table with each state's log likelihoods."""

    @abstractmethod
    def total(self, values: Array) -> float:
        """The sum over the steps of a value for each row of the table."""

    @abstractmethod
    def update(self, emission: State, posteriors: Array) -> State:
        """The M-step. A state with no weight stays as it is."""

    @abstractmethod
    def constrain(self, emission: State, origin: State) -> State:
        """Bring extrapolated parameters back among the allowed ones."""

    @abstractmethod
    def excerpt(self, steps: Array, bounds: Array) -> Self:
        """Some steps as a record for trial runs, in which no state can grow very sharp."""

    @abstractmethod
    def broad(self, count: int) -> State:
        """States that each cover all of the data."""

    @cached_property
    @abstractmethod
    def views(self) -> list[Array]:
        """Tables of features with a row for each step. The first is meant to be smoothed."""

    @abstractmethod
    def pooled(self, first: State, second: State, shares: Array) -> State:
        """For each pair of states, the one that best stands for both. Shares are the first's."""

    @abstractmethod
    def entropies(self, emission: State) -> Array:
        """Each state's entropy, up to a constant."""


class Expectation(NamedTuple):
    """``posteriors`` has padded rows, and lasts only until the next pass."""

    log_likelihood: float
    posteriors: Array
    pairs: Array


def widened(rows: Array) -> Array:
    found = np.zeros((len(rows), padded(rows.shape[1])))
    found[:, : rows.shape[1]] = rows
    return found


def log(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)


class Passes:
    """The recurrences over one record for a number of states, and the room that they work in.

    They run on scaled probabilities, and again on logarithms in the rare case, which takes zeros
    among the parameters, that a path lost to underflow could matter later.
    """

    def __init__(self, record: Record, count: int) -> None:
        self.record, self.count = record, count
        self.steps = record.codes, record.bounds
        n, rows, width = len(record.codes), record.n_table_rows, padded(count)
        require_memory(
            8.0 * (width + 1) * (n + rows) + 64.0 * width**2,
            f"{count:,} states over {n:,} steps",
            "Ask for fewer states, or pass fewer rows.",
        )
        self.table, self.peaks = np.zeros((rows, width)), np.empty(rows)
        self.messages, self.scales = np.empty((n, width)), np.empty(n)
        self.lasts = np.empty((len(record.bounds) - 1, count))

    def _forward(self, chain: State, keep: bool) -> float:
        start, moves, *emission = chain
        self.record.write_logs(emission, self.table)
        markov.subtract_peaks(self.table, self.count, self.peaks)
        np.exp(self.table, out=self.table)
        sparse = moves.min() < markov.SAFE
        messages = self.messages if keep or sparse else self.messages[:2]
        found = markov.forward(
            widened(start), widened(moves), self.table, *self.steps,
            messages, self.scales, self.lasts,
        )  # fmt: skip
        if sparse and not isnan(found):
            priors = messages[:, : self.count] @ moves
            if (markov.SAFE * (priors @ np.ones(self.count)) > priors.T).any():
                return np.nan
        return found + self.record.total(self.peaks)

    def _in_logs(self, chain: State) -> Expectation:
        start, moves, *emission = chain
        self.record.write_logs(emission, self.table)
        pairs, self.messages[:] = np.zeros(moves.shape), 0.0
        found = markov.smooth_in_logs(
            log(start[0]), log(moves), self.table, *self.steps, self.messages, pairs, self.lasts
        )
        return Expectation(found, self.messages, pairs)

    def log_likelihood(self, chain: State) -> float:
        """Afterwards ``lasts`` holds the law of each sequence's last state."""
        found = self._forward(chain, keep=False)
        return found if found > -np.inf else self._in_logs(chain).log_likelihood

    def expect(self, chain: State, pairs: bool = True) -> Expectation:
        """The E-step. Without ``pairs`` the moves between states need not be counted."""
        if not (found := self._forward(chain, keep=True)) > -np.inf:
            if (exact := self._in_logs(chain)).log_likelihood == -np.inf:
                raise InputError(_IMPOSSIBLE)
            return exact
        moves, slopes = chain[1], np.zeros((self.count, self.table.shape[1]))
        markov.backward(
            widened(moves.T), self.table, *self.steps,
            self.messages, self.scales, slopes if pairs else slopes[:0],
        )  # fmt: skip
        return Expectation(found, self.messages, slopes[:, : self.count] * moves)

    def best_path(self, chain: State) -> Array:
        start, moves, *emission = chain
        self.record.write_logs(emission, self.table)
        path = np.empty(len(self.messages), np.int64)
        logs = widened(log(start)), widened(log(moves)), self.table
        if markov.viterbi(*logs, *self.steps, self.messages, path) == -np.inf:
            raise InputError(_IMPOSSIBLE)
        return path
