"""What every dynamic model promises: awkward numbers, several sequences, labels and pictures."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from naive import driven
from numpy.testing import assert_allclose
from sklearn.base import clone

import seqfactor as sf

pytestmark = pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")

# Whether the result is the same when a sum of two series is added as a further one.
MODELS = {
    sf.VAR(2): True,
    sf.VAR("bic"): True,
    sf.VAR(2, n_components=1, weighting="ml"): True,
    sf.MultilinearVAR([2, 2, 1]): False,
    sf.MOAR(): False,
    sf.ARICA(random_state=0): True,
    sf.ARICA(n_shocks=1, random_state=0): False,
    sf.DiPCA(n_lags=2): False,
    sf.DiCCA(n_lags=2): True,
    sf.DiPLS(): False,
    sf.DWPCA(): False,
    sf.TICA(): True,
    sf.DMD(center=True): True,
    sf.MDPCA(): False,
    sf.GDPCA(): False,
    sf.TSPCA(): True,
}
every = pytest.mark.parametrize("model", MODELS, ids=repr)


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(3)
    effects = [[0.9, 0.1, 0], [0, 0.6, 0.2], [0, -0.1, -0.3]]
    shocks = rng.laplace(size=(1500, 3)) @ (np.eye(3) + 0.3 * rng.normal(size=(3, 3)))
    return driven(effects, shocks)


def fitted(model, data, X):
    return clone(model).fit(data, X[:, 0] + np.roll(X[:, 1], 1))


def result(model, data, level=0.0):
    """A forecast, or else the sizes of the scores."""
    if hasattr(model, "forecast"):
        return model.forecast(3)[:, :3].astype(float) - level
    return np.abs(model.transform(data)[5:])


@every
@pytest.mark.parametrize(
    ("dtype", "level", "close"), [("f8", 1e9, 1e-4), ("f4", 0, 1e-4), ("f4", 1e4, 0.02)]
)
def test_baselines_and_single_precision(model, dtype, level, close, X):
    expected, data = result(fitted(model, X, X), X), (X + level).astype(dtype)
    assert_allclose(result(fitted(model, data, X), data, level), expected, atol=close)


@every
@pytest.mark.parametrize(("dtype", "level"), [("f8", 0), ("f8", 1e11), ("f4", 0), ("f4", 3e3)])
def test_collinear_and_constant_series(model, dtype, level, X):
    wide = np.c_[X, X[:, 0] + X[:, 1], np.full(len(X), 0.1)]
    data = (wide + level).astype(dtype)
    found = fitted(model, data, X)
    exact = X if MODELS[model] else wide[:, :4]
    assert_allclose(result(found, data, level), result(fitted(model, exact, X), exact), atol=0.02)
    if hasattr(found, "forecast"):
        future = found.forecast(3).astype(float) - level
        assert_allclose(future[:, 3:], np.c_[future[:, 0] + future[:, 1], [0.1] * 3], atol=0.02)


@pytest.mark.parametrize(
    "model", [sf.TICA(3), sf.DiCCA(3), sf.TSPCA(), sf.ARICA(), sf.DWPCA(3)], ids=repr
)
@pytest.mark.parametrize("units", [[1, 1, 1], [1e-5, 1, 1], [1, 1e9, 1e-9]])
def test_a_direction_without_variance_is_dropped_in_any_units(model, units, X, rng):
    data = np.c_[X[:200, :2], X[:200, 0] + X[:200, 1]]
    found = clone(model).fit(data * units)
    scores = found.transform((data + 1e-6 * rng.normal(size=data.shape)) * units)
    assert scores.shape[1] == found.n_components_ == 2
    assert_allclose(scores, found.transform(data * units), atol=1e-4)
    assert 1 < np.nanmax(np.abs(scores)) < 8


@every
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_does_not_matter(model, unit, X):
    found, expected = result(fitted(model, X * unit, X), X * unit), result(fitted(model, X, X), X)
    assert_allclose(found / np.abs(found).max(), expected / np.abs(expected).max(), atol=1e-5)
    with pytest.raises(sf.InputError, match="Rescale"):
        fitted(model, X * unit**7, X)


@every
def test_the_order_of_sequences_does_not_matter(model, X):
    parts, y = np.split(X, [700, 702]), np.split(X[:, 0] + X[:, 1], [700, 702])
    first, second = (clone(model).fit(parts[::way], y[::way]) for way in (1, -1))
    if hasattr(model, "forecast"):
        assert_allclose(first.forecast(2), second.forecast(2)[::-1], atol=1e-4)
    if hasattr(model, "transform"):
        for a, b, part in zip(first.transform(parts), second.transform(parts), parts):
            assert len(a) == len(part)
            assert_allclose(a, b, atol=1e-4)


@every
def test_labels_and_tensors(model, X):
    values = np.c_[X, X[::-1]].reshape(-1, 3, 2)
    coords = {
        "day": pd.date_range("2020-01-01", periods=len(X)),
        "gene": list("abc"),
        "well": ["x", "y"],
    }
    data = xr.DataArray(values, coords).transpose("gene", "day", "well")
    plain = fitted(model, values, X)
    found = fitted(clone(model).set_params(order="day"), data, X)
    if hasattr(model, "forecast"):
        future = found.forecast(2)
        assert future.dims == data.dims
        assert str(future.day.values[0])[:10] == "2024-02-09"
        assert_allclose(future.transpose("day", ...), plain.forecast(2), atol=1e-6)
    if hasattr(model, "transform"):
        turned = data.isel(gene=[2, 0, 1]).transpose("well", "day", "gene")
        assert_allclose(found.transform(turned), plain.transform(values), atol=1e-6)
    assert sf.plot(found).axes


@every
def test_constant_data_are_refused_or_continued(model, X):
    flat = np.full(X.shape, 0.1)
    if isinstance(model, sf.VAR | sf.MOAR):
        assert_allclose(fitted(model, flat, X).forecast(2), 0.1)
    else:
        with pytest.raises(sf.InputError, match="constant"):
            fitted(model, flat, X)
