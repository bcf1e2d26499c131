"""`seqfactor separate`, and `apply` with its models."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import signal

import seqfactor as sf
from seqfactor.report.recordings import plot_separation

RATE = 8000


@pytest.fixture(autouse=True)
def no_rendering(monkeypatch, request):
    """Rendering takes longer than separating, so only the tests of pictures do it."""
    if "picture" not in request.node.name:
        monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: Path(path).touch())


def heard(sources):
    """(sources, samples, channels): each source with its own delay and echo in each channel."""
    paths = np.zeros((2, 12, 2))
    paths[0, 0, 0], paths[0, 3, 1], paths[0, 9, 0] = 1, 0.7, 0.3
    paths[1, 4, 0], paths[1, 0, 1], paths[1, 11, 1] = 0.6, 1, -0.3
    return signal.fftconvolve(sources[:, :, None], paths, axes=1)[:, : sources.shape[1]]


@cache
def images(seed=0):
    """Two noises that come and go, the first the louder."""
    rng = np.random.default_rng(seed)
    levels = signal.resample(rng.random((2, 40)) ** 3, 24_001, axis=1).clip(0.005)
    return heard(0.12 * levels * rng.normal(size=levels.shape))


def mix(name="mix.wav", subtype=None, change=lambda X: X, seed=0):
    soundfile.write(name, change(images(seed).sum(axis=0)), RATE, subtype)
    return name


def found(folder="out"):
    return np.array([soundfile.read(path)[0] for path in sorted(Path(folder).glob("source_*"))])


def sdr(sources, truth):
    """The worse source's ratio of signal to distortion in decibels, in the better order."""
    errors = [np.sum((s - truth) ** 2, axis=1) for s in (sources, sources[::-1])]
    return max(10 * np.log10(np.sum(truth**2, axis=1) / error).min() for error in errors)


def names(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


def table():
    steps = np.arange(900)
    sources = np.c_[np.sin(0.05 * steps), np.sign(np.sin(0.31 * steps)), np.sin(1.3 * steps)]
    index = pd.date_range("2020", periods=900, name="date")
    mixing = [[1, 0.5, 0.2], [0.3, 1, 0.4], [0.6, 0.2, 1]]
    return pd.DataFrame(5 + sources @ mixing, index, list("abc")), sources


@pytest.mark.parametrize(
    ("name", "subtype", "written"),
    [("a.wav", "PCM_16", "PCM_24"), ("a.flac", "PCM_24", "PCM_24"), ("a.WAV", "DOUBLE", "FLOAT")],
)
def test_sources_keep_the_rate_the_length_and_the_container(name, subtype, written, run):
    status, _, errors = run("separate", mix(name, subtype), "--out", "out")
    suffix = name[1:].lower()
    assert (status, "ILRMA, because" in errors, "Gain" in errors) == (0, True, False)
    assert names() == ["model.sqf", "separation.png", f"source_1{suffix}", f"source_2{suffix}"]
    info = soundfile.info(f"out/source_2{suffix}")
    assert (info.format, info.subtype) == (suffix[1:].upper(), written)
    assert (info.samplerate, info.frames, info.channels) == (RATE, 24_001, 1)
    assert sdr(found(), images()[:, :, 0]) > 12
    assert_allclose(found().sum(axis=0), soundfile.read(name)[0][:, 0], atol=1e-6)


def test_two_speakers_and_their_picture(run, public_data):
    files = [
        public_data / f"speech/cmu_arctic_us_{name}.wav" for name in ("aew_a0002", "axb_a0006")
    ]
    truth = heard(np.array([0.5 * soundfile.read(file, 56_000)[0] for file in files]))
    soundfile.write("mix.wav", truth.sum(axis=0), 16_000)
    assert run("separate", "mix.wav", "--out", "out")[0] == 0
    assert sdr(found(), truth[:, :, 0]) > 12
    assert Path("out/separation.png").read_bytes().startswith(b"\x89PNG")


def test_a_long_recording_is_drawn_from_a_reduced_copy(run):
    wave = np.zeros((400_000, 2))
    wave[123_457, 1] = 0.5
    soundfile.write("click.wav", wave, RATE)
    data = sf.read("click.wav")
    axes = plot_separation(data, data[:, 1:], "Title").axes
    lines = [line.get_xydata() for ax in axes for line in ax.lines]
    assert [(len(line), line[:, 1].max()) for line in lines] == [(1600, 0), *[(1600, 0.5)] * 2]
    assert lines[1][lines[1][:, 1].argmax(), 0] == pytest.approx(123_457 / RATE, abs=0.1)
    assert max(mesh.get_array().size for ax in axes[:-1] for mesh in ax.collections) < 150_000


def test_a_saved_model_separates_a_new_recording(run):
    run("separate", mix(), "--out", "out", "-p", "reference_channel=channel_2")
    assert run("apply", "out/model.sqf", mix("new.flac", seed=1), "--out", "new")[0] == 0
    assert names("new") == ["source_1.flac", "source_2.flac"]
    assert sdr(found("new"), images(1)[:, :, 1]) > 10
    run("apply", "out/model.sqf", "new.flac", "--out", "both.wav")
    assert_allclose(soundfile.read("both.wav")[0].T, found("new"), atol=1e-6)
    run("apply", "out/model.sqf", "new.flac", "--out", "both.csv")
    assert_allclose(pd.read_csv("both.csv", index_col="time_s").T, found("new"), atol=1e-6)
    soundfile.write("fast.wav", images()[0], 2 * RATE)
    for words, message in [
        (["new.flac", "--out", "new"], "exists"),
        (["new.flac", "--out", "new.flac", "--force"], "different files"),
        (["new.flac", "--out", "both.mp3"], "WAV or FLAC"),
        (
            ["fast.wav", "--out", "other"],
            "takes 2 channels at 8,000 Hz, and this is 2 channels at 16",
        ),
        (["new/source_1.flac", "--out", "other"], "this is 1 channel"),
    ]:
        status, _, errors = run("apply", "out/model.sqf", *words)
        assert (status, message in errors) == (2, True)


@pytest.mark.parametrize("method", ["SOBI", "CICAAR"])
def test_sources_of_unit_variance_get_the_recordings_scale(method, run, rng):
    truth = 0.03 * rng.laplace(size=(2, 6000))
    if method == "SOBI":
        truth[0] = signal.lfilter([0.5], [1, -0.8], truth[0])
    soundfile.write("mix.wav", truth.T @ [[1, 0.4], [1, -0.9]], RATE)
    assert run("fit", method, "mix.wav", "--out", "model.sqf", "-p", "n_lags=1")[0] == 0
    assert run("apply", "model.sqf", "mix.wav", "--out", "out")[0] == 0
    assert sdr(found(), truth) > 20


@pytest.mark.filterwarnings("ignore::seqfactor.SeqfactorWarning")
@pytest.mark.parametrize(
    ("columns", "gains", "words", "method", "count"),
    [
        ([0, 1], 1, ["--sources", 3], "FastMNMF", 3),
        ([0, 1], 1, ["--sources", 2, "--dereverberate"], "ILRMA", 2),
        ([0, 1], 1, ["--method", "auxiva"], "AuxIVA", 2),
        ([0], 1, ["--sources", 3], "NMFSeparator", 3),
        ([0, 0], [1, 0.37], ["--sources", 2], "NMFSeparator", 2),
        ([0, 0, 1], [0, 1, 1], [], "ILRMA", 2),
        ([0, 1, 1], 1, ["--sources", 2], "ILRMA", 2),
        ([0, 1, 1], 1, ["--sources", 3], "FastMNMF", 3),
    ],
)
def test_the_method_follows_the_distinct_channels(columns, gains, words, method, count, run):
    name = mix(change=lambda X: X[:8000, columns] * gains)
    status, _, errors = run("separate", name, "--out", "out", "-p", "max_iter=5", *words)
    model = sf.load("out/model.sqf")
    assert (status, type(model).__name__, len(found())) == (0, method, count)
    assert ("not surely speakers" in errors) == (method == "NMFSeparator")
    assert getattr(model, "ar_taps", 0) == 4 * ("--dereverberate" in words)
    if "--dereverberate" not in words:
        assert_allclose(found().sum(axis=0), images().sum(axis=0)[:8000, 0], atol=1e-4)


def test_loud_sources_share_one_gain_and_are_not_clipped(run):
    loud = mix(subtype="FLOAT", change=lambda X: 20 * X)
    gain = float(run("separate", loud, "--out", "out")[2].partition("multiplied by ")[2].split()[0])
    assert 0.9 < abs(found()).max() < 1
    assert_allclose(found().sum(axis=0), gain * soundfile.read(loud)[0][:, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "words", "message"),
    [
        (lambda X: X[:, 0], [], "only 1 channel. .* --sources N"),
        (lambda X: X[:, [0, 0]], [], "silent or copies.* --sources N"),
        (lambda X: X[:, :1] * [1, 0.37], [], "silent or copies"),
        (lambda X: X * [0, 1], [], "silent or copies"),
        (lambda X: 0 * X, [], "silent or constant"),
        (lambda X: X[4000:4005], [], "too short"),
        (lambda X: X, ["--sources", 0], "sources=0"),
        (lambda X: X, ["--sources", 3, "--method", "ILRMA"], "a channel for each source"),
        (lambda X: X, ["--method", "PCA"], "not a separator.*ILRMA"),
        (lambda X: X, ["--method", "SOBI", "--dereverberate"], "cannot remove reverberation"),
        (lambda X: X, ["-p", "taps=3"], "no parameter 'taps'"),
    ],
)
def test_mistakes_end_with_one_message_and_no_output(change, words, message, run):
    status, out, errors = run("separate", mix(change=change), "--out", "out", *words)
    assert (status, out, names(".")) == (2, "", ["mix.wav"])
    assert pd.Series(errors.splitlines()).str.match(f"Error: .*{message}").sum() == 1


def test_force_replaces_all_earlier_sources_and_nothing_else(run, monkeypatch):
    Path("out").mkdir()
    for name in ("source_7.flac", "sources.csv", "source_notes.wav"):
        Path("out", name).write_text("old")
    before, words = names(), ["separate", mix(change=lambda X: X[:8000]), "--out", "out"]
    assert "--force" in run(*words)[2]

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("seqfactor.workflows.separation.files.save", full_disk)
        assert run(*words, "--force")[0] == 2
    assert (names(), names(".")) == (before, ["mix.wav", "out"])
    assert run(*words, "--force")[0] == 0
    assert names()[2:] == ["source_1.wav", "source_2.wav", "source_notes.wav"]
    kept = Path("out/source_2.wav").read_bytes()
    errors = run("separate", "out/source_2.wav", "--sources", 2, "--out", "out", "--force")[2]
    assert "would replace the input" in errors
    run(*words, "--force")
    assert Path("out/source_2.wav").read_bytes() == kept  # the seed is fixed


@pytest.mark.parametrize("layout", ["plain", "across", "gap"])
def test_a_table_keeps_its_row_labels_and_has_a_picture(layout, run, monkeypatch):
    if layout != "gap":
        monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: Path(path).touch())
    mixed, truth = table()
    rows = np.r_[:50, 60:900] if layout == "gap" else np.arange(900)
    (mixed.T if layout == "across" else mixed.iloc[rows]).to_csv("mix.csv")
    status, _, errors = run("separate", "mix.csv", "--out", "out")
    assert (status, "SOBI, because" in errors) == (0, True)
    assert names() == ["model.sqf", "separation.png", "sources.csv"]
    sources = pd.read_csv("out/sources.csv", index_col=0, parse_dates=True)
    assert list(sources) == ["source_1", "source_2", "source_3"]
    assert sources.index.equals(mixed.index[rows])
    assert abs(np.corrcoef(sources.T, truth[rows].T)[:3, 3:]).max(axis=0).min() > 0.99
    mixed.iloc[100:200, ::-1].to_csv("new.csv")
    assert run("apply", "out/model.sqf", "new.csv", "--out", "again.csv")[0] == 0
    assert_allclose(pd.read_csv("again.csv", index_col=0), sources.loc[mixed.index[100:200]])


def test_an_empty_column_is_named(run):
    table()[0].assign(b=np.nan).to_csv("mix.csv")
    assert "Nothing is observed in 'b'" in run("separate", "mix.csv", "--out", "out")[2]
    assert run("separate", "mix.csv", "--out", "out", "--ignore", "b")[0] == 0
