"""A mixture of non-negative low-rank tensors, fitted by EM."""

from dataclasses import KW_ONLY, replace
from math import prod
from typing import Annotated, Any, Self

import numpy as np

from seqfactor.core.amounts import cells_of, check_total
from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Driver, Run, record
from seqfactor.core.errors import InputError
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    FRACTION,
    NON_NEGATIVE,
    POSITIVE_INT,
    PROBABILITY,
    Flag,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    one_or_many,
    optional,
    or_auto,
)
from seqfactor.core.tensors import warn_of_empty
from seqfactor.methods.manybody.components import Component, CPComponent
from seqfactor.methods.manybody.distribution import Distribution, Network
from seqfactor.methods.manybody.em import EM, EXACT, NOISE_FLOOR, Expectation, Mixture
from seqfactor.methods.manybody.sizing import ROUGH, Search
from seqfactor.methods.manybody.validation import Split, splits, thinned
from seqfactor.numerics.products import Array
from seqfactor.numerics.rows import Rows

_COMPONENT = Rule(
    "a component such as CPComponent(4), or a CP rank",
    lambda v: isinstance(v, Component) or POSITIVE_INT.accepts(v),
)
_FOLDS = 5


def _warn_of_empty_slices(gaps: Rows, labels: Labels) -> None:
    for axis, length in enumerate(gaps.shape):
        empty = np.bincount(gaps.codes[axis], minlength=length) == prod(gaps.shape) // length
        warn_of_empty(empty, labels, axis)


@estimator
class TensorMixture(Distribution):
    """Learn the distribution of categorical rows or counts, as a mixture of low-rank tensors.

    ``P = sum_k weights_[k] P_k + noise_weight_ / size``, where each ``P_k`` is a non-negative CP,
    Tucker, train or tree that sums to 1. EM [1]_ raises the likelihood in closed form, and touches
    only the cells that are not zero. A missing entry of a row is summed out. In a tensor, a zero
    is an observation and NaN is a gap.

    Parameters
    ----------
    components : "auto", component or list of components, default="auto"
        `CPComponent`, `TuckerComponent`, `TrainComponent` or `TreeComponent`; a number is a CP
        rank. "auto" fits CPs, trains and a tree of rising size, and weighs them by their likelihood
        on held-out rows. It predicts best; for classes to interpret, give one `CPComponent`.
    noise : bool, default=True
        Add the uniform term, which keeps every row's probability above zero.
    weights : list of float, optional
        The start: one for each component, and last for the noise. By default they are equal, after
        0.05 for the noise.
    learn_weights : bool, default=True
    smoothing : float or "auto", default="auto"
        A pseudo-count for each parameter. "auto" is none for components that you give, and
        otherwise about one for each level, shared as the levels' frequencies are.
    divergence_alpha : float, default=1
        Below 1, minimise Rényi's divergence of that order, which outliers sway less.
    early_stopping : bool, default=False
        Hold out some rows, and stop components that you give when these are predicted best.
    validation_fraction : float, default=0.15
        Small data are instead cross-validated by ``components="auto"``.
    n_init : int, default=5
        Random starts, for components that you give. The best is finished.
    max_iter : int, default=1000
    tol : float, default=1e-7
        Stop when the divergence falls by less than this share of itself in a step.
    accelerate : bool, default=True
        Push each step on along the last, unless that lowers the likelihood. False is plain EM.
    input : {"auto", "rows", "tensor"}, default="auto"
        "auto" takes a DataFrame or text as rows, and an array of numbers as a tensor. So is a
        DataFrame that is a cross-table or holds measurements.
    categories : list or dict of lists, optional
        The levels of each column. By default, those seen, or those of a pandas Categorical.
    handle_unknown : {"rare", "missing", "error"}, default="rare"
        An unknown level in new rows is summed out. "rare" also multiplies the row's probability by
        ``1 / (2 n + 2)`` for ``n`` training rows, so that it scores below a level that was seen.
    random_state : int, Generator or None, default=None

    Attributes
    ----------
    components_ : list of components
        Each with its fitted ``tensors``. They can start another fit.
    weights_ : array of shape (n_components,)
    noise_weight_ : float
    log_likelihood_ : float
        The total over the training data.
    selection_ : DataFrame or None
        With "auto", each candidate's held-out negative log likelihood and weight.
    history_ : array
        The mean negative log likelihood before each step, plus any penalty. With "auto", that of
        the heaviest component; or for small data, the held-out one as the weights settle.
    n_parameters_, n_iter_, converged_

    References
    ----------
    .. [1] Ghalamkari, Hinrich and Mørup (2024), arXiv 2405.18220.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> answers = np.reshape([42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20], (2, 2, 2, 2))
    >>> model = sf.TensorMixture(sf.CPComponent(2), noise=False, random_state=0).fit(answers)
    >>> round(model.log_likelihood_, 2), model.components_[0].weights.round(2).tolist()
    (-504.47, [0.72, 0.28])
    """

    components: Annotated[Any, or_auto(one_or_many(_COMPONENT))] = "auto"
    _: KW_ONLY
    noise: Flag = True
    weights: Annotated[Any, optional(one_or_many(NON_NEGATIVE))] = None
    learn_weights: Flag = True
    smoothing: Annotated[Any, or_auto(NON_NEGATIVE)] = "auto"
    divergence_alpha: Annotated[float, FRACTION] = 1.0
    early_stopping: Flag = False
    validation_fraction: Annotated[float, PROBABILITY] = 0.15
    n_init: PositiveInt = 5
    max_iter: PositiveInt = 1000
    tol: NonNegative = 1e-7
    accelerate: Flag = True
    random_state: Seed = None

    def fit(self, X: Any, y: object = None, *, sample_weight: Any = None) -> Self:
        """Fit categorical rows, or a dense or sparse tensor of amounts. ``y`` is ignored.

        A weight counts as so many repeats of its row. Scale survey weights to a mean of 1.
        """
        with self._fitting() as fitted:
            fitted._fit(*fitted._read(X, sample_weight)[:2])
        return self

    def _fit(self, data: Array | Rows, labels: Labels) -> None:
        given, gaps = cells_of(data)
        check_total(given.total, data, labels)
        self.n_samples_, self.total_, self.selection_ = given.n_samples, given.total, None
        rows, rng = (
            given.distinct() if self.input_ == "rows" else given,
            generator(self.random_state),
        )
        if gaps is not None:
            _warn_of_empty_slices(gaps, labels)
        # What is split: rows draw by draw, or an array cell by cell. A fractional weight belongs to
        # its row, so those are split before equal rows are merged.
        source: Array | Rows = rows if given.is_counts else given
        uncounted = not given.is_counts and (
            self.input_ == "tensor" or (len(rows) == len(given) and given.n_samples != given.total)
        )
        if gaps is not None or (
            uncounted and 4 * len(rows) > prod(rows.shape) and not rows.incomplete.any()
        ):
            source = (
                data.marginal(tuple(range(len(rows.shape)))) if isinstance(data, Rows) else data
            )
        if isinstance(self.components, str):
            components, mixture, run = self._fit_chosen(source, rows, gaps, labels, rng)
        else:
            held = splits(source, [self.validation_fraction], rng) if self.early_stopping else []
            components, mixture, run = self._fit_given(rows, gaps, labels, held, rng)
        record(self, run.history, run.converged)
        (flat,) = run.state
        parts = zip(components, mixture.trees, mixture.slices)
        self.components_ = [own._holding(tree, flat[part]) for own, tree, part in parts]
        self.weights_, self.noise_weight_ = (
            flat[: len(components)].copy(),
            float(flat[len(components)]),
        )
        self.n_parameters_ = sum(tree.n_parameters for tree in mixture.trees)
        self.n_parameters_ += (len(components) - 1 + self.noise) * self.learn_weights
        seen = 1.0 if gaps is None else 1 - Expectation(mixture, gaps).mass(flat)
        logs = Expectation(mixture, rows)(flat)[0] - np.log(max(seen, 1e-12))
        self.log_likelihood_, self.total_ = float(rows.counts @ logs), rows.total / max(seen, 1e-12)
        if np.isneginf(self.log_likelihood_) and not self.early_stopping:
            raise InputError(
                "The start gives some rows no chance, and zeros never grow. Add noise."
            )
        self.labels_ = labels

    def _method(self, mixture: Mixture, rows: Rows, prior: Array, gaps: Rows | None) -> EM:
        size = self.n_samples_ * rows.total / self.total_
        scaled = prior / size if prior.any() else None
        return EM(mixture, rows, scaled, gaps, self.divergence_alpha, self.learn_weights)

    def _driver(self, tol: float, max_iter: int) -> Driver:
        return Driver(max_iter, tol, EXACT, self.accelerate, explore=False)

    def _shares(self, count: int) -> Array:
        if self.weights is None:
            return np.r_[np.full(count, 0.95 / count), 0.05 * self.noise]
        shares = np.atleast_1d(np.asarray(self.weights, float))
        if len(shares) != count + self.noise or not shares[:count].any():
            raise InputError(
                f"weights={self.weights!r} is not valid: give one for each of the {count} "
                f"components{', and one for the noise' * self.noise}."
            )
        return shares if self.noise else np.r_[shares, 0.0]

    def _fit_given(
        self,
        rows: Rows,
        gaps: Rows | None,
        labels: Labels,
        held: list[Split],
        rng: np.random.Generator,
    ) -> tuple[list[Component], Mixture, Run]:
        if held:
            rows, gaps = held[0].kept, held[0].gaps
        listed = self.components if np.ndim(self.components) else [self.components]
        components = [
            (own if isinstance(own, Component) else CPComponent(own))._settled(rows, labels)
            for own in listed
        ]
        mixture = Mixture([own._tree(labels) for own in components])
        given = [own._start(tree, rows) for own, tree in zip(components, mixture.trees)]
        count = self.n_init if any(flat is None for flat in given) else 1
        starts = [mixture.start(self._shares(len(components)), given, rng) for _ in range(count)]
        prior = (starts[0] > 0) * (0.0 if self.smoothing == "auto" else float(self.smoothing))
        prior[: len(components) + 1] = 0
        method = self._method(mixture, rows, prior, gaps)
        if held:
            runs = [self._stopped_early(method, start, held[0]) for start in starts]
            return components, mixture, method.reported(min(runs, key=lambda pair: pair[0])[1])
        heat = self.tol and max(self.tol, ROUGH / 10 if count > 1 else 0)
        run = self._driver(heat, self.max_iter).best_of(method, ([start] for start in starts))
        if heat > self.tol and run.converged and len(run.history) < self.max_iter:
            rest = self._driver(self.tol, self.max_iter - len(run.history)).run(method, run.state)
            run = replace(rest, history=run.history + rest.history)
        return components, mixture, method.reported(run)

    def _stopped_early(self, method: EM, flat: Array, split: Split) -> tuple[float, Run]:
        """The held-out loss is checked every five steps, until three checks bring no gain."""
        history, best, idle = list[float](), None, 0
        while len(history) < self.max_iter and idle < 3:
            run = self._driver(self.tol, min(5, self.max_iter - len(history))).run(method, [flat])
            history, (flat,) = history + run.history, run.state
            logs, mass = split.predict(method.mixture, flat)
            loss = mass - float(np.average(logs, weights=split.held.counts))
            idle = 3 if run.converged else idle + 1
            if best is None or loss < best[0]:
                best, idle = (loss, Run([flat], history, False)), 3 * run.converged
        assert best is not None
        return best[0], replace(best[1], converged=idle >= 3)

    def _fit_chosen(
        self,
        source: Array | Rows,
        rows: Rows,
        gaps: Rows | None,
        labels: Labels,
        rng: np.random.Generator,
    ) -> tuple[list[Component], Mixture, Run]:
        if self.weights is not None or not self.learn_weights:
            raise InputError(
                "components='auto' sets the weights. To fix them, give the components."
            )
        small = len(rows) * len(rows.shape) <= 40_000
        # A sample is enough to choose by, if it has many rows for each level.
        share = max(10**6 // len(rows.shape), 100 * sum(rows.shape)) / len(rows)
        if share < 1 and isinstance(source, Rows):
            source = source.recounted(thinned(source, [share], rng)[0])
        parts = splits(source, [1 / _FOLDS] * _FOLDS if small else [self.validation_fraction], rng)
        parts = parts or [Split(rows, gaps, rows)]  # a single row has nothing to hold out
        averaged = small and isinstance(source, Rows)
        smoothing = None if self.smoothing == "auto" else float(self.smoothing)
        strength = 1.0 * (isinstance(source, Rows) or rows.is_counts)
        search = Search(parts, labels, self._method, self.max_iter, smoothing, strength, rng)
        candidates, shares, self.selection_, history = search.run(averaged)

        fits = [
            (*fit, share)
            for candidate, share in zip(candidates, shares)
            for fit in candidate.fits[: len(parts) if averaged else 1] * bool(share)
        ]
        components, trees, flats, priors, weights = map(list, zip(*fits))
        driver, converged = self._driver(self.tol and max(self.tol, ROUGH), self.max_iter), True
        # The fits to five parts are better averaged than refitted. Refitted together, components
        # would divide the rows among them and overfit.
        for k in range(len(fits) * (not averaged)):
            method = self._method(Mixture([trees[k]]), rows, np.r_[0, 0, priors[k]], gaps)
            run = method.reported(driver.run(method, [np.r_[1.0, 0.0, flats[k]]]))
            flats[k], converged = run.state[0][2:], converged and run.converged
            history = run.history if weights[k] == max(weights) else history
        noise = max(shares[-1], NOISE_FLOOR) * self.noise * (len(parts) if averaged else 1)
        mixture = Mixture(trees)
        return (
            components,
            mixture,
            Run([mixture.start([*weights, noise], flats, rng)], history, converged),
        )

    def _mixture(self) -> tuple[Mixture, Array]:
        self._check_fitted()
        trees = [own._tree(self.labels_) for own in self.components_]
        flats = [tree.flat(own.tensors) for own, tree in zip(self.components_, trees)]
        return Mixture(trees), np.concatenate([self.weights_, [self.noise_weight_], *flats])

    def _networks(self) -> list[Network]:
        (mixture, flat), shape = self._mixture(), self.labels_.shape
        uniform = [((axis,), np.full(length, 1 / length)) for axis, length in enumerate(shape)]
        parts = zip(flat, mixture.trees, mixture.slices)
        networks = [
            Network(share, tree.tables(flat[own]), tree.shape) for share, tree, own in parts
        ]
        return networks + [Network(self.noise_weight_, uniform, shape)] * (self.noise_weight_ > 0)

    def _log_probabilities(self, rows: Rows) -> Array:
        mixture, flat = self._mixture()
        return Expectation(mixture, rows)(flat)[0]

    def memberships(self, X: Any) -> Any:
        """For each row, the probability that it came from each component, or from the noise.

        A `CPComponent` has a column for each of its classes.
        """
        new, (mixture, flat) = self._new_rows(X), self._mixture()
        names = [
            f"component_{k + 1}" + f"_class_{r + 1}" * (tree.kind == "cp")
            for k, tree in enumerate(mixture.trees)
            for r in range(tree.shape[-1] if tree.kind == "cp" else 1)
        ]
        found = Expectation(mixture, new.rows).memberships(flat)
        return new.attach(found[:, : len(names) + self.noise], names + ["noise"] * self.noise)
