"""A multimodal autoencoder that takes in one batch of cells after another."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from seqfactor.core.catalogue import estimator
from seqfactor.core.driver import record
from seqfactor.core.dynamic import Scores
from seqfactor.core.errors import InputError, listing, require_memory, warn
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, component_names
from seqfactor.core.parameters import (
    NON_NEGATIVE,
    POSITIVE_INT,
    Count,
    NonNegative,
    Positive,
    PositiveInt,
    Rule,
    Seed,
    check_fields,
    generator,
    is_number,
    one_of,
    one_or_many,
    or_auto,
)
from seqfactor.methods.online.vae.cells import Cells, remembered
from seqfactor.methods.online.vae.layers import trunk, widened
from seqfactor.methods.online.vae.network import Layout, Network, Tensor, View, load_torch
from seqfactor.methods.online.vae.tables import Table, gathered, in_batches, read_tables
from seqfactor.methods.online.vae.training import LOSS_WEIGHTS, Schedule, Trainer, scaled_weights
from seqfactor.numerics.products import Array

_KIND = one_of("auto", "poisson", "bernoulli")
_LIKELIHOOD = Rule(
    f"{_KIND.words}, or a dict of one for each modality",
    lambda v: all(map(_KIND.accepts, v.values() if isinstance(v, dict) else [v])),
)
_WEIGHTS = Rule(
    f"None, or a dict of numbers of at least 0 for any of {listing(LOSS_WEIGHTS)}",
    lambda v: (
        v is None
        or (
            isinstance(v, dict)
            and v.keys() <= LOSS_WEIGHTS.keys()
            and all(map(NON_NEGATIVE.accepts, v.values()))
        )
    ),
)
_DROPOUT = Rule("a number of at least 0 and under 1", lambda v: is_number(v) and 0 <= v < 1)
_DEVICE = Rule(
    "'cpu', 'cuda' or 'cuda:N'",
    lambda v: isinstance(v, str) and bool(re.fullmatch(r"cpu|cuda(:\d+)?", v)),
)
_DRAWS = 16


@estimator
class ContinualVAE(Scores, Estimator):
    """Put cells of several batches and modalities into one space, and add more as they come.

    This is MIRACLE [1]_, on the autoencoder MIDAS [2]_, and needs the `torch` extra. The latent
    is a cell's state and its batch effect. Each modality's encoder gives a Gaussian, and those
    present are multiplied. A discriminator drives the batch out of the state, and a penalty makes
    the modalities agree. `partial_fit` widens the layers for new features, modalities and batches,
    and trains on the new cells beside a memory of old ones. **The fitted model holds raw cells.**

    It takes raw counts, cells x features: one table, or a dict of a table for each modality.
    Features and cells are matched by name. What is absent or NaN is masked, not taken as zero.
    Every update moves the states of old cells. Where a kind of cell fills one batch and is absent
    from the others, the discriminator takes it for a batch effect.

    Parameters
    ----------
    n_components, n_batch_components : int, default=32 and 2
        The sizes of the state and of the batch effect.
    memory_size : int, default=100_000
        The most cells kept for replay. They are drawn evenly from a ball tree of their states.
    likelihood : {"auto", "poisson", "bernoulli"} or dict by modality, default="auto"
        "bernoulli" counts any value above 0 as 1; "auto" takes it for a table of 0 and 1.
    hidden : list of int or "auto", default="auto"
        The encoders' layers: from [128, 64] for few features to the authors' [1024, 128].
    loss_weights : dict, optional
        For any of "batch", "batch_state", "alignment" and "adversary". The authors' 1000, 5, 50
        and 30 suit 4,000 features. For fewer they shrink in proportion, to 10, 1, 0.5 and 2.
    dropout, learning_rate, batch_size : default=0.2, 0.002 and 256
        The rate is AdamW's, and the size that of a minibatch.
    n_steps, max_iter : int, default=50 and 200
        The minibatches in a round, and the most rounds in a call.
    tol : float, default=1e-3
        Stop once rounds no longer lower the loss of held-out cells by this share.
    device : {"cpu", "cuda"}, default="cpu"
    random_state

    Attributes
    ----------
    features_, likelihoods_ : dicts by modality
    batches_ : list
    weights_ : dict of arrays
    memory_ : dict of arrays
        The kept cells' ``values``, ``latent`` and ``source``, and each source's batch and panel.
    loss_weights_, n_samples_seen_, n_iter_, converged_, history_
        The history is the held-out loss after each round of the last call.

    Examples
    --------
    >>> import seqfactor as sf
    >>> model = sf.ContinualVAE(8, memory_size=500, random_state=0)
    >>> model.fit({"rna": rna, "protein": protein})  # doctest: +SKIP
    >>> model.partial_fit({"rna": later}).impute({"rna": later})["protein"]  # doctest: +SKIP

    References
    ----------
    .. [1] Zhou et al. (2024), MIRACLE, github.com/sc-miracle/miracle.
    .. [2] He et al. (2024), MIDAS, Nature Biotechnology, doi:10.1038/s41587-023-02040-y.
    """

    n_components: PositiveInt = 32
    _: KW_ONLY
    n_batch_components: PositiveInt = 2
    memory_size: Count = 100_000
    likelihood: Annotated[Any, _LIKELIHOOD] = "auto"
    hidden: Annotated[Any, or_auto(one_or_many(POSITIVE_INT))] = "auto"
    loss_weights: Annotated[dict[str, float] | None, _WEIGHTS] = None
    dropout: Annotated[float, _DROPOUT] = 0.2
    learning_rate: Positive = 2e-3
    batch_size: PositiveInt = 256
    n_steps: PositiveInt = 50
    max_iter: Count = 200
    tol: NonNegative = 1e-3
    device: Annotated[str, _DEVICE] = "cpu"
    random_state: Seed = None

    takes_gaps = True

    def fit(self, X: Any, y: object = None, *, batch: Any = None) -> Self:
        """Train afresh. ``batch`` is one name, a name for each cell, or a column of ``obs``."""
        with self._fitting() as model:
            model._begin()
            model._update(X, y, batch)
        return self

    def partial_fit(self, X: Any, y: object = None, *, batch: Any = None) -> Self:
        """Train on further cells beside the memory. Without ``batch`` they are one new batch."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, batch=batch)
        with self._fitting() as model:
            vars(model).update(self._fitted_state())
            model._update(X, y, batch)
        return self

    def transform(self, X: Any) -> Any:
        """Each cell's state, from whichever modalities and features it has. It needs no batch."""
        cells, labels = self._known(X)
        states = self._latent(cells)[:, : self.n_components_]
        names = component_names(self.n_components_)
        return states if labels.kind == "array" else pd.DataFrame(states, labels.index(0), names)

    def impute(self, X: Any, *, batch: Any = None) -> Any:
        """Every feature of every modality: as it was measured, or else its expected value.

        ``batch`` names the cells' batches, if the model has met them; else their effect is guessed.
        The result is a dict of tables, unless the model has one modality and ``X`` is a table.
        """
        cells, labels = self._known(X)
        require_memory(12.0 * len(cells) * self.n_features_in_, "The tables", "Impute fewer cells.")
        if batch is not None:
            cells, names = in_batches(cells, X, batch, labels, self.batches_)
            if unknown := names[len(self.batches_) :]:
                raise InputError(
                    f"The model has not met the batch {listing(unknown)}, only "
                    f"{listing(self.batches_)}. Leave batch out, or learn it with partial_fit."
                )

        def filled(network: Network, views: dict[str, View], rows: Array) -> Tensor:
            base = network.prior(len(rows))
            if batch is not None:
                base = network.labelled_prior(network.tensor(cells.batches[cells.source[rows]]), 1)
            expected = network.expected(network.product(base, views, network.experts(views))[0])
            for name, view in views.items():
                expected[name][view.rows] = view.values.where(
                    view.mask > 0, expected[name][view.rows]
                )
            return network.torch.cat(list(expected.values()), dim=1)

        edges = np.cumsum([len(names) for names in self.features_.values()])[:-1]
        found = {
            name: values if labels.kind == "array" else pd.DataFrame(values, labels.index(0), names)
            for (name, names), values in zip(
                self.features_.items(), np.hsplit(self._each(cells, filled), edges)
            )
        }
        return found if isinstance(X, Mapping) or len(found) > 1 else next(iter(found.values()))

    def score_samples(self, X: Any) -> Any:
        """A lower estimate of the log likelihood of what was measured of each cell."""
        cells, labels = self._known(X)
        draws = np.random.default_rng(0).normal(size=(_DRAWS // 2, self.memory_["latent"].shape[1]))
        found = self._each(
            cells, lambda own, views, rows: own.bound(views, len(rows), np.r_[draws, -draws])
        )
        return found if labels.kind == "array" else pd.Series(found, labels.index(0))

    def score(self, X: Any, y: object = None) -> float:
        """The mean of `score_samples`."""
        return float(np.mean(self.score_samples(X)))

    def _begin(self) -> None:
        self.features_: dict[str, pd.Index] = {}
        self.columns_: dict[str, Array] = {}
        self.likelihoods_: dict[str, str] = {}
        self.weights_: dict[str, Array] = {}
        self.memory_: dict[str, Any] = {}
        self.batches_: list[Any] = []
        self.centres_ = np.empty(0, np.float32)
        self.n_components_, self.n_samples_seen_ = self.n_components, 0
        self.seed_ = int(generator(self.random_state).integers(2**62))

    def _update(self, X: Any, y: object, batch: Any) -> None:
        """Replace the fitted attributes, and change none in place: the model shares them."""
        load_torch(self.device)
        rng = np.random.default_rng([self.seed_, self.n_samples_seen_])
        tables = read_tables(X, self.features_)
        if y is not None and batch is None:
            warn("ContinualVAE ignores y. If it names the cells' batches, give it as batch=.")
        if self.features_ and not tables.keys() & self.features_.keys():
            warn(
                f"The modalities {listing(tables)} are all new, and nothing ties them to "
                f"{listing(self.features_)}. Use the same names, or add cells that have both."
            )
        self.likelihoods_ = self.likelihoods_ | {
            name: self._likelihood(name, table)
            for name, table in tables.items()
            if name not in self.likelihoods_
        }
        named = self.likelihood if isinstance(self.likelihood, dict) and not self.features_ else ()
        if unused := [name for name in named if name not in tables]:
            warn(f"likelihood names {listing(unused)}, and the data have {listing(tables)}.")
        new, labels, self.features_, self.columns_ = self._gathered(tables)
        new, self.batches_ = in_batches(new, X, batch, labels, self.batches_)
        self._widen(new, rng)
        cells = self._memory() + new if self.memory_ else new
        measured = np.average(cells.panels.sum(axis=1), weights=cells.sizes)
        self.loss_weights_ = scaled_weights(float(measured)) | (self.loss_weights or {})
        settings = {name: getattr(self, name) for name in Schedule.__annotations__}
        plan = replace(Schedule(**settings), loss_weights=self.loss_weights_)
        network = self._network(int(rng.integers(2**62)))
        self.weights_, history, converged = Trainer(network, cells, len(new), plan, rng).run()
        record(self, history, converged or not self.max_iter, "Raise max_iter.")
        latent = self._latent(cells)
        rows = remembered(cells, latent[:, : self.n_components_], self.memory_size, rng)
        self.memory_ = vars(cells.take(rows)) | {"latent": latent[rows]}
        self.n_samples_seen_ += len(new)
        self.labels_ = Labels.bare((self.n_samples_seen_, self.n_features_in_))

    def _likelihood(self, name: str, table: Table) -> str:
        kind = self._asked(name)
        values = table.values.data[~np.isnan(table.values.data)]
        if kind == "auto":
            kind = "bernoulli" if len(values) and (values == 1).all() else "poisson"
        return kind

    def _asked(self, name: str) -> str:
        given = self.likelihood
        return given.get(name, "auto") if isinstance(given, dict) else given

    def _gathered(
        self, tables: dict[str, Table]
    ) -> tuple[Cells, Labels, dict[str, pd.Index], dict[str, Array]]:
        """`gathered`, of tables that suit their likelihoods."""
        for name, table in list(tables.items()):
            values = table.values.data
            if self.likelihoods_[name] == "poisson":
                if (values % 1 > 0).any():
                    warn(f"{name!r} holds fractions, and the model is of counts. Give raw counts.")
            elif self._asked(name) == "bernoulli":
                tables[name] = replace(table, values=table.values.sign())
            elif (other := values[(values > 0) & (values != 1)]).size:
                raise InputError(
                    f"{name!r} first held only 0 and 1, and now holds {other[0]:g}. Give "
                    "likelihood='bernoulli' for it to count that as 1, or refit with 'poisson'."
                )
        return gathered(tables, self.features_, self.columns_)

    def _widen(self, new: Cells, rng: np.random.Generator) -> None:
        width = self.n_features_in_ = new.values.shape[1]
        latent = self.n_components + self.n_batch_components
        if not self.weights_:
            first = int(np.clip(width // 256 * 64, 128, 1024))
            auto = isinstance(self.hidden, str)
            self.hidden_ = [first, min(first // 2, 128)] if auto else np.ravel(self.hidden).tolist()
        size = 80.0 * width * self.hidden_[0] + 60.0 * width * min(self.batch_size, len(new))
        require_memory(size, f"A network for {width:,} features", "Select the variable features.")
        if not self.weights_:
            self.weights_ = trunk(self.hidden_, latent, self.n_batch_components, rng)
        elif (self.n_components, latent) != (self.n_components_, self.memory_["latent"].shape[1]):
            raise InputError(
                f"The model has n_components={self.n_components_} and n_batch_components="
                f"{self.memory_['latent'].shape[1] - self.n_components_}. Set them back, or call "
                "fit to start afresh."
            )
        (means, logs), biases = new.means(), {}
        self.centres_ = np.r_[self.centres_, logs[len(self.centres_) :]].astype(np.float32)
        for name, columns in self.columns_.items():
            own = means[columns]
            biases[name] = np.log(own if self.likelihoods_[name] == "poisson" else own / (1 - own))
        self.weights_ = widened(self.weights_, biases, len(self.batches_), self.hidden_, rng)

    def _memory(self) -> Cells:
        stored = {name: part for name, part in self.memory_.items() if name != "latent"}
        return Cells(**stored).widened(self.n_features_in_)

    def _known(self, X: Any) -> tuple[Cells, Labels]:
        """New cells, all of whose features the model has met."""
        self._check_fitted()
        check_fields(self)
        tables = read_tables(X, self.features_)
        if unknown := [name for name in tables if name not in self.features_]:
            raise InputError(
                f"The model does not know the modality {listing(unknown)}. It has "
                f"{listing(self.features_)}. Rename it, or learn it with partial_fit."
            )
        cells, labels, features, _ = self._gathered(tables)
        for name, names in features.items():
            if len(further := names[len(self.features_[name]) :]):
                raise InputError(
                    f"The model does not know {listing(further)} in {name!r}. Drop or rename "
                    "them, or learn them with partial_fit."
                )
        return cells, labels

    def _network(self, seed: int = 0) -> Network:
        layout = Layout(self.columns_, self.likelihoods_, self.centres_, self.n_components_)
        return Network(self.weights_, layout, self.device, seed)

    def _each(
        self, cells: Cells, function: Callable[[Network, dict[str, View], Array], Tensor]
    ) -> Array:
        network = self._network()
        parts = (
            function(network, network.views(*cells.dense(rows)), rows).cpu().numpy()
            for rows in cells.blocks()
        )
        return np.concatenate(list(parts))

    def _latent(self, cells: Cells) -> Array:
        return self._each(cells, lambda own, views, rows: own.posterior(views, len(rows))[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
