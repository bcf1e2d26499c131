"""`impute` against hidden truth and plain baselines."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from naive import planted, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import seqfactor as sf
from seqfactor.numerics import gaps


def rmse(truth, filled, hidden):
    return np.sqrt(np.nanmean((truth - filled)[np.broadcast_to(hidden, truth.shape)] ** 2))


def interpolated(X, axis):
    def fill(row):
        seen = np.flatnonzero(~np.isnan(row))
        return (
            np.interp(range(len(row)), seen, row[seen])
            if len(seen)
            else np.full(len(row), np.nanmean(X))
        )

    return np.apply_along_axis(fill, axis, X)


@pytest.fixture(scope="module")
def parking(public_data):
    X = scipy.io.loadmat(public_data / "tensors/birmingham_parking.mat")["tensor"]
    return np.where(X == 0, np.nan, X)


def test_birmingham_beats_the_published_error(parking):
    hidden = np.round(np.random.RandomState(1000).rand(*parking.shape) + 0.1) == 0
    assert (
        rmse(parking, sf.impute(np.where(hidden, np.nan, parking), random_state=0), hidden) < 18.2
    )


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@pytest.mark.parametrize("days", [(30, 77, 1), (1, 77, 1)])
def test_whole_days_beat_interpolation_and_masked_cp(days, parking, rng):
    hidden = rng.random(days) < 0.2
    X = np.where(hidden, np.nan, parking)
    rivals = [interpolated(X, 1), interpolated(X.reshape(30, -1), 1).reshape(X.shape)]
    rivals += [
        sf.CP(rank, n_init=1, tol=1e-4, random_state=0).fit(X).reconstruct() for rank in (3, 10, 20)
    ]
    assert rmse(parking, sf.impute(X, random_state=0), hidden) < min(
        rmse(parking, r, hidden) for r in rivals
    )


def test_exact_low_rank_is_found_exactly(rng):
    truth = planted((20, 15, 10), 3, rng)[0]
    result = sf.imputation(with_gaps(truth, 0.5, rng), None, 0)
    assert_allclose(result.filled, truth, atol=1e-5)
    assert result.method == "CP"


def test_the_expected_error_and_the_intervals_hold_in_mixed_units(rng):
    t = np.arange(600)[:, None]
    units = 10.0 ** np.arange(-3, 5)
    truth = (
        np.sin(2 * np.pi * t / [24, 100]) @ rng.normal(size=(2, 8))
        + 0.2 * rng.normal(size=(600, 8))
    ) * units
    hidden = (rng.random(truth.shape) < 0.2) | (rng.random((30, 8)) < 0.1).repeat(20, axis=0)
    result = sf.imputation(np.where(hidden, np.nan, truth), random_state=0)
    assert result.expected_error == pytest.approx(rmse(truth, result.filled, hidden), rel=0.25)
    assert rmse(truth / units, result.filled / units, hidden) < 0.24
    lower, upper = result.interval(0.9)
    inside = (lower <= truth) & (truth <= upper)
    assert 0.86 < inside[hidden].mean() < 0.94
    assert inside[~hidden].all()
    assert set(result.table.index.get_level_values("gaps")) >= {"Scattered gaps", "Long runs"}


def test_a_season_is_carried_across_a_long_gap_in_shuffled_dates(rng):
    days = pd.date_range("2020-01-01", periods=500)
    truth = pd.Series(
        np.sin(2 * np.pi * np.arange(500) / 7) + 0.05 * rng.normal(size=500), days, name="v"
    )
    X = truth.mask((days >= "2020-06-01") & (days < "2020-07-01")).sample(frac=1, random_state=0)
    filled = sf.impute(X, random_state=0)
    assert filled.index.equals(X.index)
    assert filled.name == "v"
    assert (filled - truth).abs().max() < 0.3
    assert "Long runs (30 cells)" in filled.attrs["imputation"]


def drifting(rng):
    t = np.arange(300)
    return np.sin(t / 5) + 0.02 * t + 0.05 * rng.normal(size=300)


@pytest.mark.parametrize("pattern", [[0, 1], [0, 1, 1], [0, 1, 1, 1], [0, 0, 1], [0] * 5 + [1]])
@pytest.mark.parametrize("columns", [1, 8])
def test_regular_gaps_are_not_aliased(pattern, columns, rng):
    truth = np.transpose([drifting(rng) * rng.normal() for _ in range(columns)])
    hidden = (np.resize(pattern, 300) > 0)[:, None]
    X = np.where(hidden, np.nan, truth)
    assert rmse(truth, sf.impute(X, random_state=0), hidden) < 1.2 * rmse(
        truth, interpolated(X, 0), hidden
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_spike_does_not_spoil_distant_gaps(seed, rng):
    truth, hidden = drifting(rng), np.arange(300) % 10 == 5
    truth[50] = 100
    assert rmse(truth, sf.impute(np.where(hidden, np.nan, truth), random_state=seed), hidden) < 0.1


def test_a_large_offset_changes_nothing(rng):
    X = with_gaps(np.outer(drifting(rng), rng.normal(size=8)), 0.1, rng)
    assert (
        np.abs(sf.impute(X + 1e9, random_state=0) - 1e9 - sf.impute(X, random_state=0)).max() < 0.3
    )


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
def test_the_ends_are_judged_as_extrapolation():
    truth = sf.datasets.load_co2().to_numpy().ravel()
    hidden = np.arange(len(truth)) >= len(truth) - 200
    X = np.where(hidden, np.nan, truth)
    result = sf.imputation(X, random_state=0)
    error = rmse(truth, result.filled, hidden)
    assert error < 1.1 * rmse(truth, interpolated(X, 0), hidden)
    assert 0.5 < result.table.rmse["Gaps at the ends", "average"] / error < 2
    lower, upper = result.interval()
    assert np.mean(((lower < truth) & (truth < upper))[hidden]) > 0.7


def test_hidden_cells_have_the_shape_of_the_gaps(rng):
    missing = np.broadcast_to(rng.random((20, 30, 1)) < 0.1, (20, 30, 12))
    long = gaps.telling_lengths(missing)
    hidden = gaps.look_alikes(*gaps.classify(missing, long, {}), rng)
    assert (hidden.all(axis=2) == hidden.any(axis=2)).all()
    assert 0.05 < hidden.mean() < 0.2
    assert not (hidden & missing).any()


def test_what_nothing_determines_is_flagged(rng):
    X = pd.DataFrame(np.cumsum(rng.normal(size=(100, 5)), axis=0), columns=list("abcde"))
    X["c"], X.iloc[40:43] = np.nan, np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing determines 'c'"):
        result = sf.imputation(X, random_state=0)
    assert result.undetermined.sum().tolist() == [0, 0, 100, 0, 0]
    assert np.isinf(result.interval()[1]["c"]).all()
    assert result.cells().determined.sum() == 12
    unordered = planted((60, 8), 2, rng, noise=0.1)[0]
    unordered[7] = np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing determines '7'"):
        sf.impute(unordered, random_state=0)


def test_the_inputs_type_comes_back(rng):
    X = with_gaps(rng.random((30, 4)), 0.1, rng)
    frame = pd.DataFrame(X).astype({0: "float32", 1: "Float64"}).assign(n=2**60 + np.arange(30))
    filled = sf.impute(frame, random_state=0)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.mask(frame.isna()).equals(frame)
    array = xr.DataArray(X.astype("float32"), dims=["t", "v"], name="x", attrs={"unit": "m"})
    filled = sf.impute(array, "t", 0)
    assert (filled.name, filled.dtype, filled.attrs["unit"]) == ("x", "float32", "m")
    assert "imputation" not in array.attrs
    assert not sf.impute(np.ma.masked_invalid(X), random_state=0).mask.any()
    assert_array_equal(sf.impute(np.arange(6).reshape(2, 3)), np.arange(6).reshape(2, 3))
    cells = pytest.importorskip("anndata").AnnData(X)
    assert np.isfinite(sf.impute(cells, None, 0).X).all()
    assert np.isnan(cells.X).any()


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@given(
    array_shapes(max_dims=4, max_side=6),
    st.floats(0.05, 0.95),
    st.integers(0, 999),
    st.sampled_from([1e-200, 1, 1e200, 0]),
)
def test_any_small_array_is_filled_and_its_observed_cells_kept(shape, share, seed, unit):
    rng = np.random.default_rng(seed)
    X = with_gaps(rng.random(shape) * unit, share, rng)
    X.flat[0] = unit
    filled = sf.impute(X, random_state=seed)
    assert np.isfinite(filled).all()
    assert filled.min() >= 0
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert_array_equal(filled, sf.impute(X, random_state=seed))
