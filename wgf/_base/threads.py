"""Threads for kernels that release the GIL.

Work is split by its size and never by the thread count, so results do not depend on that count.
A plain pool, unlike numba's parallel loops, survives a fork and calls from several threads.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np

from wgf._base.checks import Array

Task = TypeVar("Task")
Result = TypeVar("Result")
_BLOCK = 25_000
_LIMIT = ContextVar("threads", default=2**20)
#: The process and the thread that are within `serial_blas` already.
_HOLDER = ContextVar("holder", default=(0, 0))
#: On a grid with fewer cells, threads lose more in taking turns than they gain.
THREADED_CELLS = 20_000


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="wgf")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which numba uses)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _numba_has_threads() -> bool:
    """Asking for their number would start OpenMP, after which a fork cannot use it."""
    try:
        return bool(numba.threading_layer())
    except ValueError:
        return False


def thread_count() -> int:
    """Follows ``NUMBA_NUM_THREADS``, ``numba.set_num_threads`` and `at_most`."""
    most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return int(min(numba.get_num_threads() if _numba_has_threads() else most, _LIMIT.get()))


@contextmanager
def at_most(count: int) -> Iterator[None]:
    """Limit the threads that this one calls on: the library's, and numba's if it has any."""
    with ExitStack() as stack:
        if _numba_has_threads():
            stack.callback(numba.set_num_threads, before := numba.get_num_threads())
            numba.set_num_threads(min(count, before))
        stack.callback(_LIMIT.reset, _LIMIT.set(count))
        yield


def _is_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _hold(per_thread: bool) -> ExitStack:
    """Set those libraries to one thread, until the stack is closed."""
    stack = ExitStack()
    for library in _blas():
        if _is_per_thread(library) == per_thread and (count := library.num_threads) != 1:
            # threadpoolctl's own setter gives OpenBLAS to the first thread that calls it. It would
            # ignore this one inside a user's limit, or ignore the user's afterwards.
            set_count = getattr(library, "_real_set_num_threads", library.set_num_threads)
            set_count(1)
            stack.callback(set_count, count)
    return stack


class _SharedHold:
    """The limit on libraries that have one count for the process. The last holder lifts it."""

    def __init__(self) -> None:
        self.lock, self.holders, self.limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            self.limit = self.limit if self.holders else _hold(per_thread=False)
            self.holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limit.close()


@cache
def _shared_hold(process: int) -> _SharedHold:
    return _SharedHold()


def serial_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, so that it neither fights ours nor reorders a sum."""
    return nullcontext() if _HOLDER.get() == (os.getpid(), threading.get_ident()) else _serial()


@contextmanager
def _serial() -> Iterator[None]:
    with _shared_hold(os.getpid()), _hold(per_thread=True) as stack:
        stack.callback(_HOLDER.reset, _HOLDER.set((os.getpid(), threading.get_ident())))
        yield


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    writes: Callable[[Task], Sequence[int]] = lambda task: (),
    worth_it: bool = True,
) -> list[Result]:
    """Map `function` over `tasks`, on threads if that is `worth_it`.

    The caller works too, so a short job never waits for a thread to wake. Tasks that share a label
    in ``writes(task)`` run in the order given, one after the other.
    """
    if len(tasks) <= 1 or not worth_it or (workers := thread_count()) == 1:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting: deque[tuple[int, list[threading.Lock], threading.Lock]] = deque()
    last: dict[int, threading.Lock] = {}
    for number, task in enumerate(tasks):
        (unfinished := threading.Lock()).acquire()
        labels = writes(task)
        waiting.append((number, [last[k] for k in labels if k in last], unfinished))
        last.update(dict.fromkeys(labels, unfinished))

    def work() -> None:
        while True:
            try:
                number, earlier, unfinished = waiting.popleft()
            except IndexError:
                return
            try:
                for other in earlier:
                    with other:
                        pass
                results[number] = function(tasks[number])
            except BaseException:
                waiting.clear()
                raise
            finally:
                unfinished.release()

    def assist() -> None:
        if not _shared_hold(os.getpid()).holders:
            return work()
        with _hold(per_thread=True):
            work()

    pool = _pool(os.getpid(), workers - 1)
    helpers = []
    with suppress(RuntimeError):  # Once the main thread has ended, a pool takes no more work.
        for _ in range(min(workers, len(tasks)) - 1):
            helpers.append(pool.submit(assist))
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
    for helper in started:
        helper.result()
    return results


def spans(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def by_blocks(function: Callable[[int, Array], Array], x: Array) -> Array:
    """``function(number, rows)`` over blocks of rows of x, on threads, joined again."""
    blocks = list(enumerate(spans(len(x), max(1, _BLOCK // x[0].size))))
    parts = run_tasks(lambda block: function(block[0], x[block[1]]), blocks)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
