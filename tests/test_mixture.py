"""TensorMixture, its components, order_modes and the classifier."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from naive import tree_em_step, tree_joint
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import CategoricalNB

import seqfactor as sf
from seqfactor import CPComponent, TensorMixture, TrainComponent, TreeComponent, TuckerComponent

VALUES = np.reshape([42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20], (2, 2, 2, 2))
SHAPE = (3, 4, 2, 3)
NETWORKS = {
    "cp": [("a",), (0, "a"), (1, "a"), (2, "a"), (3, "a")],
    "tucker": [("a", "b", "c", "d"), (0, "a"), (1, "b"), (2, "c"), (3, "d")],
    "train": [("x", 0, "a"), ("a", 1, "b"), ("b", 2, "c"), ("c", 3, "y")],
    "tree": [(0, "a"), ("b", 1), ("a", "b", "e"), (2, "c"), (3, "d"), ("f", "c", "d"), ("e", "f")],
    "mixed": [(2, 0, "a", "b"), ("a", "c"), ("c", 1), ("b", "g", 3, "d"), ("d", "e"), ("d", "f")],
}
SIZES = dict(enumerate(SHAPE)) | dict(zip("abcdefgxy", [5, 2, 3, 2, 2, 3, 2, 1, 1]))
ALL = [CPComponent(2), TuckerComponent(2), TrainComponent(2), TreeComponent.balanced(2)]


def steps(components, count, **settings):
    settings = {"noise": False, "tol": 0, "accelerate": False, "input": "rows"} | settings
    return TensorMixture(components, max_iter=count, **settings)


def some_rows(rng, gaps=0.0, count=300):
    rows = (rng.integers(SHAPE, size=(count, 4)) * rng.integers(1, 3, (count, 1))) % SHAPE
    return np.where(rng.random(rows.shape) < gaps, np.nan, rows)


def markov_rows(rng, count, length, states=3, stay=0.8):
    moves = (rng.random((count, length)) > stay) * rng.integers(1, states, (count, length))
    return (rng.integers(states, size=(count, 1)) + moves.cumsum(axis=1)) % states


def class_rows(rng, count, n_axes=8, rank=3):
    factors = rng.dirichlet([0.5] * 4, (n_axes, rank))
    chances = factors[:, rng.integers(rank, size=count)]
    rows = np.sum(chances.cumsum(axis=2) < rng.random((n_axes, count, 1)), axis=2).T
    return rows, np.log(np.prod([f[:, x] for f, x in zip(factors, rows.T)], axis=0).mean(axis=0))


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("name", NETWORKS)
def test_one_step_is_that_of_brute_force_from_any_root(name, gaps, rng):
    nodes, rows = NETWORKS[name], some_rows(rng, gaps)
    tensors = [rng.random([SIZES[key] for key in node]) for node in nodes]
    expected = tree_em_step(nodes, tensors, rows, 4)
    ranks = {key: size for key, size in SIZES.items() if isinstance(key, str)}
    trees = [TreeComponent(nodes, ranks, root=k, tensors=tensors) for k in range(len(nodes))]
    own = {
        "cp": CPComponent(5, tensors=tensors),
        "tucker": TuckerComponent([5, 2, 3, 2], tensors=tensors),
        "train": TrainComponent([5, 2, 3], tensors=tensors),
    }
    later = steps(trees[-1], 10).fit(rows).history_
    for component in [*trees, own.get(name, trees[0])]:
        model = steps(component, 1).fit(rows)
        assert_allclose(model.reconstruct() / len(rows), expected, atol=1e-12)
        joint = tree_joint(nodes, model.components_[0].tensors, range(4))[0]
        assert_allclose(joint.reshape(*SHAPE, -1).sum(axis=-1), expected, atol=1e-12)
        assert_allclose(steps(component, 10).fit(rows).history_, later, atol=1e-12)


def test_a_superdiagonal_tucker_is_cp(rng):
    rows, factors = some_rows(rng), [rng.random((n, 3)) for n in SHAPE]
    core = np.zeros((3,) * 4)
    core[(range(3),) * 4] = weights = rng.random(3)
    cp = steps(CPComponent(3, tensors=[weights, *factors]), 15).fit(rows)
    tucker = steps(TuckerComponent(3, tensors=[core, *factors]), 15).fit(rows)
    assert_allclose(tucker.reconstruct(), cp.reconstruct(), atol=1e-10)
    assert cp.n_parameters_ == 2 + 3 * sum(n - 1 for n in SHAPE)


def test_the_authors_code_gives_the_same_iterates():
    oracle = json.loads((Path(__file__).parent / "oracles" / "manybody.json").read_text())
    components = [
        CPComponent(2, tensors=oracle["cp"]),
        TuckerComponent(2, tensors=oracle["tucker"]),
        TrainComponent([2, 3, 2], tensors=oracle["train"]),
    ]
    fixed = {"weights": oracle["weights"], "learn_weights": False}
    model = steps(components, 20, noise=True, input="auto", **fixed).fit(np.array(oracle["counts"]))
    assert_allclose(model.marginal(range(4)), oracle["values"], atol=1e-12, rtol=0)


@pytest.mark.parametrize("components", [*ALL, ALL], ids=[*map(str, range(5))])
@pytest.mark.parametrize(
    "settings",
    [{}, {"noise": False}, {"smoothing": 0.5}, {"divergence_alpha": 0.5}, {"learn_weights": False}],
)
@pytest.mark.parametrize("data", ["rows", "gaps", "tensor with gaps"])
def test_plain_em_never_loses_and_the_model_sums_to_one(components, settings, data, rng):
    X, kind = some_rows(rng, 0.2 * (data == "gaps")), "rows"
    if data == "tensor with gaps":
        X, kind = np.where(rng.random(SHAPE) < 0.2, np.nan, rng.poisson(2, SHAPE)), "tensor"
    settings = {"noise": True, "input": kind, "n_init": 1, "random_state": 0} | settings
    model = steps(components, 30, **settings).fit(X)
    assert (np.diff(model.history_) < 0).all()  # the driver would repeat a value if a step lost
    assert model.marginal(range(4)).sum() == pytest.approx(1, abs=1e-12)
    cells = np.indices(SHAPE).reshape(4, -1).T
    assert_allclose(np.exp(model.score_samples(cells)), model.marginal(range(4)).ravel())
    assert model.score(X) * model.n_samples_ == pytest.approx(model.log_likelihood_)


@pytest.mark.parametrize("seed", range(3))
def test_latent_class_likelihoods(seed):
    for rank, expected in {1: -543.6498, 2: -504.4677, 3: -503.3011}.items():
        model = TensorMixture(CPComponent(rank), noise=False, random_state=seed).fit(VALUES)
        assert model.log_likelihood_ == pytest.approx(expected, abs=1e-4) and model.converged_
    two = TensorMixture(2, noise=False, random_state=seed).fit(VALUES)
    assert_allclose(two.components_[0].weights, [0.7208, 0.2792], atol=2e-4)
    assert two.bic(VALUES) == pytest.approx(2 * 504.4677 + 9 * np.log(216), abs=1e-3)
    swiss = TensorMixture(2, noise=False, random_state=seed).fit(2 + 2 * np.eye(4))
    assert swiss.log_likelihood_ == pytest.approx(-110.0981, abs=1e-4)


def test_stepmix_agrees(rng):
    rows = class_rows(rng, 1000)[0]
    theirs = pytest.importorskip("stepmix").StepMix(
        3, measurement="categorical", random_state=0, progress_bar=0, n_init=2
    )
    ours = TensorMixture(3, noise=False, input="rows", random_state=0).fit(rows)
    assert ours.score(rows) == pytest.approx(theirs.fit(rows).score(rows), abs=1e-5)
    ranking = np.argsort(-theirs.weights_)
    assert_allclose(ours.memberships(rows), theirs.predict_proba(rows)[:, ranking], atol=0.01)


def test_smoothing_adds_pseudo_counts(rng):
    rows = some_rows(rng)
    counts = np.bincount(rows[:, 1].astype(int)) + 7
    model = TensorMixture(1, noise=False, smoothing=7, input="rows").fit(rows)
    assert_allclose(model.marginal(1), counts / counts.sum())


def test_a_lower_alpha_resists_an_outlier(cube):
    X = cube.copy()
    X[0, 0, 0] = 300
    errors = [
        np.abs(model.fit(X).marginal(range(3)) - cube / cube.sum()).sum()
        for model in (TensorMixture(1, noise=False, divergence_alpha=a) for a in (1, 0.2))
    ]
    assert errors[1] < errors[0] / 3


def test_a_train_is_a_hidden_markov_model(rng):
    hmm = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(3, n_features=4, random_state=0)
    hmm.startprob_, hmm.transmat_ = rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, 3)
    hmm.emissionprob_ = rng.dirichlet([1] * 4, 3)
    rows = hmm.sample(50 * 20)[0].reshape(20, 50)
    inner = hmm.transmat_[:, None, :] * hmm.emissionprob_.T
    cores = [
        (hmm.startprob_ * hmm.emissionprob_.T)[None],
        *[inner] * 48,
        inner.sum(2, keepdims=True),
    ]
    model = steps(TrainComponent(3, tensors=cores), 1, categories=[range(4)] * 50).fit(rows)
    assert -20 * model.history_[0] == pytest.approx(
        hmm.score(rows.reshape(-1, 1), [50] * 20), abs=1e-9
    )


@pytest.mark.parametrize("n_axes", [200, 1500])
@pytest.mark.parametrize("component", [CPComponent(3), TrainComponent(3), TreeComponent(ranks=2)])
def test_many_axes_do_not_underflow(component, n_axes, rng):
    rows = markov_rows(rng, 10**6 // n_axes**2 * 200 + 50, n_axes, 5)
    model = steps([component, CPComponent(2)], 3, noise=True, n_init=1, random_state=0).fit(rows)
    assert (np.diff(model.history_) < 0).all() and np.isfinite(model.score_samples(rows)).all()
    model = steps(component, 2, n_init=1, random_state=0).fit(rows)
    fitted, logs = model.components_[0], np.zeros((5, 1))
    if isinstance(component, CPComponent):
        logs = np.log(fitted.weights) + sum(
            np.log(f[x] + 1e-300) for f, x in zip(fitted.factors, rows[:5].T)
        )
    elif isinstance(component, TrainComponent):
        for core, levels in zip(fitted.cores, rows[:5].T):
            logs = logsumexp(logs[:, :, None] + np.log(core.swapaxes(0, 1)[levels]), axis=1)
    else:
        return
    assert_allclose(model.score_samples(rows[:5]), logsumexp(logs, axis=1))


def test_threads_and_blocks_change_nothing(rng):
    from threadpoolctl import threadpool_limits

    rows = class_rows(rng, 60_000, 30)[0]
    with threadpool_limits(2):
        model = steps(CPComponent(9), 2, n_init=1, random_state=0).fit(rows)
        after = steps(model.components_, 1).fit(rows).components_[0]
    start = model.components_[0]
    joint = start.weights * np.prod([f[x] for f, x in zip(start.factors, rows.T)], axis=0)
    joint = (joint / joint.sum(axis=1, keepdims=True))[
        :, np.argsort(-(joint.T / joint.sum(1)).sum(1))
    ]
    assert_allclose(after.factors[7], np.eye(4)[rows[:, 7]].T @ joint / joint.sum(axis=0))


def test_shuffled_steps_are_put_back_in_order(rng):
    frame = pd.DataFrame(markov_rows(rng, 6000, 10)).add_prefix("t")
    shuffled = frame.iloc[:, rng.permutation(10)]
    assert sf.order_modes(shuffled[:5000]) in (list(frame), list(frame)[::-1])
    assert sf.order_modes(frame.to_numpy()) == list(range(10))
    plain, ordered = (
        TensorMixture(TrainComponent(3, modes=modes), n_init=2, random_state=0).fit(shuffled[:5000])
        for modes in ("given", "mutual_information")
    )
    assert ordered.score(frame[5000:]) > plain.score(frame[5000:]) + 0.5
    assert list(ordered.sample(2)) == list(shuffled)
    assert_allclose(
        ordered.marginal(["t3", "t4"]), pd.crosstab(frame.t3, frame.t4, normalize=True), atol=0.02
    )


@pytest.mark.parametrize("components", [ALL, "auto"])
def test_samples_marginals_and_imputation_follow_the_table(components, rng):
    frame = pd.DataFrame(some_rows(rng, 0.1), columns=list("abcd"))
    frame["b"] = frame.b.map(dict(enumerate("pqrs")))
    model = TensorMixture(components, n_init=1, tol=1e-4, random_state=0).fit(frame)
    P = model.reconstruct() / len(frame)
    assert_allclose(model.marginal(["d", "b"]), P.sum(["a", "c"]).T)
    drawn = model.sample(40_000, random_state=0).value_counts(normalize=True)
    assert np.abs(xr.DataArray.from_series(drawn).fillna(0) - P).max() < 0.005
    filled, scores = model.impute(frame[list("dcba")]), model.score_samples(frame)
    assert list(filled) == list("dcba") and filled.where(frame.notna())[list(frame)].equals(frame)
    for k, row in frame[:60].iterrows():
        given = P.sel(row.dropna().to_dict())
        assert scores[k] == pytest.approx(np.log(given.sum()))
        for name in given.dims:
            assert filled.loc[k, name] == given.sum(set(given.dims) - {name}).idxmax()
    assert_allclose(model.memberships(frame).sum(axis=1), 1)


def test_every_form_of_the_same_counts_gives_one_model(rng):
    counts = rng.poisson(1.0, SHAPE)
    rows = np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)
    forms = [scipy.sparse.coo_array(counts), pd.DataFrame(rows), pd.DataFrame(rows).value_counts()]
    model = steps(ALL, 20, input="auto", random_state=0)
    expected = model.fit(counts).reconstruct()
    for X in [*forms, rows.astype(str), rows.astype(str).tolist()]:
        assert_allclose(model.fit(X).reconstruct(), expected)


def test_a_huge_sparse_tensor_is_never_formed(rng):
    cells = rng.integers(3, size=20_000) * 1000 + rng.integers(30, size=(5, 20_000))
    X = scipy.sparse.coo_array((np.ones(20_000), cells), (3000,) * 5)
    model = TensorMixture(3, random_state=0).fit(X)
    assert model.score(X) == pytest.approx(-np.log(3 * 30**5), abs=0.02)
    with pytest.raises(sf.InputError, match="GB of memory"):
        model.reconstruct()


@pytest.mark.parametrize("components", [2, "auto"])
def test_gaps_of_a_tensor_are_not_zeros(components, rng):
    X = np.einsum("ir,jr,kr->ijk", *(rng.random((n, 2)) ** 2 + 0.05 for n in (9, 8, 7)))
    gaps = rng.random(X.shape) < 0.3
    model = TensorMixture(components, random_state=0).fit(np.where(gaps, np.nan, X))
    filled = model.impute(np.where(gaps, np.nan, X))
    assert_array_equal(filled[~gaps], X[~gaps])
    assert np.linalg.norm(filled - X) < (0.002 if components == 2 else 0.02) * np.linalg.norm(X)
    assert_allclose(model.reconstruct()[gaps], filled[gaps], rtol=1e-6)


@pytest.mark.parametrize("components", ["auto", 20])
def test_unseen_rows_and_levels_get_finite_scores(components):
    frame = pd.DataFrame({"a": list("xy") * 20, "b": [0, 1] * 20, "c": [True, False] * 20})
    new = pd.DataFrame({"a": list("xxzx"), "b": [0, 1, 0, 7], "c": True})
    model = TensorMixture(components, random_state=0).fit(frame)
    scores = model.score_samples(new)
    assert np.isfinite(scores).all() and (scores[1:] < scores[0] - 2).all()
    assert model.set_params(handle_unknown="missing").score(new[2:3]) == model.score(
        new[2:3].assign(a=None)
    )
    with pytest.raises(sf.InputError, match="does not know 'z' in column 'a'"):
        model.set_params(handle_unknown="error").score(new)
    model.set_params(categories={"a": list("xyz"), "b": range(8)}).fit(frame)
    assert np.isfinite(model.score_samples(new)).all()
    assert model.score(frame.astype({"b": str, "c": float})) == model.score(frame)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_the_default_takes_tiny_tables(count, width, rng):
    frame = pd.DataFrame(rng.integers(3, size=(count, width)))
    model = TensorMixture(random_state=0).fit(frame)
    assert model.reconstruct().sum() == pytest.approx(count) and np.isfinite(model.score(frame + 1))


@pytest.mark.parametrize(("count", "excess"), [(1000, 0.07), (30_000, 0.01)])
def test_the_default_nears_the_planted_likelihood(count, excess, rng):
    rows, logs = class_rows(rng, count + 5000)
    model = TensorMixture(input="rows", random_state=0).fit(rows[:count])
    assert 0 < logs[count:].mean() - model.score(rows[count:]) < excess
    assert model.selection_.weight.sum() == pytest.approx(1)


def test_early_stopping_curbs_a_rank_that_is_too_high(rng):
    rows = class_rows(rng, 2300)[0]
    free, stopped = (
        TensorMixture(30, early_stopping=flag, input="rows", random_state=0).fit(rows[:300])
        for flag in (False, True)
    )
    assert stopped.score(rows[300:]) > free.score(rows[300:]) + 1 and stopped.converged_


def test_the_default_beats_a_chow_liu_tree_and_the_best_cp(public_data):
    baselines = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "densities.py"))
    found = [baselines["contest"](public_data, name, 0) for name in baselines["TABLES"]]
    assert sum(ours < min(others) for ours, *others in found) >= 4


def test_a_markov_start_on_life_courses(public_data):
    rows = np.loadtxt(public_data / "categorical" / "coded" / "biofam.csv", delimiter=",")
    model = steps(TrainComponent(8, tensors="markov"), 10).fit(rows)
    assert model.history_[0] == pytest.approx(5.8247, abs=1e-4)
    assert -model.score(rows) <= model.history_[0] + 1e-12


def test_votes(public_data):
    rows = np.loadtxt(public_data / "categorical" / "coded" / "votes.csv", delimiter=",")
    held = np.arange(len(rows)) % 4 == 0
    model = TensorMixture(4, input="rows", random_state=0).fit(rows[~held])
    assert -model.score(rows[held]) < 10.2
    votes = pd.read_csv(public_data / "categorical" / "votes.csv")
    for components in (4, "auto"):
        classifier = sf.TensorMixtureClassifier(components, random_state=0)
        assert (
            classifier.fit(votes[~held], votes.columns[-1]).score(votes[held], votes.columns[-1])
            >= 0.93
        )


def test_one_class_for_each_label_is_naive_bayes(rng):
    X, y = some_rows(rng, count=600).astype(int), rng.integers(3, size=600)
    start = CPComponent(3, tensors=[np.ones(3), *(np.ones((n, 3)) for n in SHAPE), np.eye(3)])
    model = sf.TensorMixtureClassifier(start, noise=False).fit(X, y)
    expected = CategoricalNB(alpha=1e-10).fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-7)


def test_the_classifier_learns_parity_and_takes_gaps(rng):
    X = pd.DataFrame(rng.integers(2, size=(400, 4)), columns=list("abcd"))
    y = (X.a ^ X.b).map({0: "even", 1: "odd"})
    model = sf.TensorMixtureClassifier(random_state=0)
    assert cross_val_score(model, X, y, cv=2).mean() == 1
    model.fit(
        X.mask(rng.random(X.shape) < 0.1),
        y.mask(rng.random(400) < 0.3).sample(frac=1, random_state=0),
    )
    assert list(model.classes_) == ["even", "odd"]
    assert_array_equal(model.predict(X[list("dcba")]), y)
    assert_allclose(model.predict_proba(X.assign(a=None)), 0.5, atol=0.25)


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (TreeComponent([(0, "a", "b"), (1, 2, "b", "c"), (3, "c", "a")]), "loop"),
        (TreeComponent([(0, 1, "a"), (2, 3, "b")]), "not joined"),
        (TreeComponent([(0, 1, "a"), (1, 2, "a")]), "'axis_1', 'axis_3' is not"),
        (TreeComponent([(0, 1, "a"), (2, "dose", "a")], {"a": 2}), "'dose' is not an axis"),
        (TuckerComponent(40), "too large for memory"),
        (CPComponent(10**9), "memory"),
        (TrainComponent([2, 2]), "one between each two"),
        (TrainComponent(2, modes=[0, 1, 1, 2]), "each of the 4 axes once"),
        (TrainComponent(2, tensors="markov"), "needs a rank of 3"),
        (CPComponent(2, tensors=[np.ones(2)]), "these data need"),
        ("cp", "components='cp'"),
    ],
)
def test_bad_components_are_named(component, message):
    with pytest.raises(sf.InputError, match=message):
        TensorMixture(component).fit(np.ones(SHAPE))


def test_bad_data_are_named(rng):
    for X, message in [
        (VALUES - 2, r"Negative values .* the first at \(1, 0, 0, 0\)"),
        (scipy.sparse.coo_array(-np.eye(1000)), "Negative values"),
        (pd.DataFrame({"a": list("xy") * 20, "b": rng.random(40)}), "'b' holds measurements"),
        (pd.DataFrame({"a": list("xy"), "b": np.nan}), "missing in column 'b'"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            TensorMixture().fit(X)
    with pytest.raises(sf.InputError, match="fit with input='rows'"):
        TensorMixture(1).fit(some_rows(rng)).score(some_rows(rng, count=50))


@pytest.mark.parametrize("pattern", [(10, 12, 1), (10, 12, 8)])
def test_the_default_fills_gaps_in_counts(pattern, rng):
    means = np.einsum("ir,jr,kr->ijk", *(rng.gamma(2, 1, (n, 2)) for n in (10, 12, 8)))
    gaps = np.broadcast_to(rng.random(pattern) < (0.2 if pattern[2] == 1 else 0.6), means.shape)
    X = np.where(gaps, np.nan, rng.poisson(means))
    filled = TensorMixture(random_state=0).fit(X).impute(X)
    assert np.linalg.norm((filled - means)[gaps]) < 0.2 * np.linalg.norm(means[gaps])
    X[4] = np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed at '4'"):
        model = TensorMixture(2, random_state=0).fit(X)
    for bad, message in [(X * np.nan, "Every value"), (-X, "Negative"), (X + np.inf, "infinite")]:
        with pytest.raises(sf.InputError, match=message):
            model.impute(bad)


@pytest.mark.parametrize("scale", [1e-3, 1.001, 1e17])
@pytest.mark.parametrize("tally", [False, True])
def test_the_default_takes_weights_that_are_not_counts(scale, tally, rng):
    X = scale * np.einsum("ir,jr,kr->ijk", *(rng.gamma(2, 1, (n, 2)) for n in (5, 6, 4)))
    model = TensorMixture(random_state=0).fit(xr.DataArray(X).to_series() if tally else X)
    assert np.linalg.norm(model.reconstruct() - X) < 0.08 * np.linalg.norm(X)


def test_levels_match_however_a_file_typed_them(rng):
    frame = pd.DataFrame({"a": rng.choice(["01", "02", "1A"], 99), "b": rng.choice([0.1, 0.2], 99)})
    model, part = TensorMixture(2).fit(frame.astype({"b": "float32"})), frame[frame.a != "1A"]
    assert model.score(part.astype({"a": int})) == model.score(part.astype({"b": "float32"}))
    with pytest.warns(sf.SeqfactorWarning, match="Most levels of 'a' are unknown"):
        model.score(frame.assign(a="other"))
    dated = frame.set_axis(pd.date_range("2020", periods=2), axis=1)
    assert TensorMixture(1).fit(dated).reconstruct().shape == (3, 2)


def test_classes_are_sorted_and_weights_follow_their_labels(rng):
    X = pd.DataFrame(rng.integers(2, size=(100, 2)))
    y = pd.Series(pd.Categorical(np.where(X[0], "yes", "no"), ["yes", "no"]))
    model = sf.TensorMixtureClassifier(2, random_state=0).fit(X, y)
    assert list(model.classes_) == ["no", "yes"]
    weights = 1.0 * X[0]
    assert model.score(X, ["yes"] * 100, weights[::-1]) == 1
