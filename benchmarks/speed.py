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
import scipy.sparse

import seqfactor as sf

PATIENCE = 6.0  # seconds that one run of a peer may take


def error_of(X, model):
    model = model.reconstruct() if hasattr(model, "reconstruct") else model
    return np.sqrt(np.nansum((X - model) ** 2) / np.nansum(X**2))


def divergence_of(X, factors):
    """The Kullback-Leibler divergence of a model, or of factors with a column per component."""
    if hasattr(factors, "factors_"):
        factors = [factors.factors_[0] * factors.weights_, *factors.factors_[1:]]
    cells = scipy.sparse.coo_array(X)
    fitted = np.prod([f[at] for f, at in zip(factors, cells.coords)], axis=0).sum(axis=1)
    total = np.prod([factor.sum(axis=0) for factor in factors], axis=0).sum()
    return total + cells.data @ (np.log(cells.data / fitted.clip(1e-12)) - 1)


def saito_of(X, factors):
    fitted = factors.reconstruct() if hasattr(factors, "error_") else factors[0] @ factors[1].T
    ratios = X / fitted.clip(1e-12)
    return np.sum(ratios - np.log(ratios) - 1)


@dataclass(frozen=True)
class Contest:
    target: float
    ours: object
    rivals: dict
    problems: list
    measure: object = error_of
    slack: float = 1.001


COUNT_RIVALS = {f"scikit-learn, {i}": peers.sklearn_counts(i) for i in ("random", "nndsvda")}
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
    "counts": Contest(
        20,
        lambda rank, seed: sf.NMF(rank, loss="kl", random_state=seed),
        COUNT_RIVALS,
        problems.COUNTS,
        divergence_of,
    ),
    "sparse": Contest(
        3,
        lambda rank, seed: sf.NMF(rank, loss="kl", random_state=seed),
        COUNT_RIVALS,
        problems.SPARSE_COUNTS,
        divergence_of,
    ),
    "poisson": Contest(
        10,
        lambda rank, seed: sf.CP(rank, loss="kl", n_init=1, random_state=seed),
        {f"pyttb, {name}": peers.pyttb_counts(name) for name in ("mu", "pdnr")},
        problems.COUNT_TENSORS,
        divergence_of,
    ),
    "powers": Contest(
        2,
        lambda rank, seed: sf.NMF(rank, loss="is", random_state=seed),
        {f"scikit-learn, {i}": peers.sklearn_counts(i, 0) for i in ("random", "nndsvda")},
        [problems.powers((300, 257), 4), problems.powers((1000, 513), 8)],
        saito_of,
    ),
    "regression": Contest(
        2,
        lambda rank, seed: sf.TensorRegression(
            rank, ridge=1, fit_intercept=False, n_init=1, random_state=seed
        ),
        {"TensorLy": peers.tensorly_regression},
        [
            problems.regression(*case)
            for case in [(400, (20, 20), 2), (1500, (16, 16, 8), 3), (3000, (64, 64), 3)]
        ],
        lambda data, model: error_of(data[1], model.predict(data[0])),
    ),
    "tucker": Contest(
        3,
        lambda rank, seed: sf.Tucker(rank, random_state=seed),
        {f"pyttb, {start}": peers.pyttb_tucker(start) for start in ("hosvd", "random")},
        [*problems.networks("tucker", (4, 8, 5, 12, 3)), problems.kinetic(4), problems.pines(10)],
    ),
    "train": Contest(
        3,
        lambda rank, seed: sf.TensorTrain(rank),
        {f"TensorLy, {s}": peers.tensorly_train(s) for s in ("truncated_svd", "randomized_svd")},
        [*problems.networks("train", (4, 8, 5, 12, 3)), problems.kinetic(4), problems.pines(10)],
    ),
    "ring": Contest(
        3,
        lambda rank, seed: sf.TensorRing(rank, random_state=seed),
        {f"TensorLy, {s}": peers.tensorly_ring(s) for s in ("normal_eq", "svd")},
        [*problems.networks("ring", (2, 3, 3, 3, 2)), problems.kinetic(2), problems.pines(3)],
    ),
}
CONTESTS["tucker_equal"] = replace(CONTESTS["tucker"], slack=1 + 1e-6)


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


@dataclass(frozen=True)
class Attempt:
    peer: str
    fit: object
    budget: int
    seconds: float
    error: float


def race(peer, fit, measure, goal, limit):
    """The peer's shortest run that reaches ``goal``; or its last, if it stalls or is too slow."""

    def attempt(budget):
        seconds, model = timed(lambda: fit(budget))
        return Attempt(peer, fit, budget, seconds, measure(model()))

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
    given = X if isinstance(X, tuple) else (X,)
    contest.ours(problem.rank, seed).fit(*given)
    time.sleep(0.3)  # the peers' BLAS threads spin for a moment after their last call
    ours, model = timed(lambda: contest.ours(problem.rank, seed).fit(*given), 0.5)
    measure = partial(contest.measure, X)
    error = measure(model)
    goal, limit, attempts = error * contest.slack, PATIENCE, []
    for peer, prepare in contest.rivals.items():
        solver = prepare(X)
        for start in (seed, seed + 1) if solver else ():
            attempts.append(
                race(peer, partial(solver, problem.rank, seed=start), measure, goal, limit)
            )
            if attempts[-1].error <= goal:
                limit = min(limit, attempts[-1].seconds)
            if attempts[-1].seconds >= limit:
                break
    best = min(attempts, key=lambda a: (max(a.error, goal), a.seconds))
    longer = best.error if best.error > goal else measure(best.fit(4 * best.budget)())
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
    yield verdict(ratios, contest.target)


def verdict(ratios, target):
    mean = np.exp(np.mean(np.log(ratios)))
    return f"\nGeometric mean **{mean:.1f}x** (target {target}x), lowest {min(ratios):.1f}x."
