"""What dynamic models and separators share: sequences as tables, split at gaps; and projections."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from seqfactor.core.errors import InputError, counted, percent, require_memory, warn
from seqfactor.core.labels import component_names, in_component_order
from seqfactor.core.parameters import POSITIVE_INT
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.core.tensors import numeric
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.moments import Moments, lagged_moments, pieces_of
from seqfactor.numerics.products import Array
from seqfactor.numerics.tracks import Track


def as_tables(sequences: list[Array]) -> list[Array]:
    return [x if isinstance(x, Track) else x.reshape(len(x), -1) for x in sequences]


def check_range(table: Array) -> None:
    size = np.fmax.reduce(np.abs(table[:: len(table) // 16 + 1]), axis=None)
    if 0 < size < 1e-60 or size > 1e60:
        raise InputError(
            f"The values are around {size:.0e}, whose powers leave the range of floating-point "
            "numbers. Rescale them."
        )


def refuse_zeros(squares: float) -> None:
    if not squares:
        raise InputError("Every observed value is zero, so there is nothing to fit.")


def mean_of_rows(values: Array, n_lags: int) -> float:
    """That over the rows which have the past that a prediction needs."""
    if np.isnan(values).all():
        raise InputError(
            f"No row of X has {counted(n_lags, 'complete row')} before it to score by."
        )
    return float(np.nanmean(values))


def _in_precision(values: Array, dtype: str) -> Array:
    return values.astype(
        np.result_type(dtype, 1j) if np.iscomplexobj(values) else dtype, copy=False
    )


@dataclass(eq=False, repr=False)
class Dynamic(SequenceModel):
    """A model that sees each sequence as a table, with a column for each series."""

    def _pieces(self, tables: list[Array], reach: int, what: str) -> list[Array]:
        """The stretches without a gap. Some hold rows that have ``reach`` rows behind them."""
        self._require(tables, max(reach + 1, 2), what)
        pieces = [piece for table in tables for piece in pieces_of(table)]
        kept, whole = (sum(max(len(x) - reach, 0) for x in xs) for xs in (pieces, tables))
        self._check_gaps(kept, whole, reach, what)
        check_range(max(pieces, key=len))
        return pieces

    def _check_gaps(self, kept: int, whole: int, reach: int, what: str) -> None:
        if kept < min(whole, 2):
            raise InputError(
                f"{what} needs stretches of {counted(reach + 1, 'row')} without NaN, and the gaps "
                "leave too few. Fill them with seqfactor.impute, or drop the series that have most."
            )
        if 2 * kept < whole:
            warn(
                f"The gaps leave {type(self).__name__} only {percent(kept / whole)} of the rows. "
                "Fill them with seqfactor.impute, or drop the series that have most."
            )

    def _room(self, size: int, copies: int = 6) -> None:
        require_memory(
            8.0 * copies * size**2,
            f"The products between {size:,} series and lags",
            "Use fewer lags, or reduce the series with PCA first.",
        )

    def _moments(self, pieces: list[Array], n_lags: int) -> Moments:
        self._room((n_lags + 1) * pieces[0].shape[1])
        return lagged_moments(pieces, n_lags)

    def _grain(self, moments: Moments) -> Array:
        """The spacing of the floating-point numbers that held each series."""
        variances = moments.products[0, :, 0].diagonal().clip(0) / moments.count
        return float(np.finfo(self.dtype_).eps) * np.sqrt(moments.mean[0] ** 2 + variances)

    def _capped(self, asked: int | None, rank: int) -> int:
        """The number of components that data which span ``rank`` directions can give."""
        if rank == 0:
            raise InputError("Every series is constant, so there are no dynamics to find.")
        if asked is not None and asked > rank:
            warn(
                f"The data span {counted(rank, 'direction')}, so n_components was lowered to that."
            )
        return min(asked or rank, rank)

    def _clock(self, dt: float | None) -> tuple[float, str]:
        """The length of a step, and its unit."""
        line = self.timelines_[0]
        if dt is not None:
            return float(dt), "dt"
        return (
            (line.step * 86400, "seconds")
            if line.unit == "days" and line.step < 6e-4
            else (line.step, line.unit)
        )

    def _new_tables(self, X: Any) -> tuple[list[Array], list[Timeline], str]:
        sequences, lines, dtype = self._new_sequences(X)
        return as_tables(sequences), lines, dtype

    def _each(self, X: Any, function: Callable[[Array], Array], columns: Any = None) -> Any:
        """A function of each new sequence: under these columns, or else in the shape of ``X``."""
        tables, lines, dtype = self._new_tables(X)
        results = (_in_precision(function(table), dtype) for table in tables)
        found = [
            line.attach(rows) if columns is None else line.table(rows, columns(rows.shape[1]))
            for rows, line in zip(results, lines)
        ]
        return one_or_all(found, are_several(X))

    def _like_training(self, results: Iterable[Array]) -> Any:
        pairs = zip(results, self.timelines_)
        found = [line.attach(_in_precision(rows, self.dtype_)) for rows, line in pairs]
        return one_or_all(found, self.several_)

    def _check_horizon(self, horizon: int, width: int = 1) -> None:
        self._check_fitted()
        POSITIVE_INT.check("horizon", horizon)
        size = 32 * int(horizon) * self.n_features_in_ * max(width, len(self.timelines_))
        require_memory(size, f"horizon={horizon}", "Ask for fewer steps.")

    def _origins(self, X: Any) -> tuple[list[Any], list[Timeline], bool]:
        """What forecasts start from: the model's ``states_``, or its ``_state`` of new data."""
        model: Any = self
        if X is None:
            return model.states_, self.timelines_, self.several_
        tables, lines, _ = self._new_tables(X)
        return list(map(model._state, tables)), lines, are_several(X)

    def _ahead(self, results: Iterable[Array], lines: list[Timeline], several: bool) -> Any:
        """Each sequence's coming rows, with their labels."""
        found = []
        for rows, line in zip(results, lines):
            if not np.abs(rows).max() < np.finfo(self.dtype_).max:
                raise InputError("The forecast grows without limit. Ask for fewer steps.")
            found.append(line.ahead(_in_precision(rows, self.dtype_)))
        return one_or_all(found, several)

    def _by_series(self, rows: Array) -> pd.DataFrame:
        """A table with a column for each of the ``rows``, which hold each series, or each lag's."""
        index = self.timelines_[0].channels()
        if (lags := rows.shape[1] // len(index)) > 1:
            levels = [range(lags), index.to_flat_index()]
            index = pd.MultiIndex.from_product(levels, names=["lag", index.name])
        return pd.DataFrame(rows.T, index, component_names(len(rows)), copy=True)


class Scores(TransformerMixin):
    """A transformer whose columns are components."""

    n_components_: int
    _check_fitted: Callable[[], None]

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` gives."""
        self._check_fitted()
        return component_names(self.n_components_).to_numpy(object)


@dataclass(eq=False, repr=False)
class Projection(Scores, Dynamic):
    """A model whose scores are ``(x - mean_) @ components_.T``, and rebuild x by ``patterns_``."""

    def _keep(self, mean: Array, maps: Array, patterns: Array) -> Array:
        """Store columns as components, with each pattern's peak positive. Returns the signs."""
        signs = peak_signs(patterns.T)
        self.mean_, self.components_, self.patterns_ = mean, signs * maps.T, signs * patterns.T
        self.n_components_ = len(signs)
        return signs

    def _scores(self, table: Array) -> Array:
        return table @ self.components_.T - self.components_ @ self.mean_

    def transform(self, X: Any) -> Any:
        """Each row's scores. They are NaN where it has a gap, or lacks the past that they need."""
        return self._each(X, self._scores, component_names)

    def inverse_transform(self, scores: Any) -> Any:
        """The rows that these scores stand for."""
        self._check_fitted()
        found, line, size = [], self.timelines_[0], self.n_features_in_
        for given in scores if are_several(scores) else [scores]:
            values, labels = numeric(given)
            if values.shape[1:] != (self.n_components_,):
                raise InputError(
                    f"The scores have the shape {values.shape}. Give a column for each of the "
                    f"{counted(self.n_components_, 'component')}."
                )
            rows = in_component_order(values, labels) @ self.patterns_[:, :size] + self.mean_[:size]
            found.append(line.beside(rows, labels.indexes[0]))
        return one_or_all(found, are_several(scores))

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The ``weights`` that make each score, and the ``patterns`` that it leaves in the data."""
        self._check_fitted()
        tables = {"patterns": self.patterns_, "weights": self.components_}
        return {name: self._by_series(rows) for name, rows in tables.items()}


def warn_if_short(name: str, count: float, rank: int) -> None:
    if count < 4 * rank:
        warn(
            f"With {counted(round(count), 'row')} for {rank:,} series, {name} makes noise look "
            "predictable. Reduce the series with PCA first."
        )
