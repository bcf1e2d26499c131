"""The converter for sequences: from the user's rows to arrays whose rows are evenly spaced."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, as_array, match, split_labels, unwrap
from seqfactor.core.ordering import (
    are_working_days,
    arrangement,
    as_dates,
    following,
    is_geometric,
    only_names,
    usual_step,
)
from seqfactor.core.parameters import OptionalAxis
from seqfactor.core.preparation import prepare
from seqfactor.core.storage import Placed
from seqfactor.core.tensors import check_finite, numeric, refuse_gaps
from seqfactor.numerics.chunked import ChunkedData
from seqfactor.numerics.chunks import Chunks
from seqfactor.numerics.device import DeviceData
from seqfactor.numerics.products import Array, all_finite, unfold
from seqfactor.numerics.tracks import Track

WORKING_DAY = 1.4  # days
_AS_GIVEN = "To take the rows as they stand, give order=None (--order none)."


class UnevenError(InputError):
    """The labels of the ordered axis do not lie on an even grid."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Where the rows of one sequence lie on an even grid, which may have steps without a row."""

    labels: Labels
    axis: int
    places: Array | None  # None if the rows are the grid
    step: float
    unit: str
    series: bool  # whether a pandas Series was given, which has the labels of a table

    @property
    def length(self) -> int:
        return self.labels.shape[self.axis] if self.places is None else int(self.places.max()) + 1

    @property
    def sources(self) -> Array:
        """The user's row at each step of the grid, or -1 if there is none."""
        found = np.full(self.length, -1)
        found[self.rows(np.arange(self.length))] = np.arange(self.labels.shape[self.axis])
        return found

    def spread(self, values: Array) -> Array:
        """The user's values on the grid, which is the first axis. Absent rows are NaN."""
        values = self.placed(np.moveaxis(values, self.axis, 0))
        return values[:, 0] if self.series else values

    def placed(self, rows: Array) -> Array:
        if self.places is None:
            return rows
        grid = np.full((self.length, *rows.shape[1:]), np.nan, np.result_type(rows.dtype, float))
        grid[self.places] = rows
        return grid

    def rows(self, values: Array) -> Array:
        return values if self.places is None else values[self.places]

    def _dressed(self, values: Array, labels: Labels) -> Any:
        shape = (len(values), *np.delete(labels.shape, self.axis))
        found = labels.attach(np.moveaxis(values.reshape(shape), 0, self.axis))
        return found.iloc[:, 0] if self.series else found

    def attach(self, values: Array) -> Any:
        """Values on the grid, in the shape and container of the user's."""
        return self._dressed(self.rows(values), self.labels)

    def beside(self, values: Array, index: pd.Index | None) -> Any:
        """Other rows of the same series, under these labels."""
        return self._dressed(values, self.labels.along(self.axis, len(values), index))

    def ahead(self, values: Array) -> Any:
        """Values for the steps that follow, with their labels."""
        return self.beside(values, following(self.labels.indexes[self.axis], len(values)))

    def table(self, values: Array, columns: pd.Index | None = None) -> Any:
        """One value, or some columns, for each of the user's rows."""
        if self.labels.kind == "array":
            return self.rows(values)
        index = self.labels.index(self.axis)
        if columns is None and self.labels.kind == "frame":
            return pd.Series(self.rows(values), self.labels.indexes[self.axis])
        indexes = (index,) if columns is None else (index, columns)
        names = (self.labels.names[self.axis], getattr(columns, "name", None))[: len(indexes)]
        return Labels(self.labels.kind, (), names, indexes).attach(self.rows(values))

    def channels(self) -> pd.Index:
        """A name for each series, whatever the number of axes beside the ordered one."""
        others = [self.labels.index(d) for d in range(len(self.labels.shape)) if d != self.axis]
        return (
            pd.MultiIndex.from_product(others) if len(others) > 1 else [*others, pd.Index([0])][0]
        )


def count_steps(
    times: Array, labels: Labels, axis: int, known: float | None = None
) -> tuple[Array, float]:
    """The number of steps between rising times, and the length of a step, which may be known."""
    moves, index = np.diff(times), labels.index(axis)
    if not moves.all():
        raise UnevenError(
            f"Labels along {labels.names[axis]!r} are repeated: "
            f"{listing(index[index.duplicated()].unique())}. Average the repeats, or pass separate "
            f"runs as a list. {_AS_GIVEN}"
        )
    dates = as_dates(index)
    if dates is not None and are_working_days(dates := dates.sort_values()):
        days = dates.tz_localize(None).to_numpy("M8[D]")
        return np.busday_count(days[:-1], days[1:]), WORKING_DAY
    for step in (usual_step(times), moves.min()):
        step = known or moves[np.abs(moves - step) < 0.5 * step].mean()
        counts = np.rint(moves / step).clip(1)
        near = np.abs(moves / step - counts) <= np.where(counts > 1, 0.1 * counts + 0.1, 0.35)
        if near.all() and (known or counts.sum() <= 10 * len(counts)):
            return counts.astype(int), float(moves.sum() / counts.sum())
    raise UnevenError(
        f"The labels along {labels.names[axis]!r} are unevenly spaced, by {moves.min():.4g} to "
        f"{moves.max():.4g}. Resample the data to an even step, with NaN for the gaps. {_AS_GIVEN}"
    )


def timeline(values: Any, labels: Labels, order: Any, series: bool = False) -> Timeline:
    axis = 0 if order is None else labels.axis(order, "order")
    plain, index = Timeline(labels, axis, None, 1.0, "steps", series), labels.indexes[axis]
    if order is None or index is None or len(index) < 2:
        return plain
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return plain
    if index.dtype.kind in "mM" and index.hasnans:
        raise InputError(
            f"Row {int(index.isna().argmax()):,} along {labels.names[axis]!r} has no date, so its "
            f"place is unknown. Drop it. {_AS_GIVEN}"
        )
    found = arrangement(lambda: unfold(as_array(values), axis), labels, axis)
    if only_names(found.unit):
        return plain
    times, unit = found.values, found.unit
    if len(times) < 100 and is_geometric(times):
        times, unit = np.log10(times), f"log10 {unit}".strip()
    moves = np.diff(times)
    if 0 < moves.max() < 1.01 * moves.min():
        return Timeline(labels, axis, None, float(moves.mean()), unit, series)
    ranking = np.argsort(times, kind="stable")
    counts, step = count_steps(times[ranking], labels, axis)
    places = np.empty(len(times), int)
    places[ranking] = np.r_[0, np.cumsum(counts)]
    return Timeline(
        labels, axis, places if (np.diff(places) != 1).any() else None, step, unit, series
    )


def are_several(X: Any) -> bool:
    """Whether ``X`` is a list of arrays. Nested lists of numbers are one table."""
    return isinstance(X, list | tuple) and len(X) > 0 and all(getattr(x, "ndim", 0) for x in X)


def _where_it_lies(given: Any, allow_complex: bool) -> tuple[Any, Labels]:
    """`numeric`, except that data on disk, with Dask or on a device stay there, unread."""
    if type(given) is np.ndarray:
        return numeric(given, allow_complex=allow_complex)
    values, labels = unwrap(given, by_chunks=True)
    if isinstance(values, Chunks):
        return ChunkedData(values), labels
    if isinstance(getattr(values, "filled", values), DeviceData):
        return values, labels
    return numeric(Placed(values, labels) if values.shape else given, allow_complex=allow_complex)


def _refuse_infinite(values: Any, labels: Labels) -> None:
    if isinstance(values, ChunkedData):
        numeric(Placed(values.chunks, labels), keep_storage=True, by_chunks=True)
    else:
        check_finite(as_array(values), labels)


def _track(values: Any, line: Timeline) -> Track | None:
    """The data on their grid, unless that takes sorting them."""
    if line.places is not None and (np.diff(line.places) < 0).any():
        return None
    if isinstance(values, ChunkedData):
        own = values.chunks.along(line.axis)
    else:
        filled = getattr(values, "filled", values)
        own = filled.flat
        if filled is not values:
            own = filled.xp.where(values.mask.flat > 0, own, np.nan)
        own = filled.xp.reshape(own, values.shape)
    return Track(own, line.axis, line.places, partial(_refuse_infinite, values, line.labels))


class _Fitted(Estimator):
    timelines_: list[Timeline]
    several_: bool
    dtype_: str
    n_features_in_: int


@dataclass(eq=False, repr=False)
class SequenceReader(_Fitted):
    """Turns the user's data into a list of float64 arrays, time first, alike on the other axes."""

    _: KW_ONLY
    order: OptionalAxis = 0

    takes_gaps: ClassVar[bool] = True
    takes_complex: ClassVar[bool] = False
    widens: ClassVar[bool] = True  # or single precision stays as it is, to spare a copy
    # With these, data on disk or with Dask, and those on a device, come as a `Track`.
    by_chunks: ClassVar[bool] = False
    on_device: ClassVar[bool] = False

    def _convert(self, X: Any, known: Timeline | None) -> tuple[list[Array], list[Timeline], str]:
        return self._read_all(X, known, batch=False)

    def _read_all(
        self, X: Any, known: Timeline | None, batch: bool
    ) -> tuple[list[Any], list[Timeline], str]:
        sequences, lines, single, several = [], [], True, are_several(X)
        for number, given in enumerate(X if several else [X]):
            try:
                values, line, narrow = self._one_sequence(given, known, batch)
            except InputError as error:
                if several:
                    error.args = (f"Sequence {number}: {error}",)
                raise
            single &= narrow
            known = known or line
            sequences.append(self._on_grid(values, line))
            lines.append(line)
            if line.unit == known.unit != "steps" and not 0.9 < line.step / known.step < 1.1:
                raise InputError(
                    f"The sequences differ in step: {known.step:.4g} and {line.step:.4g} "
                    f"{line.unit}. Resample them. {_AS_GIVEN}"
                )
        shape = sequences[0].shape[1:]
        return (
            [s if isinstance(s, Track) else s.reshape(len(s), *shape) for s in sequences],
            lines,
            "float32" if single else "float64",
        )

    def _unpack(self, given: Any, known: Timeline | None, batch: bool) -> tuple[Any, Labels, bool]:
        """The values, their labels, and whether they came in single precision."""
        read: Any = _where_it_lies if self.by_chunks else numeric
        values, labels = read(given, allow_complex=self.takes_complex)
        stored = values if hasattr(values, "dtype") else split_labels(given)[0]
        dtype = getattr(stored, "dtype", None)
        if isinstance(dtype, np.dtype):
            single = dtype in (np.float32, np.complex64)
        else:
            single = str(dtype).endswith("float32")
        if known is not None:
            values, labels = self._like(values, labels, known)
        if isinstance(values, np.ndarray):
            values = self._checked_values(values, labels, batch)
        return values, labels, single

    def _checked_values(self, values: Array, labels: Labels, batch: bool = False) -> Array:
        """A ``batch`` of a stream may be all gaps."""
        values = values.astype(
            np.result_type(values.dtype, float if self.widens else "f"), copy=False
        )
        if not all_finite(values) and not (batch and np.isnan(values).all()):
            check_finite(values, labels)
            if not self.takes_gaps:
                refuse_gaps(values, labels, type(self).__name__)
        return values

    def _on_grid(self, values: Any, line: Timeline) -> Any:
        if not isinstance(values, np.ndarray):
            if (track := _track(values, line)) is not None:
                return track
            values = self._checked_values(as_array(values), line.labels)
        return line.spread(values)

    def _one_sequence(
        self, given: Any, known: Timeline | None, batch: bool = False
    ) -> tuple[Any, Timeline, bool]:
        """The values, where they lie, and whether they came in single precision."""
        values, labels, single = self._unpack(given, known, batch)
        order = self.order and known.axis if known else self.order
        line = timeline(values, labels, order, isinstance(given, pd.Series))
        if not self.takes_gaps and line.length > labels.shape[line.axis]:
            raise InputError(
                f"{type(self).__name__} cannot take gaps, and the labels along "
                f"{labels.names[line.axis]!r} skip {line.length - labels.shape[line.axis]:,} "
                f"steps. Add those rows and fill them with seqfactor.impute. {_AS_GIVEN}"
            )
        return values, line, single

    def _like(self, values: Any, labels: Labels, known: Timeline) -> tuple[Any, Labels]:
        """Further data, with their series in the order of the known ones."""
        expected = known.labels.along(known.axis, 1, None).shape
        if prod(expected) > 1 or prod(values.shape[1:]) != 1:
            if len(values.shape) == len(expected) or len(values.shape) > 1:
                if not isinstance(values, np.ndarray | ChunkedData) and labels.kind != "array":
                    values = as_array(values)  # data on a device cannot be rearranged there
                values, labels = match(values, labels, known.labels, known.axis)
            if labels.along(known.axis, 1, None).shape != expected:
                raise InputError(
                    f"X has {prod(values.shape[1:])} features, but {type(self).__name__} is "
                    f"expecting {prod(expected)} features as input. Reshape your data: every "
                    "sequence must hold the same series."
                )
        if steps := vars(self).get("preparation_"):
            values = prepare(as_array(values), labels, steps, known.axis)[0].reshape(values.shape)
        return values, labels

    def _require(self, sequences: list[Any], rows: int, what: str) -> None:
        if (longest := max(map(len, sequences))) < rows:
            raise InputError(
                f"{what} needs a sequence of at least {rows:,} rows; the longest has {longest:,} "
                f"(n_samples = {longest})."
            )


@dataclass(eq=False, repr=False)
class SequenceModel(SequenceReader, ABC):
    """Validation and labels for a model of sequences. A subclass supplies ``_fit``."""

    @abstractmethod
    def _fit(self, sequences: list[Array]) -> None: ...

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the model to a series, to rows of several, or to a list of such. ``y`` is ignored."""
        return self._fit_sequences(X)

    def _fit_sequences(self, X: Any, **extras: Any) -> Self:
        self._fit_converted(X, **extras)
        return self

    def _fit_converted(self, X: Any, **extras: Any) -> list[Array]:
        """Fit, and hand back the sequences, so that nothing need convert them again."""
        with self._fitting() as fitted:
            sequences, fitted.timelines_, fitted.dtype_ = self._convert(X, None)
            fitted.several_, fitted.n_features_in_ = are_several(X), prod(sequences[0].shape[1:])
            fitted._fit(sequences, **extras)
            fitted.labels_ = fitted.timelines_[0].labels
        return sequences

    def _new_sequences(self, X: Any) -> tuple[list[Array], list[Timeline], str]:
        self._check_fitted()
        return self._convert(X, self.timelines_[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = self.takes_gaps, True
        return tags


def one_or_all(results: list[Any], several: bool) -> Any:
    return results if several else results[0]
