"""Time-lagged independent component analysis."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.dynamic import Projection, as_tables, check_range, warn_if_short
from seqfactor.core.parameters import OptionalPositive, OptionalPositiveInt, PositiveInt, one_of
from seqfactor.methods.dynamics.resumable import Resumable, Summary, check_size, size_of
from seqfactor.numerics.eigen import generalised_eigh, whitening
from seqfactor.numerics.moments import Moments, lagged_moments, projected
from seqfactor.numerics.products import Array, all_finite
from seqfactor.numerics.stacks import Fading, Lags, Stacks, centred, in_turn, mapped
from seqfactor.numerics.tracks import beside, fetched, merged


def _both_ways(moments: Moments) -> tuple[Array, Array, Array]:
    """The mean, the covariance and the lagged covariance, with each pair counted both ways."""
    mean = moments.mean.mean(axis=0)
    blocks = moments.about(mean)
    return mean, (blocks[0, :, 0] + blocks[1, :, 1]) / 2, (blocks[0, :, 1] + blocks[1, :, 0]) / 2


class _Pairs(NamedTuple):
    """The mean of pairs (a, b), and the sums of products of a + b and of a - b about that."""

    weight: float
    mean: Array
    sums: Array
    differences: Array

    @classmethod
    def of_moments(cls, moments: Moments) -> _Pairs:
        mean, covariance, lagged = _both_ways(moments)
        count = moments.count
        return cls(
            count, mean, 2 * count * (covariance + lagged), 2 * count * (covariance - lagged)
        )

    @classmethod
    def of_stacks(cls, rows: Any, times: Array, fading: Fading) -> _Pairs:
        size, weights = rows.shape[1] // 2, fading.weights(times)
        with np.errstate(over="ignore", invalid="ignore"):
            count, mean, sums = centred(rows[:, :size] + rows[:, size:], weights)
            moves = rows[:, :size] - rows[:, size:]
            if weights is not None:
                moves *= beside(moves, np.sqrt(weights)[:, None])
            return cls(count, mean / 2, fetched(sums.T @ sums), fetched(moves.T @ moves))

    def __add__(self, other: Any) -> _Pairs:
        count, move = self.weight + other.weight, other.mean - self.mean
        share = other.weight / count
        sums = np.multiply.outer(move, move * (4 * self.weight * share))
        sums += self.sums
        sums += other.sums
        return _Pairs(count, self.mean + share * move, sums, self.differences + other.differences)

    def faded(self, factor: float) -> _Pairs:
        if factor == 1:
            return self
        return _Pairs(
            factor * self.weight, self.mean, factor * self.sums, factor * self.differences
        )

    @property
    def size(self) -> float:
        """About that of the largest values."""
        squares = (self.sums.diagonal() + self.differences.diagonal()).max() / self.weight
        return float(np.abs(self.mean).max() + abs(squares) ** 0.5 / 2)


def _summary(pairs: _Pairs) -> Summary:
    return {"count": pairs.weight, "pairs": tuple(pairs)}


@estimator
class TICA(Projection, Resumable):
    """Find the slowest linear combinations of the series.

    Time-lagged independent component analysis [1]_ solves ``C(lag) v = r C(0) v``. Each pair of
    rows counts in both directions of time, so r is real and lies between -1 and 1. That hides
    rotation, which `DMD` finds. Sources with the same autocorrelation at ``lag`` stay mixed.

    Parameters
    ----------
    n_components : int or None, default=2
        None keeps every direction in which the data vary.
    lag : int, default=1
        The distance between paired rows, in steps. No pair spans two sequences, or holds a gap.
    scaling : {None, "kinetic_map"}, default=None
        The scores have unit variance, or are multiplied by their r.
    dt : float, optional
        The length of a step, if the labels do not give it.
    forgetting : float, default=1
        Each step multiplies the weight of all earlier rows by this, in `fit` and `partial_fit`.
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    eigenvalues_ : array of shape (n_components,)
        Each component's r, which is its autocorrelation, in descending order of signed value.
    timescales_ : array of shape (n_components,)
        ``-lag / log|r|``, in ``unit_``: that of the labels, "dt", or "steps".
    components_, patterns_ : arrays of shape (n_components, n_features)
        The weights that make each score, and the pattern that it leaves in the data.
    mean_ : array of shape (n_features,)

    References
    ----------
    .. [1] Molgedey and Schuster (1994), Phys. Rev. Lett. 72, 3634.

    Examples
    --------
    >>> import seqfactor as sf
    >>> model = sf.TICA(2, lag=4).fit(sf.datasets.load_macro().diff())
    >>> model.timescales_.round(1), model.unit_
    (array([11. ,  2.3]), 'year')
    """

    n_components: OptionalPositiveInt = 2
    _: KW_ONLY
    lag: PositiveInt = 1
    scaling: Annotated[str | None, one_of(None, "kinetic_map")] = None
    dt: OptionalPositive = None

    def _lags(self) -> Lags:
        return 0, int(self.lag)

    @property
    def _patience(self) -> int:
        return 0

    @property
    def _symmetric(self) -> bool:
        return self.n_features_in_ > 48

    def _pairs(self, tables: list[Array], forgetting: float = 1.0) -> Moments:
        lag, what = self.lag, f"lag={self.lag}"
        self._require(tables, lag + 1, what)
        self._room(2 * self.n_features_in_)
        if forgetting < 1 or not all(isinstance(x, np.ndarray) for x in tables):
            stacks = Stacks(in_turn(tables), self._lags(), forgetting)
            return self._checked(stacks.moments(self._symmetric), stacks, what)
        if all(map(all_finite, tables)):
            check_range(max(tables, key=len))
        else:  # a pair needs its two rows, and not those between them
            strands = [x[start::lag] for x in tables for start in range(min(lag, len(x)))]
            tables, lag = self._pieces(strands, 1, what), 1
        return lagged_moments(tables, 1, lag, self._symmetric)

    def _fit(self, sequences: list[Array]) -> None:
        tables = as_tables(sequences)
        summary = _summary(_Pairs.of_moments(self._pairs(tables, self.forgetting)))
        self._solve(summary, tables)
        self._remember(summary, tables, self._lags())

    def _absorb(self, old: Summary | None, fade: float, stacks: Stacks) -> Summary | None:
        self._room(2 * self.n_features_in_)
        if stacks.most < 1024 + 4 * self.n_features_in_ or self.forgetting < 1:
            new = stacks.fold(_Pairs.of_stacks, stacks.fading)
        else:  # these cost less for each row, and more for each batch
            moments = stacks.moments(self._symmetric)
            check_size(max(size_of(moments), 1.0) if moments else 1.0)
            new = moments and _Pairs.of_moments(moments)
        check_size(max(new.size, 1.0) if new else 1.0)
        found = merged(_Pairs(*old["pairs"]).faded(fade) if old else None, new)
        return found and _summary(found)

    def _solve(self, summary: Summary, tables: list[Any]) -> None:
        count, mean, sums, differences = pairs = _Pairs(*summary["pairs"])
        check_size(pairs.size)
        covariance, lagged = (sums + differences) / (4 * count), (sums - differences) / (4 * count)
        moments = Moments(1, mean[None], covariance[None, :, None])
        white = whitening(covariance, self._grain(moments))
        rank = self._capped(self.n_components, white.shape[1])
        warn_if_short("TICA", count, white.shape[1])
        values, vectors = generalised_eigh(lagged, white)
        self.eigenvalues_, vectors = values[:rank].clip(-1, 1), vectors[:, :rank]
        sizes = self.eigenvalues_ if self.scaling else np.ones(rank)
        self._keep(mean, vectors * sizes, covariance @ vectors / np.where(sizes, sizes, np.inf))
        step, self.unit_ = self._clock(self.dt)
        with np.errstate(divide="ignore"):
            self.timescales_ = self.lag * step / np.abs(np.log(np.abs(self.eigenvalues_)))

    def _scores(self, table: Array) -> Array:
        return mapped(table, (0,), self.components_.T) - self.components_ @ self.mean_

    def score(self, X: Any, y: object = None) -> float:
        """The sum of the squared autocorrelations that the components keep in ``X``."""
        moments = self._pairs(self._new_tables(X)[0])
        maps = self.components_.T
        scores = Moments(moments.count, moments.mean @ maps, projected(moments.products, maps))
        _, covariance, lagged = _both_ways(scores)
        return float(np.sum(generalised_eigh(lagged, whitening(covariance))[0] ** 2))
