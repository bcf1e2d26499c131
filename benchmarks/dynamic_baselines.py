"""The dynamic models that have no peer, beside the same method written plainly on the data."""

import numpy as np
import scipy.linalg
import scipy.signal
from dynamics import race, slow_mixture
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.decomposition import FastICA
from speed import verdict
from statsmodels.tsa.api import VAR, VARMAX

import seqfactor as sf


def _lags(X, count):
    return [X[count - lag : len(X) - lag] for lag in range(count + 1)]


def _until(step, state, tol):
    """Repeat a step, which gives a state and a value, until the value settles."""
    before = np.inf
    for _ in range(500):
        state, value = step(state)
        if abs(value - before) <= tol * abs(value):
            break
        before = value
    return state


def inner(X, count, n_lags, canonical):
    """DiPCA or DiCCA from one start, without limits."""
    X = X - X.mean(axis=0)
    for _ in range(count):
        now, *past = _lags(X, n_lags)

        def step(state, X=X, now=now, past=past):
            weighted = sum(b * x for b, x in zip(state[0], past))
            if canonical:
                misses, gram = now - weighted, now.T @ now
                values, vectors = np.linalg.eigh(gram)
                white = (vectors / np.sqrt(values.clip(1e-300)))[:, values > 1e-10 * values[-1]]
                w = white @ np.linalg.eigh(white.T @ (misses.T @ misses) @ white)[1][:, 0]
            else:
                w = np.linalg.eigh((cross := now.T @ weighted) + cross.T)[1][:, -1]
            t, *earlier = _lags(X @ w, n_lags)
            if canonical:
                beta, squares = np.linalg.lstsq(np.transpose(earlier), t)[:2]
                return (beta, w), squares[0]
            beta = np.array(earlier) @ t
            return (beta / np.linalg.norm(beta), w), np.linalg.norm(beta)

        t = X @ _until(step, (np.eye(n_lags)[0], None), 1e-10)[1]
        X = X - np.outer(t, t @ X / (t @ t))


def inner_pls(X, Y, count, n_lags):
    X, Y = (X - X.mean(axis=0)) / X.std(axis=0), ((Y - Y.mean(axis=0)) / Y.std(axis=0))[n_lags:]
    for _ in range(count):
        slices = np.array([x.T @ Y for x in _lags(X, n_lags)])

        def step(state, slices=slices):
            left, _, right = np.linalg.svd(np.tensordot(state[0], slices, 1), full_matrices=False)
            beta = slices @ right[0] @ left[:, 0]
            return (beta / np.linalg.norm(beta), left[:, 0], right[0]), np.linalg.norm(beta)

        _, w, q = _until(step, (np.ones(n_lags + 1),), 1e-10)
        scores = np.transpose(_lags(t := X @ w, n_lags))
        Y = Y - np.outer(scores @ np.linalg.lstsq(scores, Y @ q)[0], q)
        X = X - np.outer(t, t @ X / (t @ t))


def weighted_pca(X, n_lags):
    """DWPCA's scores, their autoregressions and its statistic, with a limit from the same rows."""
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    values, vectors = np.linalg.eigh(X.T @ X / len(X))
    scores, errors = X @ (vectors / np.sqrt(values)), []
    for now, *past in (_lags(column, n_lags) for column in scores.T):
        errors.append(now - np.transpose(past) @ np.linalg.lstsq(np.transpose(past), now)[0])
    squares = np.transpose(errors) ** 2 / np.var(errors, axis=1)
    return np.quantile((squares * scores[n_lags:] ** 2).sum(axis=1) / squares.mean(axis=1), 0.99)


def tucker_var(X, ranks, n_lags, sweeps):
    Y, *past = _lags(X - X.mean(axis=0), n_lags)
    Z = np.stack(past, axis=2)
    rough = np.linalg.lstsq(Z.reshape(len(Z), -1), Y)[0].reshape(*Z.shape[1:], -1)
    U, V = (
        np.linalg.svd(np.moveaxis(rough, d, 0).reshape(rough.shape[d], -1), False)[0][:, :rank]
        for d, rank in enumerate(ranks[1:])
    )
    for _ in range(sweeps):
        features = (U.T @ Z @ V).reshape(len(Z), -1)
        found = np.linalg.lstsq(features, Y)[0]
        basis = np.linalg.svd(features @ found, False)[2][: ranks[0]]
        core, target = (found @ basis.T).reshape(*ranks[1:], -1), (Y @ basis.T).ravel()
        design = np.einsum("tic,bca->taib", Z @ V, core, optimize=True).reshape(len(target), -1)
        U = np.linalg.lstsq(design, target)[0].reshape(U.shape)
        design = np.einsum("tbl,bca->talc", U.T @ Z, core, optimize=True).reshape(len(target), -1)
        V = np.linalg.lstsq(design, target)[0].reshape(V.shape)


def orthogonal_ar(X, rank, sweeps):
    X = X - X.mean(axis=0)
    U, V = (np.linalg.eigh(np.tensordot(X, X, [(0, d)] * 2))[1][:, -rank:] for d in (2, 1))
    G = (U.T @ X @ V).reshape(len(X), -1)
    for _ in range(sweeps):
        now, *past = (part.ravel() for part in _lags(G, 2))
        taps = np.r_[1, -np.linalg.lstsq(np.transpose(past), now)[0]]
        D = sum(tap * rows for tap, rows in zip(taps, _lags(np.eye(len(X)), 2)))
        G = np.linalg.solve(np.eye(len(X)) + D.T @ D, (U.T @ X @ V).reshape(len(X), -1))
        cores = G.reshape(-1, rank, rank)
        U = scipy.linalg.polar(np.tensordot(X @ V, cores, [(0, 2)] * 2))[0]
        V = scipy.linalg.polar(np.tensordot(U.T @ X, cores, [(0, 1)] * 2))[0]


def generalised_pca(X, n_lags, sweeps):
    f = np.r_[np.zeros(n_lags), np.linalg.svd(X - X.mean(axis=0), False)[0][:, 0]]
    for _ in range(sweeps):
        *b, a = np.linalg.lstsq(np.c_[np.transpose(_lags(f, n_lags)), np.ones(len(X))], X)[0]
        b, gram, right = np.array(b[::-1]), np.zeros((len(f), len(f))), np.zeros(len(f))
        block = b @ b.T
        for t, pull in enumerate((X - a) @ b.T):
            gram[t : t + n_lags + 1, t : t + n_lags + 1] += block
            right[t : t + n_lags + 1] += pull
        f = np.linalg.solve(gram, right)


def moving_pca(X, window):
    windows = sliding_window_view(np.hstack(_lags(X, 1)), window, axis=0)
    return np.linalg.eigh(sum(np.cov(part, ddof=0) for part in windows))


def series_pca(X):
    values, vectors = np.linalg.eigh(np.cov(X.T))
    X = (X - X.mean(axis=0)) @ (vectors / np.sqrt(values))
    lagged = [X[lag:].T @ X[:-lag] for lag in range(1, 6)]
    errors = []
    for now, *past in (
        _lags(x, 5) for x in (X @ np.linalg.eigh(sum(S @ S.T for S in lagged))[1]).T
    ):
        errors.append(now - np.transpose(past) @ np.linalg.lstsq(np.transpose(past), now)[0])
    now, *past = _lags(np.transpose(errors) / np.std(errors, axis=1), 10)
    return np.abs([now.T @ x for x in (now, *past)]).max(axis=0)


def _problems(rng):
    X = slow_mixture(50_000, 50, rng)
    Y = np.roll(X[:, :4], 2, axis=0) + rng.normal(size=(len(X), 4))
    plain = "NumPy, one start, no limits"
    yield sf.DiPCA(5, n_lags=3), X, None, plain, lambda _: inner(X, 5, 3, False)
    yield sf.DiCCA(5, n_lags=3), X, None, plain, lambda _: inner(X, 5, 3, True)
    yield sf.DiPLS(5, n_lags=3), X, Y, plain, lambda _: inner_pls(X, Y, 5, 3)
    yield sf.DWPCA(5), X, None, "NumPy, limits without refits", lambda _: weighted_pca(X, 2)
    yield sf.TSPCA(), X, None, "NumPy", lambda _: series_pca(X)
    few = X[:5000, :30].copy()
    yield sf.MDPCA(), few, None, "NumPy, window by window", lambda _: moving_pca(few, 101)
    model = sf.MultilinearVAR([3, 3, 2], n_lags=5)
    words = "NumPy on the rows, as many sweeps"
    yield model, few, None, words, lambda m: tucker_var(few, m.ranks_, 5, m.n_iter_)
    short, words = X[:1000], "NumPy with dense solves, as many sweeps"
    yield sf.GDPCA(n_lags=3), short, None, words, lambda m: generalised_pca(short, 3, m.n_iter_)
    cores = slow_mixture(500, 25, rng).reshape(-1, 5, 5)
    T = rng.normal(size=(40, 5)) @ cores @ rng.normal(size=(5, 30)) + rng.normal(size=(500, 40, 30))
    yield sf.MOAR(), T, None, words, lambda m: orthogonal_ar(T, 5, m.n_iter_)
    shocks = rng.laplace(size=(20_001, 8)) @ rng.normal(size=(8, 8))
    driven = scipy.signal.lfilter([1], [1, -0.7], shocks, axis=0)
    model, words = sf.ARICA(n_lags=3, solver="two_step"), "statsmodels' VAR, then FastICA"
    yield model, driven, None, words, lambda _: FastICA().fit(VAR(driven).fit(3).resid)
    both = driven[1:2001, :3] + 0.5 * driven[:2000, :3]
    model, words = sf.ARICA(n_shocks=1), "statsmodels' VARMAX, without ICA"
    yield model, both, None, words, lambda _: VARMAX(both, order=(1, 1)).fit(disp=False)


def report(seed):
    yield "| Model | Data | seqfactor (ms) | Baseline | Its time (ms) | Ratio |"
    yield "|---|---|--:|---|--:|--:|"
    ratios = []
    for model, X, y, words, baseline in _problems(np.random.default_rng(seed)):
        ours = race(lambda model=model, X=X, y=y: model.fit(X, y))[0]
        theirs = race(lambda model=model, baseline=baseline: baseline(model))[0]
        ratios.append(theirs / ours)
        shape = " x ".join(f"{n:,}" for n in X.shape)
        yield (
            f"| `{model}` | {shape} | {ours * 1e3:,.0f} | {words} | "
            f"{theirs * 1e3:,.0f} | {ratios[-1]:.1f} |"
        )
    yield verdict(ratios, 2)
