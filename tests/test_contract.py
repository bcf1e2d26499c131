"""The promises that every registered estimator keeps."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from naive import planted, relative_error, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import seqfactor as sf

ESTIMATORS = [entry.target for entry in sf.catalogue() if entry.is_estimator]
CASES = {cls.__name__: (cls(3), (30, 6)) for cls in ESTIMATORS if cls.tables_only}
CASES |= {cls.__name__: (cls(3), (12, 6, 5)) for cls in ESTIMATORS if not cls.tables_only}
CASES["nonnegative CP"] = (sf.CP(3, nonnegative=True), (12, 6, 5))
each_case = pytest.mark.parametrize("name", CASES)
each_gaps = pytest.mark.parametrize("gaps", [0.0, 0.15])


def case(name, gaps=0.0):
    model, shape = CASES[name]
    rng = np.random.default_rng(1)
    X = planted(shape, 3, rng, noise=0.03, nonnegative=True)[0]
    return clone(model).set_params(random_state=0), with_gaps(X, gaps, rng)


def labelled(X):
    names = ["sample", "gene", "cell"][: X.ndim]
    coords = {name: [f"{name}{k}" for k in range(n)] for name, n in zip(names, X.shape)}
    array = xr.DataArray(X, coords, names)
    return array.to_pandas() if X.ndim == 2 else array


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@parametrize_with_checks([cls() for cls in ESTIMATORS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_case
@each_gaps
def test_seed_repeats_and_the_global_generator_is_untouched(name, gaps):
    model, X = case(name, gaps)
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert_array_equal(model.fit_transform(X), clone(model).fit_transform(X))
    clone(model).set_params(random_state=None).fit(X)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@each_case
@each_gaps
def test_input_is_unchanged_and_not_kept(name, gaps):
    model, X = case(name, gaps)
    original = X.copy()
    X.flags.writeable = False
    model.fit(X).transform(X)
    assert_array_equal(X, original)
    assert all(np.size(v) < X.size for v in vars(model).values() if isinstance(v, np.ndarray))


@each_case
@each_gaps
def test_error_and_factors_are_what_a_user_recomputes(name, gaps):
    model, X = case(name, gaps)
    fitted = model.fit(X).reconstruct()
    assert model.error_ == pytest.approx(relative_error(X, fitted), rel=1e-8)
    assert model.error_ < 0.04
    assert np.isfinite(fitted).all()
    assert all(np.allclose(np.linalg.norm(factor, axis=0), 1) for factor in model.factors_)
    assert (np.diff(model.weights_) <= 0).all()
    assert model.converged_
    assert len(model.history_) == model.n_iter_
    assert (np.diff(model.history_) <= 1e-9).all()


@each_case
@each_gaps
def test_projection_returns_the_fitted_scores_alone_or_in_a_batch(name, gaps):
    model, X = case(name, gaps)
    scores = model.fit_transform(X)
    assert_allclose(model.transform(X), scores, atol=1e-8)
    assert_allclose(np.vstack([model.transform(X[[k]]) for k in range(len(X))]), scores, atol=1e-8)
    assert_allclose(model.inverse_transform(scores), model.reconstruct(), atol=1e-10)


@each_case
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32"])
def test_number_types_agree(name, dtype):
    model, X = case(name)
    X = np.round(X / X.max() * 250)
    fitted = clone(model).fit(X.astype(dtype)).reconstruct()
    assert_allclose(fitted, model.fit(X).reconstruct(), atol=1e-3)
    assert fitted.dtype == (dtype if dtype == "float32" else "float64")


@each_case
@each_gaps
@given(exponent=st.sampled_from([-200, -12, -3, 5, 12, 200]), fortran=st.booleans())
def test_units_and_memory_layout_do_not_matter(name, gaps, exponent, fortran):
    model, X = case(name, gaps)
    scaled = np.asarray(X * 10.0**exponent, order="F" if fortran else "C")
    other = clone(model).fit(scaled)
    assert other.error_ == pytest.approx(model.fit(X).error_, rel=1e-3)
    assert_allclose(other.reconstruct() / 10.0**exponent, model.reconstruct(), atol=0.02)
    assert_allclose(
        other.transform(scaled), other.fit_transform(scaled), atol=1e-7 * 10.0**exponent
    )


@each_case
def test_labels_go_back_on_and_new_data_match_by_label(name):
    model, X = case(name)
    data = labelled(X)
    scores = model.fit_transform(data)
    assert_allclose(scores, clone(model).fit_transform(X), atol=1e-12)
    assert type(model.reconstruct()) is type(scores) is type(data)
    assert list(model.factor_tables()["gene"].index) == [f"gene{k}" for k in range(6)]
    array = xr.DataArray(data)
    turned = array.isel(gene=slice(None, None, -1)).transpose(*array.dims[::-1])
    assert_allclose(model.transform(turned), scores, atol=1e-8)
    part = model.reconstruct({"gene": ["gene4", "gene1"], "sample": slice(2)})
    assert_allclose(part, np.asarray(model.reconstruct())[:2, [4, 1]])

    with pytest.raises(sf.InputError, match="does not know 'new'"):
        model.transform(array.assign_coords(gene=["new", *array.gene.values[1:]]))
    with pytest.raises(sf.InputError, match="repeated"):
        model.transform(array.isel(gene=[0, 0, 1, 2, 3, 4]))
    with pytest.warns(sf.SeqfactorWarning, match="lack 'gene0'"):
        lacking = model.transform(array.isel(gene=slice(1, None)))
    assert_allclose(lacking, model.transform(array.where(array.gene != "gene0")))


@each_case
def test_shuffled_rows_change_no_labelled_result(name):
    model, X = case(name)
    data = xr.DataArray(labelled(X))
    shuffled = clone(model).fit(data[np.random.default_rng(0).permutation(len(X))])
    for axis, table in model.fit(data).factor_tables().items():
        assert_allclose(shuffled.factor_tables()[axis].loc[table.index], table, atol=1e-4)


@each_case
def test_sample_axis_may_be_any(name):
    model, X = case(name, 0.1)
    model.set_params(sample_axis=-1, order=-1)
    moved = np.moveaxis(X, 0, -1)
    scores = model.fit_transform(moved)
    assert scores.shape == (len(X), 3)
    assert_allclose(model.transform(moved[..., :4]), scores[:4], atol=1e-8)
    assert relative_error(moved, model.reconstruct()) == pytest.approx(model.error_)


@each_case
@each_gaps
def test_saved_models_open_whole(name, gaps, tmp_path):
    model, X = case(name, gaps)
    sf.save(model.fit(labelled(X)), tmp_path / "model.sqf")
    loaded = sf.load(tmp_path / "model.sqf")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.transform(labelled(X)), model.transform(labelled(X)))
    assert loaded.reconstruct().equals(model.reconstruct())


@each_case
def test_what_lies_under_a_mask_changes_nothing(name):
    model, X = case(name, 0.15)
    expected = model.fit(X).reconstruct()
    for filler in (0, 60, -999, 999):
        masked = np.ma.array(np.nan_to_num(X, nan=filler), mask=np.isnan(X).astype(int))
        assert_array_equal(clone(model).fit(masked).reconstruct(), expected)


@each_case
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X[:0], "empty"),
        (lambda X: X * np.nan, "Every value is missing"),
        (lambda X: X * 0, "Every observed value is zero"),
        (lambda X: np.where(X.max() == X, np.inf, X), r"1 infinite value, the first at \("),
        (lambda X: np.full(X.shape, "a"), "must be numbers"),
        (lambda X: X.ravel(), "two axes"),
        (lambda X: "data.csv", "seqfactor.read"),
        (lambda X: pd.DataFrame({"id": ["a", "b"], "x": [1, 2]}), "Column 'id'"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(name, spoil, message):
    model, X = case(name)
    before = model.fit(X).reconstruct()
    with pytest.raises(sf.InputError, match=message):
        model.fit(spoil(X))
    assert_array_equal(model.reconstruct(), before)


@each_case
@pytest.mark.parametrize(
    "bad",
    [{"n_components": 0}, {"tol": -1}, {"max_iter": 2.5}, {"order": "x"}, {"random_state": "a"}],
)
def test_bad_parameters_are_named(name, bad):
    model, X = case(name)
    with pytest.raises(sf.InputError, match=next(iter(bad))):
        model.set_params(**bad).fit(X)
    with pytest.raises(NotFittedError):
        model.transform(X)


@each_case
def test_the_cap_is_not_convergence(name):
    model, X = case(name, 0.3)
    with pytest.warns(sf.ConvergenceWarning, match="max_iter=2"):
        assert not model.set_params(max_iter=2).fit(X).converged_
    with warnings.catch_warnings():
        warnings.simplefilter("error", sf.ConvergenceWarning)
        assert model.set_params(max_iter=300, tol=0).fit(X).n_iter_ == 300


@each_case
def test_an_empty_slice_is_reported(name):
    model, X = case(name)
    X[4] = np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed at 'sample4'"):
        assert np.isfinite(np.asarray(model.fit(labelled(X)).reconstruct())).all()


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_sparse_anndata_and_pipelines(cls, rng):
    X = rng.poisson(1.0, (40, 8)).astype(float)
    model = cls(2, random_state=0)
    expected = model.fit_transform(X)
    assert_allclose(model.fit_transform(scipy.sparse.csr_array(X)), expected)
    grid = {f"{cls.__name__.lower()}__n_components": [1, 6]}
    search = GridSearchCV(make_pipeline(model, Ridge()), grid, cv=2).fit(X, X @ np.arange(-4, 4))
    assert list(search.best_params_.values()) == [6]
    cells = pytest.importorskip("anndata").AnnData(X)
    assert model.fit_transform(cells).index.equals(cells.obs_names)


def test_every_method_is_documented():
    entries = sf.catalogue()
    assert {"PCA", "NMF", "CP", "analyze", "read"} <= {entry.name for entry in entries}
    assert all(entry.summary.endswith(".") for entry in entries)
    for cls in ESTIMATORS:
        assert all(parameter in cls.__doc__ for parameter in cls().get_params())
