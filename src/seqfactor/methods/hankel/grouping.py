"""Sort the components of SSA into a trend, cycles and the rest. The method is ours."""

from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import scipy.linalg
from scipy import fft
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri

from seqfactor.numerics.hankel import Hankel, Shape
from seqfactor.numerics.products import Array
from seqfactor.numerics.recurrences import shift_matrices

_FEWEST_TURNS = 1.9
_CLEAN = 300  # a fall by this factor from one singular value to the next ends an exact signal


@dataclass(frozen=True)
class Part:
    """A projection within the signal's components, and for a cycle its root along each axis."""

    projector: Array
    root: Array | None = None


def frequencies(shape: Shape) -> Array:
    """The cycles per step of each entry of a real transform, flat, with a column per axis."""
    grids = np.meshgrid(*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1]), indexing="ij")
    return np.stack(grids, axis=-1).reshape(-1, len(shape))


def _apart(first: Array, second: Array) -> Array:
    """The distance between frequencies along each axis. A wave and its opposite are one."""
    ways = np.abs((np.stack([first - second, first + second]) + 0.5) % 1 - 0.5)
    return np.where((ways[0].sum(-1) <= ways[1].sum(-1))[..., None], *ways)


def _taper(length: int, share: float) -> Array:
    edge = np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1))
    return np.sin(np.pi / 2 * np.minimum(edge / (1 + share * length), 1)) ** 2


def _levelled(run: Array) -> Array:
    """A run less its mean, and a series less its parabola too."""
    run = run - run.mean(tuple(range(1, run.ndim)), keepdims=True)
    if run.ndim > 2 or run.shape[1] < 8:
        return run
    terms = np.linalg.qr(np.vander(np.linspace(-1, 1, run.shape[1]), 3))[0]
    return run - run @ terms @ terms.T


class _Periodogram:
    """The data's power by frequency, in units of the variance of white noise.

    The ends are faded over a ``share`` of the length. A long fade keeps a strong wave from leaking
    into its own flanks, and a short one keeps a wave that dies out early.
    """

    def __init__(self, runs: list[Array], share: float, seen: float) -> None:
        first, others = [run.shape[1] for run in runs], runs[0].shape[2:]
        tapers = [np.hstack([_taper(n, share) for n in first]), *(_taper(n, share) for n in others)]
        taper, self.sizes = reduce(np.multiply.outer, tapers), np.array([max(first), *others])
        shape = tuple(fft.next_fast_len(2 * n, real=True) for n in taper.shape)
        power = sum(np.abs(fft.rfftn(row * taper, shape)) ** 2 for row in np.concatenate(runs, 1))
        waves = frequencies(shape)
        ranking = np.argsort(radii := np.linalg.norm(waves, axis=1), kind="stable")
        self.waves, self.radii = waves[ranking], radii[ranking]
        self.power = np.ravel(power)[ranking] / np.sum(taper**2)
        self.is_sharp = share < 0.25
        self.floor = np.median(self.power) / np.log(2)
        # A wave goes on through the gaps that it has filled, and the noise does not.
        self.needed = (np.log(taper.size) + 4) * (1 if self.is_sharp else 3) / seen**2

    def _ring(self, low: float, high: float) -> slice:
        return slice(*np.searchsorted(self.radii, [low, high]))

    def background(self, wave: Array) -> float:
        """The higher of the two flanks, so that a falling spectrum has no peaks."""
        radius, step = float(np.linalg.norm(wave)), 1 / self.sizes.min()
        inner, outer = 1.2 * step, max(0.4 * radius, 12 * step)
        rings = [(radius - outer, radius - inner), (radius + inner, radius + outer)]
        flanks = [self.power[self._ring(*ring)] for ring in rings]
        if not len(flanks[0]):
            return np.inf
        flanks = flanks if len(flanks[1]) > 8 else flanks[:1]
        level = max(np.median(flank[:: 1 + len(flank) // 500]) for flank in flanks) / np.log(2)
        return level * (1 + 100 / len(flanks[0]) ** 2)  # a slow wave has little to compare with

    def peaks_at(self, wave: Array, reach: Array) -> bool:
        radius, reach = float(np.linalg.norm(wave)), np.maximum(reach, 0.75 / self.sizes)
        ring = self._ring(radius - reach.sum(), radius + reach.sum())
        near = (_apart(self.waves[ring], wave) <= reach).all(axis=1)
        if not near.any():
            return False
        top = np.argmax(self.power[ring] * near)
        radius, step = self.radii[ring][top], 1 / self.sizes.min()
        # A wave of few turns has no flanks to speak of, but it may be most of what there is.
        if len(self.sizes) == 1 and 2.4 <= radius / step < 8:
            own = self.power[self._ring(radius - 0.8 * step, radius + 0.8 * step)].sum()
            if own > 0.75 * self.power.sum() and self.is_sharp:
                return True
        return bool(self.power[ring][top] > self.needed * self.background(self.waves[ring][top]))


def _dominant(vectors: Array, window: Shape) -> Array:
    shape = tuple(fft.next_fast_len(max(2 * n, 64), real=True) for n in window)
    peaks = [np.abs(fft.rfftn(vector.reshape(window), shape)).argmax() for vector in vectors]
    return frequencies(shape)[peaks]


def roots_of(vectors: Array, window: Shape) -> tuple[Array, Array, Array]:
    """Each root along every axis, and the left and right eigenvectors that the shifts share."""
    shifts = shift_matrices(vectors, window)
    mixed = sum(shift * 0.618**axis for axis, shift in enumerate(shifts))
    values, left, right = scipy.linalg.eig(mixed, left=True)
    roots = [np.vecdot(right.T, (shift @ right).T) for shift in shifts]
    return np.column_stack(roots if len(roots) > 1 else [values]) + 0j, left, right


def find_parts(
    operator: Hankel, edges: list[int], singular: Array, vectors: Array, seen: float
) -> tuple[Array, dict[str, Part], list[Part]]:
    """The components that are signal; its trend and its rest, if it has them; and its cycles.

    A component is signal if it stands above the noise, and is slow or lies at a peak of the
    spectrum. The roots of their shift matrix then part them, even where the SVD has mixed them.
    """
    runs = list(map(_levelled, np.split(operator.values, edges[1:-1], axis=1)))
    views = [_Periodogram(runs, share, seen) for share in (0.08, 0.5)]
    window, spectrum = np.array(operator.window), views[0]
    short, long = sorted([operator.shape[0], operator.shape[1] / len(operator.values)])
    noise = long * chdtri(freedom := 3 * long / short, 0.02 / max(short, 1)) / freedom
    waves, squares = _dominant(vectors, operator.window), singular**2
    real = singular > 1e-12 * singular[0]
    clean = np.flatnonzero(real[:-1] & (singular[:-1] > _CLEAN * singular[1:]))
    exact = np.arange(len(singular)) <= clean.max(initial=-1)
    cyclic = real & [
        any(
            square > noise / 3 * v.background(wave) and v.peaks_at(wave, 0.5 / window)
            for v in views
        )
        for square, wave in zip(squares, waves)
    ]
    radii = np.linalg.norm(waves, axis=1)
    slowest = min(4 / window.min(), 0.05, radii[cyclic].min(initial=1) / 1.5)
    slow = real & (radii <= slowest) & (squares > noise * spectrum.floor)
    signal = np.flatnonzero(exact | cyclic | slow)[: max(1, prod(window) - prod(window[1:]))]
    if not len(signal) or window[0] == 1:
        return signal, {"trend": Part(np.eye(len(signal)))} if len(signal) else {}, []

    roots, left, right = roots_of(vectors[signal], operator.window)
    waves, widths = (
        np.angle(roots) / (2 * np.pi),
        np.abs(np.log(np.abs(roots) + 1e-9)) / (2 * np.pi),
    )
    radii = np.linalg.norm(waves, axis=1)
    turning = np.linalg.norm(waves * spectrum.sizes, axis=1) >= _FEWEST_TURNS
    turning &= radii > 2 * np.linalg.norm(widths, axis=1)
    is_exact = exact[signal].all() and singular[len(signal) - 1] > 1e-6 * singular[0]
    if not is_exact:
        turning &= [
            any(v.peaks_at(f, width + 0.1 / window) for v in views)
            for f, width in zip(waves, widths)
        ]
    reach = (1e-3 if is_exact else 1.5) / spectrum.sizes + np.minimum(widths, widths[:, None])
    close = (_apart(waves, waves[:, None]) <= reach).all(axis=2) & turning & turning[:, None]
    clusters = connected_components(close, directed=False)[1]

    def projector(chosen: Array) -> Array:
        duals = left[:, chosen].conj().T
        return (right[:, chosen] @ np.linalg.pinv(duals @ right[:, chosen]) @ duals).real

    cycles = []
    for cluster in np.unique(clusters[turning]):
        members = np.flatnonzero(clusters == cluster)
        if np.linalg.norm(found := projector(members), 2) > (1e6 if is_exact else 30):
            turning[members] = False  # too like the others to be told from them
            continue
        sizes = np.linalg.norm(left[:, members].T * singular[signal], axis=1)
        cycles.append(Part(found, roots[members[sizes.argmax()]]))
    cycles.sort(key=lambda part: -np.linalg.norm(part.projector * singular[signal]))
    trending = ~turning & (radii <= np.maximum(1.5 * slowest, 2 * np.linalg.norm(widths, axis=1)))
    others = {"rest": Part(projector(stray))} if (stray := ~turning & ~trending).any() else {}
    if trending.any():  # by subtraction, as a polynomial's roots coincide and have no eigenvectors
        taken = sum(part.projector for part in [*cycles, *others.values()])
        others["trend"] = Part(np.eye(len(signal)) - taken)
    return signal, others, cycles


def members(parts: list[Part]) -> list[Array]:
    """For each part, as many of the signal's components as its rank: those most its own."""
    shares = np.array([part.projector.diagonal() for part in parts])
    slots = np.repeat(np.arange(len(parts)), np.rint(shares.sum(axis=1)).astype(int).clip(0))
    taken, components = linear_sum_assignment(shares[slots], maximize=True)
    return [np.sort(components[slots[taken] == k]) for k in range(len(parts))]
