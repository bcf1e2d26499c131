"""Group non-negative matrix factorisation."""

import warnings
from dataclasses import KW_ONLY
from functools import reduce
from math import sqrt
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, State, record
from seqfactor.core.errors import InputError, SeqfactorWarning
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    Count,
    NonNegative,
    Positive,
    PositiveInt,
    Seed,
    generator,
    optional,
)
from seqfactor.core.space import rows_for
from seqfactor.methods.lowrank.alternating import project
from seqfactor.methods.lowrank.nmf import NMF
from seqfactor.numerics import blocks
from seqfactor.numerics.components import normalise
from seqfactor.numerics.data import Equations
from seqfactor.numerics.masked import StoredData, from_array
from seqfactor.numerics.products import Array, Factors, row_squares

_RULE = blocks.NonNegative()


@estimator
class GroupNMF(FactorModel):
    """Split the parts of several subjects or recordings into common and individual ones.

    Group g's rows are ``W_g H_g``, where ``H_g`` stacks common parts ``C_g`` and individual parts
    ``U_g`` [1]_. On data of unit mean square, the objective is the squared error, plus
    ``ridge (|W|^2 + sum |H_g|^2) + tie sum |C_g - C_j|^2 - repulsion sum |U_g - U_j|^2`` over pairs
    of groups. The ridge on W, without which the penalties could be evaded, is our addition.

    Parameters
    ----------
    n_common, n_individual : int, default=2 and 1
    tie : float, optional
        By default the common parts are exactly the same in every group.
    repulsion : float, default=0
        It must be under ``ridge / n_groups``, or the objective has no minimum.
    ridge : float, default=1e-3
    max_iter, tol, order, sample_axis, random_state
        As for `NMF`.

    Attributes
    ----------
    groups_ : Index
    group_components_ : array of shape (n_groups, n_common + n_individual, n_features)
        Each group's parts, the common ones first.
    components_ : array of shape (n_common + n_individual, n_features)
        Their mean over the groups, with unit rows.
    factors_, weights_, error_, n_iter_, converged_, history_
        As for `NMF`, but sorted within the common and the individual parts.

    References
    ----------
    .. [1] Lee and Choi (2009), AISTATS.
    """

    n_common: PositiveInt = 2
    n_individual: Count = 1
    _: KW_ONLY
    tie: Annotated[float | None, optional(NON_NEGATIVE)] = None
    repulsion: NonNegative = 0.0
    ridge: Positive = 1e-3
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-5
    random_state: Seed = None

    tables_only: ClassVar[bool] = True
    additive: ClassVar[bool] = False
    nonnegative_input: ClassVar[bool] = True

    def fit(self, X: Any, y: object = None, *, groups: Any = None) -> Self:
        """Fit the model, given each sample's group. A Series is matched by label."""
        return self._fit_array(X, groups=groups)

    def transform(self, X: Any, *, groups: Any = None) -> Any:
        """The scores of new samples. Those of an unknown group get the mean common parts alone."""
        return self._transform(X, groups=groups)

    def _names(self, groups: Any, labels: Labels) -> pd.Index:
        axis = self.sample_axis_
        if groups is None:
            return pd.Index(["all"] * labels.shape[axis])
        groups = groups.iloc[:, 0] if isinstance(groups, pd.DataFrame) else groups
        names = pd.Index(np.asarray(groups).ravel())
        if names.hasnans:
            raise InputError("groups has missing values. Give every sample a group.")
        index = groups.index if isinstance(groups, pd.Series) else None
        return names[rows_for(index, len(names), labels, axis, "groups")]

    def _rows(self, data: StoredData) -> Array:
        return data.to_array().T if self.sample_axis_ else data.to_array()

    def _fit(self, data: StoredData, labels: Labels, unit: float, groups: Any = None) -> None:
        self.membership_, self.groups_ = self._names(groups, labels).factorize()
        if self.repulsion * len(self.groups_) >= self.ridge and len(self.groups_) > 1:
            raise InputError(
                f"repulsion must be under ridge / {len(self.groups_)}, the number of groups."
            )
        spread = sqrt(data.sum_squares / data.n_observed)
        rows = self._rows(data) / spread
        members = [np.flatnonzero(self.membership_ == g) for g in range(len(self.groups_))]
        method = _Sweep(self, [from_array(rows[own]) for own in members])
        run = Driver(self.max_iter, self.tol, explore=False).run(method, self._start(rows, members))
        record(self, np.sqrt(run.history), run.converged)

        H = run.state[0]
        norms = np.linalg.norm(H.mean(axis=0), axis=1)
        norms[norms == 0] = 1.0
        self.group_components_, self.ridges_ = H / norms[:, None], self.ridge / norms**2
        weights, (scores,) = normalise([self._scores(rows, self.membership_)])
        ranking = np.lexsort((-weights, np.arange(len(weights)) >= self.n_common))
        self.group_components_, self.ridges_ = (
            self.group_components_[:, ranking],
            self.ridges_[ranking],
        )
        self.components_ = self.group_components_.mean(axis=0)
        factors = [scores[ranking], self.components_][:: -1 if self.sample_axis_ else 1]
        self._store(factors, weights[ranking] * spread, 0.0)
        self.error_ = sqrt(data.residual(self._terms()) / data.sum_squares)
        self.weights_ = self.weights_ * unit

    def _start(self, rows: Array, members: list[Array]) -> State:
        """From one NMF of all rows: the parts that every group uses are the common ones."""
        n_groups, n_common, n_own = len(members), self.n_common, self.n_individual
        with warnings.catch_warnings(action="ignore", category=SeqfactorWarning):
            pooled = NMF(
                n_common + n_groups * n_own, tol=1e-4, random_state=generator(self.random_state)
            )
            scores = pooled.fit_transform(rows)
        usage = np.array([scores[own].mean(axis=0) for own in members])
        common, rest = np.split(np.argsort(-usage.min(axis=0), kind="stable"), [n_common])
        own = rest[linear_sum_assignment(usage[:, rest].repeat(n_own, axis=0), maximize=True)[1]]
        chosen = [np.r_[common, part] for part in own.reshape(n_groups, n_own)]
        size = np.sqrt(pooled.weights_ / sqrt(n_groups)).clip(1e-6)
        H = np.array([pooled.components_[k] * size[k, None] for k in chosen])
        return [
            H,
            *(np.ascontiguousarray((scores[m][:, k] / size[k]).T) for m, k in zip(members, chosen)),
        ]

    def _scores(self, rows: Array, membership: Array) -> Array:
        parts, scores = self.group_components_, np.zeros((len(self.ridges_), len(rows)))
        for group in np.unique(membership):
            H = parts[group] if group >= 0 else parts.mean(axis=0)[: self.n_common]
            own = np.flatnonzero(membership == group)
            factors, extra = [np.zeros((len(H), len(own))), H], np.diag(self.ridges_[: len(H)])
            scores[: len(H), own] = project(from_array(rows[own]), factors, 0, _RULE, extra=extra)[
                0
            ]
        return scores

    def _project(self, data: StoredData, labels: Labels, unit: float, groups: Any = None) -> Array:
        membership = self.groups_.get_indexer(self._names(groups, labels))
        return self._scores(self._rows(data), membership) * unit

    def _terms(self, scores: Array | None = None) -> Factors:
        """Given scores use the mean parts. The training rows each use their own group's."""
        factors, axis = super()._terms(scores), self.sample_axis_
        if scores is None:
            own = self.membership_ == np.arange(len(self.groups_))[:, None, None]
            factors[axis] = (own * factors[axis]).reshape(-1, len(self.membership_))
            factors[1 - axis] = self.group_components_.reshape(len(factors[axis]), -1)
        return factors


class _Sweep(Descent):
    """The state is every group's H in one array, and then each group's W."""

    def __init__(self, model: GroupNMF, parts: list[StoredData]) -> None:
        self.model, self.parts = model, parts
        self.total = sum(part.sum_squares for part in parts)

    def step(self, state: State, objective: float) -> tuple[State, float]:
        model, (H, *Ws) = self.model, state
        H, n_groups, n_common = H.copy(), len(Ws), model.n_common
        is_common = np.arange(H.shape[1]) < n_common
        pull = np.where(is_common, model.tie or 0.0, -model.repulsion)
        ridge, plain = model.ridge * np.eye(len(pull)), []
        for g, part in enumerate(self.parts):
            factors = [Ws[g], H[g]]
            products = part.equations(factors, [0, 1])
            Ws[g] = factors[0] = _RULE.improve(next(products).plus(ridge), Ws[g])
            plain.append(next(products))

        free = ~is_common if model.tie is None else np.full(len(pull), True)
        if model.tie is None:
            grams, sides = zip(*(e.plus(ridge).given(is_common, h) for e, h in zip(plain, H)))
            H[:, is_common] = _RULE.improve(
                Equations(reduce(np.add, grams), reduce(np.add, sides)), H[0, is_common]
            )
        for g, (gram, rhs) in enumerate(plain if free.any() else []):
            others = pull[:, None] * (H.sum(axis=0) - H[g])
            tied = Equations(gram + ridge + np.diag(pull * (n_groups - 1)), rhs + others)
            H[g, free] = _RULE.improve(tied.given(free, H[g]), H[g, free])

        value = self.total - sum(equations.gain(h) for equations, h in zip(plain, H))
        on_W = model.ridge * sum(map(row_squares, Ws))
        on_H = model.ridge * row_squares(H).sum(axis=0)
        on_H += pull * n_groups * row_squares(H - H.mean(axis=0)).sum(axis=0)
        # Each part's size is shared between W and H at the least cost.
        alive = (on_W > 0) & (on_H > 0)
        scale = (np.where(alive, on_W, 1.0) / np.where(alive, on_H, 1.0))[:, None] ** 0.25
        value += np.where(alive, 2 * np.sqrt(np.abs(on_W * on_H)), on_W + on_H).sum()
        return [H * scale, *(W / scale for W in Ws)], value / self.total

    def constrain(self, state: State, origin: State) -> State:
        return list(map(_RULE.constrain, state))
