"""SciPy's BLAS and NumPy's each have threads, which stall each other when they alternate."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 - its BLAS must be loaded before the pools are listed
from threadpoolctl import ThreadpoolController


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """Put SciPy's solvers in this, where NumPy's products come between their calls."""
    return _pools().limit(limits=1, user_api="blas")
