"""Non-negative matrix factorisation whose activations follow their own past."""

import warnings
from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import ConvergenceWarning, record
from seqfactor.core.dynamic import Dynamic, Scores, as_tables, check_range, refuse_zeros
from seqfactor.core.errors import InputError, SeqfactorWarning, counted, listing, warn
from seqfactor.core.labels import component_names, in_component_order
from seqfactor.core.parameters import (
    FRACTION,
    Count,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    check_fields,
    generator,
    is_number,
)
from seqfactor.core.rows import aligned
from seqfactor.core.sequences import Timeline, are_several, one_or_all
from seqfactor.core.tensors import numeric, refuse_negative
from seqfactor.methods.lowrank.nmf import NMF
from seqfactor.methods.online.given import given_parameters
from seqfactor.methods.online.pieces import after, tail
from seqfactor.methods.online.sweeps import Batch, Knowledge, as_shares
from seqfactor.numerics.products import Array
from seqfactor.numerics.simplex import LEAST_MEAN, filter_states

_POWER = Rule("a number from 0 to 1", lambda v: is_number(v) and 0 <= v <= 1)
_INIT = Rule(
    "a fitted DynamicNMF, a dict of parameters, or None",
    lambda v: v is None or isinstance(v, dict) or hasattr(v, "dynamics_"),
)
type Place = tuple[Array, Timeline]  # where a stream stands: its last states and labels


def _as_effects(dynamics: Array) -> Array:
    return np.ascontiguousarray(np.hstack(list(dynamics[::-1])))


@estimator
class DynamicNMF(Scores, Dynamic):
    """Write rows of counts as mixtures of parts, whose shares follow their own past.

    Row t is multinomial with the probabilities ``h_t @ components_``. The state ``h_t`` sums to
    one, and each of its shares has an exponential prior whose mean is that of
    ``sum(dynamics_[j] @ h_(t-1-j)) ** prior_power`` [1]_. So the past tells apart parts that look
    alike. The prior weighs about as much as a few counts: scale other data to match.

    `fit` trains on whole sequences. `transform` filters: a row's state depends on no later row.
    `filter` does the same for a stream in pieces. `partial_fit`, which goes on learning from
    running sums, is our addition. NaN is a missing cell, and an empty row gets the prediction.

    Parameters
    ----------
    n_components : int, default=2
    n_lags : int, default=1
        The past states that predict the next. No lag crosses between sequences.
    prior_power : float, default=0.15
        From 0, which is plain NMF under the Kullback-Leibler loss, to 1, the full prior.
    forgetting : float, default=1.0
        The factor by which each new row lowers the weight of all before it.
    init : fitted DynamicNMF or dict, optional
        "components", and optionally "dynamics" and "start", shaped like the attributes.
    n_warmup : int, default=50
        The most sweeps of the plain `NMF` that gives the first basis.
    max_iter : int, default=500
        The most sweeps with the prior. 0 keeps ``init`` as it is.
    tol : float, default=1e-4
        Stop when a sweep moves neither the divergence nor the dynamics' loss by this share.
    n_filter_iter : int, default=500
        The most steps for one row's state. They end once it has settled.
    order, random_state

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The parts, each summing to one. Without ``init``, `fit` puts the largest first.
    dynamics_ : array of shape (n_lags, n_components, n_components)
        ``dynamics_[j, a, b]`` is the effect of part b on part a, j + 1 rows later.
    start_ : array of shape (n_lags, n_components)
        The states assumed before a sequence, oldest first: the mean state, unless it is given.
    counts_, exposures_, n_effective_, total_
        The weight behind each part and each effect; the weight of the rows, and their mean total.
    n_samples_seen_, n_iter_, converged_, history_
        The history is the divergence per row of the last batch. It need not fall.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.tile([[30, 10, 0, 0], [0, 0, 10, 20]], (20, 1))
    >>> model = sf.DynamicNMF(2).fit(X)
    >>> model.transform(X[:2]).round(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    >>> model.forecast(1).round().tolist()
    [[26.0, 9.0, 0.0, 0.0]]

    References
    ----------
    .. [1] Mohammadiha, Smaragdis, Panahandeh and Doclo (2015), IEEE Trans. Signal Process. 63, 949.
    """

    n_components: PositiveInt = 2
    n_lags: PositiveInt = 1
    _: KW_ONLY
    prior_power: Annotated[float, _POWER] = 0.15
    forgetting: Annotated[float, FRACTION] = 1.0
    init: Annotated[Any, _INIT] = None
    n_warmup: PositiveInt = 50
    max_iter: Count = 500
    tol: NonNegative = 1e-4
    n_filter_iter: PositiveInt = 500
    random_state: Seed = None

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn from the next rows of the stream, or from a list of separate sequences.

        The first call is `fit`, and its rows should show every part.
        """
        if not self.__sklearn_is_fitted__():
            self.fit(X)
            if self.init is None and self.n_samples_seen_ < 10 * self.n_components:
                warn(
                    f"The first batch sets the parts, and {counted(self.n_samples_seen_, 'row')} "
                    f"are few for {self.n_components}. Begin with a batch that shows them all."
                )
            return self
        with self._fitting() as model:
            vars(model).update(self._fitted_state())
            if (self.n_lags, self.n_components) != self.start_.shape:
                raise InputError(
                    f"The model has n_lags={len(self.start_)} and n_components="
                    f"{self.n_components_}. Set them back, or call fit to start afresh."
                )
            if several := are_several(X):
                (tables, lines, _), place = self._new_tables(X), None
            else:
                table, line, place, _ = self._piece(X, self.learning_place_)
                tables, lines = [table], [line]
            old = Knowledge(
                self.components_, _as_effects(self.dynamics_), self.counts_, self.exposures_
            )
            model.several_ = several
            model._learn(tables, [self._filtered(x, place)[0] for x in tables], old, place)
            model._arrive(tables, lines, place)
        return self

    def transform(self, X: Any) -> Any:
        """Each row's state, given the rows up to it. Every call, and sequence, starts afresh."""
        return self._each(X, lambda table: self._states(table)[len(self.start_) :], component_names)

    def filter(self, X: Any) -> Any:
        """The states of the next rows of a stream. Pieces give what `transform` gives the whole.

        The stream begins after `fit` or `reset`, or where the labels of the rows go back.
        """
        self._check_fitted()
        if are_several(X):
            raise InputError("filter follows one stream. Give one table, or a list to transform.")
        table, line, place, dtype = self._piece(X, self.filtering_place_)
        states, n_lags = self._states(table, place), len(self.start_)
        found = line.table(states[n_lags:].astype(dtype), component_names(self.n_components_))
        last, line = states[-n_lags:].copy(), tail(line, self.timelines_[0], place and place[1])
        self.__dict__.update(  # at once, so that an interruption leaves no half of it
            filtering_place_=(last, line), states_=[last], timelines_=[line], several_=False
        )
        return found

    def reset(self) -> Self:
        """Make the next rows of `filter` and `partial_fit` begin a sequence. The fit stays."""
        self._check_fitted()
        self.filtering_place_: Place | None = None
        self.learning_place_: Place | None = None
        return self

    def inverse_transform(self, states: Any, totals: Any = 1.0) -> Any:
        """The rows that these states stand for: proportions, or counts with the rows' totals."""
        self._check_fitted()
        found, several = [], are_several(states)
        sizes = totals if several and isinstance(totals, list | tuple) else None
        for k, given in enumerate(states if several else [states]):
            values, labels = numeric(given)
            size = [totals] if sizes is None else sizes[k : k + 1]
            if isinstance(given, pd.DataFrame) and size and isinstance(size[0], pd.Series):
                size = [aligned(size[0], given.index, "rows")]
            size = numeric(np.ravel(size))[0]
            if values.shape[1:] != (self.n_components_,) or len(size) not in (1, len(values)):
                raise InputError(
                    f"The states have the shape {values.shape}, with {counted(len(size), 'total')}."
                    f" Give {counted(self.n_components_, 'column')}, and a total for each row."
                )
            rows = size[:, None] * in_component_order(values, labels) @ self.components_
            found.append(self.timelines_[0].beside(rows, labels.indexes[0]))
        return one_or_all(found, several)

    def forecast(self, horizon: int, X: Any = None) -> Any:
        """The expected rows after ``X``, or after the last that were fitted or filtered.

        Each has the mean total of the rows of ``X``, or else ``total_``.
        """
        self._check_horizon(horizon, 1)
        pasts, lines, several = self._origins(None)
        totals = [self.total_] * len(pasts)
        if X is not None:
            (tables, lines, _), several = self._new_tables(X), are_several(X)
            states, n_lags = list(map(self._states, tables)), len(self.start_)
            pasts = [own[-n_lags:] for own in states]
            sizes = [self._totals(x, own[n_lags:]) for x, own in zip(tables, states)]
            totals = [
                size.sum() / max(np.isfinite(x).any(1).sum(), 1) for size, x in zip(sizes, tables)
            ]
        empty = np.zeros((horizon, self.n_features_in_))
        coming = [
            self._states(empty, (past, line))[len(past) :] for past, line in zip(pasts, lines)
        ]
        rows = (total * own @ self.components_ for total, own in zip(totals, coming))
        return self._ahead(rows, lines, several)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean Kullback-Leibler divergence of a row from its prediction by the past."""
        n_lags, found = len(self.start_) if self.__sklearn_is_fitted__() else 0, []
        for table in self._new_tables(X)[0]:
            batch = Batch([table], [self._states(table)], 1.0, False)
            means = batch.past() @ _as_effects(self.dynamics_).T + LEAST_MEAN
            batch.states[0][n_lags:] = as_shares(means)
            found.append((batch.expect(self.components_)[2], len(table)))
        divergences, lengths = np.transpose(found)
        return -float(np.average(divergences, weights=lengths))

    def factor_tables(self) -> dict[str, pd.DataFrame]:
        """The parts as ``patterns``, and the ``dynamics``: each column's effect on each row."""
        self._check_fitted()
        names, lags = component_names(self.n_components_), range(1, len(self.start_) + 1)
        index = pd.MultiIndex.from_product([lags, names], names=["lag", "component"])
        dynamics = pd.DataFrame(self.dynamics_.reshape(len(index), -1), index, names, copy=True)
        return {"patterns": self._by_series(self.components_), "dynamics": dynamics}

    def _fit(self, sequences: list[Array]) -> None:
        tables, rank, n_lags = as_tables(sequences), self.n_components, self.n_lags
        given = given_parameters(self.init, rank, n_lags, self.timelines_[0])
        if self.max_iter or "dynamics" not in given:
            self._require(tables, n_lags + 1, f"n_lags={n_lags}")
            self._check_data(np.concatenate(tables))
        if not self.max_iter and "dynamics" not in given:
            raise InputError("max_iter=0 keeps init as it is. Give it the 'dynamics' too.")
        self.n_components_, self.n_samples_seen_ = rank, 0
        self.n_effective_ = self.total_ = 0.0
        self.dynamics_ = given.get("dynamics", np.full((n_lags, rank, rank), 1 / (rank * n_lags)))
        self.start_ = as_shares(given.get("start", np.ones((n_lags, rank))))
        if given:
            self.components_ = as_shares(given["components"])
            states = [self._filtered(table)[0] for table in tables]
        else:
            self.components_, states = self._warm_start(tables)
        effects = _as_effects(self.dynamics_)
        self.start_is_given_ = "start" in given
        self._learn(
            tables, states, Knowledge(self.components_, effects, np.zeros(rank), 0 * effects)
        )
        self._arrive(tables, self.timelines_)
        self.filtering_place_ = None

    def _check_data(self, table: Array) -> None:
        totals = np.nansum(table, axis=1)
        refuse_zeros(totals.max())
        usual = np.median(totals[totals > 0])
        if self.prior_power and usual < 3:
            warn(
                f"The rows are read as counts, and with totals around {usual:.2g} the prior "
                "outweighs them. Multiply the data so that a row totals tens or more, or give "
                "prior_power=0."
            )
        if (unseen := np.isnan(table).all(axis=0)).any():
            names = listing(self.timelines_[0].channels()[unseen])
            warn(f"Nothing is observed of {names}. Their share of each part means nothing.")

    def _warm_start(self, tables: list[Array]) -> tuple[Array, list[Array]]:
        """The basis and states of a plain NMF, with no share so small that it could not grow."""
        table, rng = np.concatenate(tables), generator(self.random_state)
        rank, filled = self.n_components, np.nansum(table, axis=1) > 0
        plain = NMF(rank, loss="kl", max_iter=self.n_warmup, order=None, random_state=rng)
        with warnings.catch_warnings(action="ignore", category=SeqfactorWarning):
            scores, parts = plain.fit(table[filled]).factors_
        shares = np.ones((len(table), rank))
        shares[filled] = scores * plain.weights_ * parts.sum(axis=0)
        ranking = np.argsort(-shares[filled].sum(axis=0), kind="stable")
        basis = as_shares(parts.T[ranking]) + 1e-4 * rng.uniform(1, 2, parts.T.shape) / len(parts)
        shares = as_shares(as_shares(shares[:, ranking]) + 1e-3 / rank)
        edges = np.cumsum([len(x) for x in tables])[:-1]
        return as_shares(basis), [np.vstack([self.start_, own]) for own in np.split(shares, edges)]

    def _learn(
        self, tables: list[Array], states: list[Array], old: Knowledge, place: Place | None = None
    ) -> None:
        batch = Batch(tables, states, float(self.forgetting), place is not None)
        fading = self.forgetting ** len(batch.table)
        found, history, converged = batch.learn(
            old.faded(fading), float(self.prior_power), self.max_iter, self.tol
        )
        self.components_, self.counts_, self.exposures_ = found.basis, found.counts, found.exposures
        self.dynamics_ = np.array(np.hsplit(found.effects, self.n_lags)[::-1])
        weight = fading * self.n_effective_
        self.n_effective_ = weight + float(batch.weights @ ~batch.gaps.all(axis=1))
        added = batch.weights @ self._totals(np.concatenate(tables), batch.present())
        self.total_ = float(weight * self.total_ + added) / (self.n_effective_ or 1.0)
        self.n_samples_seen_ += len(batch.table)
        if not self.start_is_given_:
            self.start_ = np.tile(as_shares(self.counts_), (self.n_lags, 1))
        record(self, history, converged)

    def _arrive(self, tables: list[Array], lines: list[Timeline], at: Place | None = None) -> None:
        """Keep where each sequence ended, under the parameters as they now are."""
        self.states_ = [self._filtered(table, at)[0][-self.n_lags :].copy() for table in tables]
        self.timelines_ = [tail(line, self.timelines_[0], at and at[1]) for line in lines]
        self.learning_place_ = self.states_[-1], self.timelines_[-1]

    def _totals(self, table: Array, states: Array) -> Array:
        """Each row's total, with what its missing cells should hold."""
        seen = np.vecdot(states, ~np.isnan(table) @ self.components_.T)
        return np.nansum(table, axis=1) / seen.clip(1e-12)

    def _filtered(self, table: Array, place: Place | None = None) -> tuple[Array, int]:
        """The states before the table and of its rows, and how many of those did not settle."""
        past = self.start_ if place is None else place[0]
        states = np.vstack([past, np.empty((len(table), self.n_components_))])
        table, columns = (np.require(a, float, ["C", "W"]) for a in (table, self.components_.T))
        settings = float(self.prior_power), int(self.n_filter_iter)
        return states, filter_states(table, columns, _as_effects(self.dynamics_), *settings, states)

    def _states(self, table: Array, place: Place | None = None) -> Array:
        check_fields(self)
        states, unsettled = self._filtered(table, place)
        if unsettled > 0.05 * len(table):
            warn(
                f"The states of {counted(unsettled, 'row')} were still moving after n_filter_iter="
                f"{self.n_filter_iter} steps. Raise it, or ask for fewer components.",
                ConvergenceWarning,
            )
        return states

    def _piece(self, X: Any, place: Place | None) -> tuple[Array, Timeline, Place | None, str]:
        """The next rows on their grid, and the place that they follow, if they do."""
        values, line, single = self._one_sequence(X, self.timelines_[0])
        if place is not None and self.order is not None:
            joined = after(place[1], line)
            line, place = (line, None) if joined is None else (joined, place)
        return as_tables([line.spread(values)])[0], line, place, "float32" if single else "float64"

    def _one_sequence(
        self, given: Any, known: Timeline | None, batch: bool = False
    ) -> tuple[Array, Timeline, bool]:
        values, line, single = super()._one_sequence(given, known, batch)
        refuse_negative(values, line.labels, "DynamicNMF", "Give counts or magnitudes.")
        check_range(values.reshape(1, -1))
        return values, line, single

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
