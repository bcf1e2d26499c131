"""TICA, VAR and DMD on streams, on data that lie on disk or with Dask, and on other libraries'."""

import pickle
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import seqfactor as sf
from seqfactor.numerics.device import DeviceData

pytestmark = pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")

THREE = [sf.TICA(2, lag=5), sf.VAR(2), sf.DMD(4, n_lags=1, delay=2, center=True)]
MORE = [
    sf.VAR(3, n_components=2, ridge=0.1, weighting="ml"),
    sf.VAR(0),
    sf.VAR(1, fit_intercept=False),
    sf.DMD(),
    sf.DMD(4, total_least_squares=True, exact=False, amplitudes="first", center=False),
]
three = pytest.mark.parametrize("model", THREE, ids=repr)
every = pytest.mark.parametrize("model", THREE + MORE, ids=repr)


def series(rows=90, columns=6, noise=0.05, gaps=False):
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(2, columns)) + 1j * rng.normal(size=(2, columns))
    X = (np.array([0.999 * np.exp(0.3j), 0.98 * np.exp(0.8j)]) ** np.c_[:rows] @ modes).real
    X += noise * lfilter([1], [1, -0.5], rng.normal(size=X.shape), axis=0)
    if gaps:
        X[[0, 20, 21, rows - 3], 1] = np.nan
    return X


def essence(model):
    """What does not rest on the sample of rows that a stream keeps."""
    if isinstance(model, sf.TICA):
        return [model.eigenvalues_, model.components_, model.mean_, model.timescales_]
    future = model.forecast(3)
    future = future[-1] if isinstance(future, list) else future
    if isinstance(model, sf.VAR):
        return [model.coefficients_, model.noise_covariance_, future]
    order = np.argsort(model.eigenvalues_.round(5))
    return [model.eigenvalues_[order], model.modes_[order], model.frequencies_[order], future]


def assert_alike(found, expected, close=1e-7):
    for ours, theirs in zip(essence(found), essence(expected)):
        assert_allclose(ours, theirs, rtol=close, atol=close)


def assert_same_fit(model, given, X, close=1e-7):
    found, expected = clone(model).fit(given), clone(model).fit(X)
    assert_alike(found, expected, close)
    assert found.dtype_ == expected.dtype_
    if isinstance(model, sf.DMD):
        assert_allclose(found.amplitudes_, expected.amplitudes_, rtol=close, atol=close)
        assert found.error_ == pytest.approx(expected.error_, abs=1e-6)
    return expected


def assert_same_use(model, given, X):
    assert model.score(given) == pytest.approx(model.score(X))
    method = model.predict if isinstance(model, sf.VAR) else model.transform
    found, expected = method(given), method(X)
    assert type(found) is type(expected)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    if hasattr(model, "forecast"):
        assert_allclose(model.forecast(2, given), model.forecast(2, X))


def streamed(model, X, size, **parameters):
    model = clone(model).set_params(**parameters)
    for start in range(0, len(X), size):
        model.partial_fit(getattr(X, "iloc", X)[start : start + size])
    return model


@every
@pytest.mark.parametrize(("size", "gaps"), [(1, True), (37, False)])
def test_a_stream_is_the_whole(model, size, gaps):
    X = series(gaps=gaps) + 3
    X[50] = np.nan if gaps else X[50]
    assert_alike(streamed(model, X, size), clone(model).fit(X))


@every
def test_long_batches_resume_a_fit_on_a_large_baseline(model):
    X = series(1500, gaps=True) + 1e5 * getattr(model, "fit_intercept", 1)
    found = clone(model).fit(X[:400]).partial_fit(X[400:1000])
    found.partial_fit(sf.chunked(X[1000:1003])).partial_fit(sf.chunked(X[1003:], chunk_size=200))
    assert_alike(found, clone(model).fit(X), 1e-6)


@three
def test_sequences_stay_apart(model):
    parts = np.split(series(), [30, 35, 60])
    found = clone(model).fit(parts[:1]).partial_fit(parts[1:3])
    found.partial_fit(parts[3][:1], new_sequence=True).partial_fit(parts[3][1:])
    assert_alike(found, clone(model).fit(parts))


@pytest.mark.parametrize("forgetting", [1, 0.97])
@pytest.mark.parametrize("way", ["fit", "chunks", 1, 13])
def test_against_explicit_weighted_pairs(forgetting, way):
    X = series(gaps=True)

    def fitted(model):
        if isinstance(way, int):
            return streamed(model, X, way, forgetting=forgetting)
        model.set_params(forgetting=forgetting)
        return model.fit(X if way == "fit" else sf.chunked(X, chunk_size=4))

    def pairs(lag):
        times = [t for t in range(lag, len(X)) if not np.isnan(X[[t - lag, t]]).any()]
        return X[np.subtract(times, lag)], X[times], forgetting ** (len(X) - 1.0 - np.array(times))

    a, b, weights = pairs(5)
    joint = np.cov(np.r_[a, b].T, np.r_[b, a].T, aweights=np.r_[weights, weights])
    expected = eigh(joint[:6, 6:], joint[:6, :6], eigvals_only=True)[::-1]
    assert_allclose(fitted(sf.TICA(None, lag=5)).eigenvalues_, expected, atol=1e-9)
    a, b, weights = pairs(1)
    roots = np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(roots * np.c_[a, np.ones(len(a))], roots * b)[0][:-1].T
    assert_allclose(fitted(sf.VAR()).coefficients_[0], expected, atol=1e-9)
    values = fitted(sf.DMD(center=True)).eigenvalues_
    assert_allclose(np.sort(values), np.sort(np.linalg.eigvals(expected)), atol=1e-9)


@three
def test_forgetting_follows_a_change_and_survives_a_long_gap(model):
    X = series(600)
    whole = np.vstack([X[::-1, ::-1], np.full((15_000, 6), np.nan), X])
    found = streamed(model, whole, 2000, forgetting=0.95)
    assert_alike(found, clone(found).fit(X))


@pytest.mark.parametrize(
    ("index", "size"),
    [
        (pd.Index(np.arange(120) / 4, name="s"), 1),
        (pd.RangeIndex(120), 10),
        (pd.date_range("2020-01-01", periods=120, freq="MS"), 9),
        (pd.bdate_range("2020-01-01", periods=120), 20),
    ],
)
@three
def test_labels_that_jump_are_a_gap(model, index, size):
    frame = pd.DataFrame(series(120), index, list("abcdef"))
    kept = np.r_[:40, 42:62, 100:120] if size < 20 else np.r_[:40, 45:50, 53:120]
    batches = [frame.iloc[a:b] for a, b in [(0, 40), (42, 62), (100, 120)]]
    frame, found = frame.iloc[kept], clone(model)
    if not isinstance(index, pd.RangeIndex):
        batches = [frame.iloc[start : start + size] for start in range(0, len(frame), size)]
        batches[-1] = batches[-1].iloc[::-1, ::-1]
    for batch in batches:
        found.partial_fit(batch)
    assert_alike(found, expected := clone(model).fit(frame))
    if hasattr(model, "forecast"):
        pd.testing.assert_frame_equal(found.forecast(2), expected.forecast(2))


@three
def test_a_refused_batch_changes_nothing(model):
    frame = pd.DataFrame(series(), pd.Index(np.arange(90.0), name="s"))
    found, rest = streamed(model, frame.iloc[:60], 30), frame.iloc[60:]
    before = pickle.dumps(found)
    for batch, words in [
        (rest.values[:, :5], "expecting 6 features"),
        (rest.where(rest > rest.min(), np.inf), "infinite"),
        (sf.chunked(rest.where(rest > rest.min(), np.inf), chunk_size=8), "6 infinite values"),
        (rest * 1e200, "Rescale"),
        (np.r_[series(700) * 1e200, series(20)], "Rescale"),
        (rest.iloc[:0], "empty"),
        (frame.iloc[50:70], "has reached 59.0"),
        (rest.iloc[::2], "2 or more steps apart"),
        (rest.set_axis(rest.index / 4 + 45), "unevenly"),
        (rest.set_axis(list(map(chr, range(65, 95)))), "not of the kind"),
    ]:
        with pytest.raises(sf.InputError, match=words):
            found.partial_fit(batch)
        assert pickle.dumps(found) == before
    with pytest.raises(sf.InputError, match="lags have changed"):
        found.set_params(**{"lag" if hasattr(model, "lag") else "n_lags": 7}).partial_fit(rest)


@three
@pytest.mark.parametrize("stop", [1, 40])
def test_a_saved_stream_resumes_exactly(model, stop, tmp_path):
    frame = pd.DataFrame(series(gaps=True), pd.date_range("2020", periods=90, freq="h", tz="UTC"))
    first = clone(model).set_params(forgetting=0.99).partial_fit(frame.iloc[:stop])
    sf.save(first, tmp_path / "model.sqf")
    copies = [first, sf.load(tmp_path / "model.sqf"), pickle.loads(pickle.dumps(first))]
    for a, b in pairwise(essence(copy.partial_fit(frame.iloc[stop:])) for copy in copies):
        for ours, theirs in zip(a, b):
            assert_array_equal(ours, theirs)


@three
def test_the_state_does_not_grow(model):
    frame = pd.DataFrame(series(3000), pd.Index(np.arange(3000.0), name="s"))
    short, long = (streamed(model, frame.iloc[:rows], 300) for rows in (300, 3000))
    assert len(pickle.dumps(long)) < len(pickle.dumps(short)) + 200 < 12_000


@three
def test_too_few_rows_are_kept_and_named(model):
    X = series()
    found = clone(model).partial_fit(X[:2])
    with pytest.raises(NotFittedError, match=r"kept its 2 rows.*It needs \d rows"):
        found.score(X)
    assert_alike(found.partial_fit(X[2:]), clone(model).fit(X))


def test_only_fit_chooses_an_order():
    X = series(300)
    with pytest.raises(sf.InputError, match="needs all rows at once"):
        sf.VAR("aic").partial_fit(X)
    with pytest.raises(NotFittedError, match="cannot determine n_lags=2"):
        sf.VAR(2).partial_fit(X[:9]).forecast(1)
    found = sf.VAR("aic").fit(X[:200]).partial_fit(X[200:])
    assert_alike(found, sf.VAR(found.n_lags_).fit(X))


@pytest.mark.parametrize("name", ["tica", "var", "dmd"])
def test_models_from_before_streams_open(name):
    model = sf.load(Path(__file__).parent / "models" / f"format2_{name}.sqf")
    X = np.cos(np.c_[:40] * [0.3, 0.7, 1.1]) + np.c_[:40] ** 2 % 7 / 50
    assert_alike(model, clone(model).fit(X))
    assert_same_use(model, sf.chunked(X), X)
    with pytest.raises(sf.InputError, match="earlier seqfactor"):
        model.partial_fit(X)


@pytest.mark.parametrize("model", [sf.VAR(2), sf.DMD(6), sf.DMD(n_lags=2)], ids=repr)
def test_data_without_noise_keep_their_digits(model):
    X = series(200, noise=0) * np.logspace(0, -5, 6)
    expected = assert_same_fit(model, sf.chunked(X, chunk_size=70), X, 1e-6)
    for found in streamed(model, X, 100), clone(model).fit(X[:100]).partial_fit(X[100:]):
        assert_allclose(found.forecast(20), expected.forecast(20), rtol=1e-6)


@pytest.mark.parametrize("columns", [6, 1100])
def test_complex_streams(columns):
    X = series(60, columns, 0) + 1j * series(65, columns, 0)[5:]
    for found in streamed(sf.DMD(4), X, 25), sf.DMD(4).fit(X[:30]).partial_fit(X[30:]):
        assert_alike(found, sf.DMD(4).fit(X))


@pytest.mark.parametrize(("noise", "close"), [(0, 1e-7), (0.01, 1e-3)])
@pytest.mark.parametrize(("level", "lags"), [(0, 0), (50, 1)])
def test_a_wide_stream_keeps_its_leading_directions(noise, close, level, lags):
    X, model = series(80, 1100, noise) + level, sf.DMD(4, n_lags=lags)
    expected, found = clone(model).fit(X), streamed(model, X, 9)
    assert len(pickle.dumps(found)) < 100 * X[0].nbytes * (1 + lags)
    assert_alike(found, expected, close)
    for first in X[:40], sf.chunked(X[:40]):
        assert_alike(clone(model).fit(first).partial_fit(X[40:]), expected, 10 * close)
    with pytest.raises(sf.InputError, match="Give n_components"):
        sf.DMD().partial_fit(X)
    with pytest.raises(sf.InputError, match="too little of the rows"):
        found.reconstruct()


def test_a_stream_estimates_the_amplitudes_and_the_error():
    X = series(300) + 20
    found, expected = streamed(sf.DMD(4), X, 11), sf.DMD(4).fit(X)
    assert found.centered_
    assert_allclose(found.amplitudes_, expected.amplitudes_, rtol=0.15)
    assert found.error_ == pytest.approx(expected.error_, rel=0.3)
    assert_allclose(found.amplitudes_, streamed(sf.DMD(4), X, 300).amplitudes_)
    first = sf.DMD(4, amplitudes="first", center=True)
    assert_allclose(streamed(first, X, 11).amplitudes_, first.fit(X).amplitudes_)


@pytest.mark.parametrize("model", [*THREE, *MORE, sf.VAR("bic")], ids=repr)
@pytest.mark.parametrize(("size", "gaps"), [(1, True), (80, False)])
def test_chunks_of_any_size(model, size, gaps):
    X = series(50 if size == 1 else 170, gaps=gaps) + 3
    given = sf.chunked(X, chunk_size=size)
    assert_same_use(assert_same_fit(model, given, X), given, X)


@three
@pytest.mark.parametrize(("dtype", "level"), [("f8", 1e8), ("f4", 1e3), ("i2", 2e4), ("u1", 128)])
def test_number_types_and_baselines(model, dtype, level):
    X = (20 * series(200) + level).astype(dtype)
    assert_same_fit(model, sf.chunked(X, chunk_size=90), X, 1e-6)


def stored(kind, X, folder):
    if kind == "memmap":
        np.save(folder / "x.npy", np.asfortranarray(X))
        return np.load(folder / "x.npy", mmap_mode="r")
    library = pytest.importorskip({"dask": "dask.array"}.get(kind, kind.split()[0]))
    if kind == "h5py":
        return library.File(folder / "x.h5", "w").create_dataset("x", data=X, chunks=(16, 2))
    if kind == "zarr":
        return library.create_array(folder / "x.zarr", data=X, chunks=(50, X.shape[1]))
    if kind == "dask":
        return library.from_array(X, chunks=(len(X) // 3, X.shape[1] // 2))
    form = getattr(scipy.sparse, kind.split()[1] + "_matrix", np.asarray)
    library.AnnData(form(X)).write_h5ad(folder / "x.h5ad")
    return library.read_h5ad(folder / "x.h5ad", backed="r")


@pytest.mark.parametrize(
    "kind", ["memmap", "h5py", "zarr", "dask", "anndata dense", "anndata csr", "anndata csc"]
)
@pytest.mark.parametrize("shape", [(90, 6), (24, 300)])
def test_every_store(kind, shape, tmp_path):
    X = series(*shape).clip(-1) + 1
    source = stored(kind, X, tmp_path)
    given = source if kind == "dask" else sf.chunked(source, "400kB", chunk_size=50)
    X = pd.DataFrame(X).rename(columns=str) if "anndata" in kind else X
    for model in THREE if shape[0] > shape[1] else [sf.DMD(4)]:
        assert_same_use(assert_same_fit(model, given, X), given, X)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("model", "columns"), [*((m, 6) for m in THREE), (sf.DMD(n_lags=1, center=True), 300)], ids=repr
)
def test_labelled_tensors_with_absent_rows_in_several_sequences(model, columns, lazy):
    X = series(90, columns, gaps=True).reshape(90, 2, -1) + 1e3
    coords = {"s": np.arange(90) / 2, "well": ["x", "y"], "gene": np.arange(columns // 2)}
    whole = xr.DataArray(X, coords).transpose("well", "s", "gene").drop_isel(s=[30, 31, 32, 70])
    parts = [whole.isel(s=slice(45)), whole.isel(s=slice(45, None))]
    if lazy:
        pytest.importorskip("dask")
    given = [x.chunk(s=30) if lazy else sf.chunked(x, "1MB", chunk_size=4) for x in parts]
    model = clone(model).set_params(order="s")
    assert_same_fit(model, [parts[0], given[1]], parts, 1e-6)
    expected = assert_same_fit(model, given, parts, 1e-6)
    assert_same_use(expected, given[1], parts[1])
    assert_same_use(expected, sf.chunked(parts[1].isel(well=[1, 0]), chunk_size=9), parts[1][::-1])


@pytest.mark.parametrize(("noise", "level"), [(0, 0), (0, 1e6), (0.05, 0), (0.05, 1e6)])
@pytest.mark.parametrize("model", [sf.DMD(), sf.DMD(5, n_lags=2), MORE[-1]], ids=repr)
def test_wide_snapshots(model, noise, level):
    X = series(30, 400, noise, gaps=True) + level
    model = clone(model).set_params(center=True) if level else model
    given = sf.chunked(X, "200kB")
    expected = assert_same_fit(model, given, X, 1e-6)
    assert given.n_passes < 5
    assert_allclose(clone(model).fit(given).reconstruct(), expected.reconstruct(), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "noise", "level"),
    [(sf.DMD(4), 0.05, 0), (THREE[2], 0.05, 1e4), (MORE[-1], 0.05, 0), (sf.DMD(6), 0, 0)],
    ids=repr,
)
def test_snapshots_too_many_and_too_wide_for_a_square_matrix(model, noise, level, monkeypatch):
    monkeypatch.setattr("seqfactor.methods.dynamics.snapshot_model._LARGE", 100)
    X = series(240, 200, noise, gaps=True) + level
    given = sf.chunked(X[:220], "1MB")
    assert_same_fit(model, given, X[:220], 1e-6)
    assert given.n_passes > 5
    assert_alike(clone(model).fit(given).partial_fit(X[220:]), clone(model).fit(X), 0.01)
    with pytest.raises(sf.InputError, match="holds all of the data at once"):
        sf.DMD().fit(sf.chunked(X, "200kB"))


@pytest.mark.parametrize("shape", [(90, 6), (20, 900)])
def test_a_transform_sees_whole_rows(shape):
    def shares(rows):
        return rows / rows.sum(axis=1, keepdims=True)

    X = np.exp(series(*shape))
    assert_same_fit(sf.DMD(4), sf.chunked(X, "500kB", transform=shares), shares(X))


@three
def test_what_cannot_go_by_chunks_is_refused_beyond_the_budget(model):
    frame = pd.DataFrame(series(3000), pd.Index(np.arange(3000.0), name="s")).iloc[::-1]
    assert_same_fit(model, sf.chunked(frame), frame)
    with pytest.raises(sf.InputError, match="holds all of the data at once"):
        clone(model).fit(sf.chunked(frame, "100kB"))


@three
@pytest.mark.parametrize("shape", [(90, 6), (12, 30)])
def test_bad_chunks_are_named(model, shape):
    X = series(*shape)
    for bad, words in [
        (np.where(X.max() == X, np.inf, X), r"1 infinite value, the first at \("),
        (X * np.nan, "without NaN|Every value is missing"),
        (X * 1e200, "Rescale"),
        (X * 1e-200, "Rescale"),
        (X[:2], "at least"),
    ]:
        with pytest.raises(sf.InputError, match=words):
            clone(model).fit(sf.chunked(bad, chunk_size=7))


@pytest.mark.parametrize(
    ("model", "shape"), [*((m, (63_000, 20)) for m in THREE), (sf.DMD(2), (100, 12_500))], ids=repr
)
def test_a_file_ten_times_the_budget(model, shape, tmp_path, monkeypatch):
    monkeypatch.setattr("seqfactor.core.progress.PATIENCE", np.inf)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal(shape))
    given = sf.chunked(np.load(tmp_path / "x.npy", mmap_mode="r"), budget := 10**6)
    clone(model).fit(sf.chunked(series()))  # imports are not the fit's
    tracemalloc.start()
    try:
        clone(model).fit(given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget + 6 * 8 * min(shape) ** 2 + 30 * 8 * shape[1]


@pytest.mark.parametrize(("model", "columns"), [*((m, 6) for m in THREE), (sf.DMD(2), 3000)])
def test_dask_sends_back_only_small_results(model, columns):
    X = series(150 if columns > 6 else 30_000, columns)
    given = sf.chunked(pytest.importorskip("dask.array").from_array(X, chunks=(len(X) // 2, -1)))
    clone(model).fit([given, given])
    assert given.values.ledger.sent < 2 * X.nbytes * (0.3 if columns > 6 else 0.05)


@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
@pytest.mark.parametrize(
    ("model", "columns"), [*((m, 6) for m in THREE), (sf.VAR("aic"), 6), (sf.DMD(4), 200)], ids=repr
)
def test_other_libraries_do_the_products(library, model, columns, monkeypatch):
    send = pytest.importorskip(library).asarray
    monkeypatch.setattr(DeviceData, "blocks", None)
    for X in series(60, columns, gaps=True) + 1e4, series(60, columns).astype(np.float32):
        assert_same_use(assert_same_fit(model, send(X), X, 1e-6), send(X), X)
    turned = clone(model).set_params(order=1, forgetting=0.99)
    X = series(400, min(columns, 20))
    found = clone(turned).fit(send(X.T[:, :99].copy())).partial_fit(send(X.T[:, 99:].copy()))
    fixed = {"n_lags": found.n_lags_} if isinstance(model, sf.VAR) else {}
    assert_alike(found, turned.set_params(**fixed).fit(X.T))


def test_the_noise_is_unbiased_under_forgetting(rng):
    models = [sf.VAR(2, forgetting=0.98).fit(X) for X in rng.normal(size=(20, 400, 10))]
    variances = [model.noise_covariance_.diagonal() for model in models]
    assert np.mean(variances) == pytest.approx(1, abs=0.06)
