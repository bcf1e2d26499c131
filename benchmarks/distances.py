"""DTW and k-Shape beside their peers; the other models of alignment beside plain versions."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import scipy.sparse
from dtaidistance import dtw, dtw_ndim
from dynamics import race
from scipy.stats import zscore
from sklearn.metrics import adjusted_rand_score
from speed import timed, verdict
from tslearn.clustering import KShape

import seqfactor as sf


def _walks(rng, count, low, high=None, channels=()):
    lengths = rng.integers(low, (high or low) + 1, count)
    series = [rng.normal(size=(length, *channels)).cumsum(axis=0) for length in lengths]
    return series if high else np.array(series)


def _all_pairs(cases, target):
    yield "| Series | Radius | seqfactor (ms) | dtaidistance (ms) | Ratio | Largest difference |"
    yield "|---|--:|--:|--:|--:|--:|"
    ratios = []
    for words, X, radius in cases:
        ours, found = race(partial(sf.pairwise_distances, X, radius=radius))
        module, window = dtw_ndim if X[0].ndim > 1 else dtw, None if radius is None else radius + 1
        peer = partial(
            module.distance_matrix, X, window=window, compact=True, use_c=True, parallel=True
        )
        theirs, expected = timed(peer, 1.0)
        gap = np.abs(found[np.triu_indices(len(X), 1)] - expected).max()
        pruned, answer = timed(partial(peer, use_pruning=True), 1.0)
        theirs = min(theirs, pruned) if np.allclose(answer, expected) else theirs
        ratios += [theirs / ours] * (len(X) >= 100)
        yield (
            f"| {words} | {'' if radius is None else radius} | {ours * 1e3:,.1f} | "
            f"{theirs * 1e3:,.1f} | {theirs / ours:.1f} | {gap:.0e} |"
        )
    yield verdict(ratios, target)


def against_dtaidistance(seed):
    rng = np.random.default_rng(seed)
    sizes = [(100, 275), (400, 275), (100, 1000), (1000, 100), (10, 50)]
    yield from _all_pairs([(f"{n:,} x {t:,}", _walks(rng, n, t), None) for n, t in sizes], 20)
    yield ""
    cases = [("100 x 275", _walks(rng, 100, 275), radius) for radius in (5, 27)]
    cases += [("400 x 1,000", _walks(rng, 400, 1000), 50)]
    cases += [("100 x 100 to 400", _walks(rng, 100, 100, 400), radius) for radius in (None, 10)]
    cases += [("100 x 275 x 6 channels", _walks(rng, 100, 275, channels=[6]), None)]
    yield from _all_pairs(cases, 5)
    yield "\n| One pair | seqfactor (ms) | dtaidistance (ms) | Ratio | Our memory (MB) |"
    yield "|---|--:|--:|--:|--:|"
    for length, path in [(100, 0), (1000, 0), (100_000, 0), (100, 1), (10_000, 1), (100_000, 1)]:
        x, y = _walks(rng, 2, length)
        ours = partial(sf.dtw_path if path else sf.dtw, x, y)
        tracemalloc.start()
        peak = (ours(), tracemalloc.get_traced_memory()[1])[1]
        tracemalloc.stop()
        seconds, peer = timed(ours, 0.5)[0], "needs 80 GB | "
        if length < 100_000 or not path:
            call = dtw.warping_path_fast if path else partial(dtw.distance_fast, use_pruning=True)
            theirs = timed(partial(call, x, y), 0.5)[0]
            peer = f"{theirs * 1e3:,.2f} | {theirs / seconds:.1f}"
        words = f"{'Path' if path else 'Distance'}, {length:,} steps"
        yield f"| {words} | {seconds * 1e3:,.2f} | {peer} | {peak / 1e6:.1f} |"


def _bumps(rng, count, length, kinds):
    t = np.linspace(-1, 1, length) - rng.uniform(-0.4, 0.4, (count, 1))
    heights, labels = rng.normal(size=(kinds, 6)), np.arange(count) % kinds
    X = sum(
        heights[labels, k, None] * np.exp(-(((t - 0.1 * k + 0.25) * 25) ** 2)) for k in range(6)
    )
    return zscore(X + 0.3 * rng.normal(size=X.shape), axis=1), labels


def against_tslearn(folder, seed):
    """One start from the same centres; and the default fit beside as many of the peer's starts."""
    rng = np.random.default_rng(seed)
    sizes = [(30, 64, 3), (300, 128, 3), (1000, 275, 5), (400, 1000, 4)]
    cases = [(f"Bumps, {n:,} x {t:,}", *_bumps(rng, n, t, k)) for n, t, k in sizes]
    for name in ("CBF", "SyntheticControl") if folder.is_dir() else ():
        table = np.loadtxt(folder / "ucr" / f"{name}_TEST.tsv")
        cases.append((name, zscore(table[:, 1:], axis=1), table[:, 0]))
    warnings.simplefilter("ignore")
    KShape(2, max_iter=2).fit(cases[0][1])
    yield "| Series | Starts | seqfactor (ms) | tslearn (ms) | Ratio | Inertia, ours over theirs | Rand index, ours and theirs |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    ratios = []
    for words, X, truth in cases:
        k = len(np.unique(truth))
        first = X[np.unique(truth, return_index=True)[1]]
        for ours, theirs in [
            (sf.KShape(k, init=first, n_init=1), KShape(k, init=first[..., None].copy())),
            (sf.KShape(k, random_state=seed), KShape(k, n_init=10, random_state=seed)),
        ][: 1 + (X.size < 200_000)]:
            mine, other = race(partial(ours.fit, X))[0], timed(partial(theirs.fit, X))[0]
            ratios.append(other / mine)
            scores = ", ".join(
                f"{adjusted_rand_score(truth, m.labels_):.2f}" for m in (ours, theirs)
            )
            yield (
                f"| {words} | {ours.n_init} | {mine * 1e3:,.1f} | {other * 1e3:,.0f} | "
                f"{ratios[-1]:.0f} | {ours.inertia_ / theirs.inertia_:.3f} | {scores} |"
            )
    yield verdict(ratios, 10)


def _plain_distances(recordings):
    for X in map(zscore, recordings):
        for a in range(X.shape[1]):
            for b in range(a):
                np.abs(np.correlate(X[:, a], X[:, b], "full")).max()


def _plain_scores(X, batch):
    first, second = (zscore(zscore(X[batch == k].toarray()), axis=1) for k in (0, 1))
    scipy.sparse.linalg.svds(first @ second.T, 20)


def others(seed):
    rng = np.random.default_rng(seed)
    yield "| Model | Data | Whole fit (s) | Plain NumPy, first step only (s) | Ratio |"
    yield "|---|---|--:|--:|--:|"
    cases = []
    for count, steps, cells in [(6, 800, 60), (24, 6000, 150)]:
        X = rng.normal(size=(count, steps, 5)).cumsum(axis=1) @ rng.normal(size=(5, cells))
        plain = partial(_plain_distances, X) if steps < 1000 else None
        cases.append((sf.WormTensor(5), f"{count} x {steps:,} steps x {cells} cells", [X], plain))
    for cells in (5000, 50_000):
        batch, rates = np.arange(cells) % 2, np.exp(rng.normal(-2.5, 1, (30, 2000)))
        X = scipy.sparse.csr_array(np.log1p(rng.poisson(rates[rng.integers(30, size=cells)])))
        plain = partial(_plain_scores, X, batch) if cells < 10_000 else None
        cases.append(
            (sf.CCAAlignment(), f"{cells:,} cells x 2,000 genes, sparse", [X, batch], plain)
        )
    for model, words, given, plain in cases:
        ours, beside = timed(partial(model.fit, *given), 2.0)[0], " | "
        if plain:
            beside = f"{(theirs := timed(plain)[0]):.2f} | {theirs / ours:.1f}"
        yield f"| `{type(model).__name__}` | {words} | {ours:.2f} | {beside} |"
