"""Distances between series that lag or stretch."""

from math import frexp, inf, ldexp
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform

from seqfactor.core.collections import collection, pair
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.parameters import COUNT, NON_NEGATIVE, one_of, optional
from seqfactor.core.progress import Progress
from seqfactor.numerics.dtw import Rules, path_bytes, warp
from seqfactor.numerics.dtw_pairs import all_totals
from seqfactor.numerics.products import Array
from seqfactor.numerics.ragged import Ragged
from seqfactor.numerics.sbd import all_matches

METRIC = one_of("dtw", "sbd", "msbd", "euclidean")
_STEP, _REACH = one_of("symmetric1", "symmetric2"), optional(COUNT)
_UNLIMITED = 1 << 40


class WarpingPath(NamedTuple):
    """The matched steps, as rows of ``(i, j)``, and the distance along them."""

    path: Array
    distance: float


class ShapeDistance(float):
    """A number that also has the best ``lag``, and the ``sign`` of the correlation there."""

    lag: int
    sign: int

    def __new__(cls, distance: float, lag: int = 0, sign: int = 1) -> Self:
        self = super().__new__(cls, distance)
        self.lag, self.sign = lag, sign
        return self


def _reach(name: str, steps: int | None) -> int:
    _REACH.check(name, steps)
    return _UNLIMITED if steps is None else min(int(steps), _UNLIMITED)


def _unit(*arrays: Array) -> float:
    """A power of two to divide by, if the squares of these values would overflow or vanish."""
    largest = max(float(np.abs(values).max()) for values in arrays)
    return 1.0 if 1e-100 < largest < 1e100 else ldexp(1.0, frexp(largest)[1] - 1)


def _rules(
    unit: float,
    radius: int | None = None,
    step: str = "symmetric1",
    open_begin: bool = False,
    open_end: bool = False,
    max_dist: float | None = None,
) -> Rules:
    _STEP.check("step", step)
    weighted, limit = step == "symmetric2", inf
    if open_begin and (weighted or radius is not None):
        raise InputError(
            "With open_begin the path may start anywhere, so it has no band, and the lengths that "
            "symmetric2 weighs cannot be compared. Leave out radius and step."
        )
    if max_dist is not None and max_dist != inf:
        NON_NEGATIVE.check("max_dist", max_dist)
        limit = float(max_dist) / unit * (1 + 1e-12)  # a distance is within a limit of itself
        limit = limit if weighted else limit * limit
    return Rules(_reach("radius", radius), weighted, bool(open_begin), bool(open_end), limit)


def _warp(x: Any, y: Any, trace: bool, *settings: Any) -> WarpingPath:
    x, y = pair(x, y, "DTW")
    rules = _rules(unit := _unit(x, y), *settings)
    if trace:
        require_memory(path_bytes(len(x), len(y), rules), "The path", "Give a radius.")
    with Progress("Warping") as progress:
        total, path = warp(x / unit, y / unit, rules, trace, progress.advance)
    return WarpingPath(path, unit * (total if rules.weighted else total**0.5))


def dtw(
    x: Any,
    y: Any,
    radius: int | None = None,
    *,
    step: str = "symmetric1",
    open_begin: bool = False,
    open_end: bool = False,
    max_dist: float | None = None,
) -> float:
    """Measure the distance between two series under dynamic time warping.

    The distance is the root of the least sum of ``|x[i] - y[j]|^2`` along a path that matches
    every step of each series, in order [1]_. Memory is linear in the lengths. It is not a metric.

    Parameters
    ----------
    x, y : steps, or steps x channels
        The lengths may differ. NaN is refused wherever it stands.
    radius : int, optional
        The band ``|i - j| <= radius``, widened on the longer series's side by the difference in
        length, so that a path always exists. 0 gives the Euclidean distance at equal lengths.
    step : {"symmetric1", "symmetric2"}, default="symmetric1"
        "symmetric2" is R's default: it sums unsquared distances, twice for a diagonal move.
    open_begin, open_end : bool, default=False
        Match all of x to a part of y that may begin later, or end earlier. With both, x is a
        pattern to find in y. An open end does not widen the band for a longer y.
    max_dist : float, optional
        Give infinity, as early as can be, for a distance above this.

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.dtw([0, 1, 2, 1], [0, 0, 1, 2, 2, 1]), sf.dtw([1, 2, 3], [2, 2, 2]) ** 2 > 1.99
    (0.0, True)

    References
    ----------
    .. [1] Sakoe and Chiba (1978), IEEE Trans. Acoust. Speech Signal Process. 26, 43.
    """
    return _warp(x, y, False, radius, step, open_begin, open_end, max_dist).distance


def dtw_path(
    x: Any,
    y: Any,
    radius: int | None = None,
    *,
    step: str = "symmetric1",
    open_begin: bool = False,
    open_end: bool = False,
) -> WarpingPath:
    """Find which steps of two series `dtw` matches.

    The parameters are those of `dtw`. Of equally good moves the diagonal one is taken. A path
    needs a byte for every 32 pairs of steps in the band.

    Returns
    -------
    path : int array of shape (n_matches, 2)
        Positions in x and in y, from first to last.
    distance : float

    Examples
    --------
    >>> import seqfactor as sf
    >>> path, distance = sf.dtw_path([5, 6], [0, 0, 5, 6, 0], open_begin=True, open_end=True)
    >>> path.tolist(), distance
    ([[0, 2], [1, 3]], 0.0)
    """
    return _warp(x, y, True, radius, step, open_begin, open_end)


def sbd(
    x: Any,
    y: Any,
    *,
    absolute: bool = False,
    max_shift: int | None = None,
    standardize: bool = False,
) -> ShapeDistance:
    """Measure the shape-based distance: how unlike two series are at their best lag.

    It is ``1 - max_k sum_t x[t + k] y[t] / (|x| |y|)`` [1]_, from 0 to 2, with zeros beyond the
    ends and the norms of the whole series. A series of zeros is at distance 1.

    Parameters
    ----------
    x, y : steps, or steps x channels
        The lengths may differ. All channels share the lag. NaN is refused.
    absolute : bool, default=False
        Take the correlation's magnitude, so that a series matches its negative (mSBD [2]_).
    max_shift : int, optional
        The largest lag to try, in steps.
    standardize : bool, default=False
        First give each channel mean 0 and variance 1. Otherwise a baseline is part of the shape.

    Returns
    -------
    float
        Its ``.lag`` is the steps by which x comes later than y, the nearest to 0 of equals, and its
        ``.sign`` that of the correlation there.

    Examples
    --------
    >>> import seqfactor as sf
    >>> distance = sf.sbd([0, 0, 0, -3, -6], [0, 1, 2, 0, 0], absolute=True)
    >>> round(distance, 9), distance.lag, distance.sign
    (0.0, 2, -1)

    References
    ----------
    .. [1] Paparrizos and Gravano (2015), SIGMOD, 1855.
    .. [2] Tsuyuzaki et al. (2023), BMC Bioinformatics 24, 254.
    """
    xs, ys = (Ragged.of_rows(values[None]) for values in pair(x, y, "SBD"))
    if standardize:
        xs, ys = xs.standardized(), ys.standardized()
    lags, values = all_matches(xs, ys, _reach("max_shift", max_shift), absolute, lambda: None)
    best = values.item()
    distance = min(max(1 - (abs(best) if absolute else best), 0.0), 2.0)
    return ShapeDistance(distance, lags.item(), -1 if best < 0 else 1)


def distances(xs: Ragged, ys: Ragged | None, metric: str, **options: Any) -> Array:
    """`pairwise_distances` of bare series. An option that is None or False is not given."""
    METRIC.check("metric", metric)
    options = {key: v for key, v in options.items() if v is not None and v is not False}
    for key in options:
        if metric not in (("sbd", "msbd") if key == "max_shift" else ("dtw",)):
            raise InputError(f"{key} does not apply to metric={metric!r}. Leave it out.")
    sides, cells = [xs] if ys is None else [xs, ys], len(xs) * len(xs if ys is None else ys)
    require_memory(32.0 * cells, "The distances", "Compare fewer series at a time.")
    with Progress("Comparing") as progress:
        if "sbd" in metric:
            reach = _reach("max_shift", options.get("max_shift"))
            best = all_matches(xs, ys, reach, metric == "msbd", progress.advance)[1]
            best = best + best.T + np.eye(len(xs)) if ys is None else best
            return (1 - (np.abs(best) if metric == "msbd" else best)).clip(0, 2)
        unit = _unit(*(side.values for side in sides))
        sides = [Ragged(side.values / unit, side.lengths) for side in sides]
        if metric == "dtw":
            rules = _rules(unit, **options)
            totals = all_totals(sides[0], None if ys is None else sides[1], rules, progress.advance)
            return unit * (totals if rules.weighted else np.sqrt(totals))
    if any((side.lengths != xs.lengths[0]).any() for side in sides):
        raise InputError("The Euclidean distance needs series of one length. Use metric='dtw'.")
    rows = [side.values.reshape(len(side), -1) for side in sides]
    return unit * (squareform(pdist(*rows)) if ys is None else cdist(*rows))


def distances_within(series: Ragged, metric: str, max_shift: int | None) -> Array:
    """Those of one set, with one limit for SBD's lag and DTW's band."""
    return distances(
        series, None, metric, **{"radius" if metric == "dtw" else "max_shift": max_shift}
    )


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "dtw",
    *,
    radius: int | None = None,
    step: str | None = None,
    open_begin: bool = False,
    open_end: bool = False,
    max_dist: float | None = None,
    max_shift: int | None = None,
    standardize: bool = False,
    order: int | str = "auto",
) -> Any:
    """Measure the distance between every two series, of one set or of two.

    Parameters
    ----------
    X : series x steps, series x steps x channels, or a list or dict of series of any lengths
    Y : the same, optional
        The series to compare with. By default X, and the diagonal is then 0.
    metric : {"dtw", "sbd", "msbd", "euclidean"}, default="dtw"
        "msbd" is `sbd` with ``absolute=True``.
    radius, step, open_begin, open_end, max_dist
        As in `dtw`. With an open end, each series of X is matched to a part of each of Y.
    max_shift : int, optional
        As in `sbd`.
    standardize : bool, default=False
        First give each channel of each series mean 0 and variance 1.
    order : int or str, default="auto"
        The axis of time: by default one that is named so, else the second.

    Returns
    -------
    array of shape (len(X), len(Y)), or a DataFrame if the series have names

    Examples
    --------
    >>> import seqfactor as sf
    >>> sf.pairwise_distances([[0, 1, 0], [0, 0, 1, 0], [0, 3, 0]]).tolist()
    [[0.0, 0.0, 2.0], [0.0, 0.0, 2.0], [2.0, 2.0, 0.0]]
    """
    if isinstance(Y, str):
        raise InputError(f"The second argument is another set of series. Write metric={Y!r}.")
    first = collection(X, order, "pairwise_distances")
    second = first if Y is None else collection(Y, order, "pairwise_distances")
    xs = first.series
    ys = None if Y is None else second.like(xs.values.shape[1], first.channels)
    if standardize:
        xs, ys = xs.standardized(), ys and ys.standardized()
    ends = {"open_begin": open_begin, "open_end": open_end, "max_dist": max_dist}
    found = distances(xs, ys, metric, radius=radius, step=step, max_shift=max_shift, **ends)
    return first.named(found, second.names)
