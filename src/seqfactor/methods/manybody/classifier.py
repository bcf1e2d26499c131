"""Classification by the joint distribution of categorical features and a label."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.rows import aligned, as_frame, row_weights
from seqfactor.methods.manybody.mixture import TensorMixture
from seqfactor.numerics.products import Array


@estimator
class TensorMixtureClassifier(ClassifierMixin, TensorMixture):
    """Predict a label from categorical rows, by a `TensorMixture` of both together.

    The label is the last axis. Features may be missing, in training or later, and rows whose
    label is missing still help the fit.

    Parameters
    ----------
    components, noise, weights, learn_weights, smoothing, divergence_alpha, early_stopping
        As for `TensorMixture`.
    validation_fraction, n_init, max_iter, tol, accelerate, handle_unknown, random_state
        Likewise.
    categories : list or dict of lists, optional
        The levels of each feature.
    input : {"auto", "rows"}, default="auto"
        The data are always rows.

    Attributes
    ----------
    classes_ : array
        The rest are as for `TensorMixture`.
    """

    def _takes_rows(self, X: Any) -> bool:
        return True

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """``y`` has a label for each row, with None or NaN for none; or it names a column."""
        with self._fitting() as fitted:
            if self.input == "tensor":
                raise InputError("input='tensor' is not valid: a classifier takes rows.")
            joined = _joined(as_frame(X), y)
            if isinstance(self.categories, list | tuple):
                fitted.categories = [
                    *self.categories,
                    np.sort(joined.iloc[:, -1].dropna().unique()),
                ]
            rows, labels, _ = fitted._read(joined, row_weights(X, joined, sample_weight))
            if isinstance(X, np.ndarray | list | tuple):
                labels = replace(labels, kind="array", names=Labels.bare(labels.shape).names)
            fitted.categories, fitted.n_features_in_ = self.categories, joined.shape[1] - 1
            fitted._fit(rows, labels)
            fitted.classes_ = labels.index(len(labels.shape) - 1).to_numpy()
        return self

    def predict_proba(self, X: Any) -> Any:
        """For each row, the probability of each of ``classes_``."""
        self._check_fitted()
        return np.asarray(self.conditional(X, self.labels_.names[-1]))

    def predict(self, X: Any) -> Array:
        """The most probable label of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:  # type: ignore[override]
        """The accuracy, on the rows that have a label."""
        joined = _joined(as_frame(X), y)
        truth = joined.iloc[:, -1]
        known = truth.notna().to_numpy()
        weights = row_weights(X, joined, sample_weight)[known]
        return float(np.average(self.predict(X)[known] == truth.to_numpy()[known], weights=weights))


def _joined(frame: pd.DataFrame, y: Any) -> pd.DataFrame:
    """The rows with their labels as a last column, under a name of its own."""
    if np.ndim(y) == 0:
        if y is None or y not in frame.columns:
            raise InputError(f"y={y!r} is not a column. Give one, or a label for each row.")
        frame, y = frame.drop(columns=y), frame[y]
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = pd.DataFrame(y).iloc[:, 0]
    if np.ndim(y) != 1 or len(y) != len(frame):
        raise InputError(
            f"y has the shape {np.shape(y)}. Give one label for each of {len(frame):,} rows."
        )
    labels = aligned(y, frame.index, "y") if isinstance(y, pd.Series) else pd.Series(y)
    if isinstance(labels.dtype, pd.CategoricalDtype):  # scikit-learn takes classes to be sorted
        labels = labels.astype(object)
    name = "class" if labels.name is None else labels.name
    while name in frame.columns:
        name = f"{name}_"
    return pd.concat([frame, labels.set_axis(frame.index).rename(name)], axis=1)
