"""The starts that a fit is given: drawn, computed, settled on a compressed copy, or the user's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import prod, sqrt
from typing import Any

from seqfactor.core.driver import Driver
from seqfactor.core.errors import InputError
from seqfactor.core.factor_model import factors_like
from seqfactor.core.labels import Labels
from seqfactor.methods.lowrank import starts
from seqfactor.methods.lowrank.alternating import Alternation, project
from seqfactor.numerics.blocks import NonNegative
from seqfactor.numerics.components import normalise
from seqfactor.numerics.compression import CompressedData, compress
from seqfactor.numerics.divergence import Divergence
from seqfactor.numerics.masked import MaskedData, StoredData, zero_filled
from seqfactor.numerics.products import Factors


@dataclass
class Opening:
    """The starts for one method. ``data`` are the plain data under its loss."""

    data: StoredData
    method: Alternation
    rank: int
    nonnegative: list[int]

    def random(self) -> Factors:
        drawn = starts.random_start(self.data.shape, self.rank, self.nonnegative, self.method.rng)
        factors = normalise(drawn)[1]
        factors[0] *= sqrt(self.data.sum_squares) / self.rank
        return factors

    def fresh(self, computed: bool, count: int, driver: Driver) -> Iterator[Factors]:
        """``count`` starts, the first of them ``computed`` from the data if so asked."""
        if self.method.data.quadratic:
            return self._least_squares(computed, count, driver)
        return (self._for_counts(computed and k == 0, driver) for k in range(count))

    def _for_counts(self, computed: bool, driver: Driver) -> Factors:
        """Random, or a least-squares fit with the variances that the margins predict."""
        data, loss = self.data, self.method.data
        assert isinstance(loss, Divergence)
        margins = loss.margins
        # Least squares leads every start to one place, and in very sparse data to single cells.
        if not computed or zero_filled(data).n_stored < 0.002 * data.n_observed:
            factors = [self.method.rng.gamma(1.0, size=(self.rank, len(m))) * m for m in margins]
            factors[0] *= loss.mean / self.rank
            return factors
        scales = [margin ** (loss.beta / 2 - 1) for margin in margins]
        scaled = data.scaled(scales)
        axes = list(range(len(scales)))
        plain = Alternation(scaled, [NonNegative()] * len(axes), axes, self.method.rng)
        brief = Driver(30, 1e-4, explore=False, accelerate=driver.accelerate)
        rough = replace(self, data=scaled, method=plain).fresh(
            computed, 1, replace(brief, max_iter=200)
        )
        factors = brief.best_of(plain, rough).state
        weights, factors = normalise(factors)
        factors[0] *= weights.clip(0.01 * weights.max())[:, None]
        return [starts.lifted(factor, 0.05) / scale for factor, scale in zip(factors, scales)]

    def _least_squares(self, computed: bool, count: int, driver: Driver) -> Iterator[Factors]:
        """Large complete data settle their starts on a compressed copy."""
        data, method, rank, rng = self.data, self.method, self.rank, self.method.rng
        shape, size, gaps = data.shape, prod(data.shape), isinstance(data, MaskedData)
        width = rank + 3 + (rank // 2 if len(shape) == 2 else 0)
        shortcut = driver.accelerate and not gaps and size > 1e5
        shortcut &= len(shape) > 2 or min(shape) > 5 * width
        candidates: Iterator[Factors] = (self.random() for _ in range(count))
        core_is_large = size > 1e6 and 2 * width > max(shape)
        sketch_is_large = width * size / max(shape) > max(4 * zero_filled(data).n_stored, 1e7)
        if core_is_large or sketch_is_large or not (computed or shortcut):
            return candidates

        core, bases = compress(zero_filled(data), width, rng)
        scale = size / data.n_observed
        core *= scale
        if computed:
            first = starts.pencil_start(core, rank) or starts.singular_start(core, rank, rng)
            first = [factor @ basis for factor, basis in zip(first, bases)]
            first = starts.make_nonnegative(first, self.nonnegative)
            candidates = chain([first], islice(candidates, count - 1))
        if not shortcut and not (gaps and driver.accelerate):
            return candidates

        penalty = None if gaps else method.penalty
        free = [
            axis not in self.nonnegative and not (penalty and penalty.priors[axis])
            for axis in range(len(shape))
        ]
        kept = [None if is_free else basis for is_free, basis in zip(free, bases)]
        small = CompressedData(core, kept, data.sum_squares * scale**2)
        copy = Alternation(small, method.rules, method.axes, rng, penalty=penalty)

        def settle(brief: Driver, found: Iterable[Factors]) -> Factors:
            small = ([f @ b.T if ok else f for f, b, ok in zip(s, bases, free)] for s in found)
            state = brief.best_of(copy, small).state
            return [f @ b if ok else f for f, b, ok in zip(state, bases, free)]

        if gaps:  # zeros in the gaps act as noise, which a long run would begin to fit
            first = settle(Driver(15, 1e-4, explore=False), [next(candidates)])
            return chain([starts.without_spikes(first, self.random(), 1 / scale)], candidates)
        return iter([settle(replace(driver, tol=driver.tol or 1e-6), candidates)])

    def given(self, init: Any, labels: Labels, unit: float) -> Factors:
        """The factors of ``init``, with random ones for any components or axes that it lacks."""
        method, (weights, given) = self.method, factors_like(init, labels)
        held = [axis for axis, rule in enumerate(method.rules) if rule is None]
        if len(weights) > self.rank or (held and len(weights) < self.rank):
            raise InputError(
                f"init has {len(weights)} components and n_components={self.rank}. "
                f"Set n_components={len(weights)}."
            )
        factors = self.random()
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
        for axis, rule in method.updates:
            factors[axis] = rule.constrain(factors[axis])
            if not method.data.quadratic and not factors[axis].all():
                factors[axis] = starts.lifted(factors[axis], 1e-3)
        # An axis that init lacks is solved first, so that its random values disturb nothing.
        for axis, rule in method.updates:
            if given[axis] is None:
                factors[axis] = project(method.data, factors, axis, rule)[0]
        return factors
