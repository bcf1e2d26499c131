"""The peers' solvers. Each takes (X, rank, budget, seed) and gives the model's array, lazily.

The budget is a number of iterations, run with the peer's own stopping test off where it can be.
"""

import numpy as np
import pyttb
import tensorly as tl
from sklearn import decomposition
from tensorly.decomposition import non_negative_parafac_hals, parafac


def tensorly_cp(init, linesearch=False):
    def prepare(X):
        mask = ~np.isnan(X)
        mask, X = (None, X) if mask.all() else (mask.astype(float), np.nan_to_num(X))

        def fit(rank, budget, seed):
            model = parafac(
                X,
                rank,
                n_iter_max=budget,
                init=init,
                tol=1e-300 if linesearch else 0,
                linesearch=linesearch,
                mask=mask,
                random_state=seed,
            )
            return lambda: tl.cp_to_tensor(model)

        return fit

    return prepare


def tensorly_hals(init):
    def prepare(X):
        def fit(rank, budget, seed):
            model = non_negative_parafac_hals(
                X, rank, n_iter_max=budget, init=init, tol=0, random_state=seed
            )
            return lambda: tl.cp_to_tensor(model)

        return fit

    return prepare


def pyttb_cp(X):
    tensor = pyttb.tensor(np.asfortranarray(X))  # its own layout, outside the timing

    def fit(rank, budget, seed):
        rng = np.random.default_rng(seed)
        start = pyttb.ktensor([np.asfortranarray(rng.random((n, rank))) for n in X.shape])
        model = pyttb.cp_als(tensor, rank, stoptol=0, maxiters=budget, init=start, printitn=0)[0]
        return lambda: model.full().data

    return fit


def sklearn_nmf(init, solver="cd"):
    def prepare(X):
        def fit(rank, budget, seed):
            model = decomposition.NMF(
                rank, init=init, solver=solver, max_iter=budget, tol=0, random_state=seed
            )
            scores = model.fit_transform(X)
            return lambda: scores @ model.components_

        return fit

    return prepare


def sklearn_pca(solver):
    def prepare(X):
        if solver == "covariance_eigh" and X.shape[1] > 5000:
            return None

        def fit(rank, budget, seed):
            model = decomposition.PCA(
                rank, svd_solver=solver, iterated_power=budget, random_state=seed
            ).fit(X)
            return lambda: model.inverse_transform(model.transform(X))

        return fit

    return prepare
