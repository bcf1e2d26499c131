"""What the time-domain separators share: checks of the channels, whitening, and images."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqfactor.core.dynamic import Dynamic, Projection, as_tables
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.parameters import OptionalPositiveInt
from seqfactor.core.sequences import are_several, one_or_all
from seqfactor.numerics.eigen import spreads_of, whitening
from seqfactor.numerics.products import Array


def sources_named(flags: Array) -> str:
    numbers = listing(np.flatnonzero(flags) + 1, 8).replace("'", "")
    return f"source{'s' * bool(flags.sum() > 1)} {numbers}"


@dataclass(eq=False, repr=False)
class Unmixing(Dynamic):
    """A model that takes samples x channels to samples x sources."""

    n_components: OptionalPositiveInt = None

    def _recordings(self, sequences: list[Array], reach: int, what: str) -> list[Array]:
        """The stretches without a gap."""
        tables, name = as_tables(sequences), type(self).__name__
        if self.n_features_in_ < 2:
            raise InputError(
                f"{name} separates by comparing channels, and X has one (n_features = 1). Give "
                "samples x channels; SSA splits a single series."
            )
        pieces = self._pieces(tables, reach, what)
        if (count := sum(map(len, pieces))) <= min(
            self.n_components or np.inf, self.n_features_in_
        ):
            raise InputError(
                f"{counted(count, 'sample')} cannot separate {self.n_features_in_:,} channels. "
                "Give samples x channels, with many more samples, or lower n_components."
            )
        return pieces

    def _whitening(self, pieces: list[Array]) -> tuple[Array, Array, Array]:
        """The mean; and the maps to white principal components in standard units, and back."""
        moments = self._moments(pieces, 0)
        covariance, grain = moments.products[0, :, 0] / moments.count, self._grain(moments)
        white, names = whitening(covariance, grain), self.timelines_[0].channels()
        spreads, rank = spreads_of(covariance, grain), white.shape[1]
        if not rank:
            raise InputError("Every channel is constant, so there is nothing to separate.")
        if (silent := np.isinf(spreads)).any():
            warn(f"These channels are silent or constant, and left out: {listing(names[silent])}.")
        if rank < np.sum(~silent) and (self.n_components or np.inf) > rank:
            # What is left of each channel's own direction, in the space that the data span.
            kept = np.sum(white * (covariance @ white), axis=1)
            tied = ~silent & (1 - kept > 0.01 * np.max(1 - kept[~silent]))
            warn(
                f"These channels are copies or sums of each other: {listing(names[tied])}. That "
                f"leaves room for {counted(rank, 'source')}; give n_components to say so."
            )
        white = white[:, -self._capped(self.n_components, rank) :]
        return moments.mean[0], white, white.T @ covariance

    @abstractmethod
    def _images(self, table: Array) -> Array: ...

    def images(self, X: Any) -> Any:
        """Each source as every channel sees it: an array of (samples, sources, channels).

        The images are in the data's units. Unless a dimension was dropped, their sum over the
        sources is ``X - mean_``. A row with a gap is NaN, and a list of sequences gives a list.
        """
        tables, lines, dtype = self._new_tables(X)
        model: Any = self
        size = 16 * model.n_components_ * sum(table.size for table in tables)
        require_memory(size, "The images", "Take them for a part of the recording at a time.")
        found = [
            line.rows(self._images(x)).astype(dtype, copy=False) for x, line in zip(tables, lines)
        ]
        return one_or_all(found, are_several(X))


@dataclass(eq=False, repr=False)
class Instantaneous(Unmixing, Projection):
    """A model in which each sample mixes only the sources' present values."""

    def _images(self, table: Array) -> Array:
        model: Any = self
        return self._scores(table)[:, :, None] * model.patterns_
