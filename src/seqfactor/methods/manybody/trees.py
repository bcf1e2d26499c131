"""A tree of non-negative tensors joined by hidden indices, which every component is a case of."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError, listing, require_memory
from seqfactor.numerics.elimination import Scope, Shape, Tables, lengths
from seqfactor.numerics.products import Array

_LARGEST_CORE = 2**20


@dataclass(frozen=True)
class Node:
    """A tensor that sums to 1 for each value of its ``parent``, which the root lacks."""

    number: int  # its place in the user's list
    axes: Scope  # in the user's order; hidden indices are numbered after the data's axes
    visible: Scope
    children: Scope
    parent: Scope

    @property
    def layout(self) -> Scope:
        return self.visible + self.children + self.parent


@dataclass(frozen=True)
class Tree:
    """Nodes with children before parents. Their entries lie in one vector, each by its layout."""

    nodes: tuple[Node, ...]
    shape: Shape
    kind: str = "tree"

    @classmethod
    def rooted(
        cls,
        nodes: Sequence[Sequence[Hashable]],
        hidden: Mapping[Any, Any],
        shape: Shape,
        root: int,
        kind: str = "tree",
    ) -> Tree:
        """``nodes`` list the data's axes by number, and hidden indices by their keys."""
        numbers = {key: len(shape) + k for k, key in enumerate(hidden)}
        scopes: list[Any] = [tuple(numbers.get(key, key) for key in node) for node in nodes]
        holders: dict[int, list[int]] = {}
        for k, axis in ((k, axis) for k, scope in enumerate(scopes) for axis in scope):
            holders.setdefault(axis, []).append(k)
        parents: dict[int, Scope] = {root % len(nodes): ()}
        found, waiting = [], list(parents)
        while waiting:
            k = waiting.pop()
            children = tuple(d for d in scopes[k] if d >= len(shape) and d not in parents[k])
            for axis in children:
                others = list(holders[axis])
                others.remove(k)
                if parents.keys() & others or len(set(others)) < len(others):
                    raise InputError(
                        f"The nodes form a loop through {list(hidden)[axis - len(shape)]!r}, and "
                        "EM has no closed form there. Give a tree."
                    )
                parents |= dict.fromkeys(others, (axis,))
                waiting += others
            visible = tuple(d for d in scopes[k] if d < len(shape))
            found.append(Node(k, scopes[k], visible, children, parents[k]))
        if len(found) < len(nodes):
            apart = (nodes[k] for k in range(len(nodes)) if k not in parents)
            raise InputError(f"The nodes {listing(apart)} are not joined to the others.")
        tree = cls(tuple(found[::-1]), (*shape, *map(int, hidden.values())), kind)
        core = max(prod(lengths(node.children + node.parent, tree.shape)) for node in found)
        if core > _LARGEST_CORE:
            raise InputError(
                f"A core of 10^{len(str(core)) - 1} entries or more is too large for memory and "
                "time. Use lower ranks, or TreeComponent.balanced."
            )
        require_memory(100.0 * tree.ends[-1], "This component", "Ask for lower ranks.")
        return tree

    @cached_property
    def ends(self) -> list[int]:
        return list(accumulate(prod(lengths(node.layout, self.shape)) for node in self.nodes))

    @cached_property
    def widths(self) -> list[int]:
        return [prod(lengths(node.parent, self.shape)) for node in self.nodes]

    @property
    def n_parameters(self) -> int:
        return self.ends[-1] - sum(self.widths)

    def views(self, flat: Array) -> list[Array]:
        return [
            flat[begin:end].reshape(lengths(node.layout, self.shape))
            for node, begin, end in zip(self.nodes, [0, *self.ends], self.ends)
        ]

    def _arranged(self, flat: Array, key: Any) -> list[Array]:
        pairs = zip(self.nodes, self.views(flat))
        return [view.transpose([node.layout.index(d) for d in key(node)]) for node, view in pairs]

    def tables(self, flat: Array) -> Tables:
        arrays = self._arranged(flat, lambda node: sorted(node.axes))
        return [(tuple(sorted(node.axes)), array) for node, array in zip(self.nodes, arrays)]

    def tensors(self, flat: Array) -> list[Array]:
        """In the user's order of nodes and axes."""
        arrays = dict(zip((n.number for n in self.nodes), self._arranged(flat, lambda n: n.axes)))
        return [arrays[k].copy() for k in range(len(arrays))]

    def flat(self, tensors: Sequence[Any]) -> Array:
        """The user's tensors, normalised by pushing each one's sums on towards the root."""
        wanted = [lengths(n.axes, self.shape) for n in sorted(self.nodes, key=lambda n: n.number)]
        if [np.shape(tensor) for tensor in tensors] != wanted:
            raise InputError(
                f"The component's tensors have the shapes {[np.shape(t) for t in tensors]}, and "
                f"these data need {wanted}."
            )
        flat, pushed = np.empty(self.ends[-1]), dict[int, Array]()
        for node, view in zip(self.nodes, self._arranged(flat, lambda node: node.axes)):
            view[...] = tensors[node.number]
        if not (np.isfinite(flat).all() and flat.min() >= 0):
            raise InputError("A component's tensors must be finite, with no negative value.")
        for node, view, width in zip(self.nodes, self.views(flat), self.widths):
            for axis in pushed.keys() & node.children:
                np.moveaxis(view, node.layout.index(axis), -1)[...] *= pushed[axis]
            columns = view.reshape(-1, width)
            if not (sums := columns.sum(axis=0)).any():
                raise InputError("The component's tensors multiply to zero everywhere.")
            columns[...] = np.where(
                sums > 0, columns / np.where(sums > 0, sums, 1), 1 / len(columns)
            )
            for axis in node.parent:
                sums = sums * pushed.get(axis, 1.0)
                pushed[axis] = sums / (sums.max() or 1.0)
        return flat
