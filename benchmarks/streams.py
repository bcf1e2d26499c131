"""The streaming models beside scikit-learn, or beside a plain NumPy version of the same steps."""

import time
from functools import partial, reduce

import numpy as np
import scipy.sparse
from scipy.linalg import subspace_angles
from sklearn.decomposition import IncrementalPCA
from speed import timed, verdict

import seqfactor as sf

SPECTRA = {
    "flat": lambda size: np.ones(size),
    "slow decay": lambda size: np.arange(1, size + 1) ** -0.25,
    "rank 10 + noise": lambda size: np.r_[np.linspace(6, 2, 10), np.ones(size - 10)],
}


def race(call):
    """The best time and the result. What is slow runs once, and what is compiled at least twice."""
    time.sleep(0.2)
    first = timed(call)
    return first if first[0] > 15 else timed(call, 0.4)  # a first call may be compiling


def fed(make, *streams):
    model = make()
    for batch in zip(*streams):
        model.partial_fit(*batch)
    return model


def against_sklearn(seed):
    yield (
        "| Features | Batches | Spectrum | Components | seqfactor (ms) | scikit-learn (ms) | Ratio "
        "| Variance missed | scikit-learn's |"
    )
    yield "|--:|--:|---|--:|--:|--:|--:|--:|--:|"
    problems = [(900, 16, 1000, name, 10) for name in SPECTRA]
    problems += [(900, 16, 1000, "rank 10 + noise", 2), (900, 16, 1000, "slow decay", 50)]
    problems += [(20_000, 2, 1000, "rank 10 + noise", 10), (50, 50, 1000, "slow decay", 5)]
    problems += [(900, 30, 100, "slow decay", 10), (900, 300, 10, "slow decay", 10)]
    ratios = {900: [], 20_000: []}
    for size, count, rows, name, rank in problems:
        X = np.random.default_rng(seed).normal(size=(count * rows, size)) * SPECTRA[name](size) + 5
        batches = np.split(X, count)
        (mine, ours), (other, theirs) = (
            race(partial(fed, partial(cls, rank), batches))
            for cls in (sf.OnlinePCA, IncrementalPCA)
        )
        X = X - X.mean(axis=0)
        best = np.linalg.eigvalsh(X.T @ X if size < len(X) else X @ X.T)[-rank:].sum()
        missed = [1 - np.sum((X @ model.components_.T) ** 2) / best for model in (ours, theirs)]
        if bold := rows == 1000 and size in ratios:
            ratios[size].append(other / mine)
        yield (
            f"| {'**' * bold}{size:,}{'**' * bold} | {count} x {rows:,} | {name} | {rank} | "
            f"{mine * 1e3:,.0f} | {other * 1e3:,.0f} | {other / mine:.1f} | {missed[0]:.1e} | "
            f"{missed[1]:.1e} |"
        )
    yield (
        f"{verdict(ratios[900], 20)} That is of the rows in bold with 900 features. With 20,000 it "
        f"is **{ratios[20_000][0]:.1f}x** (target 3x)."
    )


def plain_pls(xs, ys, rank):
    """The truncated update by two QR decompositions and an SVD, with a reserve of five."""
    U, s, V = np.zeros((xs[0].shape[1], 0)), np.zeros(0), np.zeros((ys[0].shape[1], 0))
    seen, x_mean, y_mean = 0, 0, 0
    for x, y in zip(xs, ys):
        dx, dy, share = x.mean(axis=0) - x_mean, y.mean(axis=0) - y_mean, len(x) / (seen + len(x))
        qx, rx = np.linalg.qr(np.column_stack([U * s, (x - x_mean - dx).T, seen * share * dx]))
        qy, ry = np.linalg.qr(np.column_stack([V, (y - y_mean - dy).T, dy]))
        left, s, right = np.linalg.svd(rx @ ry.T, full_matrices=False)
        U, s, V = qx @ left[:, : rank + 5], s[: rank + 5], qy @ right[: rank + 5].T
        seen, x_mean, y_mean = seen + len(x), x_mean + share * dx, y_mean + share * dy
    return U[:, :rank]


def plain_power(xs, ys, rank):
    rng = np.random.default_rng(0)
    X, Y = (np.vstack(side) for side in (xs, ys))
    U, V = (np.linalg.qr(rng.normal(size=(side.shape[1], rank)))[0] for side in (X, Y))
    for t, (x, y) in enumerate(zip(X - X.mean(axis=0), Y - Y.mean(axis=0))):
        step = 0.5 / (t + 100)
        U, V = U + step * np.outer(x, y @ V), V + step * np.outer(y, x @ U)
        U, V = (q * np.sign(r.diagonal()) for q, r in map(np.linalg.qr, (U, V)))
    return U


def pls_rows(rng):
    def ours(solver, xs, ys):
        return fed(partial(sf.OnlinePLS, 5, solver=solver), xs, ys).x_weights_

    problems = [(900, 600, 4, 1000, "incremental"), (900, 600, 40, 100, "incremental")]
    problems += [(900, 600, 400, 10, "incremental"), (200, 100, 50, 100, "power")]
    for p, q, count, rows, solver in problems:
        shared = rng.normal(size=(count * rows, 5)) * np.linspace(4, 2, 5)
        X, y = (
            shared @ np.linalg.qr(rng.normal(size=(n, 5)))[0].T + rng.normal(size=(len(shared), n))
            for n in (p, q)
        )
        exact = np.linalg.svd((X - X.mean(axis=0)).T @ y, full_matrices=False)[0][:, :5]
        streams = np.split(X, count), np.split(y, count)
        yield (
            f"`OnlinePLS`, {solver} | {p} and {q} | {count} x {rows:,}",
            partial(ours, solver, *streams),
            partial(plain_power if solver == "power" else plain_pls, *streams, 5),
            lambda found, exact=exact: np.sin(subspace_angles(found, exact).max()),
        )


def plain_tucker(batches, rank):
    """Score a batch, add each unfolding's Gram matrix, and decompose the sums."""
    grams, bases = [np.zeros((n, n)) for n in batches[0].shape[1:]], []
    for X in batches:
        cores = reduce(lambda core, basis: np.tensordot(core, basis, (1, 0)), bases, X)
        _ = np.sum(X.reshape(len(X), -1) ** 2, 1) - np.sum(cores.reshape(len(X), -1) ** 2, 1)
        for axis, gram in enumerate(grams, 1):
            unfolded = np.moveaxis(X, axis, 0).reshape(len(gram), -1)
            gram += unfolded @ unfolded.T
        bases = [np.linalg.eigh(gram)[1][:, -rank:] for gram in grams]
    return bases


def tucker_rows(rng):
    def ours(batches):
        return fed(partial(sf.OnlineTucker, 5), batches).factors_

    problems = [((480, 640), 20, 1), ((200, 150), 100, 1), ((200, 150), 10, 20)]
    for shape, count, rows in [*problems, ((40, 40, 40), 100, 1), ((40, 40, 40), 5, 20)]:
        bases = [np.linalg.qr(rng.normal(size=(n, 5)))[0] for n in shape]
        cores = rng.normal(size=(count * rows, *[5] * len(shape)))
        X = reduce(lambda core, basis: np.tensordot(core, basis, (1, 1)), bases, cores)
        X += 0.5 * X.std() * rng.normal(size=X.shape)
        yield (
            f"`OnlineTucker` | {' x '.join(map(str, shape))} | {count} x {rows}",
            partial(ours, np.split(X, count)),
            partial(plain_tucker, np.split(X, count), 5),
            lambda found, bases=bases: np.sin(max(map(np.max, map(subspace_angles, found, bases)))),
        )


def plain_cp(samples, start, delay):
    """One step for each sample, which is an array, or the positions of its events."""
    factors = list(start)
    for t, X in enumerate(samples, 1):
        step = 10 / (t + delay)
        for axis, factor in enumerate(factors):
            others = factors[:axis] + factors[axis + 1 :]
            if isinstance(X, tuple):
                places, product = X[:axis] + X[axis + 1 :], np.zeros_like(factor)
                np.add.at(product, X[axis], others[0][places[0]] * others[1][places[1]])
            else:
                design = (others[0][:, None] * others[1]).reshape(-1, factor.shape[1])
                product = np.moveaxis(X, axis, 0).reshape(len(factor), -1) @ design
            gram = (others[0].T @ others[0]) * (others[1].T @ others[1])
            solved = product @ np.linalg.inv(gram + min(step / 2, 0.02) * np.diag(gram.diagonal()))
            factors[axis] = (1 - step) * factor + step * solved
    return factors


def cp_rows(rng):
    def ours(batches, start):
        return fed(partial(sf.StochasticCP, 5, init=start), batches).factors_

    for length, count, rows, events in [(10, 20, 100, 0), (60, 10, 10, 0), (2000, 5, 400, 200)]:
        truth = [rng.random((length, 5)) ** 4 for _ in range(3)]
        total, shape = count * rows, (length,) * 3
        if events:
            truth = [factor / factor.sum(axis=0) for factor in truth]
            kinds = rng.integers(5, size=total * events)
            draws = [[rng.choice(length, len(kinds), p=p) for p in f.T] for f in truth]
            cells = np.array([np.choose(kinds, each) for each in draws])
            samples = [tuple(part) for part in np.split(cells, total, axis=1)]
            owners = np.arange(rows).repeat(events)
            batches = [
                scipy.sparse.coo_array((np.ones(len(owners)), (owners, *part)), (rows, *shape))
                for part in np.split(cells, count, axis=1)
            ]
        else:
            mean = np.einsum("ir,jr,kr->ijk", *truth)
            samples = mean + mean.std() * rng.normal(size=(total, *shape))
            batches = np.split(samples, count)
        start = [f + f.std() * rng.normal(size=f.shape) for f in truth]
        delay = 10 * (1 + 15 * length / (events or length**3))
        words = f"{length:,}³" + f", {events} events" * bool(events)
        yield (
            f"`StochasticCP` | {words} | {count} x {rows}",
            partial(ours, batches, start),
            partial(plain_cp, samples, start, delay),
            lambda found, truth=truth: 1 - sf.factor_match_score(found, truth),
        )


def against_numpy(rows, seed):
    yield "| Model | Sample | Batches | seqfactor (ms) | NumPy (ms) | Ratio | Error | NumPy's |"
    yield "|---|---|--:|--:|--:|--:|--:|--:|"
    ratios = []
    for words, ours, theirs, error in rows(np.random.default_rng(seed)):
        (mine, found), (other, expected) = race(ours), race(theirs)
        ratios.append(other / mine)
        yield (
            f"| {words} | {mine * 1e3:,.0f} | {other * 1e3:,.0f} | {other / mine:.1f} | "
            f"{error(found):.1e} | {error(expected):.1e} |"
        )
    yield verdict(ratios, 2)


pls, tucker, cp = (partial(against_numpy, rows) for rows in (pls_rows, tucker_rows, cp_rows))
