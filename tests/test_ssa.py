"""SSA against Rssa's stored results, explicit matrices and planted series."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from naive import relative_error, trajectory
from numpy.testing import assert_allclose, assert_array_equal

import seqfactor as sf


def rank_five(t, n=200):
    return (
        np.cos(2 * np.pi * t / 7)
        + np.sin(2 * np.pi * t / 17) * np.exp(1.5 * t / n)
        + np.exp(-1.2 * t / n)
    )


def wave(t, period, phase=0.0):
    return np.sin(2 * np.pi * t / period + phase)


@pytest.fixture(scope="module")
def rssa(public_data):
    rdata = pytest.importorskip("rdata")
    with warnings.catch_warnings(action="ignore"):
        return {
            kind: rdata.read_rda(
                public_data / "rssa" / f"{kind}ssa.testdata.rda", constructor_dict={}
            )
            for kind in ("1d", "m", "2d")
        }


def plain(values):
    if isinstance(values, list):
        return list(map(plain, values))
    if isinstance(values, dict):
        return np.column_stack(plain(list(values.values())))
    values = np.ma.filled(np.ma.asarray(getattr(values, "values", values), float), np.nan)
    return np.where(np.isnan(values), np.nan, values)  # R's NA is a signalling NaN


FORECASTS = {
    "rforecast.orig": {"base": "original"},
    "rforecast.rec": {},
    "vforecast": {"method": "vector"},
}


@pytest.mark.filterwarnings("ignore:The forecast far outgrows")
@pytest.mark.parametrize("name", ["co2", "fr50", "fr1k", "fr50.nz", "fr1k.nz"])
def test_one_series_matches_rssa(rssa, name):
    stored = rssa["1d"][f"{name}.td"]
    x = plain(stored["series"])
    for window, series in stored["reconstruction"].items():
        found = sf.SSA(len(series), int(window[1:])).fit_transform(x)
        assert_allclose(found, plain(series), atol=1e-6)
    groups = [[0], [0, 1], [2, 3, 4], range(5)]
    groups += [[4]] if name in ("fr50", "fr1k") else [[0, 2, 5, 9], range(10)]
    for kind, settings in FORECASTS.items():
        for window, series in stored[kind].items():
            model = sf.SSA(10, int(window[1:]), **settings).fit(x)
            for group, expected in zip(groups, plain(series).T[:, -100:], strict=True):
                close = 1e-6 * np.abs(expected).max()
                assert_allclose(model.forecast(100, group), expected, atol=close)


def test_the_published_figures_for_monthly_co2(rssa):
    x = plain(rssa["1d"]["co2.td"]["series"])
    assert_allclose(
        sf.SSA().fit(x).singular_values_[:3], [78886.1907, 329.0318, 327.1984], atol=1e-4
    )
    for method, expected in [
        ("recurrent", [365.140257, 365.327274, 381.606719]),
        ("vector", [364.881497, 364.820039, 382.087997]),
    ]:
        found = sf.SSA(5, 234, method=method).fit(x).forecast(100)
        assert_allclose(found[[0, 11, 99]], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The forecast into the missing ends")
@pytest.mark.parametrize(
    "name",
    ["same.length.mx", "diff.lengths.mx", "diff.lengths.list", "diff.lengths.list.NA", "dataframe"],
)
def test_channels_match_rssa(rssa, name):
    stored = rssa["m"]["testcases"][name]
    X = plain(stored["ssa.data"])

    def columns(values):
        return values if isinstance(values, list) else list(values.T)

    model = sf.SSA(15, 84).fit(X)
    parts = model.reconstruct({"Trend": [0, 5], "Seasonality": [1, 2, 3, 4, *range(6, 12)]})
    for key, part in parts.items():
        for found, expected in zip(columns(part), columns(plain(stored["rec"][key]))):
            assert relative_error(expected, found) < 1e-6
            assert np.isfinite(found).all()
    for kind in ("vrfore", "vcfore", "rrofore", "rrrfore", "rcofore", "rcrfore"):
        model.set_params(
            method="vector" if kind[0] == "v" else "recurrent",
            direction="row" if kind[1] == "r" else "column",
            base="original" if kind[2] == "o" else "reconstructed",
        )
        for group, series in zip([0, range(12)], stored[kind].values()):
            with warnings.catch_warnings(action="ignore"):
                ahead = columns(model.forecast(60, group))
            for x, found, expected in zip(columns(X), ahead, columns(plain(series))):
                late = np.isnan(x)[::-1].argmin()  # Rssa goes on from each series's own end
                expected = expected[~np.isnan(expected)][-60:][late:]
                assert_allclose(found[: len(expected)], expected, rtol=1e-6)


def test_an_image_matches_rssa(rssa):
    stored = rssa["2d"]
    found = sf.SSA(10, (55, 53)).fit(stored["field"]).reconstruct([[k] for k in range(10)])
    assert_allclose(found, list(stored["expected.reconstruction"].values()), atol=1e-6)


def test_ssalib_agrees(rng):
    ssalib = pytest.importorskip("ssalib")
    x = rank_five(np.arange(600), 600) + rng.normal(size=600)
    peer = ssalib.SingularSpectrumAnalysis(x, window=250, standardize=False)
    peer.decompose()
    model = sf.SSA(12, 250).fit(x)
    assert_allclose(model.singular_values_, peer.s_[:12], rtol=1e-10)
    assert_allclose(model.reconstruct(range(5)), peer[:5], atol=1e-10)
    assert_allclose(model.w_correlation(), peer.wcorr(12), atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "window"), [((41,), 15), ((41,), 35), ((30, 3), 8), ((9, 8), (3, 4))]
)
def test_all_components_add_up_to_the_input(shape, window, rng):
    X = rng.normal(size=shape)
    model = sf.SSA(window=window).fit(X)
    explicit = trajectory(X[None] if np.ndim(window) else X.reshape(len(X), -1).T, np.ravel(window))
    assert_allclose(model.singular_values_, np.linalg.svd(explicit)[1])
    assert_allclose(model.reconstruct(), X, atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)
    assert_allclose(model.residual([0, 1]), X - model.reconstruct([0, 1]), atol=1e-12)


def test_a_long_series_needs_memory_near_length_times_components(rng):
    t = np.arange(20_000)
    signal = wave(t, 50) + 0.5 * wave(t, 17)
    x = signal + rng.normal(size=len(t))
    sf.SSA(2).fit(x[:999])
    tracemalloc.start()
    found = sf.SSA(4, 5000).fit(x).reconstruct()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 4 * x.nbytes
    assert relative_error(signal, found) < 0.05


def test_ranks_of_channels_and_images(rng):
    def rank(X, window):
        values = sf.SSA(8, window).fit(X).singular_values_
        return np.sum(values > 1e-9 * values[0])

    i, j = np.mgrid[:40, :36]
    assert rank(wave(np.arange(90)[:, None], 11, rng.random(5)), 30) == 2
    assert rank(np.cos(0.4 * i + 0.7 * j), (None, None)) == 2
    assert rank(np.cos(0.4 * i) * np.cos(0.7 * j), (None, None)) == 4
    X = rng.normal(size=(40, 3))
    side_by_side = np.column_stack(sf.SSA(3, 9).fit(list(X.T)).reconstruct())
    assert_allclose(sf.SSA(3, (9, 1)).fit(X).reconstruct(), side_by_side, atol=1e-10)
    assert_allclose(
        sf.SSA(3).fit(X[:, :1]).reconstruct()[:, 0], sf.SSA(3).fit(X[:, 0]).reconstruct()
    )
    assert_allclose(sf.SSA(3, (1, 9)).fit(X.T).reconstruct().T, sf.SSA(3, 9).fit(X).reconstruct())
    assert_allclose(
        sf.SSA(3, 9, order=1).fit(X.T).reconstruct().T, sf.SSA(3, 9).fit(X).reconstruct()
    )


def test_a_region_keeps_out_what_lies_beyond_it():
    i, j = np.mgrid[:40, :40]
    image, inside = np.cos(0.4 * i + 0.7 * j), np.hypot(i - 20, j - 20) < 16
    found = sf.SSA(2, (6, 6)).fit(np.where(inside, image, 99), region=inside).reconstruct()
    assert np.isnan(found[~inside]).all()
    assert np.isfinite(found[inside]).mean() > 0.95
    assert relative_error(found, image) < 1e-10


def test_scale_gives_a_small_channel_its_say(rng):
    t = np.arange(300)
    X = np.column_stack([1e6 * (wave(t, 10) + 0.3 * rng.normal(size=300)), wave(t, 23)])
    assert relative_error(X[:, 1], sf.SSA(4, scale=True).fit(X).reconstruct()[:, 1]) < 0.05


@pytest.mark.parametrize("method", ["recurrent", "vector"])
@pytest.mark.parametrize("direction", ["column", "row"])
@pytest.mark.parametrize("rank", [5, 9, None])
def test_a_series_of_finite_rank_goes_on_exactly(method, direction, rank):
    x = rank_five(np.arange(1, 261))
    model = sf.SSA(rank, 60, method=method, direction=direction).fit(x[:200])
    assert_allclose(model.forecast(60), x[200:], atol=1e-7)


def test_forecasts_have_future_labels_and_refuse_what_they_cannot_do(rng):
    x = pd.Series(rank_five(np.arange(60)), pd.date_range("2020", periods=60, freq="MS"), name="y")
    ahead = sf.SSA().fit(x.iloc[rng.permutation(60)]).forecast(3)
    assert (ahead.name, str(ahead.index[0].date())) == ("y", "2025-01-01")
    assert_allclose(ahead, rank_five(np.arange(60, 63)), atol=1e-7)
    with pytest.raises(sf.InputError, match="fit any next value"):
        sf.SSA(5, 5).fit(rng.normal(size=50)).forecast(1)
    with pytest.warns(sf.SeqfactorWarning, match="far outgrows"):
        sf.SSA(1).fit(1.1 ** np.arange(30)).forecast(100)
    with pytest.raises(sf.InputError, match="Only series"):
        sf.SSA(2, (3, 3)).fit(rng.normal(size=(9, 9))).forecast(1)


@pytest.mark.parametrize("walk", [0.0, 0.2])
def test_intervals_cover(walk, rng):
    t, inside = np.arange(220), []
    for _ in range(25):
        noise = 0.5 * rng.normal(size=220) + walk * rng.normal(size=220).cumsum()
        x = 0.01 * t + wave(t, 12, rng.random()) + noise
        lower, upper = sf.SSA().fit(x[:200]).forecast_interval(20, n_resamples=15)
        inside.append((lower < x[200:]) & (x[200:] < upper))
    assert 0.83 < np.mean(inside) < 0.97


def test_esprit_finds_periods_and_growth_in_the_labels_unit():
    x = pd.Series(rank_five(np.arange(200)), pd.Index(np.arange(200) / 4, name="time_h"))
    model = sf.SSA(5).fit(x)
    assert_allclose(model.esprit()["period"].sort_values(), [1.75, 1.75, 4.25, 4.25, np.inf])
    assert list(model.groups_) == ["trend", "cycle 4.25 h", "cycle 1.75 h", "rest"]
    assert_allclose(model.cycles_["growth"], [0.03, 0], atol=1e-9)
    assert model.cycles_["amplitude"].iloc[1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("noise", [0, 0.01, 0.5])
@pytest.mark.parametrize("window", [None, 60])
def test_cycles_of_equal_size_are_parted(noise, window, rng):
    t = np.arange(600)
    parts = {"trend": 5 + t / 200, "cycle 12 steps": wave(t, 12), "cycle 30 steps": wave(t, 30)}
    x = sum(parts.values()) + noise * rng.normal(size=600)
    model = sf.SSA(window=window).fit(x)
    found, cycles = model.decompose(), model.cycles_.sort_values("period")
    assert_allclose(cycles["period"], [12, 30], rtol=0.01)
    for name, part in zip(["trend", *cycles.index], parts.values()):
        assert np.std(found[name] - part) < 1e-6 + 0.25 * noise
        assert_allclose(model.reconstruct(name), found[name])
    assert_allclose(sum(found.values()), x)
    assert sorted(np.hstack(list(model.groups_.values()))) == list(range(50))


def test_noise_seldom_gets_a_named_cycle():
    kinds = sf.datasets.NULL_KINDS.values()
    named = [
        len(sf.SSA().fit(kind(300, 1, seed)).cycles_) > 0 for kind in kinds for seed in range(6)
    ]
    assert np.mean(named) <= 0.05


def test_the_waves_of_an_image_are_named(rng):
    i, j = np.mgrid[:60, :64]
    ripple = wave(i / 9 - j / 13, 1)
    model = sf.SSA(8, (None, None)).fit(3 + i / 30 + ripple + 0.3 * rng.normal(size=i.shape))
    assert_allclose(model.cycles_[["period_0", "period_1"]], [[9, -13]], rtol=0.01)
    assert relative_error(ripple, model.reconstruct(model.cycles_.index[0])) < 0.05


def test_groups_by_correlation_and_by_period(public_data):
    wine = pd.read_csv(public_data / "oscillation" / "australian_wine.csv")["Fortified"][:174]
    model = sf.SSA(11, 84).fit(wine)
    assert model.group_by_correlation(6) == [[0], [1, 2], [3, 4], [5, 6], [7, 8], [9, 10]]
    assert model.group_by_period([20, 8]) == [[0], [1, 2], list(range(3, 11))]
    assert_allclose(sorted(model.cycles_["period"]), [2.4, 3, 4, 6, 12], rtol=0.01)


@pytest.mark.parametrize("gaps", ["iterative", "sequential", "simultaneous"])
@pytest.mark.parametrize("rank", [5, None])
def test_every_way_fills_a_series_of_finite_rank(gaps, rank):
    x = rank_five(np.arange(1, 201))
    holed = x.copy()
    holed[90:110] = holed[:3] = holed[-2:] = np.nan
    model = sf.SSA(rank, 60, gaps=gaps, tol=1e-9).fit(holed)
    for found in (model.complete(), model.complete(holed)):
        assert_allclose(found, x, atol=1e-6)
        assert_array_equal(found[3:90], x[3:90])
    assert_allclose(model.reconstruct(), x, atol=1e-5)


@pytest.mark.parametrize("shape", ["series", "channels", "image"])
def test_gaps_just_work(shape, rng):
    i, j = np.mgrid[
        : 48 if shape == "image" else 400, : {"series": 1, "channels": 3, "image": 40}[shape]
    ]
    clean = 100 + i / 100 + wave(i, 12, j / 2) + 0.5 * wave(i, 7, j)
    X = clean + 0.2 * rng.normal(size=i.shape)
    X[rng.random(X.shape) < 0.2] = X[20:35] = np.nan
    model = sf.SSA(window=(None, None) if shape == "image" else None).fit(X)
    assert np.std((model.complete() - clean)[np.isnan(X)]) < 0.08
    assert model.error_ == pytest.approx(relative_error(X, model.reconstruct()))
    assert len(model.cycles_) == 2


def test_scattered_gaps_leave_no_complete_window():
    x = np.where(np.arange(200) % 9 == 4, np.nan, rank_five(np.arange(200)))
    with pytest.raises(sf.InputError, match="needs 5 windows without a gap, and there are 0"):
        sf.SSA(5, 60, gaps="sequential").fit(x)


def test_dropped_rows_are_gaps_and_sequences_stay_apart():
    co2 = sf.datasets.load_co2()[:600]
    whole, dropped = sf.SSA(6).fit(co2), sf.SSA(6).fit(co2.dropna())
    assert_allclose(dropped.reconstruct(), whole.reconstruct()[co2.notna()])
    runs = [0.9 ** np.arange(10), 5 * 0.9 ** np.arange(14)]
    model = sf.SSA(1).fit(runs)
    assert model.esprit()["modulus"].item() == pytest.approx(0.9)
    assert_allclose(model.forecast(1), [[0.9**10], [5 * 0.9**14]])
    data = xr.DataArray(runs[0], {"t": np.arange(10)})
    assert sf.SSA(1).fit(data).forecast(2).t.values.tolist() == [10, 11]


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit, rng):
    x = rank_five(np.arange(200)) + 0.1 * rng.normal(size=200)
    x[50:55] = np.nan
    model, other = sf.SSA().fit(x), sf.SSA().fit(x * unit)
    assert_allclose(other.forecast(5) / unit, model.forecast(5), atol=1e-3)
    assert_allclose(other.cycles_["amplitude"] / unit, model.cycles_["amplitude"], rtol=1e-3)


def test_mistakes_are_named(rng):
    X = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    with pytest.raises(sf.InputError, match="window=40 is longer than the data"):
        sf.SSA(window=40).fit(X)
    with pytest.raises(sf.InputError, match="Nothing is observed in 'b'"):
        sf.SSA().fit(X.assign(b=np.nan))
    with pytest.raises(sf.InputError, match="not a part. The parts are 'trend'"):
        sf.SSA(3).fit(X).reconstruct("season")
    with pytest.warns(sf.SeqfactorWarning, match="leaves 4 components"):
        sf.SSA(9, 4).fit(X)
    with pytest.warns(sf.ConvergenceWarning, match="max_iter=1"):
        sf.SSA(5, max_iter=1).fit(X.mask(X > 1))


@pytest.mark.parametrize(
    ("length", "slope", "period"), [(48, 0.05, 12), (240, 1, 12), (300, 0, 100)]
)
def test_a_cycle_is_named_under_a_steep_trend_or_with_few_turns(length, slope, period, rng):
    t = np.arange(length)
    x = 10 + slope * t + wave(t, period) + 0.1 * rng.normal(size=length)
    assert_allclose(sf.SSA().fit(x).cycles_["period"], [period], rtol=0.02)
    assert_allclose(sf.SSA().fit(x + 1e9).cycles_["period"], [period], rtol=0.02)


@pytest.mark.parametrize("years", [3, 5, 8, 11])
def test_a_few_years_of_co2_have_their_cycle(years):
    cycles = sf.SSA().fit(sf.datasets.load_co2()[-52 * years :]).cycles_
    assert cycles["period"].iloc[0] == pytest.approx(365, rel=0.03)


def test_a_named_part_forecasts_alone(rng):
    t = np.arange(323)
    X = 1000 * (wave(t, 12) + wave(t, 7) + 0.02 * rng.normal(size=323))[:299, None] * [1, 1]
    model = sf.SSA(scale=True).fit(X)
    assert_allclose(model.forecast(24, "cycle 12 steps")[:, 0], 1000 * wave(t[299:], 12), atol=20)
    assert_allclose(model.esprit("cycle 12 steps")["period"], 12, rtol=1e-3)
    assert_allclose(model.cycles_["amplitude"], 1000, rtol=0.01)
    assert model.residual(list(model.cycles_.index)).std() < 25


T = np.arange(300)
HOLES = {
    "every other": T % 2 == 1,
    "half of the record": (T > 80) & (T < 220),
    "four in five": np.random.default_rng(1).random(300) < 0.8,
    "both ends": (T < 30) | (T > 270),
}


@pytest.mark.parametrize("kind", HOLES)
def test_awkward_gaps(kind, rng):
    clean, holes = 10 + T / 100 + wave(T, 12), HOLES[kind]
    x = np.where(holes, np.nan, clean + 0.1 * rng.normal(size=300))
    for filled in (sf.SSA().fit(x).complete(), sf.impute(x, random_state=0)):
        assert np.sqrt(np.mean((filled - clean)[holes] ** 2)) < 0.15


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.bdate_range(end="2021-01-07", periods=60).delete(-4), ["2021-01-08", "2021-01-11"]),
        (
            pd.date_range(end="2020-12-31", periods=60, freq="ME").delete(-3),
            ["2021-01-31", "2021-02-28"],
        ),
        (
            pd.date_range(end="2021-01", periods=60, freq="MS") + pd.Timedelta(days=14),
            ["2021-02-15", "2021-03-15"],
        ),
        (
            pd.Index([100 * year + month for year in range(2015, 2020) for month in range(1, 13)]),
            ["2020-01-01", "2020-02-01"],
        ),
    ],
)
def test_the_calendar_goes_on(index, expected):
    ahead = sf.SSA(1).fit(pd.Series(1.0, index)).forecast(2)
    assert ahead.index.astype(str).tolist() == expected
