"""Each trial's best warp against a given template."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from seqfactor.methods.alignment.warping.trials import Trials, Warps
from seqfactor.numerics.correlation import peaks
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.warp_search import best_paths, confine, refine, scatter
from seqfactor.numerics.warps import resample

_NODES = 8  # spans of time between the places where the grid may put a knot
_CHUNK = 256  # trials whose costs on the grid are held at once


def shift_gains(trials: Trials, template: Array) -> Array:
    """Minus each trial's loss at every shift, up to a constant, laid out as a correlation.

    The template's ends repeat, so its own size changes with the shift and must be counted.
    """
    length, size, masks = trials.length, trials.size, trials.mask_spectra
    padded = np.empty((size, template.shape[1]))
    padded[:length], padded[length:] = template, template[-1]
    padded[size - trials.reach :] = template[0]
    level = trials.level(padded)
    if masks.shape[2] == 1:
        level = level.sum(axis=1, keepdims=True)
    both = fft.rfft(np.concatenate([2 * padded, level], axis=1), axis=0).conj()[:, :, None]
    width = template.shape[1]
    cross = trials.spectra @ both[:, :width] - masks @ both[:, width:]
    return fft.irfft(cross[:, :, 0].T, size)


def best_shifts(trials: Trials, template: Array, price: float) -> Warps:
    gains, lags = shift_gains(trials, template), np.arange(trials.size)
    gains -= price * (trials.length - 1) * np.minimum(lags, trials.size - lags)
    return Warps.shifts(peaks(gains, -trials.reach, trials.reach)[0], trials.length)


def _tables(trials: Trials, template: Array) -> Array:
    tables = np.zeros((2 + trials.counts, *template.shape))
    tables[0], tables[1, :-1] = template, template[1:] - template[:-1]
    if trials.counts:
        tables[2] = np.exp(template)
    return tables


def scattered(trials: Trials, template: Array, warps: Warps, price: float, noise: Array) -> Warps:
    """Warps as far from the best ones as the truth may be."""
    tables, warps = _tables(trials, template), Warps(warps.knots.copy(), warps.delays.copy())
    scatter(trials.values, trials.seen, *warps, tables, price, float(trials.reach), noise)
    return warps


def improved(
    trials: Trials, template: Array, warps: Warps, price: float, rounds: int, small: float
) -> tuple[Warps, Array]:
    """The warps after a local search, and their costs."""
    tables, warps = _tables(trials, template), Warps(warps.knots.copy(), warps.delays.copy())

    def work(start: int, stop: int) -> Array:
        part, limits = slice(start, stop), (price, float(trials.reach), rounds, small)
        return refine(trials.values[part], trials.mask(part), *warps.take(part), tables, *limits)

    return warps, np.concatenate(in_parts(work, len(trials), trials.least(1 + rounds)))


def _grid(template: Array, reach: int) -> tuple[int, int]:
    """The numbers of blocks of time, and of delays each way, that resolve the template."""
    centred, rises = template - template.mean(axis=0), template[1:] - template[:-1]
    width = np.sqrt((np.vdot(centred, centred) + 1e-300) / (np.vdot(rises, rises) + 1e-300))
    blocks = _NODES * min(max(round(len(template) / (2 * width * _NODES)), 2), 8)
    return min(blocks, len(template)), min(max(int(1.3 * reach / width), 12), 64)


def from_grid(trials: Trials, template: Array, price: float, size: int) -> Warps:
    """The best warps of ``size`` knots on a coarse grid of knots and delays, whatever the start."""
    length, (blocks, each_way) = trials.length, _grid(template, trials.reach)
    edges = np.arange(blocks + 1) * length // blocks
    widths, middles = np.diff(edges), (edges[1:] + edges[:-1] - 1) / 2
    levels = np.linspace(-trials.reach, trials.reach, 2 * each_way + 1)
    nodes = np.unique(np.arange(_NODES + 1) * blocks // _NODES)
    pieces = min(size - 1, (len(nodes) + 1) // 2)
    blurred = uniform_filter1d(template, length // blocks | 1, axis=0, mode="nearest")
    read = resample(blurred[None], middles[:, None] - levels)
    level, charge = trials.level(read), price * widths[:, None] * np.abs(levels)
    if not trials.gappy:
        charge += level.sum(axis=2) * widths[:, None]
    pooling = 1.0 * (np.searchsorted(edges, np.arange(length), "right") == np.c_[1 : blocks + 1])

    def paths(part: slice) -> tuple[Array, Array]:
        costs = charge[:, :, None] - 2 * read @ (pooling @ trials.values[part]).transpose(1, 2, 0)
        if trials.gappy:
            costs += level @ (pooling @ trials.seen[part]).transpose(1, 2, 0)
        costs -= costs[:, each_way, None]
        return best_paths(costs, nodes, pieces, length / blocks / (levels[1] - levels[0]))

    def work(start: int, stop: int) -> list[tuple[Array, Array]]:
        return [paths(slice(k, min(k + _CHUNK, stop))) for k in range(start, stop, _CHUNK)]

    found = [chunk for part in in_parts(work, len(trials), 64, blas=True) for chunk in part]
    places, chosen = map(np.concatenate, zip(*found))
    warps = Warps((edges[nodes] - 0.5).clip(0, length - 1)[places], levels[chosen]).with_knots(size)
    confine(*warps, float(trials.reach))
    return warps


def best_of(
    trials: Trials, template: Array, starts: list[Warps], price: float, rounds: int, small: float
) -> Warps:
    """For each trial, the best that a local search makes of these starts. Ties go to the first."""
    best, lowest = improved(trials, template, starts[0], price, rounds, small)
    for start in starts[1:]:
        warps, costs = improved(trials, template, start, price, rounds, small)
        wins = costs < lowest - small
        best.knots[wins], best.delays[wins] = warps.take(wins)
        lowest[wins] = costs[wins]
    return best


def new_warps(trials: Trials, template: Array, price: float, size: int, small: float) -> Warps:
    """Warps of ``size`` knots from nothing; 0 stands for whole shifts."""
    warps = best_shifts(trials, template, price)
    for count in sorted({2, size}) if size and trials.reach else ():
        starts = [warps.with_knots(count), from_grid(trials, template, price, count)]
        warps = best_of(trials, template, starts, price, 30, small)
    return warps.with_knots(size)
