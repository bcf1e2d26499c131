"""The time-domain separators beside their peers, or beside a plain NumPy version."""

import time
import warnings
from functools import partial

import coroica
import numpy as np
from pyriemann.geometry.ajd import rjd
from scipy import fft, linalg, optimize, signal
from speed import timed, verdict

import seqfactor as sf

SLACK = 0.5  # dB by which a baseline may fall short and still count as equal


def race(call):
    """The best time and the result. A slow call is timed once."""
    time.sleep(0.15)
    with warnings.catch_warnings(action="ignore"):
        return timed(call, 0.5)


def decibels(shares):
    """From each source's share of the power of its best output, the rest of that power."""
    return 10 * np.log10(np.mean(1 - shares))


def crosstalk(unmixing, mixing):
    powers = (unmixing @ mixing) ** 2
    return decibels((powers / powers.sum(axis=1, keepdims=True)).max(axis=0))


def residue(found, sources, reach=12):
    """As `crosstalk`, for outputs that may be shifted."""
    a, b = (x[50:20_000] / np.linalg.norm(x[50:20_000], axis=0) for x in (found, sources))
    peaks = [(np.roll(a, lag, axis=0).T @ b) ** 2 for lag in range(-reach, reach + 1)]
    return decibels(np.max(peaks, axis=(0, 1)))


def whitened(X):
    X = X - X.mean(axis=0)
    values, vectors = linalg.eigh(X.T @ X / len(X))
    white = vectors / np.sqrt(values) @ vectors.T
    return X @ white, white


def plain_sobi(X):
    Z, white = whitened(X)
    lagged = np.array([Z[lag:].T @ Z[:-lag] / (len(Z) - lag) for lag in range(1, 13)])
    return rjd((lagged + lagged.mT) / 2, eps=1e-7)[0].T @ white


def natural_gradient(X, steps, reach=10, rate=0.3):
    """Amari's rule, with outputs and correlations by FFT."""
    Z, size = whitened(X)[0].T, fft.next_fast_len(len(X) + 2 * reach, True)
    spectra, lags = fft.rfft(Z, size), np.arange(-reach, reach + 1)
    taps = np.zeros((len(Z), len(Z), size))
    taps[..., 0] = np.eye(len(Z))
    for step in range(steps + 1):
        outputs = np.einsum("ijf,jf->if", fft.rfft(taps), spectra)
        Y = fft.irfft(outputs, size)
        if step < steps:
            R = fft.irfft(fft.rfft(np.tanh(Y))[:, None] * outputs.conj(), size) / len(X)
            pulls = np.tensordot(R[..., lags[:, None] - lags], taps[..., lags], ([1, 3], [0, 2]))
            taps[..., lags] += rate * (taps[..., lags] - pulls.swapaxes(1, 2))
    return Y.T[: len(X)]


def plain_cicaar(X, steps, n_lags=2):
    """The same cost under SciPy's L-BFGS. NumPy has no fast recursion, so it divides spectra."""
    spectra, (length, size) = fft.rfft(whitened(X)[0], axis=0), X.shape

    def sources(point):
        inverse = np.linalg.inv(fft.rfft(point.reshape(-1, size, size), length, axis=0))
        return fft.irfft(np.matvec(inverse, spectra), length, axis=0), inverse

    def cost(point):
        (S, inverse), first = sources(point), point.reshape(-1, size, size)[0]
        pulls = np.matvec(inverse.conj().mT, fft.rfft(np.tanh(S), axis=0))
        pulls = fft.irfft(pulls, length, axis=0)
        slopes = -np.array([pulls[k:].T @ S[: length - k] for k in range(n_lags + 1)]) / length
        slopes[0] += np.linalg.inv(first).T
        return np.log(np.cosh(S)).sum() / length + np.linalg.slogdet(first)[1], slopes.ravel()

    start, options = 0.6 * np.eye((n_lags + 1) * size, size).ravel(), {"maxiter": steps}
    return sources(optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x)[
        0
    ]


def rhythms(length, size, rng):
    turns, mixing = np.linspace(0.1, 2.8, size), rng.normal(size=(size, size))
    shocks = rng.normal(size=(size, length))
    S = np.transpose(
        [signal.lfilter([1], [1, -1.8 * np.cos(w), 0.81], e) for w, e in zip(turns, shocks)]
    )
    X = S / S.std(axis=0) @ mixing.T
    score = partial(crosstalk, mixing=mixing)
    return lambda: sf.SOBI().fit(X).components_, [partial(plain_sobi, X)], score


def swells(length, size, rng):
    window, mixing = length // 50, rng.normal(size=(size, size))
    sizes = np.sqrt(rng.uniform(0.1, 3, (50, size))).repeat(window, axis=0)
    hums = rng.normal(size=(5, length // 5, size)) @ rng.normal(size=(5, size, size))
    X = (sizes * rng.normal(size=sizes.shape) + 0.7 * hums.reshape(-1, size) / size**0.5) @ mixing.T
    groups, peer = np.arange(5).repeat(length // 5), coroica.CoroICA(partitionsize=window, tol=1e-7)
    return (
        lambda: sf.CoroICA(window=window).fit(X, groups=groups).components_,
        [lambda: peer.fit(X, group_index=groups).V_],
        partial(crosstalk, mixing=mixing),
    )


def echoes(model, baseline, length, size, rng):
    S, paths = rng.laplace(size=(length, size)), 0.35 * rng.normal(size=(3, size, size)) / size**0.5
    paths[0] += np.eye(size)
    paths[0] = paths[0] @ linalg.expm(0.5 * (np.tri(size) - np.tri(size).T) / size**0.5)
    X = sum(np.roll(S, lag, axis=0) @ path.T for lag, path in enumerate(paths))
    budgets = [partial(baseline, X, round(4 * 1.35**k)) for k in range(10)]
    return partial(model.fit_transform, X), budgets, partial(residue, sources=S)


def report(seed):
    two_sided = sf.ConvolutiveICA(n_lags=10, whiten_sources=True)
    recursive, sizes = sf.CICAAR(n_lags=2, n_source_lags=0), [(8000, 2), (100_000, 2), (20_000, 4)]
    contests = [
        ("SOBI", "pyriemann", rhythms, [(2500, 8), (100_000, 4), (1_000_000, 8), (50_000, 64)]),
        ("CoroICA", "coroICA", swells, [(5000, 4), (500_000, 8), (100_000, 32)]),
        ("ConvolutiveICA", "NumPy", partial(echoes, two_sided, natural_gradient), sizes),
        ("CICAAR", "NumPy", partial(echoes, recursive, plain_cicaar), sizes),
    ]
    yield (
        "| Model | Samples x channels | seqfactor (ms) | Peer | Peer (ms) | Ratio "
        "| Error (dB) | Peer's error (dB) |"
    )
    yield "|---|---|--:|---|--:|--:|--:|--:|"
    ratios = []
    for name, peer, problem, shapes in contests:
        for length, size in shapes:
            ours, budgets, score = problem(length, size, np.random.default_rng(seed))
            with warnings.catch_warnings(action="ignore"):
                goal = max(score(ours()), score(budgets[-1]())) + SLACK
                enough = next((call for call in budgets[:-1] if score(call()) < goal), budgets[-1])
            (mine, found), (other, expected) = race(ours), race(enough)
            ratios.append(other / mine)
            yield (
                f"| `{name}` | {length:,} x {size} | {mine * 1e3:,.1f} | {peer} | "
                f"{other * 1e3:,.1f} | {other / mine:.1f} | {score(found):.1f} | "
                f"{score(expected):.1f} |"
            )
    yield verdict(ratios, 2)
