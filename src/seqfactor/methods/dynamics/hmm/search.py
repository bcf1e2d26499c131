"""The choice of a start for Baum-Welch, by short trials on an excerpt of the record.

The usual poor optimum has two states where the truth has one, and one where it has two. So a
trial begins with spare states, and merges those that the likelihood misses least. The best
trial's states are then split and merged again for as long as that pays.
"""

from itertools import islice
from operator import itemgetter

import numpy as np
from scipy.special import entr

from seqfactor.core.driver import Run, State
from seqfactor.methods.dynamics.hmm.baum_welch import BaumWelch
from seqfactor.methods.dynamics.hmm.chain import Passes, Record
from seqfactor.methods.dynamics.hmm.starts import from_members, opened, smoothed, starts
from seqfactor.numerics.products import Array, row_squares

_STEPS = 1500  # in the excerpt, for each state
_PIECE = 50  # steps in a piece of the excerpt
_TRIAL_ITER = 25
_TRIAL_GAIN = 0.3  # of log likelihood, below which an iteration ends a trial
_CREEP = 3e-3  # the same for each parameter, since spare ones go on fitting noise
_CLEAR_GAIN = 5.0
_ROUNDS = 3
_POWERS = 6  # iterations towards the direction along which a state is split


def _excerpt(record: Record, count: int) -> Record:
    """Pieces from all over the record, none of which crosses from one sequence to the next."""
    n, size = len(record.codes), _STEPS * count
    if n <= 1.5 * size:
        return record.excerpt(np.arange(n), record.bounds)
    begins = np.linspace(0, n - _PIECE, size // _PIECE).astype(int)
    steps = (begins[:, None] + np.arange(_PIECE)).ravel()
    opens = np.zeros(n, bool)
    opens[begins] = opens[record.bounds[:-1]] = True
    return record.excerpt(steps, np.append(np.flatnonzero(opens[steps]), len(steps)))


def _merged(record: Record, chain: State, pairs: Array) -> tuple[State, Array]:
    """The chain with one state fewer, and its expected moves.

    The likelihood decides among the couples most alike in what they emit, where they lead and
    come from, or both.
    """
    count, emission = len(pairs), chain[2:]
    i, j = np.triu_indices(count, 1)
    mass = pairs.sum(axis=1)
    both = mass[i] + mass[j]
    pooled = record.pooled([p[i] for p in emission], [p[j] for p in emission], mass[i] / both)
    own = mass * record.entropies(emission)
    emitted = both * record.entropies(pooled) - own[i] - own[j]
    moved = np.zeros(len(i))
    for rows in (pairs, pairs.T):
        own = _information(rows)
        moved += (_information(rows[i] + rows[j]) - own[i] - own[j]) / 2
    couples = {k for loss in (emitted, moved, emitted + moved) for k in np.argsort(loss)[:2]}

    def merge(k: int) -> tuple[State, Array]:
        kept = np.delete(np.arange(count), j[k])
        join = np.eye(count)[kept]
        join[i[k], j[k]] = 1.0
        fewer, parts = join @ pairs @ join.T, [p[kept] for p in emission]
        for part, made in zip(parts, pooled):
            part[i[k]] = made[k]
        return opened(fewer / fewer.sum(axis=1, keepdims=True), parts, 0.0), fewer

    passes = Passes(record, count - 1)
    return max(map(merge, sorted(couples)), key=lambda found: passes.log_likelihood(found[0]))


def _information(counts: Array) -> Array:
    """Each row's total times its entropy."""
    return entr(counts).sum(axis=1) - entr(counts.sum(axis=1))


def _split(method: BaumWelch, chain: State, extra: int, rng: np.random.Generator) -> State:
    """The chain with some states halved: those whose steps differ most, and most lastingly.

    Power iterations find, for all states at once, the leading direction of smoothed deviations.
    """
    features = method.record.views[0]
    members = method.passes.expect(chain, False).posteriors[:, : method.count].T.copy()
    mass = members.sum(axis=1) + 1e-30
    means = members @ features / mass[:, None]
    directions = rng.normal(size=means.shape)
    for _ in range(_POWERS):
        directions /= np.sqrt(row_squares(directions) + 1e-60)[:, None]
        deviations = members * (directions @ features.T - np.vecdot(directions, means)[:, None])
        lasting = smoothed(deviations)
        pulls = members * smoothed(lasting)
        directions = pulls @ features - pulls.sum(axis=1, keepdims=True) * means
    doubts = np.sqrt(mass) * row_squares(lasting) / (row_squares(deviations) + 1e-30)
    chosen = np.argsort(doubts)[-extra:]
    moved = members[chosen] * (lasting[chosen] > 0)
    members[chosen] -= moved
    return from_members(method.record, np.vstack([members, moved]).T)


def _trial(method: BaumWelch, chain: State) -> Run:
    record, size = method.record, sum(part.size for part in chain[2:])
    limits = _TRIAL_ITER, max(_TRIAL_GAIN, _CREEP * size) / method.cells
    if len(chain[1]) > method.count:
        larger = BaumWelch(record, len(chain[1]))
        chain = larger.climb(chain, *limits).state
        pairs = larger.pairs + 1e-3
        while len(pairs) > method.count:
            chain, pairs = _merged(record, chain, pairs)
    return method.climb(chain, *limits)


def best_start(method: BaumWelch, kind: str, n_init: int, rng: np.random.Generator) -> State:
    """Of ``n_init`` trials and their revisions, the one that explains the whole record best."""
    record, count = method.record, method.count
    part, spare = _excerpt(record, count), count // 2
    if count == 1:
        return opened(np.ones((1, 1)), part.broad(1), 0.0)
    brief = BaumWelch(part, count)

    def tried(start: State) -> tuple[float, State]:
        _, moves, *emission = _trial(brief, start).state
        chain = opened(moves, emission, 1e-3)
        return method.passes.log_likelihood(chain), chain

    guesses = starts(record, part, count, count + spare * (count > 2), kind, rng)
    best = max(map(tried, islice(guesses, n_init)), key=itemgetter(0))
    for _ in range(_ROUNDS * (kind == "auto")):
        before, revised = best[0], tried(_split(brief, best[1], spare, rng))
        best = max(best, revised, key=itemgetter(0))
        if best[0] - before < _CLEAR_GAIN * record.n_values / max(part.n_values, 1):
            break
    return best[1]
