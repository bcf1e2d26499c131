"""Principal component analysis."""

import warnings
from dataclasses import KW_ONLY
from functools import partial
from math import prod, sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import ConvergenceWarning, Driver, record
from seqfactor.core.errors import InputError, counted, require_memory, warn
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.parameters import (
    POSITIVE_INT,
    PROBABILITY,
    Count,
    Flag,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    one_of,
)
from seqfactor.methods.lowrank.alternating import EXACT, Alternation, project, restraint
from seqfactor.methods.lowrank.penalised import Penalised
from seqfactor.methods.lowrank.penalties import Place
from seqfactor.methods.lowrank.planning import Plan, priors_of
from seqfactor.methods.lowrank.smoothed import smoothed_svd
from seqfactor.methods.lowrank.tuning import tune
from seqfactor.numerics.blocks import Free, WithIntercept
from seqfactor.numerics.components import normalise, peak_signs
from seqfactor.numerics.data import CentredData, CompleteData, DenseData, Equations
from seqfactor.numerics.gaussian import posterior
from seqfactor.numerics.masked import MaskedData, StoredData, from_array, zero_filled
from seqfactor.numerics.penalties import Setting
from seqfactor.numerics.products import Array, Factors, compose
from seqfactor.numerics.regulariser import Regulariser
from seqfactor.numerics.subspaces import BY_PASSES
from seqfactor.numerics.svd import (
    leading_eigh,
    noise_rank,
    orthonormal_rows,
    squared_spectrum,
    triangle,
    truncated_svd,
)

Size = Annotated[
    int | float | str | None,
    Rule(
        "a whole number of at least 1, a share of the variance between 0 and 1, 'auto' or None",
        lambda v: v is None or POSITIVE_INT.accepts(v) or PROBABILITY.accepts(v) or v == "auto",
    ),
]


@estimator
class PCA(Penalised):
    """Find the orthogonal directions along which a table's rows vary most.

    PCA minimises the squared error, on observed cells, of ``X = mean + scores @ components_``.
    Complete data are solved by a truncated SVD. With gaps, the mean and the components are
    fitted together by alternating least squares.

    Parameters
    ----------
    n_components : int, float, "auto" or None, default=None
        A number of components, or the share of the variance to explain. "auto" keeps those above
        white noise [1]_; for ordered rows use `select_rank`. None is all, or "auto" with gaps.
    center : bool, default=True
        Subtract each variable's mean. False gives the best low-rank approximation of the table.
    solver : {"auto", "covariance", "lanczos", "randomized", "windowed"}, default="auto"
        For complete data without penalties. "auto" is "covariance" (one pass, exact) for up to
        about 50 variables a component, and else a Lanczos iteration that stops as ``tol`` says.
        The last three take a number of components, and read the data once an iteration until each
        residual ``|C v - variance v|`` is under ``tol`` of the largest variance: block Lanczos,
        subspace iteration [2]_, and that with many updates in each early pass [3]_.
    n_oversamples, max_passes : int, default=10, 40
        For those three: the further directions that they follow, and their most iterations.
    smooth, penalties
        As for `CP`, but only `Smooth` and `Graph`. On the samples this is smooth PCA, which finds
        the directions whose scores vary most once smoothed; on the variables, functional PCA.
        The scores are then not quite uncorrelated.
    tol : float, default=1e-6
        With gaps, as for `CP`. A large complete table is solved by iteration, until its variances
        change by less than this share; components inside the noise are then good to a few percent.
        0 solves those exactly too.
    max_iter, shrinkage
        As for `CP`; used only when there are gaps.
    order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Orthonormal rows, each with its largest entry positive.
    mean_ : array of shape (n_features,)
    explained_variance_, explained_variance_ratio_, singular_values_, noise_variance_
        As in scikit-learn.
    residuals_ : array of shape (n_components,)
        For the last three solvers.
    n_passes_ : int
        For data on disk or with Dask, how often they were read.
    storage_ratio_ : float
        The size of the scores and components over that of the table.
    factors_, weights_, error_, n_iter_, converged_, history_
        As for `CP`. The error is relative to the table as given, not centred.

    References
    ----------
    .. [1] Gavish and Donoho (2014), IEEE Trans. Information Theory 60.
    .. [2] Halko, Martinsson and Tropp (2011), SIAM Review 53.
    .. [3] Li, Meisner and Albrechtsen (2023), Genome Research 33.

    Examples
    --------
    >>> import seqfactor as sf
    >>> table = sf.datasets.load_macro()
    >>> model = sf.PCA(2).fit(table / table.std())
    >>> model.explained_variance_ratio_.round(2).tolist()
    [0.65, 0.14]
    """

    n_components: Size = None
    _: KW_ONLY
    center: Flag = True
    solver: Annotated[str, one_of("auto", "covariance", *BY_PASSES)] = "auto"
    n_oversamples: Count = 10
    max_passes: PositiveInt = 40
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-6
    shrinkage: NonNegative = 0.1
    random_state: Seed = None

    tables_only: ClassVar[bool] = True
    identifiable: ClassVar[bool] = False
    by_chunks: ClassVar[bool] = True
    on_device: ClassVar[bool] = True

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        places, plan = self._plan(data, labels, unit)
        self.setting_ = self.cv_table_ = None
        data = self._rows_first(data)
        n, p = data.shape
        if n < 2 and self.center:
            raise InputError("PCA cannot centre 1 sample. Give at least 2, or set center=False.")
        if isinstance(self.n_components, int | np.integer) and self.n_components > min(n, p):
            raise InputError(
                f"n_components={self.n_components} is more than a table of {counted(n, 'sample')} "
                f"and {counted(p, 'feature')} can hold. Ask for at most {min(n, p)}."
            )
        # The seed only starts a convergent iteration, so None need not vary it.
        rng = generator(0 if self.random_state is None else self.random_state)
        if self.solver != "auto" and (plan or isinstance(data, MaskedData)):
            raise InputError(f"solver={self.solver!r} takes no gaps or penalties. Use 'auto'.")
        if self.solver in BY_PASSES and not isinstance(self.n_components, int | np.integer):
            raise InputError(f"solver={self.solver!r} needs a whole number for n_components.")
        if plan:
            mean, scores, weights, loadings, error = self._fit_penalised(data, plan, places, rng)
        elif isinstance(data, MaskedData):
            mean, scores, weights, loadings, error = self._fit_gaps(data, rng)
        else:
            mean, scores, weights, loadings, error = self._fit_complete(data, rng)

        rank, signs = len(weights), peak_signs(loadings)
        scores *= signs
        if self.setting_ is not None:
            self.setting_ = list(Setting(*self.setting_).rescaled(np.arange(rank), signs[:, 0]))
        factors = [scores, loadings * signs]
        self._store(factors[::-1] if self.sample_axis_ else factors, weights * unit, 0.0)
        self.error_ = sqrt(error / data.sum_squares)
        self.mean_, self.components_ = mean * unit, factors[1]
        self.singular_values_, self.n_samples_ = self.weights_, n
        self.storage_ratio_ = rank * (n + p) / (n * p)
        unexplained = error * n * p / data.n_observed
        self.explained_variance_ratio_ = weights**2 / (weights @ weights + unexplained)
        with np.errstate(over="ignore"):
            self.explained_variance_ = self.weights_**2 / max(n - 1, 1)
        spare = min(n, p) - rank
        self.noise_variance_ = (
            float(unexplained) * unit * unit / max(n - 1, 1) / spare if spare else 0.0
        )
        if self.n_components is not None and weights[-1] <= 1e-13 * sqrt(data.sum_squares):
            warn(f"At least one of the {rank} components is redundant. Lower n_components.")

    def _fit_complete(self, data: CompleteData, rng: np.random.Generator) -> tuple[Any, ...]:
        mean, scale = np.zeros(data.shape[1]), data.sum_squares
        centred: CompleteData = data
        if self.center:
            centred = implicit = CentredData(data)
            mean = implicit.mean
            if centred.sum_squares < 1e-4 * scale:  # a large mean would swamp implicit centring
                centred = data.minus(mean)
                scale = centred.sum_squares
        _refuse_constant(centred.sum_squares, data)
        scores, weights, loadings = self._svd(centred, scale, rng)
        error = centred.sum_squares - weights @ weights
        if error < 1e-10 * scale:
            exact = len(weights) == min(data.shape)
            error = 0.0 if exact else centred.residual([scores, loadings * weights[:, None]])
        self.ridge_ = restraint(data, len(weights), self.shrinkage) * error
        self.ridge_ *= data.sum_squares / centred.sum_squares
        record(self, [sqrt(error / data.sum_squares)], True)
        if self.solver in BY_PASSES and (worst := self.residuals_.max()) > self.tol > 0:
            self.converged_ = False
            warn(
                f"After max_passes={self.max_passes}, a component's residual is still {worst:.1e}. "
                "Its variance is close to the next: raise max_passes or n_oversamples, or use "
                "solver='covariance'.",
                ConvergenceWarning,
            )
        return mean, scores, weights, loadings, error

    def _svd(
        self, data: CompleteData, scale: float, rng: np.random.Generator, noise: bool = False
    ) -> tuple[Array, Array, Array]:
        size, short = self.n_components, min(data.shape)
        if isinstance(size, int | np.integer):
            pairs = None if self.solver == "auto" else partial(self._pairs, data, int(size), rng)
            return truncated_svd(data, int(size), rng, self.tol, scale, pairs)
        if data.lies_apart and (size or noise):  # the scores of every component would not fit
            require_memory(32.0 * short**2, "The whole spectrum", "Give n_components as a number.")
            rank = self._rank_for(np.sqrt(squared_spectrum(data)), data, noise)
            return truncated_svd(data, rank, rng, 0.0, scale)
        require_memory(32.0 * data.n_observed, "Every component", "Set n_components.")
        left, values, right = truncated_svd(data, short, rng, self.tol, scale)
        rank = self._rank_for(values, data, noise)
        return left[:rank], values[:rank], right[:rank]

    def _rank_for(self, values: Array, data: CompleteData, noise: bool) -> int:
        size = self.n_components
        if isinstance(size, float | np.floating):
            rank = int(np.searchsorted(np.cumsum(values**2), size * data.sum_squares)) + 1
            return min(rank, len(values))
        return max(1, noise_rank(values, data.shape)) if size == "auto" or noise else len(values)

    def _pairs(
        self, data: CompleteData, rank: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The leading eigenpairs of the scatter matrix, by the solver that was asked for."""
        size = data.shape[1]
        if self.solver == "covariance":
            require_memory(32.0 * size**2, "The covariance matrix", "Use solver='auto'.")
            return leading_eigh(data.gram(1), rank)
        start = rng.standard_normal((min(rank + self.n_oversamples, size), size))
        found = BY_PASSES[self.solver](
            data, orthonormal_rows(start), rank, self.tol, self.max_passes
        )
        self.residuals_ = found.residuals
        return found.values, found.vectors

    def _centred(self, data: Any) -> tuple[Array, Any]:
        """The mean of each variable's observed cells, and the data without it."""
        mean, centred = np.zeros(data.shape[1]), data
        if self.center:
            counts = data.counts[1].clip(1) if isinstance(data, MaskedData) else data.shape[0]
            mean = data.sums()[1] / counts
            is_sparse = zero_filled(data).n_stored < data.n_observed
            centred = CentredData(data) if is_sparse else data.minus(mean)
        _refuse_constant(centred.sum_squares, data)
        return mean, centred

    def _fit_penalised(
        self, data: StoredData, plan: Plan, places: list[Place], rng: np.random.Generator
    ) -> tuple[Any, ...]:
        if refused := [p for penalties in plan.values() for p in penalties if not p.shared]:
            raise InputError(
                f"{type(refused[0]).__name__} acts on single components, which PCA rotates. Use "
                "CP on the centred table, or NMF."
            )
        (mean, centred), rank = self._centred(data), self.n_components
        if not isinstance(rank, int | np.integer):
            rank = len(self._svd(zero_filled(centred), centred.sum_squares, rng, noise=True)[1])

        def solve(part: Any, tried: Plan, start: Factors | None) -> tuple[Regulariser, Factors]:
            priors = priors_of(tried, places)
            penalty = Regulariser(priors[::-1] if self.sample_axis_ else priors)
            start = start or smoothed_svd(zero_filled(part), penalty.priors, rank, rng)
            if isinstance(part, MaskedData) or all(priors):
                return penalty, self._descend(part, start, rng, penalty)
            record(self, [0.0], True)
            return penalty, start

        def trial(
            kept: Any, held: Any, tried: Plan, start: Factors | None
        ) -> tuple[Factors, float]:
            kept, held = (self._rows_first(part).minus(mean) for part in (kept, held))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                state = solve(kept, tried, start and [f[:rank] for f in start])[1]
            return state, held.residual(state)

        self.penalties_, self.cv_table_ = tune(plan, places, trial, rng)
        penalty, state = solve(centred, self.penalties_, None)
        shift, loadings = self._principal_axes(state, rank)
        rest = centred.minus(shift) if shift.any() else centred
        self.ridge_ = restraint(data, rank, self.shrinkage) * centred.residual(state)
        self.ridge_ *= data.sum_squares / centred.sum_squares * prod(data.shape) / data.n_observed
        start = [np.zeros((rank, data.shape[0])), loadings]
        setting = penalty.setting(start, 0)
        rule, extra = self._projector(self.penalties_, places, setting, Free())
        scores, error = project(rest, start, 0, rule, self.ridge_, extra)
        weights, (scores,) = normalise([scores])
        # The closed form is ordered by the objective that it maximises, and we by variance.
        ranking = np.argsort(-weights, kind="stable")
        self.setting_ = list(setting.rescaled(ranking, np.ones(rank)))
        error *= rest.sum_squares
        if self.n_iter_ == 1:
            self.history_ = np.sqrt([error / data.sum_squares])
        return mean + shift, scores[ranking], weights[ranking], loadings[ranking], error

    def _fit_gaps(self, data: MaskedData, rng: np.random.Generator) -> tuple[Any, ...]:
        (n, p), (mean, centred) = data.shape, self._centred(data)
        left, values, right = self._svd(centred.filled, centred.sum_squares, rng, noise=True)
        right = right * (values * n * p / data.n_observed)[:, None]

        # Zeros in the gaps distort the spectrum, which so only bounds a rank that is to be chosen.
        size = self.n_components
        for rank in range(size if isinstance(size, int | np.integer) else 1, len(values) + 1):
            state = self._descend(centred, [left[:rank], right[:rank]], rng)
            shift, loadings = self._principal_axes(state, rank)
            # Scores are found as ``transform`` finds them, in the final basis.
            start = [np.zeros((rank, n)), loadings]
            rest = centred.minus(shift)
            scores, error = project(rest, start, 0, Free(), self.ridge_)
            error *= rest.sum_squares
            if rank == len(values) or self._is_enough(
                rest, [scores, loadings], error / centred.sum_squares
            ):
                break
        weights = np.linalg.norm(scores, axis=1)
        ranking = np.argsort(-weights, kind="stable")
        scores /= np.where(weights > 0, weights, 1.0)[:, None]
        self.history_ *= sqrt(centred.sum_squares / data.sum_squares)
        return mean + shift, scores[ranking], weights[ranking], loadings[ranking], error

    def _is_enough(self, data: MaskedData, factors: Factors, unexplained: float) -> bool:
        """Whether the share that was asked for is explained, or else only noise is left."""
        if isinstance(self.n_components, float | np.floating):
            return unexplained <= 1 - self.n_components
        residuals = data.filled.to_array() - data.mask.to_array() * compose(factors)
        spectrum = np.linalg.svd(residuals, compute_uv=False)
        return unexplained < 1e-14 or noise_rank(spectrum, data.shape) == 0

    def _descend(
        self,
        data: StoredData,
        start: Factors,
        rng: np.random.Generator,
        penalty: Regulariser | None = None,
    ) -> Factors:
        """Fit by alternation. With gaps, a last component may carry a shift of the mean."""
        gaps = isinstance(data, MaskedData)
        (n, p), rank = data.shape, len(start[0])
        require_memory(24.0 * rank**2 * max(n, p), "PCA with gaps", "Ask for fewer components.")
        rules = [WithIntercept(Free()) if self.center and gaps else Free(), Free()]
        if self.center and gaps:
            start = [np.vstack([start[0], np.ones(n)]), np.vstack([start[1], np.zeros(p)])]
        strength = restraint(data, rank, self.shrinkage) if gaps else 0.0
        run = Driver(self.max_iter, self.tol, EXACT).run(
            Alternation(data, rules, [0, 1], rng, strength, penalty), start
        )
        record(self, np.sqrt(run.history), run.converged)
        self.ridge_ = strength * data.sum_squares * run.history[-1] * n * p / data.n_observed
        return run.state

    def _principal_axes(self, state: Factors, rank: int) -> tuple[Array, Array]:
        """The shift of the mean, and orthonormal loadings, for a fit by alternation."""
        scores, loadings = (factor[:rank] for factor in state)
        shift = np.zeros(loadings.shape[1])
        if len(state[0]) > rank:
            centre = scores.mean(axis=1)
            scores, shift = scores - centre[:, None], state[1][rank] + centre @ loadings
        elif np.allclose(loadings @ loadings.T, np.eye(rank)):
            return shift, loadings
        return shift, np.linalg.svd(triangle(scores.T) @ loadings, full_matrices=False)[2]

    def _bridged_axes(self) -> list[int]:
        # A variable with no data has no mean, which no penalty supplies.
        return [d for d in super()._bridged_axes() if d == self.sample_axis_ or not self.center]

    def _offset(self) -> Factors:
        return [self.mean_[None], self.mean_[None]]  # the base puts ones along the sample axis

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        rule, extra = self._new_projector(data, labels, unit, Free())
        rows, mean, loadings = self._rows_first(data), self.mean_ / unit, self.components_
        start = np.zeros((self.n_components_, rows.shape[0]))
        if isinstance(rows, MaskedData):
            return (
                project(rows.minus(mean), [start, loadings], 0, rule, self.ridge_, extra)[0] * unit
            )
        if isinstance(rows, DenseData) or (rows.lies_apart and rows.n_stored == rows.n_observed):
            # A large mean would swamp implicit centring.
            scores = rows.minus(mean).contract_trailing(loadings)
        else:
            scores = rows.contract_trailing(loadings) - (loadings @ mean)[:, None]
        if self.setting_ is not None:
            scores = rule.solve(Equations(np.eye(len(start)), scores).plus(extra), start)
        return scores * unit

    def score_samples(self, X: Any) -> Array:
        """Each row's log-likelihood under probabilistic PCA, on its observed cells."""
        values = as_array(self._new_values(X)[0])
        rows, variances = (
            (values.T if self.sample_axis_ else values) - self.mean_,
            self.explained_variance_,
        )
        # With every component kept there is no noise; any part of the smallest can stand for it.
        noise = max(self.noise_variance_ or variances[-1] / 2, 1e-15 * variances[0])
        loadings = self.components_ * np.sqrt((variances - noise).clip(0))[:, None]
        return posterior(from_array(rows), loadings, noise).log_likelihoods

    def score(self, X: Any, y: object = None) -> float:
        """The mean of `score_samples`, as in scikit-learn."""
        return float(self.score_samples(X).mean())


def _refuse_constant(spread: float, data: StoredData) -> None:
    if spread <= 1e-29 * data.sum_squares:
        raise InputError("Every variable is constant, so there is no variation to decompose.")
