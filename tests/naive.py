"""Slow, obvious versions to test against. Nothing here imports seqfactor."""

import numpy as np


def outer_sum(factors, weights=None):
    operands = [item for axis, factor in enumerate(factors) for item in (factor, [axis, 20])]
    weights = np.ones(factors[0].shape[1]) if weights is None else weights
    return np.einsum(*operands, weights, [20], list(range(len(factors))))


def design(factors, axis):
    """For each cell of a slice along ``axis``, the product of the other factors' rows."""
    others = factors[:axis] + factors[axis + 1 :]
    rank = factors[0].shape[1]
    return np.column_stack([outer_sum([f[:, [r]] for f in others]).ravel() for r in range(rank)])


def slices(X, axis):
    return np.moveaxis(X, axis, 0).reshape(X.shape[axis], -1)


def als(X, factors, sweeps):
    """Plain alternating least squares, a row at a time, on observed cells."""
    factors = list(factors)
    for _ in range(sweeps):
        for axis in range(X.ndim):
            Z = design(factors, axis)
            rows = [np.linalg.lstsq(Z[~np.isnan(x)], x[~np.isnan(x)])[0] for x in slices(X, axis)]
            factors[axis] = np.array(rows)
    return factors


def relative_error(X, fitted):
    X, fitted = np.asarray(X, float), np.asarray(fitted, float)
    return np.sqrt(np.nansum((X - fitted) ** 2) / np.nansum(X**2))


def planted(shape, rank, rng, noise=0.0, nonnegative=False):
    draw = (lambda size: rng.random(size) ** 2) if nonnegative else rng.standard_normal
    factors = [draw((n, rank)) for n in shape]
    X = outer_sum(factors)
    X = X + noise * np.sqrt(np.mean(X**2)) * rng.standard_normal(shape)
    return (np.abs(X) if nonnegative else X), factors


def with_gaps(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def log_linear(shape, sets, rng, size=1.0):
    """A tensor with random zero-mean effects on these sets of axes, and the effects."""
    logs, effects = np.zeros(shape), {}
    for axes in sets:
        effect = size * rng.standard_normal([shape[d] for d in axes])
        for k in range(effect.ndim):
            effect -= effect.mean(axis=k, keepdims=True)
        effects[axes] = effect
        logs += np.expand_dims(effect, [d for d in range(len(shape)) if d not in axes])
    return np.exp(logs), effects


def proportional_fit(X, sets, weights=None, sweeps=400):
    """Rescale the whole array to each marginal in turn."""
    weights, Q = np.ones(X.shape) if weights is None else weights, np.ones(X.shape)
    for _ in range(sweeps):
        for axes in sets:
            others = tuple(d for d in range(X.ndim) if d not in axes)
            have = np.sum(weights * Q, others, keepdims=True)
            Q = Q * np.sum(weights * X, others, keepdims=True) / np.where(have > 0, have, 1)
    return Q


def tree_joint(nodes, tensors, visible):
    """The product of a network's tensors over all of its indices, the visible ones first."""
    indices = [*visible, *sorted({key for node in nodes for key in node} - set(visible))]
    operands = [part for n, t in zip(nodes, tensors) for part in (t, [indices.index(k) for k in n])]
    return np.einsum(*operands, range(len(indices))), indices


def tree_em_step(nodes, tensors, rows, n_visible):
    """The joint table after one step of EM, by listing every hidden state of every row."""
    joint, indices = tree_joint(nodes, tensors, range(n_visible))
    expected = np.zeros(joint.shape)
    for row in rows:
        cell = tuple(slice(None) if np.isnan(level) else int(level) for level in row)
        expected[cell] += joint[cell] / joint[cell].sum() / len(rows)

    def marginal(keys):
        return expected.sum(
            tuple(k for k, key in enumerate(indices) if key not in keys), keepdims=True
        )

    fitted = np.ones(joint.shape)
    for node in nodes:
        fitted = fitted * marginal(node)
    for key in indices[n_visible:]:
        fitted = fitted / marginal([key]) ** (sum(key in node for node in nodes) - 1)
    return fitted.sum(tuple(range(n_visible, joint.ndim)))


def trajectory(x, window):
    """The windows of channels x sizes as columns, the channels side by side."""
    corners = np.ndindex(len(x), *(n - w + 1 for n, w in zip(x.shape[1:], window)))
    return np.column_stack(
        [x[c, *(slice(k, k + w) for k, w in zip(at, window))].ravel() for c, *at in corners]
    )


def driven(coefficients, shocks):
    """``x[t] = sum_l coefficients[l - 1] @ x[t - l] + shocks[t]``, from zeros."""
    coefficients, X = np.reshape(coefficients, (-1, *shocks.shape[1:] * 2)), shocks.copy()
    for t in range(len(X)):
        for lag, matrix in enumerate(coefficients[:t], 1):
            X[t] += matrix @ X[t - lag]
    return X


def lags_of(X, n_lags):
    """The rows that have that many before them, at each lag from 0."""
    return [X[n_lags - lag : len(X) - lag] for lag in range(n_lags + 1)]


def correlation(a, b):
    seen = ~np.isnan(a + b)
    return abs(np.corrcoef(a[seen], b[seen])[0, 1])
