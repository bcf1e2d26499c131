"""Threads: ours for loops over sparse cells, and keeping those of two BLAS libraries apart."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 - its BLAS must be loaded before the pools are listed
from threadpoolctl import ThreadpoolController


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_parts(work: Callable[[int, int], None], size: int, least: int = 15_000) -> None:
    """Call ``work(start, stop)`` on parts of ``range(size)``, in as many threads as BLAS has."""
    allowed = max(
        (pool["num_threads"] for pool in _pools().select(user_api="blas").info()), default=1
    )
    count = max(1, min(allowed, size // least))
    edges = [size * k // count for k in range(count + 1)]
    with ThreadPoolExecutor(count) as pool:
        others = [pool.submit(work, *edges[k : k + 2]) for k in range(1, count)]
        work(*edges[:2])
    for other in others:
        other.result()


def one_thread() -> AbstractContextManager[Any]:
    """For SciPy's solvers among NumPy's products: their threads stall each other otherwise."""
    return _pools().limit(limits=1, user_api="blas")
