"""Tucker models of a stream of tensors."""

from dataclasses import KW_ONLY
from functools import partial
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import require_memory
from seqfactor.core.parameters import Count, Flag, one_of
from seqfactor.methods.lowrank.multilinear import Ranks, capped, listed_ranks
from seqfactor.methods.online.stream import Fraction, Stream
from seqfactor.numerics.products import Array, row_squares, through, unfold
from seqfactor.numerics.running import centre_at, deviations, fading, steady_signs
from seqfactor.numerics.svd import leading_eigh
from seqfactor.numerics.updates import beyond, leading_from, updated


@estimator
class OnlineTucker(Stream):
    """Follow a basis for each axis of a stream of tensors, and spot those that do not fit.

    Dynamic tensor analysis [1]_ keeps ``C <- forgetting C + X(n) X(n)'`` for the unfolding of each
    sample along each axis n. The bases are its leading eigenvectors: a running higher-order SVD,
    not the best Tucker fit. The first axis of a batch counts the samples, and has no basis.
    `transform` gives each sample's core; cores taken at different times lie in different bases.

    Parameters
    ----------
    ranks : int or list, optional
        The size of each axis of a core; None in a list leaves that axis whole.
    energy : float, default=0.95
        Without ``ranks``, each axis gets the fewest directions that hold this share of the sum of
        squares, so the shape of the cores may change with any batch.
    forgetting : float, default=1.0
        After each sample, the weight of all earlier ones is multiplied by this.
    keep : {"full", "leading"}, default="full"
        Keep each C whole, which is exact; or, for long axes, its leading eigenpairs.
    n_oversamples : int, default=10
        The eigenpairs that "leading" keeps in reserve.
    center : bool, default=False
        Subtract the running mean of the samples.
    batch_size : int, optional
        The samples that `fit` reads at a time. The default is 1,000, or 4 to 128 MB.

    Attributes
    ----------
    factors_ : list of arrays of shape (axis length, rank)
        Orthonormal columns, which keep their signs from one batch to the next.
    ranks_ : tuple
    explained_variance_ratio_ : list of arrays
        For each axis, each direction's share of the sum of squares.
    mean_ : array or None
    threshold_ : float
        The running mean plus three standard deviations of the `anomaly_score` that each batch had
        before it was learnt; the first batch is scored after. It is infinite until ten samples.
    n_samples_seen_, total_weight_
        As for `OnlinePCA`.

    References
    ----------
    .. [1] Sun, Tao and Faloutsos (2006), Proc. KDD.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> rng = np.random.default_rng(0)
    >>> frames = rng.normal(size=(200, 1, 1)) * np.ones((8, 6)) + 0.1 * rng.normal(size=(200, 8, 6))
    >>> model = sf.OnlineTucker().fit(frames)
    >>> model.ranks_, model.is_anomaly(np.eye(8, 6))
    ((1, 1), array([ True]))
    """

    ranks: Ranks = None
    _: KW_ONLY
    energy: Fraction = 0.95
    forgetting: Fraction = 1.0
    keep: Annotated[str, one_of("full", "leading")] = "full"
    n_oversamples: Count = 10
    center: Flag = False

    sample_axes: ClassVar[range] = range(1, 32)
    adjustable: ClassVar[tuple[str, ...]] = (*Stream.adjustable, "energy")

    def _begin(self, *batch: Array) -> None:
        shape = batch[0].shape[1:]
        ranks = [1] * len(shape)
        if self.ranks is not None:
            words = f"one for each of the {len(shape)} axes after the first, which counts samples"
            ranks = capped(listed_ranks(self.ranks, len(shape), words), list(shape), False)
        self.ranks_, self.factors_ = tuple(ranks), [np.zeros(pair) for pair in zip(shape, ranks)]
        self.scatters_: list[Any]
        if self.keep == "full":
            size = 40.0 * sum(length**2 for length in shape)
            require_memory(size, "A matrix for each axis", "Use keep='leading'.")
            self.scatters_ = [np.zeros((length, length)) for length in shape]
        else:
            self.scatters_ = [(np.zeros(0), np.zeros((0, length))) for length in shape]
        self.centre_ = centre_at(batch[0][0].ravel()) if self.center else None
        self.total_weight_, self.sum_squares_ = 0.0, 0.0
        self.error_centre_, self.error_squares_ = np.zeros((2, 1)), 0.0

    def _learn(self, *batch: Array) -> None:
        rows = samples = batch[0]
        errors = self._errors(samples) if self.n_samples_seen_ else None
        weights = fading(len(samples), self.forgetting)
        fade = self.forgetting * weights[0]
        past, self.mean_ = fade * self.total_weight_, None
        if self.centre_ is not None:
            rows, self.centre_ = deviations(
                rows.reshape(len(rows), -1), self.centre_, past, weights
            )
            rows, self.mean_ = (
                rows.reshape(samples.shape),
                self.centre_[0].reshape(samples.shape[1:]),
            )
        elif weights[0] != 1:
            rows = rows * np.sqrt(weights).reshape(-1, *[1] * (rows.ndim - 1))
        self.total_weight_ = float(past + weights.sum())
        trace = fade * self.sum_squares_
        self.sum_squares_ = float(trace + np.vdot(rows, rows))

        step = self._whole if self.keep == "full" else partial(self._leading, trace=trace)
        scatters, spectra, bases = zip(*(step(rows, axis, fade) for axis in range(rows.ndim - 1)))
        self.scatters_, self.ranks_ = list(scatters), tuple(map(len, bases))
        self.n_components_ = prod(self.ranks_)
        self.factors_ = [
            (basis * steady_signs(basis, old.T)).T.copy()
            for basis, old in zip(bases, self.factors_)
        ]
        self.explained_variance_ratio_ = [v.clip(0) / (self.sum_squares_ or 1.0) for v in spectra]

        errors = self._errors(samples) if errors is None else errors
        off, self.error_centre_ = deviations(errors[:, None], self.error_centre_, past, weights)
        self.error_squares_ = float(fade * self.error_squares_ + np.vdot(off, off))
        limit = self.error_centre_[0, 0] + 3 * np.sqrt(self.error_squares_ / self.total_weight_)
        limit += 1e-12 * self.sum_squares_ / self.total_weight_  # rounding is no anomaly
        self.threshold_ = float(limit) if self.n_samples_seen_ + len(rows) >= 10 else np.inf

    def _rank(self, values: Array) -> int:
        """The fewest eigenvalues that hold the energy, or one more than there are."""
        goal = (self.energy - 1e-12) * self.sum_squares_
        return int(np.searchsorted(values.clip(0).cumsum(), goal)) + 1

    def _whole(self, rows: Array, axis: int, fade: float) -> tuple[Any, Array, Array]:
        scatter = fade * self.scatters_[axis]
        height = max(2**15, 4 * scatter.size) // self.n_features_in_ + 1
        for start in range(0, len(rows), height):  # so that an unfolding's copy stays in cache
            matrix = unfold(rows[start : start + height], axis + 1)
            scatter += matrix @ matrix.T
        if self.ranks is not None:
            return scatter, *leading_from(scatter, self.factors_[axis].T)
        values, basis = leading_from(scatter, self.factors_[axis].T)
        if self._rank(values) > len(values):
            values, basis = leading_eigh(scatter, len(scatter))
        return scatter, values[: (rank := self._rank(values))], basis[:rank]

    def _leading(
        self, rows: Array, axis: int, fade: float, trace: float
    ) -> tuple[Any, Array, Array]:
        (old, start), fibres, rank = (
            self.scatters_[axis],
            unfold(rows, axis + 1).T,
            self.ranks_[axis],
        )
        length, asked = start.shape[1], rank
        while True:
            if (extra := min(asked + self.n_oversamples, length) - len(old)) > 0:
                spare = beyond(start, np.random.default_rng(0).normal(size=(extra, length)))
                old, start = np.pad(old, (0, extra)), np.vstack([start, spare[:extra]])
            values, (basis,) = updated(fade * old, [start], [fibres], asked, trace)
            if self.ranks is not None or (rank := self._rank(values)) <= asked:
                break
            if asked == length or values[asked - 1] <= 1e-12 * values[0]:
                rank = max(int(np.sum(values > 1e-12 * values[0])), 1)  # the rest was cut earlier
                break
            asked = rank if rank <= len(values) else min(2 * asked, length)
        width = rank + self.n_oversamples
        return (values[:width].copy(), basis[:width].copy()), values[:rank], basis[:rank]

    def _centred(self, values: Array) -> Array:
        return values if self.mean_ is None else values - self.mean_

    def _project(self, values: Array) -> Array:
        return through(self._centred(values), [factor.T for factor in self.factors_])

    def _rebuild(self, scores: Array) -> Array:
        samples = through(scores, self.factors_)
        return samples if self.mean_ is None else samples + self.mean_

    def _errors(self, values: Array) -> Array:
        rows = self._centred(values)
        cores = through(rows, [factor.T for factor in self.factors_])
        whole, kept = (row_squares(part.reshape(len(rows), -1)) for part in (rows, cores))
        if (kept > (1 - 1e-7) * whole).any():  # the difference would have lost its digits
            return row_squares((rows - through(cores, self.factors_)).reshape(len(rows), -1))
        return whole - kept

    def _factors(self) -> list[Array]:
        return self.factors_

    def _score_shape(self) -> tuple[int, ...]:
        return self.ranks_

    def anomaly_score(self, X: Any) -> Any:
        """Each sample's sum of squares outside the bases. Ask before the model learns from it."""
        return self._per_sample(X, self._errors, "anomaly_score")

    def is_anomaly(self, X: Any) -> Any:
        """Whether each sample's `anomaly_score` is above ``threshold_``."""
        return self.anomaly_score(X) > self.threshold_
