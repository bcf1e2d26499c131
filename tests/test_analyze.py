import json
import os
import shutil
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import seqfactor as sf
from seqfactor.workflows import output

ODD = ["<b>x</b>", "=1+1", "細胞", "$a^$", "</svg><script>document.title='run'</script>", "_y"]


@pytest.fixture
def rhythm(rng):
    hours = pd.Index(np.arange(0, 240, 2), name="time_h")
    X = np.sin(2 * np.pi * hours.to_numpy()[:, None] / 24 + np.arange(6))
    return pd.DataFrame(X + 0.2 * rng.normal(size=X.shape), hours, pd.Index(ODD, name="a/<i>"))


def test_a_table_end_to_end(rhythm, tmp_path, rng):
    gappy = rhythm.mask(rng.random(rhythm.shape) < 0.1)
    result = sf.analyze(gappy.sample(frac=1, random_state=0), out=tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text(encoding="utf-8"))
    assert (summary["model"], summary["rank"], summary["order"]) == ("PCA", 2, "time_h")
    assert summary["shape"] == {"time_h": 120, "a/<i>": 6}
    for component in summary["components"]:
        assert (component["verdict"], component["period"]) == (
            "oscillation",
            pytest.approx(24, 0.01),
        )
    assert "real rhythm, with a period of 24 h" in repr(result)

    completed = sf.read(tmp_path / "out/completed.csv").to_pandas()
    assert completed.columns.tolist() == ODD
    assert_array_equal(completed.where(gappy.notna()), gappy)
    assert naive.relative_error(rhythm, completed) < 0.15
    assert "\n'=1+1," in (tmp_path / "out/factors/a__i_.csv").read_text(encoding="utf-8")
    assert_allclose(sf.load(tmp_path / "out/model.sqf").components_, result.model.components_)


@pytest.mark.parametrize(
    ("shape", "nonnegative", "name"),
    [((40, 12), True, "NMF"), ((15, 12, 9), True, "CP"), ((15, 12, 9), False, "CP")],
)
def test_the_model_follows_the_data_and_no_order_is_invented(shape, nonnegative, name, rng):
    result = sf.analyze(
        naive.planted(shape, 2, rng, 0, nonnegative)[0] * rng.normal(1, 0.05, shape)
    )
    assert (result.summary["model"], result.rank, result.order) == (name, 2, None)
    assert bool(result.model.nonnegative_axes_) == nonnegative
    assert [component["verdict"] for component in result.summary["components"]] == [None, None]


def test_a_rhythm_under_larger_phantoms_is_not_missed():
    X, period = sf.datasets.plant_rhythm(sf.datasets.random_walks(200, 60, 1), 0.1, 9, 1)
    table = sf.analyze(X).components
    assert table.period[table.verdict == "oscillation"].iloc[0] == pytest.approx(period, 0.03)


@pytest.mark.parametrize(
    "options",
    [{"log": True}, {"clr": "b"}, {"center": "a", "scale": "b"}, {"center": "c", "scale": "a"}],
)
def test_preparation_is_saved_with_the_model_and_undone_in_the_gaps(options, tmp_path, rng):
    X = xr.DataArray(naive.planted((20, 9, 8), 1, rng, 0.01, True)[0] + 1, dims=list("abc"))
    gappy = X.copy()
    gappy[3, 4, 5] = np.nan
    result = sf.analyze(gappy, rank=3, out=tmp_path, **options)
    assert float(result.completed[3, 4, 5]) == pytest.approx(float(X[3, 4, 5]), rel=0.05)
    if "clr" in options:
        assert_allclose(result.prepared[0], (np.log(X) - np.log(X).mean("b"))[0])
    scores = result.model.factors_[0] * result.model.weights_
    assert_allclose(sf.load(tmp_path / "model.sqf").transform(gappy[:5]), scores[:5], atol=1e-5)


def test_metadata_join_by_label_to_order_and_colour(rhythm, tmp_path):
    names = [f"S{k}" for k in np.random.default_rng(1).permutation(120)]
    metadata = pd.DataFrame(
        {"id": names, "hour": rhythm.index, "lit": np.where(rhythm.index % 24 < 12, "day", "night")}
    )
    metadata.iloc[::-1].to_csv(tmp_path / "meta.csv", index=False)
    result = sf.analyze(
        rhythm.set_axis(names).sort_index(), "hour", 2, metadata=tmp_path / "meta.csv"
    )
    assert result.model.factor_tables()["row"].index.tolist() == names
    assert result.components.period.tolist() == pytest.approx([24, 24], 0.01)
    assert result.colours.tolist() == metadata.lit.tolist()
    assert len(sf.plot(result).axes) == 4
    with pytest.raises(sf.InputError, match="No column of the metadata"):
        sf.analyze(rhythm.set_axis([f"T{k}" for k in range(120)]), metadata=metadata)


def test_numeric_metadata_join_on_the_identifier_and_not_the_row_number(rhythm, tmp_path, rng):
    data = rhythm.set_axis(pd.RangeIndex(120, name="sample"))
    metadata = pd.DataFrame({"hour": rhythm.index + 0.5, "code": range(120)}).sample(
        frac=1, random_state=0
    )
    metadata = metadata.reset_index(drop=True)
    metadata.to_csv(tmp_path / "meta.csv")
    for given in (metadata, tmp_path / "meta.csv"):
        assert sf.analyze(data, "hour", 2, metadata=given).components.period.iloc[
            0
        ] == pytest.approx(24, 0.01)
    with pytest.raises(sf.InputError, match="both match"):
        sf.analyze(data, metadata=metadata.assign(other=rng.permutation(120)))


def test_levels_of_an_index_are_metadata_and_sample_numbers_are_not_time(rhythm, tmp_path):
    levels = pd.MultiIndex.from_arrays([["x", "y"] * 60, rhythm.index], names=["batch", "time"])
    for data in (rhythm.set_axis(levels), xr.DataArray(rhythm.set_axis(levels))):
        result = sf.analyze(data, "time", 2, out=tmp_path, force=True)
        assert result.components.period.iloc[0] == pytest.approx(24, 0.01)
    assert sf.analyze(xr.DataArray(rhythm.values, dims=[0, 1]), rank=2).order.axis == 0
    assert sf.analyze(rhythm.set_axis([f"S{k}" for k in range(120)]), rank=2).order is None


def test_wholly_missing_steps_are_interpolated_and_empty_variables_stay_empty(rhythm):
    rhythm.iloc[5], rhythm["none"] = np.nan, np.nan
    result = sf.analyze(rhythm, rank=2)
    completed = result.completed
    assert np.isnan(sf.plot(result).axes[0].lines[0].get_ydata()[5])
    assert_allclose(completed[5, :6], (rhythm.iloc[4, :6] + rhythm.iloc[6, :6]) / 2)
    assert completed[:, 6].isnull().all()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_an_interrupted_run_leaves_everything_as_it_was(
    rhythm, tmp_path, monkeypatch, existing, moment
):
    if existing:
        sf.analyze(rhythm, rank=1, out=tmp_path / "out")
    before, moves, move = contents(tmp_path), [], Path.replace

    def interrupt(*arguments):
        moves.append(arguments)
        if moment == "writing" or len(moves) == (6 if existing else 1):
            raise KeyboardInterrupt
        return move(*arguments)

    monkeypatch.setattr(
        *((output, "write_table") if moment == "writing" else (Path, "replace")), interrupt
    )
    with pytest.raises(KeyboardInterrupt):
        sf.analyze(rhythm, rank=2, out=tmp_path / "out", force=True)
    assert contents(tmp_path) == before


def test_force_replaces_our_files_only(rhythm, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    sf.analyze(rhythm.mask(rhythm > 1.2), rank=1, out=tmp_path)
    with pytest.raises(sf.InputError, match="--force"):
        sf.analyze(rhythm, rank=1, out=tmp_path)
    with pytest.raises(sf.InputError, match="replace the input"):
        sf.analyze(tmp_path / "completed.csv", out=tmp_path, force=True)
    (tmp_path / "factors/mine.csv").write_text("mine")
    sf.analyze(rhythm.rename_axis("hour"), rank=1, out=tmp_path, force=True)
    assert sorted(os.listdir(tmp_path / "factors")) == ["a__i_.csv", "hour.csv", "mine.csv"]
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "completed.csv").exists()


def test_plot_draws_the_factors_with_their_labels(rhythm, tmp_path):
    model = sf.PCA(2).fit(rhythm)
    figure = sf.plot(model)
    assert_allclose(
        figure.axes[0].lines[0].get_xydata(), np.c_[rhythm.index, model.factors_[0][:, 0]]
    )
    assert [label.get_text() for label in figure.axes[1].get_yticklabels()][:4] == ODD[:4]
    figure.savefig(tmp_path / "plot.png")


def test_the_report_in_a_browser(rhythm, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or pytest.skip("no chromium")
    report = sf.analyze(rhythm).write(tmp_path)
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert requests == [report.as_uri()]
        assert page.locator("b, i, script").count() == 0
        assert page.locator("h2").first.inner_text() == "Findings"
        assert "real rhythm" in page.locator("#findings").inner_text()
        assert set(ODD[:4]) <= set(page.locator("svg text").all_text_contents())
        assert page.locator("figure > svg").count() == 5
        for width in (390, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_amino_acids(public_data):
    result = sf.analyze(public_data / "tensors/amino_fluorescence_long.csv.gz")
    assert sorted(result.model.factor_tables()["emission_nm"].idxmax()) == [286, 305, 358]
    assert result.explained == pytest.approx(0.9994, abs=1e-4)


@pytest.mark.parametrize(
    ("file", "options", "order", "rhythmic"),
    [
        ("tensors/il2_response_long.csv", {}, "time_h", False),
        ("tensors/north_sea_ibts_long.csv", {"log": True}, "year", False),
        ("tensors/fujita2023_microbiome_long.csv", {"clr": "taxon"}, "day", False),
        ("oscillation/mouse_liver_circadian_rna.csv", {}, "time", True),
        ("neural/eeg_visual_erp.csv.gz", {"axes": "subject,channel", "rank": 2}, "time", False),
        ("tensors/covid_serology_long.csv.gz", {"rank": 2}, None, False),
    ],
)
def test_public_data(public_data, tmp_path, file, options, order, rhythmic):
    result = sf.analyze(public_data / file, out=tmp_path, **options)
    assert result.summary["order"] == order
    assert (result.components.verdict == "oscillation").any() == rhythmic
    assert result.explained > 0.5
    assert result.components.stability.min() > 0.9
