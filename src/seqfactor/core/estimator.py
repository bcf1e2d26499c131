"""What every estimator shares."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from seqfactor.core.labels import Labels
from seqfactor.core.parameters import check_fields
from seqfactor.core.progress import Progress


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose parameters are annotated fields."""

    labels_: Labels

    @contextmanager
    def _fitting(self) -> Iterator[Any]:
        """Yield an unfitted copy to do the work, so that a refused fit leaves this one be."""
        check_fields(self)
        copy: Any = object.__new__(type(self))
        state = self._fitted_state()
        for key, value in vars(self).items():
            if key not in state:  # a NumPy scalar would impose its precision, and may overflow
                vars(copy)[key] = value.item() if isinstance(value, np.generic) else value
        # A fit by chunks is many short passes, none of which would show a bar of its own.
        with Progress("Fitting") if getattr(self, "by_chunks", False) else nullcontext():
            yield copy
        self.__dict__ = vars(copy)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "labels_")

    def _fitted_state(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k.endswith("_") and not k.startswith("_")}

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own clone would strip the fit from a model given as ``init``.
        return type(self)(**deepcopy(self.get_params(deep=False)))
