"""Correspondence analysis, plain and detrended."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.stats import chi2_contingency

import seqfactor as sf
from seqfactor import CorrespondenceAnalysis as CA

pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")
OPTIONS = [{}, {"downweight": True}, {"detrend": True}, {"detrend": True, "rescale": False}]
every_option = pytest.mark.parametrize("options", OPTIONS, ids=str)
both = pytest.mark.parametrize("detrend", [False, True])


def gradient(n=60, p=25, width=0.12, seed=0):
    """Counts of species with Gaussian responses of equal width, some of them rare."""
    rng = np.random.default_rng(seed)
    distance = np.linspace(0, 1, n)[:, None] - np.linspace(-2 * width, 1 + 2 * width, p)
    X = rng.poisson(rng.lognormal(3, 1, p) * np.exp(-((distance / width) ** 2) / 2))
    return X[:, X.any(axis=0)].astype(float)


def naive_ca(X):
    P = X / X.sum()
    r, c = P.sum(axis=1), P.sum(axis=0)
    U, s, Vt = np.linalg.svd((P - np.outer(r, c)) / np.sqrt(np.outer(r, c)), full_matrices=False)
    return s**2, U * s / np.sqrt(r)[:, None], Vt.T / np.sqrt(c)[:, None]


def naive_second_axis(X, first, n_segments):
    """Reciprocal averaging, with running means taken window by window."""
    r, c = X.sum(axis=1), X.sum(axis=0)
    at = np.digitize(first, np.linspace(first.min(), first.max(), n_segments + 1)[1:-1])
    windows = [[abs(at - k - shift) <= 1 for shift in (-1, 0, 1)] for k in at]
    trend = np.array([np.mean([w * r / (w @ r) for w in three], axis=0) for three in windows])
    y = np.random.default_rng(0).normal(size=len(c))
    for _ in range(3000):
        x = X @ y / r
        y = (x - trend @ x) @ X / c
        value = np.sqrt(c @ y**2 / c.sum())
        y /= value
    return value, y


def assert_same_axes(found, expected, atol=1e-8):
    found, expected = np.asarray(found), np.asarray(expected)[:, : found.shape[1]]
    assert_allclose(found * np.sign(np.sum(found * expected, axis=0)), expected, atol=atol)


@pytest.fixture
def dune(public_data):
    return pd.read_csv(public_data / "horseshoe/dune.csv", index_col=0)


@pytest.mark.parametrize(
    "size", [(60, 25), (20, 300), (300, 250), (700, 650, 0.01), (650, 900, 0.01)], ids=str
)
def test_plain_axes_match_a_dense_svd(size):
    X, model = gradient(*size), CA(3)
    values, rows, columns = naive_ca(X)
    assert_same_axes(model.fit_transform(X), rows, 1e-4)
    assert_same_axes(model.components_.T, columns, 1e-4)
    assert_allclose(model.eigenvalues_, values[:3], rtol=1e-9)
    assert_allclose(model.explained_variance_ratio_, values[:3] / values.sum())
    assert (model.components_.max(axis=1) >= -model.components_.min(axis=1)).all()


def test_all_axes_hold_chi_square_and_rebuild_the_table(rng):
    X = rng.poisson(5, (12, 7))
    model = CA(6).fit(X)
    assert model.inertia_ == pytest.approx(chi2_contingency(X).statistic / X.sum())
    assert model.eigenvalues_.sum() == pytest.approx(model.inertia_)
    assert_allclose(model.reconstruct(), X, atol=1e-10)
    new = rng.poisson(5, (3, 7))
    assert_allclose(model.inverse_transform(model.transform(new)).T, new.T / new.sum(1), atol=1e-12)


def test_scikit_bio_agrees():
    X = sf.datasets.banded_counts(random_state=0)
    theirs, model = pytest.importorskip("skbio.stats.ordination").ca(X), CA(4)
    assert_same_axes(model.fit_transform(X), theirs.samples)
    assert_same_axes(model.components_.T, theirs.features)
    assert_allclose(model.eigenvalues_, theirs.eigvals.iloc[:4])


def arch(model, seed):
    """The share of the second axis of banded counts that a quadratic in the first explains."""
    x, y = model.fit_transform(sf.datasets.banded_counts(random_state=seed)).T
    return 1 - np.var(y - np.polyval(np.polyfit(x, y, 2), x)) / np.var(y)


@pytest.mark.parametrize("seed", range(3))
def test_detrending_removes_the_arch(seed):
    assert arch(CA(), seed) > 0.8
    assert arch(CA(detrend=True), seed) < 0.2


def test_wide_bands_leave_a_faint_arch_as_in_vegan():
    model = CA(detrend=True)
    assert arch(model, 4) == pytest.approx(0.948, abs=0.002)
    assert model.eigenvalues_[1] < 0.05 * model.eigenvalues_[0]


@pytest.mark.parametrize(("p", "n_segments"), [(25, 26), (200, 12)])
def test_detrending_matches_reciprocal_averaging(p, n_segments):
    X, model = gradient(p=p), CA(detrend=True, rescale=False, n_segments=n_segments)
    value, y = naive_second_axis(X, model.fit_transform(X)[:, 0], n_segments)
    assert model.eigenvalues_[1] == pytest.approx(value)
    assert abs(np.corrcoef(model.components_[1], y)[0, 1]) == pytest.approx(1)


# From decorana() of the R package vegan 2.7-5.
@pytest.mark.parametrize(
    ("options", "values", "lengths"),
    [
        ({}, [0.5360, 0.2869, 0.08136, 0.04814], [3.7004, 3.1166, 1.30055, 1.47888]),
        ({"downweight": True}, [0.5296, 0.2243, 0.04982, 0.03053], [3.548, 2.783, 1.488, 1.246]),
        ({"rescale": False}, [0.5360, 0.2795, 0.09642, 0.04682], [3.738, 3.726, 1.569, 1.423]),
    ],
)
def test_dune_meadows_match_vegan(dune, options, values, lengths):
    model = CA(4, detrend=True, **options).fit(dune)
    assert_allclose(model.eigenvalues_, values, rtol=3e-4)
    assert_allclose(model.axis_lengths_[[0, 1, 3]], np.delete(lengths, 2), rtol=3e-4)
    # The third axis has an empty segment next to one end.
    assert model.axis_lengths_[2] == pytest.approx(lengths[2], rel=0.006)


def test_rescaled_scores_are_in_standard_deviations():
    X, truth = gradient(200, 150, width=0.1), np.linspace(0, 10, 200)
    even, uneven = (CA(1, detrend=True, rescale=r).fit_transform(X)[:, 0] for r in (True, False))
    assert np.ptp(even) == pytest.approx(10, rel=0.1)
    misfit = [1 - np.corrcoef(scores, truth)[0, 1] ** 2 for scores in (even, uneven)]
    assert misfit[0] < misfit[1] / 5


def test_downweighting_is_an_analysis_of_the_weighted_table():
    X = gradient()
    model = CA(downweight=True).fit(X)
    assert 0 < model.column_weights_.min() < model.column_weights_.max() == 1
    assert_same_axes(model.transform(X), naive_ca(X * model.column_weights_)[1])
    assert_allclose(CA(X.shape[1] - 1, downweight=True).fit(X).reconstruct(), X, atol=1e-7)


@every_option
@pytest.mark.parametrize("unit", [1e-200, 1e-12, 1e12, 1e200])
def test_units_do_not_matter(options, unit):
    X, model, other = gradient(), CA(**options), CA(**options)
    assert_allclose(other.fit_transform(X * unit), model.fit_transform(X), atol=1e-8)
    assert_allclose(other.transform(X), model.transform(X * unit), atol=1e-8)
    assert_allclose(other.reconstruct() / unit, model.reconstruct(), atol=1e-7)
    assert other.error_ == pytest.approx(model.error_)


@every_option
@pytest.mark.parametrize("sample_axis", [0, 1])
def test_sparse_equals_dense(options, sample_axis):
    X = gradient(500, 300, 0.03)
    model, other = (CA(sample_axis=sample_axis, **options) for _ in range(2))
    scores, stored = model.fit_transform(X), scipy.sparse.csr_array(X)
    assert_allclose(other.fit_transform(stored), scores, atol=1e-6)
    assert_allclose(other.transform(stored), scores, atol=1e-6)
    assert other.error_ == pytest.approx(model.error_)
    assert other.score(stored) == pytest.approx(
        -np.sum((X - model.reconstruct()) ** 2) / len(scores)
    )


@both
def test_sparse_stays_sparse(detrend, rng):
    n, p = 20_000, 2000
    rows = np.repeat(np.arange(n), 8)
    columns = (rows / n * (p - 400)).astype(int) + rng.integers(400, size=len(rows))
    X = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, p))
    CA().fit(X[::20])  # compiles outside the trace
    tracemalloc.start()
    scores = CA(detrend=detrend, downweight=True).fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * n * p
    assert abs(np.corrcoef(scores[:, 0], np.arange(n))[0, 1]) > 0.95


@every_option
def test_empty_rows_and_columns_change_nothing_else(options):
    X, model = pd.DataFrame(gradient()), CA(**options)
    padded = X.reindex(index=["bare", *X.index], columns=[*X.columns, "absent"], fill_value=0)
    with pytest.warns(sf.SeqfactorWarning, match="no counts to score at 'bare'"):
        scores = model.fit_transform(padded).to_numpy()
    assert_allclose(scores[1:], CA(**options).fit_transform(X), atol=1e-8)
    assert not scores[0].any()
    assert not model.components_[:, -1].any()
    assert not model.reconstruct().loc["bare"].any()
    with pytest.warns(sf.SeqfactorWarning, match="no counts to score at 'bare'"):
        assert_allclose(model.transform(padded.assign(absent=9)), scores, atol=1e-8)


@every_option
@pytest.mark.parametrize("n_blocks", [2, 3, 30])
def test_disconnected_blocks_are_reported(options, n_blocks, rng):
    X = scipy.linalg.block_diag(*(1 + rng.poisson(4, (3 + k % 4, 4)) for k in range(n_blocks)))
    named = "'0', '1', '2' along" if n_blocks == 2 else ""
    with pytest.warns(sf.SeqfactorWarning, match=f"disconnected blocks: {named}"):
        model = CA(3, **options).fit(X)
    assert model.eigenvalues_[0] == pytest.approx(1)
    assert model.axis_lengths_.max() < 100


def test_too_many_components_are_capped(rng):
    with pytest.warns(sf.SeqfactorWarning, match="n_components=9 is lowered to 3"):
        assert CA(9).fit_transform(1 + rng.poisson(5, (10, 4))).shape == (10, 3)


@both
@pytest.mark.parametrize("held", [0, 1, 2])
@pytest.mark.parametrize("shape", [(40, 6), (30, 400)])
def test_redundant_components_are_zero(detrend, held, shape, rng):
    X = rng.random((shape[0], held + 1)) @ rng.random((held + 1, shape[1]))
    with pytest.warns(sf.SeqfactorWarning, match=f"only {held} ax.s, so .* redundant"):
        model = CA(4, detrend=detrend).fit(X)
    assert_allclose(model.reconstruct(), X, atol=1e-9)
    assert not model.eigenvalues_[held:].any()
    assert not model.transform(X + 1)[:, held:].any()


def test_a_table_near_independence_keeps_its_digits(rng):
    X = np.outer(1 + rng.random(20), 1 + rng.random(8)) + 1e-7 * rng.random((20, 8))
    model, (values, rows, _) = CA(), naive_ca(X)
    assert_same_axes(model.fit_transform(X), rows, 1e-13)
    assert_allclose([*model.eigenvalues_, model.inertia_], [*values[:2], values.sum()], rtol=1e-5)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, 2], [-3, 4]], {}, r"1 negative value, the first at \(1, 0\)"),
        ([[1, np.nan], [3, 4]], {}, r"1 missing value, the first at \(0, 1\)"),
        ([[1, 2, 3]], {}, "1 sample .* at least 2"),
        ([[1], [2]], {}, "n_features=1 .* at least 2"),
        (np.ones((3, 3)), {"n_segments": 2}, "n_segments=2"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises(sf.InputError, match=message):
        CA(**options).fit(X)


def test_fit_and_apply_commands(run):
    X = pd.DataFrame(gradient()).add_prefix("species").add_prefix("plot", axis=0)
    X.to_csv("counts.csv", index_label="plot")
    words = ["CorrespondenceAnalysis", "counts.csv", "-p", "detrend=true", "--out", "model.sqf"]
    assert run("fit", *words)[0] == 0
    assert run("apply", "model.sqf", "counts.csv", "--out", "scores.csv")[0] == 0
    expected = CA(detrend=True).fit_transform(X)
    assert_allclose(pd.read_csv("scores.csv", index_col=0), expected, atol=1e-6)
