"""EM for a mixture of trees and uniform noise. Only the rows that were seen are touched."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import entr, logsumexp

from seqfactor.core.driver import Descent, Run, State
from seqfactor.methods.manybody.messages import PASSES
from seqfactor.methods.manybody.trees import Tree
from seqfactor.numerics import latent
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows
from seqfactor.numerics.threads import in_parts

NOISE_FLOOR = 1e-12
# The objective is a divergence plus this, so that a fit which nears exactness still comes to rest.
_SLACK = 1e-4
EXACT = _SLACK + 1e-13
_KEPT = 2**17  # numbers that a block of rows keeps between its two passes


@dataclass(frozen=True)
class Mixture:
    """One vector's layout: a share for each tree and for the noise, then each tree's entries."""

    trees: list[Tree]

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum([len(self.trees) + 1, *(tree.ends[-1] for tree in self.trees)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def tables(self) -> tuple[Array, Array]:
        """Where each table ends, and its number of columns. The shares are the first."""
        ends = (own.start + end for own, tree in zip(self.slices, self.trees) for end in tree.ends)
        widths = (width for tree in self.trees for width in tree.widths)
        return np.array([len(self.trees) + 1, *ends]), np.array([1, *widths])

    def start(self, shares: Any, given: list[Array | None], rng: np.random.Generator) -> Array:
        """Flat Dirichlet draws, for the trees that have no ``given`` values."""
        parts = [
            rng.standard_exponential(tree.ends[-1]) if flat is None else flat
            for tree, flat in zip(self.trees, given)
        ]
        flat = np.concatenate([shares, *parts])
        latent.normalise(flat, flat, *self.tables)
        return flat


class Expectation:
    """A mixture's probabilities at some rows, and the expected counts of its parameters."""

    def __init__(self, mixture: Mixture, rows: Rows) -> None:
        self.mixture, self.rows = mixture, rows
        self.passes = [PASSES[tree.kind](tree, rows) for tree in mixture.trees]
        self.step = max(128, _KEPT // sum(own.kept + 2 for own in self.passes))
        work = len(rows) * min(own.work for own in self.passes)
        self.threaded = work > 1.5e6
        sizes = rows.log_sizes
        self.noise_shift = np.where(sizes > 400, -sizes, 0.0)
        self.noise = np.exp(-sizes - self.noise_shift)

    def blocks(
        self, flat: Array, weights: Array, logs: Array, counts: Array, span: range
    ) -> Iterator[tuple[slice, list[Any], Array, Array]]:
        """Fill in ``logs``. Yields each block, what its passes saved, their values and weights."""
        shares = flat[: len(self.passes) + 1]
        for begin in span[:: self.step]:
            block = slice(begin, min(begin + self.step, span.stop))
            values, shifts = np.empty((2, len(shares), block.stop - begin))
            total, top = logs[block], np.empty(block.stop - begin)
            saved = [own.forward(block, values[k], shifts[k]) for k, own in enumerate(self.passes)]
            values[-1], shifts[-1] = self.noise[block], self.noise_shift[block]
            latent.mix(values, shifts, shares, weights[block], total, top, counts)
            np.log(total, out=total)
            total += top
            yield block, saved, values, shifts

    def prepare(self, flat: Array) -> None:
        for own, part in zip(self.passes, self.mixture.slices):
            own.prepare(flat[part])

    def mass(self, flat: Array) -> float:
        return float(np.exp(self(flat)[0]).sum())

    def memberships(self, flat: Array) -> Array:
        """Each row's share in each tree, or in each class of a CP, and last in the noise."""
        self.prepare(flat)
        count, found = len(self.rows), []
        blocks = self.blocks(flat, np.ones(count), np.empty(count), flat.copy(), range(count))
        with np.errstate(divide="ignore"):
            for _, saved, values, factors in blocks:
                parts = list(values[:, :, None])
                for k, tree in enumerate(self.mixture.trees):
                    parts[k] = saved[k][:, : tree.shape[-1]] if tree.kind == "cp" else parts[k]
                found.append(np.hstack([part * own[:, None] for part, own in zip(parts, factors)]))
        return np.vstack(found)

    def __call__(self, flat: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """The rows' log probabilities; and, if they have ``weights``, the expected counts."""
        self.prepare(flat)
        logs, found = np.empty(len(self.rows)), {}

        def work(start: int, stop: int) -> None:
            counts = np.zeros(len(flat))
            sums = [] if weights is None else [np.zeros(own.tables.shape) for own in self.passes]
            given = self.rows.counts if weights is None else weights
            with np.errstate(divide="ignore"):
                for block, saved, _, factors in self.blocks(
                    flat, given, logs, counts, range(start, stop)
                ):
                    for own, *parts in zip(self.passes, saved, factors, sums):
                        own.backward(block, *parts)
            for own, total, part in zip(self.passes, sums, self.mixture.slices):
                own.counts(total, counts[part])
            found[start] = counts

        if self.threaded:
            in_parts(work, len(self.rows), least=self.step // 2)
            return logs, np.sum([found[start] for start in sorted(found)], axis=0)
        work(0, len(self.rows))
        return logs, found[0]


@dataclass
class EM(Descent):
    """Each step gives the objective where it began, and new values for all parameters at once.

    ``prior`` has a pseudo-count for each parameter, over the number of samples. ``gaps`` are cells
    of a tensor whose counts are unknown: they get those that the model expects, and the likelihood
    is conditional on the other cells.
    """

    mixture: Mixture
    rows: Rows
    prior: Array | None = None
    gaps: Rows | None = None
    alpha: float = 1.0
    learn_shares: bool = True

    def __post_init__(self) -> None:
        self.weights = self.rows.counts / self.rows.total
        self.expect = Expectation(self.mixture, self.rows)
        self.unseen = None if self.gaps is None else Expectation(self.mixture, self.gaps)
        bounded = self.alpha == 1 and not self.rows.incomplete.any()
        self.offset = (float(entr(self.weights).sum()) if bounded else 0.0) - _SLACK
        if self.prior is not None:
            mode = self.prior.copy()
            latent.normalise(mode, np.ones(len(mode)), *self.mixture.tables)
            self.least_charge = self._charge(mode)

    def _charge(self, flat: Array) -> float:
        return -float(self.prior @ np.log(flat + 1e-300))

    def step(self, state: State, objective: float) -> tuple[State, float]:
        (flat,), weights, seen = state, self.weights, 0.0
        if self.unseen is not None:
            chances = np.exp(self.unseen(flat)[0])
            seen = np.log(max(1 - chances.sum(), 1e-12))
        if self.alpha < 1:
            terms = self.alpha * np.log(weights) + (1 - self.alpha) * (self.expect(flat)[0] - seen)
            weights = np.exp(terms - (total := logsumexp(terms)))
        logs, counts = self.expect(flat, weights)
        value = (
            -total / (1 - self.alpha) if self.alpha < 1 else seen - np.einsum("i,i", weights, logs)
        )
        if self.unseen is not None:
            counts += self.unseen(flat, chances / np.exp(seen))[1]
        if self.prior is not None:
            counts += self.prior
            value += self._charge(flat) - self.least_charge
        return [self._normalised(counts, flat)], float(value) - self.offset

    def _normalised(self, counts: Array, old: Array) -> Array:
        noise = len(self.mixture.trees)
        if not self.learn_shares:
            counts[: noise + 1] = old[: noise + 1]
        elif old[noise] > 0:
            counts[noise] = max(counts[noise], NOISE_FLOOR)
        latent.normalise(counts, old, *self.mixture.tables)
        return counts

    def reported(self, run: Run) -> Run:
        """With its history as a negative log likelihood."""
        return replace(run, history=[value + self.offset for value in run.history])

    def constrain(self, state: State, origin: State) -> State:
        latent.keep_positive(state[0], origin[0])
        return [self._normalised(state[0], origin[0])]
