"""The peers' solvers. Each takes (X, rank, budget, seed) and gives the model's array, lazily.

The budget is a number of iterations, run with the peer's own stopping test off where it can be.
"""

import numpy as np
import pyttb
import tensorly as tl
from sklearn import decomposition
from tensorly.decomposition import (
    non_negative_parafac_hals,
    parafac,
    tensor_ring,
    tensor_ring_als,
    tensor_train,
)
from tensorly.regression import CPRegressor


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


def sklearn_counts(init, beta=1):
    def prepare(X):
        def fit(rank, budget, seed):
            model = decomposition.NMF(
                rank,
                init=init,
                solver="mu",
                beta_loss=beta,
                max_iter=budget,
                tol=0,
                random_state=seed,
            )
            scores = model.fit_transform(X)
            return lambda: [scores, model.components_.T]

        return fit

    return prepare


def pyttb_counts(algorithm):
    def prepare(X):
        tensor = pyttb.sptensor(np.array(X.coords).T, X.data[:, None], X.shape)

        def fit(rank, budget, seed):
            rng = np.random.default_rng(seed)
            start = pyttb.ktensor([np.asfortranarray(rng.random((n, rank))) for n in X.shape])
            model = pyttb.cp_apr(
                tensor, rank, algorithm, maxiters=budget, init=start, printitn=0, printinneritn=0
            )[0]
            return lambda: [model.factor_matrices[0] * model.weights, *model.factor_matrices[1:]]

        return fit

    return prepare


def pyttb_tucker(start):
    def prepare(X):
        tensor = pyttb.tensor(np.asfortranarray(X))

        def fit(rank, budget, seed):
            ranks, init = np.full(X.ndim, rank), "random"
            np.random.seed(seed)  # noqa: NPY002
            if start == "hosvd":
                model = pyttb.hosvd(tensor, 0, verbosity=0, ranks=ranks)
                init, budget = [f[:, :rank] for f in model.factor_matrices], budget - 1
            if budget:
                model = pyttb.tucker_als(tensor, ranks, 0, budget, init=init, printitn=0)[0]
            assert model.core.shape == tuple(ranks)
            return lambda: model.full().data

        return fit

    return prepare


def tensorly_train(svd):
    def prepare(X):
        def fit(rank, budget, seed):
            model = tensor_train(X, [1, *[rank] * (X.ndim - 1), 1], svd=svd)
            return lambda: tl.tt_to_tensor(model)

        return fit

    return prepare


def tensorly_ring(solver):
    def prepare(X):
        def fit(rank, budget, seed):
            ranks = [rank] * (X.ndim + 1)
            if solver == "svd":
                model = tensor_ring(X, ranks)
            else:
                model = tensor_ring_als(
                    X, ranks, solver, n_iter_max=budget, tol=0, random_state=seed
                )
            return lambda: tl.tr_to_tensor(model)

        return fit

    return prepare


def tensorly_regression(data):
    def fit(rank, budget, seed):
        model = CPRegressor(rank, 0, reg_W=1, n_iter_max=budget, random_state=seed, verbose=0)
        model.fit(*data)
        return lambda: model

    return fit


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
