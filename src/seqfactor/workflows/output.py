"""The result of `analyze`, and the folder that it is written to."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from seqfactor.io.models import save
from seqfactor.io.writing import (
    as_table,
    check_free,
    check_inputs_kept,
    file_names,
    staged,
    write_table,
)
from seqfactor.report.interactions import InteractionResult
from seqfactor.report.result import Result
from seqfactor.report.spectrogram import SpectrogramResult
from seqfactor.workflows.modelling import model_name

OUTPUTS = ("report.html", "summary.json", "model.sqf", "completed.csv", "intervals.csv", "factors")
_PARTS, _ORDER = "series_parts.csv", "inferred_order.csv"  # only some analyses have these
_SHIFTS = "shifts.csv"
_FACTOR = "manybody_factor"


@dataclass(frozen=True, repr=False)
class Analysis(Result):
    """What `analyze` found. Print it for the findings, or `write` it to a folder."""

    def write(self, out: str | PathLike[str], force: bool = False) -> Path:
        """Write the report, summary, model, factors and filled data. Returns the report's path."""
        from seqfactor.report.page import render  # Matplotlib is slow to import

        factors, more = self.factors, {}
        if self.parts is not None:
            more[_PARTS] = self.parts
        if self.shifts is not None:
            more[_SHIFTS] = self.shifts
        if self.gradient is not None and self.gradient.ordered:
            more[_ORDER] = self.gradient.position.sort_values().to_frame()
        check_free(Path(out), names := (*OUTPUTS, *more), force)
        more |= {"intervals.csv": _long(factors, self.intervals)} if self.intervals else {}
        return _write(self, Path(out), names, render(self), factors, more)


@dataclass(frozen=True, repr=False)
class SpectrogramAnalysis(SpectrogramResult, Analysis):
    """What `analyze` found in a recording's spectrogram. Print it, or `write` it to a folder."""


@dataclass(frozen=True, repr=False)
class InteractionAnalysis(InteractionResult):
    """What `analyze` found by the many-body model. Print it, or `write` it to a folder."""

    def write(self, out: str | PathLike[str], force: bool = False) -> Path:
        """Write the report, summary, model, tables and filled data. Returns the report's path."""
        from seqfactor.report.page import render_interactions

        check_free(Path(out), names := outputs("manybody"), force)
        factors = {}
        for axes, table in self.model.factor_tables().items():
            long = table.stack(future_stack=True).to_frame() if len(axes) > 1 else table
            factors["-".join(map(str, axes))] = long.set_axis([_FACTOR], axis=1)
        more = {"interactions.csv": self.interactions.drop(columns="axes")}
        return _write(self, Path(out), names, render_interactions(self), factors, more)


def outputs(model: str) -> tuple[str, ...]:
    return OUTPUTS + ("interactions.csv",) * (model_name(model) == "manybody")


def _write(
    result: Any,
    out: Path,
    names: tuple[str, ...],
    page: str,
    factors: dict[Any, pd.DataFrame],
    more: dict[str, pd.DataFrame],
) -> Path:
    with staged(out, names) as folder:
        (folder / "report.html").write_text(page, encoding="utf-8")
        summary = json.dumps(result.summary, indent=2, ensure_ascii=False, allow_nan=False)
        (folder / "summary.json").write_text(summary + "\n", encoding="utf-8")
        save(result.model, folder / "model.sqf")
        (folder / "factors").mkdir()
        _keep_users_files(out / "factors", folder / "factors")
        for name, table in zip(file_names(factors), factors.values()):
            write_table(table, folder / "factors" / f"{name}.csv")
        for name, table in more.items():
            write_table(table, folder / name)
        if result.completed is not None:
            write_table(as_table(result.completed), folder / "completed.csv")
    return out / "report.html"


def _long(factors: dict[Any, pd.DataFrame], intervals: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """A row for each axis, label and component, with the value and its bounds."""
    parts = []
    for name, table in factors.items():
        keys = [[str(name)], table.index.to_flat_index().astype(str), table.columns]
        columns = {"value": table, **{end: intervals[name][end] for end in ("lower", "upper")}}
        index = pd.MultiIndex.from_product(keys, names=["axis", "label", "component"])
        parts.append(
            pd.DataFrame({k: part.to_numpy().ravel() for k, part in columns.items()}, index)
        )
    return pd.concat(parts)


def _keep_users_files(old: Path, new: Path) -> None:
    """Carry over whatever in an earlier folder of factors is not a table of factors."""
    for path in old.iterdir() if old.is_dir() else ():
        if path.is_dir():
            shutil.copytree(path, new / path.name, symlinks=True)
        else:
            with path.open("rb") as file:
                header = file.readline(1000) if path.suffix == ".csv" else b""
                ours = b",component_1" in header or f",{_FACTOR}".encode() in header
            if not ours:
                shutil.copy2(path, new)


def check_output(out: str | PathLike[str], force: bool, inputs: Iterable[Any], model: str) -> None:
    """Refuse a folder that may not be written, or whose outputs would replace an input."""
    check_free(Path(out), names := outputs(model), force)
    check_inputs_kept(Path(out), (*names, _PARTS, _ORDER, _SHIFTS), inputs)
