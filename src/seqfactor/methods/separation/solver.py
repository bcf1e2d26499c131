"""The two halves of a separator: filters that give outputs, and a model of the outputs' power."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from seqfactor.numerics import variances
from seqfactor.numerics.demixing import project, steer
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import aligned_zeros
from seqfactor.numerics.threads import in_parts

_GROUP = 8  # bins that share each pass over the activations
_NO_SUMS = np.empty((0, 0, 0))


def by_bins[Result](work: Callable[[slice], Result], bins: int, effort: int) -> list[Result]:
    """Share the bins among threads, if one bin's ``effort`` in multiplications repays that."""
    return in_parts(lambda start, stop: work(slice(start, stop)), bins, 1 + 500_000 // effort)


def lags_for(taps: int, delay: int) -> Array:
    return np.r_[0, delay : delay + taps]


def filtered(filters: Array, lags: Array, x: Array) -> Array:
    """The outputs for complex (bins, channels, frames)."""
    blocks = np.split(filters, len(lags), axis=2)
    outputs = blocks[0] @ x
    for lag, block in zip(lags[1:], blocks[1:]):
        outputs[..., lag:] += block @ x[..., :-lag]
    return outputs


def as_complex(planes: Array) -> Array:
    return planes[:, ::2] + 1j * planes[:, 1::2]


@dataclass
class Excerpt:
    """The frames that a model is fitted to, which of them count, and each bin's trace of noise."""

    planes: Array
    mask: Array
    noise: Array

    @property
    def frames(self) -> float:
        return float(self.mask.sum())

    def identity(self) -> Array:
        """Filters that change nothing."""
        return np.tile(np.eye(self.planes.shape[1] // 2, dtype=complex), (len(self.planes), 1, 1))


class Demixer:
    """The ``filters[bin, output, lag x channel]``, and the ``powers`` of their outputs."""

    def __init__(self, data: Excerpt, update: str = "ip") -> None:
        bins, rows, length = data.planes.shape
        self.data, self.update, self.lags = data, update, np.zeros(1, int)
        self.powers = aligned_zeros(bins, rows // 2, length)
        self.restart(data.identity())

    def restart(self, filters: Array) -> None:
        self.filters = np.ascontiguousarray(filters)
        self._run(project, lambda bins: (self.powers[bins], 0.0), 0.0)

    def reach_back(self, lags: Array) -> None:
        """Let filters that have only the present frame take earlier ones too."""
        more = self.filters.shape[2] * (len(lags) - 1)
        self.lags, self.filters = lags, np.pad(self.filters, [(0, 0), (0, 0), (0, more)])

    def step(self, weigh: Callable[[slice], tuple[Array, float]]) -> float:
        """Update the filters, and return the cost.

        ``weigh`` gives some bins' weights, which may overwrite their powers, and its own cost.
        """
        return self._run(steer if self.update == "iss" else project, weigh, self.data.frames)

    def _run(
        self,
        kernel: Callable[..., float],
        weigh: Callable[[slice], tuple[Array, float]],
        frames: float,
    ) -> float:
        def work(bins: slice) -> float:
            weights, cost = weigh(bins)
            planes, noise, filters = data.planes[bins], data.noise[bins], self.filters[bins]
            return cost + kernel(
                planes, self.lags, noise, filters, weights, self.powers[bins], frames
            )

        data, (count, size, length) = self.data, self.powers.shape
        effort = (size + 4) * (self.filters.shape[2] + 1) ** 2 * length
        return sum(by_bins(work, count, effort))


@dataclass
class Variances:
    """Each output's variance, as a sum of the sources' low-rank ones, now and in earlier frames.

    ``bases`` is (bins, sources, count), ``activations`` (sources, count, frames), and ``gains``
    (bins or 1, outputs, lags x sources), or None if each output is one source.
    """

    bases: Array
    activations: Array
    gains: Any
    mask: Array

    def visit(self, powers: Array, bins: slice, *purposes: int, sums: Array = _NO_SUMS) -> tuple:
        shared = powers[bins], self.mask, self.bases[bins], self.activations
        if self.gains is None:
            return variances.visit_alone(np.array(purposes), _GROUP, *shared)
        group, gains = (1, self.gains[bins]) if len(self.gains) > 1 else (_GROUP // 2, self.gains)
        return variances.visit_mixed(np.array(purposes), group, *shared, gains, sums[bins])

    def _visit_all(self, powers: Array, *purposes: int, sums: Array = _NO_SUMS) -> list[tuple]:
        effort = 3 * len(purposes) * (self.activations.size + 4 * powers[0].size)
        return by_bins(
            lambda bins: self.visit(powers, bins, *purposes, sums=sums), len(powers), effort
        )

    def step(self, powers: Array, bases: bool = True, cost: bool = False) -> float:
        """Update the bases, unless they are held, and then the activations.

        It can return the ``cost`` before the step, which needs no pass of its own.
        """
        purposes = [variances.COST] * cost + [variances.BASES] * bases
        sums, costs = zip(*self._visit_all(powers, *purposes, variances.ACTIVATIONS))
        variances.step_activations(self.activations, reduce(np.add, sums))
        return float(sum(costs))

    def step_gains(self, powers: Array) -> None:
        sums = np.zeros((len(powers), 2 * powers.shape[1], self.gains.shape[2]))
        self._visit_all(powers, variances.GAINS, sums=sums)
        if len(self.gains) == 1:
            sums = sums.sum(axis=0, keepdims=True)
        rises, falls = sums[:, ::2], sums[:, 1::2]
        moved = self.gains * np.sqrt(np.divide(rises, falls, np.ones_like(rises), where=falls > 0))
        self.gains = np.where(self.gains > 0, np.maximum(moved, variances.LEAST), 0.0)

    def weigh(self, powers: Array) -> Callable[[slice], tuple[Array, float]]:
        """What `Demixer.step` needs: the inverse variances, and the sum of their logarithms."""
        return lambda bins: (powers[bins], self.visit(powers, bins, variances.WEIGHTS)[1])
