"""DynamicNMF against scikit-learn, a general optimiser, explicit loops and planted truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq, linear_sum_assignment, minimize
from scipy.special import rel_entr
from sklearn.decomposition import non_negative_factorization

import seqfactor as sf
from seqfactor.methods.online.sweeps import Batch, Knowledge

FLOOR = 1e-4
CYCLE = np.roll(np.eye(3), 1, axis=0)
FORWARD, BACKWARD = 0.85 * CYCLE + 0.05, 0.85 * CYCLE.T + 0.05
BASIS = np.random.default_rng(0).dirichlet(np.full(20, 0.3), 3)


def simulate(length, rng, dynamics=FORWARD, basis=BASIS):
    states = [np.full(3, 1 / 3)]
    for _ in range(length):
        states.append(rng.dirichlet(2 * dynamics @ states[-1]))
    return rng.multinomial(200, states[1:] @ basis).astype(float)


def errors(model, dynamics=FORWARD, basis=BASIS):
    distances = np.abs(basis[:, None] - model.components_).sum(axis=2) / 2
    rows, order = linear_sum_assignment(distances)
    found = model.dynamics_[0][np.ix_(order, order)]
    return distances[rows, order].max(), np.abs(found - dynamics).max()


def known(X, basis=BASIS, dynamics=FORWARD, start=(1, 1, 1), **settings):
    init = {"components": basis, "dynamics": dynamics, "start": start}
    return sf.DynamicNMF(3, init=init, max_iter=0, **settings).fit(X)


def dated(X):
    days = pd.bdate_range("2024-01-01", periods=len(X), name="day")
    return pd.DataFrame(X, days, [f"f{k}" for k in range(X.shape[1])])


@pytest.fixture
def X(rng):
    return simulate(120, rng)


def test_without_the_prior_the_states_are_scikit_learns(X):
    model = known(X, prior_power=0)
    settings = {"solver": "mu", "beta_loss": "kullback-leibler", "tol": 0, "max_iter": 2000}
    scores = non_negative_factorization(X, H=BASIS, update_H=False, **settings)[0]
    rebuilt = model.inverse_transform(model.transform(X), X.sum(axis=1))
    assert np.linalg.norm(rebuilt - scores @ BASIS) < 1e-4 * np.linalg.norm(X)
    assert rel_entr(X, rebuilt).sum() < rel_entr(X, scores @ BASIS).sum() + 1e-6 * X.sum()


def test_later_rows_never_change_earlier_states(X):
    model = sf.DynamicNMF(3, 2, prior_power=1, random_state=0).fit(X)
    changed = model.transform(np.vstack([X[:50], X[50:][::-1]]))
    assert_array_equal(changed[:50], model.transform(X)[:50])


def test_the_prior_tells_twins_apart(rng):
    basis, truth = BASIS[[0, 1, 1]], np.arange(1, 301) % 3
    X = rng.multinomial(50, basis[truth])

    def accuracy(power):
        model = known(X, basis, CYCLE, [1, 0, 0], prior_power=power)
        return np.mean(model.transform(X).argmax(axis=1) == truth)

    assert accuracy(1) > 0.95
    assert accuracy(0) < 0.8


@pytest.mark.parametrize("power", [0.15, 1])
def test_each_state_maximises_its_posterior(power, rng):
    X, dynamics = simulate(8, rng) // 4, np.array([0.7 * FORWARD, 0.3 * BACKWARD])
    X[rng.random(X.shape) < 0.2], X[3], X[5] = np.nan, 0, np.nan
    start = np.array([[0.1, 0.2, 0.7], [0.6, 0.3, 0.1]])
    model = known(X, BASIS, dynamics, start, n_lags=2, prior_power=power)
    states = np.vstack([start, model.transform(X)])
    for t, row in enumerate(X):
        mean, seen = dynamics[0] @ states[t + 1] + dynamics[1] @ states[t] + FLOOR, row >= 0
        expected = mean / mean.sum()
        if np.nansum(row):

            def cost(h, row=row[seen], basis=BASIS[:, seen], mean=mean):
                return h @ mean**-power - row @ np.log(h @ basis / (h @ basis).sum())

            one = {"type": "eq", "fun": lambda h: h.sum() - 1}
            expected = minimize(cost, expected, bounds=[(0, 1)] * 3, constraints=one, tol=1e-13).x
        assert_allclose(states[t + 2], expected, atol=1e-4)


def test_a_sweep_is_the_one_written_out(rng):
    runs, A = [simulate(9, rng), simulate(6, rng)], rng.random((3, 6))
    W, first = rng.dirichlet(np.ones(20), 3), [rng.dirichlet(np.ones(3), n + 2) for n in (9, 6)]
    batch = Batch(runs, [H.copy() for H in first], 1.0, False)
    found = batch.learn(Knowledge(W, A, np.zeros(3), np.ones((3, 6)) * 1e-30), 0.5, 1, 0)[0]
    basis, pairs = np.zeros(W.shape), []
    for run, H in zip(runs, first):
        for t, row in enumerate(run):
            parts = H[t + 2][:, None] * W * row / (H[t + 2] @ W)
            c, rates = parts.sum(axis=1), (A @ H[t : t + 2].ravel() + FLOOR) ** -0.5
            beta = brentq(lambda b, c=c, r=rates: np.sum(c / (b + r)) - 1, 1e-9 - rates.min(), 1e3)
            basis, H[t + 2] = basis + parts, c / (beta + rates)
            pairs += [(H[t + 2], H[t : t + 2].ravel())] * (t >= 2)
    H, V = (np.transpose(side) for side in zip(*pairs))
    for _ in range(3):
        A = A * np.sqrt((H / (A @ V + FLOOR) ** 2 @ V.T) / (1 / (A @ V + FLOOR) @ V.T))
    assert_allclose(found.basis, basis / basis.sum(axis=1, keepdims=True), atol=1e-9)
    assert_allclose(found.effects, A, rtol=1e-8)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_planted_parts_and_dynamics_are_found(gaps, rng):
    X = simulate(800, rng)
    X[rng.random(X.shape) < gaps] = np.nan
    model = sf.DynamicNMF(3, random_state=0).fit(X)
    assert model.converged_
    assert np.less(errors(model), [0.06, 0.15]).all()
    assert model.total_ == pytest.approx(200, rel=0.02)
    assert (np.diff(model.counts_) <= 0).all()


def test_no_lag_crosses_between_sequences():
    runs = [np.tile(50 * np.eye(2)[k % 2], (4, 1)) for k in range(10)]
    model = sf.DynamicNMF(2, random_state=0)
    assert model.fit(np.vstack(runs)).dynamics_[0, 0, 1] > 0.15
    assert_allclose(model.fit(runs).dynamics_[0], np.eye(2), atol=1e-3)
    assert_allclose(model.partial_fit(runs).dynamics_[0], np.eye(2), atol=1e-3)
    assert_allclose(np.vstack(model.forecast(1)), [run[0] for run in runs], atol=0.05)


@pytest.mark.parametrize("size", [1, 2, 17])
@pytest.mark.parametrize("named", [False, True])
def test_a_stream_in_pieces_equals_the_whole(X, size, named):
    model = sf.DynamicNMF(3, 3, prior_power=1, random_state=0).fit(dated(X) if named else X)
    data = dated(X[:40]).drop(dated(X).index[[17, 18, 34]]) if named else X[:40]
    whole, coming = model.transform(data), model.forecast(2, data)
    for _ in range(2):
        pieces = [model.filter(data[k : k + size]) for k in range(0, len(data), size)]
        assert_array_equal(np.vstack(pieces), whole)
        assert_array_equal(model.transform(data), whole)
        assert_allclose(model.forecast(2), coming)
        if named:  # and the dates, by going back, begin the stream again
            assert pd.concat(pieces).index.equals(data.index)
            assert model.forecast(2).index.equals(dated(X).index[40:42])
        else:
            model.reset()


def test_forecasts_and_scores_follow_the_dynamics(X):
    model = known(dated(X))
    states, expected = model.transform(dated(X)).to_numpy(), []
    means = np.vstack([[1 / 3] * 3, states]) @ FORWARD.T + FLOOR
    predicted = 200 * means / means.sum(axis=1, keepdims=True) @ BASIS
    assert model.score(X) == pytest.approx(-rel_entr(X, predicted[:-1]).sum() / len(X))
    state = states[-1]
    for _ in range(3):
        state = FORWARD @ state + FLOOR
        state /= state.sum()
        expected.append(200 * state @ BASIS)
    assert_allclose(model.forecast(3), expected, atol=1e-6)
    assert list(model.forecast(3).columns) == list(dated(X).columns)


@pytest.mark.parametrize("named", [True, False])
def test_a_model_starts_another_by_label(X, named):
    model = sf.DynamicNMF(3, random_state=0).fit(data := dated(X) if named else pd.DataFrame(X))
    other = sf.DynamicNMF(3, init=model, max_iter=0).fit(data.iloc[:, ::-1])
    assert_allclose(other.transform(data), model.transform(data), atol=1e-5)
    assert list(model.inverse_transform(model.transform(data)).columns) == list(data.columns)


def test_a_bare_piece_does_not_lose_the_names(X):
    model = known(data := dated(X))
    model.partial_fit(X).filter(X)
    assert_array_equal(model.transform(data.iloc[:, ::-1]), model.transform(X))


def test_a_stream_is_learnt_in_a_state_that_does_not_grow(rng):
    data, model, sizes = dated(simulate(1000, rng)), sf.DynamicNMF(3, random_state=0), []
    for start in range(0, 1000, 100):
        sizes.append(len(pickle.dumps(model.partial_fit(data[start : start + 100]))))
    assert np.less(errors(model), [0.06, 0.15]).all()
    assert model.n_samples_seen_ == model.n_effective_ == 1000
    assert model.counts_.sum() == pytest.approx(data.to_numpy().sum())
    assert max(sizes[2:]) <= sizes[1] + 8 * model.max_iter // 10  # the history's length varies
    assert model.forecast(1).index[0] == data.index[-1] + pd.offsets.BDay()


@pytest.mark.parametrize("size", [10, 100])
def test_forgetting_is_per_row_and_follows_a_change(size, rng):
    basis = BASIS.copy()
    basis[0] = np.roll(basis[0], 1)
    before, later = simulate(600, rng), simulate(1000, rng, BACKWARD, basis)
    forgetful, faithful = (sf.DynamicNMF(3, forgetting=f, random_state=0) for f in (0.99, 1))
    for rows in [before, *np.split(later, 1000 // size)]:
        forgetful.partial_fit(rows), faithful.partial_fit(rows)
    assert forgetful.n_effective_ == pytest.approx(np.sum(0.99 ** np.arange(1600)))
    assert np.less(errors(forgetful, BACKWARD, basis), [0.12, 0.25]).all()
    assert np.greater(errors(faithful, BACKWARD, basis), [0.16, 0.3]).all()


def test_resuming_is_exact_and_a_refit_starts_afresh(X, tmp_path):
    data, model = dated(X), sf.DynamicNMF(3, 2, forgetting=0.99, random_state=0)
    first = model.partial_fit(data[:60]).components_.copy()
    model.filter(data[:70])
    sf.save(model, tmp_path / "model.sqf")
    models = [model, sf.load(tmp_path / "model.sqf"), pickle.loads(pickle.dumps(model))]
    found = [
        (m.partial_fit(data[60:]).dynamics_, m.filter(data[70:]), m.forecast(2)) for m in models
    ]
    for other in found[1:]:
        list(map(assert_array_equal, other, found[0]))
    assert_array_equal(model.fit(data[:60]).components_, first)
    assert_array_equal(model.filter(data[70:]), model.transform(data[70:]))


def test_a_rejected_or_interrupted_batch_changes_nothing(X, monkeypatch):
    model = sf.DynamicNMF(3, random_state=0).fit(X)
    before = pickle.dumps(model)
    spoilt = {
        r"negative values, the first at \(": -X,
        "infinite value": np.where(X > 30, np.inf, X),
        "Every value is missing": X * np.nan,
        "19 features": X[:, 1:],
        "must be numbers": np.full(X.shape, "a"),
        "empty": X[:0],
        "Rescale": X * 1e200,
    }
    for message, bad in spoilt.items():
        for method in (model.partial_fit, model.filter):
            with pytest.raises(sf.InputError, match=message):
                method(bad)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("seqfactor.methods.online.dynamic_nmf.tail", interrupt)
    for method in (model.partial_fit, model.filter, model.fit):
        with pytest.raises(KeyboardInterrupt):
            method(X[::-1])
    assert pickle.dumps(model) == before


def test_mistakes_are_named(X):
    for settings, message in [
        ({"prior_power": 2}, "prior_power=2"),
        ({"forgetting": 0}, "forgetting=0"),
        ({"n_lags": 120}, "at least 121 rows"),
        ({"max_iter": 0}, "'dynamics' too"),
        ({"init": {"basis": BASIS}}, "Give 'components'"),
        ({"init": {"components": BASIS.T}}, r"call for \(3, 20\)"),
        ({"init": {"components": -BASIS}}, "negative"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            sf.DynamicNMF(3, **settings).fit(X)
    with pytest.raises(sf.InputError, match="Set them back"):
        known(X).set_params(n_lags=2).partial_fit(X)
    with pytest.raises(sf.InputError, match="Every observed value is zero"):
        sf.DynamicNMF().fit(0 * X)
    with pytest.warns(sf.SeqfactorWarning, match="the prior outweighs"):
        known(X / 1000, tol=0).set_params(max_iter=1).fit(X / 1000)
    with pytest.warns(sf.SeqfactorWarning, match="first batch sets the parts"):
        sf.DynamicNMF(3).partial_fit(X[:5])
    with pytest.warns(sf.ConvergenceWarning, match="n_filter_iter=2"):
        known(X, n_filter_iter=2).transform(X)


def test_the_commands_and_the_picture(X, run):
    dated(X).to_csv("counts.csv")
    assert run("fit", "DynamicNMF", "counts.csv", "-p", "n_components=3", "--out", "m.sqf")[0] == 0
    assert run("apply", "m.sqf", "counts.csv", "--out", "states.csv")[0] == 0
    model = sf.load("m.sqf")
    assert_allclose(pd.read_csv("states.csv", index_col=0), model.transform(X), atol=1e-5)
    assert sf.plot(model, X=X).axes[4].get_title("left") == "States"


def test_scores_and_totals_go_back_by_label(X):
    data = dated(X + 1.0) * np.linspace(1, 2, len(X))[:, None]
    for model in (sf.TICA(3), sf.DynamicNMF(3, random_state=0)):
        scores = model.fit_transform(data)
        assert_allclose(
            model.inverse_transform(scores.iloc[:, ::-1]), model.inverse_transform(scores)
        )
    totals = data.sum(axis=1)
    assert_allclose(model.inverse_transform(scores, totals[::-1]).sum(axis=1), totals)
