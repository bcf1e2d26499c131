"""The streaming models against peers, naive versions and planted truth."""

import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from naive import als, outer_sum, relative_error, slices
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA, IncrementalPCA

import seqfactor as sf
from seqfactor.numerics.updates import updated

SOLVERS = ["incremental", "oja", "ccipca"]


def angle(first, second):
    return np.degrees(subspace_angles(first, second).max())


def frame(size, count, rng):
    return np.linalg.qr(rng.normal(size=(size, count)))[0]


def spiked(count, basis, rng, sds=(4, 3, 2), noise=0.5):
    signal = rng.normal(size=(count, len(sds))) * sds @ basis.T
    return signal + noise * rng.normal(size=signal.shape)


def assert_same_columns(found, expected, close=1e-8):
    assert_allclose(found * np.sign(np.sum(found * expected, axis=0)), expected, atol=close)


def orth(matrix):
    q, r = np.linalg.qr(matrix)
    return q * np.sign(r.diagonal())


# OnlinePCA


@pytest.mark.parametrize(("size", "batch"), [(12, 50), (150, 10), (150, 100)])
def test_without_a_reserve_pca_is_that_of_scikit_learn(size, batch, rng):
    X = rng.normal(size=(300, size)) * np.linspace(2, 1, size) + 7
    ours = sf.OnlinePCA(4, n_oversamples=0, batch_size=batch).fit(X)
    theirs = IncrementalPCA(4, batch_size=batch).fit(X)
    assert_same_columns(ours.components_.T, theirs.components_.T)
    for name in ["explained_variance_", "explained_variance_ratio_", "singular_values_", "var_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8)
    assert_allclose(ours.mean_, theirs.mean_, rtol=1e-12)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({}, 0.2),
        ({"solver": "oja"}, 3),
        ({"solver": "oja", "learning_rate": 1}, 3),
        ({"solver": "ccipca"}, 3),
    ],
)
def test_pca_approaches_the_batch_answer(settings, limit, rng):
    X = spiked(10_000, frame(50, 3, rng), rng) + 5
    model, exact = sf.OnlinePCA(3, batch_size=100, **settings).fit(X), PCA(3).fit(X)
    assert angle(model.components_.T, exact.components_.T) < limit
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)
    assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=0.04)
    assert model.noise_variance_ == pytest.approx(exact.noise_variance_, rel=0.05)
    assert_allclose(model.var_, X.var(axis=0))


@pytest.mark.parametrize("solver", SOLVERS)
def test_forgetting_follows_a_new_subspace(solver, rng):
    old, new = np.hsplit(frame(50, 6, rng), 2)
    X = np.vstack([spiked(5000, old, rng), spiked(1000, new, rng)])
    quick, slow = (sf.OnlinePCA(3, solver=solver, forgetting=f, batch_size=100) for f in (0.99, 1))
    assert angle(quick.fit(X).components_.T, new) < 15
    assert angle(slow.fit(X).components_.T, new) > 45


def test_forgetting_is_a_weight_for_each_row(rng):
    X, weights = rng.normal(size=(200, 5)).cumsum(axis=0), 0.97 ** np.arange(200)[::-1]
    model = sf.OnlinePCA(3, forgetting=0.97, batch_size=33).fit(X)
    values, vectors = np.linalg.eigh(np.cov(X.T, aweights=weights))
    assert_allclose(model.explained_variance_, values[:1:-1])
    assert_same_columns(model.components_.T, vectors[:, :1:-1])
    assert_allclose(model.mean_, np.average(X, 0, weights))


def test_ccipca_takes_the_steps_of_the_paper(rng):
    X = spiked(200, frame(8, 3, rng), rng)
    start = PCA(3).fit(X[:20])
    vectors = start.components_ * start.singular_values_[:, None] ** 2 / 20
    for t in range(21, 201):
        u = (X[t - 1] - X[: t - 1].mean(axis=0)) * np.sqrt(1 - 1 / t)
        for v in vectors:
            v[:] = (t - 3) / t * v + 3 / t * u * (u @ v) / np.linalg.norm(v)
            u -= v * (u @ v) / (v @ v)
    model = sf.OnlinePCA(3, solver="ccipca", t0=20).fit(X)
    assert_same_columns(model.components_.T, orth(vectors.T))
    assert_allclose(model.singular_values_**2 / 200, np.linalg.norm(vectors, axis=1))


def test_oja_takes_plain_steps(rng):
    X = spiked(200, frame(8, 3, rng), rng)
    start = PCA(3).fit(X[:20])
    W, sizes = start.components_.T, start.singular_values_**2 / 20
    for t in range(21, 201):
        x = (X[t - 1] - X[: t - 1].mean(axis=0)) * np.sqrt(1 - 1 / t)
        moved = (1 - 2 / t) * W * sizes + 2 / t * np.outer(x, x @ W)
        W = orth(moved)
        sizes = np.sum(W * moved, axis=0)
    assert angle(sf.OnlinePCA(3, solver="oja", t0=20).fit(X).components_.T, W) < 1e-7


@pytest.mark.parametrize(("rank", "decay"), [(2, 0), (8, 0.25), (20, 0.25), (5, 1)])
def test_large_batches_keep_more_variance_than_scikit_learn(rank, decay, rng):
    X = rng.normal(size=(1200, 120)) * np.arange(1, 121) ** -float(decay)
    models = sf.OnlinePCA(rank, batch_size=150), IncrementalPCA(rank, batch_size=150)
    ours, theirs = (model.fit(X).transform(X).var(axis=0).sum() for model in models)
    assert ours > theirs


def test_a_large_first_batch_is_solved_closely(rng):
    X = spiked(400, frame(350, 3, rng), rng)
    model, exact = sf.OnlinePCA(3).fit(X), PCA(3, svd_solver="full").fit(X)
    assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=1e-4)
    assert angle(model.components_.T, exact.components_.T) < 0.2


@pytest.mark.parametrize("batch", [2, 100])
def test_a_direction_that_comes_late_and_slowly_is_not_lost(batch, rng):
    """No row of it outweighs the reserve, and nothing that came before leans towards it."""
    X = np.zeros((400, 100))
    X[:100, :30], X[100:, 99] = rng.normal(size=(100, 30)), 2 * rng.choice([-1, 1], 300)
    X[:100] -= X[:100].mean(axis=0)
    model = sf.OnlinePCA(2).fit([X[:100], *np.split(X[100:], 300 // batch)])
    assert abs(model.components_[0, 99]) > 0.99
    assert model.explained_variance_[0] == pytest.approx(X[:, 99].var(), rel=0.1)


def test_a_burst_in_one_batch_of_a_long_noisy_stream_is_found(rng):
    X, burst = rng.normal(size=(6000, 200)), frame(200, 1, rng)
    X[-200:] += 6 * rng.normal(size=(200, 1)) * burst.T
    model, exact = sf.OnlinePCA(2, batch_size=200).fit(X), PCA(1).fit(X)
    assert model.explained_variance_[0] == pytest.approx(exact.explained_variance_[0], rel=0.05)
    assert angle(model.components_[:1].T, burst) < 20


@pytest.mark.parametrize("batch", [5, 150])
def test_weak_components_survive_beside_a_huge_one(batch, rng):
    X = spiked(600, frame(90, 3, rng), rng, (1e8, 3, 2), 0.01)
    exact = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:3]
    assert_allclose(sf.OnlinePCA(3, batch_size=batch).fit(X).singular_values_, exact, rtol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_data_of_lower_rank_and_long_silences_leave_orthonormal_components(solver, rng):
    basis = frame(80, 3, rng)
    X = np.vstack(
        [spiked(300, basis, rng), np.zeros((4000, 80)), spiked(400, basis[:, :2], rng, (2, 1), 0)]
    )
    model = sf.OnlinePCA(3, solver=solver, forgetting=0.8, batch_size=500).fit(X)
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-9)
    assert angle(model.components_[:2].T, basis[:, :2]) < 0.01


def test_too_many_components_are_capped_aloud(rng):
    with pytest.warns(sf.SeqfactorWarning, match="3 columns"):
        assert sf.OnlinePCA(5).fit(rng.normal(size=(9, 3))).components_.shape == (3, 3)


def test_a_memory_map_is_never_loaded_whole(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (40_000, 50))
    X[::2, 3] = 1
    tracemalloc.start()
    model = sf.OnlinePCA(1, batch_size=500).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert model.components_[0, 3] == pytest.approx(1)


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("count", [6, 200])
def test_the_update_is_exact_where_the_sum_fits_in_it(sides, count, rng):
    spans = [frame(size, 8, rng).T for size in (120, 90)[:sides]]
    bases = [np.vstack([s[:3], np.linalg.svd(s[:3])[2][3:10]]) for s in spans]
    batch, values = [rng.normal(size=(count, 8)) @ s for s in spans], np.r_[9.0, 5, 2, [0] * 7]
    expected = bases[0].T * values @ bases[-1] + batch[0].T @ batch[-1]
    values, bases = updated(values, bases, batch, 4)
    assert_allclose(bases[0].T * values @ bases[-1], expected, atol=1e-9)


# OnlinePLS


@pytest.mark.parametrize(("size", "batch"), [(9, 3), (9, 37), (400, 1000), (400, 150)])
def test_without_truncation_pls_is_that_of_scikit_learn(size, batch, rng):
    X = rng.normal(size=(320, size)) + 3
    y = X[:, :6] @ rng.normal(size=(6, 6)) + rng.normal(size=(320, 6))
    ours, theirs = sf.OnlinePLS(3, batch_size=batch).fit(X, y), PLSSVD(3, scale=False).fit(X, y)
    weights = [np.vstack([model.x_weights_, model.y_weights_]) for model in (ours, theirs)]
    assert_same_columns(*weights)
    assert_same_columns(np.vstack(ours.transform(X, y)), np.vstack(pair := theirs.transform(X, y)))
    assert_allclose(ours.covariances_, np.sum(pair[0] * pair[1], axis=0) / 319)
    assert ours.score(X, y) == pytest.approx(np.sum(pair[0] * pair[1]) / 320)


@cache
def shared_factors(size):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(5000, 3)) * [2, 1.5, 4]
    X = z @ frame(size, 3, rng).T + 0.5 * rng.normal(size=(5000, size))
    y = z[:, :2] @ frame(size - 10, 2, rng).T + 0.5 * rng.normal(size=(5000, size - 10))
    return X, y, PLSSVD(2, scale=False).fit(X, y)


@pytest.mark.parametrize(
    ("size", "settings", "limit"),
    [(30, {"batch_size": 10}, 1), (100, {"batch_size": 250}, 1), (30, {"solver": "power"}, 5)],
)
def test_pls_finds_what_is_shared_and_not_what_is_large(size, settings, limit):
    X, y, exact = shared_factors(size)
    model = sf.OnlinePLS(2, **settings).fit(X, y)
    assert angle(model.x_weights_, exact.x_weights_) < limit
    assert angle(model.y_weights_, exact.y_weights_) < limit
    assert angle(PCA(2).fit(X).components_.T, exact.x_weights_) > 80
    assert_allclose(model.covariances_, [4, 2.25], rtol=0.1)
    pairs = np.cov(*model.transform(X, y), rowvar=False)[:2, 2:]
    assert_allclose(pairs, np.diag(model.covariances_), atol=0.2)


@pytest.mark.parametrize("solver", ["incremental", "power"])
def test_pls_follows_a_link_that_reverses(solver, rng):
    X = rng.normal(size=(3000, 6))
    y = X[:, :3] * [2, 0, 0] * np.repeat([1, -1], [2000, 1000])[:, None] + rng.normal(
        size=(3000, 3)
    )
    model = sf.OnlinePLS(1, solver=solver, forgetting=0.99).fit(X, y)
    assert model.x_weights_[0, 0] * model.y_weights_[0, 0] < -0.9


def test_pls_never_forms_the_cross_covariance(rng):
    X, y = rng.normal(size=(2, 60, 3000))
    tracemalloc.start()
    sf.OnlinePLS(batch_size=20).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 8


def test_y_is_matched_by_label_and_may_be_a_stream_of_its_own(rng):
    X, y = pd.DataFrame(rng.normal(size=(60, 5))), pd.DataFrame(rng.normal(size=(60, 3)))
    expected = sf.OnlinePLS(batch_size=30).fit(X, y).y_weights_
    assert_allclose(sf.OnlinePLS(batch_size=30).fit(X, y[::-1]).y_weights_, expected)
    model = sf.OnlinePLS().fit([X[:30], X[30:]], iter([y[:30], y.iloc[30:, ::-1]]))
    assert_allclose(model.y_weights_, expected)
    with pytest.raises(sf.InputError, match="a batch of y for each"):
        model.fit([X[:30], X[30:]], [y[:30]])
    with pytest.raises(sf.InputError, match="y lacks the rows '0'"):
        model.fit(X, y[1:])


# OnlineTucker


def in_subspaces(count, bases, rng, noise=0.02):
    cores = rng.normal(size=(count, *(basis.shape[1] for basis in bases)))
    X = np.einsum("tab,ia,jb->tij", cores, *bases)
    return X + noise * rng.normal(size=X.shape)


@pytest.mark.parametrize("forgetting", [1, 0.9])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("shape", [(7,), (6, 5, 4), (50, 40)])
def test_tucker_is_the_hosvd_of_the_weighted_stack(shape, center, forgetting, rng):
    X = rng.normal(size=(40, *shape)) + 1
    if len(shape) == 2:  # a wide gap, across which power steps take over
        X = in_subspaces(40, [frame(length, 3, rng) for length in shape], rng, 0.003)
    model = sf.OnlineTucker(3, forgetting=forgetting, center=center, batch_size=7).fit(X)
    weights = forgetting ** np.arange(40)[::-1]
    stack = ((X - center * np.average(X, 0, weights)).T * np.sqrt(weights)).T
    for axis, factor in enumerate(model.factors_):
        left, values, _ = np.linalg.svd(slices(stack, axis + 1), full_matrices=False)
        assert_allclose(factor @ factor.T, left[:, :3] @ left[:, :3].T, atol=1e-8)
        assert_allclose(model.explained_variance_ratio_[axis], values[:3] ** 2 / np.sum(stack**2))


@pytest.mark.parametrize("keep", ["full", "leading"])
def test_tucker_flags_a_switch_and_follows_it(keep, rng):
    old, new = zip(*(np.hsplit(frame(length, 4, rng), 2) for length in (36, 20)))
    X = np.vstack([in_subspaces(200, old, rng, 0), in_subspaces(50, new, rng, 0)])
    X = X / np.linalg.norm(X, axis=(1, 2), keepdims=True) + 0.002 * rng.normal(size=X.shape)
    X /= np.linalg.norm(X, axis=(1, 2), keepdims=True)
    quick = sf.OnlineTucker(2, forgetting=0.9, keep=keep).partial_fit(X[:150])
    scores, flags = np.zeros(250), np.zeros(250, bool)
    for t in range(150, 250):
        (scores[t],), (flags[t],) = quick.anomaly_score(X[t]), quick.is_anomaly(X[t])
        quick.partial_fit(X[t])
    assert scores[200] > 0.999 * scores.max()  # it stays there until the bases turn
    assert scores[200] > 100 * max(scores[:200].max(), scores[220:].max())
    assert flags[200]
    assert flags[150:200].mean() < 0.1
    slow = sf.OnlineTucker(2, keep=keep, batch_size=50).fit(X)
    assert max(map(angle, quick.factors_, new)) < 5
    assert min(map(angle, slow.factors_, new)) > 45


def test_power_steps_do_not_stay_with_a_direction_that_was_overtaken():
    X = np.eye(60)[[0, 1]] * [[1], [2]]
    assert sf.OnlineTucker(1, batch_size=1).fit(X).factors_[0][1, 0] == pytest.approx(1)


def test_the_threshold_is_of_scores_from_before_each_update(rng):
    X, model = rng.normal(size=(30, 5, 4)), sf.OnlineTucker([2, None])
    scores = [model.partial_fit(X[:5]).anomaly_score(X[:5])]
    assert model.threshold_ == np.inf
    for batch in np.split(X[5:], 5):
        cores = np.einsum("tij,ia,jb->tab", batch, *model.factors_)
        scores.append(np.sum(batch**2, axis=(1, 2)) - np.sum(cores**2, axis=(1, 2)))
        model.partial_fit(batch)
    assert model.threshold_ == pytest.approx(np.mean(scores) + 3 * np.std(scores))


@pytest.mark.parametrize("keep", ["full", "leading"])
def test_energy_chooses_the_fewest_directions(keep, rng):
    X = in_subspaces(100, [frame(90, 15, rng), frame(12, 2, rng)], rng)
    model = sf.OnlineTucker(energy=0.9, keep=keep, n_oversamples=3, batch_size=20).fit(X)
    for axis, rank in enumerate(model.ranks_, 1):
        shares = np.linalg.svd(slices(X, axis), compute_uv=False) ** 2 / np.sum(X**2)
        assert shares[: rank - 1].sum() < 0.9 <= shares[:rank].sum()
    assert model.transform(X).shape == (100, *model.ranks_)


# StochasticCP


def sweeps(X, start, count):
    model = sf.StochasticCP(3, min_step=1, ridge=0, init=start)
    return model.fit(np.broadcast_to(X, (count, *X.shape))).reconstruct()


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 4), (5, 4, 3, 3), (20, 18, 16)])
def test_whole_steps_are_sweeps_of_als(shape, rng):
    X, start = rng.normal(size=shape), [rng.normal(size=(length, 3)) for length in shape]
    assert_allclose(sweeps(X, start, 5), outer_sum(als(X, start, 5)), atol=1e-8)


def test_whole_steps_are_those_of_tensorly(rng):
    parafac = pytest.importorskip("tensorly.decomposition").parafac
    X, start = rng.normal(size=(6, 5, 4)), [rng.normal(size=(length, 3)) for length in (6, 5, 4)]
    found = sweeps(X, start, 7)
    weights, factors = parafac(X, 3, n_iter_max=7, init=(np.ones(3), start), tol=0)
    assert_allclose(found, outer_sum(factors, weights), atol=1e-8)


@pytest.mark.parametrize("size", [1, 4])
def test_sparse_and_dense_samples_take_the_same_steps(size, rng):
    X = rng.poisson(0.02, (15, 20, 18, 16)) * (np.arange(15) % 7 > 0)[:, None, None, None]
    sparse, dense = (
        sf.StochasticCP(3, batch_size=size, min_step=0.3, random_state=0).partial_fit(data)
        for data in (scipy.sparse.coo_array(X), X)
    )
    assert_allclose(sparse.reconstruct(), dense.reconstruct(), atol=1e-10)
    assert_allclose(sparse.gains_, dense.gains_, rtol=1e-10)
    assert_allclose(sparse.transform(scipy.sparse.coo_array(X)), dense.transform(X), atol=1e-9)
    assert sparse.score(scipy.sparse.coo_array(X)) == pytest.approx(dense.score(X))


def test_a_step_moves_part_of_the_way(rng):
    X, factors = rng.normal(size=(40, 5, 4, 3)), [rng.normal(size=(n, 2)) for n in (5, 4, 3)]
    model = sf.StochasticCP(2, ridge=0.1, learning_rate=30, init=list(factors)).fit(X)
    for t, sample in enumerate(X, 1):
        step = 30 / (t + 30 * (1 + 24 / 60))
        for axis in range(3):
            others = factors[:axis] + factors[axis + 1 :]
            design = np.einsum("ir,jr->ijr", *others).reshape(-1, 2)
            solved = (
                slices(sample, axis)
                @ design
                @ np.linalg.inv(design.T @ design * (1 + 0.1 * np.eye(2)))
            )
            factors[axis] = (1 - step) * factors[axis] + step * solved
    assert_allclose(model.reconstruct(), outer_sum(factors), atol=1e-10)


def test_cp_finds_the_mean_under_heavy_noise(rng):
    mean = outer_sum([rng.normal(size=(10, 3)) for _ in range(3)])
    X = mean + 3 * mean.std() * rng.normal(size=(2000, 10, 10, 10))
    models = [sf.StochasticCP(3, n_init=1, random_state=seed).fit(X) for seed in range(5)]
    assert np.median([relative_error(mean, model.reconstruct()) for model in models]) < 0.1
    assert relative_error(mean, sf.StochasticCP(3, random_state=0).fit(X).reconstruct()) < 0.06
    alone = als(X[0], [rng.normal(size=(10, 3)) for _ in range(3)], 10)
    assert relative_error(mean, outer_sum(alone)) > 0.5


def test_samples_of_a_single_event_lose_no_component(rng):
    factors = [rng.random((20, 3)) ** 4 for _ in range(3)]
    mean = outer_sum(factors) / outer_sum(factors).sum()
    cells = np.unravel_index(rng.choice(mean.size, 40_000, p=mean.ravel()), mean.shape)
    X = scipy.sparse.coo_array(
        (np.ones(40_000), (np.arange(40_000), *cells)), (40_000, *mean.shape)
    )
    model = sf.StochasticCP(3, random_state=0).fit(X)
    assert sf.factor_match_score((model.weights_, model.factors_), factors) > 0.95


def test_a_least_step_follows_a_mean_that_changes(rng):
    old, new = (outer_sum([rng.normal(size=(6, 2)) for _ in range(3)]) for _ in range(2))
    X = np.repeat([old, new], [3000, 300], axis=0) + 0.3 * rng.normal(size=(3300, 6, 6, 6))
    quick, slow = (sf.StochasticCP(min_step=step, random_state=0).fit(X) for step in (0.05, None))
    assert relative_error(new, quick.reconstruct()) < 0.1 < relative_error(new, slow.reconstruct())
    again = sf.StochasticCP(init=quick).fit(X[-100:])
    assert relative_error(new, again.reconstruct()) < 0.1
    with pytest.raises(sf.InputError, match="init must have 3 components"):
        sf.StochasticCP(3, init=quick).fit(X[:1])


@pytest.mark.parametrize(("step", "silence"), [(0.3, 3000), (1, 5)])
def test_cp_recovers_from_a_silence(step, silence, cube):
    X = np.repeat([cube, 0 * cube, 2 * cube], [20, silence, 200], axis=0)
    model = sf.StochasticCP(1, min_step=step, ridge=0, random_state=0).fit(X)
    assert_allclose(model.reconstruct(), 2 * cube)


def test_cp_warns_of_a_stream_too_short_to_converge(cube):
    with pytest.warns(sf.ConvergenceWarning, match="fit CP to their mean"):
        sf.StochasticCP(1).fit(np.array([cube] * 5))


def test_pls_scores_a_chunked_y(rng):
    X, y = rng.normal(size=(50, 4)), rng.normal(size=(50, 3))
    model = sf.OnlinePLS(2).partial_fit(X, sf.chunked(y))
    expected = (y - y.mean(axis=0)) @ model.y_weights_
    assert_allclose(model.transform(X, sf.chunked(y))[1], expected)


def test_a_first_batch_in_single_precision_does_not_round_the_rest(rng):
    X = rng.normal(size=(20, 3))
    model = sf.OnlinePCA(3).partial_fit(X.astype(np.float32)).partial_fit(X)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12, rtol=0)


def test_a_list_of_tables_in_different_orders_is_refused(rng):
    table = pd.DataFrame(rng.normal(size=(3, 2)), list("xyz"))
    assert_allclose(sf.OnlineTucker(1, center=True).partial_fit([table, table]).mean_, table)
    with pytest.raises(sf.InputError, match="different orders"):
        sf.OnlineTucker(1).partial_fit([table, table[::-1]])
