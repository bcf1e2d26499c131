"""DTW and the shape-based distance, against their definitions and their peers."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import seqfactor as sf

OPTIONS = [
    {},
    {"radius": 0},
    {"radius": 1},
    {"radius": 10},
    {"step": "symmetric2"},
    {"step": "symmetric2", "radius": 2},
    {"step": "symmetric2", "open_end": True},
    {"open_end": True},
    {"open_end": True, "radius": 3},
    {"open_begin": True},
    {"open_begin": True, "open_end": True},
]


def naive_dtw(x, y, radius=None, step="symmetric1", open_begin=False, open_end=False):
    x, y = (np.reshape(v, (len(v), -1)) for v in (x, y))
    n, m, weighted = len(x), len(y), step == "symmetric2"
    costs = np.linalg.norm(x[:, None] - y, axis=2) ** (1 if weighted else 2)
    D = np.full((n + 1, m + 1), np.inf)
    for i, j in np.ndindex(n, m):
        if radius is not None and not (
            -radius - max(n - m, 0) <= j - i <= radius + max(m - n, 0) * (not open_end)
        ):
            continue
        c, starts = costs[i, j], i == 0 and (j == 0 or open_begin)
        D[i, j] = c + (
            0 if starts else min(D[i - 1, j - 1] + c * weighted, D[i - 1, j], D[i, j - 1])
        )
    last = D[n - 1, :m]
    total = last[np.argmin(last / (n + 1 + np.arange(m)) ** weighted) if open_end else -1]
    return total if weighted else total**0.5


def along(path, x, y, step="symmetric1", **_):
    """The distance that a path gives."""
    gaps = np.linalg.norm((x[path[:, 0]] - y[path[:, 1]]).reshape(len(path), -1), axis=1)
    moves = np.diff(path, axis=0)
    assert np.isin(moves, (0, 1)).all() and moves.any(axis=1).all()
    assert (path[0, 0], path[-1, 0]) == (0, len(x) - 1)
    return np.linalg.norm(gaps) if step == "symmetric1" else gaps @ np.r_[1, moves.sum(axis=1)]


def naive_sbd(x, y, absolute=False, max_shift=None):
    x, y = (np.reshape(v, (len(v), -1)) for v in (x, y))
    ncc = sum(np.correlate(a, b, "full") for a, b in zip(x.T, y.T))
    ncc, lags = ncc / np.linalg.norm(x) / np.linalg.norm(y), np.arange(1 - len(y), len(x))
    scores = np.where(
        abs(lags) <= (np.inf if max_shift is None else max_shift), abs(ncc) if absolute else ncc, -9
    )
    return 1 - scores.max(), lags[scores.argmax()]


@pytest.mark.parametrize("options", OPTIONS)
@settings(max_examples=8)
@given(seed=st.integers(0, 999), channels=st.sampled_from([1, 3]), equal=st.booleans())
def test_every_route_gives_the_defined_distance(options, seed, channels, equal):
    rng = np.random.default_rng(seed)
    lengths = np.full(11, rng.integers(1, 20)) if equal else rng.integers(1, 24, 11)
    X = [rng.normal(size=(length, channels)) for length in lengths]
    expected = np.array([[naive_dtw(x, y, **options) for y in X] for x in X])
    assert_allclose(sf.pairwise_distances(X, **options), expected, atol=1e-12)
    assert_allclose(sf.pairwise_distances(X[:2], X, **options), expected[:2], atol=1e-12)
    assert_allclose(sf.pairwise_distances(X, X[4:7], **options), expected[:, 4:7], atol=1e-12)
    for y, distance in zip(X, expected[0]):
        found = sf.dtw_path(X[0], y, **options)
        routes = [sf.dtw(X[0], y, **options), found.distance, along(found.path, X[0], y, **options)]
        assert_allclose(routes, distance, atol=1e-12)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("lengths", [(2100, 1500), (700, 3001), (2500, 2500), (3000, 5), (1, 2049)])
def test_long_paths_are_traced_through_their_checkpoints(options, lengths, rng):
    x, y = (rng.normal(size=length).cumsum() for length in lengths)
    path, distance = sf.dtw_path(x, y, **options)
    assert along(path, x, y, **options) == pytest.approx(distance, rel=1e-10)
    assert sf.pairwise_distances([x], [y], **options).item() == pytest.approx(distance, rel=1e-10)
    assert path[0, 1] == 0 or "open_begin" in options
    assert path[-1, 1] == len(y) - 1 or "open_end" in options
    assert sf.dtw(x, y, max_dist=distance, **options) == distance
    assert sf.dtw(x, y, max_dist=0.99 * distance, **options) == np.inf


@pytest.mark.parametrize("options", OPTIONS)
def test_max_dist_changes_only_the_distances_above_it(options, rng):
    X = [rng.normal(size=length).cumsum() for length in rng.integers(90, 130, 30)]
    plain = sf.pairwise_distances(X, **options)
    for limit in np.quantile(plain, [0.08, 0.5]):
        found = sf.pairwise_distances(X, max_dist=limit, **options)
        assert_array_equal(found, np.where(plain <= limit, plain, np.inf))


@pytest.mark.parametrize("radius", [None, 0, 1, 10])
@pytest.mark.parametrize("lengths", [(60, 60), (20, 7), (31, 45)])
@pytest.mark.filterwarnings("ignore")
def test_dtw_equals_its_peers(radius, lengths, rng):
    tslearn, dtai, r = map(pytest.importorskip, ["tslearn.metrics", "dtaidistance.dtw", "dtw"])
    x, y = (rng.normal(size=length) for length in lengths)
    path, distance = sf.dtw_path(x, y, radius)
    limits = (
        {} if radius is None else {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": radius}
    )
    assert_array_equal(path, tslearn.dtw_path(x, y, **limits)[0])
    window = None if radius is None else radius + 1
    assert_allclose(
        [tslearn.dtw(x, y, **limits), dtai.distance(x, y, window=window)], distance, atol=1e-10
    )
    if radius is None:
        for end in (False, True):
            theirs, ours = (
                r.dtw(x, y, open_end=end),
                sf.dtw_path(x, y, step="symmetric2", open_end=end),
            )
            assert ours.distance == pytest.approx(theirs.distance, abs=1e-10)
        inside = sf.dtw(x, y, open_begin=True, open_end=True)
        assert inside == pytest.approx(tslearn.dtw_subsequence_path(x, y)[1], abs=1e-10)


def test_known_distances(rng):
    X = rng.normal(size=(3, 60))
    assert_allclose(
        sf.pairwise_distances(X, radius=0), sf.pairwise_distances(X, metric="euclidean")
    )
    assert sf.dtw(X[0], X[1], radius=0) == pytest.approx(np.linalg.norm(X[0] - X[1]))
    assert sf.dtw([1, 2, 3], [2, 2, 2]) == pytest.approx(2**0.5)
    assert sf.dtw(np.int16([0, 300, 0]), np.int16([0, 0, 0])) == 300
    assert sf.pairwise_distances(np.uint8([[0, 200, 0], [0, 0, 0]]))[1, 0] == 200
    assert sf.dtw_path([0, 0, 0], [0, 0, 0]).path.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert sf.pairwise_distances(X[:1]).tolist() == [[0]]


def test_a_band_always_leaves_a_path(rng):
    x, y = rng.normal(size=20), rng.normal(size=7)
    assert sf.dtw(np.zeros(30), np.zeros(4), radius=1) == 0
    assert sf.dtw(x, y, radius=2) == sf.dtw(y, x, radius=2) < np.inf
    assert sf.dtw(x, y, radius=20) == sf.dtw(x, y, radius=10**30) == sf.dtw(x, y)


@pytest.mark.parametrize(
    ("name", "error"), [("CBF", 0.0033), ("SyntheticControl", 0.0067), ("GunPoint", 0.0933)]
)
def test_nearest_neighbours_err_as_in_the_ucr_archive(name, error, public_data):
    train, test = (np.loadtxt(public_data / "ucr" / f"{name}_{s}.tsv") for s in ("TRAIN", "TEST"))
    nearest = sf.pairwise_distances(test[:, 1:], train[:, 1:]).argmin(axis=1)
    assert round(np.mean(train[nearest, 0] != test[:, 0]), 4) == error


def test_long_series_need_linear_memory():
    x = np.sin(np.arange(100_000) / 50)
    y = np.r_[x[:1], x[:-1]]
    sf.dtw(x[:9], y[:9])
    tracemalloc.start()
    distance, peak = sf.dtw(x, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert distance == pytest.approx(abs(x[-1] - x[-2]))
    assert peak < 16 * x.nbytes
    three = [x[:5000], y[:6000], x[:5500]]
    assert sf.pairwise_distances(three)[2, 1] == sf.dtw(three[1], three[2])


@pytest.mark.parametrize("measure", [sf.dtw, sf.dtw_path, sf.sbd])
@pytest.mark.parametrize(
    ("y", "words"),
    [
        ([np.nan] * 3, "Every value is missing"),
        ([], "empty"),
        ([1, np.nan, 3], r"first at \(1,\)"),
        ([1, 2, np.nan], r"first at \(2,\)"),
        ([1, np.inf, 3], "infinite"),
    ],
)
def test_empty_and_gappy_series_are_refused_by_name(measure, y, words):
    with pytest.raises(sf.InputError, match=f"Series y: .*{words}"):
        measure([1, 2, 3], y)
    with pytest.raises(sf.InputError, match=f"Series 'b': .*{words}"):
        sf.pairwise_distances({"a": [1, 2, 3], "b": y})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"radius": -1}, "radius=-1"),
        ({"radius": 0.1}, "radius=0.1"),
        ({"metric": "cosine"}, "metric='cosine'"),
        ({"metric": "sbd", "radius": 0}, "radius does not apply"),
        ({"max_shift": 2}, "max_shift does not apply"),
        ({"open_begin": True, "radius": 2}, "no band"),
        ({"Y": "sbd"}, "Write metric='sbd'"),
        ({"Y": np.ones((2, 3, 2))}, "1 channel and another 2"),
        ({"Y": [[1, 2]], "metric": "euclidean"}, "one length"),
        ({"Y": np.array([[1, 2, np.nan]])}, r"first at \(0, 2\).* as a list"),
    ],
)
def test_bad_requests_are_named(options, words):
    with pytest.raises(sf.InputError, match=words):
        sf.pairwise_distances(np.eye(3), **options)


@pytest.mark.parametrize("metric", ["dtw", "sbd", "euclidean"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(metric, unit, rng):
    X = rng.normal(size=(5, 20))
    scale = 1 if metric == "sbd" else unit
    plain = sf.pairwise_distances(X, metric=metric)
    assert_allclose(sf.pairwise_distances(X * unit, metric=metric) / scale, plain)
    assert sf.dtw(X[0] * unit, X[1] * unit) / unit == pytest.approx(sf.dtw(X[0], X[1]))
    scores = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    found = sf.pairwise_distances((X + 1e6) * unit, metric=metric, standardize=True)
    assert_allclose(found, sf.pairwise_distances(scores, metric=metric), atol=1e-7)


def test_labels_place_the_steps_and_channels(rng):
    X = rng.normal(size=(3, 12, 2)).cumsum(axis=1)
    coords = {"cell": list("abc"), "time": np.arange(12) / 2, "channel": ["u", "v"]}
    data, expected = xr.DataArray(X, coords), sf.pairwise_distances(X)
    mixed = data.isel(time=rng.permutation(12), channel=[1, 0])
    found = sf.pairwise_distances(
        data.transpose("time", ...), mixed.transpose("time", ...), order="time"
    )
    assert list(found.index) == list(found.columns) == list("abc")
    assert_allclose(found, expected, atol=1e-12)
    assert sf.dtw(data[0].to_pandas(), mixed[1].to_pandas()) == pytest.approx(expected[0, 1])
    turned = data.transpose("cell", "channel", "time")
    for series, order in [(turned, "auto"), (list(turned), "auto"), (list(turned.values), 2)]:
        assert_allclose(sf.pairwise_distances(series, order=order), expected, atol=1e-12)
    days = pd.DataFrame(X[..., 0], pd.date_range("2020-01-01", periods=3))  # a profile for each day
    assert sf.pairwise_distances(days).shape == (3, 3)
    assert sf.pairwise_distances(days.rename(columns=lambda k: "abcdefghijkl"[k])).shape == (12, 12)
    named = [pd.Series(x[:, 0], name=name) for x, name in zip(X, "pqr")]
    assert sf.pairwise_distances(named).loc["p", "r"] == pytest.approx(
        sf.dtw(X[0, :, 0], X[2, :, 0])
    )
    with pytest.raises(sf.InputError, match="'w' in place of the channels 'v'"):
        sf.pairwise_distances(data, data.assign_coords(channel=["u", "w"]))


@given(
    seed=st.integers(0, 999),
    channels=st.sampled_from([1, 2]),
    absolute=st.booleans(),
    max_shift=st.sampled_from([None, 0, 5, 70]),
)
def test_sbd_is_the_defined_distance(seed, channels, absolute, max_shift):
    rng = np.random.default_rng(seed)
    X = [rng.normal(rng.normal() * 3, size=(n, channels)) for n in rng.integers(1, 200, 7)]
    expected = np.array([[naive_sbd(x, y, absolute, max_shift) for y in X] for x in X])
    options = {"metric": "msbd" if absolute else "sbd", "max_shift": max_shift}
    assert_allclose(sf.pairwise_distances(X, **options), expected[..., 0], atol=1e-12)
    assert_allclose(sf.pairwise_distances(X[:3], X, **options), expected[:3, :, 0], atol=1e-12)
    found = sf.sbd(X[0], X[1], absolute=absolute, max_shift=max_shift)
    assert_allclose([found, found.lag], expected[0, 1], atol=1e-12)


def test_sbd_finds_the_lag_and_the_sign(rng):
    pulse = np.exp(-((np.arange(80) - 30) ** 2) / 8)
    later = 3 * np.roll(pulse, 7)
    found, blind = (
        sf.sbd(later, pulse),
        pickle.loads(pickle.dumps(sf.sbd(-later, pulse, absolute=True))),
    )
    assert_allclose(
        [found, found.lag, found.sign, blind, blind.lag, blind.sign],
        [0, 7, 1, 0, 7, -1],
        atol=1e-12,
    )
    assert sf.sbd(-later, pulse) > 0.99
    assert (sf.sbd(0 * pulse, pulse), sf.sbd(0 * pulse, pulse).lag) == (1, 0)
    assert sf.sbd([1, 0, 0, 0, 0, 1], [0, 0, 0, 0, 1]).lag == 1
    X = rng.normal(size=(150, 300))  # enough for tiles and threads
    assert_allclose(
        sf.pairwise_distances(X, metric="sbd")[97], [naive_sbd(X[97], y)[0] for y in X], atol=1e-12
    )
