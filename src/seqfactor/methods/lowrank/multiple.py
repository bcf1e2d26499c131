"""Non-negative factorisation of a table together with tables that share its rows or columns."""

import warnings
from dataclasses import KW_ONLY
from math import sqrt
from typing import Any, ClassVar, Self

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import record
from seqfactor.core.errors import InputError
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import NonNegative, PositiveInt, Seed
from seqfactor.core.space import rows_for
from seqfactor.core.tensors import check_finite, numeric, refuse_negative
from seqfactor.methods.lowrank.alternating import project
from seqfactor.methods.lowrank.nmf import NMF
from seqfactor.numerics.blocks import NonNegative as NonNegativeRule
from seqfactor.numerics.components import normalise
from seqfactor.numerics.divergence import divergence_of
from seqfactor.numerics.masked import StoredData, weighted
from seqfactor.numerics.products import Array, Factors


@estimator
class MultipleNMF(FactorModel):
    """Factorise a table of counts with the help of tables that share its columns or its rows.

    The model [1]_ minimises ``KL(X | W H) + a KL(Y | A H) + b KL(Z | W B)``, where Y holds extra
    rows and Z extra columns. This is `NMF` of the block table ``[[X, Z], [Y, missing]]`` with
    weights. At rank 1, complete tables have a closed form [2]_. The divergence grows with a
    table's total, so lower the weight of a large side table.

    Parameters
    ----------
    n_components : int, default=2
    rows_weight, columns_weight : float, default=1
        a and b.
    n_init, max_iter, tol, order, sample_axis, random_state
        As for `NMF`.

    Attributes
    ----------
    extra_factors_ : list of two arrays
        The factors of the extra rows and of the extra columns, on the scale of ``factors_``.
    components_, factors_, weights_, error_, n_iter_, converged_, history_
        As for `NMF`, and for X alone; the history is that of the whole objective.

    References
    ----------
    .. [1] Takeuchi, Ishiguro, Kimura and Sawada (2013), IJCAI.
    .. [2] Ghalamkari and Sugiyama (2022), AISTATS.
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    rows_weight: NonNegative = 1.0
    columns_weight: NonNegative = 1.0
    n_init: PositiveInt = 1
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-6
    random_state: Seed = None

    tables_only: ClassVar[bool] = True
    nonnegative_input: ClassVar[bool] = True

    def fit(
        self, X: Any, y: object = None, *, extra_rows: Any = None, extra_columns: Any = None
    ) -> Self:
        """Fit ``X`` and the side tables, which are matched to it by label. ``y`` is ignored."""
        return self._fit_array(X, sides=(extra_rows, extra_columns))

    def transform(self, X: Any, *, extra_rows: Any = None, extra_columns: Any = None) -> Any:
        """The scores of new samples, helped by their part of a side table if it is given."""
        return self._transform(X, sides=(extra_rows, extra_columns))

    def _blocks(self, data: StoredData, labels: Labels, unit: float, sides: Any) -> list[Array]:
        """The block table and its weights. A side table with no weight still gets its factor."""
        Y, Z = (_side(side, labels, axis) / unit for axis, side in enumerate(sides))
        corner = np.full((len(Y), Z.shape[1]), np.nan)
        blocks = [[data.to_array(), Z], [Y, corner]]
        shares = [[1.0, self.columns_weight or 1e-9], [self.rows_weight or 1e-9, 0.0]]
        weights = [[np.full(b.shape, s) for b, s in zip(*row)] for row in zip(blocks, shares)]
        return [np.block(blocks), np.block(weights)]

    def _fit(
        self, data: StoredData, labels: Labels, unit: float, sides: Any = (None, None)
    ) -> None:
        (n, p), (table, weights) = data.shape, self._blocks(data, labels, unit, sides)
        gaps, self.ridge_ = np.isnan(table[weights > 0]).any(), 0.0
        if self.n_components == 1 and not gaps:
            factors = _rank_one(table, weights, n, p)
            joint = divergence_of(weighted(table, weights), 1, float(np.nanmean(table)))
            record(self, [sqrt(joint.residual(factors) / joint.sum_squares)], True)
        else:
            shared = ("n_components", "n_init", "max_iter", "tol", "random_state")
            settings: dict[str, Any] = {key: getattr(self, key) for key in shared}
            model = NMF(loss="kl", sample_axis=self.sample_axis_, **settings)
            if not gaps:  # the missing corner alone cannot run away
                model.shrinkage = 0.0
            with warnings.catch_warnings():
                warnings.filterwarnings(
                    "ignore", "Nothing is observed"
                )  # this model says so itself
                self.ridge_ = model.fit(table, cell_weights=weights).ridge_
            self.n_iter_, self.converged_, self.history_ = (
                model.n_iter_,
                model.converged_,
                model.history_,
            )
            factors = model._terms()
        own = [factor[:, :length] for factor, length in zip(factors, (n, p))]
        sizes = normalise(own)[0]
        ranking = np.argsort(-sizes, kind="stable")
        norms = [np.linalg.norm(part, axis=1, keepdims=True).clip(1e-300) for part in own]
        factors = [(factor / norm)[ranking] for factor, norm in zip(factors, norms)]
        error = sqrt(data.residual(own) / data.sum_squares)
        self._store([factors[0][:, :n], factors[1][:, :p]], sizes[ranking] * unit, error)
        self.extra_factors_ = [factors[0][:, n:].T, factors[1][:, p:].T]
        self.components_ = self.factors_[1 - self.sample_axis_].T

    def _project(
        self, data: StoredData, labels: Labels, unit: float, sides: Any = (None, None)
    ) -> Array:
        axis, other = self.sample_axis_, 1 - self.sample_axis_
        table, weights = self._blocks(
            data, labels, unit, [None if d == axis else s for d, s in enumerate(sides)]
        )
        known = np.vstack([self.factors_[other], self.extra_factors_[other]]).T
        if table.shape[other] not in (known.shape[1], data.shape[other]):
            raise InputError("The side table must be as wide as the one that was fitted.")
        factors = [
            np.zeros((self.n_components_, data.shape[axis])),
            known[:, : table.shape[other]].copy(),
        ]
        loss = divergence_of(weighted(table, weights), 1, float(np.nanmean(table)) or 1.0)
        factors = factors[::-1] if axis else factors
        return project(loss, factors, axis, NonNegativeRule(), self.ridge_)[0] * unit


def _side(table: Any, labels: Labels, axis: int) -> Array:
    """A side table that extends ``axis``, with the other axis in the order of the data's."""
    name, shared = ("extra_rows", "extra_columns")[axis], 1 - axis
    if table is None:
        return np.zeros((0, labels.shape[1]) if axis == 0 else (labels.shape[0], 0))
    values, own = numeric(table)
    if values.ndim != 2:
        raise InputError(f"{name} must be a table, and has the shape {values.shape}.")
    check_finite(values, own)
    refuse_negative(values, own, name, "Give counts or other amounts.")
    return values.take(
        rows_for(own.indexes[shared], values.shape[shared], labels, shared, name), shared
    )


def _rank_one(table: Array, weights: Array, n: int, p: int) -> Factors:
    """Each factor is in proportion to its weighted sums; X's own total fixes the scale."""
    root, masses = sqrt(table[:n, :p].sum()), np.nan_to_num(table) * weights
    rows, columns = masses[:n].sum(axis=1), masses[:, :p].sum(axis=0)
    return [
        np.r_[root * rows / rows.sum(), table[n:, :p].sum(axis=1) / root][None],
        np.r_[root * columns / columns.sum(), table[:n, p:].sum(axis=0) / root][None],
    ]
