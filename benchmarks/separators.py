"""The time-frequency separators beside their peers, and on a long recording."""

import json
import subprocess
import sys
import warnings

import numpy as np
from dynamics import race
from pyroomacoustics import bss
from sklearn.decomposition import NMF
from speed import timed, verdict
from ssspy.bss.fdica import AuxLaplaceFDICA
from ssspy.bss.mnmf import GaussMNMF

import seqfactor as sf

SIZES = [(2, 8, 2048), (3, 8, 2048), (6, 8, 2048), (2, 60, 1024), (2, 1, 256)]


def _spectra(channels, seconds, window, seed):
    wave = sf.datasets.mixed_voices(channels, 16_000 * seconds, echo=64, random_state=seed)[0]
    return np.ascontiguousarray(sf.STFT(window).fit_transform(wave))


def _table(contests, sizes, target, seed):
    yield "| Method | Iterations | Frames x bins x channels | seqfactor (ms) | Peer (ms) | Ratio |"
    yield "|---|--:|---|--:|--:|--:|"
    ratios = []
    for name, model, peer in contests:
        for size in sizes:
            X = _spectra(*size, seed)
            ours = race(lambda: model.set_params(tol=0).fit_transform(X))[0]  # noqa: B023
            with warnings.catch_warnings(action="ignore"):
                theirs = timed(lambda: peer(X, model.max_iter), 1.0)[0]  # noqa: B023
            ratios.append(theirs / ours)
            yield (
                f"| {name} | {model.max_iter} | {' x '.join(f'{n:,}' for n in X.shape)} | "
                f"{ours * 1e3:,.0f} | {theirs * 1e3:,.0f} | {theirs / ours:.1f} |"
            )
    yield verdict(ratios, target)


def against_pyroomacoustics(seed):
    contests = [
        ("AuxIVA", sf.AuxIVA(max_iter=30), lambda X, n: bss.auxiva(X, n_iter=n)),
        ("ILRMA, 8 bases against 2", sf.ILRMA(max_iter=30), lambda X, n: bss.ilrma(X, n_iter=n)),
        ("FastMNMF", sf.FastMNMF(max_iter=30), lambda X, n: bss.fastmnmf2(X, n_iter=n)),
    ]
    return _table(contests, SIZES, 4, seed)


def against_ssspy(seed):
    def fdica(X, n):
        return AuxLaplaceFDICA(record_loss=False)(X.T.copy(), n_iter=n)

    def mnmf(X, n):
        return GaussMNMF(8, record_loss=False)(X.T.copy(), n_iter=n)

    contests = [("FDICA", sf.FDICA(max_iter=30), fdica), ("MNMF", sf.MNMF(max_iter=10), mnmf)]
    return _table(contests, [(2, 4, 1024), (3, 4, 1024), (6, 2, 512), (2, 1, 256)], 5, seed)


def against_sklearn(seed):
    def peer(X, n):
        model = NMF(8, init="random", solver="mu", beta_loss="itakura-saito", max_iter=n, tol=0)
        activations = model.fit_transform(np.abs(X[..., 0]) ** 2 + 1e-12)
        parts = activations[:, None] * model.components_.T
        return X * (parts / parts.sum(axis=2, keepdims=True))

    contest = ("NMFSeparator", sf.NMFSeparator(n_init=1, max_iter=200, random_state=seed), peer)
    return _table([contest], [(1, 1, 256), (1, 8, 1024), (1, 60, 1024)], 2, seed)


_LONG = """
import json, resource, time, numpy as np, seqfactor as sf
rate, seed = {rate}, {seed}
piece, truth = sf.datasets.mixed_voices(4, 20 * rate, echo=64, random_state=seed)
wave = np.resize(piece, (600 * rate, 4))
model = sf.{model}
start = time.perf_counter()
found = model.fit_transform(wave)[: len(truth)]
seconds, peak = time.perf_counter() - start, resource.getrusage(0).ru_maxrss * 1024
errors = [np.square(found - source[:, None]).sum(axis=0).min() for source in truth.T]
print(json.dumps([seconds, peak, np.mean(10 * np.log10(np.square(truth).sum(axis=0) / errors))]))
"""


def ten_minutes(seed):
    yield "| Model | Rate (kHz) | Time (s) | Times real time | Peak memory (GB) | Image SDR |"
    yield "|---|--:|--:|--:|--:|--:|"
    cases = [(f"{name}()", 16_000) for name in ("AuxIVA", "ILRMA", "FastMNMF")]
    cases += [("ILRMA(ar_taps=4)", 16_000)]
    cases += [(f"{name}(window=12288)", 48_000) for name in ("ILRMA", "FastMNMF")]
    for model, rate in cases:
        code = _LONG.format(model=model, rate=rate, seed=seed)
        seconds, peak, score = json.loads(subprocess.check_output([sys.executable, "-c", code]))
        yield (
            f"| `{model}` | {rate // 1000} | {seconds:.0f} | {600 / seconds:.0f} | "
            f"{peak / 1e9:.1f} | {score:.0f} |"
        )
