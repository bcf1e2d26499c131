"""Each trial's best warp against a given template."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from seqfactor.methods.alignment.warping.trials import Trials, Warps
from seqfactor.numerics.correlation import peaks
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.warp_search import best_paths, confine, refine, scatter
from seqfactor.numerics.warp_shifts import differences, integrate, summed_correlations
from seqfactor.numerics.warps import resample

_NODES = 8  # spans of time between the places where the grid may put a knot
_CHUNK = 256  # trials whose costs on the grid are held at once


def shift_gains(trials: Trials, template: Array) -> Array:
    """Minus each trial's loss, up to a constant, at each shift from the earliest to the latest."""
    spectra, masks, level = trials.spectra, trials.mask_spectra, trials.level(template)
    other = fft.rfft(differences(template, level, trials.size, masks.shape[1]))

    def work(start: int, stop: int) -> Array:
        part = slice(start, stop)
        own = masks[part] if trials.gappy else masks
        changes = summed_correlations(spectra[part], own, other, trials.size)
        return integrate(
            changes, trials.values[part], trials.mask(part), template, level, trials.reach
        )

    return np.concatenate(in_parts(work, len(trials), trials.least(1)))


def best_shifts(trials: Trials, template: Array, price: float) -> Warps:
    reach = trials.reach
    lags = np.arange(2 * reach + 1)
    lags[reach + 1 :] -= len(lags)
    gains = shift_gains(trials, template)[:, lags + reach]
    gains -= price * (trials.length - 1) * np.abs(lags)
    return Warps.shifts(peaks(gains, -reach, reach)[0], trials.length)


def width_of(template: Array) -> float:
    """The number of steps over which the template changes by about its own size."""
    centred, rises = template - template.mean(axis=0), template[1:] - template[:-1]
    return float(np.sqrt((np.vdot(centred, centred) + 1e-300) / (np.vdot(rises, rises) + 1e-300)))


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
    width = max(width_of(template), 0.5)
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
