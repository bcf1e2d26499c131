"""DynamicNMF beside a plain NumPy version, and ContinualVAE beside joint training."""

import time
from functools import partial

import numpy as np
import pandas as pd
from dynamics import race
from scipy.optimize import linear_sum_assignment
from sklearn.neighbors import KNeighborsClassifier
from speed import verdict

import seqfactor as sf


def plain_filter(X, basis, dynamics, power=0.15):
    """The same steps, with the same momentum and stopping rule."""
    rank, states = len(basis), [np.full(len(basis), 1 / len(basis))]
    for row in X:
        rates = (dynamics @ states[-1] + 1e-4) ** -power
        rates = (rates - rates.min()) / row.sum()
        own, row = basis[:, row > 0], row[row > 0] / row.sum()
        pushed, before, streak = np.full(rank, 1 / rank), np.full(rank, 1 / rank), 0
        for _ in range(500):
            shares = np.maximum(pushed * (own @ (row / (pushed @ own))), 1e-12)
            beta = max((shares - rates).max(), 1 - shares @ rates)
            while (total := (state := shares / (beta + rates)).sum()) > 1 + 1e-10:
                beta += total * (total - 1) / (state / (beta + rates)).sum()
            change = state / pushed - 1
            if change.max() < 1e-6:
                break
            streak = streak + 1 if change @ (state - before) > 0 else 1
            move = (streak - 1) / (streak + 2) * (state - before)
            pushed = np.where(move > 0, state + move, state**2 / (state + np.abs(move)))
            pushed = np.maximum(pushed, 1e-9)
            pushed, before = pushed / pushed.sum(), state
        states.append(state)
    return np.array(states[1:])


def filtering(rng):
    yield "| Shape, parts | Filter (ms) | NumPy (ms) | Ratio | Difference | Fit (s) | Error |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    ratios = []
    for rows, width, rank in [(1000, 30, 4), (500, 257, 10), (500, 1000, 20)]:
        basis, states = rng.dirichlet(np.full(width, 0.3), rank), [np.full(rank, 1 / rank)]
        dynamics = 0.85 * np.roll(np.eye(rank), 1, axis=0) + 0.15 / rank
        for _ in range(rows):
            states.append(rng.dirichlet(2 * dynamics @ states[-1]))
        X = rng.multinomial(5 * width, states[1:] @ basis).astype(float)
        init = {"components": basis, "dynamics": dynamics, "start": states[0]}
        model = sf.DynamicNMF(rank, init=init, max_iter=0).fit(X)
        mine, found = race(partial(model.transform, X))
        other, expected = race(partial(plain_filter, X, basis, dynamics))
        seconds, fitted = race(partial(sf.DynamicNMF(rank, random_state=0).fit, X))
        distances = np.abs(basis[:, None] - fitted.components_).sum(axis=2) / 2
        ratios.append(other / mine)
        yield (
            f"| {rows:,} x {width:,}, {rank} | {mine * 1e3:,.1f} | {other * 1e3:,.0f} | "
            f"{other / mine:.1f} | {np.abs(found - expected).max():.0e} | {seconds:.2f} | "
            f"{distances[linear_sum_assignment(distances)].max():.3f} |"
        )
    yield verdict(ratios, 2)


def batches(rng, cells=400):
    """Each batch's training tables, test tables and test types."""
    widths = {"A": 200, "B": 30}
    logs = {m: rng.normal(0.5, 0.5, p) + rng.normal(0, 0.5, (4, p)) for m, p in widths.items()}
    for number, names in enumerate(["AB", "A", "B"]):
        types = rng.integers(3 if number else 4, size=2 * cells)
        index = [f"{number}-{k}" for k in range(2 * cells)]
        rates = {m: np.exp(logs[m][types] + rng.normal(0, 0.4, widths[m])) for m in names}
        counts = {m: pd.DataFrame(rng.poisson(rates[m]), index) for m in names}
        halves = np.s_[:cells], np.s_[cells:]
        yield *({m: x[half] for m, x in counts.items()} for half in halves), types[cells:]


def integration(rng):
    yield "| Training | Time (s) | Transfer to A | Transfer to B | Log likelihood |"
    yield "|---|--:|--:|--:|--:|"
    data = list(batches(rng))
    (_, first, types), *later = data
    mosaic = {m: pd.concat([train[m] for train, *_ in data if m in train]) for m in "AB"}
    for words, memory in [("Joint", None), ("Continual", 120), ("Without memory", 0)]:
        settings = {"batch_size": 96, "max_iter": 8, "tol": 0, "random_state": 0}
        model, start = sf.ContinualVAE(memory_size=memory or 0, **settings), time.perf_counter()
        if memory is None:
            model.fit(mosaic, batch=np.repeat([0, 1, 2], len(types)))
        else:
            for train, *_ in data:
                model.partial_fit(train)
        seconds = time.perf_counter() - start
        judge = KNeighborsClassifier().fit(model.transform(first), types)
        right = " | ".join(f"{judge.score(model.transform(x), own):.3f}" for _, x, own in later)
        rare = model.score_samples(first)[types == 3].mean()
        yield f"| {words} | {seconds:.0f} | {right} | {rare:.1f} |"


def report(seed):
    yield from filtering(np.random.default_rng(seed))
    yield ""
    import torch  # noqa: F401 - so that its import is not timed

    yield from integration(np.random.default_rng(seed))
