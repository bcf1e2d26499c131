import naive
import numpy as np
import pytest

import seqfactor as sf


@pytest.mark.parametrize(
    ("estimator", "shape", "least"),
    [(sf.CP(), (80, 20, 12), 11), (sf.PCA(), (150, 30), 10), (sf.NMF(), (200, 40), 10)],
)
def test_the_planted_rank_is_found_under_autocorrelated_noise(estimator, shape, least):
    found = 0
    for seed in range(12):
        rank, parts = 2 + seed % 4, isinstance(estimator, sf.NMF)
        X = sf.datasets.planted_tensor(shape, rank, 0.3, 0.9, parts, random_state=100 + seed)[0]
        X = X.clip(0) if parts else X
        found += sf.select_rank(estimator, X, random_state=seed, patience=3).rank == rank
    assert found >= least


@pytest.mark.parametrize("order", [0, 2, None])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_gaps_exact_data_and_any_order(order, noise, rng):
    X = naive.with_gaps(naive.planted((20, 15, 12), 3, rng, noise)[0], 0.1, rng)
    choice = sf.select_rank(sf.CP(), X, range(1, 6), order, random_state=0)
    assert choice.rank == choice.model.n_components_ == 3
    assert choice.table.index.tolist() == [1, 2, 3, 4, 5]


def test_restarts_differ_so_that_noise_is_unstable(rng):
    choice = sf.select_rank(sf.CP(), rng.normal(size=(25, 25, 25)), range(1, 5), random_state=0)
    assert choice.rank == 1
    assert choice.table["stability"].min() < 0.9


def test_the_seed_repeats_and_the_estimator_is_untouched(rng):
    X, estimator = naive.planted((30, 8), 2, rng, 0.1)[0], sf.PCA()
    first, second = (sf.select_rank(estimator, X, random_state=3) for _ in range(2))
    assert first.table.equals(second.table)
    assert first.table.index.max() == 7
    assert vars(estimator) == vars(sf.PCA())


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("order", [0, "emission_nm"])
def test_amino_acids_have_rank_three(public_data, nonnegative, order):
    X = sf.read(public_data / "tensors/amino_fluorescence_long.csv.gz")
    choice = sf.select_rank(sf.CP(nonnegative=nonnegative), X, range(1, 7), order, random_state=0)
    assert choice.rank == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((sf.CP, np.ones((4, 4))), "factor model"),
        ((sf.PCA(), np.ones((9, 1))), "one series"),
        ((sf.PCA(), np.eye(4), [0]), "ranks"),
        ((sf.PCA(), np.eye(4), [9]), "at most 3"),
        ((sf.NMF(), -np.eye(4)), "Negative"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(sf.InputError, match=message):
        sf.select_rank(*arguments)
