import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import seqfactor as sf

WIDE = "time,a,b,c\n1,1.5,2,-3\n2,2500.25,,6\n10,7,8,9.5\n20,1,2,3\n"
VALUES = [[1.5, 2, -3], [2500.25, np.nan, 6], [7, 8, 9.5], [1, 2, 3]]
LONG = "sample,group,time,value\n" + "".join(
    f"{sample},{group},{time},{10 * k + time + 0.5}\n"
    for k, (sample, group) in enumerate([("S10", "x"), ("S1", "y"), ("S2", "x")])
    for time in (2, 10, 1)
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sf.read(tmp_path / name, **options)

    return read


def lines(text, change):
    header, *rows = text.splitlines()
    return "\n".join([header, *change(rows)]) + "\n"


EUROPEAN = WIDE.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "clean": WIDE,
    "tabs": WIDE.replace(",", "\t"),
    "bars": WIDE.replace(",", "|"),
    "spaces": WIDE.replace(",,", ",NA,").replace(",", "   "),
    "padded": WIDE.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("2500", "2.500"),
    "thousands commas": WIDE.replace("2500.25", '"2,500.25"'),
    "thousands spaces": EUROPEAN.replace("2500", "2\xa0500"),
    "mark and Windows line ends": "\ufeff" + WIDE.replace("\n", "\r\n"),
    "old Mac line ends": WIDE.replace("\n", "\r"),
    "title": "My experiment\n\n" + WIDE,
    "padded title": "My experiment,,,\nExported:,2024,,\n,,,\n" + WIDE,
    "separator line": "sep=;\n" + EUROPEAN,
    "group names": ",left,,right\n" + WIDE,
    "units": lines(WIDE, lambda rows: ["(h),(mg),(mg),", *rows]),
    "empty rows": lines(WIDE, lambda rows: [rows[0], "", "  ", *rows[1:], ",,,", ""]),
    "shuffled": lines(WIDE, lambda rows: rows[::-1]),
    "total": WIDE + "Total,2509.75,12,15.5\n",
    "trailing separator": WIDE.replace("\n", ",\n"),
    "typography": WIDE.replace("-3", "−3").replace(",7,", ",７,"),
    **{
        gap: WIDE.replace(",,", f",{gap},")
        for gap in ("NA", "n/a", "NaN", "null", "-", "#N/A", "?")
    },
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_give_the_clean_result(read, name):
    array = read(SPELLINGS[name])
    assert_array_equal(array, VALUES)
    assert array.time.values.tolist() == [1, 2, 10, 20]
    assert array.column.values.tolist() == ["a", "b", "c"]


def test_one_line_says_how(read, capsys):
    assert_array_equal(read(gzip.compress(EUROPEAN.encode()), "data.csv.gz"), VALUES)
    (line,) = capsys.readouterr().err.splitlines()
    assert all(
        part in line for part in ("4 time x 3 column", "semicolon", "decimal commas", "8.3%")
    )


@pytest.mark.parametrize(
    "options", [{}, {"axes": "sample,time", "value": "value"}, {"axes": ["Sample", "TIME"]}]
)
def test_long_tables_sort_by_value_and_keep_metadata(read, options):
    array = read(LONG, **options)
    assert array.sample.values.tolist() == ["S1", "S2", "S10"]
    assert array.time.values.tolist() == [1, 2, 10]
    assert array.group.values.tolist() == ["y", "x", "x"]
    assert_array_equal(array, [[11.5, 12.5, 20.5], [21.5, 22.5, 30.5], [1.5, 2.5, 10.5]])
    assert array.equals(read(lines(LONG, sorted), **options))


def test_repeated_cells_are_averaged_after_gap_codes_are_blanked(read):
    array = read(LONG + "S1,y,1,12.5\nS2,x,1,-1\n", axes="sample,time", missing=-1)
    assert array.sel(time=1).values.tolist() == [12, 21.5, 1.5]
    assert "1 repeated cell averaged" in array.attrs["reading"]


def test_remaining_columns_form_an_axis(read):
    rows = "".join(f"{s},{r},{c},{r},2,3\n" for s in "AB" for r in (1, 2) for c in ("Fz", "Cz"))
    array = read("subject,trial,channel,t10,t2,t1\n" + rows, axes="subject,channel")
    assert dict(array.sizes) == {"subject": 2, "channel": 2, "time": 3}
    assert array[0, 0].values.tolist() == [3, 2, 1.5]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1.5 2 3\n4 5.5 6\n0.1 9 2\n", (3, 3)),
        ("1.5\n2\n-7\n", (3, 1)),
        ("x\n1.5\n2\n-7\n", (3, 1)),
        ("a,b\nr1,1.5,2\nr2,3,4\nr3,5,1\n", (3, 2)),
        (",0,1,2\n0,1.5,2,0\n1,3,4,1\n2,5,1,1\n", (3, 3)),
        ("0,1,2\n1.5,2,0\n3,4,1\n5,1,1\n", (3, 3)),
        ("gene,0,6,12,48\nPer1,1,2,0,4\nCry,3,4,1,1\n", (2, 4)),
        ("symbol,0,0,6,6\nPer1,1,2,0,4\nCry,3,4,1,1\n", (2, 2)),
        ("gene,Week 1,Week 2,baseline\nPer1,1,2,0\nCry,3,4,1\n", (2, 3)),
        ("sample_1,sample_2\n5,1\n5,2\n9,0\n", (3, 2)),
        ("ZT,a,b\n0,1.5,2\n0,3,1\n4,5,7\n4,2,2.5\n", (2, 2)),
        ("GeneID,a,b\n7157,1,2\n672,3,4\n1956,5,6\n", (3, 2)),
        ("id,a,b\n01,1,2\n1,3,4\n1E2,5,6\n10E1,7,8\n", (4, 2)),
        ("gene,103.1,103.10,103.2\nPer1,1,2,0\nCry,3,4,1\n", (2, 3)),
        ("Geneid,Chr,Start,End,s1,s2\nA,chr1,10,99,1,2\nB,chr2,5,70,3,4\n", (2, 2)),
        ("gene,time,y\n" + "".join(f"{7157 + k % 2},{k % 3},{k}.5\n" for k in range(12)), (2, 3)),
        ("gene,dose,y\na,none,1.5\na,10,2\nb,none,3\nb,10,4\n", (2, 2)),
        ("Per1,1.5,2,0\nCry,3,4,1\nBmal,1,0,2.5\n", (3, 3)),
    ],
)
def test_headers_present_or_absent(read, text, shape):
    assert read(text).shape == shape


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%d-%b-%y",
        "%Y/%m/%d %H:%M",
        '"%B %d, %Y"',
    ],
)
def test_date_spellings(read, spelling):
    dates = pd.date_range("1999-12-04", periods=8, freq="7D")
    text = "when,x\n" + "".join(f"{d.strftime(spelling)},{k}\n" for k, d in enumerate(dates))
    array = read(lines(text, lambda rows: rows[::-1]))
    assert_array_equal(array.when, dates)
    assert array[:, 0].values.tolist() == list(range(8))


@pytest.mark.parametrize(
    ("text", "flag", "options", "first"),
    [
        ("d,x\n01/02/2024,5\n02/01/2024,6\n", "--dates", {"dates": "dmy"}, 6),
        ("id;x\na;1,234\nb;2,500\n", "--decimal", {"decimal": ","}, 1.234),
        ("id;x\na;1.234\nb;950\n", "--decimal", {"decimal": ","}, 1234),
        ("x,y\n4,1\n-999,2\n3,3\n", "--missing -999", {"missing": -999}, 4),
        ("id,x\na,1\nb,<0.5\nc,2\n", "Line 3, column 'x'.*--missing", {"missing": "<0.5"}, 1),
        ("id,x,y\nname,mg,kg\na,1,2\nb,3,4\n", "--header", {"header": 2}, 1),
        ("id,x\né,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, 1),
        ("time,x\n08:00,1\n20:00,2\n08:00,3\n20:00,5\n", "--axes time", {"axes": "time"}, 2),
        ("id,w,x\na,5 kg,1\nb,6 kg,2\n", "column 'w'", {"ignore": "w"}, 1),
        ("s,k,v\na,x,1\na,x,3\nb,y,1\nb,y,2\n", "--axes", {"axes": "s,k"}, 2),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(read, text, flag, options, first):
    with pytest.raises(sf.InputError, match=flag):
        read(text)
    assert read(text, **options).values.flat[0] == first


def test_a_spreadsheets_day_numbers_are_dates(read):
    assert_array_equal(
        read("date,x\n44201,1\n44208,2\n").date, pd.to_datetime(["2021-01-05", "2021-01-12"])
    )


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("\n \n", "a.csv", "empty"),
        ("a,b,c\n", "a.csv", "no rows of data"),
        ("a,b\nx,y\nz,w\n", "a.csv", "only text"),
        ("id,x\na,NA\nb,NA\n", "a.csv", "missing"),
        (WIDE.replace("9.5", "inf"), "a.csv", r"infinite value, the first at \(time=10, column=c"),
        (",WT,,KO,\n,0,4,0,4\ngene,,,,\na,1.5,2,3,4\nb,5,6,7,8.5\n", "a.csv", "two rows"),
        ("kind,WT,WT,KO,KO\ntime,0,4,0,4\ngene,,,,\na,1,2,3,4\nb,5,6,7,8\n", "a.csv", "two rows"),
        (WIDE[:-5], "a.csv", "Line 5 .* cut short"),
        (WIDE + "30,1,2,3,4\n", "a.csv", "Line 6 has 5 fields"),
        (WIDE + '30,"1,2,3\n', "a.csv", "cut short"),
        (gzip.compress(WIDE.encode())[:-12], "a.csv.gz", "cut short"),
        (npy(np.ones((9, 9)))[:-40], "a.npy", "cut short"),
        (npy(np.array([{}])), "a.npy", "cannot be read"),
        *((b"PK\x03\x04 not really", f"a.{kind}", "damaged") for kind in ("xlsx", "npz", "mat")),
    ],
)
def test_bad_files_get_a_clear_message(read, content, name, message):
    with pytest.raises(sf.InputError, match=f"{name}: .*{message}"):
        read(content, name)


def test_axes_that_multiply_past_memory_are_refused(read):
    text = "a,b,c,d,v\n" + "".join(f"{k},{k},{k},{k},1\n" for k in range(3000))
    with pytest.raises(sf.InputError, match="3000 x 3000 x 3000 x 3000.*memory"):
        read(text, axes="a,b,c,d", value="v")


def test_spreadsheets(tmp_path):
    pytest.importorskip("openpyxl")
    frame = pd.DataFrame(VALUES, pd.date_range("2020-01-01", periods=4, name="date"), list("abc"))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    array = sf.read(tmp_path / "a.xlsx")
    assert_array_equal(array, VALUES)
    assert_array_equal(array.date, frame.index)


def test_array_files_masks_and_transposition(tmp_path, rng):
    X = rng.integers(1, 9, (4, 3, 2))
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "mask.npy", (X[0, 0, 0] == X).astype(int))
    np.savez(tmp_path / "a.npz", X=X, dose=[8, 4, 2, 1])
    scipy.io.savemat(tmp_path / "a.mat", {"X": X, "Y": X + 1})
    assert_array_equal(sf.read(tmp_path / "a.npy", transpose=True), X.T)
    masked = sf.read(tmp_path / "a.npy", mask=tmp_path / "mask.npy")
    assert_array_equal(masked, np.where(X[0, 0, 0] == X, np.nan, X))
    assert_array_equal(sf.read(tmp_path / "a.npz", axes="dose,b,c"), X[::-1])
    assert_array_equal(sf.read(tmp_path / "a.mat", value="Y"), X + 1)
    with pytest.raises(sf.InputError, match="--value"):
        sf.read(tmp_path / "a.mat")


def test_formats_extra(tmp_path, rng):
    anndata, h5py = pytest.importorskip("anndata"), pytest.importorskip("h5py")
    X = rng.random((4, 3))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["group/traces"] = X
    array = xr.DataArray(X, {"time": pd.date_range("2020", periods=4), "site": list("abc")})
    array.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    obs = pd.DataFrame({"kind": list("xxyy")}, list("pqrs"))
    anndata.AnnData(scipy.sparse.csr_matrix(X), obs).write_h5ad(tmp_path / "a.h5ad")
    assert_allclose(sf.read(tmp_path / "a.h5"), X)
    assert sf.read(tmp_path / "a.nc").equals(array)
    cells = sf.read(tmp_path / "a.h5ad")
    assert_allclose(cells, X)
    assert cells.kind.values.tolist() == list("xxyy")


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=4, tz="Asia/Tokyo"),
        pd.period_range("2020", periods=4, freq="Q"),
        pd.to_timedelta(range(4), "h"),
        pd.CategoricalIndex(list("abab"), ordered=True),
        pd.MultiIndex.from_product([["a", "細胞"], [1, 2]], names=["x", None]),
        pd.interval_range(0, 4),
        pd.Index([1, "a", 2.5, None]),
    ],
)
def test_saved_labels_of_every_kind(index, tmp_path, rng):
    frame = pd.DataFrame(rng.random((4, 3)), index)
    sf.save(sf.NMF(1, init=sf.NMF(1).fit(frame)).fit(frame), tmp_path / "m.sqf")
    loaded = sf.load(tmp_path / "m.sqf")
    pd.testing.assert_index_equal(loaded.reconstruct().index, index, check_freq=False)
    assert loaded.init.n_components_ == 1


def test_damaged_and_future_models_are_refused(tmp_path, cube):
    sf.save(sf.CP(1).fit(cube), path := tmp_path / "m.sqf")
    with zipfile.ZipFile(path) as archive:
        document = archive.read("model.json").decode()
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(sf.InputError, match="damaged"):
        sf.load(path)
    for old, new, message in [
        ('_version": 2', '_version": 99', "Upgrade"),
        ('"CP"', '"load"', "damaged|not a model"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model.json", document.replace(old, new))
        with pytest.raises(sf.InputError, match=message):
            sf.load(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x\n1\n""\n3\n\n5\nNA\n\n', [1, np.nan, 3, np.nan, 5, np.nan]),
        ("x\n\n" + "1\n\n" * 20, [1] * 20),
    ],
)
def test_a_single_column_keeps_its_gaps(text, expected, tmp_path):
    (tmp_path / "x.csv").write_text(text)
    np.testing.assert_array_equal(sf.read(tmp_path / "x.csv").values.ravel(), expected)
