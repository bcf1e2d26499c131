"""The CP decomposition of the mean of a stream of tensors."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import ConvergenceWarning
from seqfactor.core.errors import InputError, require_memory, warn
from seqfactor.core.factor_model import factors_like
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    FRACTION,
    NON_NEGATIVE,
    Positive,
    PositiveInt,
    Seed,
    generator,
    optional,
)
from seqfactor.methods.online.batches import spans
from seqfactor.methods.online.stream import Stream
from seqfactor.numerics.data import DenseData
from seqfactor.numerics.eigen import solve_gram
from seqfactor.numerics.products import Array, Factors, compose, row_squares
from seqfactor.numerics.running import steady_signs
from seqfactor.numerics.sparse import SparseData
from seqfactor.numerics.stochastic_cp import grouped, parted, stepped


@estimator
class StochasticCP(Stream):
    """Decompose the mean of a stream of noisy or sparse tensors, without forming it.

    Stochastic alternating least squares [1]_ minimises ``E |X - sum_r w[r] a[r] o b[r] o ...|^2``
    over samples X. For each sample, and each axis in turn, the factor moves a share ``eta`` of the
    way to its least-squares solution. The first axis of a batch counts the samples, and has no
    factor: for one, use `CP`. Cells that a sparse sample lacks are zeros, and cost nothing.

    Parameters
    ----------
    n_components : int, default=2
    learning_rate : float, default=10
        The c of ``eta = c / (t + c m)`` at sample t. A larger one leaves a poor start sooner, and
        more noise. m is 1 plus the number of samples that hold as many non-zero cells as the model
        has parameters: larger steps would fit single sparse samples, and lose components.
    min_step : float, optional
        The least eta. The model then follows a mean that drifts, remembering about
        ``1 / min_step`` samples. At 1, each step is a sweep of plain alternating least squares.
    ridge : float, optional
        Added to the diagonal of each normal matrix, as a share of it, so that it has no units. The
        default is half of eta, and at most 0.02. It shrinks the model by about that share.
    batch_size : int, default=1
        The samples that one step averages. It leaves of the past what their own steps would. At 1
        the result does not depend on how the stream is cut.
    n_init : int, default=4
        Starts that run side by side. The one that best predicted the recent samples is shown.
    init : fitted model, list of factors, or ``(weights, factors)``, optional
        The only start. It has the axes of one sample.
    random_state : int, Generator or None

    Attributes
    ----------
    factors_ : list of arrays of shape (axis length, n_components)
        Columns of unit length, which keep their signs from one batch to the next.
    weights_ : array of shape (n_components,)
        In falling order.
    n_samples_seen_ : int
    n_sweeps_ : float
        The sum of the steps. `fit` warns if it is under 15.

    References
    ----------
    .. [1] Maehara, Hayashi and Kawarabayashi (2016), Proc. AAAI.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> rates = np.outer([1, 2, 3], [2, 1])
    >>> counts = np.random.default_rng(0).poisson(rates, (5000, 3, 2))
    >>> sf.StochasticCP(1, random_state=0).fit(counts).reconstruct().round()
    array([[2., 1.],
           [4., 2.],
           [6., 3.]])
    """

    n_components: PositiveInt = 2
    _: KW_ONLY
    learning_rate: Positive = 10.0
    min_step: Annotated[float | None, optional(FRACTION)] = None
    ridge: Annotated[float | None, optional(NON_NEGATIVE)] = None
    batch_size: PositiveInt = 1
    n_init: PositiveInt = 4
    init: Any = None
    random_state: Seed = None

    keeps_sparse: ClassVar[bool] = True
    sample_axes: ClassVar[range] = range(2, 32)
    adjustable: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "min_step",
        "ridge",
        "batch_size",
        "init",
        "random_state",
    )

    def _spans(self, X: Any) -> Iterator[slice]:
        stored = getattr(X, "nnz", None)
        size = None if stored is None else 2**22 * X.shape[0] // (stored + 1) + 1
        return spans(X, size, self.batch_size)

    def _sample_labels(self) -> Labels:
        known = self.labels_
        return replace(
            known, shape=known.shape[1:], names=known.names[1:], indexes=known.indexes[1:]
        )

    def _begin(self, *batch: Any) -> None:
        rng, rank, shape = generator(self.random_state), int(self.n_components), batch[0].shape[1:]
        count = self.n_init if self.init is None else 1
        # The weights are zero until a sample gives them a scale.
        self.scales_, self.gains_ = np.zeros((count, rank)), np.zeros(count)
        self.n_components_, self.n_cells_seen_, self.n_sweeps_ = rank, 0, 0.0
        self.factors_ = [np.zeros((length, rank)) for length in shape]
        if self.init is None:
            self.starts_ = parted([rng.standard_normal((count, rank, n)) for n in shape])[1]
            return
        given = self.init
        if isinstance(given, StochasticCP):
            given._check_fitted()
            given = given.weights_, list(given.factor_tables().values())
        weights, factors = factors_like(given, self._sample_labels())
        if len(weights) != rank or any(factor is None for factor in factors):
            raise InputError(f"init must have {rank} components, for samples of the shape {shape}.")
        norms, self.starts_ = parted([f[None] for f in factors if f is not None])
        if not (weights * norms).all():
            raise InputError("init has a component that is zero, and could never grow. Drop it.")
        self.scales_ = np.abs(weights) * norms
        self.starts_[0] *= np.sign(weights)[:, None]

    def _rates(self, cells: Array) -> Array:
        """Each sample's eta, from the numbers of non-zero cells."""
        numbers = self.n_samples_seen_ + np.arange(1, len(cells) + 1)
        typical = np.maximum(self.n_cells_seen_ + cells.cumsum(), 1) / numbers
        parameters = self.n_components_ * sum(self.labels_.shape[1:])
        delay = self.learning_rate * (1 + parameters / typical)
        return np.maximum(self.learning_rate / (numbers + delay), self.min_step or 0.0)

    def _learn(self, *batch: Any) -> None:
        samples = batch[0]
        count, sparse = samples.shape[0], isinstance(samples, SparseData)
        if sparse:
            cells = np.bincount(samples.coords[0][samples.values != 0], minlength=count)
        else:
            cells = np.count_nonzero(samples.reshape(count, -1), axis=1)
        rates = self._rates(cells)
        self.n_cells_seen_ += int(cells.sum())
        if not self.scales_.any() and cells.any():
            first = np.argmax(cells > 0)
            self.scales_ = self.scales_ + np.sqrt(_squares(samples)[first])
            rates[:first] = 1e-300  # as if these had come in a batch of their own
        if self.scales_.any():
            self.scales_, self.starts_, steps, gains = stepped(
                self.scales_, self.starts_, samples, rates, self.batch_size, self.ridge
            )
            self.n_sweeps_ += float(steps.sum())
            # The starts are judged over a longer past than their factors remember.
            _, (move,), shares = grouped(steps / 4, len(steps))
            self.gains_ = (1 - move) * self.gains_ + move * gains @ shares
        self._publish()

    def _publish(self) -> None:
        best = self.gains_.argmax()
        order = np.argsort(-self.scales_[best], kind="stable")
        units = [unit[best, order] for unit in self.starts_]
        signs = [steady_signs(unit, old.T) for unit, old in zip(units[:-1], self.factors_)]
        signs.append(np.prod(signs, axis=0))
        self.factors_ = [(unit * sign).T.copy() for unit, sign in zip(units, signs)]
        self.weights_ = self.scales_[best][order]

    def _finish(self) -> None:
        if not self.n_cells_seen_:
            raise InputError("Every observed value is zero, so there are no components to find.")
        if self.init is None and self.n_sweeps_ < 15:
            warn(
                f"The steps add up to only {self.n_sweeps_:.1f} sweeps, too few to leave a random "
                "start. Give more samples, lower batch_size, or fit CP to their mean.",
                ConvergenceWarning,
            )

    def _units(self) -> Factors:
        return [np.ascontiguousarray(factor.T) for factor in self.factors_]

    def _solve(self, values: Any) -> tuple[Array, Array]:
        """Each sample's least-squares weights, and the sum of squares that they explain."""
        data = values if isinstance(values, SparseData) else DenseData(values, 1.0)
        unused = np.zeros((self.n_components_, values.shape[0]))
        gram, rhs = next(data.equations([unused, *self._units()], [0]))
        scores = solve_gram(gram, rhs).T
        return scores, np.vecdot(scores, rhs.T)

    def _project(self, values: Any) -> Array:
        return self._solve(values)[0]

    def _errors(self, values: Any) -> Array:
        return (_squares(values) - self._solve(values)[1]).clip(0)

    def _rebuild(self, scores: Array) -> Array:
        return compose([scores.T, *self._units()])

    def _factors(self) -> list[Array]:
        return self.factors_

    def reconstruct(self) -> Any:
        """The model's version of the mean sample."""
        self._check_fitted()
        require_memory(8.0 * self.n_features_in_, "The reconstruction", "Use the factors instead.")
        first, *others = self._units()
        mean = compose([first * self.weights_[:, None], *others])
        return self._sample_labels().attach(mean.astype(self.dtype_, copy=False))


def _squares(samples: Any) -> Array:
    """Each sample's sum of squares."""
    if isinstance(samples, SparseData):
        return np.bincount(samples.coords[0], samples.values**2, samples.shape[0])
    return row_squares(samples.reshape(len(samples), -1))
