import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import seqfactor as sf

ROOT = Path(__file__).parents[1]
MACRO = sf.datasets.FILES / "macrodata.csv"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "seqfactor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "analyze" in done.stdout
    assert not re.search(r"\| +(numpy|pandas|sklearn|numba)$", done.stderr, re.MULTILINE)


def test_the_reports_command_reproduces_it(run):
    status, out, err = run("analyze", MACRO, "--scale", "column", "--rank", 3)
    assert status == 0 and "3 components" in out and "Read macrodata.csv" in err
    first = json.loads(Path("macrodata-analysis/summary.json").read_text())
    assert run(*shlex.split(first["command"])[1:], "--out", "again")[0] == 0
    assert json.loads(Path("again/summary.json").read_text())["components"] == first["components"]
    assert first["components"][0]["share"] == pytest.approx(0.65, abs=0.01)


def test_impute_keeps_the_files_cells_and_details_the_rest(run):
    table = sf.datasets.load_macro().iloc[:80, :6].sample(frac=1, random_state=0)
    gappy = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    gappy.assign(site=np.resize(["=a", "b"], 80)).to_csv("gaps.csv")
    status, out, _ = run("impute", "gaps.csv", "--out", "filled.csv", "--details", "cells.csv")
    assert status == 0 and "expected RMSE" in out
    given, filled = sf.read("gaps.csv"), sf.read("filled.csv")
    assert filled.where(given.notnull()).equals(given) and filled.notnull().all()
    before, after = pd.read_csv("gaps.csv"), pd.read_csv("filled.csv")
    assert list(after.site[:2]) == ["'=a", "b"]
    assert np.array_equal(after[table.columns].where(before.notna()), before[table.columns], True)
    assert len(pd.read_csv("cells.csv")) == gappy.isna().sum().sum()
    assert run("impute", "gaps.csv", "--out", "filled.csv")[0] == 2
    assert run("impute", "gaps.csv", "--out", "gaps.csv", "--force")[0] == 2


def test_smooth_may_stand_alone(run):
    for words in (["--smooth", MACRO], [MACRO, "--smooth", "10"]):
        status, _, err = run("analyze", *words, "--rank", 2, "--bootstrap", 0, "--force")
        assert status == 0 and "smoothed along" in err
    assert "strength 10, as asked" in err


def test_fit_takes_penalties_and_further_files(run):
    penalties = "penalties={0: [Smooth(5, differences=1), unimodal]}"
    assert run("fit", "cp", MACRO, "-p", penalties, "--out", "a.sqf")[0] == 0
    assert sf.load("a.sqf").penalties_[0][0].differences == 1
    assert run("fit", "cp", MACRO, "-p", "penalties=analyze(1)", "--out", "b.sqf")[0] == 2
    table = sf.read(MACRO).to_pandas()
    (2 * table.iloc[:, :1]).to_csv("y.csv")
    assert "-p y=FILE" in run("fit", "TensorRegression", MACRO, "--out", "b.sqf")[2]
    assert (
        run("fit", "TensorRegression", MACRO, "-p", "y=y.csv", "-p", "ridge=1", "--out", "b.sqf")[0]
        == 0
    )
    assert run("apply", "b.sqf", MACRO, "--out", "p.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("p.csv").iloc[:, 1], 2 * table.iloc[:, 0], rtol=1e-3)
    assert "Rank (2, 2)" in run("fit", "tucker", MACRO, "--out", "c.sqf")[1]


def test_fit_then_apply_to_reversed_columns(run):
    assert (
        run("fit", "pca", MACRO, "-p", "n_components=2", "-p", "center=false", "--out", "m.sqf")[0]
        == 0
    )
    table = sf.read(MACRO).to_pandas()
    table.iloc[:5, ::-1].to_csv("new.csv")
    assert run("apply", "m.sqf", "new.csv", "--out", "scores.csv")[0] == 0
    expected = sf.PCA(2, center=False).fit_transform(table)[:5]
    np.testing.assert_allclose(pd.read_csv("scores.csv", index_col=0), expected)


def test_methods(run):
    assert re.search(r"CP +Write a tensor", run("methods")[1])
    assert "n_init" in run("methods", "cp")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["analyze", "nowhere.csv"], "No such file"),
        (["analyze", "constant.csv"], "constant"),
        (["analyze", MACRO, "--order", "age"], "no axis or metadata column 'age'"),
        (["analyze", MACRO, "--rank", 40], "at most 12"),
        (["analyze", MACRO, "--rank", 0], "rank=0"),
        (["analyze", MACRO, "--log"], "logarithm"),
        (["analyze", MACRO, "--axes", "a,b", "--value", "cpi"], "not a column"),
        (["analyze", MACRO, "--out", "constant.csv"], "not a folder"),
        (["methods", "NFM"], "Did you mean NMF"),
        (["fit", "CP", MACRO, "-p", "rank=2", "--out", "m"], "no parameter 'rank'"),
        (["fit", "read", MACRO, "--out", "m"], "not a model"),
        (["fit", "PCA", MACRO, "--out", "constant.csv"], "--force"),
        (["apply", "constant.csv", MACRO], "not a seqfactor model"),
    ],
)
def test_mistakes_end_with_one_message_and_status_two(run, words, message):
    Path("constant.csv").write_text("a,b\n" + "1,2\n" * 20)
    status, out, err = run(*words)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert os.listdir() == ["constant.csv"]


def test_demo(run):
    assert run("demo")[0] == 0
    assert {path.parent.name for path in Path().glob("*/*/report.html")} == {"co2", "il2", "macro"}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_python_in_the_docs_runs_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists()


@pytest.mark.skipif(
    not os.environ.get("SEQFACTOR_TEST_INSTALL"), reason="installs every dependency"
)
def test_the_demo_works_when_installed_from_a_wheel_and_from_git(tmp_path):
    def call(*words):
        subprocess.run(list(map(str, words)), cwd=tmp_path, check=True)

    uv = [sys.executable, "-m", "uv", "--quiet"]
    call(sys.executable, "-m", "build", "--installer", "uv", "--outdir", tmp_path, ROOT)
    call(*uv, "venv", "--python", sys.executable, "env")
    # Both are built by the same backend, so one short analysis shows that the second works too.
    jobs = {
        next(tmp_path.glob("*.whl")): ["demo", "--out", "demo"],
        f"git+{ROOT.as_uri()}": ["analyze", sf.datasets.FILES / "macrodata.csv", "--rank", "1"],
    }
    for source, words in jobs.items():
        call(*uv, "pip", "install", "--python", "env", source)
        call("env/bin/seqfactor", *words)
        call(*uv, "pip", "uninstall", "--python", "env", "seqfactor")
    assert (tmp_path / "demo/il2/completed.csv").exists()
    assert (tmp_path / "macrodata-analysis/report.html").exists()
