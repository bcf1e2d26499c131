"""Temporal regularised matrix factorisation."""

import warnings
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import Flag, Lags, NonNegative, Positive, PositiveInt, Seed
from seqfactor.methods.lowrank.centred import Centred
from seqfactor.methods.lowrank.cp import CP
from seqfactor.methods.lowrank.penalised import forecast
from seqfactor.methods.lowrank.penalties import Autoregressive
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.masked import MaskedData, StoredData
from seqfactor.numerics.products import Array


@estimator
class TRMF(Centred):
    """Fill and forecast many series through a few hidden ones, each an autoregression.

    TRMF [1]_ minimises, over scores S, loadings W and coefficients c, the squared error of
    ``X = S W'`` on observed cells, plus ``ridge (|S|^2 + |W|^2) + lag_ridge |c|^2 +
    strength sum_rt (S[t, r] - sum_l c[r, l] S[t - l, r])^2``. It is `CP` with a ridge and an
    `Autoregressive` penalty; use that for a tensor, or to add a penalty in space.

    Parameters
    ----------
    n_components : int, default=2
    lags : int or list of int, default=(1,)
        In steps. Include the seasons, such as ``[1, 2, 24, 168]`` for hourly data.
    strength, ridge, lag_ridge : float, default=50, 0.5 and 0.5
        The authors' values, for standardised data.
    standardize : bool, default=True
        Give each variable a mean of 0 and a variance of 1 for the fit.
    coefficients : array of shape (n_lags,) or (n_components, n_lags), optional
        Hold c at these values.
    init : fitted TRMF, optional
        The start, for a rolling refit.
    tol : float, default=1e-5
    max_iter, order, sample_axis, random_state
        As for `CP`. The ordered axis is that of the samples, whichever of the two is given.

    Attributes
    ----------
    coefficients_ : array of shape (n_components, n_lags)
    spectral_radius_ : array of shape (n_components,)
        Above 1, that component's forecasts grow without limit.
    components_, mean_, scale_
        ``X = mean_ + scale_ * (scores @ components_)``.
    factors_, weights_, error_, n_iter_, converged_, history_
        As for `CP`.

    References
    ----------
    .. [1] Yu, Rao and Dhillon (2016), NeurIPS.
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    lags: Lags = (1,)
    strength: Positive = 50.0
    ridge: Positive = 0.5
    lag_ridge: NonNegative = 0.5
    standardize: Flag = True
    coefficients: Any = None
    init: Any = None
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-5
    random_state: Seed = None

    def _sample_axis(self, labels: Labels) -> int:
        if self.order is None:
            raise InputError("TRMF needs an ordered axis, so order cannot be None.")
        return labels.axis(self.order, "order") or super()._sample_axis(labels)

    def _standard(self, data: StoredData, labels: Labels, unit: float) -> Any:
        rows = self._rows_first(data).to_array()
        rows = (rows - self.mean_ / unit) / (self.scale_ / unit)
        return labels.attach(rows.T if self.sample_axis_ else rows)

    def _fit(self, data: StoredData, labels: Labels, unit: float) -> None:
        rows, axis = self._rows_first(data), self.sample_axis_
        self.order_, self.mean_, self.scale_ = axis, np.zeros(rows.shape[1]), np.ones(rows.shape[1])
        if self.standardize:
            self._measure(rows, unit, True)
        if self.init is not None and not isinstance(self.init, TRMF):
            raise InputError("init must be a fitted TRMF model.")
        penalty = Autoregressive(
            self.strength, lags=self.lags, coefficients=self.coefficients, ridge=self.lag_ridge
        )
        shared = {key: getattr(self, key) for key in ("ridge", "max_iter", "tol", "random_state")}
        start = getattr(self.init, "model_", "svd")
        model = CP(
            self.n_components,
            penalties=penalty,
            order=axis,
            sample_axis=axis,
            init=start,
            n_init=1,
            **shared,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Nothing is observed")  # this model says so itself
            self.model_ = model.fit(standard := self._standard(data, labels, unit))
            if self.standardize and isinstance(rows, MaskedData):
                # The mean of the cells that happen to be seen is off; the residuals say how far.
                misses = np.nansum(np.asarray(standard) - np.asarray(model.reconstruct()), axis)
                self.mean_ = self.mean_ + self.scale_ * misses / rows.counts[1].clip(1)
                model.set_params(init=(model.weights_, model.factors_)).fit(
                    self._standard(data, labels, unit)
                )
            model.set_params(init="svd")
        self.n_iter_, self.converged_, self.history_ = (
            model.n_iter_,
            model.converged_,
            model.history_,
        )
        scores, loadings = model._terms()[:: -1 if axis else 1]
        self._store_scores(scores, loadings, rows, unit)
        learnt: Any = model.penalties_[axis][0]
        self.sequence_ = model.sequence_
        self.coefficients_ = learnt.coefficients

    @property
    def spectral_radius_(self) -> Array:
        """Found when it is asked for, as its cost is the cube of the longest lag."""
        lags = tuple(np.atleast_1d(self.lags))
        return np.array([_radius(lags, row) for row in self.coefficients_])

    def _bridged_axes(self) -> list[int]:
        return [self.sample_axis_]

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        signs = peak_signs(self.model_.factors_[1 - self.sample_axis_].T)
        return np.asarray(self.model_.transform(self._standard(data, labels, unit))).T * signs

    def forecast(self, horizon: int) -> Any:
        """The next ``horizon`` rows, with future labels."""
        self._check_fitted()
        return forecast(self, self.model_.penalties_, horizon)


def _radius(lags: tuple[int, ...], coefficients: Array) -> float:
    polynomial = np.eye(1, max(lags) + 1)[0]
    np.subtract.at(polynomial, list(lags), coefficients)
    return float(np.abs(np.roots(polynomial)).max(initial=0.0))
