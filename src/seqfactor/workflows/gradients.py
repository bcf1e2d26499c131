"""`analyze --order infer`: put the samples in the order of their hidden gradient."""

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import listing
from seqfactor.core.labels import strip
from seqfactor.core.preparation import Step, prepare
from seqfactor.diagnostics.gradients.horseshoe import Horseshoe, horseshoe
from seqfactor.diagnostics.gradients.ordination import totals_of
from seqfactor.io.options import Options
from seqfactor.report.result import Order
from seqfactor.workflows.choices import order_by_attribute

_NAME = "inferred position"


def infer_order(
    data: xr.DataArray, steps: list[Step], rng: np.random.Generator
) -> tuple[xr.DataArray, Order | None, Horseshoe, str]:
    """The data sorted along their first axis, that axis, what was found, and the reason."""
    values, labels = strip(data)
    rows = prepare(values, labels, steps, 0)[0].reshape(len(values), -1)
    axis, kept, note = labels.names[0], ~np.isnan(rows).all(axis=1), ""
    totals = None if steps else totals_of(rows)
    if totals is not None and totals.any():
        kept &= totals > 0.01 * np.median(totals[totals > 0])
    if not kept.all():
        note = f" Left out as all but empty: {listing(labels.index(0)[~kept])}."
    table, plain = pd.DataFrame(rows[kept], labels.index(0)[kept]), totals is None
    found = horseshoe(table, "euclidean" if plain else "hellinger", random_state=rng)
    words = "Euclidean distances" if plain else "Hellinger distances, as the data are like counts"
    if not found.ordered:
        return data, None, found, f"None: no gradient was found by {words}."
    data = data.isel({axis: kept}).assign_coords({_NAME: (axis, found.position.to_numpy())})
    data, order, _ = order_by_attribute(data, found.position.rename(_NAME), Options())
    return data, order, found, f"{axis}, sorted along the gradient found by {words}.{note}"
