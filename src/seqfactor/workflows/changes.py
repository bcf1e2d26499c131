"""`seqfactor changes`: a file's change scores, and its changes in words."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import counted
from seqfactor.diagnostics.changes import scores_and_changes
from seqfactor.io.options import Options
from seqfactor.io.reading import read
from seqfactor.io.writing import check_outputs, write_to
from seqfactor.methods.hankel.sst import SST
from seqfactor.report.findings import label_text
from seqfactor.workflows.choices import choose_order

_MOST_LISTED = 30


def changes_file(
    source: Path,
    out: Path | None,
    order: str,
    window: int | None,
    force: bool,
    reading: dict[str, Any],
) -> str:
    """Write a score for each step of the ordered axis, and a 1 where a change begins."""
    check_outputs(source, {"--out": out}, force)
    data = read(source, **reading)
    data, ordered, _ = choose_order(data.T if data.shape[0] == 1 else data, order, Options())
    name = data.dims[0 if ordered is None else ordered.axis]
    data, listed = data.transpose(name, ...), ordered is None or ordered.is_listed
    labels = data[name].to_index() if ordered is None or listed else ordered.positions
    others = [data[axis].to_index() for axis in data.dims[1:]]
    columns = pd.MultiIndex.from_product(others or [[data.name]]).map(
        lambda key: " ".join(map(str, key))
    )
    table = pd.DataFrame(data.values.reshape(len(data), -1), labels, columns)

    model = SST(window, order=None if listed else 0)
    scores, changes, window = scores_and_changes(table, model)
    flags = np.isin(np.arange(len(table)), changes["row"]).astype(int)
    write_to(out, pd.DataFrame({"score": scores.to_numpy(), "change": flags}, labels))
    places = changes.reset_index(drop=True).groupby("row")["series"].agg(list)
    lines = [
        f"{counted(len(places), 'change')} along {labels.name}, with a window of {window} steps."
    ]
    for row, series in places.iloc[:_MOST_LISTED].items():
        where = f" in {', '.join(series[:5])}{', ...' * (len(series) > 5)}" * (table.shape[1] > 1)
        lines.append(f"  {label_text(labels[row])}{where}")
    return "\n".join(lines + ["  ..."] * (len(places) > _MOST_LISTED))
