"""Completion as the mean of a Gaussian field, whose covariance is learnt from the data.

Each axis gets an orthonormal basis: cosines if it is stationary, its principal axes if there are
data enough to learn them, or none. The coefficients in these bases are taken as independent, with
variances that are pooled over neighbours. Both are learnt in turn with the gaps, while a floor
under the variances falls: they would otherwise collapse on whatever fills the gaps.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from scipy.fft import dctn, idctn

from seqfactor.numerics.products import Array, mode_product, unfold
from seqfactor.numerics.svd import leading_eigh

_FLOORS = np.geomspace(0.1, 1e-5, 18)  # of the mean variance
_STEPS = 20
_SHORT = 100
_OUTSTANDING = 14.0  # a coefficient with this many times its neighbours' variance keeps its own


class _Basis:
    """Short axes are turned by matrices, and neighbouring ones at once; long ones by the FFT."""

    def __init__(self, array: Array, waves: Sequence[int], learnt: Sequence[int]) -> None:
        self.shape, self.lengths, self.waves = array.shape, list[int](), list[int]()
        self.turns: dict[int, Array] = {}
        for axis, length in enumerate(array.shape):
            turn, last = None, len(self.lengths) - 1
            if axis in learnt:
                turn = leading_eigh((rows := unfold(array, axis)) @ rows.T, length)[1]
            elif length <= _SHORT:
                turn = (
                    dctn(np.eye(length), axes=[0], norm="ortho")
                    if axis in waves
                    else np.eye(length)
                )
            if turn is not None and last in self.turns and self.lengths[last] * length <= _SHORT:
                self.turns[last], self.lengths[last] = (
                    np.kron(self.turns[last], turn),
                    self.lengths[last] * length,
                )
                continue
            self.lengths.append(length)
            if turn is not None:
                self.turns[last + 1] = turn
            elif axis in waves:
                self.waves.append(last + 1)

    def _turned(self, array: Array, back: bool) -> Array:
        array = array.reshape(self.lengths)
        for axis, turn in self.turns.items():
            array = mode_product(array, turn.T if back else turn, axis)
        if self.waves:
            array = (idctn if back else dctn)(array, axes=self.waves, norm="ortho")
        return array.reshape(self.shape)

    def forward(self, array: Array) -> Array:
        return self._turned(array, False)

    def back(self, array: Array) -> Array:
        return self._turned(array, True)


def _bins(length: int, others: int, is_wave: bool, is_learnt: bool) -> Array:
    """Where each run of pooled coefficients starts. They widen, as variances level off."""
    edges, last = [0], min(length, others // 3 + 1) if is_learnt else length * is_wave
    while (edge := edges[-1] + (1 + edges[-1] // 5 if is_wave else 1 + edges[-1] // 4)) < last:
        edges.append(edge)
    return np.array(edges)


def _variances(power: Array, bins: Sequence[Array], shaped: Sequence[int]) -> Array:
    def pooled(array: Array) -> Array:
        widths = [np.diff(np.r_[edges, n]) for edges, n in zip(bins, power.shape)]
        for axis, edges in enumerate(bins):
            array = np.add.reduceat(array, edges, axis)
        array = array / reduce(np.multiply, np.ix_(*widths))
        for axis, width in enumerate(widths):
            array = array.repeat(width, axis)
        return array

    level = pooled(power) + 1e-12 * power.mean() + 1e-300
    level = pooled(np.minimum(power, _OUTSTANDING * level)) + 1e-9 * power.mean() + 1e-100
    for axis in shaped:  # a rhythm shows at one frequency in many fibres
        others = tuple(d for d in range(power.ndim) if d != axis)
        count = power.size / power.shape[axis]
        level = level * ((power / level).sum(axis=others, keepdims=True) + 12) / (count + 12)
    return np.where(power > _OUTSTANDING * level, power, level)


def _solve(basis: _Basis, variances: Array, array: Array, gaps: Array) -> Array:
    """Move the gaps towards the most likely values, by conjugate gradients."""
    scratch, array = np.zeros(array.shape), array.copy()
    residual = -basis.back(basis.forward(array) / variances).take(gaps)
    direction, size, move = residual, residual @ residual, np.zeros(len(gaps))
    least = 1e-12 * size
    for _ in range(_STEPS):
        if size <= least:
            break
        scratch.put(gaps, direction)
        bent = basis.back(basis.forward(scratch) / variances).take(gaps)
        length, before = size / (direction @ bent), size
        move, residual = move + length * direction, residual - length * bent
        size = residual @ residual
        direction = residual + size / before * direction
    array.put(gaps, array.take(gaps) + move)
    return array


def completions(
    start: Array, gaps: Array, waves: Sequence[int], learnt: Sequence[int]
) -> Iterator[Array]:
    """Ever closer fits to centred data, with cosines along ``waves`` and ``learnt`` bases."""
    where, array = np.flatnonzero(gaps), np.ascontiguousarray(start)
    bins = [_bins(n, start.size // n, d in waves, d in learnt) for d, n in enumerate(start.shape)]
    for floor in _FLOORS:
        basis = _Basis(array, waves, learnt)
        variances = _variances(basis.forward(array) ** 2, bins, waves)
        yield (array := _solve(basis, variances + floor * variances.mean(), array, where))
