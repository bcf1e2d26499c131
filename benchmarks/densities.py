"""The held-out likelihood of TensorMixture's default, against two baselines."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import rel_entr

import seqfactor as sf

TABLES = ["votes", "spect", "lymphography", "flare", "biofam"]


def chow_liu(train, test, levels, pseudo):
    """The mean negative log likelihood of the test rows under the best tree of pairs."""

    def pair(d, e):
        counts = np.full((levels[d], levels[e]), pseudo)
        np.add.at(counts, (train[:, d], train[:, e]), 1)
        return counts / counts.sum()

    links = np.zeros((len(levels),) * 2)
    for d, e in zip(*np.triu_indices(len(levels), 1)):
        P = pair(d, e)
        links[d, e] = -1 - rel_entr(P, np.outer(P.sum(axis=1), P.sum(axis=0))).sum()
    order, parents = breadth_first_order(minimum_spanning_tree(links), 0, directed=False)
    logs = np.log(pair(0, order[1]).sum(axis=1))[test[:, 0]]
    for e in order[1:]:
        P = pair(parents[e], e)
        logs += np.log(P / P.sum(axis=1, keepdims=True))[test[:, parents[e]], test[:, e]]
    return -logs.mean()


def contest(folder, name, seed):
    """On a random quarter of a table: our default's loss, Chow and Liu's, and the best CP's.

    The baselines' pseudo-counts and the CP's rank are the best for that very quarter.
    """
    rows = np.loadtxt(folder / "categorical" / "coded" / f"{name}.csv", delimiter=",", dtype=int)
    rows = np.array([np.unique(column, return_inverse=True)[1] for column in rows.T]).T
    test, train = np.split(np.random.default_rng(seed).permutation(rows), [len(rows) // 4])
    levels = rows.max(axis=0) + 1
    given = {"input": "rows", "categories": [range(n) for n in levels], "random_state": seed}
    singles = (
        sf.TensorMixture(rank, smoothing=pseudo, n_init=2, tol=1e-5, **given)
        for rank in (2, 3, 4, 6, 8, 12, 16, 32, 64)
        for pseudo in (0.01, 0.1, 0.3, 1.0)
    )
    return (
        -sf.TensorMixture(**given).fit(train).score(test),
        min(chow_liu(train, test, levels, pseudo) for pseudo in (0.001, 0.01, 0.1, 0.3, 1.0)),
        min(-model.fit(train).score(test) for model in singles),
    )


def report(folder, seed):
    yield "| Table | Default | Chow-Liu tree | Best single CP | Splits won |"
    yield "|---|--:|--:|--:|--:|"
    for name in TABLES:
        found = np.array([contest(folder, name, seed + k) for k in range(10)])
        won = np.sum(found[:, 0] < found[:, 1:].min(axis=1))
        yield f"| {name} | {' | '.join(f'{x:.3f}' for x in found.mean(axis=0))} | {won} of 10 |"
