"""k-means on every window of a series, and its relaxation to an eigenproblem."""

import numpy as np
from scipy.cluster.vq import vq

from seqfactor.core.driver import Descent, Driver, Run, State
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.pursuit import closest
from seqfactor.numerics.seeds import spread_seeds
from seqfactor.numerics.windows import Windows

_SAMPLE = 300  # windows for each cluster, on which a start is chosen
_SEEDINGS = 4


def nearest(windows: Windows, centres: Array) -> tuple[Array, Array]:
    """Each window's nearest centre, and its squared distance."""
    centres = centres.reshape(len(centres), -1)
    clusters, saved = closest(windows.project(centres), row_squares(centres) / 2)
    return clusters, (windows.squares - 2 * saved).clip(0) * windows.valid


def eigenvector_centres(windows: Windows, count: int) -> Run:
    """The leading eigenvectors, each as long as the windows' usual part along it."""
    values, vectors = windows.hankel.leading(count)
    centres = vectors * values[:, None] / np.sqrt(windows.valid.sum())
    left = nearest(windows, centres)[1].sum() / (windows.squares.sum() or 1.0)
    return Run([centres], [left], True)


class Lloyd(Descent):
    """Lloyd's step. Its objective is the total sum of squares over the part that is explained.

    That part can be a thousandth of the inertia, which then settles long before the centres do.
    """

    def __init__(self, windows: Windows, count: int) -> None:
        self.windows, self.total = windows, float(windows.squares.sum())
        self.clusters = np.full(len(windows.valid), count)  # `count` stands for none
        self.sums, self.counts = np.zeros((count, windows.hankel.window[0])), np.zeros(count)

    def step(self, state: State, objective: float) -> tuple[State, float]:
        (centres,), windows = state, self.windows
        names = np.arange(len(centres))[:, None]
        clusters = closest(windows.project(centres), row_squares(centres) / 2)[0]
        clusters[~windows.valid] = len(centres)
        moved = np.flatnonzero(clusters != self.clusters)
        if len(moved) * centres.shape[1] < 2 * len(centres) * windows.values.size:
            changes = 1.0 * (clusters[moved] == names) - (self.clusters[moved] == names)
            self.sums += changes @ windows.at(moved)
            self.counts += changes.sum(axis=1)
        else:
            members = clusters == names
            self.sums, self.counts = windows.gather(members), 1.0 * members.sum(axis=1)
        self.clusters, counts = clusters, self.counts[:, None]
        means = np.where(counts > 0, self.sums / counts.clip(1), centres)
        explained = float(self.counts @ row_squares(means))
        return [means], (self.total or 1.0) / (explained + 1e-12 * self.total or 1.0)


def _seeding(points: Array, count: int, rng: np.random.Generator) -> tuple[float, Array]:
    """The inertia and centres of a few steps from spread seeds."""
    centres = spread_seeds(points, count, rng)
    for _ in range(12):
        clusters, distances = vq(points, centres, check_finite=False)
        members = clusters == np.arange(count)[:, None]
        counts = members.sum(axis=1, keepdims=True)
        centres = np.where(counts > 0, members @ points / counts.clip(1), centres)
    return distances @ distances, centres


def kmeans(
    windows: Windows, count: int, n_init: int, driver: Driver, rng: np.random.Generator
) -> Run:
    """Descend from clusters of a sample, seen along the eigenvectors near which centres lie."""
    vectors = windows.hankel.leading(min(count + 1, windows.hankel.window[0]), 1e-3)[1]
    starts = np.flatnonzero(windows.valid)
    sample = rng.choice(starts, min(len(starts), _SAMPLE * count), replace=False)
    points = windows.project(vectors)[:, sample].T.copy()

    def start() -> State:
        seedings = (_seeding(points, count, rng) for _ in range(_SEEDINGS))
        return [min(seedings, key=lambda seeding: seeding[0])[1] @ vectors]

    run = driver.best_of(Lloyd(windows, count), (start() for _ in range(n_init)))
    return Run(run.state, [1 - 1 / ratio for ratio in run.history], run.converged)
