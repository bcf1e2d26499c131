"""Outputs that go with sequences: matched to their rows by label, and labelled again."""

from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.labels import match, positions_of
from seqfactor.core.sequences import Timeline, are_several
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.numerics.products import Array


def responses_for(
    y: Any, lines: list[Timeline], known: Timeline | None
) -> tuple[list[Array], Timeline]:
    """A table of outputs on each sequence's grid, and what describes their columns."""
    if y is None:
        raise InputError("The model requires y to be passed, but the target y is None.")
    given = y if are_several(y) and (len(lines) > 1 or len(y) == 1) else [y]
    if len(given) != len(lines):
        raise InputError(
            f"X holds {counted(len(lines), 'sequence')}. Give a y for each, in a list."
        )
    tables = []
    for outputs, line in zip(given, lines):
        values, labels = numeric(outputs)
        name, wanted = line.labels.names[line.axis], line.labels.indexes[line.axis]
        axis = labels.names.index(name) if labels.kind != "array" and name in labels.names else 0
        if known is None:
            series = isinstance(outputs, pd.Series)
            known = Timeline(labels.along(axis, 0, None), axis, None, 1.0, "steps", series)
        elif values.ndim == len(known.labels.shape) and values.size > len(values):
            values, labels = match(values, labels, known.labels, axis := known.axis)
        check_finite(values, labels)
        values, index = np.moveaxis(values, axis, 0), labels.indexes[axis]
        if wanted is not None and index is not None and not index.equals(wanted):
            if ((rows := positions_of(wanted, index, name)) < 0).any():
                raise InputError(f"y lacks {listing(wanted[rows < 0])} along {name!r}.")
            values = values[rows]
        width = int(np.prod(np.delete(known.labels.shape, known.axis)))
        if values.size != len(values) * width or len(values) != line.labels.shape[line.axis]:
            raise InputError(
                f"y has the shape {labels.shape}, which is inconsistent with the "
                f"{line.labels.shape[line.axis]:,} rows of X and {counted(width, 'output')}."
            )
        table = values.reshape(len(values), width).astype(np.float64)
        tables.append(line.placed(table))
    assert known is not None
    return tables, known


def responses_like(rows: Array, line: Timeline, known: Timeline) -> Any:
    """Outputs on a sequence's grid, with its row labels and in the container of the known ones."""
    return known.beside(line.rows(rows), line.labels.indexes[line.axis])
