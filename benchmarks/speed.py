"""Time seqfactor beside its peers, to the same error.

seqfactor runs once with its defaults and one start. Each peer setting is then given the fewest
iterations that bring it within 0.1% of the better of the two errors, which is earlier than any
stopping rule of its own could stop it. The fastest setting counts.
"""

import time
import warnings
from dataclasses import dataclass

import numpy as np
import peers
import problems

import seqfactor as sf

SLACK = 1.001
PATIENCE = 12.0  # seconds that one run of a peer may take


@dataclass(frozen=True)
class Contest:
    name: str
    target: float
    ours: object
    rivals: dict
    problems: list


CONTESTS = [
    Contest(
        "CP",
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
    Contest(
        "Non-negative CP",
        8,
        lambda rank, seed: sf.CP(rank, nonnegative=True, n_init=1, random_state=seed),
        {f"TensorLy HALS, {init}": peers.tensorly_hals(init) for init in ("random", "svd")},
        problems.tensors(nonnegative=True),
    ),
    Contest(
        "CP with gaps",
        20,
        lambda rank, seed: sf.CP(rank, n_init=1, random_state=seed),
        {
            "TensorLy, random": peers.tensorly_cp("random"),
            "TensorLy, line search": peers.tensorly_cp("random", linesearch=True),
        },
        problems.GAPPY,
    ),
    Contest(
        "NMF",
        3,
        lambda rank, seed: sf.NMF(rank, random_state=seed),
        {f"scikit-learn, {i}": peers.sklearn_nmf(i) for i in ("nndsvda", "nndsvd", "random")},
        problems.NONNEGATIVE_TABLES,
    ),
    Contest(
        "PCA",
        1,
        lambda rank, seed: sf.PCA(rank, random_state=seed),
        {
            f"scikit-learn, {solver}": peers.sklearn_pca(solver)
            for solver in ("randomized", "covariance_eigh", "arpack")
        },
        problems.TABLES,
    ),
]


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


def race(fit, X, rank, seed, goal, limit):
    """A peer's time to reach ``goal`` (infinite if it does not), its last time and its error."""

    def attempt(budget):
        seconds, model = timed(lambda: fit(rank, budget, seed))
        return seconds, error_of(X, model())

    low, high, before = 0, 1, np.inf
    while (outcome := attempt(high))[1] > goal:
        if outcome[0] > limit or outcome[1] > before * (1 - 1e-7):
            return np.inf, *outcome
        low, high, before = high, 2 * high, outcome[1]
    while high - low > max(1, high // 10):
        middle = (low + high) // 2
        trial = attempt(middle)
        low, high, outcome = (low, middle, trial) if trial[1] <= goal else (middle, high, outcome)
    seconds = timed(lambda: fit(rank, high, seed), 0.3)[0] if outcome[0] < 1 else outcome[0]
    return seconds, *outcome


def compare(contest, problem, seed):
    X = problem.make(np.random.default_rng(seed))
    contest.ours(problem.rank, seed).fit(X)
    time.sleep(0.3)  # the peers' BLAS threads spin for a moment after their last call
    ours, model = timed(lambda: contest.ours(problem.rank, seed).fit(X), 0.5)
    error = error_of(X, model.reconstruct())
    results = {}
    for name, prepare in contest.rivals.items():
        if (fit := prepare(X)) is not None:
            limit = min([PATIENCE, *(result[0] for result in results.values())])
            results[name] = race(fit, X, problem.rank, seed, error * SLACK, limit)
    name = min(results, key=lambda name: (results[name][0], results[name][2]))
    seconds, spent, _ = results[name]
    return {
        "problem": f"{problem.name}, rank {problem.rank}",
        "ours": ours,
        "peer": name,
        "theirs": min(seconds, spent),
        "reached": np.isfinite(seconds),
        "excess": error / min(result[2] for result in results.values()) - 1,
    }


def report(names, seed):
    """Yield the lines of the Markdown tables."""
    warnings.simplefilter("ignore")
    for contest in CONTESTS:
        if names and contest.name not in names:
            continue
        yield from [f"### {contest.name}", ""]
        yield "| Problem | seqfactor (ms) | Fastest peer | Peer (ms) | Ratio | Our error, against the peer's |"
        yield "|---|--:|---|--:|--:|--:|"
        ratios = []
        for problem in contest.problems:
            row = compare(contest, problem, seed)
            ratios.append(row["theirs"] / row["ours"])
            bound = "" if row["reached"] else "> "
            yield (
                f"| {row['problem']} | {row['ours'] * 1e3:,.1f} | {row['peer']} | "
                f"{bound}{row['theirs'] * 1e3:,.1f} | {bound}{ratios[-1]:.1f} | {row['excess']:+.2%} |"
            )
        mean = np.exp(np.mean(np.log(ratios)))
        yield from ["", f"Geometric mean **{mean:.1f}x** (target {contest.target:g}x); lowest {min(ratios):.1f}x.", ""]
