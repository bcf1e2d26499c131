"""Sums over a product of small tables, without forming the product.

A table is an array over a scope, which is a rising tuple of axes. Axes are summed out one at a
time, each by one matrix product, in an order that is planned once for each structure.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from math import inf, prod
from typing import Any

import numpy as np

from seqfactor.numerics.data import BLOCK_CELLS
from seqfactor.numerics.products import Array

Scope = tuple[int, ...]
Shape = tuple[int, ...]
Tables = Sequence[tuple[Scope, Array]]


def lengths(scope: Iterable[int], shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in scope)


def outside(scope: Scope, term: Scope) -> tuple[int, ...]:
    """The positions, in a table, of the axes that a term lacks."""
    return tuple(k for k, axis in enumerate(scope) if axis not in term)


def spread(scope: Scope, onto: Iterable[int], shape: Shape) -> Shape:
    """The shape in which a table broadcasts over a wider scope."""
    return tuple(shape[axis] if axis in scope else 1 for axis in onto)


def _matrix_product(a: Scope, b: Scope, out: Scope, shape: Shape) -> Callable[..., Array]:
    batch, inner = ([d for d in a if d in b and (d in out) == kept] for kept in (True, False))
    rows, columns = [d for d in a if d not in b], [d for d in b if d not in a]
    n_batch, n_inner, n_rows, n_columns = (
        prod(lengths(part, shape)) for part in (batch, inner, rows, columns)
    )
    if n_rows == 1 or n_columns == 1:  # BLAS would gain less than the transposing costs
        union = sorted({*a, *b})
        left, right, result = ([union.index(d) for d in scope] for scope in (a, b, out))
        return lambda x, y: np.einsum(x, left, y, right, result)
    turn_a = [a.index(d) for d in batch + rows + inner]
    turn_b = [b.index(d) for d in batch + inner + columns]
    made = batch + rows + columns
    whole, back = lengths(made, shape), [made.index(d) for d in out]

    def multiply(x: Array, y: Array) -> Array:
        x = x.transpose(turn_a).reshape(n_batch, n_rows, n_inner)
        y = y.transpose(turn_b).reshape(n_batch, n_inner, n_columns)
        return (x @ y).reshape(whole).transpose(back)

    return multiply


def _times(left: Shape, right: Shape, reuse: bool, x: Array, y: Array) -> Array:
    return np.multiply(x.reshape(left), y.reshape(right), out=x if reuse else None)


class Plan:
    """A list of steps on numbered tables. ``widest`` is the most cells that one of them makes."""

    def __init__(self, scopes: Sequence[Scope], shape: Shape) -> None:
        self.scopes, self.shape, self.n_given = [*scopes, ()], shape, len(scopes)
        self.steps: list[tuple[Any, int, int, int]] = []
        self.buckets: list[tuple[int, list[int]]] = []  # each axis summed out, and its tables
        self.made: list[int] = []  # what each of those sums made
        self.widest, self.result = 1, self.n_given  # the table after the given ones is the number 1
        self._last_use: dict[int, int] = {}
        # If set, the axes that each may share a table with. Sums that need more are put off.
        self.partners: dict[int, set[int]] | None = None

    def _union(self, members: Iterable[int]) -> Scope:
        return tuple(sorted({axis for k in members for axis in self.scopes[k]}))

    def _cells(self, scope: Scope) -> int:
        return prod(lengths(scope, self.shape))

    def _add(self, function: Any, i: int, j: int, scope: Scope) -> int:
        self._last_use |= {k: len(self.steps) for k in (i, j) if k > self.n_given}
        self.steps.append((function, i, j, len(self.scopes)))
        self.scopes.append(scope)
        self.widest = max(self.widest, self._cells(scope))
        return len(self.scopes) - 1

    def product(self, members: list[int]) -> int:
        """Tables that share an axis are multiplied first, which keeps the early products small."""
        if len(members) < 2:
            return members[0] if members else self.n_given
        union, known = self._union(members), len(self.scopes)
        holders = ([k for k in members if axis in self.scopes[k]] for axis in union)
        first = next((some for some in holders if len(some) < len(members)), members[:1])
        if len(first) == 1 and len(members) > 8:  # halves keep the recursion shallow
            first = members[: len(members) // 2]
        parts = self.product(first), self.product([k for k in members if k not in first])
        i, j = sorted(parts, key=lambda k: (self.scopes[k] != union, k < known))
        left, right = (spread(self.scopes[k], union, self.shape) for k in (i, j))
        reuse = bool(union) and i >= known and self.scopes[i] == union
        return self._add(partial(_times, left, right, reuse), i, j, union)

    def _sum_out(self, bucket: list[int], axis: int) -> int:
        """The sum is taken inside the product of two halves, so the whole is never formed."""
        bucket = sorted(bucket, key=self.scopes.__getitem__)
        scope = tuple(d for d in self._union(bucket) if d != axis)
        if len(bucket) == 1:
            position = self.scopes[bucket[0]].index(axis)
            return self._add(lambda x, _: x.sum(axis=position), bucket[0], self.n_given, scope)
        largest = max(bucket, key=lambda k: self._cells(self.scopes[k]))
        splits = [(bucket[:k], bucket[k:]) for k in range(1, len(bucket))]
        splits.append(([largest], [k for k in bucket if k != largest]))
        halves = min(
            splits, key=lambda two: sum(self._cells(self._union(h)) for h in two if len(h) > 1)
        )
        i, j = map(self.product, halves)
        function = _matrix_product(self.scopes[i], self.scopes[j], scope, self.shape)
        return self._add(function, i, j, scope)

    def eliminate(self, members: list[int], keep: Scope) -> list[int]:
        """Sum out every axis but those to keep, each time the one that leaves the least."""
        alive = dict.fromkeys(members)
        holders: dict[int, set[int]] = {d: set() for d in self._union(members) if d not in keep}
        for k in members:
            for axis in holders.keys() & self.scopes[k]:
                holders[axis].add(k)

        def left(axis: int) -> float:
            union, partners = self._union(holders[axis]), self.partners
            if partners and not all(partners[other].issuperset(union) for other in union):
                return inf
            return self._cells(union) // self.shape[axis]

        costs = {axis: left(axis) for axis in holders}
        while costs and costs[axis := min(costs, key=costs.__getitem__)] < inf:
            bucket = sorted(holders.pop(axis))
            self.buckets.append((axis, bucket))
            alive[made := self._sum_out(bucket, axis)] = None
            self.made.append(made)
            del costs[axis]
            for k in bucket:
                del alive[k]
            for other in holders.keys() & self.scopes[made]:
                holders[other] = holders[other] - set(bucket) | {made}
                costs[other] = left(other)
        return list(alive)

    def marginal(self, members: list[int], keep: Scope) -> int:
        """A table that broadcasts over ``keep``."""
        k = self.product(self.eliminate(members, keep))
        if self.scopes[k] == keep:
            return k
        shape = spread(self.scopes[k], keep, self.shape)
        self.widest = max(self.widest, self._cells(keep))
        return self._add(lambda x, _: x.reshape(shape), k, self.n_given, keep)

    def visit(self, members: list[int], others: list[int]) -> None:
        """Halve the members; the half that waits is summed down once for all of the other."""
        if len(members) == 1:
            rest = self.marginal(others, self.scopes[members[0]])
            self._add(None, members[0], rest, ())
            return
        middle = (len(members) + 1) // 2
        first, second = members[:middle], members[middle:]
        self.visit(first, self.eliminate(others + second, self._union(first)))
        self.visit(second, self.eliminate(others + first, self._union(second)))

    def run(
        self,
        arrays: Sequence[Array],
        visitor: Callable[[int, Array], Any] | None = None,
        tidy: bool = True,
    ) -> list[Any]:
        """Every table's value. With ``tidy``, those no longer needed are let go."""
        values: list[Any] = [*arrays, np.ones(()), *[None] * len(self.steps)]
        tidy = tidy and self.widest > BLOCK_CELLS // 16
        for number, (function, i, j, made) in enumerate(self.steps):
            if function is not None:
                values[made] = function(values[i], values[j])
            elif visitor is not None:
                visitor(i, values[j])
            for k in (i, j) if tidy else ():
                if self._last_use.get(k) == number:
                    values[k] = None
        return values


@lru_cache(64)
def marginal_plan(scopes: tuple[Scope, ...], shape: Shape, keep: Scope) -> Plan:
    plan = Plan(scopes, shape)
    plan.result = plan.marginal(list(range(len(scopes))), keep)
    return plan


@lru_cache(64)
def sweep_plan(scopes: tuple[Scope, ...], shape: Shape, n_visited: int) -> Plan:
    """Shows each of the first tables the product of all the others, summed onto its scope.

    The visitor may change that table in place, and later visits see the change.
    """
    plan, whole = Plan(scopes, shape), marginal_plan(scopes, shape, ())
    # No table may be wider than those of one plain sum, whose buckets form a junction tree.
    plan.partners = {axis: set() for axis in range(len(shape))}
    below: dict[int, list[int]] = {}  # the given tables under each made one, neighbours together
    for (_, bucket), made in zip(whole.buckets, whole.made):
        for axis in (clique := whole._union(bucket)):
            plan.partners[axis].update(clique)
        below[made] = [k for member in bucket[::-1] for k in below.pop(member, [member])]
    order = [k for members in below.values() for k in members if k < n_visited] or [0]
    if all(len(partners) == len(shape) for partners in plan.partners.values()):
        # The longest axes come last, so that they are summed out of the most visits.
        order.sort(key=lambda k: sorted(((shape[d], d) for d in scopes[k]), reverse=True))
    plan.visit(order, list(range(n_visited, len(scopes))))
    return plan


def scopes_of(tables: Tables) -> tuple[Scope, ...]:
    return tuple(scope for scope, _ in tables)


def marginal(tables: Tables, shape: Shape, keep: Scope) -> Array:
    """The product of the tables as a new array over ``keep``, summed over their other axes."""
    plan = marginal_plan(scopes_of(tables), shape, keep)
    result = np.asarray(plan.run([array for _, array in tables])[plan.result])
    borrowed = any(np.may_share_memory(result, array) for _, array in tables)
    if borrowed or result.shape != lengths(keep, shape):
        return np.broadcast_to(result, lengths(keep, shape)).copy()
    return result


def log_sums(tables: Tables, shape: Shape, codes: Array) -> Array:
    """The logarithm of the product at some cells, summed over the axes where a position is -1."""
    logs, missing = np.zeros(codes.shape[1]), codes < 0
    patterns, groups = missing[:, :1].T, np.zeros(len(logs), int)
    if missing.any():
        patterns, groups = np.unique(missing.T, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        # The rows that lack the same axes are one more axis, along which the tables are sliced.
        unknown = set(np.flatnonzero(pattern).tolist())
        members = np.flatnonzero(groups == number)
        step = (
            len(members)
            if not unknown
            else max(1, BLOCK_CELLS // min(prod(lengths(unknown, shape)), 4096))
        )
        for start in range(0, len(members), step):
            rows = members[start : start + step]
            own, cut = codes[:, rows], []
            with np.errstate(divide="ignore"):
                for scope, array in tables:
                    left = tuple(d for d in scope if d in unknown)
                    given = tuple(d for d in scope if d not in unknown)
                    turned = array.transpose([scope.index(d) for d in left + given])
                    part = turned[(..., *own[list(given)])]
                    if left:
                        cut.append(((*left, len(shape)) if given else left, part))
                    else:
                        logs[rows] += np.log(part)
                logs[rows] += np.log(marginal(cut, (*shape, len(rows)), (len(shape),)))
    return logs


def sample(tables: Tables, shape: Shape, count: int, rng: np.random.Generator) -> Array:
    """Cells drawn in proportion to the product: a row of positions for each axis."""
    plan = marginal_plan(scopes_of(tables), shape, ())
    values = plan.run([array for _, array in tables], tidy=False)
    codes = np.zeros((len(shape), count), np.int32)
    for axis, bucket in reversed(plan.buckets):
        step = max(1, BLOCK_CELLS // shape[axis])
        for start in range(0, count, step):
            drawn = codes[:, start : start + step]
            places = {d: row[:, None] for d, row in enumerate(drawn)}
            places[axis] = np.arange(shape[axis])[None]
            chances = np.ones((drawn.shape[1], shape[axis]))
            for k in bucket:
                chances *= values[k][tuple(places[d] for d in plan.scopes[k])]
            chances = chances.cumsum(axis=1)
            drawn[axis] = np.sum(chances <= rng.random((len(chances), 1)) * chances[:, -1:], axis=1)
    return codes
