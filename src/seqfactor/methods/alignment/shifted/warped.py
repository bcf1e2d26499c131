"""Non-negative CP with a delay for each trial, each unit, or both."""

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Axes, NonNegative
from seqfactor.methods.alignment.shifted.base import ShiftedModel
from seqfactor.methods.alignment.shifted.descent import Parts
from seqfactor.numerics.products import Array


@estimator
class TimeWarpedCP(ShiftedModel):
    """Find ensembles of units whose activity comes at a different time in each trial and unit.

    Time-shifted tensor decomposition [1]_ minimises the squared error, on observed cells, of
    ``X[k, n, t] = sum_r U[k, r] V[n, r] w_r(t - shifts[k, r] - unit_shifts[n, r])``. Delays are
    real and applied by linear interpolation, which keeps rates non-negative. As in the author's
    code, the warps are shifts. They are found by a search of all lags, not by random draws.

    Parameters
    ----------
    n_components : int, default=2
        Number of components.
    max_shift : float, optional
        The largest delay or advance of a trial, in steps. The default starts at a fifth of the
        record.
    max_unit_shift : float, default=0
        The same for a unit. Above 0 it needs three axes.
    nonnegative : bool or list, default=True
        The axes whose factors cannot be negative, as for `CP`.
    sample_axis : int or str, optional
        The trials, which ``transform`` extends. The default is an axis with a name like "trial"
        or "epoch", or else the first that is not time; or another, with a warning, if only that
        one has shifts.
    boundary, baseline, prune, n_init, max_iter, tol, shrinkage, order, random_state
        As for `ShiftedNMF`.

    Attributes
    ----------
    unit_shifts_ : array of shape (n_units, n_components)
        The units' delays in steps. `unit_shift_table` has them with labels.
    factors_, weights_, shifts_, shifted_, waveforms_, baseline_, max_shift_
        As for `ShiftedNMF`.
    error_, degeneracy_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Williams (2020), bioRxiv 2020.03.02.974014.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> late = np.arange(60) - np.array([28, 29, 33])[:, None, None]
    >>> X = np.exp(-(late**2) / 18) * [[1], [2]]  # trials x units x time
    >>> sf.TimeWarpedCP(1, order=2, random_state=0).fit(X).shifts_.round().ravel().tolist()
    [-2.0, -1.0, 3.0]
    """

    _: KW_ONLY
    max_unit_shift: NonNegative = 0
    nonnegative: Axes = True

    fourier: ClassVar[bool] = False
    usual_reach: ClassVar[int] = 5

    def _nonnegative_axes(self, labels: Labels) -> list[int]:
        return labels.axes(self.nonnegative, "nonnegative")

    def _reaches(self, length: int) -> tuple[float, float]:
        if self.max_unit_shift and (count := len(self._axes())) != 3:
            raise InputError(
                f"max_unit_shift={self.max_unit_shift!r} needs trials, units and time, and the "
                f"data have {count} axes. Leave it at 0, or reshape the data."
            )
        return super()._reaches(length)[0], self._reach(
            "max_unit_shift", self.max_unit_shift, length
        )

    def _keep(self, parts: Parts) -> None:
        self.unit_shifts_ = np.where(parts.gains != 0, parts.offsets, 0.0).T

    def _offsets(self, still: Array) -> Array:
        return self.unit_shifts_.T

    def unit_shift_table(self) -> pd.DataFrame:
        """``unit_shifts_`` with labels, in the units of the time axis."""
        self._check_fitted()
        if (count := len(axes := self._axes())) != 3:
            raise InputError(f"Only units of data with 3 axes shift, and these had {count}.")
        return self._table(self.unit_shifts_, self.labels_.index(axes[0]))
