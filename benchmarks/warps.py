"""`TimeWarping` beside affinewarp: time to the same loss, growth, and the olfactory recording."""

import time
import tracemalloc
from functools import partial

import affinewarp
import numpy as np
from scipy.ndimage import gaussian_filter1d
from speed import timed, verdict

import seqfactor as sf

SLACK = 1.005  # the peer has our answer once its squared error is within this factor of ours
SPREAD = 0.06  # of the planted delays, as a share of the trial


def planted(warp, shape, rng, counts=False):
    """Smooth responses through random warps, with noise; and each step's place in the template."""
    count, length, width = shape
    steps = np.arange(length)
    template = gaussian_filter1d(rng.normal(size=(length, width)), length / 30, axis=0)
    template *= np.sin(np.pi * steps / (length - 1))[:, None] / template.std()
    places = np.empty((count, length))
    for row in places:
        if warp == "shift":
            row[:] = steps - np.rint(2 * SPREAD * length * rng.uniform(-1, 1))
        else:
            knots = np.r_[0, rng.uniform(0.25, 0.75, int(warp == "piecewise")), 1]
            images = np.sort(knots + SPREAD * rng.normal(size=len(knots)))
            row[:] = np.interp(steps, knots * steps[-1], images * steps[-1])
    clean = np.stack([np.interp(places, steps, unit) for unit in template.T], axis=2)
    if counts:
        return rng.poisson(0.3 * np.exp(clean)).astype(float), places
    return clean + 0.5 * rng.normal(size=shape), places


def peer_settings(warp, X, smoothness):
    """Functions from a number of iterations to the peer's fit. It is told how far shifts go."""

    def shift(iterations, reach=2.5 * SPREAD):
        model = affinewarp.ShiftWarping(reach, smoothness_reg_scale=smoothness)
        model.assert_fitted = lambda: None  # its own check fails with today's scikit-learn
        return model.fit(X, iterations, verbose=False)

    def knots(iterations, draws, warm):
        model = affinewarp.PiecewiseWarping(
            int(warp == "piecewise"), smoothness_reg_scale=smoothness, n_restarts=0
        )
        return model.fit(X, iterations, draws, False, shift(2) if warm else None)

    if warp == "shift":
        return {f"maxlag {lag:g}": partial(shift, reach=lag) for lag in (2.5 * SPREAD, 0.25)}
    return {
        f"{draws} draws{', from shifts' * warm}": partial(knots, draws=draws, warm=warm)
        for draws, warm in ((20, False), (20, True), (60, True))
    }


def peer_best(settings, goal, limit):
    """The peer's quickest way to ``goal``; or its lowest loss in about ``limit`` s a setting."""
    found = []
    for words, fit in settings.items():
        fit(1)
        pace, budget = timed(partial(fit, 1))[0], 4
        while True:
            seconds, model = timed(partial(fit, budget))
            losses = np.array(model.loss_hist)
            if losses.min() <= goal or seconds > limit / 3 or losses[-1] == losses[-2]:
                break
            budget *= 3
        if losses.min() <= goal:
            needed = max(int(np.argmax(losses <= goal)), 1)
            seconds = timed(partial(fit, needed), min(0.3, 20 * pace))[0]
            found.append((0.0, seconds, f"{words}, {needed} iterations"))
        else:
            above = SLACK * losses.min() / goal - 1
            found.append((above, seconds, f"{words}: still {above:.1%} above"))
    return min(found)


def against_affinewarp(seed):
    yield "| Warp | Trials x steps x units | seqfactor (ms) | affinewarp (ms) | Ratio | Its best |"
    yield "|---|---|--:|--:|--:|---|"
    sizes = [((20, 50, 5), False), ((40, 100, 10), False), ((100, 150, 50), True)]
    sizes += [((200, 300, 20), False)]
    ratios = []
    for warp in ("shift", "linear", "piecewise"):
        for shape, counts in sizes:
            X, large = planted(warp, shape, np.random.default_rng(seed), counts)[0], shape[0] >= 100
            fit = partial(sf.TimeWarping(warp).fit, X)
            fit()
            time.sleep(0.1)
            mine, model = timed(fit, 0.5)
            goal = SLACK * np.mean((X - model.reconstruct()) ** 2)
            settings = peer_settings(warp, X, model.smoothness_)
            above, other, words = peer_best(settings, goal, max(0.5, 25 * mine))
            ratios += [other / mine] * large
            size, more = " x ".join(map(str, shape)) + ", counts" * counts, ">" * bool(above)
            yield (
                f"| {warp} | {'**' * large}{size}{'**' * large} | {mine * 1e3:,.1f} | "
                f"{more}{other * 1e3:,.1f} | {more}{other / mine:.1f} | {words} |"
            )
    yield verdict(ratios, 2) + " That is of the rows in bold."


def growth(seed):
    yield "| Trials x steps x units | Shift (s) | Piecewise (s) | Poisson (s) | Peak / data |"
    yield "|---|--:|--:|--:|--:|"
    for shape in [(100, 150, 50), (1000, 150, 50), (100, 1500, 50), (100, 150, 500)]:
        X = planted("piecewise", shape, np.random.default_rng(seed), counts=True)[0]
        models = [sf.TimeWarping(), sf.TimeWarping("piecewise")]
        models.append(sf.TimeWarping("piecewise", loss="poisson"))
        for model in models:
            model.fit(X[:10])
        seconds = " | ".join(f"{timed(partial(model.fit, X))[0]:.2f}" for model in models)
        tracemalloc.start()
        models[1].fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"| {' x '.join(f'{n:,}' for n in shape)} | {seconds} | {peak / X.nbytes:.1f} |"


def sniffs(folder, seed):
    """How closely the shifts follow the onsets of the sniffs, which neither fit is shown."""
    data = np.load(folder / "neural/pinene_data.npz")
    spikes = data["trials"], data["spiketimes"], data["neuron_ids"]

    def follows(shifts):
        return np.corrcoef(shifts, data["sniff_onsets"])[0, 1] if np.ptp(shifts) else 0.0

    yield "| Bins | seqfactor | With Poisson loss | affinewarp: its example | Its best smoothness |"
    yield "|--:|--:|--:|--:|--:|"
    for bins in (50, 100, 130, 250, 500):
        X = sf.bin_spikes(*spikes, span=(0, 500), bin_width=500 / bins).values.astype(float)
        ours = [
            follows(sf.TimeWarping(loss=loss).fit(X).shifts_) for loss in ("squared", "poisson")
        ]
        theirs = [
            follows(affinewarp.ShiftWarping(0.5, 0, smoothness).fit(X, 10, False).shifts)
            for smoothness in (10, 0, 1, 100, 1000)
        ]
        cells = " | ".join(f"{value:.3f}" for value in (*ours, theirs[0], max(theirs)))
        yield f"| {bins} | {cells} |"
