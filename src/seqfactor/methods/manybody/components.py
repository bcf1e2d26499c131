"""The low-rank distributions that a `TensorMixture` adds up."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, field, replace
from typing import Annotated, Any, Self

import numpy as np

from seqfactor.core.catalogue import part
from seqfactor.core.errors import InputError, listing, require_memory
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    POSITIVE_INT,
    Lags,
    PositiveInt,
    Rule,
    check_fields,
    is_integer,
)
from seqfactor.methods.lowrank.multilinear import listed_ranks
from seqfactor.methods.manybody.interactions import axis_of
from seqfactor.methods.manybody.ordering import chain_order, tree_order
from seqfactor.methods.manybody.trees import Tree
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) and len(value) > 0


Tensors = Annotated[Any, Rule("a list of arrays, or None", lambda v: v is None or _is_list(v))]


class Component(ABC):
    """A structure, and in ``tensors`` its values: a start if you give them, or else the fit."""

    tensors: Any

    def __post_init__(self) -> None:
        check_fields(self)

    @abstractmethod
    def _tree(self, labels: Labels) -> Tree: ...

    def _settled(self, rows: Rows, labels: Labels) -> Self:
        """With whatever depends on the data decided."""
        return self

    def _start(self, tree: Tree, rows: Rows) -> Array | None:
        return None if self.tensors is None else tree.flat(self.tensors)

    def _holding(self, tree: Tree, flat: Array) -> Self:
        return replace(self, tensors=tree.tensors(flat))  # type: ignore[type-var]


@part
class CPComponent(Component):
    """Latent classes, within which the axes are independent: non-negative CP.

    ``P(x) = sum_r weights[r] prod_d factors[d][x_d, r]``.

    Parameters
    ----------
    rank : int, default=8
    tensors : list of arrays, optional
        The start: the weights, then a matrix of levels x classes for each axis.
    """

    rank: PositiveInt = 8
    _: KW_ONLY
    tensors: Tensors = field(default=None, repr=False)

    def _tree(self, labels: Labels) -> Tree:
        nodes = [("r",), *((axis, "r") for axis in range(len(labels.shape)))]
        return Tree.rooted(nodes, {"r": self.rank}, labels.shape, 0, "cp")

    def _holding(self, tree: Tree, flat: Array) -> Self:
        tensors = tree.tensors(flat)
        ranking = np.argsort(-tensors[0], kind="stable")
        return replace(self, tensors=[tensor[..., ranking] for tensor in tensors])

    @property
    def weights(self) -> Array | None:
        return self.tensors and self.tensors[0]

    @property
    def factors(self) -> list[Array] | None:
        return self.tensors and self.tensors[1:]


@part
class TuckerComponent(Component):
    """A hidden index for each axis, with any joint distribution in a core.

    ``P(x) = sum_r core[r] prod_d factors[d][x_d, r_d]``. The cost grows with the core's size,
    which may be up to a million.

    Parameters
    ----------
    ranks : int or list of int, default=2
    tensors : list of arrays, optional
        The start: the core, then a matrix of levels x rank for each axis.
    """

    ranks: Lags = 2
    _: KW_ONLY
    tensors: Tensors = field(default=None, repr=False)

    def _tree(self, labels: Labels) -> Tree:
        count = len(labels.shape)
        ranks = listed_ranks(self.ranks, count, f"one for each of the {count} axes")
        hidden = {f"r{axis}": rank for axis, rank in enumerate(ranks)}
        return Tree.rooted([tuple(hidden), *enumerate(hidden)], hidden, labels.shape, 0)

    @property
    def core(self) -> Array | None:
        return self.tensors and self.tensors[0]

    @property
    def factors(self) -> list[Array] | None:
        return self.tensors and self.tensors[1:]


@part
class TrainComponent(Component):
    """A hidden chain with its own parameters at each position: a non-negative tensor train.

    ``P(x) = cores[0][:, x_0, :] @ cores[1][:, x_1, :] @ ...``. It suits sequences of one length.

    Parameters
    ----------
    ranks : int or list of int, default=4
        Between each core and the next.
    modes : "given", "mutual_information" or list of axes, default="given"
        The order of the axes along the chain; see `order_modes`.
    tensors : list of arrays, or "markov", optional
        The start: cores of the shape (rank before, levels, rank after), in the chain's order. Or
        the first-order Markov chain of the data, for which each rank must reach its axis's levels.
    """

    ranks: Lags = 4
    _: KW_ONLY
    modes: Annotated[
        Any,
        Rule(
            "'given', 'mutual_information' or a list of axes",
            lambda v: v in ("given", "mutual_information") if isinstance(v, str) else _is_list(v),
        ),
    ] = "given"
    tensors: Annotated[
        Any,
        Rule(
            "a list of arrays, 'markov' or None",
            lambda v: v == "markov" if isinstance(v, str) else v is None or _is_list(v),
        ),
    ] = field(default=None, repr=False)

    def _settled(self, rows: Rows, labels: Labels) -> Self:
        if self.modes != "mutual_information":
            return self
        return replace(self, modes=[labels.names[axis] for axis in chain_order(rows)])

    def _tree(self, labels: Labels) -> Tree:
        count = len(labels.shape)
        modes = list(range(count))
        if not isinstance(self.modes, str):
            modes = [axis_of(key, labels, "modes") for key in self.modes]
            if sorted(modes) != list(range(count)):
                raise InputError(f"modes={self.modes!r} must list each of the {count} axes once.")
        ranks = listed_ranks(self.ranks, count - 1, f"one between each two of the {count} axes")
        hidden = {f"r{k}": rank for k, rank in enumerate([1, *ranks, 1])}
        nodes = [(f"r{k}", axis, f"r{k + 1}") for k, axis in enumerate(modes)]
        return Tree.rooted(nodes, hidden, labels.shape, -1, "train")

    def _start(self, tree: Tree, rows: Rows) -> Array | None:
        if not isinstance(self.tensors, str):
            return super()._start(tree, rows)
        cores, before = [], tuple[int, ...]()
        for node in tree.nodes:
            left, length, right = (tree.shape[d] for d in node.axes)
            if right < length and node is not tree.nodes[-1]:
                raise InputError(f"A Markov start needs a rank of {length}, and one is {right}.")
            counts = rows.marginal(before + node.visible).reshape(-1, length)
            counts += 1e-100  # a level that never occurs may lead anywhere
            steps = (counts / counts.sum(axis=1, keepdims=True))[np.arange(left) % len(counts)]
            # State b stands for level b % length. Unequal shares let a level's states part ways.
            states = (np.arange(length)[:, None] == np.arange(right) % length) | (right == 1)
            shares = states * (
                1.5 + np.cos(np.arange(left)[:, None, None] + 2.0 * np.arange(right))
            )
            cores.append(steps[:, :, None] * shares / shares.sum(axis=2, keepdims=True))
            before = node.visible
        return tree.flat(cores)

    @property
    def cores(self) -> list[Array] | None:
        return None if isinstance(self.tensors, str) else self.tensors


@part
class TreeComponent(Component):
    """Any tree of non-negative tensors, joined by hidden indices.

    Parameters
    ----------
    nodes : list of tuples, "balanced" or "mutual_information", default="balanced"
        Each tensor's indices. Every axis of the data, by name or number, is in exactly one node.
        A hidden index may join any number of nodes, with no loop. "balanced" pairs neighbouring
        axes, then neighbouring pairs, and so on. "mutual_information" joins the axes as Chow and
        Liu's tree does, starts from that tree's fit, and sets the ranks to the numbers of levels.
    ranks : dict or int, default=4
        The size of each hidden index by its name. One number serves every name that is no axis.
    root : int, default=-1
        The node that sums to 1. The others do so for each value of the index towards it.
    tensors : list of arrays, optional
        The start: an array for each node, with its indices in order.
    """

    nodes: Annotated[
        Any,
        Rule(
            "a list of tuples of indices, 'balanced' or 'mutual_information'",
            lambda v: (
                v in ("balanced", "mutual_information") or (_is_list(v) and all(map(_is_list, v)))
            ),
        ),
    ] = "balanced"
    ranks: Annotated[
        Any,
        Rule(
            "a whole number of at least 1, or a dict of them",
            lambda v: all(map(POSITIVE_INT.accepts, v.values() if isinstance(v, Mapping) else [v])),
        ),
    ] = 4
    _: KW_ONLY
    root: Annotated[int, Rule("a node's number", is_integer)] = -1
    tensors: Tensors = field(default=None, repr=False)

    @classmethod
    def balanced(cls, rank: int = 4) -> Self:
        """A binary tree over neighbouring axes, with hidden indices of one size."""
        return cls("balanced", rank)

    def _settled(self, rows: Rows, labels: Labels) -> Self:
        if self.nodes != "mutual_information":
            return self
        parents, nodes, tensors = tree_order(rows), list[Any](), []
        # The hidden index after an axis starts as its copy, and the axis's children share it.
        bonds = {axis: f"after {labels.names[axis]}" for axis in parents.values() if axis >= 0}
        require_memory(100.0 * max(rows.shape) ** 3, "This tree", "Give nodes and ranks.")
        for axis, parent in parents.items():
            counts = rows.marginal((parent, axis) if parent >= 0 else (axis,)) + 1e-100
            table = counts / counts.sum(axis=-1, keepdims=True)
            tensors.append(table[..., None] * np.eye(rows.shape[axis]) if axis in bonds else table)
            indices = bonds.get(parent), labels.names[axis], bonds.get(axis)
            nodes.append(tuple(index for index in indices if index is not None))
        ranks = {name: rows.shape[axis] for axis, name in bonds.items()}
        return replace(self, nodes=nodes, ranks=ranks, root=0, tensors=tensors)

    def _tree(self, labels: Labels) -> Tree:
        count, named = len(labels.shape), isinstance(self.ranks, Mapping)

        def index(key: Any) -> Any:
            hidden = (
                key in self.ranks if named else isinstance(key, str) and key not in labels.names
            )
            return ("hidden", key) if hidden else axis_of(key, labels, "nodes")

        nodes: list[Any] = []
        if self.nodes == "balanced":
            if named:
                raise InputError("A balanced tree takes one number as its ranks.")
            level: list[Any] = list(range(count))
            while len(level) > 2:
                pairs, level = list(zip(level[::2], level[1::2])), level[len(level) // 2 * 2 :]
                bonds = [("hidden", len(nodes) + k) for k in range(len(pairs))]
                nodes, level = nodes + [(*p, b) for p, b in zip(pairs, bonds)], bonds + level
            nodes.append(tuple(level))
        else:
            nodes = [tuple(map(index, node)) for node in self.nodes]
        uses = Counter(key for node in nodes for key in node)
        if wrong := [labels.names[axis] for axis in range(count) if uses[axis] != 1]:
            raise InputError(
                f"Every axis must be in exactly one node, and {listing(wrong)} is not."
            )
        if not -len(nodes) <= self.root < len(nodes):
            raise InputError(f"root={self.root} is not one of the {len(nodes)} nodes.")
        keys = [key for key in uses if isinstance(key, tuple)]
        hidden = {key: self.ranks[key[1]] if named else self.ranks for key in keys}
        return Tree.rooted(nodes, hidden, labels.shape, self.root)
