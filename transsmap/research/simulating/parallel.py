"""Independent pieces of work on all cores, with the same results as on one."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(work: Callable[[int], R], count: int, jobs: int) -> Iterator[R]:
    """work(0), work(1), … Each process has one BLAS thread, since the number of threads changes the rounding."""
    if min(jobs, count) == 1:
        with threadpool_limits(1):
            yield from map(work, range(count))
        return
    # polars has threads of its own, which a forked process would wait on for ever.
    pool = ProcessPoolExecutor(min(jobs, count), multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(work, range(count))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and stops the pool
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
