"""Gap filling and spatial layers on public data, in the folder that SEQFACTOR_DATA names."""

import os
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from scipy.ndimage import gaussian_filter
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score
from speed import timed

import seqfactor as sf

FOLDER = Path(os.environ.get("SEQFACTOR_DATA", Path(__file__).parents[2] / "shared" / "data"))


def _interpolated(X, axis):
    rows = np.moveaxis(X, axis, 0)
    filled = pd.DataFrame(rows.reshape(len(rows), -1)).interpolate(limit_direction="both")
    return np.moveaxis(filled.fillna(np.nanmean(X)).to_numpy().reshape(rows.shape), 0, axis)


def _gap_problems(rng):
    parking = scipy.io.loadmat(FOLDER / "tensors/birmingham_parking.mat")["tensor"]
    parking = np.where(parking == 0, np.nan, parking)
    published = np.round(np.random.RandomState(1000).rand(*parking.shape) + 0.1) == 0
    yield "Birmingham parking, the published 40% of cells", parking, [published]
    # A few freak days decide the error of any one draw of days.
    for words, days in [
        ("of each car park's days", (30, 77, 1)),
        ("of days everywhere", (1, 77, 1)),
    ]:
        yield f"Birmingham parking, 20% {words} (5 draws)", parking, rng.random((5, *days)) < 0.2
    macro = sf.datasets.load_macro()
    for name, X in [
        ("Traffic, 40 x 228", np.load(FOLDER / "tensors/traffic_40.npy")),
        ("IL-2 responses", sf.datasets.load_il2().values),
        ("US macroeconomics, standardised", (macro / macro.std()).values),
    ]:
        yield f"{name}, 30% of cells", X, [rng.random(X.shape) < 0.3]


def _draw(truth, hidden, seed):
    """The mean squared errors of impute, each interpolation and each CP; coverage; seconds."""
    X = np.where(hidden, np.nan, truth)
    scored = np.isnan(X) & ~np.isnan(truth)
    seconds, result = timed(partial(sf.imputation, X, random_state=seed))
    fits = [result.filled, *(_interpolated(X, axis) for axis in range(X.ndim))]
    for rank in (2, 5, 10, 20):
        fits.append(sf.CP(rank, n_init=1, tol=1e-5, random_state=seed).fit(X).reconstruct())
    lower, upper = result.interval()
    covered = np.mean(((lower <= truth) & (truth <= upper))[scored])
    return [*(np.mean((fit - truth)[scored] ** 2) for fit in fits), covered, seconds]


def gaps(seed):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    yield "| Data, and what is hidden | `impute` | Interpolation | Masked CP | 90% intervals cover | Time (s) |"
    yield "|---|--:|--:|--:|--:|--:|"
    for name, truth, masks in _gap_problems(rng):
        *squares, covered, seconds = np.mean([_draw(truth, mask, seed) for mask in masks], axis=0)
        ours, line, cp = (np.sqrt(min(part)) for part in np.split(squares, [1, 1 + truth.ndim]))
        yield f"| {name} | {ours:.3g} | {line:.3g} | {cp:.3g} | {covered:.0%} | {seconds:.1f} |"

    times = {}
    for shape in [
        (250_000,),
        (500, 500),
        (25_000, 10),
        (10, 25_000),
        (63, 63, 63),
        (2000, 25, 5),
        (12,) * 5,
        (4,) * 9,
    ]:
        wave = np.sin(2 * np.pi * np.indices(shape)[0] / 24)
        X = 30 * gaussian_filter(rng.normal(size=shape), 3) + wave + 0.05 * rng.normal(size=shape)
        X[rng.random(shape) < 0.3] = np.nan
        times[" x ".join(f"{n:,}" for n in shape)] = timed(
            partial(sf.impute, X, random_state=seed)
        )[0]
    slowest = max(times, key=times.get)
    yield (
        f"\nArrays of 250,000 cells in {len(times)} shapes, of one to nine axes, take "
        f"{min(times.values()):.0f} to {times[slowest]:.0f} s (target 30 s); the slowest is {slowest}."
    )


def layers(seed):
    stem = FOLDER / "spatial/mouse_olfactory_bulb"
    spots = pd.read_csv(f"{stem}_spots.csv", index_col="spot").dropna()
    counts = pd.read_csv(f"{stem}_counts.csv.gz", index_col=0).loc[spots.index].to_numpy()
    rng, points = np.random.default_rng(seed), spots[["x", "y"]].to_numpy()
    clusterers = {
        "k-means": KMeans(5, n_init=10, random_state=seed),
        "Ward": AgglomerativeClustering(5),
    }
    yield "| Reads kept | Clustering | `SpatialPCA` | `PCA` | Settings in which `SpatialPCA` is ahead |"
    yield "|--:|---|--:|--:|--:|"
    for depth in (1.0, 0.1, 0.02):
        kept = rng.binomial(counts, depth)
        kept, totals = (
            kept[:, np.sum(kept > 0, axis=0) >= 10],
            kept.sum(axis=1, keepdims=True).clip(1),
        )
        X, fits = np.log1p(kept / totals * np.median(totals)), []
        for n_genes, scale, rank in product((200, 1000, 3000), (False, True), (5, 10, 20)):
            Z = X[:, np.argsort(-X.var(axis=0))[:n_genes]]
            Z = Z / Z.std(axis=0) if scale else Z
            fits.append(
                [model.fit_transform(Z, points) for model in (sf.SpatialPCA(rank), sf.PCA(rank))]
            )
        for name, clusterer in clusterers.items():
            found = np.array(
                [
                    [adjusted_rand_score(spots.layer, clusterer.fit_predict(s)) for s in pair]
                    for pair in fits
                ]
            )
            ours, plain = found.mean(axis=0)
            yield f"| {depth:.0%} | {name} | {ours:.3f} | {plain:.3f} | {np.sum(found[:, 0] > found[:, 1])} of {len(found)} |"
