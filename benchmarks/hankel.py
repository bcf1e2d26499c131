"""SSA, SST, the Hankel tensor models and horseshoe, beside their peers or a plain NumPy version."""

import subprocess
import sys
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import scipy.sparse
import tensorly
from changepoynt.algorithms.sst import SST
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.signal import find_peaks, lfilter
from scipy.sparse.linalg import LinearOperator, svds
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs
from speed import timed, verdict

import seqfactor as sf

RANK = 10


def series(kind, length, rng):
    t, noise = np.arange(length), rng.normal(size=length)
    if kind == "Walk":
        return noise.cumsum()
    periods = rng.uniform(5, 400, 5 if kind == "Five cycles" else 2)
    cycles = np.sin(2 * np.pi * t[:, None] / periods) @ rng.uniform(0.5, 2, len(periods))
    return cycles + 0.5 * noise + (kind != "Five cycles") * 3 * t / length


def by_svds(x, window, solver, tol):
    size, count = fft.next_fast_len(len(x), real=True), len(x) - window + 1
    spectrum = fft.rfft(x, size)

    def product(length, vector):
        return fft.irfft(spectrum * fft.rfft(vector.ravel(), size).conj(), size)[:length]

    matrix = LinearOperator(
        (window, count), partial(product, window), partial(product, count), dtype=float
    )
    steps = {"maxiter": 400} if solver == "propack" else {}
    left, values, right = svds(matrix, RANK, tol=tol, solver=solver, rng=0, **steps)
    sums = fft.irfft(
        np.sum(fft.rfft(left.T * values[:, None], size) * fft.rfft(right, size), axis=0), size
    )
    rising = np.arange(1, len(x) + 1)
    return sums[: len(x)] / np.minimum(np.minimum(rising, rising[::-1]), min(window, count))


def by_ssalib(x, window, solver):
    from ssalib import SingularSpectrumAnalysis

    model = SingularSpectrumAnalysis(x, window=window, standardize=False, svd_solver=solver)
    model.decompose(n_components=RANK)
    return model[:RANK]


def ours(x, window):
    return sf.SSA(RANK, window).fit(x).reconstruct()


def against_svds(seed):
    yield "| Series | Length | Window | seqfactor (ms) | `svds`, defaults (ms) | Ratio | Best setting (ms) | Ratio |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    usual, tuned = [], []
    for length, window in [(20_000, 10_000), (20_000, 5000), (100_000, 50_000), (100_000, 10_000)]:
        for kind in ("Five cycles", "Trend, two cycles", "Walk"):
            x = series(kind, length, np.random.default_rng(seed))
            seconds, found = timed(partial(ours, x, window), 1.0)
            plain, exact = timed(partial(by_svds, x, window, "arpack", 0), 1.0)
            goal, best = max(np.linalg.norm(found - exact), 1e-8 * np.linalg.norm(exact)), plain
            for solver in ("arpack", "propack"):
                for tol in (1e-2, 1e-3, 1e-4, 0):
                    call = partial(by_svds, x, window, solver, tol)
                    if np.linalg.norm(call() - exact) <= goal:
                        best = min(best, timed(call, 0.7)[0])
                        break
            usual.append(plain / seconds)
            tuned.append(best / seconds)
            yield f"| {kind} | {length:,} | {window:,} | {seconds * 1e3:,.1f} | {plain * 1e3:,.0f} | {usual[-1]:.1f} | {best * 1e3:,.0f} | {tuned[-1]:.1f} |"
    yield (
        verdict(tuned, 1.5)
        + f" Against the defaults it is {np.exp(np.mean(np.log(usual))):.1f}x, lowest {min(usual):.1f}x."
    )


def against_ssalib(seed):
    yield "| Series | Length | Window | seqfactor (ms) | ssalib (ms) | Its fastest solver | Ratio |"
    yield "|---|--:|--:|--:|--:|---|--:|"
    ratios = []
    for kind, length, window in [
        ("Five cycles", 20_000, 10_000),
        ("Trend, two cycles", 20_000, 10_000),
        ("Trend, two cycles", 20_000, 5000),
        ("Walk", 20_000, 5000),
        ("Five cycles", 50_000, 2000),
    ]:
        x = series(kind, length, np.random.default_rng(seed))
        seconds = timed(partial(ours, x, window), 1.0)[0]
        best, solver = min(
            (timed(partial(by_ssalib, x, window, s))[0], s)
            for s in ("sklearn_randomized", "scipy_sparse")
        )
        ratios.append(best / seconds)
        yield f"| {kind} | {length:,} | {window:,} | {seconds * 1e3:,.1f} | {best * 1e3:,.0f} | {solver} | {ratios[-1]:.0f} |"
    yield verdict(ratios, 100)


MILLION = """
import time, numpy as np, seqfactor as sf
t = np.arange(10**6)
x = t / 3e5 + np.sin(t / 7) + np.sin(t / 31) / 2 + np.random.default_rng({seed}).normal(size=len(t))
start = time.perf_counter()
sf.SSA(10).fit(x).reconstruct()
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(f"{{time.perf_counter() - start:.1f}} s, and the whole process peaks at {{int(peak) / 1e3:.0f}} MB")
"""


def million(seed):
    words = subprocess.run(
        [sys.executable, "-c", MILLION.format(seed=seed)],
        capture_output=True,
        text=True,
        check=True,
    )
    yield f"A million points with a window of 500,000 and 10 components, about half of them noise, take {words.stdout.strip()} (target 1 GB)."


def forecast_intervals(seed, count=60):
    yield "| Beside a trend and a cycle | 90% intervals cover | At steps 1 to 3 | At steps 28 to 30 |"
    yield "|---|--:|--:|--:|"
    rng, t = np.random.default_rng(seed), np.arange(330)
    for name, memory, size in [
        ("White noise", 0, 0.5),
        ("AR(0.9) noise", 0.9, 0.3),
        ("A random walk", 1, 0.2),
    ]:
        inside = []
        for _ in range(count):
            x = (
                t / 100
                + np.sin(t / 2 + rng.random())
                + lfilter([size], [1, -memory], rng.normal(size=330))
            )
            lower, upper = sf.SSA().fit(x[:300]).forecast_interval(30)
            inside.append((lower < x[300:]) & (x[300:] < upper))
        inside = np.array(inside)
        yield f"| {name} | {inside.mean():.0%} | {inside[:, :3].mean():.0%} | {inside[:, -3:].mean():.0%} |"


def against_changepoynt(seed):
    yield "| Length | Window | seqfactor (ms) | changepoynt (ms) | Ratio | Furthest peak from the change: ours | Its |"
    yield "|--:|--:|--:|--:|--:|--:|--:|"
    ratios, rng = [], np.random.default_rng(seed)
    for length, window in [(400, 20), (2000, 40), (10_000, 100), (10_000, 200), (12_000, 500)]:
        periods = np.repeat(window / np.array([2.3, 5.4, 1.6, 3.7]), length // 4)
        x = np.sin(2 * np.pi * np.cumsum(1 / periods)) + 0.05 * rng.normal(size=length)
        seconds, scores = timed(partial(sf.SST(window).fit_transform, x), 1.0)
        runs = []
        for method, fast in [("ika", False), ("ika", True), ("rsvd", True)][window > 200 :]:
            peer = SST(window, method=method, use_fast_hankel=fast)
            peer.transform(x[: 3 * window])
            runs.append(timed(partial(peer.transform, x), 0.5))
        best, theirs = min(runs, key=lambda run: run[0])
        misses = []
        for found in (scores, theirs):
            peaks = find_peaks(found, distance=2 * window)[0]
            peaks = np.sort(peaks[np.argsort(-found[peaks])[:3]])
            misses.append(np.abs(peaks - np.arange(1, 4) * length // 4).max())
        ratios.append(best / seconds)
        yield f"| {length:,} | {window} | {seconds * 1e3:,.1f} | {best * 1e3:,.0f} | {ratios[-1]:.1f} | {misses[0]} | {misses[1]} |"
    yield verdict(ratios, 3)


def explicit_tucker(X, window, sweeps):
    Z = np.ascontiguousarray(sliding_window_view(X, window, axis=0))
    return tensorly.decomposition.tucker(
        Z, (4, 4, 4), n_iter_max=sweeps, tol=0, init="random", random_state=0
    )


def explicit_filling(X, window, rank, sweeps):
    """Orthogonal iteration on the embedded tensor, refilling its gaps."""
    Z = sliding_window_view(X, (window, window))
    gaps, model = np.isnan(Z), "random"
    Z = np.nan_to_num(Z)
    for _ in range(sweeps):
        model = tensorly.decomposition.tucker(
            Z, [rank] * 4, n_iter_max=1, init=model, random_state=0
        )
        np.copyto(Z, tensorly.tucker_to_tensor(model), where=gaps)


def tensors(seed):
    yield "| Model | Data | Window | Sweeps | seqfactor (ms) | TensorLy on the explicit tensor (ms) | Ratio |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    rng, ratios, runs = np.random.default_rng(seed), [], []
    for length, channels, window in [(300, 8, 100), (2000, 16, 1000)]:
        t = np.arange(length)[:, None]
        X = (
            np.sin(t / 3 + 6 * rng.random(channels))
            + np.sin(t / 8 + 6 * rng.random(channels))
            + rng.normal(size=(length, channels))
        )
        runs.append((sf.TensorSSA(4, window), X, partial(explicit_tucker, X, window)))
    for side, window in [(32, 8), (128, 24)]:
        i, j = np.mgrid[:side, :side]
        X = np.sin(i / 3 + j / 5) + np.sin(i / 7 - j / 2) + 0.1 * rng.normal(size=i.shape)
        X[side // 2 : side // 2 + window // 3] = np.nan
        runs.append(
            (sf.HankelTucker((window, window), 4), X, partial(explicit_filling, X, window, 4))
        )
    for model, X, peer in runs:
        seconds = timed(lambda model=model, X=X: model.fit(X).reconstruct(), 0.5)[0]
        plain = timed(partial(peer, model.n_iter_), 0.5)[0]
        ratios.append(plain / seconds)
        yield f"| `{type(model).__name__}` | {X.shape[0]:,} x {X.shape[1]} | {model.window_[0]:,} | {model.n_iter_} | {seconds * 1e3:,.1f} | {plain * 1e3:,.0f} | {ratios[-1]:.1f} |"
    yield verdict(ratios, 2)


def counts_along(places, width, species, closed, rng):
    apart = places[:, None] - rng.random(species)
    apart -= np.rint(apart) * closed
    return rng.poisson(rng.uniform(3, 30) * np.exp(-((apart / width) ** 2) / 2) + 0.1)


def shapes(seed, draws=12):
    yield "| Samples | Chains called an arch | Loops called a loop | Both | Clouds called none | Clusters called none | Median rank correlation of a chain's position |"
    yield "|--:|--:|--:|--:|--:|--:|--:|"
    rng = np.random.default_rng(seed)
    for n in (40, 80, 200, 600):
        right, total, follows = Counter(), Counter(), []
        for _ in range(draws):
            width, cases = rng.choice([30, 100]), []
            for closed in (False, True):
                for kind in sf.datasets.GRADIENT_KINDS:
                    cases.append(
                        (closed, *sf.datasets.gradient(kind, n, width, closed, rng.random(), rng))
                    )
                places = rng.random(n)
                cases.append(
                    (
                        closed,
                        counts_along(places, rng.uniform(0.04, 0.15), 2 * width, closed, rng),
                        places,
                    )
                )
            for size in (2, 3, 10, 100):
                cases.append(
                    (
                        "cloud",
                        rng.normal(size=(n, size)) * np.exp(rng.random() * rng.normal(size=size)),
                        None,
                    )
                )
                cases.append(
                    (
                        "clusters",
                        make_blobs(
                            n, size, centers=rng.integers(2, 7), random_state=rng.integers(999)
                        )[0],
                        None,
                    )
                )
            for truth, X, places in cases:
                found = sf.horseshoe(X)
                total[truth] += 1
                right[truth] += found.shape == {False: "arch", True: "loop"}.get(truth, "none")
                follows += [abs(spearmanr(found.position, places)[0])] if truth is False else []
        both = (right[False] + right[True]) / (total[False] + total[True])
        shares = [f"{right[key] / total[key]:.0%}" for key in (False, True, "cloud", "clusters")]
        yield f"| {n} | {shares[0]} | {shares[1]} | {both:.1%} | {shares[2]} | {shares[3]} | {np.median(follows):.3f} |"

    places = rng.random(100_000)
    peaks = rng.random(2000)
    parts = (
        rng.poisson(0.6 * np.exp(-(((part[:, None] - peaks) / 0.1) ** 2)) + 0.01)
        for part in np.split(places, 50)
    )
    cells = scipy.sparse.vstack([scipy.sparse.csr_array(part.astype(np.float32)) for part in parts])
    seconds, found = timed(partial(sf.horseshoe, cells))
    tracemalloc.start()
    sf.horseshoe(cells)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield (
        f"\nSparse counts of 100,000 cells and 2,000 genes take {seconds:.1f} s and {peak / 1e6:,.0f} MB, where their distances "
        f"would take 80 GB. They come out as `{found.shape}`, with a rank correlation of {abs(spearmanr(found.position, places)[0]):.3f}."
    )
