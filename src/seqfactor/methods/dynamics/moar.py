"""Multilinear orthogonal autoregression."""

from dataclasses import KW_ONLY
from math import prod
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import solveh_banded

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Descent, Driver, State, record
from seqfactor.core.dynamic import Dynamic, Scores, as_tables, refuse_zeros
from seqfactor.core.labels import component_names
from seqfactor.core.parameters import Flag, NonNegative, PositiveInt
from seqfactor.methods.lowrank.multilinear import Ranks, capped, listed_ranks
from seqfactor.numerics.arma import sum_squares
from seqfactor.numerics.autoregression import filter_bands, run
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.eigen import solve_gram
from seqfactor.numerics.products import Array, centre, mode_product, through, unfold
from seqfactor.numerics.svd import leading_rows, polar
from seqfactor.numerics.threads import one_thread


@estimator
class MOAR(Scores, Dynamic):
    """Forecast a sequence of tables or tensors by one autoregression of their Tucker cores.

    Multilinear orthogonal autoregression [1]_ minimises ``sum_t |X[t] - G[t] x U|^2 + strength
    sum_t |G[t] - c - sum_l a[l] G[t - l]|^2``, with an orthonormal basis U for each axis. All
    entries of the cores share a, which needs two lags for each frequency that they hold. Where
    the paper takes Yule-Walker's a and updates one core at a time, each of our steps is exact.

    Parameters
    ----------
    ranks : int or list of int, default=5
        One for each axis beside the ordered one. One number is the most for any axis. None keeps
        an axis whole.
    n_lags : int, default=2
    strength : float, default=1
        At 0 the cores are the data's own, and a is their least-squares autoregression.
    center : bool, default=True
        Take out each series' mean, and fit c. False is the paper's model.
    max_iter : int, default=500
    tol : float, default=1e-6
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    coefficients_ : array of shape (n_lags,)
    bases_ : list of arrays of shape (axis length, rank)
    cores_ : list of arrays of shape (n_rows, *ranks)
        One for each sequence.
    ranks_, mean_, intercept_, error_, n_iter_, converged_, history_

    References
    ----------
    .. [1] Jing, Su, Jin and Zhang (2019), IEEE Trans. Cybern. 49.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.cos(0.3 * np.arange(50)[:, None, None] + np.arange(12).reshape(3, 4))
    >>> sf.MOAR().fit(X).coefficients_.round(4)
    array([ 1.9107, -1.    ])
    """

    ranks: Ranks = 5
    _: KW_ONLY
    n_lags: PositiveInt = 2
    strength: NonNegative = 1.0
    center: Flag = True
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-6

    takes_gaps: ClassVar[bool] = False

    def _fit(self, sequences: list[Array]) -> None:
        self._pieces(as_tables(sequences), self.n_lags + 1, f"n_lags={self.n_lags}")
        sequences = [x[:, None] if x.ndim == 1 else x for x in sequences]
        shape, rows = sequences[0].shape[1:], sum(map(len, sequences))
        refuse_zeros(whole := sum_squares(sequences))
        what = f"one for each of the {len(shape)} axes beside the ordered one"
        limits = [min(size, rows * prod(shape) // size) for size in shape]
        ranks = capped(listed_ranks(self.ranks, len(shape), what), limits, not np.ndim(self.ranks))
        joined = np.concatenate(sequences)
        self.mean_ = centre(joined) if self.center else np.zeros(shape)
        method = _Sweep(
            joined, [len(x) for x in sequences], self.n_lags, self.strength, self.center
        )
        with one_thread():
            found = Driver(self.max_iter, self.tol, 1e-14).run(method, method.start(ranks))
        record(self, np.sqrt(found.history), found.converged, "Raise max_iter or tol.")

        cores, *bases = found.state
        signs = [np.diag(peak_signs(basis)[:, 0]) for basis in bases]
        cores, self.bases_ = through(cores, signs), [(s @ b).T for s, b in zip(signs, bases)]
        self.coefficients_, intercept = method.recursion(cores.reshape(rows, -1))
        self.cores_, self.intercept_ = np.split(cores, method.edges), intercept.reshape(ranks)
        self.ranks_, self.n_components_ = tuple(ranks), prod(ranks)
        joined -= through(cores, self.bases_)
        self.error_ = float(np.sqrt(sum_squares([joined]) / whole))

    def _expanded(self, cores: Array) -> Array:
        return through(cores.reshape(-1, *self.ranks_), self.bases_) + self.mean_

    def transform(self, X: Any) -> Any:
        """Each row's projection on the bases, flattened. Unlike ``cores_``, it is not smoothed."""

        def cores(table: Array) -> Array:
            rows = table.reshape(-1, *self.mean_.shape) - self.mean_
            return through(rows, [basis.T for basis in self.bases_]).reshape(len(rows), -1)

        return self._each(X, cores, component_names)

    def reconstruct(self) -> Any:
        """The model's version of the training data."""
        self._check_fitted()
        return self._like_training(map(self._expanded, self.cores_))

    def forecast(self, horizon: int) -> Any:
        """The next ``horizon`` rows, with future labels; a list of them for a list of sequences."""
        self._check_horizon(horizon)
        inputs = np.broadcast_to(self.intercept_.ravel(), (horizon, 1, self.n_components_))
        found, padding = [], np.zeros((self.n_lags, *self.ranks_))
        for cores in self.cores_:
            past = np.concatenate([padding, cores[-self.n_lags :]])[-self.n_lags :]
            ahead = run(self.coefficients_[:, None, None], inputs, past.reshape(len(past), 1, -1))
            found.append(self._expanded(ahead))
        return self._ahead(found, self.timelines_, self.several_)


class _Sweep(Descent):
    """The state is the cores of all sequences, end to end, and then the bases as rows."""

    def __init__(
        self, joined: Array, lengths: list[int], n_lags: int, strength: float, center: bool
    ) -> None:
        self.joined, self.n_lags, self.strength, self.center = joined, n_lags, strength, center
        self.edges, self.total = np.cumsum(lengths)[:-1], sum_squares([joined]) or 1.0
        self.valid = np.concatenate([np.arange(n) >= n_lags for n in lengths])[n_lags:]

    def start(self, ranks: list[int]) -> State:
        bases = [leading_rows(unfold(self.joined, d), rank) for d, rank in enumerate(ranks, 1)]
        return [through(self.joined, bases), *bases]

    def _lags(self, cores: Array) -> list[Array]:
        """The rows that have a past, at each lag from 0."""
        rows = slice(None) if self.valid.all() else self.valid
        return [
            cores[self.n_lags - lag :][: len(self.valid)][rows] for lag in range(self.n_lags + 1)
        ]

    def recursion(self, cores: Array) -> tuple[Array, Array]:
        lags = self._lags(cores)
        means = np.array([rows.mean(axis=0) for rows in lags]) * self.center
        gram = np.zeros((len(lags), len(lags)))
        for i, j in zip(*np.triu_indices(len(lags))):
            gram[i, j] = gram[j, i] = np.vdot(lags[i], lags[j])
        gram -= len(lags[0]) * means @ means.T
        a = solve_gram(gram[1:, 1:], gram[1:, 0])
        return a, means[0] - a @ means[1:]

    def step(self, state: State, objective: float) -> tuple[State, float]:
        cores, *bases = state
        for axis, basis in enumerate(bases):
            partial = through(self.joined, bases, axis)
            if len(basis) < basis.shape[1]:
                bases[axis] = polar(unfold(cores, axis + 1) @ unfold(partial, axis + 1).T)
        seen = mode_product(partial, bases[-1], len(bases)).reshape(len(cores), -1)
        lost, smooth = self.total - sum_squares([seen]), seen
        if self.strength:
            a, intercept = self.recursion(cores.reshape(seen.shape))
            taps = np.r_[1.0, -a]
            bands = self.strength * filter_bands(np.outer(taps, taps), self.valid)
            bands[0] += 1
            pull = self.strength * np.convolve(self.valid, taps[::-1])
            smooth = solveh_banded(bands, seen + np.outer(pull, intercept), True, True, True, False)
            smooth = np.ascontiguousarray(smooth)
            misses = sum(tap * rows for tap, rows in zip(taps, self._lags(smooth))) - intercept
            lost += sum_squares([seen - smooth]) + self.strength * sum_squares([misses])
        return [smooth.reshape(cores.shape), *bases], max(lost / self.total, 0.0)

    def constrain(self, state: State, origin: State) -> State:
        return [state[0], *map(polar, state[1:])]
