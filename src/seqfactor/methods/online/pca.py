"""Principal components of a stream."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.parameters import NonNegative, one_of
from seqfactor.methods.online.covariance import Covariance
from seqfactor.numerics.products import Array
from seqfactor.numerics.stochastic import ccipca_steps
from seqfactor.numerics.svd import orthonormal_rows


@estimator
class OnlinePCA(Covariance):
    """Find the principal components of a stream of rows, seeing each row once.

    It maximises the weighted mean of ``|W (x - mean)|^2`` over orthonormal rows W, with a state of
    a few numbers for each component and feature. Give it batches with `partial_fit`.

    Parameters
    ----------
    n_components : int, default=2
        Until that many directions have varied, the last are arbitrary and have no variance.
    solver : {"incremental", "oja", "ccipca"}, default="incremental"
        Add each batch to a truncated eigendecomposition [1]_, which is the most accurate and the
        fastest; or take a step for each row, by Oja's rule [2]_ or by that of CCIPCA [3]_.
    forgetting : float, default=1.0
        After each row, the weight of all earlier ones is multiplied by this. The model then
        remembers about ``1 / (1 - forgetting)`` rows, whatever the size of the batches.
    n_oversamples : int, default=10
        Further directions kept in reserve, where a weak one can grow. With 0, the model is
        scikit-learn's ``IncrementalPCA``, and large batches take several times longer.
    learning_rate : float, default=2.0
        Oja's step at row t is this over t and over the direction's variance, so it has no units.
    amnesia : float, default=2.0
        CCIPCA weights row t by ``(1 + amnesia) / t``.
    t0 : int, default=100
        The number of rows from which the incremental solver starts the other two.
    batch_size : int, optional
        The rows that `fit` reads at a time. The default is 1,000, or 4 to 128 MB.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Orthonormal. Each keeps its sign from one batch to the next.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays
    mean_, var_ : arrays of shape (n_features,)
        Exact, whatever the solver.
    noise_variance_ : float
        The mean variance along the other directions.
    n_samples_seen_ : int
    total_weight_ : float
        What forgetting has left of that number.

    References
    ----------
    .. [1] Arora, Cotter, Livescu and Srebro (2012), Allerton Conference.
    .. [2] Oja and Karhunen (1985), J. Math. Anal. Appl. 106.
    .. [3] Weng, Zhang and Hwang (2003), IEEE Trans. Pattern Anal. Mach. Intell. 25.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> rng, model = np.random.default_rng(0), sf.OnlinePCA(2)
    >>> for _ in range(20):
    ...     model = model.partial_fit(rng.normal(size=(500, 4)) * [1, 3, 1, 2])
    >>> np.sqrt(model.explained_variance_).round(1)
    array([3., 2.])
    """

    _: KW_ONLY
    solver: Annotated[str, one_of("incremental", "oja", "ccipca")] = "incremental"
    amnesia: NonNegative = 2.0

    def _boost(self, numbers: Array) -> Array | float:
        if self.solver == "oja":
            return self.learning_rate
        return np.where(numbers > self.amnesia + 1, self.amnesia + 1, 1.0)

    def _steps(self, rows: list[Array], gains: Array) -> tuple[Array, list[Array]]:
        if self.solver == "oja":
            return super()._steps(rows, gains)
        (sizes, _), _, basis = self.iterates_
        ccipca_steps(rows[0], gains, basis, sizes)
        order = np.argsort(-sizes, kind="stable")
        return sizes[order], [orthonormal_rows(basis[order])]

    def _publish(self, freedom: float) -> None:
        rank, total = self.n_components_, self.squares_[0].sum()
        values = self.spectrum_[:rank]
        self.components_, self.singular_values_ = self.bases_[0][:rank].copy(), np.sqrt(values)
        self.explained_variance_ = values / freedom
        self.explained_variance_ratio_ = values / (max(total, values.sum()) or 1.0)
        self.mean_, self.var_ = self.centres_[0][0].copy(), self.squares_[0] / self.total_weight_
        others = self.n_features_in_ - rank
        self.noise_variance_ = float(max(total - values.sum(), 0) / freedom / (others or np.inf))
