"""`seqfactor impute`: from one file to another."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError
from seqfactor.core.parameters import PROBABILITY
from seqfactor.io.options import Options
from seqfactor.io.reading import read
from seqfactor.io.writing import as_table, check_outputs, guarded, write_to
from seqfactor.workflows.choices import choose_order
from seqfactor.workflows.imputation.impute import Imputation, imputation
from seqfactor.workflows.metadata import attributes


def _as_filed(filled: xr.DataArray, data: xr.DataArray) -> pd.DataFrame:
    """A table with the labels in the file's order, and with the columns that describe them."""
    orders = dict(data.indexes) | data.attrs.get("file_order", {})
    filled = (
        filled.sel(orders) if all(index.is_unique for index in filled.indexes.values()) else filled
    )
    table = as_table(filled)
    for name, column in attributes(filled).items():
        on_rows = column.index.name in table.index.names and name not in table.columns
        if on_rows and (
            filled.ndim > 2 or column.dtype.kind not in "iuf"
        ):  # else read as a variable
            labels = table.index.get_level_values(column.index.name)
            table.insert(0, name, guarded(pd.Index(column.reindex(labels))))
    return table


def impute_file(
    source: Path,
    out: Path | None,
    details: Path | None,
    order: str,
    level: float,
    seed: int,
    force: bool,
    reading: dict[str, Any],
) -> Imputation:
    """Write the filled data, and if asked a row for each filled cell."""
    PROBABILITY.check("level", level)
    check_outputs(source, {"--out": out, "--details": details}, force)
    data = read(source, **reading)
    if order not in ("auto", "none", *data.dims) and order in data.coords:
        raise InputError(
            f"{order!r} describes an axis. Give --order the axis, and sort the file by it."
        )
    arranged, ordered, _ = choose_order(data, order, Options())
    result = imputation(arranged, None if ordered is None else ordered.axis, seed)
    write_to(out, _as_filed(result.filled, data))
    if details is not None:
        write_to(details, result.cells(level))
    return result
