"""ManyBody, its coordinates, its choice of interactions, and the Boltzmann machine."""

import json
import tracemalloc
from functools import reduce
from itertools import combinations, pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from naive import log_linear, proportional_fit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import kl_div

import seqfactor as sf
from seqfactor.methods.manybody import natural, proportional
from seqfactor.methods.manybody.coordinates import tails
from seqfactor.methods.manybody.interactions import Interactions
from seqfactor.methods.manybody.problem import Fit, Problem
from seqfactor.methods.manybody.target import Target

i, j, k, m = np.indices((4, 3, 5, 3))
F = 1.0 + (i * j + 2 * j * k + 3 * k * m + 5 * m * i + i * j * k + k) % 7
SURVEY = np.reshape([911, 538, 44, 456, 3, 43, 2, 279], (2, 2, 2))
DIVERGENCES = {1: 0.1340630222, "chain": 0.1166527746, "cyclic": 0.1072292578}
DIVERGENCES |= {2: 0.0832344924, 3: 0.0275141709}
PAIRS = list(combinations(range(4), 2))
SOLVERS = ["auto", "ipf", "natural_gradient", "em"]


def named(X):
    names = ["day", "hour", "lane", "site"][: X.ndim]
    return xr.DataArray(
        X, {n: [f"{n}{k}" for k in range(s)] for n, s in zip(names, X.shape)}, names
    )


def marginal_error(X, Q, sets):
    others = [tuple(d for d in range(X.ndim) if d not in s) for s in sets]
    return max(np.abs(np.nansum(X - Q, axes)).sum() for axes in others) / np.nansum(X)


def hidden(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def design(shape, sets):
    cells = np.indices(shape).reshape(len(shape), -1)
    codes = [np.ravel_multi_index(cells[list(s)], [shape[d] for d in s]) for s in sets]
    return np.hstack([np.eye(code.max() + 1)[code] for code in codes])


def test_coordinates_follow_their_definitions_and_the_authors_code():
    P, theta, eta = F / F.sum(), sf.to_theta(F), sf.to_eta(F)
    for cell in np.ndindex(F.shape):
        assert theta[tuple(slice(n + 1) for n in cell)].sum() == pytest.approx(np.log(P[cell]))
        assert eta[cell] == pytest.approx(P[tuple(slice(n, None) for n in cell)].sum())
    assert_allclose(sf.from_theta(theta), P, atol=1e-12)
    assert_allclose(sf.from_eta(eta), P, atol=1e-12)
    oracle = json.loads((Path(__file__).parent / "oracles" / "manybody.json").read_text())
    assert_allclose(theta.ravel()[1:], np.ravel(oracle["theta"])[1:], atol=1e-12)
    assert_allclose(eta, oracle["eta"], atol=1e-12)
    assert sf.to_theta(named(F)).dims == named(F).dims


def test_an_outer_product_has_no_interaction(cube):
    assert np.abs(sf.to_theta(cube)[np.sum(np.indices(cube.shape) > 0, axis=0) > 1]).max() < 1e-12
    with pytest.raises(sf.InputError, match=r"1 zero, the first at \(2, 2, 2\)"):
        sf.to_theta(cube * (cube < 60))
    with pytest.raises(sf.InputError, match="No distribution"):
        sf.from_eta(cube)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("interactions", DIVERGENCES)
def test_the_five_divergences(interactions, solver):
    model, plain = sf.ManyBody(interactions, solver=solver).fit(F), sf.ManyBody(interactions).fit(F)
    Q = model.reconstruct()
    assert model.kl_divergence_ == pytest.approx(DIVERGENCES[interactions], abs=1e-9)
    assert model.deviance_ == pytest.approx(2 * kl_div(F, Q).sum())
    assert_allclose(Q / F.sum(), plain.reconstruct() / F.sum(), atol=1e-9)
    assert marginal_error(F, Q, model.interactions_) < 1e-9
    assert model.converged_ and (np.diff(model.history_) < 1e-12).all()
    assert solver != "natural_gradient" or model.n_iter_ <= 10
    wide = [
        np.expand_dims(table, [d for d in range(4) if d not in scope])
        for scope, table in model.factors_.items()
    ]
    assert_allclose(reduce(np.multiply, wide), Q, rtol=1e-10)
    for scope, table in plain.factors_.items():
        assert_allclose(model.factors_[scope], table, atol=1e-6)
    assert_allclose(model.theta_, sf.to_theta(Q), atol=1e-9)
    assert_allclose(model.eta_, sf.to_eta(Q), atol=1e-12)
    assert model.n_parameters_ == np.linalg.matrix_rank(design(F.shape, model.interactions_)) - 1


def test_agrestis_survey():
    model = sf.ManyBody().fit(SURVEY)
    assert model.reconstruct()[0, 0, 0] == pytest.approx(910.38317, abs=1e-5)
    assert (model.deviance_, model.dof_) == (pytest.approx(0.37399, abs=1e-5), 1)
    assert sf.ManyBody(1).fit(SURVEY).deviance_ == pytest.approx(1286.02, abs=0.005)
    assert sf.ManyBody("auto").fit(SURVEY).interactions_ == [(0, 1), (0, 2), (1, 2)]
    odds = np.exp(sf.BoltzmannMachine().fit(SURVEY).couplings_)
    assert_allclose(odds[np.triu_indices(3, 1)], [7.803, 19.807, 17.251], atol=1e-3)


@given(
    shape=st.lists(st.integers(1, 4), min_size=1, max_size=6),
    seed=st.integers(0, 1000),
    gaps=st.booleans(),
)
def test_any_structure_matches_plain_proportional_fitting(shape, seed, gaps):
    rng = np.random.default_rng(seed)
    sets = [tuple(rng.permutation(len(shape))[: rng.integers(1, 4)]) for _ in range(seed % 7 + 1)]
    X, weights = 1 + rng.random(shape), 0.5 + rng.random(shape) if gaps else None
    model = sf.ManyBody(sets).fit(X, cell_weights=weights)
    assert_allclose(model.reconstruct(), proportional_fit(X, sets, weights), rtol=1e-7)
    assert model.n_parameters_ == np.linalg.matrix_rank(design(shape, sets)) - 1


def test_ipfn_agrees():
    ipfn = pytest.importorskip("ipfn.ipfn").ipfn
    sums = [F.sum(tuple(set(range(4)) - set(pair))) for pair in PAIRS]
    theirs = ipfn(np.ones(F.shape), sums, PAIRS, convergence_rate=1e-12, rate_tolerance=0)
    assert_allclose(sf.ManyBody().fit(F).reconstruct(), theirs.iteration(), rtol=1e-8)


def test_the_order_of_levels_and_axes_does_not_matter(rng):
    mixed = rng.permutation(5)
    expected = sf.ManyBody().fit(F).reconstruct()[:, :, mixed].T
    assert_allclose(sf.ManyBody().fit(F[:, :, mixed].T).reconstruct(), expected, rtol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_strong_coupling_converges(seed):
    X = log_linear((6,) * 4, PAIRS, np.random.default_rng(seed), 3.0)[0]
    model = sf.ManyBody(solver="ipf", tol=1e-8, max_iter=600).fit(X)
    assert model.converged_ and marginal_error(X, model.reconstruct(), PAIRS) < 1e-8
    assert marginal_error(X, sf.ManyBody().fit(X).reconstruct(), PAIRS) < 1e-9


def test_the_fisher_matrix_is_the_hessian():
    shape = (3, 2, 3)
    X = F[:3, :2, :3, 0]
    cells = natural.free_cells(Problem(Interactions.of([(0, 1), (1, 2)], shape), Target(X)))[0]

    def gradient(change):
        theta = sf.to_theta(X)
        theta[tuple(cells)] += change
        return sf.to_eta(sf.from_theta(theta))[tuple(cells)]

    hessian = [(gradient(h) - gradient(-h)) / 2e-5 for h in 1e-5 * np.eye(cells.shape[1])]
    matrix = natural.fisher(tails(X / X.sum()), natural.joins(cells, shape))
    assert_allclose(matrix, hessian, atol=1e-6)


@pytest.mark.parametrize(
    "sets", ["chain", [(0, 1), (0, 2), (0, 3)], [(0, 1, 2), (2, 3)], [(0, 1), (3,)]]
)
def test_closed_forms(sets):
    model = sf.ManyBody(sets).fit(F)
    iterated = sf.ManyBody(sets, solver="ipf", tol=1e-14).fit(F)
    assert (model.n_iter_, model.solver_) == (0, "closed form")
    assert_allclose(model.reconstruct(), iterated.reconstruct(), rtol=1e-12)
    tables = sf.ManyBody(sets).fit(F).conditionals()
    wide = [
        np.expand_dims(t, [d for d in range(4) if d not in a + b]) for (a, b), t in tables.items()
    ]
    together = np.broadcast_to(reduce(np.multiply, wide), F.shape)
    assert_allclose(together / together.sum(), model.reconstruct() / F.sum())
    with pytest.raises(sf.InputError, match="loop"):
        sf.ManyBody().fit(F).conditionals()


@pytest.mark.parametrize("solver", SOLVERS)
def test_zeros_are_exact(solver):
    X = F.copy()
    X[1, 2] = X[0, 0, 0, 0] = 0
    model = sf.ManyBody(solver=solver).fit(X)
    assert_array_equal(np.argwhere(model.reconstruct() == 0)[:, :2], [[1, 2]] * 15)
    assert_allclose(model.reconstruct(), proportional_fit(X, PAIRS), rtol=1e-7)
    assert model.on_boundary_ and not hasattr(model, "theta_")
    with pytest.raises(sf.InputError, match="smoothing"):
        model.effects_  # noqa: B018
    smooth = sf.ManyBody(smoothing=0.1, solver=solver).fit(X)
    assert_allclose(smooth.reconstruct(), proportional_fit(0.9 * X + 0.1 * X.mean(), PAIRS), 1e-7)
    assert smooth.deviance_ == pytest.approx(2 * kl_div(X, smooth.reconstruct()).sum())


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_limit_with_positive_marginals(solver):
    X = np.ones((2, 2, 2))
    X[0, 0, 0] = X[1, 1, 1] = 0
    model = sf.ManyBody(solver=solver).fit(X)
    assert model.on_boundary_ and model.converged_
    assert_allclose(model.reconstruct(), X, rtol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_counts_converge(seed):
    X = np.random.default_rng(seed).poisson(0.12, (5, 4, 4, 3))
    model = sf.ManyBody().fit(X)
    assert model.converged_ and marginal_error(X, model.reconstruct(), PAIRS) < 1e-9


def test_planted_effects_come_back_with_their_labels(rng):
    X, effects = log_linear((5, 6, 7), list(combinations(range(3), 2)), rng)
    model = sf.ManyBody().fit(named(X))
    assert_allclose(model.effects_["day", "lane"], effects[0, 2], atol=1e-7)
    assert list(model.effects_["hour", "lane"].hour) == list(named(X).hour)
    assert_allclose(np.exp(sum(model.effects_.values())).transpose(*named(X).dims), X, rtol=1e-7)
    table = model.factor_tables()["day", "lane"]
    assert table.loc["day1", "lane2"] == model.factors_["day", "lane"][1, 2]
    assert_allclose(model.reconstruct({"hour": ["hour3", "hour0"]}), X[:, [3, 0]], rtol=1e-7)
    assert_allclose(model.marginal(["lane", "day"]), X.sum(axis=1).T / X.sum(), rtol=1e-7)
    for spelling in ([("hour", "day"), "lane"], ["day:hour", 2], "day:hour,lane"):
        assert sf.ManyBody(spelling).fit(named(X)).interactions_ == [("day", "hour"), ("lane",)]


@pytest.mark.parametrize("sets", ["cyclic", "chain", 1])
def test_the_ring_form(sets):
    model = sf.ManyBody(sets).fit(F)
    ring = np.einsum("aib,bjc,ckd,dla->ijkl", *model.to_tensor_ring())
    assert_allclose(ring, model.reconstruct(), rtol=1e-10)
    theirs = pytest.importorskip("tensorly").tr_to_tensor(model.to_tensor_ring())
    assert_allclose(theirs, model.reconstruct(), rtol=1e-10)
    with pytest.raises(sf.InputError, match="neighbouring"):
        sf.ManyBody().fit(F).to_tensor_ring()


@pytest.mark.parametrize("n_axes", [40, 600])
def test_a_long_ring_of_rows_is_never_formed(n_axes, rng):
    rows = (rng.random((5000, n_axes)) < 0.3).cumsum(axis=1) % 4
    rows = np.where(rng.random(rows.shape) < 0.2, rng.integers(4, size=rows.shape), rows)
    tracemalloc.start()
    model = sf.ManyBody("cyclic", input="rows").fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    for a, b in list(pairwise([*range(n_axes), 0]))[-40:]:
        expected = pd.crosstab(rows[:, a], rows[:, b], normalize=True)
        assert_allclose(model.marginal([a, b]), expected, atol=1e-8)
    assert np.isfinite(model.score(rows))
    with pytest.raises(sf.InputError, match="GB of memory"):
        model.reconstruct()


def test_rows_counts_and_sparse_cells_are_one_model(rng):
    counts = rng.poisson(3 * F)
    cells = np.argwhere(counts)
    expected = sf.ManyBody().fit(counts).reconstruct()
    rows = pd.DataFrame(np.repeat(cells, counts[counts > 0], axis=0), columns=list("abcd"))
    for model in (
        sf.ManyBody().fit(rows),
        sf.ManyBody().fit(rows.value_counts()),
        sf.ManyBody(input="rows").fit(cells, sample_weight=counts[counts > 0]),
        sf.ManyBody().fit(scipy.sparse.coo_array(counts)),
    ):
        assert_allclose(model.reconstruct(), expected, rtol=1e-8)
    model, P = sf.ManyBody().fit(rows), expected / expected.sum()
    assert model.score(rows) == pytest.approx(np.sum(counts * np.log(P)) / counts.sum())
    new = pd.DataFrame([[1, 2, 3, 0], [1, None, 3, None], [None] * 4], columns=list("abcd"))
    assert_allclose(np.exp(model.score_samples(new)), [P[1, 2, 3, 0], P[1, :, 3].sum(), 1])
    crossed = pd.crosstab(rows.a, rows.b)
    assert_allclose(
        sf.ManyBody(1).fit(crossed).reconstruct(),
        P.sum((2, 3)).sum(1)[:, None] * crossed.sum().values,
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_completion_is_poisson_regression(solver, rng):
    X = hidden(F, 0.5, rng)
    seen, rows = ~np.isnan(X).ravel(), design(F.shape, PAIRS)
    model = sf.ManyBody(solver=solver)
    filled = model.fit_transform(X)
    assert_array_equal(filled.ravel()[seen], F.ravel()[seen])
    assert model.deviance_ == pytest.approx(2 * np.nansum(kl_div(X, model.reconstruct())))
    api = pytest.importorskip("statsmodels.api")
    rows = scipy.linalg.orth(rows)
    glm = api.GLM(F.ravel()[seen], rows[seen], api.families.Poisson()).fit(tol=1e-13)
    assert not model.undetermined_.any()
    assert_allclose(model.reconstruct().ravel(), glm.predict(rows), rtol=1e-6)
    assert_allclose(filled.ravel()[~seen], glm.predict(rows)[~seen], rtol=1e-6)


@pytest.mark.parametrize("sets", [PAIRS, [(0, 1), (1, 2, 3)]])
def test_em_does_not_depend_on_its_start(sets, rng):
    weights = 1.0 * (rng.random(F.shape) < 0.85)
    problem = Problem(Interactions.of(sets, F.shape), Target(F * weights, weights))
    for shift in (-1.0, 1.0):
        run = proportional.em(problem, problem.start() + shift, 1000, 1e-10)
        fit = Fit(problem.model, problem.arrays(run.state[0]), [], True, "em")
        assert_allclose(
            fit.dense() * problem.target.total, proportional_fit(F, sets, weights), 1e-6
        )


def test_a_planted_tensor_is_completed(rng):
    X = log_linear((8,) * 4, PAIRS, rng, 0.5)[0]
    assert_allclose(sf.ManyBody().fit_transform(hidden(X, 0.7, rng)), X, rtol=1e-6)


def test_an_unobserved_block_is_filled_without_its_interaction():
    X = F.copy()
    X[1, 2] = np.nan
    with pytest.warns(sf.SeqfactorWarning, match="do not determine 15 gaps"):
        model = sf.ManyBody().fit(X)
    assert_array_equal(model.undetermined_, np.isnan(X))
    assert_allclose(model.reconstruct()[1, 2], sf.ManyBody(PAIRS[1:]).fit(X).reconstruct()[1, 2])
    assert marginal_error(X, model.reconstruct(), PAIRS) < 1e-9
    X[3] = np.nan
    with pytest.warns(sf.SeqfactorWarning, match="do not determine 60 gaps"):
        filled = sf.ManyBody().fit_transform(X)
    assert filled[3].mean() == pytest.approx(np.nanmean(X), rel=0.1)


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@pytest.mark.parametrize("seed", range(8))
def test_undetermined_cells_are_those_outside_the_span(seed):
    X = hidden(F, 0.6 + 0.02 * seed, np.random.default_rng(seed))
    rows = design(F.shape, PAIRS)
    null = scipy.linalg.null_space(rows[~np.isnan(X).ravel()])
    model = sf.ManyBody().fit(X)
    seen = ~np.isnan(X).ravel()
    exact = proportional_fit(F, PAIRS, 1.0 * ~np.isnan(X), 3000).ravel()
    outside = np.abs(rows @ null).max(axis=1) > 1e-8
    modest = seen | outside | (exact < 10 * F.max())  # the others may be flagged as runaways
    assert_array_equal(model.undetermined_.ravel()[modest], outside[modest])
    assert model.reconstruct().max() < 100 * F.max()


@pytest.mark.parametrize("sets", [2, 3])
def test_the_ridge_minimises_its_objective(sets, rng):
    X = hidden(F, 0.6, rng)
    model = sf.ManyBody(sets, ridge=2.0).fit(X)
    residuals = np.nan_to_num(model.reconstruct() - X)
    for term, effect in model.effects_.items():
        slope = residuals.sum(tuple(set(range(4)) - set(term))) + 2.0 * (len(term) > 1) * effect
        for axis in range(len(term)):
            slope = slope - slope.mean(axis, keepdims=True)
        assert np.abs(slope).max() < 1e-3


def test_the_table_has_what_each_interaction_explains():
    table, full = sf.interaction_table(named(F)), sf.ManyBody().fit(F).reconstruct() / F.sum()
    without = sf.ManyBody(PAIRS[1:]).fit(F).reconstruct() / F.sum()
    assert table.divergence["day × hour"] == pytest.approx(kl_div(full, without).sum())
    assert_allclose(table.share, table.divergence / DIVERGENCES[1])
    assert table.parameters["day × lane"] == 12
    assert_allclose(sf.ManyBody(PAIRS[1:]).fit(full).reconstruct(), without, rtol=1e-7)
    assert sf.interaction_table(F / 3).p_value.isna().all()
    assert len(sf.interaction_table(F, sf.ManyBody(3).fit(F))) == 10


@pytest.mark.parametrize("spread", [0, 0.3])
def test_p_values_are_calibrated(spread, rng):
    means = 30 * log_linear((6, 5, 4), [(0, 1), (1, 2)], rng, 0.3)[0]
    draws = (rng.poisson(means * rng.lognormal(0, spread, means.shape)) for _ in range(150))
    found = [sf.interaction_table(X).p_value["axis_0 × axis_2"] for X in draws]
    assert 0.01 < np.mean(np.less(found, 0.05)) < 0.12


@pytest.mark.parametrize(
    "sets", [[(0, 1), (1, 2), (3,)], [(0, 1, 3), (2, 3)], [(0,), (1,), (2,), (3,)], PAIRS]
)
@pytest.mark.parametrize("kind", ["counts", "overdispersed", "measured", "gaps", "exact"])
def test_planted_interactions_are_found(sets, kind, rng):
    X = 40 * log_linear((7, 6, 8, 5), sets, rng, 0.5)[0]
    X *= rng.lognormal(0, 0 if kind in ("counts", "exact") else 0.2, X.shape)
    X = (
        rng.poisson(X * (1 if kind == "counts" else 30))
        if kind in ("counts", "overdispersed")
        else X
    )
    model = sf.ManyBody("auto").fit(hidden(X, 0.2, rng) if kind == "gaps" else X)
    assert model.interactions_ == sorted(sets)
    assert model.criterion_ == ("bic" if kind == "counts" else "heldout")
    assert model.selection_.parameters.iloc[-1] == model.n_parameters_


def test_interactions_among_many_columns_are_found(rng):
    rows = ((rng.random((3000, 24)) < 0.2).cumsum(axis=1) % 2).astype(int)
    found = sf.ManyBody("auto", input="rows").fit(rows).interactions_
    assert set(pairwise(range(24))) <= set(found) and len(found) <= 25
    a, b = rng.integers(2, size=(2, 500))
    parity = pd.DataFrame({"a": a, "b": b, "c": a ^ b, "d": rng.integers(3, size=500)})
    assert sf.ManyBody("auto").fit(parity).interactions_ == [("a", "b", "c"), ("d",)]


@pytest.mark.parametrize("n_spins", [8, 12])
def test_a_planted_boltzmann_machine(n_spins, rng):
    biases, upper = rng.normal(size=n_spins), np.triu(rng.normal(0, 0.6, (n_spins,) * 2), 1)
    states = np.array(list(product([0, 1], repeat=n_spins)))
    P = np.exp(states @ biases + np.sum(states @ upper * states, axis=1))
    model = sf.BoltzmannMachine().fit(states, sample_weight=P / P.sum())
    assert_allclose(model.biases_, biases, atol=1e-6)
    assert_allclose(model.couplings_, upper + upper.T, atol=1e-6)
    assert_allclose(model.score_samples(states), np.log(P / P.sum()), atol=1e-6)
    drawn = model.sample(20_000, random_state=0)
    assert_allclose(drawn.T @ drawn / 20_000, states.T * P @ states / P.sum(), atol=0.015)


def test_a_pair_that_never_occurs(rng):
    rows = pd.DataFrame(rng.random((200, 3)) < 0.5, columns=list("abc")).assign(silent=False)
    rows["b"] &= ~rows["a"]
    with pytest.warns(sf.SeqfactorWarning, match="'a × b'.*smoothing=0.005"):
        couplings = sf.BoltzmannMachine().fit(rows).couplings_
    assert np.isfinite(couplings.values).all() and couplings.loc["a", "b"] < -4
    with pytest.warns(sf.SeqfactorWarning, match="infinite"):
        exact = sf.BoltzmannMachine(smoothing=0).fit(rows)
    assert not hasattr(exact, "couplings_")


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (sf.ManyBody(), F - 2, r"Negative values .* the first at \(0, 0, 0, 0\)"),
        (sf.ManyBody(), np.where(F == 7, np.nan, F - 2), "Negative values"),
        (sf.ManyBody([("day", "minute")]), named(F), "'minute' is not an axis.*'day', 'hour'"),
        (sf.ManyBody([(0, 4)]), F, "4 is not an axis"),
        (sf.ManyBody((0, 1)), F, "list of tuples"),
        (sf.ManyBody("ring"), F, "interactions='ring'"),
        (sf.ManyBody(input="rows"), np.arange(200).reshape(4, 50), "GB of memory"),
        (sf.ManyBody(5, input="rows"), np.eye(50), "too large for memory"),
        (sf.ManyBody(solver="natural_gradient"), np.ones((70, 70, 70)), "solver='ipf'"),
        (sf.ManyBody(), pd.DataFrame({"a": ["x", None], "b": [1, 2]}), "row 1 of 'a'"),
        (sf.BoltzmannMachine(), np.eye(23), "22 binary"),
    ],
)
def test_refusals(model, X, message):
    with pytest.raises(sf.InputError, match=message):
        model.fit(X)


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@pytest.mark.parametrize("smoothing", [0, 1e-6])
@pytest.mark.parametrize("share", [0.2, 0.4])
def test_fills_among_sparse_counts_do_not_run_away(share, smoothing):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = hidden(rng.poisson(0.5, (6, 6, 6)), share, rng)
        assert sf.ManyBody(smoothing=smoothing).fit_transform(X).max() < 5 * np.nanmax(X)


def test_a_gap_that_really_is_the_largest_is_kept(rng):
    X = log_linear((7,) * 4, PAIRS, rng, 1.2)[0]
    X[X.min() == X] = 0
    for noise in (0, 0.05):
        seen = np.where(X.max() == X, np.nan, X * rng.lognormal(0, noise, X.shape))
        model = sf.ManyBody().fit(seen)
        assert model.reconstruct().max() == pytest.approx(X.max(), rel=1e-4 + 4 * noise)
        assert not model.undetermined_.any()


def test_cross_tables_and_long_series_are_tensors(rng):
    rows = pd.DataFrame(rng.integers(2, size=(300, 3)), columns=list("abc"))
    table = pd.DataFrame([[68, 20, 15], [119, 84, 54], [26, 17, 14]], ["black", "brown", "red"])
    for X in (table, pd.crosstab([rows.a, rows.b], rows.c)):
        assert sf.ManyBody(1).fit(X).reconstruct().shape == X.shape
    assert_allclose(
        sf.BoltzmannMachine().fit(pd.crosstab(rows.a, rows.b)).couplings_,
        sf.BoltzmannMachine().fit(rows[["a", "b"]]).couplings_,
    )
    long = named(F).to_series()
    expected = sf.ManyBody().fit_transform(named(F).where(named(F) != 7))
    assert_allclose(sf.ManyBody().fit_transform(long.mask(long == 7)), expected.to_series())
    assert_allclose(
        sf.ManyBody(input="tensor").fit(long[long != 7]).impute(named(F).where(F != 7)), expected
    )
    halves = xr.DataArray(SURVEY + 0.5).to_series()
    assert len(sf.ManyBody("auto").fit(halves).interactions_) == 3


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@given(
    shape=st.lists(st.integers(2, 5), min_size=3, max_size=4),
    seed=st.integers(0, 1000),
    ridge=st.sampled_from([0, 1e-8, 1]),
    unit=st.sampled_from([1e-200, 1, 1e200]),
)
def test_zeros_gaps_and_an_empty_slice_still_give_a_distribution(shape, seed, ridge, unit):
    rng = np.random.default_rng(seed)
    X = hidden(unit * rng.poisson(1.0, shape), 0.3, rng)
    X[..., -1], X.flat[0] = np.nan, unit
    model = sf.ManyBody(ridge=ridge).fit(X)
    assert model.marginal(0).sum() == pytest.approx(1)
    assert model.impute(X).max() < 1000 * np.nanmax(X) and np.isfinite(model.score(X))
