"""An order of the axes in which those that depend on each other are neighbours."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import entr

from seqfactor.core.amounts import amounts, cells_of, check_total
from seqfactor.core.rows import INPUT, are_rows, encode
from seqfactor.methods.manybody.interactions import names_of
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows

_ENOUGH = 50_000  # rows


def _entropy(rows: Rows, scope: tuple[int, ...]) -> float:
    counts = rows.counts_over(scope)
    return float(entr(counts / (counts.sum() or 1.0)).sum())


def dependence(rows: Rows, normalised: bool) -> Array:
    """The mutual information of every two axes, on the rows that have both."""
    rows, count = rows.take(slice(None, None, len(rows) // _ENOUGH + 1)), len(rows.shape)
    alone, found = [_entropy(rows, (axis,)) for axis in range(count)], np.zeros((count, count))
    for d, e in zip(*np.triu_indices(count, 1)):
        pair, first, second = (
            Rows(rows.codes[[d, e]], rows.counts, (rows.shape[d], rows.shape[e])),
            alone[d],
            alone[e],
        )
        if rows.incomplete[d] or rows.incomplete[e]:
            pair = pair.take((pair.codes >= 0).all(axis=0))
            first, second = _entropy(pair, (0,)), _entropy(pair, (1,))
        if first * second > 1e-24:
            found[d, e] = (first + second - _entropy(pair, (0, 1))) / (first * second) ** (
                normalised / 2
            )
    return found + found.T


def tree_order(rows: Rows) -> dict[int, int]:
    """Each axis's parent (-1 for the root) in the tree with the most mutual information."""
    links = minimum_spanning_tree(-1 - dependence(rows, normalised=False))
    order, parents = breadth_first_order(links, 0, directed=False)
    return {int(axis): max(int(parents[axis]), -1) for axis in order}


def chain_order(rows: Rows) -> list[int]:
    links = dependence(rows, normalised=True)
    if (count := len(links)) < 3:
        return list(range(count))
    np.fill_diagonal(links, -1)
    chain = [int(axis) for axis in np.unravel_index(links.argmax(), links.shape)]
    while unused := [axis for axis in range(count) if axis not in chain]:
        chain = [unused[links[chain[0], unused].argmax()], *chain][::-1]
    # With one more node that joins the two ends, reversing any stretch is a 2-opt move.
    links, tour = np.pad(links, (0, 1)), np.array([*chain, count])
    while True:
        after = np.roll(tour, -1)
        now = links[tour, after]
        gains = links[np.ix_(tour, tour)] + links[np.ix_(after, after)] - now - now[:, None]
        i, j = np.unravel_index(np.triu(gains, 2).argmax(), gains.shape)
        if j < i + 2 or gains[i, j] < 1e-12:
            break
        tour[i + 1 : j + 1] = tour[i + 1 : j + 1][::-1].copy()
    chain = np.roll(tour, -1 - int(tour.argmax()))[:-1].tolist()
    return chain if chain[0] < chain[-1] else chain[::-1]


def order_modes(X: Any, input: str = "auto") -> list[Any]:
    """Order the columns of categorical rows, or a tensor's axes, so that neighbours are dependent.

    A train passes little information across each link, so it fits better in this order. The pair
    with the most normalised mutual information goes in the middle, and the two ends grow in turn
    (Ghalamkari, Hinrich and Mørup, arXiv 2405.18220). We then reverse any stretch whose reversal
    raises the sum over neighbours. Over 50,000 rows are thinned to that many.

    Parameters
    ----------
    X : categorical rows, or a non-negative tensor
    input : {"auto", "rows", "tensor"}, default="auto"
        As for `TensorMixture`, except that "auto" takes an array of two axes as rows.

    Returns
    -------
    list
        The axes by name, or by number for a bare array.
    """
    INPUT.check("input", input)
    if are_rows(X, input, tables=True):
        rows, labels = encode(X)
    else:
        values, labels, _ = amounts(X, "order_modes")
        rows = cells_of(values)[0]
        check_total(rows.total, values, labels)
    return list(names_of(tuple(chain_order(rows)), labels))
