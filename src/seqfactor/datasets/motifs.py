"""Series made of recurring shapes, with the truth about them."""

from collections.abc import Sequence

import numpy as np

from seqfactor.core.parameters import FRACTION, Seed, generator, one_of
from seqfactor.numerics.products import Array

_SHAPES = {
    "bump": lambda t: np.exp(-0.5 * ((t - 0.5) / 0.15) ** 2),
    "chirp": lambda t: np.sin(2 * np.pi * (t + 3 * t**2)),
    "saw": lambda t: 2 * (2 * t % 1) - 1,
    "square": lambda t: 1.0 * (np.abs(t - 0.5) < 0.35),
    "bell": lambda t: t,
    "funnel": lambda t: 1 - t,
    "wave": lambda t: np.sin(2 * np.pi * t),
}


def motif_shapes(names: Sequence[str] = ("bump", "chirp", "saw"), length: int = 60) -> Array:
    """A row of amplitude 1 for each name: bump, chirp, saw, square, bell, funnel or wave."""
    for name in names:
        one_of(*_SHAPES).check("names", name)
    return np.array([_SHAPES[name]((np.arange(length) + 0.5) / length) for name in names])


def planted_motifs(
    shapes: Array | None = None,
    counts: int | Sequence[int] = 30,
    noise: float = 0.3,
    coverage: float = 0.4,
    random_state: Seed = None,
) -> tuple[Array, Array, Array]:
    """White noise of deviation ``noise``, with ``counts`` copies of each shape at random places.

    ``shapes`` has a shape per row, and may have a last axis of channels; by default it is
    `motif_shapes`. The copies never overlap, and fill the share ``coverage`` of the series, so
    that at 1 they are back to back. Returns the series, and each copy's first row and shape.
    """
    rng, shapes = generator(random_state), np.asarray(motif_shapes() if shapes is None else shapes)
    FRACTION.check("coverage", coverage)
    kinds, length = rng.permutation(np.repeat(np.arange(len(shapes)), counts)), shapes.shape[1]
    free = round(len(kinds) * length * (1 / coverage - 1))
    starts = np.sort(rng.integers(free + 1, size=len(kinds))) + length * np.arange(len(kinds))
    series = noise * rng.standard_normal((len(kinds) * length + free, *shapes.shape[2:]))
    series[starts[:, None] + np.arange(length)] += shapes[kinds]
    return series, starts, kinds


def cylinder_bell_funnel(n_each: int = 30, random_state: Seed = None) -> tuple[Array, Array]:
    """Rows of 128 points in random order, and their classes: cylinder 0, bell 1 and funnel 2.

    Each is unit noise plus an event of height near 6 that starts at 16 to 32 and lasts for 32 to
    96 points. It is level, rises or falls (Saito 1994).
    """
    rng = generator(random_state)
    classes = rng.permutation(np.repeat(np.arange(3), n_each))
    start, length = (rng.integers(a, b + 1, (len(classes), 1)) for a, b in [(16, 32), (32, 96)])
    part = (np.arange(1, 129) - start) / length
    events = np.choose(classes[:, None], [1.0, part, 1 - part]) * ((part >= 0) & (part <= 1))
    return rng.normal(6, 1, start.shape) * events + rng.standard_normal(events.shape), classes


def control_charts(n_charts: int = 100, cyclic: bool = False, random_state: Seed = None) -> Array:
    """Rows of 60 points: uniform noise between 24 and 36 (Alcock and Manolopoulos 1999).

    A ``cyclic`` chart adds a sine whose amplitude and period both lie between 10 and 15.
    """
    rng = generator(random_state)
    amplitude, period = rng.uniform(10, 15, (2, n_charts, 1))
    waves = amplitude * np.sin(2 * np.pi * np.arange(60) / period)
    return 30 + 2 * rng.uniform(-3, 3, waves.shape) + cyclic * waves
