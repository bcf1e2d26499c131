"""The commands on data that stay on disk, with a real Dask cluster, or on a device."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from naive import planted, with_gaps
from numpy.testing import assert_allclose
from sklearn.base import clone

import seqfactor as sf
from seqfactor.workflows import large


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"}),
        distributed.LocalCluster(
            n_workers=2, processes=True, silence_logs=50, **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    """Cut an array into blocks, for the active cluster."""
    with pytest.importorskip("distributed").Client(client.scheduler.address):
        yield pytest.importorskip("dask.array").from_array


def rhythmic(rows=1500, columns=60):
    rng, t = np.random.default_rng(0), np.arange(rows)
    courses = np.c_[3 * np.sin(2 * np.pi * t / 25), sf.datasets.random_walks(rows, 1, rng) / 3]
    return courses @ rng.normal(size=(2, columns)) + rng.normal(size=(rows, columns))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (sf.PCA(3), (900, 50)),
        (sf.PCA(3, solver="lanczos"), (900, 50)),
        (sf.NMF(3, random_state=0), (900, 150)),
        (sf.CP(3, random_state=0), (300, 40, 30)),
        (sf.Tucker(3), (300, 40, 30)),
    ],
    ids=str,
)
def test_a_cluster_finds_the_same_factors_and_keeps_the_data(model, shape, on_cluster, rng):
    X = planted(shape, 3, rng, 0.1, nonnegative=True)[0]
    data = sf.chunked(on_cluster(X, (shape[0] // 4 + 1, *shape[1:])), "100kB")
    for ours, theirs in zip(clone(model).fit(data).factors_, clone(model).fit(X).factors_):
        assert_allclose(ours, theirs, atol=1e-6)
    assert data.values.ledger.sent < 0.1 * X.nbytes * data.n_passes


@pytest.mark.parametrize("model", [sf.TICA(lag=7), sf.VAR(3), sf.DMD(4, n_lags=1)], ids=str)
@pytest.mark.filterwarnings("ignore:The modes fit the data poorly")
def test_lagged_pairs_cross_between_workers(model, on_cluster):
    X = rhythmic(600, 8)
    data = sf.chunked(on_cluster(X, (150, 8)), chunk_size=130)
    ours, theirs = clone(model).fit(data), clone(model).fit(X)
    method = "predict" if isinstance(model, sf.VAR) else "transform"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_a_cluster_gives_the_same_verdicts(on_cluster):
    X = rhythmic(300, 12)
    found = sf.oscillation_test(on_cluster(X, (150, 12)))
    assert "oscillation" in set(found["verdict"])
    pd.testing.assert_frame_equal(found, sf.oscillation_test(X), atol=1e-6)


def die_once(block, mark):
    """Kill this worker at the ninth call, which is in the middle of a fit."""
    with open(mark, "a") as file:
        file.write("x")
        if file.tell() == 9:
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
    return block


def test_a_killed_worker_changes_nothing(client, on_cluster, tmp_path, rng):
    X, mark = planted((120, 40, 30), 3, rng, 0.1)[0], tmp_path / "calls"
    array, model = on_cluster(X, (30, 40, 30)), sf.CP(3, random_state=0)
    expected, before = clone(model).fit(array), set(client.run(os.getpid).values())
    model.fit(sf.chunked(array, transform=lambda block: die_once(block, mark)))
    for ours, theirs in zip(model.factors_, expected.factors_):
        assert_allclose(ours, theirs, atol=1e-13)
    while len(now := set(client.run(os.getpid, on_error="ignore").values())) < 2:
        time.sleep(0.1)
    assert len(before - now) == 1


def test_commands_take_a_scheduler(client, run):
    anndata, X = pytest.importorskip("anndata"), rhythmic(400, 20)
    np.save("X.npy", X)
    anndata.AnnData(scipy.sparse.csr_matrix(X * (X > 2))).write_h5ad("X.h5ad")
    pd.DataFrame(X).add_prefix("gene").to_csv("X.csv", index=False)
    there = ["--scheduler", client.scheduler.address, "--force"]
    for name in "X.npy", "X.h5ad", "X.csv":
        assert run("fit", "PCA", name, "-p", "n_components=2", "--out", "m.sqf", *there)[0] == 0
        assert sf.load("m.sqf").n_passes_ == 3
        assert run("apply", "m.sqf", name, "--out", "s.csv", *there)[0] == 0
        assert_allclose(sf.read("s.csv"), sf.PCA(2).fit_transform(sf.read(name)), atol=1e-6)
    status, words, notes = run("analyze", "X.npy", "--rank", 2, *there)
    assert (status, "period of 25" in words, "Dask's workers" in notes) == (0, True, True)
    assert "does not take --scheduler" in run("fit", "SSA", "X.npy", "--out", "m.sqf", *there)[2]
    assert "no Dask scheduler" in run("analyze", "X.npy", "--scheduler", "what://", "--force")[2]


def test_commands_take_a_device(run):
    pytest.importorskip("torch")
    np.save("X.npy", X := rhythmic(300, 20))
    fit = ["fit", "PCA", "X.npy", "-p", "n_components=2", "--out", "m.sqf", "--force", "--device"]
    assert run(*fit, "cpu")[0] == 0
    assert run("apply", "m.sqf", "X.npy", "--out", "s.csv", "--device", "cpu")[0] == 0
    assert_allclose(sf.read("s.csv"), sf.PCA(2).fit_transform(X), atol=1e-6)
    assert "fitted on cpu" in sf.analyze(X, rank=2, device="cpu").choices["Size"]
    for device in "nonsense", "cuda:99":
        status, _, error = run(*fit, device)
        assert (status, f"cannot use --device {device}" in error) == (2, True)


def test_analyze_leaves_a_large_file_on_disk(run, monkeypatch):
    monkeypatch.setattr(large, "_CELLS", 20_000)
    np.save("X.npy", X := rhythmic())
    status, words, notes = run("analyze", "X.npy", "--memory", "300kB", "--scale", 1)
    assert (status, "left on disk" in notes, "a sample of" in notes) == (0, True, True)
    assert "a real rhythm, with a period of 25" in words
    summary, model = (
        json.loads(Path("X-analysis/summary.json").read_text()),
        sf.load("X-analysis/model.sqf"),
    )
    assert (list(summary["shape"].values()), summary["rank"]) == ([1500, 60], 2)
    assert min(part["stability"] for part in summary["components"]) > 0.9
    expected = sf.PCA(2).fit_transform(X / X.std(axis=0))
    assert_allclose(model.transform(sf.chunked(X, "300kB")), expected, atol=1e-6)
    assert len(pd.read_csv("X-analysis/factors/axis_0.csv")) == 1500
    assert "go with pca" in run("analyze", "X.npy", "--memory", "1GB", "--smooth", "--force")[2]


def test_a_large_tensor_with_coded_gaps(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(large, "_CELLS", 8000)
    X, truth = planted((200, 12, 10), 2, rng, 0.05, nonnegative=True)
    np.save(path := tmp_path / "X.npy", np.nan_to_num(with_gaps(X, 0.1, rng), nan=-999))
    with pytest.raises(sf.InputError, match="--missing -999"):
        sf.analyze(path, memory="100kB")
    result = sf.analyze(
        path, order=None, rank=2, memory="150kB", missing=-999, out=tmp_path / "out"
    )
    assert sf.factor_match_score(result.model, truth) > 0.99
    assert result.summary["missing"] == pytest.approx(0.1, abs=0.01)
    assert result.completed is None


def test_backed_counts_keep_their_metadata(tmp_path, monkeypatch, rng):
    anndata, kinds = pytest.importorskip("anndata"), np.arange(900) % 2
    monkeypatch.setattr(large, "_CELLS", 10_000)
    counts = rng.poisson(rng.gamma(0.3, size=(2, 50))[kinds]).astype("float32")
    cells = pd.DataFrame({"kind": kinds.astype(str), "age": rng.random(900)}).rename(index=str)
    anndata.AnnData(scipy.sparse.csr_matrix(counts), cells).write_h5ad(tmp_path / "X.h5ad")
    backed = anndata.read_h5ad(tmp_path / "X.h5ad", backed="r")
    result = sf.analyze(
        backed, "age", 1, model="pca", log=True, memory="100kB", out=tmp_path / "out"
    )
    assert (result.colours.name, result.order.name) == ("kind", "age")
    assert_allclose(
        result.model.components_, sf.PCA(1).fit(np.log1p(counts)).components_, atol=1e-6
    )


@pytest.mark.parametrize("in_file", [False, True])
def test_sparse_data_are_not_made_dense_beyond_the_budget(in_file, tmp_path, rng):
    X = scipy.sparse.random_array((400, 200), density=0.02, rng=rng).tocsr()
    cells = pytest.importorskip("anndata").AnnData(X)
    cells.write_h5ad(path := tmp_path / "X.h5ad")
    result = sf.analyze(path if in_file else cells, None, 1, model="pca", memory="200kB")
    assert "chunk" in result.choices["Size"]
    assert_allclose(result.model.weights_, sf.PCA(1).fit(X).weights_)


def test_a_device_takes_reordered_columns_and_tensors(run):
    torch = pytest.importorskip("torch")
    table = pd.DataFrame(rhythmic(60, 3), columns=["oak", "ash", "elm"])
    sf.save(model := sf.PCA(2).fit(table), "m.sqf")
    table.iloc[:, ::-1].to_csv("X.csv", index=False)
    assert run("apply", "m.sqf", "X.csv", "--out", "s.csv", "--device", "cpu")[0] == 0
    assert_allclose(sf.read("s.csv"), model.transform(table), atol=1e-6)
    tensor = torch.tensor(table.to_numpy())
    found = sf.analyze(tensor, None, 2, bootstrap=0, device="cpu").model
    for other in found, sf.PCA(2).fit(tensor.to_sparse()):
        assert_allclose(other.weights_, model.weights_)
