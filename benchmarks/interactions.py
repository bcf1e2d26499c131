"""ManyBody beside ipfn, and its memory on a large tensor."""

import time
import tracemalloc
from itertools import combinations

import numpy as np
from ipfn.ipfn import ipfn
from speed import timed, verdict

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
