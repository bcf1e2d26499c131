"""Splits of categorical data into a part to fit and a part to predict."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqfactor.core.amounts import cells_of
from seqfactor.methods.manybody.em import Expectation, Mixture
from seqfactor.numerics.holdout import like_the_gaps
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows


@dataclass(frozen=True)
class Split:
    """The ``held`` rows are fresh draws; or else the positive ones of some ``hidden`` cells."""

    kept: Rows
    gaps: Rows | None
    held: Rows
    hidden: Rows | None = None

    def predict(self, mixture: Mixture, flat: Array) -> tuple[Array, float]:
        """The logarithm of each held row's expected share of their total, and the sum of shares.

        The Poisson loss is that sum, less 1, less the mean logarithm. For draws the sum is 1.
        """
        logs = Expectation(mixture, self.held)(flat)[0].clip(-1e6)
        if self.hidden is None or self.gaps is None:
            return logs, 1.0
        unseen, hidden = (
            Expectation(mixture, cells).mass(flat) for cells in (self.gaps, self.hidden)
        )
        scale = self.kept.total / self.held.total / max(1 - unseen, 1e-12)
        return logs + np.log(scale), hidden * scale

    def uniform(self) -> Array:
        if self.hidden is None:
            return -self.held.log_sizes
        return np.full(len(self.held), -np.log(len(self.hidden)))


def thinned(rows: Rows, shares: list[float], rng: np.random.Generator) -> list[Array]:
    """The counts that fall to each share, draw by draw. What is left of a draw falls whole."""
    chances, unit = [*shares, max(1 - sum(shares), 0.0)], rows.total / min(rows.n_samples, 1e15)
    whole, rest = np.divmod(rows.counts / unit, 1)
    parts = rng.multinomial(whole.astype(np.int64), chances).astype(np.float64)
    if rest.any():
        parts[np.arange(len(rows)), rng.choice(len(chances), len(rows), p=chances)] += rest
    return [np.minimum(part * unit, rows.counts) for part in parts.T[:-1]]


def splits(data: Array | Rows, shares: list[float], rng: np.random.Generator) -> list[Split]:
    """A split for each share, unless one side would be empty."""
    return list(
        _by_draws(data, shares, rng) if isinstance(data, Rows) else _by_cells(data, shares, rng)
    )


def _by_draws(rows: Rows, shares: list[float], rng: np.random.Generator) -> Iterator[Split]:
    for part in thinned(rows, shares, rng):
        left = rows.counts - part
        kept, held = rows.recounted(left * (left > 1e-9 * rows.counts)), rows.recounted(part)
        if len(kept) and len(held):
            yield Split(kept.distinct(), None, held)


def _by_cells(values: Array, shares: list[float], rng: np.random.Generator) -> Iterator[Split]:
    """For a tensor with gaps, which only hidden cells can stand for, or of amounts not counted."""
    masks = like_the_gaps(np.isnan(values), max(2, round(1 / shares[0])), rng)
    for _, cells in zip(shares, masks):
        kept, gaps = cells_of(np.where(cells, np.nan, values))
        hidden = Rows(np.array(np.nonzero(cells), np.int32), 1.0 * values[cells], values.shape)
        if len(kept) and hidden.total > 0:
            yield Split(kept, gaps, hidden.recounted(hidden.counts), hidden)
