"""Keeping the linear algebra to one thread, where more would only get in each other's way."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401 - its library must be loaded before the controller looks
from threadpoolctl import ThreadpoolController

WIDE = 1000
"""The number of columns from which a product or a factorisation is long enough for threads to pay."""


def one_blas_thread(*, but_factorisations: bool = False) -> AbstractContextManager[object]:
    """NumPy and SciPy each bring a pool of threads, and one spins while the other works.

    With `but_factorisations`, SciPy keeps its threads, which pays where the matrices are large.
    """
    pools = _controller()
    if but_factorisations:
        pools = pools.select(filepath=[each["filepath"] for each in pools.info() if "numpy.libs" in each["filepath"]])
    limit: AbstractContextManager[object] = pools.limit(limits=1, user_api="blas")
    return limit


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
