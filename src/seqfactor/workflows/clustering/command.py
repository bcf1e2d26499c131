"""From a file of series, or a folder of recordings, to a table of clusters and a picture."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.parameters import POSITIVE_INT
from seqfactor.io.reading import blamed_on, read
from seqfactor.io.writing import check_outputs, check_picture, write_picture, write_to
from seqfactor.methods.alignment.clusters import require_items, ward
from seqfactor.methods.alignment.distances import METRIC, distances_within, dtw_path, sbd
from seqfactor.methods.alignment.kshape import KShape
from seqfactor.methods.alignment.worm import WormTensor
from seqfactor.numerics.gaps import bridge_gaps
from seqfactor.numerics.products import Array
from seqfactor.numerics.ragged import Ragged
from seqfactor.report.clusters import (
    MOST_DRAWN,
    Bundle,
    plot_bundles,
    plot_consensus,
    shape_bundles,
)
from seqfactor.workflows.clustering.traces import (
    Traces,
    likely_time,
    recordings_in,
    traces_of,
    without_classes,
)

Outcome = tuple[pd.DataFrame, list[str], Callable[[], Any]]  # a table, words, and its picture


@dataclass(frozen=True)
class Request:
    n_clusters: int
    metric: str | None
    max_shift: int | None
    order: str
    seed: int
    reading: dict[str, Any]


def cluster_path(
    source: Path, out: Path | None, picture: Path | None, force: bool, request: Request
) -> str:
    """Write each series's cluster and a picture of the aligned clusters, and describe them."""
    POSITIVE_INT.check("--clusters", request.n_clusters)
    METRIC.check("--metric", request.metric or "sbd")
    check_picture(picture)
    picture = picture or (out and out.parent / f"{out.stem}.png")
    check_outputs(source, {"--out": out, "--plot": picture}, force)
    if source.is_dir():
        table, words, draw = _recordings(recordings_in(source, [out]), request)
    else:
        table, words, draw = _series(source, request)
    for k, group in table.groupby("cluster"):
        words.append(f"  Cluster {k} ({len(group):,}): {listing(group.index, 6)}")
    if (idle := table["cluster"].isna()).any():
        words.append(f"No cluster for the empty or constant {listing(table.index[idle])}.")
    if picture is not None:
        write_picture(picture, draw())
        words.append(f"Picture: {picture}")
    write_to(out, table.astype({"cluster": "Int64"}))
    return "\n".join(words)


def _series(source: Path, request: Request) -> Outcome:
    data = read(source, **request.reading)
    order = likely_time(data, 1) if request.order == "auto" else request.order
    data, notes = without_classes(data) if order in (1, "1", data.dims[1]) else (data, [])
    traces, metric = traces_of(data, order), request.metric or "sbd"
    kept, starts, series = traces.trimmed()
    require_items(len(kept), max(request.n_clusters, 2), f"{traces.names.name} labels that vary")
    if metric == "sbd":
        listed = list(map(series.series, range(len(series))))
        model = KShape(request.n_clusters, max_shift=request.max_shift, random_state=request.seed)
        labels, apart = model.fit(listed).labels_, model.distances_
        columns, bundles = {"shift": model.shifts_ + starts}, shape_bundles(model, listed)
    else:
        series = series.standardized()
        matrix = distances_within(series, metric, request.max_shift)
        labels = ward(squareform(matrix), request.n_clusters)
        apart, columns, bundles = np.zeros(len(kept)), {}, []
        for k in range(labels.max() + 1):
            own = np.flatnonzero(labels == k)
            middle = own[matrix[np.ix_(own, own)].sum(axis=1).argmin()]
            apart[own], shown = matrix[middle, own], own if metric == "msbd" else own[:MOST_DRAWN]
            moved, lags, signs = _laid_over(series, middle, shown, metric, request.max_shift)
            bundles.append(_bundle(f"Cluster {k}: {len(own):,} series", moved))
            if metric == "msbd":
                columns.setdefault("shift", np.zeros(len(kept), int))[own] = (
                    lags + starts[own] - starts[middle]
                )
                columns.setdefault("sign", np.zeros(len(kept), int))[own] = signs
    if "shift" in columns and traces.step != 1:
        columns[f"shift ({traces.unit})"] = (columns["shift"] * traces.step).round(10)
    table = pd.DataFrame({"cluster": labels, "distance": apart, **columns}, kept).convert_dtypes()
    method = "k-Shape" if metric == "sbd" else f"Ward's method on {metric}"
    axis = order if isinstance(order, str) else data.dims[order]
    words = [f"{len(kept):,} series along {axis!r}, by {method}.", *notes, *traces.notes]
    table = table.reindex(range(len(traces.names))).set_axis(traces.names)
    return table, words, lambda: plot_bundles(bundles, traces.step, traces.unit)


def _recordings(files: list[Path], request: Request) -> Outcome:
    found: dict[str, Traces] = {}
    for path in files:
        data = read(path, **request.reading)
        if data.ndim == 2 and {"agreement", "recordings"} <= set(
            map(str, data[data.dims[1]].values)
        ):
            continue  # an earlier result
        with blamed_on(path):
            if data.ndim > 2:
                raise InputError(
                    "A recording is a table of time and cells, and this has more axes."
                )
            order = likely_time(data, 0) if request.order == "auto" else request.order
            found[path.name] = traces_of(data, order)
    if not found:
        raise InputError(
            "The folder holds only earlier results. Give it a table for each recording."
        )
    tables = {name: _whole(traces) for name, traces in found.items()}
    metric = request.metric or "msbd"
    model = WormTensor(request.n_clusters, metric, max_shift=request.max_shift).fit(tables)
    present, weights = pd.DataFrame(model.memberships_ >= 0), model.view_weights_
    columns = {
        "cluster": model.labels_,
        "agreement": model.agreement_,
        "recordings": present.sum(axis=1),
    }
    sizes = f"{counted(len(present), 'cell')} of {counted(len(found), 'recording')}"
    words = [f"{sizes}, by WormTensor on {metric}."]
    words += [f"{name}: {note}" for name, traces in found.items() for note in traces.notes]
    if (faint := weights < 0.5 * weights.median()).any():
        words.append(f"Little weight went to {listing(weights.index[faint])}.")

    def draw() -> Any:
        bundles = []
        for k, cells in present.groupby(model.labels_):
            name = (cells.sum() * weights).idxmax()
            rows = tables[name][cells.index[cells[name]][:MOST_DRAWN]].to_numpy().T
            series = Ragged.of_rows(rows).standardized()
            middle = distances_within(series, metric, request.max_shift).sum(axis=1).argmin()
            moved = _laid_over(series, middle, np.arange(len(rows)), metric, request.max_shift)[0]
            bundles.append(
                _bundle(f"Cluster {k}: {len(rows)} of {len(cells)} cells, in {name}", moved)
            )
        return plot_consensus(model, bundles)

    return pd.DataFrame(columns).rename_axis("cell"), words, draw


def _whole(traces: Traces) -> pd.DataFrame:
    """Time x cells. A trace that begins late or ends early holds its nearest value."""
    rows = traces.values[..., 0].T.copy()
    rows = bridge_gaps(np.arange(len(rows)), rows)
    return pd.DataFrame(rows, columns=traces.names)


def _laid_over(
    series: Ragged, middle: Any, chosen: Array, metric: str, max_shift: int | None
) -> tuple[Array, Array, Array]:
    """The first channel of the chosen series on the middle one's steps; their lags and signs."""
    target = series.series(middle)
    moved, (lags, signs) = (
        np.full((len(chosen), len(target)), np.nan),
        np.ones((2, len(chosen)), int),
    )
    for k, own in enumerate(map(series.series, chosen)):
        if metric == "dtw":
            there, here = dtw_path(target, own, max_shift).path.T
            moved[k] = np.bincount(there, own[here, 0]) / np.bincount(there)
            continue
        lags[k] = 0
        if metric != "euclidean":
            best = sbd(own, target, absolute=metric == "msbd", max_shift=max_shift)
            lags[k], signs[k] = best.lag, best.sign if metric == "msbd" else 1
        steps = np.arange(len(target)) + lags[k]
        moved[k] = np.interp(steps, np.arange(len(own)), signs[k] * own[:, 0], np.nan, np.nan)
    return moved, lags, signs


def _bundle(title: str, moved: Array) -> Bundle:
    return Bundle(title, pd.DataFrame(moved).mean().to_numpy(), moved[:MOST_DRAWN])
