"""Boolean matrix factorisation."""

from dataclasses import KW_ONLY
from itertools import product
from math import sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, State, record
from seqfactor.core.errors import InputError, warn
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    FRACTION,
    Positive,
    PositiveInt,
    Seed,
    generator,
    or_auto,
)
from seqfactor.core.tensors import describe_cells
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.products import Array, Factors, compose

_MOST_CANDIDATES = 500
_MOST_EXACT = 10  # components for which every code of a row is tried


@estimator
class BooleanMF(FactorModel):
    """Cover the ones of a 0/1 table with overlapping patterns.

    A cell is 1 if any component is on for both its row and its column, so 1 + 1 = 1. The cost of
    wrong cells is lowered by the greedy Asso algorithm [1]_, and then by solving rows and columns
    in turn: exactly up to 10 components, and by flipping single bits above that.

    Parameters
    ----------
    n_components : int, default=2
    threshold : float or "auto", default="auto"
        A candidate pattern holds the columns that are on in this share of one column's rows.
        "auto" tries 0.3, 0.4, ... 1 and keeps the best fit.
    false_positive_cost, false_negative_cost : float, default=1
        NaN cells cost nothing.
    max_iter : int, default=100
    order, sample_axis, random_state
        As for `CP`. The seed picks 500 candidates of a wider table.

    Attributes
    ----------
    factors_ : list of two 0/1 arrays of shape (axis length, n_components)
        The largest patterns first. ``weights_`` are all 1.
    components_ : array of shape (n_components, n_features)
    n_errors_ : int
        The observed cells that the model has wrong.
    error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Miettinen, Mielikainen, Gionis, Das and Mannila (2008), IEEE TKDE 20.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.BooleanMF(2).fit([[1, 1, 0], [1, 1, 1], [0, 1, 1]]).n_errors_
    0
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    threshold: Annotated[Any, or_auto(FRACTION)] = "auto"
    false_positive_cost: Positive = 1.0
    false_negative_cost: Positive = 1.0
    max_iter: PositiveInt = 100
    random_state: Seed = None

    tables_only: ClassVar[bool] = True
    additive: ClassVar[bool] = False
    tol: ClassVar[float] = 1e-12

    def _check_values(self, values: Any, labels: Labels) -> None:
        if (bad := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            found = describe_cells(bad, labels, "other value")
            raise InputError(f"BooleanMF takes 0, 1 and NaN, and got {found}. Pass X > threshold.")

    def _gains(self, data: StoredData) -> Array:
        """What covering each cell saves, with the samples as rows."""
        rows = data.to_array().T if self.sample_axis_ else data.to_array()
        gains = self.false_negative_cost * (rows == 1) - self.false_positive_cost * (rows == 0)
        return np.ascontiguousarray(gains, np.float32)

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        gains = self._gains(data)
        ones = (gains > 0).astype(np.float32)
        used = generator(0 if self.random_state is None else self.random_state).permutation(
            np.flatnonzero(ones.any(axis=0))
        )
        seeds = ones[:, np.sort(used[:_MOST_CANDIDATES])].T
        confidence = seeds @ ones / (seeds @ (gains != 0).astype(np.float32)).clip(1)
        total = gains.clip(0).sum(dtype=float)

        def sweep(state: State) -> tuple[State, float]:
            H = _best_codes(gains.T, state[0], state[1])
            W = _best_codes(gains, H, state[0])
            return [W, H], 1 - np.sum(gains, where=W.T @ H > 0, dtype=float) / total

        levels = np.arange(3, 11) / 10 if self.threshold == "auto" else [self.threshold]
        starts = (_greedy(gains, confidence >= level - 1e-6, self.n_components) for level in levels)
        driver = Driver(self.max_iter, self.tol, accelerate=False, explore=False)
        run = driver.best_of(Iteration(sweep), starts)
        record(self, np.sqrt(np.clip(run.history, 0, None)), run.converged)

        W, H = run.state
        ranking = np.argsort(-W.sum(axis=1) * H.sum(axis=1), kind="stable")
        self.components_ = H[ranking].astype(float)
        W = self._project(data, labels, unit)
        self.n_errors_ = int(np.sum(np.where(W.T @ self.components_ > 0, gains < 0, gains > 0)))
        factors = [W, self.components_][:: -1 if self.sample_axis_ else 1]
        self._store(factors, np.ones(len(W)), sqrt(self.n_errors_ / data.sum_squares))
        if not W.any(axis=1).all():
            warn(f"At least one of the {len(W)} components is redundant. Lower n_components.")

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        gains, H = self._gains(data), self.components_.astype(np.float32)
        return _best_codes(gains, H, (H @ gains.T > 0).astype(np.float32)).astype(float)

    def _assemble(self, factors: Factors) -> Array:
        return 1.0 * (compose(factors) > 0.5)


def _greedy(gains: Array, candidates: Array, rank: int) -> State:
    """Add, each time, the pattern that gains most in the rows that it suits."""
    patterns, left = np.unique(candidates, axis=0).astype(np.float32), gains.copy()
    each, W, H = patterns @ gains.T, [], []
    for _ in range(rank):
        best = each.clip(0).sum(axis=1).argmax()
        W.append(each[best] > 0)
        H.append(patterns[best] * W[-1].any())
        covered = np.ix_(W[-1], H[-1] > 0)
        each[:, W[-1]] -= patterns[:, H[-1] > 0] @ left[covered].T
        left[covered] = 0
    return [np.array(W, np.float32), np.array(H, np.float32)]


def _best_codes(gains: Array, patterns: Array, codes: Array) -> Array:
    """For each row, the patterns to switch on. Of equal choices, the one with the fewest."""
    if len(patterns) <= _MOST_EXACT:
        options = np.array(sorted(product([0, 1], repeat=len(patterns)), key=sum), np.float32)
        covers = (options @ patterns > 0).astype(np.float32)
        parts = np.array_split(gains, 1 + len(gains) // 1000)
        return options[np.concatenate([(part @ covers.T).argmax(axis=1) for part in parts])].T
    codes, counts, changed = codes.copy(), codes.T @ patterns, True
    while changed:
        changed = False
        for code, pattern in zip(codes, patterns > 0):
            others = counts[:, pattern] - code[:, None]
            wanted = np.sum(gains[:, pattern], axis=1, where=others == 0) > 0
            changed |= bool((wanted != code).any())
            code[:], counts[:, pattern] = wanted, others + wanted[:, None]
    return codes
