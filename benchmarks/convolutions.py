"""ConvolutiveNMF beside torchnmf's NMFD, to the same loss.

seqfactor runs with its defaults and one start, except for ``l1=0``, which is the peer's objective.
The peer runs in single precision, and only its iterations are timed. It stops at the first look
at which it is within 0.1% of our loss, and the better of two seeds counts. The peer has no
activations in the last ``n_lags - 1`` steps, so the planted motifs end before them.
"""

import time
import warnings

import numpy as np
import torch
from scipy.signal import fftconvolve
from scipy.special import kl_div
from speed import timed, verdict
from torchnmf.nmf import NMFD

import seqfactor as sf

PATIENCE = 12  # the peer may take this many times as long as seqfactor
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
        return rng.poisson(10 * clean).astype(float)
    return (clean + 0.05 * rng.normal(size=clean.shape)).clip(0)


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
    time.sleep(0.3)  # the peer's threads spin for a moment after their last call
    default = timed(lambda: model.fit(X), 0.3)[0]
    ours = timed(lambda: model.set_params(l1=0).fit(X), 0.3)[0]
    reached = loss_of(X, model.reconstruct(), loss)
    time.sleep(0.3)
    goal, limit, runs = 1.001 * reached, min(PATIENCE * ours, max(5.0, 3 * ours)), []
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
    for size in SMALL + LARGE:
        for loss in ("frobenius", "kl"):
            X = planted(size, loss, np.random.default_rng(seed))
            ours, default, theirs, excess = compare(X, *size[2:], loss, seed)
            bold, over = "**" * (size in LARGE), "> " * bool(excess > 1.001)
            ratios += [theirs / ours] * (size in LARGE)
            yield (
                f"| {bold}{size[0]:,} x {size[1]}{bold} | {size[2]} x {size[3]} | {loss} | "
                f"{ours * 1e3:,.0f} | {default * 1e3:,.0f} | {over}{theirs * 1e3:,.0f} | "
                f"{over}{theirs / ours:.1f} | {excess - 1:+.1%} |"
            )
    yield verdict(ratios, 2) + " That is of the rows in bold."
