"""Data on disk, in chunks and with Dask give the results of data in memory."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from naive import planted, with_gaps
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn import decomposition
from sklearn.base import clone

import seqfactor as sf
from seqfactor.core.labels import Labels
from seqfactor.core.preparation import prepare, prepare_chunks
from seqfactor.numerics import compression
from seqfactor.numerics.sparse import SparseData

TABLE, TENSOR, SOLVERS = (
    (400, 260),
    (90, 40, 30),
    ["covariance", "lanczos", "randomized", "windowed"],
)
SEEDED = {"random_state": 0}


def data(shape, kind="plain"):
    rng = np.random.default_rng(0)
    X = planted(shape, 3, rng, 0.0 if kind == "exact" else 0.1, nonnegative=True)[0]
    X /= X.mean()
    return {
        "gaps": lambda: with_gaps(X, 0.1, rng),
        "counts": lambda: rng.poisson(X).astype("uint16"),
        "sparse": lambda: scipy.sparse.csr_array(1.0 * rng.poisson(X / 15)),
        "high": lambda: X + 1e6,
        "positive": lambda: X + 0.1,
        "huge": lambda: X * 1e200,
        "single": lambda: X.astype("float32"),
    }.get(kind, lambda: X)()


def assert_same(model, X, given):
    expected, found = clone(model).fit(X), clone(model).fit(given)
    for ours, theirs in zip(found.factors_, expected.factors_):
        assert_allclose(ours, theirs, atol=1e-6)
    assert_allclose(found.weights_, expected.weights_, rtol=1e-6)
    assert found.error_ == pytest.approx(expected.error_, abs=1e-6)
    scores = np.asarray(expected.transform(X))
    assert_allclose(found.transform(given), scores, atol=1e-6 * np.abs(scores).max())


FITS = [
    *((sf.PCA(3), TABLE, kind) for kind in ("plain", "high", "huge", "gaps", "single", "exact")),
    *((sf.PCA(3, solver=solver), TABLE, "plain") for solver in SOLVERS[:3]),
    (sf.PCA(1), (700, 480), "plain"),
    (sf.PCA(3, sample_axis=1), TABLE, "counts"),
    (sf.PCA(0.9), (40, 900), "plain"),
    (sf.PCA(2, smooth=0.1), TABLE, "plain"),
    (sf.NMF(3, **SEEDED), TABLE, "plain"),
    (sf.NMF(2, **SEEDED), (60, 40), "gaps"),
    (sf.NMF(2, loss="kl", **SEEDED), (80, 40), "counts"),
    (sf.NMF(2, loss="is", **SEEDED), (40, 30), "positive"),
    (sf.CP(3, **SEEDED), TENSOR, "plain"),
    (sf.CP(3, smooth=0.01, **SEEDED), TENSOR, "plain"),
    (sf.CP(2, nonnegative=True, **SEEDED), (20, 12, 10), "gaps"),
    (sf.Tucker(3), TENSOR, "plain"),
    (sf.Tucker(3), (30, 20, 10), "exact"),
    (sf.Tucker(rtol=0.15), TENSOR, "plain"),
    (sf.Tucker([2, 3, 2], method="hosvd", sample_axis=2), TENSOR, "plain"),
]


@pytest.mark.parametrize(("model", "shape", "kind"), FITS, ids=str)
@pytest.mark.parametrize("storage", ["rows", "columns", "dask"])
@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_fits_agree(model, shape, kind, storage):
    X = data(shape, kind)
    if storage == "dask":
        array = pytest.importorskip("dask.array")
        with pytest.importorskip("dask").config.set(scheduler="synchronous"):
            return assert_same(model, X, array.from_array(X, [n // 2 + 1 for n in shape]))
    stored = X if storage == "rows" else np.asfortranarray(X)
    # The budget would refuse to load any of the larger arrays.
    return assert_same(model, X, sf.chunked(stored, "300kB", chunk_size=shape[0] // 3 - 1))


@given(st.integers(1, 30), st.sampled_from([sf.PCA(2), sf.CP(2, **SEEDED), sf.Tucker(2)]))
def test_any_chunk_size_will_do(size, model):
    X = data((24, 9) if isinstance(model, sf.PCA) else (24, 6, 5))
    assert_same(model, X, sf.chunked(X, chunk_size=size))


@pytest.mark.parametrize("model", [sf.PCA(2), sf.NMF(2, **SEEDED), sf.NMF(1, loss="kl", **SEEDED)])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_chunks_stay_sparse(model, layout):
    X = data((700, 260), "sparse")
    assert_same(model, X, sf.chunked(X.asformat(layout), "400kB", chunk_size=240))


@pytest.mark.parametrize("width", [3, 12, 30])
def test_products_of_sparse_rows_are_the_dense_ones(width, rng):
    X = scipy.sparse.random_array((30_000, 70), density=0.1, rng=rng).tocsr()
    X = scipy.sparse.vstack([X[:1] * 0, X, scipy.sparse.csr_array((3, 70))])
    sparse, dense = SparseData.from_scipy(X), X.toarray()
    block, shift = rng.normal(size=(width, 70)), rng.normal(size=70)
    assert_allclose(scores := sparse.contract_trailing(block), block @ dense.T, atol=1e-10)
    assert_allclose(sparse.contract_leading(scores), scores @ dense, atol=1e-8)
    assert_allclose(sparse.gram(1), dense.T @ dense, atol=1e-8)
    assert_allclose(sparse.gram_times(block, shift), block @ (dense - shift).T @ (dense - shift))


def test_a_long_tensor_is_compressed_in_three_small_passes(monkeypatch):
    X, model = data((400, 30, 24)), sf.CP(3, **SEEDED)
    usual = clone(model).fit(X)
    monkeypatch.setattr(compression, "_LARGE", 0)
    assert sf.factor_match_score(model.fit(X), usual) > 0.9999
    assert_same(model, X, sf.chunked(X, "1MB"))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("storage", ["dense", "sparse", "mapped"])
def test_each_solver_finds_the_variances_of_scikit_learn(solver, storage, tmp_path, rng):
    X = rng.normal(size=(2500, 60)) * np.r_[3, 2.5, 2, np.ones(57)] * (rng.random((2500, 60)) < 0.3)
    X = X[np.argsort(X[:, 0])]  # sorted rows would bias a window of neighbours
    np.save(tmp_path / "X.npy", X)
    given = {"dense": X, "sparse": scipy.sparse.csr_array(X)}.get(storage)
    given = sf.chunked(tmp_path / "X.npy", chunk_size=777) if given is None else given
    expected = decomposition.PCA(3, svd_solver="full").fit(X)
    model = sf.PCA(3, solver=solver).fit(given)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-6)
    assert model.converged_


def test_windows_gain_on_plain_passes(rng):
    def angle(X, solver):
        found, exact = (
            sf.PCA(10, solver=s, max_passes=7, tol=0).fit(X) for s in (solver, "covariance")
        )
        return subspace_angles(found.components_.T, exact.components_.T).max()

    sizes = np.r_[np.linspace(2, 1.5, 10), np.ones(190)]
    draws = (rng.standard_normal((12_800, 200)) * sizes for _ in range(10))
    windowed, plain = np.median([[angle(X, "windowed"), angle(X, "randomized")] for X in draws], 0)
    assert windowed < plain


def test_a_flat_spectrum_is_reported(rng):
    with pytest.warns(sf.ConvergenceWarning, match="max_passes=3.*residual"):
        model = sf.PCA(3, solver="randomized", max_passes=3).fit(rng.normal(size=(300, 100)))
    assert not model.converged_
    assert model.residuals_.min() > 1e-3


class Counting:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.cells = array, array.shape, array.dtype, 0

    def __getitem__(self, where):
        self.cells += self.array[where].size
        return self.array[where]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        *((sf.PCA(3, solver=solver), (12_500, 200)) for solver in ["auto", *SOLVERS[1:]]),
        (sf.NMF(2, **SEEDED), (4000, 625)),
        (sf.CP(3, **SEEDED), (250, 100, 100)),
        (sf.Tucker(3), (250, 100, 100)),
    ],
    ids=str,
)
def test_a_file_of_ten_budgets_needs_two(model, shape, tmp_path):
    np.save(tmp_path / "X.npy", data(shape))
    source = Counting(np.load(tmp_path / "X.npy", mmap_mode="r"))
    tracemalloc.start()
    model.fit(sf.chunked(source, 2e6))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    assert source.cells == model.n_passes_ * np.prod(shape)


def saved(kind, X, folder):
    """The path of a labelled table in a file, and the array in it as its library opens it."""
    path, rows = folder / f"X.{kind.rpartition('_')[2]}", [f"cell{k}" for k in range(len(X))]
    if kind == "npy":
        np.save(path, X)
        return path, np.load(path, mmap_mode="r")
    if kind == "h5":
        with (h5py := pytest.importorskip("h5py")).File(path, "w") as file:
            file.create_dataset("group/X", data=X, chunks=(17, 5), compression="gzip")
        return path, h5py.File(path)["group/X"]
    if kind == "zarr":
        return path, pytest.importorskip("zarr").create_array(path, data=X, chunks=(17, 5))
    if kind in ("nc", "xarray_zarr"):
        pytest.importorskip("h5netcdf"), pytest.importorskip("zarr")
        array = xr.DataArray(X, {"cell": np.arange(len(X))}, ["cell", "gene"], "X")
        array.to_netcdf(path, engine="h5netcdf") if kind == "nc" else array.to_zarr(
            path, consolidated=False
        )
        return path, array.chunk(cell=40)
    anndata, layout = pytest.importorskip("anndata"), kind.partition("_")[0]
    stored = X if layout == "dense" else scipy.sparse.csr_matrix(X).asformat(layout)
    cells = anndata.AnnData(stored, pd.DataFrame({"batch": np.arange(len(X)) % 2}, rows))
    if path.suffix == ".zarr":
        cells.write_zarr(path)
        return path, cells
    cells.write_h5ad(path)
    return path, anndata.read_h5ad(path, backed="r")


KINDS = ["npy", "h5", "zarr", "nc", "xarray_zarr", "dense_h5ad", "csr_h5ad", "csc_h5ad", "csr_zarr"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_files_are_read_where_they_lie(kind, tmp_path, monkeypatch):
    X = data((100, 12), "counts").astype("float32")
    (path, opened), expected = saved(kind, X, tmp_path), sf.PCA(2).fit_transform(X)
    assert_allclose(sf.read(path), X)
    assert_allclose(sf.PCA(2).fit_transform(opened), expected, atol=1e-4)
    sent = pickle.loads(pickle.dumps(sf.chunked(path).values.source))
    assert sent.shape == X.shape
    for source in sf.chunked(path, chunk_size=30), sf.chunked(opened, chunk_size=30):
        assert_allclose(scores := sf.PCA(2).fit_transform(source), expected, atol=1e-4)
        assert "h5ad" not in kind or xr.DataArray(scores).to_pandas().index[1] == "cell1"
    turned = sf.PCA(2, sample_axis=1).fit_transform(sf.chunked(path, transpose=True, chunk_size=9))
    assert_allclose(turned, expected, atol=1e-4)
    if kind in ("npy", "h5", "zarr", "csr_h5ad"):  # a large one needs no asking
        monkeypatch.setattr("seqfactor.core.storage.MEMORY", 1000)
        assert sf.PCA(2).fit(opened).n_passes_ == 3
        assert_allclose(sf.ProbabilisticPCA(2).fit(opened).mean_, X.mean(axis=0), rtol=1e-5)


def test_labels_match_and_chunks_are_transformed():
    table = pd.DataFrame(data((60, 7), "counts"), columns=list("abcdefg"))
    model = sf.PCA(2).fit(sf.chunked(table, chunk_size=7, transform=np.log1p))
    new = sf.chunked(table[list("gfedcba")], chunk_size=9, transform=np.log1p)
    pd.testing.assert_frame_equal(
        model.transform(new), sf.PCA(2).fit_transform(np.log1p(1.0 * table))
    )


@pytest.mark.parametrize("kind", ["counts", "gaps", "sparse"])
@pytest.mark.parametrize("axis", [0, 1])
def test_preparation_goes_by_chunks(kind, axis):
    X = data((50, 9), kind)
    dense, labels = X.toarray() if kind == "sparse" else X, Labels.bare(X.shape)
    steps = [("log", None, None), ("scale", 1 - axis, None), ("center", axis, None)]
    chunks, learnt = prepare_chunks(sf.chunked(X, chunk_size=7).values, labels, steps, 0)
    expected, constants, _ = prepare(dense, labels, steps, 0)
    assert_allclose(np.vstack([chunks.fetch(span) for span in chunks.spans]), expected, atol=1e-12)
    assert [step[2] is None for step in learnt] == [step[2] is None for step in constants]


def test_what_cannot_go_by_chunks_is_explained():
    X = data((300, 100))
    spoilt = X.copy()
    spoilt[[150, 200], [7, 3]] = np.inf
    for model, source, message in [
        (
            sf.PCA(2),
            sf.chunked(spoilt, chunk_size=40),
            r"2 infinite values, the first at \(150, 7\)",
        ),
        (sf.NMF(2), sf.chunked(np.where(np.isinf(spoilt), -1, X)), r"the first at \(150, 7\)"),
        (sf.PCA(2), sf.chunked(X * np.nan), "Every value is missing"),
        (sf.PCA(2), sf.chunked(X * 0), "is zero"),
        (sf.PCA(2), sf.chunked(X[:0]), "empty"),
        (sf.PCA(2), sf.chunked(X[0]), "two axes"),
        (sf.PCA(2), iter([X]), "only once"),
        (sf.PCA(2), sf.chunked(X, transform=np.ravel), "keep a chunk's shape"),
        (sf.ProbabilisticPCA(2), sf.chunked(X, "100kB"), "budget is 0.1 MB"),
        (sf.Tucker(2), sf.chunked(data((300, 100), "gaps"), "100kB"), "all of the data at once"),
        (sf.PCA(0.5, solver="windowed"), X, "whole number"),
        (sf.PCA(2, solver="lanczos"), data((30, 10), "gaps"), "no gaps"),
    ]:
        with pytest.raises(sf.InputError, match=message), warnings.catch_warnings(action="error"):
            model.fit(source)
    for arguments, message in [((iter([X]),), "read again"), ((X, "lots"), "memory='lots'")]:
        with pytest.raises(sf.InputError, match=message):
            sf.chunked(*arguments)


def shares(rows):
    return rows / rows.sum(axis=tuple(range(1, rows.ndim)), keepdims=True)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("model", "shape"), [(sf.PCA(2), (20, 90)), (sf.Tucker(2), (9, 30, 12))], ids=str
)
def test_a_transform_sees_whole_rows_however_the_model_cuts(model, shape, lazy):
    X = np.asfortranarray(data(shape))
    given = pytest.importorskip("dask.array").from_array(X, 16) if lazy else X
    given = sf.chunked(given, chunk_size=8, transform=shares)
    assert_same(model, shares(X), given)
    assert_same(model, shares(X), sf.chunked(given, chunk_size=7))


def test_two_reordered_axes_are_matched():
    X = xr.DataArray(data((12, 9, 8)), {"a": range(12), "b": range(9), "c": range(8)})
    model = sf.CP(2, sample_axis=2, **SEEDED).fit(X)
    reordered = sf.chunked(X[::-1, ::-1].copy(), chunk_size=5)
    assert_allclose(model.transform(reordered), model.transform(X))


def test_a_sparse_file_is_not_loaded_to_cut_it_another_way(tmp_path):
    X = data((20_000, 40), "positive")
    path = saved("csc_h5ad", X, tmp_path)[0]
    given, expected = sf.chunked(path, "4MB"), sf.PCA(2).fit(scipy.sparse.csr_array(X))
    tracemalloc.start()
    found = sf.PCA(2).fit(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert_allclose(found.components_, expected.components_, atol=1e-6)


def test_chunks_mean_what_they_do_in_memory(tmp_path):
    X = data((60, 9), "gaps")
    masked = np.ma.array(np.nan_to_num(X, nan=1e3), mask=np.isnan(X))
    assert_same(sf.PCA(2), X, sf.chunked(masked, chunk_size=25))
    X = data((300, 90), "sparse")
    halves = X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr
    assert_same(sf.PCA(2), X, sf.chunked(scipy.sparse.csr_array(halves, X.shape), chunk_size=99))
    copy = saved("npy", X.toarray(), tmp_path)[1].copy()
    assert_same(sf.PCA(2), X, sf.chunked(copy, "100kB"))


def test_netcdf_stays_unread_and_keeps_its_axes(tmp_path):
    path = saved("nc", X := data((60, 9)), tmp_path)[0]
    with xr.open_dataarray(path, engine="h5netcdf") as opened:
        assert_same(sf.PCA(2), X, sf.chunked(opened, chunk_size=25))
        assert not opened.variable._in_memory
    with pytest.raises(sf.InputError, match="--transpose"):
        sf.chunked(path, axes="gene,cell")


def test_late_chunks_are_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr("seqfactor.numerics.chunks._CHUNK", 2000)
    X = data((100, 12))
    X[-1, 3] = -999
    with pytest.raises(sf.InputError, match="--missing -999"):
        sf.PCA(2).fit(sf.chunked(saved("npy", X, tmp_path)[0]))
    path = saved("zarr", X, tmp_path)[0]
    (path / "c/5/0").write_bytes(b"damaged")
    with pytest.raises(sf.InputError, match=r"X\.zarr cannot be read"):
        sf.PCA(2).fit(sf.chunked(path))


def test_dask_need_not_know_its_shape():
    X = data((60, 9))
    lazy = pytest.importorskip("dask.array").from_array(X, (25, 9))
    assert_same(sf.PCA(2), X[X[:, 0] > 0.5], sf.chunked(lazy[lazy[:, 0] > 0.5]))


def test_compressed_netcdf_is_cut_where_it_is_packed(tmp_path):
    pytest.importorskip("h5netcdf")
    packing = {"X": {"zlib": True, "chunksizes": (200, 5)}}
    array = xr.DataArray(data((600, 12)), name="X")
    array.to_netcdf(tmp_path / "X.nc", engine="h5netcdf", encoding=packing)
    assert sf.chunked(tmp_path / "X.nc", "100kB").values.spans[0] == slice(0, 200)
