"""What penalties add to the objective and to each axis's equations.

A penalty on one factor alone is evaded by shrinking it and inflating another. So by default the
penalties are charged on the model itself: a shared operator on the whole array along its axis, and
the others on each component at its full size. With a ``ridge``, which pins the scale, quadratic
penalties are charged on the bare factors instead.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from seqfactor.numerics.blocks import Free
from seqfactor.numerics.data import Equations
from seqfactor.numerics.penalties import Prior, Setting
from seqfactor.numerics.products import Array, Factors


class _Summary(NamedTuple):
    """What the objective needs to know of one factor."""

    factor: Array
    gram: Array
    rough: Any
    fits: list[tuple[Array, Array]]
    misfit: Any
    mass: Any


def spread(extra: Array | None, precisions: Array | None) -> Array | None:
    """What adds to an axis's Gram matrices, for each position if they weigh unequally."""
    return extra if extra is None or precisions is None else extra * precisions[:, None, None]


class Regulariser:
    """The penalties of every axis, as the alternating solver meets them.

    ``scale`` multiplies those on bare factors, for data that are in another unit than the user's.
    ``precisions`` weigh the positions of some axes in the model's size, as the loss weighs them.
    """

    def __init__(
        self,
        priors: Sequence[Prior | None],
        ridge: float = 0.0,
        scale: float = 1.0,
        precisions: Mapping[int, Array] | None = None,
    ) -> None:
        self.priors, self.ridge, self.scale = priors, ridge, scale
        self.precisions = precisions or {}
        self._known: list[_Summary | None] = [None] * len(priors)
        self._singly = [(d, p) for d, p in enumerate(priors) if p and (p.recursions or p.level)]

    def _summaries(self, factors: Factors, skip: int = -1) -> list[Any]:
        for axis, (factor, prior, known) in enumerate(zip(factors, self.priors, self._known)):
            if axis == skip or (known is not None and known.factor is factor):
                continue
            rough: Any = None
            fits, mass = [], 0.0
            if prior is not None:
                row = prior.sorted(factor)
                rough = prior.roughness(row) if prior.operators else None
                fits = [recursion.fit(row) for recursion in prior.recursions]
                mass = prior.level and 2 * prior.level * np.abs(factor).sum(axis=1)
            misfit = sum(misfits for _, misfits in fits)
            weighed = factor * self.precisions[axis] if axis in self.precisions else factor
            self._known[axis] = _Summary(factor, weighed @ factor.T, rough, fits, misfit, mass)
        return self._known

    def forget(self) -> None:
        """Call after changing a factor in place."""
        self._known = [None] * len(self.priors)

    @staticmethod
    def _grams(known: Sequence[_Summary]) -> tuple[Array, Array]:
        """The product of the Gram matrices, and what roughness adds to it."""
        plain, extra = known[0].gram, known[0].rough
        for _, gram, rough, *_ in known[1:]:
            if rough is not None:
                extra = plain * rough if extra is None else extra * (gram + rough) + plain * rough
            elif extra is not None:
                extra = extra * gram
            plain = plain * gram
        return plain, extra

    def _charges(self, summary: _Summary) -> Array:
        """Each component's quadratic penalties on one bare factor."""
        rough = 0.0 if summary.rough is None else summary.rough.diagonal()
        return self.ridge * summary.gram.diagonal() + rough + summary.misfit

    def _single(self, known: Sequence[_Summary], axis: int) -> tuple[Any, Any]:
        """Each component's quadratic and absolute penalty along ``axis``, at its full size."""
        sizes = prod(other.gram.diagonal() for d, other in enumerate(known) if d != axis)
        return 0.0 if self.ridge else known[axis].misfit * sizes, known[axis].mass * np.sqrt(sizes)

    def value(self, factors: Factors) -> float:
        known = self._summaries(factors)
        if self.ridge:
            total = self.scale * sum(self._charges(summary).sum() for summary in known)
        else:
            extra = self._grams(known)[1]
            total = 0.0 if extra is None else extra.sum()
        for axis, prior in self._singly:
            total += np.sum(sum(self._single(known, axis)))
            total += sum(
                r.ridge * np.sum(c**2) for r, (c, _) in zip(prior.recursions, known[axis].fits)
            )
        return float(total)

    def balance(self, factors: Factors) -> Factors:
        """Share each component's size among the axes as the ridge would in the end."""
        charges = np.array([self._charges(summary) for summary in self._summaries(factors)])
        logs = np.log(np.where(charges.all(axis=0), charges, 1.0))
        scales = np.exp((logs.mean(axis=0) - logs) / 2)
        return [factor * scale[:, None] for factor, scale in zip(factors, scales)]

    def coefficients(self, factors: Factors, axis: int) -> list[Array]:
        return [found for found, _ in self._summaries(factors)[axis].fits]

    def _others(self, factors: Factors, axis: int) -> tuple[Array, Any, Any]:
        """The other axes' Gram product, all that they add to it, and roughness's part of that."""
        known = self._summaries(factors, -1 if self._singly else axis)
        plain, rough = self._grams(known[:axis] + known[axis + 1 :])
        extra = self.ridge * self.scale * np.eye(len(plain)) if self.ridge else rough
        for other, _ in self._singly:
            # This factor's norm multiplies those penalties, and lies under its tangent square.
            if other != axis:
                quadratic, absolute = self._single(known, other)
                ridge = np.diag(
                    (quadratic + absolute / 2) / known[axis].gram.diagonal().clip(1e-300)
                )
                extra = ridge if extra is None else extra + ridge
        return plain, extra, rough

    def setting(self, factors: Factors, axis: int) -> Setting:
        plain, extra, rough = self._others(factors, axis)
        sizes = np.sqrt(plain.diagonal())
        if self.ridge:
            coupling = self.scale * np.eye(len(plain))
            return Setting(extra, coupling, sizes, np.sqrt(coupling.diagonal()))
        return Setting(extra, plain if rough is None else plain + rough, sizes, sizes)

    def prepare(
        self, equations: Equations, rule: Free, factors: Factors, axis: int
    ) -> tuple[Equations, Free]:
        """The equations and the rule of one axis, with the penalties in them."""
        if (prior := self.priors[axis]) is None:
            return equations.plus(
                spread(self._others(factors, axis)[1], self.precisions.get(axis))
            ), rule
        setting = self.setting(factors, axis)
        found = self.coefficients(factors, axis) if prior.recursions else []
        return equations.plus(spread(setting.extra, self.precisions.get(axis))), prior.rule(
            rule, setting, found
        )
