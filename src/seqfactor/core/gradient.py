"""Limited-memory BFGS on a list of arrays, for the methods that are fitted by their gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from seqfactor.core.driver import Run, State
from seqfactor.core.progress import Progress
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import one_thread


def minimise(
    function: Callable[[State], tuple[float, State]],
    start: State,
    max_iter: int,
    tol: float,
    scales: Sequence[float] = (),
    window: int = 50,
) -> Run:
    """Lower a positive ``function``, until it falls by less than ``tol`` of itself per step.

    ``scales`` says how far each array may be expected to move, against the others. The fall is
    averaged over ``window`` steps.
    """
    ends, history = np.cumsum([part.size for part in start]), list[float]()

    units = np.repeat(scales or np.ones(len(start)), [part.size for part in start])

    def unpack(vector: Array) -> State:
        vector = vector * units
        return [vector[end - part.size : end].reshape(part.shape) for end, part in zip(ends, start)]

    def flat(vector: Array) -> tuple[float, Array]:
        value, gradients = function(unpack(vector))
        return value, units * np.concatenate([gradient.ravel() for gradient in gradients])

    def watch(intermediate_result: Any) -> None:
        history.append(intermediate_result.fun)
        progress.advance()
        if (
            len(history) > window
            and history[-1 - window] - history[-1] < window * tol * history[-1]
        ):
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": 20 * max_iter, "ftol": 0, "gtol": 0}
    vector = np.concatenate([part.ravel() for part in start]) / units
    with Progress("Fitting") as progress, one_thread():
        found = minimize(flat, vector, jac=True, method="L-BFGS-B", callback=watch, options=options)
    return Run(unpack(found.x), history or [found.fun], len(history) < max_iter)
