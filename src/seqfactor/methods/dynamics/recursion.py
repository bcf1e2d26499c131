"""What every fitted vector autoregression can do: predict, forecast and respond to a shock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from seqfactor.core.dynamic import Dynamic, mean_of_rows
from seqfactor.core.errors import warn
from seqfactor.core.parameters import PROBABILITY
from seqfactor.numerics.autoregression import (
    filtered,
    is_stable,
    latest_state,
    run,
    spectral_radius,
)
from seqfactor.numerics.eigen import square_root, whitening
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import triangle


@dataclass(eq=False, repr=False)
class Recursion(Dynamic):
    """``x[t] = intercept_ + sum_l coefficients_[l - 1] @ x[t - l] + e[t]``."""

    def _store(self, tables: list[Array], found: Array, means: Array, covariance: Array) -> None:
        """Keep the coefficients by lag, and the intercept that the ``means`` of the lags imply."""
        self.coefficients_, self.noise_covariance_ = found, (covariance + covariance.T) / 2
        self.intercept_ = means[0] - np.einsum("lij,lj->i", found, means[1:])
        self.noise_factor_ = square_root(self.noise_covariance_)
        self.mean_, self.n_lags_ = means[0], len(found)
        self.states_ = list(map(self._state, tables))
        if not is_stable(found):
            warn(
                f"The fitted {type(self).__name__} has a spectral radius of 1 or more, so its "
                "forecasts do not settle and may grow without limit. Difference trending series."
            )

    def _system(self) -> tuple[Array, Array, Array, Array]:
        """The coefficients, intercept, factor of the noise and mean. The series come first."""
        return self.coefficients_, self.intercept_, self.noise_factor_, self.mean_

    def _state(self, table: Array) -> tuple[Array, Array]:
        return latest_state(table, *self._system())

    def _predicted(self, table: Array) -> Array:
        return filtered(table, self.coefficients_) + self.intercept_

    @property
    def spectral_radius_(self) -> float:
        """Found when it is asked for, as its cost is the cube of series times lags."""
        return spectral_radius(self.coefficients_)

    def predict(self, X: Any) -> Any:
        """Each row as the rows before it predict it; NaN where they are missing."""
        return self._each(X, self._predicted)

    def _mean_squares(self, tables: list[Array], white: Array) -> float:
        """That of the whitened errors of `predict`."""
        misses = np.vstack([table - self._predicted(table) for table in tables])
        return mean_of_rows(row_squares(misses @ white), self.n_lags_)

    def score(self, X: Any, y: object = None) -> float:
        """The mean Gaussian log-likelihood of the rows that `predict` reaches."""
        tables = self._new_tables(X)[0]
        white = whitening(self.noise_covariance_)
        squares = self._mean_squares(tables, white)
        root = self.noise_covariance_ @ white
        volume = np.log(np.abs(triangle(root).diagonal())).sum()
        return float(-(squares + white.shape[1] * np.log(2 * np.pi)) / 2 - volume)

    def _paths(self, horizon: int, states: list[tuple[Array, Array]]) -> Array:
        coefficients, intercept, *_ = self._system()
        inputs = np.broadcast_to(intercept[:, None], (horizon, len(intercept), len(states)))
        paths = run(coefficients, inputs, np.stack([state for state, _ in states], axis=2))
        return np.moveaxis(paths[:, : self.n_features_in_], 2, 0)

    def forecast(self, horizon: int, X: Any = None) -> Any:
        """The ``horizon`` rows that follow the training data, or ``X``, with future labels."""
        self._check_horizon(horizon)
        states, lines, several = self._origins(X)
        return self._ahead(self._paths(horizon, states), lines, several)

    def _responses(self, horizon: int, shocks: Array) -> Array:
        inputs = np.zeros((horizon, *shocks.shape))
        inputs[0] = shocks
        return run(self._system()[0], inputs)[:, : self.n_features_in_]

    def _deviations(self, horizon: int, states: list[tuple[Array, Array]]) -> Iterator[Array]:
        coefficients, _, noise, _ = self._system()
        variances = row_squares(self._responses(horizon, noise)).cumsum(axis=0)
        for _, doubt in states:
            carried = run(coefficients, np.zeros((horizon, *doubt.shape[1:])), doubt)
            yield np.sqrt(variances + row_squares(carried[:, : self.n_features_in_]))

    def forecast_interval(self, horizon: int, level: float = 0.9, X: Any = None) -> tuple[Any, Any]:
        """The lower and upper bounds that hold a share ``level`` of the coming values.

        They take the noise as Gaussian, and the coefficients as exact.
        """
        PROBABILITY.check("level", level)
        self._check_horizon(horizon, getattr(self, "n_features_in_", 1))
        states, lines, several = self._origins(X)
        with np.errstate(over="ignore", invalid="ignore"):
            half = ndtri((1 + level) / 2) * np.array(list(self._deviations(horizon, states)))
            paths = self._paths(horizon, states)
            lower, upper = paths - half, paths + half
        return self._ahead(lower, lines, several), self._ahead(upper, lines, several)

    def _shocks(self) -> Array:
        return np.eye(self.n_features_in_)

    def impulse_response(self, horizon: int) -> Array:
        """``[h, i, j]`` is the effect on series i, h steps on, of a unit of shock j."""
        self._check_horizon(horizon, getattr(self, "n_features_in_", 1))
        return self._responses(horizon, self._shocks())
