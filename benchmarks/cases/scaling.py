"""Time and memory at ten times the size."""

from collections.abc import Callable
from functools import partial

from benchmarks import workloads
from benchmarks.memory import peak_allocated, peak_resident
from benchmarks.report import Report, Table, duration, factor, size
from benchmarks.timing import race, workers
from benchmarks.worker import Job, Worker

#: The work, its maker, and the smaller size.
_WORK = [
    ("Particles, 1D", workloads.particles, 20_000),
    ("Particles, 1D, T > 0", workloads.langevin, 20_000),
    ("FiniteVolume", workloads.finite_volume, 2000),
    ("JKO, 1D", workloads.jko, 2000),
    ("JKO in the plane, cells", workloads.jko_plane, 6400),
    ("Particles, d = 100", workloads.network, 600),
]
_FRAMES = 40


def allocated(make: Callable[[], Job]) -> int:
    return peak_allocated(make())


def resident(frames: int) -> int:
    workloads.streamed(frames)()
    return peak_resident()


def _line(work: str, what: str, values: list[float], form: Callable) -> list[str]:
    return [work, what, *map(form, values), factor(values[1] / values[0])]


def measure() -> Report:
    lines = []
    with workers("small", "large") as pool:
        for name, make, n in _WORK:
            sides = {"small": partial(make, n), "large": partial(make, 10 * n)}
            times = [timed.seconds for timed in race(sides, 2, pool).values()]
            peaks = [pool[side].call(allocated, job) for side, job in sides.items()]
            work = f"{name}, {n:,} to {10 * n:,}"
            lines.append(_line(work, "time", times, duration))
            lines.append(_line(work, "memory", peaks, size))
    peaks = []
    for frames in 2, _FRAMES, 10 * _FRAMES:  # The first only fills the compiler's cache.
        with Worker() as worker:
            peaks.append(worker.call(resident, frames))
    work = f"streaming, {_FRAMES} to {10 * _FRAMES} frames"
    lines.append(_line(work, "resident memory", peaks[1:], size))
    method = """`wgf.solve` with a fixed step, at a size and at ten times that size. The methods are
        linear in time in 1D, quadratic in full space, and linear in memory. Memory is the peak that
        a run allocates, by `tracemalloc`. Streaming writes frames of 0.8 MB with `out=`."""
    header = "work", "measure", "small", "large", "growth"
    return Report("Scaling", method, tables=[Table(header, lines)])
