"""States that sum to one, under multinomial counts and an exponential prior from their past.

A sequence's ``states`` begin with the ``n_lags`` rows that precede it. ``effects`` is components
x (lags x components), oldest lag first, so that it multiplies consecutive rows as they lie.
"""

import numpy as np

from seqfactor.numerics.kernels import compiled, inner
from seqfactor.numerics.products import Array

LEAST_MEAN = 1e-4  # added to each predicted share, so that the past rules nothing out
LEAST_SHARE = 1e-12
_LEAST_START = 1e-9  # of a step: well above the floor, so that a share's growth shows
_SETTLED = 1e-6  # no share grows by more than this of itself, which bounds what is left to gain


@inner
def _predict(effects: Array, states: Array, t: int, means: Array) -> None:
    rank = len(means)
    for i in range(rank):
        mean = LEAST_MEAN
        for lag in range(effects.shape[1] // rank):
            for k in range(rank):
                mean += effects[i, lag * rank + k] * states[t + lag, k]
        means[i] = mean


@inner
def _to_rates(means: Array, power: float, total: float) -> None:
    """The prior's rates per count, in place, less the smallest: the sum of one absorbs that."""
    least = np.inf
    for i in range(len(means)):
        means[i] = means[i] ** -power
        least = min(least, means[i])
    for i in range(len(means)):
        means[i] = min((means[i] - least) / total, 1e100)


@inner
def _balance(shares: Array, rates: Array, state: Array) -> None:
    """``state = shares / (beta + rates)``, for the beta that makes it sum to one.

    The reciprocal of the sum is concave in beta, so from below the root Newton's steps on it
    rise and never overshoot. The first beta is the best of several such lower bounds.
    """
    beta, mass, moment = 0.0, 0.0, 0.0
    for i in range(len(shares)):
        shares[i] = max(shares[i], LEAST_SHARE)
        beta = max(beta, shares[i] - rates[i])
        mass += shares[i]
        moment += shares[i] * rates[i]
    beta, total = max(beta, mass - moment / mass), 1.0
    for _ in range(50):
        total, slope = 0.0, 0.0
        for i in range(len(shares)):
            inverse = 1.0 / (beta + rates[i])
            state[i] = shares[i] * inverse
            total += state[i]
            slope += state[i] * inverse
        if total < 1 + 1e-11:
            break
        beta += total * (total - 1) / slope
    _normalise(state, state)


@inner
def _normalise(values: Array, out: Array) -> None:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    for i in range(len(values)):
        out[i] = values[i] / total


@compiled
def update_states(counts: Array, effects: Array, power: float, states: Array) -> None:
    """One update of each state in time order, from the counts that fall to its components."""
    n_lags, rates, shares = (
        len(states) - len(counts),
        np.empty(len(effects)),
        np.empty(len(effects)),
    )
    for t in range(len(counts)):
        _predict(effects, states, t, rates)
        total = 0.0
        for i in range(len(rates)):
            total += counts[t, i]
        if total == 0:
            _normalise(rates, states[n_lags + t])
            continue
        _to_rates(rates, power, total)
        _normalise(counts[t], shares)
        _balance(shares, rates, states[n_lags + t])


@inner
def _shares(
    row: Array, basis: Array, hidden: Array, state: Array, ratios: Array, shares: Array
) -> None:
    """The part of a row that falls to each component. Missing cells count as the state expects."""
    for j in range(len(row)):
        ratios[j] = 0.0
    seen = 0.0
    for i in range(len(state)):
        weight = state[i]
        seen += weight * (1 - hidden[i])
        for j in range(len(row)):
            ratios[j] += weight * basis[i, j]
    for j in range(len(row)):
        ratios[j] = row[j] / ratios[j]
    for i in range(len(state)):
        gain = hidden[i] / max(seen, LEAST_SHARE)
        for j in range(len(row)):
            gain += basis[i, j] * ratios[j]
        shares[i] = state[i] * gain


@compiled
def filter_states(
    table: Array, columns: Array, effects: Array, power: float, max_iter: int, states: Array
) -> int:
    """Fill in each row's likeliest state, given those before. Returns how many did not settle.

    ``columns`` is the basis, features x components. Each row's problem is concave, and its EM
    steps start from equal shares. They have momentum, which restarts when a step turns against it.
    """
    width, rank = columns.shape
    n_lags, unsettled = len(states) - len(table), 0
    basis, row, ratios = np.empty((rank, width)), np.empty(width), np.empty(width)
    rates, hidden, shares = np.empty(rank), np.empty(rank), np.empty(rank)
    pushed, before = np.empty(rank), np.empty(rank)
    for t in range(len(table)):
        state, size, total = states[n_lags + t], 0, 0.0
        for i in range(rank):
            hidden[i], pushed[i], before[i] = 0.0, 1 / rank, 1 / rank
        for j in range(width):  # a cell of zero tells nothing more than the total does
            if table[t, j] > 0:
                row[size] = table[t, j]
                total += table[t, j]
                for i in range(rank):
                    basis[i, size] = columns[j, i]
                size += 1
            elif table[t, j] != 0:
                for i in range(rank):
                    hidden[i] += columns[j, i]
        _predict(effects, states, t, rates)
        if size == 0:
            _normalise(rates, state)
            continue
        _to_rates(rates, power, total)
        _normalise(row[:size], row[:size])
        streak, growth = 0, 0.0
        for _ in range(max_iter):
            _shares(row[:size], basis, hidden, pushed, ratios, shares)
            _balance(shares, rates, state)
            growth, along = 0.0, 0.0
            for i in range(rank):
                change = state[i] / pushed[i] - 1
                growth = max(growth, change)
                along += change * (state[i] - before[i])
            if growth < _SETTLED:
                break
            streak = streak + 1 if along > 0 else 1
            for i in range(rank):  # a fall is a ratio, so that it never reaches zero
                move = (streak - 1) / (streak + 2) * (state[i] - before[i])
                pushed[i] = state[i] + move if move > 0 else state[i] ** 2 / (state[i] - move)
                pushed[i], before[i] = max(pushed[i], _LEAST_START), state[i]
            _normalise(pushed, pushed)
        unsettled += growth > 100 * _SETTLED
    return unsettled
