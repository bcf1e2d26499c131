"""What Tucker, RESCAL, trains and rings share: each is linear in its sample factor."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from math import inf, prod, sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.driver import Descent, State
from seqfactor.core.errors import InputError, warn
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    POSITIVE_INT,
    NonNegative,
    PositiveInt,
    Seed,
    one_or_many,
    optional,
)
from seqfactor.methods.lowrank.alternating import project, restraint
from seqfactor.numerics.blocks import Free
from seqfactor.numerics.components import normalise
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors, unfold

Ranks = Annotated[Any, one_or_many(optional(POSITIVE_INT))]


@dataclass(eq=False, repr=False)
class Multilinear(FactorModel):
    """A model whose new slices are scored by least squares."""

    _: KW_ONLY
    max_iter: PositiveInt = 2000
    tol: NonNegative = 1e-6
    shrinkage: NonNegative = 0.1
    random_state: Seed = None

    additive: ClassVar[bool] = False
    identifiable: ClassVar[bool] = False
    rescores: ClassVar[bool] = True

    def _restraint(self, data: StoredData, n_parameters: int) -> float:
        return restraint(data, n_parameters / sum(data.shape), self.shrinkage)

    def _keep(self, factors: Factors, unit: float, error: float) -> None:
        """Store factors, of which the samples' is in the user's units, and the relative error."""
        factors, sample = list(factors), self.sample_axis_
        weights, (factors[sample],) = normalise([factors[sample] / unit])
        self._store(factors, weights * unit, error)

    def _assess(self, data: StoredData, error: float) -> float:
        """From the squared error, set the ridge for new slices with gaps, and return ``error_``."""
        ridge = self._restraint(data, self.n_parameters_) * max(error, 0.0)
        self.ridge_ = ridge * prod(data.shape) / data.n_observed
        return sqrt(max(error, 0.0) / data.sum_squares)

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        axis, size = self.sample_axis_, self.n_components_
        design = unfold(self._assemble(self._terms(np.eye(size))), axis)
        rows = unfold(data.to_array(), axis)
        if not isinstance(data, MaskedData):
            return np.linalg.pinv(design.T, 1e-12) @ rows.T * unit
        factors = [np.zeros((size, len(rows))), np.ascontiguousarray(design)]
        return project(MaskedData.from_nan(rows), factors, 0, Free(), self.ridge_)[0] * unit


def listed_ranks(ranks: Any, count: int, what: str) -> list[int | None]:
    if np.ndim(ranks) == 0:
        return [ranks] * count
    if len(ranks) != count:
        raise InputError(f"ranks={ranks!r} has {len(ranks)} entries. Give {what}, or one number.")
    return list(ranks)


def capped(asked: list[int | None], limits: list[int], quiet: bool) -> list[int]:
    """The ranks that the data can hold, with a warning if any that was asked for is lowered."""
    ranks = [int(min(rank or limit, limit)) for rank, limit in zip(asked, limits)]
    if not quiet and any(rank and rank > limit for rank, limit in zip(asked, limits)):
        warn(
            f"The data cannot hold the ranks {tuple(asked)}, so they were capped at {tuple(ranks)}."
        )
    return ranks


def refuse_rtol_with_gaps(rtol: float | None, data: StoredData) -> None:
    if rtol is not None and isinstance(data, MaskedData):
        raise InputError(
            "rtol cannot choose ranks for data with gaps. Give ranks=, or impute first."
        )


class Refilling(Descent):
    """Fit data with gaps by a method for complete data, refilling the gaps from it each sweep.

    The state is the gaps' values, then the method's own. Only the first is extrapolated, as
    factors turn freely between sweeps. ``sweep`` returns a state, its array and its penalty.
    """

    def __init__(
        self,
        data: MaskedData,
        sweep: Callable[[DenseData, State], tuple[State, Array, float]],
        restraint: float = 0.0,
    ) -> None:
        self.data, self.sweep, self.restraint = data, sweep, restraint
        self.values = data.filled.to_array().copy()
        self.gaps = np.flatnonzero(data.mask.to_array() == 0)

    def start(self, state: State, model: Array) -> State:
        return [model.take(self.gaps), *state]

    def step(self, state: State, objective: float) -> tuple[State, float]:
        total = self.data.sum_squares
        self.values.put(self.gaps, state[0])
        # A ridge on the whole model shrinks its fit to the filled data by this much.
        shrunk = self.values / (1 + self.restraint * total * min(objective, 1.0))
        own, model, penalty = self.sweep(DenseData(shrunk), state[1:])
        residual = model - self.values
        residual.put(self.gaps, 0.0)
        self.error = float(np.vdot(residual, residual))
        room = 1 - self.restraint * np.vdot(model, model)
        return self.start(own, model), (self.error + penalty) / total / room if room > 0 else inf

    def constrain(self, state: State, origin: State) -> State:
        return [state[0], *origin[1:]]


def mean_filled(data: MaskedData) -> Array:
    """The data with each gap filled by the overall mean and the effects of its positions."""
    mean = data.sums()[0].sum() / data.n_observed
    effects = [(s - mean * n) / (n + 1) for s, n in zip(data.sums(), data.counts)]
    return np.where(data.mask.to_array() > 0, data.filled.to_array(), mean + sum(np.ix_(*effects)))
