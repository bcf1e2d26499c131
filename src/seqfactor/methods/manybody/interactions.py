"""Sets of interactions between axes, and what follows from their structure alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations, pairwise
from math import comb, prod
from typing import Any

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Rule, is_integer
from seqfactor.numerics.elimination import Scope, Shape, lengths

_MOST = 5000  # interactions
INTERACTIONS = Rule(
    "a number of axes, 'chain', 'cyclic', 'auto', or a list of tuples of axes",
    lambda v: (
        (is_integer(v) and v >= 1)
        or (isinstance(v, str) and (v in ("chain", "cyclic", "auto") or ":" in v))
        or (isinstance(v, list | tuple | set | frozenset) and len(v) > 0)
    ),
)


@lru_cache(256)
def _maximal(sets: frozenset[Scope]) -> tuple[Scope, ...]:
    kept: list[Scope] = []
    for scope in sorted(sets, key=len, reverse=True):
        if not any(len(wider) > len(scope) and set(scope) <= set(wider) for wider in kept):
            kept.append(scope)
    return tuple(sorted(kept))


def subsets(scope: Scope) -> Iterator[Scope]:
    for size in range(len(scope) + 1):
        yield from combinations(scope, size)


@lru_cache(256)
def _dimension(generators: tuple[Scope, ...], shape: Shape) -> int:
    """Each table adds its cells, less those that it shares with earlier ones."""
    total = 0
    for k, scope in enumerate(generators):
        shared = frozenset(tuple(d for d in other if d in scope) for other in generators[:k])
        total += prod(lengths(scope, shape)) - _dimension(_maximal(shared), shape)
    return total


@dataclass(frozen=True)
class Interactions:
    """A hierarchical model: its ``generators``, and with each one all of its subsets."""

    generators: tuple[Scope, ...]
    shape: Shape

    @classmethod
    def of(cls, sets: Iterable[Iterable[int]], shape: Shape) -> Interactions:
        return cls(_maximal(frozenset(tuple(sorted(set(s))) for s in [*sets, ()])), shape)

    @classmethod
    def of_size(cls, size: int, shape: Shape) -> Interactions:
        """Every set of so many axes. Sets of one are independence."""
        return cls(tuple(combinations(range(len(shape)), size)), shape)

    @cached_property
    def closure(self) -> list[Scope]:
        """Every term, from the constant upwards."""
        if sum(2 ** len(scope) for scope in self.generators) > 100 * _MOST:
            raise InputError("The model has too many terms to list. Use smaller interactions.")
        terms = {term for scope in self.generators for term in subsets(scope)}
        return sorted(terms, key=lambda term: (len(term), term))

    @property
    def n_parameters(self) -> int:
        """Not counting the total."""
        return _dimension(self.generators, self.shape) - 1

    @property
    def idle(self) -> list[int]:
        """The axes in no interaction, along which the model is uniform."""
        return sorted(set(range(len(self.shape))).difference(*self.generators))

    def __contains__(self, term: Scope) -> bool:
        return any(set(term) <= set(scope) for scope in self.generators)

    def plus(self, term: Scope) -> Interactions:
        return self.of([*self.generators, term], self.shape)

    def without(self, *dropped: Scope) -> Interactions:
        """These generators give way to their subsets."""
        kept = [scope for scope in self.generators if scope not in dropped]
        faces = [face for scope in dropped for face in combinations(scope, len(scope) - 1)]
        return self.of(kept + faces, self.shape)

    def separators(self) -> dict[Scope, Scope] | None:
        """For a decomposable model, what each generator shares with those before it in a tree."""
        placed: dict[Scope, Scope] = {}
        waiting, seen = list(self.generators), set[int]()
        while waiting:  # the search by maximum cardinality finds a junction tree if there is one
            scope = max(waiting, key=lambda scope: len(seen.intersection(scope)))
            shared = seen.intersection(scope)
            if placed and not any(shared.issubset(earlier) for earlier in reversed(placed)):
                return None
            placed[scope] = tuple(sorted(shared))
            waiting.remove(scope)
            seen.update(scope)
        return placed


def axis_of(key: Any, labels: Labels, parameter: str) -> int:
    """Columns may be named by numbers, such as ages. A name then comes before a position."""
    for axis, name in enumerate(labels.names):
        if name == key or (isinstance(key, str) and str(name) == key):
            return axis
    return labels.axis(key, parameter)


def names_of(scope: Scope, labels: Labels) -> tuple[Any, ...]:
    """Axes as the user knows them: by name, or by number in a bare array."""
    return scope if labels.kind == "array" else tuple(labels.names[axis] for axis in scope)


def title(scope: Scope, labels: Labels) -> str:
    return " × ".join(str(labels.names[axis]) for axis in scope)


def parse(given: Any, labels: Labels) -> Interactions:
    shape, axes = labels.shape, range(len(labels.shape))
    if is_integer(given):
        size = min(given, len(shape))
        if comb(len(shape), size) > _MOST:
            raise InputError(
                f"interactions={given} on {len(shape)} axes makes {comb(len(shape), size):,} "
                "interactions, a model too large for memory. List fewer, or use TensorMixture."
            )
        return Interactions.of_size(size, shape)
    if given in ("chain", "cyclic"):
        ends = (0, axes[-1]) if given == "cyclic" else (0,)
        return Interactions.of([*pairwise(axes), ends], shape)

    def keys(item: Any) -> Any:
        if isinstance(item, str) and item not in labels.names and ":" in item:
            parts = [part.strip() for part in item.split(":")]
            return [int(p) if p.isdigit() and p not in labels.names else p for p in parts]
        return item if isinstance(item, list | tuple | set | frozenset | range) else None

    items = given.split(",") if isinstance(given, str) else list(given)
    if len(items) > 1 and all(keys(item) is None for item in items):
        raise InputError(
            f"interactions={given!r} could mean one interaction or several. Give a list of tuples, "
            f"such as [{tuple(items)!r}]."
        )
    sets = ([item] if keys(item) is None else keys(item) for item in items)
    return Interactions.of(([axis_of(k, labels, "interactions") for k in s] for s in sets), shape)
