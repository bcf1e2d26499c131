"""Deep matrix and tensor factorisation, and the linear autoencoder."""

from dataclasses import KW_ONLY
from functools import partial
from itertools import pairwise
from math import sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import State, record
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.gradient import minimise
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    Lags,
    NonNegative,
    PositiveInt,
    Seed,
    generator,
    one_of,
    optional,
)
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.data import Equations
from seqfactor.numerics.masked import MaskedData, StoredData, weights_of
from seqfactor.numerics.perceptron import backward, forward
from seqfactor.numerics.products import Array, Factors, expand, mode_product, unfold
from seqfactor.numerics.svd import leading_eigh, leading_rows, triangle


@estimator
class DeepMF(FactorModel):
    """Complete a table or tensor whose rows lie on a curved surface of few dimensions.

    Each position of each axis has a short code, which a small tanh network for that axis turns
    into its factor; a Tucker core joins the factors [1]_. The squared error on observed cells and
    a ridge on all parameters are lowered by L-BFGS, on data scaled to unit variance. The result's
    rank is at most the last layer's width, so the gain is in filling gaps, not in compression.

    Parameters
    ----------
    n_components : int, default=3
        The length of a code.
    hidden : int or list of int, default=(10, 20)
        The widths of the layers.
    ridge : float, optional
        By default 0.01 for the networks, which suits little noise, and 0 for an autoencoder.
    autoencoder : {None, "tied", "untied"}, default=None
        Fit instead the linear autoencoder of a complete table, ``(X - mean) E D``, with D equal to
        the transpose of E or free. It finds PCA's span [2]_; untied and with a ridge, it shrinks a
        direction of variance v by ``1 - ridge / v``.
    max_iter : int, default=5000
    tol : float, default=1e-4
        Stop when a step lowers the objective by less than this share of it. An autoencoder is
        run to rounding error.
    order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    factors_ : list of arrays of shape (axis length, n_components)
        The codes. ``weights_`` are all 1.
    core_, layers_
        The core, and for each axis its layers, each with its bias as a last column.
    encoder_, decoder_, components_
        Of an autoencoder: E, D, and the principal axes within their span.
    error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Fan (2022), ICLR.
    .. [2] Baldi and Hornik (1989), Neural Networks 2; Kunin et al. (2019), ICML.
    """

    n_components: PositiveInt = 3
    _: KW_ONLY
    hidden: Lags = (10, 20)
    ridge: Annotated[float | None, optional(NON_NEGATIVE)] = None
    autoencoder: Annotated[str | None, one_of(None, "tied", "untied")] = None
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-4
    random_state: Seed = None

    additive: ClassVar[bool] = False
    identifiable: ClassVar[bool] = False
    rescores: ClassVar[bool] = True

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rng = generator(self.random_state)
        codes = (
            self._fit_linear(data, unit, rng)
            if self.autoencoder
            else self._fit_deep(data, unit, rng)
        )
        self._store(codes, np.ones(self.n_components), 0.0)
        misses = data.to_array() - self._assemble(self._terms()) / unit
        self.error_ = sqrt(np.nansum(misses**2) / data.sum_squares)

    def _fit_deep(self, data: StoredData, unit: float, rng: np.random.Generator) -> Factors:
        # One memory layout gives one rounding, which a long descent would magnify.
        values = np.ascontiguousarray(data.to_array())
        widths = [self.n_components, *np.atleast_1d(self.hidden)]
        require_memory(
            400.0 * float(widths[-1]) ** values.ndim, "The core", "Narrow the last layer."
        )
        mean, spread = np.nanmean(values), np.nanstd(values) or 1.0
        self.mean_: Any = mean * unit
        self.spread_ = spread * unit
        start = [rng.standard_normal([widths[-1]] * values.ndim) / sqrt(widths[-1] ** values.ndim)]
        target, mask, scales = np.nan_to_num((values - mean) / spread), weights_of(data), [1.0]
        for axis, length in enumerate(values.shape):
            codes = 0.1 * rng.standard_normal((widths[0], length))
            found = leading_rows(unfold(target, axis), widths[0])
            codes[: len(found)] += 0.3 * sqrt(length) * found
            layers = [rng.standard_normal((b, a + 1)) / sqrt(a + 1) for a, b in pairwise(widths)]
            # A code answers to one slice and a layer to all, so their curvatures are far apart.
            start, scales = [*start, codes, *layers], [*scales, sqrt(length), *[1.0] * len(layers)]
        function = partial(objective, target=target, mask=mask, ridge=self._ridge)
        run = minimise(function, start, self.max_iter, self.tol, scales)
        record(self, np.sqrt(2 * np.array(run.history) / data.sum_squares) * spread, run.converged)
        self.core_, parts = run.state[0], _by_axis(run.state)
        self.layers_ = [part[1:] for part in parts]
        return [part[0] for part in parts]

    @property
    def _ridge(self) -> float:
        return 0.01 * (not self.autoencoder) if self.ridge is None else self.ridge

    def _fit_linear(self, data: StoredData, unit: float, rng: np.random.Generator) -> Factors:
        if (
            isinstance(data, MaskedData)
            or len(data.shape) > 2
            or self.n_components > min(data.shape)
        ):
            raise InputError("An autoencoder takes a complete table, larger than n_components.")
        rows = np.ascontiguousarray(unfold(data.to_array(), self.sample_axis_))
        self.mean_, rows = rows.mean(axis=0) * unit, rows - rows.mean(axis=0)
        variance = float(np.vdot(rows, rows)) / len(rows) or 1.0
        root = triangle(rows) / sqrt(len(rows) * variance)
        ridge = self._ridge / unit / unit / variance

        def loss(state: State) -> tuple[float, State]:
            codes = root @ state[0]
            misses = codes @ state[-1].T - root
            slopes = [root.T @ (misses @ state[-1]), misses.T @ codes]
            slopes = [
                2 * (slope + ridge * part) for slope, part in zip(slopes, (state[0], state[-1]))
            ]
            value = np.vdot(misses, misses) + ridge * (
                np.sum(state[0] ** 2) + np.sum(state[-1] ** 2)
            )
            return value, slopes if len(state) == 2 else [slopes[0] + slopes[1]]

        size = (rows.shape[1], self.n_components)
        start = [0.1 * rng.standard_normal(size) for _ in range(1 + (self.autoencoder == "untied"))]
        run = minimise(loss, start, self.max_iter, 0.0)
        record(self, np.sqrt(run.history), run.converged)
        self.encoder_, self.decoder_ = run.state[0], run.state[-1].T
        span = np.linalg.qr(self.decoder_.T)[0].T
        axes = leading_eigh(span @ root.T @ root @ span.T, len(span))[1] @ span
        self.components_ = axes * peak_signs(axes)
        return [(rows @ self.encoder_).T * unit, self.decoder_][:: -1 if self.sample_axis_ else 1]

    def _assemble(self, factors: Factors) -> Array:
        if self.autoencoder:
            return factors[0].T @ factors[1]
        outputs = [forward(layers, codes)[-1] for layers, codes in zip(self.layers_, factors)]
        return self.mean_ + self.spread_ * expand(self.core_, outputs)

    def _terms(self, scores: Array | None = None) -> Factors:
        factors, axis = super()._terms(scores), self.sample_axis_
        if self.autoencoder:
            factors[1 - axis] = np.vstack([factors[1 - axis], self.mean_])
            factors[axis] = np.vstack([factors[axis], np.ones(factors[axis].shape[1])])
        return factors

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        axis, known = self.sample_axis_, self.factors_[self.sample_axis_].T
        rows = unfold(data.to_array(), axis) * unit
        if self.autoencoder:
            if isinstance(data, MaskedData):
                raise InputError("An autoencoder takes complete rows. Fill the gaps first.")
            return ((rows - self.mean_) @ self.encoder_).T
        outputs = [
            forward(layers, codes.T)[-1] for layers, codes in zip(self.layers_, self.factors_)
        ]
        seen, outputs[axis] = outputs[axis], np.eye(len(outputs[axis]))
        design = np.ascontiguousarray(unfold(expand(self.core_, outputs), axis))
        slices = MaskedData.from_nan((rows - self.mean_) / self.spread_)
        equations = next(slices.equations([np.zeros((len(design), len(rows))), design], [0]))
        # Each slice starts at the training code that suits it best.
        seen, known = (part[:, :: 1 + part.shape[1] // 2000] for part in (seen, known))
        pairs = (seen[:, None] * seen).reshape(-1, seen.shape[1])
        costs = equations.gram.reshape(len(rows), -1) @ pairs - 2 * equations.rhs.T @ seen
        nearest = (costs + self._ridge * np.sum(known**2, axis=0)).argmin(axis=1)
        return _best_codes(self.layers_[axis], known[:, nearest], equations, self._ridge)


def _best_codes(layers: Factors, codes: Array, equations: Equations, ridge: float) -> Array:
    """Each slice's own damped Gauss-Newton steps, so that its batch does not matter."""

    def costs(trial: Array) -> Array:
        output = forward(layers, trial)[-1]
        fit = np.sum(output * (equations.times(output) - 2 * equations.rhs), axis=0)
        return fit + ridge * np.sum(trial**2, axis=0)

    reached, damping = costs(codes), np.full(codes.shape[1], 1e-3)
    for _ in range(60):
        outputs, jacobian = forward(layers, codes), np.eye(len(codes))
        for layer, output in zip(layers, outputs[1:]):
            jacobian = (1 - output.T**2)[:, :, None] * (layer[:, :-1] @ jacobian)
        turned = jacobian.swapaxes(1, 2)
        pull = turned @ (equations.rhs - equations.times(outputs[-1])).T[:, :, None]
        system = turned @ equations.gram @ jacobian + (ridge + damping)[:, None, None] * np.eye(
            len(codes)
        )
        trial = codes + np.linalg.solve(system, pull - ridge * codes.T[:, :, None])[:, :, 0].T
        better = (found := costs(trial)) < reached
        codes, reached = np.where(better, trial, codes), np.minimum(found, reached)
        damping = (damping * np.where(better, 0.3, 10.0)).clip(1e-9, 1e12)
    return codes


def _by_axis(state: State) -> list[State]:
    """After the core, the state holds each axis's codes and layers."""
    each = (len(state) - 1) // state[0].ndim
    return [state[first : first + each] for first in range(1, len(state), each)]


def objective(state: State, target: Array, mask: Array, ridge: float) -> tuple[float, State]:
    """Half the squared error and the ridge, with their gradient."""
    core, parts = state[0], _by_axis(state)
    passes = [forward(part[1:], part[0]) for part in parts]
    factors = [outputs[-1] for outputs in passes]
    misses = expand(core, factors)
    misses -= target
    misses *= mask
    gradients = []
    for axis, (part, outputs) in enumerate(zip(parts, passes)):
        reduced = misses
        for other, factor in enumerate(factors):
            reduced = reduced if other == axis else mode_product(reduced, factor, other)
        gradients += backward(part[1:], outputs, unfold(core, axis) @ unfold(reduced, axis).T)
    gradients.insert(0, mode_product(reduced, factors[-1], len(parts) - 1))
    value = np.vdot(misses, misses) + ridge * sum(np.vdot(part, part) for part in state)
    return value / 2, [gradient + ridge * part for gradient, part in zip(gradients, state)]
