"""The default executor of a sweep: spawned processes that fail one at a time."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

from wgf._base.threads import thread_count

_HELD_TO_ONE = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
]
_FILES_PER_WORKER = 10


def core_count() -> int:
    """The cores that CPU affinity, container quotas and ``LOKY_MAX_CPU_COUNT`` allow."""
    import loky

    return int(loky.cpu_count())


def _prepare_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    import loky.process_executor

    # loky would take a worker that grows by 300 MB for a leak, and restart it with a warning.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class Pool(Executor):
    """Processes that share the cores. The caller keeps at most `size` calls unfinished.

    Each process has a loky executor to itself, since one death breaks a whole executor.
    """

    def __init__(self, size: int) -> None:
        open_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        self.size = min(size, max(1, open_files // _FILES_PER_WORKER)) if open_files > 0 else size
        self.threads = max(1, min(core_count() // self.size, thread_count()))
        self._latest: dict[Any, Future[Any] | None] = {}

    def _spawn(self) -> Any:
        import loky

        env = dict.fromkeys(_HELD_TO_ONE, "1") | {"NUMBA_NUM_THREADS": str(self.threads)}
        worker = loky.ProcessPoolExecutor(
            1,
            context=loky.backend.get_context("loky"),
            initializer=_prepare_worker,
            initargs=(os.getpid(),),
            env=env,
        )
        self._latest[worker] = None
        return worker

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        idle = (worker for worker, last in self._latest.items() if last is None or last.done())
        worker = next(idle, None) or self._spawn()
        try:
            future = worker.submit(fn, *args, **kwargs)
        except BrokenExecutor:
            worker.shutdown(kill_workers=True)
            del self._latest[worker]
            worker = self._spawn()
            future = worker.submit(fn, *args, **kwargs)
        self._latest[worker] = future
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the processes that are still at work, and let the others exit."""

        def stop(worker: Any, last: Future[Any] | None) -> None:
            worker.shutdown(kill_workers=last is None or last.cancelled() or not last.done())

        # Side by side, as an interpreter takes a good part of a second to exit.
        stoppers = [threading.Thread(target=stop, args=item) for item in self._latest.items()]
        for stopper in stoppers:
            stopper.start()
        for stopper in stoppers:
            stopper.join()
