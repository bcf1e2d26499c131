"""First guesses at a chain's parameters: from pairs of symbols, from clusters, and at random."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import numpy as np
from scipy.ndimage import uniform_filter1d

from seqfactor.core.driver import State
from seqfactor.methods.dynamics.hmm.categorical import Symbols
from seqfactor.methods.dynamics.hmm.chain import Record, widened
from seqfactor.methods.dynamics.hmm.cooccurrence import TriFactor
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.seeds import spread_seeds

_WINDOW = 9
_POINTS = 60  # for each state, among which centres are seeded


def opened(moves: Array, emission: State, share: float) -> State:
    """A chain that may start anywhere, and with this share of its moves may go anywhere."""
    even = np.full((1, len(moves)), 1 / len(moves))
    return [even, (1 - share) * moves + share * even, *emission]


def smoothed(series: Array) -> Array:
    return uniform_filter1d(series, _WINDOW, mode="constant")


def from_members(record: Record, members: Array) -> State:
    """The chain that fits each step's shares in the states."""
    pairs = members[:-1].T @ members[1:] + 0.1
    emission = record.update(record.broad(len(pairs)), widened(members))
    return opened(pairs / pairs.sum(axis=1, keepdims=True), emission, 0.05)


def _clustered(record: Record, view: int, rng: np.random.Generator, count: int) -> State:
    """Steps grouped around the seeds of k-means++. View 0 is of their surroundings."""
    features = record.views[view] if view else smoothed(record.views[0].T).T
    n = len(features)
    chosen = features if count <= n <= _POINTS * count else rng.choice(features, _POINTS * count)
    centres = spread_seeds(chosen, count, rng)
    labels = np.argmax(features @ centres.T - row_squares(centres) / 2, axis=1)
    return from_members(record, np.eye(count)[labels])


def _random(record: Record, rng: np.random.Generator, count: int) -> State:
    """Symbols shared at random among the states, or Gaussians centred on random steps."""
    broad, rows = record.broad(count), record.n_table_rows
    if isinstance(record, Symbols):
        members = rng.dirichlet(np.full(count, 0.5), rows)[record.codes]
    else:
        members = np.zeros((rows, count))
        members[rng.choice(rows, count, rows < count), np.arange(count)] = 1.0
    emission = [record.update(broad, widened(members))[0], *broad[1:]]
    return opened(rng.dirichlet(np.ones(count), count), emission, 0.5)


def _factored(record: Symbols, count: int) -> State:
    pairs = TriFactor(*record.pairs, record.n_symbols)
    _, moves, table = pairs.fit(pairs.anchored(count), 30, 1e-2).state
    return opened(moves, [0.95 * table + 0.05 * record.broad(count)[0]], 0.05)


def starts(
    whole: Record, part: Record, least: int, most: int, kind: str, rng: np.random.Generator
) -> Iterator[State]:
    """Chains of ``most`` states where possible. Only pairs are counted in the whole record."""
    if isinstance(whole, Symbols) and kind != "random":
        paired = least <= whole.n_symbols and len(whole.pairs[0]) > 0
        if paired:
            yield _factored(whole, min(most, whole.n_symbols))
        if paired and kind == "cooccurrence":
            return
    makers: list[Callable[[int], State]] = [partial(_random, part, rng)]
    if kind == "auto":
        makers[:0] = [partial(_clustered, part, view, rng) for view in range(len(part.views))]
    for make in cycle(makers):
        yield make(most)
