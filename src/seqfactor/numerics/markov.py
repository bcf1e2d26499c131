"""Compiled recurrences of a hidden Markov chain.

Sequences lie end to end, and sequence ``s`` is ``bounds[s]:bounds[s + 1]``. Step ``t`` has the
likelihoods ``table[codes[t]]``, one for each state. Rows are padded to whole lanes.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.lanes import LANES, each, intrinsic, load, repeated, store, summed
from seqfactor.numerics.products import Array

# Scaled messages are exact while no step, and no state before a step, is less likely than this.
SAFE = 1e-40
_LOWEST = -250.0  # log likelihood beside a step's best. Less could reach slow subnormal numbers
_FADED = 1e-20  # a message is rescaled only below this sum, which spares most steps a division


@intrinsic
def _larger(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return left(left, right), emit


@register_jitable(inline="always")
def _product(vector: Array, at: int, matrix: Array, column: int) -> Any:
    """Four entries of a vector times a matrix."""
    found = each(vector, at) * load(matrix, column)
    for i in range(1, len(matrix)):
        found = found + each(vector, at + i) * load(matrix, i * matrix.shape[1] + column)
    return found


@compiled
def subtract_peaks(logs: Array, count: int, peaks: Array) -> None:
    """Take from each row the largest of its first ``count`` entries, which goes to ``peaks``.

    What is then very low, or NaN because the whole row is impossible, is raised to a floor.
    """
    width = logs.shape[1]
    padding = np.where(np.arange(width) < count, 0.0, -np.inf)
    for t in range(len(logs)):
        peak = -np.inf
        for j in range(count):
            peak = logs[t, j] if logs[t, j] > peak else peak
        for j in range(0, width, LANES):
            lower = load(logs, t * width + j) + load(padding, j) + repeated(-peak)
            store(logs, t * width + j, _larger(lower, repeated(_LOWEST)))
        peaks[t] = peak


@compiled
def forward(
    start: Array, moves: Array, table: Array, codes: Array, bounds: Array,
    messages: Array, scales: Array, lasts: Array,
) -> float:  # fmt: skip
    """The log likelihood, or NaN if a step is too unlikely for scaled messages.

    ``messages[t]`` is proportional to the state's law given the steps up to ``t``, and ``lasts``
    gets that law at each sequence's end. Given only two rows, the messages are not kept.
    """
    width, found = moves.shape[1], 0.0
    mask = -1 if len(messages) >= len(codes) else 1
    for s in range(len(bounds) - 1):
        total, at, opening = 1.0, 0, bounds[s]
        for t in range(opening, bounds[s + 1]):
            before, at, row, sums = at, (t & mask) * width, codes[t] * width, repeated(0.0)
            for j in range(0, width, LANES):
                prior = load(start, j) if t == opening else _product(messages, before, moves, j)
                joint = prior * load(table, row + j)
                store(messages, at + j, joint)
                sums = sums + joint
            least, total, scale = SAFE * total, summed(sums), 1.0
            if total < _FADED:
                if total < least:
                    return np.nan
                found, scale, total = found + np.log(total), 1 / total, 1.0
                for j in range(0, width, LANES):
                    store(messages, at + j, load(messages, at + j) * repeated(scale))
            scales[t & mask] = scale
        found += np.log(total)
        for j in range(len(moves)):
            lasts[s, j] = messages[(bounds[s + 1] - 1) & mask, j] / total
    return found


@compiled
def backward(
    turned: Array, table: Array, codes: Array, bounds: Array,
    messages: Array, scales: Array, slopes: Array,
) -> None:  # fmt: skip
    """Turn the forward messages into posteriors. ``turned`` is the transposed transitions.

    ``slopes``, unless it has no rows, gains the log likelihood's derivatives by the transitions.
    """
    width = turned.shape[1]
    ahead = np.zeros(2 * width)
    for s in range(len(bounds) - 1):
        last = bounds[s + 1] - 1
        closing = repeated(1 / messages[last].sum())
        for t in range(last, bounds[s] - 1, -1):
            at, row, scale = t * width, codes[t] * width, repeated(scales[t])
            now, later = (t & 1) * width, (~t & 1) * width
            if t < last:
                for i in range(len(slopes)):
                    weight = each(messages, at + i)
                    for j in range(0, width, LANES):
                        gain = weight * load(ahead, later + j)
                        store(slopes, i * width + j, load(slopes, i * width + j) + gain)
            for j in range(0, width, LANES):
                future = closing if t == last else _product(ahead, later, turned, j)
                store(ahead, now + j, future * (load(table, row + j) * scale))
                store(messages, at + j, load(messages, at + j) * future)


@compiled
def _log_dot(first: Array, second: Array) -> float:
    peak, total = -np.inf, 0.0
    for i in range(len(first)):
        peak = max(peak, first[i] + second[i])
    for i in range(len(first)):
        if first[i] + second[i] > peak - 40:
            total += np.exp(first[i] + second[i] - peak)
    return peak + np.log(max(total, 1.0))


@compiled
def smooth_in_logs(
    start: Array, moves: Array, logs: Array, codes: Array, bounds: Array,
    posteriors: Array, pairs: Array, lasts: Array,
) -> float:  # fmt: skip
    """Both passes on logarithms, which cannot underflow. ``pairs`` gains the expected moves."""
    count, turned, found = len(moves), moves.T.copy(), 0.0
    future, ahead, zeros = np.empty(count), np.empty(count), np.zeros(count)
    surprises = np.empty(len(codes))
    for s in range(len(bounds) - 1):
        for t in range(bounds[s], bounds[s + 1]):
            for j in range(count):
                prior = start[j] if t == bounds[s] else _log_dot(turned[j], posteriors[t - 1])
                posteriors[t, j] = prior + logs[codes[t], j]
            surprises[t] = _log_dot(zeros, posteriors[t])
            if surprises[t] == -np.inf:
                return -np.inf
            for j in range(count):
                posteriors[t, j] -= surprises[t]
            found += surprises[t]
        last = bounds[s + 1] - 1
        for t in range(last, bounds[s] - 1, -1):
            for i in range(count):
                future[i] = 0.0 if t == last else _log_dot(ahead, moves[i])
                for j in range(count if t < last else 0):
                    joint = posteriors[t, i] + moves[i, j] + ahead[j]
                    pairs[i, j] += np.exp(joint) if joint > _LOWEST else 0.0
            for i in range(count):
                ahead[i] = future[i] + logs[codes[t], i] - surprises[t]
                posteriors[t, i] = np.exp(posteriors[t, i] + future[i])
        for j in range(count):
            lasts[s, j] = posteriors[last, j]
    return found


@compiled
def viterbi(
    start: Array, moves: Array, logs: Array, codes: Array, bounds: Array, best: Array, path: Array
) -> float:
    """Write the likeliest path, and give its log probability. All arguments are logarithms."""
    (count, width), found = moves.shape, 0.0
    for s in range(len(bounds) - 1):
        opening, last = bounds[s], bounds[s + 1] - 1
        for t in range(opening, last + 1):
            before, row = (t - 1) * width, codes[t] * width
            for j in range(0, width, LANES):
                top = load(start, j) if t == opening else each(best, before) + load(moves, j)
                for i in range(1, count if t > opening else 0):
                    top = _larger(each(best, before + i) + load(moves, i * width + j), top)
                store(best, t * width + j, top + load(logs, row + j))
        state = int(np.argmax(best[last, :count]))
        path[last] = state
        found += best[last, state]
        for t in range(last - 1, opening - 1, -1):
            chosen, peak = 0, -np.inf
            for i in range(count):
                value = best[t, i] + moves[i, state]
                chosen, peak = (i, value) if value > peak else (chosen, peak)
            path[t] = state = chosen
    return found


@compiled
def walk(ladders: Array, draws: Array) -> Array:
    """A path, from uniform draws and cumulated transitions, whose last row is the start."""
    path, state = np.empty(len(draws), np.int64), len(ladders) - 1
    for t in range(len(draws)):
        path[t] = state = np.searchsorted(ladders[state], draws[t] * ladders[state, -1], "right")
    return path
