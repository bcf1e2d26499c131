"""A convolutive model of counts that are mostly zero, visited only where they are not.

Motifs and activations are as in `convolution`, and gains are channels x 1 x components.
"""

import numpy as np

from seqfactor.numerics.convolution import aligned_rows, dictionary, from_dictionary
from seqfactor.numerics.divergence import inner
from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.lanes import LANES, load, repeated, store, summed
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import in_parts

TINY = 1e-13  # added to the model, which may be zero
_MODEL, _ATOMS, _ACTIVATIONS = range(3)
_WORTH = 2_000_000  # products that are worth a thread


class Counts:
    """The cells of channels x rows x columns that are above zero, or ``hidden``, row by row.

    Rows before ``first`` are left out: no activation may reach them.
    """

    def __init__(self, values: Array, hidden: Array, first: int) -> None:
        marked = values.astype(np.float64)
        marked.ravel()[hidden] = -1.0
        marked[:, :first] = 0.0
        marked = marked.swapaxes(0, 1).ravel()
        cells, width = np.flatnonzero(marked != 0), values.shape[0] * values.shape[2]
        self.bounds = np.searchsorted(cells, width * np.arange(values.shape[1] + 1))
        self.columns, self.values = cells % width, marked[cells]
        self.counts, self.hidden = np.maximum(self.values, 0.0), 1.0 * (self.values < 0)

    def _visit(self, factors: list[Array], task: int, fill: float = 0.0) -> tuple[Array, Array]:
        """The task's result, and the model at the cells."""
        motifs, activations, gains = factors
        (shifts, _, rank), lags = activations.shape, motifs.shape[1]
        atoms = dictionary(motifs, shifts, np.dtype(float)).reshape(-1, lags, rank) * gains[:, None]
        atoms, model = atoms.reshape(-1, lags * rank), np.empty(len(self.values))

        def work(start: int, stop: int) -> Array:
            low, high = np.searchsorted(self.bounds, [start, stop])
            cells = (self.bounds, self.columns, self.values)
            return _visit(low, high, *cells, atoms, activations, task, fill, model)

        first, *rest = in_parts(work, len(model), 1 + _WORTH // (shifts * lags * rank + 30))
        return sum(rest, first), model

    def model(self, factors: list[Array]) -> Array:
        """The model at the cells."""
        return self._visit(factors, _MODEL)[1]

    def sums(self, model: Array) -> tuple[float, float]:
        """The sum of the counts times the model's logarithm, and that of its hidden cells."""
        return inner(self.counts, np.log(model)), inner(self.hidden, model)

    def ratio_adjoint(self, factors: list[Array], which: int, fill: float) -> tuple[Array, Array]:
        """One factor's adjoint of the counts over the model, and the model at the cells.

        At a hidden cell the ratio is taken to be ``fill``.
        """
        motifs, activations, gains = factors
        found, model = self._visit(factors, _ACTIVATIONS if which == 1 else _ATOMS, fill)
        if which == 1:
            return found.reshape(activations.shape), model
        atoms = found.reshape(len(gains), -1, len(activations), *motifs.shape[1:])
        if which == 0:
            mixed = np.einsum("cgplk,ck->gplk", atoms, gains[:, 0])
            return from_dictionary(mixed, len(motifs)), model
        own = dictionary(motifs, len(activations), atoms.dtype).reshape(atoms.shape[1:])
        return np.einsum("cgplk,gplk->ck", atoms, own)[:, None], model


@compiled
def _visit(
    low: int,
    high: int,
    bounds: Array,
    columns: Array,
    counts: Array,
    dense: Array,
    activations: Array,
    task: int,
    fill: float,
    model: Array,
) -> Array:
    """A cell of the model is the inner product of its column's atoms and its row's activations."""
    shifts, steps, rank = activations.shape
    width = dense.shape[1]
    atoms, padded = aligned_rows(len(dense), width), aligned_rows(shifts, steps * rank + 2 * width)
    own = slice(width - rank, width + (steps - 1) * rank)
    atoms[:, :width], padded[:, own] = dense, activations.reshape(shifts, -1)
    sums = aligned_rows(len(dense), width)
    folded, stride = aligned_rows(shifts, steps * rank + 2 * width), atoms.shape[1]
    for t in range(low, high):
        for i in range(bounds[t], bounds[t + 1]):
            even, odd = repeated(0.0), repeated(0.0)  # two sums, so that neither waits
            for p in range(shifts):
                atom, window = (columns[i] * shifts + p) * stride, p * padded.shape[1] + t * rank
                for n in range(0, width, 2 * LANES):
                    even = even + load(atoms, atom + n) * load(padded, window + n)
                    odd = odd + load(atoms, atom + n + LANES) * load(padded, window + n + LANES)
            model[i] = summed(even + odd) + TINY
        for i in range(bounds[t], bounds[t + (task != _MODEL)]):
            ratio = repeated(counts[i] / model[i] if counts[i] > 0 else fill)
            for p in range(shifts):
                atom, window = (columns[i] * shifts + p) * stride, p * padded.shape[1] + t * rank
                if task == _ATOMS:
                    for n in range(0, width, LANES):
                        more = ratio * load(padded, window + n)
                        store(sums, atom + n, load(sums, atom + n) + more)
                else:
                    for n in range(0, width, LANES):
                        more = ratio * load(atoms, atom + n)
                        store(folded, window + n, load(folded, window + n) + more)
    return sums[:, :width].copy() if task == _ATOMS else folded[:, own].copy()
