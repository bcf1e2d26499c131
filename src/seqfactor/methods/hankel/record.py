"""Data on their way into SSA: which cells count, and the filling of those that are missing."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from seqfactor.core.errors import InputError, listing, warn
from seqfactor.core.sequences import Timeline
from seqfactor.methods.hankel import filling
from seqfactor.methods.hankel.forecasting import Forecaster
from seqfactor.methods.hankel.layout import Layout
from seqfactor.numerics.hankel import Hankel, Shape, clear_of
from seqfactor.numerics.products import Array


def half_of(sequences: list[Array]) -> Shape:
    """The default window: half of each side, and of the shortest series less its missing ends."""
    length = shortest = min(map(len, sequences))
    for gaps in (np.isnan(sequence).reshape(len(sequence), -1) for sequence in sequences):
        if gaps[[0, -1]].any():
            length = min(length, len(gaps) - (gaps.argmin(0) + gaps[::-1].argmin(0)).max())
    return tuple(
        max(2, (n + 1) // 2) for n in (max(length, shortest // 2), *sequences[0].shape[1:])
    )


class Record:
    """Packed values, which are filled in place.

    Of the ``gaps``, the ``ends`` only shorten a series; the ``holes`` lie in windows that count.
    """

    def __init__(
        self,
        values: Array,
        layout: Layout,
        region: Array | None = None,
        line: Timeline | None = None,
    ) -> None:
        self.values, self.layout = values, layout
        gaps = np.isnan(values) if region is None else np.isnan(values) | ~region
        self.gaps: Array | None = None
        self.ends: Array | None = None
        self.holes, self.valid = gaps, layout.unbroken()
        if gaps.any():
            self._refuse_empty(gaps, line)
            self.gaps, outside = gaps, self._outside(gaps) if region is None else ~region
            values[gaps] = filling.first_guess(values, gaps, range(1, gaps.ndim))[gaps]
            if outside.any():
                self.ends, self.holes = outside if region is None else None, gaps & ~outside
                self.valid = self._clear_of(outside)
        if self.valid is not None and not self.valid.any():
            raise InputError("No window fits inside the region. Give a smaller window.")

    def _refuse_empty(self, gaps: Array, line: Timeline | None) -> None:
        for run in np.split(gaps, self.layout.edges[1:-1], axis=1):
            if (empty := run.reshape(len(run), -1).all(axis=1)).any():
                names = (
                    line.channels()[empty]
                    if line and len(self.layout.window) == 1
                    else ["a channel"]
                )
                raise InputError(f"Nothing is observed in {listing(names)}. Drop that series.")

    def _outside(self, gaps: Array) -> Array:
        """The gaps at the ends of series that hold a window without them."""
        outside, layout = np.zeros(gaps.shape, bool), self.layout
        if len(layout.window) == 1:
            for (channel, start, stop), (_, first, last) in zip(
                layout.tracks(), layout.tracks(gaps)
            ):
                if last - first >= layout.window[0]:
                    outside[channel, start:first] = outside[channel, last:stop] = True
        return outside

    def _clear_of(self, cells: Array) -> Array:
        clear = clear_of(cells, self.layout.window)
        return clear if self.valid is None else clear & self.valid

    @property
    def operator(self) -> Hankel:
        return Hankel(self.values, self.layout.window, self.valid)

    def standardise(self) -> Array:
        """Give each channel a root mean square of 1, and return what it had."""
        seen, axes = True if self.gaps is None else ~self.gaps, tuple(range(1, self.values.ndim))
        sizes = np.sqrt(np.mean(self.values**2, axes, keepdims=True, where=seen))
        sizes[sizes == 0] = 1.0
        self.values /= sizes
        return sizes

    def best_rank(self, top: int) -> int:
        operator = self.operator
        seen = ~self.holes & (operator.weights > 0)
        top = min(top, max(int(seen.sum()) // 6, 1))
        rung = filling.best_rung(
            lambda gaps: filling.ladder(operator, gaps, top), self.values, self.holes, seen
        )
        return filling.ranks_up_to(top)[rung]

    def fill(self, method: str, rank: int, max_iter: int, tol: float) -> tuple[list[float], bool]:
        """Fill the holes. Returns the history of the error, and whether it settled."""
        whole, holes = self.operator, self.holes
        if method == "iterative":
            ((filled, run),) = deque(filling.ladder(whole, holes, rank, max_iter, tol), 1)
            self.values[holes] = filled[holes]
            return run.history, run.converged
        complete = Hankel(self.values, whole.window, self._clear_of(holes))
        if method == "simultaneous":
            self.values[:] = filling.simultaneous(complete, whole, holes, rank)
        elif len(whole.window) == 1:
            self.values[:] = filling.sequential(
                complete, holes, rank, self.layout.tracks(self.ends)
            )
        else:
            raise InputError("gaps='sequential' is for series. For an image use 'iterative'.")
        return [], True

    def fill_from(self, vectors: Array, max_iter: int, tol: float) -> None:
        """Fill holes and ends by vectors that are held."""
        aliased = filling.is_aliased(self.holes, range(1, self.holes.ndim))
        if self.holes.any() and len(vectors) and not aliased:
            smoother = filling.subspace(self.operator, vectors, held=True)
            fitted, _ = filling.settle(smoother, self.values, self.holes, max_iter, tol)
            fitted = filling.corrected(fitted, self.values, self.holes, range(1, fitted.ndim))
            self.values[self.holes] = fitted[self.holes]
        if self.ends is not None:
            self.extend(vectors)

    def extend(self, vectors: Array) -> None:
        """Forecast into the ends, but never far beyond the range of the values."""
        tracks, runaway = self.layout.tracks(self.ends), False
        for way in (1, -1):
            ends = [
                self.values[channel, last:stop]
                if way > 0
                else self.values[channel, start:first][::-1]
                for (channel, start, stop), (_, first, last) in zip(self.layout.tracks(), tracks)
            ]
            try:
                forecaster = Forecaster.of(self.values, tracks, way)
                rows = forecaster.ahead(vectors[:, ::way], max(1, *map(len, ends)))
            except InputError:
                continue  # the nearest observed value stays
            for end, row, (channel, first, last) in zip(ends, rows, tracks):
                low, high = np.quantile(self.values[channel, first:last], [0, 1])
                reach, row = 20 * (high - low), np.nan_to_num(row[: len(end)])
                end[:] = row.clip(low - reach, high + reach)
                runaway |= not np.allclose(end, row)
        if runaway:
            warn("The forecast into the missing ends ran away, and was cut off. Do not rely on it.")

    def rungs(self, top: int, max_iter: int, tol: float) -> Iterator[Array]:
        """The values as each rank up to ``top`` fills them."""
        ranks, holes = filling.ranks_up_to(top), self.holes
        fills = filling.ladder(self.operator, holes, top, max_iter, tol)
        for rank in ranks:
            if holes.any() and (rung := next(fills, None)):
                self.values[holes] = rung[0][holes]
            if self.ends is not None:
                self.extend(self.operator.leading(rank, 1e-2)[1])
            yield self.values.copy()
