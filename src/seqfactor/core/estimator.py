"""What every estimator shares."""

from copy import deepcopy
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from seqfactor.core.labels import Labels
from seqfactor.core.parameters import rules_of


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose parameters are annotated fields."""

    labels_: Labels

    def _check_parameters(self) -> None:
        cls: type = type(self)
        for name, rule in rules_of(cls).items():
            rule.check(name, getattr(self, name))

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
