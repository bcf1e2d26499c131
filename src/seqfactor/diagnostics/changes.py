"""`change_points`: which peaks of a change score are real, and exactly where the change lies."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import find_peaks
from sklearn.base import clone

from seqfactor.core.errors import InputError
from seqfactor.core.sequences import are_several
from seqfactor.diagnostics.segments import Segments
from seqfactor.methods.hankel.sst import SST, mean_score
from seqfactor.numerics.products import Array


def change_points(X: Any, model: SST | None = None) -> pd.DataFrame:
    """Find where a series changes in level, spread or rhythm.

    The peaks of the `SST` score, and any plain jumps, propose the places. Each moves to where two
    autoregressions, one before and one after, fit best; it stays if they beat a single one by more
    than the Bayesian information criterion and the search over places allow. A rhythm that only
    swells keeps its autoregression, so a peak also stays if the spread steps there. These tests
    are ours. A change that a smooth curve explains as well is not one.

    Parameters
    ----------
    X : series or table
        Each series is searched alone.
    model : SST, optional
        Unfitted, for another window or ordered axis.

    Returns
    -------
    DataFrame
        A row for each change, labelled by the first row after it: the ``series`` that changes, the
        ``row``'s position, the highest ``score`` nearby, and the ``evidence`` (twice the log of the
        likelihood ratio, less the allowance).

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> x = np.random.default_rng(0).normal(size=400) + np.repeat([0, 4], 200)
    >>> sf.change_points(x).index.tolist()
    [200]
    """
    return scores_and_changes(X, SST() if model is None else model)[1]


def scores_and_changes(X: Any, model: SST) -> tuple[Any, pd.DataFrame, int]:
    if not isinstance(model, SST) or are_several(X):
        raise InputError("change_points takes one series or table, and an SST as its model.")
    model = clone(model).set_params(align="center")
    (sequence,), (line,) = model._fit_converted(X), model.timelines_
    scores, window, found = model._each(sequence), model.window_, []
    sources, channels = line.sources, line.channels()
    present = np.flatnonzero(sources >= 0)
    for name, x, score in zip(channels, sequence.reshape(len(sequence), -1).T, scores.T):
        # Gaps are closed up, but for a few short ones, whose filling keeps a rhythm in phase.
        x = x / (np.nanmax(np.abs(x), initial=0) or 1.0)
        x = model._bridged(x) if np.isnan(x).mean() < 0.2 else x
        kept = np.flatnonzero(~np.isnan(x))
        for at, evidence in _changes(x[kept], score[kept], window, len(channels)).items():
            row = sources[present[np.searchsorted(present, kept[at])]]
            near = np.nan_to_num(score[max(kept[at] - window, 0) : kept[at] + window])
            found.append((kept[at], name, row, near.max(), evidence))
    table = pd.DataFrame(found, columns=["at", "series", "row", "score", "evidence"])
    table = table.astype({"row": int, "score": float, "evidence": float})
    table = table.sort_values("at", kind="stable").drop(columns="at")
    labelled = table.set_axis(line.labels.index(line.axis)[table["row"].to_numpy()])
    return line.table(mean_score(scores)), labelled, window


def _changes(x: Array, score: Array, window: int, n_series: int) -> dict[int, float]:
    if len(x) < 12 or not np.ptp(x):
        return {}
    unscored, score = np.isnan(score), np.nan_to_num(score)
    peaks = find_peaks(score, np.quantile(score, 0.4) + 1e-300, distance=window // 2 + 1)[0]
    blind = np.flatnonzero(unscored[: -2 * window])[2 * window :: 2 * window]
    segments, ranked = Segments(x, window, n_series), peaks[np.argsort(-score[peaks])].tolist()
    found = segments.confirmed(np.union1d(peaks, blind).tolist())
    segments.add_steps(found, ranked)
    segments.add_breaks(found, ranked, score)
    return found
