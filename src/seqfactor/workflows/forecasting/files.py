"""`seqfactor forecast`: from one file to another."""

from pathlib import Path
from typing import Any

import pandas as pd

from seqfactor.io.options import Options
from seqfactor.io.reading import read
from seqfactor.io.writing import check_outputs, check_picture, write_picture, write_to
from seqfactor.report.outlook import Forecast
from seqfactor.workflows.choices import choose_order
from seqfactor.workflows.forecasting.forecast import forecast


def forecast_file(
    source: Path,
    targets: dict[str, Path | None],
    order: str,
    force: bool,
    reading: dict[str, Any],
    **settings: Any,
) -> Forecast:
    """Write the forecast laid out like the data; and, if asked, its intervals and a picture."""
    check_outputs(source, targets, force)
    out, details, picture = targets.values()
    check_picture(picture)
    data = read(source, **reading)
    data, ordered, _ = choose_order(data.T if data.shape[0] == 1 else data, order, Options())
    if ordered is not None and ordered.name not in data.dims:
        name = data.dims[ordered.axis]
        data = (
            data.reset_coords(drop=True)
            .assign_coords({name: ordered.positions.to_numpy()})
            .rename({name: ordered.name})
        )
    axis = 0 if ordered is None else ordered.axis
    plain = ordered is None or ordered.is_listed
    moved = data.transpose(data.dims[axis], ...) if plain else data
    result = forecast(moved, order=None if plain else axis, **settings)
    write_to(out, result.mean.transpose(*data.dims).rename(data.name))
    if details is not None:
        cells = pd.MultiIndex.from_product([result.mean[name].to_index() for name in moved.dims])
        bounds = {name: getattr(result, name).values.ravel() for name in ("mean", "lower", "upper")}
        write_to(details, pd.DataFrame(bounds, cells))
    if picture is not None:
        write_picture(picture, result.plot())
    return result
