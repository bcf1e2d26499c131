"""The base of the models that are a probability for each cell of a tensor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from math import log, prod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from seqfactor.core.amounts import amounts, cells_of, check_total, unstacked
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, as_array, in_order_of, match, sliced
from seqfactor.core.parameters import COUNT, Seed, generator
from seqfactor.core.rows import (
    Categories,
    Input,
    NewRows,
    Unknown,
    are_rows,
    decode,
    encode,
    is_tally,
    recode,
    with_levels,
)
from seqfactor.core.tensors import check_finite, numeric, refuse_negative
from seqfactor.methods.manybody.interactions import axis_of
from seqfactor.numerics import elimination
from seqfactor.numerics.elimination import Scope, Shape, Tables, lengths
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import MISSING, Rows


class Network(NamedTuple):
    """A term of a distribution. The axes of its ``shape`` beyond the data's are hidden."""

    weight: float
    tables: Tables
    shape: Shape


class _Fitted(Estimator):
    input_: str
    dtype_: str
    total_: float
    n_samples_: float
    n_parameters_: int


@dataclass(eq=False, repr=False)
class Distribution(_Fitted, ABC):
    """A subclass supplies its products of tables, and the log probabilities of coded rows."""

    _: KW_ONLY
    input: Input = "auto"
    categories: Categories = None
    handle_unknown: Unknown = "rare"

    takes_gaps: ClassVar[bool] = True

    @abstractmethod
    def _networks(self) -> list[Network]:
        """Terms that add up to a distribution."""

    @abstractmethod
    def _log_probabilities(self, rows: Rows) -> Array:
        """With missing entries summed out."""

    def _takes_rows(self, X: Any) -> bool:
        return are_rows(X, self.input)

    def _read(self, X: Any, sample_weight: Any) -> tuple[Array | Rows, Labels, bool]:
        """The data, their labels, and whether they are a tensor with gaps."""
        self.input_, self.dtype_ = "rows" if self._takes_rows(X) else "tensor", "float64"
        if self.input_ == "rows":
            rows, labels = encode(X, self.categories, sample_weight)
            self.n_features_in_ = len(rows.shape)
            return rows, labels, False
        if sample_weight is not None or self.categories is not None:
            raise InputError(
                "sample_weight and categories are for rows, and these data were taken as a tensor "
                "of amounts. If they are rows, pass input='rows'."
            )
        values, labels, gaps = amounts(X, type(self).__name__)
        self.dtype_ = "float32" if getattr(values, "dtype", None) == np.float32 else "float64"
        return values, labels, gaps

    def _new_rows(self, X: Any, sample_weight: Any = None) -> NewRows:
        self._check_fitted()
        return recode(X, self.labels_, self.handle_unknown, sample_weight, self.input_ == "tensor")

    def _is_tensor(self, X: Any) -> bool:
        self._check_fitted()
        if is_tally(X):
            return self.input_ == "tensor"
        if isinstance(X, list | tuple | str):
            return self.input_ == "tensor" and np.shape(X) == self.labels_.shape
        if self.input_ == "tensor" and np.shape(X) == self.labels_.shape:
            return not isinstance(X, pd.DataFrame) or set(X.columns) != set(self.labels_.names)
        return not are_rows(X, "auto") and len(np.shape(X)) != 2

    def _new_tensor(self, X: Any) -> tuple[Any, Labels]:
        values, labels = match(*numeric(unstacked(X), keep_storage=True), self.labels_, None)
        if values.shape != self.labels_.shape:
            raise InputError(
                f"The model is of a tensor of the shape {self.labels_.shape}, not {values.shape}."
            )
        return values, labels

    def _scores(self, new: NewRows) -> Array:
        scores = self._log_probabilities(new.rows)
        if self.handle_unknown == "rare":
            scores = scores - new.novel.sum(axis=0) * log(2 * (self.n_samples_ + 1))
        return scores

    def score_samples(self, X: Any) -> Any:
        """The log probability of each row, with missing entries summed out."""
        new = self._new_rows(X)
        return new.attach(self._scores(new), "log_probability")

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The mean, and the number of observations."""
        if not self._is_tensor(X):
            new = self._new_rows(X, sample_weight)
            counted = new.rows.counts > 0
            mean = np.average(self._scores(new)[counted], weights=new.rows.counts[counted])
            return float(mean), new.rows.n_samples
        if sample_weight is not None:
            raise InputError("sample_weight is for rows, and these data are a tensor.")
        values, labels, _ = amounts(self._new_tensor(X)[0], type(self).__name__)
        rows, gaps = cells_of(values)
        check_total(rows.total, values, labels)
        mean = np.average(self._log_probabilities(rows), weights=rows.counts)
        unseen = 0.0 if gaps is None else np.exp(self._log_probabilities(gaps)).sum()
        return float(mean - np.log1p(-unseen)), rows.n_samples

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """The mean log probability of rows, or of the counts in a tensor."""
        return self._log_likelihood(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on rows or counts. Lower is better."""
        mean, count = self._log_likelihood(X, sample_weight)
        return self.n_parameters_ * log(count) - 2 * count * mean

    def _summed(self, networks: list[Network], shape: Shape, keep: Scope, remedy: str) -> Array:
        total = None
        for weight, tables, own in networks:
            sizes = (*shape, *own[len(shape) :])
            plan = elimination.marginal_plan(elimination.scopes_of(tables), sizes, keep)
            widest = max(plan.widest, prod(lengths(keep, shape)))
            require_memory(16 * widest, "The result", remedy)
            (scope, first), *rest = tables
            part = elimination.marginal([(scope, first * weight), *rest], sizes, keep)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def _labelled(self, array: Array, scope: Scope) -> Any:
        """An array over some axes, with their labels."""
        known = self.labels_
        if known.kind == "array" or not scope:
            return array
        indexes = tuple(known.indexes[axis] for axis in scope)
        labels = Labels(known.kind, array.shape, tuple(known.names[d] for d in scope), indexes)
        return (
            labels.attach(array) if known.kind == "xarray" else labels.to_xarray(array).to_pandas()
        )

    def marginal(self, axes: Any) -> Any:
        """The probabilities over an axis or a list of axes, without forming the whole tensor."""
        self._check_fitted()
        keys = axes if isinstance(axes, list | tuple | range) else [axes]
        wanted = tuple(axis_of(key, self.labels_, "axes") for key in keys)
        if len(set(wanted)) < len(wanted):
            raise InputError(f"axes={axes!r} names an axis twice.")
        keep = tuple(sorted(wanted))
        table = self._summed(self._networks(), self.labels_.shape, keep, "Ask for fewer axes.")
        return self._labelled(table.transpose([keep.index(axis) for axis in wanted]), wanted)

    def reconstruct(self, where: Mapping[int | str, Any] | None = None) -> Any:
        """The model's version of the training tensor, on its scale, gaps included.

        ``where`` picks a slice: it maps axes to a label, a list of labels or a ``slice``.
        """
        self._check_fitted()
        named = {axis_of(key, self.labels_, "where"): at for key, at in (where or {}).items()}
        chosen, labels = sliced(self.labels_, named)

        def cut(scope: Scope, array: Array) -> Array:
            for k, axis in enumerate(scope):
                array = array[(slice(None),) * k + (chosen[axis],)] if axis in chosen else array
            return array

        size, networks = prod(labels.shape), self._networks()
        require_memory(10 * size, "The reconstruction", "Ask for a slice of it, or a marginal.")
        values, axes = np.empty(labels.shape, self.dtype_), tuple(range(len(labels.shape)))
        # In slabs, so that no product is as large as the result.
        first = np.arange(self.labels_.shape[0])[chosen.get(0, slice(None))]
        step = max(1, len(first) * 2**20 // max(size, 1))
        for start in range(0, len(first) * bool(size), step):
            chosen[0], slab = first[start : start + step], values[start : start + step]
            parts = [
                Network(weight * self.total_, [(s, cut(s, array)) for s, array in tables], shape)
                for weight, tables, shape in networks
            ]
            slab[...] = self._summed(parts, slab.shape, axes, "Ask for a slice, or a marginal.")
        return labels.attach(values)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Draw rows: a DataFrame of levels, or an array if the data had no names."""
        self._check_fitted()
        COUNT.check("n_samples", n_samples)
        rng, networks, shape = generator(random_state), self._networks(), self.labels_.shape
        require_memory(24.0 * n_samples * len(shape), "The sample", "Ask for fewer rows.")
        weights = np.array([network.weight for network in networks])
        sources = rng.choice(len(networks), n_samples, p=weights / weights.sum())
        codes = np.empty((len(shape), n_samples), np.int32)
        for k in np.unique(sources):
            drawn = elimination.sample(
                networks[k].tables, networks[k].shape, int(np.sum(sources == k)), rng
            )
            codes[:, sources == k] = drawn[: len(shape)]
        return decode(codes, self.labels_)

    def _conditional(self, rows: Rows, axis: int) -> Array:
        length = rows.shape[axis]
        logs, step = np.empty((len(rows), length)), max(1, 2**22 // (length * len(rows.shape)))
        for start in range(0, len(rows), step):
            codes = np.repeat(rows.codes[:, start : start + step], length, axis=1)
            codes[axis] = np.arange(codes.shape[1]) % length
            scores = self._log_probabilities(Rows(codes, np.ones(codes.shape[1]), rows.shape))
            logs[start : start + step] = scores.reshape(-1, length)
        if (impossible := np.isneginf(logs).all(axis=1)).any():  # the other entries tell nothing
            alone = self._summed(self._networks(), rows.shape, (axis,), "")
            logs[impossible] = np.log(alone + 1e-300)
        return np.asarray(softmax(logs, axis=1))

    def conditional(self, X: Any, column: Any) -> Any:
        """For each row, the probability of each level of a column, given its other entries."""
        self._check_fitted()
        axis = axis_of(column, self.labels_, "column")
        new = recode(X, self.labels_, self.handle_unknown, unneeded=axis)
        return new.attach(self._conditional(new.rows, axis), self.labels_.index(axis))

    def impute(self, X: Any) -> Any:
        """``X`` with its gaps filled, and its other values untouched.

        In rows, a gap gets its most probable level, given the row's observed entries. In a tensor,
        it gets the model's value, scaled to the observed cells.
        """
        if self._is_tensor(X):
            values, labels = self._new_tensor(X)
            values, fitted = as_array(values), np.asarray(self.reconstruct())
            check_finite(values, labels)
            refuse_negative(values, labels, type(self).__name__, "It models amounts.")
            seen = ~np.isnan(values)
            scale = values[seen].sum(dtype=float) / (fitted[seen].sum(dtype=float) or 1.0)
            filled = labels.attach(np.where(seen, values, fitted * float(scale)))
            return (
                filled.to_series().reindex(X.index).rename(X.name)
                if is_tally(X)
                else in_order_of(filled, X)
            )
        new = self._new_rows(X)
        filled = new.frame.copy()
        for axis, name in enumerate(new.columns):
            gaps = (new.rows.codes[axis] == MISSING) & ~new.novel[axis]
            if name is not None and gaps.any():
                best = self._conditional(new.rows.take(gaps), axis).argmax(axis=1)
                filled[name] = with_levels(filled[name], gaps, self.labels_.index(axis)[best])
        return filled if new.labelled else filled.to_numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.three_d_array = True
        return tags
