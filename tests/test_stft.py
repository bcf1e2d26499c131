"""The short-time Fourier transform, audio files, and the analysis of spectrograms."""

import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from scipy.io import wavfile
from sklearn.pipeline import make_pipeline

import seqfactor as sf

RATE, TONES = 8000, np.array([440.0, 1530.0])
GAINS = np.array([[0.5, 0.25, 0.05], [0.07, 0.2, 0.35]])


def bursts(samples=16_000, noise=0.0):
    """Two overlapping bursts as each channel hears them, and their noisy sum."""
    steps = np.arange(samples)[:, None]
    waves = np.sin(2 * np.pi * TONES * steps / RATE) * (abs(steps / samples - [0.3, 0.65]) < 0.22)
    images = waves.T[:, :, None] * GAINS[:, None]
    return images, images.sum(axis=0) + noise * np.random.default_rng(0).normal(size=(samples, 3))


def gain_cosines(found):
    return np.sum(found.T * GAINS, axis=1) / np.linalg.norm(GAINS, axis=1)


def peer(X, taper, step):
    """SciPy's spectra of frames that start at multiples of the step, and their centres."""
    transform = signal.ShortTimeFFT(taper, step, 1, phase_shift=None)
    first, last = -((len(taper) - 1) // step), (len(X) - 1) // step
    lead = -first * step + len(taper)
    padded, middle = np.pad(X, [(lead, 2 * len(taper)), (0, 0)]), transform.m_num_mid
    spectra = transform.stft(padded.T, 0, last - first + 1, k_offset=len(taper) + middle)
    return spectra.T, np.arange(first, last + 1) * step + middle


@pytest.mark.parametrize(
    ("samples", "window", "step", "taper"),
    [
        (1003, 64, None, "hann"),
        (1003, 63, 20, "hann"),
        (500, 50, 50, "boxcar"),
        (777, 32, 7, ("kaiser", 8)),
        (5, 64, None, "hamming"),
        (150_001, 512, None, "hann"),  # in several blocks
    ],
)
def test_values_are_scipys_and_the_inverse_is_exact(samples, window, step, taper, rng):
    X, model = rng.normal(size=(samples, 2)), sf.STFT(window, step=step, taper=taper)
    expected = peer(X, signal.get_window(taper, window), step or window // 4)[0]
    assert_allclose(spectra := model.fit_transform(X), expected, atol=1e-10, rtol=0)
    assert_allclose(model.inverse_transform(spectra), X, atol=1e-12, rtol=0)
    for output, power in [("magnitude", 1), ("power", 2)]:
        sizes = model.set_params(output=output).fit_transform(X)
        assert_allclose(sizes, abs(expected) ** power, atol=1e-9)


def test_threads_change_nothing(rng, monkeypatch):
    def in_thirds(work, size, least):
        return [work(size * k // 3, size * (k + 1) // 3) for k in range(3)]

    X, models = rng.normal(size=(999, 2)), [sf.STFT(30, step=7), sf.STFT(30, output="power")]
    models.append(sf.STFT(30, output="power", average=4))
    whole = [model.fit_transform(X) for model in models]
    monkeypatch.setattr("seqfactor.numerics.stft.in_parts", in_thirds)
    for model, expected in zip(models, whole):
        assert_allclose(model.transform(X), expected, atol=1e-12)
    assert_allclose(models[0].inverse_transform(whole[0]), X, atol=1e-12)


def test_other_recordings_need_their_length(rng):
    X, other = rng.normal(size=(300, 2)), rng.normal(size=(211, 2))
    spectra = (model := sf.STFT(32).fit(X)).transform(other)
    assert_allclose(model.inverse_transform(spectra, length=211), other, atol=1e-12)
    for length in (None, 500):
        with pytest.raises(sf.InputError, match="length="):
            model.inverse_transform(spectra, length)
    for back, given in zip(model.inverse_transform(model.fit_transform([X, other])), [X, other]):
        assert_allclose(back, given, atol=1e-12)


@pytest.mark.parametrize(
    ("index", "name", "unit", "rate"),
    [
        (pd.Index(3 + np.arange(400) / 200, name="time_s"), "frequency_Hz", "Hz", 200),
        (pd.Index(np.arange(400) * 4, name="t (ms)"), "frequency_Hz", "Hz", 250),
        (pd.Index(np.arange(400) / 2, name="time_h"), "frequency_per_h", "cycles per h", 2),
        (pd.date_range("2020", periods=400, freq="6h"), "frequency_per_day", "cycles per day", 4),
        (pd.timedelta_range(0, periods=400, freq="10ms"), "frequency_Hz", "Hz", 100),
        (pd.RangeIndex(400), "frequency_per_step", "cycles per step", 1),
    ],
)
def test_labels_are_in_real_units_and_come_back(index, name, unit, rate, rng):
    table = pd.DataFrame(rng.normal(size=(400, 2)), index, ["left", "right"])
    spectra = (model := sf.STFT(40)).fit_transform(table)
    assert (spectra.dims[1], model.frequency_unit_) == (name, unit)
    assert_allclose(spectra[name], np.fft.rfftfreq(40, 1 / rate))
    centres = peer(table.to_numpy(), signal.get_window("hann", 40), 10)[1]
    inside = (centres >= 0) & (centres < 400)
    times = spectra.get_index(spectra.dims[0])[inside]
    assert abs(times - index[centres[inside]]).max() <= 1e-6 * (index[1] - index[0])
    back = model.inverse_transform(spectra.isel(column=[1, 0]).transpose(*spectra.dims[::-1]))
    pd.testing.assert_frame_equal(back, table, atol=1e-12)


def test_other_shapes_and_types(rng):
    X = rng.normal(size=(200, 2, 3))
    whole = sf.STFT(16).fit_transform(X)
    assert_allclose(sf.STFT(16).fit_transform(X[:, 0, 1]), whole[:, :, 0, 1])
    series = pd.Series(X[:, 0, 0], name="x")
    spectra = (model := sf.STFT(16)).fit_transform(series)
    pd.testing.assert_series_equal(model.inverse_transform(spectra), series)
    turned = xr.DataArray(X.T.astype("float32"), dims=["trial", "channel", "time"])
    spectra = (model := sf.STFT(16, order="time")).fit_transform(turned)
    assert (spectra.dtype, spectra.dims[2:]) == ("complex64", ("trial", "channel"))
    back = model.inverse_transform(spectra)
    assert back.dtype == "float32"
    assert_allclose(back, turned, atol=1e-5)


def test_averages_are_welchs_and_pass_over_gaps(rng):
    X = rng.normal(size=(2000, 2))
    model = sf.STFT(64, step=32, output="power", edge="drop")
    frames = model.fit_transform(X)
    welch = signal.welch(X.T, nperseg=64, detrend=False, scaling="spectrum", return_onesided=False)
    assert_allclose(model.set_params(average=999).fit_transform(X)[0], welch[1].T[:33] * 32**2)
    X[40, 0] = np.nan  # under the first two frames
    found = model.set_params(average=5, output="magnitude").fit_transform(X)
    assert_allclose(
        found[0].T ** 2, [frames[2:5, :, 0].mean(axis=0), frames[:5, :, 1].mean(axis=0)]
    )
    assert_allclose(found[-1] ** 2, frames[60:].mean(axis=0))
    centred = model.set_params(detrend=True).fit_transform(X + 1000)
    assert_allclose(centred[:, 2:], found[:, 2:], atol=1e-8)
    assert centred[:, 0].max() < 1e-8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": 16}, "no weight"),
        ({"step": 17, "taper": "boxcar"}, "no weight"),
        ({"taper": "nonesuch"}, "taper is not valid"),
        ({"taper": [1, 2]}, "16 weights"),
        ({"window": 1}, "at least 2"),
        ({"window": 500, "edge": "drop"}, "at least 500 rows"),
        ({"average": 2}, "needs output="),
        ({"output": "magnitude"}, "cannot be inverted.*mask"),
        ({"edge": "drop"}, "is lost"),
        ({"detrend": True}, "is lost"),
    ],
)
def test_what_cannot_be_done_is_named(settings, message, rng):
    model = sf.STFT(**{"window": 16} | settings)
    with pytest.raises(sf.InputError, match=message):
        model.inverse_transform(model.fit_transform(rng.normal(size=(100, 2))))


def test_tone_bursts_are_cp_components_and_masks_give_them_back():
    images, X = bursts()
    cp, stft = sf.CP(2, nonnegative=True, random_state=0), sf.STFT(256)
    make_pipeline(sf.STFT(256, output="magnitude"), cp).fit(X)
    assert_array_equal(cp.factors_[1].argmax(axis=0), np.rint(TONES * 256 / RATE))
    assert gain_cosines(cp.factors_[2]).min() > 0.99
    parts, spectra = np.einsum("r,tr,fr,cr->rtfc", cp.weights_, *cp.factors_), stft.fit_transform(X)
    for part, image in zip(parts, images):
        heard = stft.inverse_transform(spectra * part / parts.sum(axis=0).clip(1e-12))
        assert np.linalg.norm(heard - image) < 0.03 * np.linalg.norm(image)
    with pytest.raises(sf.InputError, match="magnitudes cannot be inverted"):
        stft.inverse_transform(abs(spectra))


@pytest.mark.parametrize(
    ("kind", "scale", "offset", "dtype"),
    [
        ("uint8", 2**7, 128, "float32"),
        ("int16", 2**15, 0, "float32"),
        ("int32", 2**31, 0, "float64"),
        ("float32", 1, 0, "float32"),
        ("float64", 1, 0, "float64"),
    ],
)
def test_wav_files_are_read_exactly(kind, scale, offset, dtype, rng, tmp_path):
    stored = (rng.uniform(-1, 1, (300, 2)) * scale + offset).astype(kind)
    wavfile.write(tmp_path / "a.wav", 44_100, stored)
    data = sf.read(tmp_path / "a.wav")
    assert (data.dims, data.dtype) == (("time_s", "channel"), dtype)
    assert_array_equal(data, (stored.astype(float) - offset) / scale)
    assert_array_equal(data.time_s, np.arange(300) / 44_100)
    assert list(sf.read(tmp_path / "a.wav", ignore="channel_1").channel) == ["channel_2"]


@pytest.mark.parametrize("name", ["a.WAV", "a.flac"])
def test_24_bit_mono_is_exact_in_single_precision(name, rng, tmp_path):
    stored = rng.integers(-(2**23), 2**23, (300, 1), "int32")
    soundfile.write(tmp_path / name, stored << 8, RATE, "PCM_24")
    data = sf.read(tmp_path / name)
    assert data.dtype == "float32"
    assert_array_equal(data, stored / 2**23)


def test_damaged_audio_is_named(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = rng.uniform(-1, 1, (20_000, 2))
    for name in ("cut.wav", "cut.flac"):
        soundfile.write(name, X, RATE)
        Path(name).write_bytes(Path(name).read_bytes()[:30_001])
    with pytest.warns(sf.SeqfactorWarning, match="shorter than its header"):
        assert_allclose(sf.read("cut.wav"), X[:7489], atol=1e-4)
    soundfile.write("none.wav", X[:0], RATE)
    soundfile.write("infinite.wav", np.r_[X, [[0, np.inf]]], RATE, "FLOAT")
    Path("empty.wav").touch()
    Path("text.wav").write_text("a,b\n1,2\n" * 20)
    messages = {"cut.flac": "cut short", "none.wav": "no samples", "empty.wav": "empty"}
    messages |= {"text.wav": "cannot be read as a .wav", "infinite.wav": "infinite value"}
    for name, message in messages.items():
        with pytest.raises(sf.InputError, match=f"{name}: .*{message}"):
            sf.read(name)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(sf.InputError, match="`audio` extra"):
        sf.read("cut.wav")


def test_a_long_recording_is_not_copied_and_gives_a_bounded_tensor(tmp_path):
    soundfile.write(tmp_path / "a.wav", bursts(2_000_000, 0.01)[1], RATE)
    sf.analyze(bursts(2000)[1], spectrogram=True)  # loads the compiled kernels
    tracemalloc.start()
    data = sf.read(tmp_path / "a.wav")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * (data.nbytes + data.time_s.nbytes)
    result = sf.analyze(data, rank=2, spectrogram=True)
    assert result.data.size <= 1e6
    assert_allclose(result.components.frequency, TONES, atol=1)
    sf.save(result.model, tmp_path / "model.sqf")
    assert (tmp_path / "model.sqf").stat().st_size < 100_000
    assert sf.load(tmp_path / "model.sqf").stft_.labels_.index(0).equals(data.get_index("time_s"))


def test_analyze_finds_two_bursts_in_audio(run):
    soundfile.write("tones.wav", bursts(noise=0.02)[1], RATE)
    status, out, _ = run("analyze", "tones.wav", "--spectrogram", "--out", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (status, summary["rank"], summary["frequency_unit"]) == (0, 2, "Hz")
    assert_allclose([c["frequency"] for c in summary["components"]], TONES, atol=2)
    assert {c["verdict"] for c in summary["components"]} == {None}
    assert "peaks at 440 Hz, and lies mostly from time_s 0.2" in out
    assert "Verdict" not in Path("out/report.html").read_text("utf-8")
    tables = {p.stem: pd.read_csv(p, index_col=0) for p in Path("out/factors").iterdir()}
    assert gain_cosines(tables["channel"].to_numpy()).min() > 0.99
    assert_allclose(tables["frequency_Hz"].idxmax(), TONES, atol=16)

    soundfile.write("second.flac", bursts()[0][1, 8000:12_000], RATE)
    assert run("apply", "out/model.sqf", "second.flac", "--out", "scores.csv")[0] == 0
    expected = tables["time_s"].component_2.loc[1.2:1.5].mean() * summary["components"][1]["weight"]
    assert_allclose(
        pd.read_csv("scores.csv", index_col=0).mean(), [0, expected], atol=expected / 50
    )
    soundfile.write("faster.wav", bursts()[1], 2 * RATE)
    assert "differ in step" in run("apply", "out/model.sqf", "faster.wav")[2]


def test_analyze_takes_a_table_with_offsets_gaps_and_units():
    X = bursts(4000, 0.03)[1] * [1, 1, 1000] + [300, -5, 0]
    X[1000, 1] = np.nan
    table = pd.DataFrame(X, pd.date_range("2020", periods=4000, freq="h", name="date"), list("abc"))
    result = sf.analyze(table.T, spectrogram=True, window=100, scale=True)
    assert_allclose(sorted(result.components.frequency), TONES / RATE * 24, atol=0.02)
    assert "cycles per day" in result.findings[1]
    model = result.model
    scores = model.factors_[0] * model.weights_
    assert_allclose(model.transform(table.iloc[:, ::-1]), scores, atol=0.01 * scores.max())


def test_noise_is_called_noise_and_is_no_further_component(rng):
    result = sf.analyze(rng.normal(size=(4000, 3)), spectrogram=True)
    assert result.rank == 1
    assert "as background noise does" in result.findings[1]
    assert sf.analyze(bursts(8000, 0.07)[1], spectrogram=True).rank == 2
    assert (
        sf.analyze(bursts(8000, 0.02)[1][:, 1] + bursts(8000)[1][:, 2], spectrogram=True).rank == 2
    )


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        (np.ones((500, 2)), {}, "silent or constant"),
        (bursts(30)[1], {}, "takes 48 samples"),
        (bursts(500)[1], {"window": 0}, "window=0"),
        (bursts(500)[1], {"log": True}, "--log does not apply"),
        (bursts(500)[1], {"model": "pca"}, "--model does not apply"),
        (bursts(500)[1], {"model": "manybody"}, "--spectrogram does not apply"),
        (bursts(500)[1], {"spectrogram": False, "window": 8}, "option of --spectrogram"),
        (np.where(np.arange(500)[:, None] % 20, bursts(500)[1], np.nan), {}, "touch a gap"),
    ],
)
def test_analyze_names_what_it_cannot_do(X, settings, message):
    with pytest.raises(sf.InputError, match=message):
        sf.analyze(X, **{"spectrogram": True} | settings)
