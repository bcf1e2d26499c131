"""ManyBody beside ipfn and other routes to its answer, and its memory on a large tensor."""

import time
import tracemalloc
from functools import partial
from itertools import combinations

import numpy as np
from ipfn.ipfn import ipfn
from scipy.special import softmax
from speed import timed, verdict
from statsmodels.api import GLM, families

import seqfactor as sf

PAIRS = list(combinations(range(4), 2))
PROBLEMS = [
    ((18, 18, 18, 18), 0.0),
    ((18, 18, 18, 18), 1.0),
    ((28, 24, 12, 13), 0.3),
    ((100, 60, 6, 3), 0.3),
    ((32, 32, 32, 32), 0.0),
    ((32, 32, 32, 32), 0.5),
    ((50, 50, 50, 50), 0.0),
]


def coupled(shape, strength, rng):
    """Uniform noise, times pair effects of the given standard deviation."""
    X = 0.1 + rng.random(shape)
    for pair in PAIRS:
        X *= rng.lognormal(0, strength, [n if d in pair else 1 for d, n in enumerate(shape)])
    return X


def sums(X):
    return [X.sum(tuple(set(range(4)) - set(pair))) for pair in PAIRS]


def against_ipfn(seed):
    yield "| Shape | Coupling | seqfactor (ms) | Sweeps | ipfn (ms) | Its sweeps | Ratio |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    ratios = []
    for shape, strength in PROBLEMS:
        X = coupled(shape, strength, np.random.default_rng(seed))
        wanted = sums(X)
        ours, model = timed(lambda X=X: sf.ManyBody().fit(X), 0.5)

        def error(Q, wanted=wanted):
            return max(np.abs(a - b).sum() for a, b in zip(sums(Q), wanted)) / wanted[0].sum()

        assert error(model.reconstruct()) < model.tol
        Q, theirs, count = np.ones(shape), 0.0, 0
        while error(Q) >= model.tol:
            start = time.perf_counter()
            Q = ipfn(Q, wanted, PAIRS).ipfn_np(Q, wanted, PAIRS)[0]
            theirs, count = theirs + time.perf_counter() - start, count + 1
        ratios.append(theirs / ours)
        yield (
            f"| {' x '.join(map(str, shape))} | {strength} | {ours * 1e3:,.1f} | {model.n_iter_} | "
            f"{theirs * 1e3:,.0f} | {count} | {ratios[-1]:.0f} |"
        )
    yield verdict(ratios, 40)


def large(seed):
    yield "| Shape | Type | Fit (s) | Peak memory over the data's, data included | With `reconstruct()` |"
    yield "|---|---|--:|--:|--:|"
    for shape, dtype in [
        ((84, 84, 84, 85), "f8"),
        ((84, 84, 84, 85), "f4"),
        ((1000, 500, 25, 4), "f8"),
    ]:
        X = coupled(shape, 0.3, np.random.default_rng(seed)).astype(dtype)
        seconds = timed(lambda X=X: sf.ManyBody().fit(X))[0]
        tracemalloc.start()
        model = sf.ManyBody().fit(X)
        fit = tracemalloc.get_traced_memory()[1]
        model.reconstruct()
        both = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield (
            f"| {' x '.join(map(str, shape))} | {X.dtype} | {seconds:.2f} | "
            f"{1 + fit / X.nbytes:.2f} | {1 + both / X.nbytes:.2f} |"
        )


def _indicators(shape, sets):
    """The design matrix of a log-linear model, without its redundant columns."""
    cells, columns = np.indices(shape).reshape(len(shape), -1), [np.ones((np.prod(shape), 1))]
    for axes in [*((d,) for d in range(len(shape))), *sets]:
        block = columns[0]
        for d in axes:
            block = (block[:, :, None] * np.eye(shape[d])[cells[d], None, 1:]).reshape(
                len(block), -1
            )
        columns.append(block)
    return np.hstack(columns)


def _numpy_boltzmann(rows):
    """Newton's method on the features of every state."""
    count = rows.shape[1]
    states, (i, j) = _indicators((2,) * count, [])[:, 1:], np.triu_indices(count)
    features, wanted = states[:, i] * states[:, j], np.mean(rows[:, i] * rows[:, j], axis=0)
    theta = np.zeros(len(i))
    while True:
        P = softmax(features @ theta)
        means = P @ features
        if np.abs(means - wanted).max() < 1e-9:
            return theta
        theta -= np.linalg.solve(features.T * P @ features - np.outer(means, means), means - wanted)


def others(seed):
    rng = np.random.default_rng(seed)
    yield "| Problem | seqfactor (ms) | Against | Its time (ms) | Ratio |"
    yield "|---|--:|---|--:|--:|"
    for shape in [(6,) * 4, (12,) * 4]:
        X, seen = coupled(shape, 0.3, rng), rng.random(shape) < 0.5
        design = _indicators(shape, PAIRS)[seen.ravel()]
        ours = timed(partial(sf.ManyBody().fit, np.where(seen, X, np.nan)), 0.5)[0]
        theirs = timed(GLM(X[seen], design, families.Poisson()).fit, 0.5)[0]
        yield f"| All pairs of {' x '.join(map(str, shape))}, half missing | {ours * 1e3:,.1f} | statsmodels' Poisson GLM | {theirs * 1e3:,.0f} | {theirs / ours:.0f} |"
    for count in (12, 18):
        rows = 1.0 * (rng.random((5000, count)) < 0.35 + 0.3 * rng.random((5000, 1)))
        ours = timed(partial(sf.BoltzmannMachine().fit, rows), 0.5)[0]
        theirs = timed(partial(_numpy_boltzmann, rows), 0.5)[0]
        yield f"| `BoltzmannMachine`, {count} variables | {ours * 1e3:,.1f} | Newton's method in NumPy | {theirs * 1e3:,.0f} | {theirs / ours:.1f} |"
