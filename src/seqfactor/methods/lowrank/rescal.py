"""RESCAL, for relations between one set of entities."""

from dataclasses import KW_ONLY
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sparse

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, State, record
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import NonNegative, OptionalAxis, PositiveInt, generator
from seqfactor.core.space import rows_for
from seqfactor.methods.lowrank.alternating import EXACT
from seqfactor.methods.lowrank.multilinear import Multilinear, Refilling, mean_filled
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.data import CompleteData, DenseData
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.svd import orthonormal_rows


@estimator
class RESCAL(Multilinear):
    """Embed the entities of a multi-relational or changing network.

    For square slices, RESCAL [1]_ minimises
    ``sum_k |X_k - A R_k A'|^2 + ridge |A|^2 + relation_ridge sum_k |R_k|^2``. Every entity has
    one row of A, as subject and as object, and no ``R_k`` need be symmetric. An absent link is a
    zero; NaN is an unknown one. ``X`` may also be a list of sparse slices, which stay sparse.

    Parameters
    ----------
    n_components : int, default=2
        The length of an entity's embedding.
    ridge, relation_ridge : float, default=0
        In the data's units. For predicting links in 0/1 data, try 10 for both.
    sample_axis : int or str, optional
        The axis of the slices. By default, the one besides the two that are alike.
    max_iter, tol, shrinkage, order, random_state
        As for `CP`.

    Attributes
    ----------
    embedding_ : array of shape (n_entities, n_components)
        A, rotated so that its columns are orthogonal and in falling norm.
    relations_ : array of shape (n_slices, n_components, n_components)
    factors_, weights_
        A for both axes of entities; the flattened relations, with unit columns, for the slices.
    n_parameters_, error_, n_iter_, converged_, history_
        As for `Tucker`.

    References
    ----------
    .. [1] Nickel, Tresp and Kriegel (2011), ICML.
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    ridge: NonNegative = 0.0
    relation_ridge: NonNegative = 0.0
    tol: NonNegative = 1e-5
    sample_axis: OptionalAxis = None  # type: ignore[assignment]

    keeps_storage: ClassVar[bool] = True

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the model to three axes, or to a list of square slices. ``y`` is ignored."""
        return self._fit_array(_stacked(X))

    def transform(self, X: Any) -> Any:
        """The flattened relation of each new slice."""
        return self._transform(_stacked(X))

    def _sample_axis(self, labels: Labels) -> int:
        shape, indexes = labels.shape, labels.indexes
        pairs = [
            pair
            for pair in combinations(range(len(shape)), 2)
            if len({shape[d] for d in pair}) == 1
        ]
        if self.sample_axis is not None:
            pairs = [p for p in pairs if labels.axis(self.sample_axis, "sample_axis") not in p]
        if len(pairs) > 1 and all(index is not None for index in indexes):
            pairs = [(a, b) for a, b in pairs if set(labels.index(a)) == set(labels.index(b))]
        if len(shape) != 3 or len(pairs) != 1:
            raise InputError(
                f"RESCAL needs three axes, two of them over the same entities, and got the shape "
                f"{shape}. If all are of one length, name that of the slices as sample_axis."
            )
        return 3 - sum(pairs[0])

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rank, (subject, target) = self.n_components, sorted({0, 1, 2} - {self.sample_axis_})
        if rank > (n := data.shape[subject]):
            raise InputError(f"n_components={rank} is more than the {n} entities. Ask for fewer.")
        what = f"Axis {labels.names[subject]!r}"
        matched = rows_for(labels.indexes[subject], n, labels, target, what)
        ridges = self.ridge / unit / unit, self.relation_ridge
        slices = _Slices((self.sample_axis_, subject, target), matched, *ridges)
        complete = DenseData(mean_filled(data)) if isinstance(data, MaskedData) else data
        start = [slices.start(complete, rank, generator(self.random_state))]
        self.n_parameters_ = rank * (n + rank * data.shape[self.sample_axis_])
        driver = Driver(self.max_iter, self.tol, EXACT, explore=False)

        if isinstance(data, MaskedData):

            def sweep(filled: DenseData, state: State) -> tuple[State, Array, float]:
                A, R = slices.step(filled, state)[0]
                return [A, R], slices.array(A, R), slices.penalty(A, R)

            method = Refilling(
                data, sweep, 0.0 if any(ridges) else self._restraint(data, self.n_parameters_)
            )
            start.append(slices.relations(complete, start[0])[0])
            run = driver.run(method, method.start(start, slices.array(*start)))
            A, R = run.state[1:]
            error = float(np.nansum((data.to_array() - slices.array(A, R)) ** 2))
        else:
            run = driver.run(Iteration(lambda state: slices.step(data, state)), start)
            A, R = run.state
            error = run.history[-1] * data.sum_squares - slices.penalty(A, R)
        record(self, np.sqrt(run.history), run.converged)

        turn = np.linalg.svd(A, full_matrices=False)[0].T
        turn *= peak_signs(turn @ A)
        A, R = turn @ A, turn @ R @ turn.T * unit
        self.embedding_, self.relations_ = A.T, R
        factors = [A] * 3
        factors[self.sample_axis_], factors[target] = R.reshape(len(R), -1).T, A[:, matched]
        self._keep(factors, unit, self._assess(data, error))

    def _assemble(self, factors: Factors) -> Array:
        axis = self.sample_axis_
        left, right = (factor for d, factor in enumerate(factors) if d != axis)
        return np.moveaxis(
            left.T @ factors[axis].T.reshape(-1, len(left), len(left)) @ right, 0, axis
        )

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        subject, target = sorted({0, 1, 2} - {self.sample_axis_})
        known, A = self.labels_, self.embedding_.T
        matched = rows_for(known.indexes[subject], A.shape[1], known, target, "")
        slices = _Slices((self.sample_axis_, subject, target), matched, 0.0, self.relation_ridge)
        if not isinstance(data, MaskedData):
            R = slices.relations(data, A)[0]
            return R.reshape(len(R), -1).T * unit

        def sweep(filled: DenseData, state: State) -> tuple[State, Array, float]:
            R = slices.relations(filled, A)[0]
            return [R], slices.array(A, R), slices.penalty(A, R)

        method = Refilling(data, sweep)
        run = Driver(2000, 1e-13, EXACT, explore=False).run(
            method, method.start([], mean_filled(data))
        )
        return run.state[1].reshape(len(run.state[1]), -1).T * unit


def _stacked(X: Any) -> Any:
    if not (isinstance(X, list | tuple) and X and all(map(sparse.issparse, X))):
        return X
    if len({part.shape for part in X}) > 1:
        raise InputError("The slices differ in shape. Give each a row and a column per entity.")
    parts = [part.tocoo() for part in X]
    cells = np.hstack([[np.full(p.nnz, k), p.row, p.col] for k, p in enumerate(parts)])
    return sparse.coo_array(
        (np.concatenate([p.data for p in parts]), tuple(cells)), (len(X), *X[0].shape)
    )


class _Slices:
    """The algebra, for A with one component per row. ``matched`` is each object's subject."""

    def __init__(self, axes: tuple[int, int, int], matched: Array, *ridges: float) -> None:
        self.axes, self.matched, (self.ridge, self.relation_ridge) = axes, matched, ridges

    def outgoing(self, data: CompleteData, A: Array) -> Array:
        """Each ``X_k A'``."""
        return data.mode_product(A[:, self.matched], self.axes[2]).transpose(self.axes)

    def incoming(self, data: CompleteData, A: Array) -> Array:
        """Each ``A X_k``."""
        return data.mode_product(A, self.axes[1]).transpose(self.axes)[
            ..., np.argsort(self.matched)
        ]

    def array(self, A: Array, R: Array) -> Array:
        return np.ascontiguousarray((A.T @ R @ A[:, self.matched]).transpose(np.argsort(self.axes)))

    def penalty(self, A: Array, R: Array) -> float:
        return float(self.ridge * np.vdot(A, A) + self.relation_ridge * np.vdot(R, R))

    def start(self, data: CompleteData, rank: int, rng: np.random.Generator) -> Array:
        """Near the leading eigenvectors of ``sum_k X_k X_k' + X_k' X_k``, where none cancel."""
        A = rng.standard_normal((min(rank + 5, len(self.matched)), len(self.matched)))
        for _ in range(4):
            A = orthonormal_rows(A)
            out, into = self.outgoing(data, A), self.incoming(data, A)
            A = (A @ out @ into + (out @ (A @ out).swapaxes(1, 2)).swapaxes(1, 2)).sum(axis=0)
            A += 1e-9 * np.abs(A).max() * rng.standard_normal(A.shape)
        return np.linalg.svd(A, full_matrices=False)[2][:rank]

    def relations(self, data: CompleteData, A: Array) -> tuple[Array, Array, float]:
        """The best R for A, exactly; each ``X_k A'``; and the objective."""
        turn, values, basis = np.linalg.svd(A, full_matrices=False)
        out = self.outgoing(data, basis)
        seen, sizes = basis @ out, np.outer(values, values)
        inner = seen * sizes / (sizes**2 + self.relation_ridge + 1e-28 * sizes.max() ** 2 + 1e-300)
        R = turn @ inner @ turn.T
        error = data.sum_squares - np.vdot(seen, seen) + np.sum((seen - inner * sizes) ** 2)
        if error < 1e-10 * data.sum_squares and isinstance(data, DenseData):
            error = np.sum((data.to_array() - self.array(A, R)) ** 2)
        return R, out @ (turn * values).T, max(error, 0.0) + self.penalty(A, R)

    def step(self, data: CompleteData, state: State) -> tuple[State, float]:
        """Solve for one copy of A with the other held. That may overshoot, so halve it if so."""
        A = state[0]
        if self.ridge and self.relation_ridge and len(state) > 1:
            sizes = (
                2 * self.relation_ridge * np.vdot(state[1], state[1]),
                self.ridge * np.vdot(A, A),
            )
            A = A * (sizes[0] / sizes[1]) ** (1 / 6) if all(sizes) else A
        R, out, before = self.relations(data, A)
        gram, turned = A @ A.T, R.swapaxes(1, 2)
        rhs = (R @ out.swapaxes(1, 2) + turned @ self.incoming(data, A)).sum(axis=0)
        system = (R @ gram @ turned + turned @ gram @ R).sum(axis=0)
        system.flat[:: len(A) + 1] += self.ridge + 1e-14 * system.trace() + 1e-300
        move, best = np.linalg.solve(system, rhs) - A, ([A, R], before)
        for length in 0.5 ** np.arange(12):
            found, _, after = self.relations(data, A + length * move)
            if after < before:
                best = [A + length * move, found], after
                break
        return best[0], best[1] / data.sum_squares
