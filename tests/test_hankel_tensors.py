"""TensorSSA and HankelTucker against explicit tensors and planted waves."""

import numpy as np
import pytest
from naive import relative_error
from numpy.testing import assert_allclose, assert_array_equal

import seqfactor as sf
from seqfactor.methods.hankel.tensor import cp_start, cp_sweep
from seqfactor.numerics.folds import Folded, Long, Short
from seqfactor.numerics.hankel import Hankel


def two_cycles(rng, length=120, channels=6):
    t = np.arange(length)[:, None]
    return sum(
        rng.uniform(0.5, 2, channels) * np.sin(2 * np.pi * (t / period + rng.random(channels)))
        for period in (9, 23)
    )


def explicit(X, window):
    return np.stack([X[lag : lag + len(X) - window + 1] for lag in range(window)])


def test_a_tucker_model_of_the_lags_alone_is_multichannel_ssa(rng):
    X = two_cycles(rng) + rng.normal(size=(120, 6))
    found = sf.TensorSSA([3, None, None], 40).fit_transform(X)
    assert_allclose(found, sf.SSA(3, 40).fit_transform(X), atol=1e-8)


def test_two_cycles_have_multilinear_rank_four(rng):
    X = two_cycles(rng)
    assert_allclose(sf.TensorSSA((4, 4, 4)).fit(X).reconstruct(), X, atol=1e-8)
    assert sf.TensorSSA((4, 4, 3)).fit(X).error_ > 0.01
    assert sf.TensorSSA(6, decomposition="cp").fit(X).error_ < 1e-4


def test_shared_courses_remove_more_noise_than_ssa(rng):
    clean = two_cycles(rng, 200, 40)
    X = clean + 2 * rng.normal(size=clean.shape)
    model = sf.TensorSSA(4, 30).fit(X)
    assert relative_error(clean, model.reconstruct()) < 0.7 * relative_error(
        clean, sf.SSA(4, 30).fit(X).reconstruct()
    )
    assert sorted(map(len, model.group_by_period([15]))) == [2, 2]


def test_each_sweep_matches_tensorly(rng):
    tl = pytest.importorskip("tensorly")
    X = two_cycles(rng, 50, 5) + rng.normal(size=(50, 5))
    Z, operator = explicit(X, 20), Hankel(X.T, (20,))
    expected = tl.decomposition.tucker(Z, (3, 4, 2), n_iter_max=5, tol=0, return_errors=True)[1]
    assert_allclose(
        sf.TensorSSA((3, 4, 2), 20, max_iter=5, tol=0).fit(X).history_, expected, atol=1e-8
    )

    factors = cp_start(operator, 3)
    start = tl.cp_tensor.CPTensor((np.ones(3), [factor.T.copy() for factor in factors]))
    for expected in tl.decomposition.parafac(Z, 3, 5, start, tol=1e-99, return_errors=True)[1]:
        factors, error = cp_sweep(operator, factors)
        assert error**0.5 == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("decomposition", "ranks"), [("tucker", 2), ("cp", 3)])
def test_segments_are_cut_and_rejoined(decomposition, ranks):
    x = np.sin(np.arange(330) / 3)
    model = sf.TensorSSA(ranks, decomposition=decomposition, segment_length=50).fit(x)
    assert model.channel_factors_.shape == (ranks, 7)
    assert_allclose(model.reconstruct(), x, atol=1e-5)


@pytest.mark.parametrize("kind", [Short, Long])
@pytest.mark.parametrize("ranks", [[2, 3, 2, 4, 2], [2, None, None, 3, None]])
def test_folds_are_orthogonal_iteration_on_the_embedded_tensor(kind, ranks, rng):
    X, embedding = rng.normal(size=(12, 11, 3)), sf.DelayEmbedding((4, 5))
    Z = embedding.fit_transform(X).transpose(1, 0, 3, 2, 4)

    def projected(projectors):
        return np.einsum("abcde,fa,gb,hc,id,je->fghij", Z, *projectors, optimize=True)

    def best(tensor, mode):
        basis = np.linalg.svd(np.moveaxis(tensor, mode, 0).reshape(Z.shape[mode], -1))[0][
            :, : ranks[mode]
        ]
        return basis @ basis.T

    projectors = [best(Z, mode) for mode in range(5)]
    for mode in range(5):
        projectors[mode] = np.eye(Z.shape[mode])
        projectors[mode] = best(projected(projectors), mode)
    folded = Folded(X.shape, (4, 5, 1), kind)
    folded.start(X, ranks)
    expected = embedding.inverse_transform(projected(projectors).transpose(1, 0, 3, 2, 4))
    assert_allclose(folded.averaged(folded.sweep(X, ranks)), expected, atol=1e-10)


@pytest.fixture
def striped():
    i, j = np.mgrid[:32, :32]
    image = np.cos(2 * np.pi * (i / 9 + j / 13))
    holes = np.isin(i, [14, 15, 16]) | np.isin(j, [20, 21])

    def error(model):
        filled = model.fit_transform(np.where(holes, np.nan, image))
        assert_array_equal(filled[~holes], image[~holes])
        return relative_error(image[holes], filled[holes])

    return error


def test_missing_rows_and_columns_are_recovered(striped):
    assert striped(sf.HankelTucker((8, 8), (2, 2, 2, 2), max_iter=100)) < 1e-6
    assert striped(model := sf.HankelTucker((8, 8))) < 1e-3
    assert model.ranks_ == (2, 2, 2, 2)
    assert striped(sf.HankelTucker((8, 8), noise_level=1e-6)) < 1e-3
    assert striped(sf.HankelTucker()) < 1e-3
    with pytest.warns(
        sf.SeqfactorWarning, match="Nothing is observed at '14', '15', '16'|'20', '21'"
    ):
        assert striped(sf.HankelTucker((1, 1), 2)) > 0.5


def test_the_fft_solver_recovers_what_wraps_around():
    i, j = np.mgrid[:36, :39]
    image = np.cos(2 * np.pi * (i / 9 + j / 13))
    holed = np.where(i // 3 == 5, np.nan, image)
    assert_allclose(
        sf.HankelTucker((9, 13), 2, solver="fft").fit_transform(holed), image, atol=1e-4
    )


@pytest.mark.parametrize("shape", [(600,), (150, 8), (60, 12, 10)])
def test_lost_time_steps_of_noisy_data(shape, rng):
    clean = 5 + two_cycles(rng, shape[0], np.prod(shape[1:], dtype=int)).reshape(shape)
    X = clean + 0.2 * rng.normal(size=shape)
    X[30:38] = np.nan
    model = sf.HankelTucker().fit(X)
    assert np.std((model.reconstruct() - clean)[30:38]) < 0.15
    assert model.error_ == pytest.approx(relative_error(X, model.reconstruct()))
    assert np.std((model.transform(X[10:]) - clean[10:])[20:28]) < 0.15
