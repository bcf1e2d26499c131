"""The linear algebra of dynamic mode decomposition. Rows are snapshots, real or complex."""

from functools import cached_property, reduce
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from seqfactor.numerics.eigen import whitener
from seqfactor.numerics.moments import complete_rows, pieces_of
from seqfactor.numerics.products import Array, centre, mixed_product
from seqfactor.numerics.svd import leading_rows, noise_rank, rows_across_gap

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
    """``values ** (times - anchors)``, with a row for each of the rising times."""
    logs = np.log(np.where(np.abs(values) > 1e-30, values, 1e-30))
    if len(times) < 64 or times[-1] - times[0] >= len(times):
        return np.exp((times[:, None] - anchors) * logs)
    coarse, fine = np.exp((times[::8, None] - anchors) * logs), np.exp(np.arange(8)[:, None] * logs)
    return (coarse[:, None] * fine).reshape(8 * len(coarse), len(logs))[: len(times)]


def _squares(values: Array) -> float:
    flat = values.ravel(order="K")
    return float(np.vdot(flat, flat).real)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Snapshots:
    """Sequences of rows, of which some may have gaps, and the pairs of neighbours among them."""

    def __init__(self, tables: list[Array], eps: float) -> None:
        self.rows: list[Array]
        self.times: list[Array]
        self.rows, self.times, pieces = [], [], []
        for table in tables:
            times = np.flatnonzero(complete_rows(table))
            whole = len(times) == len(table)
            self.rows.append(table if whole else table[times])
            self.times.append(times)
            pieces += [table] if whole else pieces_of(table)
        self.before, self.after = (
            _joined([x[:-1] for x in pieces]),
            _joined([x[1:] for x in pieces]),
        )
        count = sum(map(len, self.rows))
        mean = reduce(np.add, [np.ones(len(x)) @ x for x in self.rows]) / count
        self.total = sum(map(_squares, self.rows))
        self.variation = self.total - count * _squares(mean)
        if self.variation < 1e-4 * self.total:
            centre(joined := np.concatenate(self.rows))
            self.variation = _squares(joined)
            self.variation *= self.variation > eps**2 * self.total / 3
        # What rounding, of the data or of our products, adds to a singular value.
        noise = eps * sum(1 / sqrt(side) for side in self.before.shape)
        self.floor = (noise + 5e-15) * sqrt(self.total)

    def may_need_centring(self, error: float) -> bool:
        """Whether a baseline could cause this error, or is large enough to have taken a mode."""
        baseline = self.total / self.variation - 1
        return baseline > 0.01 and error > (1e-4 if baseline > 1 else 0.05)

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
        source = np.hstack([before, after]) if total else before
        rank = min(rank, *before.shape)
        if (times := rows_across_gap(source, rank)) is None:
            times = leading_rows(source, rank)
        before, after = times.conj() @ before, times.conj() @ after
        gram = before @ before.conj().T
        sizes = np.sqrt(gram.diagonal().real)
        white = (np.eye(len(sizes)) / np.maximum(sizes, self.floor))[sizes > self.floor]
        if total:  # else the rows are orthogonal already
            white = whitener(white @ gram @ white.T, 1e-12).conj().T @ white
        values, vectors = np.linalg.eig((white @ (before @ after.conj().T) @ white.conj().T).conj())
        values, vectors = values.astype(complex), vectors.T.astype(complex) @ white
        modes = mixed_product((after if exact else before).T, vectors.T).T
        if (gone := np.abs(values) < 1e-8).any():  # an exact mode vanishes with its eigenvalue
            modes[gone] = vectors[gone] @ before
        modes = modes / np.sqrt(np.vecdot(modes, modes).real)[:, None]
        mean = np.zeros(before.shape[1])
        if centred:
            # A steady drift has no fixed point, and is the limit of a very slow approach to one.
            values[np.abs(values - 1) < 1e-9] = 1 - 1e-9
            mean = _fixed_point(values, modes, *self._centred[2:])
        return self._with_amplitudes(values, modes, mean, first, centred)

    def _with_amplitudes(
        self, values: Array, modes: Array, mean: Array, first: bool, centred: bool
    ) -> Fit:
        overlaps, height = modes.conj() @ modes.T, max(_BLOCK // max(*modes.shape, 1), 2048)
        peaks = np.zeros((len(self.rows), len(values)), complex)
        anchors, misfit, energies = np.zeros(peaks.shape, int), 0.0, np.zeros(len(values))
        for k, (rows, times) in enumerate(zip(self.rows, self.times)):
            if not len(rows):
                continue
            rows = rows - mean if centred else rows
            inside = mixed_product(rows, modes.conj().T)
            anchors[k] = times[0] if first else np.where(np.abs(values) > 1, times[-1], times[0])
            spans = [slice(start, start + height) for start in range(0, len(rows), height)]
            gram, right = 0 * overlaps, 0 * values
            for part in spans:
                powers = courses(values, times[part], anchors[k])
                gram += powers.conj().T @ powers
                right += np.vecdot(powers.T, inside[part].T)
            gram *= overlaps
            system, target = (overlaps, inside[0]) if first else (gram, right)
            peaks[k] = np.linalg.solve(system + np.diag(1e-15 * system.diagonal()), target)
            sizes = gram.diagonal().real * np.abs(peaks[k]) ** 2
            energies += sizes
            if sizes.sum() < 1e6 * self.variation:
                whole = _squares(rows) if centred or len(self.rows) > 1 else self.total
                misfit += whole + np.vdot(peaks[k], gram @ peaks[k] - 2 * right).real
            else:  # a baseline, or modes that cancel, would drown that difference
                for part in spans:
                    weights = courses(values, times[part], anchors[k]) * peaks[k]
                    misfit += _squares(rows[part] - weights @ modes)
        if not np.iscomplexobj(self.before):  # twins differ by rounding, and must stay together
            twin = np.flatnonzero(values.imag < 0)
            energies[twin] = energies[twin - 1]
        order = np.argsort(-energies, kind="stable")
        error = sqrt(max(misfit, 0.0) / self.variation) if misfit == misfit else inf
        return Fit(
            values[order], modes[order], mean, peaks[:, order], anchors[:, order], error, centred
        )


def _fixed_point(values: Array, modes: Array, start: Array, end: Array) -> Array:
    """The point that the map from the mean ``start`` to the mean ``end`` leaves where it is."""
    move = np.linalg.lstsq(modes.T, end - start)[0]
    point = start + (move / (1 - values)) @ modes
    return point if np.iscomplexobj(start) else point.real
