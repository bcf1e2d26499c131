"""Tucker, trains, rings and RESCAL."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from naive import relative_error, slices, with_gaps
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score

import seqfactor as sf


@pytest.fixture(scope="module")
def serology():
    return pytest.importorskip("tensorly.datasets").load_covid19_serology().tensor


def tucker(shape, ranks, rng):
    factors = [rng.normal(size=size) for size in zip(shape, ranks)]
    return np.einsum("pqr,ip,jq,kr->ijk", rng.normal(size=ranks), *factors, optimize=True)


def ring(cores):
    return np.einsum("aib,bjc,ckd,dla->ijkl", *cores, optimize=True)


def test_published_errors(serology):
    assert sf.Tucker((3, 3, 3)).fit(serology).error_ == pytest.approx(0.466633, abs=1e-5)
    train = sf.TensorTrain((1, 3, 3, 1)).fit(serology)
    assert train.error_ == pytest.approx(0.465019, abs=1e-6)
    assert sf.TensorTrain(3, n_sweeps=20).fit(serology).error_ < train.error_
    assert sf.TensorRing((1, 3, 3), init="svd", n_init=1).fit(serology).error_ <= train.error_


@pytest.mark.parametrize("shape", [(12, 10, 8), (70, 50, 40)])
def test_iteration_improves_on_the_higher_order_svd(shape, rng):
    X = tucker(shape, (5, 4, 4), rng)
    X += X.std() * rng.normal(size=shape)
    plain = sf.Tucker([3, 2, 3], method="hosvd").fit(X)
    for axis, factor in enumerate(plain.factors_):
        vectors = np.linalg.svd(slices(X, axis), full_matrices=False)[0][:, : factor.shape[1]]
        assert_allclose(factor @ factor.T, vectors @ vectors.T, atol=1e-8)
    model = sf.Tucker([3, 2, 3]).fit(X)
    assert model.error_ <= min(plain.error_, sf.Tucker([3, 2, 3], method="st-hosvd").fit(X).error_)
    rebuilt = np.einsum("pqr,ip,jq,kr->ijk", model.core_, *model.factors_, optimize=True)
    assert relative_error(X, rebuilt) == pytest.approx(model.error_)
    for axis, factor in enumerate(model.factors_):
        assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-12)
        gram = slices(model.core_, axis) @ slices(model.core_, axis).T
        assert_allclose(gram, np.diag(np.sort(gram.diagonal())[::-1]), atol=1e-9 * gram.max())


@pytest.mark.parametrize("cls", [sf.Tucker, sf.TensorTrain])
@pytest.mark.parametrize("rtol", [0.5, 0.1, 1e-4, 1e-9, 1e-12])
def test_the_tolerance_is_met_with_small_ranks(cls, rtol):
    X = 1 / (1 + sum(np.ix_(*map(np.arange, (30, 25, 20)))))
    model = cls(rtol=rtol).fit(X)
    assert relative_error(X, model.reconstruct()) <= rtol
    assert model.error_ == pytest.approx(relative_error(X, model.reconstruct()), rel=0.01)
    assert max(model.ranks_) <= 2 - 1.3 * np.log10(rtol)


@pytest.mark.parametrize("cls", [sf.Tucker, sf.TensorTrain])
@pytest.mark.parametrize("shape", [(20, 9), (200, 300)])
def test_a_matrix_gives_the_truncated_svd(cls, shape, rng):
    U, s, Vt = np.linalg.svd(X := rng.normal(size=shape), full_matrices=False)
    assert_allclose(cls(3).fit(X).reconstruct(), U[:, :3] * s[:3] @ Vt[:3], atol=1e-7)


def test_fixing_signs_and_phases_leaves_the_model_alone(rng, tmp_path):
    X = rng.normal(size=(4, 4, 4)) + 1j * rng.normal(size=(4, 4, 4))
    sf.save(sf.Tucker(4).fit(X), tmp_path / "complex.sqf")
    model = sf.load(tmp_path / "complex.sqf")
    assert_allclose(model.reconstruct(), X, atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)
    for factor in model.factors_:
        peaks = factor[np.abs(factor).argmax(axis=0), range(4)]
        assert_allclose(peaks, np.abs(peaks), atol=1e-12)
    low = sf.Tucker(2).fit(X)
    assert low.error_ == pytest.approx(np.linalg.norm(X - low.reconstruct()) / np.linalg.norm(X))
    assert low.error_ < sf.Tucker(2, method="hosvd").fit(X).error_
    real = np.einsum("i,j,k->ijk", [1.0, 2], [1, -1], [1, 3])
    assert_allclose(sf.Tucker(1).fit(real).reconstruct(), real, atol=1e-12)


def test_ranks_that_the_data_cannot_hold_are_capped_and_named(rng):
    X = rng.normal(size=(6, 5, 2))
    for model, ranks in [
        (sf.Tucker((3, 3, 4)), (3, 3, 2)),
        (sf.Tucker((5, 2, 2)), (4, 2, 2)),
        (sf.TensorTrain((9, 3)), (1, 6, 2, 1)),
    ]:
        with pytest.warns(sf.SeqfactorWarning, match="capped"):
            assert model.fit(X).ranks_ == ranks
    assert sf.Tucker((3, None, 2)).fit(X).core_.shape == (3, 5, 2)
    with pytest.raises(sf.InputError, match="one for each of the 3 axes"):
        sf.Tucker((3, 3)).fit(X)
    with pytest.raises(sf.InputError, match="rtol cannot"):
        sf.Tucker(rtol=0.1).fit(with_gaps(X, 0.2, rng))


def test_tucker_holds_axes_of_an_earlier_model(rng):
    X = tucker((30, 8, 7), (3, 3, 2), rng)
    first = sf.Tucker((3, 3, 2)).fit(X[:10])
    second = sf.Tucker(init=first, fixed=[1, 2]).fit(X[10:])
    assert second.error_ < 1e-9
    assert_allclose(second.factors_[1], first.factors_[1])


def test_half_hidden_arrays_are_completed(rng):
    cores = [rng.normal(size=(2, 8, 2)) for _ in range(4)]
    for model, X in [
        (sf.Tucker((3, 4, 2)), tucker((20, 15, 12), (3, 4, 2), rng)),
        (sf.TensorRing(2, random_state=0), ring(cores)),
        (sf.TensorTrain(2), ring([cores[0][:1], *cores[1:3], cores[3][..., :1]])),
    ]:
        assert relative_error(X, model.fit(with_gaps(X, 0.6, rng)).reconstruct()) < 1e-6


@pytest.mark.parametrize("length", [6, 20])
def test_a_planted_ring_is_fitted(length, rng):
    X = ring([rng.normal(size=(2, length, 2)) for _ in range(4)])
    model = sf.TensorRing(2, random_state=0).fit(X)
    assert relative_error(X, ring(model.cores_)) < 1e-8
    assert_allclose(
        model.values_at([[1, 2, 3, 4], [0, 5, 0, 1]]), [X[1, 2, 3, 4], X[0, 5, 0, 1]], 1e-6
    )
    assert model.norm() == pytest.approx(np.linalg.norm(X))


def test_the_algebra_of_trains():
    wave, other = (np.sin(f * np.arange(4096) + 1).reshape([2] * 12) for f in (0.01, 0.3))
    train, second = (sf.TensorTrain(rtol=1e-10).fit(X) for X in (wave, other))
    assert train.ranks_ == (1, *[2] * 11, 1)
    assert max((train + train).ranks_) == 4
    doubled = (train + train).round(1e-10)
    assert doubled.ranks_ == train.ranks_
    assert_allclose(doubled.reconstruct(), 2 * wave, atol=1e-9)
    assert_allclose((train + second).reconstruct(), wave + other, atol=1e-9)
    assert train.inner(second) == pytest.approx(np.vdot(wave, other))


def relations(rng, n=30):
    A = rng.normal(size=(n, 4))
    return A @ rng.normal(size=(5, 4, 4)) @ A.T


@pytest.mark.parametrize("gaps", [0.0, 0.3])
def test_rescal_fits_asymmetric_slices_along_any_axis(gaps, rng):
    X = relations(rng)
    for array in (X, np.moveaxis(X, 0, -1)):
        model = sf.RESCAL(4, random_state=0).fit(with_gaps(array, gaps, rng))
        assert relative_error(X, model.embedding_ @ model.relations_ @ model.embedding_.T) < 1e-6
        assert_allclose(model.transform(array).reshape(5, 4, 4), model.relations_, atol=1e-3)


def test_rescal_matches_entities_by_label_and_takes_sparse_slices(rng):
    names = [f"n{k}" for k in range(30)]
    X = xr.DataArray(relations(rng), {"step": range(5), "source": names, "target": names})
    turned = X.isel(target=rng.permutation(30))
    assert relative_error(turned, sf.RESCAL(4, random_state=0).fit(turned).reconstruct()) < 1e-6
    links = 1.0 * (relations(rng, 200) > 7)
    model = sf.RESCAL(4, ridge=1, relation_ridge=1, random_state=0)
    expected = model.fit(links).reconstruct()
    assert_allclose(
        model.fit(list(map(scipy.sparse.csr_array, links))).reconstruct(), expected, atol=1e-6
    )
    with pytest.raises(sf.InputError, match="sample_axis"):
        sf.RESCAL().fit(rng.random((4, 4, 4)))


def test_rescal_predicts_kinships(public_data, rng):
    X = np.nan_to_num(scipy.io.loadmat(public_data / "tensors/kinships.mat")["Rs"].astype(float))
    hidden = rng.random(X.shape) < 0.1
    model = sf.RESCAL(100, ridge=10, relation_ridge=10, random_state=0).fit(X * ~hidden)
    scores = model.reconstruct()
    scores /= np.linalg.norm(scores, axis=2, keepdims=True).clip(1e-12)
    assert average_precision_score(X[hidden], scores[hidden]) > 0.94
