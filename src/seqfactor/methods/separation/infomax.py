"""What the convolutive separators share: the likelihood of heavy tails, a start, and checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import fft

from seqfactor.core.driver import Run, State
from seqfactor.core.dynamic import Scores
from seqfactor.core.errors import warn
from seqfactor.core.gradient import minimise
from seqfactor.core.labels import component_names
from seqfactor.methods.separation.unmixing import Unmixing, sources_named
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.eigen import solve_gram
from seqfactor.numerics.filters import end_to_end
from seqfactor.numerics.moments import Moments, blocks_of, complete_rows, flat, pieces_of, stacked
from seqfactor.numerics.products import Array, row_squares

Loss = Callable[[State], tuple[float, State]]
_GAUSSIAN, _SPREAD = 0.3745672, 0.0798  # log cosh of a standard normal value, and its own scatter
USUAL = 1.6  # about the standard deviation that the likelihood gives a source
_LIFT = 100.0  # nats that keep a cost positive, as the stopping rule needs
_ENOUGH = 2**14  # rows for a start or a check


def log_cosh(values: Array) -> float:
    """The sum of ``log cosh``. Its slope, tanh, overwrites the values, which are contiguous."""
    cells, total = values.reshape(-1), -values.size * np.log(2)
    for start in range(0, len(cells), 2**14):
        part = cells[start : start + 2**14]
        work = np.abs(part)
        total += work.sum()
        work *= -2
        np.exp(np.maximum(work, -100, out=work), out=work)
        work += 1
        # One exponential serves both, and one logarithm serves many values.
        whole = len(work) // 64 * 64
        total += np.log(work[:whole].reshape(64, -1).prod(axis=0)).sum()
        total += np.log(work[whole:].prod())
        np.divide(2, work, out=work)
        work -= 1
        np.copysign(work, part, out=part)
    return float(total)


def descend(loss: Loss, start: State, max_iter: int, tol: float) -> Run:
    """Lower a cost per sample, until it falls by less than ``tol`` for each source in a step."""
    lift = _LIFT * len(start[0])

    def lifted(state: State) -> tuple[float, State]:
        value, gradients = loss(state)
        return value + lift, gradients

    # The first step has unit length, which would be too bold for a start that is near.
    run = minimise(lifted, start, max_iter, tol / _LIFT, [0.25] * len(start), window=3)
    history = [value - lift for value in run.history]
    if not tol:  # once rounding hides any gain, the remaining steps would stay put
        history += history[-1:] * (max_iter - len(history))
    return Run(run.state, history, run.converged and tol > 0)


def innovations(moments: Moments, pieces: list[Array]) -> tuple[Array, Array]:
    """The filter of ``[present, past]`` that leaves what an autoregression cannot predict, white.

    Also some rows of what it leaves.
    """
    n_lags, size = len(moments.mean) - 1, pieces[0].shape[1]
    gram = flat(moments.about(0.0)) + 1e-8 * np.eye(size * (n_lags + 1))
    past = solve_gram(gram[size:, size:], gram[size:, :size]) if n_lags else gram[:0]
    taps = np.hstack([np.eye(size), -past.T])
    taps = np.linalg.solve(np.linalg.cholesky(taps @ gram @ taps.T), taps)
    blocks = blocks_of(pieces, n_lags, 128)
    if len(blocks) > (count := max(_ENOUGH // 4, 300 * size) // 128):
        # Spread by loudness, since a recording may begin with silence, or be mostly that.
        ladder = np.cumsum([np.ptp(block[:, 0]) + 1e-12 for block in blocks])
        chosen = np.searchsorted(ladder, (np.arange(count) + 0.5) * ladder[-1] / count)
        blocks = [blocks[k] for k in np.unique(chosen)]
    return taps, np.vstack([stacked(x, n_lags) @ taps.T for x in blocks])


def instantaneous(rows: Array) -> Array:
    """Roughly the Infomax unmixing matrix of white rows, begun from their fourth moments."""

    def loss(state: State) -> tuple[float, State]:
        slopes = state[0] @ rows.T
        value = log_cosh(slopes) / len(rows) - np.linalg.slogdet(state[0])[1]
        return value, [slopes @ rows / len(rows) - np.linalg.inv(state[0]).T]

    start = np.linalg.eigh(rows.T * row_squares(rows) @ rows)[1].T
    return descend(loss, [USUAL * start], 100, 1e-3).state[0]


@dataclass(eq=False, repr=False)
class Deconvolution(Scores, Unmixing):
    """A model whose sources, once whitened in time, are independent with heavy tails."""

    two_sided: ClassVar[bool] = False  # whether lag 0 is in the middle of ``mixing_``

    def _arranged(self, back: Array, mixing: Array) -> tuple[Array, Array, Array]:
        """The order of the sources by ``mixing[lag, channel]``; then signs and own channels."""
        variances = row_squares(back.T)
        shares = np.sum(mixing**2, axis=0) / np.where(variances, variances, np.inf)[:, None]
        ranking = np.argsort(-shares.sum(axis=0), kind="stable")
        channels = shares.argmax(axis=0)[ranking]
        return ranking, peak_signs(mixing[:, channels, ranking].T)[:, 0], channels

    def _by_stretches(self, table: Array, reach: int, apply: Callable[..., Array]) -> Array:
        """``apply(rows, live)`` to the centred stretches, parted by zeros. Gaps come out as NaN."""
        model: Any = self
        pieces = [x - model.mean_ for x in pieces_of(table)] or [table[:0]]
        rows, live, _ = end_to_end(pieces, max(reach, 1), 0, 0)
        values = apply(rows, live)[live]
        if len(values) == len(table):
            return values
        found = np.full((len(table), *values.shape[1:]), np.nan)
        found[complete_rows(table)] = values
        return found

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The ``patterns``: what a unit of each source leaves in each channel, at each lag."""
        self._check_fitted()
        model: Any = self
        lags = np.arange(len(model.mixing_)) - len(model.mixing_) // 2 * self.two_sided
        channels = self.timelines_[0].channels()
        names = ["lag", channels.name]
        index = pd.MultiIndex.from_product([lags, channels.to_flat_index()], names=names)
        values = model.mixing_.reshape(len(index), -1)
        return {
            "patterns": pd.DataFrame(values, index, component_names(values.shape[1]), copy=True)
        }

    def _judge(self, shocks: Array, n_free: int, reach: int, remedy: str) -> None:
        """Warn if the whitened sources, each fitted by ``n_free`` numbers, belie the model."""
        name, count = type(self).__name__, len(shocks)
        rows = np.ascontiguousarray(shocks.T)
        empty = rows.std(axis=1) < 0.01 * USUAL
        rows /= np.sqrt(row_squares(rows) / count + 1e-300)[:, None]
        tails = _GAUSSIAN - np.array([log_cosh(row.copy()) for row in rows]) / count
        # The fit makes even Gaussian noise look heavy, the more so the freer it is.
        self.resolved_ = tails * np.sqrt(count) / _SPREAD > 3 + 1.5 * np.sqrt(n_free)
        if count < 20 * n_free:
            self.resolved_[:] = False
            warn(
                f"{name} fitted {n_free:,} numbers for each source to only {count:,} samples, so "
                "the sources stay mixed by chance. Give more samples, or fewer lags or components."
            )
        elif empty.any():
            self.resolved_[:] = False
            warn(
                f"{name} found nothing in {sources_named(empty)}: some channels are delayed or "
                "filtered copies of others, or can be predicted exactly. Lower n_components."
            )
        elif np.sum(~self.resolved_) > 1:
            warn(
                f"{name} needs sources with heavy tails, and {sources_named(~self.resolved_)} may "
                f"be mixtures, as theirs are not clearly so in {count:,} samples. Give more "
                "samples or fewer lags; SOBI takes Gaussian sources and tones."
            )
        elif (tied := _are_tied(_liveliest(rows), 2 * reach + 24)).any():
            self.resolved_ &= ~tied
            warn(f"{name} left {sources_named(tied)} dependent on each other. {remedy}")


def _liveliest(rows: Array) -> Array:
    """The stretch of them that varies most."""
    starts = np.linspace(
        0, max(rows.shape[1] - _ENOUGH, 0), 1 + rows.shape[1] // _ENOUGH, dtype=int
    )
    return max((rows[:, k : k + _ENOUGH] for k in starts), key=lambda part: part[0].std())


def _are_tied(rows: Array, reach: int) -> Array:
    """Which rows have sizes that follow another's at some lag, and not at all lags alike."""
    sizes = np.minimum(np.abs(rows), 4.0)
    sizes -= sizes.mean(axis=1, keepdims=True)
    sizes /= np.sqrt(row_squares(sizes) + 1e-300)[:, None]
    length, tied = fft.next_fast_len(rows.shape[1] + reach, True), np.zeros(len(rows), bool)
    spectra, lags = fft.rfft(sizes, length), np.arange(-reach, reach + 1)
    for n in range(1, len(rows)):
        near = fft.irfft(spectra[:n] * spectra[n].conj(), length)[:, lags]
        close = near.max(axis=1) - np.median(near, axis=1) > 0.01 + 5 / np.sqrt(rows.shape[1])
        tied[:n] |= close
        tied[n] = close.any()
    return tied
