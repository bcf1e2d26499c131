"""TICA, DMD, MDPCA, GDPCA and TSPCA."""

import warnings

import numpy as np
import pandas as pd
import pytest
from naive import correlation, lags_of
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.linalg import eigh, fractional_matrix_power
from scipy.signal import lfilter
from sklearn.decomposition import PCA

import seqfactor as sf


def red(memory, size, rng):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=size), axis=0)


def degrees(a, b):
    return np.degrees(np.arccos(min(abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b), 1)))


@pytest.mark.parametrize("lag", [1, 7])
@pytest.mark.parametrize("gaps", [False, True])
def test_tica_is_the_eigenproblem_of_explicit_pairs(lag, gaps, rng):
    sequences = [rng.normal(size=(n, 4)).cumsum(axis=0) for n in (120, 5, 60)]
    sequences[0][[9, 50, 51], 1] = np.nan if gaps else 0
    pairs = np.array([x[[t, t + lag]] for x in sequences for t in range(len(x) - lag)])
    pairs = pairs[~np.isnan(pairs).any(axis=(1, 2))]
    a, b = (np.vstack([pairs, pairs[:, ::-1]]) - pairs.mean(axis=(0, 1))).swapaxes(0, 1)
    values, vectors = eigh(a.T @ b / len(a), a.T @ a / len(a))
    model = sf.TICA(None, lag=lag).fit(sequences)
    assert_allclose(model.eigenvalues_, values[::-1], rtol=1e-10)
    assert_allclose(np.abs(model.components_), np.abs(vectors.T[::-1]), atol=1e-10)
    assert_allclose(model.inverse_transform(model.transform(sequences))[2], sequences[2])
    assert model.score(sequences) == pytest.approx(np.sum(values**2))


@pytest.mark.parametrize("scaling", [None, "kinetic_map"])
def test_tica_matches_deeptime(scaling, rng):
    peer = pytest.importorskip("deeptime.decomposition").TICA(3, scaling=scaling)
    X = np.column_stack([red(m, 2000, rng) for m in (0.95, 0.8, 0.6)]) @ rng.normal(size=(3, 3))
    theirs, ours = peer.fit(X).fetch_model(), sf.TICA(3, lag=3, scaling=scaling).fit(X)
    assert_allclose(ours.eigenvalues_, theirs.singular_values, atol=1e-10)
    assert_allclose(ours.timescales_, theirs.timescales(lagtime=3), rtol=1e-8)
    assert_allclose(np.abs(ours.transform(X)), np.abs(theirs.transform(X)), atol=1e-8)


def test_tica_of_many_series(rng):
    X = red(0.5, (3000, 60), rng) @ rng.normal(size=(60, 60))
    a, b = np.vstack([X[:-3], X[3:]]), np.vstack([X[3:], X[:-3]])
    joint = np.cov(a.T, b.T)
    expected = eigh(joint[:60, 60:], joint[:60, :60], eigvals_only=True)[::-1]
    assert_allclose(sf.TICA(None, lag=3).fit(X).eigenvalues_, expected, atol=1e-9)


def test_tica_finds_a_small_slow_source_and_its_time(rng):
    sources = np.c_[red(0.95, 5000, rng), 3 * red(0.5, 5000, rng), 10 * rng.normal(size=5000)]
    X = pd.DataFrame(sources @ rng.normal(size=(3, 3)), pd.Index(np.arange(5000) / 4, name="ns"))
    model = sf.TICA(lag=2).fit(X)
    assert correlation(model.transform(X).values[:, 0], sources[:, 0]) > 0.99
    assert model.eigenvalues_[0] == pytest.approx(0.9025, abs=0.03)
    assert correlation(PCA().fit_transform(X)[:, 0], sources[:, 2]) > 0.9
    assert model.unit_ == "ns"
    assert_allclose(model.timescales_, -0.5 / np.log(model.eigenvalues_))
    assert_allclose(sf.TICA(lag=2, dt=0.25).fit(X.values).timescales_, model.timescales_)
    with pytest.raises(sf.InputError, match="at least 51 rows; the longest has 40"):
        sf.TICA(lag=50).fit(X.values[:40])


PLANTED = np.array([0.99 * np.exp(0.3j), 0.97 * np.exp(0.8j)])


def waves(rng, rows=200, channels=30):
    modes = rng.normal(size=(2, channels)) + 1j * rng.normal(size=(2, channels))
    return (PLANTED ** np.arange(rows)[:, None] @ modes).real


def rising(model):
    values = model.eigenvalues_[model.eigenvalues_.imag > 0]
    return values[np.argsort(np.angle(values))]


@pytest.mark.parametrize("shape", [(200, 30), (60, 500), (700, 600)])
@pytest.mark.parametrize("rank", [4, None])
def test_dmd_recovers_planted_modes(shape, rank, rng):
    X = waves(rng, shape[0] + 10, shape[1])
    model = sf.DMD(rank).fit(X[:-10])
    assert model.n_components_ == 4
    assert_allclose(rising(model), PLANTED, atol=1e-10)
    assert_allclose(model.reconstruct(), X[:-10], atol=1e-8)
    assert_allclose(model.forecast(10), X[-10:], atol=1e-8)
    assert_allclose(model.amplitudes_ @ model.modes_, X[0], atol=1e-8)
    assert_allclose(model.transform(X) @ model.modes_, X, atol=1e-8)
    assert model.error_ < 1e-6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("total", [False, True])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kind", [float, complex])
def test_dmd_matches_pydmd(total, exact, kind, rng):
    X = waves(rng) + 0.05 * rng.normal(size=(200, 30))
    X = X + 1j * waves(rng) if kind is complex else X
    for amplitudes in ("first", "all")[: 1 + exact]:  # its projected modes get no exact optimum
        peer = pytest.importorskip("pydmd").DMD(4, 4 * total, exact, amplitudes == "all").fit(X.T)
        model = sf.DMD(4, total_least_squares=total, exact=exact, amplitudes=amplitudes).fit(X)
        assert_allclose(np.sort_complex(model.eigenvalues_), np.sort_complex(peer.eigs), atol=1e-10)
        assert_allclose(model.reconstruct(), peer.reconstructed_data.T, atol=1e-8)
        error = np.linalg.norm(X - model.reconstruct()) / np.linalg.norm(X - X.mean(axis=0))
        assert model.error_ == pytest.approx(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("noise", "rank"), [(0.02, 4), (0.02, 6), (1.0, 4), (0.02j, 4)])
def test_large_dmd_is_that_of_the_full_svd(noise, rank, rng):
    X = waves(rng, 420, 900) + noise * rng.normal(size=(420, 900))
    U, s, Vh = np.linalg.svd(X[:-1].T, full_matrices=False)
    expected = np.linalg.eigvals(U[:, :rank].conj().T @ X[1:].T @ Vh[:rank].conj().T / s[:rank])
    found = sf.DMD(rank).fit(X).eigenvalues_
    # Directions inside the noise are told apart by an iteration, and so to fewer digits.
    close = np.where(np.abs(expected) > 0.5, 1e-9, 1e-5)
    assert (np.abs(found[:, None] - expected).min(axis=0) < close).all()


@pytest.mark.filterwarnings("ignore:The modes fit")
def test_total_least_squares_removes_the_bias_of_noise(rng):
    X = waves(rng) + 0.3 * rng.normal(size=(200, 30))
    total = sf.DMD(total_least_squares=True).fit(X)
    assert total.n_components_ == 4
    assert_allclose(np.abs(rising(total)), [0.99, 0.97], atol=0.01)
    assert (np.abs(rising(sf.DMD(4).fit(X))) < [0.97, 0.95]).all()


def test_dmd_keeps_the_units_of_time():
    t = np.arange(40) / 10
    X = np.c_[np.cos(2 * np.pi * t), np.sin(2 * np.pi * t)]
    for index, unit in [(pd.Index(t, name="s"), "s"), (pd.to_timedelta(t, "s"), "seconds")]:
        model = sf.DMD().fit(pd.DataFrame(X, index))
        assert_allclose(model.eigenvalues_, np.exp([0.2j * np.pi, -0.2j * np.pi]))
        assert_allclose(model.frequencies_, [1, -1])
        assert_allclose(model.growth_rates_, 0, atol=1e-10)
        assert model.unit_ == unit
    assert_allclose(sf.DMD(dt=0.1).fit(X).frequencies_, [1, -1])
    plain = sf.DMD().fit(X).spectrum()
    assert_allclose(plain["period"], 10)
    assert list(plain["unit"]) == ["steps"] * 2
    skipping = sf.DMD().fit(pd.DataFrame(X, t).drop(t[[7, 20, 21]]))
    assert_allclose(skipping.frequencies_, [1, -1])
    with pytest.raises(sf.InputError, match="unevenly"):
        sf.DMD().fit(pd.DataFrame(X, t**2))


def test_a_standing_wave_needs_a_delay():
    X = np.outer(np.cos(0.2 * np.pi * np.arange(45)), [1, 2, 3])
    with pytest.warns(sf.SeqfactorWarning, match="need delays"):
        sf.DMD().fit(X[:40])
    for delay in (1, 3):
        with warnings.catch_warnings(action="error"):
            model = sf.DMD(n_lags=1, delay=delay).fit(X[:40])
        assert_allclose(model.eigenvalues_, np.exp([0.2j * np.pi, -0.2j * np.pi]))
        assert_allclose(np.vstack([model.reconstruct(), model.forecast(5)]), X, atol=1e-10)
        assert_allclose(model.amplitudes_ @ model.modes_, X[0], atol=1e-10)


def test_dmd_of_several_sequences_and_gaps(rng):
    runs = [0.9 ** np.arange(10), 5 * 0.9 ** np.arange(10)]
    model = sf.DMD().fit(runs)
    assert_allclose(model.eigenvalues_, [0.9])
    assert_allclose(model.amplitudes_, [[1], [5]])
    gappy = (X := waves(rng, 203))[:200].copy()
    gappy[[0, 50, 51, 199], 3] = np.nan
    model = sf.DMD().fit(gappy)
    assert_allclose(np.vstack([model.reconstruct(), model.forecast(3)]), X, atol=1e-8)


@pytest.mark.parametrize("baseline", [3, 1e4, 1e8])
@pytest.mark.parametrize("rank", [4, 5, None])
def test_a_baseline_costs_dmd_no_mode(baseline, rank, rng):
    X = waves(rng, 210) + baseline * rng.uniform(1, 2, 30)
    model = sf.DMD(rank).fit(X[:200])
    assert_allclose(rising(model), PLANTED, atol=1e-6)
    assert_allclose(np.vstack([model.reconstruct(), model.forecast(10)]), X, rtol=0, atol=1e-4)


def test_dmd_keeps_small_directions_that_move(rng):
    angles = np.arange(2000)[:, None] * np.linspace(0.1, 2, 10)
    X = np.hstack([np.cos(angles), np.sin(angles)]) * np.tile(0.7 ** np.arange(10), 2)
    assert_allclose(np.angle(rising(sf.DMD().fit(X))), angles[1], atol=1e-9)


@pytest.mark.parametrize("center", [True, "auto"])
def test_dmd_continues_a_trend(center):
    x = np.arange(112.0) + 5 * np.sin(np.pi * np.arange(112) / 6)
    model = sf.DMD(n_lags=5, center=center).fit(x[:100])
    assert_allclose(model.forecast(12), x[100:], atol=1e-3)
    assert -1e-6 < model.score(x) <= 0
    assert model.score(x + (-1) ** np.arange(112)) < -1


def test_long_growth_does_not_overflow():
    X = np.c_[1.02 ** (np.arange(3000.0) - 2999), 0.5 ** np.arange(3000.0)]
    assert_allclose(sf.DMD().fit(X).reconstruct(), X, atol=1e-9)


def test_mdpca_is_the_mean_of_the_windows_covariances(rng):
    X = rng.normal(size=(150, 3)).cumsum(axis=0) + 1e5
    stacks = np.hstack(lags_of(X, 2))
    for window in (20, 101):
        windows = sliding_window_view(stacks, window, axis=0)
        expected = np.mean([np.cov(part, ddof=0) for part in windows], axis=0)
        assert_allclose(sf.MDPCA(window=window, n_lags=2).fit(X).covariance_, expected, atol=1e-10)
    scores = sf.MDPCA(3, window=148, n_lags=2).fit_transform(X)
    assert_allclose(
        np.abs(scores[2:]), np.abs(PCA(3, svd_solver="full").fit_transform(stacks)), atol=1e-8
    )


def test_mdpca_passes_over_a_ramp(rng):
    ramp, moving = np.linalg.qr(rng.normal(size=(6, 2)))[0].T
    X = np.outer(np.linspace(0, 30, 2000), ramp) + np.outer(2 * red(0.5, 2000, rng), moving)
    X += 0.5 * rng.normal(size=X.shape)
    assert degrees(sf.MDPCA(window=51, n_lags=0).fit(X).components_[0], moving) < 3
    assert degrees(PCA().fit(X).components_[0], moving) > 85


def test_gdpca_without_lags_is_pca(rng):
    X = rng.normal(size=(60, 8)) * np.arange(1, 9) + 4
    peer = PCA(3).fit(X)
    model = sf.GDPCA(3, n_lags=0).fit(X)
    assert_allclose(model.reconstruct(), peer.inverse_transform(peer.transform(X)), atol=1e-8)
    assert_allclose(model.explained_variance_ratio_, peer.explained_variance_ratio_)


def lagged_factor(rng, rows=200, columns=500):
    f, angles = rng.normal(size=rows + 1), 2 * np.pi * np.arange(1, columns + 1) / columns
    X = 10 * np.outer(f[:-1], np.sin(angles)) + 10 * np.outer(f[1:], np.cos(angles))
    return X + rng.normal(size=X.shape), f[1:]


def test_one_dynamic_component_does_the_work_of_two(rng):
    X, f = lagged_factor(rng)
    model = sf.GDPCA(n_lags="auto").fit([X[:120], X[120:]])
    assert model.n_lags_ == (1,)
    assert np.mean((X - np.vstack(model.reconstruct())) ** 2) < 1.05
    assert correlation(model.transform(X)[:, 0], f) > 0.999
    assert np.mean((X - sf.PCA(1).fit(X).reconstruct()) ** 2) > 35


def test_gdpca_is_as_good_as_plain_alternation_with_dense_solves(rng):
    X = lagged_factor(rng, 60, 12)[0] + 5 * red(0.8, (60, 12), rng)
    f = np.r_[0, 0, PCA(1).fit_transform(X)[:, 0]]
    pickers = lags_of(np.eye(62), 2)
    for _ in range(300):
        b = np.linalg.lstsq(np.c_[np.transpose(lags_of(f, 2)), np.ones(60)], X)[0]
        design = sum(np.kron(picker, row[:, None]) for picker, row in zip(pickers, b))
        f = np.linalg.solve(design.T @ design, design.T @ (X - b[3]).ravel())
    error = np.sum(((X - b[3]).ravel() - design @ f) ** 2)
    model = sf.GDPCA(n_lags=2).fit(X)
    assert np.sum((X - model.reconstruct()) ** 2) < 1.001 * error
    now, *past = lags_of(model.transform(X)[:, 0], 2)
    rebuilt = np.c_[now, *past] @ model.components_[0] + model.intercepts_[0] + model.mean_
    assert_allclose(rebuilt, model.reconstruct()[2:], atol=1e-8)


def grouped(rng, drift=0.0, rows=1500):
    shapes = [
        ([0.5, 0.3], [-0.9, 0.3, 1.2, 1.3]),
        ([0.8, -0.5], [1, 0.8, 1.8]),
        ([-0.7, -0.5], [-1, -0.8]),
    ]
    columns, u = [], np.arange(rows) / rows
    for count, (ar, ma) in zip((3, 2, 1), shapes):
        x = lfilter([1, *ma], [1, *-np.array(ar)], rng.normal(size=rows + 200))
        columns += [x[100 + k :][:rows] for k in range(count)]
    trends = np.c_[u, u**2, np.sin(2 * np.pi * u)] @ rng.normal(0, drift, (3, 6))
    return (np.transpose(columns) + trends) @ rng.uniform(-3, 3, (6, 6))


def found_right(model, X):
    return sorted(map(len, model.fit(X).groups_)) == [1, 2, 3]


def test_tspca_is_the_papers_rotation(rng):
    X = grouped(rng)
    white = (X - X.mean(axis=0)) @ fractional_matrix_power(np.cov(X.T), -0.5)
    lagged = [white[lag:].T @ white[:-lag] / len(X) for lag in range(1, 6)]
    for sparse in (False, True):
        kept = [S * (np.abs(S) >= sparse * 2 * np.sqrt(np.log(6) / 1500)) for S in lagged]
        values, vectors = np.linalg.eigh(np.eye(6) + sum(S @ S.T for S in kept))
        model = sf.TSPCA(sparse=sparse).fit(X)
        assert_allclose(model.eigenvalues_, values[::-1])
        assert_allclose(np.abs(model.transform(X)), np.abs(white @ vectors[:, ::-1]), atol=1e-8)
    plain, moving = sf.TSPCA().fit(X), sf.TSPCA(window=1500).fit(X)
    assert moving.groups_ == plain.groups_
    assert min(map(correlation, moving.transform(X).T, plain.transform(X).T)) > 0.99


def test_tspca_finds_the_groups_and_its_moving_form_does_despite_drift(rng):
    assert sum(found_right(sf.TSPCA(), grouped(rng)) for _ in range(20)) >= 16
    drifting = [grouped(rng, 2.0) for _ in range(20)]
    assert sum(found_right(sf.TSPCA(window=101), X) for X in drifting) >= 16
    assert sum(found_right(sf.TSPCA(), X) for X in drifting) < 10


def test_independent_series_are_not_linked(rng):
    X = np.column_stack([red(m, 2000, rng) for m in (0.9, 0.7, -0.5, 0)]) @ rng.normal(size=(4, 4))
    assert sf.TSPCA().fit(X).groups_ == [[0], [1], [2], [3]]
    assert sf.TSPCA(threshold=0.001).fit(X).groups_ == [[0, 1, 2, 3]]
