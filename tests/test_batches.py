"""CCAAlignment."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.stats import zscore
from sklearn.neighbors import KNeighborsClassifier

import seqfactor as sf


def cells(rng, shares=((5, 3, 2), (2, 3, 5)), size=40, genes=300, level=0.0):
    """Log counts of three cell types. Each batch has its own gain and offset for each gene."""
    profiles = rng.normal(level, 0.8, size=(3, genes))
    types = [
        np.repeat(range(3), np.multiply(share, size - 5 * k)) for k, share in enumerate(shares)
    ]
    tables = [rng.poisson(np.exp(profiles[t] + rng.normal(0, 0.5, genes))) for t in types]
    return (
        np.log1p(np.vstack(tables)),
        np.concatenate(types),
        np.repeat(range(len(types)), list(map(len, types))),
    )


def bicor(x, y):
    def weighed(v):
        d = v - np.median(v)
        mad = np.median(abs(d))
        d = d * (1 - (d / 9 / mad) ** 2) ** 2 * (abs(d) < 9 * mad) if mad else v - v.mean()
        return d / np.linalg.norm(d)

    return weighed(x) @ weighed(y)


@pytest.mark.parametrize(("size", "genes"), [(12, 300), (40, 300), (150, 250)])
def test_unaligned_scores_are_singular_vectors(size, genes, rng):
    X, _, batch = cells(rng, size=size, genes=genes)
    first, second = (zscore(zscore(X[batch == k]), axis=1) for k in (0, 1))
    left, _, right = np.linalg.svd(first @ second.T, full_matrices=False)
    expected, model = np.vstack([left[:, :6], right[:6].T]), sf.CCAAlignment(6).fit(X, batch)
    assert_allclose(
        model.unaligned_, expected * np.sign(np.sum(expected * model.unaligned_, 0)), atol=1e-8
    )
    for k, d in np.ndindex(2, 6):
        ranking = np.argsort(model.unaligned_[batch == k, d])
        assert (np.diff(model.embedding_[batch == k, d][ranking]) >= -1e-12).all()
    assert_allclose(model.embedding_, zscore(model.embedding_), atol=1e-12)


def test_the_warp_follows_the_published_steps(rng):
    r = pytest.importorskip("dtw")
    X, _, batch = cells(rng, size=15, genes=80)
    model = sf.CCAAlignment(2, n_genes=10).fit(X, batch)
    scaled, scores = zip(
        *[(zscore(X[batch == k]), model.unaligned_[batch == k, 1]) for k in (0, 1)]
    )
    follow = pd.DataFrame([[bicor(gene, s) for gene in S.T] for S, s in zip(scaled, scores)]).T
    worst = follow[follow[0] * follow[1] > 0].abs().rank(ascending=False).max(axis=1)
    genes = model.genes_[1]
    assert sorted(worst[genes]) == sorted(worst)[:10]
    curves = [(S[:, genes] @ (S[:, genes].T @ s))[np.argsort(s)] for S, s in zip(scaled, scores)]
    a, b = ((c - np.quantile(c, 0.025)) / np.ptp(np.quantile(c, [0.025, 0.975])) for c in curves)
    a += min((np.quantile(b, q / 100) - np.quantile(a, q / 100) for q in range(10, 91)), key=abs)
    match = r.dtw(b, a)
    moved = pd.Series(np.sort(scores[0])[match.index2]).groupby(match.index1).mean().to_numpy()
    expected = zscore(np.r_[scores[0], moved[scores[1].argsort().argsort()]])
    assert_allclose(model.embedding_[:, 1], expected, atol=1e-10)


def test_a_shuffled_copy_aligns_to_its_original(rng):
    X = cells(rng)[0][:400]
    mixed = rng.permutation(400)
    scores = sf.CCAAlignment(5).fit_transform(np.vstack([X, X[mixed]]), np.repeat(["a", "b"], 400))
    assert_allclose(scores[400:], scores[mixed], atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_alignment_closes_the_gap_that_proportions_open(seed):
    X, types, batch = cells(np.random.default_rng(seed))
    model = sf.CCAAlignment(2).fit(X, batch)
    plain = np.concatenate([zscore(model.unaligned_[batch == k, 0]) for k in (0, 1)])
    gaps = [
        pd.Series(scores).groupby([types, batch]).mean().unstack().diff(axis=1)[1].abs().mean()
        for scores in (plain, model.embedding_[:, 0])
    ]
    assert gaps[1] < gaps[0] / 2


def test_three_sparse_batches_with_names(rng):
    X, types, batch = cells(rng, [(4, 3, 3), (3, 3, 4), (3, 4, 3)], 30, 1500, level=-1.5)
    X[:, 7] = 0
    model = sf.CCAAlignment(2).fit(X, batch)
    scores, first = model.embedding_, batch == 0
    assert (
        KNeighborsClassifier().fit(scores[first], types[first]).score(scores[~first], types[~first])
        > 0.95
    )
    assert_allclose(
        sf.CCAAlignment(2).fit_transform(scipy.sparse.csr_array(1e200 * X), batch),
        scores,
        atol=1e-7,
    )
    table = pd.DataFrame(X).rename(index="c{}".format, columns="g{}".format)
    origin = pd.Series(np.array(list("abc"))[batch], table.index)
    named = sf.CCAAlignment(2).fit(table.sample(frac=1, random_state=0), origin)
    assert_allclose(named.embedding_.loc[table.index], scores, atol=1e-7)
    assert (named.reference_, named.genes_[0][0]) == ("a", f"g{model.genes_[0][0]}")
    numbered = sf.CCAAlignment(2).fit_transform(pd.DataFrame(X)[::-1], pd.Series(batch))
    assert_allclose(numbered[::-1], scores, atol=1e-7)
    some = table.iloc[::-7, ::-1]
    assert_allclose(named.transform(some, origin), scores[::-7], atol=1e-7)
    data = pytest.importorskip("anndata").AnnData(
        scipy.sparse.csr_matrix(X), origin.to_frame("day")
    )
    assert_allclose(sf.CCAAlignment(2).fit_transform(data, "day"), scores, atol=1e-7)


def test_bad_batches_are_named(rng):
    X, _, batch = cells(rng, size=10, genes=12)
    for given, words in [
        (batch[1:], "each of the 150 cells"),
        ("day", "each of the 150 cells"),
        (0 * batch, "two or more batches"),
        (np.r_[np.nan, batch[1:]], "missing for '0'"),
        (batch, "more than the 11 dimensions"),
    ]:
        with pytest.raises(sf.InputError, match=words):
            sf.CCAAlignment().fit(X, given)
