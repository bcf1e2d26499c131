"""The scripts in examples/ run, and show what they say."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import seqfactor as sf


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name):
        found = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
        assert (tmp_path / f"{name}.png").is_file()
        return found

    return run


def test_image_compression(run):
    found = run("image_compression")
    values = np.linalg.svd(found["image"], compute_uv=False)
    assert found["model"].error_ == pytest.approx(
        np.linalg.norm(values[80:]) / np.linalg.norm(values)
    )


def test_parts_are_sparser_than_principal_components(run):
    found = run("nmf_parts")
    parts = sf.NMF(12, random_state=0).fit(found["digits"]).components_
    assert np.mean(parts < 0.01) > 1.5 * np.mean(np.abs(found["parts"]) < 0.01)


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_double_descent(run):
    found = run("double_descent")["found"]
    assert found[10][1] > 2 * max(found[3][1], found[150][1])
    assert found[150][0] < 0.01


def test_colours_are_parted_from_shapes(run):
    found = run("shape_and_colour")
    assert np.abs(found["found"] - found["colours"]).max() < 0.03


def test_related_axes_complete_traffic_best(run):
    fits = run("traffic_completion")["fits"]
    assert min(fits["related"], fits["chosen by the data"]) > fits["unrelated"] + 0.1
