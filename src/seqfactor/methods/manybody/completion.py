"""The gaps that a many-body fit does not determine, and what stands in for them."""

from dataclasses import replace

import numpy as np

from seqfactor.methods.manybody import proportional
from seqfactor.methods.manybody.problem import Fit, Problem
from seqfactor.methods.manybody.solver import Solver
from seqfactor.methods.manybody.target import Sums, Target
from seqfactor.numerics import elimination
from seqfactor.numerics.elimination import spread
from seqfactor.numerics.products import Array


def undetermined(solver: Solver, fit: Fit, target: Target) -> Array:
    """The gaps whose values could change with no change to an observed cell."""
    assert target.weights is not None
    model, flagged = fit.model, np.zeros(target.shape, bool)
    held = fit.solver == "ridge"
    for scope in [(axis,) for axis in set().union(*model.generators)] if held else model.generators:
        flagged |= (target.exposure(scope) == 0).reshape(spread(scope, target.axes, model.shape))
    if held or not solver.thorough or len(model.generators) == 1:
        return flagged
    # Fit a constant from a random start: only a determined cell must come to that constant.
    observed = (target.weights > 0) * (1.0 if fit.support is None else fit.support)
    positive = fit.dense() > 0
    flat = Problem(model, Target(np.broadcast_to(1.0, model.shape), observed * positive))
    start = flat.start() + 0.1 * np.random.default_rng(0).standard_normal(len(flat.shares))
    run = proportional.sweeps(flat, start, 1000, 1e-11)
    found = flat.dense(run.state[0]) * flat.target.total
    loose = np.abs(found - 1) > (1e-5 if run.converged else 1e-2)
    return flagged | (loose & positive & (target.weights == 0))


def completed(solver: Solver, fit: Fit, target: Target) -> tuple[Array, Array]:
    """The fit at every cell, and the gaps that a simpler model had to fill."""
    assert target.weights is not None
    with np.errstate(over="ignore", invalid="ignore"):
        values, loose = fit.dense(), undetermined(solver, fit, target)
        if loose.any():
            values[loose] = stand_ins(solver, fit, target, loose)
    # Few or zero counts let the exact fit run away in a gap. A ridge as strong as the noise
    # tells such a cell from one that really is the largest.
    seen, data = target.weights > 0, target.dense() / target.total
    zeros = not data[seen].all()
    if (high := ~seen & ~(values <= (2 if zeros else 100) * data.max())).any():
        freedom = max(int(np.count_nonzero(values[seen])) - 1 - fit.model.n_parameters, 1)
        noise = 2 * fit.divergence(target) / freedom
        noise = max(noise, data[data > 0].min()) if zeros else noise
        if noise > max(1e-12 * data.max(), solver.ridge / target.total):
            steady = Solver(ridge=noise * target.total, tol=1e-6).fit(fit.model, target).dense()
            if (wild := high & ~(values < 2 * steady)).any():
                values[wild], loose = steady[wild], loose | wild
    return values, loose


def mended(fit: Fit, target: Target, values: Array) -> Fit:
    """With the tables' unobserved entries set to suit ``values``, which moves no other cell."""
    if fit.solver == "ridge":  # which has set them
        return fit
    scopes, sums = fit.model.generators, Sums(values)
    unseen = [target.exposure(scope) == 0 for scope in scopes]
    fit = replace(fit, arrays=[np.where(u, a.max(), a) for u, a in zip(unseen, fit.arrays)])
    for k in [k for k, entries in enumerate(unseen) if entries.any()] * 3:
        with np.errstate(over="ignore", invalid="ignore"):
            found = elimination.marginal(fit.tables, target.shape, scopes[k])
        ratios = sums.marginal(scopes[k]) / np.where(found > 0, found, np.inf)
        fit.arrays[k] = fit.arrays[k] * np.where(unseen[k], ratios, 1.0)
    return fit


def stand_ins(solver: Solver, fit: Fit, target: Target, cells: Array) -> Array:
    """Values for undetermined cells, from the model less the interactions that are to blame."""
    model = fit.model
    blamed = [scope for scope in model.generators if not target.exposure(scope).all()]
    widest = max(map(len, model.generators))
    simpler = model.without(*blamed or [s for s in model.generators if len(s) == widest])
    fit = replace(solver, name="auto").fit(simpler, target)
    values = fit.dense()
    if (still := cells & undetermined(solver, fit, target)).any():
        values[still] = stand_ins(solver, fit, target, still)
    return values[cells]
