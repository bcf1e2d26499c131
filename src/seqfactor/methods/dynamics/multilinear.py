"""A vector autoregression whose coefficients form a Tucker tensor."""

from dataclasses import KW_ONLY
from functools import cached_property
from itertools import product
from math import prod
from typing import Annotated, Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, Run, State, record
from seqfactor.core.dynamic import as_tables
from seqfactor.core.errors import InputError
from seqfactor.core.parameters import (
    POSITIVE_INT,
    NonNegative,
    PositiveInt,
    Seed,
    generator,
    one_or_many,
    optional,
    or_auto,
)
from seqfactor.methods.dynamics.recursion import Recursion
from seqfactor.methods.lowrank.multilinear import capped, listed_ranks
from seqfactor.numerics.autoregression import residual_products
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.eigen import solve_gram, whitening
from seqfactor.numerics.moments import flat, projected
from seqfactor.numerics.products import Array, expand, unfold
from seqfactor.numerics.svd import leading_rows, orthonormal_rows, polar

_DIRECT = 300  # unknowns, up to which a basis is solved for exactly


@estimator
class MultilinearVAR(Recursion):
    """Fit a vector autoregression of many series and lags with few parameters.

    The coefficients form a tensor of responses, predictors and lags, with a Tucker rank for each
    [1]_. Least squares alternate over its factors, on the lagged moments alone. The errors
    of large series count for more, so standardise those whose units differ.

    Parameters
    ----------
    ranks : "auto", int or list of three, default="auto"
        For the responses, the predictors and the lags. One number is the most for any, and None
        keeps an axis whole. "auto" starts at the paper's gap in each axis's singular values, and
        moves by small steps while the BIC falls; that search is ours.
    n_lags : int, default=2
    ridge : float, default=0
        The weight of the squared coefficients beside the sum of squared errors.
    max_iter : int, default=500
    tol : float, default=1e-8
    n_init : int, default=1
        The first start is the higher-order SVD of a ridge estimate, and the others are random.
    random_state : int, Generator or None, default=None
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    ranks_ : tuple of three
    core_, bases_
        The higher-order SVD of the tensor. Each basis has orthonormal columns.
    coefficients_, intercept_, noise_covariance_, spectral_radius_
        As for `VAR`.
    n_iter_, converged_, history_
        The history is the objective, as a share of the data's sum of squares.

    References
    ----------
    .. [1] Wang, Zheng, Lian and Li (2021), J. Am. Stat. Assoc.

    Examples
    --------
    >>> import seqfactor as sf
    >>> changes = sf.datasets.load_macro().diff()
    >>> sf.MultilinearVAR([3, 3, 2], n_lags=4).fit(changes / changes.std()).core_.shape
    (3, 3, 2)
    """

    ranks: Annotated[Any, or_auto(one_or_many(optional(POSITIVE_INT)))] = "auto"
    _: KW_ONLY
    n_lags: PositiveInt = 2
    ridge: NonNegative = 0.0
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-8
    n_init: PositiveInt = 1
    random_state: Seed = None

    def _fit(self, sequences: list[Array]) -> None:
        tables, size = as_tables(sequences), self.n_features_in_
        pieces = self._pieces(tables, self.n_lags, f"n_lags={self.n_lags}")
        moments, shape = self._moments(pieces, self.n_lags), (size, size, self.n_lags)
        blocks, count = moments.about(moments.mean), moments.count
        white = whitening(blocks[0, :, 0], self._grain(moments))
        if self._capped(None, white.shape[1]) < size:  # rounding must not pass for a predictor
            live = white.any(axis=1)
            blocks = projected(blocks, white @ (white.T @ blocks[0, :, 0]) * live)
        method, bases = _Sweep(flat(blocks), size, self.ridge / count), None
        rough = method.rough(count)
        if isinstance(self.ranks, str):
            ranks, bases = _search(method, rough, white, count)
        else:
            asked = listed_ranks(self.ranks, 3, "one each for the responses, predictors and lags")
            wanted = capped(asked, list(shape), True)
            ranks = tuple(capped(asked, list(_possible(wanted)), not np.ndim(self.ranks)))
        used = _parameters(ranks, shape) / size + 1
        if count <= used and not self.ridge:
            raise InputError(
                f"{count:,} usable rows cannot determine the ranks {ranks} (n_samples = "
                f"{sum(map(len, tables))}). Lower them, or give ridge a value above 0."
            )
        rng, method.rank = generator(self.random_state), ranks[0]
        starts = [bases or _bases(rough, ranks)]
        starts += [_bases(rng.normal(size=shape), ranks) for _ in range(self.n_init - 1)]
        run = Driver(self.max_iter, self.tol, 1e-14).best_of(method, starts)
        record(self, run.history, run.converged, "Raise max_iter, or lower the ranks.")

        tensor = method.tensor(run.state)
        bases = [leading_rows(unfold(tensor, axis), rank) for axis, rank in enumerate(ranks)]
        self.ranks_, self.bases_ = ranks, [(basis * peak_signs(basis)).T for basis in bases]
        self.core_ = expand(tensor, self.bases_)
        noise = method.residual(tensor) * count / max(count - used, 1)
        self._store(tables, np.ascontiguousarray(np.moveaxis(tensor, 2, 0)), moments.mean, noise)


def _possible(ranks: Any) -> tuple[int, ...]:
    """No rank exceeds the product of the other two."""
    return tuple(int(min(rank, prod(ranks) // rank)) for rank in ranks)


def _parameters(ranks: tuple[int, ...], shape: tuple[int, ...]) -> int:
    return prod(ranks) + sum(rank * (size - rank) for rank, size in zip(ranks, shape))


def _bases(tensor: Array, ranks: tuple[int, ...]) -> State:
    """A start. An axis whose rank restricts nothing stays whole, which spares its steps."""
    bases = [leading_rows(unfold(tensor, axis), ranks[axis]) for axis in (1, 2)]
    for axis in (1, 2):
        if ranks[axis] ** 2 == prod(ranks):
            bases[axis - 1] = np.eye(tensor.shape[axis])
            break
    return bases


class _Sweep(Descent):
    """The state is the predictors' and the lags' bases, as rows. The rest follows from them."""

    def __init__(self, gram: Array, size: int, ridge: float) -> None:
        self.gram, self.rank, self.total = gram, size, np.trace(gram[:size, :size])
        past = gram[size:, size:] + ridge * np.eye(len(gram) - size)
        self.past = past.reshape(-1, size, len(past) // size, size)
        self.cross = gram[size:, :size].reshape(-1, size, size)
        self.turned = np.ascontiguousarray(self.past.transpose(1, 0, 3, 2))

    @cached_property
    def steadier(self) -> Array:
        """The inverse of the series' covariance, as a preconditioner."""
        white = whitening(np.einsum("lilj->ij", self.past), least=1e-13)
        return white @ white.T

    def rough(self, count: float) -> Array:
        """A ridge estimate, which exists even with fewer rows than coefficients."""
        past = flat(self.past)
        steadied = past + np.eye(len(past)) * np.trace(past) / count / 4
        found = solve_gram(steadied, self.cross.reshape(len(past), -1))
        return found.reshape(self.cross.shape).T

    def _responses(self, state: State) -> tuple[Array, Array, float]:
        """A regression of reduced rank: the responses' basis, the core, and the objective."""
        both = np.kron(state[1], state[0])
        cross = both @ self.cross.reshape(both.shape[1], -1)
        white = whitening(both @ flat(self.past) @ both.T, least=1e-13)
        fitted = white.T @ cross
        basis = leading_rows(
            np.pad(fitted, [(0, max(self.rank - len(fitted), 0)), (0, 0)]).T, self.rank
        )
        fitted = fitted @ basis.T
        core = (white @ fitted).reshape(len(state[1]), len(state[0]), -1).T
        return basis, core, max(1 - np.vdot(fitted, fitted) / self.total, 0.0)

    def tensor(self, state: State) -> Array:
        basis, core, _ = self._responses(state)
        return expand(core, [basis, *state])

    def residual(self, tensor: Array) -> Array:
        return residual_products(self.gram, tensor.T.reshape(-1, len(tensor)))

    def step(self, state: State, objective: float) -> tuple[State, float]:
        series, lags = state
        if len(series) < series.shape[1]:
            basis, core, _ = self._responses([series, lags])
            series = _improved(series, core @ lags, self.past, self.cross @ basis.T, self.steadier)
        if len(lags) < lags.shape[1]:
            basis, core, _ = self._responses([series, lags])
            cross = (self.cross @ basis.T).swapaxes(0, 1)
            lags = _improved(lags, core.swapaxes(1, 2) @ series, self.turned, cross, None)
        return [series, lags], self._responses([series, lags])[2]


def _improved(old: Array, rest: Array, past: Array, cross: Array, steadier: Array | None) -> Array:
    """The best basis for one axis, given the ``rest[response, component, other axis]``.

    A large one only gets some conjugate gradients, which lower the objective too.
    """
    pairs = np.tensordot(rest, rest, (0, 0))
    right = np.tensordot(rest, cross, ([0, 2], [2, 0])).ravel()
    if old.size <= _DIRECT or steadier is None:
        gram = flat(np.tensordot(pairs, past, ([1, 3], [0, 2])).transpose(0, 2, 1, 3))
        gram.flat[:: len(gram) + 1] += 1e-12 * gram.diagonal() + 1e-16 * gram.max() + 1e-300
        found = np.linalg.solve(gram, right)
    else:
        within = np.linalg.pinv(np.einsum("alcl->ac", pairs), hermitian=True)

        def times(basis: Array) -> Array:
            moved = (past.reshape(-1, old.shape[1]) @ basis.reshape(old.shape).T).reshape(
                *past.shape[:3], -1
            )
            return np.tensordot(pairs, moved, ([1, 2, 3], [0, 3, 2])).ravel()

        def steadied(slope: Array) -> Array:
            return (within @ slope.reshape(old.shape) @ steadier).ravel()

        system, guess = (LinearOperator((old.size,) * 2, f, dtype=float) for f in (times, steadied))
        found = cg(system, right, old.ravel(), rtol=1e-10, maxiter=5, M=guess)[0]
    found = orthonormal_rows(found.reshape(old.shape))
    return polar(old @ found.T) @ found  # turned towards the old one, so that momentum can follow


def _search(method: _Sweep, rough: Array, white: Array, count: float) -> tuple[Any, State]:
    """The ranks whose BIC no neighbour lowers, and their bases."""
    shape, tried = rough.shape, dict[tuple[int, ...], tuple[float, Run]]()
    floor, ranks = np.sqrt(shape[0] * shape[2] * np.log(count) / (10 * count)), []
    for axis in range(3):
        values = np.linalg.svd(unfold(rough, axis), compute_uv=False) + floor
        ranks.append(1 + int(np.argmin(values[1:] / values[:-1])) if len(values) > 1 else 1)

    def criterion(ranks: tuple[int, ...]) -> float:
        if ranks not in tried:
            method.rank = ranks[0]
            run = Driver(15, 0.5 / (count * shape[0]), 1e-14).run(method, _bases(rough, ranks))
            rest = np.linalg.eigvalsh(white.T @ method.residual(method.tensor(run.state)) @ white)
            misfit = count * np.log(rest.clip(1e-12)).sum()
            tried[ranks] = misfit + np.log(count) * _parameters(ranks, shape), run
        return tried[ranks][0]

    best = min(_possible(ranks), (1, 1, 1), key=criterion)
    moves = [move for move in product((0, 1, -1), repeat=3) if any(move) and np.ptp(move) < 2]
    while True:
        for move in moves:
            near = _possible(
                np.clip(best + np.multiply(move, 1 + np.floor_divide(best, 4)), 1, shape)
            )
            able = 2 * _parameters(near, shape) < count * shape[0]
            if able and criterion(near) < criterion(best):
                break
        else:
            return best, tried[best][1].state
        best, moves = near, sorted(moves, key=move.__ne__)  # what helped is tried first
