"""Many-body approximation."""

from dataclasses import KW_ONLY
from itertools import pairwise
from math import prod
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from seqfactor.core.amounts import check_total
from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import record
from seqfactor.core.errors import InputError, counted, require_memory, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    is_number,
    one_of,
)
from seqfactor.core.tensors import cell_weights_for, describe_cells
from seqfactor.methods.manybody import coordinates
from seqfactor.methods.manybody.completion import completed, mended
from seqfactor.methods.manybody.distribution import Distribution, Network
from seqfactor.methods.manybody.effects import effects_of, finite_effects, shared_out
from seqfactor.methods.manybody.interactions import (
    INTERACTIONS,
    Interactions,
    names_of,
    parse,
    title,
)
from seqfactor.methods.manybody.problem import Fit
from seqfactor.methods.manybody.proportional import conditional
from seqfactor.methods.manybody.solver import Solver
from seqfactor.methods.manybody.target import Target
from seqfactor.numerics import elimination
from seqfactor.numerics.elimination import Scope, spread
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import MISSING, Rows

SHARE = Rule("a number from 0 up to 1", lambda v: is_number(v) and 0 <= v < 1)


class BoundaryError(InputError, AttributeError):
    """A parameter is infinite. To ``hasattr`` and the like, the model does not have it."""


@estimator
class ManyBody(Distribution):
    """Approximate a non-negative tensor by chosen interactions between its axes.

    The model [1]_ is a product of one table for each interaction, such as
    ``Q[i, j, k] = F[i, j] G[j, k]``, at the least Kullback-Leibler divergence from the data. This
    is a hierarchical log-linear model. The problem is convex, so there is one answer and no rank
    or start to choose. Cells that are NaN are left out of the fit, and filled by it.

    Parameters
    ----------
    interactions : int, "chain", "cyclic", "auto" or list of tuples, default=2
        Every set of so many axes; each axis with the next; that and the last with the first; those
        that the data support; or sets of axes by name or number, also spelt "day:hour". A set
        brings all of its subsets. The model is uniform along an axis that is in none.
    solver : {"auto", "ipf", "natural_gradient", "em"}, default="auto"
        "auto" is the closed form if there is one, else proportional fitting ("ipf") with Anderson's
        acceleration, finished if it is slow by the paper's natural gradient. "em" is the paper's
        algorithm for gaps, accelerated likewise. All give the same answer.
    criterion : {"auto", "bic", "heldout"}, default="auto"
        How ``interactions="auto"`` judges. "auto" is BIC for rows and for counts whose noise is
        Poisson's, and else the error on hidden cells.
    smoothing : float, default=0
        The share of the total that is spread evenly before fitting. Any keeps the factors positive.
    ridge : float, default=0
        Adds ``ridge / 2`` times the squares of the effects of two axes or more to the divergence
        of the data, in their units. It steadies interactions whose cells hold few observations.
    max_iter : int, default=1000
    tol : float, default=1e-9
        The largest error of a fitted marginal, summed over its cells, as a share of the total.
    input : {"auto", "rows", "tensor"}, default="auto"
        Categorical rows stand for the tensor of their counts, which is never formed. "auto" takes
        a DataFrame as rows, unless it is a cross-table or holds measurements.
    categories, handle_unknown
        As for `TensorMixture`.
    random_state : int, Generator or None, default=0
        Picks the cells that ``criterion="heldout"`` hides.

    Attributes
    ----------
    interactions_ : list of tuples
        The largest interactions, by the names of their axes.
    factors_ : dict
        A labelled table for each of those, whose product is ``reconstruct()``. An effect that
        several hold is shared equally. If the fit has zeros, they are the solver's own.
    effects_ : dict
        For every term, its part of the logarithm, with a mean of zero along each of its axes.
    theta_, eta_ : arrays of the data's shape
        See `to_theta` and `to_eta`.
    kl_divergence_, deviance_ : float
        The divergence when the data sum to 1, and twice that on their own scale.
    n_parameters_, dof_ : int
        Not counting the total. On the boundary, the usual ``dof_`` is too high.
    on_boundary_ : bool
        Whether the fit has exact zeros, so that ``theta_`` and ``effects_`` are infinite.
    undetermined_ : boolean array or None
        The gaps that the observed cells do not determine, or so barely that the exact fit would put
        them far above every observed value. A simpler model fills them, which
        the factors follow only roughly there.
    criterion_, selection_
        With "auto", the criterion and a table of the search's steps.
    solver_, n_iter_, converged_, history_

    References
    ----------
    .. [1] Ghalamkari, Sugiyama and Kawahara (2023), NeurIPS; arXiv 2209.15338.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> survey = np.reshape([911, 538, 44, 456, 3, 43, 2, 279], (2, 2, 2))
    >>> model = sf.ManyBody(2).fit(survey)
    >>> round(model.deviance_, 3), model.dof_
    (0.374, 1)
    """

    interactions: Annotated[Any, INTERACTIONS] = 2
    _: KW_ONLY
    solver: Annotated[str, one_of("auto", "ipf", "natural_gradient", "em")] = "auto"
    criterion: Annotated[str, one_of("auto", "bic", "heldout")] = "auto"
    smoothing: Annotated[Any, SHARE] = 0.0
    ridge: NonNegative = 0.0
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-9
    random_state: Seed = 0

    def fit(
        self, X: Any, y: object = None, *, sample_weight: Any = None, cell_weights: Any = None
    ) -> Self:
        """Fit a tensor, which may have ``cell_weights``, or rows, with any ``sample_weight``.

        A row's weight counts as so many repeats of it. Scale survey weights to a mean of 1.
        """
        with self._fitting() as fitted:
            fitted._fit(*fitted._target(X, sample_weight, cell_weights))
        return self

    def _target(
        self, X: Any, sample_weight: Any = None, cell_weights: Any = None
    ) -> tuple[Target, Labels]:
        data, labels, gaps = self._read(X, sample_weight)
        if isinstance(data, Rows) and data.incomplete.any():
            row, axis = np.argwhere(data.codes.T == MISSING)[0]
            raise InputError(
                f"{type(self).__name__} cannot take NaN in rows, and these have "
                f"{counted(int(np.sum(data.codes == MISSING)), 'missing value')}, the first in row "
                f"{row} of {labels.names[axis]!r}. Make the gap a level, or use TensorMixture."
            )
        weights = None
        if gaps or cell_weights is not None:
            require_memory(56 * prod(data.shape), "A fit with gaps", "Fit a part.")
            data = Target(data).dense() if isinstance(data, Rows) else data
            weights = 1.0 * ~np.isnan(data)
            if cell_weights is not None:
                weights = cell_weights_for(cell_weights, data, labels)
            data = np.where(weights > 0, data, np.float64(0))
        target = Target(data.distinct() if isinstance(data, Rows) else data, weights)
        check_total(target.total, data, labels)
        self.n_samples_ = data.n_samples if isinstance(data, Rows) else target.total
        return target, labels

    def _solver(self) -> Solver:
        if self.ridge and self.solver != "auto":
            raise InputError(f"solver={self.solver!r} takes no ridge. Leave the solver at 'auto'.")
        return Solver(self.solver, self.max_iter, self.tol, self.smoothing, self.ridge)

    def _solve(self, model: Interactions, target: Target, labels: Labels) -> tuple[Solver, Fit]:
        solver = self._solver()
        return solver, solver.fit(model, target)

    def _chosen(self, target: Target, labels: Labels) -> Interactions:
        self.criterion_, self.selection_ = None, None
        if not (isinstance(self.interactions, str) and self.interactions == "auto"):
            return parse(self.interactions, labels)
        from seqfactor.methods.manybody.selection import select

        criterion = "bic" if self.criterion == "auto" and self.input_ == "rows" else self.criterion
        rng, solver = generator(self.random_state), self._solver()
        self.criterion_, path = select(target, solver, criterion, self.n_samples_, rng)
        models, steps = [trial.fit.model for trial in path], ["independence"]
        for before, after in pairwise(models):
            added = [s for s in after.generators if s not in before]
            scope = (added or [s for s in before.generators if s not in after])[0]
            steps.append(f"{'add' if added else 'drop'} {title(scope, labels)}")
        columns = {"step": steps, "parameters": [model.n_parameters for model in models]}
        self.selection_ = pd.DataFrame(columns | {self.criterion_: [trial.value for trial in path]})
        return models[-1]

    def _fit(self, target: Target, labels: Labels) -> None:
        model = self._chosen(target, labels)
        solver, fit = self._solve(model, target, labels)
        record(self, fit.history, fit.converged, "Raise max_iter, or give a little smoothing.")
        self.generators_, self.support_, self.solver_ = model.generators, fit.support, fit.solver
        self.kl_divergence_ = fit.divergence(target)
        self.deviance_ = 2 * target.total * self.kl_divergence_
        self.n_parameters_ = model.n_parameters
        self.dof_ = max(target.n_cells - 1 - self.n_parameters_, 0)
        self.undetermined_, self.stand_ins_, mass = None, None, 1.0
        if target.weights is not None:
            values, loose = completed(solver, fit, target)
            self.undetermined_ = loose
            if loose.any():
                self.stand_ins_ = values[loose] / values.sum()
                fit = mended(fit, target, values)
                warn(
                    f"These interactions do not determine {describe_cells(loose, labels, 'gap')}. "
                    "A simpler model fills them, and undetermined_ marks them."
                )
            mass = float(values.sum())
        self.tables_, self.total_ = [fit.arrays[0] / mass, *fit.arrays[1:]], target.total * mass
        self.on_boundary_ = fit.on_boundary
        self.labels_ = labels

    @property
    def _model(self) -> Interactions:
        self._check_fitted()
        return Interactions(self.generators_, self.labels_.shape)

    def _networks(self) -> list[Network]:
        fit = Fit(self._model, self.tables_, [], True, self.solver_, self.support_)
        if self.stand_ins_ is None:
            return [Network(1.0, fit.tables, fit.model.shape)]
        with np.errstate(over="ignore", invalid="ignore"):
            values = fit.dense()
        values[self.undetermined_] = self.stand_ins_
        return [Network(1.0, [(tuple(range(values.ndim)), values)], values.shape)]

    def _log_probabilities(self, rows: Rows) -> Array:
        return elimination.log_sums(self._networks()[0].tables, rows.shape, rows.codes)

    def transform(self, X: Any) -> Any:
        """``X`` with its gaps filled, as `impute` gives it."""
        return self.impute(X)

    def fit_transform(self, X: Any, y: object = None, **given: Any) -> Any:
        """Fit, and fill the gaps of ``X``. For the approximation itself, use `reconstruct`."""
        return self.fit(X, y, **given).impute(X)

    @property
    def interactions_(self) -> list[tuple[Any, ...]]:
        return [names_of(scope, self.labels_) for scope in self._model.generators]

    def _keyed(self, arrays: dict[Scope, Array]) -> dict[tuple[Any, ...], Any]:
        return {names_of(s, self.labels_): self._labelled(a, s) for s, a in arrays.items()}

    def _finite_effects(self) -> dict[Scope, Array]:
        return finite_effects(self._model, self.tables_)

    def _effects(self, name: str) -> dict[Scope, Array]:
        model = self._model
        if self.on_boundary_:
            raise BoundaryError(
                f"{name} is not finite, because the fit has exact zeros. Refit with a little "
                "smoothing, such as smoothing=1e-6."
            )
        effects = effects_of(model, [np.log(table) for table in self.tables_])
        effects[()] += np.log(self.total_)
        return effects

    def _factors(self) -> list[Array]:
        model = self._model
        if self.on_boundary_:
            return [self.tables_[0] * self.total_, *(table.copy() for table in self.tables_[1:])]
        return [np.exp(table) for table in shared_out(model, self._effects("factors_"))]

    @property
    def effects_(self) -> dict[tuple[Any, ...], Any]:
        return self._keyed(self._effects("effects_"))

    @property
    def factors_(self) -> dict[tuple[Any, ...], Any]:
        arrays, axes = self._factors(), tuple(range(len(self.labels_.shape)))
        cut = {} if self.support_ is None else {axes: self.support_.copy()}
        return self._keyed(dict(zip(self.generators_, arrays)) | cut)

    @property
    def theta_(self) -> Any:
        effects, shape = self._effects("theta_"), self.labels_.shape
        require_memory(8 * prod(shape), "theta_", "Use effects_.")
        theta = np.zeros(shape)
        effects[()] -= np.log(self.total_)
        for term, effect in effects.items():
            corner = tuple(slice(None) if axis in term else 0 for axis in range(len(shape)))
            theta[corner] += coordinates.differences(effect)
        return self.labels_.attach(theta)

    @property
    def eta_(self) -> Any:
        return coordinates.to_eta(self.marginal(range(len(self._model.shape))))

    def factor_tables(self) -> dict[tuple[Any, ...], pd.DataFrame]:
        """``factors_`` as DataFrames: the last axis across, and the others down."""
        tables, labels = {}, self.labels_
        for scope, array in zip(self._model.generators, self._factors()):
            *down, across = [
                labels.index(axis).to_flat_index().rename(labels.names[axis]) for axis in scope
            ]
            index = pd.MultiIndex.from_product(down) if len(down) > 1 else (down or [across])[0]
            columns = across if down else ["factor"]
            tables[names_of(scope, labels)] = pd.DataFrame(
                array.reshape(len(index), -1), index, columns
            )
        return tables

    def conditionals(self) -> dict[tuple[tuple[Any, ...], tuple[Any, ...]], Any]:
        """For a decomposable model, ``{(axes, given): probabilities}``, which multiply to it."""
        model, labels = self._model, self.labels_
        if (separators := model.separators()) is None:
            raise InputError("These interactions form a loop, so they have no conditional form.")
        found = {}
        for scope, given in separators.items():
            table = conditional(
                self._summed(self._networks(), model.shape, scope, ""), scope, given
            )
            own = tuple(axis for axis in scope if axis not in given)
            found[names_of(own, labels), names_of(given, labels)] = self._labelled(table, scope)
        return found

    def to_tensor_ring(self) -> list[Array]:
        """A chain or cyclic model as a ring's cores, ``G[a, i, b] = (a == i) F[i, b]``."""
        model, shape = self._model, self.labels_.shape
        ring = [tuple(sorted({d, (d + 1) % len(shape)})) for d in range(len(shape))]
        links = [np.ones((n, shape[(d + 1) % len(shape)])) for d, n in enumerate(shape)]
        cut = self.support_ is not None or self.stand_ins_ is not None
        for scope, array in zip(model.generators, self._factors()):
            d = next((d for d, pair in enumerate(ring) if set(scope) <= set(pair)), None)
            if d is None or cut or len(shape) < 2:
                raise InputError(
                    "Only a product of tables over neighbouring axes is a ring. Fit "
                    "interactions='cyclic', with a little smoothing if the data have zeros."
                )
            table = array.reshape(spread(scope, ring[d], shape))
            links[d] *= table.T if d == len(shape) - 1 else table
        return [np.eye(len(link))[:, :, None] * link for link in links]
