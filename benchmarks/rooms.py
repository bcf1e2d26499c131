"""How well the separators part speech in simulated rooms, beside pyroomacoustics."""

import warnings
from functools import partial

import numpy as np
from pyroomacoustics import bss
from scenes import dry_sdr, image_sdr, room

import seqfactor as sf
from seqfactor.numerics.stft import Frames, hann

REVERBERATIONS = np.linspace(0.2, 0.5, 10)
WORST = REVERBERATIONS > 0.42
SEEDS = range(5)
PEERS = {
    "AuxIVA": [partial(bss.auxiva, n_iter=100, model=model) for model in ("laplace", "gauss")],
    "ILRMA": [partial(bss.ilrma, n_iter=100, n_components=count) for count in (2, 8)],
    "FastMNMF": [partial(bss.fastmnmf2, n_iter=80)],
}
OURS = {
    "FDICA": sf.FDICA,
    "AuxIVA": sf.AuxIVA,
    "ILRMA": sf.ILRMA,
    "AR-ILRMA": partial(sf.ILRMA, ar_taps=4),
    "MNMF": sf.MNMF,
    "FastMNMF": sf.FastMNMF,
    "AR-FastMNMF": partial(sf.FastMNMF, ar_taps=4),
    "ARMA-FastMNMF": partial(sf.FastMNMF, ar_taps=4, ma_taps=2),
}


def layouts(folder, speakers, seed):
    rngs = (np.random.default_rng([seed, speakers, k]) for k in range(len(REVERBERATIONS)))
    return [room(folder, speakers, *pair) for pair in zip(REVERBERATIONS, rngs)]


def scored(scenes, separate):
    found = [(scene, separate(scene.mixture)) for scene in scenes]
    return np.array([(image_sdr(*pair), dry_sdr(*pair)) for pair in found])


def peer_scores(name, scenes):
    """Those of the setting and window with the best median at the first seed, for every seed."""

    def run(function, window, seed):
        def separate(wave):
            np.random.seed(seed)  # noqa: NPY002 - the peer draws from the global generator
            try:
                spectra = function(np.ascontiguousarray(frames.forward(wave)))
            except np.linalg.LinAlgError:
                return wave * 1.0
            return frames.inverse(spectra, len(wave))

        frames = Frames(hann(window), window // 4)
        return scored(scenes, separate)

    first = {(f, window): run(f, window, 0) for f in PEERS[name] for window in (2048, 4096)}
    best = max(first, key=lambda setting: np.nanmedian(first[setting], axis=0).sum())
    return np.array([first[best], *(run(*best, seed) for seed in SEEDS[1:] if name != "AuxIVA")])


def our_scores(name, scenes):
    model = OURS[name]()
    if "random_state" not in model.get_params():
        return scored(scenes, model.fit_transform)[None]
    models = (OURS[name]().set_params(random_state=seed) for seed in SEEDS)
    return np.array([scored(scenes, model.fit_transform) for model in models])


def _cells(scores):
    image, dry = np.nanmedian(scores, axis=(0, 1))
    spread = np.nanmedian(np.ptp(scores[..., 0], axis=0))
    return f"{image:.1f} | {dry:.1f} | {np.nanmedian(scores[:, WORST, 1]):.1f} | {spread:.1f}"


def report(folder, seed):
    yield "| Speakers | Method | Image SDR | Dry SDR | Dry SDR from 0.43 s | Range over seeds |"
    yield "|--:|---|--:|--:|--:|--:|"
    for speakers in (2, 3):
        scenes = layouts(folder, speakers, seed)
        unmixed = scored(scenes, lambda wave: wave[:, [0] * wave.shape[1]] / wave.shape[1])
        yield f"| {speakers} | the mixture | {_cells(unmixed[None])} |"
        for name in OURS:
            with warnings.catch_warnings(action="ignore"):
                yield f"| | **{name}** | {_cells(our_scores(name, scenes))} |"
                if name in PEERS:
                    yield f"| | pyroomacoustics' {name} | {_cells(peer_scores(name, scenes))} |"
