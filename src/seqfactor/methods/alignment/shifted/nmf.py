"""Non-negative matrix factorisation with a delay for each channel and component."""

from typing import ClassVar

from seqfactor.core.catalogue import estimator
from seqfactor.core.labels import Labels
from seqfactor.methods.alignment.shifted.base import ShiftedModel


@estimator
class ShiftedNMF(ShiftedModel):
    """Find non-negative waveforms that reach each channel after a delay of its own.

    Shifted NMF [1]_ minimises the squared error, on observed cells, of
    ``X[t, n] = sum_r A[n, r] s_r(t - shifts[n, r])`` with ``A, s >= 0`` and real delays. The
    paper's multiplicative updates are replaced by exact loadings and projected Newton steps.

    Parameters
    ----------
    n_components : int, default=2
        Number of waveforms.
    max_shift : float, optional
        The largest delay or advance, in steps. The default is a tenth of the record, doubled
        while shifts stop at it and a wider range fits far better.
    boundary : {"pad", "wrap"}, default="pad"
        With "pad" the waveforms go on beyond the record, so signal can enter and leave at its
        ends. "wrap" is for periodic records: what leaves at one end enters at the other.
    baseline : bool or "auto", default="auto"
        Add a term that is constant in time: a level for each channel. "auto" adds it if it
        explains more than chance would, and never with ``max_shift=0``.
    prune : bool, default=True
        Hold at zero the shifts of a component if they explain no more than they would of noise.
        False is plain least squares, which finds delays in any data.
    n_init : int, default=3
        Most random starts, beside the fit without shifts. They end when two agree on the best.
    max_iter : int, default=2000
        Most sweeps of the last descent, which follows the search for the shifts.
    tol : float, default=1e-6
        Stop when a sweep lowers the objective by less than this share of it.
    shrinkage : float, default=0.1
        As for `CP`: with gaps, a weak ridge that keeps unseen cells from running away.
    order : int, str or None, default="auto"
        The time axis: by default one that is named so, else the first. Its labels sort it and give
        the units; None takes the rows as they stand.
    sample_axis : int or str, optional
        The axis whose slices are shifted, and which ``transform`` extends: here, the other one.
    random_state : int, Generator or None, default=None
        Seed for the starts.

    Attributes
    ----------
    factors_ : list of arrays of shape (axis length, n_components)
        Unit columns. That of the time axis holds the waveforms as a slice without delay sees them.
    weights_ : array of shape (n_components,)
        The components' sizes, largest first.
    shifts_ : array of shape (n_slices, n_components)
        Delays in steps, centred for each component. `shift_table` has them with labels and units.
    shifted_ : boolean array of shape (n_components,)
        False where shifts explained no more than they would of noise, and were held at zero.
    waveforms_ : array of shape (steps, n_components)
        The waveforms, with their margins on both sides of the record.
    baseline_ : list of arrays, or None
        One vector for each axis, whose outer product is the constant term.
    max_shift_, error_, degeneracy_, n_iter_, converged_, history_
        The limit that was used, and the rest as for `CP`.

    References
    ----------
    .. [1] Mørup, Madsen and Hansen (2007), Shifted non-negative matrix factorization, IEEE MLSP.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.exp(-((np.arange(60)[:, None] - [27.5, 30, 32.5]) ** 2) / 18)
    >>> (sf.ShiftedNMF(1, random_state=0).fit(X).shifts_.round(2).ravel() + 0).tolist()
    [-2.5, 0.0, 2.5]
    """

    tables_only: ClassVar[bool] = True
    nonnegative_input: ClassVar[bool] = True

    def _nonnegative_axes(self, labels: Labels) -> list[int]:
        return [0, 1]
