"""The linear algebra of dynamic mode decomposition. Rows are snapshots, real or complex."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from seqfactor.numerics.moments import complete_rows, pieces_of
from seqfactor.numerics.products import Array, centre
from seqfactor.numerics.svd import leading_rows, noise_rank

_FEW = 10  # directions, among which noise cannot be told from signal by its size
_BLOCK = 2**18


class Fit(NamedTuple):
    """Row t of sequence s is ``mean + peaks[s] * values ** (t - anchors[s]) @ modes``.

    A mode is anchored where it is largest, so that no power overflows.
    """

    values: Array
    modes: Array
    mean: Array
    peaks: Array
    anchors: Array
    error: float
    centred: bool


def courses(values: Array, times: Array, anchors: Any) -> Array:
    logs = np.log(np.where(np.abs(values) > 1e-30, values, 1e-30))
    return np.exp((times[:, None] - anchors) * logs)


def _squares(values: Array) -> float:
    flat = values.ravel(order="K")
    return float(np.vdot(flat, flat).real)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Snapshots:
    """Sequences of rows, of which some may have gaps, and the pairs of neighbours among them."""

    def __init__(self, tables: list[Array], eps: float) -> None:
        seen = [complete_rows(table) for table in tables]
        self.times = [np.flatnonzero(flags) for flags in seen]
        self.rows = [x if flags.all() else x[flags] for x, flags in zip(tables, seen)]
        pieces = [p for x, f in zip(tables, seen) for p in ([x] if f.all() else pieces_of(x))]
        self.before, self.after = (
            _joined([x[:-1] for x in pieces]),
            _joined([x[1:] for x in pieces]),
        )
        self.count, self.eps = sum(map(len, self.rows)), eps
        mean = np.sum([np.ones(len(x)) @ x for x in self.rows], axis=0) / self.count
        self.total = sum(map(_squares, self.rows))
        self.variation = self.total - self.count * _squares(mean)
        if self.variation < 1e-4 * self.total:
            centre(joined := np.concatenate(self.rows))
            self.variation = _squares(joined)
            self.variation *= self.variation > eps**2 * self.total / 3
        self.has_baseline = self.total > 1.01 * self.variation
        # What rounding, of the data or of our products, adds to a singular value.
        noise = eps * (1 / np.sqrt(min(self.before.shape)) + 1 / np.sqrt(max(self.before.shape)))
        self.floor = float((noise + 5e-15) * np.sqrt(self.total))

    @cached_property
    def _centred(self) -> tuple[Array, Array, Array, Array]:
        before, after = self.before.copy("K"), self.after.copy("K")
        return before, after, centre(before), centre(after)

    def usual_rank(self, test_steps: bool) -> int:
        """The directions above the noise and, in long data, those that a step links to others."""
        count, width = self.before.shape
        if min(count, width) <= _FEW:
            return min(count, width)
        drowned = self.total > 100 * self.variation
        rows = self._centred[0] if drowned else self.before
        gram = rows.conj().T @ rows if width <= count else rows @ rows.conj().T
        long = test_steps and count >= 4 * width
        squares, vectors = np.linalg.eigh(gram) if long else (np.linalg.eigvalsh(gram), gram)
        singular = np.sqrt(squares[::-1].clip(0))
        live = int(np.sum(singular > max(3e-7 * singular[0], self.floor)))
        rank = min(noise_rank(singular, rows.shape), live)
        if long and rank < live:
            white = vectors[:, ::-1][:, :live] / singular[:live]
            later = self._centred[1] if drowned else self.after
            links = count * np.abs(white.conj().T @ (rows.conj().T @ later) @ white) ** 2
            inside = links.cumsum(axis=0).cumsum(axis=1).diagonal()
            free = live**2 - np.arange(1, live + 1) ** 2
            quiet = inside[-1] - inside <= chdtri(free.clip(1), 1e-5)
            rank += int(np.argmax(quiet[max(rank - 1, 0) :])) + (not rank)
        return rank or live

    def fit(
        self, rank: int, centred: bool, total: bool, exact: bool, first: bool, spare: bool
    ) -> Fit:
        """With ``spare``, a baseline that was left out of the rank gets a direction of its own."""
        before, after = self._centred[:2] if centred else (self.before, self.after)
        rank += spare and not centred and self.total > 100 * self.variation
        times = leading_rows(
            np.hstack([before, after]) if total else before, min(rank, *before.shape)
        )
        before, after = times.conj() @ before, times.conj() @ after
        right, singular, left = np.linalg.svd(before.T, full_matrices=False)
        keep = singular > self.floor
        basis, moved = right.T[keep], left[keep].conj() @ after / singular[keep, None]
        values, vectors = np.linalg.eig(basis.conj() @ moved.T)
        values, vectors = values.astype(complex), vectors.T.astype(complex)
        modes = vectors @ basis
        if exact:  # an exact mode vanishes with its eigenvalue
            modes = np.where(np.abs(values[:, None]) > 1e-8, vectors @ moved, modes)
        modes /= np.linalg.norm(modes, axis=1, keepdims=True)
        mean = np.zeros_like(self.before[0])
        if centred:
            start, end = self._centred[2:]
            mean = _fixed_point(values, modes, start, end)
        return self._with_amplitudes(values, modes, mean, first, centred)

    def _with_amplitudes(
        self, values: Array, modes: Array, mean: Array, first: bool, centred: bool
    ) -> Fit:
        real = not np.iscomplexobj(self.before)
        # The rows are projected once on the modes' span, which is real for real data.
        twins = np.where(values.imag[:, None] < 0, modes.imag, modes.real) if real else modes
        span = np.linalg.qr(twins.T)[0]
        small, height = modes @ span.conj(), max(_BLOCK // max(len(values), 1), 1)
        peaks, anchors = np.zeros((2, len(self.rows), len(values)), complex)
        misfit, energies = 0.0, np.zeros(len(values))
        for k, (rows, times) in enumerate(zip(self.rows, self.times)):
            if not len(rows):
                continue
            rows = rows - mean if centred else rows
            inside = (span.conj().T @ rows.T).T
            anchors[k] = np.where(np.abs(values) > 1, times[-1], times[0])
            spans = [slice(start, start + height) for start in range(0, len(rows), height)]
            gram, right = np.zeros((len(values), len(values)), complex), 0j
            for part in spans:
                powers = courses(values, times[part], anchors[k])
                gram += powers.conj().T @ powers
                right += np.sum(powers.conj() * (inside[part] @ small.conj().T), axis=0)
            if first:
                peaks[k] = np.linalg.lstsq(small.T, inside[0])[0]
                anchors[k] = times[0]
            else:
                peaks[k] = np.linalg.lstsq(gram * (small.conj() @ small.T), right, 1e-14)[0]
            energies += gram.diagonal().real * np.abs(peaks[k]) ** 2
            whole = _squares(rows) if centred or len(self.rows) > 1 else self.total
            outside = whole - _squares(inside)
            if outside < 1e-10 * whole and whole > 100 * self.variation:
                outside = _squares(rows - inside @ span.T)
            misfit += max(outside, 0.0)
            with np.errstate(over="ignore", invalid="ignore"):
                for part in spans:
                    weights = courses(values, times[part], anchors[k]) * peaks[k]
                    misfit += _squares(inside[part] - weights @ small)
        if real:  # twins differ by rounding, and must stay together
            twin = np.flatnonzero(values.imag < 0)
            energies[twin] = energies[twin - 1]
        order = np.argsort(-energies, kind="stable")
        error = float(np.sqrt(np.nan_to_num(misfit / self.variation, nan=np.inf)))
        anchors = anchors.real.astype(int)[:, order]
        return Fit(values[order], modes[order], mean, peaks[:, order], anchors, error, centred)


def _fixed_point(values: Array, modes: Array, start: Array, end: Array) -> Array:
    """The point that the map from the mean ``start`` to the mean ``end`` leaves where it is."""
    move = np.linalg.lstsq(modes.T, end - start)[0]
    point = start + (move / np.where(np.abs(1 - values) > 1e-9, 1 - values, np.inf)) @ modes
    return point if np.iscomplexobj(start) else point.real
