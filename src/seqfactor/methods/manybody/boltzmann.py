"""The fully visible Boltzmann machine."""

from dataclasses import KW_ONLY, replace
from itertools import product
from math import log2, prod
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, listing, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import or_auto
from seqfactor.core.rows import are_rows
from seqfactor.methods.manybody.coordinates import differences
from seqfactor.methods.manybody.interactions import Interactions, title
from seqfactor.methods.manybody.manybody import SHARE, BoundaryError, ManyBody
from seqfactor.methods.manybody.problem import Fit
from seqfactor.methods.manybody.solver import Solver
from seqfactor.methods.manybody.target import Target
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows

_MOST_STATES = 2**22


@estimator
class BoltzmannMachine(ManyBody):
    """Fit the couplings of binary variables by exact maximum likelihood.

    ``p(x)`` is proportional to ``exp(b @ x + x @ J @ x / 2)`` for ``x`` of 0 and 1 [1]_, which is
    `ManyBody` on the rows' counts. There are no hidden units, and up to 22 variables. For spins
    ``s = 2 x - 1``, the couplings are ``J / 4`` and the fields ``b / 2 + J.sum(axis=1) / 4``.

    Parameters
    ----------
    interactions : int, default=2
        Or anything that `ManyBody` takes. Variables may have more than two levels.
    smoothing : float or "auto", default="auto"
        The share of the rows that is spread evenly over all states. "auto" is none, unless two
        levels never occur together, which would make a coupling infinite. It is then one row's.
    input : {"auto", "rows", "tensor"}, default="auto"
        "auto" takes a table as rows, and a cross-table or an array of more axes as counts.
    solver, criterion, ridge, max_iter, tol, categories, handle_unknown, random_state
        As for `ManyBody`.

    Attributes
    ----------
    biases_ : array of shape (n_variables,)
    couplings_ : array of shape (n_variables, n_variables)
        Symmetric, with a zero diagonal. Of a variable's two levels, the second in order is 1.
    smoothing_ : float
        The rest are as for `ManyBody`.

    References
    ----------
    .. [1] Ackley, Hinton and Sejnowski (1985), Cognitive Science 9, 147.
    """

    _: KW_ONLY
    smoothing: Annotated[Any, or_auto(SHARE)] = "auto"

    takes_gaps: ClassVar[bool] = False

    def _takes_rows(self, X: Any) -> bool:
        return are_rows(X, self.input, tables=True)

    def _read(self, X: Any, sample_weight: Any) -> tuple[Array | Rows, Labels, bool]:
        data, labels, gaps = super()._read(X, sample_weight)
        if isinstance(data, Rows):  # a unit that is always off, or always on, still has two states
            pairs = [index for index in labels.indexes if index is not None and len(index) == 2]
            for axis in (axis for axis, length in enumerate(labels.shape) if length == 1):
                level = labels.index(axis)[0]
                if both := [pair for pair in [*pairs, pd.Index([0, 1])] if level in list(pair)]:
                    data.codes[axis] += (data.codes[axis] == 0) * list(both[0]).index(level)
                    labels = labels.along(axis, 2, both[0])
            data = Rows(data.codes, data.counts, labels.shape)
        if (states := prod(labels.shape)) > _MOST_STATES:
            raise InputError(
                f"These {len(labels.shape)} variables have 2^{log2(states):.0f} states, "
                "too many for memory: an exact Boltzmann machine takes up to 22 binary variables. "
                "Use TensorMixture, or ManyBody with few interactions."
            )
        return data, labels, gaps

    def _solve(self, model: Interactions, target: Target, labels: Labels) -> tuple[Solver, Fit]:
        solver, automatic = self._solver(), self.smoothing == "auto"
        empty = [title(s, labels) for s in model.generators if not target.marginal(s).all()]
        if solver.smoothing or solver.ridge or not (empty and automatic):
            fit = solver.fit(model, target)
            if not fit.on_boundary:
                self.smoothing_ = solver.smoothing
                return solver, fit
        cause = (
            f"Some levels of {listing(empty)} never occur together"
            if empty
            else "The fit has zeros"
        )
        if automatic:
            solver = replace(solver, smoothing=1 / (max(self.n_samples_, 1) + 1))
            fit = solver.fit(model, target)
            warn(f"{cause}. smoothing={solver.smoothing:.2g} keeps the couplings finite.")
        else:
            warn(f"{cause}, which makes couplings infinite. Give a little smoothing.")
        self.smoothing_ = solver.smoothing
        return solver, fit

    def _solver(self) -> Solver:
        return replace(
            super()._solver(), smoothing=0.0 if self.smoothing == "auto" else self.smoothing
        )

    def _weights(self, name: str) -> Array:
        """Theta of each variable on the diagonal, and of each pair off it."""
        effects, shape = self._effects(name), self.labels_.shape
        if set(shape) != {2}:
            raise BoundaryError(f"{name} is for variables of two levels. Use effects_ or theta_.")
        weights = np.zeros((len(shape),) * 2)
        for term, effect in effects.items():
            theta = differences(effect)
            for (k, d), (m, e) in product(enumerate(term), repeat=2):
                weights[d, e] += theta[tuple(int(n in (k, m)) for n in range(len(term)))]
        return weights

    @property
    def biases_(self) -> Any:
        biases, labels = self._weights("biases_").diagonal().copy(), self.labels_
        return biases if labels.kind == "array" else pd.Series(biases, list(labels.names))

    @property
    def couplings_(self) -> Any:
        couplings, names = self._weights("couplings_"), list(self.labels_.names)
        np.fill_diagonal(couplings, 0)
        return couplings if self.labels_.kind == "array" else pd.DataFrame(couplings, names, names)
