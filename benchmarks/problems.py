"""The arrays that are timed: planted ones of every kind, and the real ones that peers ship."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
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
