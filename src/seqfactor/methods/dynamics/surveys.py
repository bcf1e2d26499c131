"""What `DMD` needs of its rows beside their pairs: their spread, and a few for a stream to keep."""

from collections.abc import Callable
from functools import partial, reduce
from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np

from seqfactor.numerics.moments import complete_rows
from seqfactor.numerics.products import Array
from seqfactor.numerics.stacks import Fading, Stacks, centred, squares
from seqfactor.numerics.tracks import beside, fetched, namespace

_GOLDEN = (sqrt(5) - 1) / 2


class Survey(NamedTuple):
    """The weight and mean of rows, their squares about it, and the time of the last.

    ``rows`` is a sample of them, which came at ``times``, in sequences that began at ``starts``.
    """

    weight: float
    mean: Array
    variation: float
    last: int
    rows: Array
    times: Array
    starts: Array

    def faded(self, factor: float) -> Survey:
        return self._replace(weight=self.weight * factor, variation=self.variation * factor)


class Rows(NamedTuple):
    """One sequence's complete rows. ``fold(work, *shared)`` adds up ``work(rows, times, *shared)``.

    ``ends`` are the first and last time, if there are any rows. ``squares`` is None if unknown.
    """

    fold: Callable[..., Any]
    ends: tuple[int, ...]
    squares: float | None = None


def held(rows: Array, times: Array, total: float | None = None) -> Rows:
    ends = (int(times[0]), int(times[-1])) if len(times) else ()
    return Rows(lambda work, *shared: work(rows, times, *shared), ends, total)


def _total(survey: Survey | None) -> float | None:
    return survey and survey.variation + survey.weight * squares(survey.mean)


def _since(time: int, work: Any, rows: Any, times: Array, *shared: Any) -> Any:
    return work(rows, times - time, *shared)


class Surveyor(NamedTuple):
    """The sample is spread evenly over time, or over what is not forgotten, however rows arrive.

    Beside its ``size`` rows it holds the first of the latest sequence, unless rows are forgotten.
    """

    size: int
    fading: Fading

    def _chosen(self, times: Array, starts: Array) -> Array:
        if len(times) <= self.size:
            return np.arange(len(times))
        keys = times * _GOLDEN
        keys -= np.floor(keys)
        if (forgetting := self.fading.forgetting) < 1:
            keys = np.log(keys + 1e-4) + times * log(forgetting)
        chosen = np.argpartition(keys, self.size)[: self.size]
        first = np.searchsorted(starts, starts[-1:])[: forgetting == 1]
        return np.unique(np.concatenate([chosen, first]))

    def __call__(self, rows: Any, times: Array, start: int) -> Survey:
        weights, weight = self.fading.weights(times), float(len(times))
        with np.errstate(over="ignore", invalid="ignore"):
            mean, total = fetched(beside(rows, np.ones(len(times))) @ rows) / weight, squares(rows)
            variation = total - weight * squares(mean)
            if weights is not None or not variation >= 1e-4 * total:
                weight, mean, about = centred(rows, weights)
                variation = squares(about)
        chosen = self._chosen(times, starts := np.broadcast_to(start, len(times)))
        sample = fetched(namespace(rows).take(rows, beside(rows, chosen), axis=0))
        return Survey(
            weight, mean, variation, int(times[-1]), sample, times[chosen], starts[chosen]
        )

    def join(self, first: Survey | None, second: Survey | None) -> Survey | None:
        if first is None or second is None:
            return first or second
        weight, move = first.weight + second.weight, second.mean - first.mean
        share = second.weight / weight
        variation = first.variation + second.variation + first.weight * share * squares(move)
        rows, times, starts = map(np.concatenate, zip(first[-3:], second[-3:]))
        chosen = self._chosen(times, starts)
        sample = rows[chosen], times[chosen], starts[chosen]
        return Survey(weight, first.mean + share * move, variation, second.last, *sample)

    def _after(self, rows: Any, times: Array, start: int, last: int) -> Survey | None:
        seen = int(np.searchsorted(times, last, "right"))
        return self(rows[seen:, :], times[seen:], start) if seen < len(times) else None

    def each(self, stacks: Stacks, last: int = -1) -> list[Survey | None]:
        """That of each part. A batch's parts overlap, and repeat rows up to the ``last`` one."""
        found = []
        for own in stacks.each():
            found.append(survey := own.fold(self._after, own.parts[0].start, last, join=self.join))
            last = survey.last if survey else last
        return found

    def in_memory(self, stacks: Stacks, tables: list[Array]) -> tuple[list[Rows], Any]:
        """The sequences and their survey, from ``tables`` that hold the stacks themselves."""
        sequences, surveys = [], []
        for table, part in zip(tables, stacks.parts):
            times = np.flatnonzero(complete_rows(table))
            rows = table if len(times) == len(table) else table[times]
            since = part.time + stacks.lags[-1]
            surveys.append(self(rows, times + since, part.start) if len(times) else None)
            sequences.append(held(rows, times, _total(surveys[-1])))
        return sequences, reduce(self.join, surveys)

    def apart(self, stacks: Stacks) -> tuple[list[Rows], Any]:
        """The same for rows that are read again whenever they are needed."""

        def rows(own: Stacks, survey: Survey | None) -> Rows:
            since = own.parts[0].time + own.lags[-1]
            ends = (int(survey.times[0]) - since, survey.last - since) if survey else ()
            return Rows(
                lambda work, *shared: own.fold(partial(_since, since, work), *shared),
                ends,
                _total(survey),
            )

        surveys = self.each(stacks)
        return list(map(rows, stacks.each(), surveys)), reduce(self.join, surveys)
