"""The coupled, probabilistic, Boolean and deep factorisations of a table."""

import numpy as np
import pandas as pd
import pytest
from naive import planted, relative_error, with_gaps
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import expit, kl_div
from scipy.stats import multivariate_normal
from sklearn import datasets, decomposition

import seqfactor as sf
from seqfactor.methods.lowrank import deep


def coupled(model):
    (W, H), (A, B), w = model.factors_, model.extra_factors_, model.weights_
    return W * w, H.T, A * w, B.T


@pytest.mark.parametrize("rank", [1, 3])
def test_multiple_nmf_is_stationary(rank, rng):
    X, Y, Z = (rng.gamma(2.0, size=shape) for shape in [(12, 9), (5, 9), (12, 4)])
    model = sf.MultipleNMF(rank, rows_weight=0.3, columns_weight=2.5, tol=1e-14, random_state=0)
    W, H, A, B = coupled(model.fit(X, extra_rows=Y, extra_columns=Z))
    x, y, z = 1 - X / (W @ H), 0.3 * (1 - Y / (A @ H)), 2.5 * (1 - Z / (W @ B))
    gradients = [x @ H.T + z @ B.T, W.T @ x + A.T @ y, y @ H.T, W.T @ z]
    for gradient, factor in zip(gradients, (W, H, A, B)):
        assert np.abs(gradient * factor).max() < (1e-12 if rank == 1 else 1e-4)
        assert gradient.min() > -1e-3
    assert_allclose(model.transform(X, extra_columns=Z), W, atol=1e-3 * W.max())


def test_the_closed_form_is_where_iteration_leads(rng):
    X, Y, Z = (rng.gamma(2.0, size=shape) for shape in [(12, 9), (5, 9), (12, 4)])
    block = np.block([[X, Z], [Y, np.full((5, 4), np.nan)]])
    iterated = sf.NMF(1, loss="kl", shrinkage=0, tol=1e-15).fit(block).reconstruct()
    W, H, A, B = coupled(sf.MultipleNMF(1).fit(X, extra_rows=Y, extra_columns=Z))
    assert_allclose(np.vstack([W, A]) @ np.hstack([H, B]), iterated, rtol=1e-7)


def test_side_tables_help_and_are_matched_by_label(rng):
    W, H = rng.gamma(0.5, size=(240, 3)), rng.gamma(0.5, size=(3, 30))
    rates = W[:40] @ H * 0.3
    X, Y = pd.DataFrame(rng.poisson(rates)), pd.DataFrame(rng.poisson(W[40:] @ H * 5))
    model = sf.MultipleNMF(3, random_state=0)
    alone = kl_div(rates, model.fit(X).reconstruct() + 1e-3).sum().sum()
    helped = model.fit(X, extra_rows=Y).reconstruct()
    assert kl_div(rates, helped + 1e-3).sum().sum() < 0.7 * alone
    assert_allclose(model.fit(X, extra_rows=Y.iloc[:, ::-1]).reconstruct(), helped)
    with pytest.raises(sf.InputError, match="extra_columns has no row"):
        model.fit(X, extra_columns=Y[100:])


def test_multiple_nmf_does_not_run_away_in_gaps(rng):
    X = rng.poisson(rng.gamma(0.3, 3, (100, 40)))
    assert (
        sf.MultipleNMF(5, random_state=0).fit(with_gaps(X, 0.2, rng)).reconstruct().max()
        < 2 * X.max()
    )


def grouped(rng):
    atoms = np.kron(np.eye(6), np.ones(5)) * rng.uniform(0.5, 1.5, 30)
    codes = rng.random((4, 50, 3)) * (rng.random((4, 50, 3)) < 0.6)
    X = np.vstack([code @ atoms[[0, 1, 2 + g]] for g, code in enumerate(codes)])
    return np.abs(X + 0.02 * rng.normal(size=X.shape)), np.repeat(list("abcd"), 50), atoms


@pytest.mark.parametrize("settings", [{}, {"tie": 1.0}, {"tie": 5.0, "repulsion": 2e-4}])
@pytest.mark.parametrize("gaps", [0.0, 0.2])
def test_group_nmf_puts_each_atom_in_its_block(settings, gaps, rng):
    X, groups, atoms = grouped(rng)
    X, model = with_gaps(X, gaps, rng), sf.GroupNMF(2, 1, random_state=0, **settings)
    scores = model.fit_transform(X, groups=groups)
    for g, parts in enumerate(model.group_components_):
        cosines = parts @ atoms.T / np.outer(*(np.linalg.norm(a, axis=1) for a in (parts, atoms)))
        assert min(*cosines[:2, :2].max(axis=0), cosines[2, 2 + g]) > 0.98
    assert (np.diff(model.history_) <= 1e-12).all()
    assert model.error_ == pytest.approx(relative_error(X, model.reconstruct()))
    assert_allclose(model.transform(X, groups=groups), scores, atol=1e-8)
    unseen = model.transform(X[:5], groups=["new"] * 5)
    assert_allclose(unseen, scores[:5] * [1, 1, 0], atol=0.05 * scores.max())


def test_untied_groups_are_separate_ridge_fits(rng):
    X, groups, _ = grouped(rng)
    X /= np.sqrt(np.mean(X**2))
    model = sf.GroupNMF(2, 1, tie=0, ridge=0.5, tol=1e-12, random_state=0).fit(X, groups=groups)
    alone = sf.NMF(3, ridge=0.5, tol=1e-12, random_state=0).fit(X[:50])
    assert_allclose(model.reconstruct()[:50], alone.reconstruct(), atol=1e-3)
    with pytest.raises(sf.InputError, match="repulsion"):
        sf.GroupNMF(repulsion=1).fit(X, groups=groups)


def test_probabilistic_pca_by_em_and_in_closed_form(rng):
    X = planted((200, 8), 3, rng, noise=0.3)[0] + 7
    peer = decomposition.PCA(3).fit(X)
    for solver in ("auto", "em"):
        model = sf.ProbabilisticPCA(3, solver=solver, tol=1e-14).fit(X)
        assert model.noise_variance_ == pytest.approx(peer.noise_variance_ * 199 / 200, rel=1e-6)
        assert_allclose(model.explained_variance_, peer.explained_variance_ * 199 / 200, rtol=1e-5)
    W = model.components_.T * np.sqrt(model.explained_variance_ - model.noise_variance_)
    C, row = W @ W.T + model.noise_variance_ * np.eye(8), np.r_[X[0, :5], [np.nan] * 3][None]
    expected = multivariate_normal(model.mean_[:5], C[:5, :5]).logpdf(X[0, :5])
    assert model.score(row) == pytest.approx(expected)
    gain = np.linalg.solve(C[:5, :5], C[:5, 5:]).T
    mean, variance = model.mean_[5:] + gain @ (X[0] - model.mean_)[:5], C[5:, 5:] - gain @ C[:5, 5:]
    assert_allclose(model.complete(row)[0], np.r_[X[0, :5], mean])
    assert_allclose(model.interval(row)[1][0, 5:], mean + 1.644854 * np.sqrt(variance.diagonal()))


def test_probabilistic_pca_intervals_cover(rng):
    truth = planted((2000, 20), 3, rng, noise=0.4)[0]
    X = with_gaps(truth, 0.3, rng)
    lower, upper = sf.ProbabilisticPCA(3).fit(X).interval(X, 0.9)
    assert 0.88 < np.mean(((lower < truth) & (truth < upper))[np.isnan(X)]) < 0.92


@pytest.mark.parametrize("rank", [3, 10])
def test_bayesian_intervals_cover_and_widen_with_ignorance(rank, rng):
    clean = planted((100, 80), 3, rng)[0]
    truth = clean + 0.3 * rng.normal(size=clean.shape)
    X = with_gaps(truth, 0.7, rng)
    X[:3], X[:3, :3], X[3:6, :40] = np.nan, truth[:3, :3], truth[3:6, :40]
    model = sf.BayesianMF(rank, random_state=0).fit(X)
    lower, upper = model.interval(0.9)
    assert 0.87 < np.mean(((lower < truth) & (truth < upper))[np.isnan(X)]) < 0.93
    assert (upper - lower)[:3].mean() > 1.5 * (upper - lower)[3:6].mean()
    assert relative_error((lower + upper) / 2, model.reconstruct()) < 0.04
    inner = model.interval(0.9, noise=False)
    assert np.mean((inner[0] < clean) & (clean < inner[1])) > 0.85
    assert model.converged_


@pytest.mark.parametrize(("rank", "gaps"), [(5, 0.0), (5, 0.2), (12, 0.0)])
def test_boolean_patterns_are_recovered(rank, gaps, rng):
    size, density = (1, 0.2) if rank == 5 else (3, 0.1)
    clean = (rng.random((200 * size, rank)) < density) @ (rng.random((rank, 100 * size)) < density)
    X = with_gaps(1.0 * (clean ^ (rng.random(clean.shape) < 0.05)), gaps, rng)
    model = sf.BooleanMF(rank)
    scores = model.fit_transform(X)
    assert np.mean(model.reconstruct() != clean) < 0.01
    assert model.n_errors_ == np.nansum(np.abs(X - model.reconstruct()))
    assert_allclose(model.transform(X[:7]), scores[:7])


def test_boolean_costs_and_input(rng):
    X = rng.random((300, 300)) < 0.4
    careful = sf.BooleanMF(3, false_positive_cost=1000).fit(X.astype(np.uint8))
    assert careful.reconstruct().any()
    assert not careful.reconstruct()[~X].any()
    with pytest.raises(sf.InputError, match="takes 0, 1 and NaN"):
        sf.BooleanMF().fit(2 * X)


def test_the_linear_autoencoder_finds_the_principal_span():
    X = datasets.load_iris().data
    peer = decomposition.PCA(2).fit(X)
    V, variances = peer.components_, peer.explained_variance_ * 149 / 150
    tied = sf.DeepMF(2, autoencoder="tied", random_state=0).fit(X)
    assert_allclose(tied.encoder_ @ tied.decoder_, V.T @ V, atol=1e-5)
    assert_allclose(np.abs(tied.components_ @ V.T), np.eye(2), atol=1e-5)
    assert_allclose(tied.reconstruct(), peer.inverse_transform(peer.transform(X)), atol=1e-4)
    untied = sf.DeepMF(2, autoencoder="untied", ridge=0.1, random_state=0).fit(X)
    assert_allclose(untied.encoder_ @ untied.decoder_, V.T * (1 - 0.1 / variances) @ V, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 4), (4, 3, 3)])
def test_deep_gradients_match_differences(shape, rng):
    sizes = [(3,) * len(shape)] + [s for n in shape for s in [(2, n), (4, 3), (3, 5)]]
    target, mask = rng.normal(size=shape), rng.random(shape) < 0.7
    ends = np.cumsum([np.prod(size) for size in sizes])

    def evaluate(vector):
        state = [part.reshape(size) for part, size in zip(np.split(vector, ends[:-1]), sizes)]
        return deep.objective(state, target, mask, 0.3)

    point = 0.5 * rng.normal(size=ends[-1])
    numeric = sum(approx_fprime(point, lambda v: evaluate(v)[0], h) for h in (1e-5, -1e-5)) / 2
    assert_allclose(np.concatenate([g.ravel() for g in evaluate(point)[1]]), numeric, atol=1e-6)


def test_deep_factors_fit_a_tall_table(rng):
    truth = planted((1000, 40), 4, rng, noise=0.1, nonnegative=True)[0]
    assert sf.DeepMF(4, random_state=0).fit(with_gaps(truth, 0.5, rng)).error_ < 0.1


def test_deep_factors_complete_a_curved_table(rng):
    def U(*size):
        return rng.uniform(-1, 1, size)

    errors = []
    for seed in range(3):
        A = U(30, 20) @ expit(U(20, 10) @ np.sin(U(10, 2) @ U(2, 100)))
        B = U(30, 20) @ np.exp(U(20, 10) @ expit(U(10, 2) @ U(2, 100)))
        X = with_gaps(truth := A.T @ B, 0.9, rng)
        fitted = sf.DeepMF(random_state=seed).fit(X).reconstruct()
        errors.append(relative_error(truth[np.isnan(X)], fitted[np.isnan(X)]))
    assert np.median(errors) < 0.015
