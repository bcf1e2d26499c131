"""The zero-mean expansion of a model's logarithm, and the fit with a ridge on it."""

import numpy as np

from seqfactor.core.gradient import minimise
from seqfactor.methods.manybody.interactions import Interactions, subsets
from seqfactor.methods.manybody.problem import Fit, Problem
from seqfactor.numerics.elimination import Scope, lengths, outside, spread
from seqfactor.numerics.products import Array


def centred(array: Array) -> Array:
    for axis in range(array.ndim):
        array = array - array.mean(axis=axis, keepdims=True)
    return np.asarray(array)


def effects_of(model: Interactions, logs: list[Array]) -> dict[Scope, Array]:
    """For each term, ``log Q`` averaged over the other axes and centred along each of its own."""
    effects = {term: np.zeros(lengths(term, model.shape)) for term in model.closure}
    for scope, table in zip(model.generators, logs):
        for term in subsets(scope):
            effects[term] += centred(table.mean(axis=outside(scope, term)))
    return effects


def finite_effects(model: Interactions, arrays: list[Array]) -> dict[Scope, Array]:
    """For pictures and starts, in which a zero may stand as a tenth of its table's least value."""
    return effects_of(model, [np.log(a.clip(a[a > 0].min() / 10)) for a in arrays])


def carried_over(fit: Fit, problem: Problem) -> Array:
    """A start from the fit of another model: its effects, for the terms that both have."""
    model, known = problem.model, finite_effects(fit.model, fit.arrays)
    effects = {t: known.get(t, np.zeros(lengths(t, model.shape))) for t in model.closure}
    return problem.gathered(shared_out(model, effects))


def shared_out(model: Interactions, effects: dict[Scope, Array]) -> list[Array]:
    """A logarithm for each generator, with an equal share of each effect that it holds."""
    holders = dict.fromkeys(effects, 0)
    for term in (term for scope in model.generators for term in subsets(scope)):
        holders[term] += 1
    return [
        np.asarray(
            sum(
                effects[term].reshape(spread(term, scope, model.shape)) / holders[term]
                for term in subsets(scope)
            )
        )
        for scope in model.generators
    ]


def fit_with_ridge(problem: Problem, ridge: float, max_iter: int, tol: float) -> Fit:
    """Minimise the divergence plus ``ridge / 2`` times the squared effects of two axes or more."""
    model, target, strength = problem.model, problem.target, ridge / problem.target.total
    terms = model.closure
    homes = [next(k for k, s in enumerate(problem.scopes) if set(t) <= set(s)) for t in terms]

    def on_terms(tables: list[Array]) -> list[Array]:
        return [tables[k].sum(axis=outside(problem.scopes[k], t)) for t, k in zip(terms, homes)]

    wanted, charges = on_terms(problem.wanted), [strength * (len(term) > 1) for term in terms]
    # The ridge does not hold a level whose total is zero, which stays exactly zero.
    alive = [np.ones(table.shape) for table in problem.wanted]
    for term, home, table in zip(terms, homes, wanted):
        if len(term) == 1:
            alive[home] *= (table > 0).reshape(spread(term, problem.scopes[home], model.shape))
    scales = [(t + 0.1 * t.mean() + charge) ** -0.5 for t, charge in zip(wanted, charges)]
    main = [
        np.log(t / (target.exposure(term) + 1e-300) + (t == 0)) * (len(term) == 1)
        for term, t in zip(terms, wanted)
    ]
    main[0] = np.asarray(problem.start()[0] * len(problem.scopes))

    def unpack(state: list[Array]) -> tuple[list[Array], list[Array]]:
        effects = [
            np.asarray(base + (centred(x * scale) if x.ndim > 1 else x * scale))
            for x, scale, base in zip(state, scales, main)
        ]
        logs = shared_out(model, dict(zip(terms, effects)))
        return effects, [np.asarray(np.exp(f) * on) for f, on in zip(logs, alive)]

    def objective(state: list[Array]) -> tuple[float, list[Array]]:
        effects, arrays = unpack(state)
        found = on_terms(problem.marginals(arrays))
        value, gradients = target.negentropy + found[0] - 1, []
        for effect, have, want, charge, scale in zip(effects, found, wanted, charges, scales):
            value += np.vdot(0.5 * charge * effect - want, effect)
            slope = have - want + charge * effect
            gradients.append(scale * (centred(slope) if effect.ndim > 1 else slope))
        if not value < 1e6:  # a trial step that overflowed must only look bad
            return 1e6, [np.zeros(np.shape(x)) for x in state]
        return float(value), gradients

    with np.errstate(over="ignore", invalid="ignore"):
        run = minimise(objective, [np.zeros(np.shape(table)) for table in wanted], max_iter, tol)
    arrays = unpack(run.state)[1]
    arrays[0] /= problem.marginals(arrays)[0].sum()
    return Fit(model, arrays, run.history, run.converged, "ridge")
