"""Time seqfactor beside its peers, to the same error.

seqfactor runs with its defaults and one start. Each peer setting is given the fewest iterations
that bring it within 0.1% of that error, which is earlier than a stopping rule could stop it, and
a second seed free of charge if it stalls. The fastest setting counts. That setting is then run
four times as long, to see whether it finds a lower error than seqfactor did.
"""

import time
import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import peers
import problems

import seqfactor as sf

SLACK = 1.001
PATIENCE = 6.0  # seconds that one run of a peer may take


@dataclass(frozen=True)
class Contest:
    target: float
    ours: object
    rivals: dict
    problems: list


CONTESTS = {
    "cp": Contest(
        8,
        lambda rank, seed: sf.CP(rank, n_init=1, random_state=seed),
        {
            "pyttb": peers.pyttb_cp,
            "TensorLy, random": peers.tensorly_cp("random"),
            "TensorLy, line search": peers.tensorly_cp("random", linesearch=True),
            "TensorLy, SVD": peers.tensorly_cp("svd"),
        },
        problems.tensors(nonnegative=False),
    ),
    "nonnegative": Contest(
        8,
        lambda rank, seed: sf.CP(rank, nonnegative=True, n_init=1, random_state=seed),
        {f"TensorLy HALS, {init}": peers.tensorly_hals(init) for init in ("random", "svd")},
        problems.tensors(nonnegative=True),
    ),
    "gaps": Contest(
        20,
        lambda rank, seed: sf.CP(rank, n_init=1, random_state=seed),
        {
            "TensorLy, random": peers.tensorly_cp("random"),
            "TensorLy, line search": peers.tensorly_cp("random", linesearch=True),
        },
        problems.GAPPY,
    ),
    "nmf": Contest(
        3,
        lambda rank, seed: sf.NMF(rank, random_state=seed),
        {f"scikit-learn, {i}": peers.sklearn_nmf(i) for i in ("nndsvda", "nndsvd", "random")},
        problems.NONNEGATIVE_TABLES,
    ),
    "pca": Contest(
        1,
        lambda rank, seed: sf.PCA(rank, random_state=seed),
        {
            f"scikit-learn, {solver}": peers.sklearn_pca(solver)
            for solver in ("randomized", "covariance_eigh", "arpack")
        },
        problems.TABLES,
    ),
}


def timed(call, repeat_for=0.0):
    """The best time of as many calls as fit in ``repeat_for`` seconds, and the last result."""
    best, deadline = np.inf, time.perf_counter() + repeat_for
    while True:
        start = time.perf_counter()
        result = call()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best, result


def error_of(X, model):
    return np.sqrt(np.nansum((X - model) ** 2) / np.nansum(X**2))


@dataclass(frozen=True)
class Attempt:
    peer: str
    fit: object
    budget: int
    seconds: float
    error: float


def race(peer, fit, X, goal, limit):
    """The peer's shortest run that reaches ``goal``; or its last, if it stalls or is too slow."""

    def attempt(budget):
        seconds, model = timed(lambda: fit(budget))
        return Attempt(peer, fit, budget, seconds, error_of(X, model()))

    low, before, best = 0, np.inf, attempt(1)
    while best.error > goal:
        if best.seconds > limit or best.error > before * (1 - 1e-6):
            return best
        low, before, best = best.budget, best.error, attempt(2 * best.budget)
    while best.budget - low > max(1, best.budget // 10):
        trial = attempt((low + best.budget) // 2)
        low, best = (low, trial) if trial.error <= goal else (trial.budget, best)
    return replace(best, seconds=min(best.seconds, timed(lambda: fit(best.budget), 0.3)[0]))


def compare(contest, problem, seed):
    X = problem.make(np.random.default_rng(seed))
    contest.ours(problem.rank, seed).fit(X)
    time.sleep(0.3)  # the peers' BLAS threads spin for a moment after their last call
    ours, model = timed(lambda: contest.ours(problem.rank, seed).fit(X), 0.5)
    error = error_of(X, model.reconstruct())
    goal, limit, attempts = error * SLACK, PATIENCE, []
    for peer, prepare in contest.rivals.items():
        solver = prepare(X)
        for start in (seed, seed + 1) if solver else ():
            attempts.append(race(peer, partial(solver, problem.rank, seed=start), X, goal, limit))
            if attempts[-1].error <= goal:
                limit = min(limit, attempts[-1].seconds)
            if attempts[-1].seconds >= limit:
                break
    best = min(attempts, key=lambda a: (max(a.error, goal), a.seconds))
    longer = best.error if best.error > goal else error_of(X, best.fit(4 * best.budget)())
    return ours, best, best.error <= goal, error / longer - 1


def report(contest, seed):
    """Yield the lines of a Markdown table."""
    warnings.simplefilter("ignore")
    yield "| Problem | Rank | seqfactor (ms) | Fastest peer | Peer (ms) | Ratio | Error gap |"
    yield "|---|--:|--:|---|--:|--:|--:|"
    ratios = []
    for problem in contest.problems:
        ours, best, reached, gap = compare(contest, problem, seed)
        ratios.append(best.seconds / ours)
        over = "" if reached else "> "
        yield (
            f"| {problem.name} | {problem.rank} | {ours * 1e3:,.1f} | {best.peer} | "
            f"{over}{best.seconds * 1e3:,.1f} | {over}{ratios[-1]:.1f} | {gap:+.2%} |"
        )
    mean = np.exp(np.mean(np.log(ratios)))
    yield f"\nGeometric mean **{mean:.1f}x** (target {contest.target}x), lowest {min(ratios):.1f}x."
