"""SpatialPCA and SpatialNMF."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from scipy.stats import poisson
from sklearn import decomposition
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import seqfactor as sf
from seqfactor.methods.smooth.fields import Ladder, Process
from seqfactor.methods.smooth.spatial_nmf import Ascent
from seqfactor.numerics.bandwidths import sheather_jones
from seqfactor.numerics.sparse import SparseData


def simulated(rng, n=200, p=30, bandwidth=0.5):
    points = rng.normal(size=(n, 2))
    points = (points - points.mean(axis=0)) / np.sqrt(points.var(axis=0).mean())
    K = np.exp(-cdist(points, points, "sqeuclidean") / bandwidth)
    S = rng.multivariate_normal(np.zeros(n), 4 * K, 2, check_valid="ignore", method="eigh").T
    return S @ np.linalg.qr(rng.normal(size=(p, 2)))[0].T + rng.normal(size=(n, p)), points, K, S


def test_a_kernel_with_no_reach_gives_pca(rng):
    X, points, *_ = simulated(rng)
    model = sf.SpatialPCA(2, bandwidth=1e-9, standardize=False).fit(X, coordinates=points)
    assert_allclose(model.components_, sf.PCA(2).fit(X).components_, atol=1e-8)


@pytest.mark.parametrize("p", [30, 90])
def test_spatial_pca_matches_the_dense_formulas(p, rng):
    X, points, K, _ = simulated(rng, 60, p, bandwidth=0.05)
    covariate = rng.normal(size=(60, 1))
    X += covariate * rng.normal(size=p)
    model = sf.SpatialPCA(2, bandwidth=0.05, standardize=False)
    scores = model.fit_transform(X, points, covariates=covariate)
    H = np.c_[np.ones(60), covariate]
    P = np.eye(60) - H @ np.linalg.pinv(H)
    smoother = np.linalg.solve(P + np.linalg.inv(K) / model.tau_, P)
    vectors = np.linalg.eigh(X.T @ P @ smoother @ X)[1][:, -2:]
    assert scipy.linalg.subspace_angles(vectors, model.components_.T).max() < 1e-8
    assert_allclose(scores, smoother @ X @ model.components_.T, atol=1e-8)
    assert_allclose(model.transform(X, covariates=covariate), scores, atol=1e-8)
    assert_allclose(model.predict_scores(points[:5]), scores[:5], atol=1e-8)


def test_tau_and_the_bandwidth_are_recovered(rng):
    draws = [simulated(rng)[:2] for _ in range(10)]
    fits = [sf.SpatialPCA(2, bandwidth=0.5, standardize=False).fit(*draw) for draw in draws]
    assert 3 < np.median([fit.tau_ for fit in fits]) < 5
    assert 0.3 < np.median([sf.SpatialPCA(2).fit(*draw).bandwidth_ for draw in draws]) < 0.8


def test_the_authors_rules_near_the_optimum_for_a_normal(rng):
    X, points = rng.normal(size=(300, 20)), rng.random((300, 2))
    for rule, factor in [("silverman", 0.9), ("sheather-jones", 1.059)]:
        model = sf.SpatialPCA(2, bandwidth=rule, standardize=True).fit(7 * X, points)
        assert model.bandwidth_ == pytest.approx(factor * 300**-0.2, rel=0.1)
    assert sheather_jones(rng.normal(size=20_000)) == pytest.approx(1.059 * 20_000**-0.2, rel=0.05)


def test_landmarks_and_sparse_storage_change_little(rng):
    X, points, *_ = simulated(rng, 700, 200)
    X = X.clip(0)
    exact = sf.SpatialPCA(2, bandwidth=0.5).fit_transform(X, points)
    model = sf.SpatialPCA(2, bandwidth=0.5, kernel_rank=200)
    assert_allclose(
        model.fit_transform(scipy.sparse.csr_array(X), points), exact, atol=0.01 * exact.max()
    )


TIE = pytest.mark.xfail(reason="at full depth the two tie: the layers are one spot thick")


@pytest.mark.parametrize("depth", [pytest.param(1.0, marks=TIE), 0.1, 0.02])
def test_the_olfactory_bulb_falls_into_its_layers(depth, public_data, rng):
    counts = pd.read_csv(public_data / "spatial/mouse_olfactory_bulb_counts.csv.gz", index_col=0)
    spots = pd.read_csv(
        public_data / "spatial/mouse_olfactory_bulb_spots.csv", index_col="spot"
    ).dropna()
    counts = counts.loc[counts.index.isin(spots.index), counts.sum() >= 300]
    counts[:] = rng.binomial(counts, depth)
    X = np.log1p(counts.div(counts.sum(axis=1), axis=0) * counts.sum(axis=1).median())
    X = X[X.var().nlargest(1000).index]

    def agreement(scores):
        found = [KMeans(5, n_init=10, random_state=seed).fit_predict(scores) for seed in range(5)]
        return np.mean([adjusted_rand_score(spots.layer[X.index], labels) for labels in found])

    spatial = agreement(sf.SpatialPCA().fit_transform(X, spots[["x", "y"]]))
    plain = agreement(sf.PCA(20).fit_transform(X))
    assert spatial > plain


def patches(rng, side=30):
    points = np.array(list(product(np.linspace(0, 1, side), repeat=2)))
    maps = 0.02 + np.exp(
        -cdist(points, list(product([0.25, 0.75], repeat=2)), "sqeuclidean") / 0.04
    )
    rates = maps @ rng.gamma(0.3, size=(4, 100))
    return rng.poisson(rates * 0.1 / rates.mean()), points, maps


def matched(scores, maps):
    correlations = np.corrcoef(scores.T, maps.T)[: scores.shape[1], scores.shape[1] :]
    return correlations[linear_sum_assignment(correlations, maximize=True)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_spatial_nmf_finds_patches_in_faint_counts(rng):
    X, points, maps = patches(rng)
    seen = rng.random(900) > 0.1
    model = sf.SpatialNMF(4, n_inducing=200, size_factors=False, random_state=0)
    scores = model.fit_transform(X[seen], coordinates=points[seen])
    plain = decomposition.NMF(4, beta_loss=1, solver="mu", random_state=0).fit_transform(X[seen])
    assert matched(scores, maps[seen]).min() > max(0.9, matched(plain, maps[seen]).max())
    assert (np.diff(model.history_) <= 0).all()
    assert_allclose(model.predict_scores(points[seen]), scores, rtol=1e-6)
    assert_allclose(model.transform(X[seen]), scores, atol=0.05 * scores.max())
    predicted = model.inverse_transform(model.predict_scores(points[~seen]))
    assert (
        kl_div(X[~seen], predicted).sum()
        < 0.8 * kl_div(X[~seen], X[seen].mean(axis=0) + 1e-3).sum()
    )


def test_the_hybrid_puts_scattered_parts_last(rng):
    _, points, maps = patches(rng, 16)
    maps = np.c_[maps[:, :2], rng.gamma(0.5, size=256)]
    X = rng.poisson(3 * maps @ rng.gamma(0.3, size=(3, 60)))
    scores = sf.SpatialNMF(3, n_spatial=2, size_factors=False, random_state=0).fit_transform(
        X, points
    )
    assert matched(scores[:, :2], maps[:, :2]).min() > 0.95
    assert np.corrcoef(scores[:, 2], maps[:, 2])[0, 1] > 0.95


def test_the_bound_has_the_right_gradient_and_lies_under_the_variational_objective(rng):
    points, X = rng.normal(size=(30, 2)), rng.poisson(2.0, (30, 6))
    ladder, sizes = Ladder(points, points[:12], 0.8), rng.uniform(0.5, 2, 30)
    start = rng.random((2, 30)), rng.random((2, 6))
    method = Ascent(SparseData.from_dense(X), sizes, start, ladder, 2, True)
    bounds = [(method.step([], 0), method.lower_bound())[1] for _ in range(6)]
    assert (np.diff(bounds) >= 0).all()

    field, counts = method.fields[0], X[:, 0] * 1.0
    steps = 1e-5 * np.eye(len(field.weights))
    numeric = [
        field.moved(-s).cost(counts, sizes) - field.moved(s).cost(counts, sizes) for s in steps
    ]
    assert_allclose(field.slope(counts, sizes), np.array(numeric) / 2e-5, atol=1e-5)

    def divergence(f: Process):
        prior = np.diag(1 / ladder.precisions(len(f.weights), f.amplitude))
        ratio = np.linalg.solve(prior, f.covariance)
        distance = f.weights @ np.linalg.solve(prior, f.weights)
        return (np.trace(ratio) + distance - len(ratio) - np.linalg.slogdet(ratio)[1]) / 2

    logs = np.stack(
        [rng.normal(f.mean, np.sqrt(f.variance), (10_000, 30)) for f in method.fields], -1
    )
    draws = poisson.logpmf(X, sizes[:, None] * (np.exp(logs) @ method.parts)).sum(axis=(1, 2))
    objective = draws.mean() - sum(map(divergence, method.fields))
    assert objective - 10 < bounds[-1] < objective + 3 * draws.std() / 100


@pytest.mark.parametrize("model", [sf.SpatialPCA(2), sf.SpatialNMF(2, random_state=0)])
def test_coordinates_are_found_and_matched_by_label(model, rng):
    X, points, _ = patches(rng, 8)
    names = [f"spot{k}" for k in range(64)]
    X, table = (
        pd.DataFrame(X + rng.poisson(1, X.shape), names),
        pd.DataFrame(points, names, ["x", "y"]),
    )
    expected = model.fit_transform(X, coordinates=points)
    assert_allclose(model.fit_transform(X, coordinates=table[::-1] * 1000 + 5), expected, atol=1e-3)
    with pytest.raises(sf.InputError, match="Give coordinates="):
        model.fit(X)
    with pytest.raises(sf.InputError, match="'spot3' are missing"):
        model.fit(X, coordinates=table.drop("spot3").reindex(names))
    cells = pytest.importorskip("anndata").AnnData(
        X.rename(columns=str) * 1.0, obsm={"spatial": points}
    )
    assert_allclose(model.fit_transform(cells), expected)
