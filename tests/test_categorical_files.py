"""Rows and counts in files, and the many-body models from the command line and in workflows."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from naive import log_linear
from numpy.testing import assert_allclose

import seqfactor as sf


@pytest.fixture
def people(rng):
    """Smoking depends on age, and a cough on smoking alone."""
    age = rng.integers(3, size=600)
    smokes = rng.random(600) < 0.15 + 0.3 * age
    cough = rng.random(600) < np.where(smokes, 0.8, 0.1)
    return pd.DataFrame(
        {
            "age": np.array(["stage 1", "stage 2", "stage 3"])[age],
            "smokes": np.where(smokes, "+", "-"),
            "children": rng.integers(4, size=600),
            "cough": np.where(cough, "=yes", "none"),
        }
    )


@pytest.fixture
def traffic(rng):
    X = 50 * log_linear((7, 6, 5), [(0, 1), (1, 2)], rng, 0.5)[0]
    coords = {"day": list("abcdefg"), "hour": range(6), "<lane>": range(5)}
    return xr.DataArray(X * rng.lognormal(0, 0.05, X.shape), coords, list(coords), name="flow")


@pytest.mark.parametrize("saved", [{}, {"sep": ";"}, {"sep": "\t", "index": True}, {"na_rep": "?"}])
def test_rows_are_read_as_they_were_saved(saved, people, rng, tmp_path):
    people = people.mask(rng.random(people.shape) < 0.1).astype({"children": "Int64"})
    for columns in (list(people), ["smokes", "age"]):
        people[columns].dropna(how="all").to_csv(tmp_path / "a.csv", **{"index": False} | saved)
        found = sf.read_rows(tmp_path / "a.csv", quiet=True)
        assert found.to_csv(index=False) == people[columns].dropna(how="all").to_csv(index=False)


def test_analyze_finds_the_interactions_of_rows_or_their_tally(people, run):
    people.to_csv("rows.csv", index=False)
    people.value_counts().to_csv("tally.csv")
    for name in ("rows", "tally"):
        status, out, _ = run("analyze", f"{name}.csv", "--model", "manybody")
        assert status == 0 and "no sign of age × cough" in out and "found for 'children'" in out
    summary = json.loads(Path("rows-analysis/summary.json").read_text())
    assert [row["axes"] for row in summary["interactions"]] == [
        ["smokes", "cough"],
        ["age", "smokes"],
    ]
    rows, tally = (pd.read_csv(f"{name}-analysis/interactions.csv") for name in ("rows", "tally"))
    assert_allclose(rows.divergence, tally.divergence)
    assert "'=yes" in Path("rows-analysis/factors/smokes-cough.csv").read_text()


def test_analyze_of_a_tensor_with_gaps(traffic, rng, run):
    holed = traffic.where(rng.random(traffic.shape) > 0.1)
    holed.to_series().dropna().to_csv("flow.csv")
    assert (
        run("analyze", "flow.csv", "--model", "manybody", "--order", "hour", "--out", "a")[0] == 0
    )
    assert sf.load("a/model.sqf").interactions_ == [("day", "hour"), ("hour", "<lane>")]
    assert_allclose(sf.read("a/completed.csv"), traffic, rtol=0.25)
    page = Path("a/report.html").read_text()
    assert page.count("<svg") == 2 and "<lane>" not in page and "hour × &lt;lane&gt;" in page
    assert run("apply", "a/model.sqf", "flow.csv", "--out", "filled.csv")[0] == 0
    assert_allclose(sf.read("filled.csv"), sf.read("a/completed.csv"))

    Path("a/factors/mine.csv").write_text("x,factor\n")
    again = [
        "analyze",
        "flow.csv",
        "--model",
        "manybody",
        "--out",
        "a",
        "--interactions",
        "day:<lane>,hour",
    ]
    assert run(*again)[0] == 2 and run(*again, "--force")[0] == 0
    assert sorted(p.name for p in Path("a/factors").iterdir()) == [
        "day-_lane_.csv",
        "hour.csv",
        "mine.csv",
    ]
    assert len(sf.plot(sf.analyze(holed, model="manybody", interactions=2)).axes) == 7


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--model", "manybody", "--rank", "2"], "--rank does not apply"),
        (["--model", "manybody", "--interactions", "day:week"], "'week' is not an axis"),
        (["--interactions", "2"], "an option of --model manybody"),
    ],
)
def test_mistakes_of_analyze(words, message, traffic, run):
    traffic.to_series().to_csv("flow.csv")
    status, _, err = run("analyze", "flow.csv", *words)
    assert status == 2 and re.search(message, err)
    with pytest.raises(sf.InputError, match="three axes or more"):
        sf.analyze(traffic[0], model="manybody")


def test_fit_and_apply(people, run):
    people[:500].to_csv("train.csv", index=False)
    (new := people[500:].iloc[:, ::-1]).to_csv("new.csv", index=False)
    components = "components=[CPComponent(2), TrainComponent(2, modes=mutual_information)]"
    for name, *parameters in (["TensorMixture"], ["ManyBody"], ["TensorMixture", "-p", components]):
        assert run("fit", name, "train.csv", *parameters, "--out", "m.sqf", "--force")[0] == 0
        assert run("apply", "m.sqf", "new.csv", "--out", "s.csv", "--force")[0] == 0
        assert_allclose(pd.read_csv("s.csv").log_probability, sf.load("m.sqf").score_samples(new))
    assert_allclose(pd.read_csv("s.csv").iloc[:, 2:].sum(axis=1), 1)
    assert (
        run("fit", "TensorMixtureClassifier", "train.csv", "-p", "y=cough", "--out", "c.sqf")[0]
        == 0
    )
    new.drop(columns="cough").to_csv("new.csv", index=False)
    assert run("apply", "c.sqf", "new.csv", "--out", "p.csv")[0] == 0
    assert list(pd.read_csv("p.csv").cough) == list(np.where(new.smokes == "+", "'=yes", "none"))


def test_impute_takes_the_many_body_model_when_it_is_true(rng):
    X = log_linear((9, 8, 10, 7), [(0, 1), (0, 2), (1, 2), (2, 3), (1, 3), (0, 3)], rng, 0.4)[0]
    result = sf.imputation(np.where(rng.random(X.shape) < 0.3, np.nan, X), random_state=0)
    assert "many-body" in str(result)
    assert np.linalg.norm(result.filled - X) < 0.02 * np.linalg.norm(X)


def test_tables_of_counts_are_not_rows_and_surveys_are_not_tensors(people, rng, tmp_path):
    def found(table, **saved):
        table.to_csv(tmp_path / "a.csv", **saved)
        result = sf.analyze(tmp_path / "a.csv", model="manybody")
        return result.sizes, len(result.interactions)

    tally = people.drop(columns="children").value_counts().reset_index()
    three = {"age": 3, "smokes": 2, "cough": 2}, 2
    assert found(tally) == found(tally.iloc[:, ::-1], index=False) == three
    assert found(pd.crosstab(people.age, people.cough)) == ({"age": 3, "column": 2}, 1)
    wide = pd.crosstab([people.age, people.smokes], people.cough)
    assert found(wide) == ({"age": 3, "smokes": 2, "column": 2}, 2)
    survey = people.assign(children=rng.integers(18, 60, 600), respondent=range(600))
    assert found(survey, index=False) == (three[0] | {"children": 42}, 2)


def test_apply_reads_what_fit_read(people, run):
    people.assign(who=[f"p{k}" for k in range(600)]).to_csv("all.csv", index=False)
    pd.read_csv("all.csv")[:5].to_csv("few.csv", index=False)
    people.value_counts().to_csv("tally.csv")
    for train, new in [("all", "few"), ("tally", "tally")]:
        assert run("fit", "ManyBody", f"{train}.csv", "--out", "m.sqf", "--force")[0] == 0
        assert run("apply", "m.sqf", f"{new}.csv")[0] == 0
    assert (
        run("fit", "TensorMixtureClassifier", "tally.csv", "-p", "y=cough", "--out", "c.sqf")[0]
        == 0
    )
    assert sf.load("c.sqf").n_samples_ == 600 and sf.load("c.sqf").n_features_in_ == 3
