"""Plain NumPy versions of methods that have no peer, as a user would write them from the paper."""

import numpy as np


def rescal(X, rank, sweeps):
    A = np.linalg.eigh(sum(part + part.T for part in X))[1][:, -rank:]
    for _ in range(sweeps):
        inverse, G = np.linalg.pinv(A), A.T @ A
        R = [inverse @ part @ inverse.T for part in X]
        top = sum(part @ A @ r.T + part.T @ A @ r for part, r in zip(X, R))
        A = top @ np.linalg.inv(sum(r @ G @ r.T + r.T @ G @ r for r in R))


def _row_posteriors(X, W, precision, prior):
    for x in X:
        seen = ~np.isnan(x)
        covariance = np.linalg.inv(prior + precision * W[seen].T @ W[seen])
        yield precision * covariance @ W[seen].T @ x[seen], covariance


def probabilistic_pca(X, rank, sweeps):
    X, noise = X - np.nanmean(X, axis=0), 1.0
    W = np.random.default_rng(0).normal(size=(X.shape[1], rank))
    for _ in range(sweeps):
        Z, S = map(np.array, zip(*_row_posteriors(X, W, 1 / noise, np.eye(rank))))
        for j, seen in enumerate(~np.isnan(X.T)):
            W[j] = np.linalg.solve(
                Z[seen].T @ Z[seen] + S[seen].sum(axis=0), Z[seen].T @ X[seen, j]
            )
        noise = np.nanmean((X - Z @ W.T) ** 2 + np.einsum("jr,irs,js->ij", W, S, W, optimize=True))


def gibbs(X, rank, sweeps):
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(n, rank)) for n in X.shape]
    for _ in range(sweeps):
        for axis, rows in enumerate((X, X.T)):
            posteriors = _row_posteriors(rows, factors[1 - axis], 10.0, np.eye(rank))
            draws = [m + np.linalg.cholesky(S) @ rng.normal(size=rank) for m, S in posteriors]
            factors[axis] = np.array(draws)


def spatial_pca(X, points, rank, n_taus=15):
    n = len(X)
    K = np.exp(-np.sum((points[:, None] - points) ** 2, axis=2) / 0.1)
    values, vectors = np.linalg.eigh((np.eye(n) - 1 / n) @ K @ (np.eye(n) - 1 / n))
    Y = vectors.T @ (X - X.mean(axis=0))
    for tau in np.geomspace(0.1, 100, n_taus):
        np.linalg.eigh(Y.T * (tau * values / (1 + tau * values)) @ Y)[1][:, -rank:]
