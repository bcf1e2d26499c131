"""Non-negative matrix factorisation."""

from dataclasses import KW_ONLY
from math import sqrt
from typing import ClassVar

from seqfactor.core.catalogue import estimator
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import NonNegative
from seqfactor.methods.lowrank.polyadic import Polyadic
from seqfactor.numerics.masked import StoredData


@estimator
class NMF(Polyadic):
    """Write a non-negative table as a sum of non-negative parts.

    NMF minimises a loss, on observed cells, of ``X = W H`` with ``W, H >= 0``: the squared error
    by hierarchical alternating least squares [1]_, and the others by Newton steps. ``transform``
    gives W and ``components_`` is H.

    Parameters
    ----------
    n_components : int, default=2
        Number of parts. `select_rank` chooses one.
    loss : {"frobenius", "kl", "is"}, default="frobenius"
        The squared error, the Kullback-Leibler divergence (for counts), or the Itakura-Saito
        divergence (for powers, whose noise grows with them).
    smooth, penalties, ridge
        As for `CP`.
    init : {"svd", "random"}, model or list of factors, default="svd"
        The first start. "svd" takes the positive parts of the singular vectors.
    n_init : int, default=1
        Number of starts; the best is kept.
    tol : float, default=1e-5
        Stop when a sweep lowers the objective by less than this share of it.
    fixed, max_iter, shrinkage, solver, accelerate, order, sample_axis, random_state
        As for `CP`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The parts, each of unit length, largest first.
    reconstruction_err_ : float
        The norm of the residual on observed cells; under another loss, the root of twice it.
    factors_, weights_, error_, divergence_, penalties_, cv_table_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Cichocki and Phan (2009), IEICE Trans. E92-A; Gillis and Glineur (2012), Neural
       Computation 24.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.NMF(1).fit_transform([[3, 4], [6, None], [9, 12]]).round(6).ravel().tolist()
    [5.0, 10.0, 15.0]
    """

    _: KW_ONLY
    tol: NonNegative = 1e-5

    tables_only: ClassVar[bool] = True
    nonnegative_input: ClassVar[bool] = True

    def _nonnegative_axes(self, labels: Labels) -> list[int]:
        return [0, 1]

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        super()._fit(data, labels, unit)
        self.components_ = self.factors_[1 - self.sample_axis_].T
        self.reconstruction_err_ = self.error_ * sqrt(data.sum_squares) * unit
        if self.loss != "frobenius":
            self.reconstruction_err_ = sqrt(2 * self.divergence_)
