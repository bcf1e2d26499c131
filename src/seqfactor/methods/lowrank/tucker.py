"""The Tucker decomposition."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, State, record
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.parameters import Axes, NonNegative, OptionalPositive, generator, one_of
from seqfactor.core.space import rows_for
from seqfactor.methods.lowrank.alternating import EXACT
from seqfactor.methods.lowrank.multilinear import (
    Multilinear,
    Ranks,
    Refilling,
    capped,
    listed_ranks,
    mean_filled,
    refuse_rtol_with_gaps,
)
from seqfactor.numerics.chunked import ChunkedData, Unfolding
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.compression import compress, speed
from seqfactor.numerics.data import CompleteData, DenseData
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors, expand, mode_product, unfold
from seqfactor.numerics.svd import (
    leading_rows,
    orthonormal_rows,
    polar,
    rank_for_tail,
    squared_spectrum,
    truncated_svd,
)


@estimator
class Tucker(Multilinear):
    """Compress a tensor into a small core and an orthonormal basis for each axis.

    Tucker [1]_ minimises the squared error, on observed cells, of
    ``X[i, j, k] = sum_pqr G[p, q, r] A[i, p] B[j, q] C[k, r]``. Only each basis's span is
    determined; it is rotated so that the core's slices are orthogonal and in falling norm.
    Complete data may be complex.

    Parameters
    ----------
    ranks : int or list, optional
        The size of each axis of the core; None in a list leaves that axis whole. Ranks that the
        data cannot hold are capped, with a warning. The default is 2, unless ``rtol`` is given.
    rtol : float, optional
        Choose the ranks so that ``error_`` is at most this.
    method : {"hooi", "st-hosvd", "hosvd"}, default="hooi"
        Orthogonal iteration to a minimum [2]_, or the singular vectors of each unfolding, taken
        in sequence or all of the data as given. With gaps it is always the first.
    init : fitted Tucker model, optional
        The start, which also gives the ranks.
    fixed : list of axes, default=()
        Axes whose bases are held at those of ``init``.
    max_iter, tol, shrinkage, order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    core_ : array of shape ranks_
    factors_ : list of arrays of shape (axis length, rank)
        Orthonormal columns, each with its largest entry positive.
    weights_ : array
        The norms of the core's slices along the sample axis.
    ranks_, n_parameters_
    error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Tucker (1966), Psychometrika 31.
    .. [2] De Lathauwer, De Moor and Vandewalle (2000), SIAM J. Matrix Anal. Appl. 21.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.Tucker([3, 2, 3, 3]).fit(sf.datasets.load_il2()).core_.shape
    (3, 2, 3, 3)
    """

    ranks: Ranks = None
    _: KW_ONLY
    rtol: OptionalPositive = None
    method: Annotated[str, one_of("hooi", "st-hosvd", "hosvd")] = "hooi"
    init: Any = None
    fixed: Axes = ()
    tol: NonNegative = 1e-5

    takes_complex: ClassVar[bool] = True
    keeps_storage: ClassVar[bool] = True
    by_chunks: ClassVar[bool] = True
    on_device: ClassVar[bool] = True

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        refuse_rtol_with_gaps(self.rtol, data)
        held = labels.axes(self.fixed, "fixed")
        if held and self.init is None:
            raise InputError("fixed= holds axes of the starting model, so give one as init=.")
        driver = Driver(self.max_iter, self.tol, EXACT, explore=False)
        complete = DenseData(mean_filled(data)) if isinstance(data, MaskedData) else data
        bases, core, slowness = self._start(complete, labels)
        free = [axis for axis in range(len(bases)) if axis not in held]
        ranks = [len(basis) for basis in bases]
        self.n_parameters_ = prod(ranks) + sum(basis.size for basis in bases)

        if isinstance(data, MaskedData):

            def sweep(filled: DenseData, state: State) -> tuple[State, Array, float]:
                state = _Iteration(filled, ranks, free, 2).improve(state)
                return state, expand(state[-1], state[:-1]), 0.0

            refilling = Refilling(data, sweep, self._restraint(data, self.n_parameters_))
            state = [*bases, core]
            run = driver.run(refilling, refilling.start(state, expand(core, bases)))
            *bases, core = run.state[1:]
            error = float(np.nansum((data.to_array() - expand(core, bases)) ** 2))
            record(self, np.sqrt(run.history), run.converged)
        elif self.init is not None or (self.method == "hooi" and len(bases) > 2):
            reached = _error(data, core, bases) / data.sum_squares
            method = _Iteration(data, ranks, free, 1 if self.init is None else 2)
            if not self._sketches(data, ranks):  # its first axis is then the one to revisit
                method.turns.reverse()
            # A pass leaves about this share of its gain for all later ones.
            driver = replace(driver, tol=self.tol / min(max(10 * slowness, 1e-3), 1.0))
            run = driver.run(method, [*bases, core], reached)
            (*bases, core), error = run.state, run.history[-1] * data.sum_squares
            record(self, np.sqrt(run.history), run.converged)
        else:
            error = _error(data, core, bases)
            record(self, [np.sqrt(error / data.sum_squares)], True)

        for axis in free:
            turn = leading_rows(unfold(core, axis), ranks[axis])
            turn = turn * peak_signs(turn @ bases[axis]).conj()
            bases[axis], core = turn @ bases[axis], mode_product(core, turn.conj(), axis)
        self.core_, self.ranks_ = core * unit, tuple(ranks)
        norms = np.linalg.norm(unfold(core, self.sample_axis_), axis=1)
        self._store(bases, norms * unit, self._assess(data, error))

    def _ranks(self, shape: tuple[int, ...]) -> list[int]:
        default = self.ranks is None
        given = 2 if default and self.rtol is None else self.ranks
        asked = listed_ranks(given, len(shape), f"one for each of the {len(shape)} axes")
        limits = capped(asked, list(shape), True)
        for _ in shape:  # a rank above the product of the others would add nothing
            limits = [min(limit, prod(limits) // limit) for limit in limits]
        return capped(asked, limits, default)

    def _sketches(self, data: CompleteData, ranks: list[int]) -> bool:
        """Whether a random sketch is a quicker start than the Gram matrix of an unfolding."""
        first, sparse = _by_gain(data.shape, ranks)[0], data.n_stored < data.n_observed
        large = prod(data.shape) > 1e5 and (sparse or data.shape[first] > 80)
        real = not np.iscomplexobj(getattr(data, "values", 0.0))
        return large and real and self.method == "hooi" and not self.rtol and len(ranks) > 2

    def _start(self, data: CompleteData, labels: Labels) -> tuple[Factors, Array, float]:
        """The bases, the core, and what was cut off over the weakest direction that was kept."""
        if self.init is not None:
            bases = _bases_like(self.init, labels)
            return bases, _reduced(data, bases, range(len(bases))), 1.0
        ranks, shape = self._ranks(data.shape), data.shape
        tail = (self.rtol or 0.0) ** 2 * data.sum_squares / len(shape)
        if self._sketches(data, ranks):
            rng = generator(0 if self.random_state is None else self.random_state)
            small, wide = compress(data, [rank + 3 for rank in ranks], rng)
            bases, core = _singular_bases(small, ranks, 0.0, True)
            weakest = min(np.linalg.norm(unfold(core, d)[-1]) for d in range(core.ndim)) ** 2
            cut = max(float(np.sum(small**2) - np.sum(core**2)), 0.0)
            return (
                [basis @ other for basis, other in zip(bases, wide)],
                core,
                cut / (weakest or cut or 1.0),
            )
        whole = data if data.lies_apart else as_array(data)
        bases, core = _singular_bases(whole, ranks, tail, self.method != "hosvd")
        if any(len(basis) ** 2 > core.size for basis in bases):
            lower = [min(len(basis), core.size // len(basis)) for basis in bases]
            inner, core = _singular_bases(core, lower, 0.0, True)
            bases = [turn @ basis for turn, basis in zip(inner, bases)]
        return bases, core, 1.0

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        if isinstance(data, MaskedData):
            return super()._project(data, labels, unit)
        axis, bases = self.sample_axis_, [factor.T for factor in self.factors_]
        rows = unfold(_reduced(data, bases, (d for d in range(len(bases)) if d != axis)), axis)
        design = unfold(self.core_, axis).T / np.where(self.weights_, self.weights_, 1.0)
        return np.linalg.pinv(design, 1e-12) @ rows.T * unit

    def _assemble(self, factors: Factors) -> Array:
        axis = self.sample_axis_
        slices = np.moveaxis(self.core_, axis, -1) / np.where(self.weights_, self.weights_, 1.0)
        return expand(np.moveaxis(slices, -1, axis), factors)


def _bases_like(model: Any, labels: Labels) -> Factors:
    if not isinstance(model, Tucker) or not model.__sklearn_is_fitted__():
        raise InputError("init must be a fitted Tucker model.")
    known = model.labels_
    if len(known.shape) != len(labels.shape):
        raise InputError(
            f"init has {len(known.shape)} axes, and the data have {len(labels.shape)}."
        )
    bases = []
    for axis, factor in enumerate(model.factors_):
        try:
            rows = rows_for(known.indexes[axis], len(factor), labels, axis, "init")
        except InputError:
            if axis != model.sample_axis_:
                raise
            rows = np.arange(labels.shape[axis]) % len(factor)  # other samples: any start will do
        same = len(set(rows)) == len(rows) == len(factor)
        bases.append(factor[rows].T if same else orthonormal_rows(factor[rows].T))
    return bases


def _by_gain(shape: tuple[int, ...], ranks: list[int]) -> list[int]:
    """The axes in the order that shrinks the array soonest."""
    return sorted(range(len(shape)), key=lambda d: ranks[d] / shape[d] / speed(shape, d))


def _singular_bases(
    array: Array | CompleteData, ranks: list[int], tail: float, in_sequence: bool
) -> tuple[Factors, Array]:
    """The higher-order SVD. In sequence, each basis is found in what the last ones left."""
    bases, core = {}, array
    for axis in _by_gain(array.shape, ranks):
        bases[axis] = _leading(core if in_sequence else array, axis, ranks[axis], tail)
        if in_sequence and isinstance(core, ChunkedData):
            core.chunks.ledger.before_load(
                8 * prod(core.shape) // core.shape[axis] * len(bases[axis])
            )
        if in_sequence:
            core = _reduced(core, bases, [axis])
    found = [bases[axis] for axis in range(len(bases))]
    return found, np.asarray(core) if in_sequence else _reduced(array, bases, bases)


def _leading(array: Any, axis: int, rank: int, tail: float) -> Array:
    if isinstance(array, np.ndarray):
        return leading_rows(unfold(array, axis), rank, tail)
    matrix = Unfolding(array, axis)
    if tail:
        array.chunks.ledger.before_load(8 * min(matrix.shape) ** 2)
        rank = rank_for_tail(squared_spectrum(matrix), rank, tail)
    return orthonormal_rows(truncated_svd(matrix, rank, np.random.default_rng(0), 0.0)[0])


def _reduced(data: Array | CompleteData, bases: Any, axes: Iterable[int]) -> Array:
    if not isinstance(data, np.ndarray):
        return data.reduced({axis: bases[axis].conj() for axis in axes})
    for axis in axes:
        data = mode_product(data, bases[axis].conj(), axis)
    return data


def _error(data: CompleteData, core: Array, bases: Factors) -> float:
    """The squared error: free from the core's norm, unless the two sums cancel."""
    error = data.sum_squares - np.vdot(core, core).real
    if error > 1e-10 * data.sum_squares or data.n_stored < data.n_observed:
        return max(float(error), 0.0)
    rest = unfold(expand(core, [np.eye(len(core)), *bases[1:]]), 0)
    if isinstance(data, ChunkedData):
        return float(data.chunks.along(0).fold(_misfit, rest, sliced=[bases[0]]))
    return sum(
        _misfit(block, bases[0][:, span], rest) for span, block in data.blocks(data.shape[0])
    )


def _misfit(block: Array, own: Array, rest: Array) -> float:
    part = own.T @ rest - block.reshape(len(block), -1)
    return float(np.vdot(part, part).real)


class _Iteration(Descent):
    """One pass over the data reduces one axis, and serves all the others. Two axes take turns."""

    def __init__(self, data: CompleteData, ranks: list[int], free: list[int], passes: int) -> None:
        self.data, self.free, self.passes = data, free, passes
        self.by_gain = _by_gain(data.shape, ranks)
        self.turns = self.by_gain[1::-1]

    def improve(self, state: State) -> State:
        for _ in range(self.passes):
            state = self._pass(state)
        return state

    def _pass(self, state: State) -> State:
        self.turns = self.turns[::-1]
        bases, first = list(state[:-1]), self.turns[0]
        others = [axis for axis in self.by_gain if axis != first]
        shape = self.data.shape
        if not self.data.has_room(prod(shape) // shape[first] * len(bases[first])):
            for axis in others:  # the same updates, at a pass over the data for each
                small = _reduced(self.data, bases, (d for d in self.by_gain if d != axis))
                if axis in self.free:
                    bases[axis] = _closer(unfold(small, axis), bases[axis])
            return [*bases, _reduced(small, bases, [axis])]
        array = np.ascontiguousarray(_reduced(self.data, bases, [first]))
        for k, axis in enumerate(others):
            if axis in self.free:
                small = array
                for other in others[k + 1 :]:
                    small = mode_product(small, bases[other].conj(), other)
                bases[axis] = _closer(unfold(small, axis), bases[axis])
            array = mode_product(array, bases[axis].conj(), axis)
        return [*bases, array]

    def step(self, state: State, objective: float) -> tuple[State, float]:
        state = self.improve(state)
        return state, _error(self.data, state[-1], state[:-1]) / self.data.sum_squares

    def constrain(self, state: State, origin: State) -> State:
        return [*map(orthonormal_rows, state[:-1]), origin[-1]]


def _closer(matrix: Array, basis: Array) -> Array:
    """Power steps towards the matrix's leading columns, which turn the basis least."""
    for _ in range(2):
        basis = polar(basis @ matrix.conj() @ matrix.T)
    return basis
