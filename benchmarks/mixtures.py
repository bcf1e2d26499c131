"""TensorMixture's EM beside StepMix's and plain NumPy, and its growth with the rows."""

import warnings
from functools import partial

import numpy as np
from speed import timed, verdict
from stepmix import StepMix

import seqfactor as sf

PROBLEMS = [(500, 17, 3, 4), (2000, 16, 8, 8), (20_000, 20, 4, 5), (100_000, 20, 4, 8)]
PROBLEMS += [(100_000, 50, 2, 16), (50_000, 10, 30, 32)]


def classes(count, n_axes, levels, rank, rng):
    """Rows from planted latent classes."""
    hidden, rows = rng.integers(rank, size=count), np.empty((count, n_axes), int)
    for axis in range(n_axes):
        bounds = rng.dirichlet([1.0] * levels, rank).cumsum(axis=1)[hidden, :-1]
        rows[:, axis] = np.sum(bounds < rng.random((count, 1)), axis=1)
    return rows


def ours(component, rows, steps):
    plain = {"noise": False, "n_init": 1, "tol": 0, "accelerate": False, "random_state": 0}
    return sf.TensorMixture(component, max_iter=steps, input="rows", **plain).fit(rows)


def per_step(fit, steps):
    """The time of one more iteration, which leaves out each side's preparation."""
    fit(1)
    return (timed(partial(fit, 2 + steps), 1.0)[0] - timed(partial(fit, 2), 0.5)[0]) / steps


def stepmix(rank, X, given, steps):
    quiet = {"abs_tol": 0, "rel_tol": 0, "progress_bar": 0, "random_state": 0}
    return StepMix(
        rank, measurement="categorical", measurement_params=given, max_iter=steps, **quiet
    ).fit(X)


def against_stepmix(seed):
    warnings.simplefilter("ignore")
    yield "| Rows x columns x levels | Rank | seqfactor (ms) | StepMix (ms) | Ratio |"
    yield "|---|--:|--:|--:|--:|"
    ratios = []
    for count, n_axes, levels, rank in PROBLEMS:
        rows = classes(count, n_axes, levels, rank, np.random.default_rng(seed))
        coded = {
            "integer_codes": False,
            "max_n_outcomes": levels,
            "total_outcomes": levels * n_axes,
        }
        steps = 20 + 10**6 // count // 10
        theirs = min(
            per_step(partial(stepmix, rank, X, given), steps // 2)
            for X, given in [(rows, {}), (np.eye(levels)[rows].reshape(count, -1), coded)]
        )
        own = per_step(partial(ours, rank, rows), 4 * steps)
        ratios.append(theirs / own)
        yield f"| {count:,} x {n_axes} x {levels} | {rank} | {own * 1e3:.3f} | {theirs * 1e3:.2f} | {ratios[-1]:.1f} |"
    yield verdict(ratios, 10)


def numpy_train(rows, levels, rank, steps):
    """Baum-Welch for a train, with the rows grouped by level so that each piece is one product."""
    rng, ranks = np.random.default_rng(0), [1, *[rank] * (rows.shape[1] - 1), 1]
    cores = [rng.random((levels, *ranks[d : d + 2])) for d in range(rows.shape[1])]
    groups = [[np.flatnonzero(column == k) for k in range(levels)] for column in rows.T]
    for _ in range(steps):
        ahead = [np.ones((len(rows), 1))]
        for core, members in zip(cores, groups):
            ahead.append(np.empty((len(rows), core.shape[2])))
            for matrix, some in zip(core, members):
                ahead[-1][some] = ahead[-2][some] @ matrix
        behind = 1 / ahead.pop()
        for core, members in zip(cores[::-1], groups[::-1]):
            before = ahead.pop()
            for matrix, some in zip(core, members):
                left, right = before[some], behind[some]
                before[some] = right @ matrix.T
                matrix *= left.T @ right
            core /= core.sum(axis=(0, 1))
            behind = before


def growth(seed):
    yield "| Rows of 50 columns | CP rank 8: a step (ms) | Its whole fit (s) | Train rank 4: a step (ms) | In plain NumPy (ms) | The default fit (s) |"
    yield "|--:|--:|--:|--:|--:|--:|"
    everything = classes(10**6, 50, 4, 6, np.random.default_rng(seed))
    for count in (10**4, 10**5, 10**6):
        rows = everything[:count]
        cp = per_step(partial(ours, 8, rows), 100)
        train = per_step(partial(ours, sf.TrainComponent(4), rows), 8)
        plain = per_step(partial(numpy_train, rows, 4, 4), 3)
        whole, default = (
            timed(partial(sf.TensorMixture(given, input="rows", random_state=0).fit, rows))[0]
            for given in (8, "auto")
        )
        yield f"| {count:,} | {cp * 1e3:.1f} | {whole:.2f} | {train * 1e3:,.0f} | {plain * 1e3:,.0f} | {default:.1f} |"
