"""`horseshoe`: the hidden gradient of samples that come in no order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError
from seqfactor.core.parameters import Seed, generator
from seqfactor.core.tensors import numeric
from seqfactor.diagnostics.gradients.curves import course, projected
from seqfactor.diagnostics.gradients.ordination import SAMPLE, Ordination, ordinate
from seqfactor.diagnostics.gradients.shapes import classify
from seqfactor.numerics.products import Array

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

    def __repr__(self) -> str:
        return f"{self.shape}: {self.reason}"


def horseshoe(
    X: Any, metric: Any = "euclidean", ordination: Any = None, random_state: Seed = 0
) -> Horseshoe:
    """Tell an arch from a true loop, and unfold the gradient behind it.

    Along a long gradient, distances stop growing once samples have nothing in common. Every
    ordination then bends the chain into an arch, whose ends may look close. This asks the graph of
    each sample's nearest neighbours whether they really are.

    Parameters
    ----------
    X : table of samples x variables, or their distances
        Sparse tables stay sparse. NaN is allowed with the Euclidean distance. The coordinates of an
        ordination will do, but the original table knows more.
    metric : str or function, default="euclidean"
        Any that SciPy's ``cdist`` takes, such as "braycurtis", or "precomputed".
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
        samples, by their separation along the gradient. ``ordination`` has two coordinates each.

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
    found = ordinate(values, labels, metric, rng := generator(random_state))
    variances = found.points.var(axis=0)
    points = found.points * np.sqrt((1 - found.noise / variances.clip(1e-300)).clip(0.05))
    points = (points - points.mean(axis=0)) / np.sqrt(variances.sum())
    sample = points[np.sort(rng.permutation(len(points))[:SAMPLE])]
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
        position = (position - position.min()) / np.ptp(position)
    return Horseshoe(
        shape.name,
        shape.reason,
        shape.ordered,
        position
        if labels.kind == "array"
        else pd.Series(position, labels.index(0), name="position"),
        _saturation(found, position, shape.name == "loop"),
        _plane(X, ordination, found.points),
    )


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
        given = ordination.fit_transform(X) if hasattr(ordination, "fit_transform") else ordination
        if hasattr(given, "reindex") and hasattr(X, "index") and not given.index.equals(X.index):
            given = given.reindex(X.index) if X.index.isin(given.index).all() else given
        if (given := numeric(given)[0]).ndim != 2 or len(given) != len(points):
            raise InputError(f"ordination needs a row for each of the {len(points):,} samples.")
        points = given
    return np.column_stack([points[:, :2], np.zeros(len(points))])[:, :2]
