"""Interleaved best-of-several timing."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from benchmarks.worker import Job, Worker, seconds

#: Makes a job from no arguments: a module-level function, or a `functools.partial` of one.
Maker = Callable[[], Job]

_TURN = 0.15  # A short job is repeated for this long in each turn.
_PAUSE = 0.12  # OpenBLAS's and JAX's threads spin for a while after their work.

_job: Job = lambda: None


class Timed(NamedTuple):
    seconds: float
    value: Any


def _prepare(make: Maker) -> Any:
    global _job
    _job = make()
    return _job()


def _turn() -> float:
    return seconds(_job, _TURN)


@contextmanager
def workers(*names: str) -> Iterator[dict[str, Worker]]:
    """A process for each name."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(Worker()) for name in names}


def race(
    sides: Mapping[str, Maker], rounds: int = 5, pool: Mapping[str, Worker] | None = None
) -> dict[str, Timed]:
    """Warm each side up in a process of its own, then time them in turn and keep the best."""
    if pool is None:
        with workers(*sides) as fresh:
            return race(sides, rounds, fresh)
    values = {name: pool[name].call(_prepare, make) for name, make in sides.items()}
    best = dict.fromkeys(sides, float("inf"))
    for _ in range(rounds):
        for name in sides:
            time.sleep(_PAUSE)
            best[name] = min(best[name], pool[name].call(_turn))
    return {name: Timed(best[name], values[name]) for name in sides}


def fastest(*jobs: Job) -> Job:
    """The quickest of several ways to write one thing."""
    for job in jobs:
        job()
    return min(jobs, key=lambda job: seconds(job, _TURN))
