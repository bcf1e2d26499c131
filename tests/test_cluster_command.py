"""`seqfactor cluster`, and the pictures of clusters."""

from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as rand
from test_batches import cells
from test_clusters import animals, pulses

import seqfactor as sf


@pytest.fixture
def table(rng):
    X, kinds, lags = pulses(30, rng, noise=0.05)
    times = pd.Index(np.arange(128) / 4, name="time_s")
    return pd.DataFrame(X, pd.Index([f"g{k}" for k in range(30)], name="gene"), times), kinds, lags


@pytest.mark.parametrize("layout", ["rows", "columns", "long", "bare rows", "bare columns"])
def test_every_layout_gives_the_same_clusters_and_shifts(layout, table, run):
    X, kinds, lags = table
    if layout == "long":
        X.stack().rename("level").sample(frac=1, random_state=0).to_csv("x.csv")
    else:
        named = "bare" not in layout
        (X if "rows" in layout else X.T).to_csv("x.csv", header=named, index=named)
    status, words, _ = run("cluster", "x.csv", "--clusters", 3, "--out", "found.csv")
    found = pd.read_csv("found.csv", index_col=0)
    found = found if "bare" in layout else found.loc[X.index]
    assert (status, rand(kinds, found["cluster"])) == (0, 1)
    assert (found["shift"] - lags).groupby(kinds).std().max() < 0.5
    assert "bare" in layout or (found.iloc[:, -1] == found["shift"] / 4).all()
    assert "Cluster 2 (10)" in words and Path("found.png").stat().st_size > 10_000


@pytest.mark.parametrize("metric", ["sbd", "msbd", "dtw"])
def test_short_gappy_and_dead_series(metric, table, run):
    X, kinds, lags = table
    X.iloc[0, :9] = X.iloc[1, -12:] = X.iloc[2, 5:8] = X.iloc[28] = np.nan
    X.iloc[29] = 2.5
    X.to_csv("x.csv")
    status, output, words = run(
        "cluster", "x.csv", "--clusters", 3, "--metric", metric, "--plot", "x.svg"
    )
    found = pd.read_csv(StringIO(output), index_col=0)
    assert (status, rand(kinds[:28], found["cluster"][:28])) == (0, 1)
    assert found["cluster"][28:].isna().all()
    assert metric == "dtw" or (found["shift"] - lags).groupby(kinds).std().max() < 0.5
    assert "3 gaps inside series" in words and "constant 'g28', 'g29'" in words


@pytest.mark.parametrize("whole", [False, True])
def test_a_column_of_classes_takes_no_part(whole, table, run):
    X, kinds, _ = table
    X = (500 + 100 * X).round() if whole else X
    np.savetxt("x.tsv", np.column_stack([50 * (np.arange(30) // 10), X]), delimiter="\t")
    _, output, words = run("cluster", "x.tsv", "--clusters", 3)
    assert rand(kinds, pd.read_csv(StringIO(output))["cluster"]) == 1
    assert "first column holds classes" in words


def test_a_folder_of_recordings(run, rng):
    recordings, truth = animals(5, rng)
    Path("worms").mkdir()
    recordings[0].iloc[40:43, 0] = np.nan
    for k, table in enumerate(recordings):
        table.to_csv(f"worms/{k}.csv", index=False)
    Path("worms/README.txt").write_text("Five worms.")
    words = ["cluster", "worms", "--clusters", 3, "--out", "worms/modules.csv"]
    for again in ([], ["--force"]):
        status, output, _ = run(*words, *again)
        found = pd.read_csv("worms/modules.csv", index_col="cell")
        assert (status, rand(truth, found["cluster"])) == (0, 1)
        assert found["recordings"].sum() == sum(table.shape[1] for table in recordings)
        assert "0.csv: 3 gaps" in output and Path("worms/modules.png").exists()
    assert run(*words)[0] == 2
    recordings[1].T.to_csv("worms/1.csv")
    status, output, _ = run("cluster", "worms", "--clusters", 3)
    assert (status, rand(truth, pd.read_csv(StringIO(output))["cluster"])) == (0, 1)
    Path("worms/animals.csv").write_text("age,mass\n1,5\n3,4\n2,7\n5,1\n")
    assert "'animals.csv' shares no cell" in run("cluster", "worms", "--clusters", 3)[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["x.csv", "--clusters", 31], "more than the 30"),
        (["x.csv", "--clusters", 0], "--clusters=0"),
        (["x.csv", "--clusters", 2, "--metric", "l1"], "--metric='l1'"),
        (["x.csv", "--clusters", 2, "--max-shift", -1], "=-1 is not valid"),
        (["x.csv", "--clusters", 2, "--out", "x.csv", "--force"], "different files"),
        (["x.csv", "--clusters", 2, "--order", "none"], "axis of time"),
        (["empty", "--clusters", 2], "no data files"),
    ],
)
def test_mistakes_get_one_message(words, message, table, run):
    table[0].to_csv("x.csv")
    Path("empty").mkdir()
    status, _, errors = run("cluster", *words)
    assert status == 2 and message in errors


def test_batches_are_fitted_and_applied_from_files(run, rng):
    X, _, batch = cells(rng, size=10, genes=40)
    table = pd.DataFrame(X).rename(index="c{}".format, columns="g{}".format)
    table.assign(day=np.array(["mon", "tue"])[batch]).to_csv("x.csv", index_label="cell")
    reading = ["x.csv", "-p", "batch=day", "--axes", "cell"]
    assert run("fit", "CCAAlignment", *reading, "-p", "n_components=2", "--out", "m.sqf")[0] == 0
    found = pd.read_csv(StringIO(run("apply", "m.sqf", *reading)[1]), index_col=0).loc[table.index]
    assert np.allclose(found, sf.CCAAlignment(2).fit_transform(X, batch), atol=1e-6)
    assert [ax.get_title("left") for ax in sf.plot(sf.load("m.sqf")).axes] == ["Before", "Aligned"]


def test_pictures_of_models(table, rng):
    model = sf.KShape(3, random_state=0).fit(table[0])
    assert [len(ax.lines) for ax in sf.plot(model, X=table[0]).axes] == [11] * 3
    assert [len(ax.lines) for ax in sf.plot(model).axes] == [1] * 3
    assert len(sf.plot(sf.WormTensor(3).fit(animals(4, rng)[0])).axes[1].patches) == 4
