"""Bayesian matrix factorisation by Gibbs sampling."""

from dataclasses import KW_ONLY
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import ConvergenceWarning, Driver
from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import PROBABILITY, Count, PositiveInt, Seed, generator
from seqfactor.core.progress import Progress
from seqfactor.methods.lowrank.alternating import Alternation
from seqfactor.methods.lowrank.centred import Centred
from seqfactor.numerics.blocks import Free
from seqfactor.numerics.data import Equations
from seqfactor.numerics.gaussian import bounds
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.regulariser import Regulariser
from seqfactor.numerics.svd import leading_rows

_KEPT = 100  # draws, evenly spaced


@estimator
class BayesianMF(Centred):
    """Complete a table with intervals that allow for every uncertainty of a low-rank model.

    After the overall mean is removed, cell (i, j) is ``u_i @ v_j`` plus white noise, and the u and
    the v are Gaussian, with Normal-Wishart priors on their mean and precision [1]_. Spare
    components shrink away. Factors turn between draws, so predictions are averaged: ``factors_``
    are the leading singular vectors of the mean prediction.

    Parameters
    ----------
    n_components : int, default=10
    n_burn : int, default=200
        Gibbs sweeps that are discarded.
    n_samples : int, default=500
        Sweeps after those. 100 of them, evenly spaced, are kept.
    order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    draws_ : list of two arrays of shape (n_kept, n_components, axis length)
        The samples' and the variables' factors, for data of unit variance.
    noise_variance_ : float
    r_hat_ : float
        How far predictions in the chain's two halves disagree; ``converged_`` if under 1.1.
    components_, mean_, factors_, weights_, error_, n_iter_, history_
        As for `PCA`. The history is each draw's relative error.

    References
    ----------
    .. [1] Salakhutdinov and Mnih (2008), ICML.
    """

    n_components: PositiveInt = 10
    _: KW_ONLY
    n_burn: Count = 200
    n_samples: PositiveInt = 500
    random_state: Seed = None

    identifiable: ClassVar[bool] = False

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rows, rank, rng = self._rows_first(data), self.n_components, generator(self.random_state)
        working = 8.0 * rank * sum(rows.shape) * (3 * _KEPT + 4 * rank)
        require_memory(working, f"n_components={rank}", "Ask for fewer components.")
        mean = rows.sums()[0].sum() / rows.n_observed
        spread = sqrt(rows.minus(np.array(mean)).sum_squares / rows.n_observed)
        if spread <= 1e-13 * abs(mean):
            raise InputError("Every value is the same (or there is 1 sample), so nothing varies.")
        self.mean_, self.scale_ = np.full(rows.shape[1], mean * unit), np.ones(rows.shape[1])
        self.spread_ = spread * unit
        standard = self._standard(rows, unit)

        ridge = Alternation(
            standard, [Free(), Free()], [0, 1], rng, penalty=Regulariser([None] * 2, 2.0)
        )
        factors = [0.1 * rng.standard_normal((rank, length)) for length in rows.shape]
        factors = Driver(50, 1e-4, explore=False).run(ridge, factors).state
        error, kept, history = standard.residual(factors), [], []
        total, every = self.n_burn + self.n_samples, -(-self.n_samples // _KEPT)
        with Progress("Sampling", total) as progress:
            for remaining in reversed(range(total)):
                precision = rng.gamma(1 + standard.n_observed / 2, 1 / (1 + max(error, 0) / 2))
                priors = [_draw_prior(factor, rng) for factor in factors]
                for axis, equations in enumerate(standard.equations(factors, [0, 1])):
                    factors[axis] = _draw_rows(
                        _with_prior(equations, precision, *priors[axis]), rng
                    )
                error = standard.sum_squares - equations.gain(factors[1])
                history.append(sqrt(max(error, 0) / rows.sum_squares) * spread)
                if remaining < self.n_samples and remaining % every == 0:
                    kept.append((*factors, precision, *priors[0]))
                progress.advance()
        U, V, self.precisions_, self.prior_means_, self.prior_precisions_ = map(
            np.array, zip(*kept)
        )
        self.draws_, self.history_, self.n_iter_ = [U, V], np.array(history), total
        self.noise_variance_ = float(np.mean(1 / self.precisions_)) * self.spread_ * self.spread_
        self._judge_mixing(rng)

        left, right = U.reshape(-1, U.shape[2]), V.reshape(-1, V.shape[2])
        basis = right[-rank:]
        for _ in range(4):
            basis = np.linalg.svd((basis @ right.T @ left) @ left.T @ right, full_matrices=False)[2]
        self.components_ = leading_rows(basis @ right.T @ left, len(basis)) @ basis
        self._store_scores(self._project(data, labels, unit), self.components_, rows, unit)

    def _standard(self, rows: StoredData, unit: float) -> StoredData:
        scales = [np.ones(rows.shape[0]), np.full(rows.shape[1], unit / self.spread_)]
        return rows.minus(self.mean_ / unit).scaled(scales)

    def _judge_mixing(self, rng: np.random.Generator) -> None:
        U, V = (draws[:, :, rng.integers(draws.shape[2], size=200)] for draws in self.draws_)
        cells, half = np.sum(U * V, axis=1), len(U) // 2
        self.r_hat_ = np.inf
        if half > 1:
            halves = np.array([cells[:half], cells[-half:]])
            between, within = halves.mean(axis=1).var(axis=0, ddof=1), halves.var(axis=1, ddof=1)
            self.r_hat_ = sqrt(1 - 1 / half + between.sum() / within.mean(axis=0).sum())
        self.converged_ = bool(self.r_hat_ < 1.1)
        if not self.converged_:
            warn("The chain had not settled. Raise n_burn and n_samples.", ConvergenceWarning)

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        rows = self._standard(self._rows_first(data), unit)
        scores, blank = 0.0, np.zeros((self.n_components, rows.shape[0]))
        for V, *prior in zip(
            self.draws_[1], self.precisions_, self.prior_means_, self.prior_precisions_
        ):
            equations = _with_prior(next(rows.equations([blank, V], [0])), *prior)
            scores = scores + self.components_ @ V.T @ Free().solve(equations, blank)
        return np.asarray(scores) * (self.spread_ / len(self.precisions_))

    def interval(self, level: float = 0.9, noise: bool = True) -> tuple[Any, Any]:
        """Lower and upper bounds for each cell of the training table, from the draws' two moments.

        With ``noise`` they are for a new measurement of it, and without for its true value.
        """
        self._check_fitted()
        PROBABILITY.check("level", level)
        mean, square = np.zeros((2, *(draws.shape[2] for draws in self.draws_)))
        for U, V in zip(*self.draws_):
            cells = U.T @ V
            mean += cells / len(self.precisions_)
            square += cells * cells / len(self.precisions_)
        variance = (square - mean**2).clip(0) + noise * np.mean(1 / self.precisions_)
        ends = (end * self.spread_ + self.mean_ for end in bounds(mean, variance, level))
        lower, upper = (self.labels_.attach(end.T if self.sample_axis_ else end) for end in ends)
        return lower, upper


def _draw_prior(factor: Array, rng: np.random.Generator) -> Factors:
    """The mean and precision of a factor's positions, from their Normal-Wishart posterior."""
    (rank, n), mean = factor.shape, factor.mean(axis=1)
    scatter = (factor - mean[:, None]) @ (factor - mean[:, None]).T
    scale = np.linalg.inv(np.eye(rank) + scatter + 2 * n / (2 + n) * np.outer(mean, mean))
    bartlett = np.tril(rng.standard_normal((rank, rank)), -1)
    bartlett += np.diag(np.sqrt(rng.chisquare(rank + n - np.arange(rank))))
    root = np.linalg.cholesky(scale) @ bartlett
    spread = np.linalg.solve(root.T, rng.standard_normal(rank)) / sqrt(2 + n)
    return [n * mean / (2 + n) + spread, root @ root.T]


def _with_prior(
    equations: Equations, noise_precision: float, mean: Array, precision: Array
) -> Equations:
    gram, rhs = equations
    return Equations(
        precision + noise_precision * gram, (precision @ mean)[:, None] + noise_precision * rhs
    )


def _draw_rows(equations: Equations, rng: np.random.Generator) -> Array:
    """Noise with the Gram matrix as its covariance, once solved for, has its inverse."""
    gram, rhs = equations
    noise = np.linalg.cholesky(gram) @ rng.standard_normal((*rhs.shape[::-1], 1))
    return Free().solve(Equations(gram, rhs + noise[:, :, 0].T.copy()), rhs)
