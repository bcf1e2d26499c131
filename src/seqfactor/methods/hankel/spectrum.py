"""What `SSA` and `TensorSSA` share: a series as a sum of components, and ways to group them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft
from sklearn.base import TransformerMixin

from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import POSITIVE, POSITIVE_INT, is_integer, one_or_many
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.core.tensors import numeric
from seqfactor.methods.hankel.grouping import frequencies
from seqfactor.methods.hankel.layout import Layout
from seqfactor.numerics.hankel import Hankel, Shape
from seqfactor.numerics.products import Array


class _Fitted(SequenceModel):
    window_: Shape  # along every axis, time first
    components_: Array
    n_components_: int
    scale_: Array  # for each channel, the unit that it is held in
    series_: Array  # as `Layout.pack` gives them, over their scale, with the gaps filled
    gaps_: Array | None
    valid_: Array | None


@dataclass(eq=False, repr=False)
class Spectrum(TransformerMixin, _Fitted, ABC):
    """A model that keeps its series, which are smaller than the right singular vectors."""

    @abstractmethod
    def _embedded(self, sequences: list[Array], layout: Layout) -> Hankel:
        """New data as an operator, with their gaps filled."""

    @abstractmethod
    def _parts(self, operator: Hankel, groups: list[Any]) -> list[Array]:
        """The series of each group, which is an array of components."""

    def _group(self, group: Any) -> Any:
        """A group as `_parts` takes it."""
        return self._chosen(group)

    def _layout(self, lines: list[Timeline] | None = None) -> Layout:
        known = self.timelines_[0]
        others = tuple(np.delete(known.labels.shape, known.axis).tolist())[: len(self.window_) - 1]
        return Layout([line.length for line in lines or self.timelines_], others, self.window_)

    def _operator(self) -> Hankel:
        self._check_fitted()
        return Hankel(self.series_, self._layout().window, self.valid_)

    def _labelled(self, packed: Array, lines: list[Timeline], dtype: str) -> list[Any]:
        values = self._layout(lines).unpack((packed * self.scale_).astype(dtype, copy=False))
        return [line.attach(own) for line, own in zip(lines, values)]

    def _like_training(self, packed: Array) -> Any:
        return one_or_all(self._labelled(packed, self.timelines_, self.dtype_), self.several_)

    def _chosen(self, group: Any) -> Array:
        """The numbers of a group's components."""
        count = self.n_components_
        if group is None or isinstance(group, slice):
            return np.arange(count)[group or slice(None)]
        numbers = list(group) if pd.api.types.is_list_like(group) else [group]
        if not all(is_integer(k) and 0 <= k < count for k in numbers):
            raise InputError(
                f"{group!r} is not a group of components. Give numbers from 0 to {count - 1}."
            )
        return np.unique(np.array(numbers, int))

    def reconstruct(self, groups: Any = None) -> Any:
        """The sum of some components, in the shape of the training data and gaps included.

        A group is a component's number (from 0), the name of a part, or a list of these; by default
        it is all components. A list of lists gives a list, and a dict a dict.
        """
        operator, named = self._operator(), isinstance(groups, Mapping)
        listed = isinstance(groups, list | tuple) and any(map(pd.api.types.is_list_like, groups))
        wanted = groups.values() if named else groups if listed else [groups]
        parts = self._parts(operator, list(map(self._group, wanted)))
        found = list(map(self._like_training, parts))
        return dict(zip(groups, found)) if named else one_or_all(found, listed)

    def _left(self, group: Any) -> Array:
        left = self.series_ - self._parts(self._operator(), [self._group(group)])[0]
        return left if self.gaps_ is None else np.where(self.gaps_, np.nan, left)

    def residual(self, group: Any = None) -> Any:
        """The training data less a group of components, by default all; NaN in the gaps."""
        self._check_fitted()
        return self._like_training(self._left(group))

    @property
    def error_(self) -> float:
        """The relative error of ``reconstruct()`` on observed cells."""
        self._check_fitted()
        left, ratios = self._left(None), self.scale_ / self.scale_.max()
        whole = np.sum((self.series_ * ratios)[~np.isnan(left)] ** 2)
        return float(np.sqrt(np.nansum((left * ratios) ** 2) / whole))

    def complete(self, X: Any = None) -> Any:
        """``X``, by default the training data, with its gaps filled and other cells untouched."""
        if X is None:
            self._check_fitted()
            return self._like_training(self.series_)
        if getattr(self, "preparation_", None):
            raise InputError("This model is of prepared data. Fill gaps with seqfactor.impute.")
        sequences, lines, dtype = self._new_sequences(X)
        filled = self._embedded(sequences, self._layout(lines)).values
        return one_or_all(self._labelled(filled, lines, dtype), are_several(X))

    def _elementary(self, operator: Hankel) -> Array:
        """The series of single components, along a last axis."""
        groups = self._chosen(None)[:, None]
        size = 16.0 * operator.values.size * len(groups)
        require_memory(size, "The series of every component", "Ask for fewer components.")
        return np.stack(self._parts(operator, list(groups)), axis=-1)

    def _columns(self, line: Timeline) -> pd.Index:
        names, channels = component_names(self.n_components_), line.channels()
        if len(channels) == 1:
            return names
        return pd.Index([f"{c}_{name}" for c in channels for name in names], name=names.name)

    def _tables(self, operator: Hankel, lines: list[Timeline], dtype: str) -> list[Any]:
        series = (self._elementary(operator) * self.scale_[..., None]).astype(dtype, copy=False)
        return [
            line.table(own.reshape(len(own), -1), self._columns(line))
            for line, own in zip(lines, self._layout(lines).unpack(series))
        ]

    def transform(self, X: Any) -> Any:
        """The series of each component in new data: a column for each, channel by channel."""
        sequences, lines, dtype = self._new_sequences(X)
        operator = self._embedded(sequences, self._layout(lines))
        return one_or_all(self._tables(operator, lines, dtype), are_several(X))

    def fit_transform(self, X: Any, y: object = None, **given: Any) -> Any:
        """Fit the model and return the series of each component, as ``transform`` does."""
        operator = self.fit(X, y, **given)._operator()
        return one_or_all(self._tables(operator, self.timelines_, self.dtype_), self.several_)

    def inverse_transform(self, columns: Any) -> Array:
        """The sum of the columns that ``transform`` gave, as an array with time first."""
        self._check_fitted()
        values, width = numeric(columns)[0], self.n_features_in_ * self.n_components_
        if values.ndim != 2 or values.shape[1] != width:
            raise InputError(
                f"Give the {width} columns of transform, not the shape {values.shape}."
            )
        return values.reshape(-1, *self._layout().others, self.n_components_).sum(axis=-1)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` returns."""
        self._check_fitted()
        return self._columns(self.timelines_[0]).to_numpy(object)

    def w_correlation(self) -> Array:
        """The cosines between the components' series, each cell weighted by its windows.

        Components that belong together are near 1, and those that are well apart near 0.
        """
        operator = self._operator()
        rows = np.nan_to_num(self._elementary(operator)) * np.sqrt(operator.weights)[..., None]
        gram = (rows := rows.reshape(-1, self.n_components_)).T @ rows
        norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        return gram / norms / norms[:, None]

    def group_by_correlation(self, n_groups: int) -> list[list[int]]:
        """Groups by complete linkage on the w-correlation, in the order of their first members."""
        from scipy.cluster.hierarchy import cut_tree, linkage

        POSITIVE_INT.check("n_groups", n_groups)
        apart = (1 - self.w_correlation()[np.triu_indices(self.n_components_, 1)]).clip(0) / 2
        if n_groups >= self.n_components_:
            return [[k] for k in range(self.n_components_)]
        found = cut_tree(linkage(apart, "complete"), n_groups)[:, 0]
        return [np.flatnonzero(found == k).tolist() for k in pd.unique(found)]

    def group_by_period(self, limits: Any) -> list[list[int]]:
        """A group for each band of periods between the limits, from the longest to the shortest.

        Limits are in the unit of the ordered axis. A component goes where most of its power is.
        """
        one_or_many(POSITIVE).check("limits", limits)
        series = np.moveaxis(np.nan_to_num(self._elementary(self._operator())), -1, 0)
        waves = np.linalg.norm(frequencies(series.shape[2:]), axis=1)
        bands = np.searchsorted(edges := np.sort(self.timelines_[0].step / np.ravel(limits)), waves)
        axes = range(1, series.ndim - 1)
        powers = (np.sum(np.abs(fft.rfftn(own, axes=axes)) ** 2, axis=0).ravel() for own in series)
        found = np.array(
            [np.bincount(bands, power * (1 + (waves > 0))).argmax() for power in powers]
        )
        return [np.flatnonzero(found == k).tolist() for k in range(len(edges) + 1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def unit_of(values: Array) -> float:
    """A power of two near the largest magnitude, so that dividing by it loses nothing."""
    largest = max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None))
    if largest == 0:
        raise InputError("Every observed value is zero, so there are no components to find.")
    return float(np.ldexp(1.0, np.frexp(largest)[1] - 1))
