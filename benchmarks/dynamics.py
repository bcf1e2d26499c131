"""The dynamic models beside their peers, or beside a plain NumPy version."""

import time
import warnings
from functools import partial

import deeptime.decomposition
import numpy as np
import pandas as pd
import pydmd
from scipy.signal import lfilter
from speed import timed, verdict
from statsmodels.tsa.api import VAR

import seqfactor as sf


def race(call):
    """The best time and the result, once the threads of whatever ran before are at rest."""
    time.sleep(0.3)
    with warnings.catch_warnings(action="ignore"):
        call()
        return timed(call, 1.0)


def slow_mixture(rows, columns, rng):
    memories = rng.permutation(np.linspace(0.98, 0.3, columns))
    sources = [lfilter([1], [1, -memory], rng.normal(size=rows)) for memory in memories]
    return np.transpose(sources) @ rng.normal(size=(columns, columns)) + 10


def waves(rows, columns, rank, noise, rng):
    values = rng.uniform(0.997, 1, rank // 2) * np.exp(1j * rng.uniform(0.05, 2, rank // 2))
    modes = rng.normal(size=(rank // 2, columns, 2)) @ [1, 1j]
    clean = (values ** np.arange(rows)[:, None] @ modes).real
    return clean + noise * rng.normal(size=clean.shape)


def _table(first, peer, rows, target):
    yield f"| {first} | seqfactor (ms) | {peer} (ms) | Ratio | Largest difference |"
    yield "|---|--:|--:|--:|--:|"
    ratios = []
    for words, large, ours, theirs in rows:
        (mine, found), (other, expected) = race(ours), race(theirs)
        ratios += [other / mine] * large
        yield (
            f"| {words} | {mine * 1e3:,.2f} | {other * 1e3:,.2f} | {other / mine:.1f} | "
            f"{np.abs(found - expected).max():.0e} |"
        )
    yield verdict(ratios, target) + " That is of the rows in bold."


def _size(rows, columns, large):
    return f"{'**' * large}{rows:,} x {columns:,}{'**' * large}"


def against_statsmodels(seed):
    def rows():
        sizes = [(200, 3, 2), (2000, 10, 4), (60_000, 60, 6), (150_000, 20, 10), (5000, 8, "bic")]
        for count, columns, lags in sizes:
            X, large = slow_mixture(count, columns, np.random.default_rng(seed)), count > 10_000
            chosen = {"maxlags": 12, "ic": lags} if lags == "bic" else {"maxlags": lags}
            yield (
                f"{_size(count, columns, large)}, lags: {lags}",
                large,
                lambda X=X, lags=lags: sf.VAR(lags, max_lags=12).fit(X).forecast(10),
                lambda X=X, chosen=chosen: VAR(X).fit(**chosen).forecast(X[-12:], 10),
            )

    return _table("Rows x series", "statsmodels", rows(), 10)


def against_deeptime(seed):
    def theirs(X):
        peer = deeptime.decomposition.TICA(5, dim=3, scaling=None)
        return peer.fit(X).fetch_model().singular_values[:3]

    def rows():
        sizes = [(300, 5, 1), (5000, 20, 1), (250_000, 150, 1), (1_000_000, 30, 1)]
        for count, columns, runs in [*sizes, (250_000, 150, 50)]:
            X, large = slow_mixture(count, columns, np.random.default_rng(seed)), count > 10_000
            X = np.split(X, runs) if runs > 1 else X
            words = _size(count, columns, large) + f", in {runs} sequences" * (runs > 1)
            ours = partial(lambda X: sf.TICA(3, lag=5).fit(X).eigenvalues_, X)
            yield words, large, ours, partial(theirs, X)

    return _table("Rows x series", "deeptime", rows(), 3)


def against_pydmd(seed):
    def ours(X, rank):
        return np.sort_complex(sf.DMD(rank).fit(X).eigenvalues_)

    def theirs(columns, rank, cls):
        exact = {"exact": True} if cls is pydmd.DMD else {"seed": 0}
        return np.sort_complex(cls(svd_rank=rank or 0, **exact).fit(columns).eigs)

    def rows():
        sizes = [
            (40, 4, 4, 0.01),
            (100, 20, 4, 0.01),
            (200, 30, 4, 0.01),
            (80, 400, 4, 0.01),
            (900, 16_000, 10, 0.1),
        ]
        sizes += [(900, 16_000, 20, 0.0), (900, 16_000, None, 0.1), (50_000, 100, 10, 0.1)]
        for count, columns, rank, noise in sizes:
            X = waves(count, columns, rank or 10, noise, np.random.default_rng(seed))
            words, large = f", rank {rank or 'chosen'}, noise {noise}", columns > 10_000
            for cls in [pydmd.DMD, pydmd.RDMD][: 1 + (large and rank == 10)]:
                plain = cls is pydmd.DMD
                yield (
                    _size(count, columns, large and plain)
                    + words
                    + ", against `RDMD`" * (not plain),
                    large and plain,
                    partial(ours, X, rank),
                    partial(theirs, X.T, rank, cls),
                )

    return _table("Steps x variables", "PyDMD", rows(), 10)


def against_pandas(seed):
    def rows():
        for count, columns in [(500, 5), (2_000_000, 1), (100_000, 100)]:
            X = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, columns)))
            size = _size(count, columns, large := count > 1000)
            moving, fading = sf.MovingAverage(50), sf.ExponentialMovingAverage(0.1)
            for words, model, peer in [
                ("moving", moving, X.rolling(50, 1)),
                ("exponential", fading, X.ewm(alpha=0.1)),
            ]:
                ours = partial(lambda model, X: model.fit_transform(X).values, model, X)
                yield f"{size}, {words}", large, ours, lambda peer=peer: peer.mean().values

    return _table("Rows x series", "pandas", rows(), 2)
