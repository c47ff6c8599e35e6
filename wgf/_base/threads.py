"""Threads for kernels that release the GIL.

Work is split by its size and never by the thread count, so results do not depend on that count.
A plain pool, unlike numba's parallel loops, survives a fork and calls from several threads.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numba

Task = TypeVar("Task")
Result = TypeVar("Result")

_guard = threading.Lock()
_limits: list[Any] = []


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="wgf")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (numba's matrix products use SciPy's BLAS)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """Follows ``NUMBA_NUM_THREADS`` and ``numba.set_num_threads``."""
    return int(numba.get_num_threads())


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that it neither fights ours nor reorders a sum."""
    with _guard:
        _limits.append(None if _limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _guard:
            if (outermost := _limits.pop()) is not None:
                outermost.restore_original_limits()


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
