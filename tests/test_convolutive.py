"""ConvolutiveNMF: its operators, its peers, planted motifs, and real speech."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from naive import relative_error, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from scipy.io import wavfile
from scipy.optimize import linear_sum_assignment, nnls
from scipy.signal import correlate
from scipy.special import kl_div
from sklearn.decomposition import NMF

import seqfactor as sf
from seqfactor.methods.alignment.convolutive.canvas import Canvas, adjoint
from seqfactor.methods.alignment.convolutive.steps import CoordinateSweep, MultiplicativeSweep
from seqfactor.numerics.convolution_counts import Counts

pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")
BETAS = {"frobenius": 2, "kl": 1, "is": 0}
GAINS = np.array([[1, 0.2], [0.2, 1], [0.5, 0.5]])


def convolved(motifs, activations, gains=None):
    """The model, one term at a time: steps x features (x channels)."""
    (rank, lags, features), steps = motifs.shape, len(activations)
    activations = activations.reshape(steps, rank, -1)
    parts = np.zeros((steps, features, rank))
    for k, lag, p in np.ndindex(rank, min(lags, steps), activations.shape[2]):
        parts[lag:, p:, k] += np.outer(
            activations[: steps - lag, k, p], motifs[k, lag, : features - p]
        )
    return parts.sum(axis=2) if gains is None else parts @ gains.T


def divergence(X, model, loss):
    if loss == "is":
        return np.nansum(X / model - np.log(X / model) - 1)
    return np.nansum(kl_div(X, model) if loss == "kl" else (X - model) ** 2 / 2)


def match(found, planted):
    """The worst cosine of paired motifs, each pair at its best lag and shift."""
    cosines = np.array(
        [[signal.correlate(a, b).max() / np.linalg.norm(b) for b in planted] for a in found]
    )
    return cosines[linear_sum_assignment(-cosines)].min()


def there_and_back(rng, steps=600):
    """Twenty features that fire in a sequence of ten steps, and in its reverse."""
    forward = np.repeat(np.eye(10), 2, axis=1)
    return np.array([forward, forward[::-1]]), 1.0 * (rng.random((steps, 2)) < 0.02)


def sequences(rng, rank=3, lags=10, features=30, steps=1000, rate=0.02):
    """Each feature fires once in each motif, at a random lag."""
    motifs = np.array([np.eye(lags)[rng.permutation(features) % lags].T for _ in range(rank)])
    events = (rng.random((steps, rank)) < rate) * rng.uniform(0.7, 1.3, (steps, rank))
    return motifs * rng.uniform(0.5, 1.5, (rank, 1, features)), events


def fit(X, *sizes, seed=0, **options):
    return sf.ConvolutiveNMF(*sizes, random_state=seed, **options).fit(X)


def random_problem(rng, channels, shifts, share=1.0, steps=700):
    X = with_gaps(rng.poisson(0.5, (steps, channels, 7)) * 1.0, 0.1, rng)
    canvas = Canvas([X], 5, shifts, 0.5)
    activations = rng.random((shifts, canvas.steps, 3)) * canvas.onsets[:, None]
    activations *= rng.random(activations.shape) < share
    return canvas, [rng.random((7, 5, 3)), activations, rng.random((channels, 1, 3))]


@pytest.mark.parametrize("share", [1.0, 0.05])
@pytest.mark.parametrize(("channels", "shifts"), [(1, 1), (1, 3), (4, 1), (2, 3)])
def test_the_model_is_the_sum_and_each_adjoint_is_its_transpose(
    rng, monkeypatch, channels, shifts, share
):
    monkeypatch.setattr("seqfactor.numerics.convolution._BLOCK", 1)  # several blocks of rows
    canvas, state = random_problem(rng, channels, shifts, share)
    model, span = canvas.model(state), canvas.spans[0]
    expected = convolved(state[0].T, np.moveaxis(state[1][:, span], 0, 2), state[2][:, 0])
    assert_allclose(np.moveaxis(model[:, span, :7], 0, 2), expected, atol=1e-12)
    cells = rng.normal(size=model.shape)
    for which in range(3):
        other = [rng.normal(size=f.shape) if n == which else f for n, f in enumerate(state)]
        assert np.vdot(adjoint(cells, state, which), other[which]) == pytest.approx(
            np.vdot(cells, canvas.model(other)), rel=1e-10
        )


@pytest.mark.parametrize(("channels", "shifts"), [(1, 1), (2, 3)])
def test_visiting_only_the_counts_gives_the_dense_result(rng, monkeypatch, channels, shifts):
    def in_two(work, size, least):
        return [work(0, size // 3), work(size // 3, size)]

    monkeypatch.setattr("seqfactor.numerics.convolution_counts.in_parts", in_two)
    canvas, state = random_problem(rng, channels, shifts)
    steps = []
    for counts in (None, Counts(canvas.values, canvas.hidden, canvas.lags - 1)):
        canvas.counts = counts
        steps.append(MultiplicativeSweep(canvas, canvas.onsets, 0.3, 0.02).step(state, np.inf))
    assert steps[0][1] == pytest.approx(steps[1][1], rel=1e-10)
    for dense, sparse in zip(steps[0][0], steps[1][0]):
        assert_allclose(sparse, dense, rtol=1e-9)


@pytest.mark.parametrize("held", [(), (1,), (0, 1)])
def test_coordinate_descent_reports_its_true_objective(rng, held):
    canvas, state = random_problem(rng, 2, 3, steps=60)
    new, objective = CoordinateSweep(canvas, canvas.onsets, 0.3, 0.02, held).step(state, np.inf)
    weights = np.ones(canvas.values.size)
    weights[canvas.hidden] = 0.02
    sizes = np.linalg.norm(new[0], axis=(0, 1)) * np.linalg.norm(new[2], axis=(0, 1))
    expected = (
        weights @ (canvas.values - canvas.model(new)).ravel() ** 2 + 0.6 * (new[1] @ sizes).sum()
    )
    assert objective == pytest.approx(expected / np.sum(canvas.values**2), rel=1e-10)


@pytest.mark.parametrize("loss", BETAS)
def test_one_lag_follows_scikit_learn(rng, loss):
    X, motifs, activations = (0.1 + rng.random(shape) for shape in [(50, 8), (3, 1, 8), (50, 3)])
    peer = NMF(3, init="custom", solver="mu", beta_loss=BETAS[loss], tol=0, max_iter=40)
    parts = peer.fit_transform(X.T, W=motifs[:, 0].T.copy(), H=activations.T.copy())
    start = {"motifs": motifs, "activations": activations}
    model = fit(X, 3, 1, loss=loss, init=start, solver="mu", tol=0, max_iter=40)
    assert_allclose(model.reconstruct(), (parts @ peer.components_).T, rtol=1e-6)


def torchnmf_fit(X, motifs, activations, beta, count):
    torch = pytest.importorskip("torch")
    torch.jit.script = lambda function: function  # gone from PyTorch; NMFD calls nothing scripted
    peers = pytest.importorskip("torchnmf.nmf")
    peer = peers.NMFD(
        W=torch.tensor(motifs.transpose(2, 0, 1)), H=torch.tensor(activations.T[None])
    )
    peer.double().fit(torch.tensor(X.T[None].copy()), beta, tol=-np.inf, max_iter=count)
    return peer().detach().numpy()[0].T


@pytest.mark.parametrize("loss", BETAS)
def test_plain_updates_follow_torchnmf(rng, loss):
    X, motifs, activations = (0.1 + rng.random(shape) for shape in [(80, 8), (3, 6, 8), (80, 3)])
    activations[-5:] = 0
    start = {"motifs": motifs, "activations": activations}
    model = fit(X, 3, 6, loss=loss, init=start, solver="mu", tol=0, max_iter=30)
    expected = torchnmf_fit(X, motifs, activations[:-5], BETAS[loss], 30)
    assert_allclose(model.reconstruct(), expected, rtol=1e-4)


@pytest.mark.parametrize("l1", [0, 0.3])
@pytest.mark.parametrize("loss", BETAS)
def test_no_plain_update_raises_the_objective(rng, loss, l1):
    X = with_gaps(rng.gamma(1.0, size=(60, 8, 2)), 0.1, rng)
    options = {"n_feature_shifts": 2, "loss": loss, "l1": l1, "solver": "mu", "tol": 0}
    model = fit(X, 2, 4, max_iter=60, **options)
    assert (np.diff(model.history_) < 0).all()  # a step that the driver refused would be a tie
    fitted = convolved(model.motifs_, model.activations_, model.gains_)
    assert model.divergence_ == pytest.approx(divergence(X, fitted, loss))
    objective = 2 * np.nanmean(X) ** (2 - BETAS[loss]) * model.divergence_
    objective += 2 * l1 * np.sqrt(np.nanmean(X**2)) * model.activations_.sum()
    assert model.history_[-1] ** 2 == pytest.approx(objective / np.nansum(X**2))


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_a_sequence_and_its_reverse_are_found_from_every_seed(loss):
    for seed in range(20):
        motifs, events = there_and_back(np.random.default_rng(seed))
        X = convolved(motifs, events)
        model = fit(X, 2, 14, loss=loss, seed=seed)
        assert model.error_ < 0.02
        assert match(model.motifs_, motifs) > 0.999
        order = np.argsort(-model.motifs_[:, 0, 0])
        assert_allclose(model.motifs_[order, :10], motifs / np.sqrt(20), atol=0.01)
        assert_allclose(model.activations_[:, order] / np.sqrt(20), events, atol=0.1)
    assert sf.NMF(2).fit(X).error_ > 0.8


def test_gains_are_recovered_where_cp_fails():
    for seed in range(8):
        motifs, events = there_and_back(np.random.default_rng(seed))
        X = convolved(motifs, events, GAINS).T  # channels x features x steps
        model = fit(X, 2, 14, order=2, loss=["frobenius", "kl"][seed % 2], seed=seed)
        cosines = model.gains_.T @ GAINS / np.linalg.norm(GAINS, axis=0)
        assert cosines.max(axis=0).min() > 0.99
        assert relative_error(X, model.reconstruct()) < 0.05
    assert sf.CP(2, nonnegative=True, n_init=1, random_state=0).fit(X).error_ > 0.5


@pytest.mark.parametrize("loss", BETAS)
def test_one_channel_is_a_table(rng, loss):
    X, start = 0.1 + rng.random((60, 8)), {"motifs": rng.random((2, 4, 8))}
    table = fit(X, 2, 4, loss=loss, init=start)
    tensor = fit(X[..., None], 2, 4, loss=loss, init=start | {"gains": [[1, 1]]}, fixed=2)
    assert_allclose(tensor.reconstruct()[..., 0], table.reconstruct(), rtol=1e-10)


def test_one_lag_reaches_the_loss_of_nonnegative_cp():
    tensorly = pytest.importorskip("tensorly")
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.einsum("ik,jk,lk->ijl", *(rng.random((n, 3)) ** 2 for n in (40, 12, 5)))
        X = np.abs(X + 0.03 * rng.normal(size=X.shape))
        peer = tensorly.decomposition.non_negative_parafac(X, 3, 500, random_state=0)
        theirs = divergence(X, tensorly.cp_to_tensor(peer), "frobenius")
        assert fit(X, 3, 1, seed=seed).divergence_ < 1.01 * theirs


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_notes_are_found_at_every_pitch(loss):
    notes = np.zeros((2, 5, 40))
    notes[0][:, [2, 14, 21, 26]] = np.outer([1, 0.8, 0.5, 0.3, 0.2], [1, 0.6, 0.4, 0.3])
    notes[1][range(5), [3, 5, 6, 9, 4]], notes[1][range(5), [18, 20, 21, 24, 19]] = 1, 0.7
    for seed in range(4):
        events = 1.0 * (np.random.default_rng(seed).random((500, 2, 5)) < 0.01)
        X = convolved(notes, events)
        model = fit(X, 2, 7, n_feature_shifts=7, loss=loss, seed=seed)
        assert model.error_ < 0.02
        assert match(model.motifs_, notes) > 0.99
        assert model.activations_[..., 5:].max() < 0.05  # the lowest pitch is shift 0
    scores = model.transform(pd.DataFrame(X))
    assert list(scores.columns[6:8]) == ["component_1_shift_6", "component_2_shift_0"]
    assert relative_error(X, model.inverse_transform(scores.iloc[:, ::-1])) < 0.02
    assert_allclose(model.inverse_transform(model.activations_), model.reconstruct())


@pytest.mark.parametrize(
    ("options", "lags", "sizes"),
    [
        ({}, 10, 1),
        ({}, 11, 1),
        ({"rank": 7}, 13, 1),
        ({"rate": 0.1}, 12, 1),
        ({}, 14, [1, 1, 0.15]),
    ],
    ids=["no room", "little room", "many", "crowded", "one faint"],
)
def test_motifs_are_whole_and_distinct(options, lags, sizes):
    for seed in range(5):
        motifs, events = sequences(rng := np.random.default_rng(seed), **options)
        X = convolved(motifs, events * sizes)
        X = (X + 0.01 * rng.normal(size=X.shape)).clip(0)
        assert match(fit(X, len(motifs), lags, seed=seed).motifs_, motifs) > 0.97


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_the_default_l1_keeps_smooth_motifs_from_narrowing(rng, loss):
    motifs = np.exp(-0.5 * (np.arange(15)[:, None] - rng.uniform(2, 12, (2, 1, 30))) ** 2)
    clean = convolved(motifs, 1.0 * (rng.random((1500, 2)) < 0.015))
    X = (
        rng.poisson(5 * clean)
        if loss == "kl"
        else (clean + rng.normal(0, 0.1, clean.shape)).clip(0)
    )
    model, plain = fit(X, 2, 20, loss=loss), fit(X, 2, 20, loss=loss, l1=0)
    assert match(model.motifs_, motifs) > max(0.97, match(plain.motifs_, motifs))
    assert model.reconstruct().sum() == pytest.approx(X.sum(), rel=0.005 if loss == "kl" else 0.05)
    assert relative_error(model.reconstruct(), model.inverse_transform(model.transform(X))) < 0.03


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_a_spike_raster_with_silent_cells(loss):
    for seed in range(3):
        motifs, events = sequences(rng := np.random.default_rng(seed), 2, 20, 50, 4000, 0.008)
        spikes = rng.poisson(0.7 * convolved(motifs, events) + 0.002).astype(np.uint8)
        spikes[:, :5] = motifs[..., :5] = 0
        model = fit(spikes, 2, np.uint8(25), loss=loss, seed=seed)
        assert match(model.motifs_, motifs) > 0.95
        assert not model.motifs_[..., :5].any()
    spikes[100, 0] = 1  # a cell that has never fired
    assert_allclose(model.transform(spikes)[:200], model.activations_[:200], atol=0.3)
    assert not model.transform(spikes[:7] * 0).any()


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_components_that_are_always_on_are_not_merged(loss):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        clean = np.einsum("ik,jk,lk->ijl", *(rng.random((n, 3)) for n in (100, 20, 5)))
        X = clean * (1 + 0.03 * rng.normal(size=clean.shape))
        assert relative_error(clean, fit(X, 3, 2, loss=loss, seed=seed).reconstruct()) < 0.02


def test_a_loud_motif_does_not_take_the_component_of_a_rare_one():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        motifs, events = sequences(rng, 5, 8, 24, 1500, np.array([0.08, 0.05, 0.01, 0.003, 0.003]))
        events[[300, 900, 500, 1200], [3, 3, 4, 4]] = 1
        X = convolved(motifs, events * [2, 1, 1, 1, 0.7])
        X = (X + 0.02 * rng.normal(size=X.shape)).clip(0)
        assert match(fit(X, 5, 12, seed=seed).motifs_, motifs) > 0.9


def test_powers_with_multiplicative_noise(rng):
    motifs, events = sequences(rng, 2, 6, 24, 1200, 0.04)
    clean = convolved(motifs + 1e-3, events + 1e-3)
    X = clean * rng.gamma(20, 1 / 20, clean.shape)
    model = fit(X, 2, 8, loss="is")
    assert match(model.motifs_, motifs) > 0.98
    assert model.divergence_ < divergence(X, clean, "is")
    tilted = fit(X * np.logspace(0, -12, 24), 2, 8, loss="is")  # the loss ignores a feature's unit
    assert tilted.divergence_ < divergence(X, clean, "is")


def test_transform_is_the_nonnegative_least_squares_solution(rng):
    motifs, events = sequences(rng, 2, 4, 12, 300, 0.05)
    model = fit(convolved(motifs, events), 2, 4, l1=0)
    for steps in (1, 3, 40):
        X = with_gaps(rng.random((steps, 12)), 0.1, rng)
        units, seen = np.eye(2 * steps).reshape(-1, steps, 2), ~np.isnan(X)
        design = np.transpose([convolved(model.motifs_, unit)[seen] for unit in units])
        best, residual = nnls(design, X[seen])
        assert_allclose(model.transform(X).ravel(), best, atol=0.02)
        assert model.score(X) == pytest.approx(-(residual**2) / steps, rel=1e-3)


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_gaps_are_filled_and_activations_stay_bounded_beside_them(rng, loss):
    motifs, events = sequences(rng)
    clean = convolved(motifs, events)
    X = with_gaps((clean + 0.02 * rng.normal(size=clean.shape)).clip(0), 0.4, rng)
    X[500:540] = np.nan
    model, gaps = fit(X, 3, 14, loss=loss), np.isnan(X)
    gaps[490:550] = False
    assert relative_error(clean[gaps], model.reconstruct()[gaps]) < 0.12
    assert relative_error(clean[gaps], model.complete(X)[gaps]) < 0.12
    assert model.activations_.max() < 1.6 * np.linalg.norm(motifs, axis=(1, 2)).max()
    assert not model.activations_[500:527].any()


def test_no_motif_crosses_from_one_recording_to_the_next(rng, tmp_path):
    motifs, events = there_and_back(rng)
    events[[197, 200], [0, 1]] = 1
    runs = [pd.DataFrame(convolved(motifs, part)) for part in np.split(events, [200, 204])]
    model = fit([runs[0], runs[1].iloc[:, ::-1], runs[2]], 2, 14)
    sf.save(model, tmp_path / "model.sqf")
    model = sf.load(tmp_path / "model.sqf")
    assert model.error_ < 0.005 < 0.05 < fit(np.vstack(runs), 2, 14).error_
    assert [len(part) for part in model.activations_] == [200, 4, 396]
    for found in (model.reconstruct(), model.inverse_transform(model.transform(runs))):
        assert max(relative_error(run.values, part.values) for run, part in zip(runs, found)) < 0.01
    assert fit(runs, 2, 14, init=model).error_ < 0.005


def test_labels_place_the_rows_and_name_the_results(rng):
    motifs, events = there_and_back(rng)
    events[300:304] = 0
    coords = {"time_s": np.arange(600) / 10, "cell": [f"c{k}" for k in range(20)], "mic": [*"abc"]}
    X = xr.DataArray(convolved(motifs, events, GAINS), coords)
    mixed = X[rng.permutation(np.r_[:300, 304:600])].transpose("cell", "mic", "time_s")
    model = fit(mixed, 2, 14, order="time_s", channel_axis="mic")
    assert relative_error(mixed.values, model.reconstruct().values) < 0.01
    assert len(model.activations_) == 600
    assert list(model.factor_tables()["mic"].index) == [*"abc"]
    assert_array_equal(model.motif_table().loc["component_2", "c3"], model.motifs_[1, :, 3])
    scores = model.transform(mixed)
    assert scores.dims == ("time_s", "component")
    assert relative_error(mixed.values, model.inverse_transform(scores).values) < 0.01
    with pytest.raises(sf.InputError, match="differ in step"):
        model.transform(X[::2])


def test_held_motifs_stay_and_the_start_is_untouched(rng):
    motifs, events = there_and_back(rng)
    frame = pd.DataFrame(convolved(motifs, events)).add_prefix("cell")
    first = fit(frame, 2, 14)
    before = first.motifs_.copy()
    new = pd.DataFrame(convolved(motifs, there_and_back(rng, 300)[1])).add_prefix("cell")
    second = fit(new.iloc[:, ::-1], 2, 14, init=first, fixed="column")
    assert_allclose(second.motifs_[..., ::-1], before, atol=1e-12)
    assert_array_equal(first.motifs_, before)
    assert second.error_ < 0.01
    start = {"motifs": rng.random((2, 10, 20)), "activations": events}
    assert match(fit(frame, 2, 10, init=start, fixed=0).motifs_, motifs) > 0.999


@pytest.mark.parametrize("loss", BETAS)
def test_units_do_not_matter(rng, loss):
    X = convolved(*sequences(rng, 2, 4, 12, 200, 0.05)) + 0.02 * rng.random((200, 12))
    plain = fit(X, 2, 6, loss=loss)
    for unit in (1e-200, 1e200):
        model = fit(X * unit, 2, 6, loss=loss)
        assert_allclose(model.motifs_, plain.motifs_, atol=1e-6)
        assert_allclose(model.transform(X * unit) / unit, plain.transform(X), atol=1e-4)
        assert np.isfinite(plain.transform(X * unit)).all()


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_a_spare_component_is_reported(loss):
    X = np.zeros((60, 4))
    X[[10, 11, 40, 41], [0, 1, 0, 1]] = 1
    for seed in range(5):
        with pytest.warns(sf.SeqfactorWarning, match="redundant"):
            assert fit(X, 4, 3, loss=loss, seed=seed).error_ < 1e-3


def test_memory_grows_with_the_data_and_not_with_the_lags(rng):
    motifs, events = sequences(rng, 2, 100, 10, 20_000, 0.002)
    X = convolved(motifs, events)
    model = fit(X[:4000], 2, 100, init={"motifs": motifs}, max_iter=2, tol=0)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes  # the lagged activations alone would take 20 times as much


@pytest.mark.parametrize("loss", BETAS)
def test_speech_is_fitted_as_well_as_by_the_peer_and_better_than_by_nmf(public_data, rng, loss):
    wave = wavfile.read(public_data / "speech" / "cmu_arctic_us_axb_a0004.wav")[1]
    X = np.abs(signal.stft(wave / 1000, nperseg=256)[2]).T[:, :64] ** (2 if loss == "is" else 1)
    X = X / X.mean() + 1e-6
    model = fit(X, 4, 6, loss=loss, l1=0)
    assert model.divergence_ == pytest.approx(divergence(X, model.reconstruct(), loss))
    assert model.divergence_ < divergence(X, sf.NMF(4, loss=loss).fit(X).reconstruct(), loss)
    peer = torchnmf_fit(X, rng.random((4, 6, 64)), rng.random((len(X) - 5, 4)), BETAS[loss], 200)
    assert model.divergence_ < 1.05 * divergence(X, peer, loss)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((8, 5), {}, "n_lags=10 needs a recording of at least 10 steps; the longest has 8"),
        ((30, 5), {"n_feature_shifts": 6}, "n_feature_shifts=6 is more than the 5 features"),
        ((30, 5), {"l1": -1}, "l1=-1 is not valid"),
        ((30, 5), {"l1": 1e300}, "l1=1e.300 leaves no activations"),
        ((30, 5), {"l1": 1e6, "loss": "kl"}, "leaves no activations"),
        ((30, 5), {"loss": "beta"}, "loss='beta' is not valid"),
        ((30, 5), {"n_components": 10**12}, "GB of memory"),
        ((30, 5), {"channel_axis": 1}, "must be a third axis"),
        ((30, 5), {"fixed": 1}, "give one as init="),
        ((30, 5), {"init": sf.NMF()}, "a fitted ConvolutiveNMF"),
        ((30, 5), {"init": {"motifs": np.ones((2, 9, 5))}}, r"ask for \(2, 10, 5\)"),
        ((30, 5), {"init": {"motifs": -np.ones((2, 10, 5))}}, "negative"),
        ((30, 5), {"init": {"motifs": np.ones((2, 10, 5))}, "fixed": 0}, "init has none"),
        ((30, 5), {"init": {"motifs": np.ones((2, 10, 5))}, "fixed": True}, "nothing to fit"),
        ((30, 30, 2), {"order": 1, "sample_axis": 2}, "give only order="),
        ((30, 2, 2, 2), {}, "have 4 axes"),
    ],
)
def test_bad_requests_are_named(shape, options, message):
    with pytest.raises(sf.InputError, match=message):
        fit(np.ones(shape), **options)


def test_bad_data_are_named():
    X = np.ones((30, 5))
    spoilt = np.where(np.arange(30)[:, None] == 7, -1, X)
    for bad, options, message in [
        (spoilt, {}, r"5 negative values, the first at \(7, 0\)"),
        ([X, spoilt], {}, r"Recording 1: .* the first at \(7, 0\)"),
        (spoilt + 1, {"loss": "is"}, "Add a small floor"),
        ([X, X[:, :4]], {}, r"Recording 1: .* shape \(30, 5\)"),
        ([X[:, 0], X[:, 1]], {}, "Reshape your data"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            fit(bad, **options)
    model = fit(X, 1, 2)
    with pytest.raises(sf.InputError, match="need 1 column"):
        model.inverse_transform(X)
    with pytest.raises(sf.InputError, match="missing value"):
        model.inverse_transform([[1.0], [np.nan]])


def test_the_commands_fit_and_apply(run, rng):
    motifs, events = there_and_back(rng)
    frame = pd.DataFrame(convolved(motifs, events)).add_prefix("cell").rename_axis("time")
    frame.to_csv("all.csv")
    frame[:100].to_csv("part.csv")
    assert run("fit", "ConvolutiveNMF", "all.csv", "-p", "n_lags=14", "--out", "m.sqf")[0] == 0
    assert run("apply", "m.sqf", "part.csv", "--out", "scores.csv")[0] == 0
    scores = pd.read_csv("scores.csv", index_col=0).to_numpy()
    assert_allclose(np.sort(scores) / np.sqrt(20), np.sort(events[:100]), atol=0.02)


@pytest.mark.parametrize("shifts", [1, 2])
def test_the_picture_shows_each_motif_and_its_activation(rng, shifts):
    model = fit(convolved(*there_and_back(rng), GAINS), 2, 14, n_feature_shifts=shifts)
    figure = sf.plot(model)
    assert len(figure.axes) == 6
    assert_array_equal(figure.axes[3].images[0].get_array(), model.motifs_[1].T)
    if shifts == 1:
        assert_array_equal(figure.axes[1].lines[0].get_ydata(), model.activations_[:, 0])
    else:
        strong = model.activations_[:, 0] > 0.02 * model.activations_[:, 0].max()
        assert_array_equal(figure.axes[1].collections[0].get_offsets(), np.argwhere(strong))


@pytest.mark.parametrize("level", [0.5, 2, 100])
def test_a_steady_background_hides_no_motif(level, rng):
    motifs, clean = np.array([np.eye(10), np.eye(10)[::-1]]), np.zeros((600, 10))
    for onset in rng.choice(590, 30):
        clean[onset : onset + 10] += motifs[rng.integers(2)]
    levels = level * rng.uniform(1, 2, 10)
    X = pd.DataFrame(rng.normal(clean + levels, 0.05).T).rename_axis(columns="time")
    model = sf.ConvolutiveNMF(2, 14, random_state=0).fit(X)
    found = [
        [correlate(np.pad(m, [(9, 9), (0, 0)]), true, "valid").max() for m in model.motifs_]
        for true in motifs
    ]
    assert np.min(np.max(found, axis=1)) > 0.95 * 10**0.5
    assert_allclose(model.baseline_[0], levels, atol=0.1)
    assert model.error_ == pytest.approx(
        np.linalg.norm(X - model.reconstruct()) / np.linalg.norm(X)
    )
    assert_allclose(model.inverse_transform(model.transform(X)).T, clean + levels, atol=0.3)
