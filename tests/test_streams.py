"""The promises that every streaming model keeps. A further model joins by a line in STREAMS."""

import pickle
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from cases import labelled
from naive import outer_sum
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import seqfactor as sf


@dataclass
class Case:
    """``shape`` is a sample's, and ``result`` is what a user gets from the model for new data."""

    model: object
    shape: tuple = (7,)
    paired: bool = False
    excused: dict = field(default_factory=dict)
    result: Callable = lambda model, X: model.transform(X)


UNCENTRED = {"baseline": "the baseline is part of the model"}
STREAMS = {
    "PCA": Case(sf.OnlinePCA(3, forgetting=0.99)),
    "Oja": Case(sf.OnlinePCA(3, solver="oja", forgetting=0.99, t0=25)),
    "CCIPCA": Case(sf.OnlinePCA(3, solver="ccipca", forgetting=0.99, t0=25)),
    "PLS": Case(sf.OnlinePLS(3, forgetting=0.99), paired=True),
    "power PLS": Case(sf.OnlinePLS(3, solver="power", forgetting=0.99, t0=25), paired=True),
    "Tucker": Case(sf.OnlineTucker(3, forgetting=0.99), (6, 5), excused=UNCENTRED),
    "leading Tucker": Case(sf.OnlineTucker(3, keep="leading", center=True), (6, 5)),
    "CP": Case(sf.StochasticCP(3, n_init=2, random_state=0), (6, 5, 4), excused=UNCENTRED),
}


class Feed:
    """A fresh model, and 120 samples of whole numbers from 0 to 250 to give it."""

    def __init__(self, name):
        self.case, rng = STREAMS[name], np.random.default_rng(0)
        factors = [rng.normal(size=(length, 3)) for length in (120, *self.case.shape)]
        factors[0] = (factors[0] + 2) * [4, 2, 1]
        X = outer_sum(factors) + 0.2 * rng.normal(size=(120, *self.case.shape))
        self.X = np.round(250 * (X - X.min()) / np.ptp(X))
        self.y = np.round(10 * factors[0] @ rng.normal(size=(3, 4)))
        self.X.flags.writeable = self.y.flags.writeable = False
        self.model = clone(self.case.model)

    def batch(self, rows, X=None):
        return (self.X if X is None else X)[rows], self.y[rows] if self.case.paired else None

    def run(self, model=None, edges=(0, 40, 80, 120), X=None):
        model = clone(self.model) if model is None else model
        for rows in map(slice, edges, edges[1:]):
            assert model.partial_fit(*self.batch(rows, X)) is model
        return model

    def result(self, model, X=None):
        return np.asarray(self.case.result(model, self.X if X is None else X))

    def assert_alike(self, found, expected, close=1e-7):
        """Which way a component points is settled by the first batch."""
        assert_allclose(np.abs(found), np.abs(expected), atol=close * np.abs(expected).max())


@pytest.fixture(params=STREAMS)
def feed(request):
    return Feed(request.param)


def named(X):
    names = ["sample", "gene", "cell", "dose"][: X.ndim]
    labels = {name: [f"{name}{k}" for k in range(length)] for name, length in zip(names, X.shape)}
    return xr.DataArray(X, labels, names)


def test_the_state_does_not_grow_and_keeps_nothing_per_row(feed):
    data, model = named(feed.X), feed.model
    size = len(pickle.dumps(feed.run(model, (0, 30), data)))
    for _ in range(5):
        feed.run(model, (0, 120), data)
    assert model.n_samples_seen_ == 630
    assert len(pickle.dumps(model)) < size + 100  # counters take more bytes as they rise
    assert b"sample0" not in pickle.dumps(model)


def test_the_model_shares_no_memory_with_a_batch_or_its_past(feed):
    X = feed.X.copy()
    model = feed.run(edges=(0, 40), X=X)
    held = dict(vars(model))
    before, X[:] = pickle.dumps(held), np.nan
    assert_array_equal(feed.result(feed.run(model, (40, 80, 120))), feed.result(feed.run()))
    assert pickle.dumps(held) == before


@pytest.mark.parametrize("stop", [1, 40])
def test_resuming_gives_identical_results(feed, stop, tmp_path):
    data = named(feed.X)
    model = feed.run(edges=(0, stop), X=data)
    sf.save(model, tmp_path / "model.sqf")
    copies = [sf.load(tmp_path / "model.sqf"), pickle.loads(pickle.dumps(model))]
    expected = feed.result(feed.run(model, (stop, 41, 120), data))
    for copy in copies:
        assert_array_equal(feed.result(feed.run(copy, (stop, 41, 120), data)), expected)


def test_a_rejected_batch_changes_nothing(feed):
    model = feed.run(X=named(feed.X))
    X, y = feed.batch(slice(10))
    last = np.arange(X.size).reshape(X.shape) == X.size - 1
    spoilt = [
        (np.where(last, np.nan, X), r"1 missing value, the first at \(9, "),
        (np.where(last, np.inf, X), r"1 infinite value, the first at \(9, "),
        (X[:, 1:], "is expecting"),
        (X[None, None], "axes"),
        (named(X).assign_coords(gene=["new", *named(X).gene.values[1:]]), "does not know 'new'"),
        (named(X)[:, 1:], "lacks 'gene0'"),
        (np.full(X.shape, "a"), "must be numbers"),
        (X[:0], "empty"),
        (X * 1e200, "Rescale"),
    ]
    batches = [(bad, y, words) for bad, words in spoilt]
    if feed.case.paired:
        batches += [(X, y * np.nan, "NaN"), (X, y[1:], "inconsistent"), (X, None, "requires y")]
        batches.append((X, y[:, 1:], "y has 3 features"))
    before = pickle.dumps(model)
    for *batch, words in batches:
        with pytest.raises(sf.InputError, match=words):
            model.partial_fit(*batch)
        assert pickle.dumps(model) == before
    with pytest.raises(sf.InputError, match="NaN"):
        feed.model.partial_fit(X * np.nan, y)
    with pytest.raises(NotFittedError):
        feed.result(feed.model)


def test_an_interrupted_update_changes_nothing(feed):
    """Ctrl-C arrives at calls that are spread over the whole update."""
    model, batch = feed.run(edges=(0, 40)), feed.batch(slice(40, 50))
    before, earlier = pickle.dumps(model), sys.getprofile()

    def update(model, stop):
        calls = 0

        def count(frame, event, _):
            nonlocal calls
            if event == "call" and frame.f_globals["__name__"].startswith("seqfactor"):
                calls += not frame.f_code.co_name.startswith("<")
                if calls == stop:
                    raise KeyboardInterrupt

        sys.setprofile(count)
        try:
            model.partial_fit(*batch)
        finally:
            sys.setprofile(earlier)
        return calls

    for stop in range(update(deepcopy(model), -1), 0, -5):
        with pytest.raises(KeyboardInterrupt):
            update(model, stop)
        assert pickle.dumps(model) == before


def test_fit_starts_afresh_from_an_array_a_list_or_a_generator(feed):
    model = feed.run(X=feed.X[::-1] ** 2)
    whole = feed.result(feed.run(edges=(0, 120)))
    assert_array_equal(feed.result(model.fit(*feed.batch(slice(None)))), whole)
    batches = [feed.batch(slice(start, start + 40)) for start in (0, 40, 80)]
    batches = batches if feed.case.paired else [X for X, _ in batches]
    expected = feed.result(feed.run())
    for stream in (batches, generator := iter(batches)):
        assert_array_equal(feed.result(model.fit(stream)), expected)
        assert model.n_samples_seen_ == 120
    with pytest.raises(sf.InputError, match="only once"):
        model.fit(generator)
    with pytest.raises(sf.InputError, match="only once"):
        model.fit_transform(iter(batches))
    with pytest.raises(sf.InputError, match="starts at row 120.*NaN"):
        model.fit([*batches, (feed.X * np.nan, feed.y) if feed.case.paired else feed.X * np.nan])
    assert_array_equal(feed.result(model), expected)


def test_fit_reads_a_large_array_only_by_slices(feed, monkeypatch):
    class Stored:
        shape, heights = feed.X.shape, []

        def __getitem__(self, rows):
            self.heights.append(rows.stop - rows.start)
            return feed.X[rows]

    monkeypatch.setattr("seqfactor.methods.online.batches.BATCH_CELLS", (1, 40 * feed.X[0].size))
    model = feed.model.fit(Stored(), feed.batch(slice(None))[1])
    assert Stored.heights == [40, 40, 40]
    assert_array_equal(feed.result(model, Stored()), feed.result(feed.run()))


@pytest.mark.parametrize("edges", [(*range(31), 77, 120), (0, 2, 3, 77, 120)])
def test_the_size_of_the_batches_does_not_matter(feed, edges):
    feed.assert_alike(feed.result(feed.run(edges=edges)), feed.result(feed.run(edges=(0, 120))))


def test_a_first_batch_of_one_row_or_of_zeros_gives_a_whole_model(feed):
    expected = feed.result(feed.run())
    for X, stop in [(feed.X, 1), (0 * feed.X, 30)]:
        found = feed.result(model := feed.run(edges=(0, stop), X=X))
        assert found.shape == expected.shape
        assert np.isfinite(found).all()
    errors = [-m.score(*feed.batch(slice(None))) for m in (feed.run(feed.run(model)), feed.run())]
    assert errors[0] < errors[1] + max(abs(errors[1]), 0.05 * np.sum(feed.X[0] ** 2)) / 2


def test_later_batches_are_matched_by_label(feed):
    data = named(feed.X)
    model = feed.run(edges=(0, 40), X=data)
    for rows in (slice(40, 80), slice(80, 120)):
        X, y = feed.batch(rows, data[:, ::-1])
        model.partial_fit(X.T if y is None else X, y)
    assert_array_equal(feed.result(model, data[:, ::-1]), feed.result(feed.run()))
    assert list(feed.case.result(model, data).sample) == list(data.sample)


@pytest.mark.parametrize("kind", ["uint8", "int64", "float32", "sparse", "fortran"])
def test_storage_does_not_matter(feed, kind):
    convert = {"sparse": scipy.sparse.coo_array, "fortran": np.asfortranarray}
    X = convert.get(kind, lambda X: X.astype(kind))(feed.X)
    model = feed.run(X=X)
    assert_allclose(feed.result(model), feed.result(feed.run()), atol=1e-8)
    assert feed.result(model, X).dtype == (kind if kind == "float32" else "float64")


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(feed, unit):
    X = feed.X * unit
    feed.assert_alike(feed.result(feed.run(X=X), X) / unit, feed.result(feed.run()), 1e-9)


@pytest.mark.parametrize(
    "name", [n for n, case in STREAMS.items() if "baseline" not in case.excused]
)
def test_a_large_baseline_costs_no_accuracy(name):
    feed, edges = Feed(name), range(0, 121, 6)
    far, near = (feed.run(edges=edges, X=feed.X + shift).factor_tables() for shift in (1e13, 0))
    for axis, table in near.items():
        assert_allclose(far[axis], table, atol=1e-9)


def test_signs_stay_aligned(feed):
    """Two features tie for the largest entry with opposite signs, so peaks would not do."""
    X = feed.X.copy()
    X[:, 1] = -(X[:, 0] * 3) + np.random.default_rng(0).normal(size=X[:, 0].shape)
    X[:, 0] *= 3
    model = feed.run(edges=(0, 10), X=X)
    for start in range(10, 80, 5):
        before = next(iter(model.factor_tables().values())).to_numpy()
        after = next(iter(feed.run(model, (start, start + 5), X).factor_tables().values()))
        assert (np.sum(before * after.to_numpy(), axis=0) > 0).all()


def test_a_parameter_that_shapes_the_state_cannot_change_midway(feed):
    model = feed.run()
    key = "ranks" if hasattr(model, "ranks") else "n_components"
    with pytest.raises(sf.InputError, match=f"{key} was 3"):
        feed.run(model.set_params(**{key: 2}))
    assert feed.run(model.set_params(**{key: 3, "batch_size": 2})).n_samples_seen_ == 240


def test_scores_rebuild_the_samples_with_their_labels(feed):
    data = named(feed.X)
    model = feed.run(X=data)
    scores = model.transform(data)
    rebuilt = model.inverse_transform(scores[:, ::-1])
    assert rebuilt.coords.equals(data.coords)
    assert_allclose(model.transform(rebuilt), scores, atol=1e-7)
    assert np.linalg.norm(rebuilt - data) < 0.1 * np.linalg.norm(data)
    if not feed.case.paired:
        assert model.score(data) == pytest.approx(-np.sum((rebuilt - data).values ** 2) / 120)
    with pytest.raises(sf.InputError, match="The scores have the shape"):
        model.inverse_transform(scores[:, 1:])


@pytest.mark.parametrize("name", ["PCA", "PLS", "Tucker", "CP"])
@pytest.mark.filterwarnings("ignore::seqfactor.ConvergenceWarning")
def test_the_commands_fit_and_apply_and_the_model_can_be_drawn(name, run):
    feed = Feed(name)
    data = named(feed.X[:20])
    data.to_dataframe("value").to_csv("data.csv")
    labelled(feed.y[:20]).to_csv("y.csv")
    reading = ["--axes", ",".join(data.dims), "--value", "value"]
    words = ["fit", type(feed.model).__name__, "data.csv", *reading, "--out", "model.sqf"]
    if feed.case.paired:
        assert "also needs -p y=FILE" in run(*words)[2]
    assert run(*words, *["-p", "y=y.csv"] * feed.case.paired)[0] == 0
    assert run("apply", "model.sqf", "data.csv", *reading, "--out", "scores.csv")[0] == 0
    model, written = sf.load("model.sqf"), pd.read_csv("scores.csv").select_dtypes("number")
    assert_allclose(np.ravel(written), np.ravel(model.transform(data)), rtol=1e-5)
    assert len(sf.plot(model, 1).axes) == 1 + len(model.factor_tables())
