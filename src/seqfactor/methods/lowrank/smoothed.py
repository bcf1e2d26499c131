"""The closed form of PCA with a quadratic penalty on one axis."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import splu

from seqfactor.numerics.data import CompleteData
from seqfactor.numerics.penalties import Prior
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.svd import leading_eigenpairs
from seqfactor.numerics.threads import one_thread


def smoothed_svd(
    data: CompleteData, priors: Sequence[Prior | None], rank: int, rng: np.random.Generator
) -> Factors:
    """The best factors of a matrix under the first of the priors, which has the operator D.

    With the smoother ``S = (I + D'D)^-1`` on the rows, the loadings are the leading eigenvectors of
    ``X' S X``, and the scores are S times the plain ones. PCA of ``S X`` would smooth twice.
    """
    axis, prior = next((axis, prior) for axis, prior in enumerate(priors) if prior)
    across, back = data.contract_trailing, data.contract_leading
    if axis == 1:
        across, back = back, across
    system = (sparse.eye_array(prior.length) + prior.operator.T @ prior.operator).tocsc()
    solver = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def smoothed(vectors: Array) -> Array:
        rough = prior.sorted(across(vectors))
        with one_thread():
            return prior.unsorted(solver.solve(rough.T).T)

    others = leading_eigenpairs(lambda v: back(smoothed(v)), data.shape[1 - axis], rank, rng)[1]
    factors = [np.ascontiguousarray(smoothed(others)), others]
    return factors[::-1] if axis else factors
