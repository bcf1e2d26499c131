"""Forecasts from the components of SSA, and how far to trust them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from seqfactor.core.errors import InputError
from seqfactor.methods.hankel.layout import Track
from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.recurrences import by_vectors, recurrent, slack

_ORIGINS = 16


@dataclass(frozen=True)
class Forecaster:
    """Series that end together, as rows with zeros in front, and the way to continue them."""

    values: Array
    lengths: Array
    method: str = "recurrent"
    direction: str = "column"
    base: str = "reconstructed"

    @classmethod
    def of(cls, values: Array, tracks: list[Track], way: int = 1, **settings: str) -> Self:
        """With ``way`` -1, time runs backwards."""
        lengths = np.array([stop - start for _, start, stop in tracks])
        rows = np.zeros((len(tracks), lengths.max()))
        for row, (channel, start, stop) in zip(rows, tracks):
            row[start - stop :] = values[channel, start:stop][::way]
        return cls(rows, lengths, **settings)

    def _begun(self, columns: int) -> Array:
        return np.arange(columns) >= self.lengths.max() - self.lengths[:, None]

    def operator(self, window: int) -> Hankel:
        valid = self._begun(self.values.shape[1] - window + 1)
        return Hankel(self.values, (window,), None if valid.all() else valid)

    def ahead(self, vectors: Array, horizon: int) -> Array:
        """A row of new values for each series."""
        operator, history = self.operator(window := vectors.shape[1]), self.values
        sizes = operator.norms(vectors) if len(vectors) else np.zeros(0)
        # Directions that the data never take are arbitrary, and would spoil the rule.
        vectors, sizes = (a[sizes > 1e-11 * sizes.max(initial=0)] for a in (vectors, sizes))
        if not len(vectors):
            return np.repeat(history.sum(axis=1, keepdims=True) / self.lengths[:, None], horizon, 1)
        if self.method == "recurrent" and self.base == "reconstructed":
            history = operator.smooth(vectors)
        basis, history, lengths = vectors[:, None], history[:, None], np.array([window])
        if self.direction == "row":
            basis = operator.project(vectors) / sizes[:, None, None]
            history, lengths = history.swapaxes(0, 1), self.lengths - window + 1
        if slack(basis) < 1.5e-8:
            raise InputError(
                f"These {len(vectors)} components fit any next value, so they cannot forecast. "
                f"Use fewer, or a window nearer to half of the length than {window}."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            if self.method == "vector":
                return by_vectors(basis, history, lengths, horizon).reshape(-1, horizon)
            return recurrent(basis, history, horizon).reshape(-1, horizon)

    def variances(
        self, vectors: Array, chosen: Array, horizon: int, count: int, rng: np.random.Generator
    ) -> Array:
        """The expected squared error of each new value: the larger of two estimates.

        Refits to resampled residuals take the model to be right. Forecasts from earlier origins
        do not, but are few.
        """
        rank, window = int(chosen.max(initial=0)) + 1, vectors.shape[1]
        operator, centre = self.operator(window), self.ahead(vectors[chosen], horizon)
        signal = operator.smooth(vectors[chosen]) if len(chosen) else centre[:, :1]
        begun, length = self._begun(self.values.shape[1]), self.values.shape[1]
        residuals = (self.values - signal) * begun
        # Each component has used up about two of a series's values.
        residuals *= np.sqrt(self.lengths / (self.lengths - 2 * len(chosen)).clip(2))[:, None]
        runs, misses = np.arange(length) // round(length**0.5), []
        for _ in range(count):
            signs = np.roll(rng.choice([-1.0, 1.0], runs[-1] + 1)[runs], rng.integers(length))
            again = replace(self, values=(signal + signs * residuals) * begun)
            found = again.operator(window).leading(rank, 1e-3)[1]
            alike = np.argsort(-row_squares(found @ vectors[chosen].T))[: len(chosen)]
            misses.append(np.abs(again._tried(found[alike], horizon) - centre))
        spread = (np.quantile(misses, 0.8, axis=0, method="higher") / 1.2816) ** 2
        modelled = spread + (row_squares(residuals) / self.lengths)[:, None]
        return np.maximum(modelled, self._backtest(window, chosen, horizon))

    def _tried(self, vectors: Array, horizon: int) -> Array:
        try:
            return np.nan_to_num(self.ahead(vectors, horizon), nan=1e100).clip(-1e100, 1e100)
        except InputError:
            return np.full((len(self.values), horizon), 1e100)

    def _backtest(self, window: int, chosen: Array, horizon: int) -> Array:
        length, rank = self.values.shape[1], int(chosen.max(initial=0)) + 1
        room = min(self.lengths.min() // 3, length - 3 * rank)
        if room < 4:
            return np.zeros(1)
        reach, errors = min(horizon, room // 2), []
        for cut in np.unique(np.linspace(reach, room, _ORIGINS).astype(int)):
            past = replace(self, values=self.values[:, :-cut], lengths=self.lengths - cut)
            shorter = round(window * (1 - cut / self.lengths.min())) if window > cut else window
            operator = past.operator(min(shorter, int(past.lengths.min())))
            if min(operator.shape) > rank:
                found = past._tried(operator.leading(rank, 1e-3)[1][chosen], reach)
                errors.append((found - self.values[:, -cut:][:, :reach]) ** 2)
        if len(errors) < 3:
            return np.zeros(1)
        tamed = np.minimum(errors, 50 * np.median(errors, axis=0)).mean(axis=0)
        squares = uniform_filter1d(tamed, reach // 3 * 2 + 1, mode="nearest")
        beyond = (np.arange(reach, horizon) + 1) / reach
        growth = np.clip(squares[:, -1:] / (squares[:, [reach // 2]] + 1e-300), 1, 4)
        return np.hstack([squares, squares[:, -1:] * beyond ** np.log2(growth)])
