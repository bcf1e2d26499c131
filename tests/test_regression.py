"""Tensor regression, plain and from coarse to fine."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from naive import outer_sum, relative_error
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge

import seqfactor as sf
from seqfactor.methods.smooth.multiresolution import pooled, refined


def problem(rng, shape=(20, 20), n=250, noise=0.01, weights=None):
    B = outer_sum([rng.normal(size=(k, 2)) for k in shape]) if weights is None else weights
    X = rng.normal(size=(n, *B.shape))
    y = np.tensordot(X, B, B.ndim)
    return X, y + noise * y.std() * rng.normal(size=n), B


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_full_rank_is_ridge_regression(outputs, rng):
    X, y = rng.normal(size=(40, 3, 4)) + 1, rng.normal(size=(40, *outputs)) + 3
    model = sf.TensorRegression(8, ridge=2, penalty="tensor", tol=1e-14, random_state=0).fit(X, y)
    assert_allclose(
        model.predict(X), Ridge(2).fit(X.reshape(40, -1), y).predict(X.reshape(40, -1)), atol=1e-6
    )


def test_full_rank_is_logistic_regression(rng):
    X, y, _ = problem(rng, (3, 4), 200, noise=1)
    model = sf.TensorRegression(
        3, ridge=2, penalty="tensor", loss="logistic", tol=1e-14, random_state=0
    )
    peer = LogisticRegression(alpha=2, tol=1e-10).fit(X.reshape(200, -1), y > 0)
    assert_allclose(model.fit(X, y > 0).coef_.ravel(), peer.coef_[0], atol=1e-5)


def test_the_objective_is_no_worse_than_tensorlys(rng):
    CPRegressor = pytest.importorskip("tensorly.regression").CPRegressor
    X, y, _ = problem(rng, (6, 5, 4), 150, noise=0.3)
    peer = CPRegressor(2, reg_W=3, n_iter_max=500, random_state=0, verbose=0).fit(X, y)
    theirs = np.sum((peer.predict(X) - y) ** 2) + 3 * sum(np.sum(f**2) for f in peer.cp_weight_[1])
    model = sf.TensorRegression(2, ridge=3, fit_intercept=False, random_state=0).fit(X, y)
    ours = np.sum((model.predict(X) - y) ** 2) + 9 * np.sum(model.weights_ ** (2 / 3))
    assert ours <= theirs * (1 + 1e-5)


def test_low_rank_weights_need_fewer_samples_than_cells(rng):
    X, y, B = problem(rng)
    assert relative_error(B, sf.TensorRegression(2, random_state=0).fit(X, y).coef_) < 0.05
    assert relative_error(B.ravel(), np.linalg.lstsq(X.reshape(250, -1), y)[0]) > 0.5


@pytest.mark.parametrize("cls", [sf.TensorRegression, sf.MultiresolutionRegression])
def test_units_do_not_matter_by_default(cls, rng):
    X, y, _ = problem(rng, (8, 8), 200, noise=0.2)
    expected = cls(2, random_state=0).fit(X, y).predict(X)
    for a, b in [(1e-5, 1), (1, 1e-4), (1e6, 1e-3)]:
        assert_allclose(
            cls(2, random_state=0).fit(a * X, b * y).predict(a * X) / b,
            expected,
            atol=0.01 * y.std(),
        )
    with pytest.warns(sf.SeqfactorWarning, match="Every weight is zero"):
        cls(2, ridge=1).fit(X, y * 1e-6)


def test_samples_and_cells_are_matched_by_label(rng, tmp_path):
    X, y, _ = problem(rng, (4, 3), 50)
    names = [f"s{k}" for k in range(50)]
    X, y = xr.DataArray(X, {"id": names, "a": list("pqrs"), "b": [1, 2, 3]}), pd.Series(y, names)
    sf.save(sf.TensorRegression(2, ridge=1e-3).fit(X, y[::-1]), tmp_path / "m.sqf")
    model = sf.load(tmp_path / "m.sqf")
    assert model.score(X.isel(a=[3, 1, 2, 0]).transpose("id", "b", "a"), y[::-1]) > 0.999
    assert list(model.factor_tables()["a"].index) == list("pqrs")


def test_a_finer_grid_keeps_the_predictions(rng):
    X, factors = rng.normal(size=(9, 7, 4, 6)), [rng.normal(size=(n, 2)) for n in (4, 4, 3)]
    fine = [f.T for f in refined([f.T for f in factors], X.shape, [1, 3])]
    assert_allclose(
        np.tensordot(pooled(X, [1, 3]), outer_sum(factors), 3), np.tensordot(X, outer_sum(fine), 3)
    )


def test_one_level_without_smoothing_is_plain_regression(rng):
    X, y, _ = problem(rng)
    model = sf.MultiresolutionRegression(2, n_levels=1, smooth=0, n_init=3, random_state=0).fit(
        X, y
    )
    assert_allclose(model.coef_, sf.TensorRegression(2, random_state=0).fit(X, y).coef_)


def test_coarse_grids_lead_to_the_best_fit_in_fewer_sweeps(rng):
    grid = np.linspace(0, 1, 32)[:, None]
    maps = [np.exp(-(((grid - centres) / 0.2) ** 2)) for centres in ([0.3, 0.7], [0.6, 0.25])]
    X, y, _ = problem(rng, n=1000, noise=0.1, weights=outer_sum([*maps, rng.normal(size=(4, 2))]))

    def fitted(model):
        model.fit(X[:500], y[:500])
        return relative_error(y[500:], model.predict(X[500:])), model.n_iter_

    error, sweeps = fitted(sf.MultiresolutionRegression(2, random_state=0))
    plain = [
        fitted(sf.MultiresolutionRegression(2, n_levels=1, init="random", random_state=s))
        for s in range(5)
    ]
    assert error < 1.05 * min(plain)[0]
    assert sweeps < np.median([fit[1] for fit in plain])
