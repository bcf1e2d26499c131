"""Splits of categorical data into a part to fit and a part to predict."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from seqfactor.methods.manybody.em import Expectation, Mixture
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows


@dataclass(frozen=True)
class Split:
    """If cells are ``hidden``, the held ones are among the ``gaps``; else they are fresh draws."""

    kept: Rows
    gaps: Rows | None
    held: Rows
    hidden: bool = False

    def predict(self, mixture: Mixture, flat: Array) -> Array:
        logs = Expectation(mixture, self.held)(flat)[0].clip(-1e6)
        return logs - logsumexp(logs) if self.hidden else logs


def thinned(rows: Rows, shares: list[float], rng: np.random.Generator) -> list[Array]:
    """The counts that fall to each share, and to the rest. Other weights fall to one, whole."""
    chances = [*shares, max(1 - sum(shares), 0.0)]
    if rows.is_counts and rows.counts.max() < 2**62:
        return list(rng.multinomial(rows.counts.astype(np.int64), chances).T)
    drawn = rng.choice(len(chances), len(rows), p=chances)
    return [rows.counts * (drawn == k) for k in range(len(chances))]


def splits(
    rows: Rows, gaps: Rows | None, hide: bool, shares: list[float], rng: np.random.Generator
) -> list[Split]:
    """A split for each share. Amounts that are not counts cannot be thinned: ``hide`` cells."""
    found = []
    for part in thinned(rows, shares, rng)[:-1]:
        kept, held = rows.recounted(rows.counts - part), rows.recounted(part)
        if not len(kept) or not len(held):
            continue
        if not hide:
            found.append(Split(kept.distinct(), gaps, held))
            continue
        codes = held.codes if gaps is None else np.hstack([held.codes, gaps.codes])
        found.append(Split(kept, Rows(codes, np.ones(codes.shape[1]), rows.shape), held, True))
    return found
