"""Sinusoids near one wave number, as blends of a few, and their fit by generalised least squares.

A sinusoid is a very smooth function of its wave number, so interpolation between Chebyshev nodes
gives it to twelve digits. The data are then read once for a whole series of trials.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from seqfactor.diagnostics.oscillation.grid import Grid
from seqfactor.diagnostics.oscillation.slabs import Slabs
from seqfactor.numerics.products import Array


class Nearby:
    """The coefficients in ``span`` of the sinusoids within ``reach`` of ``wave``."""

    def __init__(self, grid: Grid, wave: float, reach: float, span: slice) -> None:
        self.wave, self.reach = wave, reach
        nodes = chebpts1(round(9 + 5 * reach))
        self._weights = np.linalg.inv(chebvander(nodes, len(nodes) - 1))
        self.nodes = np.empty((len(nodes), 2, len(range(grid.size)[span])))
        for part, sinusoids in grid.in_batches(wave + reach * nodes, span):
            self.nodes[part] = sinusoids.swapaxes(1, 2)

    def blends(self, waves: Array) -> Array:
        """The weight of each node in each of these sinusoids."""
        return chebvander((waves - self.wave) / self.reach, len(self.nodes) - 1) @ self._weights

    def sinusoids(self, waves: Array) -> Array:
        return np.tensordot(self.blends(waves), self.nodes, 1).swapaxes(1, 2)


def _summit(waves: Array, energy: Array) -> float:
    """The best of the evenly spaced ``waves``, refined between them."""
    best = int(np.argmax(energy))
    if not 0 < best < len(waves) - 1:
        return waves[best]
    left, middle, right = energy[best - 1 : best + 2]
    return waves[best] + (waves[1] - waves[0]) * (right - left) / (4 * middle - 2 * (left + right))


def fit_sinusoid(nearby: Nearby, rows: Array, level: Array, waves: Array) -> tuple[float, Array]:
    """The best sinusoid among ``waves``, for coefficients whose background is ``level``.

    Returns the wave number, and an orthonormal basis for its sinusoids once they are whitened.
    """
    root = np.sqrt(level)[:, None]
    bases = np.linalg.qr(nearby.sinusoids(waves) / root)[0]
    wave = _summit(waves, np.sum((bases.swapaxes(1, 2) @ (rows / root)) ** 2, axis=(1, 2)))
    return wave, np.linalg.qr(nearby.sinusoids(np.array([wave]))[0] / root)[0]


def refit_sinusoid(grid: Grid, rows: Slabs, root: Array, wave: float) -> Array:
    """`fit_sinusoid`'s basis, to many digits, for the whole spectrum and in one pass over it.

    ``root`` is that of the background.
    """
    nearby = Nearby(grid, wave, 0.61, slice(None))
    probes = nearby.nodes.reshape(-1, grid.size)
    probes /= root
    metric = probes @ probes.T
    probes /= root
    gram = rows.gram(probes)
    for reach in (0.25, 0.05, 0.003):
        trials = wave + reach * np.arange(-2.0, 3.0)
        blends = np.kron(nearby.blends(trials), np.eye(2)).reshape(len(trials), 2, -1)
        own, seen = (blends @ matrix @ blends.swapaxes(1, 2) for matrix in (metric, gram))
        wave = _summit(trials, np.trace(np.linalg.solve(own, seen), axis1=1, axis2=2))
    basis = np.zeros((grid.size, 2))
    basis[1:] = np.linalg.qr(grid.sinusoids(np.array([wave]))[0, 1:] / root[1:, None])[0]
    return basis
