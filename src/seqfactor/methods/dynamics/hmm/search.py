"""The choice of a start for Baum-Welch, by short trials on an excerpt of the record.

The usual poor optimum has two states where the truth has one, and one where it has two. So a
trial begins with spare states, and merges those that the likelihood misses least.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import entr
from sklearn.cluster import kmeans_plusplus

from seqfactor.core.driver import State
from seqfactor.methods.dynamics.hmm.baum_welch import BaumWelch
from seqfactor.methods.dynamics.hmm.categorical import Symbols
from seqfactor.methods.dynamics.hmm.chain import Passes, Record
from seqfactor.methods.dynamics.hmm.cooccurrence import TriFactor
from seqfactor.numerics.latent import padded
from seqfactor.numerics.products import Array, row_squares

_STEPS = 1500  # in the excerpt, for each state
_PIECE = 50  # steps in a piece of the excerpt
_WINDOW = 9
_TRIAL = 25, 1e-4  # max_iter and tol
_POINTS = 60  # for each state, among which centres are seeded

Start = Callable[[int], State]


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


def _opened(moves: Array, emission: State, share: float) -> State:
    """A chain that may start anywhere, and with this share of its moves may go anywhere."""
    even = np.full((1, len(moves)), 1 / len(moves))
    return [even, (1 - share) * moves + share * even, *emission]


def _clustered(
    record: Record, features: Array, smooth: bool, rng: np.random.Generator, count: int
) -> State:
    """The states of steps grouped around the seeds of k-means++."""
    if smooth:
        features = uniform_filter1d(features, _WINDOW, axis=0)
    n = len(features)
    chosen = features if count <= n <= _POINTS * count else rng.choice(features, _POINTS * count)
    centres = kmeans_plusplus(chosen, count, random_state=int(rng.integers(2**31)))[0]
    labels = np.argmax(features @ centres.T - row_squares(centres) / 2, axis=1)
    members = np.eye(padded(count))[labels]
    pairs = np.bincount(labels[:-1] * count + labels[1:], minlength=count**2).reshape(count, -1)
    moves = (pairs + 1) / (pairs + 1).sum(axis=1, keepdims=True)
    return _opened(moves, record.update(record.broad(count), members), 0.1)


def _random(record: Record, rng: np.random.Generator, count: int) -> State:
    """Symbols shared at random among the states, or Gaussians centred on random steps."""
    members = np.zeros((record.n_table_rows, padded(count)))
    if isinstance(record, Symbols):
        members[:, :count] = rng.dirichlet(np.full(count, 0.5), len(members))
        emission = record.update(record.broad(count), members[record.codes])
    else:
        members[rng.choice(len(members), count, len(members) < count), np.arange(count)] = 1.0
        broad = record.broad(count)
        emission = [record.update(broad, members)[0], broad[1]]
    return _opened(rng.dirichlet(np.ones(count), count), emission, 0.5)


def _factored(record: Symbols, count: int) -> State:
    pairs = TriFactor(*record.pairs, record.n_symbols)
    _, moves, table = pairs.fit(pairs.anchored(count), 30, 1e-3).state
    return _opened(moves, [0.95 * table + 0.05 * record.broad(count)[0]], 0.05)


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
        return _opened(fewer / fewer.sum(axis=1, keepdims=True), parts, 0.0), fewer

    passes = Passes(record, count - 1)
    return max(map(merge, sorted(couples)), key=lambda found: passes.log_likelihood(found[0]))


def _information(counts: Array) -> Array:
    """Each row's total times its entropy."""
    return entr(counts).sum(axis=1) - entr(counts.sum(axis=1))


def _trial(record: Record, chain: State, count: int) -> State:
    if len(chain[1]) > count:
        method = BaumWelch(record, len(chain[1]))
        chain = method.climb(chain, *_TRIAL).state
        pairs = method.pairs + 1e-3
        while len(pairs) > count:
            chain, pairs = _merged(record, chain, pairs)
    return BaumWelch(record, count).climb(chain, *_TRIAL).state


def _starts(
    whole: Record, part: Record, count: int, kind: str, rng: np.random.Generator
) -> Iterator[State]:
    spare = count + (count // 2 if count > 2 else 0)
    if isinstance(whole, Symbols) and kind != "random":
        if count <= whole.n_symbols and len(whole.pairs[0]):
            yield _factored(whole, min(spare, whole.n_symbols))
        if kind == "cooccurrence":
            return
    makers: list[Start] = [partial(_random, part, rng)]
    if kind == "auto":
        makers[:0] = [partial(_clustered, part, *view, rng) for view in part.views()]
    for make in cycle(makers):
        yield make(spare)


def best_start(method: BaumWelch, kind: str, n_init: int, rng: np.random.Generator) -> State:
    """Of ``n_init`` trials, the one whose result explains the whole record best."""
    record, count = method.record, method.count
    part = _excerpt(record, count)
    if count == 1:
        return _opened(np.ones((1, 1)), part.broad(1), 0.0)
    starts = islice(_starts(record, part, count, kind, rng), n_init)
    trials = [_trial(part, start, count) for start in starts]
    chains = [_opened(moves, emission, 1e-3) for _, moves, *emission in trials]
    return max(chains, key=method.passes.log_likelihood) if len(chains) > 1 else chains[0]
