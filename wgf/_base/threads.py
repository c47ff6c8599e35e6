"""Threads for kernels that release the GIL.

Work is split by its size and never by the thread count, so results do not depend on that count.
A plain pool, unlike numba's parallel loops, survives a fork and calls from several threads.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np

from wgf._base.checks import Array

Task = TypeVar("Task")
Result = TypeVar("Result")
_BLOCK = 25_000


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="wgf")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which numba uses)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """Follows ``NUMBA_NUM_THREADS`` and ``numba.set_num_threads``."""
    return int(numba.get_num_threads())


class _Hold:
    """One limit on BLAS, shared by all who ask for it.

    threadpoolctl lets only the thread that set a limit lift it, so a thread of its own does both.
    """

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.owner, self.limit = ThreadPoolExecutor(1, thread_name_prefix="wgf"), ExitStack()

    def change(self, by: int) -> None:
        with self.lock:
            self.holders += by
            if self.holders == 0:
                self.owner.submit(self.limit.close).result()
            elif self.holders == by:
                self.owner.submit(
                    lambda: self.limit.enter_context(_blas().limit(limits=1))
                ).result()


@cache
def _hold(process: int) -> _Hold:
    return _Hold()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that it neither fights ours nor reorders a sum."""
    hold = _hold(os.getpid())
    try:
        hold.change(1)
        yield
    finally:
        hold.change(-1)


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    writes: Callable[[Task], Sequence[int]] = lambda task: (),
) -> list[Result]:
    """Map `function` over `tasks` on threads.

    Tasks that share a label in ``writes(task)`` run in the order given, one after the other.
    """
    if len(tasks) == 1 or (workers := thread_count()) == 1:
        return [function(task) for task in tasks]

    def after(earlier: list[Future[Result]], task: Task) -> Result:
        for future in earlier:
            future.result()
        return function(task)

    pool, futures = _pool(os.getpid(), workers), []
    last: dict[int, Future[Result]] = {}
    try:
        for task in tasks:
            labels = writes(task)
            futures.append(pool.submit(after, [last[k] for k in labels if k in last], task))
            last.update(dict.fromkeys(labels, futures[-1]))
        return [future.result() for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def spans(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def by_blocks(function: Callable[[int, Array], Array], x: Array) -> Array:
    """``function(number, rows)`` over blocks of rows of x, on threads, joined again."""
    blocks = list(enumerate(spans(len(x), max(1, _BLOCK // x[0].size))))
    parts = run_tasks(lambda block: function(block[0], x[block[1]]), blocks)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
