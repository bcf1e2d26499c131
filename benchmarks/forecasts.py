"""BHTARIMA beside the same method on the explicit tensor, and beside an ARIMA for each series."""

import warnings
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve_toeplitz
from speed import timed, verdict
from statsmodels.tsa.arima.model import ARIMA

import seqfactor as sf

HORIZON, LAGS, RANK = 6, 4, 4
MOST_SERIES = 20  # that statsmodels fits; its time is scaled up to all of them
PROBLEMS = [(40, 20, 5), (40, 228, 5), (200, 1000, 5), (1000, 300, 24), (2000, 2000, 10)]


def waves(rows, count, rng):
    """Series whose steps are a mixture of two cycles and noise, and their expected future."""
    angles = 2 * np.pi * np.arange(rows + HORIZON)[:, None] / [9, 14]
    clean = np.hstack([np.sin(angles), np.cos(angles)]) @ rng.normal(size=(4, count))
    X = np.cumsum(clean[:rows] + rng.normal(size=(rows, count)), axis=0)
    return X, X[-1] + clean[rows:].cumsum(axis=0)


def _leading(matrix):
    if len(matrix) > matrix.shape[1]:
        return np.linalg.qr(matrix @ _leading(matrix.T))[0]
    return np.linalg.eigh(matrix @ matrix.T)[1][:, : -RANK - 1 : -1]


def _polar(matrix):
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def explicit(X, window, sweeps):
    """The tensor is series x time x lags, so that each product with it is one call of BLAS."""
    D = np.ascontiguousarray(sliding_window_view(np.diff(X.T), window, axis=1))
    wide, shape = D.reshape(len(D), -1), (RANK, -1, window)
    U = _leading(wide)
    small = (U.T @ wide).reshape(shape)
    V = _leading(small.reshape(-1, window).T)
    for sweep in range(sweeps + 1):
        G = small @ V
        r = [np.vdot(G[:, k:], G[:, : -k or None]) for k in range(LAGS + 1)]
        a, F = solve_toeplitz(r[:-1], r[1:]), np.zeros(G.shape)
        if sweep == sweeps:
            break
        for k in range(1, LAGS + 1):
            F[:, k:] += a[k - 1] * G[:, :-k]
        U = _polar(wide @ ((G + F) @ V.T).reshape(RANK, -1).T)
        small = (U.T @ wide).reshape(shape)
        V = _polar(small.reshape(-1, window).T @ (small @ V + F).reshape(-1, RANK))
    cores = list(G.swapaxes(0, 1)[-LAGS:] @ V[-1])
    for _ in range(HORIZON):
        cores.append(a @ cores[: -LAGS - 1 : -1])
    return X[-1] + np.cumsum(cores[LAGS:] @ U.T, axis=0)


def each_series(X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.column_stack([ARIMA(x, order=(LAGS, 1, 0)).fit().forecast(HORIZON) for x in X.T])


def block_arima(seed):
    yield (
        "| Rows x series | Window | seqfactor (ms) | Explicit tensor (ms) | Ratio | "
        "statsmodels (ms) | Ratio | RMSE: seqfactor | Explicit | statsmodels | Last value |"
    )
    yield "|---|" + "--:|" * 10
    ratios = []
    for rows, count, window in PROBLEMS:
        X, future = waves(rows, count, np.random.default_rng(seed))
        model, some = sf.BHTARIMA(RANK, window=window, n_lags=LAGS), min(count, MOST_SERIES)
        ours, found = timed(lambda X=X, model=model: model.fit(X).forecast(HORIZON), 0.5)
        plain, same = timed(partial(explicit, X, window, model.n_iter_ - 1), 0.5)
        theirs, separate = timed(partial(each_series, X[:, :some]))
        theirs *= count / some
        misses = [(f - future[:, : f.shape[1]])[:, :some] for f in (found, same, separate, X[-1:])]
        errors = " | ".join(f"{np.sqrt(np.mean(miss**2)):.2f}" for miss in misses)
        ratios.append(plain / ours)
        yield (
            f"| {rows:,} x {count:,} | {window} | {ours * 1e3:,.1f} | {plain * 1e3:,.1f} | "
            f"{ratios[-1]:.1f} | {theirs * 1e3:,.0f} | {theirs / ours:,.0f} | {errors} |"
        )
    yield verdict(ratios, 2)
    yield (
        f"That is against the explicit tensor, given as many sweeps. Errors are over {HORIZON} "
        f"steps of the first {MOST_SERIES} series, from their expected values; statsmodels "
        "fits only those, and its time is scaled up."
    )
