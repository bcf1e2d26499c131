"""CP with a delay for each trial and component."""

from dataclasses import KW_ONLY

from seqfactor.core.catalogue import estimator
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Axes
from seqfactor.methods.alignment.shifted.base import ShiftedModel


@estimator
class ShiftedCP(ShiftedModel):
    """Write a tensor as a sum of components whose waveforms come at a different time in each trial.

    Shift-invariant CP [1]_ minimises the squared error, on observed cells, of
    ``X[n, t, k] = sum_r A[n, r] b_r(t - shifts[k, r]) C[k, r]``, with real delays that are common
    to all channels. There may be any number of further axes like that of the channels.

    Parameters
    ----------
    n_components : int, default=2
        Number of components.
    nonnegative : bool or list, default=False
        The axes whose factors cannot be negative, as for `CP`. Naming the trials stops half a
        period of delay from imitating a change of sign.
    sample_axis : int or str, optional
        The axis whose slices are shifted, and which ``transform`` extends. The default is one
        with a name like "trial" or "epoch"; else the last axis, or the first if time is last; or
        another, with a warning, if only that one has shifts.
    max_shift, boundary, baseline, prune, n_init, max_iter, tol, shrinkage, order, random_state
        As for `ShiftedNMF`.

    Attributes
    ----------
    factors_, weights_, shifts_, shifted_, waveforms_, baseline_, max_shift_
        As for `ShiftedNMF`. The largest entry of a factor is positive, except along the trials.
    error_, degeneracy_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Mørup, Hansen, Arnfred, Lim and Madsen (2008), NeuroImage 42.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> late = np.arange(60)[:, None, None] - [28, 29, 33]
    >>> X = late * np.exp(-(late**2) / 18) * [[1], [-2]]  # time x channels x trials
    >>> sf.ShiftedCP(1, random_state=0).fit(X).shifts_.round(2).ravel().tolist()
    [-2.0, -1.0, 3.0]
    """

    _: KW_ONLY
    nonnegative: Axes = False

    def _nonnegative_axes(self, labels: Labels) -> list[int]:
        return labels.axes(self.nonnegative, "nonnegative")

    def _default_axis(self, candidates: list[int], time: int) -> int:
        return candidates[-1] if candidates[-1] > time else candidates[0]
