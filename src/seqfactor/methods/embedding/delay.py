"""Delay embedding: a sequence as the windows that slide along it."""

from dataclasses import KW_ONLY
from itertools import product
from math import prod
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import POSITIVE_INT, Axes, Flag, one_of, one_or_many
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.core.tensors import numeric
from seqfactor.numerics.products import Array

Sizes = Annotated[Any, one_or_many(POSITIVE_INT)]


@estimator
class DelayEmbedding(TransformerMixin, SequenceModel):
    """Lay a sequence out as its sliding windows, without copying it.

    ``out[k, l, c] = X[k * step + l * delay, c]``: each embedded axis becomes an axis of positions
    and one of lags, so an image gives a tensor with four axes [1]_. A list of sequences gives a
    list, and no window crosses from one to the next. A window is labelled by its last row.

    Parameters
    ----------
    window : int or list of int, default=2
        Samples in a window, for each embedded axis. In a list, 1 leaves an axis alone.
    axes : axis or list of axes, optional
        The axes to embed. By default the ordered axis, or as many as ``window`` has entries.
    step, delay : int or list of int, default=1
        The hop between windows, and the spacing inside one.
    edge : {"drop", "nan", "repeat"}, default="drop"
        The first rows have no whole window. Keep them, so that y stays aligned in a pipeline, with
        NaN or with the first row for what lies before the start.
    flatten : bool, default=False
        Give a table with a row per window, for other estimators. It is a copy.
    order : axis or None, default=0
        The ordered axis, which comes first in the result. Rows are sorted by its labels, and a
        skipped step is NaN. None takes the rows as they stand.

    References
    ----------
    .. [1] Yokota, Erem, Guler, Warfield and Hontani (2018), CVPR.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.DelayEmbedding(3).fit_transform([1, 2, 3, 4])
    array([[1., 2., 3.],
           [2., 3., 4.]])
    """

    window: Sizes = 2
    _: KW_ONLY
    axes: Axes = None
    step: Sizes = 1
    delay: Sizes = 1
    edge: Annotated[str, one_of("drop", "nan", "repeat")] = "drop"
    flatten: Flag = False

    def _fit(self, sequences: list[Array]) -> None:
        line, ndim = self.timelines_[0], sequences[0].ndim
        moved = [line.axis, *(d for d in range(ndim) if d != line.axis)]
        if self.axes is None:
            axes = list(range(len(self.window))) if np.ndim(self.window) else [line.axis]
        elif isinstance(self.axes, list | tuple) and not all(
            isinstance(a, bool) for a in self.axes
        ):
            axes = [line.labels.axis(axis, "axes") for axis in self.axes]
        else:
            axes = line.labels.axes(self.axes, "axes")
        given = [self.window, self.step, self.delay]
        if not axes or max(axes) >= ndim or any(np.ndim(v) and len(v) != len(axes) for v in given):
            raise InputError(
                f"window, step and delay need one number, or one for each embedded axis; the data "
                f"have the shape {line.labels.shape[:ndim]}."
            )
        plan = zip(axes, *(np.broadcast_to(v, len(axes)).tolist() for v in given))
        # For each embedded axis of the sequences as they are held: its window, step and delay.
        self.plan_ = {
            moved.index(axis): tuple(rest)
            for axis, *rest in plan
            if rest[0] > 1 or np.max(self.window) == 1
        }
        self.plan_, self.shape_ = dict(sorted(self.plan_.items())), sequences[0].shape[1:]
        for axis, (window, _, delay) in self.plan_.items():
            lengths = [np.moveaxis(sequence, axis, 0) for sequence in sequences]
            needed = (window - 1) * delay + 1 - (0 if axis else self._padding)
            self._require(lengths, needed, f"window={self.window}")

    @property
    def _padding(self) -> int:
        """The rows that go before the start."""
        window, _, delay = self.plan_.get(0, (1, 1, 1))
        return (window - 1) * delay * (self.edge != "drop")

    def _windows(self, values: Array) -> Array:
        for axis, (window, step, delay) in reversed(self.plan_.items()):
            if values.shape[axis] <= (window - 1) * delay:
                return np.empty(
                    (0, *self._windows(np.empty((window * delay, *self.shape_))).shape[1:])
                )
            values = sliding_window_view(values, (window - 1) * delay + 1, axis)[..., ::delay]
            values = np.moveaxis(values, -1, axis + 1)[
                (slice(None),) * axis + (slice(None, None, step),)
            ]
        return values

    def _ends(self, line: Timeline) -> tuple[Array, Array]:
        """For each window along the ordered axis, whether a row ends it; and those rows."""
        window, step, delay = self.plan_.get(0, (1, 1, 1))
        rows = line.sources[(window - 1) * delay - self._padding :: step]
        return rows >= 0, rows[rows >= 0]

    def _indexes(self, line: Timeline) -> list[pd.Index]:
        """The labels along each axis of the result."""
        labels, found = line.labels, []
        axes = [line.axis, *(d for d in range(len(self.shape_) + 1) if d != line.axis)]
        for held, axis in enumerate(axes):
            window, step, delay = self.plan_.get(held, (1, 1, 1))
            ends = slice((window - 1) * delay, None, step) if held else self._ends(line)[1]
            found.append(labels.index(axis)[ends])
            if held in self.plan_:
                name = "lag" if len(self.plan_) == 1 else f"{labels.names[axis]}_lag"
                found.append(pd.Index(np.arange(window)[::-1] * delay, name=name))
        return found

    def _positions(self) -> list[int]:
        """The axes of the result that number the windows."""
        return [axis + k for k, axis in enumerate(self.plan_)]

    def transform(self, X: Any) -> Any:
        """The windows. Those of an array of float64 are a read-only view of it."""
        sequences, lines, dtype = self._new_sequences(X)
        found = []
        for values, line in zip(sequences, lines):
            values = values.reshape(len(values), *self.shape_).astype(dtype, copy=False)
            if self._padding:
                first = values[:1] * (np.nan if self.edge == "nan" else 1)
                values = np.concatenate([first.repeat(self._padding, axis=0), values])
            windows = self._windows(values)
            if line.length > line.labels.shape[line.axis]:
                windows = windows[self._ends(line)[0]]
            indexes = [] if line.labels.kind == "array" else self._indexes(line)
            if self.flatten:
                require_memory(windows.nbytes, "The table of windows", "Use flatten=False, or SSA.")
                rows = self._positions()
                windows = np.moveaxis(windows, rows, range(len(rows)))
                shape = prod(windows.shape[: len(rows)]), prod(windows.shape[len(rows) :])
                windows, indexes = windows.reshape(shape), indexes and _flat(indexes, rows)
            kind: Any = "xarray" if indexes and windows.ndim > 2 else line.labels.kind
            names = tuple(index.name for index in indexes)
            found.append(Labels(kind, windows.shape, names, tuple(indexes)).attach(windows))
        return one_or_all(found, are_several(X))

    def inverse_transform(self, windows: Any) -> Any:
        """The mean of each sample's copies, which is the nearest sequence; NaN where it has none.

        The windows of the training data get its length and labels back; others give an array.
        """
        self._check_fitted()
        several = are_several(windows)
        lines = self.timelines_ if several and len(windows) == len(self.timelines_) else None
        given = windows if several else [windows]
        return one_or_all(
            list(map(self._averaged, given, lines or self.timelines_[:1] * len(given))), several
        )

    def _averaged(self, given: Any, line: Timeline) -> Any:
        values, present = (
            numeric(given)[0] if len(given) else np.asarray(given),
            self._ends(line)[0],
        )
        inner = self._windows(
            np.broadcast_to(0.0, (line.length + self._padding, *self.shape_))
        ).shape[1:]
        shape, rows = (-1, *inner), self._positions()
        if self.flatten and values.size % np.prod(inner) == 0:
            first = [shape[d] for d in rows] + [n for d, n in enumerate(shape) if d not in rows]
            values = np.moveaxis(values.reshape(first), range(len(rows)), rows)
        if values.shape[1:] != inner:
            raise InputError(
                f"These windows have the shape {values.shape}; give them as transform does."
            )
        window, step, delay = self.plan_.get(0, (1, 1, 1))
        known = len(values) == present.sum()
        if known and line.labels.kind != "array":  # other windows must not get the old labels
            own = (
                given.indexes.get(given.dims[0])
                if hasattr(given, "dims")
                else getattr(given, "index", None)
            )
            own = own.get_level_values(0).unique() if isinstance(own, pd.MultiIndex) else own
            known = own is not None and own.equals(self._indexes(line)[0])
        if known and not present.all():
            some, values = values, np.full((len(present), *inner), np.nan)
            values[present] = some
        length = (len(values) - 1) * step + (window - 1) * delay + 1
        length = line.length + self._padding if known else length
        sums, counts = np.zeros((2, length, *self.shape_))
        for lags in product(*(range(plan[0]) for plan in self.plan_.values())):
            source: Any = [slice(None)] * values.ndim
            target = [slice(None)] * sums.ndim
            for lag, row, (axis, (_, step, delay)) in zip(lags, rows, self.plan_.items()):
                source[row + 1] = lag
                target[axis] = slice(lag * delay, lag * delay + values.shape[row] * step, step)
            part = values[*source]
            sums[*target] += np.where(np.isnan(part), 0.0, part)
            counts[*target] += ~np.isnan(part)
        means = (sums / np.where(counts, counts, np.nan))[self._padding :]
        return line.attach(means) if known else means

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` gives with ``flatten``."""
        self._check_fitted()
        return _flat(self._indexes(self.timelines_[0]), self._positions())[1].to_numpy(object)


def _flat(indexes: list[pd.Index], rows: list[int]) -> list[pd.Index]:
    """The labels of the rows, and column names such as ``lag2_gene``."""
    down = [indexes[d] for d in rows]
    words = [
        [f"{index.name}{label}" if d - 1 in rows else str(label) for label in index]
        for d, index in enumerate(indexes)
        if d not in rows
    ]
    across = pd.Index(["_".join(parts) for parts in product(*words)], name="feature")
    return [down[0] if len(down) == 1 else pd.MultiIndex.from_product(down), across]
