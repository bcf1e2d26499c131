"""`analyze`, `oscillation_test` and `impute` with SSA behind them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqfactor as sf


def test_co2_is_a_trend_and_a_yearly_cycle(run):
    assert run("analyze", sf.datasets.FILES / "co2.csv", "--out", "o")[0] == 0
    parts, filled = (
        pd.read_csv(f"o/{name}.csv", index_col=0) for name in ("series_parts", "completed")
    )
    assert list(parts)[:3] == ["trend", "cycle 365 days", "cycle 183 days"]
    assert_allclose(parts.sum(axis=1), filled["co2"])
    assert parts["rest"].std() < 0.5
    assert run("apply", "o/model.sqf", sf.datasets.FILES / "co2.csv", "--out", "scores.csv")[0] == 0
    assert_allclose(pd.read_csv("scores.csv", index_col=0).sum(axis=1), filled["co2"], atol=2)
    assert len(sf.load("o/model.sqf").forecast(3)) == 3


@pytest.mark.parametrize("rank", [None, 1, 2])
def test_the_rank_bounds_the_parts(rank, rng):
    t = np.arange(300)
    result = sf.analyze(t / 30 + np.sin(2.5 * t) + 0.3 * rng.normal(size=300), rank=rank)
    assert result.summary["model"] == "SSA"
    assert result.rank == len(result.summary["components"]) == (rank or 3)
    assert result.components["period"].dropna().tolist() == [pytest.approx(2 * np.pi / 2.5, 0.01)]
    assert result.components["share"].sum() == pytest.approx(1)


def test_a_walk_has_no_cycle_and_uneven_times_keep_pca(rng):
    walk = sf.datasets.random_walks(400, 1, 0)[:, 0]
    assert "oscillation" not in set(sf.analyze(walk).components["verdict"])
    uneven = pd.Series(walk, pd.Index(np.sort(rng.random(400)), name="time"))
    assert (
        sf.analyze(uneven).summary["model"]
        == sf.analyze(walk, model="pca").summary["model"]
        == "PCA"
    )
    with pytest.raises(sf.InputError, match="unevenly"):
        sf.analyze(uneven, model="ssa")


def test_the_oscillation_test_judges_the_components_of_ssa(rng):
    co2 = sf.datasets.load_co2()
    table = sf.oscillation_test(co2, model=sf.SSA(6).fit(co2))
    assert table["verdict"].tolist()[:3] == ["aperiodic", "oscillation", "oscillation"]
    assert table["period"].iloc[1] == pytest.approx(365, abs=1)
    for walks in (sf.datasets.random_walks(300, 1, 0)[:, 0], sf.datasets.random_walks(300, 4, 1)):
        verdicts = set(sf.oscillation_test(walks, model=sf.SSA(6).fit(walks))["verdict"])
        assert "phantom" in verdicts and "oscillation" not in verdicts


def test_impute_uses_the_windows(rng):
    i, j = np.mgrid[:200, :3]
    clean = np.sin(i / 3 + j) * (1 + i / 100) + np.sin(i / 7.3 - j)
    X = clean + 0.02 * rng.normal(size=clean.shape)
    X[80:95] = np.nan
    result = sf.imputation(X, random_state=0)
    assert {"SSA", "Hankel Tucker"} <= set(result.table.reset_index()["candidate"])
    assert np.std((result.filled - clean)[80:95]) < 0.03


@pytest.mark.parametrize(
    "name",
    [
        "SSA",
        "SST",
        "TensorSSA",
        "HankelTucker",
        "DelayEmbedding",
        "SubsequenceClustering",
        "BHTARIMA",
    ],
)
@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_fit_apply_and_plot(name, run):
    file = sf.datasets.FILES / "macrodata.csv"
    assert run("fit", name, file, "--out", "m.sqf")[0] == 0
    status, _, errors = run("apply", "m.sqf", file, "--out", "scores.csv")
    if name == "BHTARIMA":
        assert (status, "forecast" in errors) == (2, True)
    else:
        assert status == 0 and len(pd.read_csv("scores.csv")) >= 202
    if name in ("SSA", "TensorSSA", "SubsequenceClustering"):
        assert sf.plot(sf.load("m.sqf")).axes
