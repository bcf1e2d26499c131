"""A many-body model to be fitted to some data, in the form that its solvers share."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import log, prod

import numpy as np

from seqfactor.core.errors import require_memory
from seqfactor.methods.manybody.interactions import Interactions
from seqfactor.methods.manybody.target import TOO_LARGE, Target
from seqfactor.numerics import elimination
from seqfactor.numerics.elimination import Plan, Scope, Tables, scopes_of
from seqfactor.numerics.products import Array


def uniform_tables(model: Interactions) -> list[tuple[Scope, Array]]:
    return [((axis,), np.ones(model.shape[axis])) for axis in model.idle]


@dataclass
class Problem:
    """Find a table for each generator, such that ``W * Q`` has the target's marginals.

    The solvers work on a *point*: the logarithms of the tables' live entries, in one vector. An
    entry whose marginal is zero is not live, and stays exactly zero. So do cells outside the
    ``support``.
    """

    model: Interactions
    target: Target
    smoothing: float = 0.0
    support: Array | None = None

    def __post_init__(self) -> None:
        target, self.scopes, self.shape = self.target, self.model.generators, self.model.shape
        self.wanted = [target.marginal(scope) for scope in self.scopes]
        if share := self.smoothing:
            self.wanted = [
                (1 - share) * table + share * target.exposure(scope)
                for scope, table in zip(self.scopes, self.wanted)
            ]
        self._ends = list(accumulate(table.size for table in self.wanted))
        flat = np.concatenate([table.ravel() for table in self.wanted])
        self.live = slice(None) if flat.all() else flat > 0
        self.shares = flat[self.live]
        self.fixed = uniform_tables(self.model)
        self.fixed += [(target.axes, w) for w in (target.weights, self.support) if w is not None]

    @cached_property
    def plan(self) -> Plan:
        scopes = self.scopes + scopes_of(self.fixed)
        plan = elimination.sweep_plan(scopes, self.shape, len(self.scopes))
        require_memory(24 * plan.widest, "Fitting these interactions", TOO_LARGE)
        return plan

    def views(self, flat: Array) -> list[Array]:
        return [
            flat[end - table.size : end].reshape(table.shape)
            for end, table in zip(self._ends, self.wanted)
        ]

    def scattered(self, values: Array) -> Array:
        """Values of the live entries, among zeros for the others."""
        if isinstance(self.live, slice):
            return values
        flat = np.zeros(self._ends[-1])
        flat[self.live] = values
        return flat

    def gathered(self, arrays: list[Array]) -> Array:
        return np.concatenate([array.ravel() for array in arrays])[self.live]

    def arrays(self, point: Array) -> list[Array]:
        return self.views(self.scattered(np.exp(point)))

    def dense(self, point: Array) -> Array:
        """``Q`` at every cell."""
        support = [] if self.support is None else [(self.target.axes, self.support)]
        tables = [*zip(self.scopes, self.arrays(point)), *support]
        return elimination.marginal(tables, self.shape, self.target.axes)

    def start(self) -> Array:
        """The uniform tensor."""
        return np.full(len(self.shares), -log(prod(self.shape)) / len(self.scopes))

    def marginals(self, arrays: list[Array]) -> list[Array]:
        """Of ``W * Q``, on each generator."""
        found = list(arrays)

        def keep(k: int, rest: Array) -> None:
            found[k] = arrays[k] * rest

        self.plan.run([*arrays, *(array for _, array in self.fixed)], keep)
        return found

    def error(self, marginals: list[Array]) -> float:
        return max(float(np.abs(a - b).sum()) for a, b in zip(marginals, self.wanted))

    def divergence(self, point: Array) -> float:
        """The objective at a point where ``W * Q`` sums to 1."""
        return max(self.target.negentropy - float(self.shares @ point), 0.0)


@dataclass
class Fit:
    """A solution. The product of its `tables` is ``Q``, in units of the target's total."""

    model: Interactions
    arrays: list[Array]
    history: list[float]
    converged: bool
    solver: str
    support: Array | None = None

    @property
    def tables(self) -> Tables:
        support = [] if self.support is None else [(tuple(range(self.support.ndim)), self.support)]
        return [*zip(self.model.generators, self.arrays), *uniform_tables(self.model), *support]

    @property
    def on_boundary(self) -> bool:
        return self.support is not None or not all(array.all() for array in self.arrays)

    def dense(self) -> Array:
        shape = self.model.shape
        return elimination.marginal(self.tables, shape, tuple(range(len(shape))))

    def divergence(self, target: Target) -> float:
        """From the data themselves, whatever smoothing or ridge the fit had."""
        cross = sum(
            np.vdot(target.marginal(scope), np.log(array + 1e-307))
            for scope, array in zip(self.model.generators, self.arrays)
        )
        return max(target.negentropy - float(cross), 0.0)
