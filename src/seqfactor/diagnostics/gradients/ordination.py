"""Leading principal coordinates of any distance, in memory that grows with the samples alone."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances, nan_euclidean_distances

from seqfactor.core.errors import InputError, SeqfactorWarning
from seqfactor.core.labels import Labels, as_array
from seqfactor.core.tensors import check_finite, refuse_gaps, refuse_negative
from seqfactor.methods.lowrank.pca import PCA
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.products import Array
from seqfactor.numerics.sparse import SparseData
from seqfactor.numerics.svd import leading_eigenpairs
from seqfactor.numerics.threads import in_parts

AXES, SAMPLE = 40, 1000
_SIGNED = "Use metric='euclidean'."


@dataclass(frozen=True)
class Ordination:
    """Every sample's coordinates, and the true distances among some of the samples."""

    points: Array
    chosen: Array
    distances: Array
    noise: float  # the variance along an axis that holds nothing else


def _rows(values: Any, chosen: Array) -> Array:
    return (
        values[chosen].toarray() if sparse.issparse(values) else np.asarray(values[chosen], float)
    )


def stored(values: Any) -> Any:
    """An array, or a sparse one whose rows can be picked."""
    if isinstance(values, SparseData):
        return sparse.csr_array((values.values, tuple(values.coords)), values.shape)
    return as_array(values)


def totals_of(values: Any) -> Array | None:
    """Each sample's total, if the table is like counts: ten columns, many zeros, none negative."""
    (n, p), cells = values.shape, values.data if sparse.issparse(values) else values
    if p < 10 or np.any(cells < 0) or np.count_nonzero(cells) > 0.9 * n * p:
        return None
    return np.ravel(values.sum(axis=1)) if sparse.issparse(values) else np.nansum(values, 1, float)


def hellinger(values: Any, labels: Labels) -> Any:
    """Roots of proportions, in which neither depth nor a few large species dominate."""
    if sparse.issparse(values):
        refuse_negative(values.data, Labels.bare(values.data.shape), "metric='hellinger'", _SIGNED)
        return (sparse.diags_array(1 / values.sum(axis=1).clip(1e-300)) @ values).sqrt()
    refuse_negative(values, labels, "metric='hellinger'", _SIGNED)
    shares = values / (np.nansum(values, 1, float, keepdims=True) + 1e-300)
    return np.sqrt(shares, out=shares)


def is_sound(sizes: Array) -> Array:
    """Which samples, by their distances from the others, are no gross outliers."""
    return sizes <= 5 * np.quantile(sizes, 0.9)


def _checked_distances(values: Array, labels: Labels) -> None:
    if sparse.issparse(values) or np.mean(values[:SAMPLE] == 0) > 0.6:
        raise InputError("Most of these distances are 0. Give all of them, or the table itself.")
    few = slice(None, None, 1 + len(values) // SAMPLE)
    if values.shape[0] != values.shape[1]:
        raise InputError(f"Precomputed distances must be square, and these are {values.shape}.")
    refuse_negative(values, labels, "horseshoe", "Give distances.")
    part = values[few, few].astype(float)
    if max(np.abs(part - part.T).max(), part.diagonal().max()) > 1e-4 * part.max():
        raise InputError("Precomputed distances must be symmetric, with zeros on the diagonal.")


def ordinate(values: Any, labels: Labels, metric: Any, rng: np.random.Generator) -> Ordination:
    (n, p), unit, gaps = values.shape, 1.0, False
    if sparse.issparse(values):
        unit = float(np.abs(values.data).max(initial=0)) or 1.0
    else:
        unit, gaps = check_finite(values, labels) or 1.0, bool(np.isnan(values.sum(dtype=float)))
        if gaps and metric != "euclidean":
            refuse_gaps(values, labels, f"metric={metric!r}")
    direct = metric == "euclidean" and not gaps
    count = SAMPLE if direct or metric == "precomputed" else int(np.clip(1e10 / n / p, 150, SAMPLE))
    chosen = np.sort(rng.permutation(n)[:count])
    if metric == "precomputed":
        _checked_distances(values, labels)
    if metric == "braycurtis":
        cells = (
            (values.data, Labels.bare(values.data.shape))
            if sparse.issparse(values)
            else (values, labels)
        )
        refuse_negative(*cells, "metric='braycurtis'", _SIGNED)
    marks = None if metric == "precomputed" else _rows(values, chosen)

    def apart(rows: Array) -> Array:
        if marks is None:
            return values[np.ix_(rows, chosen)] / unit
        own = _rows(values, rows)
        if metric == "euclidean":
            centre = np.nan_to_num(marks[0])
            between = nan_euclidean_distances if gaps else euclidean_distances
            return between((own - centre) / unit, (marks - centre) / unit)
        try:
            return cdist(own, marks, "cityblock" if metric == "manhattan" else metric)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"metric={metric!r} is not valid: give one of SciPy's cdist, or 'precomputed'."
            ) from error

    def defined(rows: Array) -> Array:
        found = apart(rows)
        if (unknown := ~np.isfinite(found)).any():  # two empty rows, or no variable in common
            if unknown.mean() > 0.2:
                raise InputError(
                    f"The {metric} distance is undefined for many pairs. Drop the empty rows."
                )
            found[unknown] = np.median(found[~unknown])
        return found

    distances = defined(chosen)
    np.fill_diagonal(distances, 0.0)
    if not distances.any():
        raise InputError("Every sample is the same, so there is no gradient to find.")
    # A gross outlier would take the first axis, and the digits of the others.
    sound = is_sound(np.median(distances, axis=1))
    if not sound.all() and distances[np.ix_(sound, sound)].any():
        chosen, distances = chosen[sound], distances[np.ix_(sound, sound)]
        marks = marks if marks is None else marks[sound]
    if direct and n > count:
        with warnings.catch_warnings(action="ignore", category=SeqfactorWarning):
            points = PCA(min(AXES, p), tol=1e-3, random_state=rng).fit_transform(values) / unit
    else:
        points = _by_landmarks(defined, distances, chosen, n, rng)
    variances = np.var(points := np.asarray(points, float), axis=0)
    # The largest variance that noise would have, from a typical one (Marchenko and Pastur).
    noise, aspect = 0.0, min(n, p) / max(n, p) if metric == "euclidean" else 0.0
    if len(variances) >= 10:
        noise = variances[min(len(variances) - 1, min(n, p) // 2)]
        noise *= (1 + np.sqrt(aspect)) ** (2 if min(n, p) < 2 * AXES else 1)
    scale = unit if metric in ("euclidean", "precomputed") else 1.0
    return Ordination(points * peak_signs(points.T).T, chosen, distances * scale, float(noise))


def _by_landmarks(
    apart: Any, distances: Array, chosen: Array, n: int, rng: np.random.Generator
) -> Array:
    """Classical scaling of the chosen samples, and Gower's formula for the others."""
    squares = (distances / (size := distances.max())) ** 2
    means = squares.mean(axis=0)
    gram = (means + means[:, None] - means.mean() - squares) / 2
    rank = min(AXES, max(len(gram) // 2, 2))
    values, vectors = leading_eigenpairs(lambda rows: rows @ gram, len(gram), rank, rng, 1e-6)
    kept = values > 1e-6 * values[0]
    if n == len(chosen):
        return vectors[kept].T * np.sqrt(values[kept])
    axes = (vectors[kept].T - vectors[kept].mean(axis=1)) / np.sqrt(values[kept]) / 2
    points = np.empty((n, axes.shape[1]))

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, 500):
            rows = np.arange(first, min(first + 500, stop))
            points[rows] = (means - (apart(rows) / size) ** 2) @ axes

    in_parts(work, n, 1000)
    return points
