"""Each trial's best warp against a given template."""

from itertools import product

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from seqfactor.methods.alignment.warping.trials import Trials, Warps
from seqfactor.numerics.correlation import correlate, padded_size, peaks
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts
from seqfactor.numerics.warp_search import best_paths, confine, refine, scatter
from seqfactor.numerics.warp_shifts import (
    add_unshifted,
    differences,
    integrate,
    summed_correlations,
)
from seqfactor.numerics.warps import carry, resample

_NODES = 8  # spans of time between the places where the grid may put a knot
_POOR = 1.3  # times the cost of a well fitted trial
_CHUNK = 256  # trials whose costs on the grid are held at once


def shift_gains(trials: Trials, template: Array, relative: bool = False) -> Array:
    """By how much the template lowers each trial's loss, at each shift from the earliest to the
    latest. With ``relative``, by how much more than without a shift.
    """
    spectra, masks, level = trials.spectra, trials.mask_spectra, trials.level(template)
    other = fft.rfft(differences(template, level, trials.size, masks.shape[1]))

    def work(start: int, stop: int) -> Array:
        part = slice(start, stop)
        own = masks[part] if trials.gappy else masks
        changes = summed_correlations(spectra[part], own, other, trials.size)
        gains = integrate(changes, trials.reach)
        if not relative:
            add_unshifted(gains, trials.values[part], trials.mask(part), template, level)
        return gains

    gains = np.concatenate(in_parts(work, len(trials), trials.least(2)))
    if trials.floating:
        extra = _baseline_gains(trials, template)
        gains += extra - relative * extra[:, trials.reach, None]
    return gains


def _baseline_gains(trials: Trials, template: Array) -> Array:
    """What a new baseline for each unit would take off each trial's loss, at each shift."""
    padded = np.pad(template, [(trials.reach, trials.reach), (0, 0)], mode="edge")
    totals, gains = trials.values.sum(axis=1), np.zeros((len(trials), 2 * trials.reach + 1))
    size = padded_size(len(padded), 0)
    for n, course in enumerate(padded.T):
        seen = trials.seen[..., n] if trials.gappy else np.ones((1, trials.length))
        expected = correlate(fft.rfft(course, size), fft.rfft(seen, size), size)[
            :, 2 * trials.reach :: -1
        ]
        gains += (totals[:, n, None] - expected) ** 2 / seen.sum(1, keepdims=True).clip(1)
    return gains


def best_shifts(trials: Trials, template: Array, price: float) -> Warps:
    reach = trials.reach
    lags = np.arange(2 * reach + 1)
    lags[reach + 1 :] -= len(lags)
    gains = shift_gains(trials, template, relative=True)[:, lags + reach]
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
        part, reach = slice(start, stop), float(trials.reach)
        values, seen = trials.values[part], trials.mask(part)
        return refine(values, seen, *warps.take(part), tables, price, reach, rounds, small)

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


def _relocated(warps: Warps, moved: int, share: float) -> Warps:
    """The warps without one interior knot, and with a new one at this share of their length."""
    knots, delays = (np.delete(part, moved, axis=1) for part in warps)
    places = np.full(len(knots), share * knots[0, -1])
    knots, delays = (
        np.column_stack(pair)
        for pair in ((knots, places), (delays, carry(knots, delays, np.arange(len(knots)), places)))
    )
    ranked = np.argsort(knots, axis=1)
    return Warps(np.take_along_axis(knots, ranked, 1), np.take_along_axis(delays, ranked, 1))


def searched(
    trials: Trials,
    template: Array,
    warps: Warps,
    price: float,
    rounds: int,
    small: float,
    widely: bool,
) -> Warps:
    """The warps after a local search; and with ``widely``, after others from distant starts."""
    best, lowest = improved(trials, template, warps, price, rounds, small)
    if not widely:
        return best

    def attempt(chosen: Array, starts: Warps, rounds: int) -> None:
        if len(chosen):
            confine(*starts, float(trials.reach))
            part = trials if len(chosen) == len(trials) else trials.take(chosen, spectra=False)
            found, costs = improved(part, template, starts, price, rounds, small)
            wins = costs < lowest[chosen] - small
            best.knots[chosen[wins]], best.delays[chosen[wins]] = found.take(wins)
            lowest[chosen[wins]] = costs[wins]

    size = warps.knots.shape[1]
    starts, chosen = from_grid(trials, template, price, size), np.arange(len(trials))
    if size == 2:  # a straight line that near would only run into the same minimum
        apart = np.abs(starts.delays - best.delays).max(axis=1)
        chosen = chosen[apart > width_of(template)]
    attempt(chosen, starts.take(chosen), rounds + 2)
    if size > 2:
        # A knot on a straight stretch feels no pull. Move those of the trials that fit worst.
        misfits = lowest + trials.constants
        chosen = np.flatnonzero(misfits > _POOR * np.quantile(misfits, 0.25))
        for moved, share in product(range(1, min(size - 1, 4)), (0.1, 0.3, 0.5, 0.7, 0.9)):
            if len(chosen):
                attempt(chosen, _relocated(best.take(chosen), moved, share), rounds + 4)
    return best


def new_warps(trials: Trials, template: Array, price: float, size: int, small: float) -> Warps:
    """Warps of ``size`` knots from nothing; 0 stands for whole shifts."""
    warps = best_shifts(trials, template, price)
    for count in sorted({2, min(3, size), size}) if size and trials.reach else ():
        warps = searched(trials, template, warps.with_knots(count), price, 30, small, True)
    return warps.with_knots(size)
