"""Multiresolution tensor learning."""

from dataclasses import KW_ONLY, replace

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Run
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Axes, Count, NonNegative, Positive, PositiveInt
from seqfactor.methods.lowrank.regression import TensorRegression
from seqfactor.numerics.gram import gaussian
from seqfactor.numerics.products import Array

_MOST_WEIGHTS = 2000  # in a fit at full rank


@estimator
class MultiresolutionRegression(TensorRegression):
    """Regress on gridded maps, learning smooth low-rank weights from coarse to fine.

    The schedule [1]_ fits weights of full rank on the coarsest grids, takes their CP
    decomposition, and refines its factors on ever finer ones. Cells are pooled by sums and
    weights copied, so a change of grid keeps every prediction. Each spatial factor is charged
    ``smooth * sum_ij K_ij |U_i - U_j|^2``, with ``K = exp(-distance^2 / bandwidth)`` on an axis
    of length 1. We solve each level by alternating least squares until it settles, where the
    authors take gradient steps until a validation loss rises.

    Parameters
    ----------
    n_components, ridge, penalty, loss, fit_intercept, init, max_iter, tol, random_state
        As for `TensorRegression`.
    spatial_axes : list of axes, optional
        The axes of X that are a grid, in their order along it. By default, all those with at least
        8 positions.
    n_levels : int, default=3
        Each coarser grid has half as many positions along each spatial axis.
    switch_level : int, default=1
        How many of the coarsest grids are fitted at full rank. With 0 the start is the plain one.
    smooth : float, default=0.01
        As it would be if X and y had unit variance.
    bandwidth : float, default=0.05
    n_init : int, default=1
        The starts on the first low-rank grid.

    Attributes
    ----------
    coef_, intercept_, factors_, weights_, n_iter_, converged_, history_
        As for `TensorRegression`. The last three are those of the finest grid.

    References
    ----------
    .. [1] Park, Carr, Zheng, Yue and Yu (2020), ICML.
    """

    _: KW_ONLY
    spatial_axes: Axes = None
    n_levels: PositiveInt = 3
    switch_level: Count = 1
    smooth: NonNegative = 0.01
    bandwidth: Positive = 0.05
    n_init: PositiveInt = 1

    def _solve(self, X: Array, Y: Array, labels: Labels, rng: np.random.Generator) -> Run:
        axes = labels.axes(self.spatial_axes, "spatial_axes")
        if self.spatial_axes is None:
            axes = [axis for axis in range(1, X.ndim) if X.shape[axis] >= 8]
        if 0 in axes:
            raise InputError("The first axis holds the samples, so it cannot be in spatial_axes.")
        grids = [X]
        for _ in range(self.n_levels - 1):
            grids.insert(0, pooled(grids[0], axes))
        sweeps = [self._sweep(grid, Y, self._roughness(grid.shape, axes)) for grid in grids]
        driver, first = self._driver(Y), min(max(self.switch_level - 1, 0), self.n_levels - 1)
        coarse = replace(driver, tol=max(self.tol, 1e-3))

        grid, guess = grids[first], self._covariance(grids[first], Y)
        if self.switch_level and self.n_levels > 1 and grid[0].size <= _MOST_WEIGHTS:
            guess = self._full_rank(grid, Y)
        starts = (self._start(grid, Y, None if k else guess, rng) for k in range(self.n_init))
        run = (driver if grid is X else coarse).best_of(sweeps[first], starts)
        for grid, sweep in zip(grids[first + 1 :], sweeps[first + 1 :]):
            run = (driver if grid is X else coarse).run(sweep, refined(run.state, grid.shape, axes))
        return run

    def _roughness(self, shape: tuple[int, ...], axes: list[int]) -> list[Array | None]:
        matrices: list[Array | None] = [None] * (len(shape) - 1)
        for axis in axes if self.smooth else ():
            places = np.linspace(0, 1, shape[axis])[:, None]
            kernel = gaussian(places, places, self.bandwidth)
            matrices[axis - 1] = (
                2 * self.smooth * self.unit_ * (np.diag(kernel.sum(axis=1)) - kernel)
            )
        return matrices

    def _full_rank(self, grid: Array, Y: Array) -> Array:
        """This problem is convex, so coarser grids than the last would not change its answer."""
        flat, columns = grid.reshape(len(grid), -1), []
        firm = 0.1 * np.vdot(flat, flat) / flat.shape[1]  # it is only a start
        for y in Y.T:
            sweep = replace(self._sweep(flat, y[:, None], [None]), ridge=firm, on_tensor=True)
            start = [np.zeros((1, flat.shape[1])), np.ones((1, 1)), np.zeros(1)]
            columns.append(Driver(1 + 4 * sweep.logistic, 1e-3).run(sweep, start).state[0][0])
        return np.transpose(columns).reshape(*grid.shape[1:], -1)


def pooled(X: Array, axes: list[int]) -> Array:
    """Each two neighbours along ``axes`` as their sum; an odd one out stays alone."""
    for axis in axes:
        cells = np.moveaxis(X, axis, 0)
        sums = cells[::2].copy(order="K")
        sums[: len(cells) // 2] += cells[1::2]
        X = np.moveaxis(sums, 0, axis)
    return np.ascontiguousarray(X)


def refined(state: list[Array], shape: tuple[int, ...], axes: list[int]) -> list[Array]:
    """The factors on the next finer grid, whose shape is given with the samples first."""
    return [
        part.repeat(2, axis=1)[:, : shape[k]] if k in axes else part
        for k, part in enumerate(state, 1)
    ]
