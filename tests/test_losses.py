"""The count and power losses, cell weights, and sparse storage."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from naive import design, outer_sum, planted, relative_error, slices, with_gaps
from numpy.testing import assert_allclose
from scipy.special import kl_div
from sklearn import decomposition

import seqfactor as sf

SKLEARN = {"frobenius": "frobenius", "kl": "kullback-leibler", "is": "itakura-saito"}


def counts(shape, rank, mean, rng):
    factors = [rng.gamma(0.5, size=(n, rank)) for n in shape]
    rates = outer_sum(factors)
    return rng.poisson(rates * mean / rates.mean()).astype(float), factors


def loss_of(name, X, fitted, weights=1.0):
    if name == "is":
        return np.nansum(weights * (X / fitted - np.log(X / fitted) - 1))
    return np.nansum(weights * (kl_div(X, fitted) if name == "kl" else (X - fitted) ** 2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", SKLEARN)
def test_multiplicative_steps_are_scikit_learns_and_the_default_does_better(loss, rng):
    X, W, H = rng.gamma(2.0, size=(30, 12)), rng.random((30, 3)) + 0.1, rng.random((3, 12)) + 0.1

    def theirs(steps):
        peer = decomposition.NMF(
            3, init="custom", solver="mu", beta_loss=SKLEARN[loss], tol=0, max_iter=steps
        )
        return peer.fit_transform(X, W=W.copy(), H=H.copy()) @ peer.components_

    ours = sf.NMF(3, loss=loss, solver="mu", init=[W, H.T], tol=0, max_iter=50).fit(X)
    assert_allclose(ours.reconstruct(), theirs(50), atol=1e-8)
    best = sf.NMF(3, loss=loss, n_init=5, random_state=0).fit(X)
    assert loss_of(loss, X, best.reconstruct()) < 1.001 * loss_of(loss, X, theirs(2000))


@pytest.mark.parametrize("shape", [(30, 8), (7, 6, 5)])
def test_rank_one_counts_are_the_product_of_the_margins(shape, rng):
    X = rng.poisson(2.0, shape)
    margins = [slices(X, axis).sum(axis=1)[:, None] / X.sum() for axis in range(X.ndim)]
    fitted = sf.CP(1, loss="kl", tol=1e-12).fit(X).reconstruct()
    assert_allclose(fitted, X.sum() * outer_sum(margins), rtol=1e-5)


def test_no_start_lets_the_scale_drift_away(rng):
    X = rng.poisson(2.0, (7, 6, 5))
    errors = [
        sf.CP(1, loss="kl", tol=1e-12, random_state=seed).fit(X).error_ for seed in range(150)
    ]
    assert np.ptp(errors) < 1e-6


def test_published_latent_class_likelihoods():
    """Stouffer and Toby's survey, as poLCA fits it; and the 100 Swiss francs problem."""
    survey = np.reshape([42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20], (2, 2, 2, 2))
    francs = 2 + 2 * np.eye(4)
    for X, rank, value in [(survey, 1, -543.6498), (survey, 2, -504.4677), (francs, 2, -110.0981)]:
        fitted = sf.CP(rank, loss="kl", n_init=10, tol=1e-10, random_state=0).fit(X).reconstruct()
        assert np.sum(X * np.log(fitted / fitted.sum())) == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("loss", SKLEARN)
@pytest.mark.parametrize("shape", [(40, 12), (12, 7, 6), (6, 5, 4, 5)])
def test_weighted_fits_are_stationary(loss, shape, rng):
    X = with_gaps(counts(shape, 2, 20, rng)[0] + (loss == "is"), 0.1, rng)
    weights = rng.uniform(0.2, 3, shape)
    model = sf.CP(2, nonnegative=True, loss=loss, shrinkage=0, tol=1e-12, random_state=0)
    fitted = model.fit(X, cell_weights=weights).reconstruct().clip(1e-30)
    power = {"frobenius": 0, "kl": -1, "is": -2}[loss]
    up, down = (np.nan_to_num(weights * fitted**power * part) for part in (X, fitted + 0 * X))
    for axis, factor in enumerate(model.factors_):
        ups, downs = (slices(part, axis) @ design(model.factors_, axis) for part in (up, down))
        assert np.abs(factor * (ups - downs)).max() < 1e-4 * np.abs(factor * downs).max()
        assert (ups <= 1.01 * downs + 1e-9 * downs.max()).all()
    if loss != "frobenius":
        scaled = weights / weights[~np.isnan(X)].mean()
        assert model.divergence_ == pytest.approx(loss_of(loss, X, fitted, scaled))


@pytest.mark.parametrize("loss", SKLEARN)
def test_a_weight_of_zero_is_a_gap_and_equal_weights_are_none(loss, rng):
    X = counts((12, 7, 6), 2, 20, rng)[0] + 1
    model, seen = sf.CP(2, loss=loss, random_state=0), rng.random(X.shape) > 0.2
    expected = model.fit(np.where(seen, X, np.nan)).reconstruct()
    assert_allclose(model.fit(np.where(seen, X, 999), cell_weights=seen).reconstruct(), expected)
    expected = model.fit(X).reconstruct()
    assert_allclose(model.fit(X, cell_weights=np.full(6, 3.0)).reconstruct(), expected, atol=1e-10)


def test_weights_are_matched_by_label_and_checked(rng):
    X = pd.DataFrame(rng.random((10, 4)), columns=list("abcd"))
    weights = pd.DataFrame(rng.random((10, 4)), columns=list("abcd"))
    model = sf.NMF(2, random_state=0)
    expected = model.fit(X, cell_weights=weights).reconstruct()
    assert_allclose(model.fit(X, cell_weights=weights.iloc[::-1, ::-1]).reconstruct(), expected)
    for bad, message in [
        (-weights, "negative"),
        (weights.values[:3], "shape"),
        (0 * weights, "zero"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            model.fit(X, cell_weights=bad)
    with pytest.raises(sf.InputError, match="above 0"):
        sf.NMF(2, loss="is").fit(np.eye(4))
    with pytest.raises(sf.InputError, match="Negative values"):
        sf.CP(2, loss="kl").fit(X - 0.5)


def test_half_hidden_parts_are_completed(rng):
    X = planted((100, 80), 4, rng, nonnegative=True)[0]
    for loss in SKLEARN:
        model = sf.NMF(4, loss=loss, random_state=0).fit(with_gaps(X, 0.5, rng))
        assert relative_error(X, model.reconstruct()) < 1e-2


def test_the_count_loss_recovers_faint_counts_better(rng):
    X, factors = counts((40, 30, 20), 4, 0.2, rng)
    kl, squares = (
        sf.factor_match_score(sf.CP(4, nonnegative=True, loss=loss, random_state=0).fit(X), factors)
        for loss in ("kl", "frobenius")
    )
    assert kl > max(0.95, squares)


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array"])
def test_storage_does_not_decide_centring(kind):
    X = np.tile(np.eye(2), (2, 1))
    for data in (X, getattr(scipy.sparse, kind)(X)):
        model = sf.PCA(1).fit(data)
        assert model.explained_variance_[0] == pytest.approx(2 / 3)
        assert_allclose(np.abs(model.components_ @ [1, -1]), np.sqrt(2))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (sf.PCA(3), (600, 300)),
        (sf.PCA(3, smooth=2, sample_axis=1, order=1), (600, 300)),
        (sf.NMF(3), (600, 300)),
        (sf.NMF(3, loss="kl"), (600, 300)),
        (sf.CP(3), (70, 60, 50)),
        (sf.CP(3, loss="kl", smooth=0.01), (30, 20, 20, 15)),
    ],
)
def test_sparse_and_dense_agree(model, shape, rng):
    X = counts(shape, 3, 0.3, rng)[0]
    if len(shape) > 2 and np.lib.NumpyVersion(scipy.__version__) < "1.15.0":
        pytest.skip("SciPy's sparse arrays have two axes")
    stored = scipy.sparse.coo_array(X)
    scores, error = model.set_params(random_state=0).fit_transform(X), model.error_
    close = 1e-3 * scores.max()
    assert_allclose(model.transform(stored), scores, atol=close)
    assert model.score(stored) == pytest.approx(model.score(X))
    assert_allclose(model.fit_transform(stored), scores, atol=close)
    assert model.error_ == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize(
    "model", [sf.PCA(2), sf.NMF(2), sf.NMF(2, loss="kl", smooth=True), sf.CP(2, loss="kl")]
)
def test_sparse_data_stay_sparse(model, rng):
    shape = (20_000, 5_000) if model.tables_only else (2_000, 2_000, 2_000)
    group = rng.integers(2, size=50_000)
    cells = [rng.geometric(0.02, 50_000) + group * (n // 2) for n in shape]
    X = scipy.sparse.coo_array((np.ones(50_000), cells), shape)
    model.set_params(random_state=0).fit(X)
    tracemalloc.start()
    scores = model.fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert sorted(np.abs(scores).argmax(axis=0) // (shape[0] // 2)) == [0, 1]
