"""Two threads against one."""

from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.cases import reduced, velocity
from benchmarks.report import Report, Table, duration, factor, verdict
from benchmarks.timing import race
from benchmarks.worker import Worker

_LARGE, _SMALL = 1.7, 0.95
_WORK = [
    ("velocity, 4,096 ReLU neurons, d = 20", partial(velocity.ours, "relu", 20), _LARGE),
    ("velocity, 4,096 ReLU neurons, d = 100", partial(velocity.ours, "relu", 100), _LARGE),
    ("velocity, 4,096 tanh neurons, d = 100", partial(velocity.ours, "tanh", 100), _LARGE),
    ("velocity, 1,000,000 reduced particles", reduced.ours, _LARGE),
    ("run, 3,000 neurons, d = 100", partial(workloads.network, 3000), _LARGE),
    ("run, 300,000 Langevin particles", partial(workloads.langevin, 300_000), _LARGE),
    ("velocity, 100 ReLU neurons, d = 20", partial(velocity.ours, "relu", 20, 100), _SMALL),
    ("run, 300 neurons, d = 20", partial(workloads.network, 300, 20), _SMALL),
    ("run, 400 reduced particles", partial(workloads.particles, 400), _SMALL),
    ("run, 400 finite volumes", partial(workloads.finite_volume, 400), _SMALL),
    ("run, JKO with 400 cells", partial(workloads.jko, 400), _SMALL),
]


def _worker(threads: int) -> Worker:
    return Worker(NUMBA_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))


def measure() -> Report:
    lines = []
    with _worker(1) as single, _worker(2) as double:
        pool = {"one": single, "two": double}
        for work, make, target in _WORK:
            one, two = race(dict.fromkeys(pool, make), 3, pool).values()
            same = np.asarray(one.value).tobytes() == np.asarray(two.value).tobytes()
            gain, times = one.seconds / two.seconds, (duration(one.seconds), duration(two.seconds))
            outcome = "identical" if same else "**different**", verdict(same and gain >= target)
            lines.append((work, *times, factor(gain), f"≥ {target:g}×", *outcome))
    method = f"""The library's threads follow `NUMBA_NUM_THREADS` and `numba.set_num_threads`. Here
        BLAS gets the same count. Large work should gain {_LARGE}×. Small work should lose nothing,
        with {1 - _SMALL:.0%} allowed for noise in the timing. Results are compared bit for bit."""
    header = "work", "one thread", "two threads", "gain", "target", "bits", "result"
    return Report("Threads", method, tables=[Table(header, lines)])
