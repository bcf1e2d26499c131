"""Arrays of other libraries give NumPy's results. GPU cases skip where there is none."""

import numpy as np
import pytest
from naive import planted, with_gaps
from numpy.testing import assert_allclose
from sklearn.base import clone

import seqfactor as sf
from seqfactor.numerics.device import DeviceData


@pytest.fixture(params=["array_api_strict", "torch", "torch on cuda", "cupy"])
def send(request):
    library = pytest.importorskip(request.param.split()[0])
    if request.param != "torch on cuda":
        return library.asarray
    if not library.cuda.is_available():
        pytest.skip("no GPU")
    return lambda X: library.asarray(X, device="cuda")


@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (sf.PCA(3), (300, 40)),
        (sf.PCA(3, sample_axis=1), (600, 700)),
        (sf.NMF(3), (600, 200)),
        (sf.NMF(3, loss="kl"), (60, 20)),
        (sf.CP(3), (60, 50, 40)),
        (sf.CP(3, nonnegative=True, smooth=0.1), (12, 9, 8, 7)),
        (sf.Tucker(3), (90, 50, 40)),
        (sf.TensorTrain(3), (12, 9, 8)),
    ],
)
def test_results_do_not_depend_on_where_the_data_lie(model, shape, gaps, send, rng):
    X = with_gaps(planted(shape, 3, rng, noise=0.05, nonnegative=True)[0], gaps, rng)
    here = clone(model).set_params(random_state=0)
    there = clone(here).fit(send(X))
    assert_allclose(there.reconstruct(), here.fit(X).reconstruct(), atol=1e-6)
    assert there.error_ == pytest.approx(here.error_)
    assert_allclose(there.transform(send(X)), there.transform(X), atol=1e-6)


@pytest.mark.parametrize("model", [sf.PCA(3), sf.NMF(3), sf.CP(3), sf.Tucker(3)])
def test_the_data_never_leave_their_device(model, send, rng, monkeypatch):
    monkeypatch.setattr(DeviceData, "blocks", None)
    X = planted((600, 200) if model.tables_only else (90, 50, 40), 3, rng, 0.05, True)[0]
    assert model.fit(send(X.astype(np.float32))).error_ < 0.06


def test_bad_values_are_named(send):
    with pytest.raises(sf.InputError, match=r"infinite value, the first at \(0, 1\)"):
        sf.PCA(1).fit(send(np.array([[1, np.inf], [2, 3]])))
    with pytest.raises(sf.InputError, match="Negative values"):
        sf.NMF(1).fit(send(np.array([[1, -1], [2, 3]])))


def test_a_penalty_goes_with_gaps(send, rng):
    X = with_gaps(planted((700, 200), 2, rng, 0.05)[0], 0.1, rng)
    model = sf.PCA(2, smooth=0.1, tol=1e-2)
    assert_allclose(clone(model).fit(send(X)).components_, model.fit(X).components_, atol=1e-6)
