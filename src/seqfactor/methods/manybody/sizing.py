"""The default mixture: components of rising size, weighed by their held-out likelihood."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from seqfactor.core.driver import Driver
from seqfactor.core.labels import Labels
from seqfactor.core.progress import Progress
from seqfactor.methods.manybody.components import (
    Component,
    CPComponent,
    TrainComponent,
    TreeComponent,
)
from seqfactor.methods.manybody.em import EM, EXACT, Mixture
from seqfactor.methods.manybody.ordering import chain_order
from seqfactor.methods.manybody.trees import Tree
from seqfactor.methods.manybody.validation import Split
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows

ROUGH = 1e-4  # the tolerance beyond which held-out rows are predicted no better
_FEW_LEVELS = 32  # for which a hidden index can copy an axis
_FEW_AXES = 200  # for which every pair can be compared


def _common_levels(labels: Labels) -> list[Array] | None:
    """If the axes draw on one set of levels, as the steps of a sequence do, their places in it."""
    indexes = [labels.index(axis).astype(object) for axis in range(len(labels.shape))]
    common = indexes[0].append(indexes[1:]).unique()
    return (
        [common.get_indexer_for(i) for i in indexes]
        if len(common) <= max(labels.shape) + 2
        else None
    )


def pseudo_counts(tree: Tree, rows: Rows, strength: float, pooled: list[Array] | None) -> Array:
    """``strength`` for each level and hidden state, shared among the levels by their frequency.

    Given the axes' common levels, a Markov chain's follow the steps at all of its positions.
    """
    prior = np.empty(tree.ends[-1])
    if pooled:
        steps = np.full((max(map(max, pooled)) + 1,) * 2, 0.05)
        for d, pair in enumerate(pairwise(pooled)):
            steps[np.ix_(*pair)] += rows.marginal((d, d + 1))
        steps = steps / steps.sum(axis=1, keepdims=True)
    for node, view, width in zip(tree.nodes, tree.views(prior), tree.widths):
        view[...] = strength * width / view.size
        if pooled and node.number:
            before, own = np.resize(pooled[node.number - 1], view.shape[1]), pooled[node.number]
            view[...] = strength * steps.T[np.ix_(own, before)][..., None]
        elif node.visible:
            counts = rows.marginal(node.visible) * (rows.n_samples / rows.total) + 1
            view *= (counts / counts.mean()).reshape(
                counts.shape + (1,) * (view.ndim - counts.ndim)
            )
    return prior


def _stacked(
    logs: Array, masses: Array, weights: Array, shares: Array, rounds: int
) -> tuple[Array, list[float]]:
    """EM for the shares alone, given each candidate's predictions as `Split.predict` does."""
    top, history = logs.max(axis=0), []
    chances = np.exp(logs - top) + 1e-200
    for _ in range(rounds):
        total = (shares := shares / shares.sum()) @ chances
        history.append(float(shares @ masses - 1 - weights @ (np.log(total) + top)))
        shares = shares * (chances @ (weights / total)) / masses
    return shares / shares.sum(), history


@dataclass
class Candidate:
    """One component, fitted to each split, and the log probabilities of the rows held out."""

    name: str
    fits: list[tuple[Component, Tree, Array, Array]]  # with its values and its pseudo-counts
    logs: Array
    mass: float
    score: float


@dataclass
class Search:
    splits: list[Split]
    labels: Labels
    method: Callable[..., EM]
    max_iter: int
    smoothing: float | None
    strength: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.weights = np.concatenate([split.held.counts for split in self.splits])
        self.weights = self.weights / self.weights.sum()
        self.lowest = np.inf
        self.totals = [split.held.total for split in self.splits]
        entropies = [entr(s.held.counts / s.held.total).sum() for s in self.splits]
        self.exact = np.average(entropies, weights=self.totals) if self.splits[0].hidden else -1.0

    @property
    def negligible(self) -> float:
        """A gain not worth having. Amounts with little noise can show much smaller ones."""
        return float(np.clip(0.02 * (self.lowest - self.exact), 1e-9, 1e-3))

    def _fit(
        self, name: str, components: Iterable[Component], pooled: list[Array] | None = None
    ) -> Candidate:
        fits, predictions = [], []
        for component, split in zip(components, self.splits):
            component = component._settled(split.kept, self.labels)
            mixture = Mixture([tree := component._tree(self.labels)])
            flat = mixture.start([1.0, 0.0], [component._start(tree, split.kept)], self.rng)
            copied = component.tensors is not None  # such tables are many, with few rows for each
            own = pseudo_counts(tree, split.kept, self.strength * (1 + copied), pooled)
            own = own if self.smoothing is None else np.full(len(own), self.smoothing)
            # Chow and Liu's tree is in closed form, and one step smooths it.
            most = 1 if tree.kind == "tree" else min(self.max_iter, 200)
            method = self.method(mixture, split.kept, np.r_[0, 0, own] * (flat > 0), split.gaps)
            flat = Driver(most, ROUGH, EXACT, explore=False).run(method, [flat]).state[0]
            fits.append((component, tree, flat[2:], own * (flat[2:] > 0)))
            predictions.append(split.predict(mixture, flat))
            self.progress.advance()
        found = np.concatenate([own for own, _ in predictions])
        mass = float(np.average([own for _, own in predictions], weights=self.totals)) + 1e-200
        self.lowest = min(self.lowest, score := mass - 1 - float(self.weights @ found))
        return Candidate(name, fits, found, mass, score)

    def _ladder(
        self, name: str, makers: list[Any], ranks: Iterable[int], cheap: int
    ) -> Iterator[Candidate]:
        """Larger sizes, until they predict no better. Several splits can afford one more.

        In large data, a rank beyond the ``cheap`` ones is tried only while this ladder leads.
        """
        best, patience = np.inf, 2 if len(self.splits) > 1 else 1
        for rank in ranks:
            yield (found := self._fit(f"{name}, rank {rank}", (make(rank) for make in makers)))
            best, patience = (
                min(best, found.score),
                patience - (found.score > best - self.negligible / 10),
            )
            if not patience or (rank >= cheap and len(self.splits) == 1 and best > self.lowest):
                return

    def _choose_strength(self, rank: int) -> None:
        def score(strength: float) -> float:
            self.strength = strength
            return self._fit("", [CPComponent(rank)] * len(self.splits)).score

        best = score(chosen := self.strength)
        while chosen > 0.005 and (found := score(chosen / 8)) < best - self.negligible:
            best, chosen = found, chosen / 8
        self.strength = chosen

    def candidates(self) -> Iterator[Candidate]:
        shape, count, labels = self.labels.shape, len(self.splits), self.labels
        widest = prod(shape) // max(shape)  # no rank need be higher
        if self.smoothing is None and self.strength and max(shape) > _FEW_LEVELS // 2:
            self._choose_strength(min(8, widest))
        ranks = sorted({min(2**k, widest) for k in range(7)})
        yield from (ladder := list(self._ladder("CP", [CPComponent] * count, ranks, 64)))
        best = ranks[int(np.argmin([candidate.score for candidate in ladder]))]
        for rank in {3 * best // 4, 3 * best // 2} - {0, *ranks} if count == 1 else ():
            yield self._fit(f"CP, rank {rank}", [CPComponent(rank)])
        if len(shape) < 3:
            return
        orders: dict[str, list[Any]] = {"": ["given"] * count}
        if len(shape) <= _FEW_AXES:
            found = [chain_order(split.kept) for split in self.splits]
            if any(order != sorted(order) for order in found):
                orders["reordered "] = [[labels.names[axis] for axis in order] for order in found]
        copies = max(shape) <= _FEW_LEVELS and not self.splits[0].hidden
        for kind, modes in orders.items():
            makers = [partial(TrainComponent, modes=own) for own in modes]
            yield from self._ladder(f"{kind}train", makers, [r for r in ranks if 1 < r <= 16], 8)
            for states in (1, 2) if copies else ():
                links = [
                    [
                        states * shape[labels.names.index(n)]
                        for n in (own if kind else labels.names)[:-1]
                    ]
                    for own in modes
                ]
                chains = [make(own, tensors="markov") for make, own in zip(makers, links)]
                name = f"{kind}Markov train, {states} per level"
                yield (chain := self._fit(name, chains))
                if count == 1 and chain.score > 1.1 * self.lowest:
                    break
                if not kind and states == 1 and (common := _common_levels(labels)):
                    yield self._fit(f"{name}, pooled", chains, common)
        if copies and len(shape) <= _FEW_AXES:
            yield self._fit("Chow-Liu tree", [TreeComponent("mutual_information")] * count)

    def run(self, averaged: bool) -> tuple[list[Candidate], Array, pd.DataFrame, list[float]]:
        """The candidates; their shares, and last the noise's; a table; the stacking's history."""
        with Progress("Choosing components") as self.progress:
            candidates = list(self.candidates())
        uniform = np.concatenate([split.uniform() for split in self.splits])
        logs = np.array([*(candidate.logs for candidate in candidates), uniform])
        masses = np.array([*(candidate.mass for candidate in candidates), 1.0])
        stacked = partial(_stacked, logs, masses, self.weights)
        shares, history = stacked(np.ones(len(logs)), 30)
        # A component that adds little is not worth its cost in every later use.
        if averaged:
            shares[:-1] *= shares[:-1] >= min(0.02, shares[:-1].max())
        else:
            shares, history = stacked(shares, 100)
            goal, sizes = (
                min(history[-1], self.lowest) + self.negligible,
                [len(c.fits[0][2]) for c in candidates],
            )
            for k in np.argsort(sizes)[::-1]:
                fewer = shares * (np.arange(len(shares)) != k)
                if fewer[:-1].any() and (trial := stacked(fewer, 10))[1][-1] < goal:
                    shares = trial[0]
            if (
                stacked(shares, 1)[1][0] > goal
            ):  # EM is slow to part candidates that are all near exact
                shares = 1.0 * (np.arange(len(logs)) == np.argmin([c.score for c in candidates]))
        shares, history = stacked(shares, 5)
        if not shares[:-1].any():  # the noise alone predicts best, and rank 1 can do as well
            shares[[0, -1]] = 0.5
        columns = {"heldout_nll": masses - 1 - logs @ self.weights, "weight": shares}
        table = pd.DataFrame(
            columns, pd.Index([*(c.name for c in candidates), "noise"], name="candidate")
        )
        return candidates, shares, table, history
