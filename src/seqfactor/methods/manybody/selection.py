"""A stepwise search for the interactions that the data support."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice
from math import log, prod, sqrt

import numpy as np
from scipy.special import rel_entr

from seqfactor.core.progress import Progress
from seqfactor.methods.manybody.completion import stand_ins, undetermined
from seqfactor.methods.manybody.interactions import Interactions
from seqfactor.methods.manybody.problem import Fit
from seqfactor.methods.manybody.solver import Solver
from seqfactor.methods.manybody.target import Sums, Target
from seqfactor.numerics import elimination
from seqfactor.numerics.elimination import Scope, lengths
from seqfactor.numerics.holdout import like_the_gaps
from seqfactor.numerics.products import Array

_TRIED = 12  # of the most promising interactions are fitted before the search gives up
_WIDEST = 2**16  # cells of a table that a search among rows may make


@dataclass(frozen=True)
class Trial:
    fit: Fit
    value: float
    losses: Array | None = None


class Judge(ABC):
    """Fits models to ``target``, each once, and says whether the larger of two is worth it."""

    def __init__(self, target: Target, solver: Solver, tol: float) -> None:
        self.target, self.trials = target, dict[Interactions, Trial]()
        self.solver = replace(solver, name="auto", tol=tol, max_iter=100, thorough=False)

    def __call__(self, model: Interactions, near: Fit | None = None) -> Trial:
        if model not in self.trials:
            self.trials[model] = self._try(model, near)
        return self.trials[model]

    @abstractmethod
    def _try(self, model: Interactions, near: Fit | None) -> Trial: ...

    @abstractmethod
    def prefers(self, larger: Trial, smaller: Trial) -> bool: ...


class Bic(Judge):
    def __init__(self, target: Target, solver: Solver, n_samples: float) -> None:
        super().__init__(target, solver, 0.05 / sqrt(n_samples + 400))  # far below the noise
        self.n_samples = n_samples

    def _try(self, model: Interactions, near: Fit | None) -> Trial:
        fit = self.solver.fit(model, self.target, near)
        deviance = 2 * self.n_samples * fit.divergence(self.target)
        return Trial(fit, deviance + model.n_parameters * log(max(self.n_samples, 3)))

    def prefers(self, larger: Trial, smaller: Trial) -> bool:
        return larger.value < smaller.value


class HeldOut(Judge):
    """The squared error of the square roots of hidden cells, which a zero cannot make infinite."""

    def __init__(self, target: Target, solver: Solver, rng: np.random.Generator) -> None:
        super().__init__(target, solver, 1e-6)
        gaps = np.zeros(target.shape, bool) if target.weights is None else target.weights == 0
        masks = islice(like_the_gaps(gaps, 5, rng), int(np.clip(2e5 // gaps.size, 1, 5)))
        pairs = [(cells, target.hiding(cells)) for cells in masks]
        self.folds = [(cells, rest) for cells, rest in pairs if cells.any() and rest.total > 0]

    def _try(self, model: Interactions, near: Fit | None) -> Trial:
        losses, counts, fit = *np.zeros((2, *self.target.shape)), None
        for cells, rest in self.folds:
            fit = self.solver.fit(model, rest)
            fitted = fit.dense()
            if (loose := undetermined(self.solver, fit, rest) & cells).any():
                fitted[loose] = stand_ins(self.solver, fit, rest, loose)
            truth = rest.dense()[cells] / self.target.total
            losses[cells] += (
                np.sqrt(fitted[cells] * rest.total / self.target.total) - truth**0.5
            ) ** 2
            counts += cells
        losses = losses[counts > 0] / counts[counts > 0] * self.target.n_cells
        fit = fit or self.solver.fit(model, self.target)
        return Trial(fit, float(losses.mean()) if losses.size else 0.0, losses)

    def prefers(self, larger: Trial, smaller: Trial) -> bool:
        assert larger.losses is not None and smaller.losses is not None
        gains = smaller.losses - larger.losses
        return len(gains) > 2 and gains.mean() > 2 * gains.std() / sqrt(len(gains)) + 1e-9


def _absent(model: Interactions) -> Iterator[Scope]:
    """With few axes any term may join; with many, only one whose subsets are all there."""
    axes = [axis for axis, length in enumerate(model.shape) if length > 1]
    terms: set[Scope] = set(combinations(axes, 2))
    if len(axes) <= 6:
        terms.update(term for size in range(3, 7) for term in combinations(axes, size))
    for scope in model.closure if len(axes) > 6 else ():
        wider = (tuple(sorted({*scope, axis})) for axis in axes if scope and axis > scope[-1])
        terms.update(t for t in wider if all(f in model for f in combinations(t, len(t) - 1)))
    return (term for term in sorted(terms) if term not in model)


def _merits(fit: Fit, target: Target, terms: list[Scope]) -> Iterator[tuple[Scope, float]]:
    """What one scaling of each new term would gain, for each of its parameters."""
    model = fit.model
    small = target.weights is not None or prod(model.shape) <= max(2**20, target.n_stored)
    if small:
        sums = Sums(fit.dense() * (1.0 if target.weights is None else target.weights))
    for term in terms:
        found = (
            sums.marginal(term) if small else elimination.marginal(fit.tables, model.shape, term)
        )
        gain = rel_entr(target.marginal(term), found / found.sum() + 1e-300).sum()
        faces = Interactions.of(
            ([d for d in s if d in term] for s in model.generators), model.shape
        )
        yield term, gain / (prod(lengths(term, model.shape)) - 1 - faces.n_parameters)


class Search:
    """From independence, add or drop one interaction at a time while the judge prefers that.

    What each term promised, or cost, when last tried decides which is tried first.
    """

    def __init__(self, judge: Judge) -> None:
        self.judge, self.target = judge, judge.target
        self.path = [judge(Interactions.of_size(1, self.target.shape))]
        self.merits, self.costs = dict[Scope, float](), dict[Scope, float]()
        self.too_wide: set[Scope] = set()
        self.limit = max(_WIDEST, self.target.n_stored)

    def _is_new(self, model: Interactions) -> bool:
        return all(model != trial.fit.model for trial in self.path)

    def _larger(self, thorough: bool) -> Trial | None:
        now, shape = self.path[-1], self.target.shape
        terms = [t for t in _absent(now.fit.model) if prod(lengths(t, shape)) <= self.limit]
        terms = [term for term in terms if term not in self.too_wide]
        terms.sort(key=lambda term: -self.merits.get(term, np.inf))
        fresh = len(terms) if thorough else _TRIED + sum(t not in self.merits for t in terms)
        self.merits.update(_merits(now.fit, self.target, terms[:fresh]))
        terms = sorted(terms[:fresh], key=lambda term: -self.merits[term])
        tries = _TRIED if thorough else 2
        for term in terms:
            if not tries or not self._is_new(model := now.fit.model.plus(term)):
                continue
            if elimination.marginal_plan(model.generators, shape, ()).widest > self.limit:
                self.too_wide.add(term)
            elif self.judge.prefers(trial := self.judge(model, now.fit), now):
                return trial
            else:
                tries -= 1
        return None

    def _smaller(self) -> Trial | None:
        now = self.path[-1]
        scopes = [scope for scope in now.fit.model.generators if len(scope) > 1]
        scopes.sort(key=lambda scope: self.costs.get(scope, -np.inf))
        for scope in scopes[: _TRIED + sum(scope not in self.costs for scope in scopes)]:
            if self._is_new(model := now.fit.model.without(scope)):
                trial = self.judge(model, now.fit)
                self.costs[scope] = trial.value - now.value
                if not self.judge.prefers(now, trial):
                    return trial
        return None

    def run(self) -> list[Trial]:
        with Progress("Choosing interactions") as progress:
            while found := self._larger(False) or self._larger(True) or self._smaller():
                self.path.append(found)
                while self.costs and (found := self._smaller()):
                    self.path.append(found)
                progress.advance()
        return self.path


def dispersion(fit: Fit, target: Target) -> tuple[float, int]:
    """Pearson's statistic over its degrees of freedom, about 1 for Poisson counts; and those."""
    fitted = fit.dense() * target.total
    weights = np.broadcast_to(1.0 if target.weights is None else target.weights, target.shape)
    live = (fitted > 0) & (weights > 0)
    freedom = int(live.sum()) - 1 - fit.model.n_parameters
    squares = weights[live] * (target.dense()[live] - fitted[live]) ** 2 / fitted[live]
    return (float(squares.sum()) / freedom, freedom) if freedom > 0 else (1.0, 0)


def _is_poisson(fit: Fit, target: Target) -> bool:
    """Whole numbers may be measurements, whose noise BIC would take for interactions."""
    ratio, freedom = dispersion(fit, target)
    if freedom == 0:
        return target.weights is None and target.n_cells < 1000
    room = 4 * sqrt(2 / freedom)
    return ratio < 1.5 + room and (ratio > 0.5 - room or target.total < 5 * target.n_cells)


def select(
    target: Target, solver: Solver, criterion: str, n_samples: float, rng: np.random.Generator
) -> tuple[str, list[Trial]]:
    """The criterion that was used, and the models that the search went through."""
    if criterion == "bic" or (criterion == "auto" and target.is_counts):
        path = Search(Bic(target, solver, n_samples)).run()
        if criterion == "bic" or not target.n_stored or _is_poisson(path[-1].fit, target):
            return "bic", path
    return "heldout", Search(HeldOut(target, solver, rng)).run()
