"""Non-negative motifs that recur in time, in a table or a tensor."""

from copy import copy
from dataclasses import KW_ONLY, replace
from math import sqrt
from typing import Annotated, Any, Self

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, State, record
from seqfactor.core.errors import InputError, counted, require_memory, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    Axes,
    NonNegative,
    OptionalAxis,
    PositiveInt,
    Rule,
    Seed,
    check_fields,
    generator,
    one_of,
    or_auto,
)
from seqfactor.core.sequences import are_several
from seqfactor.methods.alignment.convolutive.canvas import (
    ACTIVATIONS,
    GAINS,
    MOTIFS,
    Canvas,
    levelled,
    likeness,
    normalised,
)
from seqfactor.methods.alignment.convolutive.fitted import Convolution
from seqfactor.methods.alignment.convolutive.layout import (
    joined,
    roles,
    split,
    starting_values,
    to_grid,
)
from seqfactor.methods.alignment.convolutive.solver import Solver
from seqfactor.methods.alignment.convolutive.steps import misfit
from seqfactor.numerics.divergence import BETAS
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.multiplicative import lengths
from seqfactor.numerics.products import Array


def _is_init(value: Any) -> bool:
    if isinstance(value, str):
        return value in ("search", "random")
    if isinstance(value, dict):
        return "motifs" in value and value.keys() <= {"motifs", "activations", "gains"}
    return isinstance(value, Convolution)


_INIT = Rule(
    "'search', 'random', a fitted ConvolutiveNMF, or a dict of 'motifs' and, if you have them, "
    "'activations' and 'gains'",
    _is_init,
)


@estimator
class ConvolutiveNMF(Convolution):
    """Find non-negative motifs that span several time steps, and the times at which they occur.

    The model of a table [1]_, and of a tensor with channels c and shifts p along the features
    [2]_, is::

        X[t, f]    = sum_kl  motifs[k, l, f] * activations[t - l, k]
        X[t, f, c] = sum_klp motifs[k, l, f - p] * activations[t - l, k, p] * gains[c, k]

    The squared error is lowered by coordinate descent, and the other losses by multiplicative
    updates [3]_ with momentum. A list of arrays is several recordings, and no motif runs from one
    into the next. ``transform`` gives the activations of a recording of any length.

    Parameters
    ----------
    n_components : int, default=2
        Number of motifs.
    n_lags : int, default=10
        Steps in a motif's window. Give somewhat more than the longest motif has.
    n_feature_shifts : int, default=1
        Positions along the features at which a motif may occur: pitches, on a logarithmic
        frequency axis.
    loss : {"frobenius", "kl", "is"}, default="frobenius"
        As for `NMF`.
    l1 : float or "auto", default="auto"
        The charge on the activations of unit motifs, in units of the data's root mean square.
        Without one, a smooth motif comes out too narrow and its activations blurred. "auto"
        takes the size of the noise; or 0 for ``loss="is"``, ``solver="mu"`` and plain NMF.
    baseline : bool or "auto", default="auto"
        Under the squared error, add a steady level for each feature: its lowest tenth's top. "auto"
        does if those levels are most of the data's sum, and take a fifth off the squared error.
    init : {"search", "random"}, model or dict, default="search"
        "search" moves motifs that touch an edge of their window and replaces weak ones. A dict
        has ``"motifs"``, and may have ``"activations"`` and ``"gains"``, shaped as the attributes.
    fixed : axis or list of axes, default=()
        Axes whose part of ``init`` is held: motifs for the features, activations for time, and
        gains for the channels.
    n_init : int, default=1
        Number of starts; the best is kept.
    max_iter : int, default=2000
        The most sweeps after the start has been found.
    tol : float, default=1e-4
        Stop when a sweep lowers the objective by less than this share of it.
    solver : {"auto", "mu"}, default="auto"
        "mu" is the plain multiplicative update from a random or given start, and is far slower.
    order : axis or None, default="auto"
        The axis of time: by default one that is named so, else the first. Its labels place the
        rows; None takes them as they stand.
    channel_axis : axis, optional
        The channels of a tensor. By default the features are the axis after time (before it, if
        time is last), and the channels are the other.
    sample_axis : axis, default=0
        The samples are the time steps, so this follows ``order`` unless that is None.
    random_state : int, generator or None
        Seed of the starts.

    Attributes
    ----------
    motifs_ : array of shape (n_components, n_lags, n_features)
        Each of unit length and beginning at lag 0, the most active first.
    activations_ : array of shape (n_steps, n_components[, n_feature_shifts]), or a list of them
        How strongly each motif begins at each step, in the data's units.
    gains_ : array of shape (n_channels, n_components)
        Columns of unit length. A table has one channel.
    baseline_ : array of shape (n_channels, n_features), or None
    factors_, weights_
        For each axis, a summary with unit columns: the activations summed over shifts (whose
        lengths are the weights), the motifs' lengths over lags, and the gains.
    error_, divergence_ : float
        The relative error, and the beta-divergence (half the squared error), on observed cells.
    l1_ : float
        The ``l1`` that was used.
    n_iter_, converged_, history_
        As for `NMF`.

    References
    ----------
    .. [1] Smaragdis (2004), Independent Component Analysis and Blind Signal Separation, 494.
    .. [2] Morup and Schmidt (2006), Sparse non-negative tensor 2D deconvolution, DTU report.
    .. [3] Fevotte and Idier (2011), Neural Computation 23.

    Examples
    --------
    >>> import numpy as np
    >>> import seqfactor as sf
    >>> X = np.zeros((40, 3))
    >>> for onset in (5, 18, 30):
    ...     X[onset : onset + 3] += np.eye(3)
    >>> model = sf.ConvolutiveNMF(1, 5, random_state=0).fit(X)
    >>> np.flatnonzero(model.activations_ > 0.1).tolist()
    [5, 18, 30]
    """

    n_components: PositiveInt = 2
    n_lags: PositiveInt = 10
    _: KW_ONLY
    n_feature_shifts: PositiveInt = 1
    loss: Annotated[str, one_of(*BETAS)] = "frobenius"
    l1: Annotated[Any, or_auto(NON_NEGATIVE)] = "auto"
    baseline: Annotated[bool | str, one_of(True, False, "auto")] = "auto"
    init: Annotated[Any, _INIT] = "search"
    fixed: Axes = ()
    n_init: PositiveInt = 1
    max_iter: PositiveInt = 2000
    tol: NonNegative = 1e-4
    solver: Annotated[str, one_of("auto", "mu")] = "auto"
    order: OptionalAxis = "auto"
    channel_axis: OptionalAxis = None
    random_state: Seed = None

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the model to a recording or a list of them. NaN means missing; ``y`` is ignored."""
        if not are_several(X):
            return self._fit_array(X)
        check_fields(self)
        whole, parts = joined(X, self._sample_axis, self._check_values)
        return self._fit_array(whole, parts=parts)

    def _fit(
        self, data: StoredData, labels: Labels, unit: float, parts: list[Labels] | None = None
    ) -> None:
        time, beta = self.sample_axis_, BETAS[self.loss]
        self.feature_axis_, self.channel_axis_ = roles(labels, time, self.channel_axis)
        self.several_, self.beta_ = parts is not None, beta
        values = data.to_array()
        arrays, self.timelines_ = split(values, parts or [labels], time, self.order)
        grids = [to_grid(a, line, self.channel_axis_) for a, line in zip(arrays, self.timelines_)]
        self._sizes(grids)
        floor, self.baseline_, doubt = self._floor(grids), None, None
        if floor is None or self.baseline == "auto":
            doubt = self._solve(grids, labels, unit)
        if floor is not None:
            other = copy(self)
            other.baseline_ = floor * unit
            its_doubt = other._solve([(grid - floor).clip(0) for grid in grids], labels, unit)
            recordings = zip(arrays, other._each_activation(), self.timelines_)
            squares = sum(other._squares(*recording, unit) for recording in recordings)
            other.error_ = sqrt(squares / data.sum_squares)
            other.divergence_ = self._in_units(squares, unit) / 2
            if self.baseline != "auto" or other.error_**2 < 0.8 * self.error_**2:
                self.__dict__ = dict(vars(other))
                doubt = its_doubt
        record(self, self.history_, self.converged_)
        if doubt:
            warn(doubt)

    def _floor(self, grids: list[Array]) -> Array | None:
        """Each feature's steady level, if one is to be tried."""
        auto = self.baseline == "auto"
        if self.baseline and not auto and self.loss != "frobenius":
            raise InputError("baseline=True needs loss='frobenius'.")
        usual = self.loss == "frobenius" and self.solver != "mu" and self.n_lags > 1
        if not self.baseline or (auto and not usual):
            return None
        rows = np.concatenate([grid[:: 1 + len(grid) // 2000] for grid in grids])
        ranked, seen = np.sort(rows, axis=0), np.sum(~np.isnan(rows), axis=0, keepdims=True)
        floor = np.nan_to_num(np.take_along_axis(ranked, seen // 10, 0)[0].astype(np.float64))
        most = np.sum(floor * seen) > 0.5 * np.nansum(rows, dtype=np.float64)
        return floor if (most or not auto) and (ranked > floor).any() else None

    def _solve(self, grids: list[Array], labels: Labels, unit: float) -> str | None:
        """Store the fit, and return any doubt about it."""
        (rank, lags, shifts), beta, textbook = self._sizes(grids), self.beta_, self.solver == "mu"
        total = sum(np.nansum(grid, dtype=np.float64) for grid in grids)
        level = float(total / sum(np.count_nonzero(~np.isnan(grid)) for grid in grids))
        canvas = Canvas(grids, lags, shifts, level)
        self.level_, self.n_shifts_ = level * unit, shifts

        solver = Solver(canvas, beta, textbook, self._held(labels))
        if isinstance(self.init, str):
            search, rng = self.init == "search" and not textbook, generator(self.random_state)
            starts = solver.starts(rank, self.n_init, search, rng)
        else:
            starts = iter([self._given(solver, labels)])
        plain = textbook or not beta or lags == shifts == 1
        l1 = (0.0 if plain else None) if self.l1 == "auto" else min(float(self.l1), 1e30)
        driver = Driver(self.max_iter, self.tol, solver.floor, not textbook, explore=False)
        run = solver.fit(starts, l1, driver)
        self.history_, self.converged_ = np.sqrt(run.history), run.converged

        self.l1_ = solver.threshold / sqrt(canvas.sum_squares / canvas.n_observed)
        motifs, activations, gains = normalised(run.state)
        if l1 is None and beta == 1 and ACTIVATIONS not in solver.held:
            # The charge has shaped the motifs. On activations it would only lose counts.
            solver.threshold = 0.0
            activations = solver.project(motifs, gains, activations).state[ACTIVATIONS]
        self.threshold_, self.shrinkage_ = solver.threshold, solver.shrinkage
        self._keep(canvas, [motifs, activations, gains], bool(solver.held))
        if l1 and self.error_ > 0.999:
            raise InputError(f"l1={self.l1} leaves no activations. Lower it, or give 'auto'.")
        if _is_redundant(normalised([motifs, activations, gains]), canvas, beta):
            remedy = "Lower n_components or l1." if l1 else "Lower n_components."
            return f"At least one of the {rank} components is redundant. {remedy}"
        return None

    def _sizes(self, grids: list[Array]) -> tuple[int, int, int]:
        """The numbers of components, lags and shifts, if they suit the data and the memory."""
        rank, lags, shifts = map(int, (self.n_components, self.n_lags, self.n_feature_shifts))
        longest, (_, channels, features) = max(map(len, grids)), grids[0].shape
        if lags > longest:
            raise InputError(
                f"n_lags={lags} needs a recording of at least {lags:,} steps; the longest has "
                f"{longest:,} (n_samples = {longest}). Lower n_lags, or name time with order=."
            )
        if shifts > features:
            raise InputError(
                f"n_feature_shifts={shifts} is more than the {counted(features, 'feature')} that a "
                "motif could move along. Lower it."
            )
        rows, width = lags + sum(len(grid) + lags for grid in grids), features + shifts
        cells = rows * (width * (5 * channels + rank * (channels > 1)) + 10 * rank * shifts)
        cells += rank * lags * shifts * (3 * width + 16 * rank + 512)
        require_memory(
            8 * cells,
            f"n_components={rank} with n_lags={lags} and n_feature_shifts={shifts}",
            "Lower them, or fit a part of the data.",
        )
        return rank, lags, shifts

    def _held(self, labels: Labels) -> tuple[int, ...]:
        axes = labels.axes(self.fixed, "fixed")
        if len(axes) == len(labels.shape) or (
            {self.feature_axis_, self.sample_axis_} <= {*axes}
            and (self.channel_axis_ is None or labels.shape[self.channel_axis_] == 1)
        ):
            raise InputError("fixed= holds every axis, which leaves nothing to fit.")
        if axes and isinstance(self.init, str):
            raise InputError("fixed= holds axes of the starting model, so give one as init=.")
        places = {self.feature_axis_: MOTIFS, self.sample_axis_: ACTIVATIONS}
        return tuple(places.get(axis, GAINS) for axis in axes)

    def _given(self, solver: Solver, labels: Labels) -> State:
        """The state that ``init`` describes. What it lacks is found from the rest."""
        canvas, rank, given = solver.canvas, int(self.n_components), self.init
        if not isinstance(given, dict):
            given = given._as_start(labels, self.feature_axis_, self.channel_axis_, self.timelines_)
        for which, name in [(ACTIVATIONS, "activations"), (GAINS, "gains")]:
            if which in solver.held and name not in given:
                raise InputError(f"fixed= holds the {name}, and init has none that suit the data.")
        motifs = starting_values(given["motifs"], "motifs", (rank, canvas.lags, canvas.features))
        gains = given.get("gains", np.ones((len(canvas.values), rank)))
        gains = starting_values(gains, "gains", (len(canvas.values), rank))
        sizes = motifs.max(), gains.max()
        motifs, gains = np.ascontiguousarray(motifs.T / sizes[0]), gains[:, None] / sizes[1]
        if "activations" not in given and solver.textbook:
            flat = np.ones((canvas.shifts, canvas.steps, rank))
            return levelled([motifs, flat, gains], canvas)
        if "activations" not in given:
            return replace(solver, shrinkage=0.01).project(motifs, gains).state
        several = (
            given["activations"] if are_several(given["activations"]) else [given["activations"]]
        )
        if len(several) != len(canvas.spans):
            raise InputError(f"init needs a list of {len(canvas.spans)} arrays as activations.")
        activations = np.zeros((canvas.shifts, canvas.steps, rank))
        for span, part in zip(canvas.spans, several):
            shape = (span.stop - span.start, rank, canvas.shifts)
            part = starting_values(part, "activations", shape[: 2 + (canvas.shifts > 1)])
            activations[:, span] = np.moveaxis(part.reshape(shape), 2, 0)
        return [motifs, activations * (sizes[0] * sizes[1] / self.level_), gains]

    def _keep(self, canvas: Canvas, state: State, held: bool) -> None:
        """Store the fit in its fixed scale and order."""
        state = normalised(state)
        weights = lengths(state[ACTIVATIONS].sum(axis=0, keepdims=True))
        ranking = np.arange(len(weights)) if held else np.argsort(-weights, kind="stable")
        motifs, activations, gains = state = [factor.take(ranking, 2) for factor in state]
        self.motifs_, self.gains_ = motifs.T.copy(), gains[:, 0]
        found = [self._published(activations[:, span]) * self.level_ for span in canvas.spans]
        self.activations_ = found if self.several_ else found[0]

        rows = [
            line.rows(activations[:, s].sum(0)) for line, s in zip(self.timelines_, canvas.spans)
        ]
        times = np.concatenate(rows).T / np.where(weights > 0, weights, 1.0)[ranking, None]
        by_axis = {self.sample_axis_: times, self.feature_axis_: np.linalg.norm(motifs, axis=1).T}
        factors = [
            by_axis.get(d, self.gains_.T) for d in range(2 + (self.channel_axis_ is not None))
        ]
        squares = misfit(canvas, state, 2)
        self._store(factors, weights[ranking] * self.level_, sqrt(squares / canvas.sum_squares))
        loss = squares if self.beta_ == 2 else misfit(canvas, state, self.beta_)
        self.divergence_ = self._in_units(loss, self.level_) / 2


def _is_redundant(state: State, canvas: Canvas, beta: int) -> bool:
    """Whether a component is next to nothing, or has another's motif and gains."""
    motifs, activations, gains = state
    weights = lengths(activations)
    if not beta:  # motifs may differ in faint features alone
        motifs = motifs / canvas.profile[:, None, None]
    cosines = likeness(motifs, canvas) * (gains[:, 0].T @ gains[:, 0])
    return bool(weights.min() <= 1e-5 * weights.max() or cosines.max() > 0.995)
