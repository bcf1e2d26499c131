"""ConvolutiveNMF beside torchnmf's NMFD, to the same loss.

seqfactor runs with its defaults and one start, except for ``l1=0``, which is the peer's objective.
The peer runs in single precision, and only its iterations are timed. It stops at the first look
at which it is within 0.1% of our loss, and the better of two seeds counts. The peer has no
activations in the last ``n_lags - 1`` steps, so the planted motifs end before them. A time marked
">" is one at which the peer was stopped short of the goal.
"""

import time
import tracemalloc
import warnings
from functools import partial
from importlib import import_module

import numpy as np
import torch
from public import FOLDER
from scipy.io import wavfile
from scipy.optimize import linear_sum_assignment
from scipy.signal import correlate, fftconvolve, stft
from scipy.special import kl_div
from speed import timed, verdict

import seqfactor as sf

torch.jit.script = lambda function: function  # gone from PyTorch; NMFD calls nothing scripted
NMFD = import_module("torchnmf.nmf").NMFD

PATIENCE = 10  # the peer may take this many times as long as seqfactor
LOSSES = ("frobenius", "kl")
# Steps, features, components, lags.
SMALL = [(200, 10, 2, 6), (600, 20, 2, 14)]
LARGE = [(4000, 60, 4, 8), (3000, 257, 6, 12), (5000, 40, 3, 80), (6000, 24, 2, 250)]


def planted(size, loss, rng):
    """Overlapping sequences of bumps: with Gaussian noise, or as counts."""
    steps, features, rank, lags = size
    peaks = rng.uniform(0.1, 0.7, (rank, 1, features)) * lags
    motifs = np.exp(-0.5 * ((np.arange(lags)[:, None] - peaks) / (0.4 + lags / 40)) ** 2)
    motifs *= rng.random((rank, 1, features)) ** 2
    events = rng.uniform(0.5, 1.5, (rank, steps - lags + 1, 1))
    events *= rng.random(events.shape) < 0.3 / lags
    clean = fftconvolve(events, motifs, axes=1).sum(axis=0).clip(0)
    if loss == "kl":
        return rng.poisson(10 * clean).astype(float), motifs
    return (clean + 0.05 * rng.normal(size=clean.shape)).clip(0), motifs


def speech():
    """The magnitude spectrogram of the public sentences, end to end."""
    waves = [wavfile.read(path)[1] for path in sorted(FOLDER.glob("speech/*.wav"))]
    return np.abs(stft(np.concatenate(waves) / 1000, nperseg=512)[2]).T


def problems(seed):
    for size in SMALL + LARGE:
        for loss in LOSSES:
            yield "", size, loss, planted(size, loss, np.random.default_rng(seed))[0]
    if (FOLDER / "speech").is_dir():
        X = speech()
        yield from ((", speech", (*X.shape, 8, 8), loss, X) for loss in LOSSES)


def loss_of(X, fitted, loss):
    """The norm of the residual, or the divergence."""
    return kl_div(X, fitted.clip(1e-12)).sum() if loss == "kl" else np.linalg.norm(X - fitted)


def peer_run(X, rank, lags, loss, goal, limit, seed):
    """The time that the peer takes to reach the goal or its limit, and its loss then."""
    torch.manual_seed(seed)
    V = torch.tensor(X.T[None] / X.mean(), dtype=torch.float32).contiguous()
    peer, seconds, done, reached = NMFD(V.shape, rank, lags), 0.0, 0, np.inf
    while reached > goal and seconds < limit:
        count, start = max(10, done // 8), time.perf_counter()
        peer.fit(V, 1 if loss == "kl" else 2, tol=-np.inf, max_iter=count)
        seconds, done = seconds + time.perf_counter() - start, done + count
        reached = loss_of(X, peer().detach().numpy()[0].T * X.mean(), loss)
    return seconds, reached


def compare(X, rank, lags, loss, seed):
    """Our time, ours with the default l1, the peer's, and the peer's loss over ours."""
    model = sf.ConvolutiveNMF(rank, lags, loss=loss, random_state=seed)
    model.fit(X[: 4 * lags + 1000])  # loads the compiled kernels
    time.sleep(0.3)  # the peer's threads spin for a moment after their last call
    default = timed(lambda: model.fit(X), 0.3)[0]
    ours = timed(lambda: model.set_params(l1=0).fit(X), 0.3)[0]
    reached = loss_of(X, model.reconstruct(), loss)
    time.sleep(0.3)
    goal, limit, runs = 1.001 * reached, min(PATIENCE * ours, max(4.0, 3 * ours)), []
    torch.set_flush_denormal(True)  # its dying entries would slow it down
    for start in (seed, seed + 1):
        runs.append(peer_run(X, rank, lags, loss, goal, limit, start))
        limit = min(limit, runs[-1][0])
    torch.set_flush_denormal(False)
    seconds, theirs = min(runs, key=lambda run: (max(run[1], goal), run[0]))
    return ours, default, seconds, theirs / reached


def against_torchnmf(seed):
    warnings.simplefilter("ignore")
    yield (
        "| Steps x features | Motifs x lags | Loss | seqfactor (ms) | With the default `l1` (ms) "
        "| torchnmf (ms) | Ratio | Its loss, over ours |"
    )
    yield "|---|---|---|--:|--:|--:|--:|--:|"
    ratios = []
    for words, size, loss, X in problems(seed):
        ours, default, theirs, excess = compare(X, *size[2:], loss, seed)
        bold, over = "**" * (size not in SMALL), "> " * bool(excess > 1.001)
        ratios += [theirs / ours] * (size not in SMALL)
        yield (
            f"| {bold}{size[0]:,} x {size[1]}{words}{bold} | {size[2]} x {size[3]} | {loss} | "
            f"{ours * 1e3:,.0f} | {default * 1e3:,.0f} | {over}{theirs * 1e3:,.0f} | "
            f"{over}{theirs / ours:.1f} | {excess - 1:+.1%} |"
        )
    yield verdict(ratios, 2) + " That is of the rows in bold."


def match(found, motifs):
    """The worst cosine of paired motifs, each pair at its best lag."""
    units = [np.pad(m, [(len(m), len(m)), (0, 0)]) / np.linalg.norm(m) for m in motifs]
    cosines = np.array([[correlate(unit, one, "valid").max() for unit in units] for one in found])
    return cosines[linear_sum_assignment(-cosines)].min()


def recovery(seed):
    """How well the worst motif of a fit matches the planted one, over six data sets and starts."""
    warnings.simplefilter("ignore")
    yield "| Steps x features | Motifs x lags | Loss | Median | Lowest | Median with `l1=0` |"
    yield "|---|---|---|--:|--:|--:|"
    for size in (SMALL[1], LARGE[0], (3000, 30, 3, 40)):
        for loss in LOSSES:
            found = []
            for start in range(seed, seed + 6):
                X, motifs = planted(size, loss, np.random.default_rng(start))
                model = sf.ConvolutiveNMF(*size[2:], loss=loss, random_state=start)
                fits = (model.set_params(l1=l1).fit(X) for l1 in ("auto", 0))
                found.append([match(fit.motifs_, motifs) for fit in fits])
            (median, plain), lowest = np.median(found, axis=0), np.min(found, axis=0)[0]
            yield (
                f"| {size[0]:,} x {size[1]} | {size[2]} x {size[3]} | {loss} | {median:.3f} | "
                f"{lowest:.3f} | {plain:.3f} |"
            )


def growth(seed):
    """Time and memory with default settings, for 4 motifs of 20 lags on 60 features."""
    yield "| Steps | Loss | Time (s) | Peak memory, over the data's |"
    yield "|--:|---|--:|--:|"
    for loss in LOSSES:
        for steps in (10_000, 100_000):
            X = planted((steps, 60, 4, 20), loss, np.random.default_rng(seed))[0]
            model = sf.ConvolutiveNMF(4, 20, loss=loss, random_state=seed)
            tracemalloc.start()
            seconds = timed(partial(model.fit, X))[0]
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield f"| {steps:,} | {loss} | {seconds:.2f} | {peak / X.nbytes:.1f} |"
