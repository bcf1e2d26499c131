"""How the rows reach `DMD`'s solver: from memory, from where they lie, or from a stream."""

from abc import abstractmethod
from contextlib import suppress
from functools import reduce
from math import sqrt
from typing import Any

import numpy as np

from seqfactor.core.dynamic import as_tables
from seqfactor.core.errors import InputError, require_memory
from seqfactor.methods.dynamics.neighbours import Pairs, PairsApart, TooFaintError
from seqfactor.methods.dynamics.resumable import Resumable, Summary, check_size, size_of
from seqfactor.methods.dynamics.snapshots import Fit, Snapshots
from seqfactor.methods.dynamics.surveys import Rows, Survey, Surveyor, held
from seqfactor.numerics.moments import stacked
from seqfactor.numerics.products import Array
from seqfactor.numerics.scatter import Scatter, packed, unpacked
from seqfactor.numerics.slabs import RowSpace
from seqfactor.numerics.stacks import Lags, Stacks, root_of, squares
from seqfactor.numerics.tracks import Track, cells_of, merged

# The widest stacks, holding both rows of a pair, whose products are all kept: by fit; by a stream.
_NARROW, _WIDE = 128, 2048
_LARGE = 1500  # the side of a square matrix, beyond which passes over the data may replace it


class SnapshotModel(Resumable):
    """It gathers `Snapshots`. A subclass chooses a fit to them, and stores it."""

    n_components: int | None
    n_lags: int
    delay: int

    @abstractmethod
    def _best(self, data: Snapshots, rank: int | None = None) -> Fit:
        """``rank`` stands in for an ``n_components`` of None, if the pairs have been truncated."""

    @abstractmethod
    def _store(self, fit: Fit, tables: list[Array]) -> None: ...

    def _stacks(self, table: Array) -> Array:
        size = 32.0 * table.size * self.n_lags
        require_memory(size, f"n_lags={self.n_lags}", "Use fewer, with a longer delay.")
        return stacked(table, self.n_lags, self.delay)

    def _row_lags(self, first: int = 0) -> Lags:
        return tuple(range(first, first + self.n_lags * self.delay + 1, self.delay))

    def _lags(self) -> Lags:
        return tuple(sorted({*self._row_lags(), *self._row_lags(1)}))

    @property
    def _width(self) -> int:
        return len(self._lags()) * self.n_features_in_

    def _surveyor(self, stacks: Stacks) -> Surveyor:
        return Surveyor(32 if self._width <= _NARROW else 4, stacks.fading)

    def _sides(self) -> list[Array]:
        """Where the earlier and the later row of a pair lie among the lags of their stack."""
        return [np.searchsorted(self._lags(), self._row_lags(first)) for first in (1, 0)]

    def _snapshots(
        self, sequences: list[Rows], pairs: Pairs | PairsApart | Scatter, survey: Survey
    ) -> Snapshots:
        if isinstance(pairs, Scatter):
            pairs = Pairs.within(pairs, *self._sides())
        width = (self.n_lags + 1) * self.n_features_in_
        return Snapshots(sequences, pairs, survey, float(np.finfo(self.dtype_).eps), width)

    def _fit(self, sequences: list[Array]) -> None:
        tables: list[Any] = as_tables(sequences)
        what = f"n_lags={self.n_lags}" if self.n_lags else "DMD"
        self._require(tables, self.n_lags * self.delay + 2, what)
        stacks = self._stacks_of(tables)
        if self.forgetting < 1:
            found = self._absorb(None, 1.0, stacks)
            self._checked(unpacked(found) if found and found["count"] else None, stacks, what)
            assert found is not None
            self._remember(found, tables, stacks.lags)
            self._solve(found, tables)
            return
        apart = any(isinstance(table, Track) for table in tables)
        fit, pairs, survey = (self._fit_apart if apart else self._fit_in_memory)(tables, what)
        self._store(fit, tables)
        summary = pairs | {"survey": tuple(survey), "rank": pairs.get("rank")}
        self._remember(summary, tables, stacks.lags)

    def _in_memory(self, tables: list[Array], pairs: Scatter | None) -> tuple[Snapshots, Survey]:
        rows, stacks = list(map(self._stacks, tables)), self._stacks_of(tables, self._row_lags())
        sequences, survey = self._surveyor(stacks).in_memory(stacks, rows)
        return self._snapshots(sequences, pairs or Pairs.among(rows), survey), survey

    def _leading(self, data: Snapshots, fit: Fit) -> Summary:
        """The pairs as far as they lie in the fit's directions, which costs next to nothing."""
        own = np.unique([*self._row_lags(), *self._row_lags(1)], return_index=True)[1]
        mean, rows = fit.leading.about_mean(data.pairs.count)
        mean = mean.reshape(2 * self.n_lags + 2, -1)
        rows = rows.reshape(-1, *mean.shape)[:, own].reshape(len(rows), mean[own].size)
        return packed(Scatter(data.pairs.count, mean[own], root_of(rows))) | {
            "rank": len(fit.values)
        }

    def _fit_in_memory(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        self._pieces(tables, self._lags()[-1], what)
        moments = self._stacks_of(tables).moments() if self._width <= _NARROW else None
        long = moments is not None and moments.count > 8 * self._width
        data, survey = self._in_memory(tables, Scatter.of(moments) if moments and long else None)
        fit = self._best(data)
        return fit, packed(moments) if moments else self._leading(data, fit), survey

    def _fit_apart(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        """Through a square matrix of the shorter side, unless that is large and can be avoided."""
        length, size = sum(map(len, tables)), self.n_features_in_
        side = length if length < size else min(length, self._width)
        if self.n_components and side > max(_LARGE, sqrt(2 * min(map(cells_of, tables)))):
            with suppress(TooFaintError):
                return self._fit_by_passes(tables, what)
        self._room(side)
        if 2 * side * max(side, self._width * (length >= size)) > length * size:
            for table in tables:  # that matrix is then as large as the data
                if isinstance(table, Track):
                    table.before_load(length)
        return (self._fit_by_series if length < size else self._fit_by_rows)(tables, what)

    def _fit_by_passes(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        stacks, rows = self._stacks_of(tables), self._stacks_of(tables, self._row_lags())
        both = Surveyor(0, stacks.fading).apart(stacks)[1]
        self._check_count(both.weight if both else 0, stacks, what)
        check_size(np.abs(both.mean).max() + sqrt(both.variation / both.weight / self._width))
        mean = both.mean.reshape(len(stacks.lags), -1)
        sequences, survey = self._surveyor(rows).apart(rows)
        pairs = PairsApart(stacks, both.weight, mean, *self._sides())
        fit = self._best(data := self._snapshots(sequences, pairs, survey))
        return fit, self._leading(data, fit), survey

    def _fit_by_rows(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        stacks, rows = self._stacks_of(tables), self._stacks_of(tables, self._row_lags())
        pairs = self._checked(stacks.scatter(), stacks, what)
        sequences, survey = self._surveyor(rows).apart(rows)
        fit = self._best(self._snapshots(sequences, pairs, survey))
        if self._width <= _WIDE:
            return fit, packed(pairs), survey
        return (
            fit,
            packed(pairs.truncated(rank := len(fit.values) + 1)) | {"rank": rank - 1},
            survey,
        )

    def _fit_by_series(self, tables: list[Any], what: str) -> tuple[Fit, Summary, Survey]:
        """The fit in memory, in coordinates for the span of the rows."""
        space = RowSpace(tables)
        check_size(space.size)
        self._pieces(space.tables, self._lags()[-1], what)
        data, survey = self._in_memory(space.tables, None)
        fit = self._best(data)
        pairs = self._leading(data, fit)
        if self._width <= _NARROW and (whole := self._stacks_of(space.tables).factored()):
            pairs = packed(whole)
        modes, mean, root, means, rows, level = space.lifted(
            fit.modes, fit.mean, pairs["root"], pairs["mean"], survey.rows, survey.mean
        )
        pairs |= {"root": root_of(root), "mean": means}
        return fit._replace(modes=modes, mean=mean), pairs, survey._replace(rows=rows, mean=level)

    def _absorb(self, old: Summary | None, fade: float, stacks: Stacks) -> Summary | None:
        rank = self.n_components or (old and old["rank"])
        if self._width > _WIDE and not rank:
            raise InputError(
                f"With {self._width // 2:,} series and lags, partial_fit and forgetting keep only "
                "the leading directions. Give n_components."
            )
        most = 2 * rank + 20 if rank and self._width > _WIDE else None
        if new := stacks.factored(rank=most) if most else stacks.scatter():
            check_size(max(size_of(new), 1.0))
        pairs = merged(unpacked(old).faded(fade) if old and "mean" in old else None, new)
        rows = Stacks(stacks.parts, self._row_lags(), self.forgetting)
        surveyor, known = self._surveyor(rows), Survey(*old["survey"]).faded(fade) if old else None
        survey: Any = reduce(surveyor.join, surveyor.each(rows, known.last if known else -1), known)
        found = packed(pairs.truncated(most) if most else pairs) if pairs else {"count": 0}
        return survey and found | {"survey": tuple(survey), "rank": old and old["rank"]}

    def _solve(self, summary: Summary, tables: list[Any]) -> None:
        pairs, survey = unpacked(summary), Survey(*summary["survey"])
        check_size(size_of(pairs))
        sequences = []
        for start in sorted({*survey.starts.tolist(), self.stream_["start"]}):
            own = survey.starts == start
            times = survey.times[own] - start - self.n_lags * self.delay
            sequences.append(
                held(survey.rows[own], times - times[:1].sum() * (self.forgetting < 1))
            )
        data = self._snapshots(sequences, pairs, survey)
        data.scale = squares(survey.rows - survey.mean) or data.scale
        fit = self._best(data, summary["rank"])
        self._store(fit._replace(peaks=fit.peaks[-1:], anchors=fit.anchors[-1:]), tables)
        self.stream_ |= {"sampled": True}
