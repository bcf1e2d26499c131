"""How well warps and a template fit, also on trials that had no say."""

import numpy as np

from seqfactor.methods.alignment.warping.opening import free_stiffness
from seqfactor.methods.alignment.warping.trials import Penalties, Trials, Warps
from seqfactor.numerics.products import Array
from seqfactor.numerics.warps import hold_ends

_FOLDS = 10


def loss_of(trials: Trials, fitted: Array) -> float:
    """The squared error, or the Poisson deviance, of the observed cells."""
    if not trials.counts:
        return float(np.sum(trials.seen * (trials.values - fitted) ** 2))
    return trials.constant + 2 * float(
        np.sum(trials.seen * np.exp(fitted) - trials.values * fitted)
    )


def held_out_share(trials: Trials, warps: Warps) -> float:
    """The share of the flat template's loss that cross-validated templates remove."""
    folds, loss = np.arange(len(trials)) % _FOLDS, 0.0
    penalties = Penalties(free_stiffness(trials, warps), 0.0)
    for fold in range(min(_FOLDS, len(trials))):
        out = folds == fold
        rest, theirs = trials.take(~out), warps.take(~out)
        sums = rest.sums(theirs)
        template = hold_ends(rest.template(theirs, penalties, sums)[0], sums.diagonal, 0.1)
        loss += loss_of(trials.take(out), warps.take(out).applied(template))
    return 1 - loss / trials.total
