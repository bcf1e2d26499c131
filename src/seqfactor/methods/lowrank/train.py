"""The tensor train."""

from copy import copy
from dataclasses import KW_ONLY
from math import nan, prod
from typing import Any, Self

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, record
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.parameters import NON_NEGATIVE, Count, OptionalPositive
from seqfactor.methods.lowrank.alternating import EXACT
from seqfactor.methods.lowrank.multilinear import (
    Ranks,
    capped,
    listed_ranks,
    mean_filled,
    refuse_rtol_with_gaps,
)
from seqfactor.methods.lowrank.ring import Chained, squared_error
from seqfactor.numerics import rings
from seqfactor.numerics.masked import MaskedData, StoredData


@estimator
class TensorTrain(Chained):
    """Write each cell of a tensor as a product of small matrices, one for each axis.

    The train [1]_ is ``X[i, j, k] = G[:, i, :] @ H[:, j, :] @ K[:, k, :]``, with outer ranks of 1.
    Its size grows only linearly with the number of axes, whose order matters. Complete data are
    solved by successive SVDs, and data with gaps by alternating least squares. Fitted trains can
    be added with ``+``, and have `round`, `inner`, `norm` and `values_at`.

    Parameters
    ----------
    ranks : int or list of int, optional
        The ranks between the axes, with or without a 1 at each end. Ranks that the data cannot
        hold are capped, with a warning. The default is 2, unless ``rtol`` is given.
    rtol : float, optional
        Choose the ranks so that ``error_`` is at most this.
    n_sweeps : int, default=0
        For complete data, the most sweeps of alternating least squares that refine the SVDs.
    max_iter, tol, shrinkage, order, sample_axis, random_state
        As for `CP`. The fit draws no random numbers.

    Attributes
    ----------
    cores_, factors_, weights_, ranks_, n_parameters_, error_, n_iter_, converged_, history_
        As for `TensorRing`.

    References
    ----------
    .. [1] Oseledets (2011), SIAM J. Sci. Comput. 33.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> wave = np.sin(0.1 * np.arange(64)).reshape([2] * 6)
    >>> sf.TensorTrain(rtol=1e-10).fit(wave).ranks_
    (1, 2, 2, 2, 2, 2, 1)
    """

    ranks: Ranks = None
    _: KW_ONLY
    rtol: OptionalPositive = None
    n_sweeps: Count = 0

    def _ranks(self, shape: tuple[int, ...]) -> list[int]:
        given: Any = 2 if self.ranks is None and self.rtol is None else self.ranks
        if np.ndim(given) and len(given) == len(shape) + 1 and given[0] == given[-1] == 1:
            given = given[1:-1]
        asked = listed_ranks(given, len(shape) - 1, f"the {len(shape) - 1} between the axes")
        limits = [1, *(rank or prod(shape) for rank in asked), 1]
        for k in range(1, len(shape)):
            limits[k] = min(limits[k], limits[k - 1] * shape[k - 1])
        for k in range(len(shape) - 1, 0, -1):
            limits[k] = min(limits[k], limits[k + 1] * shape[k])
        return capped(asked, limits[1:-1], np.ndim(given) == 0)

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        refuse_rtol_with_gaps(self.rtol, data)
        shape, total, gaps = data.shape, data.sum_squares, isinstance(data, MaskedData)
        array = mean_filled(data) if isinstance(data, MaskedData) else as_array(data)
        tail = (self.rtol or 0.0) ** 2 * total / (len(shape) - 1)
        cores = rings.split_off(array.reshape(1, -1, 1), shape, self._ranks(shape), tail)
        error, history, converged = total - float(np.vdot(cores[-1], cores[-1])), [], True
        if gaps or self.n_sweeps:
            driver = Driver(
                self.max_iter if gaps else self.n_sweeps, self.tol, EXACT, explore=False
            )
            run = driver.run(self._sweep(data, [*map(len, cores), 1]), cores)
            cores, history, converged = rings.rounded(run.state, 0.0), run.history, run.converged
        if history or error < 1e-10 * total:
            error = squared_error(data, cores)
        record(self, np.sqrt(history or [error / total]), converged or not gaps)
        self.converged_ = converged
        self._keep_cores(cores, data, unit, error)

    def round(self, rtol: float) -> Self:
        """A copy with the least ranks that change the array by at most ``rtol`` of its norm."""
        self._check_fitted()
        NON_NEGATIVE.check("rtol", rtol)
        return self._with(rings.rounded(self.cores_, rtol))

    def __add__(self, other: TensorTrain) -> Self:
        self._check_alike(other)
        if not isinstance(other, TensorTrain):
            raise InputError("Only two trains can be added.")
        return self._with(rings.added(self.cores_, other.cores_))

    def _with(self, cores: rings.Cores) -> Self:
        """A train that was fitted to nothing, and so has no ``error_``."""
        other = copy(self)
        other._set_cores(cores, 1.0, nan)
        return other
