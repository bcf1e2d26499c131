"""Single-cell batches in one space: canonical correlation, then warping along each dimension."""

from math import inf
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.stats import rankdata

from seqfactor.core.batch_names import batch_of_each
from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, counted, listing, require_memory
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, as_array, component_names, match
from seqfactor.core.parameters import PositiveInt
from seqfactor.core.progress import Progress
from seqfactor.core.tensors import check_finite, numeric, refuse_gaps
from seqfactor.numerics.components import peak_signs
from seqfactor.numerics.dtw import Rules, warp
from seqfactor.numerics.products import Array, all_finite, row_squares
from seqfactor.numerics.standard import Standardised, column_scales
from seqfactor.numerics.svd import leading_eigh
from seqfactor.numerics.threads import in_parts, one_thread

_SYMMETRIC2 = Rules(1 << 40, True, False, False, inf)


def _products(batch: Standardised) -> tuple[int, Any, Any]:
    """The rows of Z and its two products; or those of a root of Z'Z, if that is cheaper."""
    n, width = batch.shape
    if n < 2 * width or batch.scaled.size < n * width * width / 8000 + 2 * width * width:
        return n, batch.z_times, batch.z_back
    gram = batch.z_gram()
    with one_thread():
        factor, pivots, rank, _ = lapack.dpstrf(gram)
    root = np.triu(factor)[: max(rank, 1), np.argsort(pivots)]
    return len(root), root.__matmul__, root.T.__matmul__


def _canonical(batches: list[Standardised], count: int) -> Array:
    """The genes' weights that give each batch's scores, which are the leading eigenvectors of the
    blocks ``Z_i Z_j'`` for i != j. For two batches they are the singular vectors of ``Z_1 Z_2'``.
    """
    sizes, forward, backward = zip(*map(_products, batches))
    size, edges = sum(sizes), np.cumsum(sizes)[:-1]

    def from_others(block: Array) -> Array:
        genes = np.array([back(part) for back, part in zip(backward, np.split(block, edges))])
        return genes.sum(axis=0) - genes

    def between(block: Array) -> Array:
        others = from_others(block.reshape(size, -1))
        return np.vstack([times(genes) for times, genes in zip(forward, others)])

    if size < max(400, 4 * count):
        values, rows = leading_eigh(between(np.eye(size)), count)
    else:
        start = np.random.default_rng(0).standard_normal(size)
        operator = LinearOperator((size, size), between, dtype=float)
        with one_thread():
            values, vectors = eigsh(
                operator, count, which="LA", v0=start, ncv=3 * count + 10, tol=1e-11
            )
        values, rows = values[::-1], vectors.T[::-1]
    if (rank := int(np.sum(values > 1e-9 * max(values[0], 1.0)))) < count:
        raise InputError(
            f"n_components={count} is more than the {counted(rank, 'dimension')} that the batches "
            "share. Ask for fewer."
        )
    return from_others(rows.T)


def _biweights(rows: Array) -> Array:
    """Unit rows whose products are biweight midcorrelations; plain ones where the MAD is 0."""
    deviations = rows - np.median(rows, axis=1, keepdims=True)
    mads = np.median(np.abs(deviations), axis=1, keepdims=True)
    deviations *= (1 - (deviations / (9 * np.where(mads > 0, mads, 1.0))) ** 2).clip(0) ** 2
    found = np.where(mads > 0, deviations, rows - rows.mean(axis=1, keepdims=True))
    return found / np.sqrt(row_squares(found)).clip(1e-300)[:, None]


def _midcorrelations(batch: Standardised, scores: Array, wanted: Array) -> Array:
    """Genes x dimensions, right for the ``wanted`` genes."""
    weighed = _biweights(np.ascontiguousarray(scores.T)).T
    found = batch.back(weighed) / len(scores) ** 0.5
    robust = np.flatnonzero(wanted & ~batch.mostly_alike())
    pieces = np.array_split(robust, 1 + len(robust) * len(scores) // 2_000_000)

    def work(start: int, stop: int) -> None:
        for genes in pieces[start:stop]:
            found[genes] = _biweights(batch.columns(genes)) @ weighed

    in_parts(work, len(pieces), least=1, blas=True)
    return found


def _best_in_all(sizes: Array, count: int) -> Array:
    """The genes whose worst rank over the batches (the rows) is best."""
    return np.argsort(rankdata(-sizes, axis=1).max(axis=0), kind="stable")[:count]


def _warped(reference: Array, query: Array, reference_scores: Array) -> Array:
    """For each query cell, the mean score of its matches. All three are sorted by score."""
    scaled = []
    for metagene in (reference, query):
        low, high = np.quantile(metagene, [0.025, 0.975])
        scaled.append((metagene - low) / (high - low or np.ptp(metagene) or 1.0))
    levels = np.linspace(0.1, 0.9, 81)
    gaps = np.quantile(scaled[1], levels) - np.quantile(scaled[0], levels)
    moved = scaled[0] + gaps[np.abs(gaps).argmin()]
    # Sums of absolute differences often tie. On a grid they are exact, and rounding decides none.
    x, y = (np.rint(curve * 2**24)[:, None] for curve in (scaled[1], moved))
    own, other = warp(x, y, _SYMMETRIC2, trace=True)[1].T
    return np.bincount(own, reference_scores[other]) / np.bincount(own)


def _table(values: Any, labels: Labels) -> Any:
    if len(values.shape) != 2:
        raise InputError(f"Give cells x genes, not {values.shape}. Reshape your data.")
    table = values.as_scipy() if hasattr(values, "as_scipy") else as_array(values)
    if isinstance(table, np.ndarray) and not all_finite(table):
        check_finite(table, labels)
        refuse_gaps(table, labels, "CCAAlignment")
    require_memory(20.0 * table.size, "The alignment", "Select the variable genes.")
    return table


def _batch_codes(X: Any, batch: Any, labels: Labels) -> tuple[Array, pd.Index]:
    return pd.factorize(batch_of_each(X, batch, labels), sort=True)


def _labelled(scores: Array, labels: Labels) -> Any:
    names = component_names(scores.shape[1])
    return scores if labels.kind == "array" else pd.DataFrame(scores, labels.index(0), names)


@estimator
class CCAAlignment(Estimator):
    """Put batches of single cells into one space, in which like cells lie together.

    This is the alignment of Seurat 2 [1]_. Each batch is standardised by gene and then by cell,
    and the scores are the singular vectors of ``X1 X2'``. Along each dimension the cells are sorted
    by score, a metagene of the genes that follow it in every batch is warped onto that of the
    largest batch, and each cell takes the mean score of its matches.

    It takes cells x genes, normalised and on a log scale; sparse data stay sparse. The ends of each
    dimension are matched, so a population that only one batch has is forced onto the others.
    With more than two batches the scores are the eigenvectors of all the blocks ``Xi Xj'``, which
    is our choice. `transform` places further cells of the same batches.

    Parameters
    ----------
    n_components : int, default=20
    n_genes : int, default=30
        The genes in a metagene: those with the best biweight midcorrelation with the scores.
    n_candidates : int, default=2000
        The genes with the largest loadings, from which those are chosen.

    Attributes
    ----------
    embedding_, unaligned_ : array or DataFrame of shape (n_cells, n_components)
        The aligned scores, with mean 0 and variance 1; and those before, of length 1 in each batch.
    genes_ : list
        For each dimension, its metagene's genes by name or position.
    batches_, batch_codes_ : Index, and array of shape (n_cells,)
        The batches' names, and each cell's position among them.
    gene_scales_, gene_weights_ : arrays, with a slice for each batch
        The genes' means and inverse spreads; and the weights that give the unaligned scores.
    reference_ : label
        The largest batch.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 50)) + rng.normal(size=(200, 50))
    >>> sf.CCAAlignment(2).fit_transform(X, ["a"] * 120 + ["b"] * 80).shape
    (200, 2)

    References
    ----------
    .. [1] Butler, Hoffman, Smibert, Papalexi and Satija (2018), Nat. Biotechnol. 36, 411.
    """

    n_components: PositiveInt = 20
    n_genes: PositiveInt = 30
    n_candidates: PositiveInt = 2000

    def fit(self, X: Any, batch: Any) -> Self:
        """``batch`` names each cell's batch, or is a column of an AnnData's ``obs``."""
        with self._fitting() as fitted:
            values, labels = numeric(X, keep_storage=True)
            fitted._fit(_table(values, labels), labels, *_batch_codes(X, batch, labels))
        return self

    def fit_transform(self, X: Any, batch: Any) -> Any:
        """Fit the model, and return the aligned scores in the cells' own order."""
        return self.fit(X, batch).embedding_

    def transform(self, X: Any, batch: Any) -> Any:
        """The scores of further cells of the same batches, within the fitted cells' range."""
        self._check_fitted()
        values, labels = match(*numeric(X, keep_storage=True), self.labels_, 0)
        table, (codes, names) = _table(values, labels), _batch_codes(X, batch, labels)
        if table.shape[1] != self.n_features_in_:
            raise InputError(f"X has {table.shape[1]:,} genes, not {self.n_features_in_:,}.")
        if ((known := self.batches_.get_indexer(names)) < 0).any():
            raise InputError(f"Batch {listing(names[known < 0])} is new. Fit all batches together.")
        scores = np.empty((len(codes), self.n_components_))
        for k in known:
            rows, fitted = np.flatnonzero(known[codes] == k), self.batch_codes_ == k
            own = Standardised(table[rows], self.gene_scales_[k]).z_times(self.gene_weights_[k])
            knots = [np.sort(np.asarray(v)[fitted].T) for v in (self.unaligned_, self.embedding_)]
            scores[rows] = np.transpose(list(map(np.interp, own.T, *knots)))
        return _labelled(scores, labels)

    def _fit(self, table: Any, labels: Labels, codes: Array, names: pd.Index) -> None:
        if len(names) < 2 or np.bincount(codes).min() < 3:
            raise InputError(
                f"Alignment needs two or more batches of at least 3 cells, and {listing(names)} "
                f"hold {listing(np.bincount(codes))}."
            )
        cells = [np.flatnonzero(codes == k) for k in range(len(names))]
        self.gene_scales_ = np.array([column_scales(table[rows]) for rows in cells])
        batches = [Standardised(table[rows], own) for rows, own in zip(cells, self.gene_scales_)]
        main = np.bincount(codes).argmax()
        with Progress("Aligning", self.n_components) as progress:
            weights = _canonical(batches, self.n_components)
            weights *= peak_signs(weights.sum(axis=0).T).T
            scores = [batch.z_times(own) for batch, own in zip(batches, weights)]
            sizes = np.array([np.linalg.norm(part, axis=0, keepdims=True) for part in scores])
            if not sizes.all():
                raise InputError(f"No gene varies in batch {listing(names[~sizes.all((1, 2))])}.")
            self.gene_weights_, scores = weights / sizes, list(map(np.divide, scores, sizes))
            loadings = np.array([batch.back(part) for batch, part in zip(batches, scores)])
            chosen = self._genes(batches, scores, loadings)
            weights = np.zeros(loadings.shape)
            for d, genes in enumerate(chosen):
                weights[:, genes, d] = loadings[:, genes, d]
            metagenes = [batch.times(w) for batch, w in zip(batches, weights)]
            before, after = np.empty((2, len(codes), self.n_components))
            for rows, part in zip(cells, scores):
                before[rows] = after[rows] = part

            def align(start: int, stop: int) -> None:
                for d in range(start, stop):
                    ranks = [np.argsort(part[:, d], kind="stable") for part in scores]
                    curves = [metagene[rank, d] for metagene, rank in zip(metagenes, ranks)]
                    target = scores[main][ranks[main], d]
                    for k in set(range(len(cells))) - {main}:
                        after[cells[k][ranks[k]], d] = _warped(curves[main], curves[k], target)
                    progress.advance()

            in_parts(align, self.n_components, least=1 if len(codes) > 2000 else len(codes))
        after = (after - after.mean(axis=0)) / after.std(axis=0)
        self.embedding_, self.unaligned_ = _labelled(after, labels), _labelled(before, labels)
        self.genes_ = [labels.index(1)[genes].tolist() for genes in chosen]
        self.batches_, self.batch_codes_, self.reference_ = names, codes, names[main]
        self.n_components_, self.n_features_in_ = self.n_components, labels.shape[1]
        self.labels_ = labels

    def _genes(
        self, batches: list[Standardised], scores: list[Array], loadings: Array
    ) -> list[Array]:
        """Each dimension's genes. The loadings are batches x genes x dimensions."""
        candidates = [
            _best_in_all(part, self.n_candidates) for part in np.abs(loadings).transpose(2, 0, 1)
        ]
        wanted = np.isin(np.arange(loadings.shape[1]), candidates)
        follow = np.array([_midcorrelations(*pair, wanted) for pair in zip(batches, scores)])
        chosen = []
        for d, genes in enumerate(candidates):
            own = follow[:, genes, d]
            if not (agree := (own > 0).all(axis=0) | (own < 0).all(axis=0)).any():
                raise InputError(
                    f"No gene follows dimension {d + 1} the same way in every batch, so it cannot "
                    "be aligned. Lower n_components, or raise n_candidates."
                )
            chosen.append(genes[agree][_best_in_all(np.abs(own[:, agree]), self.n_genes)])
        return chosen
