"""STFT beside the faster of SciPy's ShortTimeFFT and its older stft and istft."""

from functools import partial

import numpy as np
from scipy import signal
from speed import timed, verdict

import seqfactor as sf

# Samples, channels, window. The first is too small to count.
SIZES = [
    (2000, 2, 64),
    (160_000, 1, 512),
    (480_000, 2, 1024),
    (1_440_000, 4, 4096),
    (60_000, 32, 256),
]


def calls(X, window):
    """For each task, our call and the peers'."""
    model, rows = sf.STFT(window).fit(X), np.ascontiguousarray(X.T)
    peer = signal.ShortTimeFFT.from_window("hann", 1, window, 3 * window // 4, phase_shift=None)
    old = {"nperseg": window, "noverlap": 3 * window // 4}
    forward, older = partial(peer.stft, rows), partial(signal.stft, rows, **old)
    yield "forward", partial(model.fit_transform, X), [forward, older]
    yield (
        "inverse",
        partial(model.inverse_transform, model.transform(X)),
        [partial(peer.istft, forward(), k1=len(X)), partial(signal.istft, older()[2], **old)],
    )
    yield (
        "power",
        partial(sf.STFT(window, output="power").fit_transform, X),
        [partial(peer.spectrogram, rows), partial(signal.spectrogram, rows, detrend=False, **old)],
    )


def report(seed):
    yield "| Samples x channels | Window | Task | seqfactor (ms) | SciPy (ms) | Ratio |"
    yield "|---|--:|---|--:|--:|--:|"
    ratios = []
    for samples, channels, window in SIZES:
        X, counts = np.random.default_rng(seed).normal(size=(samples, channels)), samples > 2000
        for task, call, peers in calls(X, window):
            ours, theirs = timed(call, 1.2)[0], min(timed(peer, 1.2)[0] for peer in peers)
            ratios += [theirs / ours] * counts
            bold = "**" * counts
            yield (
                f"| {bold}{samples:,} x {channels}{bold} | {window} | {task} | {ours * 1e3:,.2f} | "
                f"{theirs * 1e3:,.2f} | {theirs / ours:.1f} |"
            )
    yield verdict(ratios, 2) + " That is of the rows in bold."
