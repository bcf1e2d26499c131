"""Delaying waveforms by real numbers of steps, ``y[t] = w(t - shift)``, and the adjoint.

A waveform lives on a circle, of which a record shows one window. A Fourier delay of every slice
would cost an FFT for each. Instead each waveform is resampled once at every quarter step, and a
delay is read from that table with six Lagrange weights. The result is exact at quarter steps, and
elsewhere within 1e-3 at the Nyquist frequency and 1e-6 at a quarter of it. Linear interpolation is
the same with the waveform as its own table and two weights.

Records are stacked as ``(fibres, slices, time)``. Fibre j of slice k holds
``sum_r loads[r, k] gains[r, j] w_r(t - shifts[r, k] - offsets[r, j])``.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from seqfactor.numerics.kernels import compiled
from seqfactor.numerics.products import Array

_PHASES = 4
_GUARD = 8  # steps at each end, in which a waveform can turn smoothly to meet its other end


class Mixing(NamedTuple):
    """How strongly and how late each slice, and each fibre of it, takes each waveform."""

    loads: Array
    shifts: Array
    gains: Array
    offsets: Array

    def of(self, r: int) -> Mixing:
        return Mixing(*(part[r : r + 1] for part in self))


@dataclass(frozen=True)
class Circle:
    """``size`` steps, of which an undelayed record shows ``length``, from ``margin`` on."""

    length: int
    size: int
    margin: int
    fourier: bool

    @classmethod
    def around(cls, length: int, reach: float, fourier: bool) -> Self:
        """A circle on which no delay up to ``reach`` brings one end of a record to the other."""
        if not reach:
            return cls(length, length, 0, fourier)
        size = fft.next_fast_len(length + 2 * (ceil(reach) + (_GUARD if fourier else 1)))
        while fourier and size % 2 == 0:  # a Nyquist bin cannot be delayed by a fraction
            size = fft.next_fast_len(size + 1)
        return cls(length, size, (size - length) // 2, fourier)

    @property
    def window(self) -> slice:
        return slice(self.margin, self.margin + self.length)

    @cached_property
    def frequencies(self) -> Array:
        return 2 * np.pi * fft.rfftfreq(self.size)

    @cached_property
    def _advances(self) -> Array:
        return np.exp(1j * np.outer(np.arange(1, _PHASES) / _PHASES, self.frequencies))

    def table(self, waveforms: Array) -> Array:
        """Each waveform at each phase, once round the circle and a record's length further."""
        table = self._blank(len(waveforms))
        table[:, 0, : self.size] = waveforms
        if self.fourier:
            spectra = fft.rfft(waveforms)[:, None] * self._advances
            table[:, 1:, : self.size] = fft.irfft(spectra, self.size)
        table[..., self.size :] = table[..., : self.length]
        return table

    def _blank(self, count: int) -> Array:
        return np.zeros((count, _PHASES if self.fourier else 1, self.size + self.length))

    def mix(self, waveforms: Array, mixing: Mixing) -> Array:
        """The stack of records that these waveforms make."""
        stack = np.zeros((mixing.gains.shape[1], mixing.loads.shape[1], self.length))
        _mix(self.table(waveforms), self.margin, *mixing, stack)
        return stack

    def gather(self, stack: Array, mixing: Mixing) -> Array:
        """The adjoint of `mix`."""
        table = self._blank(len(mixing.loads))
        _gather(table, self.margin, *mixing, stack)
        table[..., : self.length] += table[..., self.size :]
        table = table[..., : self.size]
        if not self.fourier:
            return table[:, 0]
        spectra = np.einsum("rpf,pf->rf", fft.rfft(table[:, 1:]), self._advances.conj())
        return table[:, 0] + fft.irfft(spectra, self.size)

    def delayed(self, waveforms: Array, shifts: Array) -> Array:
        """Each waveform under each of its shifts, as (waveforms, shifts, time)."""
        found = np.empty((*shifts.shape, self.length))
        _delayed(self.table(waveforms), self.margin, np.ascontiguousarray(shifts, float), found)
        return found

    def turned(self, waveform: Array, shift: float) -> Array:
        """One whole waveform, delayed round the circle."""
        if shift == round(shift):
            return np.roll(waveform, round(shift))
        if self.fourier:
            return fft.irfft(fft.rfft(waveform) * np.exp(-1j * self.frequencies * shift), self.size)
        steps = np.arange(self.size)
        return np.interp(steps - shift, steps, waveform, period=self.size)

    def extended(self, record: Array, start: int | None = None) -> Array:
        """A record laid on the circle at ``start``, with a smooth way from its end to its start."""
        count = self.size - len(record)
        ease = np.sin(0.5 * np.pi * np.arange(1, count + 1) / (count + 1)) ** 2
        whole = np.concatenate([record, record[-1] + ease * (record[0] - record[-1])])
        return np.roll(whole, self.margin if start is None else start)


@compiled
def weigh(table: Array, place: float, taps: Array, nodes: Array) -> None:
    """For a record that starts at ``place``: the weights, their slopes, and the rows to read."""
    phases = table.shape[0]
    count, whole = 2 if phases == 1 else 6, floor(place * phases)
    part = place * phases - whole + (count // 2 - 1)
    for i in range(count):
        value, slope, scale = 1.0, 0.0, 1.0
        for other in range(count):
            if other != i:
                slope = slope * (part - other) + value
                value, scale = value * (part - other), scale * (i - other)
        taps[0, i], taps[1, i] = value / scale, -phases * slope / scale
        node = whole + i - (count // 2 - 1)
        nodes[0, i], nodes[1, i] = node % phases, node // phases


@compiled
def read(table: Array, weights: Array, nodes: Array, out: Array) -> None:
    size = table.shape[1] - len(out)
    a, b = table[nodes[0, 0], nodes[1, 0] % size :], table[nodes[0, 1], nodes[1, 1] % size :]
    wa, wb = weights[0], weights[1]
    if table.shape[0] == 1:
        for t in range(len(out)):
            out[t] = wa * a[t] + wb * b[t]
        return
    c, d = table[nodes[0, 2], nodes[1, 2] % size :], table[nodes[0, 3], nodes[1, 3] % size :]
    e, f = table[nodes[0, 4], nodes[1, 4] % size :], table[nodes[0, 5], nodes[1, 5] % size :]
    wc, wd, we, wf = weights[2], weights[3], weights[4], weights[5]
    for t in range(len(out)):
        out[t] = wa * a[t] + wb * b[t] + wc * c[t] + wd * d[t] + we * e[t] + wf * f[t]


@compiled
def _add(out: Array, weight: float, values: Array) -> None:
    for t in range(len(values)):
        out[t] += weight * values[t]


@compiled
def _delayed(table: Array, margin: int, shifts: Array, out: Array) -> None:
    taps, nodes = np.empty((2, 6)), np.empty((2, 6), np.int64)
    for r in range(len(table)):
        for k in range(shifts.shape[1]):
            weigh(table[r], margin - shifts[r, k], taps, nodes)
            read(table[r], taps[0], nodes, out[r, k])


@compiled
def _mix(
    table: Array, margin: int, loads: Array, shifts: Array, gains: Array, offsets: Array, out: Array
) -> None:
    taps, nodes, row = np.empty((2, 6)), np.empty((2, 6), np.int64), np.empty(out.shape[2])
    for k in range(out.shape[1]):
        for r in range(len(table)):
            for j in range(len(out) if loads[r, k] else 0):
                if j == 0 or offsets[r, j] != offsets[r, j - 1]:
                    weigh(table[r], margin - shifts[r, k] - offsets[r, j], taps, nodes)
                    read(table[r], taps[0], nodes, row)
                if gains[r, j]:
                    _add(out[j, k], loads[r, k] * gains[r, j], row)


@compiled
def _gather(
    table: Array, margin: int, loads: Array, shifts: Array, gains: Array, offsets: Array, of: Array
) -> None:
    taps, nodes, row = np.empty((2, 6)), np.empty((2, 6), np.int64), np.zeros(of.shape[2])
    size = table.shape[2] - len(row)
    for k in range(of.shape[1]):
        for r in range(len(table)):
            for j in range(len(of) if loads[r, k] else 0):
                if gains[r, j]:
                    _add(row, loads[r, k] * gains[r, j], of[j, k])
                if j == len(of) - 1 or offsets[r, j] != offsets[r, j + 1]:
                    weigh(table[r], margin - shifts[r, k] - offsets[r, j], taps, nodes)
                    for i in range(2 if table.shape[1] == 1 else 6):
                        _add(table[r, nodes[0, i], nodes[1, i] % size :], taps[0, i], row)
                    row[:] = 0.0


@compiled
def solve_bins(loads: Array, shifts: Array, coupling: Array, size: int, spectra: Array) -> None:
    """Solve, in place, each bin's normal equations for waveforms seen all round the circle.

    With ``A = loads * exp(-i w shifts)`` they are ``(coupling * conj(A) A') x = spectra``, under a
    relative ridge of 1e-6 because A can lose rank in a bin.
    """
    rank, count = loads.shape
    real, imag = loads.copy(), np.zeros((rank, count))
    cos, sin = np.cos(2 * np.pi * shifts / size), -np.sin(2 * np.pi * shifts / size)
    system = np.empty((rank, rank), np.complex128)
    for f in range(spectra.shape[1]):
        for r in range(rank):
            for s in range(r, rank):
                x = y = 0.0
                for k in range(count):
                    x += real[r, k] * real[s, k] + imag[r, k] * imag[s, k]
                    y += real[r, k] * imag[s, k] - imag[r, k] * real[s, k]
                system[r, s] = coupling[r, s] * complex(x, y)
            system[r, r] = system[r, r].real * (1 + 1e-6) + 1e-100
        for r in range(rank):
            for s in range(r + 1, rank):
                ratio = system[r, s].conjugate() * (1 / system[r, r].real)
                spectra[s, f] -= ratio * spectra[r, f]
                for q in range(s, rank):
                    system[s, q] -= ratio * system[r, q]
        for r in range(rank - 1, -1, -1):
            for s in range(r + 1, rank):
                spectra[r, f] -= system[r, s] * spectra[s, f]
            spectra[r, f] *= 1 / system[r, r].real
        for r in range(rank):
            for k in range(count):
                x, y = real[r, k], imag[r, k]
                real[r, k], imag[r, k] = (
                    x * cos[r, k] - y * sin[r, k],
                    x * sin[r, k] + y * cos[r, k],
                )
