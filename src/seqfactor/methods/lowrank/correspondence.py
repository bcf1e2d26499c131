"""Correspondence analysis, plain and detrended."""

from dataclasses import KW_ONLY
from math import sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Flag, PositiveInt, Rule, generator, is_integer
from seqfactor.methods.lowrank import detrending
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.contingency import Residuals, reciprocal
from seqfactor.numerics.data import CompleteData, DenseData
from seqfactor.numerics.products import Array, Factors, row_squares
from seqfactor.numerics.svd import triangle, truncated_svd

Segments = Annotated[
    int, Rule("a whole number from 10 to 1000", lambda v: is_integer(v) and 10 <= v <= 1000)
]


@estimator
class CorrespondenceAnalysis(FactorModel):
    """Place the rows and columns of a table of counts along their main gradients.

    With P the table over its total, and r and c its margins, correspondence analysis is the SVD of
    ``(P - r c') / sqrt(r c')``. A row's score is the mean of the columns' scores, weighted by its
    counts, and distances between rows approach the chi-square distances of their profiles. One
    long gradient comes out as an arch over the first two axes, which ``detrend`` removes [1]_.

    Parameters
    ----------
    n_components : int, default=2
        Number of axes. A table holds one fewer than its shorter side.
    detrend : bool, default=False
        Take from each later axis its running mean along the earlier ones. Scores are then in
        standard deviations of species turnover: rows 4 apart share almost no columns.
    n_segments : int, default=26
        With ``detrend``, the number of segments that each axis is cut into for the running mean.
    rescale : bool, default=True
        With ``detrend``, stretch each axis piecewise so that turnover is even along it.
    downweight : bool, default=False
        Shrink the columns that are under a fifth as frequent as the commonest, in proportion.
    order, sample_axis
        As for `CP`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Column scores, each with mean 0 under c and its largest entry positive. Without
        ``detrend`` they are standard coordinates, and row scores are principal coordinates.
        ``factor_tables()`` has them labelled. An empty row or column scores 0.
    eigenvalues_ : array of shape (n_components,)
        With ``detrend``, those of the detrended iteration, which vegan calls Decorana values.
    inertia_ : float
        Chi-square over the total, after any downweighting. All plain eigenvalues sum to it.
    explained_variance_ratio_ : array of shape (n_components,)
        The share of the inertia that each axis adds to the earlier ones.
    axis_lengths_ : array of shape (n_components,)
        The range of the row scores.
    column_weights_ : array of shape (n_features,)
        1, or less under ``downweight``.
    mean_, slopes_ : arrays of shape (n_features,) and (n_components, n_features)
        ``inverse_transform`` gives the profiles ``mean_ + scores @ slopes_``, the best linear fit
        in the chi-square metric. It can be negative.
    size_factors_ : array of shape (n_samples,)
        The rows' weighted totals. They are part of ``reconstruct``, and not of the scores.
    factors_, weights_, error_
        As for `CP`, but ``weights_`` are the row scores' standard deviations under r, and the
        columns' factor is ``components_.T``.

    Notes
    -----
    Detrending and rescaling follow the program DECORANA, with these departures. Scores are
    centred, and there may be more than four axes. Rescaling treats both ends of an axis alike, so
    where a segment next to an end is empty, the length can differ from vegan's by about 1%. An axis
    that only separates disconnected blocks has no turnover, and stays in standard coordinates.

    Where there is no second gradient, the second detrended axis has a small eigenvalue, and can
    still be a remnant of the arch.

    References
    ----------
    .. [1] Hill and Gauch (1980), Vegetatio 42, 47.

    Examples
    --------
    >>> import seqfactor as sf
    >>> model = sf.CorrespondenceAnalysis(1)
    >>> model.fit_transform([[9, 1], [5, 5], [2, 18]]).round(2).ravel().tolist()
    [1.02, 0.2, -0.61]
    >>> round(model.inertia_, 3)
    0.458
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    detrend: Flag = False
    n_segments: Segments = 26
    rescale: Flag = True
    downweight: Flag = False

    tables_only: ClassVar[bool] = True
    takes_gaps: ClassVar[bool] = False
    keeps_storage: ClassVar[bool] = True
    nonnegative_input: ClassVar[bool] = True

    def _fit(self, data: Any, labels: Labels, unit: float) -> None:
        table: Any = self._rows_first(data)
        rank = self._rank_for(*table.shape)
        needed = 16.0 * table.n_stored + 48.0 * rank * sum(table.shape)
        require_memory(needed, "The analysis", "Give a sparse table, or lower n_components.")
        weights = detrending.rarity_weights(table) if self.downweight else np.ones(table.shape[1])
        residuals = Residuals(table, weights)
        self._warn_of_empty_rows(residuals.totals, labels)
        values, columns = self._axes(residuals, rank)
        columns *= peak_signs(columns)
        rows = residuals.averages(columns)
        if len(values) < rank:
            warn(
                f"The table holds only {counted(len(values), 'axis', 'axes')}, so the rest of the "
                f"{rank} components are redundant, and zero. Lower n_components."
            )
        if len(values) and values[0] > 1 - detrending.DISCONNECTED:
            self._warn_of_blocks(rows[0], labels)

        roots, restore = residuals.roots, residuals.roots[1] * reciprocal(weights)
        basis, upper = np.linalg.qr((rows * roots[0]).T)
        fitted = residuals.contract_leading(basis.T)
        slopes, shares = np.linalg.solve(upper, fitted) * restore, row_squares(fitted)
        rows, self.components_, self.slopes_, self.eigenvalues_, shares = (
            _padded(part, rank) for part in (rows, columns, slopes, values, shares)
        )
        self.inertia_, self.axis_lengths_ = residuals.sum_squares, np.ptp(rows, axis=1)
        self.explained_variance_ratio_ = shares / (self.inertia_ or 1.0)
        self.mean_, self.column_weights_ = roots[1] * restore, weights
        self.size_factors_, spread = residuals.totals * unit, np.sqrt(row_squares(rows * roots[0]))
        factors = [rows * reciprocal(spread)[:, None], self.components_]
        self._store(factors[::-1] if self.sample_axis_ else factors, spread, 0.0)
        self.error_ = sqrt(self._loss(data, self._terms(rows), 1.0) / data.sum_squares)

    def _rank_for(self, n: int, p: int) -> int:
        most = min(n, p) - 1
        size = f"A table of {counted(n, 'sample')} with n_features={p}"
        if not most:
            raise InputError(f"{size} has no profiles to compare. Give at least 2 of each.")
        if self.n_components > most:
            warn(
                f"{size} holds at most {counted(most, 'axis', 'axes')}, so "
                f"n_components={self.n_components} is lowered to {most}."
            )
        return int(min(self.n_components, most))

    def _axes(self, residuals: Residuals, rank: int) -> tuple[Array, Array]:
        """Eigenvalues and column scores: ``rank`` of them, or as many as the table holds."""
        matrix: CompleteData = residuals
        rng, scale = generator(0), 1 + residuals.sum_squares
        # Near independence, the margins' rounding error would swamp implicit residuals.
        if residuals.sum_squares < 1e-4 and isinstance(residuals.scaled_table, DenseData):
            matrix = DenseData(residuals.to_array())
            scale = residuals.sum_squares = matrix.sum_squares
        # A long gradient crowds the eigenvalues under 1, which a looser tol takes for noise.
        _, singular, vectors = truncated_svd(matrix, 1 if self.detrend else rank, rng, 1e-13, scale)
        floor = 1e-14 * scale + 1e-24
        live = singular**2 > floor
        values, columns = singular[live] ** 2, vectors[live] * residuals.inverse_roots[1]
        columns = residuals.centred(columns)
        if self.detrend and live[0]:
            return self._detrended(residuals, values[0], columns[0], rank, floor)
        return values, columns

    def _detrended(
        self, residuals: Residuals, value: float, axis: Array, rank: int, floor: float
    ) -> tuple[Array, Array]:
        """The first plain axis, and after it each axis that is free of trends along the others."""
        values, columns, filters = [], [], []
        roots, earlier = residuals.roots[0], np.empty((0, residuals.shape[0]))
        while value > floor:
            axis = detrending.in_turnover_units(residuals, axis, self.rescale)
            rows = residuals.averages(axis[None])[0]
            earlier = np.vstack([earlier, rows * roots / np.linalg.norm(rows * roots)])
            # Running means leave a little of each axis, which comes back when nothing else is left.
            if abs(triangle(earlier.T)[-1, -1]) < 1e-6:
                break
            values.append(value)
            columns.append(axis)
            if len(values) == rank:
                break
            filters.append(detrending.trend_filter(rows, roots, self.n_segments))
            value, axis = detrending.detrended_axis(residuals, filters, generator(0))
        return np.array(values), np.array(columns)

    def _warn_of_empty_rows(self, totals: Array, labels: Labels) -> None:
        if not totals.all():
            axis = self.sample_axis_
            warn(
                f"There are no counts to score at {listing(labels.index(axis)[totals == 0])} along "
                f"{labels.names[axis]!r}. The scores there are set to 0, and mean nothing."
            )

    def _warn_of_blocks(self, scores: Array, labels: Labels) -> None:
        axis, apart = self.sample_axis_, np.isclose(scores, scores.max(), rtol=1e-4)
        warn(
            f"The table falls into disconnected blocks: {listing(labels.index(axis)[apart])} along "
            f"{labels.names[axis]!r} share nothing with the rest. An axis of eigenvalue 1 only "
            "tells the blocks apart. Analyse each on its own."
        )

    def _project(self, data: Any, labels: Labels, unit: float) -> Array:
        table: Any = self._rows_first(data)
        # A column that was empty in training has no score, and must not pull rows towards 0.
        weights = self.column_weights_ * (self.mean_ > 0)
        sums = table.contract_trailing(np.vstack([weights, self.components_ * weights]))
        self._warn_of_empty_rows(sums[0], labels)
        return sums[1:] * reciprocal(sums[0])

    def _terms(self, scores: Array | None = None) -> Factors:
        own = self.factors_[self.sample_axis_].T * self.weights_[:, None]
        rows = own if scores is None else scores
        rows = np.vstack([rows, np.ones(rows.shape[1])])
        factors = [
            rows * self.size_factors_ if scores is None else rows,
            np.vstack([self.slopes_, self.mean_]),
        ]
        return factors[::-1] if self.sample_axis_ else factors

    def _loss(self, data: Any, factors: Factors, unit: float) -> float:
        table: Any = self._rows_first(data)
        rows, columns = factors[::-1] if self.sample_axis_ else factors
        totals = table.contract_trailing(self.column_weights_[None])
        return table.residual([rows * totals, columns]) * unit * unit


def _padded(rows: Array, count: int) -> Array:
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]))])
