"""The result of an analysis, as a report needs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.ordering import coordinates
from seqfactor.diagnostics.gradients.horseshoe import Horseshoe
from seqfactor.diagnostics.oscillation.table import Oscillations
from seqfactor.numerics.products import Array
from seqfactor.report.findings import findings


@dataclass(frozen=True)
class Order:
    """An ordered axis, what it is ordered by, and where each of its labels lies."""

    axis: int
    name: Any
    positions: pd.Index
    empty: Any = False  # the steps at which nothing is observed

    @property
    def is_listed(self) -> bool:
        """Whether the order is only that in which the labels stand."""
        return isinstance(self.positions, pd.RangeIndex) and self.positions.name is None

    @property
    def coordinates(self) -> Array:
        found = coordinates(self.positions, self.name)
        return np.arange(len(self.positions), dtype=float) if found is None else found.values


@dataclass(frozen=True, repr=False)
class Result:
    title: str
    command: str
    data: xr.DataArray
    prepared: xr.DataArray  # after any logarithm, centring or scaling: what the model was fitted to
    residuals: xr.DataArray
    completed: xr.DataArray | None
    order: Order | None
    model: Any
    components: pd.DataFrame
    oscillations: Oscillations | None
    rank_table: pd.DataFrame | None
    colours: pd.Series | None
    places: pd.DataFrame | None  # the coordinates of one axis, which names the index
    intervals: dict[Any, pd.DataFrame] | None
    choices: dict[str, str]
    gradient: Horseshoe | None = None  # if the order was to be inferred
    parts: pd.DataFrame | None = None  # of one series: its trend, its cycles and the rest
    # For data that were never in memory: the result at the cells that ``data`` holds.
    sample: Result | None = None
    gaps: float | None = None  # and the share of all their cells that is missing

    @property
    def sizes(self) -> dict[str, int]:
        if self.sample is not None:
            return dict(zip(map(str, self.data.dims), self.model.labels_.shape))
        return {str(name): length for name, length in self.data.sizes.items()}

    @property
    def rank(self) -> int:
        return len(self.components)

    @property
    def loss(self) -> str:
        return getattr(self.model, "loss", "frobenius")

    @property
    def explained(self) -> float:
        """The share explained: of the variance for PCA and SSA, else of the sum of squares."""
        if self.parts is not None:
            return float(self.components["share"][self.parts.columns != "rest"].sum())
        return float(self.components["share"].sum())

    @property
    def factors(self) -> dict[Any, pd.DataFrame]:
        """For each axis, a unit column per component."""
        if self.parts is None:
            return self.model.factor_tables()
        names, variable = self.components.index, self.data.dims[1]
        courses = self.parts / self.components["weight"].replace(0, 1).to_numpy()
        alone = pd.DataFrame(1.0, self.data[variable].to_index(), names)
        return {self.data.dims[0]: courses.set_axis(names, axis=1), variable: alone}

    @property
    def shifts(self) -> pd.DataFrame | None:
        """For a shifted model, each component's delays in the units of the ordered axis."""
        return self.model.shift_table() if hasattr(self.model, "shift_table") else None

    @property
    def findings(self) -> list[str]:
        """What was found, in plain sentences."""
        return findings(self)

    @property
    def summary(self) -> dict[str, Any]:
        """The result as plain values, as written to summary.json."""
        table = self.components.astype(object).where(self.components.notna(), None)
        return {
            "shape": self.sizes,
            "order": None if self.order is None else str(self.order.name),
            "missing": float(np.isnan(self.data.values).mean()) if self.gaps is None else self.gaps,
            "model": type(self.model).__name__,
            "loss": self.loss,
            "rank": self.rank,
            "explained": self.explained,
            "components": table.to_dict("records"),
            "period_unit": None if self.oscillations is None else self.oscillations.unit,
            "gradient": None if self.gradient is None else self.gradient.shape,
            "findings": self.findings,
            "choices": self.choices,
            "command": self.command,
        }

    def __repr__(self) -> str:
        return "\n".join(self.findings)
