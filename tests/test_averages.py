"""Moving averages, and the recipes of the catalogue."""

import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import correlation, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.decomposition import FastICA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import seqfactor as sf

TABLE = pd.DataFrame(
    with_gaps(np.random.default_rng(0).normal(size=(40, 3)), 0.3, np.random.default_rng(1))
)


@given(window=st.integers(1, 100), least=st.integers(1, 4), center=st.booleans())
def test_the_moving_average_is_that_of_pandas(window, least, center):
    least = min(least, window)
    found = sf.MovingAverage(window, center=center, min_periods=least).fit_transform(TABLE)
    assert_allclose(found, TABLE.rolling(window, least, center).mean(), atol=1e-12)


@given(alpha=st.sampled_from([0.01, 0.2, 0.7, 1.0]), adjust=st.booleans())
def test_the_exponential_average_is_that_of_pandas(alpha, adjust):
    found = sf.ExponentialMovingAverage(alpha, adjust=adjust).fit_transform(TABLE)
    assert_allclose(found, TABLE.ewm(alpha=alpha, adjust=adjust).mean(), atol=1e-12)
    found = sf.ExponentialMovingAverage(halflife=3, output="residual").fit_transform(TABLE)
    assert_allclose(found, TABLE - TABLE.ewm(halflife=3).mean(), atol=1e-12)


def test_a_period_is_removed_and_a_spike_is_forgotten():
    x = np.sin(2 * np.pi * np.arange(100_000) / 8 % (2 * np.pi))
    x[100] = 1e18
    assert np.abs(sf.MovingAverage(8).fit_transform(np.tile(x[:8], 1000))[7:]).max() < 1e-12
    assert np.abs(sf.MovingAverage(8).fit_transform(x)[108:]).max() < 1e-10


@pytest.mark.parametrize("model", [sf.MovingAverage(6), sf.ExponentialMovingAverage()], ids=repr)
def test_chunks_make_a_stream_and_sequences_do_not(model, rng):
    X = with_gaps(rng.normal(size=(50, 3, 2)), 0.1, rng)
    whole, chunks = model.fit_transform(X), np.split(X, [1, 4, 4, 30])
    streamed = np.concatenate([model.update(chunk) for chunk in chunks])
    assert_allclose(streamed, whole, rtol=1e-14 * isinstance(model, sf.MovingAverage), atol=0)
    assert_array_equal(model.transform([X[:20], X[20:]])[1], model.transform(X[20:]))


def test_a_skipped_day_is_a_gap():
    x = pd.Series([1.0, 2, 3, 4, 5], pd.to_datetime([f"2020-01-0{d}" for d in (1, 2, 3, 6, 7)]))
    assert_allclose(sf.MovingAverage(3).fit_transform(x), x.rolling("3D").mean())


def test_an_embedding_can_keep_its_first_rows():
    x = pd.Series([1.0, 2, 3, 4], name="x")
    model = sf.DelayEmbedding(2, delay=2, edge="repeat", flatten=True)
    assert_array_equal(windows := model.fit_transform(x), [[1, 1], [1, 2], [1, 3], [2, 4]])
    pd.testing.assert_series_equal(model.inverse_transform(windows), x)
    assert make_pipeline(model, LinearRegression()).fit(x, x).score(x, x) == pytest.approx(1)
    assert_array_equal(
        sf.DelayEmbedding(2, edge="nan").fit_transform([1, 2]), [[np.nan, 1], [1, 2]]
    )


def recipe(name, **settings):
    """The model that the catalogue's example builds."""
    (entry,) = (entry for entry in sf.catalogue() if entry.name == name)
    exec(doctest.script_from_examples(entry.manual), found := {})
    return found["model"].set_params(**settings)


@pytest.mark.parametrize(
    "words",
    [
        "MA-PCA",
        "ewma-pca",
        "MAICA",
        "MA-CP",
        "EWMA-CP",
        "Dynamic PCA",
        "dynamic component analysis",
        "multi-lag SVD with ICA",
        "Multi-lag SVD + ICA",
        "DWPLS",
    ],
)
def test_recipes_are_found_by_name(words, run):
    status, manual, _ = run("methods", *words.split())
    assert status == 0
    assert ">>> model = " in manual
    assert run("methods", words)[1] == manual
    assert f"  {manual.splitlines()[0]} " in run("methods")[1]


@pytest.mark.parametrize(
    ("name", "off"),
    [
        ("MA-PCA", {"movingaverage__window": 1}),
        ("EWMA-PCA", {"exponentialmovingaverage__alpha": 1}),
    ],
)
def test_smoothing_lets_pca_see_a_slow_factor(name, off, rng):
    slow, fast = np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    X = np.outer(np.sqrt(2) * np.sin(2 * np.pi * np.arange(4000) / 200), slow)
    X += np.outer(2 * rng.normal(size=4000), fast)
    assert abs(recipe(name).fit(X)[-1].components_[0] @ slow) > np.cos(np.radians(10))
    plain = sf.PCA(2).fit(X)
    assert abs(plain.components_[0] @ slow) < np.cos(np.radians(80))
    assert_allclose(recipe(name, **off).fit_transform(X), plain.transform(X), atol=1e-10)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_maica_finds_four_sources_in_two_channels(rng):
    sources = np.sin(2 * np.pi * np.arange(5000)[:, None] / [7.3, 17.1, 41.7, 103.9])
    X = sources @ rng.normal(size=(4, 2)) + 0.01 * rng.normal(size=(5000, 2))

    def worst(model):
        found = model.fit_transform(X)[25:-25]
        return min(max(correlation(s, f) for f in found.T) for s in sources[25:-25].T)

    assert worst(recipe("MAICA")) > 0.98
    assert worst(FastICA(random_state=0)) < 0.7


@pytest.mark.parametrize("name", ["MA-CP", "EWMA-CP"])
def test_smoothing_a_tensor_smooths_its_time_factor(name, rng):
    time, *others = (rng.normal(size=(n, 2)) for n in (40, 6, 5))
    X, model = np.einsum("tr,ir,jr->tij", time, *others), recipe(name)
    smooth = np.einsum("tr,ir,jr->tij", model[0].fit_transform(time), *others)
    assert_allclose(model[0].fit_transform(X), smooth, atol=1e-12)
    scores = model.fit_transform(X)
    for found, truth in zip(model[-1].factors_[1:], others):
        assert np.abs(found.T @ truth / np.linalg.norm(truth, axis=0)).max(axis=0).min() > 0.999
    plain = sf.CP(2, random_state=0)
    after = plain.inverse_transform(model[0].fit_transform(plain.fit_transform(X))[-1:])
    assert_allclose(model[-1].inverse_transform(scores[-1:]), after, atol=1e-6)
    off = model.set_params(
        **{"movingaverage__window" if name == "MA-CP" else "exponentialmovingaverage__alpha": 1}
    )
    assert_allclose(off.fit_transform(X), plain.fit_transform(X), atol=1e-10)


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_dynamic_pca_finds_a_difference_equation(rng):
    u = rng.normal(size=500)
    X = np.c_[lfilter([0, 1], [1, -0.8], u), u]
    model = recipe("Dynamic PCA", standardscaler="passthrough", pca__n_components=4).fit(X)
    last = model[-1].components_[-1]  # the oldest lag comes first
    assert_allclose(last / last[2], [-0.8, -1, 1, 0], atol=1e-8)
    model.set_params(delayembedding__window=1, pca__n_components=2)
    assert_allclose(model.fit_transform(X), sf.PCA(2).fit_transform(X), atol=1e-10)


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_pca_steadies_tica(rng):
    source = 5 * lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=2320))
    X = np.outer(source, np.full(300, 300**-0.5)) + rng.normal(size=(2320, 300))
    found = recipe("Dynamic Component Analysis").fit(X[:320]).transform(X[320:])
    assert correlation(found[:, 0], source[320:]) > 0.9
    assert correlation(sf.TICA().fit(X[:320]).transform(X[320:])[:, 0], source[320:]) < 0.7
    whole = recipe("Dynamic Component Analysis").fit_transform(X[:, :5])
    assert_allclose(np.abs(whole), np.abs(sf.TICA().fit_transform(X[:, :5])), atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_lags_let_ica_part_two_rhythms_of_one_channel(rng):
    t, envelopes = np.arange(12_000), (rng.random((40, 2)) < 0.35).repeat(300, axis=0)
    x = np.sum(envelopes * np.sin(2 * np.pi * t[:, None] / [11, 37]), axis=1)
    found = recipe("Multi-lag SVD with ICA", delayembedding__window=75).fit_transform(x)
    power, waves = np.abs(np.fft.rfft(found.T)) ** 2, np.fft.rfftfreq(len(found))
    near = np.array([np.abs(waves - 1 / period) < 0.01 for period in (11, 37)])
    assert ((power @ near.T > 0.9 * power.sum(axis=1, keepdims=True)).sum(axis=0) == 2).all()
    X = rng.laplace(size=(500, 4)) @ rng.normal(size=(4, 4))
    plain = make_pipeline(sf.PCA(4), FastICA(random_state=0)).fit_transform(X)
    assert_allclose(
        recipe("Multi-lag SVD with ICA", delayembedding__window=1).fit_transform(X),
        plain,
        atol=1e-8,
    )
