"""The CP (PARAFAC) decomposition."""

from dataclasses import KW_ONLY

from seqfactor.core.catalogue import estimator
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Axes, PositiveInt
from seqfactor.methods.lowrank.polyadic import Polyadic


@estimator
class CP(Polyadic):
    """Write a tensor as a sum of components, each with one pattern per axis.

    CP [1]_ minimises a loss, on observed cells, of
    ``X[i, j, k] = sum_r w[r] A[i, r] B[j, r] C[k, r]``, for any number of axes. With three or
    more, the components are usually unique, so each can be read on its own.

    Parameters
    ----------
    n_components : int, default=2
        The rank. It may exceed the length of an axis. `select_rank` chooses one.
    nonnegative : bool or list, default=False
        The axes whose factors cannot be negative: all, none, a list of numbers or names, or one
        flag per axis. The data themselves may hold negative values.
    loss : {"frobenius", "kl", "is"}, default="frobenius"
        The squared error, the Kullback-Leibler divergence (for counts), or the Itakura-Saito
        divergence (for powers). The last two make every factor non-negative.
    smooth : float, True or dict, optional
        The strength of `Smooth` on the ordered axis, or a dict of strengths by axis. True or
        "auto" chooses it by blocked cross-validation.
    penalties : penalty, list or dict, optional
        `Smooth`, `Graph`, `Autoregressive`, `SpatialAutoregressive`, `Sparse` or `Unimodal`, for
        the ordered axis; or a dict from axes to one or a list of them.
    ridge : float, default=0
        Adds ``ridge`` times every factor's sum of squares, in the data's units. Quadratic
        penalties are then charged on the factors as they are, and not on the model's scale.
    init : {"svd", "random"}, model or list of factors, default="svd"
        The first start. "svd" is computed from the data's leading singular vectors; further
        starts are random. A model is matched by label, and is the only start.
    fixed : list of axes, default=()
        Axes whose factors are held at those of ``init``. Components then keep its order.
    n_init : int, default=3
        Number of starts; the best is kept.
    max_iter : int, default=5000
        Most sweeps over the axes.
    tol : float, default=1e-6
        Stop when a sweep lowers the objective by less than this share of it. 0 runs all
        ``max_iter`` sweeps.
    shrinkage : float, default=0.1
        With gaps, the strength of a ridge that keeps unseen cells from running away. It scales
        with the noise, and is zero for exact or complete data. 0 is plain least squares.
    solver : {"auto", "mu"}, default="auto"
        "mu" is plain multiplicative updates: far slower, for repeating published results.
    accelerate : bool, default=True
        Use momentum, and start large fits on a compressed copy. False is plain alternation.
    order : int, str or None, default=0
        The ordered axis, which plots draw as a curve.
    sample_axis : int or str, default=0
        The axis that ``transform`` extends.
    random_state : int, Generator or None, default=None
        Seed for the starts.

    Attributes
    ----------
    factors_ : list of arrays of shape (axis length, n_components)
        Unit columns. The largest entry of each is positive, on all free axes but the last.
    weights_ : array of shape (n_components,)
        The components' sizes, largest first.
    error_ : float
        Residual norm over data norm, on observed cells.
    divergence_ : float
        Under "kl" or "is", the loss.
    penalties_ : dict
        For each penalised axis's number, its penalties with what was chosen and learnt.
    cv_table_ : DataFrame or None
        The held-out error of each strength that was tried.
    degeneracy_ : float
        The lowest cosine between two components. Under -0.85 they cancel, and ``fit`` warns.
    n_iter_, converged_, history_
        Sweeps over the full data, whether they converged, and the relative error after each
        (the root of the relative objective, if it has penalties or another loss).

    References
    ----------
    .. [1] Harshman (1970); Carroll and Chang (1970); Kolda and Bader (2009), SIAM Review 51.

    Examples
    --------
    >>> import seqfactor as sf
    >>> model = sf.CP(3, nonnegative=True, random_state=0).fit(sf.datasets.load_il2())
    >>> model.factor_tables()["cell"].shape
    (8, 3)
    """

    _: KW_ONLY
    nonnegative: Axes = False
    n_init: PositiveInt = 3

    def _nonnegative_axes(self, labels: Labels) -> list[int]:
        return labels.axes(self.nonnegative, "nonnegative")
