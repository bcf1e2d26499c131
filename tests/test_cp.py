import tracemalloc

import naive
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import seqfactor as sf

quiet = pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
each_sign = pytest.mark.parametrize("nonnegative", [False, True])
each_start = pytest.mark.parametrize("init", ["svd", "random"])


@quiet
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_plain_sweeps_equal_naive_als(gaps, rng):
    X = naive.with_gaps(rng.normal(size=(7, 6, 5, 4)), gaps, rng)
    start = [rng.normal(size=(n, 3)) for n in X.shape]
    model = sf.CP(3, init=start, max_iter=10, tol=0, accelerate=False, shrinkage=0).fit(X)
    assert_allclose(model.reconstruct(), naive.outer_sum(naive.als(X, start, 10)), atol=1e-8)


def test_against_tensorly(rng):
    tl = pytest.importorskip("tensorly")
    X = tl.datasets.load_covid19_serology().tensor
    for rank, error in [(1, 0.570817), (2, 0.505898)]:
        assert sf.CP(rank, random_state=0).fit(X).error_ == pytest.approx(error, abs=1e-5)
    start = [rng.normal(size=(n, 3)) for n in X.shape]
    ours = sf.CP(3, init=start, max_iter=10, tol=0, accelerate=False).fit(X)
    theirs = tl.decomposition.parafac(X, 3, n_iter_max=10, tol=0, init=(np.ones(3), start))
    assert_allclose(ours.reconstruct(), tl.cp_to_tensor(theirs), atol=1e-8)

    X = naive.planted((20, 18, 16), 5, rng, 0.01, nonnegative=True)[0]
    theirs = tl.decomposition.non_negative_parafac_hals(X, 5, n_iter_max=300)
    ours = sf.CP(5, nonnegative=True, random_state=0).fit(X)
    assert ours.error_ <= 1.001 * naive.relative_error(X, tl.cp_to_tensor(theirs))


@each_sign
@pytest.mark.parametrize("shape", [(20, 18, 16), (70, 60, 50), (3000, 8, 7), (12, 11, 10, 9, 10)])
def test_one_start_recovers_planted_factors(shape, nonnegative, rng):
    X, truth = naive.planted(shape, 5, rng, 0.01, nonnegative)
    model = sf.CP(5, nonnegative=nonnegative, n_init=1, random_state=0).fit(X)
    assert sf.factor_match_score(model, truth) > 0.99


@quiet
def test_rank_above_every_axis(rng):
    X, truth = naive.planted((6, 6, 6), 7, rng)
    assert sf.factor_match_score(sf.CP(7, n_init=10, random_state=0).fit(X), truth) > 0.999


def test_collinear_factors_take_few_sweeps(rng):
    root = np.linalg.cholesky(0.9 + 0.1 * np.eye(3))
    X = naive.outer_sum([np.linalg.qr(rng.normal(size=(20, 3)))[0] @ root.T for _ in range(3)])
    runs = [sf.CP(3, init="random", n_init=1, random_state=seed).fit(X) for seed in range(5)]
    assert np.median([np.sum(run.history_ > 1e-5) for run in runs]) < 250


def test_nine_tenths_hidden(rng):
    X = naive.planted((30, 30, 30), 3, rng)[0]
    model = sf.CP(3, n_init=5, random_state=0).fit(naive.with_gaps(X, 0.9, rng))
    assert_allclose(model.reconstruct(), X, atol=1e-5)


@each_sign
@pytest.mark.parametrize("pattern", ["cells", "fibres", "block"])
def test_large_gaps_of_any_shape_are_filled(pattern, nonnegative, rng):
    X, truth = naive.planted((60, 50, 40), 4, rng, 0.05, nonnegative)
    hidden = rng.random((1 if pattern == "fibres" else 60, 50, 40)) < 0.7
    if pattern == "block":
        hidden = np.zeros(X.shape, bool)
        hidden[:40, :35] = True
    model = sf.CP(4, nonnegative=nonnegative, random_state=0).fit(np.where(hidden, np.nan, X))
    assert sf.factor_match_score(model, truth) > 0.99


@quiet
@pytest.mark.parametrize(("shape", "rank"), [((20, 20, 20, 20), 5), ((60, 50, 40), 6)])
def test_one_start_seldom_sticks_on_a_spike_in_the_gaps(shape, rank, rng):
    arrays = (
        naive.with_gaps(naive.planted(shape, rank, rng, 0.1)[0], 0.85, rng) for _ in range(25)
    )
    assert sum(sf.CP(rank, n_init=1, random_state=0).fit(X).error_ > 0.11 for X in arrays) <= 2


def test_negative_data_leave_a_nonnegative_model_finite(rng):
    with pytest.warns(sf.SeqfactorWarning, match="redundant"):
        model = sf.CP(3, nonnegative=True, tol=0, max_iter=1500, n_init=1).fit(
            -rng.random((4, 3, 2))
        )
    assert (model.error_, np.abs(model.reconstruct()).max()) == (1, 0)


def test_nonnegative_fit_meets_the_optimality_conditions(rng):
    X = naive.planted((12, 10, 8), 4, rng, 0.1, nonnegative=True)[0] - 0.02
    model = sf.CP(4, nonnegative=True, tol=1e-14, random_state=0).fit(X)
    factors = [model.factors_[0] * model.weights_, *model.factors_[1:]]
    for axis, A in enumerate(factors):
        Z = naive.design(factors, axis)
        M = naive.slices(X, axis) @ Z
        assert np.linalg.norm(np.minimum(A, A @ Z.T @ Z - M)) < 1e-6 * np.linalg.norm(M)


@pytest.mark.parametrize("axes", [["b", "c"], [1, -1], [False, True, True]])
def test_nonnegativity_per_axis(axes, rng):
    truth = [rng.normal(size=(15, 3)), rng.random((12, 3)), rng.random((10, 3))]
    X = xr.DataArray(naive.outer_sum(truth), dims=list("abc"))
    model = sf.CP(3, nonnegative=axes, random_state=0).fit(X)
    assert [bool(factor.min() >= 0) for factor in model.factors_] == [False, True, True]
    assert sf.factor_match_score(model, truth) > 0.9999


@each_sign
@each_start
def test_a_hidden_cell_is_filled_exactly(cube, nonnegative, init):
    cube[2, 2, 2] = np.nan
    model = sf.CP(1, nonnegative=nonnegative, init=init, random_state=0)
    assert model.fit(cube).reconstruct()[2, 2, 2] == pytest.approx(60, abs=1e-5)
    cube[0, 0, 0] += 10
    assert model.fit(cube).error_ == pytest.approx(0.113, abs=5e-4)


@each_sign
@each_start
@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_integers_are_fitted_exactly(cube, nonnegative, init, dtype):
    model = sf.CP(1, nonnegative=nonnegative, init=init, random_state=0).fit(cube.astype(dtype))
    assert_allclose(model.reconstruct(), cube, rtol=1e-10)


@quiet
@each_start
def test_short_runs_repeat_and_other_seeds_differ(init, rng):
    X = rng.random((20, 20, 20))
    fits = [sf.CP(3, init=init, max_iter=3, random_state=seed).fit(X) for seed in (1, 1, 2)]
    assert_array_equal(fits[0].factors_[1], fits[1].factors_[1])
    assert init == "svd" or not np.allclose(fits[0].factors_[1], fits[2].factors_[1])


def test_fixing_signs_keeps_a_column_whose_mean_is_zero():
    X = np.einsum("i,j,k->ijk", [1.0, 2], [1.0, -1], [1.0, 3])
    model = sf.CP(1).fit(X)
    assert_allclose(model.reconstruct(), X)
    assert_allclose(sf.CP(1).fit(-X).factors_[1], model.factors_[1])


@quiet
def test_held_axes_stay_and_the_start_is_untouched(rng):
    X, truth = naive.planted((6, 5, 4), 2, rng)
    first = sf.CP(2, random_state=0).fit(X)
    kept, held = [factor.copy() for factor in first.factors_], [0, 1]
    longer = naive.outer_sum([*truth[:2], rng.normal(size=(7, 2))])
    second = clone(sf.CP(2, init=first, fixed=held)).fit(longer)
    assert held == [0, 1]
    assert second.error_ < 1e-6
    for axis in range(3):
        assert_array_equal(first.factors_[axis], kept[axis])
    for axis in held:
        assert_allclose(second.factors_[axis], kept[axis])
    with pytest.raises(sf.InputError, match="fixed"):
        sf.CP(2, init=first, fixed=[2]).fit(longer)


@each_sign
@each_start
@pytest.mark.parametrize("seed", range(5))
def test_more_components_than_the_data_hold(nonnegative, init, seed):
    diagonal = np.zeros((3, 3, 3))
    diagonal[0, 0, 0], diagonal[1, 1, 1] = 1, 2
    for X, rank in [(np.ones((3, 3, 3)), 2), (diagonal, 3)]:
        with pytest.warns(sf.SeqfactorWarning, match="redundant"):
            model = sf.CP(rank, nonnegative=nonnegative, init=init, random_state=seed).fit(X)
        assert_allclose(model.reconstruct(), X, atol=1e-7)


def test_a_tensor_with_no_best_fit_warns():
    X = np.zeros((2, 2, 2))
    X[0, 0, 1] = X[0, 1, 0] = X[1, 0, 0] = 1
    with pytest.warns(sf.SeqfactorWarning) as caught:
        model = sf.CP(2, random_state=0).fit(X)
    assert any("degenerate" in str(warning.message) for warning in caught)
    assert sf.degeneracy_score(model) < -0.85


@quiet
def test_a_float32_ramp_gives_finite_factors():
    X = np.arange(24000, dtype="float32").reshape(30, 40, 20)
    model = sf.CP(10, nonnegative=True, n_init=1, max_iter=300, random_state=0).fit(X)
    assert all(np.isfinite(factor).all() for factor in model.factors_)
    assert model.error_ < 1e-3


@quiet
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 300, 300), float), ((150, 140, 130), float), ((150, 140, 130), "float32")],
)
def test_a_dense_fit_needs_less_than_a_copy_and_a_half(shape, dtype, rng):
    X = naive.planted(shape, 3, rng, 0.1)[0].astype(dtype, order="C")
    sf.CP(3).fit(X[:2, :9, :9])
    tracemalloc.start()
    model = sf.CP(3, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes
    assert model.error_ < 0.1


def test_an_absurd_rank_is_refused_at_once(cube):
    with pytest.raises(sf.InputError, match="memory"):
        sf.CP(10**7).fit(cube)
