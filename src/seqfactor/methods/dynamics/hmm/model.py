"""The hidden Markov model: its parameters, and the course of a fit."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import Run, State, record
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.parameters import (
    Count,
    NonNegative,
    PositiveInt,
    Rule,
    Seed,
    generator,
    is_number,
    one_of,
)
from seqfactor.methods.dynamics.hmm.baum_welch import BaumWelch
from seqfactor.methods.dynamics.hmm.categorical import Symbols
from seqfactor.methods.dynamics.hmm.chain import Passes, Record
from seqfactor.methods.dynamics.hmm.cooccurrence import TriFactor, factors_of
from seqfactor.methods.dynamics.hmm.fitted import HiddenChain, end_to_end
from seqfactor.methods.dynamics.hmm.gaussian import Measurements
from seqfactor.methods.dynamics.hmm.given import given_chain, given_parameters, given_symbols
from seqfactor.methods.dynamics.hmm.search import best_start
from seqfactor.methods.dynamics.hmm.symbols import (
    are_integers,
    code,
    look_like_symbols,
    numbered,
    recoded,
    refuse_measured,
)
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import one_thread

_KINDS = one_of("auto", "random", "cooccurrence")
_INIT = Rule(
    "'auto', 'random', 'cooccurrence', a fitted HMM or a dict of parameters",
    lambda v: (
        (isinstance(v, Mapping) and len(v) > 0) or hasattr(v, "transmat_") or _KINDS.accepts(v)
    ),
)
_FLOOR = Rule("a number of at least 1e-30", lambda v: is_number(v) and v >= 1e-30)
_FEW_ROWS = 3
_OPEN = 0.01  # the log likelihood that may be given up, so that any state may come first
_SLOW = "Raise max_iter, or ask for fewer states."


@estimator
class HMM(HiddenChain):
    """Find hidden states that follow a Markov chain, and that each emit symbols or Gaussian rows.

    The first state is drawn from ``startprob_``, each next one from its predecessor's row of
    ``transmat_``, and each row of data from its state's distribution. Sequences share these, and
    no transition crosses from one to the next. The chain runs on through a gap, and a Gaussian
    row with some cells missing counts by the rest.

    Baum-Welch [1]_ maximises the likelihood, with momentum, from the best of a few short trials.
    The "nmf" solver [2]_ factors the table of neighbouring symbols as ``E.T @ J @ E``, for
    emissions E and the joint law J of successive states. Its iterations do not read the data, but
    it is right only if each state has a symbol that the others seldom emit.

    Parameters
    ----------
    n_states : int, default=2
    emission : {"auto", "categorical", "gaussian"}, default="auto"
        "auto" takes text, categories and one series of up to 30 repeating whole numbers for
        symbols. It warns if those are stored as floats, or if integers are taken as measurements.
    covariance_type : {"full", "diag"}, default="full"
    solver : {"baum-welch", "nmf"}, default="baum-welch"
        "nmf" is for symbols, and needs at least as many of them as states.
    init : {"auto", "random", "cooccurrence"}, fitted HMM or dict, default="auto"
        "auto" mixes starts from pairs of symbols, from clusters and at random. A dict has
        "emissionprob" (and "symbols"), or "means" and "covars", and may have "startprob" and
        "transmat". Given states keep their order, and given zeros stay zero.
    n_init : int, default=2
        Trials, unless the start is given. "nmf" has one start, from anchor symbols.
    pseudocount : float, default=0
        Added by Baum-Welch to the count of each start, each transition and each state's symbols.
        Give about 1 if rare symbols or moves may occur in new sequences.
    variance_floor : float, default=1e-6
        The least variance in any direction, as a share of each column's own. That is judged by
        how closely the values crowd, so outliers and far-off states do not raise it.
    max_iter : int, default=1000
        With 0 the model keeps the parameters of ``init``.
    tol : float, default=1e-7
        Stop when an iteration gains less log likelihood than this for each observed value; for
        "nmf", less than this share of the divergence. 0 runs ``max_iter`` plain steps of EM.
    random_state : int, generator or None, default=None
    order : axis or None, default=0
        The ordered axis. Rows are sorted by its labels; None takes them as they stand.

    Attributes
    ----------
    emission_ : str
    startprob_, transmat_ : arrays of shape (n_states,) and (n_states, n_states)
        States are in order of their means, column by column, or of their mean place among the
        symbols. For "nmf", ``startprob_`` is the share of time in each state.
    symbols_, emissionprob_ : index, and array of shape (n_states, n_symbols)
    means_, covars_ : arrays of shape (n_states, n_features) and (n_states, n_features, n_features)
    occupancy_ : array of shape (n_states,)
        The expected number of steps in each state.
    last_states_ : array of shape (n_sequences, n_states)
        The probability of each state at each sequence's end, from which forecasts start.
    log_likelihood_ : float
        Of the training data.
    n_iter_, converged_, history_
        The history is the log likelihood, with any pseudocounts' log prior, at the start of each
        iteration after the trials. For "nmf" it is the Kullback-Leibler divergence of the pairs.

    References
    ----------
    .. [1] Baum, Petrie, Soules and Weiss (1970); Rabiner (1989).
    .. [2] Lakshminarayanan and Raich (2010); Huang, Fu and Sidiropoulos (2018).

    Examples
    --------
    >>> import seqfactor as sf
    >>> levels = [0.1, -0.2, 0.0, 0.2, 5.1, 4.8, 5.0, 5.2, -0.1, 0.1]
    >>> sf.HMM(2, random_state=0).fit(levels).predict(levels)
    array([0, 0, 0, 0, 1, 1, 1, 1, 0, 0])
    """

    n_states: PositiveInt = 2
    emission: Annotated[str, one_of("auto", "categorical", "gaussian")] = "auto"
    _: KW_ONLY
    covariance_type: Annotated[str, one_of("full", "diag")] = "full"
    solver: Annotated[str, one_of("baum-welch", "nmf")] = "baum-welch"
    init: Annotated[Any, _INIT] = "auto"
    n_init: PositiveInt = 2
    pseudocount: NonNegative = 0.0
    variance_floor: Annotated[float, _FLOOR] = 1e-6
    max_iter: Count = 1000
    tol: NonNegative = 1e-7
    random_state: Seed = None

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit to symbols, to rows of measurements, or to a list of either. ``y`` is ignored."""
        X, names = numbered(X, self.emission == "categorical")
        with one_thread():  # the products are small, and idle threads would slow the recurrences
            return self._fit_sequences(X, names=names, source=X)

    def _fit(self, sequences: list[Array], names: Any = None, source: Any = None) -> None:
        # Sorted by content, the sequences give the same fit in whatever order they came.
        keys = [x.tobytes() for x in sequences] if len(sequences) > 1 else [b""]
        ranking = sorted(range(len(keys)), key=keys.__getitem__)
        columns, bounds = end_to_end([sequences[k] for k in ranking])
        given = given_parameters(self.init, self.timelines_[0])
        data: Record
        if self._is_symbolic(columns, names, given, are_integers(source)):
            data = self._symbols(columns, bounds, names, given)
        else:
            data = self._measurements(columns, bounds, names)
        if not given and data.n_observed < self.n_states:
            raise InputError(
                f"n_states={self.n_states} needs as many observed rows, and there are only "
                f"n_samples = {data.n_observed}. Ask for fewer states."
            )
        # Most likely, all sequences start as these did, and that would rule new ones out.
        least = 0.0 if given or not self.tol else _OPEN / (self.n_states * len(sequences))
        method = BaumWelch(data, self.n_states, self.pseudocount, least)
        start = given_chain(given, self.n_states, data) if given else None
        if isinstance(data, Symbols) and self.solver == "nmf":
            run = self._factorise(data, start)
        else:
            rng = generator(self.random_state)
            start = start or best_start(method, self.init, self.n_init, rng)
            run = method.climb(start, self.max_iter, self.tol)
        record(self, run.history, run.converged or not self.max_iter, _SLOW)
        self.converged_ = run.converged
        self._keep(run.state if given else _in_order(run.state, data), method.passes)
        self.last_states_ = method.passes.lasts[np.argsort(ranking)]

    def _is_symbolic(self, columns: Array, names: Any, given: dict[str, Any], whole: bool) -> bool:
        paired = self.solver == "nmf" or (not given and self.init == "cooccurrence")
        if self.emission == "gaussian" and paired:
            raise InputError(
                "solver='nmf' and init='cooccurrence' count pairs of symbols. Leave them out for "
                "emission='gaussian'."
            )
        if self.emission != "auto":
            return self.emission == "categorical"
        if paired or names or given:
            return bool(paired or names or "emissionprob" in given)
        return len(columns) == 1 and look_like_symbols(columns[0], whole)

    def _symbols(self, columns: Array, bounds: Array, names: Any, given: dict[str, Any]) -> Symbols:
        if len(columns) > 1:
            raise InputError(
                f"Categorical emissions are one symbol at a step, and the data have "
                f"{len(columns):,} columns. Pass one column, or several sequences as a list."
            )
        coded = code(columns[0], names)
        if given:
            coded = recoded(coded, given_symbols(given, coded.symbols))
        else:
            refuse_measured(coded, columns[0])
        self.emission_ = "categorical"
        self.symbols_ = pd.Index(coded.symbols, name="symbol", tupleize_cols=False)
        return Symbols(coded.codes, coded.tallies, bounds, self.pseudocount)

    def _measurements(self, columns: Array, bounds: Array, names: Any) -> Measurements:
        if names:
            raise InputError(
                f"The data must be numbers for emission='gaussian', and not {listing(names)}. "
                "Give emission='categorical'."
            )
        if (empty := np.isnan(columns).all(axis=1)).any():
            channels = self.timelines_[0].channels()[empty]
            raise InputError(f"Every value is missing in {listing(channels)}. Drop such columns.")
        full, copies = self.covariance_type == "full", 1
        copies += 4 * self.n_states if full else 0
        require_memory(
            16.0 * copies * self.n_states * len(columns) ** 2,
            f"The covariances of {len(columns):,} columns",
            "Reduce the columns first, as with PCA.",
        )
        self.emission_ = "gaussian"
        return Measurements(columns, bounds, full, self.variance_floor)

    def _factorise(self, data: Symbols, start: State | None) -> Run:
        if not len(data.pairs[0]):
            raise InputError(
                "solver='nmf' needs two observed symbols in a row, and there are none."
            )
        pairs = TriFactor(*data.pairs, data.n_symbols)
        if (used := int(np.count_nonzero(pairs.mass))) < self.n_states:
            raise InputError(
                f"solver='nmf' cannot find {self.n_states} states from {counted(used, 'symbol')}. "
                "Ask for fewer states, or use solver='baum-welch'."
            )
        factors = factors_of(start) if start else pairs.anchored(self.n_states)
        return pairs.fit(factors, self.max_iter, self.tol)

    def _keep(self, chain: State, passes: Passes) -> None:
        """Set the attributes, and report states that the data do not support."""
        (self.startprob_,), self.transmat_, *emission = chain
        self.log_likelihood_, posteriors, _ = passes.expect(chain, pairs=False)
        self.occupancy_ = np.einsum("ts->s", posteriors)[: self.n_states]
        data, weak = passes.record, self.occupancy_.round(1) < _FEW_ROWS
        if isinstance(data, Measurements):
            self.means_, spreads = emission
            self.covars_ = spreads if data.full else spreads[:, :, None] * np.eye(len(data.columns))
            flat = data.n_flat(spreads)
            # A direction that is flat in every state belongs to the columns, and does no harm.
            narrow = (flat > flat.min()) & ~weak
        else:
            self.emissionprob_, narrow = emission[0], np.zeros_like(weak)
        if weak.any() and self.max_iter:
            rows = ", ".join(
                f"state {k} has {self.occupancy_[k]:.1f}" for k in np.flatnonzero(weak)
            )
            warn(
                f"Some states are nearly empty: of {len(posteriors):,} rows, {rows}. Their "
                "parameters mean little. Look for outliers, or ask for fewer states."
            )
        if narrow.any() and self.max_iter:
            warn(
                f"The variance of state {listing(np.flatnonzero(narrow))} is at the floor, as with "
                "repeated values or too few rows, and inflates the likelihood. Raise "
                "variance_floor, or ask for fewer states."
            )


def _in_order(chain: State, data: Record) -> State:
    """States by their means, the first column first, or by their mean place among the symbols."""
    start, moves, *emission = chain
    if isinstance(data, Measurements):
        # Rounded, so that the last digits of a constant column decide nothing.
        ranking = np.lexsort(np.round((emission[0] - emission[0][0]) / data.scales, 6).T[::-1])
    else:
        ranking = np.argsort(emission[0] @ np.arange(emission[0].shape[1]), kind="stable")
    moves = moves[np.ix_(ranking, ranking)]
    return [start.take(ranking, axis=1), moves, *(part[ranking] for part in emission)]
