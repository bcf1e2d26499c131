"""What a fitted convolutive model does with its motifs: new recordings, and reconstructions."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.driver import ConvergenceWarning
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.factor_model import FactorModel, _cast, _result_type
from seqfactor.core.labels import (
    Labels,
    component_names,
    in_order_of,
    positions_of,
    sliced,
)
from seqfactor.core.ordering import time_axis
from seqfactor.core.sequences import Timeline, are_several, one_or_all
from seqfactor.core.tensors import check_finite, describe_cells, numeric, refuse_negative, to_data
from seqfactor.methods.alignment.convolutive.canvas import ACTIVATIONS, Canvas, render
from seqfactor.methods.alignment.convolutive.layout import check_step, from_grid, line_of, to_grid
from seqfactor.methods.alignment.convolutive.solver import Solver
from seqfactor.methods.alignment.convolutive.steps import misfit
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.products import Array


class Convolution(FactorModel):
    """The public methods of `ConvolutiveNMF`. Each takes a list of recordings as well as one."""

    loss: str
    motifs_: Array
    activations_: Any
    gains_: Array
    baseline_: Array | None
    feature_axis_: int
    channel_axis_: int | None
    timelines_: list[Timeline]
    several_: bool
    n_shifts_: int
    beta_: int
    level_: float  # the data's mean, which the two charges below take as 1
    threshold_: float
    shrinkage_: float

    additive: ClassVar[bool] = False
    rescores: ClassVar[bool] = True
    nonnegative_input: ClassVar[bool] = True

    def _sample_axis(self, labels: Labels) -> int:
        sample = labels.axis(self.sample_axis, "sample_axis")
        if not self.order or (self.order == "auto" and self.sample_axis != 0):
            return sample
        time = time_axis(labels, self.order, 0)
        if self.sample_axis != 0 and sample != time:
            raise InputError(
                f"sample_axis={self.sample_axis!r} is not the axis of time, order={self.order!r}. "
                "The samples of ConvolutiveNMF are its time steps, so give only order=."
            )
        return time

    def _order_axis(self, labels: Labels) -> int:
        return self._sample_axis(labels)

    def _bridged_axes(self) -> list[int]:
        return [self.sample_axis_]

    def _check_values(self, values: Any, labels: Labels) -> None:
        remedy = "Clip them at zero if they are noise, or subtract each feature's minimum."
        refuse_negative(values, labels, type(self).__name__, remedy)
        if self.loss == "is" and (zero := values == 0).any():
            raise InputError(
                f"loss='is' needs values above 0, and the data hold "
                f"{describe_cells(zero, labels, 'zero')}. Add a small floor, or use loss='kl'."
            )

    def _published(self, activations: Array) -> Array:
        """Activations as steps x components, with the shifts last if there are several."""
        return activations[0] if self.n_shifts_ == 1 else np.moveaxis(activations, 0, 2)

    def _in_units(self, loss: float, level: float) -> float:
        """A loss on a canvas of this level, in the user's units. It may overflow to infinity."""
        return prod([loss, *[float(level)] * self.beta_])

    def _explain(
        self, values: Array, labels: Labels, unit: float = 1.0
    ) -> tuple[Array, Timeline, float]:
        """A new recording's activations at every step, where its rows lie, and twice its loss."""
        line = line_of(values, labels, self.sample_axis_, self.order_)
        check_step(line, self.timelines_[0])
        grid, rank = to_grid(values, line, self.channel_axis_), len(self.motifs_)
        size = 8.0 * (5 * grid.size + 10 * len(grid) * rank * self.n_shifts_)
        require_memory(size, "These activations", "Pass the recording in parts.")
        if self.baseline_ is None:
            return self._activate(grid, line, unit)
        found = self._activate((grid - self.baseline_ / unit).clip(0), line, unit)[0]
        return found, line, self._in_units(self._squares(values, found, line, unit), unit)

    def _squares(self, values: Array, activations: Array, line: Timeline, unit: float) -> float:
        return float(np.nansum((values - self._rendered(activations, line) / unit) ** 2))

    def _activate(self, grid: Array, line: Timeline, unit: float) -> tuple[Array, Timeline, float]:
        (rank, lags, _), level = self.motifs_.shape, float(np.nanmean(grid, dtype=np.float64))
        if not level:
            return np.zeros((len(grid), rank, self.n_shifts_)), line, 0.0
        canvas = Canvas([grid], lags, self.n_shifts_, level)
        ratio = min(max(self.level_ / unit / level, 1e-100), 1e100)
        threshold = self.threshold_ * ratio ** (self.beta_ - 1)
        solver = Solver(canvas, self.beta_, threshold=threshold, shrinkage=self.shrinkage_)
        run = solver.project(np.ascontiguousarray(self.motifs_.T), self.gains_[:, None])
        if not run.converged:
            warn(
                f"The activations were still improving after {len(run.history):,} iterations. "
                "Fit the model with fewer components, or a larger l1.",
                ConvergenceWarning,
            )
        activations = np.moveaxis(run.state[ACTIVATIONS][:, canvas.spans[0]], 0, 2)
        loss = self._in_units(misfit(canvas, run.state, self.beta_), level * unit)
        return activations * (level * unit), line, loss

    def _explain_new(self, X: Any) -> tuple[Array, Array, Timeline, float]:
        values, labels = self._new_values(X)
        data, unit = to_data(values, labels)
        return values, *self._explain(data.to_array(), labels, unit)

    def _project(self, data: StoredData, labels: Labels, unit: float) -> Array:
        activations, line, _ = self._explain(data.to_array(), labels, unit)
        return line.rows(activations.reshape(len(activations), -1)).T

    def _rendered(self, activations: Array, line: Timeline) -> Array:
        """The recording that activations on this line's grid make, in the user's arrangement."""
        (rank, _, features), channels, steps = (
            self.motifs_.shape,
            len(self.gains_),
            len(activations),
        )
        shape = (channels, steps, features + self.n_shifts_ - 1)
        size = 8.0 * prod(shape[1:]) * (2 * channels + rank * (channels > 1))
        require_memory(
            size, "The reconstruction", "Pass parts of the activations to inverse_transform."
        )
        state = [self.motifs_.T, np.moveaxis(activations.reshape(steps, rank, -1), 2, 0)]
        cells = render([*state, self.gains_[:, None]], np.empty(shape))
        grid = cells[..., :features].swapaxes(0, 1)
        grid += 0.0 if self.baseline_ is None else self.baseline_
        return from_grid(grid, line, self.channel_axis_)

    def _score_names(self) -> pd.Index:
        names = component_names(self.n_components_)
        if self.n_shifts_ == 1:
            return names
        shifted = [f"{name}_shift_{p}" for name in names for p in range(self.n_shifts_)]
        return pd.Index(shifted, name=names.name)

    def _label_scores(self, scores: Array, labels: Labels) -> Any:
        axis = self.sample_axis_
        names, indexes = (
            (labels.names[axis], "component"),
            (labels.indexes[axis], self._score_names()),
        )
        return Labels(labels.kind, scores.shape, names, indexes).attach(scores)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` returns."""
        self._check_fitted()
        return self._score_names().to_numpy(object)

    def transform(self, X: Any) -> Any:
        """A recording's activations, the motifs held: a column for each component and shift."""
        return list(map(self._transform, X)) if are_several(X) else self._transform(X)

    def inverse_transform(self, scores: Any) -> Any:
        """The recording that these activations make."""
        self._check_fitted()
        if are_several(scores):
            return list(map(self.inverse_transform, scores))
        (values, given), names = numeric(scores), self._score_names()
        if values.shape[1:] not in [(len(names),), (self.n_components_, self.n_shifts_)]:
            raise InputError(
                f"Activations need {counted(len(names), 'column')} ({listing(names, 2)}), and "
                f"these have the shape {values.shape}."
            )
        check_finite(values, given)
        if (gaps := np.isnan(values)).any():
            found = describe_cells(gaps, given, "missing value")
            raise InputError(f"The activations hold {found}. Give 0 where a motif is absent.")
        if given.indexes[1] is not None and given.indexes[1].isin(names).all():
            values = values[:, positions_of(names, given.indexes[1], "component")]
        values, time = values.reshape(len(values), -1), self.sample_axis_
        labels = self.labels_.along(time, len(values), given.indexes[0])
        line = replace(line_of(values, given, 0, self.order_), labels=labels, axis=time)
        grid = line.placed(values.astype(np.float64))
        if line.places is not None:
            grid[line.sources < 0] = 0.0
        return labels.attach(_cast(self._rendered(grid, line), self.dtype_))

    def reconstruct(self, where: Mapping[int | str, Any] | None = None) -> Any:
        """The model's version of each training recording, gaps included.

        ``where`` picks a slice: it maps axes to a label or a list of labels, or to a ``slice``
        of positions. On an axis without labels, positions are the labels.
        """
        self._check_fitted()
        results = []
        for activations, line in zip(self._each_activation(), self.timelines_):
            values, (chosen, labels) = (
                self._rendered(activations, line),
                sliced(line.labels, where or {}),
            )
            for axis, wanted in chosen.items():
                values = values[(slice(None),) * axis + (wanted,)]
            results.append(labels.attach(_cast(values, self.dtype_)))
        return one_or_all(results, self.several_)

    def _each_activation(self) -> list[Array]:
        return self.activations_ if self.several_ else [self.activations_]

    def complete(self, X: Any) -> Any:
        """``X`` with its gaps filled from its activations, and its other cells untouched."""
        if are_several(X):
            return list(map(self.complete, X))
        if getattr(self, "preparation_", None):
            raise InputError("This model is of prepared data. Fill gaps with seqfactor.impute.")
        values, activations, line, _ = self._explain_new(X)
        filled = np.where(np.isnan(values), self._rendered(activations, line), values)
        return in_order_of(line.labels.attach(_cast(filled, _result_type(values))), X)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean, over new steps, of the squared error or divergence on observed cells."""
        found = [self._explain_new(x) for x in (X if are_several(X) else [X])]
        steps = sum(values.shape[self.sample_axis_] for values, *_ in found)
        return -sum(loss for *_, loss in found) / steps / (1 if self.beta_ == 2 else 2)

    def motif_table(self) -> pd.DataFrame:
        """The motifs, with a row for each component and lag, and the features' labels across."""
        self._check_fitted()
        rank, lags, features = self.motifs_.shape
        rows = pd.MultiIndex.from_product([component_names(rank), pd.RangeIndex(lags, name="lag")])
        columns = self.labels_.index(self.feature_axis_)
        return pd.DataFrame(self.motifs_.reshape(-1, features), rows, columns, copy=True)

    def _as_start(
        self, labels: Labels, feature: int, channel: int | None, lines: list[Timeline]
    ) -> dict[str, Any]:
        """The parts that suit other data, arranged by their labels."""
        self._check_fitted()

        def arranged(values: Array, own: int | None, axis: int | None) -> Array:
            given = None if own is None else self.labels_.indexes[own]
            wanted = None if axis is None else labels.indexes[axis]
            if given is None or wanted is None or given.equals(wanted):
                return values
            positions = positions_of(wanted, given, wanted.name)
            if (positions < 0).any():
                raise InputError(
                    f"The model in init does not know {listing(wanted[positions < 0])}. "
                    "Drop them from the data."
                )
            return values[..., positions]

        start: dict[str, Any] = {"motifs": arranged(self.motifs_, self.feature_axis_, feature)}
        if len(self.gains_) == (1 if channel is None else labels.shape[channel]):
            start["gains"] = arranged(self.gains_.T, self.channel_axis_, channel).T
        if [line.length for line in lines] == [line.length for line in self.timelines_]:
            start["activations"] = self._each_activation()
        return start
