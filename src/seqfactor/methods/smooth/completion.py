"""Smooth PARAFAC completion."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from math import sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import record
from seqfactor.core.errors import InputError, warn
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    NonNegative,
    Positive,
    PositiveInt,
    Seed,
    generator,
    one_of,
)
from seqfactor.core.progress import Progress
from seqfactor.methods.lowrank.alternating import project
from seqfactor.methods.lowrank.penalties import Place, Smooth
from seqfactor.methods.lowrank.planning import priors_of
from seqfactor.numerics.blocks import Free
from seqfactor.numerics.components import fix_signs, normalise
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.masked import StoredData, weights_of, zero_filled
from seqfactor.numerics.penalties import Setting
from seqfactor.numerics.products import Array, Factors, compose
from seqfactor.numerics.spheres import improve_units, variations


@estimator
class SmoothCPCompletion(FactorModel):
    """Complete an image or tensor from few cells, adding smooth components until they fit.

    With unit factors u and weights g, it minimises the squared error on observed cells plus
    ``sum_r g_r^2 sum_axes smooth[axis] |differences of u_r|_p^p`` [1]_. A component is added
    whenever progress slows, until the error meets ``sdr``. The components are a means to
    ``complete``, and not meant to be read. Neighbours are taken as evenly spaced. Our steps are
    exact, an axis at a time, where the authors take gradient steps, a component at a time.

    Parameters
    ----------
    variation : {"qv", "tv"}, default="qv"
        Squared (p = 2) or absolute (p = 1) differences. "tv" keeps edges.
    smooth : float, list or dict, optional
        The strength on the ordered axis; or one for each axis; or a dict of them by axis. By
        default 0.5 for "qv" and 0.01 for "tv".
    sdr : float, default=25
        The ratio of data to error, in decibels, at which to stop. Keep it under that of the noise.
    growth : float, default=0.01
        Add a component when a sweep covers less than this share of the way that is left.
    max_rank : int, default=100
        The most components. Falling short of ``sdr`` with these many warns.
    tol : float, default=1e-5
        At ``max_rank``, as for `CP`.
    max_iter, order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    n_components_, factors_, weights_, error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Yokota, Zhao and Cichocki (2016), IEEE Trans. Signal Processing 64.
    """

    variation: Annotated[str, one_of("qv", "tv")] = "qv"
    _: KW_ONLY
    smooth: Any = None
    sdr: Positive = 25.0
    growth: Positive = 0.01
    max_rank: PositiveInt = 100
    max_iter: PositiveInt = 10_000
    tol: NonNegative = 1e-5
    random_state: Seed = None

    identifiable: ClassVar[bool] = False
    rescores: ClassVar[bool] = True

    def _strengths(self, labels: Labels) -> Array:
        given, strengths = self.smooth, np.zeros(len(labels.shape))
        given = {"qv": 0.5, "tv": 0.01}[self.variation] if given is None else given
        if isinstance(given, list | tuple | np.ndarray):
            if len(given) != len(strengths):
                raise InputError(f"smooth needs a strength for each of the {len(strengths)} axes.")
            given = dict(enumerate(given))
        elif not isinstance(given, Mapping):
            given = {} if self.order_ is None else {self.order_: given}
        for key, strength in given.items():
            NON_NEGATIVE.check("smooth", strength)
            strengths[labels.axis(key, "smooth's axis")] = strength
        return strengths

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        self.strengths_ = strengths = self._strengths(labels)
        rng, axes, absolute = (
            generator(self.random_state),
            range(len(strengths)),
            self.variation == "tv",
        )
        orders = [
            Place(data, labels, d, 1.0).order if strengths[d] else np.arange(n)
            for d, n in enumerate(data.shape)
        ]
        cells, total = np.ix_(*orders), data.sum_squares
        seen = np.flatnonzero(np.broadcast_to(weights_of(data), data.shape)[cells])
        observed = zero_filled(data).to_array()[cells].take(seen)
        filled = np.full(data.shape, observed.mean())
        filled.put(seen, observed)

        units: Factors = [np.zeros((0, length)) for length in data.shape]
        weights, history = np.zeros(0), list[float]()
        target, error, slow, converged = 10 ** (-self.sdr / 10) * total, total, True, False
        with Progress("Fitting") as progress:
            while len(history) < self.max_iter and not converged:
                if slow and len(weights) < self.max_rank:
                    drawn = normalise(
                        [rng.standard_normal((1, n)).cumsum(axis=1) for n in data.shape]
                    )[1]
                    units, weights = (
                        [np.vstack(pair) for pair in zip(units, drawn)],
                        np.r_[weights, 0.0],
                    )
                costs = np.array([s * variations(u, absolute) for s, u in zip(strengths, units)])
                for axis, (gram, rhs) in enumerate(DenseData(filled, 1.0).equations(units, axes)):
                    others = 1 + costs.sum(axis=0) - costs[axis]
                    improve_units(
                        gram, rhs, units[axis], weights, others, strengths[axis], absolute
                    )
                    costs[axis] = strengths[axis] * variations(units[axis], absolute)
                filled = compose([units[0] * weights[:, None], *units[1:]])
                before, error = error, float(np.sum((filled.take(seen) - observed) ** 2))
                filled.put(seen, observed)
                history.append(float(error + weights**2 @ costs.sum(axis=0)) / total)
                slow = abs(before - error) < self.growth * (error - target)
                stalled = len(history) > 1 and history[-2] - history[-1] < self.tol * history[-1]
                converged = self.tol > 0 and (
                    error <= target or (stalled and len(weights) == self.max_rank)
                )
                progress.advance()
        record(self, np.sqrt(history), converged)
        if converged and error > target:
            warn(
                f"max_rank={self.max_rank} components reach {10 * np.log10(total / error):.1f} dB, "
                f"short of sdr={self.sdr:g}. Lower sdr or smooth, or raise max_rank."
            )
        ranking = np.argsort(-weights, kind="stable")
        units = [u[ranking].take(np.argsort(order), 1) for u, order in zip(units, orders)]
        self._store(fix_signs(units, axes), weights[ranking] * unit, sqrt(error / total))
        self.ridges_ = np.delete(costs, self.sample_axis_, 0).sum(axis=0)[ranking]

    def _bridged_axes(self) -> list[int]:
        return np.flatnonzero(self.strengths_).tolist()

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        """Under "tv" too, scores are smoothed by their squared differences."""
        axis, rank = self.sample_axis_, self.n_components_
        places = [Place(data, labels, d, 1.0) for d in range(len(data.shape))]
        factors, rule = self._terms(np.zeros((rank, data.shape[axis]))), Free()
        if strength := self.strengths_[axis] * (50 if self.variation == "tv" else 1):
            smooth = Smooth(float(strength), differences=1).settle(places[axis])
            prior, ones = priors_of({axis: [smooth]}, places)[axis], np.ones(rank)
            assert prior is not None
            rule = prior.rule(rule, Setting(None, np.eye(rank), ones, ones), [])
        return project(data, factors, axis, rule, extra=np.diag(self.ridges_ + 1e-6))[0] * unit
