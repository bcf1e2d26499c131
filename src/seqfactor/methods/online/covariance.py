"""What `OnlinePCA` and `OnlinePLS` share: the leading part of a running covariance."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar

import numpy as np

from seqfactor.core.errors import counted, warn
from seqfactor.core.parameters import Count, PositiveInt, Rule, is_number
from seqfactor.methods.online.stream import Fraction, Stream
from seqfactor.numerics.products import Array
from seqfactor.numerics.running import centre_at, deviations, fading, moved, steady_signs
from seqfactor.numerics.stochastic import centre_in_turn, power_steps
from seqfactor.numerics.updates import decomposed, updated

_RATE = Rule("a number of at least 1", lambda v: is_number(v) and v >= 1)


@dataclass(eq=False, repr=False)
class Covariance(Stream):
    """The covariance of one table with itself, or with a second. Lists have an entry for each.

    ``spectrum_`` and ``bases_`` are the singular values and vectors of the scatter. A solver that
    goes row by row takes over from them after ``t0`` rows, and then has its state in ``iterates_``.
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    solver: str = "incremental"
    forgetting: Fraction = 1.0
    n_oversamples: Count = 10
    learning_rate: Annotated[float, _RATE] = 2.0
    t0: PositiveInt = 100

    adjustable: ClassVar[tuple[str, ...]] = (*Stream.adjustable, "learning_rate", "amnesia")

    def _begin(self, *tables: Array) -> None:
        most = min(table.shape[1] for table in tables)
        if self.n_components > most:
            warn(f"A table has {counted(most, 'column')}, so n_components was lowered to that.")
        self.n_components_ = min(int(self.n_components), most)
        width = min(self.n_components_ + self.n_oversamples, most)
        self.spectrum_ = np.zeros(width)
        self.bases_ = [np.eye(width, table.shape[1]) for table in tables]
        self.centres_ = [centre_at(table[0]) for table in tables]
        self.squares_ = [np.zeros(table.shape[1]) for table in tables]
        self.total_weight_, self.squared_weight_ = 0.0, 0.0
        self.iterates_: list[Array] = []

    def _learn(self, *tables: Array) -> None:
        rank, seen, count = self.n_components_, self.n_samples_seen_, len(tables[0])
        before = self.bases_[0][:rank] * (self.spectrum_[:rank, None] > 1e-14 * self.spectrum_[0])
        done = 0
        while done < count and not self._ready(seen + done):
            stop = (
                count if self.solver == "incremental" else done + self.t0 - (seen + done) % self.t0
            )
            self._merge([table[done:stop] for table in tables])
            done = stop
        if done < count:
            self._follow([table[done:] for table in tables], seen + done)
        signs = steady_signs(self.bases_[0], before if seen else None)
        self.bases_ = [np.multiply(basis, signs, order="C") for basis in self.bases_]
        # Unbiased under forgetting too. Without it, this is the number of rows less one.
        self._publish(self.total_weight_ - self.squared_weight_ / self.total_weight_ or 1.0)

    def _publish(self, freedom: float) -> None:
        """Set the attributes that users read."""

    def _ready(self, seen: int) -> bool:
        """Whether to go row by row, which could not find a direction that has yet to vary."""
        if self.solver == "incremental" or self.iterates_ or seen % self.t0:
            return bool(self.iterates_)
        return bool(self.spectrum_[self.n_components_ - 1] > 1e-20 * self.spectrum_[0])

    def _count(self, rows: list[Array], weights: Array, scaled: bool) -> None:
        """Add a batch to the sums of weights and of squares."""
        fade = self.forgetting ** len(weights)
        self.total_weight_ = float(fade * self.total_weight_ + weights.sum())
        self.squared_weight_ = float(fade**2 * self.squared_weight_ + weights @ weights)
        added = (np.einsum("ij,ij->j", r, r) if scaled else weights @ (r * r) for r in rows)
        self.squares_ = [fade * old + new for old, new in zip(self.squares_, added)]

    def _merge(self, tables: list[Array]) -> None:
        weights = fading(len(tables[0]), self.forgetting)
        fade = self.forgetting * weights[0]
        past = fade * self.total_weight_
        found = [deviations(x, centre, past, weights) for x, centre in zip(tables, self.centres_)]
        rows, self.centres_ = map(list, zip(*found))
        trace = fade * self.squares_[0].sum() if len(rows) == 1 else 0.0
        self._count(rows, weights, True)
        self.spectrum_, self.bases_ = updated(
            fade * self.spectrum_, self.bases_, rows, self.n_components_, trace
        )

    def _follow(self, tables: list[Array], seen: int) -> None:
        rank, weights = self.n_components_, fading(len(tables[0]), self.forgetting)
        if not self.iterates_:
            values = self.spectrum_[:rank] / self.total_weight_
            self.iterates_ = [np.array([values] * 2), np.diag(values)]
            self.iterates_ += [basis[:rank] for basis in self.bases_]
        totals = weights[::-1].cumsum() + self.forgetting * weights[::-1] * self.total_weight_
        rows = [table - centre[0] for table, centre in zip(tables, self.centres_)]
        rests = [centre[1].copy() for centre in self.centres_]
        for side, rest in zip(rows, rests):
            centre_in_turn(side, rest, totals)
        self.centres_ = list(map(moved, self.centres_, rests))
        self._count(rows, weights, False)
        numbers = seen + np.arange(1, len(totals) + 1)
        gains = np.maximum(1 / totals, self._boost(numbers) / numbers).clip(max=1)
        self.iterates_ = [array.copy() for array in self.iterates_]
        values, self.bases_ = self._steps(rows, gains)
        self.spectrum_ = values * self.total_weight_

    def _boost(self, numbers: Array) -> Array | float:
        """How many times its share in a plain mean the row of each number gets."""
        return self.learning_rate

    def _steps(self, rows: list[Array], gains: Array) -> tuple[Array, list[Array]]:
        """Advance ``iterates_``, and give the covariance's values and vectors."""
        sizes, core, *bases = self.iterates_
        power_steps(rows[0], rows[-1], gains, bases[0], bases[-1], sizes, core, len(rows) == 2)
        values, turns = decomposed(core, len(rows) == 1)
        return values, [turn @ basis for turn, basis in zip(turns, bases)]

    def _project(self, values: Array, side: int = 0) -> Array:
        return (values - self.centres_[side][0]) @ self.bases_[side][: self.n_components_].T

    def _rebuild(self, scores: Array) -> Array:
        return scores @ self.bases_[0][: self.n_components_] + self.centres_[0][0]

    def _factors(self) -> list[Array]:
        return [self.bases_[0][: self.n_components_].T]
