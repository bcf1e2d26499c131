"""`seqfactor impute`: from one file to another."""

from pathlib import Path
from typing import Any

from seqfactor.core.errors import InputError
from seqfactor.core.parameters import PROBABILITY
from seqfactor.io.options import Options
from seqfactor.io.reading import read
from seqfactor.io.writing import check_free_file, write_to
from seqfactor.workflows.choices import choose_order
from seqfactor.workflows.imputation.impute import Imputation, imputation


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
    targets = [path for path in (out, details) if path is not None]
    for path in targets:
        check_free_file(path, force)
    if len({path.resolve() for path in (source, *targets)}) <= len(targets):
        raise InputError("The input, --out and --details must be different files.")
    data = read(source, **reading)
    if order not in ("auto", "none", *data.dims) and order in data.coords:
        raise InputError(
            f"{order!r} describes an axis. Give --order the axis, and sort the file by it."
        )
    arranged, ordered, _ = choose_order(data, order, Options())
    result = imputation(arranged, None if ordered is None else ordered.axis, seed)
    write_to(out, result.filled.reindex_like(data) if arranged is not data else result.filled)
    if details is not None:
        write_to(details, result.cells(level))
    return result
