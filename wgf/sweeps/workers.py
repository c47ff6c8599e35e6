"""Run the points of a sweep on an executor, and hand over each outcome as it arrives."""

import os
import queue
import reprlib
import traceback
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from wgf._base.threads import at_most, serial_blas, thread_count
from wgf.sweeps.pool import Pool, core_count
from wgf.sweeps.table import Failure

_PATIENCE = 60.0  # Seconds without a result before asking whether a cluster has workers.


@dataclass(repr=False)
class _Call:
    """One point. It crosses to another process as cloudpickle's bytes, whatever the executor."""

    function: Callable[..., Any]
    point: dict[str, Any]
    threads: int

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return bytes, (cloudpickle.dumps((self.function, self.point, self.threads)),)


def _evaluate(call: _Call | bytes) -> Any:
    import cloudpickle

    try:
        if isinstance(call, bytes):
            call = _Call(*cloudpickle.loads(call))
        threads = thread_count() if "NUMBA_NUM_THREADS" in os.environ else call.threads
        # The last bits of a BLAS sum follow its thread count, which would differ by executor.
        with at_most(threads), serial_blas():
            result = call.function(**call.point)
        return dict(result) if isinstance(result, Mapping) else result
    except (Exception, SystemExit) as error:
        return _failure(error)


def _failure(error: BaseException) -> Failure:
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    return Failure(summary, "".join(traceback.format_exception(error)))


def _is_dask(value: Any, kinds: Collection[str] = ("Client", "ClientExecutor")) -> bool:
    """Whether `value` is of one of these Dask classes, found without importing Dask."""
    return any(
        base.__name__ in kinds and base.__module__.startswith("distributed.")
        for base in type(value).__mro__
    )


def check_executor(executor: Any, function: Any, axes: dict[str, list[Any]]) -> None:
    """Refuse what is not an executor, and work that cannot be sent to its processes."""
    import cloudpickle

    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            "executor must be a concurrent.futures executor or a Dask client, but it is "
            f"{reprlib.repr(executor)}. Pass ThreadPoolExecutor(1) to run one point at a time, "
            "Client(cluster) for Dask, or None for a process on each core."
        )
    if executor is None or _is_dask(executor):
        for name, value in [("The function", function), *((f"grid[{n!r}]", axes[n]) for n in axes)]:
            try:
                cloudpickle.dumps(value)
            except Exception as error:
                raise TypeError(
                    f"{name} must be sent to other processes, but something that it uses cannot "
                    f"be: {error}. Create that inside the function, or use a ThreadPoolExecutor."
                ) from error


def run_points(
    function: Callable[..., Any],
    points: dict[int, dict[str, Any]],
    executor: Any,
    finish: Callable[[int, Any], None],
    warn: Callable[[str], None],
) -> None:
    """Call ``finish(row, outcome)`` for every point, in the calling thread."""
    if not points:
        return
    workers = getattr(executor, "_max_workers", None) or core_count()

    def run(rows: Collection[int], executor: Any, at_once: int) -> dict[int, BaseException]:
        with Pool(min(workers, len(rows))) if executor is None else nullcontext(executor) as runner:
            if executor is None:
                at_once, threads = runner.size, runner.threads
            else:
                threads = 1 if _is_dask(executor) else max(1, core_count() // workers)
            calls = {row: _Call(function, points[row], threads) for row in sorted(rows)}
            return _run(calls, runner, at_once, finish, warn)

    lost = run(points, executor, len(points))
    # A dying worker takes its other points with it. Run apart, only the culprit dies again.
    if len(lost) > 1 and _is_dask(executor):
        lost = run(lost, executor, 1)
    elif len(lost) > 1 and getattr(executor, "_initializer", "unknown") is None:
        warn(f"A worker's death broke the executor, so {len(lost)} points go to the default pool.")
        lost = run(lost, None, workers)
    for row, error in lost.items():
        finish(row, _failure(error))


def _run(
    calls: dict[int, _Call],
    executor: Any,
    at_once: int,
    finish: Callable[[int, Any], None],
    warn: Callable[[str], None],
) -> dict[int, BaseException]:
    """Finish the calls, `at_once` at a time, except for those returned: their worker died."""
    options = {"pure": False} if _is_dask(executor) else {}
    running: dict[int, Any] = {}
    lost: dict[int, BaseException] = {}
    done: queue.SimpleQueue[int] = queue.SimpleQueue()

    def next_done() -> int:
        watching = _is_dask(executor)
        while True:
            with suppress(queue.Empty):
                return done.get(timeout=_PATIENCE)
            if watching and not getattr(executor, "_client", executor).nthreads():
                watching = False
                warn(
                    "The sweep is waiting, as the Dask cluster has no workers. Unless its jobs are "
                    "queued, add some with cluster.scale(n), or cluster.adapt(minimum=n)."
                )

    def collect(row: int) -> None:
        try:
            outcome = running[row].result()
        except Exception as error:
            if isinstance(error, BrokenExecutor) or _is_dask(error, ["KilledWorker"]):
                lost[row] = error
            else:
                finish(row, _failure(error))
        else:
            finish(row, outcome)
        del running[row]

    try:
        for row, call in calls.items():
            while len(running) >= at_once or not done.empty():
                collect(next_done())
            try:
                running[row] = executor.submit(_evaluate, call, **options)
            except BrokenExecutor as error:
                lost[row] = error
            else:
                running[row].add_done_callback(lambda _, row=row: done.put(row))
        while running:
            collect(next_done())
    except KeyboardInterrupt:
        for row, future in list(running.items()):
            if future.done() and not future.cancelled() and future.exception() is None:
                collect(row)
        raise
    finally:
        if _is_dask(executor, ["Client"]):
            executor.cancel(list(running.values()))  # One message, where each future sends its own.
        else:
            for future in reversed(running.values()):
                future.cancel()
    return lost
