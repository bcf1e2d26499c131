"""HMM beside hmmlearn, and its two solvers beside each other."""

import logging
import time
import warnings
from functools import partial
from itertools import count as counter

import numpy as np
from hmmlearn import hmm
from hmmlearn.base import ConvergenceMonitor
from scipy.optimize import linear_sum_assignment
from speed import timed, verdict

import seqfactor as sf

KINDS = ("categorical", "diag", "full")
STEPS, ITERATIONS = 200_000, 10
NEAR = 1e-4  # of log likelihood per step, within which two fits count as the same answer
PROBLEMS = [(kind, states, 1) for kind in KINDS for states in (2, 5, 20)]
PROBLEMS += [(kind, 5, 5000) for kind in KINDS]
SMALL = [(kind, 3, steps) for kind in KINDS for steps in (200, 2000)]


def planted(kind, count, rng, stay=0.9, apart=2.0, columns=3):
    """The parameters of a random chain. ``kind`` is "categorical", "diag" or "full"."""
    moves = stay * np.eye(count) + (1 - stay) * rng.dirichlet(np.ones(count), count)
    truth = {"startprob": np.full(count, 1 / count), "transmat": moves}
    if kind == "categorical":
        return truth | {"emissionprob": rng.dirichlet(np.full(2 * count + 6, 1 / apart), count)}
    roots = np.eye(columns) * rng.uniform(0.6, 1.4, (count, 1, columns))
    roots += (kind == "full") * 0.3 * rng.normal(size=roots.shape)
    return truth | {"means": apart * rng.normal(size=(count, columns)), "covars": roots @ roots.mT}


def drawn(truth, steps, rng):
    any_data = truth.get("means", np.arange(2)[:, None])
    model = sf.HMM(len(truth["transmat"]), init=truth, max_iter=0).fit(any_data)
    return model.sample(steps, rng)[0]


def ours(kind, count, **settings):
    own = {"emission": kind} if kind == "categorical" else {"covariance_type": kind}
    return sf.HMM(count, **own, **settings)


def theirs(kind, count, start=None, **settings):
    settings |= {"implementation": "scaling"} | ({"init_params": ""} if start else {})
    if kind == "categorical":
        model = hmm.CategoricalHMM(count, **settings)
    else:
        model = hmm.GaussianHMM(count, kind, **settings, **({"covars_prior": 0} if start else {}))
    for name, value in (start or {}).items():
        diagonal = name == "covars" and kind == "diag"
        setattr(model, f"{name}_", value.diagonal(axis1=1, axis2=2).copy() if diagonal else value)
    return model


class Until(ConvergenceMonitor):
    """hmmlearn's own stopping rule, or the goal, or the deadline: whichever comes first."""

    def __init__(self, goal, deadline):
        super().__init__(1e-2, 10**6, False)
        self.goal, self.deadline = goal, deadline

    @property
    def converged(self):
        late = time.perf_counter() > self.deadline
        return late or self.history[-1] >= self.goal or super().converged


def chase(kind, count, X, lengths, goal, limit):
    """Seconds until hmmlearn, restarted as needed, has this likelihood; and whether it does."""
    begin, seeds = time.perf_counter(), counter()
    while True:
        model = theirs(kind, count, n_iter=10**6, random_state=next(seeds))
        model.monitor_ = Until(goal, begin + limit)
        reached = model.fit(X, lengths).monitor_.history[-1] >= goal
        if (spent := time.perf_counter() - begin) > limit or reached:
            return spent, reached


def _contest(kind, count, pieces, steps, seed):
    """A row of the table, and its ratios for an iteration and for a whole fit."""
    rng = np.random.default_rng(seed)
    truth = planted(kind, count, rng)
    X, cuts = drawn(truth, steps, rng), np.sort(rng.choice(steps - 1, pieces - 1, False)) + 1
    given, lengths = np.split(X, cuts), np.diff([0, *cuts, steps])
    if kind == "categorical":  # both then know every symbol, whether or not it occurs
        truth["emissionprob"] = truth["emissionprob"][:, : X.max() + 1].copy()
        truth["emissionprob"] /= truth["emissionprob"].sum(axis=1, keepdims=True)

    plain = ours(kind, count, init=truth, max_iter=ITERATIONS, tol=0)
    step = timed(partial(plain.fit, given), 0.3)[0]
    peer_step, peer = timed(
        lambda: theirs(kind, count, truth, n_iter=ITERATIONS, tol=-np.inf).fit(X, lengths), 0.3
    )
    apart = np.abs(plain.transmat_ - peer.transmat_).max()
    uses = [
        timed(partial(getattr(peer, name), X, lengths), 0.1)[0]
        / timed(partial(getattr(plain, name), given), 0.1)[0]
        for name in ("score", "predict", "predict_proba")
    ]
    whole, model = timed(partial(ours(kind, count, random_state=seed).fit, given), 0.3)
    goal = model.log_likelihood_ - max(NEAR * steps, 0.5)
    spent, reached = chase(kind, count, X, lengths, goal, max(4.5 * whole, 2))
    more = "" if reached else "over "
    row = (
        f"| {kind} | {count} | {pieces:,} x {steps // pieces:,} | {step * 1e3:,.1f} | "
        f"{peer_step / step:.1f} | {apart:.0e} | {whole * 1e3:,.0f} | {more}{spent / whole:.1f} | "
        + " | ".join(f"{ratio:.1f}" for ratio in uses)
        + " |"
    )
    return row, peer_step / step, spent / whole


def against_hmmlearn(seed):
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    large = [(*problem, STEPS) for problem in PROBLEMS]
    small = [(kind, count, 1, steps) for kind, count, steps in SMALL]
    for problems, target in ((large, 4), (small, 1)):
        yield (
            f"| Emission | States | Sequences x steps | {ITERATIONS} iterations (ms) | Ratio | "
            "Transitions differ by | Default fit (ms) | Ratio | Ratio: score | predict | "
            "predict_proba |"
        )
        yield "|---|" + "--:|" * 10
        ratios = []
        for problem in problems:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", sf.SeqfactorWarning)
                row, *both = _contest(*problem, seed)
            ratios.append(both)
            yield row
        for what, found in zip(("iterations", "default fits"), zip(*ratios)):
            yield f"{verdict(found, target)} That is for the {what}."
        yield ""
    yield (
        'Ratios are hmmlearn\'s time over ours, with `implementation="scaling"`. The iterations '
        "are plain EM from the same start, timed as a whole fit. "
        "For the default fit, hmmlearn starts in its own way, "
        f"again and again if need be, and is stopped within {NEAR:g} per step of our log "
        'likelihood (0.5 in all on small input). "Over" means that it had not got there. '
        "Gaussian rows have three columns."
    )


def _anchored(count, rng):
    """Each state gives half of its mass to a symbol of its own."""
    shared = rng.dirichlet(np.ones(count + 6), count)
    return np.hstack([np.eye(count), shared]) / 2


def _error(model, truth):
    """The largest error of a transition, with states matched by their emissions."""
    table = truth["emissionprob"][:, model.symbols_]
    match = linear_sum_assignment(np.abs(table[:, None] - model.emissionprob_).sum(axis=2))[1]
    return np.abs(model.transmat_[np.ix_(match, match)] - truth["transmat"]).max()


def solvers(seed):
    yield (
        "| Emissions | States | Steps | Time (ms): Baum-Welch | NMF | Error of transitions: "
        "Baum-Welch | NMF | Held-out loss per 1,000 steps: Baum-Welch | NMF | NMF, refined |"
    )
    yield "|---|" + "--:|" * 9
    for anchors in (True, False):
        for count, steps in ((3, 2000), (3, 100_000), (3, 1_000_000), (10, 100_000)):
            found = []
            for rng in np.random.default_rng(seed).spawn(3):
                truth = planted("categorical", count, rng, stay=0.7, apart=1.0)
                truth |= {"emissionprob": _anchored(count, rng)} if anchors else {}
                X, held = drawn(truth, steps, rng), drawn(truth, 100_000, rng)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", sf.SeqfactorWarning)
                    slow, em = timed(partial(ours("categorical", count, random_state=rng).fit, X))
                    fast, nmf = timed(partial(sf.HMM(count, solver="nmf").fit, X), 0.05)
                    both = sf.HMM(count, init=nmf).fit(X)
                    best = sf.HMM(count, init=truth, max_iter=0).fit(X).score(held)
                    for model in (em, nmf, both):  # one sequence says little about its start
                        model.startprob_ = truth["startprob"]
                    losses = [best - model.score(held) for model in (em, nmf, both)]
                found.append([slow, fast, _error(em, truth), _error(nmf, truth), *losses])
            slow, fast, *errors, a, b, c = np.median(found, axis=0)
            yield (
                f"| {'anchored' if anchors else 'overlapping'} | {count} | {steps:,} | "
                f"{slow * 1e3:,.0f} | {fast * 1e3:,.0f} | {errors[0]:.3f} | {errors[1]:.3f} | "
                f"{a * 1e3:.2f} | {b * 1e3:.2f} | {c * 1e3:.2f} |"
            )
    yield (
        "\nMedians of three random chains. An anchored state gives half of its mass to a symbol of "
        "its own; overlapping states all emit every symbol. The error is the largest among the "
        "transitions. The loss is the log likelihood of the true chain less that of the fit. "
        "Refined is Baum-Welch from the NMF fit."
    )
