"""Probabilistic principal component analysis."""

from dataclasses import KW_ONLY
from math import exp, sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, State, record
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import PROBABILITY, NonNegative, PositiveInt, Seed, generator, one_of
from seqfactor.core.tensors import to_data
from seqfactor.methods.lowrank.centred import Centred
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.gaussian import Posterior, bounds, posterior
from seqfactor.numerics.masked import MaskedData, StoredData, weights_of, zero_filled
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import truncated_svd

_LEAST_NOISE = 1e-10  # of the data's variance


@estimator
class ProbabilisticPCA(Centred):
    """Fit PCA as a Gaussian model, which gives likelihoods, and intervals for missing cells.

    Each row is ``mean + z @ W + noise``, with standard normal z and white noise [1]_. Complete
    data have a closed form, and data with gaps are fitted by EM. The scores are the posterior
    means, along ``components_`` and in the data's units, so they are PCA's, shrunk by the noise.

    Parameters
    ----------
    n_components : int, default=2
    solver : {"auto", "em"}, default="auto"
        "em" iterates from a random start, even where the closed form holds.
    tol : float, default=1e-6
        Stop when a step raises the log-likelihood per cell by less than half of this.
    max_iter, order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Orthonormal rows. W is these times ``sqrt(explained_variance_ - noise_variance_)``.
    mean_, explained_variance_, noise_variance_
        The maximum-likelihood estimates, whose divisor is the number of rows.
    factors_, weights_, error_, n_iter_, converged_, history_
        As for `CP`. The history is that of the likelihood, as a relative spread.

    References
    ----------
    .. [1] Tipping and Bishop (1999), J. Royal Statistical Society B 61.
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    solver: Annotated[str, one_of("auto", "em")] = "auto"
    max_iter: PositiveInt = 2000
    tol: NonNegative = 1e-6
    random_state: Seed = None

    identifiable: ClassVar[bool] = False

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rows, rank = self._rows_first(data), self.n_components
        self._measure(rows, unit, False)
        self._check_rank(rank, rows)
        centred, (n, p) = rows.minus(self.mean_ / unit), rows.shape
        rng = generator(0 if self.random_state is None else self.random_state)
        _, values, right = truncated_svd(zero_filled(centred), rank, rng, 1e-10)
        variance, stretch = centred.sum_squares / centred.n_observed, n * p / centred.n_observed
        noise = (centred.sum_squares - values @ values) / n / max(p - rank, 1)
        noise, shift = max(noise, _LEAST_NOISE * variance), np.zeros(p)
        loadings = (
            right * np.sqrt((values**2 / n - noise).clip(1e-12 * variance))[:, None] * stretch
        )
        if self.solver == "em":
            loadings = rng.standard_normal((rank, p)) * sqrt(variance / rank)
        if isinstance(centred, MaskedData) or self.solver == "em":
            run = Driver(self.max_iter, self.tol).run(
                Iteration(lambda state: _em_step(centred, state)),
                [np.vstack([loadings, shift]), np.log([noise])],
            )
            loadings, shift, noise = run.state[0][:-1], run.state[0][-1], exp(run.state[1][0])
            record(self, np.sqrt(run.history), run.converged)
        else:
            record(self, [sqrt(_spread(centred, posterior(centred, loadings, noise)))], True)

        _, sizes, right = np.linalg.svd(loadings, full_matrices=False)
        self.mean_ = self.mean_ + shift * unit
        means = posterior(centred.minus(shift), right * sizes[:, None], noise).means
        ranking = self._store_scores(means * sizes[:, None] * unit, right, rows, unit)
        self.deviations_, self.noise_deviation_ = sizes[ranking] * unit, sqrt(noise) * unit
        with np.errstate(over="ignore"):
            self.noise_variance_ = np.square(self.noise_deviation_)
            self.explained_variance_ = self.deviations_**2 + self.noise_variance_

    def _posterior(self, data: StoredData, unit: float) -> tuple[Posterior, Array]:
        loadings = self.components_ * (self.deviations_ / unit)[:, None]
        rows = self._rows_first(data).minus(self.mean_ / unit)
        return posterior(rows, loadings, (self.noise_deviation_ / unit) ** 2), loadings

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        return self._posterior(data, unit)[0].means * self.deviations_[:, None]

    def score_covariance(self, X: Any) -> Array:
        """The posterior covariance of each row's scores, of shape (n_rows, rank, rank)."""
        found = self._posterior(*to_data(*self._new_values(X)))[0]
        scaled = found.covariances * np.outer(self.deviations_, self.deviations_)
        return np.broadcast_to(scaled, (found.means.shape[1], *scaled.shape[-2:])).copy()

    def interval(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Lower and upper bounds for a new measurement of each cell, given its row's observed ones.

        They leave out the uncertainty of the model itself, so with few rows they are too narrow.
        """
        PROBABILITY.check("level", level)
        values, labels = self._new_values(X)
        data, unit = to_data(values, labels)
        found, loadings = self._posterior(data, unit)
        pairs = (loadings[:, None] * loadings).reshape(-1, loadings.shape[1])
        variance = (
            found.covariances.reshape(-1, len(pairs)) @ pairs + (self.noise_deviation_ / unit) ** 2
        )
        ends = bounds(found.means.T @ loadings + self.mean_ / unit, variance, level)
        lower, upper = (labels.attach((end.T if self.sample_axis_ else end) * unit) for end in ends)
        return lower, upper

    def score_samples(self, X: Any) -> Array:
        """Each row's log-likelihood, on its observed cells."""
        data, unit = to_data(*self._new_values(X))
        axis = self.sample_axis_
        counts = data.counts[axis] if isinstance(data, MaskedData) else data.shape[1 - axis]
        return self._posterior(data, unit)[0].log_likelihoods - counts * np.log(unit)

    def score(self, X: Any, y: object = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())


def _spread(data: StoredData, found: Posterior) -> float:
    """The likelihood as a positive number to lower: 1 for a model with no components."""
    per_cell = -2 * found.log_likelihoods.sum() / data.n_observed
    return exp(min(per_cell - 1 - np.log(2 * np.pi * data.sum_squares / data.n_observed), 700))


def _em_step(data: StoredData, state: State) -> tuple[State, float]:
    """Regress each variable on the scores and a constant, with the scores' second moments."""
    (n, p), rank = data.shape, len(state[0]) - 1
    least = _LEAST_NOISE * data.sum_squares / data.n_observed
    found = posterior(data.minus(state[0][-1]), state[0][:-1], max(exp(state[1][0]), least))
    means = np.vstack([found.means, np.ones(n)])
    moments = means.T[:, :, None] * means.T[:, None, :]
    moments[:, :-1, :-1] += found.covariances
    mask = DenseData(np.broadcast_to(weights_of(data), (n, p)))
    grams = mask.contract_leading(moments.reshape(n, -1).T).T.reshape(p, rank + 1, -1)
    rhs = zero_filled(data).contract_leading(means)
    weights = np.linalg.solve(grams + 1e-12 * np.eye(rank + 1), rhs.T[:, :, None])[:, :, 0].T
    noise = max((data.sum_squares - np.vdot(weights, rhs)) / data.n_observed, least)
    # Making the scores standard again (parameter expansion) saves most of EM's steps.
    centre = found.means.mean(axis=1)
    root = np.linalg.cholesky(moments[:, :-1, :-1].mean(axis=0) - np.outer(centre, centre))
    weights = np.vstack([root.T @ weights[:-1], weights[-1] + centre @ weights[:-1]])
    after = posterior(data.minus(weights[-1]), weights[:-1], noise)
    return [weights, np.log([noise])], _spread(data, after)
