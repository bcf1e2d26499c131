"""Confounding-robust independent component analysis."""

from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run, record
from seqfactor.core.dynamic import as_tables
from seqfactor.core.errors import InputError, listing, warn
from seqfactor.core.parameters import (
    COUNT,
    POSITIVE_INT,
    NonNegative,
    PositiveInt,
    one_of,
    one_or_many,
    optional,
)
from seqfactor.core.progress import Progress
from seqfactor.core.space import rows_for
from seqfactor.methods.separation.unmixing import Instantaneous, sources_named
from seqfactor.numerics.diagonalise import wedge_errors
from seqfactor.numerics.moments import complete_rows
from seqfactor.numerics.pairs import pair_counts, pair_sums
from seqfactor.numerics.products import Array, row_squares


def _windows(pieces: list[Array], count: int) -> list[list[Array]]:
    """The rows of the pieces, dealt in order into so many equal windows."""
    starts = np.cumsum([0, *map(len, pieces)])
    edges = np.linspace(0, starts[-1], count + 1).round().astype(int)
    firsts, lasts = np.searchsorted(starts, edges[:-1], "right"), np.searchsorted(starts, edges[1:])
    return [
        [pieces[k][max(low - starts[k], 0) : high - starts[k]] for k in range(first - 1, last)]
        for low, high, first, last in zip(edges, edges[1:], firsts, lasts)
    ]


def _are_alike(left: Array, count: int, least: float) -> Array:
    """Which sources change, beyond what another's changes explain, by no more than chance.

    What is ``left`` off the diagonals of the ``count`` differences measures chance, unless they
    are so few that it is under the ``least`` of white noise. A steady source's variance strays
    twice as much as that, and the fit picks out the worst of it.
    """
    diagonals = left.diagonal(axis1=1, axis2=2)
    overlaps = diagonals.T @ diagonals
    own = overlaps.diagonal() + 1e-30
    chance = 2 * (1 + 3 / np.sqrt(count)) ** 2 * np.einsum("kpq,kpq->pq", left, left).clip(least)
    alike = own[:, None] - overlaps**2 / own < chance * (1 + np.minimum((overlaps / own) ** 2, 2))
    np.fill_diagonal(alike, False)
    return np.asarray(alike.any(axis=1))


@estimator
class CoroICA(Instantaneous):
    """Separate sources whose strength changes, under noise that differs between groups.

    Confounding-robust ICA [1]_ takes ``x[t] = A s[t] + h[t]``. The noise h may be correlated across
    channels, but is stationary within each group, such as a subject or a session. The difference
    between two covariances of one group cancels it, and U-WEDGE [2]_ makes all such differences
    most nearly diagonal. Only A is freed of the noise: the sources still hold their share of it.
    A warning names the sources that are steady, or that change in step with another.

    Parameters
    ----------
    n_components : int, optional
        Reduce the standardised channels to this many principal components first.
    window : int or list of int, optional
        About how many samples each covariance takes; the paper's partition size. The default is
        ``5 sqrt(n)`` for a group of n, and at most a tenth of it.
    lags : int or list of int, default=0
        The lags of the covariances. Add others to 0 for sources whose spectra change.
    pairing : {"complement", "all", "neighbours"}, default="complement"
        Compare each window with the rest of its group, with each other window, or with the next.
    max_iter : int, default=5000
    tol : float, default=1e-7
        Stop when no source would take in more than this of another.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    components_, mean_ : arrays of shape (n_components, n_features) and (n_features,)
        The sources are ``(X - mean_) @ components_.T``, with unit variance.
    patterns_ : array of shape (n_components, n_features)
        The columns of A, each with its largest entry positive.
    changes_ : array of shape (n_components, n_differences)
        Each source's differences at the first lag. The source that changes most comes first.
    resolved_ : array of shape (n_components,)
        Whether each source has changes of its own, beyond chance.
    n_components_, n_iter_, converged_, history_
        The history is what ``tol`` bounds. U-WEDGE has no objective, so it may rise.

    References
    ----------
    .. [1] Pfister, Weichwald, Buehlmann and Schoelkopf (2019), J. Mach. Learn. Res. 20.
    .. [2] Tichavsky and Yeredor (2009), IEEE Trans. Signal Process. 57.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> rng = np.random.default_rng(0)
    >>> sources = rng.normal(size=(20_000, 2)) * rng.uniform(0, 2, (40, 2)).repeat(500, axis=0)
    >>> hum = rng.normal(size=(20_000, 1)) * np.repeat([[1, 1], [2, -1]], 10_000, axis=0)
    >>> groups = np.repeat(["a", "b"], 10_000)
    >>> model = sf.CoroICA().fit(sources @ [[1, 0.5], [-0.3, 1]] + hum, groups=groups)
    >>> (model.patterns_ / model.patterns_.max(axis=1, keepdims=True)).round(1)
    array([[-0.3,  1. ],
           [ 1. ,  0.5]])
    """

    _: KW_ONLY
    window: Annotated[Any, optional(one_or_many(POSITIVE_INT))] = None
    lags: Annotated[Any, one_or_many(COUNT)] = 0
    pairing: Annotated[str, one_of("complement", "all", "neighbours")] = "complement"
    max_iter: PositiveInt = 5000
    tol: NonNegative = 1e-7

    def fit(self, X: Any, y: object = None, *, groups: Any = None) -> Self:
        """Fit the model. ``y`` is ignored.

        ``groups`` names the group of each row or, for a list of sequences, of each sequence.
        Without it, each sequence is a group.
        """
        return self._fit_sequences(X, groups=groups)

    def _fit(self, sequences: list[Array], groups: Any = None) -> None:
        lags = np.unique(self.lags).astype(int)
        pieces = self._recordings(sequences, int(lags[-1]), f"The lag {lags[-1]}")
        mean, white, back = self._whitening(pieces)
        found, unused, least = list[Array](), [], 0.0
        for name, members in self._grouped(as_tables(sequences), groups).items():
            length = sum(map(len, members))
            counts = self._counts(length, int(lags[-1]))
            least += sum(n ** (3 if self.pairing == "all" else 2) / length for n in counts)
            self._room(len(back), 6 * len(lags) * (sum(counts) + sum(x.shape[1] for x in found)))
            each = [self._differences(_windows(members, n), white, lags) for n in counts]
            found += each
            unused += [name] * (not each)
        if not found:
            raise InputError(
                f"No group has room for two windows of more than {lags[-1] + 1} samples "
                f"(window={self.window}). Give longer groups, or a shorter window."
            )
        if unused:
            warn(f"These groups are too short for two windows, and unused: {listing(unused)}.")
        differences = np.concatenate(found, axis=1)
        matrices = differences.reshape(-1, len(back), len(back))
        run = self._diagonalised(matrices)
        record(self, run.history, run.converged)

        rows = run.state[0]
        left = rows @ matrices @ rows.T
        changes = left.diagonal(axis1=1, axis2=2).T
        ranking = np.argsort(-row_squares(changes), kind="stable")
        self._keep(mean, white @ rows[ranking].T, back.T @ np.linalg.inv(rows[ranking]))
        self.changes_ = changes[ranking, : differences.shape[1]]
        self.resolved_ = ~_are_alike(left, differences.shape[1], least)[ranking]
        if not self.resolved_.all():
            warn(
                f"CoroICA cannot pin down {sources_named(~self.resolved_)}, whose strength is "
                "steady within the groups, lost in the noise, or in step with another source's; "
                "resolved_ marks the others. Try another window, more samples, or SOBI or ICA."
            )

    def _codes(self, groups: Any) -> tuple[list[Array], Any]:
        """The group at each step of each sequence, or of the whole sequence; and their names."""
        lines, line = self.timelines_, self.timelines_[0]
        if groups is None:
            return list(np.arange(len(lines))), range(len(lines))
        size = len(lines) if self.several_ else line.labels.shape[line.axis]
        if np.shape(groups) != (size,):
            raise InputError(
                f"groups must name the group of each of the {size:,} "
                f"{'sequences' if self.several_ else 'rows'}, and has the shape {np.shape(groups)}."
            )
        codes, names = pd.factorize(np.asarray(groups))
        if (codes < 0).any():
            raise InputError(f"groups is missing at position {codes.argmin():,}. Name every one.")
        if self.several_:
            return list(codes), names
        if isinstance(groups, pd.Series):
            codes = codes[rows_for(groups.index, size, line.labels, line.axis, "groups")]
        return [line.placed(codes)], names

    def _grouped(self, tables: list[Array], groups: Any) -> dict[Any, list[Array]]:
        """Each group's stretches without a gap."""
        codes, names = self._codes(groups)
        found: dict[Any, list[Array]] = {name: [] for name in names}
        for table, own in zip(tables, codes):
            own = np.where(complete_rows(table), own, -1)
            edges = np.flatnonzero(np.diff(own, prepend=-1, append=-1))
            for start, stop in pairwise(edges):
                if own[start] >= 0:
                    found[names[int(own[start])]].append(table[start:stop])
        return found

    def _counts(self, length: int, reach: int) -> list[int]:
        """The numbers of windows into which to cut a group."""
        if self.window is None:
            counts = [min(max(10, int(length**0.5 / 5)), length // (2 * reach + 2))]
        else:
            counts = [length // size for size in np.unique(self.window) if size > reach + 1]
        return [count for count in counts if count > 1]

    def _differences(self, windows: list[list[Array]], white: Array, lags: Array) -> Array:
        """Between the covariances of one group's windows, as (lag, difference, row, column)."""
        pairs = np.array([pair_counts(window, lags) for window in windows]).T[..., None, None]
        if pairs.min() < 2:
            raise InputError(
                f"Gaps or changes of group leave a window without rows {lags[-1]} apart. Give "
                "smaller lags, or a longer window."
            )
        sizes = np.array([sum(map(len, window)) for window in windows])
        means = np.array([sum(np.ones(len(x)) @ x for x in window) for window in windows])
        means /= sizes[:, None]
        each = zip(windows, means, sizes)
        sums = np.stack([pair_sums(x, mean, white, lags, (0, n)) for x, mean, n in each], axis=1)
        own = sums / (pairs - 1)
        if self.pairing == "neighbours":
            return np.diff(own, axis=1)
        if self.pairing == "all":  # these have the same sums of products as all the pairs
            return np.sqrt(len(windows)) * (own - own.mean(axis=1, keepdims=True))
        # The rest of the group is the whole less the window, each about its own mean.
        moves = (means - sizes @ means / sizes.sum()) @ white
        shifts = moves[:, :, None] * moves[:, None]
        sums += pairs * shifts
        others = pairs.sum(axis=1, keepdims=True) - pairs
        rest = sums.sum(axis=1, keepdims=True) - sums
        rest -= others * shifts * (sizes / (sizes.sum() - sizes))[:, None, None] ** 2
        return own - rest / (others - 1)

    def _diagonalised(self, matrices: Array) -> Run:
        """The state has a row of unit length for each source."""
        size = matrices.shape[1]
        flat = matrices.reshape(-1, size)
        rows, history = np.linalg.eigh(flat.T @ flat)[1].T, list[float]()
        error, rate, last = np.inf, 1.0, np.zeros((size, size))
        with Progress("Fitting") as progress:
            while len(history) < self.max_iter and not error < self.tol:
                errors = wedge_errors(matrices, rows)
                history.append(error := float(np.abs(errors).max()))
                rate = rate * 0.7 if np.vdot(errors, last) < 0 else min(1.0, rate * 1.1)
                last = errors
                step = rate * errors / np.maximum(1, 2 * np.sqrt(row_squares(errors)))[:, None]
                rows = np.linalg.solve(np.eye(size) + step, rows)
                rows /= np.sqrt(row_squares(rows))[:, None]
                progress.advance()
        return Run([rows], history, error < self.tol)
