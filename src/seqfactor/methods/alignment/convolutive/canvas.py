"""The data of a convolutive model, laid out so that the model is one full convolution.

A state is ``[motifs, activations, gains]``. The first two are as in `numerics.convolution`, and
the gains have the shape (channels, 1, components).
"""

from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqfactor.core.driver import State
from seqfactor.numerics.convolution import activation_adjoint, convolve, motif_adjoint, overlaps
from seqfactor.numerics.convolution_counts import Counts
from seqfactor.numerics.divergence import inner
from seqfactor.numerics.multiplicative import lengths, totals
from seqfactor.numerics.products import Array

MOTIFS, ACTIVATIONS, GAINS = range(3)
LARGE = 30_000  # cells from which single precision pays


class Canvas:
    """Recordings end to end, as channels x rows x columns, with margins for motifs to hang over.

    The margins keep recordings apart. They and the gaps are the ``hidden`` cells, which hold 0.
    The recordings are given as steps x channels x features, and are divided by ``level``.
    """

    def __init__(self, recordings: list[Array], lags: int, shifts: int, level: float) -> None:
        self.lags, self.shifts = lags, shifts
        _, channels, self.features = recordings[0].shape
        edges = np.cumsum([lags - 1, *(len(recording) + lags - 1 for recording in recordings)])
        self.spans = [slice(start, start + len(r)) for start, r in zip(edges, recordings)]
        self.steps = int(edges[-1]) - lags + 1
        self.values = np.full((channels, edges[-1], self.features + shifts - 1), np.nan)
        inside = np.zeros(self.steps, bool)
        for span, recording in zip(self.spans, recordings):
            np.divide(recording.swapaxes(0, 1), level, out=self.values[:, span, : self.features])
            inside[span] = True
        hidden = np.isnan(self.values)
        self.hidden = np.flatnonzero(hidden)
        self.values.ravel()[self.hidden] = 0.0
        self.open_rows = np.flatnonzero(hidden.any(axis=(0, 2)))
        self._among_open = np.flatnonzero(hidden[:, self.open_rows])
        self.sum_squares = inner(self.values, self.values)
        self.n_observed = self.values.size - len(self.hidden)
        seen = np.r_[0, np.cumsum(~hidden.all(axis=(0, 2)))]
        # The steps at which a motif would show, and those of them that lie in a recording.
        self.visible = seen[lags:] > seen[:-lags]
        self.onsets = self.visible & inside
        sounding = np.r_[0, np.cumsum((self.values > 0).any(axis=(0, 1)))]
        self.heard = sounding[shifts:] > sounding[:-shifts]  # the features that a motif can use

    @cached_property
    def logarithms(self) -> tuple[float, float]:
        """The sums of ``log x + 1`` and of ``x log x - x`` over the values above zero."""
        values = self.values.ravel()[np.flatnonzero(self.values > 0)].astype(np.float64)
        logs = np.log(values)
        return float(logs.sum() + len(logs)), inner(values, logs) - float(values.sum())

    @cached_property
    def counts(self) -> Counts | None:
        """The cells that are not known to be zero, if they are few enough to visit one by one."""
        share = (np.count_nonzero(self.values > 0) + len(self.hidden)) / self.values.size
        few = share * len(self.values) < (0.2 if self.values.size > LARGE else 0.6)
        return Counts(self.values, self.hidden, self.lags - 1) if few else None

    @cached_property
    def profile(self) -> Array:
        """Each feature's mean over the overall one; or 1, if motifs move along the features."""
        sums = self.values.sum(axis=(0, 1), dtype=float)
        return np.maximum(sums / sums.mean(), 1e-30) if self.shifts == 1 else np.ones(1)

    def in_precision(self, dtype: Any) -> Self:
        other = copy(self)
        other.values = self.values.astype(dtype, copy=False)
        return other

    def rooted(self) -> Self:
        """The fourth roots of the values, with the `profile` taken out."""
        other = copy(self)
        other.values = np.sqrt(np.sqrt(self.values / self.profile))
        other.sum_squares = inner(other.values, other.values)
        return other

    def model(self, state: State, rows: Array | None = None, out: Array | None = None) -> Array:
        """The model on the whole canvas, or at some rows."""
        channels, height, width = self.values.shape
        if out is None:
            shape = (channels, height if rows is None else len(rows), width)
            out = np.empty(shape, self.values.dtype)
        return render(state, out, rows)

    def at_hidden(self, state: State) -> Array:
        return self.model(state, self.open_rows).ravel()[self._among_open]


def render(state: State, out: Array, rows: Array | None = None) -> Array:
    """Write the model into ``out``, of channels x rows x columns."""
    motifs, activations, gains = state
    if len(gains) == 1:
        convolve(motifs * gains, activations, out[0], rows)
    else:
        parts = _parts(state, out, rows)
        np.matmul(gains[:, 0].astype(out.dtype), parts, out=out.reshape(len(out), parts.shape[1]))
    return out


def _parts(state: State, like: Array, rows: Array | None = None) -> Array:
    """Each component before its gains, as a row."""
    motifs, activations, _ = state
    parts = np.empty((motifs.shape[2], *like.shape[1:]), like.dtype)
    for k, part in enumerate(parts):
        convolve(motifs[..., k : k + 1], activations[..., k : k + 1], part, rows)
    return parts.reshape(len(parts), like[0].size)


def adjoint(cells: Array, state: State, which: int) -> Array:
    """The adjoint of the map from one factor to the model, the others held."""
    flat, gains = cells.reshape(len(cells), -1), state[GAINS]
    if which == GAINS:
        return (flat @ _parts(state, cells).T).astype(np.float64)[:, None]
    back, other = (motif_adjoint, activation_adjoint)[which], state[1 - which]
    if len(gains) == 1:
        return back(cells[0], other * gains)
    mixed = (gains[:, 0].T.astype(cells.dtype) @ flat).reshape(-1, *cells.shape[1:])
    return np.concatenate([back(y, other[..., k : k + 1]) for k, y in enumerate(mixed)], axis=2)


def likeness(factor: Array, canvas: Canvas) -> Array:
    """The cosine of each component with each later one, at their best lag and shift."""
    sizes = lengths(factor)
    products = overlaps(factor, canvas.shifts, canvas.lags).max(axis=(1, 2))
    return np.triu(products / np.maximum(np.outer(sizes, sizes), 1e-300), 1)


def normalised(state: State) -> State:
    """The same model with motifs and gains of unit length. A dead component becomes all zero."""
    motifs, activations, gains = state
    first, second = lengths(motifs), lengths(gains)
    alive = first * second * totals(activations) > 0
    return [
        motifs / np.where(alive, first, np.inf),
        activations * (first * second),
        gains / np.where(alive, second, np.inf),
    ]


def levelled(state: State, canvas: Canvas) -> State:
    """The state with its activations scaled to give about the data's mean."""
    wanted = canvas.values.sum(dtype=float) / canvas.n_observed * canvas.values.size
    total = np.prod([totals(factor) for factor in state], axis=0).sum()
    return [state[MOTIFS], state[ACTIVATIONS] * (wanted / (total or 1.0)), state[GAINS]]
