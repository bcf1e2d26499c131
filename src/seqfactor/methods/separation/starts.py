"""The two Laplace models, and the start that they give to the low-rank ones."""

import numpy as np

from seqfactor.methods.separation.solver import Demixer, Variances
from seqfactor.numerics.demixing import laplace_weights
from seqfactor.numerics.permutations import aligning_orders, reordered
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import aligned_zeros

_ALIGNING = 1024  # frames
_LEAK = 0.2  # of a basis, outside its band


class Laplace:
    """Outputs of the density ``exp(-2 r)``, or ``gaussian`` ones of the variance ``r^2 / bins``.

    r is each bin's own amplitude, or ``jointly`` the length of the whole spectrum.
    """

    def __init__(self, demixer: Demixer, jointly: bool, gaussian: bool = False) -> None:
        self.demixer, self.jointly, self.gaussian = demixer, jointly, gaussian

    def step(self) -> float:
        """Update the filters. Returns the bound on the cost that the update has minimised."""
        powers, mask = self.demixer.powers, self.demixer.data.mask

        def weigh(squares: Array) -> tuple[Array, float]:
            return squares, laplace_weights(squares, mask)

        if not self.jointly:
            return self.demixer.step(lambda bins: weigh(powers[bins]))
        squares = np.einsum("fmt->mt", powers)[None]
        if self.gaussian:
            weights = mask * len(powers) / squares
            total = len(powers) * np.sum(np.log(squares / len(powers)) @ mask)
        else:
            weights, total = weigh(squares)
        return total + self.demixer.step(lambda bins: (weights, 0.0))


def align(demixer: Demixer, afresh: bool) -> None:
    frames = np.flatnonzero(demixer.data.mask)
    some = demixer.powers.take(frames[:: 1 + len(frames) // _ALIGNING], axis=2)
    demixer.restart(reordered(demixer.filters, aligning_orders(some, afresh)))


def opening_steps(max_iter: int) -> int:
    """The iterations of a start, which are few if the fit itself is to be brief."""
    return min(20, max(max_iter // 3, 1))


def open_with(demixer: Demixer, init: str, max_iter: int) -> None:
    """Bring the filters near a solution, by FDICA or AuxIVA."""
    model = Laplace(demixer, jointly=init == "auxiva")
    for _ in range(opening_steps(max_iter)):
        model.step()
    align(demixer, afresh=init == "fdica")


def banded(powers: Array, mask: Array, count: int) -> tuple[Array, Array]:
    """Bases that each stress one band of an output's spectrum, and those bands' activations.

    Unlike random ones, they fit from the first step, and so keep the bins in their order.
    """
    spectra = powers @ (mask / mask.sum())
    places = np.linspace(0, count - 1, len(powers))[:, None]
    bands = np.maximum(1 - np.abs(places - np.arange(count)), 1e-3)
    weights = (bands / bands.sum(axis=0))[:, None] / spectra[:, :, None]
    activations = weights.transpose(1, 2, 0) @ powers.swapaxes(0, 1)
    return (bands + _LEAK / count)[:, None] * spectra[:, :, None], activations


def drawn(
    powers: Array, mask: Array, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Random bases and activations for ``shape = (sources, count)``, at the outputs' level."""
    level = np.mean(powers @ mask) / (mask.sum() * shape[1])
    return level * rng.uniform(0.2, 2, (len(powers), *shape)), rng.uniform(
        0.2, 2, (*shape, len(mask))
    )


def variances_of(factors: tuple[Array, Array], gains: Array | None, mask: Array) -> Variances:
    bases, activations = np.ascontiguousarray(factors[0]), aligned_zeros(*factors[1].shape)
    activations[:] = factors[1]
    return Variances(bases, activations, gains, mask)
