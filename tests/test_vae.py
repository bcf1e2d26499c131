"""ContinualVAE against joint training, planted cell types, and its formulas written in NumPy."""

import pickle
import re
import runpy
import sys
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import expit, log_softmax, logsumexp
from sklearn.neighbors import BallTree, KNeighborsClassifier

import seqfactor as sf
from seqfactor.methods.online.vae.cells import even_sample
from seqfactor.methods.online.vae.training import AdamW, Schedule, Trainer

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs the torch extra")
SMALL = {
    "hidden": 48,
    "batch_size": 64,
    "learning_rate": 0.01,
    "tol": 0,
    "n_steps": 10,
    "max_iter": 10,
}


def table(values, stem, cells="cell"):
    rows, columns = values.shape
    return pd.DataFrame(values, [f"{cells}{k}" for k in range(rows)]).set_axis(
        [f"{stem}{k}" for k in range(columns)], axis=1
    )


def tiny(**settings):
    brief = {"hidden": 8, "n_steps": 3, "max_iter": 1, "tol": 0, "random_state": 0}
    return sf.ContinualVAE(3, **brief | settings)


@pytest.fixture
def data(rng):
    return {
        "rna": table(rng.poisson(4, (30, 6)), "g"),
        "atac": table(rng.random((30, 5)) < 0.4, "p"),
    }


@pytest.fixture(scope="module")
def atlas():
    """Batches with A and B, A, and B. Type 3 is only in the first. Each has test cells too."""
    rng, batches = np.random.default_rng(0), []
    logs = {
        m: rng.normal(1, 0.5, p) + rng.normal(0, 0.5, (4, p)) for m, p in [("A", 40), ("B", 20)]
    }
    for number, names in enumerate(["AB", "A", "B"]):
        types = rng.integers(3 if number else 4, size=800)
        rates = {m: np.exp(logs[m][types] + rng.normal(0, 0.4, logs[m].shape[1])) for m in names}
        counts = {m: table(rng.poisson(rates[m]), m, f"{number}-") for m in names}
        halves = ({m: x[part] for m, x in counts.items()} for part in (np.s_[:400], np.s_[400:]))
        batches.append((*halves, types[400:]))
    first = sf.ContinualVAE(8, memory_size=120, random_state=0, **SMALL).fit(batches[0][0])
    continual, forgetful = deepcopy(first), deepcopy(first).set_params(memory_size=0, max_iter=0)
    forgetful.partial_fit(batches[0][0], batch=0)  # which trains nothing, and empties the memory
    for train, *_ in batches[1:]:
        continual.partial_fit(train), forgetful.set_params(**SMALL).partial_fit(train)
    return batches, continual, forgetful, first


@needs_torch
def test_labels_transfer_as_well_as_after_joint_training(atlas):
    batches, continual, *_ = atlas
    mosaic = {m: pd.concat([train[m] for train, *_ in batches if m in train]) for m in "AB"}
    joint = sf.ContinualVAE(8, random_state=0, **SMALL).fit(mosaic, batch=np.repeat([0, 1, 2], 400))

    def transfer(model):
        (_, test, types), *later = batches
        judge = KNeighborsClassifier().fit(model.transform(test), types)
        return np.array([judge.score(model.transform(test), types) for _, test, types in later])

    assert (transfer(joint) > 0.9).all()
    assert (transfer(continual) > transfer(joint) - 0.05).all()


@needs_torch
def test_replay_remembers_a_type_that_only_the_first_batch_had(atlas):
    ((_, test, types), *_), continual, forgetful, _ = atlas
    kept, lost = (model.score_samples(test)[types == 3].mean() for model in (continual, forgetful))
    assert kept > lost + 5
    assert np.bincount(continual.memory_["source"]).tolist() == [40, 40, 40]
    assert forgetful.memory_["values"].shape[0] == 0


@needs_torch
def test_a_modality_is_imputed_from_the_other(atlas):
    ((_, test, types), *_), *_, model = atlas
    found = model.impute({"A": test["A"]}, batch=0)
    assert_array_equal(found["A"], test["A"])
    means = test["B"].groupby(types).transform("mean")
    assert np.square(found["B"] - means).mean(axis=None) < 0.25 * means.var().mean()


@needs_torch
def test_the_discriminator_drives_the_batch_out_of_the_states(rng):
    batch, types = np.arange(400) % 2, np.arange(400) // 200
    X = rng.poisson(
        np.exp(1 + rng.normal(0, 0.5, (2, 30))[types] + rng.normal(0, 0.4, (2, 30))[batch])
    )

    def distances(adversary):
        weights = {"adversary": adversary, "batch_state": 100, "batch": 0}  # it has no other outlet
        model = sf.ContinualVAE(4, loss_weights=weights, random_state=0, **SMALL)
        states = model.fit_transform(X, batch=batch)
        return np.linalg.norm((2 * np.array([batch, types]) - 1) @ states / 200, axis=1)

    between_batches, between_types = distances(100) / distances(0)
    assert between_batches < 0.5
    assert between_types > 0.9


def through(weights, name, x):
    for k in range(sum(bool(re.fullmatch(rf"{name}/\d/weight", key)) for key in weights)):
        x = x @ weights[f"{name}/{k}/weight"].astype(float) + weights[f"{name}/{k}/bias"]
        if f"{name}/{k}/gain" in weights:
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            x = x * weights[f"{name}/{k}/gain"] + weights[f"{name}/{k}/shift"]
            x = x * expit(x)
    return x


def experts(model, data):
    """Each modality's mean and precision, for the training data."""
    for name, x in data.items():
        logs = np.log1p(x.to_numpy(float))
        mean, log = np.hsplit(through(model.weights_, f"encoder {name}", logs - logs.mean(0)), 2)
        yield mean, np.exp(log)


def product(*gaussians):
    precision = 1 + sum(own for _, own in gaussians)
    return sum(mean * own for mean, own in gaussians) / precision, precision


def log_likelihood(model, latent, data):
    hidden = through(model.weights_, "decoder", latent)
    rna, atac = (through(model.weights_, f"output {name}", hidden) for name in data)
    counts = stats.poisson.logpmf(data["rna"], np.exp(rna)).sum(axis=1)
    return counts + stats.bernoulli.logpmf(1 * data["atac"], expit(atac)).sum(axis=1)


@needs_torch
def test_states_and_scores_are_the_formulas(data):
    model = tiny().fit(data)
    assert model.likelihoods_ == {"rna": "poisson", "atac": "bernoulli"}
    rna, atac = experts(model, data)
    assert_allclose(model.transform(data), product(rna, atac)[0][:, :3], atol=1e-5)
    assert_allclose(model.transform(data["atac"]), product(atac)[0][:, :3], atol=1e-5)
    (mean, precision), draws = product(rna, atac), np.random.default_rng(0).normal(size=(8, 1, 5))
    spread, logs = precision**-0.5, []
    for z in mean + spread * np.r_[draws, -draws]:
        ratio = stats.norm.logpdf(z) - stats.norm.logpdf(z, mean, spread)
        logs.append(log_likelihood(model, z, data) + ratio.sum(axis=1))
    assert_allclose(model.score_samples(data), logsumexp(logs, axis=0) - np.log(16), atol=1e-3)


@needs_torch
def test_the_loss_is_the_formula(data, monkeypatch):
    model = tiny().fit(data, batch=(batch := np.arange(30) % 2))
    network, cells = model._network(), model._memory()
    monkeypatch.setattr(network, "draw", lambda _, *shape: network.tensor(np.full(shape, 0.5)))
    terms = network.losses(network.views(*cells.dense(np.arange(30))), network.tensor(batch))[0]
    mean, log = np.hsplit(through(model.weights_, "batch encoder", np.eye(2)[batch]), 2)
    label = tuple(np.pad(part, [(0, 0), (3, 0)]) for part in (mean, np.exp(log)))
    mean, precision = product(label, *experts(model, data))
    latent = mean + 0.5 / np.sqrt(precision)
    divergence = np.log(precision) / 2 + (1 / precision + mean**2) / 2 - 0.5
    hidden = through(model.weights_, "batch decoder", latent[:, 3:])
    singles = [product(label, own)[0] for own in experts(model, data)]
    factorials = -stats.poisson.logpmf(data["rna"], 1).sum(axis=1) - 6
    expected = {
        "reconstruction": -log_likelihood(model, latent, data) - factorials,
        "state": divergence[:, :3].sum(axis=1),
        "batch_state": divergence[:, 3:].sum(axis=1),
        "batch": -log_softmax(through(model.weights_, "batch output", hidden), 1)[range(30), batch],
        "alignment": 2 * np.var(singles, axis=0).sum(axis=1),
    }
    for name, term in terms.items():
        assert_allclose(term, expected[name], atol=1e-4, err_msg=name)


@needs_torch
def test_the_optimiser_is_adamw(data):
    network = tiny().fit(data)._network()
    x = network.weights["decoder/0/bias"].numpy().astype(float)
    optimiser, mean, squares = AdamW(network, ["decoder/0/bias"]), 0, 0
    for t in range(1, 6):
        optimiser.step((network.weights["decoder/0/bias"] - 1).square().sum(), 0.1)
        mean, squares = 0.9 * mean + 0.2 * (x - 1), 0.999 * squares + 0.004 * (x - 1) ** 2
        x = x - 0.001 * x - 0.1 * mean / (1 - 0.9**t) / np.sqrt(squares / (1 - 0.999**t))
    assert_allclose(optimiser.flat, x, atol=1e-5)


@needs_torch
def test_what_lies_under_a_mask_changes_nothing(data, rng):
    model, mask = tiny().fit(data), rng.random((30, 11)) < 0.7
    values, found = np.hstack(list(data.values())).astype("f"), []
    for filler in (0, 999, np.nan):
        network = model._network()
        views = network.views(np.where(mask, values, np.float32(filler)), mask)
        terms = network.losses(views, network.tensor(np.zeros(30, int)))[0]
        masked = np.ma.array(np.where(mask, values, filler), mask=~mask)
        states = tiny().fit_transform({"rna": masked[:, :6], "atac": masked[:, 6:]})
        found.append(np.c_[*terms.values(), network.posterior(views, 30)[0], states])
    assert np.isfinite(found).all()
    assert_array_equal(found[1:], [found[0]] * 2)
    absent, rna = model.transform(data["rna"].drop(columns="g2")), data["rna"]
    assert_array_equal(absent, model.transform(rna.assign(g2=np.nan)))
    assert not np.allclose(absent, model.transform(rna.assign(g2=0)), atol=1e-3)


@needs_torch
def test_widening_leaves_old_states_unchanged(data, rng):
    model = tiny().fit(data)
    before, score = model.transform(data), model.score(data)
    wider = {"rna": table(rng.poisson(3, (30, 9)), "g").iloc[:, :1:-1], "adt": data["rna"] + 1}
    model.set_params(max_iter=0).partial_fit(wider, batch=["x", "y", "z"] * 10)
    assert list(model.features_["rna"]) == [*data["rna"].columns, "g8", "g7", "g6"]
    assert (model.batches_, model.n_features_in_) == ([0, "x", "y", "z"], 20)
    assert_allclose(model.transform(data), before, atol=1e-6)
    assert_allclose(model.transform(data | {"rna": data["rna"].assign(g7=5)}), before, atol=1e-6)
    assert model.score(data) == pytest.approx(score)
    trained = model.set_params(max_iter=1).partial_fit(wider).weights_["encoder rna/0/weight"]
    assert trained[6:].all()


@needs_torch
@pytest.mark.parametrize("cap", [2, 20])
def test_the_memory_keeps_its_cap_and_replay_restores_the_sizes(cap, rng):
    model, sizes = tiny(memory_size=cap, max_iter=0), [15, 90, 30, 45]
    for size in sizes:
        model.partial_fit(rng.poisson(3, (size, 4)))
        assert model.memory_["values"].shape[0] == min(cap, model.n_samples_seen_)
    if cap > len(sizes):
        assert_allclose(np.bincount(model.memory_["source"]), np.divide(sizes, 9), atol=1)
        cells = model._memory() + model._known(rng.poisson(3, (60, 4)))[0]
        plan = Schedule(model.loss_weights_, 1e-3, 0, 40, 1, 1, 0)
        rows, shares = Trainer(model._network(), cells, 60, plan, rng).minibatch()
        assert np.sum(rows < cap) == np.sum(rows >= cap) == 20
        assert_allclose(np.bincount(cells.source[rows], shares), np.divide([*sizes, 60], 240))


def test_the_ball_tree_keeps_the_distribution_better_than_chance(rng):
    types = rng.choice(5, 2000, p=[0.5, 0.3, 0.1, 0.07, 0.03])
    points = 10 * np.eye(5)[types] + rng.normal(size=(2000, 5))

    def error(rows):
        assert len(set(rows)) == 100
        return np.abs(np.bincount(types[rows], minlength=5) - np.bincount(types) / 20).sum()

    even = np.mean([error(even_sample(points, 100, rng)) for _ in range(10)])
    assert even < np.mean([error(rng.choice(2000, 100, False)) for _ in range(30)])
    _, listed, nodes, _ = BallTree(points, leaf_size=1).get_arrays()
    kept = np.r_[0, np.isin(listed, even_sample(points, 100, rng)).cumsum()]
    starts, ends = nodes["idx_start"], nodes["idx_end"]
    assert_allclose(kept[ends] - kept[starts], (ends - starts) / 20, atol=1)


@needs_torch
def test_containers_agree_and_names_are_matched(data):
    model, rna = tiny().fit(data), data["rna"]
    expected = model.transform(data)
    cells = pytest.importorskip("anndata").AnnData(rna)
    cells.X, cells.obs["donor"] = sparse.csr_array(cells.X), ["a", "b"] * 15
    for other in (
        {"rna": rna.iloc[:, ::-1], "atac": data["atac"][::-1]},
        {"rna": cells, "atac": data["atac"].to_numpy()},
        pd.concat([data["atac"], rna], axis=1),
    ):
        assert_allclose(model.transform(other).loc[rna.index], expected, atol=1e-6)
    mosaic = model.transform({"rna": rna, "atac": data["atac"][:10]})
    assert_allclose(mosaic, np.vstack([expected[:10], model.transform(rna)[10:]]), atol=1e-6)
    for given in (cells, sf.chunked(cells), {"rna": cells, "early": cells[:7]}):
        assert tiny().fit(given, batch="donor").batches_ == ["a", "b"]
    assert tiny().fit(rna, batch=cells.obs["donor"][::-1]).batches_ == ["a", "b"]
    with pytest.warns(sf.SeqfactorWarning, match="mean the column 'donor'"):
        tiny().fit(cells, batch="donors")


@needs_torch
def test_resuming_is_exact_and_no_global_generator_moves(data, tmp_path):
    import torch

    state, model = torch.get_rng_state(), tiny(memory_size=20)
    data["rna"] = data["rna"].mask(data["rna"] == 7)
    first = model.partial_fit(data).transform(data)
    sf.save(model, tmp_path / "model.sqf")
    models = [model, sf.load(tmp_path / "model.sqf"), pickle.loads(pickle.dumps(model))]
    found = [m.partial_fit({"rna": data["rna"].assign(new=2)}).transform(data) for m in models]
    assert_array_equal(found[1:], [found[0]] * 2)
    with torch.no_grad():
        assert_array_equal(model.fit(data).transform(data), first)
    assert torch.equal(torch.get_rng_state(), state)


@needs_torch
def test_a_rejected_or_interrupted_batch_changes_nothing(data, monkeypatch):
    model, rna = tiny().fit(data), data["rna"]
    before = pickle.dumps(model)
    for message, bad in {
        "'rna': Negative values": {"rna": -rna},
        "infinite value": {"rna": rna.assign(g1=np.inf)},
        "Nothing is measured of 1 cell: 'cell0'": {"rna": rna[1:].reindex(rna.index)},
        "expecting 6 features": {"rna": rna.to_numpy()[:, 1:]},
        "Column 'g1'": {"rna": rna.assign(g1="a")},
        "empty": {"rna": rna[:0]},
        "dict is empty": {},
        "no count": {"rna": rna * 1e12},
        "repeated: 'g0'": {"rna": rna[["g0", "g0"]]},
        "cannot be matched": {"rna": rna, "atac": data["atac"].to_numpy()[1:]},
        "now holds 2": {"atac": 2 * data["atac"]},
        "Give a dict": rna.to_numpy(),
    }.items():
        for method in (model.partial_fit, model.transform):
            with pytest.raises(sf.InputError, match=message):
                method(bad)
    for message, call in {
        "does not know 'new'": lambda: model.transform({"rna": rna.assign(new=1)}),
        "the modality 'RNA'": lambda: model.impute({"RNA": rna}),
        "each of the 30 cells": lambda: model.partial_fit(data, batch=[1, 2]),
        "not met the batch 'x'": lambda: model.impute(data, batch="x"),
        "batch is missing": lambda: model.partial_fit(data, batch=[None] + [1] * 29),
        "Set them back": lambda: deepcopy(model).set_params(n_components=4).partial_fit(data),
        "device='cuda:99'": lambda: tiny(device="cuda:99").fit(data),
    }.items():
        with pytest.raises(sf.InputError, match=message):
            call()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "validation", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(data)
    assert pickle.dumps(model) == before


@needs_torch
def test_doubtful_input_gets_a_warning(data):
    model, rna = tiny(max_iter=0).fit(data), data["rna"]
    for message, doubtful in {
        "holds fractions": {"rna": np.log1p(rna)},
        "None of the features": {"rna": rna.add_prefix("x")},
        "nothing ties them": {"RNA": rna},
        "share no cell's name": {"rna": rna, "atac": data["atac"].add_prefix("x", axis=0)},
    }.items():
        with pytest.warns(sf.SeqfactorWarning, match=message):
            model.partial_fit(doubtful)
    with pytest.warns(sf.SeqfactorWarning, match="give it as batch="):
        model.fit(rna, np.arange(30) % 2)
    with pytest.warns(sf.SeqfactorWarning, match="likelihood names 'ATAC'"):
        tiny(likelihood={"ATAC": "bernoulli"}).fit(data)
    binary = tiny(likelihood="bernoulli")
    assert_array_equal(binary.fit_transform(rna - rna.min()), binary.fit_transform(rna > rna.min()))


@needs_torch
def test_the_manual_and_the_commands(data, run, monkeypatch):
    text = (Path(__file__).parents[1] / "docs" / "continual.md").read_text("utf-8")
    monkeypatch.setattr(Trainer, "step", lambda *_: None)  # so that the defaults end at once
    rna = data["rna"]
    found = {"sf": sf, "rna": rna, "protein": rna.add_prefix("CD"), "later": rna.assign(new=1)}
    exec(re.findall(r"```py\n(.*?)```", text, re.DOTALL)[0], found)
    assert found["model"].converged_
    assert len(sf.plot(found["model"]).axes) == 3
    assert (found["states"].shape, found["proteins"].shape) == ((30, 8), (30, 6))
    rna.to_csv("rna.csv")
    pd.Series(["a", "b"] * 15, rna.index, name="donor").to_csv("donors.csv")
    assert run("fit", "ContinualVAE", "rna.csv", "-p", "batch=donors.csv", "--out", "m.sqf")[0] == 0
    assert sf.load("m.sqf").batches_ == ["a", "b"]
    rna.assign(donor=["c", "d"] * 15).to_csv("cells.csv")
    assert run("fit", "ContinualVAE", "cells.csv", "-p", "batch=donor", "--out", "n.sqf")[0] == 0
    assert sf.load("n.sqf").batches_ == ["c", "d"]
    assert run("apply", "atlas.sqf", "rna.csv", "--out", "states.csv")[0] == 0
    expected = found["model"].transform(rna)
    assert_allclose(pd.read_csv("states.csv", index_col=0), expected, atol=1e-5)


def test_only_fitting_needs_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(sf.InputError, match="`torch` extra"):
        sf.ContinualVAE().fit(np.ones((5, 3)))
    for name in [name for name in sys.modules if name.startswith("seqfactor.methods.online.vae.")]:
        runpy.run_path(sys.modules[name].__file__)  # none imports it at the top


@needs_torch
def test_default_labels_are_matched_once_they_are_shuffled(data):
    rna, atac = (pd.DataFrame(own.to_numpy()) for own in data.values())
    model = tiny().fit({"rna": rna, "atac": atac})
    found = model.transform({"rna": rna.iloc[:, ::-1], "atac": atac.sample(frac=1, random_state=0)})
    assert_allclose(found, model.transform({"rna": rna, "atac": atac}), atol=1e-6)
