"""`analyze` on data with shifts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter1d

import seqfactor as sf
from seqfactor.diagnostics.derivatives import find_derivatives

T = np.arange(120)[:, None]
TIMES = pd.Index(T[:, 0] / 4, name="time_s")


def bump(centre, width=5):
    return np.exp(-(((T - centre) / width) ** 2) / 2)


def lagged(kind, rng):
    """One waveform at a lag of its own in each of 16 channels or trials."""
    lags = rng.uniform(-4, 4, 16)
    X = bump(60 + lags) * rng.uniform(0.5, 1.5, 16)
    if kind == "tensor":
        X = X[:, None] * rng.normal(size=(5, 1))
        X = xr.DataArray(X, {"time_s": TIMES}, ["time_s", "channel", "trial"])
    else:
        X = pd.DataFrame(X, TIMES, pd.Index([f"ch{k}" for k in range(16)], name="channel"))
    X = X + 0.02 * rng.normal(size=X.shape)
    return abs(X) if kind == "positive" else X, lags


@pytest.mark.parametrize("kind", ["positive", "signed", "tensor"])
def test_a_derivative_points_to_shifts(kind, rng):
    found = [s for s in sf.analyze(lagged(kind, rng)[0], bootstrap=0).findings if "derivative" in s]
    axis = "trial" if kind == "tensor" else "channel"
    assert f"shifted along time_s from one {axis} to the next. --model shifted" in found[0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["walks", "smooth", "trends", "bumps", "widths"])
def test_other_smooth_data_do_not(kind, seed):
    rng = np.random.default_rng(seed)
    X = {
        "walks": rng.normal(size=(120, 20)).cumsum(axis=0),
        "smooth": gaussian_filter1d(rng.normal(size=(120, 20)), 6, axis=0),
        "trends": (T / 120) ** [1, 2, 3] @ rng.normal(size=(3, 20)),
        "bumps": bump([30, 60, 90]) @ rng.random((3, 20)),
        "widths": bump(60, rng.uniform(3, 10, 20)),
    }[kind]
    X = X + 0.01 * rng.normal(size=X.shape)
    for model, data in ((sf.PCA(4), X), (sf.NMF(2, random_state=0), X - X.min())):
        for rank in (1, model.n_components):
            fitted = model.set_params(n_components=rank).fit(data)
            assert find_derivatives(fitted, 0, data - fitted.reconstruct()) == []


@pytest.mark.parametrize(
    ("kind", "name"),
    [("positive", "ShiftedNMF"), ("signed", "ShiftedICA"), ("tensor", "ShiftedCP")],
)
def test_the_shifted_model_needs_one_component(kind, name, rng):
    X, lags = lagged(kind, rng)
    result = sf.analyze(X, model="shifted")
    assert (result.summary["model"], result.rank) == (name, 1)
    assert np.std(result.shifts.iloc[:, 0] - lags / 4) < 0.03
    assert result.components["stability"].min() > 0.99
    assert not any("derivative" in finding for finding in result.findings)
    assert any(f"{np.ptp(result.shifts.iloc[:, 0]):.3g} s later" in s for s in result.findings)


def test_the_command_writes_the_shifts(run, rng):
    X, lags = lagged("positive", rng)
    truth = X.iloc[58:61, 3].to_numpy().copy()
    X.iloc[58:61, 3] = np.nan
    X.to_csv("x.csv")
    status, output, _ = run("analyze", "x.csv", "--model", "shifted", "--rank", 1, "--out", "r")
    assert status == 0 and f"first in column ch{lags.argmin()}" in output
    assert np.std(pd.read_csv("r/shifts.csv", index_col=0).iloc[:, 0] - lags / 4) < 0.03
    assert np.allclose(pd.read_csv("r/completed.csv", index_col=0).iloc[58:61, 3], truth, atol=0.08)
    assert "delay by column" in Path("r/report.html").read_text("utf-8")
    assert json.loads(Path("r/summary.json").read_text("utf-8"))["model"] == "ShiftedNMF"
    assert run("apply", "r/model.sqf", "x.csv")[0] == 0
    for words in (["--order", "none"], ["--smooth"], ["--loss", "kl"]):
        status, _, errors = run("analyze", "x.csv", "--model", "shifted", *words)
        assert status == 2 and "shifted" in errors
