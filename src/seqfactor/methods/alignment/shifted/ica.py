"""Independent component analysis with a delay for each channel and source."""

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, lsqr

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Iteration, Run, State
from seqfactor.core.errors import InputError, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import PositiveInt
from seqfactor.methods.alignment.shifted.base import Baseline, ShiftedModel
from seqfactor.methods.alignment.shifted.course import Course
from seqfactor.methods.alignment.shifted.descent import FLOOR, Parts, Sweep
from seqfactor.methods.alignment.shifted.evidence import allowance, centred
from seqfactor.methods.alignment.shifted.infomax import (
    are_distinct,
    are_gaussian,
    delayed_mixing,
    unmixing,
)
from seqfactor.methods.alignment.shifted.search import moved, strong
from seqfactor.numerics.products import Array


@estimator
class ShiftedICA(ShiftedModel):
    """Separate independent sources that reach each channel after a delay of its own.

    Shifted ICA [1]_ fits ``X[t, n] = mean[n] + sum_r A[n, r] s_r(t - shifts[n, r])``: mixing with
    delays but no echoes. Least squares separates the sources whose delays differ over the
    channels, and Infomax those that it cannot: sources with the same delays, and all of them if
    there are no more channels than sources. There the paper's delayed unmixing matrix would leave
    the sources filtered, so the likelihood is maximised over the delayed mixing matrix instead.

    Parameters
    ----------
    n_components : int, default=2
        Number of sources, at most that of the channels.
    baseline : bool or "auto", default=True
        Whether each channel has a constant of its own.
    n_init : int, default=6
        Most random starts, beside plain ICA.
    max_shift, boundary, prune, max_iter, tol, shrinkage, order, sample_axis, random_state
        As for `ShiftedNMF`.

    Attributes
    ----------
    sources_ : array of shape (n_steps, n_components)
        With mean 0 and variance 1.
    mixing_ : array of shape (n_channels, n_components)
        The loadings that go with them.
    mean_ : array of shape (n_channels,)
        Each channel's constant.
    factors_, weights_, shifts_, shifted_, waveforms_, baseline_, max_shift_
        As for `ShiftedNMF`.
    error_, degeneracy_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Mørup, Madsen and Hansen (2007), Shifted independent component analysis, ICA 2007.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> s = np.random.default_rng(0).laplace(size=(2, 520))
    >>> X = np.transpose([s[0, 10 - d : 510 - d] + s[1, 10 + d : 510 + d] for d in (-3, 1, 2)])
    >>> np.abs(sf.ShiftedICA(random_state=0).fit(X).shifts_).round().tolist()
    [[3.0, 3.0], [1.0, 1.0], [2.0, 2.0]]
    """

    _: KW_ONLY
    baseline: Baseline = True
    n_init: PositiveInt = 6

    tables_only: ClassVar[bool] = True

    def _nonnegative_axes(self, labels: Labels) -> list[int]:
        return []

    @property
    def sources_(self) -> Array:
        return self.factors_[self.timeline_.axis] * np.sqrt(self.timeline_.length)

    @property
    def mixing_(self) -> Array:
        return self.factors_[self.sample_axis_] * self.weights_ / np.sqrt(self.timeline_.length)

    @property
    def mean_(self) -> Array:
        zeros = np.zeros(len(self.shifts_))
        return zeros if self.baseline_ is None else self.baseline_[self.sample_axis_]

    def _solve(self, course: Course, sweep: Sweep) -> tuple[Sweep, Run]:
        rank, (_, channels, length) = self.n_components, sweep.values.shape
        if rank > min(channels, length):
            raise InputError(
                f"n_components={rank} is more than {channels} channels of {length} steps can "
                f"separate. Give at most {min(channels, length)}, or check that order= names "
                "the time axis."
            )
        plain = course.plain(sweep)
        if sweep.limits.any():
            signals = sweep.circle.mix(plain.waveforms, plain.mixing)[0]
            if rank == channels and are_distinct(signals):
                return self._solve_square(course, sweep, plain, signals)
            plain = _independent(sweep, plain, np.arange(rank), course.rng)
        sweep, run = course.run(sweep, plain)
        parts = Parts.of(run.state)
        for group in _alike(parts, sweep.limits[0, :rank] > 0):
            parts = _separated(sweep, parts, group, course.rng)
        for r in np.flatnonzero(sweep.limits[0]):
            parts = _sharpened(sweep, parts, int(r))
        run.state = parts.state
        return sweep, run

    def _solve_square(
        self, course: Course, sweep: Sweep, plain: Parts, signals: Array
    ) -> tuple[Sweep, Run]:
        """Any loadings and delays fit exactly, so only independence can choose them."""
        rank, reach, parts = self.n_components, self.max_shift_, plain.copy()
        gains, delays = delayed_mixing(
            signals, reach, self.boundary == "wrap", self.n_init, self.prune, course.rng
        )
        if delays.any():
            middle = np.rint((delays.min(axis=0) + delays.max(axis=0)) / 2)
            parts.shifts[:rank] = (delays - middle).T.clip(-reach, reach)
            parts.loads[:rank] = gains.T
            parts.waveforms[:rank] = _least(sweep, parts, rank)
        else:
            sweep = sweep.within(0 * sweep.limits)
            parts.waveforms[:rank] = np.linalg.solve(
                gains, plain.loads[:rank].T @ plain.waveforms[:rank]
            )
            parts.loads[:rank] = gains.T
            _warn_of_gaussians(parts.waveforms[:rank, sweep.circle.window])
        run = _refitted(sweep, parts, course.driver, False)
        parts = centred(sweep, Parts.of(run.state), False)
        for r in np.flatnonzero(sweep.limits[0]):
            parts = _sharpened(sweep, parts, int(r))
        run.state = parts.state
        return sweep, run


def _least(sweep: Sweep, parts: Parts, rank: int) -> Array:
    """The smallest sources that fit. What entered before the record began leaves them open."""
    circle, sources = sweep.circle, parts.take(np.arange(rank))
    wanted = sweep.residual(parts.take(np.arange(rank, len(parts.loads))))
    scales = wanted.std(axis=2, keepdims=True)
    weights = (1.0 if sweep.mask is None else sweep.mask) / scales
    operator = LinearOperator(
        (wanted.size, rank * circle.size),
        lambda w: (weights * circle.mix(w.reshape(rank, -1), sources.mixing)).ravel(),
        lambda x: circle.gather(weights * x.reshape(wanted.shape), sources.mixing).ravel(),
        dtype=float,
    )
    return lsqr(operator, (wanted / scales).ravel(), iter_lim=300)[0].reshape(rank, -1)


def _refitted(sweep: Sweep, parts: Parts, driver: Driver, loads: bool) -> Run:
    """Least squares for the waveforms, and perhaps the ``loads``, with the shifts held."""

    def step(state: State) -> tuple[State, float]:
        now = Parts.of(state)
        strength = sweep.strength(now, sweep.objective(now))
        now, error = sweep.reshaped(now, sweep.stack(now), strength)
        if loads:
            placed = sweep.slices(now, strength).refine(now.loads, now.shifts, 0)
            now = now._replace(loads=placed.loads)
        return now.state, sweep.objective(now, None if loads else error)

    return driver.run(Iteration(step), parts.state)


def _lead(parts: Parts, r: int, s: int) -> tuple[float, float]:
    """How much later source s usually comes than source r, and how much that varies."""
    gaps = (parts.shifts[s] - parts.shifts[r])[strong(parts.loads[[r, s]]).all(axis=0)]
    if len(gaps) < 2:
        return 0.0, np.inf
    return float(np.median(gaps)), float(np.quantile(np.abs(gaps - np.median(gaps)), 0.7))


def _alike(parts: Parts, shifted: Array) -> list[Array]:
    """Groups of sources whose delays differ by a constant, of which any mixture fits as well."""
    rows = range(len(shifted))
    close = np.array([[_lead(parts, r, s)[1] < 0.5 for s in rows] for r in rows])
    close = np.where(shifted[:, None] | shifted, close & shifted[:, None] & shifted, True)
    count, groups = connected_components(close, directed=False)
    return [np.flatnonzero(groups == k) for k in range(count) if np.sum(groups == k) > 1]


def _separated(sweep: Sweep, parts: Parts, group: Array, rng: np.random.Generator) -> Parts:
    """Give a group the same delays and make it independent, unless that harms the fit."""
    tied, window = parts.copy(), sweep.circle.window
    if sweep.limits[0, group[0]]:
        for r in group[1:]:
            tied = moved(sweep, tied, 0, r, _lead(parts, group[0], r)[0])
        sizes = np.abs(tied.loads[group]) * tied.waveforms[group, window].std(axis=1)[:, None]
        tied.shifts[group] = np.take_along_axis(tied.shifts[group], sizes.argmax(axis=0)[None], 0)
        run = _refitted(sweep, tied, Driver(30, 1e-5, FLOOR, explore=False), True)
        if run.history[-1] > sweep.objective(parts) + allowance(sweep, parts, group):
            return parts
        tied = Parts.of(run.state).copy()
    _warn_of_gaussians((tied := _independent(sweep, tied, group, rng)).waveforms[group, window])
    return tied


def _independent(sweep: Sweep, parts: Parts, group: Array, rng: np.random.Generator) -> Parts:
    """The same model, with sources that share their delays unmixed by Infomax."""
    parts, sources = parts.copy(), parts.waveforms[group, sweep.circle.window]
    if len(group) > 1 and are_distinct(sources):
        turn = unmixing(sources, rng)
        parts.waveforms[group] = turn @ parts.waveforms[group]
        parts.loads[group] = np.linalg.solve(turn.T, parts.loads[group])
    return parts


def _warn_of_gaussians(sources: Array) -> None:
    if (count := are_gaussian(sources).sum()) > 1:
        warn(
            f"{count} sources with the same delays look Gaussian, so any mixture of them fits as "
            "well. Read them together, or lower n_components."
        )


def _sharpened(sweep: Sweep, parts: Parts, r: int) -> Parts:
    """Sample a source at the fraction of a step where it is least Gaussian, if that matters.

    Between its own steps a white source is a mixture of many of its values.
    """
    steps = np.linspace(-0.5, 0.5, 41)
    tried = sweep.circle.delayed(parts.waveforms[r : r + 1], steps[None])[0]
    tried -= tried.mean(axis=1, keepdims=True)
    sizes = np.abs(tried).mean(axis=1) / (tried.std(axis=1) + 1e-200)
    oddness = np.abs(sizes - np.sqrt(2 / np.pi))
    if np.ptp(oddness) < 0.5 / np.sqrt(tried.shape[1]):
        return parts
    other = moved(sweep, parts, 0, r, steps[oddness.argmax()])
    return other if sweep.objective(other) < 1.01 * sweep.objective(parts) else parts
