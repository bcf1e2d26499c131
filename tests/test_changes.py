"""Change scores against their definition and changepoynt, and the changes that they propose."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.signal import find_peaks, lfilter

import seqfactor as sf


def tones(periods, length, noise=0.05, seed=0):
    x = np.sin(2 * np.pi * np.cumsum(np.repeat(1 / np.array(periods), length)))
    return x + noise * np.random.default_rng(seed).normal(size=len(x))


def naive_scores(x, end, statistic, normal=None, window=12, count=15, lag=6, rank=3):
    def matrix(rows):
        return scipy.linalg.hankel(rows[:window], rows[window - 1 :])

    now = matrix(x[end - window - count + 1 : end])
    past = matrix(x[end - lag - window - count + 1 : end - lag] if normal is None else normal)
    old, new = (np.linalg.svd(part)[0][:, :rank] for part in (past, now))
    return (
        1
        - {
            "vector": np.sum((old.T @ new[:, 0]) ** 2),
            "angle": np.linalg.norm(old.T @ new, 2),
            "residual": np.sum((old.T @ now) ** 2) / np.sum(now**2),
        }[statistic]
    )


@pytest.mark.parametrize("statistic", ["vector", "angle", "residual"])
@pytest.mark.parametrize("reference", ["sliding", "fixed"])
def test_scores_are_their_definition(statistic, reference):
    x, normal = tones([11, 5], 60, 0.3), tones([11], 99, 0.3, 1)
    settings = {"solver": "exact", "align": "causal", "offset": 0, "reference": reference}
    model = sf.SST(12, 3, n_windows=15, lag=6, statistic=statistic, **settings).fit(normal)
    expected = [
        naive_scores(x, end, statistic, normal if reference == "fixed" else None)
        for end in range(32, 121)
    ]
    assert_allclose(model.transform(x)[31:], expected, atol=1e-10)


def test_changepoynt_agrees():
    peer = pytest.importorskip("changepoynt.algorithms.sst").SST
    x = tones([20, 8, 30], 200)
    expected = peer(40, method="naive updated", scale=False).transform(x)
    both = expected > 0
    assert both.sum() > 500
    assert_allclose(sf.SST(40, solver="exact").fit_transform(x)[both], expected[both], atol=1e-8)
    ours, theirs = (
        find_peaks(scores, 0.1 * scores.max(), distance=80)[0]
        for scores in (sf.SST(40).fit_transform(x), peer(40).transform(x))
    )
    assert_allclose(ours, theirs, atol=20)


@pytest.mark.parametrize("solver", ["exact", "krylov"])
@pytest.mark.parametrize("baseline", [0, 1e6])
def test_a_change_of_period_alone(solver, baseline):
    scores = sf.SST(40, 2, lag=20, solver=solver).fit_transform(baseline + tones([20, 8], 200))
    assert scores.max() > 0.9
    assert abs(scores.argmax() - 200) <= 20
    assert max(scores[60:150].max(), scores[300:].max()) < 0.01


def test_noise_about_zero_and_flat_stretches_do_not_score_high(rng):
    scores = sf.SST(30).fit_transform(np.repeat([0, 5, 0], 300) + rng.normal(size=900))
    assert min(abs(scores.argmax() - 300), abs(scores.argmax() - 600)) < 30
    assert sf.SST(10).fit_transform(np.zeros(99)).max() == 0
    assert sf.SST(20).fit_transform(np.sin(np.arange(300))).max() < 1e-9


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("trained", [0, 100])
def test_a_stream_gets_the_scores_of_the_whole(step, trained):
    X = np.column_stack([tones([9, 5], 150), tones([7, 7], 150)])
    expected = sf.SST(20, step=step, align="causal", offset=0).fit_transform(X)
    model = sf.SST(20, step=step, offset=0)
    if trained:
        model.fit(X[:trained])
    chunks = [X[trained : trained + 3], X[trained + 3], X[trained + 4 : 250], X[250:]]
    assert_allclose(np.hstack(list(map(model.update, chunks))), expected[trained:], atol=1e-8)
    assert model.recent_.shape[1] < 60


def test_gaps_are_no_changes_and_labels_come_back(rng):
    x = pd.Series(tones([20, 8], 400), pd.date_range("2020", periods=800))
    x.iloc[rng.integers(800, size=30)] = x.iloc[600:650] = np.nan
    scores = sf.SST().fit_transform(x.dropna().iloc[::-1])
    assert abs((scores.idxmax() - x.index[400]).days) < 20
    (change,) = sf.change_points(x).index
    assert abs((change - x.index[400]).days) < 8


def noise(seed, length=1200):
    return np.random.default_rng(seed).normal(size=length)


CHANGES = {
    "period": lambda z: tones([20, 8, 13], 400, 0) + 0.3 * z,
    "level": lambda z: np.repeat([0, 2, -1], 400) + z,
    "spread": lambda z: np.repeat([1, 3, 1], 400) * z,
    "amplitude": lambda z: np.repeat([1, 2, 1], 400) * tones([20], 1200, 0) + 0.1 * z,
    "memory": lambda z: np.hstack(
        [lfilter([1], [1, -a], p) for a, p in zip((0.9, -0.5, 0.6), np.split(z, 3))]
    ),
    "clean steps": lambda z: np.repeat([0.0, 1, 3], 400),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_changes_are_found_where_they_are(kind):
    assert_allclose(sf.change_points(CHANGES[kind](noise(0))).index, [400, 800], atol=12)


def test_steady_series_have_no_changes():
    t = np.arange(1200)
    kinds = [np.cumsum, np.exp, lambda z: t / 99 + z, lambda z: t % 31 + z, lambda z: 1.0 * (z > 1)]
    kinds += [lambda z: np.sin(t / 58) + z / 10, lambda z: (z - 0.5).clip(0) ** 2]
    assert sum(len(sf.change_points(kind(noise(seed)))) for kind in kinds for seed in range(3)) <= 1


STEP = np.arange(1200) >= 600
AWKWARD = {
    "a fall": lambda z: z - 4 * STEP,
    "inside a gap": lambda z: np.where(np.abs(np.arange(1200) - 570) < 30, np.nan, z + 5 * STEP),
    "mostly gaps": lambda z: np.where(noise(9) < 0.3, np.nan, z + 5 * STEP),
    "beside an outlier": lambda z: np.where(np.arange(1200) == 99, 3e5, z + 5 * STEP),
    "on a ramp": lambda z: 10 * np.arange(1200) + z / 10 + 3 * STEP,
    "of phase": lambda z: np.sin(np.arange(1200) / 4 + np.pi * STEP) + z / 10,
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("seed", range(3))
def test_one_awkward_change(kind, seed):
    found = sf.change_points(AWKWARD[kind](noise(seed))).index
    assert_allclose(found, [600], atol=40 if kind == "of phase" else 6)


def test_a_stream_bridges_gaps_and_goes_forward():
    x = pd.Series(tones([20, 8], 500), pd.date_range("2020", periods=1000))
    x.iloc[25::50] = np.nan
    model = sf.SST(30).fit(x[:300])
    scores = pd.concat([model.update(x[k : k + 70]) for k in range(300, 1000, 70)])
    assert scores.max() > 0.1 and 0 < scores.argmax() - 200 < 50
    with pytest.raises(sf.InputError, match="in order of time"):
        model.update(x[-5:])


def test_the_well_log(public_data):
    x = np.loadtxt(public_data / "changepoint" / "well_log.txt")
    marked = np.array([179, 255, 281, 311, 343, 402, 412, 422, 432])
    found = sf.change_points(x).index.to_numpy() / 6
    assert np.abs(found - marked[:, None]).min(axis=1).max() <= 3
    assert len(found) < 25  # most others begin or end a burst of outliers


def test_the_command(run):
    table = pd.DataFrame(
        {"time": np.arange(800) / 10, "a": noise(0, 800), "=b": tones([20, 8], 400)}
    )
    table.to_csv("x.csv", index=False)
    status, out, _ = run("changes", "x.csv", "--out", "scores.csv")
    assert (status, "1 change" in out, "=b" in out) == (0, True, True)
    written = pd.read_csv("scores.csv", index_col=0)
    assert list(written) == ["score", "change"]
    assert written.index[written["change"] == 1].item() == pytest.approx(40, abs=0.5)
    assert run("changes", "x.csv", "--out", "scores.csv")[0] == 2
    assert run("changes", "x.csv", "--window", 500)[0] == 2
    np.savetxt("bare.txt", CHANGES["level"](noise(0)))
    status, out, errors = run("changes", "bare.txt")
    assert (status, len(out.splitlines()), "2 changes" in errors) == (0, 1201, True)
