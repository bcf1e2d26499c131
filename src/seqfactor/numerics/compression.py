"""A small Tucker approximation that stands in for the data while a fit finds its way."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from seqfactor.numerics.data import CompleteData, DenseData, Equations, shared_grams
from seqfactor.numerics.products import Array, Factors, mode_product, unfold
from seqfactor.numerics.svd import rough_basis

_LARGE = 2**24  # cells


def speed(shape: Sequence[int], axis: int) -> int:
    """How quickly an axis is reduced: the first and the last take one large product."""
    return 2 if axis in (0, len(shape) - 1) else 1


def compress(
    data: CompleteData, width: int | Sequence[int], rng: np.random.Generator
) -> tuple[Array, Factors]:
    """A core, and for each axis at most ``width`` orthonormal rows in falling importance.

    The two longest axes take turns: the data are reduced along one to find the other's basis,
    starting from a random sketch. Any further axes average the sketch's noise away, so a
    tensor needs two passes over the data where a matrix needs more.
    """
    shape = data.shape
    widths = np.minimum(width, shape)
    longest, second, *others = sorted(
        range(len(shape)), key=lambda axis: -shape[axis] * speed(shape, axis)
    )
    reduced = prod(shape) // shape[second] * widths[second]
    if others and reduced > max(_LARGE, 2 * shape[longest] * prod(widths) // widths[longest]):
        return _in_three_passes(data, widths, longest, rng)
    turns = [(longest, second), (second, longest)]
    if not others and shape[second] <= 128:
        bases, turns = {second: rough_basis(data.gram(second), widths[second], rng)}, turns[1:]
    else:
        bases = {longest: rng.standard_normal((widths[longest], shape[longest]))}
        turns *= 1 if prod(shape[axis] for axis in others) >= 8 else 2
    for reduced, wanted in turns:
        core = None  # release the last pass's result before the next is made
        core = data.mode_product(bases[reduced], reduced)
        bases[wanted] = rough_basis(unfold(core, wanted), widths[wanted], rng)
    assert core is not None
    core = mode_product(core, bases[longest], longest)
    for axis in [*others, second]:
        basis = rough_basis(unfold(core, axis), widths[axis], rng)
        core = mode_product(core, basis, axis)
        bases[axis] = basis @ bases[axis] if axis == second else basis
    return core, [bases[axis] for axis in range(len(shape))]


def _in_three_passes(
    data: CompleteData, widths: Array, longest: int, rng: np.random.Generator
) -> tuple[Array, Factors]:
    """`compress` for data that are still large once only the second longest axis is reduced."""
    others = [axis for axis in range(len(widths)) if axis != longest]

    def across(basis: Array) -> tuple[Array, dict[int, Array]]:
        core, bases = data.mode_product(basis, longest), {}
        for axis in others:
            bases[axis] = rough_basis(unfold(core, axis), widths[axis], rng)
            core = mode_product(core, bases[axis], axis)
        return core, bases

    bases = across(rng.standard_normal((widths[longest], data.shape[longest])))[1]
    basis = rough_basis(unfold(data.reduced(bases), longest), widths[longest], rng)
    core, bases = across(basis)
    return core, [bases.get(axis, basis) for axis in range(len(widths))]


class CompressedData:
    """The products of a compressed array, at the cost of its core.

    An axis whose basis is None is fitted in the core's coordinates. An axis with a constraint
    keeps its basis, and is fitted at its full length where the constraint has meaning.
    """

    quadratic = True

    def __init__(self, core: Array, bases: Sequence[Array | None], sum_squares: float) -> None:
        self.core, self.bases, self.sum_squares = DenseData(core), bases, sum_squares
        self.shape = tuple(n if b is None else b.shape[1] for n, b in zip(core.shape, bases))
        self.n_observed = prod(self.shape)

    def _reduce(self, factor: Array, axis: int) -> Array:
        basis = self.bases[axis]
        return factor if basis is None else factor @ basis.T

    def equations(self, factors: Factors, axes: Sequence[int]) -> Iterator[Equations]:
        small = [self._reduce(factor, axis) for axis, factor in enumerate(factors)]
        products = zip(axes, shared_grams(factors, axes), self.core.mttkrps(small, axes))
        for axis, gram, rhs in products:
            basis = self.bases[axis]
            yield Equations(gram, rhs if basis is None else rhs @ basis)
            small[axis] = self._reduce(factors[axis], axis)

    def residual(self, factors: Factors) -> float:
        """The error against the core alone, for data that compress without loss."""
        return self.core.residual([self._reduce(f, axis) for axis, f in enumerate(factors)])
