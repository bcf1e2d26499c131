"""The promises that every registered estimator keeps."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from cases import CASES, ESTIMATORS, case, each, fitted, labelled, output
from naive import relative_error
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import seqfactor as sf
from seqfactor.core.sequences import SequenceModel
from seqfactor.methods.separation.base import Separator

NOT_FOR_PLAIN_TABLES = {
    sf.RESCAL: "it takes square slices",
    sf.BooleanMF: "it takes only 0 and 1",
    sf.SpatialPCA: "it needs coordinates",
    sf.SpatialNMF: "it needs coordinates",
    sf.DelayEmbedding: "its rows are windows",
    sf.STFT: "its rows are frames",
    sf.SubsequenceClustering: "it clusters windows, not rows",
    sf.MultiViewClustering: "it takes square views",
    sf.WormTensor: "it takes recordings",
    sf.CCAAlignment: "it needs batches",
    sf.StochasticCP: "its samples are tables or tensors",
    sf.ContinualVAE: "it needs PyTorch, and these checks would train a hundred networks",
    sf.ManyBody: "it models one whole tensor",
    sf.TensorMixture: "it models one whole tensor, or categories",
    sf.BoltzmannMachine: "it takes categories",
    sf.TensorMixtureClassifier: "it takes categories",
}
NOT_FOR_PLAIN_TABLES |= {
    cls: "it takes long waveforms" for cls in ESTIMATORS if issubclass(cls, Separator)
}
QUICK = {sf.BayesianMF: {"n_burn": 10, "n_samples": 10}, sf.DeepMF: {"max_iter": 50}}
QUICK[sf.SmoothCPCompletion] = {"max_rank": 3}
QUICK[sf.HankelTucker] = {"max_iter": 10}
QUICK[sf.ConvolutiveNMF] = {"n_lags": 3}
QUICK |= {sf.SOBI: {"n_lags": 2}, sf.ConvolutiveICA: {"n_lags": 1}}
QUICK |= {sf.CoroICA: {"max_iter": 50}, sf.CICAAR: {"n_lags": 0, "n_source_lags": 1}}
# These extend the axis that is not time, and scikit-learn's checks extend the rows.
QUICK |= {
    cls: {"order": 1} for cls in (sf.ShiftedNMF, sf.ShiftedICA, sf.ShiftedCP, sf.TimeWarpedCP)
}
SPARSE = ["check_estimator_sparse_array", "check_estimator_sparse_matrix"]


def expected_failures(model):
    if isinstance(model, sf.TRMF | sf.SmoothCPCompletion | sf.ConvolutiveNMF | SequenceModel):
        checks = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
        checks += ["check_fit1d", "check_fit_idempotent"] * isinstance(model, SequenceModel)
        found = dict.fromkeys(checks, "the rows are a sequence")
        if isinstance(model, sf.VAR | sf.MultilinearVAR | sf.ARICA | sf.DiPCA | sf.DiCCA):
            found |= dict.fromkeys(SPARSE, "they want one prediction for a row, and it gives a row")
        if isinstance(model, sf.HMM):
            found |= dict.fromkeys(SPARSE, "they take whatever has predict_proba for a classifier")
        if getattr(model, "takes_complex", False):
            found["check_complex_data"] = "it takes complex data"
        return found
    if isinstance(model, sf.KShape):
        return {"check_clustering": "its blobs are series of two points, which have no shape"}
    if isinstance(model, sf.TimeWarping):
        return dict.fromkeys(SPARSE, "they want one prediction for a row, and it gives a row")
    return {"check_complex_data": "it takes complex data"} if isinstance(model, sf.Tucker) else {}


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@parametrize_with_checks(
    [cls(**QUICK.get(cls, {})) for cls in ESTIMATORS if cls not in NOT_FOR_PLAIN_TABLES],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_every_estimator_has_a_case():
    assert {type(found.model) for found in CASES.values()} == set(ESTIMATORS)


@each(factors=False, gaps=True)
def test_seed_repeats_and_the_global_generator_is_untouched(name, gaps):
    model, X, y = fitted(name, gaps)
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert_array_equal(output(model, X), output(clone(model).fit(X, y), X))
    if "random_state" in model.get_params():
        brief = {"max_iter": 3} if "max_iter" in model.get_params() else {}
        with warnings.catch_warnings(action="ignore", category=sf.SeqfactorWarning):
            clone(model).set_params(random_state=None, **brief).fit(X, y)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@each(factors=False, gaps=True)
def test_input_is_unchanged_and_not_kept(name, gaps):
    model, X, _ = fitted(name, gaps)  # which gave the fit a read-only array
    X.flags.writeable = False
    output(model, X)
    assert_array_equal(X, case(name, gaps)[1])
    kept = vars(model) | {"undetermined_": None}  # ManyBody's flag for each cell is a result
    assert not any(v.shape == X.shape for v in kept.values() if isinstance(v, np.ndarray))


@each(gaps=True)
def test_the_error_is_what_a_user_recomputes(name, gaps):
    model, X, _ = fitted(name, gaps)
    rebuilt = model.reconstruct()
    assert model.error_ == pytest.approx(relative_error(X, rebuilt), rel=1e-8)
    assert model.error_ < CASES[name].error
    assert np.isfinite(rebuilt).all()
    assert [len(factor) for factor in model.factors_] == list(X.shape)
    if hasattr(model, "max_iter"):
        assert model.converged_
        assert len(model.history_) == model.n_iter_
        assert (np.diff(model.history_) <= 1e-9).all()


@each("canonical", gaps=True)
def test_factors_have_unit_columns_and_falling_weights(name, gaps):
    model = fitted(name, gaps)[0]
    assert all(np.allclose(np.linalg.norm(f, axis=0), 1) for f in model.factors_)
    assert (np.diff(model.weights_) <= 0).all()


@each(gaps=True)
def test_projection_returns_the_fitted_scores_alone_or_in_a_batch(name, gaps):
    (model, X, y), found = case(name, gaps), CASES[name]
    scores = model.fit_transform(X, y)
    close = found.close * np.abs(scores).max()
    assert_allclose(model.transform(X), scores, atol=close)
    if "batch" not in found.excused:
        assert_allclose(
            np.vstack([model.transform(X[[k]]) for k in range(len(X))]), scores, atol=close
        )
    sizes = getattr(model, "size_factors_", np.ones(len(X)))
    assert (
        relative_error(model.reconstruct().T, model.inverse_transform(scores).T * sizes)
        < found.close
    )
    assert_array_equal(model.complete(X)[~np.isnan(X)], X[~np.isnan(X)])
    assert np.isfinite(model.complete(X)).all()
    assert np.isfinite(model.score(X))


@each(factors=False)
@pytest.mark.parametrize("whole", [True, False])
def test_number_types_agree(name, whole):
    # Integers are converted in one place, so the cases share out their three types.
    dtype = ["uint8", "int16", "int64"][list(CASES).index(name) % 3] if whole else "float32"
    model, X, y = fitted(name, whole=True)
    other = clone(model).fit(X.astype(dtype), y)
    assert_allclose(output(other, X.astype(dtype)), output(model, X), atol=1e-3)
    if hasattr(model, "reconstruct") and CASES[name].kind != "rows":
        assert other.reconstruct().dtype == (dtype if dtype == "float32" else "float64")


@each("units", gaps=True)
@pytest.mark.parametrize(("exponent", "fortran"), [(-200, False), (-12, True), (200, True)])
def test_units_and_memory_layout_do_not_matter(name, gaps, exponent, fortran):
    model, X, y = fitted(name, gaps)
    scaled, loose = np.asarray(X * 10.0**exponent, order="F" if fortran else "C"), name == "DeepMF"
    other = clone(model).fit(scaled, y)
    assert other.error_ == pytest.approx(model.error_, rel=0.2 if loose else 1e-3)
    seen = np.where(loose & np.isnan(X), np.nan, model.reconstruct())
    assert relative_error(seen, other.reconstruct() / 10.0**exponent) < 0.02
    again = other.inverse_transform(other.transform(scaled)) / 10.0**exponent
    assert relative_error(seen, again) < 0.02 + CASES[name].close


@each()
def test_labels_go_back_on_and_new_data_match_by_label(name):
    model, X, y = case(name)
    data = labelled(X)
    scores = model.fit_transform(data, y)
    assert_allclose(scores, clone(model).fit_transform(X, y), atol=1e-9)
    assert type(model.reconstruct()) is type(scores) is type(data)
    assert list(model.factor_tables()["gene"].index) == [f"gene{k}" for k in range(6)]
    array = xr.DataArray(data)
    turned = array.isel(gene=slice(None, None, -1)).transpose(*array.dims[::-1])
    assert_allclose(model.transform(turned), model.transform(data), atol=1e-6)
    assert model.complete(turned).equals(turned)
    part = model.reconstruct({"gene": ["gene4", "gene1"], "sample": slice(2)})
    assert_allclose(part, np.asarray(model.reconstruct())[:2, [4, 1]])

    with pytest.raises(sf.InputError, match="does not know 'new'"):
        model.transform(array.assign_coords(gene=["new", *array.gene.values[1:]]))
    with pytest.raises(sf.InputError, match="repeated"):
        model.transform(array.isel(gene=[0, 0, 1, 2, 3, 4]))
    if model.takes_gaps:
        with pytest.warns(sf.SeqfactorWarning, match="lack 'gene0'"):
            lacking = model.transform(array.isel(gene=slice(1, None)))
        assert_allclose(lacking, model.transform(array.where(array.gene != "gene0")))


@each("shuffle")
def test_shuffled_rows_change_no_labelled_result(name):
    model, X, y = case(name)
    data, mixed = xr.DataArray(labelled(X)), np.random.default_rng(0).permutation(len(X))
    shuffled = clone(model).fit(data[mixed], None if y is None else y[mixed])
    for axis, table in model.fit(data, y).factor_tables().items():
        assert_allclose(
            shuffled.factor_tables()[axis].loc[table.index], table, atol=1e-4 + CASES[name].close
        )


@each(gaps=True)
def test_sample_axis_may_be_any(name, gaps):
    model, X, y = case(name, gaps)
    moved = np.moveaxis(X, 0, -1)
    order = (
        -1 if model.order == "auto" else model.order - 1
    )  # the last, unless time is another axis than the samples
    scores = model.set_params(sample_axis=-1, order=order).fit_transform(moved, y)
    assert scores.shape == (len(X), model.n_components_)
    assert_allclose(model.transform(moved), scores, atol=CASES[name].close * np.abs(scores).max())
    assert relative_error(moved, model.reconstruct()) == pytest.approx(model.error_)
    assert model.error_ < 1.5 * CASES[name].error or name == "TensorRing"  # its ranks move too


@each(factors=False, gaps=True)
def test_saved_models_open_whole(name, gaps, tmp_path):
    model, X, _ = fitted(name, gaps, named=True)
    sf.save(model, tmp_path / "model.sqf")
    loaded = sf.load(tmp_path / "model.sqf")
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_allclose(output(loaded, labelled(X)), output(model, labelled(X)), rtol=1e-9, atol=1e-12)
    if hasattr(model, "reconstruct"):
        assert_allclose(loaded.reconstruct(), model.reconstruct(), atol=1e-12)


@pytest.mark.parametrize("name", ["cp", "nmf", "pca"])
def test_models_of_format_1_open(name):
    model = sf.load(Path(__file__).parent / "models" / f"format1_{name}.sqf")
    X = (
        sf.datasets.load_il2()[:4, :, :5]
        if name == "cp"
        else sf.datasets.load_macro().iloc[:20, :5]
    )
    assert relative_error(X, model.reconstruct()) == pytest.approx(model.error_)
    assert_allclose(model.transform(X), model.factors_[0] * model.weights_, rtol=1e-6, atol=1e-8)


@each(gaps="only")
def test_what_lies_under_a_mask_changes_nothing(name):
    model, X, y = fitted(name, 0.15)
    expected = model.reconstruct()
    for filler in (0, -999):
        masked = np.ma.array(np.nan_to_num(X, nan=filler), mask=np.isnan(X).astype(int))
        assert_array_equal(clone(model).fit(masked, y).reconstruct(), expected)


@each("numbers", factors=False)
def test_bad_input_is_named_and_loses_nothing(name):
    model, X, y = fitted(name)
    before = output(model, X)
    spoilt = [
        (X[:0], "empty"),
        (X * np.nan, "Every value is missing|cannot take NaN"),
        (np.where(X.max() == X, np.inf, X), r"(infinite|other) values?, the first at \("),
        (np.full(X.shape, "a"), "must be numbers"),
        ("data.csv", "seqfactor.read"),
    ]
    if hasattr(model, "marginal"):
        spoilt.append((-X, "Negative values"))
    else:
        spoilt += [(X.ravel(), "Reshape your data")] * (not isinstance(model, SequenceModel))
        spoilt.append((pd.DataFrame({"id": ["a", "b"], "x": [1, 2]}), "Column 'id'"))
    if hasattr(model, "reconstruct"):
        spoilt.append((X * 0, "Every observed value is zero|values above 0"))
    if not getattr(model, "takes_gaps", hasattr(model, "marginal")):
        spoilt.append((np.where(X.max() == X, np.nan, X), r"1 missing value, the first at \("))
    for bad, message in spoilt:
        with pytest.raises(sf.InputError, match=message):
            model.fit(bad, y)
    assert_array_equal(output(model, X), before)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (sf.DMD, {"n_lags": np.uint8(1), "forgetting": np.float32(0.99)}),
        (sf.TICA, {"lag": np.uint8(2)}),
        (sf.OnlinePCA, {"batch_size": np.uint8(100), "forgetting": np.float32(0.99)}),
    ],
)
def test_numpy_scalars_act_as_python_numbers(cls, settings, method):
    X = np.cos(np.arange(300)[:, None] * [0.1, 0.2, 0.3])
    plain = {key: value.item() for key, value in settings.items()}
    found, expected = (getattr(cls(**own), method)(X).partial_fit(X) for own in (settings, plain))
    assert_array_equal(found.transform(X), expected.transform(X))


@each(factors=False)
def test_bad_parameters_are_named(name):
    model, X, y = case(name)
    bad = {
        "n_components": 0,
        "ranks": 0,
        "tol": -1,
        "max_iter": 2.5,
        "order": "x",
        "random_state": "a",
    }
    for key in bad.keys() & model.get_params().keys():
        other = clone(model).set_params(**{key: bad[key]})
        with pytest.raises(sf.InputError, match=key):
            other.fit(X, y)
        with pytest.raises(NotFittedError):
            output(other, X)


@each(factors=False)
def test_the_cap_is_not_convergence(name):
    model, X, y = case(name, 0.3 * getattr(CASES[name].model, "takes_gaps", 0))
    if "max_iter" in model.get_params() and name != "BooleanMF":  # one sweep fits it exactly
        with pytest.warns(sf.ConvergenceWarning, match="max_iter=1"):
            assert not model.set_params(max_iter=1).fit(X, y).converged_
    if "tol" in model.get_params():
        with warnings.catch_warnings():
            warnings.simplefilter("error", sf.ConvergenceWarning)
            assert model.set_params(max_iter=40, tol=0).fit(X, y).n_iter_ == 40


@each(gaps="only")
def test_an_empty_slice_is_reported(name):
    model, X, y = case(name)
    X[:, 4] = np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed at 'gene4'"):
        assert np.isfinite(np.asarray(model.fit(labelled(X), y).reconstruct())).all()


@each("numbers", factors=False)
def test_sparse_and_anndata_tables_are_tables(name):
    model, X, y = case(name)
    if X.ndim == 2:
        expected = output(model.fit(X, y), X)
        assert_allclose(output(model.fit(scipy.sparse.csr_array(X), y), X), expected)
        cells = pytest.importorskip("anndata").AnnData(X)
        if name == "STFT":  # its frames have labels of their own
            return
        rows = output(model.fit(cells, y), cells).index
        others = {"DelayEmbedding": cells.obs_names[2:], "BHTARIMA": ["+1", "+2", "+3"]}
        assert list(rows) == list(others.get(name, cells.obs_names))


@pytest.mark.parametrize("cls", [sf.PCA, sf.NMF, sf.CP, sf.ProbabilisticPCA, sf.MultipleNMF])
@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_pipelines(cls, rng):
    X = rng.poisson(1.0, (40, 8)).astype(float)
    grid = {f"{cls.__name__.lower()}__n_components": [1, 6]}
    search = GridSearchCV(make_pipeline(cls(random_state=0), Ridge()), grid, cv=2)
    assert list(search.fit(X, X @ np.arange(-4, 4)).best_params_.values()) == [6]


@each()
def test_every_factor_model_can_be_drawn(name):
    model, X, _ = fitted(name, named=True)
    assert len(sf.plot(model, 1).axes) >= X.ndim


def test_every_method_is_documented():
    entries = sf.catalogue()
    assert {"PCA", "NMF", "CP", "Smooth", "analyze", "read"} <= {entry.name for entry in entries}
    assert all(entry.summary.endswith(".") for entry in entries)
    for cls in ESTIMATORS:
        assert [name for name in cls().get_params() if name not in cls.__doc__] == []
