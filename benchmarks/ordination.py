"""CorrespondenceAnalysis beside scikit-bio, and its time and memory on a large sparse table."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
from public import FOLDER
from skbio.stats.ordination import ca
from speed import timed, verdict

import seqfactor as sf


def tables(seed):
    yield "Banded counts", sf.datasets.banded_counts(20, 30, seed)
    if FOLDER.is_dir():
        soils = pd.read_csv(FOLDER / "horseshoe/soils88_counts.csv.gz", index_col=0)
        soils = soils[soils.sum(axis=1) > 1]
        yield "Soils", soils.loc[:, soils.any()].to_numpy(float)
    yield "Banded counts", sf.datasets.banded_counts(2000, 3000, seed)


def against_skbio(seed):
    yield "| Table | Shape | seqfactor (ms) | scikit-bio (ms) | Ratio | Detrended (ms) |"
    yield "|---|---|--:|--:|--:|--:|"
    ratios = []
    for name, X in tables(seed):
        ours, scores = timed(partial(sf.CorrespondenceAnalysis().fit_transform, X), 0.5)
        theirs, result = timed(partial(ca, X), 0.5)
        assert np.allclose(np.abs(scores), np.abs(result.samples.iloc[:, :2]), atol=1e-5)
        detrended = timed(partial(sf.CorrespondenceAnalysis(detrend=True).fit_transform, X), 0.5)[0]
        ratios.append(theirs / ours)
        yield (
            f"| {name} | {X.shape[0]:,} x {X.shape[1]:,} | {ours * 1e3:,.2f} | "
            f"{theirs * 1e3:,.2f} | {ratios[-1]:.1f} | {detrended * 1e3:,.1f} |"
        )
    yield verdict(ratios, 2)


def large(seed, n=100_000, p=2000, draws=30):
    """Rows on a plane of two gradients, each with a few draws from the columns near it."""
    rng = np.random.default_rng(seed)
    places = rng.random((2, n, 1)) + rng.normal(0, [[[0.08]], [[0.2]]], (2, n, draws))
    across, along = places.clip(0, 0.999)
    columns = (across * p / 20).astype(int) * 20 + (along * 20).astype(int)
    cells = (np.repeat(np.arange(n), draws), columns.ravel())
    X = scipy.sparse.csr_array((np.ones(n * draws), cells), (n, p))
    yield f"| {n:,} x {p:,}, {X.nnz:,} cells stored | Fit (s) | Peak memory (MB) | If dense (MB) |"
    yield "|---|--:|--:|--:|"
    for name, detrend in [("Plain", False), ("Detrended", True)]:
        fit = partial(sf.CorrespondenceAnalysis(detrend=detrend).fit, X)
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"| {name} | {timed(fit)[0]:.2f} | {peak / 1e6:,.0f} | {8 * n * p / 1e6:,.0f} |"
