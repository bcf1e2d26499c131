"""The shape of a season, in a table whose rows are time."""

import numpy as np

from seqfactor.numerics.products import Array

_DECAYS = np.array([1, 0.97, 0.9, 0.8, 0.65, 0.5, 0.3, 0.1])  # of the weight, per cycle


def harmonics(count: int, period: float, most: int = 120) -> Array:
    """The cosine and the sine of each harmonic in turn."""
    if period % 1 == 0 and period < count:
        return harmonics(int(period), period, most)[np.arange(count) % int(period)]
    turns = np.exp(2j * np.pi / period * np.arange(count))
    waves = np.cumprod(np.broadcast_to(turns[:, None], (count, min(int(period / 2), most))), axis=1)
    waves[:, -1] = waves[:, -1].real if 2 * waves.shape[1] == period else waves[:, -1]
    return waves.view(float)


def season_of(table: Array, period: float, horizon: int, gaps: Array | None = None) -> Array:
    """The season in the rows and in ``horizon`` more; zero if they hold no whole cycle.

    It is fitted to the steps, so a trend does no harm. Recent cycles count for more, as far as
    that would have predicted each cycle better, and a harmonic shrinks as it nears its own error.
    A cycle counts by the share of its rows that are not filled ``gaps``.
    """
    length, size = int(np.ceil(period)), table.shape[1]
    cycles = min((len(table) - 1) // length, 400)
    if not cycles:
        return np.zeros((len(table) + horizon, size))
    waves = harmonics(len(table) + horizon, period)
    start = len(table) - 1 - cycles * length
    distinct = 1 if length == period else cycles
    terms = np.diff(waves[start:][: distinct * length + 1], axis=0).reshape(distinct, length, -1)
    terms = (terms - terms.mean(axis=1, keepdims=True)).swapaxes(1, 2)
    steps = np.diff(table[start:], axis=0).reshape(cycles, length, size)
    grams = terms @ terms.swapaxes(1, 2) + 1e-12 * np.eye(terms.shape[1])
    each = np.linalg.inv(grams) @ (terms @ steps)

    seen = np.ones((cycles, size))
    if gaps is not None:
        seen -= gaps[start + 1 :].reshape(steps.shape).mean(axis=1)
    seen = seen**2 + 1e-9

    sums, (totals, misses) = (
        np.zeros((len(_DECAYS), *each.shape[1:])),
        np.zeros((2, len(_DECAYS), size)),
    )
    for found, share, before in zip(each, seen, seen.cumsum(axis=0) - seen):
        if (ready := before > 1.5).any():
            misses += ready * share * np.square(sums / totals[:, None] - found).sum(axis=1)
        decays = _DECAYS[:, None] ** share
        sums, totals = sums * decays[:, None] + share * found, totals * decays + share
    losses = np.log(misses + 1e-30)
    choice = np.argmin(losses + losses.mean(axis=1, keepdims=True), axis=0)
    weights = seen * _DECAYS[choice] ** (seen.sum(axis=0) - seen.cumsum(axis=0))
    weights /= weights.sum(axis=0)
    mean = np.einsum("cj,ckj->kj", weights, each)
    power = mean[::2] ** 2 + mean[1::2] ** 2
    if cycles > 1:
        pairs = seen[1:] * seen[:-1]
        noise = np.einsum("cj,ckj->kj", pairs / pairs.sum(axis=0), np.diff(each, axis=0) ** 2)
        noise = (noise[::2] + noise[1::2]) / 2 * np.square(weights).sum(axis=0)
    else:  # with nothing to compare the cycle to, most of its harmonics are taken for noise
        noise = np.median(power, axis=0) * (len(power) > 3)
    return waves @ (mean * (1 - noise / (power + 1e-30)).clip(0).repeat(2, axis=0))
