"""VAR, MultilinearVAR, MOAR and ARICA, and the lagged moments beneath them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import correlation, driven, lags_of
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, ortho_group
from sklearn.decomposition import FastICA
from sklearn.linear_model import Ridge

import seqfactor as sf
from seqfactor.numerics.moments import flat, lagged_moments

A = np.array(
    [[[0.5, 0.2, 0], [-0.3, 0.4, 0.1], [0, 0.2, 0.3]], [[-0.3, 0, 0], [0, 0.2, 0], [0.2, 0, -0.4]]]
)


@pytest.fixture
def X(rng):
    return driven(A, rng.normal(size=(400, 3)) @ [[1, 0.5, 0], [0, 1, 0.8], [0, 0, 2]]) + 3


def regression(sequences, n_lags):
    present, *past = map(
        np.vstack, zip(*(lags_of(x, n_lags) for x in sequences if len(x) > n_lags))
    )
    return present, np.hstack(past)


def as_matrix(model):
    return np.hstack(list(model.coefficients_)).T


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    n_lags=st.integers(0, 4),
    delay=st.integers(1, 3),
)
def test_lagged_moments_are_those_of_the_stacks_and_merge(lengths, n_lags, delay):
    rng = np.random.default_rng(0)
    pieces = [rng.normal(size=(n, 2)) + 1e6 for n in [2100, 14, *lengths]]
    stacks = np.array(
        [
            np.concatenate([x[t - lag * delay] for lag in range(n_lags + 1)])
            for x in pieces
            for t in range(n_lags * delay, len(x))
        ]
    )
    first, rest = (lagged_moments(part, n_lags, delay) for part in (pieces[:1], pieces[1:]))
    for found in (lagged_moments(pieces, n_lags, delay), first + rest):
        assert found.count == len(stacks)
        assert_allclose(found.mean.ravel(), stacks.mean(axis=0), rtol=1e-13)
        assert_allclose(flat(found.products) / found.count, np.cov(stacks.T, ddof=0), atol=1e-9)


def test_moments_of_many_blocks_in_threads(rng):
    X = rng.normal(size=(40_000, 40))
    expected = np.cov(np.hstack(lags_of(X, 4)).T, ddof=0)
    assert_allclose(flat(lagged_moments([X], 4).products) / 39_996, expected, atol=1e-12)


def test_var_gives_the_published_figures():
    growth = np.log(sf.datasets.load_macro()[["realgdp", "realcons", "realinv"]]).diff().dropna()
    model = sf.VAR(2).fit(growth)
    assert_allclose(model.coefficients_[0, 0], [-0.279435, 0.675016, 0.033219], atol=1e-6)
    assert model.aic_ == pytest.approx(-27.92934, abs=1e-5)
    assert list(model.forecast(2).index) == [2009.75, 2010.0]


@pytest.mark.parametrize("intercept", [True, False])
def test_var_matches_statsmodels(X, intercept):
    peer = pytest.importorskip("statsmodels.tsa.api").VAR(X)
    theirs, ours = peer.fit(2, trend="nc"[intercept]), sf.VAR(2, fit_intercept=intercept).fit(X)
    assert_allclose(ours.coefficients_, theirs.coefs, atol=1e-10)
    assert_allclose(ours.noise_covariance_, theirs.sigma_u, atol=1e-10)
    found = [ours.forecast(12), *ours.forecast_interval(12, 0.95)]
    assert_allclose(found, theirs.forecast_interval(X[-2:], 12), atol=1e-9)
    assert_allclose(ours.predict(X)[2:], theirs.fittedvalues, atol=1e-9)
    assert_allclose(ours.impulse_response(5), theirs.ma_rep(4), atol=1e-10)
    assert_allclose([ours.aic_, ours.bic_], [theirs.aic, theirs.bic], atol=1e-10)
    assert ours.spectral_radius_ == pytest.approx(1 / np.abs(theirs.roots).min())


def test_orders_are_compared_as_in_statsmodels(X):
    theirs = pytest.importorskip("statsmodels.tsa.api").VAR(X).select_order(8).ics
    ours = sf.VAR("bic", max_lags=8).fit(X)
    assert ours.n_lags_ == 2
    for name in ("aic", "bic"):
        assert_allclose(ours.criteria_[name], theirs[name] - np.min(theirs[name]), atol=1e-9)


def test_white_noise_has_order_zero(rng):
    X = 5 + rng.normal(size=(200, 2))
    model = sf.VAR("bic").fit(X)
    assert model.n_lags_ == 0
    assert_allclose(model.forecast(3), [X.mean(axis=0)] * 3)
    assert_allclose(model.predict(X), [X.mean(axis=0)] * 200)
    lower, upper = model.forecast_interval(3)
    assert_allclose(upper - lower, [2 * 1.644854 * X.std(axis=0, ddof=1)] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    "make", [sf.VAR, lambda: sf.MultilinearVAR(n_lags=1), lambda: sf.MOAR(n_lags=1)]
)
def test_no_step_crosses_between_sequences(make):
    runs = [0.9 ** np.arange(10), 5 * 0.9 ** np.arange(13)]
    for given_ in (runs, runs[::-1]):
        model = make().fit(given_)
        assert model.coefficients_.item() == pytest.approx(0.9, abs=1e-10)
        assert_allclose(model.forecast(2), [x[-1] * np.array([0.9, 0.81]) for x in given_])


def test_gaps_split_the_rows(X):
    gappy = X.copy()
    gappy[100, 1] = gappy[250:260] = np.nan
    Y, Z = regression([X[:100], X[101:250], X[260:]], 2)
    expected = np.linalg.lstsq(np.c_[Z, np.ones(len(Z))], Y)[0]
    assert_allclose(as_matrix(sf.VAR(2).fit(gappy)), expected[:-1], atol=1e-10)
    skipping = pd.DataFrame(gappy, pd.date_range("2020-01-01", periods=400)).dropna()
    assert_allclose(sf.VAR(2).fit(skipping[::-1]).intercept_, expected[-1], atol=1e-10)
    gappy[::2, 0] = np.nan
    with pytest.raises(sf.InputError, match="impute"):
        sf.VAR().fit(gappy)


def test_a_forecast_after_gaps_is_the_conditional_distribution(X):
    model, recent = sf.VAR(2).fit(X), X.copy()
    recent[-3, 0] = recent[-2] = recent[-1, 1:] = np.nan
    responses, mean = model.impulse_response(5), model.forecast(5, X[:-3]).ravel()
    effects = np.block([[responses[i - j] * (i >= j) for j in range(5)] for i in range(5)])
    joint = effects @ np.kron(np.eye(5), model.noise_covariance_) @ effects.T
    seen = np.flatnonzero(~np.isnan(recent[-3:]))
    gain = np.linalg.solve(joint[np.ix_(seen, seen)], joint[seen]).T
    mean, joint = mean + gain @ (recent[-3:].ravel() - mean[:9])[seen], joint - gain @ joint[seen]
    assert_allclose(model.forecast(2, recent).ravel(), mean[9:])
    upper = model.forecast_interval(2, 0.682689492137, recent)[1].ravel()
    assert_allclose(upper - mean[9:], np.sqrt(joint.diagonal()[9:]))


def test_the_score_is_the_mean_log_likelihood(X):
    model = sf.VAR(2).fit(X)
    density = multivariate_normal(cov=model.noise_covariance_)
    assert model.score(X) == pytest.approx(density.logpdf((X - model.predict(X))[2:]).mean())


def test_the_ridge_spares_the_intercept_and_allows_few_rows(X):
    for rows in (X, X[:8]):
        peer = Ridge(7.0).fit(*regression([rows], 2)[::-1])
        model = sf.VAR(2, ridge=7.0).fit(rows)
        assert_allclose(as_matrix(model), peer.coef_.T, atol=1e-10)
        assert_allclose(model.intercept_, peer.intercept_, atol=1e-10)
    with pytest.raises(sf.InputError, match="ridge"):
        sf.VAR(2).fit(X[:8])


def test_a_small_ridge_drops_no_series_and_a_wide_fit_knows_its_error(X, rng):
    units = np.array([1e9, 1, 1e-2])
    assert_allclose(
        sf.VAR(2, ridge=1e-12).fit(X * units).forecast(3) / units, sf.VAR(2).fit(X).forecast(3)
    )
    wide = rng.normal(size=(61, 300))
    lower, upper = sf.VAR(ridge=1.0).fit(wide[:-1]).forecast_interval(1)
    assert 0.84 < np.mean((lower < wide[-1]) & (wide[-1] < upper)) < 0.96


def test_smooth_data_keep_their_digits(rng):
    X = lfilter([1], np.poly([0.99] * 4), rng.normal(size=(3000, 2)), axis=0)
    Y, Z = (part - part.mean(axis=0) for part in regression([X], 4))
    expected = np.linalg.lstsq(Z, Y)[0]
    model = sf.VAR("bic").fit(X)
    assert_allclose(as_matrix(model), expected, atol=1e-6)
    assert_allclose(model.noise_covariance_, np.eye(2), atol=0.1)


@pytest.mark.filterwarnings("ignore:.*spectral radius")
def test_exact_recursions_get_their_order():
    t = np.arange(320)
    x = np.cos(0.3 * t) + np.sin(0.9 * t)
    model = sf.VAR("bic").fit(x[:300])
    assert model.n_lags_ == 4
    assert_allclose(model.forecast(20), x[300:], atol=1e-8)
    assert_allclose(sf.VAR(9).fit(x[:300]).forecast(20), x[300:], atol=1e-8)


def test_growth_is_reported(rng):
    model = sf.VAR()
    with pytest.warns(sf.SeqfactorWarning, match="spectral radius"):
        model.fit(driven([[1.05]], rng.normal(size=(200, 1))))
    with pytest.raises(sf.InputError, match="without limit"):
        model.forecast(20_000)


def test_reduced_rank_truncates_the_fitted_values(X):
    Y, Z = (part - part.mean(axis=0) for part in regression([X], 2))
    full = as_matrix(sf.VAR(2).fit(X))
    assert_allclose(as_matrix(sf.VAR(2, n_components=3).fit(X)), full, atol=1e-10)
    squares = np.sum((Y - Z @ as_matrix(sf.VAR(2, n_components=1).fit(X))) ** 2)
    dropped = np.sum(np.linalg.svd(Z @ full, compute_uv=False)[1:] ** 2)
    assert squares == pytest.approx(np.sum((Y - Z @ full) ** 2) + dropped, rel=1e-10)
    left, values, right = np.linalg.svd(full)
    assert squares < np.sum((Y - Z @ np.outer(left[:, 0] * values[0], right[0])) ** 2) - 1


def test_the_likelihood_weighting_gives_canonical_correlations(X):
    Y, Z = (part - part.mean(axis=0) for part in regression([X], 2))
    peer = pytest.importorskip("statsmodels.multivariate.cancorr").CanCorr(Y, Z)
    fitted = Z @ as_matrix(sf.VAR(2, n_components=2, weighting="ml").fit(X))
    values = np.linalg.eigvals(np.linalg.solve(Y.T @ Y, fitted.T @ fitted)).real
    assert_allclose(np.sort(values)[::-1], [*peer.cancorr[:2] ** 2, 0], atol=1e-10)


def test_multilinear_var_has_var_as_its_limits(X):
    for rank in (3, 1):
        found, limit = sf.MultilinearVAR([rank, 3, 2]).fit(X), sf.VAR(2, n_components=rank).fit(X)
        assert_allclose(found.coefficients_, limit.coefficients_, atol=1e-8)
        assert_allclose(found.forecast_interval(4), limit.forecast_interval(4), atol=1e-8)
    with pytest.warns(sf.SeqfactorWarning, match=r"capped at \(2, 2, 1\)"):
        sf.MultilinearVAR([3, 2, 1]).fit(X)


def tucker_process(rng):
    while True:
        bases = [np.linalg.qr(rng.normal(size=shape))[0] for shape in [(20, 3), (20, 3), (5, 2)]]
        truth = np.einsum("abc,ia,jb,lc->lij", rng.normal(size=(3, 3, 2)), *bases)
        truth *= 2 / np.linalg.norm(truth)
        if np.abs(X := driven(truth, rng.normal(size=(600, 20)))[100:]).max() < 30:
            return X, truth


def test_multilinear_var_beats_larger_models(rng):
    errors, ranks = [], []
    for X, truth in (tucker_process(rng) for _ in range(9)):
        tucker, chosen = (sf.MultilinearVAR(r, n_lags=5).fit(X) for r in ([3, 3, 2], "auto"))
        models = [tucker, chosen, sf.VAR(5, n_components=3).fit(X), sf.VAR(5).fit(X)]
        errors.append([np.linalg.norm(model.coefficients_ - truth) for model in models])
        ranks.append(chosen.ranks_)
        assert tucker.converged_
        assert (np.diff(tucker.history_) <= 1e-12).all()
    rebuilt = np.einsum("abc,ia,jb,lc->lij", tucker.core_, *tucker.bases_)
    assert_allclose(rebuilt, tucker.coefficients_, atol=1e-10)
    known, auto, reduced, plain = np.median(errors, axis=0)
    assert max(known, auto) < min(0.7 * reduced, 0.35 * plain)
    assert ranks.count((3, 3, 2)) >= 4


@pytest.mark.parametrize("direct", [300, 0])
def test_multilinear_var_ends_at_a_minimum(rng, direct, monkeypatch):
    monkeypatch.setattr("seqfactor.methods.dynamics.multilinear._DIRECT", direct)
    X = tucker_process(rng)[0]
    model = sf.MultilinearVAR([3, 3, 2], n_lags=5, tol=1e-13).fit(X)
    Y, Z = (part - part.mean(axis=0) for part in regression([X], 5))
    slope = (Z.T @ (Y - Z @ as_matrix(model))).reshape(5, 20, 20).T / len(Y)
    for moved in ("ijl,abc,jb,lc->ia", "ijl,abc,ia,lc->jb", "ijl,abc,ia,jb->lc"):
        others = [b for b, name in zip(model.bases_, ("ia", "jb", "lc")) if name != moved[-2:]]
        assert np.abs(np.einsum(moved, slope, model.core_, *others)).max() < 1e-5


def test_moar_without_its_recursion_is_partial_tucker(rng):
    tucker = pytest.importorskip("tensorly.decomposition").partial_tucker
    X = sf.datasets.planted_tensor((30, 7, 6), 4, noise=0.3, random_state=0)[0]
    (core, _), _ = tucker(X, [3, 2], [1, 2], n_iter_max=500, tol=1e-14)
    model = sf.MOAR([3, 2], strength=0, center=False, tol=1e-12).fit(X)
    assert model.error_ == pytest.approx(np.sqrt(1 - np.sum(core**2) / np.sum(X**2)), abs=1e-7)


@pytest.mark.parametrize("center", [True, False])
def test_moar_continues_sinusoids(rng, center):
    cores = np.cos(0.3 * np.arange(70)[:, None, None] + rng.uniform(0, 6, (3, 2)))
    X = np.einsum("tab,ia,jb->tij", cores, rng.normal(size=(8, 3)), rng.normal(size=(5, 2)))
    model = sf.MOAR([3, 2], center=center).fit(X[:60])
    assert_allclose(model.coefficients_, [2 * np.cos(0.3), -1], atol=1e-8)
    assert_allclose(model.forecast(10), X[60:], atol=1e-7)


def test_moar_lowers_its_stated_objective(rng):
    Xs = [rng.normal(size=(n, 5, 4)).cumsum(axis=0) for n in (30, 2, 17)]
    model = sf.MOAR([3, 2], strength=2.0, tol=1e-12).fit(Xs)

    def objective(cores):
        total = 0
        for X, G in zip(Xs, cores):
            total += np.sum((X - model.mean_ - np.einsum("tab,ia,jb->tij", G, *model.bases_)) ** 2)
            now, one, two = lags_of(G, 2)
            a, b = model.coefficients_
            total += 2 * np.sum((now - a * one - b * two - model.intercept_) ** 2)
        return total

    least = objective(model.cores_)
    assert least == pytest.approx(model.history_[-1] ** 2 * np.var(np.vstack(Xs), 0).sum() * 49)
    assert (np.diff(model.history_) <= 1e-12).all()
    moves = [1e-4 * rng.normal(size=G.shape) for G in model.cores_]
    for sign in (1, -1):
        assert objective([G + sign * move for G, move in zip(model.cores_, moves)]) > least


def amari(unmixing, mixing):
    P = np.abs(unmixing @ mixing)
    sums = sum((P.sum(axis=d) / P.max(axis=d) - 1).sum() for d in (0, 1))
    return sums / (2 * len(P) * (len(P) - 1))


def test_arica_unmixes_where_ica_fails(rng):
    plain = []
    for seed in range(5):
        effects, B = 0.9 * ortho_group.rvs(3, random_state=seed), rng.normal(size=(3, 3))
        sources = rng.laplace(size=(5000, 3))
        B = np.eye(3) + 0.3 * B
        X = driven(effects, sources @ B.T) + 100
        model = sf.ARICA(random_state=0).fit(X)
        assert model.solver_ == "joint"
        assert amari(model.components_, B) < 0.03
        assert np.abs(model.coefficients_[0] - effects).max() < 0.03
        assert (np.diff(model.history_) <= 1e-12).all()
        found = model.transform(X)
        assert all(max(correlation(s, f) for f in found.T) > 0.995 for s in sources.T)
        assert_allclose(np.nanstd(found, axis=0), 1)
        with warnings.catch_warnings(action="ignore"):
            plain.append(amari(FastICA(random_state=0).fit(X).components_, B))
    assert np.median(plain) > 0.15


def test_arica_chooses_its_solver_and_doubts_gaussian_shocks(rng):
    B = np.eye(3) + 0.4 * rng.normal(size=(3, 3))
    X = driven(A, rng.uniform(-1, 1, (4000, 3)) @ B.T)
    model = sf.ARICA(n_lags=2, random_state=0).fit(X)
    assert model.solver_ == "two_step"
    assert amari(model.components_, B) < 0.03
    assert_allclose(model.forecast(5), sf.VAR(2).fit(X).forecast(5), atol=1e-9)
    with pytest.warns(sf.SeqfactorWarning, match="look Gaussian"):
        sf.ARICA(n_lags=2, random_state=0).fit(driven(A, rng.normal(size=(2000, 3))))


def test_arica_can_skip_the_nearest_lags(rng):
    effects = np.zeros((3, 2, 2))
    effects[2] = [[0.5, 0.3], [-0.2, 0.6]]
    model = sf.ARICA(lag=3, random_state=0).fit(driven(effects, rng.laplace(size=(5000, 2))))
    assert_allclose(model.coefficients_, effects, atol=0.03)
    assert not model.coefficients_[:2].any()


def varma(rng, rows):
    M = 0.5 * np.eye(3) + 0.05 * rng.normal(size=(3, 3))
    B = np.array([[1, 0.4, -0.2], [0.1, 1, 0.5], [-0.3, 0.2, 1]])
    errors = rng.laplace(size=(rows + 1, 3)) @ B.T
    return driven(0.7 * np.eye(3), errors[1:] + errors[:-1] @ M.T), M, B


@pytest.mark.parametrize("refine", [True, False])
def test_varma_ica_finds_its_coefficients(rng, refine):
    X, M, B = varma(rng, 20_000)
    model = sf.ARICA(n_shocks=1, refine=refine, random_state=0).fit([X[:7000], X[7000:]])
    assert np.abs(model.coefficients_[0] - 0.7 * np.eye(3)).max() < 0.05
    assert np.abs(model.shock_coefficients_[0] - M).max() < 0.05
    assert amari(model.components_, B) < 0.03
    second = (model.coefficients_[0] + model.shock_coefficients_[0]) @ model.mixing_
    assert_allclose(model.impulse_response(2), [model.mixing_, second])
    assert_allclose(model.forecast(1, X[:500]), model.predict(X[:501])[-1:])


@pytest.mark.filterwarnings("ignore")
def test_varma_agrees_with_statsmodels(rng):
    X = varma(rng, 1000)[0][:, :2]
    peer = (
        pytest.importorskip("statsmodels.tsa.api")
        .VARMAX(X, order=(1, 1))
        .fit(disp=False, maxiter=200)
    )
    model = sf.ARICA(n_shocks=1, random_state=0).fit(X)
    assert_allclose(model.coefficients_, peer.coefficient_matrices_var, atol=0.01)
    assert_allclose(model.shock_coefficients_, peer.coefficient_matrices_vma, atol=0.01)
    bounds = peer.get_forecast(6).conf_int(alpha=0.1)
    assert_allclose(np.hstack(model.forecast_interval(6)), bounds, atol=0.1)
