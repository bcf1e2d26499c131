"""Moving averages: filters along the ordered axis of a series, table or tensor."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError
from seqfactor.core.parameters import FRACTION, Flag, OptionalPositive, PositiveInt, one_of
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.numerics.products import Array
from seqfactor.numerics.smoothing import exponential_mean, moving_mean


@dataclass(eq=False, repr=False)
class Average(TransformerMixin, SequenceModel):
    """A filter that learns nothing, and can carry its memory from one chunk of rows to the next."""

    _: KW_ONLY
    output: Annotated[str, one_of("smooth", "residual")] = "smooth"

    @abstractmethod
    def _filter(self, table: Array, memory: Array | None) -> tuple[Array, Array]:
        """The smoothed rows, and the memory after them."""

    def _fit(self, sequences: list[Array]) -> None:
        self.memory_: Array | None = None

    def _output(self, values: Array, line: Timeline, dtype: str, memory: Any) -> tuple[Any, Array]:
        table = values.reshape(len(values), -1)
        smooth, memory = self._filter(table, memory)
        found = smooth if self.output == "smooth" else table - smooth
        return line.attach(found.astype(dtype, copy=False)), memory

    def transform(self, X: Any) -> Any:
        """The filtered data, in the shape and container of ``X``. Each sequence starts afresh."""
        return one_or_all(self._outputs(*self._new_sequences(X)), are_several(X))

    def fit_transform(self, X: Any, y: object = None, **_: Any) -> Any:
        """Filter ``X``, and note its series."""
        sequences = self._fit_converted(X)
        return one_or_all(self._outputs(sequences, self.timelines_, self.dtype_), self.several_)

    def _outputs(self, sequences: list[Array], lines: list[Timeline], dtype: str) -> list[Any]:
        return [self._output(x, line, dtype, None)[0] for x, line in zip(sequences, lines)]

    def update(self, X: Any) -> Any:
        """Filter the next rows of a stream, which began at the first call since ``fit``."""
        if are_several(X) or getattr(self, "center", False):
            raise InputError("update takes the rows of one sequence, and no centred window.")
        if not self.__sklearn_is_fitted__():
            self.fit(X)
        if not np.size(X):
            return X
        (values,), (line,), dtype = self._new_sequences(X)
        found, self.memory_ = self._output(values, line, dtype, self.memory_)
        return found

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns, which are those of the input."""
        self._check_fitted()
        return self.timelines_[0].channels().map(str).to_numpy(object)


@estimator
class MovingAverage(Average):
    """Replace each row by the mean of a window of rows.

    A trailing window delays the data by ``(window - 1) / 2`` steps; a centred one looks ahead, so
    keep it out of forecasts. Smoothing keeps a trend, and the residual removes it. Gaps count for
    nothing. Even white noise comes out autocorrelated.

    Parameters
    ----------
    window : int, default=5
        In steps.
    center : bool, default=False
        An even window then has one more row behind than ahead, as in pandas.
    min_periods : int, default=1
        A window with fewer observed values gives NaN.
    output : {"smooth", "residual"}, default="smooth"
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels, and a skipped step is a gap. None takes
        the rows as they stand.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.MovingAverage(2).fit_transform([1, 3, 5, 11])
    array([1., 2., 4., 8.])
    """

    window: PositiveInt = 5
    _: KW_ONLY
    center: Flag = False
    min_periods: PositiveInt = 1

    def _fit(self, sequences: list[Array]) -> None:
        if self.min_periods > self.window:
            raise InputError(f"min_periods={self.min_periods} exceeds window={self.window}.")
        super()._fit(sequences)

    def _filter(self, table: Array, memory: Array | None) -> tuple[Array, Array]:
        rows = table if memory is None else np.vstack([memory, table])
        window = min(self.window, 2 * len(rows) + 1)
        means = moving_mean(rows, window, (window - 1) // 2 * self.center, self.min_periods)
        return means[len(rows) - len(table) :], rows[max(len(rows) - self.window + 1, 0) :].copy()


@estimator
class ExponentialMovingAverage(Average):
    """Replace each row by a mean of the rows so far, whose weights fall off with their age.

    ``y[t] = alpha x[t] + (1 - alpha) y[t - 1]`` [1]_. ``alpha = 2 / (w + 1)`` lowers noise as much
    as a window of w rows does. A gap keeps the last mean, and the weights go on ageing.

    Parameters
    ----------
    alpha : float, default=0.2
        The weight of the newest row.
    halflife : float, optional
        The steps in which a weight halves. It takes the place of ``alpha``.
    adjust : bool, default=True
        Divide by the sum of the weights so far. False starts the recursion at the first row.
    output : {"smooth", "residual"}, default="smooth"
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels, and a skipped step is a gap. None takes
        the rows as they stand.

    References
    ----------
    .. [1] Roberts (1959), Technometrics 1, 239.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.ExponentialMovingAverage(0.5, adjust=False).fit_transform([0, 8, 8])
    array([0., 4., 6.])
    """

    alpha: Annotated[float, FRACTION] = 0.2
    _: KW_ONLY
    halflife: OptionalPositive = None
    adjust: Flag = True

    def _filter(self, table: Array, memory: Array | None) -> tuple[Array, Array]:
        alpha = -np.expm1(-np.log(2) / self.halflife) if self.halflife else self.alpha
        memory = np.outer([np.nan, 0.0], np.ones(table.shape[1])) if memory is None else memory
        memory, means = memory.copy(), np.empty_like(table)
        exponential_mean(table, float(alpha), bool(self.adjust), memory, means)
        return means, memory
