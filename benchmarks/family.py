"""The cost of smoothness, and the time of each method without a peer at two sizes."""

import subprocess
import sys
import warnings
from functools import partial

import baselines
import numpy as np
import problems
from speed import timed

import seqfactor as sf


def smoothness(seed):
    yield "| Data | Rank | Free | Free, 30% missing | Non-negative | Non-negative, 30% missing |"
    yield "|---|--:|--:|--:|--:|--:|"
    shapes = [(100, 20, 15), (200, 50, 40), (2000, 30, 20), (1000, 500), (20000, 50)]
    for shape, rank in zip(shapes, (3, 5, 5, 8, 5)):
        cells = []
        for nonnegative, missing in [(False, 0), (False, 0.3), (True, 0), (True, 0.3)]:
            problem = problems.planted(shape, rank, nonnegative=True, missing=missing)
            X = problem.make(np.random.default_rng(seed))
            plain = {
                "init": "random",
                "n_init": 1,
                "accelerate": False,
                "tol": 0,
                "random_state": seed,
            }
            model = partial(sf.CP, rank, nonnegative=nonnegative, **plain)
            seconds = [
                [timed(partial(model(smooth=smooth, max_iter=n).fit, X), 0.2)[0] for n in (2, 42)]
                for smooth in (None, 100.0)
            ]
            cells.append(f"{np.ptp(seconds[1]) / np.ptp(seconds[0]):.2f}")
        yield f"| {' x '.join(map(str, shape))} | {rank} | {' | '.join(cells)} |"


def _table(rng, n, p, missing=0.0):
    return problems.planted((n, p), 5, nonnegative=True, missing=missing).make(rng)


def _spots(rng, n, p):
    points = rng.random((n, 2))
    maps = np.exp(-np.sum((points[:, None] - rng.random((5, 2))) ** 2, axis=2) / 0.05)
    return rng.poisson(maps @ rng.gamma(0.5, size=(5, p))).astype(float), points


def _series(rng, n):
    X = np.sin(2 * np.pi * np.arange(n)[:, None] / [12, 24, 168]) @ rng.normal(size=(3, 100))
    return (np.where(rng.random(X.shape) < 0.3, np.nan, X + 0.3 * rng.normal(size=X.shape)),)


def _network(rng, k):
    A = rng.normal(size=(200, 10))
    return (A @ rng.normal(size=(k, 10, 10)) @ A.T + rng.normal(size=(k, 200, 200)),)


def _maps(rng, n):
    X, bump = rng.normal(size=(n, 32, 32, 4)), np.exp(-(np.linspace(-2, 2, 32) ** 2))
    return X, np.einsum("nijk,i,j->n", X, bump, bump) + rng.normal(size=n)


def _cohort(rng, n):
    hidden, X, Y = rng.normal(size=n), rng.normal(size=(n, 100)), rng.normal(size=(n, 4, 100))
    X[:, :10] += hidden[:, None]
    Y[:, :, :10] += hidden[:, None, None]
    return X, Y


def _patterns(rng, n):
    clean = (rng.random((n, 5)) < 0.2) @ (rng.random((5, 100)) < 0.2)
    return (clean ^ (rng.random(clean.shape) < 0.05),)


def _gappy(rng, n):
    return (_table(rng, n, 100, 0.5),)


# The model, its usual data with N for the size that grows, that size, the data, and any baseline.
CASES = [
    (sf.RESCAL(10), "N x 200 x 200", 10, _network, lambda m, X: baselines.rescal(X, 10, m.n_iter_)),
    (
        sf.ProbabilisticPCA(5),
        "N x 100, half missing",
        1000,
        _gappy,
        lambda m, X: baselines.probabilistic_pca(X, 5, m.n_iter_),
    ),
    (
        sf.BayesianMF(),
        "N x 100, half missing",
        200,
        _gappy,
        lambda m, X: baselines.gibbs(X, 10, m.n_iter_),
    ),
    (
        sf.SpatialPCA(5, bandwidth=0.1),
        "N x 500",
        3000,
        partial(_spots, p=500),
        lambda m, *given: baselines.spatial_pca(*given, 5),
    ),
    (sf.SpatialNMF(5), "N x 200", 1000, partial(_spots, p=200), None),
    (sf.MultipleNMF(5), "N x 100, half missing", 1000, _gappy, None),
    (sf.GroupNMF(4, 1), "N x 100, half missing", 1000, _gappy, None),
    (sf.BooleanMF(5), "N x 100", 1000, _patterns, None),
    (sf.DeepMF(), "N x 100, half missing", 100, _gappy, None),
    (sf.TRMF(6, lags=[1, 2, 24, 168]), "N x 100, 30% missing", 2000, _series, None),
    (sf.SmoothCPCompletion(sdr=10), "N x 100, 30% missing", 1000, _series, None),
    (sf.TemporalSparseCCA(), "N x 100 and N x 4 x 100", 100, _cohort, None),
    (sf.MultiresolutionRegression(2), "N x 32 x 32 x 4", 500, _maps, None),
]


def sizes(seed):
    warnings.simplefilter("ignore")
    yield "| Model | Data | N | Time (s) | At 10 N (s) | NumPy baseline at N (s) |"
    yield "|---|---|--:|--:|--:|--:|"
    for model, words, n, make, baseline in CASES:
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        small, large = (make(np.random.default_rng(seed), size) for size in (n, 10 * n))
        model.fit(*small)
        usual = timed(partial(model.fit, *small), 0.3)[0]
        plain = f"{timed(partial(baseline, model, *small))[0]:.3f}" if baseline else ""
        grown = timed(partial(model.fit, *large))[0]
        yield f"| `{type(model).__name__}` | {words} | {n:,} | {usual:.3f} | {grown:.3f} | {plain} |"


def _many_spots():
    import resource

    X, points = _spots(np.random.default_rng(0), 50_000, 2000)
    seconds = timed(lambda: sf.SpatialPCA().fit(np.log1p(X, out=X), points))[0]
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def many_spots(seed):
    """In a process of its own, for the sake of its peak memory."""
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=True)
    seconds, gigabytes = map(float, done.stdout.split())
    yield (
        f"`SpatialPCA()` on 50,000 spots x 2,000 dense features takes {seconds:.0f} s. The process, "
        f"with the data and their making, peaks at {gigabytes:.1f} GB (target 4 GB)."
    )


if __name__ == "__main__":
    _many_spots()
