"""Temporally constrained, group-sparse canonical correlation analysis."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import TransformerTags

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, State, record
from seqfactor.core.errors import InputError, warn
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, component_names, match
from seqfactor.core.ordering import arrangement
from seqfactor.core.parameters import Axis, NonNegative, PositiveInt
from seqfactor.core.space import rows_for
from seqfactor.core.tensors import check_finite, numeric, refuse_gaps
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.products import Array, unfold
from seqfactor.numerics.proximal import soft_threshold, total_variation
from seqfactor.numerics.svd import leading_rows


@estimator
class TemporalSparseCCA(Estimator):
    """Find the few fixed traits and the few repeated measures that go together across subjects.

    For a table X and the tables ``Y_t`` of several visits, the model [1]_ minimises
    ``-sum_t u' X' Y_t v_t + l1 |u|_1 + group sum_j |V[:, j]| + fuse sum_t |v_(t+1) - v_t|_1``
    subject to ``|X u| <= 1`` and ``|Y_t v_t| <= 1``, with columns centred and of unit norm. A
    measure is kept or dropped at all visits together. Each half is solved by ADMM, which is our
    choice. With more features than subjects, trust only ``score`` on other subjects.

    Parameters
    ----------
    n_components : int, default=1
        Each further one is fitted after the views have lost their earlier scores.
    l1, group : float, default=0.1
        As shares of the values that would zero the start.
    fuse : float, default=0.1
        On the scale of ``group``.
    order : int or str, default=1
        The axis of Y that holds the visits. Its first holds the subjects.
    max_iter : int, default=500
    tol : float, default=1e-8

    Attributes
    ----------
    x_weights_ : array of shape (n_traits, n_components)
    y_weights_ : array of shape (n_visits, n_measures, n_components)
        For the scaled columns, with the visits as Y lists them.
    correlations_ : array of shape (n_visits, n_components)
        On the training subjects.
    n_iter_, converged_, history_
        Those of the first component; it has converged if all have.

    References
    ----------
    .. [1] Hao et al. (2017), Bioinformatics 33.
    """

    n_components: PositiveInt = 1
    _: KW_ONLY
    l1: NonNegative = 0.1
    group: NonNegative = 0.1
    fuse: NonNegative = 0.1
    order: Axis = 1
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-8

    def _view(self, given: Any, name: str, known: Labels | None = None) -> tuple[Array, Labels]:
        values, labels = numeric(given)
        if name == "y" and values.ndim == 1:
            values, labels = numeric(
                given.to_frame() if isinstance(given, pd.Series) else values[:, None]
            )
        if known is not None:
            values, labels = match(values, labels, known, 0)
            if values.shape[1:] != known.shape[1:]:
                raise InputError(
                    f"{name} has {values[0].size} features, but {type(self).__name__} is expecting "
                    f"{np.prod(known.shape[1:])} features as input."
                )
        if values.ndim not in ((2,) if name == "X" else (2, 3)):
            raise InputError(
                "Reshape your data: X to subjects x traits, y to subjects x visits x measures."
            )
        refuse_gaps(values, labels, type(self).__name__)
        check_finite(values, labels)
        return values.astype(np.float64), labels

    def _visits(self, Y: Array, labels: Labels, subjects: Labels) -> Array:
        """Y as (visits, subjects, measures), with the subjects in the order of X."""
        Y = Y[rows_for(labels.indexes[0], len(Y), subjects, 0, "y")]
        return Y[None] if Y.ndim == 2 else np.moveaxis(Y, self.order_, 0)

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the traits ``X`` to the measures ``y``, whose subjects are matched by label."""
        if y is None:
            raise InputError("TemporalSparseCCA requires y to be passed, but the target y is None.")
        (X, labels), (Y, y_labels) = self._view(X, "X"), self._view(y, "y")
        with self._fitting() as fitted:
            fitted.order_, sequence = 1, np.zeros(1, int)
            if Y.ndim == 3:
                fitted.order_ = axis = y_labels.axis(self.order, "order")
                if axis == 0:
                    raise InputError(
                        "The first axis of y holds the subjects, so order cannot be it."
                    )
                sequence = np.argsort(
                    arrangement(lambda: unfold(Y, axis), y_labels, axis).values, kind="stable"
                )
            if len(X) < 2:
                raise InputError("A correlation takes more than 1 sample.")
            fitted._fit([X[None], fitted._visits(Y, y_labels, labels)], sequence)
            fitted.labels_, fitted.y_labels_, fitted.n_features_in_ = labels, y_labels, X.shape[1]
        return self

    def _fit(self, views: list[Array], sequence: Array) -> None:
        self.means_ = [view.mean(axis=1, keepdims=True) for view in views]
        norms = [
            np.linalg.norm(v - mean, axis=1, keepdims=True) for v, mean in zip(views, self.means_)
        ]
        self.norms_ = [
            np.where(n > 1e-12 * np.abs(m), n, np.inf) for n, m in zip(norms, self.means_)
        ]
        views = [(view - mean) / norm for view, mean, norm in zip(views, self.means_, self.norms_)]
        self.steps_, runs, correlations = [], [], []
        for k in range(self.n_components):
            run = self._component(views[0], views[1][sequence])
            u, V = run.state[0], run.state[1][np.argsort(sequence)]
            weights = [part * peak_signs(u)[0, 0] for part in (u, V)]
            scores = [view @ part[:, :, None] for view, part in zip(views, weights)]
            sizes = [np.sum(score**2, axis=1, keepdims=True).clip(1e-300) for score in scores]
            loadings = [
                s.swapaxes(1, 2) @ view / size for s, view, size in zip(scores, views, sizes)
            ]
            views = [
                view - score @ loading for view, score, loading in zip(views, scores, loadings)
            ]
            self.steps_.append([weights, loadings])
            runs.append(run)
            correlations.append(
                np.sum(scores[0] * scores[1], axis=(1, 2))
                / np.sqrt(sizes[0] * sizes[1] + 1e-300).ravel()
            )
            if not (u.any() and V.any()):
                warn(
                    f"The penalties left component {k + 1} empty. Lower l1, group or n_components."
                )
        self.x_weights_, self.y_weights_ = (
            np.stack([w[d] for w, _ in self.steps_], -1) for d in (0, 1)
        )
        self.x_weights_, self.correlations_ = self.x_weights_[0], np.transpose(correlations)
        self.n_components_ = self.n_components
        record(self, runs[0].history, all(run.converged for run in runs))

    def _component(self, X: Array, Y: Array) -> Any:
        left, right = HalfStep(X), HalfStep(Y)
        u = left.feasible(
            leading_rows(np.hstack(left.values[0][:, None] * (left.left[0].T @ Y)), 1)
            @ left.right[0]
        )
        V = right.feasible(right.pull(left.scores(u)))
        l1 = self.l1 * np.abs(left.pull(right.scores(V))).max()
        scale = np.linalg.norm(right.pull(left.scores(u)), axis=0).max()
        group, fuse = self.group * scale, self.fuse * scale

        def fused(values: Array, step: float) -> Array:
            flat = total_variation(np.ascontiguousarray(values.T), fuse * step).T
            return flat * (1 - group * step / np.linalg.norm(flat, axis=0).clip(1e-300)).clip(0)

        def sweep(state: State) -> tuple[State, float]:
            u = left.solve(
                right.scores(state[1]), lambda values, step: soft_threshold(values, l1 * step)
            )
            V = right.solve(left.scores(u), fused)
            penalty = l1 * np.abs(u).sum() + group * np.linalg.norm(V, axis=0).sum()
            penalty += fuse * np.abs(np.diff(V, axis=0)).sum()
            return [u, V], 2 + (penalty - left.scores(u) @ right.scores(V)) / len(Y)

        return Driver(self.max_iter, self.tol, accelerate=False, explore=False).run(
            Iteration(sweep), [u, V]
        )

    def _scores(self, view: Array, side: int) -> Array:
        view, scores = (view - self.means_[side]) / self.norms_[side], []
        for weights, loadings in self.steps_:
            scores.append(view @ weights[side][:, :, None])
            view = view - scores[-1] @ loadings[side]
        return np.concatenate(scores, axis=2)

    def transform(self, X: Any, y: Any = None) -> Any:
        """The subjects' scores on X; with ``y``, also those of each visit (axis 1)."""
        self._check_fitted()
        X, labels = self._view(X, "X", self.labels_)
        scores: Any = self._scores(X[None], 0)[0]
        if labels.kind != "array":
            scores = pd.DataFrame(scores, labels.index(0), component_names(self.n_components_))
        if y is None:
            return scores
        visits = self._visits(*self._view(y, "y", self.y_labels_), labels)
        return scores, self._scores(visits, 1).swapaxes(0, 1)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit the model, and return the subjects' scores on X."""
        return self.fit(X, y).transform(X)

    def score(self, X: Any, y: Any) -> float:
        """The correlation between the two views' scores, as a mean over visits and components."""
        first, second = (np.asarray(part) for part in self.transform(X, y))
        first, second = (first - first.mean(axis=0))[:, None], second - second.mean(axis=0)
        sizes = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
        return float(np.mean(np.sum(first * second, axis=0) / sizes.clip(1e-300)))

    def factor_tables(self) -> dict[Any, pd.DataFrame]:
        """The weights with their labels, as "x" and "y"; the latter by visit and measure."""
        self._check_fitted()
        labels, columns = self.y_labels_, component_names(self.n_components_)
        index = labels.index(1)
        if len(labels.shape) == 3:
            index = pd.MultiIndex.from_product(
                [labels.index(self.order_), labels.index(3 - self.order_)]
            )
        return {
            "x": pd.DataFrame(self.x_weights_, self.labels_.index(1), columns),
            "y": pd.DataFrame(self.y_weights_.reshape(len(index), -1), index, columns),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64"])
        return tags


class HalfStep:
    """Minimise ``penalty(W) - sum_t target' A_t w_t`` with each ``|A_t w_t| <= 1``.

    ADMM keeps a copy of W for the penalty, and one of its image for the constraint. Both live in
    the SVD of each table, and carry over from one call to the next.
    """

    def __init__(self, tables: Array) -> None:
        self.left, self.values, self.right = np.linalg.svd(tables, full_matrices=False)
        self.copy, self.dual = np.zeros((2, len(tables), tables.shape[2]))
        self.image, self.image_dual = np.zeros((2, *self.values.shape))
        self.rho = 1.0

    def _forward(self, weights: Array) -> Array:
        return (self.right @ weights[:, :, None])[:, :, 0]

    def _back(self, inner: Array) -> Array:
        return (inner[:, None] @ self.right)[:, 0]

    def scores(self, weights: Array) -> Array:
        """The sum over tables of each one's scores."""
        return (self.left @ (self.values * self._forward(weights))[:, :, None]).sum(axis=0)[:, 0]

    def pull(self, target: Array) -> Array:
        return self._back(self.values * (target @ self.left))

    def feasible(self, weights: Array, least: float = 1e-300) -> Array:
        sizes = np.linalg.norm(self.values * self._forward(weights), axis=1, keepdims=True)
        return weights / (sizes.clip(least) if least < 1 else sizes.max().clip(1))

    def solve(self, target: Array, proximal: Callable[[Array, float], Array]) -> Array:
        values, aim = self.values, target @ self.left
        for done in range(1, 20_000):
            given = self.copy - self.dual
            inner = self._forward(given)
            solved = (inner + values * (self.image - self.image_dual + aim / self.rho)) / (
                1 + values**2
            )
            # Over-relaxation, by the usual 1.6.
            weights = 1.6 * (given + self._back(solved - inner)) - 0.6 * self.copy
            image, before = 1.6 * values * solved - 0.6 * self.image, (self.copy, self.image)
            self.copy, ball = proximal(weights + self.dual, 1 / self.rho), image + self.image_dual
            self.image = ball / np.linalg.norm(ball, axis=1, keepdims=True).clip(1)
            self.dual, self.image_dual = self.dual + weights - self.copy, ball - self.image
            if done % 10 == 0:
                apart = np.hypot(
                    np.linalg.norm(weights - self.copy), np.linalg.norm(image - self.image)
                )
                moved = np.hypot(
                    np.linalg.norm(before[0] - self.copy), np.linalg.norm(before[1] - self.image)
                )
                if max(apart, self.rho * moved) < 1e-8:
                    break
                if done < 2000 and not 0.2 * apart < self.rho * moved < 5 * apart:
                    ratio = 2.0 if apart > self.rho * moved else 0.5
                    self.rho, self.dual, self.image_dual = (
                        self.rho * ratio,
                        self.dual / ratio,
                        self.image_dual / ratio,
                    )
        return self.feasible(self.copy, 1.0)
