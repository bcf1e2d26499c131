"""Non-negative spatial factorisation."""

import warnings
from dataclasses import KW_ONLY
from math import sqrt
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import scipy.sparse as sparse
from scipy.special import gammaln

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, Run, State, record
from seqfactor.core.errors import InputError, SeqfactorWarning, require_memory
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    COUNT,
    Flag,
    NonNegative,
    Positive,
    PositiveInt,
    Seed,
    optional,
)
from seqfactor.methods.lowrank.alternating import project
from seqfactor.methods.lowrank.nmf import NMF
from seqfactor.methods.smooth.fields import RUNGS, Field, Ladder, Process, features
from seqfactor.methods.smooth.spatial import Spatial
from seqfactor.numerics import blocks
from seqfactor.numerics.components import normalise
from seqfactor.numerics.divergence import divergence_of
from seqfactor.numerics.gram import landmarks
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.operators import nearest
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.sparse import SparseData

_INNER = 12  # cheap EM steps for each refit of the posterior covariances


@estimator
class SpatialNMF(Spatial, FactorModel):
    """Write counts at known places as a sum of non-negative parts with smooth maps.

    The model [1]_ is ``X[i, j] ~ Poisson(size[i] sum_l exp(f_l(place_i)) W[l, j])``. Each f is a
    Gaussian process with a linear mean and its own Matern-3/2 amplitude and length scale. The
    scores are the posterior mean of ``exp(f)``. The authors climb the variational bound by
    stochastic gradients; we climb a slightly lower one that is exact to compute, with length
    scales on a ladder and inducing points spread by distance. Give raw counts.

    Parameters
    ----------
    n_components : int, default=2
    n_spatial : int, optional
        How many components are spatial; by default all. The others vary freely from spot to spot.
    n_inducing : int, default=500
        The points that carry each process, which bound its detail.
    length_scale : float, default=0.3
        The starting value, in standard deviations of the coordinates.
    size_factors : bool, default=True
        Let each spot's size be its total over the mean total. False is for equal exposures.
    max_iter : int, default=200
    tol : float, default=5e-5
    order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Unit rows: the spatial parts first, and each kind by size.
    length_scales_ : array of shape (n_spatial,)
        In the coordinates' unit.
    size_factors_ : array of shape (n_samples,)
        They are part of ``reconstruct``, and not of the scores.
    lower_bound_ : float
        On the log-likelihood.
    factors_, weights_, error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Townes and Engelhardt (2023), Nature Methods 20.
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    n_spatial: Annotated[int | None, optional(COUNT)] = None
    n_inducing: PositiveInt = 500
    length_scale: Positive = 0.3
    size_factors: Flag = True
    max_iter: PositiveInt = 200
    tol: NonNegative = 5e-5
    random_state: Seed = None

    loss: ClassVar[str] = "kl"
    tables_only: ClassVar[bool] = True
    takes_gaps: ClassVar[bool] = False
    keeps_storage: ClassVar[bool] = True
    nonnegative_input: ClassVar[bool] = True

    def fit(self, X: Any, y: Any = None, *, coordinates: Any = None) -> Self:
        """Fit the model. A table of ``coordinates`` is matched by label.

        They may also be ``y``, AnnData's ``obsm["spatial"]``, or xarray's x and y.
        """
        return self._fit_array(X, coordinates=self._coordinates(X, y, coordinates))

    def transform(self, X: Any, *, coordinates: Any = None) -> Any:
        """The scores of new counts, at their own places or else at the training ones."""
        return self._transform(X, coordinates=self._coordinates(X, None, coordinates))

    def _counts(self, data: StoredData, unit: float) -> SparseData:
        if unit != 1:
            raise InputError(
                "SpatialNMF takes counts, and these values are far too large or small."
            )
        counts = data if isinstance(data, SparseData) else SparseData.from_dense(data.to_array())
        return counts.transposed() if self.sample_axis_ else counts

    def _sizes(self, counts: SparseData) -> Array:
        return (
            counts.sums()[0] / self.mean_total_ if self.size_factors else np.ones(counts.shape[0])
        )

    def _climb(
        self, counts: SparseData, points: Array, start: Factors, learn: bool
    ) -> tuple[Run, Ascent]:
        size = min(self.n_inducing, len(points))
        require_memory(
            8.0 * len(points) * size * (len(RUNGS) / 2 + 3), f"n_inducing={size}", "Lower it."
        )
        ladder = Ladder(points, landmarks(points, size), self.length_scale)
        method = Ascent(counts, self._sizes(counts), start, ladder, self.n_spatial_, learn)
        return Driver(self.max_iter, self.tol, accelerate=False, explore=False).run(
            method, []
        ), method

    def _fit(self, data: StoredData, labels: Labels, unit: float, coordinates: Any = None) -> None:
        rank, counts, points = (
            self.n_components,
            self._counts(data, unit),
            self._place(coordinates, labels),
        )
        self.n_spatial_ = rank if self.n_spatial is None else self.n_spatial
        if self.n_spatial_ > rank:
            raise InputError(f"n_spatial={self.n_spatial} is more than n_components={rank}.")
        self.mean_total_ = counts.sums()[0].mean()
        self.size_factors_ = sizes = self._sizes(counts)
        run, method = self._climb(counts, points, self._start(counts, points), True)
        record(self, np.sqrt(run.history), run.converged)
        self.lower_bound_ = method.lower_bound()

        weights, factors = normalise(
            [np.array([field.rate for field in method.fields]), method.parts]
        )
        ranking = np.lexsort((-weights, np.arange(rank) >= self.n_spatial_))
        factors = [factor[ranking] for factor in factors]
        self.components_, self.norms_ = factors[1], np.linalg.norm(method.parts, axis=1)[ranking]
        error = counts.residual([factors[0] * weights[ranking, None] * sizes, factors[1]])
        self._store(
            factors[:: -1 if self.sample_axis_ else 1],
            weights[ranking],
            sqrt(error / data.sum_squares),
        )
        fields: list[Any] = [method.fields[k] for k in ranking[: self.n_spatial_]]
        self.landmarks_ = method.ladder.marks
        self.length_scales_ = np.array([f.ladder.length_at(f.rung) for f in fields]) * self.radius_
        self.processes_ = [
            [f.ladder.at(f.rung)[2], f.weights, f.covariance, f.amplitude] for f in fields
        ]

    def _start(self, counts: SparseData, points: Array) -> Factors:
        """Plain NMF of counts pooled with their neighbours'. Its smoothest parts become spatial."""
        rows, columns, _ = nearest(points, 8)
        near = sparse.csr_array((1 / np.bincount(rows)[rows], (rows, columns)), (len(points),) * 2)
        matrix = counts.as_scipy()
        scarce = self.n_spatial_ == self.n_components and self.mean_total_ < 200
        with warnings.catch_warnings(action="ignore", category=SeqfactorWarning):
            plain = NMF(self.n_components, loss="kl", tol=1e-4, random_state=self.random_state)
            scores = plain.fit_transform((matrix + 8 * near @ matrix) / 9 if scarce else matrix)
        relative = (
            scores / (scores.sum(axis=1, keepdims=True) + 1e-300) if self.size_factors else scores
        )
        centred = relative - relative.mean(axis=0)
        smoothness = np.sum(centred * (near @ centred), axis=0) / (
            np.sum(centred**2, axis=0) + 1e-300
        )
        ranking = np.argsort(-smoothness, kind="stable")
        return [scores.T[ranking], plain.components_[ranking]]

    def _project(
        self, data: StoredData, labels: Labels, unit: float, coordinates: Any = None
    ) -> Array:
        counts, parts = self._counts(data, unit), self.components_
        points = self._new_points(coordinates, labels, self.sample_axis_)
        loss = divergence_of(counts, 1, self.mean_total_ / parts.shape[1])
        scores = project(
            loss, [np.zeros((len(parts), len(points))), parts], 0, blocks.NonNegative()
        )[0]
        method = self._climb(counts, points, [scores, parts], False)[1]
        return (
            np.array([f.rate for f in method.fields])
            * np.linalg.norm(method.parts, axis=1)[:, None]
        )

    def _scores_at(self, points: Array) -> Array:
        typical = (self.factors_[self.sample_axis_] * self.weights_).mean(axis=0)
        scores = np.outer(typical, np.ones(len(points)))
        for k, (white, weights, covariance, amplitude) in enumerate(self.processes_):
            basis, left_out = features(
                points, self.landmarks_, self.length_scales_[k] / self.radius_, white
            )
            variance = np.vecdot(basis @ covariance, basis) + amplitude * left_out
            scores[k] = np.exp(basis @ weights + variance / 2) * self.norms_[k]
        return scores

    def _terms(self, scores: Array | None = None) -> Factors:
        factors = super()._terms(scores)
        if scores is None:
            factors[self.sample_axis_] = factors[self.sample_axis_] * self.size_factors_
        return factors

    def _loss(self, data: StoredData, factors: Factors, unit: float) -> float:
        counts, (scores, parts) = (
            self._counts(data, unit),
            factors[:: -1 if self.sample_axis_ else 1],
        )
        loss = divergence_of(counts, 1, self.mean_total_ / parts.shape[1])
        return loss.divergence([scores * self._sizes(counts), parts])


class Ascent(Descent):
    """Variational EM: share each count among the components, then fit each to its share.

    It holds its own state, of which each part sums to 1. The objective is the bound's distance
    from the best likelihood that any model could have, per count.
    """

    def __init__(
        self,
        counts: SparseData,
        sizes: Array,
        start: Factors,
        ladder: Ladder,
        n_spatial: int,
        learn: bool,
    ) -> None:
        self.counts, self.sizes, self.ladder, self.learn, self.turn = (
            counts,
            sizes,
            ladder,
            learn,
            0,
        )
        scores, parts = start
        totals = parts.sum(axis=1, keepdims=True).clip(1e-300)
        self.parts = parts / totals * (0.95 if learn else 1) + 0.05 * learn / parts.shape[1]
        rates = scores * totals / np.where(sizes > 0, sizes, 1.0)
        rates = 0.8 * rates + 0.2 * rates.mean(axis=1, keepdims=True) + 1e-3 * (rates.mean() or 1.0)
        self.fields: list[Field] = [
            Process.near(ladder, 0, 1.0, np.log(rate), rate * sizes)
            if k < n_spatial
            else Field(np.log(rate), 1 / (1 + rate * sizes), np.inf)
            for k, rate in enumerate(rates)
        ]
        self.ratios = counts.as_scipy().copy()
        self.counts = SparseData(
            np.array(self.ratios.tocoo().coords), self.ratios.data, counts.shape
        )

    def _levels(self) -> tuple[Array, Array]:
        levels = np.exp(np.clip([field.mean for field in self.fields], -200, 200))
        return levels, self.counts.model_values([levels, self.parts]) + 1e-200

    def step(self, state: State, objective: float) -> tuple[State, float]:
        for inner in range(_INNER):
            levels, fitted = self._levels()
            self.ratios.data = self.counts.values / fitted
            shares = levels * (self.ratios @ self.parts.T).T
            if self.learn:
                self.parts = self.parts * (levels @ self.ratios) + 1e-100
                self.parts /= self.parts.sum(axis=1, keepdims=True)
            self.fields = [
                field.refitted(share, self.sizes, self.turn)
                if inner == 0
                else field.shifted(share, self.sizes)
                for field, share in zip(self.fields, shares)
            ]
        self.turn += 1
        x = self.counts.values
        return [], (x @ (np.log(x.clip(1e-300)) - 1) - self._bound()) / (x.sum() or 1.0)

    def _bound(self) -> float:
        expected = self._levels()[1] * self.sizes[self.counts.coords[0]]
        costs = sum(self.sizes @ field.rate + field.divergence for field in self.fields)
        return float(self.counts.values @ np.log(expected + 1e-300) - costs)

    def lower_bound(self) -> float:
        return self._bound() - float(gammaln(self.counts.values + 1).sum())
