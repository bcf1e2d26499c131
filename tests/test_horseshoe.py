"""Arches, loops and clouds: generated ones, and the published soils and votes."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sparse
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from sklearn import decomposition, manifold
from sklearn.datasets import make_blobs

import seqfactor as sf
from seqfactor.diagnostics.gradients.graph import slowest_modes


def follows(found, truth):
    return abs(spearmanr(found.position, truth)[0])


@pytest.fixture(scope="module")
def soils(public_data):
    folder = public_data / "horseshoe"
    counts = pd.read_csv(folder / "soils88_counts.csv.gz", index_col=0).drop("103.BB1")
    return counts, pd.read_csv(folder / "soils88_metadata.tsv", sep="\t", index_col=0)["ph"][
        counts.index
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("metric", ["auto", "euclidean", "braycurtis"])
def test_banded_counts_unfold(seed, metric, rng):
    order = rng.permutation(200)
    found = sf.horseshoe(sf.datasets.banded_counts(random_state=seed)[order], metric)
    assert found.shape == "arch"
    assert follows(found, order) > 0.98
    distance = found.saturation["distance"].to_numpy()
    assert distance[0] < 0.6 * distance[10] and distance[12] < 1.1 * distance[10]


@pytest.mark.parametrize("closed", [False, True])
def test_chains_and_loops_are_told_apart(closed):
    shapes = [
        sf.horseshoe(sf.datasets.gradient(kind, 150, 50, closed, 0.1 * seed, seed)[0]).shape
        for kind in sf.datasets.GRADIENT_KINDS
        for seed in range(7)
    ]
    assert shapes.count("loop" if closed else "arch") >= 0.95 * len(shapes)


def test_the_position_goes_round_a_loop():
    X, places = sf.datasets.gradient(closed=True, random_state=0)
    turns = np.exp(2j * np.pi * sf.horseshoe(X).position)
    assert max(abs(np.mean(turns * np.exp(way * 2j * np.pi * places))) for way in (1, -1)) > 0.98


@pytest.mark.parametrize("width", [1, 2, 10, 200])
def test_clouds_and_clusters_are_neither(width, rng):
    for seed in range(3):
        X = rng.normal(size=(150, width))
        for cloud in (
            X,
            X * np.exp(rng.normal(size=width)),
            make_blobs(150, width, random_state=seed)[0],
        ):
            assert sf.horseshoe(cloud).shape == "none"


@pytest.mark.parametrize("kind", sf.datasets.GRADIENT_KINDS)
def test_every_kind_of_gradient_bends_under_pca(kind):
    X, places = sf.datasets.gradient(kind, noise=0, random_state=1)
    scores = sf.PCA(2).fit_transform(X)
    assert np.abs(np.corrcoef(places, scores.T)[0, 1:]).min() < 0.5
    assert (np.polyfit(places, scores, 6, full=True)[1] < 0.1 * np.sum(scores**2, axis=0)).all()


def test_the_modes_of_a_path_are_cosines():
    path = sparse.eye_array(40, k=1) + sparse.eye_array(40, k=-1)
    cosines = np.cos(np.pi * np.arange(1, 5)[:, None] * (np.arange(40) + 0.5) / 40) / 20**0.5
    modes = slowest_modes(path, 4)
    assert_allclose(modes * np.sign(modes[:, :1]), cosines, atol=1e-10)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "ordination",
    [
        manifold.MDS(n_init=1, random_state=0),
        manifold.Isomap(n_neighbors=60),
        manifold.LocallyLinearEmbedding(n_neighbors=30, random_state=0),
        manifold.SpectralEmbedding(random_state=0),
        decomposition.KernelPCA(2, kernel="rbf", gamma=0.05),
    ],
)
def test_any_ordination_will_do(ordination):
    X, places = sf.datasets.gradient("linear", 150, noise=0.05, random_state=0)
    drawn = sf.horseshoe(X, ordination=ordination)
    assert (drawn.shape, drawn.ordination.shape) == ("arch", (150, 2))
    found = sf.horseshoe(drawn.ordination)
    assert found.shape != "loop" and follows(found, places) > 0.98
    assert len(sf.plot(drawn).axes) == 4


def test_storage_units_gaps_and_copies_change_little(rng):
    X = sf.datasets.banded_counts(random_state=0)
    expected = sf.horseshoe(X).position
    roots = np.sqrt(X / X.sum(axis=1, keepdims=True))
    assert follows(sf.horseshoe(squareform(pdist(roots)), "precomputed"), expected) > 0.999
    for same in (sparse.csr_array(X), X.astype("uint8"), X * 1e200, X * 1e-200):
        assert_allclose(sf.horseshoe(same).position, expected, atol=1e-4)
    for near in (np.where(rng.random(X.shape) < 0.2, np.nan, X), np.tile(X, (3, 1))):
        assert abs(np.corrcoef(sf.horseshoe(near).position[:200], expected)[0, 1]) > 0.99


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_many_samples_need_no_matrix_of_distances(metric):
    X, places = sf.datasets.gradient("gaussian", 20_000, 30, noise=0.5, random_state=0)
    tracemalloc.start()
    found = sf.horseshoe(X, metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert found.shape == "arch" and follows(found, places) > 0.98


@pytest.mark.parametrize("metric", ["auto", "euclidean", "braycurtis"])
def test_many_sparse_cells(metric, rng):
    places = rng.random(3000)
    X = rng.poisson(2 * np.exp(-(((places[:, None] - rng.random(300)) / 0.1) ** 2)))
    found = sf.horseshoe(sparse.csr_array(X), metric)
    assert found.shape == "arch" and follows(found, places) > 0.98


def test_depth_and_an_outlier_are_no_gradient(rng):
    depths = rng.lognormal(0, 0.5, (200, 1))
    X = rng.poisson(depths * rng.lognormal(0, 1, (2, 200))[rng.integers(2, size=200)])
    assert sf.horseshoe(X).shape == "none"
    assert (
        "only their depth" in sf.horseshoe(rng.poisson(depths * np.ones(200)), "euclidean").reason
    )
    X, places = sf.datasets.gradient(random_state=0)
    X[7, 3] = 1e5
    found = sf.horseshoe(X)
    assert found.shape == "arch" and follows(found, places) > 0.97


def test_the_soils_follow_ph(soils):
    counts, ph = soils
    assert follows(sf.horseshoe(counts), ph) >= 0.93
    for table in (counts, counts.div(counts.sum(axis=1), axis=0)):
        found = sf.horseshoe(table, "braycurtis")
        assert found.shape == "arch" and follows(found, ph) >= 0.93
        assert found.position.index.equals(counts.index)
        assert "oscillation" not in set(sf.oscillation_test(table.set_axis(found.position)).verdict)


def test_the_house_is_twin_horseshoes_and_the_embryo_branches(public_data):
    votes = pd.read_csv(public_data / "horseshoe" / "us_house_108_votes.csv.gz").iloc[:, 2:]
    votes = np.select([votes.isin([1, 2, 3]), votes.isin([4, 5, 6])], [1.0, -1.0], np.nan)
    for table in (votes, np.nan_to_num(votes), np.nan_to_num(votes[np.isnan(votes).mean(1) < 0.1])):
        assert sf.horseshoe(table).shape == "arch"
    cells = pd.read_csv(public_data / "horseshoe" / "guo_qpcr.csv", index_col=0)
    assert sf.horseshoe(cells).shape == "none"


def test_mistakes_are_named(rng):
    X = rng.random((20, 20))
    for arguments, message in [
        ((X[:5],), "at least 12 samples"),
        ((X, "precomputed"), "symmetric"),
        ((X, "nearness"), "metric='nearness'"),
        ((X - 0.5, "braycurtis"), "Negative"),
        ((np.where(X > 0.9, np.nan, X), "cosine"), "cannot take NaN"),
        ((X * 0,), "Every sample is the same"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            sf.horseshoe(*arguments)


def test_analyze_infers_the_order_of_the_soils(run, public_data, soils, tmp_path):
    folder = public_data / "horseshoe"
    files = [folder / "soils88_counts.csv.gz", "--metadata", folder / "soils88_metadata.tsv"]
    status, out, errors = run(
        "analyze", *files, "--order", "infer", "--out", "o", "--rank", 3, "--bootstrap", 0
    )
    assert (status, "follows ph" in out, "103.BB1" in errors) == (0, True, True)
    summary = json.loads((tmp_path / "o" / "summary.json").read_text())
    assert summary["gradient"] == "arch"
    assert all(part["verdict"] != "oscillation" for part in summary["components"])
    position = pd.read_csv("o/inferred_order.csv", index_col=0)["position"]
    assert abs(position.corr(soils[1], "spearman")) >= 0.93
    assert "Is there a hidden order?" in (tmp_path / "o" / "report.html").read_text()


def test_analyze_infers_no_order_in_a_cloud(rng):
    result = sf.analyze(rng.normal(size=(60, 8)), order="infer", rank=2, bootstrap=0)
    assert result.order is None and "cloud" in result.findings[0]
