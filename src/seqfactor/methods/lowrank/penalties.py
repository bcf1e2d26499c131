"""The penalties that users put on an axis, and what they mean for data with given labels."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import pi, sin, sqrt
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from seqfactor.core.catalogue import part
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.ordering import arrangement, is_geometric, usual_step
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    POSITIVE,
    Lags,
    NonNegative,
    OptionalPositive,
    PositiveInt,
    Rule,
    one_of,
    or_auto,
)
from seqfactor.core.space import adjacency_for, points_for
from seqfactor.numerics import operators
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.penalties import Prior, Recursion
from seqfactor.numerics.products import Array, unfold

STRENGTH = or_auto(NON_NEGATIVE)
Strength = Annotated[Any, STRENGTH]


@dataclass
class Place:
    """An axis of the data. ``spread`` is the root mean square of a training cell."""

    data: StoredData
    labels: Labels
    axis: int
    spread: float

    @cached_property
    def found(self) -> Array:
        return arrangement(
            lambda: unfold(self.data.to_array(), self.axis), self.labels, self.axis
        ).values

    @cached_property
    def order(self) -> Array:
        return np.argsort(self.found, kind="stable")

    @property
    def positions(self) -> Array:
        """Where the positions lie, in rising order."""
        return self.found[self.order]

    @property
    def length(self) -> int:
        return self.labels.shape[self.axis]


class Penalty(ABC):
    """A belief about the factors of one axis."""

    strength: Any
    # Whether it acts on all components alike, and so has a meaning for their span.
    shared: ClassVar[bool] = False
    # Whether it determines a position that has no data.
    bridges: ClassVar[bool] = True

    @property
    def spatial(self) -> bool:
        """Whether it is tied to the positions that it was fitted with."""
        return hasattr(self, "coordinates")

    def settle(self, place: Place) -> Self:
        """A copy with whatever was left to the data filled in, but for an "auto" strength."""
        return self

    @abstractmethod
    def add_to(self, prior: Prior, place: Place) -> None: ...

    def candidates(self, place: Place) -> list[float]:
        """The strengths that cross-validation tries, weakest first."""
        return [10.0 ** (power / 2) for power in range(-5, 7)]

    def with_(self, **changes: Any) -> Self:
        return replace(self, **changes)  # type: ignore[type-var]


@part
class Smooth(Penalty):
    """Ask that the factors of an ordered axis change gradually.

    The penalty is ``strength`` times the sum of the squared first or second differences, which
    are divided by the spacing where the labels are uneven. Labels such as doses, which are evenly
    spaced in their logarithm, are smoothed in it. Positions with no data are interpolated.

    Parameters
    ----------
    strength : float or "auto", default="auto"
        "auto" chooses it by blocked cross-validation.
    differences : {1, 2}, default=2
        1 favours a constant, and 2 a straight line.
    cutoff_period : float, optional
        In the place of ``strength``: the period of the wave that is halved, in the labels' unit
        (days for dates).
    period : float or True, optional
        Join the end of the axis to its start. Give the cycle's length, or True if the last
        position is one step before the first.
    positions : array or Series, optional
        Where the axis's positions lie, in the place of its labels.
    step : float, optional
        The distance that counts as one step. By default, the median spacing.
    logarithmic : bool, optional
        Whether distances are between the labels' logarithms.
    """

    strength: Strength = "auto"
    _: KW_ONLY
    differences: Annotated[int, one_of(1, 2)] = 2
    cutoff_period: OptionalPositive = None
    period: Annotated[
        Any,
        Rule("a number above 0, True or None", lambda v: v in (None, True) or POSITIVE.accepts(v)),
    ] = None
    positions: Any = None
    step: OptionalPositive = None
    logarithmic: Annotated[bool | None, one_of(None, True, False)] = None

    shared: ClassVar[bool] = True

    @property
    def spatial(self) -> bool:
        return self.positions is not None

    def _positions(self, place: Place) -> Array:
        """Where the positions lie, in the order of the axis as it is given."""
        found = place.found
        if self.positions is not None:
            found = points_for(self.positions, place.labels, place.axis, "positions")[:, 0]
        if self.logarithmic and found.min() <= 0:
            raise InputError("A logarithmic axis needs labels above 0. Set logarithmic=False.")
        return np.log10(found) if self.logarithmic else found

    def settle(self, place: Place) -> Self:
        positions = np.sort(self._positions(place))
        if self.logarithmic is None:
            plain = self.period or self.cutoff_period or self.step
            return self.with_(logarithmic=not plain and is_geometric(positions)).settle(place)
        step, strength = self.step or usual_step(positions), self.strength
        if self.cutoff_period is not None:
            if self.cutoff_period < 2 * step:
                raise InputError(
                    f"cutoff_period={self.cutoff_period} is under two steps of {step:g}. Raise it."
                )
            strength = (2 * sin(pi * step / self.cutoff_period)) ** (-2 * self.differences)
        period = float(np.ptp(positions)) + step if self.period is True else self.period
        return self.with_(strength=strength, step=step, period=period)

    def add_to(self, prior: Prior, place: Place) -> None:
        assert self.step is not None
        steps, period = self._positions(place) / self.step, self.period and self.period / self.step
        steps = prior.sorted(steps[None])[0]
        steps = steps % period if period else steps
        order = np.argsort(steps, kind="stable")
        matrix = operators.differences(steps[order], self.differences, period)
        prior.operators.append(sqrt(self.strength) * matrix[:, np.argsort(order)])

    def candidates(self, place: Place) -> list[float]:
        ratio = 10.0 ** (self.differences / 2)
        highest = min(max(place.length / 3, 2) ** (2 * self.differences), 1e10)
        return [s for power in range(-4, 30) if 0.01 <= (s := ratio**power) <= highest]


@part
class Graph(Penalty):
    """Ask that neighbours in space, or in a network, have similar factors.

    The penalty is ``strength`` times the sum over edges of the weight times the squared
    difference. A position with no data takes the mean of its neighbours.

    Parameters
    ----------
    strength : float or "auto", default="auto"
    coordinates : array or DataFrame of shape (axis length, n_dimensions), optional
        Each position is joined to its nearest. A DataFrame is matched by label.
    adjacency : square array, sparse array or DataFrame, optional
        The edges' weights, in the place of ``coordinates``. Directions are ignored.
    n_neighbors : int, default=6
    """

    strength: Strength = "auto"
    _: KW_ONLY
    coordinates: Any = None
    adjacency: Any = None
    n_neighbors: PositiveInt = 6

    shared: ClassVar[bool] = True

    def add_to(self, prior: Prior, place: Place) -> None:
        if (self.coordinates is None) == (self.adjacency is None):
            raise InputError("Graph needs either coordinates= or adjacency=.")
        if self.adjacency is None:
            points = points_for(self.coordinates, place.labels, place.axis)
            edges = operators.neighbour_graph(points, self.n_neighbors)
        else:
            edges = adjacency_for(self.adjacency, place.labels, place.axis)
        matrix = sqrt(self.strength) * operators.incidence(edges)
        prior.operators.append(matrix if prior.order is None else matrix[:, prior.order])


class Learnt(Penalty):
    """A penalty with coefficients that each component learns."""

    coefficients: Any
    ridge: float

    def _add(self, prior: Prior, matrices: list[Any]) -> None:
        given = None if self.coefficients is None else np.asarray(self.coefficients, float)
        if given is not None and given.shape[-1:] not in ((), (len(matrices) - 1,)):
            raise InputError(f"coefficients needs {len(matrices) - 1} values for each component.")
        prior.recursions.append(Recursion(matrices, self.strength, self.ridge, given))


@part
class Autoregressive(Learnt):
    """Ask that each component's factor follow an autoregression of its own.

    The penalty is ``strength * sum_t (u[t] - sum_l c[l] u[t - l])^2 + ridge * sum_l c[l]^2``.
    With a seasonal lag it fills long gaps, and the model can ``forecast``.

    Parameters
    ----------
    strength : float or "auto", default="auto"
    lags : int or list of int, default=(1,)
        In steps. Labels must lie on an even grid, though some may be absent.
    coefficients : array of shape (n_lags,) or (n_components, n_lags), optional
        Hold them at these values. Those that were learnt are in the model's ``penalties_``.
    ridge : float, default=0
    step : float, optional
        The distance that counts as one step. By default, the median spacing.
    """

    strength: Strength = "auto"
    _: KW_ONLY
    lags: Lags = (1,)
    coefficients: Any = None
    ridge: NonNegative = 0.0
    step: OptionalPositive = None

    def settle(self, place: Place) -> Self:
        lags = tuple(int(lag) for lag in np.atleast_1d(self.lags))
        settled = self.with_(lags=lags, step=self.step or usual_step(place.positions))
        usable = operators.lag_pickers(settled.steps(place), lags)[0].shape[0]
        if usable <= len(lags):
            raise InputError(
                f"lags up to {max(lags)} need at least {max(lags) + len(lags) + 1} steps in a row, "
                f"and the axis has {place.length}. Use shorter lags."
            )
        return settled

    def steps(self, place: Place) -> Array:
        moves = np.diff(place.positions) / self.step
        if (np.abs(moves - moves.round()) > 0.25).any() or (moves < 0.5).any():
            raise InputError(
                f"The labels along {place.labels.names[place.axis]!r} are uneven or repeated, so "
                "lags have no meaning. Put the data on an even grid, or use Smooth."
            )
        return np.r_[0, np.cumsum(moves.round())].astype(int)

    def add_to(self, prior: Prior, place: Place) -> None:
        self._add(prior, operators.lag_pickers(self.steps(place), self.lags))


@part
class SpatialAutoregressive(Learnt):
    """Ask that each component be predictable from its neighbours, direction by direction.

    Each component learns one coefficient for the mean of the neighbours in each sector [1]_, and
    is charged ``strength`` times its squared misfit. The sectors and their inverse-distance
    weights are our choice: the first faces along the first coordinate, and they run anticlockwise.

    Parameters
    ----------
    strength : float or "auto", default="auto"
    coordinates : array or DataFrame of shape (axis length, 2)
    n_neighbors : int, default=8
    n_directions : int, default=4
    coefficients, ridge
        As for `Autoregressive`.

    References
    ----------
    .. [1] Takeuchi, Kashima and Ueda (2017), ICDM.
    """

    strength: Strength = "auto"
    _: KW_ONLY
    coordinates: Any = None
    n_neighbors: PositiveInt = 8
    n_directions: PositiveInt = 4
    coefficients: Any = None
    ridge: NonNegative = 0.0

    def add_to(self, prior: Prior, place: Place) -> None:
        points = points_for(self.coordinates, place.labels, place.axis)
        if points.shape[1] > 2:
            raise InputError("SpatialAutoregressive takes points on a line or a plane. Use Graph.")
        points = points if prior.order is None else points[prior.order]
        self._add(prior, operators.sector_means(points, self.n_neighbors, self.n_directions))


@part
class Sparse(Penalty):
    """Ask that each component involve few positions of an axis.

    The penalty is on the sum of absolute values. A position's part in a component is lowered by
    ``strength`` times the norm of a typical slice of the data, and is zero if it was less.

    Parameters
    ----------
    strength : float or "auto", default="auto"
        0.01 is mild, and 0.3 severe.
    """

    strength: Strength = "auto"

    bridges: ClassVar[bool] = False

    def add_to(self, prior: Prior, place: Place) -> None:
        shape = place.labels.shape
        prior.level += (
            self.strength * place.spread * sqrt(np.prod(shape, dtype=float) / place.length)
        )

    def candidates(self, place: Place) -> list[float]:
        return [0.4 * 2.0**power for power in range(-8, 1)]


@part
class Unimodal(Penalty):
    """Require factors that are not negative, and that rise to one peak and then fall."""

    strength: ClassVar[float] = 1.0  # type: ignore[misc]
    bridges: ClassVar[bool] = False

    def add_to(self, prior: Prior, place: Place) -> None:
        prior.unimodal = True
