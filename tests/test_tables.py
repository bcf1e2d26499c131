"""PCA and NMF."""

import naive
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from sklearn import decomposition

import seqfactor as sf

ATTRIBUTES = ["components_", "mean_", "explained_variance_", "explained_variance_ratio_"]


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("shape", [(60, 9), (9, 60), (400, 300), (900, 700), (700, 900)])
def test_pca_equals_scikit_learn(shape, offset, rng):
    X = naive.planted(shape, 4, rng, 0.1)[0] + offset
    ours, theirs = sf.PCA(4).fit(X), decomposition.PCA(4, svd_solver="full").fit(X)
    for name in [*ATTRIBUTES, "singular_values_", "noise_variance_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-7)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-4)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-6)


@pytest.mark.parametrize("size", [None, 0.8])
def test_pca_sizes_follow_scikit_learn(size, rng):
    X = rng.normal(size=(50, 8)) * np.arange(1, 9)
    ours, theirs = sf.PCA(size).fit(X), decomposition.PCA(size).fit(X)
    assert_allclose(ours.components_, theirs.components_, atol=1e-9)
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("shape", [(40, 30), (400, 300)])
def test_tiny_singular_values_survive(shape, rng):
    values = np.logspace(0, -11, 12)
    U, V = (np.linalg.qr(rng.normal(size=(n, 12)))[0] for n in shape)
    X = U * values @ V.T
    model = sf.PCA(11, center=False).fit(X)
    assert_allclose(model.singular_values_, values[:11], rtol=1e-4)
    assert model.error_ == pytest.approx(values[11] / np.linalg.norm(values), rel=1e-3)


def test_eckart_young_identities_and_the_noise_threshold(rng):
    U, V = (np.linalg.qr(rng.normal(size=(n, 5)))[0] for n in (200, 100))
    X = U * [100, 90, 80, 70, 60] @ V.T + rng.normal(size=(200, 100))
    model, values = sf.PCA("auto", center=False).fit(X), np.linalg.svd(X)[1]
    assert (model.n_components_, model.storage_ratio_) == (5, 0.075)
    residual = X - model.reconstruct()
    assert np.sum(residual**2) == pytest.approx(np.sum(values[5:] ** 2), rel=1e-10)
    assert np.linalg.norm(residual, 2) == pytest.approx(values[5], rel=1e-10)


def test_components_inside_the_noise_cost_no_error_and_can_be_exact(rng):
    X = rng.normal(size=(1000, 800))
    values = np.linalg.svd(X, compute_uv=False)
    best = np.sqrt(np.sum(values[4:] ** 2) / np.sum(values**2))
    assert sf.PCA(4, center=False).fit(X).error_ < 1.0005 * best
    assert_allclose(sf.PCA(4, center=False, tol=0).fit(X).singular_values_, values[:4], rtol=1e-9)


@pytest.mark.parametrize("size", [3, None, 0.999])
def test_pca_with_gaps_recovers_mean_and_components(size, rng):
    X = naive.planted((80, 30), 3, rng)[0] + rng.normal(50, 5, 30)
    model, whole = sf.PCA(size).fit(naive.with_gaps(X, 0.2, rng)), decomposition.PCA(3).fit(X)
    assert_allclose(model.reconstruct(), X, atol=1e-5)
    for name in ATTRIBUTES:
        assert_allclose(getattr(model, name), getattr(whole, name), atol=1e-5)


def test_likelihood_with_gaps_is_the_marginal_one(rng):
    X = naive.planted((80, 6), 2, rng, 0.3)[0]
    row, reference = np.where([1, 0, 1, 1, 0, 1], X[0], np.nan), decomposition.PCA(2).fit(X)
    seen = ~np.isnan(row)
    normal = scipy.stats.multivariate_normal(
        reference.mean_[seen], reference.get_covariance()[seen][:, seen]
    )
    assert sf.PCA(2).fit(X).score([row]) == pytest.approx(normal.logpdf(row[seen]))


@pytest.mark.parametrize("cls", [sf.PCA, sf.NMF])
def test_spare_components_do_not_run_away_in_the_gaps(cls, rng):
    X = naive.planted((60, 20), 2, rng, 0.3, nonnegative=True)[0]
    model = cls(5, random_state=0).fit(naive.with_gaps(X, 0.5, rng))
    assert np.abs(model.reconstruct()).max() < 3 * X.max()


def test_pca_refusals_and_notes(rng):
    with pytest.raises(sf.InputError, match="constant"):
        sf.PCA(1).fit(np.full((9, 4), 0.1))
    with pytest.raises(sf.InputError, match="at most 4"):
        sf.PCA(5).fit(rng.random((9, 4)))
    with pytest.raises(sf.InputError, match="Use CP"):
        sf.PCA(1).fit(rng.random((3, 3, 3)))
    with pytest.warns(sf.SeqfactorWarning, match="redundant"):
        assert sf.PCA(3).fit(naive.planted((20, 6), 1, rng)[0]).error_ < 1e-12


@pytest.mark.parametrize("shape", [(60, 30), (900, 300)])
def test_nmf_is_as_good_as_scikit_learn(shape, rng):
    X = naive.planted(shape, 5, rng, 0.1, nonnegative=True)[0]
    ours = sf.NMF(5, random_state=0)
    scores = ours.fit_transform(X)
    theirs = decomposition.NMF(5, tol=1e-6, max_iter=5000, random_state=0).fit(X)
    assert min(scores.min(), ours.components_.min()) >= 0
    assert ours.reconstruction_err_ == pytest.approx(np.linalg.norm(X - scores @ ours.components_))
    assert ours.reconstruction_err_ < 1.001 * theirs.reconstruction_err_


def test_nmf_names_a_negative_value():
    with pytest.raises(sf.InputError, match=r"1 negative value, the first at \(1, 0\)"):
        sf.NMF(1).fit([[1, 2], [-3, np.nan]])


def test_nmf_with_too_many_parts():
    with pytest.warns(sf.SeqfactorWarning, match="redundant"):
        assert_allclose(sf.NMF(3, random_state=0).fit(np.ones((5, 4))).reconstruct(), 1, atol=1e-7)
