"""What the models of spots in space share: finding and standardising their coordinates."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels, component_names
from seqfactor.core.space import own_coordinates, points_for
from seqfactor.core.tensors import numeric
from seqfactor.numerics.products import Array


class Spatial(ABC):
    """A mixin for factor models whose samples have coordinates."""

    sample_axis: Any
    sample_axis_: int
    labels_: Labels
    n_components_: int

    def _coordinates(self, X: Any, y: Any, coordinates: Any) -> Any:
        """Those that were named, or given as a table in the place of ``y``, or the data's own."""
        if coordinates is None and np.ndim(y) == 2:
            return y
        return own_coordinates(X, self.sample_axis) if coordinates is None else coordinates

    def _place(self, coordinates: Any, labels: Labels) -> Array:
        """Keep the training points, centred and with a mean variance of 1 along their axes.

        One scale serves all axes, so that a turned or elongated tissue keeps its distances.
        """
        points = points_for(coordinates, labels, self.sample_axis_)
        self.centre_, self.radius_ = points.mean(axis=0), float(np.sqrt(points.var(axis=0).mean()))
        if not self.radius_:
            raise InputError("Every sample has the same coordinates (or there is 1 sample).")
        self.dimensions_ = getattr(coordinates, "columns", None)
        self.points_ = (points - self.centre_) / self.radius_
        return self.points_

    def _new_points(self, coordinates: Any, labels: Labels, axis: int) -> Array:
        known = self.labels_.indexes[self.sample_axis_]
        if coordinates is None and known is not None and labels.indexes[axis] is not None:
            table = pd.DataFrame(self.points_, known)
            return points_for(table, labels, axis)
        if coordinates is None and labels.shape[axis] == len(self.points_):
            return self.points_
        names = getattr(coordinates, "columns", None)
        if (
            names is not None
            and self.dimensions_ is not None
            and set(names) == set(self.dimensions_)
        ):
            coordinates = coordinates[self.dimensions_]
        points = points_for(coordinates, labels, axis)
        if points.shape[1] != len(self.centre_):
            raise InputError(f"coordinates needs {len(self.centre_)} columns, as in the fit.")
        return (points - self.centre_) / self.radius_

    @abstractmethod
    def _scores_at(self, points: Array) -> Array:
        """The fitted scores at standardised points, one component per row."""

    def predict_scores(self, coordinates: Any) -> Any:
        """The scores at new places, where nothing was measured: one row for each."""
        self._check_fitted()  # type: ignore[attr-defined]
        labels = numeric(coordinates)[1]
        scores = self._scores_at(self._new_points(coordinates, labels, 0)).T
        if labels.kind == "array":
            return scores
        return pd.DataFrame(scores, labels.index(0), component_names(self.n_components_))
