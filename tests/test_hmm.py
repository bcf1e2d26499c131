"""Hidden Markov models, against enumeration, hmmlearn and planted chains."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import seqfactor as sf
from seqfactor.methods.dynamics.hmm.cooccurrence import TriFactor

pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")

KINDS = ["categorical", "diag", "full"]
ANCHORED = {
    "startprob": np.full(3, 1 / 3),
    "transmat": np.array([np.roll([0.7, 0.25, 0.05], k) for k in range(3)]),
    "emissionprob": np.array([[5, 0, 0, 3, 1, 1], [0, 5, 0, 1, 3, 1], [0, 0, 5, 1, 1, 3]]) / 10,
}


def chain(kind, count, rng, stay=0.8, apart=2.0, columns=3):
    moves = stay * np.eye(count) + (1 - stay) * rng.dirichlet(np.ones(count), count)
    truth = {"startprob": rng.dirichlet(np.full(count, 5)), "transmat": moves}
    if kind == "categorical":
        return truth | {"emissionprob": rng.dirichlet(np.full(2 * count + 2, 1 / apart), count)}
    roots = np.eye(columns) * rng.uniform(0.6, 1.4, (count, 1, columns))
    roots += (kind == "full") * 0.3 * rng.normal(size=roots.shape)
    return truth | {"means": apart * rng.normal(size=(count, columns)), "covars": roots @ roots.mT}


def draw(truth, n, rng):
    """Data and states, without the model's own sampler."""
    ladders, states = truth["transmat"].cumsum(axis=1), []
    ladder = truth["startprob"].cumsum()
    for u in rng.random(n):
        states.append(ladder.searchsorted(u))
        ladder = ladders[states[-1]]
    states = np.array(states)
    if "emissionprob" in truth:
        return (truth["emissionprob"].cumsum(axis=1)[states] < rng.random((n, 1))).sum(1), states
    noise = rng.normal(size=(n, truth["means"].shape[1]))
    roots = np.linalg.cholesky(truth["covars"])[states]
    return truth["means"][states] + np.matvec(roots, noise), states


def hmm(kind, count, **settings):
    own = {"emission": kind} if kind == "categorical" else {"covariance_type": kind}
    return sf.HMM(count, **{"random_state": 0} | own | settings)


def held(truth, X):
    return sf.HMM(len(truth["transmat"]), init=truth, max_iter=0).fit(X)


def log_emissions(truth, X):
    found = np.zeros((len(X), len(truth["transmat"])))
    for (t, x), k in itertools.product(enumerate(X), range(found.shape[1])):
        if not (seen := ~np.isnan(x)).any():
            continue
        if "emissionprob" in truth:
            found[t, k] = np.log(truth["emissionprob"][k, int(x)])
        else:
            covariance = truth["covars"][k][np.ix_(seen, seen)]
            found[t, k] = multivariate_normal.logpdf(x[seen], truth["means"][k, seen], covariance)
    return found


def enumerated(truth, X):
    """The log likelihood, the best path and the posteriors, from every path."""
    count = len(truth["transmat"])
    paths = np.array(list(itertools.product(range(count), repeat=len(X))))
    with np.errstate(divide="ignore"):
        logs = np.log(truth["startprob"])[paths[:, 0]]
        logs += np.log(truth["transmat"])[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        logs += log_emissions(truth, X)[np.arange(len(X)), paths].sum(axis=1)
    total = logsumexp(logs)
    return total, paths[logs.argmax()], np.tensordot(np.exp(logs - total), np.eye(count)[paths], 1)


def assert_enumerated(truth, X):
    model, (total, path, posteriors) = held(truth, X), enumerated(truth, X)
    assert model.log_likelihood(X) == pytest.approx(total, rel=1e-14, abs=1e-12)
    assert_array_equal(model.predict(X), path)
    assert_allclose(model.predict_proba(X), posteriors, rtol=0, atol=1e-12)
    return model, total, posteriors


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "n"), [(3, 8), (5, 5)])
@pytest.mark.parametrize("gaps", [False, True])
def test_inference_matches_every_path(kind, count, n, gaps, rng):
    truth = chain(kind, count, rng, stay=0.3, apart=1.0)
    X = draw(truth, n, rng)[0].astype(float)
    if gaps:
        X[2] = np.nan
        if kind != "categorical":
            X[0, 1] = X[4, ::2] = np.nan
    model, total, posteriors = assert_enumerated(truth, X)
    assert model.score(X) == pytest.approx(total / (n - gaps))
    emitted = truth.get("emissionprob", truth.get("means"))
    ahead = [posteriors[-1] @ np.linalg.matrix_power(truth["transmat"], h) for h in (1, 2, 3)]
    assert_allclose(model.forecast(3), ahead @ emitted, atol=1e-12)


@pytest.mark.parametrize("moves", [[[0.9, 0.1], [0, 1]], np.eye(2), [[0.9, 0.1], [0.1, 0.9]]])
@pytest.mark.parametrize("start", [[1.0, 0], [0.5, 0.5]])
def test_a_path_that_underflows_is_not_lost(moves, start):
    truth = {"startprob": np.array(start), "transmat": np.array(moves)}
    truth |= {"means": np.array([[0.0], [45]]), "covars": np.ones((2, 1, 1))}
    assert_enumerated(truth, np.array([45, 44, 0.5, -1, 0, 1, 46.0])[:, None])


def test_impossible_data_are_named():
    model = held(ANCHORED | {"transmat": np.eye(3)}, [0, 3, 0])
    assert model.log_likelihood([0, 1]) == -np.inf
    for use in (model.predict, model.predict_proba):
        with pytest.raises(sf.InputError, match="No path of states"):
            use([0, 1])


def test_a_million_steps_are_sampled_and_scored():
    model = held(ANCHORED, np.arange(6))
    X, states = model.sample(1_000_000, random_state=0)
    for name, pair in (("transmat", (states[:-1], states[1:])), ("emissionprob", (states, X))):
        counts = np.histogram2d(*pair, ANCHORED[name].shape)[0]
        assert_allclose(counts / counts.sum(axis=1, keepdims=True), ANCHORED[name], atol=4e-3)
    assert -np.log(6) < model.score(X) < -1.2
    assert model.score(X) == pytest.approx(model.score(list(X.reshape(500, -1))), abs=1e-3)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-10)


def test_gaussian_samples_have_their_states_moments(rng):
    truth = chain("full", 2, rng)
    X, states = held(truth, truth["means"]).sample(50_000, 0)
    for k in range(2):
        assert_allclose(X[states == k].mean(axis=0), truth["means"][k], atol=0.05)
        assert_allclose(np.cov(X[states == k].T), truth["covars"][k], atol=0.1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sparse", [False, True])
def test_twenty_iterations_match_hmmlearn(kind, sparse, rng):
    peers = pytest.importorskip("hmmlearn.hmm")
    truth, start, lengths = chain(kind, 3, rng), chain(kind, 3, rng, 0.3, 1.0), [400, 1, 250]
    if sparse:
        moves = np.array([[0.98, 0.02, 0], [0, 0.98, 0.02], [0, 0, 1]])
        start = truth = truth | {"startprob": np.array([1.0, 0, 0]), "transmat": moves}
    X = [draw(truth, n, rng)[0].reshape(n, -1) for n in lengths]
    shared = {"init_params": "", "n_iter": 20, "tol": -np.inf}
    if kind == "categorical":
        peer = peers.CategoricalHMM(3, **shared)
    else:
        peer = peers.GaussianHMM(3, kind, covars_prior=0, **shared)
    for name, value in start.items():
        diagonal = (kind, name) == ("diag", "covars")
        setattr(peer, f"{name}_", value.diagonal(axis1=1, axis2=2) if diagonal else value.copy())
    peer.fit(np.vstack(X), lengths)
    model = hmm(kind, 3, init=start, max_iter=20, tol=0).fit(X)
    for name in start:
        assert_allclose(getattr(model, f"{name}_"), getattr(peer, f"{name}_"), rtol=0, atol=1e-8)
    assert_allclose(model.history_, peer.monitor_.history, rtol=0, atol=1e-8)
    assert model.log_likelihood_ == pytest.approx(peer.score(np.vstack(X), lengths), abs=1e-8)
    assert_array_equal(np.hstack(model.predict(X)), peer.predict(np.vstack(X), lengths))
    assert_array_equal(model.transmat_ == 0, start["transmat"] == 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "n", "gaps"), [(2, 500, 0), (4, 12_000, 0.2), (8, 6000, 0)])
def test_defaults_reach_the_optimum_that_the_truth_leads_to(kind, count, n, gaps, rng):
    truth = chain(kind, count, rng, stay=0.9, apart=3.0)
    X = draw(truth, n, rng)[0]
    X = np.where(rng.random(X.shape) < gaps, np.nan, X)
    model, best = hmm(kind, count).fit(X), hmm(kind, count, init=truth).fit(X)
    assert model.converged_
    assert model.log_likelihood_ > best.log_likelihood_ - 0.5
    assert_allclose(np.sort(model.occupancy_), np.sort(best.occupancy_), atol=0.01 * n)


def test_states_that_differ_only_in_spread_or_correlation(rng):
    covars = np.array([[[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]], 9 * np.eye(2)])
    truth = chain("full", 3, rng, stay=0.97) | {"means": np.zeros((3, 2)), "covars": covars}
    model = hmm("full", 3).fit(draw(truth, 6000, rng)[0])
    assert_allclose(model.covars_[np.argsort(model.covars_[:, 0, 1])], covars[[1, 2, 0]], 0.15, 0.3)


def test_missing_cells_give_the_maximum_of_the_observed_likelihood(rng):
    X = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 3))
    X[rng.random(X.shape) < 0.3] = np.nan
    model, lower = sf.HMM(1, tol=1e-12).fit(X), np.tril_indices(3)

    def loss(vector):
        root = np.zeros((3, 3))
        root[lower] = vector[3:]
        return -held({"transmat": [1], "means": vector[:3], "covars": root @ root.T}, X).score(X)

    found = minimize(loss, np.r_[model.means_[0], np.linalg.cholesky(model.covars_[0])[lower]])
    assert -found.fun == pytest.approx(model.score(X), abs=1e-8)
    diagonal = sf.HMM(1, covariance_type="diag").fit(X)
    assert_allclose(diagonal.covars_[0], np.diag(np.nanvar(X, axis=0)))


def test_an_exact_table_of_pairs_gives_the_chain_back():
    table, moves = ANCHORED["emissionprob"], ANCHORED["transmat"]
    pairs = table.T @ moves @ table
    solver = TriFactor(*np.divmod(np.arange(36), 6), pairs.ravel(), 6)
    run = solver.fit(solver.anchored(3), sf.HMM().max_iter, sf.HMM().tol)
    match = run.state[2][:, :3].argmax(axis=0)
    assert run.converged
    assert_allclose(run.state[2][match], table, atol=1e-4)
    assert_allclose(run.state[1][np.ix_(match, match)], moves, atol=1e-4)


def test_nmf_recovers_an_anchored_chain_and_predicts_like_baum_welch(rng):
    X, later = draw(ANCHORED, 100_001, rng)[0], draw(ANCHORED, 20_000, rng)[0]
    model = sf.HMM(3, solver="nmf").fit(X)
    assert_allclose(model.emissionprob_, ANCHORED["emissionprob"], atol=0.02)
    assert_allclose(model.transmat_, ANCHORED["transmat"], atol=0.02)
    assert (np.diff(model.history_) <= 1e-12).all()
    best = sf.HMM(3, n_init=5, random_state=0).fit(X)
    assert abs(model.score(later) - best.score(later)) < 0.005
    for other in (sf.HMM(3, init=model), sf.HMM(3, init="cooccurrence")):
        assert other.fit(X).log_likelihood_ == pytest.approx(best.log_likelihood_, abs=0.5)
    assert_allclose(sf.HMM(3, solver="nmf", init=best).fit(X).transmat_, model.transmat_, atol=0.02)


def test_a_state_that_is_never_left(rng):
    X = np.r_[rng.normal(size=30), 100]
    with pytest.warns(sf.SeqfactorWarning, match="nearly empty: of 31 rows, state 1 has 1.0"):
        model = sf.HMM(2, random_state=0).fit(X)
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert model.covars_[0, 0, 0] == pytest.approx(X[:30].var())
    assert 1e-7 < model.covars_[1, 0, 0] < 1e-5
    assert_array_equal(model.predict(X), [0] * 30 + [1])
    assert_array_equal(model.predict(np.r_[0, X[::-1]]), [0, 1] + [0] * 30)
    assert np.isfinite(model.score(X[::-1]))


def test_a_state_of_one_repeated_value_is_reported(rng):
    X = np.r_[rng.normal(size=100), np.full(50, 9.0), rng.normal(size=50)]
    with pytest.warns(sf.SeqfactorWarning, match="state '1' is at the floor"):
        assert_array_equal(sf.HMM(2, random_state=0).fit(X).predict(X), X == 9)


@pytest.mark.parametrize("kind", KINDS)
def test_several_sequences_and_honest_convergence(kind, rng):
    truth = chain(kind, 3, rng, apart=1.0)
    X = [draw(truth, n, rng)[0] for n in (300, 40, 170)]
    model, turned = hmm(kind, 3).fit(X), hmm(kind, 3).fit(X[::-1])
    assert_array_equal(model.transmat_, turned.transmat_)
    assert_array_equal(model.forecast(2), turned.forecast(2)[::-1])
    assert model.log_likelihood_ == pytest.approx(sum(map(model.log_likelihood, X)))
    assert model.converged_
    assert (np.diff([*model.history_, model.log_likelihood_]) > -1e-8).all()
    with pytest.warns(sf.ConvergenceWarning, match="max_iter=2"):
        capped = hmm(kind, 3, max_iter=2).fit(X)
    assert (capped.converged_, capped.n_iter_) == (False, 2)
    assert hmm(kind, 3, max_iter=70, tol=0).fit(X).n_iter_ == 70


@pytest.mark.parametrize("solver", ["baum-welch", "nmf"])
def test_no_transition_crosses_between_sequences(solver):
    X = [np.array(list(letter * 10)) for letter in "abab"]
    assert_allclose(sf.HMM(2, solver=solver).fit(X).transmat_, np.eye(2), atol=1e-6)


def test_pseudocounts_are_added_to_every_count():
    X = [0, 0, 0, 0, 1, 1, 1]
    model = sf.HMM(2, init={"emissionprob": np.eye(2)}, pseudocount=1).fit(X)
    assert_allclose(model.startprob_, [2 / 3, 1 / 3])
    assert_allclose(model.transmat_, [[4 / 6, 2 / 6], [1 / 4, 3 / 4]])
    assert_allclose(sf.HMM(1, pseudocount=2).fit(X).emissionprob_, [[6 / 11, 5 / 11]])


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize("kind", KINDS)
def test_seeds_repeat_and_equal_fits_look_equal(kind, init, rng):
    X = draw(chain(kind, 3, rng, stay=0.9, apart=4.0), 1500, rng)[0]
    first, same, other = (
        hmm(kind, 3, init=init, n_init=4, random_state=seed).fit(X) for seed in (1, 1, 2)
    )
    assert_array_equal(first.transmat_, same.transmat_)
    assert_allclose(first.transmat_, other.transmat_, atol=2e-3)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_baselines_units_and_number_types_change_nothing(kind, rng):
    X = np.rint(100 * draw(chain(kind, 3, rng), 1000, rng)[0])
    model = hmm(kind, 3).fit(X)
    changes = [(1, 1e12, float), (1e-12, 0, float), (np.array([1e40, 1, 1e-40]), 0, float)]
    for unit, baseline, dtype in [*changes, (1, 1e6, "float32"), (1, 0, "int16")]:
        other = hmm(kind, 3).fit(moved := (X * unit + baseline).astype(dtype))
        assert_allclose((other.means_ - baseline) / unit, model.means_, atol=0.1)
        assert_allclose(other.covars_ / np.outer(unit, unit), model.covars_, rtol=2e-3, atol=5)
        assert_array_equal(other.predict(moved), model.predict(X))
        assert other.forecast(1).dtype == (dtype if dtype == "float32" else float)


@pytest.mark.parametrize("stay", [0.0, 0.9])
def test_states_far_apart_keep_their_own_variances(stay, rng):
    truth = {"startprob": np.array([0.5, 0.5]), "transmat": np.abs(1 - stay - np.eye(2))}
    truth |= {"means": np.array([[0], [1e8]]), "covars": np.array([[[1.0]], [[4.0]]])}
    model = sf.HMM(2, random_state=0).fit(draw(truth, 4000, rng)[0])
    assert_allclose(model.covars_, truth["covars"], rtol=0.1)


@pytest.mark.parametrize(("dtype", "gaps"), [("float64", 0), ("float32", 0), ("float64", 0.05)])
def test_collinear_and_constant_columns_add_nothing(dtype, gaps, rng):
    X = draw(chain("full", 3, rng, columns=2), 1500, rng)[0] + 100
    wide = np.column_stack([X, X.sum(axis=1), np.full(len(X), 7.0)]).astype(dtype)
    wide[rng.random(len(X)) < gaps, 0] = np.nan
    model, other = hmm("full", 3).fit(X), hmm("full", 3).fit(wide)
    assert_allclose(other.means_[:, :2], model.means_, atol=2e-3)
    assert_allclose(other.predict_proba(wide), model.predict_proba(X), atol=5e-3)


@pytest.fixture
def symbols(rng):
    return draw(ANCHORED, 1500, rng)[0]


def test_symbols_may_be_of_any_type(symbols):
    model, letters = sf.HMM(3, random_state=0).fit(symbols), np.array(list("abcdef"))[symbols]
    assert model.emission_ == "categorical"
    ranked = pd.Categorical.from_codes(symbols, list("zyxwvu"))
    forms = [symbols[:, None].astype("uint8"), symbols * 10**12 - 5, letters, letters.tolist()]
    forms += [ranked, pd.Series(ranked), pd.DataFrame({"base": letters}), xr.DataArray(letters)]
    for X in forms:
        other = sf.HMM(3, random_state=0).fit(X)
        assert_array_equal(other.emissionprob_, model.emissionprob_)
        assert_array_equal(other.predict(X), model.predict(symbols))
        assert set(np.ravel(other.sample(200, 0)[0])) == set(np.ravel(X)) == set(other.symbols_)


def test_gaps_and_unknown_symbols(symbols):
    letters = np.array(list("abcdef"), object)[symbols]
    model = sf.HMM(3, random_state=0).fit([letters[:900].tolist(), letters[900:].tolist()])
    gappy = model.log_likelihood(["b", None, "c"])
    assert gappy == pytest.approx(
        logsumexp([model.log_likelihood(["b", s, "c"]) for s in "abcdef"])
    )
    skipping = pd.Series(list("abca"), [0, 1, 3, 4])
    assert model.score(skipping) == model.score(["a", "b", np.nan, "c", "a"])
    with pytest.warns(sf.SeqfactorWarning, match="does not know 'q'"):
        assert model.log_likelihood(["b", "q", "c"]) == gappy
    with pytest.raises(sf.InputError, match="does not know '0', '1'"):
        model.predict(symbols)


def test_measurements_never_silently_become_symbols(symbols, rng):
    assert sf.HMM(1).fit(symbols / 4).emission_ == "gaussian"
    with pytest.warns(sf.SeqfactorWarning, match="6 distinct whole numbers.*as symbols"):
        assert sf.HMM(1).fit(1.0 * symbols).emission_ == "categorical"
    with pytest.warns(sf.SeqfactorWarning, match="as measurements"):
        assert sf.HMM(1).fit(rng.poisson(500, 300)).emission_ == "gaussian"
    with pytest.raises(sf.InputError, match="measurements, not symbols"):
        sf.HMM(emission="categorical").fit(rng.normal(size=50))


def test_labels_come_back(symbols, rng):
    days = pd.date_range("2024-01-01", periods=300, name="day")
    table = pd.DataFrame(draw(chain("full", 2, rng), 300, rng)[0], days, list("xyz"))
    mixed = table.drop(days[10]).sample(frac=1, random_state=0)
    model = sf.HMM(random_state=0).fit(mixed)
    table.iloc[10] = np.nan
    expected = pd.DataFrame(model.predict_proba(table.to_numpy()), days).loc[mixed.index]
    assert_allclose(model.predict_proba(mixed[list("zxy")]), expected)
    assert model.predict(mixed).index.equals(mixed.index)
    assert model.forecast(2).index[0] == days[-1] + pd.Timedelta(days=1)
    assert list(model.forecast(2)) == list(model.sample(5)[0]) == list("xyz")
    assert_array_equal(
        sf.HMM(init=model, max_iter=0).fit(mixed[list("zyx")]).means_, model.means_[:, ::-1]
    )
    assert sf.HMM(order=1, random_state=0).fit(mixed.T).score(mixed.T) == model.score(mixed)

    letters = pd.Series(np.array(list("abcdef"))[symbols[:300]], days)
    ahead = sf.HMM(random_state=0).fit(letters).forecast(4)
    assert (list(ahead), ahead.index[0]) == (list("abcdef"), model.forecast(1).index[0])
    assert_allclose(ahead.sum(axis=1), 1)


def test_saved_models_and_the_command_line(run, symbols, rng):
    letters = [np.array(list("abcdef"))[part] for part in np.split(symbols, [400])]
    sf.save(model := sf.HMM(3, init=sf.HMM(3, solver="nmf").fit(letters)).fit(letters), "s.sqf")
    assert sf.load("s.sqf").score(letters) == model.score(letters)
    assert_array_equal(sf.load("s.sqf").forecast(2), model.forecast(2))

    truth = chain("full", 3, rng) | {"means": 8.0 * np.arange(3)[:, None] * np.ones(3)}
    X, states = draw(truth, 400, rng)
    pd.DataFrame(X, columns=list("xyz")).rename_axis("time").to_csv("data.csv")
    assert run("fit", "HMM", "data.csv", "-p", "n_states=3", "--out", "m.sqf")[0] == 0
    assert run("apply", "m.sqf", "data.csv", "--out", "states.csv")[0] == 0
    assert_array_equal(pd.read_csv("states.csv", index_col="time")["state"], states)


def test_assigned_parameters_are_used_or_refused(symbols):
    model = held(ANCHORED, symbols)
    model.startprob_ = np.array([0, 0, 1])
    assert model.log_likelihood([2]) == pytest.approx(np.log(0.5))
    model.transmat_ = np.eye(9)
    with pytest.raises(sf.InputError, match="transmat_ must be an array of the shape"):
        model.predict(symbols)


ROWS = np.random.default_rng(0).normal(size=(20, 2))
MEANS = {"means": ROWS[:2]}


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"emission": "categorical"}, np.ones((9, 2), int), "2 columns"),
        ({"emission": "gaussian"}, list("abab"), "must be numbers"),
        ({"emission": "gaussian", "solver": "nmf"}, ROWS, "pairs of symbols"),
        ({"solver": "nmf", "n_states": 3}, [0, 1, 1, 0], "from 2 symbols"),
        ({"solver": "nmf"}, [0, np.nan, 1], "two observed symbols in a row"),
        ({}, 2**60 + np.array([0, 1, 1, 0]), "Pass them as text"),
        ({"n_states": 30}, ROWS, "n_samples = 20"),
        ({}, ROWS * [1, np.nan], "Every value is missing in '1'"),
        ({}, ROWS * 1e200, "Change their units"),
        ({}, [ROWS, np.array([[0, 1], [2, np.inf]])], r"infinite value, the first at \(1, 1\)"),
        ({"init": sf.HMM()}, ROWS, "a fitted HMM"),
        ({"init": {"mean": 0}}, ROWS, "init has 'mean'"),
        ({"init": MEANS}, ROWS, "init needs 'covars'"),
        ({"init": MEANS | {"covars": -np.ones((2, 2))}}, ROWS, "positive definite"),
        ({"init": ANCHORED}, [0, 1], r"startprob has the shape \(3,\)"),
        ({"init": {"emissionprob": np.ones((2, 2))}}, [0, 1], "sum to 1"),
    ],
)
def test_mistakes_are_named(settings, X, message):
    with pytest.raises(sf.InputError, match=message):
        sf.HMM(**settings).fit(X)


@pytest.mark.parametrize(
    "X",
    [[3, 3, 3, 3], [0.5] * 9, [0.1, 0.7, 0.2], np.eye(3), [np.array([k % 2]) for k in range(9)]],
)
def test_degenerate_data_give_a_usable_model(X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sf.SeqfactorWarning)
        model = sf.HMM(3, random_state=0).fit(X)
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert np.isfinite(model.score(X))
    assert np.isfinite(model.forecast(2)).all()


def test_a_new_sequence_may_start_in_any_state():
    model = sf.HMM(2, random_state=0).fit(np.repeat([0, 1, 0, 1], 30))
    assert model.predict([1, 1, 1, 0]).tolist() == [1, 1, 1, 0]
    assert model.log_likelihood([1, 1, 1, 0]) > -10
