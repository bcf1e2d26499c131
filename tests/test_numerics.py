import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import seqfactor as sf
from seqfactor.core import progress
from seqfactor.core.driver import Driver
from seqfactor.numerics.blocks import Free, NonNegative
from seqfactor.numerics.compression import CompressedData, compress
from seqfactor.numerics.data import DenseData, Equations
from seqfactor.numerics.holdout import make_folds
from seqfactor.numerics.masked import MaskedData

seeds = st.integers(0, 10**6)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=6), st.sampled_from([0, 0.3]), seeds)
def test_the_dimension_tree_gives_the_naive_equations(shape, gaps, seed):
    rng = np.random.default_rng(seed)
    X = naive.with_gaps(rng.normal(size=shape), gaps, rng)
    data = MaskedData.from_nan(X) if gaps else DenseData(X)
    factors = [rng.normal(size=(3, n)) for n in shape]
    for axis, equations in enumerate(data.equations(factors, range(len(shape)))):
        Z, rows = naive.design([f.T for f in factors], axis), naive.slices(X, axis)
        assert_allclose(equations.rhs.T, np.nan_to_num(rows) @ Z, atol=1e-11)
        grams = np.einsum("ic,cr,cs->irs", ~np.isnan(rows), Z, Z)
        assert_allclose(np.broadcast_to(equations.gram, grams.shape), grams, atol=1e-11)
        factors[axis] = rng.normal(size=factors[axis].shape)  # as a solver would
    explicit = np.nansum((X - naive.outer_sum([f.T for f in factors])) ** 2)
    assert data.residual(factors) == pytest.approx(explicit)
    assert data.sum_squares - equations.gain(factors[-1]) == pytest.approx(explicit)


@pytest.mark.parametrize("shape", [(110, 100, 100), (1200, 900), (900, 1200)])
def test_blockwise_conversion_equals_a_whole_copy(shape, rng):
    X = rng.integers(0, 255, shape, dtype=np.uint8)
    lazy, whole = DenseData(X), DenseData(X.astype(float))
    assert lazy.values is X
    assert lazy.sum_squares == whole.sum_squares
    for axis, n in enumerate(shape):
        block = rng.normal(size=(3, n))
        assert_allclose(lazy.mode_product(block, axis), whole.mode_product(block, axis), atol=1e-7)
    if len(shape) == 2:
        assert_allclose(lazy.gram(0), whole.gram(0))


def test_compression_of_low_rank_data_keeps_their_products(rng):
    X = naive.planted((40, 50, 30), 3, rng)[0]
    data = DenseData(X)
    small = CompressedData(*compress(data, 5, rng), data.sum_squares)
    factors = [rng.random((4, n)) for n in X.shape]
    for ours, exact in zip(small.equations(factors, range(3)), data.equations(factors, range(3))):
        assert_allclose(ours.rhs, exact.rhs, atol=1e-6)


@given(st.integers(1, 9), st.booleans(), seeds)
def test_block_rules_match_lstsq_and_nnls(rank, stacked, seed):
    rng = np.random.default_rng(seed)
    Z, Y = rng.normal(size=(12, rank)) + 2, rng.normal(size=(12, 300)) + 1
    gram = np.tile(Z.T @ Z, (300, 1, 1)) if stacked else Z.T @ Z
    equations, start = Equations(gram, Z.T @ Y), rng.random((rank, 300))
    assert_allclose(Free().solve(equations, start), np.linalg.lstsq(Z, Y)[0], atol=1e-8)
    expected = np.column_stack([nnls(Z, y)[0] for y in Y.T])
    assert_allclose(NonNegative().solve(equations, start), expected, atol=1e-8)


@pytest.mark.parametrize("runs", [np.zeros(20, int), np.arange(20) // 4, np.arange(20)])
def test_folds_hide_whole_pieces_and_leave_every_slice_some_cells(runs, rng):
    folds = make_folds((7, 20, 6), 1, runs, 5, rng)
    fold = np.broadcast_to(folds.fold, (7, 20, 6))
    assert (np.diff(fold, axis=1)[:, np.diff(runs) == 0] == 0).all()
    for axis in range(3):
        assert naive.slices(fold == 0, axis).mean(axis=1).max() < 0.35


class SlowQuadratic:
    rates = np.array([0.999, 0.5])

    def step(self, state, objective):
        moved = state[0] * self.rates
        return [moved], 1 + float(moved @ moved)

    def constrain(self, state, origin):
        return state

    def shake(self, state, objective, failures):
        return None


def test_momentum_shortens_a_slow_descent_and_never_rises():
    plain, fast = (
        Driver(10**4, 1e-8, accelerate=flag).run(SlowQuadratic(), [np.ones(2)])
        for flag in (False, True)
    )
    assert plain.converged and fast.converged
    assert len(fast.history) < len(plain.history) / 10
    assert fast.history[-1] < 1 + 1e-6
    assert (np.diff(fast.history) <= 0).all()


def test_progress_shows_on_long_work_only(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    Driver(5, 0).run(SlowQuadratic(), [np.ones(2)])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "PATIENCE", 0)
    Driver(5, 0).run(SlowQuadratic(), [np.ones(2)])
    assert "Fitting" in capsys.readouterr().err


def test_progress_spans_the_passes_of_a_fit(monkeypatch, capsys, rng):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE", 0)
    sf.PCA(2).fit(sf.chunked(rng.normal(size=(40, 5)), chunk_size=10))
    assert "Fitting" in capsys.readouterr().err
