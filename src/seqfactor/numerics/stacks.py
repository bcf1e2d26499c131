"""Products over rows that are stacked with their past, wherever the rows lie.

A stack is ``x[t - lag]`` for each of some rising lags, side by side. It counts if it has no gap.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from seqfactor.numerics.moments import Moments, complete_rows, lagged_moments
from seqfactor.numerics.products import Array, all_finite, mixed_product
from seqfactor.numerics.scatter import Scatter, each_lag, stacked_root
from seqfactor.numerics.tracks import Table, beside, cells_of, fetched, fold, merged, namespace
from seqfactor.numerics.windows import runs

type Lags = tuple[int, ...]
FAINTEST = 1e-100  # of a weight, so that no length of gap leaves nothing to divide by


def _stacked(block: Any, lags: Lags) -> Any:
    parts = [block[lags[-1] - lag : block.shape[0] - lag, :] for lag in lags]
    return parts[0] if len(parts) == 1 else namespace(block).concat(parts, axis=1)


def _complete(block: Any) -> Array:
    xp = namespace(block)
    return complete_rows(block) if xp is np else ~fetched(xp.any(xp.isnan(block), axis=1))


def _stretches(block: Any, step: int) -> list[Array]:
    return [runs(_complete(block)) + step]


def stretch_lengths(table: Table) -> Array:
    """Those of the stretches between the rows that have a gap."""
    starts, stops = np.concatenate(fold(table, _stretches)).T
    apart = starts[1:] > stops[:-1]
    return np.r_[stops[:-1][apart], stops[-1:]] - np.r_[starts[:1], starts[1:][apart]]


def _in_runs(block: Any, step: int, lags: Lags, cells: int) -> Iterator[tuple[Any, int]]:
    """The block in runs of rows whose stacks have about so many cells, each with its step."""
    height, length = max(cells // (len(lags) * block.shape[1]), 1), block.shape[0]
    for start in range(0, length - lags[-1], height):
        yield block[start : min(start + lags[-1] + height, length), :], step + start


def _on_run(run: Any, step: int, lags: Lags, work: Any, shared: tuple) -> Any:
    rows, whole = _stacked(run, lags), _complete(run)
    kept = np.arange(rows.shape[0])
    if not whole.all():
        kept = kept[_stacked(whole[:, None], lags).all(axis=1)]
        if not len(kept):
            return None
        rows = namespace(rows).take(rows, beside(rows, kept), axis=0)
    return work(rows, kept + step, *shared)


def _on_complete(
    block: Any, step: int, lags: Lags, cells: int, join: Any, work: Any, *shared: Any
) -> Any:
    found = (_on_run(*run, lags, work, shared) for run in _in_runs(block, step, lags, cells))
    return reduce(join, found)


def product(rows: Any, matrix: Array) -> Array:
    """``rows @ matrix``, worked out where the rows lie. The matrix may be complex."""
    if isinstance(rows, np.ndarray):
        return mixed_product(rows, matrix) if np.iscomplexobj(matrix) else rows @ matrix
    return fetched(rows @ beside(rows, np.ascontiguousarray(matrix).view(float))).view(matrix.dtype)


def squares(values: Any) -> float:
    if not isinstance(values, np.ndarray):
        return float(namespace(values).sum(values * values))
    flat = values.ravel(order="K")
    return float(np.vdot(flat, flat).real)


def centred(rows: Any, weights: Array | None) -> tuple[float, Array, Any]:
    """The total weight, the mean, and the rows about it, times the roots of their weights."""
    count = rows.shape[0] if weights is None else float(weights.sum())
    last = rows[-1, :]
    rows = rows - last  # so that no baseline costs digits
    rest = beside(rows, np.ones(rows.shape[0]) if weights is None else weights) @ rows / count
    rows -= rest
    if weights is not None:
        rows *= beside(rows, np.sqrt(weights)[:, None])
    return count, fetched(last + rest), rows


class Fading(NamedTuple):
    """A row's weight is ``forgetting`` to the power of the steps that follow it until ``now``."""

    forgetting: float = 1.0
    now: int = 0

    def weights(self, times: Array) -> Array | None:
        if self.forgetting == 1:
            return None
        return np.maximum(self.forgetting ** (self.now - 1.0 - times), FAINTEST)


def _explicit(rows: Any, times: Array, n_lags: int, fading: Fading) -> Moments:
    count, mean, rows = centred(rows, fading.weights(times))
    products = fetched((rows.conj() if isinstance(rows, np.ndarray) else rows).T @ rows)
    return Moments(count, mean := mean.reshape(n_lags, -1), products.reshape(mean.shape * 2))


def _moments(
    block: Any, step: int, lags: Lags, cells: int, fading: Fading, symmetric: bool
) -> Moments | None:
    delay = lags[1] if len(lags) > 1 else 1
    plain = isinstance(block, np.ndarray) and block.dtype == float and fading.forgetting == 1
    long = block.shape[0] > 2 * lags[-1] + 64
    with np.errstate(over="ignore", invalid="ignore"):
        if plain and long and lags == tuple(range(0, lags[-1] + 1, delay)) and all_finite(block):
            return lagged_moments([block], len(lags) - 1, delay, symmetric)
        return _on_complete(block, step, lags, cells, merged, _explicit, len(lags), fading)


def root_of(rows: Any) -> Array:
    """The rows if they are fewer than their columns, and else a triangle with their Gram matrix."""
    if isinstance(rows, np.ndarray) or rows.shape[0] < rows.shape[1]:
        return stacked_root((rows := fetched(rows))[:0], rows)
    return fetched(namespace(rows).linalg.qr(rows)[1])


def _scatter(rows: Any, times: Array, n_lags: int, fading: Fading, maps: Array | None) -> Scatter:
    count, mean, rows = centred(rows, fading.weights(times))
    if maps is not None:
        mean, rows = each_lag(mean[None], maps), each_lag(rows, beside(rows, maps))
    return Scatter(count, mean.reshape(n_lags, mean.size // n_lags), root_of(rows))


def _shifted(time: int, work: Any, block: Any, step: int, *shared: Any) -> Any:
    return work(block, time + step, *shared)


def _joined(rank: int | None, first: Scatter | None, second: Scatter | None) -> Scatter | None:
    found = merged(first, second)
    return found.truncated(rank) if found and rank else found


class Part(NamedTuple):
    """Consecutive rows; the time of the first; and that at which their sequence began."""

    table: Table
    time: int
    start: int


def in_turn(tables: list[Any], time: int = 0) -> list[Part]:
    """Sequences, one after the other."""
    return [Part(x, t, t) for x, t in zip(tables, accumulate(map(len, tables), initial=time))]


@dataclass(frozen=True, eq=False)
class Stacks:
    """Those of some parts of a stream. Each result is None if there are none."""

    parts: list[Part]
    lags: Lags
    forgetting: float = 1.0

    @property
    def fading(self) -> Fading:
        return Fading(self.forgetting, self.parts[-1].time + len(self.parts[-1].table))

    @property
    def most(self) -> int:
        """How many there would be without the gaps."""
        return sum(max(len(part.table) - self.lags[-1], 0) for part in self.parts)

    @property
    def width(self) -> int:
        return len(self.lags) * self.parts[0].table.shape[1]

    def each(self) -> list[Stacks]:
        return [replace(self, parts=[part]) for part in self.parts]

    def _blocks(self, work: Any, *shared: Any, join: Any = merged) -> Any:
        options: Any = {"reach": self.lags[-1], "join": join}
        results = (
            fold(x, partial(_shifted, time, work), self.lags, cells_of(x), *shared, **options)
            for x, time, _ in self.parts
        )
        return reduce(join, results)

    def fold(self, work: Callable[..., Any], *shared: Any, join: Any = merged) -> Any:
        """``work(stacks, the times of their newest rows, *shared)``, joined in order."""
        return self._blocks(_on_complete, join, work, *shared, join=join)

    def moments(self, symmetric: bool = False) -> Moments | None:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._blocks(_moments, self.fading, symmetric)

    def factored(self, maps: Array | None = None, rank: int | None = None) -> Any:
        """The `Scatter` of ``x @ maps``, by QR. With a ``rank``, so many directions are kept."""
        return self.fold(_scatter, len(self.lags), self.fading, maps, join=partial(_joined, rank))

    def scatter(self) -> Scatter | None:
        """From the moments if they are accurate enough, which is several times as fast."""
        if self.most < 2 * self.width + 64:
            return self.factored()
        moments = self.moments()
        return Scatter.of(moments) or self.factored() if moments else None

    def mean_squares(self, misses: Callable[[Any], Any]) -> Array:
        """The mean over the stacks of the squares of ``misses(stacks)``, or NaN."""
        sums = self.fold(_missed, misses)
        return np.array(np.nan if sums is None else sums[0] / sums[1])


def _missed(rows: Any, times: Array, misses: Callable[[Any], Any]) -> Array:
    return np.array([squares(misses(rows)), len(times)])


def _mapped(block: Any, step: int, lags: Lags, cells: int, matrix: Array) -> list[Array]:
    parts = _in_runs(block, step, lags, cells) if lags[-1] else [(block, step)]
    return [product(_stacked(run, lags), matrix) for run, _ in parts]


def mapped(table: Table, lags: Lags, matrix: Array) -> Array:
    """Each row's stack times ``matrix``; NaN where it has a gap, or lacks its past."""
    found = fold(table, _mapped, lags, cells_of(table), matrix, reach=lags[-1]) or []
    if len(found) == 1 and not lags[-1]:
        return found[0]
    lacking = np.full((min(lags[-1], len(table)), matrix.shape[1]), np.nan, matrix.dtype)
    return np.concatenate([lacking, *found])
