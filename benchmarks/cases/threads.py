"""Two threads against one."""

from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.cases import reduced, sample, velocity
from benchmarks.report import Report, Table, duration, factor
from benchmarks.timing import race
from benchmarks.worker import Worker

_WORK = [
    ("velocity, 4,096 ReLU neurons, d = 20", partial(velocity.ours, "relu", 20)),
    ("velocity, 4,096 tanh neurons, d = 100", partial(velocity.ours, "tanh", 100)),
    ("velocity, 1,000,000 reduced particles", reduced.ours),
    ("velocity, 1,000 neurons on 2,000 rows", partial(sample.ours, "tanh", 2000, 1000, 20)),
    ("run, 3,000 neurons, d = 100", partial(workloads.network, 3000)),
    ("run, 300,000 Langevin particles", partial(workloads.langevin, 300_000)),
]
#: These take many rounds, since in five the noise alone can leave a gap of 30%.
_SMALL = [
    ("run, 300 neurons, d = 20", partial(workloads.network, 300, 20)),
    ("run, 400 finite volumes", partial(workloads.finite_volume, 400)),
    ("run, JKO with 400 cells", partial(workloads.jko, 400)),
]


def _worker(threads: int) -> Worker:
    return Worker(NUMBA_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))


def measure() -> Report:
    lines = []
    with _worker(1) as single, _worker(2) as double:
        pool = {"one": single, "two": double}
        for work, make in _WORK + _SMALL:
            rounds = 12 if (work, make) in _SMALL else 3
            one, two = race(dict.fromkeys(pool, make), rounds, pool).values()
            if np.asarray(one.value).tobytes() != np.asarray(two.value).tobytes():
                raise RuntimeError(f"The bits depend on the threads in: {work}.")
            times = duration(one.seconds), duration(two.seconds)
            lines.append((work, *times, factor(one.seconds / two.seconds)))
    method = """The library's threads follow `NUMBA_NUM_THREADS` and `numba.set_num_threads`. Here
        BLAS gets the same count. Every result has the same bits on one thread and on two. The
        smallest runs start no thread, so their gain is within a few per cent of 1."""
    return Report("Threads", method, tables=[Table(("work", "one", "two", "gain"), lines)])
