"""The scripts in examples/ run, and show what they say."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import seqfactor as sf


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, picture=None):
        found = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
        assert (tmp_path / f"{picture or name}.png").is_file()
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


def test_kmeans_returns_sinusoids_and_alignment_does_not(run):
    found = run("sinusoid_effect")
    cbf, cyclic, normal = found["effects"]
    assert cbf.wave_numbers[0] == 1
    assert sorted(cyclic.wave_numbers[:3]) == [4, 5, 6]
    assert normal.off_diagonal < 1e-9
    power = np.abs(np.fft.rfft(found["centres"][0])) ** 2
    assert (power[:, 1] > 0.97 * power.sum(axis=1)).all()
    clusters = found["aligned"].labels_[55::128]
    assert len({np.bincount(clusters[found["classes"] == k] + 1).argmax() for k in range(3)}) == 3


def test_faults_of_the_chemical_process_are_detected(run, public_data, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(public_data / "process")])
    found = run("process_monitoring")
    assert list(found["rates"].index) == ["PCA", "Dynamic PCA", "DiPCA"]
    assert (found["rates"][["fault 1", "fault 4"]] > 0.95).all(axis=None)
    assert (found["rates"]["false alarms"] <= 0.05).all()
    assert found["blame"].index[0] == "XMV10"  # the flow of the reactor's cooling water


def test_the_pictures_of_real_patterns(run):
    found = run("real_patterns", "sinusoids")
    assert found["shapes"] == ["arch", "loop"]
    assert "phantom" in found["verdicts"]["Random walks"]
    assert ["oscillation" in row for row in found["verdicts"].values()] == [False, True]
