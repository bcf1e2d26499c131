"""The trajectory matrix of a series or an image, as an operator that is never stored.

Its columns are the windows of the data, and its products are correlations, done by FFT. Values
have the shape (channels, *sizes); the channels' windows stand side by side. Vectors are rows.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter

from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.fourier import Fourier
from seqfactor.numerics.krylov import narrow_lanczos
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import leading_eigh

Shape = tuple[int, ...]
_BATCH = 1 << 18  # cells transformed at once, so that they stay in cache


def copies(size: int, window: int) -> Array:
    """How many windows hold each sample."""
    rising = np.arange(1.0, size + 1)
    return np.minimum(np.minimum(rising, rising[::-1]), min(window, size - window + 1))


def clear_of(flagged: Array, window: Shape) -> Array:
    """For each channel and position, whether the window there holds no flagged cell."""
    hit = maximum_filter(flagged, (1, *window), origin=(0, *(-(w // 2) for w in window)))
    return ~hit[:, *(slice(n - w + 1) for n, w in zip(flagged.shape[1:], window))]


def pairs(count: int, cells: int) -> Iterator[slice]:
    """Batches of rows. An FFT takes two rows in little more than the time of one."""
    step = 2 * max(1, _BATCH // (2 * cells))
    return (slice(k, k + step) for k in range(0, count, step))


def _stacked(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.vstack(parts)


class Hankel:
    """``H[lag, (channel, position)] = values[channel, position + lag]``.

    Windows that are not ``valid`` are columns of zeros: those across the join of two sequences,
    say, or over a gap.
    """

    def __init__(
        self,
        values: Array,
        window: Shape,
        valid: Array | None = None,
        fourier: Fourier | None = None,
    ) -> None:
        self.values, self.window, self.valid = values, window, valid
        self.sizes = values.shape[1:]
        self.positions = tuple(n - w + 1 for n, w in zip(self.sizes, window))
        fourier = fourier or Fourier(self.sizes)
        self.fourier, self._forward, self._backward = fourier, fourier.forward, fourier.backward

    def like(self, values: Array) -> Hankel:
        """The same embedding of other values."""
        other = Hankel(values, self.window, self.valid, self.fourier)
        other.weights = self.weights
        return other

    @property
    def shape(self) -> tuple[int, int]:
        every = len(self.values) * prod(self.positions)
        return prod(self.window), every if self.valid is None else int(self.valid.sum())

    @cached_property
    def weights(self) -> Array:
        """How many columns hold each cell. It broadcasts to the values."""
        if self.valid is None:
            return reduce(np.multiply.outer, map(copies, self.sizes, self.window))[None]
        both = self._forward(1.0 * self.valid) * self._forward(np.ones(self.window))
        return np.rint(self._backward(both, self.sizes))

    @cached_property
    def sum_squares(self) -> float:
        return float(np.vdot(self.values, self.values * self.weights))

    @cached_property
    def _spectrum(self) -> Array:
        return self._forward(self.values)

    def _lagged(self, vectors: Array) -> Array:
        return self._forward(vectors.reshape(len(vectors), 1, *self.window))

    def _project(self, lagged: Array) -> Array:
        product = lagged.conj()
        product = np.multiply(
            product, self._spectrum, out=product if len(self.values) == 1 else None
        )
        found = self._backward(product, self.positions)
        return found if self.valid is None else found * self.valid

    def _gather(self, spread: Array) -> Array:
        np.conjugate(spread, out=spread)
        spread *= self._spectrum
        total = spread[:, 0] if spread.shape[1] == 1 else spread.sum(axis=1)
        return self._backward(total, self.window).reshape(len(spread), -1)

    def _batches(self, vectors: Array) -> Iterator[slice]:
        return pairs(len(vectors), self.values.size)

    def project(self, vectors: Array) -> Array:
        """``vectors @ H``, with the shape (vectors, channels, *positions)."""
        found = np.empty((len(vectors), len(self.values), *self.positions))
        for rows in self._batches(vectors):
            found[rows] = self._project(self._lagged(vectors[rows]))
        return found

    def gather(self, scores: Array) -> Array:
        """``scores @ H.T``, for scores shaped as `project` gives them."""
        scores = scores if self.valid is None else scores * self.valid
        return np.vstack([self._gather(self._forward(scores[k])) for k in self._batches(scores)])

    def times(self, vectors: Array) -> Array:
        """``vectors @ H @ H.T``."""
        parts = [
            self._gather(self._forward(self._project(self._lagged(vectors[rows]))))
            for rows in self._batches(vectors)
        ]
        return _stacked(parts)

    def slide_each(self, vectors: Array) -> Array:
        """Each channel's products with its own row of ``vectors``, as that slides along it."""
        spread = self._forward(vectors)
        np.multiply(np.conjugate(spread, out=spread), self._spectrum, out=spread)
        return self._backward(spread, (self.sizes[0] - vectors.shape[1] + 1,))

    def times_each(self, vectors: Array) -> Array:
        """`times` for each channel alone."""
        return self.slide_each(self.slide_each(vectors))

    def norms(self, vectors: Array) -> Array:
        """The length of each row of ``vectors @ H``."""
        parts = (self.project(vectors[rows]) for rows in self._batches(vectors))
        return np.sqrt(np.hstack([row_squares(part.reshape(len(part), -1)) for part in parts]))

    def _averaged(self, spectrum: Array) -> Array:
        weights = self.weights if self.valid is None else self.weights.clip(1)
        return self._backward(spectrum, self.sizes) / weights

    def average(self, vectors: Array, scores: Array) -> Array:
        """The values whose trajectory matrix is nearest to ``vectors.T @ scores``."""
        total: Any = 0.0
        for rows in self._batches(vectors):
            total += (self._lagged(vectors[rows]) * self._forward(scores[rows])).sum(axis=0)
        return self._averaged(total)

    def smooth(self, vectors: Array, duals: Array | None = None) -> Array:
        """`average` of the windows' projection on the vectors, or along their ``duals``."""
        duals = vectors if duals is None else duals
        if self._is_plain and self.sizes[0] > 6 * self.window[0] + 500 and len(vectors) > 1:
            return self._filtered(vectors, duals)
        total = np.zeros(self._spectrum.shape, complex)
        for rows in self._batches(vectors):
            lagged = self._lagged(vectors[rows])
            along = lagged if duals is vectors else self._lagged(duals[rows])
            for row in self._forward(self._project(along)) * lagged:
                total += row
        return self._averaged(total)

    @property
    def _is_plain(self) -> bool:
        return self.valid is None and len(self.window) == 1

    def quick_times(self) -> Callable[[Array], Array]:
        """`times` by transforms as long as two windows, where that is quicker.

        Closed into a ring, a series has a Toeplitz Gram matrix, from which the windows over the
        join are taken away. That leaves rounding errors of the size of the largest eigenvalue's.
        """
        if (
            not self._is_plain
            or (size := self.sizes[0]) < 2.5 * self.window[0]
            or self.window[0] < 2
        ):
            return self.times
        (window,), values = self.window, self.values
        ring = Hankel(np.hstack([values, values[:, : window - 1]]), (window,))
        products = ring.gather(values[None])[0]
        join = np.hstack([values[:, size - window + 1 :], values[:, : window - 1]])
        joined = Hankel(join, (window,), fourier=Fourier((2 * window,)))
        circle = np.zeros(joined.fourier.sizes[0])
        circle[:window], circle[1 - window :] = products, products[:0:-1]
        gains = joined._forward(circle).real

        def times(vectors: Array) -> Array:
            lagged = joined._lagged(vectors)
            spread = joined._forward(joined._project(lagged))
            np.multiply(np.conjugate(spread, out=spread), joined._spectrum, out=spread)
            total = lagged[:, 0] * gains
            total -= spread[:, 0] if len(values) == 1 else spread.sum(axis=1)
            return joined._backward(total, (window,))

        return lambda vectors: _stacked([times(vectors[k]) for k in joined._batches(vectors)])

    def _filtered(self, vectors: Array, duals: Array) -> Array:
        """Away from the ends every sample is in as many windows, and one filter does it all."""
        (window,), size = self.window, fft.next_fast_len(2 * self.window[0], real=True)
        taps = fft.irfft(np.vecdot(fft.rfft(duals, size).T, fft.rfft(vectors, size).T), size)
        taps = self._forward(np.roll(taps, window - 1)[: 2 * window - 1] / window)
        found = np.roll(self._backward(self._spectrum * taps, self.sizes), 1 - window, axis=1)
        ends = Hankel(
            np.vstack([self.values[:, : 2 * window], self.values[:, -2 * window :]]), (window,)
        )
        head, tail = np.split(ends.smooth(vectors, duals), 2)
        found[:, :window], found[:, -window:] = head[:, :window], tail[:, -window:]
        return found

    def gram(self) -> Array:
        """``H @ H.T``. In a series each entry is the one above and to the left, and two terms."""
        if not self._is_plain:
            return self.times(np.eye(self.shape[0]))
        (window,), (count,) = self.window, self.positions
        head, tail = self.values[:, : window - 1], self.values[:, count:]
        gram = np.empty((window, window))
        gram[0] = gram[:, 0] = self.gather(self.values[None, :, :count])[0]
        gram[1:, 1:] = tail.T @ tail - head.T @ head
        for row in range(1, window):
            gram[row, 1:] += gram[row - 1, :-1]
        return gram

    def prefers_gram(self, rank: int) -> bool:
        """Whether all eigenvectors cost less than iterating for ``rank`` of them."""
        window, steps = self.shape[0], 4 * rank + 20
        dense = window**2 * (60 + window / 6 + len(self.values) / 10)
        if not self._is_plain:
            dense += 20 * window * self.values.size
        cells = (
            min(self.values.size, 2 * window * len(self.values))
            if self._is_plain
            else self.values.size
        )
        return dense < steps * (4e4 + 20 * cells + steps * window / 2)

    def leading(self, rank: int, tol: float | None = None) -> tuple[Array, Array]:
        """The leading singular values, and their left vectors with a fixed sign.

        By default a sum of components has about eight good digits, or more where they are cheap.
        """
        tol = tol or (1e-10 if self.values.size < 15_000 else 1e-5)
        width, squares = min(2 ** len(self.window), self.shape[0]), None
        start = np.random.default_rng(0).standard_normal((width, self.shape[0]))
        if self.prefers_gram(rank):
            squares, vectors = leading_eigh(self.gram(), rank)
        elif (quick := self.quick_times()) != self.times:
            squares, vectors = narrow_lanczos(quick, start, rank, tol, self.sum_squares, 1e-15)
        if squares is None or squares[-1] < 1e-8 * squares[0]:
            squares, vectors = narrow_lanczos(self.times, start, rank, tol, self.sum_squares)
        return np.sqrt(squares.clip(0)), vectors * peak_signs(vectors)
