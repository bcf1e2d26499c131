"""What CP and NMF share: starts, compression, the fit and its canonical form."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import chain, islice
from math import prod, sqrt
from typing import Annotated, Any

import numpy as np

from seqfactor.core.driver import Driver, record
from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.factor_model import FactorModel, factors_like
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    Axes,
    Flag,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
)
from seqfactor.methods.lowrank import starts
from seqfactor.methods.lowrank.alternating import EXACT, Alternation, project, restraint
from seqfactor.numerics import blocks
from seqfactor.numerics.components import degeneracy, fix_signs, is_redundant, normalise
from seqfactor.numerics.compression import CompressedData, compress
from seqfactor.numerics.data import MaskedData, StoredData
from seqfactor.numerics.products import Array, Factors

Init = Annotated[
    Any,
    Rule(
        "'svd', 'random', a fitted model or a list of factors",
        lambda v: v in ("svd", "random") if isinstance(v, str) else v is not None,
    ),
]


@dataclass(eq=False, repr=False)
class Polyadic(FactorModel):
    """A sum of rank-one components fitted by alternating least squares."""

    n_components: PositiveInt = 2
    _: KW_ONLY
    init: Init = "svd"
    fixed: Axes = ()
    n_init: PositiveInt = 1
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-6
    shrinkage: NonNegative = 0.1
    accelerate: Flag = True
    random_state: Seed = None

    @abstractmethod
    def _nonnegative_axes(self, labels: Labels) -> list[int]: ...

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rank, n_axes, sample = self.n_components, len(data.shape), self.sample_axis_
        gaps = isinstance(data, MaskedData)
        working = 8.0 * rank * (rank * max(data.shape) * 3 if gaps else 8 * sum(data.shape) + rank)
        require_memory(working, f"n_components={rank}", "Ask for fewer components.")
        self.nonnegative_axes_ = self._nonnegative_axes(labels)
        held = labels.axes(self.fixed, "fixed")
        if len(held) == n_axes:
            raise InputError("fixed= holds every axis, which leaves nothing to fit.")
        if held and isinstance(self.init, str):
            raise InputError("fixed= holds axes of the starting model, so give one as init=.")
        rules = [None if axis in held else self._rule(axis) for axis in range(n_axes)]
        rng = generator(self.random_state)
        strength = restraint(data, rank, self.shrinkage)
        method = Alternation(data, rules, range(n_axes), rng, strength if gaps else 0.0)
        driver = Driver(self.max_iter, self.tol, EXACT, self.accelerate, self.accelerate)

        if isinstance(self.init, str):
            run = driver.best_of(method, self._fresh_starts(data, method, driver, rng))
        else:
            run = driver.run(method, self._given_start(data, labels, unit, held, method, rng))
        record(self, np.sqrt(run.history), run.converged)

        factors, error = run.state, run.history[-1]
        self.ridge_ = strength * data.sum_squares * error * prod(data.shape) / data.n_observed
        if self.tol > 0 and (rule := rules[sample]) is not None:
            # The fitted scores are then the very ones that ``transform`` finds.
            factors[sample], error = project(data, factors, sample, rule, self.ridge_)
        elif gaps:
            error = data.residual(factors) / data.sum_squares
        self._finish(factors, held, unit, sqrt(error))
        self._warn_of_excess(data, rng)

    def _rule(self, axis: int) -> blocks.Free:
        return blocks.NonNegative() if axis in self.nonnegative_axes_ else blocks.Free()

    def _project(self, data: StoredData, unit: float) -> Array:
        axis = self.sample_axis_
        factors = self._terms(np.zeros((self.n_components_, data.shape[axis])))
        return project(data, factors, axis, self._rule(axis), self.ridge_)[0] * unit

    def _random_start(self, data: StoredData, rng: np.random.Generator) -> Factors:
        drawn = starts.random_start(data.shape, self.n_components, self.nonnegative_axes_, rng)
        factors = normalise(drawn)[1]
        factors[0] *= sqrt(data.sum_squares) / self.n_components
        return factors

    def _fresh_starts(
        self, data: StoredData, method: Alternation, driver: Driver, rng: np.random.Generator
    ) -> Iterator[Factors]:
        """The starts for the full data. Large complete data settle theirs on a compressed copy."""
        rank, shape, size = self.n_components, data.shape, prod(data.shape)
        width = rank + 3 + (rank // 2 if len(shape) == 2 else 0)
        gaps = isinstance(data, MaskedData)
        shortcut = self.accelerate and not gaps and size > 1e5
        shortcut &= len(shape) > 2 or min(shape) > 5 * width
        candidates: Iterator[Factors]
        candidates = (self._random_start(data, rng) for _ in range(self.n_init))
        core_is_large = size > 1e6 and 2 * width > max(shape)
        if core_is_large or (self.init == "random" and not shortcut):
            return candidates

        core, bases = compress(data.filled if isinstance(data, MaskedData) else data, width, rng)
        scale = size / data.n_observed
        core *= scale
        if self.init == "svd":
            first = starts.pencil_start(core, rank) or starts.singular_start(core, rank, rng)
            first = [factor @ basis for factor, basis in zip(first, bases)]
            first = starts.make_nonnegative(first, self.nonnegative_axes_)
            candidates = chain([first], islice(candidates, self.n_init - 1))
        if not shortcut and not (gaps and self.accelerate):
            return candidates

        free = [axis not in self.nonnegative_axes_ for axis in range(len(shape))]
        kept = [None if is_free else basis for is_free, basis in zip(free, bases)]
        copy = Alternation(
            CompressedData(core, kept, data.sum_squares * scale**2), method.rules, method.axes, rng
        )

        def settle(brief: Driver, found: Iterable[Factors]) -> Factors:
            small = ([f @ b.T if ok else f for f, b, ok in zip(s, bases, free)] for s in found)
            state = brief.best_of(copy, small).state
            return [f @ b if ok else f for f, b, ok in zip(state, bases, free)]

        if gaps:  # zeros in the gaps act as noise, which a long run would begin to fit
            first = settle(Driver(15, 1e-4, explore=False), [next(candidates)])
            spare = self._random_start(data, rng)
            return chain([starts.without_spikes(first, spare, 1 / scale)], candidates)
        return iter([settle(replace(driver, tol=driver.tol or 1e-6), candidates)])

    def _given_start(
        self,
        data: StoredData,
        labels: Labels,
        unit: float,
        held: list[int],
        method: Alternation,
        rng: np.random.Generator,
    ) -> Factors:
        """The factors of ``init``, with random ones for any components or axes that it lacks."""
        weights, given = factors_like(self.init, labels)
        if len(weights) > self.n_components or (held and len(weights) < self.n_components):
            raise InputError(
                f"init has {len(weights)} components and n_components={self.n_components}. "
                f"Set n_components={len(weights)}."
            )
        factors = self._random_start(data, rng)
        factors[0] *= 0.1
        for axis, factor in enumerate(given):
            if factor is not None:
                factors[axis][: len(weights)] = factor
            elif axis in held:
                raise InputError(
                    f"Axis {labels.names[axis]!r} is fixed, but init does not have its "
                    f"{labels.shape[axis]} labels. Fix only axes that both share."
                )
        factors[method.axes[0]][: len(weights)] *= weights[:, None] / unit
        factors = method.constrain(factors)
        # An axis that init lacks is solved first, so that its random values disturb nothing.
        for axis, rule in method.updates:
            if given[axis] is None:
                factors[axis] = project(data, factors, axis, rule, 0.0)[0]
        return factors

    def _finish(self, factors: Factors, held: list[int], unit: float, error: float) -> None:
        weights, factors = normalise(factors)
        bound = self.nonnegative_axes_ + held
        factors = fix_signs(factors, [axis for axis in range(len(factors)) if axis not in bound])
        if not held:  # held factors keep their order, so that they can be compared
            ranking = np.argsort(-weights, kind="stable")
            weights, factors = weights[ranking], [factor[ranking] for factor in factors]
        self._store(factors, weights * unit, error)
        self.degeneracy_ = degeneracy(factors)

    def _warn_of_excess(self, data: StoredData, rng: np.random.Generator) -> None:
        rank, factors = self.n_components, [factor.T for factor in self.factors_]
        redundant = is_redundant(self.weights_, factors)
        # An exact fit can be a smaller one in disguise, with no two components that merge.
        if not redundant and self.error_ < 1e-7 and rank > 1 and len(factors) > 2:
            thin = any(np.linalg.matrix_rank(f, 1e-6) < min(f.shape) for f in factors)
            if thin:
                rules = [self._rule(axis) for axis in range(len(factors))]
                smaller = Alternation(data, rules, range(len(factors)), rng)
                tries = ([f[1:] for f in self._random_start(data, rng)] for _ in range(3))
                redundant = Driver(200, 1e-4, EXACT).best_of(smaller, tries).history[-1] < 1e-14
        if redundant:
            warn(f"At least one of the {rank} components is redundant. Lower n_components.")
        elif self.degeneracy_ < -0.85 and len(factors) > 2:
            warn(
                f"The fit is degenerate: two components nearly cancel (cosine "
                f"{self.degeneracy_:.2f}), so neither can be read alone. Lower n_components, or "
                "use nonnegative=True."
            )
