"""The arrays that are timed: planted ones of every kind, and the real ones that peers ship."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits
from tensorly import datasets


@dataclass(frozen=True)
class Problem:
    name: str
    rank: int
    make: Callable[[np.random.Generator], np.ndarray]


def planted(shape, rank, cosine=0.0, noise=0.1, nonnegative=False, missing=0.0):
    """Factors whose columns share a part, so that their cosines are near ``cosine`` or above."""

    def make(rng):
        draw = (lambda size: rng.random(size) ** 3) if nonnegative else rng.standard_normal
        factors = [
            np.sqrt(1 - cosine) * draw((n, rank)) + np.sqrt(cosine) * draw((n, 1)) for n in shape
        ]
        axes = "abcdef"[: len(shape)]
        X = np.einsum(",".join(a + "r" for a in axes) + "->" + axes, *factors, optimize=True)
        X = np.ascontiguousarray(X)
        X += noise * np.sqrt(np.mean(X**2)) * rng.standard_normal(shape)
        return np.abs(X) if nonnegative and len(shape) == 2 else X

    kind = "collinear" if cosine else "easy"
    return hide(Problem(f"{kind} {' x '.join(map(str, shape))}", rank, make), missing)


def hide(problem, share):
    def make(rng):
        X = problem.make(rng)
        return np.where(rng.random(X.shape) < share, np.nan, X)

    return Problem(f"{problem.name}, {share:.0%} missing", problem.rank, make) if share else problem


def kinetic(rank):
    return Problem("kinetic 64 x 12 x 10 x 60", rank, lambda _: datasets.load_kinetic().tensor)


def serology(rank):
    return Problem("serology 438 x 6 x 11", rank, lambda _: datasets.load_covid19_serology().tensor)


def pines(rank, shape=(145, 145, 200)):
    def make(_):
        return np.ascontiguousarray(datasets.load_indian_pines().tensor, float).reshape(shape)

    return Problem(f"Indian Pines {' x '.join(map(str, shape))}", rank, make)


def tensors(nonnegative):
    def problem(*args, **kwargs):
        return planted(*args, nonnegative=nonnegative, **kwargs)

    return [
        problem((50, 40, 25), 4),
        problem((50, 40, 25), 4, cosine=0.8, noise=0.02),
        problem((120, 100, 80), 8),
        problem((120, 100, 80), 8, cosine=0.8, noise=0.05),
        problem((40, 30, 30, 25), 5),
        problem((40, 30, 30, 25), 5, cosine=0.8, noise=0.05),
        problem((250, 200, 200), 10),
        problem((70, 60, 50, 45), 6, cosine=0.7, noise=0.05),
        kinetic(3),
        pines(4),
    ]


def counts(shape, rank, mean, spread=0.5, sparse=False):
    """Poisson counts whose factors are gamma with the shape ``spread``; smaller is more uneven."""

    def make(rng):
        factors = [rng.dirichlet(np.full(n, spread), rank) for n in shape]
        sizes = rng.poisson(mean * np.prod(shape) / rank, rank)
        if not sparse:
            axes = "abcd"[: len(shape)]
            rule = "r," + ",".join("r" + a for a in axes) + "->" + axes
            return rng.poisson(np.einsum(rule, sizes, *factors, optimize=True)).astype(float)
        cells = [
            np.concatenate([rng.choice(len(p), size, p=p) for p, size in zip(factor, sizes)])
            for factor in factors
        ]
        X = scipy.sparse.coo_array((np.ones(sizes.sum()), cells), shape)
        X.sum_duplicates()
        return X.tocsr() if len(shape) == 2 else X

    return Problem(f"{' x '.join(map(str, shape))}, mean {mean:g}", rank, make)


def powers(shape, rank):
    """Low-rank variances, times the exponential noise of a periodogram."""
    mean = planted(shape, rank, noise=0, nonnegative=True)
    return Problem(
        " x ".join(map(str, shape)),
        rank,
        lambda rng: mean.make(rng) * rng.exponential(size=shape) + 1e-9,
    )


def regression(n, shape, rank):
    def make(rng):
        X = rng.standard_normal((n, *shape))
        y = np.tensordot(X, planted(shape, rank, noise=0).make(rng), len(shape))
        return X, y + 0.1 * y.std() * rng.standard_normal(n)

    return Problem(f"{n} samples of {' x '.join(map(str, shape))}", rank, make)


def network(kind, shape, rank, noise=0.1):
    """A Tucker model, a train or a ring with Gaussian parts."""

    def make(rng):
        if kind == "tucker":
            X = rng.standard_normal([rank] * len(shape))
            for length in shape:
                X = np.tensordot(X, rng.standard_normal((rank, length)), (0, 0))
        else:
            end = rank if kind == "ring" else 1
            X = rng.standard_normal((end, shape[0], rank))
            for length in shape[1:-1]:
                X = np.tensordot(X, rng.standard_normal((rank, length, rank)), 1)
            X = np.tensordot(X, rng.standard_normal((rank, shape[-1], end)), ([-1, 0], [0, 2]))
        return X + noise * X.std() * rng.standard_normal(shape)

    return Problem(f"planted {' x '.join(map(str, shape))}", rank, make)


def networks(kind, ranks):
    shapes = [(50, 40, 30), (150, 120, 100), (40, 30, 30, 25), (250, 200, 200), (14,) * 5]
    return [network(kind, shape, rank) for shape, rank in zip(shapes, ranks)]


GAPPY = [
    planted((50, 40, 25), 4, missing=0.4),
    planted((50, 40, 25), 4, cosine=0.8, noise=0.02, missing=0.7),
    planted((120, 100, 80), 6, missing=0.85),
    planted((40, 30, 30, 25), 5, cosine=0.7, noise=0.05, missing=0.6),
    planted((250, 200, 200), 5, missing=0.5),
    hide(kinetic(3), 0.7),
    hide(serology(2), 0.5),
]
DIGITS = Problem("digits 1797 x 64", 10, lambda _: load_digits().data)
NONNEGATIVE_TABLES = [
    planted((500, 100), 5, nonnegative=True),
    planted((2000, 500), 10, nonnegative=True),
    planted((2000, 500), 10, cosine=0.5, noise=0.05, nonnegative=True),
    planted((10000, 1000), 20, nonnegative=True),
    DIGITS,
    pines(6, (145 * 145, 200)),
]
COUNTS = [
    counts((500, 300), 5, 5),
    counts((1000, 500), 8, 10, spread=2),
    counts((2000, 1000), 10, 3),
    counts((1500, 1000), 20, 5),
    counts((400, 6000), 6, 1),
    DIGITS,
]
SPARSE_COUNTS = [
    counts((5000, 2000), 10, 0.05, 0.2, sparse=True),
    counts((20000, 3000), 8, 0.02, sparse=True),
    counts((3000, 8000), 20, 0.03, 0.1, sparse=True),
]
COUNT_TENSORS = [
    counts((100, 80, 60), 5, 0.04, 0.3, sparse=True),
    counts((300, 200, 100), 10, 0.02, 0.1, sparse=True),
    counts((60, 50, 40, 30), 6, 0.015, sparse=True),
    counts((2000, 1500, 1000), 8, 7e-5, 0.1, sparse=True),
]
TABLES = [
    planted((500, 100), 5),
    planted((100000, 100), 10),
    planted((2000, 500), 10, noise=1.0),
    planted((200, 20000), 5),
    planted((4000, 2500), 10),
    Problem("noise beyond rank 4, 4000 x 2500", 10, planted((4000, 2500), 4, noise=1.0).make),
    DIGITS,
    pines(6, (145 * 145, 200)),
]
