"""The time-frequency separators as users meet them."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from planted_sources import low_rank, normal, reverberant, scene, sdr, stacked
from sklearn.base import clone

import seqfactor as sf
from seqfactor.methods.separation import base

LINEAR = [sf.FDICA(), sf.AuxIVA(), sf.ILRMA(), sf.ILRMA(update="iss", init="auxiva")]
SPATIAL = [*LINEAR, sf.FastMNMF(), sf.FastMNMF(share_gains=False), sf.MNMF(max_iter=20, tol=0)]
ECHOING = [sf.ILRMA(ar_taps=2), sf.FastMNMF(ar_taps=2, ma_taps=1, keep_early=True)]
SINGLE = sf.NMFSeparator(2, n_init=1, random_state=0)


def each(models):
    return pytest.mark.parametrize("model", models, ids=repr)


def sized(model, **settings):
    return clone(model).set_params(window=64, **settings)


@pytest.fixture(scope="module")
def voices():
    return sf.datasets.mixed_voices(2, 6000, echo=3, random_state=1)


def median_sdr(model, scenes):
    return np.median([sdr(images[..., 0], model.fit_transform(X)) for X, images, *_ in scenes])


def test_planted_scenes_come_apart():
    scenes = [scene(seed) for seed in range(5)]
    assert median_sdr(sf.FDICA(align=False), scenes) < 5
    assert median_sdr(sf.FDICA(), scenes) > 20
    assert (vector := median_sdr(sf.AuxIVA(align=False), scenes)) > 20
    assert median_sdr(sf.ILRMA(), scenes) > max(vector, 25)
    assert median_sdr(sf.ILRMA(n_basis=2, init="identity", random_state=0), scenes) > 25
    assert median_sdr(sf.FastMNMF(), scenes) > 20
    assert median_sdr(sf.MNMF(), scenes[:1]) > 20


def test_ilrma_needs_no_luck():
    for X, images in map(scene, range(12)):
        first, second = (sf.ILRMA(random_state=seed).fit_transform(X) for seed in (0, 1))
        assert_array_equal(first, second)
        assert sdr(images[..., 0], first) > 25


def test_prediction_removes_planted_reverberation():
    scenes, model = [reverberant(seed) for seed in range(3)], sf.ILRMA(n_basis=2, ar_taps=2)
    assert median_sdr(sf.ILRMA(), scenes) < 8
    assert median_sdr(model, scenes) > 18
    assert np.linalg.norm(model.prediction_ - scenes[-1][2]) < 0.25 * np.linalg.norm(scenes[-1][2])
    assert median_sdr(sf.FastMNMF(ar_taps=2), scenes) > median_sdr(sf.FastMNMF(), scenes) + 8


@each([sf.AuxIVA(2), sf.ILRMA(2), sf.FastMNMF(2), sf.MNMF(2, max_iter=20, tol=0)])
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.filterwarnings("error")
def test_fewer_sources_than_channels(model, noise, rng):
    X, images = scene(0, 2, 4)
    X += noise * normal(rng, *X.shape)
    assert sdr(images[..., 0], model.fit_transform(X)) > 20
    assert sdr(images[..., 3], model.images(X)[..., 3]) > 20


@each([sf.FastMNMF(3, n_basis=2, random_state=0), sf.MNMF(3, n_basis=2, random_state=0)])
def test_more_sources_than_channels(model):
    X, images = scene(0, 3, 2)
    assert (
        sdr(images[..., 0], model.fit_transform(X)) > sdr(images[..., 0], X[..., [0] * 3] / 3) + 2
    )
    with pytest.raises(sf.InputError, match="2 channels for n_sources=3.*FastMNMF"):
        sf.ILRMA(3).fit(X)


@each([*SPATIAL, *ECHOING, SINGLE])
def test_filters_reproduce_the_sources_which_add_up_to_the_channel(model):
    X = scene(3, frames=90, bins=7)[0] * [1, 50]
    model = clone(model).set_params(reference_channel=1)
    found, stack = model.fit_transform(X), stacked(X, model.lags_)
    filters = model.filters(X) if hasattr(model, "filters") else model.filters_
    assert_allclose((filters @ stack[..., None])[..., 0], found, atol=1e-7)
    late = np.einsum("flmk,tflk->tfm", model.prediction_, stack[..., 2:].reshape(90, 7, -1, 2))
    assert_allclose(model.images(X).sum(axis=2), X - late, atol=1e-8)
    assert_allclose(model.images(X)[..., 1], found, atol=1e-10)
    assert (np.diff(model.shares_) <= 0).all()
    powers = np.linalg.norm(found, axis=(0, 1)) ** 2
    assert_allclose(model.shares_, powers / powers.sum(), atol=0.1)


@each(SPATIAL)
def test_a_model_of_a_waveform_separates_a_new_one(model):
    mixture, truth = sf.datasets.mixed_voices(2, 12_000, echo=2, random_state=1)
    model = sized(model).fit(mixture[:8000])
    found = model.transform(1e-5 * mixture[8000:]) * 1e5
    assert sdr(truth[8000:], found) > 15
    assert_allclose(found.sum(axis=1), mixture[8000:, 0], atol=1e-8)
    assert model.transform(mixture[:1]).shape == (1, 2)
    assert not model.transform(np.zeros((100, 2))).any()


@each([sf.ILRMA(ar_taps=2), sf.FastMNMF(ar_taps=1), sf.FastMNMF(ma_taps=1), SINGLE])
def test_blocks_leave_no_seams(model, voices, monkeypatch):
    model = sized(model)
    whole = model.fit_transform(voices[0])
    monkeypatch.setattr(base, "_BLOCK", 1)
    assert_allclose(model.transform(voices[0]), whole, atol=1e-2 if model._echoes else 1e-10)


@each([sf.AuxIVA(), sf.ILRMA(ar_taps=1), sf.FastMNMF()])
def test_an_excerpt_serves_a_long_recording(model):
    mixture, truth = sf.datasets.mixed_voices(2, 40_000, echo=2, random_state=1)
    assert sdr(truth, sized(model, max_frames=800).fit_transform(mixture)) > 15


def test_no_lag_crosses_from_one_recording_to_the_next():
    first, second = np.split(reverberant(0)[0], [140])
    model = sf.ILRMA(ar_taps=2, max_iter=10, tol=0, init="auxiva")
    forward, backward = model.fit_transform([first, second]), model.fit_transform([second, first])
    assert_allclose(forward[0], backward[1], atol=1e-7)


@each([*SPATIAL[1:], *ECHOING, SINGLE])
def test_a_silent_bin_comes_out_as_zeros(model):
    X, images = scene(0, bins=5, frames=60)
    X[:, 2] = images[:, 2] = 0
    found = clone(model).fit_transform(X)
    assert not found[:, 2].any()
    assert np.isfinite(found).all()
    assert model not in SPATIAL or sdr(images[..., 0], found) > 10


@each([sf.FDICA(), sf.AuxIVA(), sf.ILRMA(), sf.FastMNMF(), sf.MNMF(max_iter=5, tol=0)])
def test_silent_and_repeated_channels_are_named(model, voices):
    (mixture, _), model = voices, sized(model)
    with pytest.raises(sf.InputError, match="Channel '1' is silent.*only one channel"):
        clone(model).set_params(window="auto").fit(scene(0, bins=5, frames=60)[0] * [1, 0])
    with pytest.raises(sf.InputError, match="Channel '1' only repeats.*only one channel"):
        model.fit(np.round(mixture[:, :1] * [3000, 2000]))
    with pytest.raises(sf.InputError, match="only one channel.*NMFSeparator"):
        model.fit(mixture[:, 0])
    with pytest.raises(sf.InputError, match="Every channel is silent"):
        model.fit(np.full((3000, 2), 0.1))
    expected = model.fit_transform(mixture)
    table = pd.DataFrame(
        {"off": 0.3, "a": mixture[:, 0], "b": mixture[:, 1], "copy": -mixture[:, 0]}
    )
    with pytest.warns(sf.SeqfactorWarning, match="'off' is silent.*'copy' only.*'a' as the ref"):
        assert_allclose(model.fit_transform(table), expected, atol=1e-6)
    assert_allclose(model.images(table)[..., 3], -expected, atol=1e-6)


@each([sf.AuxIVA(), sf.ILRMA(), sf.FastMNMF()])
def test_units_offsets_and_pauses_change_nothing(model, voices):
    (mixture, truth), model = voices, sized(model)
    expected = model.fit_transform(mixture)
    for unit in 1e-200, 1e200:
        assert_allclose(model.fit_transform(mixture * unit * [1, 1e-5]) / unit, expected, atol=1e-4)
    assert sdr(expected, model.fit_transform(mixture + np.array([500, -20]))) > 25
    paused = model.fit_transform(np.pad(mixture, [(6400, 3000), (0, 0)]))
    assert_allclose(paused[6400:-3000], expected, atol=1e-6)
    single = model.fit_transform(mixture.astype("float32"))
    assert single.dtype == "float32"
    assert sdr(truth, single) > 15


@each([sf.AuxIVA(), sf.ILRMA(ar_taps=1), sf.FastMNMF(), sf.MNMF(max_iter=30, tol=0), SINGLE])
@pytest.mark.parametrize("kind", ["tones", "click", "band"])
def test_degenerate_signals_give_finite_sources(model, kind, rng):
    times = np.arange(1500)[:, None]
    X = {
        "tones": np.sin(times * [0.3, 1.1]) @ [[1, 0.4], [0.5, 1]],
        "click": (times == [700, 900]) + 1e-9 * rng.normal(size=(1500, 2)),
        "band": np.fft.irfft(normal(rng, 100, 2), 1500, axis=0),
    }[kind]
    with warnings.catch_warnings(action="ignore", category=sf.SeqfactorWarning):
        found = sized(model).fit_transform(X)
    assert np.abs(found).max() < 10 * np.abs(X).max()
    assert len(model._lags) > 1 or np.abs(found.sum(axis=1) - X[:, 0]).max() < 1e-8


@each([sf.FDICA(), sf.AuxIVA(), sf.ILRMA(), sf.FastMNMF()])
@pytest.mark.parametrize(("hiss", "offset"), [(1e-4, 0), (0.02, 0), (0, 128)])
def test_long_pauses_do_not_mislead(model, hiss, offset, voices, rng):
    mixture, talk = np.pad(voices[0], [(9600, 9600), (0, 0)]) + offset, slice(9600, -9600)
    mixture += hiss * rng.normal(size=mixture.shape)
    found, trimmed = (sized(model).fit_transform(x) for x in (mixture, mixture[talk]))
    assert sdr(trimmed, found[talk]) > 25


@pytest.mark.parametrize("level", [1, 0.02])
def test_speech_is_parted_from_a_steady_noise(level, public_data, rng):
    speech = sf.read(public_data / "speech" / "cmu_arctic_us_aew_a0002.wav").values[:, 0]
    sources = np.c_[speech / speech.std(), level * rng.normal(size=len(speech))]
    late = 0.6 * np.roll(sources[:, ::-1], 3, axis=0)
    found = sf.ILRMA(window=1024).fit_transform(sources + late)
    assert sdr(np.c_[sources[:, 0], late[:, 0]], found) > 18


def test_hiss_dropouts_and_hum_are_named(voices, rng):
    (mixture, truth), model = voices, sf.ILRMA(window=64)
    with pytest.warns(sf.SeqfactorWarning, match="Channel '0' is silent.*'1' as the reference"):
        assert sdr(truth, model.fit_transform(np.c_[1e-4 * rng.normal(size=6000), mixture])) > 15
    lapsing = mixture * (np.arange(6000)[:, None] < [6000, 4500])
    with pytest.warns(sf.SeqfactorWarning, match="stretches of zeros in '1'"):
        assert sdr(truth[:4400], model.fit_transform(lapsing)[:4400]) > 15
    with pytest.warns(sf.SeqfactorWarning, match="steady tone at bin 5"):
        model.fit(mixture + np.sin(np.arange(6000) * 0.5)[:, None] * [2, 3])


def test_each_recording_loses_its_own_offset(voices):
    model = sf.ILRMA(window=64).fit(voices[0] + [5, -5])
    assert_allclose(model.transform(voices[0]), model.transform(voices[0] + [9, 2]), atol=1e-9)


def test_a_model_of_a_labelled_waveform_takes_its_spectra(voices):
    table = pd.DataFrame(voices[0], pd.Index(np.arange(6000) / 800, name="time_s"), ["L", "R"])
    model, stft = sf.ILRMA(window=64, ar_taps=1).fit(table), sf.STFT(64)
    found = model.transform(stft.fit_transform(table[["R", "L"]]))
    assert_allclose(found, model.transform(stft.fit_transform(voices[0])), atol=1e-9)
    with pytest.raises(sf.InputError, match="model's step"):
        model.transform(sf.STFT(64, step=32).fit_transform(table))
    spectral = sf.ILRMA(window=64).fit(stft.fit_transform(table))
    assert sdr(voices[1], spectral.transform(table[["R", "L"]])) > 15


def test_unusable_input_is_explained(voices):
    mixture = voices[0]
    for model, X, message in [
        (sf.ILRMA(), mixture[:20], "too short.*in its 20 samples"),
        (sf.ILRMA(), mixture[:300].T, "Time is the first axis"),
        (sf.ILRMA(window=4096), mixture, "too short.*shorter window"),
        (sf.FastMNMF(window=256, ma_taps=70), mixture, "70 taps.*fewer taps"),
        (sf.ILRMA(ar_taps=4, max_frames=50), mixture, "max_frames leaves"),
        (sf.ILRMA(), [mixture, scene(0)[0]], "all as STFTs"),
        (sf.NMFSeparator(3, groups=[[0, [1]], [2]]), mixture, "each of the 3 components"),
        (sf.ILRMA(window=64, step=64), mixture, "more than half"),
        (sf.ILRMA(reference_channel=2), mixture, "reference_channel=2"),
        (sf.ILRMA(), np.abs(scene(0)[0]), "complex STFT"),
        (sf.ILRMA(), mixture + 0j, "real waveform"),
        (sf.ILRMA(window=64), scene(0)[0], "24 bins"),
        (sf.NMFSeparator(3, groups=[[0], [1]]), mixture, "each of the 3 components"),
        (sf.NMFSeparator(dictionaries=[np.ones((9, 2)), np.ones((5, 2))]), mixture, "one window"),
        (sf.NMFSeparator(dictionaries=[-np.ones((9, 2))]), mixture, "negative"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            model.fit(X)
    with pytest.raises(sf.InputError, match="fitted to an STFT"):
        sf.AuxIVA().fit(scene(0)[0]).transform(mixture)
    with pytest.warns(sf.SeqfactorWarning, match="fewer sources"):
        sf.AuxIVA().fit(sf.datasets.mixed_voices(1, n_channels=2, echo=1, random_state=0)[0])


def test_labels_give_the_rate_and_come_back(voices):
    def at(rate):
        times = pd.Index(np.arange(6000) / rate, name="time_s")
        return pd.DataFrame(voices[0], times, ["left", "right"])

    model = sf.AuxIVA(reference_channel="right").fit(table := at(1000))
    found = model.transform(table[["right", "left"]])
    assert (model.window_, list(found)) == (256, ["source_1", "source_2"])
    pd.testing.assert_series_equal(found.sum(axis=1), table["right"], check_names=False, atol=1e-8)
    assert model.labels_.shape == (0, 2)
    with pytest.raises(sf.InputError, match="at 1,050 Hz.*fitted at 1,000 Hz"):
        model.transform(at(1050))
    with pytest.warns(sf.SeqfactorWarning, match="so short"):
        sf.AuxIVA().fit(at(48_000))
    spectra = xr.DataArray(scene(0)[0], {"hz": np.arange(24) * 5.0}, ["frame", "hz", "mic"])
    found = sf.AuxIVA().fit_transform(spectra)
    assert found.dims == ("frame", "hz", "source")
    assert_allclose(found.sum("source"), spectra[..., 0], atol=1e-8)


@each([sf.ILRMA(), sf.FastMNMF(ma_taps=1), sf.MNMF(max_iter=5, tol=0)])
def test_the_picture_shows_each_sources_level(model, voices):
    mixture = voices[1] @ [[1, 2], [1, 0.5]]
    levels = sf.plot(sized(model).fit(mixture)).axes[1].lines
    assert_allclose(sorted(np.median(line.get_ydata()) for line in levels), [-6, 6], atol=1)
    assert len(sf.plot(sized(SINGLE).fit(mixture)).axes[1].lines) == 2


def test_true_dictionaries_come_near_the_wiener_filter(rng):
    bases, _, variances = low_rank(rng)
    truth = (np.sqrt(variances) * normal(rng, *variances.shape)).T
    X = truth.sum(axis=2, keepdims=True)
    found = sf.NMFSeparator(dictionaries=list(bases)).fit_transform(X)
    assert sdr(truth, found) > sdr(truth, X * (variances / variances.sum(axis=0)).T) - 2
    assert sdr(truth[..., :1], found[..., :1]) > 3


def test_notes_are_found_grouped_and_learnt(rng, tmp_path):
    gates = np.repeat(rng.random((40, 3)) < 0.5, 400, axis=0) * [3, 2, 1]
    notes = gates * np.sin(np.arange(16_000)[:, None] * [0.3, 0.9, 1.7])
    mixture = notes.sum(axis=1) + 0.05 * rng.normal(size=16_000)
    model = sf.NMFSeparator(4, window=128, random_state=0)
    parts = model.fit_transform(mixture)
    assert sdr(notes, parts[:, :3]) > 15
    grouped = model.set_params(groups=[[1], [0, 2, 3]]).fit_transform(mixture)
    assert_allclose(grouped[:, 0], parts[:, 1], atol=1e-9)
    known = [sf.NMFSeparator(2, window=128, random_state=0).fit(note) for note in notes.T]
    sf.save(sf.NMFSeparator(dictionaries=known).fit(mixture), tmp_path / "model.sqf")
    errors = sf.load(tmp_path / "model.sqf").transform(mixture) - notes
    assert (errors.std(axis=0) < 0.2 * notes.std(axis=0)).all()


def test_speech_in_a_room_comes_apart_better_than_by_pyroomacoustics(public_data, monkeypatch):
    bss = pytest.importorskip("pyroomacoustics").bss
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from scenes import dry_sdr, image_sdr, room

    heard = room(public_data, 2, 0.45, np.random.default_rng(0), seconds=4)
    model = sf.ILRMA().fit(heard.mixture)
    frames, plain = model._recording(heard.mixture).frames, model.transform(heard.mixture)
    theirs = frames.inverse(bss.auxiva(frames.forward(heard.mixture), n_iter=40), len(plain))
    assert image_sdr(heard, plain) > image_sdr(heard, theirs) + 1
    dry = sf.ILRMA(ar_taps=4).fit_transform(heard.mixture)
    assert dry_sdr(heard, dry) > dry_sdr(heard, plain)
