"""Singular spectrum analysis of a series, several channels or an image."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import record
from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import (
    POSITIVE_INT,
    PROBABILITY,
    Flag,
    NonNegative,
    OptionalPositiveInt,
    PositiveInt,
    Seed,
    generator,
    one_of,
)
from seqfactor.core.sequences import one_or_all
from seqfactor.core.tensors import numeric
from seqfactor.methods.hankel.forecasting import Forecaster
from seqfactor.methods.hankel.grouping import roots_of
from seqfactor.methods.hankel.layout import Layout, Window, time_first, window_for
from seqfactor.methods.hankel.parts import Named, Oblique
from seqfactor.methods.hankel.record import Record, half_of
from seqfactor.methods.hankel.spectrum import unit_of
from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.products import Array

_MOST = 50


@estimator
class SSA(Named):
    """Split a series, several channels or an image into a trend, cycles and noise.

    Singular spectrum analysis [1]_ takes the SVD of the matrix whose columns are all windows of
    the data, and turns each term back into a series by averaging the copies of each sample. The
    matrix is not centred, and never stored. Channels, and the sequences of a list, stand side by
    side in it and share its left vectors [2]_.

    Parameters
    ----------
    n_components : int, optional
        The rank. By default up to 50 components are found, and only the trend and the cycles
        forecast. Gaps are filled at the rank, up to this one, that best predicts hidden cells.
    window : int or tuple, optional
        In steps; by default half of the length. A tuple has a size for each axis, as for an image:
        None is half of that side, and 1 leaves the axis as channels.
    scale : bool, default=False
        Divide each channel by its root mean square, so that a large one does not dominate.
    gaps : {"iterative", "sequential", "simultaneous"}, default="iterative"
        Refill the gaps from the reconstruction until they settle, and add what neighbouring
        residuals predict; or take the vectors of the complete windows, and forecast into each
        gap or fit each broken window. NaN at the ends of a series only makes it shorter, and is
        filled by a forecast.
    method : {"recurrent", "vector"}, default="recurrent"
        Forecast one value at a time, or whole windows, which is steadier far ahead.
    direction : {"auto", "column", "row"}, default="auto"
        Forecast each series alone from the left vectors, or all together from the right ones.
        "auto" is "row" for several series.
    base : {"reconstructed", "original"}, default="reconstructed"
        What a recurrent forecast starts from.
    max_iter, tol : default=1000 and 1e-6
        For the iterative filling of gaps.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels, which give the periods' unit, and a
        skipped step is a gap. None takes the rows as they stand.

    Attributes
    ----------
    singular_values_ : array of shape (n_components,)
    components_ : array of shape (n_components, cells of a window)
        The left singular vectors.
    explained_variance_ratio_ : array of shape (n_components,)
        Shares of the matrix's sum of squares, of which the mean can be most.
    groups_ : dict
        The components of "trend", of each cycle, such as "cycle 365 days", and of "rest".
    cycles_ : DataFrame
        Each cycle's ``period``, ``amplitude``, and ``growth`` (the log of its factor per unit).
    window_, error_, n_iter_, converged_, history_

    References
    ----------
    .. [1] Golyandina, Nekrutkin and Zhigljavsky (2001), Analysis of Time Series Structure.
    .. [2] Golyandina, Korobeynikov, Shlemov and Usevich (2015), J. Stat. Softw. 67(2).

    Examples
    --------
    >>> import seqfactor as sf
    >>> model = sf.SSA().fit(sf.datasets.load_co2())
    >>> list(model.groups_)[:3]
    ['trend', 'cycle 365 days', 'cycle 183 days']
    >>> trend, future = model.reconstruct("trend"), model.forecast(52)
    """

    n_components: OptionalPositiveInt = None
    window: Window = None
    _: KW_ONLY
    scale: Flag = False
    gaps: Annotated[str, one_of("iterative", "sequential", "simultaneous")] = "iterative"
    method: Annotated[str, one_of("recurrent", "vector")] = "recurrent"
    direction: Annotated[str, one_of("auto", "column", "row")] = "auto"
    base: Annotated[str, one_of("reconstructed", "original")] = "reconstructed"
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-6

    def fit(self, X: Any, y: object = None, *, region: Any = None) -> Self:
        """Fit the model to a series, to rows of several, to an image, or to a list of such.

        ``region`` is true at the cells to use. Only windows wholly inside it count, and a cell
        that none of them holds is NaN in the results.
        """
        return self._fit_sequences(X, region=region)

    def _fit(self, sequences: list[Array], region: Any = None) -> None:
        self._require(sequences, 2, "SSA")
        shape = (min(map(len, sequences)), *sequences[0].shape[1:])
        self.window_ = window_for(
            time_first(self.window, self.timelines_[0].axis), shape, half_of(sequences)
        )
        if self.window is None and 5 * shape[0] < max(map(len, sequences)):
            warn(f"A sequence of only {shape[0]:,} rows keeps the window short. Leave it out.")
        layout = self._layout()
        values = layout.pack(sequences)
        self.scale_ = np.full((len(values), *(1,) * len(layout.window)), unit := unit_of(values))
        self.region_ = None if region is None else layout.pack([self._region(region, sequences)])
        data = Record(values / unit, layout, self.region_, self.timelines_[0])
        if self.scale:
            self.scale_ = self.scale_ * data.standardise()
        most = min(data.operator.shape)
        self.n_components_ = rank = min(self.n_components or _MOST, most)
        if rank < (self.n_components or 0):
            warn(f"This window leaves {most} components, so n_components was lowered to that.")
        size = 8.0 * (6 * rank + 60) * data.operator.shape[0] + 200.0 * values.size
        require_memory(size, "SSA", "Ask for fewer components, or a shorter window.")

        self.fill_rank_ = None if self.n_components is None else rank
        history, converged = list[float](), True
        if data.holes.any():
            if self.gaps == "iterative" or not self.fill_rank_:
                self.fill_rank_ = data.best_rank(self.fill_rank_ or min(rank, most // 2 + 1))
            history, converged = data.fill(self.gaps, self.fill_rank_, self.max_iter, self.tol)
        singular, self.components_ = (operator := data.operator).leading(rank)
        self.singular_values_ = singular * (1.0 if self.scale else unit)
        self.explained_variance_ratio_ = shares = singular**2 / operator.sum_squares
        record(self, np.sqrt(np.clip(history or [1 - shares.sum()], 0, None)), converged)
        self.series_, self.valid_, self.gaps_ = data.values, data.valid, data.gaps
        self.ends_ = data.ends
        if data.ends is not None:
            data.extend(self._filling())

    def _region(self, region: Any, sequences: list[Array]) -> Array:
        inside, line = numeric(region)[0], self.timelines_[0]
        if len(sequences) > 1 or inside.shape != line.labels.shape:
            raise InputError(
                f"region must have the shape of the one array given: {line.labels.shape}."
            )
        return line.spread(inside) > 0

    def _filling(self) -> Array:
        """The vectors that fill gaps."""
        return self.components_[slice(self.fill_rank_) if self.fill_rank_ else self._found()[0]]

    def _embedded(self, sequences: list[Array], layout: Layout) -> Hankel:
        window_for(self.window_, (min(layout.lengths), *layout.others), self.window_)
        values = layout.pack(sequences) / self.scale_
        if self.region_ is not None and self.region_.shape != values.shape:
            raise InputError("This model has a region, so new data must have the shape of the old.")
        data = Record(values, layout, self.region_, self.timelines_[0])
        if data.gaps is not None:
            data.fill_from(self._filling(), self.max_iter, self.tol)
        return data.operator

    def _signal(self, group: Any) -> Any:
        """A group; by default the one that forecasts."""
        self._check_fitted()
        return (
            self._found()[0] if group is None and self.n_components is None else self._group(group)
        )

    def _vectors(self, group: Any) -> Array:
        return group.vectors if isinstance(group, Oblique) else self.components_[group]

    def esprit(self, group: Any = None) -> pd.DataFrame:
        """The ``period``, ``growth`` and ``modulus`` of each root of a group's shift matrix.

        A cycle has two roots. A modulus above 1 makes a forecast grow without limit. The default
        group is the one that forecasts.
        """
        vectors, window = self._vectors(self._signal(group)), self._layout().window
        roots = roots_of(vectors, window)[0] if len(vectors) else np.empty((0, len(window)))
        table = self._described(roots).assign(modulus=np.abs(roots[:, 0]), root=roots[:, 0])
        return table.sort_values("modulus", ascending=False, kind="stable", ignore_index=True)

    def _forecaster(self, horizon: int, group: Any) -> tuple[Forecaster, Array]:
        """The forecaster, and which of its steps follow the last row, for each series."""
        POSITIVE_INT.check("horizon", horizon)
        if len((layout := self._layout()).window) > 1 or self.region_ is not None:
            raise InputError(
                "Only series can be forecast: give one number as window, and no region."
            )
        tracks = layout.tracks(self.ends_)
        late = np.array([whole[2] - own[2] for whole, own in zip(layout.tracks(), tracks)])
        rows = self.direction == "row" or (self.direction == "auto" and len(tracks) > 1)
        way = {"method": self.method, "base": self.base, "direction": "row" if rows else "column"}
        series = (
            self._parts(self._operator(), [group])[0]
            if isinstance(group, Oblique)
            else self.series_
        )
        return Forecaster.of(series, tracks, 1, **way), late[:, None] + np.arange(horizon)

    def _ahead(self, rows: Array, steps: Array) -> Any:
        rows = np.take_along_axis(rows, steps, 1).reshape(len(self.timelines_), -1, steps.shape[1])
        rows = (rows * self.scale_).astype(self.dtype_)
        return one_or_all([t.ahead(own.T) for t, own in zip(self.timelines_, rows)], self.several_)

    def forecast(self, horizon: int, group: Any = None) -> Any:
        """The next ``horizon`` steps of a group of components, with future labels."""
        forecaster, steps = self._forecaster(horizon, group := self._signal(group))
        rows = forecaster.ahead(self._vectors(group), steps.max() + 1)
        if not np.abs(rows).max() < 1e30:
            raise InputError("The forecast grows without limit. Use fewer components or steps.")
        if np.abs(rows).max() > 30 * np.abs(self.series_).max():
            warn("The forecast far outgrows the data: esprit() shows a root with a modulus over 1.")
        return self._ahead(rows, steps)

    def forecast_interval(
        self,
        horizon: int,
        level: float = 0.9,
        n_resamples: int = 100,
        random_state: Seed = 0,
    ) -> tuple[Any, Any]:
        """The lower and upper bounds that should hold a share ``level`` of the coming values.

        The error is that of refits to the reconstruction plus resampled residuals, with the noise
        itself; or that of forecasts from earlier origins, where it is larger.
        """
        PROBABILITY.check("level", level)
        POSITIVE_INT.check("n_resamples", n_resamples)
        forecaster, steps = self._forecaster(horizon, chosen := self._signal(None))
        centre = forecaster.ahead(self.components_[chosen], count := steps.max() + 1)
        rng = generator(random_state)
        variances = forecaster.variances(self.components_, chosen, count, n_resamples, rng)
        half = ndtri((1 + level) / 2) * np.sqrt(variances)
        return self._ahead(centre - half, steps), self._ahead(centre + half, steps)

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The left singular vectors, with a row for each cell of a window."""
        self._check_fitted()
        lags = pd.RangeIndex(self.components_.shape[1], name="lag")
        return {
            "lag": pd.DataFrame(
                self.components_.T, lags, component_names(self.n_components_), copy=True
            )
        }
