"""Partial least squares of two streams."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from itertools import zip_longest
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Count, one_of
from seqfactor.core.tensors import numeric
from seqfactor.methods.online.batches import beside, checked, is_stream, rows_of, sliceable
from seqfactor.methods.online.covariance import Covariance
from seqfactor.methods.online.stream import table_of
from seqfactor.numerics.products import Array


@estimator
class OnlinePLS(Covariance):
    """Find the directions along which two streams of rows covary most, seeing each row once.

    They are the leading singular vectors of the running cross-covariance [1]_, which is never
    formed. The model is scikit-learn's ``PLSSVD(scale=False)``, not a regression. `partial_fit`
    takes ``X`` and ``y``; `fit` also takes two iterables of batches, or one of pairs.

    Parameters
    ----------
    n_components : int, default=2
    solver : {"incremental", "power"}, default="incremental"
        Add each batch to a truncated decomposition, which is the more accurate and the faster; or
        take a stochastic power step for each row.
    n_oversamples : int, default=5
        Further pairs kept in reserve. If all the pairs number as many as the narrower table's
        columns, the incremental solver is exact.
    forgetting, learning_rate, t0, batch_size
        As for `OnlinePCA`.

    Attributes
    ----------
    x_weights_, y_weights_ : arrays with a row for each feature and a column for each component
        Orthonormal. Each pair keeps its sign from one batch to the next.
    covariances_ : array of shape (n_components,)
        That of each pair of scores.
    x_mean_, y_mean_ : arrays
    n_samples_seen_, total_weight_
        As for `OnlinePCA`.

    References
    ----------
    .. [1] Arora, Cotter, Livescu and Srebro (2012), Allerton Conference.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.random.default_rng(0).normal(size=(5000, 3)) * [3, 1, 1]
    >>> model = sf.OnlinePLS(1).partial_fit(X[:10], X[:10, 2]).partial_fit(X[10:], X[10:, 2])
    >>> int(np.abs(model.x_weights_).argmax())
    2
    """

    _: KW_ONLY
    solver: Annotated[str, one_of("incremental", "power")] = "incremental"
    n_oversamples: Count = 5

    needs_y: ClassVar[bool] = True

    def _batches(self, X: Any, y: Any) -> Iterator[tuple[Any, Any]]:
        if not is_stream(X):
            X = sliceable(X)
            try:
                y = beside(X, y)
            except InputError:
                self._read(rows_of(X, next(self._spans(X))), None)  # X's own faults come first
                raise
            yield from ((rows_of(X, span), rows_of(y, span)) for span in self._spans(X))
            return
        for pair in X if y is None else zip_longest(X, y if np.iterable(y) else []):
            if not isinstance(pair, tuple | list) or len(pair) != 2 or any(p is None for p in pair):
                raise InputError("Give a batch of y for each of X: two iterables, or one of pairs.")
            yield pair[0], pair[1]

    def _outputs(self, X: Any, y: Any) -> tuple[Array, Labels]:
        y = rows_of(beside(X, y), slice(0, X.shape[0]))
        values, labels = numeric(y.to_series() if len(getattr(y, "dims", ())) == 1 else y)
        if values.ndim == 1:
            values, labels = numeric(values[:, None])
        if values.ndim != 2:
            raise InputError(f"y has {values.ndim} axes. Reshape it to samples x variables.")
        return checked(values, labels, getattr(self, "y_labels_", None), type(self).__name__, "y")

    def _partners(self, X: Any, y: Any) -> list[Array]:
        values, labels = self._outputs(sliceable(X), y)
        if not hasattr(self, "y_labels_"):
            self.y_labels_ = labels.along(0, 0, None)
        return [values]

    def _publish(self, freedom: float) -> None:
        rank = self.n_components_
        self.x_weights_, self.y_weights_ = (basis[:rank].T.copy() for basis in self.bases_)
        self.x_mean_, self.y_mean_ = (centre[0].copy() for centre in self.centres_)
        self.covariances_ = self.spectrum_[:rank] / freedom

    def transform(self, X: Any, y: Any = None) -> Any:
        """The scores of X; or, given y too, those of both."""
        scores = super().transform(X)
        if y is None:
            return scores
        values, labels = self._outputs(scores, y)
        return scores, self._label_scores(self._project(values, 1), labels)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean, over rows, of the products of the two scores, summed over the components."""
        scores = super().transform(X)
        others = self._project(self._outputs(scores, y)[0], 1)
        return float(np.vdot(np.asarray(scores), others) / len(others))

    def factor_tables(self) -> dict[Any, pd.DataFrame]:
        """The weights of ``"X"`` and of ``"y"``, with labels down and components across."""
        self._check_fitted()
        return {
            "X": table_of(self.x_weights_, self.labels_.index(1)),
            "y": table_of(self.y_weights_, self.y_labels_.index(1)),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
