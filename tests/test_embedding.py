"""Sequences, their windows, and the trajectory matrix as an operator."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import xarray as xr
from naive import trajectory
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import seqfactor as sf
from seqfactor.numerics.fourier import Fourier
from seqfactor.numerics.hankel import Hankel, clear_of

SHAPES = [((1, 101), (30,)), ((1, 97), (80,)), ((3, 900), (7,)), ((2, 13, 11), (4, 6))]


@pytest.mark.parametrize(("shape", "window"), SHAPES)
@pytest.mark.parametrize("masked", [False, True])
def test_the_operator_is_its_matrix(shape, window, masked, rng):
    x = rng.normal(size=shape)
    holes = np.zeros(shape, bool)
    holes.flat[[3, x.size - 2]] = masked
    operator = Hankel(x, window, clear_of(holes, window) if masked else None)
    H, cells = trajectory(x, window), trajectory(np.arange(x.size).reshape(shape), window)
    valid = ~trajectory(holes, window).any(axis=0)
    H, U = H * valid, rng.normal(size=(3, len(H)))
    Z = rng.normal(size=operator.project(U).shape)
    counts = np.bincount(cells[:, valid].ravel(), minlength=x.size)
    nearest = np.bincount(cells.ravel(), (U.T @ U @ H).ravel()) / counts.clip(1)
    for found, expected in [
        (operator.project(U).reshape(3, -1), U @ H),
        (operator.gather(Z), Z.reshape(3, -1) @ H.T),
        (operator.times(U), U @ H @ H.T),
        (operator.quick_times()(U), U @ H @ H.T),
        (operator.gram(), H @ H.T),
        (operator.smooth(U).ravel(), nearest),
        (operator.average(U, operator.project(U)).ravel(), nearest),
        (operator.sum_squares, np.sum(H**2)),
    ]:
        assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max())


def test_the_folded_transform_convolves(rng):
    x, kernel, fourier = rng.normal(size=(2, 200_001)), rng.normal(size=5), Fourier((200_005,))
    found = fourier.backward(fourier.forward(x) * fourier.forward(kernel), (200_005,))
    assert_allclose(found[1], np.convolve(x[1], kernel), atol=1e-12)


T = np.arange(799)
HARD = {
    "a high baseline": 1e6 + np.sin(T / 7) + 0.01 * np.sin(T * T),
    "rank four": np.sin(T / 7) + T / 800,
    "equal sinusoids": sum(np.sin(2 * np.pi * T / period) for period in (5, 10, 20, 25)),
    "exact pairs": T % 100 * 1.0,
    "exact fours": sum(np.sin(2 * np.pi * T * k / 100) / (1 + k // 2) for k in range(2, 48)),
    "an impulse": 1.0 * (T == 400),
    "a constant": np.ones(799),
    "noise": np.random.default_rng(0).normal(size=799),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(("window", "rank"), [(400, 10), (400, 1), (200, 6), (790, 10), (12, 12)])
def test_lanczos_finds_every_copy_and_tiny_values(name, window, rank, monkeypatch):
    monkeypatch.setattr(Hankel, "prefers_gram", lambda *_: False)
    x = HARD[name]
    values, vectors = Hankel(x[None], (window,)).leading(rank)
    expected = scipy.linalg.svdvals(scipy.linalg.hankel(x[:window], x[window - 1 :]))[:rank]
    assert_allclose(values, expected, rtol=1e-9, atol=1e-12 * expected[0])
    assert_allclose(vectors @ vectors.T, np.eye(rank), atol=1e-12)


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize(
    ("shape", "settings", "embedded"),
    [
        ((20,), {"window": 5}, (16, 5)),
        ((20, 3), {"window": 5}, (16, 5, 3)),
        ((9, 8), {"window": (3, 4)}, (7, 3, 5, 4)),
        ((9, 8, 2), {"window": (3, 1, 2)}, (7, 3, 8, 1, 2)),
        ((3, 20), {"window": 4, "order": 1, "delay": 2}, (14, 4, 3)),
        ((3, 20), {"window": 4, "axes": 1, "step": 4}, (3, 5, 4)),
    ],
)
def test_round_trip(shape, settings, embedded, flatten, rng):
    X, model = rng.normal(size=shape), sf.DelayEmbedding(flatten=flatten, **settings)
    windows = model.fit_transform(X)
    if not flatten:
        assert windows.shape == embedded
        assert np.shares_memory(windows, X)
        assert not windows.flags.writeable
    assert_allclose(model.inverse_transform(windows), X, atol=1e-14)
    labelled = xr.DataArray(X)
    assert_allclose(model.inverse_transform(model.fit_transform(labelled)), X, atol=1e-14)


def test_the_inverse_is_least_squares_and_nan_without_a_copy(rng):
    model = sf.DelayEmbedding(4).fit(np.zeros(12))
    copies, Z = np.eye(12)[np.arange(9)[:, None] + np.arange(4)], rng.normal(size=(9, 4))
    expected = np.linalg.lstsq(copies.reshape(-1, 12), Z.ravel())[0]
    assert_allclose(model.inverse_transform(Z), expected, atol=1e-10)
    model = sf.DelayEmbedding(2, step=3)
    found = model.inverse_transform(model.fit_transform(np.arange(6)))
    assert_array_equal(found, [0, 1, np.nan, 3, 4, np.nan])


def test_no_window_crosses_a_join_or_a_skipped_row():
    model = sf.DelayEmbedding(3)
    first, short, last = model.fit_transform([np.arange(4), np.arange(2), np.arange(10, 13)])
    assert (first.tolist(), short.shape, last.tolist()) == (
        [[0, 1, 2], [1, 2, 3]],
        (0, 3),
        [[10, 11, 12]],
    )
    x = pd.Series([50.0, 10, 20, 30, 60], pd.Index([5, 1, 2, 3, 6], name="day"))
    windows = model.fit_transform(x)
    assert windows.index.tolist() == [3, 5, 6]
    assert_array_equal(windows, [[10, 20, 30], [30, np.nan, 50], [np.nan, 50, 60]])
    assert_array_equal(model.inverse_transform(windows), x)


def test_a_pipeline_keeps_the_labels():
    X = sf.datasets.load_macro().iloc[:, :2]
    pipeline = make_pipeline(sf.DelayEmbedding(3, flatten=True), sf.PCA(2))
    assert pipeline.fit_transform(X).index.equals(X.index[2:])
    assert pipeline[1].feature_names_in_[:3].tolist() == [
        "lag2_realgdp",
        "lag2_realcons",
        "lag1_realgdp",
    ]


@pytest.mark.parametrize(
    ("index", "length"),
    [
        (pd.date_range("2020", periods=40, freq="MS").delete([7, 20, 21]), 40),
        (pd.bdate_range("2020", periods=40).delete(7), 40),
        (pd.date_range("2020-03-20", periods=40, tz="Europe/Paris"), 40),
        (pd.Index(np.round(np.arange(40) / 3, 1)), 40),
        (pd.Index([f"t{k}" for k in range(40)][::-1]), 40),
        (pd.Index([0, 2, 4, 5, 7, 9, 11, 13]), 14),
        (pd.Index(2.0 ** np.arange(10)), 10),
        (pd.Index([3, 70, 71, 900], name="sample"), 4),
    ],
)
def test_rows_find_their_steps(index, length):
    model = sf.DelayEmbedding().fit(pd.Series(np.arange(len(index)), index))
    assert model.timelines_[0].length == length


@pytest.mark.parametrize(
    ("times", "message"), [([0, 1, 1, 2], "repeated: '1'"), ([0, 1, 2.5, 3.1, 7, 7.1], "unevenly")]
)
def test_uneven_rows_are_refused_unless_taken_as_they_stand(times, message):
    x = pd.Series(np.arange(len(times)), times)
    with pytest.raises(sf.InputError, match=message):
        sf.DelayEmbedding().fit(x)
    assert len(sf.DelayEmbedding(order=None).fit_transform(x)) == len(x) - 1


def test_new_windows_do_not_get_the_old_labels_and_steps_must_agree():
    old, new = (
        pd.DataFrame({"x": np.arange(9.0)}, pd.date_range(year, periods=9))
        for year in ("2000", "2030")
    )
    model = sf.DelayEmbedding(3).fit(old)
    assert model.inverse_transform(model.transform(old)).equals(old)
    assert isinstance(model.inverse_transform(model.transform(new)), np.ndarray)
    with pytest.raises(sf.InputError, match="differ in step"):
        model.transform(new.set_axis(pd.date_range("2030", periods=9, freq="h")))
