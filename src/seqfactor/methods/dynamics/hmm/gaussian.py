"""States that emit Gaussian rows. Their parameters are means, and variances or covariances."""

from functools import cached_property
from typing import Self

import numpy as np

from seqfactor.core.driver import State
from seqfactor.core.errors import InputError
from seqfactor.methods.dynamics.hmm.chain import Record
from seqfactor.numerics import markov_gaussian as kernels
from seqfactor.numerics.latent import keep_positive
from seqfactor.numerics.products import Array

_TRIAL_FLOOR = 2e-3
_RESOLVED = 1e-10  # the least share of a column's variance that others may leave unexplained
_EMPTY = 1e-30
_ENOUGH = 5000  # steps from which to judge a column's scale


def _inverses(covariances: Array) -> tuple[Array, Array]:
    """Whitening matrices, and precisions. Columns may differ in size by any factor."""
    sizes = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances) / sizes[:, :, None]) / sizes[:, None]
    return whiteners, whiteners.mT @ whiteners


def _outer(rows: Array) -> Array:
    return rows[:, :, None] * rows[:, None, :]


def _scale(column: Array) -> float:
    """The deviation of a normal law whose values crowd as these do; for a constant, its size.

    Unlike the standard deviation this ignores outliers, and the distances between states.
    """
    for stride in (1 + len(column) // _ENOUGH, 1):
        values = np.unique(column[::stride])
        if len(values := values[values == values]) > 100:
            break
    if len(values) == 1:
        return abs(values[0]) or 1.0
    span = 1 + len(values) // 50
    widths = np.sort(values[span:] - values[:-span])
    return 0.35 * widths[len(widths) // 3] * len(values) / span


def column_scales(columns: Array) -> Array:
    scales = np.array([_scale(column) for column in columns])
    if not 1e-120 < scales.min() <= scales.max() < 1e120:
        raise InputError(
            f"The columns vary by {scales.min():.3g} to {scales.max():.3g}, and their "
            "variances would be out of the range of numbers. Change their units."
        )
    return scales


class Measurements(Record):
    """A series in each row of ``columns``. No variance is below ``floor * scales**2``."""

    def __init__(self, columns: Array, bounds: Array, full: bool, floor: float) -> None:
        self.columns, self.bounds, self.floor = columns, bounds, floor
        self.full = full and len(columns) > 1
        self.n_table_rows = n = columns.shape[1]
        self.codes = np.arange(n, dtype=np.int32)
        gaps = np.isnan(columns)
        self.gappy = np.flatnonzero(gaps.any(axis=0))
        self.n_values = int(columns.size - np.count_nonzero(gaps))
        self.n_observed = n - int(np.count_nonzero(gaps.all(axis=0)))

    @cached_property
    def scales(self) -> Array:
        return column_scales(self.columns)

    @cached_property
    def log_unit(self) -> float:  # type: ignore[override]
        seen = self.n_table_rows - np.isnan(self.columns[:, self.gappy]).sum(axis=1)
        return float(seen @ np.log(self.scales) / self.n_values)

    def write_logs(self, emission: State, logs: Array) -> None:
        means, spreads = emission
        if self.full:
            kernels.full_logs(self.columns, self.gappy, means, *_inverses(spreads), logs)
        else:
            kernels.diagonal_logs(self.columns, means, spreads, logs)

    def total(self, values: Array) -> float:
        return float(values.sum())

    def update(self, emission: State, posteriors: Array) -> State:
        means, spreads = emission
        if self.full:
            precisions = _inverses(spreads)[1] if len(self.gappy) else spreads  # then unread
            sums = kernels.full_moments(self.columns, self.gappy, means, precisions, posteriors)
            counts, firsts, seconds = sums[0][:, None], sums[1], sums[2]
        else:
            counts, firsts, seconds = kernels.diagonal_moments(self.columns, means, posteriors)
        shifts = firsts / (counts + _EMPTY**2) * (counts > _EMPTY)
        counts = counts[:, :, None] if self.full else counts
        found = seconds / (counts + _EMPTY**2) - self._squares(shifts)
        return [means + shifts, self.floored(np.where(counts > _EMPTY, found, spreads))]

    def _squares(self, rows: Array) -> Array:
        return _outer(rows) if self.full else rows * rows

    def floored(self, spreads: Array) -> Array:
        """The likeliest covariances that have at least the floor's variance in every direction."""
        least = self.floor * self.scales**2
        if not self.full:
            return np.maximum(spreads, least)
        units = _outer(np.sqrt(np.maximum(least, _RESOLVED * spreads.diagonal(axis1=1, axis2=2))))
        values, vectors = np.linalg.eigh(spreads / units)
        if values.min() >= 1:
            return spreads
        lift = (vectors * np.maximum(1 - values, 0)[:, None]) @ vectors.mT
        return spreads + units * (lift + lift.mT) / 2

    def n_flat(self, spreads: Array) -> Array:
        """In how many directions each state's variance is at the floor."""
        relative = spreads / (self.floor * self._squares(self.scales[None]))
        return np.sum((np.linalg.eigvalsh(relative) if self.full else relative) < 1.01, axis=1)

    def constrain(self, emission: State, origin: State) -> State:
        means, spreads = emission
        if not self.full:
            keep_positive(spreads.reshape(-1), origin[1].reshape(-1))
        return [means, self.floored(spreads)]

    def excerpt(self, steps: Array, bounds: Array) -> Self:
        columns, floor = self.columns.take(steps, axis=1), max(self.floor, _TRIAL_FLOOR)
        found = type(self)(columns, bounds, self.full, floor)
        found.scales = self.scales
        for j in np.flatnonzero(np.isnan(columns).all(axis=1)):  # a rare column needs its level
            found.centred[0][j] = np.nanmean(self.columns[j])
        return found

    @cached_property
    def centred(self) -> tuple[Array, Array, Array]:
        """The means, the variances, and the rows' deviations with 0 for a gap."""
        seen = self.columns == self.columns
        counts = seen.sum(axis=1).clip(1)
        means = np.where(seen, self.columns, 0.0).sum(axis=1) / counts
        deviations = np.where(seen, self.columns - means[:, None], 0.0)
        variances = np.vecdot(deviations, deviations) / counts
        return means, np.maximum(variances, self.floor * self.scales**2), deviations.T

    def broad(self, count: int) -> State:
        means, variances, _ = self.centred
        spread = np.diag(variances) if self.full else variances
        return [np.array([means] * count), np.array([spread] * count)]

    @cached_property
    def views(self) -> list[Array]:
        _, variances, deviations = self.centred
        standard = deviations / np.sqrt(variances)
        return [np.hstack([standard, np.log(standard**2 + 0.05) / 4]), deviations / self.scales]

    def pooled(self, first: State, second: State, shares: Array) -> State:
        apart = first[0] - second[0]
        w = shares.reshape(-1, *[1] * (1 + self.full))
        spreads = w * first[1] + (1 - w) * (second[1] + w * self._squares(apart))
        return [second[0] + shares[:, None] * apart, spreads]

    def entropies(self, emission: State) -> Array:
        spreads = emission[1]
        return (np.linalg.slogdet(spreads)[1] if self.full else np.log(spreads).sum(axis=1)) / 2
