"""Compile time, which every other figure leaves out."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workloads
from benchmarks.report import Report, Table, duration
from benchmarks.timing import Maker
from benchmarks.worker import AS_A_USER, Worker, seconds

_WORK = {
    "Particles, 1D": partial(workloads.particles, 400),
    "Particles, full space": partial(workloads.network, 300),
    "FiniteVolume": partial(workloads.finite_volume, 400),
    "JKO": partial(workloads.jko, 400),
    "SGD": partial(workloads.sgd, 300),
}


def first_and_warm(make: Maker) -> tuple[float, float]:
    return seconds(lambda: make()()), seconds(lambda: make()(), 0.1)


def _stamps(folder: str) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.nb?")}


def measure() -> Report:
    lines = []
    for work, make in _WORK.items():
        with TemporaryDirectory() as folder:
            with Worker(NUMBA_CACHE_DIR=folder, **AS_A_USER) as worker:
                cold = worker.call(first_and_warm, make)[0]
            before = _stamps(folder)
            with Worker(NUMBA_CACHE_DIR=folder, **AS_A_USER) as worker:
                cached, warm = worker.call(first_and_warm, make)
            grew = "no" if _stamps(folder) == before else "**yes**"
        lines.append((work, *map(duration, (cold, cached, warm)), grew))
    method = """The time to build a small single-index problem and solve it, after `import wgf`. The
        first process has an empty `NUMBA_CACHE_DIR`, and compiles. The second finds that cache on
        disk; its first run also pays for the imports that the library puts off until first use."""
    header = "solver", "empty cache", "second process", "warm", "second process adds to the cache"
    return Report("Compile time", method, tables=[Table(header, lines)])
