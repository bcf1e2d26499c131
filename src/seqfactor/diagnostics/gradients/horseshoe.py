"""`horseshoe`: the hidden gradient of samples that come in no order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing, warn
from seqfactor.core.parameters import Seed, generator
from seqfactor.core.tensors import numeric
from seqfactor.diagnostics.gradients.curves import course, projected
from seqfactor.diagnostics.gradients.ordination import (
    AXES,
    SAMPLE,
    Ordination,
    hellinger,
    is_sound,
    ordinate,
    stored,
    totals_of,
)
from seqfactor.diagnostics.gradients.shapes import classify
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.products import Array
from seqfactor.numerics.svd import leading_eigh

FEWEST_SAMPLES = 12


@dataclass(frozen=True, repr=False)
class Horseshoe:
    """What `horseshoe` found. ``seqfactor.plot`` draws it."""

    shape: str
    reason: str
    ordered: bool
    position: Any
    saturation: pd.DataFrame
    ordination: Array
    metric: str

    def __repr__(self) -> str:
        return f"{self.shape}: {self.reason}"


def horseshoe(
    X: Any, metric: Any = "auto", ordination: Any = None, random_state: Seed = 0
) -> Horseshoe:
    """Tell an arch from a true loop, and unfold the gradient behind it.

    Along a long gradient, distances stop growing once samples have nothing in common. Every
    ordination then bends the chain into an arch, whose ends may look close. This asks the graph of
    each sample's nearest neighbours whether they really are.

    Parameters
    ----------
    X : table of samples x variables, or their distances
        Sparse tables stay sparse. NaN is allowed with the default metric. The coordinates of an
        ordination will do, but the original table knows more.
    metric : str or function, default="auto"
        Any that SciPy's ``cdist`` takes, such as "braycurtis"; "hellinger"; or "precomputed".
        "auto" is "euclidean", but "hellinger" for a table like counts: with ten columns or more,
        over 10% zeros and no negative value.
    ordination : estimator or array, optional
        Only for the picture: coordinates, or something with ``fit_transform`` such as ``Isomap()``.
        By default, principal coordinates.
    random_state : int, Generator or None, default=0
        Picks the 1,000 samples whose graph is built, if there are more.

    Returns
    -------
    Horseshoe
        ``shape`` is "arch", "loop" or "none", and ``reason`` says why. ``position`` runs from 0 to
        1 along the gradient, in an arbitrary direction; it means nothing unless ``ordered``, which
        a straight gradient is too. ``saturation`` has the quartiles of the distance between
        samples, by their separation along the gradient. ``ordination`` has two coordinates each,
        and ``metric`` is the one that was used.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.horseshoe(sf.datasets.banded_counts(random_state=0)).shape
    'arch'
    """
    values, labels = numeric(X, keep_storage=True)
    if len(values.shape) != 2 or values.shape[0] < FEWEST_SAMPLES:
        raise InputError(
            f"horseshoe needs a table with at least {FEWEST_SAMPLES} samples as its rows, and "
            f"the data have the shape {values.shape}."
        )
    values, rng = stored(values), generator(random_state)
    totals = None if metric == "precomputed" else totals_of(values)
    if metric == "auto":
        metric = "euclidean" if totals is None else "hellinger"
    if metric == "hellinger":
        values = hellinger(values, labels)
    found = ordinate(values, labels, "euclidean" if metric == "hellinger" else metric, rng)
    empty = np.isnan(values).all(axis=1) if isinstance(values, np.ndarray) else np.zeros(1, bool)
    if (empty := empty | (totals == 0) & (metric != "euclidean")).any():
        warn(
            f"Nothing is observed in {listing(labels.index(0)[empty])}: ignore the positions there."
        )
    points, sound = _denoised(found)
    sample = points[np.sort(rng.permutation(np.flatnonzero(sound))[:SAMPLE])]
    # Copies of a sample would be each other's only neighbours.
    sample = sample[np.sort(np.unique(sample.round(7) + 0.0, axis=0, return_index=True)[1])]
    if len(sample) < FEWEST_SAMPLES:
        raise InputError(f"Only {len(sample)} samples differ; horseshoe needs {FEWEST_SAMPLES}.")
    shape, position = classify(sample), points[:, 0]
    if shape.name != "none":
        closed = shape.name == "loop"
        position = projected(points, course(sample, shape.order, closed), closed)
    if shape.name != "loop":
        position = position * (-1 if position @ points[:, 0] < 0 else 1)
        low, high = np.quantile(position[sound], [0, 1])
        position = position.clip(1.02 * low - 0.02 * high, 1.02 * high - 0.02 * low)
        position = (position - position.min()) / np.ptp(position)
    reason = shape.reason
    if (
        shape.ordered
        and totals is not None
        and pd.Series(totals).corr(pd.Series(position), "spearman") ** 2 > 0.64
    ):
        reason += " The order follows the samples' totals, so it may be only their depth."
    return Horseshoe(
        shape.name,
        reason,
        shape.ordered,
        position
        if labels.kind == "array"
        else pd.Series(position, labels.index(0), name="position"),
        _saturation(found, position, shape.name == "loop"),
        _plane(X, ordination, found.points),
        metric if isinstance(metric, str) else "custom",
    )


def _denoised(found: Ordination) -> tuple[Array, Array]:
    """Coordinates in which axes of noise are shrunk, and which samples are no gross outliers."""
    points = found.points - np.median(found.points, axis=0)
    sizes = np.linalg.norm(points, axis=1)
    sound = is_sound(sizes)
    sound |= sound.sum() < FEWEST_SAMPLES
    points = (points - points[sound].mean(axis=0)) / (sizes[sound].max() or 1.0)
    variances, axes = leading_eigh(
        np.cov(points[sound].T, bias=True).reshape(points.shape[1], -1), AXES
    )
    noise = found.noise / (sizes[sound].max() or 1.0) ** 2
    axes *= peak_signs(axes) * np.sqrt((1 - noise / variances.clip(1e-300)).clip(0.05))[:, None]
    return points @ axes.T, sound


def _saturation(found: Ordination, position: Array, closed: bool) -> pd.DataFrame:
    pairs = np.triu_indices(len(found.chosen), 1)
    apart = np.abs(np.subtract(*(position[found.chosen[side]] for side in pairs)))
    apart, count = np.minimum(apart, 1 - apart) if closed else apart, min(20, len(apart) // 15)
    width = (0.5 if closed else 1.0) / count
    middles = pd.Index((np.minimum(apart // width, count - 1) + 0.5) * width, name="separation")
    table = pd.Series(found.distances[pairs]).groupby(middles).quantile([0.5, 0.25, 0.75])
    return table.unstack().set_axis(["distance", "lower", "upper"], axis=1)


def _plane(X: Any, ordination: Any, points: Array) -> Array:
    if ordination is not None:
        table = X.X if hasattr(X, "obs_names") else X
        given = (
            ordination.fit_transform(table) if hasattr(ordination, "fit_transform") else ordination
        )
        if hasattr(given, "reindex") and hasattr(X, "index") and not given.index.equals(X.index):
            given = given.reindex(X.index) if X.index.isin(given.index).all() else given
        if (given := numeric(given)[0]).ndim != 2 or len(given) != len(points):
            raise InputError(f"ordination needs a row for each of the {len(points):,} samples.")
        points = given
    return np.column_stack([points[:, :2], np.zeros(len(points))])[:, :2]
