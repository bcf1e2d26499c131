"""What the catalogue says that each estimator supports is what it does."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from cases import CASES, case, fitted, output
from numpy.testing import assert_allclose
from sklearn.base import clone

import seqfactor as sf
from seqfactor.core.catalogue import abilities_table, find
from seqfactor.numerics.device import DeviceData
from seqfactor.numerics.sparse import SparseData

pytestmark = pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
NAMES = sorted({type(found.model).__name__ for found in CASES.values()} & set(CASES))


def declaring(ability, declared=True):
    chosen = [name for name in NAMES if (ability in find(name).supports) == declared]
    return pytest.mark.parametrize("name", chosen)


def assert_same_fit(name, store):
    model, X, y = case(name)
    if name == "Tucker":  # it brings a small tensor back
        X = np.kron(X, np.random.default_rng(0).random((8, 8, 8)))
    expected = np.asarray(output(clone(model).fit(X, y), X))
    close = max(CASES[name].close, 1e-6) * np.nanmax(np.abs(expected))
    assert_allclose(output(model.fit(store(X), y), X), expected, atol=close)


def test_every_estimator_is_tried_with_its_defaults():
    assert len(NAMES) == sum(entry.is_estimator for entry in sf.catalogue())


def test_the_manual_has_the_table():
    assert abilities_table() in (Path(__file__).parents[1] / "docs/scale.md").read_text("utf-8")


@declaring("gaps")
def test_gaps_are_taken(name):
    model, X, _ = fitted(name, 0.15)
    assert np.isnan(X).any()
    assert np.isfinite(output(model, case(name)[1])).any()


@declaring("gaps", False)
def test_gaps_are_refused(name):
    model, X, y = case(name)
    X.flat[7] = np.nan
    with pytest.raises(sf.InputError, match="cannot take NaN"):
        model.fit(X, y)


@declaring("sparse")
def test_sparse_data_stay_sparse(name, monkeypatch):
    monkeypatch.setattr("seqfactor.core.labels.BLOCK_CELLS", 0)  # small ones are made dense
    monkeypatch.setattr(SparseData, "to_array", None)
    assert_same_fit(name, scipy.sparse.coo_array)


@pytest.fixture(params=["disk", "Dask"])
def never_loaded(request):
    """Chunks of an array that refuse to be loaded whole."""

    def chunks(X):
        def refuse(size):
            if size >= X.nbytes:
                raise sf.InputError("loaded")

        if request.param == "Dask":
            X = pytest.importorskip("dask.array").from_array(X, (len(X) // 3 + 1, *X.shape[1:]))
        data = sf.chunked(X, chunk_size=len(X) // 3 + 1)
        data.values.ledger.before_load = refuse
        return data

    return chunks


@declaring("disk")
def test_chunks_are_never_loaded_whole(name, never_loaded):
    assert_same_fit(name, never_loaded)


@declaring("disk", False)
@pytest.mark.parametrize("never_loaded", ["disk"], indirect=True)
def test_other_models_keep_to_the_budget(name, never_loaded):
    model, X, y = case(name)
    with pytest.raises(sf.InputError, match="loaded"):
        model.fit(never_loaded(X), y)


@declaring("GPU")
@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_arrays_stay_on_their_device(name, library, monkeypatch):
    monkeypatch.setattr(DeviceData, "blocks", None)
    assert_same_fit(name, pytest.importorskip(library).asarray)
