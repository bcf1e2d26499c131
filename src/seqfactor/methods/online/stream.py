"""The base of every model that learns from one batch of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd

from seqfactor.core.dynamic import Scores
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import (
    Labels,
    as_array,
    component_names,
    in_component_order,
)
from seqfactor.core.parameters import FRACTION, OptionalPositiveInt
from seqfactor.core.progress import Progress
from seqfactor.core.tensors import numeric
from seqfactor.methods.online.batches import checked, is_stream, rows_of, sliceable, spans
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.sparse import SparseData

Fraction = Annotated[float, FRACTION]


class _Fitted(Estimator):
    n_samples_seen_: int
    n_features_in_: int
    dtype_: str
    settings_: dict[str, Any]


@dataclass(eq=False, repr=False)
class Stream(Scores, _Fitted, ABC):
    """Labels, validation and the public methods of a streaming model. Samples are the first axis.

    A subclass sees bare batches. It works on a shallow copy of the model, which replaces the model
    only once all is done, so it must rebind its attributes and never write into their arrays.
    """

    _: KW_ONLY
    batch_size: OptionalPositiveInt = None

    takes_gaps: ClassVar[bool] = False
    keeps_storage: ClassVar[bool] = False
    by_batches: ClassVar[bool] = True  # so that data on disk are never loaded whole
    sample_axes: ClassVar[range] = range(1, 2)  # how many axes one sample may have
    # The parameters that may change between two batches. The others shape the state.
    adjustable: ClassVar[tuple[str, ...]] = ("batch_size", "forgetting")

    @abstractmethod
    def _begin(self, *batch: Any) -> None:
        """Make the state of an empty stream of batches like this one."""

    @abstractmethod
    def _learn(self, *batch: Any) -> None:
        """Take in a batch, which ``n_samples_seen_`` does not count yet."""

    @abstractmethod
    def _project(self, values: Any) -> Array:
        """Each sample's scores."""

    @abstractmethod
    def _rebuild(self, scores: Array) -> Array:
        """The samples that scores stand for."""

    @abstractmethod
    def _factors(self) -> list[Array]:
        """For each axis of a sample, its factor with a column per component."""

    def _finish(self) -> None:
        """Refuse a whole stream that held nothing to learn."""

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch. If that fails or is interrupted, the model is as it was."""
        with self._fitting() as copy:
            if self.__sklearn_is_fitted__():
                self._check_settings()
                vars(copy).update(self._fitted_state())
            copy._take(X, y)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh, and go once through an array's rows or an iterable of batches."""
        with self._fitting() as copy, Progress(type(self).__name__) as progress:
            for batch in copy._batches(X, y):
                try:
                    copy._take(*batch)
                except InputError as error:
                    if not (seen := getattr(copy, "n_samples_seen_", 0)):
                        raise
                    raise InputError(f"In the batch that starts at row {seen:,}: {error}") from None
                progress.advance()
            if not progress.done:
                raise InputError("The stream is empty. A generator can be read only once.")
            copy._finish()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and then go through ``X`` again for its scores under the final model."""
        if isinstance(X, Iterator):
            raise InputError("A generator can be read only once. Call fit, and then transform.")
        return self.fit(X, y).transform(X)

    def _spans(self, X: Any) -> Iterator[slice]:
        return spans(X, self.batch_size)

    def _batches(self, X: Any, y: Any) -> Iterator[tuple[Any, Any]]:
        if is_stream(X):
            return ((batch, None) for batch in X)
        X = sliceable(X)
        return ((rows_of(X, span), None) for span in self._spans(X))

    def _read(self, X: Any, known: Labels | None) -> tuple[Any, Labels, str]:
        """A checked batch, its labels, and the precision of its results."""
        values, labels = numeric(X, self.keeps_storage)
        values, name = (
            values if isinstance(values, SparseData) else as_array(values),
            type(self).__name__,
        )
        if known is None and len(values.shape) - 1 not in self.sample_axes:
            first, many = self.sample_axes[0] + 1, len(self.sample_axes) > 1
            raise InputError(
                f"{name} takes {first}{' or more' * many} axes, with the samples along the first, "
                f"and the data have {len(values.shape)}. Reshape your data; X[None] is a batch of "
                "one sample."
            )
        dtype = "float32" if values.dtype == np.float32 else "float64"
        return *checked(values, labels, known, name), dtype

    def _partners(self, X: Any, y: Any) -> list[Array]:
        """The checked tables that go with a batch."""
        return []

    def _take(self, X: Any, y: Any) -> None:
        known = getattr(self, "labels_", None)
        values, labels, dtype = self._read(X, known)
        batch = [values, *self._partners(X, y)]
        if known is None:
            self.labels_, self.dtype_ = labels.along(0, 0, None), dtype
            self.n_samples_seen_, self.n_features_in_ = 0, prod(values.shape[1:])
            self.settings_, columns = self._settings(), labels.indexes[1]
            if len(values.shape) == 2 and columns is not None and columns.inferred_type == "string":
                self.feature_names_in_ = columns.to_numpy(object)
            self._begin(*batch)
        self.dtype_ = dtype if dtype == self.dtype_ else "float64"
        self._learn(*batch)
        self.n_samples_seen_ += values.shape[0]

    def _settings(self) -> dict[str, Any]:
        names = (name for name in self.__dataclass_fields__ if name not in self.adjustable)
        return {name: np.asarray(getattr(self, name)).tolist() for name in names}

    def _check_settings(self) -> None:
        for name, value in self._settings().items():
            if value != self.settings_[name]:
                raise InputError(
                    f"{name} was {self.settings_[name]!r} when the stream began, and is now "
                    f"{value!r}. Set it back, or start afresh with fit."
                )

    def _each(self, X: Any, function: Callable[[Any], Array]) -> tuple[Array, Labels]:
        """A function of each new sample, a batch at a time, and the labels of the samples."""
        self._check_fitted()
        if is_stream(X):
            batches = X
        elif len((X := sliceable(X)).shape) != len(self.labels_.shape) or hasattr(X, "dims"):
            batches = [X]  # its samples need not be the first axis
        else:
            batches = (rows_of(X, span) for span in self._spans(X))
        results, indexes = [], list[Any]()
        for batch in batches:
            values, labels, dtype = self._read(batch, self.labels_)
            results.append(function(values).astype(dtype, copy=False))
            indexes.append(labels.indexes[0])
        if not results:
            raise InputError("The stream is empty. A generator can be read only once.")
        index = None if any(i is None for i in indexes) else indexes[0].append(indexes[1:])
        return np.concatenate(results), labels.along(0, sum(map(len, results)), index)

    def _per_sample(self, X: Any, function: Callable[[Any], Array], name: str) -> Any:
        values, labels = self._each(X, function)
        return values if labels.kind == "array" else pd.Series(values, labels.index(0), name=name)

    def _score_shape(self) -> tuple[int, ...]:
        return (self.n_components_,)

    def _label_scores(self, scores: Array, labels: Labels) -> Any:
        names = [f"{name}_component" for name in labels.names[1:]]
        names = ["component"] if scores.ndim == 2 else names
        indexes = (labels.indexes[0], *map(component_names, scores.shape[1:]))
        return Labels(labels.kind, scores.shape, (labels.names[0], *names), indexes).attach(scores)

    def transform(self, X: Any) -> Any:
        """The scores of samples under the model as it now stands. It does not learn from them."""
        return self._label_scores(*self._each(X, self._project))

    def inverse_transform(self, scores: Any) -> Any:
        """The samples that these scores stand for."""
        self._check_fitted()
        values, given = numeric(scores)
        if values.shape[1:] != (shape := self._score_shape()):
            raise InputError(
                f"The scores have the shape {values.shape}. Give a row for each sample, of the "
                f"shape {shape}."
            )
        values = in_component_order(values, given)
        size = 8.0 * len(values) * self.n_features_in_
        require_memory(size, "The reconstruction", "Ask for fewer samples at a time.")
        rebuilt = self._rebuild(values.astype(np.float64)).astype(self.dtype_, copy=False)
        return self.labels_.along(0, len(values), given.indexes[0]).attach(rebuilt)

    def _errors(self, values: Any) -> Array:
        """Each sample's squared distance from the model's version of it."""
        return row_squares((values - self._rebuild(self._project(values))).reshape(len(values), -1))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean, over samples, of the squared error that their scores leave."""
        return -float(self._each(X, self._errors)[0].mean(dtype=np.float64))

    def factor_tables(self) -> dict[Any, pd.DataFrame]:
        """For each axis of a sample by name, its factor with labels down and components across."""
        self._check_fitted()
        return {
            self.labels_.names[axis]: table_of(factor, self.labels_.index(axis))
            for axis, factor in enumerate(self._factors(), 1)
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.three_d_array = True, 2 in self.sample_axes
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def table_of(factor: Array, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(factor, index, component_names(factor.shape[1]), copy=True)
