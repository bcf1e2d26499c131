"""What CP and NMF share: the loss, the penalties, the fit and its canonical form."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from math import prod, sqrt
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from seqfactor.core.driver import Driver, Iteration, Run, record
from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.parameters import (
    Axes,
    Flag,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    one_of,
)
from seqfactor.core.tensors import describe_cells, refuse_negative
from seqfactor.methods.lowrank.alternating import (
    EXACT,
    Alternation,
    project,
    restraint,
    squared_error,
)
from seqfactor.methods.lowrank.opening import Opening
from seqfactor.methods.lowrank.penalised import Penalised, forecast
from seqfactor.methods.lowrank.penalties import Place, Unimodal
from seqfactor.methods.lowrank.planning import Plan, priors_of
from seqfactor.methods.lowrank.tuning import tune
from seqfactor.numerics import blocks
from seqfactor.numerics.components import degeneracy, fix_signs, is_redundant, normalise
from seqfactor.numerics.data import Data
from seqfactor.numerics.divergence import BETAS, SURPRISE, Divergence, divergence_of
from seqfactor.numerics.masked import MaskedData, StoredData, zero_filled
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.regulariser import Regulariser, spread

_BRIEF = Driver(200, 1e-5, EXACT, explore=False)
Init = Annotated[
    Any,
    Rule(
        "'svd', 'random', a fitted model or a list of factors",
        lambda v: v in ("svd", "random") if isinstance(v, str) else v is not None,
    ),
]


@dataclass(eq=False, repr=False)
class Polyadic(Penalised):
    """A sum of rank-one components, fitted an axis at a time."""

    n_components: PositiveInt = 2
    _: KW_ONLY
    loss: Annotated[str, one_of(*BETAS)] = "frobenius"
    ridge: NonNegative = 0.0
    init: Init = "svd"
    fixed: Axes = ()
    n_init: PositiveInt = 1
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-6
    shrinkage: NonNegative = 0.1
    solver: Annotated[str, one_of("auto", "mu")] = "auto"
    accelerate: Flag = True
    random_state: Seed = None

    by_chunks: ClassVar[bool] = True
    on_device: ClassVar[bool] = True

    @abstractmethod
    def _nonnegative_axes(self, labels: Labels) -> list[int]: ...

    def fit(self, X: Any, y: object = None, *, cell_weights: Any = None) -> Self:
        """Fit the model to ``X``, in which NaN means missing. ``y`` is ignored.

        ``cell_weights`` multiply each cell's loss, and may be any array that broadcasts to ``X``.
        """
        return self._fit_array(X, cell_weights)

    def forecast(self, horizon: int) -> Any:
        """The next ``horizon`` slices along an ordered axis with an `Autoregressive` penalty."""
        self._check_fitted()
        return forecast(self, self.penalties_, horizon)

    def _check_values(self, values: Any, labels: Labels) -> None:
        super()._check_values(values, labels)
        if self.loss != "frobenius":
            refuse_negative(values, labels, f"loss={self.loss!r}", "Use loss='frobenius'.")
        positive = hasattr(values, "chunks") and zero_filled(values).lowest() > 0  # type: ignore[attr-defined]
        if self.loss == "is" and not positive and (zero := as_array(values) == 0).any():
            raise InputError(
                f"loss='is' needs values above 0, and the data hold "
                f"{describe_cells(zero, labels, 'zero')}. Add a small floor, or use loss='kl'."
            )

    def _under_loss(self, data: StoredData, unit: float, precise: bool = False) -> Data:
        if self.loss == "frobenius":
            return data
        return divergence_of(data, BETAS[self.loss], self.level_ / unit, precise or self.tol < 1e-6)

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rank, sample, gaps = self.n_components, self.sample_axis_, isinstance(data, MaskedData)
        each = gaps or self.loss != "frobenius"
        working = 8.0 * rank * (rank * max(data.shape) * 3 if each else 8 * sum(data.shape) + rank)
        require_memory(working, f"n_components={rank}", "Ask for fewer components.")
        rng = generator(self.random_state)
        places, plan = self._plan(data, labels, unit)
        held = self._settle_axes(labels, plan)
        if self.loss != "frobenius":
            self.level_ = data.sums()[0].sum() / data.n_observed * unit

        def trial(kept: Any, hidden: Any, tried: Plan, start: Any) -> tuple[Factors, float]:
            method = self._method(kept, unit, tried, places, held, rng)
            run = (
                _BRIEF.run(method, start)
                if start
                else self._run(kept, method, _BRIEF, labels, unit)
            )
            return run.state, self._heldout(hidden, run.state, unit)

        plan, self.cv_table_ = tune(plan, places, trial, rng, self.loss == "kl")
        method = self._method(data, unit, plan, places, held, rng)
        hasty = self.accelerate and self.solver == "auto"
        run = self._run(
            data, method, Driver(self.max_iter, self.tol, EXACT, hasty, hasty), labels, unit
        )
        record(self, np.sqrt(run.history), run.converged)

        factors = method.sharpen(run.state)
        error = (
            run.history[-1]
            if not plan and not self.ridge
            else method.data.residual(factors) / data.sum_squares
        )
        self.ridge_ = self._restraint(data) * data.sum_squares * error
        self.ridge_ *= prod(data.shape) / data.n_observed
        plan, setting = self._freeze(plan, method.penalty, factors)
        if self.tol > 0 and method.rules[sample] is not None:
            # The fitted scores are then the very ones that ``transform`` finds.
            rule, extra = self._projector(plan, places, setting, self._rule(sample))
            extra = spread(extra, self._precisions(method.data, plan).get(sample))
            factors[sample], error = project(method.data, factors, sample, rule, self.ridge_, extra)
        elif gaps:
            error = method.data.residual(factors) / data.sum_squares
        if isinstance(loss := method.data, Divergence):
            self.divergence_ = error * data.sum_squares / loss.scale * unit**loss.beta
            error = squared_error(data, factors) / data.sum_squares
        ranking = self._finish(factors, held, unit, sqrt(error))
        self._keep(plan, setting, factors, ranking)
        self._warn_of_excess(data, rng)

    def _heldout(self, hidden: StoredData, factors: Factors, unit: float) -> float:
        if self.loss != "frobenius":  # one count where none is predicted must not decide
            floor = [np.ones((1, length)) for length in hidden.shape]
            floor[0] *= SURPRISE * self.level_ / unit
            factors = [np.vstack(pair) for pair in zip(factors, floor)]
        return self._under_loss(hidden, unit).residual(factors)

    def _settle_axes(self, labels: Labels, plan: Plan) -> list[int]:
        """Set the non-negative axes, and return those that are held."""
        n_axes = len(labels.shape)
        peaked = {axis for axis in plan if any(isinstance(p, Unimodal) for p in plan[axis])}
        self.nonnegative_axes_ = sorted({*self._nonnegative_axes(labels), *peaked})
        if self.loss != "frobenius":
            self.nonnegative_axes_ = list(range(n_axes))
        if self.solver == "mu" and (plan or self.ridge or len(self.nonnegative_axes_) < n_axes):
            raise InputError(
                "solver='mu' takes non-negative factors without penalties. Use 'auto'."
            )
        held = labels.axes(self.fixed, "fixed")
        if len(held) == n_axes:
            raise InputError("fixed= holds every axis, which leaves nothing to fit.")
        if held and isinstance(self.init, str):
            raise InputError("fixed= holds axes of the starting model, so give one as init=.")
        return held

    def _method(
        self,
        data: StoredData,
        unit: float,
        plan: Plan,
        places: list[Place],
        held: list[int],
        rng: np.random.Generator,
    ) -> Alternation:
        n_axes = len(data.shape)
        rules = [None if axis in held else self._rule(axis) for axis in range(n_axes)]
        loss, penalty = self._under_loss(data, unit), None
        if plan or self.ridge:
            scale = unit ** (2 / n_axes - 2) if self.ridge else 1.0
            penalty = Regulariser(
                priors_of(plan, places), self.ridge, scale, self._precisions(loss, plan)
            )
        strength = self._restraint(data) if isinstance(data, MaskedData) else 0.0
        return Alternation(loss, rules, range(n_axes), rng, strength, penalty)

    def _precisions(self, loss: Data, plan: Plan) -> dict[int, Array]:
        """Without these, a penalty would bear hardest on the variables with the largest values."""
        if not isinstance(loss, Divergence) or self.ridge or not plan:
            return {}
        apart = (d for d in range(len(loss.shape)) if not any(p.bridges for p in plan.get(d, [])))
        return {axis: loss.precisions(axis) for axis in apart}

    def _restraint(self, data: StoredData) -> float:
        textbook = self.ridge or self.solver == "mu"
        return 0.0 if textbook else restraint(data, self.n_components, self.shrinkage)

    def _run(
        self, data: StoredData, method: Alternation, driver: Driver, labels: Labels, unit: float
    ) -> Run:
        opening = Opening(data, method, self.n_components, self.nonnegative_axes_)
        descent = Iteration(method.multiply) if self.solver == "mu" else method
        if not isinstance(self.init, str):
            return driver.run(descent, opening.given(self.init, labels, unit))
        return driver.best_of(descent, opening.fresh(self.init == "svd", self.n_init, driver))

    def _rule(self, axis: int) -> blocks.Free:
        return blocks.NonNegative() if axis in self.nonnegative_axes_ else blocks.Free()

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        axis = self.sample_axis_
        factors = self._terms(np.zeros((self.n_components_, data.shape[axis])))
        rule, extra = self._new_projector(data, labels, unit, self._rule(axis))
        loss = self._under_loss(data, unit)
        extra = spread(extra, self._precisions(loss, self.penalties_).get(axis))
        return project(loss, factors, axis, rule, self.ridge_, extra)[0] * unit

    def _loss(self, data: StoredData, factors: Factors, unit: float) -> float:
        if not isinstance(loss := self._under_loss(data, unit, True), Divergence):
            return super()._loss(data, factors, unit)
        return loss.divergence([factors[0] / unit, *factors[1:]]) * unit**loss.beta

    def _finish(self, factors: Factors, held: list[int], unit: float, error: float) -> Array:
        """Store the canonical form, and return the order that the components were put in."""
        weights, factors = normalise(factors)
        bound = self.nonnegative_axes_ + held
        factors = fix_signs(factors, [axis for axis in range(len(factors)) if axis not in bound])
        # Held factors keep their order, so that they can be compared.
        ranking = np.arange(len(weights)) if held else np.argsort(-weights, kind="stable")
        self._store([factor[ranking] for factor in factors], weights[ranking] * unit, error)
        self.degeneracy_ = degeneracy(factors)
        return ranking

    def _warn_of_excess(self, data: StoredData, rng: np.random.Generator) -> None:
        rank, factors = self.n_components, [factor.T for factor in self.factors_]
        redundant = is_redundant(self.weights_, factors)
        # An exact fit can be a smaller one in disguise, with no two components that merge.
        if not redundant and self.error_ < 1e-7 and rank > 1 and len(factors) > 2:
            thin = any(np.linalg.matrix_rank(f, 1e-6) < min(f.shape) for f in factors)
            if thin:
                rules = [self._rule(axis) for axis in range(len(factors))]
                smaller = Alternation(data, rules, range(len(factors)), rng)
                opening = Opening(data, smaller, rank - 1, self.nonnegative_axes_)
                tries = (opening.random() for _ in range(3))
                redundant = Driver(200, 1e-4, EXACT).best_of(smaller, tries).history[-1] < 1e-14
        if redundant:
            remedy = " or the penalties" if self.penalties_ or self.ridge else ""
            warn(f"At least one of the {rank} components is redundant. Lower n_components{remedy}.")
        elif self.degeneracy_ < -0.85 and len(factors) > 2:
            warn(
                f"The fit is degenerate: two components nearly cancel (cosine "
                f"{self.degeneracy_:.2f}), so neither can be read alone. Lower n_components, or "
                "use nonnegative=True."
            )
