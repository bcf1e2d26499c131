"""The linear algebra of dynamic mode decomposition. Rows are snapshots, real or complex."""

from math import ceil, inf, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from seqfactor.methods.dynamics.neighbours import Leading, Pairs, PairsApart
from seqfactor.methods.dynamics.surveys import Rows, Survey
from seqfactor.numerics.eigen import whitener
from seqfactor.numerics.products import Array, mixed_product
from seqfactor.numerics.stacks import product, squares
from seqfactor.numerics.svd import noise_rank
from seqfactor.numerics.tracks import beside

_FEW = 10  # directions, among which noise cannot be told from signal by its size
_BLOCK = 2**18


class Fit(NamedTuple):
    """Row t of sequence s is ``mean + peaks[s] * values ** (t - anchors[s]) @ modes``.

    A mode is anchored where it is largest, so that no power overflows. ``leading`` is what the
    modes were solved from.
    """

    values: Array
    modes: Array
    mean: Array
    peaks: Array
    anchors: Array
    error: float
    centred: bool
    leading: Leading


def courses(values: Array, times: Array, anchors: Any) -> Array:
    """``values ** (times - anchors)``, with a row for each of the rising times."""
    logs = np.log(np.where(np.abs(values) > 1e-30, values, 1e-30))
    if len(times) < 64 or times[-1] - times[0] >= len(times):
        return np.exp((times[:, None] - anchors) * logs)
    coarse, fine = np.exp((times[::8, None] - anchors) * logs), np.exp(np.arange(8)[:, None] * logs)
    return (coarse[:, None] * fine).reshape(8 * len(coarse), len(logs))[: len(times)]


def _spans(rows: Any, modes: Array) -> list[slice]:
    height, count = max(_BLOCK // max(*modes.shape, 1), 2048), rows.shape[0]
    return [slice(start, min(start + height, count)) for start in range(0, count, height)]


class _Guess(NamedTuple):
    """What work on one sequence's rows needs of a `Fit`. The mean is None if it is zero."""

    values: Array
    modes: Array
    mean: Array | None
    anchors: Array


def _about(rows: Any, mean: Array | None) -> Any:
    return rows if mean is None else rows - beside(rows, mean)


class _Sums(NamedTuple):
    """Of the modes' courses with themselves and with the rows; and the first row's overlaps."""

    gram: Array
    right: Array
    squares: float
    first: Array

    def __add__(self, other: Any) -> _Sums:
        sums = self.gram + other.gram, self.right + other.right, self.squares + other.squares
        return _Sums(*sums, self.first)


def _sums(rows: Any, times: Array, fit: _Guess, whole: bool) -> _Sums:
    rows = _about(rows, fit.mean)
    inside = product(rows, fit.modes.conj().T)
    gram, right = np.zeros((len(fit.values),) * 2, complex), 0 * fit.values
    for part in _spans(rows, fit.modes):
        powers = courses(fit.values, times[part], fit.anchors)
        gram += powers.conj().T @ powers
        right += np.vecdot(powers.T, inside[part].T)
    return _Sums(gram, right, squares(rows) if whole else 0.0, inside[0].copy())


def rebuilt(weights: Any, modes: Array, like: Any) -> Any:
    """``weights @ modes`` where ``like`` lies; only the real part, if that is real."""
    if isinstance(like, np.ndarray) and np.iscomplexobj(like):
        return weights @ modes
    left, right = np.hstack([weights.real, weights.imag]), np.vstack([modes.real, -modes.imag])
    return beside(like, left) @ beside(like, right)


def _misfit(rows: Any, times: Array, fit: _Guess, peaks: Array) -> float:
    total = 0.0
    for part in _spans(rows, fit.modes):
        weights = courses(fit.values, times[part], fit.anchors) * peaks
        total += squares(_about(rows[part, :], fit.mean) - rebuilt(weights, fit.modes, rows))
    return total


class Snapshots:
    """Sequences of rows, which may be only a sample of them, and the pairs of neighbours.

    ``width`` is the number of columns that the rows stand for, if they are coordinates.
    """

    def __init__(
        self,
        sequences: list[Rows],
        pairs: Pairs | PairsApart,
        survey: Survey,
        eps: float,
        width: int,
    ) -> None:
        self.sequences, self.pairs, self.shape = sequences, pairs, (ceil(pairs.count), width)
        self.total = survey.variation + survey.weight * squares(survey.mean)
        self.variation = survey.variation * (survey.variation > eps**2 * self.total / 3)
        self.scale = self.variation  # that of the sequences' rows, which errors are relative to
        # What rounding, of the data or of our products, adds to a singular value.
        noise = eps * sum(1 / sqrt(side) for side in self.shape)
        self.floor = (noise + 5e-15) * sqrt(self.total)

    def may_need_centring(self, error: float) -> bool:
        """Whether a baseline could cause this error, or is large enough to have taken a mode."""
        baseline = self.total / self.variation - 1
        return baseline > 0.01 and error > (1e-4 if baseline > 1 else 0.05)

    def usual_rank(self, test_steps: bool) -> int:
        """The directions above the noise and, in long data, those that a step links to others."""
        (count, width), pairs = self.shape, self.pairs
        assert isinstance(pairs, Pairs)
        if min(count, width) <= _FEW:
            return min(count, width)
        drowned = self.total > 100 * self.variation
        rows = pairs.centred[0] if drowned else pairs.before
        long = test_steps and count >= 4 * width
        gram = rows.conj().T @ rows if long or rows.shape[1] <= len(rows) else rows @ rows.conj().T
        values, vectors = np.linalg.eigh(gram) if long else (np.linalg.eigvalsh(gram), gram)
        singular = np.sqrt(np.r_[values[::-1].clip(0), np.zeros(width)][: min(count, width)])
        live = int(np.sum(singular > max(3e-7 * singular[0], self.floor)))
        rank = min(noise_rank(singular, self.shape), live)
        if long and rank < live:
            white = vectors[:, ::-1][:, :live] / singular[:live]
            later = pairs.centred[1] if drowned else pairs.after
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
        rank += spare and not centred and self.total > 100 * self.variation
        leading = self.pairs.leading(min(rank, *self.shape), centred, total)
        before, after = leading[:2]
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
            mean = _fixed_point(values, modes, leading.start, leading.end)
        return self._with_amplitudes(values, modes, mean, first, centred, leading)

    def _with_amplitudes(
        self, values: Array, modes: Array, mean: Array, first: bool, centred: bool, leading: Leading
    ) -> Fit:
        overlaps = modes.conj() @ modes.T
        peaks = np.zeros((len(self.sequences), len(values)), complex)
        anchors, misfit, energies = np.zeros(peaks.shape, int), 0.0, np.zeros(len(values))
        for k, rows in enumerate(self.sequences):
            if not rows.ends:
                continue
            start, end = rows.ends
            anchors[k] = start if first else np.where(np.abs(values) > 1, end, start)
            own = _Guess(values, modes, mean if centred else None, anchors[k])
            gram, right, whole, inside = rows.fold(_sums, own, centred or rows.squares is None)
            gram = gram * overlaps
            system, target = (overlaps, inside) if first else (gram, right)
            peaks[k] = np.linalg.solve(system + np.diag(1e-15 * system.diagonal()), target)
            sizes = gram.diagonal().real * np.abs(peaks[k]) ** 2
            energies += sizes
            if sizes.sum() < 1e6 * self.variation:
                whole = whole if centred or rows.squares is None else rows.squares
                misfit += whole + np.vdot(peaks[k], gram @ peaks[k] - 2 * right).real
            else:  # a baseline, or modes that cancel, would drown that difference
                misfit += rows.fold(_misfit, own, peaks[k])
        if not np.iscomplexobj(leading.before):  # twins differ by rounding, and stay together
            twin = np.flatnonzero(values.imag < 0)
            energies[twin] = energies[twin - 1]
        order = np.argsort(-energies, kind="stable")
        error = sqrt(max(misfit, 0.0) / self.scale) if misfit == misfit else inf
        found = values[order], modes[order], mean, peaks[:, order], anchors[:, order]
        return Fit(*found, error, centred, leading)


def _fixed_point(values: Array, modes: Array, start: Array, end: Array) -> Array:
    """The point that the map from the mean ``start`` to the mean ``end`` leaves where it is."""
    move = np.linalg.lstsq(modes.T, end - start)[0]
    point = start + (move / (1 - values)) @ modes
    return point if np.iscomplexobj(start) else point.real
