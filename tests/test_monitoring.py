"""DiPCA, DiCCA, DiPLS and DWPCA: their components, and their statistics and limits."""

import numpy as np
import pandas as pd
import pytest
from naive import correlation, driven, lags_of
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.signal import lfilter
from scipy.stats import ortho_group
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA

import seqfactor as sf


def autoregression(coefficients, rows, rng):
    x = lfilter([1], np.r_[1, -np.array(coefficients)], rng.normal(size=rows + 500))[500:]
    return x / x.std()


@pytest.fixture
def mixed(rng):
    sources = np.c_[
        autoregression([0, -0.9], 5000, rng),
        autoregression([0.5], 5000, rng),
        2 * rng.normal(size=(5000, 3)),
    ]
    return sources @ ortho_group.rvs(5, random_state=0) + 7, sources


def test_dipca_with_one_lag_is_an_eigenvector(mixed):
    X = mixed[0] * [1, 2, 1, 0.5, 1]
    for data in (X, X * (-1) ** np.arange(5000)[:, None]):
        now, before = lags_of(data - data.mean(axis=0), 1)
        values, vectors = np.linalg.eigh(now.T @ before + before.T @ now)
        found = sf.DiPCA(1).fit(data).components_[0]
        assert abs(found @ vectors[:, np.abs(values).argmax()]) == pytest.approx(1, abs=1e-12)


def test_dipca_is_deflation_of_the_data(mixed):
    model = sf.DiPCA(4, n_lags=2, tol=1e-15).fit(X := mixed[0])
    rest, scores = X - X.mean(axis=0), model.transform(X)
    for beta, found, loading in zip(model.lag_weights_, scores.T, model.patterns_):
        now, *past = lags_of(rest, 2)
        matrix = sum(b * (now.T @ x + x.T @ now) for b, x in zip(beta, past))
        t = rest @ np.linalg.eigh(matrix)[1][:, -1]
        t *= np.sign(t @ found)
        assert_allclose(found, t, atol=1e-7)
        covariances = np.array([t[2:] @ x for x in lags_of(t, 2)[1:]])
        assert_allclose(beta, covariances / np.linalg.norm(covariances), atol=1e-6)
        assert_allclose(loading, t @ rest / (t @ t), atol=1e-7)
        rest = rest - np.outer(t, loading)
    assert_allclose(np.corrcoef(scores.T), np.eye(4), atol=1e-10)
    assert_allclose(model.inverse_transform(scores), X - rest, atol=1e-6)


def test_the_predictable_source_comes_first(mixed):
    X, sources = mixed
    assert correlation(sf.DiPCA(n_lags=2).fit_transform(X)[:, 0], sources[:, 0]) > 0.97
    assert correlation(PCA().fit_transform(X)[:, 0], sources[:, 0]) < 0.1
    model = sf.DiCCA(n_lags=2).fit(X)
    assert correlation(model.transform(X)[:, 0], sources[:, 0]) > 0.99
    assert_allclose(model.lag_weights_, [[0, -0.9], [0.5, 0]], atol=0.03)
    assert_allclose(model.predictability_, [0.81, 0.25], atol=0.03)
    assert_allclose(model.forecast(1, X[:100]), model.predict(X[:101])[-1:])
    assert model.score(X) > sf.DiCCA(n_lags=1).fit(X).score(X) + 0.5


def test_dicca_ignores_any_mixing(mixed, rng):
    X, mixing = mixed[0], np.diag([1, 10, 0.1, 3, 1]) @ (np.eye(5) + 0.3 * rng.normal(size=(5, 5)))
    first, second = (sf.DiCCA(3, n_lags=2).fit_transform(x) for x in (X, X @ mixing))
    assert_allclose(np.abs(first), np.abs(second), atol=1e-6)
    first, second = (sf.DiPCA(n_lags=2).fit_transform(x)[:, 0] for x in (X, X @ mixing))
    assert correlation(first, second) < 0.99
    slowest = sf.TICA(None).fit(X)
    expected = slowest.transform(X)[:, np.abs(slowest.eigenvalues_).argmax()]
    assert correlation(sf.DiCCA(1).fit_transform(X)[:, 0], expected) > 0.999


def test_dicca_solves_its_eigenproblem(mixed):
    model = sf.DiCCA(1, n_lags=2, tol=1e-15).fit(X := mixed[0])
    now, *past = lags_of(X - X.mean(axis=0), 2)
    misses = now - sum(b * x for b, x in zip(model.lag_weights_[0], past))
    values, vectors = eigh(misses.T @ misses, now.T @ now)
    assert model.predictability_[0] == pytest.approx(1 - values[0], abs=1e-10)
    assert correlation(X @ vectors[:, 0], model.transform(X)[:, 0]) > 1 - 1e-10


def test_a_full_lag_basis_changes_nothing(mixed):
    X, y = mixed[0], lfilter([0.3, 1, 0.5], 1, mixed[1][:, :2], axis=0)
    for cls, degree in [(sf.DiCCA, 2), (sf.DiPLS, 3), (sf.DiPCA, 2)]:
        plain = cls(n_lags=3).fit(X, y)
        for basis in ("polynomial", np.tri(degree + 1)):
            tied = cls(n_lags=3, lag_basis=basis, degree=degree).fit(X, y)
            assert_allclose(tied.lag_weights_, plain.lag_weights_, atol=1e-8)
            assert_allclose(tied.predict(X), plain.predict(X), atol=1e-8)
    with pytest.raises(sf.InputError, match="each of the 3 lags"):
        sf.DiCCA(n_lags=3, lag_basis=np.ones((4, 1))).fit(X)


def test_a_lag_basis_steadies_many_lags(rng):
    weights, errors = (1 - np.arange(30) / 30) ** 2, []
    weights *= 0.95 / weights.sum()
    for _ in range(7):
        x = autoregression(weights, 400, rng)
        X = np.column_stack([autoregression([0.9], 330, rng) for _ in range(2)])
        y = lfilter(weights, 1, X[:, 0]) + 0.1 * rng.normal(size=330)
        for basis in ("polynomial", None):
            own = sf.DiCCA(1, n_lags=30, lag_basis=basis).fit(x).lag_weights_[0]
            inner = sf.DiPLS(1, n_lags=29, lag_basis=basis).fit(X[30:], y[30:]).coefficients_
            errors.append([np.linalg.norm(found - weights) for found in (own, inner[:, 0, 0])])
    assert (np.median(errors[::2], axis=0) < np.median(errors[1::2], axis=0) / 2).all()


@pytest.mark.parametrize("scale", [True, False])
def test_dipls_without_lags_is_pls(rng, scale):
    X = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))
    Y = X @ rng.normal(size=(6, 3)) + rng.normal(size=(200, 3)) + 5
    expected = PLSRegression(3, scale=scale, tol=1e-20, max_iter=5000).fit(X, Y).predict(X)
    assert_allclose(sf.DiPLS(3, n_lags=0, scale=scale).fit(X, Y).predict(X), expected, atol=1e-6)


@pytest.fixture
def delayed(rng):
    X = rng.normal(size=(4000, 6))
    t = X @ np.full(6, 6**-0.5)
    return X, np.outer(lfilter([0, 0, 0.8, 0.6], 1, t), [0.6, 0.8]) + 0.1 * rng.normal(
        size=(4000, 2)
    )


def test_dipls_finds_a_pure_delay(delayed):
    X, Y = delayed
    model = sf.DiPLS(1, n_lags=4).fit(X[:3000], Y[:3000])
    assert_allclose(model.lag_weights_[0], [0, 0, 0.8, 0.6, 0], atol=0.08)
    assert model.score(X[3000:], Y[3000:]) > 0.9
    assert PLSRegression(1).fit(X[:3000], Y[:3000]).score(X[3000:], Y[3000:]) < 0.05
    assert np.isnan(model.predict(X)).any(axis=1).nonzero()[0].tolist() == [0, 1, 2, 3]


def test_dipls_matches_outputs_by_label_and_takes_sequences(delayed):
    X, Y = (pd.DataFrame(v[:500], pd.date_range("2020-01-01", periods=500)) for v in delayed)
    Y.columns = ["yield", "purity"]
    expected = sf.DiPLS(n_lags=4).fit(X, Y).predict(X)
    assert list(expected) == ["yield", "purity"]
    model = sf.DiPLS(n_lags=4).fit(X[::-1], Y.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(model.predict(X), expected)
    assert model.score(X, Y[["purity", "yield"]]) > 0.9
    assert sf.DiPLS().fit(X, Y["purity"]).predict(X).name == "purity"
    parts = sf.DiPLS(n_lags=4).fit([X[:200], X[201:]], [Y[:200], Y[201:]])
    gappy = sf.DiPLS(n_lags=4).fit(X, Y.mask((Y.index == Y.index[200])[:, None] & [True, True]))
    assert_allclose(parts.coefficients_, gappy.coefficients_, atol=1e-9)
    with pytest.raises(sf.InputError, match="y lacks"):
        sf.DiPLS().fit(X, Y[1:])
    with pytest.raises(sf.InputError, match="inconsistent"):
        sf.DiPLS().fit(X.values, Y.values[1:])


def test_an_arx_model_feeds_back_measurements_or_itself(rng):
    X = rng.normal(size=(3000, 3))
    y = lfilter([1], [1, -0.9], X[:, 0] + 0.3 * rng.normal(size=3000))
    model = sf.DiPLS(2, inner="arx").fit(X, y)
    assert model.feedback_.item() == pytest.approx(0.9, abs=0.02)
    assert np.nanstd(y - model.predict(X, y)) == pytest.approx(0.3, rel=0.1)
    assert np.nanstd(y - model.predict(X)) == pytest.approx(0.3 / np.sqrt(1 - 0.81), rel=0.15)
    assert model.score(X, y) > sf.DiPLS(2).fit(X, y).score(X, y) + 0.4


def process(rng, rows, memory=0.95):
    scores = driven(memory * np.eye(3), rng.normal(size=(rows, 3)) * np.sqrt(1 - memory**2))
    return scores @ np.random.default_rng(5).normal(size=(3, 8)) + 0.1 * rng.normal(size=(rows, 8))


def test_the_plain_monitor_is_hotellings(rng):
    X = process(rng, 500) * np.arange(1, 9) + 50
    Z = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    scores = (peer := PCA(3)).fit_transform(Z)
    found = sf.DWPCA(3, weighting=False).fit(X).monitor(X)
    assert_allclose(found["t2"], (scores**2 / peer.explained_variance_).sum(axis=1), rtol=1e-10)
    assert_allclose(found["q"], ((Z - peer.inverse_transform(scores)) ** 2).sum(axis=1), rtol=1e-8)

    white, errors = PCA(whiten=True).fit_transform(Z), []
    for now, *past in (lags_of(column, 2) for column in white.T):
        miss = now - np.transpose(past) @ np.linalg.lstsq(np.transpose(past), now)[0]
        errors.append(miss**2 / np.mean(miss**2))
    errors, found = np.transpose(errors), sf.DWPCA(3).fit(X).monitor(X)[2:]
    assert_allclose(found["innovation"], errors.sum(axis=1), rtol=1e-7)
    for name, group in {"t2": slice(3), "residual_t2": slice(3, 8)}.items():
        weights = errors[:, group] / errors[:, group].mean(axis=1, keepdims=True)
        assert_allclose(found[name], (weights * white[2:, group] ** 2).sum(axis=1), rtol=1e-6)


MONITORS = [
    sf.DWPCA(3),
    sf.DWPCA(3, weighting=False),
    sf.DiPCA(3, n_static=2),
    sf.DiCCA(3, n_lags=2),
    sf.DiPLS(3),
]


@pytest.mark.parametrize("model", MONITORS, ids=repr)
def test_limits_hold_on_fresh_rows_and_contributions_name_the_fault(model, rng):
    X, fresh = process(rng, 20_000), process(rng, 20_000)
    y, fresh_y = (x[:, 0] + x[:, 1] + rng.normal(size=len(x)) for x in (X, fresh))
    found = model.fit(X, y).monitor(fresh, fresh_y)
    above = found[model.limits_.index] > model.limits_
    assert above.mean().between(0.005, 0.02).all()
    assert 0.005 < found["alarm"].mean() < 0.02
    assert not (found["alarm"] & ~above.any(axis=1)).any()
    fresh[-100:, 5] += 6
    found = model.monitor(fresh)
    assert found["alarm"][-100:].all()
    assert np.argmax(model.contributions(fresh)[-100:].mean(axis=0)) == 5
    for name in found.columns[:-1]:
        assert_allclose(model.contributions(fresh, name).sum(axis=1), found[name])
    with pytest.raises(sf.InputError, match="not one of 't2'"):
        model.contributions(fresh, "spe")


def test_limits_allow_for_a_fit_to_few_rows(rng):
    mixing = rng.normal(size=(30, 30))
    X, fresh = (rng.normal(size=(n, 30)) @ mixing for n in (120, 5000))
    model = sf.DWPCA(20, n_lags=0, weighting=False).fit(X)
    assert model.monitor(fresh)["alarm"].mean() < 0.03
    assert (model.monitor(fresh)["q"] > model.monitor(X)["q"].quantile(0.99)).mean() > 0.08
    assert 0.005 < model.calibrate(fresh[:2500]).monitor(fresh[2500:])["alarm"].mean() < 0.02


def test_innovations_see_a_change_of_dynamics_alone(rng):
    model = sf.DWPCA(3, weighting=False).fit(process(rng, 20_000))
    above = model.monitor(process(rng, 3000, memory=0.0))[model.limits_.index] > model.limits_
    assert above["innovation"].mean() > 0.8
    assert above["t2"].mean() < 0.03


def test_a_broken_exact_relation_is_an_alarm_and_rounding_is_not(rng):
    X = rng.normal(size=(2000, 2)) @ [[1, 0, 1, 0], [0, 1, 1, 0]]
    model = sf.DWPCA(2, n_lags=0, weighting=False).fit(X[:1000])
    assert (model.monitor(X[1000:])["q"] <= model.limits_["q"]).all()
    for move in ([0, 0, 1e-3, 0], [0, 0, 0, 1e-3]):
        assert model.monitor(X[1000:] + move)["alarm"].all()
