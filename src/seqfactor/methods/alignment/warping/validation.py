"""How well warps and a template fit: on trials that had no say, and in what they leave over."""

import numpy as np

from seqfactor.methods.alignment.warping.opening import free_stiffness
from seqfactor.methods.alignment.warping.trials import Penalties, Trials, Warps
from seqfactor.numerics.products import Array
from seqfactor.numerics.warps import hold_ends

_FOLDS = 10
_OFFSETS = 0.25


def loss_of(trials: Trials, warps: Warps, template: Array) -> float:
    """The squared error, or the Poisson deviance, of the observed cells."""
    fitted = warps.applied(template)
    if not trials.counts:
        return float(np.sum(trials.seen * (trials.values - fitted) ** 2))
    return trials.constant + 2 * float(
        np.sum(trials.seen * np.exp(fitted) - trials.values * fitted)
    )


def offset_share(trials: Trials, warps: Warps, template: Array) -> float:
    """The share of the variance in the trials' own baselines, if it is large and unexplained."""
    some = slice(None, None, 1 + len(trials) // 32)
    values, seen, ones = trials.values[some], trials.mask(some), np.ones(trials.length)
    if trials.counts or trials.length < 20:
        return 0.0
    cells = (ones @ seen).clip(1) if trials.gappy else trials.length

    def share(values: Array) -> float:
        return float(np.sum((ones @ values) ** 2 / cells) / (np.vdot(values, values) + 1e-300))

    if (found := share(values)) < _OFFSETS:
        return 0.0
    return found * (share(values - seen * warps.take(some).applied(template)) > _OFFSETS)


def held_out_share(trials: Trials, warps: Warps) -> float:
    """The share of the flat template's loss that cross-validated templates remove."""
    folds, loss = np.arange(len(trials)) % _FOLDS, 0.0
    penalties = Penalties(free_stiffness(trials, warps), 0.0)
    for fold in range(min(_FOLDS, len(trials))):
        out = folds == fold
        rest, theirs = trials.take(~out), warps.take(~out)
        sums = rest.sums(theirs)
        template = hold_ends(rest.template(theirs, penalties, sums)[0], sums.diagonal, 0.1)
        loss += loss_of(trials.take(out), warps.take(out), template)
    return 1 - loss / trials.total
