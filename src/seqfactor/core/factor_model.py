"""The base of every model that builds an array from one factor for each axis."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import (
    Labels,
    as_array,
    component_names,
    in_component_order,
    in_order_of,
    match,
    positions_of,
    sliced,
    strip,
)
from seqfactor.core.parameters import Axis, OptionalAxis
from seqfactor.core.preparation import prepare, prepare_chunks
from seqfactor.core.tensors import (
    numeric,
    refuse_gaps,
    refuse_negative,
    to_data,
    warn_of_empty,
    with_weights,
)
from seqfactor.numerics.chunked import surveyed
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors, compose


class _Fitted(Estimator):
    """What ``fit`` records about the data. Declared apart, as these are not parameters."""

    sample_axis_: int
    order_: int | None
    dtype_: str
    n_features_in_: int


@dataclass(eq=False, repr=False)
class FactorModel(TransformerMixin, _Fitted, ABC):
    """Labels, validation and the public methods of a factor model.

    A subclass supplies ``_fit`` and ``_project``, and sees bare data only. One that does not add
    up rank-one components also supplies ``_assemble``.
    """

    _: KW_ONLY
    order: OptionalAxis = 0
    sample_axis: Axis = 0

    tables_only: ClassVar[bool] = False
    # Whether each component is determined on its own, and not only the space that they span.
    identifiable: ClassVar[bool] = True
    additive: ClassVar[bool] = True
    # Whether the fitted scores only approach those of ``transform``, which must then be asked.
    rescores: ClassVar[bool] = False
    takes_gaps: ClassVar[bool] = True
    takes_complex: ClassVar[bool] = False
    keeps_storage: ClassVar[bool] = False  # whether sparse data stay sparse, and GPU arrays there
    by_chunks: ClassVar[bool] = False  # whether data on disk, or with Dask, stay there too
    on_device: ClassVar[bool] = False  # whether the products with a GPU array are worked out there
    nonnegative_input: ClassVar[bool] = False

    @abstractmethod
    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        """Call ``_store`` with the fit. The user's values are ``unit`` times the data's."""

    @abstractmethod
    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        """The scores of new slices in the user's units, one component per row."""

    def _assemble(self, factors: Factors) -> Array:
        """The array that these factors make, with scores in the place of the samples' factor."""
        return compose(factors)

    def _sample_axis(self, labels: Labels) -> int:
        return labels.axis(self.sample_axis, "sample_axis")

    def _order_axis(self, labels: Labels) -> int:
        return labels.axis(self.order or 0, "order")

    def _rows_first(self, data: StoredData) -> StoredData:
        """A table with the samples as its rows."""
        return data.transposed() if self.sample_axis_ else data

    def _bridged_axes(self) -> list[int]:
        """The axes along which a position with no data is still determined."""
        return []

    def _check_values(self, values: Any, labels: Labels) -> None:
        """Refuse values that the model cannot take."""
        name = type(self).__name__
        if self.nonnegative_input:
            remedy = "Use PCA, or CP(nonnegative=True) if they are noise around zero."
            refuse_negative(values, labels, name, remedy)
        if not self.takes_gaps and isinstance(values, np.ndarray | MaskedData):
            refuse_gaps(as_array(values), labels, name)

    def _offset(self) -> Factors | None:
        """A rank-one term that is part of the model but not a component."""
        return None

    def _store(self, factors: Factors, weights: Array, error: float) -> None:
        self.factors_ = [factor.T for factor in factors]
        self.weights_, self.error_, self.n_components_ = weights, error, len(weights)

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the model to ``X``, in which NaN means missing. ``y`` is ignored."""
        return self._fit_array(X)

    def _numeric(self, X: Any) -> tuple[Any, Labels]:
        return numeric(X, self.keeps_storage, self.takes_complex, self.by_chunks)

    def _fit_array(self, X: Any, cell_weights: Any = None, **extras: Any) -> Self:
        values, labels = self._numeric(X)
        name, n_axes = type(self).__name__, len(values.shape)
        ledger = values.chunks.ledger if hasattr(values, "chunks") else None
        earlier = ledger.passes - 1 if ledger else 0  # one pass has checked the values
        with self._fitting() as fitted:
            if n_axes < 2:
                raise InputError(
                    f"{name} needs two axes. Reshape your data to samples x variables."
                )
            if n_axes > 2 and self.tables_only:
                raise InputError(f"{name} takes a table, and the data have {n_axes} axes. Use CP.")
            fitted.sample_axis_ = sample = self._sample_axis(labels)
            fitted.order_ = None if self.order is None else self._order_axis(labels)
            self._check_values(values, labels)
            data, unit = to_data(values, labels)
            if cell_weights is not None:
                data = with_weights(data, labels, cell_weights)
            if data.sum_squares == 0:
                raise InputError(
                    "Every observed value is zero, so there are no components to find."
                )
            fitted._fit(data, labels, unit, **extras)
            fitted._warn_of_empty_slices(data, labels, range(n_axes))
            fitted.labels_, fitted.dtype_ = labels, _result_type(values).name
            if ledger:
                fitted.n_passes_ = round(ledger.passes - earlier)
            fitted.n_features_in_ = prod(values.shape) // values.shape[sample]
            columns = labels.indexes[1 - sample] if n_axes == 2 else None
            if columns is not None and columns.inferred_type == "string":
                fitted.feature_names_in_ = columns.to_numpy(object)
        return self

    def _warn_of_empty_slices(self, data: StoredData, labels: Labels, axes: Iterable[int]) -> None:
        for axis in axes if isinstance(data, MaskedData) else ():
            if axis not in self._bridged_axes():
                warn_of_empty(data.counts[axis] == 0, labels, axis)  # type: ignore[union-attr]

    def fit_transform(self, X: Any, y: object = None, **given: Any) -> Any:
        """Fit the model and return the scores of the slices along the sample axis."""
        self.fit(X, y, **given)
        if self.rescores:
            return self.transform(X)
        scores = self.factors_[self.sample_axis_] * self.weights_
        return self._label_scores(scores.astype(self.dtype_, copy=False), self.labels_)

    def transform(self, X: Any) -> Any:
        """The scores of new slices along the sample axis, one row each, the other axes held."""
        return self._transform(X)

    def _transform(self, X: Any, **extras: Any) -> Any:
        values, labels = self._new_values(X)
        data, unit = to_data(values, labels)
        self._warn_of_empty_slices(data, labels, [self.sample_axis_])
        scores = self._project(data, labels, unit, **extras).T
        return self._label_scores(_cast(scores, _result_type(values)), labels)

    def _new_values(self, X: Any) -> tuple[Any, Labels]:
        self._check_fitted()
        known, sample = self.labels_, self.sample_axis_
        if hasattr(self, "stft_") and np.ndim(X) < len(known.shape):  # a model of a spectrogram
            X = self.stft_.transform(X)
        values, labels = match(*self._numeric(X), known, sample)
        expected = known.along(sample, values.shape[sample], None).shape
        if values.shape != expected:
            raise InputError(
                f"X has {prod(values.shape) // values.shape[sample]} features, but "
                f"{type(self).__name__} "
                f"is expecting {self.n_features_in_} features as input: give the shape {expected}, "
                f"not {values.shape}."
            )
        if steps := getattr(self, "preparation_", None):
            if hasattr(values, "chunks"):
                values = surveyed(prepare_chunks(values.chunks, labels, steps, sample)[0])
            else:
                values = prepare(as_array(values), labels, steps, sample)[0]
        self._check_values(values, labels)
        return values, labels

    def _label_scores(self, scores: Array, labels: Labels) -> Any:
        if labels.kind == "array":
            return scores
        axis = self.sample_axis_
        indexes = (labels.indexes[axis], component_names(self.n_components_))
        names = (labels.names[axis], "component")
        return Labels(labels.kind, scores.shape, names, indexes).attach(scores)

    def _terms(self, scores: Array | None = None) -> Factors:
        """The whole model as factors: the weights absorbed, and the offset a last component."""
        factors = [np.ascontiguousarray(factor.T) for factor in self.factors_]
        axis = self.sample_axis_
        factors[axis] = factors[axis] * self.weights_[:, None] if scores is None else scores
        if (offset := self._offset()) is not None:
            offset[axis] = np.ones((1, factors[axis].shape[1]))
            factors = [np.vstack(pair) for pair in zip(factors, offset)]
        return factors

    def _compose(self, factors: Factors, labels: Labels) -> Any:
        require_memory(8.0 * prod(labels.shape), "The reconstruction", "Ask for a slice of it.")
        return labels.attach(_cast(self._assemble(factors), self.dtype_))

    def inverse_transform(self, scores: Any) -> Any:
        """The slices that these scores stand for."""
        self._check_fitted()
        values, given = numeric(scores, allow_complex=self.takes_complex)
        if values.ndim != 2 or values.shape[1] != self.n_components_:
            raise InputError(
                f"Scores need one column for each of the {self.n_components_} components, and "
                f"these have the shape {values.shape}."
            )
        values = in_component_order(values, given)
        labels = self.labels_.along(self.sample_axis_, len(values), given.indexes[0])
        return self._compose(self._terms(values.T * np.float64(1)), labels)

    def reconstruct(self, where: Mapping[int | str, Any] | None = None) -> Any:
        """The model's version of the training data, gaps included.

        ``where`` picks a slice: it maps axes to a label or a list of labels, or to a ``slice``
        of positions. On an axis without labels, positions are the labels.
        """
        self._check_fitted()
        factors, (chosen, labels) = self._terms(), sliced(self.labels_, where or {})
        for axis, wanted in chosen.items():
            factors[axis] = factors[axis][:, wanted]
        return self._compose(factors, labels)

    def complete(self, X: Any) -> Any:
        """``X`` with its gaps filled from its slices' scores, and its other cells untouched."""
        values, labels = self._new_values(X)
        if getattr(self, "preparation_", None):
            raise InputError("This model is of prepared data. Fill gaps with seqfactor.impute.")
        data, unit = to_data(values, labels)
        fitted, given = (
            self._assemble(self._terms(self._project(data, labels, unit))),
            as_array(values),
        )
        filled = labels.attach(
            _cast(np.where(np.isnan(given), fitted, given), _result_type(values))
        )
        return in_order_of(filled, X)

    def factor_tables(self) -> dict[Any, pd.DataFrame]:
        """For each axis by name, its factor with labels down and components across."""
        self._check_fitted()
        labels = self.labels_
        return {
            name: pd.DataFrame(f, labels.index(axis), component_names(f.shape[1]), copy=True)
            for axis, (name, f) in enumerate(zip(labels.names, self.factors_))
        }

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean, over new slices, of the squared error on their observed cells."""
        values, labels = self._new_values(X)
        data, unit = to_data(values, labels)
        factors = self._terms(self._project(data, labels, unit))
        return -self._loss(data, factors, unit) / values.shape[self.sample_axis_]

    def _loss(self, data: StoredData, factors: Factors, unit: float) -> float:
        if self.additive:
            return data.residual([factors[0] / unit, *factors[1:]]) * unit * unit
        return float(np.nansum(np.abs(data.to_array() * unit - self._assemble(factors)) ** 2))

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` returns."""
        self._check_fitted()
        return component_names(self.n_components_).to_numpy(object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = self.takes_gaps, True
        tags.input_tags.positive_only = self.nonnegative_input
        tags.input_tags.three_d_array = not self.tables_only
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _result_type(values: Any) -> np.dtype[Any]:
    single = getattr(values, "dtype", None) in (np.float32, np.complex64)
    return np.dtype(np.float32 if single else np.float64)


def _cast(array: Array, precision: Any) -> Array:
    return np.ascontiguousarray(
        array, np.result_type(precision, 1j if np.iscomplexobj(array) else 1.0)
    )


def factors_of(model: Any) -> tuple[Array, Factors]:
    """Weights and factors (one component per row) of a model, or of factors given plainly.

    Plain factors are a list with one column per component, or ``(weights, factors)``.
    """
    if isinstance(model, FactorModel):
        model._check_fitted()
        if not model.additive:
            raise InputError(
                f"{type(model).__name__} is not a sum of components. Use CP, NMF or PCA."
            )
        weights, factors = model.weights_, model.factors_
    elif not hasattr(model, "__len__") or isinstance(model, str):
        raise InputError(f"Expected a fitted model or a list of factors, and got {model!r}.")
    elif len(model) == 2 and isinstance(model[1], list | tuple):
        weights, factors = model
    else:
        weights, factors = None, model
    arrays = [np.array(strip(factor)[0].T, dtype=np.float64, order="C") for factor in factors]
    if len(arrays) < 2 or any(a.ndim != 2 or len(a) != len(arrays[0]) for a in arrays):
        raise InputError(
            "Factors are one matrix per axis, each with one column per component; these have "
            f"the shapes {[a.T.shape for a in arrays]}."
        )
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("The factors hold NaN or infinity. Give finite numbers.")
    return np.ones(len(arrays[0])) if weights is None else np.asarray(weights, float), arrays


def factors_like(model: Any, labels: Labels) -> tuple[Array, list[Array | None]]:
    """A model's weights and factors, arranged to suit data with these labels.

    An axis gets None where the model does not cover the data's positions.
    """
    weights, factors = factors_of(model)
    if len(factors) != len(labels.shape):
        raise InputError(
            f"The model has {len(factors)} axes and the data have {len(labels.shape)}. "
            "They must have the same."
        )
    own = getattr(model, "labels_", None) or Labels.bare(tuple(f.shape[1] for f in factors))
    by_name = set(own.names) == set(labels.names)
    arranged: list[Array | None] = []
    for axis, (name, wanted) in enumerate(zip(labels.names, labels.indexes)):
        source = own.names.index(name) if by_name else axis
        factor, given = factors[source], own.indexes[source]
        if given is None or wanted is None or given.equals(wanted):
            arranged.append(factor if factor.shape[1] == labels.shape[axis] else None)
        else:
            positions = positions_of(wanted, given, name)
            arranged.append(factor.take(positions, 1) if (positions >= 0).all() else None)
    return weights, arranged
