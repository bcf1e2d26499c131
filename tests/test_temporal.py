"""TRMF, smooth completion and the temporal CCA."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from naive import outer_sum, relative_error, with_gaps
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

import seqfactor as sf
from seqfactor.methods.smooth.cca import HalfStep
from seqfactor.numerics.proximal import soft_threshold, total_variation


def seasons(rng):
    truth = np.sin(2 * np.pi * np.arange(384)[:, None] / [12, 24]) @ rng.normal(size=(2, 20))
    X = with_gaps(truth[:360] + 0.1 * rng.normal(size=(360, 20)), 0.3, rng)
    X[150:174] = np.nan
    return truth, X


def test_trmf_bridges_a_day_and_forecasts_the_next(rng):
    truth, X = seasons(rng)
    hours = pd.date_range("2020-01-01", periods=384, freq="h")
    model = sf.TRMF(2, lags=(1, 24), strength=10, ridge=0.1, lag_ridge=0.1, random_state=0)
    model.fit(pd.DataFrame(X, hours[:360]).sample(frac=1, random_state=0))
    assert relative_error(truth[150:174], model.reconstruct().loc[hours[150:174]]) < 0.1
    assert relative_error(truth[360:], model.forecast(24)) < 0.1
    assert model.forecast(24).index.equals(hours[360:])
    assert_allclose(model.spectral_radius_, 1, atol=0.02)
    line = sf.CP(2, smooth=sf.Smooth(10, differences=1), random_state=0).fit(X)
    assert relative_error(truth[150:174], line.reconstruct()[150:174]) > 0.9
    rolled = sf.TRMF(2, lags=(1, 24), init=model).fit(pd.DataFrame(truth[24:], hours[24:]))
    assert relative_error(truth[:24], rolled.forecast(24)) < 0.1


def test_a_random_walk_in_trmf_is_smoothing_by_first_differences(rng):
    X, shared = seasons(rng)[1][:60], {"ridge": 0.5, "tol": 0, "max_iter": 3000, "random_state": 0}
    walk = sf.TRMF(2, strength=3, coefficients=[1], lag_ridge=0, standardize=False, **shared).fit(X)
    smooth = sf.CP(2, smooth=sf.Smooth(3, differences=1), **shared).fit(X)
    assert_allclose(walk.reconstruct(), smooth.reconstruct(), atol=1e-6)


def bumps(rng):
    grid = np.linspace(0, 1, 20)[:, None]
    truth = outer_sum(
        [np.exp(-0.5 * ((grid - rng.uniform(0.2, 0.8, 3)) / 0.2) ** 2) for _ in range(3)]
    )
    X = with_gaps(truth, 0.9, rng)
    X[10] = np.nan
    return truth, X


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@pytest.mark.parametrize(("variation", "strength", "limit"), [("qv", 0.5, 0.2), ("tv", 0.01, 0.4)])
def test_smooth_completion_recovers_a_missing_slice(variation, strength, limit, rng):
    truth, X = bumps(rng)
    model = sf.SmoothCPCompletion(variation, smooth=[strength] * 3, max_rank=15, random_state=0)
    completed = model.fit(X).complete(X)
    assert relative_error(truth[10], model.reconstruct()[10]) < limit
    assert relative_error(truth[10], completed[10]) < limit
    assert_allclose(completed[~np.isnan(X)], X[~np.isnan(X)], rtol=0)
    assert (np.diff(model.history_) <= 1e-12).all()
    power = 2 if variation == "qv" else 1
    rough = sum(np.sum(np.abs(np.diff(f, axis=0)) ** power, axis=0) for f in model.factors_)
    value = np.nansum((X - model.reconstruct()) ** 2) + strength * model.weights_**2 @ rough
    assert model.history_[-1] ** 2 == pytest.approx(value / np.nansum(X**2))
    assert relative_error(truth[10], model.set_params(smooth=0).fit(X).reconstruct()[10]) > 0.4


def test_smooth_completion_stops_at_its_target_or_says_so(rng):
    X = with_gaps(bumps(rng)[0], 0.5, rng)
    assert sf.SmoothCPCompletion(sdr=20, random_state=0).fit(X).error_ <= 0.1
    with pytest.warns(sf.SeqfactorWarning, match="short of sdr=60"):
        assert sf.SmoothCPCompletion(sdr=60, max_rank=3).fit(X).n_components_ == 3


def cohort(rng, n=100, p=100, q=100, strength=0.6):
    hidden = rng.normal(size=n)
    X, Y = rng.normal(size=(n, p)), rng.normal(size=(n, 4, q))
    X[:, : p // 10] += hidden[:, None]
    Y[:, :, : q // 10] += strength * hidden[:, None, None]
    return X, Y


def test_one_visit_without_penalties_is_plain_cca(rng):
    CanCorr = pytest.importorskip("statsmodels.multivariate.cancorr").CanCorr
    X, Y = cohort(rng, p=10, q=10)
    model = sf.TemporalSparseCCA(2, l1=0, group=0, fuse=0, tol=1e-13).fit(X, Y[:, 0])
    assert_allclose(model.correlations_[0], CanCorr(Y[:, 0], X).cancorr[:2], atol=1e-6)
    assert model.score(X, Y[:, 0]) == pytest.approx(model.correlations_.mean())


def test_each_half_step_is_the_convex_optimum(rng):
    cp = pytest.importorskip("cvxpy")
    tables, target = rng.normal(size=(3, 20, 30)) / 20**0.5, rng.normal(size=20) / 20**0.5
    W = cp.Variable((3, 30))
    gain = sum(target @ table @ W[t] for t, table in enumerate(tables))
    limits = [cp.norm(table @ W[t]) <= 1 for t, table in enumerate(tables)]

    def fused(values, step):
        flat = total_variation(values.T.copy(), 0.05 * step).T
        return flat * (1 - 0.1 * step / np.linalg.norm(flat, axis=0).clip(1e-99)).clip(0)

    for penalty, proximal in [
        (0.1 * cp.sum(cp.abs(W)), lambda values, step: soft_threshold(values, 0.1 * step)),
        (0.1 * cp.sum(cp.norm(W, axis=0)) + 0.05 * cp.sum(cp.abs(cp.diff(W, axis=0))), fused),
    ]:
        best = cp.Problem(cp.Minimize(penalty - gain), limits).solve()
        W.value = HalfStep(tables).solve(target, proximal)
        assert (penalty - gain).value == pytest.approx(best, abs=1e-5)
        assert max(limit.violation() for limit in limits) < 1e-12


def test_sharing_across_visits_finds_the_support(rng):
    (X, Y), active = cohort(rng, strength=0.5), np.arange(100) < 10
    model = sf.TemporalSparseCCA(l1=0.3, group=0.3).fit(X, Y)
    apart = [sf.TemporalSparseCCA(l1=0.3, group=0.3).fit(X, Y[:, t]) for t in range(4)]
    joint = f1_score(active, model.y_weights_.any(axis=(0, 2)))
    assert joint > np.mean([f1_score(active, fit.y_weights_.ravel() != 0) for fit in apart])
    assert model.score(*cohort(rng, strength=0.5)) > 0.7
    assert np.ptp(sf.TemporalSparseCCA(fuse=1e3).fit(X, Y).y_weights_, axis=0).max() < 1e-6
    with pytest.warns(sf.SeqfactorWarning, match="empty"):
        sf.TemporalSparseCCA(l1=2).fit(X, Y)


def test_cca_matches_subjects_and_orders_visits_by_label(rng, tmp_path):
    X, Y = cohort(rng, 40, 10, 10)
    names = [f"s{k}" for k in range(40)]
    X, Y = (
        pd.DataFrame(X, names),
        xr.DataArray(Y, {"id": names, "month": [0, 6, 12, 24], "roi": range(10)}),
    )
    expected = sf.TemporalSparseCCA().fit(X, Y).factor_tables()["y"]
    mixed = Y.isel(id=rng.permutation(40), month=[2, 0, 3, 1]).transpose("id", "roi", "month")
    sf.save(sf.TemporalSparseCCA(order="month").fit(X, mixed), tmp_path / "cca.sqf")
    model = sf.load(tmp_path / "cca.sqf")
    assert_allclose(model.factor_tables()["y"].loc[expected.index], expected, atol=1e-6)
    assert model.score(X, Y) == pytest.approx(model.correlations_.mean())
