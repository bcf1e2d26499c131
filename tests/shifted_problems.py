"""Data with planted delays, made by plain FFTs. Nothing here imports seqfactor."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d


class Planted(NamedTuple):
    data: np.ndarray
    clean: np.ndarray
    waveforms: np.ndarray  # (components, steps)
    shifts: np.ndarray  # (components, slices)


def delayed(waveforms, shifts):
    """Each waveform under each of its circular delays, as (components, *slices, steps)."""
    length = waveforms.shape[1]
    spectra = np.fft.rfft(waveforms).reshape(len(waveforms), *[1] * (shifts.ndim - 1), -1)
    turns = np.exp(-2j * np.pi * np.fft.rfftfreq(length) * shifts[..., None])
    return np.fft.irfft(spectra * turns, length)


def bump(length, centre, width):
    return np.exp(-0.5 * ((np.arange(length) - centre) / width) ** 2)


def delays(rng, shape, reach, whole):
    return (
        1.0 * rng.integers(-reach, reach + 1, shape) if whole else rng.uniform(-reach, reach, shape)
    )


def _planted(clean, waveforms, shifts, noise, rng):
    return Planted(
        clean + noise * clean.std() * rng.normal(size=clean.shape), clean, waveforms, shifts
    )


def table(waveforms, channels, reach, rng, whole=True, noise=0.0, cut=0):
    """Steps x channels, with ``cut`` steps taken off each end of a circular record."""
    shifts = delays(rng, (len(waveforms), channels), reach, whole)
    clean = np.einsum("rn,rnt->tn", rng.uniform(0.5, 1.5, shifts.shape), delayed(waveforms, shifts))
    kept = slice(cut, len(clean) - cut)
    return _planted(clean[kept], waveforms[:, kept], shifts, noise, rng)


def bumps(rng, reach=12, level=0.0, **options):
    """A double narrow bump and a single wide one, in 20 channels."""
    waveforms = np.array([bump(200, 60, 3) + bump(200, 80, 3), bump(200, 130, 10)]) + level
    found = table(waveforms, 20, reach, rng, **options)
    return found._replace(data=found.data.clip(0))


def bursts(rng, rank=2, length=200, channels=20, noise=0.03):
    """Non-negative events on a baseline, which enter and leave at the ends of the record."""
    shape = (rank, length + 100)
    events = rng.exponential(size=shape) * (rng.random(shape) < 0.06)
    waveforms = gaussian_filter1d(events, 2.5, mode="wrap") + 0.1
    found = table(waveforms, channels, 12, rng, False, noise, 50)
    return found._replace(data=found.data.clip(0))


def transients(rng, reach=10, whole=True, noise=0.0, cut=0, trials=40):
    """Channels x steps x trials, of rank 3. A ``cut`` record has ongoing waves on a level."""
    t = np.arange(128)
    waveforms = np.array(
        [bump(128, 40, 4), bump(128, 64, 7) * np.sin(t / 2.5), (t - 85) / 5 * bump(128, 85, 5)]
    )
    if cut:
        waveforms = gaussian_filter1d(rng.normal(size=(3, 128 + 2 * cut)), 2.5, mode="wrap") + 0.3
    shifts, kept = delays(rng, (3, trials), reach, whole), slice(cut, cut + 128)
    loadings = rng.normal(size=(3, 16)), rng.uniform(0.5, 1.5, shifts.shape)
    clean = np.einsum(
        "rn,rk,rkt->ntk", *loadings, delayed(waveforms, shifts)[..., kept], optimize=True
    )
    return _planted(clean, waveforms[:, kept], shifts, noise, rng)


def spikes(rng, reach=18):
    """Trials x units x bins of counts: two ensembles that fire twice, one fading in and one out."""
    waveforms = np.tile(bump(120, 40, 1.5) + bump(120, 80, 1.5), (2, 1)) / (
        1.5 * np.sqrt(2 * np.pi)
    )
    ramp, shifts = np.linspace(0, 1, 200), delays(rng, (2, 200), reach, False)
    courses = np.array([ramp, 1 - ramp])[..., None] * delayed(waveforms, shifts)
    rates = np.einsum("rn,rkt->knt", np.eye(2).repeat(30, axis=1), courses).clip(0) + 0.02
    return Planted(1.0 * rng.poisson(rates), rates, waveforms, shifts)


def ensembles(rng, shape=(24, 16, 60), rank=2, reach=4, unit_reach=4, noise=0.2):
    """Trials x units x bins, cut from a longer record, with delays on both; and the units'."""
    trials, units, length = shape
    waveforms = gaussian_filter1d(rng.exponential(size=(rank, length + 60)) ** 2, 2.5, mode="wrap")
    shifts = delays(rng, (rank, trials), reach, False)
    offsets = delays(rng, (rank, units), unit_reach, False)
    courses = delayed(waveforms, shifts[:, :, None] + offsets[:, None])[..., 30:-30]
    loadings = rng.uniform(0.2, 1.5, shifts.shape), rng.exponential(size=offsets.shape) + 0.2
    clean = np.einsum("rk,rn,rknt->knt", *loadings, courses)
    return _planted(clean, waveforms[:, 30:-30], shifts, noise, rng), offsets
