"""The windows of several sequences with gaps, as vectors that hold all of their channels."""

from functools import cached_property

import numpy as np

from seqfactor.numerics.gaps import mean_over
from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.products import Array, row_squares


def level_and_scale(sequences: list[Array]) -> tuple[Array, float]:
    """Each channel's mean, and the largest distance from it. Nothing is squared, or overflows."""
    values = np.concatenate(sequences).reshape(sum(map(len, sequences)), -1)
    unit = np.nanmax(np.abs(values)) or 1.0
    values = values / unit
    level = mean_over(values, 0)[0]
    return level * unit, float(np.nanmax(np.abs(values - level)) * unit) or 1.0


def moving_sums(values: Array, window: int) -> Array:
    totals = np.concatenate([[0], np.cumsum(values)])
    return totals[window:] - totals[:-window]


def runs(flagged: Array) -> Array:
    """The start and the stop of each run of flags, as a row."""
    return np.flatnonzero(np.diff(flagged, prepend=False, append=False)).reshape(-1, 2)


class Windows:
    """Sequences laid end to end in ``values`` (rows x channels), where a gap is zero.

    A window is named by its first row, and is ``valid`` if it lies in one sequence and holds no
    gap. A ``ring`` runs on from its last row to its first, so that every row starts a window.
    Without one, each sequence has half a window of gaps on either side.
    """

    def __init__(self, sequences: list[Array], window: int, ring: bool) -> None:
        channels, parts = sequences[0][0].size, []
        margin = np.full((0 if ring else window // 2 + 1, channels), np.nan)
        for rows in (sequence.reshape(-1, channels) for sequence in sequences):
            closed = ring and len(rows) >= window
            parts += [margin, rows, rows[: (window - 1) * closed]]
        edges = np.cumsum([len(part) for part in parts]).reshape(-1, 3)
        self.window, self.spans = window, edges[:, :2]
        self.values = np.concatenate([*parts, margin])
        self.seen = ~np.isnan(self.values).any(axis=1)
        self.values[~self.seen] = 0.0
        self.valid = moving_sums(self.seen, window) == window
        for end in edges[:, 2]:
            self.valid[max(end - window + 1, 0) : end] = False

    @cached_property
    def hankel(self) -> Hankel:
        """With the channels interleaved, a window is a stretch of a single series."""
        channels = self.values.shape[1]
        valid = np.zeros((1, (len(self.valid) - 1) * channels + 1), bool)
        valid[0, ::channels] = self.valid
        window = (self.window * channels,)
        return Hankel(self.values.reshape(1, -1), window, None if valid.all() else valid)

    @cached_property
    def squares(self) -> Array:
        """Each window's sum of squares."""
        return moving_sums(row_squares(self.values), self.window) * self.valid

    def project(self, vectors: Array, values: Array | None = None) -> Array:
        """The product of each vector with each window, or with those of other ``values``."""
        plain = self.hankel
        if values is not None:
            plain = Hankel(values.reshape(1, -1), plain.window, plain.valid, plain.fourier)
        return plain.project(vectors.reshape(len(vectors), -1))[:, 0, :: self.values.shape[1]]

    def gather(self, weights: Array) -> Array:
        """A weighted sum of the windows for each row of ``weights``."""
        scores = np.zeros((len(weights), 1, *self.hankel.positions))
        scores[:, 0, :: self.values.shape[1]] = weights
        return self.hankel.gather(scores)

    def rows(self, starts: Array, margin: int = 0) -> Array:
        """The rows of some windows, a window to a line."""
        return starts[:, None] + np.arange(-margin, self.window + margin)

    def at(self, starts: Array) -> Array:
        return self.values[self.rows(starts)].reshape(len(starts), self.hankel.window[0])
