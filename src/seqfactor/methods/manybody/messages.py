"""The E-step of one component on a block of rows: messages up its tree, and counts back down.

`forward` writes each row's probability as a value and a shift. `backward` takes the weight by
which that value gives the row's count, and adds to sums that `counts` turns into expected counts.
"""

from math import prod
from typing import Any

import numpy as np
import scipy.sparse

from seqfactor.methods.manybody.trees import Node, Tree
from seqfactor.numerics import latent
from seqfactor.numerics.elimination import lengths
from seqfactor.numerics.products import Array, balanced_split, khatri_rao
from seqfactor.numerics.rows import Rows


class Classes:
    """The fast path of CP. Runs of axes are looked up together, in a table of their products."""

    def __init__(self, tree: Tree, rows: Rows) -> None:
        self.codes, sizes, firsts, n_entries = rows.packed
        self.layout = (tree.shape[-1], np.array(rows.shape), sizes, firsts)
        self.kept = latent.padded(tree.shape[-1])
        self.work, self.tables = self.kept * self.codes.shape[1], np.zeros((n_entries, self.kept))

    def prepare(self, flat: Array) -> None:
        self.flat = flat
        latent.class_tables(flat, *self.layout, self.tables)

    def forward(self, block: slice, value: Array, shift: Array) -> Any:
        joint = np.empty((len(value), self.kept))
        latent.class_forward(self.tables, self.codes[block], joint, value, shift)
        return joint

    def backward(self, block: slice, joint: Any, weights: Array, sums: Array) -> None:
        latent.class_backward(self.codes[block], joint, weights, sums)

    def counts(self, sums: Array, out: Array) -> None:
        latent.class_counts(sums, self.flat, *self.layout, out)


class Chain:
    """The fast path of a train: Baum-Welch, with other parameters at each position."""

    def __init__(self, tree: Tree, rows: Rows) -> None:
        modes = np.array([node.visible[0] for node in tree.nodes])
        shape, ranks = np.array(rows.shape)[modes], np.array(tree.shape[len(modes) :])
        wide = latent.padded(ranks)
        self.codes, self.layout = rows.codes, (modes, shape, wide)
        self.work, self.width = int(wide[:-1] @ wide[1:]), int(wide.max())
        self.kept = len(ranks) * self.width
        # For each parameter: its place in its padded matrix, and in the transposed one; where that
        # matrix starts; and where the core's sum does.
        sizes, counts = wide[:-1] * wide[1:], shape * ranks[:-1] * ranks[1:]
        tops, d = np.cumsum(np.r_[0, (shape + 1) * sizes]), np.repeat(np.arange(len(modes)), counts)
        rest, b = np.divmod(np.arange(len(d)) - np.cumsum(np.r_[0, counts])[d], ranks[d + 1])
        level, a = np.divmod(rest, ranks[d])
        starts = np.array([tops[d] + (level + 1) * sizes[d], tops[d]])
        self.places, turned = starts + a * wide[d + 1] + b, starts + b * wide[d] + a
        self.size = int(tops[-1])
        self.both = np.concatenate([*self.places, *(turned + self.size)])

    def prepare(self, flat: Array) -> None:
        self.flat, both = flat, np.bincount(self.both, np.concatenate([flat] * 4), 2 * self.size)
        self.tables, self.turned = both.reshape(2, -1)

    def forward(self, block: slice, value: Array, shift: Array) -> Any:
        count = len(self.layout[2])
        saved = np.empty((count, len(value), self.width)), np.empty((count, len(value)))
        latent.train_forward(
            self.tables, self.codes, block.start, *self.layout, *saved, value, shift
        )
        return saved

    def backward(
        self, block: slice, saved: tuple[Array, Array], weights: Array, sums: Array
    ) -> None:
        latent.train_backward(
            self.turned, self.codes, block.start, *self.layout, *saved, weights, sums
        )

    def counts(self, sums: Array, out: Array) -> None:
        np.multiply(self.flat, sums[self.places[0]] + sums[self.places[1]], out=out)


def _over(numerator: Array, denominator: Array) -> Array:
    return np.divide(
        numerator, denominator, out=np.zeros_like(numerator), where=denominator > 1e-290
    )


class Branches:
    """Any tree. A node's children are taken in two halves, so Tucker's core is a matrix product."""

    def __init__(self, tree: Tree, rows: Rows) -> None:
        self.tree, self.rows, self.halves, self.sizes = tree, rows, [], []
        for node, width in zip(tree.nodes, tree.widths):
            sizes = lengths(node.children, tree.shape)
            cut = balanced_split((*sizes, width)) if len(sizes) > 1 else len(sizes)
            self.halves.append((node.children[:cut], node.children[cut:]))
            levels = [rows.shape[d] + int(rows.incomplete[d]) for d in node.visible]
            self.sizes.append((*levels, prod(sizes[:cut]), prod(sizes[cut:]) * width))
        self.ends = np.cumsum([prod(sizes) for sizes in self.sizes])
        self.tables = np.empty(self.ends[-1])
        self.kept = sum(s[-2] * s[-1] if len(s) > 2 else s[-2] + s[-1] for s in self.sizes) // 8 + 1
        self.work = 0  # BLAS has its own threads

    def _views(self, flat: Array) -> list[Array]:
        return [part.reshape(s) for part, s in zip(np.split(flat, self.ends[:-1]), self.sizes)]

    def _gap_axes(self, node: Node) -> list[int]:
        return [k for k, axis in enumerate(node.visible) if self.rows.incomplete[axis]]

    def prepare(self, flat: Array) -> None:
        self.flat, self.padded = flat, self._views(self.tables)
        for node, view, padded in zip(self.tree.nodes, self.tree.views(flat), self.padded):
            for k in self._gap_axes(node):  # a last level, which -1 picks, holds the sum
                view = np.concatenate([view, view.sum(axis=k, keepdims=True)], axis=k)
            padded[...] = view.reshape(padded.shape)

    def forward(self, block: slice, value: Array, shift: Array) -> Any:
        below: dict[int, Array] = {}  # for each hidden index, the product of the messages to it
        saved, count = [], len(value)
        shift[:] = 0
        for node, table, halves in zip(self.tree.nodes, self.padded, self.halves):
            left, right = (
                khatri_rao([below.get(d, np.ones((count, self.tree.shape[d]))) for d in half])
                if half
                else np.ones((count, 1))
                for half in halves
            )
            levels: Any = np.zeros(count, int)
            if node.visible:
                codes = self.rows.codes[list(node.visible), block]
                levels = np.ravel_multi_index(codes, table.shape[:-2], mode="wrap")
                table = table.reshape(-1, *table.shape[-2:])[levels]
            inner = np.einsum("na,nab->nb", left, table) if node.visible else left @ table
            inner = inner.reshape(count, right.shape[1], -1)
            message = np.einsum("nc,ncp->np", right, inner)
            saved.append((levels, table, left, right, inner, message))
            for axis in node.parent or (-1,):
                message = message * below[axis] if axis in below else message
                sums = message @ np.ones(message.shape[1])
                below[axis] = message / np.where(sums > 0, sums, 1.0)[:, None]
                shift += np.log(np.where(sums > 0, sums, 1.0))
        value[:] = below[-1][:, 0]
        return saved

    def backward(self, block: slice, saved: Any, weights: Array, sums: Array) -> None:
        counts: dict[tuple[int, ...], Array] = {(): weights[:, None]}
        rows = np.arange(len(weights) + 1)
        steps = zip(self.tree.nodes, self.halves, self._views(sums), saved)
        for node, halves, slopes, (levels, table, left, right, inner, message) in list(steps)[::-1]:
            down = _over(counts[node.parent], message)
            outer = khatri_rao([right, down])
            if node.visible:
                picks = (np.ones(len(levels)), levels, rows)
                scatter = scipy.sparse.csc_array(picks, (prod(slopes.shape[:-2]), len(levels)))
                slopes += (scatter @ khatri_rao([left, outer])).reshape(slopes.shape)
            else:
                slopes += left.T @ outer
            if node.children:
                back = np.einsum("nab,nb->na", table, outer) if node.visible else outer @ table.T
                joints = left * back, right * np.einsum("ncp,np->nc", inner, down)
                for half, joint in zip(halves, joints):
                    for axis in half:
                        joint = joint.reshape(len(joint), self.tree.shape[axis], -1)
                        counts[axis,] = np.einsum("nak->na", joint)
                        joint = np.einsum("nak->nk", joint)

    def counts(self, sums: Array, out: Array) -> None:
        for node, slopes, view in zip(self.tree.nodes, self._views(sums), self.tree.views(out)):
            for k in self._gap_axes(node):
                levels, gaps = np.split(slopes, [-1], axis=k)
                slopes = levels + gaps
            view[...] = slopes.reshape(view.shape)
        out *= self.flat


PASSES: dict[str, Any] = {"cp": Classes, "train": Chain, "tree": Branches}
