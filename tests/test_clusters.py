"""KShape, MultiViewClustering and WormTensor."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.ndimage import gaussian_filter1d
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score as rand
from test_distances import naive_sbd

import seqfactor as sf


def pulses(count, rng, length=128, noise=0.1):
    """Single, double and biphasic pulses, up to a quarter of the length off the middle."""
    kinds, lags = np.arange(count) % 3, rng.integers(-length // 4, length // 4 + 1, count)
    t = (np.arange(length) - length // 2 - lags[:, None]) * 128 / length
    second = np.array([0, 1, -1])[kinds, None] * np.exp(-((t - 7) ** 2) / 12)
    X = np.exp(-((t + 7) ** 2) / 12) + second
    return X + noise * rng.normal(size=X.shape), kinds, lags


def animals(count, rng, cells=24, absent=0.2):
    """Recordings of three modules, whose cells have their own lags and signs."""
    names, found = np.array([f"cell{k:02}" for k in range(cells)]), []
    for length in rng.integers(300, 400, count):
        sources = gaussian_filter1d(rng.normal(size=(3, length + 60)), 3)
        starts, signs = rng.integers(60, size=cells), rng.choice([-1, 1], cells)
        traces = [signs[k] * sources[k % 3, s : s + length] for k, s in enumerate(starts)]
        table = pd.DataFrame(
            np.transpose(traces) + 0.05 * rng.normal(size=(length, cells)), columns=names
        )
        found.append(table[rng.permutation(names)[int(absent * cells) :]])
    return found, np.arange(cells) % 3


def naive_consensus(views, k):
    U = np.linalg.svd(np.hstack(views))[0][:, :k]
    for _ in range(60):
        w = np.linalg.svd([(U.T @ S @ U).ravel() for S in views])[0][:, 0]
        values, vectors = np.linalg.eigh(np.tensordot(w, views, 1))
        U = vectors[:, np.argsort(-abs(values))[:k]]
    return fcluster(linkage(U, "ward"), k, "maxclust"), abs(w), U


@pytest.mark.parametrize("seed", range(4))
def test_kshape_parts_shifted_pulses_where_kmeans_cannot(seed):
    X, kinds, lags = pulses(90, np.random.default_rng(seed))
    model = sf.KShape(3, random_state=seed).fit(X)
    assert rand(kinds, model.labels_) > 0.95
    assert rand(kinds, KMeans(3, n_init=10, random_state=0).fit_predict(X)) < 0.5
    assert all(np.std((model.shifts_ - lags)[kinds == k]) < 0.7 for k in range(3))
    assert_allclose(
        [model.cluster_centers_.mean(axis=1), model.cluster_centers_.std(axis=1) - 1], 0, atol=1e-12
    )
    expected = sf.pairwise_distances(X, model.cluster_centers_, "sbd", standardize=True)
    assert_allclose(model.transform(X), expected, atol=1e-12)
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(np.mean(expected.min(axis=1) ** 2)) == -model.score(X)
    assert np.nanmean((model.align(X) - model.cluster_centers_[model.labels_]) ** 2) < 0.3


@pytest.mark.skipif(not find_spec("tslearn"), reason="needs tslearn")
def test_kshape_equals_tslearn_from_the_same_start(rng, tmp_path):
    X = pulses(60, rng, noise=0.05)[0]
    X = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    np.save(tmp_path / "X.npy", X[..., None])
    script = (
        "import numpy as np; from tslearn.clustering import KShape; X = np.load('X.npy'); "
        "fit = KShape(3, init=X[:3].copy()).fit(X); "
        "np.savez('fit', fit.labels_, fit.cluster_centers_)"
    )
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling takes far longer than the fit
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=uncompiled, check=True)
    ours, (labels, centres) = (
        sf.KShape(3, init=X[:3]).fit(X),
        np.load(tmp_path / "fit.npz").values(),
    )
    assert_array_equal(ours.labels_, labels)
    assert (np.mean(ours.cluster_centers_ * centres[..., 0], axis=1) > 0.999).all()


def test_kshape_takes_channels_lengths_names_and_any_unit(rng):
    X, kinds, _ = pulses(45, rng)
    cut = {
        f"s{k}": 1e200 * (x[rng.integers(15) : 128 - rng.integers(15)] + 50)
        for k, x in enumerate(X)
    }
    model = sf.KShape(3, random_state=0).fit(cut)
    assert rand(kinds, model.labels_) == 1
    assert list(model.labels_.index) == list(model.align(cut).index) == list(cut)
    assert_array_equal(model.predict(list(np.pad(X, [(0, 0), (300, 0)]))), model.labels_)
    both = xr.DataArray(
        np.dstack([X, 1e3 * X**2]), {"channel": ["u", "v"]}, ["trial", "t", "channel"]
    )
    model = sf.KShape(3, order="t", random_state=0).fit(both.transpose("t", ...))
    assert rand(kinds, model.labels_) == 1
    assert model.cluster_centers_.shape == (3, 128, 2)
    assert_allclose(model.transform(both[..., ::-1]), model.transform(both))
    assert np.abs(sf.KShape(3, max_shift=4).fit(X).shifts_).max() == 4


def test_kshape_on_many_series_and_on_too_few_shapes(rng):
    X, kinds, _ = pulses(3000, rng, 64)
    assert rand(kinds, sf.KShape(3, n_init=3, random_state=0).fit_predict(X)) > 0.99
    far = sf.KShape(3, init=[X[0], X[0], X[1]]).fit(X[:60])  # one centre starts empty
    assert rand(kinds[:60], far.labels_) == 1
    with pytest.warns(sf.SeqfactorWarning, match="only 2 distinct shapes"):
        assert sf.KShape(3).fit_predict(X[[0, 1, 0, 1, 0]]).tolist() == [0, 1, 0, 1, 0]
    with pytest.raises(sf.InputError, match="more than the 2 series"):
        sf.KShape(3).fit(X[:2])
    with pytest.warns(sf.SeqfactorWarning, match="Series '30' never varied"):
        labels = sf.KShape(3, random_state=0).fit_predict([*X[:30], np.full(99, 0.1)])
    assert labels.tolist() == [*kinds[:30], -1]


@pytest.mark.parametrize("n", [40, 400])
def test_random_views_get_little_weight(n, rng):
    truth, views = np.arange(n) % 4, []
    for redrawn in [0.1] * 8 + [1] * 4:
        labels = np.where(rng.random(n) < redrawn, rng.integers(4, size=n), truth)
        there = rng.permutation(n) >= 0.2 * n
        views.append(1.0 * np.equal.outer(labels, labels) * np.outer(there, there))
    model = sf.MultiViewClustering(4).fit(views)
    assert rand(truth, model.labels_) >= 0.95
    assert model.view_weights_[8:].max() < model.view_weights_[:8].min()
    assert (np.diff(model.history_) <= 1e-12).all()
    labels, weights, basis = naive_consensus(views, 4)
    assert rand(labels, model.labels_) == 1
    assert_allclose(model.view_weights_, weights, atol=1e-6)
    assert_allclose(model.embedding_ @ model.embedding_.T, basis @ basis.T, atol=1e-6)
    named = {}
    for k, view in enumerate(views):
        kept = rng.permutation(np.flatnonzero(view.any(axis=0)))
        named[f"v{k}"] = 1e-200 * pd.DataFrame(view).loc[kept, kept[::-1]]
    again = sf.MultiViewClustering(4).fit(named)
    assert_array_equal(again.labels_, model.labels_)
    assert_allclose(again.view_weights_[list(named)], weights, atol=1e-6)


def test_identical_and_faulty_views():
    same = 1.0 * np.equal.outer(*[np.arange(9) % 2] * 2)
    assert_allclose(sf.MultiViewClustering(2).fit([same] * 5).view_weights_, 5**-0.5)
    with pytest.warns(sf.SeqfactorWarning, match="only 2 clusters"):
        assert sf.MultiViewClustering(3).fit_predict([same]).tolist() == [0, 1] * 4 + [0]
    for bad, words in [
        ([same, np.triu(same)], "View 1: It is not symmetric"),
        ([same, same[1:, 1:]], "only by name"),
        ([np.pad(same, (0, 1))], "anything of item '9'"),
        (same, "Reshape"),
    ]:
        with pytest.raises(sf.InputError, match=words):
            sf.MultiViewClustering(2).fit(bad)


@pytest.mark.parametrize("seed", range(3))
def test_wormtensor_sees_through_lags_and_signs(seed):
    recordings, truth = animals(8, np.random.default_rng(seed))
    model = sf.WormTensor(3).fit([table + 10 for table in recordings])
    assert rand(truth, model.labels_) > 0.9
    assert model.agreement_.min() > 0.9
    assert rand(truth, sf.WormTensor(3, "euclidean").fit_predict(recordings)) < 0.5
    assert set(model.memberships_.index[model.memberships_[2] >= 0]) == set(recordings[2])


def test_wormtensor_is_its_definition(rng):
    recordings = [t + rng.normal(0, 0.7, t.shape) for t in animals(5, rng, 15)[0]]
    names, views = sorted({name for table in recordings for name in table}), []
    for table in recordings:
        apart = [
            naive_sbd(table[a], table[b], True)[0]
            for k, a in enumerate(table)
            for b in table.columns[k + 1 :]
        ]
        labels = (
            pd.Series(fcluster(linkage(apart, "ward"), 3, "maxclust"), table.columns)
            .reindex(names)
            .to_numpy()
        )
        views.append(1.0 * np.equal.outer(labels, labels))
    labels, weights, _ = naive_consensus(views, 3)
    model = sf.WormTensor(3, standardize=False).fit(recordings)
    assert rand(labels, model.labels_) == 1
    assert_allclose(model.view_weights_, weights, atol=1e-6)
    assert model.agreement_.mean() < 0.95


def test_absent_cells_may_be_empty_or_constant_columns(rng):
    recordings = [table[:300] for table in animals(4, rng, 12)[0]]
    model = sf.WormTensor(3, "dtw", max_shift=20).fit(recordings)
    for filler in (np.nan, 0.3):
        cube = np.array(
            [t.reindex(columns=model.labels_.index, fill_value=filler).T for t in recordings]
        )
        assert_array_equal(
            sf.WormTensor(3, "dtw", max_shift=20, order=1).fit_predict(cube), model.labels_
        )
    gappy = recordings[1].copy()
    gappy.iloc[7, 2] = np.nan
    for bad, words in [
        ({"a": recordings[0], "b": gappy}, r"Recording 'b': .*first at \(row=7, column=cell"),
        ([recordings[0], recordings[1].add_prefix("x")], "Recording '0', '1' shares no cell"),
        ([recordings[0], recordings[1].iloc[:, [0, 0, 1]]], "repeated"),
    ]:
        with pytest.raises(sf.InputError, match=words):
            sf.WormTensor(3).fit(bad)
