"""The shifted factor models, on planted delays and beside their peers."""

import numpy as np
import pandas as pd
import pytest
import shifted_problems as problems
import xarray as xr
from naive import relative_error, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from shifted_problems import delayed
from sklearn.base import clone
from sklearn.decomposition import NMF, FastICA

import seqfactor as sf
from seqfactor.numerics.delays import Circle, Mixing, solve_bins
from seqfactor.numerics.matching import match_waveforms
from seqfactor.report.shifted import plot_shifted

pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")
seeds = pytest.mark.parametrize("seed", range(100, 103))
draw = np.random.default_rng


def match(truth, found):
    """The worst of the best cosines over whole circular lags, by brute force."""
    truth, found = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (truth, found.T))
    cosines = np.abs([truth @ np.roll(found, lag, axis=1).T for lag in range(truth.shape[1])])
    assert len(set(cosines.max(axis=0).argmax(axis=1))) == len(truth) or cosines.max() < 0.9
    return cosines.max(axis=(0, 2)).min()


def shift_error(truth, found):
    """The largest error of any delay, up to order and a constant for each component."""
    gaps = truth[:, None] - found.T
    return np.abs(gaps - gaps.mean(axis=2, keepdims=True)).max(axis=2).min(axis=1).max()


def noise_of(planted):
    return relative_error(planted.data, planted.clean)


@pytest.mark.parametrize("length", [40, 41])
def test_delays_are_fouriers_or_linear(length, rng):
    waveforms, shifts = rng.normal(size=(2, length)), rng.uniform(-15, 15, (2, 9))
    found = Circle.around(length, 0, True).delayed(waveforms, shifts)
    assert_allclose(found, delayed(waveforms, shifts), atol=2e-3)
    t, found = np.arange(length), Circle.around(length, 0, False).delayed(waveforms, shifts)
    assert_allclose(found[1], np.interp(t - shifts[1, :, None], t, waveforms[1], period=length))


@pytest.mark.parametrize("fourier", [True, False])
@pytest.mark.parametrize(("reach", "spread"), [(0, 0), (6, 0), (6, 2)])
def test_the_adjoint(fourier, reach, spread, rng):
    circle = Circle.around(30, reach, fourier)
    mixing = Mixing(
        *rng.uniform(-4, 4, (2, 2, 5)), *rng.uniform(-1, 1, (2, 2, 3)) * [[[1]], [[spread]]]
    )
    waveforms, stack = rng.normal(size=(2, circle.size)), rng.normal(size=(3, 5, 30))
    forward = np.vdot(circle.mix(waveforms, mixing), stack)
    assert np.vdot(waveforms, circle.gather(stack, mixing)) == pytest.approx(forward, rel=1e-12)


def test_each_bin_is_solved(rng):
    (loads, shifts), gains = rng.normal(size=(2, 3, 7)), rng.normal(size=(3, 4))
    found = (given := rng.normal(size=(3, 11, 2)) @ [1, 1j]).copy()
    solve_bins(loads, shifts, gains @ gains.T, 21, found)
    for f in range(11):
        mixing = loads * np.exp(-2j * np.pi * f / 21 * shifts)
        system = gains @ gains.T * (mixing.conj() @ mixing.T)
        assert_allclose(system @ found[:, f], given[:, f], atol=1e-4)


def test_waveforms_match_up_to_order_sign_scale_and_shift(rng):
    first = rng.normal(size=(3, 51))
    second = delayed(first, np.array([[4.0], [-7.25], [0]]))[[2, 0, 1], 0] * [[3], [-2], [0.1]]
    found = match_waveforms(first, second, circular=True)
    assert_allclose(found, [[1, 2, 0], [1, 1, 1], [-4, 7.25, 0], [-1, 1, 1]], atol=1e-12)
    x, y = first[:1], rng.normal(size=(1, 30))
    peak = np.abs(np.correlate(x[0], y[0], "full")).max() / np.linalg.norm(x) / np.linalg.norm(y)
    assert match_waveforms(x, y, fractional=False).scores == pytest.approx([peak])
    assert_allclose(match_waveforms(first, first * [[1], [0], [1]]).scores, [1, 0, 1])
    assert_array_equal(match_waveforms(first, first[1:]).partners, [-1, 0, 1])


@seeds
@pytest.mark.parametrize("boundary", ["pad", "wrap"])
def test_nmf_finds_shifted_bumps(seed, boundary):
    X, _, waveforms, shifts = problems.bumps(draw(seed))
    model = sf.ShiftedNMF(boundary=boundary, random_state=seed).fit(X)
    assert model.error_ < 1e-3
    assert match(waveforms, model.factors_[0]) > 0.98
    assert shift_error(shifts, model.shifts_) < 0.01
    assert np.abs(model.shifts_.mean(axis=0)).max() < 0.01
    assert min(factor.min() for factor in [*model.factors_, model.reconstruct()]) >= 0
    assert model.baseline_ is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nmf_without_shifts_is_nmf():
    X = problems.bumps(draw(0)).data
    plain = NMF(2, max_iter=2000, tol=1e-7).fit(X).reconstruction_err_ / np.linalg.norm(X)
    assert plain > 0.4
    assert sf.ShiftedNMF(max_shift=0, random_state=0).fit(X).error_ ** 2 == pytest.approx(
        plain**2, rel=0.01
    )


@seeds
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_nmf_of_a_piece_of_a_longer_record(seed, gaps):
    planted = problems.bursts(rng := draw(seed))
    model = sf.ShiftedNMF(random_state=seed).fit(with_gaps(planted.data, gaps, rng))
    assert relative_error(planted.clean, model.reconstruct()) < 0.6 * noise_of(planted)
    assert shift_error(planted.shifts, model.shifts_) < 0.2


@seeds
def test_a_level_in_each_channel_is_no_component(seed):
    planted = problems.bumps(rng := draw(seed), whole=False, level=0.1, noise=0.05)
    levels = rng.uniform(2, 6, 20)
    model = sf.ShiftedNMF(random_state=seed).fit(planted.data + levels)
    assert match(planted.waveforms - 0.1, model.factors_[0]) > 0.98
    assert shift_error(planted.shifts, model.shifts_) < 0.3
    assert_allclose(np.outer(*model.baseline_)[0], levels + planted.clean[0], atol=0.05)


@seeds
def test_ica_separates_delayed_sources(seed):
    rng = draw(seed)
    X, _, sources, shifts = problems.table(rng.laplace(size=(2, 1001)), 6, 8, rng, noise=0.03)
    model = sf.ShiftedICA(random_state=seed).fit(X)
    assert match(sources, model.sources_) > 0.99
    assert (
        match_waveforms(sources, FastICA(2, random_state=0).fit_transform(X).T).scores.min() < 0.8
    )
    assert shift_error(shifts, model.shifts_) < 0.02
    assert_allclose(
        [model.sources_.mean(axis=0), model.sources_.var(axis=0)], [[0, 0], [1, 1]], atol=1e-9
    )


@seeds
def test_ica_of_as_many_channels_as_sources(seed):
    (s, z), (a, b) = draw(seed).laplace(size=(2, 1001)), draw(seed).uniform(0.5, 0.9, 2)
    X = np.column_stack([s + a * np.roll(z, 3), b * np.roll(s, 5) + z])
    model = sf.ShiftedICA(random_state=seed).fit(X)
    assert match(np.array([s, z]), model.sources_) > 0.95
    assert shift_error(np.array([[0, 5], [3, 0]]), model.shifts_) < 0.1
    assert model.error_ < 1e-3


def test_ica_of_slow_sources_cut_from_a_longer_record(rng):
    sources = np.array([lfilter([1], [1, -memory], rng.laplace(size=700)) for memory in (0.9, 0.6)])
    planted, levels = problems.table(sources, 8, 8, rng, False, 0.03, 50), rng.normal(0, 50, 8)
    model = sf.ShiftedICA(random_state=0).fit(planted.data + levels)
    assert relative_error(planted.clean, model.reconstruct() - levels) < 0.6 * noise_of(planted)
    assert shift_error(planted.shifts, model.shifts_) < 0.05
    assert_allclose(model.mean_ - levels, planted.clean.mean(axis=0), atol=0.1)


def test_ica_separates_sources_that_share_their_delays(rng):
    sources, shifts = (
        np.array([rng.laplace(size=801), rng.uniform(-2, 2, 801)]),
        rng.integers(-6, 7, 6),
    )
    X = np.einsum(
        "rn,rnt->tn", rng.normal(size=(2, 6)), delayed(sources, np.array([shifts, shifts + 2]))
    )
    model = sf.ShiftedICA(random_state=0).fit(X + 0.01 * rng.normal(size=X.shape))
    assert match(sources, model.sources_) > 0.98
    assert model.error_ < 0.01


@pytest.mark.parametrize("channels", [3, 5])
def test_ica_without_shifts_is_infomax(channels, rng):
    picard = pytest.importorskip("picard").picard
    X = rng.laplace(size=(1000, 3)) @ rng.normal(size=(3, channels)) + 4
    sources = picard(X.T, n_components=3, ortho=False, extended=False, random_state=0)[2]
    assert match(sources, sf.ShiftedICA(3, max_shift=0, random_state=0).fit(X).sources_) > 0.99999


def test_gaussian_sources_are_reported(rng):
    with pytest.warns(sf.SeqfactorWarning, match="look Gaussian"):
        sf.ShiftedICA(max_shift=0, random_state=0).fit(
            rng.normal(size=(500, 2)) @ rng.random((2, 4))
        )


@seeds
def test_cp_finds_exact_delays(seed):
    X, _, waveforms, shifts = problems.transients(draw(seed))
    model = sf.ShiftedCP(3, order=1, random_state=seed).fit(X)
    assert model.error_ < 1e-4
    assert shift_error(shifts, model.shifts_) < 1e-3
    assert match_waveforms(waveforms, model.factors_[1].T).scores.min() > 0.9999
    channels, found, trials = model.factors_
    courses = delayed(found.T, model.shifts_.T)
    assert (
        relative_error(X, np.einsum("nr,kr,rkt->ntk", channels, trials * model.weights_, courses))
        < 1e-4
    )


def test_cp_without_shifts_is_parafac():
    tensorly = pytest.importorskip("tensorly")
    from tensorly.decomposition import parafac

    X = problems.transients(draw(0), reach=0, noise=0.3).data
    peer = tensorly.cp_to_tensor(parafac(X, 3, n_iter_max=500, tol=1e-12))
    ours = sf.ShiftedCP(3, order=1, max_shift=0, random_state=0).fit(X)
    assert ours.error_**2 == pytest.approx(relative_error(X, peer) ** 2, rel=1e-6)
    X = problems.transients(draw(0)).data
    assert relative_error(X, tensorly.cp_to_tensor(parafac(X, 3))) > 0.3


@seeds
def test_cp_of_pieces_of_longer_records_with_gaps(seed):
    planted = problems.transients(rng := draw(seed), whole=False, noise=0.2, cut=40)
    model = sf.ShiftedCP(3, order=1, random_state=seed).fit(with_gaps(planted.data, 0.2, rng))
    assert relative_error(planted.clean, model.reconstruct()) < 0.15 * noise_of(planted)
    assert shift_error(planted.shifts, model.shifts_) < 0.3


def test_only_the_components_that_shift_get_shifts(rng):
    still, moving, _ = problems.transients(rng).waveforms
    shifts = np.vstack([rng.uniform(-8, 8, 30), np.zeros(30)])
    courses = delayed(np.array([3 * moving, still]), shifts)
    X = np.einsum("ra,rb,rkt->tabk", rng.normal(size=(2, 4)), rng.normal(size=(2, 3)), courses)
    model = sf.ShiftedCP(random_state=0).fit(X + 0.02 * rng.normal(size=X.shape))
    assert sorted(model.shifted_) == [False, True]
    assert not model.shifts_[:, ~model.shifted_].any()
    assert shift_error(shifts, model.shifts_) < 0.05


@seeds
def test_warped_cp_finds_ensembles_in_counts(seed):
    X, _, waveforms, shifts = problems.spikes(draw(seed))
    model = sf.TimeWarpedCP(order=2, random_state=seed).fit(X)
    assert match_waveforms(waveforms, model.factors_[2].T).scores.min() > 0.9
    plain = sf.CP(2, nonnegative=True, n_init=1, tol=1e-4, random_state=0).fit(X)
    assert match_waveforms(waveforms, plain.factors_[2].T).scores.min() < 0.9
    for truth, clear in zip(shifts, (slice(120, None), slice(80))):
        assert np.corrcoef(truth[clear], model.shifts_[clear].T)[0].round(3)[1:].max() > 0.95


def test_warped_cp_reaches_the_loss_of_tensortools():
    cpwarp = pytest.importorskip("tensortools.cpwarp")
    X = problems.spikes(draw(0)).data
    runs = [cpwarp.fit_shifted_cp(X, 2, max_shift_axis0=0.15, max_iter=20) for _ in range(5)]
    model = sf.TimeWarpedCP(order=2, max_shift=18, baseline=False, random_state=0).fit(X)
    assert model.error_**2 < 1.01 * min(relative_error(X, run.predict()) for run in runs) ** 2


@seeds
def test_units_shift_too(seed):
    planted, offsets = problems.ensembles(draw(seed))
    model = sf.TimeWarpedCP(order=2, max_unit_shift=6, random_state=seed).fit(planted.data)
    assert relative_error(planted.clean, model.reconstruct()) < 0.25 * noise_of(planted)
    assert shift_error(planted.shifts, model.shifts_) < 0.5
    assert shift_error(offsets, model.unit_shift_table().to_numpy()) < 0.8
    assert_allclose(
        model.reconstruct({1: [5, 2], 2: [7]}), model.reconstruct()[:, [5, 2]][..., [7]]
    )


def test_warped_cp_interpolates_linearly():
    X = problems.transients(draw(0), whole=False, noise=0.1).data
    options = {"order": 1, "sample_axis": 2, "boundary": "wrap", "nonnegative": False}
    model, t = sf.TimeWarpedCP(3, **options, random_state=0).fit(X), np.arange(128)
    units, waveforms, trials = model.factors_
    courses = [
        np.interp(t - a[:, None], t, w, period=128) for a, w in zip(model.shifts_.T, waveforms.T)
    ]
    expected = np.einsum("nr,kr,rkt->ntk", units, trials * model.weights_, courses)
    assert_allclose(model.reconstruct(), expected, atol=1e-10)


def test_without_shifts_nonnegative_cp_is_a_fixed_point():
    X = problems.ensembles(draw(0), reach=0, unit_reach=0)[0].data
    plain = sf.CP(2, nonnegative=True, tol=1e-12, random_state=0).fit(X)
    model = sf.TimeWarpedCP(order=2, max_shift=0, tol=0, max_iter=100, random_state=0).fit(X)
    assert_allclose(model.reconstruct(), plain.reconstruct(), atol=1e-5)


def unshifted(kind, rng):
    match kind:
        case "bumps":
            return sf.ShiftedNMF(), problems.bumps(rng, 0, 0.3, noise=0.1).data
        case "noise":
            return sf.ShiftedNMF(), rng.random((100, 20))
        case "slow noise":
            X = problems.transients(rng, 0).data
            return sf.ShiftedCP(3, order=1), X + 0.1 * lfilter(
                [1], [1, -0.8], rng.normal(size=X.shape), 1
            )
        case "counts":
            rates = 5 * problems.spikes(rng, 0).clean[::4, ::3] - 0.1
            return sf.TimeWarpedCP(order=2), rng.poisson(rates.clip(0))
    sources = lfilter([1], [1, -0.8], rng.laplace(size=(600, 2)) ** 3, 0)
    return sf.ShiftedICA(), sources @ rng.normal(size=(2, 2 if kind == "square" else 5))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", ["bumps", "noise", "slow noise", "counts", "sources", "square"])
def test_no_shifts_are_invented(kind, seed):
    model, X = unshifted(kind, draw(seed))
    assert not model.set_params(random_state=seed).fit(X).shifts_.any()
    assert not model.shifted_.any()


def test_the_default_limit_widens_if_it_must():
    X, _, _, shifts = problems.bumps(draw(0), reach=32)
    model = sf.ShiftedNMF(random_state=0).fit(X)
    assert model.max_shift_ == 40
    assert shift_error(shifts, model.shifts_) < 0.01


def test_the_axis_that_shifts_is_found():
    X, _, _, shifts = problems.transients(draw(0), noise=0.05)
    with pytest.warns(sf.SeqfactorWarning, match="along 'axis_1' are shifted"):
        model = sf.ShiftedCP(3, order=2, random_state=0).fit(X.swapaxes(1, 2))
    assert shift_error(shifts, model.shifts_) < 0.1
    assert model.transform(X.swapaxes(1, 2)[:, :5]).shape == (5, 3)


def test_plain_least_squares_finds_shifts_in_noise():
    model, X = unshifted("bumps", draw(0))
    assert model.set_params(prune=False, random_state=0).fit(X).shifts_.any(axis=0).all()


def test_a_late_slice_is_found_by_a_model_of_unshifted_ones():
    model, X = unshifted("bumps", draw(0))
    late = np.column_stack([X.mean(axis=1), np.roll(X.mean(axis=1), 9)])
    found = model.set_params(random_state=0).fit(X).find_shifts(late)
    assert_allclose(found, [[0, 0], [9, 9]], atol=0.1)


@pytest.fixture(scope="module")
def recording():
    """A labelled tensor, and its model."""
    X = problems.transients(draw(5), whole=False, noise=0.1, cut=40).data
    coords = {
        "channel": list("ABCDEFGHIJKLMNOP"),
        "time_ms": 4.0 * np.arange(128),
        "trial": np.arange(40),
    }
    X = xr.DataArray(X, coords).transpose("trial", "time_ms", "channel")
    return X, sf.ShiftedCP(3, order="time_ms", random_state=0).fit(X[:30])


def test_new_slices_get_loadings_and_shifts(recording):
    X, model = recording
    scores, shifts = model.transform(X), model.find_shifts(X)
    assert_allclose(scores[:30], model.factors_[0] * model.weights_, rtol=1e-6)
    assert_allclose(shifts[:30], model.shifts_, atol=1e-5)
    assert_allclose(model.transform(X[[33]]), scores[[33]], rtol=1e-6)
    assert_allclose(model.inverse_transform(scores[:30]), model.reconstruct(), atol=1e-4)
    fitted = model.inverse_transform(scores[30:], shifts[30:])
    assert relative_error(X[30:], fitted) < 1.2 * model.error_
    assert model.score(X[30:]) == pytest.approx(-np.sum((X[30:] - fitted).values ** 2) / 10)
    holed = X[30:].where((X.time_ms < 200) | (X.time_ms > 280))
    assert relative_error(fitted, model.complete(holed)) < 1.2 * model.error_
    aligned = np.einsum("kr,tr,nr->ktn", scores, *model.factors_[1:])
    assert_allclose(model.inverse_transform(scores, 0), aligned, atol=1e-9)
    with pytest.raises(sf.InputError, match="find_shifts"):
        model.inverse_transform(scores[30:])
    with pytest.raises(sf.InputError, match="within max_shift=12"):
        model.inverse_transform(scores, 13)


def test_time_is_read_from_the_labels(recording, rng):
    X, model = recording
    table = model.shift_table()
    assert (table.index.name, table.attrs["unit"]) == ("trial", "time_ms")
    assert_allclose(table, 4 * model.shifts_)
    muddled = X[:30].isel(time_ms=rng.permutation(np.delete(np.arange(128), 50)))
    other = clone(model).fit(muddled)
    assert_allclose(other.shift_table(), table, atol=0.2)
    assert relative_error(muddled, other.reconstruct()) == pytest.approx(other.error_)
    with pytest.raises(sf.InputError, match="unevenly spaced"):
        clone(model).fit(X.assign_coords(time_ms=np.cumsum(rng.random(128))))


def test_equal_fits_look_equal(recording):
    X, model = recording
    other = clone(model).set_params(random_state=7).fit(X[:30])
    for mine, theirs in zip([model.shifts_, *model.factors_], [other.shifts_, *other.factors_]):
        assert_allclose(mine, theirs, atol=5e-3)
    assert all((f.max(axis=0) >= -f.min(axis=0)).all() for f in model.factors_[1:])


@pytest.mark.parametrize("unit", [1e-200, 1e200, "integers"])
def test_the_unit_does_not_matter(unit):
    X = np.rint(100 * problems.bumps(draw(0), whole=False, level=0.1, noise=0.05).data)
    given, unit = (X.astype("uint8"), 1) if unit == "integers" else (X * unit, unit)
    model, other = (sf.ShiftedNMF(random_state=0).fit(data) for data in (X, given))
    assert_allclose(other.shifts_, model.shifts_, atol=1e-3)
    assert_allclose(other.reconstruct() / unit, model.reconstruct(), atol=0.01)
    assert_allclose(other.transform(given) / unit, model.transform(X), rtol=1e-4)


def test_dead_and_empty_channels_do_no_harm():
    X, _, _, shifts = problems.bumps(draw(0))
    X[:, 0], X[:, 1] = 0, np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed at '1'"):
        model = sf.ShiftedNMF(random_state=0).fit(X)
    assert not model.shifts_[:2].any()
    assert shift_error(shifts[:, 2:], model.shifts_[2:]) < 0.01


def test_doubts_are_voiced(rng):
    X = problems.bumps(rng).data
    with pytest.warns(sf.SeqfactorWarning, match="stopped at max_shift=4"):
        assert np.abs(sf.ShiftedNMF(max_shift=4, random_state=0).fit(X).shifts_).max() <= 4
    with pytest.warns(sf.SeqfactorWarning, match="would fit almost any"):
        sf.ShiftedNMF(random_state=0).fit(X[:, :2])
    with pytest.warns(sf.SeqfactorWarning, match="redundant"):
        assert sf.ShiftedCP(random_state=0).fit(np.ones((30, 5, 8))).error_ < 1e-6
    with pytest.warns(sf.ConvergenceWarning, match="max_iter=1 "):
        sf.ShiftedNMF(max_iter=1, random_state=0).fit(problems.bursts(rng).data)


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (sf.ShiftedNMF(max_shift=-1), (30, 4), "max_shift=-1"),
        (sf.ShiftedNMF(max_shift=16), (30, 4), "max_shift=16.*at most 15"),
        (
            sf.ShiftedNMF(max_shift=0.2, boundary="edge"),
            (30, 4),
            "boundary='edge'.*'pad' or 'wrap'",
        ),
        (sf.ShiftedNMF(), (30, 4, 3), "Use ShiftedCP"),
        (sf.ShiftedICA(5), (30, 4), "n_components=5.*at most 4"),
        (sf.ShiftedCP(sample_axis=0), (30, 4, 3), "sample_axis=0 is the time axis"),
        (sf.TimeWarpedCP(max_unit_shift=2), (30, 4), "max_unit_shift=2 needs trials, units"),
    ],
)
def test_bad_requests_are_named(model, shape, message, rng):
    with pytest.raises(sf.InputError, match=message):
        model.fit(rng.random(shape))


def test_saving_and_drawing(recording, tmp_path):
    X, model = recording
    sf.save(model, tmp_path / "model.sqf")
    loaded = sf.load(tmp_path / "model.sqf")
    pd.testing.assert_frame_equal(loaded.shift_table(X[30:]), model.shift_table(X[30:]))
    axes = plot_shifted(loaded, 2).axes
    assert len(axes) == 8
    assert_allclose(axes[4].lines[0].get_ydata(), model.factors_[1][:, 1])
    assert_allclose(axes[7].collections[0].get_offsets()[:, 1], 4 * model.shifts_[:, 1])


def test_the_commands(run):
    X, _, _, shifts = problems.bumps(draw(0))
    pd.DataFrame(X, pd.Index(0.5 * np.arange(200), name="time_s")).add_prefix("ch").to_csv("x.csv")
    assert run("fit", "ShiftedNMF", "x.csv", "-p", "max_shift=15", "--out", "m.sqf")[0] == 0
    assert run("apply", "m.sqf", "x.csv", "--out", "scores.csv")[0] == 0
    model, scores = sf.load("m.sqf"), pd.read_csv("scores.csv", index_col=0)
    assert shift_error(0.5 * shifts, model.shift_table().to_numpy()) < 0.01
    assert_allclose(scores.iloc[:, :2], model.factors_[1] * model.weights_, rtol=1e-4)


def test_jitter_in_real_potentials(public_data, rng):
    table = pd.read_csv(public_data / "neural" / "eeg_visual_erp.csv.gz")
    trials = table.filter(regex=r"^t\d").to_numpy().reshape(-1, 64, 256)[:60]
    trials = trials - trials.mean(axis=2, keepdims=True)
    trials /= trials.std(axis=(1, 2), keepdims=True)
    trials += 3 * trials.mean(axis=0)
    jitter = rng.integers(-12, 13, len(trials))
    X = np.array([trial[:, 12 - late : 244 - late] for trial, late in zip(trials, jitter)])
    model = sf.ShiftedCP(1, order=2, random_state=0).fit(X)
    assert np.corrcoef(jitter, model.shifts_[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("level", [3, 30, 100, 1e4])
@pytest.mark.parametrize("cls", [sf.ShiftedNMF, sf.ShiftedCP, sf.TimeWarpedCP])
def test_a_faint_response_on_a_high_baseline_along_a_named_axis(cls, level, rng):
    shifts = rng.uniform(-4, 4, (30, 1))
    X = rng.uniform(0.5, 1.5, (30, 1)) * np.exp(-0.5 * ((np.arange(120) - 60 - shifts) / 7) ** 2)
    X = X if cls.tables_only else X[..., None] * [1, 0.5, 2]
    data = xr.DataArray(rng.normal(X + level, 0.02), dims=["trial", "time", "unit"][: X.ndim])
    assert np.std(cls(1, random_state=0).fit(data).shifts_ - shifts) < 0.2
