"""What DiPCA, DiCCA and DiPLS share: one component after another, each with weights on its lags."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
from numpy.polynomial.legendre import legvander

from seqfactor.core.driver import Driver, Iteration, Run, State, record
from seqfactor.core.errors import InputError
from seqfactor.core.parameters import Count, NonNegative, OptionalPositiveInt, PositiveInt, Rule
from seqfactor.methods.dynamics.monitor import Monitor, Standard
from seqfactor.numerics.eigen import whitening
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import one_thread

Step = Callable[[State], tuple[State, float]]
_BASIS = Rule(
    "None, 'polynomial', or a matrix with a row for each lag",
    lambda v: v is None or (v == "polynomial" if isinstance(v, str) else np.ndim(v) == 2),
)


@dataclass(eq=False, repr=False)
class Deflation(Monitor):
    """A monitor whose scores are uncorrelated, because each leaves the data before the next."""

    n_components: OptionalPositiveInt = 2
    _: KW_ONLY
    lag_basis: Annotated[Any, _BASIS] = None
    degree: Count = 2
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-10

    def _lag_functions(self, count: int) -> Array:
        """Orthonormal columns that span the weights allowed on ``count`` lags."""
        if self.lag_basis is None:
            return np.eye(count)
        if isinstance(self.lag_basis, str):
            degree = min(self.degree, count - 1)
            return np.linalg.qr(legvander(np.linspace(-1, 1, count), degree))[0]
        given = np.asarray(self.lag_basis, float)
        if len(given) != count or not np.isfinite(given).all() or not given.any():
            raise InputError(
                f"lag_basis has the shape {given.shape}. Give a row of finite numbers, not all "
                f"zero, for each of the {count} lags."
            )
        return given @ whitening(given.T @ given)

    def _best(self, step: Step, starts: Iterable[Array], warm: Array | None) -> Run:
        """A brief run from each start, then the best one in full. A ``warm`` start is enough."""
        method, brief = Iteration(step), Driver(min(self.max_iter, 12), 1e-4, 1e-14, False)
        if warm is not None:
            return brief.run(method, [warm])
        best = brief.best_of(method, ([start] for start in starts if start.any()))
        return Driver(self.max_iter, self.tol, 1e-14, False).run(method, best.state)

    def _deflate(
        self,
        moments: Standard,
        covariance: Array,
        find: Callable[[Array, Array | None], Run],
        refit: bool,
        whiten: bool = False,
    ) -> tuple[Array, Array, list[Run]]:
        """The maps from the data to the scores and the loadings, as columns; and each one's run.

        ``find`` gets the maps to the deflated data's coordinates, which are orthonormal or white.
        Its state is the weights of the lag functions, then the direction in those coordinates.
        """
        free = whitening(covariance, moments.grain[: len(covariance)])
        free = free if whiten else np.linalg.qr(covariance @ free)[0]
        rank, maps, loadings, runs = free.shape[1], [], [], []
        count = min(self.n_components_, rank) if refit else self._capped(self.n_components, rank)
        with one_thread():
            for k in range(count):
                runs.append(find(free, self.starts_[k] if refit else None))
                direction = runs[-1].state[1]
                maps.append(free @ direction)
                loadings.append(covariance @ maps[-1] / (maps[-1] @ covariance @ maps[-1]))
                free = free - np.outer(maps[-1], loadings[-1] @ free)
                # A reflection turns the first coordinate into the spent one, which then goes.
                mirror = direction + np.copysign(np.eye(1, len(direction))[0], direction[0])
                free = (free - np.outer(free @ mirror, mirror * (2 / (mirror @ mirror))))[:, 1:]
        if not refit:
            self.starts_: Array = np.array([run.state[0] for run in runs])
            slowest = max(runs, key=lambda run: (not run.converged, len(run.history)))
            record(self, slowest.history, slowest.converged)
        shape = (count, len(covariance))
        return np.reshape(maps, shape).T, np.reshape(loadings, shape).T, runs


def rank_one_step(slices: Array, pair: Callable[[Array], tuple[Array, Array]]) -> Step:
    """Raise ``J = sum_j gamma[j] w' slices[j] q`` over unit vectors. The objective is 1 / J.

    ``pair`` gives the best w and q for one matrix.
    """
    rows = slices.reshape(len(slices), -1) / (np.linalg.norm(slices) or 1.0)

    def step(state: State) -> tuple[State, float]:
        w, q = pair((state[0] @ rows).reshape(slices.shape[1:]))
        gamma = rows @ np.outer(w, q).ravel()
        size = float(np.linalg.norm(gamma))
        return [gamma / size if size else state[0], w, q], 1 / max(size, 1e-30)

    return step
