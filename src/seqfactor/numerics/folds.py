"""A Tucker model of the windows of an array, fitted without forming them.

Embedding turns one axis into two, lags and positions, and each gets a basis. Together they are a
bank of filters along the original axis, so the array is only ever filtered. Bases are rows, and
None keeps that mode whole.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import fft
from scipy.linalg import toeplitz

from seqfactor.numerics.fourier import Fourier
from seqfactor.numerics.hankel import Hankel, copies
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import leading_eigh, leading_rows, orthonormal_rows

Ranks = list[int | None]
_SHORT = 400  # positions of an axis whose filters are held as one matrix


class Fold(ABC):
    """One axis. Its fibres are the rows of a matrix."""

    exact = True  # whether a basis is renewed to the best one, or only by a step towards it

    def __init__(self, size: int, window: int) -> None:
        self.size, self.window = size, window
        self.modes = [size] if window == 1 else [window, size - window + 1]
        self.bases: list[Array | None] = [None] * len(self.modes)
        self.weights = copies(size, window)

    @abstractmethod
    def _leading(
        self, fibres: Array, mode: int, rank: int, other: Array | None
    ) -> tuple[Array, float]:
        """A mode's best basis, given the other mode's, and the sum of squares that they keep."""

    def improve(self, fibres: Array, ranks: Ranks, alone: bool = False) -> list[float]:
        """Renew each basis that has a rank, in turn or each ``alone``."""
        kept: list[float] = []
        for mode, rank in enumerate(ranks):
            other = None if alone else self.bases[-1 - mode]
            found = self._leading(fibres, mode, rank, other) if rank else (self.bases[mode], np.inf)
            self.bases[mode], kept = found[0], [*kept, found[1]]
        self._refresh()
        return kept

    def hold(self, basis: Array | None) -> None:
        """Take this as the first mode's basis."""
        self.bases[0] = basis
        self._refresh()

    def _refresh(self) -> None:  # noqa: B027
        """Derive what depends on the bases."""

    @abstractmethod
    def reduce(self, fibres: Array) -> Array:
        """Rows whose inner products are those of the fibres' projected windows."""

    @abstractmethod
    def expand(self, rows: Array) -> Array:
        """The adjoint of `reduce`."""


class Plain(Fold):
    """An axis that is not embedded."""

    def _leading(
        self, fibres: Array, mode: int, rank: int, other: Array | None
    ) -> tuple[Array, float]:
        basis = leading_rows(fibres.T, rank)
        return basis, float(row_squares(basis @ fibres.T).sum())

    def reduce(self, fibres: Array) -> Array:
        return fibres if self.bases[0] is None else fibres @ self.bases[0].T

    def expand(self, rows: Array) -> Array:
        return rows if self.bases[0] is None else rows @ self.bases[0]


class Short(Fold):
    """The filters' Gram matrix is the convolution of the two bases' projectors."""

    def __init__(self, size: int, window: int) -> None:
        super().__init__(size, window)
        self.fourier, self.root = Fourier((size, size)), np.diag(np.sqrt(self.weights))

    def _projector(self, mode: int, basis: Array | None) -> Array:
        return self.fourier.forward(np.eye(self.modes[mode]) if basis is None else basis.T @ basis)

    def improve(self, fibres: Array, ranks: Ranks, alone: bool = False) -> list[float]:
        return super().improve(self.fourier.forward(fibres.T @ fibres), ranks, alone)

    def _leading(
        self, fibres: Array, mode: int, rank: int, other: Array | None
    ) -> tuple[Array, float]:
        spectrum = fibres * self._projector(1 - mode, other).conj()
        gram, basis = self.fourier.backward(spectrum, (self.modes[mode],) * 2), self.bases[mode]
        if basis is None or len(basis) != rank or self.exact or len(gram) < 32:
            basis = leading_eigh(gram, rank)[1]
        else:
            basis = orthonormal_rows(basis @ gram)
        return basis, float(np.vdot(basis @ gram, basis))

    def _refresh(self) -> None:
        spectrum = self._projector(0, self.bases[0]) * self._projector(1, self.bases[1])
        gram = self.fourier.backward(spectrum, (self.size,) * 2)
        self.root = np.linalg.cholesky(gram + 1e-14 * np.trace(gram) * np.eye(self.size))

    def reduce(self, fibres: Array) -> Array:
        return fibres @ self.root

    def expand(self, rows: Array) -> Array:
        return rows @ self.root.T


class Long(Fold):
    """Every product goes through the Hankel operator."""

    def _leading(
        self, fibres: Array, mode: int, rank: int, other: Array | None
    ) -> tuple[Array, float]:
        if other is None:
            operator, basis = Hankel(fibres, (self.modes[mode],)), self.bases[mode]
            if basis is not None and not self.exact:
                return orthonormal_rows(operator.times(basis)), np.nan
            singular, basis = operator.leading(rank, None if self.exact else 1e-2)
            return basis, float(singular @ singular)
        rows = Hankel(fibres, (other.shape[1],)).project(other).reshape(-1, self.modes[mode])
        basis = leading_rows(rows.T, rank)
        return basis, float(row_squares(basis @ rows.T).sum())

    def _held(self) -> list[Array]:
        return [basis for basis in self.bases if basis is not None]

    def reduce(self, fibres: Array) -> Array:
        if not (held := self._held()):
            return fibres * np.sqrt(self.weights)
        scores = Hankel(fibres, held[0].shape[1:]).project(held[0])
        return (scores @ held[1].T if held[1:] else scores).swapaxes(0, 1).reshape(len(fibres), -1)

    def expand(self, rows: Array) -> Array:
        if not (held := self._held()):
            return rows * np.sqrt(self.weights)
        scores = rows.reshape(len(rows), len(held[0]), -1).swapaxes(0, 1)
        operator = Hankel(np.broadcast_to(0.0, (len(rows), self.size)), held[0].shape[1:])
        return operator.average(held[0], scores @ held[1] if held[1:] else scores) * self.weights


class Ring(Fold):
    """Windows wrap around, so the lags' basis is one filter (Yamamoto et al. 2022)."""

    def __init__(self, size: int, window: int) -> None:
        super().__init__(size, window)
        self.modes, self.bases, self.weights = [window], [None], np.full(size, float(window))
        self.gain = np.full(size // 2 + 1, np.sqrt(window))

    def _leading(
        self, fibres: Array, mode: int, rank: int, other: Array | None
    ) -> tuple[Array, float]:
        products = fft.irfft(np.sum(np.abs(fft.rfft(fibres)) ** 2, axis=0), self.size)
        values, basis = leading_eigh(toeplitz(products[: self.window]), rank)
        return basis, float(values.sum())

    def _refresh(self) -> None:
        if (basis := self.bases[0]) is not None:
            self.gain = np.linalg.norm(fft.rfft(basis, self.size), axis=0)

    def reduce(self, fibres: Array) -> Array:
        return fft.irfft(fft.rfft(fibres) * self.gain, self.size)

    def expand(self, rows: Array) -> Array:
        return self.reduce(rows)


def _along(step: Callable[[Array], Array], array: Array, axis: int) -> Array:
    fibres = np.moveaxis(array, axis, -1)
    rows = step(fibres.reshape(-1, fibres.shape[-1]))
    return np.moveaxis(rows.reshape(*fibres.shape[:-1], -1), -1, axis)


def _fibres(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


class Folded:
    """A fold for each axis of an array."""

    def __init__(
        self,
        shape: tuple[int, ...],
        window: tuple[int, ...],
        kind: type[Fold] | None = None,
        exact: bool = True,
    ) -> None:
        self.folds: list[Fold] = []
        for size, span in zip(shape, window):
            few = size > _SHORT or (size > 100 and np.prod(shape) < size**2 / 20)
            self.folds.append(
                (Plain if span == 1 else kind or (Long if few else Short))(size, span)
            )
        for fold in self.folds:
            fold.exact = exact
        self.modes = [size for fold in self.folds for size in fold.modes]
        self.weights = np.ones(())
        for fold in self.folds:
            self.weights = np.multiply.outer(self.weights, fold.weights)

    def _split(self, ranks: Ranks) -> list[Ranks]:
        taken = iter(ranks)
        return [[next(taken) for _ in fold.modes] for fold in self.folds]

    def start(self, array: Array, ranks: Ranks) -> Array:
        """The higher-order SVD. Returns the sum of squares that each mode leaves out."""
        weighted, kept = array * np.sqrt(self.weights), []
        for axis, (fold, own) in enumerate(zip(self.folds, self._split(ranks))):
            fold.bases = [None] * len(own)
            kept += fold.improve(_fibres(weighted, axis) / np.sqrt(fold.weights), own, alone=True)
        return (np.vdot(weighted, weighted) - np.array(kept)).clip(0)

    def reduced(self, array: Array, axes: range) -> Array:
        for axis in reversed(axes):
            array = _along(self.folds[axis].reduce, array, axis)
        return array

    def sweep(self, array: Array, ranks: Ranks) -> Array:
        """Improve each mode in turn (orthogonal iteration). Returns the reduced array."""
        for axis, (fold, own) in enumerate(zip(self.folds, self._split(ranks))):
            if any(own):
                fold.improve(_fibres(self.reduced(array, range(axis + 1, array.ndim)), axis), own)
            array = _along(fold.reduce, array, axis)
        return array

    def averaged(self, reduced: Array) -> Array:
        """The array nearest to the model of its windows."""
        for axis, fold in enumerate(self.folds):
            reduced = _along(fold.expand, reduced, axis)
        return reduced / self.weights
