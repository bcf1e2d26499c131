"""BHTARIMA against its explicit form, planted recursions and simple forecasts of public data."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.linalg
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import seqfactor as sf
from seqfactor.numerics.arma import fit_arma, memory, run_on

pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")


def rms(x):
    return np.sqrt(np.mean(np.square(x)))


def times(tensor, matrices, skip=None):
    for axis, matrix in enumerate(matrices, 1):
        if axis != skip:
            tensor = np.moveaxis(np.tensordot(matrix, tensor, (1, axis)), 0, axis)
    return tensor


def flat(tensor, axis):
    return np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)


def naive_forecasts(sequences, ranks, window, p, d, sweeps, horizon):
    """The method on the stacked windows (time, *series, lags), for data without a drift."""
    mean = 0.0 if d else np.concatenate(sequences).mean(axis=0)
    embedded = [
        np.array([np.moveaxis(x[t : t + window] - mean, 0, -1) for t in range(len(x) - window + 1)])
        for x in sequences
    ]
    D = np.concatenate([np.diff(x, d, axis=0) for x in embedded])
    age = np.concatenate([np.arange(len(x) - d) for x in embedded])
    U = [np.linalg.svd(flat(D, m))[0].T[:rank] for m, rank in enumerate(ranks[:-1], 1)]
    U.append(np.linalg.svd(flat(times(D, U), -1))[0].T[: ranks[-1]])
    for sweep in range(sweeps + 1):
        G = times(D, U)
        r = [sum(np.sum(G[t] * G[t - k]) for t in np.flatnonzero(age >= k)) for k in range(p + 1)]
        a = scipy.linalg.solve_toeplitz(r[:-1], r[1:])
        F = np.zeros(G.shape)
        for t in range(len(G)):
            F[t] = sum(a[i] * G[t - 1 - i] for i in range(min(p, age[t])))
        for m in range(1, D.ndim) if sweep < sweeps else ():
            pull = flat((times(D, U) + F) / 2, m) @ flat(times(D, U, m), m).T
            U[m - 1] = scipy.linalg.polar(pull)[0]
    found = []
    for x, slices in zip(sequences, embedded):
        cores, rows = list(times(np.diff(slices, d, axis=0), U)), list(x - mean)
        for _ in range(horizon):
            cores.append(sum(a[i] * cores[-1 - i] for i in range(p)))
            move = times(cores[-1][None], [u.T for u in U])[0, ..., -1]
            rows.append(move + [0, rows[-1], 2 * rows[-1] - rows[-2]][d])
        found.append(np.array(rows[-horizon:]) + mean)
    return a, found


@pytest.mark.parametrize("d", [0, 1, 2])
@pytest.mark.parametrize("lengths", [[40], [30, 9, 22]])
@pytest.mark.parametrize(("shape", "ranks"), [((7,), (3, 2)), ((5, 4), (2, 3, 3))])
def test_it_is_the_method_on_the_explicit_tensor(shape, ranks, lengths, d, rng):
    sequences = [rng.normal(size=(n, *shape)) for n in lengths]
    for x in sequences:  # half are easier to predict, which gives the sweeps something to gain
        x[:, ::2] = lfilter([0.6], [1, 0.9, 0.5], x[:, ::2], axis=0)
        for _ in range(d):
            x[:] = (x - x.mean(axis=0)).cumsum(axis=0)
    model = sf.BHTARIMA(ranks, window=4, n_lags=2, differences=d, max_iter=4, tol=0).fit(sequences)
    sweeps = int(np.sum(np.diff(model.history_) < 0))
    a, expected = naive_forecasts(sequences, ranks, 4, 2, d, sweeps, 6)
    assert sweeps > 0
    assert_allclose(model.coefficients_, a, atol=1e-9)
    assert_allclose(model.forecast(6), expected, atol=1e-8)
    assert all(np.allclose(u.T @ u, np.eye(rank)) for u, rank in zip(model.bases_, ranks))


@pytest.mark.filterwarnings("ignore:yule_walker:FutureWarning")
def test_one_series_without_a_window_is_yule_walker(rng):
    peer = pytest.importorskip("statsmodels.regression.linear_model")
    x = lfilter([1], [1, -0.5, 0.2], rng.normal(size=300)).cumsum()
    expected = peer.yule_walker(np.diff(x), 3, method="mle", demean=False)[0]
    assert_allclose(sf.BHTARIMA(window=1).fit(x).coefficients_, expected, atol=1e-10)


@pytest.mark.parametrize("window", [1, 5])
def test_a_shared_arma_is_recovered(window, rng):
    shocks = rng.normal(size=(2000, 20))
    X = lfilter([1, 0.4], [1, -0.6], shocks, axis=0)
    model = sf.BHTARIMA(None, window=window, n_lags=1, differences=0, n_shocks=1).fit(X)
    assert_allclose([*model.coefficients_, *model.shock_coefficients_], [0.6, 0.4], atol=0.05)
    best = 0.6 * X[-1] + 0.4 * shocks[-1]
    assert_allclose(model.forecast(2), [best, 0.6 * best], atol=0.15)


def test_short_noisy_series_borrow_from_each_other(rng):
    angle, errors = 2 * np.pi * np.arange(41) / 9, []
    for _ in range(20):
        clean = np.c_[np.sin(angle), np.cos(angle)] @ rng.normal(size=(2, 100))
        X = clean[:40] + rng.normal(size=(40, 100))
        errors.append(
            rms(sf.BHTARIMA((2, 2), n_lags=2, differences=0).fit(X).forecast(1) - clean[40])
        )
    assert np.median(errors) < 0.4


def test_the_bases_turn_towards_what_can_be_predicted(rng):
    wave, noise = np.sin(np.arange(400) / 2), 0.8 * rng.normal(size=400)
    X = np.c_[wave + 0.2 * noise, noise]
    model = sf.BHTARIMA(1, window=1, differences=0).fit(X)
    assert model.converged_
    assert model.history_[-1] < model.history_[0]
    assert model.bases_[0][0, 0] > 0.8 > sf.PCA(1).fit(X).components_[0, 0]


def test_the_recursion_runs_on_as_written(rng):
    x = lfilter([1, 0.5, 0.3], [1, -0.7], rng.normal(size=(300, 2)), axis=0)
    a, b, (shocks,) = fit_arma([x], 1, 2)
    rows, e = [np.zeros(2)], [np.zeros(2)] * 2
    for t in range(304):
        guess = a[0] * rows[-1] + b[0] * e[-1] + b[1] * e[-2]
        rows.append(x[t] if t < 300 else guess)
        e.append(rows[-1] - guess)
    assert b.all()
    assert_allclose(shocks, e[2:302], atol=1e-12)
    assert_allclose(run_on(memory(shocks, a, b), a, b, 4), rows[-4:], atol=1e-12)


@pytest.mark.parametrize(("p", "q"), [(0, 1), (1, 1), (3, 2), (2, 4)])
@pytest.mark.parametrize("n", [12, 25, 400])
def test_no_fit_is_explosive_or_non_invertible(p, q, n, rng):
    t = np.arange(n)
    noises = [rng.normal(size=n) for _ in range(20)]  # differenced, they have a unit MA root
    for x in [*noises, 1.05**t, (-1.05) ** t, np.sin(t), 1.0 * (t == n - 1), 1.0 * (t > n / 2)]:
        model = sf.BHTARIMA(window=2, n_lags=p, n_shocks=q).fit(x)
        assert np.abs(np.roots([1, *-model.coefficients_])).max(initial=0) < 1 + 1e-6
        assert np.abs(np.roots([1, *model.shock_coefficients_])).max() < 0.99
        assert np.abs(model.forecast(10) - x[-1]).max() < 10 * np.ptp(x)


def test_a_steady_trend_goes_on_and_a_random_walk_gets_none(rng):
    lines = np.arange(150.0)[:, None] * np.linspace(1, 3, 30) * (-1) ** np.arange(30) + 7
    assert_allclose(sf.BHTARIMA().fit(lines[:100]).forecast(50), lines[100:])
    noisy = lines[:100] + 3 * rng.normal(size=(100, 30))
    assert rms(sf.BHTARIMA().fit(noisy).forecast(50) - lines[100:]) < 6
    walks = rng.normal(size=(100, 2000)).cumsum(axis=0)
    assert 0.03 < np.mean(sf.BHTARIMA().fit(walks).mean_ != 0) < 0.07
    squares = np.arange(30.0) ** 2
    assert_allclose(sf.BHTARIMA(differences=2).fit(squares[:20]).forecast(10), squares[20:])


@pytest.mark.parametrize("d", [0, 1, 2])
@pytest.mark.parametrize("q", [0, 1])
def test_constant_series_stay(d, q, rng):
    model = sf.BHTARIMA(2, differences=d, n_shocks=q)
    for X in (np.zeros(20), np.full((20, 8), 0.1), np.ones((400, 400))):
        assert_allclose(model.fit(X).forecast(3), X[:3])
    assert_allclose(model.fit(np.c_[np.full(30, 4.0), rng.random((30, 4))]).forecast(3)[:, 0], 4)


def test_no_lags_give_the_mean_or_the_last_row(rng):
    X = 5 + rng.normal(size=(200, 2))
    assert_allclose(sf.BHTARIMA(n_lags=0, differences=0).fit(X).forecast(2), [X.mean(axis=0)] * 2)
    assert_allclose(sf.BHTARIMA(n_lags=0).fit(X).forecast(2), X[[-1, -1]])


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("d", [0, 1])
def test_units_and_layout_do_not_matter(unit, d, rng):
    X = rng.normal([0, 0, 0, 1, 2, -2], size=(50, 6)).cumsum(axis=0)
    model = sf.BHTARIMA(3, differences=d, n_shocks=1)
    expected = model.fit(X).forecast(5)
    assert_allclose(model.fit(np.asfortranarray(X * unit)).forecast(5) / unit, expected, rtol=1e-7)


def test_nothing_crosses_a_join(rng):
    runs = [rng.normal(size=(n, 6)).cumsum(axis=0) for n in (60, 6, 45)]
    model = sf.BHTARIMA(3, n_shocks=1)
    expected = model.fit(runs).forecast(4)
    found = model.fit([runs[2] + 1000, runs[0], runs[1]]).forecast(4)
    assert_allclose([found[1], found[2], found[0] - 1000], expected, atol=1e-8)


def test_forecasts_have_the_container_and_future_labels(rng, tmp_path):
    months = pd.date_range("2020-01-01", periods=24, freq="MS", name="month")
    frame = pd.DataFrame(rng.normal(size=(24, 3)).cumsum(axis=0), months, list("abc"))
    model = sf.BHTARIMA()
    table = model.fit(frame).forecast(2)
    assert list(table.index.strftime("%Y-%m")) == ["2022-01", "2022-02"]
    pd.testing.assert_frame_equal(model.fit(frame[::-1]).forecast(2), table)
    series = model.fit(frame["b"]).forecast(2)
    assert (series.name, list(series.index)) == ("b", list(table.index))
    assert_array_equal(model.fit(frame["b"].to_numpy()).forecast(2), series, strict=True)
    assert model.fit(frame.astype("f4")).forecast(2).to_numpy().dtype == "f4"

    cube = xr.DataArray(rng.random((4, 20, 3)), {"t": np.arange(20) / 2}, ("x", "t", "y"))
    sf.save(sf.BHTARIMA(order="t").fit([cube, cube[:, :12]]), tmp_path / "model.sqf")
    first, second = sf.load(tmp_path / "model.sqf").forecast(2)
    assert (first.dims, list(first.t), list(second.t)) == (cube.dims, [10, 10.5], [6, 6.5])
    bare = cube.values.swapaxes(0, 1)
    assert_allclose(first.values.swapaxes(0, 1), model.fit([bare, bare[:12]]).forecast(2)[0])


def test_ranks_are_capped_and_mistakes_named(rng):
    X = rng.normal(size=(20, 3))
    assert sf.BHTARIMA(window=4).fit(X).ranks_ == (3, 4)
    with pytest.warns(sf.SeqfactorWarning, match=r"capped at \(3, 2\)"):
        model = sf.BHTARIMA((4, 2)).fit(X)
    assert np.isfinite(sf.BHTARIMA().fit(X[:9]).forecast(3)).all()
    for call, message in [
        (lambda: sf.BHTARIMA((2, 2, 2)).fit(X), "has 3 entries"),
        (lambda: sf.BHTARIMA(differences=-1).fit(X), "differences=-1"),
        (lambda: model.fit(X[:8]), "at least 9 rows; the longest has 8"),
        (lambda: model.fit([X, X[:5]]), "sequence 1 has 5"),
        (lambda: model.fit(np.where(X[4, 2] == X, np.nan, X)), r"first at \(4, 2\)"),
        (lambda: model.forecast(0), "horizon=0"),
        (lambda: model.forecast(10**14), "GB of memory"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            call()


@pytest.mark.parametrize("shape", [(2000, 200), (100_000,)])
def test_the_windows_are_never_stored(shape, rng):
    X, model = rng.normal(size=shape).cumsum(axis=0), sf.BHTARIMA(2, window=100, max_iter=3, tol=0)
    tracemalloc.start()
    model.fit(X)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (25 if X.ndim == 1 else 4) * X.nbytes
    assert kept < 0.1 * X.nbytes


def own_autoregressions(X, p, horizon):
    found = []
    for x in X.T:
        moves = list(np.diff(x))
        past = [[1, *moves[t - p : t]] for t in range(p, len(moves))]
        weights = np.linalg.lstsq(past, moves[p:])[0]
        for _ in range(horizon):
            moves.append(weights @ [1, *moves[-p:]])
        found.append(x[-1] + np.cumsum(moves[-horizon:]))
    return np.transpose(found)


@pytest.mark.parametrize("q", [0, 1])
@pytest.mark.parametrize(
    ("name", "p", "horizon"),
    [("macro", 3, 8), ("traffic", 3, 5), ("wine", 12, 12), ("parking", 18, 18)],
)
def test_public_data_are_forecast_well(name, p, horizon, q, request):
    folder = name != "macro" and request.getfixturevalue("public_data")
    if name == "macro":
        X = sf.datasets.load_macro().to_numpy()
    elif name == "traffic":
        X = np.load(folder / "tensors/traffic_40.npy")
    elif name == "wine":
        X = pd.read_csv(folder / "oscillation/australian_wine.csv", index_col=0).to_numpy()[:174]
    else:
        counts = scipy.io.loadmat(folder / "tensors/birmingham_parking.mat")["tensor"]
        table = pd.DataFrame(counts.reshape(30, -1).T, dtype=float).replace(0, np.nan)
        X = table.interpolate(limit_direction="both").to_numpy()
    errors = []
    for cut in np.linspace(0.6 * len(X), len(X) - horizon, 6).astype(int):
        ours = sf.BHTARIMA(n_lags=p, n_shocks=q).fit(X[:cut]).forecast(horizon)
        rivals = X[cut - 1], own_autoregressions(X[:cut], p, horizon)
        errors.append([rms(found - X[cut : cut + horizon]) for found in (ours, *rivals)])
    ours, last, separate = map(rms, np.transpose(errors))
    assert ours < min(0.7 * last, 1.2 * separate)
