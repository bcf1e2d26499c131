"""Time warping, against dense matrices, planted warps and affinewarp."""

from itertools import pairwise

import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize

import seqfactor as sf
from seqfactor.report.warping import plot_warping

pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")
WARPS = ["shift", "linear", "piecewise"]
STEPS = np.arange(120)


def planted(warp, rng, shape=(40, 80, 12), noise=0.4, spread=0.06, n_knots=1):
    """Noisy trials, each step's place in the template, and the clean trials."""
    count, length, width = shape
    steps = np.arange(length)
    template = gaussian_filter1d(rng.normal(size=(length, width)), 2.5, axis=0)
    template *= np.sin(np.pi * steps / steps[-1])[:, None] / template.std()
    places = np.empty((count, length))
    for row in places:
        inner = np.sort(rng.uniform(0.25, 0.75, n_knots * (warp == "piecewise")))
        knots = np.r_[0, inner, 1] * steps[-1]
        row[:] = np.interp(steps, knots, np.sort(rng.normal(knots, spread * length)))
        if warp == "shift":
            row[:] = steps - np.rint(2 * spread * length * rng.uniform(-1, 1))
    clean = np.stack([np.interp(places, steps, unit) for unit in template.T], axis=2)
    return clean + noise * rng.normal(size=shape), places, clean


def pulse(times, width=2):
    return np.exp(-((times - 60) ** 2) / (2 * width**2))


def places_of(model):
    return np.array([np.interp(model.times_, *knots.T) for knots in model.knots_])


def timing_error(model, places):
    """In steps, away from the ends, and apart from a warp that all trials share."""
    fifth = places.shape[1] // 5
    errors = (places_of(model) - places)[:, fifth:-fifth]
    return np.sqrt(np.mean((errors - np.median(errors, axis=0)) ** 2))


def matrix(places):
    steps = np.arange(len(places))
    return np.array([np.interp(places, steps, row) for row in np.eye(len(steps))]).T


def bends(length):
    return np.diff(np.eye(length), 2, axis=0)


def with_gaps(X, rng, share=0.2):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def labelled(X):
    coords = {
        "trial": [f"t{k}" for k in range(len(X))],
        "time_ms": 5.0 * np.arange(X.shape[1]) - 50,
    }
    return xr.DataArray(X, coords | {"unit": [f"u{n}" for n in range(X.shape[2])]})


def spikes_of(rng, count=40, width=15):
    """Bursts at each unit's own latency, in seconds, on a clock that each trial shifts."""
    shifts, latencies = rng.uniform(-0.2, 0.2, count), rng.uniform(0.3, 0.7, width)
    trials, units = np.indices((count, width, 9))[:2].reshape(2, -1)
    bursts = rng.random(len(units)) < 0.4
    times = rng.normal(latencies[units] + shifts[trials], 0.015)
    return trials, np.where(bursts, times, rng.uniform(0, 1, len(units))), units, shifts, bursts


@pytest.fixture
def affinewarp(monkeypatch):
    jit = numba.jit  # its threaded loops take much longer to compile than these tests to run
    monkeypatch.setattr(numba, "jit", lambda *a, parallel=False, **k: jit(*a, **k))
    module = pytest.importorskip("affinewarp")
    for model in (module.ShiftWarping, module.PiecewiseWarping):
        monkeypatch.setattr(model, "assert_fitted", lambda _: None)  # needs an old scikit-learn
    return module


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_template_and_objective_equal_the_dense_formulas(warp, gaps, rng):
    X = with_gaps(7 * planted(warp, rng, (15, 40, 3))[0] + 20, rng, gaps)
    model = sf.TimeWarping(warp, smoothness=0.7, l2=0.01, warp_reg=0.3).fit(X)
    maps, D = np.array([matrix(row) for row in places_of(model)]), bends(40)
    for n, unit in enumerate(X.reshape(-1, 3).T):
        rows = maps.reshape(-1, 40)[~np.isnan(unit)]
        normal = rows.T @ rows + 15 * (0.7 * D.T @ D + 0.01 * np.eye(40))
        expected = np.linalg.solve(normal, rows.T @ unit[~np.isnan(unit)])
        assert_allclose(model.template_[:, n], expected, atol=1e-7)
    M, fine = model.template_, np.linspace(0, 39, 20001)
    assert_allclose(model.reconstruct(), maps @ M, atol=1e-9)
    area = sum(np.mean(np.abs(np.interp(fine, *knots.T) - fine)) / 39 for knots in model.knots_)
    loss, total = np.nansum((X - maps @ M) ** 2), np.nansum((X - np.nanmean(X, (0, 1))) ** 2)
    penalty = 0.3 * 40 * 3 * area + 15 * (0.7 * np.sum((D @ M) ** 2) + 0.01 * np.sum(M**2))
    assert model.history_[-1] == pytest.approx((loss + penalty) / total, rel=1e-5)
    assert model.explained_ == pytest.approx(1 - loss / total)
    assert model.score(X) == pytest.approx(-loss / 15)
    assert model.converged_ and (np.diff(model.history_) <= 1e-9).all()


@pytest.mark.parametrize("warp", ["shift", "linear"])
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_poisson_template_minimises_the_penalised_deviance(warp, gaps, rng):
    counts = rng.poisson(3 * np.exp(planted(warp, rng, (15, 30, 2))[2]))
    X = with_gaps(counts, rng, gaps)
    model = sf.TimeWarping(warp, loss="poisson", smoothness=0.5, l2=0.02).fit(X)
    maps, seen = np.array([matrix(row) for row in places_of(model)]), ~np.isnan(X)
    prior = 15 * (0.5 * bends(30).T @ bends(30) + 0.02 * np.eye(30))

    def objective(flat):
        M = flat.reshape(30, 2)
        rates = np.exp(maps @ M)
        slope = np.einsum("kts,ktn->sn", maps, seen * (rates - counts)) + prior @ M
        value = 2 * np.sum(seen * (rates - counts * (maps @ M))) + np.sum(M * (prior @ M))
        return value, 2 * slope.ravel()

    best = minimize(objective, np.zeros(60), jac=True, method="L-BFGS-B", tol=1e-14).x
    assert_allclose(np.log(model.template_).ravel(), best, atol=1e-3)
    assert_allclose(model.reconstruct(), np.exp(maps @ np.log(model.template_)))


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("gaps", [None, (20, 50, 1), (20, 50, 3)])
def test_new_shifts_equal_an_exhaustive_search_with_clipped_ends(loss, gaps, rng):
    ramp = np.linspace(0, 2, 50)[:, None]
    X = rng.poisson(np.exp(planted("shift", rng, (40, 50, 3), spread=0.1)[2] / 2 + ramp)) * 1.0
    model, new = sf.TimeWarping(loss=loss, warp_reg=0.2, max_shift=12).fit(X[:20]), X[20:]
    if gaps:
        new = np.where(rng.random(gaps) < 0.3, np.nan, new)
    lags = np.arange(-12, 13)
    moved = model.template_[(np.arange(50) - lags[:, None]).clip(0, 49)][:, None]
    cells = (new - moved) ** 2 if loss == "squared" else 2 * (moved - new * np.log(moved))
    costs = np.nansum(cells, axis=(2, 3)) + 0.2 * 150 * np.abs(lags)[:, None] / 49
    assert_array_equal(model.adapt(new).shifts_, lags[costs.argmin(axis=0)])


def test_shifts_and_template_equal_those_of_affinewarp(affinewarp, rng):
    X, places, _ = planted("shift", rng)
    ours = sf.TimeWarping(smoothness=1.0, l2=1e-7, max_shift=0.2).fit(X)
    theirs = affinewarp.ShiftWarping(0.2, smoothness_reg_scale=1.0).fit(X, verbose=False)
    assert np.ptp(ours.shifts_ - theirs.shifts) == 0
    assert np.corrcoef(ours.shifts_, -places[:, 0])[0, 1] > 0.99
    theirs._fit_template(X, ours.shifts_.astype(int))
    assert_allclose(ours.template_, theirs.template, atol=1e-8, rtol=0)


def test_knots_fit_as_well_as_those_of_affinewarp(affinewarp, rng):
    X = planted("piecewise", rng, (30, 60, 8))[0]
    ours = sf.TimeWarping("piecewise", l2=1e-7).fit(X)
    theirs = affinewarp.PiecewiseWarping(1, smoothness_reg_scale=ours.smoothness_)
    theirs.fit(X, 30, 100, verbose=False)
    assert np.mean((X - ours.reconstruct()) ** 2) < 1.02 * theirs.loss_hist[-1]
    theirs.x_knots, theirs.y_knots = ours.knots_.transpose(2, 0, 1).copy() / 59
    theirs._fit_template(X)
    assert_allclose(ours.template_, theirs.template, atol=1e-8, rtol=0)


@pytest.mark.parametrize("bins", [50, 130, 250])
def test_shifts_follow_the_sniffs_as_closely_as_those_of_affinewarp(bins, public_data, affinewarp):
    data = np.load(public_data / "neural/pinene_data.npz")
    spikes = data["trials"], data["spiketimes"], data["neuron_ids"]
    ours = sf.TimeWarping().fit_spikes(*spikes, span=(0, 500), bin_width=500 / bins)
    counts = affinewarp.SpikeData(*spikes, 0, 500).bin_spikes(bins)
    follows = np.corrcoef(ours.shifts_, data["sniff_onsets"])[0, 1]
    for smoothness in (10, 100):
        theirs = affinewarp.ShiftWarping(0.5, 0, smoothness).fit(counts * 1.0, 8, verbose=False)
        assert follows >= np.corrcoef(theirs.shifts, data["sniff_onsets"])[0, 1]
    assert follows > 0.99
    counted = sf.TimeWarping(loss="poisson").fit(counts)
    assert np.corrcoef(counted.shifts_, data["sniff_onsets"])[0, 1] > 0.95
    onsets = data["sniff_onsets"]
    assert ours.align_spikes(np.arange(45), onsets).std() < onsets.std() / 5


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("warp", WARPS)
def test_no_shift_gives_the_trial_mean(warp, loss, rng):
    X = rng.poisson(5.0, (9, 30, 4))
    model = sf.TimeWarping(warp, max_shift=0, loss=loss).fit(X)
    assert_allclose(model.template_, X.mean(axis=0), rtol=1e-8 if loss == "squared" else 1e-4)
    assert_array_equal(model.transform(X + 1), X + 1)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_richer_warps_predict_held_out_units_better(loss, rng):
    X, _, clean = planted("piecewise", rng, (40, 80, 24))
    X = X if loss == "squared" else rng.poisson(2 * np.exp(clean))
    models = [
        sf.TimeWarping(max_shift=0, loss=loss),
        *(sf.TimeWarping(w, loss=loss) for w in WARPS),
    ]
    scores = [model.fit(X[..., :16]).score_units(X[..., 16:]) for model in models]
    assert (np.diff(scores) > 0.01).all()


def test_the_held_out_score_is_what_dense_matrices_give(rng):
    X = planted("linear", rng, (20, 40, 8), noise=0.05, spread=0.03)[0]
    model = sf.TimeWarping("linear").fit(X[..., :5])
    maps, Y, loss = np.array([matrix(row) for row in places_of(model)]), X[..., 5:], 0
    for fold in range(10):
        out = np.arange(20) % 10 == fold
        M = np.linalg.lstsq(maps[~out].reshape(-1, 40), Y[~out].reshape(-1, 3))[0]
        loss += np.sum((Y[out] - maps[out] @ M) ** 2)
    expected = 1 - loss / np.sum((Y - Y.mean(axis=(0, 1))) ** 2)
    assert model.score_units(Y) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize("kind", ["white", "smooth", "counts"])
def test_noise_is_left_where_it_is(warp, kind, rng):
    X = rng.poisson(0.1, (50, 80, 20)) if kind == "counts" else rng.normal(size=(50, 80, 20))
    X = gaussian_filter1d(X, 3, axis=1) if kind == "smooth" else X
    model = sf.TimeWarping(warp, loss="poisson" if kind == "counts" else "squared").fit(X[..., :10])
    assert np.abs(model.shifts_).max() < 0.5
    assert model.score_units(X[..., 10:]) < 0.01
    free = sf.TimeWarping(warp, smoothness=1, warp_reg=0).fit(X[..., :10])
    assert np.abs(free.shifts_).max() > 2
    assert free.score_units(X[..., 10:]) < 0.01


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize("response", [0, 1])
def test_ongoing_activity_that_all_units_share_is_not_taken_for_timing(warp, response, rng):
    evoked = response * planted("shift", rng, (60, 100, 3), spread=0)[2]
    ongoing = gaussian_filter1d(rng.normal(size=evoked.shape), 3, axis=1)
    X = (evoked + 0.7 * ongoing / ongoing.std()) @ rng.normal(size=(3, 30))
    assert sf.TimeWarping(warp).fit(X + 0.3 * rng.normal(size=X.shape)).shifts_.std() < 0.5


@pytest.mark.parametrize("warp", WARPS)
def test_aligned_trials_stay_aligned_and_a_late_newcomer_is_found(warp, rng):
    X = planted("shift", rng, spread=0, noise=1)[0]
    model = sf.TimeWarping(warp).fit(X[1:])
    assert np.abs(model.shifts_).max() < 0.5
    late = model.adapt(np.roll(X[:1], 9, axis=1))
    assert late.align_spikes([0], [49])[0] == pytest.approx(40, abs=0.6)


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize("kind", ["plain", "clean", "gaps", "sparse", "poisson", "one unit"])
def test_defaults_recover_planted_warps(warp, kind, rng):
    X, places, clean = planted(warp, rng, (50, 80, 40 if kind in ("sparse", "poisson") else 12))
    if kind in ("sparse", "poisson"):
        X = rng.poisson(0.1 * np.exp(clean))
    X = {"clean": clean, "gaps": with_gaps(X, rng), "one unit": clean[..., 0]}.get(kind, X)
    model = sf.TimeWarping(warp, loss="poisson" if kind == "poisson" else "squared").fit(X)
    assert model.converged_
    assert timing_error(model, places) < (0.5 if kind in ("plain", "clean", "gaps") else 1.2)


@pytest.mark.parametrize("n_knots", [2, 6])
def test_many_knots_reach_the_noise_on_old_and_new_trials(n_knots, rng):
    X = planted("piecewise", rng, (60, 80, 12), 0.2, 0.04, n_knots=2)[0]
    model = sf.TimeWarping("piecewise", n_knots=n_knots).fit(X[:45])
    assert model.knots_.shape == (45, n_knots + 2, 2) and (np.diff(model.knots_, axis=1) > 0).all()
    assert np.std(X[:45] - model.reconstruct()) < 0.205
    assert np.std(X[45:] - model.predict(X[45:])) < 0.215


@pytest.mark.parametrize(
    ("shape", "shifts"),
    [
        (lambda t: 1.0 * (t == 60), np.arange(-20, 20)),
        (pulse, np.tile([-15, 15], 20)),
        (pulse, np.r_[30, np.zeros(39)]),
        (pulse, np.array([13, -17])),
        (lambda t: pulse(t, 8) * np.sin(0.8 * t), np.arange(-20, 20)),
        (lambda t: np.tanh((t - 60) / 3), np.arange(-20, 20)),
    ],
    ids=["spike", "two groups", "one late", "two trials", "burst", "step"],
)
def test_shifts_that_the_trial_mean_hides(shape, shifts, rng):
    X = shape(STEPS - shifts[:, None])
    assert np.ptp(sf.TimeWarping().fit(X + 0.05 * rng.normal(size=X.shape)).shifts_ - shifts) == 0


def test_stretches_are_found_where_nothing_shifts(rng):
    stretches = np.exp(rng.uniform(-0.25, 0.25, (40, 1)))
    times = (STEPS - 60) / stretches + 60
    X = pulse(times - 30, 3) + pulse(times + 30, 3) + 0.03 * rng.normal(size=times.shape)
    assert np.std(np.log(sf.TimeWarping("linear").fit(X).stretches_ / stretches[:, 0])) < 0.005


def test_a_tight_limit_holds_the_shifts_or_is_reported(rng):
    shifts = np.r_[-12, 12, rng.integers(-12, 4, 38)]
    X = pulse(STEPS - shifts[:, None], 5)
    assert_array_equal(sf.TimeWarping(max_shift=0.1).fit(X).shifts_, shifts)
    with pytest.warns(sf.SeqfactorWarning, match="may need more"):
        model = sf.TimeWarping(max_shift=8).fit(pulse(STEPS - 2 * shifts[:, None], 8))
    assert np.abs(model.shifts_).max() == 8
    knots = sf.TimeWarping("piecewise", max_shift=2).fit(X).knots_
    assert np.abs(knots[..., 0] - knots[..., 1]).max() <= 2 + 1e-9


@pytest.mark.parametrize("shape", [pulse, lambda t, width: np.tanh((t - 60) / width) / 2])
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("size", [0.1, 0.3, 5])
def test_baselines_of_single_trials_bend_no_shift(shape, gaps, size, rng):
    shifts, levels = rng.integers(-9, 9, (50, 1)), rng.normal(0, size, (50, 1))
    clean = shape(STEPS - shifts, 4) + levels
    X = np.where(rng.random(clean.shape) < gaps, np.nan, rng.normal(clean, 0.02))
    model = sf.TimeWarping().fit(X[:40])
    new = model.adapt(X[40:])
    assert np.ptp(np.r_[model.shifts_, new.shifts_] - shifts[:, 0]) == 0
    assert np.ptp(np.r_[model.baselines_, new.baselines_] - levels[:, 0]) < 0.02
    assert_allclose(np.vstack([model.reconstruct(), model.predict(X[40:])]), clean, atol=0.03)
    assert model.score(X[40:]) == pytest.approx(-np.nansum((X[40:] - new.reconstruct()) ** 2) / 10)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("spread", "noise"), [(0.2, 0), (0.5, 0.02), (0.8, 0.02), (0.4, None)])
def test_trials_of_unequal_strength_keep_their_shifts(spread, noise, seed):
    rng = np.random.default_rng(seed)
    shifts, gains = rng.integers(-3, 4, (40, 1)), 1 + rng.uniform(-spread, spread, (40, 1))
    clean = (gains * (0.1 + pulse(STEPS - shifts, 7)))[..., None] * rng.uniform(1, 2, 8)
    X = rng.poisson(30 * clean) if noise is None else rng.normal(clean, noise)
    model = sf.TimeWarping(loss="poisson" if noise is None else "squared").fit(X[:30])
    assert np.ptp(np.r_[model.shifts_, model.adapt(X[30:]).shifts_] - shifts[:, 0]) == 0
    if noise is not None:
        assert np.std(model.gains_ / gains[:30, 0]) < 0.01
        assert_allclose(np.vstack([model.reconstruct(), model.predict(X[30:])]), clean, atol=0.05)
        bare = model.template_[np.clip(STEPS - int(model.shifts_[0]), 0, 119)]
        assert_allclose(model.gains_[0] * bare + model.baselines_[0], model.reconstruct()[0])


@pytest.mark.parametrize("warp", WARPS)
def test_baselines_are_fitted_only_where_there_are_some(warp, rng):
    X, places, _ = planted(warp, rng)
    plain, raised = (sf.TimeWarping(warp).fit(X + s * rng.normal(size=(40, 1, 12))) for s in (0, 3))
    assert plain.baselines_ is None and raised.baselines_.shape == (40, 12)
    assert timing_error(raised, places) < 1.3 * timing_error(plain, places) + 0.05
    moved = raised.adapt(X + 3 * rng.normal(size=(40, 1, 12)))
    assert timing_error(moved, places) < 1.3 * timing_error(plain, places) + 0.05


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize(("scale", "base"), [(1e-200, 0), (1e200, 0), (-3, 1e7)])
def test_units_baseline_and_the_order_of_trials_do_not_matter(warp, scale, base, rng):
    X, mixed = planted(warp, rng, (20, 60, 6))[0], rng.permutation(20)
    model = sf.TimeWarping(warp).fit(X)
    other = sf.TimeWarping(warp).fit(np.asfortranarray(X[mixed] * scale + base))
    assert_allclose(places_of(other), places_of(model)[mixed], atol=1e-2)
    assert_allclose((other.template_ - base) / scale, model.template_, atol=1e-3)


def test_rates_in_any_unit_give_the_warps_of_their_counts(rng):
    X = rng.poisson(np.exp(planted("linear", rng)[2]))
    X[..., 3] = 0
    counts, rates = (sf.TimeWarping("linear", loss="poisson").fit(X * unit) for unit in (1, 200.0))
    assert_allclose(rates.knots_, counts.knots_, atol=1e-2)
    assert_allclose(rates.template_ / 200, counts.template_, atol=1e-3)
    assert counts.template_[:, 3].max() < 1e-6


@pytest.mark.parametrize("warp", WARPS)
def test_aligning_reads_each_trial_through_its_inverse_warp(warp, rng):
    X = planted(warp, rng)[0]
    model, steps = sf.TimeWarping(warp, edge="nan"), np.arange(80.0)
    aligned = model.fit_transform(X)
    assert_array_equal(model.transform(X[::-3]), aligned[::-3])
    for trial, knots, found in zip(X, model.knots_, aligned):
        sources = np.interp(steps, knots[:, 1], knots[:, 0], np.nan, np.nan)
        assert_allclose(found[:, 2], np.interp(sources, steps, trial[:, 2]), atol=1e-9)
    assert_allclose(model.align(X[..., 2]), aligned[..., 2])
    repeated = model.set_params(edge="repeat").transform(X + 1e-6)
    assert np.var(repeated, axis=0).mean() < 0.4 * np.var(X, axis=0).mean()
    areas = [np.trapezoid(own - other, own) for own, other in model.knots_.transpose(0, 2, 1)]
    assert_allclose(model.shifts_, np.array(areas) / 79, atol=1e-9)
    assert_allclose(model.stretches_, 79 / np.ptp(model.knots_[..., 1], axis=1))


def test_gaps_stay_gaps_and_empty_slices_are_reported(rng):
    X = with_gaps(planted("shift", rng)[0], rng, 0.1)
    X[3], X[..., 4], X[:, 60:] = np.nan, np.nan, np.nan
    with pytest.warns(sf.SeqfactorWarning, match="Nothing is observed at '[34]'") as caught:
        model = sf.TimeWarping().fit(X)
        aligned = model.align(X)
    assert {str(w.message)[24] for w in caught} == {"3", "4"}
    assert model.shifts_[3] == 0
    assert np.abs(model.reconstruct()).max() < np.nanmax(np.abs(X))
    assert_array_equal(aligned[0, 20:40], X[0, 20 + int(model.shifts_[0]) :][:20])


def test_labels_give_the_axes_and_the_units(rng):
    X = planted("linear", rng, (20, 60, 4))[0]
    plain, data = sf.TimeWarping("linear").fit(X), labelled(X)
    turned = data.transpose("unit", "time_ms", "trial").isel(time_ms=rng.permutation(60))
    model = sf.TimeWarping("linear").fit(turned)
    assert (model.unit_, plain.unit_) == ("time_ms", "steps")
    assert_allclose(model.knots_, 5 * plain.knots_ - 50)
    assert_allclose(model.warp_table().loc["t7", "shift"], 5 * plain.shifts_[7])
    assert model.reconstruct().dims == turned.dims
    for aligned in (model.transform(data), model.align(data), model.adapt(turned).align(data)):
        assert aligned.dims == data.dims
        assert_allclose(aligned, plain.transform(X), atol=1e-9)
    some = data.sel(trial=["t7", "t2"], unit="u1")
    assert_allclose(model.align(some), plain.align(X)[[7, 2], :, 1], atol=1e-9)
    moved = sf.TimeWarping("linear", order=0, sample_axis=2).fit(X.transpose(1, 2, 0))
    assert_allclose(moved.knots_, plain.knots_)
    grid = sf.TimeWarping("linear").fit(X.reshape(20, 60, 2, 2))
    assert_allclose(grid.template_, plain.template_.reshape(60, 2, 2))


def test_a_table_with_time_in_its_rows_and_a_skipped_step(rng):
    shifts = np.arange(-5, 6)
    table = pd.DataFrame(pulse(STEPS - shifts[:, None], 4).T, pd.Index(STEPS / 10, name="time"))
    model = sf.TimeWarping().fit(table := table.drop(index=1.0))
    assert_allclose(model.shifts_, shifts / 10)
    assert model.template_.shape == (120,)
    assert (model.transform(table).idxmax() == 6).all()
    assert_allclose(sf.TimeWarping(order=None).fit(table).shifts_, shifts)


def test_bins_equal_a_histogram(rng):
    trials, times, units, *_ = spikes_of(rng)
    counts = sf.bin_spikes(trials + 100, times, units, span=(0.1, 0.9), bin_width=0.02)
    edges = [np.arange(41), np.linspace(0.1, 0.9, 41), np.arange(16)]
    assert_array_equal(counts, np.histogramdd([trials, times, units], edges)[0])
    assert counts.trial[0] == 100 and counts.time[0] == pytest.approx(0.11)
    assert sf.bin_spikes(trials, times).sum() == len(times)
    silent = pd.Categorical(["b", "b"], ["a", "b"])
    assert sf.bin_spikes(silent, [0.0, 1.0]).sum(["time", "unit"]).values.tolist() == [0, 2]


@pytest.mark.parametrize(("tick", "count"), [(1, 500), (0.001, 730), (1 / 30000, 4321)])
def test_default_bins_hold_equal_numbers_of_ticks(tick, count):
    assert np.ptp(sf.bin_spikes(np.zeros(count), tick * np.arange(count)).values) == 0


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_spikes_go_in_and_come_out_in_their_own_unit(loss, rng):
    trials, times, units, shifts, bursts = spikes_of(rng)
    names = np.array([f"trial {k}" for k in trials])
    model = sf.TimeWarping(loss=loss).fit_spikes(names, times, units, span=(0, 1))
    found = model.warp_table()["shift"][[f"trial {k}" for k in range(40)]].to_numpy()
    assert np.std(found - shifts) < 0.005
    aligned = model.align_spikes(names, times)
    assert_allclose(aligned, times - found[trials], atol=1e-12)
    assert aligned[bursts & (units == 0)].std() < 0.02


def test_events_follow_the_knots_in_any_unit(rng):
    model = sf.TimeWarping("piecewise").fit(planted("piecewise", rng)[0])
    events, trials = rng.uniform(0, 79, 40), np.arange(40)
    expected = np.array([np.interp(t, *knots.T) for t, knots in zip(events, model.knots_)])
    assert_allclose(model.align_spikes(trials, events), expected)
    in_ms = model.align_spikes(trials, 1005 + 10 * events, span=(1000, 1800))
    assert_allclose(in_ms, 1005 + 10 * expected)
    assert np.isnan(model.align_spikes([0], [np.nan])).all()
    with pytest.warns(sf.SeqfactorWarning, match="far outside"):
        model.align_spikes(trials, 1005 + 10 * events)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: m.fit(X[:1]), "needs 2 trials"),
        (lambda m, X: m.fit(np.ones_like(X) * 0.1), "each unit is constant"),
        (lambda m, X: m.set_params(max_shift=0.7).fit(X), "max_shift=0.7 is not valid"),
        (lambda m, X: m.set_params(max_shift=30).fit(X), "at most 20"),
        (lambda m, X: m.set_params(max_shift=0.01).fit(X), "less than one"),
        (lambda m, X: m.set_params(warp="piecewise", n_knots=39).fit(X), "n_knots=39"),
        (lambda m, X: m.set_params(order=0, sample_axis=0).fit(X), "the same axis"),
        (lambda m, X: m.set_params(loss="poisson").fit(X), "Negative values"),
        (lambda m, X: m.transform(X[..., :2]), "use align"),
        (lambda m, X: m.align(X[:5]), "use transform"),
        (lambda m, X: m.align(X[:, :30]), "10 trials of 40 steps"),
        (lambda m, X: m.align(X[0, :, 0]), r"the shape \(40,\)"),
        (lambda m, X: m.align_spikes([10], [1.0]), "no warp for the trials '10'"),
        (lambda m, X: m.align_spikes([0, 1], [1.0]), "one entry for each spike"),
        (lambda m, X: m.align_spikes([0], [1.0], span=(1, 0)), r"span=\(1, 0\)"),
        (lambda m, X: m.fit_spikes([0, 1], [[1.0], [2.0, 3.0]]), "numpy.concatenate"),
        (lambda m, X: m.fit_spikes([0, 1], [1.0, np.nan]), "1 NaN, the first at 1"),
        (lambda m, X: m.fit_spikes([0, None], [1.0, 2.0]), r"trials\[1\] is missing"),
        (lambda m, X: m.fit_spikes([0, 1], [300, 400], span=(0, 1)), "the same unit"),
        (lambda m, X: m.fit_spikes([0, 1], [0, 1], bin_width=1e-13), "Raise bin_width"),
        (lambda m, X: m.fit_spikes([], []), "no spikes"),
    ],
)
def test_bad_input_is_named(call, message, rng):
    X = planted("shift", rng, (10, 40, 3))[0]
    with pytest.raises(sf.InputError, match=message):
        call(sf.TimeWarping().fit(X), X)


def test_threads_change_nothing(monkeypatch, rng):
    X = with_gaps(rng.poisson(np.exp(planted("piecewise", rng)[2])), rng)
    model = sf.TimeWarping("piecewise", loss="poisson")
    expected = model.fit(X).reconstruct()

    def in_thirds(work, size, *_, **__):
        edges = np.unique(np.arange(4) * size // 3)
        return [work(start, stop) for start, stop in pairwise(edges)]

    for module in ("methods.alignment.warping.trials", "methods.alignment.warping.search"):
        monkeypatch.setattr(f"seqfactor.{module}.in_parts", in_thirds)
    monkeypatch.setattr("seqfactor.numerics.warp_shifts.in_parts", in_thirds)
    monkeypatch.setattr("seqfactor.methods.alignment.warping.trials._PART", 1)
    assert_allclose(model.fit(X).reconstruct(), expected, rtol=1e-4)


def test_the_commands_fit_save_and_align(run, rng):
    data = labelled(planted("linear", rng, (12, 40, 3))[0])
    data.to_dataframe("rate").to_csv("trials.csv")
    reading = ("--axes", "trial,time_ms,unit", "--value", "rate")
    fit = ("fit", "TimeWarping", "trials.csv", "-p", "warp=linear", "--out", "m.sqf")
    assert run(*fit, *reading)[0] == 0
    assert run("apply", "m.sqf", "trials.csv", "--out", "aligned.csv", *reading)[0] == 0
    found = pd.read_csv("aligned.csv", index_col=[0, 1, 2]).iloc[:, 0].to_xarray()
    model = sf.TimeWarping("linear")
    assert_allclose(found.reindex_like(data), model.fit_transform(data), atol=1e-6)
    events = (["t3", "t10"], [10.0, 20.0])
    assert_allclose(sf.load("m.sqf").align_spikes(*events), model.align_spikes(*events))


def test_the_picture_shows_the_shifts_and_the_liveliest_units(rng):
    data = labelled(planted("shift", rng, (12, 40, 3))[0] * [1, 5, 1])
    model = sf.TimeWarping().fit(data)
    _, shifts, first, _ = plot_warping(model, 2).axes
    assert_array_equal(shifts.lines[-1].get_ydata(), model.shifts_)
    assert_array_equal(first.lines[-1].get_ydata(), model.template_[:, 1])
    assert first.get_title("left") == "unit u1"
    assert len(plot_warping(sf.TimeWarping().fit(data.values[..., 1]), 5).axes) == 3
