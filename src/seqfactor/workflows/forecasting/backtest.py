"""Every candidate's forecasts from earlier origins, and from the end."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.progress import Progress
from seqfactor.numerics.products import Array
from seqfactor.workflows.forecasting.candidates import MODELS, baselines, each_alone, models_for
from seqfactor.workflows.forecasting.history import History, split_season, without_outliers

LEAST = 1e-20  # of a squared error, in standard units
_HEATS = {3: 2.0, 8: 1.25}  # after so many origins, a model this far behind is dropped


def votes(losses: Array) -> Array:
    """Each series' share in a verdict on all, from ``losses[candidate, series]``.

    They are equal, but for a series that some candidate predicts almost exactly. The ratios of its
    errors would outweigh those of all the others.
    """
    best = losses.min(axis=0) + LEAST
    found = best / (best + 0.02 * best.mean())
    return found / found.sum()


class Round(NamedTuple):
    """Each candidate's forecasts from one origin, and the variances of those that know theirs."""

    forecasts: dict[str, Array]
    variances: dict[str, Array]


@dataclass(frozen=True)
class Problem:
    """Standardised sequences as tables, which may have gaps."""

    tables: list[Array]
    periods: list[float]
    shape: tuple[int, ...]
    seed: int

    @cached_property
    def _cleaned(self) -> list[Array]:
        return [without_outliers(table, self.periods) for table in self.tables]

    def play(self, ends: list[int], horizon: int, models: list[str]) -> Round:
        """Forecast each sequence from its rows before an end."""
        given = [x[:end] for x, end in zip(self.tables, ends)]
        # What is an outlier among the last rows shows only later.
        known = [
            np.vstack([x[: end - 2], raw[-2:]]) for x, raw, end in zip(self._cleaned, given, ends)
        ]
        adjusted, seasons = map(list, zip(*(split_season(x, self.periods, horizon) for x in known)))
        past = History(given, adjusted, seasons, self.periods, horizon, self.shape, self.seed)
        alone = each_alone(past)
        found = baselines(past) | {name: paths for name, (paths, _) in alone.items()}
        usual = np.mean([paths for paths, _ in alone.values()], axis=0)
        # A model may run away, and no backtest can promise that it will not do so the last time.
        sizes = np.ptp(np.concatenate([*past.whole, *usual]), axis=0)
        for name in models:
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    paths = MODELS[name](past, usual)
            except InputError:  # too few rows, or nothing that varies
                continue
            if np.isfinite(paths).all():
                found[name] = paths.clip(usual - sizes, usual + sizes)
        return Round(found, {name: variances for name, (_, variances) in alone.items()})

    def origins(self, horizon: int) -> tuple[list[list[int]], int]:
        """For each origin the end of each sequence, in an order that spreads out; and the steps."""
        lengths = np.array([len(x) for x in self.tables])
        longest, cycle = int(lengths.max()), max(self.periods, default=0)
        first = min(max(longest // 2, int(1.5 * cycle) + 1, 2), longest - 1)
        steps = min(horizon, max((longest - first) * 2 // 3, 1))
        count = int(np.clip(6000 / np.sqrt(lengths.sum() * self.tables[0].shape[1]), 10, 24))
        count = min(count, 4 + 60 // len(lengths))  # each sequence is a trial of its own
        # What predicts well can depend on the point of the season, so origins share the end's.
        hop = max((p for p in self.periods if longest - steps - first >= 12 * p), default=1.0)
        nearest, furthest = np.ceil(steps / hop), (longest - first) // hop
        furthest = min(furthest, nearest + max(count * steps, longest // 4, count * hop) // hop)
        back = np.unique(np.linspace(nearest, furthest, count).round())
        ends = longest - np.rint(back * hop)
        ends = ends[np.argsort(np.arange(len(ends)) * 0.618034 % 1, kind="stable")]
        return [
            np.rint(end * lengths / longest).clip(2).astype(int).tolist() for end in ends
        ], steps

    def truth(self, ends: list[int], steps: int) -> Array:
        found = np.full((len(ends), steps, self.tables[0].shape[1]), np.nan)
        for rows, x, end in zip(found, self.tables, ends):
            rows[: len(x[end : end + steps])] = x[end : end + steps]
            # A series that had barely begun says little of how it is forecast now.
            seen = ~np.isnan(x)
            rows[:, seen[:end].sum(axis=0) < np.minimum(seen.sum(axis=0) / 2, end / 2)] = np.nan
        return found


class Backtest:
    """``misses[candidate, origin, sequence, step, series]`` is NaN where there is none.

    The candidates that are ``complete`` ran from every origin, and from the end.
    """

    def __init__(self, problem: Problem, horizon: int) -> None:
        origins, self.steps = problem.origins(horizon)
        self.rounds, truths, models = (
            list[Round](),
            [],
            models_for(problem.periods, len(problem.tables)),
        )
        with Progress("Backtesting", len(origins) + 1) as progress:
            for ends in origins:
                self.rounds.append(problem.play(ends, self.steps, models))
                truths.append(problem.truth(ends, self.steps))
                if len(truths) in _HEATS:
                    self._collect(truths)
                    models = self._contenders(models, _HEATS[len(truths)])
                progress.advance()
            self.final = problem.play([len(x) for x in problem.tables], horizon, models)
        self._collect(truths)
        self.ends, rounds = np.max(origins, axis=1), [*self.rounds, self.final]
        self.complete = np.array([all(name in r.forecasts for r in rounds) for name in self.names])

    def _collect(self, truths: list[Array]) -> None:
        self.names = list(dict.fromkeys(name for found in self.rounds for name in found.forecasts))
        forecasts = [found.forecasts for found in self.rounds]
        self.misses = np.array(
            [[f.get(name, np.nan) - t for f, t in zip(forecasts, truths)] for name in self.names]
        )

    def _contenders(self, models: list[str], margin: float) -> list[str]:
        """Those near the best over all series, or ahead of all in a good share of them."""
        logs = np.log(np.nansum(self.misses**2, axis=(1, 2, 3)) + LEAST)
        logs[[not all(name in r.forecasts for r in self.rounds) for name in self.names]] = np.inf
        counts = votes(np.exp(logs))
        ahead = (logs < np.log(0.8) + np.sort(logs, axis=0)[1]) @ counts > 0.1
        near = ahead | (logs @ counts < np.min(logs @ counts) + np.log(margin))
        return [name for name, kept in zip(self.names, near) if kept and name in models]
