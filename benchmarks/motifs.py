"""SubsequenceClustering beside scikit-learn's KMeans and stumpy, and how often it finds motifs."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import stumpy
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from speed import timed, verdict

import seqfactor as sf
from seqfactor import datasets

LENGTH = 60
TRIOS = [("bump", "chirp", "saw"), ("square", "chirp", "wave"), ("bump", "saw", "square")]
SETTINGS = {
    "Noise 0.1": {"noise": 0.1},
    "Noise 0.4": {"noise": 0.4},
    "Noise 0.7": {"noise": 0.7},
    "Window as long as the motif": {"window": LENGTH},
    "Window 1.5 times as long": {"window": 90},
    "Back to back": {"coverage": 1, "window": LENGTH},
    "60, 20 and 6 copies": {"counts": [60, 20, 6]},
    "Drifting baseline": {"drift": 0.03},
}


def against_kmeans(seed):
    yield "| Series | Rows | Window | k | seqfactor (ms) | KMeans (ms) | Inertia over its | Ratio |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    ratios = []
    for name, x, window, count in [
        ("CBF", datasets.cylinder_bell_funnel(30, seed)[0], 128, 3),
        ("CBF", datasets.cylinder_bell_funnel(300, seed)[0], 128, 3),
        ("Cyclic charts", datasets.control_charts(1000, True, seed), 60, 2),
        ("Random walk", datasets.random_walks(100_000, 1, seed), 256, 8),
        ("Planted motifs", datasets.planted_motifs(counts=200, random_state=seed)[0], 75, 6),
        ("Smooth noise", datasets.autoregressive_noise(50_000, 1, seed, 0.98), 512, 4),
    ]:
        x = x.ravel()
        model = sf.SubsequenceClustering(count, window, "kmeans", random_state=seed)
        ours = timed(partial(model.fit, x), 1.0)[0]
        windows = sliding_window_view(np.r_[x, x[: window - 1]], window).copy()
        theirs, peer = timed(partial(KMeans(count, random_state=seed).fit, windows), 1.0)
        ratios.append(theirs / ours)
        yield (
            f"| {name} | {len(x):,} | {window} | {count} | {ours * 1e3:,.0f} | "
            f"{theirs * 1e3:,.0f} | {model.inertia_ / peer.inertia_:.4f} | {ratios[-1]:.1f} |"
        )
    yield verdict(ratios, 2)


def likeness(centres, shapes):
    """The correlation of the worst-recovered shape with its own centre, at the best shift."""
    table = np.zeros((len(shapes), len(centres)))
    for row, shape in zip(table, shapes):
        shifts = sliding_window_view(np.pad(shape, len(centres[0]) // 2), len(centres[0]))
        for k, centre in enumerate(centres):
            row[k] = np.corrcoef(centre, shifts)[0, 1:].max() if np.ptp(centre) else 0
    return table[linear_sum_assignment(-table)].min()


def _problem(seed, window=75, drift=0.0, **planting):
    shapes = datasets.motif_shapes(TRIOS[seed % 3], LENGTH)
    x = datasets.planted_motifs(shapes, random_state=seed, **planting)[0]
    return x + drift * datasets.random_walks(len(x), 1, seed + 1)[:, 0], window, shapes


def _ours(x, window, method="aligned"):
    with warnings.catch_warnings(action="ignore", category=sf.SeqfactorWarning):
        return sf.SubsequenceClustering(3, window, method, random_state=0).fit(x).cluster_centers_


def _stumpy(x, window):
    """The mean of the matches of each of the three best motifs."""
    profile = stumpy.stump(x, window)[:, 0].astype(float)
    found = stumpy.motifs(x, profile, max_motifs=3, max_matches=30, cutoff=np.inf)[1]
    return [sliding_window_view(x, window)[row[row >= 0]].mean(axis=0) for row in found]


def recovery(seed, repeats=12):
    rivals = [_ours, partial(_ours, method="kmeans"), _stumpy]
    yield "| Three shapes, each found with a correlation above 0.9 | aligned | kmeans | stumpy |"
    yield "|---|--:|--:|--:|"
    for name, setting in SETTINGS.items():
        problems = [_problem(seed + k, **setting) for k in range(repeats)]
        wins = [sum(likeness(f(x, w), shapes) > 0.9 for x, w, shapes in problems) for f in rivals]
        yield f"| {name} | " + " | ".join(f"{count} of {repeats}" for count in wins) + " |"
    yield "\n| Rows | aligned (s) | Worst correlation | Peak memory (MB) | stumpy (s) |"
    yield "|--:|--:|--:|--:|--:|"
    for counts in (30, 150, 2223):
        x, window, shapes = _problem(seed, counts=counts)
        ours, centres = timed(partial(_ours, x, window))
        tracemalloc.start()
        _ours(x, window)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        theirs = f"{timed(partial(_stumpy, x, window))[0]:.1f}" if len(x) < 1e5 else "not run"
        yield (
            f"| {len(x):,} | {ours:.1f} | {likeness(centres, shapes):.3f} | {peak / 1e6:.0f} | "
            f"{theirs} |"
        )
