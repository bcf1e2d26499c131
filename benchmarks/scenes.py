"""Speech in simulated rooms, and the scores of its separation."""

from dataclasses import dataclass

import numpy as np
import pyroomacoustics as pra
import soundfile
from scipy import fft
from scipy.linalg import solve_toeplitz
from scipy.optimize import linear_sum_assignment

RATE = 16_000
SPEAKERS = ("aew", "axb", "awb", "slt")


@dataclass(frozen=True)
class Scene:
    """The microphones' signals; and the speakers as the first one hears them, and as they spoke."""

    mixture: np.ndarray
    images: np.ndarray
    dry: np.ndarray


def voice(folder, speaker, samples, rng):
    files = rng.permutation(sorted((folder / "speech").glob(f"*_{speaker}_*.wav")))
    wave = np.resize(np.concatenate([soundfile.read(file)[0] for file in files]), samples)
    return wave / wave.std()


def room(folder, speakers, reverberation, rng, seconds=6, microphones=None):
    """Speakers 1 to 1.8 m from a ring of microphones, 40 degrees or more apart, in faint noise."""
    microphones, samples = microphones or speakers, int(seconds * RATE)
    size = rng.uniform([5, 4.5, 2.6], [7, 6, 3.2])
    absorption, order = pra.inverse_sabine(reverberation, size)
    space = pra.ShoeBox(size, RATE, materials=pra.Material(absorption), max_order=order)
    centre = np.r_[size[:2] / 2 + rng.uniform(-0.3, 0.3, 2), 1.4]

    def at(angles, radii):
        return centre + np.column_stack(
            [radii * np.cos(angles), radii * np.sin(angles), 0 * angles]
        )

    turn, spacing = rng.uniform(0, 2 * np.pi), rng.uniform(0.03, 0.08)
    space.add_microphone_array(
        at(turn + np.arange(microphones) * 2 * np.pi / microphones, spacing).T
    )
    angles = turn + np.radians(np.cumsum(rng.uniform(40, 60, speakers)) - 20)
    dry = [voice(folder, name, samples, rng) for name in rng.permutation(SPEAKERS)[:speakers]]
    for place, wave in zip(at(angles, rng.uniform(1, 1.8, speakers)), dry):
        space.add_source(place + np.array([0, 0, rng.uniform(0.05, 0.3)]), signal=wave)
    images = space.simulate(return_premix=True)[:, :, :samples]
    mixture = images.sum(axis=0).T
    mixture += 10 ** (-50 / 20) * mixture.std() * rng.normal(size=mixture.shape)
    return Scene(mixture, images[:, 0].T, np.transpose(dry))


def _best_pairing(scores):
    return scores[linear_sum_assignment(scores, maximize=True)].mean()


def image_sdr(scene, sources):
    """Each image's power over that of its error, in dB; the mean over the speakers."""
    errors = np.square(scene.images[:, :, None] - sources[:, None]).sum(axis=0)
    return _best_pairing(10 * np.log10(np.square(scene.images).sum(axis=0)[:, None] / errors))


def dry_sdr(scene, sources, taps=512):
    """BSS Eval's SDR: what a filter of 32 ms makes of the dry speech, over all the rest."""
    size = fft.next_fast_len(len(sources) + taps)
    found, scores = fft.rfft(sources.T, size), []
    for truth in fft.rfft(scene.dry.T, size):
        own, cross = (fft.irfft(x * truth.conj(), size)[..., :taps] for x in (truth, found))
        kept = np.sum(cross.T * solve_toeplitz(own, cross.T), axis=0)
        scores.append(10 * np.log10(kept / (np.square(sources).sum(axis=0) - kept)))
    return _best_pairing(np.array(scores))
