"""Block Hankel tensor ARIMA: one recursion for the Tucker cores of a sequence's windows."""

from dataclasses import KW_ONLY
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, State, record
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.parameters import POSITIVE_INT, Count, NonNegative, PositiveInt
from seqfactor.core.sequences import SequenceModel, one_or_all
from seqfactor.methods.lowrank.multilinear import Ranks, capped, listed_ranks
from seqfactor.numerics.arma import fit_arma, memory, run_on, sum_squares
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.hankel import Hankel, copies
from seqfactor.numerics.products import Array, mode_product, through, unfold
from seqfactor.numerics.svd import leading_eigh, leading_rows, polar

# One random walk in twenty rises or falls by this many times its RMS distance from its chord.
_STEADY = 6.7


@estimator
class BHTARIMA(SequenceModel):
    """Forecast many short series at once, by one ARIMA model of their compressed windows.

    Block Hankel tensor ARIMA [1]_ differences the series and takes each window ``D[t]``, all
    series by ``window`` lags, to a core ``G[t]`` by an orthonormal basis on each axis. All entries
    of the cores share the recursion ``G[t] = sum_i a[i] G[t - i] + sum_j b[j] E[t - j] + E[t]``.
    The bases alternate with a and b, so that the cores both hold the windows and follow the
    recursion. The windows are never stored, and none crosses from one sequence to the next.

    a comes from the Yule-Walker equations or, with shocks, a and b from Hannan and Rissanen's
    regression. The recursion is always stationary and invertible, and b is 0 if it does not help.
    Large series count for more, so standardise those whose units differ.

    Parameters
    ----------
    ranks : int or list of int, default=5
        One for each axis beside the ordered one, then one for the lags; a single series is a
        table of one column. One number is the most for any axis. None keeps an axis whole.
    window : int, default=5
        Rows in a window.
    n_lags, differences, n_shocks : int, default=3, 1 and 0
        ARIMA's p, d and q. The lags should span a season, if there is one. With no differences
        forecasts return to the mean; with two they prolong the latest slope, noise included.
    max_iter : int, default=200
    tol : float, default=1e-4
        Stop when a sweep lowers the objective by less than this share of it.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    coefficients_, shock_coefficients_ : arrays of shape (n_lags,) and (n_shocks,)
        a and b.
    bases_ : list of arrays of shape (axis length, rank)
        Orthonormal columns. The last is that of the lags, oldest first.
    ranks_ : tuple of int
    mean_ : array of the shape of a row
        Taken from the differences, and added to their forecasts. Without differences it is each
        series' mean. With them it is the drift of a series that trends more steadily than 95% of
        random walks, and 0 for the others.
    n_iter_, converged_, history_
        The history is the root of ``(|D|^2 - |G|^2 + |E|^2 / 2) / |D|^2``.

    References
    ----------
    .. [1] Shi et al. (2020), AAAI.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.BHTARIMA().fit([[t, 50 - 2 * t] for t in range(20)]).forecast(2)
    array([[20., 10.],
           [21.,  8.]])
    """

    ranks: Ranks = 5
    _: KW_ONLY
    window: PositiveInt = 5
    n_lags: Count = 3
    differences: Count = 1
    n_shocks: Count = 0
    max_iter: PositiveInt = 200
    tol: NonNegative = 1e-4

    takes_gaps: ClassVar[bool] = False

    def _fit(self, sequences: list[Array]) -> None:
        self._check_lengths(sequences)
        sequences = [x[:, None] if x.ndim == 1 else x for x in sequences]
        d, shape = self.differences, sequences[0].shape[1:]
        moves = [np.diff(x, d, axis=0) for x in sequences]
        self.mean_ = _drift(moves) if d else sum(x.sum(0) for x in moves) / sum(map(len, moves))
        moves = [np.subtract(x, self.mean_, order="C") for x in moves]
        unit = _largest(moves)
        for x in moves:
            x /= unit

        rows = sum(map(len, moves))
        what = f"one for each of the {len(shape)} axes beside the ordered one and one for the lags"
        limits = [*(min(size, rows * prod(shape) // size) for size in shape), self.window]
        ranks = capped(listed_ranks(self.ranks, len(limits), what), limits, not np.ndim(self.ranks))
        require_memory(80.0 * rows * prod(ranks), f"The cores of ranks {ranks}", "Lower the ranks.")
        method = _Sweep(moves, self.window, self.n_lags, self.n_shocks)
        driver = Driver(self.max_iter, self.tol, 1e-14, accelerate=False, explore=False)
        run = driver.run(method, *method.start(ranks))
        record(self, np.sqrt(run.history), run.converged, "Raise max_iter or tol.")

        bases, a, b, _, _, shocks = run.state
        self.ranks_, self.coefficients_, self.shock_coefficients_ = tuple(ranks), a, b
        self.bases_ = [(basis * peak_signs(basis)).T for basis in bases]
        # A forecast reads only the newest lag of a window, so that axis of the cores can go.
        newest = [mode_product(e, bases[-1].T[-1:], 1)[:, 0] for e in shocks]
        back = [basis.T for basis in bases[:-1]]
        self.states_ = [unit * through(memory(e, a, b), back) for e in newest]
        self.last_rows_ = [x[len(x) - d :].copy() for x in sequences]

    def _check_lengths(self, sequences: list[Array]) -> None:
        one = self.window + self.differences
        sizes = f"window={self.window} with differences={self.differences}"
        terms = f"n_lags={self.n_lags} and n_shocks={self.n_shocks}"
        self._require(sequences, one + self.n_lags + self.n_shocks, f"{sizes}, {terms}")
        for number, x in enumerate(sequences):
            if len(x) < one:
                raise InputError(
                    f"{sizes} needs {one:,} rows in every sequence, and sequence {number} has "
                    f"{len(x):,}. Leave it out, or shorten the window."
                )

    def forecast(self, horizon: int) -> Any:
        """The next ``horizon`` rows, with future labels; a list of them for a list of sequences."""
        self._check_fitted()
        POSITIVE_INT.check("horizon", horizon)
        size = 8 * int(horizon) * self.n_features_in_ * (len(self.states_) + 2)
        require_memory(size, f"horizon={horizon}", "Ask for fewer steps.")
        found = []
        for state, last, line in zip(self.states_, self.last_rows_, self.timelines_):
            rows = run_on(state, self.coefficients_, self.shock_coefficients_, horizon)
            rows += self.mean_
            for level in reversed(range(len(last))):
                rows = np.diff(last, level, axis=0)[-1] + rows.cumsum(axis=0)
            found.append(line.ahead(rows.astype(self.dtype_, copy=False)))
        return one_or_all(found, self.several_)


def _largest(sequences: list[Array]) -> float:
    return float(max(max(x.max(), -x.min()) for x in sequences)) or 1.0


def _drift(moves: list[Array]) -> Array:
    """Each series' mean step, where its rise stands clear of its distance from a straight line."""
    rows, unit, wander = sum(map(len, moves)), _largest(moves), 0.0
    mean = sum(x.sum(axis=0) for x in moves) / rows
    for x in moves:
        path = x - mean
        path /= unit
        np.cumsum(path, axis=0, out=path)
        wander += np.einsum("t...,t...->...", path, path) / len(x)
    return np.where(rows * np.abs(mean / unit) > _STEADY * np.sqrt(wander), mean, 0.0)


def _windows(rows: Array, window: int) -> Array:
    """A view of the shape (positions, lags, series)."""
    return sliding_window_view(rows.reshape(len(rows), -1), window, axis=0).swapaxes(1, 2)


def _cores(rows: Array, lags: Array) -> Array:
    return (lags @ _windows(rows, lags.shape[1])).reshape(-1, len(lags), *rows.shape[1:])


def _overlapped(cores: Array, lags: Array) -> Array:
    """The adjoint of `_cores`: each row is the sum of its copies in the expanded windows."""
    count, window = len(cores), lags.shape[1]
    rows, flat = np.zeros((count + window - 1, *cores.shape[2:])), unfold(cores, 1)
    for lag in range(window):
        rows[lag : lag + count] += (lags[:, lag] @ flat).reshape(count, *rows.shape[1:])
    return rows


class _Sweep(Descent):
    """Turn each basis towards cores that lie halfway between the data and their predictions.

    Products along the series commute with taking windows, so only compressed rows are embedded.
    The state is the bases (as rows), a, b, and for each sequence its compressed rows, cores and
    shocks. The predictions are held still, so a sweep may end higher; the driver then stops.
    """

    def __init__(self, moves: list[Array], window: int, p: int, q: int) -> None:
        self.moves, self.window, self.orders = moves, window, (p, q)
        self.copies = [copies(len(x), window) for x in moves]

    def start(self, ranks: list[int]) -> tuple[State, float]:
        """The higher-order SVD of the windows, with the lags found from the compressed rows."""
        weighted = np.concatenate(self.moves)
        weighted.T[...] *= np.sqrt(np.concatenate(self.copies))
        self.total = sum_squares([weighted]) or 1.0
        bases = [
            leading_rows(unfold(weighted, axis), rank) if rank < size else np.eye(size)
            for axis, (size, rank) in enumerate(zip(weighted.shape[1:], ranks), 1)
        ]
        small, lags = [through(x, bases) for x in self.moves], np.eye(self.window)
        if ranks[-1] < self.window:
            grams = [Hankel(x.reshape(len(x), -1).T, (self.window,)).gram() for x in small]
            lags = leading_eigh(np.sum(grams, axis=0), ranks[-1])[1]
        return self._fitted([*bases, lags], small)

    def _fitted(self, bases: list[Array], small: list[Array]) -> tuple[State, float]:
        cores = [_cores(x, bases[-1]) for x in small]
        a, b, shocks = fit_arma(cores, *self.orders)
        state: list[Any] = [bases, a, b, small, cores, shocks]
        kept = sum_squares(cores)
        return state, max(1 - (kept - sum_squares(shocks) / 2) / self.total, 0.0)

    def step(self, state: list[Any], objective: float) -> tuple[State, float]:
        (*bases, lags), _, _, small, cores, shocks = state
        predicted = [g - e for g, e in zip(cores, shocks)]
        for axis, basis in enumerate(bases):
            if len(basis) < basis.shape[1]:
                partial = [through(x, bases, axis) for x in self.moves]
                wanted = [_overlapped(g + f, lags) for g, f in zip(cores, predicted)]
                pulls = (
                    unfold(w, axis + 1) @ unfold(x, axis + 1).T for w, x in zip(wanted, partial)
                )
                bases[axis] = polar(np.asarray(sum(pulls)))
                small = [mode_product(x, bases[axis], axis + 1) for x in partial]
                cores = [_cores(x, lags) for x in small]
        if len(lags) < self.window:
            wanted = [(g + f).reshape(len(g), len(lags), -1) for g, f in zip(cores, predicted)]
            windows = [_windows(x, self.window) for x in small]
            pulls = (np.einsum("tkc,tlc->kl", w, x) for w, x in zip(wanted, windows))
            lags = polar(np.asarray(sum(pulls)))
        return self._fitted([*bases, lags], small)
