"""How often select_rank finds a planted rank."""

import numpy as np
from joblib import Parallel, delayed

import seqfactor as sf

DRAWS = 60
CASES = [
    ("CP", sf.CP(), (80, 20, 12), 0.5),
    ("CP", sf.CP(), (80, 20, 12), 1.0),
    ("Non-negative CP", sf.CP(nonnegative=True), (80, 20, 12), 0.3),
    ("PCA", sf.PCA(), (80, 20), 0.3),
    ("PCA", sf.PCA(), (200, 40), 0.5),
    ("NMF", sf.NMF(), (200, 40), 0.3),
]


def error(estimator, shape, noise, seed):
    rng = np.random.default_rng(seed)
    rank, parts = int(rng.integers(2, 6)), isinstance(estimator, sf.NMF)
    nonnegative = parts or getattr(estimator, "nonnegative", False)
    X = sf.datasets.planted_tensor(shape, rank, noise, 0.9, nonnegative, random_state=rng)[0]
    return sf.select_rank(estimator, X.clip(0) if parts else X, random_state=rng).rank - rank


def report(seed):
    yield (
        f"Each row is {DRAWS} arrays of rank 2 to 5, smooth along the first axis, with AR(0.9) "
        "noise along it. Noise is its norm over the signal's. Ranks 1 to 10 are tried.\n"
    )
    yield "| Model | Shape | Noise | Right rank | Too low | Too high |"
    yield "|---|---|--:|--:|--:|--:|"
    with Parallel(n_jobs=-1) as parallel:
        for name, estimator, shape, noise in CASES:
            jobs = (delayed(error)(estimator, shape, noise, (seed, k)) for k in range(DRAWS))
            signs = np.sign(parallel(jobs))
            rates = " | ".join(f"{np.mean(signs == sign):.0%}" for sign in (0, -1, 1))
            yield f"| {name} | {' x '.join(map(str, shape))} | {noise} | {rates} |"
