"""The shifted factor models beside tensortools, or beside the papers' methods in plain NumPy."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from speed import timed, verdict
from tensortools.cpwarp import fit_shifted_cp

import seqfactor as sf
from seqfactor.numerics.matching import match_waveforms

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import shifted_problems as problems


def _ours(model, X, seed):
    with warnings.catch_warnings(action="ignore"):
        model.set_params(random_state=seed).fit(X)
        return timed(lambda: model.fit(X))[0]


def _until(goal, X, rank, limits, patience):
    """The peer's time to reach ``goal``, counted to that very sweep; and its best error.

    It starts anew whenever it stops short, until ``patience`` seconds have gone.
    """
    spent, best = 0.0, np.inf
    while spent < patience:
        seconds, fit = timed(lambda: fit_shifted_cp(X, rank, max_iter=100, tol=2e-5, **limits))
        errors = np.array(fit.loss_hist)
        if (reached := np.flatnonzero(errors <= goal)).size:
            return spent + seconds * (reached[0] + 1) / len(errors), errors[reached[0]]
        spent, best = spent + seconds, min(best, errors.min())
    return spent, best


def against_tensortools(seed):
    rng = np.random.default_rng(seed)
    large, small = (100, 100, 100), (30, 25, 80)
    waves = np.array([problems.bump(128, *shape) for shape in [(40, 4), (64, 7), (85, 3)]])
    courses = problems.delayed(waves, rng.uniform(-10, 10, (3, 100)))
    transients = np.einsum("rk,rn,rkt->knt", *map(rng.random, [(3, 100), (3, 60)]), courses)
    transients += 0.1 * rng.normal(size=transients.shape)
    cases = [
        ("200 x 60 x 120 counts, trials shift", problems.spikes(rng).data, 2, 0.15, 0),
        (
            "100 x 100 x 100 cut from longer records, trials shift",
            problems.ensembles(rng, large, 3, 8, 0)[0].data,
            3,
            0.1,
            0,
        ),
        (
            "30 x 25 x 80 likewise, trials shift",
            problems.ensembles(rng, small, 3, 6, 0)[0].data,
            3,
            0.1,
            0,
        ),
        ("100 x 60 x 128 transients, trials shift", transients, 3, 0.1, 0),
        (
            "30 x 25 x 80 likewise, units too",
            problems.ensembles(rng, small, 3, 6, 6)[0].data,
            3,
            0.1,
            0.1,
        ),
    ]
    yield "| Trials x units x bins | seqfactor (s) | Error | tensortools (s) | Its error | Ratio |"
    yield "|---|--:|--:|--:|--:|--:|"
    ratios = []
    for words, X, rank, trials, units in cases:
        model = sf.TimeWarpedCP(rank, order=2, max_unit_shift=units * X.shape[2])
        mine, goal = _ours(model, X, seed), model.error_ * np.sqrt(1.01)
        limits = {"max_shift_axis0": trials, "max_shift_axis1": units or None}
        fit_shifted_cp(X[:4, :4], rank, max_iter=2, **limits)
        tries = [_until(goal, X, rank, limits, max(4 * mine, 2)) for _ in range(3)]
        other, error = sorted(tries)[1]
        ratios.append(other / mine)
        over = "over " * bool(error > goal)
        yield (
            f"| {words} | {mine:.2f} | {model.error_:.4f} | {over}{other:.2f} | {error:.4f} | "
            f"{over}{other / mine:.1f} |"
        )
    yield verdict(ratios, 2) + (
        " The peer is stopped at the first sweep within 1% of our loss, and restarted if it ends"
        ' short of that; the median of three tries. "Over" means that it had not got there.'
    )


def _turns(shifts, length):
    return np.exp(-2j * np.pi * np.fft.rfftfreq(length) * shifts[..., None])


def _peak(rest, waveform, reach, signed):
    """The best whole delay and loading of a waveform in each row, refined by Newton steps."""
    length, spectrum = rest.shape[1], np.fft.rfft(waveform)
    cross, lags = np.fft.rfft(rest) * spectrum.conj(), np.arange(-reach, reach + 1)
    values = np.fft.irfft(cross, length)[:, lags]
    shifts = lags[(np.abs(values) if signed else values).argmax(axis=1)].astype(float)
    speeds = 2 * np.pi * np.fft.rfftfreq(length)
    for _ in range(3):
        turned = cross * _turns(shifts, length).conj()
        shifts -= np.clip(turned.imag @ speeds / (turned.real @ speeds**2 + 1e-300), -0.3, 0.3)
    moved = np.fft.irfft(spectrum * _turns(shifts, length), length)
    loads = np.sum(rest * moved, axis=1) / (waveform @ waveform + 1e-300)
    return shifts, loads if signed else loads.clip(0), moved


def _delay_update(rows, waveforms, loads, shifts, coupling, signed):
    """Each component's delays and loadings in turn. ``rows[r]`` are the data as it sees them."""
    parts = loads[..., None] * problems.delayed(waveforms, shifts)
    for r, waveform in enumerate(waveforms):
        rest = (rows[r] - np.tensordot(coupling[r], parts, 1)) / coupling[r, r] + parts[r]
        shifts[r], loads[r], moved = _peak(rest, waveform, len(waveform) // 10, signed)
        parts[r] = loads[r, :, None] * moved
    return parts


def _bins(rows, loads, shifts, coupling):
    length = rows.shape[-1]
    mixing = loads[..., None] * _turns(shifts, length)
    gram = np.einsum("rkf,skf->frs", mixing.conj(), mixing) * coupling
    gram += 1e-6 * np.abs(gram).max() * np.eye(len(loads))
    right = np.einsum("rkf,rkf->fr", mixing.conj(), np.fft.rfft(rows))
    return np.fft.irfft(np.linalg.solve(gram, right[..., None])[..., 0].T, length)


def _nmf_sweeps(X, rank, rng):
    rows, ones, power = X.T, np.ones((rank, rank)), 1.0
    waveforms, loads = rng.random((rank, len(X))), rng.random((rank, X.shape[1]))
    shifts = np.zeros_like(loads)
    while True:
        model = _delay_update([rows] * rank, waveforms, loads, shifts, ones, False).sum(axis=0)
        back = (loads[..., None] * _turns(shifts, len(X))).conj()
        up, down = (np.fft.irfft(np.sum(back * np.fft.rfft(x), 1), len(X)) for x in (rows, model))
        ratio, loss = up.clip(1e-12) / down.clip(1e-12), np.sum((rows - model) ** 2)
        while power > 1e-4:
            tried = waveforms * ratio**power
            model = np.einsum("rn,rnt->nt", loads, problems.delayed(tried, shifts))
            if (found := np.sum((rows - model) ** 2)) <= loss:
                waveforms, loss, power = tried, found, power * 1.2
                break
            power /= 2
        power = max(power, 1e-3)
        yield loss


def _ica_sweeps(X, rank, rng):
    """The least-squares stage, which is all that these data need."""
    rows, ones = np.array([X.T] * rank), np.ones((rank, rank))
    waveforms = X.T[rng.choice(X.shape[1], rank, replace=False)]
    loads, shifts = np.zeros((2, rank, X.shape[1]))
    while True:
        parts = _delay_update(rows, waveforms, loads, shifts, ones, True)
        waveforms = _bins(rows, loads, shifts, ones)
        yield np.sum((X.T - parts.sum(axis=0)) ** 2)


def _cp_sweeps(X, rank, rng):
    flat = X.swapaxes(1, 2).reshape(len(X), -1)
    channels, waveforms, loads = (rng.normal(size=(rank, n)) for n in X.shape)
    shifts = np.zeros_like(loads)
    while True:
        rows, coupling = (channels @ flat).reshape(rank, X.shape[2], -1), channels @ channels.T
        waveforms = _bins(rows, loads, shifts, coupling)
        parts = _delay_update(rows, waveforms, loads, shifts, coupling, True).reshape(rank, -1)
        channels = np.linalg.solve(parts @ parts.T, parts @ flat.T)
        yield np.sum((flat - channels.T @ parts) ** 2)


def _plain(sweeps, X, rank, rng, max_iter):
    """Ten starts of 25 sweeps, of which the best goes on until it gains under 1e-6."""
    runs = [sweeps(X, rank, rng) for _ in range(10)]
    losses = [[next(run) for _ in range(25)][-1] for run in runs]
    run, loss = runs[np.argmin(losses)], min(losses)
    for _ in range(max_iter):
        before, loss = loss, next(run)
        if before - loss < 1e-6 * loss:
            break
    return np.sqrt(loss) / np.linalg.norm(X)


def against_numpy(seed):
    rng = np.random.default_rng(seed)
    long = np.array(
        [np.tile(w, 10) * rng.random(10).repeat(200) for w in problems.bumps(rng).waveforms]
    )
    nmf, ica, cp = (_nmf_sweeps, 1000), (_ica_sweeps, 200), (_cp_sweeps, 500)
    noisy = {"whole": False, "noise": 0.03}
    cases = [
        (sf.ShiftedNMF(2), problems.bumps(rng, **noisy).data, nmf),
        (sf.ShiftedNMF(2), problems.table(long, 20, 12, rng, **noisy).data.clip(0), nmf),
        (
            sf.ShiftedICA(2),
            problems.table(rng.laplace(size=(2, 1001)), 6, 8, rng, **noisy).data,
            ica,
        ),
        (
            sf.ShiftedICA(3),
            problems.table(rng.laplace(size=(3, 3001)), 16, 8, rng, **noisy).data,
            ica,
        ),
        (sf.ShiftedCP(3, order=1), problems.transients(rng, **noisy).data, cp),
        (sf.ShiftedCP(3, order=1), problems.transients(rng, trials=200, **noisy).data, cp),
    ]
    yield "| Model | Shape | seqfactor (s) | Error | NumPy (s) | Its error | Ratio |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for model, X, (sweeps, max_iter) in cases:
        mine, start = _ours(model, X, seed), time.perf_counter()
        error = _plain(sweeps, X, model.n_components, rng, max_iter)
        other = time.perf_counter() - start
        yield (
            f"| `{type(model).__name__}` | {' x '.join(f'{n:,}' for n in X.shape)} | {mine:.2f} | "
            f"{model.error_:.4f} | {other:.2f} | {error:.4f} | {other / mine:.1f} |"
        )
    yield "\nThe delays are circular, which the NumPy versions assume and seqfactor is not told."


def recovery(seed, repeats=10):
    """Default settings on fresh data, with and without delays."""

    def sources(rng, reach=8, channels=6):
        return problems.table(rng.laplace(size=(2, 1001)), channels, reach, rng, noise=0.03)

    cases = [
        (
            "two bumps, noise 10%",
            sf.ShiftedNMF(),
            lambda r, on: problems.bumps(r, 12 * on, noise=0.1),
        ),
        ("6 channels", sf.ShiftedICA(), lambda r, on: sources(r, 8 * on)),
        ("2 channels", sf.ShiftedICA(), lambda r, on: sources(r, 8 * on, 2)),
        (
            "cut from longer records",
            sf.ShiftedCP(3, order=1),
            lambda r, on: problems.transients(r, 10 * on, False, 0.3, 40),
        ),
        ("counts", sf.TimeWarpedCP(order=2), lambda r, on: problems.spikes(r, 18 * on)),
    ]
    yield "| Model | Data | Median match | Worst match | Unshifted data given shifts |"
    yield "|---|---|--:|--:|--:|"
    for words, model, draw in cases:
        rng, scores, invented = np.random.default_rng(seed), [], 0
        model.set_params(random_state=rng)
        with warnings.catch_warnings(action="ignore"):
            for _ in range(repeats):
                found = model.fit((planted := draw(rng, True)).data).factors_[model.order_]
                scores.append(match_waveforms(planted.waveforms, found.T).scores.min())
                invented += model.fit(draw(rng, False).data).shifts_.any()
        yield (
            f"| `{type(model).__name__}` | {words} | {np.median(scores):.3f} | {min(scores):.3f} | "
            f"{invented} of {repeats} |"
        )
