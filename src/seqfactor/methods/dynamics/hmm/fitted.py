"""What a fitted hidden Markov model does: score, decode, sample and forecast."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.driver import State
from seqfactor.core.errors import InputError, listing, require_memory
from seqfactor.core.ordering import following
from seqfactor.core.parameters import POSITIVE_INT, Seed, generator
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.methods.dynamics.hmm.categorical import Symbols
from seqfactor.methods.dynamics.hmm.chain import Passes, Record
from seqfactor.methods.dynamics.hmm.gaussian import Measurements
from seqfactor.methods.dynamics.hmm.symbols import code, numbered, recoded
from seqfactor.numerics.markov import walk
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import one_thread


def end_to_end(sequences: list[Array]) -> tuple[Array, Array]:
    """A series in each row, and the steps at which the sequences start and the last one ends."""
    rows = np.concatenate(sequences) if len(sequences) > 1 else sequences[0]
    columns = np.require(rows.reshape(len(rows), -1).T, requirements=["C", "W"])
    return columns, np.cumsum([0, *map(len, sequences)])


def _resized(line: Timeline, length: int, index: pd.Index | None = None) -> Timeline:
    return replace(line, labels=line.labels.along(line.axis, length, index), places=None)


class HiddenChain(SequenceModel):
    """A subclass fits the attributes below."""

    emission_: str
    startprob_: Array
    transmat_: Array
    emissionprob_: Array
    symbols_: pd.Index
    means_: Array
    covars_: Array
    last_states_: Array

    def _convert(self, X: Any, known: Timeline | None) -> tuple[list[Array], list[Timeline], str]:
        """Bare arrays have no labels to read, so thousands of them are checked as one."""
        if are_several(X) and not self.order and len(X) > 1:
            kinds = {(type(x), x.shape[1:], len(x) > 0) for x in X}
            if kinds == {(np.ndarray, X[0].shape[1:], True)} and X[0].dtype.kind in "biuf":
                try:
                    (rows,), (line,), dtype = super()._convert(np.concatenate(X), known)
                except InputError:
                    return super()._convert(X, known)  # for the place in its own sequence
                sizes = list(map(len, X))
                lines = {size: _resized(line, size) for size in set(sizes)}
                edges = pairwise(np.cumsum([0, *sizes]).tolist())
                return [rows[a:b] for a, b in edges], [lines[size] for size in sizes], dtype
        return super()._convert(X, known)

    def _read(self, X: Any) -> tuple[Passes, State, list[Timeline], bool]:
        """The passes over new data, the parameters for them, and how to label their results."""
        self._check_fitted()
        X, names = numbered(X, symbolic := self.emission_ == "categorical")
        if names and not symbolic:
            raise InputError(f"The data must be numbers, as in the fit, and not {listing(names)}.")
        # A check of large data would wake BLAS's threads, which then spin beside the recurrences.
        size = sum(getattr(x, "size", 0) for x in (X if are_several(X) else [X]))
        with one_thread() if size > 10_000 else nullcontext():
            sequences, lines, _ = self._new_sequences(X)
        columns, bounds = end_to_end(sequences)
        self._check_shapes()
        record: Record
        if symbolic:
            codes, tallies, _ = recoded(code(columns[0], names), self.symbols_.tolist())
            record, emission = Symbols(codes, tallies, bounds, 0.0), [self.emissionprob_]
        else:
            variances = self.covars_.diagonal(axis1=1, axis2=2).copy()
            full = np.count_nonzero(self.covars_) > variances.size
            record = Measurements(columns, bounds, bool(full), 0.0)
            emission = [self.means_, self.covars_ if full else variances]
        chain = [self.startprob_[None], self.transmat_, *emission]
        chain = [np.ascontiguousarray(part, np.float64) for part in chain]
        return Passes(record, len(self.transmat_)), chain, lines, are_several(X)

    def _check_shapes(self) -> None:
        """Users assign to the attributes, and compiled loops would read past a short one."""
        count, p = self.last_states_.shape[1], self.n_features_in_
        shapes = {"startprob_": (count,), "transmat_": (count, count)}
        if self.emission_ == "categorical":
            shapes["emissionprob_"] = count, len(self.symbols_)
        else:
            shapes |= {"means_": (count, p), "covars_": (count, p, p)}
        for name, shape in shapes.items():
            if getattr(getattr(self, name), "shape", None) != shape:
                raise InputError(
                    f"{name} must be an array of the shape {shape}. For other parameters, fit "
                    "with init= and max_iter=0."
                )

    def log_likelihood(self, X: Any) -> float:
        """The log probability, or log density, of all that is observed in all the sequences."""
        passes, chain, _, _ = self._read(X)
        return passes.log_likelihood(chain)

    def score(self, X: Any, y: object = None) -> float:
        """The log likelihood per row, over the rows that are not wholly missing."""
        passes, chain, _, _ = self._read(X)
        return passes.log_likelihood(chain) / passes.record.n_observed

    def predict(self, X: Any) -> Any:
        """Each row's state on the likeliest path (Viterbi); a list for a list of sequences."""
        passes, chain, lines, several = self._read(X)
        paths = _by_sequence(passes.best_path(chain), passes, lines, None)
        if lines[0].labels.kind != "array":
            paths = [path.rename("state") if hasattr(path, "rename") else path for path in paths]
        return one_or_all(paths, several)

    def predict_proba(self, X: Any) -> Any:
        """Each state's probability at each row, given the whole of its sequence."""
        passes, chain, lines, several = self._read(X)
        posteriors = passes.expect(chain, pairs=False).posteriors[:, : passes.count]
        states = pd.RangeIndex(passes.count, name="state")
        return one_or_all(_by_sequence(posteriors, passes, lines, states), several)

    def forecast(self, horizon: int) -> Any:
        """The next rows' expected values, or each symbol's probability, with future labels.

        A model of several sequences gives a list.
        """
        self._check_fitted()
        POSITIVE_INT.check("horizon", horizon)
        symbolic = self.emission_ == "categorical"
        emitted, laws = self.emissionprob_ if symbolic else self.means_, self.last_states_
        size = 16 * int(horizon) * len(laws) * sum(emitted.shape)
        require_memory(size, f"horizon={horizon}", "Ask for fewer steps.")
        ahead = np.empty((len(laws), horizon, len(emitted)))
        for step in range(horizon):
            ahead[:, step] = laws = laws @ self.transmat_
        found = []
        for rows, line in zip(ahead @ emitted, self.timelines_):
            if symbolic:
                index = following(line.labels.indexes[line.axis], horizon)
                found.append(_resized(line, horizon, index).table(rows, self.symbols_))
            else:
                found.append(line.ahead(rows.astype(self.dtype_, copy=False)))
        return one_or_all(found, self.several_)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """A new sequence, in the kind of container that was fitted, and its states."""
        self._check_fitted()
        POSITIVE_INT.check("n_samples", n_samples)
        self._check_shapes()
        size = 32 * int(n_samples) * (self.n_features_in_ + 1)
        require_memory(size, f"n_samples={n_samples}", "Ask for fewer.")
        rng = generator(random_state)
        ladders = np.vstack([self.transmat_, self.startprob_]).cumsum(axis=1)
        states = walk(ladders, rng.random(n_samples))
        rows = np.empty((n_samples, self.n_features_in_))
        for state in range(len(self.transmat_)):
            count = np.count_nonzero(here := states == state)
            if self.emission_ == "categorical":
                rows[here, 0] = rng.choice(len(self.symbols_), count, p=self.emissionprob_[state])
            else:
                noise = rng.standard_normal((count, self.n_features_in_))
                rows[here] = self.means_[state] + noise @ np.linalg.cholesky(self.covars_[state]).T
        if self.emission_ == "categorical":
            rows = self.symbols_.to_numpy()[rows.astype(int)]
        else:
            rows = rows.astype(self.dtype_, copy=False)
        return _resized(self.timelines_[0], n_samples).attach(rows), states


def _by_sequence(
    values: Array, passes: Passes, lines: list[Timeline], columns: pd.Index | None
) -> list[Any]:
    edges = pairwise(passes.record.bounds.tolist())
    return [line.table(values[a:b], columns) for line, (a, b) in zip(lines, edges)]
