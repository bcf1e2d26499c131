"""What `TICA`, `VAR` and `DMD` share: a summary of the rows so far, to which batches are added."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from seqfactor.core.continuation import continued, ending
from seqfactor.core.dynamic import Dynamic, as_tables, check_range
from seqfactor.core.errors import InputError, counted, require_memory
from seqfactor.core.parameters import FRACTION
from seqfactor.core.sequences import Timeline, are_several
from seqfactor.numerics.moments import Moments, last_stretch
from seqfactor.numerics.products import Array, all_finite
from seqfactor.numerics.scatter import Scatter
from seqfactor.numerics.stacks import FAINTEST, Lags, Part, Stacks, in_turn
from seqfactor.numerics.tracks import Table, Track, rows_of

type Summary = dict[str, Any]
_COPIED = 2**19  # cells, up to which a batch is copied behind the rows before it
_KEPT = ("stream_", "timelines_", "labels_", "several_", "dtype_", "n_features_in_", "preparation_")


def size_of(summary: Moments | Scatter) -> float:
    """About that of the largest values."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(summary, Scatter):
            spread = np.abs(summary.root).max(initial=0.0)
        else:
            spread = np.sqrt(np.abs(summary.products[0, :, 0].diagonal()).max())
        size = np.abs(summary.mean).max() + spread / np.sqrt(summary.count)
    return float(size)


def _is_plain(X: Any, size: int) -> bool:
    """Whether ``X`` is a table of so many series that needs no conversion, and holds no gap."""
    table = type(X) is np.ndarray and X.dtype == float and X.shape[1:] == (size,)
    return table and len(X) > 0 and all_finite(X)


def check_size(size: float) -> None:
    if not 1e-60 < size < 1e60:
        check_range(np.array([np.inf if np.isnan(size) else size]))


@dataclass(eq=False, repr=False)
class Resumable(Dynamic):
    """A model that can be solved from a summary of its stacks of rows.

    ``stream_`` holds that ``summary``, for these ``lags``; the ``tail`` of the latest sequence; the
    steps until ``now``, and until that sequence's ``start``; and whether a solve is ``due``.
    """

    _: KW_ONLY
    forgetting: Annotated[float, FRACTION] = 1.0

    by_chunks: ClassVar[bool] = True
    on_device: ClassVar[bool] = True

    @abstractmethod
    def _lags(self) -> Lags:
        """Those of the rows that the model relates to each other."""

    @abstractmethod
    def _absorb(self, old: Summary | None, fade: float, stacks: Stacks) -> Summary | None:
        """The summary of new stacks, and of the old ones with ``fade`` of their weight."""

    @abstractmethod
    def _solve(self, summary: Summary, tables: list[Any]) -> None:
        """Set the fitted attributes. Forecasts start from the ends of the ``tables``."""

    def _stacks_of(self, tables: list[Any], lags: Lags | None = None) -> Stacks:
        return Stacks(in_turn(tables), lags or self._lags(), self.forgetting)

    def _check_count(self, count: float, stacks: Stacks, what: str) -> None:
        self._require([part.table for part in stacks.parts], max(stacks.lags[-1] + 1, 2), what)
        kept = stacks.most if count and stacks.forgetting < 1 else int(count)
        self._check_gaps(kept, stacks.most, stacks.lags[-1], what)

    def _checked[Found: (Moments, Scatter)](
        self, found: Found | None, stacks: Stacks, what: str
    ) -> Found:
        """What `_pieces` checks, for rows that are known only by their summary."""
        self._check_count(found.count if found else 0, stacks, what)
        assert found is not None
        check_size(size_of(found))
        return found

    @property
    def _patience(self) -> int:
        """The most rows with gaps that a stream keeps, for a forecast to cross."""
        return min(256, 2**20 // self.n_features_in_)

    def _ending(self, table: Table, reach: int, most: int) -> Array:
        """The rows from the last ``reach`` without a gap onwards, or else the last ``most``."""
        count, most = reach, min(most, len(table))
        while True:
            if (count := min(count, most)) > reach + self._patience and isinstance(table, Track):
                table.before_load(count)
            rows = rows_of(table, len(table) - count)
            if (stop := last_stretch(rows, reach)) >= reach or count == most:
                return rows[max(stop - reach, 0) :]
            count = 4 * count + 4

    def _tail(self, table: Table, lags: Lags) -> Array:
        if not (patience := self._patience):
            return rows_of(table, max(len(table) - lags[-1], 0)).copy()
        return self._ending(table, lags[-1], lags[-1] + patience).copy()

    def _remember(self, summary: Summary, tables: list[Any], lags: Lags) -> None:
        """Leave a fit such that `partial_fit` can go on from it."""
        now, tail = sum(map(len, tables)), self._tail(tables[-1], lags)
        self.stream_: dict[str, Any] = {"summary": summary, "lags": lags, "tail": tail}
        self.stream_ |= {"now": now, "start": now - len(tables[-1]), "due": False}

    def _stream(self) -> dict[str, Any]:
        """That so far, if the parameters still suit it."""
        if not self.__sklearn_is_fitted__():
            return {"summary": None, "lags": tuple(map(int, self._lags())), "now": 0, "start": 0}
        if "stream_" not in vars(self):
            raise InputError(
                f"This {type(self).__name__} holds no summary of its data to add to, as it was "
                "saved by an earlier seqfactor or has lost its stream_. Fit it again."
            )
        if self.stream_["lags"] != self._lags():
            raise InputError(
                "The lags have changed since the first rows. Set them back, or begin with a clone."
            )
        return self.stream_

    def partial_fit(self, X: Any, y: object = None, *, new_sequence: bool = False) -> Self:
        """Add rows that continue the last sequence, or with ``new_sequence`` begin another.

        Each member of a list begins one. Labels that jump are a gap. The model is solved when it
        is next used, and a batch that is refused leaves it as it was. ``y`` is ignored.
        """
        with self._fitting() as model:
            stream = self._stream()
            vars(model).update({key: vars(self)[key] for key in _KEPT if key in vars(self)})
            if new_sequence or are_several(X) or "tail" not in stream:
                parts, end, dtype = model._beginning(X, stream)
            else:
                parts, end, dtype = model._continuing(X, stream)
            stacks, old = Stacks(parts, stream["lags"], model.forgetting), stream["summary"]
            now, tail = stacks.fading.now, model._tail(end, stream["lags"])
            check_size(np.fmax.reduce(np.abs(tail), axis=None, initial=1.0))
            fade = model.forgetting ** (now - stream["now"])
            fade = max(fade, FAINTEST / (old["count"] or 1)) if old else 1.0
            summary = model._absorb(old, fade, stacks)
            model.stream_ = stream | {"summary": summary, "tail": tail, "now": now}
            model.stream_ |= {"start": parts[-1].start, "due": True}
            model.dtype_ = dtype if vars(self).get("dtype_", dtype) == dtype else "float64"
            model.labels_, model.several_ = model.timelines_[0].labels, False
        return self

    def _beginning(self, X: Any, stream: dict[str, Any]) -> tuple[list[Part], Table, str]:
        """The parts of a batch, rows that end as it does, and its precision."""
        known = vars(self).get("timelines_", [])[:1]
        sequences, lines, dtype = self._read_all(X, known[0] if known else None, batch=True)
        tables = as_tables(sequences)
        if known and known[0].unit == "steps":  # single rows have no step yet
            known = [replace(known[0], step=lines[0].step, unit=lines[0].unit)]
        self.timelines_, self.n_features_in_ = [ending(known + lines)], tables[0].shape[1]
        return in_turn(tables, stream["now"]), tables[-1], dtype

    def _following(self, X: Any, n_steps: int) -> tuple[Table, int, str]:
        """A batch on its grid, the steps that its labels skip before it, and its precision."""
        last, skipped = self.timelines_[0], 0
        bare = last.labels.kind == "array" and last.labels.shape == (1, self.n_features_in_)
        if (
            bare
            and _is_plain(X, self.n_features_in_)
            and not last.axis
            and "preparation_" not in vars(self)
        ):
            return X, 0, "float64"  # the work on labels would outweigh that on a small batch
        values, labels, single = self._unpack(X, last := ending(self.timelines_), batch=True)
        places, line = continued(last, n_steps, labels, self.order is not None)
        self.timelines_ = [line]
        if places is not None:
            places = places - (skipped := int(places.min()))
            size = 16.0 * self.n_features_in_ * places.max() * isinstance(values, np.ndarray)
            require_memory(size, "The batch, with its gaps,", "Split it at them.")
        own = Timeline(labels, last.axis, places, line.step, line.unit, False)
        (table,) = as_tables([self._on_grid(values, own)])
        return table, skipped, "float32" if single else "float64"

    def _continuing(self, X: Any, stream: dict[str, Any]) -> tuple[list[Part], Table, str]:
        now, start, tail, reach = stream["now"], stream["start"], stream["tail"], stream["lags"][-1]
        table, skipped, dtype = self._following(X, now - start - 1)
        if skipped:
            gap = np.full((min(skipped, reach + self._patience), tail.shape[1]), np.nan)
            tail, now = np.vstack([tail, gap]), now + skipped
        before = tail[max(len(tail) - reach, 0) :]
        if not isinstance(table, Track) and table.size < _COPIED:
            end = np.concatenate([tail, table])
            return [Part(end[len(tail) - len(before) :], now - len(before), start)], end, dtype
        seam = Part(np.concatenate([before, rows_of(table, 0, reach)]), now - len(before), start)
        short = len(table) < reach + self._patience
        last = np.concatenate([tail, rows_of(table, 0)]) if short else table
        return [seam, Part(table, now, start)], last, dtype

    def _catch_up(self) -> None:
        stream = self._stream()
        solved: Any = object.__new__(type(self))
        vars(solved).update(vars(self), stream_=stream | {"due": False})
        try:
            if not (stream["summary"] and stream["summary"]["count"]):
                rows = counted(stream["lags"][-1] + 1, "row")
                raise InputError(f"It needs {rows} in one sequence, without a gap.")
            solved._solve(stream["summary"], [stream["tail"]])
        except InputError as error:
            raise NotFittedError(
                f"This {type(self).__name__} has kept its {counted(stream['now'], 'row')}, and "
                f"cannot be solved until partial_fit brings more. {error}"
            ) from None
        self.__dict__ = vars(solved)

    if not TYPE_CHECKING:  # which would else allow any attribute

        def __getattr__(self, name):
            """Batches are only added up, as a solve would cost more than most of them."""
            if name[-1] == "_" and name[0] != "_" and vars(self).get("stream_", {}).get("due"):
                self._catch_up()
            return object.__getattribute__(self, name)
