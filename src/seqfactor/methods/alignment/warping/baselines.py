"""Trials whose units stand on baselines of their own, which would otherwise bend the warps."""

from collections.abc import Callable

import numpy as np

from seqfactor.methods.alignment.warping.descent import Fit
from seqfactor.methods.alignment.warping.search import new_warps
from seqfactor.methods.alignment.warping.trials import Trials, Warps
from seqfactor.numerics.products import Array

_ROUNDS = 6
_NOTABLE = 0.05  # of the loss, beyond twice what chance gives
_FEWEST_STEPS = 12


def _by_chance(trials: Trials, fit: Fit) -> float:
    """What baselines would take off the loss if there were none: as much as any slow cosine."""
    residuals = (trials.values - fit.warps.applied(fit.template)) * trials.seen
    phases = np.outer([1, 2, 3], np.arange(trials.length) + 0.5) * np.pi / trials.length
    squares = np.mean(np.sum((np.cos(phases) @ residuals) ** 2, axis=(0, 2)))
    return float(2 * squares / trials.length * trials.values.size / trials.cells)


def _squares(trials: Trials, baselines: Array) -> float:
    counts = trials.seen.sum(axis=1, keepdims=True) if trials.gappy else trials.length
    return float(np.sum(counts * baselines**2))


def with_baselines(
    trials: Trials, fit: Callable[[Trials], Fit], baseline: bool | str
) -> tuple[Fit, Array | None]:
    """The fit, and the trials' baselines if it has them: with "auto", if they gain notably."""
    plain = None
    if baseline is not True:
        plain = fit(trials)
        if baseline is False or trials.counts or trials.length < _FEWEST_STEPS:
            return plain, None
        # Warps that make up for baselines hide them from the residual, so the data are asked.
        some = trials.take(slice(None, None, 1 + len(trials) // 32), spectra=False)
        spread = _squares(some, some.own_means(some.values)) / some.cells
        least = (_NOTABLE + 2 / trials.length) * plain.loss / trials.cells
        if spread <= least or plain.loss < 1e-9 * trials.total:
            return plain, None
    baselines = trials.own_means(trials.values)
    for _ in range(_ROUNDS):
        found = fit(trials.less(used := baselines - baselines.mean(axis=0)))
        baselines = trials.baselines(found.warps, found.template)
        if (
            change := _squares(trials, baselines - used)
        ) < 0.003 * found.loss + 1e-9 * trials.total:
            break
    found = found._replace(loss=max(found.loss - change, 0.0))
    if plain is not None:
        # A poor plain fit is no evidence, unless the baselines themselves carry the gain.
        gain = min(plain.loss - found.loss, _squares(trials, baselines))
        if gain <= _NOTABLE * plain.loss + 2 * _by_chance(trials.less(baselines), found):
            return plain, None
    return found, baselines


def floating_warps(trials: Trials, template: Array, price: float, size: int, small: float) -> Warps:
    """`new_warps` of trials whose baselines are unknown."""
    warps = Warps.shifts(np.zeros(len(trials)), trials.length)
    for count in (0, size, size, size) if size else (0,):
        lowered = trials.less(trials.baselines(warps, template))
        warps = new_warps(lowered, template, price, count, small)
    return warps
