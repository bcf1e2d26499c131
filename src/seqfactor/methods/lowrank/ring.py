"""The tensor ring, and what the train shares with it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from math import inf, prod, sqrt
from typing import Annotated, Any

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, record
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.parameters import Lags, PositiveInt, generator, one_of
from seqfactor.methods.lowrank.alternating import EXACT
from seqfactor.methods.lowrank.multilinear import Multilinear, listed_ranks, mean_filled
from seqfactor.numerics import rings
from seqfactor.numerics.blocks import Free
from seqfactor.numerics.compression import compress
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.masked import MaskedData, StoredData, zero_filled
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.rings import Cores
from seqfactor.numerics.svd import leading_rows

_HEAT = Driver(25, 1e-3, EXACT, explore=False)  # long enough to tell a start that is lost


class CoreSweep(Descent):
    """Solve each core in turn. ``outside`` is the sum of squares that ``data`` no longer hold."""

    def __init__(self, data: StoredData, restraint: float = 0.0, outside: float = 0.0) -> None:
        self.data, self.restraint, self.outside = data, restraint, outside

    def step(self, state: Cores, objective: float) -> tuple[Cores, float]:
        norms = [sqrt(np.vdot(core, core)) or 1.0 for core in state]
        level = np.exp(np.log(norms).mean())
        cores, total = (
            [core * (level / norm) for core, norm in zip(state, norms)],
            self.data.sum_squares,
        )
        ridge = self.restraint * total * min(objective, 1.0)
        for axis, (equations, whole) in enumerate(rings.equations(self.data, cores)):
            factor = Free().solve(equations.plus(ridge * whole if ridge else None), cores[axis])
            cores[axis] = rings.as_core(factor, len(cores[axis]))
        error = total - equations.gain(factor)
        if error < 1e-10 * total:
            error = squared_error(self.data, cores)
        room = 1 - self.restraint * np.vdot(whole @ factor, factor)
        return cores, (error + self.outside) / (total + self.outside) / room if room > 0 else inf


def squared_error(data: StoredData, cores: Cores) -> float:
    split = zero_filled(data).split
    sides = [rings.flat(rings.chain(cores[:split])), rings.facing(cores[split:])]
    return data.as_matrix(sides[0].shape[1]).residual(sides)


@dataclass(eq=False, repr=False)
class Chained(Multilinear):
    """A model in which each cell is the trace of a product of matrices, one for each axis."""

    def _sweep(self, data: StoredData, ranks: list[int]) -> CoreSweep:
        sizes = [a * b for a, b in pairwise(ranks)]
        if not isinstance(data, MaskedData):
            return CoreSweep(data)
        widest = max(sizes) ** 2 * prod(data.shape[: data.filled.split])
        require_memory(32.0 * widest, f"ranks={tuple(ranks)} with gaps", "Ask for lower ranks.")
        return CoreSweep(data, self._restraint(data, int(np.dot(sizes, data.shape))))

    def _keep_cores(self, cores: Cores, data: StoredData, unit: float, error: float) -> None:
        self.n_parameters_ = sum(core.size for core in cores)
        cores = [core * unit if d == self.sample_axis_ else core for d, core in enumerate(cores)]
        self._set_cores(cores, unit, self._assess(data, error))

    def _set_cores(self, cores: Cores, unit: float, error: float) -> None:
        self.cores_, self.ranks_ = cores, (*map(len, cores), len(cores[0]))
        self.n_parameters_ = sum(core.size for core in cores)
        self._keep(list(map(rings.flat, cores)), unit, error)

    def _assemble(self, factors: Factors) -> Array:
        return rings.to_array([rings.as_core(f, rank) for f, rank in zip(factors, self.ranks_)])

    def values_at(self, cells: Any) -> Array:
        """The model's values at ``cells``, a row of positions each, without forming the array."""
        self._check_fitted()
        cells, shape = np.atleast_2d(cells), np.array(self.labels_.shape)
        if cells.dtype.kind not in "iu" or cells.shape[1:] != shape.shape or (cells >= shape).any():
            raise InputError(f"Give each cell as a row of positions within {self.labels_.shape}.")
        return rings.values_at(self.cores_, cells.T)

    def inner(self, other: Chained) -> float:
        """The sum over cells of the product of two models, without forming either array."""
        self._check_alike(other)
        return rings.inner(self.cores_, other.cores_)

    def norm(self) -> float:
        """The root of the model's sum of squares."""
        return sqrt(max(self.inner(self), 0.0))

    def _check_alike(self, other: Any) -> None:
        self._check_fitted()
        if not isinstance(other, Chained):
            raise InputError(f"Expected a fitted train or ring, and got {type(other).__name__}.")
        other._check_fitted()
        ours, theirs = self.labels_, other.labels_
        pairs = [
            pair for pair in zip(ours.indexes, theirs.indexes) if all(i is not None for i in pair)
        ]
        if ours.shape != theirs.shape or not all(a.equals(b) for a, b in pairs):  # type: ignore[union-attr]
            raise InputError("The two models must have the same shape and labels, in one order.")


@estimator
class TensorRing(Chained):
    """Write each cell of a tensor as the trace of a product of small matrices.

    The ring [1]_ minimises the squared error, on observed cells, of
    ``X[i, j, k] = trace(G[:, i, :] @ H[:, j, :] @ K[:, k, :])`` by alternating least squares.
    The cores are not unique: compare reconstructions, never cores.

    Parameters
    ----------
    ranks : int or list of int, default=2
        The rank before each core. The first may be repeated at the end.
    init : {"random", "svd"}, default="random"
        The first start. "svd" is the ring's successive SVDs, which often miss an exact ring.
    n_init : int, default=5
        Number of starts. Each gets a few sweeps, and the best is finished.
    max_iter, tol, shrinkage, order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    cores_ : list of arrays of shape (rank before, axis length, rank after)
    factors_ : list of arrays of shape (axis length, rank before * rank after)
        The cores, flattened. The samples' has unit columns, and ``weights_`` has their norms.
    ranks_, n_parameters_
    error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Zhao, Zhou, Xie, Zhang and Cichocki (2016), arXiv 1606.05535.
    """

    ranks: Lags = 2
    _: KW_ONLY
    init: Annotated[str, one_of("random", "svd")] = "random"
    n_init: PositiveInt = 5

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        shape, asked = data.shape, self.ranks
        if np.ndim(asked) and len(asked) == len(shape) + 1 and asked[0] == asked[-1]:
            asked = asked[:-1]
        ranks: Any = listed_ranks(asked, len(shape), f"one for each of the {len(shape)} axes")
        ranks = [*map(int, ranks), int(ranks[0])]
        require_memory(24.0 * max(ranks) ** 4, f"ranks={self.ranks}", "Ask for lower ranks.")
        rng, driver = (
            generator(self.random_state),
            Driver(self.max_iter, self.tol, EXACT, explore=False),
        )
        widths = [a * b + 3 for a, b in pairwise(ranks)]
        large = prod(shape) > max(3e4, 4 * prod(np.minimum(widths, shape)))
        sweep = self._sweep(data, ranks)
        if isinstance(data, MaskedData) or not large:
            start = _HEAT.best_of(sweep, self._starts(data, ranks, rng)).state
        else:
            core, bases = compress(data, widths, rng)
            small = DenseData(core)
            copy = CoreSweep(small, outside=max(data.sum_squares - small.sum_squares, 0.0))
            start = _HEAT.best_of(copy, self._starts(small, ranks, rng)).state
            start = replace(driver, tol=self.tol or 1e-6).run(copy, start).state
            start = [basis.T @ part for basis, part in zip(bases, start)]
        run = driver.run(sweep, start)
        record(self, np.sqrt(run.history), run.converged)
        error = run.history[-1] * data.sum_squares
        if isinstance(data, MaskedData):
            error = squared_error(data, run.state)
        self._keep_cores(run.state, data, unit, error)

    def _starts(
        self, data: StoredData, ranks: list[int], rng: np.random.Generator
    ) -> Iterator[Cores]:
        for k in range(self.n_init):
            cores = [rng.standard_normal(size) for size in zip(ranks, data.shape, ranks[1:])]
            if k == 0 and self.init == "svd":
                array = mean_filled(data) if isinstance(data, MaskedData) else as_array(data)
                for core, found in zip(cores, _successive_svd(array, ranks)):
                    core *= 1e-9 * np.abs(found).max()
                    core[: len(found), :, : found.shape[2]] += found
            yield cores


def _successive_svd(array: Array, ranks: list[int]) -> Cores:
    """The first unfolding's rank is split in two, and one part carried round to the far end."""
    matrix = array.reshape(len(array), -1)
    basis = leading_rows(matrix, ranks[0] * ranks[1])
    basis = np.pad(basis, [(0, ranks[0] * ranks[1] - len(basis)), (0, 0)])
    rest = (basis @ matrix).reshape(ranks[0], ranks[1], -1).transpose(1, 2, 0)
    return [rings.as_core(basis, ranks[0]), *rings.split_off(rest, array.shape[1:], ranks[2:], 0.0)]
