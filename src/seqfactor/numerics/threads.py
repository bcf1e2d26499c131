"""Threads: ours for loops over sparse cells, and keeping those of two BLAS libraries apart."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lent = ContextVar("threads", default=0)


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - its BLAS must be loaded before the pools are listed

    return ThreadpoolController()


@cache
def _workers() -> ThreadPoolExecutor:
    """It adds a thread only when none is idle, so work that itself shares work out never stalls."""
    return ThreadPoolExecutor(2**16, "seqfactor")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)  # a child has none of the threads


def _threads() -> int:
    pools = (pool for pool in _pools().lib_controllers if pool.user_api == "blas")
    return _lent.get() or max((pool.num_threads for pool in pools), default=1)


@contextmanager
def own_threads() -> Iterator[None]:
    """Give `in_parts` the threads of BLAS, which would spin beside it long after each product."""
    token = _lent.set(_threads())
    try:
        with one_thread():
            yield
    finally:
        _lent.reset(token)


def in_parts[Result](
    work: Callable[[int, int], Result], size: int, least: int = 15_000, blas: bool = False
) -> list[Result]:
    """Call ``work(start, stop)`` on parts of ``range(size)``, in as many threads as BLAS has.

    With ``blas`` the work calls BLAS itself, which then keeps to the calling thread.
    """
    if size < 2 * least:
        return [work(0, size)]
    count = min(_threads(), size // least)
    if count == 1:
        return [work(0, size)]
    edges = [size * k // count for k in range(count + 1)]
    with one_thread() if blas else nullcontext():
        others = [_workers().submit(work, *edges[k : k + 2]) for k in range(1, count)]
        try:
            return [work(*edges[:2]), *(other.result() for other in others)]
        finally:
            wait(others)


def one_thread() -> AbstractContextManager[Any]:
    """For SciPy's solvers among NumPy's products: their threads stall each other otherwise."""
    return _pools().limit(limits=1, user_api="blas")
