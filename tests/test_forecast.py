"""`forecast`, its parts, and its command."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from naive import driven, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import seqfactor as sf
from seqfactor.numerics.periods import find_periods
from seqfactor.numerics.seasons import season_of
from seqfactor.numerics.univariate import autoregression, burg, exponential_smoothing


def wave(rows, period, phases=(0,)):
    return np.cos(2 * np.pi * np.arange(rows)[:, None] / period + np.array(phases))


def rmse(a, b):
    return np.sqrt(np.nanmean((np.asarray(a) - np.asarray(b)) ** 2))


def test_periods_are_found(rng):
    def found(X):
        return find_periods(
            X + 0.3 * rng.normal(size=X.shape) + 0.1 * rng.normal(size=X.shape).cumsum(0)
        )

    hours = np.arange(1500)[:, None]
    assert found(wave(1500, 24) * np.where(hours % 168 < 120, 2, 0.7)) == [24, 168]
    assert found(0.4 * wave(200, 12, [0, 1]) + wave(200, 4, [1, 2]) + wave(200, 6)) == [12]
    assert found(3.0 * (hours[:400] % 30 == 0)) == [30]
    assert_allclose(found(wave(600, 7.9) + wave(600, 17.3)), [7.9, 17.3], rtol=0.003)


@pytest.mark.parametrize("taps", [[1], [1, -0.8], [1, -1], [1, -1.5, 0.8]])
def test_noise_has_no_period(taps, rng):
    draws = [lfilter([1], taps, rng.normal(size=(300, 1)), axis=0) for _ in range(20)]
    assert sum(bool(find_periods(x)) for x in draws) <= 2


def test_slow_noise_is_no_long_season(rng):
    slow = [lfilter([0.2], [1, -0.99], rng.normal(size=(5000, 1)), axis=0) for _ in range(10)]
    assert sum(bool(find_periods(x + rng.normal(size=x.shape))) for x in slow) <= 1
    assert_allclose(find_periods(wave(5000, 700) + rng.normal(size=(5000, 1))), [700], rtol=0.01)


@pytest.mark.parametrize("period", [2, 12, 10.4])
def test_a_season_is_parted_from_a_trend_and_runs_on(period):
    season = wave(130, period, [0, 1]) + 0.5 * wave(130, period / 2) * (period > 4)
    assert_allclose(
        season_of(season[:100] + np.arange(100)[:, None], period, 30), season, atol=1e-8
    )


def test_single_series_models_find_planted_laws(rng):
    x = lfilter([1], [1, -1.2, 0.5], rng.normal(size=(20_000, 1)), axis=0)
    found, noise = burg([x[:9000], x[9000:]], 8)
    assert_allclose(found[0], [1.2, -0.5, 0, 0, 0, 0, 0, 0], atol=0.03)
    assert noise == pytest.approx(1, abs=0.03)
    (path,), variances = autoregression([x + 5], 3, 8, "mean")
    model = sf.VAR(2).fit(x + 5)
    assert_allclose(path, model.forecast(3), atol=0.06)
    assert_allclose(variances[:, 0], np.cumsum([1, 1.2**2, 0.94**2]), rtol=0.05)
    walk = (0.3 + rng.normal(size=(20_000, 1))).cumsum(axis=0)
    for (path,), variances in (
        exponential_smoothing([walk], 10),
        autoregression([walk], 10, 4, "steps"),
    ):
        assert_allclose(path[:, 0], walk[-1] + 0.3 * np.arange(1, 11), atol=0.25)
        assert_allclose(variances[:, 0], np.arange(1, 11), rtol=0.08)


def seasonal_naive(past, period, horizon):
    rows = pd.DataFrame(past.reshape(len(past), -1))
    rows = rows.groupby(np.arange(len(rows)) % period).ffill().to_numpy()
    return rows[np.arange(horizon) % period - period].reshape(horizon, *past.shape[1:])


def against_naive(X, period, horizon):
    result = sf.forecast(X[:-horizon], horizon, random_state=0)
    past, truth = np.split(np.asarray(X), [-horizon])
    truth = truth + 0 * (naive := seasonal_naive(past, period, horizon))
    assert round(max(result.periods)) == period
    return rmse(result.mean, truth) / rmse(naive, truth), result


def test_co2():
    co2 = sf.datasets.load_co2()
    ratio, result = against_naive(co2, 52, 104)
    assert ratio < 0.5
    assert result.mean.index.equals(co2.index[-104:])
    assert result.mean.name == "co2"
    assert "52.18 steps (365 days)" in str(result)
    wanted = {
        "VAR",
        "DMD",
        "SSA",
        "TRMF",
        "BHT-ARIMA",
        "MOAR",
        "naive",
        "seasonal naive",
        "average",
    }
    assert wanted | {result.method} <= set(result.backtest.index)
    assert result.backtest["weight"].sum() == pytest.approx(1, abs=1e-3)
    assert result.backtest["error"]["naive"] == 1
    (ax,) = sf.plot(result).axes
    assert_array_equal(ax.lines[1].get_ydata(), result.mean)


@pytest.mark.filterwarnings("ignore:Nothing is observed")
def test_public_data(public_data):
    wine = pd.read_csv(
        public_data / "oscillation/australian_wine.csv", index_col=0, parse_dates=True
    )
    assert against_naive(wine, 12, 12)[0] < 1
    assert against_naive(wine, 12, 24)[0] < 1
    parking = scipy.io.loadmat(public_data / "tensors/birmingham_parking.mat")["tensor"]
    parking = np.where(parking == 0, np.nan, parking).transpose(1, 2, 0)
    assert against_naive(parking, 7, 7)[0] < 1
    assert against_naive(parking.reshape(-1, 30), 126, 126)[0] < 1


@pytest.mark.parametrize("kind", ["noise", "red", "walk", "season"])
def test_intervals_hold_their_share(kind, rng):
    X = lfilter(
        [1], [1, {"noise": 0, "walk": -1}.get(kind, -0.7)], rng.normal(size=(212, 150)), axis=0
    )
    X += (3 * wave(212, 12, rng.uniform(0, 6, 150)) + np.arange(212)[:, None] / 20) * (
        kind == "season"
    )
    result = sf.forecast(X[:200], 12, random_state=0)
    assert 0.85 < np.mean((result.lower < X[200:]) & (X[200:] < result.upper)) < 0.95


def test_series_that_lead_others_are_used(rng):
    X = driven([[0, 0], [3, 0]], rng.normal(size=(400, 2)) * [1, 0.1])
    result = sf.forecast(X, 1, random_state=0)
    assert result.mean[0, 1] == pytest.approx(3 * X[-1, 0], abs=0.25)
    assert (result.upper - result.lower)[0, 1] < 1.5


def test_growth_is_forecast_in_logarithms_and_outliers_do_no_harm(rng):
    t = np.arange(264)
    truth = np.exp(t / 80 + 0.3 * wave(264, 12)[:, 0])
    x = truth[:240] * rng.lognormal(0, 0.03, 240)
    x[[100, 190, 229]] *= [30, 0.05, 20]
    result = sf.forecast(x, 24, random_state=0)
    assert_allclose(result.mean, truth[240:], rtol=0.1)
    assert (result.upper < 1.35 * result.mean).all()


@pytest.mark.parametrize(
    "future", [lambda t: 0 * t + 0.1, lambda t: 3 - 2 * t, lambda t: t / 10 + (t % 5 == 2)]
)
def test_exact_patterns_run_on(future):
    x = future(np.arange(70.0))
    result = sf.forecast(x[:60], 10)
    assert_allclose([result.mean, result.lower, result.upper], [x[60:]] * 3, atol=1e-3)


@pytest.mark.parametrize("rows", [3, 4, 7, 15])
def test_few_rows_and_a_far_horizon(rows, rng):
    X = 10 + rng.normal(size=(rows, 2))
    result = sf.forecast(X, 30)
    assert (result.lower < result.mean).all() and (result.mean < result.upper).all()
    assert np.abs(result.mean[0] - 10).max() < 4
    assert "too short" in str(result)


def test_units_baselines_and_copies(rng):
    x = wave(90, 12)[:, 0] + 0.3 * rng.normal(size=90)
    X = np.c_[x, rng.normal(size=90)]
    expected = sf.forecast(X, 6, random_state=0)
    assert_array_equal(sf.forecast(X, 6, random_state=0).upper, expected.upper)
    units = np.array([1e200, 1e-200])
    assert_allclose(
        sf.forecast(X * units, 6, random_state=0).upper / units, expected.upper, atol=1e-4
    )
    assert_allclose(sf.forecast(X + 1e9, 6, random_state=0).mean - 1e9, expected.mean, atol=1e-3)
    found = sf.forecast(np.c_[X, 2 * x, 0 * x].astype("f4") + 1000, 6, random_state=0).mean - 1000
    assert found.dtype == "float32"
    assert_allclose(found, np.c_[expected.mean, 2 * expected.mean[:, 0], np.zeros(6)], atol=0.3)


def test_a_labelled_tensor_with_gaps(rng):
    truth = 5 + wave(77, 7, rng.uniform(0, 6, 6)).reshape(77, 3, 2)
    days = pd.date_range("2024-01-01", periods=77)
    values = with_gaps(truth + 0.05 * rng.normal(size=truth.shape), 0.1, rng)[:70]
    values[-2:], values[:, 2, 1] = np.nan, np.nan
    data = xr.DataArray(values, {"day": days[:70], "site": list("abc"), "lane": [1, 2]})
    data = data.drop_isel(day=[20, 21]).transpose("site", "day", "lane")[:, ::-1]
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed of \"\\('c', 2\\)\""):
        result = sf.forecast(data, 7, "day", 0)
    assert result.mean.dims == data.dims
    assert result.mean.indexes["day"].equals(days[70:])
    assert_allclose(result.mean[:2].transpose("day", ...), truth[70:, :2], atol=0.25)
    assert np.isinf(result.upper[2, :, 1]).all()
    assert len(result.plot().axes) == 6


def test_several_sequences(rng):
    truths = [
        wave(n + 5, 10, [phase, 1]) + level
        for n, phase, level in [(150, 0, 0), (63, 2, 4), (9, 1, 0)]
    ]
    result = sf.forecast([x[:-5] + 0.05 * rng.normal(size=x[5:].shape) for x in truths], 5)
    for found, truth in zip(result.mean[:2], truths):
        assert_allclose(found, truth[-5:], atol=0.3)
    assert [part.shape for part in result.lower] == [(5, 2)] * 3


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("levels", [(10, 11), (10, 50), (0, 50), (50, 10)])
def test_a_level_shift_is_followed_and_bounds_keep_the_datas_scale(levels, noise, rng):
    jump = abs(levels[1] - levels[0])
    result = sf.forecast(np.repeat(levels, [95, 25]) + noise * jump * rng.normal(size=120), 12)
    assert_allclose(result.mean, levels[1], atol=0.15 * jump)
    assert (result.upper - result.lower < 5 * jump).all()


def test_rare_counts_and_dead_series(rng):
    rare = sf.forecast(rng.poisson(0.03, (120, 30)), 12, random_state=0)
    assert rare.lower.min() == 0
    assert rare.upper.max() < 3
    live, dead = (
        rng.normal(100, 1, (120, 10)),
        rng.poisson(5, (120, 3)) * (np.arange(120) < 20)[:, None],
    )
    result = sf.forecast(np.c_[live, dead], 12, random_state=0)
    assert rmse(result.mean[:, :10], 100) < 0.3
    assert result.mean[:, 10:].max() < 0.1


@pytest.mark.parametrize("gap", [slice(-30, None), slice(100), slice(120, 185)])
def test_a_series_with_a_long_gap_keeps_its_season(gap, rng):
    truth = 100 + 10 * wave(212, 12)[:, 0]
    X = np.c_[truth[:200], np.zeros(200)] + rng.normal(size=(200, 2))
    X[gap, 0] = np.nan
    result = sf.forecast(X, 12, random_state=0)
    assert rmse(result.mean[:, 0], truth[200:]) < 1
    assert 2.5 < np.mean(result.upper - result.lower, axis=0)[0] < 6


@pytest.mark.parametrize("days", [5, 7])
def test_closed_hours_are_passed_over(days, rng):
    hours = pd.date_range("2021-01-01", periods=24 * 50, freq="h")
    hours = hours[(hours.hour >= 9) & (hours.hour < 17) & (hours.day_of_week < days)]
    truth = pd.Series(10.0 * hours.hour, hours)
    result = sf.forecast(truth[:-19] + rng.normal(size=len(truth) - 19), 19, random_state=0)
    assert result.mean.index.equals(hours[-19:])
    assert_allclose(result.mean, truth[-19:], atol=1.5)
    ahead = sf.VAR().fit(truth[:-16] + rng.normal(size=len(truth) - 16)).forecast(2)
    assert list(ahead.index.hour) == [17, 18]  # a model's steps are those of the whole grid


def test_future_labels_keep_their_step(rng):
    halves = pd.date_range("2020-01-01", periods=34, freq="SMS")
    years = pd.Index(np.round(2000 + np.arange(124) / 12, 2))
    x = rng.normal(size=100)
    assert sf.VAR().fit(pd.Series(x[:30], halves[:30])).forecast(4).index.equals(halves[30:])
    assert_allclose(
        sf.VAR().fit(pd.Series(x, years[:100])).forecast(24).index, years[100:], atol=0.01
    )


def test_bad_requests_are_named():
    x = np.arange(20.0)
    for arguments, settings, message in [
        ((x, 0), {}, "horizon=0"),
        ((x[:2], 3), {}, "3 rows or more"),
        ((x, 3), {"level": 90}, "level=90"),
        ((x, 3), {"periods": "yearly"}, "periods='yearly'"),
        ((x, 3), {"periods": [40]}, "from 2 to 10"),
        ((x, 3, "time"), {}, "not an axis"),
        ((x, 10**12), {}, "memory"),
        ((pd.Series(x, pd.date_range("1970", periods=20, freq="YS", unit="ns")), 400), {}, "date"),
        (
            (pd.Series(x, pd.date_range("1970", periods=20).where(x != 3)), 3),
            {},
            "Row 3 .* no date",
        ),
        (([x, x * np.nan], 3), {}, "Sequence 1: Every value is missing"),
        ((pd.Series(x, x**3), 3), {}, "unevenly"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            sf.forecast(*arguments, **settings)


@pytest.fixture
def sales(tmp_path, rng):
    months = pd.date_range("2010-01-01", periods=66, freq="MS", name="month")
    truth = pd.DataFrame(9 + wave(66, 12, [0, 2]), months, ["=tea", "jam"])
    (truth[:60] + 0.05 * rng.normal(size=(60, 2))).to_csv(tmp_path / "sales.csv")
    return truth


def test_the_command(run, sales, tmp_path):
    words = ["forecast", "sales.csv", "--horizon", 6, "--out", "next.csv"]
    status, said, _ = run(*words, "--details", "bounds.csv", "--plot", "next.png")
    assert (status, said.splitlines()[0]) == (0, "Season: 12 steps (365 days).")
    found = sf.read("next.csv").to_pandas()
    assert found.index.equals(sales.index[60:])
    assert_allclose(found[["=tea", "jam"]], sales[60:], atol=0.2)
    assert "'=tea" in (tmp_path / "next.csv").read_text()
    bounds = pd.read_csv("bounds.csv")
    assert_allclose(bounds["mean"], found.values.ravel())
    assert (bounds["lower"] < bounds["upper"]).all()
    assert (tmp_path / "next.png").read_bytes()[:4] == b"\x89PNG"
    assert run(*words)[0] == 2
    assert "different files" in run(*words[:-1], "sales.csv", "--force")[2]
    assert "Season: none" in run(*words[:4], "--periods", "none")[2]


def test_the_command_keeps_a_files_layout(run, sales):
    sales[:60].T.to_csv("wide.csv")
    assert run("forecast", "wide.csv", "--horizon", 2, "--out", "a.csv")[0] == 0
    assert_allclose(sf.read("a.csv"), sales[60:62].T, atol=0.01)
    long = pd.concat({shop: sales[:60].stack() + k for k, shop in enumerate("xy")}, names=["shop"])
    long.rename_axis(["shop", "month", "good"]).rename("sold").to_csv("long.csv")
    assert run("forecast", "long.csv", "--horizon", 2, "--out", "b.csv")[0] == 0
    found = pd.read_csv("b.csv").query("shop == 'y' and good == 'jam'")
    assert_allclose(found["sold"], sales["jam"][60:62] + 1, atol=0.01)


def test_dynamic_models_fit_and_apply(run, sales, tmp_path):
    for name, column in [("VAR", "jam"), ("DiPCA", "alarm"), ("TICA", "component_1")]:
        assert run("fit", name, "sales.csv", "--out", "m.sqf", "--force")[0] == 0
        assert column in run("apply", "m.sqf", "sales.csv")[1].splitlines()[0]
    (tmp_path / "sky.csv").write_text(
        "day,sky\n" + "".join(f"{k},{'sun' if k // 20 % 2 else 'rain'}\n" for k in range(80))
    )
    assert run("fit", "HMM", "sky.csv", "--out", "h.sqf")[0] == 0
    assert run("apply", "h.sqf", "sky.csv", "--out", "s.csv")[0] == 0
    assert_array_equal(pd.read_csv("s.csv", index_col="day").iloc[:, 0], np.arange(80) // 20 % 2)
    assert "is a recipe" in run("fit", "MA-PCA", "sales.csv", "--out", "r.sqf")[2]
