"""Penalties against dense algebra, convex solvers and planted truth."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from naive import design, outer_sum, planted, relative_error, slices, with_gaps
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, nnls

import seqfactor as sf
from seqfactor.numerics import operators, proximal

pytestmark = pytest.mark.filterwarnings("error::seqfactor.ConvergenceWarning")


def waves(rng, shape=(100, 20, 15), noise=0.1, lift=0.0):
    t = np.arange(shape[0])[:, None]
    factors = [lift + np.sin(2 * np.pi * t / [40, 55, 90] + [0, 1, 2])]
    factors += [rng.random((n, 3)) ** 2 if lift else rng.normal(size=(n, 3)) for n in shape[1:]]
    truth = outer_sum(factors)
    return truth, truth + noise * truth.std() * rng.normal(size=shape)


def second(n):
    return np.diff(np.eye(n), 2, axis=0)


def grid(side):
    return np.array(list(product(range(side), repeat=2)), float)[:, ::-1]


def test_uneven_differences_measure_the_derivative(rng):
    t = np.cumsum(rng.uniform(0.3, 2, 400))
    wave, span = np.sin(t / 20), np.linspace(t[0], t[-1], 10_000)
    for degree, derivative in [(1, np.cos(span / 20) / 20), (2, np.sin(span / 20) / 400)]:
        found = np.sum((operators.differences(t, degree) @ wave) ** 2)
        assert found == pytest.approx(np.trapezoid(derivative**2, span), rel=0.01)
    assert_allclose(operators.differences(t, 2) @ (3 * t + 1), 0, atol=1e-10)
    ring = operators.differences(np.arange(8.0), 2, 8).toarray()
    assert_allclose(np.linalg.eigvalsh(ring.T @ ring)[-1], 16)
    assert_allclose(ring.T @ ring, np.roll(ring.T @ ring, (1, 1), (0, 1)))


@given(st.integers(1, 12), st.integers(0, 10**6))
def test_unimodal_regression_is_the_best_of_all_peaks(n, seed):
    rng = np.random.default_rng(seed)
    y, w = rng.normal(0.5, 1, n), rng.uniform(0.1, 2, n)

    def part(span, rising):
        return (
            isotonic_regression(y[span], weights=w[span], increasing=rising).x
            if len(y[span])
            else []
        )

    fits = [np.r_[part(slice(k), True), part(slice(k, n), False)].clip(0) for k in range(n + 1)]
    best = min(w @ (y - fit) ** 2 for fit in fits)
    assert w @ (y - proximal.unimodal(y, w)) ** 2 == pytest.approx(best, abs=1e-12)


@given(st.integers(1, 15), st.floats(0.01, 3), st.integers(0, 10**6))
def test_total_variation_meets_its_optimality_conditions(n, level, seed):
    y = np.random.default_rng(seed).normal(size=(2, n))
    x = proximal.total_variation(y, level)
    dual, jumps = np.cumsum(x - y, axis=1), np.diff(x)
    assert_allclose(dual[:, -1], 0, atol=1e-10)
    assert (np.abs(dual) <= level + 1e-10).all()
    moved = np.abs(jumps) > 1e-10
    assert_allclose(dual[:, :-1][moved], level * np.sign(jumps[moved]), atol=1e-10)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("gaps", [0.0, 0.3])
def test_the_smooth_factor_solves_the_stated_problem(nonnegative, gaps, rng):
    X = with_gaps(waves(rng, (40, 6, 5), lift=0.4)[1], gaps, rng)
    model = sf.CP(3, nonnegative=nonnegative, smooth=30, shrinkage=0, random_state=0).fit(X)
    Z, cells = design(model.factors_, 0), slices(X, 0).ravel()
    seen = ~np.isnan(cells)
    system = np.vstack([np.kron(np.eye(40), Z)[seen], np.sqrt(30) * np.kron(second(40), Z)])
    target = np.r_[cells[seen], np.zeros(38 * 30)]
    best = (nnls if nonnegative else np.linalg.lstsq)(system, target)[0].reshape(40, 3)
    assert_allclose(model.factors_[0] * model.weights_, best, atol=1e-6 * best.max())
    assert_allclose(model.transform(X), best, atol=1e-6 * best.max())
    objective = np.sum((system @ best.ravel() - target) ** 2) / np.nansum(X**2)
    assert model.history_[-1] ** 2 == pytest.approx(objective, rel=1e-3)


def test_with_a_ridge_the_gradient_of_the_textbook_objective_vanishes(rng):
    X = with_gaps(waves(rng, (30, 8, 7))[1], 0.2, rng)
    model = sf.CP(3, smooth={0: 50, 1: 2}, ridge=0.5, tol=1e-14, random_state=0).fit(X)
    penalties = [50 * second(30).T @ second(30), 2 * second(8).T @ second(8), np.zeros((7, 7))]
    penalties = [matrix + 0.5 * np.eye(len(matrix)) for matrix in penalties]
    charges = np.array([np.diag(f.T @ L @ f) for f, L in zip(model.factors_, penalties)])
    level = (model.weights_**2 * charges.prod(axis=0)) ** (1 / 3)
    factors = [f * np.sqrt(level / charge) for f, charge in zip(model.factors_, charges)]
    residual = np.nan_to_num(outer_sum(factors) - X)
    for axis, (factor, L) in enumerate(zip(factors, penalties)):
        gradient = slices(residual, axis) @ design(factors, axis) + L @ factor
        scale = np.linalg.norm(slices(np.nan_to_num(X), axis) @ design(factors, axis))
        assert np.linalg.norm(gradient) < 1e-5 * scale


def test_a_ridge_alone_lowers_each_singular_value(rng):
    X = rng.normal(size=(20, 8))
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    fitted = sf.CP(3, ridge=1.5, tol=1e-15, random_state=0).fit(X).reconstruct()
    assert_allclose(fitted, U[:, :3] * (s[:3] - 1.5) @ Vt[:3], atol=1e-6)


def test_first_differences_bridge_a_gap_with_a_straight_line(rng):
    X = waves(rng, (60, 12))[1]
    X[20:30] = np.nan
    scores = sf.CP(3, smooth=sf.Smooth(1.0, differences=1), shrinkage=0).fit_transform(X)
    line = np.linspace(scores[19], scores[30], 12)
    assert_allclose(scores[19:31], line, atol=1e-4 * np.abs(line).max())


@pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")
@pytest.mark.parametrize("smooth", [True, 1.0, 100.0])
def test_smoothness_fills_missing_slices(smooth, rng):
    truth, X = waves(rng)
    X[50:55] = np.nan
    model = sf.CP(3, smooth=smooth, random_state=0).fit(X)
    assert relative_error(truth[50:55], model.reconstruct()[50:55]) < 0.15
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed"):
        plain = sf.CP(3, random_state=0).fit(X)
    assert relative_error(truth[50:55], plain.reconstruct()[50:55]) > 0.99


@pytest.mark.parametrize("model", [sf.CP(3), sf.PCA(3)])
def test_cross_validation_smooths_waves_and_spares_rough_factors(model, rng):
    truth, X = waves(rng, (200, 12), noise=1.0)
    plain = relative_error(truth, model.set_params(smooth=None).fit(X).reconstruct())
    model.set_params(smooth=True, random_state=0).fit(X)
    assert relative_error(truth, model.reconstruct()) < 0.65 * plain
    table = model.cv_table_.set_index("strength")
    assert model.penalties_[0][0].strength == table.heldout_error.idxmin()
    assert model.fit(planted((200, 12), 3, rng, noise=0.1)[0]).penalties_[0][0].strength <= 0.01


def test_smoothing_counts_does_not_shrink_the_abundant_variables(rng):
    rates = np.outer(2 + np.sin(np.arange(100) / 3), np.geomspace(0.1, 1000, 20))
    model = sf.NMF(1, loss="kl", smooth=30).fit(X := rng.poisson(rates))
    shares = model.reconstruct().sum(axis=0) / X.sum(axis=0)
    assert np.ptp(shares) < 0.01


@pytest.mark.parametrize("loss", ["kl", "is"])
def test_fewer_unimodal_components_than_peaks_still_descend(loss, rng):
    bumps = np.exp(-((np.arange(120)[:, None] - [25, 60, 95]) ** 2) / 60)
    X = (20 * bumps @ rng.random((3, 25)) ** 2 + 0.2) * rng.gamma(5, 0.2, (120, 25))
    one, two, long = (
        sf.NMF(rank, loss=loss, penalties="unimodal", random_state=0, **more).fit(X)
        for rank, more in [(1, {}), (2, {}), (2, {"tol": 0, "max_iter": 200})]
    )
    assert two.divergence_ < 0.9 * one.divergence_
    assert long.divergence_ == pytest.approx(two.divergence_, rel=0.02)
    scale = 2 * X.mean() ** (1 if loss == "kl" else 2) / np.sum(X**2)
    assert two.history_[-1] ** 2 == pytest.approx(scale * two.divergence_, rel=0.01)


def test_labels_give_the_order_the_spacing_and_the_cutoff(rng):
    t = np.arange(300) * 0.5
    frame = pd.DataFrame(np.outer(np.sin(2 * np.pi * t / 10), [1, 2, 3]), pd.Index(t, name="t"))
    model = sf.CP(1, smooth=sf.Smooth(cutoff_period=10, period=True))
    assert_allclose(model.fit(frame).reconstruct(), frame / 2, atol=1e-8)
    shuffled = frame.sample(frac=1, random_state=0)
    assert_allclose(model.fit(shuffled).reconstruct(), shuffled / 2, atol=1e-8)
    uneven = pd.Index([0, 1, 2, 2, 7, 8, 20.0], name="t")
    line = pd.DataFrame(np.outer(uneven + 1, [1, 2]), uneven)
    assert sf.NMF(1, smooth=1e3).fit(line).error_ < 0.01
    doses = pd.DataFrame(
        np.outer(np.arange(1, 8), [1, 2]), pd.Index(3.0 ** np.arange(7), name="nM")
    )
    assert sf.NMF(1, smooth=1e3).fit(doses).error_ < 1e-8


@pytest.mark.parametrize("width", [12, 400])
def test_smooth_pca_is_the_closed_form(width, rng):
    hpfilter = pytest.importorskip("statsmodels.tsa.filters.hp_filter").hpfilter
    X = waves(rng, (120, width), noise=1.0)[1] + 5
    model = sf.PCA(2, smooth=50)
    scores, centred = model.fit_transform(X), X - X.mean(axis=0)
    smoother = np.linalg.inv(np.eye(120) + 50 * second(120).T @ second(120))
    vectors = np.linalg.eigh(centred.T @ smoother @ centred)[1][:, -2:]
    assert scipy.linalg.subspace_angles(vectors, model.components_.T).max() < 1e-6
    for score, loading in zip(scores.T, model.components_):
        assert_allclose(score, hpfilter(centred @ loading, 50)[1], atol=1e-8)
    assert_allclose(model.transform(X), scores, atol=1e-8)
    assert_allclose(sf.PCA(2, smooth=0).fit(X).components_, sf.PCA(2).fit(X).components_)


@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_smooth_pca_finds_slow_waves_under_stronger_noise(gaps, rng):
    slow = np.sqrt(2) * np.sin(2 * np.pi * np.arange(300)[:, None] / [300, 100])
    loadings = np.linalg.qr(rng.normal(size=(40, 4)))[0]
    X = np.c_[slow, 2 * rng.normal(size=(300, 2))] @ loadings.T + 0.5 * rng.normal(size=(300, 40))
    X = with_gaps(X, gaps, rng)

    def angle(model):
        return np.degrees(scipy.linalg.subspace_angles(model.fit_transform(X), slow).max())

    assert angle(sf.PCA(2, smooth=1e3)) < 15
    assert angle(sf.PCA(2)) > 75


def test_pca_smooths_variables_and_refuses_what_it_cannot_mean(rng):
    truth, X = (array.T for array in waves(rng, (100, 30), noise=1.0))
    plain = relative_error(truth, sf.PCA(3, center=False).fit(X).reconstruct())
    for smooth in ({1: 100}, {0: 1e-3, 1: 100}):
        model = sf.PCA(3, center=False, smooth=smooth)
        scores = model.fit_transform(X)
        assert relative_error(truth, model.reconstruct()) < 0.75 * plain
        assert_allclose(model.transform(X), scores, atol=1e-8)
        assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)
    with pytest.raises(sf.InputError, match="Sparse acts on single components"):
        sf.PCA(2, penalties="sparse").fit(X)


def test_a_graph_fills_unseen_places_however_it_is_given(rng):
    points = grid(15)
    truth = np.c_[np.sin(points[:, 0] / 4), np.cos(points[:, 1] / 5)] @ rng.normal(size=(2, 20))
    hidden = rng.random(225) < 0.2
    names = [f"spot{k}" for k in range(225)]
    X = pd.DataFrame(np.where(hidden[:, None], np.nan, truth), names)
    near = (np.abs(points[:, None] - points).sum(axis=2) == 1).astype(float)
    table = pd.DataFrame(points, names).sample(frac=1, random_state=0)
    graphs = [
        sf.Graph(0.01, coordinates=table, n_neighbors=2),
        sf.Graph(0.01, adjacency=near),
        sf.Graph(0.01, adjacency=scipy.sparse.csr_array(near)),
    ]
    fits = [sf.CP(2, penalties=graph, random_state=0).fit(X).reconstruct() for graph in graphs]
    assert relative_error(truth[hidden], fits[0][hidden]) < 0.1
    for fit in fits[1:]:
        assert_allclose(fit, fits[0], atol=1e-6)
    with pytest.raises(sf.InputError, match="no row for 'spot0'"):
        sf.CP(2, penalties=sf.Graph(1, coordinates=table.drop("spot0"))).fit(X)


def test_directions_matter_in_a_spatial_autoregression(rng):
    points = grid(15)
    places = rng.normal(size=(15, 2))[points[:, 1].astype(int)]  # constant from east to west
    truth = outer_sum([rng.normal(size=(40, 2)), places, rng.normal(size=(4, 2))])
    hidden = rng.random(225) < 0.2
    X = np.where(hidden[:, None], np.nan, truth + 0.05 * rng.normal(size=truth.shape))

    def error(directions):
        penalty = sf.SpatialAutoregressive(0.1, coordinates=points, n_directions=directions)
        model = sf.CP(2, penalties={1: penalty}, random_state=0).fit(X)
        return relative_error(truth[:, hidden], model.reconstruct()[:, hidden])

    assert error(4) < 0.5 * error(1)


def test_an_autoregression_bridges_and_forecasts(rng):
    t = np.arange(240)[:, None]
    truth = outer_sum([np.sin(2 * np.pi * t / [12, 8]), *rng.normal(size=(2, 6, 2))])
    X = with_gaps(truth + 0.05 * rng.normal(size=truth.shape), 0.2, rng)[:216]
    X[100:124] = np.nan
    model = sf.CP(2, penalties=sf.Autoregressive(lags=[1, 24]), random_state=0).fit(X)
    assert relative_error(truth[100:124], model.reconstruct()[100:124]) < 0.1
    assert relative_error(truth[216:], model.forecast(24)) < 0.1
    with pytest.raises(sf.InputError, match="forecast needs"):
        sf.CP(2).fit(truth).forecast(3)


def test_sparsity_finds_the_support_and_soft_thresholds(rng):
    X, factors = planted((30, 40, 8), 3, rng)
    factors[1] = np.kron(np.eye(4, 3), np.ones((10, 1)))
    X = outer_sum(factors) + 0.1 * rng.normal(size=X.shape)
    model = sf.CP(3, penalties={1: sf.Sparse(0.05)}, random_state=0).fit(X)
    assert sorted(map(tuple, model.factors_[1].T != 0)) == sorted(map(tuple, factors[1].T != 0))
    single = sf.CP(1, penalties=sf.Sparse(0.3), random_state=0).fit(X)
    plain = slices(X, 0) @ design(single.factors_, 0)
    level = 0.3 * np.linalg.norm(X) / np.sqrt(30)
    assert_allclose(
        single.transform(X), np.sign(plain) * (np.abs(plain) - level).clip(0), atol=1e-8
    )


@pytest.mark.parametrize("loss", ["frobenius", "kl", "is"])
@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize(
    "penalties",
    [
        ["unimodal"],
        [sf.Smooth(5), "unimodal"],
        [sf.Smooth(5), sf.Sparse(0.005)],
        [sf.Smooth(0.5, differences=1, period=True), sf.Autoregressive(1, lags=[1, 2])],
    ],
)
def test_penalties_combine_with_each_other_any_loss_and_gaps(loss, gaps, penalties, rng, tmp_path):
    bumps = 0.05 + np.exp(-0.5 * ((np.arange(60)[:, None] - [18, 40]) / 7) ** 2)
    truth = outer_sum([bumps, *(0.1 + rng.random((n, 2)) ** 2 for n in (9, 7))])
    X = with_gaps(truth * rng.gamma(30, 1 / 30, truth.shape), gaps, rng)
    others = sf.Graph(1e-3, coordinates=np.arange(9))
    model = sf.CP(2, nonnegative=True, loss=loss, penalties={0: penalties, 1: others})
    scores = model.set_params(random_state=0).fit_transform(X)
    assert relative_error(truth, model.reconstruct()) < 0.8 * relative_error(
        truth, np.where(np.isnan(X), truth, X)
    )
    assert (np.diff(model.history_) <= 1e-9).all()
    assert scores.min() >= 0
    if "unimodal" in penalties:
        for column in scores.T:
            moves, peak = np.diff(column), column.argmax()
            assert moves[:peak].min() >= -1e-6 * column.max() <= -moves[peak:].max()
    sf.save(model, tmp_path / "m.sqf")
    again = sf.load(tmp_path / "m.sqf").transform(X)
    assert_allclose(again, scores, atol=(0.02 if "unimodal" in penalties else 1e-3) * scores.max())
    assert model.transform(X[:25]).shape == (25, 2)
    assert relative_error(model.reconstruct() * 1e9, model.fit(X * 1e9).reconstruct()) < 0.005


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smooth": -1}, "smooth=-1"),
        ({"smooth": {"time": 1}}, "not an axis"),
        ({"smooth": 1, "order": None}, "by axis"),
        ({"penalties": "wiggly"}, "not valid in penalties"),
        ({"penalties": sf.Smooth(1, differences=3)}, "differences=3"),
        ({"penalties": sf.Autoregressive(1, lags=[0, 1])}, "lags="),
        ({"penalties": sf.Autoregressive(1, lags=30)}, "shorter lags"),
        ({"penalties": sf.Graph(1)}, "coordinates= or adjacency="),
        ({"penalties": sf.Graph(1, coordinates=np.zeros((3, 2)))}, "one row for each"),
        ({"penalties": sf.Graph(1, adjacency=-np.ones((20, 20)))}, "negative"),
    ],
)
def test_bad_penalties_are_named(settings, message, rng):
    with pytest.raises(sf.InputError, match=message):
        sf.CP(2, **settings).fit(rng.random((20, 4, 3)))
