"""The oscillation test on data that are not in memory gives the table that it gives in memory."""

import shutil
import tempfile
import tracemalloc
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy import signal

import seqfactor as sf
from seqfactor.datasets import plant_rhythm, random_walks
from seqfactor.diagnostics.oscillation import record
from seqfactor.diagnostics.oscillation.grid import Grid
from seqfactor.diagnostics.oscillation.scratch import Scratch
from seqfactor.diagnostics.oscillation.sinusoids import Nearby
from seqfactor.numerics.sparse import SparseData

da = pytest.importorskip("dask.array")


def rhythmic(n, p, period=9.3, seed=0):
    """A rhythm in white noise, which leaves the search few candidates."""
    rng = np.random.default_rng(seed)
    wave = np.sin(2 * np.pi * (np.arange(n)[:, None] / period + rng.random(p)))
    return wave + rng.normal(size=(n, p))


def agree(found, expected, period=None):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=1e-12)
    if period:
        assert found.period[found.verdict == "oscillation"].iloc[0] == pytest.approx(period, 0.03)


def traced(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def counts():
    X = np.random.default_rng(0).poisson(np.exp(rhythmic(50, 90) - 1.5)).astype(np.float32)
    X[:, ::7] = 0
    return X, sf.oscillation_test(X, 3)


@pytest.mark.parametrize("kind", ["npy", "hdf5", "zarr", "h5ad", "h5ad csr", "h5ad csc"])
def test_every_storage(kind, counts, tmp_path):
    X, expected = counts
    path = tmp_path / "data.npy"
    if kind[-3:] in ("csr", "csc"):
        X = scipy.sparse.csr_array(X).asformat(kind[-3:])
    with ExitStack() as files:
        if kind == "npy":
            np.save(path, X)
            X = np.load(path, mmap_mode="r")
        elif kind == "hdf5":
            file = files.enter_context(pytest.importorskip("h5py").File(path, "w"))
            X = file.create_dataset("X", data=X, chunks=(7, 40))
        elif kind == "zarr":
            X = pytest.importorskip("zarr").create_array(path, data=X, chunks=(20, 40))
        elif kind.startswith("h5ad"):
            anndata, path = pytest.importorskip("anndata"), tmp_path / "data.h5ad"
            anndata.AnnData(X).write_h5ad(path)
            X = anndata.read_h5ad(path, backed="r")
            files.callback(X.file.close)
        found = sf.oscillation_test(data := sf.chunked(X, "100kB"), 3)
    agree(found.drop(columns="reason"), expected.drop(columns="reason"), 9.3)  # it names the unit
    assert data.n_passes == 2


@pytest.mark.parametrize("size", [1, 13])
def test_any_chunk_size(size, counts):
    agree(sf.oscillation_test(sf.chunked(counts[0], chunk_size=size), 3), counts[1])


@pytest.mark.parametrize("kind", ["grid", "sparse", "over the budget"])
def test_dask(kind, counts):
    X = da.from_array(counts[0], (20, 50) if kind == "grid" else (17, -1))
    if kind == "sparse":
        X = X.map_blocks(scipy.sparse.csr_array, meta=scipy.sparse.csr_array((0, 0), dtype=X.dtype))
    data = sf.chunked(X, "100kB") if kind == "over the budget" else X
    agree(sf.oscillation_test(data, 3), counts[1])


def test_only_sums_over_variables_leave_the_workers():
    from dask.callbacks import Callback
    from dask.sizeof import sizeof

    X, sizes = rhythmic(24, 6000, 5.2), []

    def note(graph, state, failed):
        final = [value for key, value in state["cache"].items() if "_joined" in str(key)]
        sizes.extend(map(sizeof, final))

    with Callback(finish=note):
        found = sf.oscillation_test(da.from_array(X, (-1, 2000)), 2)
    agree(found, sf.oscillation_test(X, 2), 5.2)
    assert 0 < max(sizes) < X.nbytes / 8


@pytest.mark.parametrize("apart", [lambda X: sf.chunked(X, "100kB"), lambda X: X.chunk(time=60)])
def test_uneven_repeated_shuffled_times_with_gaps(apart, rng):
    hours = np.tile(rng.uniform(0, 100, 60), 2)
    X = np.sin(2 * np.pi * hours[:, None] / 24 + rng.random(9)) + rng.normal(size=(120, 9))
    X[rng.random(X.shape) < 0.2] = X[5] = X[65] = X[:, 2] = np.nan
    X = xr.DataArray(X * 1e100, {"time": hours}, ("time", "gene"))
    agree(sf.oscillation_test(apart(X), 2), sf.oscillation_test(X, 2), 24)


def test_unsorted_numbers_may_be_names(rng):
    frame = pd.DataFrame(rhythmic(60, 30, 20), rng.permutation(60))
    with pytest.warns(sf.SeqfactorWarning, match="taken as names"):
        agree(sf.oscillation_test(sf.chunked(frame), 2), sf.oscillation_test(frame, 2), 20)


@pytest.mark.parametrize("axis", [1, 2])
def test_tensors_and_their_models(axis):
    X = np.moveaxis(rhythmic(40, 12).reshape(40, 4, 3), 0, axis)
    model = sf.CP(2, order=axis, random_state=0).fit(X) if axis == 2 else None
    expected = sf.oscillation_test(X, 2, axis, model=model)
    for data in (sf.chunked(np.asfortranarray(X), chunk_size=2), da.from_array(X, (20, 20, 2))):
        agree(sf.oscillation_test(data, 2, axis, model=model), expected, 9.3)


@pytest.mark.parametrize("shape", [(620, 31, 21), (650, 31, 20)])
def test_components_of_noise_do_not_depend_on_the_layout(shape, rng):
    """These are large enough for Lanczos, which leaves them to its random start."""
    X = np.asfortranarray(rng.normal(size=shape))
    X[:, 3, 5] = 1.0
    expected = sf.oscillation_test(X, 2)
    for memory in ("5MB", "1GB"):
        agree(sf.oscillation_test(sf.chunked(X, memory), 2), expected)


def test_a_drifting_rhythm_and_one_under_phantoms(rng):
    X = signal.lfilter([1], [1, -1.9 * np.cos(0.6), 0.9025], rng.normal(size=(200, 10)), axis=0)
    agree(sf.oscillation_test(sf.chunked(X, "100kB"), 2), sf.oscillation_test(X, 2))
    X, period = plant_rhythm(random_walks(120, 40, 0), 0.04, 15, 0)
    found = sf.oscillation_test(sf.chunked(X, "200kB"), 3)
    agree(found, sf.oscillation_test(X, 3), period)
    assert found.index[-1] != "component_3"


def test_a_series_a_transform_and_few_points(counts):
    series = rhythmic(80, 1)[:, 0]
    agree(sf.oscillation_test(sf.chunked(series, chunk_size=9)), sf.oscillation_test(series))
    X = counts[0][:8].astype(float)
    data = sf.chunked(X, chunk_size=3, transform=lambda rows: rows / rows.sum(1, keepdims=True))
    agree(sf.oscillation_test(data), sf.oscillation_test(X / X.sum(1, keepdims=True)))


@pytest.mark.parametrize("shape", [(3000, 2400), (40, 40_000)])
def test_a_file_of_ten_times_the_budget(shape, tmp_path, monkeypatch):
    monkeypatch.setattr("seqfactor.core.progress.PATIENCE", np.inf)  # or Rich's import would count
    X = np.lib.format.open_memmap(tmp_path / "data.npy", "w+", np.float64, shape)
    rng = np.random.default_rng(0)
    np.multiply(np.sin(np.arange(shape[0]) * 2 * np.pi / 5.2)[:, None], rng.random(shape[1]), out=X)
    X += rng.random(shape, np.float32)
    budget = X.nbytes // 10
    found, peak = traced(lambda: sf.oscillation_test(sf.chunked(X, budget), 1))
    assert found.period.iloc[0] == pytest.approx(5.2, 0.01)
    assert peak < budget + 5 * 8 * max(shape)
    (tmp_path / "data.npy").unlink()


@pytest.mark.parametrize("shape", [(60, 2400), (40, 60, 60)])
def test_large_sparse_data_are_not_made_dense(shape, monkeypatch):
    X = np.moveaxis(
        (rhythmic(60, 2400) > 2).reshape(60, *shape[:-2], -1), 0, axis := len(shape) - 2
    )
    expected = sf.oscillation_test(X, 2, axis)
    monkeypatch.setattr(record, "MEMORY", 10**6)
    monkeypatch.delattr(SparseData, "to_array")
    monkeypatch.delattr(SparseData.__base__, "to_array")
    agree(sf.oscillation_test(scipy.sparse.coo_array(X), 2, axis), expected, 9.3)


def test_an_ssa_is_judged_in_memory_if_the_budget_allows():
    X = rhythmic(1000, 5)
    model = sf.SSA(2, window=30).fit(X)
    agree(sf.oscillation_test(sf.chunked(X), model=model), sf.oscillation_test(X, model=model))
    with pytest.raises(sf.InputError, match="the budget is"):
        sf.oscillation_test(sf.chunked(X, "100kB"), model=model)


def test_refusals_leave_no_file_open(monkeypatch):
    opened, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: opened.append(make(**k)) or opened[-1]
    )
    with pytest.raises(sf.InputError, match="constant"):
        sf.oscillation_test(sf.chunked(np.ones((50, 3))))
    assert [file.closed for file in opened] == [True]
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(sf.InputError, match="TMPDIR"):
        sf.oscillation_test(sf.chunked(rhythmic(50, 3)))


@pytest.mark.parametrize("width", [1, 4, 20])
def test_a_scratch_file_gives_back_any_block(width, rng):
    X = rng.normal(size=(9, 14))
    with ExitStack() as files:
        scratch = Scratch.create(X.shape, width, files)
        scratch[0:5, 0:14], scratch[5:9, 0:14] = X[:5], X[5:]
        for a, b, c, d in [(0, 7, 0, 14), (1, 2, 5, 7), (3, 6, 3, 13), (0, 7, 4, 8)]:
            assert np.array_equal(scratch.run(slice(2, 9))[a:b, c:d], X[2:][a:b, c:d])


@pytest.mark.parametrize("n", [12, 201])
def test_sinusoids_at_even_times_need_no_transform(n):
    grid, waves = Grid(3 + 0.1 * np.arange(n)), np.array([0.5, 3, 4, 5, 6, 7.3, n - 0.5])
    angles = grid.phases[:, None] * waves
    expected = np.stack([grid.transform(wave(angles)).T for wave in (np.cos, np.sin)], axis=2)
    np.testing.assert_allclose(grid.sinusoids(waves, slice(1, n)), expected[:, 1:], atol=1e-11)


@pytest.mark.parametrize("reach", [0.61, 2.3])
def test_blended_sinusoids_are_the_true_ones(reach, rng):
    grid, waves = Grid(np.sort(rng.random(200))), 40 + reach * np.linspace(-1, 1, 9)
    blended = Nearby(grid, 40, reach, slice(5, 90)).sinusoids(waves)
    np.testing.assert_allclose(blended, grid.sinusoids(waves)[:, 5:90], atol=2e-11, rtol=0)
