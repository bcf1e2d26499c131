"""SubsequenceClustering and sinusoid_effect, against explicit windows and planted motifs."""

import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import seqfactor as sf
from seqfactor.datasets import motif_shapes, planted_motifs
from seqfactor.numerics.pursuit import best_chain

SHAPES = motif_shapes()
METHODS = ["aligned", "kmeans", "spectral"]


def fit(x, n_clusters=3, window=75, method="aligned", **options):
    return sf.SubsequenceClustering(n_clusters, window, method, random_state=0, **options).fit(x)


def ring_windows(sequences, window):
    """Every window of every ring that has no gap, as a row."""
    rows = [
        np.roll(x, -start, axis=0)[:window].ravel()
        for x in sequences
        if len(x) >= window
        for start in range(len(x))
    ]
    return np.array([row for row in rows if not np.isnan(row).any()])


def recovered(centres, shapes=SHAPES):
    """Each shape's correlation with its own centre at the best shift, and that centre."""
    window = len(centres[0])
    shifts = [sliding_window_view(np.pad(s, window // 2), window) for s in shapes]
    table = np.array([1 - cdist(centres, moved, "correlation").min(axis=1) for moved in shifts])
    own = linear_sum_assignment(-table)
    return table[own], own[1]


def power(curves):
    """Each row's share of its variance at each wave number."""
    squares = np.abs(np.fft.rfft(curves - curves.mean(axis=1, keepdims=True))) ** 2
    return squares / squares.sum(axis=1, keepdims=True)


def ucr(folder, name, label, count):
    rows = np.vstack([np.loadtxt(folder / "ucr" / f"{name}_{p}.tsv") for p in ("TRAIN", "TEST")])
    return rows[rows[:, 0] == label, 1:][:count]


@pytest.fixture(params=["series", "channels", "sequences with gaps"])
def walks(request, rng):
    if request.param != "sequences with gaps":
        return [5 + rng.normal(size=(500,) if request.param == "series" else (500, 2)).cumsum(0)]
    sequences = [rng.normal(size=(n, 2)).cumsum(axis=0) for n in (300, 7, 200)]
    sequences[0][[3, 100], 1] = np.nan
    return sequences


def test_kmeans_is_kmeans_on_explicit_windows(walks):
    model, windows = fit(walks, 3, 20, "kmeans", n_init=3), ring_windows(walks, 20)
    centres = model.cluster_centers_.reshape(3, -1)
    distances, labels = cdist(windows, centres), np.concatenate(model.labels_)
    assert_array_equal(labels[labels >= 0], distances.argmin(axis=1))
    assert_allclose(model.matches_["distance"], distances.min(axis=1))
    assert model.inertia_ < 1.001 * KMeans(3, n_init=5, random_state=0).fit(windows).inertia_
    onward = KMeans(3, init=centres, n_init=1, tol=0).fit(windows)
    assert model.inertia_ == pytest.approx(onward.inertia_, rel=1e-4)
    assert (np.diff(model.history_) <= 1e-12).all()


def test_spectral_centres_are_eigenvectors_of_a_dense_rho(walks):
    mean = np.nanmean(np.concatenate(walks), axis=0)
    windows = ring_windows([x - mean for x in walks], 20)
    values, vectors = np.linalg.eigh(windows.T @ windows / len(windows))
    values, vectors = values[:-4:-1], vectors.T[:-4:-1]
    centres = (fit(walks, 3, 20, "spectral").cluster_centers_ - mean).reshape(3, -1)
    assert_allclose(np.abs(centres @ vectors.T), np.diag(np.sqrt(values)), atol=1e-6)
    effect = sf.sinusoid_effect(walks, 20)
    assert_allclose(np.abs(effect.eigenvectors.reshape(3, -1) @ vectors.T), np.eye(3), atol=1e-6)
    assert_allclose(effect.eigenvalues, values * len(windows) / np.sum(windows**2))


@pytest.mark.parametrize("window", [2, 15, 16, 90])
def test_the_effect_is_that_of_a_dense_rho(window, rng):
    sequences = [7 + rng.normal(size=n).cumsum() for n in (90, 130)]
    windows = ring_windows(sequences, window) - np.concatenate(sequences).mean()
    waves = np.fft.fft(windows)
    rho = waves.conj().T @ waves
    diagonal, numbers = rho.diagonal().real, np.abs(np.fft.fftfreq(window, 1 / window)).round()
    effect = sf.sinusoid_effect(sequences, window)
    assert_allclose(effect.power, np.bincount(numbers.astype(int), diagonal) / diagonal.sum())
    expected = 1 - np.sum(diagonal**2) / np.sum(np.abs(rho) ** 2)
    assert effect.off_diagonal == pytest.approx(expected, abs=1e-12)
    assert effect.wave_numbers[0] == numbers[diagonal.argmax()]


def test_periods_have_the_labels_unit_whatever_the_offset_scale_and_gaps(rng):
    hours = pd.Index(0.5 * np.arange(960), name="time_h")
    x = pd.Series(np.sin(hours * np.pi / 12) + 0.3 * rng.normal(size=960), hours)
    effect = sf.sinusoid_effect(x, 96)
    assert (list(effect.wave_numbers), list(effect.periods)) == ([2], [24])
    assert "sinusoids with a period of about 24 h" in repr(effect)
    for other in (1e200 * (x + 1e6), 1e-200 * x, x.drop(hours[300:320])):
        assert_allclose(sf.sinusoid_effect(other, 96).power, effect.power, atol=0.02)
    assert "flat lines" in repr(sf.sinusoid_effect(rng.normal(size=3000).cumsum(), 30))


def test_cbf_gives_sinusoids_unless_aligned(public_data):
    classes = [ucr(public_data, "CBF", label, 30) for label in (1, 2, 3)]
    x = np.ravel(classes)
    assert (power(fit(x, 3, 128, "kmeans").cluster_centers_)[:, 1] > 0.985).all()
    assert list(power(fit(x, 3, 128, "spectral").cluster_centers_).argmax(axis=1)) == [1, 1, 2]
    assert sf.sinusoid_effect(x, 128).wave_numbers[0] == 1
    model = fit(x, 3, 128)
    # A class mean blurs the edges that alignment keeps.
    means = np.mean(classes, axis=1)
    fits, own = recovered(model.cluster_centers_, means - means[:, :10].mean(1, keepdims=True))
    assert fits.min() > 0.75
    assert np.mean(model.labels_[55::128] == own.repeat(30)) > 0.8
    assert abs(len(model.matches_) - 90) <= 3


def test_cyclic_charts_beat(public_data):
    x = ucr(public_data, "SyntheticControl", 2, 100).ravel()
    effect = sf.sinusoid_effect(x, 60)
    assert list(effect.wave_numbers) == [5, 4, 6]
    assert "beat" in repr(effect)
    shares = power(fit(x, 2, 60, "kmeans").cluster_centers_)
    assert (shares[:, 4:7].sum(axis=1) > 0.95).all()
    assert shares.max() < 0.9


def test_noise_gives_a_sinusoid_when_the_window_is_the_ring(public_data):
    x = ucr(public_data, "SyntheticControl", 1, 100).ravel()
    effect, strongest = sf.sinusoid_effect(x, 6000), power(x[None]).argmax()
    assert effect.wave_numbers[0] == strongest
    assert effect.off_diagonal < 1e-12
    assert (power(fit(x, 2, 6000, "kmeans").cluster_centers_)[:, strongest] > 0.95).all()


def test_the_chain_is_the_best_of_all_subsets(rng):
    shapes, starts = rng.normal(size=(2, 8)), np.sort(rng.integers(24, size=10))
    kinds, sizes, x = rng.integers(2, size=10), rng.random(10), rng.normal(size=32)
    parts = np.array([np.roll(np.pad(shapes[k], (0, 24)), at) for k, at in zip(kinds, starts)])
    parts *= sizes[:, None]
    x += parts[::3].sum(axis=0)
    overlaps = np.array([[np.correlate(a, b, "full")[7:] for b in shapes] for a in shapes])
    subsets = map(np.array, product([False, True], repeat=10))
    allowed = [subset for subset in subsets if (np.diff(starts[subset]) > 4).all()]
    gains = [x @ x - np.sum((x - subset @ parts) ** 2) for subset in allowed]
    chosen, total = best_chain(starts, kinds, sizes, np.vecdot(parts, 2 * x - parts), overlaps)
    assert total == pytest.approx(max(gains))
    assert_array_equal(chosen, allowed[np.argmax(gains)])


def test_planted_motifs_are_found_once_each_and_kmeans_misses_them():
    x, starts, kinds = planted_motifs(random_state=0)
    model = fit(x)
    fits, own = recovered(model.cluster_centers_)
    assert fits.min() > 0.97
    assert_array_equal(model.matches_["cluster"], own[kinds])
    assert np.abs(model.matches_["start"] + 75 / 2 - (starts + 30)).max() < 6
    assert np.median(model.matches_["size"]) == pytest.approx(1, abs=0.05)
    assert model.matches_["correlation"].between(0.6, 1).all()
    assert np.ptp(model.cluster_centers_[own[0]]) == pytest.approx(1, abs=0.15)
    far = np.abs(np.arange(len(x))[:, None] - starts - 30).min(axis=1) > 45
    assert (model.labels_[far] == -1).all()
    assert_array_equal(model.labels_[starts + 30], own[kinds])
    assert recovered(fit(x, method="kmeans").cluster_centers_)[0].min() < 0.8


@pytest.mark.parametrize(
    ("planting", "window"),
    [
        ({"noise": 0.0}, 60),
        ({"noise": 0.6}, 90),
        ({"coverage": 1}, 60),
        ({"counts": [60, 20, 6]}, 75),
        ({"counts": 2, "noise": 0.1, "coverage": 0.1}, 70),
        ({"shapes": motif_shapes(["square", "bell", "funnel"])}, 60),
    ],
    ids=["no noise", "much noise", "back to back", "unequal", "pairs", "alike"],
)
def test_hard_plantings(planting, window):
    x = planted_motifs(random_state=1, **planting)[0]
    shapes = planting.get("shapes", SHAPES)
    assert recovered(fit(x, window=window).cluster_centers_, shapes)[0].min() > 0.9


@pytest.mark.parametrize("fault", ["drift", "flat", "dropout", "glitches", "gaps"])
def test_faults_in_the_background(fault, rng):
    x = planted_motifs(random_state=2)[0]
    rows = np.arange(len(x))
    x = {
        "drift": x + 3 * np.sin(rows / 200) + rows / 300,
        "flat": np.insert(x, 5000, np.zeros(20_000)),
        "dropout": np.insert(x + 100, 5000, np.zeros(500)),
        "glitches": x + np.bincount([1000, 7000, 9000], [100, -50, 1000], len(x)),
        "gaps": np.where(rng.random(len(x)) < 0.002, np.nan, x),
    }[fault]
    model = fit(x)
    assert recovered(model.cluster_centers_)[0].min() > 0.95
    assert 70 < len(model.matches_) < 95
    assert (model.labels_[np.isnan(x)] == -1).all()


@pytest.mark.parametrize("flat", [False, True])
def test_noise_holds_no_motif(flat, rng):
    with pytest.warns(sf.SeqfactorWarning, match="0 motifs stood out"):
        model = fit(np.ones(500) if flat else rng.normal(size=5000), 2, 40)
    assert model.matches_.empty
    assert (model.labels_ == -1).all()
    assert not np.ptp(model.cluster_centers_, axis=1).any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_offsets_and_units_do_not_matter(method, unit):
    x = planted_motifs(counts=10, random_state=0)[0]
    model, other = fit(x, method=method), fit((x + 1e5) * unit, method=method)
    assert_array_equal(other.labels_, model.labels_)
    assert_allclose(other.cluster_centers_ / unit - 1e5, model.cluster_centers_, atol=1e-6)


def test_channels_tell_motifs_apart_whatever_their_units():
    shapes = np.stack([SHAPES[[0, 0, 1]], SHAPES[[1, 2, 2]]], axis=-1)
    X, starts, kinds = planted_motifs(shapes, 15, random_state=0)
    model = fit(X * [1e4, 1e-3])
    assert model.cluster_centers_.shape == (3, 75, 2)
    assert len(set(zip(kinds, model.labels_[starts + 30]))) == 3


def test_sequences_of_one_window_keep_their_alignment(rng):
    shapes, kinds = np.pad(SHAPES, ((0, 0), (0, 30))), np.arange(45) % 3
    model = fit(list(shapes[kinds] + 0.3 * rng.normal(size=(45, 90))), window=90)
    assert list(model.matches_["sequence"]) == list(range(45))
    assert len(set(zip(kinds, model.matches_["cluster"]))) == 3


def test_a_long_series_is_searched_for_rare_motifs_in_little_memory():
    x = planted_motifs(motif_shapes(length=120), [300, 300, 8], random_state=0)[0]
    assert_allclose(np.bincount(fit(x, 3, 150).matches_["cluster"]), [300, 300, 8], atol=1)
    for call in [
        *(partial(fit, x, 3, 150, m) for m in METHODS),
        partial(sf.sinusoid_effect, x, 6000),
    ]:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 30 * x.nbytes


@pytest.mark.parametrize("method", METHODS)
def test_labels_sequences_and_saving(method, tmp_path, rng):
    x = planted_motifs(counts=10, random_state=0)[0]
    series = pd.Series(x, pd.date_range("2020-01-01", periods=len(x), freq="h"))
    plain, model = fit(x, method=method), fit(series, method=method)
    assert_array_equal(plain.fit_predict(x), plain.predict(x))
    assert model.labels_.equals(pd.Series(plain.labels_, series.index))
    assert_array_equal(model.matches_["start"], series.index[plain.matches_["start"]])
    shuffled = series.iloc[rng.permutation(len(x))]
    assert model.predict(shuffled).equals(model.labels_[shuffled.index])
    assert model.matches(shuffled).equals(model.matches_)
    assert isinstance(model.predict(xr.DataArray(series)), xr.DataArray)

    parts = [series[:2000], series[2000:2010], series[2010:]]
    model.fit(parts)
    assert [len(labels) for labels in model.labels_] == [2000, 10, len(x) - 2010]
    assert set(model.matches_["sequence"]) == {0, 2}
    assert (model.predict(parts[1]) == -1).all()
    assert list(model.matches(parts[1])) == list(model.matches_)[1:]
    sf.save(model, tmp_path / "model.sqf")
    loaded = sf.load(tmp_path / "model.sqf")
    assert loaded.matches_.equals(model.matches_)
    assert loaded.matches(parts).equals(model.matches_)
    assert all(a.equals(b) for a, b in zip(loaded.labels_, model.labels_))


def test_mistakes_are_named(rng):
    x = rng.normal(size=100)
    gappy = np.where(np.arange(100) % 10, x, np.nan)
    for call, message in [
        (lambda: fit(x, window=101), "window=101 needs a sequence of at least 101 rows"),
        (lambda: fit(x, window=1), "window=1 is not valid"),
        (lambda: fit(x, method="shape"), "method='shape' is not valid"),
        (lambda: fit(x, 5, 4, "spectral"), "more than the 4 eigenvectors"),
        (lambda: fit(gappy, window=20), "needs 3 windows without a gap"),
        (lambda: sf.sinusoid_effect(gappy, 20), "needs 1 window without a gap"),
        (lambda: sf.sinusoid_effect(x, 2.5), "window=2.5 is not valid"),
        (lambda: sf.sinusoid_effect(np.full(100, 0.1), 20), "constant"),
        (lambda: planted_motifs(coverage=2), "coverage=2"),
        (lambda: motif_shapes(["star"]), "'star' is not valid"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            call()


def test_a_few_glitches_take_no_centre():
    x = sf.datasets.planted_motifs(random_state=0)[0]
    x[[100, 2000, 4000]] = 50
    model = sf.SubsequenceClustering(3, 75, random_state=0).fit(x)
    assert model.matches_["cluster"].value_counts().min() > 20
