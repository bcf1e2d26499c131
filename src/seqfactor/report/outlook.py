"""The result of `forecast`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from seqfactor.core.sequences import Timeline
from seqfactor.numerics.products import Array


@dataclass(frozen=True)
class Forecast:
    """The coming values, their intervals, and the evidence. Print it for a summary in words.

    ``mean``, ``lower`` and ``upper`` are like the input, or lists for several sequences. ``method``
    is a row of ``backtest``, which gives each candidate's root mean square ``error`` over that of
    the naive forecast, its ``weight`` in the average, and the ``origins`` that it ran from.
    ``periods`` are in steps.
    """

    mean: Any
    lower: Any
    upper: Any
    method: str
    backtest: pd.DataFrame
    periods: list[float]
    level: float
    findings: list[str]
    _past: Array
    _line: Timeline
    _future: pd.Index | None

    def plot(self, n_series: int = 6) -> Any:
        """A figure of the first sequence's first series: their latest rows, and what follows."""
        from seqfactor.report.series import plot_forecast

        return plot_forecast(self, n_series)

    def __repr__(self) -> str:
        return "\n".join(self.findings)
