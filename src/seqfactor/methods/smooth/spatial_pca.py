"""Spatially aware principal component analysis."""

from collections.abc import Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass
from math import exp
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar

from seqfactor.core.catalogue import estimator
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import POSITIVE, Flag, OptionalPositiveInt, PositiveInt, Rule
from seqfactor.core.space import points_for
from seqfactor.methods.lowrank.centred import Centred
from seqfactor.methods.smooth.spatial import Spatial
from seqfactor.numerics import bandwidths
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.data import CentredData, CompleteData, DenseData
from seqfactor.numerics.eigen import whitener
from seqfactor.numerics.gram import gaussian, landmarks
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigenpairs

_RULES = {"silverman": bandwidths.silverman, "sheather-jones": bandwidths.sheather_jones}
_LANDMARKS = 1500
_BLOCK = 2000  # rows


@estimator
class SpatialPCA(Spatial, Centred):
    """Find principal components whose scores vary smoothly over a tissue or a map.

    The model [1]_ is ``X = covariates B + S W' + noise``, with orthonormal W, and each column of
    S a Gaussian process whose covariance is ``tau`` times the noise variance times
    ``exp(-distance^2 / bandwidth)``. W and ``tau`` maximise the likelihood, and the scores are
    the posterior mean. Coordinates are centred, and scaled alike to a mean variance of 1. Give
    normalised, logged values of the variable features; sparse ones stay sparse.

    Parameters
    ----------
    n_components : int, optional
        By default 20, or as many as the table can hold.
    bandwidth : float, "auto", "sheather-jones" or "silverman", default="auto"
        "auto", which is our choice, maximises the likelihood. The authors take the median over the
        features of one of the other two rules, which look at the values and not at the places.
    standardize : bool, default=False
        Give each feature unit variance, as the authors do.
    kernel_rank : int, default=1500
        With more places than this, the kernel is built on this many landmarks.
    order, sample_axis
        As for `CP`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        W', such that ``X = mean_ + scale_ * (scores @ components_)``. The effects of
        covariates are no part of this, or of ``reconstruct``.
    tau_, bandwidth_, noise_variance_
    explained_variance_ratio_ : array of shape (n_components,)
        The share of the variance that is explained, split as the squared ``weights_`` are.
    factors_, weights_, error_
        As for `CP`.

    References
    ----------
    .. [1] Shang and Zhou (2022), Nature Communications 13.
    """

    n_components: OptionalPositiveInt = None
    _: KW_ONLY
    bandwidth: Annotated[
        Any,
        Rule(
            "a number above 0, 'auto', 'sheather-jones' or 'silverman'",
            lambda v: v in ("auto", *_RULES) if isinstance(v, str) else POSITIVE.accepts(v),
        ),
    ] = "auto"
    standardize: Flag = False
    kernel_rank: PositiveInt = _LANDMARKS

    identifiable: ClassVar[bool] = False
    takes_gaps: ClassVar[bool] = False
    keeps_storage: ClassVar[bool] = True

    def fit(
        self, X: Any, y: Any = None, *, coordinates: Any = None, covariates: Any = None
    ) -> Self:
        """Fit the model. Tables of ``coordinates`` and ``covariates`` are matched by label.

        The coordinates may also be ``y``, AnnData's ``obsm["spatial"]``, or xarray's x and y.
        """
        return self._fit_array(
            X, coordinates=self._coordinates(X, y, coordinates), covariates=covariates
        )

    def transform(self, X: Any, *, coordinates: Any = None, covariates: Any = None) -> Any:
        """The scores of new measurements, at their own places or else at the training ones."""
        return self._transform(
            X, coordinates=self._coordinates(X, None, coordinates), covariates=covariates
        )

    def _table(self, data: StoredData, labels: Labels, unit: float, covariates: Any) -> _Table:
        rows = self._rows_first(data)
        assert isinstance(rows, CompleteData)
        known = np.ones((rows.shape[0], 1))
        if covariates is not None:
            given = points_for(covariates, labels, self.sample_axis_, "covariates")
            known = np.c_[known, (given - given.mean(axis=0)) / given.std(axis=0).clip(1e-300)]
        left, values, _ = np.linalg.svd(known, full_matrices=False)
        return _Table(
            rows, self.mean_ / unit, self.scale_ / unit, left[:, values > 1e-9 * values[0]]
        )

    def _fit(self, data: StoredData, labels: Labels, unit: float, **given: Any) -> None:
        rows: Any = self._rows_first(data)
        points = self._place(given["coordinates"], labels)
        self._measure(rows, unit, self.standardize)
        if not self.standardize:
            self.scale_ *= unit  # 1, unless squares of the values would overflow
        rank = self.n_components or max(1, min(20, min(rows.shape) - 1))
        self._check_rank(rank, rows)
        table, marks = (
            self._table(data, labels, unit, given["covariates"]),
            landmarks(points, self.kernel_rank),
        )
        self.bandwidth_ = self._bandwidth(table, points, rank)
        spectrum = _Spectrum.of(table, points, marks, self.bandwidth_)
        self.tau_, _, loadings, self.noise_variance_ = spectrum.best(rank)

        signs = peak_signs(loadings)
        self.landmarks_, self.dual_ = marks, spectrum.dual(self.tau_, loadings * signs)
        scores = self._scores_at(points)
        self.mean_ = self.mean_ - self.scale_ * (scores.mean(axis=1) @ (loadings * signs))
        self.dual_ = self.dual_[self._store_scores(scores, loadings * signs, rows, unit)]
        rest = (
            rows.minus(self.mean_ / unit).sum_squares
            if isinstance(rows, DenseData)
            else CentredData(rows).sum_squares
        )
        shares = (self.weights_ / self.weights_[0]) ** 2
        self.explained_variance_ratio_ = (
            shares / shares.sum() * (1 - self.error_**2 * rows.sum_squares / rest)
        )
        self.converged_ = True

    def _bandwidth(self, table: _Table, points: Array, rank: int) -> float:
        if not isinstance(self.bandwidth, str):
            return float(self.bandwidth)
        if self.bandwidth in _RULES:
            columns = (
                table.part(np.arange(len(points))[:: 1 + len(points) // 20_000]).rows.to_array().T
            )
            return float(np.nanmedian([_RULES[self.bandwidth](c) for c in columns if c.std() > 0]))
        # Chosen on as many places as there are landmarks, it suits what those can represent.
        chosen = np.sort(np.random.default_rng(0).permutation(len(points))[: self.kernel_rank])
        part, points = table.part(chosen), points[chosen]
        marks, tried = landmarks(points, self.kernel_rank), dict[int, float]()
        closest = 4 * len(marks) ** (-2 / points.shape[1])

        def cost(power: int) -> float:
            if power not in tried and -2 <= power <= np.log2(10 / closest):
                tried[power] = _Spectrum.of(part, points, marks, closest * 2.0**power).best(
                    rank, 0.1
                )[1]
            return tried.get(power, np.inf)

        power = min(3, int(np.log2(10 / closest)))
        while (nearer := min(power, power + 1, power - 1, key=cost)) != power:
            power = nearer
        return closest * 2.0**power

    def _scores_at(self, points: Array) -> Array:
        parts = np.array_split(points, 1 + len(points) // _BLOCK)
        return np.hstack(
            [self.dual_ @ gaussian(self.landmarks_, p, self.bandwidth_) for p in parts]
        )

    def _project(self, data: StoredData, labels: Labels, unit: float, **given: Any) -> Array:
        points = self._new_points(given.get("coordinates"), labels, self.sample_axis_)
        table, other = self._table(data, labels, unit, given.get("covariates")), copy(self)
        other.landmarks_ = landmarks(points, self.kernel_rank)
        spectrum = _Spectrum.of(table, points, other.landmarks_, self.bandwidth_)
        other.dual_ = spectrum.dual(self.tau_, self.components_)
        return other._scores_at(points)


@dataclass
class _Table:
    """Rows that are standardised as they are read, and an orthonormal basis of the covariates."""

    rows: CompleteData
    mean: Array
    scale: Array
    known: Array

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        start, parts = 0, []
        for span, block in self.rows.blocks(len(self.known)):
            parts.append((block - self.mean) / self.scale)
            if span.stop - start >= _BLOCK or span.stop >= len(self.known):
                yield slice(start, span.stop), np.vstack(parts)
                start, parts = span.stop, []

    def part(self, chosen: Array) -> _Table:
        flags = np.isin(np.arange(len(self.known)), chosen)
        rows = np.vstack([block[flags[span]] for span, block in self.blocks()])
        return _Table(
            DenseData(rows), np.array(0.0), np.array(1.0), np.linalg.qr(self.known[chosen])[0]
        )


@dataclass
class _Spectrum:
    """The kernel's eigenvalues once the covariates are removed, and the data in its eigenbasis."""

    values: Array
    data: Array
    to_dual: Array
    total: float
    n_cells: int

    @classmethod
    def of(cls, table: _Table, points: Array, marks: Array, bandwidth: float) -> _Spectrum:
        white = whitener(gaussian(marks, marks, bandwidth), 1e-11)
        rank, (n, q), p = white.shape[1], table.known.shape, table.rows.shape[1]
        gram, cross, total = np.zeros((rank + q, rank + q)), np.zeros((rank + q, p)), 0.0
        for span, block in table.blocks():
            features = np.hstack(
                [gaussian(points[span], marks, bandwidth) @ white, table.known[span]]
            )
            gram += features.T @ features
            cross += features.T @ block
            total += np.vdot(block, block)
        shared, effects = gram[:rank, rank:], cross[rank:]
        values, vectors = np.linalg.eigh(gram[:rank, :rank] - shared @ shared.T)
        keep = values > 1e-11 * n
        values, vectors = values[keep], vectors[:, keep] / np.sqrt(values[keep])
        data = vectors.T @ (cross[:rank] - shared @ effects)
        return cls(values, data, white @ vectors, total - np.vdot(effects, effects), p * (n - q))

    def best(self, rank: int, precision: float = 1e-4) -> tuple[float, float, Array, float]:
        """The best tau, minus its log-likelihood, the loadings, and the noise variance."""
        data, rng = self.data, np.random.default_rng(0)
        turn = None
        if data.shape[1] > len(data) >= rank:  # only the span of the rows matters
            turn, data = (part.T for part in np.linalg.qr(data.T))

        def solve(log_tau: float, tol: float) -> tuple[float, Array, float]:
            scaled = exp(log_tau) * self.values
            shrunk = data * np.sqrt(scaled / (1 + scaled))[:, None]
            values, vectors = leading_eigenpairs(
                lambda v: v @ shrunk.T @ shrunk, data.shape[1], rank, rng, tol
            )
            left = max(self.total - values.sum(), 1e-14 * self.total)
            return (
                rank / 2 * np.log1p(scaled).sum() + self.n_cells / 2 * np.log(left),
                vectors,
                left,
            )

        found = minimize_scalar(
            lambda t: solve(t, 1e-3 * precision)[0], bounds=(-10, 10), options={"xatol": precision}
        )
        cost, loadings, left = solve(found.x, 1e-13 if precision < 0.01 else 1e-4)
        return (
            exp(found.x),
            cost,
            loadings if turn is None else loadings @ turn,
            left / max(self.n_cells, 1),
        )

    def dual(self, tau: float, loadings: Array) -> Array:
        """Each component's weights on the landmarks' kernels, which give its posterior mean."""
        return (
            loadings @ self.data.T * (tau * self.values / (1 + tau * self.values))
        ) @ self.to_dual.T
