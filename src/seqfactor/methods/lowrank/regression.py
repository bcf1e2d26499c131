"""Regression on tensors, with weights of low CP rank."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod, sqrt
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, Run, State, record
from seqfactor.core.errors import InputError, SeqfactorWarning, require_memory, warn
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, component_names, match
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    Flag,
    NonNegative,
    PositiveInt,
    Seed,
    generator,
    one_of,
    optional,
)
from seqfactor.core.space import rows_for
from seqfactor.core.tensors import check_finite, numeric, refuse_gaps
from seqfactor.methods.lowrank.cp import CP
from seqfactor.numerics.components import fix_signs, normalise
from seqfactor.numerics.data import shared_grams
from seqfactor.numerics.products import Array, Factors, compose, khatri_rao


def _kron(first: Array, second: Array) -> Array:
    """NumPy's own spends longer on its arguments than these small products take."""
    return (first[:, None, :, None] * second[:, None]).reshape(len(first) * len(second), -1)


@dataclass
class WeightSweep(Descent):
    """Solve each axis's factor in turn. The state is these, the outputs' factor and the intercept.

    ``roughness`` holds a penalty matrix for some axes. ``Y`` has a column for each output.
    """

    X: Array
    Y: Array
    ridge: float
    on_tensor: bool
    intercept: bool
    logistic: bool
    roughness: Sequence[Array | None]

    def features(self, factors: Factors, axis: int) -> Array:
        """Each sample's MTTKRP, of shape (samples, rank, length)."""
        X, rank, length = self.X, len(factors[0]), factors[axis].shape[1]
        ones = np.ones((rank, 1))
        before, after = (
            khatri_rao(side) if side else ones for side in (factors[:axis], factors[axis + 1 :])
        )
        if axis == len(factors) - 1:
            return before @ X.reshape(len(X), -1, length)
        if before.shape[1] > after.shape[1]:
            partial = before @ X.reshape(len(X), before.shape[1], -1)
            return (partial.reshape(len(X), rank, length, -1) @ after[:, :, None])[..., 0]
        partial = (after @ X.reshape(-1, after.shape[1]).T).reshape(rank, len(X), -1, length)
        return (
            np.einsum("rnbl,rb->nrl", partial, before) if axis else partial[:, :, 0].swapaxes(0, 1)
        )

    def _loss(self, predicted: Array) -> float:
        if self.logistic:
            return float(2 * np.sum(np.logaddexp(0, predicted) - self.Y * predicted))
        return float(np.sum((predicted - self.Y) ** 2))

    def _charges(self, factors: Factors) -> Array:
        """Each axis's and component's penalty, but for a ridge on the whole tensor."""
        return np.array(
            [
                (not self.on_tensor) * self.ridge * np.vecdot(f, f)
                + (0 if L is None else np.vecdot(f @ L, f))
                for f, L in zip(factors, [*self.roughness, None])
            ]
        )

    def _solve(
        self, design: Array, coupling: Array, penalty: Array, state: State, current: Array
    ) -> Array:
        """One factor and, in place, the intercept. ``coupling`` has a row for each weight."""
        offset = state[-1]

        def value(weights: Array, shift: Array) -> float:
            return self._loss((design * weights) @ coupling + shift) + weights @ penalty @ weights

        target, sizes = self.Y, np.ones(len(design))
        if self.logistic:  # a Newton step is a weighted fit to a working response
            now = (design * current) @ coupling + offset
            sizes = (expit(now) * expit(-now))[:, 0].clip(1e-9)
            target = now + (self.Y - expit(now)) / sizes[:, None]
        centres = [self.intercept * (sizes @ part) / sizes.sum() for part in (design, target)]
        scaled = design - centres[0] if self.intercept else design
        if self.logistic:
            scaled, target = (part * np.sqrt(sizes)[:, None] for part in (scaled, target))
        gram = scaled.T @ scaled * (coupling @ coupling.T) + penalty
        gram.flat[:: len(gram) + 1] += 1e-14 * gram.trace() / len(gram) + 1e-300
        weights = np.linalg.solve(gram, np.vecdot(scaled.T @ target, coupling))
        shift = centres[1] - (centres[0] * weights) @ coupling
        for _ in range(30 * self.logistic):
            if value(weights, shift) <= value(current, offset):
                break
            weights, shift = (weights + current) / 2, (shift + offset) / 2
        state[-1] = shift
        return weights

    def step(self, state: State, objective: float) -> tuple[State, float]:
        state, several = list(state), self.Y.shape[1] > 1
        n_axes, rank = len(state) - 2, len(state[0])
        free = n_axes + several
        if self.ridge and not self.on_tensor:
            logs = np.log(self._charges(state[:free]).clip(1e-300))
            state[:free] = [
                f * s[:, None] for f, s in zip(state, np.exp((logs.mean(axis=0) - logs) / 2))
            ]
        for axis in range(n_axes):
            length, features = state[axis].shape[1], self.features(state[:n_axes], axis)
            penalty = _kron(self.ridge * self._across(state, axis), np.eye(length))
            if (rough := self.roughness[axis]) is not None:
                penalty += _kron(np.eye(rank), rough)
            design, coupling = features.reshape(len(features), -1), state[-2].repeat(length, axis=0)
            state[axis] = self._solve(
                design, coupling, penalty, state, state[axis].ravel()
            ).reshape(rank, -1)
        scores = np.vecdot(features, state[axis])
        if several:
            centres = [self.intercept * part.mean(axis=0) for part in (scores, self.Y)]
            centred = scores - centres[0]
            gram = centred.T @ centred + self.ridge * self._across(state, n_axes)
            state[-2] = np.linalg.lstsq(gram, centred.T @ self.Y)[0]
            state[-1] = centres[1] - centres[0] @ state[-2]
        value = self._loss(scores @ state[-2] + state[-1]) + self._charges(state[:free]).sum()
        if self.on_tensor:
            value += self.ridge * np.vdot(self._across(state, 0), state[0] @ state[0].T)
        return state, value

    def _across(self, state: State, axis: int) -> Array:
        """How the ridge joins the components of one axis."""
        return next(shared_grams(state[:-1], [axis])) if self.on_tensor else np.eye(len(state[0]))


@estimator
class TensorRegression(RegressorMixin, Estimator):
    """Predict from matrices or tensors, with far fewer weights than they have cells.

    The model [1]_ is ``y = <B, X> + b``, where B is a sum of ``n_components`` outer products. The
    first axis of X holds the samples. Several outputs add an axis to B. Compare B between fits, and
    not its factors.

    Parameters
    ----------
    n_components : int, default=1
    ridge : float, optional
        Added to the sum of the squared errors, times the ``penalty``. By default, what a ridge of
        1 would be if X and y had unit variance.
    penalty : {"factors", "tensor"}, default="factors"
        The sum of squares of the factors, which also prunes components, or that of B.
    loss : {"squared", "logistic"}, default="squared"
        "logistic" takes a 0/1 response, and predicts the probability of 1.
    fit_intercept : bool, default=True
    init : {"svd", "random"}, default="svd"
        The first start. "svd" is from the covariance of X with y.
    n_init : int, default=3
        Number of starts, of which the further ones are random; the best is kept.
    max_iter, tol, random_state
        As for `CP`.

    Attributes
    ----------
    coef_ : array of the shape of a sample, with a last axis of outputs if y has one
    intercept_, ridge_
    factors_, weights_
        Those of B, as for `CP`.
    n_iter_, converged_, history_
        The history is that of the objective.

    References
    ----------
    .. [1] Guo, Kotsia and Patras (2012), IEEE Trans. Image Processing 21; Zhou, Li and Zhu (2013),
       JASA 108.
    """

    n_components: PositiveInt = 1
    _: KW_ONLY
    ridge: Annotated[float | None, optional(NON_NEGATIVE)] = None
    penalty: Annotated[str, one_of("factors", "tensor")] = "factors"
    loss: Annotated[str, one_of("squared", "logistic")] = "squared"
    fit_intercept: Flag = True
    init: Annotated[str, one_of("svd", "random")] = "svd"
    n_init: PositiveInt = 3
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-5
    random_state: Seed = None

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the weights. A labelled ``y`` is matched to the samples by label."""
        values, labels = self._samples(*numeric(X))
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        targets, own = numeric(y)
        refuse_gaps(targets, own, "y")
        check_finite(targets, own)
        Y = targets[rows_for(own.indexes[0], len(targets), labels, 0, "y")].reshape(len(values), -1)
        with self._fitting() as fitted:
            if self.loss == "logistic" and (Y.shape[1] > 1 or not np.isin(Y, (0, 1)).all()):
                raise InputError("loss='logistic' takes one response of 0 and 1.")
            widest = self.n_components * max(values.shape[1:])
            require_memory(40.0 * widest**2, f"n_components={self.n_components}", "Ask for fewer.")
            fitted._scale_ridge(values, Y)
            run = fitted._solve(values, Y.astype(np.float64), labels, generator(self.random_state))
            record(fitted, run.history, run.converged)
            *factors, intercept = run.state
            flat = targets.ndim == 1 or isinstance(y, pd.Series)
            fitted.coef_ = compose(factors)[..., 0] if flat else compose(factors)
            fitted.intercept_ = float(intercept[0]) if flat else intercept
            weights, factors = normalise(factors[:-1] if flat else factors)
            ranking = np.argsort(-weights, kind="stable")
            fitted.factors_ = [f[ranking].T for f in fix_signs(factors, range(len(factors)))]
            fitted.weights_, fitted.n_components_ = weights[ranking], len(weights)
            fitted.labels_, fitted.n_features_in_ = labels, prod(values.shape[1:])
            if np.abs(fitted.coef_).sum() * np.abs(values[:100]).max() < 1e-6 * np.ptp(Y * 1.0):
                warn("Every weight is zero, so the model predicts a constant. Lower ridge.")
            fitted.outputs_ = None if flat else own.indexes[1]
        return self

    def _samples(self, values: Array, labels: Labels) -> tuple[Array, Labels]:
        if values.ndim < 2:
            raise InputError("X needs an axis of samples and at least one more. Reshape your data.")
        values = np.ascontiguousarray(values, np.float64)
        if not np.isfinite(np.vdot(values, values)):
            refuse_gaps(values, labels, type(self).__name__)
            check_finite(values, labels)
        return values, labels

    def _scale_ridge(self, X: Array, Y: Array) -> None:
        """``unit_`` turns a penalty on the factors of standardised data into one on these."""
        rows = X[:: 1 + len(X) // 200]
        x = sqrt(rows.var(axis=0).mean()) or 1.0
        y = 1.0 if self.loss == "logistic" else sqrt(Y.var(axis=0).mean()) or 1.0
        self.unit_ = y * y * (x / y) ** (2 / (X.ndim - 1 + (Y.shape[1] > 1)))
        default = x * x if self.penalty == "tensor" else self.unit_
        self.ridge_ = default if self.ridge is None else self.ridge

    def _sweep(self, X: Array, Y: Array, roughness: Sequence[Array | None]) -> WeightSweep:
        settings = (self.penalty == "tensor", self.fit_intercept, self.loss == "logistic")
        return WeightSweep(X, Y, self.ridge_, *settings, roughness)

    def _driver(self, Y: Array) -> Driver:
        return Driver(self.max_iter, self.tol, 1e-20 * np.vdot(Y, Y), explore=False)

    def _covariance(self, X: Array, Y: Array) -> Array:
        centred = Y - self.fit_intercept * Y.mean(axis=0)
        return (X.reshape(len(X), -1).T @ centred).reshape(*X.shape[1:], -1)

    def _solve(self, X: Array, Y: Array, labels: Labels, rng: np.random.Generator) -> Run:
        covariance = self._covariance(X, Y)
        starts = (self._start(X, Y, None if k else covariance, rng) for k in range(self.n_init))
        return self._driver(Y).best_of(self._sweep(X, Y, [None] * (X.ndim - 1)), starts)

    def _start(self, X: Array, Y: Array, guess: Array | None, rng: np.random.Generator) -> State:
        """Factors along those of a ``guess`` at B, or random, that predict on the scale of Y."""
        rank, shape = self.n_components, (*X.shape[1:], Y.shape[1])
        factors = normalise([rng.standard_normal((rank, length)) for length in shape])[1]
        if guess is not None and guess.any() and self.init == "svd":
            with warnings.catch_warnings(action="ignore", category=SeqfactorWarning):
                found = CP(rank, n_init=1, max_iter=30, random_state=rng).fit(guess).factors_
            factors = [ours.T + 1e-3 * other for ours, other in zip(found, factors)]
        if Y.shape[1] == 1:
            factors[0], factors[-1] = factors[0] * factors[-1], np.ones((rank, 1))
        factors[0] *= (Y.std() or 1.0) / (sqrt(np.mean(X[:100] ** 2) * rank) or 1.0)
        return [*factors, np.zeros(Y.shape[1])]

    def predict(self, X: Any) -> Any:
        """The response, or the probability of 1, for each sample."""
        self._check_fitted()
        values, labels = self._samples(*match(*numeric(X), self.labels_, 0))
        if values.shape[1:] != self.labels_.shape[1:]:
            raise InputError(
                f"X has {prod(values.shape[1:])} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input, in the shape {self.labels_.shape[1:]}."
            )
        result = np.tensordot(values, self.coef_, values.ndim - 1) + self.intercept_
        result = expit(result) if self.loss == "logistic" else result
        if labels.kind == "array":
            return result
        if result.ndim == 1:
            return pd.Series(result, labels.index(0), name="prediction")
        return pd.DataFrame(result, labels.index(0), self.outputs_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the variance of ``y`` that is predicted (R squared)."""
        predicted, (targets, own) = self.predict(X), numeric(y)
        rows = rows_for(own.indexes[0], len(targets), numeric(predicted)[1], 0, "y")
        return float(r2_score(targets[rows], predicted, sample_weight=sample_weight))

    def factor_tables(self) -> dict[Any, pd.DataFrame]:
        """For each axis of a sample by name, its factor with labels down and components across."""
        self._check_fitted()
        labels, columns = self.labels_, component_names(self.n_components_)
        return {
            name: pd.DataFrame(factor, labels.index(axis), columns, copy=True)
            for axis, (name, factor) in enumerate(zip(labels.names[1:], self.factors_), 1)
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = tags.target_tags.multi_output = (
            True
        )
        return tags
