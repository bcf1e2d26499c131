"""What is asked of one axis, and the rules that solve for its factor under that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse

from seqfactor.numerics import coupled
from seqfactor.numerics.blocks import Free, NonNegative, WithIntercept
from seqfactor.numerics.data import Equations
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.proximal import envelope, unimodal


@dataclass(frozen=True)
class Recursion:
    """``strength |A_0 u - sum_k c_k A_k u|^2 + ridge |c|^2``, with each component's own c."""

    matrices: Sequence[Any]
    strength: float
    ridge: float = 0.0
    coefficients: Array | None = None

    @cached_property
    def _stacked(self) -> Any:
        return sparse.vstack(self.matrices, format="csr")

    def fit(self, factor: Array) -> tuple[Array, Array]:
        """The best coefficients, one row per component, and each component's misfit."""
        count = len(self.matrices) - 1
        found, misfits = np.empty((len(factor), count)), np.empty(len(factor))
        if self.coefficients is not None:
            found[:] = self.coefficients
        for r, row in enumerate(factor):
            images = (self._stacked @ row).reshape(count + 1, -1)
            target, past = images[0], images[1:]
            if self.coefficients is None:
                gram = past @ past.T
                gram.flat[:: count + 1] += self.ridge / self.strength + 1e-12 * (row @ row) + 1e-300
                found[r] = np.linalg.solve(gram, past @ target)
            misfits[r] = self.strength * row_squares(target - found[r] @ past)
        return found, misfits


def extend(past: Array, lags: Sequence[int], coefficients: Array, horizon: int) -> Array:
    """The next values of each row, by its own autoregression."""
    series, back = np.hstack([past, np.zeros((len(past), horizon))]), np.asarray(lags)
    for step in range(past.shape[1], series.shape[1]):
        series[:, step] = np.vecdot(series[:, step - back], coefficients)
    return series[:, past.shape[1] :]


class Setting(NamedTuple):
    """What the other axes make of one axis's problem.

    ``extra`` adds to its Gram matrices, and ``coupling`` weighs the roughness of each pair of
    components. ``sizes`` scale the absolute penalty, and ``weights`` the recursions.
    """

    extra: Any
    coupling: Array
    sizes: Array
    weights: Array

    def rescaled(self, ranking: Array, scales: Array) -> Setting:
        """The same problem, for the components in ``ranking`` and a factor ``scales`` as large."""
        inverse = np.divide(1.0, scales, out=np.zeros(len(scales)), where=scales != 0)
        both, pairs = np.outer(inverse, inverse), np.ix_(ranking, ranking)
        return Setting(
            None if self.extra is None else self.extra[pairs] * both,
            self.coupling[pairs] * both,
            self.sizes[ranking] * np.abs(inverse),
            self.weights[ranking] * np.abs(inverse),
        )


@dataclass
class Prior:
    """All that is asked of one axis. Its matrices take the positions in ``order``, if given."""

    length: int
    order: Array | None = None
    operators: list[Any] = field(default_factory=list)
    recursions: list[Recursion] = field(default_factory=list)
    level: float = 0.0
    unimodal: bool = False

    @property
    def is_quadratic(self) -> bool:
        return bool(self.operators or self.recursions)

    @cached_property
    def operator(self) -> Any:
        return sparse.vstack([sparse.csr_array((0, self.length)), *self.operators], format="csr")

    @cached_property
    def shared(self) -> tuple[Array, coupled.Stencil, Array]:
        """The operator's taps and its other rows, and the bands of its square."""
        bands = coupled.bands_of(coupled.stencil([[self.operator]]), np.ones((1, 1)), self.length)
        return *coupled.split_taps(self.operators, self.length), bands

    @cached_property
    def smoother(self) -> Array | None:
        """``I + D'D`` factorised, if differences are all that is asked."""
        _, rest, bands = self.shared
        if len(rest.values) or self.recursions or self.level or self.unimodal:
            return None
        return coupled.factorise_bands(
            bands + np.eye(3, 1)[:, None], np.ones((1, self.length), bool)
        )

    def roughness(self, factor: Array) -> Array:
        taps, rest, _ = self.shared
        gram = coupled.tap_roughness(taps, factor)
        return gram + coupled.roughness(rest, factor) if len(rest.values) else gram

    @cached_property
    def own(self) -> coupled.Stencil:
        return coupled.stencil([recursion.matrices for recursion in self.recursions])

    @cached_property
    def is_banded(self) -> bool:
        """Whether the preconditioner holds the whole of the penalty."""
        spans = (
            d.columns[d.bounds[1:] - 1] - d.columns[d.bounds[:-1]]
            for d in (self.shared[1], self.own)
        )
        return all(np.sum(span > 2) <= 2 for span in spans)

    def rule(self, plain: Free, setting: Setting, coefficients: Sequence[Any]) -> Free:
        """The rule that adds these penalties to a plain one."""
        _, coupling, sizes, weights = setting
        if isinstance(plain, WithIntercept):  # differences of its ones are zero, so they drop out
            inner = Setting(None, coupling[:-1, :-1].copy(), sizes[:-1], weights[:-1])
            return WithIntercept(self.rule(plain.rule, inner, coefficients))
        scales = np.empty((0, len(sizes)))
        for recursion, found in zip(self.recursions, coefficients):
            rows = np.vstack([np.ones(len(sizes)), -found.T])
            scales = np.vstack([scales, rows * weights * np.sqrt(recursion.strength)])
        kind = Unimodal if self.unimodal else Coupled
        return kind(self, coupling, scales, sizes, isinstance(plain, NonNegative))

    def peaked(self, factor: Array) -> Array:
        """A positive factor with one peak in each component, near the given one."""
        rows = np.array([unimodal(row, np.ones(len(row))) for row in self.sorted(factor)])
        return self.unsorted(np.maximum(rows, factor.min(axis=1, keepdims=True)))

    def sorted(self, factor: Array) -> Array:
        return np.ascontiguousarray(factor) if self.order is None else factor.take(self.order, 1)

    def unsorted(self, factor: Array) -> Array:
        return factor if self.order is None else factor.take(np.argsort(self.order), 1)


class Coupled(Free):
    """The rule of a penalised axis, for one update."""

    def __init__(
        self, prior: Prior, coupling: Array, scales: Array, sizes: Array, nonnegative: bool
    ) -> None:
        self.prior, self.coupling, self.scales = prior, coupling, scales
        self.sizes, self.nonnegative = sizes, nonnegative

    def _quadratic(self, gram: Array) -> coupled.Quadratic:
        prior, scales = self.prior, np.ascontiguousarray(self.scales)
        grams = gram[None] if gram.ndim == 2 else gram if prior.order is None else gram[prior.order]
        return coupled.Quadratic(grams, *prior.shared, self.coupling, prior.own, scales)

    def _descend(self, equations: Equations, current: Array, limit: int, exact: bool) -> Array:
        prior, gram = self.prior, equations.gram
        rhs = prior.sorted(equations.rhs)
        if (
            gram.ndim == 2
            and prior.smoother is not None
            and (not self.nonnegative or current.all())
        ):
            x = np.empty(rhs.shape)
            solved = coupled.solve_separable(gram, self.coupling, prior.smoother, rhs, x)
            if solved and (not self.nonnegative or x.min() >= 0):
                return prior.unsorted(x)
        x, levels = prior.sorted(current).copy(), prior.level * self.sizes
        coupled.descend(self._quadratic(gram), rhs, x, levels, self.nonnegative, limit, exact)
        return prior.unsorted(x)

    def times(self, equations: Equations, factor: Array) -> Array:
        product = coupled.times(self._quadratic(equations.gram), self.prior.sorted(factor))
        return self.prior.unsorted(product)

    def solve(self, equations: Equations, current: Array) -> Array:
        return self._descend(equations, current, 5000, True)

    def improve(self, equations: Equations, current: Array) -> Array:
        return self._descend(equations, current, 2 if self.prior.is_banded else 25, False)


class Unimodal(Coupled):
    """Factors that rise to one peak and then fall, found a component at a time."""

    def _passes(
        self, equations: Equations, current: Array, count: int, floor: Array | None = None
    ) -> Array:
        prior, quadratic = self.prior, self._quadratic(equations.gram)
        rhs = prior.sorted(equations.rhs) - prior.level * self.sizes[:, None]
        gram = np.einsum("irr->ri", quadratic.grams)
        diagonal = coupled.component_bands(quadratic, prior.length)[0]
        # Times the number of entries in a row of D, the diagonal of D'D bounds the whole.
        entries = max(np.diff(d.bounds).max(initial=3) for d in (quadratic.shared, quadratic.own))
        weights = gram + entries * (diagonal - gram)
        weights = weights.clip(1e-9 * weights.max(axis=1, keepdims=True) + 1e-300)

        def value(x: Array) -> float:
            return float(np.vdot(coupled.times(quadratic, x) - 2 * rhs, x))

        def one_pass(x: Array) -> Array:
            x = x.copy()
            for r in range(len(x)):
                pull = rhs[r] - coupled.times(quadratic, x)[r]
                wanted = x[r] + pull / weights[r]
                if floor is None:
                    x[r] = unimodal(wanted, weights[r].copy())
                    continue
                low = prior.sorted(floor)[r]
                trial = envelope(
                    np.maximum(unimodal(np.maximum(wanted, low), weights[r].copy()), low)
                )
                if weights[r] @ ((trial - wanted) ** 2 - (x[r] - wanted) ** 2) < 0:
                    x[r] = trial
            return x

        best = one_pass(prior.sorted(current))
        if self.prior.is_quadratic:  # such passes crawl under a stiff penalty, so try a leap
            leap = prior.sorted(self._descend(equations, current, 10, False))
            leap = one_pass(
                leap if floor is None else envelope(np.maximum(leap, prior.sorted(floor)))
            )
            best = min(best, leap, key=value)
        previous, reached, streak = best, value(best), 0
        for _ in range(count):
            trial = one_pass(best + (floor is None) * streak / (streak + 3) * (best - previous))
            if (found := value(trial)) < reached - 1e-15 * abs(reached):
                previous, best, reached, streak = best, trial, found, streak + 1
            elif streak:
                streak = 0
            else:
                break
        return prior.unsorted(best)

    def solve(self, equations: Equations, current: Array) -> Array:
        return self._passes(equations, current, 1000)

    def improve(self, equations: Equations, current: Array) -> Array:
        return self._passes(equations, current, 15 if self.prior.is_quadratic else 2)

    def above(self, equations: Equations, current: Array, floor: Array, exact: bool) -> Array:
        return self._passes(equations, current, 100 if exact else 15, floor)
